//! The variables of a kernel that is written for a whole block, as Triton's are.
//!
//! Their values are those of the source, wherever the compiler has moved the code. A [`Tile`] is one value of the source.
//! In each iteration of the loops around it, it is what the block's registers held at a [`Hold`], or else what its
//! [`Formula`] gives.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::text::clean;
use super::{Element, InstructionId, LoopId, Operand, Operation, Program, Scalar, StatementId, TileId};

/// How a tile follows from others. An input of one element stands for as many as are needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Formula {
    /// It has none.
    None,
    /// Every element is the same.
    Operand {
        /// A constant, an argument or an id of the block.
        operand: Operand,
    },
    /// Each element is its own position.
    Position,
    /// The iteration of its innermost loop, from 0.
    Iteration,
    /// How many iterations a loop had.
    Iterations {
        /// The loop.
        of: LoopId,
    },
    /// The elements of another tile, in another arrangement.
    View {
        /// That tile.
        source: TileId,
        /// For each axis, the positions there from one index to the next.
        strides: Vec<u32>,
    },
    /// A recipe, for each element.
    Compute {
        /// What it does.
        operation: Operation,
        /// Its type.
        scalar: Scalar,
        /// As many as the operation takes.
        inputs: Vec<TileId>,
    },
    /// Each element is from one of two tiles.
    Choice {
        /// What decides.
        condition: TileId,
        /// The tile for where that is not zero.
        chosen: TileId,
        /// The tile for where it is.
        otherwise: TileId,
    },
    /// What global memory holds. It applies only if the launch does not store there.
    Load {
        /// The addresses.
        pointers: TileId,
        /// An element has no value where this is zero.
        mask: TileId,
        /// The size of an element.
        bytes: u8,
    },
    /// A variable at the start of an iteration of its innermost loop.
    Carried {
        /// Its value before the loop.
        first: TileId,
        /// Its value at the end of an iteration.
        next: TileId,
    },
    /// A variable after a loop.
    Final {
        /// The variable in the loop.
        carried: TileId,
        /// How many iterations the loop had.
        count: TileId,
    },
}

impl Formula {
    /// The tiles that it names.
    pub fn inputs(&self) -> Vec<TileId> {
        match *self {
            Self::None | Self::Operand { .. } | Self::Position | Self::Iteration | Self::Iterations { .. } => vec![],
            Self::View { source, .. } => vec![source],
            Self::Compute { ref inputs, .. } => inputs.clone(),
            Self::Choice { condition, chosen, otherwise } => vec![condition, chosen, otherwise],
            Self::Load { pointers, mask, .. } => vec![pointers, mask],
            Self::Carried { first, next } => vec![first, next],
            Self::Final { carried, count } => vec![carried, count],
        }
    }
}

/// An array, or a single number, that belongs to a block. An element's position counts in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    /// The length of each axis, outermost first.
    pub shape: Vec<u32>,
    /// How many of the loops around it, from the outermost, may change it.
    pub depth: u8,
    /// What gives the elements that no register held.
    pub formula: Formula,
}

impl Tile {
    /// The most elements that a tile has, which is Triton's limit.
    pub const MAX_ELEMENTS: usize = 1 << 20;

    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count: usize, length| count.saturating_mul(*length as usize))
    }
}

/// Where each lane has one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    /// A register of the kernel's own frame, or a constant.
    pub operand: Operand,
    /// The element's lowest bit there.
    pub shift: u8,
}

/// The registers that hold a tile, or a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The tile.
    pub tile: TileId,
    /// How many loops are around the signpost. They are fewer than the tile's if the compiler has hoisted it.
    pub depth: u8,
    /// They hold it when the warp next comes to one of these instructions, unless it comes to the signpost again first.
    pub before: Vec<InstructionId>,
    /// The width of an element.
    pub bits: u8,
    /// A lane's elements.
    pub cells: Vec<Option<Cell>>,
    /// A position for each bit of a cell's index, of a lane's number, and of a warp's number in its block. An element's
    /// position is the XOR of those for the bits that are set.
    pub bases: [Vec<u32>; 3],
}

/// What a [`Signpost`] says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sign {
    /// An iteration of a loop starts.
    Iterate {
        /// The loop.
        of: LoopId,
        /// How many loops are around it.
        depth: u8,
    },
    /// A tile of the present iteration is coming.
    Hold(Hold),
}

/// Something that is so when a warp comes to an instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signpost {
    /// The instruction.
    pub instruction: InstructionId,
    /// What is so.
    pub sign: Sign,
}

