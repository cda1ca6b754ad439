//! What cannot be recorded runs as usual, with the cause and the mend.

use crate::Bench;

const TWICE: &str = "./host one kernels.cl '' twice";
const DOUBLED: &str = "data: 0 2 4 6 ";

#[test]
fn a_device_with_no_spirv() {
    for bench in Bench::on_each() {
        bench.folder.ok("cc -shared -fPIC no_spirv.c -o no_spirv.so");
        let gtrace = "OPENCL_LAYERS=$PWD/no_spirv.so gtrace";
        bench.run(&format!("{gtrace} record {TWICE}")).exits(0).shows(&["takes no SPIR-V. `gtrace doctor`", DOUBLED]);
        let diagnosis = bench.run(&format!("{gtrace} doctor")).exits(0);
        diagnosis.shows(&["opencl: cannot record", "no .* takes no SPIR-V", r"\$ conda install"]);
    }
}

#[test]
fn a_device_binary() {
    for bench in Bench::on_each() {
        bench.run("gtrace record ./host binary").exits(0).shows(&["came as a device binary. Build it from", DOUBLED]);
    }
}

#[test]
fn a_missing_clang() {
    let Some(bench) = Bench::on("intel") else { return };
    let without = "env PATH=/nowhere \"$(command -v gtrace)\"";
    bench.run(&format!("{without} record {TWICE}")).exits(0).shows(&["needs clang.*apt install clang", DOUBLED]);
    bench.run(&format!("{without} doctor")).exits(0).shows(&["no +OpenCL C needs clang", r"\$ apt install clang"]);
}

#[test]
fn doctor_lists_a_device_that_works() {
    for bench in Bench::on_each() {
        bench.run("gtrace doctor").exits(0).shows(&[
            "opencl: can record",
            "ok .* takes SPIR-V",
            "ok .* compile OpenCL C",
        ]);
    }
}

#[test]
fn a_build_error_reaches_the_program_unchanged() {
    let Some(bench) = Bench::on("intel") else { return };
    bench.folder.ok("echo 'kernel void broken(global int *data) { data[0] = missing; }' > broken.cl");
    let plain = bench.run("./host one broken.cl '' broken 2> /dev/null").exits(3).shows(&["undeclared identifier"]);
    let recorded = bench.run("gtrace record ./host one broken.cl '' broken 2> /dev/null").exits(3);
    assert_eq!(plain.text, recorded.text);
}

#[test]
fn a_variable_that_kernels_share() {
    let Some(bench) = Bench::on("intel") else { return };
    let source = "global int calls; kernel void count(global int *data) { atomic_inc(&calls); } \
                  kernel void tell(global int *data) { data[0] = calls; }";
    std::fs::write(bench.folder.path("shared.cl"), source).unwrap();
    let ran = bench.run("gtrace record ./host one shared.cl -cl-std=CL2.0 count tell").exits(0);
    ran.shows(&["program-scope variable calls", "data: 64 1 "]);
}
