//! A set of addresses, for the bytes that have been written and those that have not.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

/// Ranges from this size on are kept whole, and smaller ones as bits.
const LARGE: u64 = 4096;

#[derive(Default)]
pub struct ByteSet {
    words: FxHashMap<u64, u64>,
    /// Disjoint ranges: the end of each, by its start.
    ranges: BTreeMap<u64, u64>,
    /// No range has ever had a byte outside this.
    span: Range<u64>,
}

/// The words that a small range lies in, each with the range's bits.
#[inline]
fn words(address: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
    let last = address.saturating_add(size.clamp(1, LARGE) - 1);
    (address / 64..last / 64 + 1).map(move |word| {
        (word, u64::MAX << address.saturating_sub(word * 64) & u64::MAX >> (63 - (last - word * 64).min(63)))
    })
}

impl ByteSet {
    #[inline]
    pub fn insert(&mut self, address: u64, size: u64) {
        if size < LARGE {
            words(address, size).for_each(|(word, bits)| *self.words.entry(word).or_default() |= bits);
        } else {
            let end = address.saturating_add(size);
            self.cut_ranges(address, end);
            self.ranges.insert(address, end);
            let start = if self.span.is_empty() { address } else { self.span.start.min(address) };
            self.span = start..self.span.end.max(end);
        }
    }

    /// Adds all of another set.
    pub fn append(&mut self, mut other: Self) {
        if other.words.len() > self.words.len() {
            std::mem::swap(self, &mut other);
        }
        other.words.into_iter().for_each(|(word, bits)| *self.words.entry(word).or_default() |= bits);
        other.ranges.into_iter().for_each(|(start, end)| self.insert(start, end - start));
    }

    /// Whether a large range may have a byte in `from..to`.
    #[inline]
    fn may_have_range_in(&self, from: u64, to: u64) -> bool {
        from < self.span.end && to > self.span.start
    }

    #[inline]
    fn cut_ranges(&mut self, from: u64, to: u64) {
        if !self.may_have_range_in(from, to) {
            return;
        }
        while let Some((&start, &end)) = self.ranges.range(..to).next_back().filter(|(_, end)| **end > from) {
            self.ranges.remove(&start);
            let rests = [(start, from), (to, end)];
            self.ranges.extend(rests.into_iter().filter(|(start, end)| start < end));
        }
    }

    /// Removes a range. A large one takes with it the rest of the words at its ends.
    pub fn remove(&mut self, address: u64, size: u64) {
        let end = address.saturating_add(size);
        self.cut_ranges(address, end);
        if size >= LARGE && size / 64 > self.words.len() as u64 {
            self.words.retain(|word, _| !(address / 64..=end / 64).contains(word));
        } else if size >= LARGE {
            (address / 64..=end / 64).for_each(|word| _ = self.words.remove(&word));
        } else {
            for (word, bits) in words(address, size) {
                if let Some(set) = self.words.get_mut(&word) {
                    *set &= !bits;
                }
            }
        }
    }

    /// Whether it has any byte of a small range.
    #[inline]
    pub fn has_any(&self, address: u64, size: u64) -> bool {
        !self.words.is_empty() && words(address, size).any(|(word, bits)| self.word(word) & bits != 0)
            || self.has_any_in_ranges(address, size)
    }

    #[inline]
    fn word(&self, word: u64) -> u64 {
        self.words.get(&word).copied().unwrap_or(0)
    }

    #[inline]
    fn has_any_in_ranges(&self, address: u64, size: u64) -> bool {
        let to = address.saturating_add(size);
        self.may_have_range_in(address, to)
            && self.ranges.range(..to).next_back().is_some_and(|(_, end)| *end > address)
    }

    /// Whether it is quick to show that it has every byte of a range.
    #[inline]
    pub fn covers(&self, address: u64, size: u64) -> bool {
        let end = address.saturating_add(size);
        self.ranges.range(..=address).next_back().is_some_and(|(_, range_end)| end <= *range_end)
            || size <= LARGE && words(address, size).all(|(word, bits)| self.word(word) & bits == bits)
    }

    /// Whether it has every byte of a small range.
    #[inline]
    pub fn has_all(&self, address: u64, size: u64) -> bool {
        if self.has_any_in_ranges(address, size) {
            return (0..size.min(LARGE)).all(|offset| self.has_any(address.wrapping_add(offset), 1));
        }
        words(address, size).all(|(word, bits)| self.word(word) & bits == bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_and_large_ranges_mix() {
        let mut set = ByteSet::default();
        set.insert(60, 8);
        set.insert(10_000, 10_000);
        set.remove(15_000, 4);
        set.remove(62, 1);
        let held: Vec<_> =
            [59, 60, 62, 67, 68, 9_999, 14_999, 15_003, 15_004, 20_000].map(|at| set.has_any(at, 1)).into();
        assert_eq!(held, [false, true, false, true, false, false, true, false, true, false]);
        assert!(set.has_all(63, 5) && !set.has_all(60, 4));
        set.remove(0, u64::MAX);
        assert!(!set.has_any(60, 8) && !set.has_any(10_000, 8));
    }
}
