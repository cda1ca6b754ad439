//! What memory holds at a moment, judged from the accesses and snapshots on both sides of that moment.
//!
//! A load or a snapshot that contradicts the replay wins. Unless a race explains the contradiction, a writer outside
//! the trace came between, and the bytes are unavailable from the last agreement until the contradiction.

use gtrace_format::model::{AccessKind, Class, Instruction, LaunchNumber, Op, Participants};

use super::host::Era;
use super::page::Page;
use super::races::{Explanation, Observation};
use super::{Byte, ByteEvidence, Cause, Kinds, LaneAccess, LastWriter, Owner};
use crate::timeline::{Direction, Moment, Result, Timeline};

/// The accesses to one byte that lie nearest to a moment, within its era.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// The last store. The value of a process's memory needs none behind a load, since loads there are in exact order.
    pub stored: Option<ByteEvidence>,
    /// The last access.
    pub last: Option<ByteEvidence>,
    /// The first access from the moment on.
    pub next: Option<ByteEvidence>,
}

/// What the evidence says of one byte.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub byte: Byte,
    /// The writer, if the evidence shows that the last store or host write is not the origin of the byte.
    pub writer: Option<LastWriter>,
    /// If the next load or snapshot reveals an outside write, a moment at which the value before that write is known.
    pub known_at: Option<Moment>,
}

impl Verdict {
    fn plain(value: Option<u8>) -> Self {
        Self { byte: value.map_or(Byte::Unavailable, Byte::Known), writer: None, known_at: None }
    }

    fn written_by(value: u8, writer: LastWriter) -> Self {
        Self { writer: Some(writer), ..Self::plain(Some(value)) }
    }
}

/// How much of a [`Verdict`] is needed. The value alone often takes fewer searches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Value,
    Writer,
}

/// Judges the bytes of one era at one moment.
pub(super) struct Judge<'a> {
    timeline: &'a Timeline,
    owner: Owner,
    era: &'a Era<'a>,
    now: Moment,
    need: Need,
    /// The contradictions that have been explained. The bytes of one access share an explanation.
    explained: Vec<(Contradiction, Explanation)>,
}

/// A load or, with none, the snapshot that ends the era; and the last store before it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Contradiction {
    load: Option<LaneAccess>,
    store: Option<LaneAccess>,
}

/// Whether a moment is in the same segment of the same warp as an access, with nothing between that synchronises.
fn shares_segment(access: &LaneAccess, now: Moment) -> bool {
    (access.moment.warp, access.moment.stamp) == (now.warp, now.stamp) || has_just_made(access, now)
}

/// Whether the running warp's last instruction made an access.
fn has_just_made(access: &LaneAccess, now: Moment) -> bool {
    (access.moment.warp, access.moment.after().step) == (now.warp, now.step)
}

impl<'a> Judge<'a> {
    pub fn new(timeline: &'a Timeline, owner: Owner, era: &'a Era<'a>, now: Moment, need: Need) -> Self {
        Self { timeline, owner, era, now, need, explained: Vec::new() }
    }

    fn explain(&mut self, witness: Observation, address: u64, stored: Option<ByteEvidence>) -> Result<Explanation> {
        let key = Contradiction { load: witness.load(), store: stored.map(|stored| stored.access) };
        if let Some((_, explanation)) = self.explained.iter().rev().take(2).find(|(known, _)| *known == key) {
            return Ok(*explanation);
        }
        let explanation = self.timeline.explain(self.owner, address, witness, key.store)?;
        self.explained.push((key, explanation));
        Ok(explanation)
    }

    /// The verdict on local or shared memory that nothing is known to have written. `None` for any other.
    fn unwritten(&self, evidence: &Evidence) -> Option<Verdict> {
        let (launch, _) = self.timeline.warps_with(self.owner)?;
        if evidence.stored.is_some() || self.era.opening != Err(Cause::NeverWritten) {
            return None;
        }
        if evidence.last.is_some() && !self.timeline.is_complete(launch) {
            return None;
        }
        Some(if matches!(self.owner, Owner::Shared(..)) && self.timeline.may_fill_shared_unseen(launch) {
            Verdict { writer: Some(LastWriter::Unknown(Cause::IncompleteLaunch(launch))), ..Verdict::plain(None) }
        } else {
            Verdict { byte: Byte::Unassigned, ..Verdict::plain(None) }
        })
    }

