//! The number that a row shows for a write, and the type in which the write's inputs are then read.

use gtrace_format::model::{Class, Instruction, Op, Operand, Operation, Recipe, Scalar};

use super::inputs::Inputs;
use super::writes::FollowedWrite;
use super::{Reading, Search};
use crate::analysis::Shown;
use crate::analysis::flow::{Input, Write, has_nan, is_copy, register};
use crate::analysis::origin::arithmetic::{Sign, wrapped};

/// The followed number in the result of a write.
pub struct FollowedNumber {
    /// The number, if the trace has it.
    pub value: Option<Shown>,
    pub scalar: Scalar,
    /// Whether it is only one element of the register.
    pub is_element: bool,
    pub is_nan: bool,
}

impl FollowedWrite<'_> {
    /// The element of the result that is followed, if the register holds several. An instruction that makes one number
    /// shows it whole, however little of it is used.
    fn element(&self, whole: Scalar, inputs: &Inputs) -> Option<Shown> {
        let (has_several, starts_late) = (self.floats_made() > 1, self.asked.bits.number & 1 == 0);
        let has_elements = if self.float_type().is_some() { has_several } else { self.is_logged() };
        if !inputs.are_moved && !has_elements && !starts_late {
            return None;
        }
        let element = self.asked.part(self.result()?, self.float_type())?;
        (has_several || starts_late || element.scalar.bits() < whole.bits()).then_some(element)
    }

    /// Says so if the write is an integer operation whose true result did not fit, where that matters.
    pub fn overflow(&self, number: &FollowedNumber) -> Option<String> {
        let (recipe, sign) = (self.recipe()?, self.asked.sign.filter(|_| !number.is_element)?);
        let operands = recipe.operands.map(|operand| self.ran.value(operand, self.at.op).unwrap_or(0));
        wrapped(&recipe, operands, self.result()?, sign)
    }
}

impl Search<'_> {
    pub(super) fn number(&mut self, followed: &FollowedWrite, inputs: &Inputs) -> FollowedNumber {
        let FollowedWrite { stream, instruction, write, asked, .. } = followed;
        let declared = self.code(stream).1.type_of(register(instruction.function, write.slot));
        let whole = result_type(instruction, write, *asked, declared);
        if let Some(element) = followed.element(whole, inputs) {
            let is_nan = has_nan(element.bits, element.scalar, 1);
            return FollowedNumber { value: Some(element), scalar: element.scalar, is_element: true, is_nan };
        }
        let value = followed.result().map(|bits| Shown { bits, scalar: whole });
        let is_nan = match value {
            Some(value) => has_nan(value.bits, whole, followed.floats_made()),
            // An accumulator has no value in the trace until its products have been waited for.
            None => asked.is_nan && (inputs.are_moved || write.is_of_group),
        };
        FollowedNumber { value, scalar: whole, is_element: false, is_nan }
    }

    /// How the inputs of a write are read.
    pub(super) fn input_reading(
        &mut self,
        followed: &FollowedWrite,
        inputs: &Inputs,
        number: &FollowedNumber,
    ) -> Reading {
        let is_whole_copy = followed.recipe().is_some_and(|recipe| recipe.operation == Operation::Copy);
        let awaited = followed.asked.awaited.filter(|_| is_whole_copy);
        let mut reading = Reading { scalar: Some(number.scalar), is_nan: number.is_nan, awaited, ..followed.asked };
        if let Some(recipe) = followed.recipe() {
            reading.sign = Sign::through(followed.asked.sign, &recipe);
            reading.width = input_width(&recipe, followed.asked);
            if !inputs.are_moved || !number.is_element {
                reading.scalar = input_type(&recipe, reading);
            }
        } else if followed.computes(inputs) {
            reading.scalar = self.logged_input_type(followed);
            reading.width = 32;
            reading.sign = reading.sign.filter(|_| inputs.parts.len() == 1);
        }
        reading
    }

    /// The floating-point type of the inputs of a logged write, if they have one.
    pub(super) fn logged_input_type(&mut self, followed: &FollowedWrite) -> Option<Scalar> {
        let FollowedWrite { stream, instruction, .. } = followed;
        let Class::Conversion(conversion) = instruction.class else { return followed.float_type() };
        conversion.from.or_else(|| {
            let declared = self.code(stream).1.type_of(register(instruction.function, *instruction.reads.first()?));
            declared.filter(|scalar| scalar.is_float())
        })
    }
}

