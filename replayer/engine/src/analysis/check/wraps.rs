//! Integers that wrap at 32 bits on their way to an address in global memory.
//!
//! A sum or a product of numbers that are not negative is followed with its true value, through further such sums and
//! products. Any other operation ends that: a mask, a shift to the right or a difference may mean the wrapping.

use std::rc::Rc;

use gtrace_format::model::{
    Access, AccessKind, Instruction, InstructionId, Op, Operand, Operation, Program, Recipe, Scalar, Slot, Space,
};
use gtrace_format::stream::{Player, evaluate};
use rustc_hash::FxHashMap;

use super::Kind;
use super::executed::{Executed, verb};
use super::findings::{Findings, Spot, Story};
use crate::analysis::flow::{RegisterKey, register};
use crate::analysis::shown::{formula, integer};

/// The least number that a signed 32-bit integer cannot hold, and the least that an unsigned one cannot.
const SIGNED_END: i128 = 1 << 31;
const UNSIGNED_END: i128 = 1 << 32;
/// No address is as large as this.
const ADDRESS_END: i128 = 1 << 63;
/// An odd factor from this size on is taken for a hash's, or for the inverse by which a compiler divides.
const LEAST_MAGIC_FACTOR: i128 = 1 << 20;
/// The most wrapped numbers that are followed through one warp's memory.
const MAX_STORED: usize = 4096;

/// The operation whose result did not fit.
struct Wrap {
    operation: Operation,
    inputs: [i128; 3],
    exact: i128,
    spot: Spot,
    moment: u64,
}

/// A number that descends from a wrapped one.
#[derive(Clone)]
struct Wrapped {
    source: Rc<Wrap>,
    /// What it would be if nothing had wrapped, and what the register holds.
    exact: i128,
    bits: u64,
    /// Whether the wrapping is known not to stand for a mask. A compiler drops the high bits of an unsigned number by
    /// shifting them out.
    is_unmeant: bool,
}

/// What has to be looked at in one instruction.
#[derive(Default)]
pub struct WrapPlan {
    /// The recipes that may wrap.
    recipes: Vec<Recipe>,
    /// Every slot that it reads or writes, and those that its recipes read and it overwrites.
    slots: Vec<Slot>,
    overwritten: Vec<Slot>,
}

impl WrapPlan {
    fn of(instruction: &Instruction) -> Self {
        let (mut plan, written) = (Self::default(), Vec::from_iter(instruction.ops.iter().filter_map(Op::destination)));
        for op in &instruction.ops {
            let read =
                op.operands().into_iter().filter_map(|it| if let Operand::Slot(slot) = it { Some(slot) } else { None });
            for slot in read {
                if written.contains(&slot) && matches!(op, Op::Compute(..)) && !plan.overwritten.contains(&slot) {
                    plan.overwritten.push(slot);
                }
                plan.slots.push(slot);
            }
            if let Op::Compute(_, recipe) = op
                && may_wrap(recipe)
            {
                plan.recipes.push(*recipe);
            }
        }
        plan.slots.extend(written);
        plan.slots.sort_unstable();
        plan.slots.dedup();
        plan
    }
}

/// The plans of a program's instructions, worked out when first asked for.
#[derive(Default)]
pub struct WrapPlans(Vec<Option<Box<WrapPlan>>>);

impl WrapPlans {
    #[inline]
    pub fn of(&mut self, program: &Program, id: InstructionId) -> &WrapPlan {
        if self.0.is_empty() {
            self.0.resize_with(program.instructions.len(), || None);
        }
        self.0[id.index()].get_or_insert_with(|| Box::new(WrapPlan::of(program.instruction(id))))
    }
}

fn may_wrap(recipe: &Recipe) -> bool {
    use Operation::{Add, Multiply, MultiplyAdd, ShiftLeft};
    let is_negative = |operand: &Operand| matches!(operand, Operand::Constant(bits) if (*bits as i32) < 0);
    matches!(recipe.scalar, Scalar::Signed(32) | Scalar::Unsigned(32))
        && matches!(recipe.operation, Add | Multiply | MultiplyAdd | ShiftLeft)
        && !recipe.inputs().iter().any(is_negative)
}

/// The true result of a sum or a product.
fn exact_result(operation: Operation, [a, b, c]: [i128; 3]) -> Option<i128> {
    match operation {
        Operation::Add => a.checked_add(b),
        Operation::Multiply | Operation::MultiplyWide => a.checked_mul(b),
        Operation::MultiplyAdd => a.checked_mul(b)?.checked_add(c),
        Operation::ShiftLeft if (0..32).contains(&b) => a.checked_mul(1 << b),
        _ => None,
    }
}

