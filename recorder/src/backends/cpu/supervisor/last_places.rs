//! Keeps where unrecorded threads stood when the process was ended: past `--max-size`, or outside `--kernel`.
//!
//! No recorded calls say what the frames of such a thread are, so its stack is unwound.

use gtrace_format::model::Fault;

use super::threads::{SupervisedThread, ThreadList};
use crate::backends::cpu::process::{NativeProcess, Tid};
use crate::backends::cpu::recording::ProcessRecording;
use crate::backends::cpu::unwind::machine;
use crate::backends::cpu::{snapshot, syscall};
use crate::isa::x86::registers::{RED_ZONE, Registers};

/// The most frames of a thread, and bytes of its stack, that are kept.
pub const MAX_FRAMES: usize = 256;
const STACK_BYTES: u64 = 64 << 10;

/// An unrecorded thread that has been stopped for good.
struct HaltedThread {
    tid: Tid,
    registers: Registers,
}

/// Stops a running thread for good. `None` if the thread has ended.
fn halt(process: &mut NativeProcess, tid: Tid) -> Option<HaltedThread> {
    if process.interrupt(tid) {
        process.wait_until_quiet(tid).ok()??;
    }
    let mut registers = process.registers(tid).ok()?;
    process.extend(tid, &mut registers).ok()?;
    syscall::rewind(&mut registers);
    Some(HaltedThread { tid, registers })
}

/// Stops every unrecorded thread, and gives them youngest first. A thread that has ended leaves the list.
fn halt_unrecorded(recording: &mut ProcessRecording, threads: &mut ThreadList) -> Vec<HaltedThread> {
    let (mut halted, mut index) = (Vec::new(), 0);
    while let Some(thread) = threads.get_mut(index) {
        if thread.is_unrecorded() {
            let stopped = halt(&mut recording.process, thread.tid);
            thread.record_gap(recording);
            let Some(stopped) = stopped else {
                threads.remove(index).finish(&mut recording.journal);
                continue;
            };
            halted.insert(0, stopped);
        }
        index += 1;
    }
    halted
}

/// Keeps the stacks of some threads and then the program's data, as far as the trace has room.
fn keep_memory(recording: &mut ProcessRecording, halted: &[HaltedThread]) {
    let ProcessRecording { process, code, journal, .. } = recording;
    let mappings = process.mappings(halted[0].tid);
    let room = if journal.sink.is_full() { journal.sink.reserve() / 2 } else { u64::MAX };
    let share = STACK_BYTES.min(room / halted.len() as u64);
    for HaltedThread { tid, registers } in halted {
        snapshot::keep_stack_within(
            journal,
            process,
            *tid,
            &mappings,
            registers.general.rsp.wrapping_sub(RED_ZONE),
            share,
        );
    }
    snapshot::keep_data(journal, process, &mappings, code.symbols.executable(), room);
}

/// Ends the stream of each unrecorded thread with its place. The process must not go on after this.
pub fn keep_last_places(recording: &mut ProcessRecording, threads: &mut ThreadList, fault: Option<&Fault>) {
    // Under `--host`, an unrecorded thread is in a runtime, and its stream has it there.
    if recording.journal.total == 0 || recording.journal.is_host() {
        return;
    }
    let halted = halt_unrecorded(recording, threads);
    if halted.is_empty() || threads.cut_streams(recording).is_err() {
        return;
    }
    recording.send_frame();
    recording.journal.stale(0, u64::MAX);
    keep_memory(recording, &halted);
    let take = |halted: HaltedThread| Some((threads.remove(threads.index_of(halted.tid)?), halted.registers));
    let mut halted: Vec<(SupervisedThread, Registers)> = halted.into_iter().filter_map(take).collect();
    // The thread at fault comes last, so that the others are in their places by then.
    halted.sort_by_key(|(thread, _)| fault.and_then(|fault| fault.thread) == Some((thread.warp, 0)));
    for (thread, registers) in halted {
        let calls = recording.unwinder(thread.tid).unwind(machine(&registers), MAX_FRAMES);
        let place = recording.instruction_at(thread.tid, registers.general.rip);
        let stream = thread.stream.unwrap_or_else(|| recording.journal.stream(thread.warp));
        recording.journal.finish_elsewhere(stream, &registers, calls, place);
    }
    recording.journal.send_last_places(&mut recording.code);
}
