//! Recipes for the common integer and floating-point instructions of SASS. Any other form has its results logged.

use gtrace_format::model::Operation::{self, *};
use gtrace_format::model::{Comparison, FloatRules, Op, Operand, Recipe, Rounding, Scalar, Slot};

use super::instruction::{KernelFacts, Sass, parse_number};
use super::registers::{TEMPORARIES, TEMPORARY, is_predicate, register};

pub(super) const WORD: Scalar = Scalar::Unsigned(32);
const SIGNED: Scalar = Scalar::Signed(32);
pub(super) const LONG: Scalar = Scalar::Unsigned(64);
const BIT: Scalar = Scalar::Unsigned(1);
const NONE: Operand = Operand::Constant(0);
const ONE: Operand = Operand::Constant(1);

/// The ops of one instruction, as they are put together.
pub(super) struct Formula<'a> {
    pub sass: &'a Sass<'a>,
    kernel: &'a KernelFacts<'a>,
    pub ops: Vec<Op>,
    temporaries: u32,
}

impl<'a> Formula<'a> {
    pub fn new(sass: &'a Sass<'a>, kernel: &'a KernelFacts<'a>) -> Self {
        Self { sass, kernel, ops: Vec::new(), temporaries: 0 }
    }

    /// A slot for a value that lasts until the instruction ends.
    pub fn slot(&mut self) -> Slot {
        self.temporaries += 1;
        TEMPORARY.plus((self.temporaries - 1) % TEMPORARIES)
    }

    fn keep(&mut self, recipe: Recipe) -> Operand {
        let slot = self.slot();
        self.ops.push(Op::Compute(slot, recipe));
        slot.into()
    }

    pub fn compute(&mut self, operation: Operation, scalar: Scalar, inputs: &[Operand]) -> Operand {
        self.keep(Recipe::new(operation, scalar, inputs))
    }

    /// Gives a register its value. The op that has just computed the value writes the register itself.
    fn set(&mut self, name: &str, value: Operand) -> Option<()> {
        if matches!(name, "RZ" | "URZ" | "PT" | "UPT") {
            return Some(());
        }
        self.set_slot(register(name)?, value);
        Some(())
    }

    fn set_slot(&mut self, slot: Slot, value: Operand) {
        match self.ops.last_mut() {
            Some(Op::Compute(last, _)) if Operand::from(*last) == value && last.index >= TEMPORARY.index => {
                *last = slot
            }
            _ if Operand::from(slot) == value => {}
            _ => self.ops.push(Op::Compute(slot, Recipe::copy(value))),
        }
    }

    /// Some bytes of constant bank 0, if they are a parameter's or the launch's shape.
    fn constant(&self, text: &str, part: u64, bytes: u8) -> Option<Operand> {
        let offset = text.strip_prefix("c[0x0][")?.strip_suffix(']')?;
        let at = if matches!(offset, "RZ" | "URZ") { 0 } else { parse_number(offset)? } + 4 * part;
        let parameters = &self.kernel.parameters;
        let axis = |sizes: u32| (0..3).find(|axis| bytes == 4 && at == u64::from(sizes) + 4 * u64::from(*axis));
        let (block, grid) = (axis(self.kernel.bank.block_size), axis(self.kernel.bank.grid_size));
        let is_parameter = parameters.start <= at && at + u64::from(bytes) <= parameters.end;
        let parameter = is_parameter.then(|| Operand::Parameter { offset: (at - parameters.start) as u32, bytes });
        parameter.or(block.map(Operand::BlockSize)).or(grid.map(Operand::GridSize))
    }

    /// A register, a number or a constant, with no sign or other modifier.
    pub fn plain(&self, text: &str) -> Option<Operand> {
        Sass::operand(text, 0).or_else(|| self.constant(text, 0, 4))
    }

    fn integer(&mut self, text: &str) -> Option<Operand> {
        if let Some(value) = self.plain(text) {
            return Some(value);
        }
        let (operation, rest) =
            text.strip_prefix('-').map(|rest| (Negate, rest)).or(text.strip_prefix('~').map(|rest| (Not, rest)))?;
        let value = self.plain(rest)?;
        Some(self.compute(operation, WORD, &[value]))
    }

    /// A term of a sum whose carry counts. A negated one is 2 to the 32 less its value.
    fn term(&mut self, text: &str) -> Option<Operand> {
        match text.strip_prefix('-').filter(|_| self.plain(text).is_none()) {
            Some(rest) => Some(self.compute(Subtract, LONG, &[Operand::Constant(1 << 32), self.plain(rest)?])),
            None => self.integer(text),
        }
    }

