//! Taint tracking. A NaN or an unwritten value taints the registers and the memory that it flows into.
//!
//! A taint becomes a finding only where it takes effect: in a result, a branch or an address. The finding is put on the
//! instruction at which the taint arose.

mod copies;
mod memory;
mod nans;
mod parts;
mod products;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gtrace_format::model::{
    AccessKind, Atomic, Bank, Class, Fragment, Instruction, LaneMask, MatrixStorage, Op, Operand, Operation, Product,
    ProductLayout, Recipe, Scalar, Slot, Space,
};
pub use memory::{MemoryTaint, Surroundings};
pub use nans::finds_nan;
use rustc_hash::FxHashMap;

use self::nans::{nan_lanes, type_in, was_nan_already};
use super::Kind;
use super::executed::{Executed, memory_at};
use super::findings::{Findings, Spot, Story};
use super::watched::{excuses_made_nan, explains_loaded_nan};
use crate::analysis::flow::{Input, RegisterKey, Write, accesses, is_copy, is_in_frame, register};

const PRINTS: &str = "prints it";

enum TaintCause {
    Nan {
        scalar: Scalar,
        loaded: bool,
    },
    /// It was loaded from so many bytes at this address, which no recorded instruction has written.
    Unwritten(Space, u64, u8),
    Unset,
    /// It was read where it must not be, which has been reported.
    Misread,
}

/// One lane's NaN or unwritten value, where it arose.
struct TaintSource {
    cause: TaintCause,
    spot: Spot,
    moment: u64,
    reported: AtomicBool,
}

#[derive(Clone)]
struct Taint {
    source: Arc<TaintSource>,
    /// The type of a NaN as it is now; `None` for an unwritten value.
    scalar: Option<Scalar>,
    /// Whether storing it makes a result. A copy of what may be padding does not, until it is computed with.
    used: bool,
    /// Where it is in its register, or in its word of memory. In a register, a NaN's bits tell where it is.
    bytes: Bytes,
}

/// Some of the bytes of a value, with a bit for each.
type Bytes = u8;
const ALL_BYTES: Bytes = Bytes::MAX;

/// The first `count` bytes of a value.
#[inline]
fn first_bytes(count: u64) -> Bytes {
    ((1u16 << count.min(8)) - 1) as Bytes
}

impl Taint {
    fn is_nan(&self) -> bool {
        self.scalar.is_some()
    }

    fn is_whole(&self) -> bool {
        self.bytes == ALL_BYTES
    }

    fn is_wholly_unwritten(&self) -> bool {
        self.is_whole() && !self.is_nan()
    }

    /// One taint for a value that also has another. A NaN hides the unwritten bytes beside it.
    fn with(self, other: Option<Self>) -> Self {
        match other {
            Some(other) if other.is_nan() == self.is_nan() => Self { bytes: self.bytes | other.bytes, ..self },
            Some(other) if other.is_nan() => other,
            _ => self,
        }
    }

    fn joined(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        parts.into_iter().flatten().reduce(|all, next| all.with(Some(next)))
    }

    /// The taint of a register that holds `size` bytes. Only in a kernel may it be unwritten in part.
    fn within(self, size: u64, ran: &Executed) -> Option<Self> {
        if self.is_nan() || self.bytes & first_bytes(size) == first_bytes(size) {
            return Some(Self { bytes: ALL_BYTES, ..self });
        }
        (!ran.player.launch().native).then_some(self)
    }
}

/// The taint in a warp's registers.
#[derive(Default)]
pub struct RegisterTaint(FxHashMap<RegisterKey, Vec<Option<Taint>>>);

