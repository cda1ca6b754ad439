//! Holds the agent against OpenCL's headers. The tests are in the agent's `entry_points.rs`, beside its tables.

use crate::support::{Folder, has_tool};

#[test]
fn every_entry_point_is_hooked_or_harmless_or_a_writer() {
    let headers = "/usr/include/CL:$OPENCL_TOOLS/../oneapi/include/CL:$OPENCL_TOOLS/../pocl/include/CL";
    if has_tool("test -x \"$OPENCL_TOOLS/intel\" -a -x \"$OPENCL_TOOLS/pocl\"") {
        let (folder, root) = (Folder::with(&[]), shlex::try_quote(env!("CARGO_MANIFEST_DIR")).unwrap());
        let compile = format!(
            "here=$PWD && cd {root} && rustc --edition=2024 --test recorder/agents/opencl/lib.rs -o $here/agent"
        );
        folder.ok(&format!("{compile} && HEADERS={headers} $here/agent")).shows(&["3 passed"]);
    }
}
