//! What happens to global memory outside the recorded streams: snapshots, and the writers that make knowledge stale.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gtrace_format::Trace;
use gtrace_format::model::{
    AllocationKind, Ending, Endpoint, Event, EventKind, LaunchNumber, Snapshot, Space, Stamp, Step, Transfer,
    WarpIndex, Work,
};

use super::merged;
use crate::timeline::{Moment, Recorded, WarpId};

/// All that a kernel can reach. In a trace with the host's threads, that is only the device's allocations.
const EVERYWHERE: Range<u64> = 0..u64::MAX;
/// All that the host's threads can reach.
const WHOLE_PROCESS: Range<u64> = 1..u64::MAX;

/// Why the trace cannot name the instruction that wrote some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Nothing has written it: it is local, shared, or freshly allocated.
    NeverWritten,
    /// It had its contents before the recording began, or was made with them.
    BeforeRecording,
    /// The host copied into it or filled it; in a native program, code that was not recorded ran.
    HostWrite,
    /// The host or another process could write it unseen, as through a mapping.
    Exposed,
    /// The host copied it from other global memory. Each byte came from so much further on, if that is known.
    Copy(Option<u64>),
    /// It holds the value of an environment variable or a copy of that, which the recorder withheld.
    Withheld,
    /// It has been freed.
    Freed,
    /// The host may have changed it unseen before this launch.
    HostVisible(LaunchNumber),
    /// This launch, which the trace does not hold, may have written it.
    UnrecordedLaunch(LaunchNumber),
    /// A part of this launch that the trace does not hold may have written it.
    IncompleteLaunch(LaunchNumber),
    /// A load or a snapshot shows that something outside the trace wrote it: the host, another process, a device.
    Outside,
    /// A load of it raced with a store, so the order of the timeline does not say what the load saw.
    Race,
}

impl Cause {
    /// What one of the host's events does to the memory that it names, unless it does nothing.
    pub(crate) fn of_event(event: &Event) -> Option<Self> {
        Some(match event.kind {
            EventKind::Allocate(AllocationKind::Device) => Self::NeverWritten,
            EventKind::Allocate(AllocationKind::Initialized) => Self::BeforeRecording,
            EventKind::Allocate(AllocationKind::HostVisible) => Self::HostVisible(event.launch),
            EventKind::Free => Self::Freed,
            EventKind::Write => Self::HostWrite,
            EventKind::MayWrite | EventKind::ExposedSince(_) => Self::Exposed,
            EventKind::Withheld => Self::Withheld,
            EventKind::Copy(from) => Self::Copy((from != 0).then(|| from.wrapping_sub(event.address))),
            EventKind::Spared | EventKind::Forbid(_) => return None,
        })
    }

    /// Whether it is that the trace lacks some or all of a launch.
    pub fn is_missing_code(self) -> bool {
        matches!(self, Self::UnrecordedLaunch(_) | Self::IncompleteLaunch(_))
    }

    /// Whether it is only that the host had a chance to write, with no sign that anything did.
    pub(super) fn is_mere_chance(self) -> bool {
        matches!(self, Self::HostVisible(_) | Self::BeforeRecording | Self::Exposed)
    }
}

#[derive(Clone, Copy)]
enum HostChange {
    Stale(Cause),
    /// An index into the trace's snapshots.
    Snapshot(usize),
}

/// A change to what is known of some memory. It comes before the instruction at its moment.
struct TimedChange {
    moment: Moment,
    range: Range<u64>,
    change: HostChange,
}

impl TimedChange {
    fn snapshot<'t>(&self, trace: &'t Trace) -> Option<(Moment, &'t Snapshot)> {
        if let HostChange::Snapshot(index) = self.change { Some((self.moment, &trace.snapshots[index])) } else { None }
    }
}

