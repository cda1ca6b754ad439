//! Plays a stretch of one warp past the detectors: for each instruction, and for the place where the warp stopped.

use std::ops::Range;

use gtrace_format::Result;
use gtrace_format::model::{Fault, InstructionId, LaneMask, Launch, Op, Participants, Program, ProgrammingModel, Step};
use gtrace_format::stream::{Finish, Player, WarpInstruction};

use super::endings::{Jump, Stragglers, at_barrier, faulting_access, note_fault};
use super::executed::{Executed, Touches};
use super::kernel::KernelCheck;
use super::plain_loads::Sieve;
use super::process::ProcessCheck;
use super::runtime::Runtime;
use super::taint::finds_nan;
use super::unset::Hidden;
use super::wraps::WrapPlans;
use crate::analysis::flow::{Flows, active_lanes, is_astray};
use crate::analysis::lines::OwnLines;

/// What is known of a program before it is played.
pub struct ProgramFacts {
    flows: Flows,
    wrap_plans: WrapPlans,
    /// Present for a CPU process.
    runtime: Option<Runtime>,
    hidden: Option<Hidden>,
    /// Whether it has barriers in memory, which is how a kernel waits for copies that the trace may not show.
    pub awaits_copies: bool,
}

impl ProgramFacts {
    pub fn new(program: &Program, launch: &Launch) -> Self {
        let mut ops = program.instructions.iter().flat_map(|instruction| &instruction.ops);
        Self {
            flows: Flows::new(program),
            wrap_plans: WrapPlans::default(),
            runtime: Runtime::of(program).filter(|_| launch.native),
            hidden: if launch.native { None } else { Hidden::of(program) },
            awaits_copies: ops
                .any(|op| matches!(op, Op::Barrier(barrier) if barrier.participants == Participants::Object)),
        }
    }
}

/// How the fault of a launch bears on one of its warps.
#[derive(Clone, Copy)]
pub enum Blamed<'a> {
    No,
    /// This lane of the warp faulted.
    Lane(&'a Fault, usize),
    /// The kernel's fault names no thread, so any lane that stands at a wrong access may be its cause.
    AnyLane,
}

impl<'a> Blamed<'a> {
    pub fn of(fault: Option<&'a Fault>, player: &Player) -> Self {
        let (launch, Some(fault)) = (player.launch(), fault) else { return Self::No };
        match fault.thread {
            Some((warp, lane)) if warp == player.chunk().header.warp && lane < launch.width => {
                Self::Lane(fault, lane.into())
            }
            None if !launch.native => Self::AnyLane,
            _ => Self::No,
        }
    }
}

/// The detectors and their state, while one warp is played.
pub struct WarpCheck<'a, 'b> {
    pub check: KernelCheck<'a, 'b>,
    pub facts: &'a mut ProgramFacts,
    pub lines: &'a OwnLines,
    pub blamed: Blamed<'a>,
    /// Present if the recording was stopped from outside, so that unfinished threads may have hung.
    pub stragglers: Option<&'a mut Stragglers>,
    /// Sorted ranges that cover all that the launch stores to global memory, if they have been found.
    pub stored: Option<&'a [Range<u64>]>,
    /// The accesses of the latest instruction. Only the buffer outlasts that instruction.
    pub touches: &'a mut Touches,
    /// How many warp instructions of the whole trace have been played.
    pub moment: &'a mut u64,
}

impl WarpCheck<'_, '_> {
    /// Plays the warp up to the step `end`.
    pub fn play(&mut self, player: &mut Player, end: Step) -> Result<()> {
        let program = player.program().clone();
        while let Some(next) = player.peek().filter(|next| next.step < end) {
            if let Blamed::Lane(fault, lane) = self.blamed {
                if fault.step == Some(next.step) {
                    self.explain_fault(player, fault, next.instruction, lane);
                }
                if player.launch().native {
                    self.check.warp.jump = Jump::at(player, self.lines, next.instruction);
                }
            }
            self.execute(player, &program, next)?;
        }
        if let Finish::Stopped(places) = &player.chunk().header.finish
            && player.peek().is_none()
        {
            self.stopped(player, places);
        }
        Ok(())
    }

