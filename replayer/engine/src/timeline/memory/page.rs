//! The accesses that one chunk makes to one page of memory, arranged to be looked up by address and moment.

use std::ops::Range;

use gtrace_format::model::{AccessKind, Space, Stamp, Step};
use gtrace_format::stream::{MemoryEvent, Observer, Player};

use super::footprint::Gatherer;
use super::repeats::Repeats;
use super::{Kinds, LaneAccess};
use crate::timeline::{Direction, Moment, Result};

/// The most accesses that one chunk may make to one page.
const MAX_ENTRIES: usize = 1 << 23;
/// Longer accesses are kept apart, so that a lookup among the short ones need not start far before its address.
const SHORT_BYTES: u32 = 64;
const UNKNOWN: u32 = u32::MAX;

/// Which accesses a [`PageLog`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Detail {
    Stores,
    /// In local memory: the stores, and the loads that are not [`Repeats`].
    News,
    All,
}

/// An aligned range of addresses in one space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Page {
    pub space: Space,
    pub start: u64,
}

impl Page {
    /// Local pages are small since every lane has its own.
    fn size(space: Space) -> u64 {
        if space == Space::Local { 1 << 8 } else { 1 << 16 }
    }

    pub fn of(space: Space, address: u64) -> Self {
        Self { space, start: address & !(Self::size(space) - 1) }
    }

    pub fn range(self) -> Range<u64> {
        self.start..self.start.saturating_add(Self::size(self.space))
    }
}

/// What accesses that are looked up together have in common, packed so that it sorts in this order: whether they are
/// long, the lane that owns the memory if it is local, their offset in the page, their size, and their kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AccessKey(u64);

impl AccessKey {
    fn new(long: bool, owner: usize, offset: u32, size: u32, kind: AccessKind) -> Self {
        Self(
            u64::from(long) << 56 | (owner as u64) << 48 | u64::from(offset) << 24 | u64::from(size) << 1 | kind as u64,
        )
    }

    fn offsets(self) -> Range<u32> {
        let offset = (self.0 >> 24) as u32 & 0xff_ffff;
        offset..offset + ((self.0 as u32 & 0xff_ffff) >> 1)
    }

    fn kind(self) -> AccessKind {
        if self.0 & 1 == AccessKind::Load as u64 { AccessKind::Load } else { AccessKind::Store }
    }
}

#[derive(Clone, Copy)]
struct LoggedAccess {
    shape: AccessKey,
    stamp: Stamp,
    /// Counted from the start of the chunk.
    step: u32,
    /// Where its bytes are in `PageLog::bytes` or, if `is_masked`, in `PageLog::masked`; or `UNKNOWN`.
    bytes: u32,
    is_masked: bool,
    op: u16,
    lane: u8,
    atomic: bool,
}

/// One chunk's accesses to one page, cut to the page.
pub(super) struct PageLog {
    page: Page,
    /// The moment of the chunk's first instruction.
    start: Moment,
    /// The size of the longest access that is not kept apart.
    longest_short: u32,
    /// By shape, and then in the order that they were made.
    entries: Vec<LoggedAccess>,
    /// Each shape, and where its entries are.
    shapes: Vec<(AccessKey, Range<u32>)>,
    bytes: Vec<u8>,
    /// The contents of the accesses that have withheld bytes.
    masked: Vec<Option<u8>>,
}

struct PageLogger<'a> {
    log: &'a mut PageLog,
    loads: bool,
    footprint: Option<&'a mut Gatherer>,
    repeats: Option<&'a mut Repeats>,
}

