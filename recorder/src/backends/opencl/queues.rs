//! Follows OpenCL's rules for what orders commands, and lists copies and fills.

use std::collections::{BTreeMap, VecDeque};

use gtrace_format::container::Record;
use gtrace_format::model::{Endpoint, HostFrame, LaunchNumber, QueueId, Transfer, TransferId};
use rustc_hash::FxHashMap;

use super::listing::Lister;
use super::memory::ProcessMemory;
use super::protocol::{AllocatedByte, CopyEnd, MemoryName, OrderNote, QueuePlace, QueuedCommand};
use crate::Sink;
use crate::host_stack::own_frames;
use crate::launch::{Past, Waiting, WorkOrder};

/// The most transfers that wait for an address, and the most launches that wait for their events.
const MAX_WAITING: usize = 1024;
/// With this many events, those that stand for no open work are forgotten.
const MANY_EVENTS: usize = 4096;

#[derive(Default)]
struct QueueState {
    /// What every later command waits for, and all the commands so far.
    next: Past,
    all: Past,
}

/// One end of a transfer.
#[derive(Clone, Copy)]
enum End {
    Host(u64),
    Allocated(AllocatedByte),
}

/// A transfer that is not in the trace yet. A buffer has no address until a recorded launch has taken it.
struct UnplacedTransfer {
    id: TransferId,
    launch: LaunchNumber,
    queue: QueueId,
    from: Option<End>,
    to: End,
    size: u64,
    host_backtrace: Vec<HostFrame>,
}

pub struct QueueOrder<'a> {
    sink: &'a Sink,
    order: WorkOrder<'a>,
    queues: FxHashMap<u64, QueueState>,
    /// Each event with all that comes before it, and the count at which they are next weeded.
    events: FxHashMap<u64, Past>,
    weeding_count: usize,
    /// The same for the launches whose events are not known yet.
    launches: BTreeMap<u32, Past>,
    unplaced: VecDeque<UnplacedTransfer>,
    /// The launches and transfers that use each buffer.
    users: FxHashMap<MemoryName, Past>,
}

impl End {
    fn of(end: CopyEnd, memory: &ProcessMemory) -> Option<Self> {
        match (memory.locate(end.memory), end.memory) {
            (Some(start), _) => Some(Self::Allocated(AllocatedByte { offset: start.offset + end.offset, ..start })),
            (None, MemoryName::Pointer { address }) => Some(Self::Host(address)),
            (None, MemoryName::Buffer { .. }) => None,
        }
    }

    fn allocation(self) -> Option<MemoryName> {
        if let Self::Allocated(byte) = self { Some(byte.allocation) } else { None }
    }

    fn endpoint(self, memory: &ProcessMemory) -> Option<Endpoint> {
        match self {
            Self::Host(address) => Some(Endpoint::Host(address)),
            Self::Allocated(byte) => Some(Endpoint::Device(memory.address_of(byte.allocation)? + byte.offset)),
        }
    }
}

impl UnplacedTransfer {
    fn placed(&self, memory: &ProcessMemory) -> Option<Transfer> {
        let Self { id, launch, queue, size, .. } = *self;
        let to = self.to.endpoint(memory)?;
        let from = if let Some(from) = self.from { Some(from.endpoint(memory)?) } else { None };
        Some(Transfer { id, launch, queue, from, to, size, host_backtrace: self.host_backtrace.clone() })
    }
}

impl<'a> QueueOrder<'a> {
    pub fn new(sink: &'a Sink) -> Self {
        Self {
            sink,
            order: WorkOrder::new(sink),
            queues: FxHashMap::default(),
            events: FxHashMap::default(),
            weeding_count: MANY_EVENTS,
            launches: BTreeMap::new(),
            unplaced: VecDeque::new(),
            users: FxHashMap::default(),
        }
    }

    /// What comes before a command.
    fn past_at(&mut self, place: &QueuePlace) -> Past {
        let mut past = self.queues.entry(place.queue).or_default().next.clone();
        place.wait.iter().filter_map(|event| self.events.get(event)).for_each(|event| past.wait_for(event));
        // The program may complete a user event after it has seen any other command end.
        if place.has_open_user_event {
            self.order.assume_order();
        }
        past
    }

    /// Notes a command that has been added to a past.
    fn enqueued(&mut self, place: &QueuePlace, past: &Past, holds_up_queue: bool) {
        let queue = self.queues.entry(place.queue).or_default();
        queue.all.include(past);
        self.order.prune(&mut queue.all);
        if holds_up_queue {
            queue.next = past.clone();
        }
        if place.has_open_user_event {
            self.order.assume_order();
        }
    }

