//! Puts each instruction of a kernel in the trace's terms, and says what part it plays in the log.

use std::ops::Range;

use gtrace_format::model::{Atomicity, Class, Instruction, Op, Operation, Ordering, Recipe, Scalar, Slot, Visibility};

use super::Unrewritable;
use super::flow::{self, Registers};
use super::kernel::{FAIL_ASSERTION, MachineKernel};
use crate::backends::cuda::lower::{Opening, Role};
use crate::isa::sass::encode::{self, Schedule, Word};
use crate::isa::sass::{
    self, Architecture, ConstantBank, Generation, KernelFacts, LOCAL_WINDOW, Logged, SHARED_WINDOW, STORED, Sass,
    Source, Sum, Surroundings,
};
use crate::isa::transfer::{Queue, Transfer};

/// One instruction, lowered.
pub struct Step {
    pub role: Role,
    /// Its meaning, with no function, text or line yet.
    pub model: Instruction,
    /// As in [`Logged`].
    pub sources: Vec<Source>,
    pub transfers: Vec<(usize, Transfer)>,
    /// The instructions that can follow it; `None` if nothing leads to it.
    pub successors: Option<Vec<usize>>,
    /// Whether it runs straight after the one before, with no code between. That is so in a collective block.
    pub is_joined: bool,
    /// The record that starts here.
    pub opening: Option<Opening>,
    /// The row of its record at which its values start.
    pub word: u32,
}

impl Step {
    /// Whether it is an exit that the trace also shows in the lanes that go on. An instruction of a trace has one guard
    /// only, so an exit with a second condition shows only in the lanes that take it.
    pub fn is_passed(&self) -> bool {
        self.role == Role::Exits && self.model.guard.is_some() && self.model.reads.is_empty()
    }
}

/// Every register that the code writes, in order.
pub fn registers(code: &[Sass]) -> Vec<Slot> {
    let mut all: Vec<_> = code.iter().filter_map(Sass::written).flatten().collect();
    all.sort_by_key(|slot| slot.index);
    all.dedup();
    all
}

fn role(sass: &Sass) -> Role {
    match sass.opcode {
        _ if sass.never_runs() => Role::Plain,
        "EXIT" => Role::Exits,
        "CALL" if sass.has("ABS") => Role::Blocks,
        "BRA" | "BRX" | "BRXU" | "CALL" | "RET" | "BPT" => Role::Jumps,
        "BSYNC" | "WARPSYNC" | "YIELD" | "NANOSLEEP" | "DEPBAR" => Role::Blocks,
        "USETMAXREG" | "ACQBULK" => Role::Blocks,
        _ if sass.multiplies_in_group() => Role::Blocks,
        "BAR" | "UCGABAR_WAIT" | "SYNCS" if sass.waits_for_block() || sass.has("PHASECHK") => Role::Acquires,
        "BAR" | "UCGABAR_ARV" | "SYNCS" => Role::Releases,
        _ if sass.updates() => Role::Atomic,
        "LD" | "LDG" if sass.has("STRONG") => Role::Acquires,
        "ST" | "STG" if sass.has("STRONG") => Role::Releases,
        _ => Role::Plain,
    }
}

/// Which scoreboard an instruction needs.
pub fn schedule(sass: &Sass, architecture: Architecture) -> Schedule {
    const WRITE_LATE: &str = "LD LDG LDL LDS LDSM LDC ATOM ATOMG ATOMS MUFU S2R S2UR SHFL I2F F2I F2F FRND POPC FLO BREV \
        MOVM B2R BMOV MATCH REDUX FCHK QSPC SYNCS LDCU";
    let is_late = sass.is(WRITE_LATE)
        || sass.is("DADD DMUL DFMA DSETP DMMA") && !architecture.has_prompt_doubles()
        || sass.is("R2UR") && architecture.generation == Generation::Ampere;
    match sass.opcode {
        _ if sass.never_runs() => Schedule::Fixed,
        "ST" | "STG" | "STL" | "STS" | "STSM" | "LDGSTS" | "RED" | "REDG" => Schedule::ReadsLate,
        "CCTL" if !sass.operands.is_empty() => Schedule::ReadsLate,
        _ if is_late && sass.written().is_some_and(|all| all.is_empty()) => Schedule::ReadsLate,
        _ if is_late => Schedule::WritesLate,
        _ => Schedule::Fixed,
    }
}

/// The code that runs one of the kernel's instructions, so that any code may come before and after it.
pub fn serialised(sass: &Sass, word: Word, architecture: Architecture) -> Vec<Word> {
    let word = word.serialised(schedule(sass, architecture));
    match sass.opcode {
        _ if sass.multiplies_in_group() => word.awaited_in_group().to_vec(),
        // Each product has its own arrival and its own wait.
        "WARPGROUP" => vec![encode::nothing()],
        _ => vec![word],
    }
}

