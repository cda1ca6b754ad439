//! The latest accesses to each piece of memory, against which the next one is tested for a race.

use std::ops::Range;

use gtrace_format::model::{AccessKind, InstructionId, Space, Visibility};
use rustc_hash::FxHashMap;

use super::clock::Time;
use super::order::{Knowledge, ThreadKey};
use super::sharing::{Use, Uses};

const PAGE_BYTES: u64 = 256;
/// Only this much of a bulk access is tested.
const MAX_BYTES: u64 = 1 << 20;

/// An access that is remembered.
#[derive(Clone, Copy)]
pub struct PastAccess {
    pub thread: ThreadKey,
    /// How many instructions the thread had executed.
    pub count: u64,
    pub time: Time,
    pub site: InstructionId,
    /// A hash of the bytes that a store wrote.
    pub digest: u16,
    pub kind: AccessKind,
    pub atomic: Option<Visibility>,
}

/// Of the accesses that may go on side by side, the two whose threads are furthest apart.
type Pair = [Option<PastAccess>; 2];

/// Each list is empty, or has an entry for every granule.
struct ShadowPage {
    /// A granule is `1 << shift` bytes: the most that no access has split.
    shift: u32,
    stores: Vec<Option<PastAccess>>,
    loads: Vec<Pair>,
    atomics: Vec<Pair>,
}

impl ShadowPage {
    fn refine(&mut self, shift: u32) {
        fn split<T: Copy>(list: &mut Vec<T>, parts: usize) {
            *list = list.iter().flat_map(|entry| std::iter::repeat_n(*entry, parts)).collect();
        }
        let parts = 1 << (self.shift - shift);
        split(&mut self.stores, parts);
        split(&mut self.loads, parts);
        split(&mut self.atomics, parts);
        self.shift = shift;
    }

    #[inline]
    fn granules(&mut self, bytes: Range<u64>) -> Range<usize> {
        let shift = (bytes.start | bytes.end).trailing_zeros();
        if shift < self.shift {
            self.refine(shift);
        }
        (bytes.start >> self.shift) as usize..(bytes.end >> self.shift) as usize
    }
}

#[inline]
fn entry<T: Copy + Default>(list: &mut Vec<T>, shift: u32, granule: usize) -> &mut T {
    if list.is_empty() {
        list.resize((PAGE_BYTES >> shift) as usize, T::default());
    }
    &mut list[granule]
}

/// The pages that a range lies in, each with its part of the range.
#[inline]
fn pages(address: u64, size: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let last = address.saturating_add(size.clamp(1, MAX_BYTES) - 1);
    (address / PAGE_BYTES..last / PAGE_BYTES + 1).map(move |page| {
        let start = page * PAGE_BYTES;
        (page, address.saturating_sub(start)..(last - start).min(PAGE_BYTES - 1) + 1)
    })
}

#[inline]
fn keep(pair: &mut Pair, mark: PastAccess, knowledge: &Knowledge) {
    let lane = mark.thread as usize & 63;
    let superseded =
        |old: &PastAccess| old.kind as u8 <= mark.kind as u8 && knowledge.follows(lane, old.thread, old.time);
    let place = match &*pair {
        [Some(first), Some(second)] if !superseded(first) && !superseded(second) => {
            let apart = knowledge.distance(lane, first.thread);
            // If the second is as far from the new thread as the first is, the pair may be closer than that.
            if knowledge.distance(lane, second.thread) < apart || second.kind as u8 > mark.kind as u8 {
                return;
            }
            1
        }
        [Some(first), _] if !superseded(first) => 1,
        _ => 0,
    };
    pair[place] = Some(mark);
}

/// The accesses to one address space.
#[derive(Default)]
pub struct Shadow {
    pages: FxHashMap<u64, ShadowPage>,
}

