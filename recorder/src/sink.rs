//! The trace of one process, as backends on any thread add to it. It keeps the limits and numbers the launches.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use gtrace_format::container::{Batch, Output, Record};
use gtrace_format::model::{
    Crash, Ending, Fault, Launch, LaunchNumber, Outcome, Program, ProgramId, Recording, Snapshot, Source, printable,
};
use gtrace_format::{Trace, Writer};
use indicatif::{HumanBytes, ProgressBar};

use crate::recent::Recent;
use crate::{Error, Exit, NumberList, Options};

/// Source files past this size are left out.
const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// What a finished trace holds, for the closing summary.
#[derive(Debug, Default)]
pub struct Written {
    /// The file; `None` if there was nothing to put in one.
    pub path: Option<PathBuf>,
    /// Its size, without gzip.
    pub bytes: u64,
    /// How many launches the process made.
    pub launches: u32,
    /// How many of them were recorded.
    pub recorded: u32,
    /// How often each kernel was launched.
    pub kernels: BTreeMap<String, u32>,
    /// The instructions recorded, counted once for each lane.
    pub lane_instructions: u64,
    /// Whether the trace reached `--max-size`.
    pub reached_limit: bool,
    /// The first fault, and the launch that it was in.
    pub fault: Option<(Launch, Fault)>,
    /// Where the host's code was, if a signal ended the program there.
    pub crash: Option<Crash>,
    /// Why writing stopped, if it failed.
    pub failure: Option<gtrace_format::Error>,
}

struct Inner {
    writer: Writer<Output>,
    written: Written,
    /// The launches that `--kernel` has matched.
    matched: u32,
    programs: u32,
    sources: HashSet<String>,
    /// What `--snapshot` still allows, before what `recent` holds.
    snapshot_left: u64,
    /// With `--last`, everything waits here until the end.
    recent: Option<Recent>,
}

impl Inner {
    fn snapshot_left(&self) -> u64 {
        let Some(recent) = &self.recent else { return self.snapshot_left };
        // Each launch of a long job copies its snapshots anew, and hundreds may be queued at once.
        let share = self.snapshot_left / u64::from(self.written.recorded + 1).min(256);
        (self.snapshot_left - recent.allowance).min(share.saturating_sub(recent.charged(self.written.launches)))
    }
}

/// A trace being written. Nothing here fails: after a failed write or at the size limit it is [`full`](Self::is_full).
pub struct Sink {
    options: Arc<Options>,
    progress: ProgressBar,
    full: AtomicBool,
    inner: Mutex<Inner>,
}

impl Sink {
    pub(crate) fn new(path: &Path, options: Arc<Options>, progress: ProgressBar) -> Result<Self, Error> {
        let output = Output::new(path).map_err(|source| Error::Output { path: path.to_owned(), source })?;
        let writer = Writer::new(output).expect("an unpublished output is in memory");
        let (written, sources, snapshot_left) =
            (Written::default(), HashSet::new(), options.snapshot.min(options.max_size / 2));
        let room = options.max_size - options.max_size / 16 - snapshot_left;
        let recent = options.last.filter(|_| !options.list).map(|keep| Recent::new(keep, room));
        let inner = Mutex::new(Inner { writer, written, matched: 0, programs: 0, sources, snapshot_left, recent });
        let command = options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let recording =
            Recording { recorder: env!("CARGO_PKG_VERSION").to_owned(), command, full: options.full, sliced: false };
        let sink = Self { options, progress, full: AtomicBool::new(false), inner };
        sink.record(&Record::Recording(recording));
        Ok(sink)
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("no holder panics")
    }

    /// Does some writing, unless an earlier write failed.
    fn write(&self, inner: &mut Inner, action: impl FnOnce(&mut Writer<Output>) -> gtrace_format::Result<()>) {
        if inner.written.failure.is_none()
            && let Err(error) = action(&mut inner.writer)
        {
            inner.written.failure = Some(error);
            self.full.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the trace takes no more chunks. The program should then run on unrecorded.
    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    /// Numbers the process's next launch. With the number comes the reason not to record it, if there is one.
    pub fn next_launch(&self, kernel: &str) -> (LaunchNumber, Option<&'static str>) {
        let (mut inner, filter) = (self.lock(), &self.options.filter);
        let named = filter.has_kernel(kernel);
        inner.written.launches += 1;
        inner.matched += u32::from(named);
        *inner.written.kernels.entry(kernel.to_owned()).or_default() += 1;
        let number = inner.written.launches;
        let reasons = [
            (self.options.list, "--list records no launch"),
            (!named, "--kernel does not match it"),
            (filter.launches.as_ref().is_some_and(|list| !list.contains(number)), "--launch leaves it out"),
            (filter.nth.as_ref().is_some_and(|list| !list.contains(inner.matched)), "--nth leaves it out"),
            (self.is_full(), "the trace was full"),
        ];
        (number, reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)))
    }

