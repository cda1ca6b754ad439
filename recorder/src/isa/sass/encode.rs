//! Encodes the few instructions that rewritten kernels add, and edits the fields of a kernel's own.
//!
//! No hardware checks for hazards. Each instruction has a [`Schedule`], which says how long the warp stalls after it
//! and which scoreboards it sets and awaits. Everything made here awaits them all and stalls fully, so any order is safe.
//!
//! An encoding that takes no [`Generation`] is the same in all.

use super::Generation;

/// A general register, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

/// A uniform register, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Uniform(pub u8);

/// A predicate register's number, and above it the bit that negates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predicate(pub u8);

pub const ZERO: Register = Register(255);
pub const TRUE: Predicate = Predicate(7);

impl Register {
    /// The register so many places further on.
    pub const fn plus(self, count: u8) -> Self {
        Self(self.0 + count)
    }
}

impl std::ops::Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 8)
    }
}

/// The second input of an arithmetic instruction.
#[derive(Clone, Copy)]
pub enum Input {
    Register(Register),
    Number(u32),
}

impl From<Register> for Input {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<u32> for Input {
    fn from(number: u32) -> Self {
        Self::Number(number)
    }
}

/// How many registers an access moves.
#[derive(Clone, Copy)]
pub enum Width {
    Single = 4,
    Pair = 5,
    Quad = 6,
}

/// A comparison of signed words, or of unsigned ones for `Below` and `AtMost`.
#[derive(Clone, Copy)]
pub enum Test {
    Below = 0x10,
    AtMost = 0x30,
    Equal = 0x22,
    Greater = 0x42,
    Unequal = 0x52,
    AtLeast = 0x62,
}

/// A function of two words' bits, as its truth table.
#[derive(Clone, Copy)]
pub enum Logic {
    And = 0xc0,
    Or = 0xfc,
    Xor = 0x3c,
}

/// A special register. An axis is 0, 1 or 2.
#[derive(Clone, Copy)]
pub enum Special {
    Lane,
    Thread(u8),
    Block(u8),
    /// The upper half of the generic address of shared memory.
    SharedWindow,
}

/// When an instruction's work is done, which decides the scoreboard that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// Within a full stall.
    Fixed,
    /// Its results come at any later time.
    WritesLate,
    /// It reads its registers at any later time.
    ReadsLate,
}

/// The bits of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u128);

const NO_SCOREBOARD: u64 = 7;
const ALL_SCOREBOARDS: u64 = 0x3f;
/// The stall that covers the added instructions, and the longest that can be encoded.
const STALL: u64 = 13;
const LONGEST_STALL: u64 = 15;

const OPCODE: Field = Field(0, 12);
const GUARD: Field = Field(12, 4);
const RESULT: Field = Field(16, 8);
const FIRST: Field = Field(24, 8);
const SECOND: Field = Field(32, 8);
const NUMBER: Field = Field(32, 32);
const OFFSET: Field = Field(40, 24);
const THIRD: Field = Field(64, 8);
const MODIFIERS: Field = Field(64, 32);
const WIDTH: Field = Field(73, 3);
const RESULT_PREDICATE: Field = Field(81, 3);
const GROUP_SCOREBOARD: Field = Field(84, 3);
const HAS_UNIFORM: Field = Field(91, 1);
const INPUT_PREDICATE: Field = Field(87, 4);
/// With the bit above the stall, which must be clear for a long one.
const STALL_CYCLES: Field = Field(105, 5);
const WRITE_SCOREBOARD: Field = Field(110, 3);
const READ_SCOREBOARD: Field = Field(113, 3);
const AWAITED: Field = Field(116, 6);
const REUSE: Field = Field(122, 4);

const CONVERGENCE_OPCODE: u64 = 0x945;
const ADDRESS_OPCODE: u64 = 0x94e;

/// A first bit and a number of bits.
#[derive(Clone, Copy)]
struct Field(u32, u32);

impl Word {
    fn get(self, Field(first, bits): Field) -> u64 {
        (self.0 >> first & ((1 << bits) - 1)) as u64
    }

    fn with(self, Field(first, bits): Field, value: impl Into<u64>) -> Self {
        let mask = ((1u128 << bits) - 1) << first;
        Self(self.0 & !mask | u128::from(value.into()) << first & mask)
    }

