//! Follows pointers, from arguments and from memory, through a warp's registers, to tell which allocation an access was meant for.

use gtrace_format::model::{Bank, FunctionId, Instruction, LaneMask, Operand, Operation, Scalar, Slot};
use gtrace_format::stream::Player;
use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use crate::analysis::flow::{Input, RegisterKey, Write, register};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Derived {
    /// This pointer, plus an offset.
    From(u64),
    /// Some other function of pointers, such as a difference, which may lead anywhere.
    Mixed,
}

/// The registers that derive from pointers, and the lanes in which they do.
#[derive(Default)]
pub struct Pointers {
    registers: FxHashMap<RegisterKey, (Derived, LaneMask)>,
    /// Whether the code keeps pointers in two words, as machine code does. The low word then stands for its pointer.
    has_halves: bool,
}

impl Pointers {
    /// The pointer that an operand is an offset from.
    pub fn base(&self, function: FunctionId, operand: Operand, lane: usize) -> Option<u64> {
        let Operand::Slot(slot) = operand else { return None };
        match self.registers.get(&register(function, slot))? {
            (Derived::From(pointer), mask) if mask.has(lane) => Some(*pointer),
            _ => None,
        }
    }

    /// The pointer that a register is an offset from, in any lane in which it is one.
    pub fn base_in_any_lane(&self, function: FunctionId, slot: Slot) -> Option<u64> {
        if let (Derived::From(pointer), _) = self.registers.get(&register(function, slot))? {
            Some(*pointer)
        } else {
            None
        }
    }

    /// Follows an instruction that the lanes of `active` have just executed.
    #[inline]
    pub fn follow(
        &mut self,
        player: &Player,
        instruction: &Instruction,
        writes: &[Write],
        active: LaneMask,
        known: &Allocations,
    ) {
        let (function, Some(lane)) = (instruction.function, active.lowest()) else { return };
        let fresh = |operand| {
            let pointer = player.operand(function, operand, lane)?;
            let allocation = known.containing(pointer)?;
            let is_inside = |lane| player.operand(function, operand, lane).is_some_and(|at| allocation.holds(at, 1));
            Some(if active.lanes().all(is_inside) { Derived::From(pointer) } else { Derived::Mixed })
        };
        for write in writes {
            let whole = |operand: &Operand| match *operand {
                Operand::Parameter { offset, bytes: 4 } if offset % 8 == 0 => {
                    fresh(Operand::Parameter { offset, bytes: 8 })
                }
                _ => None,
            };
            if let Input::Recipe(recipe) = write.input {
                self.has_halves = self.has_halves || recipe.inputs().iter().any(|input| whole(input).is_some());
            }
            let of = |operand: Operand| match operand {
                Operand::Slot(slot) => match *self.registers.get(&register(function, slot))? {
                    (derived, mask) if mask.covers(active) => Some(derived),
                    (_, mask) => active.overlaps(mask).then_some(Derived::Mixed),
                },
                Operand::Parameter { bytes: 8, .. } => fresh(operand),
                _ => whole(&operand),
            };
            let is_wide_enough = |scalar: Scalar| scalar.bits() == 64 || self.has_halves && scalar.bits() == 32;
            let derived = match write.input {
                Input::Recipe(recipe) if is_wide_enough(recipe.scalar) && !recipe.scalar.is_float() => {
                    let mut inputs = [None; 3];
                    recipe.inputs().iter().zip(&mut inputs).for_each(|(operand, input)| *input = of(*operand));
                    match (recipe.operation, inputs) {
                        (_, [None, None, None]) | (Operation::Compare(_), _) => None,
                        (Operation::Extract(32), _) if self.has_halves => None,
                        (Operation::Extract(0) | Operation::Insert(32), [low, ..]) if self.has_halves => low,
                        (
                            Operation::Copy | Operation::Convert(..) | Operation::Add | Operation::Subtract,
                            [one, None, None],
                        )
                        | (Operation::Add, [None, one, None])
                        | (Operation::MultiplyAdd, [None, None, one]) => one,
                        _ => Some(Derived::Mixed),
                    }
                }
                Input::Load { bytes: 8, .. } => fresh(write.slot.into()),
                // A cast between address spaces is logged, and leaves a global address as it is.
                Input::Logged => match instruction.reads[..] {
                    [] => fresh(write.slot.into()),
                    [source] => of(source.into()).map(|derived| {
                        let [from, to] = [source, write.slot].map(|slot| player.state().get(function, slot, lane));
                        if from == to && source != write.slot { derived } else { Derived::Mixed }
                    }),
                    _ => instruction.reads.iter().find_map(|slot| of((*slot).into())).map(|_| Derived::Mixed),
                },
                _ => None,
            };
            let written = register(function, write.slot);
            let active = if write.slot.bank == Bank::Warp { LaneMask::ALL } else { active };
            match (derived, self.registers.get_mut(&written)) {
                (Some(new), Some((old, mask))) if new == *old => *mask |= active,
                (Some(new), _) => _ = self.registers.insert(written, (new, active)),
                (None, Some((_, mask))) => *mask &= !active,
                (None, None) => {}
            }
        }
    }
}
