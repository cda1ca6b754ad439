//! Moving through time: each motion has a destination, and stops short of it at a breakpoint, a watchpoint or a fault.

use std::ops::Range;

use gtrace_format::model::{Fault, LaneMask, LaunchNumber, Role, Step, Trigger as UntilTrigger};

use super::hits::{ArrivalSearch, Trap};
use super::stepping::{Calls, Destination, Loops, Stepper};
use super::watch::Follower;
use super::{
    Breakpoint, CodeLocation, Error, Frame, FrameHandle, Result, Session, SessionState, Spec, Threads, Trigger,
};
use crate::timeline::{self, Cause, Direction, LaneId, Moment, WarpId};
use crate::values::{self, Value};

/// A way to move. All but `Continue` follow the focused lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Motion {
    /// Until something stops it.
    Continue,
    /// To another line, into calls.
    Step,
    /// To another line, over calls.
    Next,
    /// By one instruction.
    StepInstruction,
    /// By one instruction, over calls.
    NextInstruction,
    /// Out of the selected frame: to its return, or back to its call.
    Finish,
    /// Like `Next`, but not back up a loop.
    NextPastLoop,
    /// To a place in the selected frame or one around it, or else out of that frame.
    Until(Spec),
    /// To a place in any frame, or else out of the selected one.
    Advance(Spec),
}

/// When threads other than the focused lane may stop a motion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SchedulerLocking {
    /// Always.
    Off,
    /// Only `continue`.
    #[default]
    Step,
    /// Never.
    On,
}

/// Why a motion stopped.
#[derive(Clone)]
pub enum Reason {
    /// It got where it was going.
    Arrived,
    /// `finish` got there, and the function gave this value, if the trace can tell.
    Returned(Option<Value>),
    /// A warp came to a breakpoint.
    Breakpoint {
        /// The breakpoint. A temporary one has been deleted.
        breakpoint: Box<Breakpoint>,
        /// The lanes that meet its condition.
        lanes: LaneMask,
        /// Why the condition could not be tested in one of them.
        error: Option<values::Error>,
    },
    /// A watched value changed, or was read.
    Watchpoint {
        /// The watchpoint.
        breakpoint: Box<Breakpoint>,
        /// The lanes that made the access.
        lanes: LaneMask,
        /// The value just left, if the value changed.
        old: Option<Value>,
        /// The value now.
        new: Value,
        /// Present if the trace lacks the write. The session stands at the load that revealed it.
        outside: Option<Cause>,
        /// Why the condition could not be tested.
        error: Option<values::Error>,
    },
    /// The lane left the frame that this watchpoint's expression belongs to, so it has been deleted.
    WatchpointOutOfScope(u32),
    /// The program faulted in this launch.
    Fault(LaunchNumber, Fault),
    /// The focused lane is about to store the value at which `--until` ended the program.
    Until(UntilTrigger),
    /// The recording has no more this way.
    NoHistory(Direction),
    /// The focused lane has no more this way. It stands at its first or last instruction.
    LaneEnd(Direction),
}

/// How a motion ended.
#[derive(Clone)]
pub struct Stop {
    /// At least one; several if they fall on the same moment.
    pub reasons: Vec<Reason>,
    /// Whether the focus is now in another function or call, so that gdb would print the frame and not just the line.
    pub new_frame: bool,
    /// Whether the focus is now on another lane.
    pub new_focus: bool,
}

impl Stop {
    /// Whether it got where it was going, with nothing else to say.
    pub fn arrived(&self) -> bool {
        matches!(self.reasons[..], [Reason::Arrived | Reason::Returned(_)])
    }
}

/// Something in a motion's way.
struct Obstacle {
    moment: Moment,
    lane: LaneId,
    unentered: usize,
    reason: Reason,
}

/// The moments at which a motion from `from` to `to` can stop.
fn between(from: Moment, to: Moment, direction: Direction) -> Range<Moment> {
    if direction == Direction::Forward { from.after()..to.after() } else { to..from }
}

impl Session {
    /// Goes back to the start, and continues.
    pub fn run(&mut self) -> Result<Stop> {
        self.travel(|session| {
            session.cursor = session.extremity(Direction::Backward)?;
            session.reset_hits();
            // A new run has no thread yet to be locked to.
            let stop = session.resume_with(SchedulerLocking::Off, &Motion::Continue, Direction::Forward)?;
            Ok(Stop { new_focus: true, ..stop })
        })
    }

    /// Goes to the first line of the first thread.
    pub fn start(&mut self) -> Result<Stop> {
        self.travel(|session| {
            session.cursor = session.extremity(Direction::Backward)?;
            let Destination { place, unentered, .. } = Stepper::new(session)?.first_line()?;
            session.cursor = SessionState { unentered, ..SessionState::at(place.moment, session.cursor.focus) };
            Ok(Stop { reasons: vec![Reason::Arrived], new_frame: true, new_focus: true })
        })
    }

