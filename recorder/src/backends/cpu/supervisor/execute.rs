//! Runs one thread for one turn, and records what it executes.
//!
//! The thread runs in *bursts*, each of which lasts from an entry into the code cache to the next trap. An instruction
//! that the cache cannot take is single-stepped.

use gtrace_format::model::{AccessKind, Slot};
use iced_x86::{Mnemonic, OpKind};
use libc::SIGTRAP;

use super::cache_mapping::CacheMapping;
use super::displaced::step_past_breakpoint;
use super::schedule::Turn;
use super::signals::{deliver, is_fault};
use super::threads::SupervisedThread;
use super::{RecordingEnd, Supervised};
use crate::backends::cpu::cache::{BULK_ROUNDS, CacheExit};
use crate::backends::cpu::journal::Effect;
use crate::backends::cpu::outside_writes::OutsideWrites;
use crate::backends::cpu::process::{ThreadStop, Until, WayOut};
use crate::backends::cpu::recording::ProcessRecording;
use crate::backends::cpu::switches::Stepped;
use crate::isa::x86::lower::{Manner, Special, has_bulk_form};
use crate::isa::x86::probe::ProbeTime;
use crate::isa::x86::registers::{DIRECTION_FLAG, Registers, save_area_bytes};

/// The most bytes that one execution of a string instruction moves.
const MAX_BULK_BYTES: u64 = 1 << 20;
/// The most stops in a turn, so that other threads' stops and the session's wishes are seen in time.
const MAX_STOPS: u32 = 256;
/// About how many instructions of a turn pass before the first look at whether the thread polls.
const FIRST_LOOK: u64 = 512;
/// The distance to the next look grows by this factor.
const LOOK_GROWTH: u64 = 8;

/// How a run in the shared memory ended.
enum Burst {
    Trapped(Registers),
    Faulted(Registers),
    /// A signal came before the first instruction, and has been dealt with.
    Signalled,
}

/// Why a turn ended.
pub enum TurnEnd {
    /// The thread has had its time, or spins.
    Spent,
    /// The thread stands at a system call.
    SystemCall,
    /// The thread has left the function that `--kernel` names.
    Returned,
    /// The thread stands at a GPU runtime's code.
    Runtime,
    /// The thread has left a function that a GPU runtime called.
    CallbackOver,
}

/// The thread whose turn it is.
pub struct TurnRunner<'s, 'a> {
    pub recording: &'s mut ProcessRecording<'a>,
    pub cache: &'s mut CacheMapping,
    pub outside: &'s mut OutsideWrites,
    pub thread: &'s mut SupervisedThread,
}

impl TurnRunner<'_, '_> {
    pub fn run(mut self, turn: Turn) -> Supervised<TurnEnd> {
        let (end, mut left, mut stops) = (self.recording.journal.total + turn.length, CacheExit::Freely, 0);
        self.thread.is_spinning = false;
        // The first look's distance varies, so that a thread which polls under a lock does not always stop holding it.
        let mut stride = if turn.yields { FIRST_LOOK + turn.length % FIRST_LOOK } else { u64::MAX };
        while self.recording.journal.total < end
            && self.recording.journal.room() > 0
            && (turn.contended || stops < MAX_STOPS)
        {
            let budget = end - self.recording.journal.total;
            stops += 1;
            if self.thread.respite.is_over(self.recording.journal.total) {
                self.thread.respite.end(&self.recording.process, self.thread.tid)?;
            }
            if self.thread.has_left_callback(self.recording) {
                return Ok(TurnEnd::CallbackOver);
            }
            match self.recording.code[self.thread.next].plan.manner {
                Manner::Runtime => return Ok(TurnEnd::Runtime),
                Manner::SystemCall => return Ok(TurnEnd::SystemCall),
                Manner::Pause if turn.yields => return self.spin().map(|()| TurnEnd::Spent),
                Manner::Repeated if self.is_long() => {
                    if !self.bulk()? {
                        self.step()?;
                    }
                    left = CacheExit::Freely;
                }
                _ if self.thread.is_switching() => {
                    self.step()?;
                    left = CacheExit::Freely;
                }
                _ if left == CacheExit::Refused && !turn.contended => break,
                _ if left != CacheExit::Freely => {
                    self.step()?;
                    left = if left == CacheExit::Refused && budget < 64 { left } else { CacheExit::Freely };
                }
                _ if budget / 2 <= stride => left = self.burst(budget, turn.yields)?,
                _ => {
                    left = self.burst(stride, turn.yields)?;
                    if left == CacheExit::Refused {
                        self.thread.is_spinning = self.polls(stride)?;
                        (left, stride) = (CacheExit::Freely, stride * LOOK_GROWTH);
                    }
                }
            }
            if self.has_returned() {
                return Ok(TurnEnd::Returned);
            } else if self.thread.is_spinning {
                break;
            }
        }
        Ok(TurnEnd::Spent)
    }

