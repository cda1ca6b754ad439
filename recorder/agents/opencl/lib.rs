//! The OpenCL agent: a layer that the ICD loader puts between a program and its runtimes.
//!
//! It leaves the program's own objects as they are. It tells the recorder what the program does and, when the
//! recorder gives it a twin for a kernel, launches that instead.
#![allow(unsafe_code, reason = "every function here is called by C or calls it")]

mod api;
mod backlog;
#[path = "../c_library.rs"]
mod c_library;
mod callbacks;
mod contexts;
#[path = "../crash_watcher.rs"]
mod crash_watcher;
mod entry_points;
mod gated;
mod group_size;
mod hooks;
#[path = "../host_stack.rs"]
mod host_stack;
mod kernel_settings;
mod launch;
mod layout;
mod link;
mod names;
mod ordering;
mod protocol;
mod query;
mod range;
mod scans;
mod shadows;
mod spans;
mod stand_ins;
mod station;
mod turns;
mod unrecorded;
#[path = "../wire.rs"]
mod wire;
mod writes;

use std::ffi::c_void;

use api::{INVALID_VALUE, SUCCESS};

const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_API_100: u32 = 100;

/// Tells the loader which version of the layer interface this is.
///
/// # Safety
/// As the extension `cl_loader_layers` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetLayerInfo(name: u32, size: usize, value: *mut u32, needed: *mut usize) -> i32 {
    if name != LAYER_API_VERSION || !value.is_null() && size < size_of::<u32>() {
        return INVALID_VALUE;
    }
    // SAFETY: each is null or has room, by the contract and the check above.
    unsafe {
        api::give(value, LAYER_API_100);
        api::give(needed, size_of::<u32>());
    }
    SUCCESS
}

/// Takes the functions below this layer, and gives the loader those to call instead.
///
/// # Safety
/// As the extension `cl_loader_layers` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clInitLayer(
    count: u32,
    below: *const *const c_void,
    own_count: *mut u32,
    own: *mut *const usize,
) -> i32 {
    // SAFETY: the loader's table has `count` entries.
    let below = unsafe { api::list(below.cast::<usize>(), count as usize) };
    // A layer that is listed twice must not call itself.
    if below.len() < api::ENTRIES || api::BELOW.set(below.to_vec()).is_err() {
        return INVALID_VALUE;
    }
    let table = entry_points::dispatch_table().leak();
    crash_watcher::watch();
    // SAFETY: the loader gives a place for each.
    unsafe {
        api::give(own_count, table.len() as u32);
        api::give(own, table.as_ptr());
    }
    SUCCESS
}
