//! Checks the warps of a kernel, whose memory the host allocates and whose synchronisation is in its instructions.

use gtrace_format::model::{AccessKind, Class, Instruction, LaunchNumber, Op, Space, Visibility};

use super::Kind;
use super::allocations::{holds, relation};
use super::barriers::Meeting;
use super::executed::{BulkCopy, Executed, Touch};
use super::order::{thread, warp_and_lane};
use super::plain_loads::PlainLoad;
use super::races::{Race, Reason};
use super::shadow::PastAccess;
use super::state::{BlockState, Launched, RunState, WarpState, misplaced};
use super::taint::Surroundings;
use crate::analysis::coverage::counted;
use crate::analysis::flow::Write;

/// The state that one instruction of a kernel bears on.
pub struct KernelCheck<'a, 'b> {
    pub shared: &'a mut RunState<'b>,
    pub launch: &'a mut Launched,
    pub block: &'a mut BlockState,
    pub warp: &'a mut WarpState,
}

/// An address in a lane's local memory, apart from those of the other lanes.
fn local(touch: &Touch, address: u64) -> u64 {
    address ^ (touch.lane as u64) << 56
}

/// Whether an atomic of some scope is atomic for an earlier access of another block.
fn reaches(ran: &Executed, scope: Visibility, other: &PastAccess) -> bool {
    let launch = ran.player.launch();
    let cluster = |warp| launch.cluster_of(launch.block_of(warp));
    scope > Visibility::Cluster
        || scope == Visibility::Cluster && cluster(ran.warp()) == cluster(warp_and_lane(other.thread).0)
}

