//! What the agent asks the runtime about devices, queues and kernels. A question that fails gives zeros.
#![allow(dead_code, reason = "the agent and the builder each use their own part")]

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::ptr::null_mut;

use crate::api::{self, Handle, SUCCESS};
use crate::c_library;
use crate::protocol::{DeviceFacts, VendorRuntime};

pub type Getter = unsafe fn(Handle, u32, usize, *mut c_void, *mut usize) -> i32;

const DEVICE_TYPE: u32 = 0x1000;
const DEVICE_TYPE_CPU: usize = 2;
pub const DEVICE_MAX_WORK_ITEM_SIZES: u32 = 0x1005;
const DEVICE_IMAGE_SUPPORT: u32 = 0x1016;
const DEVICE_SINGLE_FP_CONFIG: u32 = 0x101b;
const FP_FMA: usize = 1 << 5;
const DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023;
pub const DEVICE_NAME: u32 = 0x102b;
const DEVICE_VERSION: u32 = 0x102f;
const DEVICE_EXTENSIONS: u32 = 0x1030;
const DEVICE_PLATFORM: u32 = 0x1031;
const DEVICE_IL_VERSION: u32 = 0x105b;
const DEVICE_OPENCL_C_FEATURES: u32 = 0x106f;
pub const QUEUE_CONTEXT: u32 = 0x1090;
pub const QUEUE_DEVICE: u32 = 0x1091;
const QUEUE_PROPERTIES: u32 = 0x1093;
const QUEUE_OUT_OF_ORDER: usize = 1;
pub const MEM_FLAGS: u32 = 0x1101;
pub const MEM_SIZE: u32 = 0x1102;
pub const MEM_HOST_POINTER: u32 = 0x1103;
pub const MEM_ASSOCIATED_OBJECT: u32 = 0x1107;
pub const MEM_OFFSET: u32 = 0x1108;
pub const MEM_DEVICE_ADDRESS: u32 = 0x5001;
pub const IMAGE_BUFFER: u32 = 0x1118;
pub const PROGRAM_DEVICES: u32 = 0x1163;
pub const PROGRAM_SOURCE: u32 = 0x1164;
pub const PROGRAM_BINARY_SIZES: u32 = 0x1165;
pub const PROGRAM_BINARIES: u32 = 0x1166;
pub const PROGRAM_NUM_KERNELS: u32 = 0x1167;
const PROGRAM_BUILD_LOG: u32 = 0x1183;
pub const KERNEL_FUNCTION_NAME: u32 = 0x1190;
pub const KERNEL_NUM_ARGS: u32 = 0x1191;
pub const KERNEL_CONTEXT: u32 = 0x1193;
pub const KERNEL_PROGRAM: u32 = 0x1194;
pub const KERNEL_WORK_GROUP_SIZE: u32 = 0x11b0;
const KERNEL_COMPILE_WORK_GROUP_SIZE: u32 = 0x11b1;
pub const EVENT_COMMAND_TYPE: u32 = 0x11d1;
pub const EVENT_REFERENCE_COUNT: u32 = 0x11d2;
pub const EVENT_STATUS: u32 = 0x11d3;
pub const EVENT_CONTEXT: u32 = 0x11d4;
const KERNEL_MAX_SUB_GROUP_SIZE: u32 = 0x2033;

pub fn answer(ask: impl Fn(usize, *mut c_void, *mut usize) -> i32) -> Vec<u8> {
    let mut size = 0;
    let mut bytes = vec![0; if ask(0, null_mut(), &mut size) == SUCCESS { size } else { 0 }];
    if ask(bytes.len(), bytes.as_mut_ptr().cast(), null_mut()) == SUCCESS { bytes } else { Vec::new() }
}

/// The answer about an object that the program or the runtime gave.
pub fn bytes(getter: Getter, object: Handle, name: u32) -> Vec<u8> {
    // SAFETY: `answer` passes a buffer of the size that it says.
    answer(|size, value, needed| unsafe { getter(object, name, size, value, needed) })
}

/// An answer as numbers of up to 64 bits.
pub fn words(bytes: &[u8]) -> Vec<usize> {
    bytes.chunks(8).map(|word| word.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))).collect()
}

pub fn numbers(getter: Getter, object: Handle, name: u32) -> Vec<usize> {
    words(&bytes(getter, object, name))
}

pub fn number(getter: Getter, object: Handle, name: u32) -> usize {
    numbers(getter, object, name).first().copied().unwrap_or(0)
}

pub fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

