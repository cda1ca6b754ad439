//! `gtrace slice`: a smaller trace, with the same positions and no more of the user's data than its threads touch.
//!
//! A kernel is cut by whole blocks, so that shared memory and barriers stay as they were. A process is cut in time.
//! A launch that was only watched stays whole or goes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Write;
use std::ops::{Range, RangeInclusive};

use gtrace_format::container::{Batch, FrameId, Packed, Record, Touched};
use gtrace_format::model::{
    AccessKind, Dim3, Event, EventKind, Launch, LaunchEnd, LaunchNumber, Omission, Program, ProgramId, Recording,
    Snapshot, Source, Space, Stamp, Step, WarpIndex,
};
use gtrace_format::stream::{ChunkHeader, MemoryEvent, Observer};
use gtrace_format::{Trace, Writer};
use rayon::prelude::*;
use regex::Regex;

use super::check::{Finding, check};
use super::coverage::{counted, frames_by_launch, streams};
use super::origin::{Origin, Subject, origin};
use super::watched::operation_ends;
use crate::timeline::{Moment, Position, Timeline, WarpId, merged};

/// Why there is no slice.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The trace is damaged, or the slice cannot be written.
    #[error(transparent)]
    Trace(#[from] gtrace_format::Error),
    /// A position is not in the trace.
    #[error(transparent)]
    Timeline(#[from] crate::timeline::Error),
    /// The selection is empty.
    #[error("no recorded thread matches; `gtrace info` lists the launches")]
    Nothing,
}

/// What to keep. Filters combine with AND, and what the positions need is kept besides.
#[derive(Default)]
pub struct SliceFilter<'a> {
    /// Launches of the kernels that match.
    pub kernel: Option<Regex>,
    /// The launches for which this holds.
    pub launches: Option<&'a (dyn Fn(LaunchNumber) -> bool + Sync)>,
    /// The blocks for which this holds.
    pub blocks: Option<&'a (dyn Fn(Dim3) -> bool + Sync)>,
    /// These positions, each with the origin of the values there.
    pub positions: Vec<Position>,
    /// These findings of `check`: their threads, the origin of what those use, and whatever else proves them.
    pub findings: Vec<&'a Finding>,
    /// Whether to leave out the text of source files.
    pub no_source: bool,
}

/// What a slice holds.
#[derive(Debug, Default)]
pub struct Sliced {
    /// The launches that it has streams of.
    pub launches: usize,
    /// Their blocks.
    pub blocks: usize,
    /// The launches of which it has the tensors and digests, and no stream.
    pub unrecorded: usize,
    /// How far it has to reach to show its findings.
    pub reach: Reach,
}

/// How much a slice keeps around its findings. `check` takes what is missing to have made the program right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// The blocks of their threads, and of their origin.
    #[default]
    Chain,
    /// Those, and all of the launches that they are in.
    Launches,
    /// Every launch up to those.
    Past,
}

impl fmt::Display for Sliced {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let recorded =
            format!("{} of {}", counted(self.blocks as u64, "block"), counted(self.launches as u64, "launch"));
        let unrecorded = counted(self.unrecorded as u64, "unrecorded launch");
        match (self.launches, self.unrecorded) {
            (_, 0) => out.write_str(&recorded),
            (0, _) => out.write_str(&unrecorded),
            _ => write!(out, "{recorded}, and {unrecorded}"),
        }
    }
}

/// The chunks to keep.
struct Plan<'a> {
    selection: &'a SliceFilter<'a>,
    /// The blocks that the positions need.
    blocks: BTreeSet<(LaunchNumber, u64)>,
    /// For each thread of a process that is cut in time, the first steps of its chunks that stay.
    stretches: BTreeMap<WarpId, RangeInclusive<Step>>,
    /// The memory whose last writer stays, with the launch and the stamp at which it is read.
    spared: BTreeSet<(LaunchNumber, Stamp, u64, u64)>,
    /// The launches that stay even with no stream: those of the findings, and the writers that an origin names.
    named: BTreeSet<LaunchNumber>,
    reach: Reach,
}

/// The first steps of the chunks of a stream that reach from before `stamps` to after them.
fn covering(chunks: &[ChunkHeader], stamps: &RangeInclusive<Stamp>) -> RangeInclusive<Step> {
    let first =
        chunks.iter().rfind(|chunk| chunk.first_stamp < *stamps.start()).map_or(Step::START, |chunk| chunk.first_step);
    let last = chunks.iter().find(|chunk| chunk.last_stamp > *stamps.end()).map_or(Step::MAX, |chunk| chunk.first_step);
    first..=last
}

