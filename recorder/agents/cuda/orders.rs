//! Carries out the recorder's orders, in the context that is current on the program's thread.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::driver::{self, Relaxed, Status, c_string, driver};
use crate::link::Link;
use crate::parameters::Arguments;
use crate::protocol::{Container, ModuleImage, Notice, Order, Reply};
use crate::{c_library, queries, ring};

/// `CUjit_option`s.
const JIT_ERROR_LOG: u32 = 5;
const JIT_ERROR_LOG_SIZE: u32 = 6;
/// The `CUlimit` of a thread's stack.
const STACK_SIZE: u32 = 0;

fn device_attribute(attribute: u32, device: i32) -> Result<u64, Status> {
    let mut value = 0u32;
    driver!(cuDeviceGetAttribute(&raw mut value, attribute, device)).map(|()| u64::from(value))
}

fn architecture(device: i32) -> Result<u64, Status> {
    let (major, minor) = (75, 76);
    Ok(device_attribute(major, device)? * 10 + device_attribute(minor, device)?)
}

fn device(reply: &mut Reply) -> Result<(), Status> {
    let (mut device, mut name, multiprocessors) = (0i32, [0u8; 256], 16);
    driver!(cuCtxGetDevice(&raw mut device))?;
    driver!(cuDeviceGetName(name.as_mut_ptr(), name.len() - 1, device))?;
    reply.bytes = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_bytes().to_vec();
    reply.numbers[..2].copy_from_slice(&[architecture(device)?, device_attribute(multiprocessors, device)?]);
    Ok(())
}

/// The compute capability times ten of each device, a byte each, and then the driver's file.
fn devices(reply: &mut Reply) -> Result<(), Status> {
    let mut count = 0i32;
    driver!(cuDeviceGetCount(&raw mut count))?;
    for ordinal in 0..count {
        let mut device = 0i32;
        driver!(cuDeviceGet(&raw mut device, ordinal))?;
        reply.bytes.push(architecture(device)? as u8);
    }
    reply.numbers[0] = count as u64;
    reply
        .bytes
        .extend(driver::address("cuInit").and_then(|address| c_library::file_at(address as u64)).unwrap_or_default());
    Ok(())
}

/// Copies in a stream of its own, so as not to wait for the program's kernels.
pub fn write(address: u64, bytes: &[u8]) -> Result<(), Status> {
    let (mut stream, non_blocking) = (0u64, 1);
    driver!(cuStreamCreate(&raw mut stream, non_blocking))?;
    driver!(cuMemcpyHtoDAsync_v2(address, bytes.as_ptr(), bytes.len(), stream))?;
    driver!(cuStreamSynchronize(stream))?;
    driver!(cuStreamDestroy_v2(stream))
}

/// Puts copies in a stream: to, from and size.
pub fn copy_in(stream: u64, copies: &[[u64; 3]]) -> Result<(), Status> {
    copies.iter().try_for_each(|[to, from, size]| driver!(cuMemcpyAsync(*to, *from, *size, stream)))
}

fn load(image: &ModuleImage, reply: &mut Reply) -> Result<(), Status> {
    let ((mut options, mut values), mut log) = (image.jit_options(), [0u8; 1024]);
    options.extend([JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE]);
    values.extend([log.as_mut_ptr() as u64, log.len() as u64 - 1]);
    let loaded = driver!(cuModuleLoadDataEx(
        &raw mut reply.numbers[0],
        image.bytes.as_ptr(),
        options.len(),
        options.as_ptr(),
        values.as_mut_ptr()
    ));
    reply.bytes = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_bytes().to_vec();
    loaded
}

fn function(container: Container, name: &str, reply: &mut Reply) -> Result<(), Status> {
    let (mut module, name) = (container.handle, c_string(name));
    if container.library {
        driver!(cuLibraryGetModule(&raw mut module, container.handle))?;
    }
    driver!(cuModuleGetFunction(&raw mut reply.numbers[0], module, name.as_ptr()))?;
    let (static_shared, local, registers, ptx_version, cluster) = (1, 3, 4, 5, [11, 12, 13]);
    for (index, attribute) in [static_shared, local, registers, ptx_version].into_iter().chain(cluster).enumerate() {
        let _ = driver!(cuFuncGetAttribute(&raw mut reply.numbers[1 + index], attribute, reply.numbers[0]));
    }
    Ok(())
}

