//! OpenCL kernels that work on a CPU, and need not on a GPU.

use crate::suite::assert_found_and_mended;
use crate::{findings, places, with_opencl};

const CASES: [(&str, &str, &str); 8] = [
    ("local_fence", "race", "only a barrier between them that does not fence global memory"),
    ("global_fence", "race", "only a barrier between them that does not fence local memory"),
    ("past_private", "out-of-bounds", "private memory at .*, just past the end of a variable of 16 bytes"),
    ("past_member", "out-of-bounds", "private memory at .*, just past the end of a variable of 12 bytes"),
    ("before_local", "out-of-bounds", "local memory at .*, 4 bytes before a variable of 64 bytes"),
    ("writes_read_only", "out-of-bounds", "a write of .* that kernels may only read"),
    ("reads_write_only", "out-of-bounds", "a read of .* that kernels may only write"),
    ("keeps_unwritten_element", "uninitialized", "nothing has written private memory"),
];

#[test]
fn each_is_found_on_a_cpu_device() {
    let Some(folder) = with_opencl() else { return };
    let kernels = crate::support::fixture("programs/answers/portable.cl");
    std::fs::copy(kernels, folder.path("portable.cl")).unwrap();
    folder.ok("cc -g -DKERNELS='\"portable.cl\"' opencl.c -o app -lOpenCL");
    let record = "\"$OPENCL_TOOLS/intel\" gtrace record";
    for (name, kind, words) in CASES {
        folder.ok(&format!("{record} -o {name}.gt ./app {name} && {record} -o {name}-mended.gt ./app {name} mended"));
        assert_found_and_mended(&folder, ("portable.cl", name, kind));
        folder.run(&format!("gtrace check {name}.gt")).shows(&[words]);
    }
    for correct in ["in_place", "fills_write_only_by_elements", "drops_unwritten_elements"] {
        folder.ok(&format!("{record} ./app {correct}"));
        assert_eq!(places(&findings(&folder, "trace.gt")), [""; 0], "{correct}");
    }
}
