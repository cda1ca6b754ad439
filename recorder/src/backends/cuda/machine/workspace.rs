//! The registers in which a twin keeps its own state, and how it gets them.
//!
//! Where the launch has room, they lie above the kernel's own. Otherwise the twin borrows some of the kernel's, and
//! keeps both sets below the kernel's stack frame, so it needs no more registers than the original.

use super::kernel::MachineKernel;
use super::{Unrewritable, flow, steps};
use crate::backends::cuda::twin::REGISTERS_FOR_ANY_GRID;
use crate::isa::sass::encode::{self, Register, Uniform, Width, Word};
use crate::isa::sass::{Architecture, STACK_POINTER, Sass, UNIFORM};

/// How many registers the twin uses, and how many of those it must borrow if it has none of its own.
const COUNT: u8 = 24;
const BORROWED: u8 = 22;
/// The hardware keeps the last two of a thread's registers for itself.
const RESERVED: u32 = 2;
/// The uniform registers that every architecture has.
const UNIFORMS: u8 = 63;
const STACK_REGISTER: Register = Register(1);
/// How many of the twin's first registers hold something between its pieces of code.
const STATE: u8 = 12;
/// The bytes of stack that borrowing takes: the kernel's registers, and then a place for each of the twin's.
const SPILL_BYTES: u32 = 8 * COUNT as u32;
/// A larger stack is one that the compiler could not size.
const MAX_STACK: u32 = 1 << 19;

/// The twin's registers. A pair starts at an even one, and four at a multiple of four.
#[derive(Clone, Copy)]
pub struct Names {
    /// A pair: the address of this lane's first cell in the open record, or that of the lock which it holds.
    pub at: Register,
    /// A pair: a word to log, then 1.
    pub cell: Register,
    /// Four: the header of a record, which is the mask, the stretch and the pair `who`.
    pub mask: Register,
    pub stretch: Register,
    pub who: Register,
    /// A pair: 0 for no stamp, 1 to take one, or else the stamp.
    pub stamp: Register,
    /// A pair: what an atomic found. A twin that borrows registers keeps this only in memory.
    pub found: Register,
    /// A pair: the address of the shard's counters.
    pub shard: Register,
    pub units: Register,
    pub start: Register,
    /// Four for any use.
    pub spare: Register,
    /// A pair: where a routine returns to.
    pub link: Register,
    pub predicates: Register,
    pub leader: Register,
}

/// The instruction that makes the kernel's stack frame, by its index, and the size of the frame.
#[derive(Clone, Copy)]
struct Frame {
    made_at: usize,
    bytes: i32,
}

/// The register from which the place of borrowed registers is found.
#[derive(Clone, Copy)]
enum Base {
    /// It holds the top of the stack.
    Uniform(Uniform),
    /// It holds the top of the stack, until it makes this frame.
    StackPointer(Option<Frame>),
}

/// Where borrowed registers are kept.
#[derive(Clone, Copy)]
pub struct Spill {
    base: Base,
    offset: i32,
}

#[derive(Clone, Copy)]
pub struct Workspace {
    architecture: Architecture,
    first: Register,
    pub spill: Option<Spill>,
    /// The registers and the bytes of stack that the twin needs.
    pub registers: u32,
    pub stack: u32,
}

impl Spill {
    fn base(self) -> (Register, Option<Uniform>) {
        match self.base {
            Base::Uniform(top) => (encode::ZERO, Some(top)),
            Base::StackPointer(_) => (STACK_REGISTER, None),
        }
    }

    /// The last of the registers that are borrowed are a pair.
    fn width(index: u8) -> Width {
        if index < BORROWED / 4 { Width::Quad } else { Width::Pair }
    }

    /// Keeps four of the kernel's registers, as the `index`th four that are borrowed.
    pub fn save(self, index: u8, first: Register) -> Word {
        encode::store_local(Self::width(index), self.base(), self.offset + 16 * i32::from(index), first)
    }

