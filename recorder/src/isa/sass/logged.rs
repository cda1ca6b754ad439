//! Lowers an instruction for a kernel that logs itself: recipes where it has them, and else the values to log.

use gtrace_format::model::Operation::*;
use gtrace_format::model::{
    Access, AccessKind, Barrier, Class, Comparison, FloatRules, Floats, Fragment, Instruction, Op, Operand,
    Participants, Recipe, Scalar, Slot, Space,
};

use super::instruction::{KernelFacts, MemoryOperand, Sass, log};
use super::recipes::{Formula, LONG, WORD};
use super::registers::{ADDRESS, GENERAL, is_predicate, register};
use crate::isa::transfer::{Queue, Transfer};

/// The sum of a general register, a uniform register and a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub general: Option<Slot>,
    pub uniform: Option<Slot>,
    pub offset: i32,
}

/// Where a kernel finds a value that it logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// In a register, once the instruction has run.
    Register(Slot),
    /// Among the words that an atomic finds, and that the original throws away.
    Found(u8),
    /// In shared memory, where an asynchronous copy has put it.
    Copied(Sum),
    /// It is a sum of what some registers have once the instruction has run.
    Sum(Sum),
    /// It is the lower or the upper 16 bits of a uniform register, times a number.
    Half { slot: Slot, is_upper: bool, scale: u32 },
    /// It is 1 in the lanes that the instruction's guard lets through, and else 0.
    Enabled,
    /// It is 1 in only one of those lanes, which stands for the warp.
    Leader,
    /// In that lane, it is a word of the tensor map whose address a pair of uniform registers has.
    Map { address: Slot, word: u8 },
    /// In a register before the instruction runs, in the lane that gives the address of a matrix's row. That lane is
    /// `first` plus this lane's number over 4 or, if the matrix is transposed, plus twice its number modulo 4.
    Row { address: Slot, first: u8, is_transposed: bool },
    /// At an offset in constant bank 0.
    Constant(u32),
    /// It is the upper half of the generic address of shared memory.
    SharedWindow,
}

/// An instruction's effects, and a source for each 32-bit word that its ops take from the log, in order.
#[derive(Default)]
pub struct Logged {
    pub model: Instruction,
    pub sources: Vec<Source>,
    /// Its parts in asynchronous copies, each by the index of the op that takes its first value.
    pub transfers: Vec<(usize, Transfer)>,
}

/// What the code around an instruction says about it.
pub struct Surroundings<'a> {
    pub kernel: &'a KernelFacts<'a>,
    /// Whether the trace is sure to have a register's value before the instruction.
    pub is_defined: &'a dyn Fn(Slot) -> bool,
    /// False for a `CALL` that only jumps.
    pub is_call: bool,
    /// The queues in which the kernel ends groups of copies.
    pub queues: &'a [Queue],
    /// The type of the numbers that its function works on, if that is known.
    pub works_on: Option<Scalar>,
}

pub(super) struct Lowering<'a> {
    pub formula: Formula<'a>,
    pub sass: &'a Sass<'a>,
    pub sources: Vec<Source>,
    pub transfers: Vec<(usize, Transfer)>,
    /// The slots in which the doubles that it reads have been put together.
    doubles: Option<Vec<Slot>>,
}

impl<'a> Lowering<'a> {
    pub fn log_temporary(&mut self, source: Source) -> Operand {
        let slot = self.formula.slot();
        self.formula.ops.push(log(slot));
        self.sources.push(source);
        slot.into()
    }

    pub fn log_results(&mut self) -> Option<()> {
        for slot in self.sass.written()? {
            self.formula.ops.push(log(slot));
            self.sources.push(Source::Register(slot));
        }
        Some(())
    }

    /// Logs a double as one value, so that a NaN shows, and gives its halves to their registers. With no `low` register,
    /// that half is zero.
    fn log_double(&mut self, low: Option<Slot>, high: Slot) {
        let whole = self.formula.slot();
        self.formula.ops.push(Op::Log(whole, 8));
        self.sources.extend([low.map_or(Source::Sum(Sum::default()), Source::Register), Source::Register(high)]);
        for (slot, bit) in low.map(|low| (low, 0)).into_iter().chain([(high, 32)]) {
            self.formula.ops.push(Op::Compute(slot, Recipe::new(Extract(bit), WORD, &[whole.into()])));
        }
    }

