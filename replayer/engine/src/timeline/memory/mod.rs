//! Memory, asked for by address: what stores, loads and snapshots have shown of it at a moment.
//!
//! `evidence` has the rules. This file finds the accesses that they weigh.

mod evidence;
mod footprint;
mod host;
mod outside;
mod page;
mod races;
mod recall;
mod repeats;
mod steady;
mod writers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gtrace_format::Trace;
use gtrace_format::container::{FrameId, Touched};
use gtrace_format::model::{AccessKind, Launch, LaunchNumber, ProgramId, Space, Step, WarpIndex};
use gtrace_format::stream::Selection;

pub(crate) use footprint::merged;
pub(super) use footprint::{Footprints, Survey};
use footprint::{Gatherer, may_touch};
pub use host::Cause;
pub(super) use host::overlap;
use host::{Era, Host};
pub use outside::{OutsideWrite, Surprise};
use page::{Detail, Logged, Lookup, Page, PageLog};
pub use recall::Recall;
use repeats::Repeats;
pub use writers::LastWriter;

use super::{Cache, ChunkId, Direction, LaneId, Moment, Recorded, Result, Sweep, Timeline, Visit};

/// A chunk of this many warp instructions has loops as a rule, so bounding its addresses is quicker than evaluating them.
const LONG_CHUNK: u64 = 1024;

/// Whose memory an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// Everyone's.
    Global,
    /// That of the block with this number in a launch, and of the other blocks of the cluster that it starts.
    Shared(LaunchNumber, u64),
    /// A lane's.
    Local(LaneId),
}

impl Owner {
    /// Who owns a space as a lane sees it. Parameters have no owner, and generic addresses must be resolved first.
    pub fn of(space: Space, launch: &Launch, lane: LaneId) -> Option<Self> {
        match space {
            Space::Global => Some(Self::Global),
            Space::Shared => Some(Self::Shared(launch.number, launch.cluster_of(launch.block_of(lane.warp.index)))),
            Space::Local => Some(Self::Local(lane)),
            Space::Parameter | Space::Generic => None,
        }
    }

    fn space(self) -> Space {
        match self {
            Self::Global => Space::Global,
            Self::Shared(..) => Space::Shared,
            Self::Local(_) => Space::Local,
        }
    }

    fn lane(self) -> usize {
        if let Self::Local(lane) = self { lane.lane } else { 0 }
    }
}

/// One byte of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Byte {
    /// It holds this.
    Known(u8),
    /// It is local or shared, and nothing has been stored to it yet.
    Unassigned,
    /// The recorder withheld it.
    Withheld,
    /// The trace does not know.
    Unavailable,
}

/// Which accesses matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinds {
    /// Loads.
    Loads,
    /// Stores.
    Stores,
    /// Both.
    Any,
}

impl Kinds {
    fn has(self, kind: AccessKind) -> bool {
        self != if kind == AccessKind::Load { Self::Stores } else { Self::Loads }
    }
}

/// One lane's load or store. One that crosses a 64 KB boundary, or 256 bytes in local memory, comes in parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneAccess {
    /// The moment just before its instruction.
    pub moment: Moment,
    /// The index of the step of that instruction that makes it.
    pub op: usize,
    /// The lane.
    pub lane: usize,
    /// Load or store.
    pub kind: AccessKind,
    /// The first byte.
    pub address: u64,
    /// The length.
    pub size: u64,
    /// Whether it is atomic or volatile.
    pub atomic: bool,
}

impl LaneAccess {
    /// Who makes it.
    pub fn by(&self) -> LaneId {
        self.moment.warp.lane(self.lane)
    }

    /// The bytes that it touches.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    fn order(&self) -> (Moment, usize, usize) {
        (self.moment, self.op, self.lane)
    }
}

/// What the timeline keeps in order to answer for memory.
pub(super) struct Memory {
    host: Host,
    /// The rows of the trace's snapshots that are of shared memory.
    shared_snapshots: Vec<usize>,
    /// The footprint of each frame, once all its chunks have been surveyed, for each [`Survey`].
    learnt: Vec<[OnceLock<Touched>; 3]>,
    /// For each program, what it takes to evaluate the addresses of stores, and of all accesses.
    addresses: BTreeMap<ProgramId, [OnceLock<Arc<Selection>>; 2]>,
    logs: Cache<(ChunkId, Page, Detail), PageLog>,
    /// By page, and the start of a launch.
    steady: Cache<(Page, Moment), steady::Steady>,
}

