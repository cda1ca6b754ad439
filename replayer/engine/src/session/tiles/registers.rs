//! Gathers the elements of a tile that the registers of a block's warps held.

use std::ops::ControlFlow;

use gtrace_format::model::{Cell, FunctionId, LaneMask, Sign, Step};

use super::{Block, Instance};
use crate::timeline::{Error, LaneId, Result, WarpId};
use crate::values::{MaybeElement, Missing};

/// One element of a tile in one lane.
#[derive(Clone, Copy)]
pub(super) struct HeldElement {
    pub position: usize,
    pub value: u64,
    pub lane: LaneId,
    /// When the lane holds it.
    pub step: Step,
    pub cell: Cell,
    pub bits: u8,
}

/// The XOR of the basis vectors for the bits that are set in a number.
fn spread(bases: &[u32], number: u64) -> u32 {
    bases.iter().take(64).enumerate().filter(|(bit, _)| number >> bit & 1 != 0).fold(0, |sum, (_, base)| sum ^ base)
}

impl Block<'_> {
    /// Visits the elements that a warp held. Says whether the trace has all that the warp did, unless the visit breaks.
    fn visit_warp(
        &self,
        warp: WarpId,
        instance: Instance,
        visit: &mut impl FnMut(HeldElement) -> ControlFlow<()>,
    ) -> Result<ControlFlow<(), bool>> {
        let stream = match self.timeline.stream(warp) {
            Err(Error::NoSuchWarp(_)) => return Ok(ControlFlow::Continue(false)),
            stream => stream?,
        };
        let (mut left, mut is_whole) = (self.launch.lanes_of(warp.index), true);
        while let Some(first) = left.lowest() {
            let (passes, mut together) = (self.passes(warp.lane(first))?, left);
            for holding in passes.holdings(instance.tile, instance.iteration) {
                let Sign::Hold(hold) = &self.tiles.signposts[holding.signpost].sign else { continue };
                let (player, [of_cell, of_lane, of_warp]) = (stream.player(holding.step)?, &hold.bases);
                let start = spread(of_warp, self.launch.warp_in_block(warp.index));
                let lanes: Vec<_> = holding.lanes.lanes().map(|lane| (lane, spread(of_lane, lane as u64))).collect();
                for (index, cell) in (0..).zip(&hold.cells) {
                    let (Some(cell), start) = (*cell, start ^ spread(of_cell, index)) else { continue };
                    for &(lane, offset) in &lanes {
                        let Some(word) = player.operand(FunctionId(0), cell.operand, lane) else { continue };
                        let (value, position) = (word >> cell.shift & u64::MAX >> (64 - hold.bits), start ^ offset);
                        let (position, lane, step) = (position as usize, warp.lane(lane), holding.step);
                        if visit(HeldElement { position, value, lane, step, cell, bits: hold.bits }).is_break() {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                }
                together &= holding.lanes;
            }
            is_whole &= passes.is_whole;
            left &= !(together | LaneMask::of(first));
        }
        Ok(ControlFlow::Continue(is_whole))
    }

    /// The same for all of the block's warps. A visit that breaks has seen all that it needs.
    pub(super) fn visit_held(
        &self,
        instance: Instance,
        mut visit: impl FnMut(HeldElement) -> ControlFlow<()>,
    ) -> Result<bool> {
        let mut signs = self.tiles.signposts.iter().map(|signpost| &signpost.sign);
        let (is_held, mut is_whole) = (signs.any(|it| matches!(it, Sign::Hold(it) if it.tile == instance.tile)), true);
        for warp in self.warps().filter(|_| is_held) {
            match self.visit_warp(warp, instance, &mut visit)? {
                ControlFlow::Break(()) => return Ok(true),
                ControlFlow::Continue(has_all) => is_whole &= has_all,
            }
        }
        Ok(is_whole)
    }

    /// The elements of a tile, as far as registers held them. Where several lanes hold one, the first counts.
    pub(super) fn held(&self, instance: Instance) -> Result<Vec<MaybeElement>> {
        let mut values = vec![None; self.tiles.tile(instance.tile).count()];
        let mut lacking = values.len();
        let is_whole = self.visit_held(instance, |held| {
            if let Some(value @ None) = values.get_mut(held.position) {
                (*value, lacking) = (Some(held.value), lacking - 1);
            }
            if lacking == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let why = if is_whole { Missing::OptimizedOut } else { Missing::Unavailable };
        Ok(values.into_iter().map(|value| value.ok_or(why)).collect())
    }
}
