//! `--last N`: the end of a long run, held in memory until the trace is written.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Write;
use std::sync::Arc;

use gtrace_format::Writer;
use gtrace_format::container::{Packed, Record};
use gtrace_format::model::{Digest, Event, Launch, LaunchEnd, LaunchNumber, Operands, Snapshot, Stamp};

use crate::launch::Gap;

/// The most unrecorded launches that stay listed.
const LISTED: usize = 1024;

/// A launch, with what the host did before it.
#[derive(Clone, Default)]
struct Held {
    gap: Option<Gap>,
    events: Vec<Event>,
    launch: Option<Box<Launch>>,
    snapshots: Vec<Arc<Snapshot>>,
    /// Its tensors and their digests.
    watched: Vec<Record>,
    /// How much of `--snapshot` it has taken.
    allowance: u64,
    frames: VecDeque<Arc<Packed>>,
    /// Whether its oldest frames are gone.
    beheaded: bool,
    end: Option<LaunchEnd>,
}

/// The last launches of a process. A clone shares their frames, snapshots and programs.
#[derive(Clone, Default)]
pub struct Recent {
    keep: usize,
    /// The most bytes of frames to hold.
    room: u64,
    bytes: u64,
    version: u64,
    /// Programs, sources and the like, which no one launch owns.
    lasting: Vec<Arc<Record>>,
    held: BTreeMap<LaunchNumber, Held>,
    /// The launches that have had frames. One that is only queued pushes out nothing: it may never run.
    started: BTreeSet<LaunchNumber>,
    unrecorded: BTreeSet<LaunchNumber>,
    /// How much of `--snapshot` all of them have taken.
    pub allowance: u64,
}

impl Recent {
    pub fn new(keep: u32, room: u64) -> Self {
        Self { keep: keep as usize, room, ..Self::default() }
    }

    /// A number that rises whenever something is added.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The size of its frames.
    pub fn frame_bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether any instructions have been recorded.
    pub fn has_frames(&self) -> bool {
        self.bytes > 0
    }

    /// Notes that a launch has taken some of `--snapshot`, which comes back when it is dropped.
    pub fn charge(&mut self, launch: LaunchNumber, bytes: u64) {
        self.held.entry(launch).or_default().allowance += bytes;
        self.allowance += bytes;
    }

    /// How much of `--snapshot` a launch has taken.
    pub fn charged(&self, launch: LaunchNumber) -> u64 {
        self.held.get(&launch).map_or(0, |held| held.allowance)
    }

    pub fn record(&mut self, record: Record) {
        self.version += 1;
        match record {
            // It is part of a launch that has been dropped.
            Record::Event(Event { launch, stamp, .. })
                if stamp > Stamp::START && self.held.range(launch..).next().is_some_and(|(next, _)| *next > launch) => {
            }
            Record::Event(event) => self.held.entry(event.launch).or_default().events.push(event),
            Record::Snapshot(snapshot) => self.held.entry(snapshot.launch).or_default().snapshots.push(snapshot.into()),
            Record::Launch(launch) => {
                self.unrecorded.extend(launch.program.is_none().then_some(launch.number));
                let held = self.held.entry(launch.number).or_default();
                held.launch = Some(launch);
                while self.unrecorded.len() > LISTED
                    && let Some(oldest) = self.unrecorded.pop_first()
                {
                    self.forget(oldest);
                }
            }
            Record::LaunchEnd(end) => {
                self.held.entry(end.launch).and_modify(|held| held.end = Some(end));
                self.evict();
            }
            Record::Operands(Operands { launch, .. }) | Record::Digest(Digest { launch, .. }) => {
                self.held.entry(launch).and_modify(|held| held.watched.push(record));
            }
            // They would outlast the launches that they are about.
            Record::Overlap(_) | Record::Transfer(_) | Record::Dependency(_) => {}
            other => self.lasting.push(other.into()),
        }
    }

    pub fn chunks(&mut self, packed: Packed) {
        let launch = packed.summary.launch;
        self.version += 1;
        self.bytes += packed.size();
        self.held.entry(launch).or_default().frames.push_back(packed.into());
        self.started.insert(launch);
        self.evict();
        if self.bytes > self.room {
            self.behead();
        }
    }

