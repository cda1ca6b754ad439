//! Searches a window of time. Every search of the timeline is built on this one.
//!
//! A sweep visits the window's chunks on all cores, nearest first. It stops once no further chunk can hold a nearer result.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use gtrace_format::container::FrameId;
use gtrace_format::model::{Launch, LaunchNumber, Program, Step, WarpIndex};
use gtrace_format::stream::{Chunk, ChunkHeader, Player, Selection};

use super::frame_order::FrameOrder;
use super::memory::overlap;
use super::{ChunkId, Direction, Error, LoadedFrame, Moment, Result, Timeline};

/// The most frames that are held at once, which bounds memory on a machine with many cores.
const MAX_FRAMES_AT_ONCE: usize = 16;

/// Short chunks are visited in batches of up to so many, and so many instructions, to share the search's own costs.
const BATCH_CHUNKS: usize = 128;
const BATCH_STEPS: u32 = 4096;

/// Which chunks a search visits, and in what order.
#[derive(Clone)]
pub struct Sweep<'a> {
    /// Chunks that lie outside this are left out.
    pub window: Range<Moment>,
    /// Going forward, the earliest chunks come first.
    pub direction: Direction,
    /// If present, only these warps of this launch are visited.
    pub warps: Option<(LaunchNumber, Range<WarpIndex>)>,
    /// Says from its summary whether a frame is worth decompressing.
    pub wants: &'a (dyn Fn(FrameId) -> bool + Sync),
}

impl Sweep<'_> {
    /// A search of every chunk in a window.
    pub fn new(window: Range<Moment>, direction: Direction) -> Self {
        Self { window, direction, warps: None, wants: &|_| true }
    }

    /// The first moment of a span that the search meets.
    fn near(&self, span: &Range<Moment>) -> Moment {
        if self.direction == Direction::Forward { span.start } else { span.end }
    }

    /// Sorts things by their spans, nearest first.
    fn sort<T>(&self, items: &mut [T], span: impl Fn(&T) -> Range<Moment>) {
        items.sort_by(|a, b| self.direction.order(&self.near(&span(a)), &self.near(&span(b))));
    }
}

/// A chunk that a search has come to.
pub struct Visit<'a> {
    timeline: &'a Timeline,
    pub(super) frame: &'a LoadedFrame,
    pub(super) id: ChunkId,
    /// A player that an earlier chunk of the frame is done with.
    spare: &'a Cell<Option<Box<Player>>>,
    /// The part of the search's window that can still matter.
    pub window: Range<Moment>,
}

/// The moments from a chunk's first instruction to its end, which is included.
fn span(launch: &Launch, header: &ChunkHeader) -> Range<Moment> {
    let start = Moment::new(launch, header.first_stamp, header.warp, header.first_step);
    start..Moment::new(launch, header.last_stamp, header.warp, header.end()).after()
}

impl Visit<'_> {
    /// The chunk's launch.
    pub fn launch(&self) -> &Arc<Launch> {
        &self.frame.chunks.launch
    }

    /// Its program.
    pub fn program(&self) -> &Arc<Program> {
        &self.frame.chunks.program
    }

    /// Its header.
    pub fn header(&self) -> &ChunkHeader {
        &self.frame.chunks.headers[self.id.index]
    }

    /// The moment of its first instruction.
    pub fn start(&self) -> Moment {
        span(self.launch(), self.header()).start
    }

    /// The moment after its last.
    pub fn end(&self) -> Moment {
        let header = self.header();
        Moment::new(self.launch(), header.last_stamp, header.warp, header.end())
    }

    /// Decodes its control flow.
    pub fn chunk(&self) -> Result<Arc<Chunk>> {
        self.timeline.chunk_of(self.frame, self.id)
    }

    /// A player at a step of the decoded chunk.
    pub fn player(&self, chunk: Arc<Chunk>, step: Step) -> Result<Player> {
        self.timeline.player(self.id, chunk, step)
    }

    /// A player at the start of the decoded chunk that runs only a part of the program.
    pub fn restricted(&self, chunk: Arc<Chunk>, selection: &Arc<Selection>) -> Result<Box<Player>> {
        let mut player = match self.spare.take() {
            Some(mut spare) => spare.reopen(chunk).map(|()| spare)?,
            None => Box::new(self.timeline.opening(self.id, chunk)?),
        };
        player.restrict(selection);
        Ok(player)
    }

    /// Lets the next chunk use a player's memory.
    pub fn recycle(&self, player: Box<Player>) {
        self.spare.set(Some(player));
    }
}

