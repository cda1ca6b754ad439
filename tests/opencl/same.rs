//! A recorded program does what it does plain. Where gtrace cannot be sure of that, it runs the original and says why.

use crate::Bench;
use crate::support::Ran;

fn benches() -> impl Iterator<Item = Bench> {
    Bench::on_each().inspect(|bench| bench.compile("same"))
}

impl Bench {
    /// Records `same.c`, which must print what it does plain. Returns what `record` said.
    #[track_caller]
    fn record_same(&self, arguments: &str) -> Ran {
        self.run(&format!("./same {arguments} > plain.txt")).exits(0);
        let said = self.run(&format!("gtrace record --timeout 200 ./same {arguments} > recorded.txt"));
        let compared = self.folder.run("test -s plain.txt && diff plain.txt recorded.txt");
        assert_eq!(compared.status, Some(0), "{} {arguments}\n{}{}", self.runtime, compared.text, said.text);
        said.lacks("timeout")
    }

    /// Records a kernel's source on this many work-items.
    #[track_caller]
    fn record_source(&self, source: &str, options: &str, items: u32) -> Ran {
        std::fs::write(self.folder.path("source.cl"), source).unwrap();
        self.record_same(&format!("source source.cl {} {items}", shlex::try_quote(options).unwrap()))
    }
}

#[test]
fn headers_count_as_they_were_at_the_build() {
    for bench in benches() {
        bench.record_same("headers").shows(&["2 of 2 launches"]);
        let shown = bench.replay(&["break chosen", "run", "continue"]);
        shown.shows(&["inner.h:1", "return 11;", "inner-2.h:1", "return 22;"]);
        bench.record_same("hidden").shows(&["find other files than they did at its build"]);
        bench.record_same("search").shows(&["2 of 2 launches"]);
    }
}

#[test]
fn the_runtimes_macros_are_those_of_the_twin() {
    let names = "__SPIR__ __SPIR64__ __x86_64__ __AVX2__ POCL_DEVICE_ADDRESS_BITS __OPTIMIZE__ FP_FAST_FMAF \
                 cl_khr_fp16 cl_khr_subgroups __opencl_c_images __ENDIAN_LITTLE__ __INTEL_LLVM_COMPILER M_PI as_int";
    let test = |(bit, name)| format!("#ifdef {name}\n  out[0] |= 1 << {bit};\n#endif\n");
    let tests: String = names.split(' ').enumerate().map(test).collect();
    let source = format!(
        "#define LEVEL __OPENCL_C_VERSION__\nkernel void k(global int *out) {{\n{tests}\
         #if LEVEL > 120\n  out[1] = 1;\n#endif\n  out[2] = __clang_major__;\n  out[3] = sizeof(TEXT);\n}}"
    );
    for bench in benches() {
        bench.record_source(&source, "-w -DTEXT=\"char\"", 1).shows(&["1 of 1 launch"]);
    }
}

#[test]
fn the_work_group_size_is_the_runtimes_choice() {
    let source = "kernel void k(global int *out) { if (!get_global_id(0)) out[0] = get_local_size(0); }";
    for bench in benches() {
        for items in [64, 1000] {
            bench.record_source(source, "", items).shows(&["1 of 1 launch"]);
            let size = &bench.info()["launches"][0]["block"][0];
            bench.folder.ok("cat plain.txt").shows(&[&format!("^out: {size} ")]);
        }
    }
}

#[test]
fn options_of_the_build_and_of_the_link_reach_the_twin() {
    let source = "kernel void k(global float *out) { out[0] = (out[1] + 1e-30f) * (out[2] + 1e-10f); }";
    for bench in benches() {
        bench.record_source(source, "-cl-denorms-are-zero", 1).shows(&["1 of 1 launch"]);
        // PoCL's linker refuses the option.
        let of_link = (bench.runtime == "intel").then_some("'' -cl-denorms-are-zero");
        for options in ["'' ''", "-cl-denorms-are-zero ''"].into_iter().chain(of_link) {
            bench.record_same(&format!("linked {options}")).shows(&["1 of 1 launch"]);
        }
        bench.record_same("rebuilt").shows(&["2 of 2 launches"]);
    }
}

