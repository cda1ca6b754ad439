//! Taint tracking. A NaN or an unwritten value taints the registers and the memory that it flows into.
//!
//! A taint becomes a finding only where it takes effect: in a result, a branch or an address. The finding is put on the
//! instruction at which the taint arose.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gtrace_format::model::{
    AccessKind, Bank, Class, Floats, Fragment, Instruction, LaneMask, Op, Operand, Operation, Recipe, Scalar, Slot,
    Space,
};
use gtrace_format::stream::Player;
use rustc_hash::FxHashMap;

use super::Kind;
use super::executed::{Executed, Touch, memory_at};
use super::findings::{Findings, Spot, Story};
use super::watched::{excuses_made_nan, explains_loaded_nan};
use crate::analysis::flow::{Input, RegisterKey, Write, accesses, has_nan, is_copy, is_in_frame, register};

/// Memory is tainted in words of this size. A mere copy of an unwritten value taints only the words that it fills.
const WORD: u64 = 4;
/// How far after a member padding may start a word.
const MAX_PADDING: i64 = 12;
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
}

/// The taint in a warp's registers.
#[derive(Default)]
pub struct RegisterTaint(FxHashMap<RegisterKey, Vec<Option<Taint>>>);

/// The taint in one space of memory, by lane (for local memory) and word.
#[derive(Default)]
pub struct MemoryTaint(FxHashMap<(usize, u64), Taint>);

impl MemoryTaint {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Forgets what a range held.
    pub fn clear(&mut self, lane: usize, address: u64, size: u64) {
        let words = address / WORD..address.saturating_add(size).div_ceil(WORD);
        if words.end - words.start > self.0.len() as u64 {
            self.0.retain(|(owner, word), _| *owner != lane || !words.contains(word));
        } else {
            words.for_each(|word| _ = self.0.remove(&(lane, word)));
        }
    }
}

/// What the follower needs to know of the memory that an instruction touches.
pub struct Surroundings<'a> {
    /// Global, shared and local memory.
    pub memory: [&'a mut MemoryTaint; 3],
    /// Whether so many bytes at an address have never been written, for a load.
    pub is_unwritten: &'a dyn Fn(&Touch, u64, u64) -> bool,
    /// Whether a store makes a result, which outlasts the function that makes it.
    pub is_result: &'a dyn Fn(&Touch) -> bool,
    /// Whether a mere copy of an unwritten value is harmless, as it is where programs copy padding.
    pub copies_are_harmless: bool,
    /// Whether the code may work on bytes that do not matter, as string functions do.
    pub is_speculative: bool,
    /// Whether a load of a vector may reach beyond the end of a string.
    pub reads_beyond: bool,
}

impl Surroundings<'_> {
    /// Whether an access can neither bring a taint nor remove one.
    #[inline]
    fn is_clean(&self, ran: &Executed, touch: &Touch) -> bool {
        let memory = match touch.space {
            Space::Shared => &self.memory[1],
            Space::Local => &self.memory[2],
            _ => &self.memory[0],
        };
        if !memory.0.is_empty() {
            return false;
        }
        let (AccessKind::Load, Op::Access(access)) = (touch.kind, &ran.instruction.ops[touch.op]) else { return true };
        let bytes = u64::from(access.element_bytes);
        let mut elements = (0..access.values.len() as u64).map(|element| touch.address.wrapping_add(element * bytes));
        !elements.any(|address| (self.is_unwritten)(touch, address, bytes))
    }

    fn space(&mut self, touch: &Touch) -> (&mut MemoryTaint, usize) {
        match touch.space {
            Space::Shared => (self.memory[1], 0),
            Space::Local => (self.memory[2], touch.lane),
            _ => (self.memory[0], 0),
        }
    }
}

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
    Taint { source: Arc::new(source), scalar, used: false }
}

/// Whether an unwritten element of a load lies inside an object, just after a part that has been written.
fn may_be_padding(ran: &Executed, touch: &Touch, element: u64, around: &Surroundings) -> bool {
    let Op::Access(access) = &ran.instruction.ops[touch.op] else { return false };
    let before = access.offset.saturating_add_unsigned(element).clamp(0, MAX_PADDING) as u64;
    before > 0 && !(around.is_unwritten)(touch, touch.address.wrapping_add(element).wrapping_sub(before), before)
}

