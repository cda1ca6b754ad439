//! Gives the trace a recipe for each instruction whose result is the same on every device. The twin logs none of these.

use gtrace_format::model::{Comparison, Operand, Operation, Rounding, Scalar, Slot};
use rspirv::spirv::{BuiltIn, Decoration, Op, OpenclStd100Op};

use super::parameters::{GLOBAL_OFFSET, GLOBAL_SIZE};
use super::places::{chain_terms, is_chain};
use super::program::{LONG, ProgramWriter, TEMPORARY};
use crate::backends::opencl::Refusal;
use crate::isa::spirv::{Id, Instruction, Module, SpirvError, Type};

const ZERO: Operand = Operand::Constant(0);

/// The operation that an instruction applies to each element, and whether it reads integers as signed.
fn elementwise(module: &Module, code: &Instruction) -> Option<(Operation, bool)> {
    let [less, equal, greater] = [Comparison::LESS, Comparison::EQUAL, Comparison::GREATER];
    let compare = |comparison, signed| Some((Operation::Compare(comparison), signed));
    let unsigned = match code.op {
        Op::IAdd => Operation::Add,
        Op::ISub => Operation::Subtract,
        Op::IMul => Operation::Multiply,
        Op::SNegate => Operation::Negate,
        Op::BitwiseAnd | Op::LogicalAnd => Operation::And,
        Op::BitwiseOr | Op::LogicalOr => Operation::Or,
        Op::BitwiseXor | Op::LogicalNotEqual => Operation::Xor,
        Op::Not | Op::LogicalNot => Operation::Not,
        Op::BitCount if code.ty == module.type_of(code.at(0)) => Operation::CountOnes,
        Op::IEqual | Op::LogicalEqual | Op::PtrEqual => Operation::Compare(equal),
        Op::INotEqual | Op::PtrNotEqual => Operation::Compare(less.or(greater)),
        Op::ULessThan | Op::SLessThan => return compare(less, code.op == Op::SLessThan),
        Op::UGreaterThan | Op::SGreaterThan => return compare(greater, code.op == Op::SGreaterThan),
        Op::ULessThanEqual | Op::SLessThanEqual => return compare(less.or(equal), code.op == Op::SLessThanEqual),
        Op::UGreaterThanEqual | Op::SGreaterThanEqual => {
            return compare(greater.or(equal), code.op == Op::SGreaterThanEqual);
        }
        Op::ShiftLeftLogical | Op::ShiftRightLogical | Op::ShiftRightArithmetic => {
            // Devices differ on a shift by the width or more.
            let bits = module.leaves(code.ty).ok()?.first()?.scalar.bits();
            module.constant_leaves(code.at(1))?.iter().all(|by| *by < bits.into()).then_some(())?;
            let operation = if code.op == Op::ShiftLeftLogical { Operation::ShiftLeft } else { Operation::ShiftRight };
            return Some((operation, code.op == Op::ShiftRightArithmetic));
        }
        _ => match module.library_call(code)? {
            OpenclStd100Op::u_min => Operation::Minimum,
            OpenclStd100Op::u_max => Operation::Maximum,
            OpenclStd100Op::s_min => return Some((Operation::Minimum, true)),
            OpenclStd100Op::s_max => return Some((Operation::Maximum, true)),
            _ => return None,
        },
    };
    Some((unsigned, false))
}

/// Whether an instruction converts integers in the way that a recipe does.
fn is_exact_conversion(module: &Module, code: &Instruction) -> bool {
    let has = |decoration| module.decoration(code.id, decoration).is_some();
    match code.op {
        Op::UConvert | Op::SConvert | Op::ConvertPtrToU | Op::ConvertUToPtr => !has(Decoration::SaturatedConversion),
        Op::ConvertSToF | Op::ConvertUToF => !has(Decoration::FPRoundingMode),
        _ => false,
    }
}

fn signed_if(signed: bool, scalar: Scalar) -> Scalar {
    if signed { Scalar::Signed(scalar.bits() as u8) } else { scalar }
}

