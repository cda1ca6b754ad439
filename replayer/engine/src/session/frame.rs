//! One source frame of one lane at one moment, which is what expressions read.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::sync::Arc;

use gtrace_format::model::{
    Bank, Instruction, InstructionId, LaneMask, Launch, Operand, Program, ProgrammingModel, Register, ScopeId,
    ScopeKind, Slot, SourceLine, Space, TileId, WarpIndex,
};
use gtrace_format::stream::{CallFrame, Masked, Player};

use super::code::{self, InlineLevel};
use super::tiles::{Block, ElementSource, Viewpoint};
use super::{Error, Result, Session};
use crate::timeline::{self, Direction, LaneId, Moment, Owner, Recall, Standing, WarpId};
use crate::values::{Context, MaybeByte, MaybeElement, Missing, Target, Ty, Value};

/// How far past a call its callee's entry may lie, behind stubs and tail calls.
const MAX_STEPS_TO_ENTRY: usize = 1 << 16;

/// A player that a frame shares, or borrows from a search.
#[derive(Clone)]
pub(super) enum PlayerRef<'a> {
    Shared(Arc<Player>),
    Borrowed(&'a Player),
}

impl Deref for PlayerRef<'_> {
    type Target = Player;

    #[inline]
    fn deref(&self) -> &Player {
        match self {
            Self::Shared(player) => player,
            Self::Borrowed(player) => player,
        }
    }
}

/// Something quicker than the timeline to read memory through.
pub(super) trait Remembers {
    fn read(&self, owner: Owner, address: u64, now: Moment, out: &mut [timeline::Byte]) -> timeline::Result<()>;
}

impl Remembers for RefCell<Recall<'_>> {
    fn read(&self, owner: Owner, address: u64, now: Moment, out: &mut [timeline::Byte]) -> timeline::Result<()> {
        self.borrow_mut().read(owner, address, now, out)
    }
}

/// Names a [`Frame`] without borrowing the session. It stays valid when the session moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameHandle {
    moment: Moment,
    lane: LaneId,
    unentered: usize,
    level: usize,
}

impl FrameHandle {
    /// The innermost frame of a lane that has yet to step into `unentered` inlined functions.
    pub(super) fn innermost(moment: Moment, lane: LaneId, unentered: usize) -> Self {
        Self { moment, lane, unentered, level: 0 }
    }

    /// Whose frame it is.
    pub fn lane(self) -> LaneId {
        self.lane
    }

    /// Its number in the backtrace: 0 for the innermost.
    pub fn level(self) -> usize {
        self.level
    }

    pub(super) fn resolve(self, session: &Session) -> Result<Frame<'_>> {
        let innermost =
            WarpView::at(session, self.lane.warp, self.moment)?.frame_leaving(self.lane.lane, self.unentered)?;
        innermost.outwards().nth(self.level).ok_or(Error::NoFrame(self.level))
    }
}

/// One source frame of one lane at one moment. An inlined function has a frame of its own.
#[derive(Clone)]
pub struct Frame<'a> {
    session: &'a Session,
    pub(super) player: PlayerRef<'a>,
    pub(super) lane: LaneId,
    /// When memory is read.
    pub(super) moment: Moment,
    pub(super) recall: Option<&'a dyn Remembers>,
    instruction: InstructionId,
    /// How many calls were open when the lane was in this frame.
    pub(super) depth: usize,
    /// How many frames are inlined into this one at the instruction, and what this one is.
    pub(super) inner: usize,
    pub(super) source: InlineLevel,
    level: usize,
    /// How many frames that are inlined at the lane's next instruction the backtrace leaves out.
    unentered: usize,
    /// Whether anything has asked for the frame's base or its entry values.
    pub(super) based: Cell<bool>,
}

