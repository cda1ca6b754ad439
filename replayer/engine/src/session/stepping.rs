//! Where a step ends, worked out from the lane's own path with no regard to breakpoints.
//!
//! A lane passes a [`Statement`] at each start of a source statement in code that is not skipped. A step ends at the
//! first statement whose call depth or source lines differ from the current ones. A reverse step ends at the first of
//! the last run of equal statements, so that each of the two undoes the other.

use gtrace_format::model::{FileId, FunctionId, InstructionId, Program, ScopeId, SourceLine, Step};
use rustc_hash::FxHashMap;

use super::code::{self, IndexedProgram, InlineLevel};
use super::{Frame, Result, Session};
use crate::timeline::{Direction, Place, Walk};

/// What a step does at a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Calls {
    Enter,
    PassOver,
}

/// What a step does when a loop goes back to a statement above the current one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loops {
    Follow,
    Leave,
}

/// Where a motion ends.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub place: Place,
    /// How many inlined frames the lane has yet to enter there.
    pub unentered: usize,
    /// Whether the lane's history ran out first.
    pub ran_out: bool,
}

/// A source function, as far as stepping tells them apart: each inlined copy is another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Routine {
    Scoped(ScopeId),
    Bare(FunctionId),
}

/// A source frame that is not skipped, at some instruction.
#[derive(Clone, Copy)]
struct VisibleFrame {
    routine: Routine,
    line: SourceLine,
    /// How many frames are inlined into it there.
    unentered: usize,
}

impl PartialEq for VisibleFrame {
    fn eq(&self, other: &Self) -> bool {
        (self.routine, self.line) == (other.routine, other.line)
    }
}

/// A statement on a lane's path.
struct Statement {
    place: Place,
    /// Outermost first; at least one.
    sites: Vec<VisibleFrame>,
}

impl Statement {
    fn at(&self, level: usize) -> Destination {
        Destination {
            place: self.place,
            unentered: self.sites[level.min(self.sites.len() - 1)].unentered,
            ran_out: false,
        }
    }
}

fn shared<T: PartialEq>(a: impl IntoIterator<Item = T>, b: impl IntoIterator<Item = T>) -> usize {
    a.into_iter().zip(b).take_while(|(a, b)| a == b).count()
}

fn routines(sites: &[VisibleFrame]) -> impl Iterator<Item = Routine> {
    sites.iter().map(|site| site.routine)
}

/// The focused lane, about to move.
pub(super) struct Stepper<'s> {
    session: &'s Session,
    code: &'s IndexedProgram,
    program: &'s Program,
    walk: Walk<'s>,
    unentered: usize,
    /// A file that is not skipped for now, since the selected frame is in it.
    exempt: Option<FileId>,
    skipped: FxHashMap<(Routine, FileId), bool>,
}

impl<'s> Stepper<'s> {
    pub fn new(session: &'s Session) -> Result<Self> {
        Ok(Self { unentered: session.cursor.unentered, ..Self::of(session, session.walk()?) })
    }

    /// Any lane at one of its places, about to [enter](Calls::Enter) calls.
    pub fn of(session: &'s Session, walk: Walk<'s>) -> Self {
        Self {
            session,
            code: session.code(walk.stream().launch()),
            program: walk.stream().program(),
            walk,
            unentered: 0,
            exempt: None,
            skipped: FxHashMap::default(),
        }
    }

    fn here(&self, unentered: usize, ran_out: bool) -> Destination {
        Destination { place: self.walk.place(), unentered, ran_out }
    }

    fn is_skipped(&mut self, routine: Routine, level: InlineLevel, file: FileId, function: FunctionId) -> bool {
        let (session, program) = (self.session, self.program);
        self.exempt != Some(file)
            && *self.skipped.entry((routine, file)).or_insert_with(|| {
                let (path, name) =
                    (&program.files[file.index()], code::function_name(program, level.function, function));
                let library =
                    session.skips_libraries && self.code.has_own_lines() && !program.is_own_code(function, file);
                session.skips.iter().any(|skip| skip.covers(path, name))
                    || (library && !session.breakpoints.any_in(path))
            })
    }

    /// The frames at an instruction that are not skipped, outermost first.
    fn sites(&mut self, instruction: InstructionId) -> Vec<VisibleFrame> {
        let (function, mut sites) = (self.program.instruction(instruction).function, Vec::new());
        for (unentered, level) in code::levels(self.program, instruction).enumerate() {
            let routine = level.function.map_or(Routine::Bare(function), Routine::Scoped);
            if let Some(line) = level.line.filter(|line| !self.is_skipped(routine, level, line.file, function)) {
                sites.push(VisibleFrame { routine, line, unentered });
            }
        }
        sites.reverse();
        sites
    }

