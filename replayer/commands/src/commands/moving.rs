//! Commands that move through time, and the report of each stop.

use gtrace_engine::analysis::origin::End;
use gtrace_engine::notation::{self, Ink};
use gtrace_engine::session::{Bookmark, Motion, Options, Reason, Stop, Trigger, WatchKind};
use gtrace_engine::timeline::Direction::{self, Backward, Forward};
use gtrace_engine::values::{Target, Value};

use crate::arguments::required;
use crate::table::{CommandGroup, Completion, Repeat::Same, command};
use crate::{Console, Error, Interpreter, Result, render};

#[rustfmt::skip]
pub const RUNNING: CommandGroup = CommandGroup { name: "running", title: "Running and stepping, both ways", commands: &[
    command("run", "[ARGS]", run,
        "Go back to the start of the recording, and continue.\n\
         Under `gtrace PROGRAM` it first records the program, unless the trace is of these arguments and these files.\n\
         Under `gtrace replay` arguments are ignored.").alias(&["r"]),
    command("start", "[ARGS]", start, "Go to the first line of the first thread."),
    command("starti", "[ARGS]", starti, "Go to the first instruction."),
    command("continue", "[N]", |it, text, out| onward(it, Motion::Continue, text, out),
        "Go on until a breakpoint, a watchpoint, a fault or the end of the recording.\n\
         With N, pass over the next N-1 hits of the breakpoint here.").alias(&["c", "cont", "fg"]).repeats(Same),
    command("step", "[N]", |it, text, out| onward(it, Motion::Step, text, out),
        "Step the focused lane to its next line, into calls.\n\
         The focus stays on the lane through divergence and barriers.").alias(&["s"]).repeats(Same),
    command("next", "[N]", |it, text, out| onward(it, Motion::Next, text, out),
        "Step the focused lane to its next line, over calls.").alias(&["n"]).repeats(Same),
    command("stepi", "[N]", |it, text, out| onward(it, Motion::StepInstruction, text, out),
        "Step the focused lane by one instruction.").alias(&["si"]).repeats(Same),
    command("nexti", "[N]", |it, text, out| onward(it, Motion::NextInstruction, text, out),
        "Step the focused lane by one instruction, over calls.").alias(&["ni"]).repeats(Same),
    command("finish", "[N]", |it, text, out| onward(it, Motion::Finish, text, out),
        "Go on until the selected frame returns, and print its result.").alias(&["fin"]).repeats(Same),
    command("until", "[LOCATION]", until,
        "Like `next`, but do not go back up a loop.\n\
         With a location, go there in this frame, or else out of the frame.")
        .alias(&["u"]).repeats(Same).completes(Completion::Location),
    command("advance", "LOCATION", advance,
        "Take the focused lane to a location, or else out of the selected frame.\n  \
         advance k.cu:40").completes(Completion::Location),
    command("reverse-continue", "[N]", |it, text, out| back(it, Motion::Continue, text, out),
        "Go back until a breakpoint, a watchpoint or the start of the recording.\n  \
         watch -l c[68]\n  \
         reverse-continue").alias(&["rc"]).repeats(Same),
    command("reverse-step", "[N]", |it, text, out| back(it, Motion::Step, text, out),
        "Step the focused lane back to the start of a line, into calls.").alias(&["rs"]).repeats(Same),
    command("reverse-next", "[N]", |it, text, out| back(it, Motion::Next, text, out),
        "Step the focused lane back to the start of a line, over calls.").alias(&["rn"]).repeats(Same),
    command("reverse-stepi", "[N]", |it, text, out| back(it, Motion::StepInstruction, text, out),
        "Step the focused lane back by one instruction.").alias(&["rsi"]).repeats(Same),
    command("reverse-nexti", "[N]", |it, text, out| back(it, Motion::NextInstruction, text, out),
        "Step the focused lane back by one instruction, over calls.").alias(&["rni"]).repeats(Same),
    command("reverse-finish", "[N]", |it, text, out| back(it, Motion::Finish, text, out),
        "Go back to the call that made the selected frame.").repeats(Same),
    command("kill", "", kill, "Go back to the start of the recording.").alias(&["k"]),
]};

