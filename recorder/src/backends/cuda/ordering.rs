//! Follows CUDA's rules for what orders the work of streams and graphs, and lists copies and fills.
//!
//! Only the program's own calls count here. `streams` also knows how far the device has really got.

use std::sync::Arc;

use gtrace_format::container::Record;
use gtrace_format::model::{Endpoint, Launch, QueueId, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::protocol::{CopyEnd, Notice, Stream};
use super::watch::Watcher;
use crate::Sink;
use crate::frameworks::pytorch;
use crate::host_stack::own_frames;
use crate::launch::{Past, Waiting, WorkOrder};

/// Kernels with these in their names wait for other devices and processes. Their code cannot be read.
const COMMUNICATING: [&str; 2] = ["nccl", "nvshmem"];

/// What the legacy stream and the blocking streams of a context make each other wait for, and all its work.
#[derive(Default)]
struct ContextPasts {
    legacy: Past,
    blocking: Past,
    all: Past,
}

/// A run of a graph that has branches, while its nodes are announced.
struct GraphRun {
    start: Past,
    /// For each node before the current one, that node and all before it.
    nodes: Vec<Past>,
}

#[derive(Default)]
struct StreamState {
    /// What comes before its next work.
    past: Past,
    graph: Option<GraphRun>,
}

pub struct StreamOrder<'a> {
    sink: &'a Sink,
    order: WorkOrder<'a>,
    contexts: FxHashMap<u64, ContextPasts>,
    /// By their contexts and ids.
    streams: FxHashMap<(u64, u64), StreamState>,
    /// What comes before the last record of each event.
    events: FxHashMap<u64, Past>,
    /// The operations that have been seen.
    operations: FxHashSet<Arc<str>>,
}

fn endpoint(end: CopyEnd) -> Endpoint {
    if end.is_on_host { Endpoint::Host(end.address) } else { Endpoint::Device(end.address) }
}

impl<'a> StreamOrder<'a> {
    pub fn new(sink: &'a Sink) -> Self {
        Self {
            sink,
            order: WorkOrder::new(sink),
            contexts: FxHashMap::default(),
            streams: FxHashMap::default(),
            events: FxHashMap::default(),
            operations: FxHashSet::default(),
        }
    }

    /// Does something with what comes before the next command of a stream.
    fn in_stream<T>(&mut self, stream: Stream, command: impl FnOnce(&mut WorkOrder, &mut Past) -> T) -> T {
        let context = self.contexts.entry(stream.context).or_default();
        let state = self.streams.entry((stream.context, stream.id)).or_default();
        if state.graph.is_none() && (stream.legacy || stream.blocking) {
            state.past.include(if stream.legacy { &context.blocking } else { &context.legacy });
        }
        let result = command(&mut self.order, &mut state.past);
        let kin =
            if stream.legacy { Some(&mut context.legacy) } else { stream.blocking.then_some(&mut context.blocking) };
        for past in kin.into_iter().chain([&mut context.all]) {
            past.include(&state.past);
            self.order.prune(past);
        }
        result
    }

    fn past_of(&mut self, stream: Stream) -> Past {
        self.in_stream(stream, |_, past| past.clone())
    }

    /// Adds a launch, before its own record. `facts` are those of its kernel, if its PTX is known.
    pub fn launch(&mut self, stream: Stream, launch: &Launch, facts: Option<Facts>) {
        let communicates = || COMMUNICATING.iter().any(|library| launch.kernel.contains(library));
        let waiting =
            if facts.is_some_and(|facts| facts.may_wait) || communicates() { Waiting::Maybe } else { Waiting::Never };
        let queue = launch.queue.unwrap_or(QueueId(0));
        self.in_stream(stream, |order, past| order.launch(launch.number, queue, past, waiting));
        if self.operations.insert(launch.operation.clone()) && pytorch::touches_whole_tensors(&launch.operation) {
            self.sink.record(&Record::WholeOperation(launch.operation.to_string()));
        }
    }

    /// Has the next node of a graph come after these nodes, and not after the one that was announced last.
    fn begin_node(&mut self, stream: Stream, dependencies: &[u32]) {
        let past = self.past_of(stream);
        let state = self.streams.entry((stream.context, stream.id)).or_default();
        match &mut state.graph {
            Some(graph) => graph.nodes.push(past),
            None => state.graph = Some(GraphRun { start: past, nodes: Vec::new() }),
        }
        let graph = state.graph.as_ref().expect("it is there now");
        let mut earlier = dependencies.iter().filter_map(|index| graph.nodes.get(*index as usize)).peekable();
        state.past = if earlier.peek().is_none() { graph.start.clone() } else { Past::default() };
        earlier.for_each(|node| state.past.wait_for(node));
    }

    fn end_graph(&mut self, stream: Stream) {
        let state = self.streams.entry((stream.context, stream.id)).or_default();
        state.graph.take().iter().flat_map(|graph| &graph.nodes).for_each(|node| state.past.include(node));
    }

    /// Takes in whatever a notice means for the order of work.
    pub fn hear(&mut self, notice: &Notice, watcher: &mut Watcher) {
        match *notice {
            Notice::Copied { from, to, size, stream, is_awaited, origin } => {
                let (queue, launch) = (watcher.queue(stream), self.order.upcoming());
                let target = to.is_on_host.then(|| to.address..to.address.saturating_add(size));
                let id = self.in_stream(stream, |order, past| {
                    let id = order.transfer(queue, past, target);
                    if is_awaited {
                        order.ended(past);
                    }
                    id
                });
                let (from, to, host_backtrace) =
                    (from.map(endpoint), endpoint(to), own_frames(&watcher.backtrace(&origin)));
                self.sink.record(&Record::Transfer(Transfer { id, launch, queue, from, to, size, host_backtrace }));
            }
            Notice::Waiting { stream } => {
                let queue = watcher.queue(stream);
                self.in_stream(stream, |order, past| order.wait_unseen(queue, past));
            }
            Notice::EventRecorded { event, stream } | Notice::Synchronizing { event, stream: Some(stream), .. } => {
                let past = self.past_of(stream);
                self.events.insert(event, past);
            }
            Notice::Synchronizing { event, context, stream: None } => {
                let mut past = Past::default();
                let covered = self.contexts.iter().filter(|(known, _)| context == 0 || **known == context);
                covered.for_each(|(_, pasts)| past.include(&pasts.all));
                self.events.insert(event, past);
            }
            Notice::EventAwaited { event, stream } => match (self.events.get(&event).cloned(), stream) {
                (Some(recorded), Some(stream)) => self.in_stream(stream, |_, past| past.wait_for(&recorded)),
                (Some(recorded), None) => self.order.ended(&recorded),
                (None, _) => self.order.assume_order(),
            },
            Notice::NodeBegins { stream, ref dependencies } => self.begin_node(stream, dependencies),
            Notice::NodesEnded { stream } => self.end_graph(stream),
            Notice::StreamDestroyed { stream } => drop(self.streams.remove(&(stream.context, stream.id))),
            Notice::MayOrder { is_lasting: true } => self.order.assume_order_for_good(),
            // Freeing waits for the device. In a stream's order it does not, but the pool then orders the memory's next use.
            Notice::Freed { .. }
            | Notice::Unmapped { .. }
            | Notice::Unloaded { .. }
            | Notice::MayOrder { is_lasting: false }
            | Notice::Wrote { stream: None, size: u64::MAX, .. } => self.order.assume_order(),
            _ => {}
        }
    }
}
