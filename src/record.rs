//! `gtrace record`, and the options that `gtrace attach` shares with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use gtrace_format::filter::{BlockRange, NumberList, kernel_pattern};
use gtrace_format::model::Anomaly;
use gtrace_recorder::{BackendChoice, ElementChoice, Exit, Filter, Options, Written};
use regex::Regex;

use crate::say;
use crate::summary::{Reader, summarize};

const REACHED_EVENT: u8 = 123;
const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Until {
    /// A NaN that a launch makes, or is the first to compute with
    Nan,
    /// An infinity that a launch makes from finite numbers
    Inf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// Kernels, if the program uses a GPU API or is a script, an interpreter or a launcher; else cpu
    Auto,
    /// CUDA kernels, by rewriting their PTX
    Cuda,
    /// OpenCL and SYCL kernels, by rewriting their SPIR-V
    Opencl,
    /// The program's own threads
    Cpu,
    /// Machine code, single-stepped under cuda-gdb or gdb
    Debugger,
}

/// Run a program, and record its kernels into a trace
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choices: Choices,
    /// What to record, and how
    #[arg(long, value_enum, default_value = "auto")]
    backend: Backend,
    /// Name no file and no next command, since the prompt that started this opens the trace
    #[arg(long, hide = true)]
    for_prompt: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Choices {
    /// The trace to write; %r is the MPI rank, %p the process id, %h the host
    #[arg(short, long, value_name = "FILE", default_value = "trace.gt")]
    output: PathBuf,
    /// Record only in these MPI ranks, as in 0,2-3
    #[arg(long, value_name = "LIST")]
    rank: Option<NumberList>,
    /// Record only kernels with this name, or whose demangled name matches; on cpu, these functions and their callees
    #[arg(long, value_name = "REGEX", value_parser = kernel_pattern)]
    kernel: Option<Regex>,
    /// Record only these launches, counted from 1, as in 3-5,9
    #[arg(long, value_name = "LIST")]
    launch: Option<NumberList>,
    /// Like --launch, counting only the launches that --kernel matches
    #[arg(long, value_name = "LIST")]
    nth: Option<NumberList>,
    /// Record only these blocks; each part is a number or A-B; repeatable
    #[arg(long, value_name = "X[,Y[,Z]]")]
    block: Vec<BlockRange>,
    /// Record only the list of launches
    #[arg(long)]
    list: bool,
    /// Record all that the filters select until --max-size, with no thinning; --launch, --nth, --block and --last imply it
    #[arg(long)]
    all: bool,
    /// Watch until a launch makes this, record the blocks that did, and end the program with status 123
    #[arg(long, value_enum, value_name = "EVENT", conflicts_with = "writes")]
    until: Option<Until>,
    /// Record only the blocks that store to this element, as in 'Out[1, 3, 1234, 7]' or '$_arg2[777]'; repeatable
    #[arg(long, value_name = "ELEMENT", value_parser = crate::element::parse)]
    writes: Vec<ElementChoice>,
    /// Only list launches, except inside Python's gtrace.record() and between cudaProfilerStart and cudaProfilerStop
    #[arg(long)]
    paused: bool,
    /// Record the host's threads too, on one timeline with the kernels; for C, C++ and Fortran programs built with -g
    #[arg(long, conflicts_with_all = ["list", "last"])]
    host: bool,
    /// Keep only the last N recorded launches, and drop the oldest data at --max-size
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
    /// Stop recording at this size, and let the program run on
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = crate::size)]
    max_size: u64,
    /// End the program after this long, and keep the trace: seconds, or as in 500ms, 30s, 2m or 1.5h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// How much memory to keep beyond what the kernels touched
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = crate::size)]
    snapshot: u64,
    /// Keep this environment variable's value; all others, and their copies, print as <withheld>; repeatable
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    keep_env: Vec<String>,
    /// Also log the values that could be computed, for `gtrace verify` to compare
    #[arg(long)]
    full: bool,
    /// On cuda, record the machine code that runs, even of kernels that have PTX. It needs sm_90 and nvdisasm
    #[arg(long)]
    machine_code: bool,
    /// Leave source text out
    #[arg(long)]
    no_source: bool,
    /// The seed of the order in which CPU threads take turns
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// On cpu, single-step instead of translating: much slower. With --full, logs every register at every instruction
    #[arg(long)]
    single_step: bool,
}

