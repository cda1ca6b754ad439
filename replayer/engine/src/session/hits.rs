//! Finds the warps' arrivals at breakpoints. Plain ones need only control flow; conditions evaluate the warp.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gtrace_format::container::FrameId;
use gtrace_format::model::{InstructionId, LaneMask, LaunchNumber, ProgramId, Step};
use gtrace_format::stream::{Chunk, Finish, Player, Selection, launch_row};
use rustc_hash::FxHashMap;

use super::frame::PlayerRef;
use super::{CodeLocation, Frame, Result, Session, Threads};
use crate::timeline::{self, Direction, LaneId, Moment, Recall, Sweep, Visit};
use crate::values::{self, Bound, Expression, Missing, Value};

/// The most hits that one search finds.
const MAX_BATCH: usize = 1 << 16;

/// A warp's arrival at a breakpoint.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub moment: Moment,
    pub number: u32,
    /// The lanes that meet the condition, or in which testing it failed.
    pub lanes: LaneMask,
    pub error: Option<values::Error>,
    pub unentered: usize,
    /// The moments of its chunk.
    chunk: Range<Moment>,
}

/// One location of a breakpoint.
#[derive(Clone, Copy)]
pub(super) struct Trap<'a> {
    pub number: u32,
    pub location: &'a CodeLocation,
    pub threads: &'a [Threads],
    pub condition: Option<&'a Expression>,
}

/// A program's traps, and then each trapped instruction, in order, with the index of its trap.
type Traps<'a> = (Vec<Trap<'a>>, Vec<(InstructionId, usize)>);

/// A search for the arrivals at some traps.
pub(super) struct ArrivalSearch<'a> {
    session: &'a Session,
    traps: BTreeMap<ProgramId, Traps<'a>>,
    /// For each launch, the condition of each trap of its program.
    conditions: FxHashMap<LaunchNumber, OnceLock<Vec<Condition>>>,
    /// For each program, what its conditions depend on.
    selections: BTreeMap<ProgramId, OnceLock<Arc<Selection>>>,
    /// If present, only arrivals that include this lane count.
    only: Option<LaneId>,
}

enum Condition {
    Always,
    /// It means nothing at this location.
    Never,
    When(Box<Bound>),
}

/// For one trap and one warp: the lanes that may stop, and those of them whose condition must be tested each time.
#[derive(Clone, Copy)]
struct Armed {
    lanes: LaneMask,
    undecided: LaneMask,
}

impl<'a> ArrivalSearch<'a> {
    pub fn new(session: &'a Session, traps: impl Iterator<Item = Trap<'a>>, only: Option<LaneId>) -> Self {
        let mut table = BTreeMap::<_, Traps>::new();
        for trap in traps {
            let (traps, index) = table.entry(trap.location.program).or_default();
            index.push((trap.location.instruction, traps.len()));
            traps.push(trap);
        }
        table.values_mut().for_each(|(_, index)| index.sort_unstable());
        let launches = session.timeline.launches().map(|(launch, _)| launch.number);
        let launches =
            launches.filter(|number| !table.is_empty() && only.is_none_or(|only| only.warp.launch == *number));
        let conditions = launches.map(|number| (number, OnceLock::new())).collect();
        let selections = table.keys().map(|program| (*program, OnceLock::new())).collect();
        Self { session, conditions, selections, traps: table, only }
    }

    /// The `limit` nearest hits in a window, nearest first, with any that share the last one's moment.
    pub fn run(&self, window: Range<Moment>, direction: Direction, limit: usize) -> Result<Vec<Arrival>> {
        if self.traps.is_empty() {
            return Ok(Vec::new());
        }
        let trace = self.session.trace();
        let wants = |frame: FrameId| {
            let summary = &trace.summary(frame);
            let traps = trace.launches[&summary.launch].program.and_then(|program| self.traps.get(&program));
            traps.is_some_and(|(_, index)| index.iter().any(|(instruction, _)| summary.executes(*instruction)))
        };
        let warps = self.only.map(|LaneId { warp, .. }| (warp.launch, warp.index.alone()));
        let sweep = Sweep { window, direction, warps, wants: &wants };
        Ok(self.session.timeline.nearest(
            &sweep,
            limit,
            |hit: &Arrival| hit.moment,
            |visit| self.scan(visit, direction, limit),
        )?)
    }

    fn arm(&self, visit: &Visit, trap: &Trap, condition: &Condition) -> Armed {
        let (launch, warp) = (visit.launch(), visit.start().warp);
        let mut armed = Armed {
            lanes: Threads::lanes_of(trap.threads, warp) & launch.lanes_of(warp.index),
            undecided: LaneMask::NONE,
        };
        match condition {
            Condition::Always => {}
            Condition::Never => armed.lanes = LaneMask::NONE,
            Condition::When(bound) => {
                let (decided, holding) = bound.decide(launch.width, &|id, row| launch_row(launch, warp.index, id, row));
                armed.lanes &= holding | !decided;
                armed.undecided = armed.lanes & !decided;
            }
        }
        armed
    }

