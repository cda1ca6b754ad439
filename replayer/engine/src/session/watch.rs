//! Follows an expression through time, by going from one write of what it reads to the next.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gtrace_format::model::{
    AccessKind, Bank, InstructionId, LaneMask, Op, ScopeId, Slot, SourceLine, Space, Step, Type,
};
use gtrace_format::stream::Player;

use super::frame::{PlayerRef, is_register, is_thread_base};
use super::{Error, Frame, Result, Session, WarpView, WatchKind};
use crate::timeline::{
    Cause, Direction, HostWrite, Kinds, LaneAccess, LaneId, Moment, Owner, Place, Recall, Surprise, Walk,
};
use crate::values::{self, Bound, Expression, Home, Missing, Reads, Target, Value};

/// The most accesses that are looked up at once.
const MAX_BATCH: usize = 1 << 14;

/// The call frame that a watched expression belongs to.
#[derive(Clone)]
struct Lifetime {
    expression: Expression,
    depth: usize,
    scope: Option<ScopeId>,
    /// The moments from the frame's call to its return, or to the ends of the lane's history.
    window: Range<Moment>,
    /// The addresses at which a variable in sight moves, in order.
    moves: Vec<u64>,
    /// Whether the frame has tiles. They change from one statement to the next, whatever the instructions write.
    has_tiles: bool,
}

/// An expression, tied to the lane and the frame in which the user named it.
#[derive(Clone)]
pub(super) struct WatchedValue {
    lane: LaneId,
    /// The frame as it was then, which is all that an expression over memory alone needs.
    player: Arc<Player>,
    place: (InstructionId, usize),
    bound: Bound,
    /// Absent if the expression outlives the frame.
    lifetime: Option<Lifetime>,
    /// Whether it reads registers, or variables that move, so that the lane must be followed.
    follows_lane: bool,
}

/// One write or read of a subject.
pub(super) struct Change {
    /// The moment just before the instruction.
    pub before: Moment,
    /// Where a motion stops for it.
    pub stop: Moment,
    /// The lane that made it, and all that did.
    pub by: LaneId,
    pub lanes: LaneMask,
    /// The value that is left behind, unless this is a read; and the one that is arrived at.
    pub old: Option<Value>,
    pub new: Value,
    /// Present if the trace lacks the write. The instruction is then the load that revealed it.
    pub outside: Option<Cause>,
}

impl WatchedValue {
    pub fn new(session: &Session, expression: &Expression, kind: WatchKind, by_location: bool) -> Result<Self> {
        let frame = session.frame()?;
        let mut bound = expression.bind(frame.context())?;
        if by_location {
            bound = bound.fixed(&frame)?;
        }
        let (value, reads) = bound.value_and_reads(&frame);
        let in_memory = |value: &Value| value.homes.iter().any(|home| matches!(home, Home::Memory { .. }));
        if kind != WatchKind::Write && !value.as_ref().is_ok_and(in_memory) {
            return Err(Error::NotInMemory(expression.to_string()));
        }
        if reads == Reads::default() && bound.scope().is_none() {
            return Err(value.map_or_else(Error::from, |_| Error::Constant(expression.to_string())));
        }
        let (program, lane) = (frame.program(), frame.lane());
        let changes = |slot: Slot| is_register(program, slot) && !is_thread_base(program, slot);
        let registers = reads.slots.iter().any(|slot| slot.bank == Bank::Frame || changes(*slot));
        let private = !reads.tiles.is_empty()
            || frame.based.get()
            || reads.memory.iter().any(|(space, _)| *space == Space::Local);
        let scoped = !by_location && (registers || (bound.scope().is_some() && (private || reads.memory.is_empty())));
        let lifetime = scoped.then(|| Lifetime::of(session, &frame, expression)).transpose()?;
        let follows_lane =
            lifetime.as_ref().is_some_and(|lifetime| registers || lifetime.has_tiles || !lifetime.moves.is_empty());
        let (player, place) = (Arc::new(frame.player().clone()), (frame.instruction_id(), frame.depth));
        Ok(Self { lane, player, place, bound, lifetime, follows_lane })
    }

    /// The moments in which it means anything.
    pub fn window(&self) -> Range<Moment> {
        self.lifetime.as_ref().map_or(Moment::ALL, |lifetime| lifetime.window.clone())
    }

