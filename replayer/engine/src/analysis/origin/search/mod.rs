//! Walks the data flow backwards, one register or memory read at a time.

mod blame;
mod conditions;
mod fields;
mod fragments;
mod groups;
mod host_calls;
mod inputs;
mod nans;
mod next;
mod numbers;
mod products;
mod stores;
mod sums;
mod tensors;
mod vectors;
mod writes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use gtrace_format::model::{
    AccessKind, Bank, InstructionId, LaunchNumber, Operand, ProgramId, Scalar, Slot, Space, Step,
};
use rustc_hash::FxHashMap;

use self::sums::{SumDraft, TermId};
use self::writes::FollowedWrite;
use super::Origin;
use super::arithmetic::Sign;
use super::bits::{Bits, low};
use super::rows::{Draft, End, Row, RowKey, Rows};
use crate::analysis::flow::{Flows, PerProgram, Write, accesses};
use crate::analysis::lane_step::{LaneStep, LaneSteps};
use crate::analysis::lines::OwnLines;
use crate::analysis::watched::{PointerPlace, argument_at, word_at};
use crate::analysis::{Shown, thread_name};
use crate::timeline::{Cause, Direction, LaneId, Moment, Owner, Place, Position, Result, Stream, Timeline};

/// The work that is spent on further rounds of loops. It is counted, not timed, so every machine gives one answer.
const LOOP_BUDGET: u64 = 40_000_000;
/// What it costs to look at an instruction's values, and to ask who wrote some memory. Passing an instruction costs 1.
const VISIT_COST: u64 = 1000;
const QUERY_COST: u64 = 10_000;
/// The most elements of a wide store that are followed.
const STORED_ELEMENTS: usize = 16;

/// A lane just before a step of one of its instructions.
#[derive(Clone, Copy)]
pub struct At {
    pub lane: LaneId,
    pub place: Place,
    pub op: usize,
}

impl At {
    /// A lane of a stream's warp, just before the instruction at a step.
    fn before(stream: &Stream, lane: usize, step: Step) -> Result<Self> {
        Ok(Self { lane: stream.warp().lane(lane), place: stream.walk(lane, step)?.place(), op: 0 })
    }
}

/// How whatever uses a value reads it.
#[derive(Clone, Copy)]
pub struct Reading {
    scalar: Option<Scalar>,
    /// Present if a wrapped integer would matter.
    sign: Option<Sign>,
    /// Whether the value is a NaN, so that the chain is a single path.
    is_nan: bool,
    /// The part of the register or the memory that it reads. Of more than 8 bytes it reads all.
    bits: Bits,
    /// What a kernel's load found, while the store that it read is looked for.
    loaded: Option<u64>,
    /// What a wait for asynchronous products found in the register, while the last of those is looked for.
    awaited: Option<u64>,
    /// How many of the value's low bits have a bearing on what is made of it.
    width: u32,
}

impl Reading {
    pub const ADDRESS: Self = Self {
        scalar: None,
        sign: Some(Sign::Either),
        is_nan: false,
        bits: Bits::ALL,
        loaded: None,
        awaited: None,
        width: 64,
    };

    pub fn typed(scalar: Option<Scalar>) -> Self {
        Self { scalar, sign: scalar.and_then(Sign::of), width: scalar.map_or(32, Scalar::bits), ..Self::ADDRESS }
    }

    /// The same, of only some bits.
    pub fn of(self, bits: Bits) -> Self {
        Self { bits, ..self }
    }

    /// The number that it reads in a value, if that is a part of the value. `floats` is the type of the value's parts.
    fn part(self, value: u64, floats: Option<Scalar>) -> Option<Shown> {
        let width @ 1.. = self.bits.number.count_ones() else { return None };
        let scalar = match [self.scalar, floats].into_iter().flatten().find(|scalar| scalar.bits() == width) {
            Some(scalar) => scalar,
            None if matches!(self.scalar, Some(Scalar::Unsigned(_))) => Scalar::Unsigned(width as u8),
            None => Scalar::Signed(width as u8),
        };
        Some(Shown { bits: value >> self.bits.number.trailing_zeros() & low(width), scalar })
    }
}

#[derive(Clone)]
pub enum Holder {
    Register(Slot),
    Memory(Owner, Range<u64>, Moment),
}

