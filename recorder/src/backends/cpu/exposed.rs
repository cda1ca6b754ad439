//! The mappings that can change with no store to their addresses: shared memory, and files that are mapped as data.
//!
//! Another process or a device may write them, and so may this process through a descriptor or a second mapping. The
//! recorder *looks* at them around each system call and at the end of each frame. A small one is compared with a copy.
//! The trace says that its changed words were *exposed* since the last look, and says the same of the whole of a large
//! one that an outsider can write. Of exposed memory, replay shows only the bytes that a load confirms.
#![allow(non_upper_case_globals, reason = "libc names system calls so")]

use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use gtrace_format::model::{AccessKind, Stamp};
use libc::{SYS_io_setup, SYS_mmap, SYS_shmat};
use rustc_hash::FxHashSet;

use super::binary::is_installed;
use super::journal::{Effect, Journal};
use super::process::{NativeProcess, Tid};
use super::runtimes::is_runtime_file;
use super::samples::{Sample, WORD_BYTES};
use super::sharers::Sharers;
use super::snapshot;
use super::syscall::{Remapping, SystemCall};
use crate::maps::Mapping;

/// How many bytes of these mappings are compared.
const SAMPLED_BYTES: u64 = 256 << 10;
/// How the kernel names shared memory that only children can get at.
const ANONYMOUS: [&str; 3] = ["/dev/zero (deleted)", "/anon_hugepage (deleted)", "[anon_shmem:"];

/// A mapping that can change with no store to its addresses.
struct ExposedMapping {
    mapping: Mapping,
    /// `None` if it is too large, or a device's.
    sample: Option<Sample>,
    /// Whether the program can store to its bytes through another mapping.
    has_alias: bool,
    version: Option<FileVersion>,
    /// Whether anything but the program's own stores and system calls could write it at the last look.
    has_outsider: bool,
}

/// What a write to a file changes.
#[derive(PartialEq, Eq)]
struct FileVersion {
    size: u64,
    modified: (i64, i64),
}

impl FileVersion {
    /// `None` unless the mapping's path still names its file.
    fn of(mapping: &Mapping) -> Option<Self> {
        let file = std::fs::metadata(crate::paths::on_disk(&mapping.name)).ok().filter(|file| file.is_file())?;
        Some(Self { size: file.size(), modified: (file.mtime(), file.mtime_nsec()) })
    }
}

fn is_anonymous(mapping: &Mapping) -> bool {
    ANONYMOUS.iter().any(|name| mapping.name.starts_with(name))
}

/// Whether it may be a device's registers, which a read can change.
pub fn is_device(mapping: &Mapping) -> bool {
    let is_memory = is_anonymous(mapping) || mapping.name.starts_with("/dev/shm/");
    !is_memory && (mapping.name.starts_with("/dev/") || mapping.name.starts_with("/sys/"))
}

/// Whether a store through one mapping shows in another.
fn shows_in(written: &Mapping, other: &Mapping) -> bool {
    let end = |mapping: &Mapping| mapping.offset + (mapping.range.end - mapping.range.start);
    let is_same_file = written != other && (written.inode, &written.name) == (other.inode, &other.name);
    written.shared && written.writable && is_same_file && written.offset < end(other) && other.offset < end(written)
}

/// What the process has done since the last look. An outsider may have run too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interval {
    /// It has run instructions, or made a system call that stored to one of these mappings.
    Stores,
    /// It has only made a system call.
    Call,
}

impl ExposedMapping {
    /// Whether another process, a device or a second mapping can write it.
    fn can_be_written_unseen(&self, sharers: &Sharers) -> bool {
        let is_reachable = !is_anonymous(&self.mapping) || sharers.has_sharer(&self.mapping);
        self.has_alias || self.mapping.shared && is_reachable
    }

    /// Compares it with its sample, and reports the changes.
    fn compare(&mut self, journal: &mut Journal, process: &NativeProcess, interval: Interval, since: Stamp) {
        let Some(sample) = &mut self.sample else { return };
        let now = Sample::new(process, &self.mapping.range);
        let changes = std::mem::replace(sample, now).changes(sample, WORD_BYTES);
        if interval == Interval::Stores && is_anonymous(&self.mapping) && !self.has_outsider {
            return;
        }
        for change in changes {
            let size = change.end - change.start;
            if interval == Interval::Call {
                journal.stale(change.start, size);
                continue;
            }
            // An outsider may have written the word before the program did.
            if self.has_outsider {
                journal.exposed(&change, since);
            }
            // The program's own stores cannot be told from an outsider's here. A snapshot lets the replayer tell them.
            let may_be_own = self.mapping.writable || self.has_alias;
            let is_kept = may_be_own && snapshot::keep_whole(journal, process, &change);
            if !is_kept && !self.has_outsider {
                journal.exposed(&change, since);
            }
        }
    }
}

/// The exposed mappings of the process.
#[derive(Default)]
pub struct Exposure {
    mappings: Vec<ExposedMapping>,
    sharers: Sharers,
    /// The moment of the last look.
    since: Stamp,
}

impl Exposure {
    /// Stops watching the mappings until the next survey, since unrecorded code may change them.
    pub fn forget(&mut self) {
        self.mappings.clear();
    }

    /// Notes that the program has started a process, or may have.
    pub fn note_child(&mut self) {
        self.sharers.note_child();
    }

    fn overlaps(&self, range: &Range<u64>) -> bool {
        let mut ranges = self.mappings.iter().map(|exposed| &exposed.mapping.range);
        ranges.any(|mapped| mapped.start < range.end && range.start < mapped.end)
    }