/// The last moment before the start of a launch, or before a stamp of the host's.
fn just_before(start: Moment) -> Option<Moment> {
    if start.warp.launch == LaunchNumber::HOST {
        let (stamp, warp) = (start.stamp.saturating_sub(1), WarpId { index: WarpIndex::MAX, ..start.warp });
        return Some(Moment { stamp, warp, step: Step::MAX, ..start });
    }
    let warp = WarpId { launch: start.warp.launch.previous()?, index: WarpIndex::MAX };
    Some(Moment { warp, step: Step::MAX, ..start })
}

/// The time around a moment in which only recorded instructions change some memory.
pub(super) struct Era<'t> {
    /// The memory: as much of what was asked about as shares this era.
    pub range: Range<u64>,
    pub window: Range<Moment>,
    /// What the memory held at the start, if a snapshot says; else why that is not known.
    pub opening: Result<&'t [u8], Cause>,
    /// The snapshot of the memory that ends the era, if one does, and its moment.
    pub closing: Option<(Moment, &'t Snapshot)>,
    /// Whether an outsider can write the memory unseen at the moment that was asked about.
    pub is_exposed: bool,
}

/// What the host and the unrecorded launches did to global memory, in the order of the timeline.
pub(super) struct Host {
    marks: Vec<TimedChange>,
    /// The allocations that the host can write unseen, and when each lives.
    visible: Vec<(Range<u64>, Range<Moment>)>,
    /// The memory that an outsider can write at any moment while a launch runs, and when.
    exposed: Vec<(Range<u64>, Range<Moment>)>,
    /// The start of each recorded launch, in order.
    starts: Vec<Moment>,
    /// By launch and stamp, the memory whose last writer a slice holds.
    spared: BTreeMap<(LaunchNumber, Stamp), Vec<Range<u64>>>,
    /// In a trace with the host's threads, all that has ever been allocated for the device, in order.
    device: Option<Vec<Range<u64>>>,
}

/// Where and when a copy found its source.
pub(super) struct CopySource {
    pub range: Range<u64>,
    pub moment: Moment,
    /// Whether the bytes need not bear it out: a recorded thread asked for it, and nothing could write after it.
    pub is_certain: bool,
}

pub(in crate::timeline) fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The device memory that is allocated, as disjoint ranges: the end of each, by its start.
#[derive(Default)]
struct Mapped(BTreeMap<u64, u64>);

impl Mapped {
    /// Takes a range out, and gives the parts of it that were not in.
    fn remove(&mut self, range: &Range<u64>) -> Vec<Range<u64>> {
        let (mut absent, mut end) = (Vec::new(), range.end);
        while let Some((&from, &to)) =
            self.0.range(..end).next_back().filter(|(_, to)| **to > range.start && end > range.start)
        {
            self.0.remove(&from);
            self.0.extend([(from, range.start), (range.end, to)].into_iter().filter(|(from, to)| from < to));
            absent.push(to..end);
            end = from;
        }
        absent.push(range.start..end);
        absent.retain(|part| !part.is_empty());
        absent
    }

    /// Puts a range in, and gives the parts of it that are new.
    fn add(&mut self, range: Range<u64>) -> Vec<Range<u64>> {
        let fresh = self.remove(&range);
        self.0.extend((!range.is_empty()).then_some((range.start, range.end)));
        fresh
    }
}

/// Whether the trace has every store of a launch up to the point at which its recording ended.
fn starts_whole(trace: &Trace, recorded: &Recorded) -> bool {
    let (launch, summaries) = (&recorded.launch, || recorded.frames.iter().map(|frame| trace.summary(*frame)));
    let end = trace.launch_ends.get(&launch.number);
    if end.is_some_and(|end| end.complete) {
        return true;
    }
    let has_heads =
        summaries().next().is_some_and(|summary| summary.steps.start == Step::START) && !trace.recording.sliced;
    let stopped = end.is_some_and(|end| end.fault.is_some()) || trace.outcome.ending == Ending::Timeout;
    let has_warps = || {
        let warps = merged(summaries().flat_map(|summary| summary.warps.clone()).collect());
        warps.first() == Some(&launch.warps_of(0..launch.blocks()))
    };
    has_heads && (launch.native || (stopped && has_warps()))
}

