//! The trace of one process, as backends on any thread add to it. It keeps the limits on the trace's size.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use gtrace_format::container::{Batch, Output, Packed, Record};
use gtrace_format::model::{
    Anomaly, Crash, Digest, Fault, Launch, LaunchNumber, Operands, Program, ProgramId, Recording, Snapshot, Source,
    Stamp, Subject, Trigger, UnplacedFault, printable,
};
use gtrace_format::platform::{Describer, SourceFiles, is_library_file};
use gtrace_format::{Trace, Writer};
use indicatif::{HumanBytes, ProgressBar};

use crate::as_built::AsBuilt;
use crate::launch::{HostLink, Ledger, Listing, Share};
use crate::recent::Recent;
use crate::resuming::Attachments;
use crate::source_files::Disk;
use crate::window_file::WindowFile;
use crate::{Exit, Options, Written, paths};

/// Where records and frames go.
#[expect(clippy::large_enum_variant, reason = "a recording has one")]
enum Store {
    /// Straight to the file.
    File(Writer<Output>),
    /// With `--last`, to a window in memory.
    Window(Recent),
}

struct Inner {
    store: Store,
    /// How many of the writer's bytes have been flushed to the file.
    flushed: u64,
    written: Written,
    listing: Listing,
    programs: u32,
    sources: HashSet<String>,
    /// What `--snapshot` still allows, before what the window holds.
    snapshot_left: u64,
}

impl Inner {
    fn file_bytes(&self) -> u64 {
        if let Store::File(writer) = &self.store { writer.written() } else { 0 }
    }

    fn snapshot_left(&self, ledger: &Ledger) -> u64 {
        let Store::Window(recent) = &self.store else { return self.snapshot_left };
        // Each launch of a long job copies its snapshots anew, and hundreds may be queued at once.
        let share = self.snapshot_left / u64::from(ledger.recorded() + 1).min(256);
        (self.snapshot_left - recent.allowance).min(share.saturating_sub(recent.charged(ledger.latest())))
    }
}

/// A trace being written. Nothing here fails: after a failed write or at the size limit it is [`full`](Self::is_full).
pub struct Sink {
    /// Its lock is taken after any other of the sink's.
    pub ledger: Ledger,
    pub host: HostLink,
    options: Arc<Options>,
    progress: ProgressBar,
    full: AtomicBool,
    batch_bytes: usize,
    inner: Mutex<Inner>,
    /// With `--last`, the file. Writing it does not hold up the backends. It is locked before `inner`.
    window_file: Option<Mutex<WindowFile>>,
    /// What is known of each program's earlier parts. It is never locked together with `inner`.
    describers: Mutex<HashMap<ProgramId, Describer>>,
}

impl Sink {
    pub(crate) fn new(
        output: Output,
        options: Arc<Options>,
        attachments: Arc<Attachments>,
        progress: ProgressBar,
    ) -> Self {
        let snapshot_left = options.snapshot.min(options.max_size / 2);
        let room = options.max_size - options.max_size / 16 - snapshot_left;
        let (store, window_file) = match options.last.filter(|_| !options.list) {
            Some(keep) => (Store::Window(Recent::new(keep, room)), Some(WindowFile::new(output))),
            None => (Store::File(Writer::new(output).expect("an unpublished output is in memory")), None),
        };
        // A window is cut between frames, so several must fit on the disk.
        let file_bytes = window_file.as_ref().map_or(u64::MAX, WindowFile::room).min(options.max_size);
        let batch_bytes = (file_bytes / 16).clamp(16 << 10, 4 << 20) as usize;
        let window_file = window_file.map(Mutex::new);
        let (written, sources) = (Written::default(), HashSet::new());
        let inner = Mutex::new(Inner {
            store,
            flushed: 0,
            written,
            listing: Listing::default(),
            programs: 0,
            sources,
            snapshot_left,
        });
        let command = options.command.iter().map(|word| paths::text(word.as_encoded_bytes())).collect();
        let recording =
            Recording { recorder: env!("CARGO_PKG_VERSION").to_owned(), command, full: options.full, sliced: false };
        let sink = Self {
            ledger: Ledger::new(options.clone(), attachments),
            host: HostLink::default(),
            options,
            progress,
            full: AtomicBool::new(false),
            batch_bytes,
            inner,
            window_file,
            describers: Mutex::default(),
        };
        sink.record(&Record::Recording(recording));
        sink
    }

