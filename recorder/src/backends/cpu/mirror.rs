//! Under `--host`, finds what a GPU runtime has written to the host's memory, by comparing that memory with a copy.
//!
//! The copy has each page of which the trace knows anything. The pages that a call most likely writes are compared
//! after each call, and all the others as often as a fixed allowance for each call pays for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use gtrace_format::model::Stamp;

use super::journal::Journal;
use super::process::{NativeProcess, PAGE_BYTES};
use super::recording::ProcessRecording;
use super::samples::WORD_BYTES;
use crate::isa::x86::registers::Registers;
use crate::launch::{DeviceMemory, HandedBack};

/// Each call pays for comparing this many pages, and up to this many may be saved up.
const PAGES_A_CALL: usize = 128;
const MAX_SAVED_PAGES: usize = 1 << 15;
/// Of the pages that were touched just before a call, and of its thread's stack, so many are compared after it.
const LIKELY_TOUCHED_PAGES: usize = 64;
const LIKELY_STACK_PAGES: u64 = 16;
/// How much of a thread's stack is copied though it has not been touched.
const STACK_BYTES: u64 = 1 << 20;
/// Changes that lie this close together count as one.
const MAX_GAP_BYTES: u64 = 64;
/// A snapshot of up to this size does not count against `--snapshot`, since it is a call's result.
const FREE_SNAPSHOT_BYTES: u64 = PAGE_BYTES;
/// How much of what `--snapshot` allows is left to kernels, and to the results of copies.
const KERNELS_BYTES: u64 = 12 << 20;
/// How many copies that may not have ended are remembered.
const MAX_DOUBTFUL: usize = 64;

/// The copy of one page.
struct PageCopy {
    bytes: Vec<u8>,
    /// [`Mirror::runs`] when it was last compared, and the moment of that.
    runs: u64,
    stamp: Stamp,
}

/// Who may have changed a page since it was last compared.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writers {
    RecordedCode,
    /// The runtime, since the last recorded instruction.
    LatestCall,
    /// The runtime, in any of several calls.
    SomeCall,
    /// Recorded code and the runtime.
    Both,
}

/// A thread at the boundary of a runtime.
pub struct Crossing<'a> {
    pub registers: &'a Registers,
    /// The addresses that its stack has, or can grow to.
    pub stack: Range<u64>,
}

impl Crossing<'_> {
    /// The part of the stack that no frame has.
    fn dead_stack(&self) -> Range<u64> {
        let pointer = self.registers.general.rsp;
        if self.stack.contains(&pointer) { self.stack.start..pointer } else { 0..0 }
    }
}

/// The copy of the host's memory.
pub struct Mirror {
    /// By their addresses.
    pages: BTreeMap<u64, PageCopy>,
    /// How many times a runtime has had the chance to write.
    runs: u64,
    /// The pages that the open calls most likely write.
    likely: BTreeSet<u64>,
    saved_pages: usize,
    /// The targets of copies that may still be writing them.
    doubtful: VecDeque<Range<u64>>,
}

fn page_of(address: u64) -> u64 {
    address & !(PAGE_BYTES - 1)
}

fn pages_of(range: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    (page_of(range.start)..range.end).step_by(PAGE_BYTES as usize)
}

/// The part of a range that lies in a page, as offsets.
fn within(page: u64, range: &Range<u64>) -> Range<usize> {
    let offset = |address: u64| address.saturating_sub(page).min(PAGE_BYTES) as usize;
    offset(range.start)..offset(range.end)
}

/// The words in which two copies of a page differ.
fn changes(page: u64, old: &[u8], new: &[u8]) -> Vec<Range<u64>> {
    let mut changes = Vec::<Range<u64>>::new();
    let words = old.chunks(WORD_BYTES as usize).zip(new.chunks(WORD_BYTES as usize));
    for (address, _) in (page..).step_by(WORD_BYTES as usize).zip(words).filter(|(_, (old, new))| old != new) {
        match changes.last_mut().filter(|last| address <= last.end + MAX_GAP_BYTES) {
            Some(last) => last.end = address + WORD_BYTES,
            None => changes.push(address..address + WORD_BYTES),
        }
    }
    changes
}

/// The parts of a range that are in none of some others.
fn without(range: Range<u64>, others: &[Range<u64>]) -> Vec<Range<u64>> {
    others.iter().filter(|other| !other.is_empty()).fold(vec![range], |parts, other| {
        let sides = |part: Range<u64>| [part.start..part.end.min(other.start), part.start.max(other.end)..part.end];
        parts.into_iter().flat_map(sides).filter(|side| !side.is_empty()).collect()
    })
}

