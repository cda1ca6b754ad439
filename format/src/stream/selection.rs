//! The part of a program that some registers or addresses depend on, so that a search can leave the rest unevaluated.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    AccessKind, Bank, FunctionId, Instruction, InstructionId, Op, Operand, Operation, Program, Recipe, Slot, Space,
};

/// A slot that means the same anywhere in the program: a frame slot comes with its function.
type SlotKey = (Option<FunctionId>, u32);

fn register(function: FunctionId, slot: Slot) -> SlotKey {
    ((slot.bank == Bank::Frame).then_some(function), slot.index)
}

/// Which steps of each instruction a [`Player`](super::Player) runs.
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

fn is_control(op: &Op) -> bool {
    matches!(op, Op::Call(_) | Op::Return | Op::Unwind(_) | Op::Exit)
}

/// Whether an instruction's operand is one of some registers.
fn is_among(registers: &FxHashSet<SlotKey>, instruction: &Instruction, operand: Operand) -> bool {
    matches!(operand, Operand::Slot(slot) if registers.contains(&register(instruction.function, slot)))
}

/// Every step of a program, with its instruction.
fn steps_of(program: &Program) -> impl Iterator<Item = (&Instruction, &Op)> {
    program.instructions.iter().flat_map(|instruction| instruction.ops.iter().map(move |op| (instruction, op)))
}

/// The registers that only ever hold the start of a window plus an offset, as a pointer to a shared array does.
fn window_pointers(program: &Program) -> FxHashSet<SlotKey> {
    const MOST_PASSES: usize = 16;
    let starts: Vec<_> = program.windows.iter().map(|window| (None, window.start.index)).collect();
    let writes = || {
        let all = steps_of(program).filter_map(|(it, op)| Some((register(it.function, op.destination()?), it, op)));
        all.filter(|(written, ..)| !starts.is_empty() && !starts.contains(written))
    };
    let mut pointers: FxHashSet<_> = writes().map(|(written, ..)| written).chain(starts.iter().copied()).collect();
    for _ in 0..MOST_PASSES {
        let before = pointers.len();
        for (written, instruction, op) in writes() {
            let is_pointer = |operand: &Operand| is_among(&pointers, instruction, *operand);
            let keeps_pointer = match op {
                Op::Compute(_, Recipe { operation, scalar, operands: [a, b, c], .. }) if scalar.bits() == 64 => {
                    match operation {
                        Operation::Copy => is_pointer(a),
                        Operation::Add => is_pointer(a) || is_pointer(b),
                        Operation::MultiplyAdd => is_pointer(c),
                        _ => false,
                    }
                }
                _ => false,
            };
            if !keeps_pointer {
                pointers.remove(&written);
            }
        }
        if pointers.len() == before {
            return pointers;
        }
    }
    FxHashSet::default()
}

/// The loads whose addresses a selection gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loads {
    /// None.
    None,
    /// All that may be of global memory.
    All,
    /// Those, less the loads through a pointer to shared or local memory, which only a wild index leads out of it.
    Aimed,
}

impl Selection {
    /// What it takes to know these slots of these functions, and the call stacks.
    pub fn of_slots(program: &Program, slots: impl IntoIterator<Item = (FunctionId, Slot)>) -> Self {
        Self::closed(program, slots.into_iter().map(|(function, slot)| register(function, slot)), |_, op| {
            is_control(op)
        })
    }

    /// What it takes to know the addresses, but not the contents, of the stores to global memory and of some loads.
    pub fn of_global_addresses(program: &Program, loads: Loads) -> Self {
        let elsewhere = if loads == Loads::Aimed { window_pointers(program) } else { FxHashSet::default() };
        let is_wanted = |instruction: &Instruction, op: &Op| match op {
            Op::Access(access) if !matches!(access.space, Space::Global | Space::Generic) => false,
            Op::Access(access) if access.kind == AccessKind::Load => {
                loads != Loads::None && !is_among(&elsewhere, instruction, access.base)
            }
            _ => matches!(op, Op::Access(_) | Op::Regions),
        };
        let selection = Self::closed(program, [], is_wanted);
        if selection.is_all_in_a_kernel_function(program) {
            return selection;
        }
        Self::closed(program, [], |instruction, op| is_control(op) || is_wanted(instruction, op))
    }

