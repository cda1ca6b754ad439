//! Makes one warp's stream from the logs of its work-items, which did not run in lockstep.
//!
//! The lanes that are furthest behind in the code go first, together, so lanes that part at a branch meet again after
//! it. Lanes wait for each other at barriers and group operations, and take their atomics in the order of the stamps.

use std::sync::Arc;

use gtrace_format::container::Batch;
use gtrace_format::model::{InstructionId, LaneMask, Launch, Program, Stamp, WarpIndex};
use gtrace_format::stream::{Builder, Finish, MAX_WIDTH, Player, Region};

use super::order::{self, LoggedAtomic};
use super::spans::{CodeSpan, FieldData, SpanOrder, long_at};
use crate::Sink;

/// A chunk is cut once it has this many warp instructions, or a batch's worth of records.
const CHUNK_STEPS: u32 = 1 << 16;

/// What the warps of a launch share.
pub struct PackedLaunch<'a> {
    pub spans: &'a [CodeSpan],
    pub program: &'a Arc<Program>,
    pub launch: Arc<Launch>,
    pub has_atomics: bool,
    pub sink: &'a Sink,
    /// The sink's size for a batch.
    pub batch_bytes: usize,
    /// Whether its warps go in the room that a full trace keeps. The caller then writes each warp's batch.
    pub is_rescue: bool,
}

impl PackedLaunch<'_> {
    fn has_no_room(&self) -> bool {
        self.sink.is_full() && !self.is_rescue
    }

    /// Writes a batch if it is large enough.
    pub fn offer(&self, batch: &mut Batch) {
        if batch.bytes() >= self.batch_bytes && !self.is_rescue {
            self.sink.chunks(self.launch.number, batch);
        }
    }
}

/// The log of one work-item.
#[derive(Default)]
pub struct WorkItemLog {
    /// Whole records. Those before `at` have been packed.
    pub words: Vec<u32>,
    at: usize,
    /// Where the records end whose atomics have been ordered.
    ordered: usize,
    /// Where its next record that synchronises is, or the end of those looked at.
    upcoming: usize,
    /// See [`CodeSpan`].
    base: u64,
    /// How many pages it has filled.
    pub pages: u32,
    /// The record that it stopped in, and how many of that span's instructions it did.
    pub unfinished: Option<Box<(Vec<u32>, u32)>>,
}

impl WorkItemLog {
    /// Adds the atomics that have no place yet to a list.
    pub fn atomics<'a>(&'a mut self, spans: &[CodeSpan], found: &mut Vec<LoggedAtomic<'a>>) {
        let end = self.words.len();
        let mut rest = &mut self.words[std::mem::replace(&mut self.ordered, end)..];
        while let Some(span) = rest.first().map(|span| &spans[*span as usize]) {
            let record = rest.split_off_mut(..span.words).expect("records are whole");
            if let SpanOrder::Atomic(update) = span.order {
                found.push(LoggedAtomic::new(update, record));
            }
        }
        if let Some((record, 1..)) = self.unfinished.as_deref_mut()
            && let SpanOrder::Atomic(update) = spans[record[0] as usize].order
        {
            found.push(LoggedAtomic::new(update, record));
        }
    }

    /// The stamp of the next record that synchronises.
    fn upcoming_stamp(&mut self, spans: &[CodeSpan]) -> Stamp {
        self.upcoming = self.upcoming.max(self.at);
        while let Some(span) = self.words.get(self.upcoming).map(|span| &spans[*span as usize]) {
            if span.order != SpanOrder::None {
                return order::stamp_of(span, &self.words[self.upcoming..]);
            }
            self.upcoming += span.words;
        }
        Stamp::MAX
    }
}

pub struct WarpLog {
    pub index: WarpIndex,
    pub lanes: Vec<WorkItemLog>,
    /// The lanes that have work-items and have not been seen to end.
    pub running: LaneMask,
    /// How many words its work-items have logged.
    pub logged: u64,
    /// Whether some of the running lanes will log no more.
    is_cut_off: bool,
    builder: Option<Builder>,
    /// How much the work-items logged for the current chunk.
    chunk_bytes: usize,
}