/// Makes each thread's stack hold this many bytes. Left to a launch, that would wait for the running kernels.
fn fit_stack(needed: u64, recursive: bool) -> Result<(), Status> {
    static DEEPENED: AtomicU64 = AtomicU64::new(0);
    let mut bytes = 0u64;
    driver!(cuCtxGetLimit(&raw mut bytes, STACK_SIZE))?;
    // A twin's frames are larger than the original's, and ptxas cannot size the stack of recursive code.
    if recursive && bytes != DEEPENED.load(Ordering::Relaxed) {
        let mut sizes = [4 * bytes, 2 * bytes].into_iter().map(|deeper| deeper.max(needed));
        bytes = sizes.find(|deeper| driver!(cuCtxSetLimit(STACK_SIZE, *deeper)).is_ok()).unwrap_or(bytes);
        DEEPENED.store(bytes, Ordering::Relaxed);
    }
    if needed > bytes { driver!(cuCtxSetLimit(STACK_SIZE, needed)) } else { Ok(()) }
}

fn variable(container: Container, name: &str, reply: &mut Reply) -> Result<(), Status> {
    let (name, address, size) = (c_string(name), &raw mut reply.numbers[0], &raw mut reply.numbers[1]);
    if container.library {
        driver!(cuLibraryGetGlobal(address, size, container.handle, name.as_ptr()))
            .or_else(|_| driver!(cuLibraryGetManaged(address, size, container.handle, name.as_ptr())))
    } else {
        driver!(cuModuleGetGlobal_v2(address, size, container.handle, name.as_ptr()))
    }
}

/// Does what an order says. `None` if it is one that decides.
fn carry_out(order: &Order, launch: Option<&Arguments>) -> Option<Reply> {
    let (mut reply, _relaxed) = (Reply::default(), Relaxed::enter());
    let done = match order {
        Order::Read { address, length } => {
            // SAFETY: the recorder reads only within an image that the program is handing to the driver.
            reply.bytes = unsafe { std::slice::from_raw_parts(*address as *const u8, *length as usize) }.to_vec();
            Ok(())
        }
        Order::Environment { name } => {
            std::env::var_os(name).map(|value| reply.bytes = value.into_encoded_bytes()).ok_or(Status::NOT_FOUND)
        }
        Order::Device {} => device(&mut reply),
        Order::Variable { container, name } => variable(*container, name, &mut reply),
        Order::Devices {} => devices(&mut reply),
        Order::Ring { path, device_bytes } => ring::make(path, *device_bytes, &mut reply),
        Order::Stack { needed, recursive } => fit_stack(*needed, *recursive),
        Order::IsIdle { stream } => {
            reply.numbers[0] = queries::is_idle(stream).into();
            Ok(())
        }
        Order::IsHostMemory { address } => {
            reply.numbers[0] = queries::is_host_memory(*address).into();
            Ok(())
        }
        Order::Write { address, bytes } => write(*address, bytes),
        Order::Allocate { bytes } => driver!(cuMemAlloc_v2(&raw mut reply.numbers[0], *bytes)),
        Order::Free { address } => driver!(cuMemFree_v2(*address)),
        Order::Copy { copies, stream } => {
            copy_in(stream.handle, copies).and_then(|()| driver!(cuStreamSynchronize(stream.handle)))
        }
        Order::Synchronize {} => driver!(cuCtxSynchronize()),
        Order::Load { image } => load(image, &mut reply),
        Order::Function { container, name } => function(*container, name, &mut reply),
        Order::Parameters { layout } => {
            launch.and_then(|launch| launch.bytes(layout)).map(|bytes| reply.bytes = bytes).ok_or(Status::NOT_FOUND)
        }
        Order::Plain { .. }
        | Order::Replace { .. }
        | Order::Twin { .. }
        | Order::TwinForGood { .. }
        | Order::Try { .. }
        | Order::Keep { .. }
        | Order::Marks { .. }
        | Order::AddLines {}
        | Order::Thunk { .. }
        | Order::Watch { .. } => {
            return None;
        }
    };
    reply.error = done.err().map_or(String::new(), Status::name);
    Some(reply)
}

/// Sends a notice that asks, and carries out orders until one decides. `launch` has the arguments of a launch in question.
pub fn ask(link: &mut Link, notice: &Notice, launch: Option<&Arguments>) -> Order {
    link.tell(notice);
    while let Some(order) = link.next_order() {
        match carry_out(&order, launch) {
            Some(reply) => link.reply(&reply),
            None => return order,
        }
    }
    Order::Plain { for_good: true }
}
