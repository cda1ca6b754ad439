//! The functions that `triton_names.py` calls, to tell the recorder what the variables of Triton's kernels are.

use std::ffi::{CStr, c_char};

use crate::protocol::Notice;
use crate::{compilers, link};

#[unsafe(no_mangle)]
extern "C" fn gtrace_triton_script() -> *const c_char {
    concat!(include_str!("triton_names.py"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_wants_names() -> bool {
    compilers::wants_lines()
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_describe_triton(
    cubin: *const u8,
    size: usize,
    python: *const c_char,
    request: *const c_char,
    problem: *const c_char,
) {
    // SAFETY: the script passes `bytes`, which end with a zero, and the length of the first.
    let (cubin, [python, request, problem]) =
        unsafe { (std::slice::from_raw_parts(cubin, size), [python, request, problem].map(|it| CStr::from_ptr(it))) };
    link::tell(&Notice::TritonKernel {
        cubin: cubin.to_vec(),
        python: python.to_bytes().to_vec(),
        request: request.to_string_lossy().into_owned(),
        problem: problem.to_string_lossy().into_owned(),
    });
}
