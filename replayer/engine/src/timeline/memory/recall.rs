//! Reads memory at many moments of a short stretch of time, as conditions and watchpoints do, without a search for each.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use gtrace_format::container::FrameId;
use gtrace_format::model::AccessKind;
use rustc_hash::FxHashMap;

use super::evidence::{Evidence, Judge, Need};
use super::host::Era;
use super::page::{Lookup, Page, PageLog};
use super::steady::Steady;
use super::{Byte, ByteEvidence, Kinds, Nearest, Owner};
use crate::timeline::{Direction, LaneId, Moment, Result, Sweep, Timeline};

/// The most pages, and the most values, that are kept before all are dropped.
const MAX_PAGES: usize = 64;
const MAX_VALUES: usize = 1 << 12;

/// A page that only recorded instructions change during the window.
struct Quiet {
    /// For global memory, its bytes that never change.
    steady: Option<Arc<Steady>>,
    /// The logs of all the chunks that touch it during the window, once a read has needed them.
    logs: Option<Vec<Arc<PageLog>>>,
    sealed: Option<Sealed>,
}

/// A page of local memory that only recorded stores write, so that loads need not be weighed.
struct Sealed {
    /// The logs of the stores during the window.
    logs: Vec<Arc<PageLog>>,
    /// What stores had left when the window opened, by owner and range.
    opening: FxHashMap<(Owner, Range<u64>), Box<[Byte]>>,
    stored: Nearest,
}

impl Sealed {
    fn new(logs: Vec<Arc<PageLog>>) -> Self {
        Self { logs, opening: FxHashMap::default(), stored: Nearest::new(&(0..0), Direction::Backward) }
    }

    /// Fills `out` with what stores have left by the end of `past`, which starts with the window. It says whether they
    /// give every byte.
    fn read(
        &mut self,
        timeline: &Timeline,
        (owner, range): (Owner, &Range<u64>),
        past: Range<Moment>,
        out: &mut [Byte],
    ) -> Result<bool> {
        let (lane, opened, direction) = (owner.lane(), past.start, Direction::Backward);
        let lookup = Lookup { lane, range: range.clone(), kinds: Kinds::Stores, window: past, direction, limit: 1 };
        self.stored.reset(range);
        self.logs.iter().for_each(|log| self.stored.search(log, &lookup));
        if self.stored.bytes.iter().any(Option::is_none) {
            match self.opening.entry((owner, range.clone())) {
                Entry::Occupied(known) => out.copy_from_slice(known.get()),
                Entry::Vacant(room) => {
                    timeline.read_stored(owner, range.start, opened, out)?;
                    room.insert((&*out).into());
                }
            }
        }
        for (byte, store) in out.iter_mut().zip(&self.stored.bytes) {
            *byte = store.map_or(*byte, |store| store.value.map_or(Byte::Unavailable, Byte::Known));
        }
        Ok(!out.contains(&Byte::Unavailable))
    }
}

/// The evidence on some bytes that lies outside the window. Each side is looked for when a read needs it.
struct Beyond<'t> {
    era: Era<'t>,
    past: Option<Vec<[Option<ByteEvidence>; 2]>>,
    future: Option<Vec<Option<ByteEvidence>>>,
}

/// Answers as [`Timeline::read`] does, and quickly for moments in its window.
pub struct Recall<'t> {
    timeline: &'t Timeline,
    window: Range<Moment>,
    /// `None` for a page that the host has a hand in, or that goes stale in the window.
    pages: FxHashMap<(Owner, Page), Option<Quiet>>,
    /// By owner, address and length.
    beyond: FxHashMap<(Owner, u64, usize), Beyond<'t>>,
    /// Room for the indices of the logs that touch the bytes of a read.
    touching: Vec<usize>,
    /// Room for the last store, the last access and the next access within the window.
    nearest: [Nearest; 3],
    /// The last read, which the next lane often repeats, and its bytes.
    last: (Option<(Owner, u64, Moment)>, Vec<Byte>),
}

