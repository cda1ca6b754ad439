//! Folds the instructions of a chain into a row for each source line.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use gtrace_format::model::{Launch, LaunchNumber, Omission};
use rustc_hash::FxHashMap;

use crate::analysis::watched::PointerPlace;
use crate::analysis::{Line, Shown};
use crate::timeline::{Cause, Moment, Position};

/// Why a chain goes no further back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The code gives the value.
    Constant,
    /// It is an argument of the kernel.
    Argument,
    /// It is a pointer in the argument with this index, which points past the start of its memory.
    Pointer(usize, PointerPlace),
    /// A launch whose stores the trace lacks wrote it. The words name the tensor, the operation and the user's line.
    Launches(String),
    /// It is the thread's place in the grid, or the grid's size.
    ThreadId,
    /// It is an address on the stack, or of a variable.
    Address,
    /// It is the address of a heap block.
    Allocation,
    /// The hardware copied it in bulk, from a place that the trace does not show.
    BulkCopy,
    /// An asynchronous copy filled the rest of its target with zeros.
    ZeroFill,
    /// A tensor core read it from memory, and the trace does not show from which element.
    Matrix,
    /// It was read through a texture or a surface.
    Texture,
    /// It comes from the machine or the operating system: a clock, a system call.
    Machine,
    /// No recorded instruction wrote the memory.
    Memory(Cause),
    /// It is in a buffer that the host filled before any kernel had it, or in a variable that no kernel has written.
    Initial,
    /// In a process, the memory was mapped afresh or written by code that was not recorded.
    Unseen,
    /// The memory has the value that this writer left. A store of the same value since then was not looked for.
    Unchanged(Cause),
    /// A load found another value than the last store before it left.
    Race,
    /// The slice leaves out what may have written it.
    SlicedAway(LaunchNumber),
    /// `-depth` stops here.
    Depth,
    /// A GPU runtime or a system call wrote it, in a trace that has the host's threads.
    Runtime,
    /// A loop goes further back than was followed.
    Folded,
    /// The line loads from global memory more often than is followed.
    FurtherLoads,
    /// The instruction moves more elements than are followed.
    FurtherElements,
    /// The thread has taken no branch on its way here.
    NoBranch,
}

impl End {
    /// Why a trace shows no writer of some memory.
    pub fn of_memory(trace: &gtrace_format::Trace, cause: Cause) -> Self {
        let was_sliced = |launch: &Launch| launch.omission == Some(Omission::Sliced);
        let is_whole_kernel = |launch: &Launch| {
            let is_complete = trace.launch_ends.get(&launch.number).is_some_and(|end| end.complete);
            !launch.native && (launch.program.is_some() && is_complete || was_sliced(launch))
        };
        match cause {
            Cause::BeforeRecording if trace.launches.values().all(|launch| is_whole_kernel(launch)) => Self::Initial,
            Cause::UnrecordedLaunch(launch) | Cause::IncompleteLaunch(launch)
                if trace.launches.get(&launch).is_some_and(|launch| was_sliced(launch)) =>
            {
                Self::SlicedAway(launch)
            }
            Cause::HostWrite | Cause::Exposed | Cause::Copy(_) if trace.has_host() => Self::Runtime,
            Cause::HostWrite | Cause::Exposed if trace.launches.values().next().is_some_and(|first| first.native) => {
                Self::Unseen
            }
            Cause::Copy(_) => Self::Memory(Cause::Copy(None)),
            _ => Self::Memory(cause),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Constant => write!(out, "constant"),
            Self::Argument => write!(out, "argument"),
            Self::Pointer(index, place) => write!(out, "argument $_arg{index} ({place})"),
            Self::Launches(words) => out.write_str(words),
            Self::ThreadId => write!(out, "thread id"),
            Self::Address => write!(out, "address of a variable"),
            Self::Allocation => write!(out, "heap allocation"),
            Self::BulkCopy => write!(out, "asynchronous bulk copy"),
            Self::Initial => write!(out, "host copy, or initial value"),
            Self::Unseen => write!(out, "a new mapping, or unrecorded code"),
            Self::Runtime => write!(out, "written by unrecorded code"),
            Self::Machine => write!(out, "from the system"),
            Self::Memory(Cause::NeverWritten) => write!(out, "never written"),
            Self::Memory(Cause::BeforeRecording) => write!(out, "set before the recording"),
            Self::Memory(Cause::HostWrite) => write!(out, "host copy"),
            Self::Memory(Cause::Exposed) => write!(out, "host copy, or a store by the host"),
            Self::Memory(Cause::Copy(_)) => write!(out, "host copy between buffers"),
            Self::Memory(Cause::Withheld) => write!(out, "the value of an environment variable"),
            Self::Memory(Cause::Freed) => write!(out, "freed memory"),
            Self::Memory(Cause::HostVisible(launch)) => {
                write!(out, "host copy, or a store by the host, before launch {launch}")
            }
            Self::Memory(Cause::UnrecordedLaunch(launch)) => write!(out, "unrecorded launch {launch}, or earlier"),
            Self::Memory(Cause::IncompleteLaunch(launch)) => {
                write!(out, "unrecorded part of launch {launch}, or earlier")
            }
            Self::Unchanged(cause) => write!(out, "{} (unchanged since)", Self::Memory(*cause)),
            Self::SlicedAway(launch) => write!(out, "sliced away: launch {launch}, or earlier"),
            Self::Matrix => write!(out, "a matrix in memory"),
            Self::Texture => write!(out, "a texture or a surface"),
            Self::Memory(Cause::Outside) => write!(out, "something outside the trace"),
            Self::Race | Self::Memory(Cause::Race) => write!(out, "a race, or a store that was not recorded"),
            Self::Depth => write!(out, "-depth stops here"),
            Self::Folded => write!(out, "earlier rounds not followed"),
            Self::ZeroFill => write!(out, "zero fill of an asynchronous copy"),
            Self::FurtherLoads => write!(out, "other loads not followed"),
            Self::FurtherElements => write!(out, "other elements not followed"),
            Self::NoBranch => write!(out, "no branch leads here"),
        }
    }
}

