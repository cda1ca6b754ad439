//! Registers of a kernel that are unwritten only in part, as one that holds two 16-bit numbers may be.
//!
//! Such a part is followed while instructions keep it apart from the rest. Any other instruction takes it as written.

use gtrace_format::model::{ElementMap, Instruction, Op, Operand, Operation, ProgrammingModel, Recipe, Slot};

use super::{ALL_BYTES, Bytes, RegisterTaint, Taint, first_bytes};
use crate::analysis::check::executed::Executed;
use crate::analysis::flow::Write;

const LOW_HALF: Bytes = 0b11;

/// For one element of a vector that OpenCL computes, the elements at the same place in its inputs.
pub(super) fn own_elements<'a>(ran: &Executed<'a>, write: &Write) -> Option<impl Iterator<Item = Operand> + 'a> {
    let Instruction { ops, reads, .. } = ran.instruction;
    let is_vector = ran.player.launch().model == ProgrammingModel::OpenCl
        && ops.len() > 1
        && ops.iter().all(|op| matches!(op, Op::Log(..)))
        && reads.len().is_multiple_of(ops.len());
    is_vector.then(|| reads.iter().skip(write.op).step_by(ops.len()).map(|slot| (*slot).into()))
}

impl RegisterTaint {
    /// The unwritten bytes among `bytes` of an operand, moved up by `up` places.
    fn moved(&self, ran: &Executed, (operand, lane): (Operand, usize), bytes: Bytes, up: i32) -> Option<Taint> {
        let taint = self.part(ran, operand, lane).filter(|taint| !taint.is_nan())?;
        let bytes = ((u32::from(taint.bytes & bytes) << 8 << up.max(0)) >> (8 - up.min(0))) as Bytes;
        (bytes != 0).then(|| Taint { bytes, ..taint.clone() })
    }

    /// The unwritten part of what a recipe that only moves whole bytes gives.
    pub(super) fn part_through_recipe(&self, ran: &Executed, recipe: &Recipe, lane: usize) -> Option<Taint> {
        let ([a, b, _], size) = (recipe.operands, u64::from(recipe.scalar.bytes()));
        let place = |bit: u8| (bit < 64 && bit.is_multiple_of(8)).then_some(i32::from(bit / 8));
        let field = first_bytes(size);
        if !recipe.scalar.bits().is_multiple_of(8) {
            return None;
        }
        match recipe.operation {
            Operation::Copy => self.moved(ran, (a, lane), field, 0)?.within(size, ran),
            Operation::Convert(from, _) if !from.is_float() && !recipe.scalar.is_float() => {
                let size = size.min(from.bytes().into());
                self.moved(ran, (a, lane), first_bytes(size), 0)?.within(size, ran)
            }
            Operation::Extract(bit) => {
                self.moved(ran, (a, lane), field << place(bit)?, -place(bit)?)?.within(size, ran)
            }
            Operation::Insert(bit) => {
                let kept = self.moved(ran, (a, lane), !(field << place(bit)?), 0);
                Taint::joined([self.moved(ran, (b, lane), field, place(bit)?), kept])?.within(8, ran)
            }
            _ => None,
        }
    }

    /// The unwritten part of a result of 32 bits whose elements each come from their own inputs. The outer `None` says
    /// that the map does not tell.
    pub(super) fn part_through_map(&self, ran: &Executed, map: ElementMap, lane: usize) -> Option<Option<Taint>> {
        let computed = |operand, bytes: Bytes, half: Bytes| {
            let taint =
                self.part(ran, operand, lane).filter(|taint| !taint.is_nan() && taint.bytes & bytes == bytes)?;
            Some(Taint { bytes: half, used: true, ..taint.clone() })
        };
        let halves = [LOW_HALF, LOW_HALF << 2];
        let taint = match map {
            ElementMap::Pair(operands) => Taint::joined(
                operands.into_iter().zip(halves).map(|(operand, half)| computed(operand, ALL_BYTES, half)),
            ),
            ElementMap::Halves => Taint::joined(
                ran.instruction.reads.iter().flat_map(|slot| halves.map(|half| computed((*slot).into(), half, half))),
            ),
            ElementMap::Bytes { sources, selector } => {
                let selector = ran.operand(selector, lane)?;
                Taint::joined((0..4).map(|to| {
                    let from = (selector >> (4 * to) & 7) as i32;
                    self.moved(ran, (sources[from as usize / 4], lane), 1 << (from % 4), to - from % 4)
                }))
            }
            ElementMap::Parallel { .. } | ElementMap::Shuffle => return None,
        };
        Some(taint.and_then(|taint| taint.within(4, ran)))
    }

    /// Moves the taint of each half that a transposing load of a matrix has found to the register that holds the half.
    pub(super) fn gather_halves(&mut self, ran: &Executed) {
        let halves = ran.instruction.ops.iter().filter_map(|op| match *op {
            Op::Compute(half, Recipe { operation: Operation::Extract(bit @ (0 | 16)), operands, .. }) => {
                let Operand::Slot(pair) = operands[0] else { return None };
                Some((half, pair, bit / 8))
            }
            _ => None,
        });
        for (half, pair, first) in halves {
            for lane in ran.active.lanes() {
                self.add_half(ran, (half, lane), pair, first);
            }
            self.forget(ran, half);
        }
    }

    fn add_half(&mut self, ran: &Executed, (half, lane): (Slot, usize), pair: Slot, first: u8) {
        let Some(found) = self.get(ran, half.into(), lane) else { return };
        let both = Taint { bytes: LOW_HALF << first, ..found.clone() }.with(self.part(ran, pair.into(), lane).cloned());
        self.row(ran, pair)[lane] = both.within(4, ran);
    }
}
