//! `gtrace check`.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Context;
use gtrace_engine::analysis::check::{Kind, Progress, Report};
use gtrace_format::model::printable;
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;

use crate::stopping::{Cause, Stopper};

/// Find bugs in traces: bad accesses, races, unwritten values, barriers, hangs, NaNs, overflows and faults
#[derive(clap::Args)]
pub struct Args {
    /// The traces; several give one merged report
    #[arg(default_value = "trace.gt")]
    files: Vec<PathBuf>,
    /// Report only these: out-of-bounds, use-after-free, misaligned, race, uninitialized, barrier, hang, nan, overflow, fault
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    kind: Vec<Kind>,
    /// Stop with the findings so far at this much memory, as in 4G [default: when the machine has little left]
    #[arg(long, value_name = "SIZE", value_parser = crate::size)]
    max_memory: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<u8> {
    let style = ProgressStyle::with_template("gtrace: checked {percent}%, {eta} to go")?;
    let progress = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let kinds = if args.kind.is_empty() { &Kind::ALL[..] } else { &args.kind };
    let stopper = Stopper::start(args.max_memory)?;
    let checked = args.files.par_iter().map(|file| {
        let name = file.display().to_string();
        let replay = crate::open(file)?;
        progress.inc_length(replay.warp_instructions());
        stopper.guard(replay.canceller().clone());
        // A finding is shown early only once the check has taken long enough to show its progress.
        let early = Mutex::new(Vec::new());
        let early = || early.lock().expect("no holder panics");
        let tell = |news: Progress| match news {
            Progress::Found(finding) if kinds.contains(&finding.kind) => {
                early().push(format!("gtrace: found {finding}"));
            }
            Progress::Found(_) => {}
            Progress::Played(steps) => {
                early().drain(..).for_each(|line| progress.println(printable(&line)));
                progress.inc(steps);
            }
        };
        let checked = replay.check_until_cancelled(tell).with_context(|| name.clone())?;
        Ok((name, checked))
    });
    let checked = checked.collect::<Vec<_>>().into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    drop(progress);
    if let Some(&Cause::Memory(used)) = stopper.cause.get() {
        crate::say(&format!(
            "the check was stopped for want of memory, at {}. `gtrace slice --launch N` gives a part that takes less",
            HumanBytes(used)
        ));
    }
    let report = Report::new(&checked, kinds);
    let text = if args.json { format!("{:#}\n", report.to_json()) } else { report.to_string() };
    crate::conclude(text, report.conclusion())
}
