//! Holds a copy of the memory that a launch will overwrite, so that the launch can be made again.

use std::ops::Range;

use gtrace_format::model::Tensor;
use indicatif::HumanBytes;

use crate::backends::cuda::agent::Agent;
use crate::backends::cuda::kernels::{Hints, Variable};
use crate::backends::cuda::memory::Memory;
use crate::backends::cuda::protocol::Order;
use crate::backends::cuda::stores::{Footprint, Root, Roots};

/// A larger buffer is given back after each launch, since the program may need the memory. It is also the most that is
/// copied before every launch of a kernel whose pointers cannot be followed.
const SMALL_BUFFER_BYTES: u64 = 256 << 20;
/// Copying so much more takes less time than asking the driver for another copy.
const BRIDGED_BYTES: u64 = 4 << 20;

/// Why a launch cannot be made again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unrepeatable {
    #[error("it communicates with other kernels, devices or the host")]
    Communicates,
    #[error("it prints, and would print twice")]
    Prints,
    #[error("it writes through pointers that gtrace cannot follow")]
    Unbounded,
    #[error("the device has no room for a copy of the {} that it overwrites", HumanBytes(*.0))]
    NoRoom(u64),
    #[error("it may overwrite {}, which is too much to copy before every launch", HumanBytes(*.0))]
    TooLarge(u64),
    #[error("it is a node of a graph")]
    InGraph,
    #[error("other work that may be waiting was running")]
    Waiting,
    #[error("another thread gave the device work meanwhile")]
    Disturbed,
}

/// The memory that is to be held.
pub type Held = Result<Vec<Range<u64>>, Unrepeatable>;

fn bytes_in(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Whether some ranges fit in a buffer that is kept between launches.
pub fn is_small(ranges: &[Range<u64>]) -> bool {
    bytes_in(ranges) <= SMALL_BUFFER_BYTES
}

/// What the second run of a launch is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It only has to read what the first run read, since the program ends after it.
    Showing,
    /// The program goes on with its results, so nothing of the first run may remain.
    Continuing,
}

/// What is known of where a launch's pointers lead.
pub struct Extents<'a> {
    pub memory: &'a Memory<'a>,
    pub hints: Hints<'a>,
    pub variables: &'a [Variable],
    pub purpose: Purpose,
}

/// Sorts ranges, and joins those that overlap.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    ranges
}