    /// Makes a motion `count` times, or until something stops it. As in gdb, a count with `Continue` passes over so
    /// many less one hits of the breakpoints at which the session stands.
    pub fn go(&mut self, motion: &Motion, direction: Direction, count: u64) -> Result<Stop> {
        self.travel(|session| {
            if *motion == Motion::Continue {
                for number in session.cursor.breakpoints.clone().into_iter().filter(|_| count > 1) {
                    session.breakpoints.table.entry(number).and_modify(|breakpoint| breakpoint.ignore = count - 1);
                }
                return session.resume(motion, direction);
            }
            let mut stop = session.resume(motion, direction)?;
            for _ in 1..count {
                if !stop.arrived() {
                    break;
                }
                session.timeline.poll()?;
                let next = session.resume(motion, direction)?;
                stop = Stop { new_frame: stop.new_frame || next.new_frame, ..next };
            }
            Ok(stop)
        })
    }

    /// Makes a motion once, as a further part of the last: `undo` takes back both.
    pub fn resume(&mut self, motion: &Motion, direction: Direction) -> Result<Stop> {
        self.resume_with(self.scheduler_locking, motion, direction)
    }

    fn resume_with(&mut self, locking: SchedulerLocking, motion: &Motion, direction: Direction) -> Result<Stop> {
        let identity = |frame: Frame| (frame.lane(), frame.depth, frame.function_scope(), frame.instruction().function);
        let before = identity(self.innermost()?);
        let free = match locking {
            SchedulerLocking::Off => true,
            SchedulerLocking::Step => *motion == Motion::Continue || self.is_alone_on_host()?,
            SchedulerLocking::On => false,
        };
        let (now, focus) = (self.cursor.moment, self.cursor.focus);
        let (destination, arrival) = match motion {
            Motion::Continue if free => (self.extremity(direction)?, Reason::NoHistory(direction)),
            _ => {
                let (Destination { place, unentered, ran_out }, focus) =
                    self.across_launches(motion, direction, self.destination(motion, direction)?)?;
                // A lane that has ended, or is waiting to start, stands for a place that is behind it in time.
                let moment = if direction.order(&place.moment, &now).is_lt() { now } else { place.moment };
                (
                    SessionState { unentered, ..SessionState::at(moment, focus) },
                    if ran_out { Reason::LaneEnd(direction) } else { Reason::Arrived },
                )
            }
        };
        let finished = match motion {
            Motion::Finish if direction == Direction::Forward && destination.focus == focus => Some(self.frame()?),
            _ => None,
        };
        let finished = finished.map(|frame| frame.function_scope().filter(|_| !frame.is_inlined()));

        let mut window = between(now, destination.moment, direction);
        if self.cursor.before_start && direction == Direction::Forward && *motion == Motion::Continue {
            window.start = now;
        }
        let events = self.first_stop(now, window, direction, (!free).then_some(focus))?;
        let reasons = if let Some(first) = events.first() {
            let numbers = events.iter().filter_map(|event| match &event.reason {
                Reason::Breakpoint { breakpoint, .. } | Reason::Watchpoint { breakpoint, .. } => {
                    Some(breakpoint.number)
                }
                _ => None,
            });
            self.cursor = SessionState {
                unentered: first.unentered,
                breakpoints: numbers.collect(),
                ..SessionState::at(first.moment, first.lane)
            };
            events.into_iter().map(|event| event.reason).collect()
        } else {
            self.cursor = destination;
            vec![match (finished, arrival) {
                (Some(function), Reason::Arrived) => {
                    let frame = self.innermost()?;
                    Reason::Returned(function.and_then(|function| frame.returned(function)))
                }
                (_, arrival) => arrival,
            }]
        };
        let after = identity(self.innermost()?);
        Ok(Stop { reasons, new_frame: before != after, new_focus: before.0 != after.0 })
    }

