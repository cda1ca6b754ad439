//! Under `--host`, lets a thread run a GPU runtime's code unrecorded, and records it again when it comes out.
//!
//! Recorded code runs from the cache, so breakpoints in the program's own code stop only the threads that are in a
//! runtime. There is one at each address to which a runtime returns, at each place where an exception lands, and at the
//! entry of each function of the user's, which a runtime may call back.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::threads::{SupervisedThread, ThreadStatus};
use super::triggers::Recorded;
use super::{Supervised, Supervisor};
use crate::backends::cpu::mirror::{Crossing, Mirror};
use crate::backends::cpu::process::NativeProcess;
use crate::backends::cpu::recording::ProcessRecording;
use crate::backends::cpu::runtimes::Boundary;
use crate::backends::cpu::unwind::is_signal_return;
use crate::isa::x86::decoding::call_before;
use crate::isa::x86::lower::{Manner, Special};
use crate::isa::x86::probe::ProbeTime;
use crate::isa::x86::registers::Registers;
use gtrace_format::model::InstructionId;

/// How much of the program's data is kept at its start.
const DATA_BYTES: u64 = 1 << 20;
/// How far the first thread's stack is taken to be able to grow.
const STACK_GROWTH_BYTES: u64 = 64 << 20;

/// A call across the boundary of a runtime, which has not returned.
#[derive(Clone, Copy)]
enum OpenCrossing {
    Runtime(RuntimeCall),
    /// `depth` counts the calls that the thread's stream had open before this one.
    Callback {
        stack_pointer: u64,
        depth: usize,
    },
}

#[derive(Clone, Copy)]
struct RuntimeCall {
    /// The instruction that stands for the runtime's code, and the stack pointer there.
    entry: InstructionId,
    stack_pointer: u64,
    return_address: u64,
    has_called_back: bool,
}

/// One thread's calls across the boundary, outermost first.
#[derive(Default)]
pub struct Crossings {
    open: Vec<OpenCrossing>,
    /// The addresses of the thread's stack, once they have been looked up.
    stack: Option<Range<u64>>,
}

impl Crossings {
    fn runtime_call(&self) -> Option<RuntimeCall> {
        if let Some(OpenCrossing::Runtime(call)) = self.open.last() { Some(*call) } else { None }
    }
}

/// What the supervisor keeps under `--host`.
pub struct HostState {
    mirror: Mirror,
    /// Every address that has had a breakpoint, and those of them at which an exception may land.
    planted: FxHashSet<u64>,
    landings: FxHashSet<u64>,
}

impl HostState {
    pub fn new() -> Self {
        Self { mirror: Mirror::new(), planted: FxHashSet::default(), landings: FxHashSet::default() }
    }

    /// Whether a trap at an address comes from one of these breakpoints.
    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.planted.contains(&address)
    }

    fn plant(&mut self, process: &mut NativeProcess, address: u64) {
        self.planted.insert(address);
        if !process.has_breakpoint(address) {
            process.set_breakpoint(address);
        }
    }
}

impl SupervisedThread {
    /// Whether it has left the function that a runtime called, by a return or by an exception.
    pub(super) fn has_left_callback(&self, recording: &ProcessRecording) -> bool {
        let Some(&OpenCrossing::Callback { stack_pointer, depth }) = self.crossings.open.last() else { return false };
        let pointer = self.registers.general.rsp;
        let is_above = pointer > stack_pointer && self.crossings.stack.as_ref().is_some_and(|it| it.contains(&pointer));
        !self.is_switching() && self.progress().0 <= depth
            || is_above && recording.code[self.next].plan.manner == Manner::Runtime
    }