    /// The frames at an instruction to which a call returns, if that is in the middle of a line.
    fn line_resumed_at(&mut self, instruction: InstructionId) -> Vec<VisibleFrame> {
        if self.code.continues_line(instruction) { self.sites(instruction) } else { Vec::new() }
    }

    fn statement(&mut self) -> Option<Statement> {
        let place = self.walk.place();
        let sites = self.code.ends_steps(place.instruction).then(|| self.sites(place.instruction))?;
        (!sites.is_empty()).then_some(Statement { place, sites })
    }

    /// Moves by one instruction, and on out of any call deeper than `deepest`.
    fn advance(&mut self, direction: Direction, deepest: Option<usize>) -> Result<bool> {
        Ok(self.walk.advance(direction)? && deepest.map_or(Ok(true), |depth| self.walk.surface(depth, direction))?)
    }

    /// `stepi` and `nexti`.
    pub fn instruction(mut self, direction: Direction, calls: Calls) -> Result<Destination> {
        let moved = self.advance(direction, (calls == Calls::PassOver).then_some(self.walk.place().depth))?;
        Ok(self.here(0, !moved))
    }

    /// The end of the lane's history.
    pub fn end(mut self, direction: Direction) -> Result<Destination> {
        let step = if direction == Direction::Forward { Step::MAX } else { Step::START };
        self.walk = self.walk.stream().walk(self.walk.lane().lane, step)?;
        Ok(self.here(0, true))
    }

    /// The first statement from here on, in its outermost frame.
    pub fn first_line(mut self) -> Result<Destination> {
        let start = self.here(0, false);
        loop {
            if let Some(statement) = self.statement() {
                return Ok(statement.at(0));
            }
            if !self.advance(Direction::Forward, None)? {
                return Ok(start);
            }
        }
    }

    /// The nearest place from here on that is in code which is not skipped, in its innermost such frame.
    pub fn own_code(mut self) -> Result<Destination> {
        loop {
            if let Some(site) = self.sites(self.walk.place().instruction).last() {
                return Ok(self.here(site.unentered, false));
            } else if !self.advance(Direction::Forward, Some(self.walk.place().depth))? {
                return Ok(self.here(0, true));
            }
        }
    }

    /// `step`, `next` and `until`.
    pub fn line(mut self, direction: Direction, calls: Calls, loops: Loops) -> Result<Destination> {
        let (instruction, over) = (self.walk.place().instruction, calls == Calls::PassOver);
        if over {
            let line_in_view = match self.session.cursor.level {
                0 => code::levels(self.program, instruction).nth(self.unentered).and_then(|level| level.line),
                _ => self.session.frame()?.line(),
            };
            self.exempt = line_in_view.map(|line| line.file);
        }
        let mut sites = self.sites(instruction);
        let unentered = sites.split_off(sites.partition_point(|site| site.unentered >= self.unentered));
        match (direction, unentered.first()) {
            (Direction::Forward, Some(next)) if !over => Ok(self.here(next.unentered, false)),
            (Direction::Forward, _) => self.forward(sites, calls, loops),
            (Direction::Backward, _) => self.backward(&sites, calls),
        }
    }

    fn forward(mut self, mut current: Vec<VisibleFrame>, calls: Calls, loops: Loops) -> Result<Destination> {
        let (start, over) = (self.walk.place(), calls == Calls::PassOver);
        let origin = self.program.instruction(start.instruction);
        let (mut depth, mut function) = (start.depth, origin.function);
        while self.advance(Direction::Forward, over.then_some(depth))? {
            let entered = self.program.instruction(self.walk.place().instruction);
            let entry = &self.program.functions[entered.function.index()];
            let tail_call = entered.function != function && entered.address == entry.address && !entry.is_outlined;
            if over && tail_call && self.walk.place().depth == depth && depth > 0 && !current.is_empty() {
                let mut returned = self.walk.clone();
                if returned.surface(depth - 1, Direction::Forward)? {
                    self.walk = returned;
                }
            }
            let (place, statement) = (self.walk.place(), self.statement());
            if place.depth < depth {
                // Back in the middle of a line of the caller, the step goes on to that line's end.
                current = self.line_resumed_at(place.instruction);
                (depth, function) = (place.depth, self.program.instruction(place.instruction).function);
            }
            let Some(statement) = statement else { continue };
            if place.depth > depth || current.is_empty() {
                return Ok(statement.at(0));
            }
            if loops == Loops::Leave
                && place.depth == start.depth
                && entered.function == origin.function
                && entered.address <= origin.address
            {
                continue;
            }
            let level = shared(&current, &statement.sites);
            if level < current.len() {
                let same_routine = shared(routines(&current), routines(&statement.sites)) > level;
                return Ok(statement.at(if over && !same_routine { level.saturating_sub(1) } else { level }));
            }
            if level < statement.sites.len() && !over {
                return Ok(statement.at(level));
            }
        }
        Ok(self.here(0, true))
    }

