//! The routines that every twin of machine code calls. They speak the protocol of `layout`, as `twin/runtime.ptx` does.
//!
//! The lanes that call one together stay together: every branch in here goes the same way for all of them, and none
//! sleeps or yields. Lanes that did could be left behind where ptxas counts on the warp having converged.

use super::assembler::{Assembler, Label};
use super::workspace::Names;
use crate::backends::cuda::layout::{
    BLOCK_LOCK_COUNT, BLOCK_LOCKS, DEVICE_ALIGNMENT, DISCARDED, GLOBAL_LOCK, RANK_SHIFT, RING_UNITS, SHARD_LIMIT,
    SHARD_MUTED, STAMPS, UNIT_BYTES,
};
use crate::isa::sass::encode::Logic::{And, Or, Xor};
use crate::isa::sass::encode::Width::{Pair, Quad, Single};
use crate::isa::sass::encode::*;

/// The predicates that the twin's own code uses: for any test, for the lane that leads, and for the lane that asks the host.
pub const HOLDS: Predicate = Predicate(0);
pub const LEADS: Predicate = Predicate(1);
pub const ASKS: Predicate = Predicate(2);

/// Ten minutes, in the upper word of a time in nanoseconds.
const PATIENCE: u32 = 140;
/// How many times lanes look for their turn at a lock before they go on without it.
const LOCK_TRIES: u32 = 1_000_000;
/// In a lock, where the number of the ticket whose turn it is lies.
const TURN: usize = 16;

/// The entries of the routines. A caller has saved the predicates, which each restores.
#[derive(Clone, Copy)]
pub struct Routines {
    /// Reserves a record of `units` for the lanes of `mask`, if it has any, and writes its header. Sets `at` and `cell`.
    pub open: Label,
    /// The same, even if the block has been muted.
    pub open_unmuted: Label,
    /// Waits for the lanes' turn at an atomic and sets `stamp`. `start` is 1 if only their block takes turns with them.
    pub lock: Label,
    /// Ends the turn, and opens a record.
    pub unlock_and_open: Label,
}

struct Writer<'a> {
    code: &'a mut Assembler,
    names: Names,
    /// The start of the kernel, from which the offsets of returns count.
    origin: Label,
}

impl Routines {
    pub fn new(code: &mut Assembler) -> Self {
        let [open, open_unmuted, lock, unlock_and_open] = [(); 4].map(|()| code.label());
        Self { open, open_unmuted, lock, unlock_and_open }
    }

    pub fn write(self, code: &mut Assembler, names: Names, origin: Label) {
        let mut writer = Writer { code, names, origin };
        writer.code.place(self.unlock_and_open);
        writer.unlock();
        writer.open(self);
        writer.code.place(self.lock);
        writer.lock();
    }
}

/// Ends a routine. `origin` is the start of the kernel.
pub fn write_return(code: &mut Assembler, names: Names, origin: Label) {
    code.emit([copy(names.link.plus(1), 0), restore_predicates(names.predicates)]);
    code.refer(return_to(names.link), origin);
}