    /// Whether no later launch of a kernel can be recorded.
    pub fn will_never_record(&self, kernel: &str) -> bool {
        let (inner, filter) = (self.lock(), &self.options.filter);
        let past = |list: &Option<NumberList>, count| {
            list.as_ref().is_some_and(|list| list.0.iter().all(|range| *range.end() <= count))
        };
        self.options.list
            || !filter.has_kernel(kernel)
            || self.is_full()
            || past(&filter.launches, inner.written.launches)
            || past(&filter.nth, inner.matched)
    }

    /// The number that the next launch will have.
    pub fn upcoming_launch(&self) -> LaunchNumber {
        self.lock().written.launches + 1
    }

    /// Adds a record. Programs, sources, launches and faults have their own methods.
    pub fn record(&self, record: &Record) {
        let inner = &mut *self.lock();
        match &mut inner.recent {
            Some(recent) => recent.record(record.clone()),
            None => self.write(inner, |writer| writer.record(record)),
        }
    }

    /// Adds a launch, recorded or not, before any of its chunks.
    pub fn launch(&self, launch: &Launch) {
        self.lock().written.recorded += u32::from(launch.program.is_some());
        self.record(&Record::Launch(Box::new(launch.clone())));
    }

    /// Replaces a launch that was to be recorded, and was not after all.
    pub fn unrecord(&self, launch: &Launch) {
        self.lock().written.recorded -= 1;
        self.launch(launch);
    }

    /// Adds a snapshot, which [`snapshot_allowance`](Self::snapshot_allowance) must have allowed.
    pub fn snapshot(&self, snapshot: Snapshot) {
        self.record(&Record::Snapshot(snapshot));
    }

    /// The trace so far, if it has any chunks and can be read back.
    pub fn reopen(&self) -> Option<Trace> {
        let inner = &mut *self.lock();
        if let Some(recent) = &inner.recent {
            let mut writer = Writer::new(Vec::new()).ok()?;
            recent.write(&mut writer).and_then(|()| writer.finish()).ok()?;
            return Trace::from_bytes(std::mem::take(writer.output())).ok();
        }
        self.write(inner, |writer| {
            writer.flush_records()?;
            Ok(writer.output().flush()?)
        });
        let output = inner.writer.output();
        (output.is_published() && output.path().is_file()).then(|| Trace::open(output.path()).ok())?
    }

    /// Notes a fault for the summary and the trace's ending. The launch's `LaunchEnd` should hold it too.
    pub fn fault(&self, launch: &Launch, fault: &Fault) {
        self.lock().written.fault.get_or_insert_with(|| (launch.clone(), fault.clone()));
    }

    /// Adds the place in the host's code at which a signal ended the program.
    pub fn crash(&self, crash: Crash) {
        self.record(&Record::Crash(crash.clone()));
        self.lock().written.crash = Some(crash);
    }

    /// An id for a new program.
    pub fn new_program(&self) -> ProgramId {
        let mut inner = self.lock();
        inner.programs += 1;
        ProgramId(inner.programs - 1)
    }

