//! Records a program into a trace. Each backend has a folder in `backends`; what they share sits beside that folder.

mod agent;
mod as_built;
mod backends;
mod chores;
mod crashes;
mod deputy;
pub mod doctor;
mod driver_library;
pub mod dwarf;
mod error;
mod followed;
mod frameworks;
mod host_stack;
mod inherited;
mod isa;
mod launch;
mod log;
mod maps;
mod memory_file;
mod naming;
#[doc(hidden)]
pub mod offline;
mod options;
mod paths;
mod preload;
mod programs;
mod recent;
mod relay;
mod resuming;
mod session;
mod sink;
mod source_files;
mod stop;
mod window_file;
#[path = "../agents/wire.rs"]
mod wire;
mod written;

pub use backends::cuda::{rehearse, run_self_test_kernels};
pub use deputy::in_deputy;
pub use error::Error;
pub use options::{BackendChoice, ElementChoice, Filter, Options};
pub use session::{Exit, Report};
pub use written::Written;

use backends::{cpu, debugger};
use gtrace_format::filter::{BlockRange, NumberList};
use session::Session;
use sink::Sink;

/// Runs the program and records it. Progress and warnings go to stderr as it runs.
pub fn record(options: Options) -> Result<Report, Error> {
    log::start()?;
    let session = Session::new(options)?;
    let backend = match session.options.backend {
        BackendChoice::Auto if cpu::is_native_program(session.program()) => BackendChoice::Cpu,
        chosen => chosen,
    };
    let is_native = match backend {
        BackendChoice::Debugger => cpu::is_native_program(session.program()),
        other => other == BackendChoice::Cpu,
    };
    let escorts = backend == BackendChoice::Auto && cpu::can_escort(&session);
    session.options.remarks(backend, is_native, escorts).into_iter().for_each(|remark| session.say(remark));
    tracing::info!(?backend, program = ?session.program(), "recording");
    if backend == BackendChoice::Cpu {
        cpu::lift_own_limit()?;
    }
    let exit = session.attend(|| match backend {
        BackendChoice::Cpu => cpu::record(&session),
        BackendChoice::Debugger => debugger::record(&session),
        _ => agent::record(&session, backend, |command| {
            if session.options.host {
                cpu::record_host(&session, command, escorts)
            } else if escorts {
                cpu::escort(&session, command)
            } else {
                session.run(command)
            }
        }),
    });
    session.finish(exit)
}

/// Records a native process that is already running, and lets it run on. The options' command and backend are not used.
///
/// Call this [`in_deputy`], so that the process is let go cleanly if gtrace is killed.
pub fn attach(pid: u32, options: Options) -> Result<Report, Error> {
    log::start()?;
    let command = vec![cpu::attachable_program(pid)?.into()];
    let mut session = Session::new(Options { command, backend: BackendChoice::Cpu, ..options })?;
    session.is_attached = true;
    session.options.remarks(BackendChoice::Cpu, true, false).into_iter().for_each(|remark| session.say(remark));
    let exit = session.attend(|| cpu::attach(&session, pid));
    session.finish(exit)
}

/// Has a job that `record --paused` started recorded into its own trace, until Ctrl-C or the timeout. `None` if the process
/// is no such job.
pub fn resume(pid: u32, options: &Options) -> Option<Result<Exit, Error>> {
    let recorder = resuming::recorder_of(pid)?;
    let command = vec![format!("/proc/{pid}/exe").into()];
    let session = log::start().and_then(|()| Session::new(Options { command, ..options.clone() }));
    Some(session.and_then(|session| resuming::resume(&session, pid, recorder)))
}