    /// Logs the results of an instruction that makes these numbers.
    fn log_numbers(&mut self, floats: Option<Floats>) -> Option<()> {
        if self.sass.reads_doubles() && !self.sass.is("DSETP") {
            let read = self.sass.read();
            let joined = read.as_chunks().0.iter().map(|&[low, high]| self.formula.join(low.into(), high.into()));
            self.doubles = joined.map(Sass::slot_of).collect();
        }
        match (floats.map(|floats| floats.scalar), &self.sass.written()?[..]) {
            (Some(Scalar::Double), &[high]) => self.log_double(None, high),
            (Some(Scalar::Double), pairs) => {
                pairs.as_chunks().0.iter().for_each(|&[low, high]| self.log_double(Some(low), high))
            }
            _ => self.log_results()?,
        }
        Some(())
    }

    /// Computes an address, which lasts though the results overwrite its registers.
    pub fn address(&mut self, operand: &MemoryOperand) -> Operand {
        let scalar = if matches!(operand.space, Space::Shared | Space::Local) { WORD } else { LONG };
        let mut sum = Operand::Constant(operand.offset as u64 & u64::MAX >> (64 - scalar.bits()));
        for addend in &operand.addends {
            let low = addend.register.into();
            let term = if addend.wide { self.formula.join(low, addend.register.plus(1).into()) } else { low };
            sum = match (addend.scale, sum) {
                (1, Operand::Constant(0)) if addend.wide => term,
                (1, _) => self.formula.compute(Add, scalar, &[term, sum]),
                (scale, _) => self.formula.compute(MultiplyAdd, scalar, &[term, Operand::Constant(scale), sum]),
            };
        }
        sum
    }

    pub fn access(&self, kind: AccessKind, operand: &MemoryOperand, address: Operand, values: Vec<Operand>) -> Access {
        let element_bytes = (operand.size / values.len() as u64) as u8;
        let atomic = (self.sass.has("STRONG") || self.sass.updates()).then(|| self.sass.atomicity());
        Access {
            alignment: operand.size as u8,
            atomic,
            ..Access::new(kind, operand.space, address, element_bytes, values)
        }
    }

    fn load_or_store(&mut self) -> Option<()> {
        let (sass, operand) = (self.sass, self.sass.address()?);
        let (address, is_load) = (self.address(&operand), sass.is("LD LDG LDL LDS"));
        // A predicate among the operands would decide whether the access is made.
        let (kind, data) = match sass.operands[..] {
            [data, _] if is_load => (AccessKind::Load, data),
            [_, data] => (AccessKind::Store, data),
            _ => return None,
        };
        self.log_results()?;
        let word = |part| match data {
            "RZ" if is_load => Some(super::registers::UNKNOWN.into()),
            _ => Sass::operand(data, part),
        };
        let values = (0..operand.size.div_ceil(4) as u32).map(word).collect::<Option<_>>()?;
        self.formula.ops.push(Op::Access(self.access(kind, &operand, address, values)));
        Some(())
    }

    /// The sum that a floating-point atomic leaves.
    fn float_sum(&mut self, scalar: Scalar, found: Operand, value: Operand) -> Operand {
        if scalar.bits() > 16 {
            let (slot, rules) =
                (self.formula.slot(), FloatRules { flush_to_zero: self.sass.has("FTZ"), saturate: false });
            self.formula.ops.push(Op::Compute(slot, Recipe { rules, ..Recipe::new(Add, scalar, &[found, value]) }));
            return slot.into();
        }
        let [low, high] = [0, 16].map(|bit| {
            let halves = [found, value].map(|word| self.formula.compute(Extract(bit), Scalar::Unsigned(16), &[word]));
            self.formula.compute(Add, scalar, &halves)
        });
        self.formula.compute(Insert(16), Scalar::Unsigned(16), &[low, high])
    }

    /// What an atomic leaves in memory, from what it found and its operands.
    fn left(&mut self, bits: u8, found: Operand, operands: &[Operand]) -> Option<Operand> {
        let (sass, unsigned) = (self.sass, Scalar::Unsigned(bits));
        let scalar = if sass.has("S32 S64") { Scalar::Signed(bits) } else { unsigned };
        let plain = [("ADD", Add), ("MIN", Minimum), ("MAX", Maximum), ("AND", And), ("OR", Or), ("XOR", Xor)];
        let operation = plain.into_iter().find(|(name, _)| sass.has(name)).map(|(_, operation)| operation);
        let (formula, zero, one) = (&mut self.formula, Operand::Constant(0), Operand::Constant(1));
        Some(match (operation, sass.float_types().next(), operands) {
            (Some(Add), Some(float), &[value]) => self.float_sum(float, found, value),
            (_, Some(_), _) => return None,
            (Some(operation), _, &[value]) => formula.compute(operation, scalar, &[found, value]),
            (_, _, []) if sass.has("POPC") => formula.compute(Add, unsigned, &[found, one]),
            (_, _, &[value]) if sass.has("EXCH") => value,
            (_, _, &[most]) if sass.has("INC") => {
                let next = formula.compute(Add, unsigned, &[found, one]);
                let is_below = formula.compute(Compare(Comparison::LESS), unsigned, &[found, most]);
                formula.compute(Select, unsigned, &[next, zero, is_below])
            }
            (_, _, &[most]) if sass.has("DEC") => {
                // One less than zero is above any bound but the greatest, which it equals.
                let next = formula.compute(Subtract, unsigned, &[found, one]);
                formula.compute(Minimum, unsigned, &[next, most])
            }
            (_, _, &[expected, new]) if sass.has("CAS CAST") => {
                let is_expected = formula.compute(Compare(Comparison::EQUAL), unsigned, &[found, expected]);
                formula.compute(Select, unsigned, &[new, found, is_expected])
            }
            _ => return None,
        })
    }

