//! Tells the recorder what came of a call: that it succeeded, that a kernel has faulted, or that the program is exiting.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::c_library::atexit;
use crate::call::Call;
use crate::driver::{self, Status, driver};
use crate::link::{self, Link};
use crate::protocol::Notice;
use crate::{crash_watcher, orders, reviews, watch};

/// Tells the recorder of a status, if it is the first to say that the current context has faulted.
pub fn report_fault(status: Status) {
    static FAILED_CONTEXT: AtomicU64 = AtomicU64::new(u64::MAX);
    if status.is_fault() {
        let context = driver::context();
        if FAILED_CONTEXT.swap(context, Ordering::Relaxed) != context {
            watch::report_before_fault(context);
            link::lock().map(|mut link| orders::ask(&mut link, &Notice::Failed { status: status.0, context }, None));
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

extern "C" fn exiting() {
    // The program may have learnt of a fault from a function that has no hook.
    let mut id = 0u64;
    if let Some(status) = link::lock().and_then(|_| driver!(cuCtxGetId(0, &raw mut id)).err()) {
        report_fault(status);
    }
    reviews::before_exit();
    watch::report_before_exit();
    link::lock().map(|mut link| orders::ask(&mut link, &Notice::Exiting {}, None));
}

/// Has the recorder hear of the exit. Called at the first launch, so that it runs before the CUDA runtime's own handler.
pub fn watch_exit() {
    static WATCHING: Once = Once::new();
    crash_watcher::watch();
    // SAFETY: the agent is never unloaded.
    WATCHING.call_once(|| _ = unsafe { atexit(exiting) });
}