impl Writer<'_> {
    fn choose_leader(&mut self) {
        let Names { leader, spare, .. } = self.names;
        self.code.emit([
            ballot(leader, TRUE),
            highest_bit(leader, leader),
            special(spare, Special::Lane),
            compare(LEADS, spare, Test::Equal, leader),
        ]);
    }

    /// Puts the start of the device's counters in a pair.
    fn find_counters(&mut self, pair: Register) {
        let shard = self.names.shard;
        self.code.emit([logic(And, pair, shard, !(DEVICE_ALIGNMENT as u32 - 1)), copy(pair.plus(1), shard.plus(1))]);
    }

    /// Sets `HOLDS` if the warp is muted: the shard's word names its flight, and a lower rank than its own.
    fn test_muted(&mut self) {
        let Names { who, shard, spare, .. } = self.names;
        let (own, rank, word) = (spare, spare.plus(1), spare.plus(2));
        self.code.emit([
            shift_right(own, who.plus(1), RANK_SHIFT - 32),
            logic(And, own, own, (1 << 18) - 1),
            logic(And, rank, own, 3),
            compare(HOLDS, rank, Test::Unequal, 0),
            copy(word, own),
            load(Single, word, shard, SHARD_MUTED).when(HOLDS),
            subtract(word, own, word),
            add(word, word, u32::MAX),
            compare(HOLDS, word, Test::Below, rank),
            vote(HOLDS, HOLDS),
        ]);
    }

    /// Idles for about 25 nanoseconds for each unit of a register.
    fn idle(&mut self, count: Register) {
        self.code.emit([logic(And, count, count, 0xfff)]);
        let again = self.code.here();
        self.code.emit([add(count, count, u32::MAX), compare(HOLDS, count, Test::Greater, 0), vote(HOLDS, HOLDS)]);
        self.code.branch(HOLDS, again);
    }

    fn open(&mut self, routines: Routines) {
        let Names { at, cell, mask, stamp, shard, units, start, spare, leader, .. } = self.names;
        let [write, discard, aim, done] = [(); 4].map(|()| self.code.label());
        self.code.place(routines.open);
        self.test_muted();
        self.code.branch(HOLDS, discard);
        self.code.place(routines.open_unmuted);
        self.code.emit([compare(HOLDS, mask, Test::Equal, 0)]);
        self.code.branch(HOLDS, done);
        self.choose_leader();
        self.find_counters(at);
        self.code.emit([
            fetch_add(Single, start, shard, 0, units).when(LEADS),
            shuffle(start, start, leader),
            logic(Xor, spare, stamp, 1),
            logic(Or, spare, spare, stamp.plus(1)),
            compare_and(HOLDS, spare, Test::Equal, 0, LEADS),
            fetch_add(Pair, stamp, at, STAMPS, stamp).when(HOLDS),
        ]);
        self.await_room(write, discard);
        self.code.place(write);
        self.code.emit([
            logic(And, start, start, RING_UNITS - 1),
            multiply_add_wide(at, start, UNIT_BYTES as u32, spare.plus(2)),
            logic(Or, spare, stamp, stamp.plus(1)),
            compare_and(HOLDS, spare, Test::Unequal, 0, LEADS),
            store(Pair, at, 16, stamp).when(HOLDS),
            store(Quad, at, 0, mask).when(LEADS),
        ]);
        self.code.branch(TRUE, aim);
        self.code.place(discard);
        self.find_counters(at);
        self.code.emit([copy(spare, DISCARDED as u32), multiply_add_wide(at, spare, 1, at)]);
        self.code.place(aim);
        self.code.emit([special(spare, Special::Lane), multiply_add_wide(at, spare, 8, at), copy(cell.plus(1), 1)]);
        self.code.place(done);
        write_return(self.code, self.names, self.origin);
    }

    /// Goes to `write` once the ring has room, with its address in the last two of `spare`, or to `discard` if the
    /// device has given up.
    fn await_room(&mut self, write: Label, discard: Label) {
        let Names { at: host, cell, shard, units, start, spare, link, leader: last_beat, .. } = self.names;
        let (limit, ring, since, beat) = (spare, spare.plus(2), link.plus(1), cell.plus(1));
        self.code.emit([copy(last_beat, 0)]);
        let check = self.code.here();
        self.code.emit([
            load(Quad, limit, shard, SHARD_LIMIT),
            logic(Or, cell, ring, ring.plus(1)),
            compare(HOLDS, cell, Test::Equal, 0),
            vote(HOLDS, HOLDS),
        ]);
        self.code.branch(HOLDS, discard);
        self.code.emit([subtract(cell, limit, start), compare(HOLDS, cell, Test::AtLeast, units), vote(HOLDS, !HOLDS)]);
        self.code.branch(!HOLDS, write);
        // Only the record that the limit cuts through asks the host. The others idle by their distance from it.
        let (distance, word, now) = (ring, ring.plus(1), spare);
        self.code.emit([
            compare_and(ASKS, cell, Test::AtLeast, 0, LEADS),
            subtract(distance, units, cell),
            load(Pair, host, shard, SHARD_LIMIT + 16),
            load(Pair, cell, host, 0).when(ASKS),
            load(Single, word, host, 12).when(ASKS),
            store(Single, shard, SHARD_MUTED, word).when(ASKS),
            copy(limit.plus(1), cell),
            compare_and_swap(word, shard, SHARD_LIMIT, limit).when(ASKS),
            // A recorder that says stop, or has been silent for ten minutes, is not waited for again.
            time(now),
            compare_and(HOLDS, beat, Test::Unequal, last_beat, ASKS),
            copy(since, now.plus(1)).when(HOLDS),
            copy(last_beat, beat).when(ASKS),
            subtract(word, now.plus(1), since),
            compare(HOLDS, word, Test::Greater, PATIENCE),
            compare_or(HOLDS, beat, Test::Equal, 0, HOLDS),
            select(word, HOLDS, ZERO, 1),
            compare_and(HOLDS, word, Test::Equal, 0, ASKS),
            store(Pair, shard, SHARD_LIMIT + 8, ZERO).when(HOLDS),
            copy(word, 1),
            store(Single, host, 8, word).when(HOLDS),
            shift_right(distance, distance, 1),
        ]);
        self.idle(distance);
        self.code.branch(TRUE, check);
    }

    fn lock(&mut self) {
        let Names { at: lock, cell: one, stamp, units: tries, start, spare, leader, .. } = self.names;
        let (offset, part, counters) = (spare, spare.plus(1), spare.plus(2));
        self.choose_leader();
        self.test_muted();
        self.code.emit([compare_or(HOLDS, start, Test::Unequal, 0, HOLDS), special(offset, Special::Block(0))]);
        for (axis, factor) in [(1, 37), (2, 389)] {
            self.code.emit([special(part, Special::Block(axis)), multiply_add(offset, part, factor, offset)]);
        }
        self.find_counters(counters);
        let (ticket, ahead, taken) = (start, spare, self.code.label());
        self.code.emit([
            logic(And, offset, offset, BLOCK_LOCK_COUNT as u32 - 1),
            multiply_add(offset, offset, 32, ZERO),
            add(offset, offset, BLOCK_LOCKS as u32),
            select(offset, HOLDS, offset, GLOBAL_LOCK as u32),
            multiply_add_wide(lock, offset, 1, counters),
            copy(one, 1),
            copy(one.plus(1), 0),
            fetch_add(Single, ticket, lock, 0, one).when(LEADS),
            shuffle(ticket, ticket, leader),
            copy(tries, LOCK_TRIES),
        ]);
        let check = self.code.here();
        self.code.emit([
            load(Single, ahead, lock, TURN),
            shuffle(ahead, ahead, leader),
            subtract(ahead, ticket, ahead),
            add(tries, tries, u32::MAX),
            compare(HOLDS, ahead, Test::Greater, 0),
            compare_and(HOLDS, tries, Test::Greater, 0, HOLDS),
        ]);
        self.code.branch(!HOLDS, taken);
        self.code.emit([add(ahead, ahead, u32::MAX), multiply_add(ahead, ahead, 16, ZERO)]);
        self.idle(ahead);
        self.code.branch(TRUE, check);
        self.code.place(taken);
        self.code.emit([fetch_add(Pair, stamp, counters, STAMPS, one).when(LEADS)]);
        self.code.emit([stamp, stamp.plus(1)].map(|word| shuffle(word, word, leader)));
        write_return(self.code, self.names, self.origin);
    }

    fn unlock(&mut self) {
        let Names { at: lock, cell, .. } = self.names;
        self.choose_leader();
        self.code.emit([copy(cell, 1), fetch_add(Single, cell, lock, TURN, cell).when(LEADS)]);
    }
}
