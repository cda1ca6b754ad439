//! Rewrites one kernel into its twin, which logs, and into the trace's program, which says what the log means.
//!
//! One pass makes both. Each SPIR-V instruction becomes an instruction of the trace, whose results are either computed
//! by recipes or logged by code that is added to the twin. [`program`] and [`twin`] each write one output, and
//! [`writers`] keeps the two in step. [`function`] walks the code, and hands each instruction to the module for its kind.

mod addresses;
mod arenas;
mod arrays;
mod assemble;
mod compute;
mod copies;
mod debug_types;
mod entry;
mod flow;
mod function;
mod groups;
mod imports;
mod logging;
mod memory;
mod numba;
mod operands;
mod parameters;
mod places;
mod program;
mod recipes;
mod redirect;
mod rounding;
mod shadow_table;
mod stores;
mod survey;
mod symbols;
mod synchronize;
mod target;
mod twin;
mod variables;
mod waiting;
mod writers;

use gtrace_format::model::{InstructionId, Program};
use rspirv::spirv::{FunctionControl, Op};

use self::assemble::ModuleAssembler;
use self::function::{Callees, FunctionRewriter};
pub use self::parameters::{GLOBAL_OFFSET, ParameterLayout, Passing};
use self::places::Places;
use self::program::ProgramWriter;
pub use self::rounding::FloatFreedom;
pub use self::stores::{GivenPointer, StoredType};
pub use self::survey::{Survey, survey};
pub use self::symbols::tidy;
pub use self::target::{GroupChoice, LeftOut, SubGroups, TwinMemory, TwinTarget};
use self::twin::TwinWriter;
use self::writers::Writers;
use super::spans::CodeSpan;
use super::{BlockRange, Refusal};
use crate::isa::spirv::{Emitter, Function, Id, Module};

/// A rewritten kernel.
pub struct Rewritten {
    /// The twin's module. Its kernel has the same name, and takes the log and the launch's number after its own
    /// arguments.
    pub spirv: Vec<u8>,
    pub program: Program,
    pub spans: Vec<CodeSpan>,
    pub parameters: ParameterLayout,
    pub local_bytes: u64,
    /// Whether the runtime must find functions in the program's other modules.
    pub has_imports: bool,
    /// The calls by which a failed assertion ends the program.
    pub aborts: Vec<InstructionId>,
    pub writes_images: bool,
    /// Whether it gives another module's function a pointer through which that may write global memory.
    pub lends_pointers: bool,
    /// Whether it may reach memory that no argument points to.
    pub follows_pointers: bool,
}

/// The start of a twin's code: the functions that it imports.
fn declare_imports(module: &Module, functions: &[&Function]) -> Emitter {
    let mut emit = Emitter::new(module);
    for import in functions.iter().filter(|function| function.blocks.is_empty()) {
        emit.code.extend([&import.head].into_iter().chain(&import.parameters).cloned());
        emit.act(Op::FunctionEnd, &[]);
    }
    emit
}

/// Rewrites a kernel so that these blocks log (all, if none is given).
pub fn rewrite(
    module: &Module,
    (name, kernel): (&str, Id),
    survey: &Survey,
    target: &TwinTarget,
    blocks: &[BlockRange],
    full: bool,
) -> Result<Rewritten, Refusal> {
    let root = flow::unwrap_kernel(module, kernel)?;
    let functions = flow::callees_first(module, root)?;
    let local_ids = survey.local_arguments.iter().map(|index| root.parameters[*index].id);
    let local_arguments: Vec<_> = local_ids.zip(target.local_sizes.clone()).collect();
    let mut places = Places::new(module, &functions, &local_arguments)?;
    places.confine(module, root, &functions, &local_arguments);
    let control = match survey {
        Survey { is_unoptimized: true, .. } => FunctionControl::DONT_INLINE | FunctionControl::OPT_NONE_EXT,
        Survey { is_large: true, .. } => FunctionControl::DONT_INLINE,
        _ => FunctionControl::NONE,
    };

    let twin = TwinWriter::new(module, &places, target, declare_imports(module, &functions), control);
    let mut out = Writers { module, places: &places, target, full, program: ProgramWriter::new(module), twin };
    let parameters = ParameterLayout::lay_out(&mut out, root)?;
    let mut callees = Callees::default();
    for function in functions.iter().filter(|function| !function.blocks.is_empty() && function.head.id != root.head.id)
    {
        FunctionRewriter::begin(&mut out, function, &mut callees, None).finish(&mut out)?;
    }

    // In the trace the kernel's instructions come before those of its function, and in the twin they come after.
    let of_root = FunctionRewriter::begin(&mut out, root, &mut callees, Some(&parameters));
    let callee_code = std::mem::take(&mut out.twin.emit.code);
    let entry = entry::write_kernel(&mut out, root, &module.functions[&kernel], &parameters, blocks)?;
    let kernel_code = std::mem::replace(&mut out.twin.emit.code, callee_code);
    of_root.finish(&mut out)?;
    out.twin.emit.code.extend(kernel_code);

    let Writers { program, twin, .. } = out;
    let assembler =
        ModuleAssembler { module, places: &places, target, twin: twin.emit, local_arena: twin.arenas.local };
    let code = || functions.iter().flat_map(|function| function.code());
    Ok(Rewritten {
        spirv: assembler.assemble(name, kernel, entry, survey.uses_sub_groups),
        program: program.finish(),
        spans: twin.spans,
        parameters,
        local_bytes: places.local_bytes,
        has_imports: functions.iter().any(|function| function.blocks.is_empty()),
        aborts: callees.imports.aborts,
        writes_images: code().any(redirect::writes_image),
        lends_pointers: callees.imports.lends_pointers,
        follows_pointers: code().any(|code| places::makes_pointer(module, code))
            || root.parameters.iter().any(|parameter| places::is_by_value(module, parameter.id)),
    })
}
