//! Writes one function of a twin.

use std::fmt::Write;

use super::calls::{call_taking, loads_result, result_loads};
use super::pins::declare_factors;
use super::{Home, Probe, REGISTERS_FOR_ANY_GRID, Selection, Variant, twin_name};
use crate::backends::cuda::fusion::{self, InstructionIndex};
use crate::backends::cuda::layout::{HEADER_MARK, RANK_SHIFT, ROW_UNITS};
use crate::backends::cuda::lower::flow::{is_product, is_sum, targets};
use crate::backends::cuda::lower::{Lowered, Meaning, Role, Routine, Source, Unit};
use crate::isa::ptx::{self, Declaration, Instruction, Operand, StateSpace, Statement};

/// Which copy of a function to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copy {
    /// The program's own, which a twin only declares.
    Original,
    /// One that only tests its stores.
    Probing,
    /// One that also logs itself.
    Logging,
}

impl Copy {
    /// The name of this copy of a function in a unit.
    pub fn name(self, function: &str, unit: &Unit) -> String {
        let kernel = unit.routines[0].index;
        match self {
            Self::Original => function.to_owned(),
            Self::Probing if unit.module.functions[kernel].name != function => format!("{function}$probing{kernel}"),
            Self::Probing | Self::Logging => twin_name(function, kernel),
        }
    }

    /// What this copy of a device function takes after the original's arguments.
    pub fn arguments(self) -> &'static str {
        match self {
            Self::Original => "",
            Self::Probing => "%gt_notes",
            Self::Logging => "%gt_notes, %gt_shard, %gt_who",
        }
    }

    /// The declarations of what this copy takes after the original's parameters.
    fn parameters(self, is_kernel: bool) -> Vec<String> {
        let (kind, names) = match (self, is_kernel) {
            (Self::Probing, true) => (".param .u64", "$gt_notes"),
            (Self::Logging, true) => (".param .u64", "$gt_notes, $gt_shards, $gt_flight, $gt_group"),
            _ => (".reg .b64", self.arguments()),
        };
        names.split_terminator(", ").map(|name| format!("{kind} {name}")).collect()
    }
}

/// What all the functions of one twin have in common.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub home: Home<'a>,
    pub variant: Variant<'a>,
    /// The shared variables of functions that are declared outside them, so that both copies use the same.
    pub hoisted: &'a [&'a Declaration<'a>],
}

fn write_header(out: &mut String, unit: &Unit, index: usize, copy: Copy) {
    let function = &unit.module.functions[index];
    let texts = |declarations: &[Declaration<'_>]| {
        declarations.iter().map(|declaration| declaration.text.to_owned()).collect::<Vec<_>>()
    };
    let name = copy.name(function.name, unit);
    let parameters = [texts(&function.parameters), copy.parameters(function.kernel)].concat();
    let kind = match function.body {
        _ if function.kernel => ".visible .entry",
        Some(_) => ".func",
        None => ".extern .func",
    };
    let results = texts(&function.results).iter().map(|result| format!("({result})")).collect::<String>();
    let (directives, _) = without_register_limit(function.directives);
    emit!(out, "{kind} {results} {name}({})\n{directives}", parameters.join(", "));
}

/// A function's directives without `.maxnreg`, and that directive's number.
fn without_register_limit(directives: &str) -> (String, Option<u32>) {
    let Some((before, after)) = directives.split_once(".maxnreg") else { return (directives.to_owned(), None) };
    let (number, rest) = after.trim_start().split_once(char::is_whitespace).unwrap_or((after.trim(), ""));
    (format!("{before}{rest}"), number.parse().ok())
}

/// Limits a kernel's registers. ptxas ignores its own option for that in a kernel that states the size of its blocks.
fn write_register_limit(out: &mut String, unit: &Unit, home: Home) {
    let limit = match home {
        Home::Apart { registers, .. } => Some(registers),
        Home::Beside { may_wait } => may_wait.then_some(REGISTERS_FOR_ANY_GRID),
    };
    let (_, own) = without_register_limit(unit.module.functions[unit.routines[0].index].directives);
    if let Some(limit) = limit.into_iter().chain(own).min() {
        emit!(out, ".maxnreg {limit}");
    }
}

