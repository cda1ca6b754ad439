//! Opens a trace: its records at once, its chunks on demand.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::budget::Budget;
use super::frame::{self, FILE_HEADER_BYTES, Frame, Index, Kind, MAGIC, TRAILER_BYTES};
use super::repeats::Patterns;
use super::{Chunks, Record, Summary, wrapping};
use crate::FORMAT_VERSION;
use crate::error::{Error, Result, at_most};
use crate::migration::{self, RecordV1};
use crate::model::{
    Crash, Dependency, Digest, Ending, Environment, Event, HostCall, HostWait, Launch, LaunchEnd, LaunchNumber, Level,
    Omission, Operands, Outcome, Overlap, Program, ProgramId, Recording, Snapshot, Stamp, Subject, Tensor, Transfer,
    Trigger, UnplacedFault,
};
use crate::stream::bytes::{Input, word};

/// The most that the records of a trace may hold once decompressed.
const MAX_RECORD_BYTES: u64 = 1 << 30;

/// A frame of chunks: a row of [`Trace::frames`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct FrameId(pub usize);

impl FrameId {
    /// The row that this id names.
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }
}

/// An open trace. Every id in its programs and launches has been checked.
pub struct Trace {
    file: Box<dyn AsRef<[u8]> + Send + Sync>,
    offsets: Vec<u64>,
    /// The version of the format that it was written in.
    pub format_version: u32,
    /// What was recorded.
    pub recording: Recording,
    /// How the recording ended.
    pub outcome: Outcome,
    /// Where the host's code was, if a signal ended a program whose host threads are not recorded.
    pub crash: Option<Crash>,
    /// A fault that no launch has in its [`LaunchEnd`], since the recorder could not tell whose it was.
    pub unplaced_fault: Option<UnplacedFault>,
    /// What is withheld of the environment. Without it, native threads hold whatever they read of that.
    pub environment: Option<Environment>,
    /// The programs.
    pub programs: BTreeMap<ProgramId, Arc<Program>>,
    /// The text of each embedded source file, by its path.
    pub sources: BTreeMap<String, Arc<str>>,
    /// The paths of the source files that were changed after their code was built.
    pub edited_sources: BTreeSet<String>,
    /// The paths of the source files that some program has as a library's.
    pub library_files: BTreeSet<String>,
    /// The launches, recorded or not.
    pub launches: BTreeMap<LaunchNumber, Arc<Launch>>,
    /// How launches ended.
    pub launch_ends: BTreeMap<LaunchNumber, LaunchEnd>,
    /// The snapshots of memory, in the order that they were written.
    pub snapshots: Vec<Snapshot>,
    /// The host's doings, in order.
    pub events: Vec<Event>,
    /// With the host's threads: for an event that comes before a launch, by its row, the host's stamp for it.
    pub event_stamps: BTreeMap<usize, Stamp>,
    /// With the host's threads: when they queued each piece of work, by rising stamp.
    pub host_calls: Vec<HostCall>,
    /// With the host's threads: when they learnt of the end of each piece of work.
    pub host_waits: Vec<HostWait>,
    /// The tensors of each launch that has any.
    pub operands: BTreeMap<LaunchNumber, Operands>,
    /// The digests, in the order of their launches. [`digests_of`](Self::digests_of) finds those of one.
    pub digests: Vec<Digest>,
    /// The event at which `--until` ended the program.
    pub trigger: Option<Trigger>,
    /// The copies and fills whose ends are known, in order.
    pub transfers: Vec<Transfer>,
    /// The waits of one queue's work for another's.
    pub dependencies: Vec<Dependency>,
    /// The work that nothing orders, in the order of the program's calls.
    pub overlaps: Vec<Overlap>,
    /// The first launch at which work of several queues counts as ordered only because the recorder could not tell.
    pub unseen_order: Option<LaunchNumber>,
    /// The operations that read every element of their inputs, and write every element of their outputs.
    pub whole_operations: BTreeSet<String>,
    /// The frames of chunks, in file order, which is also the order of each stream's chunks.
    pub frames: Vec<Summary>,
}

