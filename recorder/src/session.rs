//! One run of `gtrace record`: what every backend needs, whichever processes it records.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gtrace_format::container::Output;
use gtrace_format::model::printable;
use indicatif::{ProgressBar, ProgressStyle};

use crate::chores::with_chore;
use crate::followed::{FollowedTraces, Origin};
use crate::programs::{find_on_path, is_executable};
use crate::relay::Relay;
use crate::resuming::Attachments;
use crate::stop::Stop;
use crate::{Error, Options, Sink, Written, inherited, naming};

/// How often the traces' files are brought up to date, and how often signals are passed on.
const FLUSH_PERIOD: Duration = Duration::from_millis(500);
const RELAY_PERIOD: Duration = Duration::from_millis(20);

/// How the program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it, or told gtrace to.
    Signal(i32),
    /// `--timeout` passed.
    Timeout,
    /// The event that `--until` names happened.
    Until,
    /// It runs on, and gtrace will not learn of its end. This is never the user's own command.
    Detached,
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Code(status.code().unwrap_or(0)), Self::Signal)
    }
}

/// What came of a recording.
pub struct Report {
    /// How the program ended, or why gtrace could not see it through.
    pub exit: Result<Exit, Error>,
    /// The trace of each process that reached a backend.
    pub traces: Vec<Written>,
    /// This process's rank in a parallel job.
    pub rank: Option<u32>,
}

/// What backends share while the program runs. Any thread may use it.
pub struct Session {
    /// What the user asked for.
    pub options: Arc<Options>,
    program: PathBuf,
    stop: Stop,
    /// Whether the program ran before gtrace did, and so is never ended by it.
    pub(crate) is_attached: bool,
    pub(crate) attachments: Arc<Attachments>,
    has_event: AtomicBool,
    relay: Relay,
    progress: ProgressBar,
    sinks: Mutex<BTreeMap<u32, Arc<Sink>>>,
    pub(crate) followed: FollowedTraces,
    /// What `-o` named before the program started. No other trace can go beside a pipe or a device.
    first_output: Output,
    said: Mutex<HashSet<String>>,
}

/// The file that a command's first word names.
fn find_program(word: &Path) -> Result<PathBuf, Error> {
    let cannot = |cause: &str| Err(Error::CannotRun { program: word.to_owned(), cause: cause.to_owned() });
    if !word.as_os_str().as_encoded_bytes().contains(&b'/') {
        find_on_path(word).ok_or(Error::NotFound(word.to_owned()))
    } else if is_executable(word) {
        Ok(word.to_owned())
    } else if word.is_dir() {
        cannot("it is a directory")
    } else if word.exists() {
        cannot("it is not executable; chmod +x would allow it")
    } else {
        Err(Error::NotFound(word.to_owned()))
    }
}

/// Refuses a trace's name if a file would be lost by it. The program's output would go on to a file that was replaced.
fn check_output(path: &Path) -> io::Result<Output> {
    let identity =
        |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].map(|stream| identity(Path::new(stream)));
    if identity(path).is_some_and(|file| streams.contains(&Some(file))) {
        return Err(io::Error::other("the program's own output goes there. Give -o another name"));
    }
    Output::new(path)
}

impl Session {
    pub(crate) fn new(options: Options) -> Result<Self, Error> {
        let program = find_program(Path::new(&options.command[0]))?;
        let pid = std::process::id();
        let path = naming::expand(&options.output, pid, naming::rank_of(pid));
        let first_output = check_output(&path).map_err(|source| Error::Output { path, source })?;
        inherited::keep_statuses_of_children();
        let style = ProgressStyle::with_template("gtrace: {spinner} {human_pos} instructions ({per_sec:.0}), {msg}");
        let progress = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let stop = Stop::new(options.timeout)?;
        Ok(Self {
            options: Arc::new(options),
            program,
            stop,
            is_attached: false,
            attachments: Arc::default(),
            has_event: AtomicBool::new(false),
            relay: Relay::new()?,
            progress,
            sinks: Mutex::default(),
            followed: FollowedTraces::default(),
            first_output,
            said: Mutex::default(),
        })
    }

