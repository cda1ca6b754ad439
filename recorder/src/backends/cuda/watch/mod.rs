//! Gives each launch its place in the program, its operation and its tensors, and turns the agent's scans into digests.
//! `agents/cuda/watch` is the other end.

pub mod arguments;
mod places;
mod tensors;
mod thunks;

use std::collections::VecDeque;
use std::sync::Arc;

use gtrace_format::container::Record;
use gtrace_format::model::{
    Anomaly, Digest, HostFrame, Launch, LaunchNumber, Occurrences, Operands, QueueId, Snapshot, Space, Stamp, Subject,
    Tensor, Trigger,
};
use rustc_hash::FxHashMap;

use self::places::Places;
use self::thunks::Thunks;
use super::protocol::watch::{
    Author, NONE, OperationEnd, OperationStart, Origin, Scan, Thunk, ThunkText, WatchNotice, WatchSettings,
};
use super::protocol::{LaunchCall, Stream};
use crate::frameworks::causes::{self, Causes, Manner};
use crate::frameworks::pytorch;
use crate::{Session, Sink};

/// One run of an operation, until all its scans have come.
pub struct Run {
    name: Arc<str>,
    /// Whether the scans of its outputs show all that tests of its stores would.
    pub is_scanned: bool,
    /// Whether it is known to have only one launch.
    pub is_one_launch: bool,
    /// The id of its thunk, if it is one of XLA's.
    thunk: Option<u32>,
    /// Whether its launches, the scans of its outputs and the stream's later work run strictly in that order.
    is_in_line: bool,
    /// The stream of its last launch.
    stream: Stream,
    manner: Manner,
    pub is_backward: bool,
    /// Whether it began during a pause, so that its scans count for nothing. A graph runs them all the same.
    is_paused: bool,
    /// Those that are known so far. An operator's results are known only at its end.
    pub tensors: Arc<[Tensor]>,
    launches: Vec<Arc<Launch>>,
    has_ended: bool,
    /// How many scans are still to come.
    awaited: u32,
    /// The scans of inputs that came before the end.
    early: Vec<Scan>,
}

pub struct Watcher<'a> {
    session: &'a Session,
    sink: &'a Sink,
    places: Places,
    thunks: Thunks,
    queues: FxHashMap<(u64, u64), QueueId>,
    /// The runs of each operation, oldest first. Only an operation in a graph has several.
    runs: FxHashMap<u32, VecDeque<Run>>,
    /// The blocks that the next launch points into, if it is part of no operation.
    pointed: Option<Arc<[Tensor]>>,
    pub causes: Causes,
    has_triggered: bool,
    /// The launch whose event does not end the program at once, and that event if it has been found.
    deferred: Option<(LaunchNumber, Option<Trigger>)>,
    /// The name of the span that the program wants recorded; empty outside one.
    span: Arc<str>,
}

impl<'a> Watcher<'a> {
    pub fn new(session: &'a Session, sink: &'a Sink, pid: u32) -> Self {
        let (queues, runs, causes, span) = Default::default();
        Self {
            session,
            sink,
            places: Places::new(pid),
            thunks: Thunks::default(),
            queues,
            runs,
            pointed: None,
            causes,
            span,
            has_triggered: false,
            deferred: None,
        }
    }

    /// What the agent is to watch.
    pub fn settings(&self) -> WatchSettings {
        let options = &self.session.options;
        WatchSettings {
            scans: !options.list,
            starts_paused: options.paused,
            attachment_flag: options.paused.then(|| self.session.attachments.flag_path().ok()).flatten(),
            traces_infinities: options.until == Some(Anomaly::Infinity),
            stops_at_event: options.until.is_some(),
        }
    }

    /// Whether the event that `--until` names has happened, so that the program is about to be ended.
    pub fn has_triggered(&self) -> bool {
        self.has_triggered
    }

    /// What the agent is to know of one of XLA's thunks.
    pub fn thunk(&mut self, text: &ThunkText) -> Option<Thunk> {
        self.thunks.add(text)
    }

    /// The launch that a scan which has just come shows to have ended, with its stream.
    pub fn ended_by(&self, scan: &Scan) -> Option<(Stream, LaunchNumber)> {
        let run = self.runs.get(&scan.operation)?.front().filter(|run| run.is_in_line && !scan.is_before)?;
        Some((run.stream, run.launches.last()?.number))
    }