    /// Moves back to the previous statement. With it come the lowest depth on the way, and the last place at `depth` before
    /// the walk left it.
    fn previous_statement(&mut self, depth: usize, calls: Calls) -> Result<Option<(Statement, usize, Place)>> {
        let (mut lowest, mut last) = (depth, self.walk.place());
        while self.advance(Direction::Backward, (calls == Calls::PassOver).then_some(lowest))? {
            let place = self.walk.place();
            lowest = lowest.min(place.depth);
            if let Some(statement) = self.statement() {
                return Ok(Some((statement, lowest, last)));
            }
            last = if place.depth == depth { place } else { last };
        }
        Ok(None)
    }

    fn backward(mut self, current: &[VisibleFrame], calls: Calls) -> Result<Destination> {
        let over = calls == Calls::PassOver;
        let (start, walk) = (self.walk.place(), self.walk.clone());
        if let Some(here) = self.statement().filter(|_| current.len() > 1) {
            // At the very start of an inlined function, a step back goes to its call and the lane stays.
            let before = self
                .previous_statement(start.depth, Calls::PassOver)?
                .filter(|(statement, ..)| statement.place.depth == start.depth);
            let level = before.map_or(0, |(statement, ..)| shared(&statement.sites, &here.sites));
            if current.len() - 1 > level {
                return Ok(here.at(current.len() - 2));
            }
            self.walk = walk;
        }
        let Some((mut first, _, call)) = self.previous_statement(start.depth, calls)? else {
            return Ok(self.here(0, true));
        };
        let mut length = first.sites.len();
        if over && first.place.depth == call.depth {
            length = shared(routines(current), routines(&first.sites)).max(1);
        }
        while let Some((statement, lowest, last)) = self.previous_statement(first.place.depth, calls)? {
            let line = &first.sites[..length];
            let same = if over { statement.sites.starts_with(line) } else { statement.sites == line };
            if lowest < first.place.depth {
                break;
            } else if statement.place.depth == first.place.depth && same {
                first = statement;
            } else if statement.place.depth > first.place.depth && self.line_resumed_at(last.instruction) == line {
                // A step out of the callee passes over the rest of this line.
                (length, first) = (statement.sites.len(), statement);
            } else {
                break;
            }
        }
        Ok(first.at(length - 1))
    }

    /// Just after the return of a frame of the lane, or at its call. It must have a caller.
    pub fn out_of(mut self, frame: &Frame, direction: Direction) -> Result<Destination> {
        let (program, depth) = (self.program, frame.depth);
        let functions = |instruction| {
            let mut functions: Vec<_> = code::levels(program, instruction).map(|level| level.function).collect();
            functions.reverse();
            functions
        };
        let outer = frame.caller().map_or(Vec::new(), |caller| {
            let mut outer = functions(caller.instruction_id());
            outer.truncate(outer.len() - caller.inner);
            outer
        });
        let arrive = |place: Place| {
            let here = functions(place.instruction);
            Destination { place, unentered: here.len() - shared(&here, &outer).max(1), ran_out: false }
        };
        if !frame.is_inlined() {
            let found = self.walk.surface(depth.saturating_sub(1), direction)?;
            return Ok(if found { arrive(self.walk.place()) } else { self.here(0, true) });
        }
        let (mut moved, mut inside) = (self.walk.surface(depth, direction)?, self.walk.place());
        while moved {
            let place = self.walk.place();
            let has_line = program.instruction(place.instruction).line.is_some();
            let within = code::levels(program, place.instruction).any(|level| level.function == frame.function_scope());
            // A kernel with tiles mixes the function's instructions with its caller's. Only its steps are in order.
            let is_ordered = program.tiles.as_ref().is_none_or(|tiles| tiles.ends_steps(place.instruction));
            if place.depth < depth || (has_line && !within && is_ordered) {
                return Ok(arrive(if direction == Direction::Forward { place } else { inside }));
            }
            inside = if within && is_ordered { place } else { inside };
            moved = self.advance(direction, Some(depth))?;
        }
        Ok(if direction == Direction::Forward { self.here(0, true) } else { arrive(inside) })
    }
}
