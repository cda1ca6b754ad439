//! Keeps the client's lists of breakpoints and the session's table alike.

use std::collections::BTreeMap;
use std::path::Path;

use dapts::{
    Breakpoint, BreakpointEvent, BreakpointEventReason, BreakpointReason, SetBreakpointsResponse, Source, event,
};
use gtrace_engine::session::{Options, Spec, Trigger};
use gtrace_engine::values::Expression;
use serde::Deserialize;

use super::sources::ClientFile;
use super::{Adapter, Error, Result, machine};

/// A list that the client replaces as a whole.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientList {
    File(ClientFile),
    Functions,
    Instructions,
    Data,
}

/// A breakpoint of any kind, as the client asks for it.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Asked {
    line: Option<u32>,
    name: Option<String>,
    instruction_reference: Option<String>,
    offset: Option<i64>,
    pub data_id: Option<String>,
    pub access_type: Option<String>,
    condition: Option<String>,
    hit_condition: Option<String>,
    log_message: Option<String>,
}

/// The arguments of any request that sets breakpoints.
#[derive(Deserialize)]
pub struct BreakpointList {
    #[serde(default)]
    source: Source,
    breakpoints: Option<Vec<Asked>>,
    /// The older form of `breakpoints`.
    lines: Option<Vec<u32>>,
}

/// A breakpoint that the client knows.
struct Known {
    list: ClientList,
    /// What the client asked for, with the line counted in the recorded text.
    asked: Asked,
    /// Whether it was enabled when the client last heard of it.
    enabled: bool,
    /// Whether the client has left it out of its list since a command disabled it, as it does one that is unticked.
    is_unticked: bool,
}

/// The breakpoints that the client knows, by their numbers in the session, which are also their ids.
#[derive(Default)]
pub struct Groups {
    known: BTreeMap<u32, Known>,
    /// The highest number that has been looked at.
    seen: u32,
}

