//! Runs the recorded threads one at a time, in seeded turns, so that the trace has their exact order.
//!
//! A thread that waits in the kernel gives up its turn, and threads that are not being recorded run freely. The
//! [`Supervisor`] waits for the threads' stops, and hands each to the part that has the job:
//!
//! | Part | Job |
//! |---|---|
//! | [`Triggers`] | Says where the recording of a thread starts |
//! | [`Schedule`] | Chooses each turn |
//! | [`TurnRunner`] | Runs and records the instructions of one turn |
//! | [`ThreadList`] | Keeps each thread's place, stream, system call and signals |
//! | [`CacheMapping`] | Keeps the code cache in the process while there is room |
//! | [`OutsideWrites`] | Finds the writes that no recorded instruction makes |
//! | [`HostState`] | Under `--host`, follows threads into GPU runtimes and out again |

mod cache_mapping;
mod crashes;
mod displaced;
mod execute;
mod held_signals;
mod kernel;
mod last_places;
mod respite;
mod runtime_calls;
mod schedule;
mod signals;
mod system_calls;
mod threads;
mod triggers;
mod unrecorded;
mod wakeups;

use std::io;
use std::time::{Duration, Instant};

use gtrace_format::model::Fault;

use self::cache_mapping::CacheMapping;
use self::execute::{TurnEnd, TurnRunner};
use self::last_places::keep_last_places;
use self::runtime_calls::HostState;
use self::schedule::{Schedule, Turn};
use self::threads::{ThreadList, ThreadStatus};
use self::triggers::{Recorded, Triggers};
use super::cache::{Overwritten, SharedArea};
use super::code::ProcessCode;
use super::journal::{Journal, ProcessEnding};
use super::outside_writes::OutsideWrites;
use super::own_memory;
use super::process::{MANY_THREADS, NativeProcess, RunEnd, ThreadStop, Tid, Until};
use super::recording::ProcessRecording;
use crate::isa::x86::lower::Checks;
use crate::isa::x86::registers::Registers;
use crate::{Error, Session};

const OUT_OF_MEMORY: &str = "gtrace came near the hard `ulimit -v`, so the program runs on unrecorded";
const REPLACED: &str = "the program replaced itself with another";
const NO_DEBUG_INFO: &str = "the program has no debug info. Compiling it with -g would give lines and variables";
const DISMISSED: &str = "the process ran on after the recording had ended";

/// How long an instruction may wait for its frame to fill before the trace is brought up to date, in case gtrace is killed.
const MAX_DELAY: Duration = Duration::from_millis(400);

/// Where a stopped process stands as it is given to a supervisor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Before the first instruction of its program.
    NewProgram,
    /// Somewhere in its program, with calls open.
    UnderWay,
}

/// What has come of a supervised process.
pub struct Outcome {
    pub process: NativeProcess,
    pub end: RunEnd,
    pub ending: ProcessEnding,
    /// What the user may want to know of the recording.
    pub remark: Option<&'static str>,
    pub instructions: u64,
}

/// Why recording ends.
enum RecordingEnd {
    /// The process has ended, is about to, or is to run on unrecorded.
    Over,
    /// A signal is about to end the process, once this thread is resumed with it.
    Fatal {
        tid: Tid,
        signal: i32,
        fault: Box<Fault>,
    },
    /// The same, for a thread in a GPU runtime. The fault is one whose handler the thread is in.
    FatalInRuntime {
        tid: Tid,
        signal: i32,
        fault: Option<Box<Fault>>,
    },
    /// A thread stands at the start of a handler that reports a crash and ends the process, which is not recorded.
    Reporting {
        tid: Tid,
        registers: Box<Registers>,
        fault: Box<Fault>,
    },
    /// The handler of a fault has told the process to exit.
    ExitAfterFault(Box<Fault>),
    /// The session wants the process ended.
    Asked,
    Failed(Error),
}

impl RecordingEnd {
    fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Fatal { fault, .. } | Self::Reporting { fault, .. } | Self::ExitAfterFault(fault) => Some(fault),
            Self::FatalInRuntime { fault, .. } => fault.as_deref(),
            Self::Over | Self::Asked | Self::Failed(_) => None,
        }
    }
}

impl From<io::Error> for RecordingEnd {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH) => Self::Over,
            _ => Self::Failed(Error::system("trace the program")(error)),
        }
    }
}

impl From<Overwritten> for RecordingEnd {
    fn from(error: Overwritten) -> Self {
        Self::Failed(Error::Backend(Box::new(error)))
    }
}

/// The result of a step that may end the recording.
type Supervised<T = ()> = Result<T, RecordingEnd>;

