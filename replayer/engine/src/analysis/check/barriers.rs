//! Barriers: the order that they make, and blocks whose threads do not reach them together.

use std::collections::BTreeMap;

use gtrace_format::model::{Barrier, Class, InstructionId, LaneMask, Participants, ProgrammingModel, Space};
use rustc_hash::FxHashMap;

use super::Kind;
use super::executed::Executed;
use super::findings::{Findings, Spot, Story};
use super::order::{BlockOrder, LaunchOrder};
use super::rounds::{Loop, Rounds};

/// The barriers of one block. Its threads all arrive before the first leaves, so that departure is the meeting.
#[derive(Default)]
pub struct BlockBarriers {
    /// How many meetings there have been, and who left the latest first.
    meetings: u64,
    first: Option<Spot>,
    /// Threads that have exited since then, by the last access that they made, if they made one.
    exits: FxHashMap<Option<InstructionId>, Spot>,
    /// Of those threads, the one that made the most rounds of each loop since its last barrier.
    looped: BTreeMap<Loop, (u64, Spot)>,
    /// Threads that exited before a meeting, by their last access, each with that meeting.
    absent: FxHashMap<InstructionId, (Spot, Spot)>,
    /// A thread whose stream ends at a barrier, and how many meetings it had left.
    stranded: Option<(Spot, u64)>,
    /// Whether a thread has executed a fence.
    pub has_fences: bool,
}

impl BlockBarriers {
    /// Notes a lane that never left a barrier.
    pub fn strand(&mut self, warp: &WarpBarriers, spot: Spot) {
        let (meeting, left) = warp.left;
        if meeting == 0 || left.has(spot.by.lane) {
            self.stranded.get_or_insert((spot, meeting));
        }
    }

    /// The block has ended. An OpenCL runtime may abandon work-items that wait for one which has returned.
    pub fn end(&self, moment: u64, findings: &mut Findings) {
        let exit = self.exits.values().min_by_key(|exit| exit.by);
        if let Some(((waiter, _), exit)) = self.stranded.filter(|(_, left)| *left == self.meetings).zip(exit) {
            skipped(waiter, *exit, moment, findings);
        }
    }
}

/// One warp's progress through them.
#[derive(Default)]
pub struct WarpBarriers {
    /// The latest meeting of the block that a lane has left, and the lanes that have left it.
    left: (u64, LaneMask),
    /// Lanes that have met others of the warp, and have yet to leave.
    met: LaneMask,
    /// The last access of some lanes to shared or global memory since they left a barrier.
    accessed: Vec<(InstructionId, LaneMask)>,
    pub rounds: Rounds,
}

/// All that a barrier bears on.
pub struct Meeting<'a, 'b> {
    pub block: &'a mut BlockBarriers,
    pub warp: &'a mut WarpBarriers,
    pub order: &'a mut BlockOrder,
    pub launch: &'a mut LaunchOrder,
    pub findings: &'a mut Findings<'b>,
    /// Whether the trace holds all of the block.
    pub whole: bool,
}

fn skipped(waiter: Spot, absent: Spot, moment: u64, findings: &mut Findings) {
    let what = "some threads of the block pass this barrier by".to_owned();
    findings.note(Kind::Barrier, waiter, moment, || Story { what, action: "waits", other: Some(("exits", absent)) });
}

impl Meeting<'_, '_> {
    /// Lanes leave a barrier.
    pub fn leave(&mut self, ran: &Executed, barrier: &Barrier) {
        let (warp, Some(lane)) = (ran.warp(), ran.active.lowest().filter(|_| barrier.waits)) else { return };
        match barrier.participants {
            Participants::Lanes(named) => {
                for lane in ran.active.lanes() {
                    let mask = ran.operand(named, lane).map_or(LaneMask::ALL, LaneMask);
                    if !mask.has(lane) {
                        let what = format!("lane {lane} takes part, but the mask {mask:#x} does not name it");
                        let story = || Story { what, action: "waits", other: None };
                        self.findings.note(Kind::Barrier, ran.spot(lane), ran.moment, story);
                    }
                    if !self.warp.met.has(lane) {
                        self.warp.met |= mask;
                        self.meet_lanes(ran, mask);
                    }
                }
                self.warp.met &= !ran.active;
            }
            Participants::Block if barrier.arrives => self.leave_block(ran, barrier, lane),
            Participants::Cluster => {
                ran.active.lanes().for_each(|lane| self.order.wait_for_anyone(self.launch, warp, lane));
            }
            Participants::Object if ran.player.launch().cluster.iter().any(|blocks| *blocks > 1) => {
                ran.active.lanes().for_each(|lane| self.order.wait_for_anyone(self.launch, warp, lane));
            }
            _ => self.order.wait_for_block(self.launch, warp, ran.active),
        }
    }

