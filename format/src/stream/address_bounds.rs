//! Bounds on the addresses of a chunk's accesses, found from how often each instruction ran instead of by running them.
//!
//! A register's interval covers every value that it has in any lane at any time in the chunk, so the order of the
//! instructions does not matter. A loop then costs as much as one round of it.

use rustc_hash::FxHashMap;

use super::bytes::Input;
use super::interval::{Growth, Interval};
use super::selection::{SlotKey, register};
use super::vector::bounds;
use super::{MAX_WIDTH, Observer, Player, Run, Site, launch_row, rows};
use crate::model::{FunctionId, InstructionId, LaneMask, Op, Operand, Operation, Slot, Space};

/// The longest chain of recipes that is followed, which bounds the stack.
const MAX_DEPTH: usize = 64;

/// An instruction that the chunk has.
#[derive(Clone, Copy)]
struct Executions {
    times: u32,
    /// The index of the last run that has it.
    last_run: usize,
}

/// A step of such an instruction.
#[derive(Clone, Copy)]
struct Executed<'a> {
    instruction: InstructionId,
    executions: Executions,
    function: FunctionId,
    index: usize,
    op: &'a Op,
}

impl Executed<'_> {
    /// When it last ran.
    fn last(&self) -> (usize, InstructionId) {
        (self.executions.last_run, self.instruction)
    }
}

fn executions(runs: &[Run]) -> FxHashMap<InstructionId, Executions> {
    const NEVER: Executions = Executions { times: 0, last_run: 0 };
    let add = |known: &mut Executions, more: Executions| {
        *known = Executions { times: known.times + more.times, last_run: known.last_run.max(more.last_run) };
    };
    let (mut distinct, mut instructions) = (FxHashMap::default(), FxHashMap::default());
    for (last_run, run) in runs.iter().enumerate() {
        add(distinct.entry((run.first.0, run.count)).or_insert(NEVER), Executions { times: 1, last_run });
    }
    for ((first, count), executions) in distinct {
        (first..first + count).for_each(|id| add(instructions.entry(InstructionId(id)).or_insert(NEVER), executions));
    }
    instructions
}

fn union(known: Option<Interval>, more: Option<Interval>) -> Option<Interval> {
    known.into_iter().chain(more).reduce(Interval::union)
}

fn of_row(row: &[u64], lanes: LaneMask) -> Option<Interval> {
    let (least, greatest) = bounds(row, lanes, 0);
    (least <= greatest).then_some(Interval { least, greatest })
}

/// The intervals of a chunk's registers. `None` stands for a register that never has a value.
struct Registers<'a> {
    player: &'a Player,
    writers: &'a FxHashMap<SlotKey, Vec<Executed<'a>>>,
    /// The intervals hold until this. What a loop's last round adds to its counter would lead past the end of an array.
    until: (usize, InstructionId),
    known: FxHashMap<SlotKey, Option<Interval>>,
    /// How much more may be looked at. Beyond that, running the chunk would be quicker.
    effort: usize,
}

