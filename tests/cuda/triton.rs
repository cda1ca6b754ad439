//! Triton's variables, against copies of the kernels that store them.

use crate::python::with_module;
use crate::runs_as_plain;
use crate::support::Ran;

fn compared(program: &str) -> Option<Ran> {
    let folder = with_module("triton", &[program, "triton_oracle.py", "triton_keep.py"])?;
    runs_as_plain(&folder, &format!("python3 {program}")).lacks("are missing");
    folder.ok(&format!("python3 triton_oracle.py store {program} stored"));
    Some(folder.ok("python3 triton_oracle.py compare trace.gt stored"))
}

#[test]
fn every_type_is_what_the_kernel_stores() {
    let Some(ran) = compared("triton_variables.py") else { return };
    ran.shows(&[
        r"^kinds: \d+ steps in order, \d+ values: \d\d equal",
        "^loops: .* in order",
        "^unrolled: .* in order",
    ]);
}

#[test]
fn moved_and_merged_values_are_right_or_unknown() {
    let Some(ran) = compared("triton_idioms.py") else { return };
    ran.shows(&["^scans: ", "^branches: .* in order", "^in_place: .* in order", "^persistent: ", "^selections: "]);
}

#[test]
fn inductors_variables_are_what_its_kernels_store() {
    let Some(ran) = compared("triton_generated.py") else { return };
    ran.shows(&[r"^triton_\w+softmax\w+: .* in order, .* \d{3} equal", r"^triton_\w+cumsum\w+: .* in order"]);
}

#[test]
fn an_unknown_triton_is_recorded_without_names() {
    let Some(folder) = with_module("triton", &["triton_variables.py"]) else { return };
    folder.ok(r#"sed -i 's/^import triton$/&; triton.__version__ = "4.0.0"/' triton_variables.py"#);
    runs_as_plain(&folder, "python3 triton_variables.py").shows(&[
        r"the names of Triton's variables are missing, .* this is Triton 4\.0\.0$",
        "3 of 3 launches recorded",
    ]);
    folder.replay("trace.gt", &["start", "info values", "print offsets"]).shows(&["computes", "No symbol"]);
}