    /// Leaves out the launches that cannot have started before a fault, since they are behind a scan that never came.
    pub fn narrow(&self, suspects: Vec<Arc<Launch>>) -> Vec<Arc<Launch>> {
        let mut unfinished: FxHashMap<Option<QueueId>, LaunchNumber> = FxHashMap::default();
        let runs = self.runs.values().flatten().filter(|run| run.has_ended && run.is_in_line);
        for last in runs.filter_map(|run| run.launches.last()) {
            let first = unfinished.entry(last.queue).or_insert(last.number);
            *first = last.number.min(*first);
        }
        let may_have_run =
            |launch: &&Arc<Launch>| unfinished.get(&launch.queue).is_none_or(|last| launch.number <= *last);
        let left: Vec<_> = suspects.iter().filter(may_have_run).cloned().collect();
        if left.is_empty() { suspects } else { left }
    }

    /// The operation that a launch which is being announced is part of.
    pub fn run_of(&self, call: &LaunchCall) -> Option<&Run> {
        self.runs.get(&Some(call.origin.operation).filter(|id| *id != NONE)?)?.back()
    }

    /// The streams are numbered from 0 in the order of their first work.
    pub fn queue(&mut self, stream: Stream) -> QueueId {
        let next = QueueId(self.queues.len() as u32);
        *self.queues.entry((stream.context, stream.id)).or_insert(next)
    }

    /// The host's stack at a call that is no launch.
    pub fn backtrace(&mut self, origin: &Origin) -> Arc<[HostFrame]> {
        let (place, is_new) = self.places.of(origin);
        self.causes.has_gradient_scaler |= is_new && place.backtrace.iter().any(pytorch::is_gradient_scaler);
        place.backtrace
    }

    /// The name of the open span, and then those of the open NVTX ranges.
    fn label(&self, call: &LaunchCall) -> Arc<str> {
        match self.places.labels.get(&call.origin.label) {
            None => self.span.clone(),
            Some(ranges) if self.span.is_empty() => ranges.clone(),
            Some(ranges) => format!("{}/{ranges}", self.span).into(),
        }
    }

    /// Adds to a launch where it comes from.
    pub fn describe(&mut self, call: &LaunchCall, launch: Launch) -> Launch {
        let (place, is_new) = self.places.of(&call.origin);
        self.causes.has_gradient_scaler |= is_new && place.backtrace.iter().any(pytorch::is_gradient_scaler);
        let thunk = self.run_of(call).and_then(|run| run.thunk);
        let fused_lines = thunk.and_then(|thunk| self.thunks.fused_lines(thunk, &place.backtrace));
        Launch {
            queue: Some(self.queue(call.stream)),
            host_backtrace: place.backtrace,
            fused_lines: fused_lines.unwrap_or(place.fused_lines),
            operation: self.run_of(call).map(|run| run.name.clone()).unwrap_or_default(),
            label: self.label(call),
            ..launch
        }
    }

    /// Adds a launch to its operation.
    pub fn add_launch(&mut self, call: &LaunchCall, launch: &Arc<Launch>) {
        if let Some(tensors) = self.pointed.take() {
            self.sink.record(&Record::Operands(Operands {
                launch: launch.number,
                last_launch: launch.number,
                tensors,
            }));
        }
        if let Some(run) = self.runs.get_mut(&call.origin.operation).and_then(VecDeque::back_mut) {
            // A launch that is made again is added again.
            run.launches.pop_if(|last| last.number == launch.number);
            run.launches.push(launch.clone());
            run.is_in_line &= !call.is_in_branch;
            run.stream = call.stream;
        }
    }

