//! One warp instruction that has just run, as every detector sees it.

use gtrace_format::model::{
    Access, AccessKind, Atomicity, ElementMap, Instruction, InstructionId, LaneMask, Op, Operand, ProgrammingModel,
    Space, WarpIndex,
};
use gtrace_format::stream::{MemoryEvent, Observer, Player, WarpInstruction};

use super::findings::Spot;
use super::plain_loads::PlainLoad;
use crate::analysis::coverage::counted;
use crate::analysis::flow::{accesses, is_copy};
use crate::analysis::lines::OwnLines;
use crate::timeline::WarpId;

/// One lane's access.
#[derive(Clone, Copy)]
pub struct Touch {
    /// The step of the instruction that makes it.
    pub op: usize,
    pub lane: usize,
    pub kind: AccessKind,
    pub space: Space,
    pub address: u64,
    pub size: u64,
    pub atomic: Option<Atomicity>,
    /// A hash of the bytes of a store, if the trace has them.
    pub digest: Option<u16>,
}

/// `writes` or `reads`.
pub fn verb(kind: AccessKind) -> &'static str {
    if kind == AccessKind::Store { "writes" } else { "reads" }
}

/// `shared memory at 0x400`, in the words of the kernel's language.
pub fn memory_at(model: ProgrammingModel, space: Space, address: u64) -> String {
    let name = match (space, model) {
        (Space::Shared, ProgrammingModel::OpenCl) => "local memory at ",
        (Space::Local, ProgrammingModel::OpenCl) => "private memory at ",
        (Space::Shared, _) => "shared memory at ",
        (Space::Local, _) => "local memory at ",
        _ => "",
    };
    format!("{name}{address:#x}")
}

impl Touch {
    /// What a lane is about to do in an access.
    pub fn new(op: usize, lane: usize, access: &Access, (space, address): (Space, u64)) -> Self {
        Self { op, lane, kind: access.kind, space, address, size: access.size(), atomic: None, digest: None }
    }

    /// `a write of 4 bytes to 0x1000`.
    pub fn describe(&self, model: ProgrammingModel) -> String {
        let (noun, direction) = if self.kind == AccessKind::Store { ("write", "to") } else { ("read", "from") };
        format!("a {noun} of {} {direction} {}", counted(self.size, "byte"), memory_at(model, self.space, self.address))
    }
}

/// A copy between shared and global memory. A tensor has a part in global memory for each of its rows.
pub struct BulkCopy<'a> {
    pub shared: &'a Touch,
    pub global: &'a [Touch],
}

impl<'a> BulkCopy<'a> {
    /// The copies that end at an instruction. Each has its parts in global memory just before its part in shared memory.
    pub fn all(touches: &'a [Touch]) -> impl Iterator<Item = Self> {
        touches.split_inclusive(|touch| touch.space == Space::Shared).filter_map(|parts| {
            let (shared, global) = parts.split_last()?;
            let are_ends = shared.space == Space::Shared && global.iter().all(|part| part.kind != shared.kind);
            // Which bytes a box that crosses its tensor's edge leaves out is not known.
            let is_whole = global.iter().fold(0, |size, part| part.size.saturating_add(size)) == shared.size;
            (are_ends && is_whole).then_some(Self { shared, global })
        })
    }
}

/// The accesses of one instruction, in the order of (step, lane).
#[derive(Default)]
pub struct Touches(pub Vec<Touch>);

impl Observer for Touches {
    fn wants(&mut self, _: AccessKind, space: Space, _: u64, _: u64) -> bool {
        space != Space::Parameter
    }

    fn watches_memory(&self) -> bool {
        true
    }

    #[inline]
    fn memory(&mut self, event: &MemoryEvent) {
        let MemoryEvent { op, lane, kind, space, address, size, atomic, .. } = *event;
        let hash =
            |bytes: &[u8]| bytes.iter().take(64).fold(0u16, |hash, byte| hash.wrapping_mul(263) ^ u16::from(*byte));
        let digest = event.bytes.filter(|_| kind == AccessKind::Store).map(hash);
        self.0.push(Touch { op, lane, kind, space, address, size, atomic, digest });
    }
}

pub struct Executed<'a> {
    /// It stands just after the instruction.
    pub player: &'a Player,
    pub lines: &'a OwnLines,
    pub instruction: &'a Instruction,
    pub at: WarpInstruction,
    /// The lanes that its guard let through.
    pub active: LaneMask,
    /// Those in which it computed with a register that was never set.
    pub unset: LaneMask,
    /// Those in which its arithmetic read a NaN from a register that it may have overwritten.
    pub found_nan: LaneMask,
    pub touches: &'a [Touch],
    /// Present if it made a load that cannot be wrong, and so is not among the touches.
    pub plain_load: Option<PlainLoad>,
    /// How many warp instructions the sweep has played.
    pub moment: u64,
}

impl Executed<'_> {
    #[inline]
    pub fn warp(&self) -> WarpIndex {
        self.player.chunk().header.warp
    }

    #[inline]
    pub fn site(&self, lane: usize) -> InstructionId {
        self.lines.site(self.at.instruction, self.player.state().stack(lane))
    }

    /// How many instructions a lane had executed before this one.
    #[inline]
    pub fn count(&self, lane: usize) -> u64 {
        self.player.state().count(lane).saturating_sub(self.at.mask.has(lane).into())
    }

    pub fn spot(&self, lane: usize) -> Spot {
        let by = WarpId { launch: self.player.launch().number, index: self.warp() }.lane(lane);
        Spot { by, count: self.count(lane), site: self.site(lane) }
    }

    #[inline]
    pub fn operand(&self, operand: Operand, lane: usize) -> Option<u64> {
        self.player.operand(self.instruction.function, operand, lane)
    }

    /// Whether an access loads a vector only to store it back with some elements replaced, as OpenCL's `v[i].x = 1` does.
    pub fn is_written_back(&self, touch: &Touch) -> bool {
        let Some(Op::Access(load)) = self.instruction.ops.get(touch.op) else { return false };
        let only_copies = |next: &&Instruction| {
            let is_harmless = |op: &Op| match op {
                Op::Compute(_, recipe) => is_copy(recipe),
                Op::Log(..) if next.class.elements() == Some(ElementMap::Shuffle) => true,
                Op::Log(..) => !next.reads.iter().any(|slot| load.values.contains(&(*slot).into())),
                _ => false,
            };
            !next.ops.is_empty() && next.ops.iter().all(is_harmless)
        };
        let place = |access: &Access| (access.base, access.offset, access.size());
        let later = &self.player.program().instructions[self.at.instruction.index() + 1..];
        let copies = later.iter().take_while(only_copies).count();
        let is_store_back = |(_, store): (_, &Access)| store.kind == AccessKind::Store && place(store) == place(load);
        touch.kind == AccessKind::Load
            && load.values.len() > 1
            && later.get(copies).is_some_and(|next| accesses(next).any(is_store_back))
    }

    /// Whether an access is part of a copy that the hardware makes in its own time, and not in this thread's order.
    ///
    /// A copy that a thread has waited for itself, and whose bytes the trace has, is that thread's store.
    #[inline]
    pub fn is_detached(&self, touch: &Touch) -> bool {
        let ops = &self.instruction.ops;
        matches!(ops[touch.op], Op::Regions)
            && (touch.digest.is_none() || ops.iter().any(|op| matches!(op, Op::Barrier(_))))
    }
}
