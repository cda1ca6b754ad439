//! Does a job in a second process, which outlives this one for as long as it needs to finish.
//!
//! Only a living tracer can detach cleanly and finish its trace. So the tracer is not the process that a user or a scheduler kills.
#![allow(unsafe_code, reason = "the deputy is made by `fork`")]

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setsid};

use crate::{Error, inherited};

/// Runs a job in a process of its own, and gives its status. That process gets SIGTERM if this one is killed, and any
/// SIGINT, SIGTERM or SIGHUP that this one gets. Call this before any thread has been started.
pub fn in_deputy(job: impl FnOnce() -> u8) -> Result<u8, Error> {
    let failed = || Error::system::<nix::Error>("start the tracer");
    let awaited = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGCHLD]);
    inherited::keep_statuses_of_children();
    awaited.thread_block().map_err(failed())?;
    let front = getpid();
    // SAFETY: the process has one thread, so the child may do anything.
    match unsafe { fork() }.map_err(failed())? {
        ForkResult::Parent { child } => await_deputy(child, awaited).map_err(failed()),
        ForkResult::Child => {
            // In a session of its own, the deputy gets no signal that is sent to the job.
            let is_ready = setsid().and(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)).and(awaited.thread_unblock());
            std::process::exit(if is_ready.is_ok() && getppid() == front { job().into() } else { 1 })
        }
    }
}

fn await_deputy(deputy: Pid, awaited: SigSet) -> nix::Result<u8> {
    loop {
        match awaited.wait()? {
            Signal::SIGCHLD => match waitpid(deputy, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(_, status) => return Ok(status as u8),
                WaitStatus::Signaled(_, signal, _) => return Ok(128 + signal as u8),
                _ => {}
            },
            signal => kill(deputy, signal)?,
        }
    }
}
