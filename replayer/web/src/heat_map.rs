//! Lays numbers out in a grid for a heat map: a tensor of the launch, a tile, an array, or a value in each lane of the warp.

use gtrace_engine::analysis::Shown;
use gtrace_engine::{MemoryAddress, Session, Style, ValueHandle};
use gtrace_format::model::{Element, Scalar, Space, Tensor};
use serde::Serialize;

use crate::{Error, Result};

/// The most rows and columns of a grid that are read.
const MAX_SIDE: u64 = 64;
/// The same for a tile, all of which is at hand.
const MAX_TILE_SIDE: u64 = 128;
/// How many elements of a flat array go in a row.
const WRAP_ELEMENTS: usize = 32;
/// How many lanes go in a row.
const WRAP_LANES: usize = 8;
const UNAVAILABLE: &str = "<unavailable>";

#[derive(Serialize)]
struct Cell {
    /// Its indices or its lane, as in `[2][5]`.
    label: String,
    text: String,
    /// An expression for its value in the selected frame, if there is one.
    expression: Option<String>,
}

#[derive(Serialize)]
pub struct HeatMap {
    /// The type and shape of the whole.
    title: String,
    /// Whether the rows hold only the start of the whole.
    partial: bool,
    rows: Vec<Vec<Cell>>,
}

fn wrapped(cells: Vec<Cell>, width: usize) -> Vec<Vec<Cell>> {
    let (count, mut cells) = (cells.len().div_ceil(width), cells.into_iter());
    (0..count).map(|_| cells.by_ref().take(width).collect()).collect()
}

/// Cells for values that are all scalars.
fn cells(session: &Session, prefix: &str, values: Vec<ValueHandle>) -> Result<Vec<Cell>> {
    if let Some(other) = values.iter().find(|each| each.value.ty.is_composite()) {
        return Err(Error::NotNumbers(other.expression.as_ref().unwrap_or(&other.name).clone()));
    }
    let summaries = session.describe(&values, &Style::default())?;
    let cells = values.into_iter().zip(summaries).map(|(value, summary)| Cell {
        label: format!("{prefix}{}", value.name),
        text: summary.text,
        expression: value.expression,
    });
    Ok(cells.collect())
}

fn of_lanes(session: &Session, expression: &str, type_name: &str) -> Result<HeatMap> {
    let mut all = Vec::new();
    for lane in session.across_lanes(expression)? {
        let text = match lane.value {
            Ok(value) => session.describe(&[value], &Style::default())?.remove(0).text,
            Err(error) => format!("<{error}>"),
        };
        all.push(Cell { label: format!("lane {}", lane.lane.lane), text, expression: None });
    }
    Ok(HeatMap { title: format!("{type_name} in each lane"), partial: false, rows: wrapped(all, WRAP_LANES) })
}

/// The last two dimensions of an array, at index 0 of the others, with at most `side` rows and columns.
fn of_array(session: &Session, array: &ValueHandle, title: String, side: u64) -> Result<HeatMap> {
    let length = session.describe(std::slice::from_ref(array), &Style::default())?.remove(0).child_count;
    let rows = session.children(array, 0..length.min(side))?;
    if let Some(plane) = rows.first().filter(|plane| plane.value.ty.axis_count() > 1) {
        let mut map = of_array(session, plane, title, side)?;
        map.rows.iter_mut().flatten().for_each(|cell| cell.label.insert_str(0, &plane.name));
        return Ok(HeatMap { partial: map.partial || length > 1, ..map });
    }
    let first = session.describe(&rows[..rows.len().min(1)], &Style::default())?.pop();
    let Some(width) = first.filter(|row| row.is_indexed).map(|row| row.child_count) else {
        let most = MAX_SIDE * MAX_SIDE;
        let all = cells(session, "", session.children(array, 0..length.min(most))?)?;
        return Ok(HeatMap { title, partial: length > most, rows: wrapped(all, WRAP_ELEMENTS) });
    };
    let row = |row: &ValueHandle| cells(session, &row.name, session.children(row, 0..width.min(side))?);
    Ok(HeatMap { title, partial: length.max(width) > side, rows: rows.iter().map(row).collect::<Result<_>>()? })
}