impl<'a> Frame<'a> {
    /// The innermost frame of a lane whose next instruction is this, leaving out `unentered` inlined ones.
    pub(super) fn new(
        session: &'a Session,
        player: PlayerRef<'a>,
        (lane, moment): (LaneId, Moment),
        (instruction, unentered): (InstructionId, usize),
    ) -> Self {
        let levels = code::levels(player.program(), instruction).enumerate();
        let (inner, source) = levels.take(unentered.saturating_add(1)).last().expect("there is always a level");
        let (depth, based) = (player.state().stack(lane.lane).len(), Cell::new(false));
        Self {
            session,
            player,
            lane,
            moment,
            recall: None,
            instruction,
            depth,
            inner,
            source,
            level: 0,
            unentered,
            based,
        }
    }

    /// A name for the frame that does not borrow the session. [`Session::resolve`] gives the frame back.
    pub fn handle(&self) -> FrameHandle {
        FrameHandle { moment: self.moment, lane: self.lane, unentered: self.unentered, level: self.level }
    }

    /// Whose frame it is.
    pub fn lane(&self) -> LaneId {
        self.lane
    }

    /// Its number in the backtrace: 0 for the innermost.
    pub fn level(&self) -> usize {
        self.level
    }

    /// The program.
    pub fn program(&self) -> &Arc<Program> {
        self.player.program()
    }

    /// The launch.
    pub fn launch(&self) -> &Arc<Launch> {
        self.player.launch()
    }

    /// The warp's registers and stacks, from which the warp can be run on.
    pub fn player(&self) -> &Player {
        &self.player
    }

    /// The lane's next instruction or, in an outer frame, its call. A lane that has ended shows its last.
    pub fn instruction_id(&self) -> InstructionId {
        self.instruction
    }

    /// That instruction.
    pub fn instruction(&self) -> &Instruction {
        self.program().instruction(self.instruction)
    }

    /// The innermost scope.
    pub fn scope(&self) -> Option<ScopeId> {
        self.source.scope
    }

    /// The scope of the source function, whose parameters are the frame's arguments.
    pub fn function_scope(&self) -> Option<ScopeId> {
        self.source.function
    }

    /// The name of the source function. Empty if it is not known.
    pub fn function(&self) -> &str {
        code::function_name(self.program(), self.source.function, self.instruction().function)
    }

    /// The source line.
    pub fn line(&self) -> Option<SourceLine> {
        self.source.line
    }

    /// The path of the source file.
    pub fn file(&self) -> Option<&str> {
        self.line().map(|line| self.program().files[line.file.index()].as_str())
    }

    /// That path as it is shown.
    pub fn short_file(&self) -> Option<&str> {
        self.file().map(|path| self.session.short_path(path))
    }

    /// Whether its function is inlined into the next frame out.
    pub fn is_inlined(&self) -> bool {
        code::levels(self.program(), self.instruction).nth(self.inner + 1).is_some()
    }

    /// Whether gdb would show its address: it is in the middle of a statement, and no inlined frame is inside it.
    pub fn shows_address(&self) -> bool {
        let starts = self.instruction().statement || code::is_stop(self.program(), self.instruction);
        self.inner == 0 && (self.is_calling() || !starts || self.line().is_none())
    }

    /// Whether the lane is in a call that this frame's machine code made.
    pub(super) fn is_calling(&self) -> bool {
        self.depth < self.player.state().stack(self.lane.lane).len()
    }

    /// The call that made this frame's machine frame.
    fn call(&self) -> Option<&CallFrame> {
        self.player.state().stack(self.lane.lane).get(self.depth.checked_sub(1)?)
    }

    /// The next frame out, unless this is the outermost that was recorded.
    pub fn caller(&self) -> Option<Self> {
        let level = self.level + 1;
        if let Some(source) = code::levels(self.program(), self.instruction).nth(self.inner + 1) {
            return Some(Self { inner: self.inner + 1, source, level, ..self.clone() });
        }
        let instruction = self.call()?.call?;
        let source = code::levels(self.program(), instruction).next()?;
        Some(Self { instruction, depth: self.depth - 1, inner: 0, source, level, ..self.clone() })
    }