fn address((Endpoint::Host(address) | Endpoint::Device(address)): Endpoint) -> u64 {
    address
}

/// Whether a transfer only hands over a buffer that lies in the host's own memory.
fn is_in_place(transfer: &Transfer) -> bool {
    transfer.from.map(address) == Some(address(transfer.to))
}

/// What the transfers that the host's threads asked for do to memory, each at its call.
fn transfer_marks(trace: &Trace) -> impl Iterator<Item = TimedChange> {
    trace.host_calls.iter().filter_map(move |call| {
        let Work::Transfer(id) = call.work else { return None };
        let transfer = &trace.transfers[trace.transfers.binary_search_by_key(&id, |transfer| transfer.id).ok()?];
        let to = address(transfer.to);
        let cause = transfer.from.map_or(Cause::HostWrite, |from| Cause::Copy(Some(address(from).wrapping_sub(to))));
        let range = to..to.saturating_add(transfer.size);
        let change = HostChange::Stale(if is_in_place(transfer) { Cause::Exposed } else { cause });
        Some(TimedChange { moment: Moment::of_host(call.stamp), range, change })
    })
}

/// What the launches whose stores the trace lacks do to memory, as the host's threads see it: each in its own epoch.
fn launch_marks(trace: &Trace, recorded: &BTreeMap<LaunchNumber, Recorded>) -> impl Iterator<Item = TimedChange> {
    trace.numbered_launches().filter_map(|launch| {
        let cause = match trace.launch_ends.get(&launch.number) {
            _ if !recorded.contains_key(&launch.number) => Cause::UnrecordedLaunch(launch.number),
            Some(end) if end.complete => return None,
            _ => Cause::IncompleteLaunch(launch.number),
        };
        let moment = Moment::new(launch, Stamp::MAX, WarpIndex::MAX, Step::MAX);
        Some(TimedChange { moment, range: EVERYWHERE, change: HostChange::Stale(cause) })
    })
}

