//! Decides where variables live, and finds the pointers whose targets are known before the kernel runs.
//!
//! A device gives private and local variables addresses of its own choosing, which a generic pointer does not tell
//! apart. So the twin keeps each kind in one array, its arena, and the trace knows an address's space from two ranges.
//! A private variable whose address does not escape stays outside the arena. Such a variable is "followed": the trace
//! keeps its value in slots, and nothing is logged for it.

use gtrace_format::model::Class;
use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use super::operands::is_atomic;
use super::stores::sole_variables;
use crate::backends::opencl::Refusal;
use crate::isa::spirv::{Function, Id, Instruction, Module, SpirvError, Type};

/// The most scalars that a variable may have and still be followed in slots.
const MAX_FOLLOWED: usize = 32;
/// The alignment of both arenas, which is that of OpenCL's widest type.
pub const ARENA_ALIGNMENT: u64 = 128;

/// A pointer into a known variable, at a known offset unless it is `None`.
#[derive(Clone, Copy)]
pub struct DerivedPointer {
    pub variable: Id,
    pub offset: Option<u64>,
}

/// The offset that an access chain adds: a constant, and indexes with their strides.
pub fn chain_terms(module: &Module, chain: &Instruction) -> Result<(u64, Vec<(Id, u64)>), Refusal> {
    let (mut ty, mut constant, mut terms) = (module.pointee(chain.at(0)), 0u64, Vec::new());
    let steps_over = matches!(chain.op, Op::PtrAccessChain | Op::InBoundsPtrAccessChain);
    for (position, &index) in chain.from(1).iter().enumerate() {
        let unused = 64 - 8 * module.size(module.type_of(index)).min(8) as u32;
        let known = module.constant(index).map(|value| ((value << unused) as i64 >> unused) as u64);
        if !(steps_over && position == 0) {
            let is_struct = matches!(module.ty(ty), Type::Struct(_));
            let (part, offset) = module.part(ty, if is_struct { known.ok_or(SpirvError::Malformed)? } else { 0 })?;
            (ty, constant) = (part, constant.wrapping_add(offset));
            if is_struct {
                continue;
            }
        }
        match known {
            Some(value) => constant = constant.wrapping_add(value.wrapping_mul(module.size(ty))),
            None => terms.push((index, module.size(ty))),
        }
    }
    Ok((constant, terms))
}

pub fn is_chain(op: Op) -> bool {
    matches!(op, Op::AccessChain | Op::InBoundsAccessChain | Op::PtrAccessChain | Op::InBoundsPtrAccessChain)
}

/// Whether a parameter points to a copy that the callee owns.
pub fn is_by_value(module: &Module, parameter: Id) -> bool {
    let by_value = [Decoration::FuncParamAttr as u32, rspirv::spirv::FunctionParameterAttribute::ByVal as u32];
    module.decorations(parameter).iter().any(|words| words[..] == by_value)
}

/// Whether an instruction makes a pointer from a number, or loads one from memory that may not be private.
pub fn makes_pointer(module: &Module, code: &Instruction) -> bool {
    let is_private = |pointer| module.pointer(pointer).is_some_and(|(class, _)| class == StorageClass::Function);
    code.op == Op::ConvertUToPtr || code.op == Op::Load && module.pointer(code.id).is_some() && !is_private(code.at(0))
}

/// The variables of one kernel.
#[derive(Default)]
pub struct Places {
    pub derived: FxHashMap<Id, DerivedPointer>,
    /// The constants and variables outside functions that the kernel uses, in the module's order.
    pub used_globals: Vec<Id>,
    /// The address of each private variable. Those in the arena come first.
    pub private: FxHashMap<Id, u64>,
    pub private_bytes: u64,
    /// The private variables that stay outside the arena.
    pub followed: FxHashSet<Id>,
    /// The address of each local variable and argument.
    pub local: FxHashMap<Id, u64>,
    pub local_bytes: u64,
    /// The class of an access through each pointer that can point into only one variable of an arena.
    confined: FxHashMap<Id, Class>,
    /// The pointers to an array that is a member of the struct which they were made from.
    member_arrays: FxHashSet<Id>,
}

/// Gives the next `size` bytes of an arena that ends at `end`.
fn allot(end: &mut u64, size: u64, alignment: u64) -> u64 {
    let start = end.next_multiple_of(alignment.clamp(1, ARENA_ALIGNMENT));
    *end = start + size;
    start
}