    /// The program that the trace is of, as its command names it.
    pub fn program_path(&self) -> &Path {
        Path::new(&self.options.command[0])
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("no holder panics")
    }

    /// Does some writing to the file, unless an earlier write failed or there is a window instead.
    fn write(&self, inner: &mut Inner, action: impl FnOnce(&mut Writer<Output>) -> gtrace_format::Result<()>) {
        if inner.written.failure.is_none()
            && let Store::File(writer) = &mut inner.store
            && let Err(error) = action(writer)
        {
            inner.written.failure = Some(error);
            self.fill();
        }
    }

    fn fill(&self) {
        self.full.store(true, Ordering::Relaxed);
        self.ledger.note_full();
    }

    /// Whether the trace takes no more chunks. The program should then run on unrecorded.
    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    /// Adds a record. Programs, sources, launches and faults have their own methods.
    pub fn record(&self, record: &Record) {
        let inner = &mut *self.lock();
        if let Store::Window(recent) = &mut inner.store {
            return recent.record(record.clone());
        }
        let is_at_limit = inner.file_bytes() > self.options.max_size - self.options.max_size / 128;
        if inner.listing.admits(record, is_at_limit) {
            let timed = self.timed(record);
            self.write(inner, |writer| writer.record(timed.as_ref().unwrap_or(record)));
        }
    }

    /// Under `--host`, an event that comes before a launch, with the present moment of the host.
    fn timed(&self, record: &Record) -> Option<Record> {
        let Record::Event(event) = record else { return None };
        let is_timed = self.host.is_on() && event.launch != LaunchNumber::HOST && event.stamp == Stamp::START;
        is_timed.then(|| Record::TimedEvent(self.ledger.host_stamp(), *event))
    }

    /// Adds a launch, recorded or not, before any of its chunks.
    pub fn launch(&self, launch: &Launch) {
        if launch.program.is_some() && !launch.is_host() {
            self.ledger.note_recorded(&launch.kernel);
        }
        let Launch { number, kernel, reason, .. } = launch;
        tracing::debug!(%number, ?kernel, is_recorded = launch.program.is_some(), ?reason, "launch");
        debug_assert!(launch.program.is_some() || launch.omission.is_some(), "an unrecorded launch needs an excuse");
        self.record(&Record::Launch(Box::new(launch.clone())));
        if launch.program.is_some() {
            let gap = self.lock().listing.take_gap(launch.number);
            gap.into_iter().for_each(|event| self.record(&Record::Event(event)));
        }
    }

    /// Whether a further launch that makes a NaN is worth [`list_after_all`](Self::list_after_all).
    pub fn lists_nans(&self) -> bool {
        self.lock().listing.takes_exceptions()
    }

    /// Adds a launch that matters, with its tensors, if it was left out of a list that had grown too long.
    pub fn list_after_all(&self, launch: &Launch, operands: Option<Operands>) {
        if self.lock().listing.leaves_out(launch.number) {
            self.lock().listing.make_exception(launch.number);
            self.record(&Record::Launch(Box::new(launch.clone())));
            operands.into_iter().for_each(|operands| self.record(&Record::Operands(operands)));
        }
    }

    /// Replaces a launch that was to be recorded, and was not after all.
    pub fn unrecord(&self, launch: &Launch) {
        self.ledger.note_unrecorded();
        self.launch(launch);
    }

    /// Adds a digest of what a launch read or wrote.
    pub fn digest(&self, digest: Digest) {
        let is_event = digest.occurrences(Anomaly::Nan).is_some_and(|nans| nans.cause.is_event());
        self.lock().written.has_nan |= is_event;
        if !matches!(digest.subject, Subject::Input(_)) {
            self.ledger.note_watched(digest.launch);
        }
        self.record(&Record::Digest(digest));
    }

    /// Adds the event that `--until` was waiting for. The backend then calls [`Session::end_at_event`](crate::Session).
    pub fn trigger(&self, trigger: Trigger) {
        self.lock().written.trigger = Some(trigger);
        self.record(&Record::Trigger(trigger));
    }

    /// Adds a snapshot, which [`snapshot_allowance`](Self::snapshot_allowance) must have allowed.
    pub fn snapshot(&self, snapshot: Snapshot) {
        self.record(&Record::Snapshot(snapshot));
    }