    /// Passes over a `pause`.
    fn spin(&mut self) -> Supervised {
        let Self { recording, thread, .. } = self;
        recording.process.extend(thread.tid, &mut thread.registers)?;
        let (id, mut after) = (thread.next, thread.registers.clone());
        (thread.is_spinning, after.general.rip) = (true, recording.code[id].instruction.next_ip());
        thread.record(recording, id, &after, &[]);
        thread.arrive(recording, after);
        Ok(())
    }

    /// Whether the thread, which has just left the cache, is in a loop that only another thread can end.
    ///
    /// Its last rounds must have loaded the same values, and one more of at most `budget` instructions must leave its
    /// registers as they are.
    fn polls(&mut self, budget: u64) -> Supervised<bool> {
        let round = self.cache.get().and_then(|cache| cache.repeated_round(&self.recording.journal));
        let Some(round) = round.filter(|round| *round <= budget) else { return Ok(false) };
        let (start, before) = (self.recording.journal.total, self.all_registers()?);
        self.burst(round, true)?;
        Ok(self.recording.journal.total == start + round && self.all_registers()? == before)
    }

    fn all_registers(&mut self) -> Supervised<Vec<(Slot, u64)>> {
        self.recording.process.extend(self.thread.tid, &mut self.thread.registers)?;
        Ok(self.thread.registers.slots().collect())
    }

    /// Runs the next instruction where the program has it.
    fn step(&mut self) -> Supervised {
        let Self { recording, cache, outside, thread } = self;
        let (tid, id) = (thread.tid, thread.next);
        match recording.code[id].instruction.mnemonic() {
            Mnemonic::Int3 => thread.signals.restore_mask(&recording.process)?,
            _ => thread.allow_traps(&recording.process)?,
        }
        if recording.needs_extended(id, ProbeTime::Before) {
            recording.process.extend(tid, &mut thread.registers)?;
        }
        let (plan, before) = (&recording.code[id].plan, &thread.registers);
        let (mut record, manner) = (vec![0; plan.words.into()], plan.manner);
        recording.probe(id, ProbeTime::Before, before, &mut record);
        if recording.code.sequences.abort_for(before.general.rip).is_some() {
            recording.process.hide_sequence(tid);
        }
        let stop = step_past_breakpoint(&mut recording.process, cache.get(), tid, before)?;
        let ThreadStop::Signal(signal) = stop else { return Err(RecordingEnd::Over) };
        let info = recording.process.signal_info(tid)?;
        if cache.starves_stack(&recording.process, &info, before.general.rsp) {
            // The thread still stands before the instruction, and tries it again.
            return Ok(cache.withdraw(&mut recording.process, tid)?);
        } else if signal != SIGTRAP || info.si_code <= 0 {
            return deliver(recording, thread, info);
        }
        let after = thread.registers_after(recording, id)?;
        recording.finish_record(id, before, &after, &mut record);
        let mut effects = Vec::new();
        if let Manner::SaveArea(kind) = manner {
            let size = save_area_bytes(&recording.code[id].instruction, before);
            effects.extend(size.map(|size| Effect::known(kind, record[0], recording.process.read(record[0], size))));
        }
        let stepped =
            Stepped { instruction: id, stack_pointer: before.general.rsp, was_switching: thread.is_switching() };
        outside.note_unrecorded_threads(recording);
        thread.commit(recording, id, &record, &effects);
        if manner == Manner::Opaque {
            recording.journal.stale(0, u64::MAX);
        }
        thread.arrive(recording, after);
        thread.follow_switch(recording, stepped)?;
        // The program's own breakpoint instruction has run, and now raises its signal.
        if info.si_code == libc::SI_KERNEL { deliver(recording, thread, info) } else { Ok(()) }
    }

    /// Runs the thread from an address in the shared memory until it traps or faults. Other signals wait until then.
    fn run_shared(&mut self, registers: &Registers) -> Supervised<Burst> {
        let (tid, mut late) = (self.thread.tid, Vec::new());
        self.thread.allow_traps(&self.recording.process)?;
        self.cache.get().into_iter().for_each(|cache| cache.announce_traps(&mut self.recording.process));
        self.recording.process.set_registers(tid, registers)?;
        let burst = loop {
            let process = &mut self.recording.process;
            let ThreadStop::Signal(signal) = process.run(tid, Until::Signal, 0)? else {
                return Err(RecordingEnd::Over);
            };
            let (info, now) = (process.signal_info(tid)?, process.registers(tid)?);
            match signal {
                SIGTRAP if info.si_code > 0 => break Burst::Trapped(now),
                _ if is_fault(&info) => break Burst::Faulted(now),
                _ if late.is_empty() && self.is_unmoved(registers, &now) => {
                    deliver(self.recording, self.thread, info)?;
                    break Burst::Signalled;
                }
                _ => late.push(info),
            }
        };
        late.into_iter().for_each(|info| self.thread.signals.postpone(&self.recording.process, info));
        self.outside.note_unrecorded_threads(self.recording);
        Ok(burst)
    }

