//! Holds a copy of the memory that a launch will overwrite, so that the launch can be made again.

use std::ops::Range;

use indicatif::HumanBytes;

use crate::backends::cuda::agent::Agent;
use crate::backends::cuda::kernels::{Hints, Variable};
use crate::backends::cuda::memory::Memory;
use crate::backends::cuda::protocol::Order;
use crate::backends::cuda::stores::{Footprint, Root, Roots};

/// A larger buffer is given back after each launch, since the program may need the memory. It is also the most that is
/// copied before every launch of a kernel whose pointers cannot be followed.
pub const SMALL_BUFFER_BYTES: u64 = 256 << 20;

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
    /// The memory behind the parameter at an offset; `None` if it is no pointer.
    fn of_parameter(&self, offset: u32) -> Option<Range<u64>> {
        let (pointer, storages) =
            (self.hints.word(offset)?, self.hints.tensors_at(offset).map(|it| it.storage.clone()));
        let allocation = self.memory.holding(pointer)?;
        if let Some(storage) = storages.filter(|storage| !storage.is_empty()).max_by_key(|it| it.end - it.start) {
            return Some(storage.start.max(allocation.start)..storage.end.min(allocation.end));
        }
        if self.purpose == Purpose::Continuing {
            return Some(allocation);
        }
        // An array is taken to end where the next begins. If it does not, the second run is seen to differ.
        let words = (0..self.hints.parameters.len() as u32).step_by(8).filter_map(|offset| self.hints.word(offset));
        Some(pointer..words.filter(|word| *word > pointer).fold(allocation.end, u64::min))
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
    pub fn to_hold(&self, agent: &mut Agent, footprint: &Footprint) -> Result<Vec<Range<u64>>, Unrepeatable> {
        let ((mut written, writes_known), (read, reads_known)) =
            (self.of_all(&footprint.writes), self.of_all(&footprint.reads));
        let mut is_hosts =
            |range: &Range<u64>| self.memory.is_host_visible(range.start) && agent.is_host_memory(range.start);
        if footprint.communicates || written.iter().any(&mut is_hosts) {
            return Err(Unrepeatable::Communicates);
        }
        if footprint.prints && self.purpose == Purpose::Continuing {
            return Err(Unrepeatable::Prints);
        }
        if !writes_known && (self.purpose == Purpose::Continuing || !reads_known) {
            let variables = self.variables.iter().map(|variable| variable.address..variable.address + variable.size);
            written = merged(self.memory.allocations().chain(variables).collect());
            let is_large = written.iter().map(|range| range.end - range.start).sum::<u64>() > SMALL_BUFFER_BYTES;
            let is_unbounded = match self.purpose {
                Purpose::Showing => is_large,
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

    /// Gives the buffer back to the driver if it is large.
    pub fn shrink(&mut self, agent: &mut Agent) {
        if self.0.end - self.0.start > SMALL_BUFFER_BYTES {
            self.free(agent);
        }
    }
}