    fn new(opcode: u16, modifiers: u32, schedule: Schedule) -> Self {
        let word = Self(0).with(OPCODE, opcode).with(GUARD, TRUE.0).with(MODIFIERS, modifiers);
        let word = word.with(WRITE_SCOREBOARD, NO_SCOREBOARD).with(READ_SCOREBOARD, NO_SCOREBOARD);
        word.with(STALL_CYCLES, STALL).with(AWAITED, ALL_SCOREBOARDS).with_scoreboard(schedule)
    }

    fn with_scoreboard(self, schedule: Schedule) -> Self {
        match schedule {
            Schedule::WritesLate if self.get(WRITE_SCOREBOARD) == NO_SCOREBOARD => self.with(WRITE_SCOREBOARD, 5u8),
            Schedule::ReadsLate if self.get(READ_SCOREBOARD) == NO_SCOREBOARD => self.with(READ_SCOREBOARD, 4u8),
            _ => self,
        }
    }

    /// A kernel's own instruction, scheduled so that any code may come before and after it.
    pub fn serialised(self, schedule: Schedule) -> Self {
        // A stall of zero drains the warp, which no number of cycles replaces.
        let stall = if self.get(STALL_CYCLES) == 0 { 0 } else { LONGEST_STALL };
        self.with(STALL_CYCLES, stall).with(AWAITED, ALL_SCOREBOARDS).with(REUSE, 0u8).with_scoreboard(schedule)
    }

    /// The instruction, for the lanes in which a predicate holds.
    pub fn when(self, guard: Predicate) -> Self {
        self.with(GUARD, guard.0)
    }

    /// The predicate that guards an instruction that is not uniform.
    pub fn guard(self) -> Predicate {
        Predicate(self.get(GUARD) as u8)
    }

    /// The second predicate that must hold for a branch or an exit.
    pub fn condition(self) -> Predicate {
        Predicate(self.get(INPUT_PREDICATE) as u8)
    }

    /// How many bytes past the next instruction the place is that this one names.
    pub fn distance(self, generation: Generation) -> i64 {
        let extend = |value: u64, bits: u32| ((value << (64 - bits)) as i64) >> (64 - bits);
        match self.get(OPCODE) {
            CONVERGENCE_OPCODE => 4 * extend(self.get(Field(34, 30)), 30),
            ADDRESS_OPCODE => extend(self.get(Field(24, 58)), 58),
            _ if generation == Generation::Ampere => 4 * extend(self.get(Field(34, 48)), 48),
            _ => 4 * extend(self.get(Field(34, 48)) << 8 | self.get(RESULT), 56),
        }
    }

    /// The instruction, naming the place that is so many bytes past the next.
    pub fn with_distance(self, bytes: i64, generation: Generation) -> Self {
        let words = bytes >> 2;
        match self.get(OPCODE) {
            CONVERGENCE_OPCODE => self.with(Field(34, 30), words as u64),
            ADDRESS_OPCODE => self.with(Field(24, 58), bytes as u64),
            _ if generation == Generation::Ampere => self.with(Field(34, 48), words as u64),
            _ => self.with(RESULT, words as u64).with(Field(34, 48), (words >> 8) as u64),
        }
    }

    /// A product by a group of warps, as one that is complete before any later instruction runs.
    pub fn awaited_in_group(self) -> [Self; 3] {
        let arrive = Self::new(0x9c5, 0, Schedule::Fixed);
        let (product, wait) = (self.with(GROUP_SCOREBOARD, 0u8), Self::new(0x9c5, 0x1_0000, Schedule::Fixed));
        // This wait may not await other scoreboards too.
        [arrive, product, wait.with(NUMBER, 0x8000u16).with(AWAITED, 0u8)]
    }