fn allot_variable(module: &Module, end: &mut u64, variable: Id) -> u64 {
    let (size, natural) = module.layout(module.pointee(variable));
    let asked = module.decoration(variable, Decoration::Alignment).and_then(<[u32]>::first);
    allot(end, size, natural.max(asked.map_or(1, |asked| (*asked).into())))
}

impl Places {
    /// `local_arguments` are the kernel's parameters that point to local memory, with the size of each.
    pub fn new(module: &Module, functions: &[&Function], local_arguments: &[(Id, u64)]) -> Result<Self, Refusal> {
        let mut places = Self::default();
        let code = || functions.iter().flat_map(|function| function.code()).filter(|code| !module.is_debug(code));
        places.place_globals(module, code().flat_map(|code| module.inputs(code)).collect())?;
        for (argument, size) in local_arguments {
            let natural = module.layout(module.pointee(*argument)).1;
            places.local.insert(*argument, allot(&mut places.local_bytes, *size, natural.max(ARENA_ALIGNMENT)));
        }
        let defined = functions.iter().filter(|function| !function.blocks.is_empty());
        let copies = defined.flat_map(|function| &function.parameters).filter(|p| is_by_value(module, p.id));
        let variables: Vec<Id> = copies.chain(code().filter(|code| code.op == Op::Variable)).map(|v| v.id).collect();
        places
            .derived
            .extend(variables.iter().map(|&variable| (variable, DerivedPointer { variable, offset: Some(0) })));
        code().try_for_each(|code| places.derive(module, code))?;
        let small = |id: &Id| module.leaves(module.pointee(*id)).is_ok_and(|leaves| leaves.len() <= MAX_FOLLOWED);
        places.followed = variables.iter().copied().filter(|id| !is_by_value(module, *id) && small(id)).collect();
        code().for_each(|code| places.note_escapes(module, code));

        let (followed, in_arena): (Vec<Id>, Vec<Id>) = variables.iter().partition(|id| places.followed.contains(id));
        let mut end = 0;
        places.private.extend(in_arena.iter().map(|id| (*id, allot_variable(module, &mut end, *id))));
        places.private_bytes = end;
        // Far enough away that no overrun of the arena looks like a write to one of these.
        end += 1 << 24;
        places.private.extend(followed.iter().map(|id| (*id, allot_variable(module, &mut end, *id))));
        Ok(places)
    }

    /// Finds the pointers that are confined to one variable, in the kernel whose own function is `root`.
    pub fn confine(
        &mut self,
        module: &Module,
        root: &Function,
        functions: &[&Function],
        local_arguments: &[(Id, u64)],
    ) {
        for (pointer, variable) in sole_variables(module, root, functions) {
            let private = self.private.get(&variable).filter(|_| !self.followed.contains(&variable));
            let Some(&start) = private.or(self.local.get(&variable)) else { continue };
            let argument = local_arguments.iter().find(|(argument, _)| *argument == variable);
            let size = argument.map_or_else(|| module.size(module.pointee(variable)), |(_, size)| *size);
            if size > 0 {
                self.confined.insert(pointer, Class::Confined { start, size });
            }
        }
        functions.iter().flat_map(|function| function.code()).for_each(|code| _ = self.confine_to_member(module, code));
    }

    /// Narrows the bounds of a pointer to an element, if its array is at a known place in a struct.
    fn confine_to_member(&mut self, module: &Module, code: &Instruction) -> Option<()> {
        let steps_over = matches!(code.op, Op::PtrAccessChain | Op::InBoundsPtrAccessChain);
        let array = Some(code.at(0))
            .filter(|_| is_chain(code.op) && (!steps_over || module.constant(code.at(1)) == Some(0)))?;
        let &DerivedPointer { offset, .. } =
            self.derived.get(&array).filter(|_| self.member_arrays.contains(&array))?;
        let Class::Confined { start, size } = self.confined.get_mut(&code.id)? else { return None };
        (*start, *size) = (start.wrapping_add(offset?), module.size(module.pointee(array)));
        Some(())
    }

    /// The class of an instruction, if it is an access that is confined to one variable.
    pub fn confinement(&self, code: &Instruction) -> Option<Class> {
        let is_access = matches!(code.op, Op::Load | Op::Store) || is_atomic(code.op);
        self.confined.get(&code.at(0)).filter(|_| is_access).cloned()
    }