    /// A player at a step of a chunk, which knows at least what these conditions read.
    fn player(
        &self,
        visit: &Visit,
        chunk: Arc<Chunk>,
        step: Step,
        conditions: &[Condition],
    ) -> timeline::Result<Box<Player>> {
        let (launch, program) = (visit.launch(), visit.program());
        let Some(id) = launch.program.filter(|_| !launch.native) else {
            return visit.player(chunk, step).map(Box::new);
        };
        let selection = self.selections[&id].get_or_init(|| {
            let slots = self.traps[&id].0.iter().zip(conditions).flat_map(|(trap, condition)| {
                let function = program.instruction(trap.location.instruction).function;
                let slots = if let Condition::When(bound) = condition { bound.slots() } else { Vec::new() };
                slots.into_iter().map(move |slot| (function, slot))
            });
            Arc::new(Selection::new(program, slots, &[]))
        });
        let mut player = visit.restricted(chunk, selection)?;
        Ok(player.run_to(step, &mut ()).map(|()| player)?)
    }

    fn scan(&self, visit: &Visit, direction: Direction, limit: usize) -> timeline::Result<Vec<Arrival>> {
        let (launch, session) = (visit.launch(), self.session);
        let Some((traps, index)) = launch.program.and_then(|program| self.traps.get(&program)) else {
            return Ok(Vec::new());
        };
        let bind = |trap: &Trap| match trap
            .condition
            .map(|condition| condition.bind(session.context_at(launch, trap.location)))
        {
            None => Condition::Always,
            Some(Ok(bound)) => Condition::When(Box::new(bound)),
            Some(Err(_)) => Condition::Never,
        };
        let conditions = self.conditions[&launch.number].get_or_init(|| traps.iter().map(bind).collect());
        let armed: Vec<_> =
            traps.iter().zip(conditions).map(|(trap, condition)| self.arm(visit, trap, condition)).collect();
        let needed = self.only.map_or(LaneMask::ALL, |only| LaneMask::of(only.lane));
        if armed.iter().all(|armed| !armed.lanes.overlaps(needed)) {
            return Ok(Vec::new());
        }

        let (chunk, span) = (visit.chunk()?, visit.start()..visit.end().after());
        let window = visit.window.start.max(span.start)..visit.window.end.min(span.end);
        let (recall, mut player) = (RefCell::new(Recall::new(&session.timeline, window.clone())), None::<Box<Player>>);
        let mut found = VecDeque::<Arrival>::new();
        for (moment, mask, instruction, which) in arrivals(&chunk, span.start, index) {
            let (trap, armed) = (&traps[which], armed[which]);
            if moment < window.start || !(mask & armed.lanes).overlaps(needed) {
                continue;
            }
            let enough =
                direction == Direction::Forward && found.len() >= limit && found[found.len() - 1].moment < moment;
            if moment >= window.end || enough {
                break;
            }
            let (mut stopped, mut error) = (mask & armed.lanes & !armed.undecided, None);
            if let Condition::When(bound) = &conditions[which]
                && mask.overlaps(armed.undecided)
            {
                let player = match &mut player {
                    Some(player) => player.run_to(moment.step, &mut ()).map(|()| player)?,
                    None => player.insert(self.player(visit, chunk.clone(), moment.step, conditions)?),
                };
                let function = visit.program().instruction(instruction).function;
                let (decided, holding) =
                    bound.decide(launch.width, &|operand, row| player.operand_row(function, operand, row));
                stopped |= mask & armed.undecided & holding;
                let mut frame = None;
                for lane in (mask & armed.undecided & !decided).lanes() {
                    let frame = frame.get_or_insert_with(|| {
                        let (held, place) = (PlayerRef::Borrowed(player), (instruction, trap.location.unentered));
                        Frame::new(session, held, (moment.warp.lane(lane), moment), place)
                    });
                    frame.recall = Some(&recall);
                    (frame.lane.lane, frame.depth) = (lane, player.state().stack(lane).len());
                    match bound.holds(frame) {
                        Ok(false) | Err(values::Error::Missing(Missing::Unassigned)) => continue,
                        Ok(true) => {}
                        Err(failure) => error = error.or(Some(failure)),
                    }
                    stopped |= LaneMask::of(lane);
                }
            }
            if stopped.overlaps(needed) {
                let (number, unentered) = (trap.number, trap.location.unentered);
                found.push_back(Arrival { moment, number, lanes: stopped, error, unentered, chunk: span.clone() });
                if found.len() > limit + traps.len() && direction == Direction::Backward {
                    found.pop_front();
                }
            }
        }
        player.into_iter().for_each(|player| visit.recycle(player));
        let mut found = Vec::from(found);
        found.sort_by(|a, b| direction.order(&a.moment, &b.moment));
        Ok(found)
    }
}