    /// This frame and those around it, made as they are asked for.
    pub fn outwards(self) -> impl Iterator<Item = Frame<'a>> {
        std::iter::successors(Some(self), Self::caller)
    }

    /// Whether it has a source line in the user's own code, and not in a library's.
    pub fn is_own(&self) -> bool {
        self.line().is_some_and(|line| self.program().is_own_code(self.instruction().function, line.file))
    }

    /// The innermost frame from this one outwards that is in the user's own code, or else this one.
    pub fn own(&self) -> Self {
        self.clone().outwards().find(Self::is_own).unwrap_or_else(|| self.clone())
    }

    /// What the source function with this scope has just returned to this frame, if the debug info says where that is.
    pub(super) fn returned(&self, function: ScopeId) -> Option<Value> {
        let ScopeKind::Function { result: Some(result), result_location, .. } =
            &self.program().scopes[function.index()].kind
        else {
            return None;
        };
        let ty = Ty::declared(self.program(), *result);
        (!result_location.is_empty()).then(|| Value::of_location(ty, result_location, self))
    }

    fn block(&self) -> Option<Block<'_>> {
        let (timeline, cache) = (&self.session.timeline, &self.session.tile_cache);
        Some(Block { timeline, cache, tiles: self.program().tiles.as_deref()?, launch: self.launch(), lane: self.lane })
    }

    fn viewpoint(&self) -> Option<Viewpoint<'_>> {
        let (_, statement) = self.context().statement()?;
        Some(Viewpoint { statement, instruction: self.instruction, step: self.player.position() })
    }

    /// What gave the element at a position in one of the frame's tiles.
    pub(super) fn element_source(&self, tile: TileId, position: usize) -> Result<ElementSource> {
        let Some((block, viewpoint)) = self.block().zip(self.viewpoint()) else {
            return Ok(ElementSource::Missing(Missing::OptimizedOut));
        };
        Ok(block.source(tile, position, viewpoint)?)
    }

    fn entry_value(&self, slot: Slot) -> Result<Option<u64>> {
        let (Some(call), function) = (self.call(), self.instruction().function) else { return Ok(None) };
        let (stream, program) = (self.session.timeline.stream(self.lane.warp)?, self.program());
        let mut walk = stream.walk_counted(self.lane.lane, call.count)?;
        if walk.place().count != call.count {
            return Ok(None);
        }
        for _ in 0..MAX_STEPS_TO_ENTRY {
            let place = walk.place();
            if place.moment.step > self.player.position() {
                break;
            }
            let entry = program.functions[function.index()].address;
            if place.depth == self.depth && program.instruction(place.instruction).address == entry {
                return Ok(stream.player(place.moment.step)?.state().get(function, slot, self.lane.lane));
            }
            if !walk.advance(Direction::Forward)? {
                break;
            }
        }
        Ok(None)
    }
}

