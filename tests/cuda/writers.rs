//! Memory that something else has written never shows its old value, even where no load shows the new one.

use crate::{at, built, runs_as_plain};

#[test]
fn no_writer_leaves_a_stale_value() {
    let Some(folder) = built(&["writers.cu"], "-G -lcuda") else { return };
    let last = |mark: &str, expression: &str| {
        let commands = ["goto end", &format!("break {}", at("writers.cu", mark)), "reverse-continue", expression];
        folder.replay("trace.gt", &commands).exits(0)
    };
    for way in ["value", "operations", "per_thread", "rows", "batch", "late_copy", "late_memset", "other_process"] {
        runs_as_plain(&folder, &format!("./app {way}")).lacks("not recorded");
        last("glanced", "print *cell").shows(&["= <unavailable>"]);
    }
    runs_as_plain(&folder, "./app meanwhile");
    last("lingered", "print *cell").shows(&["= <unavailable>"]);
    runs_as_plain(&folder, "./app late_kernel");
    last("glanced", "print *cell").shows(&["= 42$"]);
    runs_as_plain(&folder, "./app dependent").lacks("not recorded");
    last("followed", "print *cell").shows(&["= 42$"]);
    runs_as_plain(&folder, "./app parameters");
    last("constant", "print *pair").shows(&["read = 2, unread = 42"]);
    runs_as_plain(&folder, "./app mappings");
    folder.ok("gtrace check trace.gt");
}
