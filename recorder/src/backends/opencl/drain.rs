//! Gathers the records of a running twin into warps, and has each packed and written as soon as it has ended.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gtrace_format::container::Batch;
use gtrace_format::model::{Dim3, LaneMask, Launch, WarpIndex};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::log::{Log, PageNews};
use super::order::Orderer;
use super::pack::{PackedLaunch, StoppedWarp, WarpLog};
use super::programs::SpirvTwin;
use super::selection::{GroupSelection, PAGE_COST};
use super::spans::{CodeSpan, SpanOrder};
use crate::Sink;

/// Warps that have ended are sent to be packed once they have this many words. Atomics are ordered that many at a
/// time too, so their kernels wait for more.
const ROUND_WORDS: usize = 1 << 19;
const ATOMIC_ROUND_WORDS: usize = 1 << 23;
/// With this many words in warps that are still running, their lanes stop waiting for each other.
const CROWDED_WORDS: usize = 1 << 24;
/// How long to wait when the log has little that is new.
const PAUSE: Duration = Duration::from_micros(500);
/// How long a warp that has ended may wait to be written.
const LONGEST_ROUND: Duration = Duration::from_secs(1);

/// What came of draining a launch.
#[derive(Default)]
pub struct Drained {
    /// The launch as the trace has it; `None` if no work-item logged.
    pub launch: Option<Arc<Launch>>,
    /// How many work-items were seen to end.
    pub ended: u64,
    pub stopped: Vec<StoppedWarp>,
    /// Whether the kernel wrote over its own log.
    pub damaged: bool,
    /// What its log has cost the budget, and whether that was so much that the launch was cut short.
    pub cost: u64,
    pub is_over_budget: bool,
    pub failure: Option<gtrace_format::Error>,
}

/// The warps of one launch that are not yet packed.
struct Gathered<'a> {
    spans: &'a [CodeSpan],
    shape: &'a Launch,
    global: [u64; 3],
    running: FxHashMap<WarpIndex, WarpLog>,
    ended: Vec<WarpLog>,
    /// The words that wait in each of those.
    running_words: usize,
    ended_words: usize,
    /// The most words that one warp has logged.
    longest_warp: u64,
    /// Some work-item's first record.
    first: Option<Vec<u32>>,
    orderer: Orderer,
    result: Drained,
}

