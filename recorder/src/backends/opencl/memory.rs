//! Follows a process's buffers and allocations, and writes their events and snapshots to the trace.
//!
//! The host never learns a buffer's address. The trace hears of a buffer at the first recorded launch that takes the
//! buffer, since the twin logs the address.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use gtrace_format::container::Record;
use gtrace_format::model::{AccessKind, AllocationKind, Event, EventKind, LaunchNumber, Snapshot, Space, Stamp};

use super::protocol::{
    AllocatedByte, InitialContents, KernelAccess, KernelArgument, MemoryName, SnapshotRequest, UnseenWrite,
};
use crate::Sink;
use crate::launch::Allocations;
use crate::maps;

struct TrackedAllocation {
    size: u64,
    kind: AllocationKind,
    /// The kind of access that kernels may not make, if there is one.
    forbidden: Option<AccessKind>,
    address: Option<u64>,
    /// Whether it may hold what the trace has not seen.
    stale: bool,
    /// The writes that came before its address was known, with offsets for addresses.
    early: Vec<Event>,
    /// Under `--host`, when it was made. Its early writes then have the host's stamps too.
    made: Option<Stamp>,
}

/// A buffer that gets more early writes than this is taken to be all written.
const MAX_EARLY: usize = 1024;
/// How many freed allocations are remembered under `--host`.
const MAX_VACATED: usize = 1024;

impl TrackedAllocation {
    fn new(size: u64, kind: AllocationKind) -> Self {
        Self {
            size,
            kind,
            forbidden: None,
            address: None,
            stale: kind != AllocationKind::Device,
            early: Vec::new(),
            made: None,
        }
    }

    /// Notes that anything in it may have been written, before its address was known.
    fn fill(&mut self) {
        (self.stale, self.early, self.made) = (true, Vec::new(), None);
        if self.kind == AllocationKind::Device {
            self.kind = AllocationKind::Initialized;
        }
    }
}

/// The mapping of a process that holds an address.
fn mapping_at(pid: u32, address: u64) -> Option<Range<u64>> {
    maps::of_process(pid).into_iter().map(|mapping| mapping.range).find(|range| range.contains(&address))
}

/// The buffer or the pointer that an argument may be.
pub fn memory_of(argument: &KernelArgument) -> Option<MemoryName> {
    match *argument {
        KernelArgument::Pointer { address, .. } => Some(MemoryName::Pointer { address }),
        KernelArgument::Bytes { ref bytes } => {
            Some(MemoryName::Buffer { handle: u64::from_le_bytes(bytes[..].try_into().ok()?) })
        }
        _ => None,
    }
}

pub struct ProcessMemory<'a> {
    sink: &'a Sink,
    all: HashMap<MemoryName, TrackedAllocation>,
    /// The parent and the origin of each sub-buffer.
    parts: HashMap<u64, (u64, u64)>,
    /// The memory that holds the pixels of each image that is a view.
    images: HashMap<u64, MemoryName>,
    /// What the last recorded launch may have written without logging it.
    unlogged: Vec<UnseenWrite>,
    /// The size of each allocation of shared or unified memory that has been freed.
    freed_pointers: BTreeMap<u64, u64>,
    placed: Allocations<'a, MemoryName>,
    /// For each address that has been freed and not used again, the launch that this came before.
    freed: HashMap<u64, LaunchNumber>,
    /// The constants of programs that the trace has been told of.
    constants: BTreeMap<u64, u64>,
    /// Under `--host`, the latest allocations that were freed, and when.
    vacated: VecDeque<(Range<u64>, Stamp)>,
}

impl<'a> ProcessMemory<'a> {
    pub fn new(sink: &'a Sink) -> Self {
        Self {
            sink,
            all: HashMap::new(),
            parts: HashMap::new(),
            images: HashMap::new(),
            unlogged: Vec::new(),
            freed_pointers: BTreeMap::new(),
            placed: Allocations::new(sink),
            freed: HashMap::new(),
            constants: BTreeMap::new(),
            vacated: VecDeque::new(),
        }
    }