    /// Whether a byte was withheld when it was last seen and is not about to be shown, or is withheld when next loaded.
    fn is_withheld(&self, evidence: &Evidence) -> bool {
        let was = evidence.last.map_or(self.era.opening == Err(Cause::Withheld), |last| last.is_withheld);
        let is_fresh = evidence.last.is_some_and(|last| has_just_made(&last.access, self.now));
        match evidence.next.filter(|next| next.access.kind == AccessKind::Load) {
            Some(load) if load.is_withheld => was || !is_fresh,
            Some(load) => was && load.access.moment != self.now,
            None => was,
        }
    }

    /// The verdict on the byte at an index of the era's range.
    pub fn verdict(&mut self, index: usize, evidence: Evidence) -> Result<Verdict> {
        if let Some(verdict) = self.unwritten(&evidence) {
            return Ok(verdict);
        } else if self.is_withheld(&evidence) {
            return Ok(Verdict { byte: Byte::Withheld, ..Verdict::plain(None) });
        }
        let (Evidence { stored, last, next }, now) = (evidence, self.now);
        let address = self.era.range.start + index as u64;
        let ahead = match next {
            Some(ByteEvidence { access, value: Some(value), .. }) if access.kind == AccessKind::Load => {
                Some((Observation::Load(access), value))
            }
            Some(_) => None,
            None => self.era.closing.map(|(moment, snapshot)| {
                (Observation::Snapshot(moment, snapshot), snapshot.bytes[(address - snapshot.address) as usize])
            }),
        };
        if self.era.is_exposed && ahead.is_none() && !last.is_some_and(|last| has_just_made(&last.access, now)) {
            return Ok(Verdict { writer: Some(LastWriter::Unknown(Cause::Exposed)), ..Verdict::plain(None) });
        }
        let is_due = ahead.is_some_and(|(witness, _)| witness.load().is_some_and(|load| load.moment == now));
        let loaded =
            last.filter(|last| last.access.kind == AccessKind::Load).and_then(|load| Some((load, load.value?)));
        if self.need == Need::Value {
            let agrees = |value: u8| ahead.is_none_or(|(_, seen)| seen == value);
            if is_due {
                return Ok(Verdict::plain(ahead.map(|(_, seen)| seen)));
            } else if loaded.is_some_and(|(load, value)| shares_segment(&load.access, now) && agrees(value)) {
                return Ok(Verdict::plain(loaded.map(|(_, value)| value)));
            }
        }

        let written = stored.map_or(self.era.opening.ok().map(|opening| opening[index]), |stored| stored.value);
        let raced = LastWriter::Raced(stored.map(|stored| stored.access));
        let believed = match loaded {
            None => Verdict::plain(written),
            Some((_, value)) if written.is_none_or(|written| written == value) => Verdict::plain(Some(value)),
            Some((load, value)) => match self.explain(Observation::Load(load.access), address, stored)? {
                Explanation::Outside(cause) => Verdict::written_by(value, LastWriter::Unknown(cause)),
                Explanation::Overtaken(winner) => Verdict::written_by(value, LastWriter::Store(winner)),
                // A load that raced speaks for its own warp only.
                Explanation::Raced if shares_segment(&load.access, now) => Verdict::written_by(value, raced),
                Explanation::Raced => Verdict::plain(written),
            },
        };
        let Some((witness, seen)) = ahead else { return Ok(believed) };
        match believed.byte {
            Byte::Known(value) if value == seen => return Ok(believed),
            Byte::Known(_) => {}
            Byte::Unassigned | Byte::Withheld | Byte::Unavailable => return Ok(Verdict::plain(Some(seen))),
        }
        if believed.writer == Some(raced) && written == Some(seen) {
            return Ok(if is_due { Verdict::plain(written) } else { believed });
        }

        let is_fresh = last.map_or(now == self.era.window.start, |last| has_just_made(&last.access, now));
        Ok(match self.explain(witness, address, stored)? {
            Explanation::Outside(_) if is_fresh && !is_due => believed,
            Explanation::Outside(cause) => Verdict {
                byte: if is_due { Byte::Known(seen) } else { Byte::Unavailable },
                writer: Some(LastWriter::Unknown(cause)),
                known_at: Some(last.map_or(self.era.window.start, |last| last.access.moment.after())),
            },
            Explanation::Overtaken(winner) => {
                // The warp that lost sees its own store for a while, unless it lost to another of its lanes.
                let is_loser =
                    |store: ByteEvidence| store.access.moment != winner.moment && shares_segment(&store.access, now);
                if !is_due && stored.is_some_and(is_loser) {
                    believed
                } else {
                    Verdict::written_by(seen, LastWriter::Store(winner))
                }
            }
            Explanation::Raced if is_due => Verdict::written_by(seen, raced),
            Explanation::Raced => believed,
        })
    }
}

