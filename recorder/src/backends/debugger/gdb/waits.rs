//! Lets the program run under gdb, and continues the system calls that only gdb has cut short.
//!
//! The kernel delivers to a traced thread even the signals that it ignores, and gdb stops all threads whenever one
//! stops. Either ends `epoll_wait` with `EINTR`, or a `write` half way. Such a thread is put back before its call, with
//! a breakpoint after the call, where it is given the result of the whole call.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Instant;

use libc::{SI_TKILL, SIGSTOP, SIGTRAP, user_regs_struct};

use super::registers::RegisterReader;
use crate::backends::cpu::process::{CallOutcome, Disposition, NativeProcess, SignalSets, Tid, Unfinished};
use crate::backends::debugger::Halt;
use crate::backends::debugger::connection::Connection;
use crate::backends::debugger::mi::Value;

/// A call that a thread has been made to go on with.
struct ContinuedCall {
    call: Unfinished,
    tid: Tid,
    /// Where it returns to, and gdb's number for the breakpoint there.
    return_address: u64,
    breakpoint: u64,
    /// When the thread is to be woken, since the kernel would start its timeout again.
    alarm: Option<Instant>,
}

/// Why a thread has stopped.
#[derive(Clone, Copy, PartialEq)]
enum StopCause {
    /// A signal that would have interrupted the thread without gdb too.
    Signal,
    /// A signal that would not have.
    Tracing,
    /// A breakpoint, a finished step or an event.
    Trap,
}

/// Runs the program for gdb's commands that let threads make system calls.
pub struct Runner {
    pub reader: RegisterReader,
    /// By gdb's numbers for their threads.
    continued: BTreeMap<u64, ContinuedCall>,
}

/// The kernel's id in gdb's name for a thread: `Thread 0x7ffff7d8a740 (LWP 12)` or `process 12`.
fn tid_of(thread: &Value) -> Option<Tid> {
    thread.get("target-id").text().trim_end_matches(')').rsplit(' ').next()?.parse().ok()
}

/// A field of the signal that has stopped a thread.
fn signal_field(debugger: &mut Connection, thread: u64, field: &str) -> Result<Option<i32>, Halt> {
    let answer =
        debugger.attempt(&format!("-data-evaluate-expression --thread {thread} --language c $_siginfo.{field}"))?;
    Ok(answer.and_then(|answer| answer.get("value").text().parse().ok()))
}

fn stop_cause(debugger: &mut Connection, process: &NativeProcess, thread: u64, tid: Tid) -> Result<StopCause, Halt> {
    Ok(match signal_field(debugger, thread, "si_signo")? {
        None | Some(SIGTRAP) => StopCause::Trap,
        Some(SIGSTOP) if signal_field(debugger, thread, "si_code")? == Some(SI_TKILL) => StopCause::Tracing,
        Some(signal @ 1..=64) if process.disposition(tid, signal) == Disposition::Ignored => StopCause::Tracing,
        Some(_) => StopCause::Signal,
    })
}

/// Sets the registers that make a system call, or that it returns with.
fn set_registers(debugger: &mut Connection, thread: u64, registers: &user_regs_struct) -> Result<(), Halt> {
    let user_regs_struct { rip, rax, rdi, rsi, rdx, r10, r8, r9, orig_rax, .. } = *registers;
    let assignments = format!(
        "$rip={rip:#x},$rax={rax:#x},$rdi={rdi:#x},$rsi={rsi:#x},$rdx={rdx:#x},$r10={r10:#x},$r8={r8:#x},$r9={r9:#x},\
         $orig_rax={orig_rax:#x}"
    );
    debugger.ask(&format!("-data-evaluate-expression --thread {thread} --language c {assignments}")).map(drop)
}

/// Stops a thread that is in a system call. gdb reports that as a signal, which is then not passed on.
#[allow(unsafe_code, reason = "libc has no safe way to signal a thread of another process")]
fn wake(pid: Tid, tid: Tid) {
    // SAFETY: the call takes only numbers. It fails if the thread has ended, which is as good.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, SIGSTOP) };
}

impl Runner {
    pub fn new(debugger: &mut Connection) -> Result<Self, Halt> {
        // gdb stops the other threads during a `vfork`, and would not say so.
        debugger.console("catch vfork")?;
        Ok(Self { reader: RegisterReader::new(debugger)?, continued: BTreeMap::new() })
    }

