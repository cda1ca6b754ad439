//! Summarises the memory that a frame loads and stores as a few address ranges, so that replay can skip frames in a
//! search.
//!
//! The ranges cover every access, and may cover more.

use std::collections::BTreeMap;
use std::ops::Range;

use gtrace_format::container::Touched;
use gtrace_format::model::AccessKind;

use super::process::PAGE_BYTES;

/// The most ranges of each kind in a summary.
const MAX_RANGES: usize = 48;
const FIRST_WINDOW: u64 = 1 << 14;
/// Windows stop growing here, so that one access site never joins the stack to the heap.
const WIDEST_WINDOW: u64 = 1 << 32;
const RECENT_PAGES: usize = 32;
/// The most pages that count as touched by one system call.
const MAX_ACCESS_PAGES: u64 = 1 << 19;

/// The ranges that have been touched since the last summary, in any order.
#[derive(Default)]
pub struct TouchedRanges {
    ranges: [Vec<Range<u64>>; 2],
    /// Under `--host`, exactly the pages that have been touched. Summaries leave them as they are.
    pub pages: Option<Box<TouchedPages>>,
}

/// Pages, by their addresses.
#[derive(Default)]
pub struct TouchedPages {
    /// For each, whether it has been stored to.
    all: BTreeMap<u64, bool>,
    /// For each kind of access, some pages that `all` is known to have.
    recent: [[u64; RECENT_PAGES]; 2],
}

impl TouchedPages {
    #[inline(always)]
    pub fn add(&mut self, kind: AccessKind, address: u64, size: u64) {
        let last = address.saturating_add(size.max(1) - 1) / PAGE_BYTES;
        if address / PAGE_BYTES != last || self.recent[kind as usize][last as usize % RECENT_PAGES] != last {
            self.insert(kind, address / PAGE_BYTES, last);
        }
    }

    #[cold]
    fn insert(&mut self, kind: AccessKind, first: u64, last: u64) {
        for page in first..=last.min(first + MAX_ACCESS_PAGES) {
            *self.all.entry(page * PAGE_BYTES).or_default() |= kind == AccessKind::Store;
            self.recent[kind as usize][page as usize % RECENT_PAGES] = page;
        }
    }

    /// Each page, with whether it has been stored to. They are then forgotten.
    pub fn take(&mut self) -> BTreeMap<u64, bool> {
        std::mem::take(self).all
    }
}

impl TouchedRanges {
    /// Adds one access.
    pub fn add(&mut self, kind: AccessKind, address: u64, size: u64) {
        self.add_span(kind, address, size);
        self.pages.iter_mut().for_each(|pages| pages.add(kind, address, size));
    }

    /// Adds a range that covers some accesses.
    fn add_span(&mut self, kind: AccessKind, address: u64, size: u64) {
        self.ranges[kind as usize].push(address..address.saturating_add(size));
    }

    /// Summarises the ranges, and forgets them.
    pub fn take(&mut self) -> Touched {
        let [loads, stores] = std::mem::take(&mut self.ranges).map(coalesce);
        Touched { loads, stores }
    }
}

fn join(ranges: &mut Vec<Range<u64>>, widest_gap: u64) {
    ranges.dedup_by(|next, kept| {
        let joins = next.start.saturating_sub(kept.end) <= widest_gap;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
}

/// Covers the ranges with few, by closing the narrowest gaps.
fn coalesce(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    join(&mut ranges, 0);
    if let Some(excess) = ranges.len().checked_sub(MAX_RANGES + 1) {
        let mut gaps: Vec<_> = ranges.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
        join(&mut ranges, *gaps.select_nth_unstable(excess).1);
    }
    ranges
}

/// The addresses that one instruction has lately used, which mostly lie close together.
pub struct AddressWindow {
    kind: AccessKind,
    size: u32,
    window: (u64, u64),
    lowest: u64,
    highest: u64,
}

impl AddressWindow {
    pub fn new(kind: AccessKind, size: usize) -> Self {
        Self { kind, size: size as u32, window: (0, FIRST_WINDOW), lowest: u64::MAX, highest: 0 }
    }

    /// The size of each access.
    #[inline(always)]
    pub fn size(&self) -> u64 {
        self.size.into()
    }

    #[inline(always)]
    pub fn add(&mut self, address: u64, ranges: &mut TouchedRanges) {
        if address.wrapping_sub(self.window.0) >= self.window.1 {
            self.move_window(address, ranges);
        }
        (self.lowest, self.highest) = (self.lowest.min(address), self.highest.max(address));
    }

    #[cold]
    fn move_window(&mut self, address: u64, ranges: &mut TouchedRanges) {
        self.flush(ranges);
        let width = WIDEST_WINDOW.min(4 * self.window.1);
        self.window = (address.wrapping_sub(width / 2), width);
    }

    pub fn flush(&mut self, ranges: &mut TouchedRanges) {
        if self.lowest <= self.highest {
            ranges.add_span(self.kind, self.lowest, (self.highest - self.lowest).saturating_add(self.size.into()));
        }
        (self.lowest, self.highest) = (u64::MAX, 0);
    }
}