    /// Whether a survey must follow a system call that changed the address space in this way.
    pub fn is_outdated_by(&self, call: &SystemCall, remapping: &Remapping) -> bool {
        let maps_exposed = match call.number {
            SYS_mmap => call.arguments[3] as i32 & (libc::MAP_SHARED | libc::MAP_ANONYMOUS) != libc::MAP_ANONYMOUS,
            number => matches!(number, SYS_shmat | SYS_io_setup),
        };
        let mut changed = remapping.lost.iter().chain(&remapping.protected).chain(&remapping.resized);
        maps_exposed || changed.any(|range| self.overlaps(range))
    }

    /// Reads the mappings, less the code cache at an address, and samples them.
    pub fn survey(&mut self, journal: &mut Journal, process: &NativeProcess, tid: Tid, cache: Option<u64>) {
        let all = process.mappings(tid);
        let code = all.iter().filter(|mapping| mapping.executable && !mapping.shared);
        let modules: FxHashSet<&str> = code.map(|mapping| mapping.name.as_str()).collect();
        let is_exposed = |mapping: &&Mapping| {
            let is_data_file = mapping.is_file() && !modules.contains(mapping.name.as_str());
            let is_runtimes = journal.is_host() && is_runtime_file(&mapping.name);
            Some(mapping.range.start) != cache
                && !is_runtimes
                && !is_installed(&mapping.name)
                && (is_data_file || mapping.shared)
        };
        let (mut mappings, mut room) = (all.iter().filter(is_exposed).collect::<Vec<_>>(), SAMPLED_BYTES);
        mappings.sort_by_key(|mapping| mapping.range.end - mapping.range.start);
        self.sharers.update(process, mappings.iter().copied().filter(|mapping| is_anonymous(mapping)));
        let expose = |mapping: &&Mapping| {
            let left = room.checked_sub(mapping.range.end - mapping.range.start).filter(|_| !is_device(mapping));
            room = left.unwrap_or(room);
            ExposedMapping {
                sample: left.map(|_| Sample::new(process, &mapping.range)),
                has_alias: mappings.iter().any(|other| shows_in(other, mapping)),
                version: FileVersion::of(mapping),
                has_outsider: false,
                mapping: (*mapping).clone(),
            }
        };
        // An outsider may have written between the last look and the new samples.
        for mut old in std::mem::replace(&mut self.mappings, mappings.iter().map(expose).collect()) {
            old.compare(journal, process, Interval::Call, self.since);
        }
        self.start_interval(journal);
    }

    /// Notes who can write each mapping from now on. The sharers must have been looked up before the last samples were
    /// taken: a sharer that had ended by then has all its writes in those samples.
    fn start_interval(&mut self, journal: &mut Journal) {
        for exposed in &mut self.mappings {
            exposed.has_outsider = exposed.can_be_written_unseen(&self.sharers);
        }
        let shared = self.mappings.iter().filter(|exposed| exposed.has_outsider && !is_device(&exposed.mapping));
        journal.set_shared(shared.map(|exposed| exposed.mapping.range.clone()).collect());
        if !self.mappings.is_empty() {
            self.since = journal.moment();
        }
    }

    /// Tells the journal what may have changed while the program's instructions ran.
    pub fn look(&mut self, journal: &mut Journal, process: &NativeProcess) {
        self.report(journal, process, Interval::Stores, None);
    }

    /// The same for a system call that has been recorded. With `undisturbed`, no other thread has run since it began.
    pub fn look_after_call(
        &mut self,
        journal: &mut Journal,
        process: &NativeProcess,
        call: &SystemCall,
        effects: &[Effect],
        undisturbed: bool,
    ) {
        if !call.is_trivial() {
            let is_exposed = |effect: &Effect| self.overlaps(&(effect.address..effect.address + effect.size));
            let has_stored = effects.iter().any(|effect| effect.kind == AccessKind::Store && is_exposed(effect));
            let interval = if undisturbed && !has_stored { Interval::Call } else { Interval::Stores };
            self.report(journal, process, interval, Some(call));
        }
    }

    fn report(
        &mut self,
        journal: &mut Journal,
        process: &NativeProcess,
        interval: Interval,
        call: Option<&SystemCall>,
    ) {
        if self.mappings.is_empty() {
            return;
        }
        let (has_new_child, mappings) = (self.sharers.has_new_child(), self.mappings.iter().map(|it| &it.mapping));
        self.sharers.update(process, mappings.filter(|mapping| is_anonymous(mapping)));
        for exposed in &mut self.mappings {
            // A child may have come and gone since the last look.
            exposed.has_outsider |= has_new_child && exposed.mapping.shared;
            if exposed.sample.is_some() {
                exposed.compare(journal, process, interval, self.since);
                continue;
            }
            let version = FileVersion::of(&exposed.mapping);
            let is_modified = std::mem::replace(&mut exposed.version, version) != exposed.version;
            if exposed.has_outsider
                || is_modified
                || call.and_then(SystemCall::written_inode) == Some(exposed.mapping.inode)
            {
                journal.exposed(&exposed.mapping.range, self.since);
            }
        }
        self.start_interval(journal);
    }

    /// Reports the large mappings that were exposed to the last, in a process that can no longer be read.
    pub fn end(&mut self, journal: &mut Journal) {
        for exposed in self.mappings.drain(..).filter(|exposed| exposed.has_outsider && exposed.sample.is_none()) {
            journal.exposed(&exposed.mapping.range, self.since);
        }
    }
}