impl Timeline {
    fn quiet(&self, owner: Owner, page: Page, window: &Range<Moment>) -> Result<Option<Quiet>> {
        Ok(match owner {
            Owner::Global if !self.memory.host.is_quiet(&page.range(), window) => None,
            Owner::Global => Some(Quiet { steady: Some(self.steady(page, window)?), logs: None, sealed: None }),
            _ if self.era(owner, page.range(), window.start, false)?.window.end <= window.end => None,
            Owner::Local(lane) if self.has_sealed_locals(lane.warp.launch) => Some(Quiet {
                steady: None,
                logs: None,
                sealed: Some(Sealed::new(self.logs(owner, page, window, Kinds::Stores)?)),
            }),
            _ => Some(Quiet { steady: None, logs: None, sealed: None }),
        })
    }

    /// Fills `out` with what the last stores before `now` left in some local memory of one page.
    fn read_stored(&self, owner: Owner, address: u64, now: Moment, out: &mut [Byte]) -> Result<()> {
        let range = address..address + out.len() as u64;
        let past = self.era(owner, range.clone(), now, false)?.window.start..now;
        let stored = self.nearest_accesses(owner, &range, past, Direction::Backward, Kinds::Stores)?;
        for (byte, store) in out.iter_mut().zip(stored.bytes) {
            *byte = store.and_then(|store| store.value).map_or(Byte::Unavailable, Byte::Known);
        }
        Ok(())
    }

    fn logs(&self, owner: Owner, page: Page, window: &Range<Moment>, kinds: Kinds) -> Result<Vec<Arc<PageLog>>> {
        let (range, mut logs) = (page.range(), Vec::new());
        let wants = |frame: FrameId| self.frame_may_touch(frame, owner, &range, kinds);
        let warps = self.warps_with(owner);
        self.sweep(
            &Sweep { window: window.clone(), direction: Direction::Forward, warps, wants: &wants },
            |visit| self.page_log(visit, (owner, page), &range, kinds),
            |log| {
                logs.extend(log.filter(|log| !log.is_empty()));
                None
            },
        )?;
        Ok(logs)
    }
}

/// The value of a byte, if a store in the window left it and the accesses on both sides of the moment bear that out.
fn undisputed(Evidence { stored, last, next }: Evidence) -> Option<u8> {
    let (value, next) = (stored?.value?, next?);
    (last?.value == Some(value) && (next.access.kind == AccessKind::Store || next.value == Some(value)))
        .then_some(value)
}

impl<'t> Recall<'t> {
    /// Reads nothing yet.
    pub fn new(timeline: &'t Timeline, window: Range<Moment>) -> Self {
        let directions = [Direction::Backward, Direction::Backward, Direction::Forward];
        Self {
            timeline,
            window,
            pages: FxHashMap::default(),
            beyond: FxHashMap::default(),
            touching: Vec::new(),
            nearest: directions.map(|direction| Nearest::new(&(0..0), direction)),
            last: (None, Vec::new()),
        }
    }

    /// Fills `out` with what memory holds from `address` on, just before the instruction at `now`.
    pub fn read(&mut self, owner: Owner, address: u64, now: Moment, out: &mut [Byte]) -> Result<()> {
        if self.last.0 != Some((owner, address, now)) || self.last.1.len() != out.len() {
            if !self.look_up(owner, address, now, out)? {
                self.timeline.read(owner, address, now, out)?;
            }
            self.last.0 = Some((owner, address, now));
            (*out).clone_into(&mut self.last.1);
        }
        out.copy_from_slice(&self.last.1);
        Ok(())
    }

