//! The call stack of the focused lane, and the variables of its frames.

use gtrace_engine::notation::{self, Ink};
use gtrace_engine::session::Frame;
use gtrace_engine::values::{Local, Target};
use gtrace_format::model::ProgrammingModel;

use super::apply::Flags;
use crate::arguments::{self, split_word};
use crate::table::{CommandGroup, Completion, Repeat::Same, command};
use crate::{Console, Error, Interpreter, Result, render};

#[rustfmt::skip]
pub const GROUP: CommandGroup = CommandGroup { name: "stack", title: "The call stack", commands: &[
    command("backtrace", "[full] [N|-N]", backtrace,
        "List the frames of the focused lane, inlined ones included.\n\
         N keeps the innermost and -N the outermost. `full` adds each frame's locals.").alias(&["bt", "where"]),
    command("frame", "[N|function NAME]", frame, "Select a frame, or show the selected one.").alias(&["f"]),
    command("frame apply", "all|N|-N [-q] [-c] [-s] COMMAND", apply,
        "Run a command in every frame, or in the innermost or outermost N.\n\
         The flags are those of `thread apply`.").completes(Completion::Command),
    command("up", "[N]", |it, text, out| shift(it, text, 1, out), "Select the caller's frame.").repeats(Same),
    command("down", "[N]", |it, text, out| shift(it, text, -1, out), "Select the callee's frame.").repeats(Same),
    command("info locals", "[REGEX]", |it, text, out| variables(it, text, false, out),
        "Print the local variables of the selected frame.").alias(&["lo"]),
    command("info args", "[REGEX]", |it, text, out| variables(it, text, true, out),
        "Print the arguments of the selected frame.\n\
         In a kernel with no variables they are `$_arg0`, `$_arg1` and so on."),
    command("info frame", "", describe, "Describe the selected frame.").alias(&["f"]),
    command("info stack", "[full] [N|-N]", backtrace, "The same as `backtrace`.").alias(&["s"]),
]};

fn assignment(it: &Interpreter, variable: Local, frame: &Frame, out: &Console) -> String {
    let value = variable.value(frame).show(frame, &it.style());
    format!("{} = {value}", out.paint(Ink::Variable, variable.name()))
}

/// Whether a backtrace leaves out a frame. SYCL wraps every kernel and every operation in layers of its headers, and
/// Triton writes its reductions in its own language.
fn is_folded(it: &Interpreter, frame: &Frame) -> bool {
    let is_wrapper = frame.level() > 0 && frame.file().is_some() && !frame.is_own();
    let launch = frame.launch();
    let has_layers = launch.model == ProgrammingModel::OpenCl || launch.is_host() || frame.program().tiles.is_some();
    is_wrapper && it.session.skips_libraries && has_layers
}

fn backtrace(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let (full, count): (Vec<_>, Vec<_>) = text.split_whitespace().partition(|word| matches!(*word, "full" | "-full"));
    let count = if count.is_empty() { i64::MAX } else { it.evaluate(&count.join(" "))?.as_integer()? };
    let (innermost, most) = (it.session.innermost()?, count.unsigned_abs() as usize);
    let skipped = if count < 0 { innermost.clone().outwards().count().saturating_sub(most) } else { 0 };
    let mut frames = innermost.outwards().skip(skipped);
    let mut listed = frames.by_ref().take(most).peekable();
    while let Some(frame) = listed.next() {
        it.session.timeline().poll()?;
        if is_folded(it, &frame) {
            let last = std::iter::from_fn(|| listed.next_if(|next| is_folded(it, next))).last();
            let levels =
                format!("#{}{}", frame.level(), last.map_or(String::new(), |last| format!("-{}", last.level())));
            let library = if frame.program().tiles.is_some() { "the framework" } else { "library headers" };
            writeln!(out, "{levels:3} (in {library}; \"set skip-libraries off\" shows them)")?;
            continue;
        }
        writeln!(out, "{}", it.numbered(&frame, out))?;
        if !full.is_empty() {
            let locals = frame.context().locals().into_iter().filter(|local| !local.is_parameter());
            let lines: Vec<_> = locals.map(|local| format!("        {}", assignment(it, local, &frame, out))).collect();
            writeln!(out, "{}", if lines.is_empty() { "No locals.".to_owned() } else { lines.join("\n") })?;
        }
    }
    if frames.next().is_some() && !it.sourcing {
        writeln!(out, "(More stack frames follow...)")?;
    }
    Ok(())
}