    /// The trace so far, if it has any chunks and can be read back.
    pub fn reopen(&self) -> Option<Trace> {
        let inner = &mut *self.lock();
        if let Store::Window(recent) = &inner.store {
            let mut writer = Writer::new(Vec::new()).ok()?;
            recent.write(&mut writer).and_then(|()| writer.finish()).ok()?;
            return Trace::from_bytes(std::mem::take(writer.output())).ok();
        }
        self.write(inner, |writer| {
            writer.flush_records()?;
            Ok(writer.output().flush()?)
        });
        let Store::File(writer) = &mut inner.store else { return None };
        let output = writer.output();
        (output.is_published() && !output.is_stream()).then(|| Trace::open(output.path()).ok())?
    }

    /// Like [`reopen`](Self::reopen), for a trace that a fault has made worth a file.
    pub fn publish_and_reopen(&self) -> Option<Trace> {
        self.write(&mut self.lock(), |writer| writer.output().publish());
        self.reopen()
    }

    /// Whether it keeps only the last launches.
    pub fn drops_old_launches(&self) -> bool {
        self.window_file.is_some()
    }

    /// Whether the file has reached half of `--max-size`.
    pub fn is_half_full(&self) -> bool {
        self.lock().file_bytes() >= self.options.max_size / 2
    }

    /// Whether the trace is worth a file even if it has no chunks.
    fn has_news(&self, written: &Written) -> bool {
        self.options.is_content_with_a_list() && self.ledger.latest() > LaunchNumber::MIN
            || written.has_nan
            || written.trigger.is_some()
            || written.has_kernel_fault()
            || written.crash.is_some()
    }

    /// Brings the file up to date, so that it holds the recording so far if gtrace is killed.
    pub(crate) fn flush(&self) {
        if let Some(file) = &self.window_file {
            let mut file = file.lock().expect("no holder panics");
            let window = match &self.lock().store {
                Store::Window(recent) if file.is_due(recent) => recent.clone(),
                _ => return,
            };
            return file.save(window);
        }
        let inner = &mut *self.lock();
        let (has_news, mut flushed) = (self.has_news(&inner.written), inner.flushed);
        self.write(inner, |writer| {
            writer.flush_records()?;
            if has_news {
                writer.output().publish()?;
            }
            if std::mem::replace(&mut flushed, writer.written()) != writer.written() {
                writer.output().flush()?;
            }
            Ok(())
        });
        inner.flushed = flushed;
    }

    /// Notes a fault for the summary and the trace's ending. The launch's `LaunchEnd` should hold it too.
    pub fn fault(&self, launch: &Launch, fault: &Fault) {
        self.list_after_all(launch, None);
        self.lock().written.fault.get_or_insert_with(|| (launch.clone(), fault.clone()));
    }