fn report(taint: &Taint, ran: &Executed, lane: usize, effect: &'static str, findings: &mut Findings) {
    let source = &taint.source;
    if source.reported.swap(true, Ordering::Relaxed) {
        return;
    }
    if let TaintCause::Unwritten(space, address, bytes) = source.cause
        && findings.outside.have_set(source.spot, space, address..address.saturating_add(bytes.into()))
    {
        return;
    }
    if let TaintCause::Nan { loaded, .. } = source.cause {
        let (trace, launch) = (findings.trace, source.spot.by.warp.launch);
        if excuses_made_nan(trace, launch) || loaded && explains_loaded_nan(trace, launch) {
            return;
        }
    }
    let kind = if taint.scalar.is_some() { Kind::Nan } else { Kind::Uninitialized };
    findings.note(kind, source.spot, source.moment, || {
        let (what, action) = match source.cause {
            TaintCause::Nan { scalar, loaded } => {
                let (how, action) = if loaded { ("first seen", "meets it") } else { ("made", "makes it") };
                let fate = if effect == PRINTS { "is printed" } else { "reaches global memory" };
                (format!("a {}-bit NaN is {how} here, and {fate}", scalar.bits()), action)
            }
            TaintCause::Unwritten(space, address, _) => (
                format!(
                    "nothing has written {}, and its value is used",
                    memory_at(ran.player.launch().model, space, address)
                ),
                "reads it",
            ),
            TaintCause::Unset | TaintCause::Misread => {
                ("a variable that has not been set is used".to_owned(), "reads it")
            }
        };
        Story { what, action, other: Some((effect, ran.spot(lane))) }
    });
}

fn arise(cause: TaintCause, ran: &Executed, lane: usize) -> Taint {
    let scalar = if let TaintCause::Nan { scalar, .. } = cause { Some(scalar) } else { None };
    let reported = AtomicBool::new(matches!(cause, TaintCause::Misread));
    let source = TaintSource { cause, spot: ran.spot(lane), moment: ran.moment, reported };
    Taint { source: Arc::new(source), scalar, used: false, bytes: ALL_BYTES }
}

/// Whether an instruction copies from one place in memory to another, and a slot only keeps count of that.
fn is_beside_a_copy(instruction: &Instruction, slot: Slot) -> bool {
    let first = |kind| accesses(instruction).map(|(_, access)| access).find(|access| access.kind == kind);
    let pair = first(AccessKind::Load).zip(first(AccessKind::Store));
    pair.is_some_and(|(load, store)| load.base != store.base && !store.values.contains(&slot.into()))
}

/// Whether a kernel's instruction logs a slot only to say where it accesses memory, as a load of a matrix does.
fn is_logged_address(ran: &Executed, slot: Slot) -> bool {
    !ran.player.launch().native && accesses(ran.instruction).any(|(_, access)| access.base == slot.into())
}

/// Whether an instruction takes a matrix from shared memory, in no access that the trace shows.
#[inline]
fn multiplies_memory(instruction: &Instruction) -> bool {
    let is_in_memory = |product: &Product| !matches!(product.factors[1].storage, MatrixStorage::Registers(_));
    matches!(&instruction.class, Class::Product(product) if is_in_memory(product))
}

impl RegisterTaint {
    /// The taint of an operand, unless that is only in a part of it.
    fn get(&self, ran: &Executed, operand: Operand, lane: usize) -> Option<&Taint> {
        self.part(ran, operand, lane).filter(|taint| taint.is_whole())
    }

    fn row(&mut self, ran: &Executed, slot: Slot) -> &mut Vec<Option<Taint>> {
        let width = ran.player.launch().width.into();
        self.0.entry(register(ran.instruction.function, slot)).or_insert_with(|| vec![None; width])
    }

    fn forget(&mut self, ran: &Executed, slot: Slot) {
        self.0.remove(&register(ran.instruction.function, slot));
    }

    fn part(&self, ran: &Executed, operand: Operand, lane: usize) -> Option<&Taint> {
        let Operand::Slot(slot) = operand else { return None };
        self.0.get(&register(ran.instruction.function, slot))?.get(lane)?.as_ref()
    }

    /// The unwritten value among some operands or, failing that, the earliest NaN. A misread value comes last.
    fn worst(&self, ran: &Executed, operands: impl Iterator<Item = Operand>, lane: usize) -> Option<Taint> {
        let taint = operands.filter_map(|operand| self.get(ran, operand, lane));
        let is_misread = |taint: &Taint| matches!(taint.source.cause, TaintCause::Misread);
        taint.min_by_key(|taint| (is_misread(taint), taint.scalar.is_some(), taint.source.moment)).cloned()
    }

