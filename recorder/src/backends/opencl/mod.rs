//! The opencl backend: OpenCL, SYCL and numba-dpex kernels, recorded by rewriting their SPIR-V.
//!
//! The agent, a layer inside the program, reports programs and launches to [`process`]. A kernel that is to be
//! recorded gets a twin from [`rewrite`], which the [`builder`] compiles for the device; OpenCL C goes through [`source`]
//! first. A twin's work-items each write a [`log`]. The [`drain`] gathers those as the twin is [`running`],
//! and [`pack`] makes warps of them. [`planning`] decides what becomes of each launch, and [`watching`] finds the NaNs
//! and infinities that launches store.

mod builder;
mod drain;
mod edited;
mod environment;
mod fault;
#[path = "../../../agents/opencl/layout.rs"]
mod layout;
mod listing;
mod log;
mod memory;
mod names;
mod options;
mod order;
mod pack;
mod planning;
mod process;
mod programs;
#[path = "../../../agents/opencl/protocol.rs"]
mod protocol;
mod queues;
mod refusal;
mod rewrite;
mod running;
mod selection;
mod source;
mod spans;
mod watching;

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

pub use environment::{has_intel_gpu_driver, inject};
pub use process::serve;
pub use refusal::Refusal;
pub use source::{Compiler, INSTALL_COMPILER};

use self::rewrite::{GroupChoice, LeftOut, SubGroups, TwinMemory, TwinTarget};
use crate::isa::spirv;
use crate::{BlockRange, wire};

/// Whether a message, or the end of the connection, comes within some time.
fn is_readable(connection: &wire::Connection, wait: Duration) -> bool {
    ppoll(&mut [PollFd::new(connection.0.as_fd(), PollFlags::POLLIN)], Some(wait.into()), None)
        .is_ok_and(|ready| ready > 0)
}

/// Makes the twin and the program of each kernel of a module, and counts them.
pub fn rewrite_spirv(bytes: &[u8]) -> Result<usize, Box<dyn std::error::Error>> {
    let module = spirv::Module::parse(bytes, &[])?;
    for (name, kernel) in module.kernels() {
        let survey = rewrite::survey(&module, kernel)?;
        let ways = [
            (TwinMemory::Program, GroupChoice::All, LeftOut::Run),
            (TwinMemory::Shadows, GroupChoice::Searched, LeftOut::Return),
        ];
        for (memory, choice, left_out) in ways {
            let target = TwinTarget {
                local_sizes: vec![64; survey.local_arguments.len()],
                local_limit: 1 << 16,
                sub_groups: SubGroups::Warps(16),
                takes_sub_group_size: true,
                memory,
                choice,
                left_out,
            };
            rewrite::rewrite(&module, (&name, kernel), &survey, &target, &[], false)?.program.validate()?;
        }
    }
    Ok(module.kernels().count())
}