impl Trace {
    /// Opens a trace that is in memory and is not gzipped.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let format_version = check_header(bytes.as_ref())?;
        let stored = stored_index(bytes.as_ref())?;
        let whole = stored.is_some();
        let index = stored.map_or_else(|| scan(bytes.as_ref()), Ok)?;
        let (offsets, frames) = index.chunks.into_iter().unzip();
        let mut trace = Self {
            file: Box::new(bytes),
            offsets,
            format_version,
            recording: Recording::default(),
            outcome: Outcome { ending: Ending::Truncated, exit_code: None, signal: None },
            crash: None,
            unplaced_fault: None,
            environment: None,
            programs: BTreeMap::new(),
            sources: BTreeMap::new(),
            edited_sources: BTreeSet::new(),
            launches: BTreeMap::new(),
            launch_ends: BTreeMap::new(),
            snapshots: Vec::new(),
            events: Vec::new(),
            event_stamps: BTreeMap::new(),
            host_calls: Vec::new(),
            host_waits: Vec::new(),
            library_files: BTreeSet::new(),
            operands: BTreeMap::new(),
            digests: Vec::new(),
            trigger: None,
            transfers: Vec::new(),
            dependencies: Vec::new(),
            overlaps: Vec::new(),
            unseen_order: None,
            whole_operations: BTreeSet::new(),
            frames,
        };
        trace.read_records(&index.records)?;
        if !whole {
            trace.outcome.ending = Ending::Truncated;
            // The cut may have come between a launch and its program.
            let lacks_program =
                |launch: &&mut Arc<Launch>| launch.program.is_some_and(|id| !trace.programs.contains_key(&id));
            for launch in trace.launches.values_mut().filter(lacks_program).map(Arc::make_mut) {
                (launch.program, launch.reason) = (None, "the file is cut short".into());
                launch.omission = Some(Omission::Unrecordable);
            }
        }
        trace.validate()?;
        if format_version == 1 {
            migration::add_meaning(&mut trace);
        }
        for program in trace.programs.values() {
            trace.library_files.extend(program.library_files.iter().map(|file| program.files[file.index()].clone()));
        }
        Ok(trace)
    }

    fn read_records(&mut self, offsets: &[u64]) -> Result<()> {
        let sizes = offsets.iter().map(|offset| Ok(Frame::expect(self.bytes(), *offset, Kind::Records)?.size as u64));
        at_most("size of symbols, sources and snapshots", sizes.sum::<Result<u64>>()?, MAX_RECORD_BYTES)?;
        let (budget, mut patterns) = (Budget::new(self.bytes()), Patterns::default());
        for offset in offsets {
            let content = Frame::expect(self.bytes(), *offset, Kind::Records)?.content()?;
            let mut rest = Input(&content);
            while !rest.0.is_empty() {
                budget.spend(size_of::<Record>() as u64)?;
                let record = match self.format_version {
                    1 => Some(frame::deserialize::<RecordV1>(&mut rest.0, &budget)?.into()),
                    _ => Record::take(&mut rest, &budget)?,
                };
                if let Some(record) = record {
                    self.add(record, &mut patterns, &budget)?;
                }
            }
        }
        self.digests.sort_by_key(|digest| digest.launch);
        self.transfers.sort_by_key(|transfer| transfer.id);
        self.host_calls.sort_by_key(|call| call.stamp);
        Ok(())
    }

    fn add(&mut self, record: Record, patterns: &mut Patterns, budget: &Budget) -> Result<()> {
        match record {
            Record::Recording(recording) => self.recording = recording,
            Record::Program(id, part) => Arc::make_mut(self.programs.entry(id).or_default()).append(*part),
            Record::Source(source) => drop(self.sources.insert(source.path, source.text.into())),
            Record::Launch(launch) => {
                budget.spend(size_of::<Launch>() as u64)?;
                let launch = Arc::<Launch>::from(launch);
                launch.validate()?;
                patterns.launches.extend(launch.program.is_none().then(|| launch.clone()));
                self.launches.insert(launch.number, launch);
            }
            Record::RepeatedLaunch(repeated) => {
                let launch = patterns.launch(repeated)?;
                budget.spend((size_of::<Launch>() + launch.arguments.len()) as u64)?;
                launch.validate()?;
                self.launches.insert(launch.number, launch.into());
            }
            Record::LaunchEnd(end) => drop(self.launch_ends.insert(end.launch, end)),
            Record::Snapshot(snapshot) => self.snapshots.push(snapshot),
            Record::Event(event) => self.events.push(event),
            Record::TimedEvent(stamp, event) => {
                self.event_stamps.insert(self.events.len(), stamp);
                self.events.push(event);
            }
            Record::HostCall(call) => self.host_calls.push(call),
            Record::HostWait(wait) => self.host_waits.push(wait),
            Record::Outcome(outcome) => self.outcome = outcome,
            Record::Crash(crash) => self.crash = Some(crash),
            Record::Environment(environment) => self.environment = Some(environment),
            Record::EditedSource(path) => drop(self.edited_sources.insert(path)),
            Record::UnplacedFault(fault) => self.unplaced_fault = Some(fault),
            Record::Operands(operands) => {
                operands.tensors.iter().try_for_each(Tensor::validate)?;
                patterns.tensors.push(operands.tensors.clone());
                self.operands.insert(operands.launch, operands);
            }
            Record::RepeatedOperands(repeated) => {
                let operands = patterns.operands(repeated)?;
                self.operands.insert(operands.launch, operands);
            }
            Record::Digest(digest) => self.digests.push(digest),
            Record::Trigger(trigger) => self.trigger = Some(trigger),
            Record::Tiles(id, tiles) => Arc::make_mut(self.programs.entry(id).or_default()).adopt(tiles),
            Record::Transfer(transfer) => self.transfers.push(transfer),
            Record::Dependency(dependency) => self.dependencies.push(dependency),
            Record::Overlap(overlap) => self.overlaps.push(overlap),
            Record::UnseenOrder(launch) => _ = self.unseen_order.get_or_insert(launch),
            Record::WholeOperation(name) => drop(self.whole_operations.insert(name)),
        }
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        if !self.offsets.is_sorted_by(|earlier, later| earlier < later) {
            return Err(Error::Malformed("the index names a frame twice, or out of order"));
        }
        self.programs.values().try_for_each(|program| program.validate())?;
        for program in self.programs.values() {
            program.tiles.iter().try_for_each(|tiles| program.check_tiles(tiles))?;
        }
        for launch in self.launches.values() {
            if let Some(id) = launch.program.filter(|id| !self.programs.contains_key(id)) {
                return Err(Error::Dangling { table: "program", index: id.0.into() });
            }
        }
        self.frames.iter().try_for_each(|summary| self.recorded(summary.launch).map(drop))
    }

    /// The whole file, without gzip.
    pub fn bytes(&self) -> &[u8] {
        (*self.file).as_ref()
    }

    /// Whether it has the host's threads beside kernels.
    pub fn has_host(&self) -> bool {
        self.launches.get(&LaunchNumber::HOST).is_some_and(|host| host.program.is_some())
    }

    /// The launches, less the one that holds the host's threads.
    pub fn numbered_launches(&self) -> impl DoubleEndedIterator<Item = &Arc<Launch>> + Clone {
        self.launches.range(LaunchNumber::FIRST..).map(|(_, launch)| launch)
    }

    /// The tensors of a launch; none if no framework gave any.
    pub fn tensors_of(&self, launch: LaunchNumber) -> &[Tensor] {
        self.operands.get(&launch).map_or(&[], |operands| &operands.tensors)
    }

    /// The digests of a launch. Of an operation with several launches, the first has the inputs' and the last the outputs'.
    pub fn digests_of(&self, launch: LaunchNumber) -> &[Digest] {
        let rest = &self.digests[self.digests.partition_point(|digest| digest.launch < launch)..];
        &rest[..rest.partition_point(|digest| digest.launch == launch)]
    }

    /// The tensor that a digest sums up, if it is a tensor's.
    pub fn tensor_of(&self, digest: &Digest) -> Option<&Tensor> {
        let (Subject::Input(index) | Subject::Output(index)) = digest.subject else { return None };
        self.tensors_of(digest.launch).get(index as usize)
    }

    /// Whether the trace has a digest of what a launch, or the operation that it is part of, wrote.
    pub fn is_watched(&self, launch: LaunchNumber) -> bool {
        let last = self.operands.get(&launch).map_or(launch, |operands| operands.last_launch);
        let mut digests = self.digests_of(launch).iter().chain(self.digests_of(last));
        digests.any(|digest| !matches!(digest.subject, Subject::Input(_)))
    }

    /// The level at which it holds a launch.
    pub fn level(&self, launch: &Launch) -> Level {
        match launch.program {
            Some(_) => Level::Recorded,
            None if self.is_watched(launch.number) => Level::Watched,
            None => Level::Listed,
        }
    }

    /// How much of a launch it holds, in the words that every command uses.
    pub fn extent(&self, launch: &Launch) -> &'static str {
        match (launch.program, self.launch_ends.get(&launch.number)) {
            (None, _) if self.is_watched(launch.number) => "watched, not recorded",
            (None, _) => "not recorded",
            (_, Some(end)) if end.complete => "recorded",
            _ => "recorded in part",
        }
    }

    /// A launch that was recorded, and its program.
    pub fn recorded(&self, number: LaunchNumber) -> Result<(&Arc<Launch>, &Arc<Program>)> {
        let found = self.launches.get(&number).and_then(|launch| Some((launch, self.programs.get(&launch.program?)?)));
        found.ok_or(Error::Dangling { table: "recorded launch", index: number.into() })
    }

    /// The ids of the frames of chunks, in file order.
    pub fn frame_ids(&self) -> impl Iterator<Item = FrameId> + use<> {
        (0..self.frames.len()).map(FrameId)
    }

    /// What a frame of chunks holds.
    #[inline]
    pub fn summary(&self, frame: FrameId) -> &Summary {
        &self.frames[frame.index()]
    }

    /// Decompresses a frame of chunks. Any number of threads may do so at once.
    pub fn chunks(&self, frame: FrameId) -> Result<Chunks> {
        let (launch, program) = self.recorded(self.summary(frame).launch)?;
        let content = Frame::expect(self.bytes(), self.offsets[frame.index()], Kind::Chunks)?.content()?;
        Chunks::parse(content, program.clone(), launch.clone())
    }

    /// Checks every byte of the file against its checksums, and the index against the frames.
    pub fn check_frames(&self) -> Result<()> {
        let mut offset = FILE_HEADER_BYTES as u64;
        while let Some(frame) = Frame::at(self.bytes(), offset)? {
            frame.check()?;
            offset = frame.end();
        }
        match stored_index(self.bytes())? {
            Some(index) if index != scan(self.bytes())? => Err(Error::Malformed("the index does not match the frames")),
            _ => Ok(()),
        }
    }
}

