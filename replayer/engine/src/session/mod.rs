//! A debugging session: the current moment, the focus, breakpoints, and every way of moving.
//!
//! It returns typed results and prints nothing. After an error it stands where it stood.

mod bookmarks;
mod breakpoints;
mod code;
mod copies;
mod error;
mod frame;
mod hits;
mod launch_steps;
mod line_values;
mod location;
mod logged;
mod memory;
mod motion;
mod neighbours;
mod origin_questions;
mod overloads;
mod questions;
mod replacing;
mod skip;
mod stepping;
mod survey;
mod tiles;
mod trigger;
mod unreached;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gtrace_format::Trace;
use gtrace_format::model::{LaneMask, Launch, ProgramId, Step};

pub use bookmarks::Bookmark;
use breakpoints::Breakpoints;
pub use breakpoints::{Breakpoint, Options, Threads, Trigger, Watch, WatchKind, WatchScope};
use code::IndexedProgram;
pub use error::{Error, Result};
pub use frame::{Frame, FrameHandle, WarpView};
pub use line_values::{LineValue, ValueUse};
pub use location::without;
pub use location::{CodeLocation, Spec};
pub use logged::{Logged, Passage};
pub use memory::{KnownBytes, MemoryAddress, MemoryMatches};
pub use motion::{Motion, Reason, SchedulerLocking, Stop};
pub use origin_questions::Question;
pub(crate) use questions::sources;
pub use questions::{InLane, Last, Taken};
pub use replacing::Loss;
pub use skip::{Skip, Skipped};
pub use survey::{Alike, Stage};

use crate::timeline::{Canceller, Direction, LaneAccess, LaneId, Moment, Position, Timeline, Walk, WarpId};
use crate::values::Convenience;

/// How many moves `undo` can take back.
const MAX_UNDO: usize = 1000;

/// Where a session stands. It can be kept, and given back to [`Session::restore`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionState {
    moment: Moment,
    focus: LaneId,
    /// How many frames that are inlined at the focused lane's next instruction it has yet to step into.
    unentered: usize,
    /// The selected frame.
    level: usize,
    /// Whether a breakpoint at the very first instruction is yet to be reported.
    before_start: bool,
    /// The breakpoints that stopped the last motion.
    breakpoints: Vec<u32>,
}

impl SessionState {
    fn at(moment: Moment, focus: LaneId) -> Self {
        Self { moment, focus, ..Self::default() }
    }
}

/// What it took to focus a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focused {
    /// It is running, so time stands still.
    InPlace,
    /// It was not running. The session went to its first arrival at the line that was in view.
    AtSameLine,
    /// It was not running and never gets to that line. The session went to its start.
    AtStart,
}

impl Focused {
    /// What to tell the user if focusing a lane has moved time. Empty if time stood still.
    pub fn note(self, lane: LaneId) -> String {
        let place = match self {
            Self::InPlace => return String::new(),
            Self::AtSameLine => "the same line",
            Self::AtStart => "its start",
        };
        format!("Thread {lane} was not running: went to {place}.")
    }
}

/// A trace being debugged.
pub struct Session {
    timeline: Timeline,
    codes: BTreeMap<ProgramId, IndexedProgram>,
    /// The folder that holds all of the user's own source files, with its last slash.
    folder: String,
    cursor: SessionState,
    earlier: Vec<SessionState>,
    breakpoints: Breakpoints,
    bookmarks: Vec<Bookmark>,
    known: Option<hits::Known>,
    logged: Logged,
    tile_cache: tiles::TileCache,
    trigger_store: OnceLock<Option<LaneAccess>>,
    /// The value history and the convenience variables, which every expression sees.
    pub convenience: Convenience,
    /// When other threads may stop a motion.
    pub scheduler_locking: SchedulerLocking,
    /// What the user has asked not to step into.
    pub skips: Vec<Skip>,
    /// Whether steps pass through the files of the system and of toolkits, other than those with breakpoints.
    pub skips_libraries: bool,
}

impl Session {
    /// Stands before the first instruction of a trace. If the trace has none, every call that needs a thread fails.
    pub fn new(trace: impl Into<Arc<Trace>>) -> Result<Self> {
        let timeline = Timeline::new(trace)?;
        let programs = timeline.launches().filter_map(|(launch, program)| Some((launch.program?, program)));
        let mut session = Self {
            codes: programs.map(|(id, program)| (id, IndexedProgram::new(id, program.clone()))).collect(),
            folder: location::own_folder(timeline.trace()),
            timeline,
            cursor: SessionState::default(),
            earlier: Vec::new(),
            breakpoints: Breakpoints::default(),
            bookmarks: Vec::new(),
            known: None,
            logged: Logged::default(),
            tile_cache: tiles::TileCache::default(),
            trigger_store: OnceLock::new(),
            convenience: Convenience::default(),
            scheduler_locking: SchedulerLocking::default(),
            skips: Vec::new(),
            skips_libraries: true,
        };
        if !session.timeline.is_empty() {
            session.cursor = session.extremity(Direction::Backward)?;
        }
        Ok(session)
    }

