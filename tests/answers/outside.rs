//! What another process wrote is never shown as the old value, blamed on a store, or reported as unwritten.

use crate::support::Folder;
use crate::{findings, marked, places};

/// A folder with the trace, unless this machine does not let a child write its parent's memory.
fn recorded() -> Option<Folder> {
    let folder = Folder::with(&["programs/answers/outside.c"]);
    let ran = folder.ok("cc -g -w outside.c -o app && { ./app || echo refused; }");
    (!ran.text.contains("refused")).then(|| {
        folder.ok("gtrace record ./app").shows(&["^42 43$"]);
        folder
    })
}

fn line(mark: &str) -> String {
    format!("outside.c:{}", marked("outside.c", mark))
}

#[test]
fn values_and_writers_follow_the_loads() {
    let Some(folder) = recorded() else { return };
    let [doubt, again] = ["doubt", "again"].map(|mark| format!("break {}", line(mark)));
    let asks =
        [&doubt, &again, "run", "print flag", "last flag", "continue", "print flag", "origin got", "history flag"];
    let ran = folder.replay("trace.gt", &[&asks[..], &["reverse-continue", "print flag"]].concat()).exits(0);
    ran.shows(&[
        r"^\$1 = <unavailable>$",
        "^No recorded instruction wrote flag. From: something outside the trace$",
        r"^\$2 = 42$",
        "from: something outside the trace",
        &format!(r"{} +1\n=> +\S+ +something outside the trace +42\n.*{} +2$", line("store"), line("again")),
        r"^\$3 = <unavailable>$",
    ])
    .lacks("from: constant");
}

#[test]
fn a_watchpoint_stops_at_the_load_that_reveals_the_write() {
    let Some(folder) = recorded() else { return };
    for (name, [old, new, later], [load, store]) in
        [("flag", [1, 42, 2], ["load", "again"]), ("local", [3, 43, 4], ["local", "local-again"])]
    {
        let start = [&format!("tbreak {}", line("store")), "run", "next", &format!("watch {name}")];
        let moves = ["continue", "continue", "reverse-continue", "reverse-continue"];
        let ran = folder.replay("trace.gt", &[&start[..], &moves].concat()).exits(0);
        let outside = format!("No recorded instruction wrote it.*outside the trace\n.*{}", line(load));
        ran.shows(&[
            &format!("Old value = {old}\nNew value = {new}\n{outside}"),
            &format!("Old value = {new}\nNew value = {later}\n"),
            &format!("Old value = {later}\nNew value = {new}\n.*{}", line(store)),
            &format!("Old value = {new}\nNew value = {old}\n{outside}"),
        ]);
    }
}

#[test]
fn only_what_nobody_wrote_is_uninitialized() {
    let Some(folder) = recorded() else { return };
    assert_eq!(places(&findings(&folder, "trace.gt")), [format!("{}: uninitialized", line("unwritten"))]);
}
