//! Says what each PTX instruction means in the trace model, and what its twin must log to that end.
//!
//! A [`Unit`] is a kernel and all that it calls. `names` resolves a function's registers, `flow` finds what may be
//! undefined or fused, `recipes`, `memory`, `transfers` and `control` give the steps of each family of opcodes, and `stretches`
//! cuts the code into the pieces that each make one record of the log.

mod context;
mod control;
pub mod flow;
mod meaning;
mod memory;
mod names;
mod recipes;
mod stretches;
mod transfers;

use gtrace_format::model::{self, FunctionId, Guard, InstructionId, Op, Program, Slot, Space, Window};
use rustc_hash::FxHashMap;

use self::context::Context;
pub use self::context::{Logged, Role, Source};
pub use self::flow::Resunk;
pub use self::names::{Meaning, Names, Register, scalar_of};
pub use self::stretches::{Opening, Row, Stretch};
use super::fusion::InstructionIndex;
use super::stores::Stores;
use crate::isa::ptx::{self, Body, Declaration, Module, StateSpace, SyntaxError};
pub use crate::isa::transfer::{Queue, Transfer};

/// Why a kernel cannot be rewritten.
#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("its PTX has no body for it")]
    Missing,
    #[error("gtrace does not know the instruction `{0}`")]
    Instruction(String),
    #[error("its PTX has the declaration `{0}`, which gtrace cannot follow")]
    Declaration(String),
    #[error("it uses `{0}`, whose address the driver does not give out")]
    Unshared(String),
    #[error("it launches kernels from the device")]
    Launches,
    #[error("it needs PTX 6.3 for sm_70 or later, and has PTX {0}.{1} for {2}")]
    TooOld(u32, u32, String),
}

/// What a lane slot holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LaneUse {
    /// The generic address of address 0 of a space.
    Base(Base),
    Scratch(u32),
    /// The bytes of an argument of a call that start at an offset.
    Argument(usize, i64),
    /// The same, of its result.
    Result(i64),
    /// The address of a variable of the module, or a shared one of a function, by its name.
    Address(String),
}

/// A space that generic addresses reach into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Local,
    Shared,
    Constant,
    /// The kernel's parameters, for a `__grid_constant__` one.
    Parameter,
}

impl Base {
    /// Its name in PTX.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Shared => "shared",
            Self::Constant => "const",
            Self::Parameter => "param",
        }
    }
}

/// Gives out lane slots as they are needed, since each one costs every warp that is replayed.
#[derive(Default)]
pub struct Lanes(FxHashMap<LaneUse, u32>);

impl Lanes {
    fn slot(&mut self, purpose: LaneUse) -> Slot {
        let next = self.0.len() as u32;
        Slot::lane(*self.0.entry(purpose).or_insert(next))
    }

    /// The slot for a purpose, if the code needed one.
    pub fn find(&self, purpose: &LaneUse) -> Option<Slot> {
        self.0.get(purpose).copied().map(Slot::lane)
    }
}

/// One instruction, lowered.
pub struct Lowered<'a> {
    pub role: Role,
    /// What the twin logs before the instruction: the addresses that a function's first instruction brings.
    pub before: Vec<Logged<'a>>,
    /// What it logs after.
    pub after: Vec<Logged<'a>>,
    /// The record that starts here.
    pub opening: Option<Opening>,
    /// The row of its record at which its values start. A stretch follows jumps, so the order of the text does not tell.
    pub word: u32,
    /// Its meaning, with no line or scope yet.
    pub model: model::Instruction,
    /// Whether it is a `mov`.
    pub is_move: bool,
}

/// One function of a unit.
pub struct Routine<'a> {
    /// Its index in the module.
    pub index: usize,
    pub body: Body<'a>,
    pub names: Names<'a>,
    /// The id of its first instruction.
    pub first: InstructionId,
    pub code: Vec<Lowered<'a>>,
    /// Products that the twin computes again, so that ptxas fuses them as it does in the original.
    pub resunk: Vec<Resunk>,
    /// The pieces of its result: offset, size and slot.
    pub result: Vec<(i64, u64, Slot)>,
}