    /// Whether the thread has done nothing since it was given the registers `start`.
    fn is_unmoved(&mut self, start: &Registers, now: &Registers) -> bool {
        let place = |registers: &Registers| (registers.general.rip, registers.general.rcx);
        place(start) == place(now) && self.cache.get().is_some_and(|cache| cache.has_logged_nothing())
    }

    /// Runs up to `budget` instructions in the code cache, or one by a step if the next cannot be translated.
    fn burst(&mut self, budget: u64, yields: bool) -> Supervised<CacheExit> {
        let ProcessRecording { session, code, journal, .. } = self.recording;
        let budget = budget.min(journal.room() + 64);
        let entry = match self.cache.get().filter(|_| !session.options.single_step) {
            Some(cache) => cache.enter(code, journal, self.thread.next, budget, yields),
            None => Err(CacheExit::Freely),
        };
        let mut registers = Registers { general: self.thread.registers.general, extended: Vec::new() };
        registers.general.rip = match entry {
            Ok(address) => address,
            Err(CacheExit::Freely) => return self.step().map(|()| CacheExit::Freely),
            Err(refused) => return Ok(refused),
        };
        let (mut registers, faulted) = match self.run_shared(&registers)? {
            Burst::Trapped(registers) => (registers, false),
            Burst::Faulted(registers) => (registers, true),
            Burst::Signalled => return Ok(CacheExit::Freely),
        };
        let ProcessRecording { code, journal, .. } = self.recording;
        let cache = self.cache.get().expect("the thread has just run in the cache");
        let stream = self.thread.stream.as_mut().expect("the thread is being recorded");
        let left = cache.leave(code, journal, stream, &mut registers, faulted)?;
        self.thread.arrive(self.recording, registers);
        Ok(left)
    }

    /// Whether the string instruction that the thread stands at is too long to run in the cache round by round.
    fn is_long(&self) -> bool {
        self.thread.registers.general.rcx >= BULK_ROUNDS
            && has_bulk_form(&self.recording.code[self.thread.next].instruction)
    }

    /// Runs many rounds of `rep movs` or `rep stos` as one execution. False if they have to be stepped.
    fn bulk(&mut self) -> Supervised<bool> {
        let (id, before) = (self.thread.next, self.thread.registers.general);
        let instruction = self.recording.code[id].instruction;
        let (size, copies) = (instruction.memory_size().size() as u64, instruction.op1_kind() != OpKind::Register);
        let rounds = before.rcx.min(MAX_BULK_BYTES / size);
        let rereads = copies && before.rdi.wrapping_sub(before.rsi) < rounds * size;
        let Some(cache) = self.cache.get().filter(|_| before.eflags & DIRECTION_FLAG == 0 && !rereads) else {
            return Ok(false);
        };
        let mut registers = Registers { general: before, extended: Vec::new() };
        let bytes = &self.recording.code[id].bytes;
        (registers.general.rip, registers.general.rcx) = (cache.trampoline(bytes), rounds);
        let way_out = WayOut::To { address: instruction.ip(), more_rounds: before.rcx - rounds };
        self.recording.process.add_way_out(registers.general.rip + bytes.len() as u64, way_out);
        let (Burst::Trapped(mut after) | Burst::Faulted(mut after)) = self.run_shared(&registers)? else {
            return Ok(true);
        };
        let done = rounds - after.general.rcx;
        if done == 0 {
            return Ok(false);
        }
        after.general.rcx = before.rcx - done;
        after.general.rip = if done == before.rcx { instruction.next_ip() } else { instruction.ip() };
        let bytes = self.recording.process.read(before.rdi, done * size);
        let load = copies.then(|| Effect::known(AccessKind::Load, before.rsi, bytes.clone()));
        let effects: Vec<_> = load.into_iter().chain([Effect::known(AccessKind::Store, before.rdi, bytes)]).collect();
        let special = self.recording.code.special(id, Special::Bulk);
        self.thread.record(self.recording, special, &after, &effects);
        self.thread.arrive(self.recording, after);
        Ok(true)
    }

    /// Whether the thread has left the function that `--kernel` names.
    fn has_returned(&self) -> bool {
        let has_left = self.thread.stream.as_ref().is_some_and(|stream| !stream.is_in_first_call());
        has_left && self.recording.chosen_functions().is_some()
    }
}
