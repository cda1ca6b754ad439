//! In a trace with the host's threads: which of their calls to a runtime made a launch, or wrote some memory.

use std::ops::Range;

use gtrace_format::model::{HostCall, LaunchNumber, Step, WarpIndex, Work};

use super::{Cause, Direction, LaneId, Moment, Result, Timeline, WarpId};

/// A write that a runtime made, or had the device make, during a call by one of the host's threads.
#[derive(Clone, Copy, Debug)]
pub struct HostWrite {
    /// The thread.
    pub by: LaneId,
    /// The moment at which the write takes effect.
    pub moment: Moment,
    /// The moment of the thread's instruction before that, which enters the runtime.
    pub entry: Moment,
    /// The moment of its instruction after that, which leaves the runtime.
    pub exit: Moment,
}

impl HostWrite {
    /// Moments of the thread just before and just after the write. No instruction runs between them.
    pub fn closest(&self) -> Range<Moment> {
        let after = Moment { warp: self.by.warp, step: self.exit.step, ..self.moment };
        Moment { stamp: after.stamp.saturating_sub(1), ..after }..after
    }
}

fn host_thread(call: &HostCall) -> Option<WarpId> {
    call.thread.map(|index| WarpId { launch: LaunchNumber::HOST, index })
}

/// For a moment at which no instruction runs, one with the same stamp that names none of the threads.
fn apart(moment: Moment) -> Moment {
    Moment { warp: WarpId { index: WarpIndex::MAX, ..moment.warp }, ..moment }
}

impl Timeline {
    /// The host's thread that runs next from a moment on, and the moment at which it does.
    fn next_on_host(&self, moment: Moment) -> Result<Option<Moment>> {
        let mut next = None::<Moment>;
        for life in self.lives(LaunchNumber::HOST)?.iter().filter(|life| life.start < moment) {
            let stream = self.stream(life.warp())?;
            let own = stream.moment_at(stream.step_at(apart(moment))?)?;
            next = next.into_iter().chain((own > moment).then_some(own)).min();
        }
        Ok(next)
    }

    /// A thread of the host's that the trace has and that is in the call: the one that made it, or else the next to run.
    fn caller(&self, call: Option<&HostCall>, moment: Moment) -> Result<Option<WarpId>> {
        let named = call.and_then(host_thread).filter(|warp| self.life(*warp).is_ok_and(|life| life.start < moment));
        if named.is_some() { Ok(named) } else { Ok(self.next_on_host(moment)?.map(|next| next.warp)) }
    }

    /// The host's thread that made a recorded launch, if the trace has that thread.
    pub fn launcher(&self, launch: LaunchNumber) -> Result<Option<WarpId>> {
        let Some(recorded) = self.recorded.get(&launch).filter(|it| !it.launch.native) else { return Ok(None) };
        self.caller(self.trace.host_calls.iter().find(|call| call.work == Work::Launch(launch)), recorded.start)
    }

    /// The nearest recorded launch but `other` that a thread of the host's made, and that runs within a window.
    pub fn launch_by(
        &self,
        thread: WarpId,
        window: &Range<Moment>,
        direction: Direction,
        other: LaunchNumber,
    ) -> Option<LaunchNumber> {
        let calls = &self.trace.host_calls;
        let before = |moment: Moment| calls.partition_point(|call| Moment::of_host(call.stamp) < moment);
        let own =
            calls.get(before(window.start)..before(window.end))?.iter().filter(|it| host_thread(it) == Some(thread));
        let mut launches = own.filter_map(|call| match call.work {
            Work::Launch(number) if number != other && window.contains(&self.recorded.get(&number)?.start) => {
                Some(number)
            }
            _ => None,
        });
        if direction == Direction::Forward { launches.next() } else { launches.next_back() }
    }

    /// The call during which the host's unrecorded code wrote at a moment.
    fn host_write_at(&self, moment: Moment) -> Result<Option<HostWrite>> {
        let (calls, next) = (&self.trace.host_calls, self.next_on_host(moment)?);
        let call = calls.get(calls.partition_point(|call| call.stamp < moment.stamp));
        let call = call.filter(|call| next.is_none_or(|next| call.stamp < next.stamp));
        let Some(warp) = self.caller(call, moment)? else { return Ok(None) };
        let stream = self.stream(warp)?;
        let step = stream.step_at(apart(moment))?;
        let (entry, exit) = (stream.moment_at(step.previous())?, stream.moment_at(step)?);
        let is_within = step > Step::START && entry < moment && moment < exit;
        Ok(is_within.then_some(HostWrite { by: warp.lane(0), moment, entry, exit }))
    }

    /// The nearest write to a range by the host's unrecorded code, after the start of a window and up to its end.
    pub fn nearest_host_write(
        &self,
        range: &Range<u64>,
        window: &Range<Moment>,
        direction: Direction,
    ) -> Result<Option<HostWrite>> {
        let mut marks = self.host_marks(range, window);
        while let Some((moment, _)) = if direction == Direction::Forward { marks.next() } else { marks.next_back() } {
            if let Some(write) = self.host_write_at(moment)? {
                return Ok(Some(write));
            }
        }
        Ok(None)
    }

    /// The call that is behind the last writer of a range, if that writer has this cause.
    pub fn host_write_behind(&self, cause: Cause, range: &Range<u64>, now: Moment) -> Result<Option<HostWrite>> {
        if !matches!(cause, Cause::Copy(_) | Cause::HostWrite | Cause::Exposed) {
            return Ok(None);
        }
        let window = Moment::MIN..now;
        let mut marks = self.host_marks(range, &window).rev();
        let mark = marks.find(|(_, found)| *found == cause || *found != Cause::Exposed);
        mark.filter(|(_, found)| *found == cause).map_or(Ok(None), |(moment, _)| self.host_write_at(moment))
    }
}
