//! What every step of recording a native process works on: the process, its decoded code and its journal.
//!
//! The cpu backend and the gdb stepper share this type.

use std::ops::Range;

use gtrace_format::model::InstructionId;
use regex::Regex;

use super::code::ProcessCode;
use super::journal::Journal;
use super::process::{NativeProcess, Tid};
use super::snapshot;
use super::unwind::Unwinder;
use crate::Session;
use crate::isa::x86::lower::Manner;
use crate::isa::x86::probe::ProbeTime;
use crate::isa::x86::registers::Registers;

/// One process on its way into a trace.
pub struct ProcessRecording<'a> {
    pub session: &'a Session,
    pub process: NativeProcess,
    pub code: ProcessCode,
    pub journal: Journal<'a>,
}

impl<'a> ProcessRecording<'a> {
    /// What `--kernel` names, if it is for functions of this process and not for its kernels.
    pub fn chosen_functions(&self) -> Option<&'a Regex> {
        self.session.options.filter.kernel.as_ref().filter(|_| !self.journal.is_host())
    }

    /// The id of the instruction that memory holds at an address. `tid` is any live thread.
    pub fn instruction_at(&mut self, tid: Tid, address: u64) -> InstructionId {
        self.code.at(&self.process, tid, address)
    }

    /// Fills the words of an instruction's record that are read before it runs, or those that are read after.
    pub fn probe(&self, id: InstructionId, time: ProbeTime, registers: &Registers, record: &mut [u64]) {
        let probes = self.code[id].plan.probes.iter().filter(|probe| probe.moment == time);
        probes.for_each(|probe| probe.read(registers, &self.process, record));
    }

    /// Fills the rest of the record of an instruction that has been stepped.
    ///
    /// A string instruction with a count of 0 has read nothing, so its record is all zeros.
    pub fn finish_record(&self, id: InstructionId, before: &Registers, after: &Registers, record: &mut [u64]) {
        if self.code[id].plan.manner == Manner::Repeated && before.general.rcx == 0 {
            record.fill(0);
        } else {
            self.probe(id, ProbeTime::After, after, record);
        }
    }

    /// Whether [`probe`](Self::probe) needs the x87, vector and mask registers.
    pub fn needs_extended(&self, id: InstructionId, time: ProbeTime) -> bool {
        self.code[id].plan.probes.iter().any(|probe| probe.moment == time && probe.source.is_extended())
    }

    pub fn unwinder(&mut self, tid: Tid) -> Unwinder<'_> {
        Unwinder { process: &self.process, code: &mut self.code, tid }
    }

    /// Keeps what memory holds as a thread's recording starts: its stack, and up to `share` bytes of other data.
    pub fn keep_memory(&mut self, tid: Tid, stack_pointer: u64, share: u64) {
        if self.journal.sink.snapshot_left() > 0 || self.journal.searches() {
            let mappings = self.process.mappings(tid);
            snapshot::keep_stack(&mut self.journal, &self.process, tid, &mappings, stack_pointer);
            snapshot::keep_data(&mut self.journal, &self.process, &mappings, self.code.symbols.executable(), share);
        }
    }

    /// Forgets the instructions in a range, which may now hold others.
    pub fn forget_code(&mut self, range: &Range<u64>) {
        self.code.forget(range);
        self.code.forget_mappings();
    }

    /// Forgets the instructions, functions and breakpoints in a range that has been unmapped.
    pub fn forget_module(&mut self, gone: &Range<u64>) {
        self.forget_code(gone);
        self.code.symbols.forget(gone);
        self.code.sequences.forget(gone);
        self.process.forget_breakpoints(gone);
    }

    /// Sends the chunks that have been cut to the trace.
    pub fn send_frame(&mut self) {
        self.journal.send_frame(&mut self.code);
    }
}
