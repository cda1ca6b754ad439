//! The live threads of the process: where each one stands, and its stream in the trace.

use std::io;

use gtrace_format::model::{InstructionId, LaneMask, WarpIndex};
use gtrace_format::stream::Finish;

use super::crashes::Caught;
use super::held_signals::HeldSignals;
use super::last_places::MAX_FRAMES;
use super::respite::Respite;
use super::runtime_calls::Crossings;
use super::system_calls::PendingCall;
use crate::backends::cpu::calls::OpenCall;
use crate::backends::cpu::journal::{Effect, Journal, ThreadStream};
use crate::backends::cpu::outside_writes::OtherThreads;
use crate::backends::cpu::process::{NativeProcess, Tid};
use crate::backends::cpu::recording::ProcessRecording;
use crate::backends::cpu::switches::{Stepped, StoppedThread, Switch};
use crate::backends::cpu::unwind::machine;
use crate::isa::x86::lower::Special;
use crate::isa::x86::probe::ProbeTime;
use crate::isa::x86::registers::Registers;

/// What a thread is doing.
pub enum ThreadStatus {
    /// It runs on its own, unrecorded.
    Unrecorded,
    /// It is stopped, and waits for its turn.
    Ready,
    InKernel(PendingCall),
}

/// A thread of the process.
pub struct SupervisedThread {
    pub tid: Tid,
    pub warp: WarpIndex,
    pub status: ThreadStatus,
    /// As they are before the next instruction that its stream is to get.
    pub registers: Registers,
    /// That instruction.
    pub next: InstructionId,
    /// `None` until the thread is first recorded.
    pub stream: Option<ThreadStream>,
    pub signals: HeldSignals,
    pub respite: Respite,
    pub crossings: Crossings,
    /// The last fault for which the thread ran a handler.
    pub caught: Option<Caught>,
    /// The word that the kernel clears when the thread exits, or 0. `None` if unrecorded code made the thread.
    pub id_word: Option<u64>,
    /// Whether its last turn ended in a spin.
    pub is_spinning: bool,
    /// Whether it has run unrecorded since its stream's last instruction.
    has_gap: bool,
    /// The switch of stacks that it is in the middle of.
    switch: Option<Switch>,
}

