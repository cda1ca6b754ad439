//! Finds the register or the memory that gave one element of a tile, for `origin` to go on from.

use std::ops::ControlFlow;

use gtrace_format::model::{Formula, Operand, Space, TileId};
use rustc_hash::FxHashSet;

use super::formulas::{element_of, viewed};
use super::passes::Iteration;
use super::{Block, Instance, Viewpoint};
use crate::analysis::origin::End;
use crate::timeline::{LaneId, Moment, Result};
use crate::values::{Home, Missing};

/// What gave an element.
pub(in crate::session) enum ElementSource {
    /// This lane has it here at this moment.
    Recorded {
        lane: LaneId,
        moment: Moment,
        home: Home,
    },
    /// A formula computes it from what this lane has here at this moment, and perhaps from more.
    ComputedFrom {
        lane: LaneId,
        moment: Moment,
        home: Home,
    },
    /// It depends on no memory, but only on these: constants, arguments and the block's place.
    Given(Vec<End>),
    Missing(Missing),
}

impl Block<'_> {
    fn holder(&self, instance: Instance, position: usize) -> Result<Option<ElementSource>> {
        let mut found = None;
        self.visit_held(instance, |held| {
            found = Some(held).filter(|held| held.position == position);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let Some(held) = found else { return Ok(None) };
        let Operand::Slot(slot) = held.cell.operand else { return Ok(Some(ElementSource::Given(vec![End::Constant]))) };
        let home = Home::Slot { slot, first: held.cell.shift / 8, size: held.bits.div_ceil(8).into() };
        let moment = self.timeline.stream(held.lane.warp)?.moment_at(held.step)?;
        Ok(Some(ElementSource::Recorded { lane: held.lane, moment, home }))
    }

    fn known_element(&self, tile: TileId, iteration: Iteration, position: usize) -> Result<u64> {
        let elements = self.instance(tile, iteration).map(|instance| self.elements(instance)).transpose()?;
        Ok(elements.and_then(|elements| element_of(&elements, position).ok()).unwrap_or(0))
    }

    /// Where an element is recorded or what it is, or else the elements that its formula takes.
    fn look(&self, instance: Instance, position: usize) -> Result<Result<ElementSource, Vec<(Instance, usize)>>> {
        let (tile, iteration) = (self.tiles.tile(instance.tile), instance.iteration);
        let mut position = position % tile.count();
        if let Some(source) = self.holder(instance, position)? {
            return Ok(Ok(source));
        }
        let given = |end| Ok(Ok(ElementSource::Given(vec![end])));
        let known = |input| self.known_element(input, iteration, position);
        let (inputs, iteration) = match tile.formula {
            Formula::Operand { operand: Operand::Constant(_) } | Formula::Position | Formula::Iteration => {
                return given(End::Constant);
            }
            Formula::Operand { operand: Operand::Parameter { .. } } => return given(End::Argument),
            Formula::Operand { .. } => return given(End::ThreadId),
            Formula::Load { pointers, bytes, .. } => {
                let home = Home::Memory { space: Space::Global, address: known(pointers)?, size: bytes.into() };
                return Ok(Ok(ElementSource::Recorded { lane: self.lane, moment: self.life()?.end, home }));
            }
            Formula::View { source, ref strides } => {
                position = viewed(&tile.shape, strides, position);
                (vec![source], Some(iteration))
            }
            Formula::Compute { ref inputs, .. } => (inputs.clone(), Some(iteration)),
            Formula::Choice { condition, chosen, otherwise } => {
                (vec![if known(condition)? != 0 { chosen } else { otherwise }], Some(iteration))
            }
            Formula::Carried { first, next } => {
                let (source, iteration) = Self::carried(first, next, iteration);
                (vec![source], iteration)
            }
            Formula::Final { carried, count } => (vec![carried], iteration.inner(known(count)? as u32)),
            Formula::None | Formula::Iterations { .. } => (Vec::new(), None),
        };
        Ok(Err(inputs.into_iter().filter_map(|input| Some((self.instance(input, iteration?)?, position))).collect()))
    }

    /// What gave the element at a position, in a tile as a frame sees it.
    pub fn source(&self, tile: TileId, position: usize, viewpoint: Viewpoint) -> Result<ElementSource> {
        let instance = match self.instance_at(tile, viewpoint)? {
            Ok(instance) => instance,
            Err(why) => return Ok(ElementSource::Missing(why)),
        };
        if let Err(why) = element_of(&self.elements(instance)?, position) {
            return Ok(ElementSource::Missing(why));
        }
        let (mut waiting, mut seen, mut is_computed) = (vec![(instance, position)], FxHashSet::default(), false);
        let mut ends = Vec::new();
        while let Some((instance, position)) = waiting.pop() {
            self.timeline.poll()?;
            match self.look(instance, position)? {
                Ok(source) if !is_computed => return Ok(source),
                Ok(ElementSource::Recorded { lane, moment, home }) => {
                    return Ok(ElementSource::ComputedFrom { lane, moment, home });
                }
                Ok(ElementSource::Given(more)) if !more.iter().all(|end| ends.contains(end)) => ends.extend(more),
                Ok(_) => {}
                Err(inputs) => {
                    is_computed |= matches!(self.tiles.tile(instance.tile).formula, Formula::Compute { .. });
                    waiting.extend(inputs.into_iter().rev().filter(|input| seen.insert(*input)));
                }
            }
        }
        Ok(ElementSource::Given(ends))
    }
}