    /// Some lanes of the warp meet, at a barrier or to exchange values.
    pub fn meet_lanes(&mut self, ran: &Executed, mask: LaneMask) {
        let present = ran.player.launch().lanes_of(ran.warp());
        let all = mask.covers(present & !ran.player.state().exited());
        self.order.meet_lanes(self.launch, ran.warp(), mask & present, all);
    }

    fn leave_block(&mut self, ran: &Executed, barrier: &Barrier, lane: usize) {
        let (spot, (meeting, left)) = (ran.spot(lane), self.warp.left);
        let is_first = self.block.meetings == 0 || meeting == self.block.meetings && left.overlaps(ran.active);
        // A fence of its own may order what the barrier's flags leave out.
        let class = if self.block.has_fences { &Class::Plain } else { &ran.instruction.class };
        if is_first {
            self.order.meet(self.launch, class);
            (self.block.meetings, self.block.first) = (self.block.meetings + 1, Some(spot));
            for (access, exit) in self.block.exits.drain().filter(|_| self.whole) {
                // OpenCL has every work-item reach a barrier. CUDA does not wait for a thread that has returned.
                if ran.player.launch().model == ProgrammingModel::OpenCl {
                    skipped(spot, exit, ran.moment, self.findings);
                } else if let Some(access) = access {
                    self.block.absent.insert(access, (spot, exit));
                }
            }
            self.find_overtakers(ran, lane);
        } else if let Some(first) = self.block.first.filter(|first| self.whole && first.site != spot.site)
            && ran.operand(barrier.id, lane).is_none_or(|id| id == 0)
            && self.findings.line(first) != self.findings.line(spot)
        {
            let [first, second] = if first.site < spot.site { [first, spot] } else { [spot, first] };
            let what = "threads of one block wait at different barriers".to_owned();
            let story = || Story { what, action: "waits", other: Some(("waits", second)) };
            self.findings.note(Kind::Barrier, first, ran.moment, story);
        }
        if !self.whole {
            // With warps missing, the count of meetings is not to be trusted.
            self.order.meet(self.launch, class);
        }
        self.warp.left =
            (self.block.meetings, ran.active | if meeting == self.block.meetings { left } else { LaneMask::NONE });
        self.warp.forget_accesses(ran.active);
        self.warp.rounds.forget(ran.active);
    }

    /// A thread that exited did not return early if it went on past the round of a loop in which this lane waited.
    fn find_overtakers(&mut self, ran: &Executed, lane: usize) {
        for (round, (count, exit)) in std::mem::take(&mut self.block.looped) {
            let calls = ran.player.state().stack(lane).iter().filter_map(|frame| frame.call);
            let mut places = calls.chain([ran.at.instruction]).map(|id| ran.player.program().instruction(id));
            let is_past = self.warp.rounds.of(lane).all(|(own, made)| own != round || made < count);
            if self.whole && is_past && places.any(|place| round.contains(place)) {
                skipped(ran.spot(lane), exit, ran.moment, self.findings);
            }
        }
    }

    /// Lanes have accessed memory. If an absent thread made this access too, it did not return early: it skipped a barrier.
    #[inline]
    pub fn access(&mut self, ran: &Executed) {
        let first = ran.touches.first().filter(|touch| matches!(touch.space, Space::Shared | Space::Global));
        let Some(lane) = first.map(|touch| touch.lane).or(ran.active.lowest().filter(|_| ran.plain_load.is_some()))
        else {
            return;
        };
        let site = ran.site(lane);
        self.warp.forget_accesses(ran.active);
        self.warp.accessed.push((site, ran.active));
        if !self.block.absent.is_empty()
            && let Some((waiter, absent)) = self.block.absent.remove(&site)
        {
            skipped(waiter, absent, ran.moment, self.findings);
        }
    }

    /// Lanes have exited.
    pub fn exit(&mut self, ran: &Executed) {
        for lane in ran.active.lanes().filter(|_| ran.player.launch().model != ProgrammingModel::OpenCl) {
            // One backward jump may only lead to code that the compiler placed earlier.
            for (round, count) in self.warp.rounds.of(lane).filter(|(_, count)| *count > 1) {
                if self.block.looped.get(&round).is_none_or(|(most, _)| *most < count) {
                    self.block.looped.insert(round, (count, ran.spot(lane)));
                }
            }
        }
        let accessed = self.warp.accessed.iter().map(|(site, mask)| (Some(*site), *mask));
        for (access, mask) in accessed.chain([(None, LaneMask::ALL)]) {
            if let Some(lane) = (mask & ran.active).lowest() {
                self.block.exits.entry(access).or_insert_with(|| ran.spot(lane));
            }
        }
    }
}

impl WarpBarriers {
    fn forget_accesses(&mut self, lanes: LaneMask) {
        self.accessed.retain_mut(|(_, mask)| {
            *mask &= !lanes;
            !mask.is_empty()
        });
    }
}
