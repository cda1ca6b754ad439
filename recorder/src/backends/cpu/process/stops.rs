//! Turns what `waitpid` reports of the traced threads into the stops that the supervisor acts on.
//!
//! The kernel tells a tracer of every signal, even one that the program ignores, and leaves job control to the tracer.
//! This module hides both: callers see a signal only if the signal runs a handler or ends the process. To do so it
//! follows every system call of every thread, recorded or not, from its entry to its return.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGCONT, SIGTRAP, siginfo_t, user_regs_struct};

use super::dispositions::{Disposition, STOP_SIGNALS, SignalSets, bit};
use super::replacement::Preparation;
use super::unfinished::{CallOutcome, Unfinished};
use super::{NativeProcess, Tid, Until, is_from_recorder, system};
use crate::backends::cpu::syscall::{before_call, is_interrupted, rewind};

/// The longest sleep between two looks at the threads.
const LONGEST_NAP: Duration = Duration::from_millis(10);
/// The kernel walks all threads in a wait for any. From this many on, a wait for one thread asks for that one first.
pub const MANY_THREADS: usize = 32;
/// How often it asks so.
const DIRECT_TRIES: u32 = 256;

/// Why a thread stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadStop {
    /// It is about to get this signal.
    Signal(i32),
    /// It is entering a system call, for the first time or after an interruption.
    Entry,
    /// It has its system call's result. An unrecorded thread stops so only after an `exec`, or if the call
    /// [lacked room](NativeProcess::lacked_room).
    Return,
    /// It is new, or [`NativeProcess::interrupt`] has stopped it.
    Interrupted,
    /// It made a thread.
    Cloned,
    /// It made a process.
    Forked,
    /// Some thread replaced the program. All the others are gone.
    Executed,
    /// It is gone.
    Ended,
}

/// A system call that a thread has entered.
pub(super) struct EnteredCall {
    /// As the program set them.
    pub registers: user_regs_struct,
    /// The structure that the call gives the kernel, if gtrace needs it and the call may write over it.
    pub input: Vec<u8>,
    began: Instant,
    /// Whether the kernel has been given another call, after which the thread is to make this one.
    is_postponed: bool,
}

impl EnteredCall {
    fn new(registers: user_regs_struct) -> Self {
        Self { registers, input: Vec::new(), began: Instant::now(), is_postponed: false }
    }
}

/// What is known of one thread.
#[derive(Default)]
pub(super) struct TracedThread {
    until: Until,
    /// Whether it runs the program's own code, unrecorded.
    pub is_native: bool,
    /// Whether it has stopped at a breakpoint, and has been moved back to that.
    pub is_rewound: bool,
    /// False from a stop that callers see until they resume the thread.
    is_running: bool,
    /// Whether a caller waits for [`ThreadStop::Interrupted`].
    is_wanted: bool,
    /// Whether it is stopped with its process.
    is_stopped: bool,
    /// [`NativeProcess::wakeups`] when the thread last left the kernel. Any later wakeup may end its next call.
    wakeups: u64,
    /// Whether its deadline has woken it since its last call returned.
    is_prodded: bool,
    entry: Option<EnteredCall>,
    unfinished: Option<Unfinished>,
    /// Whether the program had it block SIGTRAP, as it last ran unrecorded.
    pub blocks_trap: bool,
}

impl TracedThread {
    fn executes_unrecorded(&self) -> bool {
        self.is_native && self.is_running && self.entry.is_none()
    }
}

/// Whether a signal was sent to the whole process. The kernel gives such a signal to the first thread if it can.
fn is_for_process(info: &siginfo_t) -> bool {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTSTP, SIGWINCH, SIGXFSZ};
    match info.si_code {
        libc::SI_USER => !matches!(info.si_signo, SIGPIPE | SIGXFSZ),
        libc::SI_KERNEL => matches!(info.si_signo, SIGALRM | SIGHUP | SIGINT | SIGQUIT | SIGTSTP | SIGWINCH),
        _ => false,
    }
}

