//! Finds the loads that reveal a write from outside the trace, for the searches that follow memory through time.

use std::ops::Range;

use gtrace_format::container::FrameId;
use gtrace_format::model::AccessKind;

use super::evidence::Need;
use super::page::{Lookup, Page, PageLog};
use super::{Byte, Cause, Kinds, LaneAccess, LastWriter, Owner};
use crate::timeline::{Direction, Moment, Result, Sweep, Timeline};

/// A load that found other bytes than the access before it. [`Timeline::outside_write`] says whether it reveals a write.
#[derive(Clone, Debug)]
pub struct Surprise {
    /// The load.
    pub load: LaneAccess,
    owner: Owner,
    /// The part of the load that was asked about.
    range: Range<u64>,
}

/// A write that the trace does not hold, and that a load has revealed.
#[derive(Clone, Copy, Debug)]
pub struct OutsideWrite {
    /// What may have made it.
    pub cause: Cause,
    /// A moment at which the value before the write is known.
    pub known_at: Moment,
}

/// An access, and the bytes that it shows of the range that was asked about, from an index of that range on.
struct Glimpse {
    access: LaneAccess,
    first: usize,
    bytes: Vec<Option<u8>>,
}

/// The accesses of a log that may be news. A load that repeats what its own segment has seen is left out.
fn glimpses(log: &PageLog, lookup: &Lookup) -> Vec<Glimpse> {
    let (range, mut accesses, mut found) = (&lookup.range, Vec::new(), Vec::new());
    log.find(lookup, |logged| logged.tells(), |logged| accesses.push(logged));
    accesses.sort_by_key(|logged| logged.access.order());
    let mut seen = vec![None; if accesses.is_empty() { 0 } else { (range.end - range.start) as usize }];
    for logged in accesses {
        let (access, stamp) = (logged.access, logged.access.moment.stamp);
        let shared = access.address.max(range.start)..access.range().end.min(range.end);
        let first = (shared.start - range.start) as usize;
        let bytes = shared.map(|address| logged.byte(address));
        let is_repeat = bytes.clone().zip(&seen[first..]).all(|(byte, seen)| *seen == Some((stamp, byte)));
        if access.kind == AccessKind::Store || !is_repeat {
            bytes.clone().zip(&mut seen[first..]).for_each(|(byte, seen)| *seen = Some((stamp, byte)));
            found.push(Glimpse { access, first, bytes: bytes.collect() });
        }
    }
    found
}

impl Timeline {
    /// The loads of a range in a window that may reveal an outside write, in no fixed order.
    pub fn surprises(&self, owner: Owner, range: &Range<u64>, window: Range<Moment>) -> Result<Vec<Surprise>> {
        let (mut found, mut address) = (Vec::new(), range.start);
        while address < range.end {
            let page = Page::of(owner.space(), address);
            let range = address..range.end.min(page.range().end);
            address = range.end;
            let wants = |frame: FrameId| self.frame_may_touch(frame, owner, &range, Kinds::Any);
            let (direction, kinds) = (Direction::Forward, Kinds::Any);
            let (lane, limit) = (owner.lane(), usize::MAX);
            let lookup = Lookup { lane, range: range.clone(), kinds, window: window.clone(), direction, limit };
            let mut all = Vec::new();
            self.sweep(
                &Sweep { window: window.clone(), direction, warps: self.warps_with(owner), wants: &wants },
                |visit| Ok(self.page_log(visit, (owner, page), &range, kinds)?.map(|log| glimpses(&log, &lookup))),
                |more| {
                    all.extend(more.into_iter().flatten());
                    None
                },
            )?;
            if all.iter().all(|glimpse| glimpse.access.kind == AccessKind::Store) {
                continue;
            }
            all.sort_by_key(|glimpse| glimpse.access.order());
            let mut held = vec![Byte::Unavailable; (range.end - range.start) as usize];
            self.read(owner, range.start, window.start, &mut held)?;
            for Glimpse { access, first, bytes } in all {
                // What memory holds just before a load is what that load finds, so the first has nothing to differ from.
                let mut is_news = access.moment == window.start;
                for (byte, held) in bytes.iter().zip(&mut held[first..]) {
                    let byte = byte.map_or(Byte::Unavailable, Byte::Known);
                    let before = std::mem::replace(held, byte);
                    is_news |= before != byte && (before, byte) != (Byte::Withheld, Byte::Unavailable);
                }
                if is_news && access.kind == AccessKind::Load {
                    let start = range.start + first as u64;
                    found.push(Surprise { load: access, owner, range: start..start + bytes.len() as u64 });
                }
            }
        }
        Ok(found)
    }

    /// The write that a surprise reveals, unless a race or a write that the trace lists explains the surprise.
    pub fn outside_write(&self, surprise: &Surprise) -> Result<Option<OutsideWrite>> {
        let (Surprise { load, owner, range }, mut found) = (surprise, None::<OutsideWrite>);
        self.judge((*owner, range.start, range.end - range.start), load.moment, Need::Writer, |verdict| {
            if let (Some(LastWriter::Unknown(cause)), Some(known_at)) = (verdict.writer, verdict.known_at)
                && found.is_none_or(|found| found.known_at < known_at)
            {
                found = Some(OutsideWrite { cause, known_at });
            }
        })?;
        Ok(found)
    }
}
