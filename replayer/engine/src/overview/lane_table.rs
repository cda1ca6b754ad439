//! The selected frame's variables as a table: a row for each variable, and a column for each lane of the warp.

use std::collections::BTreeMap;

use super::locals;
use crate::notation;
use crate::session::{Frame, Result, Session};
use crate::timeline::{Moment, WarpId};
use crate::values::{Expression, Local, Missing, Shape, Style, Target, Value};

/// A struct or an array with no more parts than this gets a row for each.
const MAX_PARTS: u64 = 8;
const UNASSIGNED: &str = "·";
/// What stands in a cell for a value that is missing.
const MISSING: [(Missing, &str); 4] = [
    (Missing::Unassigned, UNASSIGNED),
    (Missing::OptimizedOut, "<opt>"),
    (Missing::Unavailable, "<n/a>"),
    (Missing::Withheld, "<env>"),
];

/// A variable or a part of one.
pub struct VariableRow {
    /// Its name, as in `walk.steps`.
    pub name: String,
    /// Its text in each lane that has it in sight.
    pub cells: BTreeMap<usize, String>,
    /// Whether it is a large object, of which only the focused lane's is shown.
    pub large: bool,
    /// Whether it belongs to the whole block, so that it has a cell for the focused lane alone.
    pub is_common: bool,
}

impl VariableRow {
    /// Whether a lane has the variable in sight, but no value for it.
    pub fn is_missing(&self, lane: usize) -> bool {
        self.cells.get(&lane).is_some_and(|cell| is_missing(cell))
    }
}

/// The variables of one function in the lanes of one warp, at one moment.
#[derive(Default)]
pub struct LaneTable {
    /// The moment.
    pub moment: Moment,
    /// The warp.
    pub warp: WarpId,
    /// The function.
    pub function: String,
    /// The local variables, innermost first, and then the arguments.
    pub rows: Vec<VariableRow>,
}

impl LaneTable {
    /// Whether the row with this index is known to have had another value in a lane, in the table of another moment.
    pub fn has_changed(&self, before: &Self, index: usize, lane: usize) -> bool {
        let row = &self.rows[index];
        // Of variables with one name, the outermost is the last.
        let outer = self.rows[index + 1..].iter().filter(|other| other.name == row.name).count();
        let old = before.rows.iter().rev().filter(|old| old.name == row.name).nth(outer);
        let cells = old.and_then(|old| old.cells.get(&lane)).zip(row.cells.get(&lane));
        let is_comparable = before.warp == self.warp && before.function == self.function;
        is_comparable && cells.is_some_and(|(old, new)| differ(old, new))
    }
}

/// Where a lane's value comes from.
enum ValueSource<'p> {
    Variable(Local<'p>),
    Named(Expression),
}

impl ValueSource<'_> {
    fn value(&self, frame: &Frame, selected: &Frame) -> Option<Value> {
        match self {
            Self::Variable(variable) => {
                frame.context().locals().iter().any(|seen| seen.is(*variable)).then(|| variable.value(frame))
            }
            Self::Named(_) if frame.instruction().function != selected.instruction().function => None,
            Self::Named(expression) => expression.evaluate(frame).ok(),
        }
    }
}

/// The variables in sight or, in code that has none, the registers of this line and the kernel's arguments.
fn subjects<'p>(session: &Session, frame: &'p Frame) -> Result<Vec<(String, ValueSource<'p>)>> {
    let mut variables = frame.context().locals();
    variables.sort_by_key(|variable| variable.is_parameter());
    let mut found: Vec<_> =
        variables.into_iter().map(|each| (each.name().to_owned(), ValueSource::Variable(each))).collect();
    let captures = frame.context().captures().into_iter();
    found.extend(captures.filter_map(|name| Some((name.clone(), ValueSource::Named(Expression::parse(&name).ok()?)))));
    if found.is_empty() {
        let registers = session.line_values()?.into_iter().filter_map(|each| each.register);
        for name in registers.chain(locals(frame).into_iter().map(|argument| argument.name)) {
            if found.iter().all(|(known, _)| *known != name) {
                found.push((name.clone(), ValueSource::Named(Expression::parse(&name)?)));
            }
        }
    }
    Ok(found)
}

/// A value, or the parts of a small one.
fn parts(name: &str, value: Value, frame: &Frame) -> Vec<(String, Value)> {
    let value = value.unwrapped(frame);
    if !value.ty.is_composite() || !(1..=MAX_PARTS).contains(&value.child_count()) {
        return vec![(name.to_owned(), value)];
    }
    let dot = if matches!(value.ty.plain(), Shape::Array { .. }) { "" } else { "." };
    let children = (0..value.child_count()).filter_map(|index| value.child(index, frame));
    children.map(|(label, part)| (format!("{name}{dot}{label}"), part)).collect()
}

fn cell(name: &str, value: &Value, frame: &Frame, style: Style) -> String {
    let format = notation::format_for_address(value).filter(|_| name.starts_with('$'));
    let text = value.show(frame, &Style { format, pretty: false, ..style });
    MISSING.iter().fold(text, |text, (why, short)| text.replace(&why.to_string(), short))
}

fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|(_, short)| cell == *short)
}

/// Whether a value is known to have changed. A first assignment counts.
fn differ(old: &str, new: &str) -> bool {
    old != new && !is_missing(new) && (old == UNASSIGNED || !is_missing(old))
}

impl Session {
    /// The selected frame's variables in each lane of the focused warp that has not ended.
    pub fn lane_table(&self, style: Style) -> Result<LaneTable> {
        let selected = &self.frame()?;
        let (frames, mut rows) = (self.lane_frames()?, Vec::new());
        for (name, subject) in subjects(self, selected)? {
            let Some(own) = subject.value(selected, selected) else { continue };
            let is_common = matches!(subject, ValueSource::Variable(Local::OfBlock(_)));
            let row = |(name, value): (String, Value)| {
                let cells = BTreeMap::from([(selected.lane().lane, cell(&name, &value, selected, style))]);
                VariableRow { name, cells, large: value.ty.is_composite(), is_common }
            };
            let shown = if is_common { vec![(name.clone(), own)] } else { parts(&name, own, selected) };
            let mut group: Vec<_> = shown.into_iter().map(row).collect();
            let others = if is_common || group.iter().all(|row| row.large) { &[] } else { &frames[..] };
            for frame in others.iter().filter(|frame| frame.lane() != selected.lane()) {
                let values = subject.value(frame, selected).map(|value| parts(&name, value, frame));
                for (row, (_, value)) in group.iter_mut().zip(values.unwrap_or_default()).filter(|(row, _)| !row.large)
                {
                    row.cells.insert(frame.lane().lane, cell(&name, &value, frame, style));
                }
            }
            rows.extend(group);
        }
        self.timeline().poll()?;
        Ok(LaneTable {
            moment: self.moment(),
            warp: selected.lane().warp,
            function: selected.function().to_owned(),
            rows,
        })
    }
}