impl Memory {
    pub fn new(trace: &Trace, recorded: &BTreeMap<LaunchNumber, Recorded>) -> Self {
        Self {
            host: Host::new(trace, recorded),
            shared_snapshots: (0..trace.snapshots.len())
                .filter(|row| trace.snapshots[*row].space == Space::Shared)
                .collect(),
            learnt: vec![Default::default(); trace.frames.len()],
            addresses: trace.programs.keys().map(|program| (*program, Default::default())).collect(),
            logs: Cache::new(192),
            steady: Cache::new(32),
        }
    }
}

/// An access, and what it shows of one byte. Only a store may show nothing.
#[derive(Clone, Copy)]
struct ByteEvidence {
    access: LaneAccess,
    value: Option<u8>,
    is_withheld: bool,
}

/// For each byte of a range, the nearest access found so far and what it shows.
struct Nearest {
    start: u64,
    direction: Direction,
    bytes: Vec<Option<ByteEvidence>>,
}

impl Nearest {
    fn new(range: &Range<u64>, direction: Direction) -> Self {
        Self { start: range.start, direction, bytes: vec![None; (range.end - range.start) as usize] }
    }

    /// Starts again with another range.
    fn reset(&mut self, range: &Range<u64>) {
        self.start = range.start;
        self.bytes.clear();
        self.bytes.resize((range.end - range.start) as usize, None);
    }

    /// Takes the accesses of a log that are nearer than those found so far.
    fn search(&mut self, log: &PageLog, lookup: &Lookup) {
        log.find(lookup, |logged| logged.tells(), |logged| self.offer(logged));
    }

    fn offer(&mut self, logged: Logged) {
        let access = logged.access;
        let end = access.range().end.min(self.start + self.bytes.len() as u64);
        for address in access.address.max(self.start)..end {
            let held = &mut self.bytes[(address - self.start) as usize];
            if held.is_none_or(|held| self.direction.order(&access.order(), &held.access.order()).is_lt()) {
                *held =
                    Some(ByteEvidence { access, value: logged.byte(address), is_withheld: logged.withholds(address) });
            }
        }
    }

    /// The moment of the furthest of them, once every byte has one.
    fn reach(&self) -> Option<Moment> {
        let furthest = |a: Moment, b: Moment| if self.direction == Direction::Forward { a.max(b) } else { a.min(b) };
        let first = self.bytes.first()?.as_ref()?.access.moment;
        self.bytes.iter().try_fold(first, |reach, byte| Some(furthest(reach, byte.as_ref()?.access.moment)))
    }
}

impl Timeline {
    /// The warps that can reach an owner's memory; `None` for all.
    fn warps_with(&self, owner: Owner) -> Option<(LaunchNumber, Range<WarpIndex>)> {
        match owner {
            Owner::Global => None,
            Owner::Local(LaneId { warp, .. }) => Some((warp.launch, warp.index.alone())),
            Owner::Shared(launch, block) => {
                let known = self.trace.launches.get(&launch);
                Some((launch, known.map(|known| known.warps_of(known.cluster_span(block))).unwrap_or_default()))
            }
        }
    }

    /// Makes global memory stale where the streams of a launch resume after a gap. Their last chunks are all that
    /// the frame has.
    pub(super) fn mark_gaps(&mut self) -> Result<()> {
        for (frame, summary) in self.trace.frame_ids().zip(&self.trace.clone().frames) {
            let launch = summary.launch;
            // A process has events of its own for this.
            let is_kernel = !self.recorded[&launch].launch.native;
            let may_have_died = is_kernel && summary.warp_instructions == 0 && !self.is_complete(launch);
            for index in summary.warps.iter().filter(|_| may_have_died).cloned().flat_map(WarpIndex::each) {
                if self.stream(super::WarpId { launch, index })?.gap()?.is_some() {
                    self.memory.host.forget_all(self.spans[frame.index()].start, Cause::IncompleteLaunch(launch));
                    break;
                }
            }
        }
        Ok(())
    }

