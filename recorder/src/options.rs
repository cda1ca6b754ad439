//! What the user asked `gtrace record` for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use gtrace_format::filter::{BlockRange, NumberList};
use gtrace_format::model::{Anomaly, Dim3};
use regex::Regex;

/// The backend to record with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendChoice {
    /// Kernels, if the program may launch any; else `Cpu`.
    Auto,
    /// CUDA kernels.
    Cuda,
    /// OpenCL and SYCL kernels.
    OpenCl,
    /// The program's own threads.
    Cpu,
    /// Single-stepping under cuda-gdb or gdb.
    Debugger,
}

/// Which launches and blocks to record. The parts combine with AND.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `--kernel`, against demangled names.
    pub kernel: Option<Regex>,
    /// `--launch`.
    pub launches: Option<NumberList>,
    /// `--nth`.
    pub nth: Option<NumberList>,
    /// `--block`; empty for all.
    pub blocks: Vec<BlockRange>,
}

impl Filter {
    /// Whether `--kernel` lets a name through.
    pub fn has_kernel(&self, name: &str) -> bool {
        self.kernel.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }

    /// Whether `--block` lets a block through.
    pub fn has_block(&self, block: Dim3) -> bool {
        self.blocks.is_empty() || self.blocks.iter().any(|range| range.contains(block))
    }

    /// How many blocks of a grid `--block` lets through.
    pub fn blocks_in(&self, grid: Dim3) -> u64 {
        // The boxes' edges cut each axis into spans that are wholly in or out of every box.
        let spans = |axis: usize| {
            let edges =
                self.blocks.iter().flat_map(|range| [*range.0[axis].start(), range.0[axis].end().saturating_add(1)]);
            let mut edges: Vec<u32> = edges.chain([0, grid[axis]]).filter(|edge| *edge <= grid[axis]).collect();
            edges.sort_unstable();
            edges.windows(2).map(|pair| (pair[0], u64::from(pair[1] - pair[0]))).collect::<Vec<_>>()
        };
        let (xs, ys, zs, mut count) = (spans(0), spans(1), spans(2), 0);
        for (z, depth) in &zs {
            for (y, height) in &ys {
                let row = xs.iter().filter(|(x, _)| self.has_block([*x, *y, *z]));
                count += row.map(|(_, width)| width * height * depth).sum::<u64>();
            }
        }
        count
    }
}

/// An element of an array that `--writes` names: `Out[1, 3]` or `$_arg2[777]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElementChoice {
    /// The option's whole text, for messages.
    pub text: String,
    /// The name of a tensor or of a kernel's parameter, or `$_argN`.
    pub array: String,
    /// One index for each dimension, or one that counts elements from the pointer.
    pub indices: Vec<u64>,
}

/// Everything that `gtrace record` takes.
#[derive(Clone, Debug)]
pub struct Options {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The trace's name, in which `%r`, `%p` and `%h` are yet to be replaced.
    pub output: PathBuf,
    /// The backend.
    pub backend: BackendChoice,
    /// What to record.
    pub filter: Filter,
    /// Record only in these MPI ranks.
    pub ranks: Option<NumberList>,
    /// Record only the list of launches.
    pub list: bool,
    /// Record all that the filters select, with no thinning.
    pub all: bool,
    /// Only watch, until a launch makes this. Then record the blocks that did, and end the program.
    pub until: Option<Anomaly>,
    /// Record only the blocks that store to these elements.
    pub writes: Vec<ElementChoice>,
    /// Only list launches, except where the program has started the profiler or called `gtrace.record()`.
    pub paused: bool,
    /// Record the host's threads too, on one timeline with the kernels.
    pub host: bool,
    /// Keep only this many of the last recorded launches, and drop old data at the size limit.
    pub last: Option<u32>,
    /// The most bytes that a trace may have.
    pub max_size: u64,
    /// End the program after this long.
    pub timeout: Option<Duration>,
    /// The most bytes of untouched memory that a trace keeps.
    pub snapshot: u64,
    /// The environment variables whose values a trace of native threads may hold.
    pub keep_env: Vec<String>,
    /// Log computed values too.
    pub full: bool,
    /// Record kernels' machine code, even where they have PTX.
    pub machine_code: bool,
    /// Leave source text out.
    pub no_source: bool,
    /// The seed of the order in which CPU threads take turns.
    pub seed: u64,
    /// Single-step CPU threads instead of translating their code.
    pub single_step: bool,
}