impl Gathered<'_> {
    /// The lanes of a warp that have work-items. A work-group at the edge of the range may be smaller than the others.
    fn present(&self, warp: WarpIndex, group: Dim3) -> LaneMask {
        let size = |axis: usize| u64::from(self.shape.block[axis]);
        let room = [0, 1, 2].map(|axis| self.global[axis] - u64::from(group[axis]) * size(axis));
        let all = self.shape.lanes_of(warp);
        if (0..3).all(|axis| room[axis] >= size(axis)) {
            return all;
        }
        let is_inside = |lane: &usize| {
            self.shape.thread_index(warp, *lane).iter().zip(room).all(|(at, room)| u64::from(*at) < room)
        };
        all.lanes().filter(is_inside).collect()
    }

    /// Whether words are whole records. A kernel on a CPU device can write anywhere, the log included.
    fn are_records(&self, mut words: &[u32]) -> bool {
        while let Some(rest) = words.first().and_then(|span| words.get(self.spans.get(*span as usize)?.words..)) {
            words = rest;
        }
        words.is_empty()
    }

    fn take(&mut self, entry: PageNews) -> bool {
        let fits = |(record, done): (&[u32], u32)| {
            self.spans
                .get(record[0] as usize)
                .is_some_and(|span| done == 0 || span.words <= record.len() && done < span.count)
        };
        let is_sound = self.are_records(entry.records) && entry.unfinished.is_none_or(fits);
        let Some((index, lane)) =
            self.shape.locate(entry.group, entry.item).filter(|_| is_sound && !self.result.damaged)
        else {
            self.result.damaged = true;
            return true;
        };
        if !self.running.contains_key(&index) {
            self.running.insert(index, WarpLog::new(index, self.shape.width, self.present(index, entry.group)));
        }
        let warp = self.running.get_mut(&index).expect("it was just added");
        let log = &mut warp.lanes[lane];
        if entry.sequence != log.pages {
            return false;
        }
        if self.first.is_none() && !entry.records.is_empty() {
            self.first = Some(entry.records.to_vec());
        }
        log.words.extend_from_slice(entry.records);
        log.pages += u32::from(entry.closed);
        log.unfinished = entry.unfinished.map(|(record, done)| Box::new((record.to_vec(), done)));
        warp.logged += entry.records.len() as u64;
        self.longest_warp = self.longest_warp.max(warp.logged);
        self.running_words += entry.records.len();
        self.result.cost += entry.records.len() as u64 + if entry.closed { PAGE_COST } else { 0 };
        if entry.last {
            self.result.ended += 1;
            warp.running &= !LaneMask::of(lane);
            if warp.running.is_empty() {
                let words = warp.waiting();
                (self.running_words, self.ended_words) = (self.running_words - words, self.ended_words + words);
                self.ended.extend(self.running.remove(&index));
            }
        }
        true
    }

    fn order_atomics(&mut self) {
        let mut atomics = Vec::new();
        let logs = self.running.values_mut().chain(&mut self.ended).flat_map(|warp| &mut warp.lanes);
        logs.for_each(|log| log.atomics(self.spans, &mut atomics));
        self.orderer.order(atomics);
    }

    /// Forgets the work-groups that have ended, for which the trace has no room.
    fn drop_ended_groups(&mut self) {
        let mut ended_items = FxHashMap::<u64, u64>::default();
        for warp in &self.ended {
            let group = self.shape.block_of(warp.index);
            let items = self.present(warp.index, self.shape.block_index(group)).count();
            *ended_items.entry(group).or_default() += u64::from(items);
        }
        let (shape, global) = (self.shape, self.global);
        ended_items.retain(|group, ended| {
            let place = shape.block_index(*group);
            let length = |axis: usize| {
                let size = u64::from(shape.block[axis]);
                (global[axis] - u64::from(place[axis]) * size).min(size)
            };
            *ended < (0..3).map(length).product()
        });
        self.ended.retain(|warp| ended_items.contains_key(&shape.block_of(warp.index)));
        self.ended_words = 0;
    }

    /// Writes the work-groups that have unfinished work-items, in the room that a full trace keeps. Their unfinished
    /// warps come first.
    fn rescue(&mut self, kernel: &PackedLaunch) {
        let groups: FxHashSet<u64> = self.running.keys().map(|warp| self.shape.block_of(*warp)).collect();
        let ended =
            self.ended.drain(..).filter(|warp| groups.contains(&self.shape.block_of(warp.index)) && !warp.is_begun());
        let mut warps: Vec<WarpLog> = self.running.drain().map(|(_, warp)| warp).chain(ended).collect();
        warps.sort_unstable_by_key(|warp| (warp.running.is_empty(), warp.index));
        for warp in warps {
            let mut batch = Batch::default();
            match warp.finish(kernel, &mut batch) {
                Ok(stopped) if kernel.sink.last_chunks(kernel.launch.number, &mut batch) => {
                    self.result.stopped.extend(stopped);
                }
                Ok(_) => {}
                Err(error) => self.result.failure = Some(error),
            }
        }
    }

    /// Packs what the running warps have, to make room.
    fn relieve(&mut self, kernel: &PackedLaunch) {
        for patient in [true, false] {
            let pack = |(_, warp): (_, &mut WarpLog)| {
                let mut batch = Batch::default();
                let packed = warp.pack(kernel, patient, &mut batch);
                kernel.sink.chunks(kernel.launch.number, &mut batch);
                packed
            };
            if self.running_words > CROWDED_WORDS / 2 {
                self.result.failure =
                    self.running.par_iter_mut().try_for_each(pack).err().or(self.result.failure.take());
                self.running_words = self.running.values().map(WarpLog::waiting).sum();
            }
        }
    }
}

/// Packs and writes the warps that come, until no more can.
fn pack_all(kernel: &PackedLaunch, rounds: &Mutex<Receiver<Vec<WarpLog>>>) -> gtrace_format::Result<Vec<StoppedWarp>> {
    let (mut batch, mut stopped, mut failure) = (Batch::default(), Vec::new(), None);
    let next = || rounds.lock().expect("no holder panics").recv();
    while let Ok(warps) = next() {
        for warp in warps.into_iter().take_while(|_| !kernel.sink.is_full()) {
            match warp.finish(kernel, &mut batch) {
                Ok(finished) => stopped.extend(finished),
                Err(error) => failure = Some(error),
            }
            kernel.offer(&mut batch);
        }
    }
    kernel.sink.chunks(kernel.launch.number, &mut batch);
    failure.map_or(Ok(stopped), Err)
}

