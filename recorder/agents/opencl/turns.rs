//! Gives twins the log, one at a time, without ever making a kernel wait for good.
//!
//! Each twin has a thread that opens its gate. The twin that holds the log may be waiting for the host or for another
//! kernel. So whoever waits for it gives up once none of its work-items has ended for a while: the program's call
//! returns, and another twin runs beside it with no logging.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use crate::api::{self, COMPLETE, Owned};
use crate::hooks::events;
use crate::protocol::{Read, Request, Write};
use crate::recorder::{Recorder, lock};
use crate::station::Station;
use crate::{layout, query, writes};

/// Patience is counted in these, and not by the clock, so that a stall of the whole machine counts as one.
const TICK: Duration = Duration::from_millis(10);
/// The most twins that may wait in their queues.
pub const MAX_UNFINISHED: usize = 1024;

/// For how many ticks with no headway a thread waits, by what holds the log.
struct Patience {
    /// A kernel that has atomic or volatile loads.
    waiter: u32,
    other: u32,
    nobody: u32,
}

const OF_THE_PROGRAM: Patience = Patience { waiter: 20, other: 200, nobody: 200 };
/// The launch may be waiting for the program to complete the event.
const WITH_A_USER_EVENT: Patience = Patience { nobody: 0, ..OF_THE_PROGRAM };
const OF_A_TWIN: Patience = Patience { waiter: 100, other: 1000, nobody: 0 };
const AT_THE_EXIT: Patience = Patience { waiter: 1000, other: 1000, nobody: 1000 };

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> i32;
}

/// A twin in its queue.
pub struct Gated {
    pub number: u32,
    /// Whether it has atomic or volatile loads.
    pub may_wait: bool,
    /// Events: all that the launch waits for has happened; the twin may run; it has run.
    pub due: Owned,
    pub gate: Owned,
    pub done: Owned,
    pub _kernel: Owned,
    pub station: Arc<Station>,
}

/// How far the twins have come: how often the log has changed hands, and how many of the holder's work-items have ended.
type Headway = (u64, u32);

struct Turns {
    /// By number, the twins whose threads are not done, each with its `done` event while the thread holds that.
    unfinished: BTreeMap<u32, Option<api::Handle>>,
    /// The number of the twin that holds the log, and whether it may wait.
    holder: Option<(u32, bool)>,
    changes: u64,
    /// The headway at which a call of the program last gave up. Later calls do not wait again.
    given_up: Option<Headway>,
}

static TURNS: Mutex<Turns> =
    Mutex::new(Turns { unfinished: BTreeMap::new(), holder: None, changes: 0, given_up: None });
static CHANGED: Condvar = Condvar::new();

impl Turns {
    fn headway(&self, recorder: &Recorder) -> Headway {
        (self.changes, recorder.word(layout::ENDED).load(Ordering::Relaxed))
    }

    fn hand_to(&mut self, holder: Option<(u32, bool)>) {
        self.holder = holder;
        self.changes += 1;
    }
}

/// Waits until `is_over`, or until patience runs out.
fn wait(recorder: &Recorder, patience: &Patience, is_over: impl Fn(&Turns) -> bool) -> MutexGuard<'static, Turns> {
    let mut turns = lock(&TURNS);
    let (mut seen, mut ticks) = (turns.headway(recorder), 0);
    loop {
        let most = match turns.holder {
            Some((_, true)) => patience.waiter,
            Some((_, false)) => patience.other,
            None => patience.nobody,
        };
        if is_over(&turns) || ticks >= most {
            return turns;
        }
        let (held, waited) = CHANGED.wait_timeout(turns, TICK).unwrap_or_else(PoisonError::into_inner);
        turns = held;
        if turns.headway(recorder) != seen {
            (seen, ticks) = (turns.headway(recorder), 0);
        } else if waited.timed_out() && !recorder.is_busy() {
            ticks += 1;
        }
    }
}

