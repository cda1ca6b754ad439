//! A twin fuses the same products into the same sums as its original, or the original runs.

use crate::support::{Folder, has_tool};
use crate::{built, records_exactly, runs_as_plain, with_gpu};

const REFUSAL: &str = "across_rounds is not recorded: its twin cannot be shown to round `sub.f32 %f4, %f2, %f0`";

#[test]
fn the_driver_gets_only_machine_code_that_was_checked() {
    if !has_tool("ptxas --version") {
        return;
    }
    let files = ["mock_driver.c", "mock_compiler.c", "mock_launcher.c", "rounding.ptx"];
    let folder = Folder::with(&files.map(|file| format!("programs/cuda/{file}")).each_ref().map(String::as_str));
    folder.ok("gcc -shared -fPIC mock_driver.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 && sed -i s/sm_80/sm_90/ rounding.ptx &&
        gcc -w mock_launcher.c ./libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$PWD -o app");
    let record = |kernel: &str| folder.ok(&format!("gtrace record ./app rounding.ptx {kernel}"));
    // An empty file hides the compiler of a real driver.
    folder.ok("touch libnvidia-ptxjitcompiler.so.1");
    record("across_branch")
        .shows(&["not recorded: .*libnvidia-ptxjitcompiler", "launched 0x20"])
        .lacks("the mock loaded");
    folder.ok("gcc -shared -fPIC mock_compiler.c -o libnvidia-ptxjitcompiler.so.1");
    record("across_branch").shows(&["the mock loaded machine code"]).lacks("cannot be shown");
    record("across_rounds").shows(&[REFUSAL, "launched 0x20"]).lacks("the mock loaded machine code");
}

#[test]
fn pinned_sums_give_the_originals_bits() {
    let Some(folder) = with_gpu(&["rounding.cu", "rounding.ptx"]) else { return };
    folder.ok("nvcc rounding.cu -o app -lcuda && nvcc -arch=native -cubin -lineinfo rounding.ptx -o rounding.cubin");
    for file in ["rounding.ptx", "rounding.cubin"] {
        records_exactly(&folder, "", &format!("./app {file} across_branch")).lacks("not recorded");
        runs_as_plain(&folder, &format!("./app {file} across_rounds")).shows(&[REFUSAL]);
    }
}

#[test]
fn everyday_arithmetic_is_recorded_with_the_originals_bits() {
    for flags in ["-lineinfo", "-lineinfo -use_fast_math", "-lineinfo -arch=compute_80"] {
        let Some(folder) = built(&["arithmetic.cu"], flags) else { return };
        records_exactly(&folder, "", "./app").lacks("not recorded");
    }
}