    fn atomic(&mut self) -> Option<()> {
        let (sass, operand) = (self.sass, self.sass.address()?);
        let is_wide = match operand.size {
            4 | 8 if !sass.has("F32x2 F16x4 BF16x4 F16x8 BF16x8 128") => operand.size == 8,
            _ => return None,
        };
        let (address, mut operands) = (self.address(&operand), Vec::new());
        for text in sass.operands.get(sass.results() + 1..)? {
            let value = if is_wide { self.formula.pair(text)? } else { self.formula.plain(text)? };
            operands.push(self.formula.compute(Copy, LONG, &[value]));
        }
        self.log_results()?;
        let written = sass.written()?;
        // A generic atomic says in a predicate whether it could be made, and one that spins says so in its result.
        let enabled = written.iter().find(|slot| is_predicate(**slot) || sass.has("CAST")).copied().map(Operand::from);
        let found = if sass.has("CAST") {
            enabled.and(operands.first().copied())?
        } else {
            let mut word = |part: u8| match sass.loaded() {
                Some(first) => first.plus(part.into()).into(),
                None => self.log_temporary(Source::Found(part)),
            };
            let (low, high) = (word(0), if is_wide { word(1) } else { Operand::Constant(0) });
            self.formula.join(low, high)
        };
        let left = self.left(8 * operand.size as u8, found, &operands)?;
        for (kind, value) in [(AccessKind::Load, found), (AccessKind::Store, left)] {
            self.formula.ops.push(Op::Access(Access { enabled, ..self.access(kind, &operand, address, vec![value]) }));
        }
        Some(())
    }

    /// `LDSM` and `STSM`. Some lanes give the addresses of rows, and each lane holds two elements of each matrix.
    fn matrices(&mut self) -> Option<()> {
        let (sass, is_transposed) = (self.sass, self.sass.has("MT88"));
        let (kind, data, place) = match sass.operands[..] {
            _ if !sass.has("16") || !sass.has("M88 MT88") => return None,
            [data, place] if sass.is("LDSM") => (AccessKind::Load, data, place),
            [place, data] => (AccessKind::Store, data, place),
            _ => return None,
        };
        let mut operand = sass.memory_operand(Space::Shared, place)?;
        let general = operand.addends.iter().position(|addend| GENERAL.has(addend.register) && addend.scale == 1)?;
        let address = operand.addends.remove(general).register;
        let rest = self.address(&operand);
        let (column, bytes) = match is_transposed {
            true => (self.formula.compute(ShiftRight, WORD, &[Operand::LaneIndex, Operand::Constant(2)]), 2),
            false => (self.formula.compute(And, WORD, &[Operand::LaneIndex, Operand::Constant(3)]), 4),
        };
        let within = self.formula.compute(MultiplyAdd, WORD, &[column, Operand::Constant(bytes.into()), rest]);
        let elements: Vec<_> =
            (0..sass.width() as u8).flat_map(|matrix| (0..4 / bytes).map(move |half| (matrix, half))).collect();
        let row = |&(matrix, half): &(u8, u8)| Source::Row { address, first: 8 * matrix + half, is_transposed };
        let rows: Vec<_> = elements.iter().map(|element| self.log_temporary(row(element))).collect();
        self.log_results()?;
        for ((matrix, half), row) in elements.into_iter().zip(rows) {
            self.formula.ops.push(Op::Compute(ADDRESS, Recipe::new(Add, WORD, &[row, within])));
            let mut value = Sass::operand(data, matrix.into())?;
            if is_transposed {
                value = self.formula.compute(Extract(16 * half), Scalar::Unsigned(16), &[value]);
            }
            self.formula.ops.push(Op::Access(Access::new(kind, Space::Shared, ADDRESS.into(), bytes, vec![value])));
        }
        Some(())
    }

    fn shuffle(&mut self) -> Option<()> {
        let [_, result, value, operand, bounds] = self.sass.operands[..] else { return None };
        if let Some(destination) = register(result) {
            let (source, lane) = (self.formula.plain(value)?, self.formula.shuffled_lane(operand, bounds)?);
            self.formula.ops.push(Op::Exchange { destination, source, lane });
        }
        self.log_results()
    }

