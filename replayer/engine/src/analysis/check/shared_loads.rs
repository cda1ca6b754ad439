//! Puts off remembering the plain loads of a block's shared memory, which its next barrier most often makes needless.
//!
//! A load that touches nothing which has been stored since the last barrier races with no earlier access. It goes into the
//! shadow only if a store comes near it before the next barrier.

use std::ops::Range;

use gtrace_format::model::{AccessKind, InstructionId, Op, Operand, Space, WarpIndex};

use super::clock::Time;
use super::executed::{Executed, Touch};
use super::order::{BlockOrder, thread};
use super::shadow::{PastAccess, Shadow};

/// The most lanes' loads that are put off.
const MAX_DEFERRED: usize = 1 << 15;

struct WarpLoad {
    warp: WarpIndex,
    time: Time,
    size: u64,
    lane_count: usize,
}

struct LaneLoad {
    count: u64,
    site: InstructionId,
    address: u32,
    lane: u8,
}

/// A range that covers some accesses, and the time of the last.
#[derive(Default)]
struct Covered {
    range: Range<u64>,
    time: Time,
}

impl Covered {
    /// Whether a range may overlap an access that came after the time `since`.
    #[inline]
    fn overlaps(&self, range: &Range<u64>, since: Time) -> bool {
        self.time >= since && self.range.start < range.end && range.start < self.range.end
    }

    /// Adds an access, and forgets those before the time `since`.
    #[inline]
    fn add(&mut self, mut range: Range<u64>, time: Time, since: Time) {
        if self.time >= since && !self.range.is_empty() {
            range = range.start.min(self.range.start)..range.end.max(self.range.end);
        }
        *self = Self { range, time };
    }
}

#[derive(Default)]
pub struct SharedLoads {
    stored: Covered,
    loaded: Covered,
    warps: Vec<WarpLoad>,
    lanes: Vec<LaneLoad>,
}

impl SharedLoads {
    /// Whether a load of a range may be put off.
    #[inline]
    pub fn may_defer(&self, range: &Range<u64>, order: &BlockOrder) -> bool {
        !self.stored.overlaps(range, order.fenced_shared)
            && u32::try_from(range.end).is_ok()
            && (self.lanes.len() < MAX_DEFERRED || self.loaded.time < order.met)
    }

    /// Puts off the load that has just run, whose lanes' accesses lie in `range` and include its first byte.
    pub fn defer(&mut self, ran: &Executed, range: Range<u64>, time: Time, order: &BlockOrder) {
        let Some(Op::Access(access)) = ran.instruction.ops.last() else { return };
        let Operand::Slot(base) = access.base else { return };
        if self.loaded.time < order.met {
            self.warps.clear();
            self.lanes.clear();
        }
        let (bases, _) = ran.player.state().row(ran.instruction.function, base);
        let unresolved = |lane: usize| bases[lane].wrapping_add_signed(access.offset);
        let lowest = ran.active.lanes().map(unresolved).min().unwrap_or(0);
        self.lanes.extend(ran.active.lanes().map(|lane| LaneLoad {
            count: ran.count(lane),
            site: ran.site(lane),
            address: (unresolved(lane) - lowest + range.start) as u32,
            lane: lane as u8,
        }));
        let lane_count = ran.active.count() as usize;
        self.warps.push(WarpLoad { warp: ran.warp(), time, size: access.size(), lane_count });
        self.loaded.add(range, time, order.met);
    }

    /// Gets the shadow ready for a store.
    #[inline]
    pub fn before_store(&mut self, store: &Touch, time: Time, order: &BlockOrder, shadow: &mut Shadow) {
        let range = store.address..store.address.saturating_add(store.size);
        if self.loaded.overlaps(&range, order.met) {
            self.remember(order, shadow);
        }
        self.stored.add(range, time, order.fenced_shared);
    }

    fn remember(&mut self, order: &BlockOrder, shadow: &mut Shadow) {
        let mut lanes = self.lanes.drain(..);
        for WarpLoad { warp, time, size, lane_count } in self.warps.drain(..) {
            let knowledge = order.knowledge(warp);
            for LaneLoad { count, site, address, lane } in lanes.by_ref().take(lane_count) {
                let (thread, kind) = (thread(warp, lane.into()), AccessKind::Load);
                let load = PastAccess { thread, count, time, site, digest: 0, kind, atomic: None };
                shadow.access((Space::Shared, address.into(), size), load, &knowledge, |_| false);
            }
        }
        self.loaded = Covered::default();
    }
}