    pub fn restore(self, index: u8, first: Register) -> Word {
        encode::load_local(Self::width(index), first, self.base(), self.offset + 16 * i32::from(index))
    }

    /// Loads one of the registers that were saved.
    pub fn load_saved(self, result: Register, index: u8) -> Word {
        encode::load_local(Width::Single, result, self.base(), self.offset + 4 * i32::from(index))
    }

    /// The first register that is borrowed.
    fn first(self) -> Register {
        Register(if matches!(self.base, Base::Uniform(_)) { 0 } else { 4 })
    }

    fn place_of(self, name: Register) -> i32 {
        self.offset + 4 * i32::from(COUNT + name.0 - self.first().0)
    }

    /// Loads some of the twin's state, from the register with this name on, into any registers.
    pub fn load(self, width: Width, result: Register, name: Register) -> Word {
        encode::load_local(width, result, self.base(), self.place_of(name))
    }

    pub fn store(self, width: Width, name: Register, value: Register) -> Word {
        encode::store_local(width, self.base(), self.place_of(name), value)
    }
}

/// The stack pointer as a base, if it only makes one frame at the start. ptxas uses it for data when it runs short.
fn steady_stack_pointer(code: &[Sass], architecture: Architecture) -> Option<Base> {
    let writes = |at: &usize| code[*at].written().is_some_and(|written| written.contains(&STACK_POINTER));
    let is_set =
        code.first()?.operands.last()?.eq(&format!("c[0x0][{:#x}]", architecture.bank().stack_top)) && writes(&0);
    match (1..code.len()).filter(writes).collect::<Vec<_>>()[..] {
        [] if is_set => Some(Base::StackPointer(None)),
        [made_at] if is_set && code[made_at].guard().is_none() && !code[..made_at].iter().any(Sass::jumps) => {
            let (("VIADD", ["R1", "R1", size])
            | ("IADD3", ["R1", "R1", size, "RZ"] | ["R1", "PT", "PT", "R1", size, "RZ"])) =
                (code[made_at].opcode, &code[made_at].operands[..])
            else {
                return None;
            };
            let magnitude = flow::constant(code, made_at, size.trim_start_matches('-'))? as i32;
            let bytes = if size.starts_with('-') { magnitude } else { magnitude.wrapping_neg() };
            Some(Base::StackPointer(Some(Frame { made_at, bytes })))
        }
        _ => None,
    }
}

/// A uniform register that the code never writes. ptxas leaves the first four alone, and so does this.
fn free_uniform(code: &[Sass]) -> Option<Uniform> {
    let written: Vec<_> = steps::registers(code).into_iter().filter_map(|slot| UNIFORM.number(slot)).collect();
    (4..UNIFORMS).rev().find(|number| !written.contains(number)).map(Uniform)
}

impl Workspace {
    /// Finds room in a kernel whose launch fits on the device with at most so many registers.
    pub fn choose(kernel: &MachineKernel, code: &[Sass], most: u32) -> Result<Self, Unrewritable> {
        let architecture = kernel.architecture;
        // Blocks that wait for each other must all be running, so as many of the twin's must fit as of the original's.
        let most = if kernel.may_wait() { most.min(kernel.registers.max(REGISTERS_FOR_ANY_GRID)) } else { most };
        let first = kernel.registers.saturating_sub(RESERVED).next_multiple_of(4);
        let registers = first + u32::from(COUNT) + RESERVED;
        // Warps that trade registers count on the kernel having just so many.
        let trades = code.iter().filter(|sass| sass.is("USETMAXREG"));
        let fewest = trades.filter_map(|sass| flow::constant(code, 0, sass.operands.last()?)).min();
        if registers <= most && fewest.is_none() {
            return Ok(Self {
                architecture,
                first: Register(first as u8),
                spill: None,
                registers,
                stack: kernel.stack,
            });
        }
        let moves_stack =
            |sass: &&Sass| sass.written() == Some(vec![STACK_POINTER]) && sass.operands[1..].contains(&"R1");
        if kernel.stack > MAX_STACK || code.iter().filter(moves_stack).count() > 1 {
            return Err(Unrewritable::Feature("it leaves no registers free, and its stack grows as it runs"));
        }
        // The driver's functions use any uniform register, while other lanes of the warp may run on.
        let uniform = free_uniform(code).filter(|_| !kernel.prints).map(Base::Uniform);
        let has_room = fewest.is_none_or(|count| count >= u64::from(4 + BORROWED) + u64::from(RESERVED));
        let pointer = steady_stack_pointer(code, architecture).filter(|_| has_room);
        let calls_driver = code.iter().any(|sass| sass.is("CALL") && sass.has("ABS"));
        let base = if calls_driver { pointer.or(uniform) } else { uniform.or(pointer) };
        let base = base.ok_or(Unrewritable::Feature("it leaves no general or uniform register free"))?;
        let stack = kernel.stack.next_multiple_of(16) + SPILL_BYTES;
        let (spill, registers) =
            (Spill { base, offset: -(stack as i32) }, kernel.registers.max(REGISTERS_FOR_ANY_GRID));
        Ok(Self { architecture, first: spill.first(), spill: Some(spill), registers, stack })
    }

