//! Encodes what threads execute into the trace's streams, and hands them to a thread that compresses and writes them.
//!
//! Each thread has a *stream*, which is cut into *chunks*. A chunk opens with all the thread's registers and open
//! calls, so replay can start there. All streams are cut at the same moments, and the chunks between two such moments
//! are a *frame*. So the frames up to any one hold a whole history of the process.

mod blocks;
mod host;
mod rounds;

use std::ops::Range;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use gtrace_format::container::{Batch, Record};
use gtrace_format::model::{
    AccessKind, Backend, Environment, Event, EventKind, Fault, InstructionId, LaneMask, Launch, LaunchEnd,
    LaunchNumber, Program, Snapshot, Space, Stamp, Step, WarpIndex,
};
use gtrace_format::stream::{Builder, CallFrame, Finish, MAX_CHUNK_COLUMNS, Region, Site, WarpState};
use iced_x86::Register;

pub use self::blocks::Layout;
use super::calls::OpenCall;
use super::code::ProcessCode;
use super::process::Tid;
use super::secrets::{SecretWatch, Secrets};
use super::syscall::SystemCall;
use super::touched::TouchedRanges;
use crate::isa::x86::probe::{MemorySpan, RecordField, Touch};
use crate::isa::x86::registers::{self, Registers};
use crate::launch::Excuse;
use crate::{Error, Session, Sink};

/// The most instructions in a frame, which bounds the work of a seek.
const FRAME_INSTRUCTIONS: u64 = 1 << 20;
/// Roughly the most bytes of records that go into a frame.
const FRAME_RECORD_BYTES: u64 = 32 << 20;
/// A chunk with this many columns ends the frame. One more log of blocks must still fit.
const WIDE_CHUNK: usize = MAX_CHUNK_COLUMNS / 4;

/// Memory that an instruction read or wrote in bulk.
pub struct Effect {
    pub kind: AccessKind,
    pub address: u64,
    pub size: u64,
    /// All of its bytes, if they are known.
    pub bytes: Option<Vec<u8>>,
}

impl Effect {
    pub fn known(kind: AccessKind, address: u64, bytes: Vec<u8>) -> Self {
        Self { kind, address, size: bytes.len() as u64, bytes: Some(bytes) }
    }
}

/// What one thread has executed.
pub struct ThreadStream {
    warp: WarpIndex,
    builder: Builder,
    /// Differs for each chunk of each stream.
    chunk: u64,
    count: u64,
    stack: Vec<OpenCall>,
    /// The bases of no segment, `fs` and `gs`.
    segments: [u64; 3],
}

fn segment_index(span: &MemorySpan) -> usize {
    usize::from(span.segment == Register::FS) + 2 * usize::from(span.segment == Register::GS)
}

impl ThreadStream {
    /// Whether the function that recording began in has not yet returned.
    pub fn is_in_first_call(&self) -> bool {
        self.stack.first().is_some_and(|frame| frame.call.is_none())
    }

    /// The open calls, outermost first.
    pub(super) fn calls(&self) -> &[OpenCall] {
        &self.stack
    }

    /// How many instructions the thread has executed.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether the current chunk holds any instruction.
    pub fn has_run(&self) -> bool {
        self.builder.steps() > 0
    }

    pub fn set_segments(&mut self, registers: &Registers) {
        self.segments = [Register::None, Register::FS, Register::GS].map(|segment| registers.get(segment));
    }

    fn regions(&mut self, site: Site, effects: &[Effect], touched: &mut TouchedRanges, watch: &mut SecretWatch) {
        let regions = effects.iter().map(|&Effect { kind, address, size, ref bytes }| {
            touched.add(kind, address, size);
            match bytes {
                Some(bytes) => watch.touch_region(kind, address, bytes),
                None if kind == AccessKind::Store => watch.stale(address, size),
                None => {}
            }
            Region { lane: 0, kind, space: Space::Global, address, size, bytes: bytes.as_deref() }
        });
        self.builder.column(site).regions(&regions.collect::<Vec<_>>());
    }

