//! Who last wrote some memory: a recorded store, or something that the trace only knows of.

use std::ops::Range;

use gtrace_format::container::FrameId;

use super::evidence::Need;
use super::host::{Era, overlap};
use super::races::{Explanation, Observation};
use super::{Byte, Cause, Kinds, LaneAccess, Owner};
use crate::timeline::{Direction, Moment, Result, Timeline};

/// The most bytes of one range whose writer is held against the evidence.
const MAX_WEIGHED_BYTES: u64 = 1 << 16;
/// How many warp instructions that may load some global memory are searched for a value that came and went.
const MAX_SEARCHED_INSTRUCTIONS: u64 = 8_000_000;

/// What last wrote some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastWriter {
    /// A recorded store.
    Store(LaneAccess),
    /// None that the trace holds.
    Unknown(Cause),
    /// The running warp's load raced, and did not find what the last store, if there is one, left.
    Raced(Option<LaneAccess>),
}

impl Timeline {
    /// The latest writer of some global memory that is not a recorded instruction, and what a snapshot shows that it
    /// left there. It evaluates nothing.
    pub fn left_by_host(&self, range: Range<u64>, now: Moment) -> Option<(Cause, &[u8])> {
        let era = self.memory.host.era(&self.trace, range.clone(), now, false);
        let first = self.memory.host.era(&self.trace, era.range, era.window.start, true);
        Some((era.opening.err()?, first.opening.ok().filter(|_| first.range == range)?))
    }

    /// The last store before an era of global memory, if the era starts only because the host could have written unseen
    /// and the bytes show that it did not.
    fn surviving_store(&self, era: &Era, now: Moment) -> Result<Option<LaneAccess>> {
        if !era.opening.is_err_and(Cause::is_mere_chance) {
            return Ok(None);
        }
        let earlier = Moment::MIN..era.window.start;
        let stores = self.accesses((Owner::Global, &era.range), Kinds::Stores, earlier, Direction::Backward, 1)?;
        let Some(store) = stores.first().filter(|store| !self.memory.host.is_written(&era.range, store.moment..now))
        else {
            return Ok(None);
        };
        Ok(self.holds_the_same(&era.range, now, (era.range.start, store.moment.after()))?.then_some(*store))
    }

    /// Whether a range of global memory is known to hold what was at some address at another moment.
    pub(crate) fn holds_the_same(&self, range: &Range<u64>, now: Moment, other: (u64, Moment)) -> Result<bool> {
        let [left, found] = self.both(range, now, other)?;
        Ok(left == found && !found.contains(&Byte::Unavailable))
    }

    /// What was at some address at another moment, and what a range of global memory holds now.
    fn both(&self, range: &Range<u64>, now: Moment, (address, then): (u64, Moment)) -> Result<[Vec<Byte>; 2]> {
        let size = (range.end - range.start) as usize;
        let (mut left, mut found) = (vec![Byte::Unavailable; size], vec![Byte::Unavailable; size]);
        self.read(Owner::Global, address, then, &mut left)?;
        self.read(Owner::Global, range.start, now, &mut found)?;
        Ok([left, found])
    }

    /// For global memory whose writer is a [`Cause::Copy`], where and when that found it, if the bytes bear that out.
    pub fn copied_from(&self, range: &Range<u64>, now: Moment) -> Result<Option<(u64, Moment)>> {
        let Some(source) = self.memory.host.source(range, now) else { return Ok(None) };
        let from = (source.range.start, source.moment);
        let [left, found] = self.both(range, now, from)?;
        let is_known = |byte: &Byte| *byte != Byte::Unavailable;
        let agrees = |(left, found): (&Byte, &Byte)| {
            if is_known(left) && is_known(found) { left == found } else { source.is_certain }
        };
        Ok(left.iter().zip(&found).all(agrees).then_some(from))
    }

    /// What last wrote an era's memory, if no recorded store did. A copy outlasts a runtime's mere chance to write.
    fn cause_of(&self, owner: Owner, era: &Era, now: Moment) -> Result<Cause> {
        let cause = era.opening.err().unwrap_or(Cause::BeforeRecording);
        let may_be_copy = cause == Cause::Exposed && owner == Owner::Global && self.trace.has_host();
        let is_short = era.range.end - era.range.start <= MAX_WEIGHED_BYTES;
        let source = if may_be_copy && is_short { self.copied_from(&era.range, now)? } else { None };
        Ok(source.map_or(cause, |(from, _)| Cause::Copy(Some(from.wrapping_sub(era.range.start)))))
    }

    /// What last wrote any byte of a range before the instruction at `now`.
    pub fn last_writer(&self, owner: Owner, range: Range<u64>, now: Moment) -> Result<LastWriter> {
        let (mut address, mut latest) = (range.start, (Moment::MIN, LastWriter::Unknown(Cause::NeverWritten)));
        while address < range.end {
            let era = self.era(owner, address..range.end, now, false)?;
            let stores =
                self.accesses((owner, &era.range), Kinds::Stores, era.window.start..now, Direction::Backward, 1)?;
            let store = match stores.first() {
                None if owner == Owner::Global => self.surviving_store(&era, now)?,
                store => store.copied(),
            };
            let found = match store {
                Some(store) => (store.moment.after(), LastWriter::Store(store)),
                None => (era.window.start, LastWriter::Unknown(self.cause_of(owner, &era, now)?)),
            };
            latest = if found.0 >= latest.0 { found } else { latest };
            address = era.range.end;
        }
        let weighed = range.start..range.end.min(range.start.saturating_add(MAX_WEIGHED_BYTES));
        self.weigh_writer(owner, &weighed, latest, now)
    }