impl Options {
    /// Says of each option that was given and will do nothing, why. `is_native` if the program's own threads are recorded,
    /// and `escorts` if those of the programs that it starts may be.
    pub(crate) fn remarks(&self, backend: BackendChoice, is_native: bool, escorts: bool) -> Vec<String> {
        let (filter, is_cpu) = (&self.filter, backend == BackendChoice::Cpu);
        let (has_blocks, has_launches, has_nth) =
            (!filter.blocks.is_empty(), filter.launches.is_some(), filter.nth.is_some());
        let mut idle = Vec::new();
        let mut note = |options: &[(&'static str, bool)], why: &'static str| {
            idle.extend(options.iter().filter(|(_, is_given)| *is_given).map(|(option, _)| (*option, why)));
        };
        let kernel_options =
            [("--until", self.until.is_some()), ("--writes", !self.writes.is_empty()), ("--paused", self.paused)];
        let cpu_options = [("--seed", self.seed != 0), ("--single-step", self.single_step)];
        if self.list {
            let why = "with --list, which lists every launch and records none";
            note(&[("--kernel", filter.kernel.is_some()), ("--launch", has_launches), ("--nth", has_nth)], why);
            note(&[("--block", has_blocks), ("--last", self.last.is_some()), ("--full", self.full)], why);
            note(&cpu_options, why);
            note(&kernel_options, why);
            note(&[("--all", self.all), ("--machine-code", self.machine_code)], why);
        } else {
            if !is_cpu && !escorts && !self.host {
                note(&cpu_options, "on this backend: it is for --backend cpu");
            }
            if is_native || backend == BackendChoice::Debugger {
                note(&kernel_options, "on this backend, which watches no launches");
            }
            if !is_native && !escorts && !self.host {
                note(&[("--keep-env", !self.keep_env.is_empty())], "on this backend: kernels have no environment");
            }
            if backend == BackendChoice::Debugger {
                note(&[("--host", self.host)], "on this backend, which steps either kernels or a native program");
            }
            if is_native {
                note(&[("--block", has_blocks)], "on this backend: a native program has no blocks");
                let why = "that --last 1 does not: a native program is one launch, whose end is kept up to --max-size";
                note(&[("--last", self.last.is_some_and(|keep| keep > 1))], why);
            }
            if is_cpu && filter.kernel.is_none() {
                let why = "on this backend without --kernel, whose calls it counts";
                note(&[("--launch", has_launches), ("--nth", has_nth)], why);
            }
        }
        idle.into_iter().map(|(option, why)| format!("{option} does nothing {why}")).collect()
    }

    /// Whether an option shows that the user is after the launches of kernels, and not after native code.
    pub(crate) fn is_for_kernels(&self) -> bool {
        let Filter { kernel, launches, nth, blocks } = &self.filter;
        let counts_launches = kernel.is_none() && (launches.is_some() || nth.is_some());
        self.list || self.seeks() || self.paused || self.machine_code || !blocks.is_empty() || counts_launches
    }

    /// Whether a kernel that has no PTX is rewritten from its machine code, if it is wanted. `--writes` alone does not
    /// ask for that, since it would copy all the program's memory before each launch of a framework's kernel.
    pub fn asks_for_machine_code(&self) -> bool {
        let Filter { kernel, launches, nth, .. } = &self.filter;
        self.machine_code || kernel.is_some() || launches.is_some() || nth.is_some() || self.until.is_some()
    }

    /// Whether launches are tried first, to find the blocks that are worth recording.
    pub fn seeks(&self) -> bool {
        self.until.is_some() || !self.writes.is_empty()
    }

    /// Whether a launch is followed to its end though the trace is full, to keep the blocks that fault or hang. That is
    /// so for the one launch that `--launch` names, as in the command that the summary gives after a fault.
    pub fn follows_past_the_limit(&self) -> bool {
        let is_one = |list: &NumberList| matches!(&list.0[..], [only] if only.start() == only.end());
        self.filter.launches.as_ref().is_some_and(is_one)
            && self.filter.blocks.is_empty()
            && !self.all
            && self.last.is_none()
    }

    /// Whether the default budget applies.
    pub fn thins(&self) -> bool {
        let Filter { launches, nth, blocks, .. } = &self.filter;
        let names_blocks = !blocks.is_empty() || self.seeks();
        !self.all && self.last.is_none() && launches.is_none() && nth.is_none() && !names_blocks
    }

    /// Whether a run that lists launches and records none is a success. It is not if the user asked for certain ones.
    pub fn is_content_with_a_list(&self) -> bool {
        let Filter { kernel, launches, nth, blocks } = &self.filter;
        self.list
            || kernel.is_none() && launches.is_none() && nth.is_none() && blocks.is_empty() && self.writes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_boxes_count_each_block_once() {
        let blocks = ["0-3,0-1", "2-9,1", "1,1,5"].map(|text| text.parse().unwrap()).to_vec();
        assert_eq!(Filter { blocks, ..Filter::default() }.blocks_in([6, 4, 2]), 10);
        assert_eq!(Filter::default().blocks_in([6, 4, 2]), 48);
    }
}