/// What a recipe makes of these inputs, of which some may be wrapped already.
fn derive(
    ran: &Executed,
    lane: usize,
    recipe: &Recipe,
    inputs: [u64; 3],
    wrapped: [Option<&Wrapped>; 3],
) -> Option<Wrapped> {
    let (bits, width) = (evaluate(recipe, inputs), recipe.scalar.bits());
    if recipe.scalar.is_float() || width < 32 {
        return None;
    }
    let ancestor = wrapped.iter().flatten().next();
    let extends_sign = match recipe.operation {
        Operation::Convert(from, _) if from.is_float() || from.bits() < 32 => return None,
        Operation::Convert(from, _) => from == Scalar::Signed(32) && width == 64,
        Operation::MultiplyWide => recipe.scalar == Scalar::Signed(32),
        _ => false,
    };
    let number = |index: usize| wrapped[index].map_or(integer(inputs[index], width, true), |input| input.exact);
    let numbers = [0, 1, 2].map(number);
    let exact = match recipe.operation {
        Operation::Copy | Operation::Convert(..) | Operation::Extract(0) => wrapped[0]?.exact,
        operation => {
            // A 64-bit operation may stand for a 32-bit one, whose negative inputs have not been extended.
            let may_be_negative = |index: usize| {
                wrapped[index].is_none() && (numbers[index] < 0 || (SIGNED_END..UNSIGNED_END).contains(&numbers[index]))
            };
            // Adding the negation of a large number is a subtraction, and shows as a carry.
            let carries = operation == Operation::Add && width == 32 && bits < u64::from(inputs[0] as u32);
            if (0..operation.arity()).any(may_be_negative) || carries {
                return None;
            }
            exact_result(operation, numbers).filter(|exact| *exact < ADDRESS_END)?
        }
    };
    if let Some(ancestor) = ancestor {
        return Some(Wrapped { exact, bits, is_unmeant: ancestor.is_unmeant || extends_sign, ..(*ancestor).clone() });
    }
    let multiplies = matches!(recipe.operation, Operation::Multiply | Operation::MultiplyAdd);
    let is_magic = |factor: &i128| *factor >= LEAST_MAGIC_FACTOR && factor % 2 == 1;
    if exact < SIGNED_END || !may_wrap(recipe) || multiplies && numbers[..2].iter().any(is_magic) {
        return None;
    }
    let source = Wrap { operation: recipe.operation, inputs: numbers, exact, spot: ran.spot(lane), moment: ran.moment };
    Some(Wrapped { source: Rc::new(source), exact, bits, is_unmeant: recipe.operation != Operation::ShiftLeft })
}

fn report(ran: &Executed, lane: usize, kind: AccessKind, address: &Wrapped, findings: &mut Findings) {
    let wrap = &address.source;
    let what = || {
        let formula = formula(wrap.operation, wrap.inputs).unwrap_or_default();
        let distance = address.exact - integer(address.bits, 64, true);
        format!("{formula} = {} wraps at 32 bits, so an address is {distance} bytes too low", wrap.exact)
    };
    let access = ran.spot(lane);
    // An access that is out of bounds is the finding, and the wrapping is its cause.
    if !findings.explain(Kind::OutOfBounds, access, wrap.spot, what) {
        let story = || Story { what: what(), action: "computes it", other: Some((verb(kind), access)) };
        findings.note(Kind::Overflow, wrap.spot, wrap.moment, story);
    }
}

/// The wrapped numbers of one warp.
#[derive(Default)]
pub struct Wraps {
    /// For each register, its lanes that hold one.
    registers: FxHashMap<RegisterKey, Vec<(usize, Wrapped)>>,
    /// Those in a thread's own memory, or anywhere in a process, by lane and address.
    stored: FxHashMap<(usize, u64), Wrapped>,
    /// The rows of the current instruction's overwritten slots as it found them, end to end.
    before: Vec<u64>,
}

impl Wraps {
    pub fn is_empty(&self) -> bool {
        self.registers.is_empty() && self.stored.is_empty()
    }

    /// Keeps the inputs that the player's next instruction will overwrite.
    #[inline]
    pub fn before(&mut self, player: &Player, instruction: &Instruction, plan: &WrapPlan) {
        self.before.clear();
        if !plan.recipes.is_empty() || !self.is_empty() {
            for slot in &plan.overwritten {
                let (start, width) = (self.before.len(), usize::from(player.launch().width));
                self.before.extend_from_slice(player.state().row(instruction.function, *slot).0);
                self.before.resize(start + width, 0);
            }
        }
    }

    /// The row of a slot as the current instruction found it, if the instruction has overwritten it.
    #[inline]
    fn old_row(&self, ran: &Executed, plan: &WrapPlan, slot: Slot) -> Option<&[u64]> {
        let index = plan.overwritten.iter().position(|overwritten| *overwritten == slot)?;
        self.before.chunks(ran.player.launch().width.into()).nth(index)
    }

    /// A number that the low half of an operand exceeds in no lane, before the instruction or after it.
    #[inline]
    fn bound(&self, ran: &Executed, plan: &WrapPlan, operand: Operand) -> i128 {
        let greatest = |row: &[u64]| row.iter().fold(0, |greatest, value| greatest.max(*value as u32));
        i128::from(match operand {
            Operand::Slot(slot) => {
                let now = greatest(ran.player.state().row(ran.instruction.function, slot).0);
                now.max(self.old_row(ran, plan, slot).map_or(0, greatest))
            }
            Operand::Constant(bits) => bits as u32,
            _ => ran.active.lanes().filter_map(|lane| ran.operand(operand, lane)).fold(0, |all, it| all.max(it as u32)),
        })
    }

