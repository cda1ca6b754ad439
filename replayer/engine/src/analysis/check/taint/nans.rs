//! Which values are NaNs, and whether an instruction made one or only met it.

use gtrace_format::model::{
    AccessKind, Bank, Class, Floats, Fragment, Instruction, LaneMask, Op, Operand, Operation, Scalar, Slot,
};
use gtrace_format::stream::Player;

use super::{ALL_BYTES, Bytes, first_bytes};
use crate::analysis::check::executed::Executed;
use crate::analysis::flow::{Input, Write, accesses, has_nan, is_copy};
use crate::analysis::product::{BYTE_FLOAT, is_nan};

/// Whether a value that came from a NaN still is one. Machine code keeps a double's upper half in a word of its own.
fn holds_nan(value: u64, scalar: Scalar, count: u8) -> bool {
    has_nan(value, scalar, count) || scalar == Scalar::Double && value >> 32 == 0 && has_nan(value << 32, scalar, 1)
}

/// The bytes of a register that are in NaNs of a type.
pub(super) fn nan_bytes(value: u64, scalar: Scalar) -> Bytes {
    if scalar == Scalar::Double {
        return if holds_nan(value, scalar, 1) { ALL_BYTES } else { 0 };
    }
    let size = usize::from(scalar.bytes());
    let places = (0..8).step_by(size).filter(|first| is_nan(value >> (8 * first), scalar));
    places.map(|first| first_bytes(size as u64) << first).sum()
}

/// The type that a NaN of the type `before` has after a write, if it is still there. `nans` are the write's [`nan_lanes`].
pub(super) fn type_in(ran: &Executed, write: &Write, lane: usize, before: Scalar, nans: LaneMask) -> Option<Scalar> {
    let is_kernel = !ran.player.launch().native;
    // An accumulator has no value in the trace until its products have been waited for.
    let Some(value) = ran.operand(write.slot.into(), lane) else { return is_kernel.then_some(before) };
    if let Some((scalar, _)) = write.floats {
        return nans.has(lane).then_some(scalar);
    }
    // A conversion to an integer makes 0 of a NaN, or the integer with only its highest bit set.
    let is_conversion = is_kernel && matches!(ran.instruction.class, Class::Conversion(_));
    [Some(before), is_conversion.then_some(BYTE_FLOAT)]
        .into_iter()
        .flatten()
        .find(|scalar| nan_bytes(value, *scalar) != 0)
}

/// The lanes in which a write has left a NaN.
#[inline]
pub(super) fn nan_lanes(ran: &Executed, write: &Write) -> LaneMask {
    let Some((scalar, count)) = write.floats else { return LaneMask::NONE };
    let (values, known) = ran.player.state().row(ran.instruction.function, write.slot);
    let nans = match (scalar, count) {
        (Scalar::Single, 1) if values.iter().all(|value| !f32::from_bits(*value as u32).is_nan()) => LaneMask::NONE,
        _ => LaneMask(values.iter().rev().fold(0, |mask, value| mask << 1 | u64::from(has_nan(*value, scalar, count)))),
    };
    nans & known & ran.active
}

/// The lanes in which the arithmetic that is about to be done reads a NaN in a machine's register, which it may overwrite.
#[inline]
pub fn finds_nan(player: &Player, instruction: &Instruction, writes: &[Write]) -> LaneMask {
    if player.launch().native {
        let reads_nan = instruction.floats.is_some_and(|Floats { scalar, count }| {
            let values = instruction.reads.iter().map(|slot| player.operand(instruction.function, (*slot).into(), 0));
            values.flatten().any(|value| has_nan(value, scalar, count))
        });
        return if reads_nan { LaneMask::ALL } else { LaneMask::NONE };
    }
    let is_arithmetic = |write: &&Write| write.slot.bank == Bank::Lane && write.floats.is_some() && !write.is_of_group;
    let Some(write @ &Write { floats: Some((scalar, count)), .. }) = writes.iter().rfind(is_arithmetic) else {
        return LaneMask::NONE;
    };
    let is_read = |slot: &Slot| match write.input {
        Input::Recipe(recipe) => recipe.inputs().contains(&(*slot).into()),
        _ => instruction.reads.contains(slot),
    };
    let overwritten = instruction.ops[write.op..].iter().filter_map(Op::destination).filter(is_read);
    overwritten.fold(LaneMask::NONE, |found, slot| {
        let (values, known) = player.state().row(instruction.function, slot);
        found | known.filter(|lane| values.get(lane).is_some_and(|value| holds_nan(*value, scalar, count)))
    })
}

/// Whether a NaN that no taint explains came from memory or from an untyped register, and was not made by the write.
pub(super) fn was_nan_already(ran: &Executed, write: &Write, scalar: Scalar, lane: usize) -> bool {
    let count = write.floats.map_or(1, |(_, count)| count);
    let is_nan = |operand: &Operand| {
        let is_kept = |slot: Slot| match ran.player.launch().native {
            true => slot != write.slot,
            false => ran.instruction.ops[write.op..].iter().all(|op| op.destination() != Some(slot)),
        };
        let is_intact = matches!(operand, Operand::Slot(slot) if is_kept(*slot));
        is_intact && ran.operand(*operand, lane).is_some_and(|value| holds_nan(value, scalar, count))
    };
    match write.input {
        Input::Recipe(recipe) if matches!(recipe.operands[0], Operand::Parameter { .. }) => true,
        // An integer register may have brought the bits from anywhere.
        Input::Recipe(recipe) if is_copy(&recipe) => {
            recipe.inputs().iter().any(|input| matches!(input, Operand::Slot(_)))
        }
        Input::Recipe(recipe) => {
            let found_nan = ran.found_nan.has(lane) && !ran.player.launch().native;
            found_nan || matches!(recipe.operation, Operation::Convert(..)) || recipe.inputs().iter().any(is_nan)
        }
        // Another warp may have given it.
        Input::Logged if write.is_of_group => true,
        Input::Logged if ran.found_nan.has(lane) || matches!(ran.instruction.class, Class::Conversion(_)) => true,
        Input::Logged if matches!(ran.instruction.class, Class::Sampling | Class::Fragment(Fragment::LoadTile)) => true,
        Input::Logged => {
            let loaded = accesses(ran.instruction).filter(|(_, access)| access.kind == AccessKind::Load);
            loaded.flat_map(|(_, access)| &access.values).any(is_nan)
                || ran.instruction.reads.iter().any(|slot| is_nan(&(*slot).into()))
        }
        _ => true,
    }
}
