//! Why the session refuses, in gdb's words where gdb has them.

use crate::{timeline, values};

/// The result of asking the session.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the session refuses. It then stays where it was.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error(transparent)]
    Timeline(#[from] timeline::Error),
    #[error(transparent)]
    Expression(#[from] values::Error),
    #[error("No source file named {0}.")]
    NoFile(String),
    #[error("No line {line} in file \"{file}\".")]
    NoLine { file: String, line: u32 },
    #[error("Function \"{0}\" not defined.")]
    NoFunction(String),
    #[error("The trace has no code for {0}, and never reaches it.")]
    Unreached(super::Spec),
    #[error("No instruction at address {0:#x} is in the trace.")]
    NoAddress(u64),
    #[error("No source line is known here: name a file, a function or an address.")]
    NoDefaultFile,
    #[error("No breakpoint number {0}.")]
    NoBreakpoint(u32),
    #[error("No frame at level {0}.")]
    NoFrame(usize),
    #[error("\"finish\" not meaningful in the outermost frame.")]
    OutermostFrame,
    #[error("Cannot watch constant value `{0}'.")]
    Constant(String),
    #[error("Expression cannot be implemented with read/access watchpoint: `{0}' is not in memory.")]
    NotInMemory(String),
    #[error("`origin` follows one element of a tile, and `{0}' has several. Name one by its indices.")]
    SeveralElements(String),
    #[error("Nothing to undo.")]
    NothingToUndo,
    #[error("\"{0}\" is not free as a bookmark's name.")]
    ReservedBookmark(String),
    #[error("Argument required (from 1 to {0} bytes to look for).")]
    PatternLength(u64),
    #[error("At most {0} bytes can be read at once.")]
    ReadTooLarge(u64),
}

impl From<gtrace_format::Error> for Error {
    fn from(error: gtrace_format::Error) -> Self {
        Self::Timeline(error.into())
    }
}

impl Error {
    /// Whether a [`Canceller`](crate::Canceller) ended the work.
    pub fn is_interrupted(&self) -> bool {
        matches!(self, Self::Timeline(timeline::Error::Interrupted))
    }
}
