//! Answers the agent of one process: decides each launch, and keeps the trace's account of what the process does.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Scope;
use std::time::{Duration, Instant};

use gtrace_format::container::Record;
use gtrace_format::model::{AllocationKind, Backend, Launch, LaunchEnd, LaunchNumber};
use rustc_hash::{FxHashMap, FxHashSet};

use super::agent::{Agent, Device, Refusal};
use super::fault;
use super::flight::Flight;
use super::kernels::{Kernels, Skip, Twin};
use super::layout::{FLIGHT_SHIFT, FLIGHTS, LANES, MAX_SHARDS, WHO_MARK};
use super::memory::Memory;
use super::protocol::{LaunchCall, Notice, Order};
use super::ring::Ring;
use crate::dwarf::demangle;
use crate::host_stack::HostStacks;
use crate::wire::Connection;
use crate::{Error, Session, Sink};

/// How many of the launches since the last synchronisation are kept as suspects for a fault.
const SUSPECTS: usize = 64;
/// A program that exits with kernels still logging waits for them, until they are quiet or this has passed.
const EXIT_WAIT: Duration = Duration::from_secs(10);
const EXIT_QUIET: Duration = Duration::from_millis(500);
/// The most shared memory that is set aside for snapshots.
const MAX_SNAPSHOT_BYTES: u64 = 1 << 30;
/// From sm_80 on, a block's shared memory starts with this much of the driver's.
const RESERVED_SHARED: u32 = 1024;

const PLAIN: Order = Order::Plain { for_good: false };

struct Process<'scope, 'a> {
    scope: &'scope Scope<'scope, 'a>,
    session: &'a Session,
    sink: &'a Sink,
    kernels: Kernels<'a>,
    memory: Memory<'a>,
    stacks: HostStacks,
    /// The device and the ring of each context.
    devices: FxHashMap<u64, Device>,
    rings: FxHashMap<u64, Ring<'scope, 'a>>,
    names: FxHashMap<String, String>,
    /// Why the kernels that the agent no longer asks about are not recorded.
    skipped: FxHashMap<String, String>,
    /// Each kernel and error for which the user has heard that the driver refused a launch.
    refusals: FxHashSet<(String, String)>,
    /// The last launches, none of which is known to have ended well.
    unsynchronized: VecDeque<Arc<Launch>>,
    /// The context of the last recorded launch, and its epoch.
    epoch: (u64, u32),
}