impl Host {
    pub fn new(trace: &Trace, recorded: &BTreeMap<LaunchNumber, Recorded>) -> Self {
        // What the host did before a launch that has no streams shows at the next that has some.
        let has_host = recorded.contains_key(&LaunchNumber::HOST);
        let moment = |launch: LaunchNumber, stamp: Stamp| {
            if launch == LaunchNumber::HOST {
                return has_host.then(|| Moment::of_host(stamp));
            }
            let (number, next) = recorded.range(launch..).next()?;
            Some(if *number == launch {
                Moment { stamp: stamp.max(next.start.stamp), ..next.start }
            } else {
                next.start
            })
        };
        // Marks at one moment are in the order of the launches that they precede, and then of these ranks. What the host did
        // during a launch comes after the snapshots of its start.
        let mut marks: Vec<((LaunchNumber, u8), TimedChange)> = Vec::new();
        let (mut visible, mut live) = (Vec::<(Range<u64>, Range<Moment>)>::new(), BTreeMap::new());
        let (mut spared, mut mapped) = (BTreeMap::<_, Vec<_>>::new(), Mapped::default());
        let mut exposed = Vec::new();
        let mut device = Vec::new();
        let in_place = trace.transfers.iter().filter(|transfer| has_host && is_in_place(transfer));
        let in_place = BTreeSet::from_iter(in_place.map(|transfer| (address(transfer.to), transfer.size)));
        for (row, event) in trace.events.iter().enumerate() {
            let on_host = trace.event_stamps.get(&row).filter(|_| has_host).map(|stamp| Moment::of_host(*stamp));
            let Some(moment) = moment(event.launch, event.stamp).into_iter().chain(on_host).min() else { continue };
            let mut range = event.address..event.address.saturating_add(event.size);
            if event.launch == LaunchNumber::HOST && range == EVERYWHERE {
                range = WHOLE_PROCESS;
            }
            device.extend(matches!(event.kind, EventKind::Allocate(_)).then(|| range.clone()));
            let Some(mut cause) = Cause::of_event(event) else {
                if event.kind == EventKind::Spared {
                    spared.entry((event.launch, event.stamp)).or_default().push(range);
                }
                continue;
            };
            match event.kind {
                EventKind::Allocate(AllocationKind::Device) => {
                    // An allocation that grows keeps what it holds.
                    let change = HostChange::Stale(cause);
                    let fresh = mapped.add(range).into_iter();
                    marks.extend(fresh.map(|range| ((event.launch, 1), TimedChange { moment, range, change })));
                    continue;
                }
                // The trace has the host's stores to it, which may be older than the allocation and may outlive it.
                EventKind::Allocate(AllocationKind::HostVisible) if has_host => {
                    live.insert(event.address, 0);
                    continue;
                }
                EventKind::Free if has_host && live.remove(&event.address).is_some() => cause = Cause::Exposed,
                EventKind::Allocate(AllocationKind::HostVisible) => {
                    live.insert(event.address, visible.len());
                    visible.push((range.clone(), moment..Moment::MAX));
                }
                EventKind::Free => {
                    live.remove(&event.address).into_iter().for_each(|index| visible[index].1.end = moment);
                    mapped.remove(&range);
                }
                EventKind::Write if in_place.contains(&(event.address, event.size)) => cause = Cause::Exposed,
                EventKind::ExposedSince(stamp) => exposed.push((range.clone(), moment.restamped(stamp)..moment)),
                _ => {}
            }
            let rank = if event.stamp > Stamp::START && event.stamp < moment.stamp { 3 } else { 1 };
            marks.push(((event.launch, rank), TimedChange { moment, range, change: HostChange::Stale(cause) }));
        }
        let mut previous: Option<LaunchNumber> = None;
        for (&number, launch) in recorded.range(LaunchNumber::FIRST..) {
            let mut stale = |order, cause| {
                marks.push((
                    order,
                    TimedChange { moment: launch.start, range: EVERYWHERE, change: HostChange::Stale(cause) },
                ));
            };
            let is_marked = |launch: &LaunchNumber| has_host && trace.launches.contains_key(launch);
            let is_complete = |launch: &LaunchNumber| trace.launch_ends.get(launch).is_some_and(|end| end.complete);
            if let Some(cut) = previous.filter(|cut| !is_complete(cut) && !is_marked(cut)) {
                stale((cut, 3), Cause::IncompleteLaunch(cut));
            }
            let before = number.previous().filter(|before| *before > previous.unwrap_or(LaunchNumber::MIN));
            if let Some(before) = before.filter(|before| !is_marked(before)) {
                stale((before, 3), Cause::UnrecordedLaunch(before));
            }
            if !starts_whole(trace, launch) {
                stale((number, 3), Cause::IncompleteLaunch(number));
            }
            previous = Some(number);
        }
        if let Some(host) = recorded.get(&LaunchNumber::HOST) {
            // A slice may lack the start of the host's threads.
            let cause = HostChange::Stale(Cause::IncompleteLaunch(LaunchNumber::HOST));
            let cut = (!starts_whole(trace, host)).then_some(TimedChange {
                moment: host.start,
                range: WHOLE_PROCESS,
                change: cause,
            });
            let own = transfer_marks(trace).chain(launch_marks(trace, recorded)).chain(cut);
            marks.extend(own.map(|mark| ((LaunchNumber::MAX, 3), mark)));
        }
        for (index, snapshot) in trace.snapshots.iter().enumerate().filter(|(_, taken)| taken.space == Space::Global) {
            let Some(moment) = moment(snapshot.launch, snapshot.stamp) else { continue };
            let range = snapshot.address..snapshot.address.saturating_add(snapshot.bytes.len() as u64);
            marks.push(((snapshot.launch, 2), TimedChange { moment, range, change: HostChange::Snapshot(index) }));
        }
        marks.sort_by_key(|(order, mark)| (mark.moment, *order));
        let mut starts: Vec<_> = recorded.values().map(|launch| launch.start).collect();
        starts.sort_unstable();
        let (marks, device) = (marks.into_iter().map(|(_, mark)| mark).collect(), has_host.then(|| merged(device)));
        Self { marks, visible, exposed, starts, spared, device }
    }

