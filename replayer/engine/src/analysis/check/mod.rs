//! `gtrace check`: plays the whole trace past a detector for each kind of bug.
//!
//! Missing evidence is never a finding: wherever a launch, a block or part of a stream is absent, the detectors
//! assume that it did whatever would make the program right.

mod allocations;
mod barriers;
mod branches;
mod buffers;
mod byte_set;
mod checker;
mod clock;
mod endings;
mod executed;
mod faults;
mod findings;
mod kernel;
mod misread;
mod openmp;
mod order;
mod outside;
mod parts;
mod plain_loads;
mod play;
mod pointers;
mod process;
mod races;
mod report;
mod rounds;
mod runtime;
mod shadow;
mod shared_loads;
mod sharing;
mod side_by_side;
mod state;
mod streams;
mod taint;
mod tensors;
mod unset;
mod watched;
mod wraps;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

pub(crate) use endings::intended;
pub use findings::{Finding, Kind, UnknownKind, Witness};
use gtrace_format::model::{Event, EventKind, LaunchNumber, Space, Stamp};
use gtrace_format::{Result, Trace};
pub use report::Report;

use self::allocations::Allocations;
use self::checker::{Checker, Subject};
use self::parts::stages;
use super::coverage::Coverage;
use super::lines::OwnLines;
use crate::timeline::{self, Timeline};

/// A launch is worth preparing for, and cutting into parts, from so many warp instructions a part.
const LEAST_PART: u64 = 1 << 17;

/// Completes "the trace ..." when a check has been cancelled.
const NOT_ALL_CHECKED: &str = "was checked only in part";

/// What a check tells its caller as it goes.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// It has looked at so many more warp instructions.
    Played(u64),
    /// It will report a finding of this kind at this line. Unwritten values and NaNs are certain only at the end.
    Found(&'a Finding),
}

/// Hears of progress, from any thread.
type Tell<'a> = &'a (dyn Fn(Progress) + Sync);

/// What checking one trace found.
#[derive(Debug)]
pub struct Checked {
    /// The findings, earliest first. `slice --finding` counts them from 1.
    pub findings: Vec<Finding>,
    /// What the trace holds.
    pub coverage: Coverage,
    /// A sentence for each kind of bug that this trace cannot show, or that is not looked for in it.
    pub blind_spots: Vec<String>,
    /// The program's exit status, if it exited.
    pub exit_code: Option<i32>,
    /// The source files that were changed after their code was built.
    pub edited_sources: BTreeSet<String>,
}

/// The host's doings, last first. A launch whose stores the trace lacks is a write that may have been anywhere.
fn host_events(trace: &Trace, coverage: &Coverage) -> Vec<Event> {
    // Of unrecorded launches that follow each other, the last stands for all.
    let earlier = coverage.held.keys().filter_map(|number| Some(*trace.launches.range(..number).next_back()?.0));
    let unrecorded = earlier.filter(|number| !coverage.held.contains_key(number));
    let incomplete = coverage.held.iter().filter(|(_, held)| !held.complete).map(|(number, _)| *number);
    let anywhere = unrecorded.chain(incomplete).map(|launch| Event {
        launch,
        stamp: Stamp::START,
        kind: EventKind::Write,
        address: 0,
        size: u64::MAX,
    });
    let mut events: Vec<_> =
        trace.events.iter().copied().filter(|event| event.kind != EventKind::Spared).chain(anywhere).collect();
    events.retain(|event| event.launch != LaunchNumber::HOST);
    events.sort_by_key(|event| (event.launch, event.stamp));
    events.reverse();
    events
}

/// See [`Checked::blind_spots`].
fn blind_spots(timeline: &Timeline) -> Vec<&'static str> {
    let kernels = || timeline.launches().map(|(launch, _)| launch).filter(|launch| !launch.native);
    let lacks_allocations = kernels().any(|launch| !launch.capabilities.has_allocations);
    let may_overlap = kernels().zip(kernels().skip(1)).any(|(one, next)| {
        one.epoch == next.epoch
            && (next.queue.is_none() || timeline.trace().recording.sliced && one.queue != next.queue)
    });
    let spots = [
        (lacks_allocations, "the debugger backend records no allocations, so only an overrun that faults is found"),
        (may_overlap, "some launches may have overlapped, and races between launches are not looked for"),
        (timeline.trace().has_host(), "the host's threads are checked only for crashes and for races with the device"),
    ];
    spots.into_iter().filter_map(|(applies, sentence)| applies.then_some(sentence)).collect()
}