/// The value of a [`TileVariable`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// It is of a kind that the trace has no form for.
    Unknown,
    /// A constant that is no number, as the source writes it.
    Text(#[serde(deserialize_with = "clean")] String),
    /// A tile with elements of this type.
    Numbers(TileId, Element),
    /// A tile of global addresses of this type.
    Pointers(TileId, Element),
}

/// A variable, from one of its assignments to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TileVariable {
    /// Its name.
    #[serde(deserialize_with = "clean")]
    pub name: String,
    /// Whether it is a parameter of its function.
    pub is_parameter: bool,
    /// Its value.
    pub content: Content,
}

/// The condition of a branch of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    /// A single number.
    pub condition: TileId,
    /// Whether the branch is the one for when that is not zero.
    pub holds: bool,
}

/// The point before a statement of the source, or after the last of a list. Each inlined call has its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    /// The first line of the statement, or of the last one, in the file of its function.
    pub line: u32,
    /// The one before it in its list, which has a lower id.
    pub previous: Option<StatementId>,
    /// The one that called its function, which has a lower id.
    pub caller: Option<StatementId>,
    /// The loops around it, from the outermost, as far in as each instruction belongs to one iteration.
    pub loops: Vec<LoopId>,
    /// The next loop around it, if there is one. Only a [`LoopCopy`] gives its iteration.
    pub unrolled: Option<LoopId>,
    /// The branches that it is in.
    pub branches: Vec<Branch>,
    /// The variables that the previous statement changed; all of them, if there is none.
    pub variables: Vec<TileVariable>,
}

/// An instruction is in one copy of the body of an unrolled loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoopCopy {
    /// The instruction.
    pub instruction: InstructionId,
    /// The loop.
    pub of: LoopId,
    /// Which of the loop's copies it is.
    pub ordinal: u32,
    /// How many iterations of the loop the signposts have started since the instruction's own.
    pub lag: u32,
}

/// The source of one program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tiles {
    /// The tiles.
    pub tiles: Vec<Tile>,
    /// The statements, in the order of the source.
    pub statements: Vec<Statement>,
    /// For each instruction of the kernel's own function, the innermost statement that it belongs to.
    pub places: Vec<Option<StatementId>>,
    /// The instructions at which breakpoints on lines stop, in rising order.
    pub starts: Vec<InstructionId>,
    /// Those of them at which steps end. A warp passes their statements in the order of the source.
    pub steps: Vec<InstructionId>,
    /// The steps that stand for a statement whose own code is out of order. Each takes the line of that statement.
    pub stand_ins: Vec<InstructionId>,
    /// The instructions of unrolled loops whose iterations are known, in rising order.
    pub copies: Vec<LoopCopy>,
    /// The signposts, in the order of their instructions, and then in that in which they apply.
    pub signposts: Vec<Signpost>,
}

impl Program {
    /// Takes on its tiles, which also say where its kernel's statements and its body start.
    pub(crate) fn adopt(&mut self, tiles: Arc<Tiles>) {
        for (id, instruction) in (0..).map(InstructionId).zip(&mut self.instructions).take(tiles.places.len()) {
            instruction.statement = tiles.starts.binary_search(&id).is_ok();
        }
        for id in &tiles.stand_ins {
            let statement = tiles.places.get(id.index()).and_then(|place| tiles.statements.get((*place)?.index()));
            let line = self.instructions.get_mut(id.index()).and_then(|instruction| instruction.line.as_mut());
            if let Some((line, statement)) = line.zip(statement) {
                line.line = statement.line;
            }
        }
        let first = tiles.steps.first().and_then(|first| self.instructions.get(first.index()));
        if let Some((kernel, first)) = self.functions.first_mut().zip(first) {
            kernel.body_address = first.address;
        }
        self.tiles = Some(tiles);
    }
}

impl Tiles {
    /// The tile with this id, which a validated trace always has.
    pub fn tile(&self, id: TileId) -> &Tile {
        &self.tiles[id.index()]
    }

    /// The statement with this id, which a validated trace always has.
    pub fn statement(&self, id: StatementId) -> &Statement {
        &self.statements[id.index()]
    }

    /// The copy of a loop's body that an instruction is known to be in.
    pub fn copy_at(&self, instruction: InstructionId) -> Option<LoopCopy> {
        let index = self.copies.binary_search_by_key(&instruction, |copy| copy.instruction).ok()?;
        Some(self.copies[index])
    }

    /// Whether a step may end at an instruction.
    pub fn ends_steps(&self, instruction: InstructionId) -> bool {
        self.steps.binary_search(&instruction).is_ok()
    }
}