    /// The moments in a window at which the host's unrecorded code wrote to a range, with how it did, earliest first.
    pub(super) fn host_marks(
        &self,
        range: &Range<u64>,
        window: &Range<Moment>,
    ) -> impl DoubleEndedIterator<Item = (Moment, Cause)> {
        self.memory.host.host_writes(range, window)
    }

    fn is_complete(&self, launch: LaunchNumber) -> bool {
        self.trace.launch_ends.get(&launch).is_some_and(|end| end.complete)
    }

    fn is_native(&self, launch: LaunchNumber) -> bool {
        self.recorded.get(&launch).is_some_and(|recorded| recorded.launch.native)
    }

    /// A chunk's accesses to a page that bear on what it holds, unless it is known to make none of these kinds to `range`.
    fn page_log(
        &self,
        visit: &Visit,
        place: (Owner, Page),
        range: &Range<u64>,
        kinds: Kinds,
    ) -> Result<Option<Arc<PageLog>>> {
        let loads = if place.1.space == Space::Local { Detail::News } else { Detail::All };
        self.page_log_with(visit, place, range, kinds, loads)
    }

    /// The same, where `loads` says which of the loads are needed if any are.
    fn page_log_with(
        &self,
        visit: &Visit,
        (owner, page): (Owner, Page),
        range: &Range<u64>,
        kinds: Kinds,
        loads: Detail,
    ) -> Result<Option<Arc<PageLog>>> {
        if page.space == Space::Shared
            && Owner::of(page.space, visit.launch(), visit.start().warp.lane(0)) != Some(owner)
        {
            return Ok(None);
        }
        // A native thread's stores are never asked for without its loads for long.
        let (id, native) = (visit.id, visit.launch().native);
        let detail = if kinds != Kinds::Stores || native { loads } else { Detail::Stores };
        let (loads, logs) = (detail != Detail::Stores, &self.memory.logs);
        let (footprints, global) = (&visit.frame.footprints, page.space == Space::Global);
        let spared = || {
            global
                && footprints
                    .iter()
                    .flat_map(|known| known.get(id.index))
                    .any(|touched| !may_touch(touched, kinds, range))
        };
        if spared() {
            return Ok(None);
        }
        let lacks = |survey: Survey| footprints[survey as usize].get(id.index).is_none();
        let unexplored = global && lacks(Survey::Stores) && lacks(Survey::Accesses);
        // Evidence must not depend on what is in the cache, so no other log stands in for one that has loads.
        let fitting: &[Detail] = if loads { &[detail] } else { &[Detail::All, Detail::News, Detail::Stores] };
        if !unexplored && let Some(log) = fitting.iter().find_map(|detail| logs.get((id, page, *detail))) {
            return Ok(Some(log));
        }
        let chunk = visit.chunk()?;
        let learn = |survey: Survey, gathered| {
            if let Some(whole) = footprints[survey as usize].learn(id.index, gathered) {
                self.memory.learnt[id.frame.index()][survey as usize].get_or_init(|| whole);
            }
        };
        let has_long_chunks =
            self.trace.summary(id.frame).warp_instructions >= LONG_CHUNK * visit.frame.chunks.headers.len() as u64;
        if global && !native && has_long_chunks && lacks(Survey::Bounds) {
            let player = visit.restricted(chunk.clone(), self.addresses(visit, loads))?;
            learn(Survey::Bounds, Gatherer::bounding(&player));
            visit.recycle(player);
            if spared() {
                return Ok(None);
            }
        }
        let survey = if loads { Survey::Accesses } else { Survey::Stores };
        let mut gathered = lacks(survey).then(|| Gatherer::new(loads));
        // A kernel's addresses take a fraction of the work of its values, and most chunks are elsewhere.
        if let Some(mut gathered) = gathered.take_if(|_| global && !native) {
            let mut player = visit.restricted(chunk.clone(), self.addresses(visit, loads))?;
            player.run_to(Step::MAX, &mut gathered)?;
            visit.recycle(player);
            learn(survey, gathered);
            if spared() {
                return Ok(None);
            }
        }
        let mut repeats = (detail == Detail::News).then(|| Repeats::new(page));
        let player = || self.opening(id, chunk.clone());
        let mut log = PageLog::new(player()?, visit.start(), page, loads, repeats.as_mut(), gathered.as_mut())?;
        if repeats.is_some_and(|repeats| repeats.is_contradicted) {
            log = PageLog::new(player()?, visit.start(), page, loads, None, None)?;
        }
        if let Some(gathered) = gathered {
            learn(survey, gathered);
            if log.is_empty() && global {
                return Ok(None);
            }
        }
        let bytes = log.footprint();
        Ok(Some(logs.insert((id, page, detail), log, bytes)))
    }

