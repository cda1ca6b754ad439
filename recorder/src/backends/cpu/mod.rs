//! The cpu backend: records every instruction of the threads of a native x86-64 program, under ptrace.
//!
//! [`crate::isa::x86::lower`] says what each instruction means, and which values must be read from the machine for it.
//! The [`cache`] holds translations of the program's code that log those values inline. The [`supervisor`] runs one
//! thread at a time in the cache, and single-steps whatever the cache cannot take. Either way the values reach the
//! [`journal`], which encodes them into the trace once [`secrets`] has taken out the environment's values.
//!
//! [`succession`] decides what becomes of each program that a process takes on, and [`family`] gives each child process
//! a thread of gtrace's. Under `--host`, [`runtimes`] says which code runs unrecorded, and the [`mirror`] finds what it wrote.

mod attach;
mod binary;
mod cache;
mod calls;
pub(crate) mod code;
mod exposed;
mod family;
mod job;
pub(crate) mod journal;
mod linking;
mod mirror;
pub(crate) mod outside_writes;
mod own_memory;
mod privileged;
pub(crate) mod process;
pub(crate) mod recording;
mod runtimes;
mod samples;
mod secrets;
mod sequences;
mod sharers;
pub(crate) mod snapshot;
mod succession;
mod supervisor;
pub(crate) mod switches;
mod symbols;
pub(crate) mod syscall;
mod touched;
mod unwind;

use std::ops::ControlFlow;
use std::process::Command;

pub use attach::{attach, attachable_program};
pub use binary::is_native_program;
pub use own_memory::lift_own_limit;

use self::binary::{Role, role_of};
use self::job::ShellJob;
use self::process::NativeProcess;
use self::succession::{Stage, Succession};
use self::supervisor::Start;
use crate::chores::with_chore;
use crate::{Error, Exit, Session};

/// Runs the program and records it, and the user's own programs that it starts.
pub fn record(session: &Session) -> Result<Exit, Error> {
    binary::require_x86_64(session.program())?;
    if privileged::changes_identity(session.program()) {
        return privileged::run(session);
    }
    let mut command = session.command();
    process::fix_addresses(&mut command);
    run_traced(session, command, |process| {
        Ok(session.sink(process.pid() as u32)?.map_or(Stage::Untraced, |sink| Stage::Named(sink, Start::NewProgram)))
    })
}

/// Whether the user's command is a shell, a script for one or the like, whose programs [`escort`] can record.
pub fn can_escort(session: &Session) -> bool {
    session.follows_programs() && role_of(session.program()) == Role::Wrapper && process::may_trace()
}

/// Runs the user's command unrecorded, and records the user's own native programs that it starts.
pub fn escort(session: &Session, command: Command) -> Result<Exit, Error> {
    run_traced(session, command, |_| Ok(Stage::Escorted))
}

/// Runs the user's command, which has the agents, and records its threads beside its kernels. If it `is_wrapper`, that is
/// done for the programs that it starts.
pub fn record_host(session: &Session, mut command: Command, is_wrapper: bool) -> Result<Exit, Error> {
    if is_wrapper {
        return escort(session, command);
    } else if !binary::is_own_host_program(session.program()) || privileged::changes_identity(session.program()) {
        session.say(
            "--host needs a C, C++ or Fortran program of your own that was built with -g, so only kernels are recorded",
        );
        return session.run(command);
    }
    process::fix_addresses(&mut command);
    run_traced(session, command, |process| Stage::of_host(session, process))
}

fn run_traced(
    session: &Session,
    command: Command,
    first_stage: impl FnOnce(&NativeProcess) -> Result<Stage, Error>,
) -> Result<Exit, Error> {
    let process = NativeProcess::spawn(session, command)?;
    session.started(process.pid() as u32);
    let stage = first_stage(&process)?;
    let mut job = ShellJob::new(&process).map_err(Error::system("catch signals"))?;
    let follow_job = || {
        if session.stop_requested().is_some() {
            job.wake_supervisor();
            return ControlFlow::Break(());
        }
        job.follow();
        ControlFlow::Continue(())
    };
    family::with_family(session, |lineage, quota| {
        with_chore(Session::POLL, follow_job, || Succession { session, lineage, quota }.see_through(process, stage))
    })
}