    /// Takes in one entry of the instruction `id`, before which the thread had executed `count`.
    #[inline(always)]
    fn take(
        &mut self,
        entry: &RecordField,
        id: InstructionId,
        count: u64,
        record: &[u64],
        effects: &[Effect],
        (touched, watch): (&mut TouchedRanges, &mut SecretWatch),
    ) {
        let at = |word: u16| record[usize::from(word)];
        match *entry {
            RecordField::Value { op, word, bytes } => {
                self.builder.column(Site::new(id, op.into())).value(at(word), bytes)
            }
            RecordField::Touch(ref touch @ Touch { kind, span, .. }) => {
                let address = at(span.address).wrapping_add(self.segments[segment_index(&span)]);
                touched.add(kind, address, span.bytes() as u64);
                watch.touch(address, span.bytes() as u64, touch, record);
            }
            RecordField::Elements { op, elements } => {
                let base = self.segments[segment_index(&elements.span)];
                let effect =
                    |(address, bytes): (u64, _)| Effect::known(elements.kind, address.wrapping_add(base), bytes);
                let effects: Vec<_> = elements.touched(record).into_iter().map(effect).collect();
                self.regions(Site::new(id, op.into()), &effects, touched, watch);
            }
            RecordField::Regions { op } => self.regions(Site::new(id, op.into()), effects, touched, watch),
            RecordField::Call { preserved, base } => {
                let preserved = *record[preserved.into()..].first_chunk().expect("the record has them");
                self.stack.push(OpenCall { call: Some(id), count, base: at(base), preserved });
            }
            RecordField::Unwind { word, plus } => {
                while self.stack.pop_if(|frame| frame.base <= at(word).wrapping_add(plus.into())).is_some() {}
            }
            RecordField::Return => drop(self.stack.pop()),
        }
    }
}

/// What is left to say of the launch once its frames are written.
pub struct ProcessEnding {
    launch: Launch,
    started: Instant,
    complete: bool,
    fault: Option<Fault>,
}

impl ProcessEnding {
    /// Notes why the process went on past the end of its recording.
    pub fn cut_off(&mut self, reason: &str) {
        if self.launch.program.is_some() {
            self.launch.reason = reason.into();
            self.launch.omission = Some(gtrace_format::model::Omission::Outlived);
        }
    }

    pub fn write(self, sink: &Sink) {
        if self.launch.program.is_some() && !self.launch.reason.is_empty() {
            sink.record(&Record::Launch(Box::new(self.launch.clone())));
        }
        self.fault.iter().for_each(|fault| sink.fault(&self.launch, fault));
        let (complete, record_seconds) = (self.complete && !sink.is_full(), self.started.elapsed().as_secs_f64());
        sink.record(&Record::LaunchEnd(LaunchEnd {
            launch: self.launch.number,
            complete,
            record_seconds,
            fault: self.fault,
        }));
    }
}

/// The streams of the process, on their way into the trace.
pub struct Journal<'a> {
    pub sink: &'a Sink,
    launch: Launch,
    announced: bool,
    started: Instant,
    /// A state with no values, which each chunk's opening starts from.
    blank: WarpState,
    /// Takes each frame, the code that it needs, and whether it holds last places.
    writer: SyncSender<(Program, Batch, bool)>,
    batch: Batch,
    touched: TouchedRanges,
    secrets: Secrets,
    layouts: Vec<Layout>,
    /// The layouts that have run in this frame.
    listed: Vec<usize>,
    stamp: Stamp,
    /// The chunk that the current stamp belongs to.
    stamped: u64,
    chunks: u64,
    /// The instructions and the bytes of records in this frame.
    size: (u64, u64),
    has_wide_chunk: bool,
    /// The instructions of all threads so far.
    pub total: u64,
    /// How many of them have been sent.
    sent: u64,
}