/// How many of so many bytes a snapshot may take. One large range leaves room for the next, and for kernels.
fn allowance(journal: &Journal, wanted: u64) -> u64 {
    let share = wanted.saturating_sub(FREE_SNAPSHOT_BYTES).min(journal.sink.snapshot_left() / 4);
    wanted.min(FREE_SNAPSHOT_BYTES) + journal.sink.snapshot_allowance(share)
}

/// Tells the trace that some memory has changed to these bytes.
fn report(journal: &mut Journal, range: &Range<u64>, bytes: &[u8], writers: Writers, since: Stamp) {
    let size = bytes.len() as u64;
    // Recorded code may have filled a large array. Replay holds a snapshot against its stores.
    let has_room = journal.sink.snapshot_left() > KERNELS_BYTES;
    let is_kept = writers != Writers::Both || has_room && journal.sink.snapshot_allowance(size) == size;
    match writers {
        Writers::RecordedCode => return,
        Writers::LatestCall => journal.may_write(range),
        Writers::Both if is_kept => {}
        Writers::SomeCall | Writers::Both => journal.exposed(range, since),
    }
    if is_kept {
        journal.snapshot(range.start, bytes.to_vec());
    }
}

impl Mirror {
    pub fn new() -> Self {
        let (pages, likely, doubtful) = Default::default();
        Self { pages, runs: 0, likely, saved_pages: MAX_SAVED_PAGES, doubtful }
    }

    /// Notes that a runtime has had the chance to write.
    pub fn note_run(&mut self) {
        self.runs += 1;
    }

    /// Brings the copy up to date for a thread that is about to run a runtime's code.
    pub fn before_runtime(&mut self, recording: &mut ProcessRecording, crossing: &Crossing) {
        let (at, mut touched) = (&crossing.registers.general, recording.journal.take_pages());
        self.likely.extend(touched.keys().rev().take(LIKELY_TOUCHED_PAGES));
        self.likely.extend([at.rdi, at.rsi, at.rdx, at.rcx, at.r8, at.r9].map(page_of));
        if crossing.stack.contains(&at.rsp) {
            for page in pages_of(&(at.rsp..crossing.stack.end.min(at.rsp + STACK_BYTES))) {
                touched.entry(page).or_default();
            }
        }
        touched.retain(|page, is_stored| *is_stored || !self.pages.contains_key(page));
        self.compare_all(recording, &touched, &(0..0));
    }

    /// Tells the trace what has changed while a thread ran a runtime's code.
    pub fn after_runtime(&mut self, recording: &mut ProcessRecording, crossing: &Crossing) {
        self.note_run();
        let mut chosen = recording.journal.take_pages();
        self.take_back(recording);
        self.saved_pages = (self.saved_pages + PAGES_A_CALL).min(MAX_SAVED_PAGES.max(self.pages.len()));
        let pointer = crossing.registers.general.rsp;
        let reach = LIKELY_STACK_PAGES * PAGE_BYTES;
        let near = pages_of(&(pointer.saturating_sub(reach)..pointer.saturating_add(reach)));
        let mut wanted: Vec<u64> = std::mem::take(&mut self.likely).into_iter().chain(near).collect();
        if let Some(left) = self.saved_pages.checked_sub(self.pages.len()) {
            (self.saved_pages, wanted) = (left, self.pages.keys().copied().collect());
        }
        for page in wanted.into_iter().filter(|page| self.pages.contains_key(page)) {
            chosen.entry(page).or_default();
        }
        let dead = crossing.dead_stack();
        if !dead.is_empty() {
            recording.journal.stale(dead.start, dead.end - dead.start);
        }
        self.compare_all(recording, &chosen, &dead);
    }

    /// Compares the pages that earlier calls have left out, before the recording ends.
    pub fn catch_up(&mut self, recording: &mut ProcessRecording) {
        let mut chosen = recording.journal.take_pages();
        for (page, _) in self.pages.iter().filter(|(_, copy)| copy.runs < self.runs) {
            chosen.entry(*page).or_default();
        }
        chosen.retain(|page, _| self.pages.get(page).is_some_and(|copy| copy.runs < self.runs));
        self.compare_all(recording, &chosen, &(0..0));
    }

    /// Takes in the memory that the device is done with. The trace already says that it has changed.
    fn take_back(&mut self, recording: &mut ProcessRecording) {
        let ProcessRecording { process, journal, .. } = recording;
        let handed_back = std::mem::take(&mut journal.sink.host.memory().handed_back);
        for memory in handed_back {
            match memory {
                HandedBack::Copied(range) => {
                    self.doubtful.retain(|doubtful| *doubtful != range);
                    self.keep(process, journal, &range);
                }
                HandedBack::MaybeCopied(range) => {
                    self.keep_start(process, journal, &range);
                    self.doubtful.push_back(range);
                    self.doubtful.drain(..self.doubtful.len().saturating_sub(MAX_DOUBTFUL));
                }
                HandedBack::Freed(range) => {
                    let mut known = self.pages.range(page_of(range.start)..range.end).map(|(page, _)| *page);
                    if let Some(first) = known.next() {
                        let end = known.next_back().unwrap_or(first) + PAGE_BYTES;
                        self.keep(process, journal, &(range.start.max(first)..range.end.min(end)));
                    }
                }
            }
        }
    }