impl Observer for PageLogger<'_> {
    fn watches_memory(&self) -> bool {
        true
    }

    fn wants(&mut self, kind: AccessKind, space: Space, first: u64, last: u64) -> bool {
        if let Some(footprint) = &mut self.footprint {
            footprint.wants(kind, space, first, last);
        }
        let page = self.log.page;
        space == page.space
            && (self.loads || kind == AccessKind::Store)
            && first < page.range().end
            && page.start <= last
    }

    fn memory(&mut self, event: &MemoryEvent) {
        let end = event.address.saturating_add(event.size);
        if event.size == 0
            || !self.wants(event.kind, event.space, event.address, end - 1)
            || self.log.entries.len() > MAX_ENTRIES
            || self.repeats.as_mut().is_some_and(|repeats| repeats.is_repeat(event))
        {
            return;
        }
        let (page, log) = (self.log.page.range(), &mut *self.log);
        let cut = event.address.max(page.start)..end.min(page.end);
        let (offset, size) = ((cut.start - page.start) as u32, (cut.end - cut.start) as u32);
        let owner = if event.space == Space::Local { event.lane } else { 0 };
        let known =
            event.bytes.and_then(|bytes| bytes.get((cut.start - event.address) as usize..)?.get(..size as usize));
        let masked =
            event.withheld.and_then(|bytes| bytes.get((cut.start - event.address) as usize..)?.get(..size as usize));
        log.entries.push(LoggedAccess {
            shape: AccessKey::new(size > SHORT_BYTES, owner, offset, size, event.kind),
            stamp: event.at.stamp,
            step: (event.at.step - log.start.step) as u32,
            bytes: known.map(|_| log.bytes.len()).or(masked.map(|_| log.masked.len())).map_or(UNKNOWN, |at| at as u32),
            is_masked: masked.is_some(),
            op: event.op as u16,
            lane: event.lane as u8,
            atomic: event.atomic.is_some(),
        });
        log.bytes.extend_from_slice(known.unwrap_or_default());
        log.masked.extend_from_slice(masked.unwrap_or_default());
    }
}

/// An access in a [`PageLog`].
#[derive(Clone, Copy)]
pub(super) struct Logged<'a> {
    pub access: LaneAccess,
    /// What it loaded or stored, if the trace knows.
    pub bytes: Option<&'a [u8]>,
    /// In place of `bytes`, contents with `None` for each byte that is withheld.
    masked: Option<&'a [Option<u8>]>,
}

impl Logged<'_> {
    /// Whether it bears on what memory holds. A load of bytes that the trace lacks does not.
    pub fn tells(&self) -> bool {
        self.access.kind == AccessKind::Store || self.bytes.is_some() || self.masked.is_some()
    }

    /// What it shows of the byte at one of its addresses.
    pub fn byte(&self, address: u64) -> Option<u8> {
        let index = (address - self.access.address) as usize;
        self.bytes.map(|bytes| bytes[index]).or_else(|| self.masked?[index])
    }

    /// Whether the byte at one of its addresses is withheld.
    pub fn withholds(&self, address: u64) -> bool {
        self.masked.is_some_and(|bytes| bytes[(address - self.access.address) as usize].is_none())
    }
}

