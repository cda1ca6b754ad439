//! Sees one process through the programs that it takes on, and decides for each whether it is recorded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use gtrace_format::model::Backend;

use super::binary::{Role, is_own_host_program, role_of, uses_ptrace};
use super::cache::SharedArea;
use super::journal::Journal;
use super::process::{Lineage, NativeProcess, RunEnd, is_reachable};
use super::supervisor::{Outcome, Start, Supervisor};
use crate::followed::Origin;
use crate::{Error, Exit, Session, Sink};

/// The most programs that other programs start, and the most forked children, that one recording takes.
const MAX_FOLLOWED: u32 = 16;
/// A forked child that comes to `exec` within this many instructions has only prepared for that, and keeps no trace.
const PRELUDE_INSTRUCTIONS: u64 = 1 << 20;

/// How many programs and forked children have asked for a trace.
#[derive(Default)]
pub struct Quota {
    programs: AtomicU32,
    children: AtomicU32,
}

/// What is done with the present program of a process.
pub enum Stage {
    /// It is the one that the user named, and is recorded.
    Named(Arc<Sink>, Start),
    /// It is recorded into a trace of its own.
    Followed(Arc<Sink>, Origin),
    /// It runs traced but unrecorded, for the sake of the programs that it starts.
    Escorted,
    Untraced,
}

impl Stage {
    /// That of a program whose threads go into the trace that its kernels do. A process has only one such program.
    pub fn of_host(session: &Session, process: &NativeProcess) -> Result<Self, Error> {
        let sink = session.sink(process.pid() as u32)?.filter(|sink| !sink.host.is_on());
        sink.iter().for_each(|sink| sink.host.turn_on());
        Ok(sink.map_or(Self::Untraced, |sink| Self::Named(sink, Start::NewProgram)))
    }
}

/// The tracer of one process.
pub struct Succession<'a> {
    pub session: &'a Session,
    /// `None` if only the named program is recorded.
    pub lineage: Option<Lineage>,
    pub quota: &'a Quota,
}

impl Succession<'_> {
    /// Takes a stopped process on from its present stage.
    pub fn see_through(&self, mut process: NativeProcess, mut stage: Stage) -> Result<Exit, Error> {
        let pid = process.pid();
        let exit = loop {
            let was_named = matches!(stage, Stage::Named(..));
            let end;
            (process, end) = self.run(process, stage)?;
            stage = match end {
                RunEnd::Ended(exit) => break exit,
                RunEnd::Dismissed(_) => Stage::Untraced,
                RunEnd::Replaced => self.stage_of_program(&process),
            };
            if was_named && process.is_replaced && !matches!(stage, Stage::Followed(..)) {
                self.session.say("the program replaced itself with another, which runs on unrecorded");
            }
        };
        self.session.followed.note_end(pid as u32, exit);
        Ok(exit)
    }

    /// Takes on a new process. One that `is_forked` from the user's own program is recorded from here.
    pub fn see_child_through(&self, process: NativeProcess, is_forked: bool) -> Result<(), Error> {
        let is_own = is_forked && role_of(&process.executable()) == Role::Recorded;
        let stage = is_own.then(|| self.follow(&process, Origin::Forked)).flatten();
        self.see_through(process, stage.unwrap_or(Stage::Escorted)).map(drop)
    }

    fn stage_of_program(&self, process: &NativeProcess) -> Stage {
        if self.lineage.is_none() || process.is_dismissed() || !is_reachable(process.pid()) {
            return Stage::Untraced;
        }
        match role_of(&process.executable()) {
            Role::Recorded => self.follow(process, Origin::Executed).unwrap_or(Stage::Untraced),
            Role::Wrapper => Stage::Escorted,
            Role::Other if self.session.options.host && is_own_host_program(&process.executable()) => {
                let stage = Stage::of_host(self.session, process);
                stage.unwrap_or_else(|error| {
                    self.session.say(format!("{error}. The program runs on unrecorded"));
                    Stage::Untraced
                })
            }
            Role::Other => Stage::Untraced,
        }
    }

    /// Begins a trace for the present program of a process, unless the options or the quota leave it out.
    fn follow(&self, process: &NativeProcess, origin: Origin) -> Option<Stage> {
        let (count, kind) = match origin {
            Origin::Executed => (&self.quota.programs, "programs that others start"),
            Origin::Forked => (&self.quota.children, "forked children"),
        };
        if count.fetch_add(1, Ordering::Relaxed) >= MAX_FOLLOWED {
            self.session.say(format!("only the first {MAX_FOLLOWED} {kind} are recorded"));
            return None;
        }
        let sink = self.session.followed_sink(process.pid() as u32, &process.executable(), origin);
        let sink = sink.inspect_err(|error| self.session.say(format!("{error}. The program runs on unrecorded")));
        Some(Stage::Followed(sink.ok()??, origin))
    }

    fn run(&self, mut process: NativeProcess, stage: Stage) -> Result<(NativeProcess, RunEnd), Error> {
        let follows_children = match stage {
            // A program that traces its children itself could not if gtrace did.
            Stage::Named(..) | Stage::Followed(..) => !uses_ptrace(&process.executable()),
            Stage::Escorted => true,
            Stage::Untraced => false,
        };
        process.lineage = self.lineage.clone().filter(|_| follows_children);
        // The process may have been killed meanwhile, which the next wait for it shows.
        match stage {
            Stage::Named(sink, start) => {
                let outcome = self.record(process, &sink, start)?;
                outcome.remark.into_iter().for_each(|remark| self.session.say(remark));
                Ok(outcome.into_parts(&sink))
            }
            Stage::Followed(sink, origin) => {
                let start = if origin == Origin::Forked { Start::UnderWay } else { Start::NewProgram };
                let outcome = self.record(process, &sink, start)?;
                let is_prelude = origin == Origin::Forked
                    && outcome.process.is_replaced
                    && outcome.instructions < PRELUDE_INSTRUCTIONS;
                if is_prelude || outcome.instructions == 0 {
                    self.session.followed.discard(&sink);
                }
                Ok(outcome.into_parts(&sink))
            }
            Stage::Escorted => {
                let _ = process.begin_program(false);
                process.resume_natively(process.pid(), 0);
                process.run_out(self.session).map(|end| (process, end))
            }
            Stage::Untraced => {
                process.detach();
                process.run_out(self.session).map(|end| (process, end))
            }
        }
    }

    fn record(&self, mut process: NativeProcess, sink: &Sink, start: Start) -> Result<Outcome, Error> {
        let area = SharedArea::new().map_err(Error::system("make the code cache"));
        let journal = Journal::new(self.session, sink, Backend::Cpu, process.pid());
        let (area, (journal, writer)) = match (area, journal) {
            (Ok(area), Ok(journal)) => (area, journal),
            (Err(error), _) | (_, Err(error)) => {
                process.spare();
                return Err(error);
            }
        };
        process.begin_program(true).map_err(Error::system("trace the program"))?;
        if start == Start::NewProgram {
            process.fix_stack_guard().map_err(Error::system("trace the program"))?;
        }
        std::thread::scope(|scope| {
            scope.spawn(writer);
            Supervisor::new(self.session, process, area, journal)?.run(start)
        })
    }
}

impl Outcome {
    /// Ends the launch in its trace, once all its frames have been written.
    fn into_parts(self, sink: &Sink) -> (NativeProcess, RunEnd) {
        self.ending.write(sink);
        (self.process, self.end)
    }
}
