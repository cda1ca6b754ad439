//! The `gtrace` command line. Each subcommand has a file; the work is done in the other crates.

#[cfg(feature = "record")]
mod attach;
mod check;
mod dap;
mod debug;
mod diff;
mod disclosure;
#[cfg(feature = "record")]
mod doctor;
#[cfg(feature = "record")]
mod element;
mod ending;
mod generate;
mod info;
mod prompt;
mod quoting;
#[cfg(feature = "record")]
#[allow(
    rustdoc::broken_intra_doc_links,
    rustdoc::invalid_html_tags,
    reason = "its doc comments are the text of --help"
)]
mod record;
mod replay;
#[cfg(not(feature = "record"))]
mod replay_only;
mod report;
mod slice;
mod stopping;
#[cfg(feature = "record")]
mod summary;
mod verify;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use gtrace_engine::{Conclusion, Replay};
use gtrace_format::Trace;
use gtrace_format::model::printable;
#[cfg(not(feature = "record"))]
use replay_only::{doctor, record};

/// A GPU's drain grows and frees thousands of buffers on every core, and takes twice as long with the C library's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The status for findings, differences and failed commands.
const FINDINGS: u8 = 1;
/// The status for bad usage and for an unreadable or damaged trace.
const BAD_INPUT: u8 = 2;
/// The status when nothing was found, but a trace lacks part of what was asked for.
const INCOMPLETE: u8 = 3;
/// The status of `record` when gtrace failed, or a successful program left nothing recorded.
const RECORDING_FAILED: u8 = 125;

#[derive(Parser)]
#[command(version, about, after_help = format!("As with gdb, where `run` records the program and replays it:\n  {}", debug::USAGE))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    #[cfg(feature = "record")]
    Attach(attach::Args),
    /// Debug a trace at a gdb-like prompt, forwards and backwards
    Replay(replay::Args),
    Info(info::Args),
    Verify(verify::Args),
    Check(check::Args),
    Diff(diff::Args),
    Slice(slice::Args),
    Report(report::Args),
    Dap(dap::Args),
    /// Say which backends and devices can record here, and how to get what is missing
    Doctor,
    #[command(subcommand)]
    Generate(generate::What),
    /// Compile the PTX that `record` sends with this CUDA driver, whose compiler may crash
    #[cfg(feature = "record")]
    #[command(hide = true)]
    Rehearse {
        driver: String,
    },
    /// Run the kernels by which rewritten machine code is tested on a device
    #[cfg(feature = "record")]
    #[command(hide = true)]
    SelfTestKernels {
        cubin: std::path::PathBuf,
        architecture: u32,
    },
}

/// Tells the user something on stderr. A stderr that takes nothing changes neither the work nor its status.
fn say(message: &str) {
    let _ = std::io::stderr().write_all(format!("gtrace: {}\n", printable(message)).as_bytes());
}

/// Reads a number of bytes such as `16M`, in powers of 1,024.
fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}

/// Opens a trace, naming it in any error.
fn open(path: &Path) -> anyhow::Result<Replay> {
    Trace::open(path).map(Replay::from).with_context(|| path.display().to_string())
}

/// Prints a report and gives its status, which stands even if the reader has stopped reading.
fn conclude(report: impl Display, conclusion: Conclusion) -> anyhow::Result<u8> {
    match write!(std::io::stdout(), "{report}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(match conclusion {
            Conclusion::Clear => 0,
            Conclusion::Found => FINDINGS,
            Conclusion::Incomplete => INCOMPLETE,
        }),
    }
}

fn run(mut words: Vec<OsString>) -> anyhow::Result<u8> {
    match words.get(1) {
        Some(first) if debug::is_meant(first) => return debug::run(words),
        Some(first) if first == "replay" => words = prompt::with_long_options(words, 2),
        _ => {}
    }
    match Cli::parse_from(words).command {
        Command::Record(args) => Ok(record::run(args)),
        #[cfg(feature = "record")]
        Command::Attach(args) => Ok(attach::run(args)),
        Command::Replay(args) => replay::run(&args),
        Command::Info(args) => info::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Slice(args) => slice::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Dap(args) => dap::run(args),
        Command::Generate(what) => generate::run(&what),
        Command::Doctor => doctor::run(),
        #[cfg(feature = "record")]
        Command::Rehearse { driver } => gtrace_recorder::rehearse(&driver).map(|()| 0).map_err(Into::into),
        #[cfg(feature = "record")]
        Command::SelfTestKernels { cubin, architecture } => {
            gtrace_recorder::run_self_test_kernels(&cubin, architecture).map(|()| 0).map_err(Into::into)
        }
    }
}

fn main() -> ExitCode {
    ExitCode::from(run(std::env::args_os().collect()).unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return 0;
        }
        say(&format!("{error:#}"));
        BAD_INPUT
    }))
}
