//! Decides which fault, if any, ended the process.
//!
//! A fault that runs a handler is a crash if the process ends before the thread goes on with its own work. Any other
//! handled fault is one that the program recovered from.

use gtrace_format::model::Fault;

use super::threads::SupervisedThread;
use crate::Exit;
use crate::backends::cpu::process::NativeProcess;
use crate::backends::cpu::recording::ProcessRecording;
use crate::isa::x86::registers::Registers;

/// Where a signal frame has the start and the size of the thread's alternate stack.
const FRAME_STACK_START: u64 = 24;
const FRAME_STACK_SIZE: u64 = 40;

/// A fault or an `abort` whose handler has been called.
pub struct Caught {
    fault: Fault,
    /// How many calls the thread had open, and how many instructions it had executed, as the signal interrupted it.
    interruption: (usize, u64),
    /// The start of the alternate stack if the handler runs on it, else 0.
    stack_start: u64,
    /// How many instructions the thread had executed once the handler had returned.
    returned: Option<u64>,
}

impl SupervisedThread {
    /// How many calls it has open, and how many instructions it has executed.
    pub(super) fn progress(&self) -> (usize, u64) {
        self.stream.as_ref().map_or((0, 0), |stream| (stream.calls().len(), stream.count()))
    }

    fn is_in_handler(&self, caught: &Caught) -> bool {
        let (depth, count) = caught.interruption;
        let call = self.stream.as_ref().and_then(|stream| stream.calls().get(depth));
        call.is_some_and(|call| call.count == count) && self.registers.general.rsp >= caught.stack_start
    }

    /// The fault whose handler it is in, or has returned from to do nothing since.
    pub(super) fn crash(&self) -> Option<Fault> {
        let is_open = |caught: &&Caught| self.is_in_handler(caught) || caught.returned == Some(self.progress().1);
        self.caught.as_ref().filter(is_open).map(|caught| caught.fault.clone())
    }

    /// Notes that the system call which it has yet to finish returns from a handler.
    pub(super) fn leave_handler(&mut self) {
        let (depth, count) = self.progress();
        if let Some(caught) = self.caught.as_mut().filter(|caught| caught.interruption.0 + 1 == depth) {
            let call = self.stream.as_ref().and_then(|stream| stream.calls().last());
            if call.is_some_and(|call| call.count == caught.interruption.1) {
                caught.returned = Some(count + 1);
            }
        }
    }

    /// Notes that the thread is about to be interrupted for the handler of a fault, which starts with these registers.
    pub(super) fn catch(&mut self, process: &NativeProcess, fault: Fault, handler: &Registers) {
        let frame = handler.general.rsp;
        let [start, size] = [FRAME_STACK_START, FRAME_STACK_SIZE].map(|at| process.read_number(frame + at, 8));
        if self.caught.as_ref().is_none_or(|outer| !self.is_in_handler(outer)) {
            let stack_start = if frame.wrapping_sub(start) < size { start } else { 0 };
            self.caught = Some(Caught { fault, interruption: self.progress(), stack_start, returned: None });
        }
    }
}

/// The fault that ended the process, given the one that was `seen` last. Tells the user if a handler came after it.
pub fn final_fault(
    recording: &ProcessRecording,
    threads: &[SupervisedThread],
    seen: Option<Fault>,
    exit: Exit,
) -> Option<Fault> {
    if recording.journal.is_host() {
        // The handler is most often that of gtrace's own agent, which reports the crash.
        return seen.filter(|fault| fault.thread.is_some());
    }
    let mut fault = match exit {
        Exit::Signal(signal) if seen.as_ref().is_none_or(|fault| fault.step.is_none() && fault.address.is_none()) => {
            let mut fatal = seen.unwrap_or_else(|| super::signals::describe(signal));
            if recording.process.is_replaced {
                fatal.detail = "It struck the program that was run by `exec`.".to_owned();
            }
            // A handler may send the signal to the whole process, and another thread may take it.
            threads
                .iter()
                .filter_map(SupervisedThread::crash)
                .find(|crash| crash.signal == fatal.signal)
                .unwrap_or(fatal)
        }
        _ => seen?,
    };
    if fault.step.is_some() {
        fault.detail = "The program's handler ran next, and the program did not recover.".to_owned();
        recording.session.say(format!("the program received {}, {}, and did not recover", fault.signal, fault.meaning));
    }
    Some(fault)
}
