//! Writes the start of a twin, where each block decides whether it logs, and works out which warp it is.
//!
//! It decides as `twin::selection` does, and no lane of a warp takes another way than the rest.

use super::assembler::{Assembler, Label};
use super::runtime::{ASKS, HOLDS, LEADS};
use super::workspace::Names;
use crate::BlockRange;
use crate::backends::cuda::layout::{
    BLOCK_LIST_LENGTH, BLOCK_LIST_OFFSET, FLIGHT_SHIFT, FLIGHTS, GATE_BYTES, GATES_OFFSET, HOST_MEMORY, RANK_SHIFT,
    SHARD_CONTROL_BYTES, STARTED_BLOCKS,
};
use crate::backends::cuda::twin::{Selection, Settings};
use crate::isa::sass::ConstantBank;
use crate::isa::sass::encode::Logic::{And, Or};
use crate::isa::sass::encode::Width::{Pair, Single};
use crate::isa::sass::encode::*;

/// The twin's own parameters, each of 8 bytes: its note, the shards' counters, its flight, and its group.
pub const EXTRA_PARAMETERS: u32 = 4;
const COUNTERS: u32 = 8;
const FLIGHT: u32 = 16;
const GROUP: u32 = 24;

pub struct Entry<'a> {
    pub code: &'a mut Assembler,
    pub names: Names,
    pub settings: &'a Settings,
    /// Where the twin's own parameters start in constant bank 0.
    pub parameters: u32,
}

/// Puts the number of this block in its grid, or of this thread in its block, in a register.
pub fn write_number(code: &mut Assembler, names: Names, result: Register, index: fn(u8) -> Special, sizes: u32) {
    let (part, size) = (names.spare, names.spare.plus(1));
    code.emit([special(result, index(2))]);
    for axis in [1, 0] {
        let size_of_axis = load_constant(Single, size, sizes + 4 * u32::from(axis));
        code.emit([special(part, index(axis)), size_of_axis, multiply_add(result, result, size, part)]);
    }
}

