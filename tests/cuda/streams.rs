//! Races between launches and copies that nothing orders, and no race where anything does.

use gtrace_format::Trace;
use gtrace_format::model::Endpoint;

use crate::support::{Folder, Ran, has_for_gpu};
use crate::{at, built, with_gpu};

/// The mock runs no kernel, so `check` gives no all-clear.
const NO_RACE: &str = "Nothing was found";

fn mocked() -> Folder {
    let folder = Folder::with(&["programs/cuda/mock_streams.c"]);
    folder.ok("gcc -std=gnu17 -shared -fPIC -DDRIVER mock_streams.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 &&
        gcc -g -std=gnu17 mock_streams.c ./libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$PWD -o app");
    folder
}

/// What `check` says of a command.
fn checked(folder: &Folder, command: &str) -> Ran {
    folder.ok(&format!("gtrace record --timeout 100 {command}"));
    folder.run("gtrace check --kind race trace.gt")
}

#[test]
fn copies_that_nothing_orders_race() {
    let folder = mocked();
    for calls in [
        "fill:10 read:11",
        "read:11 fill:10",
        "fill:1 read:10",
        "fill:20 read:21",
        "fill:2 read:20",
        "record:10 fill:10 wait:11 read:11",
        "fill:10 record:11 await sync:11 read:12",
        "fill:10 fetch read:11",
        "callback:10 sync:10 fill:10 launch:10 launch:11 read:11",
    ] {
        let (fill, read) = (at("mock_streams.c", "fill"), at("mock_streams.c", "read"));
        let what = format!("^{fill}: race: a fill of 64 bytes writes 0x100000 and a copy of 64 bytes reads it");
        checked(&folder, &format!("./app {calls}")).exits(1).shows(&[&what, &format!("at {read}$"), "^1 finding"]);
    }
    checked(&folder, "env BUSY=1 ./app fill:10 record:10 poll query:10 read:11").exits(1);
}

#[test]
fn whatever_may_order_two_copies_leaves_no_race() {
    let folder = mocked();
    for between in [
        "record:10 wait:11",
        "record:10 wait:12 record:12 wait:11",
        "record:10 await",
        "record:10 poll",
        "record:10 time",
        "sync:10",
        "sync",
        "query:10",
        "pageable:10",
        "flag:10",
        "free:10",
        "callback:10",
        "signal:10",
        "expect:11",
    ] {
        checked(&folder, &format!("./app fill:10 {between} read:11")).shows(&[NO_RACE]);
    }
    for calls in [
        "fill:10 read:10",
        "fill:10 beside:11",
        "read:10 read:11",
        "fill:1 read:20",
        "fill:2 read:1",
        "fill:20 launch:1 read:21",
        "fill:20 record:1 read:21",
        "fill:20 prefetch:1 read:21",
        "fill:20 fetch read:10",
    ] {
        checked(&folder, &format!("./app {calls}")).shows(&[NO_RACE]);
    }
    checked(&folder, "./app expect:11 read:11 fill:10 signal:10").shows(&[NO_RACE, "counts as ordered"]);
}

#[test]
fn a_launch_shows_its_waits_its_copies_and_what_may_run_beside_it() {
    let folder = mocked();
    folder.ok("gtrace record ./app sync fill:10 record:10 launch:10 pinned:11 wait:11 launch:11");
    let transfers = Trace::open(&folder.path("trace.gt")).unwrap().transfers;
    let ends = Vec::from_iter(transfers.iter().map(|transfer| (transfer.from, transfer.to, transfer.size)));
    let (filled, copied) = (Endpoint::Device(0x100000), Some(Endpoint::Device(0x200000)));
    assert_eq!(ends, [(None, filled, 64), (copied, Endpoint::Host(0x300000), 64)]);
    folder.replay("trace.gt", &["info launch 3"]).shows(&[
        "^Stream: 2$",
        "^Waits for:\n  a fill of 64 bytes, queued in stream 1 at mock_streams.c",
        "^Comes after:\n  a copy of 64 bytes to the host, .*: from 0x200000 to 0x300000$",
        "^Not ordered with:\n  launch 2 .*stream 1",
    ]);
}

#[test]
fn kernels_race_across_streams_and_across_the_branches_of_a_graph() {
    let Some(folder) = built(&["unordered.cu"], "-O3 -g -lineinfo") else { return };
    let [produce, consume, first, second, copy] =
        ["produce", "consume", "first", "second", "copy"].map(|mark| at("unordered.cu", mark));
    let heading = format!("^{produce}: race: ");
    for way in ["racy", "racy_event", "racy_legacy", "racy_graph"] {
        let said = checked(&folder, &format!("./app {way}")).exits(1);
        said.shows(&[&heading, &format!("reads at {consume},"), &format!("at {first}$"), &format!("at {second}$")]);
    }
    checked(&folder, "./app racy_copy").exits(1).shows(&[&heading, &format!("to the host, .* at {copy}$")]);
    let ways = "event stream thread query event_query legacy per_thread free pageable callback host_flag copied_flag flag \
        waiter_first pool interleaved atomics graph";
    for way in ways.split(' ') {
        checked(&folder, &format!("./app {way}")).exits(0);
    }
}

#[test]
fn pytorch_s_operations_race_by_their_tensors() {
    let Some(folder) = with_gpu(&["torch_streams.py"]) else { return };
    if !has_for_gpu("PyTorch", "python3 -c 'import torch'") {
        return;
    }
    let [producer, consumer] = ["producer", "consumer"].map(|mark| at("torch_streams.py", mark));
    let said = checked(&folder, "python3 torch_streams.py racy_side").exits(1);
    said.shows(&[&format!("^{producer}: race: .*aten::mm.* writes .*aten::sin.* reads"), &format!("at {consumer}$")]);
    checked(&folder, "python3 torch_streams.py side parts reuse loader graph distributed").exits(0);
}