    /// Holds the last listed writer of a range, which was done at `since`, against the loads and snapshots up to `now`.
    fn weigh_writer(
        &self,
        owner: Owner,
        range: &Range<u64>,
        (since, listed): (Moment, LastWriter),
        now: Moment,
    ) -> Result<LastWriter> {
        let (mut shown, size) = (None, range.end.saturating_sub(range.start));
        // An outside writer of any byte outweighs a race on another.
        self.judge((owner, range.start, size), now, Need::Writer, |verdict| {
            let is_superseded = |writer: &LastWriter| match (writer, listed) {
                (LastWriter::Store(winner), LastWriter::Store(store)) => !overlap(&winner.range(), &store.range()),
                _ => false,
            };
            if !matches!(shown, Some(LastWriter::Unknown(_))) {
                shown = verdict.writer.filter(|writer| !is_superseded(writer)).or(shown);
            }
        })?;
        // A store to one part of the range is still its last write if another part had an outside writer before.
        if let (Some(LastWriter::Unknown(_)), LastWriter::Store(store)) = (shown, listed) {
            let stored = store.address.max(range.start)..store.range().end.min(range.end);
            if stored != *range
                && !stored.is_empty()
                && self.outside_write_in(owner, range, since..now.after())?.is_none()
            {
                return self.weigh_writer(owner, &stored, (since, listed), now);
            }
        }
        if let Some(writer) = shown {
            return Ok(writer);
        }
        let writer = if owner == Owner::Global { self.weigh_snapshots(range, (since, listed), now)? } else { listed };
        Ok(self.outside_write_in(owner, range, since..now)?.map_or(writer, LastWriter::Unknown))
    }

    /// Holds a writer of global memory against the snapshots since, which must agree with it and with each other.
    fn weigh_snapshots(
        &self,
        range: &Range<u64>,
        (since, listed): (Moment, LastWriter),
        now: Moment,
    ) -> Result<LastWriter> {
        let snapshots = self.memory.host.snapshots(&self.trace, range, since..now);
        if snapshots.is_empty() {
            return Ok(listed);
        }
        let (mut writer, mut held) = (listed, vec![None; (range.end - range.start) as usize]);
        let mut stored = if let LastWriter::Store(store) = listed { Some(store) } else { None };
        if let Some(store) = stored {
            let bytes = (store.address..).zip(self.bytes_of(Owner::Global, &store)?.unwrap_or_default());
            bytes
                .filter(|(at, _)| range.contains(at))
                .for_each(|(at, byte)| held[(at - range.start) as usize] = Some(byte));
        }
        for (moment, snapshot) in snapshots {
            let covered = snapshot.address.max(range.start)
                ..snapshot.address.saturating_add(snapshot.bytes.len() as u64).min(range.end);
            let shown =
                covered.map(|at| (at, (at - range.start) as usize, snapshot.bytes[(at - snapshot.address) as usize]));
            if let Some((address, ..)) =
                shown.clone().find(|(_, index, byte)| held[*index].is_some_and(|held| held != *byte))
            {
                let last = stored.filter(|store| store.range().contains(&address));
                match self.explain(Owner::Global, address, Observation::Snapshot(moment, snapshot), last)? {
                    Explanation::Outside(cause) => return Ok(LastWriter::Unknown(cause)),
                    Explanation::Overtaken(winner) => (writer, stored) = (LastWriter::Store(winner), Some(winner)),
                    Explanation::Raced => continue,
                }
            }
            shown.for_each(|(_, index, byte)| held[index] = Some(byte));
        }
        Ok(writer)
    }

    /// The cause of an outside write that a load in a window reveals. A long window is searched near its end only.
    fn outside_write_in(&self, owner: Owner, range: &Range<u64>, mut window: Range<Moment>) -> Result<Option<Cause>> {
        if owner == Owner::Global {
            let may_load = |frame: &FrameId| {
                overlap(&self.spans[frame.index()], &window) && self.frame_may_touch(*frame, owner, range, Kinds::Loads)
            };
            let mut frames: Vec<_> = self.trace.frame_ids().filter(may_load).collect();
            frames.sort_by_key(|frame| std::cmp::Reverse(self.spans[frame.index()].start));
            let mut searched = 0u64;
            let furthest = frames.into_iter().find(|frame| {
                searched = searched.saturating_add(self.trace.summary(*frame).warp_instructions);
                searched > MAX_SEARCHED_INSTRUCTIONS
            });
            window.start = furthest.map_or(window.start, |frame| self.spans[frame.index()].start.max(window.start));
        }
        for surprise in self.surprises(owner, range, window)? {
            if let Some(write) = self.outside_write(&surprise)? {
                return Ok(Some(write.cause));
            }
        }
        Ok(None)
    }
}