    pub fn hear(&mut self, notice: WatchNotice) {
        match notice {
            WatchNotice::NativeStack { id, addresses } => drop(self.places.native_stacks.insert(id, addresses)),
            WatchNotice::PythonStack { id, text } => drop(self.places.python_stacks.insert(id, text)),
            WatchNotice::Label { id, text } => drop(self.places.labels.insert(id, text.into())),
            WatchNotice::Pointed { tensors } => self.pointed = Some(tensors::all(tensors.into())),
            WatchNotice::Began { start } => self.began(start),
            WatchNotice::Ended { end } => self.ended(end),
            WatchNotice::ScansLost { operation, count } => {
                let latest = self.runs.get_mut(&operation).and_then(VecDeque::back_mut);
                latest.into_iter().for_each(|run| run.awaited = run.awaited.saturating_sub(count));
                self.retire(operation);
            }
            WatchNotice::Scanned { scan } => self.scanned(scan),
            WatchNotice::Contents { operation, tensor, bytes } => _ = self.contents(operation, tensor, bytes),
            WatchNotice::Profiling { is_on } => self.sink.ledger.set_profiling(is_on),
            WatchNotice::Span { name } => {
                self.sink.ledger.set_in_span(name.is_some());
                self.span = name.unwrap_or_default().into();
            }
            WatchNotice::Remark { text } => self.session.say(text),
            WatchNotice::Observing {} | WatchNotice::Fresh { .. } => {}
        }
    }

    fn began(&mut self, start: OperationStart) {
        let OperationStart { id, name, author, enclosing, is_backward, tensors, scans } = start;
        let thunk = if let Author::Xla { thunk } = author { Some(thunk) } else { None };
        let manner = match author {
            Author::Aten {} => pytorch::manner_of(&name, enclosing.as_deref().unwrap_or_default()),
            Author::Inductor {} => Manner::Fused,
            Author::Extension {} | Author::User {} => Manner::Unknown,
            Author::Xla { thunk } => {
                self.thunks.manner(thunk).filter(|_| !tensors.is_empty()).unwrap_or(Manner::Unknown)
            }
        };
        self.runs.entry(id).or_default().push_back(Run {
            name: enclosing.map_or(name.clone(), |enclosing| format!("{name} in {enclosing}")).into(),
            is_scanned: manner != Manner::Unknown,
            is_one_launch: author == Author::Inductor {},
            thunk,
            is_in_line: true,
            stream: Stream::default(),
            manner,
            is_backward: is_backward || pytorch::unscales(&name),
            is_paused: self.sink.ledger.is_paused(),
            tensors: tensors::all(tensors),
            launches: Vec::new(),
            has_ended: false,
            awaited: scans,
            early: Vec::new(),
        });
    }

    fn ended(&mut self, OperationEnd { id, tensors, scans, is_scanned_in_line }: OperationEnd) {
        let Some(run) = self.runs.get_mut(&id).and_then(VecDeque::back_mut) else { return };
        tensors.into_iter().for_each(|views| run.tensors = tensors::all(views));
        run.awaited += scans;
        run.is_in_line &= is_scanned_in_line;
        run.end(self.sink);
        self.retire(id);
    }

    /// Forgets the runs of an operation that have had all their scans.
    fn retire(&mut self, operation: u32) {
        let Some(runs) = self.runs.get_mut(&operation) else { return };
        runs.retain(|run| !run.has_ended || run.awaited > 0);
        if runs.is_empty() {
            self.runs.remove(&operation);
        }
    }

    fn scanned(&mut self, scan: Scan) {
        let operation = scan.operation;
        let Some(run) = self.runs.get_mut(&operation).and_then(VecDeque::front_mut) else { return };
        run.awaited = run.awaited.saturating_sub(1);
        if run.is_paused {
            return self.retire(operation);
        }
        if !run.has_ended {
            return run.early.push(scan);
        }
        let anomalies = run.anomalies(&scan, &mut self.causes);
        if let Some(digest) = run.digest(&scan).map(|digest| Digest { anomalies, ..digest }) {
            if !scan.is_before {
                run.launches.iter().for_each(|launch| self.sink.ledger.note_watched(launch.number));
            }
            let is_wanted = |it: &&Occurrences| it.cause.is_event() && Some(it.anomaly) == self.session.options.until;
            let wanted = digest.anomalies.iter().find(is_wanted).filter(|_| !self.has_triggered);
            let trigger = wanted.map(|it| Trigger { launch: digest.launch, anomaly: it.anomaly, address: it.address });
            let has_event = digest.occurrences(Anomaly::Nan).is_some_and(|nans| nans.cause.is_event());
            if trigger.is_some() || has_event && self.sink.lists_nans() {
                run.list(self.sink);
            }
            self.sink.digest(digest);
            match (trigger, &mut self.deferred) {
                (Some(trigger), Some((launch, found))) if *launch == trigger.launch => *found = found.or(Some(trigger)),
                (Some(trigger), _) => self.trigger(trigger),
                (None, _) => {}
            }
        }
        self.retire(operation);
    }

