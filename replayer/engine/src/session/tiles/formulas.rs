//! Computes a tile by its formula, from the tiles that have been read already.

use std::sync::Arc;

use gtrace_format::model::{Formula, LoopId, Recipe, Sign, TileId};
use gtrace_format::stream::{evaluate, launch_constant};

use super::passes::Iteration;
use super::{Block, Elements, Instance};
use crate::timeline::{self, Byte, Direction, Kinds, Moment, Owner};
use crate::values::{MaybeElement, Missing};

/// Why a formula gives nothing yet.
enum Obstacle {
    Unread(Instance),
    Failure(timeline::Error),
}

impl From<timeline::Error> for Obstacle {
    fn from(error: timeline::Error) -> Self {
        Self::Failure(error)
    }
}

/// An element of an input. A single one stands for all.
pub(super) fn element_of(input: &[MaybeElement], position: usize) -> MaybeElement {
    let position = if input.len() == 1 { 0 } else { position };
    input.get(position).copied().unwrap_or(Err(Missing::Unavailable))
}

/// The position in its source of an element of a view.
pub(super) fn viewed(shape: &[u32], strides: &[u32], mut position: usize) -> usize {
    let mut found = 0usize;
    for (&length, &stride) in shape.iter().zip(strides).rev() {
        found = found.saturating_add((position % length as usize).saturating_mul(stride as usize));
        position /= length as usize;
    }
    found
}

