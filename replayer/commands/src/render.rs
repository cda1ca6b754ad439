//! Frames, source lines and thread ids as gdb writes them.

use std::ops::RangeInclusive;

use gtrace_engine::analysis::watched::leading_anomaly;
use gtrace_engine::notation::{Ink, coordinates, function_name, thread, triple};
use gtrace_engine::session::{Frame, Threads};
use gtrace_engine::timeline::LaneId;
use gtrace_engine::values::Target;
use gtrace_format::model::{Ending, HostFrame, LaneMask, Launch, LaunchNumber};

use super::error::Result;
use super::{Console, Interpreter};

/// Items by rising number, with neighbours that are equal taken together.
pub fn merged<T: PartialEq>(items: impl IntoIterator<Item = (u64, T)>) -> Vec<(RangeInclusive<u64>, T)> {
    let mut runs: Vec<(RangeInclusive<u64>, T)> = Vec::new();
    for (number, item) in items {
        match runs.last_mut() {
            Some((run, same)) if run.end().checked_add(1) == Some(number) && *same == item => {
                *run = *run.start()..=number
            }
            _ => runs.push((number..=number, item)),
        }
    }
    runs
}

/// `3` or `3-5`.
pub fn range(range: &RangeInclusive<u64>) -> String {
    if range.start() == range.end() { range.start().to_string() } else { format!("{}-{}", range.start(), range.end()) }
}

/// `5` or `[0-3 8]`.
pub fn lane_list(mask: LaneMask) -> String {
    let list: Vec<_> = merged(mask.lanes().map(|lane| (lane as u64, ()))).iter().map(|(run, ())| range(run)).collect();
    if mask.count() == 1 { list.concat() } else { format!("[{}]", list.join(" ")) }
}

/// `lane 5` or `lanes [0-5]`.
pub fn lane_phrase(mask: LaneMask) -> String {
    format!("lane{} {}", if mask.count() == 1 { "" } else { "s" }, lane_list(mask))
}

/// A set of threads, as the user would type it.
pub fn threads(set: &Threads) -> String {
    let part = |first: u64, last: u64, all| if all { "*".to_owned() } else { range(&(first..=last)) };
    let launches =
        part((*set.launches.start()).into(), (*set.launches.end()).into(), *set.launches.end() == LaunchNumber::MAX);
    let warps = part(set.warps.start().ordinal(), set.warps.end().ordinal(), set.warps.end().ordinal() == u64::MAX);
    let lanes = if set.lanes == LaneMask::ALL { String::new() } else { format!(":{}", lane_list(set.lanes)) };
    format!("{launches}.{warps}{lanes}")
}

/// A thread's id, and its coordinates if it has any.
pub fn thread_in_full(lane: LaneId, launch: &Launch) -> String {
    if launch.native { thread(lane, launch) } else { format!("{lane}, {}", coordinates(lane, launch)) }
}

/// `(1,0,0)` or `(1,0,0) to (7,0,0)`.
pub fn blocks(launch: &Launch, blocks: &RangeInclusive<u64>) -> String {
    let [first, last] = [blocks.start(), blocks.end()].map(|block| triple(launch.block_index(*block)));
    if first == last { first } else { format!("{first} to {last}") }
}