impl Entry<'_> {
    fn bank(&self) -> &'static ConstantBank {
        self.code.architecture.bank()
    }

    /// Puts the index of this block's cluster along an axis in a register, and the number of clusters in another, as ptxas
    /// finds them. A launch that names no clusters has one for each block.
    fn locate_cluster(&mut self, index: Register, count: Register, axis: u8) {
        let (bank, along) = (self.bank(), 4 * u32::from(axis));
        self.code.emit([special(index, Special::Block(axis))]);
        let Some([shares, counts]) = bank.clusters else {
            return self.code.emit([load_constant(Single, count, bank.grid_size + along)]);
        };
        let fetch = |offset: u32| match bank.cluster_stride {
            0 => vec![load_constant(Single, count, offset + along)],
            stride => vec![
                cluster_size(count),
                multiply_add(count, count, stride as u32, ZERO),
                load_constant_at(Single, count, count, offset + along),
            ],
        };
        self.code.emit(fetch(shares).into_iter().chain(scale(index, count)).chain(fetch(counts)));
    }

    /// Puts the product of three sizes in a register.
    fn volume(&mut self, result: Register, sizes: u32) {
        let size = self.names.spare;
        self.code.emit([load_constant(Single, result, sizes)]);
        for offset in [4, 8] {
            self.code.emit([load_constant(Single, size, sizes + offset), multiply_add(result, result, size, ZERO)]);
        }
    }

    /// Puts the block's rank in `units`: 1 if its cluster is at an edge of the grid and 2 inside, or 0 if no gate is asked.
    fn rank(&mut self) {
        let Names { units: rank, spare, .. } = self.names;
        let (index, size, middle) = (spare, spare.plus(1), spare.plus(2));
        if self.settings.selection != Selection::Gated {
            return self.code.emit([copy(rank, 0)]);
        }
        self.code.emit([copy(rank, 1)]);
        for axis in 0..3 {
            self.locate_cluster(index, size, axis);
            self.code.emit([
                shift_right(middle, size, 1),
                add(size, size, u32::MAX),
                compare(HOLDS, index, Test::Equal, 0),
                compare_or(HOLDS, index, Test::Equal, middle, HOLDS),
                compare_or(HOLDS, index, Test::Equal, size, HOLDS),
                select(rank, HOLDS, rank, 2),
            ]);
        }
    }

    /// Sets `LEADS` in the first thread of the block, `shard` to the counters and `at` to the shared memory.
    fn prepare_to_ask(&mut self) {
        let Names { at: host, shard: counters, start, .. } = self.names;
        write_number(self.code, self.names, start, Special::Thread, self.bank().block_size);
        self.code.emit([
            compare(LEADS, start, Test::Equal, 0),
            load_constant(Pair, counters, self.parameters + COUNTERS),
            load(Pair, host, counters, HOST_MEMORY).when(LEADS),
        ]);
    }

    fn select_range(&mut self, range: &BlockRange) {
        let index = self.names.spare;
        for (axis, span) in (0..).zip(&range.0) {
            self.code.emit([
                special(index, Special::Block(axis)),
                add(index, index, span.start().wrapping_neg()),
                compare_and(
                    HOLDS,
                    index,
                    Test::AtMost,
                    span.end() - span.start(),
                    if axis == 0 { TRUE } else { HOLDS },
                ),
            ]);
        }
    }

    fn look_up_block(&mut self) {
        let Names { at: host, start: block, spare: entry, .. } = self.names;
        self.prepare_to_ask();
        write_number(self.code, self.names, block, Special::Block, self.bank().grid_size);
        self.code.emit([
            logic(And, entry, block, BLOCK_LIST_LENGTH as u32 - 1),
            multiply_add_wide(host, entry, 4, host),
            load(Single, entry, host, BLOCK_LIST_OFFSET).when(LEADS),
            add(block, block, 1),
            compare_and(HOLDS, entry, Test::Equal, block, LEADS),
        ]);
        self.code.emit(vote_in_block(HOLDS));
    }

    /// The first thread of each block reads the flight's gate, and counts the block as started. Once any block has been
    /// turned away, only edges still ask the host. The last block to start reports how many were turned away.
    fn pass_gate(&mut self) {
        let Names { at: host, cell: own, stamp: started, shard: counter, units: rank, start, leader: gate, .. } =
            self.names;
        let (logged, flight, blocks) = (started.plus(1), start, start);
        self.rank();
        self.prepare_to_ask();
        self.code.emit([
            load_constant(Single, flight, self.parameters + FLIGHT + 4),
            shift_right(flight, flight, FLIGHT_SHIFT - 32),
            logic(And, flight, flight, FLIGHTS as u32 - 1),
            multiply_add_wide(counter, flight, 8, counter),
            multiply_add_wide(host, flight, GATE_BYTES as u32, host),
            load(Pair, started, counter, STARTED_BLOCKS).when(LEADS),
            compare_and(ASKS, rank, Test::Equal, 1, LEADS),
            compare_or(ASKS, started, Test::Equal, logged, ASKS).when(LEADS),
            copy(gate, 0),
            load(Single, gate, host, GATES_OFFSET).when(ASKS),
            compare(HOLDS, gate, Test::AtLeast, rank),
        ]);
        self.code.emit(vote_in_block(HOLDS));
        self.volume(blocks, self.bank().grid_size);
        self.code.emit([
            copy(own, 1),
            select(own.plus(1), !HOLDS, ZERO, 1),
            fetch_add(Pair, started, counter, STARTED_BLOCKS, own).when(LEADS),
            add(started, started, 1),
            add(logged, logged, own.plus(1)),
            compare_and(ASKS, started, Test::Equal, blocks, LEADS),
            store(Pair, counter, STARTED_BLOCKS, ZERO).when(ASKS),
            subtract(gate, started, logged),
            compare_and(ASKS, gate, Test::Unequal, 0, ASKS),
            store(Single, host, GATES_OFFSET + 4, gate).when(ASKS),
        ]);
    }

    /// Branches to a label in the blocks that log.
    pub fn select(&mut self, logging: Label) {
        match &self.settings.selection {
            Selection::All => return self.code.branch(TRUE, logging),
            Selection::Ranges(ranges) => {
                for range in ranges {
                    self.select_range(range);
                    self.code.branch(HOLDS, logging);
                }
                return;
            }
            Selection::Gated => self.pass_gate(),
            Selection::Listed => self.look_up_block(),
        }
        self.code.branch(HOLDS, logging);
    }

    /// Works out which warp this is, and which shard takes its records.
    pub fn identify(&mut self) {
        let Names { who, shard, units: rank, start: block, mask: warp, stretch: warps, cell: group, .. } = self.names;
        self.rank();
        write_number(self.code, self.names, block, Special::Block, self.bank().grid_size);
        write_number(self.code, self.names, warp, Special::Thread, self.bank().block_size);
        self.volume(warps, self.bank().block_size);
        self.code.emit([
            add(warps, warps, 31),
            shift_right(warps, warps, 5),
            shift_right(warp, warp, 5),
            load_constant(Pair, who, self.parameters + FLIGHT),
            multiply_add_wide(who, block, warps, who),
            multiply_add_wide(who, warp, 1, who),
            multiply_add(rank, rank, 1 << (RANK_SHIFT - 32), ZERO),
            logic(Or, who.plus(1), who.plus(1), rank),
        ]);
        // The blocks of a cluster share a shard, since one's copies complete in another.
        let (cluster, index, count) = (block, warp, warps);
        self.code.emit([copy(cluster, 0)]);
        for axis in [2, 1, 0] {
            self.locate_cluster(index, count, axis);
            self.code.emit([multiply_add(cluster, cluster, count, index)]);
        }
        self.code.emit([
            load_constant(Pair, group, self.parameters + GROUP),
            shift_right(cluster, cluster, group),
            add(cluster, cluster, group.plus(1)),
            logic(And, cluster, cluster, self.settings.shards as u32 - 1),
            load_constant(Pair, shard, self.parameters + COUNTERS),
            multiply_add_wide(shard, cluster, SHARD_CONTROL_BYTES as u32, shard),
        ]);
    }
}
