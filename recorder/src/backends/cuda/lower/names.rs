//! What each name in a function stands for, through PTX's nested scopes.

use gtrace_format::model::{self, Scalar, Slot};
use rustc_hash::FxHashMap;

use super::Unsupported;
use crate::isa::ptx::{Body, Declaration, Function, Instruction, Module, Operand, StateSpace, Statement, type_bits};

/// A register that the function uses.
#[derive(Clone, Copy, Debug)]
pub struct Register<'a> {
    pub name: &'a str,
    /// Its first slot. One of 128 bits has two.
    pub slot: Slot,
    pub bits: u32,
    /// How to show it: by its declared type or, for plain bits, by the types of the instructions that use it.
    scalar: Option<Scalar>,
    /// Whether it is declared inside braces, as the temporaries of inline assembly are.
    nested: bool,
}

impl Register<'_> {
    pub fn is_float(&self) -> bool {
        self.scalar.is_some_and(Scalar::is_float)
    }
}

/// What a name stands for.
#[derive(Clone, Debug)]
pub enum Meaning<'a> {
    /// An index into [`Names::registers`].
    Register(usize),
    /// The function's parameter with this index.
    Parameter(usize),
    /// The function's result.
    Result,
    /// A `.param` variable for a call, and whether it is a scalar.
    ForCall(bool),
    /// A local or shared variable of the function. A local one has its address in a frame slot.
    Own(Declaration<'a>, Option<Slot>),
    /// An index into the module's variables.
    Variable(usize),
    /// An index into the module's functions.
    Function(usize),
    /// The index of the instruction that follows.
    Label(usize),
    /// The labels of a `brx`, or the functions that a call may reach.
    Targets(Vec<&'a str>),
    /// The sizes of the results and the parameters of an indirect call.
    Prototype(Vec<u64>, Vec<u64>),
}

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    meanings: FxHashMap<&'a str, Meaning<'a>>,
    /// Declared registers and families of them. They get a meaning when they are first used.
    declared: FxHashMap<&'a str, Declaration<'a>>,
}

/// The names of one function.
pub struct Names<'a> {
    scopes: Vec<Scope<'a>>,
    /// The scope of each instruction.
    scope_of: Vec<usize>,
    pub registers: Vec<Register<'a>>,
    pub frame_slots: u32,
}

/// The model's scalar for a PTX type. Plain bits are unsigned.
pub fn scalar_of(ty: &str) -> Option<Scalar> {
    Some(match ty {
        "f16" => Scalar::Half,
        "bf16" => Scalar::Bfloat16,
        "f32" => Scalar::Single,
        "f64" => Scalar::Double,
        "s8" | "s16" | "s32" | "s64" => Scalar::Signed(type_bits(ty)? as u8),
        "pred" | "u8" | "u16" | "u32" | "u64" | "b8" | "b16" | "b32" | "b64" => Scalar::Unsigned(type_bits(ty)? as u8),
        _ => return None,
    })
}

fn is_plain_bits(ty: &str) -> bool {
    ty.starts_with('b') && !ty.starts_with("bf")
}