impl SupervisedThread {
    pub fn is_unrecorded(&self) -> bool {
        matches!(self.status, ThreadStatus::Unrecorded)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.status, ThreadStatus::Ready)
    }

    pub fn is_in_kernel(&self) -> bool {
        self.pending_call().is_some()
    }

    /// The system call that the thread is in.
    pub fn pending_call(&self) -> Option<&PendingCall> {
        if let ThreadStatus::InKernel(pending) = &self.status { Some(pending) } else { None }
    }

    pub fn is_switching(&self) -> bool {
        self.switch.as_ref().zip(self.stream.as_ref()).is_some_and(|(switch, stream)| switch.goes_on_in(stream))
    }

    /// Whether a signal that has ended its system call is yet to be delivered. Until then a call such as `epoll_pwait`
    /// has a mask of its own, which a change would drop.
    pub fn awaits_signal(&self) -> bool {
        let general = &self.registers.general;
        general.orig_rax as i64 >= 0 && general.rax as i64 == -i64::from(libc::EINTR)
    }

    /// Makes it harmless for the thread to trap.
    pub fn allow_traps(&mut self, process: &NativeProcess) -> io::Result<()> {
        if self.awaits_signal() { Ok(()) } else { self.signals.allow_traps(process) }
    }

    /// Starts or resumes the recording of the stopped thread. With `called`, it is at a function's first instruction.
    pub fn begin(
        &mut self,
        recording: &mut ProcessRecording,
        mut registers: Registers,
        called: bool,
    ) -> io::Result<()> {
        recording.process.extend(self.tid, &mut registers)?;
        let stream = self.stream.get_or_insert_with(|| recording.journal.stream(self.warp));
        recording.journal.enter(stream, &registers, called);
        self.status = ThreadStatus::Ready;
        self.arrive(recording, registers);
        Ok(())
    }

    /// Notes that the thread stands at an instruction of the program's, with these registers.
    pub fn arrive(&mut self, recording: &mut ProcessRecording, registers: Registers) {
        if recording.process.has_lifeline() {
            // The thread may have been killed meanwhile.
            let _ = recording.process.set_registers(self.tid, &registers);
        }
        self.next = recording.instruction_at(self.tid, registers.general.rip);
        self.stream.iter_mut().for_each(|stream| stream.set_segments(&registers));
        self.registers = registers;
    }

    /// Records one execution of an instruction, from the thread's last registers and those after the instruction.
    pub fn record(
        &mut self,
        recording: &mut ProcessRecording,
        id: InstructionId,
        after: &Registers,
        effects: &[Effect],
    ) {
        let mut record = vec![0; recording.code[id].plan.words.into()];
        recording.probe(id, ProbeTime::Before, &self.registers, &mut record);
        recording.probe(id, ProbeTime::After, after, &mut record);
        self.commit(recording, id, &record, effects);
    }

    /// Adds one execution of an instruction, whose record is filled, to the thread's stream.
    pub fn commit(&mut self, recording: &mut ProcessRecording, id: InstructionId, record: &[u64], effects: &[Effect]) {
        let stream = self.stream.as_mut().expect("the thread is being recorded");
        recording.journal.instruction(stream, &recording.code, id, record, effects);
    }

    /// The registers that an instruction has just left, with the extended ones if its probes need them.
    pub fn registers_after(&self, recording: &ProcessRecording, id: InstructionId) -> io::Result<Registers> {
        let mut registers = recording.process.registers(self.tid)?;
        if recording.needs_extended(id, ProbeTime::Before) || recording.needs_extended(id, ProbeTime::After) {
            recording.process.extend(self.tid, &mut registers)?;
        }
        Ok(registers)
    }

    /// Takes the thread out of the restartable sequence that it is in, if any, as the kernel does on an interruption.
    pub fn abort_sequence(&mut self, recording: &mut ProcessRecording) {
        if let Some(abort) = recording.code.sequences.abort_for(self.registers.general.rip) {
            let mut registers = self.registers.clone();
            registers.general.rip = abort;
            self.arrive(recording, registers);
        }
    }

    /// Takes in an instruction that the thread has been stepped over, which may have moved it to another stack.
    pub fn follow_switch(&mut self, recording: &mut ProcessRecording, stepped: Stepped) -> io::Result<()> {
        let mut switch = self.switch.take();
        let calls = self.stopped(recording).and_then(|mut thread| thread.follow_switch(&mut switch, stepped));
        self.switch = switch;
        self.replace_calls(recording, calls)
    }

    /// Gives the thread the calls of the context that a signal's handler has returned to in place of the interrupted one.
    pub fn follow_signal_return(&mut self, recording: &mut ProcessRecording) -> io::Result<()> {
        let calls = self.stopped(recording).and_then(|mut thread| thread.follow_signal_return());
        self.replace_calls(recording, calls)
    }

    /// Gives the thread the calls that were open when its recording began, as its stack shows them.
    pub fn unwind(&mut self, recording: &mut ProcessRecording) -> io::Result<()> {
        let calls = recording.unwinder(self.tid).unwind(machine(&self.registers), MAX_FRAMES);
        self.replace_calls(recording, Some(calls))
    }

    /// Drops the thread's open calls but for the outermost `depth`, and any switch of stacks that it is in.
    pub fn keep_calls(&mut self, recording: &mut ProcessRecording, depth: usize) -> io::Result<()> {
        let calls = self.stream.as_ref().map(ThreadStream::calls).filter(|calls| calls.len() > depth);
        self.switch = None;
        self.replace_calls(recording, calls.map(|calls| calls[..depth].to_vec()))
    }

    fn stopped<'s>(&'s self, recording: &'s mut ProcessRecording) -> Option<StoppedThread<'s>> {
        let stacks = recording.unwinder(self.tid);
        Some(StoppedThread { stacks, stream: self.stream.as_ref()?, registers: &self.registers, next: self.next })
    }

    fn replace_calls(&mut self, recording: &mut ProcessRecording, calls: Option<Vec<OpenCall>>) -> io::Result<()> {
        if let (Some(calls), Some(stream)) = (calls, &mut self.stream) {
            recording.process.extend(self.tid, &mut self.registers)?;
            recording.journal.replace_calls(stream, calls, &self.registers);
        }
        Ok(())
    }

    /// Lets the stopped thread run on unrecorded.
    pub fn release(&mut self, process: &mut NativeProcess) -> io::Result<()> {
        self.signals.restore_mask(process)?;
        self.respite.end(process, self.tid)?;
        process.set_registers(self.tid, &self.registers)?;
        process.resume_natively(self.tid, 0);
        self.status = ThreadStatus::Unrecorded;
        Ok(())
    }

    /// Lets the thread run on unrecorded after the call that `--kernel` names. Its stream keeps the place that the call
    /// returned to, for `finish` to stop at.
    pub fn end_call(&mut self, process: &mut NativeProcess) -> io::Result<()> {
        process.extend(self.tid, &mut self.registers)?;
        (self.has_gap, self.switch) = (true, None);
        self.release(process)
    }

    /// Marks the unrecorded time since [`end_call`](Self::end_call) in the thread's stream.
    pub fn record_gap(&mut self, recording: &mut ProcessRecording) {
        if std::mem::take(&mut self.has_gap) {
            let gap = recording.code.special(self.next, Special::Gap);
            self.commit(recording, gap, &[], &[]);
        }
    }

    /// Ends the stream of a thread that has exited.
    pub fn finish(self, journal: &mut Journal) {
        self.stream.into_iter().for_each(|stream| journal.finish(stream, Finish::Exited));
    }
}