    /// Whether all its steps are in one function that never returns. No call then bears on their registers.
    fn is_all_in_a_kernel_function(&self, program: &Program) -> bool {
        let selected = program.instructions.iter().zip(&self.steps).filter(|(_, steps)| **steps != 0);
        let mut functions = selected.map(|(instruction, _)| instruction.function);
        let Some(first) = functions.next() else { return true };
        functions.all(|function| function == first)
            && !steps_of(program).any(|(it, op)| it.function == first && matches!(op, Op::Return | Op::Unwind(_)))
    }

    /// The wanted steps, and those that they and some registers depend on.
    fn closed(
        program: &Program,
        registers: impl IntoIterator<Item = SlotKey>,
        is_wanted: impl Fn(&Instruction, &Op) -> bool,
    ) -> Self {
        let windows = program.windows.iter().map(|window| (None, window.start.index));
        let wanted = registers.into_iter().chain(windows).collect();
        let mut closure = Closure { program, steps: vec![0; program.instructions.len()], wanted };
        let mut writers = FxHashMap::<SlotKey, Vec<(usize, usize)>>::default();
        for (id, instruction) in program.instructions.iter().enumerate() {
            for (index, op) in instruction.ops.iter().enumerate() {
                if is_wanted(instruction, op) {
                    closure.select(id, index);
                } else if let Some(slot) = op.destination() {
                    writers.entry(register(instruction.function, slot)).or_default().push((id, index));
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

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::Trace;
    use crate::model::Step;
    use crate::stream::{MemoryEvent, Observer, Player};

    /// The accesses to global memory.
    #[derive(Default)]
    struct Heard(Vec<(AccessKind, Step, usize, u64)>);

    impl Observer for Heard {
        fn wants(&mut self, _: AccessKind, _: Space, _: u64, _: u64) -> bool {
            true
        }

        fn watches_memory(&self) -> bool {
            true
        }

        fn memory(&mut self, event: &MemoryEvent) {
            if event.space == Space::Global {
                self.0.push((event.kind, event.at.step, event.lane, event.address));
            }
        }
    }

    /// Requires that each selection gives the addresses of the whole program, and returns how many those are.
    fn assert_gives_the_same_addresses(player: &Player) -> usize {
        let heard = |loads: Loads, is_restricted: bool| {
            let (mut player, mut heard) = (player.clone(), Heard::default());
            if is_restricted {
                player.restrict(&Arc::new(Selection::of_global_addresses(player.program(), loads)));
            }
            player.run_to(Step::MAX, &mut heard).unwrap();
            heard.0.retain(|(kind, ..)| loads != Loads::None || *kind == AccessKind::Store);
            heard.0
        };
        [Loads::None, Loads::All, Loads::Aimed]
            .into_iter()
            .for_each(|loads| assert!(heard(loads, true) == heard(loads, false)));
        heard(Loads::All, false).len()
    }

    #[test]
    fn a_selection_of_addresses_gives_those_of_the_whole_program() {
        let (traces, mut accesses) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/traces"), 0);
        let files =
            ["answers", "cuda", "triton"].into_iter().flat_map(|folder| traces.join(folder).read_dir().unwrap());
        for path in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("gt".as_ref())) {
            let trace = Trace::from_bytes(std::fs::read(&path).unwrap()).unwrap();
            for chunks in trace.frame_ids().take(4).map(|frame| trace.chunks(frame).unwrap()) {
                let players = (0..chunks.headers.len().min(3)).map(|index| chunks.player(index).unwrap());
                accesses += players.map(|player| assert_gives_the_same_addresses(&player)).sum::<usize>();
            }
        }
        assert!(accesses > 10_000);
    }
}
