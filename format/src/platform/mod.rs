//! What the names of a platform mean: its opcodes, the functions of its C library, the folders of its toolkits, and the
//! atomic built-ins of its compilers.
//!
//! The recorder applies this knowledge to each program as it writes it, and the migration applies it to the programs of
//! a version 1 trace. The replayer never uses this module. It reads the results, which are in the [`model`](crate::model).

mod atomics;
mod c_library;
mod c_source;
mod paths;
mod ptx;
mod volatiles;
mod x86;

use self::atomics::DeclaredAtomics;
pub use self::c_library::system_v;
use self::c_library::{Allocators, provider_of, role_of};
pub use self::paths::{is_library_file, is_own_host_file};
pub use self::ptx::PtxParts;
pub use self::x86::x86_vector_class;
use crate::model::{FileId, Program};

/// The source files of a program, as far as they can be had.
pub trait SourceFiles {
    /// The text of a file.
    fn text(&self, path: &str) -> Option<String>;

    /// Whether a file or a folder is on the disk of the machine that runs the program.
    fn is_on_disk(&self, path: &str) -> bool;
}

/// Adds to one program, part by part, the meaning that follows from its names and its source.
#[derive(Default)]
pub struct Describer {
    /// How many files the earlier parts had.
    files: u32,
    /// Present if the program is a CPU process.
    process: Option<(Allocators, DeclaredAtomics)>,
}

impl Describer {
    /// Says whose each new file and function is, gives functions their roles, and finds the declared atomics
    /// and volatiles.
    pub fn describe(&mut self, part: &mut Program, sources: &dyn SourceFiles) {
        let ids = (self.files..).map(FileId);
        let libraries = ids.zip(&part.files).filter(|(_, path)| is_library_file(path, sources));
        part.library_files = libraries.map(|(id, _)| id).collect();
        self.files += part.files.len() as u32;
        volatiles::resolve(part, sources);
        if part.convention.is_some() {
            self.process.get_or_insert_default();
        }
        let Some((allocators, atomics)) = &mut self.process else { return };
        for function in &mut part.functions {
            function.provider = provider_of(function);
            function.role = role_of(function);
            // GCC moves the unlikely branches of a function `f` to `f.cold`.
            function.is_outlined = function.linkage_name.split('.').skip(1).any(|suffix| suffix == "cold");
            allocators.note(function);
        }
        part.heap = allocators.layout();
        atomics.mark(part, sources);
    }
}