impl<'a> Plan<'a> {
    fn new(timeline: &Timeline, selection: &'a SliceFilter) -> Result<Self, Error> {
        let (mut needed, mut spared) = (Vec::<(WarpId, Moment)>::new(), BTreeSet::new());
        let mut named: BTreeSet<_> = selection.findings.iter().filter_map(|finding| finding.launch).collect();
        let witnesses = selection.findings.iter().flat_map(|finding| finding.witnesses());
        for position in selection.positions.iter().chain(witnesses.map(|witness| &witness.position)) {
            let (moment, focus) = timeline.locate(*position)?;
            needed.extend([(moment.warp, moment), (focus.warp, moment)]);
            let variables = selection.positions.contains(position).then_some(Subject::Registers);
            for subject in [Subject::Everything].into_iter().chain(variables) {
                let Origin { warps, launches, explained, .. } = origin(timeline, focus, moment, &subject, usize::MAX)?;
                needed.extend(warps);
                named.extend(launches);
                spared.extend(explained.iter().map(|(range, at)| (at.warp.launch, at.stamp, range.start, range.end)));
            }
        }
        let (trace, mut stretches) = (timeline.trace(), BTreeMap::new());
        for (launch, frames) in frames_by_launch(trace) {
            let stamps = needed.iter().filter(|(warp, _)| warp.launch == launch).map(|(_, moment)| moment.stamp);
            // A process that was recorded only in some functions stays whole, which is how `check` tells that it was.
            let is_complete = trace.launch_ends.get(&launch).is_none_or(|end| end.complete) || trace.recording.sliced;
            if let Some((from, to)) =
                stamps.clone().min().zip(stamps.max()).filter(|_| trace.launches[&launch].native && is_complete)
            {
                let streams = streams(trace, &frames)?.into_iter();
                stretches
                    .extend(streams.map(|(index, chunks)| (WarpId { launch, index }, covering(&chunks, &(from..=to)))));
            }
        }
        let blocks = needed.iter().map(|(warp, _)| (warp.launch, trace.launches[&warp.launch].block_of(warp.index)));
        Ok(Self { selection, blocks: blocks.collect(), stretches, spared, named, reach: Reach::Chain })
    }

    /// Whether the findings need all of a launch.
    fn reaches(&self, launch: &Launch) -> bool {
        let witnesses = self.selection.findings.iter().flat_map(|finding| finding.witnesses());
        witnesses.map(|witness| witness.lane.warp.launch).any(|number| match self.reach {
            Reach::Chain => false,
            Reach::Launches => launch.number == number,
            Reach::Past => launch.number <= number,
        })
    }

    /// Whether the filters take some of a launch.
    fn selects(&self, launch: &Launch) -> bool {
        let SliceFilter { kernel, launches, blocks, positions, findings, .. } = self.selection;
        (positions.is_empty() && findings.is_empty() || kernel.is_some() || launches.is_some() || blocks.is_some())
            && kernel.as_ref().is_none_or(|kernel| kernel.is_match(&launch.kernel))
            && launches.is_none_or(|has| has(launch.number))
    }

    /// Whether a launch stays with its arguments, tensors, digests and host stack, even if none of its streams does.
    fn describes(&self, trace: &Trace, launch: &Launch) -> bool {
        let has_tensors = trace.operands.contains_key(&launch.number) || trace.is_watched(launch.number);
        self.named.contains(&launch.number) || launch.program.is_none() && has_tensors && self.selects(launch)
    }

    fn wants(&self, launch: &Launch) -> bool {
        self.selects(launch)
            || self.reaches(launch)
            || self.blocks.range((launch.number, 0)..=(launch.number, u64::MAX)).next().is_some()
    }

    fn keeps(&self, launch: &Launch, warp: WarpIndex, first_step: Step) -> bool {
        let (block, stretch) =
            (launch.block_of(warp), self.stretches.get(&WarpId { launch: launch.number, index: warp }));
        self.selects(launch) && self.selection.blocks.is_none_or(|has| has(launch.block_index(block)))
            || self.reaches(launch)
            || self.blocks.contains(&(launch.number, block)) && stretch.is_none_or(|steps| steps.contains(&first_step))
    }
}