/// Drains a launch of a given shape and global size until `is_over`, which may wait as long as it is told.
/// `announce` gets some work-item's first record, and gives the launch that it has written to the trace.
pub fn drain(
    (twin, shape, global): (&SpirvTwin, &Launch, [u64; 3]),
    selection: &GroupSelection,
    log: &mut Log,
    sink: &Sink,
    mut is_over: impl FnMut(Duration) -> bool,
    announce: impl FnOnce(&[u32]) -> Launch,
) -> Drained {
    let spans = &twin.rewritten.spans[..];
    let mut gathered = Gathered {
        spans,
        shape,
        global,
        running: FxHashMap::default(),
        ended: Vec::new(),
        running_words: 0,
        ended_words: 0,
        longest_warp: 0,
        first: None,
        orderer: Orderer::default(),
        result: Drained::default(),
    };
    let (mut pause, is_followed) = (Duration::ZERO, matches!(selection, GroupSelection::Followed));
    // Looks once at the log, and says whether that was the last time.
    let mut look = |gathered: &mut Gathered| {
        let over = is_over(pause);
        let taken = log.harvest(over, |entry| gathered.take(entry));
        log.set(super::layout::ENDED, gathered.result.ended as u32);
        pause = if taken < 1024 { PAUSE } else { Duration::ZERO };
        if let GroupSelection::Sampled { share, cut, warp_cut } = *selection
            && !over
        {
            if gathered.result.cost >= share {
                log.close_admission();
            }
            gathered.result.is_over_budget =
                gathered.result.cost >= cut.max(share) || gathered.longest_warp >= warp_cut;
        }
        let is_followed = is_followed && gathered.running_words <= CROWDED_WORDS;
        if sink.is_full() && !is_followed || gathered.result.damaged || gathered.result.is_over_budget {
            log.stop()
        } else {
            log.refill()
        }
        over
    };
    let mut over = false;
    while !over && gathered.first.is_none() {
        over = look(&mut gathered);
    }
    let Some(first) = gathered.first.clone() else { return gathered.result };
    let has_atomics = spans.iter().any(|span| matches!(span.order, SpanOrder::Atomic(_)));
    let kernel = PackedLaunch {
        spans,
        program: &twin.program,
        launch: Arc::new(announce(&first)),
        has_atomics,
        sink,
        batch_bytes: sink.batch_bytes(),
        is_rescue: false,
    };
    // Nothing hands out pages while a round waits to be sent, and work-items that have none spin.
    let queued = if has_atomics { ATOMIC_ROUND_WORDS / ROUND_WORDS + 2 } else { 2 };
    let (rounds, waiting): (SyncSender<Vec<WarpLog>>, _) = sync_channel(queued);
    let waiting = Mutex::new(waiting);
    std::thread::scope(|scope| {
        let (mut packers, mut round_began) = (Vec::new(), Instant::now());
        loop {
            let is_crowded = gathered.running_words > CROWDED_WORDS && !sink.is_full();
            // A second look finds all that other work-items did before what the first one saw.
            over = over || is_crowded && look(&mut gathered);
            let is_round = gathered.ended_words > if has_atomics { ATOMIC_ROUND_WORDS } else { ROUND_WORDS }
                || !has_atomics && round_began.elapsed() > LONGEST_ROUND;
            let is_due = over || is_crowded || is_round;
            if is_due && has_atomics {
                gathered.order_atomics();
            }
            if is_due && is_followed && sink.is_full() {
                gathered.drop_ended_groups();
                round_began = Instant::now();
            } else if is_due {
                if over && !is_followed {
                    gathered.ended.extend(gathered.running.drain().map(|(_, warp)| warp));
                } else if is_crowded {
                    gathered.relieve(&kernel);
                }
                gathered.ended.sort_unstable_by_key(|warp| std::cmp::Reverse(warp.index));
                let per_round = gathered.ended.len().div_ceil(gathered.ended_words / ROUND_WORDS + 1);
                while !gathered.ended.is_empty() {
                    if packers.len() < rayon::current_num_threads() {
                        packers.push(scope.spawn(|| pack_all(&kernel, &waiting)));
                    }
                    let rest = gathered.ended.len().saturating_sub(per_round);
                    rounds.send(gathered.ended.drain(rest..).rev().collect()).expect("the receiver outlives this");
                }
                (gathered.ended_words, round_began) = (0, Instant::now());
            }
            if over {
                break;
            }
            over = look(&mut gathered);
        }
        drop(rounds);
        for packer in packers {
            match packer.join().expect("no packer panics") {
                Ok(stopped) => gathered.result.stopped.extend(stopped),
                Err(error) => gathered.result.failure = Some(error),
            }
        }
    });
    if is_followed {
        // A warp that has stopped logging, or that has been packed in part, is no use to a full trace.
        let is_full = sink.is_full();
        gathered.running.retain(|_, warp| !is_full || !warp.is_begun() && log.get(super::layout::STOPPED) == 0);
        gathered.rescue(&PackedLaunch { launch: kernel.launch.clone(), is_rescue: true, ..kernel });
    }
    Drained { launch: Some(kernel.launch), ..gathered.result }
}