/// Whether the instruction passes control on in a way that the copy can follow.
fn is_followed(kernel: &MachineKernel, sass: &Sass, at: usize) -> bool {
    match sass.opcode {
        "JMP" | "JMX" => false,
        // No self-test shows that later hardware lays out their operands and tensor maps as sm_90 does.
        _ if sass.is_of_hopper() && kernel.architecture.generation != Generation::Hopper => false,
        // A return address is worked out from it, which holds only in the original. A failed assertion does not return.
        "LEPC" if sass.operands.len() == 1 => !kernel.prints,
        "WARPGROUP" => sass.has("ARRIVE DEPBAR"),
        // A guard would part a product from the instructions that are put around it.
        _ if sass.multiplies_in_group() => sass.guard().is_none(),
        "EXIT" => {
            let conditions = sass.operands.iter().map(|condition| sass::register(condition.trim_start_matches('!')));
            let mut predicates = conditions.chain(sass.guard().map(|guard| Some(guard.slot)));
            predicates.all(|slot| slot.is_some_and(|slot| sass::PREDICATES.has(slot)))
        }
        "BRA" | "BSSY" | "LEPC" => kernel.target(at).is_some() && sass.operands.iter().any(|it| it.starts_with("0x")),
        "WARPSYNC" if sass.opens_collective() => kernel.target(at).is_some(),
        "CALL" if sass.has("REL") => sass.relative_call().is_some() && kernel.target(at).is_some(),
        // These add a register to the start of the kernel.
        "RET" => sass.has("REL") && kernel.target(at) == Some(0),
        "BRX" | "BRXU" => kernel.branch_targets.contains_key(&at) && kernel.target(at) == Some(0),
        _ => true,
    }
}

/// A call of one of the driver's functions, after which every register is logged.
fn external_call(kernel: &MachineKernel, code: &[Sass], at: usize, registers: &[Slot]) -> Option<Logged> {
    let [pointer] = code[at].operands[..] else { return None };
    let callee = &kernel.imports.get(&flow::writer(code, at, pointer)?)?.symbol;
    let mut model = Instruction { guard: code[at].guard(), class: Class::FailedAssertion, ..Instruction::default() };
    if callee.kind == sass::image::SymbolKind::Variable {
        return None;
    } else if callee.name == FAIL_ASSERTION {
        return Some(Logged { model, ..Logged::default() });
    }
    (model.class, model.reads) = (Class::Print, (4..8).map(Slot::lane).collect());
    model.ops = registers.iter().copied().map(sass::log).collect();
    Some(Logged { model, sources: registers.iter().copied().map(Source::Register).collect(), transfers: Vec::new() })
}

/// Has the first instruction log where generic addresses reach shared and local memory.
fn log_windows(first: &mut Step, bank: &ConstantBank) {
    let (low, high, in_bank) = (STORED, STORED.plus(1), |offset: u32| [offset, offset + 4].map(Source::Constant));
    let shared = bank.shared_window.map_or([Source::Sum(Sum::default()), Source::SharedWindow], in_bank);
    for (slot, sources) in [(SHARED_WINDOW, shared), (LOCAL_WINDOW, in_bank(bank.local_window))] {
        let whole = Recipe::new(Operation::Insert(32), Scalar::Unsigned(32), &[low.into(), high.into()]);
        first.model.ops.extend([sass::log(low), sass::log(high), Op::Compute(slot, whole)]);
        first.sources.extend(sources);
    }
}

/// Has each load that gives a compare-and-swap its expected value count as atomic. That is how ptxas makes the atomics
/// that the hardware lacks, such as a sum of floats in shared memory.
fn mark_loads_of_swaps(code: &[Sass], steps: &mut [Step]) {
    for (at, swap) in code.iter().enumerate().filter(|(_, sass)| sass.updates() && sass.has("CAS CAST")) {
        let load = swap.operands.iter().nth_back(1).and_then(|expected| flow::writer(code, at, expected));
        if let Some(load) = load.filter(|load| code[*load].is("LD LDG LDS")) {
            steps[load].model.make_atomic(swap.atomicity());
        }
    }
}

/// Finds the two ends of a flag in shared memory, whose atomic loads and stores are ordinary instructions: a store that
/// follows a fence, and a load that a loop repeats with nothing in it that could change the answer.
fn mark_shared_flags(kernel: &MachineKernel, code: &[Sass], steps: &mut [Step]) {
    let after_fence = |fence: usize| {
        let next = (fence + 1..code.len()).find(|at| code[*at].address().is_some() || code[*at].is("BAR"));
        next.filter(|at| code[*at].is("STS")).map(|store| (store, Role::Releases))
    };
    let poll_in = |body: Range<usize>| {
        let mut accesses = body.clone().filter(|at| code[*at].address().is_some() || code[*at].is("BAR CALL"));
        let load = accesses.next().filter(|at| code[*at].is("LDS") && accesses.next().is_none())?;
        let is_written =
            |slot| code[body.clone()].iter().any(|sass| sass.written().is_none_or(|it| it.contains(&slot)));
        let stays = !code[load].address()?.addends.iter().any(|addend| is_written(addend.register));
        stays.then_some((load, Role::Acquires))
    };
    let end_at = |at: usize| match code[at].opcode {
        "MEMBAR" => after_fence(at),
        "BRA" => poll_in(kernel.target(at)?..at),
        _ => None,
    };
    for (at, role) in (0..code.len()).filter_map(end_at) {
        steps[at].model.make_atomic(Atomicity { ordering: Ordering::Relaxed, visibility: Visibility::Block });
        steps[at].role = role;
    }
}