    /// Where a motion of the focused lane would end if nothing were in its way.
    fn destination(&self, motion: &Motion, direction: Direction) -> Result<Destination> {
        let stepper = Stepper::new(self)?;
        match motion {
            Motion::Continue => stepper.end(direction),
            Motion::Step => stepper.line(direction, Calls::Enter, Loops::Follow),
            Motion::Next => stepper.line(direction, Calls::PassOver, Loops::Follow),
            Motion::NextPastLoop => stepper.line(direction, Calls::PassOver, Loops::Leave),
            Motion::StepInstruction => stepper.instruction(direction, Calls::Enter),
            Motion::NextInstruction => stepper.instruction(direction, Calls::PassOver),
            Motion::Finish if let Some(on_host) = self.finish_launch(direction)? => Ok(on_host),
            Motion::Finish => {
                let frame = self.frame()?;
                // A function that was recorded alone has a caller, though the trace has no frame for it.
                let function = &frame.program().functions[frame.instruction().function.index()];
                let was_called = frame.launch().native && frame.depth > 0 && function.role != Some(Role::Main);
                if frame.caller().is_none() && !was_called {
                    return Err(Error::OutermostFrame);
                }
                stepper.out_of(&frame, direction)
            }
            Motion::Until(spec) | Motion::Advance(spec) => {
                let (locations, frame) = (self.locations(spec)?, self.frame()?);
                let returns = frame.caller().is_some() || (frame.launch().native && frame.depth > 0);
                let out = if returns { stepper.out_of(&frame, direction) } else { stepper.end(direction) }?;
                let deepest = if matches!(motion, Motion::Until(_)) { frame.depth } else { usize::MAX };
                let window = between(self.walk()?.place().moment, out.place.moment, direction);
                Ok(self.arrival(frame.lane(), &locations, window, direction, deepest)?.unwrap_or(out))
            }
        }
    }

    /// A lane's nearest arrival in a window at any of these locations, with at most `deepest` calls open.
    pub(super) fn arrival(
        &self,
        lane: LaneId,
        locations: &[CodeLocation],
        mut window: Range<Moment>,
        direction: Direction,
        deepest: usize,
    ) -> Result<Option<Destination>> {
        let traps = locations.iter().map(|location| Trap { number: 0, location, threads: &[], condition: None });
        let (search, stream) = (ArrivalSearch::new(self, traps, Some(lane)), self.timeline.stream(lane.warp)?);
        while let Some(hit) = search.run(window.clone(), direction, 1)?.first() {
            let mut walk = stream.walk(lane.lane, hit.moment.step)?;
            if walk.place().depth <= deepest {
                return Ok(Some(Destination { place: walk.place(), unentered: hit.unentered, ran_out: false }));
            }
            if !walk.surface(deepest, direction)? {
                break;
            }
            let moment = walk.place().moment;
            window = if direction == Direction::Forward { moment..window.end } else { window.start..moment.after() };
        }
        Ok(None)
    }

    /// The events at the first moment of a window that stops a motion from `from`. Hits on the way are counted.
    fn first_stop(
        &mut self,
        mut from: Moment,
        mut window: Range<Moment>,
        direction: Direction,
        only: Option<LaneId>,
    ) -> Result<Vec<Obstacle>> {
        loop {
            let mut events = self.nearest_events(from, window.clone(), direction, only)?;
            let Some(moment) = events.first().map(|event| event.moment) else { return Ok(events) };
            events.retain_mut(|event| self.count_hit(event));
            if !events.is_empty() {
                return Ok(events);
            }
            self.timeline.poll()?;
            from = moment;
            window = if direction == Direction::Forward { moment.after()..window.end } else { window.start..moment };
        }
    }

    /// Does a breakpoint's bookkeeping, and says whether it stops the motion.
    fn count_hit(&mut self, event: &mut Obstacle) -> bool {
        let (number, spent) = match &mut event.reason {
            Reason::Breakpoint { breakpoint: copy, lanes, .. } | Reason::Watchpoint { breakpoint: copy, lanes, .. } => {
                let Some(breakpoint) = self.breakpoints.table.get_mut(&copy.number) else { return false };
                (breakpoint.hits, copy.hits) = (breakpoint.hits + 1, breakpoint.hits + 1);
                if breakpoint.ignore > 0 {
                    breakpoint.ignore -= 1;
                    return false;
                }
                if breakpoint.is_logpoint {
                    let frame =
                        |lane| FrameHandle::innermost(event.moment, event.lane.warp.lane(lane), event.unentered);
                    lanes.lanes().for_each(|lane| self.logged.add(copy.number, frame(lane)));
                    return false;
                }
                breakpoint.stops_left = breakpoint.stops_left.map(|left| left.saturating_sub(1));
                breakpoint.enabled = breakpoint.stops_left != Some(0);
                (breakpoint.number, breakpoint.temporary)
            }
            Reason::WatchpointOutOfScope(number) => (*number, true),
            _ => return true,
        };
        if spent {
            self.breakpoints.table.remove(&number);
        }
        if self.breakpoints.table.get(&number).is_none_or(|breakpoint| !breakpoint.enabled) {
            self.forget_hits();
        }
        true
    }