    fn name(&mut self, event: u64, past: Past) {
        self.events.extend((event != 0).then_some((event, past)));
        if self.events.len() >= self.weeding_count {
            self.events.retain(|_, past| self.order.prune(past));
            self.weeding_count = MANY_EVENTS.max(2 * self.events.len());
        }
    }

    /// Notes that the last command of a past uses some allocations.
    fn uses(&mut self, past: &Past, allocations: impl IntoIterator<Item = MemoryName>) {
        for buffer in allocations.into_iter().filter(|name| matches!(name, MemoryName::Buffer { .. })) {
            let users = self.users.entry(buffer).or_default();
            users.include(past);
            self.order.prune(users);
        }
    }

    /// Adds a launch, before its own record. `given` are the allocations of its arguments.
    pub fn launch(
        &mut self,
        number: LaunchNumber,
        queue: QueueId,
        place: &QueuePlace,
        waiting: Waiting,
        given: Vec<MemoryName>,
    ) {
        let mut past = self.past_at(place);
        self.order.launch(number, queue, &mut past, waiting);
        self.uses(&past, given);
        self.enqueued(place, &past, place.is_in_order);
        self.launches.insert(number.0, past);
        if self.launches.len() > MAX_WAITING {
            self.launches.pop_first();
            self.order.assume_order();
        }
    }

    pub fn hear(&mut self, note: OrderNote, lister: &mut Lister, memory: &ProcessMemory) {
        match note {
            OrderNote::Enqueued { place, command, event, is_blocking } => {
                let mut past = self.past_at(&place);
                let holds_up_queue = place.is_in_order || matches!(command, QueuedCommand::Barrier {});
                if let QueuedCommand::Transfer { from, to, size, backtrace, python_stack } = command {
                    let (queue, launch) = (lister.queue(place.queue), self.order.upcoming());
                    let (known_from, to) = (from.and_then(|from| End::of(from, memory)), End::of(to, memory));
                    let target = match to {
                        Some(End::Host(address)) => Some(address..address.saturating_add(size)),
                        _ => None,
                    };
                    let id = self.order.transfer(queue, &mut past, target);
                    self.uses(&past, known_from.into_iter().chain(to).filter_map(End::allocation));
                    let host_backtrace = own_frames(&lister.stack(&backtrace, &python_stack));
                    if let Some(to) = to.filter(|_| known_from.is_some() == from.is_some()) {
                        self.list(
                            UnplacedTransfer { id, launch, queue, from: known_from, to, size, host_backtrace },
                            memory,
                        );
                    }
                } else if place.wait.is_empty() {
                    past.include(&self.queues[&place.queue].all);
                }
                self.enqueued(&place, &past, holds_up_queue);
                if is_blocking {
                    self.order.ended(&past);
                }
                self.name(event, past);
            }
            OrderNote::Launched { number, event } => {
                let past = self.launches.remove(&number).unwrap_or_default();
                self.name(event, past);
            }
            OrderNote::Awaited { events } => {
                events.iter().filter_map(|event| self.events.get(event)).for_each(|past| self.order.ended(past));
            }
            OrderNote::Finished { queue } => self.order.ended(&self.queues.entry(queue).or_default().all),
            OrderNote::MayOrder { is_lasting: true } => self.order.assume_order_for_good(),
            OrderNote::MayOrder { is_lasting: false } => self.order.assume_order(),
        }
    }

    fn list(&mut self, transfer: UnplacedTransfer, memory: &ProcessMemory) {
        match transfer.placed(memory) {
            Some(placed) => self.sink.record(&Record::Transfer(placed)),
            None => self.unplaced.push_back(transfer),
        }
        self.unplaced.drain(..self.unplaced.len().saturating_sub(MAX_WAITING));
    }

    /// Lists the transfers whose buffers have been given addresses.
    pub fn place_transfers(&mut self, memory: &ProcessMemory) {
        std::mem::take(&mut self.unplaced).into_iter().for_each(|transfer| self.list(transfer, memory));
    }

    /// Notes the end of an allocation. The runtime has waited for the commands that used it, and may use its memory again.
    pub fn free(&mut self, allocation: MemoryName) {
        let is_in_it = |end: &End| end.allocation() == Some(allocation);
        self.unplaced.retain(|transfer| !transfer.from.iter().chain([&transfer.to]).any(is_in_it));
        match allocation {
            MemoryName::Buffer { .. } => self.order.ended(&self.users.remove(&allocation).unwrap_or_default()),
            // Any kernel may have followed a pointer to it.
            MemoryName::Pointer { .. } => self.order.assume_order(),
        }
    }
}
