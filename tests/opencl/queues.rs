//! Races between commands that nothing orders, and no race where anything does.

use crate::support::Ran;
use crate::{Bench, place};

impl Bench {
    fn checked(&self, command: &str) -> Ran {
        self.record(command);
        self.folder.run("gtrace check trace.gt")
    }
}

#[test]
fn commands_race_unless_an_event_a_barrier_or_the_host_orders_them() {
    let Some(bench) = Bench::on("pocl") else { return };
    bench.compile("unordered");
    let [first, second, write, read] = ["first", "second", "write", "read"]
        .map(|mark| format!("queued in stream . at {}$", place("unordered.c", mark)));
    for way in ["racy", "racy_queues", "racy_marker", "racy_release"] {
        let heading = r"^produce.cl:1: race: launch 1 \(produce\) writes 0x\w+8 and launch 2 \(consume\) reads it";
        let said = bench.checked(&format!("./unordered {way}")).exits(1);
        said.shows(&[heading, "thread 1.1:2 writes", "reads at consume.cl:2", &first, &second, "^1 finding"]);
    }
    bench.checked("./unordered racy_write").exits(1).shows(&[
        "race: a copy of 16 bytes from the host",
        &write,
        &second,
    ]);
    bench.checked("./unordered racy_read").exits(1).shows(&["and a copy of 16 bytes to the host reads", &first, &read]);
    for way in "in_order event barrier marker wait user finish blocking map poll callback".split(' ') {
        bench.checked(&format!("./unordered {way}")).exits(0);
    }
}

#[test]
fn sycl_s_accessors_order_kernels_and_a_missing_dependency_is_a_race() {
    let Some(bench) = Bench::on("intel") else { return };
    bench.run("icpx -fsycl -g -O2 unordered.cpp -o app").exits(0);
    bench.checked("./app").exits(0).shows(&["^No findings.$"]);
    let [produce, consume, first, second] =
        ["produce", "consume", "first", "second"].map(|mark| place("unordered.cpp", mark));
    let said = bench.checked("./app racy").exits(1);
    said.shows(&[&format!("^{produce}: race: "), &format!("reads at {consume}"), &first, &second, "^1 finding"]);
}