    /// The events at the nearest moment of a window that has any.
    fn nearest_events(
        &mut self,
        from: Moment,
        mut window: Range<Moment>,
        direction: Direction,
        only: Option<LaneId>,
    ) -> Result<Vec<Obstacle>> {
        let mut events = Vec::new();
        let mut add = |event: Obstacle, window: &mut Range<Moment>| {
            match direction {
                Direction::Forward => window.end = event.moment.after(),
                Direction::Backward => window.start = event.moment,
            }
            events.retain(|earlier: &Obstacle| earlier.moment == event.moment);
            events.push(event);
        };
        for hit in self.nearest_hits(window.clone(), direction, only)? {
            let breakpoint = Box::new(self.breakpoint(hit.number)?.clone());
            let lane = only.unwrap_or(hit.moment.warp.lane(hit.lanes.lowest().unwrap_or(0)));
            let reason = Reason::Breakpoint { breakpoint, lanes: hit.lanes, error: hit.error };
            add(Obstacle { moment: hit.moment, lane, unentered: hit.unentered, reason }, &mut window);
        }
        for event in self.faults()? {
            if direction == Direction::Forward
                && window.contains(&event.moment)
                && only.is_none_or(|only| only == event.lane)
            {
                add(event, &mut window);
            }
        }
        for breakpoint in self.breakpoints.enabled() {
            if let Some(event) = self.watch_event(breakpoint, from, &window, direction, only)? {
                add(event, &mut window);
            }
        }
        Ok(events)
    }

    /// The places at which the program faulted, and the store at which `--until` ended it.
    fn faults(&self) -> Result<Vec<Obstacle>> {
        let mut events = Vec::new();
        if let Some((store, trigger)) = self.trigger_store()?.zip(self.trace().trigger) {
            events.push(Obstacle {
                moment: store.moment,
                lane: store.by(),
                unentered: 0,
                reason: Reason::Until(trigger),
            });
        }
        for (&launch, end) in &self.trace().launch_ends {
            let Some(fault) = &end.fault else { continue };
            let named = fault.thread.map(|(index, lane)| {
                let (stream, lane) = (self.timeline.stream(WarpId { launch, index })?, usize::from(lane));
                stream.walk(lane, Step::MAX)?;
                Ok((stream.moment_at(fault.step.unwrap_or(Step::MAX))?, stream.warp().lane(lane)))
            });
            let (moment, lane) = match named {
                None | Some(Err(timeline::Error::NoSuchWarp(_) | timeline::Error::NoSuchLane(_))) => {
                    let recorded = self.timeline.launches().any(|(recorded, _)| recorded.number == launch);
                    let end = self.timeline.extremity(recorded.then_some(launch), Direction::Forward)?;
                    (end, self.lane_at(end)?)
                }
                Some(named) => named?,
            };
            events.push(Obstacle { moment, lane, unentered: 0, reason: Reason::Fault(launch, fault.clone()) });
        }
        Ok(events)
    }

    /// The first time that a watchpoint stops a motion from `from` within a window.
    fn watch_event(
        &self,
        breakpoint: &Breakpoint,
        from: Moment,
        window: &Range<Moment>,
        direction: Direction,
        only: Option<LaneId>,
    ) -> Result<Option<Obstacle>> {
        let Trigger::Watch(watch) = &breakpoint.trigger else { return Ok(None) };
        let (subject, kind) = (&watch.subject, watch.kind);
        let executed = if direction == Direction::Forward { from..window.end } else { window.start..from };
        let mut follower = Follower::new(self, subject, kind, executed, direction)?;
        while let Some(change) = follower.next()?.filter(|change| window.contains(&change.stop)) {
            let allowed = only.map_or(LaneMask::ALL, |only| {
                if only.warp == change.by.warp { LaneMask::of(only.lane) } else { LaneMask::NONE }
            });
            let lanes = change.lanes & Threads::lanes_of(&breakpoint.threads, change.by.warp);
            if !lanes.overlaps(allowed) {
                continue;
            }
            let tested = breakpoint
                .condition
                .as_ref()
                .map_or(Ok(Ok(true)), |condition| change.meets(self, subject, condition))?;
            if !matches!(tested, Ok(false) | Err(values::Error::Missing(values::Missing::Unassigned))) {
                let named = change.by.warp.lane(lanes.lowest().unwrap_or(0));
                let lane = only.unwrap_or(if lanes.has(change.by.lane) { change.by } else { named });
                let (breakpoint, error) = (Box::new(breakpoint.clone()), tested.err());
                let reason = Reason::Watchpoint {
                    breakpoint,
                    lanes,
                    old: change.old,
                    new: change.new,
                    outside: change.outside,
                    error,
                };
                return Ok(Some(Obstacle { moment: change.stop, lane, unentered: 0, reason }));
            }
        }
        let moment = if direction == Direction::Forward { subject.window().end } else { subject.window().start };
        let left = subject.owner().filter(|lane| window.contains(&moment) && only.is_none_or(|only| only == *lane));
        Ok(left.map(|lane| Obstacle {
            moment,
            lane,
            unentered: 0,
            reason: Reason::WatchpointOutOfScope(breakpoint.number),
        }))
    }
}
