//! Turns what the user calls a place in the source into instructions, in every program of the trace.

use std::collections::BTreeMap;
use std::fmt;

use gtrace_format::Trace;
use gtrace_format::model::{
    FunctionId, InstructionId, Launch, LoopCopy, Program, ProgramId, ProgrammingModel, ScopeId, ScopeKind, Step, Tiles,
};

use super::code::{self, IndexedProgram};
use super::stepping::Stepper;
use super::{Error, Result, Session, copies, overloads};
use crate::timeline::Direction;
use crate::values::{Language, has_variables, statement_at};

/// A place in the code, as the user names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spec {
    /// A line of a file, which is matched by the end of its path; with no file, of the selected frame's.
    Line(Option<String>, u32),
    /// So many lines after the selected frame's.
    Offset(i32),
    /// The start of a function's body, wherever it is inlined too; with a file, only a function of that file.
    Function(Option<String>, String),
    /// An instruction.
    Address(u64),
}

/// `-source FILE -line N` as `FILE:N`, and likewise with `-function`. Other text stays as it is.
fn joined(text: &str) -> String {
    let spaced = format!(" {text}");
    let option = |name: &str| Some(spaced.split_once(&format!(" -{name} "))?.1.split(" -").next()?.trim());
    match (option("source"), option("line").or_else(|| option("function"))) {
        (Some(file), Some(place)) => format!("{file}:{place}"),
        (None, Some(place)) => place.to_owned(),
        _ => text.to_owned(),
    }
}

impl Spec {
    /// Reads `FILE:LINE`, `LINE`, `+N`, `-N`, `FUNCTION` or `FILE:FUNCTION`, or gdb's `-source`, `-line` and `-function`.
    /// A file or the whole may be in quotes.
    pub fn parse(text: &str) -> Self {
        let unquoted = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
        let text = &joined(text.trim());
        let lone_colon = |at: &usize| !text[..*at].ends_with(':') && !text[at + 1..].starts_with(':');
        let (file, rest) = match text.rmatch_indices(':').map(|(at, _)| at).find(lone_colon) {
            Some(at) if !text[..at].ends_with("[abi") => (Some(unquoted(&text[..at])), unquoted(&text[at + 1..])),
            _ => (None, unquoted(text)),
        };
        match (rest.parse(), rest.parse()) {
            (_, Ok(offset)) if file.is_none() && rest.starts_with(['+', '-']) => Self::Offset(offset),
            (Ok(line), _) => Self::Line(file, line),
            _ => Self::Function(file, rest),
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Self::Line(Some(file), _) | Self::Function(Some(file), _) = self {
            write!(out, "{file}:")?;
        }
        match self {
            Self::Line(_, line) => write!(out, "{line}"),
            Self::Offset(offset) => write!(out, "{offset:+}"),
            Self::Function(_, name) => out.write_str(name),
            Self::Address(address) => write!(out, "*{address:#x}"),
        }
    }
}

/// One address that a [`Spec`] stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeLocation {
    /// The program.
    pub program: ProgramId,
    /// The instruction.
    pub instruction: InstructionId,
    /// Its address.
    pub address: u64,
    /// The source function. Empty if it is not known.
    pub function: String,
    /// The path of the source file, and the line.
    pub line: Option<(String, u32)>,
    /// Whether any thread of the trace executes it.
    pub reached: bool,
    /// How many frames are inlined into that function there.
    pub(super) unentered: usize,
}

/// The parts of a path, last first, with `.` and `..` worked out.
fn parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.reverse();
    parts
}

/// The folder that holds all of the user's own source files, with its last slash. Empty if only the root does.
pub(super) fn own_folder(trace: &Trace) -> String {
    let files = trace.programs.values().flat_map(|program| &program.files);
    let mut own = files.filter(|path| path.starts_with('/') && !trace.library_files.contains(*path));
    let mut folder = own.next().map_or("", String::as_str);
    let up = |path: &str| path.trim_end_matches('/').rfind('/').map_or(0, |at| at + 1);
    folder = &folder[..up(folder)];
    for path in own {
        while !path.starts_with(folder) {
            folder = &folder[..up(folder)];
        }
    }
    if folder == "/" { String::new() } else { folder.to_owned() }
}

