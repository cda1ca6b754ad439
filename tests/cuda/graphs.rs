//! Graphs give what they give plain, and the trace lists their kernels.

use crate::{at, built, runs_as_plain};

#[test]
fn graphs_of_every_kind() {
    let Some(folder) = built(&["graphs.cu"], "-G -lcuda") else { return };
    let last = |mark: &str, expression: &str, value: &str| {
        let commands = ["goto end", &format!("break {}", at("graphs.cu", mark)), "reverse-continue", expression];
        folder.replay("trace.gt", &commands).exits(0).shows(&[value]);
    };
    runs_as_plain(&folder, "./app constant").shows(&["4 of 4 launches"]);
    last("weighed", "print weight", "= 4$");
    runs_as_plain(&folder, "./app updated").shows(&["156 of 156 launches"]);
    runs_as_plain(&folder, "./app old_names").shows(&["2 of 2 launches"]);
    last("stepped", "print more", "= 40$");
    runs_as_plain(&folder, "./app nested").shows(&["3 of 4 launches"]);
    runs_as_plain(&folder, "./app allocating").shows(&["2 of 2 launches"]);
    folder.ok("gtrace check trace.gt");
    runs_as_plain(&folder, "./app relaunching").shows(&["step is not recorded: kernels may launch its graph"]);
    runs_as_plain(&folder, "./app retuned").shows(&["kernels may change its node", "1 of 2 launches"]);
    folder.ok("gtrace check trace.gt");
    runs_as_plain(&folder, "./app conditional").shows(&["1 of 2 launches"]);
}
