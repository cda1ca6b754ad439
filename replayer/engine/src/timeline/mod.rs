//! The timeline: the state of any warp, and of any memory, at any moment.
//!
//! It knows nothing of source lines or of a user. Cost follows the warps and addresses asked about, not the size of
//! the trace, and all that it keeps is in caches of bounded size. Any number of threads may ask at once.

mod cache;
mod canceller;
mod error;
mod frame_order;
mod host_calls;
mod lives;
mod memory;
mod moment;
mod position;
mod stream;
mod sweep;
mod walk;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use gtrace_format::Trace;
use gtrace_format::container::{Chunks, FrameId};
use gtrace_format::model::{Launch, LaunchNumber, Program, Step, WarpIndex};
use gtrace_format::stream::{Chunk, Player};

pub(crate) use cache::Cache;
pub use canceller::Canceller;
pub use error::{Error, Result};
pub use host_calls::HostWrite;
pub use lives::Life;
pub(crate) use memory::merged;
pub use memory::{Byte, Cause, Kinds, LaneAccess, LastWriter, OutsideWrite, Owner, Recall, Surprise};
pub use moment::{Direction, LaneId, Moment, WarpId};
pub use position::Position;
pub use stream::{Standing, Stream};
pub use sweep::{Sweep, Visit};
pub use walk::{Place, Walk};

/// The fewest warp instructions between two checkpoints of a chunk.
const CHECKPOINT_STEPS: u64 = 4096;
/// A chunk with fewer instructions is decoded again rather than kept.
const KEPT_CHUNK_STEPS: u32 = 1024;

/// Hears how many of a long search's warp instructions are done, and how many there are. Any thread may call it.
pub type Progress = Box<dyn Fn(u64, u64) + Send + Sync>;

/// A chunk of the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ChunkId {
    frame: FrameId,
    index: usize,
}

/// A decompressed frame.
struct LoadedFrame {
    chunks: Chunks,
    /// Those of each [`Survey`](memory::Survey).
    footprints: [memory::Footprints; 3],
}

/// A launch that has streams.
struct Recorded {
    launch: Arc<Launch>,
    program: Arc<Program>,
    frames: Vec<FrameId>,
    /// No later than its first instruction, and after those of every launch that ended before it.
    start: Moment,
    lives: OnceLock<Vec<Life>>,
    /// Whether its code can fill shared memory in ways that an incomplete trace may not show.
    fills_shared_unseen: OnceLock<bool>,
    /// Whether only recorded stores write its local memory.
    has_sealed_locals: OnceLock<bool>,
}

/// A trace, ordered in time.
pub struct Timeline {
    trace: Arc<Trace>,
    recorded: BTreeMap<LaunchNumber, Recorded>,
    /// For each frame, moments that enclose all of its own.
    spans: Vec<Range<Moment>>,
    /// The frames as a sweep forwards meets them, and one backwards.
    frame_orders: [OnceLock<frame_order::FrameOrder>; 2],
    memory: memory::Memory,
    frames: Cache<FrameId, LoadedFrame>,
    chunks: Cache<ChunkId, Chunk>,
    checkpoints: Cache<(ChunkId, u64), Player>,
    streams: Cache<WarpId, stream::StreamFrames>,
    paths: Cache<(ChunkId, usize), walk::LanePath>,
    canceller: Canceller,
    progress: OnceLock<Progress>,
    /// How many sweeps are under way. Only the outermost reports progress.
    sweeps: AtomicUsize,
}

impl Timeline {
    /// Orders a trace by its index alone.
    pub fn new(trace: impl Into<Arc<Trace>>) -> Result<Self> {
        let trace: Arc<Trace> = trace.into();
        let (mut recorded, mut spans) = (BTreeMap::new(), Vec::new());
        for (frame, summary) in trace.frame_ids().zip(&trace.frames) {
            let (launch, program) = trace.recorded(summary.launch)?;
            let moment = |stamp, index, step| Moment::new(launch, stamp, index, step);
            let first_warp = summary.warps.first().map_or(WarpIndex::FIRST, |warps| warps.start);
            let last_warp =
                summary.warps.last().map_or(WarpIndex::FIRST, |warps| WarpIndex(warps.end.0.saturating_sub(1)));
            let last = moment(summary.last_stamp, last_warp, summary.steps.end);
            spans.push(moment(summary.first_stamp, first_warp, summary.steps.start)..last.after());
            let entry = recorded.entry(launch.number).or_insert_with(|| Recorded {
                launch: launch.clone(),
                program: program.clone(),
                frames: Vec::new(),
                start: Moment::MAX,
                lives: OnceLock::new(),
                fills_shared_unseen: OnceLock::new(),
                has_sealed_locals: OnceLock::new(),
            });
            entry.frames.push(frame);
            entry.start = entry.start.min(moment(summary.first_stamp, WarpIndex::FIRST, Step::START));
        }
        let mut timeline = Self {
            memory: memory::Memory::new(&trace, &recorded),
            trace,
            recorded,
            spans,
            frame_orders: Default::default(),
            frames: Cache::new(192),
            chunks: Cache::new(48),
            checkpoints: Cache::new(96),
            streams: Cache::new(16),
            paths: Cache::new(48),
            canceller: Canceller::default(),
            progress: OnceLock::new(),
            sweeps: AtomicUsize::new(0),
        };
        timeline.mark_gaps()?;
        Ok(timeline)
    }

