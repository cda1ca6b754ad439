//! The reasons to end a program early: `--timeout`, SIGINT, SIGTERM and SIGHUP.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::{Error, Exit, inherited};

/// Watches the clock and gtrace's own signals.
pub struct Stop {
    deadline: Option<Instant>,
    signal: Arc<AtomicUsize>,
}

impl Stop {
    pub fn new(timeout: Option<Duration>) -> Result<Self, Error> {
        let signal = Arc::new(AtomicUsize::new(0));
        // Under `nohup`, a hangup ends neither gtrace nor the program.
        let hangup = (!inherited::ignores(SIGHUP)).then_some(SIGHUP);
        for number in [SIGINT, SIGTERM].into_iter().chain(hangup) {
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)
                .map_err(Error::system("catch signals"))?;
        }
        // Caught, a limit on the size of files is a failed write like any other.
        signal_hook::flag::register(SIGXFSZ, Arc::default()).map_err(Error::system("catch signals"))?;
        Ok(Self { deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)), signal })
    }

    /// How the program's end is to be reported, if it should be ended now.
    pub fn requested(&self) -> Option<Exit> {
        match self.signal.load(Ordering::Relaxed) {
            0 => self.deadline.is_some_and(|deadline| Instant::now() >= deadline).then_some(Exit::Timeout),
            signal => Some(Exit::Signal(signal as i32)),
        }
    }
}
