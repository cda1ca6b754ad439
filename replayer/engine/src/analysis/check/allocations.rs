//! The allocations of global memory at the moment that the sweep has reached, and whether an access respects them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gtrace_format::model::{AccessKind, AllocationKind, Event, EventKind, LaunchNumber};

use super::Kind;
use super::byte_set::ByteSet;
use crate::analysis::coverage::counted;

/// Drivers round allocations up to this at least, so nothing else lives in the rest.
const DEVICE_GRANULE: u64 = 256;

/// Whether all of an access lies within some bounds.
#[inline]
pub fn holds(bounds: &Range<u64>, address: u64, size: u64) -> bool {
    address >= bounds.start && address.saturating_add(size) <= bounds.end
}

/// Where an access is as seen from some bounds, in words that a name for the bounds completes: `just past the end of`.
pub fn relation(bounds: &Range<u64>, address: u64, size: u64) -> String {
    match address.checked_sub(bounds.end) {
        Some(0) => "just past the end of".to_owned(),
        Some(past) => format!("{} past the end of", counted(past, "byte")),
        None if address < bounds.start => format!("{} before", counted(bounds.start - address, "byte")),
        None if holds(bounds, address, size) => format!("at offset {} of", address - bounds.start),
        None => "across the end of".to_owned(),
    }
}

pub struct Allocation {
    pub start: u64,
    pub size: u64,
    /// The first byte past it that may belong to something else.
    padded_end: u64,
    /// The bytes written so far, while the trace has seen every write.
    pub written: Option<ByteSet>,
    /// The first launch for which it is there. An earlier one that is still running has what was there before.
    since: LaunchNumber,
    /// The first launch for which it is gone, and the words for when it was freed.
    freed: Option<(LaunchNumber, String)>,
    /// For each kind of access, whether kernels may not make it.
    forbidden: [bool; 2],
}

impl Allocation {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    pub fn holds(&self, address: u64, size: u64) -> bool {
        holds(&(self.start..self.end()), address, size)
    }

    /// Where an address is, as seen from this allocation.
    fn relate(&self, address: u64, size: u64) -> String {
        let place = relation(&(self.start..self.end()), address, size);
        format!("{place} an allocation of {}", counted(self.size, "byte"))
    }
}

#[derive(Default)]
pub struct Allocations {
    /// They do not overlap. A freed one stays until its memory is used again.
    by_start: BTreeMap<u64, Allocation>,
    /// Whether any has forbidden a kind of access.
    has_forbidden: bool,
    /// For a part of a launch, the allocations as the launch began. The part's own then have only the bytes that it wrote.
    before: Option<Arc<Self>>,
}

impl Allocations {
    /// The allocations for a part of a launch.
    pub fn after(before: &Arc<Self>) -> Self {
        let unwritten = |(start, old): (&u64, &Allocation)| {
            let written = old.written.as_ref().map(|_| ByteSet::default());
            (*start, Allocation { written, freed: old.freed.clone(), ..*old })
        };
        let by_start = before.by_start.iter().map(unwritten).collect();
        Self { by_start, has_forbidden: before.has_forbidden, before: Some(before.clone()) }
    }

    /// The allocations after all the parts that began with `before`.
    pub fn joined(before: Arc<Self>, parts: Vec<Self>) -> Self {
        let parts: Vec<_> = parts.into_iter().map(|part| part.by_start).collect();
        let mut all = Arc::into_inner(before).expect("only the parts shared it");
        for part in parts {
            for (own, theirs) in all.by_start.values_mut().zip(part.into_values()) {
                match (&mut own.written, theirs.written) {
                    (Some(written), Some(more)) => written.append(more),
                    _ => own.written = None,
                }
            }
        }
        all
    }

    pub fn allocate(&mut self, start: u64, size: u64, padded_end: u64, written: Option<ByteSet>) {
        self.forget(start, padded_end.saturating_sub(start));
        let since = LaunchNumber::MIN;
        self.by_start
            .insert(start, Allocation { start, size, padded_end, written, since, freed: None, forbidden: [false; 2] });
    }

    /// Forgets the allocations that overlap a range.
    pub fn forget(&mut self, start: u64, size: u64) {
        let end = start.saturating_add(size.max(1));
        while let Some((&old, _)) = self.by_start.range(..end).next_back().filter(|(_, old)| old.padded_end > start) {
            self.by_start.remove(&old);
        }
    }

    /// Frees the allocation that starts here, and returns its size.
    pub fn free(&mut self, start: u64, launch: LaunchNumber, when: String) -> Option<u64> {
        let allocation = self.by_start.get_mut(&start)?;
        allocation.freed.get_or_insert((launch, when));
        allocation.written = None;
        Some(allocation.size)
    }

    /// Takes the written bytes of the live allocations in a range, which an allocation that grows over them keeps.
    fn written_in(&mut self, range: Range<u64>) -> ByteSet {
        let (mut all, earlier) = (ByteSet::default(), self.by_start.range_mut(..range.end).rev());
        for (_, old) in earlier.take_while(|(_, old)| old.end() > range.start).filter(|(_, old)| old.freed.is_none()) {
            match old.written.take() {
                Some(written) => all.append(written),
                None => all.insert(old.start, old.size),
            }
        }
        all
    }

