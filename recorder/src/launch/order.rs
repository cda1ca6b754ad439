//! Works out which of a process's launches and transfers nothing orders, and says so in the trace.
//!
//! A backend keeps a [`Past`] for each queue and each event, and joins them as the program's calls say. Every doubt is
//! settled for order, so that `check` finds no race which is not there.

use std::collections::BTreeMap;
use std::ops::Range;

use gtrace_format::container::Record;
use gtrace_format::model::{Dependency, LaunchNumber, Overlap, QueueId, Rival, Strand, TransferId, Turn, Work};
use rustc_hash::FxHashMap;

use super::pending::{Certainty, Pending, PendingWork};
use crate::Sink;

/// The most strands that are followed at once. Beyond that, the one that has been idle longest counts as ended.
const MAX_STRANDS: usize = 64;
/// The most waits that are listed for one piece of work.
const MAX_WAITS: usize = 16;

/// The work that is known to come before something.
#[derive(Clone, Default)]
pub struct Past {
    /// For some strands, the moment before which it has all their work.
    strands: BTreeMap<Strand, Turn>,
    /// The latest work of its own, and the work that it has been made to wait for since.
    latest: Option<Work>,
    awaited: Vec<Work>,
}

impl Past {
    /// Takes in another past.
    pub fn include(&mut self, other: &Self) {
        for (strand, turn) in &other.strands {
            self.strands.entry(*strand).and_modify(|known| *known = (*known).max(*turn)).or_insert(*turn);
        }
    }

    /// Takes in a past that the program has asked to wait for.
    pub fn wait_for(&mut self, other: &Self) {
        self.include(other);
        for work in other.latest.iter().chain(&other.awaited) {
            if self.latest != Some(*work) && !self.awaited.contains(work) && self.awaited.len() < MAX_WAITS {
                self.awaited.push(*work);
            }
        }
    }

    fn covers(&self, strand: Strand, turn: Turn) -> bool {
        self.strands.get(&strand).is_some_and(|known| *known >= turn)
    }
}

/// Whether some work may itself wait for what no event stands for: a flag in memory, the host or another process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    Never,
    Maybe,
}

/// The work of a strand that is not known to have ended lies between these moments.
#[derive(Clone, Copy)]
struct OpenWork {
    since: Turn,
    until: Turn,
}

pub struct WorkOrder<'a> {
    sink: &'a Sink,
    /// The present moment.
    now: Turn,
    open: BTreeMap<Strand, OpenWork>,
    /// For each strand with work that may wait and is not known to have ended, the moment after that work. Such work may
    /// wait even for what is queued later, so while there is any, all work counts as ordered.
    waiters: BTreeMap<Strand, Turn>,
    /// Whether all work counts as ordered from here on.
    is_blind: bool,
    /// The rivals that the trace has for each strand that has any.
    told: FxHashMap<Strand, Vec<Rival>>,
    /// The strand of the latest work, and whether the trace has been told that some order is only assumed.
    latest_strand: Option<Strand>,
    has_told_of_doubt: bool,
    pending: Pending<'a>,
}

impl<'a> WorkOrder<'a> {
    pub fn new(sink: &'a Sink) -> Self {
        Self {
            sink,
            now: Turn { launch: LaunchNumber::FIRST, transfer: TransferId(0) },
            open: BTreeMap::new(),
            waiters: BTreeMap::new(),
            is_blind: sink.drops_old_launches(),
            told: FxHashMap::default(),
            latest_strand: None,
            has_told_of_doubt: false,
            pending: Pending::new(sink),
        }
    }

    /// The number of the next launch.
    pub fn upcoming(&self) -> LaunchNumber {
        self.now.launch
    }

    /// Adds a launch after a past, which then has the launch too. This must come before the launch's own record.
    pub fn launch(&mut self, number: LaunchNumber, queue: QueueId, past: &mut Past, waiting: Waiting) {
        // A launch that is made again is added again.
        if number >= self.now.launch {
            self.now.launch = number;
            let (work, until) = (Work::Launch(number), Turn { launch: number.next(), ..self.now });
            let strand = self.add(Some(work), until, queue, past, waiting);
            self.await_on_host(PendingWork { work, strand, until, target: None });
        }
    }

    /// Likewise adds a transfer, and gives its id. `target` is what it writes, if that is the host's memory.
    pub fn transfer(&mut self, queue: QueueId, past: &mut Past, target: Option<Range<u64>>) -> TransferId {
        let (id, until) = (self.now.transfer, self.after_transfer());
        let strand = self.add(Some(Work::Transfer(id)), until, queue, past, Waiting::Never);
        self.await_on_host(PendingWork { work: Work::Transfer(id), strand, until, target });
        id
    }

    /// Notes work that has just been added, for the host's threads.
    fn await_on_host(&mut self, pending: PendingWork) {
        self.pending.add(pending);
        let open = &self.open;
        if self.is_blind || !self.waiters.is_empty() || open.len() == MAX_STRANDS {
            self.pending.end(Certainty::Assumed, |pending| !open.contains_key(&pending.strand));
        }
        self.sink.host.update(|memory| memory.is_busy = true);
    }