pub fn write_prototype(out: &mut String, unit: &Unit, index: usize, copy: Copy) {
    write_header(out, unit, index, copy);
    emit!(out, ";");
}

pub fn write_function(out: &mut String, unit: &Unit, routine: &Routine, copy: Copy, plan: Plan) {
    let (Plan { home, variant, hoisted }, is_kernel) = (plan, unit.module.functions[routine.index].kernel);
    write_header(out, unit, routine.index, copy);
    if is_kernel {
        write_register_limit(out, unit, home);
    }
    emit!(out, "{{ .reg .b64 %gt_address, %gt_wide; .reg .b32 %gt_low, %gt_high; .reg .pred %gt_on;");
    declare_factors(out, unit, routine);
    // Both copies of a kernel's body share its variables, or its shared memory would double.
    let mut depth = 0;
    for statement in &routine.body.statements {
        match statement {
            Statement::Open => depth += 1,
            Statement::Close => depth -= 1,
            Statement::Declare(declarations) if hoisted.iter().any(|each| each.text == declarations[0].text) => {}
            Statement::Declare(declarations) if depth == 0 => emit!(out, "{};", declarations[0].text),
            _ => {}
        }
    }
    let probe = variant.probe();
    let follows_probe = &unit.stores.reach(routine, |store| probe.is_at(store));
    let mut writer = Writer { out, unit, routine, home, variant, probe, follows_probe, copy, at: 0, word: 0 };
    writer.declare_findings();
    if is_kernel {
        emit!(writer.out, ".reg .b64 %gt_notes; ld.param.u64 %gt_notes, [$gt_notes];");
    }
    if let (Variant::Logging(settings), true) = (variant, is_kernel) {
        writer.write_selection(&settings.selection);
        if settings.selection != Selection::All {
            Writer { out: writer.out, copy: Copy::Probing, ..writer }.write_body();
            emit!(writer.out, "$gt_recorded:");
        }
        writer.write_identity(settings.shards);
    }
    if copy == Copy::Logging {
        writer.write_temporaries();
    }
    writer.write_body();
    emit!(out, "}}");
}

pub(super) struct Writer<'a, 'b> {
    pub out: &'b mut String,
    pub unit: &'b Unit<'a>,
    pub routine: &'b Routine<'a>,
    pub home: Home<'b>,
    variant: Variant<'b>,
    pub probe: Probe,
    /// For each instruction, whether a probe of this function may come before it.
    pub follows_probe: &'b [bool],
    pub copy: Copy,
    /// The index of the next instruction.
    pub at: usize,
    /// The next row of the open record.
    pub word: u32,
}

/// A copy of an operand with some of its names replaced.
fn renamed<'a>(operand: &Operand<'a>, rename: &mut impl FnMut(&'a str, i64) -> Option<Operand<'a>>) -> Operand<'a> {
    let mut parts = || operand.parts().iter().map(|part| renamed(part, rename)).collect();
    match operand {
        Operand::Vector(_) => Operand::Vector(parts()),
        Operand::Address(_) => Operand::Address(parts()),
        Operand::Name(name, offset) => rename(name, *offset).unwrap_or(operand.clone()),
        _ => operand.clone(),
    }
}