    /// The lane whose frame it belongs to, unless it outlives the frame.
    pub fn owner(&self) -> Option<LaneId> {
        self.lifetime.as_ref().map(|_| self.lane)
    }
}

impl Lifetime {
    fn of(session: &Session, frame: &Frame, expression: &Expression) -> Result<Self> {
        let edge = |direction| -> Result<Moment> {
            let mut walk = session.walk()?;
            match frame.depth.checked_sub(1) {
                Some(depth) => drop(walk.surface(depth, direction)?),
                None => {
                    walk = walk.stream().walk(
                        frame.lane().lane,
                        if direction == Direction::Forward { Step::MAX } else { Step::START },
                    )?
                }
            }
            Ok(walk.place().moment)
        };
        let (text, program) = (expression.to_string().to_lowercase(), frame.program());
        let variables = program.enclosing(frame.scope()).flat_map(|(_, scope)| &scope.variables);
        let variables = variables.filter(|variable| text.contains(&variable.name.to_lowercase()));
        let placed = variables.flat_map(|variable| &variable.placements).map(|placement| &placement.addresses);
        let bounds = program.types.iter().flat_map(Type::quantities).flatten().map(|(addresses, _)| addresses);
        let ranges = placed.chain(bounds).flatten();
        let mut moves: Vec<_> = ranges.flat_map(|addresses| [addresses.start, addresses.end]).collect();
        moves.sort_unstable();
        let window = edge(Direction::Backward)?..edge(Direction::Forward)?;
        let (depth, scope, has_tiles) = (frame.depth, frame.scope(), program.tiles.is_some());
        Ok(Self { expression: expression.clone(), depth, scope, window, moves, has_tiles })
    }

    /// A number that changes when a variable may have moved.
    fn region(&self, address: u64) -> usize {
        self.moves.partition_point(|at| *at <= address)
    }
}

/// What may have changed a subject.
enum Candidate {
    /// The accesses of one instruction.
    Memory(Vec<LaneAccess>),
    /// An instruction of its frame, and the frame's next.
    Lane(Place, Place),
    /// A write from outside the trace, just before a load.
    Outside(Surprise),
    /// A write by a runtime that the host called, and the moments around it.
    Call(HostWrite, Range<Moment>),
}

/// What is known to lie ahead of a follower in the memory that its subject reads, nearest first.
struct Ahead {
    accesses: VecDeque<LaneAccess>,
    surprises: VecDeque<Surprise>,
    /// Whether these are all that there are.
    is_all: bool,
    /// How many accesses to look up next.
    batch: usize,
}

impl Default for Ahead {
    fn default() -> Self {
        Self { accesses: VecDeque::new(), surprises: VecDeque::new(), is_all: false, batch: 1 }
    }
}

/// Goes through a window of time, from one change of a subject to the next.
pub(super) struct Follower<'s> {
    session: &'s Session,
    subject: &'s WatchedValue,
    kind: WatchKind,
    direction: Direction,
    /// What is left: the moments of the instructions that are yet to be looked at.
    window: Range<Moment>,
    value: Value,
    reads: Reads,
    ahead: Ahead,
    /// The moment of a load whose outside write, if it has one, lies behind the follower.
    passed: Option<Moment>,
    recall: RefCell<Recall<'s>>,
    /// The lane at the last of its frame's instructions that was looked at.
    walk: Option<Walk<'s>>,
    player: Option<Player>,
    /// The expression as it is bound in a region of the frame's code.
    bound: (Option<usize>, Bound),
}

impl<'s> Follower<'s> {
    pub fn new(
        session: &'s Session,
        subject: &'s WatchedValue,
        kind: WatchKind,
        window: Range<Moment>,
        direction: Direction,
    ) -> Result<Self> {
        let life = subject.window();
        let window = window.start.max(life.start)..window.end.min(life.end);
        let start = if direction == Direction::Forward { window.start } else { window.end };
        let mut follower = Self {
            session,
            subject,
            kind,
            direction,
            value: Value::missing(subject.bound.ty().clone(), Missing::Unassigned),
            reads: Reads::default(),
            ahead: Ahead::default(),
            passed: Some(start),
            recall: RefCell::new(Recall::new(&session.timeline, Moment::MAX..Moment::MAX)),
            walk: None,
            player: None,
            bound: (None, subject.bound.clone()),
            window,
        };
        if follower.window.start < follower.window.end {
            if subject.follows_lane {
                let stream = session.timeline.stream(subject.lane.warp)?;
                follower.walk = Some(stream.walk(subject.lane.lane, stream.step_at(start)?)?);
            }
            follower.look(start)?;
        }
        Ok(follower)
    }