    /// The first of the device's allocations that ends after an address. With no host threads, all memory is one.
    fn device_from(&self, address: u64) -> Option<&Range<u64>> {
        let Some(device) = &self.device else { return Some(&EVERYWHERE) };
        device.get(device.partition_point(|allocation| allocation.end <= address))
    }

    /// Whether a mark bears on any byte of a range.
    fn touches(&self, mark: &TimedChange, range: &Range<u64>) -> bool {
        let marked = if mark.range == EVERYWHERE { self.device_from(range.start) } else { Some(&mark.range) };
        marked.is_some_and(|marked| overlap(marked, range))
    }

    /// The moments in a window at which the host's unrecorded code wrote to a range, with how it did, earliest first.
    pub fn host_writes(
        &self,
        range: &Range<u64>,
        window: &Range<Moment>,
    ) -> impl DoubleEndedIterator<Item = (Moment, Cause)> {
        let until = |moment: Moment| self.marks.partition_point(|mark| mark.moment <= moment);
        let marks = self.marks.get(until(window.start)..until(window.end)).filter(|_| self.device.is_some());
        marks.into_iter().flatten().filter_map(move |mark| match mark.change {
            HostChange::Stale(cause) if mark.moment.warp.launch == LaunchNumber::HOST && self.touches(mark, range) => {
                Some((mark.moment, cause))
            }
            _ => None,
        })
    }

    /// Whether something that the trace does not hold is likely to have written some memory within a window.
    pub fn is_written(&self, range: &Range<u64>, window: Range<Moment>) -> bool {
        let later = &self.marks[self.marks.partition_point(|mark| mark.moment <= window.start)..];
        let writes = |mark: &TimedChange| matches!(mark.change, HostChange::Stale(cause) if !cause.is_mere_chance());
        later.iter().take_while(|mark| mark.moment <= window.end).any(|mark| writes(mark) && self.touches(mark, range))
    }

    /// Where the copy that last wrote all of a range took it from, and a moment at which the source was as it found it.
    pub fn source(&self, range: &Range<u64>, now: Moment) -> Option<CopySource> {
        let (mut range, mut made, mut is_certain) = (range.clone(), None, self.device.is_some());
        for mark in self.marks[..self.marks.partition_point(|mark| mark.moment <= now)].iter().rev() {
            match mark.change {
                _ if made.is_some_and(|made| mark.moment < made) => break,
                _ if !self.touches(mark, &range) => {}
                HostChange::Stale(Cause::Exposed) if self.device.is_some() => is_certain = false,
                HostChange::Snapshot(_) => {}
                HostChange::Stale(Cause::Copy(Some(shift)))
                    if mark.range.start <= range.start && range.end <= mark.range.end =>
                {
                    (range, made) = (range.start.wrapping_add(shift)..range.end.wrapping_add(shift), Some(mark.moment));
                }
                HostChange::Stale(_) => return None,
            }
        }
        let made = made.filter(|_| !range.is_empty())?;
        Some(CopySource {
            range,
            moment: just_before(made)?,
            is_certain: is_certain && made.warp.launch == LaunchNumber::HOST,
        })
    }

    /// From the latest start of a launch at or before a moment, to the last moment before the next start.
    pub fn between_starts(&self, now: Moment) -> Range<Moment> {
        let (begun, to_come) = self.starts.split_at(self.starts.partition_point(|start| *start <= now));
        let end = to_come.first().map_or(Moment::MAX, |start| just_before(*start).unwrap_or(now));
        begun.last().copied().unwrap_or(Moment::MIN)..end
    }