impl Registers<'_> {
    fn can_spend(&mut self, effort: usize) -> bool {
        self.effort = self.effort.saturating_sub(effort);
        self.effort > 0
    }

    fn of_operand(&mut self, function: FunctionId, operand: Operand, depth: usize) -> Option<Interval> {
        let slot = match operand {
            Operand::Slot(slot) => slot,
            Operand::Constant(value) => return Some(Interval::of(value)),
            _ => {
                let row = &mut [0; MAX_WIDTH][..self.player.state().width];
                let lanes = launch_row(self.player.launch(), self.player.chunk().header.warp, operand, row);
                return of_row(row, lanes);
            }
        };
        let key = register(function, slot);
        if let Some(known) = self.known.get(&key) {
            return *known;
        } else if depth > MAX_DEPTH {
            return Some(Interval::ANY);
        }
        // A register that depends on itself, other than as a counter, may hold anything.
        self.known.insert(key, Some(Interval::ANY));
        let interval = self.of_slot(function, slot, depth + 1);
        self.known.insert(key, interval);
        interval
    }

    /// The interval of a register, and of those whose values are copied into it. A loop passes its counter around those.
    fn of_slot(&mut self, function: FunctionId, slot: Slot, depth: usize) -> Option<Interval> {
        let (mut sources, mut others, mut narrowest_copy) = (vec![(function, slot)], Vec::new(), 64);
        let is_among = |sources: &[(FunctionId, Slot)], function, operand| {
            let Operand::Slot(slot) = operand else { return false };
            sources.iter().any(|source| register(source.0, source.1) == register(function, slot))
        };
        let (mut interval, mut next) = (None, 0);
        while let Some(&(function, slot)) = sources.get(next) {
            let (row, lanes) = self.player.state().held_row(function, slot);
            (interval, next) = (union(interval, of_row(row, lanes)), next + 1);
            for writer in self.writers.get(&register(function, slot)).into_iter().flatten() {
                if !self.can_spend(sources.len()) {
                    return Some(Interval::ANY);
                }
                if let Op::Compute(_, recipe) = writer.op
                    && let (Operation::Copy, Operand::Slot(source)) = (recipe.operation, recipe.operands[0])
                {
                    narrowest_copy = narrowest_copy.min(recipe.scalar.bits());
                    if !is_among(&sources, writer.function, source.into()) {
                        sources.push((writer.function, source));
                    }
                } else {
                    others.push(*writer);
                }
            }
        }
        let mut growths = Vec::new();
        for writer @ Executed { function, executions, .. } in others {
            if let Op::Compute(_, recipe) = writer.op
                && recipe.operation == Operation::Add
                && !recipe.scalar.is_float()
                && let Some(counter) = (0..2).find(|index| is_among(&sources, function, recipe.operands[*index]))
            {
                let step = self.of_operand(function, recipe.operands[1 - counter], depth);
                let times = executions.times - u32::from(writer.last() > self.until);
                growths.extend(step.map(|step| Growth { step, bits: recipe.scalar.bits(), times }));
            } else {
                interval = union(interval, self.of_result(writer, depth));
            }
        }
        let grown = interval?.with_truncations(narrowest_copy).grown(&growths);
        let is_whole = |grown: &Interval| growths.is_empty() || grown.greatest.checked_shr(narrowest_copy) <= Some(0);
        Some(grown.filter(is_whole).unwrap_or(Interval::ANY))
    }

    fn of_result(&mut self, writer: Executed, depth: usize) -> Option<Interval> {
        match *writer.op {
            Op::Compute(_, ref recipe) => {
                let mut inputs = [Interval::of(0); 3];
                for (input, operand) in inputs.iter_mut().zip(recipe.inputs()) {
                    *input = self.of_operand(writer.function, *operand, depth)?;
                }
                Some(Interval::of_recipe(recipe, inputs))
            }
            Op::Log(_, bytes) | Op::Check(_, bytes) => self.of_column(writer, bytes).unwrap_or(Some(Interval::ANY)),
            _ => None,
        }
    }

    /// The interval of a step's logged values. The outer `None` if they were not all read.
    fn of_column(&mut self, writer: Executed, bytes: u8) -> Option<Option<Interval>> {
        let chunk = self.player.chunk();
        let column = *chunk.column_of.get(&Site::new(writer.instruction, writer.index))?;
        let (mut input, mut interval) = (Input(&chunk.body[chunk.columns[column as usize].clone()]), None);
        let mut runs = chunk.runs.iter();
        for _ in 0..writer.executions.times {
            let before = runs.len();
            let run = runs.find(|run| (run.first.0..run.first.0 + run.count).contains(&writer.instruction.0))?;
            self.can_spend(1 + (before - runs.len()) / 16).then_some(())?;
            let row = &mut [0; MAX_WIDTH][..run.mask.count() as usize];
            if rows::decode(&mut input, row, bytes).ok()? {
                interval = union(interval, of_row(row, LaneMask::ALL));
            }
        }
        Some(interval)
    }
}