impl WarpLog {
    pub fn new(index: WarpIndex, width: u8, running: LaneMask) -> Self {
        Self {
            index,
            lanes: (0..width).map(|_| WorkItemLog::default()).collect(),
            running,
            logged: 0,
            is_cut_off: false,
            builder: None,
            chunk_bytes: 0,
        }
    }

    /// Whether a part of it has been packed.
    pub fn is_begun(&self) -> bool {
        self.builder.is_some()
    }

    /// How many words wait to be packed.
    pub fn waiting(&self) -> usize {
        self.lanes.iter().map(|lane| lane.words.len() - lane.at).sum()
    }

    /// Packs the whole records. If `patient`, it stops as soon as a lane that is still running has none left.
    pub fn pack(&mut self, kernel: &PackedLaunch, patient: bool, batch: &mut Batch) -> gtrace_format::Result<()> {
        let (mut ready, mut places) = (LaneMask::NONE, [(0, 0); MAX_WIDTH]);
        let mut moved = LaneMask::first(self.lanes.len());
        loop {
            for index in moved.lanes() {
                let lane = &self.lanes[index];
                ready &= !LaneMask::of(index);
                if let Some(&id) = lane.words.get(lane.at) {
                    let span = &kernel.spans[id as usize];
                    places[index] = (lane.base.wrapping_sub(span.resumes).wrapping_add(span.place), id);
                    ready |= LaneMask::of(index);
                }
            }
            if ready.is_empty() || patient && !ready.covers(self.running) || kernel.has_no_room() {
                break;
            }
            moved = self.choose(kernel, ready, &places);
            let span = &kernel.spans[places[moved.lowest().unwrap_or(0)].1 as usize];
            // A warp that was cut off ends the timeline. Its last record orders nothing, so it may come that late.
            let is_last = |index: usize| self.lanes[index].at + span.words == self.lanes[index].words.len();
            if self.is_cut_off && moved == ready && span.order == SpanOrder::None && moved.lanes().all(is_last) {
                self.builder.iter_mut().for_each(|builder| builder.stamp(order::LAST_STAMP));
            }
            self.run(kernel, span, span.count, moved);
            self.chunk_bytes += 4 * (span.words - 1) * moved.count() as usize;
            let is_heavy = self.chunk_bytes >= kernel.batch_bytes;
            if let Some(builder) = self.builder.as_mut().filter(|builder| is_heavy || builder.steps() >= CHUNK_STEPS) {
                builder.cut(kernel.program, &kernel.launch, batch)?;
                self.chunk_bytes = 0;
                kernel.offer(batch);
            }
        }
        for lane in self.lanes.iter_mut().filter(|_| !self.running.is_empty()) {
            lane.words = lane.words.split_off(lane.at);
            (lane.ordered, lane.upcoming) =
                (lane.ordered.saturating_sub(lane.at), lane.upcoming.saturating_sub(lane.at));
            lane.at = 0;
        }
        Ok(())
    }

    /// The lanes that go next. `places` has the place and the span of each ready lane's next record.
    fn choose(&mut self, kernel: &PackedLaunch, ready: LaneMask, places: &[(u64, u32)]) -> LaneMask {
        let order = |lane: usize| kernel.spans[places[lane].1 as usize].order;
        let alike = |lane: usize| ready.filter(|other| places[other] == places[lane]);
        let behind = |mask: LaneMask| mask.lanes().min_by_key(|lane| places[*lane]);
        let first = behind(ready).expect("a lane is ready");
        if order(first) == SpanOrder::None {
            return alike(first);
        }
        let free = behind(ready.filter(|lane| order(lane) == SpanOrder::None));
        if !kernel.has_atomics
            && let Some(free) = free
        {
            return alike(free);
        }
        let earliest = ready.lanes().min_by_key(|lane| self.lanes[*lane].upcoming_stamp(kernel.spans)).unwrap_or(first);
        match (order(earliest), free) {
            (SpanOrder::Atomic(_), _) if free.is_none_or(|free| places[earliest] < places[free]) => {
                // Lanes share an atomic only if theirs came one straight after another, lowest lane first.
                let (mut mask, mut stamp) = (LaneMask::of(earliest), self.lanes[earliest].upcoming_stamp(kernel.spans));
                for index in alike(earliest).lanes().filter(|lane| *lane > earliest) {
                    let lane = &mut self.lanes[index];
                    if order::follows(&lane.words[lane.at..], stamp) {
                        (mask, stamp) = (mask | LaneMask::of(index), lane.upcoming_stamp(kernel.spans));
                    }
                }
                mask
            }
            (_, Some(free)) => alike(free),
            (_, None) => alike(earliest),
        }
    }