    /// The snapshots of some memory in a window that no listed writer follows there, earliest first, with their moments.
    pub fn snapshots<'t>(
        &self,
        trace: &'t Trace,
        range: &Range<u64>,
        window: Range<Moment>,
    ) -> Vec<(Moment, &'t Snapshot)> {
        let past = self.marks[..self.marks.partition_point(|mark| mark.moment <= window.end)].iter().rev();
        let marks = past.take_while(|mark| mark.moment >= window.start).filter(|mark| self.touches(mark, range));
        let mut snapshots: Vec<_> = marks.map_while(|mark| mark.snapshot(trace)).collect();
        snapshots.reverse();
        snapshots
    }

    /// Makes all memory stale at a moment.
    pub fn forget_all(&mut self, moment: Moment, cause: Cause) {
        let at = self.marks.partition_point(|mark| mark.moment <= moment);
        self.marks.insert(at, TimedChange { moment, range: EVERYWHERE, change: HostChange::Stale(cause) });
    }

    /// Whether only recorded instructions change some memory, and what is known of it, all through a window.
    pub fn is_quiet(&self, range: &Range<u64>, window: &Range<Moment>) -> bool {
        let later = &self.marks[self.marks.partition_point(|mark| mark.moment <= window.start)..];
        let next_launch = self.starts.get(self.starts.partition_point(|start| *start <= window.start));
        !later.iter().take_while(|mark| mark.moment <= window.end).any(|mark| self.touches(mark, range))
            && !self
                .exposed
                .iter()
                .any(|(memory, time)| overlap(memory, range) && time.start <= window.end && window.start < time.end)
            && next_launch.is_none_or(|start| *start > window.end)
    }

    /// The era of the first bytes of a range. Unless `snapshots`, it reaches back past them to a writer.
    pub fn era<'t>(&self, trace: &'t Trace, mut range: Range<u64>, now: Moment, snapshots: bool) -> Era<'t> {
        let mut spared = self.spared.get(&(now.warp.launch, now.stamp)).into_iter().flatten();
        let is_spared = spared.any(|spared| spared.start <= range.start && range.end <= spared.end);
        let reached = self.device_from(range.start).cloned().unwrap_or_default();
        // Whether a mark covers the first byte. The range shrinks until the same is true of all its bytes.
        let mut covers = |marked: &Range<u64>| {
            let covers = marked.contains(&range.start);
            if covers || overlap(marked, &range) {
                range.end = range.end.min(if covers { marked.end } else { marked.start.max(range.start + 1) });
            }
            covers
        };
        let mut counts = |mark: &&TimedChange| {
            let is_writer = matches!(mark.change, HostChange::Stale(cause) if !(is_spared && cause.is_missing_code()));
            (snapshots || is_writer) && covers(if mark.range == EVERYWHERE { &reached } else { &mark.range })
        };
        let (earlier, later) = self.marks.split_at(self.marks.partition_point(|mark| mark.moment <= now));
        let (last, next) = (earlier.iter().rev().find(&mut counts), later.iter().find(&mut counts));
        let visible = self.visible.iter().any(|(allocation, life)| life.contains(&now) && covers(allocation));
        let is_exposed = self.exposed.iter().any(|(memory, time)| time.contains(&now) && covers(memory));
        let bytes = |mark: &TimedChange| match mark.change {
            HostChange::Stale(cause) => Err(cause),
            HostChange::Snapshot(index) => {
                let skipped = (range.start - mark.range.start) as usize;
                Ok(&trace.snapshots[index].bytes[skipped..][..(range.end - range.start) as usize])
            }
        };
        let mut era = Era {
            window: last.map_or(Moment::MIN, |mark| mark.moment)..next.map_or(Moment::MAX, |mark| mark.moment),
            opening: last.map_or(Err(Cause::BeforeRecording), bytes),
            closing: next.and_then(|mark| mark.snapshot(trace)),
            range: range.clone(),
            is_exposed,
        };
        if visible {
            let (begun, to_come) = self.starts.split_at(self.starts.partition_point(|start| *start <= now));
            if let Some(start) = begun.last().filter(|start| **start > era.window.start) {
                (era.window.start, era.opening) = (*start, Err(Cause::HostVisible(start.warp.launch)));
            }
            if let Some(start) = to_come.first().filter(|start| **start <= era.window.end) {
                (era.window.end, era.closing) = (*start, None);
            }
        }
        era
    }
}