/// Sorts ranges, and joins those that touch.
fn merge(ranges: &mut Vec<Range<u64>>) {
    *ranges = merged(std::mem::take(ranges));
}

/// The global memory that some chunks touch, exactly.
#[derive(Default)]
struct Footprint(Touched);

impl Observer for Footprint {
    fn wants(&mut self, _: AccessKind, space: Space, _: u64, _: u64) -> bool {
        space == Space::Global
    }

    fn watches_memory(&self) -> bool {
        true
    }

    fn memory(&mut self, event: &MemoryEvent) {
        let ranges = if event.kind == AccessKind::Load { &mut self.0.loads } else { &mut self.0.stores };
        if ranges.len() == ranges.capacity() {
            merge(ranges);
            ranges.reserve(ranges.len() + 1024);
        }
        ranges.extend((event.space == Space::Global).then(|| event.address..event.address.saturating_add(event.size)));
    }
}

/// What stays of one frame.
#[derive(Default)]
struct Kept {
    packed: Option<Packed>,
    is_all: bool,
    blocks: BTreeSet<u64>,
    touched: Vec<Range<u64>>,
}

fn cut_frame(trace: &Trace, plan: &Plan, frame: FrameId) -> Result<Kept, Error> {
    let (summary, launch) = (&trace.summary(frame), &trace.launches[&trace.summary(frame).launch]);
    if !plan.wants(launch) {
        return Ok(Kept::default());
    }
    let (chunks, mut batch, mut footprint) = (trace.chunks(frame)?, Batch::default(), Footprint::default());
    let mut kept = Kept { is_all: true, ..Kept::default() };
    for (index, header) in chunks.headers.iter().enumerate() {
        if !plan.keeps(launch, header.warp, header.first_step) {
            kept.is_all = false;
            continue;
        }
        let mut player = chunks.player(index)?;
        player.run_to(Step::MAX, &mut footprint)?;
        batch.copy(player.chunk());
        kept.blocks.insert(launch.block_of(header.warp));
    }
    kept.touched = [footprint.0.loads, footprint.0.stores].concat();
    merge(&mut kept.touched);
    batch.touched = summary.touched.clone();
    kept.packed = if batch.is_empty() { None } else { Some(batch.pack(launch.number)?) };
    Ok(kept)
}

/// The parts of a snapshot that lie in some sorted ranges.
fn touched_parts<'a>(snapshot: &'a Snapshot, touched: &'a [Range<u64>]) -> impl Iterator<Item = Snapshot> + 'a {
    let end = snapshot.address.saturating_add(snapshot.bytes.len() as u64);
    let overlapping = touched[touched.partition_point(|range| range.end <= snapshot.address)..].iter();
    overlapping.take_while(move |range| range.start < end).map(move |range| {
        let [from, to] = [range.start.max(snapshot.address), range.end.min(end)];
        let bytes = snapshot.bytes[(from - snapshot.address) as usize..(to - snapshot.address) as usize].to_vec();
        Snapshot { address: from, bytes, ..*snapshot }
    })
}

/// The source files in which a program's executed instructions are, or from which they were inlined.
fn executed_files<'a>(program: &'a Program, executed: &[Range<u32>]) -> BTreeSet<&'a String> {
    let ids = executed.iter().flat_map(Range::clone);
    let lines = ids
        .filter_map(|id| program.instructions.get(id as usize))
        .flat_map(|instruction| instruction.line.into_iter().chain(super::lines::call_sites(program, instruction)));
    lines.map(|line| &program.files[line.file.index()]).collect()
}

