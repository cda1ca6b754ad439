//! The search's steps through the calls by which the host's threads have a runtime copy or write memory.

use std::ops::Range;

use super::{At, Link, Route, Search, Want};
use crate::timeline::{Cause, Moment, Owner, Result};

impl Search<'_> {
    /// Gives a row to the call that is behind a write with this cause, if there is one. Returns the path onwards, unless
    /// that has been followed before.
    pub(super) fn through_host_call(
        &mut self,
        want: &Want,
        cause: Cause,
        (owner, range): (Owner, &Range<u64>),
        now: Moment,
    ) -> Result<Option<Route>> {
        let write = if owner == Owner::Global { self.timeline.host_write_behind(cause, range, now)? } else { None };
        let Some(write) = write else { return Ok(Some(want.path.clone())) };
        let stream = self.timeline.stream(write.by.warp)?;
        let at = At { lane: write.by, place: stream.walk(0, write.entry.step)?.place(), op: 0 };
        let Some(ran) = self.lane_step(&stream, at.lane, at.place)? else { return Ok(Some(want.path.clone())) };
        let (value, part) = (self.held(owner, range, now, want.reading)?, (range.start, want.reading.bits.followed));
        let remark = matches!(cause, Cause::Copy(_)).then(|| "copied".to_owned());
        Ok(self.link(&stream, Link { at, ran, part, value, matters: true, remark }, &want.path))
    }
}