/// Looks for every kind of bug in a trace.
pub fn check(timeline: &Timeline) -> timeline::Result<Checked> {
    let checked = check_until_cancelled(timeline, |_| {})?;
    timeline.poll()?;
    Ok(checked)
}

/// The same, telling of its progress. If it is cancelled it gives the findings so far, and says that they are not all.
pub fn check_until_cancelled(timeline: &Timeline, tell: impl Fn(Progress) + Sync) -> Result<Checked> {
    check_in_parts(timeline, LEAST_PART, &tell)
}

fn check_in_parts(timeline: &Timeline, least_part: u64, tell: Tell) -> Result<Checked> {
    let trace = &**timeline.trace();
    let mut coverage = Coverage::of(trace)?;
    let lines = trace.programs.iter().map(|(id, program)| (Some(*id), OwnLines::new(program))).collect();
    let shared_snapshots = trace.snapshots.iter().filter(|snapshot| snapshot.space == Space::Shared).collect();
    let subject = Subject { timeline, trace, coverage: &coverage, lines: &lines, shared_snapshots };
    let mut checker = Checker::new(&subject, Allocations::default(), None);
    checker.events = host_events(trace, &coverage);
    let mut swept = ControlFlow::Continue(());
    for stage in stages(trace) {
        swept = checker.check_stage(stage, least_part, tell)?;
        if swept.is_break() {
            break;
        }
    }
    // Which threads hang can be told only from all of them.
    if swept.is_continue() {
        checker.stragglers.report(checker.moment, &mut checker.shared.findings);
    }
    let unseen_races = streams::find_races(timeline, &coverage, &lines, &mut checker.shared.findings)?;
    streams::find_host_races(timeline, &lines, &mut checker.shared.findings)?;
    faults::note_endings(timeline, &lines, &mut checker.shared.findings);
    let mut blind_spots: Vec<_> = blind_spots(timeline).into_iter().chain(unseen_races).map(str::to_owned).collect();
    let doubtful = checker.shared.findings.doubtful_lines();
    let findings = checker.shared.findings.into_sorted();
    for line in doubtful {
        coverage.hidden.get_or_insert_with(|| "does not show whether the lanes of a warp race".to_owned());
        blind_spots.push(format!(
            "at {line}, lanes share memory with no __syncwarp: a race unless it is volatile, which machine code does not show"
        ));
    }
    if swept.is_break() || !(trace.overlaps.is_empty() && trace.host_calls.is_empty()) && timeline.poll().is_err() {
        coverage.hidden = Some(NOT_ALL_CHECKED.to_owned());
        blind_spots.insert(0, "the check was interrupted, so the rest of the trace was not looked at".to_owned());
    }
    let exit_code = trace.outcome.exit_code;
    Ok(Checked { findings, coverage, blind_spots, exit_code, edited_sources: trace.edited_sources.clone() })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    #[allow(clippy::disallowed_methods, reason = "the test reads committed traces")]
    fn parts_give_the_findings_of_one_sweep() {
        let (traces, mut findings) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/traces"), 0);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let files = ["answers", "cuda"].into_iter().flat_map(|folder| traces.join(folder).read_dir().unwrap());
        for path in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("gt".as_ref())) {
            let timeline = Timeline::new(Trace::from_bytes(std::fs::read(&path).unwrap()).unwrap()).unwrap();
            let [whole, cut] = [u64::MAX, 1].map(|least| pool.install(|| check_in_parts(&timeline, least, &|_| {})));
            let whole = whole.unwrap().findings;
            assert_eq!(cut.unwrap().findings, whole, "{path:?}");
            findings += whole.len();
        }
        assert!(findings > 10);
    }
}
