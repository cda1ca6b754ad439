//! Hooks that tell when a launch may be waiting for the thread that makes it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::api::{Handle, SUCCESS};

/// How many user events the program has yet to complete.
static OPEN_USER_EVENTS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

type Notify = unsafe extern "C" fn(Handle, i32, usize);

pub fn has_open_user_event() -> bool {
    OPEN_USER_EVENTS.load(Ordering::Relaxed) != 0
}

/// Whether this thread is in a callback of the program's. The runtime may do nothing else until that returns.
pub fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

unsafe extern "C" fn called_back(event: Handle, status: i32, callback: usize) {
    let outer = IN_CALLBACK.replace(true);
    // SAFETY: the runtime calls this once, with the box that the hook gave it. The rest is the program's own callback.
    unsafe {
        let (notify, data) = *Box::from_raw(callback as *mut (Notify, usize));
        notify(event, status, data);
    }
    IN_CALLBACK.set(outer);
}

after! { after:
    clCreateUserEvent(context: Handle, error: *mut i32) -> Handle, _ => OPEN_USER_EVENTS.fetch_add(1, Ordering::Relaxed);
    clSetUserEventStatus(event: Handle, status: i32) -> i32, _ => OPEN_USER_EVENTS.fetch_sub(1, Ordering::Relaxed);
}

around! { around:
    clSetEventCallback(event: Handle, when: i32, notify: Option<Notify>, data: usize) -> i32,
        |real| {
            let Some(notify) = notify else { return real(event, when, None, data) };
            let callback = Box::into_raw(Box::new((notify, data)));
            let status = real(event, when, Some(called_back), callback as usize);
            if status != SUCCESS {
                drop(Box::from_raw(callback));
            }
            status
        };
}
