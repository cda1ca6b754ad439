//! What a trace holds besides code and streams: the recording, sources, memory and the host's doings.

use serde::{Deserialize, Serialize};

use super::text::{clean, clean_all};
use super::{AccessKind, HostFrame, LaunchNumber, Space, Stamp};

/// What was recorded, and by what.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recording {
    /// The version of gtrace.
    #[serde(deserialize_with = "clean")]
    pub recorder: String,
    /// The program and its arguments.
    #[serde(deserialize_with = "clean_all")]
    pub command: Vec<String>,
    /// Whether computed values were logged too.
    pub full: bool,
    /// Whether this trace is a slice of another.
    pub sliced: bool,
}

/// Says that the trace's native threads withhold the values of the program's environment variables, and their copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// The variables whose values the user chose to keep.
    #[serde(deserialize_with = "clean_all")]
    pub kept: Vec<String>,
}

/// The text of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The path by which programs name it.
    #[serde(deserialize_with = "clean")]
    pub path: String,
    /// The text.
    #[serde(deserialize_with = "clean")]
    pub text: String,
}

/// Bytes that memory held at a known moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The launch that it was taken for.
    pub launch: LaunchNumber,
    /// It comes before that launch's segments from this stamp on: [`Stamp::START`] for the start of the launch.
    pub stamp: Stamp,
    /// `Global`, or `Shared` for what every block starts with.
    pub space: Space,
    /// The address of the first byte.
    pub address: u64,
    /// The bytes.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// Who else can write to an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocationKind {
    /// Device memory with no contents yet. The host changes it only by copies that the trace lists.
    Device,
    /// A variable of the program, or a buffer made with contents.
    Initialized,
    /// Managed, mapped or shared memory, which the host may change unseen between launches.
    HostVisible,
}

/// Something that the host did to global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// It allocated the range.
    Allocate(AllocationKind),
    /// It freed the range.
    Free,
    /// It copied into the range or filled it, so what the trace knew of it is stale.
    Write,
    /// It did nothing. A slice says so of a range that is read at this stamp, if it holds whatever last wrote that.
    Spared,
    /// A [`Write`](Self::Write) that copied the range from other global memory: at this address, or 0 if that is not known.
    Copy(u64),
    /// It did nothing. A snapshot at this stamp leaves the range out, since it holds withheld bytes.
    Withheld,
    /// It could write the range unseen, as through a mapping. What the trace knew is stale, but a byte that is found
    /// unchanged still counts as its last store's.
    MayWrite,
    /// A [`MayWrite`](Self::MayWrite) that could come at any moment of this launch from the given stamp on. In that
    /// time a byte is known only just after an access to it, or if the next load confirms it.
    ExposedSince(Stamp),
    /// It did nothing to the bytes. Kernels may not make this kind of access to the allocation that starts here. One
    /// that forbids both kinds is the ordinary memory of the host.
    Forbid(AccessKind),
}

/// One of the host's doings, in the order that it made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The number of the next launch, which need not exist; or, with a stamp, of the launch that it is part of.
    pub launch: LaunchNumber,
    /// As for a [`Snapshot`].
    pub stamp: Stamp,
    /// What happened.
    pub kind: EventKind,
    /// The start of the range.
    pub address: u64,
    /// Its length. A write that may have been anywhere starts at 0 and has the greatest length.
    pub size: u64,
}

/// Why a recording ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The program exited.
    Exit,
    /// A kernel faulted, whatever the program did next.
    Fault,
    /// A signal ended the program.
    Signal,
    /// `--timeout` passed.
    Timeout,
    /// The trace reached `--max-size`, or the disk filled.
    Limit,
    /// The file stops before its end.
    Truncated,
    /// A signal told gtrace to end the program, as Ctrl-C does.
    Interrupt,
    /// `--until` ended the program, at the trace's [`Trigger`](super::Trigger).
    Until,
    /// gtrace let go of the process, which ran on.
    Detached,
}

impl Ending {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exit => "exit",
            Self::Fault => "fault",
            Self::Signal | Self::Interrupt => "signal",
            Self::Timeout => "timeout",
            Self::Until => "until",
            Self::Detached => "detached",
            Self::Limit => "limit",
            Self::Truncated => "truncated",
        }
    }
}

/// How the recording and the program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Why the recording ended.
    pub ending: Ending,
    /// The program's exit code, if it exited.
    pub exit_code: Option<i32>,
    /// The signal that ended it, if one did.
    pub signal: Option<i32>,
}

/// A signal that ended the program in the host's own code, outside any kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crash {
    /// The signal's number on Linux.
    pub signal: i32,
    /// The address that could not be accessed, if the signal came from an access.
    pub address: Option<u64>,
    /// The stack of the thread that got the signal, innermost first.
    pub backtrace: Vec<HostFrame>,
}