    /// An atomic whose result is thrown away, as one that leaves it in a register. `one` must hold 1.
    pub fn fetching(self, result: Register, one: Register, generation: Generation) -> Option<Self> {
        let is_wide = Field(90, 1);
        let from_reduction = |opcode: u16, has_descriptor: Field| {
            let word = self.with(OPCODE, opcode).with(RESULT_PREDICATE, TRUE.0).with(is_wide, 0u8);
            (self.get(is_wide) == 1 && self.get(HAS_UNIFORM) == 1).then_some(())?;
            if generation != Generation::Blackwell {
                return Some(word.with(Field(70, 1), 1u8));
            }
            // The flag of a wide address takes the offset's top bit, and that of a descriptor moves.
            let word = word.with(Field(63, 1), 1u8).with(has_descriptor, self.get(Field(81, 1)));
            matches!(self.get(Field(62, 2)), 0 | 3).then_some(word)
        };
        let word = match self.get(OPCODE) {
            0x98e => from_reduction(0x9a8, Field(76, 1))?,
            0x9a6 => from_reduction(0x9a3, Field(90, 1))?,
            // An increment by the number of lanes becomes an addition of 1 by each.
            0xf8c => self.with(OPCODE, 0x98cu16).with(Field(87, 4), 0u8).with(SECOND, one.0),
            _ => self,
        };
        Some(word.with(RESULT, result.0))
    }
}

/// An instruction whose opcode has one form for a register and another for a number.
fn arithmetic(opcode: u16, modifiers: u32, result: Register, first: Register, second: Input) -> Word {
    let word = match second {
        Input::Register(second) => Word::new(0x200 | opcode, modifiers, Schedule::Fixed).with(SECOND, second.0),
        Input::Number(number) => Word::new(0x800 | opcode, modifiers, Schedule::Fixed).with(NUMBER, number),
    };
    word.with(RESULT, result.0).with(FIRST, first.0)
}

pub fn nothing() -> Word {
    Word::new(0x918, 0, Schedule::Fixed)
}

pub fn trap() -> Word {
    Word::new(0x95c, 0x30_0000, Schedule::Fixed).with(NUMBER, 4u8)
}

pub fn copy(result: Register, source: impl Into<Input>) -> Word {
    arithmetic(0x02, 0xf00, result, Register(0), source.into())
}

pub fn copy_uniform(result: Register, source: Uniform) -> Word {
    Word::new(0xc02, 0x0800_0f00, Schedule::Fixed).with(RESULT, result.0).with(SECOND, source.0)
}

pub fn copy_uniform_predicate(result: Predicate, number: u8) -> Word {
    Word::new(0x81c, 0x03f0_f008, Schedule::Fixed).with(RESULT_PREDICATE, result.0).with(Field(68, 3), number)
}

pub fn add(result: Register, first: Register, second: impl Into<Input>) -> Word {
    arithmetic(0x10, 0x07ff_e0ff, result, first, second.into())
}

pub fn multiply_add(result: Register, first: Register, second: impl Into<Input>, addend: Register) -> Word {
    arithmetic(0x24, 0x078e_0200, result, first, second.into()).with(THIRD, addend.0)
}

pub fn subtract(result: Register, first: Register, second: Register) -> Word {
    multiply_add(result, second, u32::MAX, first)
}

/// The product of two unsigned words plus a pair of registers, into a pair.
pub fn multiply_add_wide(result: Register, first: Register, second: impl Into<Input>, addend: Register) -> Word {
    arithmetic(0x25, 0x078e_0000, result, first, second.into()).with(THIRD, addend.0)
}

pub fn logic(function: Logic, result: Register, first: Register, second: impl Into<Input>) -> Word {
    arithmetic(0x12, 0x078e_00ff | (function as u32) << 8, result, first, second.into())
}

pub fn shift_right(result: Register, value: Register, bits: impl Into<Input>) -> Word {
    arithmetic(0x19, 0x1_1600, result, ZERO, bits.into()).with(THIRD, value.0)
}

/// An unsigned word times a float, rounded down to an unsigned word again. sm_80 lacks it.
pub fn scale(value: Register, factor: Register) -> [Word; 3] {
    let convert = |word: Word| word.with(RESULT, value.0).with(SECOND, value.0);
    let product = arithmetic(0x20, 0x40_0000, value, value, factor.into());
    [
        convert(Word::new(0x245, 0x20_1000, Schedule::Fixed)),
        product,
        convert(Word::new(0x305, 0x20_f000, Schedule::WritesLate)),
    ]
}

/// `first` where the condition holds, and else `second`.
pub fn select(result: Register, condition: Predicate, first: Register, second: impl Into<Input>) -> Word {
    arithmetic(0x07, 0, result, first, second.into()).with(INPUT_PREDICATE, condition.0)
}

