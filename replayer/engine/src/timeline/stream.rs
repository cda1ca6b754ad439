//! One warp's stream: finds its chunks by step, moment or lane count, and says where its lanes stand.

use std::sync::{Arc, OnceLock};

use gtrace_format::container::FrameId;
use gtrace_format::model::{InstructionId, LaneMask, Launch, Program, Stamp, Step};
use gtrace_format::stream::{Chunk, ChunkHeader, Finish, Player};

use super::{ChunkId, Direction, Error, Moment, Recorded, Result, Timeline, WarpId};

/// A chunk of a stream.
#[derive(Clone)]
pub(super) struct ChunkLink {
    pub id: ChunkId,
    pub header: ChunkHeader,
    /// Which of the stream's frames it is in, and which of the stream's chunks it is there.
    rank: (usize, usize),
}

impl ChunkLink {
    pub fn end(&self) -> Step {
        self.header.end()
    }
}

/// The frames that hold a stream, each with its chunks once it has been looked into.
pub(super) struct StreamFrames(Vec<(FrameId, OnceLock<Vec<ChunkLink>>)>);

/// What one warp executed.
#[derive(Clone)]
pub struct Stream<'t> {
    pub(super) timeline: &'t Timeline,
    recorded: &'t Recorded,
    warp: WarpId,
    links: Arc<StreamFrames>,
}

/// A warp between two instructions.
#[derive(Clone)]
pub struct Standing {
    /// Its registers and call stacks.
    pub player: Player,
    /// The next instruction of each lane that has one, in the order in which they run: the first are the active lanes.
    pub places: Vec<(InstructionId, LaneMask)>,
}

impl Standing {
    /// A lane's next instruction, unless it has exited or the trace has no more of it.
    pub fn place(&self, lane: usize) -> Option<InstructionId> {
        self.places.iter().find(|(_, mask)| mask.has(lane)).map(|(instruction, _)| *instruction)
    }

    /// The lanes that execute the warp's next instruction.
    pub fn active(&self) -> LaneMask {
        self.places.first().map_or(LaneMask::NONE, |(_, mask)| *mask)
    }

    /// The lanes that have a next instruction.
    pub fn live(&self) -> LaneMask {
        self.places.iter().map(|(_, mask)| *mask).collect()
    }
}

impl Timeline {
    /// The stream of a warp.
    pub fn stream(&self, warp: WarpId) -> Result<Stream<'_>> {
        let missing = || if self.is_empty() { Error::Empty } else { Error::NoSuchWarp(warp) };
        let recorded = self.recorded.get(&warp.launch).ok_or_else(missing)?;
        let links = self.streams.get_or(warp, || {
            let frames = recorded.frames.iter().filter(|frame| self.trace.summary(**frame).has_warp(warp.index));
            let links: Vec<_> = frames.map(|frame| (*frame, OnceLock::new())).collect();
            let bytes = links.len() * (size_of::<ChunkLink>() + 64);
            if links.is_empty() { Err(Error::NoSuchWarp(warp)) } else { Ok((StreamFrames(links), bytes)) }
        })?;
        Ok(Stream { timeline: self, recorded, warp, links })
    }
}

impl<'t> Stream<'t> {
    /// Whose it is.
    pub fn warp(&self) -> WarpId {
        self.warp
    }