    /// Reports the lanes in which an operand that decides something is unwritten.
    fn decides(&self, ran: &Executed, operand: Operand, mask: LaneMask, effect: &'static str, findings: &mut Findings) {
        for lane in mask.lanes() {
            if let Some(taint) = self.get(ran, operand, lane).filter(|taint| taint.scalar.is_none()) {
                report(taint, ran, lane, effect, findings);
            }
        }
    }

    /// Reports a register that is about to be printed, if it is tainted.
    pub fn prints(&self, ran: &Executed, slot: Slot, findings: &mut Findings) {
        self.get(ran, slot.into(), 0).into_iter().for_each(|taint| report(taint, ran, 0, PRINTS, findings));
    }

    /// Marks what a lane has just read out of bounds, or from freed memory. The read is the finding, and a NaN
    /// that is made of it is none.
    pub fn discredit(&mut self, ran: &Executed, writes: &[Write], lane: usize) {
        for write in writes.iter().filter(|write| matches!(write.input, Input::Load { .. }) || write.floats.is_some()) {
            self.row(ran, write.slot)[lane] = Some(arise(TaintCause::Misread, ran, lane));
        }
    }

    /// Forgets the unwritten values that have arisen since a moment.
    pub fn forget_unwritten(&mut self, since: u64) {
        let is_recent = |taint: &Taint| taint.scalar.is_none() && taint.source.moment >= since;
        self.0.retain(|_, row| !row.iter().flatten().any(is_recent));
    }

    fn through_recipe(&self, ran: &Executed, recipe: &Recipe, lane: usize) -> Option<Taint> {
        self.whole_through_recipe(ran, recipe, lane).or_else(|| self.part_through_recipe(ran, recipe, lane))
    }

    fn whole_through_recipe(&self, ran: &Executed, recipe: &Recipe, lane: usize) -> Option<Taint> {
        let ([a, b, c], is_native) = (recipe.operands, ran.player.launch().native);
        let taint = match recipe.operation {
            Operation::Select => {
                return self.part(ran, if ran.operand(c, lane)? != 0 { a } else { b }, lane).cloned();
            }
            _ => self.worst(ran, recipe.inputs().iter().copied(), lane)?,
        };
        // Bits are not followed one by one, so a value that may be defined in part is taken to be defined.
        let may_be_defined = match recipe.operation {
            Operation::And | Operation::Or => a != b,
            Operation::Insert(0) if is_native && self.get(ran, b, lane).is_some_and(|low| low.used) => false,
            Operation::Insert(_) => self.get(ran, a, lane).is_none() || self.get(ran, b, lane).is_none(),
            Operation::Xor | Operation::Subtract => a == b,
            _ => false,
        };
        let used = taint.used || !is_copy(recipe);
        (taint.scalar.is_some() || !may_be_defined).then_some(Taint { used, ..taint })
    }

    /// Follows an instruction that has just run.
    #[inline]
    pub fn follow(&mut self, ran: &Executed, writes: &[Write], around: &mut Surroundings, findings: &mut Findings) {
        let is_quiet = self.0.is_empty()
            && ran.unset.is_empty()
            && ran.touches.iter().all(|touch| around.is_clean(ran, touch))
            && !multiplies_memory(ran.instruction);
        if !is_quiet || writes.iter().any(|write| !nan_lanes(ran, write).is_empty()) {
            self.follow_fully(ran, writes, around, findings);
        }
    }

