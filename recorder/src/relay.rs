//! Passes on to the program the signals that schedulers and users send to gtrace, so that it gets each one once.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use libc::{
    SIGABRT, SIGALRM, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGSTKFLT, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU,
};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::Error;

/// The signals that are passed on, besides the real-time ones.
const RELAYED: [i32; 12] =
    [SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGSTKFLT, SIGURG, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO, SIGPWR];

/// How long a scheduler may take to signal the rest of a job's processes, one by one.
const SENDER_DELAY: Duration = Duration::from_millis(50);

/// An idle process in gtrace's process group, with every signal blocked. It ends when gtrace does.
///
/// Nothing in a signal says whether it was sent to one process or to a whole group or job, of which the program is a
/// member too. A signal that is pending in the witness was sent to all.
struct Witness(Child);

impl Witness {
    #[allow(unsafe_code)]
    fn start() -> Option<Self> {
        let mut command = Command::new("/bin/cat");
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: between fork and exec this makes one system call.
        unsafe { command.pre_exec(|| Ok(SigSet::all().thread_block()?)) }.spawn().ok().map(Self)
    }

    /// The signals that have been sent to it. Bit N-1 stands for signal N.
    fn signals(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // The cpu backend waits for any child, so it may have reaped one that someone killed.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}

/// Catches the signals, and holds them until there is a program to give them to.
pub struct Relay(Mutex<State>);

struct State {
    caught: SignalsInfo<WithRawSiginfo>,
    program: Option<Pid>,
    /// `None` until it has been tried, and `Some(None)` if it could not be started.
    witness: Option<Option<Witness>>,
}

impl Relay {
    pub fn new() -> Result<Self, Error> {
        let signals = RELAYED.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let caught = SignalsInfo::new(signals).map_err(Error::system("catch signals"))?;
        Ok(Self(Mutex::new(State { caught, program: None, witness: None })))
    }

    /// Names the process that gets the signals.
    pub fn aim_at(&self, pid: u32) {
        self.0.lock().expect("no holder panics").program = Some(Pid::from_raw(pid as i32));
    }

    /// Passes on the signals that have come since the last call, but for those that the program sent or got itself.
    #[allow(unsafe_code)]
    pub fn pass_on(&self) {
        let mut state = self.0.lock().expect("no holder panics");
        let Some(program) = state.program else { return };
        // Started from this thread, the witness leaves the program as the only child of gtrace's main thread.
        state.witness.get_or_insert_with(Witness::start);
        let mut caught: Vec<_> = state.caught.pending().collect();
        if caught.is_empty() {
            return;
        }
        std::thread::sleep(SENDER_DELAY);
        let witnessed = state.witness.iter().flatten().find_map(Witness::signals).unwrap_or(0);
        caught.extend(state.caught.pending());
        if witnessed != 0 {
            state.witness = Some(Witness::start());
        }
        let is_in_group = getpgid(Some(program)) == Ok(getpgrp());
        for info in caught {
            // SAFETY: the kernel fills all of a `siginfo_t`, and any bits make a process id.
            let is_from_program = info.si_code <= 0 && unsafe { info.si_pid() } == program.as_raw();
            let has_reached_program = is_in_group && witnessed >> (info.si_signo - 1) & 1 == 1;
            if !is_from_program && !has_reached_program {
                // SAFETY: `kill` touches no memory.
                unsafe { libc::kill(program.as_raw(), info.si_signo) };
            }
        }
    }
}