impl Routine<'_> {
    /// For each instruction, those that can come next.
    pub fn successors(&self) -> Vec<Vec<usize>> {
        let next = |(at, instruction): (usize, &ptx::Instruction)| {
            let falls = (instruction.guard.is_some() || !flow::is_jump(instruction)).then_some(at + 1);
            let all = flow::targets(instruction, &self.names, at).into_iter().chain(falls);
            all.filter(|next| *next < self.code.len()).collect()
        };
        self.body.instructions().enumerate().map(next).collect()
    }
}

/// A kernel and everything that it can call.
pub struct Unit<'a> {
    pub module: &'a Module<'a>,
    /// The kernel comes first.
    pub routines: Vec<Routine<'a>>,
    /// The functions that an indirect call may reach, by their indices in the module.
    pub indirect: Vec<usize>,
    /// The variables of the module that the code names, by their indices.
    pub variables: Vec<usize>,
    pub lanes: Lanes,
    pub stretches: Vec<Stretch>,
    /// Whether the stack's depth has no bound that ptxas can know.
    pub recursive: bool,
    /// Whether the code writes memory in ways that the trace cannot place.
    pub writes_unseen: bool,
    /// The sums whose rounding the twin states, since ptxas would otherwise not round them as in the original.
    pub pins: FxHashMap<InstructionIndex, Pin>,
    /// The stores that the twin tests. There are none until they have been analysed.
    pub stores: Stores,
    /// Whether those tests must have no branch, since ptxas would otherwise not round as in the original.
    pub has_straight_tests: bool,
}

/// How a sum must round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pin {
    /// Both terms are rounded before they are added.
    Rounded,
    /// Term 0 or term 1 is a product that is not rounded. `way` has the index of its `mul`, and then those of the
    /// copies and negations that lead to the sum.
    Fused { term: usize, way: Vec<usize> },
}

/// The address of an instruction of the function with this index in its module.
pub fn code_address(function: usize, instruction: usize) -> u64 {
    ((function as u64 + 1) << 24) + 16 * instruction as u64
}

/// Where each parameter of a kernel starts.
pub fn parameter_offsets(parameters: &[Declaration]) -> Vec<u32> {
    let mut end = 0u32;
    let place = |parameter: &Declaration| {
        let start = end.next_multiple_of(parameter.align.max(1));
        end = start.saturating_add(parameter.size() as u32);
        start
    };
    parameters.iter().map(place).collect()
}

/// Whether any code of the module calls through a pointer.
pub fn calls_indirectly(ptx: &str) -> bool {
    ptx.contains(".callprototype") || ptx.contains(".calltargets")
}

/// Whether a function is one by which the device runtime launches a kernel or a graph.
pub fn is_device_launch(name: &str) -> bool {
    let name = name.trim_start_matches("__cudaCDP2").trim_start_matches("cuda");
    name.starts_with("LaunchDevice") || name == "GraphLaunch"
}

/// The device functions whose addresses the module takes.
fn address_taken(module: &Module) -> Result<Vec<usize>, SyntaxError> {
    let mut names: Vec<&str> =
        module.variables.iter().flat_map(|variable| variable.refers_to.iter().copied()).collect();
    for function in &module.functions {
        for statement in module.body(function)?.statements {
            match statement {
                ptx::Statement::Instruction(found) if found.opcode() != "call" => {
                    names.extend(found.operands.iter().flat_map(ptx::Operand::names))
                }
                ptx::Statement::Targets { targets, .. } => names.extend(targets),
                _ => {}
            }
        }
    }
    let callable = |index: &usize| !module.functions[*index].kernel && module.functions[*index].body.is_some();
    let mut taken: Vec<usize> = names.into_iter().filter_map(|name| module.function(name)).filter(callable).collect();
    taken.sort_unstable();
    taken.dedup();
    Ok(taken)
}

