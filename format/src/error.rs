//! Everything that can be wrong with a trace.

use std::io;

/// The result of reading or writing a trace.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a trace cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file has no bytes.
    #[error("the file is empty")]
    Empty,
    /// The file does not start with the magic number.
    #[error("not a gtrace trace")]
    NotATrace,
    /// The file is of another kind that people take for a trace. The text names the kind, and says what to do.
    #[error("not a gtrace trace: it is {0}")]
    OtherKind(&'static str),
    /// The file comes from a later gtrace.
    #[error("written by a newer gtrace (format version {0}; this one reads up to {max}): upgrade gtrace", max = crate::FORMAT_VERSION)]
    NewerVersion(u32),
    /// A frame does not match its checksum.
    #[error("damaged trace: the frame at byte {offset} fails its checksum")]
    Checksum {
        /// Where the frame starts.
        offset: u64,
    },
    /// A frame's metadata cannot be decoded.
    #[error("damaged trace: {0}")]
    Metadata(#[from] bincode::error::DecodeError),
    /// Data ends early, or contradicts itself.
    #[error("damaged trace: {0}")]
    Malformed(&'static str),
    /// An id names nothing.
    #[error("damaged trace: there is no {table} {index}")]
    Dangling {
        /// What kind of thing was named.
        table: &'static str,
        /// The bad id.
        index: u64,
    },
    /// Something is larger than the reader accepts.
    #[error("the trace's {what} is {value}, past the limit of {limit}")]
    TooLarge {
        /// What is too large.
        what: &'static str,
        /// Its size.
        value: u64,
        /// The most that is accepted.
        limit: u64,
    },
}

/// Refuses `value` if it is past `limit`.
pub(crate) fn at_most(what: &'static str, value: u64, limit: u64) -> Result<()> {
    if value > limit { Err(Error::TooLarge { what, value, limit }) } else { Ok(()) }
}

/// Refuses an `index` that is outside a table of `length` rows.
pub(crate) fn within(table: &'static str, index: usize, length: usize) -> Result<()> {
    if index < length { Ok(()) } else { Err(Error::Dangling { table, index: index as u64 }) }
}
