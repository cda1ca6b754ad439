//! The agent's link to the recorder: the connection, the notes that wait for it, and the log that both map.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, PoisonError};

use crate::api::Handle;
use crate::layout::{DRAINING, LOG_BYTES, STOPPED};
use crate::protocol::{DeviceFacts, Note, OrderNote, QueuedCommand, Request};
use crate::wire::{Connection, Field, is_host_recorded};
use crate::{c_library, query};

/// With this many notes waiting, they are sent without a launch.
const MANY_NOTES: usize = 4096;

/// An address far from the program's memory, where no overrun of a kernel's reaches the log.
const FAR_ADDRESS: usize = 0x3a5a_5000_0000;

pub struct RecorderLink {
    /// It is held for one message, or one question and its answer, and never across a call of the runtime.
    connection: Mutex<Connection>,
    log: &'static [AtomicU32],
    /// The child of a fork shares the connection, and must not use it.
    pid: u32,
    devices: Mutex<BTreeMap<Handle, Arc<DeviceFacts>>>,
}

/// Tells a note from all others, so that it can be replaced while it waits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NoteId(u64);

struct Outbox {
    waiting: BTreeMap<NoteId, Note>,
    next: NoteId,
}

static OUTBOX: Mutex<Outbox> = Mutex::new(Outbox { waiting: BTreeMap::new(), next: NoteId(0) });
static RECORDER: LazyLock<Option<RecorderLink>> = LazyLock::new(connect);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn connect() -> Option<RecorderLink> {
    let mut connection = Connection::to_recorder("opencl")?;
    let file = std::fs::File::options().read(true).write(true).open(connection.receive::<String>().ok()?).ok()?;
    let start = c_library::map_shared(file.as_fd(), LOG_BYTES, FAR_ADDRESS).ok()?;
    // SAFETY: the recorder made the file this long. The mapping is never removed, and is only used through atomics.
    let log = unsafe { std::slice::from_raw_parts(start as *const AtomicU32, LOG_BYTES / 4) };
    let socket = connection.0.try_clone().ok()?;
    std::thread::Builder::new().spawn(move || stop_with_the_recorder(socket, log)).ok()?;
    Some(RecorderLink { connection: Mutex::new(connection), log, pid: std::process::id(), devices: Mutex::default() })
}

/// Waits for the recorder to go. Work-items that wait for its pages then run on unrecorded.
fn stop_with_the_recorder(socket: UnixStream, log: &[AtomicU32]) {
    c_library::await_events(socket.as_raw_fd(), c_library::POLLRDHUP);
    log[STOPPED as usize].store(1, Ordering::Release);
    log[DRAINING as usize].store(0, Ordering::Release);
}

/// Keeps a note for the recorder. It never waits for a launch, so the runtime's own threads may call it.
pub fn note(note: Note) {
    revisable_note(note);
}

/// Like [`note`], for a note that may be given to [`revise`].
pub fn revisable_note(note: Note) -> NoteId {
    let mut outbox = lock(&OUTBOX);
    let id = outbox.next;
    outbox.next.0 += 1;
    if is_host_recorded() {
        drop(outbox);
        RecorderLink::get().and_then(|recorder| recorder.ask::<bool>(&Request::Noted { note }));
        return id;
    }
    let is_full = outbox.waiting.len() >= MANY_NOTES;
    outbox.waiting.insert(id, note);
    drop(outbox);
    if is_full {
        match RecorderLink::get().map(|recorder| recorder.connection.try_lock()) {
            Some(Ok(mut connection)) => send_notes(&mut connection, |_| true),
            Some(Err(_)) => {}
            None => lock(&OUTBOX).waiting.clear(),
        }
    }
    id
}

/// Replaces a note, unless it has been sent.
pub fn revise(id: NoteId, note: Note) {
    lock(&OUTBOX).waiting.entry(id).and_modify(|waiting| *waiting = note);
}

fn is_needed_for_builds(note: &Note) -> bool {
    matches!(note, Note::Device { .. } | Note::Program { .. } | Note::BuildFailed { .. } | Note::Specialize { .. })
}

fn send_notes(connection: &mut Connection, is_due: fn(&Note) -> bool) {
    let notes = lock(&OUTBOX).waiting.extract_if(.., |_, note| is_due(note)).map(|(_, note)| note).collect();
    let _ = connection.send(&Request::Notes { notes });
}

/// Sends the notes up to that of the last transfer, which no later launch will take along.
extern "C" fn send_last_transfers() {
    let is_transfer = |note: &Note| {
        matches!(note, Note::Order { note: OrderNote::Enqueued { command: QueuedCommand::Transfer { .. }, .. } })
    };
    let Some(Ok(mut connection)) = RecorderLink::get().map(|recorder| recorder.connection.try_lock()) else { return };
    let mut outbox = lock(&OUTBOX);
    while outbox.waiting.last_key_value().is_some_and(|(_, note)| !is_transfer(note)) {
        outbox.waiting.pop_last();
    }
    drop(outbox);
    send_notes(&mut connection, |_| true);
}

impl RecorderLink {
    /// `None` if the process is not recorded.
    pub fn get() -> Option<&'static Self> {
        RECORDER.as_ref().filter(|recorder| recorder.pid == std::process::id())
    }

    /// A word of the log.
    pub fn word(&self, index: u32) -> &AtomicU32 {
        &self.log[index as usize]
    }

    /// Whether some thread is waiting for an answer.
    pub fn is_busy(&self) -> bool {
        self.connection.try_lock().is_err()
    }

    /// What is known of a device. The recorder hears of it before the next question.
    pub fn device(&self, handle: Handle) -> Arc<DeviceFacts> {
        let describe = || {
            let device = query::device(handle);
            note(Note::Device { handle: handle as u64, device: device.clone() });
            Arc::new(device)
        };
        lock(&self.devices).entry(handle).or_insert_with(describe).clone()
    }

    /// A recorder that has gone shows at the next question.
    pub fn tell(&self, request: &Request) {
        let _ = lock(&self.connection).send(request);
    }

    pub fn ask<T: Field>(&self, request: &Request) -> Option<T> {
        static WATCHING_EXIT: Once = Once::new();
        let mut connection = lock(&self.connection);
        if is_host_recorded() {
            connection.send(&Request::Caller { thread: c_library::thread_id() }).ok()?;
        }
        match request {
            Request::Launch { .. } => {
                // SAFETY: the agent is never unloaded before its exit handlers have run.
                WATCHING_EXIT.call_once(|| _ = unsafe { c_library::atexit(send_last_transfers) });
                send_notes(&mut connection, |_| true);
            }
            // Notes of writes stay, since they may yet be replaced.
            Request::Build { .. } => send_notes(&mut connection, is_needed_for_builds),
            _ => {}
        }
        connection.send(request).and_then(|()| connection.receive()).ok()
    }
}