impl<'a> Unit<'a> {
    /// Lowers a kernel. With `full`, computed values are logged too.
    pub fn new(module: &'a Module<'a>, kernel: &str, full: bool) -> Result<Self, Unsupported> {
        if module.version < (6, 3) || module.architecture() < 70 {
            return Err(Unsupported::TooOld(module.version.0, module.version.1, module.target.to_owned()));
        }
        let kernel = module.function(kernel).filter(|index| module.functions[*index].body.is_some());
        let mut unit = Self {
            module,
            routines: Vec::new(),
            indirect: if calls_indirectly(module.text) { address_taken(module)? } else { Vec::new() },
            variables: Vec::new(),
            lanes: Lanes::default(),
            stretches: Vec::new(),
            recursive: false,
            writes_unseen: false,
            pins: FxHashMap::default(),
            stores: Stores::default(),
            has_straight_tests: false,
        };
        unit.gather(kernel.ok_or(Unsupported::Missing)?)?;
        let mut first = 0;
        for index in 0..unit.routines.len() {
            unit.routines[index].first = InstructionId(first);
            unit.lower(index, full)?;
            stretches::cut(&mut unit.routines[index], &mut unit.stretches);
            first += unit.routines[index].code.len() as u32;
        }
        Ok(unit)
    }

    /// Reads the kernel and each function that it reaches.
    fn gather(&mut self, kernel: usize) -> Result<(), Unsupported> {
        let (mut order, mut callees) = (vec![kernel], FxHashMap::default());
        while let Some(&index) = order.get(self.routines.len()) {
            let function = &self.module.functions[index];
            let mut body = self.module.body(function)?;
            if !body
                .instructions()
                .last()
                .is_some_and(|last| last.guard.is_none() && matches!(last.opcode(), "ret" | "bra" | "exit"))
            {
                // Control can run off the end, which returns.
                body.statements.push(ptx::Statement::Instruction(ptx::Instruction {
                    guard: None,
                    words: vec!["ret"],
                    operands: Vec::new(),
                }));
            }
            let launches = |operand: &ptx::Operand| operand.name().is_some_and(is_device_launch);
            if body.instructions().any(|found| found.opcode() == "call" && found.operands.iter().any(launches)) {
                return Err(Unsupported::Launches);
            }
            let names = Names::resolve(self.module, function, &body)?;
            let calls = body.instructions().enumerate().filter(|(_, found)| found.opcode() == "call");
            let called: Vec<usize> = calls.flat_map(|(at, call)| self.callees(&names, at, call)).collect();
            for callee in &called {
                if !callees.contains_key(callee) && !order[self.routines.len()..].contains(callee) {
                    order.push(*callee);
                }
            }
            callees.insert(index, called);
            self.variables.extend(names.module_variables());
            let (code, resunk, result) = Default::default();
            self.routines.push(Routine { index, body, names, first: InstructionId(0), code, resunk, result });
        }
        self.variables.sort_unstable();
        self.variables.dedup();
        // Functions that call only finished ones are finished. Whatever is left lies on a cycle, or calls into one.
        while let leaves @ [_, ..] = &callees
            .iter()
            .filter(|(_, called)| called.iter().all(|callee| !callees.contains_key(callee)))
            .map(|(index, _)| *index)
            .collect::<Vec<_>>()[..]
        {
            leaves.iter().for_each(|leaf| drop(callees.remove(leaf)));
        }
        self.recursive = !callees.is_empty() || !self.indirect.is_empty();
        Ok(())
    }

    /// The functions with bodies that the call at this index of a function may reach.
    pub fn callees(&self, names: &Names, at: usize, call: &ptx::Instruction) -> Vec<usize> {
        let sizes = |declarations: &[Declaration]| declarations.iter().map(Declaration::size).collect::<Vec<_>>();
        let meanings = call.operands.iter().filter_map(|operand| names.meaning(at, operand.name()?));
        let reached = meanings.flat_map(|meaning| match meaning {
            Meaning::Function(index) => vec![*index],
            Meaning::Targets(targets) => targets.iter().filter_map(|name| self.module.function(name)).collect(),
            Meaning::Prototype(results, parameters) => {
                let fits = |function: &ptx::Function| {
                    sizes(&function.results) == *results && sizes(&function.parameters) == *parameters
                };
                self.indirect.iter().copied().filter(|index| fits(&self.module.functions[*index])).collect()
            }
            _ => Vec::new(),
        });
        reached.filter(|index| self.module.functions[*index].body.is_some()).collect()
    }