    /// The present moment of the host, if its threads are recorded.
    fn now(&self) -> Option<Stamp> {
        self.sink.host.is_on().then(|| self.sink.ledger.host_stamp())
    }

    /// Whether no other allocation has had any of a range since a moment of the host.
    fn is_vacant_since(&self, range: &Range<u64>, since: Stamp) -> bool {
        let mut later = self.vacated.iter().filter(|(_, freed)| *freed > since);
        later.clone().count() < MAX_VACATED && !later.any(|(old, _)| old.start < range.end && range.start < old.end)
    }

    fn snapshot(&self, launch: LaunchNumber, address: u64, bytes: Vec<u8>) {
        self.sink.record(&Record::Snapshot(Snapshot {
            launch,
            stamp: Stamp::START,
            space: Space::Global,
            address,
            bytes,
        }));
    }

    /// The allocation that memory is part of, and how far into it that is.
    fn whole(&self, memory: MemoryName) -> Option<(MemoryName, u64)> {
        let (whole, offset) = match memory {
            MemoryName::Buffer { handle } => {
                let (handle, origin) = self.parts.get(&handle).copied().unwrap_or((handle, 0));
                (MemoryName::Buffer { handle }, origin)
            }
            MemoryName::Pointer { address } => {
                self.placed.holding(address).map(|(range, whole)| (*whole, address - range.start))?
            }
        };
        (offset < self.all.get(&whole)?.size).then_some((whole, offset))
    }

    /// The byte at which a buffer starts or a pointer points, if that is in an allocation.
    pub fn locate(&self, memory: MemoryName) -> Option<AllocatedByte> {
        self.whole(memory).map(|(allocation, offset)| AllocatedByte { allocation, offset })
    }

    /// The size of an allocation; 0 if it has been freed.
    pub fn size_of(&self, whole: MemoryName) -> u64 {
        self.all.get(&whole).map_or(0, |allocation| allocation.size)
    }

    /// The address of an allocation, once that is known.
    pub fn address_of(&self, whole: MemoryName) -> Option<u64> {
        self.all.get(&whole)?.address
    }

    /// Whether these bytes are all allocated.
    pub fn holds(&self, address: u64, size: u64) -> bool {
        let in_constant = self
            .constants
            .range(..=address)
            .next_back()
            .is_some_and(|(start, length)| address - start + size <= *length);
        in_constant
            || self.whole(MemoryName::Pointer { address }).is_some_and(|(whole, at)| at + size <= self.all[&whole].size)
    }

    pub fn buffer(
        &mut self,
        handle: u64,
        size: u64,
        contents: InitialContents,
        access: KernelAccess,
        address: Option<u64>,
    ) {
        self.free(MemoryName::Buffer { handle });
        let kind = match contents {
            InitialContents::Undefined {} => AllocationKind::Device,
            InitialContents::Given { .. } => AllocationKind::Initialized,
            InitialContents::Shared {} => AllocationKind::HostVisible,
        };
        let forbidden = match access {
            KernelAccess::ReadWrite {} => None,
            KernelAccess::ReadOnly {} => Some(AccessKind::Store),
            KernelAccess::WriteOnly {} => Some(AccessKind::Load),
        };
        let allocation = TrackedAllocation { forbidden, made: self.now(), ..TrackedAllocation::new(size, kind) };
        self.all.insert(MemoryName::Buffer { handle }, allocation);
        if let Some(address) = address {
            self.place(MemoryName::Buffer { handle }, address, self.sink.ledger.upcoming());
        }
        if let InitialContents::Given { from } = contents
            && self.sink.host.is_on()
        {
            let whole = UnseenWrite::Range { memory: MemoryName::Buffer { handle }, offset: 0, size };
            self.change(whole, EventKind::Copy(from), self.sink.ledger.upcoming());
        }
    }

    pub fn image(&mut self, handle: u64, memory: MemoryName) {
        self.free(MemoryName::Buffer { handle });
        self.images.insert(handle, self.viewed_by(memory).unwrap_or(memory));
    }