    fn follow_fully(&mut self, ran: &Executed, writes: &[Write], around: &mut Surroundings, findings: &mut Findings) {
        let instruction = ran.instruction;
        if !self.0.is_empty() && !around.is_speculative {
            let is_branch = instruction.ops.is_empty() && instruction.class != Class::ArithmeticBranch;
            let condition = instruction.guard.iter().map(|guard| &guard.slot).chain(&instruction.reads);
            for slot in condition.filter(|_| is_branch) {
                self.decides(ran, (*slot).into(), ran.at.mask, "branches on it", findings);
            }
        }
        self.follow_writes(ran, writes, around);
        for (_, access) in accesses(instruction).filter(|_| !self.0.is_empty() && !around.is_speculative) {
            self.decides(ran, access.base, ran.active, "uses it as an address", findings);
        }
        let stores = || ran.touches.iter().filter(|touch| touch.kind == AccessKind::Store);
        if !self.0.is_empty()
            && stores().any(|touch| (around.is_result)(touch))
            && instruction.class == Class::Fragment(Fragment::StoreTile)
        {
            self.store_tile(ran, findings);
        }
        for touch in stores() {
            self.store(ran, touch, around, findings);
        }
        if !ran.player.launch().native && instruction.ops.contains(&Op::Regions) {
            copies::end_copies(ran, around, findings);
        }
        if !self.0.is_empty() && instruction.ops.iter().any(|op| matches!(op, Op::Return)) {
            self.0.retain(|register, row| {
                if is_in_frame(*register, instruction.function) {
                    ran.active.lanes().for_each(|lane| row[lane] = None);
                }
                row.iter().any(Option::is_some)
            });
        }
    }

    fn follow_writes(&mut self, ran: &Executed, writes: &[Write], around: &mut Surroundings) {
        let class = &ran.instruction.class;
        if let Class::Product(product) = class
            && (product.layout, ran.player.launch().width, ran.active.count()) == (ProductLayout::Quads, 32, 32)
        {
            for (write, row) in writes.iter().zip(self.multiplied(ran, product, writes, around)) {
                self.write(
                    ran,
                    write,
                    ran.active.lanes().filter_map(|lane| Some((lane, row[lane].clone()?))).collect(),
                );
            }
            return;
        }
        // The inputs of logged results are taken before the first of those can overwrite them.
        let mut logged = None;
        for write in writes {
            let inputs = match write.input {
                Input::Logged
                    if (logged.is_some() || !self.0.is_empty())
                        && !is_beside_a_copy(ran.instruction, write.slot)
                        && !is_logged_address(ran, write.slot) =>
                {
                    &logged.get_or_insert_with(|| self.logged_inputs(ran, writes))[..]
                }
                _ => &[],
            };
            let found = self.inherited(ran, write, inputs, around);
            self.write(ran, write, found);
        }
        match class {
            Class::Fragment(Fragment::LoadHalves) if !self.0.is_empty() => self.gather_halves(ran),
            Class::AsynchronousCopy if !self.0.is_empty() => self.start_copy(ran, writes, around),
            _ => {}
        }
    }

    /// For each lane, the worst of the inputs of the instruction's logged results.
    fn logged_inputs(&self, ran: &Executed, writes: &[Write]) -> Vec<Option<Taint>> {
        let is_exchange = ran.instruction.class == Class::Atomic(Atomic::Exchange);
        let loaded = writes.iter().take_while(|write| !is_exchange && !matches!(write.input, Input::Logged));
        let loaded = loaded.filter(|write| matches!(write.input, Input::Load { .. })).map(|write| write.slot);
        let slots: Vec<Slot> = ran.instruction.reads.iter().copied().chain(loaded).collect();
        let worst = |lane| self.worst(ran, slots.iter().map(|slot| (*slot).into()), lane);
        let given = if writes.iter().any(|write| write.is_of_group) { ran.active } else { LaneMask::NONE };
        let nan = given.lanes().filter_map(worst).find(|taint| taint.scalar.is_some());
        (0..ran.player.launch().width.into()).map(|lane| worst(lane).or_else(|| nan.clone())).collect()
    }