    pub fn join(&mut self, low: Operand, high: Operand) -> Operand {
        if high == NONE { low } else { self.compute(Insert(32), WORD, &[low, high]) }
    }

    /// The 64 bits of a register and the next.
    pub fn pair(&mut self, text: &str) -> Option<Operand> {
        let half = |part: u32| match text.starts_with(['R', 'U']) {
            true => Sass::operand(text, part),
            false => self.constant(text, part.into(), 4),
        };
        let (low, high) = (half(0)?, half(1)?);
        Some(self.join(low, high))
    }

    fn single(&mut self, text: &str) -> Option<Operand> {
        if let Ok(number) = text.parse::<f32>() {
            return (!number.is_nan()).then_some(Operand::Constant(number.to_bits().into()));
        }
        if let Some(rest) = text.strip_prefix('-') {
            let value = self.single(rest)?;
            return Some(self.compute(Negate, Scalar::Single, &[value]));
        }
        match text.strip_prefix('|').and_then(|rest| rest.strip_suffix('|')) {
            Some(inner) => Some(self.compute(Absolute, Scalar::Single, &[self.plain(inner)?])),
            None => self.plain(text),
        }
    }

    pub fn predicate(&mut self, text: &str) -> Option<Operand> {
        match text {
            "PT" | "UPT" => Some(ONE),
            "!PT" | "!UPT" => Some(NONE),
            _ => {
                let slot = register(text.trim_start_matches('!')).filter(|slot| is_predicate(*slot))?.into();
                Some(if text.starts_with('!') { self.compute(Not, BIT, &[slot]) } else { slot })
            }
        }
    }

    fn sum(&mut self, scalar: Scalar, terms: &[Operand]) -> Operand {
        let terms = terms.iter().copied().filter(|term| *term != NONE);
        terms.reduce(|sum, term| self.compute(Add, scalar, &[sum, term])).unwrap_or(NONE)
    }

    /// Sets a register to a sum, and a predicate to its carry if the results have one.
    fn set_sum(&mut self, results: &[&str], terms: &[Operand]) -> Option<()> {
        let sum = self.sum(if results.len() == 1 { WORD } else { LONG }, terms);
        match *results {
            [result] => self.set(result, sum),
            [result, carry] => {
                // The terms may be the registers that the results overwrite.
                let sum = self.compute(Copy, LONG, &[sum]);
                let low = self.compute(Copy, WORD, &[sum]);
                self.set(result, low)?;
                let carried = self.compute(Extract(32), BIT, &[sum]);
                self.set(carry, carried)
            }
            _ => None,
        }
    }

    /// The function with a truth table, in which the first input is the highest bit of a row's number.
    fn table(&mut self, scalar: Scalar, table: u64, inputs: &[Operand]) -> Operand {
        let ones = Operand::Constant(u64::MAX >> (64 - scalar.bits()));
        let Some((&first, rest)) = inputs.split_first() else { return if table & 1 == 1 { ones } else { NONE } };
        let rows = 1 << rest.len();
        let all = (1 << rows) - 1;
        let (if_clear, if_set) = (table & all, table >> rows & all);
        if if_clear == if_set || first == NONE {
            return self.table(scalar, if_clear, rest);
        } else if first == ones {
            return self.table(scalar, if_set, rest);
        }
        let (operation, first, other) = match (if_clear, if_set) {
            (0, _) => (And, first, if_set),
            _ if if_set == all => (Or, first, if_clear),
            _ if if_set == if_clear ^ all => (Xor, first, if_clear),
            _ => {
                let changed = self.table(scalar, if_clear ^ if_set, rest);
                (Xor, self.compute(And, scalar, &[first, changed]), if_clear)
            }
        };
        match (operation, self.table(scalar, other, rest)) {
            (And, other) if other == ones => first,
            (Or | Xor, NONE) => first,
            (_, other) => self.compute(operation, scalar, &[first, other]),
        }
    }

    fn add_three(&mut self, results: &[&str], inputs: &[&str]) -> Option<()> {
        let (words, carries) = inputs.split_at_checked(3)?;
        let mut terms = Vec::new();
        for word in words {
            terms.push(if results.len() == 1 { self.integer(word)? } else { self.term(word)? });
        }
        // Three terms may carry twice.
        if results.len() > 1 && !terms.contains(&NONE) {
            return None;
        }
        for carry in carries {
            terms.push(self.predicate(carry)?);
        }
        self.set_sum(results, &terms)
    }