    fn viewed_by(&self, image: MemoryName) -> Option<MemoryName> {
        if let MemoryName::Buffer { handle } = image { self.images.get(&handle).copied() } else { None }
    }

    /// The allocations that arguments reach through images.
    fn under_images(&self, arguments: &[KernelArgument]) -> Vec<MemoryName> {
        let under = |argument| Some(self.whole(self.viewed_by(memory_of(argument)?)?)?.0);
        arguments.iter().filter_map(under).collect()
    }

    /// Notes a recorded launch that writes images. The trace does not know which of their bytes it writes.
    pub fn drew(&mut self, arguments: &[KernelArgument]) {
        let all_of = |memory| UnseenWrite::Range { memory, offset: 0, size: u64::MAX };
        self.unlogged.extend(self.under_images(arguments).into_iter().map(all_of));
    }

    /// Notes a recorded launch that calls unrecorded code with pointers.
    pub fn lent_pointers(&mut self) {
        self.unlogged.push(UnseenWrite::ThroughPointers {});
    }

    /// Notes the writes that have come since the last recorded launch began, as another begins.
    pub fn catch_up(&mut self, late: Vec<UnseenWrite>, launch: LaunchNumber) {
        let unlogged = std::mem::take(&mut self.unlogged);
        late.into_iter().for_each(|write| self.may_write(write, launch));
        unlogged.into_iter().for_each(|write| self.write(write, launch));
    }

    pub fn sub_buffer(&mut self, handle: u64, parent: u64, origin: u64) {
        self.free(MemoryName::Buffer { handle });
        self.parts.insert(handle, (parent, origin));
    }

    pub fn allocate(&mut self, address: u64, size: u64, host_visible: bool) {
        let kind = if host_visible { AllocationKind::HostVisible } else { AllocationKind::Device };
        self.all.insert(MemoryName::Pointer { address }, TrackedAllocation::new(size, kind));
        self.place(MemoryName::Pointer { address }, address, self.sink.ledger.upcoming());
    }

    fn place(&mut self, whole: MemoryName, address: u64, launch: LaunchNumber) {
        let Some(allocation) = self.all.get_mut(&whole).filter(|known| known.address != Some(address)) else { return };
        let (moved, size) = (allocation.address.replace(address), allocation.size);
        let kind = if moved.is_some() && allocation.kind == AllocationKind::Device {
            AllocationKind::Initialized
        } else {
            allocation.kind
        };
        // Another thread may have told of the last owner's end while this launch waited, and so after it by number.
        let late_free = self.freed.remove(&address).filter(|freed| *freed > launch);
        allocation.stale |= moved.is_some() || late_free.is_some();
        let (early, forbidden) = (std::mem::take(&mut allocation.early), allocation.forbidden);
        // A buffer's address is learnt late, but the host's threads have seen it made and written before now.
        let made = allocation.made.take().filter(|made| self.is_vacant_since(&(address..address + size), *made));
        self.unplace(whole, moved, launch);
        self.placed.as_of = made;
        self.placed.insert(launch, address..address.saturating_add(size), kind, whole);
        if let Some(access) = forbidden {
            self.placed.event(launch, EventKind::Forbid(access), address, size);
        }
        self.placed.as_of = None;
        if let Some(later) = late_free {
            self.placed.event(later, EventKind::Allocate(AllocationKind::Initialized), address, size);
        }
        for write in early {
            // A launch since then may have changed the source of a copy, unless that keeps its own place in time.
            let is_late = made.is_none() && write.launch != launch && matches!(write.kind, EventKind::Copy(_));
            self.placed.as_of = made.and(Some(write.stamp));
            self.placed.event(
                launch,
                if is_late { EventKind::Copy(0) } else { write.kind },
                address + write.address,
                write.size,
            );
        }
        self.placed.as_of = None;
    }

