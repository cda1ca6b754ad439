//! Deals with the stops of threads that run unrecorded, and starts to record those that come to a trigger.

use libc::SIGTRAP;

use super::displaced::step_past_breakpoint;
use super::threads::SupervisedThread;
use super::triggers::{Hit, Recorded, Triggers};
use super::{RecordingEnd, Supervised, Supervisor, signals};
use crate::backends::cpu::process::{Disposition, PAGE_BYTES, ThreadStop, Tid};
use crate::backends::cpu::syscall;
use crate::isa::x86::registers::Registers;

/// How much of the stack below a recorded call counts as changed by the unrecorded code before the call.
const DEAD_STACK_BYTES: u64 = 16 * PAGE_BYTES;

impl Supervisor<'_> {
    /// Takes on the thread that `parent` has just made. A process is let go.
    pub(super) fn adopt_offspring(&mut self, parent: Tid) -> Supervised<Option<&mut SupervisedThread>> {
        let process = &mut self.recording.process;
        let child = process.offspring(parent)?;
        if !process.has_thread(child) {
            process.release(child);
            self.outside.note_child();
            return Ok(None);
        }
        Ok(Some(self.threads.add(process, child)?))
    }

    /// Lets the new thread of `parent` start, recorded if all are. A new process has been let go already.
    pub(super) fn start_offspring(&mut self, parent: Tid, child: Tid) -> Supervised {
        let Some(index) = self.threads.index_of(child) else { return Ok(()) };
        let has_recorded_parent = self.threads.iter().any(|thread| thread.tid == parent && !thread.is_unrecorded());
        if self.triggers.recorded == Recorded::All && (has_recorded_parent || !self.recording.journal.is_host()) {
            return self.begin(index, self.threads[index].registers.clone(), false);
        }
        if has_recorded_parent {
            self.outside.watch_private_memory(&mut self.recording, parent);
        }
        self.recording.process.resume_natively(child, 0);
        Ok(())
    }

    /// Deals with a stop of an unrecorded thread.
    pub(super) fn unrecorded_stop(&mut self, index: usize, stop: ThreadStop) -> Supervised {
        let tid = self.threads[index].tid;
        if stop == ThreadStop::Ended {
            let mut thread = self.threads.remove(index);
            // A runtime's thread that once called back dies with the process, and must not have its last instruction.
            if !self.recording.journal.is_host() {
                thread.record_gap(&mut self.recording);
            }
            thread.finish(&mut self.recording.journal);
            return Ok(());
        } else if matches!(stop, ThreadStop::Cloned | ThreadStop::Forked) {
            let child = self.adopt_offspring(tid)?.map_or(0, |child| child.tid);
            self.start_offspring(tid, child)?;
        }
        let process = &mut self.recording.process;
        let Ok(mut registers) = process.registers(tid) else { return Ok(()) };
        let trap = process.trap_address(tid, registers.general.rip);
        match stop {
            ThreadStop::Interrupted if self.triggers.recorded == Recorded::All && !self.recording.journal.is_host() => {
                syscall::rewind(&mut registers);
                return self.begin(index, registers, false);
            }
            ThreadStop::Signal(SIGTRAP) if self.triggers.has(trap) => {
                registers.general.rip = trap;
                process.restore_trap_handler(tid)?;
                return self.trigger(index, registers);
            }
            ThreadStop::Signal(SIGTRAP) if self.host.has_breakpoint(trap) => {
                registers.general.rip = trap;
                process.restore_trap_handler(tid)?;
                return self.boundary_stop(index, registers);
            }
            ThreadStop::Signal(signal) => return self.pass_signal(index, signal, &registers),
            ThreadStop::Return if process.lacked_room(&registers.general) => {
                self.cache.withdraw(process, tid)?;
                registers.general = syscall::before_call(&registers.general);
                process.set_registers(tid, &registers)?;
            }
            _ => {}
        }
        if self.recording.session.stop_requested().is_none() {
            self.recording.process.resume_natively(tid, 0);
        }
        Ok(())
    }

    /// Gives an unrecorded thread with these registers the signal that it has stopped for.
    fn pass_signal(&mut self, index: usize, mut signal: i32, registers: &Registers) -> Supervised {
        let (session, process, thread) = (self.recording.session, &mut self.recording.process, &self.threads[index]);
        if session.stop_requested().is_some() {
            return Ok(());
        }
        let Ok(info) = process.signal_info(thread.tid) else { return Ok(()) };
        if self.cache.starves_stack(process, &info, registers.general.rsp) {
            // With no signal, the thread tries its instruction again.
            self.cache.withdraw(process, thread.tid)?;
            signal = 0;
        } else if process.disposition(thread.tid, signal) == Disposition::Fatal {
            if self.recording.journal.is_host() {
                // A signal that strikes a runtime is for the agents to explain, since a kernel may have raised it.
                return Err(RecordingEnd::FatalInRuntime {
                    tid: thread.tid,
                    signal,
                    fault: thread.crash().map(Box::new),
                });
            }
            let mut fault = signals::blame(thread, &info);
            fault.detail = format!("It struck thread {} outside the recorded code.", thread.warp.ordinal());
            session.say(format!("{}. {}", fault.meaning, fault.detail));
            return Err(RecordingEnd::Fatal { tid: thread.tid, signal, fault: Box::new(fault) });
        }
        process.resume_natively(thread.tid, signal);
        Ok(())
    }

    /// Deals with a thread that stands at a breakpoint.
    fn trigger(&mut self, index: usize, registers: Registers) -> Supervised {
        let tid = self.threads[index].tid;
        let hit = self.triggers.hit(&mut self.recording, registers.general.rip);
        match hit {
            Hit::Start { is_at_main } if self.recording.journal.is_host() => {
                return self.begin_host(index, registers, is_at_main);
            }
            Hit::Start { is_at_main } => return self.begin_everything(index, registers, is_at_main),
            Hit::ChosenCall => return self.begin_call(index, registers),
            Hit::LibrariesChanged => {
                self.triggers.search(&mut self.recording, tid).iter().for_each(|gone| self.cache.forget(gone));
            }
            Hit::OtherCall | Hit::Late => {}
        }
        if !self.pass_breakpoint(index, &registers)? && matches!(hit, Hit::OtherCall) {
            self.triggers.uncount_call();
        }
        Ok(())
    }

    /// Lets a thread at a breakpoint run on unrecorded. False if a signal came first, so that it will hit it again.
    pub(super) fn pass_breakpoint(&mut self, index: usize, registers: &Registers) -> Supervised<bool> {
        let (process, tid) = (&mut self.recording.process, self.threads[index].tid);
        let stop = step_past_breakpoint(process, self.cache.get(), tid, registers)?;
        let ThreadStop::Signal(signal) = stop else { return self.handle(tid, stop).map(|()| true) };
        process.restore_trap_block(tid)?;
        if signal == SIGTRAP {
            process.resume_natively(tid, 0);
            return Ok(true);
        }
        self.pass_signal(index, signal, registers).map(|()| false)
    }

    /// Starts or resumes the recording of a stopped thread. With `called`, it is at a function's first instruction.
    pub(super) fn begin(&mut self, index: usize, registers: Registers, called: bool) -> Supervised {
        if self.recording.journal.is_host() && self.threads[index].stream.is_none() {
            self.threads.renumber(index);
            self.recording.journal.sink.host.add_thread(self.threads[index].tid as u32, self.threads[index].warp);
        }
        self.schedule.refine(self.recording.journal.total, self.threads.len());
        Ok(self.threads[index].begin(&mut self.recording, registers, called)?)
    }

    /// Starts to record the whole process, the threads that constructors have made included.
    fn begin_everything(&mut self, index: usize, registers: Registers, is_at_main: bool) -> Supervised {
        let (tid, stack_pointer) = (self.threads[index].tid, registers.general.rsp);
        self.recording.process.restore_trap_block(tid)?;
        self.begin(index, registers, is_at_main)?;
        for thread in self.threads.iter().filter(|thread| thread.is_unrecorded()) {
            self.recording.process.interrupt(thread.tid);
        }
        while let Some(other) = self.threads.iter().find(|thread| thread.is_unrecorded()).map(|thread| thread.tid) {
            let stop = self.recording.process.wait_for(other)?;
            self.handle(other, stop)?;
        }
        self.outside.program_break = self.recording.process.heap_end(tid).unwrap_or(0);
        self.recording.keep_memory(tid, stack_pointer, u64::MAX);
        self.outside.survey(&mut self.recording, tid, self.cache.address());
        Ok(())
    }

    /// Starts to record a whole process in the middle of its program. Its first thread is stopped.
    pub(super) fn begin_under_way(&mut self) -> Supervised {
        self.triggers = Triggers::everything();
        self.begin_everything(0, self.threads[0].registers.clone(), false)?;
        Ok(self.threads.iter_mut().try_for_each(|thread| thread.unwind(&mut self.recording))?)
    }

    /// Starts to record one call. Unless another is being recorded, all memory may have changed since the last.
    fn begin_call(&mut self, index: usize, registers: Registers) -> Supervised {
        let (tid, stack_pointer, others) = (self.threads[index].tid, registers.general.rsp, self.threads.others(index));
        let (recording, is_alone) = (&mut self.recording, others.recorded == 0);
        recording.process.restore_trap_block(tid)?;
        self.cache.restore(recording, tid);
        self.threads[index].record_gap(recording);
        self.outside.look(recording);
        match recording.journal.total {
            0 => {}
            _ if is_alone => recording.journal.stale(0, u64::MAX),
            _ => recording.journal.stale(stack_pointer - DEAD_STACK_BYTES, DEAD_STACK_BYTES),
        }
        if is_alone && others.unrecorded > 0 {
            self.outside.watch_private_memory(recording, tid);
        }
        recording.keep_memory(
            tid,
            stack_pointer,
            if is_alone { recording.journal.sink.snapshot_left() / 2 } else { 0 },
        );
        self.outside.survey(recording, tid, self.cache.address());
        if let Some(cache) = self.cache.get() {
            cache.watch_return(recording.process.read_number(stack_pointer, 8));
        }
        self.begin(index, registers, true)
    }

    /// Lets a thread that has returned from a recorded call run on unrecorded.
    pub(super) fn end_call(&mut self, index: usize) -> Supervised {
        self.outside.look(&mut self.recording);
        if self.threads.others(index).recorded == 0 {
            self.outside.forget();
        }
        Ok(self.threads[index].end_call(&mut self.recording.process)?)
    }
}