    /// Adds a program or a further part of one, with the text of those of its files that are on disk and not yet given.
    pub fn program(&self, id: ProgramId, part: &Program) {
        for path in &part.files {
            let fits =
                std::fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_SOURCE_BYTES);
            if fits
                && !self.lock().sources.contains(path)
                && let Ok(bytes) = std::fs::read(path)
            {
                self.source(path, &String::from_utf8_lossy(&bytes));
            }
        }
        self.record(&Record::Program(id, Box::new(part.clone())));
    }

    /// Adds the text of a source file, unless it has been given or `--no-source` leaves it out.
    pub fn source(&self, path: &str, text: &str) {
        if !self.options.no_source && self.lock().sources.insert(path.to_owned()) {
            let text = printable(text.strip_prefix('\u{feff}').unwrap_or(text));
            self.record(&Record::Source(Source { path: path.to_owned(), text }));
        }
    }

    /// Takes up to `wanted` bytes from what `--snapshot` allows, and says how many it gave.
    pub fn snapshot_allowance(&self, wanted: u64) -> u64 {
        let inner = &mut *self.lock();
        let given = wanted.min(inner.snapshot_left());
        match &mut inner.recent {
            Some(recent) => recent.charge(inner.written.launches, given),
            None => inner.snapshot_left -= given,
        }
        given
    }

    /// What is left of what `--snapshot` allows.
    pub fn snapshot_left(&self) -> u64 {
        self.lock().snapshot_left()
    }

    /// The room that a full trace keeps for saying where its threads stopped.
    pub fn reserve(&self) -> u64 {
        self.options.max_size / 32
    }

    /// The size before compression at which a batch should be written.
    pub fn batch_bytes(&self) -> usize {
        (self.options.max_size / 16).clamp(16 << 10, 4 << 20) as usize
    }

    /// Compresses a batch on this thread and writes it, leaving it empty. False if it was lost because the trace is full.
    pub fn chunks(&self, launch: LaunchNumber, batch: &mut Batch) -> bool {
        self.write_batch(launch, batch, false)
    }

    /// Like [`chunks`](Self::chunks), for those that say where threads stopped. A trace that is full still has some room for them.
    pub fn last_chunks(&self, launch: LaunchNumber, batch: &mut Batch) -> bool {
        self.write_batch(launch, batch, true)
    }

    fn write_batch(&self, launch: LaunchNumber, batch: &mut Batch, last: bool) -> bool {
        if batch.is_empty() || self.is_full() && !last {
            return std::mem::take(batch).is_empty();
        }
        let packed = batch.pack(launch);
        let inner = &mut *self.lock();
        if let (Some(recent), Ok(summary)) = (&mut inner.recent, packed.as_ref().map(|packed| &packed.summary)) {
            self.progress.inc(summary.lane_instructions);
            return packed.map(|packed| recent.chunks(packed)).is_ok();
        }
        self.write(inner, Writer::flush_records);
        let room = self.options.max_size - self.options.max_size / if last { 64 } else { 16 };
        let fits = packed.as_ref().map_or(true, |packed| inner.writer.written() + packed.size() <= room);
        if !fits || self.is_full() && !last {
            inner.written.reached_limit |= !fits;
            self.full.store(true, Ordering::Relaxed);
            return false;
        }
        let instructions = packed.as_ref().map_or(0, |packed| packed.summary.lane_instructions);
        self.write(inner, |writer| {
            writer.chunks(&packed?)?;
            Ok(writer.output().publish()?)
        });
        inner.written.lane_instructions += if inner.written.failure.is_none() { instructions } else { 0 };
        self.progress.set_message(HumanBytes(inner.writer.written()).to_string());
        self.progress.inc(instructions);
        inner.written.failure.is_none()
    }

    /// Ends the trace. `exit` is `None` if gtrace itself failed.
    pub(crate) fn finish(&self, exit: Option<Exit>) -> Written {
        let inner = &mut *self.lock();
        let ending = match exit {
            Some(Exit::Timeout) => Ending::Timeout,
            _ if inner.written.fault.as_ref().is_some_and(|(launch, _)| !launch.native) => Ending::Fault,
            Some(Exit::Signal(_)) => Ending::Signal,
            _ if inner.written.reached_limit => Ending::Limit,
            Some(_) => Ending::Exit,
            None => Ending::Truncated,
        };
        let exit_code = if let Some(Exit::Code(code)) = exit { Some(code) } else { None };
        let signal = if let Some(Exit::Signal(signal)) = exit { Some(signal) } else { None };
        let worth_keeping = self.options.list && inner.written.launches > 0;
        if let Some(recent) = inner.recent.take() {
            (inner.written.recorded, inner.written.lane_instructions) = recent.totals();
            if inner.written.recorded > 0 {
                self.write(inner, |writer| {
                    writer.output().publish()?;
                    recent.write(writer)
                });
            }
        }
        self.write(inner, |writer| {
            writer.record(&Record::Outcome(Outcome { ending, exit_code, signal }))?;
            writer.finish()?;
            if worth_keeping {
                writer.output().publish()?;
            }
            Ok(writer.output().close()?)
        });
        inner.written.bytes = inner.writer.written();
        let output = inner.writer.output();
        inner.written.path = output.is_published().then(|| output.path().to_owned());
        std::mem::take(&mut inner.written)
    }
}
