//! Chooses the arrays that the agent scans around a launch, and turns the scans' results into digests.
//!
//! An element counts if it is a NaN or an infinity after the launch, and was not the same kind of value before. So
//! what merely lies in an array is no event.

use std::collections::{BTreeMap, HashMap};

use gtrace_format::model::{Anomaly, Cause, Digest, LaunchNumber, Occurrences, Scalar, Subject};

use super::layout::{self, scan};
use super::log::LogHeader;
use super::memory::{ProcessMemory, memory_of};
use super::protocol::{AllocatedByte, KernelArgument, LaunchRequest, MemoryName, WatchedArray};
use super::rewrite::{FloatFreedom, GivenPointer, StoredType, Survey};

/// An array is scanned if it is this small, or has at most so many elements for each work-item. Otherwise the scans
/// would take far longer than the launch.
const SMALL_ELEMENTS: u64 = 1 << 20;
const ELEMENTS_PER_ITEM: u64 = 4096;

/// Whether the cost of the scans is a reason to leave an array out.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Proportionate,
    Any,
}

/// A pointer that a launch stores through.
struct StoredArray {
    memory: MemoryName,
    start: AllocatedByte,
    stored: StoredType,
}

/// An array that the agent has been told to scan.
struct PendingArray {
    slot: u32,
    start: AllocatedByte,
    scalar: Scalar,
}

/// A launch whose scans have not all been read.
struct PendingLaunch {
    arrays: Vec<PendingArray>,
    /// Whether the arrays hold every float that the launch stores.
    is_covered: bool,
    /// Whether the kernel computes with floats, and does not only move them.
    computes: bool,
    /// The allocations that its arguments reach.
    reached: Vec<MemoryName>,
}

/// What the agent is to scan around a launch.
#[derive(Default)]
pub struct WatchPlan {
    pub arrays: Vec<WatchedArray>,
    /// Why some floats that the launch stores are in none of the arrays.
    pub gap: Option<&'static str>,
}

/// The digest of a launch, and the first byte of each entry of its anomalies.
pub struct ScanResult {
    /// `None` if the scans found nothing, and that says too little since they did not cover the launch's stores.
    pub digest: Option<Digest>,
    pub firsts: Vec<AllocatedByte>,
    /// Whether the launch may have made a NaN in an element that already held one which was no event.
    pub may_hide_nans: bool,
}

/// The memory that a pointer names in one launch; `None` for a null pointer.
pub fn given_memory(pointer: GivenPointer, request: &LaunchRequest) -> Option<MemoryName> {
    let named = match (request.arguments.get(pointer.argument)?, pointer.field) {
        (KernelArgument::Bytes { bytes }, Some(field)) => {
            MemoryName::Pointer { address: u64::from_le_bytes(*bytes.get(field..)?.first_chunk()?) }
        }
        (argument, _) => memory_of(argument)?,
    };
    (!matches!(named, MemoryName::Pointer { address: 0 } | MemoryName::Buffer { handle: 0 })).then_some(named)
}

pub struct Watcher {
    log: LogHeader,
    free_slots: Vec<u32>,
    pending: BTreeMap<LaunchNumber, PendingLaunch>,
    /// For each allocation that a launch has put such values in, what a later launch that reaches it gives as the cause.
    sources: HashMap<(MemoryName, Anomaly), Cause>,
}