#[rustfmt::skip]
pub const TRAVEL: CommandGroup = CommandGroup { name: "travel", title: "Positions in time", commands: &[
    command("when", "", |it, _, out| Ok(writeln!(out, "Position {}", it.session.position()?)?),
        "Print the current position.\n\
         It means the same moment and focus in any copy or slice of the trace, so it can go in a bug report."),
    command("goto", "POSITION|BOOKMARK|start|end", goto,
        "Go to a position, to a bookmark, or to an end of the recording.\n  \
         goto 1.1.5@38").alias(&["goto-bookmark"]).completes(Completion::Words(&["start", "end"])),
    command("bookmark", "[NAME]", bookmark, "Remember the current position, for `goto`."),
    command("info bookmarks", "", bookmarks, "List the bookmarks."),
    command("undo", "", undo, "Take back the last move in time.").repeats(Same),
]};

fn run(it: &mut Interpreter, arguments: &str, out: &mut Console) -> Result<()> {
    it.prepare_run(arguments, out)?;
    it.run_recorded(out)
}

fn starti(it: &mut Interpreter, arguments: &str, out: &mut Console) -> Result<()> {
    it.prepare_run(arguments, out)?;
    if it.session.timeline().is_empty() { it.run_recorded(out) } else { goto(it, "start", out) }
}

fn start(it: &mut Interpreter, arguments: &str, out: &mut Console) -> Result<()> {
    it.prepare_run(arguments, out)?;
    if it.session.timeline().is_empty() {
        return it.run_recorded(out);
    }
    let mut stop = it.session.start()?;
    // gdb stops there with a temporary breakpoint, and scripts count on the number that it takes.
    let (here, focus) = (it.spec("")?, it.session.focus());
    super::stopping::announce(it, &here, Options { temporary: true, ..Options::default() }, out)?;
    let number = it.session.breakpoints().last().map_or(0, |newest| newest.number);
    let (breakpoint, lanes) = (Box::new(it.session.delete(number)?), it.session.warp(focus.warp)?.active());
    stop.reasons = vec![Reason::Breakpoint { breakpoint, lanes, error: None }];
    it.report(&stop, out)
}

fn kill(it: &mut Interpreter, _: &str, out: &mut Console) -> Result<()> {
    it.session.goto_extremity(Backward)?;
    Ok(writeln!(out, "[Back at the start of the recording]")?)
}

fn onward(it: &mut Interpreter, motion: Motion, count: &str, out: &mut Console) -> Result<()> {
    go(it, &motion, it.settings.direction, count, out)
}

fn back(it: &mut Interpreter, motion: Motion, count: &str, out: &mut Console) -> Result<()> {
    if it.settings.direction == Backward { Err(Error::AlreadyReverse) } else { go(it, &motion, Backward, count, out) }
}

fn until(it: &mut Interpreter, location: &str, out: &mut Console) -> Result<()> {
    let motion = if location.is_empty() { Motion::NextPastLoop } else { Motion::Until(it.spec(location)?) };
    onward(it, motion, "", out)
}

fn advance(it: &mut Interpreter, location: &str, out: &mut Console) -> Result<()> {
    let spec = it.spec(required(location, "a location")?)?;
    onward(it, Motion::Advance(spec), "", out)
}

fn go(it: &mut Interpreter, motion: &Motion, direction: Direction, count: &str, out: &mut Console) -> Result<()> {
    let count = it.count(count)?;
    let leaving = (*motion == Motion::Finish).then(|| it.session.frame().map(|frame| it.numbered(&frame, out)));
    let leaving = leaving.transpose()?;
    let mut stop = it.session.go(motion, direction, count)?;
    if let Some(frame) = leaving {
        writeln!(out, "Run {} {frame}", if direction == Forward { "till exit from" } else { "back to call of" })?;
    }
    stop.new_frame |= matches!(motion, Motion::Until(_) | Motion::Advance(_));
    it.report(&stop, out)
}