    /// Its launch.
    pub fn launch(&self) -> &'t Arc<Launch> {
        &self.recorded.launch
    }

    /// Its program.
    pub fn program(&self) -> &'t Arc<Program> {
        &self.recorded.program
    }

    /// The moment of a step in a segment with this stamp.
    pub fn moment(&self, stamp: Stamp, step: Step) -> Moment {
        Moment::new(&self.recorded.launch, stamp, self.warp.index, step)
    }

    /// The stream's chunks in one of its frames: at least one.
    fn links(&self, slot: usize) -> Result<&[ChunkLink]> {
        let (frame, links) = &self.links.0[slot];
        if let Some(links) = links.get() {
            return Ok(links);
        }
        let chunks = &self.timeline.frame(*frame)?.chunks;
        let link = |(nth, index): (usize, usize)| ChunkLink {
            id: ChunkId { frame: *frame, index },
            header: chunks.headers[index].clone(),
            rank: (slot, nth),
        };
        let found: Vec<_> = chunks.of_warp(self.warp.index).enumerate().map(link).collect();
        if found.is_empty() {
            return Err(gtrace_format::Error::Malformed("a frame lacks a warp that its summary names").into());
        }
        Ok(links.get_or_init(|| found))
    }

    /// The last chunk, or the first.
    pub(super) fn outermost(&self, towards: Direction) -> Result<&ChunkLink> {
        match towards {
            Direction::Forward => self.links(self.links.0.len() - 1).map(|links| &links[links.len() - 1]),
            Direction::Backward => self.links(0).map(|links| &links[0]),
        }
    }

    pub(super) fn neighbour(&self, link: &ChunkLink, direction: Direction) -> Result<Option<&ChunkLink>> {
        let (slot, nth) = link.rank;
        Ok(match direction {
            Direction::Forward => match self.links(slot)?.get(nth + 1) {
                None if slot + 1 < self.links.0.len() => self.links(slot + 1)?.first(),
                next => next,
            },
            Direction::Backward if nth > 0 => self.links(slot)?.get(nth - 1),
            Direction::Backward if slot > 0 => self.links(slot - 1)?.last(),
            Direction::Backward => None,
        })
    }

    /// The last chunk for which `holds`, given that it holds for all chunks up to some point and for none after.
    /// The search gallops outwards from the frame `near`.
    fn last_where(&self, near: usize, holds: impl Fn(&ChunkLink) -> Result<bool>) -> Result<Option<&ChunkLink>> {
        // It holds at the start of the frames below `low`, and not at the start of those from `high` on.
        let (mut low, mut high) = (0, self.links.0.len());
        let (mut probe, mut stride) = (near.min(high - 1), 1);
        while low < high {
            let next = if holds(&self.links(probe)?[0])? {
                low = probe + 1;
                probe + stride
            } else {
                high = probe;
                probe.wrapping_sub(stride)
            };
            (probe, stride) = (if (low..high).contains(&next) { next } else { low.midpoint(high) }, stride * 2);
        }
        let Some(slot) = low.checked_sub(1) else { return Ok(None) };
        let mut links = self.links(slot)?;
        while links.len() > 1 {
            let (before, after) = links.split_at(links.len() / 2);
            links = if holds(&after[0])? { after } else { before };
        }
        Ok(links.first())
    }

    /// The last chunk from whose opening state `holds`, by the contract of `last_where`, looking near `from` first.
    pub(super) fn last_opening(
        &self,
        from: &ChunkLink,
        holds: impl Fn(&ChunkLink, &Player) -> bool,
    ) -> Result<Option<&ChunkLink>> {
        self.last_where(from.rank.0, |link| {
            Ok(holds(link, &self.timeline.opening(link.id, self.timeline.chunk(link.id)?)?))
        })
    }

    /// The chunk that holds a step, or the nearest.
    pub(super) fn link_at(&self, step: Step) -> Result<&ChunkLink> {
        let near = self.links.0.partition_point(|(frame, _)| self.timeline.trace.summary(*frame).steps.end <= step);
        match self.last_where(near, |link| Ok(link.header.first_step <= step))? {
            Some(link) => Ok(link),
            None => self.outermost(Direction::Backward),
        }
    }

    /// The moment of its first recorded instruction.
    pub fn start(&self) -> Result<Moment> {
        self.outermost(Direction::Backward).map(|link| self.moment(link.header.first_stamp, link.header.first_step))
    }

    /// The moment after its last.
    pub fn end(&self) -> Result<Moment> {
        self.outermost(Direction::Forward).map(|link| self.moment(link.header.last_stamp, link.end()))
    }

    /// How many instructions the trace lacks just before the last chunk, which then says only where the warp stopped.
    pub fn gap(&self) -> Result<Option<u64>> {
        let last = self.outermost(Direction::Forward)?;
        let before = if last.header.steps == 0 { self.neighbour(last, Direction::Backward)? } else { None };
        Ok(before.map(|before| last.header.first_step.since(before.end())).filter(|lacking| *lacking > 0))
    }

    /// How it ends.
    pub fn finish(&self) -> Result<&Finish> {
        self.outermost(Direction::Forward).map(|link| &link.header.finish)
    }

    /// How many instructions the warp has executed at a moment.
    pub fn step_at(&self, moment: Moment) -> Result<Step> {
        if moment.warp == self.warp {
            return Ok(moment.step);
        }
        let begun = |stamp| self.moment(stamp, Step::START) < moment;
        let near = self.links.0.partition_point(|(frame, _)| self.timeline.spans[frame.index()].end <= moment);
        Ok(match self.last_where(near, |link| Ok(begun(link.header.first_stamp)))? {
            None => self.start()?.step,
            Some(link) if begun(link.header.last_stamp) => link.end(),
            Some(link) => {
                let segments = &self.timeline.chunk(link.id)?.segments;
                let next = segments.get(segments.partition_point(|segment| begun(segment.stamp)));
                next.map_or(link.end(), |segment| link.header.first_step + u64::from(segment.step))
            }
        })
    }

    /// The moment of the instruction at this step, or the stream's end if there is none.
    pub fn moment_at(&self, step: Step) -> Result<Moment> {
        let link = self.link_at(step)?;
        let step = step.clamp(link.header.first_step, link.end());
        let segments = &self.timeline.chunk(link.id)?.segments;
        let begun = segments.partition_point(|segment| link.header.first_step + u64::from(segment.step) <= step);
        Ok(self.moment(segments[begun.saturating_sub(1)].stamp, step))
    }

    /// The chunk that holds the instruction at this step, or the nearest.
    pub fn chunk_at(&self, step: Step) -> Result<Arc<Chunk>> {
        self.timeline.chunk(self.link_at(step)?.id)
    }

    /// A player that stands before the instruction at this step, or at the nearer end of the stream.
    pub fn player(&self, step: Step) -> Result<Player> {
        let id = self.link_at(step)?.id;
        self.timeline.player(id, self.timeline.chunk(id)?, step)
    }

    /// The warp before the instruction at this step.
    pub fn standing(&self, step: Step) -> Result<Standing> {
        let player = self.player(step)?;
        let (mut link, cursor) = (self.link_at(step)?, player.cursor());
        let mut placing = Placing::new(self.launch().lanes_of(self.warp.index) & !player.state().exited());
        placing.scan(player.chunk(), cursor.run, cursor.offset);
        while !placing.unplaced.is_empty()
            && let Some(next) = self.neighbour(link, Direction::Forward)?
        {
            self.timeline.poll()?;
            if next.header.first_step != link.end() {
                // Past a gap, only the lanes that did nothing in it stand where they stood.
                let later = self.player(next.header.first_step)?;
                let moved = placing.unplaced.filter(|lane| later.state().count(lane) != player.state().count(lane));
                placing.unplaced &= !moved;
            }
            placing.scan(&*self.timeline.chunk(next.id)?, 0, 0);
            link = next;
        }
        Ok(Standing { player, places: placing.places })
    }

    /// [`Standing::places`], which one chunk's control flow most often tells without any evaluation.
    pub fn places(&self, step: Step) -> Result<Vec<(InstructionId, LaneMask)>> {
        let link = self.link_at(step)?;
        let (chunk, mut placing) =
            (self.timeline.chunk(link.id)?, Placing::new(self.launch().lanes_of(self.warp.index)));
        let (run, offset) = chunk.run_at(step);
        placing.scan(&chunk, run, offset);
        if placing.unplaced.is_empty() || link.header.finish != Finish::Continues {
            return Ok(placing.places);
        }
        Ok(self.standing(step)?.places)
    }
}

/// Finds each lane's next instruction.
struct Placing {
    unplaced: LaneMask,
    places: Vec<(InstructionId, LaneMask)>,
}

impl Placing {
    fn new(lanes: LaneMask) -> Self {
        Self { unplaced: lanes, places: Vec::new() }
    }

    /// Looks through a chunk from an offset in one of its runs on.
    fn scan(&mut self, chunk: &Chunk, run: usize, mut offset: u32) {
        let stopped = if let Finish::Stopped(stopped) = &chunk.header.finish { &stopped[..] } else { &[] };
        let ahead =
            chunk.runs[run..].iter().map(|run| (InstructionId(run.first.0 + std::mem::take(&mut offset)), run.mask));
        for (instruction, mask) in ahead.chain(stopped.iter().copied()) {
            if self.unplaced.is_empty() {
                break;
            } else if mask.overlaps(self.unplaced) {
                self.places.push((instruction, mask & self.unplaced));
                self.unplaced &= !mask;
            }
        }
    }
}