impl<'a> Journal<'a> {
    /// Starts on a process that has not yet run. With it comes the job of compressing and writing, which ends when
    /// the journal does.
    pub fn new(
        session: &Session,
        sink: &'a Sink,
        backend: Backend,
        pid: Tid,
    ) -> Result<(Self, impl FnOnce() + Send + use<'a>), Error> {
        let kept = session.options.keep_env.clone();
        let watch = SecretWatch::new(pid, &kept, &session.options.command);
        let secrets = Secrets::new(watch.map_err(Error::system("read the program's environment"))?);
        sink.record(&Record::Environment(Environment { kept }));
        let kernel = sink.program_path().file_name().unwrap_or_default().to_string_lossy().into();
        let number = if sink.host.is_on() { LaunchNumber::HOST } else { sink.ledger.next(&kernel).number };
        let program = sink.new_program();
        let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let device = processor.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
        let launch = Launch {
            number,
            kernel,
            backend,
            device: device.unwrap_or("x86-64").into(),
            native: true,
            grid: [1; 3],
            block: [1; 3],
            width: 1,
            program: Some(program),
            ..Launch::default()
        };
        let mut declared = Program::default();
        registers::declare(&mut declared);
        let (writer, frames) = sync_channel::<(Program, Batch, bool)>(2);
        let write = move || {
            let mut parts = Vec::new();
            for (part, mut batch, is_last) in frames {
                parts.extend((part != Program::default()).then_some(part));
                if is_last || !sink.is_full() {
                    parts.drain(..).for_each(|part| sink.program(program, &part));
                    _ = if is_last { sink.last_chunks(number, &mut batch) } else { sink.chunks(number, &mut batch) };
                }
            }
        };
        let (batch, layouts, listed) = Default::default();
        let mut touched = TouchedRanges::default();
        touched.pages = launch.is_host().then(Box::default);
        let (blank, started) = (WarpState::new(&declared, &launch), Instant::now());
        let (stamp, stamped, chunks, size, total) = Default::default();
        let journal = Self {
            sink,
            launch,
            announced: false,
            started,
            blank,
            writer,
            batch,
            touched,
            secrets,
            layouts,
            listed,
            stamp,
            stamped,
            chunks,
            size,
            has_wide_chunk: false,
            total,
            sent: 0,
        };
        Ok((journal, write))
    }

    /// Starts a thread's stream. [`enter`](Self::enter) must follow.
    pub fn stream(&mut self, warp: WarpIndex) -> ThreadStream {
        if !std::mem::replace(&mut self.announced, true) {
            self.sink.launch(&self.launch);
        }
        let builder = Builder::new(&self.launch, warp, self.stamp + u64::from(self.total > 0));
        ThreadStream { warp, builder, chunk: 0, count: 0, stack: Vec::new(), segments: [0; 3] }
    }

    /// Records a thread from here on. With `called`, it stands at the first instruction of a function.
    pub fn enter(&mut self, stream: &mut ThreadStream, registers: &Registers, called: bool) {
        stream.stack = Vec::from_iter(called.then(|| OpenCall::entered(registers, stream.count)));
        self.secrets.resume(stream.warp, Step(stream.count));
        if called && self.total > 0 {
            // Unrecorded code may have copied a secret to anywhere, even while other threads were being recorded.
            self.secrets.watch.stale(0, u64::MAX);
        }
        self.cut(stream, registers);
    }

    /// Gives a thread the calls of another stack, which only a chunk's opening can say.
    pub fn replace_calls(&mut self, stream: &mut ThreadStream, calls: Vec<OpenCall>, registers: &Registers) {
        stream.stack = calls;
        self.cut(stream, registers);
    }

    /// Ends a stream's chunk, if it has anything, and opens the next with these registers, extended ones included.
    pub fn cut(&mut self, stream: &mut ThreadStream, registers: &Registers) {
        let mut state = self.blank.clone();
        registers.slots().for_each(|(slot, value)| state.set(slot, 0, Some(value)));
        let frames = stream.stack.iter().map(|&OpenCall { call, count, base, preserved }| CallFrame {
            call,
            count,
            base,
            preserved: preserved.map(Some).to_vec(),
            shadowed: None,
        });
        state.set_progress(0, stream.count, frames.collect());
        if stream.has_run() {
            stream.builder.cut_with(&state, &mut self.batch);
        } else {
            stream.builder.open_with(&state);
        }
        self.chunks += 1;
        stream.chunk = self.chunks;
    }

