//! Makes the twin of a kernel from its machine code, for kernels that have no PTX and for `--machine-code`.
//!
//! `kernel` reads a kernel from its cubin, with the text that `disassembler` gets and `cache` keeps. `steps` puts each instruction in the
//! trace's terms, `stretches` cuts them into records, and `program` adds functions and lines.
//!
//! The twin keeps the original's code where it is, for the blocks that do not log, and `copy` appends a copy that does,
//! with the stores of `values`. `entry` chooses between the two, `runtime` opens records, and both keep their state in the registers of `workspace`.
//! `assembler` lays all that out, and `packing` puts it in the cubin. `prober` writes a twin that logs nothing, and
//! only finds the blocks that store to some addresses. `self_test` shows that twins work on a device.

#[cfg(test)]
mod architecture_tests;
mod assembler;
mod cache;
mod copy;
mod disassembler;
mod entry;
mod flow;
mod kernel;
mod packing;
mod prober;
mod program;
mod runtime;
mod self_test;
mod steps;
mod stretches;
#[cfg(test)]
mod tests;
mod values;
mod workspace;

use gtrace_format::model::Program;

pub use self::disassembler::{HOW_TO_GET, find as find_disassembler};
pub use self::kernel::MachineKernel;
pub use self::program::{heading, short_name};
pub use self::self_test::{SelfTests, run_self_test_kernels, self_test};
use self::workspace::Workspace;
use super::lower::Stretch;
use super::twin::Settings;
use crate::isa::sass::image::{CubinImage, Malformed, SymbolKind};

/// Why a kernel's machine code is not rewritten.
#[derive(Debug, thiserror::Error)]
pub enum Unrewritable {
    #[error("the driver compiles it from PTX, so gtrace does not have its machine code")]
    NoCubin,
    #[error("its machine code is for sm_{0}, and gtrace rewrites only that of sm_80 to sm_121")]
    Architecture(u32),
    #[error("the self-test of rewritten machine code did not pass on this device: {0}")]
    SelfTest(String),
    #[error("nvdisasm, which reads its machine code, was not found")]
    NoDisassembler,
    #[error("nvdisasm could not read its machine code: {0}")]
    Disassembler(String),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("its cubin gives it the attribute {0:#x}, which gtrace does not know")]
    Attribute(u8),
    #[error("gtrace cannot yet rewrite its instruction `{0}`")]
    Instruction(String),
    #[error("it uses `{0}`, which a twin of its machine code cannot share")]
    Unshared(String),
    #[error("{0}, which gtrace cannot yet rewrite")]
    Feature(&'static str),
}

/// A kernel's twin, and what the drain needs to read its log.
pub struct Rewritten {
    /// The kernel's cubin, with the twin in its place.
    pub image: CubinImage,
    pub program: Program,
    /// The text of the program's one file, if its assembly stands as its source.
    pub assembly: Option<String>,
    pub stretches: Vec<Stretch>,
}

/// Makes the twin of a kernel, with at most this many registers.
pub fn rewrite(kernel: &MachineKernel, settings: &Settings, registers: u32) -> Result<Rewritten, Unrewritable> {
    let code = kernel.parsed();
    let mut steps = steps::lower(kernel, &code, settings.full)?;
    let stretches = stretches::cut(&mut steps);
    let workspace = Workspace::choose(kernel, &code, registers)?;
    let words = copy::write(kernel, &code, &steps, &stretches, workspace, settings)?;
    let image = packing::pack(kernel, &words, workspace, entry::EXTRA_PARAMETERS)?;
    let (program, assembly) = program::describe(kernel, &code, steps);
    Ok(Rewritten { image, program, assembly, stretches })
}

/// Makes the twin of a kernel that lists the blocks which store to any of so many addresses.
pub fn rewrite_to_seek(kernel: &MachineKernel, count: usize, registers: u32) -> Result<CubinImage, Unrewritable> {
    let code = kernel.parsed();
    let (steps, workspace) = (steps::lower(kernel, &code, false)?, Workspace::choose(kernel, &code, registers)?);
    packing::pack(kernel, &prober::write(kernel, &code, &steps, workspace, count)?, workspace, prober::EXTRA_PARAMETERS)
}

/// Reads each kernel of a cubin and its lines, and packs it again with longer code. Counts those that could be.
pub fn repack(cubin: &[u8]) -> usize {
    let repacked = |name: &str| {
        let kernel = MachineKernel::without_text(cubin, name).ok()?;
        program::inlined_calls(&kernel, program::line_table(&kernel).as_deref()).at(u64::MAX);
        let image =
            packing::pack(&kernel, &kernel.words.repeat(2), Workspace::choose(&kernel, &[], 32).ok()?, 1).ok()?;
        MachineKernel::without_text(&image.into_bytes(), name).ok()
    };
    let symbols = CubinImage::new(cubin.to_vec()).map(|image| image.symbols()).unwrap_or_default();
    symbols
        .iter()
        .filter(|symbol| symbol.kind == SymbolKind::Function)
        .filter_map(|symbol| repacked(&symbol.name))
        .count()
}