    /// Fills `out`, unless the read takes a search of the timeline. It says whether it did.
    fn look_up(&mut self, owner: Owner, address: u64, now: Moment, out: &mut [Byte]) -> Result<bool> {
        let (timeline, window) = (self.timeline, &self.window);
        let (page, range) = (Page::of(owner.space(), address), address..address.saturating_add(out.len() as u64));
        if range.end > page.range().end || range.clone().count() != out.len() || now < window.start || now > window.end
        {
            return Ok(false);
        }
        // The lanes of a warp share the logs of their local memory.
        let key = (if let Owner::Local(lane) = owner { Owner::Local(LaneId { lane: 0, ..lane }) } else { owner }, page);
        if self.pages.len() >= MAX_PAGES && !self.pages.contains_key(&key) {
            self.pages.clear();
        }
        let quiet = match self.pages.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(room) => room.insert(timeline.quiet(owner, page, window)?),
        };
        let Some(Quiet { steady, logs, sealed }) = quiet else { return Ok(false) };
        if steady.as_ref().is_some_and(|steady| steady.read((address - page.start) as usize, out)) {
            return Ok(true);
        }
        if let Some(sealed) = sealed
            && sealed.read(timeline, (owner, &range), window.start..now, out)?
        {
            return Ok(true);
        }
        let logs = match logs {
            Some(logs) => logs,
            None => logs.insert(timeline.logs(owner, page, window, Kinds::Any)?),
        };
        self.touching.clear();
        self.touching.extend((0..logs.len()).filter(|index| logs[*index].touches(owner.lane(), &range)));
        let search = |nearest: &mut Nearest, kinds, window| {
            nearest.reset(&range);
            let (lane, range, direction) = (owner.lane(), range.clone(), nearest.direction);
            let lookup = Lookup { lane, range, kinds, window, direction, limit: 1 };
            self.touching.iter().for_each(|index| nearest.search(&logs[*index], &lookup));
        };
        let [stored, last, next] = &mut self.nearest;
        search(last, Kinds::Any, window.start..now);
        search(next, Kinds::Any, now..window.end);
        if last.bytes.iter().flatten().any(|last| last.access.kind == AccessKind::Load) {
            search(stored, Kinds::Stores, window.start..now);
        } else {
            stored.bytes.clone_from(&last.bytes);
        }
        let [stored, last, next] = self.nearest.each_ref().map(|nearest| &nearest.bytes);
        let within = |index: usize| Evidence { stored: stored[index], last: last[index], next: next[index] };
        let mut bytes = out.iter_mut().enumerate();
        if bytes.all(|(index, byte)| undisputed(within(index)).map(|value| *byte = Byte::Known(value)).is_some()) {
            return Ok(true);
        }

        if self.beyond.len() >= MAX_VALUES {
            self.beyond.clear();
        }
        let Beyond { era, past, future } = match self.beyond.entry((owner, address, out.len())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(room) => {
                steady.iter().try_for_each(|steady| timeline.note_slow_read(steady, page, now))?;
                room.insert(Beyond { era: timeline.era(owner, range.clone(), now, true)?, past: None, future: None })
            }
        };
        if era.range != range {
            return Ok(false);
        }
        let lacks_past = |index: usize| {
            stored[index].is_none() && last[index].is_none_or(|last| timeline.needs_store(&last, Need::Value))
        };
        if past.is_none() && (0..out.len()).any(lacks_past) {
            *past = Some(timeline.past(owner, era, window.start, Need::Value)?);
        }
        if future.is_none() && next.iter().any(Option::is_none) {
            *future = Some(timeline.future(owner, era, window.end)?);
        }
        let mut judge = Judge::new(timeline, owner, era, now, Need::Value);
        for (index, byte) in out.iter_mut().enumerate() {
            let [earlier_store, earlier] = past.as_ref().map_or([None; 2], |past| past[index]);
            let later = future.as_ref().and_then(|future| future[index]);
            let Evidence { stored, last, next } = within(index);
            let evidence = Evidence { stored: stored.or(earlier_store), last: last.or(earlier), next: next.or(later) };
            *byte = judge.verdict(index, evidence)?.byte;
        }
        Ok(true)
    }
}