    /// The value where it stands.
    pub fn value(&self) -> &Value {
        &self.value
    }

    /// The subject's value at a moment and what that reads, unless its frame cannot be seen then.
    fn evaluate(&mut self, moment: Moment) -> Result<Option<(Value, Reads)>> {
        let (session, subject) = (self.session, self.subject);
        let mut frame = match subject.lifetime.as_ref().filter(|_| subject.follows_lane) {
            None => {
                Frame::new(session, PlayerRef::Borrowed(&subject.player), (subject.lane, moment), (subject.place.0, 0))
            }
            Some(lifetime) => {
                let stream = session.timeline.stream(subject.lane.warp)?;
                let place = stream.walk(subject.lane.lane, stream.step_at(moment)?)?.place();
                let step = place.moment.step;
                let near = |player: &Player| {
                    let header = &player.chunk().header;
                    (player.position()..header.first_step + u64::from(header.steps)).contains(&step)
                };
                let mut player = self.player.take().filter(near).map_or_else(|| stream.player(step), Ok)?;
                player.run_to(step, &mut ()).map_err(crate::timeline::Error::from)?;
                let held = PlayerRef::Borrowed(self.player.insert(player));
                let innermost = Frame::new(session, held, (subject.lane, moment), (place.instruction, 0));
                let Some(mut frame) = innermost.outwards().find(|frame| frame.depth == lifetime.depth) else {
                    return Ok(None);
                };
                frame.source.scope = lifetime.scope;
                let region = Some(lifetime.region(frame.instruction().address));
                if frame.instruction().function != frame.program().instruction(subject.place.0).function {
                    return Ok(None);
                } else if lifetime.has_tiles {
                    let mut scopes = frame.program().enclosing(frame.instruction().scope);
                    // A variable may have another shape elsewhere, which the expression does not fit.
                    match lifetime.expression.bind(frame.context()) {
                        Ok(bound) if scopes.any(|(id, _)| Some(id) == lifetime.scope) => self.bound = (None, bound),
                        _ => return Ok(None),
                    }
                } else if self.bound.0 != region {
                    self.bound = (region, lifetime.expression.bind(frame.context())?);
                }
                frame
            }
        };
        frame.depth = subject.place.1;
        frame.recall = Some(&self.recall);
        let (value, mut reads) = self.bound.1.value_and_reads(&frame);
        let value = value.unwrap_or_else(|error| {
            let why = if let values::Error::Missing(why) = error { why } else { Missing::Unavailable };
            Value::missing(self.bound.1.ty().clone(), why)
        });
        if self.kind != WatchKind::Write {
            let range = |home: &Home| match *home {
                Home::Memory { space, address, size } => Some((space, address..address.saturating_add(size))),
                _ => None,
            };
            reads.memory = value.homes.iter().filter_map(range).collect();
        }
        let hidden = frame.is_calling() && value.absence() == Some(Missing::OptimizedOut);
        Ok((!hidden).then_some((value, reads)))
    }

    /// Takes the value at a moment as the current one, and gives the one before.
    fn look(&mut self, moment: Moment) -> Result<Value> {
        let Some((value, reads)) = self.evaluate(moment)? else { return Ok(self.value.clone()) };
        if reads.memory != self.reads.memory {
            self.ahead = Ahead::default();
        }
        self.reads = reads;
        Ok(std::mem::replace(&mut self.value, value))
    }

