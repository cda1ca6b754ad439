//! `gtrace info`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use gtrace_engine::analysis::Line;
use gtrace_engine::{LaunchSummary, Replay};
use gtrace_format::Trace;
use gtrace_format::model::{Crash, Ending, HostFrame, Launch, Level};
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use crate::disclosure;
use crate::ending::Ended;

/// The most launches that the text lists.
const LISTED_LAUNCHES: usize = 40;

/// Say what a trace holds, and what sharing it would disclose
#[derive(clap::Args)]
pub struct Args {
    /// The trace
    #[arg(default_value = "trace.gt")]
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What `--json` prints. A job has too many launches to make a [`Value`] of each.
#[derive(serde::Serialize)]
struct Json {
    #[serde(flatten)]
    facts: Value,
    launches: Vec<LaunchSummary>,
}

fn facts(replay: &Replay, bytes: u64) -> Value {
    let trace = replay.trace();
    let frame = |frame: &HostFrame| json!({ "function": frame.function, "file": frame.file, "line": frame.line });
    let crash = |crash: &Crash| {
        let backtrace: Vec<_> = crash.backtrace.iter().map(frame).collect();
        json!({ "signal": crash.signal, "address": crash.address, "backtrace": backtrace })
    };
    let ended = Ended::of_trace(trace);
    let placed = ended.fault.map(|(launch, fault)| (&fault.meaning, vec![launch.number]));
    let fault = placed.or_else(|| ended.unplaced_fault.map(|fault| (&fault.message, fault.candidates.clone())));
    json!({
        "format_version": trace.format_version,
        "bytes": bytes,
        "ending": trace.outcome.ending.name(),
        "exit_code": trace.outcome.exit_code,
        "signal": trace.outcome.signal,
        "fault": fault.map(|(message, launches)| json!({ "message": message, "launches": launches })),
        "crash": trace.crash.as_ref().map(crash),
        "edited_sources": trace.edited_sources,
        "warp_instructions": replay.warp_instructions(),
        "lane_instructions": replay.lane_instructions(),
        "command": trace.recording.command,
        "sources": trace.sources.keys().collect::<Vec<_>>(),
        "snapshot_bytes": disclosure::snapshot_bytes(trace),
        "kept_env": trace.environment.as_ref().map(|environment| &environment.kept),
    })
}

/// Says how the run ended, with a line for each thing that there is to say.
fn write_ending(trace: &Arc<Trace>, out: &mut impl Write) -> io::Result<()> {
    let mut lines = Ended::of_trace(trace).troubles(Some(trace));
    match trace.outcome.ending {
        Ending::Limit => lines.push("the trace reached its size limit, and the program ran on".to_owned()),
        Ending::Truncated => lines.push("the file is truncated; it opens up to its last whole frame".to_owned()),
        Ending::Detached => lines.push("gtrace let go of the process, which ran on".to_owned()),
        Ending::Until if lines.is_empty() => lines.push("--until ended the program".to_owned()),
        Ending::Fault if lines.is_empty() => lines.push("a kernel faulted".to_owned()),
        _ => {}
    }
    lines.extend(trace.outcome.exit_code.map(|code| format!("the program exited with code {code}")));
    writeln!(out, "Ending: {}", lines.join("\n        "))?;
    let Some(crash) = trace.crash.as_ref().filter(|crash| !crash.backtrace.is_empty()) else { return Ok(()) };
    writeln!(out, "The host's stack at the crash:")?;
    for (level, HostFrame { function, file, line, .. }) in crash.backtrace.iter().enumerate() {
        let place = if *line == 0 { format!("from {file}") } else { format!("at {file}:{line}") };
        writeln!(out, "  #{level:<2} {} {place}", if function.is_empty() { "??" } else { function })?;
    }
    Ok(())
}

fn describe(trace: &Trace, launch: &Launch, out: &mut impl Write) -> io::Result<()> {
    write!(out, "  {:>4}  {}  {}", launch.number, launch.backend.name(), launch.brief_kernel())?;
    if !launch.native {
        let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("({x},{y},{z})"));
        write!(out, "<<<{grid}, {block}>>>")?;
    }
    if !launch.operation.is_empty() {
        let place = launch.own_line().map(|frame| format!(" at {}", Line::from(frame)));
        write!(out, "  {}{}", launch.operation, place.unwrap_or_default())?;
    }
    write!(out, "  {}", trace.extent(launch))?;
    if !launch.reason.is_empty() {
        write!(out, ": {}", launch.reason)?;
    }
    if let Some(fault) = trace.launch_ends.get(&launch.number).and_then(|end| end.fault.as_ref()) {
        write!(out, "; faulted: {}", fault.meaning)?;
    }
    writeln!(out)
}

/// How many launches a trace has at each level, if any is watched.
fn levels(trace: &Trace) -> String {
    let levels: Vec<_> = trace.numbered_launches().map(|launch| trace.level(launch)).collect();
    let count = |level| levels.iter().filter(|each| **each == level).count();
    match [Level::Recorded, Level::Watched, Level::Listed].map(count) {
        [_, 0, _] => String::new(),
        [recorded, watched, listed] => format!(" ({recorded} recorded, {watched} watched, {listed} only listed)"),
    }
}

pub fn run(args: &Args) -> anyhow::Result<u8> {
    let replay = crate::open(&args.file)?;
    let (trace, mut out) = (replay.trace(), BufWriter::new(io::stdout().lock()));
    let file = args.file.metadata().ok().filter(|file| file.is_file());
    let bytes = file.map_or(trace.bytes().len() as u64, |file| file.len());
    if args.json {
        let json = Json { facts: facts(&replay, bytes), launches: replay.launches() };
        serde_json::to_writer_pretty(&mut out, &json).map_err(io::Error::from)?;
        writeln!(out)?;
        return Ok(out.flush().map(|()| 0)?);
    }
    let kind = if trace.recording.sliced { "a slice" } else { "a trace" };
    writeln!(out, "{}: {kind} of {}, format version {}", args.file.display(), HumanBytes(bytes), trace.format_version)?;
    writeln!(out, "Command: {}", trace.recording.command.join(" "))?;
    write_ending(trace, &mut out)?;
    for path in &trace.edited_sources {
        writeln!(out, "Edited after the build: {path}")?;
    }
    writeln!(
        out,
        "Instructions: {} by warps, {} by lanes",
        HumanCount(replay.warp_instructions()),
        HumanCount(replay.lane_instructions())
    )?;
    writeln!(out, "Launches: {}{}", trace.numbered_launches().count(), levels(trace))?;
    let skipped = LISTED_LAUNCHES / 2..trace.launches.len().saturating_sub(LISTED_LAUNCHES / 2);
    for (index, launch) in trace.launches.values().enumerate() {
        if !skipped.contains(&index) {
            describe(trace, launch, &mut out)?;
        } else if index == skipped.start {
            writeln!(out, "  ... {} more; --json lists all", skipped.len())?;
        }
    }
    disclosure::write(trace, &mut out)?;
    Ok(out.flush().map(|()| 0)?)
}
