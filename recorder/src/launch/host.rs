//! What the kernel backends and the recorder of the host's threads tell each other under `--host`.
//!
//! Both sides take their places in time from the ledger's epochs. An agent's call returns only once its backend has
//! heard of it, so the host's next instruction comes after all that the call did.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use gtrace_format::model::WarpIndex;
use rustc_hash::FxHashMap;

/// Memory that the device is done with, as far as the program's calls show.
pub enum HandedBack {
    /// A copy to the host has filled it.
    Copied(Range<u64>),
    /// A copy to the host counts as ended, but may still be writing it.
    MaybeCopied(Range<u64>),
    /// Its allocation is gone. The host keeps the memory if it only lent it.
    Freed(Range<u64>),
}

/// The memory that the device shares with the host.
#[derive(Default)]
pub struct DeviceMemory {
    /// The end of each allocation, by its start.
    allocations: BTreeMap<u64, u64>,
    /// Whether some work may be running.
    pub is_busy: bool,
    /// The targets of the copies to the host that have not ended.
    pub awaited: Vec<Range<u64>>,
    pub handed_back: Vec<HandedBack>,
}

impl DeviceMemory {
    pub fn allocate(&mut self, range: &Range<u64>) {
        self.allocations.insert(range.start, range.end);
    }

    /// Forgets an allocation that has become part of a larger one.
    pub fn absorb(&mut self, start: u64) {
        self.allocations.remove(&start);
    }

    pub fn free(&mut self, start: u64) {
        self.handed_back.extend(self.allocations.remove(&start).map(|end| HandedBack::Freed(start..end)));
    }

    /// The parts of a range that the device may be writing now.
    pub fn changing_in(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let below = self.allocations.range(..range.end).rev().map(|(start, end)| *start..*end);
        let allocated = below.take_while(|allocation| self.is_busy && allocation.end > range.start);
        let clipped = |other: Range<u64>| other.start.max(range.start)..other.end.min(range.end);
        allocated.chain(self.awaited.iter().cloned()).map(clipped).filter(|part| !part.is_empty()).collect()
    }
}

#[derive(Default)]
struct Callers {
    /// The recorded threads, by the kernel's ids.
    recorded: FxHashMap<u32, WarpIndex>,
    /// The thread whose call a backend is hearing of.
    current: u32,
}

/// The link between the two sides of one process. Its locks are taken after any other.
#[derive(Default)]
pub struct HostLink {
    is_on: AtomicBool,
    callers: Mutex<Callers>,
    memory: Mutex<DeviceMemory>,
}

impl HostLink {
    /// Notes that the host's threads are recorded.
    pub fn turn_on(&self) {
        self.is_on.store(true, Ordering::SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::SeqCst)
    }

    fn callers(&self) -> MutexGuard<'_, Callers> {
        self.callers.lock().expect("no holder panics")
    }

    pub fn add_thread(&self, id: u32, warp: WarpIndex) {
        self.callers().recorded.insert(id, warp);
    }

    /// Notes whose call an agent's next messages are of.
    pub fn set_caller(&self, id: u32) {
        self.callers().current = id;
    }

    /// That thread, if it is recorded.
    pub fn caller(&self) -> Option<WarpIndex> {
        let callers = self.callers();
        callers.recorded.get(&callers.current).copied()
    }

    pub fn memory(&self) -> MutexGuard<'_, DeviceMemory> {
        self.memory.lock().expect("no holder panics")
    }

    /// Changes what is known of the device's memory, if the host's threads are recorded.
    pub fn update(&self, change: impl FnOnce(&mut DeviceMemory)) {
        if self.is_on() {
            change(&mut self.memory());
        }
    }
}