    fn multiply_add(&mut self, result: &str, inputs: &[&str]) -> Option<()> {
        let (&[a, b, c], carry) = inputs.split_first_chunk()?;
        let (a, b) = (self.plain(a)?, self.plain(b)?);
        if self.sass.has("WIDE HI") {
            let addend = self.pair(c).filter(|_| carry.is_empty())?;
            let product = self.compute(MultiplyWide, if self.sass.has("U32") { WORD } else { SIGNED }, &[a, b]);
            let sum = self.sum(LONG, &[product, addend]);
            let first = register(result)?;
            let halves: &[u8] = if self.sass.has("HI") { &[32] } else { &[0, 32] };
            for (bit, index) in halves.iter().zip(0..) {
                self.ops.push(Op::Compute(first.plus(index), Recipe::new(Extract(*bit), WORD, &[sum])));
            }
            return Some(());
        }
        let c = self.integer(c)?;
        let carry = carry.first().map_or(Some(NONE), |carry| self.predicate(carry))?;
        let terms = match (a, b) {
            (NONE, _) | (_, NONE) => [c, carry, NONE],
            (_, ONE) => [a, c, carry],
            _ => [self.compute(MultiplyAdd, WORD, &[a, b, c]), carry, NONE],
        };
        self.set_sum(&[result], &terms)
    }

    /// `LEA`: a word or the top of a pair, shifted left, plus a word.
    fn shift_add(&mut self, results: &[&str], inputs: &[&str]) -> Option<()> {
        let (inputs, carry) = match inputs.split_last()? {
            (last, rest) if self.sass.has("X") => (rest, self.predicate(last)?),
            _ => (inputs, NONE),
        };
        let (low, addend) = (self.plain(inputs.first()?)?, self.plain(inputs.get(1)?)?);
        let shift = self.plain(inputs.last()?)?;
        let wide = match (self.sass.has("HI"), self.sass.has("SX32"), inputs.len()) {
            (false, false, 3) => None,
            (true, true, 3) => Some(self.compute(Convert(SIGNED, Rounding::Zero), LONG, &[low])),
            (true, false, 4) => Some(self.join(low, self.plain(inputs[2])?)),
            _ => return None,
        };
        let shifted = match wide {
            Some(wide) => {
                let shifted = self.compute(ShiftLeft, LONG, &[wide, shift]);
                self.compute(Extract(32), WORD, &[shifted])
            }
            None => self.compute(ShiftLeft, WORD, &[low, shift]),
        };
        self.set_sum(results, &[shifted, addend, carry])
    }

    /// `SHF`: half of a pair that has been shifted.
    fn funnel_shift(&mut self, result: &str, [low, shift, high]: [&str; 3]) -> Option<()> {
        let (low, high, sass) = (self.plain(low)?, self.plain(high)?, self.sass);
        let shift = match self.plain(shift)? {
            shift @ Operand::Constant(0..32) => shift,
            _ if sass.has("U64 S64") => return None,
            shift => self.compute(Minimum, WORD, &[shift, Operand::Constant(32)]),
        };
        let is_signed = sass.has("S32 S64");
        let value = match (sass.has("L"), sass.has("HI")) {
            (true, false) => self.compute(ShiftLeft, WORD, &[low, shift]),
            (false, true) => self.compute(ShiftRight, if is_signed { SIGNED } else { WORD }, &[high, shift]),
            (is_left, _) => {
                let pair = self.join(low, high);
                let shifted = self.compute(if is_left { ShiftLeft } else { ShiftRight }, LONG, &[pair, shift]);
                self.compute(Extract(if is_left { 32 } else { 0 }), WORD, &[shifted])
            }
        };
        self.set(result, value)
    }

    fn rules(&self) -> FloatRules {
        FloatRules { flush_to_zero: self.sass.has("FTZ"), saturate: self.sass.has("SAT") }
    }

    fn float(&mut self, operation: Operation, inputs: &[&str]) -> Option<Operand> {
        let inputs: Vec<_> = inputs.iter().map(|input| self.single(input)).collect::<Option<_>>()?;
        let recipe = Recipe { rules: self.rules(), ..Recipe::new(operation, Scalar::Single, &inputs) };
        (inputs.len() == operation.arity()).then(|| self.keep(recipe))
    }