/// The executions in a chunk of the instructions of `index`, in order: each with its moment, lanes and trap.
fn arrivals<'a>(
    chunk: &'a Chunk,
    start: Moment,
    index: &'a [(InstructionId, usize)],
) -> impl Iterator<Item = (Moment, LaneMask, InstructionId, usize)> + 'a {
    let within = |first: InstructionId, count: u32| {
        let later = &index[index.partition_point(|(instruction, _)| *instruction < first)..];
        later.iter().take_while(move |(instruction, _)| instruction.0 - first.0 < count)
    };
    let (mut next, mut segments) = (start, chunk.segments.iter().peekable());
    let executed = chunk.runs.iter().enumerate().flat_map(move |(number, run)| {
        while let Some(segment) = segments.next_if(|segment| segment.run as usize <= number) {
            next = next.restamped(segment.stamp);
        }
        let at = next;
        next.step += u64::from(run.count);
        within(run.first, run.count).map(move |&(instruction, trap)| {
            (Moment { step: at.step + u64::from(instruction.0 - run.first.0), ..at }, run.mask, instruction, trap)
        })
    });
    let header = &chunk.header;
    let end = Moment { step: header.end(), ..start }.restamped(header.last_stamp);
    let stopped = if let Finish::Stopped(places) = &header.finish { places.first() } else { None };
    let stopped =
        stopped.into_iter().flat_map(move |&(at, mask)| within(at, 1).map(move |&(_, trap)| (end, mask, at, trap)));
    executed.chain(stopped)
}

/// All the hits of the breakpoints in a stretch of time, so that continuing again and again searches seldom.
pub(super) struct Known {
    only: Option<LaneId>,
    /// What the conditions may have read: the convenience variables and the length of the value history.
    convenience: (BTreeMap<String, Value>, usize),
    window: Range<Moment>,
    /// By moment.
    hits: Vec<Arrival>,
}

impl Known {
    /// The hits at the nearest moment of a window, if that can be told.
    fn nearest(&self, window: &Range<Moment>, direction: Direction) -> Option<&[Arrival]> {
        let from = |moment: Moment| self.hits.partition_point(|hit| hit.moment < moment);
        let mut moments = self.hits.get(from(window.start)..from(window.end))?.chunk_by(|a, b| a.moment == b.moment);
        let (has_start, has_end) = (self.window.start <= window.start, window.end <= self.window.end);
        match direction {
            Direction::Forward if has_start => moments.next(),
            Direction::Backward if has_end => moments.next_back(),
            _ => None,
        }
        .or((has_start && has_end).then_some(&[]))
    }
}

impl Session {
    pub(super) fn forget_hits(&mut self) {
        self.known = None;
    }

    /// The hits at the nearest moment of a window that has any.
    pub(super) fn nearest_hits(
        &mut self,
        window: Range<Moment>,
        direction: Direction,
        only: Option<LaneId>,
    ) -> Result<Vec<Arrival>> {
        let conditions = || self.breakpoints.enabled().filter_map(|breakpoint| breakpoint.condition.as_ref());
        let convenience = match conditions().any(|condition| condition.to_string().contains('$')) {
            true => (self.convenience.variables.clone(), self.convenience.history.len()),
            false => Default::default(),
        };
        let known = self.known.as_ref().filter(|known| known.only == only && known.convenience == convenience);
        if let Some(hits) = known.and_then(|known| known.nearest(&window, direction)) {
            return Ok(hits.to_vec());
        }
        let traps = self.breakpoints.enabled().flat_map(|breakpoint| {
            let (number, threads, condition) =
                (breakpoint.number, &breakpoint.threads[..], breakpoint.condition.as_ref());
            breakpoint.locations().iter().map(move |location| Trap { number, location, threads, condition })
        });
        let search = ArrivalSearch::new(self, traps, only);
        let ignored = self.breakpoints.enabled().map(|breakpoint| breakpoint.ignore).max().unwrap_or(0);
        let wanted = ignored.min(MAX_BATCH as u64) as usize + 1;

        // More hits cost little where the chunks of the last one reach, so each search there looks for more of them.
        let mut attempts = vec![(window.clone(), wanted)];
        if let Some((known, last)) = known.filter(|_| wanted == 1).and_then(|known| Some((known, known.hits.first()?)))
        {
            let near = match direction {
                Direction::Forward => window.start..window.end.min(last.chunk.end),
                Direction::Backward => window.start.max(last.chunk.start)..window.end,
            };
            if last.chunk.contains(&near.start) && near.start < near.end && near.end <= last.chunk.end {
                attempts.insert(0, (near, (8 * known.hits.len()).min(MAX_BATCH)));
            }
        }
        let mut known = Known { only, convenience, window: window.clone(), hits: Vec::new() };
        for (mut searched, limit) in attempts {
            let mut hits = search.run(searched.clone(), direction, limit)?;
            match (hits.last().filter(|_| hits.len() >= limit), direction) {
                (Some(last), Direction::Forward) => searched.end = last.moment.after(),
                (Some(last), Direction::Backward) => searched.start = last.moment,
                (None, _) => {}
            }
            hits.sort_by_key(|hit| (hit.moment, hit.number));
            (known.window, known.hits) = (searched, hits);
            if !known.hits.is_empty() {
                break;
            }
        }
        Ok(self.known.insert(known).nearest(&window, direction).unwrap_or_default().to_vec())
    }
}
