//! Finds what can be told of a kernel without rewriting it.

use gtrace_format::model::Scalar;
use rspirv::spirv::{AccessQualifier, FunctionControl, Op, StorageClass};

use super::arrays::{GivenArray, given_arrays};
use super::places::is_by_value;
use super::program::{UNKNOWN, registers};
use super::rounding::{self, FloatFreedom};
use super::stores::{GlobalStores, global_stores};
use super::{flow, symbols, synchronize, waiting};
use crate::backends::opencl::Refusal;
use crate::isa::spirv::{Function, Id, Instruction, Module};

/// A kernel is large if it has more blocks than this with every call inlined.
const LARGE_BLOCKS: u64 = 64;

/// What a kernel declares of one parameter.
pub struct DeclaredParameter {
    /// Its type, if it is a number or a pointer.
    pub scalar: Option<Scalar>,
    /// The type of what it points to in global memory, if that is single floats.
    pub pointee: Option<Scalar>,
}

/// The type of the floats in global memory that a parameter points to. SPIR-V does not say whether integers are signed.
pub fn pointee_of(module: &Module, parameter: Id) -> Option<Scalar> {
    let (_, element) = module.pointer(parameter).filter(|(class, _)| *class == StorageClass::CrossWorkgroup)?;
    match &module.leaves(element).ok()?[..] {
        [only] if only.path.is_empty() => Some(only.scalar).filter(|scalar| scalar.is_float()),
        _ => None,
    }
}

fn declared(module: &Module, parameter: &Instruction) -> DeclaredParameter {
    let leaves = module.leaves(parameter.ty).ok().filter(|_| !is_by_value(module, parameter.id));
    let scalar = match leaves.as_deref() {
        Some(leaves @ [only]) if only.path.is_empty() => Some(registers(0, leaves, &[UNKNOWN])[0].scalar),
        _ => None,
    };
    DeclaredParameter { scalar, pointee: pointee_of(module, parameter.id) }
}

/// What can be told of a kernel without rewriting it.
pub struct Survey {
    pub has_lines: bool,
    pub uses_sub_groups: bool,
    /// Whether what it does may depend on the size of its work-groups.
    pub uses_groups: bool,
    /// Whether its compiler marked it as not to be optimised.
    pub is_unoptimized: bool,
    /// Whether a runtime would take seconds or more to optimise its twin in full.
    pub is_large: bool,
    pub float_freedom: FloatFreedom,
    /// Whether it has an atomic or volatile load of global memory, by which one work-group may see another's work.
    pub observes_others: bool,
    /// Whether it has an atomic or volatile load of global memory in a loop, by which it may wait.
    pub polls: bool,
    /// Whether it calls a function of the user's that its module does not define.
    pub imports_user_code: bool,
    /// Whether it has an image that it both reads and writes.
    pub updates_image: bool,
    /// Which arguments point to local memory.
    pub local_arguments: Vec<usize>,
    pub parameters: Vec<DeclaredParameter>,
    pub stores: GlobalStores,
    arrays: Vec<GivenArray>,
}

impl Survey {
    /// The array that a name means. Of several, it is the first that the kernel stores to.
    pub fn array_named(&self, name: &str) -> Option<&GivenArray> {
        let named = self.arrays.iter().filter(|array| array.has_name(name));
        named.min_by_key(|array| !self.stores.traced.contains_key(&array.pointer))
    }
}

pub fn survey(module: &Module, kernel: Id) -> Result<Survey, Refusal> {
    let root = flow::unwrap_kernel(module, kernel)?;
    let functions = flow::callees_first(module, root)?;
    let code = || functions.iter().flat_map(|function| function.code());
    let is_local = |index: &usize| {
        module.pointer(root.parameters[*index].id).is_some_and(|(class, _)| class == StorageClass::Workgroup)
    };
    let is_user_import = |function: &&Function| {
        let name = || module.name(function.head.id);
        function.blocks.is_empty() && !name().starts_with("__") && !name().contains("__spirv") && name() != "printf"
    };
    let is_read_write_image =
        |ty: &Instruction| ty.op == Op::TypeImage && ty.at(7) == AccessQualifier::ReadWrite as u32;
    Ok(Survey {
        float_freedom: rounding::float_freedom(module, &functions),
        parameters: root.parameters.iter().map(|parameter| declared(module, parameter)).collect(),
        stores: global_stores(module, root, &functions),
        arrays: given_arrays(module, root),
        observes_others: code().any(|code| waiting::observes_others(module, code)),
        polls: waiting::polls(module, &functions),
        imports_user_code: functions.iter().any(is_user_import),
        updates_image: root
            .parameters
            .iter()
            .filter_map(|parameter| module.global(parameter.ty))
            .any(is_read_write_image),
        has_lines: code().any(|code| symbols::is_line(module, code)),
        uses_sub_groups: code().any(|code| !module.is_debug(code) && synchronize::involves_sub_group(module, code)),
        uses_groups: code().any(|code| !module.is_debug(code) && synchronize::involves_group(module, code)),
        is_unoptimized: root.head.at(0) & FunctionControl::OPT_NONE_EXT.bits() != 0,
        is_large: flow::inlined_blocks(&functions) > LARGE_BLOCKS,
        local_arguments: (0..root.parameters.len()).filter(is_local).collect(),
    })
}