    pub fn apply(&mut self, event: &Event) {
        let Event { address, size, .. } = *event;
        let end = address.saturating_add(size);
        match event.kind {
            EventKind::Allocate(AllocationKind::Device) => {
                let aligned = address.is_multiple_of(DEVICE_GRANULE);
                let padded_end = end.checked_next_multiple_of(DEVICE_GRANULE).filter(|_| aligned).unwrap_or(end);
                let written = self.written_in(address..end);
                self.allocate(address, size, padded_end, Some(written));
            }
            EventKind::Allocate(_) => self.allocate(address, size, end, None),
            // A mapping that loses a part lives on.
            EventKind::Free if self.by_start.get(&address).is_some_and(|whole| (1..whole.size).contains(&size)) => {}
            EventKind::Free => _ = self.free(address, event.launch, format!("before launch {}", event.launch)),
            EventKind::Write | EventKind::MayWrite | EventKind::ExposedSince(_) | EventKind::Copy(_) => {
                self.write(address, size)
            }
            EventKind::Forbid(access) => {
                self.has_forbidden = true;
                self.by_start.entry(address).and_modify(|allocation| allocation.forbidden[access as usize] = true);
            }
            EventKind::Spared | EventKind::Withheld => {}
        }
        if let (EventKind::Allocate(_), Some(made)) = (event.kind, self.by_start.get_mut(&address)) {
            made.since = event.launch;
        }
    }

    /// Notes that a range has been written.
    pub fn write(&mut self, address: u64, size: u64) {
        let end = address.saturating_add(size);
        for (_, allocation) in self.by_start.range_mut(..end).rev().take_while(|(_, found)| found.end() > address) {
            if address <= allocation.start && end >= allocation.end() {
                allocation.written = None;
            } else if let Some(written) = &mut allocation.written {
                written.insert(address, size);
            }
        }
    }

    fn at_or_before(&self, address: u64) -> Option<&Allocation> {
        self.by_start.range(..=address).next_back().map(|(_, allocation)| allocation)
    }

    /// The allocation, live or freed, that has this byte.
    pub fn containing(&self, address: u64) -> Option<&Allocation> {
        self.at_or_before(address).filter(|allocation| address < allocation.end())
    }

    /// Whether a range is known to have had nothing written to it.
    pub fn is_unwritten(&self, launch: LaunchNumber, address: u64, size: u64) -> bool {
        self.containing(address)
            .filter(|found| found.since <= launch)
            .and_then(|found| found.written.as_ref())
            .is_some_and(|set| !set.has_any(address, size))
            && self.before.as_ref().is_none_or(|before| before.is_unwritten(launch, address, size))
    }

    /// False if no byte of a range is known to be unwritten.
    pub fn may_lack_some(&self, address: u64, size: u64) -> bool {
        self.containing(address).and_then(|found| found.written.as_ref()).is_some_and(|set| !set.covers(address, size))
            && self.before.as_ref().is_none_or(|before| before.may_lack_some(address, size))
    }

    /// Whether every load within a range is in bounds, allowed and of written bytes. `pointer` is as for [`Self::judge`].
    #[inline]
    pub fn is_readable(&self, launch: LaunchNumber, address: u64, size: u64, pointer: Option<u64>) -> bool {
        let Some(found) = self.before.as_deref().unwrap_or(self).at_or_before(address) else { return false };
        found.holds(address, size)
            && found.freed.is_none()
            && !found.forbidden[AccessKind::Load as usize]
            && found.written.as_ref().is_none_or(|written| written.covers(address, size))
            && pointer.is_none_or(|pointer| {
                found.holds(pointer, 1) || self.judge(launch, address, size, Some(pointer)).is_none()
            })
    }

    /// What is wrong with an access, if the allocations prove anything. `pointer` is the one that it is an offset from.
    pub fn judge(&self, launch: LaunchNumber, address: u64, size: u64, pointer: Option<u64>) -> Option<(Kind, String)> {
        let here = self.at_or_before(address).filter(|allocation| address < allocation.padded_end);
        let meant = pointer.and_then(|pointer| self.containing(pointer));
        if here.into_iter().chain(meant).any(|allocation| allocation.since > launch) {
            return None;
        }
        let outside = |allocation: &Allocation| Some((Kind::OutOfBounds, allocation.relate(address, size)));
        if let (Some(meant), Some(pointer)) = (meant, pointer)
            && !meant.holds(address, size)
        {
            // A pointer to one allocation's start may be the end of the one before, and one inside it may be biased.
            let is_certain = |here: &Allocation| pointer == meant.start && here.end() != pointer;
            if here.is_none_or(is_certain) {
                return outside(meant);
            }
        }
        let here = here?;
        match &here.freed {
            Some((from, when)) if launch >= *from && address < here.end() => {
                Some((Kind::UseAfterFree, format!("{} that was freed {when}", here.relate(address, size))))
            }
            None if !here.holds(address, size) => outside(here),
            _ => None,
        }
    }

    /// Where an access is, if its allocation's flags forbid it.
    #[inline]
    pub fn forbids(&self, launch: LaunchNumber, kind: AccessKind, address: u64) -> Option<String> {
        if !self.has_forbidden {
            return None;
        }
        let buffer =
            self.containing(address).filter(|found| found.since <= launch && found.forbidden[kind as usize])?;
        if buffer.forbidden == [true; 2] {
            return Some("in the host's ordinary memory, which most GPUs cannot reach".to_owned());
        }
        let allowed = if kind == AccessKind::Store { "read" } else { "write" };
        Some(format!("{} that kernels may only {allowed}", buffer.relate(address, 1)))
    }

    /// Where an address is, if it is among the `bytes` bytes before a live allocation.
    pub fn just_before(&self, address: u64, bytes: u64) -> Option<String> {
        let (_, next) =
            self.by_start.range(address.checked_add(1)?..).next().filter(|(start, _)| **start - address <= bytes)?;
        next.freed.is_none().then(|| next.relate(address, 1))
    }
}
