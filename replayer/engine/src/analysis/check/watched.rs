//! The findings that come from digests, and the user's own line for findings in kernels that the user did not write.

use std::collections::BTreeMap;

use gtrace_format::Trace;
use gtrace_format::model::{Anomaly, Cause, HostFrame, LaunchNumber};

use super::misread::MisreadNans;
use super::{Finding, Kind};
use crate::analysis::Line;
use crate::analysis::watched::{
    AnomalyEvent, anomaly_events_except, causes, fusion_note, is_explained, launch_line, operation_name, trigger_event,
};

/// Whether the digests of a recorded launch show that a NaN which it read is harmless, or is an earlier launch's finding.
pub fn explains_loaded_nan(trace: &Trace, launch: LaunchNumber) -> bool {
    let mut causes = causes(trace, launch, Anomaly::Nan).peekable();
    causes.peek().is_some() && causes.all(|cause| is_explained(trace, cause))
}

/// Whether the digests of a recorded launch show that a gradient scaler expects the NaNs which it made.
pub fn excuses_made_nan(trace: &Trace, launch: LaunchNumber) -> bool {
    let mut causes = causes(trace, launch, Anomaly::Nan).peekable();
    causes.peek().is_some() && causes.all(|cause| cause == Cause::Expected)
}

/// Moves a finding in a kernel that a compiler generated, or that is a framework's, to the user's line for its launch.
pub fn move_to_own_line(trace: &Trace, finding: &mut Finding) {
    let Some(launch) = finding.launch.and_then(|number| trace.launches.get(&number)) else { return };
    let is_generated = HostFrame::own(&launch.fused_lines).is_some();
    let is_foreign = finding.line.number == 0 || trace.library_files.contains(&finding.line.path);
    if let Some(frame) = launch.own_line().filter(|_| is_generated || is_foreign && !launch.operation.is_empty()) {
        finding.line = frame.into();
        finding.what = format!("in {}, {}", operation_name(launch), finding.what);
        finding.notes.extend(fusion_note(launch));
    }
}

fn finding_of(event: &AnomalyEvent) -> Finding {
    let launch = event.launch;
    let ran_in = format!("in launch {} ({})", launch.number, launch.brief_kernel());
    Finding {
        kind: Kind::Nan,
        what: event.to_string(),
        line: launch_line(launch),
        launch: Some(launch.number),
        first: None,
        other: None,
        notes: [ran_in].into_iter().chain(fusion_note(launch)).collect(),
        count: 1,
    }
}

/// Adds a finding for each line whose launch made a NaN or first passed one on, and for the event of `--until`.
///
/// `findings` are those of the recorded threads, earliest first. Where one of them is about the same launch, it takes
/// the digest's words, and keeps its threads. `recorded` has the line of the first NaN finding in each recorded launch.
pub fn add_anomalies(
    trace: &Trace,
    findings: &mut Vec<Finding>,
    recorded: &BTreeMap<LaunchNumber, Line>,
    misread: &MisreadNans,
) {
    let is_nan_event = |trigger: &AnomalyEvent| trigger.found.anomaly == Anomaly::Nan && trigger.found.cause.is_event();
    let trigger = trigger_event(trace).filter(|trigger| !is_nan_event(trigger));
    let nans = findings.iter().enumerate().filter(|(_, finding)| finding.kind == Kind::Nan);
    let mut index_of: BTreeMap<Line, usize> = nans.map(|(index, finding)| (finding.line.clone(), index)).collect();
    let with_threads = findings.len();
    let events = anomaly_events_except(trace, Anomaly::Nan, |digest, found| misread.are_all_of(trace, digest, found));
    for event in events.chain(trigger) {
        let (number, host_line) = (event.launch.number, launch_line(event.launch));
        let line = recorded.get(&number).unwrap_or(&host_line);
        let Some(finding) = index_of.get(line).map(|index| &mut findings[*index]) else {
            index_of.insert(line.clone(), findings.len());
            findings.push(finding_of(&event));
            continue;
        };
        match finding.launch {
            Some(first) if first == number && *line == host_line => finding.what = event.to_string(),
            Some(first) if first == number => finding.notes.push(format!("{host_line}: {event}")),
            _ if recorded.contains_key(&number) => {}
            Some(first) if first > number => *finding = Finding { count: finding.count + 1, ..finding_of(&event) },
            _ => finding.count += 1,
        }
    }
    for finding in findings.split_off(with_threads) {
        let later = findings.iter().position(|other| other.launch > finding.launch);
        findings.insert(later.unwrap_or(findings.len()), finding);
    }
}