    /// What the addresses of the stores of a chunk's program depend on, and with `loads` those of its loads.
    fn addresses(&self, visit: &Visit, loads: bool) -> &Arc<Selection> {
        let kinds = &[AccessKind::Store, AccessKind::Load][..1 + usize::from(loads)];
        let known = &self.memory.addresses[&visit.launch().program.unwrap_or_default()][usize::from(loads)];
        known.get_or_init(|| Arc::new(Selection::new(visit.program(), [], kinds)))
    }

    /// Whether a frame may have accesses of these kinds to some memory.
    fn frame_may_touch(&self, frame: FrameId, owner: Owner, range: &Range<u64>, kinds: Kinds) -> bool {
        let learnt = self.memory.learnt[frame.index()].iter().flat_map(OnceLock::get);
        owner != Owner::Global
            || self.trace.summary(frame).touched.iter().chain(learnt).all(|touched| may_touch(touched, kinds, range))
    }

    /// The nearest access in a window to each byte of a range within one page.
    fn nearest_accesses(
        &self,
        owner: Owner,
        range: &Range<u64>,
        window: Range<Moment>,
        direction: Direction,
        kinds: Kinds,
    ) -> Result<Nearest> {
        let (mut nearest, page) = (Nearest::new(range, direction), Page::of(owner.space(), range.start));
        let wants = |frame: FrameId| self.frame_may_touch(frame, owner, range, kinds);
        let lookup =
            Lookup { lane: owner.lane(), range: range.clone(), kinds, window: window.clone(), direction, limit: 1 };
        self.sweep(
            &Sweep { window, direction, warps: self.warps_with(owner), wants: &wants },
            |visit| self.page_log(visit, (owner, page), range, kinds),
            |log| {
                nearest.search(&*log?, &lookup);
                nearest.reach()
            },
        )?;
        Ok(nearest)
    }

    /// The nearest access in a window to one byte that `accepts` takes, and its bytes if the trace has them.
    fn first_logged(
        &self,
        (owner, address): (Owner, u64),
        kinds: Kinds,
        (window, direction): (Range<Moment>, Direction),
        accepts: impl Fn(&Logged) -> bool + Sync,
    ) -> Result<Option<(LaneAccess, Option<Vec<u8>>)>> {
        let (range, page) = (address..address.saturating_add(1), Page::of(owner.space(), address));
        let wants = |frame: FrameId| self.frame_may_touch(frame, owner, &range, kinds);
        let lookup =
            Lookup { lane: owner.lane(), range: range.clone(), kinds, window: window.clone(), direction, limit: 1 };
        let mut nearest = None::<(LaneAccess, Option<Vec<u8>>)>;
        self.sweep(
            &Sweep { window, direction, warps: self.warps_with(owner), wants: &wants },
            |visit| self.page_log(visit, (owner, page), &range, kinds),
            |log| {
                log?.find(&lookup, &accepts, |Logged { access, bytes, .. }| {
                    if nearest.as_ref().is_none_or(|(held, _)| direction.order(&access.order(), &held.order()).is_lt())
                    {
                        nearest = Some((access, bytes.map(<[u8]>::to_vec)));
                    }
                });
                nearest.as_ref().map(|(access, _)| access.moment)
            },
        )?;
        Ok(nearest)
    }

    /// The nearest store in a window to one byte that `accepts` takes.
    fn first_store(
        &self,
        byte: (Owner, u64),
        window: Range<Moment>,
        direction: Direction,
        accepts: impl Fn(&Logged) -> bool + Sync,
    ) -> Result<Option<LaneAccess>> {
        Ok(self.first_logged(byte, Kinds::Stores, (window, direction), accepts)?.map(|(access, _)| access))
    }