    /// `ISETP` and `FSETP`.
    fn set_predicate(&mut self, result: &str, inputs: &[&str]) -> Option<()> {
        const NAMES: &str = "F LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU";
        let (sass, (&[a, b, other], lower)) = (self.sass, inputs.split_first_chunk()?);
        let outcomes = NAMES.split(' ').position(|name| Some(&name) == sass.modifiers.first())?;
        let comparison = Compare(Comparison(outcomes as u8));
        let mut value = if sass.is("FSETP") {
            self.float(comparison, &[a, b])?
        } else if sass.reads_longs() {
            let longs = [self.pair(a).filter(|_| lower.is_empty())?, self.pair(b)?];
            self.compute(comparison, if sass.has("U64") { LONG } else { Scalar::Signed(64) }, &longs)
        } else {
            let words = [self.plain(a)?, self.plain(b)?];
            let value = self.compute(comparison, if sass.has("U32") { WORD } else { SIGNED }, &words);
            match lower {
                // Where the upper words are equal, the comparison of the lower ones decides.
                [lower] => {
                    let (lower, equal) =
                        (self.predicate(lower)?, self.compute(Compare(Comparison::EQUAL), WORD, &words));
                    self.compute(Select, BIT, &[lower, value, equal])
                }
                _ => value,
            }
        };
        let (_, combination) = [("AND", And), ("OR", Or), ("XOR", Xor)].into_iter().find(|(name, _)| sass.has(name))?;
        let other = self.predicate(other)?;
        if (combination, other) != (And, ONE) {
            value = self.compute(combination, BIT, &[value, other]);
        }
        self.set(result, value)
    }

    fn load_constant(&mut self, result: &str, source: &str) -> Option<()> {
        let bytes = if self.sass.has("U8") {
            1
        } else if self.sass.has("U16") {
            2
        } else {
            4
        };
        for part in 0..self.sass.width() {
            self.set_slot(register(result)?.plus(part), self.constant(source, part.into(), bytes)?);
        }
        Some(())
    }

    fn special(name: &str) -> Option<Operand> {
        let axis = |prefix| ["X", "Y", "Z"].iter().position(|axis| name.strip_prefix(prefix) == Some(axis));
        let (thread, block) = (axis("SR_TID."), axis("SR_CTAID."));
        let index = thread.map(|axis| Operand::ThreadIndex(axis as u8));
        index
            .or(block.map(|axis| Operand::BlockIndex(axis as u8)))
            .or((name == "SR_LANEID").then_some(Operand::LaneIndex))
    }