    /// What a logged result takes from the worst of its inputs.
    fn through_log(&self, ran: &Executed, write: &Write, worst: Option<&Taint>, lane: usize) -> Option<Taint> {
        let Instruction { class, reads, ops, .. } = ran.instruction;
        if *class == Class::ProductWait {
            return self.part(ran, write.slot.into(), lane).cloned();
        }
        if let Some(part) = class.elements().and_then(|map| self.part_through_map(ran, map, lane)) {
            return worst.filter(|taint| taint.is_nan()).cloned().or(part);
        }
        let taint = match parts::own_elements(ran, write).filter(|_| worst.is_some_and(|taint| !taint.is_nan())) {
            Some(elements) => self.worst(ran, elements, lane)?,
            None => worst?.clone(),
        };
        // An instruction that is not arithmetic may mask or merge its inputs.
        let is_test = matches!(ops[write.op], Op::Log(_, 1));
        let is_plain = write.floats.is_some() && reads.len() <= 4 || reads.len() <= 2;
        (taint.is_nan() || is_plain).then_some(Taint { used: taint.used || write.floats.is_some() || is_test, ..taint })
    }

    /// The lanes in which a write takes a taint from its inputs. `logged` is from [`Self::logged_inputs`].
    fn inherited(
        &self,
        ran: &Executed,
        write: &Write,
        logged: &[Option<Taint>],
        around: &mut Surroundings,
    ) -> Vec<(usize, Taint)> {
        if let Input::Load { op, offset, bytes } = write.input {
            let loads = ran.touches.iter().filter(|touch| touch.op == op);
            return loads.filter_map(|load| Some((load.lane, around.loaded(ran, load, offset, bytes)?))).collect();
        }
        if self.0.is_empty() && logged.is_empty() {
            return Vec::new();
        }
        let in_lane = |lane: usize| match write.input {
            Input::Recipe(recipe) => self.through_recipe(ran, &recipe, lane),
            Input::Exchange { source, lane: from } => {
                self.part(ran, source, ran.operand(from, lane)? as usize).cloned()
            }
            Input::Logged => self.through_log(ran, write, logged.get(lane)?.as_ref(), lane),
            Input::Load { .. } | Input::Nothing => None,
        };
        ran.active.lanes().filter_map(|lane| Some((lane, in_lane(lane)?))).collect()
    }

    /// Gives a written register the taints that it has inherited, and those that arise in it.
    fn write(&mut self, ran: &Executed, write: &Write, mut found: Vec<(usize, Taint)>) {
        let nans = nan_lanes(ran, write);
        found.extend(ran.unset.lanes().map(|lane| (lane, Taint { used: true, ..arise(TaintCause::Unset, ran, lane) })));
        found.retain_mut(|(lane, taint)| {
            let Some(before) = taint.scalar else { return true };
            taint.scalar = type_in(ran, write, *lane, before, nans);
            taint.is_nan()
        });
        if let Some((scalar, _)) =
            write.floats.filter(|_| !nans.is_empty() && !matches!(write.input, Input::Exchange { .. }))
        {
            let explained: LaneMask = found.iter().map(|(lane, _)| *lane).collect();
            let cause = |lane| TaintCause::Nan { scalar, loaded: was_nan_already(ran, write, scalar, lane) };
            found.extend((nans & !explained).lanes().map(|lane| (lane, arise(cause(lane), ran, lane))));
        }
        let (written, width) = (register(ran.instruction.function, write.slot), ran.player.launch().width.into());
        if found.is_empty() && (self.0.is_empty() || !self.0.contains_key(&written)) {
            return;
        }
        let row = self.row(ran, write.slot);
        let replaced = if write.slot.bank == Bank::Warp { LaneMask::ALL } else { ran.active };
        replaced.lanes().take_while(|lane| *lane < width).for_each(|lane| row[lane] = None);
        found.into_iter().for_each(|(lane, taint)| row[lane] = Some(taint));
        if row.iter().all(Option::is_none) {
            self.0.remove(&written);
        }
    }

    /// Reports every NaN that a `wmma.store` is given, since which lane's registers go where is not published.
    fn store_tile(&self, ran: &Executed, findings: &mut Findings) {
        for lane in ran.active.lanes() {
            let given = ran.instruction.reads.iter().filter_map(|slot| self.get(ran, (*slot).into(), lane));
            for nan in given.filter(|taint| taint.scalar.is_some()) {
                report(nan, ran, lane, "stores it", findings);
            }
        }
    }
}