    /// What an access loaded or stored, if the trace knows.
    fn bytes_of(&self, owner: Owner, access: &LaneAccess) -> Result<Option<Vec<u8>>> {
        let kinds = if access.kind == AccessKind::Load { Kinds::Loads } else { Kinds::Stores };
        let when = (access.moment..access.moment.after(), Direction::Forward);
        let found = self.first_logged((owner, access.address), kinds, when, |logged| logged.access == *access)?;
        Ok(found.and_then(|(_, bytes)| bytes))
    }

    /// The era of the first bytes of a range.
    fn era(&self, owner: Owner, mut range: Range<u64>, now: Moment, snapshots: bool) -> Result<Era<'_>> {
        let Some((launch, warps)) = self.warps_with(owner) else {
            return Ok(self.memory.host.era(&self.trace, range, now, snapshots));
        };
        let (mut opening, mut window) = (Err(Cause::NeverWritten), Moment::ALL);
        let incomplete = Err(Cause::IncompleteLaunch(launch));
        for index in WarpIndex::each(warps).filter(|_| !self.is_complete(launch)) {
            let stream = match self.stream(super::WarpId { launch, index }) {
                Err(super::Error::NoSuchWarp(_)) if !self.trace.recording.sliced => continue,
                Err(super::Error::NoSuchWarp(_)) => {
                    opening = incomplete;
                    continue;
                }
                stream => stream?,
            };
            // What was known before the end of a stretch that the trace lacks is stale after it.
            let late_start = Some(stream.start()?).filter(|start| start.step > Step::START);
            for resumed in late_start.into_iter().chain(stream.gap()?.and(Some(stream.end()?))) {
                if resumed <= now {
                    (window.start, opening) = (window.start.max(resumed), incomplete);
                } else {
                    window.end = window.end.min(resumed);
                }
            }
            opening = if late_start.is_some() { incomplete } else { opening };
        }
        let shared = self.memory.shared_snapshots.iter().map(|row| &self.trace.snapshots[*row]);
        let shared = shared.filter(|taken| (taken.launch, taken.space) == (launch, owner.space()));
        for snapshot in shared.filter(|_| snapshots && opening == Err(Cause::NeverWritten)).collect::<Vec<_>>() {
            match range.start.checked_sub(snapshot.address) {
                None => range.end = range.end.min(snapshot.address),
                Some(skipped) if skipped < snapshot.bytes.len() as u64 => {
                    range.end = range.end.min(snapshot.address.saturating_add(snapshot.bytes.len() as u64));
                    opening = Ok(&snapshot.bytes[skipped as usize..]);
                }
                Some(_) => {}
            }
        }
        Ok(Era { range, window, opening, closing: None, is_exposed: false })
    }

    /// The `limit` nearest accesses to a range in a window, nearest first, with any that share the last one's moment.
    pub fn accesses(
        &self,
        (owner, range): (Owner, &Range<u64>),
        kinds: Kinds,
        window: Range<Moment>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<LaneAccess>> {
        let wants = |frame: FrameId| self.frame_may_touch(frame, owner, range, kinds);
        let sweep = Sweep { window, direction, warps: self.warps_with(owner), wants: &wants };
        self.nearest(
            &sweep,
            limit,
            |access: &LaneAccess| access.moment,
            |visit| {
                let (mut found, mut address) = (Vec::new(), range.start);
                while address < range.end {
                    let page = Page::of(owner.space(), address);
                    let range = address..range.end.min(page.range().end);
                    address = range.end;
                    if let Some(log) = self.page_log_with(visit, (owner, page), &range, kinds, Detail::All)? {
                        // All the lanes of the last instruction must be there.
                        let (window, limit) = (visit.window.clone(), limit + usize::from(visit.launch().width) - 1);
                        let lookup = Lookup { lane: owner.lane(), range, kinds, window, direction, limit };
                        log.find(&lookup, |_| true, |logged| found.push(logged.access));
                    }
                }
                found.sort_by(|a, b| direction.order(&a.order(), &b.order()));
                Ok(found)
            },
        )
    }
}
