//! Finds races between launches and transfers that nothing orders. The recorder has said which those are.
//!
//! Each strand keeps, for each byte, the latest of its commands that used the byte. So the time grows with the number of
//! commands, and not with the number of pairs.

mod footprint;
mod host;
mod report;
mod spans;

use std::iter::Peekable;
use std::ops::Range;

use gtrace_format::model::{AllocationKind, Endpoint, Event, EventKind, Launch, Rival, Strand, Turn};
use gtrace_format::{Result, Trace};
use rustc_hash::FxHashMap;

use self::footprint::{Footprint, RecordedAccesses, Use, has_atomics};
pub use self::host::find_host_races;
use self::report::{Races, Side};
use self::spans::SpanMap;
use super::findings::Findings;
use crate::analysis::coverage::Coverage;
use crate::analysis::flow::PerProgram;
use crate::analysis::lines::OwnLines;
use crate::analysis::queues::{Command, QueuedCommand, commands};
use crate::analysis::watched::pointers_in;
use crate::timeline::Timeline;

/// A write of up to this many bytes that the host can see may be a flag that the host polls.
const FLAG_BYTES: u64 = 8;
/// How many earlier uses are looked at for one range.
const MAX_LOOKS: usize = 64;

/// For each [`Use`], the latest command of a strand that used each byte so.
type History<'a> = [SpanMap<Command<'a>>; 3];

struct StreamCheck<'a> {
    trace: &'a Trace,
    coverage: &'a Coverage,
    recorded: RecordedAccesses<'a>,
    histories: FxHashMap<Strand, History<'a>>,
    /// The allocations at the current command, and the host's doings that are yet to come.
    allocations: SpanMap<AllocationKind>,
    events: Peekable<std::vec::IntoIter<&'a Event>>,
    races: Races<'a>,
}

/// For each command, whether some later one may run beside it.
fn find_overtaken(all: &[QueuedCommand]) -> Vec<bool> {
    let (mut earliest, mut overtaken) = (FxHashMap::<Strand, Turn>::default(), vec![false; all.len()]);
    for (queued, is_overtaken) in all.iter().zip(&mut overtaken).rev() {
        *is_overtaken = earliest.get(&queued.strand).is_some_and(|since| since.precedes(queued.command.work()));
        for Rival { strand, since } in queued.rivals {
            earliest.entry(*strand).and_modify(|known| *known = (*known).min(*since)).or_insert(*since);
        }
    }
    overtaken
}

/// The first byte of a footprint that a command of a rival has used in some way, with that command.
fn first_shared<'a>(
    footprint: &Footprint,
    how: Use,
    uses: &SpanMap<Command<'a>>,
    since: Turn,
) -> Option<(u64, Command<'a>)> {
    let mut found = footprint.spans(how).iter().flat_map(|range| uses.within(range).take(MAX_LOOKS));
    found.find(|(_, command)| since.precedes(command.work()))
}

/// Whether a command may be the host's look at a counter that a running kernel keeps.
fn is_peek(command: Command, how: Use) -> bool {
    how == Use::Read && matches!(command, Command::Transfer(transfer) if transfer.size <= FLAG_BYTES)
}

impl<'a> StreamCheck<'a> {
    fn catch_up_with_host(&mut self, command: Command) {
        while let Some(event) = self.events.next_if(|event| event.launch <= command.launch()) {
            if let EventKind::Allocate(kind) = event.kind {
                self.allocations.insert(&(event.address..event.address.saturating_add(event.size)), kind);
            }
        }
    }

    fn is_host_visible(&self, address: u64) -> bool {
        self.allocations.get(address).is_none_or(|kind| kind == AllocationKind::HostVisible)
    }

    fn is_given_host_memory(&self, launch: &Launch) -> bool {
        let mut pointers = launch.arguments.iter().flat_map(|argument| pointers_in(launch, argument));
        pointers.any(|(_, pointer)| self.allocations.get(pointer) == Some(AllocationKind::HostVisible))
    }