    /// Adds the ops that compute all the instruction's results, if it has a recipe.
    pub fn recipe(&mut self) -> Option<()> {
        let sass = self.sass;
        let (mut results, inputs) = sass.operands.split_at(sass.results());
        // Blackwell's listings name the carries that an instruction throws away.
        while let [first, .., "PT" | "UPT"] = results
            && !first.starts_with('P')
            && !first.starts_with("UP")
        {
            results = &results[..results.len() - 1];
        }
        let only = |allowed: &str| sass.modifiers.iter().all(|modifier| allowed.split(' ').any(|it| it == *modifier));
        // Uniform floating-point instructions have not been held against hardware, so their results are logged.
        let opcode = sass.opcode.strip_prefix('U').filter(|rest| !rest.starts_with('F')).unwrap_or(sass.opcode);
        let value = match (opcode, results, inputs) {
            ("MOV", [_], [source]) if only("") => self.plain(source)?,
            ("S2R" | "S2UR", [_], [source]) => Self::special(source)?,
            ("CS2R", [result], ["SRZ"]) => {
                let first = register(result)?;
                (0..sass.width()).for_each(|part| self.set_slot(first.plus(part), NONE));
                return Some(());
            }
            ("LDC" | "LDCU", [result], [source]) if only("64 128 U8 U16") => return self.load_constant(result, source),
            ("IADD3", _, _) if only("X") => return self.add_three(results, inputs),
            ("VIADD" | "IADD", [_], [a, b]) if only("") => {
                let terms = [self.integer(a)?, self.integer(b)?];
                self.sum(WORD, &terms)
            }
            ("IMAD", [result], _) if only("MOV IADD SHL U32 X WIDE HI") => return self.multiply_add(result, inputs),
            ("LEA", _, _) if only("HI X SX32") => return self.shift_add(results, inputs),
            ("SHF", [result], &[low, shift, high]) if only("L R U32 S32 U64 S64 HI") => {
                return self.funnel_shift(result, [low, shift, high]);
            }
            ("IABS", [_], [source]) => self.compute(Absolute, SIGNED, &[self.plain(source)?]),
            ("VIMNMX" | "IMNMX", [_], [a, b, least @ ("PT" | "!PT")]) if only("U32 S32") => {
                let (operation, words) =
                    (if *least == "PT" { Minimum } else { Maximum }, [self.plain(a)?, self.plain(b)?]);
                self.compute(operation, if sass.has("U32") { WORD } else { SIGNED }, &words)
            }
            ("LOP3", [.., result], [a, b, c, table, "!PT" | "!UPT"]) if only("LUT") => {
                let words = [self.plain(a)?, self.plain(b)?, self.plain(c)?];
                let value = self.table(WORD, parse_number(table)?, &words);
                if let [flag, _] = results {
                    let is_set = self.compute(Compare(Comparison::GREATER), WORD, &[value, NONE]);
                    self.set(flag, is_set)?;
                }
                return self.set(result, value);
            }
            ("PLOP3", [_, "PT" | "UPT"], [a, b, c, table, _]) if only("LUT") => {
                let bits = [self.predicate(a)?, self.predicate(b)?, self.predicate(c)?];
                self.table(BIT, parse_number(table)?, &bits)
            }
            ("ISETP" | "FSETP", [result, "PT" | "UPT"], _) => return self.set_predicate(result, inputs),
            ("SEL" | "FSEL", [_], [a, b, condition]) if only("") => {
                let value = |text: &str| match text.parse::<f32>() {
                    Ok(number) if !number.is_nan() => Some(Operand::Constant(number.to_bits().into())),
                    _ => self.plain(text),
                };
                let (a, b) = (value(a)?, value(b)?);
                let chosen = if condition.starts_with('!') { [b, a] } else { [a, b] };
                let condition = self.predicate(condition.trim_start_matches('!'))?;
                self.compute(Select, WORD, &[chosen[0], chosen[1], condition])
            }
            ("HADD2", [_], ["-RZ", half]) if sass.modifiers == ["F32"] => {
                let (word, which) = (self.plain(half.split('.').next()?)?, half.rsplit('.').next()?);
                let (_, bit) = [("H0_H0", 0), ("H1_H1", 16)].into_iter().find(|(name, _)| *name == which)?;
                let half = self.compute(Extract(bit), Scalar::Unsigned(16), &[word]);
                self.compute(Convert(Scalar::Half, Rounding::Nearest), Scalar::Single, &[half])
            }
            ("FADD", [_], _) if only("FTZ SAT") => self.float(Add, inputs)?,
            ("FMUL", [_], _) if only("FTZ SAT") => self.float(Multiply, inputs)?,
            ("FFMA", [_], _) if only("FTZ SAT") => self.float(MultiplyAdd, inputs)?,
            ("FMNMX", [_], [a, b, "PT"]) if only("") => self.float(Minimum, &[a, b])?,
            ("FMNMX", [_], [a, b, "!PT"]) if only("") => self.float(Maximum, &[a, b])?,
            _ => return None,
        };
        self.set(results.first()?, value)
    }

    /// The lane that a `SHFL` reads, by the formula that the PTX manual gives for `shfl`.
    pub fn shuffled_lane(&mut self, operand: &str, bounds: &str) -> Option<Operand> {
        const LANE: Scalar = Scalar::Unsigned(5);
        let (lane, operand, bounds) = (Operand::LaneIndex, self.plain(operand)?, self.plain(bounds)?);
        let (operand, segment) = (self.compute(Copy, LANE, &[operand]), self.compute(Extract(8), LANE, &[bounds]));
        let (lowest, inside) = (self.compute(And, WORD, &[lane, segment]), self.compute(Not, LANE, &[segment]));
        let mut within = |value| {
            let low = self.compute(And, WORD, &[value, inside]);
            self.compute(Or, WORD, &[lowest, low])
        };
        let (bound, indexed) = (within(bounds), within(operand));
        let (source, side) = match *self.sass.modifiers.first()? {
            "UP" => (self.compute(Subtract, SIGNED, &[lane, operand]), Comparison::GREATER),
            "DOWN" => (self.compute(Add, SIGNED, &[lane, operand]), Comparison::LESS),
            "BFLY" => (self.compute(Xor, SIGNED, &[lane, operand]), Comparison::LESS),
            _ => (indexed, Comparison::LESS),
        };
        let is_valid = self.compute(Compare(side.or(Comparison::EQUAL)), SIGNED, &[source, bound]);
        Some(self.compute(Select, WORD, &[source, lane, is_valid]))
    }
}