    /// The trace.
    pub fn trace(&self) -> &Arc<Trace> {
        &self.trace
    }

    /// The launches that have streams, by rising number, with their programs.
    pub fn launches(&self) -> impl Iterator<Item = (&Arc<Launch>, &Arc<Program>)> {
        self.recorded.values().map(|recorded| (&recorded.launch, &recorded.program))
    }

    /// Whether the trace holds no recorded thread, so that the timeline has no moment.
    pub fn is_empty(&self) -> bool {
        self.recorded.is_empty()
    }

    /// What stops the timeline's long operations.
    pub fn canceller(&self) -> &Canceller {
        &self.canceller
    }

    /// The same timeline, stopped by a canceller that the caller already has.
    pub(crate) fn cancelled_by(self, canceller: Canceller) -> Self {
        Self { canceller, ..self }
    }

    /// Takes over the canceller and the report of progress of a timeline that this one replaces.
    pub(crate) fn inherit_observers(&mut self, old: &mut Self) {
        (self.canceller, self.progress) = (old.canceller.clone(), std::mem::take(&mut old.progress));
    }

    /// Fails with [`Error::Interrupted`] if the work has been cancelled.
    pub fn poll(&self) -> Result<()> {
        if self.canceller.is_cancelled() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Sets who hears of the progress of searches. Only the first call counts.
    pub fn report_progress(&self, progress: Progress) {
        self.progress.get_or_init(|| progress);
    }

    /// The moment after the last instruction of the trace or of one launch; going backward, that of the first.
    pub fn extremity(&self, launch: Option<LaunchNumber>, towards: Direction) -> Result<Moment> {
        let (mut best, inwards) = (None, towards.reversed());
        self.sweep(
            &Sweep { warps: launch.map(|launch| (launch, WarpIndex::ALL)), ..Sweep::new(Moment::ALL, inwards) },
            |visit| Ok(if towards == Direction::Forward { visit.end() } else { visit.start() }),
            |moment| {
                best = best.into_iter().chain([moment]).min_by(|a, b| inwards.order(a, b));
                best
            },
        )?;
        best.ok_or(Error::Empty)
    }

    fn frame(&self, id: FrameId) -> Result<Arc<LoadedFrame>> {
        self.frames.get_or(id, || {
            let chunks = self.trace.chunks(id)?;
            let footprints = [(); 3].map(|()| memory::Footprints::new(chunks.headers.len()));
            let bytes = chunks.footprint() + 2 * footprints[0].bytes();
            Ok((LoadedFrame { chunks, footprints }, bytes))
        })
    }

    /// A chunk of a frame that is at hand.
    fn chunk_of(&self, frame: &LoadedFrame, id: ChunkId) -> Result<Arc<Chunk>> {
        if frame.chunks.headers[id.index].steps < KEPT_CHUNK_STEPS {
            return Ok(Arc::new(frame.chunks.chunk(id.index)?));
        }
        self.chunks.get_or(id, || {
            let chunk = frame.chunks.chunk(id.index)?;
            let bytes = chunk.footprint();
            Ok((chunk, bytes))
        })
    }

    fn chunk(&self, id: ChunkId) -> Result<Arc<Chunk>> {
        self.chunks.get(id).map_or_else(|| self.chunk_of(&*self.frame(id.frame)?, id), Ok)
    }

    /// A player at the start of a chunk.
    fn opening(&self, id: ChunkId, chunk: Arc<Chunk>) -> Result<Player> {
        let recorded = &self.recorded[&self.trace.summary(id.frame).launch];
        Ok(Player::new(recorded.program.clone(), recorded.launch.clone(), chunk)?)
    }

    /// A player at a step of a chunk. It starts from the nearest checkpoint, and leaves some just behind the step.
    fn player(&self, id: ChunkId, chunk: Arc<Chunk>, step: Step) -> Result<Player> {
        let first = chunk.header.first_step;
        let wanted = step.since(first).min(chunk.header.steps.into()) / CHECKPOINT_STEPS;
        let nearest = (1..=wanted).rev().find_map(|number| Some((number, self.checkpoints.get((id, number))?)));
        let (reached, mut player) = match nearest {
            Some((number, checkpoint)) => (number, Player::clone(&checkpoint)),
            None => (0, self.opening(id, chunk)?),
        };
        // Checkpoints thin out with distance, so going back step by step costs a logarithm of the chunk's length.
        for number in (reached + 1..=wanted).filter(|number| (wanted - number + 1).is_power_of_two()) {
            player.run_to(first + number * CHECKPOINT_STEPS, &mut ())?;
            // A checkpoint keeps its chunk alive, which several share.
            let bytes = player.state().footprint() + player.chunk().footprint() / 2;
            self.checkpoints.insert((id, number), player.clone(), bytes);
        }
        player.run_to(step, &mut ())?;
        Ok(player)
    }
}
