//! `origin` leads from a symptom to its cause, in few rows.

use crate::support::Folder;
use crate::{line_with, marked, with_native, with_opencl, with_traces};

fn row(file: &str, text: &str, rest: &str) -> String {
    format!(r"^{file}:{}\b.*{rest}", line_with(file, text))
}

#[test]
fn a_nan_is_followed_through_shuffles_and_an_earlier_launch() {
    let stop = format!("break numbers.cu:{} if threadIdx.x == 0", line_with("numbers.cu", "*result = sum"));
    let ran = with_traces(&["empty-mean"]).replay("empty-mean.gt", &[&stop, "run", "origin sum"]).exits(0);
    assert!(ran.text.lines().count() < 20, "{}", ran.text);
    ran.shows(&[
        &row("numbers.cu", "__shfl_down_sync", r"2\.1:0 .* nan"),
        &row("numbers.cu", "float sum = means", r"2\.1:21 "),
        &row("numbers.cu", "@empty-mean", r"1\.1:21 "),
        r"makes the NaN: div\S*\(0, 0\)",
        "host copy",
    ]);
}

#[test]
fn a_vote_leads_to_every_lane_that_took_part() {
    let line = crate::support::line_of("programs/cuda/features.cu", "warps");
    let stop = format!("break features.cu:{line} if threadIdx.x == 2");
    Folder::with(&["traces/cuda/features.gt"]).replay("features.gt", &[&stop, "run", "origin odd"]).exits(0).shows(&[
        "__ballot_sync",
        r"\.1:31 .* 31 +int lane = ",
        "32 times",
        "thread id",
    ]);
}

#[test]
fn a_warp_s_sum_leads_to_every_lane() {
    let stop = format!(
        "break modern.cu:{} if threadIdx.x == 2",
        crate::support::line_of("programs/cuda/modern.cu", "reduced")
    );
    let ran = Folder::with(&["traces/cuda/modern.gt"]).replay("modern.gt", &[&stop, "run", "origin total"]);
    ran.exits(0).shows(&["1487 .*__reduce_add_sync", r"int own = .*\n +32 times", "thread id"]);
}

#[test]
fn an_element_of_a_product_leads_to_one_row_and_one_column() {
    for mark in ["multiplied", "grouped"] {
        let stop =
            format!("break modern.cu:{} if threadIdx.x == 5", crate::support::line_of("programs/cuda/modern.cu", mark));
        let ran = Folder::with(&["traces/cuda/modern.gt"]).replay("modern.gt", &[&stop, "run", "origin d[2]"]);
        ran.exits(0).shows(&[
            r"float d\[4\] = \{\}",
            "constant",
            r"tile\[.*\] = in\[.*\n +32 times.*\n +from: host copy$",
        ]);
    }
}

#[test]
fn a_faulting_address_leads_to_the_integer_that_wrapped() {
    with_traces(&["wrapped-index"]).replay("wrapped-index.gt", &["run", "origin"]).exits(0).shows(&[
        "received signal",
        &row("memory.cu", "int offset = row", r"1\.2:5 .* -1837367296"),
        r"wrapped: 600000 \* 4096 = 2457600000",
        &row("memory.cu", "int row = rows", "600000"),
        "host copy",
    ]);
}

#[test]
fn a_store_is_followed_through_shared_memory_and_other_threads() {
    let stop = format!("break threads.cu:{} if threadIdx.x == 0", line_with("threads.cu", "*sum = partial[0]"));
    let folder = with_traces(&["warp-lockstep-mended"]);
    let ran = folder.replay("warp-lockstep-mended.gt", &[&stop, "run", "origin partial[0]"]).exits(0);
    ran.shows(&[
        &row("threads.cu", "@warp-lockstep", " 496 "),
        "31 times",
        &row("threads.cu", "partial[threadIdx.x] = values", ""),
        "host copy",
    ]);
    let ran = folder.replay("warp-lockstep-mended.gt", &[&stop, "run", "origin -depth 1 partial[0]"]).exits(0);
    ran.shows(&["-depth stops here"]).lacks("host copy");
}