    /// Makes sure that the next access to what the subject reads is known, if there is one.
    fn look_up_accesses(&mut self) -> Result<()> {
        let Ahead { accesses, surprises, is_all, batch } = &self.ahead;
        if !accesses.is_empty() || !surprises.is_empty() || *is_all {
            return Ok(());
        }
        let kinds = match self.kind {
            WatchKind::Write => Kinds::Stores,
            WatchKind::Read => Kinds::Loads,
            WatchKind::Access => Kinds::Any,
        };
        let (timeline, direction) = (&self.session.timeline, self.direction);
        let (mut window, mut found) = (self.window.clone(), Vec::new());
        let owner = |space: Space| Owner::of(space, self.subject.player.launch(), self.subject.lane);
        let memory = || self.reads.memory.iter().filter_map(|(space, range)| Some((owner(*space)?, range)));
        for (owner, range) in memory() {
            let more = timeline.accesses((owner, range), kinds, window.clone(), direction, *batch)?;
            match (more.last().filter(|_| more.len() >= *batch), direction) {
                (Some(last), Direction::Forward) => window.end = last.moment.after(),
                (Some(last), Direction::Backward) => window.start = last.moment,
                (None, _) => {}
            }
            found.extend(more);
        }
        found.retain(|access| window.contains(&access.moment));
        found.sort_by(|a, b| direction.order(&a.moment, &b.moment).then((a.op, a.lane).cmp(&(b.op, b.lane))));
        if let Some((a, b)) = found.first().zip(found.last()).filter(|_| found.len() > 8) {
            self.recall = RefCell::new(Recall::new(timeline, a.moment.min(b.moment)..a.moment.max(b.moment).after()));
        }
        let mut surprises = Vec::new();
        for (owner, range) in memory().filter(|_| self.kind == WatchKind::Write) {
            surprises.extend(timeline.surprises(owner, range, window.clone())?);
        }
        surprises.sort_by(|a, b| direction.order(&a.load.moment, &b.load.moment));
        let (is_all, batch) = (window == self.window, (*batch * 4).min(MAX_BATCH));
        self.ahead = Ahead { accesses: found.into(), surprises: surprises.into(), is_all, batch };
        Ok(())
    }

    /// The next instruction of the subject's frame that may change it through a register or by moving a variable,
    /// unless an access at `rival` comes first.
    fn next_in_lane(&mut self, rival: Option<Moment>) -> Result<Option<Candidate>> {
        let (Some(walk), Some(lifetime)) = (&mut self.walk, &self.subject.lifetime) else { return Ok(None) };
        let (program, direction) = (self.subject.player.program(), self.direction);
        let matters = |op: &Op| {
            matches!(op, Op::Call(_)) || op.destination().is_some_and(|slot: Slot| self.reads.slots.contains(&slot))
        };
        loop {
            let (from, mut ahead) = (walk.place(), walk.clone());
            if !(ahead.advance(direction)? && ahead.surface(lifetime.depth, direction)?) {
                return Ok(None);
            }
            if let Some(tiles) = &program.tiles {
                while !tiles.ends_steps(ahead.place().instruction) && ahead.advance(direction)? {}
            }
            let to = ahead.place();
            let (earlier, later) = if direction == Direction::Forward { (from, to) } else { (to, from) };
            let beyond = match direction {
                Direction::Forward => to.moment > self.window.end || rival.is_some_and(|rival| rival < to.moment),
                Direction::Backward => to.moment < self.window.start || rival.is_some_and(|rival| rival >= to.moment),
            };
            if beyond || to.depth < lifetime.depth {
                return Ok(None);
            }
            *walk = ahead;
            let [first, second] = [earlier, later].map(|place| program.instruction(place.instruction));
            if from.depth != lifetime.depth
                || lifetime.has_tiles
                || first.ops.iter().any(matters)
                || lifetime.region(first.address) != lifetime.region(second.address)
            {
                return Ok(Some(Candidate::Lane(earlier, later)));
            }
        }
    }