impl Player {
    /// Asks an observer about ranges that cover all the chunk's accesses to global memory, and may be much wider. The
    /// player must be at the chunk's start. False if the chunk cannot be bounded.
    pub fn bound_addresses(&self, observer: &mut dyn Observer) -> bool {
        // A lone lane's columns are differences, and a return from recursion brings back values that are in no row.
        if self.state().width == 1 || self.state().stacks.iter().flatten().any(|call| call.shadowed.is_some()) {
            return false;
        }
        let (mut writers, mut accesses) = (FxHashMap::<SlotKey, Vec<Executed>>::default(), Vec::new());
        for (instruction, executions) in executions(&self.chunk().runs) {
            let code = &self.program().instructions[instruction.index()];
            for (index, op) in code.ops.iter().enumerate() {
                let executed = Executed { instruction, executions, function: code.function, index, op };
                match (op, op.destination()) {
                    (Op::Regions, _) => return false,
                    (Op::Access(access), _) if matches!(access.space, Space::Global | Space::Generic) => {
                        accesses.push((executed, access));
                    }
                    (_, Some(slot)) => writers.entry(register(code.function, slot)).or_default().push(executed),
                    _ => {}
                }
            }
        }
        let mut effort = self.chunk().header.steps as usize / 4;
        accesses.sort_by_key(|(executed, _)| executed.last());
        for of_one_run in accesses.chunk_by(|a, b| a.0.executions.last_run == b.0.executions.last_run) {
            let until = of_one_run[of_one_run.len() - 1].0.last();
            let mut registers =
                Registers { player: self, writers: &writers, until, known: FxHashMap::default(), effort };
            for (executed, access) in of_one_run {
                if let Some(base) = registers.of_operand(executed.function, access.base, 0) {
                    let Interval { least, greatest } = base.shifted(access.offset);
                    let last = greatest.saturating_add(access.size().saturating_sub(1));
                    observer.wants(access.kind, Space::Global, least, last);
                }
            }
            effort = registers.effort;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;
    use std::path::Path;

    use super::*;
    use crate::Trace;
    use crate::model::{AccessKind, Step};
    use crate::stream::MemoryEvent;

    #[derive(Default)]
    struct Bounds(Vec<(AccessKind, RangeInclusive<u64>)>);

    impl Observer for Bounds {
        fn wants(&mut self, kind: AccessKind, _: Space, first: u64, last: u64) -> bool {
            self.0.push((kind, first..=last));
            false
        }
    }

    /// Requires each access to be within the bounds, and counts those that only narrow ones hold.
    struct Within(Bounds, usize);

    impl Observer for Within {
        fn wants(&mut self, _: AccessKind, space: Space, _: u64, _: u64) -> bool {
            space == Space::Global
        }

        fn watches_memory(&self) -> bool {
            true
        }

        fn memory(&mut self, event: &MemoryEvent) {
            let ends = [event.address, event.address + event.size - 1];
            let mut ranges = self.0.0.iter().filter(|(kind, _)| *kind == event.kind).map(|(_, range)| range);
            let is_narrow = ranges.clone().all(|range| range.end() - range.start() < 1 << 24);
            assert!(event.space != Space::Global || ranges.any(|range| ends.iter().all(|end| range.contains(end))));
            self.1 += usize::from(is_narrow);
        }
    }

    #[test]
    fn the_bounds_hold_every_access_of_the_committed_traces() {
        let (traces, mut narrow) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/traces"), 0);
        let files =
            ["answers", "cuda", "triton"].into_iter().flat_map(|folder| traces.join(folder).read_dir().unwrap());
        for path in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("gt".as_ref())) {
            let trace = Trace::from_bytes(std::fs::read(&path).unwrap()).unwrap();
            for chunks in trace.frame_ids().take(4).map(|frame| trace.chunks(frame).unwrap()) {
                for mut player in (0..chunks.headers.len().min(3)).map(|index| chunks.player(index).unwrap()) {
                    let mut bounds = Bounds::default();
                    if player.bound_addresses(&mut bounds) {
                        let mut within = Within(bounds, 0);
                        player.run_to(Step::MAX, &mut within).unwrap();
                        narrow += within.1;
                    }
                }
            }
        }
        assert!(narrow > 1000);
    }
}
