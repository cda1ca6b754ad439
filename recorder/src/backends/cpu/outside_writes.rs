//! Tells the journal of the writes to memory that no recorded instruction makes.
//!
//! Such a write comes from the kernel, another process, a device or a thread that runs unrecorded. The recorder looks
//! for these writes around each system call and at the end of each frame.
#![allow(non_upper_case_globals, reason = "libc names system calls so")]

use std::ops::Range;

use gtrace_format::model::Stamp;
use libc::{SYS_brk, SYS_mremap, SYS_wait4, SYS_waitid};

use super::exposed::Exposure;
use super::journal::{Effect, Journal};
use super::process::Tid;
use super::recording::ProcessRecording;
use super::samples::{MemoryCopy, WORD_BYTES};
use super::snapshot;
use super::syscall::{Remapping, Requests, SystemCall};

/// The most bytes of private memory that are compared while some threads run unrecorded.
const COMPARED_BYTES: u64 = 16 << 20;

/// The threads of the process beside one that makes a system call.
#[derive(Clone, Copy, Default)]
pub struct OtherThreads {
    pub recorded: usize,
    pub unrecorded: usize,
}

/// A system call that has returned and has been recorded.
pub struct ReturnedCall<'a> {
    pub call: &'a SystemCall,
    pub tid: Tid,
    pub result: u64,
    pub effects: &'a [Effect],
    /// Whether no other recorded thread has run since the call began.
    pub is_undisturbed: bool,
}

/// A copy of private memory, in which the writes of unrecorded threads show.
struct PrivateCopy {
    memory: MemoryCopy,
    /// No unrecorded thread has run between the copy and this moment.
    trusted_until: Stamp,
    /// A thread that was live when the copy was made.
    tid: Tid,
    /// Whether an unrecorded thread has executed instructions since the copy.
    is_outdated: bool,
}

impl PrivateCopy {
    fn new(recording: &mut ProcessRecording, tid: Tid) -> Self {
        let memory = MemoryCopy::everything(&recording.process, tid, COMPARED_BYTES);
        Self { memory, trusted_until: recording.journal.moment(), tid, is_outdated: false }
    }

    /// Reports what has changed or may have, and gives the next copy.
    fn compare(&self, recording: &mut ProcessRecording) -> Self {
        let ProcessRecording { process, journal, .. } = recording;
        let tid = if process.has_thread(self.tid) { self.tid } else { process.pid() };
        for change in self.memory.changes(process, tid, WORD_BYTES) {
            // The recorded threads' own stores are among the changes. A snapshot lets the replayer tell them apart.
            if !snapshot::keep_whole(journal, process, &change) {
                journal.exposed(&change, self.trusted_until);
            }
        }
        self.memory.uncopied().iter().for_each(|range| journal.exposed(range, self.trusted_until));
        Self::new(recording, tid)
    }
}

/// Who can write the memory of one process unseen.
#[derive(Default)]
pub struct OutsideWrites {
    exposure: Exposure,
    requests: Requests,
    /// `None` unless recorded and unrecorded threads live side by side.
    private: Option<PrivateCopy>,
    /// The end of the heap, or 0 if that is not known.
    pub program_break: u64,
}

fn mark_stale(journal: &mut Journal, ranges: impl IntoIterator<Item = Range<u64>>) {
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        journal.stale(range.start, range.end - range.start);
    }
}

impl OutsideWrites {
    /// Reads which mappings others can write, less the code cache at an address. `tid` is any live thread.
    pub fn survey(&mut self, recording: &mut ProcessRecording, tid: Tid, cache: Option<u64>) {
        self.exposure.survey(&mut recording.journal, &recording.process, tid, cache);
    }

    /// Notes that the program has started a process, or may have.
    pub fn note_child(&mut self) {
        self.exposure.note_child();
    }

    /// Watches private memory from here on, since some threads run unrecorded. `tid` is a recorded thread.
    pub fn watch_private_memory(&mut self, recording: &mut ProcessRecording, tid: Tid) {
        if self.private.is_none() {
            // What has run so far is in the copy.
            recording.process.has_run_unrecorded();
            self.private = Some(PrivateCopy::new(recording, tid));
        }
    }

