//! Delivers signals to recorded threads. A handler is recorded as a call, and a fatal signal ends the trace where it struck.

use gtrace_format::model::{AccessKind, Fault, Step};
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, siginfo_t};
use nix::sys::signal::Signal;

use super::threads::SupervisedThread;
use super::{RecordingEnd, Supervised};
use crate::backends::cpu::journal::Effect;
use crate::backends::cpu::process::{self, Disposition, ThreadStop, Until};
use crate::backends::cpu::recording::ProcessRecording;
use crate::isa::x86::lower::Special;

/// Where a signal frame has the address of its `xsave` area, and where that has its size.
const FRAME_XSAVE_POINTER: u64 = 232;
const XSAVE_SIZE: u64 = 468;
/// More than any signal frame takes.
const MAX_FRAME_BYTES: u64 = 1 << 16;
/// gfortran's handler never returns, and its backtrace can take hundreds of millions of instructions.
const CRASH_REPORTER: &str = "/libgfortran";

/// Whether an instruction raised the signal, instead of completing.
pub fn is_fault(info: &siginfo_t) -> bool {
    matches!(info.si_signo, SIGSEGV | SIGBUS | SIGFPE | SIGILL) && info.si_code > 0
}

/// A fault with nothing known but its signal.
pub fn describe(number: i32) -> Fault {
    let signal = Signal::try_from(number).map_or_else(|_| format!("SIG{number}"), |signal| signal.as_str().to_owned());
    let meaning = if number == SIGFPE { "Arithmetic exception".to_owned() } else { process::signal_meaning(number) };
    Fault { signal, meaning, cause: Some(gtrace_format::model::Signal(number)), ..Fault::default() }
}

/// What becomes of a signal that does not end the process.
pub enum Delivery {
    /// The program blocks it, so it comes again later.
    Held,
    /// Another thread has taken its handler away since it came.
    Dropped,
    /// It is for [`call_handler`].
    Handled(siginfo_t),
}

/// Decides on the signal that a thread has stopped for. The thread stands at its next instruction, or in a system call.
pub fn accept(
    recording: &mut ProcessRecording,
    thread: &mut SupervisedThread,
    info: siginfo_t,
) -> Supervised<Delivery> {
    if recording.session.stop_requested().is_some() {
        return Err(RecordingEnd::Asked);
    }
    let disposition = recording.process.disposition(thread.tid, info.si_signo);
    let info = thread.signals.original(&recording.process, info)?;
    if !thread.is_in_kernel() {
        if disposition == Disposition::Handled && !is_fault(&info) {
            thread.abort_sequence(recording);
        }
        recording.process.set_registers(thread.tid, &thread.registers)?;
    }
    if thread.signals.hold_trap(info) {
        return Ok(Delivery::Held);
    }
    if info.si_signo == SIGTRAP && recording.process.has_lifeline() {
        // The signal comes again, and then finds the program's own action.
        recording.process.remove_lifeline(thread.tid)?;
        thread.signals.postpone(&recording.process, info);
        return Ok(Delivery::Held);
    }
    match disposition {
        Disposition::Ignored | Disposition::Stops => Ok(Delivery::Dropped),
        Disposition::Handled => Ok(Delivery::Handled(info)),
        Disposition::Fatal => {
            Err(RecordingEnd::Fatal { tid: thread.tid, signal: info.si_signo, fault: Box::new(blame(thread, &info)) })
        }
    }
}

/// Gives a thread that stands at its next instruction the signal that it has stopped for.
pub fn deliver(recording: &mut ProcessRecording, thread: &mut SupervisedThread, info: siginfo_t) -> Supervised {
    match accept(recording, thread, info)? {
        Delivery::Handled(info) => call_handler(recording, thread, &info),
        Delivery::Held | Delivery::Dropped => Ok(()),
    }
}

/// The fault to report if a signal ends the process: the one that the thread was handling, or else the signal itself.
pub fn blame(thread: &SupervisedThread, info: &siginfo_t) -> Fault {
    let has_address = matches!(info.si_signo, SIGSEGV | SIGBUS) && is_fault(info) && info.si_code != libc::SI_KERNEL;
    let address = has_address.then(|| process::fault_address(info));
    thread.crash().unwrap_or_else(|| Fault { thread: Some((thread.warp, 0)), address, ..describe(info.si_signo) })
}

/// Lets the kernel build the handler's frame, and records that as two calls: the interruption, then the handler.
pub fn call_handler(recording: &mut ProcessRecording, thread: &mut SupervisedThread, info: &siginfo_t) -> Supervised {
    thread.signals.restore_mask(&recording.process)?;
    thread.respite.end(&recording.process, thread.tid)?;
    thread.respite.note_handler(info, recording.journal.total);
    let (tid, interrupted) = (thread.tid, thread.next);
    match recording.process.run(tid, Until::NextInstruction, info.si_signo)? {
        ThreadStop::Signal(SIGTRAP) => {}
        // The stack has no room for the frame.
        ThreadStop::Signal(_) => return deliver(recording, thread, recording.process.signal_info(tid)?),
        _ => return Err(RecordingEnd::Over),
    }
    let mut after = recording.process.registers(tid)?;
    recording.process.extend(tid, &mut after)?;
    if recording.code.module_at(&recording.process, tid, after.general.rip).contains(CRASH_REPORTER) {
        return Err(RecordingEnd::Reporting { tid, registers: Box::new(after), fault: Box::new(blame(thread, info)) });
    }
    if is_fault(info) || info.si_signo == SIGABRT {
        let mut fault = blame(thread, info);
        fault.step.get_or_insert(Step(thread.progress().1));
        if is_fault(info) {
            let attempt = recording.code.special(interrupted, Special::Fault);
            thread.record(recording, attempt, &after, &[]);
        }
        thread.catch(&recording.process, fault, &after);
    }
    let (frame, mut marked) = (after.general.rsp, after.clone());
    // On a stack of its own, the handler's frame may lie above the interrupted one.
    marked.general.rdx = thread.registers.general.rsp.max(frame + 16);
    let interrupt = recording.code.special(interrupted, Special::Interrupt);
    thread.record(recording, interrupt, &marked, &[]);

    let process = &recording.process;
    let saved = process.read_number(frame + FRAME_XSAVE_POINTER, 8);
    let size = (saved + process.read_number(saved + XSAVE_SIZE, 4)).wrapping_sub(frame).min(MAX_FRAME_BYTES);
    let stored = Effect::known(AccessKind::Store, frame, process.read(frame, size));
    let restorer = recording.instruction_at(tid, process.read_number(frame, 8));
    let handler = recording.code.special(restorer, Special::Handler);
    thread.record(recording, handler, &after, &[stored]);
    thread.arrive(recording, after);
    Ok(())
}