    fn unplace(&mut self, whole: MemoryName, address: Option<u64>, launch: LaunchNumber) {
        // A runtime may tell of a buffer's end only after it has given the memory to another.
        if let Some(address) = address.filter(|address| self.placed.starting_at(*address) == Some(&whole)) {
            self.freed.insert(address, launch);
            self.vacated.extend(self.placed.holding(address).map(|(range, _)| range).zip(self.now()));
            self.vacated.drain(..self.vacated.len().saturating_sub(MAX_VACATED));
            self.placed.free(launch, address);
        }
    }

    pub fn free(&mut self, memory: MemoryName) {
        if let MemoryName::Buffer { handle } = memory {
            self.parts.remove(&handle);
            self.images.remove(&handle);
        }
        if let Some(TrackedAllocation { address, size, .. }) = self.all.remove(&memory) {
            if let MemoryName::Pointer { address } = memory {
                self.freed_pointers.insert(address, size);
            }
            self.unplace(memory, address, self.sink.ledger.upcoming());
        }
    }

    /// Notes a write that comes before a launch.
    pub fn write(&mut self, write: UnseenWrite, launch: LaunchNumber) {
        self.change(write, EventKind::Write, launch);
    }

    /// Notes a write that may have come before a launch, or may not.
    pub fn may_write(&mut self, write: UnseenWrite, launch: LaunchNumber) {
        self.change(write, EventKind::MayWrite, launch);
    }

    /// Notes a write from so far into some memory, which may be the host's own.
    pub fn copy(&mut self, write: UnseenWrite, from: MemoryName, start: u64, launch: LaunchNumber) {
        let source = self
            .whole(from)
            .map(|(whole, origin)| self.all[&whole].address.map_or(0, |address| address + origin + start));
        self.change(write, source.map_or(EventKind::Write, EventKind::Copy), launch);
    }

    fn change(&mut self, write: UnseenWrite, kind: EventKind, launch: LaunchNumber) {
        let UnseenWrite::Range { memory, offset, size } = write else {
            for allocation in self.all.values_mut() {
                if allocation.address.is_some() {
                    allocation.stale = true;
                } else if matches!(write, UnseenWrite::Anywhere {}) {
                    allocation.fill();
                }
            }
            return self.placed.event(launch, kind, 0, u64::MAX);
        };
        let Some((whole, origin)) = self.whole(self.viewed_by(memory).unwrap_or(memory)) else { return };
        let stamp = self.now().unwrap_or(Stamp::START);
        let allocation = self.all.get_mut(&whole).expect("it was just found");
        let start = origin + offset;
        let size = size.min(allocation.size.saturating_sub(start));
        allocation.stale = true;
        match allocation.address {
            Some(address) => self.placed.event(launch, kind, address + start, size),
            None if allocation.early.len() == MAX_EARLY => allocation.fill(),
            None => allocation.early.push(Event { launch, stamp, kind, address: start, size }),
        }
    }

    /// What an argument names, if it is a buffer or a pointer.
    fn named(&self, argument: &KernelArgument) -> Option<(MemoryName, u64)> {
        self.whole(memory_of(argument)?)
    }

    /// The allocations that arguments name or hold pointers into, each once.
    pub fn reached(&self, arguments: &[KernelArgument]) -> Vec<MemoryName> {
        let mut reached = Vec::new();
        for argument in arguments {
            let words = if let KernelArgument::Bytes { bytes } = argument { bytes.as_chunks().0 } else { &[] };
            let held =
                words.iter().filter_map(|word| self.whole(MemoryName::Pointer { address: u64::from_le_bytes(*word) }));
            for (whole, _) in self.named(argument).into_iter().chain(held) {
                reached.extend((!reached.contains(&whole)).then_some(whole));
            }
        }
        reached
    }

    /// Notes a launch whose stores the trace does not all have.
    pub fn ran_unseen(&mut self, arguments: &[KernelArgument]) {
        let reached = [self.reached(arguments), self.under_images(arguments)].concat();
        for (whole, allocation) in &mut self.all {
            // It may have followed pointers to any allocation but a buffer that it was not given.
            let is_reached = reached.contains(whole);
            allocation.stale |= is_reached || allocation.address.is_some();
            if is_reached && allocation.address.is_none() {
                allocation.fill();
            }
        }
    }

