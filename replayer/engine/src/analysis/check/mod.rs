//! `gtrace check`: plays the whole trace once, past a detector for each kind of bug.
//!
//! Missing evidence is never a finding: wherever a launch, a block or part of a stream is absent, the detectors
//! assume that it did whatever would make the program right.

mod allocations;
mod barriers;
mod branches;
mod buffers;
mod byte_set;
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
mod play;
mod pointers;
mod process;
mod races;
mod report;
mod rounds;
mod runtime;
mod shadow;
mod state;
mod streams;
mod taint;
mod tensors;
mod unset;
mod watched;
mod wraps;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

pub(crate) use endings::intended;
pub use findings::{Finding, Kind, UnknownKind, Witness};
use gtrace_format::model::{Event, EventKind, Launch, LaunchNumber, Snapshot, Space, Stamp, Step, WarpIndex};
use gtrace_format::stream::{Finish, Player};
use gtrace_format::{Result, Trace};
pub use report::Report;

use self::allocations::Allocations;
use self::endings::Stragglers;
use self::executed::Touches;
use self::findings::Findings;
use self::kernel::KernelCheck;
use self::play::{Blamed, ProgramFacts, WarpCheck};
use self::state::{BlockState, RunState, Running};
use self::taint::MemoryTaint;
use super::coverage::Coverage;
use super::ending::was_interrupted;
use super::flow::PerProgram;
use super::lines::OwnLines;
use super::sweep::sweep;
use crate::timeline::{self, Timeline};

/// How many warp instructions are played between two reports of progress.
const PROGRESS_STEPS: u64 = 1 << 20;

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

/// What checking one trace found.
#[derive(Debug)]
pub struct Checked {
    /// The findings, earliest first. `slice --finding` counts them from 1.
    pub findings: Vec<Finding>,
    /// What the trace holds.
    pub coverage: Coverage,
    /// A sentence for each kind of bug that this trace cannot show, or that is not looked for in it.
    pub blind_spots: Vec<&'static str>,
    /// The program's exit status, if it exited.
    pub exit_code: Option<i32>,
    /// The source files that were changed after their code was built.
    pub edited_sources: BTreeSet<String>,
}

/// The state of the detectors as the trace is played.
struct Checker<'a> {
    trace: &'a Trace,
    coverage: &'a Coverage,
    lines: &'a PerProgram<OwnLines>,
    facts: PerProgram<ProgramFacts>,
    shared: RunState<'a>,
    /// The host's doings that are yet to come, last first.
    events: Vec<Event>,
    /// The snapshots of what blocks start with in shared memory.
    shared_snapshots: Vec<&'a Snapshot>,
    running: BTreeMap<LaunchNumber, Running>,
    stragglers: Stragglers,
    touches: Touches,
    moment: u64,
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
    events.sort_by_key(|event| (event.launch, event.stamp));
    events.reverse();
    events
}

