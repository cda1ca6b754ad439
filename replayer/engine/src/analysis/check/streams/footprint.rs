//! The global memory that a launch or a transfer is known to have read and written. It may be only a part of the truth.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use gtrace_format::container::FrameId;
use gtrace_format::model::{
    AccessKind, Endpoint, Instruction, Launch, LaunchNumber, Op, Program, Space, Tensor, TensorUse, Transfer,
};
use gtrace_format::stream::{MemoryEvent, Observer, Player};
use gtrace_format::{Result, Trace};

use super::spans::Spans;
use crate::analysis::check::findings::Spot;
use crate::analysis::lines::OwnLines;
use crate::timeline::WarpId;

/// Of a tensor with gaps between its elements, only so many runs of them count.
const MAX_RUNS: usize = 64;

/// How some bytes are accessed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    Read,
    Write,
    /// By a store that is atomic or volatile, or by an atomic that reads and writes.
    Atomic,
}

impl Use {
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Atomic];
}

#[derive(Default)]
pub struct Footprint {
    /// By [`Use`].
    spans: [Spans; 3],
    /// Whether it has an atomic or volatile load, by which it may learn that other work is done.
    pub listens: bool,
    /// Whether it has such a store, by which it may say that it is done.
    pub signals: bool,
    pub has_fence: bool,
}

fn has_access(instruction: &Instruction, kind: AccessKind) -> bool {
    instruction.ops.iter().any(|op| matches!(op, Op::Access(access) if access.kind == kind))
}

/// Whether a program has an atomic or volatile access that may be to global memory.
pub fn has_atomics(program: &Program) -> bool {
    let mut ops = program.instructions.iter().flat_map(|instruction| &instruction.ops);
    ops.any(
        |op| matches!(op, Op::Access(it) if it.atomic.is_some() && matches!(it.space, Space::Global | Space::Generic)),
    )
}

/// The use that an event makes of global memory. The extent of a bulk copy may be only a bound, so it makes none.
fn use_of(program: &Program, event: &MemoryEvent) -> Option<Use> {
    let is_exact = matches!(program.instruction(event.at.instruction).ops[event.op], Op::Access(_));
    (is_exact && event.space == Space::Global).then_some(match (event.atomic, event.kind) {
        (Some(_), _) => Use::Atomic,
        (None, AccessKind::Load) => Use::Read,
        (None, AccessKind::Store) => Use::Write,
    })
}

/// Hands each access of global memory to a function.
pub struct GlobalAccesses<F>(pub F);

impl<F: FnMut(&MemoryEvent)> Observer for GlobalAccesses<F> {
    fn wants(&mut self, _: AccessKind, space: Space, _: u64, _: u64) -> bool {
        matches!(space, Space::Global | Space::Generic)
    }

    fn watches_memory(&self) -> bool {
        true
    }

    fn memory(&mut self, event: &MemoryEvent) {
        self.0(event);
    }
}

/// The first few runs of neighbouring elements of a tensor.
fn runs(tensor: &Tensor) -> Vec<Range<u64>> {
    let mut axes: Vec<_> = tensor.dimensions.iter().filter(|axis| axis.length > 1 && axis.stride != 0).collect();
    axes.sort_by_key(|axis| axis.stride.unsigned_abs());
    let (mut starts, mut length) = (vec![tensor.span().start], tensor.element.bytes());
    for axis in axes {
        let step = axis.stride.unsigned_abs().saturating_mul(tensor.element.bytes());
        if step == length && starts.len() == 1 {
            length = length.saturating_mul(axis.length);
        } else {
            let shifted = |index: u64| starts.iter().map(move |start| start.saturating_add(index.saturating_mul(step)));
            starts = (0..axis.length).flat_map(shifted).take(MAX_RUNS).collect();
        }
    }
    starts.into_iter().filter(|_| tensor.elements() > 0).map(|start| start..start.saturating_add(length)).collect()
}

impl Footprint {
    pub fn spans(&self, how: Use) -> &Spans {
        &self.spans[how as usize]
    }

