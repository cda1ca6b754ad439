//! Writes a twin's code: the original, then the entry and the routines, then a copy of the original that logs itself.
//!
//! Registers hold the same values in the copy as in the original, return addresses and the entries of jump tables too.
//! So returns and indirect branches go through a table that is laid out as the original is, and leads into the copy.

use gtrace_format::model::Class;

use super::Unrewritable;
use super::assembler::{Assembler, Label};
use super::entry::Entry;
use super::kernel::MachineKernel;
use super::packing::extra_parameters;
use super::runtime::Routines;
use super::steps::{Step, schedule, serialised};
use super::workspace::{Names, Workspace};
use crate::backends::cuda::layout::{HEADER_MARK, ROW_UNITS};
use crate::backends::cuda::lower::{Role, Stretch};
use crate::backends::cuda::twin::Settings;
use crate::isa::sass::encode::Width::Pair;
use crate::isa::sass::encode::*;
use crate::isa::sass::image::Malformed;
use crate::isa::sass::{Sass, Source};

/// A product takes this many more full stalls than other instructions.
const PRODUCT_STALLS: usize = 4;
const DOUBLE_PRODUCT_STALLS: usize = 12;

pub struct Writer<'a> {
    pub code: Assembler,
    pub kernel: &'a MachineKernel,
    pub parsed: &'a [Sass<'a>],
    pub steps: &'a [Step],
    stretches: &'a [Stretch],
    pub workspace: Workspace,
    pub names: Names,
    settings: &'a Settings,
    routines: Routines,
    /// The start of the table that leads into the copy.
    table: Label,
    /// For each instruction, the start of its code in the copy, and the place just after the instruction itself.
    starts: Vec<Label>,
    ends: Vec<Label>,
    /// Whether atomics on shared memory take turns only within their block. A generic atomic could be on the same words.
    has_block_locks: bool,
}