/// `name` without what stands between `open` and `close`.
pub fn without(name: &str, open: char, close: char) -> String {
    let mut depth = 0;
    let outside = |c: &char| {
        depth += usize::from(*c == open);
        let outside = depth == 0;
        depth -= usize::from(*c == close && depth > 0);
        outside && *c != ' '
    };
    name.chars().filter(outside).collect()
}

/// Whether the user's `wanted` names a function: namespaces, template arguments and parameters may be left out.
pub(super) fn names_function(wanted: &str, name: &str) -> bool {
    let wanted = overloads::split(wanted).0.replace(' ', "");
    let ends = |name: String| match wanted.strip_prefix("::") {
        Some(absolute) => name == absolute,
        None => name.strip_suffix(&wanted).is_some_and(|before| before.is_empty() || before.ends_with("::")),
    };
    !wanted.is_empty() && (ends(name.replace(' ', "")) || ends(without(&without(name, '<', '>'), '[', ']')))
}

/// A function of the machine code, and a scope in it.
type FunctionScope = (FunctionId, Option<ScopeId>);

impl Session {
    /// A path as it is shown: from the folder of the user's own files on, if it is in there.
    pub fn short_path<'a>(&self, path: &'a str) -> &'a str {
        path.strip_prefix(&self.folder).unwrap_or(path)
    }

    /// The paths in the trace that the user's stands for: those that end with it or, if it is a path on another
    /// machine, those whose ends agree with it furthest.
    pub fn files_named(&self, path: &str) -> Vec<&str> {
        let wanted = parts(path);
        let agreement = |file: &str| parts(file).iter().zip(&wanted).take_while(|(a, b)| a == b).count();
        let files = || self.codes.values().flat_map(|code| &code.program.files).map(String::as_str);
        let best = files().map(agreement).max().unwrap_or(0);
        let fits = |file: &&str| {
            best > 0
                && agreement(file) == best
                && (best == wanted.len() || path.starts_with('/') || parts(file).len() == best)
        };
        let mut found: Vec<_> = files().filter(fits).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The file and line that a location with no file starts from: the selected frame's or, in a prologue or a library,
    /// the nearest of the user's own.
    pub fn line_in_view(&self) -> Result<(String, u32)> {
        let frame = self.frame()?;
        let line = match frame
            .line()
            .or(frame.own().line())
            .or_else(|| frame.clone().outwards().find_map(|outer| outer.line()))
        {
            Some(line) => line,
            None => {
                let first = Stepper::new(self)?.first_line()?;
                let level = code::levels(frame.program(), first.place.instruction).nth(first.unentered);
                level.and_then(|level| level.line).ok_or(Error::NoDefaultFile)?
            }
        };
        Ok((frame.program().files[line.file.index()].clone(), line.line))
    }

    /// The addresses that a spec stands for, by program and address: at least one.
    pub fn locations(&self, spec: &Spec) -> Result<Vec<CodeLocation>> {
        let here = || self.line_in_view();
        let mut found = match spec {
            Spec::Line(Some(file), line) => self.at_line(file, *line)?,
            Spec::Line(None, line) => self.at_line(&here()?.0, *line)?,
            Spec::Offset(offset) => {
                here().and_then(|(file, line)| self.at_line(&file, line.saturating_add_signed(*offset)))?
            }
            Spec::Function(file, name) => {
                let mut found: Vec<_> = self.codes.values().flat_map(|code| self.in_function(code, name)).collect();
                if found.is_empty() {
                    // Fortran has no case, and its compilers spell every name in small letters.
                    let is_fortran = |at: &CodeLocation| {
                        at.line.as_ref().is_some_and(|(path, _)| Language::of_file(path) == Some(Language::Fortran))
                    };
                    found.extend(
                        self.codes
                            .values()
                            .flat_map(|code| self.in_function(code, &name.to_lowercase()))
                            .filter(is_fortran),
                    );
                }
                if let Some(file) = file {
                    let files = self.known_files(file)?;
                    found.retain(|location| {
                        location.line.as_ref().is_some_and(|(path, _)| files.contains(&path.as_str()))
                    });
                }
                let (bare, parameters) = overloads::split(name);
                if found.is_empty() && self.is_mentioned(bare) {
                    return Err(Error::Unreached(spec.clone()));
                }
                if parameters.is_some() {
                    found = self.best_overloads(found, name);
                }
                Some(found).filter(|found| !found.is_empty()).ok_or_else(|| Error::NoFunction(name.clone()))?
            }
            Spec::Address(address) => {
                // Kernels number their instructions alike, so an address means the one in view if it can.
                let at = |code: &IndexedProgram| code.at(*address).map(|id| self.location(code, id, 0));
                match at(self.code(self.frame()?.launch())) {
                    Some(location) => vec![location],
                    None => Some(self.codes.values().filter_map(at).collect::<Vec<_>>())
                        .filter(|found| !found.is_empty())
                        .ok_or(Error::NoAddress(*address))?,
                }
            }
        };
        found.sort_by_key(|location| {
            (location.program, location.address, location.instruction, std::cmp::Reverse(location.unentered))
        });
        // A library may be loaded where another has been.
        let function = |at: &CodeLocation| self.codes[&at.program].program.instruction(at.instruction).function;
        found.dedup_by_key(|location| (location.program, location.address, function(location)));
        Ok(found)
    }

    /// Those of some locations whose functions best fit a name with parameters, if any fits at all.
    fn best_overloads(&self, locations: Vec<CodeLocation>, name: &str) -> Vec<CodeLocation> {
        let fits: Vec<_> = locations.iter().map(|location| self.signature(location).fit(name)).collect();
        let best = fits.iter().copied().max().filter(|best| *best > 0);
        locations.into_iter().zip(fits).filter(|(_, fit)| Some(*fit) == best).map(|(location, _)| location).collect()
    }

    fn signature(&self, location: &CodeLocation) -> overloads::Signature {
        let program = &self.codes[&location.program].program;
        let mut levels = code::levels(program, location.instruction).skip(location.unentered);
        let scope = levels.next().and_then(|level| level.function).filter(|_| has_variables(program));
        let function = &program.functions[program.instruction(location.instruction).function.index()];
        overloads::Signature::new(program, levels.next().is_none().then_some(&function.linkage_name), scope)
    }

    fn known_files(&self, file: &str) -> Result<Vec<&str>> {
        Some(self.files_named(file)).filter(|files| !files.is_empty()).ok_or_else(|| Error::NoFile(file.to_owned()))
    }

    fn location(&self, code: &IndexedProgram, instruction: InstructionId, unentered: usize) -> CodeLocation {
        let (program, at) = (&code.program, code.program.instruction(instruction));
        let level = code::levels(program, instruction).nth(unentered);
        CodeLocation {
            program: code.id,
            instruction,
            address: at.address,
            function: code::function_name(program, level.and_then(|level| level.function), at.function).to_owned(),
            line: level.and_then(|level| level.line).map(|line| (program.files[line.file.index()].clone(), line.line)),
            reached: code.ran(self.trace(), at.address),
            unentered,
        }
    }

    /// For each block, the lowest of its candidates that ran, or else the lowest.
    fn first_of_each(
        &self,
        code: &IndexedProgram,
        candidates: impl IntoIterator<Item = (FunctionScope, InstructionId, usize)>,
    ) -> Vec<CodeLocation> {
        let mut first = BTreeMap::new();
        for (block, instruction, unentered) in candidates {
            let address = code.program.instruction(instruction).address;
            let ranked = (!code.ran(self.trace(), address), address, instruction, unentered);
            first.entry(block).and_modify(|best: &mut (_, _, _, _)| *best = ranked.min(*best)).or_insert(ranked);
        }
        first.into_values().map(|(_, _, instruction, unentered)| self.location(code, instruction, unentered)).collect()
    }

    /// For each block, the start of each copy of the candidates' line.
    fn each_copy(
        &self,
        code: &IndexedProgram,
        candidates: impl Iterator<Item = (FunctionScope, InstructionId, usize)>,
    ) -> Vec<CodeLocation> {
        let mut blocks = BTreeMap::<_, Vec<_>>::new();
        candidates.for_each(|(block, instruction, unentered)| {
            blocks.entry(block).or_default().push((instruction, unentered))
        });
        let starts = blocks.values_mut().flat_map(|statements| {
            statements.sort_unstable();
            copies::starts(&code.program, statements)
        });
        starts.map(|(instruction, unentered)| self.location(code, instruction, unentered)).collect()
    }

    /// In a kernel with tiles, the first of the candidates of each statement, in each of its copies. A line that calls a
    /// function has several. So has a statement whose copies are not known apart, and each of its steps then counts.
    fn each_statement(
        &self,
        code: &IndexedProgram,
        tiles: &Tiles,
        candidates: impl Iterator<Item = (FunctionScope, InstructionId, usize)>,
    ) -> Vec<CodeLocation> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ((_, scope), instruction, unentered) in candidates {
            let statement = statement_at(&code.program, instruction, scope);
            let place = tiles.places.get(instruction.index()).copied().flatten();
            // A loop in a function that the statement calls makes no copies of the statement.
            let is_inside = |copy: &LoopCopy| statement.is_some_and(|id| tiles.statement(id).unrolled == Some(copy.of));
            let copy = tiles.copy_at(instruction).filter(is_inside);
            let candidate = (!tiles.ends_steps(instruction), instruction, unentered, place == statement);
            groups.entry((statement, copy.map(|copy| copy.ordinal))).or_default().push(candidate);
        }
        let mut locations = Vec::new();
        for mut group in groups.into_values() {
            group.sort_unstable();
            let (.., starts_with_own) = group[0];
            let more = group[1..].iter().filter(|(is_no_step, .., is_own)| starts_with_own && *is_own && !is_no_step);
            let chosen = group[..1].iter().chain(more);
            locations.extend(chosen.map(|&(_, instruction, unentered, _)| self.location(code, instruction, unentered)));
        }
        locations
    }

    fn at_line(&self, file: &str, line: u32) -> Result<Vec<CodeLocation>> {
        let files = self.known_files(file)?;
        let candidates: Vec<_> = self.codes.values().map(|code| (code, statements_from(code, &files, line))).collect();
        let nearest = candidates.iter().flat_map(|(_, found)| found.iter().map(|(line, _)| *line)).min();
        let unreached = || Error::Unreached(Spec::Line(Some(self.short_path(file).to_owned()), line));
        let nearest = nearest.ok_or_else(|| match self.has_code_from(&files, line) {
            true => unreached(),
            false => Error::NoLine { file: file.to_owned(), line },
        })?;
        let located = candidates.into_iter().flat_map(|(code, found)| {
            let found = found.into_iter().filter(|(line, _)| *line == nearest).map(|(_, candidate)| candidate);
            let kernel = code.program.functions.iter().any(|function| function.frame_slots > 0);
            if let Some(tiles) = &code.program.tiles {
                self.each_statement(code, tiles, found)
            } else if kernel && !has_variables(&code.program) {
                self.each_copy(code, found)
            } else {
                self.first_of_each(code, found)
            }
        });
        let located: Vec<_> = located.collect();
        if located.iter().all(|to| self.skips_a_function(line, to)) { Err(unreached()) } else { Ok(located) }
    }

    /// SYCL and numba-dpex wrap the user's code in a kernel of their own. For the start of that, the first line of theirs.
    fn users_kernel(&self, code: &IndexedProgram, start: InstructionId) -> Option<InstructionId> {
        const MOST_STEPS: usize = 100_000;
        let program = &code.program;
        let is_own = |id| program.instruction(id).line.is_some_and(|line| program.is_own_file(line.file));
        let is_its = |launch: &Launch| launch.program == Some(code.id) && launch.model == ProgrammingModel::OpenCl;
        let (launch, _) = self.timeline.launches().find(|(launch, _)| is_its(launch) && !is_own(start))?;
        let stream =
            self.timeline.stream(self.timeline.extremity(Some(launch.number), Direction::Backward).ok()?.warp).ok()?;
        let mut walk = stream.walk(0, Step::START).ok()?;
        (program.instruction(walk.place().instruction).function == program.instruction(start).function).then_some(())?;
        let places = std::iter::from_fn(|| walk.advance(Direction::Forward).ok()?.then(|| walk.place().instruction));
        places.take(MOST_STEPS).find(|id| code::is_stop(program, *id) && is_own(*id))
    }

    fn in_function(&self, code: &IndexedProgram, name: &str) -> Vec<CodeLocation> {
        let program = &code.program;
        let named = |scope: &gtrace_format::model::Scope| matches!(&scope.kind, ScopeKind::Function { name: full, .. } if names_function(name, full));
        let scopes: Vec<_> = program.scopes.iter().map(named).collect();
        let functions: Vec<_> = (program.functions.iter())
            .map(|function| function.linkage_name == name || names_function(name, &function.name))
            .collect();
        let (mut entries, mut inlined) = (Vec::new(), Vec::new());
        for (id, instruction) in (0..).map(InstructionId).zip(&program.instructions) {
            let function = &program.functions[instruction.function.index()];
            let mut levels = code::levels(program, id).enumerate().peekable();
            while let Some((unentered, level)) = levels.next() {
                let matches = level.function.is_some_and(|scope| scopes[scope.index()]);
                if levels.peek().is_some() {
                    inlined.extend(matches.then_some(((FunctionId(0), level.function), id, unentered)));
                } else if instruction.address == function.body_address
                    && (functions[instruction.function.index()] || (matches && !function.is_outlined))
                {
                    let inside = self.users_kernel(code, id).map(|first| self.location(code, first, 0));
                    entries.push(inside.unwrap_or_else(|| self.location(code, id, unentered)));
                }
            }
        }
        // Scheduling may hoist a stray instruction of an inlined function far above its first statement.
        let has_stop: rustc_hash::FxHashSet<_> =
            inlined.iter().filter(|(_, id, _)| code::is_stop(program, *id)).map(|(block, ..)| *block).collect();
        inlined.retain(|(block, id, _)| code::is_stop(program, *id) || !has_stop.contains(block));
        entries.extend(self.first_of_each(code, inlined));
        entries
    }
}

