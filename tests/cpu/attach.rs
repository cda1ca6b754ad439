//! `gtrace attach` records a running process, and leaves it running as it would have.

use crate::secrets::{TOKEN, assert_no_leak};
use crate::support::{Folder, Ran};
use crate::{compiled, place};

const UNHARMED: &str = "^sum right, interruptions 0, traps 2$";
/// Waits until the trace has a round of the counting thread.
const AWAIT_ROUND: &str =
    "wait_until 'gtrace replay trace.gt -batch -ex \"break tally\" -ex run 2>&1 | grep -q \"Breakpoint 1, \"'";

fn server() -> Folder {
    compiled("server.c", "-pthread")
}

/// Runs commands while the server runs as `$server`, and then sees that it ends well.
#[track_caller]
fn beside_server(folder: &Folder, commands: &str) -> Ran {
    let start = format!("rm -f ready stop; TOKEN={TOKEN} ./app & server=$!; wait_until 'test -f ready'");
    folder.ok(&format!("{start}; {commands}; touch stop; wait $server")).shows(&[UNHARMED])
}

#[test]
fn a_process_is_recorded_with_its_open_calls_and_runs_on() {
    let folder = server();
    let segments = "grep -c SYSV /proc/$server/maps";
    let once = format!(
        "rm -f trace.gt; gtrace attach $server & {AWAIT_ROUND}; kill -INT $!; wait $!; echo status $? segments $({segments})"
    );
    beside_server(&folder, &format!("{once}; {once}")).shows(&[
        "attached to",
        "wrote trace.gt",
        "^status 0 segments 0$",
        "^status 0 segments 0$",
    ]);
    assert_no_leak(&folder, "trace.gt");
    folder.ok("gtrace info").shows(&["^Ending: gtrace let go of the process"]);
    let stop = format!("break {}", place("server.c", "tally"));
    let commands = [&stop, "run", "backtrace", "print rounds - round", "thread 1.3", "backtrace"];
    folder.replay("trace.gt", &commands).shows(&[
        "#1 .*count ",
        "= 1$",
        &format!("await_nothing .*{}", place("server.c", "wait")),
    ]);
}

#[test]
fn limits_and_filters_detach() {
    let folder = server();
    beside_server(&folder, "gtrace attach $server --max-size 300K").shows(&["size limit"]);
    let filtered = format!("rm trace.gt; gtrace attach $server --kernel tally & {AWAIT_ROUND}; kill $!; wait $!");
    beside_server(&folder, &filtered).shows(&["wrote trace.gt"]);
    beside_server(&folder, "gtrace attach $server --timeout 0.2 -o brief.gt");
}

#[test]
fn the_process_runs_on_if_gtrace_is_killed() {
    let folder = server();
    let untraced = "wait_until 'grep -q \"TracerPid:.0$\" /proc/$server/status'";
    beside_server(&folder, &format!("gtrace attach $server & {AWAIT_ROUND}; kill -9 $!; {untraced}"));
}

#[test]
fn the_process_runs_on_if_its_tracer_is_killed() {
    let folder = server();
    for options in ["", "--kernel tally", "--single-step"] {
        let kill_tracer = "kill -9 $(awk '/TracerPid/ { print $2 }' /proc/$server/status); wait $!";
        let once = format!("rm -f trace.gt; gtrace attach $server {options} & {AWAIT_ROUND}; {kill_tracer}");
        beside_server(&folder, &format!("{once}; kill -0 $server && {{ {once}; }}"));
    }
}

#[test]
fn a_process_that_ends_while_attached_has_its_end_in_the_trace() {
    let folder = server();
    beside_server(&folder, &format!("gtrace attach $server & {AWAIT_ROUND}; touch stop; wait $!"));
    folder.ok("gtrace info").shows(&["exited with code 0"]);
}

#[test]
fn a_process_that_cannot_be_attached_is_left_alone_and_the_cause_is_named() {
    let folder = server();
    folder.run("gtrace attach 4194399").exits(125).shows(&["no such process"]);
    let thread = "gtrace attach $(ls /proc/$server/task | grep -vx $server | head -1)";
    let twice = format!("gtrace attach $server & {AWAIT_ROUND}; gtrace attach $server -o other.gt; kill $!; wait $!");
    beside_server(&folder, &format!("{thread}; {twice}")).shows(&["is a thread of process", "is tracing it"]);
    folder.ok("echo 'int main() {}' | cc -shared -xc - -o libcuda.so.1");
    let with_gpu =
        "LD_PRELOAD=./libcuda.so.1 sleep 600 & wait_until 'grep -q libcuda /proc/$!/maps'; gtrace attach $!; kill $!";
    folder.ok(with_gpu).shows(&["already uses a GPU", "gtrace record"]);
}