/// The last two dimensions of a tensor, at index 0 of the others.
fn of_tensor(session: &Session, tensor: &Tensor) -> Result<HeatMap> {
    let scalar = match tensor.element {
        Element::Number(scalar) if scalar.bytes() <= 8 => scalar,
        Element::Bool => Scalar::Unsigned(8),
        other => return Err(Error::Element(other)),
    };
    let frame = session.frame()?.handle();
    let cell = |last: &[u64]| -> Result<Cell> {
        let indices = [&vec![0; tensor.dimensions.len() - last.len()], last].concat();
        let start = MemoryAddress { space: Space::Global, address: tensor.address_of(&indices).unwrap_or_default() };
        let read = session.read_memory(frame, start, tensor.element.bytes())?;
        let bits = read.bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        let text =
            if read.known.contains(&false) { UNAVAILABLE.to_owned() } else { Shown { bits, scalar }.to_string() };
        Ok(Cell { label: format!("{indices:?}"), text, expression: None })
    };
    let rows: Vec<Vec<Cell>> = match tensor.dimensions[..] {
        _ if tensor.elements() == 0 => Vec::new(),
        [] => vec![vec![cell(&[])?]],
        [only] => {
            let all = (0..only.length.min(MAX_SIDE * MAX_SIDE)).map(|index| cell(&[index]));
            wrapped(all.collect::<Result<_>>()?, WRAP_ELEMENTS)
        }
        [.., down, across] => {
            let row = |row| (0..across.length.min(MAX_SIDE)).map(|column| cell(&[row, column])).collect();
            (0..down.length.min(MAX_SIDE)).map(row).collect::<Result<_>>()?
        }
    };
    let partial = (rows.iter().map(Vec::len).sum::<usize>() as u64) < tensor.elements();
    Ok(HeatMap { title: tensor.to_string(), partial, rows })
}

/// The heat map of a tensor of the focused launch if one has this name, and otherwise of the expression's value.
pub fn heat_map(session: &Session, expression: &str) -> Result<HeatMap> {
    let operands = session.trace().operands.get(&session.focus().warp.launch);
    if let Some(tensor) = operands.and_then(|all| all.tensors.iter().find(|tensor| tensor.name == expression)) {
        return of_tensor(session, tensor);
    }
    let value = session.evaluate(session.frame()?.handle(), expression)?;
    let summary = session.describe(std::slice::from_ref(&value), &Style::default())?.remove(0);
    if summary.is_indexed {
        let side = if session.frame()?.program().tiles.is_some() { MAX_TILE_SIDE } else { MAX_SIDE };
        of_array(session, &value, summary.type_name, side)
    } else if value.value.ty.is_composite() {
        Err(Error::NotNumbers(expression.to_owned()))
    } else {
        of_lanes(session, expression, &summary.type_name)
    }
}

#[cfg(test)]
mod tests {
    use gtrace_engine::Spec;
    use gtrace_format::Trace;
    use gtrace_format::model::{Dimension, LaunchNumber, Operands, TensorUse};

    use super::*;

    /// A session in a kernel whose `starts[i]` is `i % 26 + 1`, with a tensor at that address if one is given.
    fn session(tensor: Option<Tensor>) -> Session {
        let mut trace = Trace::from_contents(include_bytes!("../../../tests/traces/editor/collatz.gt")).unwrap();
        let launch = LaunchNumber::FIRST;
        trace.operands.insert(launch, Operands { launch, last_launch: launch, tensors: tensor.into_iter().collect() });
        let mut session = Session::new(trace).unwrap();
        session.add_breakpoint(&Spec::parse("collatz.cu:21"), Default::default()).unwrap();
        session.run().unwrap();
        session
    }

    fn texts(session: &Session, expression: &str) -> Vec<String> {
        let row = |row: &Vec<Cell>| row.iter().map(|cell| cell.text.as_str()).collect::<Vec<_>>().join(" ");
        heat_map(session, expression).unwrap().rows.iter().map(row).collect()
    }

    #[test]
    fn an_array_of_arrays_keeps_its_rows() {
        assert_eq!(texts(&session(None), "*(int (*)[2][3]) starts"), ["1 2 3", "4 5 6"]);
    }

    #[test]
    fn an_array_of_three_axes_shows_its_first_plane() {
        let map = heat_map(&session(None), "*(int (*)[2][2][3]) starts").unwrap();
        assert_eq!((map.partial, &*map.rows[1][2].label, &*map.rows[1][2].text), (true, "[0][1][2]", "6"));
    }

    #[test]
    fn a_tensor_is_read_by_its_strides_and_admits_what_the_trace_lacks() {
        let plain = session(None);
        let (_, address) =
            plain.evaluate(plain.frame().unwrap().handle(), "starts").unwrap().value.as_address().unwrap();
        let view = |dimensions: &[(u64, i64)]| {
            session(Some(Tensor {
                name: "input 0".into(),
                element: Element::Number(Scalar::Signed(32)),
                address,
                dimensions: dimensions.iter().map(|&(length, stride)| Dimension { length, stride }).collect(),
                storage: 0..0,
                usage: TensorUse::Input,
            }))
        };
        let transposed = view(&[(2, 100), (2, 1), (3, 10)]);
        assert_eq!(texts(&transposed, "input 0"), ["1 11 21", "2 12 22"]);
        assert!(heat_map(&transposed, "input 0").unwrap().partial);
        assert_eq!(texts(&view(&[(2, 1 << 30)]), "input 0"), ["1 <unavailable>"]);
    }
}
