//! Under `--host`, says when the host queued each piece of work and when it learnt of its end.

use std::collections::VecDeque;
use std::ops::Range;

use gtrace_format::container::Record;
use gtrace_format::model::{Event, EventKind, HostCall, HostWait, LaunchNumber, Strand, Turn, Work};

use super::HandedBack;
use crate::Sink;

/// With more work than this pending, the oldest counts as ended.
pub const MAX_PENDING: usize = 4096;

/// Why some work counts as ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Awaited,
    Assumed,
}

/// Work that the host does not know to have ended.
pub struct PendingWork {
    pub work: Work,
    pub strand: Strand,
    /// The moment just after its call.
    pub until: Turn,
    /// What it writes, if it is a copy to the host.
    pub target: Option<Range<u64>>,
}

pub struct Pending<'a> {
    sink: &'a Sink,
    all: VecDeque<PendingWork>,
}

impl<'a> Pending<'a> {
    pub fn new(sink: &'a Sink) -> Self {
        Self { sink, all: VecDeque::new() }
    }

    /// Adds work that has just been queued. It does nothing without `--host`.
    pub fn add(&mut self, pending: PendingWork) {
        let sink = self.sink;
        if !sink.host.is_on() {
            return;
        }
        if let Some(target) = &pending.target {
            // The copy's own record may never come, if its source has no address.
            let (launch, stamp, size) = (LaunchNumber::HOST, sink.ledger.host_stamp(), target.end - target.start);
            sink.record(&Record::Event(Event { launch, stamp, kind: EventKind::Write, address: target.start, size }));
            sink.host.memory().awaited.push(target.clone());
        }
        let (thread, stamp) = (sink.host.caller(), sink.ledger.host_stamp());
        sink.record(&Record::HostCall(HostCall { work: pending.work, thread, stamp }));
        self.all.push_back(pending);
        if self.all.len() > MAX_PENDING {
            let oldest = self.all[0].work;
            self.end(Certainty::Assumed, |pending| pending.work == oldest);
        }
    }

    /// Ends the work that `has_ended` accepts.
    pub fn end(&mut self, certainty: Certainty, has_ended: impl Fn(&PendingWork) -> bool) {
        let (sink, mut stamp) = (self.sink, None);
        self.all.retain(|pending| {
            if !has_ended(pending) {
                return true;
            }
            let stamp = *stamp.get_or_insert_with(|| sink.ledger.host_stamp());
            sink.record(&Record::HostWait(HostWait { work: pending.work, stamp }));
            if let Some(target) = pending.target.clone() {
                let mut memory = sink.host.memory();
                let position = memory.awaited.iter().position(|awaited| *awaited == target);
                position.into_iter().for_each(|index| _ = memory.awaited.swap_remove(index));
                memory.handed_back.push(match certainty {
                    Certainty::Awaited => HandedBack::Copied(target),
                    Certainty::Assumed => HandedBack::MaybeCopied(target),
                });
            }
            false
        });
    }
}