impl<'a> Names<'a> {
    pub fn resolve(module: &Module<'a>, function: &Function<'a>, body: &Body<'a>) -> Result<Self, Unsupported> {
        let mut names =
            Self { scopes: vec![Scope::default()], scope_of: Vec::new(), registers: Vec::new(), frame_slots: 0 };
        let parameters =
            function.parameters.iter().enumerate().map(|(index, parameter)| (parameter, Meaning::Parameter(index)));
        for (declaration, meaning) in parameters.chain(function.results.iter().map(|result| (result, Meaning::Result)))
        {
            if declaration.space != StateSpace::Parameter || function.results.len() > 1 {
                return Err(Unsupported::Declaration(declaration.text.to_owned()));
            }
            names.scopes[0].meanings.insert(declaration.name, meaning);
        }
        let mut current = 0;
        for statement in &body.statements {
            let (name, meaning) = match statement {
                Statement::Label(name) => (name, Meaning::Label(names.scope_of.len())),
                Statement::Targets { name, targets, .. } => (name, Meaning::Targets(targets.clone())),
                Statement::Prototype { name, results, parameters, .. } => {
                    (name, Meaning::Prototype(results.clone(), parameters.clone()))
                }
                other => {
                    names.follow(other, &mut current)?;
                    continue;
                }
            };
            names.scopes[current].meanings.insert(name, meaning);
        }
        for (at, instruction) in body.instructions().enumerate() {
            let used =
                instruction.operands.iter().flat_map(Operand::names).chain(instruction.guard.map(|(name, _)| name));
            used.for_each(|name| names.bind(module, at, name));
            let mut types = instruction.element_types();
            let (first, second) = (types.next(), types.next());
            // With factors of halves, `wmma.mma` names only the types of its result and its addend.
            let inputs = second.or(first).filter(|_| instruction.opcode() != "wmma" || !instruction.has("mma"));
            for (index, operand) in
                instruction.operands.iter().enumerate().filter(|(_, operand)| !matches!(operand, Operand::Address(_)))
            {
                let ty = if index > 0 { inputs } else { first };
                operand.names().iter().for_each(|name| names.hint(at, name, ty));
            }
        }
        Ok(names)
    }

    /// Takes in a statement that opens or closes a scope, declares names, or is an instruction.
    fn follow(&mut self, statement: &Statement<'a>, current: &mut usize) -> Result<(), Unsupported> {
        match statement {
            Statement::Open => {
                self.scopes.push(Scope { parent: Some(*current), ..Scope::default() });
                *current = self.scopes.len() - 1;
            }
            Statement::Close => *current = self.scopes[*current].parent.unwrap_or(0),
            Statement::Instruction(_) => self.scope_of.push(*current),
            Statement::Declare(declarations) => {
                for declaration in declarations {
                    let meaning = match declaration.space {
                        StateSpace::Register if declaration.elements.is_none() => {
                            self.scopes[*current].declared.insert(declaration.name, declaration.clone());
                            continue;
                        }
                        StateSpace::Parameter => Meaning::ForCall(declaration.elements.is_none()),
                        StateSpace::Local if *current == 0 => Meaning::Own(declaration.clone(), Some(self.allocate(1))),
                        StateSpace::Shared if *current == 0 => Meaning::Own(declaration.clone(), None),
                        _ => return Err(Unsupported::Declaration(declaration.text.to_owned())),
                    };
                    self.scopes[*current].meanings.insert(declaration.name, meaning);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn allocate(&mut self, count: u32) -> Slot {
        self.frame_slots += count;
        Slot::frame(self.frame_slots - count)
    }

    fn chain(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.scope_of[at]), |scope| self.scopes[*scope].parent)
    }

    /// Gives a name that an instruction uses its meaning, unless it has one or is a special register.
    fn bind(&mut self, module: &Module, at: usize, name: &'a str) {
        let digits = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        for index in self.chain(at).collect::<Vec<_>>() {
            let scope = &self.scopes[index];
            if scope.meanings.contains_key(name) {
                return;
            }
            let in_family = |split| {
                scope
                    .declared
                    .get(&name[..split])
                    .filter(|family| name[split..].parse().is_ok_and(|number: u32| Some(number) < family.family))
            };
            let single = scope.declared.get(name).filter(|declared| declared.family.is_none());
            if let Some(ty) = single.or_else(|| (digits..name.len()).find_map(in_family)).map(|declared| declared.ty) {
                let bits = type_bits(ty).unwrap_or(64);
                let (slot, scalar) = (self.allocate(bits.div_ceil(64)), scalar_of(ty).filter(|_| !is_plain_bits(ty)));
                self.scopes[index].meanings.insert(name, Meaning::Register(self.registers.len()));
                return self.registers.push(Register { name, slot, bits, scalar, nested: index > 0 });
            }
        }
        if let Some(meaning) =
            module.variable(name).map(Meaning::Variable).or(module.function(name).map(Meaning::Function))
        {
            self.scopes[0].meanings.insert(name, meaning);
        }
    }

    /// Notes that an instruction of this type uses a name. A float says the most, and a signed integer the next most.
    fn hint(&mut self, at: usize, name: &str, ty: Option<&str>) {
        let Some((index, scalar)) =
            self.register_index(at, name).zip(ty.filter(|ty| !is_plain_bits(ty)).and_then(scalar_of))
        else {
            return;
        };
        let (register, weight) =
            (&mut self.registers[index], |scalar: Scalar| (scalar.is_float(), matches!(scalar, Scalar::Signed(_))));
        if scalar.bits() == register.bits && register.scalar.is_none_or(|known| weight(scalar) > weight(known)) {
            register.scalar = Some(scalar);
        }
    }

    /// What a name means at the instruction with this index.
    pub fn meaning(&self, at: usize, name: &str) -> Option<&Meaning<'a>> {
        self.chain(at).find_map(|scope| self.scopes[scope].meanings.get(name))
    }

    /// What a name means outside any braces, as it does in debug info.
    pub fn outermost(&self, name: &str) -> Option<&Meaning<'a>> {
        self.scopes[0].meanings.get(name)
    }

