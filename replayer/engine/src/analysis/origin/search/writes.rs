//! The search's steps through registers: from an instruction's result to the inputs that made it.
//!
//! `inputs` finds the bits that the result depends on, `numbers` decides how the result and those bits are read, and
//! `nans` narrows the inputs of a NaN to its source. This module gives the write its row, and follows the inputs.

use std::rc::Rc;

use gtrace_format::model::{AccessKind, Class, Instruction, Op, Operand, Operation, Recipe, Role, Scalar, Space};

use super::blame::Blame;
use super::fragments::loads_parts;
use super::inputs::Inputs;
use super::nans::NanSource;
use super::numbers::{FollowedNumber, as_element, as_loaded};
use super::{At, End, Link, Reading, Route, STORED_ELEMENTS, Search};
use crate::analysis::flow::{Input, Write, is_copy};
use crate::analysis::lane_step::LaneStep;
use crate::timeline::{Cause, Result, Stream};

/// How many of the loads that one instruction of a kernel makes from global memory are followed, and how many in a
/// trace that is slow to search.
const GLOBAL_LOADS: u64 = 256;
const SLOW_GLOBAL_LOADS: u64 = 4;

/// A write to a register that the search has reached, in one lane.
pub struct FollowedWrite<'a> {
    pub stream: &'a Stream<'a>,
    pub at: At,
    pub instruction: &'a Instruction,
    pub write: Write,
    pub ran: Rc<LaneStep>,
    /// How the user of the register reads it.
    pub asked: Reading,
}

impl<'a> FollowedWrite<'a> {
    pub fn new(stream: &'a Stream<'a>, at: At, write: Write, ran: Rc<LaneStep>, asked: Reading) -> Self {
        let instruction = stream.program().instruction(at.place.instruction);
        let asked = as_loaded(&write, ran.value(write.slot.into(), write.op + 1), as_element(&write, asked));
        Self { stream, at, instruction, write, ran, asked }
    }

    /// What the register holds after the write.
    pub fn result(&self) -> Option<u64> {
        self.ran.value(self.write.slot.into(), self.write.op + 1).or(self.asked.awaited)
    }

    pub fn recipe(&self) -> Option<Recipe> {
        if let Input::Recipe(recipe) = self.write.input { Some(recipe) } else { None }
    }

    pub fn is_logged(&self) -> bool {
        matches!(self.write.input, Input::Logged)
    }

    /// The type of the floating-point numbers that the write makes, if it makes any.
    pub fn float_type(&self) -> Option<Scalar> {
        self.write.floats.map(|(scalar, _)| scalar)
    }

    /// How many numbers the write puts in its register.
    pub fn floats_made(&self) -> u8 {
        self.write.floats.map_or(1, |(_, count)| count)
    }

    /// Whether the write makes a new value, and does not only move one.
    pub fn computes(&self, inputs: &Inputs) -> bool {
        self.recipe().map_or(self.is_logged() && !inputs.are_moved, |recipe| !is_copy(&recipe))
    }

    /// Whether the value is spelt out in the code.
    pub fn is_literal(&self, inputs: &Inputs) -> bool {
        self.recipe().is_some() && inputs.are_constant()
    }

    /// Whether an operand is among the registers that the instruction reads as it begins.
    pub fn is_read(&self, operand: Operand) -> bool {
        matches!(operand, Operand::Slot(slot) if self.instruction.reads.contains(&slot))
    }

    /// The place at which the write reads an input. The instruction may overwrite that input before a logged write.
    pub fn reads_at(&self, input: Operand) -> At {
        // Machine code's doubles are put together from two registers first.
        let joins = |op: &Op| matches!(op, Op::Compute(slot, recipe) if input == (*slot).into() && recipe.operation == Operation::Insert(32));
        let is_joined = !self.stream.launch().native && self.instruction.ops.iter().any(joins);
        if self.is_logged() && self.is_read(input) && !is_joined { At { op: 0, ..self.at } } else { self.at }
    }

    /// The value of an input as the write read it.
    pub fn as_read(&self, input: Operand) -> Option<u64> {
        self.ran.value(input, self.reads_at(input).op)
    }

