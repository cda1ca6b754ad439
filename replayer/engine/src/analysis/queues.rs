//! The launches and transfers of a trace in the order of the program's calls, each with the work that nothing orders
//! before it.

use gtrace_format::Trace;
use gtrace_format::model::{
    Endpoint, HostFrame, Launch, LaunchNumber, Overlap, QueueId, Rival, Strand, Transfer, TransferId, Work,
};
use rustc_hash::FxHashMap;

use super::Line;
use super::coverage::counted;
use super::watched::{launch_line, operation_name};

/// A launch or a transfer.
#[derive(Clone, Copy)]
pub enum Command<'a> {
    /// A launch.
    Launch(&'a Launch),
    /// A copy or a fill.
    Transfer(&'a Transfer),
}

/// A command, and its place among the others.
pub(super) struct QueuedCommand<'a> {
    pub command: Command<'a>,
    pub strand: Strand,
    pub rivals: &'a [Rival],
}

/// Sorts work by the program's calls: the transfers before a launch, and then that launch.
fn place_of(launch: LaunchNumber, work: Work) -> (LaunchNumber, TransferId) {
    (launch, if let Work::Transfer(id) = work { id } else { TransferId(u32::MAX) })
}

impl<'a> Command<'a> {
    /// The command that some work is, if the trace has it.
    pub fn of(trace: &'a Trace, work: Work) -> Option<Self> {
        match work {
            Work::Launch(number) => Some(Self::Launch(trace.launches.get(&number)?)),
            Work::Transfer(id) => {
                let index = trace.transfers.binary_search_by_key(&id, |transfer| transfer.id).ok()?;
                Some(Self::Transfer(&trace.transfers[index]))
            }
            Work::Host(..) => None,
        }
    }

    pub(super) fn work(self) -> Work {
        match self {
            Self::Launch(launch) => Work::Launch(launch.number),
            Self::Transfer(transfer) => Work::Transfer(transfer.id),
        }
    }

    /// Its number, or that of the next launch.
    pub(super) fn launch(self) -> LaunchNumber {
        match self {
            Self::Launch(launch) => launch.number,
            Self::Transfer(transfer) => transfer.launch,
        }
    }

    pub(super) fn queue(self) -> Option<QueueId> {
        match self {
            Self::Launch(launch) => launch.queue,
            Self::Transfer(transfer) => Some(transfer.queue),
        }
    }

    /// `launch 3 (scale)`, or `a copy of 64 bytes to the host`.
    pub fn name(self) -> String {
        match self {
            Self::Launch(launch) => format!("launch {} ({})", launch.number, operation_name(launch)),
            Self::Transfer(transfer) => {
                let size = counted(transfer.size, "byte");
                match (transfer.from, transfer.to) {
                    (None, _) => format!("a fill of {size}"),
                    (_, Endpoint::Host(_)) => format!("a copy of {size} to the host"),
                    (Some(Endpoint::Host(_)), _) => format!("a copy of {size} from the host"),
                    _ => format!("a copy of {size}"),
                }
            }
        }
    }

    /// The user's line that queued it. If there is none, its name stands for the file.
    pub(super) fn line(self) -> Line {
        match self {
            Self::Launch(launch) => launch_line(launch),
            Self::Transfer(transfer) => HostFrame::own(&transfer.host_backtrace)
                .map_or_else(|| Line { path: self.name(), number: 0 }, Line::from),
        }
    }

    /// `launch 3 (scale), queued in stream 1 at main.cu:40`.
    pub fn title(self) -> String {
        let stream = self.queue().map(|queue| format!(" in stream {}", queue.0)).unwrap_or_default();
        let line =
            Some(self.line()).filter(|line| line.number > 0).map(|line| format!(" at {line}")).unwrap_or_default();
        format!("{}, queued{stream}{line}", self.name())
    }
}

/// The commands up to the first launch that the trace does not list, after which it may lack their order too.
pub(super) fn commands(trace: &Trace) -> Vec<QueuedCommand<'_>> {
    let kernels = trace.launches.range(LaunchNumber::FIRST..).zip(1..);
    let listed = kernels.take_while(|((number, _), expected)| number.0 == *expected).map(|((_, launch), _)| launch);
    let mut all: Vec<Command> = listed.map(|launch| Command::Launch(launch)).collect();
    let end = LaunchNumber(all.len() as u32).next();
    all.extend(trace.transfers.iter().filter(|transfer| transfer.launch <= end).map(Command::Transfer));
    all.sort_by_key(|command| place_of(command.launch(), command.work()));
    let (mut overlaps, mut latest) = (trace.overlaps.iter().peekable(), FxHashMap::<Strand, &[Rival]>::default());
    let mut queued = Vec::new();
    for command in all {
        let Some(mut strand) = command.queue().map(Strand::Queue) else { continue };
        let is_due =
            |overlap: &&Overlap| place_of(overlap.launch, overlap.work) <= place_of(command.launch(), command.work());
        while let Some(overlap) = overlaps.next_if(is_due) {
            latest.insert(overlap.strand, &overlap.rivals);
            if overlap.work == command.work() {
                strand = overlap.strand;
            }
        }
        queued.push(QueuedCommand { command, strand, rivals: latest.get(&strand).copied().unwrap_or_default() });
    }
    queued
}

/// What a launch was made to wait for, and what may run beside it.
#[derive(Default)]
pub struct Neighbours<'a> {
    /// The commands that it waits for by events or by the edges of a graph.
    pub awaited: Vec<Command<'a>>,
    /// The transfers of its queue since that queue's previous launch.
    pub transfers: Vec<&'a Transfer>,
    /// The commands that nothing orders before or after it, the earlier ones first.
    pub unordered: Vec<Command<'a>>,
}

impl<'a> Neighbours<'a> {
    /// Those of a launch.
    pub fn of(trace: &'a Trace, number: LaunchNumber) -> Self {
        let (all, work) = (commands(trace), Work::Launch(number));
        let Some(index) = all.iter().position(|queued| queued.command.work() == work) else { return Self::default() };
        let (earlier, own, later) = (&all[..index], &all[index], &all[index + 1..]);
        let is_rival = |first: &QueuedCommand, second: &QueuedCommand| {
            second.rivals.iter().any(|rival| rival.strand == first.strand && rival.since.precedes(first.command.work()))
        };
        let unordered = earlier
            .iter()
            .filter(|other| is_rival(other, own))
            .chain(later.iter().filter(|other| is_rival(own, other)));
        let in_queue = earlier.iter().rev().filter(|other| other.command.queue() == own.command.queue());
        let as_transfer =
            |other: &QueuedCommand<'a>| if let Command::Transfer(it) = other.command { Some(it) } else { None };
        let mut transfers: Vec<_> = in_queue.map_while(as_transfer).collect();
        transfers.reverse();
        let waits = trace.dependencies.iter().filter(|wait| wait.after == work);
        Self {
            awaited: waits.filter_map(|wait| Command::of(trace, wait.before)).collect(),
            transfers,
            unordered: unordered.map(|other| other.command).collect(),
        }
    }
}
