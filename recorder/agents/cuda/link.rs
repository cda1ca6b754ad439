//! The agent's connection to the recorder, and what it remembers of the program's handles.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LockResult, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crate::c_library::{pthread_atfork, thread_id};
use crate::parameters::Layout;
use crate::protocol::{Container, Notice, Order, Reply};
use crate::wire::{Connection, frame, is_host_recorded};
use crate::{crash_watcher, orders, ring};

/// How long a notice that needs no answer may wait. A system call for each would slow small launches down.
const FLUSH_INTERVAL: Duration = Duration::from_millis(2);
/// The most bytes of notices that wait for a recorder which has fallen behind. The program then waits too.
const MAX_WAITING: usize = 4 << 20;

/// What the recorder has ordered for all the later launches of a kernel.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// Nothing: it decides each.
    #[default]
    Ask,
    Original,
    /// A twin in this context, which only tests its stores.
    Twin {
        function: u64,
        context: u64,
    },
}

/// A kernel that the program has a handle to.
#[derive(Clone, Default)]
pub struct Kernel {
    pub container: Container,
    pub name: String,
    pub standing: Standing,
    /// Whether the recorder has heard that the program loaded or launched it.
    pub mentioned: bool,
    /// Where its arguments lie, once it has been launched. It is empty if the driver does not say.
    pub layout: Option<Arc<Layout>>,
}

pub struct Link {
    connection: Connection,
    /// The socket again, which is locked for each write so that notices keep their order.
    output: &'static Mutex<UnixStream>,
    waiting: Vec<u8>,
    /// With `--host`: the thread that sent the last notice, and whether the recorder may have yet to take that in.
    caller: u32,
    is_ahead: bool,
    pub kernels: HashMap<u64, Kernel>,
    /// The library behind each module that came from one.
    pub libraries: HashMap<u64, u64>,
    /// Whether the program has loaded a kernel since the recorder was last asked about a launch.
    pub has_new_kernels: bool,
    /// The device's address of the marks of each context, if it has any.
    pub marks: HashMap<u64, Option<u64>>,
    /// The addresses of the notes that standing twins may use in each context.
    pub notes: HashMap<u64, Vec<u64>>,
    /// The context and id of each stream that has had work since the program last waited for it.
    pub busy_streams: HashSet<(u64, u64)>,
    /// The lock under which threads launch into each stream, by its context and id.
    pub turns: HashMap<(u64, u64), Arc<Mutex<()>>>,
}

static LINK: OnceLock<Option<Mutex<Link>>> = OnceLock::new();
/// Set once the recorder has gone, and in the child of a fork, which shares its parent's socket.
static CLOSED: AtomicBool = AtomicBool::new(false);

extern "C" fn close() {
    CLOSED.store(true, Ordering::Relaxed);
}

fn send(output: LockResult<MutexGuard<UnixStream>>, notices: &mut Vec<u8>) {
    if !output.is_ok_and(|mut output| output.write_all(notices).is_ok()) {
        close();
    }
    notices.clear();
}

/// Writes with the link unlocked, so that no launch waits for the socket.
fn flush_now_and_then() {
    let mut notices = Vec::new();
    while let Some(mut link) = lock() {
        let output = link.output.lock();
        std::mem::swap(&mut notices, &mut link.waiting);
        drop(link);
        send(output, &mut notices);
        std::thread::sleep(FLUSH_INTERVAL);
    }
}

fn connect() -> Option<Mutex<Link>> {
    let connection = Connection::to_recorder("cuda")?;
    crash_watcher::watch();
    // SAFETY: the handler only sets a flag.
    unsafe { pthread_atfork(0, 0, close) };
    let output = Box::leak(Box::new(Mutex::new(connection.0.try_clone().ok()?)));
    std::thread::Builder::new().name("gtrace".to_owned()).spawn(flush_now_and_then).ok()?;
    ring::watch_recorder(&connection).ok()?;
    Some(Mutex::new(Link {
        connection,
        output,
        waiting: Vec::new(),
        caller: 0,
        is_ahead: false,
        kernels: HashMap::new(),
        libraries: HashMap::new(),
        has_new_kernels: false,
        marks: HashMap::new(),
        notes: HashMap::new(),
        busy_streams: HashSet::new(),
        turns: HashMap::new(),
    }))
}

/// Whether this process is no longer being recorded. It takes no lock, so the child of a fork may ask.
pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed)
}

/// The link, unless this process is not being recorded. No launch or copy of the program's may be made under it.
pub fn lock() -> Option<MutexGuard<'static, Link>> {
    if is_closed() { None } else { LINK.get_or_init(connect).as_ref()?.lock().ok() }
}

/// Tells the recorder something that needs no answer.
pub fn tell(notice: &Notice) {
    lock().into_iter().for_each(|mut link| link.tell(notice));
}

/// With `--host`, waits until the recorder has taken in every notice.
pub fn await_recorder() {
    if is_host_recorded()
        && LINK.get().is_some()
        && let Some(mut link) = lock().filter(|link| link.is_ahead)
    {
        orders::ask(&mut link, &Notice::Returning {}, None);
        link.is_ahead = false;
    }
}

impl Link {
    /// The container that a module's or a library's handle stands for.
    pub fn container(&self, handle: u64, library: bool) -> Container {
        self.libraries.get(&handle).map_or(Container { handle, library }, |&handle| Container { handle, library: true })
    }

    pub fn tell(&mut self, notice: &Notice) {
        if is_host_recorded() {
            let thread = thread_id();
            if std::mem::replace(&mut self.caller, thread) != thread {
                frame(&Notice::Caller { thread }, &mut self.waiting);
            }
            self.is_ahead = true;
        }
        frame(notice, &mut self.waiting);
        if self.waiting.len() > MAX_WAITING {
            self.flush();
        }
    }

    /// Sends what is waiting.
    pub fn flush(&mut self) {
        send(self.output.lock(), &mut self.waiting);
    }

    /// Sends what is waiting, and waits for the recorder's next order. `None` if the recorder has gone.
    pub fn next_order(&mut self) -> Option<Order> {
        self.flush();
        self.connection.expect_soon();
        self.connection.receive().inspect_err(|_| close()).ok()
    }

    pub fn reply(&mut self, reply: &Reply) {
        frame(reply, &mut self.waiting);
    }
}
