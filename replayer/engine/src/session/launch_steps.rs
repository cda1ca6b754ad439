//! Steps from the host's threads into the kernels that they launch, and back. A launch counts as a call.

use gtrace_format::model::{LaunchNumber, Step};

use super::stepping::{Calls, Destination, Loops, Stepper};
use super::{Motion, Result, Session};
use crate::timeline::{Direction, LaneId, Walk};

impl Session {
    /// The host's thread that made the focused lane's launch, where it stands in the runtime.
    fn launcher(&self) -> Result<Option<Walk<'_>>> {
        let Some(thread) = self.timeline.launcher(self.cursor.focus.warp.launch)? else { return Ok(None) };
        let stream = self.timeline.stream(thread)?;
        Ok(Some(stream.walk(0, stream.step_at(self.cursor.moment)?)?))
    }

    /// The first line of a launch's first thread or, going backward, its last line.
    fn enter_launch(&self, launch: LaunchNumber, direction: Direction) -> Result<Option<Destination>> {
        let Some(life) = self.timeline.lives(launch)?.first() else { return Ok(None) };
        let step = if direction == Direction::Forward { Step::START } else { Step::MAX };
        let stepper = Stepper::of(self, self.timeline.stream(life.warp())?.walk(0, step)?);
        Ok(Some(match direction {
            Direction::Forward => stepper.first_line()?,
            Direction::Backward => {
                Destination { ran_out: false, ..stepper.line(direction, Calls::Enter, Loops::Follow)? }
            }
        }))
    }

    /// Where `finish` ends if the selected frame is a kernel's outermost own one, and the trace has its launcher.
    pub(super) fn finish_launch(&self, direction: Direction) -> Result<Option<Destination>> {
        let Some(walk) = self.launcher()? else { return Ok(None) };
        if self.frame()?.outwards().skip(1).any(|outer| outer.is_own()) {
            return Ok(None);
        }
        let stepper = Stepper::of(self, walk);
        Ok(Some(match direction {
            Direction::Forward => stepper.own_code()?,
            Direction::Backward => stepper.line(direction, Calls::Enter, Loops::Follow)?,
        }))
    }

    /// Where a motion ends that would end at `own` if it kept to the focused lane. With it comes the lane that is there.
    pub(super) fn across_launches(
        &self,
        motion: &Motion,
        direction: Direction,
        own: Destination,
    ) -> Result<(Destination, LaneId)> {
        let (now, focus) = (self.cursor.moment, self.cursor.focus);
        let is_by_line = matches!(motion, Motion::Step | Motion::Next | Motion::NextPastLoop);
        let launcher = if is_by_line && own.ran_out { self.launcher()? } else { None };
        let (thread, mut destination) = match launcher {
            Some(walk) => (walk.lane().warp, Stepper::of(self, walk).line(direction, Calls::Enter, Loops::Follow)?),
            None => (focus.warp, own),
        };
        if *motion == Motion::Step && thread.launch == LaunchNumber::HOST {
            let end = destination.place.moment;
            let window = if direction == Direction::Forward { now..end } else { end..now };
            let launch = self.timeline.launch_by(thread, &window, direction, focus.warp.launch);
            let entered = launch.map(|launch| self.enter_launch(launch, direction)).transpose()?;
            destination = entered.flatten().unwrap_or(destination);
        }
        let warp = destination.place.moment.warp;
        Ok((destination, if warp == focus.warp { focus } else { warp.lane(0) }))
    }

    /// Whether the focused thread is the only one of the host's that is running. Its kernels may then stop its steps.
    pub(super) fn is_alone_on_host(&self) -> Result<bool> {
        let (now, focus) = (self.cursor.moment, self.cursor.focus.warp);
        let mut others = self.timeline.lives(LaunchNumber::HOST)?.iter().filter(|life| life.warp() != focus);
        Ok(focus.launch == LaunchNumber::HOST && !others.any(|life| life.is_running(now)))
    }
}