    /// Likewise adds a command that only waits, for something that no event stands for.
    pub fn wait_unseen(&mut self, queue: QueueId, past: &mut Past) {
        self.add(None, self.after_transfer(), queue, past, Waiting::Maybe);
    }

    fn after_transfer(&self) -> Turn {
        Turn { transfer: TransferId(self.now.transfer.0.saturating_add(1)), ..self.now }
    }

    /// A strand all of whose open work is in a past: the queue's own, if that is one.
    fn strand_after(&self, queue: QueueId, past: &Past) -> Option<Strand> {
        let until = |strand| self.open.get(&strand).map(|open| open.until).max(self.waiters.get(&strand).copied());
        let branches = || (0..2 * MAX_STRANDS as u32).map(Strand::Branch);
        let is_continued = |strand: &Strand| until(*strand).is_some_and(|turn| past.covers(*strand, turn));
        let own = Some(Strand::Queue(queue)).filter(|own| until(*own).is_none() || is_continued(own));
        own.or_else(|| branches().find(is_continued)).or_else(|| branches().find(|strand| until(*strand).is_none()))
    }

    fn add(&mut self, work: Option<Work>, after: Turn, queue: QueueId, past: &mut Past, waiting: Waiting) -> Strand {
        let strand = self.strand_after(queue, past).unwrap_or_else(|| {
            self.assume_order_for_good();
            Strand::Queue(queue)
        });
        if waiting == Waiting::Maybe && !self.is_blind {
            self.waiters.insert(strand, after);
        }
        let is_in_doubt = self.is_blind || !self.waiters.is_empty();
        let is_other_strand = self.latest_strand.replace(strand).is_some_and(|latest| latest != strand);
        if is_in_doubt {
            self.assume_order();
            if is_other_strand && !std::mem::replace(&mut self.has_told_of_doubt, true) {
                self.sink.record(&Record::UnseenOrder(self.now.launch));
            }
        }
        self.prune(past);
        if let Some(work) = work {
            self.tell(work, strand, past);
        }
        past.strands.insert(strand, after);
        if !is_in_doubt {
            self.open.entry(strand).or_insert(OpenWork { since: self.now, until: after }).until = after;
        }
        if self.open.len() > MAX_STRANDS {
            let idlest = self.open.iter().min_by_key(|(_, open)| open.until).map(|(strand, _)| *strand);
            self.open.retain(|strand, _| Some(*strand) != idlest);
        }
        self.now = after;
        strand
    }

    fn tell(&mut self, work: Work, strand: Strand, past: &mut Past) {
        let rival = |(other, open): (&Strand, &OpenWork)| {
            let since = past.strands.get(other).map_or(open.since, |known| open.since.max(*known));
            (since < open.until).then_some(Rival { strand: *other, since })
        };
        let rivals: Vec<Rival> = self.open.iter().filter_map(rival).collect();
        if matches!(strand, Strand::Branch(_)) || self.told.get(&strand).map_or(&[][..], Vec::as_slice) != rivals {
            self.told.insert(strand, rivals.clone());
            self.sink.record(&Record::Overlap(Overlap { work, launch: self.now.launch, strand, rivals }));
        }
        for before in past.awaited.drain(..) {
            self.sink.record(&Record::Dependency(Dependency { before, after: work }));
        }
        past.latest = Some(work);
    }

    /// Drops from a past what is of no more use, and says whether anything is left.
    pub fn prune(&self, past: &mut Past) -> bool {
        past.strands.retain(|strand, turn| {
            self.waiters.contains_key(strand) || self.open.get(strand).is_some_and(|open| *turn > open.since)
        });
        !past.strands.is_empty()
    }

    /// Notes that the host has learnt of the end of a past. Whatever it queues from now on comes later.
    pub fn ended(&mut self, past: &Past) {
        self.waiters.retain(|strand, until| !past.covers(*strand, *until));
        self.open.retain(|strand, open| {
            open.since = past.strands.get(strand).map_or(open.since, |known| open.since.max(*known));
            open.since < open.until
        });
        self.pending.end(Certainty::Awaited, |pending| past.covers(pending.strand, pending.until));
        let is_busy = self.is_blind || !self.open.is_empty() || !self.waiters.is_empty();
        self.sink.host.update(|memory| memory.is_busy = is_busy);
    }

    /// Has all the work so far count as ended, after a call that may order work in a way that is not followed.
    pub fn assume_order(&mut self) {
        self.open.clear();
        self.pending.end(Certainty::Assumed, |_| true);
    }

    /// Has all later work count as ordered too.
    pub fn assume_order_for_good(&mut self) {
        self.is_blind = true;
        self.waiters.clear();
        self.pending.end(Certainty::Assumed, |_| true);
    }
}