impl Writer<'_> {
    fn entry(&mut self) -> Entry<'_> {
        let parameters = extra_parameters(self.kernel);
        Entry { code: &mut self.code, names: self.names, settings: self.settings, parameters }
    }

    /// Sets up the twin's state, as a thread starts and after the driver's code has used the registers and the stack.
    fn start_logging(&mut self, has_started: bool) {
        self.code.emit(self.workspace.locate(has_started));
        self.code.emit(self.workspace.enter().chain([save_predicates(self.names.predicates)]));
        self.entry().identify();
        self.code.emit([restore_predicates(self.names.predicates)].into_iter().chain(self.workspace.leave()));
    }

    /// Calls a routine, with these instructions to set its inputs.
    fn call(&mut self, routine: Label, inputs: impl IntoIterator<Item = Word>) {
        self.code.emit(self.workspace.enter().chain([save_predicates(self.names.predicates)]).chain(inputs));
        self.code.call(self.names.link, routine);
        self.code.emit(self.workspace.leave());
    }

    /// Sets the inputs of a record for the active lanes in which some predicates hold.
    fn header(&self, index: usize, conditions: &[Predicate]) -> Vec<Word> {
        let (Names { mask, stretch, units, .. }, words) = (self.names, self.stretches[index].words);
        let mut code = vec![ballot(mask, conditions.first().copied().unwrap_or(TRUE))];
        for condition in conditions.iter().skip(1).filter(|condition| **condition != TRUE) {
            code.extend([ballot(units, *condition), logic(Logic::And, mask, mask, units)]);
        }
        code.extend([copy(stretch, index as u32 | HEADER_MARK), copy(units, 1 + words * ROW_UNITS)]);
        code
    }

    fn open_where(&mut self, index: usize, conditions: &[Predicate]) {
        let (stretch, stamp) = (&self.stretches[index], self.names.stamp);
        // The drain counts exits to learn when a launch has ended, so they are never muted.
        let routine = if stretch.exits { self.routines.open_unmuted } else { self.routines.open };
        let stamps = [copy(stamp, u32::from(stretch.stamped)), copy(stamp.plus(1), 0)];
        self.call(routine, self.header(index, conditions).into_iter().chain(stamps));
    }

    /// Opens a record for the active lanes.
    fn open(&mut self, index: usize) {
        self.open_where(index, &[]);
    }

    /// Writes one of the kernel's own instructions, with any place that it names moved into the copy.
    fn run(&mut self, at: usize) -> Option<()> {
        let (sass, architecture) = (&self.parsed[at], self.kernel.architecture);
        let word = self.kernel.words[at].serialised(schedule(sass, architecture));
        let target = || self.kernel.target(at);
        match sass.opcode {
            "BRA" => self.code.refer(word, self.starts[target()?]),
            "CALL" if sass.has("REL") => self.code.refer(word, self.starts[target()?]),
            "RET" | "BRX" | "BRXU" => self.code.refer(word, self.table),
            // These name the place after the instruction at which lanes meet or return.
            _ if sass.is("BSSY") || sass.is("LEPC") && sass.operands.len() > 1 || sass.opens_collective() => {
                self.code.refer(word, self.ends[target()?.checked_sub(1)?])
            }
            _ => self.code.emit(serialised(sass, word, architecture)),
        }
        self.code.place(self.ends[at]);
        self.workspace = self.workspace.before(at + 1);
        match sass.opcode {
            "HMMA" | "IMMA" => self.code.emit([nothing(); PRODUCT_STALLS]),
            "DMMA" => self.code.emit([nothing(); DOUBLE_PRODUCT_STALLS]),
            "LDGSTS" => self.code.emit(await_copies()),
            _ if self.steps[at].model.class == Class::Print => self.start_logging(true),
            _ => {}
        }
        Some(())
    }

    /// Runs an atomic in its turn, and opens its record with the stamp that it took there.
    fn run_atomic(&mut self, at: usize, stretch: usize) -> Option<()> {
        let is_own = self.has_block_locks && self.parsed[at].is("ATOMS");
        self.call(self.routines.lock, [copy(self.names.start, u32::from(is_own))]);
        if self.steps[at].sources.contains(&Source::Found(0)) {
            let (found, one) = match self.workspace.spill {
                Some(_) => Some(self.borrow(at)).map(|first| (first, first.plus(2)))?,
                None => (self.names.found, self.names.cell),
            };
            let word = self.kernel.words[at].fetching(found, one, self.kernel.architecture.generation)?;
            self.code.emit([copy(one, 1), word.serialised(Schedule::WritesLate)]);
            self.code.emit(self.workspace.spill.map(|spill| spill.store(Pair, self.names.found, found)));
            self.give_back(found);
        } else {
            self.run(at)?;
        }
        self.call(self.routines.unlock_and_open, self.header(stretch, &[]));
        Some(())
    }

    /// Writes the instruction at an index and those that are joined to it, with their logs.
    fn write_step(&mut self, at: usize) -> Option<()> {
        let step = &self.steps[at];
        let group = at..at + 1 + self.steps[at + 1..].iter().take_while(|next| next.is_joined).count();
        self.code.place(self.starts[at]);
        step.opening.and_then(|opening| opening.arrival).into_iter().for_each(|arrival| self.open(arrival));
        match step.opening {
            Some(opening) if step.role == Role::Exits => {
                self.open_where(opening.stretch, &[self.kernel.words[at].guard(), self.kernel.words[at].condition()]);
                self.run(at)?;
                if step.is_passed() {
                    self.open(opening.stretch + 1);
                }
            }
            Some(opening) if step.role == Role::Atomic => self.run_atomic(at, opening.stretch)?,
            Some(opening) if opening.late => {
                group.clone().try_for_each(|at| self.run(at))?;
                self.open(opening.stretch);
            }
            opening => {
                opening.into_iter().for_each(|opening| self.open(opening.stretch));
                self.log(at, true);
                self.run(at)?;
            }
        }
        group.for_each(|at| self.log(at, false));
        Some(())
    }

    fn write_table(&mut self) {
        self.code.place(self.table);
        if self.parsed.iter().any(|sass| sass.is("RET BRX BRXU")) {
            for (step, start) in self.steps.iter().zip(&self.starts) {
                if step.opening.is_some() { self.code.branch(TRUE, *start) } else { self.code.emit([trap()]) }
            }
        }
    }
}

/// The whole code of a twin.
pub fn write(
    kernel: &MachineKernel,
    parsed: &[Sass],
    steps: &[Step],
    stretches: &[Stretch],
    workspace: Workspace,
    settings: &Settings,
) -> Result<Vec<Word>, Unrewritable> {
    let mut code = Assembler::new(kernel.architecture);
    let [starts, ends] = [(); 2].map(|()| steps.iter().map(|_| code.label()).collect());
    let [entry, logging, table] = [(); 3].map(|()| code.label());
    let (routines, names, origin) = (Routines::new(&mut code), workspace.names(), code.here());
    code.branch(TRUE, entry);
    let second = code.here();
    code.emit(kernel.words[1..].iter().copied());
    routines.write(&mut code, names, origin);
    code.place(entry);
    let has_block_locks = !parsed.iter().any(|sass| sass.is("ATOM RED"));
    let mut writer = Writer {
        code,
        kernel,
        parsed,
        steps,
        stretches,
        workspace,
        names,
        settings,
        routines,
        table,
        starts,
        ends,
        has_block_locks,
    };
    writer.entry().select(logging);
    writer.code.emit(serialised(&parsed[0], kernel.words[0], kernel.architecture));
    writer.code.branch(TRUE, second);
    writer.write_table();
    writer.code.place(logging);
    writer.start_logging(false);
    for (at, step) in steps.iter().enumerate().filter(|(_, step)| !step.is_joined) {
        match step.successors {
            Some(_) => writer.write_step(at).ok_or_else(|| Unrewritable::Instruction(kernel.texts[at].clone()))?,
            None => {
                writer.code.emit([trap()]);
                writer.code.place(writer.ends[at]);
            }
        }
    }
    writer.code.emit([trap()]);
    Ok(writer.code.finish().ok_or(Malformed("its code names a place that is never reached"))?)
}
