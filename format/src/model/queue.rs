//! Work that the host queues for a device, and what orders it.
//!
//! A queue is a CUDA stream or an OpenCL queue. All work counts as ordered, in the order of the program's calls, except
//! where an [`Overlap`] says otherwise. So a trace that lacks some of these records claims no race.

use serde::{Deserialize, Serialize};

use super::{HostFrame, LaunchNumber, Stamp, Step, WarpIndex};

/// A queue of the process. The numbers mean nothing but which work shares a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub u32);

/// A [`Transfer`]. The numbers rise in the order that the process made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferId(pub u32);

/// A copy or a fill, with both of its ends. An [`Event`](super::Event) tells its effect on device memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    /// Its id.
    pub id: TransferId,
    /// The number of the next launch, which need not exist.
    pub launch: LaunchNumber,
    /// Its queue.
    pub queue: QueueId,
    /// What it reads; `None` for a fill.
    pub from: Option<Endpoint>,
    /// What it writes.
    pub to: Endpoint,
    /// The number of bytes.
    pub size: u64,
    /// The user's own frames of the host's stack at the call, innermost first.
    pub host_backtrace: Vec<HostFrame>,
}

/// The first byte of one end of a [`Transfer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    /// An address in the host's memory.
    Host(u64),
    /// An address in the device's global memory.
    Device(u64),
}

/// Something that can be ordered before or after something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Work {
    /// A whole launch.
    Launch(LaunchNumber),
    /// A whole transfer.
    Transfer(TransferId),
    /// One instruction of a host thread. The host's threads are the warps of launch [`LaunchNumber::HOST`].
    Host(WarpIndex, Step),
}

/// Says that some work was made to wait for other work: by an event, or by the edge of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    /// The work that had ended.
    pub before: Work,
    /// The work that waited for it.
    pub after: Work,
}

/// The moment at which the host queued some work, in a trace that has the host's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCall {
    /// The launch or the transfer.
    pub work: Work,
    /// The thread that made the call, unless that is one of the runtime's own.
    pub thread: Option<WarpIndex>,
    /// A stamp of the host's. The timeline has a transfer take effect there.
    pub stamp: Stamp,
}

/// The moment from which the host knew, or may have known, that some work had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostWait {
    /// The launch or the transfer.
    pub work: Work,
    /// A stamp of the host's.
    pub stamp: Stamp,
}

/// A sequence of work in which each piece comes after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Strand {
    /// A queue's own.
    Queue(QueueId),
    /// One for work that need not wait for its queue: a branch of a graph, or a command of an out-of-order queue.
    Branch(u32),
}

/// A moment in the sequence of the program's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Turn {
    /// The number of the next launch.
    pub launch: LaunchNumber,
    /// The id of the next transfer.
    pub transfer: TransferId,
}

impl Turn {
    /// Whether some work was queued after this moment.
    pub fn precedes(self, work: Work) -> bool {
        match work {
            Work::Launch(number) => self.launch <= number,
            Work::Transfer(id) => self.transfer <= id,
            Work::Host(..) => false,
        }
    }
}

/// The work that one strand has been given since some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rival {
    /// The strand.
    pub strand: Strand,
    /// The moment.
    pub since: Turn,
}

/// Says which earlier work nothing orders before a launch or a transfer. It holds for the later work of the same strand
/// too, until the strand's next record. Work with no record is in its queue's own strand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlap {
    /// The launch or the transfer.
    pub work: Work,
    /// Its number or, for a transfer, that of the next launch.
    pub launch: LaunchNumber,
    /// Its strand.
    pub strand: Strand,
    /// The work that may run at the same time as it, or later.
    pub rivals: Vec<Rival>,
}