fn goto(it: &mut Interpreter, target: &str, out: &mut Console) -> Result<()> {
    let left = it.session.focus();
    it.session.goto_named(required(target, "a position, a bookmark, start or end")?)?;
    it.show_arrival(left, out)
}

fn undo(it: &mut Interpreter, _: &str, out: &mut Console) -> Result<()> {
    let left = it.session.focus();
    it.session.undo()?;
    it.show_arrival(left, out)
}

fn bookmark(it: &mut Interpreter, name: &str, out: &mut Console) -> Result<()> {
    let Bookmark { name, position } = it.session.add_bookmark(Some(name).filter(|name| !name.is_empty()))?;
    Ok(writeln!(out, "Saved bookmark {name} at position {position}")?)
}

fn bookmarks(it: &mut Interpreter, _: &str, out: &mut Console) -> Result<()> {
    let bookmarks = it.session.bookmarks();
    if bookmarks.is_empty() {
        return Ok(writeln!(out, "No bookmarks.")?);
    }
    let rows = bookmarks.iter().map(|Bookmark { name, position }| Ok(vec![name.clone(), position.to_string()]));
    it.show_rows(&["Bookmark", "Position"], rows, out)
}

impl Interpreter {
    /// Makes a motion as its command does, whatever the `exec-direction`: for a front end's keys and buttons.
    pub fn go(&mut self, motion: &Motion, direction: Direction, out: &mut Console) -> Result<()> {
        go(self, motion, direction, "", out).and_then(|()| self.run_due(out))
    }

    /// Continues from the start of the trace or, if it has no thread, says what it holds.
    pub(crate) fn run_recorded(&mut self, out: &mut Console) -> Result<()> {
        if self.session.timeline().is_empty() {
            self.banner(out)?;
            return Ok(writeln!(out, "No thread was recorded. \"info launches\" lists the launches.")?);
        }
        let stop = self.session.run()?;
        self.report(&stop, out)
    }

    /// Says why and where a motion stopped, shows the displays, and makes the breakpoints' commands due.
    fn report(&mut self, stop: &Stop, out: &mut Console) -> Result<()> {
        (self.listed, self.resumes) = (None, self.resumes + 1);
        self.stop = Some(stop.clone());
        if let Some(Reason::Breakpoint { breakpoint, .. }) = stop.reasons.first() {
            self.session.convenience.variables.insert("_hit_bpnum".to_owned(), Value::int(breakpoint.number as i32));
        }
        let mut silent = true;
        self.due.clear();
        for reason in &stop.reasons {
            let commands = match reason {
                Reason::Breakpoint { breakpoint, .. } | Reason::Watchpoint { breakpoint, .. } => {
                    &breakpoint.commands[..]
                }
                _ => &[],
            };
            let quiet = commands.first().is_some_and(|first| first.trim() == "silent");
            silent &= quiet;
            self.due.extend_from_slice(&commands[usize::from(quiet)..]);
        }
        if silent {
            return Ok(());
        }
        if self.program.is_some() && matches!(stop.reasons[..], [Reason::NoHistory(Forward)]) {
            return self.show_program_end(out);
        }
        self.show_stop(stop, out)?;
        if stop.reasons.iter().any(|reason| {
            matches!(reason, Reason::Watchpoint { .. } | Reason::Fault(..) | Reason::Until(_) | Reason::NoHistory(_))
        }) {
            self.leave_libraries(out)?;
        }
        self.show_displays(out)?;
        if let [Reason::Returned(Some(value))] = &stop.reasons[..] {
            writeln!(out, "Value returned is {}", self.record(value.clone(), None)?)?;
        }
        Ok(())
    }

