//! The opencl backend: OpenCL, SYCL and numba-dpex kernels, recorded by rewriting their SPIR-V.
//!
//! The agent, a layer inside the program, reports programs and launches to [`process`]. A kernel that is to be
//! recorded gets a twin from [`rewrite`], whose work-items each write a [`log`]. The [`drain`] gathers those as the twin
//! runs, and [`pack`] makes warps of them.

mod clang;
mod drain;
mod edited;
mod environment;
mod fault;
#[path = "../../agents/opencl/layout.rs"]
mod layout;
mod log;
mod memory;
mod names;
mod order;
mod pack;
mod process;
mod programs;
#[path = "../../agents/opencl/protocol.rs"]
mod protocol;
mod refusal;
mod rewrite;
mod spans;
mod spirv;

pub use clang::{Compiler, INSTALL_COMPILER};
pub use environment::{has_intel_gpu_driver, inject};
pub use process::serve;
use refusal::Refusal;

use crate::{BlockRange, wire};

/// Makes the twin and the program of each kernel of a module, and counts them.
pub fn rewrite_spirv(bytes: &[u8]) -> Result<usize, Box<dyn std::error::Error>> {
    let module = spirv::Module::parse(bytes, &[])?;
    for (name, kernel) in module.kernels() {
        let local_sizes = vec![64; rewrite::survey(&module, kernel)?.local_arguments.len()];
        let sub_groups = rewrite::SubGroups::Warps(16);
        let target = rewrite::Target { local_sizes, local_limit: 1 << 16, sub_groups, takes_sub_group_size: true };
        rewrite::rewrite(&module, (&name, kernel), &target, &[], false)?.program.validate()?;
    }
    Ok(module.kernels().count())
}
