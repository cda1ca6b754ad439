//! Writes the code that fetches each value of an instruction, and stores it in the open record.

use gtrace_format::model::{Guard, Slot};

use super::copy::Writer;
use super::runtime::HOLDS;
use super::workspace::Names;
use crate::backends::cuda::layout::{ROW_UNITS, UNIT_BYTES};
use crate::isa::sass::encode::Width::{Pair, Single};
use crate::isa::sass::encode::*;
use crate::isa::sass::{GENERAL, PREDICATES, Source, Sum, UNIFORM, UNIFORM_PREDICATES, register};

fn general(slot: Option<Slot>) -> Register {
    slot.and_then(|slot| GENERAL.number(slot)).map_or(ZERO, Register)
}

fn uniform(slot: Slot) -> Uniform {
    Uniform(UNIFORM.number(slot).unwrap_or_default())
}

/// Stores a cell in a row of the record whose address is in a pair.
fn store_row(record: Register, row: u32, cell: Register) -> Word {
    store(Pair, record, (1 + row * ROW_UNITS) as usize * UNIT_BYTES, cell)
}

/// Puts a predicate's value in the first register of a cell.
fn fetch_predicate(slot: Slot, cell: Register) -> Vec<Word> {
    let other = cell.plus(1);
    match (PREDICATES.number(slot), UNIFORM_PREDICATES.number(slot)) {
        (Some(number), _) => vec![select(cell, !Predicate(number), ZERO, 1)],
        (_, number) => vec![
            save_predicates(other),
            copy_uniform_predicate(HOLDS, number.unwrap_or(TRUE.0)),
            select(cell, !HOLDS, ZERO, 1),
            restore_predicates(other),
            copy(other, 1),
        ],
    }
}

/// Puts 1 there in the lanes that a guard lets through, and else 0.
fn fetch_guard(guard: Option<Guard>, cell: Register) -> Vec<Word> {
    let Some(Guard { slot, negated }) = guard else { return vec![copy(cell, 1)] };
    fetch_predicate(slot, cell).into_iter().chain(negated.then(|| logic(Logic::Xor, cell, cell, 1))).collect()
}