/// Marks the branches of divisions and roots: those in the functions that ptxas adds for their rare cases, and the one
/// that skips each call of such a function.
fn mark_arithmetic_branches(kernel: &MachineKernel, code: &[Sass], steps: &mut [Step]) {
    const RARE_CASES: [&str; 3] = ["_slowpath", "_mediumpath", "_f64_full"];
    let is_rare = |at| kernel.compilers_function(at).is_some_and(|name| RARE_CASES.iter().any(|it| name.contains(it)));
    for at in (0..code.len()).filter(|at| code[*at].is("BRA") && code[*at].guard().is_some()) {
        let next_jump = (at + 1..code.len()).find(|next| code[*next].jumps()).filter(|next| code[*next].is("CALL"));
        if is_rare(at) || next_jump.and_then(|call| kernel.target(call)).is_some_and(is_rare) {
            steps[at].model.class = Class::ArithmeticBranch;
        }
    }
}

/// Joins the instructions of each collective block, which are logged once all have run. Gives the index of one that
/// cannot be.
fn join_collectives(code: &[Sass], steps: &mut [Step]) -> Result<(), usize> {
    for start in (0..code.len()).filter(|at| code[*at].opens_collective()) {
        let end = (start..code.len()).find(|at| code[*at].closes_collective()).ok_or(start)?;
        let mut written = Registers::default();
        for at in start + 1..=end {
            let results = code[at].written().unwrap_or_default();
            let is_in_registers = steps[at].sources.iter().all(|source| matches!(source, Source::Register(_)));
            if !matches!(steps[at].role, Role::Plain | Role::Acquires)
                || !is_in_registers
                || results.iter().any(|slot| written.has(*slot))
            {
                return Err(at);
            }
            results.into_iter().for_each(|slot| written.insert(slot));
            if std::mem::replace(&mut steps[at].role, Role::Plain) == Role::Acquires {
                steps[start].role = Role::Acquires;
            }
            steps[at].is_joined = true;
        }
    }
    Ok(())
}

/// Lowers a kernel. With `full`, computed values are logged too.
pub fn lower(kernel: &MachineKernel, code: &[Sass], full: bool) -> Result<Vec<Step>, Unrewritable> {
    let refuse = |at: usize| Unrewritable::Instruction(kernel.texts[at].clone());
    let (registers, defined) = (registers(code), flow::defined(kernel, code));
    let bank = kernel.architecture.bank();
    let facts = KernelFacts { registers: &registers, bank, parameters: kernel.parameters.clone(), full };
    let commits = |queue: &Queue| code.iter().any(|sass| sass.commits() == Some(*queue));
    let queues: Vec<_> = [Queue::Short, Queue::Bulk].into_iter().filter(commits).collect();
    let step = |(at, sass): (usize, &Sass)| {
        let is_defined = |slot| defined[at].is_some_and(|defined| defined.has(slot));
        let is_call = sass.is("CALL") && kernel.functions.iter().any(|(start, _)| Some(*start) == kernel.target(at));
        let named = |(name, scalar)| kernel.compilers_function(at)?.contains(name).then_some(scalar);
        let works_on = [("_f32", Scalar::Single), ("_f64", Scalar::Double)].into_iter().find_map(named);
        let logged = match sass.is("CALL") && !sass.has("REL") {
            true => external_call(kernel, code, at, &registers),
            false => sass.lower_logged(&Surroundings {
                kernel: &facts,
                is_defined: &is_defined,
                is_call,
                queues: &queues,
                works_on,
            }),
        };
        let Logged { model, sources, transfers } =
            logged.filter(|_| is_followed(kernel, sass, at)).ok_or_else(|| refuse(at))?;
        let successors = defined[at].map(|_| flow::successors(kernel, sass, at));
        Ok(Step { role: role(sass), model, sources, transfers, successors, is_joined: false, opening: None, word: 0 })
    };
    let mut steps = code.iter().enumerate().map(step).collect::<Result<Vec<_>, Unrewritable>>()?;
    mark_shared_flags(kernel, code, &mut steps);
    join_collectives(code, &mut steps).map_err(refuse)?;
    // The first instruction gives its place to the branch that enters the twin, and nothing can enter a collective block.
    for (at, step) in steps.iter().enumerate() {
        let is_closed = |next: &usize| *next == 0 || steps[*next].is_joined && *next != at + 1;
        if step.successors.iter().flatten().any(is_closed) {
            return Err(refuse(at));
        }
    }
    if steps[0].role != Role::Plain || steps[0].model.guard.is_some() || code[0].is("BSSY LEPC") {
        return Err(refuse(0));
    }
    mark_loads_of_swaps(code, &mut steps);
    mark_arithmetic_branches(kernel, code, &mut steps);
    log_windows(&mut steps[0], bank);
    Ok(steps)
}
