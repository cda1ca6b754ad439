//! An open trace, and the table of the page's requests.

use std::sync::atomic::{AtomicU64, Ordering};

use gtrace_commands::{Console, Interpreter, Transcript};
use gtrace_engine::overview::{Hit, WarpQuery};
use gtrace_engine::{Direction, Replay, Session};
use gtrace_format::model::Step;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::state::Locals;
use crate::{Result, activity, code, findings, heat_map, origin, state};

/// What moves the session or changes its settings. The page repeats these to rebuild a session that it has ended.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
enum Action {
    /// A line that the user typed at the prompt.
    Type {
        line: String,
    },
    /// The command of a button or a key, which is no part of a block that is being typed.
    Command {
        line: String,
    },
    /// Goes to a position, and selects a frame: by default the innermost in the user's own code.
    Visit {
        position: String,
        frame: Option<usize>,
    },
    /// Goes to an instruction of the focused warp, by its number.
    Seek {
        step: u64,
    },
    NextLane {
        backward: bool,
    },
    NextWarp {
        backward: bool,
    },
}

#[derive(Deserialize)]
#[serde(tag = "request", rename_all = "camelCase")]
enum Request {
    Act { action: Action },
    Activity { span: u64, columns: u64 },
    Assembly,
    Check,
    Complete { line: String },
    HeatMap { expression: String },
    Launches,
    Origin { expression: String },
    Source { path: String },
    State,
    Summary,
    Threads { query: WarpQuery },
}

/// A session on one trace, with its prompt.
pub struct Debugger {
    replay: Replay,
    interpreter: Interpreter,
    hit: Hit,
    locals: Locals,
    progress: fn(f64),
}

fn direction(backward: bool) -> Direction {
    if backward { Direction::Backward } else { Direction::Forward }
}

/// Goes to just before a step of the focused warp. The focus stays on its lane unless that has ended by then.
fn seek(session: &mut Session, step: Step) -> gtrace_engine::Result<()> {
    let (focus, timeline) = (session.focus(), session.timeline());
    let stream = timeline.stream(focus.warp)?;
    let step = step.min(stream.end()?.step.previous()).max(stream.start()?.step);
    let live = stream.standing(step)?.live();
    let lane = if live.has(focus.lane) { focus.lane } else { live.lowest().unwrap_or(focus.lane) };
    let position = timeline.position(stream.moment_at(step)?, focus.warp.lane(lane))?;
    session.goto(position)
}

fn perform(interpreter: &mut Interpreter, action: Action, out: &mut Console) -> gtrace_commands::Result<()> {
    let session = &mut interpreter.session;
    match action {
        Action::Type { line } => interpreter.execute(&line, out)?,
        Action::Command { line } => {
            interpreter.abandon_block().ok();
            interpreter.execute(&line, out)?;
        }
        Action::Visit { position, frame } => {
            session.goto(position.parse()?)?;
            let own = session.innermost()?.own().level();
            session.select_frame(frame.unwrap_or(own))?;
        }
        Action::Seek { step } => seek(session, Step(step))?,
        Action::NextLane { backward } => session.focus_next_lane(direction(backward))?,
        Action::NextWarp { backward } => {
            if let Some(focused) = session.focus_next_warp(direction(backward))? {
                write!(out, "{}", focused.note(session.focus()))?;
            }
        }
    }
    Ok(())
}

impl Debugger {
    /// Opens the contents of a trace's file. `progress` hears what share of a long search is done, from 0 to 1.
    pub fn open(bytes: Vec<u8>, progress: fn(f64)) -> Result<Self> {
        let replay = Replay::from_bytes(bytes)?;
        let session = replay.session()?;
        session.timeline().report_progress(Box::new(move |done, total| progress(done as f64 / total.max(1) as f64)));
        let interpreter = Interpreter::new(session);
        Ok(Self { replay, interpreter, hit: Hit::default(), locals: Locals::default(), progress })
    }

    /// Answers a request, which is JSON.
    pub fn answer(&mut self, request: &[u8]) -> Result<Json> {
        let (interpreter, session) = (&self.interpreter, &self.interpreter.session);
        match serde_json::from_slice(request)? {
            Request::Act { action } => Ok(self.act(action)),
            Request::Activity { span, columns } => activity::activity(session, span, columns),
            Request::Assembly => code::assembly(session),
            Request::Check => self.check(),
            Request::Complete { line } => {
                let (start, words) = interpreter.complete(&line);
                Ok(json!({ "kept": line[..start], "words": words }))
            }
            Request::HeatMap { expression } => Ok(json!(heat_map::heat_map(session, expression.trim())?)),
            Request::Launches => Ok(json!(self.replay.launches())),
            Request::Origin { expression } => origin::origin(session, expression.trim()),
            Request::Source { path } => Ok(code::source(interpreter, &path)),
            Request::State => state::state(interpreter, &mut self.locals),
            Request::Summary => Ok(json!({
                "command": session.trace().recording.command.join(" "),
                "banner": Transcript::of(|out| interpreter.banner(out)).text,
                "hasThreads": !session.timeline().is_empty(),
                "files": session.trace().sources.keys().collect::<Vec<_>>(),
            })),
            Request::Threads { query } => Ok(json!(session.threads_view(&query, self.hit)?)),
        }
    }

    fn act(&mut self, action: Action) -> Json {
        let Transcript { text, result } = Transcript::of(|out| perform(&mut self.interpreter, action, out));
        if let Some(stop) = self.interpreter.stop.take() {
            self.hit = Hit::of(&stop, &self.interpreter.session);
        }
        // A page cannot quit, and an interpreter that has quit runs nothing more.
        self.interpreter.quit = None;
        let error = result.err().map(|error| error.to_string());
        json!({ "text": text, "error": error, "prompt": self.interpreter.prompt() })
    }

    fn check(&self) -> Result<Json> {
        let (done, total, progress) = (AtomicU64::new(0), self.replay.warp_instructions().max(1), self.progress);
        let checked = self.replay.check_with_progress(|steps| {
            progress((done.fetch_add(steps, Ordering::Relaxed) + steps) as f64 / total as f64);
        })?;
        Ok(findings(self.replay.trace(), checked))
    }
}
