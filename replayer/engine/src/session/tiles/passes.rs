//! Follows a lane past its kernel's signposts: which iteration it is in at each step, and when its registers hold tiles.

use gtrace_format::model::{InstructionId, LaneMask, LoopCopy, LoopId, Sign, Step, TileId, Tiles};
use gtrace_format::stream::{Finish, Run};
use rustc_hash::FxHashMap;

use crate::timeline::{Result, Stream};

/// The tiles of loops that nest deeper are not known.
const MAX_DEPTH: usize = 8;

/// The iteration of each of some nested loops, from the outermost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Iteration {
    counts: [u32; MAX_DEPTH],
    depth: usize,
}

impl Iteration {
    /// That of the `depth` outermost loops, if there are so many.
    pub fn outer(self, depth: usize) -> Option<Self> {
        let counts = std::array::from_fn(|index| if index < depth { self.counts[index] } else { 0 });
        (depth <= self.depth).then_some(Self { counts, depth })
    }

    /// An iteration of a loop inside these.
    pub fn inner(mut self, count: u32) -> Option<Self> {
        *self.counts.get_mut(self.depth)? = count;
        Some(Self { depth: self.depth + 1, ..self })
    }

    /// That of the loops around the innermost, and the innermost's count.
    pub fn split(self) -> Option<(Self, u32)> {
        let depth = self.depth.checked_sub(1)?;
        Some((self.outer(depth)?, self.counts[depth]))
    }
}

/// The loops that a lane is in or has just left, from the outermost.
#[derive(Clone, Copy, Default)]
struct Nest {
    loops: [LoopId; MAX_DEPTH],
    iteration: Iteration,
}

impl Nest {
    /// The nest once an iteration of a loop has started.
    fn iterating(mut self, of: LoopId, depth: usize) -> Option<Self> {
        let is_again = depth < self.iteration.depth && self.loops[depth] == of;
        let count = if is_again { self.iteration.counts[depth].checked_add(1)? } else { 0 };
        *self.loops.get_mut(depth)? = of;
        Some(Self { iteration: self.iteration.outer(depth)?.inner(count)?, ..self })
    }
}

/// Some lanes stand where their registers hold a tile.
#[derive(Clone, Copy)]
pub(super) struct Holding {
    /// The index of the signpost that says so.
    pub signpost: usize,
    pub step: Step,
    pub lanes: LaneMask,
}

/// What one lane passed.
#[derive(Default)]
pub(super) struct Passes {
    /// The steps at which iterations start.
    starts: Vec<(Step, Nest)>,
    /// How many iterations each loop had, in each iteration of those around it.
    counts: FxHashMap<(LoopId, Iteration), u32>,
    holdings: FxHashMap<(TileId, Iteration), Vec<Holding>>,
    /// The last step up to which the trace has all that the warp did. `None` if it lacks the start.
    known_until: Option<Step>,
    /// Whether that is all that the warp ever did.
    pub is_whole: bool,
}

/// The state of a scan of one lane.
struct Scan<'a> {
    tiles: &'a Tiles,
    passes: Passes,
    nest: Nest,
    /// The holds whose signposts have been passed and whose instructions have not, by the signposts' indices.
    coming: Vec<(usize, Iteration)>,
}

impl Scan<'_> {
    fn pass_signpost(&mut self, index: usize, step: Step) {
        match self.tiles.signposts[index].sign {
            Sign::Iterate { of, depth } => {
                self.nest = self.nest.iterating(of, depth.into()).unwrap_or_default();
                self.passes.starts.push((step, self.nest));
                if let Some((outer, count)) = self.nest.iteration.split() {
                    self.passes.counts.insert((of, outer), count.saturating_add(1));
                }
            }
            Sign::Hold(ref hold) => {
                self.coming.retain(|(other, _)| *other != index);
                self.coming.extend(self.nest.iteration.outer(hold.depth.into()).map(|iteration| (index, iteration)));
            }
        }
    }

    /// Notes the holds that are reached in a run that has no signpost, but perhaps at its first instruction.
    fn reach_holds(&mut self, run: Run, step: Step) {
        let (signposts, holdings) = (&self.tiles.signposts, &mut self.passes.holdings);
        self.coming.retain(|&(signpost, iteration)| {
            let Sign::Hold(hold) = &signposts[signpost].sign else { return false };
            let offsets = hold.before.iter().filter_map(|before| before.0.checked_sub(run.first.0));
            let Some(offset) = offsets.filter(|offset| *offset < run.count).min() else { return true };
            let holding = Holding { signpost, step: step + u64::from(offset), lanes: run.mask };
            holdings.entry((hold.tile, iteration)).or_default().push(holding);
            false
        });
    }

    fn pass(&mut self, mut run: Run, mut step: Step) {
        let signposts = &self.tiles.signposts;
        let first = signposts.partition_point(|signpost| signpost.instruction < run.first);
        for (index, signpost) in signposts.iter().enumerate().skip(first) {
            let before = signpost.instruction.0 - run.first.0;
            if before >= run.count {
                break;
            }
            self.reach_holds(Run { count: before, ..run }, step);
            run = Run { first: signpost.instruction, count: run.count - before, ..run };
            step += u64::from(before);
            self.pass_signpost(index, step);
        }
        self.reach_holds(run, step);
    }
}

