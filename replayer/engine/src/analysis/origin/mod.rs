//! `origin`: the values that made a value, back through registers, calls, memory, shuffles, threads and launches.
//!
//! The search is over instructions; the answer is a row for each source line, so loops and copies fold away.

mod arithmetic;
mod bits;
mod rows;
mod search;
mod sum;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gtrace_format::model::{AccessKind, BitField, LaunchNumber, Op, Operand, Scalar, Slot, Space, Step};
pub use rows::{End, Row};
pub use sum::{Sum, Term};

use self::bits::{Bits, low};
use self::search::{At, Reading, Search};
use super::flow::{accesses, address_inputs, is_astray, jump_target};
use super::lines::OwnLines;
use crate::timeline::{Direction, LaneAccess, LaneId, Moment, Place, Result, Timeline, WarpId};
use crate::values::Home;

/// How many of a lane's instructions are searched for the access that its line makes.
const LINE_STEPS: usize = 10_000;

/// What to find the origin of.
#[derive(Clone, Debug)]
pub enum Subject {
    /// What these registers and this memory hold, read as this type if it is given.
    Value {
        /// Registers of the frame, and memory as the lane sees it.
        homes: Vec<Home>,
        /// The bits of them that count, if not all do.
        bit_field: Option<BitField>,
        /// The type.
        scalar: Option<Scalar>,
        /// How many calls out from the innermost the frame is.
        calls_out: usize,
    },
    /// The value that the lane's current line is about to store. If it stores none, what the lane's next instruction
    /// makes or tests, or else the condition of its last branch.
    Stored,
    /// The address of the access that the lane's current line is about to make.
    Address,
    /// The address that the lane has just called, returned or jumped to.
    Target,
    /// All that the lane's next instruction and the store of its line depend on.
    Everything,
    /// Whatever a kernel's current call holds in registers, which is where its variables are.
    Registers,
}

/// Where a value came from.
#[derive(Debug, Default)]
pub struct Origin {
    /// A sentence on what is followed, if that is not what the subject names first.
    pub heading: Option<String>,
    /// The first long sum on the chain.
    pub sum: Option<Sum>,
    /// Newest first. There are none if the line has no access to follow.
    pub rows: Vec<Row>,
    /// Why the chain ends before its first row, if it does.
    pub ends: Vec<End>,
    /// The warps that the chain passes through, each with the earliest moment there.
    pub warps: BTreeMap<WarpId, Moment>,
    /// The launches that the chain's ends name as the writers of tensors.
    pub launches: BTreeSet<LaunchNumber>,
    /// The global memory whose last writer was found, and for which moment.
    pub explained: Vec<(Range<u64>, Moment)>,
}

/// The next place on a lane's current line whose instruction makes an access, or with `stores_only` a store.
fn access_on_line(timeline: &Timeline, lane: LaneId, step: Step, stores_only: bool) -> Result<Option<Place>> {
    let stream = timeline.stream(lane.warp)?;
    let (mut walk, program) = (stream.walk(lane.lane, step)?, stream.program());
    let (start, lines) = (walk.place(), OwnLines::new(program));
    let line = lines.source_line(program, start.instruction);
    let (mut address, mut has_left) = (0, false);
    for _ in 0..LINE_STEPS {
        let (place, instruction) = (walk.place(), program.instruction(walk.place().instruction));
        if place.depth == start.depth {
            let is_on_line = lines.source_line(program, place.instruction).is_none_or(|here| Some(here) == line);
            // An optimiser mixes lines, so the line may go on further down, but not in another round of a loop.
            if has_left && instruction.address < address {
                break;
            }
            (address, has_left) = (instruction.address, has_left || !is_on_line);
            let is_call = instruction.ops.iter().any(|op| matches!(op, Op::Call(_)));
            let is_meant_access = |kind| kind == AccessKind::Load || !is_call;
            let mut own =
                accesses(instruction).filter(|(_, it)| it.space != Space::Parameter && is_meant_access(it.kind));
            let is_meant = is_on_line && (!has_left || instruction.line.is_some());
            if is_meant && own.any(|(_, access)| !stores_only || access.kind == AccessKind::Store) {
                return Ok(Some(place));
            }
        }
        if place.depth < start.depth || !walk.advance(Direction::Forward)? {
            break;
        }
    }
    Ok(None)
}