impl Block<'_> {
    fn input(&self, tile: TileId, iteration: Option<Iteration>) -> Result<Elements, Obstacle> {
        match iteration.and_then(|iteration| self.instance(tile, iteration)) {
            Some(instance) => self.cached(instance).ok_or(Obstacle::Unread(instance)),
            None => Ok(Arc::new(vec![Err(Missing::OptimizedOut)])),
        }
    }

    /// The tile that a carried variable is at the start of an iteration, and that tile's iteration.
    pub(super) fn carried(first: TileId, next: TileId, iteration: Iteration) -> (TileId, Option<Iteration>) {
        match iteration.split() {
            Some((outer, 0)) => (first, Some(outer)),
            Some((outer, count)) => (next, outer.inner(count - 1)),
            None => (first, None),
        }
    }

    fn iterations(&self, wanted: LoopId, outer: Iteration) -> timeline::Result<MaybeElement> {
        let mut signs = self.tiles.signposts.iter().map(|signpost| &signpost.sign);
        if !signs.any(|sign| matches!(sign, Sign::Iterate { of, .. } if *of == wanted)) {
            return Ok(Err(Missing::OptimizedOut));
        }
        let passes = self.passes(self.lane.warp.lane(0))?;
        Ok(if passes.is_whole { Ok(passes.count(wanted, outer).into()) } else { Err(Missing::Unavailable) })
    }

    /// The moments from the block's first instruction to just after its last.
    pub(super) fn life(&self) -> timeline::Result<std::ops::Range<Moment>> {
        let mut life = Moment::MAX..Moment::MIN;
        for stream in self.warps().filter_map(|warp| self.timeline.stream(warp).ok()) {
            life = life.start.min(stream.start()?)..life.end.max(stream.end()?);
        }
        Ok(life)
    }

    /// The trace does not say which instruction loaded an element. That does not matter if memory stayed the same.
    fn loaded(&self, addresses: &[MaybeElement], size: u64) -> timeline::Result<Vec<MaybeElement>> {
        let mut sorted: Vec<_> = addresses.iter().flatten().filter(|it| it.checked_add(size).is_some()).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let Some(span) = sorted.first().zip(sorted.last()).map(|(first, last)| **first..**last + size) else {
            return Ok(addresses.to_vec());
        };
        let life = self.life()?;
        let stores =
            self.timeline.accesses((Owner::Global, &span), Kinds::Stores, life.clone(), Direction::Forward, 1)?;
        if !stores.is_empty() {
            return Ok(vec![Err(Missing::OptimizedOut)]);
        }
        let mut values = Vec::with_capacity(sorted.len());
        for row in sorted.chunk_by(|a, b| **a + size == **b) {
            let mut bytes = vec![Byte::Unavailable; row.len() * size as usize];
            self.timeline.read(Owner::Global, *row[0], life.end, &mut bytes)?;
            values.extend(bytes.chunks(size as usize).map(|element| {
                element.iter().rev().try_fold(0, |value, byte| match byte {
                    Byte::Known(byte) => Ok(value << 8 | u64::from(*byte)),
                    _ => Err(Missing::Unavailable),
                })
            }));
        }
        let value_at = |address: u64| values[sorted.binary_search(&&address).map_err(|_| Missing::Unavailable)?];
        Ok(addresses.iter().map(|address| address.and_then(value_at)).collect())
    }

    fn apply(&self, Instance { tile, iteration }: Instance) -> Result<Vec<MaybeElement>, Obstacle> {
        let (tile, input) = (self.tiles.tile(tile), |tile| self.input(tile, Some(iteration)));
        let positions = 0..tile.count();
        Ok(match tile.formula {
            Formula::None => vec![Err(Missing::OptimizedOut)],
            Formula::Operand { operand } => {
                vec![launch_constant(self.launch, self.lane.warp.index, operand, 0).ok_or(Missing::Unavailable)]
            }
            Formula::Position => positions.map(|position| Ok(position as u64)).collect(),
            Formula::Iteration => vec![iteration.split().map(|(_, count)| count.into()).ok_or(Missing::OptimizedOut)],
            Formula::Iterations { of } => vec![self.iterations(of, iteration)?],
            Formula::View { source, ref strides } => {
                let source = input(source)?;
                positions.map(|position| element_of(&source, viewed(&tile.shape, strides, position))).collect()
            }
            Formula::Compute { operation, scalar, ref inputs } => {
                let inputs = inputs.iter().map(|tile| input(*tile)).collect::<Result<Vec<_>, _>>()?;
                let recipe = Recipe::new(operation, scalar, &[]);
                let compute = |position| {
                    let mut words = [0; 3];
                    for (word, input) in words.iter_mut().zip(&inputs) {
                        *word = element_of(input, position)?;
                    }
                    Ok(evaluate(&recipe, words))
                };
                positions.map(compute).collect()
            }
            Formula::Choice { condition, chosen, otherwise } => {
                let (condition, chosen, otherwise) = (input(condition)?, input(chosen)?, input(otherwise)?);
                let choose = |at| element_of(if element_of(&condition, at)? != 0 { &chosen } else { &otherwise }, at);
                positions.map(choose).collect()
            }
            Formula::Load { pointers, mask, bytes } => {
                let (pointers, mask) = (input(pointers)?, input(mask)?);
                let address = |position| match element_of(&mask, position)? {
                    0 => Err(Missing::OptimizedOut),
                    _ => element_of(&pointers, position),
                };
                self.loaded(&positions.map(address).collect::<Vec<_>>(), bytes.into())?
            }
            Formula::Carried { first, next } => {
                let (source, iteration) = Self::carried(first, next, iteration);
                self.input(source, iteration)?.to_vec()
            }
            Formula::Final { carried, count } => match input(count)?[0] {
                Ok(count) => self.input(carried, count.try_into().ok().and_then(|it| iteration.inner(it)))?.to_vec(),
                Err(why) => vec![Err(why)],
            },
        })
    }

    /// What a tile's formula gives, or a tile that must be read first. A single element stands for all.
    pub(super) fn derived(&self, instance: Instance) -> timeline::Result<Result<Vec<MaybeElement>, Instance>> {
        match self.apply(instance) {
            Ok(elements) => Ok(Ok(elements)),
            Err(Obstacle::Unread(input)) => Ok(Err(input)),
            Err(Obstacle::Failure(error)) => Err(error),
        }
    }
}