    /// Puts what the stream is about to get after all that came before.
    fn stamp(&mut self, stream: &mut ThreadStream) {
        self.secrets.watch.distrust_shared();
        if std::mem::replace(&mut self.stamped, stream.chunk) != stream.chunk {
            self.stamp += 1;
            stream.builder.stamp(self.stamp);
            self.secrets.watch.stamp = self.stamp;
        }
    }

    /// A stamp of its own, for something that happens between instructions.
    pub fn moment(&mut self) -> Stamp {
        (self.stamp, self.stamped) = (self.stamp + u64::from(self.total > 0), 0);
        self.secrets.watch.stamp = self.stamp;
        self.stamp
    }

    /// Notes that memory may have changed unseen.
    pub fn stale(&mut self, address: u64, size: u64) {
        self.forget(EventKind::Write, address, size);
    }

    /// Notes that an outsider could write some memory at any moment from a stamp until now.
    pub fn exposed(&mut self, range: &Range<u64>, since: Stamp) {
        self.forget(EventKind::ExposedSince(since), range.start, range.end - range.start);
    }

    fn forget(&mut self, kind: EventKind, address: u64, size: u64) {
        let (launch, stamp) = (self.launch.number, self.moment());
        self.sink.record(&Record::Event(Event { launch, stamp, kind, address, size }));
        self.secrets.watch.stale(address, size);
    }

    /// Notes that the kernel has moved some bytes to another address.
    pub fn moved(&mut self, from: u64, address: u64, size: u64) {
        let (launch, stamp) = (self.launch.number, self.moment());
        self.sink.record(&Record::Event(Event { launch, stamp, kind: EventKind::Copy(from), address, size }));
    }

    /// Searches memory that unrecorded code has written, and that no snapshot holds, for environment values.
    pub fn search(&mut self, range: Range<u64>) {
        if !range.is_empty() && self.searches() {
            self.moment();
            self.secrets.watch.search_ahead(range);
        }
    }

    /// Whether [`search`](Self::search) still has any effect.
    pub fn searches(&self) -> bool {
        self.secrets.watch.searches_ahead()
    }

    /// Notes the mappings into which another process can copy an environment value at any moment.
    pub fn set_shared(&mut self, shared: Vec<Range<u64>>) {
        self.secrets.watch.set_shared(shared);
    }

    /// Notes that an unrecorded thread may have copied an environment value to anywhere.
    pub fn distrust_memory(&mut self) {
        self.secrets.watch.distrust_all();
    }

    /// Notes that some private memory holds only zeros, and so no environment value.
    pub fn zeroed(&mut self, range: Range<u64>) {
        self.secrets.watch.zeroed(range);
    }

    /// Searches what a system call has stored for environment values. The call must be the next instruction added.
    pub fn search_input(&mut self, call: &SystemCall, effects: &[Effect]) {
        if call.number == libc::SYS_close {
            self.secrets.watch.close_input(call.arguments[0] as i32);
        }
        for Effect { address, bytes, .. } in effects.iter().filter(|effect| effect.kind == AccessKind::Store) {
            self.moment();
            self.secrets.watch.search_input(call, *address, bytes.as_deref().unwrap_or_default());
        }
    }

    /// Notes what memory holds now. The trace gets it with the next frame.
    pub fn snapshot(&mut self, address: u64, bytes: Vec<u8>) {
        let (launch, stamp) = (self.launch.number, self.moment());
        self.touched.pages.iter_mut().for_each(|pages| pages.add(AccessKind::Load, address, bytes.len() as u64));
        self.secrets.watch.snapshot(Snapshot { launch, stamp, space: Space::Global, address, bytes });
    }

    fn advance(&mut self, stream: &ThreadStream, instructions: u64, bytes: u64) {
        self.secrets.watch.search_loaded();
        self.has_wide_chunk |= stream.builder.columns() >= WIDE_CHUNK;
        self.total += instructions;
        self.size = (self.size.0 + instructions, self.size.1 + bytes);
    }