    /// The next write by a runtime to what the subject reads, unless an access at `rival` comes first.
    fn next_call(&self, rival: Option<Moment>) -> Result<Option<Candidate>> {
        let (timeline, direction, mut window) = (&self.session.timeline, self.direction, self.window.clone());
        match (rival, direction) {
            (Some(rival), Direction::Forward) => window.end = rival,
            (Some(rival), Direction::Backward) => window.start = rival,
            (None, _) => {}
        }
        let mut nearest = None::<HostWrite>;
        for (_, range) in self.reads.memory.iter().filter(|(space, _)| *space == Space::Global) {
            let found = timeline.nearest_host_write(range, &window, direction)?;
            nearest = nearest.into_iter().chain(found).min_by(|a, b| direction.order(&a.moment, &b.moment));
        }
        Ok(nearest.filter(|_| self.kind != WatchKind::Read).map(|write| {
            // The whole call counts as one write, unless a kernel or another thread uses the memory meanwhile.
            let closest = write.closest();
            let before = if window.start <= write.entry { write.entry } else { closest.start };
            Candidate::Call(write, before..if write.exit <= window.end { write.exit } else { closest.end })
        }))
    }

    /// The change that a runtime's write makes, if the trace knows the new value.
    fn call_change(&mut self, write: HostWrite, around: Range<Moment>) -> Result<Option<Change>> {
        let forward = self.direction == Direction::Forward;
        let (left, stop) = if forward { (around.start, around.end) } else { (around.end, around.start) };
        self.look(left)?;
        *if forward { &mut self.window.start } else { &mut self.window.end } = stop;
        let (old, new) = (self.look(stop)?, self.value.clone());
        let is_known = if forward { &new } else { &old }.absence().is_none();
        let (before, by, lanes) = (around.start, write.by, LaneMask::of(0));
        Ok((is_known && old != new).then_some(Change { before, stop, by, lanes, old: Some(old), new, outside: None }))
    }

    fn next_candidate(&mut self) -> Result<Option<Candidate>> {
        self.look_up_accesses()?;
        let access = self.ahead.accesses.front().map(|access| access.moment);
        // An outside write comes after the instruction before its load.
        let outside = self.ahead.surprises.front().map(|surprise| surprise.load.moment);
        let outside = outside.map(|load| Moment { step: load.step.previous(), ..load });
        let outside = outside.filter(|outside| match self.direction {
            Direction::Forward => access.is_none_or(|access| *outside < access),
            Direction::Backward => access.is_none_or(|access| *outside >= access),
        });
        let call = self.next_call(outside.or(access))?;
        let called = if let Some(Candidate::Call(write, _)) = &call { Some(write.moment) } else { None };
        if let Some(candidate) = self.next_in_lane(called.or(outside).or(access))?.or(call) {
            return Ok(Some(candidate));
        }
        if outside.is_some() {
            return Ok(self.ahead.surprises.pop_front().map(Candidate::Outside));
        }
        let count = self.ahead.accesses.iter().take_while(|next| Some(next.moment) == access).count();
        Ok(access.map(|_| Candidate::Memory(self.ahead.accesses.drain(..count).collect())))
    }

    /// The change that a surprise reveals, if it reveals one. A motion stops for it at the load, in either direction.
    fn outside_change(&mut self, surprise: &Surprise) -> Result<Option<Change>> {
        let (stop, by) = (surprise.load.moment, surprise.load.by());
        if self.passed == Some(stop) {
            return Ok(None);
        }
        let Some(write) = self.session.timeline.outside_write(surprise)? else { return Ok(None) };
        let earlier = self.evaluate(write.known_at.max(self.subject.window().start))?;
        let (Some((earlier, _)), Some((later, _))) = (earlier, self.evaluate(stop)?) else { return Ok(None) };
        self.passed = Some(stop);
        let (old, new) = if self.direction == Direction::Forward {
            self.window.start = stop;
            self.look(stop)?;
            (earlier, later)
        } else {
            self.window.end = stop;
            self.look(Moment { step: stop.step.previous(), ..stop })?;
            (later, earlier)
        };
        let outside = Some(write.cause);
        Ok((old != new).then(|| Change {
            before: stop,
            stop,
            by,
            lanes: LaneMask::of(by.lane),
            old: Some(old),
            new,
            outside,
        }))
    }

