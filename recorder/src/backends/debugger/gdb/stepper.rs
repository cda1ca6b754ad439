//! Steps one thread through one call. Other threads stand still, except where this one may be waiting for them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gtrace_format::model::{Fault, InstructionId, LaneMask, WarpIndex};
use gtrace_format::stream::Finish;
use iced_x86::FlowControl;
use nix::sys::signal::Signal;

use super::signal_of;
use super::waits::Runner;
use crate::backends::cpu::journal::{ProcessEnding, ThreadStream};
use crate::backends::cpu::outside_writes::{OtherThreads, OutsideWrites, ReturnedCall};
use crate::backends::cpu::recording::ProcessRecording;
use crate::backends::cpu::snapshot;
use crate::backends::cpu::switches::{Stepped, StoppedThread, Switch};
use crate::backends::cpu::syscall::{self, SystemCall};
use crate::backends::debugger::Halt;
use crate::backends::debugger::connection::Connection;
use crate::backends::debugger::mi::Value;
use crate::isa::x86::lower::{Manner, Special};
use crate::isa::x86::probe::ProbeTime;
use crate::isa::x86::registers::{RED_ZONE, Registers, VECTOR_UNIT};

/// How often what has been recorded is written out, and other threads get to run.
const PERIOD: Duration = Duration::from_secs(1);

/// A thread that has been recorded.
pub struct SteppedThread {
    stream: ThreadStream,
    /// The instruction that it stands at, or at which its recording last ended.
    next: InstructionId,
    exited: bool,
    /// The switch of stacks that it is in the middle of.
    switch: Option<Switch>,
}

/// Records the threads of one process by single steps under gdb.
pub struct GdbStepper<'a> {
    pub debugger: Connection<'a>,
    pub runner: Runner,
    pub recording: ProcessRecording<'a>,
    pub outside: OutsideWrites,
    /// By gdb's numbers, which count from 1 in the order of creation.
    pub threads: BTreeMap<u64, SteppedThread>,
    /// The signal that the program is about to get.
    pub fault: Option<Fault>,
}