    /// Whether the write makes the pointer that an allocator returns to the user's code.
    fn makes_allocation(&self) -> bool {
        let program = self.stream.program();
        let is_result = program.convention.as_ref().is_some_and(|convention| convention.result == self.write.slot);
        let is_in_allocator = self.ran.is_allocating && self.ran.site != self.at.place.instruction;
        // What an allocator's helper loads may be the user's data, on its way to a larger block.
        let is_helper = !program.functions[self.instruction.function.index()].role.is_some_and(Role::allocates);
        is_in_allocator && is_result && !(is_helper && matches!(self.write.input, Input::Load { .. }))
    }

    fn link(&self, number: &FollowedNumber, matters: bool, remark: Option<String>) -> Link {
        let (at, ran, part) = (self.at, self.ran.clone(), (0, self.asked.bits.followed));
        Link { at, ran, part, value: number.value, matters, remark }
    }
}

impl Search<'_> {
    /// Gives a write to a register its row, and follows it back to its inputs.
    pub(super) fn written(&mut self, followed: &FollowedWrite, path: &Route) -> Result<()> {
        let (stream, write) = (followed.stream, followed.write);
        let mut inputs = self.inputs(followed)?;
        let number = self.number(followed, &inputs);
        let mut reading = self.input_reading(followed, &inputs, &number);
        if self.copied_elements.is_some()
            && followed.computes(&inputs)
            && !loads_parts(followed.instruction, &followed.ran)
        {
            return Ok(());
        }
        if write.is_of_group && matches!(write.input, Input::Logged | Input::Nothing) {
            let operands: Vec<_> = inputs.parts.iter().map(|(input, _)| *input).collect();
            let reading = Reading { scalar: Some(number.scalar), ..reading };
            return self.of_group(stream, (write.slot, &operands), followed.link(&number, true, None), reading, path);
        }
        if followed.is_logged() && loads_parts(followed.instruction, &followed.ran) {
            let reading = Reading { is_nan: number.is_nan, ..followed.asked };
            return self.part_loaded(stream, write.slot, followed.link(&number, false, None), reading, path);
        }
        let computes = followed.computes(&inputs);
        let (mut remark, mut blamed) = (followed.overflow(&number), None);
        if number.is_nan && (computes || followed.is_literal(&inputs)) {
            match followed.nan_source(&inputs, number.scalar, reading.scalar)? {
                NanSource::Input(input, bits) => inputs.parts = vec![(input, bits)],
                NanSource::Untyped => reading.is_nan = false,
                NanSource::Made { remark: how, blame } => (reading.is_nan, remark, blamed) = (false, Some(how), blame),
            }
        }
        if remark.is_none() {
            remark = self.selection(followed)?;
        }
        let is_exchange = matches!(write.input, Input::Exchange { .. });
        let matters = remark.is_some() || computes && !inputs.parts.is_empty() || is_exchange;
        let Some(mut path) = self.link(stream, followed.link(&number, matters, remark), path) else { return Ok(()) };
        let addends = if number.is_nan { Vec::new() } else { self.addends(followed, &path) };
        if computes && !inputs.are_moved {
            path.term = None;
        }
        match blamed.filter(|blame| !blame.inputs.is_empty()) {
            Some(Blame { at, inputs, scalar, .. }) => {
                inputs.into_iter().for_each(|slot| self.follow(at, slot.into(), Reading::typed(scalar), &path));
            }
            None if !addends.is_empty() && !inputs.are_constant() => {
                for (input, bits) in
                    inputs.parts.into_iter().rev().filter(|(input, _)| !matches!(input, Operand::Constant(_)))
                {
                    let term = addends.iter().find(|(addend, _)| *addend == input).map(|(_, term)| *term);
                    self.follow(followed.reads_at(input), input, reading.of(bits), &Route { term, ..path.clone() });
                }
            }
            None => self.follow_source(followed, inputs, &number, reading, &path),
        }
        Ok(())
    }

    /// Follows a write to wherever its value is from: memory, another lane or its operands.
    fn follow_source(
        &mut self,
        followed: &FollowedWrite,
        inputs: Inputs,
        number: &FollowedNumber,
        reading: Reading,
        path: &Route,
    ) {
        let (at, instruction) = (followed.at, followed.instruction);
        match followed.write.input {
            _ if followed.makes_allocation() => self.end(path, End::Allocation),
            // A gather or a masked load.
            Input::Logged if instruction.ops.contains(&Op::Regions) && !instruction.reads.is_empty() => {
                let loads = followed.ran.touches.iter().filter(|(_, kind, ..)| *kind == AccessKind::Load);
                if loads.clone().count() > STORED_ELEMENTS {
                    self.end(path, End::FurtherElements);
                }
                for (_, _, space, range) in loads.take(STORED_ELEMENTS) {
                    self.follow_memory(at, at.place.moment, (*space, range.clone()), Reading::typed(None), path);
                }
            }
            Input::Load { bytes, .. } if reading.bits.loaded(bytes).followed == 0 => self.end(path, End::Constant),
            Input::Load { op, offset, bytes } => self.follow_load(followed, op, offset, bytes, reading, path),
            Input::Exchange { source, lane } => self.follow_exchange(followed, source, lane, reading, path),
            Input::Nothing => self.end(path, End::Memory(Cause::NeverWritten)),
            _ if inputs.are_constant() => {
                let end = match instruction.class {
                    _ if followed.recipe().is_some() || inputs.are_moved => End::Constant,
                    Class::Symbol => End::Address,
                    _ if followed.float_type().is_some() && !followed.stream.launch().native => End::Constant,
                    _ => End::Machine,
                };
                self.end(path, end);
            }
            _ => {
                for (input, bits) in inputs.parts.into_iter().rev() {
                    // A number is wider before it is cut to fit a bit field.
                    let is_uncut =
                        |scalar: &Scalar| !number.is_element || bits.number != 0 || scalar.bits().is_multiple_of(8);
                    let reading = Reading { scalar: reading.scalar.filter(is_uncut), bits, ..reading };
                    if !matches!(input, Operand::Constant(_)) {
                        self.follow(followed.reads_at(input), input, reading, path);
                    }
                }
            }
        }
    }

    /// Follows a register to its `bytes` bytes, which lie `offset` into the load that is step `op` of its instruction.
    fn follow_load(
        &mut self,
        followed: &FollowedWrite,
        op: usize,
        offset: u64,
        bytes: u8,
        reading: Reading,
        path: &Route,
    ) {
        let (at, launch, result) = (followed.at, followed.stream.launch(), followed.result());
        let is_plain = matches!(&followed.instruction.ops[op], Op::Access(load) if load.atomic.is_none());
        let loaded = result.filter(|_| is_plain && !launch.native);
        let reading = Reading { loaded, ..reading.of(reading.bits.loaded(bytes)) };
        let visits = self.visits[&(launch.program, followed.ran.site, at.place.instruction, at.op)];
        let has_enough_rounds = !launch.native
            && !reading.is_nan
            && visits > SLOW_GLOBAL_LOADS
            && (visits > GLOBAL_LOADS || self.is_slow_to_search());
        for (_, _, space, range) in followed.ran.touches.iter().filter(|(step, ..)| *step == op) {
            let is_global = *space == Space::Global;
            if is_global && has_enough_rounds {
                self.end(path, End::FurtherLoads);
                continue;
            }
            let start = range.start.saturating_add(offset);
            let range = start..start.saturating_add(bytes.into());
            match result.filter(|_| is_global).and_then(|bits| self.unchanged(at, &range, bits)) {
                Some(cause) => self.end(path, End::Unchanged(cause)),
                None => self.follow_memory(at, at.place.moment, (*space, range), reading, path),
            }
        }
    }

    /// Follows a register to `source` in the lane that the operand `lane` names, if that lane took part.
    fn follow_exchange(
        &mut self,
        followed: &FollowedWrite,
        source: Operand,
        lane: Operand,
        reading: Reading,
        path: &Route,
    ) {
        let (at, step) = (followed.at, followed.at.place.moment.step);
        let giver = followed.ran.value(lane, followed.instruction.ops.len()).map_or(at.lane.lane, |lane| lane as usize);
        match followed.stream.walk(giver, step).map(|walk| walk.place()) {
            Ok(place) if place.moment.step == step => {
                self.follow(At { lane: at.lane.warp.lane(giver), place, op: at.op }, source, reading, path);
            }
            _ => self.end(path, End::Memory(Cause::NeverWritten)),
        }
    }
}