impl Shadow {
    /// Remembers an access, and returns an earlier one that `races` with it and does not happen before it.
    #[inline]
    pub fn access(
        &mut self,
        (space, address, size): (Space, u64, u64),
        mark: PastAccess,
        knowledge: &Knowledge,
        races: impl Fn(&PastAccess) -> bool,
    ) -> Option<PastAccess> {
        let (lane, stores, mut rival) = (mark.thread as usize & 63, mark.kind == AccessKind::Store, None);
        // A load has its value by the time that its thread reaches a barrier, whatever that barrier's flags are.
        let is_ordered = |old: &PastAccess| match (old.kind, old.atomic) {
            (AccessKind::Store, None) => knowledge.sees(space, lane, old.thread, old.time),
            _ => knowledge.follows(lane, old.thread, old.time),
        };
        let mut test = |old: &Option<PastAccess>| {
            if let Some(old) = old
                && (stores || old.kind == AccessKind::Store)
                && rival.is_none()
                && !is_ordered(old)
                && races(old)
            {
                rival = Some(*old);
            }
        };
        for (number, bytes) in pages(address, size) {
            let blank =
                || ShadowPage { shift: PAGE_BYTES.ilog2(), stores: Vec::new(), loads: Vec::new(), atomics: Vec::new() };
            let page = self.pages.entry(number).or_insert_with(blank);
            for granule in page.granules(bytes) {
                page.stores.get(granule).into_iter().for_each(&mut test);
                page.atomics.get(granule).into_iter().flatten().for_each(&mut test);
                if stores {
                    page.loads.get(granule).into_iter().flatten().for_each(&mut test);
                }
                match (mark.atomic, stores) {
                    (Some(_), _) => keep(entry(&mut page.atomics, page.shift, granule), mark, knowledge),
                    (None, false) => keep(entry(&mut page.loads, page.shift, granule), mark, knowledge),
                    (None, true) => *entry(&mut page.stores, page.shift, granule) = Some(mark),
                }
            }
        }
        rival
    }

    /// Forgets the earlier atomic stores that an atomic update has seen, and its own load. What follows the update
    /// follows them too, so the last thread to take a ticket may reset the counter.
    pub fn observe(&mut self, address: u64, size: u64, update: &PastAccess) {
        let is_seen = |old: &PastAccess| {
            old.atomic >= update.atomic && (old.kind == AccessKind::Store || old.site == update.site)
        };
        for (number, bytes) in pages(address, size) {
            let Some(page) = self.pages.get_mut(&number) else { continue };
            let granules = page.granules(bytes);
            for pair in page.atomics.get_mut(granules).unwrap_or_default() {
                let mut left = (*pair).into_iter().flatten().filter(|old| !is_seen(old));
                *pair = [left.next(), left.next()];
            }
        }
    }

    /// What has been done to each byte. `atomics_only_count` says that no atomic has handed anything over.
    pub fn uses(&self, atomics_only_count: bool) -> Uses {
        let mut uses = Uses::default();
        let of_atomic = |access: &PastAccess| {
            if atomics_only_count && access.atomic > Some(Visibility::Cluster) { Use::Count } else { Use::Store }
        };
        for (number, page) in &self.pages {
            let mut add = |granule: usize, how| {
                let start = number * PAGE_BYTES + ((granule as u64) << page.shift);
                uses.add(start..start.saturating_add(1 << page.shift), how);
            };
            for granule in 0..(PAGE_BYTES >> page.shift) as usize {
                page.stores.get(granule).into_iter().flatten().for_each(|_| add(granule, Use::Store));
                page.loads.get(granule).into_iter().flatten().flatten().for_each(|_| add(granule, Use::Load));
                page.atomics.get(granule).into_iter().flatten().flatten().for_each(|it| add(granule, of_atomic(it)));
            }
        }
        uses
    }

    /// Forgets the accesses to memory that has been given a new use.
    pub fn forget(&mut self, address: u64, size: u64) {
        if size > MAX_BYTES {
            let numbers = address / PAGE_BYTES..=address.saturating_add(size) / PAGE_BYTES;
            return self.pages.retain(|number, _| !numbers.contains(number));
        }
        for (number, bytes) in pages(address, size) {
            let Some(page) = self.pages.get_mut(&number) else { continue };
            let granules = page.granules(bytes);
            page.stores.get_mut(granules.clone()).unwrap_or_default().fill(None);
            page.loads.get_mut(granules.clone()).unwrap_or_default().fill([None; 2]);
            page.atomics.get_mut(granules).unwrap_or_default().fill([None; 2]);
        }
    }
}
