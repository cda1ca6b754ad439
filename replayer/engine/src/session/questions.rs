//! Questions about an expression across lanes and across time: `lanes`, `history` and `last`.

use std::ops::Range;

use gtrace_format::model::{Bank, BitField, Instruction, LaneMask, Op, Slot, Space};

use super::watch::{Follower, WatchedValue};
use super::{Error, Frame, Result, Session, SessionState, WatchKind};
use crate::analysis::origin::put_back;
use crate::timeline::{Cause, Direction, LaneId, LastWriter, Moment, Owner, Position};
use crate::values::{self, Expression, Home, Missing, Target, Value};

/// The value of an expression in one lane.
pub struct InLane<'s> {
    /// The lane's frame at the selected level.
    pub frame: Frame<'s>,
    /// Whether the lane executes the warp's next instruction.
    pub active: bool,
    /// The value.
    pub value: Result<Value, values::Error>,
}

/// One value that an expression takes.
pub struct Taken<'s> {
    /// The value.
    pub value: Value,
    /// The lane that wrote it, just before it did, and that position. Absent for the value that it started with.
    pub write: Option<(Frame<'s>, Position)>,
    /// Present if the trace lacks the write. `write` is then the load that revealed it.
    pub outside: Option<Cause>,
    /// Whether the write has happened by the current moment.
    pub past: bool,
}

/// What `last` found.
#[derive(Clone, Debug)]
pub enum Last {
    /// The session now stands just before the write.
    Write {
        /// The value before it.
        old: Value,
        /// The value that the expression had where the session stood.
        new: Value,
    },
    /// The trace has no write, for this reason. The session has not moved.
    Unwritten(Cause),
    /// It is an argument of the kernel.
    Argument,
    /// It lives nowhere: it is a constant, or optimised out.
    Constant,
}

/// Whether an expression names memory that other threads can reach, and that outlives a frame.
fn is_common(frame: &Frame, expression: &Expression) -> bool {
    /// A native thread's stack is global memory too. Its usual size tells it from the rest.
    const STACK_BYTES: u64 = 8 << 20;
    let on_stack = |address: u64| {
        frame.launch().native
            && (expression.is_name() || frame.frame_base().map_or(true, |base| base.abs_diff(address) < STACK_BYTES))
    };
    let address = expression.evaluate(frame).ok().and_then(|value| value.address());
    matches!(address, Some((Space::Global | Space::Shared, address)) if !on_stack(address))
}

/// The value of an expression, and where it lives or, if it was computed, where its parts do.
pub(crate) fn sources(frame: &Frame, expression: &Expression) -> Result<(Value, Vec<Home>)> {
    let (value, reads) = expression.bind(frame.context())?.value_and_reads(frame);
    let value = value?;
    if lives_somewhere(&value) {
        return Ok((value.clone(), value.homes));
    }
    let slots = reads.slots.into_iter().map(|slot| Home::Slot { slot, first: 0, size: 8 });
    let memory = reads.memory.into_iter();
    let memory =
        memory.map(|(space, range)| Home::Memory { space, address: range.start, size: range.end - range.start });
    Ok((value, slots.chain(memory).collect()))
}

fn lives_somewhere(value: &Value) -> bool {
    value.homes.iter().any(|home| !matches!(home, Home::Nowhere { .. }))
}