impl Target for Frame<'_> {
    fn context(&self) -> Context<'_> {
        let (instruction, convenience) = (Some(self.instruction), &self.session.convenience);
        let (launch, tensors) = (self.launch(), self.session.trace().tensors_of(self.launch().number));
        let (program, sources) = (self.program(), &self.session.trace().sources);
        Context { program, launch, tensors, instruction, scope: self.scope(), sources, convenience }
    }

    fn thread(&self) -> (WarpIndex, usize) {
        (self.lane.warp.index, self.lane.lane)
    }

    fn pc(&self) -> u64 {
        match self.is_calling() {
            true => self.session.code(self.launch()).return_address(self.instruction),
            false => self.instruction().address,
        }
    }

    fn ask_callers(&self, question: &dyn Fn(&dyn Target) -> Option<Value>) -> Option<Value> {
        self.caller()?.outwards().find_map(|caller| question(&caller))
    }

    fn operand(&self, operand: Operand) -> Result<u64, Missing> {
        let (function, lane) = (self.instruction().function, self.lane.lane);
        let Operand::Slot(slot) = operand else {
            return self.player.operand(function, operand, lane).ok_or(Missing::Unavailable);
        };
        let (state, program) = (self.player.state(), self.program());
        // Optimised SPIR-V gives a variable slots of its own, which are empty wherever the compiler has dropped it.
        let is_named = || program.functions[function.index()].registers.iter().any(|named| holds(named, slot));
        let unset = |otherwise| match slot.bank {
            Bank::Frame if self.launch().model == ProgrammingModel::OpenCl && !is_named() => Missing::OptimizedOut,
            Bank::Frame => Missing::Unassigned,
            _ => otherwise,
        };
        if !self.is_calling() || is_thread_base(program, slot) {
            let why = || self.masked(slot).map_or_else(|| unset(Missing::Unavailable), |_| Missing::Withheld);
            return state.get(function, slot, lane).ok_or_else(why);
        }
        state.get_outer(program, self.depth, function, slot, lane).map_or_else(
            || {
                // A lane slot that is no register holds something that calls leave alone, such as a variable's address.
                let scratch =
                    slot.bank != Bank::Frame && !program.preserved.contains(&slot) && !is_register(program, slot);
                // A native thread's call keeps each preserved register, unless that holds a withheld byte.
                let is_withheld = self.launch().native && program.preserved.contains(&slot);
                let why = if is_withheld { Missing::Withheld } else { unset(Missing::OptimizedOut) };
                scratch.then(|| state.get(function, slot, lane)).flatten().ok_or(why)
            },
            Ok,
        )
    }

    fn masked(&self, slot: Slot) -> Option<Masked> {
        self.player.state().withheld(slot).filter(|_| !self.is_calling())
    }

    fn frame_base(&self) -> Result<u64, Missing> {
        self.based.set(true);
        self.call().map(|call| call.base).filter(|base| *base != CallFrame::UNKNOWN_BASE).ok_or(Missing::Unavailable)
    }

    fn at_entry(&self, slot: Slot) -> Result<u64, Missing> {
        self.based.set(true);
        self.entry_value(slot).map_err(|_| Missing::Unavailable)?.ok_or(Missing::OptimizedOut)
    }

    fn resolve(&self, space: Space, address: u64) -> (Space, u64) {
        self.player.state().resolve(self.program(), space, address, self.lane.lane)
    }

    fn tile(&self, tile: TileId, _: Range<usize>) -> Result<Arc<Vec<MaybeElement>>, Missing> {
        let (block, viewpoint) = self.block().zip(self.viewpoint()).ok_or(Missing::OptimizedOut)?;
        // What damage or an interruption hides stays unavailable.
        block.read(tile, viewpoint).unwrap_or(Err(Missing::Unavailable))
    }

    fn read(&self, space: Space, address: u64, bytes: &mut [MaybeByte]) {
        let Some(owner) = Owner::of(space, self.launch(), self.lane) else { return };
        let (mut few, mut many) = ([timeline::Byte::Unavailable; 16], Vec::new());
        let held = few.get_mut(..bytes.len()).unwrap_or_else(|| {
            many.resize(bytes.len(), timeline::Byte::Unavailable);
            &mut many
        });
        let read = match self.recall {
            Some(recall) => recall.read(owner, address, self.moment, held),
            None => self.session.timeline.read(owner, address, self.moment, held),
        };
        // What damage or an interruption hides stays unavailable.
        for (byte, held) in bytes.iter_mut().zip(held).filter(|_| read.is_ok()) {
            *byte = match held {
                timeline::Byte::Known(held) => Ok(*held),
                timeline::Byte::Unassigned => Err(Missing::Unassigned),
                timeline::Byte::Withheld => Err(Missing::Withheld),
                timeline::Byte::Unavailable => Err(Missing::Unavailable),
            };
        }
    }
}

