//! Gives each warp, in its turn, the state of its launch and its block, and follows what the host does in between.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use gtrace_format::model::{Event, EventKind, Launch, LaunchNumber, Snapshot, Stamp, Step, WarpIndex};
use gtrace_format::stream::{Finish, Player};
use gtrace_format::{Result, Trace};

use super::allocations::Allocations;
use super::endings::Stragglers;
use super::executed::Touches;
use super::findings::Findings;
use super::kernel::KernelCheck;
use super::parts::{Part, Stage, size_of_frames};
use super::play::{Blamed, ProgramFacts, WarpCheck};
use super::state::{BlockState, RunState, Running};
use super::taint::MemoryTaint;
use super::{Progress, Tell};
use crate::analysis::coverage::Coverage;
use crate::analysis::ending::was_interrupted;
use crate::analysis::flow::PerProgram;
use crate::analysis::lines::OwnLines;
use crate::analysis::sweep::sweep;
use crate::timeline::Timeline;

/// How many warp instructions are played between two reports of progress.
const PROGRESS_STEPS: u64 = 1 << 20;

/// Sorted ranges that cover all that a launch stores to global memory.
type Stored = Arc<[Range<u64>]>;

/// The trace that is being checked, and what is known of it beforehand.
pub struct Subject<'a> {
    pub timeline: &'a Timeline,
    pub trace: &'a Trace,
    pub coverage: &'a Coverage,
    pub lines: &'a PerProgram<OwnLines>,
    /// The snapshots of what blocks start with in shared memory.
    pub shared_snapshots: Vec<&'a Snapshot>,
}

/// The state of the detectors as the trace, or a part of it, is played.
pub struct Checker<'a> {
    pub subject: &'a Subject<'a>,
    facts: PerProgram<ProgramFacts>,
    pub shared: RunState<'a>,
    /// The host's doings that are yet to come, last first.
    pub events: Vec<Event>,
    /// Present while a stage that is one large launch is played.
    pub stored: Option<Stored>,
    pub running: BTreeMap<LaunchNumber, Running>,
    pub stragglers: Stragglers,
    touches: Touches,
    /// How many warp instructions have been played, and how many the caller has been told of.
    pub moment: u64,
    pub told: u64,
}

impl<'a> Checker<'a> {
    pub fn new(subject: &'a Subject<'a>, allocations: Allocations, stored: Option<Stored>) -> Self {
        let findings = Findings::new(subject.timeline, subject.lines);
        Self {
            subject,
            facts: PerProgram::default(),
            shared: RunState { findings, allocations, taint: MemoryTaint::default() },
            events: Vec::new(),
            stored,
            running: BTreeMap::new(),
            stragglers: Stragglers::default(),
            touches: Touches::default(),
            moment: 0,
            told: 0,
        }
    }

    /// Checks a stage, in parts of at least so many warp instructions if it is one large launch of a kernel.
    pub fn check_stage(&mut self, stage: Stage, least_part: u64, tell: Tell) -> Result<ControlFlow<()>> {
        let Subject { timeline, trace, .. } = self.subject;
        let is_large = size_of_frames(trace, &stage.frames) >= least_part;
        self.stored = None;
        if let Some(launch) = stage.launch.map(|number| &trace.launches[&number]).filter(|it| is_large && !it.native) {
            self.stored = Some(timeline.stored_ranges(&stage.frames)?.into());
            if let Some(flow) = self.sweep_side_by_side(&stage, launch, least_part, tell)? {
                return Ok(flow);
            }
        }
        self.sweep(&Part::whole(stage.frames), tell)
    }

    /// Plays a part in the order of the timeline. It breaks off if the check is cancelled.
    pub fn sweep(&mut self, part: &Part, tell: Tell) -> Result<ControlFlow<()>> {
        let has_warp = |launch: &Launch, warp| part.has(launch, warp);
        sweep(self.subject.trace, &part.frames, has_warp, |player, end| {
            if self.subject.timeline.poll().is_err() {
                return Ok(ControlFlow::Break(()));
            }
            self.play(player, end)?;
            if self.moment >= self.told + PROGRESS_STEPS {
                tell(Progress::Played(self.moment - std::mem::replace(&mut self.told, self.moment)));
            }
            self.shared.findings.take_certain().iter().for_each(|finding| tell(Progress::Found(finding)));
            Ok(ControlFlow::Continue(()))
        })
    }

    pub fn catch_up_with_host(&mut self, launch: &Launch, stamp: Stamp) {
        while let Some(event) = self.events.pop_if(|event| (event.launch, event.stamp) <= (launch.number, stamp)) {
            self.shared.allocations.apply(&event);
            if !matches!(event.kind, EventKind::Forbid(_)) {
                self.shared.taint.clear(0, event.address, event.size);
            }
        }
        self.running.retain(|number, _| self.subject.trace.launches[number].epoch == launch.epoch);
    }

    /// Plays a warp up to the step `end`.
    fn play(&mut self, player: &mut Player, end: Step) -> Result<()> {
        let (launch, index) = (player.launch().clone(), player.chunk().header.warp);
        self.catch_up_with_host(&launch, player.peek().map_or(Stamp::START, |next| next.stamp));
        let (trace, held) = (self.subject.trace, &self.subject.coverage.held[&launch.number]);
        let facts = self.facts.entry(launch.program).or_insert_with(|| ProgramFacts::new(player.program(), &launch));
        let running = self.running.entry(launch.number).or_insert_with(|| Running::new(trace, &launch, held));
        let number = launch.block_of(index);
        let new_block = || BlockState::new(&self.subject.shared_snapshots, &launch, number, held, facts.awaits_copies);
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
            lines: &self.subject.lines[&launch.program],
            blamed: Blamed::of(fault, player),
            stragglers: was_interrupted(trace).then_some(&mut self.stragglers),
            stored: self.stored.as_deref(),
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