impl Session {
    /// The value of an expression in each lane of the focused warp that has not ended.
    pub fn lanes(&self, expression: &Expression) -> Result<Vec<InLane<'_>>> {
        expression.evaluate(&self.frame()?).map(drop).or_else(|error| match error {
            values::Error::Syntax(_) | values::Error::NoSymbol(_) => Err(error),
            _ => Ok(()),
        })?;
        let active = self.warp(self.cursor.focus.warp)?.active();
        let in_lane =
            |frame| InLane { value: expression.evaluate(&frame), active: active.has(Frame::lane(&frame).lane), frame };
        Ok(self.lane_frames()?.into_iter().map(in_lane).collect())
    }

    /// What stands for the selected frame in each lane of the focused warp that has not ended.
    pub fn lane_frames(&self) -> Result<Vec<Frame<'_>>> {
        let (warp, mut found) = (self.warp(self.cursor.focus.warp)?, Vec::new());
        let selected = self.frame()?;
        for lane in (warp.live() | LaneMask::of(self.cursor.focus.lane)).lanes() {
            // A lane that is elsewhere may have the selected function further out.
            let (innermost, level) = (warp.frame(lane)?, self.cursor.level);
            let alike =
                |frame: &Frame| (frame.depth, frame.function_scope()) == (selected.depth, selected.function_scope());
            let frame = innermost.clone().outwards().find(alike).or_else(|| innermost.clone().outwards().nth(level));
            found.push(frame.unwrap_or(innermost));
        }
        Ok(found)
    }

    /// Gives `each` the values that an expression takes, earliest first, until it says no more: over the whole trace for
    /// the shared or global memory that it names now, else in the selected frame's lifetime.
    pub fn history<'s>(&'s self, expression: &Expression, mut each: impl FnMut(Taken<'s>) -> bool) -> Result<()> {
        let subject = WatchedValue::new(self, expression, WatchKind::Write, is_common(&self.frame()?, expression))?;
        let start = self.timeline.extremity(None, Direction::Backward)?;
        let mut follower = Follower::new(self, &subject, WatchKind::Write, start..Moment::MAX, Direction::Forward)?;
        // What a frame's memory held before the frame was made is no value of its variables.
        let mut shown =
            Some(follower.value().clone()).filter(|value| value.absence().is_none() && subject.owner().is_none());
        if shown.clone().is_some_and(|value| !each(Taken { value, write: None, outside: None, past: true })) {
            return Ok(());
        }
        while let Some(change) = follower.next()? {
            let absent = matches!(change.new.absence(), Some(Missing::OptimizedOut | Missing::Unassigned));
            if absent || shown.as_ref() == Some(&change.new) {
                continue;
            }
            let frame = change.writer(self, &subject)?;
            let write = Some((frame, self.timeline.position(change.before, change.by)?));
            shown = Some(change.new.clone());
            let past = if change.outside.is_some() {
                change.before <= self.cursor.moment
            } else {
                change.before < self.cursor.moment
            };
            if !each(Taken { value: change.new, write, outside: change.outside, past }) {
                break;
            }
        }
        Ok(())
    }

    /// Goes to just before the write that gave an expression its value, in whichever thread or launch.
    pub fn last(&mut self, expression: &Expression) -> Result<Last> {
        let frame = self.frame()?;
        let (new, mut homes) = sources(&frame, expression)?;
        let (subject, mut now) =
            (WatchedValue::new(self, expression, WatchKind::Write, new.address().is_some()), self.moment());
        let subject = match subject {
            Err(Error::Constant(_)) => None,
            subject => Some(subject?),
        };
        if let Some(subject) = subject.as_ref().filter(|it| it.owner().is_some() && frame.program().tiles.is_some()) {
            // No one instruction writes a tile. Its statement is where its value last changed.
            let change =
                Follower::new(self, subject, WatchKind::Write, Moment::MIN..now, Direction::Backward)?.next()?;
            let Some(change) = change else { return Ok(Last::Constant) };
            self.jump(SessionState::at(change.before, change.by));
            return Ok(Last::Write { old: change.new, new });
        }
        let mut found = None;
        loop {
            let (moment, lane) = match self.last_write(&frame, &new, &homes, now)? {
                Ok(write) => write,
                Err(otherwise) if found.is_none() => return Ok(otherwise),
                Err(_) => break,
            };
            let old = match &subject {
                Some(subject) => {
                    Follower::new(self, subject, WatchKind::Write, moment..moment.after(), Direction::Forward)?
                        .value()
                        .clone()
                }
                None => new.clone(),
            };
            // An optimiser moves a variable from place to place, which gives it no new value.
            let has_moved = old == new && lives_somewhere(&new) && lives_somewhere(&old) && old.homes != homes;
            (now, homes) = (moment, old.homes.clone());
            found = Some((SessionState::at(moment, lane), old));
            if !has_moved {
                break;
            }
        }
        let Some((cursor, old)) = found else { return Ok(Last::Constant) };
        self.jump(cursor);
        Ok(Last::Write { old, new })
    }

    /// The last instruction before `now` that wrote to the homes of a value, or why there is none.
    fn last_write(
        &self,
        frame: &Frame,
        value: &Value,
        homes: &[Home],
        now: Moment,
    ) -> Result<Result<(Moment, LaneId), Last>> {
        let slot = |home: &Home| if let Home::Slot { slot, .. } = home { Some(*slot) } else { None };
        let slots: Vec<_> = homes.iter().filter_map(slot).collect();
        let (mut write, mut otherwise) = (self.last_register_write(frame, &slots, now)?, Last::Constant);
        if !slots.is_empty() {
            otherwise =
                Last::Unwritten(if value.absence().is_some() { Cause::NeverWritten } else { Cause::BeforeRecording });
        }
        for home in homes {
            let Home::Memory { space, address, size } = *home else { continue };
            let (owner, range) =
                (Owner::of(space, frame.launch(), frame.lane()), address..address.saturating_add(size));
            match owner.map(|owner| self.last_store(owner, range.clone(), value.bit_field, now)).transpose()? {
                Some(LastWriter::Unknown(cause))
                    if let Some(call) = self.timeline.host_write_behind(cause, &range, now)? =>
                {
                    write = write.max(Some((call.entry, call.by)));
                }
                Some(LastWriter::Store(store)) => write = write.max(Some((store.moment, store.by()))),
                Some(LastWriter::Unknown(cause)) => otherwise = Last::Unwritten(cause),
                Some(LastWriter::Raced(_)) => otherwise = Last::Unwritten(Cause::Race),
                None => otherwise = Last::Argument,
            }
        }
        Ok(write.ok_or(otherwise))
    }

    /// What last wrote some memory, or a bit field in it, before `now`.
    fn last_store(
        &self,
        owner: Owner,
        range: Range<u64>,
        field: Option<BitField>,
        mut now: Moment,
    ) -> Result<LastWriter> {
        loop {
            let writer = self.timeline.last_writer(owner, range.clone(), now)?;
            let (LastWriter::Store(store), Some(field)) = (&writer, field) else { return Ok(writer) };
            match put_back(&self.timeline, store, range.start, field)? {
                Some(loaded) => now = loaded,
                None => return Ok(writer),
            }
        }
    }

    /// The last instruction before `now` that wrote any of these slots as a frame sees them.
    fn last_register_write(&self, frame: &Frame, slots: &[Slot], now: Moment) -> Result<Option<(Moment, LaneId)>> {
        let (program, lane, stream) = (frame.program(), frame.lane(), self.timeline.stream(frame.lane().warp)?);
        let mut walk = stream.walk(lane.lane, stream.step_at(now)?)?;
        let framed = slots.iter().all(|slot| slot.bank == Bank::Frame);
        // A callee that saves and restores a register does not give it its value.
        let own = slots.iter().all(|slot| slot.bank == Bank::Frame || program.preserved.contains(slot));
        let writes = |instruction: &Instruction| {
            instruction.ops.iter().filter_map(Op::destination).any(|slot| slots.contains(&slot))
        };
        let mut depth = frame.depth;
        let mut moved =
            !slots.is_empty() && (walk.place().depth <= depth || walk.surface(depth, Direction::Backward)?);
        while moved {
            moved = walk.retrace()? && (!own || walk.surface(depth, Direction::Backward)?);
            let (place, instruction) = (walk.place(), program.instruction(walk.place().instruction));
            if !moved || (framed && place.depth < depth) {
                break;
            }
            depth = depth.min(place.depth);
            if writes(instruction) {
                let passes = instruction.guard.map(|guard| -> Result<bool> {
                    let player = walk.stream().player(place.moment.step)?;
                    Ok(player
                        .state()
                        .get(instruction.function, guard.slot, lane.lane)
                        .is_some_and(|set| (set != 0) != guard.negated))
                });
                if passes.transpose()?.unwrap_or(true) {
                    return Ok(Some((place.moment, lane)));
                }
            }
        }
        Ok(None)
    }
}
