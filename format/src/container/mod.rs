//! The file: a magic number and a version, then checksummed zstd frames, of which the last is an index.

mod batch;
mod budget;
mod compression;
mod frame;
#[cfg(feature = "files")]
mod input;
#[cfg(feature = "files")]
mod output;
#[cfg(feature = "files")]
mod published;
mod reader;
mod record;
mod repeats;
mod wrapping;
mod writer;

pub use batch::{Batch, Chunks, Packed, Summary, Touched};
pub use frame::MAGIC;
#[cfg(feature = "files")]
pub use output::Output;
pub use reader::{FrameId, Trace};
pub use record::Record;
pub use writer::Writer;