pub fn compare(result: Predicate, first: Register, test: Test, second: impl Into<Input>) -> Word {
    compare_and(result, first, test, second, TRUE)
}

pub fn compare_and(result: Predicate, first: Register, test: Test, second: impl Into<Input>, also: Predicate) -> Word {
    let word = arithmetic(0x0c, 0x70_0070 | (test as u32) << 8, Register(0), first, second.into());
    word.with(RESULT_PREDICATE, result.0).with(INPUT_PREDICATE, also.0)
}

pub fn compare_or(result: Predicate, first: Register, test: Test, second: impl Into<Input>, or: Predicate) -> Word {
    compare_and(result, first, test, second, or).with(Field(74, 2), 1u8)
}

/// The mask of the active lanes in which a predicate holds.
pub fn ballot(result: Register, condition: Predicate) -> Word {
    vote(TRUE, condition).with(RESULT, result.0)
}

/// Whether a predicate holds in any active lane.
pub fn vote(result: Predicate, condition: Predicate) -> Word {
    let word = Word::new(0x806, 0x100, Schedule::Fixed).with(RESULT, ZERO.0);
    word.with(RESULT_PREDICATE, result.0).with(INPUT_PREDICATE, condition.0)
}

pub fn highest_bit(result: Register, value: Register) -> Word {
    Word::new(0x300, 0x0e_0000, Schedule::WritesLate).with(RESULT, result.0).with(SECOND, value.0)
}

/// A register's value in another lane.
pub fn shuffle(result: Register, value: Register, lane: Register) -> Word {
    let word = Word::new(0x589, 0x0e_0000, Schedule::WritesLate).with(Field(40, 13), 31u8);
    word.with(RESULT, result.0).with(FIRST, value.0).with(SECOND, lane.0)
}

pub fn special(result: Register, which: Special) -> Word {
    let number = match which {
        Special::Lane => 0,
        Special::Thread(axis) => 0x21 + axis,
        Special::Block(axis) => 0x25 + axis,
        Special::SharedWindow => 0x2f,
    };
    Word::new(0x919, u32::from(number) << 8, Schedule::WritesLate).with(RESULT, result.0)
}

/// The time in nanoseconds, into a pair.
pub fn time(result: Register) -> Word {
    Word::new(0x805, 0x1_5200, Schedule::Fixed).with(RESULT, result.0).with(STALL_CYCLES, LONGEST_STALL)
}

/// Blackwell's `SR_CgaSize`.
pub fn cluster_size(result: Register) -> Word {
    Word::new(0x805, 0x8a00, Schedule::Fixed).with(RESULT, result.0).with(STALL_CYCLES, LONGEST_STALL)
}

pub fn save_predicates(result: Register) -> Word {
    Word::new(0x803, 0, Schedule::Fixed).with(RESULT, result.0).with(FIRST, ZERO.0).with(NUMBER, 0x7fu8)
}

pub fn restore_predicates(saved: Register) -> Word {
    Word::new(0x804, 0, Schedule::Fixed).with(FIRST, saved.0).with(NUMBER, 0x7fu8)
}

/// A load from constant bank 0.
pub fn load_constant(width: Width, result: Register, offset: u32) -> Word {
    load_constant_at(width, result, ZERO, offset)
}

/// The same, at the sum of a register and an offset.
pub fn load_constant_at(width: Width, result: Register, address: Register, offset: u32) -> Word {
    let word = Word::new(0xb82, 0, Schedule::WritesLate).with(WIDTH, width as u8);
    word.with(RESULT, result.0).with(FIRST, address.0).with(Field(38, 16), offset)
}

pub fn load_constant_uniform(result: Uniform, offset: u32, generation: Generation) -> Word {
    let word = match generation {
        Generation::Blackwell => {
            Word::new(0x7ac, 0x0800_0800, Schedule::WritesLate).with(FIRST, ZERO.0).with(Field(37, 17), offset)
        }
        _ => Word::new(0xab9, 0x800, Schedule::Fixed).with(Field(38, 16), offset),
    };
    word.with(RESULT, result.0)
}

fn access(word: Word, width: Width, address: Register, offset: i32) -> Word {
    word.with(WIDTH, width as u8).with(FIRST, address.0).with(OFFSET, offset as u64)
}