/// The live threads, oldest first. The supervisor names a thread by its index here.
pub struct ThreadList {
    live: Vec<SupervisedThread>,
    next_warp: WarpIndex,
    /// Under `--host`, where the runtimes' own threads have no numbers.
    next_recorded: WarpIndex,
}

impl std::ops::Deref for ThreadList {
    type Target = [SupervisedThread];

    fn deref(&self) -> &[SupervisedThread] {
        &self.live
    }
}

impl std::ops::DerefMut for ThreadList {
    fn deref_mut(&mut self) -> &mut [SupervisedThread] {
        &mut self.live
    }
}

impl ThreadList {
    pub fn new() -> Self {
        Self { live: Vec::new(), next_warp: WarpIndex::FIRST, next_recorded: WarpIndex::FIRST }
    }

    /// Adds a stopped thread as an unrecorded one.
    pub fn add(&mut self, process: &NativeProcess, tid: Tid) -> io::Result<&mut SupervisedThread> {
        self.live.push(SupervisedThread {
            tid,
            warp: self.next_warp,
            status: ThreadStatus::Unrecorded,
            registers: process.registers(tid)?,
            next: InstructionId::default(),
            stream: None,
            signals: HeldSignals::new(tid),
            respite: Respite::default(),
            crossings: Crossings::default(),
            caught: None,
            id_word: None,
            is_spinning: false,
            has_gap: false,
            switch: None,
        });
        self.next_warp = self.next_warp.next();
        Ok(self.live.last_mut().expect("the thread has just been added"))
    }

    /// Gives a thread that is about to be recorded for the first time the next number of those that have been.
    pub fn renumber(&mut self, index: usize) {
        self.live[index].warp = self.next_recorded;
        self.next_recorded = self.next_recorded.next();
    }

    pub fn remove(&mut self, index: usize) -> SupervisedThread {
        self.live.remove(index)
    }

    pub fn index_of(&self, tid: Tid) -> Option<usize> {
        self.live.iter().position(|thread| thread.tid == tid)
    }

    /// Counts the threads other than the one with this index.
    pub fn others(&self, index: usize) -> OtherThreads {
        let others = self.live.iter().enumerate().filter(|(other, _)| *other != index);
        let unrecorded = others.filter(|(_, thread)| thread.is_unrecorded()).count();
        OtherThreads { recorded: self.live.len() - 1 - unrecorded, unrecorded }
    }

    /// Ends the current chunk of every stream that has run.
    pub fn cut_streams(&mut self, recording: &mut ProcessRecording) -> io::Result<()> {
        for thread in &mut self.live {
            if let Some(stream) = thread.stream.as_mut().filter(|stream| stream.has_run()) {
                recording.process.extend(thread.tid, &mut thread.registers)?;
                recording.journal.cut(stream, &thread.registers);
            }
        }
        Ok(())
    }

    /// Lets the threads that wait for their turns run on unrecorded.
    pub fn release_ready(&mut self, process: &mut NativeProcess) {
        for thread in self.live.iter_mut().filter(|thread| thread.is_ready()) {
            // A thread may have been killed meanwhile.
            let _ = thread.release(process);
        }
    }

    /// Lets every thread run on unrecorded for good, those in a system call included.
    pub fn release_all(&mut self, process: &mut NativeProcess) {
        self.release_ready(process);
        self.live.iter_mut().for_each(|thread| (thread.status, thread.has_gap) = (ThreadStatus::Unrecorded, false));
    }

    /// Ends every stream at the instruction that its thread stands at.
    pub fn stop_streams(self, journal: &mut Journal) {
        for SupervisedThread { stream, next, .. } in self.live {
            stream.into_iter().for_each(|stream| journal.finish(stream, Finish::Stopped(vec![(next, LaneMask(1))])));
        }
    }
}