impl NativeProcess {
    pub(super) fn task(&mut self, tid: Tid) -> &mut TracedThread {
        self.tasks.entry(tid).or_default()
    }

    /// Lets a stopped thread run, with a signal or 0.
    pub fn resume(&mut self, tid: Tid, until: Until, signal: i32) -> io::Result<()> {
        let task = self.task(tid);
        (task.until, task.is_native) = (until, false);
        self.proceed(tid, signal)
    }

    /// Lets a thread run on unrecorded. One that has been killed meanwhile reports its end by itself.
    pub fn resume_natively(&mut self, tid: Tid, signal: i32) {
        let task = self.task(tid);
        (task.until, task.is_native) = (Until::Signal, true);
        if self.needs_trap_state() {
            self.note_mask(tid);
            if signal != 0 {
                // The thread stops again at the start of the handler, which has a mask of its own.
                let _ = system::interrupt(tid);
            }
        }
        let _ = self.proceed(tid, signal);
    }

    /// Lets a stopped thread go on as it was last told to.
    fn proceed(&mut self, tid: Tid, signal: i32) -> io::Result<()> {
        if signal == SIGTRAP {
            self.note_trap_delivery();
        }
        let wakeups = self.wakeups;
        let task = self.task(tid);
        let until = if task.is_native { Until::SystemCall } else { task.until };
        if until != Until::SystemCall {
            task.entry = None;
        }
        if task.entry.is_none() {
            task.wakeups = wakeups;
        }
        // Any stop uses up an interruption, so it is asked for again.
        if task.is_wanted || task.is_prodded && task.entry.is_some() {
            system::interrupt(tid)?;
        }
        task.is_running = true;
        self.has_run_unrecorded |= self.tasks[&tid].executes_unrecorded();
        system::restart(tid, until, signal)
    }

    /// Whether an unrecorded thread has executed instructions, and so may have written memory, since this was last asked.
    pub fn has_run_unrecorded(&mut self) -> bool {
        let is_running = self.tasks.values().any(TracedThread::executes_unrecorded);
        std::mem::replace(&mut self.has_run_unrecorded, is_running)
    }

    /// Lets a stopped thread run until it stops again.
    pub fn run(&mut self, tid: Tid, until: Until, signal: i32) -> io::Result<ThreadStop> {
        self.resume(tid, until, signal)?;
        self.wait_for(tid)
    }

    /// Makes a running thread stop with [`ThreadStop::Interrupted`]. False if it has a stop already.
    pub fn interrupt(&mut self, tid: Tid) -> bool {
        let task = self.task(tid);
        task.is_wanted = true;
        task.is_running && system::interrupt(tid).is_ok()
    }

    /// Like [`interrupt`](Self::interrupt), but leaves a thread that is stopped as it is.
    pub(super) fn ask_to_stop(&mut self, tid: Tid) -> bool {
        let task = self.task(tid);
        let is_running = task.is_running;
        if is_running && !task.is_wanted {
            self.interrupt(tid);
        }
        is_running
    }

    /// Notes a thread that has been seized as it runs.
    pub(super) fn note_running(&mut self, tid: Tid) {
        let task = self.task(tid);
        (task.is_native, task.is_running) = (true, true);
    }

    /// Has the threads, which have just been stopped for the first time, go on with the calls that this has cut short.
    pub(super) fn take_up_calls(&mut self) -> io::Result<()> {
        for tid in self.threads() {
            let mut registers = self.registers(tid)?;
            match Unfinished::new(self, tid, &registers.general, Instant::now()) {
                Some(unfinished) => self.repeat_call(tid, unfinished)?,
                None => {
                    rewind(&mut registers);
                    self.set_registers(tid, &registers)?;
                }
            }
        }
        Ok(())
    }

