//! Tiles with a wrong number in them are refused, or replay with no crash and no hang.

use std::sync::Arc;

use gtrace_commands::{Console, Interpreter};
use gtrace_engine::session::Session;
use gtrace_format::Trace;
use gtrace_format::model::{Formula, ProgramId, TileId, Tiles};
use serde_json::Value as Json;

use super::at;
use crate::support::fixture;

/// The program of the kernel `loops`.
const LOOPS: ProgramId = ProgramId(1);

fn sound_trace() -> Trace {
    Trace::open(&fixture("traces/triton/variables.gt")).unwrap()
}

fn sound_tiles() -> Tiles {
    Tiles::clone(sound_trace().programs[&LOOPS].tiles.as_ref().unwrap())
}

/// What some commands print with other tiles, unless those are refused.
fn replayed(tiles: Tiles) -> Option<String> {
    let (mut trace, mut printed) = (sound_trace(), Vec::new());
    let program = Arc::make_mut(trace.programs.get_mut(&LOOPS).unwrap());
    program.check_tiles(&tiles).ok()?;
    program.tiles = Some(Arc::new(tiles));
    let (mut interpreter, stop) = (Interpreter::new(Session::new(trace).unwrap()), at("variables", "add"));
    for command in [&format!("tbreak {stop}"), "run", "next 7", "backtrace full", "origin x[1]", "print columns"] {
        let _ = interpreter.execute(command, &mut Console::new(&mut printed, false));
    }
    Some(String::from_utf8(printed).unwrap())
}

fn numbers_of(json: &mut Json) -> Vec<&mut Json> {
    match json {
        Json::Array(parts) => parts.iter_mut().flat_map(numbers_of).collect(),
        Json::Object(parts) => parts.values_mut().flat_map(numbers_of).collect(),
        Json::Number(_) => vec![json],
        _ => Vec::new(),
    }
}

#[test]
fn a_wrong_number_is_refused_or_harmless() {
    let mut sound = serde_json::to_value(sound_tiles()).unwrap();
    let (count, mut accepted) = (numbers_of(&mut sound).len(), 0);
    for index in (0..count).step_by(5) {
        let mut damaged = sound.clone();
        *numbers_of(&mut damaged)[index] = [0, 1, 9, 63, 255, u32::MAX][index % 6].into();
        accepted += usize::from(serde_json::from_value(damaged).ok().and_then(replayed).is_some());
    }
    assert!((count / 20..count / 5).contains(&accepted), "{accepted} of {count} / 5");
}

#[test]
fn formulas_that_go_round_in_a_circle_give_no_value() {
    let mut tiles = sound_tiles();
    assert!(replayed(tiles.clone()).unwrap().contains("$1 = [0, 1, 2, "));
    for (source, tile) in (0..).map(TileId).zip(&mut tiles.tiles) {
        tile.formula = Formula::View { source, strides: Vec::new() };
    }
    assert!(replayed(tiles).unwrap().contains("$1 = <unavailable>"));
}
