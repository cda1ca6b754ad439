//! `gtrace attach`: records a native process that is already running, and then lets it run on.

use std::ops::ControlFlow;
use std::path::PathBuf;

use super::binary::{is_gpu_library, require_x86_64};
use super::family::TracerHandle;
use super::process::{NativeProcess, Tid, is_reachable};
use super::succession::{Quota, Stage, Succession};
use super::supervisor::Start;
use crate::chores::with_chore;
use crate::{Error, Exit, Session, maps};

/// Why a process cannot be attached to. It has not been touched.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("there is no such process, or it has ended")]
    Gone,
    #[error("it is a thread of process {0}. Give that number")]
    Thread(String),
    #[error("process {0} is tracing it. End that debugger or recording first")]
    Traced(String),
    #[error("it is stopped. Continue it first, with `kill -CONT`")]
    Stopped,
    #[error(
        "the system forbids that. Run gtrace as the process's own user, and in its container. That needs \
         --cap-add=SYS_PTRACE in a container, and elsewhere `sysctl kernel.yama.ptrace_scope=0`"
    )]
    Forbidden,
    #[error(
        "it already uses a GPU or OpenCL, whose kernels gtrace sees only from the start. \
         Start it with `gtrace record`, or with `gtrace record --paused` to attach later"
    )]
    UsesGpu,
    #[error("its program has been deleted or rebuilt since it started. Start it again")]
    Deleted,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot attach to {pid}: {obstacle}")]
struct Refusal {
    pid: u32,
    obstacle: Obstacle,
}

fn inspect(pid: u32) -> Result<PathBuf, Obstacle> {
    let status = std::fs::read(format!("/proc/{pid}/status")).map_err(|_| Obstacle::Gone)?;
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    if field("Tgid:") != pid.to_string() {
        return Err(Obstacle::Thread(field("Tgid:").to_owned()));
    } else if field("State:").starts_with(['Z', 'X']) {
        return Err(Obstacle::Gone);
    }
    let mappings = maps::parse_all(&std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default());
    if field("TracerPid:") != "0" {
        Err(Obstacle::Traced(field("TracerPid:").to_owned()))
    } else if field("State:").starts_with('T') {
        Err(Obstacle::Stopped)
    } else if !is_reachable(pid as Tid) {
        Err(Obstacle::Forbidden)
    } else if mappings.iter().any(|mapping| is_gpu_library(&mapping.name)) {
        Err(Obstacle::UsesGpu)
    } else {
        std::fs::read_link(format!("/proc/{pid}/exe")).ok().filter(|program| program.exists()).ok_or(Obstacle::Deleted)
    }
}

/// The program of a process, if gtrace can attach to that process.
pub fn attachable_program(pid: u32) -> Result<PathBuf, Error> {
    let program = inspect(pid).map_err(|obstacle| Error::Backend(Box::new(Refusal { pid, obstacle })))?;
    require_x86_64(&program).map(|()| program)
}

/// Records a process until it ends, its trace is full, or the session says to let it go.
pub fn attach(session: &Session, pid: u32) -> Result<Exit, Error> {
    let Some(sink) = session.sink(pid)? else { return Ok(Exit::Detached) };
    let process = NativeProcess::attach(session, pid as Tid)?;
    session.say(format!("attached to {pid}. Ctrl-C ends the recording, and the process runs on"));
    let (handle, stage) = (TracerHandle::new(&process), Stage::Named(sink.clone(), Start::UnderWay));
    let dismiss_when_due = || {
        if session.wants_detach() || sink.is_full() {
            handle.dismiss();
        }
        ControlFlow::Continue(())
    };
    let succession = Succession { session, lineage: None, quota: &Quota::default() };
    with_chore(Session::POLL, dismiss_when_due, || succession.see_through(process, stage))
}