/// Whether an instruction copies from one place in memory to another, and a slot only keeps count of that.
fn is_beside_a_copy(instruction: &Instruction, slot: Slot) -> bool {
    let first = |kind| accesses(instruction).map(|(_, access)| access).find(|access| access.kind == kind);
    let pair = first(AccessKind::Load).zip(first(AccessKind::Store));
    pair.is_some_and(|(load, store)| load.base != store.base && !store.values.contains(&slot.into()))
}

/// Whether a value that came from a NaN still is one. Machine code keeps a double's upper half in a word of its own.
fn holds_nan(value: u64, scalar: Scalar, count: u8) -> bool {
    has_nan(value, scalar, count) || scalar == Scalar::Double && value >> 32 == 0 && has_nan(value << 32, scalar, 1)
}

/// The lanes in which a write has left a NaN.
#[inline]
fn nan_lanes(ran: &Executed, write: &Write) -> LaneMask {
    let Some((scalar, count)) = write.floats else { return LaneMask::NONE };
    let (values, known) = ran.player.state().row(ran.instruction.function, write.slot);
    let nans = match (scalar, count) {
        (Scalar::Single, 1) if values.iter().all(|value| !f32::from_bits(*value as u32).is_nan()) => LaneMask::NONE,
        _ => LaneMask(values.iter().rev().fold(0, |mask, value| mask << 1 | u64::from(has_nan(*value, scalar, count)))),
    };
    nans & known & ran.active
}

impl RegisterTaint {
    fn get(&self, ran: &Executed, operand: Operand, lane: usize) -> Option<&Taint> {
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
        let width = ran.player.launch().width.into();
        for write in writes.iter().filter(|write| matches!(write.input, Input::Load { .. }) || write.floats.is_some()) {
            let row = self.0.entry(register(ran.instruction.function, write.slot)).or_insert_with(|| vec![None; width]);
            row[lane] = Some(arise(TaintCause::Misread, ran, lane));
        }
    }

    /// Forgets the unwritten values that have arisen since a moment.
    pub fn forget_unwritten(&mut self, since: u64) {
        let is_recent = |taint: &Taint| taint.scalar.is_none() && taint.source.moment >= since;
        self.0.retain(|_, row| !row.iter().flatten().any(is_recent));
    }

