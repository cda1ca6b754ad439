//! Hooks that keep what the program sets on its kernels, and that take over its launches.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Outcome;
use crate::api::{self, Events, Handle, Sizes, list};
use crate::launch::{self, Range};
use crate::protocol::Argument;
use crate::query;
use crate::recorder::lock;

/// `clSetKernelExecInfo`, or a vendor's version of it.
pub type SetExecutionInfo = unsafe extern "C" fn(Handle, u32, usize, *const u8) -> i32;

/// What the program has set on a kernel, for its twin to get too.
#[derive(Clone, Default)]
pub struct Settings {
    pub arguments: Vec<Argument>,
    /// By name, each value and the runtime's function that took it.
    pub execution: BTreeMap<u32, (Vec<u8>, SetExecutionInfo)>,
    /// A function that was given the kernel, and whose effect the agent cannot repeat.
    pub unknown_call: Option<String>,
}

static KERNELS: Mutex<BTreeMap<Handle, Settings>> = Mutex::new(BTreeMap::new());

pub fn settings(kernel: Handle) -> Settings {
    lock(&KERNELS).get(&kernel).cloned().unwrap_or_default()
}

/// Notes a call that the agent does not know, whose first argument may be a kernel.
pub fn passed_to_unknown(object: Handle, function: &str) {
    lock(&KERNELS).entry(object).and_modify(|settings| settings.unknown_call = Some(function.to_owned()));
}

fn new_kernel(kernel: Handle, settings: Settings) {
    lock(&KERNELS).insert(kernel, settings);
}

fn set_argument(kernel: Handle, index: u32, argument: Argument) {
    let mut kernels = lock(&KERNELS);
    let arguments = &mut kernels.entry(kernel).or_default().arguments;
    arguments.resize(arguments.len().max(index as usize + 1), Argument::Unset {});
    arguments[index as usize] = argument;
}

after! { after:
    clCreateKernel(program: Handle, name: Handle, error: *mut i32) -> Handle,
        kernel => new_kernel(kernel, Settings::default());
    clCreateKernelsInProgram(program: Handle, count: u32, kernels: *mut Handle, made: *mut u32) -> i32,
        _ => {
            let made = query::number(api::GetProgramInfo, program, query::PROGRAM_NUM_KERNELS).min(count as usize);
            list(kernels, made).iter().for_each(|kernel| new_kernel(*kernel, Settings::default()));
        };
    clCloneKernel(kernel: Handle, error: *mut i32) -> Handle, clone => new_kernel(clone, settings(kernel));
    clSetKernelArg(kernel: Handle, index: u32, size: usize, value: *const u8) -> i32,
        _ => set_argument(kernel, index, match list(value, size) {
            [] => Argument::Size { size: size as u64 },
            bytes => Argument::Bytes { bytes: bytes.to_vec() },
        });
}

around! { around:
    clSetKernelArgSVMPointer | clSetKernelArgSVMPointerARM | clSetKernelArgMemPointerINTEL | clSetKernelArgDevicePointerEXT(kernel: Handle, index: u32, address: u64) -> i32,
        |real| real(kernel, index, address).if_worked(|_| {
            set_argument(kernel, index, Argument::Pointer { address, setter: real as usize as u64 });
        });
    clSetKernelExecInfo | clSetKernelExecInfoARM(kernel: Handle, name: u32, size: usize, value: *const u8) -> i32,
        |real| real(kernel, name, size, value).if_worked(|_| {
            lock(&KERNELS).entry(kernel).or_default().execution.insert(name, (list(value, size).to_vec(), real));
        });
    clEnqueueNDRangeKernel(queue: Handle, kernel: Handle, axes: u32, offset: Sizes, global: Sizes, local: Sizes, count: u32, wait: Events, event: *mut Handle) -> i32,
        |real| {
            let own = |event| real(queue, kernel, axes, offset, global, local, count, wait, event);
            match Range::new(axes, offset, global, local).filter(|_| wait.is_null() == (count == 0)) {
                Some(range) => launch::enqueue(queue, kernel, &range, list(wait, count as usize), event.as_mut(), own),
                None => own(event),
            }
        };
    clEnqueueTask(queue: Handle, kernel: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        |real| {
            let own = |event| real(queue, kernel, count, wait, event);
            match Range::new(1, std::ptr::null(), &1, &1).filter(|_| wait.is_null() == (count == 0)) {
                Some(range) => launch::enqueue(queue, kernel, &range, list(wait, count as usize), event.as_mut(), own),
                None => own(event),
            }
        };
}
