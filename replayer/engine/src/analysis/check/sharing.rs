//! Tells whether the parts of a launch, each checked alone, had anything to do with each other.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// The bytes that one mask stands for.
const LINE_BYTES: u64 = 64;

/// What a part does to some bytes of global memory. Two parts may both make the same use of them, unless that is a store.
#[derive(Clone, Copy)]
pub enum Use {
    Load,
    /// An atomic that races with no other, and that hands nothing over.
    Count,
    Store,
}

/// For each line of memory, the bytes that have each [`Use`].
#[derive(Default)]
pub struct Uses(FxHashMap<u64, [u64; 3]>);

impl Uses {
    pub fn add(&mut self, bytes: Range<u64>, how: Use) {
        for line in bytes.start / LINE_BYTES..bytes.end.div_ceil(LINE_BYTES) {
            let [from, to] = [bytes.start, bytes.end].map(|at| at.saturating_sub(line * LINE_BYTES).min(LINE_BYTES));
            self.0.entry(line).or_default()[how as usize] |= ((1u128 << to) - (1 << from)) as u64;
        }
    }

    /// The uses of two sets of parts together, unless one can have affected the other.
    pub fn join(mut self, mut other: Self) -> Option<Self> {
        if other.0.len() > self.0.len() {
            std::mem::swap(&mut self, &mut other);
        }
        for (line, [loads, counts, stores]) in other.0 {
            let [own_loads, own_counts, own_stores] = self.0.entry(line).or_default();
            let clashes = *own_stores & (loads | counts | stores)
                | *own_loads & (counts | stores)
                | *own_counts & (loads | stores);
            if clashes != 0 {
                return None;
            }
            (*own_loads, *own_counts, *own_stores) = (*own_loads | loads, *own_counts | counts, *own_stores | stores);
        }
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_apart(one: (Range<u64>, Use), other: (Range<u64>, Use)) -> bool {
        let [one, other] = [one, other].map(|(bytes, how)| {
            let mut uses = Uses::default();
            uses.add(bytes, how);
            uses
        });
        one.join(other).is_some()
    }

    #[test]
    fn parts_may_share_only_loads_or_only_counts() {
        let all = [Use::Load, Use::Count, Use::Store];
        let sharing = all.map(|one| all.map(|other| are_apart((60..130, one), (129..140, other))));
        assert_eq!(sharing, [[true, false, false], [false, true, false], [false, false, false]]);
        assert!(are_apart((60..130, Use::Store), (130..140, Use::Store)));
    }
}