    /// Takes in whether unrecorded threads have run beside the recorded instructions that the journal is about to get.
    pub fn note_unrecorded_threads(&mut self, recording: &mut ProcessRecording) {
        if let Some(private) = &mut self.private
            && recording.process.has_run_unrecorded()
        {
            private.is_outdated = true;
            recording.journal.distrust_memory();
        }
    }

    /// Reports what others have written while the program's instructions ran.
    pub fn look(&mut self, recording: &mut ProcessRecording) {
        self.exposure.look(&mut recording.journal, &recording.process);
        self.look_at_private_memory(recording);
    }

    fn look_at_private_memory(&mut self, recording: &mut ProcessRecording) {
        self.note_unrecorded_threads(recording);
        let Some(private) = &mut self.private else { return };
        if private.is_outdated {
            *private = private.compare(recording);
        } else {
            private.trusted_until = recording.journal.moment();
        }
    }

    /// Stops watching memory until the next survey, since no thread is being recorded.
    pub fn forget(&mut self) {
        self.exposure.forget();
        self.private = None;
    }

    /// Reports what was exposed to the last, in a process that can no longer be read.
    pub fn end(&mut self, journal: &mut Journal) {
        self.exposure.end(journal);
    }

    /// Prepares for the system call that a thread is about to make.
    pub fn before_call(&mut self, recording: &mut ProcessRecording, call: &mut SystemCall, others: OtherThreads) {
        if call.is_trivial() {
            return;
        }
        self.look(recording);
        if call.number == SYS_brk && recording.journal.is_host() {
            // A runtime may have moved the break.
            self.program_break = recording.process.heap_end(recording.process.pid()).unwrap_or(0);
        }
        mark_stale(&mut recording.journal, self.requests.submitted(&recording.process, call));
        // The stores of recorded threads could not be told from those of an unrecorded thread or of a child.
        let has_unrecorded = others.unrecorded > 0 && !recording.journal.is_host();
        let has_outsider = has_unrecorded || matches!(call.number, SYS_wait4 | SYS_waitid);
        let is_watched = has_outsider && others.recorded == 0 || self.requests.are_in_use && !call.is_futex();
        if is_watched && !call.is_prompt() {
            call.expect_outsiders(&recording.process);
        }
    }

    /// Reports what a system call did beside its own stores, and returns how it changed the address space.
    pub fn after_call(
        &mut self,
        recording: &mut ProcessRecording,
        returned: &ReturnedCall,
        cache: Option<u64>,
    ) -> Remapping {
        let ReturnedCall { call, tid, result, effects, is_undisturbed } = *returned;
        let ProcessRecording { process, journal, .. } = recording;
        mark_stale(journal, call.unknown_writes(process, result, is_undisturbed));
        self.requests.follow(process, call, result);
        let remapping = call.remapping(process, result, self.program_break);
        if call.number == SYS_brk {
            self.program_break = result;
        }
        self.exposure.look_after_call(journal, process, call, effects, is_undisturbed);
        match &remapping.lost[..] {
            [old, new] if call.number == SYS_mremap => {
                // The old place keeps its bytes until they have been copied, so that `origin` can follow them there.
                mark_stale(journal, [new.clone()]);
                journal.moved(old.start, new.start, (old.end - old.start).min(new.end - new.start));
                mark_stale(journal, [old.clone()]);
            }
            lost => mark_stale(journal, lost.iter().cloned()),
        }
        remapping.zeroed.iter().cloned().for_each(|range| journal.zeroed(range));
        remapping.fresh.iter().cloned().for_each(|range| snapshot::keep_new(journal, process, range));
        remapping.unmapped().for_each(|range| recording.forget_module(range));
        remapping.protected.iter().for_each(|range| recording.forget_code(range));
        if self.exposure.is_outdated_by(call, &remapping) {
            self.survey(recording, tid, cache);
        }
        if self.private.is_some() && remapping.changes_anything() {
            self.look_at_private_memory(recording);
            self.private = Some(PrivateCopy::new(recording, tid));
        }
        remapping
    }
}
