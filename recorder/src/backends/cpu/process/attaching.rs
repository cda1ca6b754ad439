//! Takes hold of a process that is already running.

use std::io;
use std::sync::atomic::Ordering;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{EVENTS, NativeProcess, RunEnd, Tid, open_memory};
use crate::{Error, Session};

fn threads_of(pid: Tid) -> io::Result<Vec<Tid>> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task"))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

impl NativeProcess {
    /// Traces a running process, and stops all its threads. A system call that this cuts short goes on later.
    pub fn attach(session: &Session, pid: Tid) -> Result<Self, Error> {
        let failed = || Error::system("trace the process");
        let memory = open_memory(pid).map_err(failed())?;
        ptrace::seize(Pid::from_raw(pid), EVENTS).map_err(Error::system("trace the process"))?;
        let mut process = Self::new(pid, memory);
        process.is_attached = true;
        process.note_running(pid);
        // A thread that is not yet traced can start others, so the search repeats once all that are known have stopped.
        loop {
            process.job.is_dismissed.store(true, Ordering::SeqCst);
            let end = process.run_out(session)?;
            process.job.is_dismissed.store(false, Ordering::SeqCst);
            if !matches!(end, RunEnd::Dismissed(_)) {
                process.detach();
                return Err(failed()(io::Error::other("it ended, or took on another program, just now")));
            } else if process.seize_new_threads() == 0 {
                break;
            }
        }
        let taken_up = process.learn_trap_action(pid).and_then(|()| process.add_lifeline(pid));
        let taken_up = taken_up.and_then(|()| process.take_up_calls());
        taken_up.inspect_err(|_| process.detach()).map_err(failed())?;
        Ok(process)
    }

    /// Traces the threads that are not yet traced, and counts them.
    fn seize_new_threads(&mut self) -> usize {
        let mut new = threads_of(self.pid).unwrap_or_default();
        // A thread may have ended meanwhile.
        new.retain(|tid| !self.tasks.contains_key(tid) && ptrace::seize(Pid::from_raw(*tid), EVENTS).is_ok());
        new.iter().for_each(|tid| self.note_running(*tid));
        new.len()
    }

    /// The threads, oldest first as a rule.
    pub fn threads(&self) -> Vec<Tid> {
        let mut threads: Vec<_> = self.tasks.keys().copied().collect();
        threads.sort_unstable_by_key(|tid| (*tid != self.pid, *tid));
        threads
    }
}