    /// Adds one execution of an instruction.
    pub fn instruction(
        &mut self,
        stream: &mut ThreadStream,
        code: &ProcessCode,
        id: InstructionId,
        record: &[u64],
        effects: &[Effect],
    ) {
        self.stamp(stream);
        stream.builder.run(id, 1, LaneMask(1));
        for entry in &code[id].plan.entries {
            stream.take(entry, id, stream.count, record, effects, (&mut self.touched, &mut self.secrets.watch));
        }
        stream.count += 1;
        self.advance(stream, 1, effects.iter().flat_map(|effect| &effect.bytes).map(|bytes| bytes.len() as u64).sum());
    }

    /// How many more instructions the frame takes. At 0, every stream that has run is to be cut and the frame sent.
    pub fn room(&self) -> u64 {
        let most = self.sink.batch_bytes();
        let has_room =
            self.size.1 < FRAME_RECORD_BYTES.min(8 * most as u64) && self.batch.bytes() < most && !self.has_wide_chunk;
        if has_room { FRAME_INSTRUCTIONS.min(most as u64).saturating_sub(self.size.0) } else { 0 }
    }

    /// Sends the chunks that have been cut, after the code that they need.
    pub fn send_frame(&mut self, code: &mut ProcessCode) {
        (self.size, self.has_wide_chunk) = ((0, 0), false);
        self.send_early(code);
    }

    /// Whether any instruction has yet to be sent.
    pub fn has_unsent(&self) -> bool {
        self.sent < self.total
    }

    /// Like [`send_frame`](Self::send_frame), before the frame is full.
    ///
    /// Its room stays as it is, since that bears on the threads' turns.
    pub fn send_early(&mut self, code: &mut ProcessCode) {
        self.flush_blocks();
        (self.batch.touched, self.sent) = (Some(self.touched.take()), self.total);
        self.send(code, false);
    }

    fn send(&mut self, code: &mut ProcessCode, is_last: bool) {
        code.symbols.check_sources(self.sink);
        let (part, mut batch) = (code.take_part(), std::mem::take(&mut self.batch));
        self.secrets.learn(&part, code);
        self.secrets.redact(&self.launch, &mut batch).iter().for_each(|record| self.sink.record(record));
        self.writer.send((part, batch, is_last)).expect("the writer outlives the journal");
    }

    /// Ends a stream that has been cut at a place to which its thread came unrecorded, with these calls open.
    pub fn finish_elsewhere(
        &mut self,
        mut stream: ThreadStream,
        registers: &Registers,
        calls: Vec<OpenCall>,
        place: InstructionId,
    ) {
        stream.count += 1;
        stream.stack = calls.into_iter().map(|frame| OpenCall { count: stream.count, ..frame }).collect();
        stream.builder.skip(self.moment());
        self.secrets.resume(stream.warp, Step(stream.count));
        self.cut(&mut stream, registers);
        self.finish(stream, Finish::Stopped(vec![(place, LaneMask(1))]));
    }

    /// Sends what [`finish_elsewhere`](Self::finish_elsewhere) has made, even to a trace that is full.
    pub fn send_last_places(&mut self, code: &mut ProcessCode) {
        self.send(code, true);
    }

    /// Ends a stream.
    pub fn finish(&mut self, stream: ThreadStream, finish: Finish) {
        stream.builder.finish(finish, &mut self.batch);
    }

    /// Sends the last frame. If no thread was ever recorded, the launch is listed with `reason`.
    pub fn close(
        mut self,
        code: &mut ProcessCode,
        complete: bool,
        fault: Option<Fault>,
        reason: &str,
    ) -> ProcessEnding {
        if self.announced {
            self.secrets.watch.close_inputs();
            self.send_frame(code);
        } else {
            // A process goes unrecorded only if the options choose none of it.
            self.launch = Excuse::filtered(reason).applied_to(self.launch);
            self.sink.launch(&self.launch);
        }
        ProcessEnding { launch: self.launch, started: self.started, complete: complete && self.announced, fault }
    }
}