/// Records one process, until its connection closes.
pub fn serve(session: &Session, sink: &Sink, connection: &mut Connection, pid: u32) -> Result<(), Error> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let (kernels, memory) = (Kernels::new(session, sink, 1 << cores.min(MAX_SHARDS).ilog2()), Memory::new(sink));
        let (stacks, (devices, rings, names, skipped, refusals, unsynchronized, epoch)) =
            (HostStacks::new(pid), Default::default());
        let mut process = Process {
            scope,
            session,
            sink,
            kernels,
            memory,
            stacks,
            devices,
            rings,
            names,
            skipped,
            refusals,
            unsynchronized,
            epoch,
        };
        while let Ok(notice) = connection.receive() {
            if let Some(order) = process.hear(notice, &mut Agent(connection)) {
                let _ = connection.send(&order);
            }
        }
        if process.rings.values().any(|ring| ring.shared.stopped.load(Ordering::Relaxed)) && !sink.is_full() {
            session.say(
                "the device stopped logging, since gtrace did not answer it for four seconds. The trace ends there",
            );
        }
    });
    Ok(())
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    /// Takes a notice, and decides if it asks.
    fn hear(&mut self, notice: Notice, agent: &mut Agent) -> Option<Order> {
        match notice {
            Notice::Loading { .. } if self.session.options.list => return Some(PLAIN),
            Notice::Loading { image } => return Some(self.kernels.loading(agent, image).unwrap_or(PLAIN)),
            Notice::Loaded { image, container } => self.kernels.loaded(image, container),
            Notice::Unloaded { container } => self.kernels.unloaded(container),
            Notice::Compiled { cubin, ptx } => self.kernels.compiled(&cubin, &ptx),
            Notice::Source { name, text } => self.kernels.source(name, &text),
            Notice::Launching { call } => return Some(self.launching(agent, &call)),
            Notice::Launched { call } => {
                let (launch, _) = self.number(&call);
                let reason =
                    self.skipped.get(&call.name).map_or("the graph cannot be copied", String::as_str).to_owned();
                self.add(Launch { reason, ..launch });
            }
            Notice::Refused { launch, error } => self.refused(launch, &error),
            Notice::Allocated { address, size, host_visible } => {
                self.memory.allocate(
                    address,
                    size,
                    if host_visible { AllocationKind::HostVisible } else { AllocationKind::Device },
                );
            }
            Notice::Freed { address } => self.memory.free(address),
            Notice::Wrote { address, size } => self.memory.write(address, size),
            Notice::Synchronized {} => self.unsynchronized.clear(),
            Notice::Failed { status, context } => return Some((self.failed(status, context), PLAIN).1),
            Notice::Exiting {} => return Some((self.wait_for_flights(), PLAIN).1),
        }
        None
    }

    /// Numbers a launch. With it comes the reason not to record it, if the options give one.
    fn number(&mut self, call: &LaunchCall) -> (Launch, Option<&'static str>) {
        let kernel = self.names.entry(call.name.clone()).or_insert_with(|| demangle(&call.name)).clone();
        let (number, unwanted) = self.sink.next_launch(&kernel);
        let LaunchCall { grid, block, cluster, .. } = *call;
        (
            Launch {
                number,
                kernel,
                backend: Backend::Cuda,
                grid,
                block,
                cluster,
                width: LANES as u8,
                epoch: number,
                ..Launch::default()
            },
            unwanted,
        )
    }

    fn add(&mut self, launch: Launch) -> Arc<Launch> {
        self.sink.launch(&launch);
        if self.unsynchronized.len() == SUSPECTS {
            self.unsynchronized.pop_front();
        }
        self.unsynchronized.push_back_mut(Arc::new(launch)).clone()
    }

    fn launching(&mut self, agent: &mut Agent, call: &LaunchCall) -> Order {
        let ((mut launch, unwanted), options) = (self.number(call), &self.session.options);
        let device = self.devices.entry(call.context).or_insert_with(|| agent.device().unwrap_or_default()).clone();
        (launch.device, launch.host_backtrace) =
            (device.name.clone(), self.stacks.describe(&call.stack, &call.python_stack));
        let blocks = options.filter.blocks_in(call.grid);
        let stopped = self.rings.get(&call.context).is_some_and(|ring| ring.shared.stopped.load(Ordering::Relaxed));
        let (reason, for_good) = if let Some(reason) = unwanted {
            (reason.to_owned(), self.sink.will_never_record(&launch.kernel))
        } else if blocks == 0 || launch.threads_per_block() == 0 {
            (
                if launch.blocks() > 0 { "--block names none of its blocks" } else { "it has no threads" }.to_owned(),
                false,
            )
        } else if stopped {
            ("the device had stopped logging".to_owned(), true)
        } else {
            let twin = self.kernels.twin(agent, &mut self.memory, call, &device);
            match twin.and_then(|twin| {
                self.record(agent, call, &launch, &twin, &device, blocks).map_err(|refusal| Rc::new(refusal.into()))
            }) {
                Ok(order) => return order,
                Err(skip) => {
                    // Libraries launch many kernels that the user cannot rebuild, so the first stands for all.
                    let common = matches!(*skip, Skip::NoLines | Skip::NoPtx) && options.filter.kernel.is_none();
                    if !(common && self.skipped.values().any(|known| *known == skip.to_string())) {
                        self.session.say(format!("{} is not recorded: {skip}. {}", launch.kernel, skip.mend()));
                    }
                    (skip.to_string(), !matches!(*skip, Skip::Refused(_)))
                }
            }
        };
        self.skipped.insert(call.name.clone(), reason.clone());
        self.add(Launch { reason, ..launch });
        Order::Plain { for_good }
    }

    /// Starts a flight, and orders its twin to be launched.
    fn record(
        &mut self,
        agent: &mut Agent,
        call: &LaunchCall,
        launch: &Launch,
        twin: &Twin,
        device: &Device,
        blocks: u64,
    ) -> Result<Order, Refusal> {
        let (options, shards) = (&self.session.options, self.kernels.settings.shards);
        if !self.rings.contains_key(&call.context) {
            self.rings
                .insert(call.context, Ring::new(self.scope, agent, shards, options.snapshot.min(MAX_SNAPSHOT_BYTES))?);
        }
        let started = Instant::now();
        let layout = twin.arguments.iter().map(|argument| (argument.offset, argument.size)).collect();
        let parameters = agent.order(&Order::Parameters { layout })?.bytes;
        let pointers = parameters.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let kept = if call.in_graph {
            Vec::new()
        } else {
            self.memory.worth_keeping(pointers.chain(twin.variables.iter().map(|(address, ..)| *address)))
        };
        // Stamps order the launches of a context that overlap. Any other launch comes after all that went before it.
        let overlaps = self.epoch.0 == call.context && !self.rings[&call.context].shared.flights().is_empty();
        self.epoch = (call.context, if overlaps { self.epoch.1 } else { launch.number });
        let cluster = if call.cluster.contains(&0) { twin.cluster } else { call.cluster };
        let reserved = if device.architecture >= 80 { RESERVED_SHARED } else { 0 };
        // In a cluster, a block's rank is part of its shared addresses.
        let shared_bytes = cluster
            .iter()
            .all(|length| *length <= 1)
            .then(|| reserved + twin.static_shared.next_multiple_of(16) + call.dynamic_shared);
        let (program, arguments, epoch) = (Some(twin.code.id), twin.arguments.clone(), self.epoch.1);
        let reason = if blocks < launch.blocks() {
            format!("{blocks} of its {} blocks", launch.blocks())
        } else {
            String::new()
        };
        let launch =
            self.add(Launch { program, parameters, arguments, epoch, cluster, shared_bytes, reason, ..launch.clone() });
        let ring = self.rings.get_mut(&call.context).expect("it was made above");
        let mut copies: Vec<_> =
            twin.variables.iter().filter_map(|(own, original, size)| Some([*own, (*original)?, *size])).collect();
        let mut snapshots = Vec::new();
        for (address, size) in kept.into_iter().map(|range| (range.start, range.end - range.start)) {
            if let Some((place, target)) = ring.reserve(size) {
                copies.push([target, address, size]);
                snapshots.push((address, place));
            }
        }
        // Neighbouring blocks share a shard, and so a frame, as far as that leaves every shard some work.
        let group = u64::from((blocks / shards as u64).clamp(1, 16).ilog2());
        while ring.shared.flights().len() as u64 > FLIGHTS / 2 {
            std::thread::sleep(Session::POLL);
        }
        let flight = ring.expect(Flight {
            sink: self.sink,
            code: twin.code.clone(),
            running: (blocks * launch.warps_per_block()).into(),
            complete: (blocks == launch.blocks() && !twin.code.writes_unseen).into(),
            follow_to_end: options.timeout.is_some(),
            started,
            snapshots: Mutex::new(snapshots),
            architecture: device.architecture,
            overflowed: OnceLock::new(),
            launch: launch.clone(),
        });
        let extra = [ring.counters, flight << FLIGHT_SHIFT | WHO_MARK, flight << 32 | group];
        Ok(Order::Twin { launch: launch.number, function: twin.function, extra, copies, deep_stack: twin.recursive })
    }

    fn refused(&mut self, number: LaunchNumber, error: &str) {
        for ring in self.rings.values() {
            let mut flights = ring.shared.flights();
            for (_, flight) in flights.extract_if(|_, flight| flight.launch.number == number) {
                let reason = format!("the driver refused to launch it with {error}");
                if self.refusals.insert((flight.launch.kernel.clone(), error.to_owned())) {
                    self.session.say(format!("launch {number} ({}) is not recorded: {reason}", flight.launch.kernel));
                }
                self.sink.unrecord(&Launch { program: None, reason, ..(*flight.launch).clone() });
            }
        }
    }

    fn failed(&mut self, status: u32, context: u64) {
        // A context that has failed may refuse even to say which it is.
        self.rings.retain(|known, _| context != 0 && *known != context);
        let trace = self.sink.reopen();
        // A recorded launch whose warps have not all exited was running. So, perhaps, was the last to exit.
        let finished = |launch: &Launch| {
            trace.as_ref().and_then(|trace| trace.launch_ends.get(&launch.number)).is_some_and(|end| end.complete)
        };
        let started =
            |launch: &Launch| trace.iter().flat_map(|trace| &trace.frames).any(|frame| frame.launch == launch.number);
        let last_started = self.unsynchronized.iter().rposition(|launch| started(launch));
        let suspects: Vec<_> = self.unsynchronized.iter().skip(last_started.unwrap_or(0)).collect();
        let recorded: Vec<_> =
            self.unsynchronized.iter().rev().filter(|launch| started(launch)).map(|launch| launch.number).collect();
        let (mut fault, found) = fault::find(trace.as_ref(), status, &recorded);
        let unexplained: Vec<_> = suspects
            .iter()
            .filter(|launch| !finished(launch) && (launch.program.is_none() || started(launch)))
            .collect();
        let culprit = self.unsynchronized.iter().find(|launch| Some(launch.number) == found);
        let Some(launch) = culprit.or(unexplained.last().copied().or(suspects.first()).copied()) else { return };
        if let ([first, _, ..], None) = (&unexplained[..], culprit) {
            fault.detail =
                format!("It may have been any launch from {} on; CUDA_LAUNCH_BLOCKING=1 would tell", first.number);
        }
        let end = trace.as_ref().and_then(|trace| trace.launch_ends.get(&launch.number)).cloned().unwrap_or_default();
        self.sink.fault(launch, &fault);
        self.sink.record(&Record::LaunchEnd(LaunchEnd { launch: launch.number, fault: Some(fault), ..end }));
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