    /// The trace.
    pub fn trace(&self) -> &Arc<Trace> {
        self.timeline.trace()
    }

    /// The timeline, which has the progress report and each launch's list of warps.
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// What stops this session's long calls. A motion that is stopped leaves the session where it was.
    pub fn canceller(&self) -> &Canceller {
        self.timeline.canceller()
    }

    /// The current moment.
    pub fn moment(&self) -> Moment {
        self.cursor.moment
    }

    /// The focused lane.
    pub fn focus(&self) -> LaneId {
        self.cursor.focus
    }

    /// The code of a launch that has streams.
    fn code(&self, launch: &Launch) -> &IndexedProgram {
        &self.codes[&launch.program.unwrap_or_default()]
    }

    /// The instructions of a frame's program, by rising address.
    pub fn instructions(&self, frame: &Frame) -> &[(u64, gtrace_format::model::InstructionId)] {
        self.code(frame.launch()).from(0)
    }

    /// The focused lane at its next instruction, or its last.
    fn walk(&self) -> Result<Walk<'_>> {
        let stream = self.timeline.stream(self.cursor.focus.warp)?;
        Ok(stream.walk(self.cursor.focus.lane, stream.step_at(self.cursor.moment)?)?)
    }

    /// The warps that have started and not exited, by launch and then in grid order. The focused one is always there.
    pub fn running(&self) -> Result<Vec<WarpId>> {
        let mut warps = self.timeline.running(self.cursor.moment)?;
        if let Err(index) = warps.binary_search(&self.cursor.focus.warp) {
            warps.insert(index, self.cursor.focus.warp);
        }
        Ok(warps)
    }

    /// A warp as it is now. One that has not started shows at its start.
    pub fn warp(&self, id: WarpId) -> Result<WarpView<'_>> {
        WarpView::at(self, id, self.cursor.moment)
    }

    /// The innermost frame of the focused lane, from which [`Frame::outwards`] gives the backtrace.
    pub fn innermost(&self) -> Result<Frame<'_>> {
        self.warp(self.cursor.focus.warp)?.frame(self.cursor.focus.lane)
    }

    /// The selected frame.
    pub fn frame(&self) -> Result<Frame<'_>> {
        self.innermost()?.outwards().nth(self.cursor.level).ok_or(Error::NoFrame(self.cursor.level))
    }

    /// The frame that a handle names, whatever the current moment is.
    pub fn resolve(&self, handle: FrameHandle) -> Result<Frame<'_>> {
        handle.resolve(self)
    }

    /// Selects a frame of the focused lane by its level. Any motion or change of focus selects the innermost.
    pub fn select_frame(&mut self, level: usize) -> Result<()> {
        self.innermost()?.outwards().nth(level).ok_or(Error::NoFrame(level))?;
        self.cursor.level = level;
        Ok(())
    }

    /// Focuses a lane. If it is not running, the session travels to it.
    pub fn focus_lane(&mut self, lane: LaneId) -> Result<Focused> {
        let (now, stream) = (self.cursor.moment, self.timeline.stream(lane.warp)?);
        let warp = self.warp(lane.warp)?;
        let live = warp.live().has(lane.lane);
        let life = self.timeline.life(lane.warp)?;
        // A lane whose stream was cut off stays where the recording left it.
        let cut = !life.exited && !live && {
            stream.walk(lane.lane, Step::MAX)?;
            !stream.player(stream.step_at(now)?)?.state().exited().has(lane.lane)
        };
        if lane == self.cursor.focus || (life.is_running(now) && (live || cut)) {
            let unentered = if live || lane == self.cursor.focus { warp.frame(lane.lane)?.inner } else { 0 };
            self.cursor = SessionState { focus: lane, level: 0, unentered, ..self.cursor.clone() };
            return Ok(Focused::InPlace);
        }
        self.travel_to(lane, LaneMask::NONE)
    }

    /// Focuses a warp: the lane with the focused lane's number if that is active there, else its first active lane.
    pub fn focus_warp(&mut self, id: WarpId) -> Result<Focused> {
        let (warp, lane) = (self.warp(id)?, self.cursor.focus.lane);
        let all = warp.launch().lanes_of(id.index);
        if !self.is_running(&self.timeline.life(id)?) {
            return self.travel_to(id.lane(if all.has(lane) { lane } else { 0 }), all);
        }
        self.focus_lane(warp.shown_lane())
    }

    /// Goes to the first arrival at the line in view of a lane, or else of one of `others`, or else to the lane's start.
    fn travel_to(&mut self, lane: LaneId, others: LaneMask) -> Result<Focused> {
        let start = self.timeline.stream(lane.warp)?.walk(lane.lane, Step::START)?.place();
        let frame = self.innermost()?.own();
        let spec = frame.file().zip(frame.line()).map(|(file, line)| Spec::Line(Some(file.to_owned()), line.line));
        let locations = spec.and_then(|spec| self.locations(&spec).ok()).unwrap_or_default();
        for lane in
            [lane.lane].into_iter().chain((others & !LaneMask::of(lane.lane)).lanes()).map(|each| lane.warp.lane(each))
        {
            if let Some(found) = self.arrival(lane, &locations, Moment::ALL, Direction::Forward, usize::MAX)? {
                self.jump(SessionState { unentered: found.unentered, ..SessionState::at(found.place.moment, lane) });
                return Ok(Focused::AtSameLine);
            }
        }
        self.jump(SessionState::at(start.moment, lane));
        Ok(Focused::AtStart)
    }

    /// Where it stands, focus and selected frame included.
    pub fn cursor(&self) -> SessionState {
        self.cursor.clone()
    }

    /// Stands where it stood at some time before, as if it had never left: `undo` knows nothing of the moves between.
    pub fn restore(&mut self, cursor: SessionState) {
        if let Some(index) = self.earlier.iter().rposition(|earlier| *earlier == cursor && *earlier != self.cursor) {
            self.earlier.truncate(index);
        }
        self.cursor = cursor;
    }

    /// The name of the current moment and focus.
    pub fn position(&self) -> Result<Position> {
        let mut position = self.timeline.position(self.cursor.moment, self.cursor.focus)?;
        position.unentered = self.cursor.unentered;
        Ok(position)
    }

    /// Goes to a position.
    pub fn goto(&mut self, position: Position) -> Result<()> {
        let (moment, focus) = self.timeline.locate(position)?;
        self.jump(SessionState { unentered: position.unentered, ..SessionState::at(moment, focus) });
        Ok(())
    }

    /// Goes to the end of the recording, or backward to its start.
    pub fn goto_extremity(&mut self, towards: Direction) -> Result<()> {
        self.extremity(towards).map(|cursor| self.jump(cursor))
    }

    /// Takes back the last move in time.
    pub fn undo(&mut self) -> Result<()> {
        self.cursor = self.earlier.pop().ok_or(Error::NothingToUndo)?;
        Ok(())
    }

    /// Stands somewhere else, in a way that `undo` takes back.
    fn jump(&mut self, cursor: SessionState) {
        let left = std::mem::replace(&mut self.cursor, cursor);
        self.remember(left);
    }

    fn remember(&mut self, left: SessionState) {
        let place = |cursor: &SessionState| (cursor.moment, cursor.focus, cursor.unentered);
        if place(&left) != place(&self.cursor) {
            self.earlier.drain(..self.earlier.len().saturating_sub(MAX_UNDO - 1));
            self.earlier.push(left);
        }
    }

    /// Makes any number of moves that `undo` takes back as one, and that an error takes back at once.
    fn travel<T>(&mut self, moves: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (left, table) = (self.cursor.clone(), self.breakpoints.table.clone());
        let result = moves(self);
        match result {
            Ok(_) => self.remember(left),
            Err(_) => {
                (self.cursor, self.breakpoints.table, self.known) = (left, table, None);
                self.logged = Logged::default();
            }
        }
        result
    }

    /// The lane to focus at a moment: the first that is about to run, or else that ran last.
    fn lane_at(&self, moment: Moment) -> Result<LaneId> {
        let stream = self.timeline.stream(moment.warp)?;
        let mut active = stream.standing(moment.step)?.active();
        if active.is_empty() {
            active = stream.standing(moment.step.previous())?.active();
        }
        Ok(moment.warp.lane(active.lowest().unwrap_or(0)))
    }

    fn extremity(&self, towards: Direction) -> Result<SessionState> {
        let moment = self.timeline.extremity(None, towards)?;
        Ok(SessionState {
            before_start: towards == Direction::Backward,
            ..SessionState::at(moment, self.lane_at(moment)?)
        })
    }
}
