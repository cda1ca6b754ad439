//! The bytes of a page that hold one value all through a launch. A search that reads them often need not weigh evidence.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gtrace_format::container::FrameId;
use gtrace_format::model::AccessKind;

use super::page::{Lookup, Page};
use super::{Byte, Kinds, Owner};
use crate::timeline::{Direction, Moment, Result, Sweep, Timeline};

/// How many reads of a page may search the timeline before it pays to look at the whole page.
const SLOW_READS: usize = 2048;

/// What is known of one page of global memory, from the start of one launch to the start of the next.
#[derive(Default)]
pub(super) struct Steady {
    slow_reads: AtomicUsize,
    /// Each byte's one value, if it has only one.
    bytes: OnceLock<Vec<Option<u8>>>,
}

impl Steady {
    /// Fills `out` from an offset in the page, and says whether all those bytes are steady.
    pub fn read(&self, offset: usize, out: &mut [Byte]) -> bool {
        let Some(bytes) = self.bytes.get() else { return false };
        out.iter_mut()
            .zip(&bytes[offset..])
            .all(|(byte, steady)| steady.map(|value| *byte = Byte::Known(value)).is_some())
    }
}

impl Timeline {
    /// What is known of a page during the launch that a window lies in.
    pub(super) fn steady(&self, page: Page, window: &Range<Moment>) -> Result<Arc<Steady>> {
        let key = (page, self.memory.host.between_starts(window.start).start);
        self.memory.steady.get_or(key, || Ok((Steady::default(), page.range().count() * size_of::<Option<u8>>())))
    }

    /// Counts a read that had to search. One thread looks at the whole page once there have been enough of them.
    pub(super) fn note_slow_read(&self, steady: &Steady, page: Page, now: Moment) -> Result<()> {
        if steady.slow_reads.fetch_add(1, Ordering::Relaxed) != SLOW_READS {
            return Ok(());
        }
        let window = self.memory.host.between_starts(now);
        if !self.is_native(window.start.warp.launch) && self.memory.host.is_quiet(&page.range(), &window) {
            let bytes = self.steady_bytes(page, window)?;
            steady.bytes.get_or_init(|| bytes);
        }
        Ok(())
    }

    /// The bytes that are known and equal at both ends of a window, and that nothing in the window stores or contradicts.
    fn steady_bytes(&self, page: Page, window: Range<Moment>) -> Result<Vec<Option<u8>>> {
        let (owner, range, kinds, direction) = (Owner::Global, page.range(), Kinds::Any, Direction::Forward);
        let [mut first, mut last] = [(); 2].map(|()| vec![Byte::Unavailable; range.clone().count()]);
        self.read(owner, range.start, window.start, &mut first)?;
        self.read(owner, range.start, window.end, &mut last)?;
        let ends = first.into_iter().zip(last);
        let mut bytes: Vec<_> = ends
            .map(|ends| if let (Byte::Known(a), Byte::Known(b)) = ends { (a == b).then_some(a) } else { None })
            .collect();
        let wants = |frame: FrameId| self.frame_may_touch(frame, owner, &range, kinds);
        let lookup =
            Lookup { lane: 0, range: range.clone(), kinds, window: window.clone(), direction, limit: usize::MAX };
        self.sweep(
            &Sweep { window, direction, warps: None, wants: &wants },
            |visit| self.page_log(visit, (owner, page), &range, kinds),
            |log| {
                log?.find(
                    &lookup,
                    |logged| logged.tells(),
                    |logged| {
                        for address in logged.access.range() {
                            let byte = &mut bytes[(address - range.start) as usize];
                            byte.take_if(|value| {
                                logged.access.kind == AccessKind::Store || logged.byte(address) != Some(*value)
                            });
                        }
                    },
                );
                None
            },
        )?;
        Ok(bytes)
    }
}
