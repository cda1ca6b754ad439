//! The file: a magic number and a version, then checksummed zstd frames, of which the last is an index.

mod batch;
mod budget;
mod frame;
mod output;
mod reader;
mod record;
mod wrapping;
mod writer;

pub use batch::{Batch, Chunks, Packed, Summary, Touched};
pub use output::Output;
pub use reader::{FrameId, Trace};
pub use record::Record;
pub use writer::Writer;
