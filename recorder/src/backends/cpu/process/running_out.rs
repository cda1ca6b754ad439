//! Sees a process on with nothing recorded, until it ends, takes on another program or is dismissed.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering;
use std::time::Instant;

use libc::SIGTRAP;
use nix::sys::ptrace;
use nix::unistd::Pid;
use rustc_hash::FxHashSet;

use super::dispositions::{SignalSets, bit};
use super::{NativeProcess, ThreadStop, Tid};
use crate::{Error, Exit, Session};

/// Why [`NativeProcess::run_out`] has returned.
#[derive(Clone, Copy)]
pub enum RunEnd {
    Ended(Exit),
    /// The process stands before the first instruction of another program.
    Replaced,
    /// The process is to run on untraced. All its threads are stopped, and this is one of them.
    Dismissed(Tid),
}

/// Whether a thread has yet to stop for a SIGTRAP, which may come from a breakpoint of the recorder's.
fn awaits_trap(tid: Tid) -> bool {
    let sets = SignalSets::of(tid);
    sets.pending & !sets.blocked & bit(SIGTRAP) != 0
}

impl NativeProcess {
    /// Whether the process is to run on untraced.
    pub fn is_dismissed(&self) -> bool {
        self.job.is_dismissed.load(Ordering::SeqCst) && !self.is_detached
    }

    /// Lets the process run with no breakpoints, or ends it when the session says to. Its threads must be running.
    pub fn run_out(&mut self, session: &Session) -> Result<RunEnd, Error> {
        let mut planted = self.clear_breakpoints();
        // A child's first stop may come before or after its parent's.
        let mut released = FxHashSet::default();
        loop {
            if let Some(exit) = session.stop_requested() {
                self.kill();
                return Ok(RunEnd::Ended(exit));
            } else if self.is_dismissed()
                && let Some(tid) = self.halt()
            {
                return Ok(RunEnd::Dismissed(tid));
            }
            let next_look = (self.is_detached || self.is_dismissed()).then(|| Instant::now() + Session::POLL);
            match self.next_stop(next_look, |_| true) {
                Ok(Some((tid, ThreadStop::Signal(SIGTRAP)))) => self.pass_trap(tid, &planted),
                Ok(Some((tid, ThreadStop::Signal(number)))) => self.resume_natively(tid, number),
                Ok(Some((tid, ThreadStop::Interrupted))) if !self.has_thread(tid) => {
                    released.insert(tid);
                    self.release(tid);
                }
                Ok(Some((tid, ThreadStop::Interrupted))) if self.is_dismissed() && !awaits_trap(tid) => {}
                Ok(Some((tid, ThreadStop::Forked))) => {
                    // The parent may have been killed meanwhile.
                    let _ = self.release_child_of(tid, &mut released);
                    self.resume_natively(tid, 0);
                }
                Ok(Some((_, ThreadStop::Executed))) => planted.clear(),
                Ok(Some((_, ThreadStop::Return))) if self.is_replaced => return Ok(RunEnd::Replaced),
                Ok(Some((_, ThreadStop::Ended)) | None) => {}
                Ok(Some((tid, _))) => self.resume_natively(tid, 0),
                Err(_) if let Some(exit) = self.exit => return Ok(RunEnd::Ended(exit)),
                Err(_) if self.is_lost() => return Ok(RunEnd::Ended(Exit::Detached)),
                Err(error) => return Err(Error::system("wait for the program")(error)),
            }
        }
    }

    /// Takes all breakpoints away, and gives them.
    pub(super) fn clear_breakpoints(&mut self) -> BTreeMap<u64, u8> {
        let planted = self.breakpoints.clone();
        planted.keys().for_each(|address| _ = self.clear_breakpoint(*address));
        planted
    }

    /// Releases the process that a stopped thread has just made, unless it is among those that have been released.
    fn release_child_of(&mut self, parent: Tid, released: &mut FxHashSet<Tid>) -> io::Result<()> {
        let child = ptrace::getevent(Pid::from_raw(parent))? as Tid;
        if !released.remove(&child) {
            self.wait_for(child)?;
            self.release(child);
        }
        Ok(())
    }

    /// Asks every running thread to stop. Once all have stopped, gives one of them.
    fn halt(&mut self) -> Option<Tid> {
        let live: Vec<_> = self.tasks.keys().copied().filter(|tid| SignalSets::of(*tid).is_alive).collect();
        let running = live.iter().filter(|tid| self.ask_to_stop(**tid)).count();
        live.first().copied().filter(|_| running == 0 && self.stops.is_empty() && !self.is_replaced)
    }

    /// Resumes a thread that has stopped for a SIGTRAP of the program's, or at one of the breakpoints that were `planted`.
    fn pass_trap(&mut self, tid: Tid, planted: &BTreeMap<u64, u8>) {
        let Ok(mut registers) = self.registers(tid) else { return };
        registers.general.rip = self.trap_address(tid, registers.general.rip);
        if !planted.contains_key(&registers.general.rip) {
            return self.resume_natively(tid, SIGTRAP);
        }
        // The thread may have been killed meanwhile.
        let _ =
            self.set_registers(tid, &registers).and(self.restore_trap_handler(tid)).and(self.restore_trap_block(tid));
        self.resume_natively(tid, 0);
    }
}
