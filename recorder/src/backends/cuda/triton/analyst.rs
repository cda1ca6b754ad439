//! The process that runs this folder's Python with the program's own Triton. A crash of that compiler ends only it.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Session;

/// The longest that one kernel may take.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long the work goes on after `--timeout` or a signal. The trace must be closed before a scheduler kills gtrace.
const GRACE: Duration = Duration::from_secs(2);

macro_rules! scripts {
    ($($name:literal),*) => { [$(($name, include_str!($name))),*] };
}

const SCRIPTS: [(&str, &str); 12] = scripts!(
    "serve.py",
    "description.py",
    "generated.py",
    "holders.py",
    "ir_text.py",
    "markers.py",
    "numbering.py",
    "ptx_text.py",
    "source.py",
    "stops.py",
    "tiles.py",
    "unrolled.py"
);
/// The agent's script, whose front end reads Inductor's kernels here.
const AGENT_SCRIPT: (&str, &str) = ("triton_names.py", include_str!("../../../../agents/cuda/triton_names.py"));

struct Interpreter {
    child: Child,
    connection: BufReader<UnixStream>,
    /// It holds the scripts, and whatever Triton writes.
    _folder: tempfile::TempDir,
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Interpreter {
    fn start(python: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("gtrace-triton").tempdir()?;
        let mut scripts = SCRIPTS.iter().chain([&AGENT_SCRIPT]);
        scripts.try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
        let (own, theirs) = UnixStream::pair()?;
        own.set_read_timeout(Some(Session::POLL))?;
        own.set_write_timeout(Some(PATIENCE))?;
        // In a process group of its own, it gets none of the terminal's signals.
        let child = (Command::new(python).arg("-B").arg(folder.path().join(SCRIPTS[0].0)).process_group(0))
            .envs(["TRITON_HOME", "TRITON_CACHE_DIR", "TRITON_DUMP_DIR", "TMPDIR"].map(|name| (name, folder.path())))
            .env("CUDA_VISIBLE_DEVICES", "")
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, connection: BufReader::new(own), _folder: folder })
    }
}

/// Asks one interpreter, which it starts at the first question and again after a failure.
pub struct Analyst<'a> {
    session: &'a Session,
    interpreter: Option<Interpreter>,
    /// When it first saw that the recording is to end.
    stopped: Option<Instant>,
}

impl<'a> Analyst<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, interpreter: None, stopped: None }
    }

    fn check_time(&mut self) -> Result<(), String> {
        if self.session.wants_detach() && self.stopped.get_or_insert_with(Instant::now).elapsed() > GRACE {
            return Err("the recording was ended before they were found".to_owned());
        }
        Ok(())
    }

    /// The answer to a question, or why there is none.
    pub fn ask<T: DeserializeOwned>(&mut self, python: &Path, question: &impl Serialize) -> Result<T, String> {
        self.check_time()?;
        let question = serde_json::to_string(question).map_err(|error| error.to_string())? + "\n";
        let mut interpreter = (self.interpreter.take().map_or_else(|| Interpreter::start(python), Ok))
            .map_err(|error| format!("{} did not start: {error}", python.display()))?;
        let crashed = || "Triton's compiler crashed".to_owned();
        interpreter.connection.get_mut().write_all(question.as_bytes()).map_err(|_| crashed())?;
        let (started, mut line) = (Instant::now(), Vec::new());
        while started.elapsed() < PATIENCE {
            match interpreter.connection.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    self.interpreter = Some(interpreter);
                    return serde_json::from_slice(&line).map_err(|error| error.to_string());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.check_time()?,
                _ => return Err(crashed()),
            }
        }
        Err("Triton's compiler did not finish".to_owned())
    }
}