    fn through_recipe(&self, ran: &Executed, recipe: &Recipe, lane: usize) -> Option<Taint> {
        let [a, b, c] = recipe.operands;
        let taint = match recipe.operation {
            Operation::Select => {
                return self.get(ran, if ran.operand(c, lane)? != 0 { a } else { b }, lane).cloned();
            }
            _ => self.worst(ran, recipe.inputs().iter().copied(), lane)?,
        };
        // Bits are not followed one by one, so a value that may be defined in part is taken to be defined.
        let may_be_defined = match recipe.operation {
            Operation::And | Operation::Or => a != b,
            Operation::Insert(0) if self.get(ran, b, lane).is_some_and(|low| low.used) => false,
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
        let is_clean = |touch: &Touch| around.is_clean(ran, touch);
        let is_quiet = self.0.is_empty() && ran.unset.is_empty() && ran.touches.iter().all(is_clean);
        if !is_quiet || writes.iter().any(|write| !nan_lanes(ran, write).is_empty()) {
            self.follow_fully(ran, writes, around, findings);
        }
    }

    fn follow_fully(&mut self, ran: &Executed, writes: &[Write], around: &mut Surroundings, findings: &mut Findings) {
        let instruction = ran.instruction;
        if !self.0.is_empty() && !around.is_speculative {
            let is_branch = instruction.ops.is_empty();
            let condition = instruction.guard.iter().map(|guard| &guard.slot).chain(&instruction.reads);
            for slot in condition.filter(|_| is_branch) {
                self.decides(ran, (*slot).into(), ran.at.mask, "branches on it", findings);
            }
        }
        // The inputs of logged results are taken before the first of those can overwrite them.
        let mut logged = None;
        for write in writes {
            let inputs = match write.input {
                Input::Logged
                    if (logged.is_some() || !self.0.is_empty()) && !is_beside_a_copy(instruction, write.slot) =>
                {
                    &logged.get_or_insert_with(|| self.logged_inputs(ran, writes))[..]
                }
                _ => &[],
            };
            self.write(ran, write, inputs, around);
        }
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
        if !self.0.is_empty() && instruction.ops.iter().any(|op| matches!(op, Op::Return)) {
            self.0.retain(|register, row| {
                if is_in_frame(*register, instruction.function) {
                    ran.active.lanes().for_each(|lane| row[lane] = None);
                }
                row.iter().any(Option::is_some)
            });
        }
    }

    /// For each lane, the worst of the inputs of the instruction's logged results.
    fn logged_inputs(&self, ran: &Executed, writes: &[Write]) -> Vec<Option<Taint>> {
        let loaded = writes.iter().take_while(|write| !matches!(write.input, Input::Logged));
        let loaded = loaded.filter(|write| matches!(write.input, Input::Load { .. })).map(|write| write.slot);
        let slots: Vec<Slot> = ran.instruction.reads.iter().copied().chain(loaded).collect();
        let worst = |lane| self.worst(ran, slots.iter().map(|slot| (*slot).into()), lane);
        let given = if writes.iter().any(|write| write.is_of_group) { ran.active } else { LaneMask::NONE };
        let nan = given.lanes().filter_map(worst).find(|taint| taint.scalar.is_some());
        (0..ran.player.launch().width.into()).map(|lane| worst(lane).or_else(|| nan.clone())).collect()
    }

    fn write(&mut self, ran: &Executed, write: &Write, logged: &[Option<Taint>], around: &mut Surroundings) {
        let (nans, mut found) = (nan_lanes(ran, write), Vec::new());
        if let Input::Load { op, offset, bytes } = write.input {
            for touch in ran.touches.iter().filter(|touch| touch.op == op) {
                let address = touch.address.wrapping_add(offset);
                if (around.is_unwritten)(touch, address, bytes.into()) {
                    let used = !around.copies_are_harmless && !may_be_padding(ran, touch, offset, around);
                    let taint = arise(TaintCause::Unwritten(touch.space, address, bytes), ran, touch.lane);
                    found.push((touch.lane, Taint { used, ..taint }));
                    continue;
                }
                let is_meant = !around.reads_beyond || touch.size <= 8;
                let (memory, owner) = around.space(touch);
                if !memory.0.is_empty() {
                    let words = address / WORD..address.saturating_add(bytes.into()).div_ceil(WORD);
                    let mut held = words.map(|word| memory.0.get(&(owner, word)));
                    let nan = held.clone().flatten().find(|taint| taint.scalar.is_some());
                    let unwritten = held.next().flatten().filter(|_| is_meant && held.all(|word| word.is_some()));
                    found.extend(nan.or(unwritten).map(|taint| (touch.lane, taint.clone())));
                }
            }
        } else if !self.0.is_empty() || !logged.is_empty() {
            let inherited = |lane: usize| match write.input {
                Input::Recipe(recipe) => self.through_recipe(ran, &recipe, lane),
                Input::Exchange { source, lane: from } => {
                    self.get(ran, source, ran.operand(from, lane)? as usize).cloned()
                }
                Input::Logged => logged.get(lane)?.clone().and_then(|taint| {
                    // An instruction that is not arithmetic may mask or merge its inputs.
                    let is_test = matches!(ran.instruction.ops[write.op], Op::Log(_, 1));
                    let is_plain =
                        write.floats.is_some() && ran.instruction.reads.len() <= 4 || ran.instruction.reads.len() <= 2;
                    (taint.scalar.is_some() || is_plain)
                        .then_some(Taint { used: taint.used || write.floats.is_some() || is_test, ..taint })
                }),
                Input::Load { .. } | Input::Nothing => None,
            };
            found.extend(ran.active.lanes().filter_map(|lane| Some((lane, inherited(lane)?))));
        }
        found.extend(ran.unset.lanes().map(|lane| (lane, Taint { used: true, ..arise(TaintCause::Unset, ran, lane) })));
        found.retain_mut(|(lane, taint)| match (taint.scalar, write.floats) {
            (None, _) => true,
            (Some(_), Some((scalar, _))) => {
                taint.scalar = Some(scalar);
                nans.has(*lane)
            }
            (Some(scalar), None) => {
                ran.operand(write.slot.into(), *lane).is_some_and(|value| holds_nan(value, scalar, 4))
            }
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
        let row = self.0.entry(written).or_insert_with(|| vec![None; width]);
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

    fn store(&self, ran: &Executed, touch: &Touch, around: &mut Surroundings, findings: &mut Findings) {
        let (memory, owner) = around.space(touch);
        if !memory.0.is_empty() {
            memory.clear(owner, touch.address, touch.size);
        }
        let Op::Access(access) = &ran.instruction.ops[touch.op] else { return };
        let bytes = u64::from(access.element_bytes);
        for (value, element) in access.values.iter().zip(0u64..).filter(|_| !self.0.is_empty()) {
            let Some(taint) = self.get(ran, *value, touch.lane) else { continue };
            let matters = match taint.scalar {
                Some(scalar) => {
                    let count = access.element_bytes / scalar.bytes();
                    if !ran.operand(*value, touch.lane).is_some_and(|value| holds_nan(value, scalar, count)) {
                        continue;
                    }
                    true
                }
                None => !around.is_speculative && taint.used,
            };
            if matters && (around.is_result)(touch) {
                report(taint, ran, touch.lane, "stores it", findings);
            }
            let address = touch.address.wrapping_add(element * bytes);
            if matches!(taint.source.cause, TaintCause::Misread)
                && (around.is_result)(touch)
                && let Some(bits) = ran.operand(*value, touch.lane)
            {
                findings.misread_nans.note(ran.player.launch(), address, access.element_bytes, bits);
            }
            let (memory, owner) = around.space(touch);
            if taint.scalar.is_some() || taint.used || (address | bytes).is_multiple_of(WORD) {
                let words = address / WORD..address.saturating_add(bytes).div_ceil(WORD);
                memory.0.extend(words.map(|word| ((owner, word), taint.clone())));
            }
        }
    }
}

/// The lanes in which the arithmetic that is about to be done reads a NaN in a machine's register, which it may overwrite.
#[inline]
pub fn finds_nan(player: &Player, instruction: &Instruction, writes: &[Write]) -> LaneMask {
    if player.launch().native {
        let reads_nan = instruction.floats.is_some_and(|Floats { scalar, count }| {
            let values = instruction.reads.iter().map(|slot| player.operand(instruction.function, (*slot).into(), 0));
            values.flatten().any(|value| has_nan(value, scalar, count))
        });
        return if reads_nan { LaneMask::ALL } else { LaneMask::NONE };
    }
    let is_arithmetic = |write: &&Write| write.slot.bank == Bank::Lane && write.floats.is_some() && !write.is_of_group;
    let Some(write @ &Write { floats: Some((scalar, count)), .. }) = writes.iter().rfind(is_arithmetic) else {
        return LaneMask::NONE;
    };
    let is_read = |slot: &Slot| match write.input {
        Input::Recipe(recipe) => recipe.inputs().contains(&(*slot).into()),
        _ => instruction.reads.contains(slot),
    };
    let overwritten = instruction.ops[write.op..].iter().filter_map(Op::destination).filter(is_read);
    overwritten.fold(LaneMask::NONE, |found, slot| {
        let (values, known) = player.state().row(instruction.function, slot);
        found | known.filter(|lane| values.get(lane).is_some_and(|value| holds_nan(*value, scalar, count)))
    })
}

/// Whether a NaN that no taint explains came from memory or from an untyped register, and was not made by the write.
fn was_nan_already(ran: &Executed, write: &Write, scalar: Scalar, lane: usize) -> bool {
    let count = write.floats.map_or(1, |(_, count)| count);
    let is_nan = |operand: &Operand| {
        let is_kept = |slot: Slot| match ran.player.launch().native {
            true => slot != write.slot,
            false => ran.instruction.ops[write.op..].iter().all(|op| op.destination() != Some(slot)),
        };
        let is_intact = matches!(operand, Operand::Slot(slot) if is_kept(*slot));
        is_intact && ran.operand(*operand, lane).is_some_and(|value| holds_nan(value, scalar, count))
    };
    match write.input {
        Input::Recipe(recipe) if matches!(recipe.operands[0], Operand::Parameter { .. }) => true,
        // An integer register may have brought the bits from anywhere.
        Input::Recipe(recipe) if is_copy(&recipe) => {
            recipe.inputs().iter().any(|input| matches!(input, Operand::Slot(_)))
        }
        Input::Recipe(recipe) => {
            let found_nan = ran.found_nan.has(lane) && !ran.player.launch().native;
            found_nan || matches!(recipe.operation, Operation::Convert(..)) || recipe.inputs().iter().any(is_nan)
        }
        // Another warp may have given it.
        Input::Logged if write.is_of_group => true,
        Input::Logged if ran.found_nan.has(lane) || matches!(ran.instruction.class, Class::Conversion(_)) => true,
        Input::Logged if matches!(ran.instruction.class, Class::Sampling | Class::Fragment(Fragment::LoadTile)) => true,
        Input::Logged => {
            let loaded = accesses(ran.instruction).filter(|(_, access)| access.kind == AccessKind::Load);
            loaded.flat_map(|(_, access)| &access.values).any(is_nan)
                || ran.instruction.reads.iter().any(|slot| is_nan(&(*slot).into()))
        }
        _ => true,
    }
}