    /// Adds a fault that was in one of some launches, none of which is to be blamed for it. Only the first is kept.
    pub fn unplaced_fault(&self, message: String, mut candidates: Vec<LaunchNumber>) {
        candidates.sort_unstable();
        candidates.dedup();
        let fault = UnplacedFault { message, candidates };
        let mut inner = self.lock();
        if inner.written.unplaced_fault.is_none() {
            inner.written.unplaced_fault = Some(fault.clone());
            drop(inner);
            self.record(&Record::UnplacedFault(fault));
        }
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
            if !self.lock().sources.contains(path)
                && let Some(text) = Disk.text(path)
            {
                self.source(path, &text);
            }
        }
        let mut part = Box::new(part.clone());
        self.describers.lock().expect("no holder panics").entry(id).or_default().describe(&mut part, &Disk);
        self.record(&Record::Program(id, part));
    }

    /// Adds the text of a source file, unless it has been given or `--no-source` leaves it out.
    pub fn source(&self, path: &str, text: &str) {
        if !self.options.no_source && self.lock().sources.insert(path.to_owned()) {
            let text = printable(text.strip_prefix('\u{feff}').unwrap_or(text));
            self.record(&Record::Source(Source { path: path.to_owned(), text }));
        }
    }

    /// Marks a source file as edited, if the one on disk is not the one that some recorded code was built from.
    pub(crate) fn check_source(&self, path: &str, as_built: AsBuilt) {
        let is_new =
            || self.lock().written.edited_sources.insert(path.to_owned(), !is_library_file(path, &Disk)).is_none();
        if as_built.differs_from(&paths::on_disk(path)) && is_new() {
            self.record(&Record::EditedSource(path.to_owned()));
        }
    }

    /// Takes up to `wanted` bytes from what `--snapshot` allows, and says how many it gave.
    pub fn snapshot_allowance(&self, wanted: u64) -> u64 {
        let inner = &mut *self.lock();
        let given = wanted.min(inner.snapshot_left(&self.ledger));
        match &mut inner.store {
            Store::Window(recent) => recent.charge(self.ledger.latest(), given),
            Store::File(_) => inner.snapshot_left -= given,
        }
        given
    }

    /// What is left of what `--snapshot` allows.
    pub fn snapshot_left(&self) -> u64 {
        self.lock().snapshot_left(&self.ledger)
    }

    /// The room that a full trace keeps for saying where its threads stopped.
    pub fn reserve(&self) -> u64 {
        self.options.max_size / 32
    }

    /// The size before compression at which a batch should be written.
    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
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
        match batch.pack(launch) {
            Ok(frame) => self.write_frames(&mut vec![frame], last),
            Err(error) => {
                self.write(&mut self.lock(), |_| Err(error));
                false
            }
        }
    }

    /// Writes all of some frames and takes them, or leaves them all if the trace has no room for them.
    pub fn frames(&self, frames: &mut Vec<Packed>) -> bool {
        self.write_frames(frames, false)
    }

    /// Like [`frames`](Self::frames), with the room that [`last_chunks`](Self::last_chunks) has.
    pub fn last_frames(&self, frames: &mut Vec<Packed>) -> bool {
        self.write_frames(frames, true)
    }

    fn write_frames(&self, frames: &mut Vec<Packed>, last: bool) -> bool {
        let bytes: u64 = frames.iter().map(Packed::size).sum();
        let instructions: u64 = frames.iter().map(|frame| frame.summary.lane_instructions).sum();
        let inner = &mut *self.lock();
        if let Store::Window(recent) = &mut inner.store {
            self.progress.inc(instructions);
            frames.drain(..).for_each(|frame| recent.chunks(frame));
            return true;
        }
        self.write(inner, Writer::flush_records);
        let room = self.options.max_size - self.options.max_size / if last { 64 } else { 16 };
        let fits = inner.file_bytes() + bytes <= room;
        if !fits || self.is_full() && !last {
            inner.written.reached_limit |= !fits;
            self.fill();
            return false;
        }
        // The default budget is for kernels.
        if frames.iter().all(|frame| frame.summary.launch != LaunchNumber::HOST) {
            self.ledger.spend(Share::cost(bytes, instructions));
        }
        self.write(inner, |writer| {
            frames.drain(..).try_for_each(|frame| writer.chunks(&frame))?;
            writer.output().publish()
        });
        inner.written.lane_instructions += if inner.written.failure.is_none() { instructions } else { 0 };
        self.progress.set_message(HumanBytes(inner.file_bytes()).to_string());
        self.progress.inc(instructions);
        inner.written.failure.is_none()
    }

    /// Ends the trace. `exit` is `None` if gtrace itself failed.
    pub(crate) fn finish(&self, exit: Option<Exit>, was_interrupted: bool) -> Written {
        let latest = self.lock().listing.take_latest();
        latest.iter().for_each(|launch| self.list_after_all(launch, None));
        self.lock().written.was_interrupted = was_interrupted;
        self.lock().written.exit = exit;
        let outcome = self.lock().written.outcome();
        self.record(&Record::Outcome(outcome));
        let window_file = self.window_file.as_ref().map(|file| file.lock().expect("no holder panics"));
        let inner = &mut *self.lock();
        let has_news = self.has_news(&inner.written);
        self.write(inner, |writer| {
            writer.finish()?;
            if has_news {
                writer.output().publish()?;
            }
            writer.output().close()
        });
        let mut written = Written {
            launches: self.ledger.latest().0,
            recorded: self.ledger.recorded(),
            watched: self.ledger.watched(),
            has_host: self.host.is_on(),
            kernels: self.ledger.kernel_counts(),
            ..std::mem::take(&mut inner.written)
        };
        match (&mut inner.store, window_file) {
            (Store::File(writer), _) => {
                written.bytes = writer.written();
                written.is_displaced = writer.output().is_displaced();
                written.path = writer.output().is_published().then(|| writer.output().path().to_owned());
            }
            (Store::Window(recent), Some(mut file)) if recent.has_frames() || has_news => {
                file.finish(std::mem::take(recent), &mut written);
            }
            (Store::Window(_), _) => written.recorded = 0,
        }
        written
    }
}
