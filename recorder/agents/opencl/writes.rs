//! Keeps track of the writes that may happen after the recorder has heard of them.
//!
//! A write is noted when it is enqueued, as one that may happen. The note is made definite if the write is sure to come
//! before the next launch. If a twin starts before the write has happened, the trace learns what memory held before
//! the write, so the recorder must hear of the write again once it has happened.

use std::ptr::null;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::api::{self, COMPLETE, Handle, Owned};
use crate::link::{self, NoteId, lock};
use crate::protocol::{Note, UnseenWrite};
use crate::{backlog, callbacks, query};

/// With this many writes pending, those that are over are let go.
const MANY_PENDING: usize = 16;

struct PendingWrite {
    event: Owned,
    write: UnseenWrite,
    /// Whether the recorder must hear of the write again.
    overtaken: bool,
    unconfirmed: Option<Unconfirmed>,
}

/// A write that has been noted only as one that may happen.
struct Unconfirmed {
    queue: Handle,
    note: NoteId,
    /// The note that says that it has happened.
    definite: Note,
}

static PENDING: Mutex<Vec<PendingWrite>> = Mutex::new(Vec::new());
/// The writes that a twin overtook, and that are over.
static LATE: Mutex<Vec<UnseenWrite>> = Mutex::new(Vec::new());
/// Set once the program has called a function that may write at any later time.
static DISTRUSTED: AtomicBool = AtomicBool::new(false);

/// A part of a buffer or an image that the host has mapped.
struct HostMapping {
    object: Handle,
    pointer: Handle,
    /// `None` if it is mapped for reading.
    write: Option<UnseenWrite>,
}

static MAPPINGS: Mutex<Vec<HostMapping>> = Mutex::new(Vec::new());

impl PendingWrite {
    /// Whether the write has happened or failed.
    fn is_over(&self) -> bool {
        query::status_of(self.event.handle) <= COMPLETE
    }

    fn has_happened(&self) -> bool {
        self.is_over() && query::outcome_of(self.event.handle) == COMPLETE
    }

    fn confirm(&mut self) {
        if let Some(Unconfirmed { note, definite, .. }) = self.unconfirmed.take() {
            link::revise(note, definite);
        }
    }
}

/// Notes and watches a write whose command has just been enqueued. `definite` is its note if it is sure to happen.
///
/// # Safety
/// As for [`watch`].
pub unsafe fn enqueued(queue: Handle, event: Option<&Handle>, write: UnseenWrite, definite: Note) {
    if crate::wire::is_host_recorded() {
        // The note is sent at once, and so cannot be revised. The timeline has the write at its call.
        link::note(definite);
        // SAFETY: by the contract.
        return unsafe { watch(queue, event, write) };
    }
    let unconfirmed = Unconfirmed { queue, note: link::revisable_note(Note::MayWrite { write }), definite };
    // SAFETY: by the contract.
    unsafe { keep(queue, event, write, !backlog::is_empty(), Some(unconfirmed)) }
}

/// Confirms the writes that are sure to come before a launch in this queue, with this wait list.
pub fn confirm_before(queue: Handle, wait: &[Handle]) {
    // Through a user event the program can cancel a write, and the runtime may still run what is queued behind it.
    let is_ordered = query::is_in_order(queue) && !callbacks::has_open_user_event();
    for pending in lock(&PENDING).iter_mut() {
        let Some(unconfirmed) = &pending.unconfirmed else { continue };
        let is_awaited = wait.contains(&pending.event.handle) || is_ordered && unconfirmed.queue == queue;
        let is_sure = if pending.is_over() { pending.has_happened() } else { is_awaited };
        if is_sure {
            pending.confirm();
        }
    }
}

/// Watches a write that has just been enqueued, by its event if the program asked for one.
///
/// # Safety
/// The queue and the event are the write's.
pub unsafe fn watch(queue: Handle, event: Option<&Handle>, write: UnseenWrite) {
    // The write may come before a twin that is still in its queue, though the recorder numbers it after that launch.
    let is_out_of_turn = !backlog::is_empty();
    // SAFETY: by the contract.
    unsafe { keep(queue, event, write, is_out_of_turn, None) }
}

/// Watches the event of a launch that runs beside a twin.
pub fn watch_overtaken(event: &Owned, write: UnseenWrite) {
    // SAFETY: the caller holds the event.
    unsafe { keep(0, Some(&event.handle), write, true, None) }
}

/// # Safety
/// As for [`watch`].
unsafe fn keep(
    queue: Handle,
    event: Option<&Handle>,
    write: UnseenWrite,
    overtaken: bool,
    unconfirmed: Option<Unconfirmed>,
) {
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
        pending.push(PendingWrite { event, write, overtaken, unconfirmed });
        pending.len() >= MANY_PENDING && pending.len().is_power_of_two()
    };
    if is_full {
        release_finished();
    }
}

/// Lets go of the events of the writes that are over.
fn release_finished() {
    release(PendingWrite::is_over);
}

/// Lets go of the events that would keep a context alive.
pub fn release_all(context: Handle) {
    release(|pending| query::number(api::GetEventInfo, pending.event.handle, query::EVENT_CONTEXT) == context);
}

fn release(is_done_with: impl Fn(&PendingWrite) -> bool) {
    let mut over: Vec<_> = lock(&PENDING).extract_if(.., |pending| is_done_with(pending)).collect();
    over.iter_mut().filter(|over| over.unconfirmed.is_some() && over.has_happened()).for_each(PendingWrite::confirm);
    lock(&LATE).extend(over.iter().filter(|over| over.overtaken).map(|over| over.write));
}

/// Takes all memory to be written before each later launch.
pub fn distrust_memory() {
    DISTRUSTED.store(true, Ordering::Relaxed);
}

/// Notes a mapping, through which the host may write until it is unmapped.
pub fn mapped(object: Handle, pointer: Handle, write: Option<UnseenWrite>) {
    lock(&MAPPINGS).push(HostMapping { object, pointer, write });
}

/// Ends a mapping, and gives what the host may have written through it.
pub fn unmapped(object: Handle, pointer: Handle) -> Vec<UnseenWrite> {
    let is_it = |mapping: &HostMapping| (mapping.object, mapping.pointer) == (object, pointer);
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
pub fn late() -> Vec<UnseenWrite> {
    release_finished();
    let mut late = std::mem::take(&mut *lock(&LATE));
    lock(&PENDING).iter_mut().for_each(|pending| pending.overtaken = true);
    late.extend(lock(&MAPPINGS).iter().filter_map(|mapping| mapping.write));
    late.extend(DISTRUSTED.load(Ordering::Relaxed).then_some(UnseenWrite::Anywhere {}));
    late
}
