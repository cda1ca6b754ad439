//! Chooses from the seed which of the ready threads runs next, and for how many instructions.

use crate::backends::cpu::cache::MAX_BURST;

/// The longest turn just after a thread has started.
const FINEST_LIMIT: u64 = 64;
/// That limit is multiplied for each so many live threads. A short turn ends in single steps, and a crowd has many turns.
const CROWD: usize = 16;
/// The limit grows by one for this many instructions since then.
const GROWTH: u64 = 64;
/// A spinning thread gets one turn in this many while others have work.
const SPINNER_ODDS: u64 = 16;

/// A thread's time to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// An index among the threads that are ready.
    pub thread: usize,
    /// How many instructions it may run.
    pub length: u64,
    /// Whether other threads are ready, so that the length must be exact for the schedule to repeat.
    pub contended: bool,
    /// Whether a spin ends it.
    pub yields: bool,
}

/// A seeded schedule. Turns are short while threads are young, so that brief programs race too, and lengthen for speed.
pub struct Schedule {
    random: fastrand::Rng,
    /// The instructions that had run when a thread last started.
    since: u64,
    /// The longest turn at that time.
    finest_limit: u64,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), since: 0, finest_limit: FINEST_LIMIT }
    }

    /// Makes turns short again, as one of so many live threads starts.
    pub fn refine(&mut self, total: u64, threads: usize) {
        self.since = total;
        self.finest_limit = (FINEST_LIMIT * threads.div_ceil(CROWD).max(1) as u64).min(MAX_BURST);
    }

    /// The next turn, given which of the ready threads are spinning, after `total` instructions.
    pub fn next(&mut self, spinning: &[bool], total: u64) -> Turn {
        if spinning.len() == 1 {
            return Turn { thread: 0, length: MAX_BURST, contended: false, yields: false };
        }
        let working: Vec<_> = (0..spinning.len()).filter(|index| !spinning[*index]).collect();
        if working.is_empty() && self.random.u64(..4) == 0 {
            // They may all be waiting for a sleeper, and have long to count before they sleep too.
            let thread = self.random.usize(..spinning.len());
            return Turn { thread, length: MAX_BURST / 16, contended: true, yields: false };
        }
        let thread = match self.random.choice(working) {
            Some(thread) if self.random.u64(..SPINNER_ODDS) != 0 => thread,
            _ => self.random.usize(..spinning.len()),
        };
        let limit = ((total - self.since) / GROWTH).clamp(self.finest_limit, MAX_BURST);
        let limit = if self.random.u64(..4) == 0 { limit >> self.random.u32(..limit.ilog2()) } else { limit };
        Turn { thread, length: self.random.u64(1..=limit), contended: true, yields: true }
    }
}