    /// The footprint of a command. It `signals` if the host may learn of its end by polling memory.
    fn footprint(&self, command: Command) -> Result<Footprint> {
        let is_flag = |range: &Range<u64>| range.end - range.start <= FLAG_BYTES;
        match command {
            Command::Transfer(transfer) => {
                let mut footprint = Footprint::of_transfer(transfer);
                let is_seen = !matches!(transfer.to, Endpoint::Device(address) if !self.is_host_visible(address));
                footprint.signals = is_seen && transfer.size <= FLAG_BYTES;
                Ok(footprint)
            }
            Command::Launch(launch) if launch.program.is_none() => {
                let mut footprint = Footprint::of_tensors(self.trace, launch);
                footprint.signals = self.is_given_host_memory(launch);
                Ok(footprint)
            }
            Command::Launch(launch) => {
                let mut footprint = self.recorded.footprint(launch.number)?;
                let stores = [Use::Write, Use::Atomic].into_iter().flat_map(|how| footprint.spans(how).iter());
                let tells_host = stores
                    .filter(|range| footprint.has_fence || is_flag(range))
                    .any(|range| self.is_host_visible(range.start));
                footprint.signals |= tells_host;
                // The blocks that the trace lacks may have used flags.
                if !self.coverage.held.get(&launch.number).is_some_and(|held| held.complete) {
                    footprint.listens |= has_atomics(self.trace.recorded(launch.number)?.1);
                    footprint.signals |= footprint.listens || self.is_given_host_memory(launch);
                }
                Ok(footprint)
            }
        }
    }

    fn compare(&mut self, command: Command<'a>, footprint: &Footprint, rival: &Rival) {
        let Some(history) = self.histories.get(&rival.strand) else { return };
        let shared = |how: Use, other: Use| first_shared(footprint, how, &history[other as usize], rival.since);
        // Work that counts together may hand its results over by that count.
        if shared(Use::Atomic, Use::Atomic).is_some() {
            return;
        }
        for (how, other) in Use::ALL.into_iter().flat_map(|how| Use::ALL.map(|other| (how, other))) {
            if (how != other || how == Use::Write)
                && let Some((address, earlier)) = shared(how, other)
                && !(other == Use::Atomic && is_peek(command, how) || how == Use::Atomic && is_peek(earlier, other))
            {
                self.races.add(Side { command: earlier, how: other }, Side { command, how }, address);
            }
        }
    }

    fn check(&mut self, queued: &QueuedCommand<'a>, is_overtaken: bool) -> Result<()> {
        self.catch_up_with_host(queued.command);
        let footprint = self.footprint(queued.command)?;
        if !footprint.listens {
            queued.rivals.iter().for_each(|rival| self.compare(queued.command, &footprint, rival));
        }
        if footprint.signals {
            self.histories.clear();
        } else if is_overtaken && !footprint.listens {
            let history = self.histories.entry(queued.strand).or_default();
            for how in Use::ALL {
                footprint.spans(how).iter().for_each(|range| history[how as usize].insert(range, queued.command));
            }
        }
        Ok(())
    }
}

/// Whether a launch has neither instructions nor tensors that tell what it touched.
fn is_opaque(trace: &Trace, command: Command) -> bool {
    matches!(command, Command::Launch(launch) if launch.program.is_none() && !trace.whole_operations.contains(&*launch.operation))
}

/// Adds the races between launches and transfers, until it is cancelled. Gives a sentence for each kind that it could
/// not look for.
pub fn find_races(
    timeline: &Timeline,
    coverage: &Coverage,
    lines: &PerProgram<OwnLines>,
    findings: &mut Findings,
) -> Result<Vec<&'static str>> {
    let trace = &**timeline.trace();
    let mut blind_spots = Vec::from_iter(trace.unseen_order.map(|_| {
        "some work of different streams counts as ordered, since a flag, a callback, NCCL or the like may have ordered it"
    }));
    if trace.overlaps.is_empty() {
        return Ok(blind_spots);
    }
    let mut events: Vec<&Event> = trace.events.iter().collect();
    events.sort_by_key(|event| event.launch);
    let mut check = StreamCheck {
        trace,
        coverage,
        recorded: RecordedAccesses::new(trace),
        histories: FxHashMap::default(),
        allocations: SpanMap::default(),
        events: events.into_iter().peekable(),
        races: Races::default(),
    };
    let (all, mut has_opaque) = (commands(trace), false);
    for (queued, is_overtaken) in all.iter().zip(find_overtaken(&all)).take_while(|_| timeline.poll().is_ok()) {
        if is_overtaken || !queued.rivals.is_empty() {
            has_opaque |= is_opaque(trace, queued.command);
            check.check(queued, is_overtaken)?;
        }
    }
    check.races.report(&check.recorded, lines, findings)?;
    blind_spots.extend(has_opaque.then_some(
        "some launches may have run beside other work, and the trace does not have the memory that they touched",
    ));
    Ok(blind_spots)
}