impl Writer<'_> {
    /// Four registers that the instruction at an index does not name, which are the twin's until `give_back`.
    pub fn borrow(&mut self, at: usize) -> Register {
        let Some(spill) = self.workspace.spill else { return self.names.at };
        let words =
            self.parsed[at].operands.iter().flat_map(|it| it.split(|letter: char| !letter.is_ascii_alphanumeric()));
        // An address or an atomic's value is at most four registers, and is aligned to its size.
        let named: Vec<_> = words.filter_map(register).map(|slot| general(Some(slot)).0 & !3).collect();
        let free = (0..5).map(|four| self.names.at.plus(4 * four)).find(|first| !named.contains(&first.0));
        let first = free.unwrap_or(self.names.at);
        self.code.emit([spill.save(0, first)]);
        first
    }

    pub fn give_back(&mut self, first: Register) {
        self.code.emit(self.workspace.spill.map(|spill| spill.restore(0, first)));
    }

    /// The code that puts a value of the instruction at an index in a cell, which is the last two of four borrowed
    /// registers. `None` for a value that only the warp's leader has.
    fn fetch(&self, at: usize, source: Source, borrowed: Register) -> Option<Vec<Word>> {
        let (spill, cell) = (self.workspace.spill, borrowed.plus(2));
        Some(match source {
            Source::Register(slot) if UNIFORM.has(slot) => vec![copy_uniform(cell, uniform(slot))],
            Source::Register(slot) if GENERAL.has(slot) => {
                let own = general(Some(slot));
                let saved = spill.zip(own.0.checked_sub(borrowed.0).filter(|index| *index < 4));
                vec![saved.map_or(copy(cell, own), |(spill, index)| spill.load_saved(cell, index))]
            }
            Source::Register(slot) => fetch_predicate(slot, cell),
            Source::Enabled => fetch_guard(self.steps[at].model.guard, cell),
            Source::Found(part) => {
                let found = self.names.found.plus(part);
                vec![spill.map_or(copy(cell, found), |spill| spill.load(Single, cell, found))]
            }
            Source::Copied(Sum { general: address, uniform: base, offset }) => {
                vec![load_shared(cell, general(address), base.map(uniform), offset).when(self.kernel.words[at].guard())]
            }
            Source::Sum(Sum { general: address, uniform: None, offset }) => {
                vec![add(cell, general(address), offset as u32)]
            }
            Source::Sum(Sum { general: address, uniform: Some(base), offset }) => {
                let sum = [add(cell, cell, general(address)), add(cell, cell, offset as u32)];
                [copy_uniform(cell, uniform(base))].into_iter().chain(sum).collect()
            }
            Source::Half { slot, is_upper, scale } => {
                let half = if is_upper { shift_right(cell, cell, 16) } else { logic(Logic::And, cell, cell, 0xffff) };
                vec![copy_uniform(cell, uniform(slot)), half, multiply_add(cell, cell, scale, ZERO)]
            }
            Source::Row { address, first, is_transposed } => {
                let pick = if is_transposed { logic(Logic::And, cell, cell, 3) } else { shift_right(cell, cell, 2) };
                let scale = multiply_add(cell, cell, 1 + u32::from(is_transposed), ZERO);
                let lane = [special(cell, Special::Lane), pick, scale, add(cell, cell, u32::from(first))];
                lane.into_iter().chain([shuffle(cell, general(Some(address)), cell)]).collect()
            }
            Source::Constant(offset) => vec![load_constant(Single, cell, offset)],
            Source::SharedWindow => vec![special(cell, Special::SharedWindow)],
            Source::Leader | Source::Map { .. } => return None,
        })
    }

    /// Logs the values that only one lane has for its warp. The others log zeros.
    fn log_leaders(&mut self, at: usize, rows: &[(u32, Source)]) {
        let Names { at: record, cell, spare: map, leader, predicates, .. } = self.names;
        self.code.emit(self.workspace.enter().chain([save_predicates(predicates)]));
        self.code.emit(fetch_guard(self.steps[at].model.guard, cell));
        self.code.emit([
            compare(HOLDS, cell, Test::Unequal, 0),
            ballot(leader, HOLDS),
            highest_bit(leader, leader),
            special(cell, Special::Lane),
            compare(HOLDS, cell, Test::Equal, leader),
        ]);
        for (row, source) in rows {
            self.code.emit([select(cell, !HOLDS, ZERO, 1)]);
            if let Source::Map { address, word } = *source {
                self.code.emit([0, 1].map(|half| copy_uniform(map.plus(half), uniform(address.plus(half.into())))));
                self.code.emit([load(Single, cell, map, 4 * usize::from(word)).when(HOLDS)]);
            }
            self.code.emit([store_row(record, *row, cell)]);
        }
        self.code.emit([restore_predicates(predicates)].into_iter().chain(self.workspace.leave()));
    }

    /// Logs the values of an instruction that are to be had before it runs, or else those that are to be had after.
    pub fn log(&mut self, at: usize, is_before: bool) {
        let step = &self.steps[at];
        let rows = (step.word..).zip(step.sources.iter().copied());
        let rows: Vec<_> = rows.filter(|(_, source)| matches!(source, Source::Row { .. }) == is_before).collect();
        if rows.is_empty() {
            return;
        }
        let (record, mut leaders) = (self.borrow(at), Vec::new());
        let cell = record.plus(2);
        if let Some(spill) = self.workspace.spill {
            self.code.emit([spill.load(Pair, record, self.names.at), copy(cell.plus(1), 1)]);
        }
        for (row, source) in rows {
            match self.fetch(at, source, record) {
                Some(words) => self.code.emit(words.into_iter().chain([store_row(record, row, cell)])),
                None => leaders.push((row, source)),
            }
        }
        self.give_back(record);
        if !leaders.is_empty() {
            self.log_leaders(at, &leaders);
        }
    }
}