/// A volatile load from global memory, at an offset from the address in a pair.
pub fn load(width: Width, result: Register, address: Register, offset: usize) -> Word {
    let word = Word::new(0x381, 0x1f_4100, Schedule::WritesLate);
    access(word, width, address, offset as i32).with(RESULT, result.0)
}

/// A volatile store to global memory.
pub fn store(width: Width, address: Register, offset: usize, value: Register) -> Word {
    access(Word::new(0x386, 0x11_4100, Schedule::ReadsLate), width, address, offset as i32).with(SECOND, value.0)
}

/// An atomic addition of a word or a pair in global memory.
pub fn fetch_add(width: Width, result: Register, address: Register, offset: usize, value: Register) -> Word {
    let kind = if matches!(width, Width::Pair) { 2u8 } else { 0 };
    let word = access(Word::new(0x3a8, 0x1e_e100, Schedule::WritesLate), width, address, offset as i32);
    word.with(WIDTH, kind).with(RESULT, result.0).with(SECOND, value.0)
}

/// A compare-and-swap of a word in global memory. `values` is a pair: the expected word, then the new one.
pub fn compare_and_swap(result: Register, address: Register, offset: usize, values: Register) -> Word {
    let word = Word::new(0x3a9, 0x1e_e100, Schedule::WritesLate).with(RESULT, result.0).with(FIRST, address.0);
    word.with(OFFSET, offset as u64).with(SECOND, values.0).with(THIRD, values.plus(1).0)
}

/// An access with a uniform register added to its address, if there is one.
fn based(word: Word, field: Field, base: Option<Uniform>) -> Word {
    base.map_or(word, |base| word.with(HAS_UNIFORM, 1u8).with(field, base.0))
}

/// A load from local memory, at the sum of one or two registers and an offset.
pub fn load_local(width: Width, result: Register, (address, base): (Register, Option<Uniform>), offset: i32) -> Word {
    let word = access(Word::new(0x983, 0x10_0000, Schedule::WritesLate), width, address, offset);
    based(word.with(RESULT, result.0), SECOND, base)
}

pub fn store_local(width: Width, (address, base): (Register, Option<Uniform>), offset: i32, value: Register) -> Word {
    let opcode = if base.is_some() { 0x987 } else { 0x387 };
    let word = access(Word::new(opcode, 0x10_0000, Schedule::ReadsLate), width, address, offset);
    based(word.with(SECOND, value.0), THIRD, base)
}

/// A load of a word from shared memory, at the sum of one or two registers and an offset.
pub fn load_shared(result: Register, address: Register, base: Option<Uniform>, offset: i32) -> Word {
    let word = access(Word::new(0x984, 0, Schedule::WritesLate), Width::Single, address, offset);
    based(word.with(RESULT, result.0), SECOND, base)
}

/// Waits until the thread's asynchronous copies have arrived.
pub fn await_copies() -> [Word; 2] {
    let commit = Word::new(0x9af, 0, Schedule::Fixed).with(WRITE_SCOREBOARD, 0u8);
    [commit, Word::new(0x91a, 0, Schedule::Fixed).with(NUMBER, 0x8000u16)]
}

/// Has the block meet at barrier 0, and sets a predicate in every thread if it holds in any.
pub fn vote_in_block(condition: Predicate) -> [Word; 2] {
    let meet = Word::new(0xb1d, 0x1_4800, Schedule::Fixed).with(INPUT_PREDICATE, condition.0);
    let read = Word::new(0x31c, 0x4000, Schedule::WritesLate).with(RESULT, ZERO.0);
    [meet, read.with(RESULT_PREDICATE, condition.0)]
}

/// A branch, which needs a [distance](Word::with_distance), as a call and a return do.
pub fn branch() -> Word {
    Word::new(0x947, 0x0380_0000, Schedule::Fixed)
}

/// A call, which leaves the return address to the caller.
pub fn call() -> Word {
    Word::new(0x944, 0x03c0_0000, Schedule::Fixed)
}

/// A return to the offset in a pair, which counts from the place that the instruction names.
pub fn return_to(offset: Register) -> Word {
    Word::new(0x950, 0x03c0_0000, Schedule::Fixed).with(FIRST, offset.0)
}