/// How many twins are in their queues, or running.
pub fn unfinished() -> usize {
    lock(&TURNS).unfinished.len()
}

/// Lets the recorder have the log of a twin that has run. A log in device memory would be lost with the process.
extern "C" fn exiting() {
    let has_run = |done: &Option<api::Handle>| done.is_none_or(|done| query::status_of(done) <= COMPLETE);
    if let Some(recorder) = Recorder::get() {
        drop(wait(recorder, &AT_THE_EXIT, |turns| !turns.unfinished.values().any(has_run)));
    }
}

/// Sees a twin through, and waits for it as long as that can do no harm.
pub fn start(gated: Gated) {
    static WATCHING_EXIT: Once = Once::new();
    // SAFETY: the agent is never unloaded before its exit handlers have run.
    WATCHING_EXIT.call_once(|| _ = unsafe { atexit(exiting) });
    let (number, recorder) = (gated.number, gated.station.recorder);
    lock(&TURNS).unfinished.insert(number, Some(gated.done.handle));
    let (to_thread, from_caller) = std::sync::mpsc::channel::<Gated>();
    let thread = std::thread::Builder::new().spawn(move || {
        if let Ok(gated) = from_caller.recv() {
            gated.run();
            gated.finish();
        }
    });
    drop(thread);
    if let Err(std::sync::mpsc::SendError(gated)) = to_thread.send(gated) {
        gated.run_unlogged(&Request::RanBeside { number });
        return gated.finish();
    }
    if !events::is_in_callback() {
        let patience = if events::has_open_user_event() { WITH_A_USER_EVENT } else { OF_THE_PROGRAM };
        let is_finished = |turns: &Turns| !turns.unfinished.contains_key(&number);
        let mut turns =
            wait(recorder, &patience, |turns| is_finished(turns) || turns.given_up == Some(turns.headway(recorder)));
        if !is_finished(&turns) && (turns.holder.is_some() || patience.nobody > 0) {
            turns.given_up = Some(turns.headway(recorder));
        }
    }
}

impl Gated {
    fn open(&self) {
        // SAFETY: the agent holds the event.
        unsafe { api::SetUserEventStatus(self.gate.handle, COMPLETE) };
    }

    /// Waits for an event, and gives its status.
    fn outcome(event: &Owned) -> i32 {
        // SAFETY: the agent holds the event.
        unsafe { api::WaitForEvents(1, &event.handle) };
        query::status_of(event.handle)
    }

    fn run_unlogged(&self, why: &Request) {
        writes::watch_overtaken(&self.done, Write::ThroughPointers {});
        self.station.recorder.tell(why);
        self.open();
    }

    fn run(&self) {
        let (number, station, recorder) = (self.number, &self.station, self.station.recorder);
        if Self::outcome(&self.due) < COMPLETE {
            return self.run_unlogged(&Request::Cancelled { number });
        }
        let mut turns = wait(recorder, &OF_A_TWIN, |turns| turns.holder.is_none());
        if turns.holder.is_some() {
            drop(turns);
            return self.run_unlogged(&Request::RanBeside { number });
        }
        turns.hand_to(Some((number, self.may_wait)));
        drop(turns);
        // The recorder gives the log to this launch as it answers. If it has gone, the twin logs nothing.
        let reads: Vec<Read> = recorder.ask(&Request::Begin { number, late: writes::late() }).unwrap_or_default();
        recorder.tell(&Request::Contents { copies: reads.iter().map(|read| station.read(read)).collect() });
        station.send_log();
        self.open();
        let status = Self::outcome(&self.done);
        station.fetch_log();
        recorder.ask::<bool>(&Request::End { status });
        lock(&TURNS).hand_to(None);
    }

    /// Releases the twin's objects, and then lets the program go on.
    fn finish(self) {
        let number = self.number;
        lock(&TURNS).unfinished.insert(number, None);
        drop(self);
        lock(&TURNS).unfinished.remove(&number);
        CHANGED.notify_all();
    }
}