    /// Drops the oldest frames until the rest fit, and the snapshots that their stores have made stale.
    fn behead(&mut self) {
        let mut frames: usize = self.started.iter().map(|number| self.held[number].frames.len()).sum();
        for number in &self.started {
            let held = self.held.get_mut(number).expect("a launch that has started is held");
            while self.bytes > self.room
                && frames > 1
                && let Some(oldest) = held.frames.pop_front()
            {
                (self.bytes, frames, held.beheaded) = (self.bytes - oldest.size(), frames - 1, true);
                held.snapshots.retain(|snapshot| snapshot.stamp > oldest.summary.last_stamp);
            }
        }
    }

    /// Makes the window smaller, for a file that took only `fitted` bytes of it: the oldest frames go first, then
    /// the snapshots, then the text of sources. False if nothing more can go.
    pub fn shrink(&mut self, fitted: u64) -> bool {
        let (bytes, lasting) = (self.bytes, self.lasting.len());
        self.room = fitted.min(bytes - bytes / 8);
        self.behead();
        if self.bytes < bytes {
            return true;
        }
        if self.held.values().any(|held| !held.snapshots.is_empty()) {
            self.held.values_mut().for_each(|held| held.snapshots.clear());
            return true;
        }
        self.lasting.retain(|record| !matches!(**record, Record::Source(_)));
        self.lasting.len() < lasting
    }

    /// Drops the launches before the last few, but for any that is still running or has faulted.
    fn evict(&mut self) {
        let old = self.started.iter().take(self.started.len().saturating_sub(self.keep)).copied();
        let is_done = |number: &LaunchNumber| self.held[number].end.as_ref().is_some_and(|end| end.fault.is_none());
        for number in old.filter(is_done).collect::<Vec<_>>() {
            while let Some(&earlier) = self.unrecorded.first().filter(|earlier| **earlier < number) {
                self.unrecorded.remove(&earlier);
                self.forget(earlier);
            }
            self.started.remove(&number);
            self.forget(number);
        }
    }

    /// Drops a launch, and hands what it did to the allocations to the next.
    fn forget(&mut self, number: LaunchNumber) {
        let Some(held) = self.held.remove(&number) else { return };
        self.bytes -= held.frames.iter().map(|frame| frame.size()).sum::<u64>();
        self.allowance -= held.allowance;
        let successor = self.held.range(number..).next().map_or(number.next(), |(next, _)| *next);
        let (mut gap, next) = (held.gap.unwrap_or_default(), self.held.entry(successor).or_default());
        let later = next.gap.iter().flat_map(|later| later.events(successor));
        held.events.into_iter().chain(later).for_each(|event| gap.apply(event));
        next.gap = Some(gap);
    }

    /// How many launches have frames, and their instructions, counted once for each lane.
    pub fn totals(&self) -> (u32, u64) {
        let frames = self.held.values().flat_map(|held| &held.frames);
        let launches = self.held.values().filter(|held| !held.frames.is_empty()).count();
        (launches as u32, frames.map(|frame| frame.summary.lane_instructions).sum())
    }

    /// Writes all that is held.
    pub fn write(&self, writer: &mut Writer<impl Write>) -> gtrace_format::Result<()> {
        self.lasting.iter().try_for_each(|record| writer.record(record))?;
        for (&number, held) in &self.held {
            let events = held.gap.iter().flat_map(|gap| gap.events(number)).chain(held.events.iter().copied());
            let snapshots = held.snapshots.iter().map(|snapshot| Record::Snapshot(Snapshot::clone(snapshot)));
            let end = held.end.clone().map(|end| LaunchEnd { complete: end.complete && !held.beheaded, ..end });
            let records = events.map(Record::Event).chain(held.launch.clone().map(Record::Launch)).chain(snapshots);
            records
                .chain(held.watched.iter().cloned())
                .chain(end.map(Record::LaunchEnd))
                .try_for_each(|record| writer.record(&record))?;
            held.frames.iter().try_for_each(|frame| writer.chunks(frame))?;
        }
        Ok(())
    }
}
