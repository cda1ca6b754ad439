//! Hooks that follow the program's events, markers, barriers and waits, and that answer for events that stand in for others.

use std::ptr::{null, null_mut};

use super::Outcome;
use crate::api::{COMPLETE, Events, Handle, SUCCESS, list};
use crate::ordering::{self, Enqueued};
use crate::protocol::{OrderNote, QueuedCommand};
use crate::{callbacks, query, stand_ins};

type Notify = unsafe extern "C" fn(Handle, i32, usize);

unsafe extern "C" fn called_back(event: Handle, status: i32, callback: usize) {
    // SAFETY: the runtime calls this once, with the box that the hook gave it. The rest is the program's own callback.
    unsafe {
        let (notify, data) = *Box::from_raw(callback as *mut (Notify, usize));
        if status <= COMPLETE {
            ordering::awaited(&[event]);
        }
        callbacks::run(|| notify(event, status, data));
    }
}

after! { after:
    clCreateUserEvent(context: Handle, error: *mut i32) -> Handle, _ => callbacks::user_event_made();
    clSetUserEventStatus(event: Handle, status: i32) -> i32, _ => callbacks::user_event_set();
    clFinish(queue: Handle) -> i32, _ => ordering::tell(OrderNote::Finished { queue: queue as u64 });
    clEnqueueMarker(queue: Handle, event: *mut Handle) -> i32,
        _ => Enqueued { queue, count: 0, wait: null(), event }.tell(QueuedCommand::Marker {}, 0);
    clEnqueueBarrier(queue: Handle) -> i32,
        _ => Enqueued { queue, count: 0, wait: null(), event: null_mut() }.tell(QueuedCommand::Barrier {}, 0);
    clEnqueueMarkerWithWaitList(queue: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => Enqueued { queue, count, wait, event }.tell(QueuedCommand::Marker {}, 0);
    clEnqueueBarrierWithWaitList(queue: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => Enqueued { queue, count, wait, event }.tell(QueuedCommand::Barrier {}, 0);
}

around! { around:
    clGetEventProfilingInfo(event: Handle, name: u32, size: usize, value: Handle, needed: Handle) -> i32,
        |real| real(stand_ins::original(event), name, size, value, needed).if_worked(|_| ordering::awaited(&[event]));
    clWaitForEvents(count: u32, events: Events) -> i32,
        |real| {
            let status = real(count, events);
            ordering::awaited(list(events, count as usize));
            status
        };
    clGetEventInfo(event: Handle, name: u32, size: usize, value: Handle, needed: Handle) -> i32,
        |real| {
            let asked = if name == query::EVENT_COMMAND_TYPE { stand_ins::original(event) } else { event };
            real(asked, name, size, value, needed).if_worked(|_| {
                if name == query::EVENT_STATUS && value != 0 && (value as *const i32).read_unaligned() <= COMPLETE {
                    ordering::awaited(&[event]);
                }
            })
        };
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