impl Groups {
    pub fn log_message(&self, number: u32) -> Option<&str> {
        self.known.get(&number)?.asked.log_message.as_deref()
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// The field that a kind of breakpoint cannot do without.
pub fn required<T: Clone>(field: &Option<T>, name: &'static str) -> Result<T> {
    field.clone().ok_or_else(|| Error::Arguments(serde::de::Error::missing_field(name)))
}

/// How many hits a hit condition passes over.
fn hits_to_ignore(text: &str) -> Result<u64> {
    let (count, inclusive) = match text.strip_prefix('>') {
        Some(rest) => rest.strip_prefix('=').map_or((rest, false), |count| (count, true)),
        None => (text, true),
    };
    let count: u64 = count.trim().parse().map_err(|_| Error::HitCondition(text.to_owned()))?;
    Ok(count.saturating_sub(inclusive.into()))
}

impl Adapter {
    pub fn set_line_breakpoints(&mut self, list: BreakpointList) -> Result<SetBreakpointsResponse> {
        let session = &self.interpreter.session;
        let file = self.files.identify(session.trace(), &list.source)?;
        if let ClientFile::Local(path) = &file {
            session.files_named(path).into_iter().for_each(|known| self.files.offer(known, Path::new(path)));
        }
        self.replace(ClientList::File(file), list)
    }

    pub fn set_function_breakpoints(&mut self, list: BreakpointList) -> Result<SetBreakpointsResponse> {
        self.replace(ClientList::Functions, list)
    }

    pub fn set_instruction_breakpoints(&mut self, list: BreakpointList) -> Result<SetBreakpointsResponse> {
        self.replace(ClientList::Instructions, list)
    }

    pub fn set_data_breakpoints(&mut self, list: BreakpointList) -> Result<SetBreakpointsResponse> {
        self.replace(ClientList::Data, list)
    }

    /// Makes a group what a request lists. A breakpoint that stays as it was keeps its number and its count of hits.
    fn replace(&mut self, group: ClientList, list: BreakpointList) -> Result<SetBreakpointsResponse> {
        let BreakpointList { breakpoints, lines, .. } = list;
        let at_line = |line| Asked { line: Some(line), ..Asked::default() };
        let wanted = breakpoints.unwrap_or_else(|| lines.into_iter().flatten().map(at_line).collect());
        let mut old: Vec<_> = self.breakpoints.known.extract_if(.., |_, known| known.list == group).collect();
        let edits = match &group {
            ClientList::File(file) => {
                let session = self.session();
                session.files_named(file.path()).first().and_then(|known| file.edits(session.trace(), known))
            }
            _ => None,
        };
        let mut answers = Vec::new();
        for mut asked in wanted {
            let clients_line = asked.line;
            let line = clients_line.map(|line| self.client.own_line(line));
            asked.line = line.map(|line| edits.as_ref().map_or(line, |edits| edits.recorded_line(line)));
            let kept = old.iter().position(|(_, known)| known.asked == asked).map(|index| old.remove(index));
            if let Some((number, _)) = kept.as_ref().filter(|(_, known)| known.is_unticked) {
                self.interpreter.session.breakpoint_mut(*number)?.enabled = true;
            }
            answers.push(match kept.map_or_else(|| self.add(&group, &asked), |(number, _)| Ok(number)) {
                Ok(number) => {
                    let enabled = self.session().breakpoint(number)?.enabled;
                    self.breakpoints
                        .known
                        .insert(number, Known { list: group.clone(), asked, enabled, is_unticked: false });
                    self.breakpoints.seen = self.breakpoints.seen.max(number);
                    self.describe(number, &group)?
                }
                Err(error) => Breakpoint {
                    reason: Some(BreakpointReason::Failed),
                    message: Some(error.to_string()),
                    line: clients_line,
                    ..Breakpoint::default()
                },
            });
        }
        for (number, known) in old {
            // It keeps its number, which `enable` needs.
            if known.is_unticked || !known.enabled {
                self.breakpoints.known.insert(number, Known { is_unticked: true, ..known });
            } else {
                self.interpreter.session.delete(number)?;
            }
        }
        Ok(SetBreakpointsResponse { breakpoints: answers })
    }

    fn add(&mut self, group: &ClientList, asked: &Asked) -> Result<u32> {
        if self.session().timeline().is_empty() {
            return Err(gtrace_engine::timeline::Error::Empty.into());
        }
        let ignore = given(&asked.hit_condition).map_or(Ok(0), hits_to_ignore)?;
        let condition = given(&asked.condition).map(Expression::parse).transpose()?;
        let options = Options { condition, ..Options::default() };
        let spec = match group {
            ClientList::File(file) => Some(Spec::Line(Some(file.path().to_owned()), required(&asked.line, "line")?)),
            ClientList::Functions => Some(Spec::parse(&required(&asked.name, "name")?)),
            ClientList::Instructions => {
                let address = machine::address(&required(&asked.instruction_reference, "instructionReference")?)?;
                Some(Spec::Address(address.wrapping_add_signed(asked.offset.unwrap_or(0))))
            }
            ClientList::Data => None,
        };
        let number = match spec {
            Some(spec) => self.interpreter.session.add_breakpoint(&spec, options)?.number,
            None => self.add_watchpoint(asked, options)?,
        };
        let breakpoint = self.interpreter.session.breakpoint_mut(number)?;
        (breakpoint.ignore, breakpoint.ignore_in_each_run) = (ignore, ignore);
        breakpoint.is_logpoint = given(&asked.log_message).is_some();
        Ok(number)
    }

    /// The protocol's `Breakpoint`.
    fn describe(&mut self, number: u32, group: &ClientList) -> Result<Breakpoint> {
        let (interpreter, trace) = (&self.interpreter, self.interpreter.session.trace());
        let breakpoint = interpreter.session.breakpoint(number)?;
        let mut answer = Breakpoint { id: Some(number.into()), verified: breakpoint.enabled, ..Breakpoint::default() };
        let (locations, mut differs) = (breakpoint.locations(), false);
        answer.instruction_reference = locations.first().map(|first| format!("{:#x}", first.address));
        if let Some((known, line)) = locations.first().and_then(|first| first.line.as_ref()) {
            let file = if let ClientList::File(file) = group { Some(file) } else { None };
            differs = file.is_some_and(|file| file.differs_from(trace, known));
            let edits = file.filter(|_| differs).and_then(|file| file.edits(trace, known));
            answer.line = Some(self.client.line(edits.map_or(*line, |edits| edits.edited_line(*line))));
            // A copy with a checksum may be that of an earlier trace, and the dot belongs in the text that is shown now.
            if matches!(file, None | Some(ClientFile::Copy { checksum: Some(_), .. })) {
                answer.source = Some(self.files.source(interpreter, known));
            }
        }
        answer.message = if !breakpoint.enabled {
            Some(format!("Disabled in the Debug Console. \"enable {number}\" enables it."))
        } else if !locations.is_empty() && !locations.iter().any(|location| location.reached) {
            Some("The trace never reaches this breakpoint.".to_owned())
        } else {
            differs.then(|| "This file differs from the one that was recorded.".to_owned())
        };
        Ok(answer)
    }

    /// Tells the client of the breakpoints that a command has enabled or disabled.
    fn report_switched(&mut self) {
        let mut switched = Vec::new();
        for (number, known) in &mut self.breakpoints.known {
            if self.interpreter.session.breakpoint(*number).is_ok_and(|it| it.enabled != known.enabled) {
                known.enabled = !known.enabled;
                switched.push((*number, known.list.clone()));
            }
        }
        for (number, list) in switched {
            if let Ok(breakpoint) = self.describe(number, &list) {
                self.tell::<event::Breakpoint>(BreakpointEvent { reason: BreakpointEventReason::Changed, breakpoint });
            }
        }
    }

    /// Tells the client of the breakpoints that a command or a stop has deleted or switched, and of those that a command
    /// has set on lines.
    pub fn report_breakpoints(&mut self) {
        self.report_switched();
        let session = &self.interpreter.session;
        let gone: Vec<_> = self.breakpoints.known.extract_if(.., |id, _| session.breakpoint(*id).is_err()).collect();
        let mut new = Vec::new();
        for breakpoint in session.breakpoints().filter(|breakpoint| breakpoint.number > self.breakpoints.seen) {
            // An editor keeps what it is told of for later sessions, and it can be told of nothing but the line.
            let plain = breakpoint.enabled
                && breakpoint.condition.is_none()
                && breakpoint.threads.is_empty()
                && breakpoint.commands.is_empty();
            if let (Trigger::Code(Spec::Line(..), locations), true) = (&breakpoint.trigger, plain) {
                new.extend(locations.first().and_then(|first| Some((breakpoint.number, first.line.clone()?))));
            }
        }
        for (id, _) in gone {
            let breakpoint = Breakpoint { id: Some(id.into()), ..Breakpoint::default() };
            self.tell::<event::Breakpoint>(BreakpointEvent { reason: BreakpointEventReason::Removed, breakpoint });
        }
        for (id, (path, line)) in new {
            let source = self.files.source(&self.interpreter, &path);
            let Ok(file) = self.files.identify(self.session().trace(), &source) else { continue };
            let asked = Asked { line: Some(line), ..Asked::default() };
            self.breakpoints
                .known
                .insert(id, Known { list: ClientList::File(file), asked, enabled: true, is_unticked: false });
            self.breakpoints.seen = id;
            let breakpoint = Breakpoint {
                id: Some(id.into()),
                verified: true,
                source: Some(source),
                line: Some(self.client.line(line)),
                ..Breakpoint::default()
            };
            self.tell::<event::Breakpoint>(BreakpointEvent { reason: BreakpointEventReason::New, breakpoint });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::hits_to_ignore;

    #[test]
    fn a_hit_condition_names_the_first_hit_that_stops() {
        assert_eq!(["3", ">= 3", ">3", "0"].map(|text| hits_to_ignore(text).unwrap()), [2, 2, 3, 0]);
        assert!(["% 2", "x", "-1"].iter().all(|text| hits_to_ignore(text).is_err()));
    }
}
