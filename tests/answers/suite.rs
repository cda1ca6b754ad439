//! Every bug is found at its line and nowhere else, and neither its mended twin nor correct code draws a finding.

use std::collections::BTreeSet;

use crate::support::{Folder, fixture, has_for_gpu, has_gpu, has_hopper};
use crate::{findings, marked, places, with_native, with_opencl};

pub const CUDA: [(&str, &str, &str); 29] = [
    ("memory.cu", "off-by-one", "out-of-bounds"),
    ("memory.cu", "neighbour", "out-of-bounds"),
    ("memory.cu", "wrapped-index", "out-of-bounds"),
    ("memory.cu", "shared-overflow", "out-of-bounds"),
    ("memory.cu", "freed-buffer", "use-after-free"),
    ("memory.cu", "vector-load", "misaligned"),
    ("memory.cu", "no-memset", "uninitialized"),
    ("memory.cu", "halo", "uninitialized"),
    ("threads.cu", "no-barrier", "race"),
    ("threads.cu", "warp-lockstep", "race"),
    ("threads.cu", "histogram", "race"),
    ("threads.cu", "no-fence", "race"),
    ("threads.cu", "tile-reuse", "race"),
    ("threads.cu", "skipped-barrier", "barrier"),
    ("threads.cu", "two-barriers", "barrier"),
    ("threads.cu", "spin", "hang"),
    ("numbers.cu", "empty-mean", "nan"),
    ("numbers.cu", "softmax", "nan"),
    ("numbers.cu", "negative-root", "nan"),
    ("hopper.cu", "tile-tail", "uninitialized"),
    ("hopper.cu", "group-tail", "uninitialized"),
    ("hopper.cu", "half-pair", "uninitialized"),
    ("hopper.cu", "copied-blank", "uninitialized"),
    ("hopper.cu", "bulk-blank", "uninitialized"),
    ("hopper.cu", "bulk-unawaited", "race"),
    ("hopper.cu", "bulk-nan", "nan"),
    ("hopper.cu", "byte-nan", "nan"),
    ("hopper.cu", "cluster-scope", "race"),
    ("hopper.cu", "one-way-fence", "race"),
];

const NATIVE: [(&str, &str); 15] = [
    ("grown-block", "uninitialized"),
    ("unset-weight", "uninitialized"),
    ("skewed-vector", "misaligned"),
    ("printed-root", "nan"),
    ("heap-overflow", "out-of-bounds"),
    ("short-copy", "out-of-bounds"),
    ("freed-node", "use-after-free"),
    ("null-link", "out-of-bounds"),
    ("unset-sum", "uninitialized"),
    ("unset-local", "uninitialized"),
    ("zero-length", "nan"),
    ("counter", "race"),
    ("early-flag", "race"),
    ("shared-temporary", "race"),
    ("deadlock", "hang"),
];

const OPENCL: [(&str, &str); 8] = [
    ("past_local", "out-of-bounds"),
    ("past_the_end", "out-of-bounds"),
    ("root_past_the_end", "out-of-bounds"),
    ("local_race", "race"),
    ("global_race", "race"),
    ("unset_private", "uninitialized"),
    ("log_of_zero", "nan"),
    ("early_return", "barrier"),
];

/// Checks `NAME.gt` and `NAME-mended.gt`.
#[track_caller]
pub fn assert_found_and_mended(folder: &Folder, (file, name, kind): (&str, &str, &str)) {
    let found = findings(folder, &format!("{name}.gt"));
    assert_eq!(places(&found), [format!("{file}:{}: {kind}", marked(file, name))], "{name}: {found:#?}");
    let goto = format!("goto {}", found[0]["position"].as_str().unwrap());
    folder
        .replay(&format!("{name}.gt"), &[&goto, "backtrace"])
        .exits(0)
        .shows(&[&format!(r"{file}:{}\b", marked(file, name))]);
    assert_eq!(places(&findings(folder, &format!("{name}-mended.gt"))), [""; 0], "{name}, mended");
}

#[test]
fn cuda_bugs_are_found_in_fresh_traces() {
    if has_gpu() {
        let folder = Folder::with(&[]);
        folder.ok(&format!("{} .", shlex::try_quote(fixture("traces/answers/remake").to_str().unwrap()).unwrap()));
        CUDA.into_iter().for_each(|case| assert_found_and_mended(&folder, case));
    }
}

/// Builds programs of the suite with no PTX.
fn bare(files: &[&str]) -> Option<Folder> {
    let paths: Vec<_> = files.iter().chain(&["suite.h"]).map(|file| format!("programs/answers/{file}")).collect();
    let folder = has_hopper().then(|| Folder::with(&paths.iter().map(String::as_str).collect::<Vec<_>>()))?;
    for file in files {
        folder.ok(&format!("nvcc -O3 -lineinfo -gencode arch=compute_90a,code=sm_90a {file} -o {file}.app"));
    }
    Some(folder)
}