impl GdbStepper<'_> {
    /// Sets the program running with a command, and waits until it stops.
    pub fn run(&mut self, command: &str) -> Result<Value, Halt> {
        self.runner.run(&mut self.debugger, &self.recording.process, command)
    }

    /// Records the call that a thread has just entered.
    pub fn record_call(&mut self, number: u64) -> Result<(), Halt> {
        let (registers, pid) =
            (self.runner.reader.read(&mut self.debugger, number, true)?, self.recording.process.pid());
        let mut thread = match self.threads.remove(&number) {
            Some(mut thread) => {
                let gap = self.recording.code.special(thread.next, Special::Gap);
                self.recording.journal.instruction(&mut thread.stream, &self.recording.code, gap, &[], &[]);
                thread
            }
            None => {
                let stream = self.recording.journal.stream(WarpIndex(number - 1));
                SteppedThread { stream, next: InstructionId(0), exited: false, switch: None }
            }
        };
        if self.recording.journal.total > 0 {
            self.recording.journal.stale(0, u64::MAX);
        }
        self.recording.keep_memory(pid, registers.general.rsp, self.recording.journal.sink.snapshot_left() / 2);
        self.outside.note_child();
        self.outside.survey(&mut self.recording, pid, None);
        self.recording.journal.enter(&mut thread.stream, &registers, true);
        thread.switch = None;
        let result = self.follow(number, &mut thread, registers);
        self.outside.end(&mut self.recording.journal);
        self.threads.insert(number, thread);
        result?;
        self.debugger.set(&["scheduler-locking off", "stop-on-solib-events 1"])
    }

    fn follow(&mut self, number: u64, thread: &mut SteppedThread, mut registers: Registers) -> Result<(), Halt> {
        let mut last_written = Instant::now();
        thread.next = self.recording.instruction_at(self.recording.process.pid(), registers.general.rip);
        self.debugger.set(&["scheduler-locking on", "stop-on-solib-events 0"])?;
        while thread.stream.is_in_first_call() && !thread.exited && !self.recording.journal.sink.is_full() {
            // At a branch nothing is read from memory, so other threads can run without spoiling a reading.
            let is_branch =
                self.recording.code[thread.next].instruction.flow_control() == FlowControl::ConditionalBranch;
            let is_due = self.recording.journal.room() == 0 || (is_branch && last_written.elapsed() > PERIOD);
            if is_due {
                self.write_out(number, thread)?;
                last_written = Instant::now();
            }
            thread.stream.set_segments(&registers);
            registers = self.step(number, thread, registers, is_due && is_branch)?;
        }
        if thread.exited { Ok(()) } else { self.write_out(number, thread) }
    }

    fn write_out(&mut self, number: u64, thread: &mut SteppedThread) -> Result<(), Halt> {
        self.outside.look(&mut self.recording);
        self.recording.journal.cut(&mut thread.stream, &self.runner.reader.read(&mut self.debugger, number, true)?);
        self.recording.send_frame();
        Ok(())
    }

    /// Records the instruction that a thread stands at, unless a signal's handler runs first. Gives the registers then.
    fn step(
        &mut self,
        number: u64,
        thread: &mut SteppedThread,
        mut before: Registers,
        yields: bool,
    ) -> Result<Registers, Halt> {
        let (mut id, manner) = (thread.next, self.recording.code[thread.next].plan.manner);
        if before.extended.is_empty() && self.recording.needs_extended(id, ProbeTime::Before) {
            before = self.runner.reader.read(&mut self.debugger, number, true)?;
        }
        let call = (manner == Manner::SystemCall).then(|| self.begin_system_call(&before));
        if call.as_ref().is_some_and(|call| matches!(call.number, libc::SYS_exit | libc::SYS_exit_group)) {
            (id, thread.exited, before.general.rdx) = (self.recording.code.special(id, Special::Exit), true, 0);
        }
        let mut record = vec![0; self.recording.code[id].plan.words.into()];
        self.recording.probe(id, ProbeTime::Before, &before, &mut record);

        let shares = (yields || matches!(manner, Manner::SystemCall | Manner::Pause)) && self.has_company();
        if shares {
            self.debugger.set(&["scheduler-locking off"])?;
        }
        let was_switching = thread.switch.as_ref().is_some_and(|switch| switch.goes_on_in(&thread.stream));
        let stepped = Stepped { instruction: id, stack_pointer: before.general.rsp, was_switching };
        let (after, has_run) =
            if thread.exited { (before.clone(), true) } else { self.execute(number, id, &before, shares)? };
        let (call, mut effects) = (call.filter(|_| !thread.exited), Vec::new());
        if has_run {
            self.recording.finish_record(id, &before, &after, &mut record);
            if let Some(call) = &call {
                effects = call.effects(&self.recording.process, after.general.rax, !shares);
                self.recording.journal.search_input(call, &effects);
            }
            self.recording.journal.instruction(&mut thread.stream, &self.recording.code, id, &record, &effects);
        }
        if let Some(call) = &call {
            let (tid, result) = (self.recording.process.pid(), after.general.rax);
            self.end_system_call(&ReturnedCall { call, tid, result, effects: &effects, is_undisturbed: true });
        }
        if manner == Manner::Opaque {
            self.recording.journal.stale(0, u64::MAX);
        } else if let Manner::SaveArea(_) = manner {
            self.recording.journal.stale(record[0], VECTOR_UNIT.area_bytes() as u64);
        }
        if shares {
            self.debugger.set(&["scheduler-locking on"])?;
            self.disturbed(after.general.rsp);
        }
        thread.next = self.recording.instruction_at(self.recording.process.pid(), after.general.rip);
        if has_run && !thread.exited {
            self.follow_switch(number, thread, stepped, &after)?;
        }
        Ok(after)
    }

    /// Gives a thread's stream the open calls of the stack that an instruction has moved the thread to, if it has.
    fn follow_switch(
        &mut self,
        number: u64,
        thread: &mut SteppedThread,
        stepped: Stepped,
        registers: &Registers,
    ) -> Result<(), Halt> {
        let stacks = self.recording.unwinder(self.recording.process.pid());
        let mut stopped = StoppedThread { stacks, stream: &thread.stream, registers, next: thread.next };
        if let Some(calls) = stopped.follow_switch(&mut thread.switch, stepped) {
            self.recording.journal.replace_calls(
                &mut thread.stream,
                calls,
                &self.runner.reader.read(&mut self.debugger, number, true)?,
            );
        }
        Ok(())
    }

    /// Prepares for the system call that a thread with these registers stands at.
    fn begin_system_call(&mut self, registers: &Registers) -> SystemCall {
        let mut call = SystemCall::of_thread(&self.recording.process, self.recording.process.pid(), registers);
        // If other threads run during the call, all memory counts as changed.
        self.outside.before_call(&mut self.recording, &mut call, OtherThreads::default());
        call
    }

    /// Reports what a system call did beside its own stores, and what outsiders did while it lasted.
    fn end_system_call(&mut self, returned: &ReturnedCall) {
        let clones =
            matches!(returned.call.number, libc::SYS_clone | libc::SYS_clone3 | libc::SYS_fork | libc::SYS_vfork);
        if clones && !self.recording.process.has_thread(returned.result as i32) {
            self.outside.note_child();
        }
        self.outside.after_call(&mut self.recording, returned, None);
    }

    fn has_company(&self) -> bool {
        std::fs::read_dir(format!("/proc/{}/task", self.recording.process.pid())).is_ok_and(|tasks| tasks.count() > 1)
    }

    /// Notes that unrecorded code has run, and keeps the thread's stack as it is now.
    fn disturbed(&mut self, stack_pointer: u64) {
        let (pid, red_zone) = (self.recording.process.pid(), stack_pointer.wrapping_sub(RED_ZONE));
        self.outside.look(&mut self.recording);
        self.recording.journal.stale(0, u64::MAX);
        self.outside.note_child();
        self.outside.survey(&mut self.recording, pid, None);
        let ProcessRecording { process, journal, .. } = &mut self.recording;
        snapshot::keep_stack(journal, process, pid, &process.mappings(pid), red_zone);
    }

    fn has_handler(&self, signal: &str) -> bool {
        let status = String::from_utf8_lossy(&self.recording.process.proc_file("status")).into_owned();
        let caught = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
        let number = signal
            .parse()
            .map(|signal: Signal| signal as u32)
            .ok()
            .or_else(|| signal.strip_prefix("SIG")?.parse().ok());
        caught
            .zip(number)
            .is_some_and(|(caught, number)| caught.checked_shr(number - 1).is_some_and(|bits| bits & 1 == 1))
    }

    /// Has gdb run one instruction. Gives the registers then, and whether it ran: a handler may have run instead.
    /// `shares` says that other threads run meanwhile.
    fn execute(
        &mut self,
        number: u64,
        id: InstructionId,
        before: &Registers,
        shares: bool,
    ) -> Result<(Registers, bool), Halt> {
        let is_call = self.recording.code[id].plan.manner == Manner::SystemCall;
        let (extended, step) =
            (self.recording.needs_extended(id, ProbeTime::After), format!("-exec-step-instruction --thread {number}"));
        loop {
            let stop = if is_call || shares { self.run(&step) } else { Runner::step_alone(&mut self.debugger, &step) }?;
            let is_ours = stop.get("thread-id").number() == Some(number);
            self.fault =
                signal_of(&stop).map(|fault| Fault { thread: is_ours.then_some((WarpIndex(number - 1), 0)), ..fault });
            let mut after = self.runner.reader.read(&mut self.debugger, number, extended)?;
            let is_handled = is_ours && self.fault.as_ref().is_some_and(|fault| self.has_handler(&fault.signal));
            if is_handled {
                self.run(&step)?;
                self.debugger.ask(&format!("-break-insert -t -p {number} *{:#x}", after.general.rip))?;
                let is_back = |stop: Value| {
                    let place = (stop.get("thread-id").number(), stop.get("frame").get("addr").number());
                    stop.get("reason").text() == "breakpoint-hit" && place == (Some(number), Some(after.general.rip))
                };
                while !is_back(self.run("-exec-continue")?) {}
                (self.fault, after) = (None, self.runner.reader.read(&mut self.debugger, number, extended)?);
                self.disturbed(after.general.rsp);
            }
            let has_moved = after.general.rip != before.general.rip;
            let restarts = is_call && (!has_moved || syscall::is_interrupted(after.general.rax));
            let has_run = !restarts && (has_moved || (is_ours && stop.get("reason").text() == "end-stepping-range"));
            if has_run || is_handled {
                return Ok((after, has_run));
            }
        }
    }

    /// Ends every stream. `signalled` says that a signal ended the program.
    pub fn close(mut self, signalled: bool, reason: &str) -> ProcessEnding {
        for thread in self.threads.into_values() {
            let finish = if thread.exited { Finish::Exited } else { Finish::Stopped(vec![(thread.next, LaneMask(1))]) };
            self.recording.journal.finish(thread.stream, finish);
        }
        self.recording.journal.close(&mut self.recording.code, false, self.fault.filter(|_| signalled), reason)
    }
}