impl Passes {
    /// Loops are counted from their starts, so nothing is known of a warp past the first instruction that the trace lacks.
    pub fn of(stream: &Stream, tiles: &Tiles, lane: usize) -> Result<Self> {
        let mut scan = Scan { tiles, passes: Self::default(), nest: Nest::default(), coming: Vec::new() };
        let mut step = Step::START;
        loop {
            let chunk = stream.chunk_at(step)?;
            if chunk.header.first_step != step {
                return Ok(scan.passes);
            }
            for run in &chunk.runs {
                if run.mask.has(lane) {
                    scan.pass(*run, step);
                }
                step += u64::from(run.count);
            }
            if let Finish::Stopped(places) = &chunk.header.finish {
                let stopped = places.iter().filter(|(_, mask)| mask.has(lane));
                stopped.for_each(|&(first, mask): &(InstructionId, _)| scan.pass(Run { first, count: 1, mask }, step));
            }
            (scan.passes.known_until, scan.passes.is_whole) = (Some(step), chunk.header.finish == Finish::Exited);
            if chunk.runs.is_empty() || chunk.header.finish != Finish::Continues {
                return Ok(scan.passes);
            }
        }
    }

    /// The bytes that it takes up.
    pub fn footprint(&self) -> usize {
        self.starts.len() * size_of::<(Step, Nest)>() + (self.counts.len() + self.holdings.len()) * 128
    }

    /// The iteration that the lane is in at a step, of as many of these loops as it has entered.
    pub fn iteration(&self, step: Step, loops: &[LoopId]) -> Iteration {
        let begun = self.starts.partition_point(|(start, _)| *start <= step);
        let Some((_, nest)) = self.starts[..begun].last().filter(|_| self.knows(step)) else {
            return Iteration::default();
        };
        let shared = loops.iter().zip(&nest.loops[..nest.iteration.depth]).take_while(|(a, b)| a == b).count();
        nest.iteration.outer(shared).unwrap_or_default()
    }

    /// The iteration of an unrolled loop that an instruction at a step belongs to. `outer` is that of the loops around it.
    pub fn iteration_of_copy(&self, step: Step, outer: Iteration, copy: LoopCopy) -> Option<Iteration> {
        let begun = self.starts.partition_point(|(start, _)| *start <= step);
        let nests = self.starts[..begun].iter().rev().map(|(_, nest)| nest).filter(|_| self.knows(step));
        let mut inside = nests.take_while(|nest| nest.iteration.depth > outer.depth);
        let latest = inside.find(|nest| nest.loops[outer.depth] == copy.of)?;
        outer.inner(latest.iteration.counts[outer.depth].checked_sub(copy.lag)?)
    }

    /// Whether the trace has all that the warp did before a step.
    pub fn knows(&self, step: Step) -> bool {
        self.known_until.is_some_and(|last| step <= last)
    }

    /// How many iterations a loop had in an iteration of the loops around it.
    pub fn count(&self, of: LoopId, outer: Iteration) -> u32 {
        self.counts.get(&(of, outer)).copied().unwrap_or(0)
    }

    /// When the lane held a tile of an iteration. One that the compiler hoisted serves for every iteration.
    pub fn holdings(&self, tile: TileId, iteration: Iteration) -> impl Iterator<Item = Holding> {
        let keys = (0..=iteration.depth).filter_map(move |depth| Some((tile, iteration.outer(depth)?)));
        keys.filter_map(|key| self.holdings.get(&key)).flatten().copied()
    }
}
