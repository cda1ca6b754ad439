//! `record --host`: the host's threads on one timeline with the kernels.

use crate::support::Folder;
use crate::{at, built};

#[test]
fn copies_join_the_two_sides_of_a_mock_driver() {
    let (folder, at) = (Folder::with(&["programs/cuda/mock_host.c"]), |mark| at("mock_host.c", mark));
    folder.ok("gcc -shared -fPIC -DDRIVER mock_host.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 &&
        gcc -g mock_host.c ./libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$PWD -o app");
    folder.ok("gtrace record --host ./app && gtrace check trace.gt").shows(&["^30$", "No findings"]);
    let commands = [&format!("break {}", at("print")), "run", "print results", "origin results[2]", "last device"];
    folder.replay("trace.gt", &commands).shows(&[
        r"= \{1, 2, 30, 4\}",
        &at("download"),
        &at("upload"),
        &at("typo"),
        r"Old value = \(int \*\) 0x0$",
        &at("allocate"),
    ]);
    let checked = folder.run("gtrace record --host ./app early && gtrace check trace.gt").exits(1);
    checked.shows(&[&format!("{}: race: the host reads", at("early"))]);
}

fn replays_timeline(folder: &Folder) {
    let at = |mark| at("timeline.cu", mark);
    let stop = |mark| format!("break {}", at(mark));
    let commands =
        [&stop("launch"), "run", "print cells[21]", "step", "info threads", "reverse-step", "step", "finish"];
    folder.replay("trace.gt", &commands).shows(&[
        "= 1000$",
        &at("first"),
        r"0\.1 +host .*main",
        &at("launch"),
        &at("first"),
        &at("launch"),
    ]);
    folder.replay("trace.gt", &[&stop("template"), "run", "step"]).shows(&[&at("scale")]);
    folder.replay("trace.gt", &[&stop("callback"), "run"]).shows(&[r"Thread 0\.2 hit"]);
    let chain = ["scale", "share", "download", "sum", "upload", "typo"].map(at);
    let replayed =
        folder.replay("trace.gt", &[&stop("print"), "run", "print *managed@4", "print is_noted", "origin managed[1]"]);
    replayed.shows(&[r"= \{12, 3009, 12, 12\}", "= 1$"]).shows(&chain.each_ref().map(String::as_str));
}

#[test]
fn steps_and_values_cross_between_host_and_device() {
    let Some(folder) = built(&["timeline.cu"], "-g -G") else { return };
    folder.ok("./app >plain && gtrace record --host ./app >recorded && diff plain recorded");
    folder.ok("gtrace check trace.gt").shows(&["No findings"]);
    replays_timeline(&folder);
    let checked = folder.run("gtrace record --host ./app early; gtrace check trace.gt").exits(1);
    checked.shows(&[&at("timeline.cu", "early_copy"), &at("timeline.cu", "early_kernel")]);
}