/// How the search came to a value.
#[derive(Clone, Default)]
struct Route {
    /// The row of what uses the value, and the number of lines from the subject to there.
    user: Option<RowKey>,
    lines: usize,
    /// Whether that is in a further round of a loop.
    repeats: bool,
    /// The term of a sum that the value is a copy of.
    term: Option<TermId>,
}

/// A value whose source is yet to be found.
struct Want {
    at: At,
    holder: Holder,
    reading: Reading,
    path: Route,
}

/// A write to a register, with its place and its instruction's values.
type Written = (At, Write, Rc<LaneStep>);

/// An instruction that is part of the chain.
struct Link {
    at: At,
    ran: Rc<LaneStep>,
    /// Which of its values is followed, by offset in a store, and which bits of that.
    part: (u64, u64),
    value: Option<Shown>,
    matters: bool,
    remark: Option<String>,
}

/// Some bits of a value that have been followed, so many lines from the subject.
struct FollowedBits {
    part: (u64, u64),
    lines: usize,
}

pub struct Search<'t> {
    timeline: &'t Timeline,
    depth: usize,
    /// Whether a chain that ends at a pointer among the kernel's arguments says where that points.
    pub places_pointers: bool,
    code: PerProgram<(Rc<OwnLines>, Flows)>,
    lane_steps: LaneSteps,
    /// Wants from first rounds are taken newest first; then the terms of sums; then those from further rounds, deepest first.
    fresh: BTreeMap<(Moment, usize), Want>,
    summed: Vec<Want>,
    repeated: Vec<Want>,
    asked: usize,
    spent: u64,
    /// The visits to each step of each instruction that a lane ran.
    visited: FxHashMap<(LaneId, Step, usize), Vec<FollowedBits>>,
    /// How often each step of an instruction has been visited, by the user's instruction that is responsible.
    visits: FxHashMap<(Option<ProgramId>, InstructionId, InstructionId, usize), u64>,
    rows: Rows,
    sums: Vec<SumDraft>,
    /// Present if the search only looks for the global memory that a number was copied from.
    copied_elements: Option<Vec<(LaunchNumber, Range<u64>)>>,
    found: Origin,
}

impl<'t> Search<'t> {
    pub fn new(timeline: &'t Timeline, depth: usize) -> Self {
        Self {
            timeline,
            depth,
            places_pointers: false,
            code: PerProgram::default(),
            lane_steps: LaneSteps::default(),
            fresh: BTreeMap::new(),
            summed: Vec::new(),
            repeated: Vec::new(),
            sums: Vec::new(),
            copied_elements: None,
            asked: 0,
            spent: 0,
            visited: FxHashMap::default(),
            visits: FxHashMap::default(),
            rows: Rows::default(),
            found: Origin::default(),
        }
    }

    pub fn ask_register(&mut self, at: At, slot: Slot, reading: Reading) {
        self.push(Want { at, holder: Holder::Register(slot), reading, path: Route::default() });
    }

    pub fn ask_memory(&mut self, at: At, now: Moment, space: Space, range: Range<u64>, reading: Reading) {
        self.follow_memory(at, now, (space, range), reading, &Route::default());
    }

    /// Asks for an element of the store that is step `at.op` of an instruction.
    pub fn ask_stored(&mut self, at: At, element: usize) -> Result<()> {
        self.stored(at, element, Reading::typed(None), &Route::default())
    }

    pub fn run(mut self) -> Result<Origin> {
        self.exhaust()?;
        Ok(Origin { sum: self.leading_sum()?, rows: self.rows.finish(), ..self.found })
    }

    fn next_want(&mut self) -> Option<Want> {
        self.fresh.pop_last().map(|(_, want)| want).or_else(|| self.summed.pop()).or_else(|| self.repeated.pop())
    }

    fn exhaust(&mut self) -> Result<()> {
        while let Some(want) = self.next_want() {
            self.timeline.poll()?;
            if want.path.repeats && self.spent > LOOP_BUDGET * if want.reading.is_nan { 25 } else { 1 } {
                self.end(&want.path, End::Folded);
                continue;
            }
            match &want.holder {
                Holder::Register(slot) => self.find_write(&want, *slot)?,
                Holder::Memory(owner, range, now) => self.find_store(&want, *owner, range, *now)?,
            }
        }
        Ok(())
    }

    fn push(&mut self, want: Want) {
        self.asked += 1;
        if want.path.repeats && want.path.term.is_some() {
            self.summed.push(want);
        } else if want.path.repeats {
            self.repeated.push(want);
        } else {
            self.fresh.insert((want.at.place.moment, self.asked), want);
        }
    }

