//! The cuda backend: each recorded kernel is replaced by a twin, rewritten from its PTX, that logs itself.
//!
//! `process` answers the agent. `modules` holds what the program has loaded: `image` and `fatbin` find the PTX that the
//! driver runs, or have `recover` do so, and `ptxas` its options. `isa::ptx` parses that, `lower` puts it in the trace's
//! terms, `symbols` and `triton` give lines and variables, and `twin` rewrites it. `compiler` has the driver compile each twin
//! in the process of `rehearsal`, where `fusion` checks its rounding, and `kernels` loads it. `streams` knows what may
//! still be running. `machine` makes a twin from machine code instead.
//!
//! `watch` gives every launch its operation, its tensors and the user's line, and sums up what it wrote.
//!
//! A recorded launch under way is a `flight`, whose records come through the `ring` and its `reader` to the `drain`,
//! which hands each to its `warp`. `transfers` follows asynchronous copies to their ends. After a driver error, `blame`
//! finds the launch and `fault` the lane.

mod agent;
mod blame;
mod compiler;
mod drain;
mod facts;
mod fatbin;
mod fault;
mod flight;
mod fusion;
mod image;
mod inlining;
mod kernels;
mod layout;
mod lower;
mod machine;
mod memory;
mod modules;
mod notes;
mod ordering;
mod placements;
mod process;
#[path = "../../../agents/cuda/protocol.rs"]
mod protocol;
mod ptxas;
mod reader;
mod recover;
mod rehearsal;
mod ring;
mod sources;
mod stores;
mod streams;
mod symbols;
mod tensor_map;
#[cfg(test)]
mod tests;
mod transfers;
mod triton;
mod twin;
mod warp;
mod watch;

use std::process::Command;

pub use machine::{
    HOW_TO_GET as HOW_TO_GET_DISASSEMBLER, find_disassembler, repack as repack_cubin, run_self_test_kernels, self_test,
};
pub use process::serve;
pub use rehearsal::rehearse;

use crate::Error;
use crate::isa::ptx;
use crate::preload::preload;

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuda.so"));
const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";

/// Has `command` load the agent.
pub fn inject(command: &mut Command) -> Result<(), Error> {
    // CuPy's PTX can be had only as it compiles.
    if std::env::var_os("CUPY_CACHE_IN_MEMORY").is_none() {
        command.env("CUPY_CACHE_IN_MEMORY", "1");
    }
    let agent = preload(command, AGENT)?;
    // A tool that the user has chosen for NVTX keeps its ranges.
    if std::env::var_os(NVTX_TOOL).is_none() {
        command.env(NVTX_TOOL, agent);
    }
    Ok(())
}

/// Makes the twin and the program of each kernel of a module, and counts them.
pub fn rewrite_ptx(text: &str) -> Result<usize, Box<dyn std::error::Error>> {
    let settings = twin::Settings { shards: 4, selection: twin::Selection::Gated, full: false };
    let module = ptx::Module::parse(text)?;
    let kernels = module.functions.iter().filter(|function| function.kernel);
    let mut units =
        kernels.map(|kernel| lower::Unit::new(&module, kernel.name, false)).collect::<Result<Vec<_>, _>>()?;
    for unit in &mut units {
        unit.stores = kernels::Study::of(unit, kernels::Hints::default()).stores;
        symbols::program(unit).0.validate()?;
        let addresses = unit.device_variables().map(|variable| (variable.name, 0x1000)).collect();
        twin::apart(unit, &addresses, twin::Variant::Logging(&settings), 64)?;
    }
    twin::beside(&module, &units, &settings);
    Ok(units.len())
}