    fn place_globals(&mut self, module: &Module, mut used: FxHashSet<Id>) -> Result<(), Refusal> {
        for global in module.globals.iter().rev() {
            if used.contains(&global.id) {
                used.extend(module.inputs(global));
            }
        }
        for global in module.globals.iter().filter(|global| used.contains(&global.id)) {
            self.used_globals.push(global.id);
            match global.op {
                Op::SpecConstantOp => self.derive(module, &global.folded().ok_or(SpirvError::Malformed)?)?,
                Op::ConstantFunctionPointerINTEL => return Err(Refusal::Unsupported(global.op)),
                Op::Variable => {
                    self.derived.insert(global.id, DerivedPointer { variable: global.id, offset: Some(0) });
                    let fixed = [Decoration::Constant, Decoration::BuiltIn];
                    let fixed = fixed.iter().any(|mark| module.decoration(global.id, *mark).is_some());
                    if global.at(0) == StorageClass::Workgroup as u32 {
                        self.local.insert(global.id, allot_variable(module, &mut self.local_bytes, global.id));
                    } else if global.at(0) == StorageClass::CrossWorkgroup as u32 && !fixed {
                        return Err(Refusal::ProgramVariable(module.name(global.id)));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn derive(&mut self, module: &Module, code: &Instruction) -> Result<(), Refusal> {
        let Some(&base) = self.derived.get(&code.at(0)).filter(|_| module.pointer(code.id).is_some()) else {
            return Ok(());
        };
        if is_chain(code.op) {
            let (constant, terms) = chain_terms(module, code)?;
            let offset = base.offset.filter(|_| terms.is_empty()).map(|offset| offset.wrapping_add(constant));
            self.derived.insert(code.id, DerivedPointer { offset, ..base });
            let [from, to] = [code.at(0), code.id].map(|pointer| module.ty(module.pointee(pointer)));
            if let (Type::Struct(members), Type::Array(_, 2..)) = (from, to)
                && members.contains(&module.pointee(code.id))
            {
                self.member_arrays.insert(code.id);
            }
        } else if matches!(code.op, Op::Bitcast | Op::PtrCastToGeneric | Op::GenericCastToPtr | Op::CopyObject) {
            self.derived.insert(code.id, base);
        }
        Ok(())
    }

    /// Stops following the variables that an instruction uses other than to load or store whole scalars.
    fn note_escapes(&mut self, module: &Module, code: &Instruction) {
        for (position, input) in module.inputs(code).into_iter().enumerate() {
            let Some(&DerivedPointer { variable, .. }) = self.derived.get(&input) else { continue };
            let harmless = match code.op {
                Op::Load | Op::Store => position == 0 && self.leaves_at(module, input).is_some(),
                Op::LifetimeStart | Op::LifetimeStop => true,
                _ => position == 0 && self.derived.get(&code.id).is_some_and(|to| to.variable == variable),
            };
            if !harmless {
                self.followed.remove(&variable);
            }
        }
    }

    /// The followed variable that a pointer is in, and which of its scalars it points to.
    pub fn leaves_at(&self, module: &Module, pointer: Id) -> Option<(Id, Vec<usize>)> {
        let &DerivedPointer { variable, offset } = self.derived.get(&pointer).filter(|_| self.is_followed(pointer))?;
        let (all, offset) = (module.leaves(module.pointee(variable)).ok()?, offset?);
        let wanted = module.leaves(module.pointee(pointer)).ok()?;
        let found = wanted.iter().map(|leaf| {
            let wanted = (offset.wrapping_add(leaf.offset), leaf.scalar.bits());
            all.iter().position(|own| (own.offset, own.scalar.bits()) == wanted)
        });
        Some((variable, found.collect::<Option<_>>()?))
    }

    pub fn is_followed(&self, pointer: Id) -> bool {
        self.derived.get(&pointer).is_some_and(|derived| self.followed.contains(&derived.variable))
    }

    /// The built-in variable that a pointer is in. Such a pointer has no address that could be logged.
    pub fn built_in(&self, module: &Module, pointer: Id) -> Option<BuiltIn> {
        BuiltIn::from_u32(*module.decoration(self.derived.get(&pointer)?.variable, Decoration::BuiltIn)?.first()?)
    }
}
