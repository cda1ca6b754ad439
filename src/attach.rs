//! `gtrace attach`.

use gtrace_recorder::{BackendChoice, Error, Options};

use crate::record::Choices;
use crate::summary::{Reader, summarize};
use crate::{RECORDING_FAILED, say};

/// Record a native process that is already running, or one that `record --paused` started; Ctrl-C or --timeout detaches, and it runs on
#[derive(clap::Args)]
pub struct Args {
    /// The process's id
    pid: u32,
    #[command(flatten)]
    choices: Choices,
}

fn attach(pid: u32, options: &Options) -> Result<u8, Error> {
    if let Some(resumed) = gtrace_recorder::resume(pid, options) {
        return resumed.map(|_| 0);
    }
    let report = gtrace_recorder::attach(pid, options.clone())?;
    report.traces.iter().for_each(|trace| summarize(trace, options, Reader::Shell));
    let is_kept = report.traces.iter().any(|trace| trace.path.is_some() && trace.failure.is_none());
    report.exit.map(|_| if is_kept { 0 } else { RECORDING_FAILED })
}

pub fn run(args: Args) -> u8 {
    let options = args.choices.options(BackendChoice::Cpu, Vec::new());
    let fail = |error: Error| {
        say(&error.to_string());
        error.status()
    };
    gtrace_recorder::in_deputy(|| attach(args.pid, &options).unwrap_or_else(fail)).unwrap_or_else(fail)
}