impl Checker<'_> {
    fn catch_up_with_host(&mut self, launch: &Launch, stamp: Stamp) {
        while let Some(event) = self.events.pop_if(|event| (event.launch, event.stamp) <= (launch.number, stamp)) {
            self.shared.allocations.apply(&event);
            if !matches!(event.kind, EventKind::Forbid(_)) {
                self.shared.taint.clear(0, event.address, event.size);
            }
        }
        self.running.retain(|number, _| self.trace.launches[number].epoch == launch.epoch);
    }

    /// Plays a warp up to the step `end`.
    fn play(&mut self, player: &mut Player, end: Step) -> Result<()> {
        let (launch, index) = (player.launch().clone(), player.chunk().header.warp);
        self.catch_up_with_host(&launch, player.peek().map_or(Stamp::START, |next| next.stamp));
        let (trace, held) = (self.trace, &self.coverage.held[&launch.number]);
        let facts = self.facts.entry(launch.program).or_insert_with(|| ProgramFacts::new(player.program(), &launch));
        let running = self.running.entry(launch.number).or_insert_with(|| Running::new(trace, &launch, held));
        let number = launch.block_of(index);
        let new_block = || BlockState::new(&self.shared_snapshots, &launch, number, held, facts.awaits_copies);
        let check = KernelCheck {
            shared: &mut self.shared,
            launch: &mut running.launch,
            block: running.blocks.entry(number).or_insert_with(new_block),
            warp: running.warps.entry(index).or_default(),
        };
        let fault = trace.launch_ends.get(&launch.number).and_then(|end| end.fault.as_ref());
        let mut warp = WarpCheck {
            check,
            facts,
            lines: &self.lines[&launch.program],
            blamed: Blamed::of(fault, player),
            stragglers: was_interrupted(trace).then_some(&mut self.stragglers),
            touches: &mut self.touches,
            moment: &mut self.moment,
        };
        warp.play(player, end)?;
        if player.peek().is_none() && player.chunk().header.finish != Finish::Continues {
            self.retire(&launch, index);
        }
        Ok(())
    }

    /// Forgets a warp whose stream has ended, and its block and its launch if it was their last.
    fn retire(&mut self, launch: &Launch, warp: WarpIndex) {
        let Some(running) = self.running.get_mut(&launch.number) else { return };
        running.warps.remove(&warp);
        if launch.native {
            running.launch.process.exited.insert(warp);
            return;
        }
        let number = launch.block_of(warp);
        let Some(block) = running.blocks.get_mut(&number) else { return };
        block.ended += 1;
        if block.ended == launch.warps_per_block() {
            block.barriers.end(self.moment, &mut self.shared.findings);
            running.blocks.remove(&number);
            running.launch.ended += 1;
        }
        if running.launch.ended == launch.blocks() {
            self.running.remove(&launch.number);
        }
    }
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
pub fn check_until_cancelled(timeline: &Timeline, tell: impl Fn(Progress)) -> Result<Checked> {
    let trace = &**timeline.trace();
    let mut coverage = Coverage::of(trace)?;
    let lines = trace.programs.iter().map(|(id, program)| (Some(*id), OwnLines::new(program))).collect();
    let shared = RunState {
        findings: Findings::new(timeline, &lines),
        allocations: Allocations::default(),
        taint: MemoryTaint::default(),
    };
    let events = host_events(trace, &coverage);
    let mut checker = Checker {
        trace,
        coverage: &coverage,
        lines: &lines,
        facts: PerProgram::default(),
        shared,
        events,
        shared_snapshots: trace.snapshots.iter().filter(|snapshot| snapshot.space == Space::Shared).collect(),
        running: BTreeMap::new(),
        stragglers: Stragglers::default(),
        touches: Touches::default(),
        moment: 0,
    };
    let mut told = 0;
    let swept = sweep(trace, |player, end| {
        if timeline.poll().is_err() {
            return Ok(ControlFlow::Break(()));
        }
        checker.play(player, end)?;
        if checker.moment - told >= PROGRESS_STEPS {
            tell(Progress::Played(checker.moment - std::mem::replace(&mut told, checker.moment)));
        }
        checker.shared.findings.take_certain().iter().for_each(|finding| tell(Progress::Found(finding)));
        Ok(ControlFlow::Continue(()))
    })?;
    // Which threads hang can be told only from all of them.
    if swept.is_continue() {
        checker.stragglers.report(checker.moment, &mut checker.shared.findings);
    }
    let unseen_races = streams::find_races(timeline, &coverage, &lines, &mut checker.shared.findings)?;
    faults::note_endings(timeline, &lines, &mut checker.shared.findings);
    let findings = checker.shared.findings.into_sorted();
    let mut blind_spots = blind_spots(timeline);
    blind_spots.extend(unseen_races);
    if swept.is_break() || !trace.overlaps.is_empty() && timeline.poll().is_err() {
        coverage.hidden = Some(NOT_ALL_CHECKED.to_owned());
        blind_spots.insert(0, "the check was interrupted, so the rest of the trace was not looked at");
    }
    let exit_code = trace.outcome.exit_code;
    Ok(Checked { findings, coverage, blind_spots, exit_code, edited_sources: trace.edited_sources.clone() })
}
