//! Answers the agent of one process, and keeps the trace's account of what the process does. `launches` decides each
//! launch, `loading` when its twin may be loaded, and `recording` starts it. `probing` watches its stores, and `trials`
//! makes it again from the memory that `holding` keeps. `reviews` does that for a kernel that has no PTX.

mod holding;
mod launches;
mod loading;
mod probing;
mod recording;
mod reviews;
mod trials;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::Scope;
use std::time::{Duration, Instant};

use gtrace_format::model::{AllocationKind, LaunchNumber};
use rustc_hash::{FxHashMap, FxHashSet};

use self::launches::Known;
use self::probing::Probing;
use self::reviews::Review;
use self::trials::Trials;
use super::agent::{Agent, Device};
use super::blame::blame;
use super::flight::Flight;
use super::kernels::Kernels;
use super::layout::MAX_SHARDS;
use super::memory::Memory;
use super::ordering::StreamOrder;
use super::protocol::watch::WatchNotice;
use super::protocol::{Container, LaunchCall, Notice, Order, Stream};
use super::ring::Ring;
use super::streams::{Streams, Work};
use super::triton::TritonKernels;
use super::watch::Watcher;
use crate::launch::Excuse;
use crate::wire::Connection;
use crate::{Error, Session, Sink};

/// A program that exits with kernels still logging waits for them, until they are quiet or this has passed.
const EXIT_WAIT: Duration = Duration::from_secs(10);
const EXIT_QUIET: Duration = Duration::from_millis(500);

/// How many fresh blocks are remembered.
const MAX_FRESH: usize = 1024;

const PLAIN: Order = Order::Plain { for_good: false };

struct Process<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    session: &'a Session,
    sink: &'a Sink,
    kernels: Kernels<'a>,
    memory: Memory<'a>,
    streams: Streams,
    order: StreamOrder<'a>,
    watcher: Watcher<'a>,
    probing: Probing,
    trials: Trials,
    review: Option<Review>,
    /// The blocks that pools have handed out since the program last gave the device work. Nothing has written them.
    fresh: Vec<Range<u64>>,
    /// The device and the ring of each context.
    devices: FxHashMap<u64, Device>,
    rings: FxHashMap<u64, Ring<'scope, 'a>>,
    /// The kernels that have been launched, by their containers and their names.
    known: FxHashMap<Container, FxHashMap<String, Known>>,
    /// The kernels that the program has loaded and may be about to launch, oldest first.
    prepared: Vec<(Container, String)>,
    /// Each context and container whose twins have been loaded ahead of their launches.
    preloaded: FxHashSet<(u64, Container)>,
    /// Whether the last wait for work to end ran out. It is not repeated until the program has waited for its work.
    is_stalled: bool,
    /// The unseen writes that were concurrent with the last recorded launch. The trace has them before that launch,
    /// and must have them again before the next, since they may have come later.
    misplaced: Vec<Range<u64>>,
    /// What the user has been told about launches that are not recorded.
    said: FxHashSet<String>,
    /// The context of the last recorded launch, and its epoch.
    epoch: (u64, u32),
}