    fn lower(&mut self, index: usize, full: bool) -> Result<(), Unsupported> {
        let routine = &mut self.routines[index];
        let (function, code) = (&self.module.functions[routine.index], routine.body.instructions().collect::<Vec<_>>());
        let flow = flow::Flow::analyse(&code, &routine.names, function, !self.module.debug);
        for (at, instruction) in code.iter().enumerate() {
            let mut context =
                Context::new(self.module, function, &routine.names, &flow, &code, at, &mut self.lanes, full);
            if at == 0 {
                if index == 0 {
                    context.log_bases();
                    self.variables
                        .iter()
                        .for_each(|variable| context.log_address(&self.module.variables[*variable], None));
                }
                routine.names.own_variables().for_each(|(variable, slot)| context.log_address(variable, slot));
            }
            let before = std::mem::take(&mut context.logs);
            // The steps so far belong to no instruction, and would be lost under a guard.
            let guard = instruction
                .guard
                .and_then(|(name, negated)| Some(Guard { slot: context.register(name)?.slot, negated }));
            let role = context
                .lower()
                .filter(|_| guard.is_some() == instruction.guard.is_some() && (before.is_empty() || guard.is_none()));
            let role = role.ok_or_else(|| Unsupported::Instruction(instruction.to_string()))?;
            self.writes_unseen |= context.writes_unseen;
            routine.result.append(&mut context.result);
            let logs = context.ops.iter().any(|op| matches!(op, Op::Log(..) | Op::Forget(_)));
            let model = model::Instruction {
                function: FunctionId(index as u32),
                address: code_address(routine.index, at),
                text: instruction.to_string().into(),
                class: context.class(),
                guard,
                reads: if logs { context.reads() } else { Vec::new() },
                floats: context.floats().filter(|_| logs),
                ops: context.ops,
                ..Default::default()
            };
            let is_move = instruction.opcode() == "mov";
            routine.code.push(Lowered { is_move, role, before, after: context.logs, opening: None, word: 0, model });
        }
        routine.resunk = flow.resunk;
        Ok(())
    }

    /// The program, with no symbols yet.
    pub fn program(&self) -> Program {
        // A cluster has up to 16 blocks, each with 16 MiB of addresses.
        let shared = if self.module.architecture() >= 90 { 1 << 28 } else { 1 << 24 };
        let parameters = &self.module.functions[self.routines[0].index].parameters;
        let end = parameters.iter().zip(parameter_offsets(parameters)).next_back();
        let windows = [
            (Space::Local, Base::Local, 1 << 24),
            (Space::Shared, Base::Shared, shared),
            (Space::Parameter, Base::Parameter, end.map_or(0, |(last, offset)| u64::from(offset) + last.size())),
        ];
        let window = |(space, base, size)| Some(Window { space, start: self.lanes.find(&LaneUse::Base(base))?, size });
        let function = |routine: &Routine| model::Function {
            name: crate::dwarf::demangle(self.module.functions[routine.index].name),
            linkage_name: self.module.functions[routine.index].name.to_owned(),
            address: code_address(routine.index, 0),
            body_address: code_address(routine.index, 0),
            frame_slots: routine.names.frame_slots,
            registers: routine.names.model_registers(),
            ..model::Function::default()
        };
        Program {
            functions: self.routines.iter().map(function).collect(),
            instructions: self
                .routines
                .iter()
                .flat_map(|routine| &routine.code)
                .map(|lowered| lowered.model.clone())
                .collect(),
            lane_slots: self.lanes.0.len() as u32,
            windows: windows.into_iter().filter_map(window).collect(),
            ..Program::default()
        }
    }

    /// Whether any of its calls goes through a pointer.
    pub fn calls_through_pointers(&self) -> bool {
        self.routines.iter().any(|routine| {
            let mut calls = routine.body.instructions().enumerate().filter(|(_, found)| found.opcode() == "call");
            calls.any(|(at, call)| routine.names.is_indirect(at, call))
        })
    }

    /// The variables in global and constant memory that the code names.
    pub fn device_variables(&self) -> impl Iterator<Item = &'a Declaration<'a>> {
        let variables = self.variables.iter().map(|index| &self.module.variables[*index]);
        variables.filter(|variable| matches!(variable.space, StateSpace::Global | StateSpace::Constant))
    }
}
