//! What the program has set for SIGTRAP, which the recorder's own traps would undo.
//!
//! When an instruction traps while SIGTRAP is blocked or ignored, the kernel unblocks the signal and resets its action.
//! So the program's action is kept here. A handler and a block are put back after a breakpoint. `SIG_IGN` is not, since
//! that would discard the trap of another thread: the signal is dropped here, and only a new program gets `SIG_IGN`.
#![allow(non_upper_case_globals, reason = "libc names system calls so")]

use std::io;

use libc::{SIGTRAP, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::dispositions::{SignalSets, bit};
use super::lifeline::Lifeline;
use super::stops::EnteredCall;
use super::{NativeProcess, Tid};
use crate::isa::x86::registers::RED_ZONE;

const ACTION_BYTES: u64 = 32;
const DEFAULT: u64 = libc::SIG_DFL as u64;
const IGNORE: u64 = libc::SIG_IGN as u64;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
pub struct TrapAction {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

impl TrapAction {
    /// The action of a program that has just started.
    pub fn inherited(is_ignored: bool) -> Self {
        Self { handler: if is_ignored { IGNORE } else { DEFAULT }, ..Self::default() }
    }

    /// The action of a handler that takes a signal's details, and runs with every signal blocked.
    pub fn of_handler(handler: u64, restorer: u64) -> Self {
        const SA_RESTORER: i32 = 0x0400_0000;
        Self { handler, flags: (libc::SA_SIGINFO | libc::SA_ONSTACK | SA_RESTORER) as u64, restorer, mask: u64::MAX }
    }

    pub fn bytes(self) -> Vec<u8> {
        self.words().into_iter().flat_map(u64::to_le_bytes).collect()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 4] = bytes.as_chunks().0.try_into().ok()?;
        let [handler, flags, restorer, mask] = words.map(u64::from_le_bytes);
        Some(Self { handler, flags, restorer, mask })
    }

    fn words(self) -> [u64; 4] {
        [self.handler, self.flags, self.restorer, self.mask]
    }
}

impl NativeProcess {
    fn ignores_trap(&self) -> bool {
        self.trap_action.handler == IGNORE
    }

    /// Whether the signal that a thread has stopped for is a SIGTRAP that was sent, and that the program ignores.
    pub(super) fn drops_trap(&self, tid: Tid) -> bool {
        self.ignores_trap() && self.signal_info(tid).is_ok_and(|info| info.si_signo == SIGTRAP && info.si_code <= 0)
    }

    /// Whether it matters what unrecorded threads set for SIGTRAP.
    pub(super) fn needs_trap_state(&self) -> bool {
        !self.breakpoints.is_empty() || self.ignores_trap()
    }

    /// Notes whether a stopped thread blocks SIGTRAP.
    pub(super) fn note_mask(&mut self, tid: Tid) {
        self.task(tid).blocks_trap = self.signal_mask(tid).is_ok_and(|mask| mask & bit(SIGTRAP) != 0);
    }

    /// Notes that the program is getting a SIGTRAP.
    pub(super) fn note_trap_delivery(&mut self) {
        if self.trap_action.flags & u64::from(libc::SA_RESETHAND as u32) != 0 {
            self.trap_action.handler = DEFAULT;
        }
    }

    /// Notes that `exec` has replaced the program.
    pub(super) fn reset_trap_action(&mut self) {
        (self.trap_action, self.lifeline) = (TrapAction::inherited(self.ignores_trap()), None);
    }

    /// Keeps the action that a call is about to set for SIGTRAP.
    pub(super) fn read_trap_action(&self, entry: &mut EnteredCall) {
        let at = &entry.registers;
        if (at.orig_rax as i64, at.rdi as i32) == (SYS_rt_sigaction, SIGTRAP) && at.rsi != 0 {
            entry.input = self.read(at.rsi, ACTION_BYTES);
        }
    }

    /// Takes in a system call that has returned.
    pub(super) fn follow_trap_state(&mut self, tid: Tid, entry: &EnteredCall, result: u64) -> io::Result<()> {
        let at = &entry.registers;
        match at.orig_rax as i64 {
            SYS_rt_sigprocmask | SYS_rt_sigreturn if self.needs_trap_state() => self.note_mask(tid),
            SYS_rt_sigaction if at.rdi as i32 == SIGTRAP && result == 0 => {
                if at.rdx != 0 && (self.ignores_trap() || self.has_lifeline()) {
                    self.write(at.rdx, &self.trap_action.bytes())?;
                }
                if let Some(action) = TrapAction::parse(&entry.input) {
                    (self.trap_action, self.lifeline) = (action, None);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives a stopped child or a new program the program's action, if the kernel has another.
    pub(super) fn bequeath_trap_action(&mut self, tid: Tid) -> io::Result<()> {
        let is_needed = self.ignores_trap() || self.has_lifeline();
        if is_needed { self.call_sigaction(tid, self.trap_action, |place| [place, 0]).map(drop) } else { Ok(()) }
    }

    /// The action that the kernel is to have.
    fn installed_action(&self) -> TrapAction {
        self.lifeline.as_ref().map_or(self.trap_action, Lifeline::action)
    }

    /// Gives the kernel that action, through a stopped thread.
    pub(super) fn install_trap_action(&mut self, tid: Tid) -> io::Result<()> {
        self.call_sigaction(tid, self.installed_action(), |place| [place, 0]).map(drop)
    }

    /// Asks the kernel for the action of a program that has run untraced, through a stopped thread.
    pub(super) fn learn_trap_action(&mut self, tid: Tid) -> io::Result<()> {
        let [handler, flags, restorer, mask] = self.call_sigaction(tid, self.trap_action, |place| [0, place])?;
        self.trap_action = TrapAction { handler, flags, restorer, mask };
        Ok(())
    }

    /// Has a stopped thread call `sigaction` for SIGTRAP. `arguments` gets a place on the thread's stack that holds
    /// `action`, and gives the addresses of the new action and the old one. Returns what the place then holds.
    fn call_sigaction(
        &mut self,
        tid: Tid,
        action: TrapAction,
        arguments: impl FnOnce(u64) -> [u64; 2],
    ) -> io::Result<[u64; 4]> {
        let (task, place) =
            (Pid::from_raw(tid), self.registers(tid)?.general.rsp.wrapping_sub(RED_ZONE + ACTION_BYTES));
        let exchange = |mut words: [u64; 4]| -> io::Result<_> {
            for (address, word) in (place..).step_by(8).zip(&mut words) {
                let held = ptrace::read(task, address as _)?;
                ptrace::write(task, address as _, *word as i64)?;
                *word = held as u64;
            }
            Ok(words)
        };
        let (held, known) = (exchange(action.words())?, (self.trap_action, self.lifeline.take()));
        let [new, old] = arguments(place);
        let result = self.inject(tid, SYS_rt_sigaction, [SIGTRAP as u64, new, old, size_of::<u64>() as u64, 0, 0]);
        // The call was followed like one of the program's, though its argument may be in a child's memory.
        (self.trap_action, self.lifeline) = known;
        result.and(exchange(held))
    }

    /// Puts back the handler that a breakpoint in an unrecorded thread has reset. The thread can then trap harmlessly
    /// until [`restore_trap_block`](Self::restore_trap_block).
    pub fn restore_trap_handler(&mut self, tid: Tid) -> io::Result<()> {
        let has_handler = !matches!(self.installed_action().handler, DEFAULT | IGNORE);
        if self.task(tid).blocks_trap && has_handler && SignalSets::of(tid).caught & bit(SIGTRAP) == 0 {
            self.install_trap_action(tid)?;
        }
        Ok(())
    }

    /// Puts back the block that a breakpoint in an unrecorded thread has lifted.
    pub fn restore_trap_block(&mut self, tid: Tid) -> io::Result<()> {
        if self.task(tid).blocks_trap {
            self.set_signal_mask(tid, self.signal_mask(tid)? | bit(SIGTRAP))
        } else {
            Ok(())
        }
    }
}