/// The statements on the first line from `wanted` on that has any, perhaps with some on later lines. A line that calls
/// an inlined function has that function's statements. One in a prologue stands for the start of the body.
fn statements_from(
    code: &IndexedProgram,
    files: &[&str],
    wanted: u32,
) -> Vec<(u32, (FunctionScope, InstructionId, usize))> {
    let program: &Program = &code.program;
    let in_file: Vec<_> = program.files.iter().map(|path| files.contains(&path.as_str())).collect();
    let (mut found, mut nearest) = (Vec::new(), u32::MAX);
    for (id, instruction) in (0..).map(InstructionId).zip(&program.instructions) {
        if !instruction.statement {
            continue;
        }
        for (unentered, level) in code::levels(program, id).enumerate() {
            let Some(line) =
                level.line.filter(|line| in_file[line.file.index()] && (wanted..=nearest).contains(&line.line))
            else {
                continue;
            };
            let block = (instruction.function, level.scope);
            let body = || code.at(program.functions[instruction.function.index()].body_address);
            let moved = |body| (block, body, code::levels(program, body).count() - 1);
            let candidate = if code::is_stop(program, id) { Some((block, id, unentered)) } else { body().map(moved) };
            nearest = if candidate.is_some() { line.line } else { nearest };
            found.extend(candidate.map(|candidate| (line.line, candidate)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_read_as_in_gdb() {
        let file = || Some("my dir/é.cu".to_owned());
        assert_eq!(Spec::parse("'my dir/é.cu':12"), Spec::Line(file(), 12));
        assert_eq!(Spec::parse("\"my dir/é.cu:12\""), Spec::Line(file(), 12));
        assert_eq!(Spec::parse("my dir/é.cu:a::f"), Spec::Function(file(), "a::f".to_owned()));
        assert_eq!(Spec::parse("a::f<b::c>"), Spec::Function(None, "a::f<b::c>".to_owned()));
        assert_eq!((Spec::parse("7"), Spec::parse("-2")), (Spec::Line(None, 7), Spec::Offset(-2)));
    }

    #[test]
    fn a_function_answers_to_its_short_names() {
        for wanted in ["scale", "ops::scale", "scale<float, 4>", "scale<float,4>", "::ops::scale", "scale(float*)"] {
            assert!(names_function(wanted, "ops::scale<float, 4>"), "{wanted}");
        }
        for wanted in ["cale", "scale<int, 4>", "::scale", "ops", ""] {
            assert!(!names_function(wanted, "ops::scale<float, 4>"), "{wanted}");
        }
        assert!(names_function("operator()", "Sum<int>::operator()"));
    }
}
