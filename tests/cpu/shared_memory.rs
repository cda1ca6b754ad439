//! Shared memory is unavailable while an outsider may have written it, and known while none can.

use crate::{compiled, place};

const WRITES: usize = 4;

fn assert_nothing_is_stale_or_lost(options: &str) {
    let folder = compiled("shared_memory.c", "-Wl,-z,now");
    folder.ok(&format!("gtrace record {options} ./app"));

    let stop = format!("break {}", place("shared_memory.c", "written"));
    let mut commands = vec![stop.as_str()];
    commands.extend(["continue", "print place[0]", "print place[1]"].repeat(WRITES));
    commands[1] = "run";
    folder.replay("trace.gt", &commands).shows(&["= <unavailable>$", "= 5$"].repeat(WRITES));

    // The second stop comes after a child has ended.
    let stop = format!("break {}", place("shared_memory.c", "alone"));
    folder.replay("trace.gt", &[&stop, "run", "print *place", "continue", "print *place"]).shows(&["= 7$", "= 7$"]);
}

#[test]
fn a_write_with_no_system_call_after_it_leaves_no_old_value() {
    assert_nothing_is_stale_or_lost("");
}

#[test]
fn the_same_holds_in_a_named_function() {
    assert_nothing_is_stale_or_lost("--kernel '^(await_write|alone)$'");
}

#[test]
fn neither_an_unrecorded_thread_nor_an_overwritten_write_leaves_an_old_value() {
    let folder = compiled("neighbours.c", "-pthread -Wl,-z,now");
    let stop = format!("break {}", place("neighbours.c", "written"));
    let commands = [&stop, "run", "print box->value", "print box->own", "continue", "print box->value"];
    for (options, by_thread) in [("", "= 42$"), ("--kernel '^ask$'", "= <unavailable>$")] {
        folder.ok(&format!("gtrace record {options} ./app"));
        // A snapshot during a long wait may catch the child's write.
        let by_child = r"^\$3 = (<unavailable>|42)$";
        folder.replay("trace.gt", &commands).shows(&[by_thread, "= 5$", by_child]);
    }
}
