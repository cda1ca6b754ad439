//! Compilers inside the program. CuPy and Numba load machine code, so their PTX and source are taken here.
//! NVIDIA's libraries get the compilers' own functions, and never reach these hooks.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::call::{Call, Hook, invoke};
use crate::driver::symbol;
use crate::host_stack::python_stack;
use crate::protocol::{Notice, Order};
use crate::{interpreter, link, orders, watch};

/// The handles by which the program reached NVRTC and nvJitLink.
static NVRTC: AtomicUsize = AtomicUsize::new(0);
static JIT_LINK: AtomicUsize = AtomicUsize::new(0);
/// The PTX that each unfinished link has been given.
static LINKS: Mutex<BTreeMap<u64, Vec<Vec<u8>>>> = Mutex::new(BTreeMap::new());

/// Remembers the library in which the program looks up a function.
pub fn note_library(handle: *mut c_void, name: &[u8]) {
    match name.strip_prefix(b"__").unwrap_or(name) {
        [b'n', b'v', b'r', b't', b'c', ..] => NVRTC.store(handle as usize, Ordering::Relaxed),
        [b'n', b'v', b'J', b'i', b't', ..] => JIT_LINK.store(handle as usize, Ordering::Relaxed),
        _ => {}
    }
}

pub fn find(name: &str) -> Option<Hook> {
    Some(match name {
        "cuInit" => |call| {
            give_numba_lines();
            let status = call.proceed();
            if status == 0 {
                watch::find_frameworks();
            }
            status
        },
        "nvrtcCreateProgram" => |call| {
            let name = Some(call.string(2)).filter(|name| !name.is_empty()).unwrap_or(b"default_program");
            link::tell(&Notice::Source {
                name: String::from_utf8_lossy(name).into_owned(),
                text: call.string(1).to_vec(),
            });
            call.proceed()
        },
        "nvrtcCompileProgram" => {
            |call| with_line_info(call, &[c"-lineinfo", c"--generate-line-info", c"-G", c"--device-debug"])
        }
        "nvvmCompileProgram" => |call| with_line_info(call, &[c"-generate-line-info", c"-g"]),
        "nvJitLinkCreate" => |call| with_line_info(call, &[c"-lineinfo", c"-g"]),
        "nvrtcGetCUBIN" => |call| {
            let fetch = |what| output(&NVRTC, what, call.arguments[0]);
            compiled(call.proceed(), || Some((fetch("nvrtcGetCUBIN")?, vec![fetch("nvrtcGetPTX")?])))
        },
        "nvJitLinkAddData" => |call| add_input(&call, 2),
        "cuLinkAddData" => |call| add_input(&call, 1),
        "nvJitLinkGetLinkedCubin" => |call| {
            compiled(call.proceed(), || {
                Some((output(&JIT_LINK, "nvJitLinkGetLinkedCubin", call.arguments[0])?, inputs(&call)?))
            })
        },
        "cuLinkComplete" => |call| {
            // SAFETY: on success the driver has given the address and the size of its image.
            let image = || unsafe { bytes(call.read(1), call.read(2)) };
            compiled(call.proceed(), || Some((image(), inputs(&call)?)))
        },
        _ => return None,
    })
}

/// Numba puts lines in its IR only if each kernel asks, and has no switch for all.
fn give_numba_lines() {
    if python_stack().contains("/cudadrv/") && wants_lines() {
        interpreter::run(include_str!("numba_lines.py"));
    }
}

/// # Safety
/// The memory must be readable.
unsafe fn bytes(address: u64, size: u64) -> Vec<u8> {
    // SAFETY: the caller vouches for it.
    unsafe { std::slice::from_raw_parts(address as *const u8, size as usize) }.to_vec()
}

/// Whether the recorder wants compilers to give line info.
pub fn wants_lines() -> bool {
    link::lock()
        .is_some_and(|mut link| matches!(orders::ask(&mut link, &Notice::Compiling {}, None), Order::AddLines {}))
}

/// Adds the first of these options to a call's count and array of options, unless it has one of them. If the compiler
/// then fails, the program gets what its own options give.
fn with_line_info(call: Call, options: &[&CStr]) -> u32 {
    // SAFETY: the call has that many C strings.
    let given = (0..call.arguments[1] as u32 as usize)
        .map(|index| unsafe { CStr::from_ptr((call.arguments[2] as *const *const c_char).add(index).read()) });
    let given: Vec<&CStr> = given.collect();
    let all: Vec<_> = given.iter().chain(&options[..1]).map(|option| option.as_ptr()).collect();
    if !given.iter().any(|option| options.contains(option)) && wants_lines() {
        let mut with_lines = Call { ..call };
        (with_lines.arguments[1], with_lines.arguments[2]) = (all.len() as u64, all.as_ptr() as u64);
        if with_lines.proceed() == 0 {
            return 0;
        }
    }
    call.proceed()
}

/// What a compiler's function `name` gives for a program, once `nameSize` has said how much.
fn output(library: &AtomicUsize, name: &str, program: u64) -> Option<Vec<u8>> {
    let (library, mut size) = (library.load(Ordering::Relaxed), 0usize);
    // SAFETY: both functions take the program, and then a place for the size or for that many bytes.
    unsafe {
        invoke(symbol(library, &format!("{name}Size"))?, &[program, &raw mut size as u64]);
        let mut bytes = vec![0; size];
        (size > 0 && invoke(symbol(library, name)?, &[program, bytes.as_mut_ptr() as u64]) == 0).then_some(bytes)
    }
}

/// A call that gives a linker an input, whose kind is `ptx` if it is PTX.
fn add_input(call: &Call, ptx: u32) -> u32 {
    let status = call.proceed();
    if status == 0
        && call.arguments[1] as u32 == ptx
        && let Ok(mut links) = LINKS.lock()
    {
        // SAFETY: the linker has just read these bytes.
        links.entry(call.arguments[0]).or_default().push(unsafe { bytes(call.arguments[2], call.arguments[3]) });
    }
    status
}

fn inputs(call: &Call) -> Option<Vec<Vec<u8>>> {
    LINKS.lock().ok()?.remove(&call.arguments[0])
}

fn compiled(status: u32, made: impl FnOnce() -> Option<(Vec<u8>, Vec<Vec<u8>>)>) -> u32 {
    if let Some((cubin, ptx)) = (status == 0).then(made).flatten() {
        link::tell(&Notice::Compiled { cubin, ptx });
    }
    status
}
