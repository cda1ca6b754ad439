//! What a trace says, in terms that know no instruction set.
//!
//! A trace lists the [`Launch`]es of one process. A recorded launch names a [`Program`], whose [`Instruction`]s say what
//! they do as [`Op`]s, and what they are as a [`Class`]. Which instructions ran, and the values that no op can compute,
//! are in the launch's [streams](crate::stream). [`Event`]s and [`Snapshot`]s tell what the host did to memory.
//! `docs/glossary.md` explains the words.

mod assembly;
mod class;
mod digest;
mod event;
mod extent;
mod fault;
mod ids;
mod lane_mask;
mod launch;
mod op;
mod program;
mod queue;
mod recipe;
mod role;
mod signal;
mod symbols;
mod tensor;
mod text;
mod tile;
mod time;
mod validate;

pub use assembly::{Assembly, Mnemonic};
pub use class::{
    Addend, Atomic, Class, Contributors, Conversion, ElementMap, Fragment, Group, Matrix, MatrixStorage, Product,
    ProductLayout, StackUse,
};
pub use digest::{Anomaly, Cause, Digest, Extremes, Occurrences, Subject, Trigger};
pub use event::{AllocationKind, Crash, Ending, Environment, Event, EventKind, Outcome, Recording, Snapshot, Source};
pub use extent::{Capabilities, Level, Omission, ProgrammingModel};
pub use fault::UnplacedFault;
pub use ids::{
    FileId, FunctionId, InstructionId, LaunchNumber, LoopId, ProgramId, ScopeId, StatementId, TileId, TypeId, WarpIndex,
};
pub use lane_mask::LaneMask;
pub use launch::{Argument, Backend, Dim3, Fault, HostFrame, Launch, LaunchEnd};
pub use op::{
    Access, AccessKind, Atomicity, Bank, Barrier, Guard, Op, Operand, Ordering, Participants, Slot, Space, Visibility,
};
pub use program::{Floats, Function, Instruction, Program, Register, SourceLine, Window};
pub use queue::{
    Dependency, Endpoint, HostCall, HostWait, Overlap, QueueId, Rival, Strand, Transfer, TransferId, Turn, Work,
};
pub use recipe::{Comparison, FloatRules, Operation, Recipe, Rounding, Scalar};
pub use role::{Convention, HeapLayout, Printed, Provider, Role, Strings, SystemCalls, TaskFlags, Tasking};
pub use signal::Signal;
pub use symbols::{
    Aggregate, Arithmetic, Axis, BitField, Descriptor, Encoding, Expression, Location, Member, Piece, Placement,
    Qualifier, Quantity, Scope, ScopeKind, Storage, Term, Type, Variable,
};
pub use tensor::{Dimension, Element, Operands, Tensor, TensorUse};
pub use text::printable;
pub(crate) use text::{clean, clean_all, clean_shared};
pub use tile::{Branch, Cell, Content, Formula, Hold, LoopCopy, Sign, Signpost, Statement, Tile, TileVariable, Tiles};
pub use time::{Stamp, Step};