fn check_header(file: &[u8]) -> Result<u32> {
    wrapping::require_trace(file)?;
    let version =
        file.get(MAGIC.len()..FILE_HEADER_BYTES).ok_or(Error::Malformed("it is truncated inside its header"))?;
    match word(version) as u32 {
        0 => Err(Error::Malformed("its format version is 0")),
        version if version > FORMAT_VERSION => Err(Error::NewerVersion(version)),
        version => Ok(version),
    }
}

/// The index that the trailer names; `None` if the file does not end with a trailer.
fn stored_index(file: &[u8]) -> Result<Option<Index>> {
    match Frame::at(file, file.len().saturating_sub(TRAILER_BYTES) as u64) {
        Ok(Some(trailer)) if trailer.kind == Kind::Trailer => {
            let offset = trailer.content()?.try_into().map_err(|_| Error::Malformed("the trailer is not 8 bytes"))?;
            Frame::expect(file, u64::from_le_bytes(offset), Kind::Index)?.value(&Budget::new(file)).map(Some)
        }
        _ => Ok(None),
    }
}

/// Rebuilds the index from the frames, up to the last whole one.
fn scan(file: &[u8]) -> Result<Index> {
    let (mut index, mut offset, mut summary) = (Index::default(), FILE_HEADER_BYTES as u64, None);
    let budget = Budget::new(file);
    while let Some(frame) = Frame::at(file, offset)? {
        match frame.kind {
            Kind::Records => index.records.push(offset),
            Kind::Summary => summary = Some(frame.value(&budget)?),
            Kind::Chunks => {
                index.chunks.push((offset, summary.take().ok_or(Error::Malformed("chunks lack a summary"))?))
            }
            Kind::Index | Kind::Trailer => {}
        }
        offset = frame.end();
    }
    Ok(index)
}