    /// Follows an instruction that has just run.
    #[inline]
    pub fn follow(&mut self, ran: &Executed, plan: &WrapPlan, findings: &mut Findings) {
        let could_wrap = |recipe: &Recipe| {
            let bounds = recipe.operands.map(|operand| self.bound(ran, plan, operand));
            exact_result(recipe.operation, bounds).is_none_or(|bound| bound >= SIGNED_END)
        };
        let is_held = |slot: &Slot| self.registers.contains_key(&register(ran.instruction.function, *slot));
        let may_start =
            !plan.recipes.is_empty() && (!ran.player.launch().native || ran.lines.is_own(ran.at.instruction));
        if !self.registers.is_empty() && plan.slots.iter().any(is_held)
            || !self.stored.is_empty() && !ran.touches.is_empty()
            || may_start && plan.recipes.iter().any(could_wrap)
        {
            self.follow_lanes(ran, plan, may_start, findings);
        }
    }

    fn follow_lanes(&mut self, ran: &Executed, plan: &WrapPlan, may_start: bool, findings: &mut Findings) {
        let mut values = Vec::new();
        for lane in ran.active.lanes() {
            values.clear();
            let old = |slot: &Slot| Some((*slot, *self.old_row(ran, plan, *slot)?.get(lane)?));
            values.extend(plan.overwritten.iter().filter_map(old));
            for (index, op) in ran.instruction.ops.iter().enumerate() {
                let value = |operand: Operand| {
                    let latest = values.iter().rfind(|(slot, _)| operand == Operand::Slot(*slot));
                    latest.map(|(_, value)| *value).or_else(|| ran.operand(operand, lane)).unwrap_or(0)
                };
                match op {
                    Op::Compute(slot, recipe) => {
                        let inputs = recipe.operands.map(value);
                        let wrapped = [0, 1, 2].map(|at| self.get(ran, *recipe.inputs().get(at)?, lane, inputs[at]));
                        let counts = may_start || wrapped.iter().any(Option::is_some);
                        let result = counts.then(|| derive(ran, lane, recipe, inputs, wrapped)).flatten();
                        self.set(ran, *slot, lane, result);
                        values.push((*slot, evaluate(recipe, inputs)));
                    }
                    Op::Log(slot, _) | Op::Forget(slot) => {
                        self.set(ran, *slot, lane, None);
                        values.retain(|(known, _)| known != slot);
                    }
                    Op::Access(access) => self.access(ran, (index, lane), access, value, findings),
                    _ => {}
                }
            }
        }
    }

    fn get(&self, ran: &Executed, operand: Operand, lane: usize, bits: u64) -> Option<&Wrapped> {
        let Operand::Slot(slot) = operand else { return None };
        let lanes = self.registers.get(&register(ran.instruction.function, slot))?;
        lanes.iter().find(|(own, wrapped)| *own == lane && wrapped.bits == bits).map(|(_, wrapped)| wrapped)
    }

    fn set(&mut self, ran: &Executed, slot: Slot, lane: usize, wrapped: Option<Wrapped>) {
        let key = register(ran.instruction.function, slot);
        if let Some(lanes) = self.registers.get_mut(&key) {
            lanes.retain(|(own, _)| *own != lane);
            if lanes.is_empty() {
                self.registers.remove(&key);
            }
        }
        if let Some(wrapped) = wrapped {
            self.registers.entry(key).or_default().push((lane, wrapped));
        }
    }

    /// Checks the address of a lane's access, and follows the numbers that it moves.
    fn access(
        &mut self,
        ran: &Executed,
        (op, lane): (usize, usize),
        access: &Access,
        value: impl Fn(Operand) -> u64,
        findings: &mut Findings,
    ) {
        let Some(touch) = ran.touches.iter().find(|touch| (touch.op, touch.lane) == (op, lane)) else { return };
        if let Some(base) = self.get(ran, access.base, lane, value(access.base))
            && touch.space == Space::Global
            && base.is_unmeant
            && base.exact != i128::from(base.bits)
        {
            report(ran, lane, touch.kind, base, findings);
        }
        if touch.space != Space::Local && !ran.player.launch().native {
            return;
        }
        let bytes = u64::from(access.element_bytes);
        for (operand, element) in access.values.iter().zip(0..) {
            let (key, bits) = ((lane, touch.address.wrapping_add(element * bytes)), value(*operand));
            if let (AccessKind::Load, Operand::Slot(slot)) = (touch.kind, *operand) {
                let loaded = self.stored.get(&key).filter(|stored| stored.bits == bits && bytes >= 4);
                self.set(ran, slot, lane, loaded.cloned());
            } else if let Some(wrapped) = self.get(ran, *operand, lane, bits).filter(|_| bytes >= 4).cloned() {
                if self.stored.len() == MAX_STORED {
                    self.stored.clear();
                }
                self.stored.insert(key, wrapped);
            } else {
                self.stored.remove(&key);
            }
        }
    }
}
