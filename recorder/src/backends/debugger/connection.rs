//! A debugger that runs the user's program, and takes GDB/MI commands. Dropping it ends both.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::ending::{exit_of, exit_under_way};
use super::mi::{self, Record, Value};
use super::{Failure, Halt};
use crate::{Error, Session};

/// How long a debugger may leave a command unanswered, unless this variable gives other seconds.
const PATIENCE: (Duration, &str) = (Duration::from_secs(120), "GTRACE_DEBUGGER_PATIENCE");
/// How often a debugger is asked for a sign of life while the program runs.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a debugger has to clean up after itself.
const FAREWELL: Duration = Duration::from_secs(3);
/// How many of the debugger's warnings are kept, to explain a failure.
const KEPT_WARNINGS: usize = 4;

/// What the debugger said to a command.
pub struct Answer {
    pub fields: Value,
    /// What it would have printed at the prompt.
    pub console: String,
}

pub struct Connection<'a> {
    pub session: &'a Session,
    name: &'static str,
    child: Child,
    records: Receiver<Record>,
    patience: Duration,
    last_token: u64,
    /// The program's process, while it lives.
    pid: Option<u32>,
    /// Whether the program has come to a first stop, and the debugger has not told of its end.
    is_under_way: bool,
    stops: VecDeque<Value>,
    warnings: VecDeque<String>,
}

/// Descriptors that carry the user's stdin, stdout and stderr past the debugger. A shell takes only one digit.
fn spare_descriptors() -> Option<[i32; 3]> {
    let is_inherited = |descriptor: &i32| {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).unwrap_or_default();
        let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags.is_some_and(|flags| flags & libc::O_CLOEXEC == 0)
    };
    (3..10).rev().filter(|descriptor| !is_inherited(descriptor)).take(3).collect::<Vec<_>>().try_into().ok()
}