impl<'a> Writer<'a, '_> {
    /// Whether a test may branch. A branch would end the basic block, across which ptxas fuses no product into a sum.
    pub fn may_branch(&self) -> bool {
        self.copy == Copy::Probing && !self.unit.has_straight_tests
    }

    fn write_temporaries(&mut self) {
        emit!(self.out, ".reg .b64 %gt_at, %gt_stamp, %gt_unranked; .reg .b32 %gt_lanes;");
        if self.unit.module.debug {
            return;
        }
        // Zeros that ptxas cannot see through, nor take for one another.
        for bits in [16, 32, 64] {
            emit!(self.out, ".reg .b{bits} %gt_zero{bits}_<2>, %gt_hidden{bits}, %gt_copy{bits};");
            for which in 0..2 {
                emit!(
                    self.out,
                    "and.b64 %gt_wide, %gt_shard, {}; cvt.u{bits}.u64 %gt_zero{bits}_{which}, %gt_wide;",
                    1 << which
                );
            }
        }
        let code: Vec<_> = self.routine.body.instructions().collect();
        for product in self.routine.resunk.iter().map(|resunk| resunk.product) {
            emit!(self.out, ".reg .b{} %gt_factor{product}_<3>;", width(code[product]));
        }
    }

    /// A label as this copy names it. Debug info refers to the original's.
    pub fn label(&self, name: &str) -> String {
        format!("{name}{}", if self.copy == Copy::Logging { "$gt" } else { "$plain" })
    }

    fn write_body(&mut self) {
        let (mut depth, code): (_, Vec<_>) = (0, self.routine.body.instructions().collect());
        for statement in &self.routine.body.statements {
            match statement {
                Statement::Open => (depth += 1, emit!(self.out, "{{")).1,
                Statement::Close => (depth -= 1, emit!(self.out, "}}")).1,
                Statement::Label(name) => emit!(self.out, "{}:", self.label(name)),
                Statement::Declare(declarations) if depth > 0 => emit!(self.out, "{};", declarations[0].text),
                Statement::Declare(_) | Statement::Loc(_) => {}
                // It would let ptxas leave out bytes of a load, all of which the twin logs.
                Statement::Pragma(text) if text.contains("used_bytes_mask") => {}
                Statement::Targets { name, targets, text } if text.contains(".branchtargets") => {
                    let targets: Vec<_> = targets.iter().map(|target| self.label(target)).collect();
                    emit!(self.out, "{}: .branchtargets {};", self.label(name), targets.join(", "));
                }
                Statement::Prototype { text, .. } | Statement::Targets { text, .. } | Statement::Pragma(text) => {
                    emit!(self.out, "{text}")
                }
                Statement::Instruction(instruction) => {
                    let instruction = self.bind_variables(instruction);
                    self.keep_factors(&instruction);
                    self.write_probe(&instruction);
                    match self.copy {
                        Copy::Logging => self.write_logging(&instruction, &self.routine.code[self.at], &code),
                        _ => self.write_probing(&instruction, &code),
                    }
                    self.at += 1;
                }
            }
        }
    }

    /// The address of the original's variable, if a name means one that the twin has no copy of.
    pub fn bound(&self, name: &str) -> Option<u64> {
        if let Home::Apart { addresses, .. } = self.home { addresses.get(name).copied() } else { None }
    }

    fn bind_variables(&mut self, instruction: &Instruction<'a>) -> Instruction<'a> {
        let mut rename = |name, offset| {
            let address = self
                .bound(name)
                .filter(|_| matches!(self.routine.names.meaning(self.at, name), Some(Meaning::Variable(_))))?;
            emit!(self.out, "mov.u64 %gt_address, {:#x};", address.wrapping_add_signed(offset));
            Some(Operand::Name("%gt_address", 0))
        };
        let operands = instruction.operands.iter().map(|operand| renamed(operand, &mut rename)).collect();
        let is_apart = matches!(self.home, Home::Apart { .. });
        let mut words = instruction.words.clone();
        if let Some(space) = words.iter().position(|word| is_apart && *word == "const") {
            words[space] = "global";
            if instruction.opcode() == "ld" && self.copy == Copy::Probing {
                words.insert(space + 1, "nc");
            }
        }
        Instruction { guard: instruction.guard, words, operands }
    }

    /// Whether an instruction branches straight to the kernel's return, with nothing found that it must report.
    fn leaves_early(&self, instruction: &Instruction, code: &[&Instruction]) -> bool {
        let returns = |target: &usize| code.get(*target).is_some_and(|it| it.opcode() == "ret" && it.guard.is_none());
        instruction.opcode() == "bra"
            && self.unit.module.functions[self.routine.index].kernel
            && !self.follows_probe[self.at]
            && targets(instruction, &self.routine.names, self.at).iter().all(returns)
    }

    fn write_probing(&mut self, instruction: &Instruction, code: &[&Instruction]) {
        if self.leaves_early(instruction, code) {
            // Its lanes must not wait at the report for the others, which may be waiting for them to exit.
            emit!(self.out, "{}ret;", instruction.prefix());
        } else {
            self.write_with_calls(instruction, code);
        }
    }

    /// Writes an instruction, with the calls going to this copy of their callees.
    fn write_with_calls(&mut self, instruction: &Instruction, code: &[&Instruction]) {
        match (instruction.opcode(), self.routine.code[self.at].role) {
            ("call", Role::Jumps) => self.write_call(instruction, code),
            ("call", _) => emit!(self.out, "{instruction};\n{}", result_loads(code, self.at)),
            _ if loads_result(code, self.at) => {}
            _ if call_taking(code, self.at).is_some_and(|call| self.routine.names.is_indirect(call, code[call])) => {}
            ("ld" | "st", Role::Plain) if self.copy == Copy::Logging => emit!(self.out, "{};", in_order(instruction)),
            _ => self.write_plain(instruction),
        }
    }

    fn write_plain(&mut self, instruction: &Instruction) {
        // It only moves registers between warps. ptxas refuses it in code with calls, and a twin that logs spills instead.
        if instruction.opcode() == "setmaxnreg" && matches!(self.variant, Variant::Logging(_)) {
            return;
        }
        let label = if matches!(instruction.opcode(), "bra" | "brx") { self.label("") } else { String::new() };
        match self.pinned(instruction) {
            Some(pinned) => emit!(self.out, "{pinned}"),
            None if is_sum(instruction) || is_product(instruction) => {
                let mark = self.mark(self.at);
                emit!(self.out, "{instruction};{mark}");
            }
            None => emit!(self.out, "{instruction}{label};"),
        }
    }

    /// The comment by which the machine code of a line is traced to the original's instruction at an index.
    fn mark(&self, at: usize) -> String {
        fusion::mark(self.unit.routines[0].index, InstructionIndex { function: self.routine.index, at })
    }

    fn open(&mut self, stretch: usize, stamp: Option<&str>, after: &str) {
        let layout = &self.unit.stretches[stretch];
        let (mark, units) = (stretch as u32 | HEADER_MARK, 1 + layout.words * ROW_UNITS);
        let stamp = stamp.unwrap_or(if layout.stamped { "1" } else { "0" });
        // A muted warp still logs its exit.
        let who = if layout.exits { "%gt_unranked" } else { "%gt_who" };
        if layout.exits {
            emit!(self.out, "and.b64 {who}, %gt_who, {:#x};", !(3u64 << RANK_SHIFT));
        }
        if layout.gathers {
            // Lanes that have met need not run in step afterwards, so `activemask` could give only some of them.
            emit!(self.out, "vote.sync.ballot.b32 %gt_lanes, 1, -1;");
        } else {
            emit!(self.out, "activemask.b32 %gt_lanes;");
        }
        emit!(
            self.out,
            "call (%gt_at), $gt_open, (%gt_shard, {who}, %gt_lanes, {mark:#x}, {units}, {stamp}, {after});"
        );
    }

    /// A product again, into `result`, with one factor disguised so that ptxas keeps the two apart.
    fn product_again(&mut self, product: &Instruction, result: &str, factors: &[String], zero: usize) -> String {
        let (bits, mut factors) = (width(product), factors.to_vec());
        if let Some(factor) =
            factors.iter_mut().find(|factor| !factor.starts_with(|c: char| c.is_ascii_digit() || c == '-'))
        {
            emit!(self.out, "xor.b{bits} %gt_hidden{bits}, {factor}, %gt_zero{bits}_{zero};");
            *factor = format!("%gt_hidden{bits}");
        }
        format!("{} {result}, {};", product.words.join("."), factors.join(", "))
    }

    /// What keeps ptxas fusing products into sums as it does in the original.
    fn keep_fusion(&mut self, instruction: &Instruction, lowered: &Lowered, code: &[&Instruction]) {
        let factors: Vec<_> = instruction.operands.iter().skip(1).map(Operand::to_string).collect();
        if lowered.after.iter().any(|logged| logged.source == Source::Duplicate) {
            let copy = self.product_again(instruction, &format!("%gt_copy{}", width(instruction)), &factors, 0);
            emit!(self.out, "{copy}");
        }
        for resunk in &self.routine.resunk {
            let (product, kept) = (code[resunk.product], |index| format!("%gt_factor{}_{index}", resunk.product));
            if resunk.product == self.at {
                factors
                    .iter()
                    .enumerate()
                    .for_each(|(index, factor)| emit!(self.out, "mov.b{} {}, {factor};", width(product), kept(index)));
            } else if resunk.sums.contains(&self.at) {
                let again = self.product_again(
                    product,
                    &product.operands[0].to_string(),
                    &(0..product.operands.len() - 1).map(kept).collect::<Vec<_>>(),
                    1,
                );
                let mark = self.mark(resunk.product);
                emit!(self.out, "{again}{mark}");
                for pass in resunk.passes.iter().filter(|pass| **pass < self.at) {
                    emit!(self.out, "{};", code[*pass]);
                }
            }
        }
    }

    fn write_logging(&mut self, instruction: &Instruction<'a>, lowered: &Lowered<'a>, code: &[&Instruction]) {
        self.word = lowered.word;
        let skip = instruction.guard.filter(|_| lowered.role == Role::Exits);
        if let Some((name, negated)) = skip {
            // The drain takes every lane of this record to have exited.
            emit!(self.out, "@{}{name} bra $gt_skip{};", if negated { "" } else { "!" }, self.at);
        }
        if let Some(early) =
            lowered.opening.and_then(|opening| if opening.late { opening.arrival } else { Some(opening.stretch) })
        {
            self.open(early, None, "0");
        }
        let late = lowered.opening.filter(|opening| opening.late);
        if late.is_none() {
            self.log(instruction, &lowered.before);
        }
        self.keep_fusion(instruction, lowered, code);
        match lowered.role {
            Role::Atomic => self.write_atomic(instruction),
            _ => self.write_with_calls(instruction, code),
        }
        if let Some(opening) = late {
            let loaded = lowered.after.first().filter(|_| lowered.role == Role::Acquires);
            loaded.into_iter().for_each(|logged| self.fetch(instruction, logged));
            self.open(
                opening.stretch,
                (lowered.role == Role::Atomic).then_some("%gt_stamp"),
                loaded.map_or("0", |_| "%gt_low"),
            );
            self.log(instruction, &lowered.before);
        }
        self.log(instruction, &lowered.after);
        if lowered.role == Role::Atomic {
            emit!(self.out, "}}");
        }
        if skip.is_some() {
            emit!(self.out, "$gt_skip{}:", self.at);
        }
    }
}

/// The width of an instruction's type.
pub(super) fn width(instruction: &Instruction) -> u32 {
    instruction.types().last().and_then(ptx::type_bits).unwrap_or(32)
}

/// Whether a modifier is a state space or the length of a vector.
fn is_shape(word: &str) -> bool {
    StateSpace::named(word).is_some() || matches!(word, "v2" | "v4" | "v8")
}

/// A load or a store that ptxas will not move above the log, which must hold an address's inputs before it can fault.
fn in_order<'a>(access: &Instruction<'a>) -> Instruction<'a> {
    let mut access = access.clone();
    access.words.retain(|word| *word != "nc");
    if access.space() == Some(StateSpace::Shared)
        && access.modifiers().iter().all(|word| is_shape(word) || ptx::type_bits(word).is_some_and(|bits| bits < 128))
    {
        access.words.insert(1, "volatile");
    }
    access
}