fn frame(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let level = match split_word(text) {
        ("", _) => it.session.frame()?.level(),
        ("function", name) => {
            let found = it.session.innermost()?.outwards().position(|frame| frame.function() == name);
            found.ok_or_else(|| Error::no_such("frame for function", name))?
        }
        ("level", level) => it.number(level)? as usize,
        _ => it.number(text)? as usize,
    };
    it.session.select_frame(level)?;
    it.show_frame(out)
}

fn apply(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let ((which, rest), depth) = (split_word(text), it.session.innermost()?.outwards().count());
    let levels = match if which == "all" { i64::MAX } else { arguments::number(which)? } {
        count @ 0.. => 0..depth.min(count as usize),
        count => depth.saturating_sub(count.unsigned_abs() as usize)..depth,
    };
    let ((flags, command), selected) = (Flags::parse(rest)?, it.session.frame()?.level());
    let result = levels.into_iter().try_for_each(|level| {
        it.session.select_frame(level)?;
        let heading = it.numbered(&it.session.frame()?, out);
        flags.run(it, command, &heading, out)
    });
    result.and(it.session.select_frame(selected).map_err(Error::from))
}

fn shift(it: &mut Interpreter, count: &str, sign: isize, out: &mut Console) -> Result<()> {
    let (by, level) = ((it.count(count)? as isize) * sign, it.session.frame()?.level());
    let wanted = level.saturating_add_signed(by);
    let reached = it.session.innermost()?.outwards().take(wanted.saturating_add(1)).count() - 1;
    if reached == level && count.is_empty() {
        return Err(if sign > 0 { Error::Outermost } else { Error::Innermost });
    }
    it.session.select_frame(reached)?;
    it.show_frame(out)
}

fn variables(it: &mut Interpreter, pattern: &str, parameters: bool, out: &mut Console) -> Result<()> {
    let (frame, filter) = (it.session.frame()?, arguments::pattern(pattern)?);
    let all = frame.context().locals();
    let kernel = !frame.launch().native;
    if all.is_empty() && parameters && kernel && frame.caller().is_none() && !frame.launch().arguments.is_empty() {
        return super::launches::show_arguments(it, frame.launch(), "", out);
    }
    let mut wanted =
        all.iter().filter(|each| each.is_parameter() == parameters && filter.is_match(each.name())).peekable();
    if wanted.peek().is_none() {
        let what = if parameters { "arguments" } else { "locals" };
        match pattern {
            "" if frame.scope().is_none() && !kernel => writeln!(out, "No symbol table info available.")?,
            "" if all.is_empty() && kernel => {
                writeln!(out, "No {what}. \"info values\" shows what this line computes.")?
            }
            "" => writeln!(out, "No {what}.")?,
            _ => writeln!(out, "No matching {what}.")?,
        }
    }
    wanted.try_for_each(|variable| Ok(writeln!(out, "{}", assignment(it, *variable, &frame, out))?))
}

fn describe(it: &mut Interpreter, _: &str, out: &mut Console) -> Result<()> {
    let frame = it.session.frame()?;
    let base = frame.frame_base().ok().filter(|base| *base != 0).map(|base| format!(", frame at {base:#x}"));
    writeln!(out, "Stack level {}{}:", frame.level(), base.unwrap_or_default())?;
    let function = out.paint(Ink::Function, notation::function_name(frame.function()));
    write!(out, " pc = {:#x} in {function} ({})", frame.pc(), render::place(&frame, out))?;
    match frame.caller() {
        Some(caller) if frame.is_inlined() => writeln!(out, "\n inlined into frame {}", caller.level())?,
        Some(caller) => writeln!(out, "; saved pc = {:#x}\n called by frame {}", caller.pc(), caller.level())?,
        None => writeln!(out, "\n Outermost frame: the recording has no caller.")?,
    }
    Ok(writeln!(out, " source language {}.", frame.context().language().name())?)
}
