//! Whatever writes memory between two launches, the replay does not show the old value.

use crate::Bench;

#[test]
fn no_writer_leaves_a_stale_value() {
    for bench in Bench::on_each() {
        bench.compile("writers");
        for writer in ["native", "image", "drawn", "host_pointer", "mapped", "later", "commands", "system_memory"] {
            bench.record(&format!("./writers {writer}"));
            // The host's own memory is never copied into a trace.
            let value = if writer == "system_memory" { "= <unavailable>$" } else { "= 42$" };
            bench
                .replay(&["break look.cl:2", "run", "print words[0]", "last words[0]"])
                .shows(&[value])
                .lacks("store.cl");
            let (status, verdict) = match writer {
                "system_memory" => (1, "^store.cl:.*the host's ordinary memory"),
                _ => (0, "No findings"),
            };
            bench.folder.run("gtrace check").exits(status).shows(&[verdict]);
        }
    }
}

#[test]
fn the_kernels_of_a_command_buffer_are_listed_each_time() {
    for bench in Bench::on_each() {
        bench.compile("writers");
        bench.record("./writers commands").shows(&["inside is not recorded: it is in a command buffer"]);
        let kernels =
            Vec::from_iter(bench.info()["launches"].as_array().unwrap().iter().map(|launch| launch["kernel"].clone()));
        assert_eq!(kernels, ["store", "inside", "inside", "look"]);
    }
}
