//! Native functions under gdb, and debuggers that fail.

use crate::RECORD;
use crate::support::{Folder, has_tool, line_of};

const CALLS: &str = "programs/debugger/calls.c";

fn built() -> Option<Folder> {
    has_tool("gdb --version").then(|| {
        let folder = Folder::with(&[CALLS]);
        folder.ok("cc -g -O0 -w -pthread -Wl,-z,now calls.c -o app");
        folder
    })
}

fn break_at(mark: &str) -> String {
    format!("break calls.c:{}", line_of(CALLS, mark))
}

/// No process has the folder as its working directory, but the shell that looks.
fn assert_nothing_runs(folder: &Folder) {
    folder.ok(r#"here=$PWD; cd /; wait_until '! readlink /proc/[0-9]*/cwd | grep -qxF "$here"'"#);
}

#[test]
fn every_call_replays_both_ways_and_every_register_is_the_hardware_s() {
    let Some(folder) = built() else { return };
    folder.ok(&format!("{RECORD} --full --kernel halve ./app halve 'é $x \"y\"'")).shows(&[r#"^2.5 4.5 é \$x "y"$"#]);
    folder.ok("gtrace verify trace.gt").shows(&[r" 0 of \d{3,} computed"]);
    folder.ok("gtrace info --json trace.gt").shows(&[r#""backend": ?"debugger""#]);
    let commands =
        [&format!("{} if value == 9", break_at("halved")), "run", "print half", "reverse-step", "disassemble"];
    folder.replay("trace.gt", &commands).exits(0).shows(&["= 4.5$", r"double half = value \* 0.5", "mulsd"]);
}

#[test]
fn the_program_keeps_its_streams_and_a_system_call_s_write_is_recorded() {
    let Some(folder) = built() else { return };
    // Input that ends as the value of a variable starts is withheld.
    folder.ok(&format!("echo A | env -i PATH=\"$PATH\" {RECORD} --kernel '^take$' ./app take 2>errors")).lacks(".");
    folder.ok("cat errors").shows(&["^took 66$"]);
    folder.replay("trace.gt", &[&break_at("taken"), "run", "print letter"]).shows(&["= 65 'A'$"]);
}

#[test]
fn a_fault_ends_the_trace_where_it_struck() {
    let Some(folder) = built() else { return };
    folder.run(&format!("{RECORD} --kernel '^fetch$' ./app fault")).exits(139);
    folder.replay("trace.gt", &["run"]).shows(&["SIGSEGV", r"fetch \(place=0x0\)", "@fetch"]);
}

#[test]
fn signals_reach_the_program_and_an_exit_keeps_its_status() {
    let Some(folder) = built() else { return };
    folder.run(&format!("{RECORD} --kernel '^interrupted$' ./app signal")).exits(libc::SIGUSR1);
    folder.replay("trace.gt", &[&break_at("seen"), "run", "print seen"]).shows(&["= 10$"]);
    folder.run(&format!("{RECORD} --kernel '^leave$' ./app leave")).exits(3);
    folder.ok("gtrace verify trace.gt");
}

#[test]
fn ignored_signals_change_the_result_of_no_system_call() {
    let Some(folder) = built() else { return };
    let expected = "^epoll 1, timeout 0, write 262144, thread 1, handled -1$";
    folder.ok("./app block").shows(&[expected]);
    for function in ["halve", "block"] {
        folder.ok(&format!("{RECORD} --timeout 200 --kernel '^{function}$' ./app block")).shows(&[expected]);
    }
    folder.ok("gtrace verify trace.gt");
}

#[test]
fn a_thread_that_spins_lets_the_others_run() {
    let Some(folder) = built() else { return };
    folder.ok(&format!("{RECORD} --timeout 100 --kernel '^spin$' ./app wait && gtrace verify trace.gt"));
}

/// Starts to record an endless loop, and runs a command once the trace has begun.
fn interfere(folder: &Folder, settings: &str, command: &str) -> crate::support::Ran {
    let start = format!("{settings} {RECORD} --timeout 100 --kernel '^spin$' ./app hang & recorder=$!");
    let wait = "wait_until '[ -s trace.gt ] || has_ended $recorder'";
    let ran =
        folder.run(&format!("{start}\n{wait}\ngdb=$(cat /proc/$recorder/task/*/children)\n{command}\nwait $recorder"));
    assert_nothing_runs(folder);
    folder.replay("trace.gt", &["run"]).shows(&["@spin"]);
    ran
}

#[test]
fn an_interrupt_keeps_the_trace() {
    let Some(folder) = built() else { return };
    interfere(&folder, "", "kill -TERM $recorder").exits(143);
}

#[test]
fn a_debugger_that_dies_keeps_the_trace() {
    let Some(folder) = built() else { return };
    interfere(&folder, "", "kill -KILL $gdb").exits(125).shows(&[r"gdb ended unexpectedly \(signal: 9"]);
}

#[test]
fn a_debugger_that_hangs_keeps_the_trace() {
    let Some(folder) = built() else { return };
    interfere(&folder, "GTRACE_DEBUGGER_PATIENCE=8", "kill -STOP $gdb")
        .exits(125)
        .shows(&["gdb gave no answer for 8 seconds"]);
}

#[test]
fn a_missing_debugger_or_function_is_named() {
    let Some(folder) = built() else { return };
    let without_path = "env PATH=/nonexistent $(command -v gtrace) record --backend debugger ./app halve";
    folder.run(without_path).exits(125).shows(&["cannot start gdb: .* Install it"]);
    folder
        .run(&format!("{RECORD} --kernel absent ./app halve"))
        .exits(125)
        .shows(&["^2.5", "no function has the name"]);
}