impl<'b> KernelCheck<'_, 'b> {
    fn meeting(&mut self) -> Meeting<'_, 'b> {
        Meeting {
            block: &mut self.block.barriers,
            warp: &mut self.warp.barriers,
            order: &mut self.block.order,
            launch: &mut self.launch.order,
            findings: &mut self.shared.findings,
            whole: self.block.whole,
        }
    }

    /// Checks an instruction that has just run.
    #[inline]
    pub fn after(&mut self, ran: &Executed, writes: &[Write]) {
        self.warp.pointers.follow(ran.player, ran.instruction, writes, ran.active, &self.shared.allocations);
        let (allocations, written, local_written) =
            (&self.shared.allocations, &self.block.written, &self.warp.local_written);
        let number = ran.player.launch().number;
        let (whole, shared_end) = (self.block.whole, self.launch.shared_end.unwrap_or(u64::MAX));
        let mut around = Surroundings {
            memory: [&mut self.shared.taint, &mut self.block.taint, &mut self.warp.local_taint],
            is_unwritten: &|touch, address, size| match touch.space {
                Space::Shared => {
                    written.as_ref().is_some_and(|set| !set.has_any(address, size)) && address < shared_end
                }
                Space::Local => whole && !local_written.has_any(local(touch, address), size),
                _ => allocations.is_unwritten(number, address, size),
            },
            may_lack_some: &|touch, address, size| match touch.space {
                Space::Shared => written.as_ref().is_some_and(|set| !set.covers(address, size)),
                Space::Local => whole && !local_written.covers(local(touch, address), size),
                _ => allocations.may_lack_some(address, size),
            },
            is_result: &|touch| touch.space == Space::Global,
            copies_are_harmless: false,
            is_speculative: false,
            reads_beyond: false,
        };
        self.warp.taint.follow(ran, writes, &mut around, &mut self.shared.findings);
        self.warp.barriers.rounds.follow(ran.instruction, ran.at.mask);
        self.warp.branching.follow(ran, &mut self.block.ways, &mut self.shared.findings);
        if !ran.touches.is_empty() || ran.plain_load.is_some() {
            self.accesses(ran, writes);
        }
        for op in ran.instruction.ops.iter().filter(|_| !ran.active.is_empty()) {
            match op {
                Op::Barrier(barrier) => self.meeting().leave(ran, barrier),
                Op::Exchange { .. } => self.meeting().meet_lanes(ran, ran.active),
                Op::Fence(fence) => {
                    self.block.barriers.has_fences = true;
                    ran.active
                        .lanes()
                        .for_each(|lane| self.block.order.fence(&mut self.launch.order, ran.warp(), lane, *fence));
                }
                Op::Exit => self.meeting().exit(ran),
                _ => {}
            }
        }
        if ran.touches.first().is_some_and(|touch| ran.is_detached(touch)) {
            self.bulk_copies(ran);
        }
    }

    /// Tests the copies that end at an instruction for races, as accesses of the thread that has just waited for them.
    ///
    /// A store to global memory is left out, since it may be a reduction. So is shared memory whose extent or whose
    /// block the trace does not know.
    fn bulk_copies(&mut self, ran: &Executed) {
        let is_placed = self.launch.complete && self.launch.shared_end.is_some();
        for copy in BulkCopy::all(ran.touches) {
            let loads = copy.global.iter().filter(|part| part.kind == AccessKind::Load);
            loads.chain(is_placed.then_some(copy.shared)).for_each(|touch| self.find_race(ran, touch));
        }
        // The other lanes that leave the barrier here follow the copies too.
        if ran.instruction.ops.iter().any(|op| matches!(op, Op::Barrier(_))) {
            self.block.order.wait_for_block(&mut self.launch.order, ran.warp(), ran.active);
        }
    }

    /// What is wrong with the place of an access, if anything is.
    #[inline]
    pub fn judge(&self, launch: LaunchNumber, instruction: &Instruction, touch: &Touch) -> Option<(Kind, String)> {
        let access = if let Op::Access(access) = &instruction.ops[touch.op] { Some(access) } else { None };
        let alignment = access.map_or(1, |access| u64::from(access.alignment));
        if alignment.is_power_of_two() && touch.address & (alignment - 1) != 0 {
            return Some((Kind::Misaligned, format!("which is not a multiple of {alignment}")));
        }
        if let (Class::Confined { start, size }, Space::Shared | Space::Local) = (&instruction.class, touch.space)
            && let variable = (*start..start.saturating_add(*size))
            && !holds(&variable, touch.address, touch.size)
        {
            // An index below zero may lead to before the start of the space.
            let place = match touch.address as i64 {
                ..0 => format!("{} before", counted(start.wrapping_sub(touch.address), "byte")),
                _ => relation(&variable, touch.address, touch.size),
            };
            return Some((Kind::OutOfBounds, format!("{place} a variable of {}", counted(*size, "byte"))));
        }
        match (touch.space, self.launch.shared_end) {
            (Space::Shared, Some(end)) if touch.address.saturating_add(touch.size) > end => {
                Some((Kind::OutOfBounds, format!("past the block's {}", counted(end, "byte"))))
            }
            (Space::Global, _) => {
                let pointer =
                    access.and_then(|access| self.warp.pointers.base(instruction.function, access.base, touch.lane));
                let by_tensors =
                    pointer.and_then(|pointer| self.launch.tensors.judge(touch.address, touch.size, pointer));
                by_tensors.or_else(|| self.shared.allocations.judge(launch, touch.address, touch.size, pointer))
            }
            _ => None,
        }
    }

    fn accesses(&mut self, ran: &Executed, writes: &[Write]) {
        self.meeting().access(ran);
        if let Some(PlainLoad::Shared(range)) = &ran.plain_load {
            self.block.shared_loads.defer(ran, range.clone(), self.launch.order.now, &self.block.order);
        }
        for touch in ran.touches {
            if let Some((kind, place)) = self.judge(ran.player.launch().number, ran.instruction, touch) {
                misplaced(kind, ran.spot(touch.lane), ran.moment, touch, &place, &mut self.shared.findings);
                if touch.kind == AccessKind::Load {
                    self.warp.taint.discredit(ran, writes, touch.lane);
                }
                continue;
            }
            if touch.space == Space::Global
                && let Some(place) =
                    self.shared.allocations.forbids(ran.player.launch().number, touch.kind, touch.address)
                && !ran.is_written_back(touch)
            {
                misplaced(
                    Kind::OutOfBounds,
                    ran.spot(touch.lane),
                    ran.moment,
                    touch,
                    &place,
                    &mut self.shared.findings,
                );
            }
            if touch.kind == AccessKind::Store {
                match (touch.space, &mut self.block.written) {
                    (Space::Shared, Some(written)) => written.insert(touch.address, touch.size),
                    (Space::Local, _) => self.warp.local_written.insert(local(touch, touch.address), touch.size),
                    (Space::Global, _) => self.shared.allocations.write(touch.address, touch.size),
                    _ => {}
                }
            }
            if !matches!(touch.space, Space::Global | Space::Shared) || ran.is_detached(touch) {
                continue;
            }
            let (by, at) = (thread(ran.warp(), touch.lane), (touch.space, touch.address));
            if touch.atomic.is_some() && touch.kind == AccessKind::Load {
                self.block.order.acquire(&self.launch.order, by, at);
                if !self.launch.complete && (touch.space == Space::Global || !self.block.whole) {
                    // It may have heard from a thread that the trace lacks, which may have heard from anyone.
                    self.block.order.wait_for_anyone(&mut self.launch.order, ran.warp(), touch.lane);
                }
            }
            self.find_race(ran, touch);
            if let (Some(how), AccessKind::Store) = (touch.atomic, touch.kind) {
                self.block.order.release(&mut self.launch.order, by, at, how);
            }
        }
    }

    /// Remembers an access, and notes an earlier one that races with it.
    #[inline]
    fn find_race(&mut self, ran: &Executed, touch: &Touch) {
        if (touch.kind, touch.space) == (AccessKind::Store, Space::Shared) {
            self.block.shared_loads.before_store(
                touch,
                self.launch.order.now,
                &self.block.order,
                &mut self.block.shadow,
            );
        }
        let (mark, knowledge) = (self.launch.mark(ran, touch), self.block.order.knowledge(ran.warp()));
        let races = |old: &PastAccess| {
            let is_near = knowledge.distance(touch.lane, old.thread) < 3;
            match (old.atomic, mark.atomic) {
                (Some(one), Some(other)) => !is_near && !reaches(ran, one.min(other), old),
                // Compilers have every lane that holds a copy of a value store it.
                _ => !(is_near && (old.kind, old.site, old.digest) == (mark.kind, mark.site, mark.digest)),
            }
        };
        let shadow = if touch.space == Space::Shared { &mut self.block.shadow } else { &mut self.launch.shadow };
        if touch.kind == AccessKind::Store && touch.atomic.is_some() && ran.touches[0].kind == AccessKind::Load {
            shadow.observe(touch.address, touch.size, &mark);
        }
        if let Some(rival) = shadow.access((touch.space, touch.address, touch.size), mark, &knowledge, races) {
            let has_met = knowledge.follows(touch.lane, rival.thread, rival.time);
            let reason = if has_met { Reason::BarrierFlags } else { Reason::Unordered };
            Race::new(ran, touch, &rival, reason).note(&mut self.shared.findings);
        }
    }
}