    /// Sets the program running with a command, and waits until it stops. It may stop for reasons of this module's own.
    pub fn run(&mut self, debugger: &mut Connection, process: &NativeProcess, command: &str) -> Result<Value, Halt> {
        let ring_alarms = || {
            for continued in self.continued.values_mut() {
                if continued.alarm.take_if(|alarm| *alarm <= Instant::now()).is_some() {
                    wake(process.pid(), continued.tid);
                }
            }
        };
        let stop = debugger.run_with(command, ring_alarms)?;
        let threads = debugger.ask("-thread-info")?;
        for thread in threads.get("threads").items() {
            if let Some((number, tid)) = thread.get("id").number().zip(tid_of(thread)) {
                match self.settle(debugger, process, number, tid) {
                    // The thread is exiting.
                    Err(Halt::Failed(_)) if !SignalSets::of(tid).is_alive => {}
                    settled => settled?,
                }
            }
        }
        Self::without_alarm(debugger, stop)
    }

    /// Like [`run`](Self::run), for a step of one thread that makes no system call, while all others stand still.
    pub fn step_alone(debugger: &mut Connection, command: &str) -> Result<Value, Halt> {
        let stop = debugger.run(command)?;
        Self::without_alarm(debugger, stop)
    }

    /// Keeps the signal of an alarm from the program and from the caller.
    fn without_alarm(debugger: &mut Connection, stop: Value) -> Result<Value, Halt> {
        if let Some(thread) = stop.get("thread-id").number().filter(|_| stop.get("signal-name").text() == "SIGSTOP")
            && signal_field(debugger, thread, "_sifields._kill.si_pid")? == Some(std::process::id() as i32)
        {
            debugger.ask(&format!("-interpreter-exec --thread {thread} console \"queue-signal 0\""))?;
            return Ok(Value::Items(Vec::new()));
        }
        Ok(stop)
    }

    /// Lets the program run to its end.
    pub fn run_out(&mut self, debugger: &mut Connection, process: &NativeProcess) -> Result<Infallible, Halt> {
        loop {
            self.run(debugger, process, "-exec-continue")?;
        }
    }

    /// Has a stopped thread go on with its call if tracing has cut that short, or return from one that it went on with.
    fn settle(
        &mut self,
        debugger: &mut Connection,
        process: &NativeProcess,
        thread: u64,
        tid: Tid,
    ) -> Result<(), Halt> {
        let registers = self.reader.read(debugger, thread, false)?.general;
        if (registers.orig_rax as i64) < 0 && !self.continued.contains_key(&thread) {
            return Ok(());
        }
        let (cause, signals) = (stop_cause(debugger, process, thread, tid)?, SignalSets::of(tid));
        // The trap of a step comes before the signal that has cut the stepped call short.
        let was_woken =
            cause != StopCause::Trap || signals.pending & !signals.blocked != 0 || registers.rax == -libc::EINTR as u64;
        let (outcome, breakpoint) = match self.continued.remove(&thread) {
            Some(ContinuedCall { call, return_address, breakpoint, .. }) if registers.rip == return_address => {
                (call.advance(registers.rax, was_woken), Some(breakpoint))
            }
            Some(ContinuedCall { call, breakpoint, .. }) if call.rewound().rip == registers.rip => {
                (CallOutcome::Unfinished(call), Some(breakpoint))
            }
            // It has been replaced by another program.
            Some(ContinuedCall { breakpoint, .. }) => {
                return debugger.ask(&format!("-break-delete {breakpoint}")).map(drop);
            }
            None if cause == StopCause::Signal || !was_woken => return Ok(()),
            None => match Unfinished::new(process, tid, &registers, Instant::now()) {
                Some(call) => (CallOutcome::Unfinished(call), None),
                None => return Ok(()),
            },
        };
        let returned = match outcome {
            CallOutcome::Finished(returned) => returned,
            CallOutcome::Unfinished(call) if cause == StopCause::Signal => call.interrupted(),
            CallOutcome::Unfinished(call) => {
                let (rewound, return_address) = (call.rewound(), call.interrupted().rip);
                let rest = call.rest(&user_regs_struct { orig_rax: rewound.rax, ..rewound });
                set_registers(debugger, thread, &user_regs_struct { rax: rest.orig_rax, orig_rax: u64::MAX, ..rest })?;
                let breakpoint = match breakpoint {
                    Some(known) => known,
                    None => debugger.break_at(return_address)?,
                };
                let alarm = call.next_look();
                self.continued.insert(thread, ContinuedCall { call, tid, return_address, breakpoint, alarm });
                return Ok(());
            }
        };
        // With no number, a call that has had its result is not taken for an interrupted one again.
        let number = if cause == StopCause::Signal { returned.orig_rax } else { u64::MAX };
        set_registers(debugger, thread, &user_regs_struct { orig_rax: number, ..returned })?;
        breakpoint.into_iter().try_for_each(|breakpoint| debugger.ask(&format!("-break-delete {breakpoint}")).map(drop))
    }
}
