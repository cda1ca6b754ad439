//! The findings for a run that did not end well, where no other finding says why.

use gtrace_format::Trace;
use gtrace_format::model::{Crash, Ending, Fault, HostFrame, LaunchNumber, Signal, Step};

use super::findings::{Findings, Spot, Story};
use super::{Finding, Kind};
use crate::analysis::ending::was_interrupted;
use crate::analysis::flow::PerProgram;
use crate::analysis::lines::{Line, OwnLines};
use crate::analysis::watched::{fusion_note, leading_anomaly, trigger_event};
use crate::timeline::{self, Timeline, WarpId};

/// The thread at fault and its instruction, if the trace holds them.
fn spot(timeline: &Timeline, lines: &PerProgram<OwnLines>, launch: LaunchNumber, fault: &Fault) -> Option<Spot> {
    let (index, lane) = fault.thread?;
    let by = WarpId { launch, index }.lane(lane.into());
    let find = || -> timeline::Result<Spot> {
        let stream = timeline.stream(by.warp)?;
        let place = stream.walk(by.lane, fault.step.unwrap_or(Step::MAX))?.place();
        let player = stream.player(place.moment.step)?;
        let site = lines[&stream.launch().program].site(place.instruction, player.state().stack(by.lane));
        Ok(Spot { by, count: place.count, site })
    };
    find().ok()
}

/// The user's innermost line in a stack of the host, or else the name of what ran.
fn host_line(backtrace: &[HostFrame], name: &str) -> Line {
    match HostFrame::own(backtrace) {
        Some(frame) => frame.into(),
        None => Line { path: name.to_owned(), number: 0 },
    }
}

fn program_name(trace: &Trace) -> &str {
    trace.recording.command.first().map_or("program", String::as_str)
}

fn without_thread(line: Line, launch: Option<LaunchNumber>, what: String) -> Finding {
    Finding { kind: Kind::Fault, what, line, launch, first: None, other: None, notes: Vec::new(), count: 1 }
}

fn of_crash(trace: &Trace, crash: &Crash) -> Finding {
    let mut what = format!("the program got {} on the host", Signal(crash.signal));
    if let Some(frame) =
        HostFrame::own(&crash.backtrace).or(crash.backtrace.first()).filter(|frame| !frame.function.is_empty())
    {
        what += &format!(", in {}", frame.function);
    }
    if let Some(address) = crash.address {
        what += &format!(", accessing {address:#x}");
    }
    without_thread(host_line(&crash.backtrace, program_name(trace)), None, what)
}

/// Notes the faults of launches and the way that the run ended, but for what the findings so far explain.
pub fn note_endings(timeline: &Timeline, lines: &PerProgram<OwnLines>, findings: &mut Findings) {
    let trace = timeline.trace();
    // A recorder tells of an interruption as it does of a fault.
    let is_hang = was_interrupted(trace) && findings.has(Kind::Hang);
    let faults = || trace.launch_ends.values().filter_map(|end| Some((end.launch, end.fault.as_ref()?)));
    for (number, fault) in faults() {
        if is_hang || findings.has_bad_access(number) {
            continue;
        }
        let launch = trace.launches.get(&number);
        let subject = match launch {
            Some(launch) if launch.native => "the program".to_owned(),
            Some(launch) if launch.operation.is_empty() => format!("launch {number} ({})", launch.brief_kernel()),
            Some(launch) => format!("launch {number} ({}) of {}", launch.brief_kernel(), launch.operation),
            None => format!("launch {number}"),
        };
        let mut what = format!("{subject} ended with {} ({})", fault.signal, fault.meaning);
        if let Some(detail) = fault.detail.lines().next() {
            what += &format!(". {detail}");
        }
        if let Some(spot) = spot(timeline, lines, number, fault) {
            findings.note(Kind::Fault, spot, u64::MAX, || Story { what, action: "faults", other: None });
        } else {
            let own_line = launch.and_then(|launch| launch.own_line()).map(Line::from);
            let line = own_line.unwrap_or_else(|| host_line(&[], program_name(trace)));
            let notes = Vec::from_iter(launch.and_then(|launch| fusion_note(launch)));
            findings.add(Finding { notes, ..without_thread(line, Some(number), what) });
        }
    }
    let shows_trigger = trigger_event(trace).is_some() || findings.has(Kind::Nan);
    let mut unplaced = |what| findings.add(without_thread(host_line(&[], program_name(trace)), None, what));
    if let Some(fault) = &trace.unplaced_fault {
        unplaced(format!("{} faulted: {}", fault.suspects(), fault.message));
    }
    let has_fault = faults().next().is_some() || trace.unplaced_fault.is_some();
    match (trace.outcome.ending, trace.outcome.signal) {
        _ if has_fault || is_hang || trace.crash.is_some() => {}
        (Ending::Timeout, _) => {
            unplaced("the timeout ended the program, and no recorded thread was running".to_owned())
        }
        (Ending::Until, _) if shows_trigger => {}
        (Ending::Until, _) => {
            unplaced(leading_anomaly(trace).map_or("--until ended the program".to_owned(), |(_, sentence)| sentence))
        }
        (Ending::Fault, _) => unplaced("a launch that the trace does not hold faulted".to_owned()),
        (_, Some(signal)) => unplaced(format!("{} ended the program", Signal(signal))),
        (_, None) => {}
    }
    // Programs abort when the driver tells them of a fault.
    if let Some(crash) = trace.crash.as_ref().filter(|crash| !(has_fault && Signal(crash.signal) == Signal::ABORT)) {
        findings.add(of_crash(trace, crash));
    }
}