/// How a write is read if the followed bits lie in one floating-point number of several that its slot has room for.
pub fn as_element(write: &Write, reading: Reading) -> Reading {
    let scalar = match (write.input, write.floats) {
        (_, Some((scalar, 2..))) => Some(scalar),
        (
            Input::Recipe(Recipe { operation: Operation::And | Operation::Or | Operation::Xor, scalar: whole, .. }),
            _,
        ) => reading.scalar.filter(|scalar| scalar.is_float() && scalar.bits() < whole.bits()),
        _ => None,
    };
    scalar.and_then(|scalar| reading.bits.element(scalar.bits())).map_or(reading, |element| reading.of(element))
}

/// How many of the low bits of a value have a bearing on a reading of it.
fn width_read(reading: Reading) -> u32 {
    reading.width.min(64 - reading.bits.followed.leading_zeros())
}

/// How many of the low bits of a recipe's inputs have a bearing on a reading of its result.
fn input_width(recipe: &Recipe, reading: Reading) -> u32 {
    use Operation::{
        Add, And, Convert, Copy, Extract, Insert, Multiply, MultiplyAdd, Negate, Not, Or, Select, ShiftLeft, Subtract,
        Xor,
    };
    match recipe.operation {
        Convert(from, _) if from.is_float() || recipe.scalar.is_float() => from.bits(),
        Convert(from, _) => width_read(reading).min(from.bits()),
        Copy | Extract(0) | Insert(0) | Select | Add | Subtract | Multiply | MultiplyAdd | ShiftLeft | Negate | And
        | Or | Xor | Not => width_read(reading).min(recipe.scalar.bits()),
        _ => recipe.scalar.bits(),
    }
}

/// How a load is read whose integer is used as a wider one. It is unsigned if the zeros that extend it have a bearing,
/// and otherwise it has the sign of what is made of it.
pub fn as_loaded(write: &Write, result: Option<u64>, reading: Reading) -> Reading {
    let (Input::Load { bytes, .. }, None, Some(result)) = (write.input, write.floats, result) else { return reading };
    let width = 8 * u32::from(bytes);
    let is_wider = |scalar: Scalar| !scalar.is_float() && scalar.bits() > width;
    if !reading.scalar.is_some_and(is_wider) || reading.bits.within(width).number != 0 {
        return reading;
    }
    let is_unsigned =
        if width_read(reading) > width { result >> width == 0 } else { reading.sign == Some(Sign::Unsigned) };
    let scalar = if is_unsigned { Scalar::Unsigned(8 * bytes) } else { Scalar::Signed(8 * bytes) };
    Reading { scalar: Some(scalar), sign: reading.sign.and(Sign::of(scalar)), width, ..reading }
}

/// The type of a write's value, from the best evidence that there is.
fn result_type(instruction: &Instruction, write: &Write, reading: Reading, declared: Option<Scalar>) -> Scalar {
    let bits = match (write.input, &instruction.ops[write.op]) {
        (Input::Recipe(Recipe { operation: Operation::Compare(_), .. }), _) => return Scalar::Unsigned(1),
        (Input::Recipe(Recipe { operation: Operation::MultiplyWide, scalar, .. }), _) => 2 * scalar.bits(),
        (Input::Recipe(recipe), _) => recipe.scalar.bits(),
        (_, Op::Log(_, bytes)) => 8 * u32::from(*bytes),
        _ => 64,
    };
    let moves = !matches!(write.input, Input::Recipe(recipe) if !is_copy(&recipe));
    let read = reading.scalar.filter(|scalar| scalar.bits() == bits || moves && scalar.bits() < bits);
    let floats = write.floats.map(|(scalar, _)| scalar).or(declared.filter(|scalar| scalar.is_float()));
    floats.or(read).unwrap_or(if bits == 1 { Scalar::Unsigned(1) } else { Scalar::Signed(bits as u8) })
}

/// The type that a recipe reads its inputs as, when its result is read as `reading` says.
fn input_type(recipe: &Recipe, reading: Reading) -> Option<Scalar> {
    match (recipe.operation, recipe.scalar) {
        (Operation::Convert(from, _), to) if from.is_float() || to.is_float() || from.bits() < to.bits() => Some(from),
        (
            Operation::Copy | Operation::Select | Operation::Convert(..) | Operation::Extract(0) | Operation::Insert(0),
            _,
        ) => reading.scalar,
        (Operation::Extract(_) | Operation::Insert(_), _) => None,
        // Compilers take the sign of a signed number by shifting it down, with zeros.
        (Operation::ShiftRight, scalar) if recipe.operands[1] != Operand::Constant((scalar.bits() - 1).into()) => {
            Some(scalar)
        }
        (Operation::Divide | Operation::Remainder | Operation::Minimum | Operation::Maximum, scalar) => Some(scalar),
        (_, Scalar::Unsigned(bits)) if bits > 1 && reading.sign != Some(Sign::Unsigned) => Some(Scalar::Signed(bits)),
        (_, scalar) => Some(scalar),
    }
}
