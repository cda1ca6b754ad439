//! An operation that has launched a kernel: tells the recorder of it, and has its tensors scanned.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::jobs::{Job, Role, has_floats, span};
use super::operands::Inputs;
use super::scanner::{MOST_JOBS, Scanner};
use super::settings::{self, tell};
use crate::protocol::watch::{
    Author, NONE, NumberKind, OperationEnd, OperationStart, TensorView, Usage, Views, WatchNotice,
};

/// The largest integer input whose range is taken before its operation.
const MAX_INDEX_BYTES: u64 = 8 << 20;
/// The most such inputs of one operation.
const MAX_INDEX_TENSORS: usize = 6;
/// The largest tensor that is scanned in case a kernel wrote it. A larger one is most often a cache or a weight.
const MAX_UNKNOWN_BYTES: u64 = 256 << 20;

/// Counts the launches of all threads.
static LAUNCHES: AtomicU64 = AtomicU64::new(0);
/// The stream of the latest launch, if a scan has been queued right behind that launch; else 0.
static SCANNED_STREAM: AtomicU64 = AtomicU64::new(0);

/// Notes a launch of any kind. Says whether it comes right after a scan in its stream, which then serves as its mark.
pub fn note_launch(stream: u64) -> bool {
    LAUNCHES.fetch_add(1, Ordering::Relaxed);
    SCANNED_STREAM.swap(0, Ordering::Relaxed) == stream
}

/// What the recorder hears of an operation. A graph tells it again each time that it runs; only then are the tensors kept.
pub struct Story {
    pub start: OperationStart,
    /// The end, and how many launches come before it.
    pub end: OnceLock<(OperationEnd, usize)>,
    pub scanner: Option<&'static Scanner>,
}

/// An operation between its first launch and its end.
pub struct Operation {
    pub story: Arc<Story>,
    /// Whether its launches go into a graph.
    pub is_captured: bool,
    pub launches: usize,
    /// The stream of its launches; `None` if they were in several.
    pub stream: Option<u64>,
    /// The count of [`LAUNCHES`] at its latest launch.
    latest_launch: u64,
}

fn next_id() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(NONE);
    LAST.fetch_add(1, Ordering::Relaxed) % u32::MAX + 1
}

/// The scans of the integer inputs, which may be indices. They must come first, since a fault ends the context.
fn index_jobs(tensors: &[TensorView]) -> Vec<Job> {
    let is_index = |(_, view): &(usize, &TensorView)| view.kind == NumberKind::Signed {} && view.element_bytes >= 4;
    let jobs =
        tensors.iter().enumerate().filter(is_index).filter_map(|(index, view)| Job::new(view, index, Role::Before));
    let with_copy = |mut job: Job| {
        job.role = if job.can_copy() { Role::BeforeWithCopy } else { Role::Before };
        job
    };
    jobs.filter(|job| job.bytes() <= MAX_INDEX_BYTES).take(MAX_INDEX_TENSORS).map(with_copy).collect()
}

fn output_jobs(tensors: &[TensorView]) -> Vec<Job> {
    let job = |(index, view): (usize, &TensorView)| {
        let job = Job::new(view, index, Role::After).filter(|_| view.usage != Usage::Input {})?;
        (view.usage != Usage::Unknown {} || job.bytes() <= MAX_UNKNOWN_BYTES).then_some(job)
    };
    tensors.iter().enumerate().filter_map(job).collect()
}

/// The searches of the inputs for a NaN, if each input that has floats can be searched and still holds what it did.
fn source_jobs(tensors: &[TensorView], room: usize) -> Option<Vec<Job>> {
    let is_input = |view: &TensorView| view.usage == Usage::Input {};
    let inputs: Vec<_> = tensors.iter().enumerate().filter(|(_, view)| is_input(view) && has_floats(view)).collect();
    let job = |(index, input): (usize, &TensorView)| {
        let (own, mut written) = (span(input), tensors.iter().filter(|view| !is_input(view)).map(span));
        Job::new(input, index, Role::Source)
            .filter(|_| written.all(|other| other.end <= own.start || own.end <= other.start))
    };
    (inputs.len() <= room).then(|| inputs.into_iter().map(job).collect())?
}