/// Has the debugger start in a session of its own, out of reach of the terminal's Ctrl-C, and die with gtrace.
///
/// The descriptors that it gives must stay open until the command has been spawned.
#[allow(unsafe_code)]
fn isolate(command: &mut Command, spare: [i32; 3]) -> std::io::Result<Vec<OwnedFd>> {
    let copy = |stream| {
        // SAFETY: a descriptor that `fcntl` returns is new, and so has no other owner.
        unsafe {
            nix::errno::Errno::result(libc::fcntl(stream, libc::F_DUPFD_CLOEXEC, 10))
                .map(|new| OwnedFd::from_raw_fd(new))
        }
    };
    let streams = [copy(0)?, copy(1)?, copy(2)?];
    // With the spare descriptors taken, the pipe by which a failed exec is reported cannot be one of them.
    let low = std::iter::from_fn(|| streams[0].try_clone().ok()).take_while(|taken| taken.as_raw_fd() < 10);
    let taken: Vec<_> = low.collect();
    // SAFETY: between fork and exec this makes system calls only.
    unsafe {
        command.pre_exec(move || {
            for (stream, descriptor) in streams.iter().zip(spare) {
                nix::errno::Errno::result(libc::dup2(stream.as_raw_fd(), descriptor))?;
            }
            nix::unistd::setsid()?;
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
    Ok(taken)
}

impl<'a> Connection<'a> {
    /// Starts a debugger, with the program loaded and not yet running.
    pub fn start(session: &'a Session, name: &'static str, source: &'static str) -> Result<Self, Halt> {
        let spare = spare_descriptors().ok_or(Failure::NoDescriptors)?;
        let (output, writer) = std::io::pipe().map_err(Error::system("make a pipe"))?;
        let mut command = Command::new(name);
        command.args([
            "-nx",
            "-q",
            "-i=mi",
            "-iex",
            "set debuginfod enabled off",
            "-iex",
            "set auto-load off",
            "--args",
        ]);
        // A script's interpreter is found by the shell that starts it, so the shell stands in as the executable.
        if is_script(session) {
            command.args(["/bin/sh", "-c", "exec \"$@\"", "sh"]);
        }
        command.arg(session.program()).args(&session.options.command[1..]).env("SHELL", "/bin/sh");
        command.stdin(Stdio::piped()).stderr(writer.try_clone().map_err(Error::system("make a pipe"))?).stdout(writer);
        crate::inherited::restore_signals(&mut command);
        let taken = isolate(&mut command, spare).map_err(Error::system("pass on the standard streams"))?;
        let child = command.spawn().map_err(|cause| Failure::Missing { debugger: name, cause, mend: source })?;
        drop((command, taken));

        let (sender, records) = mpsc::channel();
        std::thread::spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.filter_map(|line| mi::parse(&line)).try_for_each(|record| sender.send(record)).ok()
        });
        let seconds = std::env::var(PATIENCE.1).ok().and_then(|seconds| seconds.parse().ok());
        let patience = seconds.map_or(PATIENCE.0, Duration::from_secs);
        let (stops, warnings) = Default::default();
        let mut connection = Self {
            session,
            name,
            child,
            records,
            patience,
            last_token: 0,
            pid: None,
            is_under_way: false,
            stops,
            warnings,
        };

        let [input, output, errors] = spare;
        let streams = format!("<&{input} >&{output} 2>&{errors} {input}<&- {output}>&- {errors}>&-");
        connection.set(&["mi-async on", "confirm off", "print frame-arguments none", "print demangle off"])?;
        connection.set(&["print asm-demangle off", &format!("exec-wrapper /bin/sh -c 'exec \"$@\" {streams}' sh")])?;
        // The debugger would give the program its own values of these.
        for variable in ["SHELL", "LINES", "COLUMNS"] {
            connection.console(&match std::env::var_os(variable).as_deref().map(OsStr::to_string_lossy) {
                Some(value) => format!("set environment {variable}={value}"),
                None => format!("unset environment {variable}"),
            })?;
        }
        Ok(connection)
    }

    /// The program's process, once it has been started.
    pub fn pid(&self) -> u32 {
        self.pid.unwrap_or(0)
    }

    /// The debugger's last warnings, on one line.
    pub fn warnings(&self) -> String {
        self.warnings.iter().map(String::as_str).collect::<Vec<_>>().join(" ")
    }

    /// The failure for an answer that lacks something.
    pub fn confused(&self, lacking: &'static str) -> Halt {
        self.fate().unwrap_or_else(|| Failure::Confused { debugger: self.name, lacking }.into())
    }

    /// What has become of the program, if it has gone or is going. SIGKILL or another thread's exit ends even a stopped
    /// one, and the debugger then fails at whatever it was doing, or says nothing.
    fn fate(&self) -> Option<Halt> {
        if let Some(exit) = self.stops.iter().find_map(exit_of) {
            return Some(Halt::Ended(exit));
        }
        match self.pid.and_then(|pid| exit_under_way(pid).ok()) {
            _ if !self.is_under_way => None,
            Some(exit) => exit.map(Halt::Ended),
            None => Some(Failure::Lost(self.name).into()),
        }
    }

    fn died(&mut self) -> Halt {
        self.end_processes();
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        Failure::Died { debugger: self.name, status, warnings: self.warnings() }.into()
    }

    /// The next answer or console text that comes within a moment. Notices and warnings are kept.
    fn receive(&mut self) -> Result<Option<Record>, Halt> {
        if let Some(exit) = self.session.stop_requested() {
            return Err(Halt::Ended(exit));
        }
        match self.records.recv_timeout(Session::POLL) {
            Ok(Record::Notice { class, fields }) => match class.as_str() {
                "stopped" => {
                    self.is_under_way = exit_of(&fields).is_none();
                    self.stops.push_back(fields);
                }
                "thread-group-started" => {
                    self.pid = fields.get("pid").number().map(|pid| pid as u32);
                    self.pid.into_iter().for_each(|pid| self.session.started(pid));
                }
                "thread-group-exited" => self.pid = None,
                _ => {}
            },
            Ok(Record::Log(text)) if !text.trim().is_empty() => {
                self.warnings.push_back(text.trim().to_owned());
                self.warnings.drain(..self.warnings.len().saturating_sub(KEPT_WARNINGS));
            }
            Ok(record) => return Ok(Some(record)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(self.died()),
        }
        Ok(None)
    }

    /// Sends commands together, and gives for each its answer or the debugger's reason to refuse it.
    pub fn attempt_all(&mut self, commands: &[impl AsRef<str>]) -> Result<Vec<Result<Answer, String>>, Halt> {
        let first = self.last_token + 1;
        self.last_token += commands.len() as u64;
        let lines: String =
            commands.iter().zip(first..).map(|(line, token)| format!("{token}{}\n", line.as_ref())).collect();
        if self.child.stdin.as_mut().is_none_or(|input| input.write_all(lines.as_bytes()).is_err()) {
            // Its last words say why it has gone.
            while self.receive().map(|_| true)? {}
        }
        let (mut answers, mut console, mut heard) = (Vec::new(), String::new(), Instant::now());
        while answers.len() < commands.len() {
            match self.receive()? {
                Some(Record::Console(text)) => console += &text,
                Some(Record::Answer { token, class, fields }) if token == Some(first + answers.len() as u64) => {
                    let (refusal, console) = (fields.get("msg").text().to_owned(), std::mem::take(&mut console));
                    answers.push(if class == "error" { Err(refusal) } else { Ok(Answer { fields, console }) });
                    heard = Instant::now();
                }
                // A command that has set the program running can still fail.
                Some(Record::Answer { class, fields, .. }) if class == "error" => self.stops.push_back(fields),
                _ if heard.elapsed() > self.patience => {
                    return Err(Failure::Hung { debugger: self.name, seconds: self.patience.as_secs() }.into());
                }
                _ => {}
            }
        }
        Ok(answers)
    }

    /// Sends commands together. The debugger must take them all.
    pub fn ask_all(&mut self, commands: &[impl AsRef<str>]) -> Result<Vec<Answer>, Halt> {
        let answers = self.attempt_all(commands)?.into_iter().zip(commands);
        answers.map(|(answer, command)| answer.map_err(|reason| self.refused(command.as_ref(), reason))).collect()
    }

    fn refused(&self, command: &str, reason: String) -> Halt {
        self.fate()
            .unwrap_or_else(|| Failure::Refused { debugger: self.name, command: command.to_owned(), reason }.into())
    }

    pub fn ask(&mut self, command: &str) -> Result<Value, Halt> {
        Ok(self.ask_all(&[command])?.remove(0).fields)
    }

    /// The answer, unless the debugger refuses the command.
    pub fn attempt(&mut self, command: &str) -> Result<Option<Value>, Halt> {
        Ok(self.attempt_all(&[command])?.remove(0).ok().map(|answer| answer.fields))
    }

    /// What a command of the debugger's prompt prints.
    pub fn console(&mut self, command: &str) -> Result<String, Halt> {
        Ok(self.ask_all(&[format!("-interpreter-exec console {}", mi::quote(command))])?.remove(0).console)
    }

    pub fn set(&mut self, settings: &[&str]) -> Result<(), Halt> {
        self.ask_all(&settings.iter().map(|setting| format!("-gdb-set {setting}")).collect::<Vec<_>>()).map(drop)
    }

    /// Sets a breakpoint for all threads, and gives its number.
    pub fn break_at(&mut self, address: u64) -> Result<u64, Halt> {
        let number = self.ask(&format!("-break-insert *{address:#x}"))?.get("bkpt").get("number").number();
        number.ok_or_else(|| self.confused("a breakpoint's number"))
    }

    /// The names of the registers, by their numbers.
    pub fn register_names(&mut self) -> Result<Vec<String>, Halt> {
        Ok(self
            .ask("-data-list-register-names")?
            .get("register-names")
            .items()
            .map(|name| name.text().to_owned())
            .collect())
    }

    /// Sets the program running with a command, and waits until it stops. Its end is [`Halt::Ended`].
    pub fn run(&mut self, command: &str) -> Result<Value, Halt> {
        self.run_with(command, || {})
    }

    /// Like [`run`](Self::run), and does a chore every few milliseconds meanwhile.
    pub fn run_with(&mut self, command: &str, mut chore: impl FnMut()) -> Result<Value, Halt> {
        self.stops.clear();
        self.ask(command)?;
        let mut heard = Instant::now();
        let stop = loop {
            if let Some(stop) = self.stops.pop_front() {
                break stop;
            }
            if let Some(Record::Answer { fields, .. }) = self.receive()? {
                break fields;
            }
            chore();
            if heard.elapsed() > HEARTBEAT {
                // Its answer comes after anything that it has to say of an end that came before.
                let fate = self.fate();
                self.attempt("-list-features")?;
                if let Some(halt) = fate.filter(|_| self.stops.is_empty()) {
                    return Err(halt);
                }
                heard = Instant::now();
            }
        };
        match exit_of(&stop) {
            Some(exit) => Err(Halt::Ended(exit)),
            _ if !stop.get("msg").text().is_empty() => Err(self.refused(command, stop.get("msg").text().to_owned())),
            _ => Ok(stop),
        }
    }

    /// Lets the program run to its end, with no breakpoints.
    pub fn run_out(&mut self) -> Result<std::convert::Infallible, Halt> {
        self.console("delete")?;
        loop {
            self.run("-exec-continue")?;
        }
    }

    /// Kills the program and the debugger, each with the processes that it started.
    fn end_processes(&mut self) {
        for pid in self.pid.take().into_iter().chain([self.child.id()]).map(|pid| Pid::from_raw(pid as i32)) {
            // Failure means that they have gone already.
            killpg(pid, Signal::SIGKILL).or_else(|_| kill(pid, Signal::SIGKILL)).ok();
        }
    }
}

fn is_script(session: &Session) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(session.program()).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start)).is_ok()
        && start == *b"#!"
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(Some(_))) && self.pid.is_none() {
            return;
        }
        // A debugger that leaves by itself removes its temporary files. It may be gone or deaf, and then this fails.
        self.child.stdin.take().map(|mut input| input.write_all(b"-gdb-exit\n"));
        let deadline = Instant::now() + FAREWELL;
        while let Ok(record) = self.records.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            if matches!(record, Record::Notice { class, .. } if class == "thread-group-exited") {
                self.pid = None;
            }
        }
        self.end_processes();
        self.child.wait().ok();
    }
}