/// `1 warp` or `2 warps`.
pub fn plural(count: u64, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

/// `FILE:LINE`, or the address where there is no line.
pub fn place(frame: &Frame, out: &Console) -> String {
    match frame.short_file().zip(frame.line()) {
        Some((file, line)) => format!("{}:{}", out.paint(Ink::File, file), line.line),
        None => out.paint(Ink::Address, format_args!("{:#x}", frame.pc())),
    }
}

impl Interpreter {
    /// What the trace holds and how its recording ended.
    pub fn banner(&self, out: &mut Console) -> Result<()> {
        let trace = self.session.trace();
        let recorded = self.session.timeline().launches().filter(|(launch, _)| !launch.is_host()).count() as u64;
        let what = match trace.launches.values().all(|launch| launch.native) {
            true => String::new(),
            false => format!(": {recorded} of {} recorded", plural(trace.numbered_launches().count() as u64, "launch")),
        };
        let host = if trace.has_host() { ", with the host's threads" } else { "" };
        writeln!(out, "Replaying {}{what}{host}.", out.paint(Ink::Title, trace.recording.command.join(" ")))?;
        writeln!(out, "{}", self.ending())?;
        if let Some((_, sentence)) = leading_anomaly(trace).filter(|_| trace.trigger.is_none()) {
            writeln!(out, "Note that {sentence}.")?;
        }
        Ok(())
    }

    /// How the recording ended, in a sentence.
    pub fn ending(&self) -> String {
        let trace = self.session.trace();
        let fault = trace.launch_ends.values().find_map(|end| Some((end.launch, end.fault.as_ref()?)));
        let advice = |launch: LaunchNumber| match self.session.timeline().warps(launch).is_empty() {
            true => format!("\"info launch {launch}\" shows it."),
            false => "\"run\" goes there.".to_owned(),
        };
        match (trace.outcome.ending, trace.outcome.exit_code, fault) {
            (Ending::Truncated, ..) => {
                "The file is truncated: it holds the recording up to its last whole frame.".into()
            }
            (Ending::Timeout, ..) => {
                "The recording ended at its timeout. \"goto end\" shows where threads stood.".into()
            }
            (Ending::Limit, ..) => "The recording reached its size limit, and the program ran on.".into(),
            (Ending::Detached, ..) => "The recording ended, and the process ran on.".into(),
            (Ending::Fault, _, Some((launch, fault))) => {
                format!("Launch {launch} faulted: {}, {}. {}", fault.signal, fault.meaning, advice(launch))
            }
            (_, _, Some((_, fault))) => {
                format!("The program ended with {}, {}. \"run\" goes there.", fault.signal, fault.meaning)
            }
            _ if let Some(fault) = &trace.unplaced_fault => {
                format!("The device reported that {} faulted: {}", fault.suspects(), fault.message)
            }
            _ if let Some(crash) = &trace.crash => {
                let place = HostFrame::own(&crash.backtrace).map(|frame| format!(", at {}:{}", frame.file, frame.line));
                format!("Signal {} ended the program on the host{}.", crash.signal, place.unwrap_or_default())
            }
            (Ending::Until, ..) if let Some((launch, sentence)) = leading_anomaly(trace) => {
                format!("{sentence}. {}", advice(launch.number))
            }
            (_, Some(0), _) => "The program exited normally.".into(),
            (_, Some(code), _) => format!("The program exited with code {code}."),
            _ => match trace.outcome.signal {
                Some(signal) => format!("Signal {signal} ended the program."),
                None => "The program ended.".into(),
            },
        }
    }

    /// `f (x=1) at k.cu:12`, after the address if gdb would show it.
    pub(super) fn describe(&self, frame: &Frame, out: &Console) -> String {
        let arguments = frame.context().locals().into_iter().filter(|local| local.is_parameter()).map(|argument| {
            let value = argument.value(frame).show_briefly(frame, &self.style());
            format!("{}={value}", out.paint(Ink::Variable, argument.name()))
        });
        let name = out.paint(Ink::Function, function_name(frame.function()));
        let mut text = format!("{name} ({})", arguments.collect::<Vec<_>>().join(", "));
        if frame.shows_address() && self.style().address {
            text = format!("{} in {text}", out.paint(Ink::Address, format_args!("{:#018x}", frame.pc())));
        }
        match &frame.program().functions[frame.instruction().function.index()].module {
            _ if frame.line().is_some() => format!("{text} at {}", place(frame, out)),
            module if module.is_empty() => text,
            module => format!("{text} from {}", out.paint(Ink::File, module)),
        }
    }

    /// `#1  f (x=1) at k.cu:12`.
    pub(super) fn numbered(&self, frame: &Frame, out: &Console) -> String {
        format!("#{:<2} {}", frame.level(), self.describe(frame, out))
    }

    /// A line's number and text, after a warning if it is the first that is shown of an edited file.
    pub(super) fn source_line(&self, path: &str, line: u32, out: &Console) -> String {
        let lines = self.sources.lines(self.session.trace(), path);
        let warning = self.sources.warning(self.session.trace(), path).map(|text| text + "\n").unwrap_or_default();
        match lines.as_ref().and_then(|lines| lines.get((line as usize).checked_sub(1)?)) {
            Some(text) => format!("{warning}{line}\t{}", out.source(path, text)),
            None => format!("{warning}{line}\tin {}", out.paint(Ink::File, self.session.short_path(path))),
        }
    }

    /// Shows a frame's source line, if it has one.
    pub(super) fn show_line(&self, frame: &Frame, out: &mut Console) -> Result<()> {
        if let Some((path, line)) = frame.file().zip(frame.line()) {
            writeln!(out, "{}", self.source_line(path, line.line, out))?;
        }
        Ok(())
    }

    /// Shows the selected frame and its line, as `frame` does.
    pub(super) fn show_frame(&mut self, out: &mut Console) -> Result<()> {
        self.listed = None;
        let frame = self.session.frame()?;
        self.show_gap(out)?;
        writeln!(out, "{}", self.numbered(&frame, out))?;
        self.show_line(&frame, out)
    }

    /// In a kernel or in its host, selects and shows the user's own frame, if a library's lie inside it.
    pub(super) fn leave_libraries(&mut self, out: &mut Console) -> Result<()> {
        let frame = self.session.frame()?;
        let level = frame.own().level();
        if level > frame.level() && self.session.skips_libraries && (!frame.launch().native || frame.launch().is_host())
        {
            self.session.select_frame(level)?;
            self.show_frame(out)?;
        }
        Ok(())
    }

    /// Says so if the focused warp stands just past a part of it that the trace lacks.
    pub(super) fn show_gap(&self, out: &mut Console) -> Result<()> {
        let stream = self.session.timeline().stream(self.session.focus().warp)?;
        if let Some(lacking) = stream.gap()?
            && stream.end()? <= self.session.moment()
        {
            let what = if stream.launch().native { "instructions".to_owned() } else { plural(lacking, "instruction") };
            writeln!(out, "(The trace lacks the {what} of this thread before here.)")?;
        }
        Ok(())
    }

    /// The focused thread's id and coordinates.
    pub(super) fn focus_name(&self) -> Result<String> {
        let focus = self.session.focus();
        Ok(thread_in_full(focus, self.session.timeline().stream(focus.warp)?.launch()))
    }

    /// Says that the focus has moved.
    pub(super) fn show_new_focus(&self, out: &mut Console) -> Result<()> {
        Ok(writeln!(out, "[Switching to thread {}]", self.focus_name()?)?)
    }

    /// Shows where a jump in time has led: the thread if it is not `left`, the frame, and the displays.
    pub(super) fn show_arrival(&mut self, left: LaneId, out: &mut Console) -> Result<()> {
        if self.session.focus() != left {
            self.show_new_focus(out)?;
        }
        self.show_frame(out)?;
        self.leave_libraries(out)?;
        self.show_displays(out)
    }

    /// Writes a table whose rows may be too many, up to `set max-rows`.
    pub(super) fn show_rows(
        &self,
        header: &[&str],
        rows: impl Iterator<Item = Result<Vec<String>>>,
        out: &mut Console,
    ) -> Result<()> {
        let mut rows = rows.peekable();
        let mut table = vec![header.iter().map(|title| (*title).to_owned()).collect()];
        for row in rows.by_ref().take(self.settings.max_rows) {
            self.session.timeline().poll()?;
            table.push(row?);
        }
        out.table(&table)?;
        if rows.peek().is_some() { self.show_cut(out) } else { Ok(()) }
    }

    /// Says that a list goes on.
    pub(super) fn show_cut(&self, out: &mut Console) -> Result<()> {
        Ok(writeln!(out, "(More follow. Ask for fewer, or \"set max-rows\" above {}.)", self.settings.max_rows)?)
    }
}
