//! Every gtrace must open these files of format version 1, whole. They are copies of traces that the `remake` scripts
//! recorded, and are never remade, so nothing here refers to the test programs as they are now.

use crate::support::{Folder, Ran};

/// Verifies a backend's trace, and replays it with these commands.
fn replayed(backend: &str, commands: &[&str]) -> Ran {
    let trace = format!("{backend}.gt");
    let folder = Folder::with(&[&format!("traces/v1/{trace}")]);
    folder.ok(&format!("gtrace verify {trace}"));
    folder.replay(&trace, commands).exits(0)
}

#[test]
fn cuda() {
    replayed("cuda", &["break sum.cu:5 if left == 69", "run", "print total", "up", "print i", "reverse-step"])
        .shows(&["= 6969$", "= 69$", r"total = left \+ right"]);
}

#[test]
fn debugger() {
    replayed("debugger", &["break sum.cu:5 if threadIdx.x == 5", "run", "print total", "disassemble"])
        .shows(&["= 6969$", "FADD"]);
}

#[test]
fn cpu() {
    replayed("cpu", &["break small.c:17", "run", "next", "print $xmm0.v4_float", "continue", "print finished"])
        .shows(&[r"Thread 1\.2 hit", r"= \{1, 4, 9, 16\}", "SIGSEGV", "= 1$"]);
}

#[test]
fn opencl() {
    let stop = "break kernels.cl:36 if $_workitem_global_id[0] == 32";
    replayed("opencl", &[stop, "run", "print partial[0]", "continue", "print id"])
        .shows(&["= 632$", "SIGSEGV", "= 37$"]);
}