/// If a store only puts a bit field at `address` back as it was, the moment at which its lane loaded that.
pub fn put_back(timeline: &Timeline, store: &LaneAccess, address: u64, field: BitField) -> Result<Option<Moment>> {
    let place = timeline.stream(store.moment.warp)?.walk(store.lane, store.moment.step)?.place();
    let at = At { lane: store.by(), place, op: store.op };
    Search::new(timeline, usize::MAX).put_back(at, store.address, address, Bits::of_field(field))
}

/// Follows a subject in a lane back from `now`, through at most `depth` lines.
pub fn origin(timeline: &Timeline, lane: LaneId, now: Moment, subject: &Subject, depth: usize) -> Result<Origin> {
    let stream = timeline.stream(lane.warp)?;
    let (step, mut search) = (stream.step_at(now)?, Search::new(timeline, depth));
    search.places_pointers = matches!(subject, Subject::Address);
    let mut walk = stream.walk(lane.lane, step)?;
    let at = |place| At { lane, place, op: 0 };
    if let Subject::Value { homes, bit_field, scalar, calls_out } = subject {
        if *calls_out > 0 {
            walk.surface(walk.place().depth.saturating_sub(*calls_out), Direction::Backward)?;
        }
        for home in homes {
            let whole = if home.size() <= 8 { Bits::number(low(8 * home.size() as u32)) } else { Bits::ALL };
            let bits = bit_field.filter(|_| homes.len() == 1 && home.size() <= 8).map_or(whole, Bits::of_field);
            let (at, reading) = (at(walk.place()), Reading::typed(*scalar));
            match *home {
                Home::Slot { slot, first, .. } => {
                    search.ask_register(at, slot, reading.of(bits.moved(8 * i64::from(first)).within(64)));
                }
                Home::Memory { space, address, size } => {
                    search.ask_memory(at, now, space, address..address.saturating_add(size), reading.of(bits));
                }
                Home::Nowhere { .. } => {}
            }
        }
    }
    let fault = timeline.trace().launch_ends.get(&lane.warp.launch).and_then(|end| end.fault.as_ref());
    if let Subject::Target | Subject::Everything = subject
        && fault.is_some_and(|fault| is_astray(stream.program().instruction(walk.place().instruction), fault))
        && let mut before = walk.clone()
        && before.advance(Direction::Backward)?
        && let jump = stream.program().instruction(before.place().instruction)
        && let Some(slot) = jump_target(jump)
    {
        search.ask_register(At { op: jump.ops.len(), ..at(before.place()) }, slot, Reading::ADDRESS);
    }
    let store = match subject {
        Subject::Stored | Subject::Everything => access_on_line(timeline, lane, step, true)?,
        _ => None,
    };
    if let (Subject::Stored, None) = (subject, store) {
        search.ask_next(&stream, at(walk.place()))?;
    }
    if let Some(place) = store {
        let stores = accesses(stream.program().instruction(place.instruction));
        for (op, access) in stores.filter(|(_, access)| access.kind == AccessKind::Store) {
            (0..access.values.len()).try_for_each(|element| search.ask_stored(At { op, ..at(place) }, element))?;
        }
    }
    if let Subject::Address | Subject::Everything = subject
        && let Some(place) = access_on_line(timeline, lane, step, false)?
    {
        for slot in address_inputs(stream.program().instruction(place.instruction)) {
            search.ask_register(at(place), slot, Reading::ADDRESS);
        }
    }
    if let Subject::Everything = subject {
        let instruction = stream.program().instruction(walk.place().instruction);
        let operands = instruction.ops.iter().flat_map(Op::operands);
        let slots = operands.filter_map(|operand| if let Operand::Slot(slot) = operand { Some(slot) } else { None });
        for slot in slots.chain(instruction.reads.iter().copied()) {
            search.ask_register(At { op: instruction.ops.len(), ..at(walk.place()) }, slot, Reading::typed(None));
        }
    }
    if let Subject::Registers = subject {
        let (function, player) =
            (stream.program().instruction(walk.place().instruction).function, stream.player(step)?);
        let slots = (0..stream.program().functions[function.index()].frame_slots).map(Slot::frame);
        for slot in slots.filter(|slot| player.state().get(function, *slot, lane.lane).is_some()) {
            search.ask_register(at(walk.place()), slot, Reading::typed(None));
        }
    }
    search.run()
}
