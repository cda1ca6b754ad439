//! Tiles as text, as numpy prints arrays: a large one shows only its edges, and then how many elements are not finite.

use super::{Shape, Style, Target, Ty, Value};

/// How many indices are shown at each end of an axis that is cut short.
const EDGE: u64 = 3;
const GAP: &str = "...";

/// How a tile is laid out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lines {
    One,
    /// A line for each row, with the columns aligned.
    OneEachRow,
}

/// The part of a tile that is shown.
enum Shown {
    Element(String),
    Gap,
    Axis(Vec<Shown>),
}

impl Shown {
    fn width(&self) -> usize {
        match self {
            Self::Element(text) => text.chars().count(),
            Self::Gap => 0,
            Self::Axis(parts) => parts.iter().map(Self::width).max().unwrap_or(0),
        }
    }

    /// `axes` is how many it has, and `depth` how many are around it.
    fn text(&self, lines: Lines, width: usize, axes: usize, depth: usize) -> String {
        let parts = match self {
            Self::Element(text) => return format!("{text:>width$}"),
            Self::Gap => return GAP.to_owned(),
            Self::Axis(parts) => parts,
        };
        let between = match lines {
            Lines::OneEachRow if axes > 1 => format!(",{}{}", "\n".repeat(axes - 1), " ".repeat(depth + 1)),
            _ => ", ".to_owned(),
        };
        let texts: Vec<_> = parts.iter().map(|part| part.text(lines, width, axes - 1, depth + 1)).collect();
        format!("[{}]", texts.join(&between))
    }
}

fn shown(value: &Value, is_cut: bool, target: &dyn Target, style: &Style) -> Shown {
    let Shape::Array { element, count: Some(count) } = value.ty.plain() else {
        // A pointer to bytes is no string here.
        let format = value.ty.pointee().map(|_| super::Format::Hex);
        return Shown::Element(value.show(target, &Style { format: style.format.or(format), ..*style }));
    };
    let part = |index| shown(&value.element(element, index), is_cut, target, style);
    Shown::Axis(match is_cut && *count > 2 * EDGE {
        true => (0..EDGE).map(part).chain([Shown::Gap]).chain((count - EDGE..*count).map(part)).collect(),
        false => (0..*count).map(part).collect(),
    })
}

/// `(2 NaN, 1 inf, 30 unknown)`, after a space, or nothing if every element is a finite number.
fn oddities(value: &Value, element: &Ty) -> String {
    let Some(number) = element.number() else { return String::new() };
    let (mut nans, mut infinities, mut unknown) = (0, 0, 0);
    for bytes in value.bytes.chunks_exact(number.bytes()) {
        match super::target::assemble(bytes).map(|bits| f64::from_bits(number.widen(bits))) {
            Err(_) => unknown += 1,
            Ok(float) if element.is_float() && float.is_nan() => nans += 1,
            Ok(float) if element.is_float() && float.is_infinite() => infinities += 1,
            Ok(_) => {}
        }
    }
    let counts = [(nans, "NaN"), (infinities, "inf"), (unknown, "unknown")];
    let counts: Vec<_> = counts.iter().filter(|(count, _)| *count > 0).map(|(n, what)| format!("{n} {what}")).collect();
    if counts.is_empty() { String::new() } else { format!(" ({})", counts.join(", ")) }
}

impl Value {
    /// The text of an array with numpy's indexing, in a kernel that has tiles. `None` for any other value.
    pub(super) fn show_as_tile(&self, target: &dyn Target, style: &Style, lines: Lines) -> Option<String> {
        let is_whole = self.bytes.len() as u64 == self.ty.size() && self.absence().is_none() && !self.bytes.is_empty();
        (target.context().program.tiles.is_some() && self.ty.has_numpy_indexing() && is_whole).then_some(())?;
        let (element, axes) = (self.ty.rows().last()?, self.ty.axis_count());
        let is_cut = self.ty.size() / element.size().max(1) > style.elements as u64;
        let shown = shown(self, is_cut, target, style);
        let is_table = lines == Lines::OneEachRow && axes > 1;
        let text = shown.text(lines, if is_table { shown.width() } else { 0 }, axes, 0);
        let oddities = if is_cut { oddities(self, element) } else { String::new() };
        Some(format!("{}{text}{oddities}", if is_table { "\n" } else { "" }))
    }
}
