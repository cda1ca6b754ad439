//! Tells the recorder what orders the program's commands: wait lists, markers, barriers and the waits of the host.

use crate::api::{Events, Handle, list};
use crate::link::note;
use crate::protocol::{CopyEnd, MemoryName, Note, OrderNote, QueuePlace, QueuedCommand};
use crate::{callbacks, host_stack, query};

/// The commands whose hooks say just what they wait for, by the first name of each hook.
const FOLLOWED: &str = "clEnqueueNDRangeKernel clEnqueueTask clEnqueueWriteBuffer clEnqueueReadBuffer clEnqueueCopyBuffer \
    clEnqueueFillBuffer clEnqueueSVMMemcpy clEnqueueSVMMemFill clEnqueueMemsetINTEL clEnqueueMarker clEnqueueBarrier \
    clEnqueueMarkerWithWaitList clEnqueueBarrierWithWaitList";

pub fn tell(note_of_order: OrderNote) {
    note(Note::Order { note: note_of_order });
}

/// Whether a function makes a command that is not followed, which may then order any others.
pub fn is_other_command(name: &str) -> bool {
    name.starts_with("clEnqueue") && !FOLLOWED.split(' ').any(|followed| followed == name)
}

/// Notes a call that may order commands in a way of its own. Another process may signal or await a semaphore.
pub fn may_order(name: &str) {
    tell(OrderNote::MayOrder { is_lasting: name.contains("Semaphore") });
}

pub fn place(queue: Handle, wait: &[Handle]) -> QueuePlace {
    QueuePlace {
        queue: queue as u64,
        is_in_order: query::is_in_order(queue),
        wait: wait.iter().map(|event| *event as u64).collect(),
        has_open_user_event: callbacks::has_open_user_event(),
    }
}

pub fn awaited(events: &[Handle]) {
    tell(OrderNote::Awaited { events: events.iter().map(|event| *event as u64).collect() });
}

pub fn in_buffer(buffer: Handle, offset: usize) -> CopyEnd {
    CopyEnd { memory: MemoryName::Buffer { handle: buffer as u64 }, offset: offset as u64 }
}

pub fn at(pointer: Handle) -> CopyEnd {
    CopyEnd { memory: MemoryName::Pointer { address: pointer as u64 }, offset: 0 }
}

/// The arguments that every command has, of a call that has succeeded.
pub struct Enqueued {
    pub queue: Handle,
    pub count: u32,
    pub wait: Events,
    pub event: *mut Handle,
}

impl Enqueued {
    /// # Safety
    /// The runtime must have accepted the arguments.
    pub unsafe fn tell(self, command: QueuedCommand, blocking: u32) {
        // SAFETY: by the contract.
        let (wait, event) = unsafe { (list(self.wait, self.count as usize), self.event.as_ref()) };
        let event = event.map_or(0, |event| *event as u64);
        tell(OrderNote::Enqueued { place: place(self.queue, wait), command, event, is_blocking: blocking != 0 });
    }

    /// # Safety
    /// As for [`tell`](Self::tell).
    pub unsafe fn transfer(self, from: Option<CopyEnd>, to: CopyEnd, size: usize, blocking: u32) {
        let (backtrace, python_stack) = (host_stack::return_addresses(), host_stack::python_stack());
        // SAFETY: by the contract.
        unsafe { self.tell(QueuedCommand::Transfer { from, to, size: size as u64, backtrace, python_stack }, blocking) }
    }
}
