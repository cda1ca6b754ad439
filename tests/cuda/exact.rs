//! Recording changes no result, and the trace holds the values that the hardware had.

use crate::support::{has_for_gpu, has_hopper};
use crate::{BUILDS, at, built, records_exactly, with_gpu};

fn is_exact(file: &str, flags: &str, arguments: &str) {
    if let Some(folder) = built(&[file], flags) {
        records_exactly(&folder, "", &format!("./app {arguments}")).lacks("not recorded");
    }
}

macro_rules! exact {
    ($($name:ident: $file:literal, $flags:expr, $arguments:literal;)*) => {$(
        #[test]
        fn $name() {
            is_exact($file, $flags, $arguments);
        }
    )*};
}

exact! {
    optimised_features: "features.cu", BUILDS[1], "";
    fast_math: "features.cu", "-O3 -lineinfo -use_fast_math", "";
    older_ptx: "features.cu", "-O3 -lineinfo -arch=compute_75", "";
    debug_ptx: "features.cu", "-G -arch=compute_80", "";
    debug_pointers: "pointers.cu", BUILDS[0], "";
    optimised_pointers: "pointers.cu", BUILDS[1], "";
    debug_recipes: "recipes.cu", BUILDS[0], "";
    optimised_recipes: "recipes.cu", BUILDS[1], "";
    debug_thrust: "thrust.cu", BUILDS[0], "";
    optimised_thrust: "thrust.cu", BUILDS[1], "";
    debug_matmul: "bench.cu", BUILDS[0], "matmul 64";
    optimised_collatz: "bench.cu", BUILDS[1], "collatz 64";
}

#[test]
fn debug_features() {
    let Some(folder) = built(&["features.cu"], BUILDS[0]) else { return };
    records_exactly(&folder, "", "./app").lacks("not recorded");
    records_exactly(&folder, "--block 1", "./app");
}

#[test]
fn corners() {
    for flags in BUILDS {
        let Some(folder) = built(&["corners.cu"], flags) else { return };
        records_exactly(&folder, "", "./app").lacks("not recorded");
        records_exactly(&folder, "--block 1", "./app").lacks("not recorded");
    }
}

#[test]
fn modern_instructions() {
    for flags in BUILDS.into_iter().filter(|_| has_hopper()) {
        let Some(folder) = built(&["modern.cu"], &format!("{flags} -gencode arch=compute_90a,code=sm_90a")) else {
            return;
        };
        records_exactly(&folder, "", "./app").lacks("not recorded");
        folder.ok("gtrace check trace.gt");
        if flags == BUILDS[0] {
            let stop = |mark: &str| format!("tbreak {} if threadIdx.x == 3", at("modern.cu", mark));
            let shows = |mark: &str, commands: &[&str], patterns: &[&str]| {
                folder.replay("trace.gt", &[&[&stop(mark), "run"], commands].concat()).exits(0).shows(patterns);
            };
            let commands = ["print tile[124]@4", "watch -l tile[13]", "reverse-continue", "x/i $pc"];
            shows("copied", &commands, &[r"= \{124, 125, 0, 0\}", "New value = -1", "wait_group"]);
            shows("multiplied", &["print back[0]", "print back[200]"], &["= .*3", "= .*1"]);
            shows("arrived", &["print flat[3]", "print box[17]"], &["= 3$", "= 105$"]);
            shows("given", &["print given[7]", "print own[7]"], &[r"= (14|414|214|614)$", r"= \d*7$"]);
        }
    }
}

#[test]
fn a_slow_disk_loses_nothing() {
    let Some(folder) = built(&["bench.cu"], BUILDS[0]) else { return };
    let count = |file: &str| {
        folder
            .ok(&format!(
                "gtrace verify {file} >/dev/null && gtrace info --json {file} | grep -o '\"lane_instructions[^,]*'"
            ))
            .text
    };
    folder.ok("gtrace record --all -o fast.gt ./app matmul 256 >fast");
    // The pipe is not read for longer than the device would wait for a recorder that had died.
    // The sleep is the slow disk that is being tested.
    folder.ok("mkfifo pipe; (sleep 8; cat) <pipe >slow.gt & gtrace record --all -o pipe ./app matmul 256 >slow && wait && cmp fast slow");
    assert_eq!(count("slow.gt"), count("fast.gt"));
}

#[test]
fn one_block_of_a_large_grid() {
    let Some(folder) = built(&["wide.cu"], BUILDS[1]) else { return };
    records_exactly(&folder, "--block 31234", "./app");
    let stop = format!("break {}", at("wide.cu", "polynomial"));
    folder.replay("trace.gt", &[&stop, "run", "print blockIdx.x"]).exits(0).shows(&["= 31234$"]);
}

#[test]
fn what_cannot_be_recorded_runs_as_usual() {
    let Some(folder) = built(&["sum.cu"], "-arch=compute_75") else { return };
    folder.ok("gtrace record ./app").shows(&["vector_sum.* no line info.*-lineinfo"]).shows(&["= 6969"]);
    folder.ok("gtrace record --kernel vector_sum ./app");
    folder.replay("trace.gt", &["break vector_sum", "run", "print $_arg3"]).exits(0).shows(&["ld.param", "= 70$"]);
    folder.run("gtrace record --kernel nothing ./app").exits(125).shows(&["These kernels ran", "vector_sum"]);
    folder.ok("nvcc -arch=native sum.cu -o bare");
    folder.ok("gtrace record ./bare").shows(&["vector_sum.* no PTX.*--kernel"]).shows(&["= 6969"]);
}

#[test]
fn ptx_from_clang() {
    let Some(folder) = with_gpu(&["load.cu", "clang.cu"]).filter(|_| has_for_gpu("clang-15", "clang-15 --version"))
    else {
        return;
    };
    let target = "-x cuda --cuda-device-only -nocudainc -nocudalib --cuda-gpu-arch=sm_80 --cuda-feature=+ptx70";
    folder.ok("nvcc load.cu -o load -lcuda");
    for level in ["-O2", "-O0"] {
        folder.ok(&format!("clang-15 {target} -g {level} -S clang.cu -o clang.ptx"));
        records_exactly(&folder, "", "./load clang.ptx mirror");
    }
    let stop = format!("break {} if threadIdx.x == 3", at("clang.cu", "weighed"));
    let commands = [&stop, "run", "backtrace", "print weighed"];
    folder.replay("trace.gt", &commands).exits(0).shows(&[r"weigh \(value=3, weight=3\)", "#1 .* mirror", "= 9$"]);
}