/// Records one process, until its connection closes.
pub fn serve(session: &Session, sink: &Sink, connection: &mut Connection, pid: u32) -> Result<(), Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut agent = Agent::new(connection).map_err(Error::system("read from an agent"))?;
    std::thread::scope(|scope| {
        let triton = TritonKernels::start(scope, session, sink, pid);
        let mut process = Process {
            scope,
            session,
            sink,
            kernels: Kernels::new(session, sink, pid, 1 << cores.min(MAX_SHARDS).ilog2(), triton),
            memory: Memory::new(sink),
            streams: Streams::default(),
            order: StreamOrder::new(sink),
            watcher: Watcher::new(session, sink, pid),
            probing: Probing::default(),
            trials: Trials::default(),
            review: None,
            fresh: Vec::new(),
            devices: FxHashMap::default(),
            rings: FxHashMap::default(),
            known: FxHashMap::default(),
            prepared: Vec::new(),
            preloaded: FxHashSet::default(),
            is_stalled: false,
            misplaced: Vec::new(),
            said: FxHashSet::default(),
            epoch: (0, 0),
        };
        while let Ok(notice) = agent.receive() {
            if let Some(order) = process.hear(notice, &mut agent) {
                let _ = agent.send(&order);
                process.list_kept();
            }
        }
        process.read_last_notes(0);
        process.watcher.close_runs();
        process.report_unwritten();
        if process.rings.values().any(|ring| ring.shared.stopped.load(Ordering::Relaxed)) && !sink.is_full() {
            session.say(
                "the device stopped logging, since gtrace did not answer it for ten minutes. The trace ends there",
            );
        }
    });
    Ok(())
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    /// Takes a notice. If the agent waits for a decision, gives that.
    fn hear(&mut self, notice: Notice, agent: &mut Agent) -> Option<Order> {
        tracing::trace!(notice = notice.name());
        self.order.hear(&notice, &mut self.watcher);
        match notice {
            Notice::Loading { .. } | Notice::Compiling {} if self.session.options.list => return Some(PLAIN),
            Notice::Loading { image, options } => {
                let replacement = self.kernels.loading(agent, image, &options).ok().flatten();
                return Some(replacement.map_or(PLAIN, |image| Order::Replace { image }));
            }
            Notice::Loaded { image, container } => self.kernels.loaded(image, container),
            Notice::LoadedByNvidia { container } => self.kernels.loaded_by_nvidia(container),
            Notice::Unloaded { container } => {
                self.known.remove(&container);
                self.preloaded.retain(|(_, known)| *known != container);
                self.kernels.unloaded(container).into_iter().for_each(|variable| self.memory.free(variable));
            }
            Notice::Prepared { container, name } => self.prepared.push((container, name)),
            Notice::Compiling {} => return Some(Order::AddLines {}),
            Notice::Compiled { cubin, ptx } => self.kernels.compiled(&cubin, &ptx),
            Notice::TritonKernel { cubin, python, request, problem } => {
                self.kernels.triton.add(&cubin, python, request, problem)
            }
            Notice::Source { name, text } => self.kernels.source(name, &text),
            Notice::Marking { context } => {
                return Some(self.streams.marks_file(context).map_or(PLAIN, |path| Order::Marks { path }));
            }
            Notice::Launching { call } if !call.stream.current => {
                let obstacle = "its stream belongs to another context than the current one".to_owned();
                self.launched(LaunchCall { obstacle, ..call });
                return Some(PLAIN);
            }
            Notice::Launching { call } => return Some(self.launching(agent, call)),
            Notice::Tried { context } => return self.tried(agent, context),
            Notice::Uneventful { launch } => {
                self.release_tried(LaunchNumber(launch));
                self.release_kept(LaunchNumber(launch));
            }
            Notice::Reviewing { launch, is_ready } => return self.reviewed(agent, LaunchNumber(launch), is_ready),
            Notice::Launched { call } => self.launched(call),
            Notice::Refused { launch, note, error } => {
                self.probing.withdraw(|watched| watched.address == note);
                self.refused(LaunchNumber(launch), &error);
            }
            Notice::Allocated { address, size, host_visible } => {
                let kind = if host_visible { AllocationKind::HostVisible } else { AllocationKind::Device };
                self.memory.allocate(address, size, kind);
            }
            Notice::Exported { address } => self.memory.export(address),
            Notice::Freed { address } => self.memory.free(address),
            Notice::Reserved { address, size, wanted } => self.memory.reserve(address..address + size, wanted),
            Notice::Mapped { address, size } => self.memory.map(address..address + size),
            Notice::Unmapped { address, size } => self.memory.unmap(address..address + size),
            Notice::Wrote { address, size, stream, prompt } => {
                let range = address..address.saturating_add(size);
                self.memory.write(&range);
                self.fresh.clear();
                if let Some(stream) = stream.filter(|stream| !prompt || self.streams.has_work_before(*stream)) {
                    self.queue(stream, Work { unseen: Some(range), ..Work::default() });
                }
            }
            Notice::Waiting { stream } => {
                self.waiting(agent, stream);
                return Some(PLAIN);
            }
            Notice::EventRecorded { event, stream } => self.streams.record_event(event, stream),
            Notice::EventAwaited { event, stream } => {
                self.is_stalled &= stream.is_some();
                self.streams.await_event(event, stream);
                if stream.is_none() {
                    self.read_notes();
                }
            }
            Notice::Synchronizing { event, context, stream } => self.streams.gather(event, context, stream),
            Notice::Copied { .. } | Notice::NodeBegins { .. } | Notice::NodesEnded { .. } | Notice::MayOrder { .. } => {
            }
            Notice::StreamDestroyed { stream } => self.streams.destroy(stream),
            Notice::Failed { status, context } => {
                for (_, ring) in self.rings.extract_if(|known, _| context == 0 || *known == context) {
                    ring.shared.fault.get_or_init(|| status);
                }
                self.read_last_notes(context);
                let suspects = self.watcher.narrow(self.streams.suspects(context));
                self.watcher.close_runs();
                blame(self.sink, status, &suspects);
                return Some(PLAIN);
            }
            Notice::Caller { thread } => self.sink.host.set_caller(thread),
            Notice::Returning {} => return Some(PLAIN),
            Notice::Starting {} => return Some(Order::Watch { settings: self.watcher.settings() }),
            Notice::Thunk { text } => {
                let thunk = self.watcher.thunk(&text);
                if thunk.is_none() {
                    let message =
                        "XLA does not describe its launches as gtrace expects, so they lack their tensors and lines";
                    self.say_once(message.to_owned(), message.to_owned());
                }
                return Some(thunk.map_or(PLAIN, |thunk| Order::Thunk { thunk }));
            }
            // After the event the program gets no answer, and so waits to be ended.
            Notice::Watched { notice: WatchNotice::Observing {} } => {
                return (!self.watcher.has_triggered()).then_some(PLAIN);
            }
            Notice::Watched { notice: WatchNotice::Fresh { address, size } } => {
                self.fresh.drain(..self.fresh.len().saturating_sub(MAX_FRESH));
                self.fresh.push(address..address + size);
            }
            Notice::Watched { notice } => {
                if let WatchNotice::Scanned { scan } = &notice
                    && let Some((stream, launch)) = self.watcher.ended_by(scan)
                {
                    self.streams.end_launch(stream, launch);
                }
                self.watcher.hear(notice);
            }
            Notice::Exiting {} if self.watcher.has_triggered() => {}
            Notice::Exiting {} => {
                self.wait_for_flights();
                self.read_last_notes(0);
                return (!self.watcher.has_triggered()).then_some(PLAIN);
            }
        }
        None
    }

    /// The device of a context that is current in the agent, or was when it was first asked for.
    fn device(&mut self, agent: &mut Agent, context: u64) -> Device {
        self.devices.entry(context).or_insert_with(|| agent.device().unwrap_or_default()).clone()
    }

    fn waiting(&mut self, agent: &mut Agent, stream: Stream) {
        if stream.current {
            self.preload(agent, stream.context, None);
        }
        self.streams.add(stream, Work { may_wait: true, is_known_to_wait: true, ..Work::default() });
    }

    /// Adds work to a stream. What it writes unseen may change under the recorded launches of other streams.
    fn queue(&mut self, stream: Stream, work: Work) {
        if let Some(range) = work.unseen.as_ref().filter(|range| !range.is_empty() && !self.rings.is_empty()) {
            self.streams.disturb(stream, range).into_iter().for_each(|launch| self.memory.write_during(launch, range));
        }
        self.streams.add(stream, work);
    }

    /// Says something, unless the user has heard what has this key.
    fn say_once(&mut self, key: String, message: String) {
        if self.said.insert(key) {
            self.session.say(message);
        }
    }

    fn refused(&mut self, number: LaunchNumber, error: &str) {
        self.cancel_trial(number);
        if self.is_reviewed(number) {
            self.abandon_review("the driver refused its twin");
        }
        let is_refused = |_: &u64, flight: &mut Arc<Flight>| flight.launch.number == number;
        let refused = self.rings.values().find_map(|ring| ring.shared.flights().extract_if(is_refused).next());
        let Some((_, flight)) = refused else { return };
        let reason = format!("the driver refused to launch it with {error}");
        let message = format!("launch {number} ({}) is not recorded: {reason}", flight.launch.kernel);
        self.say_once(format!("{} {reason}", flight.launch.kernel), message);
        let launch = Arc::new(Excuse::unrecordable(reason).applied_to((*flight.launch).clone()));
        self.sink.unrecord(&launch);
        self.streams.unrecord(&launch);
    }

    /// A kernel that would have ended before the program did should not be cut off for being slower.
    fn wait_for_flights(&self) {
        let (start, mut last) = (Instant::now(), (Instant::now(), 0));
        while self.rings.values().any(|ring| !ring.shared.flights().is_empty())
            && start.elapsed() < EXIT_WAIT
            && last.0.elapsed() < EXIT_QUIET
        {
            let progress = self.rings.values().map(|ring| ring.shared.progress.load(Ordering::Relaxed)).sum();
            last = if progress == last.1 { last } else { (Instant::now(), progress) };
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