impl PageLog {
    /// Evaluates a chunk from its start, which is at `start`. Loads are left out unless `loads`, and so are `repeats`.
    pub fn new(
        mut player: Player,
        start: Moment,
        page: Page,
        loads: bool,
        repeats: Option<&mut Repeats>,
        footprint: Option<&mut Gatherer>,
    ) -> Result<Self> {
        let mut log = Self {
            page,
            start,
            longest_short: 0,
            entries: Vec::new(),
            shapes: Vec::new(),
            bytes: Vec::new(),
            masked: Vec::new(),
        };
        player.run_to(Step::MAX, &mut PageLogger { log: &mut log, loads, footprint, repeats })?;
        if log.entries.len() > MAX_ENTRIES {
            let (value, limit) = (log.entries.len() as u64, MAX_ENTRIES as u64);
            return Err(gtrace_format::Error::TooLarge { what: "number of accesses in a chunk", value, limit }.into());
        }
        log.entries.sort_by_key(|entry| entry.shape);
        log.entries.shrink_to_fit();
        let mut next = 0;
        for alike in log.entries.chunk_by(|a, b| a.shape == b.shape) {
            log.shapes.push((alike[0].shape, next..next + alike.len() as u32));
            next += alike.len() as u32;
            let size = alike[0].shape.offsets().len() as u32;
            if size <= SHORT_BYTES {
                log.longest_short = log.longest_short.max(size);
            }
        }
        Ok(log)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Roughly how much memory it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.entries[..])
            + size_of_val(&self.shapes[..])
            + self.bytes.capacity()
            + size_of_val(&self.masked[..])
    }

    fn moment(&self, entry: &LoggedAccess) -> Moment {
        Moment { step: self.start.step + u64::from(entry.step), ..self.start }.restamped(entry.stamp)
    }

    /// The shapes that overlap a range of a lane's memory, or of lane 0 if it is not local, and where their entries are.
    fn shapes_in(&self, lane: usize, range: &Range<u64>) -> impl Iterator<Item = &(AccessKey, Range<u32>)> {
        let page = self.page.range();
        let [start, end] =
            [range.start, range.end].map(|address| (address.clamp(page.start, page.end) - page.start) as u32);
        let has_long = self.shapes.last().is_some_and(|(shape, _)| shape.offsets().len() > SHORT_BYTES as usize);
        let short = (false, (start + 1).saturating_sub(self.longest_short));
        std::iter::once(short).chain(has_long.then_some((true, 0))).flat_map(move |(long, lowest)| {
            let [from, to] = [lowest, end].map(|offset| AccessKey::new(long, lane, offset, 0, AccessKind::Load));
            let near = self.shapes[self.shapes.partition_point(|(shape, _)| *shape < from)..].iter();
            near.take_while(move |(shape, _)| *shape < to).filter(move |(shape, _)| shape.offsets().end > start)
        })
    }

    /// Whether it has any access to a range, with `lane` as in a [`Lookup`].
    pub fn touches(&self, lane: usize, range: &Range<u64>) -> bool {
        self.shapes_in(lane, range).next().is_some()
    }

    /// Gives `found` the accesses that a lookup asks for and `accepts` takes: at least its `limit` nearest to each byte.
    pub fn find<'a>(&'a self, lookup: &Lookup, accepts: impl Fn(&Logged) -> bool, mut found: impl FnMut(Logged<'a>)) {
        let page = self.page.range();
        for (shape, entries) in
            self.shapes_in(lookup.lane, &lookup.range).filter(|(shape, _)| lookup.kinds.has(shape.kind()))
        {
            let offsets = shape.offsets();
            let entries = &self.entries[entries.start as usize..entries.end as usize];
            let entries = &entries[..entries.partition_point(|entry| self.moment(entry) < lookup.window.end)];
            let entries = &entries[entries.partition_point(|entry| self.moment(entry) < lookup.window.start)..];
            let logged = |entry: &LoggedAccess| {
                let access = LaneAccess {
                    moment: self.moment(entry),
                    op: entry.op.into(),
                    lane: entry.lane.into(),
                    kind: shape.kind(),
                    address: page.start + u64::from(offsets.start),
                    size: offsets.len() as u64,
                    atomic: entry.atomic,
                };
                let place = entry.bytes as usize..entry.bytes as usize + offsets.len();
                let bytes = (entry.bytes != UNKNOWN && !entry.is_masked).then(|| &self.bytes[place.clone()]);
                let masked = entry.is_masked.then(|| &self.masked[place]);
                Logged { access, bytes, masked }
            };
            let accepted = entries.iter().map(logged).filter(&accepts);
            match lookup.direction {
                Direction::Forward => accepted.take(lookup.limit).for_each(&mut found),
                Direction::Backward => accepted.rev().take(lookup.limit).for_each(&mut found),
            }
        }
    }
}

/// Which accesses of a [`PageLog`] to find.
#[derive(Clone)]
pub(super) struct Lookup {
    /// The lane that owns the memory if it is local; else 0.
    pub lane: usize,
    pub range: Range<u64>,
    pub kinds: Kinds,
    pub window: Range<Moment>,
    pub direction: Direction,
    pub limit: usize,
}