    /// Leaves each stopped thread before the system call that it was in, or after the part of it that has been done.
    pub fn settle_calls(&mut self) {
        self.deadlines.clear();
        for tid in self.threads() {
            let Ok(mut registers) = self.registers(tid) else { continue };
            match self.task(tid).unfinished.take() {
                Some(unfinished) if unfinished.has_progress() => registers.general = unfinished.interrupted(),
                Some(unfinished) => registers.general = unfinished.rewound(),
                None => rewind(&mut registers),
            }
            // The thread may have been killed meanwhile.
            let _ = self.set_registers(tid, &registers);
        }
    }

    /// Takes the first collected stop of a thread that `wanted` accepts. Once the process is gone, this fails with `ESRCH`.
    fn queued_stop(&mut self, wanted: impl Fn(Tid) -> bool) -> io::Result<Option<(Tid, ThreadStop)>> {
        match self.stops.iter().position(|(tid, stop)| wanted(*tid) || *stop == ThreadStop::Executed) {
            None if self.is_lost() => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            index => Ok(index.and_then(|index| self.stops.remove(index))),
        }
    }

    /// Takes a stop of a thread that `wanted` accepts, waiting for one if `block` is set.
    pub fn take_stop(&mut self, block: bool, wanted: impl Fn(Tid) -> bool) -> io::Result<Option<(Tid, ThreadStop)>> {
        loop {
            if let Some(stop) = self.queued_stop(&wanted)? {
                return Ok(Some(stop));
            } else if self.is_detached {
                return Err(io::Error::from_raw_os_error(libc::ESRCH));
            }
            self.collect(block)?;
            if !block {
                return self.queued_stop(&wanted);
            }
        }
    }

    /// Waits until a thread stops.
    pub fn wait_for(&mut self, tid: Tid) -> io::Result<ThreadStop> {
        if let Some(stop) = self.poll_directly(tid, DIRECT_TRIES)? {
            return Ok(stop);
        }
        Ok(self.take_stop(true, |stopped| stopped == tid)?.map_or(ThreadStop::Ended, |(_, stop)| stop))
    }