fn variable_name(text: &str) -> anyhow::Result<String> {
    anyhow::ensure!(
        !text.is_empty() && !text.contains('='),
        "give the name of a variable alone, as in --keep-env HOME"
    );
    Ok(text.to_owned())
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    match text.parse() {
        Ok(seconds) => Ok(Duration::try_from_secs_f64(seconds)?),
        Err(_) => humantime::parse_duration(text).context("give seconds, or a time such as 500ms, 30s, 2m or 1.5h"),
    }
}

impl Choices {
    pub fn options(self, backend: BackendChoice, command: Vec<OsString>) -> Options {
        Options {
            command,
            output: self.output,
            backend,
            filter: Filter { kernel: self.kernel, launches: self.launch, nth: self.nth, blocks: self.block },
            ranks: self.rank,
            list: self.list,
            all: self.all,
            until: self.until.map(|event| match event {
                Until::Nan => Anomaly::Nan,
                Until::Inf => Anomaly::Infinity,
            }),
            writes: self.writes,
            paused: self.paused,
            host: self.host,
            last: self.last,
            max_size: self.max_size,
            timeout: self.timeout,
            snapshot: self.snapshot,
            keep_env: self.keep_env,
            full: self.full,
            machine_code: self.machine_code,
            no_source: self.no_source,
            seed: self.seed,
            single_step: self.single_step,
        }
    }
}

pub fn run(args: Args) -> u8 {
    let backend = match args.backend {
        Backend::Auto => BackendChoice::Auto,
        Backend::Cuda => BackendChoice::Cuda,
        Backend::Opencl => BackendChoice::OpenCl,
        Backend::Cpu => BackendChoice::Cpu,
        Backend::Debugger => BackendChoice::Debugger,
    };
    let options = args.choices.options(backend, args.command);
    let reader = if args.for_prompt { Reader::Prompt } else { Reader::Shell };
    let report = gtrace_recorder::record(options.clone()).and_then(|report| {
        let exit = report.exit.as_ref().ok().copied();
        // A program that reached no backend has no trace, and has ended all the same.
        let untraced = report.traces.is_empty().then(|| Written { exit, ..Written::default() });
        let mut traces: Vec<_> = report.traces.iter().chain(&untraced).collect();
        // Of the processes of a job, those that went wrong come first.
        traces.sort_by_key(|trace| trace.fault.is_none() && trace.unplaced_fault.is_none() && trace.crash.is_none());
        traces.iter().for_each(|trace| summarize(trace, &options, reader));
        Ok((report.exit?, report.traces, report.rank))
    });
    let (exit, traces, rank) = match report {
        Ok(report) => report,
        Err(error) => {
            say(&error.to_string());
            return error.status();
        }
    };
    let launched = traces.iter().any(|trace| trace.launches > 0 || trace.has_host);
    if traces.is_empty() && rank.is_none() && options.ranks.as_ref().is_some_and(|ranks| !ranks.contains(0)) {
        say("nothing was recorded: no process that gtrace met has a rank that --rank lists");
    } else if !launched && rank.is_none() {
        say(
            "nothing was recorded: the program launched no kernel. `gtrace doctor` says which devices work here. A native program that a script starts needs -g, and --backend cpu records the command itself",
        );
    }
    let kept =
        traces.iter().any(|trace| trace.path.is_some() && (trace.recorded > 0 || options.is_content_with_a_list()));
    match exit {
        Exit::Timeout => TIMED_OUT,
        Exit::Until => REACHED_EVENT,
        Exit::Detached => crate::RECORDING_FAILED,
        Exit::Signal(signal) => 128 + signal as u8,
        Exit::Code(0) if traces.iter().any(|trace| trace.failure.is_some()) || !kept && rank.is_none() => {
            crate::RECORDING_FAILED
        }
        Exit::Code(code) => code as u8,
    }
}
