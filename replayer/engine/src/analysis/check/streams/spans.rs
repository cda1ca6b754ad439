//! Sets and maps of ranges of addresses, for footprints that may have millions of pieces or one of many gigabytes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges are gathered until there are this many, or twice as many as were last left, and are then merged.
const FIRST_MERGE: usize = 1 << 12;

/// Some bytes of memory.
#[derive(Default)]
pub struct Spans {
    ranges: Vec<Range<u64>>,
    merged: usize,
}

impl Spans {
    #[inline]
    pub fn add(&mut self, range: Range<u64>) {
        match self.ranges.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if (last.start..=last.end).contains(&range.start) => last.end = last.end.max(range.end),
            _ => self.ranges.push(range),
        }
        if self.ranges.len() >= FIRST_MERGE.max(2 * self.merged) {
            self.merge();
        }
    }

    /// Sorts its ranges, and joins those that touch.
    pub fn merge(&mut self) {
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        self.merged = self.ranges.len();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Range<u64>> {
        self.ranges.iter()
    }
}

/// For some bytes, the value that each was last given.
pub struct SpanMap<V> {
    /// The end and the value of each range, by its start.
    ranges: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for SpanMap<V> {
    fn default() -> Self {
        Self { ranges: BTreeMap::new() }
    }
}

impl<V: Copy> SpanMap<V> {
    /// Makes a range start at an address, if one holds it.
    fn split(&mut self, address: u64) {
        if let Some((_, (end, value))) =
            self.ranges.range_mut(..address).next_back().filter(|(_, (end, _))| *end > address)
        {
            let rest = (std::mem::replace(end, address), *value);
            self.ranges.insert(address, rest);
        }
    }

    pub fn remove(&mut self, range: &Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        self.ranges.extract_if(range.clone(), |_, _| true).for_each(drop);
    }

    pub fn insert(&mut self, range: &Range<u64>, value: V) {
        self.remove(range);
        self.ranges.extend((!range.is_empty()).then_some((range.start, (range.end, value))));
    }

    /// The first address of each part of a range that has a value, with that value.
    pub fn within(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, V)> {
        let start = range.start;
        let before = self.ranges.range(..start).next_back().filter(|(_, (end, _))| *end > start);
        before
            .into_iter()
            .chain(self.ranges.range(range.clone()))
            .map(move |(from, (_, value))| (start.max(*from), *value))
    }

    pub fn get(&self, address: u64) -> Option<V> {
        self.within(&(address..address.saturating_add(1))).next().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_range_takes_the_middle_of_an_earlier_one() {
        let mut map = SpanMap::default();
        map.insert(&(0..100), 'a');
        map.insert(&(40..60), 'b');
        assert_eq!(Vec::from_iter(map.within(&(30..61))), [(30, 'a'), (40, 'b'), (60, 'a')]);
        assert_eq!((map.get(99), map.get(100)), (Some('a'), None));
    }

    #[test]
    fn only_ranges_that_touch_are_joined() {
        let mut spans = Spans::default();
        [8..12, 0..4, 13..16, 4..9].into_iter().for_each(|range| spans.add(range));
        spans.merge();
        assert_eq!(Vec::from_iter(spans.iter().cloned()), [0..12, 13..16]);
    }
}