    /// Takes a stop of one thread of many, if it comes within some tries.
    ///
    /// This never blocks, since the thread's stop may wait for another thread's to be dealt with.
    fn poll_directly(&mut self, tid: Tid, tries: u32) -> io::Result<Option<ThreadStop>> {
        if self.tasks.len() < MANY_THREADS {
            return Ok(None);
        }
        for _ in 0..tries {
            match system::wait(tid, libc::WNOHANG) {
                Ok(event @ (1.., _)) => self.statuses.push_back(event),
                _ => std::thread::yield_now(),
            }
            self.interpret_statuses()?;
            if let Some((_, stop)) = self.queued_stop(|stopped| stopped == tid)? {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    /// Waits until a thread stops or sleeps in the kernel. `None` if it sleeps.
    pub fn wait_until_quiet(&mut self, tid: Tid) -> io::Result<Option<ThreadStop>> {
        for round in 0u32.. {
            let stop = if self.tasks.len() >= MANY_THREADS && round < DIRECT_TRIES {
                self.poll_directly(tid, 1)?
            } else {
                self.take_stop(false, |stopped| stopped == tid)?.map(|(_, stop)| stop)
            };
            if stop.is_some() {
                return Ok(stop);
            } else if self.stat(tid).first().is_none_or(|state| matches!(&state[..], "S" | "Z" | "X" | "I")) {
                break;
            }
            std::thread::sleep(Duration::from_micros(round.min(1000).into()));
        }
        Ok(None)
    }

    /// Takes a stop of a thread that `wanted` accepts. If there is none, waits until something happens to any thread or
    /// until a time, and gives `None`. SIGCONT always counts as something.
    pub fn next_stop(
        &mut self,
        until: Option<Instant>,
        wanted: impl Fn(Tid) -> bool,
    ) -> io::Result<Option<(Tid, ThreadStop)>> {
        if let Some(stop) = self.queued_stop(wanted)? {
            return Ok(Some(stop));
        }
        let start = Instant::now();
        while !self.collect(until.is_none() && self.deadlines.is_empty())? {
            if until.is_some_and(|until| Instant::now() >= until) {
                break;
            }
            std::thread::sleep(LONGEST_NAP.min(start.elapsed() / 16 + Duration::from_micros(1)));
        }
        Ok(None)
    }

    /// Deals with the events that the kernel has now. False if there is none, and `block` is not set.
    pub(super) fn collect(&mut self, block: bool) -> io::Result<bool> {
        // A call that was started again has its whole timeout again, so the first one is kept here.
        for (tid, _) in self.deadlines.extract_if(|_, deadline| Instant::now() >= *deadline) {
            self.tasks.entry(tid).and_modify(|task| task.is_prodded = true);
            let _ = system::interrupt(tid);
        }
        match self.take_status(if block && self.statuses.is_empty() { 0 } else { libc::WNOHANG }) {
            Ok((0, _)) if self.statuses.is_empty() => return Ok(false),
            Ok((0, _)) => {}
            Ok(event) => self.statuses.push_back(event),
            Err(error) if error.kind() == io::ErrorKind::Interrupted || !self.statuses.is_empty() => {}
            Err(error) => return Err(error),
        }
        // All are taken before any thread is resumed, so that a thread which stops often cannot starve the others.
        while self.tasks.len() > 1
            && let Ok(event @ (1.., _)) = self.take_status(libc::WNOHANG)
        {
            self.statuses.push_back(event);
        }
        self.interpret_statuses().map(|()| true)
    }

    fn interpret_statuses(&mut self) -> io::Result<()> {
        while let Some((tid, status)) = self.statuses.pop_front() {
            match self.interpret(tid, status) {
                Ok(Some(stop)) => {
                    self.tasks.entry(tid).and_modify(|task| task.is_running = stop == ThreadStop::Executed);
                    self.stops.push_back((tid, stop));
                }
                // A thread that has been killed meanwhile reports its end by itself.
                Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// The stop that callers are to see for a status of `waitpid`. If there is none, the thread has been dealt with.
    fn interpret(&mut self, tid: Tid, status: i32) -> io::Result<Option<ThreadStop>> {
        if !libc::WIFSTOPPED(status) {
            self.forget_thread(tid);
            if tid == self.pid {
                self.exit = Some(ExitStatus::from_raw(status).into());
            }
            return Ok(Some(ThreadStop::Ended));
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_CLONE, _) => Ok(Some(ThreadStop::Cloned)),
            (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK, _) => {
                self.has_other_parent |= tid != self.pid;
                Ok(Some(ThreadStop::Forked))
            }
            (libc::PTRACE_EVENT_VFORK_DONE, _) => {
                // The child shared this memory, so releasing the child took the breakpoints out of it.
                self.plant_breakpoints();
                self.proceed(tid, 0).map(|()| None)
            }
            (libc::PTRACE_EVENT_EXEC, _) => self.replaced(),
            (libc::PTRACE_EVENT_STOP, signal) => self.paused(tid, signal),
            (_, signal) if signal != SIGTRAP | 0x80 => self.signalled(tid, signal),
            _ => match self.task(tid).entry.take() {
                None => self.entered(tid),
                Some(entry) => self.returned(tid, entry),
            },
        }
    }

    pub(super) fn forget_thread(&mut self, tid: Tid) {
        self.tasks.remove(&tid);
        self.deadlines.remove(&tid);
    }

    /// Deals with the end of an `exec`. Whichever thread made the call now has the first one's id.
    fn replaced(&mut self) -> io::Result<Option<ThreadStop>> {
        self.stops.retain(|(_, stop)| *stop == ThreadStop::Interrupted);
        self.last_call_site = 0;
        (self.breakpoints, self.tasks, self.deadlines, self.redirected) = Default::default();
        self.is_replaced = true;
        // A program that may not be read runs on all the same.
        super::open_memory(self.pid).into_iter().for_each(|memory| self.memory = memory);
        self.set_overhead(0);
        self.reset_trap_action();
        self.task(self.pid).entry = Some(EnteredCall::new(self.registers(self.pid)?.general));
        self.resume_natively(self.pid, 0);
        Ok(Some(ThreadStop::Executed))
    }

    /// Deals with a thread that is new, has been interrupted, or takes part in a stop or a continuation of the process.
    fn paused(&mut self, tid: Tid, signal: i32) -> io::Result<Option<ThreadStop>> {
        if !self.tasks.contains_key(&tid) {
            self.task(tid);
            return Ok(Some(ThreadStop::Interrupted));
        }
        let (is_stopped, is_native) = (STOP_SIGNALS & bit(signal) != 0, self.task(tid).is_native);
        let was_stopped = std::mem::replace(&mut self.task(tid).is_stopped, is_stopped);
        self.job.is_stopped.store(is_stopped, Ordering::Relaxed);
        if is_native {
            self.note_mask(tid);
        }
        if std::mem::take(&mut self.task(tid).is_wanted) || was_stopped && self.job.is_ending.load(Ordering::SeqCst) {
            Ok(Some(ThreadStop::Interrupted))
        } else if is_stopped {
            system::restart(tid, Until::Continued, 0).map(|()| None)
        } else {
            self.proceed(tid, 0).map(|()| None)
        }
    }

    /// Deals with a thread that is about to get a signal.
    fn signalled(&mut self, tid: Tid, signal: i32) -> io::Result<Option<ThreadStop>> {
        // Nearly every stop is a trap of the recorder's, which needs no look at the dispositions.
        if signal != SIGTRAP || self.drops_trap(tid) {
            let disposition = self.disposition(tid, signal);
            if (signal, disposition) == (libc::SIGTSTP, Disposition::Handled) {
                self.job.has_run_stop_handler.store(true, Ordering::Relaxed);
            }
            if disposition == Disposition::Stops {
                return self.proceed(tid, signal).map(|()| None);
            } else if disposition == Disposition::Ignored
                || disposition == Disposition::Handled && self.redirect(tid)?
            {
                self.wakeups += 1;
                return self.proceed(tid, 0).map(|()| None);
            }
        }
        if let Some(unfinished) = self.task(tid).unfinished.take() {
            self.deadlines.remove(&tid);
            self.task(tid).is_prodded = false;
            system::set_registers(tid, unfinished.interrupted())?;
        }
        Ok(Some(ThreadStop::Signal(signal)))
    }

    /// Passes to the first thread a signal that another thread took only because the recorder had the first stopped.
    /// False if the thread keeps the signal.
    fn redirect(&mut self, tid: Tid) -> io::Result<bool> {
        let info = self.signal_info(tid)?;
        // The end of a child is told to the thread that started the child.
        let is_for_first =
            is_for_process(&info) || info.si_signo == SIGCHLD && info.si_code > 0 && !self.has_other_parent;
        if tid == self.pid {
            // The signal may have woken another thread while this one was stopped.
            self.wakeups += u64::from(is_for_first);
            if let Some(index) = self.redirected.iter().position(|sent| sent.si_signo == info.si_signo)
                && is_from_recorder(&info)
            {
                let sent = self.redirected.remove(index);
                self.set_signal_info(tid, &sent)?;
            }
            return Ok(false);
        }
        let first = SignalSets::of(self.pid);
        let is_taken = is_for_first && first.is_alive && (first.blocked | first.pending) & bit(info.si_signo) == 0;
        if is_taken {
            self.redirected.push(info);
            self.raise(self.pid, info.si_signo);
        }
        Ok(is_taken)
    }

    /// A stop at a system call is for callers to see if they asked for it.
    fn at_call(&mut self, tid: Tid, stop: ThreadStop) -> io::Result<Option<ThreadStop>> {
        if self.task(tid).until == Until::SystemCall { Ok(Some(stop)) } else { self.proceed(tid, 0).map(|()| None) }
    }

    fn entered(&mut self, tid: Tid) -> io::Result<Option<ThreadStop>> {
        let mut entry = EnteredCall::new(self.registers(tid)?.general);
        self.last_call_site = entry.registers.rip.wrapping_sub(2);
        match self.prepare_replacement(tid, &entry.registers)? {
            Preparation::None => {}
            Preparation::Postponed => entry.is_postponed = true,
            Preparation::Detached => return Ok(None),
        }
        self.read_trap_action(&mut entry);
        self.intercept_limit(tid, &mut entry)?;
        let task = self.task(tid);
        if let Some(unfinished) = &task.unfinished {
            system::set_registers(tid, unfinished.rest(&entry.registers))?;
        }
        task.entry = Some(entry);
        self.at_call(tid, ThreadStop::Entry)
    }

    fn returned(&mut self, tid: Tid, entry: EnteredCall) -> io::Result<Option<ThreadStop>> {
        if self.is_replaced && matches!(entry.registers.orig_rax as i64, libc::SYS_execve | libc::SYS_execveat) {
            self.bequeath_trap_action(tid)?;
            return Ok(Some(ThreadStop::Return));
        } else if entry.is_postponed {
            system::set_registers(tid, before_call(&entry.registers))?;
            return self.proceed(tid, 0).map(|()| None);
        }
        let mut registers = self.registers(tid)?.general;
        let is_prodded = std::mem::take(&mut self.task(tid).is_prodded);
        let outcome = match self.task(tid).unfinished.take() {
            Some(unfinished) => Some(unfinished.advance(registers.rax, is_prodded || self.was_woken(tid)?)),
            None => match Unfinished::new(self, tid, &registers, entry.began) {
                Some(unfinished) if self.was_woken(tid)? => Some(CallOutcome::Unfinished(unfinished)),
                _ => None,
            },
        };
        match outcome {
            Some(CallOutcome::Unfinished(unfinished)) => {
                self.repeat_call(tid, unfinished)?;
                return self.proceed(tid, 0).map(|()| None);
            }
            Some(CallOutcome::Finished(last)) => {
                self.deadlines.remove(&tid);
                self.task(tid).is_prodded = false;
                registers = last;
                system::set_registers(tid, registers)?;
            }
            None => {}
        }
        if registers.orig_rax as i64 >= 0 && is_interrupted(registers.rax) {
            // The kernel starts the call again, unless a handler runs.
            return self.proceed(tid, 0).map(|()| None);
        }
        self.emulate_limit(tid, &entry, registers)?;
        self.follow_trap_state(tid, &entry, registers.rax)?;
        if self.task(tid).is_native && self.lacked_room(&registers) {
            return Ok(Some(ThreadStop::Return));
        }
        self.at_call(tid, ThreadStop::Return)
    }

    /// Whether a signal that does not stop the process, or the recorder, may have ended a thread's call.
    fn was_woken(&mut self, tid: Tid) -> io::Result<bool> {
        let sets = SignalSets::of(tid);
        // SIGCONT wakes every traced thread, blocked or not.
        let waking = sets.pending & (!sets.blocked | bit(SIGCONT));
        if waking != 0 || self.task(tid).is_wanted {
            return Ok(waking & sets.stopping() == 0);
        }
        // Another thread may have taken the signal. It has stopped for it by now.
        if self.exit.is_none() {
            self.collect(false)?;
        }
        Ok(self.task(tid).wakeups != self.wakeups)
    }

    /// Puts a thread back before its system call, which is to do what it has not done yet.
    fn repeat_call(&mut self, tid: Tid, unfinished: Unfinished) -> io::Result<()> {
        system::set_registers(tid, unfinished.rewound())?;
        self.deadlines.extend(unfinished.next_look().map(|deadline| (tid, deadline)));
        self.task(tid).unfinished = Some(unfinished);
        Ok(())
    }

    /// Runs a stopped thread through the system call that it stands at, and leaves it with the orders that it had.
    pub(super) fn run_call(&mut self, tid: Tid) -> io::Result<()> {
        let orders = std::mem::take(self.task(tid));
        let stops = [self.run(tid, Until::SystemCall, 0)?, self.run(tid, Until::SystemCall, 0)?];
        *self.task(tid) = orders;
        if stops == [ThreadStop::Entry, ThreadStop::Return] {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::ESRCH))
        }
    }
}