/// Drives one recording of one process.
pub struct Supervisor<'a> {
    recording: ProcessRecording<'a>,
    threads: ThreadList,
    triggers: Triggers,
    schedule: Schedule,
    cache: CacheMapping,
    outside: OutsideWrites,
    host: HostState,
    /// The thread that had the last turn.
    last_runner: Tid,
    /// How many turns may pass before the next look at the threads that are not ready.
    turns_to_look: usize,
    /// When the trace is to have the instructions that it lacks.
    due: Option<Instant>,
    is_out_of_memory: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        session: &'a Session,
        process: NativeProcess,
        area: SharedArea,
        journal: Journal<'a>,
    ) -> Result<Self, Error> {
        let checks = match (session.options.full, session.options.single_step) {
            (false, _) => Checks::None,
            (true, false) => Checks::Computed,
            (true, true) => Checks::Everything,
        };
        let mut recording = ProcessRecording { session, code: ProcessCode::new(&process, checks), process, journal };
        let (cache, mut threads) = (CacheMapping::new(&mut recording, area), ThreadList::new());
        for tid in recording.process.threads() {
            threads.add(&recording.process, tid).map_err(Error::system("trace the program"))?;
        }
        Ok(Self {
            recording,
            threads,
            triggers: Triggers::default(),
            schedule: Schedule::new(session.options.seed),
            cache,
            outside: OutsideWrites::default(),
            host: HostState::new(),
            last_runner: 0,
            turns_to_look: 0,
            due: None,
            is_out_of_memory: false,
        })
    }

    /// Records until the process ends, takes on another program or is dismissed.
    pub fn run(mut self, start: Start) -> Result<Outcome, Error> {
        let session = self.recording.session;
        let Err(halt) = self.start(start).and_then(|()| self.supervise());
        let mut fault = halt.fault().cloned();
        let end = self.conclude(halt);
        match end {
            Ok(RunEnd::Ended(exit)) => fault = crashes::final_fault(&self.recording, &self.threads, fault, exit),
            Ok(RunEnd::Dismissed(tid)) => {
                self.recording.process.settle_calls();
                // The process may have been killed meanwhile.
                let _ = self.cache.withdraw(&mut self.recording.process, tid);
                let _ = self.recording.process.remove_lifeline(tid);
            }
            Ok(RunEnd::Replaced) | Err(_) => {}
        }
        let (reason, instructions) = (self.triggers.why_nothing(&self.recording), self.recording.journal.total);
        let complete = self.recording.chosen_functions().is_none() && !self.is_out_of_memory;
        let ProcessRecording { process, mut code, mut journal, .. } = self.recording;
        self.threads.stop_streams(&mut journal);
        let remark = match instructions {
            0 => (!session.options.list).then_some(reason),
            _ => (!code.has_lines()).then_some(NO_DEBUG_INFO),
        };
        let mut ending = journal.close(&mut code, complete, fault, reason);
        if process.is_replaced {
            ending.cut_off(REPLACED);
        } else if self.is_out_of_memory {
            ending.cut_off(OUT_OF_MEMORY);
        } else if matches!(end, Ok(RunEnd::Dismissed(_))) {
            ending.cut_off(DISMISSED);
        }
        Ok(Outcome { process, end: end?, ending, remark, instructions })
    }

    /// Sets the process running to its triggers, or starts to record it where it is.
    fn start(&mut self, start: Start) -> Supervised {
        let pid = self.recording.process.pid();
        let options = &self.recording.session.options;
        let is_immediate = start == Start::UnderWay && options.filter.kernel.is_none();
        if !is_immediate {
            self.triggers.search(&mut self.recording, pid);
        }
        for thread in self.threads.iter().skip(is_immediate.into()) {
            self.recording.process.resume_natively(thread.tid, 0);
        }
        if is_immediate { self.begin_under_way() } else { Ok(()) }
    }

    /// Sees the process on with nothing more recorded.
    fn conclude(&mut self, halt: RecordingEnd) -> Result<RunEnd, Error> {
        let is_readable =
            !matches!(halt, RecordingEnd::Over | RecordingEnd::ExitAfterFault(_) | RecordingEnd::Failed(_));
        if is_readable && self.triggers.recorded == Recorded::All {
            self.catch_up_with_runtimes();
        }
        let recording = &mut self.recording;
        match halt {
            RecordingEnd::Failed(error) => return Err(error),
            // The thread may have been killed meanwhile.
            RecordingEnd::FatalInRuntime { tid, signal, .. } => {
                _ = recording.process.resume(tid, Until::Signal, signal)
            }
            RecordingEnd::Asked => {
                self.outside.look(recording);
                keep_last_places(recording, &mut self.threads, None);
            }
            RecordingEnd::Fatal { tid, signal, fault } => {
                self.outside.look(recording);
                keep_last_places(recording, &mut self.threads, Some(&fault));
                // The thread may have been killed meanwhile.
                let _ = recording.process.resume(tid, Until::Signal, signal);
            }
            RecordingEnd::Reporting { tid, registers, .. } => {
                self.outside.look(recording);
                if let Some(index) = self.threads.index_of(tid) {
                    self.threads[index].registers = *registers;
                }
                self.threads.release_ready(&mut recording.process);
            }
            RecordingEnd::Over | RecordingEnd::ExitAfterFault(_) => self.outside.end(&mut recording.journal),
        }
        recording.process.run_out(recording.session)
    }

    fn supervise(&mut self) -> Supervised<std::convert::Infallible> {
        loop {
            if self.recording.session.stop_requested().is_some() {
                return Err(RecordingEnd::Asked);
            } else if self.recording.process.is_detached {
                return Err(RecordingEnd::Over);
            } else if self.recording.process.is_dismissed() {
                self.stop_recording()?;
                return Err(RecordingEnd::Over);
            }
            self.send_what_is_due()?;
            let ready: Vec<_> = (0..self.threads.len()).filter(|index| self.threads[*index].is_ready()).collect();
            if let Some((tid, stop)) = self.next_stop(ready.len())? {
                self.handle(tid, stop)?;
            } else if !ready.is_empty() {
                let spinning: Vec<_> = ready.iter().map(|index| self.threads[*index].is_spinning).collect();
                let turn = self.schedule.next(&spinning, self.recording.journal.total);
                self.take_turn(ready[turn.thread], turn)?;
            }
        }
    }

    /// A stop of a thread that is unrecorded or in the kernel. Waits for one only if no thread is ready.
    fn next_stop(&mut self, ready: usize) -> io::Result<Option<(Tid, ThreadStop)>> {
        let (threads, process) = (&self.threads, &mut self.recording.process);
        // The stops of the first thread speak for the process, even once that thread has exited.
        let leader = process.pid();
        let is_known = |tid| threads.is_empty() || tid == leader || threads.index_of(tid).is_some();
        match ready {
            0 => process.next_stop(self.due, is_known),
            all if all == threads.len() => Ok(None),
            _ if self.turns_to_look > 0 => {
                self.turns_to_look -= 1;
                Ok(None)
            }
            _ => {
                let stop = process.take_stop(false, is_known)?;
                // A look takes time for each thread, so with many it comes seldom.
                self.turns_to_look = if stop.is_some() { 0 } else { threads.len() / MANY_THREADS };
                Ok(stop)
            }
        }
    }

    /// Deals with a stop of a thread that was running unrecorded, or was in the kernel.
    fn handle(&mut self, tid: Tid, stop: ThreadStop) -> Supervised {
        if stop == ThreadStop::Executed {
            return Err(RecordingEnd::Over);
        }
        let Some(index) = self.threads.index_of(tid) else { return Ok(()) };
        match self.threads[index].status {
            ThreadStatus::Unrecorded => self.unrecorded_stop(index, stop),
            ThreadStatus::InKernel(_) => self.kernel_stop(index, stop),
            ThreadStatus::Ready => Err(RecordingEnd::Over),
        }
    }

    fn take_turn(&mut self, index: usize, turn: Turn) -> Supervised {
        let (recording, thread) = (&mut self.recording, &mut self.threads[index]);
        if std::mem::replace(&mut self.last_runner, thread.tid) != thread.tid {
            thread.abort_sequence(recording);
        }
        let runner = TurnRunner { recording, cache: &mut self.cache, outside: &mut self.outside, thread };
        match runner.run(turn)? {
            TurnEnd::Spent => Ok(()),
            TurnEnd::SystemCall => self.system_call(index),
            TurnEnd::Returned => self.end_call(index),
            TurnEnd::Runtime => self.enter_runtime(index),
            TurnEnd::CallbackOver => self.leave_callback(index),
        }
    }

    /// Sends a frame that is full or has waited long. Ends the recording once the trace or gtrace's memory is full.
    fn send_what_is_due(&mut self) -> Supervised {
        let is_recording = self.triggers.recorded != Recorded::None;
        let is_frame_full = self.recording.journal.room() == 0;
        if is_recording && self.recording.journal.sink.is_full() {
            self.stop_recording()?;
        } else if is_recording && is_frame_full && own_memory::is_running_out() {
            self.recording.session.say(OUT_OF_MEMORY);
            self.is_out_of_memory = true;
            self.stop_recording()?;
        } else if is_frame_full {
            self.cut_streams()?;
            self.recording.send_frame();
            self.due = None;
        } else if self.due.is_some_and(|due| Instant::now() >= due) {
            self.catch_up()?;
        }
        if self.due.is_none() && self.recording.journal.has_unsent() {
            self.due = Some(Instant::now() + MAX_DELAY);
        }
        Ok(())
    }

    /// Gives the trace all that has run, though the frame is not full.
    fn catch_up(&mut self) -> Supervised {
        self.due = None;
        if self.recording.journal.has_unsent() {
            self.cut_streams()?;
            self.recording.journal.send_early(&mut self.recording.code);
        }
        Ok(())
    }

    fn cut_streams(&mut self) -> Supervised {
        self.outside.look(&mut self.recording);
        Ok(self.threads.cut_streams(&mut self.recording)?)
    }

    /// Lets every thread run on unrecorded for good.
    fn stop_recording(&mut self) -> Supervised {
        self.triggers.recorded = Recorded::None;
        self.cut_streams()?;
        self.recording.send_frame();
        self.outside.forget();
        if let Some(thread) = self.threads.iter().find(|thread| thread.is_ready() && !thread.awaits_signal()) {
            self.cache.withdraw(&mut self.recording.process, thread.tid)?;
        }
        self.threads.release_all(&mut self.recording.process);
        Ok(())
    }
}