    /// Runs the player's next instruction, and checks it.
    #[inline]
    fn execute(&mut self, player: &mut Player, program: &Program, at: WarpInstruction) -> Result<()> {
        let (instruction, lines) = (program.instruction(at.instruction), self.lines);
        let KernelCheck { shared, launch, block, warp } = &mut self.check;
        let plan = self.facts.wrap_plans.of(program, at.instruction);
        warp.wraps.before(player, instruction, plan);
        if let Some(runtime) = &self.facts.runtime {
            ProcessCheck { runtime, shared, launch, block, warp }.before(player, instruction);
        }
        let active = active_lanes(player, instruction, at);
        let hidden = self.facts.hidden.as_ref().filter(|_| lines.is_own(at.instruction));
        let unset = hidden.map_or(LaneMask::NONE, |hidden| hidden.unset_lanes(player, instruction, active));
        let found_nan = finds_nan(player, instruction, self.facts.flows.of(program, at.instruction));
        self.touches.0.clear();
        let next = (&*player, instruction, active);
        let plain_load = match self.stored.and_then(|stored| Sieve::new(&self.check, self.touches, stored, next)) {
            Some(mut sieve) => player.step(&mut sieve).map(|_| sieve.passed)?,
            None => player.step(self.touches).map(|_| None)?,
        };
        *self.moment += 1;
        let (touches, moment) = (&self.touches.0, *self.moment);
        let ran = Executed { player, lines, instruction, at, active, unset, found_nan, touches, plain_load, moment };
        let writes = self.facts.flows.of(program, at.instruction);
        let KernelCheck { shared, launch, block, warp } = &mut self.check;
        match &self.facts.runtime {
            Some(runtime) => ProcessCheck { runtime, shared, launch, block, warp }.after(&ran, writes),
            None => self.check.after(&ran, writes),
        }
        self.check.warp.wraps.follow(&ran, plan, &mut self.check.shared.findings);
        Ok(())
    }

    /// Looks for the cause of a fault in the instruction at which its lane stands.
    fn explain_fault(&mut self, player: &Player, fault: &Fault, id: InstructionId, lane: usize) {
        let (launch, instruction) = (player.launch(), player.program().instruction(id));
        let judge = |instruction: &_, touch: &_| self.check.judge(launch.number, instruction, touch);
        if let Some(found @ (_, touch, _)) = &faulting_access(player, self.lines, (id, lane), fault, judge) {
            // If a kernel's stream goes on, what the allocations prove is found as the instruction runs.
            let is_found_later = !launch.native && player.peek().is_some() && judge(instruction, touch).is_some();
            if !is_found_later {
                note_fault(found.clone(), *self.moment, &mut self.check.shared.findings);
            }
        }
        if let Some(jump) = self.check.warp.jump.filter(|_| is_astray(instruction, fault)) {
            jump.note_astray(instruction.address, *self.moment, &mut self.check.shared.findings);
        }
    }

    /// Checks the lanes of a warp whose stream ends before they exit. They stand at these instructions.
    fn stopped(&mut self, player: &Player, places: &[(InstructionId, LaneMask)]) {
        let lanes = || places.iter().flat_map(|&(id, mask)| mask.lanes().map(move |lane| (id, lane)));
        match self.blamed {
            Blamed::Lane(fault @ Fault { step: None, .. }, blamed) => {
                if let Some((id, lane)) = lanes().find(|(_, lane)| *lane == blamed) {
                    self.explain_fault(player, fault, id, lane);
                }
            }
            Blamed::AnyLane => {
                for place in lanes() {
                    let judge =
                        |instruction: &_, touch: &_| self.check.judge(player.launch().number, instruction, touch);
                    if let Some(found) = faulting_access(player, self.lines, place, &Fault::default(), judge) {
                        note_fault(found, *self.moment, &mut self.check.shared.findings);
                    }
                }
            }
            Blamed::Lane(..) | Blamed::No => {}
        }
        if let Some(stragglers) = &mut self.stragglers {
            stragglers.add(player, self.lines, places, &self.check.warp.thread);
        }
        if player.launch().model == ProgrammingModel::OpenCl
            && let Some(spot) = at_barrier(player, self.lines, places)
        {
            self.check.block.barriers.strand(&self.check.warp.barriers, spot);
        }
    }
}