    fn show_stop(&self, stop: &Stop, out: &mut Console) -> Result<()> {
        let frame = self.session.innermost()?;
        // A program of one thread stops as it does in gdb, with no word of threads.
        let alone = frame.launch().native
            && !frame.launch().is_host()
            && self.session.timeline().lives(frame.launch().number)?.len() == 1;
        if stop.new_focus && !alone {
            self.show_new_focus(out)?;
        }
        let hit = if alone { String::new() } else { format!("Thread {} hit ", frame.lane().warp) };
        let simd = |lanes| (!frame.launch().native).then(|| format!(", with SIMD {}", render::lane_phrase(lanes)));
        let show = |value: &Value| value.show_with_type(&frame, &self.style());
        let mut lead = String::new();
        for reason in &stop.reasons {
            if let Reason::Breakpoint { breakpoint, error: Some(error), .. }
            | Reason::Watchpoint { breakpoint, error: Some(error), .. } = reason
            {
                writeln!(out, "Error in testing condition for breakpoint {}:\n{error}", breakpoint.number)?;
            }
            match reason {
                Reason::Breakpoint { breakpoint, lanes, .. } if lead.is_empty() => {
                    let kind = if breakpoint.temporary { "Temporary breakpoint" } else { "Breakpoint" };
                    lead = format!("\n{hit}{kind} {}{}, ", breakpoint.number, simd(*lanes).unwrap_or_default());
                }
                Reason::Watchpoint { breakpoint, old, new, outside, .. } => {
                    writeln!(out, "\n{hit}{}\n", watch_title(breakpoint))?;
                    match old {
                        Some(old) => writeln!(out, "Old value = {}\nNew value = {}", show(old), show(new))?,
                        None => writeln!(out, "Value = {}", show(new))?,
                    }
                    if let Some(cause) = outside {
                        let writer = End::of_memory(self.session.trace(), *cause);
                        writeln!(
                            out,
                            "No recorded instruction wrote it, and this load is the first to see the write. From: {writer}"
                        )?;
                    }
                }
                Reason::WatchpointOutOfScope(number) => writeln!(
                    out,
                    "\nWatchpoint {number} deleted because the program has left the block in\nwhich its expression is valid."
                )?,
                Reason::Fault(launch, fault) => {
                    let who = match fault.thread {
                        _ if alone => "Program".to_owned(),
                        Some(_) if *launch == frame.launch().number => format!("Thread {}", frame.lane().warp),
                        _ => format!("Launch {launch}"),
                    };
                    writeln!(out, "\n{who} received signal {}, {}.", fault.signal, fault.meaning)?;
                    fault.detail.lines().try_for_each(|line| writeln!(out, "{line}"))?;
                }
                Reason::Until(trigger) => {
                    let (warp, noun) = (frame.lane().warp, trigger.anomaly.noun());
                    writeln!(
                        out,
                        "\nThread {warp} is about to store the {noun} at {:#x}. \"origin\" follows it.",
                        trigger.address
                    )?;
                }
                Reason::NoHistory(_) => writeln!(out, "\nNo more reverse-execution history.")?,
                Reason::LaneEnd(direction) => {
                    let (thread, end) = (notation::thread(frame.lane(), frame.launch()), *direction == Forward);
                    writeln!(out, "\nNo more reverse-execution history.")?;
                    if !alone {
                        writeln!(out, "Thread {thread} is at its {} instruction.", if end { "last" } else { "first" })?;
                    }
                }
                Reason::Arrived | Reason::Returned(_) | Reason::Breakpoint { .. } => {}
            }
        }
        self.show_gap(out)?;
        if stop.new_frame || !stop.arrived() || frame.line().is_none() {
            writeln!(out, "{lead}{}", self.describe(&frame, out))?;
        } else if frame.shows_address() && self.style().address {
            write!(out, "{}\t", out.paint(Ink::Address, format_args!("{:#018x}", frame.pc())))?;
        }
        self.show_line(&frame, out)
    }
}

/// `Watchpoint 2: -location c[68]`.
pub fn watch_title(breakpoint: &gtrace_engine::session::Breakpoint) -> String {
    let Trigger::Watch(watch) = &breakpoint.trigger else { return String::new() };
    let kind = match watch.kind {
        WatchKind::Write => "Watchpoint",
        WatchKind::Read => "Read watchpoint",
        WatchKind::Access => "Access (read/write) watchpoint",
    };
    format!("{kind} {}: {}{}", breakpoint.number, if watch.by_location { "-location " } else { "" }, watch.text)
}