    /// Gives the trace the start of a range, and has the copy agree with memory in all of that range.
    fn keep(&mut self, process: &NativeProcess, journal: &mut Journal, range: &Range<u64>) {
        let kept = self.keep_start(process, journal, range);
        for (page, copy) in self.pages.range_mut(page_of(kept)..range.end) {
            let part = within(*page, &(kept..range.end));
            process.read_into(page + part.start as u64, &mut copy.bytes[part]);
        }
    }

    /// Gives the trace and the copy as much of a range as `--snapshot` allows, and returns the end of that.
    fn keep_start(&mut self, process: &NativeProcess, journal: &mut Journal, range: &Range<u64>) -> u64 {
        let bytes = process.read(range.start, allowance(journal, range.end - range.start));
        let kept = range.start..range.start + bytes.len() as u64;
        if kept.is_empty() {
            return kept.end;
        }
        for page in pages_of(&kept) {
            let new = || PageCopy { bytes: process.read(page, PAGE_BYTES), runs: self.runs - 1, stamp: journal.now() };
            let (copy, part) = (self.pages.entry(page).or_insert_with(new), within(page, &kept));
            copy.bytes.resize(PAGE_BYTES as usize, 0);
            let start = (page + part.start as u64 - kept.start) as usize;
            copy.bytes[part.clone()].copy_from_slice(&bytes[start..][..part.len()]);
        }
        journal.snapshot(kept.start, bytes);
        kept.end
    }

    /// Compares some pages, each with whether recorded code has stored to it. What has changed in `dead` is not news.
    fn compare_all(&mut self, recording: &mut ProcessRecording, chosen: &BTreeMap<u64, bool>, dead: &Range<u64>) {
        let ProcessRecording { process, journal, .. } = recording;
        let sink = journal.sink;
        for (&page, &is_stored) in chosen {
            let changing = DeviceMemory::changing_in(&sink.host.memory(), &(page..page + PAGE_BYTES));
            if without(page..page + PAGE_BYTES, &changing).is_empty() && self.pages.contains_key(&page) && !is_stored {
                continue;
            }
            self.compare(process, journal, (page, is_stored), &changing, dead);
        }
        // The pages of those snapshots are in the copy already.
        journal.take_pages();
    }

    fn compare(
        &mut self,
        process: &NativeProcess,
        journal: &mut Journal,
        (page, is_stored): (u64, bool),
        changing: &[Range<u64>],
        dead: &Range<u64>,
    ) {
        let (whole, mut bytes) = (page..page + PAGE_BYTES, process.read(page, PAGE_BYTES));
        let old = self.pages.remove(&page);
        if bytes.len() as u64 != PAGE_BYTES {
            // The runtime has unmapped it.
            old.into_iter().for_each(|_| journal.may_write(&whole));
            return;
        }
        if let Some(old) = old.filter(|old| old.bytes != bytes) {
            let is_doubtful = self.doubtful.iter().any(|target| !within(page, target).is_empty());
            let writers = match (self.runs - old.runs, is_stored) {
                (0, _) if is_doubtful => Writers::LatestCall,
                (0, _) => Writers::RecordedCode,
                (_, true) => Writers::Both,
                (1, false) => Writers::LatestCall,
                (_, false) => Writers::SomeCall,
            };
            if writers != Writers::RecordedCode {
                // The timeline has the device's work at its call, so the trace must not show that work half done.
                for part in changing.iter().map(|range| within(page, range)) {
                    bytes[part.clone()].copy_from_slice(&old.bytes[part]);
                }
                let ignored = [changing, std::slice::from_ref(dead)].concat();
                for change in changes(page, &old.bytes, &bytes).into_iter().flat_map(|it| without(it, &ignored)) {
                    report(journal, &change, &bytes[within(page, &change)], writers, old.stamp);
                }
            }
        }
        self.pages.insert(page, PageCopy { bytes, runs: self.runs, stamp: journal.now() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_changes_are_joined_and_cut_around_what_is_ignored() {
        let (old, mut new) = (vec![0; 512], vec![0; 512]);
        [1, 40, 300].into_iter().for_each(|index| new[index] = 1);
        assert_eq!(changes(0x1000, &old, &new), [0x1000..0x1030, 0x1128..0x1130]);
        assert_eq!(without(0..48, &[8..16, 0..0, 40..64]), [0..8, 16..40]);
    }
}
