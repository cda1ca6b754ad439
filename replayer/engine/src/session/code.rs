//! What the session knows of a program's code: its source frames, its addresses, and which of it ran.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gtrace_format::Trace;
use gtrace_format::model::{FileId, FunctionId, InstructionId, Program, ProgramId, ScopeId, ScopeKind, SourceLine};

use crate::timeline::merged;

/// One source frame at an instruction: the function of the machine code, or one inlined into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct InlineLevel {
    /// The innermost scope of this frame.
    pub scope: Option<ScopeId>,
    /// The scope of its function.
    pub function: Option<ScopeId>,
    /// The instruction's own line, or that of the call which is inlined here.
    pub line: Option<SourceLine>,
}

/// The source frames at an instruction, innermost first. There is at least one.
pub(super) fn levels(program: &Program, instruction: InstructionId) -> impl Iterator<Item = InlineLevel> {
    let level = |scope, line| {
        let function = program.enclosing(scope).find(|(_, scope)| scope.kind != ScopeKind::Block).map(|(id, _)| id);
        InlineLevel { scope, function, line }
    };
    let instruction = program.instruction(instruction);
    std::iter::successors(Some(level(instruction.scope, instruction.line)), move |inner| {
        let function = &program.scopes[inner.function?.index()];
        let ScopeKind::Function { call_site, .. } = function.kind else { return None };
        call_site.map(|line| level(function.parent, Some(line)))
    })
}

/// The name of a source frame's function. Empty if it is not known.
pub(super) fn function_name(program: &Program, scope: Option<ScopeId>, function: FunctionId) -> &str {
    match scope.map(|scope| &program.scopes[scope.index()].kind) {
        Some(ScopeKind::Function { name, .. }) if !name.is_empty() => name,
        _ => &program.functions[function.index()].name,
    }
}

/// Whether a step or a breakpoint on a line may stop at an instruction: it starts a statement, past the prologue.
#[inline]
pub(super) fn is_stop(program: &Program, instruction: InstructionId) -> bool {
    let instruction = program.instruction(instruction);
    let function = &program.functions[instruction.function.index()];
    let starts = instruction.statement || instruction.address == function.body_address;
    starts && instruction.line.is_some() && !(function.address..function.body_address).contains(&instruction.address)
}

/// A program, with indexes that are made when first needed.
pub(super) struct IndexedProgram {
    pub id: ProgramId,
    pub program: Arc<Program>,
    by_address: OnceLock<Vec<(u64, InstructionId)>>,
    executed: OnceLock<Vec<Range<u64>>>,
    has_own_lines: OnceLock<bool>,
}

impl IndexedProgram {
    pub fn new(id: ProgramId, program: Arc<Program>) -> Self {
        Self { id, program, by_address: OnceLock::new(), executed: OnceLock::new(), has_own_lines: OnceLock::new() }
    }

    /// The instructions from an address on, by address.
    pub fn from(&self, address: u64) -> &[(u64, InstructionId)] {
        let sorted = self.by_address.get_or_init(|| {
            let ids = (0..).map(InstructionId);
            let mut sorted: Vec<_> = self.program.instructions.iter().map(|code| code.address).zip(ids).collect();
            sorted.sort_unstable();
            sorted
        });
        &sorted[sorted.partition_point(|(at, _)| *at < address)..]
    }

    /// The instruction at an address. Any after the first are the recorder's own, such as the delivery of a signal.
    pub fn at(&self, address: u64) -> Option<InstructionId> {
        self.from(address).first().filter(|(at, _)| *at == address).map(|(_, id)| *id)
    }

    /// The address to which a call returns, or its own if the program lacks what follows it.
    pub fn return_address(&self, call: InstructionId) -> u64 {
        const LONGEST_INSTRUCTION: u64 = 16;
        let address = self.program.instruction(call).address;
        let next = self.from(address.saturating_add(1)).first().map(|(next, _)| *next);
        next.filter(|next| next - address <= LONGEST_INSTRUCTION).unwrap_or(address)
    }

    /// The instruction at the next lower address.
    fn before(&self, instruction: InstructionId) -> Option<InstructionId> {
        let (later, all) = (self.from(self.program.instruction(instruction).address), self.from(0));
        all[..all.len() - later.len()].last().map(|(_, id)| *id)
    }

    /// Whether a step may end at an instruction: it is a stop or, as in gdb, an inlined function starts or resumes there.
    /// A kernel with tiles lists those instructions.
    #[inline]
    pub fn ends_steps(&self, instruction: InstructionId) -> bool {
        let (program, here) = (&*self.program, self.program.instruction(instruction));
        if let Some(tiles) = program.tiles.as_ref().filter(|tiles| instruction.index() < tiles.places.len()) {
            return tiles.ends_steps(instruction);
        }
        let enters_inlined = || {
            let mut frames = levels(program, instruction);
            let (innermost, function) = (frames.next(), &program.functions[here.function.index()]);
            let lacks_it = |before| {
                levels(program, before).all(|level| level.function != innermost.and_then(|level| level.function))
            };
            frames.next().is_some()
                && !(function.address..function.body_address).contains(&here.address)
                && self.before(instruction).is_none_or(lacks_it)
        };
        is_stop(program, instruction) || (here.scope.is_some() && here.line.is_some() && enters_inlined())
    }

    /// Whether an instruction goes on with the line of the one before it, as the rest of a line does after a call.
    pub fn continues_line(&self, instruction: InstructionId) -> bool {
        let line = |id| self.program.instruction(id).line;
        !self.ends_steps(instruction)
            && self.before(instruction).is_some_and(|before| line(before) == line(instruction))
    }

    /// Whether any of it is the user's own. A kernel of Thrust may have none, and then there is only the library to step in.
    pub fn has_own_lines(&self) -> bool {
        *self.has_own_lines.get_or_init(|| {
            let own: Vec<_> =
                (0..self.program.files.len() as u32).map(|file| self.program.is_own_file(FileId(file))).collect();
            self.program
                .instructions
                .iter()
                .filter_map(|instruction| instruction.line)
                .any(|line| own[line.file.index()])
        })
    }

    /// Whether any warp of the trace executed the instruction at an address.
    pub fn ran(&self, trace: &Trace, address: u64) -> bool {
        let executed = self.executed.get_or_init(|| {
            let frames = trace.frames.iter().filter(|frame| trace.launches[&frame.launch].program == Some(self.id));
            merged(frames.flat_map(|frame| &frame.instructions).map(|ids| ids.start.into()..ids.end.into()).collect())
        });
        self.at(address).map(|id| u64::from(id.0)).is_some_and(|id| {
            executed.get(executed.partition_point(|ids| ids.end <= id)).is_some_and(|ids| ids.start <= id)
        })
    }
}
