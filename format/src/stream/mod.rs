//! Streams: what one warp executed.
//!
//! A stream is a series of [`Chunk`]s. A chunk is runs of instructions with their lane masks, cut into stamped
//! segments, and a column of logged values for each [`Op::Log`](crate::model::Op::Log) that ran. A [`Builder`]
//! makes chunks, and a [`Player`] evaluates them.

mod address_bounds;
mod builder;
pub(crate) mod bytes;
mod chunk;
mod evaluate;
mod interval;
mod machine;
mod player;
mod redaction;
mod rows;
mod selection;
mod state;
mod upcoming;
mod vector;
mod withheld;

pub use builder::{Builder, Column};
pub use chunk::{Chunk, ChunkHeader, Finish, Region, Run, Segment, Site};
pub use evaluate::evaluate;
pub use player::{Cursor, MemoryEvent, Mismatch, Observer, Player, WarpInstruction};
pub use redaction::{Redaction, opening_of, with_opening};
pub use selection::Selection;
pub use state::{CallFrame, WarpState, launch_constant, launch_row};
pub use upcoming::UpcomingAccess;
pub use vector::{blend, set_lanes};
pub use withheld::Masked;

/// The most lanes that a warp has.
pub const MAX_WIDTH: usize = 64;

/// The most warp instructions that a chunk may hold, which bounds the work of any seek.
pub const MAX_CHUNK_STEPS: u32 = 1 << 24;

/// The most sites that may have data in a chunk, which bounds the memory that decoding it takes.
pub const MAX_CHUNK_COLUMNS: usize = 1 << 22;