#[test]
fn a_product_is_fused_with_its_sum_where_the_runtime_fuses_it() {
    let source = "kernel void k(global float *out) {
                    float a = out[0] + 1.0000001f, b = out[1] + 1.0000002f, c = out[2] - 1.0000003f, product = a * b;
                    double wide = out[0] + 1 + 0x1p-40;
                    out[0] = a * b + c, out[1] = product + c, out[2] = mad(a, b, c), out[3] = wide * wide - (1 + 0x1p-39);
                  }";
    for bench in benches() {
        bench.record_source(source, "", 1).shows(&["1 of 1 launch"]);
    }
}

#[test]
fn a_specialization_counts_from_the_next_build() {
    let source = "int __attribute__((overloadable)) __spirv_SpecConstant(int, int); \
                  kernel void k(global int *out) { out[0] = __spirv_SpecConstant(3, 10); }";
    for bench in benches() {
        std::fs::write(bench.folder.path("k.cl"), source).unwrap();
        bench.folder.ok("clang-15 -c -g -O0 -target spir64 -emit-llvm k.cl && llvm-spirv-15 k.bc");
        bench.record_same("specialized k.spv").shows(&["1 of 1 launch"]);
    }
}

#[test]
fn constant_parts_of_an_initialiser_are_copied() {
    let source = "typedef struct { char name[40]; short grid[4][9]; int n; } Entry;
                  kernel void k(global int *out) {
                    Entry entry = {{1, 2, 3}, {{4}, {5, 6}}, out[3]};
                    struct { long all[30]; int n; } other = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, out[3]};
                    out[0] = entry.grid[1][1 + entry.n] + entry.name[2] + other.all[11 + other.n];
                  }";
    for bench in benches() {
        for options in ["-cl-std=CL1.2", "-cl-std=CL3.0"] {
            bench.record_source(source, options, 1).shows(&["1 of 1 launch"]);
            bench.replay(&["break source.cl:5", "run", "print entry.grid[1]"]).shows(&[r"= \{5, 6, 0,"]);
        }
    }
}

#[test]
fn arguments_reach_the_twin_whichever_call_sets_them() {
    for bench in benches() {
        bench.record_same("setters").lacks("not recorded");
        bench.folder.ok("gtrace check").shows(&["No findings"]);
    }
}

#[test]
fn a_cancelled_kernel_does_not_run() {
    for bench in benches() {
        bench.record_same("cancelled");
        assert_eq!(bench.recorded(), [1, 3]);
    }
}

#[test]
fn a_callback_may_launch() {
    for bench in benches() {
        bench.record_same("callback").shows(&["2 of 2 launches"]);
    }
}

#[test]
fn a_released_context_is_destroyed() {
    for bench in benches() {
        bench.record_same("released").shows(&["1 of 1 launch"]);
    }
}

#[test]
fn a_kernel_may_wait_for_the_host_or_for_another() {
    for bench in benches() {
        bench.record_same("host").shows(&["2 of 2 launches"]);
        bench.record_same("partner").shows(&["wake is not recorded: it ran beside launch 1", "1 of 2 launches"]);
    }
}

#[test]
fn a_compiler_that_crashes_on_the_twin_spares_the_program() {
    let Some(bench) = Bench::on("pocl") else { return };
    let real = "$(\"$OPENCL_TOOLS/pocl\" sh -c 'cat $OCL_ICD_VENDORS/pocl.icd')";
    bench.folder.ok(&format!("cc -w -shared -fPIC -DREAL=\\\"{real}\\\" fragile.c -o fragile.so"));
    bench.folder.ok("mkdir vendors && echo $PWD/fragile.so > vendors/fragile.icd");
    let ran = bench.run("OCL_ICD_VENDORS=$PWD/vendors gtrace record ./host one kernels.cl '' twice");
    ran.shows(&["twice is not recorded: .*its compiler crashed .*SIGABRT", "data: 0 2 4 6 "]);
}

#[test]
fn a_wild_store_is_a_fault_of_its_launch() {
    let smashes = "kernel void k(global int *out) { int own[4]; for (int i = 0; i < 4000 + out[0]; i++) own[i] = 1; out[1] = own[out[0]]; }";
    for bench in benches() {
        bench.run("gtrace record --max-size 20M ./same overrun").shows(&[r"launch 2 \(k\) faulted"]);
        assert_eq!(bench.recorded(), [1, 2]);
        std::fs::write(bench.folder.path("smashes.cl"), smashes).unwrap();
        bench.run("gtrace record ./same source smashes.cl '' 1").shows(&[r"launch 1 \(k\) faulted"]);
    }
}