    /// Adds the first `count` instructions of a span to the stream, from the next record of each of these lanes.
    fn run(&mut self, kernel: &PackedLaunch, span: &CodeSpan, count: u32, mask: LaneMask) {
        let mut records: [&[u32]; MAX_WIDTH] = [&[]; MAX_WIDTH];
        for (record, lane) in records.iter_mut().zip(mask.lanes()) {
            *record = &self.lanes[lane].words[self.lanes[lane].at..];
        }
        let records = &records[..mask.count() as usize];
        let builder = self.builder.get_or_insert_with(|| Builder::new(&kernel.launch, self.index, Stamp::START));
        if span.order != SpanOrder::None {
            builder.stamp(records.iter().map(|record| order::stamp_of(span, record)).min().unwrap_or(Stamp::START));
        }
        builder.run(span.first, count, mask);
        let mut row = [0; MAX_WIDTH];
        for field in span.fields.iter().take_while(|field| field.instruction < count) {
            match field.data {
                FieldData::Value(bytes) => {
                    for (value, record) in row.iter_mut().zip(records) {
                        *value = if bytes > 4 { long_at(record, field.word) } else { record[field.word].into() };
                    }
                    builder.column(field.site).row(&row[..records.len()], bytes);
                }
                FieldData::Region(kind, space) => {
                    let region = |(lane, record): (usize, &&[u32])| {
                        let (address, size) = (long_at(record, field.word), long_at(record, field.word + 2));
                        (size > 0).then_some(Region { lane: lane as u8, kind, space, address, size, bytes: None })
                    };
                    builder
                        .column(field.site)
                        .regions(&mask.lanes().zip(records).filter_map(region).collect::<Vec<_>>());
                }
            }
        }
        for index in mask.lanes() {
            let lane = &mut self.lanes[index];
            lane.at += span.words;
            lane.base = lane.base.wrapping_sub(span.resumes).wrapping_add(span.enters);
        }
    }

    /// Packs all that is left, and ends the stream. If lanes are still running, it says where they stand and what
    /// they hold.
    pub fn finish(mut self, kernel: &PackedLaunch, batch: &mut Batch) -> gtrace_format::Result<Option<StoppedWarp>> {
        self.is_cut_off = !self.running.is_empty();
        self.pack(kernel, false, batch)?;
        if kernel.has_no_room() {
            return Ok(None);
        }
        let mut groups: Vec<((u32, u32, u64), LaneMask)> = Vec::new();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let Some((record, done)) = lane.unfinished.take().map(|unfinished| *unfinished) else { continue };
            let key = (record[0], done, lane.base);
            (lane.words, lane.at) = (record, 0);
            match groups.iter_mut().find(|(known, _)| *known == key) {
                Some((_, mask)) => *mask |= LaneMask::of(index),
                None => groups.push((key, LaneMask::of(index))),
            }
        }
        let mut places = Vec::new();
        for ((span, done, _), mask) in groups {
            let span = &kernel.spans[span as usize];
            if done > 0 {
                self.run(kernel, span, done, mask);
            }
            places.push((InstructionId(span.first.0 + done), mask));
        }
        let Some(mut builder) = self.builder else { return Ok(None) };
        if self.running.is_empty() {
            builder.finish(Finish::Exited, batch);
            return Ok(None);
        }
        let player =
            builder.end_and_evaluate(Finish::Stopped(places.clone()), kernel.program, &kernel.launch, batch)?;
        Ok(Some(StoppedWarp { warp: self.index, places, player }))
    }
}

/// A warp whose recording ended before its work-items did.
pub struct StoppedWarp {
    pub warp: WarpIndex,
    pub places: Vec<(InstructionId, LaneMask)>,
    /// Stands at the end of the warp's stream.
    pub player: Player,
}