    fn end(&mut self, path: &Route, end: End) {
        if let (Some(term), End::Folded | End::Depth) = (path.term, &end) {
            self.cut_term(term);
        }
        match &path.user {
            Some(key) => self.rows.end(key, end),
            None if self.found.ends.contains(&end) => {}
            None => self.found.ends.push(end),
        }
    }

    fn code(&mut self, stream: &Stream) -> &mut (Rc<OwnLines>, Flows) {
        let program = stream.program();
        self.code
            .entry(stream.launch().program)
            .or_insert_with(|| (Rc::new(OwnLines::new(program)), Flows::new(program)))
    }

    fn lane_step(&mut self, stream: &Stream, lane: LaneId, place: Place) -> Result<Option<Rc<LaneStep>>> {
        let lines = self.code(stream).0.clone();
        self.spent += VISIT_COST;
        self.lane_steps.get(stream, &lines, lane.lane, place.moment.step)
    }

    /// The step that last wrote a register, within so many instructions; or else the place where the search ended.
    fn last_write(&mut self, stream: &Stream, at: At, slot: Slot, steps: u64) -> Result<Result<Written, Place>> {
        self.last_write_noting(stream, at, slot, steps, &mut None)
    }

    /// The same. `masked` gets the last load since then that would have written the register but for its guard.
    fn last_write_noting(
        &mut self,
        stream: &Stream,
        at: At,
        slot: Slot,
        steps: u64,
        masked: &mut Option<(At, Rc<LaneStep>)>,
    ) -> Result<Result<Written, Place>> {
        let At { lane, place: from, op } = at;
        let (program, mut walk) = (stream.program(), stream.walk(lane.lane, from.moment.step)?);
        let (function, mut before) = (program.instruction(from.instruction).function, op);
        for _ in 0..steps {
            let (place, instruction) = (walk.place(), program.instruction(walk.place().instruction));
            if slot.bank == Bank::Frame && place.depth < from.depth {
                break;
            }
            let is_in_frame = slot.bank != Bank::Frame || (place.depth, instruction.function) == (from.depth, function);
            if is_in_frame && instruction.ops.iter().take(before).any(|op| op.destination() == Some(slot)) {
                let writes = self.code(stream).1.of(program, place.instruction);
                let write = writes.iter().rfind(|write| write.slot == slot && write.op < before).copied();
                match write.zip(self.lane_step(stream, lane, place)?) {
                    Some((write, ran)) if ran.active => return Ok(Ok((At { lane, place, op: write.op }, write, ran))),
                    Some((write, ran)) if accesses(instruction).any(|(_, access)| access.kind == AccessKind::Load) => {
                        masked.get_or_insert((At { lane, place, op: write.op }, ran));
                    }
                    _ => {}
                }
            }
            self.spent += 1;
            before = usize::MAX;
            let moved = if slot.bank == Bank::Frame && place.depth > from.depth {
                walk.surface(from.depth, Direction::Backward)?
            } else {
                walk.retrace()?
            };
            if !moved {
                break;
            }
        }
        Ok(Err(walk.place()))
    }

    /// Finds the instruction that last wrote a register.
    fn find_write(&mut self, want: &Want, slot: Slot) -> Result<()> {
        let (At { lane, place: from, .. }, stream) = (want.at, self.timeline.stream(want.at.lane.warp)?);
        if stream.program().stack_pointer() == Some(slot) {
            self.end(&want.path, End::Address);
            return Ok(());
        }
        let mut masked = None;
        let written = self.last_write_noting(&stream, want.at, slot, u64::MAX, &mut masked)?;
        let path = match masked {
            Some((at, ran)) => self.masked_load(&stream, at, ran, slot, want)?,
            None => Some(want.path.clone()),
        };
        let Some(path) = path else { return Ok(()) };
        let first = match written {
            Ok((at, write, ran)) => {
                return self.written(&FollowedWrite::new(&stream, at, write, ran, want.reading), &path);
            }
            Err(first) => first,
        };
        let end = match first.count {
            1.. if first.depth >= from.depth => self.cause(Cause::IncompleteLaunch(lane.warp.launch)),
            _ if stream.launch().native => End::Memory(Cause::BeforeRecording),
            _ => End::Memory(Cause::NeverWritten),
        };
        self.end(&path, end);
        Ok(())
    }