fn assert_same_kinds_in_machine_code(program: &str) {
    let Some(folder) = bare(&[program]) else { return };
    let kinds = |name: &str, way: &str| {
        let limit = if (name, way) == ("spin", "") { "--timeout 20 --last 1 --max-size 200K" } else { "--timeout 60" };
        folder.run(&format!("gtrace record --machine-code {limit} ./{program}.app {name} {way}"));
        let found = findings(&folder, "trace.gt");
        BTreeSet::from_iter(found.iter().map(|finding| finding["kind"].as_str().unwrap().to_owned()))
    };
    // ptxas gives an atomic of a cluster's scope that of the device, so its machine code has no race.
    let bugs = CUDA.into_iter().filter(|(file, name, _)| *file == program && *name != "cluster-scope");
    let found = bugs.map(|(_, name, kind)| (name, kind, kinds(name, ""), kinds(name, "mended")));
    let wrong: Vec<_> =
        found.filter(|(_, kind, buggy, mended)| !buggy.iter().eq([kind]) || !mended.is_empty()).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn machine_code_has_the_same_bugs_of_memory_and_numbers() {
    ["memory.cu", "numbers.cu"].into_iter().for_each(assert_same_kinds_in_machine_code);
}

#[test]
fn machine_code_has_the_same_bugs_of_threads() {
    assert_same_kinds_in_machine_code("threads.cu");
}

#[test]
fn machine_code_has_the_same_bugs_of_hoppers_instructions() {
    assert_same_kinds_in_machine_code("hopper.cu");
}

#[test]
fn idioms_in_machine_code_draw_no_finding() {
    let Some(folder) = bare(&["idioms.cu"]) else { return };
    folder.ok("gtrace record --machine-code --timeout 100 ./idioms.cu.app idioms");
    folder.ok("gtrace check").shows(&["^No findings"]);
    folder.ok("nvcc -O3 -gencode arch=compute_90a,code=sm_90a idioms.cu -o lineless");
    folder.ok("gtrace record --machine-code --timeout 100 ./lineless idioms");
    folder.run("gtrace check").exits(3).shows(&["^Incomplete", r"at volatile_tail.* a race unless it is volatile"]);
}

#[test]
fn bugs_in_copies_registers_and_libraries_are_found() {
    if has_gpu() {
        let folder = Folder::with(&["programs/answers/subtle.cu", "programs/answers/suite.h"]);
        folder.ok("nvcc -g -G -arch=native subtle.cu -o app");
        for (name, kind) in [("async-copy", "race"), ("unset-variable", "uninitialized"), ("acos", "nan")] {
            folder.ok(&format!("gtrace record -o {name}.gt ./app {name}"));
            folder.ok(&format!("gtrace record -o {name}-mended.gt ./app {name} mended"));
            assert_found_and_mended(&folder, ("subtle.cu", name, kind));
        }
    }
}

/// Records a program that hangs with so many threads, and ends the recording once it does.
fn record_hang(folder: &Folder, record: &str, threads: u32) {
    folder.run(&format!("{record} & wait_until 'is_stuck $! {threads}'; kill -TERM $!; wait $!")).exits(143);
}

fn assert_cpu_bugs_are_found(folder: &Folder) {
    for (name, kind) in NATIVE {
        let record = format!("gtrace record -o {name}.gt ./native {name}");
        if kind == "hang" {
            record_hang(folder, &record, 3);
        } else {
            folder.run(&record);
        }
        folder.ok(&format!("gtrace record -o {name}-mended.gt ./native {name} mended"));
        assert_found_and_mended(folder, ("native.c", name, kind));
    }
}

#[test]
fn cpu_bugs_are_found() {
    assert_cpu_bugs_are_found(&with_native("-O0"));
}

#[test]
fn cpu_bugs_are_found_when_the_c_library_has_no_debug_info() {
    let folder = with_native("-O0 -Wl,--disable-new-dtags,-rpath,'$ORIGIN'");
    folder.ok("objcopy -R .note.gnu.build-id -R .gnu_debuglink $(cc -print-file-name=libc.so.6) libc.so.6");
    assert_cpu_bugs_are_found(&folder);
    folder.replay("deadlock.gt", &["goto end", "backtrace"]).shows(&[r"\?\? \(\) from .*libc"]);
    folder.replay("skewed-vector.gt", &["run", "origin"]).shows(&["calloc", "from: heap allocation"]);
}

#[test]
fn an_openmp_thread_that_waits_for_a_stuck_one_is_no_finding() {
    let folder = Folder::with(&["programs/answers/team.c"]);
    folder.ok("cc -g -fopenmp team.c -o team");
    for place in ["barrier", "end"] {
        record_hang(&folder, &format!("OMP_WAIT_POLICY=passive gtrace record ./team {place}"), 2);
        assert_eq!(places(&findings(&folder, "trace.gt")), [format!("team.c:{}: hang", marked("team.c", "stuck"))]);
    }
}

#[test]
fn a_static_program_s_heap_is_followed_too() {
    let folder = with_native("-O0 -static");
    folder.run("ulimit -c 0; gtrace record ./native heap-overflow");
    let expected = format!("native.c:{}: out-of-bounds", marked("native.c", "heap-overflow"));
    assert_eq!(places(&findings(&folder, "trace.gt")), [expected]);
}

#[test]
fn opencl_bugs_are_found() {
    let Some(folder) = with_opencl() else { return };
    folder.ok("cc -g opencl.c -o app -lOpenCL");
    for (name, kind) in OPENCL {
        folder.run(&format!("\"$OPENCL_TOOLS/intel\" gtrace record --timeout 60 -o {name}.gt ./app {name}"));
        folder.ok(&format!("\"$OPENCL_TOOLS/intel\" gtrace record -o {name}-mended.gt ./app {name} mended"));
        assert_found_and_mended(&folder, ("kernels.cl", name, kind));
    }
}

#[test]
fn only_the_last_to_take_a_ticket_may_reset_it() {
    let Some(folder) = with_opencl() else { return };
    let record = "cc opencl.c -o app -lOpenCL && \"$OPENCL_TOOLS/intel\" gtrace record ./app resets_a_ticket";
    folder.run(&format!("{record} && gtrace check")).exits(1).shows(&["kernels.cl:.*: race"]);
    folder.ok(&format!("{record} mended && gtrace check"));
}

/// Records a correct program on the GPU. Neither its trace nor a part of it may draw a finding.
fn assert_clean_on_gpu(file: &str, build: &str, command: &str) {
    if !has_gpu() {
        return;
    }
    let folder = Folder::with(&[&format!("programs/answers/{file}"), "programs/answers/suite.h"]);
    folder.ok(&format!("{build} && gtrace record --timeout 100 {command}"));
    folder.ok("gtrace check").shows(&["No findings", r"Covered in \S+ [1-9]"]);
    for cut in ["--block 1", "--block 0 --block 2"] {
        folder.ok(&format!("gtrace slice {cut} -o cut.gt && gtrace check cut.gt"));
    }
    folder.ok(&format!("gtrace record --timeout 100 --block 0 --block 2 {command} && gtrace check"));
}

#[test]
fn thrust_draws_no_finding() {
    assert_clean_on_gpu("thrust.cu", "nvcc -O3 -lineinfo -arch=native thrust.cu -o app", "./app");
}

#[test]
fn cooperative_groups_draw_no_finding() {
    assert_clean_on_gpu("correct.cu", "nvcc -g -G -arch=native correct.cu -o app", "./app groups");
}

#[test]
fn common_idioms_draw_no_finding() {
    assert_clean_on_gpu("idioms.cu", "nvcc -g -G -arch=native idioms.cu -o app", "./app idioms");
}

#[test]
fn attention_draws_no_finding() {
    if has_gpu() && has_for_gpu("Triton", "python3 -c 'import triton'") {
        assert_clean_on_gpu("attention.py", "true", "--kernel attention python3 attention.py");
    }
}

#[test]
fn correct_cpu_code_draws_no_finding() {
    let folder = Folder::with(&["programs/answers/correct.cpp"]);
    for flags in ["-O0", "-O2"] {
        folder.ok(&format!(
            "c++ -std=c++17 -g {flags} -fopenmp correct.cpp -o app && gtrace record ./app && gtrace check"
        ));
    }
    folder.ok("c++ -std=c++17 -g -fopenmp correct.cpp -o app && gtrace record --kernel 'openmp.*omp_fn' ./app");
    folder.ok("gtrace check").shows(&["only some functions were recorded"]);
}

#[test]
fn calls_that_overlap_race_though_only_their_function_is_recorded() {
    let folder = Folder::with(&["programs/answers/overlap.c"]);
    folder.ok("cc -g -pthread overlap.c -o app && gtrace record --kernel '^count$' ./app");
    assert_eq!(places(&findings(&folder, "trace.gt")), [format!("overlap.c:{}: race", marked("overlap.c", "count"))]);
    folder.ok("gtrace record --kernel '^count$' ./app locked && gtrace check");
}

#[test]
fn an_index_that_wraps_into_live_memory_is_found_and_a_hash_is_not() {
    let folder = Folder::with(&["programs/answers/integers.c"]);
    for flags in ["-O0", "-O2"] {
        folder.ok(&format!("cc -g {flags} integers.c -o app && gtrace record ./app wraps"));
        let (found, line) = (places(&findings(&folder, "trace.gt")), marked("integers.c", "wraps"));
        // An optimiser may move the product to the line that uses it.
        let mut lines = line..=line + u64::from(flags == "-O2");
        assert!(lines.any(|line| found == [format!("integers.c:{line}: overflow")]), "{flags}: {found:?}");
    }
}

#[test]
fn a_program_with_no_lines_is_judged_only_where_there_is_evidence() {
    let folder = with_native("-O0 -g0");
    folder.ok("gtrace record ./native early-flag mended && gtrace check").shows(&["No findings", "compile it with -g"]);
    folder.run("gtrace record ./native null-link; gtrace check").exits(1).shows(&["through a null pointer"]);
}