#[test]
fn unwritten_memory_says_so() {
    let stop = format!("break memory.cu:{}", marked("memory.cu", "no-memset"));
    let ran = with_traces(&["no-memset"]).replay("no-memset.gt", &[&stop, "run", "origin", "origin -address"]).exits(0);
    ran.shows(&["never written", "argument"]);
}

#[test]
fn a_null_pointer_is_followed_to_its_constant() {
    let folder = with_native("-O0");
    folder.run("gtrace record ./native null-link").exits(139);
    for command in ["origin", "origin node"] {
        folder.replay("trace.gt", &["run", command]).exits(0).shows(&[
            &row("native.c", "node = node->next", " 0 "),
            &row("native.c", "struct Node last", " 0 "),
            "constant",
        ]);
    }
    folder.replay("trace.gt", &["run", "origin nonsense"]).exits(1).shows(&["No symbol"]);
    folder.replay("trace.gt", &["run", "origin -depth x"]).exits(1).shows(&["-depth"]);
}

#[test]
fn a_long_loop_folds_into_one_row() {
    let folder = Folder::with(&["programs/answers/late.c"]);
    folder.ok("cc -g -O0 -pthread late.c -o app && gtrace record ./app");
    let stop = format!("break late.c:{}", line_with("late.c", "pthread_t thread"));
    let ran = folder.replay("trace.gt", &[&stop, "run", "origin sum"]).exits(0);
    assert!(ran.text.lines().count() < 16, "{}", ran.text);
    ran.shows(&[&row("late.c", "sum +=", " 44999850000 "), r"\d+ times"]);
}

#[test]
fn a_library_s_nan_leads_to_its_argument() {
    let folder = with_native("-O0");
    folder.ok("gtrace record ./native printed-root");
    let stop = format!("break native.c:{}", marked("native.c", "printed-root") + 1);
    folder
        .replay("trace.gt", &[&stop, "run", "origin deviation"])
        .exits(0)
        .shows(&[r"makes the NaN: sqrt\(-4\)", &row("native.c", "double variance", " -4 ")]);
}

#[test]
fn a_value_is_followed_through_a_long_copy() {
    let folder = Folder::with(&["programs/answers/copied.c"]);
    folder.ok("cc -g copied.c -o app && gtrace record ./app");
    let stop = format!("break copied.c:{}", line_with("copied.c", "return"));
    let ran = folder.replay("trace.gt", &[&stop, "run", "origin copy[5000]", "origin copy"]).exits(0);
    ran.shows(&[&row("copied.c", "memcpy", " 42 "), &row("copied.c", "= 42", " 42 "), "constant", "heap allocation"]);
}

#[test]
fn a_division_by_zero_leads_to_its_operands() {
    let folder = Folder::with(&["programs/answers/divided.c"]);
    for flags in ["-O0", "-Og"] {
        folder.run(&format!("cc -g {flags} divided.c -o app && gtrace record ./app")).exits(136);
        let ran = folder.replay("trace.gt", &["run", "origin"]).exits(0);
        ran.shows(&["SIGFPE", &row("divided.c", "int count", " 0 "), &row("divided.c", "int total", " 41 ")]);
    }
}

#[test]
fn a_conversion_in_opencl_passes_a_nan_on() {
    let Some(folder) = with_opencl() else { return };
    folder.ok("cc -g opencl.c -o app -lOpenCL && \"$OPENCL_TOOLS/intel\" gtrace record ./app widened");
    let stop = format!("break kernels.cl:{} if narrow != narrow", marked("kernels.cl", "narrow"));
    let maker = format!(r"kernels.cl:{} .*\n +makes the NaN", marked("kernels.cl", "root"));
    let chain = folder.replay("trace.gt", &[&stop, "run", "origin narrow"]).shows(&[&maker]).text;
    assert_eq!(chain.matches("makes the NaN").count(), 1, "{chain}");
}