/// A launch as the slice has it, and its end. One that is left out keeps its name and shape, and loses its arguments.
fn cut_launch(
    trace: &Trace,
    is_described: bool,
    launch: &Launch,
    kept: Option<&[Kept]>,
) -> (Launch, Option<LaunchEnd>) {
    let (mut launch, mut end) = (launch.clone(), trace.launch_ends.get(&launch.number).cloned());
    let kept = kept.unwrap_or_default();
    let (has_some, has_all) = (kept.iter().any(|kept| kept.packed.is_some()), kept.iter().all(|kept| kept.is_all));
    if launch.program.is_some() && !(has_some && has_all) {
        launch.reason = if has_some { "sliced away in part" } else { "sliced away" }.into();
        launch.omission = Some(Omission::Sliced);
        if let Some(end) = &mut end {
            end.complete = false;
            let is_kept = |warp| kept.iter().flat_map(|kept| &kept.packed).any(|packed| packed.summary.has_warp(warp));
            end.fault.iter_mut().for_each(|fault| fault.thread = fault.thread.filter(|(warp, _)| is_kept(*warp)));
        }
    }
    if !has_some {
        launch.program = None;
    }
    if !has_some && !is_described {
        if trace.is_watched(launch.number) {
            (launch.omission, launch.reason) = (Some(Omission::Sliced), "sliced away".into());
        }
        launch = Launch {
            parameters: Vec::new(),
            arguments: Default::default(),
            host_backtrace: Default::default(),
            fused_lines: Default::default(),
            label: Default::default(),
            ..launch
        };
    }
    (launch, end)
}

/// Writes the digests of the launches that stay, and of the other launches of their operations.
///
/// The launches between those keep their tensors, which hold no values, so that `origin` can tell what they left alone.
fn write_tensors<W: Write>(trace: &Trace, kept: &BTreeSet<LaunchNumber>, out: &mut Writer<W>) -> Result<(), Error> {
    let with_digests: BTreeSet<_> =
        kept.iter().flat_map(|launch| operation_ends(trace, *launch)).chain(kept.iter().copied()).collect();
    let Some((first, last)) = with_digests.first().zip(with_digests.last()) else { return Ok(()) };
    for (_, operands) in trace.operands.range(first..=last) {
        out.record(&Record::Operands(operands.clone()))?;
    }
    for digest in with_digests.iter().flat_map(|launch| trace.digests_of(*launch)) {
        out.record(&Record::Digest(digest.clone()))?;
    }
    let trigger = trace.trigger.filter(|trigger| kept.contains(&trigger.launch));
    Ok(trigger.into_iter().try_for_each(|trigger| out.record(&Record::Trigger(trigger)))?)
}

/// Whether `check` has each of a plan's findings for its slice too.
fn shows_findings(trace: &Trace, plan: &Plan) -> Result<bool, Error> {
    if plan.selection.findings.is_empty() {
        return Ok(true);
    }
    let mut trial = Writer::new(Vec::new())?;
    write(trace, plan, &mut trial)?;
    let found = check(&Timeline::new(Trace::from_bytes(std::mem::take(trial.output()))?)?)?.findings;
    let is_shown =
        |finding: &&Finding| found.iter().any(|other| (other.kind, &other.line) == (finding.kind, &finding.line));
    Ok(plan.selection.findings.iter().all(is_shown))
}

/// Writes the part of a trace that a selection names.
pub fn slice<W: Write>(timeline: &Timeline, selection: &SliceFilter, out: &mut Writer<W>) -> Result<Sliced, Error> {
    let mut plan = Plan::new(timeline, selection)?;
    for wider in [Reach::Launches, Reach::Past] {
        if shows_findings(timeline.trace(), &plan)? {
            break;
        }
        plan.reach = wider;
    }
    write(timeline.trace(), &plan, out)
}

