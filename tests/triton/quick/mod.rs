//! The committed traces. Their programs' inputs are exact, so the tests work out what each tile must be.

mod damage;
mod stepping;
mod values;

use crate::support::{Folder, Ran, line_of};

/// `FILE:LINE` of a marked line of a trace's program.
fn at(trace: &str, mark: &str) -> String {
    format!("triton_{trace}.py:{}", line_of(&format!("programs/cuda/triton_{trace}.py"), mark))
}

/// A folder with a trace, and what some commands print once the first warp has come to a marked line.
fn stopped(trace: &str, mark: &str, condition: &str, commands: &[&str]) -> (Folder, Ran) {
    let folder = Folder::with(&[&format!("traces/triton/{trace}.gt")]);
    let stop = format!("tbreak {} if threadIdx.x == 0 && {condition}", at(trace, mark));
    let ran = folder.replay("*.gt", &[&[&stop, "run"], commands].concat());
    (folder, ran)
}