    /// What to copy before a launch: its arguments' allocations that are stale, as far as `--snapshot` allows.
    pub fn wanted(&mut self, arguments: &[KernelArgument]) -> Vec<SnapshotRequest> {
        let mut stale = self.reached(arguments);
        stale.retain(|whole| self.all[whole].stale);
        stale.sort_by_key(|whole| self.all[whole].size);
        let mut reads = Vec::new();
        for (index, whole) in stale.iter().enumerate() {
            let allocation = self.all.get_mut(whole).expect("it was just found");
            // A launch takes at most half of what is left, so that later ones have some.
            let share = self.sink.snapshot_left() / 2 / (stale.len() - index) as u64;
            let size = self.sink.snapshot_allowance(allocation.size.min(share));
            allocation.stale = allocation.kind == AllocationKind::HostVisible;
            reads.extend((size > 0).then_some(SnapshotRequest { memory: *whole, size }));
        }
        reads
    }

    /// The ranges that hold no allocation and no constant.
    fn gaps(&self) -> Vec<Range<u64>> {
        let placed =
            self.placed.overlapping(&(0..u64::MAX)).into_iter().map(|range| (range.start, range.end - range.start));
        let mut known: Vec<_> = placed.chain(self.constants.iter().map(|(start, size)| (*start, *size))).collect();
        known.sort_unstable();
        let (mut gaps, mut end) = (Vec::new(), 0);
        for (start, size) in known.into_iter().chain([(u64::MAX, 0)]) {
            gaps.extend((start > end).then_some(end..start));
            end = end.max(start.saturating_add(size));
        }
        gaps
    }

    /// Notes that a launch may use the host's ordinary memory, which the host writes with no call. An argument that
    /// points there makes an allocation of its mapping, as far as that lies between the runtime's allocations. On a
    /// CPU, where such a kernel works whatever its program has asked for, that allocation forbids every access.
    pub fn system_memory(
        &self,
        arguments: &[KernelArgument],
        follows_pointers: bool,
        is_on_cpu: bool,
        pid: u32,
        launch: LaunchNumber,
    ) {
        let was_freed = |address: u64| {
            self.freed_pointers.range(..=address).next_back().is_some_and(|(start, size)| address - start < *size)
        };
        let is_the_runtimes = |address| self.whole(MemoryName::Pointer { address }).is_some();
        let foreign = arguments.iter().filter_map(|argument| match *argument {
            KernelArgument::Pointer { address: address @ 1.., .. } if !is_the_runtimes(address) => Some(address),
            _ => None,
        });
        let foreign: Vec<u64> = foreign.collect();
        if foreign.is_empty() && !follows_pointers {
            return;
        }
        for gap in self.gaps() {
            if !self.sink.host.is_on() {
                self.placed.event(launch, EventKind::Write, gap.start, gap.end - gap.start);
            }
            // A pointer just past an allocation belongs to that allocation.
            let inside = foreign.iter().filter(|address| gap.contains(address) && **address != gap.start);
            for mapping in
                inside.filter(|address| !was_freed(**address)).filter_map(|address| mapping_at(pid, *address))
            {
                let (start, end) = (mapping.start.max(gap.start), mapping.end.min(gap.end));
                self.placed.event(launch, EventKind::Allocate(AllocationKind::HostVisible), start, end - start);
                for access in [AccessKind::Load, AccessKind::Store].into_iter().filter(|_| is_on_cpu) {
                    self.placed.event(launch, EventKind::Forbid(access), start, end - start);
                }
            }
        }
    }

    /// Notes where a launch found one of its arguments.
    pub fn found(&mut self, argument: &KernelArgument, address: u64, launch: LaunchNumber) {
        if let Some((whole @ MemoryName::Buffer { .. }, origin)) = self.named(argument) {
            self.place(whole, address.wrapping_sub(origin), launch);
        }
    }

