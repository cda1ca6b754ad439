//! Instructions that move data in bulk: asynchronous copies, and loads and stores of matrices.

use gtrace_format::model::{Access, AccessKind, Comparison, Op, Operand, Operation, Scalar, Space};

use super::context::{Context, Role, Source};
use super::flow;
use crate::backends::cuda::tensor_map;
use crate::isa::ptx::{self, StateSpace};
use crate::isa::transfer::{Queue, Transfer};

const LONG: Scalar = Scalar::Unsigned(64);

fn input(operand: usize, leaf: usize) -> Source<'static> {
    Source::Input { operand: operand as u8, leaf: leaf as u8 }
}

impl<'a> Context<'a, '_> {
    fn log_scratch(&mut self, source: Source<'a>, bytes: u8) -> Operand {
        let slot = self.scratch();
        self.log(slot, source, bytes);
        slot.into()
    }

    /// Tells the drain of a transfer, in which the lanes take part where `enabled` is not zero.
    fn announce(&mut self, transfer: Transfer, enabled: Source<'a>) {
        self.ops.extend(transfer.completes().then_some(Op::Regions));
        self.log_scratch(enabled, 1);
        self.logs.last_mut().into_iter().for_each(|logged| logged.transfer = Some(transfer));
    }

    /// An instruction that writes memory in a way that the trace cannot place, in a space or through a generic address.
    pub(super) fn unplaced(&mut self, space: Option<StateSpace>) -> Role {
        let (shared, global) = (space != Some(StateSpace::Global), space != Some(StateSpace::Shared));
        self.writes_unseen = true;
        self.announce(Transfer::Unplaced { shared, global }, Source::Enabled);
        Role::Plain
    }

    /// Logs an address in shared memory, which may be given as a generic one.
    fn log_shared(&mut self, operand: usize) {
        self.log_scratch(Source::Shared { operand: operand as u8 }, 4);
    }

    /// `st.async`, `red.async` and `st.bulk`.
    pub(super) fn send(&mut self) -> Option<Role> {
        let instruction = self.instruction;
        let [_, data, ptx::Operand::Address(_)] = &instruction.operands[..] else {
            return Some(self.unplaced(instruction.space()));
        };
        let (element_bytes, count) = (ptx::type_bits(instruction.types().last()?)? / 8, data.parts().len());
        self.announce(Transfer::Send { element_bytes: element_bytes as u8 }, Source::Enabled);
        self.log_shared(0);
        self.log_shared(2);
        self.log_scratch(Source::Constant(element_bytes * count as u32), 4);
        self.log_scratch(Source::Constant(0), 4);
        for leaf in (0..count).filter(|_| instruction.opcode() == "st" && element_bytes <= 8) {
            self.log_scratch(input(1, leaf), element_bytes as u8);
        }
        Some(Role::Plain)
    }

    /// A test of a barrier in memory, at which copies may complete.
    pub(super) fn await_copies(&mut self) {
        if self.module.text.contains(".async") {
            self.announce(Transfer::Arrived, input(0, 0));
            self.log_shared(1);
        }
    }

    /// `cp`.
    pub(super) fn copy_asynchronously(&mut self) -> Option<Role> {
        let (instruction, has) = (self.instruction, |word| self.instruction.has(word));
        let queue = if has("bulk") { Queue::Bulk } else { Queue::Short };
        if has("wait_group") || has("wait_all") {
            let commits = match instruction.operands[..] {
                [ptx::Operand::Integer(pending)] => u32::try_from(pending).ok()?.checked_add(1)?,
                _ => 0,
            };
            self.announce(Transfer::Wait { queue, commits }, Source::Enabled);
            return Some(Role::Blocks);
        }
        if has("commit_group") {
            self.announce(Transfer::Commit(queue), Source::Enabled);
        } else if has("mbarrier") && has("arrive") {
            self.announce(Transfer::Hand, Source::Enabled);
            self.log_shared(0);
        } else if queue == Queue::Short {
            self.short_copy()?;
        } else if !has("prefetch") {
            return Some(self.bulk_copy());
        }
        Some(Role::Plain)
    }

    /// The twin reads the source too, so that the trace has the data.
    fn short_copy(&mut self) -> Option<()> {
        let [_, source, ptx::Operand::Integer(bytes @ (4 | 8 | 16)), ..] = &self.instruction.operands[..] else {
            return None;
        };
        let source = self.place(source, Some(StateSpace::Global), AccessKind::Load)?;
        self.announce(Transfer::Copy { bytes: *bytes as u8 }, Source::Enabled);
        self.log_scratch(input(0, 0), 4);
        let read = self.log_scratch(Source::Readable, 1);
        let words = (0..*bytes as u8 / 4).map(|word| self.log_scratch(Source::Peek { operand: 1, word }, 4)).collect();
        let whole =
            self.temporary(Operation::Compare(Comparison::EQUAL), LONG, &[read, Operand::Constant(*bytes as u64)]);
        self.touch(Access { enabled: Some(whole), ..source }, 32, words);
        Some(())
    }

    fn bulk_copy(&mut self) -> Role {
        let (modifiers, operands) = (self.instruction.modifiers(), &self.instruction.operands);
        let spaces: Vec<_> = modifiers.iter().filter_map(|word| StateSpace::named(word)).collect();
        let (inward, tensor) = (spaces.first() == Some(&StateSpace::Shared), self.instruction.has("tensor"));
        let has_mode = |mode: &str| modifiers.iter().any(|word| word.starts_with(mode));
        let is_unusual = ["im2col", "tile::", "cp_mask"].into_iter().any(has_mode);
        let barrier = if inward { 3 - usize::from(tensor) } else { 1 };
        // The blocks that get a copy come last, but for a hint.
        let last = operands.len().saturating_sub(1 + usize::from(has_mode("L2::cache_hint")));
        let blocks = if has_mode("multicast") { input(last, 0) } else { Source::Constant(0) };
        self.writes_unseen |= is_unusual;
        if !inward && is_unusual {
            self.announce(Transfer::Scatter, Source::Enabled);
            return Role::Plain;
        }
        let is_sent = inward && (is_unusual || !spaces.contains(&StateSpace::Global));
        let transfer = if is_sent { Transfer::Send { element_bytes: 0 } } else { Transfer::Bulk { inward, tensor } };
        let (shared, global) = if inward { (0, 1) } else { (1, 0) };
        self.announce(transfer, Source::Enabled);
        self.log_scratch(input(shared, 0), 4);
        self.log_scratch(input(barrier, 0), 4);
        if is_sent {
            self.log_scratch(if tensor { Source::Constant(u32::MAX) } else { input(2, 0) }, 4);
            self.log_scratch(blocks, 4);
            return Role::Plain;
        }
        self.log_scratch(blocks, 4);
        if tensor {
            for word in 0..tensor_map::WORDS as u8 {
                self.log_scratch(Source::Peek { operand: global as u8, word }, 4);
            }
            for leaf in 1..operands.get(global).map_or(0, |map| map.leaves().len()) {
                self.log_scratch(input(global, leaf), 4);
            }
        } else {
            self.log_scratch(input(global, 0), 8);
            self.log_scratch(input(2, 0), 4);
        }
        Role::Plain
    }

    /// `ldmatrix` and `stmatrix`. Some lanes give the addresses of rows, and each lane holds two elements of each matrix.
    pub(super) fn matrices(&mut self) -> Option<Role> {
        let (instruction, loading) = (self.instruction, flow::has_result(self.instruction));
        let (kind, address) = if loading { (AccessKind::Load, 1) } else { (AccessKind::Store, 0) };
        let (place, data) = (instruction.operands.get(address)?, instruction.operands.get(1 - address)?);
        let clobbered = loading && place.names().iter().any(|name| data.names().contains(name));
        if !instruction.has("m8n8") || clobbered {
            self.log_results();
            return Some(if loading { Role::Plain } else { self.unplaced(Some(StateSpace::Shared)) });
        }
        self.log_results();
        let halves: &[_] = if instruction.has("trans") { &[Some(0), Some(1)] } else { &[None] };
        for (matrix, part) in data.parts().iter().enumerate() {
            let pair = self.value(part, Scalar::Unsigned(32)).unwrap_or_else(|| self.unknown());
            for &half in halves {
                let base = self.log_scratch(Source::Element { operand: address as u8, matrix: matrix as u8, half }, 4);
                let (bits, value) = match half {
                    Some(half) => (16, self.temporary(Operation::Extract(16 * half), Scalar::Unsigned(16), &[pair])),
                    None => (32, pair),
                };
                self.touch(Access::new(kind, Space::Shared, base, 1, Vec::new()), bits, vec![value]);
            }
        }
        Some(Role::Plain)
    }

    /// `wmma`. Which lane holds which element is not published, so the trace has a tile's place and not its data.
    pub(super) fn tile(&mut self) -> Option<Role> {
        if !self.instruction.has("mma") && self.touch_tile().is_none() && self.instruction.has("store") {
            return Some(self.unplaced(self.instruction.space()));
        }
        self.log_results();
        Some(Role::Plain)
    }

    /// Has each lane touch one row or column of the tile.
    fn touch_tile(&mut self) -> Option<()> {
        let (instruction, has) = (self.instruction, |word| self.instruction.has(word));
        let lengths = |word: &&str| word.strip_prefix('m')?.split(['n', 'k']).map(|part| part.parse().ok()).collect();
        let shape: Vec<u64> = instruction.modifiers().iter().find_map(lengths)?;
        let [m, n, k] = shape[..] else { return None };
        let (rows, columns) = (if has("b") { k } else { m }, if has("a") { k } else { n });
        let (lines, length) = if has("row") { (rows, columns) } else { (columns, rows) };
        let bytes = u64::from(ptx::type_bits(instruction.modifiers().last()?)? / 8);
        let (kind, address) = if has("store") { (AccessKind::Store, 0) } else { (AccessKind::Load, 1) };
        let place = self.place(instruction.operands.get(address)?, instruction.space(), kind)?;
        let stride = self.input(2, Scalar::Unsigned(32)).unwrap_or(Operand::Constant(length));
        let pitch = self.temporary(Operation::Multiply, LONG, &[stride, Operand::Constant(bytes)]);
        let base = self.temporary(Operation::MultiplyAdd, LONG, &[Operand::LaneIndex, pitch, place.base]);
        let enabled =
            self.temporary(Operation::Compare(Comparison::LESS), LONG, &[Operand::LaneIndex, Operand::Constant(lines)]);
        let values = vec![self.unknown(); (length * bytes / 8) as usize];
        self.ops.push(Op::Access(Access { base, enabled: Some(enabled), element_bytes: 8, values, ..place }));
        Some(())
    }
}
