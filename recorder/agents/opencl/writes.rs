//! Keeps track of the writes that may happen after the recorder has heard of them.
//!
//! The recorder hears of a write when it is enqueued. If a twin starts before that write has happened, the trace
//! learns what memory held before it, so the recorder must hear of it again once it has.

use std::ptr::null;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::api::{self, COMPLETE, Handle, Owned};
use crate::protocol::Write;
use crate::recorder::lock;
use crate::{query, turns};

/// With this many writes pending, those that are over are let go.
const MANY_PENDING: usize = 16;

struct Pending {
    event: Owned,
    write: Write,
    /// Whether the recorder must hear of the write again.
    overtaken: bool,
}

static PENDING: Mutex<Vec<Pending>> = Mutex::new(Vec::new());
/// The writes that a twin overtook, and that are over.
static LATE: Mutex<Vec<Write>> = Mutex::new(Vec::new());
/// Set once the program has called a function that may write at any later time.
static DISTRUSTED: AtomicBool = AtomicBool::new(false);

/// A part of a buffer or an image that the host has mapped.
struct Mapping {
    object: Handle,
    pointer: Handle,
    /// `None` if it is mapped for reading.
    write: Option<Write>,
}

static MAPPINGS: Mutex<Vec<Mapping>> = Mutex::new(Vec::new());

impl Pending {
    /// Whether the write has happened or failed.
    fn is_over(&self) -> bool {
        query::status_of(self.event.handle) <= COMPLETE
    }
}

/// Watches a write that has just been enqueued, by its event if the program asked for one.
///
/// # Safety
/// The queue and the event are the write's.
pub unsafe fn watch(queue: Handle, event: Option<&Handle>, write: Write) {
    // The write may come before a twin that is still in its queue, though the recorder numbers it after that launch.
    let is_out_of_turn = turns::unfinished() > 0;
    // SAFETY: by the contract.
    unsafe { keep(queue, event, write, is_out_of_turn) }
}

/// Watches the event of a launch that runs beside a twin.
pub fn watch_overtaken(event: &Owned, write: Write) {
    // SAFETY: the caller holds the event.
    unsafe { keep(0, Some(&event.handle), write, true) }
}

/// # Safety
/// As for [`watch`].
unsafe fn keep(queue: Handle, event: Option<&Handle>, write: Write, overtaken: bool) {
    // SAFETY: by the contract.
    let event = Owned::event("watching a write", |held| unsafe {
        match event {
            Some(&event) => {
                *held = event;
                api::RetainEvent(event)
            }
            None => api::EnqueueMarkerWithWaitList(queue, 0, null(), held),
        }
    });
    let Ok(event) = event else { return distrust_memory() };
    let is_full = {
        let mut pending = lock(&PENDING);
        pending.push(Pending { event, write, overtaken });
        pending.len() >= MANY_PENDING && pending.len().is_power_of_two()
    };
    if is_full {
        release_finished();
    }
}

/// Lets go of the events of the writes that are over.
fn release_finished() {
    release(Pending::is_over);
}

/// Lets go of the events that would keep a context alive.
pub fn release_all(context: Handle) {
    release(|pending| query::number(api::GetEventInfo, pending.event.handle, query::EVENT_CONTEXT) == context);
}

fn release(is_done_with: impl Fn(&Pending) -> bool) {
    let over: Vec<_> = lock(&PENDING).extract_if(.., |pending| is_done_with(pending)).collect();
    lock(&LATE).extend(over.iter().filter(|over| over.overtaken).map(|over| over.write));
}

/// Takes all memory to be written before each later launch.
pub fn distrust_memory() {
    DISTRUSTED.store(true, Ordering::Relaxed);
}

/// Notes a mapping, through which the host may write until it is unmapped.
pub fn mapped(object: Handle, pointer: Handle, write: Option<Write>) {
    lock(&MAPPINGS).push(Mapping { object, pointer, write });
}

/// Ends a mapping, and gives what the host may have written through it.
pub fn unmapped(object: Handle, pointer: Handle) -> Vec<Write> {
    let is_it = |mapping: &Mapping| (mapping.object, mapping.pointer) == (object, pointer);
    let mut mappings = lock(&MAPPINGS);
    // Several mappings may have one pointer, and nothing tells which of them ends.
    let writes = mappings.iter().filter(|mapping| is_it(mapping)).filter_map(|mapping| mapping.write).collect();
    let alike = mappings.iter().enumerate().filter(|(_, mapping)| is_it(mapping));
    if let Some((index, _)) = alike.min_by_key(|(_, mapping)| mapping.write.is_some()) {
        mappings.swap_remove(index);
    }
    writes
}

/// Ends the mappings of an object that has been destroyed.
pub fn destroyed(object: Handle) {
    lock(&MAPPINGS).retain(|mapping| mapping.object != object);
}

/// For a twin that is about to start: what may have been written since an earlier one started, and has not been noted
/// since.
pub fn late() -> Vec<Write> {
    release_finished();
    let mut late = std::mem::take(&mut *lock(&LATE));
    lock(&PENDING).iter_mut().for_each(|pending| pending.overtaken = true);
    late.extend(lock(&MAPPINGS).iter().filter_map(|mapping| mapping.write));
    late.extend(DISTRUSTED.load(Ordering::Relaxed).then_some(Write::Anywhere {}));
    late
}
