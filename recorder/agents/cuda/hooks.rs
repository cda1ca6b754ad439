//! Finds and runs the hook of a function. Each family of functions has its hooks in a module of its own.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::driver::{self, Status};
use crate::interpose::{self, Call};
use crate::link::{self, Link};
use crate::protocol::Notice;
use crate::{allocations, compilers, copies, graphs, launch, modules, streams};

/// What stands in for a function. It returns the function's status.
pub type Hook = fn(Call) -> u32;

/// The hook for a function, named without its version or stream suffix.
pub fn find(name: &str) -> Option<Hook> {
    if name == "cuGetProcAddress" {
        return Some(get_proc_address);
    }
    let families =
        [modules::find, launch::find, graphs::find, allocations::find, copies::find, streams::find, compilers::find];
    families.iter().find_map(|find| find(name))
}

/// Runs a hook, and tells the recorder if the driver says that a kernel has faulted.
pub fn run(hook: Hook, call: Call) -> u32 {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    // The driver and the compilers call their own functions, sometimes while the agent holds its lock.
    if INSIDE.replace(true) {
        return call.proceed();
    }
    let status = hook(call);
    report_fault(Status(status));
    INSIDE.set(false);
    status
}

/// Tells the recorder of a status, if it is the first to say that the current context has faulted.
pub fn report_fault(status: Status) {
    static FAILED_CONTEXT: AtomicU64 = AtomicU64::new(u64::MAX);
    if status.is_fault() {
        let context = driver::context();
        if FAILED_CONTEXT.swap(context, Ordering::Relaxed) != context {
            link::lock().map(|mut link| link.ask(&Notice::Failed { status: status.0, context }, None));
        }
    }
}

/// Lets a call through, and then uses the link if it succeeded.
pub fn after(call: &Call, action: impl FnOnce(&mut Link)) -> u32 {
    let status = call.proceed();
    if status == 0
        && let Some(mut link) = link::lock()
    {
        action(&mut link);
    }
    status
}

/// Lets a call through, and then sends a notice if it succeeded.
pub fn tell(call: &Call, notice: impl FnOnce() -> Notice) -> u32 {
    after(call, |link| link.tell(&notice()))
}

fn get_proc_address(call: Call) -> u32 {
    let (status, per_thread) = (call.proceed(), call.arguments[3] & 2 != 0);
    if status == 0 {
        let wrapped = interpose::wrap(call.string(0), call.read(1), per_thread, call.arguments[2] as u32);
        // SAFETY: the driver has just written a function's address there.
        unsafe { (call.arguments[1] as *mut usize).write(wrapped) };
    }
    status
}