    /// The workspace for code that comes before the instruction at an index, and after the earlier ones.
    pub fn before(self, at: usize) -> Self {
        match self.spill {
            Some(Spill { base: Base::StackPointer(Some(Frame { made_at, bytes })), offset }) if made_at < at => {
                Self { spill: Some(Spill { base: Base::StackPointer(None), offset: offset + bytes }), ..self }
            }
            _ => self,
        }
    }

    /// The code that sets the base of the borrowed registers' place, unless the kernel has set it.
    pub fn locate(self, has_started: bool) -> Option<Word> {
        let (offset, generation) = (self.architecture.bank().stack_top, self.architecture.generation);
        match self.spill?.base {
            Base::Uniform(top) => Some(encode::load_constant_uniform(top, offset, generation)),
            Base::StackPointer(_) if has_started => None,
            Base::StackPointer(_) => Some(encode::load_constant(Width::Single, STACK_REGISTER, offset)),
        }
    }

    pub fn names(self) -> Names {
        let name = |index| self.first.plus(index);
        Names {
            at: name(0),
            cell: name(2),
            mask: name(4),
            stretch: name(5),
            who: name(6),
            stamp: name(8),
            shard: name(10),
            spare: name(12),
            units: name(16),
            start: name(17),
            predicates: name(18),
            leader: name(19),
            link: name(20),
            found: name(22),
        }
    }

    fn fours(self, count: u8) -> impl Iterator<Item = (Spill, u8, Register)> {
        self.spill
            .into_iter()
            .flat_map(move |spill| (0..count.div_ceil(4)).map(move |index| (spill, index, self.first.plus(4 * index))))
    }

    /// The code that makes all the registers the twin's.
    pub fn enter(self) -> impl Iterator<Item = Word> {
        let saves = self.fours(BORROWED).map(|(spill, index, first)| spill.save(index, first));
        saves.chain(self.fours(STATE).map(|(spill, _, first)| spill.load(Width::Quad, first, first)))
    }

    /// Copies what the kernel has in a register, once the twin has entered.
    pub fn copy_kernels(self, result: Register, source: Register) -> Word {
        let borrowed = self.spill.zip(source.0.checked_sub(self.first.0).filter(|index| *index < BORROWED));
        borrowed.map_or(encode::copy(result, source), |(spill, index)| spill.load_saved(result, index))
    }

    /// The code that keeps the twin's state until it next enters.
    fn keep_state(self) -> impl Iterator<Item = Word> {
        self.fours(STATE).map(|(spill, _, first)| spill.store(Width::Quad, first, first))
    }

    /// The code that gives the kernel its registers back.
    pub fn leave(self) -> impl Iterator<Item = Word> {
        self.keep_state().chain(self.fours(BORROWED).map(|(spill, index, first)| spill.restore(index, first)))
    }
}