    /// Keeps back the event of this launch, if scans find one. Gives the event that was kept back until now.
    pub fn defer(&mut self, launch: Option<LaunchNumber>) -> Option<Trigger> {
        std::mem::replace(&mut self.deferred, launch.map(|launch| (launch, None)))?.1.filter(|_| !self.has_triggered)
    }

    /// Ends the program at the event that `--until` names.
    pub fn trigger(&mut self, trigger: Trigger) {
        self.has_triggered = true;
        self.sink.trigger(trigger);
        self.session.end_at_event();
    }

    /// Keeps an input of an operation that a fault has cut short.
    fn contents(&self, operation: u32, tensor: u32, mut bytes: Vec<u8>) -> Option<()> {
        let run = self.runs.get(&operation)?.front()?;
        let (span, launch) = (run.tensors.get(tensor as usize)?.span(), run.launches.first()?.number);
        bytes.truncate(self.sink.snapshot_allowance(span.end - span.start) as usize);
        let snapshot = Snapshot { launch, stamp: Stamp::START, space: Space::Global, address: span.start, bytes };
        (!snapshot.bytes.is_empty()).then(|| self.sink.snapshot(snapshot))
    }

    /// Writes what is known of the operations that a fault, or the end of the process, has cut short.
    pub fn close_runs(&mut self) {
        for mut run in std::mem::take(&mut self.runs).into_values().flatten() {
            if !run.has_ended {
                run.end(self.sink);
            }
            run.list(self.sink);
        }
    }
}

impl Run {
    fn operands(&self) -> impl Iterator<Item = Operands> {
        let last = self.launches.last().filter(|_| !self.tensors.is_empty());
        let launches = self.launches.iter().filter_map(move |launch| Some((launch.number, last?.number)));
        launches.map(|(launch, last_launch)| Operands { launch, last_launch, tensors: self.tensors.clone() })
    }

    fn end(&mut self, sink: &Sink) {
        self.has_ended = true;
        self.operands().for_each(|operands| sink.record(&Record::Operands(operands)));
        std::mem::take(&mut self.early).iter().filter_map(|scan| self.digest(scan)).for_each(|it| sink.digest(it));
    }

    /// Puts it in the trace, even if the trace has stopped listing ordinary launches.
    fn list(&self, sink: &Sink) {
        self.launches
            .iter()
            .zip(self.operands())
            .for_each(|(launch, operands)| sink.list_after_all(launch, Some(operands)));
    }

    /// A scan's digest, without its anomalies.
    fn digest(&self, scan: &Scan) -> Option<Digest> {
        let (launch, subject) = match scan.is_before {
            true => (self.launches.first()?.number, Subject::Input(scan.tensor)),
            false => (self.launches.last()?.number, Subject::Output(scan.tensor)),
        };
        let extremes = tensors::extremes(self.tensors.get(scan.tensor as usize)?.element, scan.extremes);
        Some(Digest { launch, subject, extremes, hash: Some(scan.hash), anomalies: Vec::new() })
    }

    /// The NaNs and infinities that a scan found in an output. A copy with no kernel has them too, though it has no digest.
    fn anomalies(&self, scan: &Scan, causes: &mut Causes) -> Vec<Occurrences> {
        let Some(output) = self.tensors.get(scan.tensor as usize).filter(|_| !scan.is_before) else {
            return Vec::new();
        };
        let (Self { manner, is_backward, .. }, launch) = (self, self.launches.last().map(|launch| launch.number));
        let operation =
            causes::Operation { launch, manner: *manner, is_backward: *is_backward, tensors: &self.tensors };
        let mut found = Vec::new();
        for (anomaly, tally) in [(Anomaly::Nan, &scan.nans), (Anomaly::Infinity, &scan.infinities)] {
            let Some(tally) = tally else {
                causes.clear(anomaly, output);
                continue;
            };
            let cause = causes.judge(anomaly, &operation, tensors::sample(tally.first), tensors::inputs(tally));
            let (count, address) = (tally.count, tally.first.address);
            found.push(Occurrences { anomaly, count, address, scalar: None, block: None, cause });
        }
        found
    }
}