/// Adds the recipes for an instruction's result, and says whether there are any.
pub fn add(program: &mut ProgramWriter, code: &Instruction) -> Result<bool, Refusal> {
    let module = program.module;
    if let Some(values) = rearranged(program, code)? {
        let slots = program.slots(code.id)?;
        program.copy_to(&slots, &values);
    } else if let Some((operation, signed)) = elementwise(module, code) {
        each_element(program, code, operation, signed)?;
    } else if is_chain(code.op) {
        chain(program, code)?;
    } else if code.op == Op::Select {
        let (slots, inputs) = (program.slots(code.id)?, input_values(program, code)?);
        let inputs: [_; 3] = inputs.try_into().map_err(|_| SpirvError::Malformed)?;
        for (index, slot) in slots.into_iter().enumerate() {
            let pick = |input: usize| inputs[input].get(index).or(inputs[input].first()).copied().unwrap_or(ZERO);
            program.recipe(slot, Operation::Select, LONG, &[pick(1), pick(2), pick(0)]);
        }
    } else if module.library_call(code) == Some(OpenclStd100Op::select) && module.leaves(code.ty)?.len() == 1 {
        let (slot, inputs) = (program.slot(code.id)?, input_values(program, code)?.concat());
        let [otherwise, then, condition] = inputs.try_into().map_err(|_| SpirvError::Malformed)?;
        program.recipe(slot, Operation::Select, LONG, &[then, otherwise, condition]);
    } else if is_exact_conversion(module, code) {
        let (from, to) = (module.leaves(module.type_of(code.at(0)))?, module.leaves(code.ty)?);
        for (((slot, value), from), to) in
            program.slots(code.id)?.iter().zip(program.value(code.at(0))?).zip(from).zip(to)
        {
            let from = signed_if(matches!(code.op, Op::SConvert | Op::ConvertSToF), from.scalar);
            program.recipe(*slot, Operation::Convert(from, Rounding::Nearest), to.scalar, &[value]);
        }
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn input_values(program: &mut ProgramWriter, code: &Instruction) -> Result<Vec<Vec<Operand>>, Refusal> {
    program.module.inputs(code).into_iter().map(|input| program.value(input)).collect()
}

pub fn each_element(
    program: &mut ProgramWriter,
    code: &Instruction,
    operation: Operation,
    signed: bool,
) -> Result<(), Refusal> {
    let first = *program.module.inputs(code).first().ok_or(SpirvError::Malformed)?;
    let (leaves, inputs) = (program.module.leaves(program.module.type_of(first))?, input_values(program, code)?);
    for (index, (slot, leaf)) in program.slots(code.id)?.into_iter().zip(leaves).enumerate() {
        let operands: Vec<Operand> = inputs.iter().filter_map(|input| input.get(index).copied()).collect();
        program.recipe(slot, operation, signed_if(signed, leaf.scalar), &operands);
    }
    Ok(())
}

/// The scalars of the result, if they are those of the inputs.
fn rearranged(program: &mut ProgramWriter, code: &Instruction) -> Result<Option<Vec<Operand>>, Refusal> {
    let module = program.module;
    let under = |value: Id, path: &[u32]| {
        let leaves = module.leaves(module.type_of(value))?;
        let start = leaves.iter().take_while(|leaf| leaf.path[..] < *path).count();
        Ok::<_, Refusal>(start..start + leaves.iter().filter(|leaf| leaf.path.starts_with(path)).count())
    };
    Ok(match code.op {
        Op::CopyObject | Op::CopyLogical | Op::ExpectKHR => Some(program.value(code.at(0))?),
        Op::Bitcast => {
            let widths =
                |ty| Ok::<_, Refusal>(module.leaves(ty)?.iter().map(|leaf| leaf.scalar.bits()).collect::<Vec<_>>());
            let same = widths(code.ty)? == widths(module.type_of(code.at(0)))?;
            same.then_some(program.value(code.at(0))?)
        }
        Op::CompositeConstruct => Some(input_values(program, code)?.concat()),
        Op::CompositeExtract => program.value(code.at(0))?.get(under(code.at(0), code.from(1))?).map(<[_]>::to_vec),
        Op::CompositeInsert => {
            let mut values = program.value(code.at(1))?;
            values.splice(under(code.at(1), code.from(2))?, program.value(code.at(0))?);
            Some(values)
        }
        Op::VectorShuffle => {
            let both = input_values(program, code)?.concat();
            code.from(2).iter().map(|index| both.get(*index as usize).copied()).collect()
        }
        _ => None,
    })
}

fn chain(program: &mut ProgramWriter, code: &Instruction) -> Result<(), Refusal> {
    let (constant, terms) = chain_terms(program.module, code)?;
    let (result, mut address) = (program.slot(code.id)?, program.scalar(code.at(0))?);
    if constant != 0 || terms.is_empty() {
        address = program.offset_into(result, address, constant);
    }
    for (index, stride) in terms {
        let mut value = program.scalar(index)?;
        if let Type::Integer(bits @ ..64) = program.module.ty(program.module.type_of(index)) {
            let widen = Operation::Convert(Scalar::Signed(bits as u8), Rounding::Zero);
            value = program.recipe(TEMPORARY[0], widen, LONG, &[value]);
        }
        address = program.recipe(result, Operation::MultiplyAdd, LONG, &[value, Operand::Constant(stride), address]);
    }
    Ok(())
}

/// Adds the recipes for the axes of a built-in variable that follows from the launch's shape, from the `first` axis on.
pub fn built_in(program: &mut ProgramWriter, built_in: BuiltIn, first: u8, slots: Vec<Slot>) {
    use BuiltIn::*;
    for (slot, axis) in slots.into_iter().zip(first..) {
        let parameter = |start: u32| Operand::Parameter { offset: start + 8 * u32::from(axis), bytes: 8 };
        let (item, group, size) = (Operand::ThreadIndex(axis), Operand::BlockIndex(axis), Operand::BlockSize(axis));
        let (operation, inputs) = match built_in {
            LocalInvocationId => (Operation::Copy, [item, ZERO]),
            WorkgroupId => (Operation::Copy, [group, ZERO]),
            NumWorkgroups => (Operation::Copy, [Operand::GridSize(axis), ZERO]),
            EnqueuedWorkgroupSize => (Operation::Copy, [size, ZERO]),
            GlobalSize => (Operation::Copy, [parameter(GLOBAL_SIZE), ZERO]),
            GlobalOffset => (Operation::Copy, [parameter(GLOBAL_OFFSET), ZERO]),
            WorkgroupSize => {
                // The last work-group along an axis may be smaller than the others.
                let before = program.recipe(TEMPORARY[0], Operation::Multiply, LONG, &[group, size]);
                let left = program.recipe(TEMPORARY[0], Operation::Subtract, LONG, &[parameter(GLOBAL_SIZE), before]);
                (Operation::Minimum, [left, size])
            }
            _ => {
                let index = program.recipe(TEMPORARY[0], Operation::MultiplyAdd, LONG, &[group, size, item]);
                (Operation::Add, [index, parameter(GLOBAL_OFFSET)])
            }
        };
        program.recipe(slot, operation, LONG, &inputs);
    }
}
