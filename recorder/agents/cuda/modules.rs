//! Hooks for the functions that load code and find its kernels.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::call::{Call, Hook};
use crate::driver::driver;
use crate::link::{self, Kernel, Link};
use crate::protocol::{Container, ModuleImage, Notice, Order};
use crate::reporting::after;
use crate::{nvidia, orders, watch};

pub fn find(name: &str) -> Option<Hook> {
    Some(match name {
        "cuModuleLoadData" | "cuModuleLoadFatBinary" => |call| load(&call, call.arguments[1], String::new(), false),
        "cuModuleLoadDataEx" => |call| load(&call, call.arguments[1], jit_options(&call, [3, 4, 2]), false),
        "cuLibraryLoadData" => |call| load(&call, call.arguments[1], jit_options(&call, [2, 3, 4]), true),
        "cuModuleLoad" => |call| load_file(&call, String::new(), false),
        "cuLibraryLoadFromFile" => |call| load_file(&call, jit_options(&call, [2, 3, 4]), true),
        "cuModuleUnload" => |call| unload(&call, false),
        "cuLibraryUnload" => |call| unload(&call, true),
        "cuModuleGetFunction" => |call| name_kernel(&call, false),
        "cuLibraryGetKernel" => |call| name_kernel(&call, true),
        "cuLibraryGetModule" => |call| after(&call, |link| _ = link.libraries.insert(call.read(0), call.arguments[1])),
        "cuKernelGetFunction" => |call| {
            after(&call, |link| {
                prepared(link, call.arguments[1]);
                if let Some(kernel) = link.kernels.get(&call.arguments[1]).cloned() {
                    remember(link, call.read(0), kernel);
                }
            })
        },
        "cuFuncLoad" => |call| after(&call, |link| prepared(link, call.arguments[0])),
        "cuFuncGetAttribute" | "cuKernelGetAttribute" => |call| after(&call, |link| prepared(link, call.arguments[2])),
        _ => return None,
    })
}

/// The JIT options that change what code does, as ptxas spells them. The indices are those of the call's arguments that
/// hold the options, their values and their number.
fn jit_options(call: &Call, [options, values, count]: [usize; 3]) -> String {
    let (options, values) = (call.arguments[options] as *const u32, call.arguments[values] as *const u64);
    let count = if options.is_null() || values.is_null() { 0 } else { call.arguments[count] as u32 as usize };
    let (optimisation_level, debug_info, cache_mode) = (7, 11, 14);
    // SAFETY: both arrays have that many elements.
    let given = (0..count).map(|index| unsafe { (options.add(index).read(), values.add(index).read() as u32) });
    let spelt = given.filter_map(|(option, value)| match value {
        0 if option == optimisation_level => Some("-O 0 "),
        1.. if option == debug_info => Some("-g "),
        1 if option == cache_mode => Some("-dlcm cg "),
        _ => None,
    });
    spelt.collect()
}

fn loads_eagerly() -> bool {
    let (mut mode, eager) = (0u32, 1);
    driver!(cuModuleGetLoadingMode(&raw mut mode)).is_ok() && mode == eager
}

/// Loads a module in place of the call's image.
fn replace(call: &Call, image: &ModuleImage, library: bool) -> bool {
    let (bytes, handle, (options, mut values)) = (image.bytes.as_ptr(), call.arguments[0], image.jit_options());
    let loaded = if library {
        driver!(cuLibraryLoadData(handle, bytes, options.as_ptr(), values.as_mut_ptr(), options.len(), 0, 0, 0))
    } else {
        driver!(cuModuleLoadDataEx(handle, bytes, options.len(), options.as_ptr(), values.as_mut_ptr()))
    };
    loaded.is_ok()
}

fn load(call: &Call, image: u64, options: String, library: bool) -> u32 {
    watch::find_frameworks();
    let container = || Container { handle: call.read(0), library };
    if nvidia::owns_image(image) {
        return after(call, |link| link.tell(&Notice::LoadedByNvidia { container: container() }));
    }
    let order = link::lock()
        .filter(|_| image != 0)
        .map(|mut link| orders::ask(&mut link, &Notice::Loading { image, options }, None));
    let replaced = matches!(order, Some(Order::Replace { image }) if replace(call, &image, library));
    let status = if replaced { 0 } else { call.proceed() };
    if status == 0 {
        link::tell(&Notice::Loaded { image, container: container() });
    }
    status
}

fn load_file(call: &Call, options: String, library: bool) -> u32 {
    let Ok(mut image) = std::fs::read(OsStr::from_bytes(call.string(1))) else { return call.proceed() };
    image.push(0);
    load(call, image.as_ptr() as u64, options, library)
}

fn unload(call: &Call, library: bool) -> u32 {
    let container = Container { handle: call.arguments[0], library };
    after(call, |link| {
        link.kernels.retain(|_, kernel| kernel.container != container);
        link.libraries.retain(|_, library| *library != container.handle);
        link.tell(&Notice::Unloaded { container });
    })
}

/// Notes what a handle stands for. A library may look a kernel up for each launch, and what is known of it must stay.
fn remember(link: &mut Link, handle: u64, kernel: Kernel) {
    if link.kernels.get(&handle).is_none_or(|known| known.container != kernel.container || known.name != kernel.name) {
        link.kernels.insert(handle, kernel);
    }
}

fn name_kernel(call: &Call, library: bool) -> u32 {
    after(call, |link| {
        let (handle, name) = (call.arguments[1], String::from_utf8_lossy(call.string(2)).into_owned());
        let container = link.container(handle, library);
        remember(link, call.read(0), Kernel { container, name, ..Kernel::default() });
        if !library || loads_eagerly() {
            prepared(link, call.read(0));
        }
    })
}

/// Tells the recorder that the driver has loaded a kernel, unless the recorder has heard of that kernel.
fn prepared(link: &mut Link, handle: u64) {
    let Some(kernel) = link.kernels.get_mut(&handle).filter(|kernel| !kernel.mentioned) else { return };
    kernel.mentioned = true;
    let notice = Notice::Prepared { container: kernel.container, name: kernel.name.clone() };
    link.has_new_kernels = true;
    link.tell(&notice);
}
