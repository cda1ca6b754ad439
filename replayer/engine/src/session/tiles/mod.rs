//! Reads the tiles of a block: from its warps' registers as each of them held its part, or else by their formulas.
//!
//! `passes` says when that was, `registers` reads the registers, `formulas` applies the formulas, and `sources` says
//! where one element came from.

mod formulas;
mod passes;
mod registers;
mod sources;

use std::sync::Arc;

use gtrace_format::model::{Formula, InstructionId, Launch, Statement, Step, TileId, Tiles, WarpIndex};
use rustc_hash::FxHashSet;

use self::passes::{Iteration, Passes};
pub(super) use self::sources::ElementSource;
use crate::timeline::{Cache, LaneId, Result, Timeline, WarpId};
use crate::values::{MaybeElement, Missing};

/// The most tiles that may wait for others.
const MAX_WAITING: usize = 1 << 22;

type Elements = Arc<Vec<MaybeElement>>;

/// A tile in one iteration of the loops that may change it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Instance {
    tile: TileId,
    iteration: Iteration,
}

/// Where a frame is.
#[derive(Clone, Copy)]
pub(super) struct Viewpoint<'a> {
    /// The frame's own statement, which may have called the function that the instruction is in.
    pub statement: &'a Statement,
    pub instruction: InstructionId,
    pub step: Step,
}

/// What a session keeps of the tiles that it has read.
pub(super) struct TileCache {
    passes: Cache<LaneId, Passes>,
    /// By the first warp of each block.
    elements: Cache<(WarpId, Instance), Vec<MaybeElement>>,
}

impl Default for TileCache {
    fn default() -> Self {
        Self { passes: Cache::new(32), elements: Cache::new(128) }
    }
}

/// One block of a launch whose program has tiles, seen from one of its lanes.
pub(super) struct Block<'a> {
    pub timeline: &'a Timeline,
    pub cache: &'a TileCache,
    pub tiles: &'a Tiles,
    pub launch: &'a Launch,
    pub lane: LaneId,
}

impl Block<'_> {
    fn first_warp(&self) -> WarpId {
        let index = self.lane.warp.index;
        WarpId { index: WarpIndex(index.0 - self.launch.warp_in_block(index)), ..self.lane.warp }
    }

    fn warps(&self) -> impl Iterator<Item = WarpId> {
        let first = self.first_warp();
        (0..self.launch.warps_per_block()).map(move |nth| WarpId { index: first.index + nth, ..first })
    }

    fn passes(&self, lane: LaneId) -> Result<Arc<Passes>> {
        self.cache.passes.get_or(lane, || {
            let passes = Passes::of(&self.timeline.stream(lane.warp)?, self.tiles, lane.lane)?;
            let bytes = passes.footprint();
            Ok((passes, bytes))
        })
    }

    /// A tile in an iteration, unless that does not say enough to tell which of its values is meant.
    fn instance(&self, tile: TileId, iteration: Iteration) -> Option<Instance> {
        Some(Instance { tile, iteration: iteration.outer(self.tiles.tile(tile).depth.into())? })
    }

    /// The instance of a tile that a frame means.
    fn instance_at(&self, tile: TileId, viewpoint: Viewpoint) -> Result<Result<Instance, Missing>> {
        let Viewpoint { statement, instruction, step } = viewpoint;
        // The lanes of a warp go round a loop together.
        let passes = self.passes(self.lane.warp.lane(0))?;
        let in_copy = self.tiles.copy_at(instruction).and_then(|copy| {
            let loops = &self.tiles.statement((*self.tiles.places.get(instruction.index())?)?).loops;
            passes.iteration_of_copy(step, passes.iteration(step, loops).outer(loops.len())?, copy)
        });
        let iteration = in_copy.unwrap_or_else(|| passes.iteration(step, &statement.loops));
        for branch in &statement.branches {
            // The compiler may run a branch that the source does not take, and drop its results.
            if let Some(condition) = self.instance(branch.condition, iteration)
                && self.elements(condition)?[0].is_ok_and(|bits| (bits != 0) != branch.holds)
            {
                return Ok(Err(Missing::OptimizedOut));
            }
        }
        let why = if passes.knows(step) { Missing::OptimizedOut } else { Missing::Unavailable };
        Ok(self.instance(tile, iteration).ok_or(why))
    }

    /// A tile as a frame sees it.
    pub fn read(&self, tile: TileId, viewpoint: Viewpoint) -> Result<Result<Elements, Missing>> {
        match self.instance_at(tile, viewpoint)? {
            Ok(instance) => self.elements(instance).map(Ok),
            Err(why) => Ok(Err(why)),
        }
    }

    fn cached(&self, instance: Instance) -> Option<Elements> {
        self.cache.elements.get((self.first_warp(), instance))
    }

    /// Formulas may lead back through every iteration of a loop, so this keeps its own stack.
    fn elements(&self, wanted: Instance) -> Result<Elements> {
        let (mut waiting, mut begun) = (vec![wanted], FxHashSet::from_iter([wanted]));
        while let Some(&instance) = waiting.last().filter(|_| waiting.len() < MAX_WAITING) {
            self.timeline.poll()?;
            let elements = match self.cached(instance) {
                Some(elements) => elements,
                None => match self.attempt(instance)? {
                    Ok(elements) => {
                        let bytes = size_of_val(&elements[..]);
                        self.cache.elements.insert((self.first_warp(), instance), elements, bytes)
                    }
                    // Only the formulas of a damaged trace go round in a circle.
                    Err(input) if !begun.insert(input) => break,
                    Err(input) => {
                        waiting.push(input);
                        continue;
                    }
                },
            };
            waiting.pop();
            begun.remove(&instance);
            if waiting.is_empty() {
                return Ok(elements);
            }
        }
        Ok(Arc::new(vec![Err(Missing::Unavailable); self.tiles.tile(wanted.tile).count()]))
    }

    /// The elements of a tile, or another that must be read first.
    fn attempt(&self, instance: Instance) -> Result<Result<Vec<MaybeElement>, Instance>> {
        let mut elements = self.held(instance)?;
        if self.tiles.tile(instance.tile).formula == Formula::None || elements.iter().all(Result::is_ok) {
            return Ok(Ok(elements));
        }
        Ok(self.derived(instance)?.map(|derived| {
            for (element, derived) in elements.iter_mut().zip(derived.into_iter().cycle()) {
                if element.is_err() && derived != Err(Missing::OptimizedOut) {
                    *element = derived;
                }
            }
            elements
        }))
    }
}