impl Timeline {
    /// Whether the trace may lack writes to a block's shared memory though it holds the whole block: those of other
    /// blocks in its cluster, and those of copies that end at a barrier in memory.
    fn may_fill_shared_unseen(&self, launch: LaunchNumber) -> bool {
        let Some(recorded) = self.recorded.get(&launch).filter(|_| !self.is_complete(launch)) else { return false };
        *recorded.fills_shared_unseen.get_or_init(|| {
            let mut ops = recorded.program.instructions.iter().flat_map(|instruction| &instruction.ops);
            recorded.launch.cluster.iter().any(|blocks| *blocks > 1)
                || ops.any(|op| matches!(op, Op::Barrier(barrier) if barrier.participants == Participants::Object))
        })
    }

    /// Whether only recorded stores write a launch's local memory, so that no load can contradict them.
    ///
    /// A function that is recorded as one step may write through a pointer that it is given.
    pub(super) fn has_sealed_locals(&self, launch: LaunchNumber) -> bool {
        let Some(recorded) = self.recorded.get(&launch) else { return false };
        *recorded.has_sealed_locals.get_or_init(|| {
            let is_opaque = |instruction: &Instruction| matches!(instruction.class, Class::Opaque | Class::Print);
            recorded.launch.capabilities.has_private_stores && !recorded.program.instructions.iter().any(is_opaque)
        })
    }

    /// Whether the last store must be known too when this is the last access.
    pub(super) fn needs_store(&self, last: &ByteEvidence, need: Need) -> bool {
        last.access.kind == AccessKind::Load
            && (need == Need::Writer || !self.is_native(last.access.moment.warp.launch))
    }

    /// For each byte of an era, the last store and the last access before a moment, as [`Evidence`] has them.
    pub(super) fn past(
        &self,
        owner: Owner,
        era: &Era,
        now: Moment,
        need: Need,
    ) -> Result<Vec<[Option<ByteEvidence>; 2]>> {
        let nearest =
            |kinds| self.nearest_accesses(owner, &era.range, era.window.start..now, Direction::Backward, kinds);
        let last = nearest(Kinds::Any)?.bytes;
        let stored = if last.iter().flatten().any(|last| self.needs_store(last, need)) {
            nearest(Kinds::Stores)?.bytes
        } else {
            last.iter().map(|last| last.filter(|last| last.access.kind == AccessKind::Store)).collect()
        };
        Ok(stored.into_iter().zip(last).map(|(stored, last)| [stored, last]).collect())
    }

    /// For each byte of an era, the first access from a moment on.
    pub(super) fn future(&self, owner: Owner, era: &Era, now: Moment) -> Result<Vec<Option<ByteEvidence>>> {
        Ok(self.nearest_accesses(owner, &era.range, now..era.window.end, Direction::Forward, Kinds::Any)?.bytes)
    }

    /// Gives `each` the verdict on every byte from `address` on, for `size` bytes or up to the end of memory.
    pub(super) fn judge(
        &self,
        (owner, mut address, size): (Owner, u64, u64),
        now: Moment,
        need: Need,
        mut each: impl FnMut(Verdict),
    ) -> Result<()> {
        let end = address.saturating_add(size);
        while address < end {
            let era = self.era(owner, address..end.min(Page::of(owner.space(), address).range().end), now, true)?;
            let (past, future) = (self.past(owner, &era, now, need)?, self.future(owner, &era, now)?);
            let mut judge = Judge::new(self, owner, &era, now, need);
            for (index, ([stored, last], next)) in past.into_iter().zip(future).enumerate() {
                each(judge.verdict(index, Evidence { stored, last, next })?);
            }
            address = era.range.end;
        }
        Ok(())
    }

    /// Fills `out` with what memory holds from `address` on, just before the instruction at `now`.
    pub fn read(&self, owner: Owner, address: u64, now: Moment, out: &mut [Byte]) -> Result<()> {
        out.fill(Byte::Unavailable);
        let (size, mut bytes) = (out.len() as u64, out.iter_mut());
        self.judge((owner, address, size), now, Need::Value, |verdict| {
            bytes.next().into_iter().for_each(|byte| *byte = verdict.byte);
        })
    }
}