/// One source line's part in a chain, shown by the latest time that it took part.
#[derive(Clone, Debug)]
pub struct Row {
    /// The line.
    pub line: Line,
    /// The thread's id.
    pub thread: String,
    /// Just before the instruction that gave the value.
    pub position: Position,
    /// The value, if the trace has it.
    pub value: Option<Shown>,
    /// Whether the trace lacks the value because the recorder withheld it.
    pub is_withheld: bool,
    /// How many times the line took part.
    pub times: u64,
    /// An integer that wrapped here, how a NaN was made, or that a load did not find what was stored.
    pub remark: Option<String>,
    /// The reasons for which chains end here.
    pub ends: Vec<End>,
}

/// A row that is being gathered.
pub(super) struct Draft {
    pub row: Row,
    pub order: (Moment, usize),
    /// Whether the line does more than pass a value along.
    pub matters: bool,
    /// Whether its kernel has no types, so that an integer may be the bits of a floating-point number.
    pub is_untyped: bool,
}

/// A line with a remark has a row apart from the line's other rounds.
pub(super) type RowKey = (Line, bool);

#[derive(Default)]
pub(super) struct Rows {
    drafts: BTreeMap<RowKey, Draft>,
    /// The floating-point numbers that kernels with no types have computed with, by their bits and their width.
    numbers: FxHashMap<(u64, u32), Shown>,
}

impl Rows {
    pub fn add(&mut self, new: Draft) -> RowKey {
        let key = (new.row.line.clone(), new.row.remark.is_some());
        // A small integer has the bits of a denormal.
        let is_number = |value: &Shown| value.scalar.is_float() && value.bits >> (value.scalar.bits() - 6) != 0;
        let number = new.row.value.filter(|value| new.is_untyped && is_number(value));
        self.numbers.extend(number.map(|number| ((number.bits, number.scalar.bits()), number)));
        let Some(old) = self.drafts.get_mut(&key) else {
            self.drafts.insert(key.clone(), new);
            return key;
        };
        // A loop's copies may run once more than its body.
        let (matters, times) = (old.matters, old.row.times).max((new.matters, new.row.times));
        if (new.matters, new.order) > (old.matters, old.order) {
            *old = Draft { row: Row { ends: std::mem::take(&mut old.row.ends), ..new.row }, ..new };
        }
        (old.row.times, old.matters) = (times, matters);
        key
    }

    /// The row must show, even if it only passes a value along.
    pub fn keep(&mut self, key: &RowKey) {
        self.drafts.get_mut(key).into_iter().for_each(|draft| draft.matters = true);
    }

    pub fn end(&mut self, key: &RowKey, end: End) {
        if let Some(draft) = self.drafts.get_mut(key).filter(|draft| !draft.row.ends.contains(&end)) {
            draft.row.ends.push(end);
        }
    }

    /// The rows that say something, newest first.
    pub fn finish(mut self) -> Vec<Row> {
        // A line that ran once needs one row, which is the one with the remark.
        let remarked: Vec<RowKey> = self.drafts.keys().filter(|(_, remarked)| *remarked).cloned().collect();
        for key in remarked {
            let plain = (key.0.clone(), false);
            if self
                .drafts
                .get(&plain)
                .is_some_and(|draft| draft.row.times == 1 && draft.row.thread == self.drafts[&key].row.thread)
            {
                let ends = self.drafts.remove(&plain).map(|draft| draft.row.ends).unwrap_or_default();
                ends.into_iter().for_each(|end| self.end(&key, end));
            }
        }
        let mut drafts: Vec<_> =
            self.drafts.into_values().filter(|draft| draft.matters || !draft.row.ends.is_empty()).collect();
        for value in drafts.iter_mut().filter(|draft| draft.is_untyped).filter_map(|draft| draft.row.value.as_mut()) {
            let number = self.numbers.get(&(value.bits, value.scalar.bits())).filter(|_| !value.scalar.is_float());
            *value = *number.unwrap_or(value);
        }
        drafts.sort_by_key(|draft| Reverse(draft.order));
        drafts.into_iter().map(|draft| draft.row).collect()
    }
}
