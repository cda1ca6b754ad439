//! JAX: the tensors and the lines of XLA's kernels, and the instructions of those and of Pallas's.

use gtrace_format::model::Anomaly;

use crate::python::with_module;
use crate::watching::{events, trace_in};
use crate::{at, records_exactly, runs_as_plain};

const PROGRAM: &str = "jax_watched.py";

#[test]
fn an_eager_nan_is_on_the_line_of_its_own_call() {
    let Some(folder) = with_module("jax", &[PROGRAM]) else { return };
    runs_as_plain(&folder, &format!("python3 {PROGRAM} eager"));
    let found = events(&trace_in(&folder), Anomaly::Nan);
    assert!(found.len() == 1 && found[0].starts_with(&at(PROGRAM, "log")), "{found:?}");
    assert!(found[0].ends_with(" in jit_log Made [2, 5]"), "{found:?}");
}

#[test]
fn a_compiled_nan_is_on_its_line_and_masks_are_no_events() {
    let Some(folder) = with_module("jax", &[PROGRAM]) else { return };
    runs_as_plain(&folder, &format!("python3 {PROGRAM} jitted clean")).lacks("is not recorded");
    folder.ok("gtrace check");
    runs_as_plain(&folder, &format!("python3 {PROGRAM} jitted"));
    folder.run("gtrace check").exits(1).shows(&[&format!("{}: nan", at(PROGRAM, "mean"))]);
}

#[test]
fn until_records_the_kernel_that_xla_generated() {
    let Some(folder) = with_module("jax", &[PROGRAM]) else { return };
    folder.run(&format!("gtrace record --until nan python3 {PROGRAM} jitted")).exits(123).shows(&["^3 "]).lacks("^4 ");
    folder.replay("trace.gt", &["run", "origin"]).exits(0).shows(&["makes the NaN"]);
}

#[test]
fn a_librarys_function_that_is_called_twice_has_each_calls_line() {
    let Some(folder) = with_module("jax", &[PROGRAM]) else { return };
    runs_as_plain(&folder, &format!("python3 {PROGRAM} reused"))
        .shows(&[&format!("first NaN is at {}", at(PROGRAM, "second"))]);
}

#[test]
fn a_kernel_of_pallas_is_watched_and_can_be_recorded() {
    let Some(folder) = with_module("jax", &[PROGRAM]) else { return };
    runs_as_plain(&folder, &format!("python3 {PROGRAM} kernel")).shows(&[&at(PROGRAM, "pallas"), r"at \[700\]"]);
    records_exactly(&folder, "--kernel roots", &format!("python3 {PROGRAM} kernel"))
        .shows(&["1 of 6 launches recorded"]);
}
