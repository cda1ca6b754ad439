//! Twins that are made from machine code.

use gtrace_format::Trace;

use crate::python::with_module;
use crate::quick::rewritten::assert_agree;
use crate::support::{Folder, has_hopper, has_tool};
use crate::{at, built, records_exactly, take_turn, with_gpu};

/// A folder in which a program has been built with no PTX.
fn bare(file: &str, flags: &str) -> Option<Folder> {
    has_hopper().then(|| built(&[file], &format!("-O3 {flags} -gencode arch=compute_90a,code=sm_90a")))?
}

/// Requires that each of these ways to run a program is recorded whole, with the plain run's results.
fn is_exact(file: &str, flags: &str, ways: &[&str]) {
    let Some(folder) = bare(file, flags) else { return };
    for way in ways {
        records_exactly(&folder, "--kernel .", &format!("./app {way}")).lacks("not recorded");
    }
}

macro_rules! exact {
    ($($name:ident: $file:literal, $flags:literal, $ways:expr;)*) => {$(
        #[test]
        fn $name() {
            is_exact($file, $flags, &$ways);
        }
    )*};
}

exact! {
    each_kind_of_instruction: "machine.cu", "", [""];
    hoppers_instructions: "modern.cu", "", [""];
    features: "features.cu", "", [""];
    recipes: "recipes.cu", "", [""];
    corners: "corners.cu", "", [""];
    arithmetic: "arithmetic.cu", "", [""];
    rare_instructions: "instructions.cu", "", ["tickets", "negated"];
    launches: "launches.cu", "-lcuda", ["cooperative", "captured"];
    graphs: "graphs.cu", "-lcuda", ["old_names"];
}

#[test]
fn single_steps_tell_the_same_story() {
    let Some(folder) = bare("sum.cu", "-lineinfo") else { return };
    take_turn(true);
    folder.ok(&format!("{} --block 1 -o slow.gt ./app", crate::machine_code::RECORD));
    folder
        .ok("gtrace record --machine-code --block 1 ./app && gtrace diff trace.gt slow.gt")
        .shows(&["No differences"]);
    let [rewritten, stepped] = ["trace.gt", "slow.gt"].map(|name| Trace::open(&folder.path(name)).unwrap());
    assert!(assert_agree(&rewritten, &stepped) > 1000);
}

#[test]
fn machine_code_stands_in_for_ptx_whose_twin_cannot_be_trusted() {
    let Some(folder) = with_gpu(&["rounding.cu", "rounding.ptx"]).filter(|_| has_hopper()) else { return };
    folder.ok("nvcc rounding.cu -o app -lcuda && nvcc -arch=native -cubin -lineinfo rounding.ptx -o rounding.cubin");
    records_exactly(&folder, "--kernel across_rounds", "./app rounding.cubin across_rounds")
        .shows(&["across_rounds is recorded from its machine code, not its PTX: its twin cannot be shown to round"]);
}

#[test]
fn a_fault_names_its_lane() {
    let Some(folder) = bare("machine.cu", "") else { return };
    folder.run("gtrace record ./app stray").shows(&["to record it: gtrace record --kernel stray --launch 1"]);
    folder.run("gtrace record --kernel stray --launch 1 ./app stray").shows(&["launch 1 .* faulted"]);
    folder.replay("trace.gt", &["run", "print blockIdx.x * 64 + threadIdx.x"]).exits(0).shows(&["STG", "= 165$"]);
}

#[test]
fn writes_records_the_block_that_stores_to_an_element() {
    let Some(folder) = bare("machine.cu", "") else { return };
    folder.ok(
        "./app >plain && gtrace record --kernel branch --writes '$_arg0[100]' ./app >recorded && diff plain recorded",
    );
    folder.replay("trace.gt", &["break branch", "run", "print blockIdx.x"]).exits(0).shows(&["= 2$"]);
}

#[test]
fn training_steps_give_the_plain_bits() {
    for network in ["transformer", "resnet"] {
        let Some(folder) = with_module("torch", &["torch_stock.py"]).filter(|_| has_hopper()) else { return };
        records_exactly(&folder, "--kernel .", &format!("python3 torch_stock.py {network}"))
            .lacks("cannot yet rewrite");
    }
}

