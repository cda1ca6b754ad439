//! Passes over a load for a whole warp at once, if nothing can be wrong with it in any lane.
//!
//! Most accesses of a kernel are such: aligned loads, within bounds, of written memory that the launch never stores to,
//! or of shared memory that the block has not stored to since its last barrier.

use std::ops::Range;

use gtrace_format::model::{AccessKind, Class, Instruction, LaneMask, LaunchNumber, Op, Operand, Space};
use gtrace_format::stream::{MemoryEvent, Observer, Player};

use super::executed::Touches;
use super::kernel::KernelCheck;

/// A load that has been passed over.
pub enum PlainLoad {
    Global,
    /// It lies in this range. A later store may still race with it.
    Shared(Range<u64>),
}

/// Gathers the accesses of one instruction, unless they are plain.
pub struct Sieve<'a, 'b, 'c> {
    check: &'a KernelCheck<'b, 'c>,
    touches: &'a mut Touches,
    stored: &'a [Range<u64>],
    launch: LaunchNumber,
    /// The pointer that the addresses of some lanes are offsets from.
    pointer: Option<u64>,
    pub passed: Option<PlainLoad>,
}

impl<'a, 'b, 'c> Sieve<'a, 'b, 'c> {
    /// A sieve for the player's next instruction, if that is one aligned load that is not atomic.
    #[inline]
    pub fn new(
        check: &'a KernelCheck<'b, 'c>,
        touches: &'a mut Touches,
        stored: &'a [Range<u64>],
        (player, instruction, active): (&Player, &Instruction, LaneMask),
    ) -> Option<Self> {
        let [before @ .., Op::Access(access)] = &instruction.ops[..] else { return None };
        let Operand::Slot(base) = access.base else { return None };
        let only_logs_values = before.iter().all(|op| matches!(op, Op::Log(slot, _) if *slot != base));
        let is_simple = access.kind == AccessKind::Load
            && access.atomic.is_none()
            && access.enabled.is_none()
            && !matches!(instruction.class, Class::Confined { .. });
        if !is_simple || !only_logs_values || !check.shared.taint.is_empty() || !check.warp.wraps.is_empty() {
            return None;
        }
        let (bases, known) = player.state().row(instruction.function, base);
        let low_bits = active.lanes().fold(0, |bits, lane| bits | bases[lane].wrapping_add_signed(access.offset));
        let is_aligned = low_bits & u64::from(access.alignment).saturating_sub(1) == 0;
        let (launch, pointer) =
            (player.launch().number, check.warp.pointers.base_in_any_lane(instruction.function, base));
        (is_aligned && known.covers(active)).then_some(Self { check, touches, stored, launch, pointer, passed: None })
    }

    fn is_plain_in_shared(&self, span: &Range<u64>) -> bool {
        let block = &self.check.block;
        block.taint.is_empty()
            && self.check.launch.shared_end.is_none_or(|end| span.end <= end)
            && block.shared_loads.may_defer(span, &block.order)
            && block.written.as_ref().is_none_or(|written| written.covers(span.start, span.end - span.start))
    }

    fn is_plain_in_global(&self, span: Range<u64>) -> bool {
        let next_stored = self.stored.get(self.stored.partition_point(|stored| stored.end <= span.start));
        let (address, size) = (span.start, span.end - span.start);
        next_stored.is_none_or(|stored| span.end <= stored.start)
            && self.check.shared.allocations.is_readable(self.launch, address, size, self.pointer)
            && self.pointer.is_none_or(|pointer| self.check.launch.tensors.judge(address, size, pointer).is_none())
    }
}

impl Observer for Sieve<'_, '_, '_> {
    fn wants(&mut self, kind: AccessKind, space: Space, first: u64, last: u64) -> bool {
        let span = first..last.saturating_add(1);
        self.passed = match space {
            Space::Global => self.is_plain_in_global(span).then_some(PlainLoad::Global),
            Space::Shared => self.is_plain_in_shared(&span).then_some(PlainLoad::Shared(span)),
            _ => None,
        };
        self.passed.is_none() && self.touches.wants(kind, space, first, last)
    }

    fn watches_memory(&self) -> bool {
        true
    }

    #[inline]
    fn memory(&mut self, event: &MemoryEvent) {
        self.touches.memory(event);
    }
}
