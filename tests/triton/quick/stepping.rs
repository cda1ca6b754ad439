//! Steps, frames and searches through time follow the source.

use super::{at, stopped};
use crate::support::line_of;

/// The lines that steps have printed.
fn lines_of(text: &str) -> Vec<usize> {
    text.lines().filter_map(|line| line.split_once('\t')?.0.parse().ok()).collect()
}

#[test]
fn a_pipelined_loop_is_stepped_in_the_order_of_its_source_both_ways() {
    let line = |mark| line_of("programs/cuda/triton_product.py", mark);
    let iteration = (line("loop") + 1..=line("dot")).chain([line("loop")]);
    let lines: Vec<_> = iteration.cycle().take(4 * 6).chain([line("store")]).collect();
    let (_, forwards) = stopped("product", "loop", "1", &["next"; 25]);
    assert_eq!(lines_of(&forwards.exits(0).text)[1..], lines);
    let (_, backwards) = stopped("product", "store", "1", &["reverse-next"; 24]);
    assert_eq!(lines_of(&backwards.exits(0).text), Vec::from_iter(lines.into_iter().rev()));
}

#[test]
fn a_called_function_has_its_own_frame_and_variables() {
    let commands =
        ["backtrace", "print sums[0:2]", "print tile[1, 1]", "up", "print n", "down", "finish", "print centred[0, 0]"];
    stopped("variables", "centre", "1", &commands).1.exits(0).shows(&[
        r"^#0  centre \(tile=\.\.\., WIDTH=32\)",
        &format!(r#"^#1  kinds \(.*n=500, scale=0.25, MODE="fast", ROWS=16\) at {}$"#, at("variables", "call")),
        r"= \[496, 1520\]$",
        "= 33$",
        "= 500$",
        "= -15.5$",
    ]);
}

#[test]
fn history_and_watch_follow_an_element() {
    let (zero, add) = (at("variables", "zero"), at("variables", "add"));
    let commands = ["history total[1]", "watch total[1]", "continue", "continue", "reverse-continue"];
    stopped("variables", "add", "1", &commands).1.exits(0).shows(&[
        &format!("{zero} +0$"),
        &format!("{add} +1$"),
        &format!("{add} +259$"),
        &format!("{add} +1030$"),
        "Old value = 0\nNew value = 1$",
        "Old value = 1\nNew value = 259$",
        "Old value = 259\nNew value = 1$",
    ]);
}

#[test]
fn a_condition_takes_an_element() {
    stopped("variables", "add", "total[1] > 1000", &["print outer", "print inner"]).1.exits(0).shows(&["= 1$", "= 1$"]);
}