    pub fn of_transfer(transfer: &Transfer) -> Self {
        let mut footprint = Self::default();
        for (how, end) in [(Use::Read, transfer.from), (Use::Write, Some(transfer.to))] {
            if let Some(Endpoint::Host(start) | Endpoint::Device(start)) = end {
                footprint.spans[how as usize].add(start..start.saturating_add(transfer.size));
            }
        }
        footprint
    }

    /// That of a launch which is not recorded. An operation's tensors count for its last launch, which ends it.
    pub fn of_tensors(trace: &Trace, launch: &Launch) -> Self {
        let mut footprint = Self::default();
        let operands = trace.operands.get(&launch.number).filter(|operands| operands.last_launch == launch.number);
        let whole = operands.filter(|_| trace.whole_operations.contains(&*launch.operation));
        for tensor in whole.iter().flat_map(|operands| operands.tensors.iter()) {
            let how = match tensor.usage {
                TensorUse::Input => Use::Read,
                TensorUse::Output | TensorUse::InPlace => Use::Write,
                TensorUse::Unknown => continue,
            };
            runs(tensor).into_iter().for_each(|run| footprint.spans[how as usize].add(run));
        }
        footprint
    }
}

/// Plays recorded launches, one at a time.
pub struct RecordedAccesses<'a> {
    trace: &'a Trace,
    frames: BTreeMap<LaunchNumber, Vec<FrameId>>,
}

impl<'a> RecordedAccesses<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut frames = BTreeMap::<_, Vec<_>>::new();
        trace.frame_ids().for_each(|frame| frames.entry(trace.summary(frame).launch).or_default().push(frame));
        Self { trace, frames }
    }

    /// Gives a player for each chunk of a launch to a function, until that has a result.
    fn play<T>(
        &self,
        launch: LaunchNumber,
        mut run: impl FnMut(Player) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        for frame in self.frames.get(&launch).into_iter().flatten() {
            let chunks = self.trace.chunks(*frame)?;
            for index in 0..chunks.headers.len() {
                if let ControlFlow::Break(result) = run(chunks.player(index)?)? {
                    return Ok(Some(result));
                }
            }
        }
        Ok(None)
    }

    pub fn footprint(&self, launch: LaunchNumber) -> Result<Footprint> {
        let (mut footprint, (_, program)) = (Footprint::default(), self.trace.recorded(launch)?);
        let mut observer = GlobalAccesses(|event: &MemoryEvent| {
            let Some(how) = use_of(program, event) else { return };
            if how == Use::Atomic {
                let instruction = program.instruction(event.at.instruction);
                footprint.listens |= !has_access(instruction, AccessKind::Store);
                footprint.signals |= !has_access(instruction, AccessKind::Load);
            }
            footprint.spans[how as usize].add(event.address..event.address.saturating_add(event.size));
        });
        self.play::<()>(launch, |mut player| {
            let end = player.chunk().header.first_step + u64::from(player.chunk().header.steps);
            player.run_to(end, &mut observer).map(ControlFlow::Continue)
        })?;
        footprint.spans.iter_mut().for_each(Spans::merge);
        let mut ops = program.instructions.iter().flat_map(|instruction| &instruction.ops);
        footprint.has_fence = ops.any(|op| matches!(op, Op::Fence(_)));
        Ok(footprint)
    }

    /// A thread of a launch that uses a byte in some way.
    pub fn spot(&self, launch: LaunchNumber, lines: &OwnLines, address: u64, how: Use) -> Result<Option<Spot>> {
        let (_, program) = self.trace.recorded(launch)?;
        self.play(launch, |mut player| {
            while let Some(at) = player.peek() {
                let mut found = None;
                player.step(&mut GlobalAccesses(|event: &MemoryEvent| {
                    if address.wrapping_sub(event.address) < event.size && use_of(program, event) == Some(how) {
                        found.get_or_insert((event.lane, event.count));
                    }
                }))?;
                if let Some((lane, count)) = found {
                    let by = WarpId { launch, index: player.chunk().header.warp }.lane(lane);
                    let site = lines.site(at.instruction, player.state().stack(lane));
                    return Ok(ControlFlow::Break(Spot { by, count, site }));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}