#[test]
fn a_grouped_product_gives_the_plain_bits() {
    let Some(folder) = with_module("torch", &["torch_stock.py"]).filter(|_| has_hopper()) else { return };
    records_exactly(&folder, "--kernel . --block 0-1", "python3 torch_stock.py grouped").lacks("not recorded");
}

#[test]
fn until_records_an_operator_that_works_in_place_or_has_a_large_result() {
    let Some(folder) = with_module("torch", &["torch_stock.py"]).filter(|_| has_hopper()) else { return };
    for (job, mark) in [("nan", "ratio"), ("step", "foreach"), ("large", "softmax")] {
        folder
            .run(&format!("gtrace record --until nan python3 torch_stock.py {job}"))
            .exits(123)
            .shows(&[&at("torch_stock.py", mark)]);
        folder.replay("trace.gt", &["run", "origin"]).exits(0).shows(&["STG", "makes the NaN"]);
    }
}

#[test]
fn the_original_runs_if_its_code_is_nvidias_or_cannot_be_read() {
    if !has_tool("ptxas --version") {
        return;
    }
    let folder = Folder::with(&["programs/cuda/mock_driver.c", "programs/cuda/mock_launcher.c"]);
    folder.ok(r"gcc -shared -fPIC mock_driver.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 &&
        gcc -w mock_launcher.c ./libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$PWD -o app &&
        printf '.version 8.0\n.target sm_90\n.entry own() { ret; }\n.entry cublas_own() { ret; }\n' >two.ptx &&
        ptxas -arch=sm_90 two.ptx -o two.cubin &&
        printf '#!/bin/sh\ntouch asked\necho too old >&2\nexit 1\n' >nvdisasm && chmod +x nvdisasm");
    let record = |options: &str, kernel: &str| {
        folder.run(&format!("PATH=$PWD:$PATH gtrace record {options} ./app two.cubin {kernel}"))
    };
    record("", "own").shows(&["own is not recorded: it has no PTX.*--kernel", "launched 0x20"]);
    record("--machine-code", "cublas_own").shows(&["not recorded: .*NVIDIA's libraries", "launched 0x20"]);
    assert!(!folder.path("asked").exists());
    record("--kernel own", "own")
        .shows(&["nvdisasm could not read its machine code: .*too old.*pip install", "launched 0x20"]);
    folder.ok(r"printf '#!/bin/sh\necho /*0000*/ NOP\n' >nvdisasm");
    record("--kernel own", "own").shows(&["its listing does not have every instruction", "launched 0x20"]);
    if !std::path::Path::new("/usr/local/cuda").exists() {
        let without = "mkdir empty && env -u CUDA_HOME PATH=$PWD/empty $(command -v gtrace)";
        folder
            .run(&format!("{without} record --kernel own ./app two.cubin own"))
            .shows(&["nvdisasm, which reads its machine code, was not found.*pip install", "launched 0x20"]);
    }
}

#[test]
fn the_original_runs_on_an_untested_architecture_unless_the_self_test_passes() {
    if !has_tool("ptxas --version") {
        return;
    }
    let folder = Folder::with(&["programs/cuda/mock_driver.c", "programs/cuda/mock_launcher.c"]);
    folder.ok(r"gcc -shared -fPIC -DMAJOR=8 mock_driver.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 &&
        gcc -w mock_launcher.c ./libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$PWD -o app &&
        printf '.version 8.0\n.target sm_80\n.entry own() { ret; }\n' >one.ptx && ptxas -arch=sm_80 one.ptx -o one.cubin");
    folder
        .run("gtrace record --kernel own ./app one.cubin own")
        .shows(&["own is not recorded: the self-test .* did not pass on this device.*gtrace doctor", "launched 0x20"]);
}

#[test]
fn the_self_test_passes() {
    let Some(folder) = with_gpu(&[]) else { return };
    folder.ok("gtrace doctor").shows(&["rewritten machine code passes its self-test"]);
}
