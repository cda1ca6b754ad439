//! How a race between two accesses is reported.

use gtrace_format::model::{AccessKind, Class, Space};

use super::Kind;
use super::executed::{Executed, Touch, memory_at, verb};
use super::findings::{Findings, Spot, Story};
use super::order::warp_and_lane;
use super::shadow::PastAccess;
use crate::timeline::WarpId;

/// Why two accesses race.
#[derive(Clone, Copy)]
pub enum Reason {
    Unordered,
    /// Their threads met at a barrier in between, which did not order this space of memory.
    BarrierFlags,
    /// One thread made both, in pieces of work that two threads could have run.
    AnyThread,
}

/// A store, and another access to the same memory.
pub struct Race {
    store: Spot,
    other: Spot,
    other_kind: AccessKind,
    space: Space,
    address: u64,
    moment: u64,
    reason: Reason,
}

impl Race {
    /// The race between an access and an earlier one.
    pub fn new(ran: &Executed, touch: &Touch, rival: &PastAccess, reason: Reason) -> Self {
        let now = ran.spot(touch.lane);
        let (index, lane) = warp_and_lane(rival.thread);
        let then = Spot { by: WarpId { index, ..now.by.warp }.lane(lane), count: rival.count, site: rival.site };
        let (store, other, other_kind) =
            if rival.kind == AccessKind::Store { (then, now, touch.kind) } else { (now, then, rival.kind) };
        Self { store, other, other_kind, space: touch.space, address: touch.address, moment: ran.moment, reason }
    }

    /// Files it under the store. A library that leaves a flag out between two accesses of its own knows its devices.
    pub fn note(self, findings: &mut Findings) {
        if matches!(self.reason, Reason::BarrierFlags) && !findings.is_own(self.store) && !findings.is_own(self.other) {
            return;
        }
        if self.other_kind == AccessKind::Load {
            findings.note_racing_load(self.other);
        }
        let model = findings.model_of(self.store);
        let may_be_volatile =
            [self.store, self.other].iter().all(|it| *findings.class_at(*it) == Class::PerhapsVolatile);
        // Lanes that share volatile memory rely on their warp's lockstep, and the machine code is the same if it is not.
        if may_be_volatile && self.store.by.warp == self.other.by.warp {
            return findings.note_doubtful_race(self.store);
        }
        findings.note(Kind::Race, self.store, self.moment, || {
            let pair = if self.other_kind == AccessKind::Store { "two writes to" } else { "a write and a read of" };
            let why = match (self.reason, self.space) {
                (Reason::Unordered, _) if may_be_volatile => {
                    "with nothing to order them, unless the source makes both volatile: machine code does not show that"
                }
                (Reason::Unordered, _) => "with nothing to order them",
                (Reason::BarrierFlags, Space::Shared) => {
                    "with only a barrier between them that does not fence local memory"
                }
                (Reason::BarrierFlags, _) => "with only a barrier between them that does not fence global memory",
                (Reason::AnyThread, _) => "with nothing to order them but that one thread ran their tasks or sections",
            };
            let what = format!("{pair} {}, {why}", memory_at(model, self.space, self.address));
            Story { what, action: "writes", other: Some((verb(self.other_kind), self.other)) }
        });
    }
}
