//! What `gtrace record` says at the end: what went wrong, what it wrote, and the next command to type.

use std::path::Path;
use std::sync::Arc;

use gtrace_format::Trace;
use gtrace_format::model::Omission;
use gtrace_recorder::{BackendChoice, Options, Written};
use indicatif::{HumanBytes, HumanCount};

use crate::ending::Ended;
use crate::quoting::{quoted, quoted_path};
use crate::say;

/// The most kernels, and the most edited files, that a message lists.
const LISTED_KERNELS: usize = 20;
const LISTED_FILES: usize = 5;

/// Where the user reads the summary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Shell,
    /// At `run`, which opens the trace itself and keeps no file.
    Prompt,
}

/// Says how to record the launch at fault, if the trace lacks it.
fn advise_on_fault(ended: &Ended, options: &Options) {
    let Some((launch, fault)) = ended.fault.filter(|(launch, _)| !launch.native) else { return };
    let filter = &options.filter;
    let was_left_out = matches!(launch.omission, Some(Omission::Filtered | Omission::Full | Omission::Thinned));
    if launch.program.is_none() && filter.kernel.is_some() && !was_left_out {
        return say(&format!("it was not recorded: {}", launch.reason));
    }
    if launch.program.is_none() || fault.thread.is_none() && (was_left_out || !filter.blocks.is_empty()) {
        let backend = if options.backend == BackendChoice::Debugger { "--backend debugger " } else { "" };
        let kernel = quoted(regex::escape(launch.kernel.split(['<', '(']).next().unwrap_or_default()));
        let command: Vec<_> = options.command.iter().map(quoted).collect();
        let (number, command) = (launch.number, command.join(" "));
        say(&format!("to record it: gtrace record {backend}--kernel {kernel} --launch {number} {command}"));
    }
}

fn warn_of_losses(written: &Written, options: &Options) {
    if let Some(failure) = &written.failure {
        say(&format!("recording stopped, since the trace could not be written: {failure}"));
    } else if written.shortened {
        say("the disk had no room for all that --last kept, so the trace holds only its end");
    } else if written.reached_limit {
        say(&format!(
            "recording stopped at the size limit of {}, and the program ran on. Raise --max-size, narrow it with --kernel, --launch or --block, or keep the end with --last 1",
            HumanBytes(options.max_size)
        ));
    }
    for path in written.edited_sources.iter().filter_map(|(path, is_own)| is_own.then_some(path)).take(LISTED_FILES) {
        say(&format!("{path} was edited after the program was built, so its lines may not match the code"));
    }
}

/// The command that shows what went wrong.
fn next_command(path: &Path, written: &Written, ended: &Ended) -> String {
    let name = quoted_path(path);
    match ended.fault {
        Some((launch, _)) if launch.program.is_none() && !launch.operation.is_empty() => {
            format!("gtrace replay {name} -ex 'info launch {}'", launch.number)
        }
        None if written.trigger.is_some() && written.lane_instructions > 0 => {
            format!("gtrace replay {name} -ex run -ex origin")
        }
        None if written.has_nan => format!("gtrace check {name}"),
        _ if written.lane_instructions == 0 => format!("gtrace info {name}"),
        Some((launch, _)) if launch.program.is_some() => format!("gtrace replay {name} -ex run -ex backtrace"),
        _ if ended.was_stopped() => format!("gtrace replay {name} -ex 'goto end' -ex backtrace"),
        None if ended.crash.is_none() && ended.unplaced_fault.is_none() => format!("gtrace replay {name}"),
        _ => format!("gtrace info {name}"),
    }
}

/// Sums up one process's trace.
pub fn summarize(written: &Written, options: &Options, reader: Reader) {
    let ended = Ended {
        outcome: written.outcome(),
        fault: written.fault.as_ref().map(|(launch, fault)| (launch, fault)),
        unplaced_fault: written.unplaced_fault.as_ref(),
        crash: written.crash.as_ref(),
    };
    let file = written.path.as_deref().filter(|path| path.is_file());
    let needs_lines = ended.fault.is_some() || ended.was_stopped() || written.has_nan || written.trigger.is_some();
    let trace = file.filter(|_| needs_lines).and_then(|path| Trace::open(path).ok()).map(Arc::new);
    ended.troubles(trace.as_ref()).iter().for_each(|trouble| say(trouble));
    advise_on_fault(&ended, options);
    warn_of_losses(written, options);
    let is_enough = options.list || written.watched > 0 && options.is_content_with_a_list();
    if written.launches > 0 && written.recorded == 0 && !is_enough && written.failure.is_none() {
        let names = written.kernels.iter().take(LISTED_KERNELS).map(|(name, count)| format!("\n  {name} ({count})"));
        say(&format!("no launch was recorded. These kernels ran (times):{}", names.collect::<String>()));
    } else if written.path.is_none() && written.reached_limit {
        say("no trace was written, since not even its first instructions fit");
    }
    let Some(path) = &written.path else { return };
    let name = if reader == Reader::Shell { path.display().to_string() } else { "the trace".to_owned() };
    if written.is_displaced && reader == Reader::Shell {
        say(&format!(
            "the trace's file was written, replaced or removed while the program ran, so the trace is in {name}"
        ));
    }
    say(&format!(
        "wrote {name} ({}): {}{} of {} launch{} recorded, {} instructions{}",
        HumanBytes(written.bytes),
        if written.has_host { "the host and " } else { "" },
        written.recorded,
        written.launches,
        if written.launches == 1 { "" } else { "es" },
        HumanCount(written.lane_instructions),
        if written.watched > 0 { format!("; {} watched", written.watched) } else { String::new() }
    ));
    if let Some(file) = file.filter(|_| reader == Reader::Shell) {
        say(&format!("next: {}", next_command(file, written, &ended)));
    }
}