    /// Uses the instruction's recipe, if it has one whose inputs are all sure to have values.
    fn compute(&mut self, around: &Surroundings<'a>) -> Option<()> {
        let mut formula = Formula::new(self.sass, around.kernel);
        let lacks_value = |operand: Operand| match operand {
            Operand::Slot(slot) => slot.index < super::registers::REGISTERS && !(around.is_defined)(slot),
            _ => false,
        };
        let nan = self.sass.constant_nan(around.works_on);
        if nan.is_some() || formula.recipe().is_none() || formula.ops.iter().flat_map(Op::operands).any(lacks_value) {
            return self.log_numbers(nan.or(self.sass.floats()));
        }
        self.formula = formula;
        for slot in self.sass.written()?.into_iter().filter(|_| around.kernel.full) {
            self.formula.ops.push(Op::Check(slot, if is_predicate(slot) { 1 } else { 4 }));
            self.sources.push(Source::Register(slot));
        }
        Some(())
    }

    fn meet_in_cluster(&mut self) {
        let (id, waits) = (Operand::Constant(0), self.sass.is("UCGABAR_WAIT"));
        self.formula.ops.push(Op::Barrier(Barrier { participants: Participants::Cluster, id, arrives: !waits, waits }));
    }

    /// Has the lanes of a warp meet. Where ptxas knows that they are together, it leaves a `NOP` for a `WARPSYNC`.
    fn meet(&mut self) -> Option<()> {
        let named = self.sass.operands.first().filter(|_| !self.sass.has("ALL"));
        let lanes = named.map_or(Some(Operand::Constant(u32::MAX.into())), |mask| self.formula.plain(mask))?;
        let (participants, id) = (Participants::Lanes(lanes), Operand::Constant(0));
        self.formula.ops.push(Op::Barrier(Barrier { participants, id, arrives: true, waits: true }));
        Some(())
    }
}

impl<'a> Sass<'a> {
    /// The instruction's effects in a kernel that logs itself. `None` if they are not all known.
    pub fn lower_logged(&'a self, around: &'a Surroundings<'a>) -> Option<Logged> {
        if self.never_runs() {
            return Some(Logged::default());
        }
        let mut lowering = Lowering {
            formula: Formula::new(self, around.kernel),
            sass: self,
            sources: Vec::new(),
            transfers: Vec::new(),
            doubles: None,
        };
        match self.opcode {
            "LD" | "LDG" | "LDL" | "LDS" | "ST" | "STG" | "STL" | "STS" => lowering.load_or_store()?,
            _ if self.updates() => lowering.atomic()?,
            "LDGSTS" => lowering.short_copy()?,
            "UTMALDG" | "UTMASTG" | "UTMAREDG" | "UBLKCP" | "UBLKRED" => lowering.bulk_copy()?,
            "LDGDEPBAR" | "UTMACMDFLUSH" | "DEPBAR" | "ARRIVES" => lowering.order_copies(around.queues)?,
            "SYNCS" => lowering.use_barrier_object()?,
            "UCGABAR_ARV" | "UCGABAR_WAIT" => lowering.meet_in_cluster(),
            "LDSM" | "STSM" => lowering.matrices()?,
            "SHFL" => lowering.shuffle()?,
            "WARPSYNC" | "NOP" => lowering.meet()?,
            "BAR" => _ = self.control(false)?,
            _ => lowering.compute(around)?,
        }
        let Lowering { formula: Formula { mut ops, .. }, sources, transfers, doubles, .. } = lowering;
        ops.extend(self.control(around.is_call).filter(|_| transfers.is_empty()));
        let is_logged = ops.iter().any(|op| matches!(op, Op::Log(..)));
        let class = match self.opcode {
            "LDSM" if self.has("MT88") => Class::Fragment(Fragment::LoadHalves),
            _ if !transfers.is_empty() && !self.is("SYNCS") => Class::AsynchronousCopy,
            _ => self.class(),
        };
        let mut reads =
            if is_logged || self.is("BRA BRX EXIT") { doubles.unwrap_or_else(|| self.read()) } else { Vec::new() };
        if let Class::Product(_) = class {
            reads = class.operands().into_iter().filter_map(Sass::slot_of).collect();
        }
        let floats = self.constant_nan(around.works_on).or(self.floats()).filter(|_| is_logged);
        Some(Logged {
            model: Instruction { guard: self.guard(), ops, reads, floats, class, ..Instruction::default() },
            sources,
            transfers,
        })
    }

    fn slot_of(operand: Operand) -> Option<Slot> {
        if let Operand::Slot(slot) = operand { Some(slot) } else { None }
    }
}
