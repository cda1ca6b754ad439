//! The allocations of a process whose addresses are known. Each change to them is an event of the trace.

use std::collections::BTreeMap;
use std::ops::Range;

use gtrace_format::container::Record;
use gtrace_format::model::{AllocationKind, Event, EventKind, LaunchNumber, Stamp};

use crate::Sink;

/// The live allocations, each with what its backend knows of it. A change comes just before the launch that it is given.
pub struct Allocations<'a, T> {
    sink: &'a Sink,
    /// Each allocation's end, by its start.
    by_start: BTreeMap<u64, (u64, T)>,
    /// Under `--host`, when the changes that are being told of happened, if that was before now.
    pub as_of: Option<Stamp>,
}

impl<'a, T> Allocations<'a, T> {
    pub fn new(sink: &'a Sink) -> Self {
        Self { sink, by_start: BTreeMap::new(), as_of: None }
    }

    /// Tells the trace of something that the host did to memory.
    pub fn event(&self, launch: LaunchNumber, kind: EventKind, address: u64, size: u64) {
        let event = Event { launch, stamp: Stamp::START, kind, address, size };
        self.sink.record(&self.as_of.map_or(Record::Event(event), |stamp| Record::TimedEvent(stamp, event)));
    }

    /// Adds an allocation, in place of any with the same start.
    pub fn insert(&mut self, launch: LaunchNumber, range: Range<u64>, kind: AllocationKind, details: T) {
        self.event(launch, EventKind::Allocate(kind), range.start, range.end - range.start);
        self.sink.host.update(|memory| memory.allocate(&range));
        self.by_start.insert(range.start, (range.end, details));
    }

    /// Frees the allocation that starts at an address, if there is one.
    pub fn free(&mut self, launch: LaunchNumber, start: u64) {
        if let Some((end, _)) = self.by_start.remove(&start) {
            self.event(launch, EventKind::Free, start, end - start);
            self.sink.host.update(|memory| memory.free(start));
        }
    }

    /// Takes an allocation out with no event, since a larger one is about to take its place with its contents.
    pub fn absorb(&mut self, start: u64) {
        self.by_start.remove(&start);
        self.sink.host.update(|memory| memory.absorb(start));
    }

    pub fn starting_at(&self, start: u64) -> Option<&T> {
        self.by_start.get(&start).map(|(_, details)| details)
    }

    /// The allocation that holds an address.
    pub fn holding(&self, address: u64) -> Option<(Range<u64>, &T)> {
        let (start, (end, details)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some((*start..*end, details))
    }

    /// The allocations that overlap a range, in order.
    pub fn overlapping(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let first = self.holding(range.start).map_or(range.start, |(allocation, _)| allocation.start);
        self.by_start.range(first..range.end).map(|(start, (end, _))| *start..*end).collect()
    }
}