    /// The index of the register that a name means at an instruction.
    pub fn register_index(&self, at: usize, name: &str) -> Option<usize> {
        if let Meaning::Register(index) = self.meaning(at, name)? { Some(*index) } else { None }
    }

    /// Whether the call at an index goes through a pointer.
    pub fn is_indirect(&self, at: usize, call: &Instruction) -> bool {
        call.operands.iter().find_map(Operand::name).is_some_and(|name| self.register_index(at, name).is_some())
    }

    /// The instruction that a label names at an instruction.
    pub fn label(&self, at: usize, name: &str) -> Option<usize> {
        if let Meaning::Label(target) = self.meaning(at, name)? { Some(*target) } else { None }
    }

    /// The indices of the module's variables that the function names.
    pub fn module_variables(&self) -> impl Iterator<Item = usize> {
        self.scopes[0]
            .meanings
            .values()
            .filter_map(|meaning| if let Meaning::Variable(index) = meaning { Some(*index) } else { None })
    }

    /// The function's own variables, in the order of their names.
    pub fn own_variables(&self) -> impl Iterator<Item = (&Declaration<'a>, Option<Slot>)> {
        let own = self.scopes[0].meanings.values().filter_map(|meaning| {
            if let Meaning::Own(variable, slot) = meaning { Some((variable, *slot)) } else { None }
        });
        let mut own: Vec<_> = own.collect();
        own.sort_by_key(|(variable, _)| variable.name);
        own.into_iter()
    }

    /// The registers as the user sees them. Temporaries that share a name are numbered apart.
    pub fn model_registers(&self) -> Vec<model::Register> {
        let mut ordered: Vec<_> = self.registers.iter().collect();
        ordered.sort_by_key(|register| {
            (
                register.nested,
                register.name.trim_end_matches(|c: char| c.is_ascii_digit()),
                register.name.len(),
                register.name,
            )
        });
        let mut seen = FxHashMap::default();
        let show = |register: &Register<'a>| {
            let name = register.name.trim_start_matches('%');
            let name = match *seen.entry(name).and_modify(|count| *count += 1).or_insert(1) {
                1 => name.to_owned(),
                count => format!("{name}_{count}"),
            };
            let scalar = register.scalar.unwrap_or(Scalar::Unsigned(register.bits.min(64) as u8));
            model::Register {
                name,
                slot: register.slot,
                slots: register.bits.div_ceil(64),
                scalar,
                packed: register.bits > 64,
            }
        };
        ordered.into_iter().map(show).collect()
    }
}