    fn cause(&self, cause: Cause) -> End {
        End::of_memory(self.timeline.trace(), cause)
    }

    /// The end of a chain at some bytes of the kernel's parameters.
    fn argument(&self, at: At, offset: u64, bytes: u64) -> End {
        let trace = self.timeline.trace();
        let launch = &trace.launches[&at.lane.warp.launch];
        let pointer = || {
            let offset = u32::try_from(offset).ok().filter(|_| self.places_pointers && bytes == 8)?;
            let place = PointerPlace::all(trace, launch.number, word_at(launch, offset)?).into_iter().next()?;
            (place.offset > 0).then_some(End::Pointer(argument_at(launch, offset)?, place))
        };
        pointer().unwrap_or(End::Argument)
    }

    /// Notes that the chain passes through a place.
    fn passes(&mut self, at: At) {
        let earliest = self.found.warps.entry(at.lane.warp).or_insert(at.place.moment);
        *earliest = at.place.moment.min(*earliest);
    }

    /// Gives an instruction its row. Returns the path to its inputs, unless they are not to be followed.
    fn link(&mut self, stream: &Stream, link: Link, path: &Route) -> Option<Route> {
        let (At { lane, place, op }, launch, program) = (link.at, stream.launch(), stream.program());
        let code = self.code(stream).0.clone();
        let line = code.line(program, link.ran.site);
        // A library that starts a thread, and hands its result back, only passes values along. So does what a
        // compiler adds to a kernel on no line.
        let is_foreign = if launch.native { !code.is_own(link.ran.site) } else { line.number == 0 };
        let is_plumbing = is_foreign && code.has_own() && link.remark.is_none();
        let link = Link { matters: link.matters && !is_plumbing, ..link };
        let lines = path.lines + usize::from(link.matters && path.user.as_ref().is_none_or(|(user, _)| *user != line));
        if lines > self.depth {
            self.end(path, End::Depth);
            return None;
        }
        let (earlier, (offset, bits)) = (self.visited.entry((lane, place.moment.step, op)).or_default(), link.part);
        let is_as_near =
            |visit: &&FollowedBits| visit.part.0 == offset && (visit.lines <= lines || self.depth == usize::MAX);
        let (is_first, followed) =
            (earlier.is_empty(), earlier.iter().filter(is_as_near).fold(0, |all, visit| all | visit.part.1));
        if !is_first && bits & !followed == 0 {
            return None;
        }
        earlier.push(FollowedBits { part: link.part, lines });
        self.passes(link.at);
        let visits = self.visits.entry((launch.program, link.ran.site, place.instruction, op)).or_default();
        *visits += u64::from(is_first);
        let (is_own, repeats) = (link.ran.site == place.instruction, *visits > 1);
        let row = Row {
            line,
            thread: thread_name(launch, lane),
            position: Position::new(launch, lane.warp.index, lane.lane, place.count),
            value: link.value,
            is_withheld: link.value.is_none() && link.ran.has_withheld,
            times: if is_own { *visits } else { 1 },
            remark: link.remark,
            ends: Vec::new(),
        };
        let is_untyped = !launch.native && program.types.is_empty();
        let key = self.rows.add(Draft { row, order: (place.moment, op), matters: link.matters, is_untyped });
        Some(Route { user: Some(key), lines, repeats, term: path.term })
    }

    fn follow(&mut self, at: At, operand: Operand, reading: Reading, path: &Route) {
        let reading = Reading { loaded: None, ..reading };
        match operand {
            Operand::Slot(slot) => self.push(Want { at, holder: Holder::Register(slot), reading, path: path.clone() }),
            Operand::Constant(_) => self.end(path, End::Constant),
            Operand::Parameter { offset, bytes } => self.end(path, self.argument(at, offset.into(), bytes.into())),
            _ => self.end(path, End::ThreadId),
        }
    }

    fn follow_memory(
        &mut self,
        at: At,
        now: Moment,
        (space, range): (Space, Range<u64>),
        reading: Reading,
        path: &Route,
    ) {
        if self.has_found_element(at, space, &range, reading) {
            return;
        }
        match Owner::of(space, &self.timeline.trace().launches[&at.lane.warp.launch], at.lane) {
            Some(owner) => {
                self.push(Want { at, holder: Holder::Memory(owner, range, now), reading, path: path.clone() })
            }
            None => self.end(path, self.argument(at, range.start, range.end - range.start)),
        }
    }
}
