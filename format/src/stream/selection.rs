//! The part of a program that some registers or addresses depend on, so that a search can leave the rest unevaluated.

use rustc_hash::FxHashMap;

use crate::model::{AccessKind, Bank, FunctionId, InstructionId, Op, Operand, Program, Slot};

/// A slot that means the same anywhere in the program: a frame slot comes with its function.
pub(super) type SlotKey = (Option<FunctionId>, u32);

pub(super) fn register(function: FunctionId, slot: Slot) -> SlotKey {
    ((slot.bank == Bank::Frame).then_some(function), slot.index)
}

/// Which steps of each instruction a [`Player`](super::Player) runs. Calls, returns and exits are always among them.
pub struct Selection {
    /// For each instruction, a bit for each step. The last bit stands for all the later steps too.
    steps: Vec<u64>,
}

/// The bit of a step.
#[inline]
pub(super) fn bit(op: usize) -> u64 {
    1 << op.min(63)
}

/// A selection while it grows.
struct Closure<'a> {
    program: &'a Program,
    steps: Vec<u64>,
    /// The registers whose writers are yet to be selected.
    wanted: Vec<SlotKey>,
}

impl Closure<'_> {
    fn select(&mut self, id: usize, op: usize) {
        let instruction = &self.program.instructions[id];
        if self.steps[id] & bit(op) != 0 {
            return;
        }
        self.steps[id] |= bit(op);
        let chosen = instruction.ops.iter().enumerate().filter(|(index, _)| bit(*index) == bit(op));
        let inputs = chosen.flat_map(|(_, op)| match op {
            Op::Access(access) => [access.base].into_iter().chain(access.enabled).collect(),
            other => other.operands(),
        });
        for input in inputs.chain(instruction.guard.map(|guard| guard.slot.into())) {
            if let Operand::Slot(slot) = input {
                self.wanted.push(register(instruction.function, slot));
            }
        }
    }
}

impl Selection {
    /// What it takes to know these slots of these functions, and the addresses, but not the contents, of accesses of
    /// these kinds.
    pub fn new(
        program: &Program,
        slots: impl IntoIterator<Item = (FunctionId, Slot)>,
        accesses: &[AccessKind],
    ) -> Self {
        let windows = program.windows.iter().map(|window| (None, window.start.index));
        let wanted = slots.into_iter().map(|(function, slot)| register(function, slot)).chain(windows).collect();
        let mut closure = Closure { program, steps: vec![0; program.instructions.len()], wanted };
        let mut writers = FxHashMap::<SlotKey, Vec<(usize, usize)>>::default();
        for (id, instruction) in program.instructions.iter().enumerate() {
            for (index, op) in instruction.ops.iter().enumerate() {
                match op {
                    Op::Call(_) | Op::Return | Op::Unwind(_) | Op::Exit => closure.select(id, index),
                    Op::Access(access) if accesses.contains(&access.kind) => closure.select(id, index),
                    Op::Regions if !accesses.is_empty() => closure.select(id, index),
                    _ if let Some(slot) = op.destination() => {
                        writers.entry(register(instruction.function, slot)).or_default().push((id, index));
                    }
                    _ => {}
                }
            }
        }
        while let Some(wanted) = closure.wanted.pop() {
            writers.remove(&wanted).into_iter().flatten().for_each(|(id, op)| closure.select(id, op));
        }
        Self { steps: closure.steps }
    }

    /// The bits of the steps of `count` instructions.
    #[inline]
    pub(super) fn steps(&self, first: InstructionId, count: usize) -> &[u64] {
        &self.steps[first.index()..][..count]
    }
}