/// What the threads of a search share.
struct SweepState<A> {
    window: Range<Moment>,
    absorb: A,
    /// The nearest failure, and the span of what failed.
    failure: Option<(Range<Moment>, Error)>,
}

/// Works through items in order until `work` says that the rest do not matter. Other cores join in after the first.
fn in_order<T: Sync>(items: &[T], threads: usize, work: impl Fn(&T) -> bool + Sync) {
    if !items.first().is_some_and(&work) {
        return;
    }
    let next = AtomicUsize::new(1);
    let drain = || while items.get(next.fetch_add(1, Ordering::Relaxed)).is_some_and(&work) {};
    match (items.len() - 1).min(threads).min(rayon::current_num_threads()) {
        0 | 1 => drain(),
        threads => rayon::in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| drain()));
            drain();
        }),
    }
}

fn batches<'a>(indices: &'a [usize], headers: &[ChunkHeader]) -> Vec<&'a [usize]> {
    let (mut chunks, mut steps) = (0, 0);
    let ends_batch = |index: &usize| {
        (chunks, steps) = (chunks + 1, steps + headers[*index].steps);
        let full = chunks == BATCH_CHUNKS || steps >= BATCH_STEPS;
        (chunks, steps) = if full { (0, 0) } else { (chunks, steps) };
        full
    };
    indices.split_inclusive(ends_batch).collect()
}