    /// Notes where a launch found a constant of its program.
    pub fn found_constant(&mut self, address: u64, size: u64, bytes: Option<&[u8]>, launch: LaunchNumber) {
        if size > 0 && self.constants.insert(address, size) != Some(size) {
            self.placed.event(launch, EventKind::Allocate(AllocationKind::Initialized), address, size);
            if let Some(bytes) = bytes.filter(|_| self.sink.snapshot_allowance(size) == size) {
                self.snapshot(launch, address, bytes.to_vec());
            }
        }
    }

    /// Writes a copy that [`wanted`](Self::wanted) asked for, once its address is known.
    pub fn copied(&self, whole: MemoryName, bytes: Vec<u8>, launch: LaunchNumber) {
        if let Some(address) =
            self.all.get(&whole).and_then(|allocation| allocation.address).filter(|_| !bytes.is_empty())
        {
            self.snapshot(launch, address, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gtrace_format::Trace;
    use indicatif::ProgressBar;

    use super::*;
    use crate::{BackendChoice, Filter, Options};

    const ADDRESS: u64 = 0x1000;

    /// The events that some doings leave in a trace, in the order in which a replay takes them.
    fn events(doings: impl FnOnce(&Sink, &mut ProcessMemory)) -> Vec<(LaunchNumber, EventKind)> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.gt");
        let options = Options {
            command: Vec::new(),
            output: path.clone(),
            backend: BackendChoice::OpenCl,
            filter: Filter::default(),
            ranks: None,
            list: true,
            all: true,
            until: None,
            writes: Vec::new(),
            paused: false,
            host: false,
            last: None,
            max_size: 1 << 20,
            timeout: None,
            snapshot: 0,
            keep_env: Vec::new(),
            full: false,
            machine_code: false,
            no_source: false,
            seed: 0,
            single_step: false,
        };
        let sink = Sink::new(
            gtrace_format::container::Output::new(&path).unwrap(),
            Arc::new(options),
            Arc::default(),
            ProgressBar::hidden(),
        );
        doings(&sink, &mut ProcessMemory::new(&sink));
        sink.finish(None, false);
        let mut events = Trace::open(&path).unwrap().events;
        events.sort_by_key(|event| event.launch);
        events.iter().map(|event| (event.launch, event.kind)).collect()
    }

    /// Two buffers get one address in turn. The runtime tells of the first's end after so many of these: the second's
    /// launch getting its number, and that launch finding the address.
    fn reuse(lateness: usize) -> Vec<(u32, EventKind)> {
        let argument = |handle: u64| KernelArgument::Bytes { bytes: handle.to_le_bytes().to_vec() };
        let events = events(|sink, allocations| {
            allocations.buffer(1, 64, InitialContents::Undefined {}, KernelAccess::ReadWrite {}, None);
            allocations.found(&argument(1), ADDRESS, sink.ledger.next(&"first".into()).number);
            allocations.buffer(2, 64, InitialContents::Undefined {}, KernelAccess::ReadWrite {}, None);
            for step in 0..3 {
                if step == lateness {
                    allocations.free(MemoryName::Buffer { handle: 1 });
                }
                match step {
                    0 => assert_eq!(sink.ledger.next(&"second".into()).number, LaunchNumber(2)),
                    1 => allocations.found(&argument(2), ADDRESS, LaunchNumber(2)),
                    _ => assert!(allocations.holds(ADDRESS, 64)),
                }
            }
        });
        events.into_iter().map(|(launch, kind)| (launch.0, kind)).collect()
    }

    #[test]
    fn a_buffer_outlives_the_end_of_the_last_one_at_its_address() {
        let (fresh, free) = (EventKind::Allocate(AllocationKind::Device), EventKind::Free);
        let again = EventKind::Allocate(AllocationKind::Initialized);
        assert_eq!(reuse(0), [(1, fresh), (2, free), (2, fresh)]);
        assert_eq!(reuse(1), [(1, fresh), (2, fresh), (3, free), (3, again)]);
        assert_eq!(reuse(2), [(1, fresh), (2, fresh)]);
    }
}