fn write<W: Write>(trace: &Trace, plan: &Plan, out: &mut Writer<W>) -> Result<Sliced, Error> {
    let frames = (0..trace.frames.len()).into_par_iter().map(|frame| cut_frame(trace, plan, FrameId(frame)));
    let mut kept = BTreeMap::<LaunchNumber, Vec<Kept>>::new();
    for (summary, frame) in trace.frames.iter().zip(frames.collect::<Result<Vec<_>, _>>()?) {
        kept.entry(summary.launch).or_default().push(frame);
    }
    let mut executed = BTreeMap::<ProgramId, Vec<Range<u32>>>::new();
    for packed in kept.values().flatten().flat_map(|kept| &kept.packed) {
        let program = trace.launches[&packed.summary.launch].program.unwrap_or_default();
        executed.entry(program).or_default().extend_from_slice(&packed.summary.instructions);
    }
    let described = trace.launches.values().filter(|launch| plan.describes(trace, launch));
    let described: BTreeSet<_> = described.map(|launch| launch.number).collect();
    if executed.is_empty() && described.is_empty() {
        return Err(Error::Nothing);
    }
    out.record(&Record::Recording(Recording { sliced: true, ..trace.recording.clone() }))?;
    let mut files = BTreeSet::new();
    for (id, executed) in &executed {
        files.extend(executed_files(&trace.programs[id], executed));
        out.record(&Record::Program(*id, Box::new(Program::clone(&trace.programs[id]))))?;
    }
    for (path, text) in trace.sources.iter().filter(|(path, _)| !plan.selection.no_source && files.contains(path)) {
        out.record(&Record::Source(Source { path: path.clone(), text: text.to_string() }))?;
    }
    let edited = trace.edited_sources.iter().filter(|path| files.contains(path)).cloned().map(Record::EditedSource);
    let facts = [
        trace.environment.clone().map(Record::Environment),
        trace.crash.clone().map(Record::Crash),
        trace.unplaced_fault.clone().map(Record::UnplacedFault),
    ];
    edited.chain(facts.into_iter().flatten()).try_for_each(|record| out.record(&record))?;
    let (mut sliced, mut touched, mut held) = (Sliced::default(), Vec::new(), BTreeSet::new());
    for launch in trace.launches.values() {
        let frames = kept.get(&launch.number).map(|frames| &frames[..]);
        let (launch, end) = cut_launch(trace, described.contains(&launch.number), launch, frames);
        held.extend(launch.program.map(|_| launch.number));
        sliced.blocks += frames.into_iter().flatten().flat_map(|kept| &kept.blocks).collect::<BTreeSet<_>>().len();
        touched.extend(frames.into_iter().flatten().flat_map(|kept| kept.touched.iter().cloned()));
        out.record(&Record::Launch(Box::new(launch)))?;
        end.into_iter().try_for_each(|end| out.record(&Record::LaunchEnd(end)))?;
    }
    write_tensors(trace, &(&held | &described), out)?;
    let transfers = trace.transfers.iter().cloned().map(Record::Transfer);
    let dependencies = trace.dependencies.iter().copied().map(Record::Dependency);
    transfers.chain(dependencies).try_for_each(|record| out.record(&record))?;
    merge(&mut touched);
    let spared = plan.spared.iter().map(|&(launch, stamp, address, end)| Event {
        launch,
        stamp,
        kind: EventKind::Spared,
        address,
        size: end - address,
    });
    let events = trace.events.iter().copied().enumerate().filter(|(_, event)| match event.kind {
        _ if event.launch == LaunchNumber::HOST && !held.contains(&event.launch) => false,
        EventKind::Spared => false,
        EventKind::Withheld => {
            let next = touched.get(touched.partition_point(|range| range.end <= event.address));
            next.is_some_and(|range| range.start < event.address.saturating_add(event.size))
        }
        _ => true,
    });
    let timed =
        |(row, event)| trace.event_stamps.get(&row).map_or(Record::Event(event), |at| Record::TimedEvent(*at, event));
    events.map(timed).chain(spared.map(Record::Event)).try_for_each(|record| out.record(&record))?;
    let calls = trace.host_calls.iter().copied().map(Record::HostCall);
    calls.chain(trace.host_waits.iter().copied().map(Record::HostWait)).try_for_each(|record| out.record(&record))?;
    for snapshot in trace.snapshots.iter().filter(|snapshot| held.contains(&snapshot.launch)) {
        if snapshot.space == Space::Global {
            touched_parts(snapshot, &touched).try_for_each(|part| out.record(&Record::Snapshot(part)))?;
        } else {
            out.record(&Record::Snapshot(snapshot.clone()))?;
        }
    }
    // An unrecorded launch's snapshots are its small integer inputs. Only a launch that was asked for keeps those.
    let is_asked_for = |launch: &Launch| {
        plan.selects(launch) || plan.selection.findings.iter().any(|finding| finding.launch == Some(launch.number))
    };
    let unrecorded = &described - &held;
    for snapshot in trace.snapshots.iter().filter(|snapshot| unrecorded.contains(&snapshot.launch)) {
        let launch = &trace.launches[&snapshot.launch];
        if launch.program.is_none() && is_asked_for(launch) {
            out.record(&Record::Snapshot(snapshot.clone()))?;
        }
    }
    kept.into_values().flatten().filter_map(|kept| kept.packed).try_for_each(|packed| out.chunks(&packed))?;
    out.record(&Record::Outcome(trace.outcome))?;
    out.finish()?;
    Ok(Sliced { launches: held.len(), unrecorded: unrecorded.len(), reach: plan.reach, ..sliced })
}
