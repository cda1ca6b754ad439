//! What an expression needs from outside: a place in the code for its names, and a lane for their values.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use gtrace_format::model::{
    Instruction, InstructionId, Launch, Operand, Program, ScopeId, Slot, Space, Tensor, TileId, WarpIndex,
};
use gtrace_format::stream::Masked;

use super::{MaybeElement, Value};

/// Why something has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Missing {
    /// Nothing has written it yet.
    Unassigned,
    /// The compiler removed it.
    OptimizedOut,
    /// The trace does not hold it.
    Unavailable,
    /// The recorder left it out: it is from the value of an environment variable.
    Withheld,
    /// It is an allocatable array that has no elements.
    NotAllocated,
    /// It is a pointer to an array, and points to none.
    NotAssociated,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unassigned => "<not yet assigned>",
            Self::OptimizedOut => "<optimized out>",
            Self::Unavailable => "<unavailable>",
            Self::Withheld => "<withheld>",
            Self::NotAllocated => "<not allocated>",
            Self::NotAssociated => "<not associated>",
        })
    }
}

/// A byte, or why it is not known.
pub type MaybeByte = Result<u8, Missing>;

/// The values that the user has made.
#[derive(Clone, Debug, Default)]
pub struct Convenience {
    /// The value history: `$1` comes first.
    pub history: Vec<Value>,
    /// The convenience variables, by name without the `$`.
    pub variables: BTreeMap<String, Value>,
}

impl Convenience {
    /// Adds a value to the history, and gives its number.
    pub fn remember(&mut self, value: Value) -> usize {
        self.history.push(value);
        self.history.len()
    }
}

/// A place in the code of one launch, which decides what names mean.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The launch's program.
    pub program: &'a Arc<Program>,
    /// The launch.
    pub launch: &'a Launch,
    /// The launch's tensors.
    pub tensors: &'a [Tensor],
    /// The frame's next instruction or, in an outer frame, its call. It picks registers and variables' placements.
    pub instruction: Option<InstructionId>,
    /// The innermost scope of the frame: the instruction's own, or one further out for the caller of inlined code.
    pub scope: Option<ScopeId>,
    /// The text of the trace's source files, by their paths.
    pub sources: &'a BTreeMap<String, Arc<str>>,
    /// The user's own values.
    pub convenience: &'a Convenience,
}

impl<'a> Context<'a> {
    pub(super) fn code(&self) -> Option<&'a Instruction> {
        self.instruction.map(|id| self.program.instruction(id))
    }
}

/// One frame of one lane at one moment.
pub trait Target {
    /// Where the frame is.
    fn context(&self) -> Context<'_>;

    /// The warp, and the lane in it.
    fn thread(&self) -> (WarpIndex, usize);

    /// What `$pc` shows.
    fn pc(&self) -> u64 {
        self.context().code().map_or(0, |instruction| instruction.address)
    }

    /// The first answer that one of the frames around this one gives, from the nearest on.
    fn ask_callers(&self, _question: &dyn Fn(&dyn Target) -> Option<Value>) -> Option<Value> {
        None
    }

    /// A register slot, an id or a launch constant.
    fn operand(&self, operand: Operand) -> Result<u64, Missing>;

    /// For a slot whose [`operand`](Self::operand) is [`Missing::Withheld`], the bytes that are not.
    fn masked(&self, slot: Slot) -> Option<Masked>;

    /// The base of the call frame.
    fn frame_base(&self) -> Result<u64, Missing>;

    /// What a lane slot held when the function was entered.
    fn at_entry(&self, slot: Slot) -> Result<u64, Missing>;

    /// The space and address that an address stands for, as `WarpState::resolve` gives them.
    fn resolve(&self, space: Space, address: u64) -> (Space, u64);

    /// Fills `bytes` from `Global`, `Shared` or `Local` memory. They arrive as `Unavailable`, and their range does not wrap.
    fn read(&self, space: Space, address: u64, bytes: &mut [MaybeByte]);

    /// All the elements of one of the block's tiles, of which those at these positions are about to be read.
    fn tile(&self, _tile: TileId, _positions: Range<usize>) -> Result<Arc<Vec<MaybeElement>>, Missing> {
        Err(Missing::Unavailable)
    }
}

/// What one evaluation looked at. Its value cannot change until one of these does, or the lane moves to other code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// Register slots, each once.
    pub slots: Vec<Slot>,
    /// Ranges of `Global`, `Shared` and `Local` memory, each once.
    pub memory: Vec<(Space, Range<u64>)>,
    /// Positions in tiles.
    pub tiles: Vec<(TileId, Range<usize>)>,
}

/// A target that notes what is read through it.
pub(super) struct Noting<'a> {
    pub target: &'a dyn Target,
    pub reads: RefCell<Reads>,
}

fn note<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl Target for Noting<'_> {
    fn context(&self) -> Context<'_> {
        self.target.context()
    }

    fn thread(&self) -> (WarpIndex, usize) {
        self.target.thread()
    }

    fn pc(&self) -> u64 {
        self.target.pc()
    }

    fn operand(&self, operand: Operand) -> Result<u64, Missing> {
        if let Operand::Slot(slot) = operand {
            note(&mut self.reads.borrow_mut().slots, slot);
        }
        self.target.operand(operand)
    }

    fn masked(&self, slot: Slot) -> Option<Masked> {
        self.target.masked(slot)
    }

    fn frame_base(&self) -> Result<u64, Missing> {
        self.target.frame_base()
    }

    fn at_entry(&self, slot: Slot) -> Result<u64, Missing> {
        self.target.at_entry(slot)
    }

    fn resolve(&self, space: Space, address: u64) -> (Space, u64) {
        self.target.resolve(space, address)
    }

    fn read(&self, space: Space, address: u64, bytes: &mut [MaybeByte]) {
        note(&mut self.reads.borrow_mut().memory, (space, address..address + bytes.len() as u64));
        self.target.read(space, address, bytes);
    }

    fn tile(&self, tile: TileId, positions: Range<usize>) -> Result<Arc<Vec<MaybeElement>>, Missing> {
        self.reads.borrow_mut().tiles.push((tile, positions.clone()));
        self.target.tile(tile, positions)
    }
}

/// Reads memory in any space.
pub(super) fn read_memory(target: &dyn Target, space: Space, address: u64, bytes: &mut [MaybeByte]) {
    bytes.fill(Err(Missing::Unavailable));
    match target.resolve(space, address) {
        (Space::Parameter, offset) => {
            let held = target.context().launch.parameters.iter().skip(offset as usize);
            bytes.iter_mut().zip(held).for_each(|(byte, held)| *byte = Ok(*held));
        }
        (space, address) if !bytes.is_empty() && address.checked_add(bytes.len() as u64).is_some() => {
            target.read(space, address, bytes);
        }
        _ => {}
    }
}

/// Up to 16 little-endian bytes as a number, if all are known.
pub(super) fn assemble(bytes: &[MaybeByte]) -> Result<u128, Missing> {
    bytes.iter().take(16).rev().try_fold(0, |bits: u128, byte| Ok(bits << 8 | u128::from((*byte)?)))
}
