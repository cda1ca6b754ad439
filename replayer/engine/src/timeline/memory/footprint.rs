//! Which global memory a chunk touches, learnt as it is evaluated, so that later searches can skip it.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use gtrace_format::container::{FrameId, Touched};
use gtrace_format::model::{AccessKind, Space, Step};
use gtrace_format::stream::{MemoryEvent, Observer, Player};
use rayon::prelude::*;

use super::Kinds;
use crate::timeline::Timeline;

/// The most ranges of one kind that are kept for a chunk, and for a frame.
const CHUNK_RANGES: usize = 32;
const FRAME_RANGES: usize = 512;

/// Sorts ranges, and joins those that touch.
pub(crate) fn merged<T: Ord + Copy>(mut ranges: Vec<Range<T>>) -> Vec<Range<T>> {
    ranges.sort_unstable_by_key(|range| range.start);
    join_where(&mut ranges, |end, start| start <= end);
    ranges
}

/// Joins sorted ranges that are at most `gap` apart.
fn join(ranges: &mut Vec<Range<u64>>, gap: u64) {
    join_where(ranges, |end, start| start.saturating_sub(end) <= gap);
}

/// Joins sorted ranges wherever the end of one `is_near` the start of the next.
fn join_where<T: Ord + Copy>(ranges: &mut Vec<Range<T>>, is_near: impl Fn(T, T) -> bool) {
    ranges.dedup_by(|next, kept| {
        let joins = is_near(kept.end, next.start);
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
}

/// At most `limit` ranges that cover these, made by closing the narrowest gaps.
fn coarsened(ranges: Vec<Range<u64>>, limit: usize) -> Vec<Range<u64>> {
    if ranges.len() <= 1 {
        return ranges;
    }
    let mut ranges = merged(ranges);
    if let Some(surplus) = ranges.len().checked_sub(limit + 1) {
        let mut gaps: Vec<_> = ranges.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
        join(&mut ranges, *gaps.select_nth_unstable(surplus).1);
    }
    ranges.shrink_to_fit();
    ranges
}

/// Whether accesses of these kinds may have touched a range.
pub(super) fn may_touch(touched: &Touched, kinds: Kinds, range: &Range<u64>) -> bool {
    let overlaps = |ranges: &[Range<u64>]| {
        ranges.get(ranges.partition_point(|held| held.end <= range.start)).is_some_and(|held| held.start < range.end)
    };
    (kinds.has(AccessKind::Load) && overlaps(&touched.loads))
        || (kinds.has(AccessKind::Store) && overlaps(&touched.stores))
}

/// How a footprint was learnt. Each covers all that its chunk touches.
#[derive(Clone, Copy)]
pub(in crate::timeline) enum Survey {
    /// From bounds on the addresses, which may be far too wide.
    Bounds,
    /// By evaluating the addresses of stores. Loads may be anywhere.
    Stores,
    /// By evaluating all addresses.
    Accesses,
}

/// Gathers the ranges that a chunk touches.
#[derive(Default)]
pub(super) struct Gatherer {
    /// Loads, then stores.
    ranges: [Vec<Range<u64>>; 2],
}

impl Observer for Gatherer {
    fn watches_memory(&self) -> bool {
        true
    }

    fn wants(&mut self, kind: AccessKind, space: Space, first: u64, last: u64) -> bool {
        if space == Space::Global {
            self.note(kind, first, last);
        }
        false
    }

    fn memory(&mut self, event: &MemoryEvent) {
        self.wants(event.kind, event.space, event.address, event.address.saturating_add(event.size.saturating_sub(1)));
    }
}

impl Gatherer {
    /// Unless it is to hear of `loads`, it takes it that they may be anywhere.
    pub fn new(loads: bool) -> Self {
        Self { ranges: [Vec::from_iter((!loads).then_some(0..u64::MAX)), Vec::new()] }
    }

    /// With the bounds on the addresses of the chunk at whose start a player stands.
    pub fn bounding(player: &Player) -> Self {
        let mut gatherer = Self::default();
        if !player.bound_addresses(&mut gatherer) {
            gatherer.ranges = [(); 2].map(|()| Vec::from_iter(Some(0..u64::MAX)));
        }
        gatherer
    }

    #[inline]
    fn note(&mut self, kind: AccessKind, first: u64, last: u64) {
        let (ranges, end) = (&mut self.ranges[kind as usize], last.saturating_add(1));
        // Most accesses fall in or beside one of the last few ranges.
        let beside = |range: &&mut Range<u64>| first <= range.end && range.start <= end;
        let is_first = ranges.is_empty();
        match ranges.iter_mut().rev().take(6).find(beside) {
            Some(range) => *range = range.start.min(first)..range.end.max(end),
            // A short warp has one range, which then needs no shrinking.
            None if is_first => *ranges = Vec::from_iter(Some(first..end)),
            None => ranges.push(first..end),
        }
        if ranges.len() > 128 * CHUNK_RANGES {
            *ranges = coarsened(std::mem::take(ranges), CHUNK_RANGES);
        }
    }

    fn finish(self, limit: usize) -> Touched {
        let [loads, stores] = self.ranges;
        Touched { loads: coarsened(loads, limit), stores: coarsened(stores, limit) }
    }
}

impl Timeline {
    /// Sorted ranges that cover all that some frames store to global memory. If it is cancelled, they cover everything.
    pub(crate) fn stored_ranges(&self, frames: &[FrameId]) -> gtrace_format::Result<Vec<Range<u64>>> {
        let stored_by = |frame: &FrameId| {
            if self.poll().is_err() {
                return Ok(Vec::from_iter(Some(0..u64::MAX)));
            }
            let (chunks, mut gatherer) = (self.trace.chunks(*frame)?, Gatherer::default());
            for index in 0..chunks.headers.len() {
                chunks.player(index)?.run_to(Step::MAX, &mut gatherer)?;
            }
            Ok(gatherer.finish(FRAME_RANGES).stores)
        };
        let stored: Vec<_> = frames.par_iter().map(stored_by).collect::<gtrace_format::Result<_>>()?;
        Ok(merged(stored.concat()))
    }
}

/// What has been learnt of the chunks of one frame.
pub(in crate::timeline) struct Footprints {
    count: usize,
    /// Made when the first is learnt: most searches learn none.
    chunks: OnceLock<Vec<OnceLock<Touched>>>,
    unknown: AtomicUsize,
}

impl Footprints {
    pub fn new(chunks: usize) -> Self {
        Self { count: chunks, chunks: OnceLock::new(), unknown: AtomicUsize::new(chunks) }
    }

    /// Roughly how much memory they will take.
    pub fn bytes(&self) -> usize {
        self.count * (size_of::<OnceLock<Touched>>() + 128)
    }

    pub(super) fn get(&self, chunk: usize) -> Option<&Touched> {
        self.chunks.get()?[chunk].get()
    }

    /// Keeps a chunk's footprint. With the last of them comes that of the whole frame.
    pub(super) fn learn(&self, chunk: usize, gathered: Gatherer) -> Option<Touched> {
        let chunks = self.chunks.get_or_init(|| std::iter::repeat_with(OnceLock::new).take(self.count).collect());
        chunks[chunk].set(gathered.finish(CHUNK_RANGES)).ok()?;
        (self.unknown.fetch_sub(1, Ordering::AcqRel) == 1).then(|| {
            let mut whole = Gatherer::default();
            for touched in chunks.iter().filter_map(OnceLock::get) {
                whole.ranges[AccessKind::Load as usize].extend_from_slice(&touched.loads);
                whole.ranges[AccessKind::Store as usize].extend_from_slice(&touched.stores);
            }
            whole.finish(FRAME_RANGES)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coarsening_closes_the_narrowest_gaps() {
        assert_eq!(coarsened(vec![100..104, 0..4, 6..8, 2..5, 900..901, 110..111], 3), [0..8, 100..111, 900..901]);
    }
}