pub fn device(device: Handle) -> DeviceFacts {
    let text = |name| text_of(&bytes(api::GetDeviceInfo, device, name));
    let number = |name| number(api::GetDeviceInfo, device, name);
    let mut extensions: Vec<String> = text(DEVICE_EXTENSIONS).split_whitespace().map(str::to_owned).collect();
    // Each feature is a version of 4 bytes and a name of 64.
    let features = bytes(api::GetDeviceInfo, device, DEVICE_OPENCL_C_FEATURES);
    extensions.extend(features.as_chunks::<68>().0.iter().map(|feature| text_of(&feature[4..])));
    let bounded = std::env::var_os("GTRACE_OPENCL_DEVICE_LOG").is_some_and(|value| value == "1");
    let is_cpu = number(DEVICE_TYPE) & DEVICE_TYPE_CPU != 0;
    // Intel's CPU runtime fuses wherever the processor can, and does not report that.
    let fuses_unsaid = is_cpu && !text(DEVICE_VERSION).contains("PoCL") && is_x86_feature_detected!("fma");
    let environment = std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())).collect();
    DeviceFacts {
        runtime: VendorRuntime {
            library: library_of(device).unwrap_or_default(),
            device: text(DEVICE_NAME),
            environment,
        },
        name: text(DEVICE_NAME).trim().to_owned(),
        shares_memory: is_cpu && !bounded,
        takes_spirv: text(DEVICE_IL_VERSION).contains("SPIR-V"),
        version: text(DEVICE_VERSION),
        extensions,
        has_images: number(DEVICE_IMAGE_SUPPORT) != 0,
        has_fma: number(DEVICE_SINGLE_FP_CONFIG) & FP_FMA != 0 || fuses_unsaid,
        local_bytes: number(DEVICE_LOCAL_MEM_SIZE) as u64,
    }
}

pub fn build_log(program: Handle, device: Handle) -> String {
    // SAFETY: `answer` passes a buffer of the size that it says.
    text_of(&answer(|size, value, needed| unsafe {
        api::GetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, size, value, needed)
    }))
}

pub fn about_groups(kernel: Handle, device: Handle, name: u32) -> Vec<usize> {
    // SAFETY: `answer` passes a buffer of the size that it says.
    words(&answer(|size, value, needed| unsafe {
        api::GetKernelWorkGroupInfo(kernel, device, name, size, value, needed)
    }))
}

/// The work-group size that a kernel requires, if it does.
pub fn required_group_size(kernel: Handle, device: Handle) -> Option<[usize; 3]> {
    about_groups(kernel, device, KERNEL_COMPILE_WORK_GROUP_SIZE).try_into().ok().filter(|size| *size != [0; 3])
}

/// An extension function of a device's platform.
///
/// # Safety
/// `F` is its type.
pub unsafe fn extension<F>(device: Handle, name: &CStr) -> Option<F> {
    let platform = number(api::GetDeviceInfo, device, DEVICE_PLATFORM);
    // SAFETY: by the contract.
    unsafe {
        let address = api::GetExtensionFunctionAddressForPlatform(platform, name.as_ptr());
        (address != 0).then(|| std::mem::transmute_copy(&address))
    }
}

/// The path of the vendor's library that a device belongs to.
fn library_of(device: Handle) -> Option<Vec<u8>> {
    const GET_DEVICE_INFO: usize = 3;
    // SAFETY: every object starts with a pointer to its vendor's dispatch table.
    let function = unsafe { *(*(device as *const *const u64)).add(GET_DEVICE_INFO) };
    let name = c_library::file_at(function)?;
    Some(std::path::absolute(OsStr::from_bytes(&name)).ok()?.into_os_string().into_vec())
}

/// A status of 0 or less says that the event's command is over.
pub fn status_of(event: Handle) -> i32 {
    number(api::GetEventInfo, event, EVENT_STATUS) as i32
}

/// Waits for an event, and gives `COMPLETE` or an error. Intel's CPU runtime calls a cancelled command complete, and
/// only the wait's own result tells that the command never ran.
pub fn outcome_of(event: Handle) -> i32 {
    // SAFETY: callers hold the event.
    let waited = unsafe { api::WaitForEvents(1, &event) };
    match status_of(event) {
        api::COMPLETE => waited,
        status => status,
    }
}

/// Whether each command of a queue waits for those before it.
pub fn is_in_order(queue: Handle) -> bool {
    number(api::GetCommandQueueInfo, queue, QUEUE_PROPERTIES) & QUEUE_OUT_OF_ORDER == 0
}

pub fn sub_group_size(kernel: Handle, device: Handle, local: &[usize]) -> usize {
    let (mut width, name) = (0usize, KERNEL_MAX_SUB_GROUP_SIZE);
    let (value, input) = ((&raw mut width).cast(), local.as_ptr());
    // SAFETY: both buffers have the sizes given. Only a runtime that takes SPIR-V, and so has this function, is asked.
    unsafe { api::GetKernelSubGroupInfo(kernel, device, name, size_of_val(local), input, 8, value, null_mut()) };
    width
}