    /// The addresses that its stack has, or can grow to.
    fn stack(&mut self, process: &NativeProcess, pointer: u64) -> Range<u64> {
        let find = || {
            let mappings = process.mappings(self.tid);
            let index = mappings.iter().position(|mapping| mapping.range.contains(&pointer))?;
            let (stack, below) = (&mappings[index], &mappings[index.checked_sub(1)?]);
            let lowest = stack.range.end.saturating_sub(STACK_GROWTH_BYTES).max(below.range.end).min(stack.range.start);
            // A thread's stack has a guard below it. Any other is in memory that holds other things too.
            let is_guarded = !below.readable && below.range.end == stack.range.start;
            if stack.name == "[stack]" {
                Some(lowest..stack.range.end)
            } else {
                is_guarded.then(|| stack.range.clone())
            }
        };
        self.crossings.stack.get_or_insert_with(|| find().unwrap_or_default()).clone()
    }
}

impl Supervisor<'_> {
    /// Starts to record the host's first thread, which stands at `main`. The threads that exist already are the runtimes'.
    pub(super) fn begin_host(&mut self, index: usize, registers: Registers, is_at_main: bool) -> Supervised {
        let (tid, stack_pointer) = (self.threads[index].tid, registers.general.rsp);
        let ProcessRecording { process, code, journal, .. } = &mut self.recording;
        let boundary = Boundary::survey(process, &mut code.symbols, &process.mappings(tid));
        for address in boundary.callbacks.iter().chain(&boundary.landing_hooks) {
            self.host.plant(process, *address);
        }
        code.boundary = Some(boundary);
        process.restore_trap_block(tid)?;
        journal.follow_device();
        self.begin(index, registers, is_at_main)?;
        self.recording.keep_memory(tid, stack_pointer, DATA_BYTES);
        self.outside.survey(&mut self.recording, tid, self.cache.address());
        Ok(())
    }

    /// Brings the copy of memory up to date, and lets a recorded thread run on in a runtime.
    fn release_into_runtime(&mut self, index: usize) -> Supervised {
        if self.threads.iter().any(|thread| thread.is_unrecorded() && thread.crossings.runtime_call().is_some()) {
            self.host.mirror.note_run();
        }
        let (recording, thread) = (&mut self.recording, &mut self.threads[index]);
        recording.process.extend(thread.tid, &mut thread.registers)?;
        let stack = thread.stack(&recording.process, thread.registers.general.rsp);
        self.host.mirror.before_runtime(recording, &Crossing { registers: &thread.registers, stack });
        match thread.crossings.runtime_call() {
            Some(call) => {
                thread.next = recording.code.special(call.entry, Special::RuntimeReturn);
                Ok(thread.release(&mut recording.process)?)
            }
            None => Ok(thread.end_call(&mut recording.process)?),
        }
    }

    /// Takes in a thread that stands at a runtime's code.
    pub(super) fn enter_runtime(&mut self, index: usize) -> Supervised {
        let (recording, thread) = (&mut self.recording, &mut self.threads[index]);
        let (entry, at) = (thread.next, thread.registers.general);
        let return_address = recording.process.read_number(at.rsp, 8);
        let is_code = !recording.code.module_at(&recording.process, thread.tid, return_address).is_empty();
        let process = &mut recording.process;
        if is_code && (call_before(process, return_address).is_some() || is_signal_return(process, return_address)) {
            self.host.plant(process, return_address);
        }
        if recording.code.boundary.as_ref().is_some_and(|boundary| boundary.is_exit(at.rip)) {
            self.host.mirror.catch_up(recording);
        }
        thread.commit(recording, entry, &[], &[]);
        let call = RuntimeCall { entry, stack_pointer: at.rsp, return_address, has_called_back: false };
        thread.crossings.open.push(OpenCrossing::Runtime(call));
        self.release_into_runtime(index)
    }

    /// Takes in a thread that [has left a callback](SupervisedThread::has_left_callback).
    pub(super) fn leave_callback(&mut self, index: usize) -> Supervised {
        let (recording, thread) = (&mut self.recording, &mut self.threads[index]);
        let Some(OpenCrossing::Callback { depth, .. }) = thread.crossings.open.pop() else { return Ok(()) };
        if thread.crossings.runtime_call().is_some_and(|call| thread.registers.general.rsp > call.stack_pointer) {
            // An exception has passed through the runtime too.
            thread.crossings.open.pop();
            return Ok(());
        }
        thread.keep_calls(recording, depth)?;
        self.release_into_runtime(index)
    }

    /// Deals with an unrecorded thread that stands at one of these breakpoints.
    pub(super) fn boundary_stop(&mut self, index: usize, registers: Registers) -> Supervised {
        let (address, pointer) = (registers.general.rip, registers.general.rsp);
        let boundary = self.recording.code.boundary.as_ref().expect("there are breakpoints only once it is known");
        let left = self.threads[index].crossings.runtime_call().filter(|call| pointer > call.stack_pointer);
        match left {
            _ if self.triggers.recorded == Recorded::None => _ = self.recording.process.clear_breakpoint(address),
            Some(call) if address == call.return_address && !call.has_called_back => {
                return self.leave_runtime(index, registers, Special::RuntimeReturn);
            }
            Some(call) if address == call.return_address || self.host.landings.contains(&address) => {
                return self.leave_runtime(index, registers, Special::RuntimeEscape);
            }
            _ if boundary.callbacks.contains(&address) => {
                return self.leave_runtime(index, registers, Special::Callback);
            }
            _ if boundary.landing_hooks.contains(&address) => self.expect_landing(index, registers.general.rsi),
            _ => {}
        }
        self.pass_breakpoint(index, &registers).map(drop)
    }

    /// Has a thread in a runtime stop where its exception is about to land, unless that is still in the runtime.
    fn expect_landing(&mut self, index: usize, address: u64) {
        let (ProcessRecording { process, code, .. }, thread) = (&mut self.recording, &self.threads[index]);
        if thread.crossings.runtime_call().is_some() && code.is_recordable(process, thread.tid, address) {
            self.host.landings.insert(address);
            self.host.plant(process, address);
        }
    }

    /// Records a thread again, which has come out of a runtime in some way.
    fn leave_runtime(&mut self, index: usize, mut registers: Registers, way: Special) -> Supervised {
        let (recording, thread) = (&mut self.recording, &mut self.threads[index]);
        let (tid, stack_pointer) = (thread.tid, registers.general.rsp);
        recording.process.restore_trap_block(tid)?;
        recording.process.extend(tid, &mut registers)?;
        recording.journal.follow_device();
        recording.journal.distrust_memory();
        let stack = thread.stack(&recording.process, stack_pointer);
        self.host.mirror.after_runtime(recording, &Crossing { registers: &registers, stack });
        let (call, depth) = (thread.crossings.runtime_call(), thread.progress().0);
        if call.is_some() {
            thread.crossings.open.pop();
        }
        if way == Special::Callback {
            let caller = call.map(|call| OpenCrossing::Runtime(RuntimeCall { has_called_back: true, ..call }));
            let callback = OpenCrossing::Callback { stack_pointer, depth: if call.is_some() { depth } else { 0 } };
            thread.crossings.open.extend(caller.into_iter().chain([callback]));
            let return_address = recording.process.read_number(stack_pointer, 8);
            self.cache.get().into_iter().for_each(|cache| cache.watch_return(return_address));
        }
        let Some(call) = call else {
            // One of the runtime's own threads has called the user's code.
            thread.record_gap(recording);
            return self.begin(index, registers, true);
        };
        let (id, mut marked) = (recording.code.special(call.entry, way), registers.clone());
        marked.general.r11 = stack_pointer + 8;
        let mut record = vec![0; recording.code[id].plan.words.into()];
        recording.probe(id, ProbeTime::After, &marked, &mut record);
        let stream = thread.stream.as_mut().expect("the thread was recorded as it made the call");
        recording.journal.leave_runtime(stream, &recording.code, id, record, &registers);
        thread.status = ThreadStatus::Ready;
        thread.arrive(recording, registers);
        Ok(())
    }

    /// Tells the trace what the runtimes have written since the last look, as the recording ends.
    pub(super) fn catch_up_with_runtimes(&mut self) {
        self.host.mirror.catch_up(&mut self.recording);
    }
}