impl Extents<'_> {
    /// The memory behind a pointer, given the tensors that may start there and the next higher pointer of its launch.
    fn of_pointer<'t>(
        &self,
        pointer: u64,
        tensors: impl Iterator<Item = &'t Tensor>,
        next: impl FnOnce() -> Option<u64>,
    ) -> Option<Range<u64>> {
        let allocation = self.memory.holding(pointer)?;
        let storages = tensors.filter(|tensor| tensor.address == pointer).map(|tensor| &tensor.storage);
        Some(match storages.filter(|storage| !storage.is_empty()).max_by_key(|it| it.end - it.start) {
            Some(storage) => storage.start.max(allocation.start)..storage.end.min(allocation.end),
            None if self.purpose == Purpose::Continuing => allocation,
            // An array is taken to end where the next begins. If it does not, the second run is seen to differ.
            None => pointer..next().unwrap_or(u64::MAX).min(allocation.end),
        })
    }

    /// The memory behind the parameter at an offset; `None` if it is no pointer.
    fn of_parameter(&self, offset: u32) -> Option<Range<u64>> {
        let pointer = self.hints.word(offset)?;
        self.of_pointer(pointer, self.hints.tensors.iter(), || self.hints.words().filter(|word| *word > pointer).min())
    }

    fn is_hosts(&self, agent: &mut Agent, range: &Range<u64>) -> bool {
        self.memory.is_host_visible(range.start) && agent.is_host_memory(range.start)
    }

    /// Joins sorted ranges of one allocation that lie close together.
    fn bridged(&self, mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
        ranges.dedup_by(|next, kept| {
            let joins = next.start - kept.end <= BRIDGED_BYTES
                && self.memory.holding(kept.start).is_some_and(|allocation| next.end <= allocation.end);
            kept.end = if joins { next.end } else { kept.end };
            joins
        });
        ranges
    }

    /// The memory to hold for a launch whose stores cannot be followed: that behind each of its sorted pointers, unless
    /// it `is_spared` for the tensors whose storage the pointer leads into.
    pub fn behind_pointers(
        &self,
        agent: &mut Agent,
        pointers: &[u64],
        is_spared: impl Fn(u64, &[&Tensor]) -> bool,
    ) -> Held {
        // An optimiser's launch has hundreds of both.
        let mut holders = vec![Vec::new(); pointers.len()];
        for tensor in self.hints.tensors {
            let first = pointers.partition_point(|pointer| *pointer < tensor.storage.start);
            let within = (first..pointers.len()).take_while(|index| pointers[*index] < tensor.storage.end);
            within.for_each(|index| holders[index].push(tensor));
        }
        let held = (0..pointers.len()).filter(|index| !is_spared(pointers[*index], &holders[*index]));
        let extent = |index: usize| {
            self.of_pointer(pointers[index], holders[index].iter().copied(), || pointers.get(index + 1).copied())
        };
        let ranges = merged(held.filter_map(extent).collect());
        if ranges.iter().any(|range| self.is_hosts(agent, range)) {
            return Err(Unrepeatable::Communicates);
        }
        let too_large = Unrepeatable::TooLarge(bytes_in(&ranges));
        [self.bridged(ranges.clone()), ranges].into_iter().find(|it| is_small(it)).ok_or(too_large)
    }

    /// The memory that an address may be in; `None` if it may be anywhere.
    fn of_address(&self, roots: &Roots) -> Option<Vec<Range<u64>>> {
        let (mut ranges, mut has_stranger) = (Vec::new(), false);
        for root in roots {
            match *root {
                Root::Parameter(offset) => match self.of_parameter(offset) {
                    Some(range) => ranges.push(range),
                    None => has_stranger |= self.hints.word(offset) != Some(0),
                },
                Root::Variable(index) => {
                    let variable = self.variables.iter().find(|variable| variable.index == index)?;
                    ranges.push(variable.address..variable.address + variable.size);
                }
                _ => return None,
            }
        }
        // A parameter that is in no allocation is an offset from another, unless there is no other.
        (!has_stranger || !ranges.is_empty()).then_some(ranges)
    }

    /// The memory of all the addresses that can be followed, and whether that is all of them.
    fn of_all<'r>(&self, addresses: impl IntoIterator<Item = &'r Roots>) -> (Vec<Range<u64>>, bool) {
        let extents: Vec<_> = addresses.into_iter().map(|roots| self.of_address(roots)).collect();
        let is_bounded = extents.iter().all(Option::is_some);
        (merged(extents.into_iter().flatten().flatten().collect()), is_bounded)
    }

    /// The memory to hold for a launch.
    pub fn to_hold(&self, agent: &mut Agent, footprint: &Footprint) -> Held {
        let ((mut written, writes_known), (read, reads_known)) =
            (self.of_all(&footprint.writes), self.of_all(&footprint.reads));
        let mut is_hosts = |range: &Range<u64>| self.is_hosts(agent, range);
        if footprint.communicates || written.iter().any(&mut is_hosts) {
            return Err(Unrepeatable::Communicates);
        }
        if footprint.prints && self.purpose == Purpose::Continuing {
            return Err(Unrepeatable::Prints);
        }
        if !writes_known && (self.purpose == Purpose::Continuing || !reads_known) {
            let variables = self.variables.iter().map(|variable| variable.address..variable.address + variable.size);
            written = merged(self.memory.allocations().chain(variables).collect());
            let is_unbounded = match self.purpose {
                Purpose::Showing => !is_small(&written),
                Purpose::Continuing => written.iter().any(&mut is_hosts),
            };
            return if is_unbounded { Err(Unrepeatable::Unbounded) } else { Ok(written) };
        }
        if self.purpose == Purpose::Continuing {
            return Ok(written);
        }
        let common = |a: &Range<u64>, b: &Range<u64>| a.start.max(b.start)..a.end.min(b.end);
        Ok(merged(written.iter().flat_map(|written| read.iter().map(|read| common(written, read))).collect()))
    }
}

/// The device memory in which one context's copies are held.
#[derive(Default)]
pub struct Buffer(Range<u64>);

impl Buffer {
    /// Makes room for some ranges, and gives the copies that fill it: to, from and size.
    pub fn copies_of(&mut self, agent: &mut Agent, ranges: &[Range<u64>]) -> Result<Vec<[u64; 3]>, Unrepeatable> {
        let (mut copies, mut bytes) = (Vec::new(), 0u64);
        for range in ranges {
            copies.push([bytes, range.start, range.end - range.start]);
            // Copies are fastest between addresses that are aligned alike.
            bytes = (bytes + range.end - range.start).next_multiple_of(256);
        }
        if bytes > self.0.end - self.0.start {
            self.free(agent);
            let address = agent.order(&Order::Allocate { bytes }).map_err(|_| Unrepeatable::NoRoom(bytes))?.numbers[0];
            self.0 = address..address + bytes;
        }
        copies.iter_mut().for_each(|[to, ..]| *to += self.0.start);
        Ok(copies)
    }

    fn free(&mut self, agent: &mut Agent) {
        if !self.0.is_empty() {
            let _ = agent.order(&Order::Free { address: std::mem::take(&mut self.0).start });
        }
    }

    pub fn is_large(&self) -> bool {
        self.0.end - self.0.start > SMALL_BUFFER_BYTES
    }

    /// Gives the buffer back to the driver if it is large.
    pub fn shrink(&mut self, agent: &mut Agent) {
        if self.is_large() {
            self.free(agent);
        }
    }
}