/// What is known of an operation at its first launch.
pub struct Description {
    pub name: String,
    pub author: Author,
    pub enclosing: Option<String>,
    pub is_backward: bool,
    pub tensors: Views,
}

impl Operation {
    /// Begins an operation whose first launch is about to go into a stream of the scanner's context.
    pub fn begin(description: Description, scanner: Option<&'static Scanner>, stream: u64, is_captured: bool) -> Self {
        let Description { name, author, enclosing, is_backward, tensors } = description;
        // A graph that is captured during a pause may run after it.
        let scanner = scanner.filter(|_| is_captured || settings::is_scanning());
        let jobs = scanner.map(|_| index_jobs(&tensors)).unwrap_or_default();
        let id = next_id();
        let mut start = OperationStart { id, name, author, enclosing, is_backward, tensors, scans: jobs.len() as u32 };
        if !is_captured {
            let tensors = std::mem::take(&mut start.tensors);
            tell(WatchNotice::Began { start: OperationStart { tensors, ..start.clone() } });
        }
        start.scans -= scanner.map_or(0, |scanner| queue(scanner, stream, id, &jobs, false, is_captured));
        let story = Arc::new(Story { start, end: OnceLock::new(), scanner });
        Self { story, is_captured, launches: 0, stream: Some(stream), latest_launch: 0 }
    }

    pub fn add_launch(&mut self, stream: u64) {
        self.launches += 1;
        self.latest_launch = LAUNCHES.load(Ordering::Relaxed);
        self.stream = self.stream.filter(|known| *known == stream);
    }

    /// Ends it. Its outputs are scanned in `stream`, if there is one in which they are sure to be ready.
    pub fn end(self, inputs: &Inputs, stream: Option<u64>, has_live_inputs: bool) {
        let tensors = &inputs.views;
        let (id, target) = (self.story.start.id, self.story.scanner.zip(stream));
        let mut jobs = target.map(|_| output_jobs(tensors)).unwrap_or_default();
        let sources = source_jobs(tensors, MOST_JOBS.saturating_sub(jobs.len())).filter(|_| has_live_inputs);
        let is_latest = self.latest_launch == LAUNCHES.load(Ordering::Relaxed);
        let is_scanned_in_line = !jobs.is_empty() && stream == self.stream && is_latest;
        let tensors = inputs.are_revised.then(|| tensors.clone());
        let mut end = OperationEnd { id, tensors, scans: jobs.len() as u32, is_scanned_in_line };
        if !self.is_captured {
            tell(WatchNotice::Ended { end: OperationEnd { tensors: end.tensors.take(), ..end } });
        }
        if let Some((scanner, stream)) = target.filter(|_| !jobs.is_empty()) {
            jobs.extend(sources.iter().flatten());
            for part in jobs.chunks(MOST_JOBS) {
                end.scans -= queue(scanner, stream, id, part, sources.is_some(), self.is_captured);
            }
            if is_scanned_in_line && end.scans > 0 && !self.is_captured {
                SCANNED_STREAM.store(stream, Ordering::Relaxed);
            }
        }
        let _ = self.story.end.set((end, self.launches));
        crate::reviews::operation_ended(id);
    }
}

/// Queues one launch of the scan kernel. Gives the number of results that will not come, since it failed.
fn queue(scanner: &Scanner, stream: u64, operation: u32, jobs: &[Job], is_traced: bool, is_captured: bool) -> u32 {
    let count = jobs.iter().filter(|job| job.role != Role::Source).count() as u32;
    if count == 0
        || (is_captured || scanner.expect(count)) && scanner.queue(stream, operation, jobs, is_traced).is_some()
    {
        return 0;
    }
    if !is_captured {
        scanner.forget(count);
        tell(WatchNotice::ScansLost { operation, count });
    }
    count
}