impl Watcher {
    pub fn new(log: LogHeader) -> Self {
        let free_slots = (0..scan::SLOTS).rev().map(|index| layout::SCANS + index * scan::WORDS).collect();
        Self { log, free_slots, pending: BTreeMap::new(), sources: HashMap::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// The arrays that a launch stores to, each once.
    fn stored_arrays(
        survey: &Survey,
        request: &LaunchRequest,
        memory: &ProcessMemory,
        plan: &mut WatchPlan,
    ) -> Vec<StoredArray> {
        let mut arrays: Vec<StoredArray> = Vec::new();
        for (pointer, &stored) in &survey.stores.traced {
            let Some(named) = given_memory(*pointer, request) else { continue };
            let Some(start) = memory.locate(named) else {
                if stored != StoredType::NoFloats {
                    plan.gap = Some("it stores floats to memory that the runtime did not allocate");
                }
                continue;
            };
            match arrays.iter_mut().find(|array| array.start == start) {
                Some(array) => array.stored = array.stored.and(stored),
                None => arrays.push(StoredArray { memory: named, start, stored }),
            }
        }
        arrays
    }

    /// Decides what to scan around a launch.
    pub fn plan(
        &mut self,
        number: LaunchNumber,
        survey: &Survey,
        request: &LaunchRequest,
        memory: &ProcessMemory,
        effort: Effort,
    ) -> WatchPlan {
        let (mut plan, mut pending) = (WatchPlan::default(), Vec::new());
        if survey.stores.untraced.is_some_and(|stored| stored != StoredType::NoFloats) {
            plan.gap = Some("it stores floats through a pointer that is not among its arguments");
        }
        let items = request.global.iter().fold(1, |items: u64, size| items.saturating_mul(*size));
        let most = match effort {
            Effort::Proportionate => items.saturating_mul(ELEMENTS_PER_ITEM).clamp(SMALL_ELEMENTS, u32::MAX.into()),
            Effort::Any => u32::MAX.into(),
        };
        let arrays = Self::stored_arrays(survey, request, memory, &mut plan);
        for array in &arrays {
            let scalar = match array.stored {
                StoredType::NoFloats => continue,
                StoredType::Floats(scalar) if !survey.polls => scalar,
                StoredType::Floats(_) => {
                    plan.gap = Some("it may wait for the host or another kernel");
                    continue;
                }
                StoredType::Mixed => {
                    plan.gap = Some("it stores floats and other values to one array");
                    continue;
                }
            };
            // An array ends where the next one in its allocation starts.
            let AllocatedByte { allocation, offset } = array.start;
            let later =
                arrays.iter().filter(|other| other.start.allocation == allocation && other.start.offset > offset);
            let end = later.map(|other| other.start.offset).min().unwrap_or(memory.size_of(allocation));
            let element_bytes = u32::from(scalar.bytes());
            let elements = (end - offset) / u64::from(element_bytes);
            if elements == 0 {
                continue;
            }
            if elements > most {
                plan.gap = Some("an array is too large to scan");
            } else if let Some(slot) = self.free_slots.pop() {
                self.log.set(slot + scan::IS_DONE, 0);
                plan.arrays.push(WatchedArray { memory: array.memory, elements: elements as u32, element_bytes, slot });
                pending.push(PendingArray { slot, start: array.start, scalar });
            } else {
                plan.gap = Some("too many watched launches are waiting in their queues");
            }
        }
        if !pending.is_empty() {
            let (is_covered, computes) = (plan.gap.is_none(), survey.float_freedom != FloatFreedom::None);
            let reached = memory.reached(&request.arguments);
            self.pending.insert(number, PendingLaunch { arrays: pending, is_covered, computes, reached });
        }
        plan
    }

    /// Stops waiting for scans that were never enqueued.
    pub fn cancel(&mut self, number: LaunchNumber) {
        let arrays = self.pending.remove(&number).into_iter().flat_map(|launch| launch.arrays);
        self.free_slots.extend(arrays.map(|array| array.slot));
    }

    /// Forgets what an allocation held.
    pub fn free(&mut self, allocation: MemoryName) {
        for anomaly in [Anomaly::Nan, Anomaly::Infinity] {
            self.sources.remove(&(allocation, anomaly));
        }
    }

    fn is_done(&self, launch: &PendingLaunch) -> bool {
        launch.arrays.iter().all(|array| self.log.get(array.slot + scan::IS_DONE) != 0)
    }

    /// The results of the oldest launches, as far as their scans are over. This takes no longer for a deep queue.
    pub fn collect_oldest(&mut self) -> Vec<ScanResult> {
        // The oldest may have been cancelled, and so never end.
        if self.free_slots.is_empty() {
            return self.collect_all();
        }
        let done = self.pending.iter().take_while(|(_, launch)| self.is_done(launch));
        self.collect(done.map(|(number, _)| *number).collect())
    }

    /// The results of all the launches whose scans are over.
    pub fn collect_all(&mut self) -> Vec<ScanResult> {
        let done = self.pending.iter().filter(|(_, launch)| self.is_done(launch));
        self.collect(done.map(|(number, _)| *number).collect())
    }

    fn collect(&mut self, numbers: Vec<LaunchNumber>) -> Vec<ScanResult> {
        numbers.into_iter().filter_map(|number| self.read(number)).collect()
    }

    fn cause(&self, launch: &PendingLaunch, anomaly: Anomaly) -> Cause {
        let sources = || launch.reached.iter().filter_map(|allocation| self.sources.get(&(*allocation, anomaly)));
        if let Some(inherited) = sources().find(|cause| matches!(cause, Cause::Inherited(_))) {
            return *inherited;
        }
        // A mask of infinities stays a mask when numbers are added to it.
        let is_mask = anomaly == Anomaly::Infinity && sources().next().is_some();
        if launch.computes && !is_mask { Cause::FirstSeen } else { Cause::Moved }
    }

    fn read(&mut self, number: LaunchNumber) -> Option<ScanResult> {
        let launch = self.pending.remove(&number)?;
        let has_kept_nans = launch.arrays.iter().any(|array| self.log.get(array.slot + scan::KEPT_NANS) != 0);
        let may_hide_nans = has_kept_nans && self.cause(&launch, Anomaly::Nan).is_event();
        let (mut anomalies, mut firsts) = (Vec::new(), Vec::new());
        for (anomaly, place) in [(Anomaly::Nan, scan::NANS), (Anomaly::Infinity, scan::INFINITIES)] {
            let count_in = |array: &PendingArray| u64::from(self.log.get(array.slot + place));
            let hit: Vec<&PendingArray> = launch.arrays.iter().filter(|array| count_in(array) > 0).collect();
            let Some(first) = hit.first() else { continue };
            let (count, cause) = (hit.iter().map(|array| count_in(array)).sum(), self.cause(&launch, anomaly));
            let word = |index| u64::from(self.log.get(first.slot + index));
            let distance = (u64::from(u32::MAX) - word(place + 1)) * u64::from(first.scalar.bytes());
            let address = (word(scan::ADDRESS) | word(scan::ADDRESS + 1) << 32).wrapping_add(distance);
            anomalies.push(Occurrences { anomaly, count, address, scalar: Some(first.scalar), block: None, cause });
            firsts.push(AllocatedByte { offset: first.start.offset + distance, ..first.start });
            let handed_on = if cause.is_event() { Cause::Inherited(number) } else { cause };
            self.sources.extend(hit.iter().map(|array| ((array.start.allocation, anomaly), handed_on)));
        }
        self.free_slots.extend(launch.arrays.iter().map(|array| array.slot));
        let digest = Digest { launch: number, subject: Subject::Stores, extremes: None, hash: None, anomalies };
        let digest = (launch.is_covered && !may_hide_nans || !firsts.is_empty()).then_some(digest);
        Some(ScanResult { digest, firsts, may_hide_nans })
    }
}