    /// The next change or, for a read or access watchpoint, the next access.
    pub fn next(&mut self) -> Result<Option<Change>> {
        let forward = self.direction == Direction::Forward;
        while self.window.start < self.window.end {
            self.session.timeline.poll()?;
            let (before, after, accesses) = match self.next_candidate()? {
                None => break,
                Some(Candidate::Outside(surprise)) => match self.outside_change(&surprise)? {
                    None => continue,
                    change => return Ok(change),
                },
                Some(Candidate::Call(write, around)) => match self.call_change(write, around)? {
                    None => continue,
                    change => return Ok(change),
                },
                Some(Candidate::Lane(earlier, later)) => (earlier.moment, later.moment, Vec::new()),
                Some(Candidate::Memory(accesses)) => (accesses[0].moment, accesses[0].moment.after(), accesses),
            };
            let (left, stop) = if forward { (before, after) } else { (after, before) };
            if self.subject.lifetime.is_none() || !accesses.is_empty() {
                // The host may have changed the memory since the last access.
                self.value = self.evaluate(left)?.map_or_else(|| self.value.clone(), |(value, _)| value);
            }
            *if forward { &mut self.window.start } else { &mut self.window.end } = stop;
            let was_read = if accesses.is_empty() { self.reads.memory.clone() } else { Vec::new() };
            let old = self.look(stop)?;
            // Memory that comes into doubt, or out of it, is not changed by the instruction at which it does.
            let is_in_doubt = [&old, &self.value].iter().any(|value| value.absence() == Some(Missing::Unavailable));
            if is_in_doubt && !was_read.is_empty() && was_read == self.reads.memory {
                continue;
            }
            let stores = accesses.iter().any(|access| access.kind == AccessKind::Store);
            let changed = old != self.value || (stores && self.value.absence() == Some(Missing::Unavailable));
            if !changed && (self.kind == WatchKind::Write || accesses.is_empty()) {
                continue;
            }
            // Of the lanes that store to one address, the last has the last word.
            let wins = |access: &&LaneAccess| stores && access.address == accesses[0].address;
            let by = accesses.iter().rfind(wins).or(accesses.first()).map_or(self.subject.lane, LaneAccess::by);
            let lanes = accesses.iter().map(|access| access.lane).chain([by.lane]).collect();
            let (old, new) = (changed.then_some(old), self.value.clone());
            return Ok(Some(Change { before, stop, by, lanes, old, new, outside: None }));
        }
        Ok(None)
    }
}

impl Change {
    /// The frame that made it, just before it did. A statement that assigns a tile may have no instruction of its own,
    /// and the frame then shows that statement's line.
    pub fn writer<'s>(&self, session: &'s Session, subject: &WatchedValue) -> Result<Frame<'s>> {
        let frame_at = |moment| WarpView::at(session, self.by.warp, moment)?.frame(self.by.lane);
        let innermost = frame_at(self.before)?;
        let Some(lifetime) = subject.lifetime.as_ref().filter(|lifetime| lifetime.has_tiles) else {
            return Ok(innermost);
        };
        let in_scope = |frame: Frame<'s>| frame.outwards().find(|frame| frame.scope() == lifetime.scope);
        let line = in_scope(frame_at(self.stop)?).and_then(|later| {
            let (_, reads) = lifetime.expression.bind(later.context()).ok()?.value_and_reads(&later);
            let tiles: Vec<_> = reads.tiles.iter().map(|(tile, _)| *tile).collect();
            Some(SourceLine { file: later.line()?.file, line: later.context().line_assigning(&tiles)? })
        });
        let mut frame = in_scope(innermost.clone()).unwrap_or(innermost);
        frame.source.line = line.or(frame.line());
        Ok(frame)
    }

    /// Whether a watchpoint's condition holds where this stops: in the subject's frame, or else in the innermost frame
    /// of the lane that made it in which the condition means something.
    pub fn meets(
        &self,
        session: &Session,
        subject: &WatchedValue,
        condition: &Expression,
    ) -> Result<Result<bool, values::Error>> {
        let lane = subject.owner().unwrap_or(self.by);
        let mut frames = WarpView::at(session, lane.warp, self.stop)?.frame(lane.lane)?.outwards();
        let mut failure = values::Error::Missing(Missing::Unavailable);
        for mut frame in frames.by_ref() {
            match &subject.lifetime {
                Some(lifetime) if frame.depth != lifetime.depth => continue,
                Some(lifetime) => frame.source.scope = lifetime.scope,
                None => {}
            }
            match condition.bind(frame.context()) {
                Ok(bound) => return Ok(bound.holds(&frame)),
                Err(error) => failure = error,
            }
        }
        Ok(Err(failure))
    }
}