    /// The program's file.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// The user's command, ready to be spawned. [`started`](Self::started) must follow.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0(&self.options.command[0]).args(&self.options.command[1..]);
        inherited::restore_signals(&mut command);
        inherited::restore_streams(&mut command);
        command
    }

    /// Names the program's process, which from here on gets the signals that are sent to gtrace.
    pub fn started(&self, pid: u32) {
        self.relay.aim_at(pid);
    }

    /// Runs a command with no tracer, to its end or until it is to be [ended](Self::stop_requested).
    pub fn run(&self, mut command: Command) -> Result<Exit, Error> {
        let mut child = command.spawn().map_err(|error| self.cannot_run(error))?;
        self.started(child.id());
        loop {
            std::thread::sleep(Self::POLL);
            if let Some(exit) = self.stop_requested() {
                return child
                    .kill()
                    .and_then(|()| child.wait())
                    .map(|_| exit)
                    .map_err(Error::system("end the program"));
            } else if let Some(status) = child.try_wait().map_err(Error::system("wait for the program"))? {
                return Ok(status.into());
            }
        }
    }

    /// Whether the user's own native programs are recorded where another program starts them.
    pub fn follows_programs(&self) -> bool {
        !self.options.is_for_kernels() && !self.first_output.is_stream()
    }

    /// Runs a backend on this thread. Meanwhile, other threads pass signals on and keep the files up to date.
    pub(crate) fn attend<T>(&self, backend: impl FnOnce() -> T) -> T {
        let flush = || {
            let sinks: Vec<_> = self.sinks.lock().expect("no holder panics").values().cloned().collect();
            sinks.iter().chain(&self.followed.sinks()).for_each(|sink| sink.flush());
            ControlFlow::Continue(())
        };
        let pass_on = || {
            self.relay.pass_on();
            ControlFlow::Continue(())
        };
        with_chore(FLUSH_PERIOD, flush, || with_chore(RELAY_PERIOD, pass_on, backend))
    }

    /// For `map_err` on spawning [`command`](Self::command).
    pub fn cannot_run(&self, error: io::Error) -> Error {
        Error::CannotRun { program: self.program.clone(), cause: error.to_string() }
    }

    /// How to report the program's end, if `--until`, `--timeout`, SIGINT or SIGTERM says to end it now. Poll this.
    pub fn stop_requested(&self) -> Option<Exit> {
        self.has_event
            .load(Ordering::Relaxed)
            .then_some(Exit::Until)
            .or_else(|| self.stop.requested())
            .filter(|_| !self.is_attached)
    }

    /// Whether `--timeout`, SIGINT or SIGTERM says to let an attached process go.
    pub fn wants_detach(&self) -> bool {
        self.stop.requested().is_some()
    }

    /// Has the program ended, since the event that `--until` names has happened and is in the trace.
    pub fn end_at_event(&self) {
        self.has_event.store(true, Ordering::Relaxed);
    }

    /// How long a backend may wait before it asks [`stop_requested`](Self::stop_requested) again.
    pub const POLL: Duration = Duration::from_millis(5);

    /// Tells the user something, on stderr, unless it has been said. A stderr that takes nothing is no failure.
    pub fn say(&self, message: impl Into<String>) {
        let message = message.into();
        if self.said.lock().expect("no holder panics").insert(message.clone()) {
            let line = format!("gtrace: {}\n", printable(&message));
            let _ = self.progress.suspend(|| io::stderr().write_all(line.as_bytes()));
        }
    }

    /// The trace of a running process, begun at the first call. `None` if `--rank` leaves the process out.
    pub fn sink(&self, pid: u32) -> Result<Option<Arc<Sink>>, Error> {
        let mut sinks = self.sinks.lock().expect("no holder panics");
        if let Some(sink) = sinks.get(&pid) {
            return Ok(Some(sink.clone()));
        }
        let Some(path) = self.path_for(pid) else { return Ok(None) };
        let sink = self.new_sink(path, self.options.clone())?;
        sinks.insert(pid, sink.clone());
        Ok(Some(sink))
    }

    /// A new trace for a native program that the user's command has started. `None` if `--rank` leaves the process out.
    pub fn followed_sink(&self, pid: u32, program: &Path, origin: Origin) -> Result<Option<Arc<Sink>>, Error> {
        let Some(path) = self.path_for(pid) else { return Ok(None) };
        // The arguments are left out, since a script may have made them from the environment's values.
        let options = Options { command: vec![program.into()], ..Options::clone(&self.options) };
        let path = naming::labelled(&path, &origin.label(program));
        let sink = self.new_sink(path, options.into())?;
        self.followed.add(pid, sink.clone());
        Ok(Some(sink))
    }

    fn new_sink(&self, path: PathBuf, options: Arc<Options>) -> Result<Arc<Sink>, Error> {
        let output = self.first_output.later(&path).map_err(|source| Error::Output { path, source })?;
        Ok(Arc::new(Sink::new(output, options, self.attachments.clone(), self.progress.clone())))
    }

    fn path_for(&self, pid: u32) -> Option<PathBuf> {
        let rank = naming::rank_of(pid);
        let is_chosen = self.options.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank.unwrap_or(0)));
        is_chosen.then(|| naming::expand(&self.options.output, pid, rank))
    }

    pub(crate) fn finish(self, exit: Result<Exit, Error>) -> Result<Report, Error> {
        let asked_for = self.path_for(std::process::id());
        let sinks = self.sinks.into_inner().expect("no holder panics");
        let was_interrupted = matches!(self.stop.requested(), Some(Exit::Signal(_))) && !self.is_attached;
        let mut traces: Vec<_> =
            sinks.values().map(|sink| sink.finish(exit.as_ref().ok().copied(), was_interrupted)).collect();
        let vacant = asked_for.filter(|_| traces.iter().all(|trace| trace.path.is_none()));
        traces.extend(self.followed.finish(vacant.as_deref(), was_interrupted));
        self.progress.finish_and_clear();
        Ok(Report { exit, traces, rank: naming::rank_of(std::process::id()) })
    }
}