impl Timeline {
    /// Gives `scan` the chunks of a sweep, and `absorb` what it finds, one result at a time and in no fixed order.
    ///
    /// `absorb` may name a moment past which nothing matters. Chunks past it may be visited all the same, so what
    /// it keeps must not depend on them. Damage past that moment is no error.
    pub fn sweep<T>(
        &self,
        sweep: &Sweep,
        scan: impl Fn(&Visit) -> Result<T> + Sync,
        absorb: impl FnMut(T) -> Option<Moment> + Send,
    ) -> Result<()> {
        let (frames, total) = self.frames_of(sweep);
        let is_in_window = |frame: &FrameId| overlap(&self.spans[frame.index()], &sweep.window);
        let size = |frame: &FrameId| self.trace.summary(*frame).warp_instructions;
        let unwanted = frames.iter().take_while(|frame| !(is_in_window(frame) && (sweep.wants)(**frame))).count();
        let (passed, frames) = frames.split_at(unwanted);
        let done = AtomicU64::new(passed.iter().map(size).fold(0, u64::saturating_add));
        let progress = self.progress.get().filter(|_| self.sweeps.load(Ordering::Relaxed) == 0);
        self.sweeps.fetch_add(1, Ordering::Relaxed);

        let shared = Mutex::new(SweepState { window: sweep.window.clone(), absorb, failure: None });
        let lock = || shared.lock().expect("no holder panics");
        // What is left of the window, unless the search has got past it.
        let ahead = |span: &Range<Moment>| {
            let shared = lock();
            let failed = shared.failure.as_ref();
            let blocked =
                failed.is_some_and(|(at, _)| sweep.direction.order(&sweep.near(at), &sweep.near(span)).is_le());
            (overlap(span, &shared.window) && !blocked && self.poll().is_ok()).then(|| shared.window.clone())
        };
        let fail = |span: Range<Moment>, error| {
            let failure = &mut lock().failure;
            if failure.as_ref().is_none_or(|(at, _)| sweep.direction.order(&sweep.near(&span), &sweep.near(at)).is_lt())
            {
                *failure = Some((span, error));
            }
        };
        let visit_frame = |id: FrameId, frame: &LoadedFrame| {
            let span_of = |index: &usize| span(&frame.chunks.launch, &frame.chunks.headers[*index]);
            let before = |warp| frame.chunks.headers.partition_point(|header| header.warp < warp);
            let all = 0..frame.chunks.headers.len();
            let indices = sweep.warps.as_ref().map_or(all, |(_, warps)| before(warps.start)..before(warps.end));
            let mut indices: Vec<_> = indices.filter(|index| overlap(&span_of(index), &sweep.window)).collect();
            sweep.sort(&mut indices, span_of);
            in_order(&batches(&indices, &frame.chunks.headers), usize::MAX, |batch| {
                let Some(window) = ahead(&span_of(&batch[0])) else { return false };
                let (spare, mut found) = (Cell::new(None), Vec::with_capacity(batch.len()));
                for index in batch.iter().filter(|index| overlap(&span_of(index), &window)) {
                    let id = ChunkId { frame: id, index: *index };
                    match scan(&Visit { timeline: self, frame, id, spare: &spare, window: window.clone() }) {
                        Ok(more) => found.push(more),
                        Err(error) => fail(span_of(index), error),
                    }
                }
                let SweepState { window, absorb, .. } = &mut *lock();
                for last in found.into_iter().filter_map(absorb) {
                    match sweep.direction {
                        Direction::Forward => window.end = window.end.min(last.after()),
                        Direction::Backward => window.start = window.start.max(last),
                    }
                }
                true
            });
        };
        in_order(frames, MAX_FRAMES_AT_ONCE, |id| {
            if is_in_window(id) && ahead(&self.spans[id.index()]).is_none() {
                return false;
            }
            if !is_in_window(id) || !(sweep.wants)(*id) {
                done.fetch_add(size(id), Ordering::Relaxed);
                return true;
            }
            match self.frame(*id) {
                Ok(frame) => visit_frame(*id, &frame),
                Err(error) => fail(self.spans[id.index()].clone(), error),
            }
            if let Some(progress) = progress {
                progress(done.fetch_add(size(id), Ordering::Relaxed).saturating_add(size(id)), total);
            }
            true
        });

        self.sweeps.fetch_sub(1, Ordering::Relaxed);
        self.poll()?;
        let SweepState { window, failure, .. } = shared.into_inner().expect("no holder panics");
        failure.filter(|(span, _)| overlap(span, &window)).map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Frames among which are all that a sweep may visit, nearest first, and how many warp instructions they have.
    fn frames_of(&self, sweep: &Sweep) -> (Cow<'_, [FrameId]>, u64) {
        let Some((launch, warps)) = &sweep.warps else {
            let order = self.frame_orders[usize::from(sweep.direction == Direction::Backward)]
                .get_or_init(|| FrameOrder::new(&self.trace, &self.spans, sweep.direction));
            let (frames, instructions) = order.around(&self.spans, &sweep.window);
            return (frames.into(), instructions);
        };
        let has_warps = |frame: &FrameId| {
            let held = &self.trace.summary(*frame).warps;
            held.get(held.partition_point(|held| held.end <= warps.start)).is_some_and(|held| held.start < warps.end)
        };
        let of_launch = self.recorded.get(launch).into_iter().flat_map(|recorded| &recorded.frames);
        let in_window = of_launch.copied().filter(|frame| overlap(&self.spans[frame.index()], &sweep.window));
        let mut frames: Vec<_> = in_window.filter(has_warps).collect();
        sweep.sort(&mut frames, |frame| self.spans[frame.index()].clone());
        let sizes = frames.iter().map(|frame| self.trace.summary(*frame).warp_instructions);
        let instructions = sizes.fold(0, u64::saturating_add);
        (frames.into(), instructions)
    }

    /// The first `limit` things that `scan` finds in a sweep, nearest first, in the order of their moments and then
    /// of `scan`'s own list. It must keep to the visit's window, and list things as the sweep meets them.
    pub fn nearest<T: Send>(
        &self,
        sweep: &Sweep,
        limit: usize,
        moment: impl Fn(&T) -> Moment + Sync,
        scan: impl Fn(&Visit) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        let trim = |found: &mut Vec<T>| {
            found.sort_by(|a, b| sweep.direction.order(&moment(a), &moment(b)));
            // What shares the last one's moment stays with it.
            let last = moment(found.get(limit.max(1) - 1)?);
            found.truncate(found.partition_point(|item| sweep.direction.order(&moment(item), &last).is_le()));
            Some(last)
        };
        let mut next_trim = limit;
        self.sweep(sweep, scan, |more| {
            found.extend(more);
            if found.len() < next_trim {
                return None;
            }
            let last = trim(&mut found);
            next_trim = found.len() + 1 + limit / 4;
            last
        })?;
        trim(&mut found);
        Ok(found)
    }
}