/// Whether a lane slot is part of a register that the user can name.
pub(super) fn is_register(program: &Program, slot: Slot) -> bool {
    program.registers.iter().any(|register| holds(register, slot))
}

/// Whether a slot holds the address of the thread's own variables, which is the same in all its frames.
pub(super) fn is_thread_base(program: &Program, slot: Slot) -> bool {
    program.convention.as_ref().is_some_and(|convention| convention.thread_base == slot)
}

fn holds(register: &Register, slot: Slot) -> bool {
    slot.index.wrapping_sub(register.slot.index) < register.slots
}

/// A warp at one moment.
pub struct WarpView<'a> {
    session: &'a Session,
    id: WarpId,
    moment: Moment,
    player: Arc<Player>,
    /// The next instruction of each lane that has one. The first are the active lanes; the rest have diverged.
    pub places: Vec<(InstructionId, LaneMask)>,
}

impl<'a> WarpView<'a> {
    pub(super) fn at(session: &'a Session, id: WarpId, moment: Moment) -> Result<Self> {
        let stream = session.timeline.stream(id)?;
        let Standing { player, places } = stream.standing(stream.step_at(moment)?)?;
        Ok(Self { session, id, moment, player: Arc::new(player), places })
    }

    /// Which it is.
    pub fn id(&self) -> WarpId {
        self.id
    }

    /// Its launch.
    pub fn launch(&self) -> &Arc<Launch> {
        self.player.launch()
    }

    /// The lanes that execute its next instruction.
    pub fn active(&self) -> LaneMask {
        self.places.first().map_or(LaneMask::NONE, |(_, mask)| *mask)
    }

    /// The lowest active lane, or lane 0 if the warp has no next instruction.
    pub fn first_active(&self) -> usize {
        self.active().lowest().unwrap_or(0)
    }

    /// The lane that stands for the warp: the one that focusing the warp would focus.
    pub fn shown_lane(&self) -> LaneId {
        let focus = self.session.focus();
        let stays = self.id == focus.warp || self.active().has(focus.lane);
        self.id.lane(if stays { focus.lane } else { self.first_active() })
    }

    /// The lanes that have not ended.
    pub fn live(&self) -> LaneMask {
        self.places.iter().map(|(_, mask)| *mask).collect()
    }

    /// The innermost frame of a lane. One that has ended shows as it was before its last instruction.
    pub fn frame(&self, lane: usize) -> Result<Frame<'a>> {
        let cursor = &self.session.cursor;
        let together = self.places.iter().map(|(_, mask)| *mask).find(|mask| mask.has(lane));
        let is_with_focus = (cursor.focus.warp, cursor.moment) == (self.id, self.moment)
            && together.map_or(lane == cursor.focus.lane, |mask| mask.has(cursor.focus.lane));
        self.frame_leaving(lane, if is_with_focus { cursor.unentered } else { 0 })
    }

    /// The innermost frame of a lane that has yet to step into `unentered` inlined functions.
    fn frame_leaving(&self, lane: usize, unentered: usize) -> Result<Frame<'a>> {
        let (player, instruction) = match self.places.iter().find(|(_, mask)| mask.has(lane)) {
            Some((instruction, _)) => (self.player.clone(), *instruction),
            None => {
                let stream = self.session.timeline.stream(self.id)?;
                let mut walk = stream.walk(lane, self.player.position())?;
                if walk.place().moment.step > self.player.position() {
                    // Its next place lies past a gap in the trace.
                    walk.advance(Direction::Backward)?;
                }
                let last = walk.place();
                (Arc::new(stream.player(last.moment.step)?), last.instruction)
            }
        };
        Ok(Frame::new(
            self.session,
            PlayerRef::Shared(player),
            (self.id.lane(lane), self.moment),
            (instruction, unentered),
        ))
    }
}
