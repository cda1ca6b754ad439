//! Keeps the values of the program's environment variables out of the trace, with their copies.
//!
//! A byte is *secret* if it belongs to such a value or copy. The journal encodes each frame with its true values, and
//! tells the [`SecretWatch`] what memory the frame touches. If the frame touches no secret byte, only the registers that its
//! chunks open with are cleaned. Any other frame is evaluated again before it is sent: the [`tracker`] follows the
//! bytes by the [`rules`], and copies the chunks without them.
//!
//! Copies that no recorded instruction made are recognised by their text: see [`search`], [`input`] and [`loaded`].

mod encodings;
mod input;
mod loaded;
mod rules;
mod search;
mod shadow;
mod tracker;
mod watch;

use gtrace_format::Result;
use gtrace_format::container::{Batch, Record};
use gtrace_format::model::{
    Event, EventKind, FunctionId, Instruction, InstructionId, Launch, Program, Slot, Snapshot, Stamp, Step, WarpIndex,
};
use gtrace_format::stream::{Chunk, Finish, Masked, WarpState, opening_of, with_opening};
use rustc_hash::{FxHashMap, FxHashSet};

use self::rules::{Habit, Tainted, Usage, equal_bytes};
use self::shadow::SecretShadow;
use self::tracker::{SavedSecrets, Tracker};
use self::watch::MemoryMark;
pub use self::watch::{SecretWatch, environment};
use super::code::ProcessCode;
use crate::isa::x86::registers::{self, VECTOR_UNIT, slot_of};

/// The slots of a thread that hold secret bytes.
type HeldSecrets = Vec<(Slot, Tainted)>;

/// Takes the secrets out of each frame of a process.
pub struct Secrets {
    pub watch: SecretWatch,
    /// The ops of the instructions so far, with no symbols.
    program: Program,
    /// What each of those instructions may do with a secret.
    usages: Vec<Usage>,
    /// What each thread held at the end of its last chunk.
    threads: FxHashMap<WarpIndex, HeldSecrets>,
    copies: SavedSecrets,
    /// The threads, each with its count of instructions, whose chunk opens after unrecorded code.
    resumed: FxHashSet<(WarpIndex, Step)>,
}

impl Secrets {
    pub fn new(watch: SecretWatch) -> Self {
        let (program, usages, threads, copies, resumed) = Default::default();
        Self { watch, program, usages, threads, copies, resumed }
    }

    /// Notes that a thread's registers, after `count` instructions, come from unrecorded code.
    pub fn resume(&mut self, warp: WarpIndex, step: Step) {
        self.resumed.insert((warp, step));
    }

    /// Whether a register's value is a piece of an environment value.
    pub fn is_secret_word(&self, word: u64) -> bool {
        self.watch.search.in_words(&[word]) != [0]
    }

    /// Takes in the next part of the program.
    pub fn learn(&mut self, part: &Program, code: &ProcessCode) {
        for instruction in &part.instructions {
            self.usages.push(Usage::of(instruction, &code[InstructionId(self.usages.len() as u32)]));
            self.program.instructions.push(Instruction { text: Default::default(), ..instruction.clone() });
        }
        self.program.lane_slots = self.program.lane_slots.max(part.lane_slots);
        self.program.preserved.extend(&part.preserved);
    }

    /// Takes the secrets out of a frame's chunks. Returns the records of its snapshots, without theirs.
    pub fn redact(&mut self, launch: &Launch, batch: &mut Batch) -> Vec<Record> {
        let (marks, is_touched) = self.watch.end_frame();
        let mut records = Vec::new();
        let mut marks = marks.into_iter().peekable();
        let mut advance = |memory: &mut SecretShadow, stamp: Stamp| {
            while let Some((_, mark)) = marks.next_if(|(at, _)| *at <= stamp) {
                match mark {
                    MemoryMark::Found { address, bytes } => memory.write(address, &bytes),
                    MemoryMark::Snapshot(snapshot) => records.extend(split(snapshot, memory)),
                }
            }
        };
        let mut redact = || -> Result<()> {
            if is_touched || !self.redact_openings(launch, batch)? {
                self.redact_chunks(launch, batch, &mut advance)?;
                self.watch.refresh();
            }
            Ok(())
        };
        redact().expect("the journal's own chunks are sound");
        advance(&mut self.watch.memory, Stamp::MAX);
        self.watch.memory.end_frame();
        for (header, _) in batch.chunks() {
            if header.finish != Finish::Continues {
                self.threads.remove(&header.warp);
            }
            if header.steps > 0 {
                self.resumed.remove(&(header.warp, header.first_step));
            }
        }
        records
    }

    /// Redacts a frame in which no instruction uses a register that holds a secret. False, with no change, for any other.
    fn redact_openings(&mut self, launch: &Launch, batch: &mut Batch) -> Result<bool> {
        let (mut threads, mut bodies, mut slots) = (FxHashMap::default(), Vec::new(), rules::Slots::default());
        for (index, (header, body)) in batch.chunks().iter().enumerate() {
            let before = threads.remove(&header.warp).or_else(|| self.threads.get(&header.warp).cloned());
            let mut state = opening_of(body, &self.program, launch)?;
            let held = self.held_at(header.warp, &state, &before.unwrap_or_default());
            if self.withhold(header.warp, &mut state, &held) {
                bodies.push((index, with_opening(body, &state)?));
            }
            held.iter().for_each(|(slot, _)| slots.insert(*slot));
            threads.insert(header.warp, held);
        }
        let may_restore = !self.copies.saved.is_empty();
        let is_involved = |id: InstructionId| {
            let usage = &self.usages[id.index()];
            usage.habit == Habit::SwapsRegisters || usage.slots.meets(&slots)
        };
        // Whatever a thread holds is among the saved registers too.
        if may_restore && batch.executed().any(is_involved) {
            return Ok(false);
        }
        bodies.into_iter().for_each(|(index, body)| batch.replace(index, body));
        self.threads.extend(threads);
        Ok(true)
    }

    /// Evaluates a frame in the order that its threads ran. `advance` brings memory up to a stamp.
    fn redact_chunks(
        &mut self,
        launch: &Launch,
        batch: &mut Batch,
        advance: &mut impl FnMut(&mut SecretShadow, Stamp),
    ) -> Result<()> {
        let decode =
            |(header, body): &(_, Vec<u8>)| Chunk::decode(Clone::clone(header), body.clone(), &self.program, launch);
        let chunks: Vec<_> = batch.chunks().iter().map(decode).collect::<Result<_>>()?;
        let mut segments = Vec::new();
        for (index, chunk) in chunks.iter().enumerate() {
            segments.extend(chunk.segments.iter().enumerate().map(|(nth, segment)| (segment.stamp, index, nth)));
        }
        segments.sort_unstable();
        let mut running = FxHashMap::default();
        for (stamp, index, nth) in segments {
            advance(&mut self.watch.memory, stamp);
            let (chunk, warp) = (&chunks[index], chunks[index].header.warp);
            if nth == 0 {
                let mut state = opening_of(chunk.body(), &self.program, launch)?;
                let before = self.threads.remove(&warp).unwrap_or_default();
                let held = self.held_at(warp, &state, &before);
                let tracker = Tracker::new(chunk, &self.program, &state, &held);
                self.withhold(warp, &mut state, &held);
                running.insert(index, (tracker, state));
            }
            let next = chunk.segments.get(nth + 1);
            let runs =
                &chunk.runs[chunk.segments[nth].run as usize..next.map_or(chunk.runs.len(), |next| next.run as usize)];
            let (tracker, _) = running.get_mut(&index).expect("a chunk's first segment comes first");
            tracker.run(runs, &self.program, &self.usages, &mut self.watch.memory, &mut self.copies)?;
            if next.is_none() {
                let (tracker, state) = running.remove(&index).expect("it has just run");
                self.threads.insert(warp, tracker.held());
                batch.replace(index, tracker.finish(&state)?);
            }
        }
        Ok(())
    }

    /// The secrets in the registers that a chunk opens with, after a chunk that ended with `before`.
    fn held_at(&self, warp: WarpIndex, state: &WarpState, before: &HeldSecrets) -> HeldSecrets {
        let value = |slot: Slot| state.get(FunctionId(0), slot, 0).unwrap_or(0);
        let mut masks = vec![0; self.program.lane_slots as usize];
        for (slot, old) in before {
            masks[slot.index as usize] = old.mask & equal_bytes(old.value, value(*slot));
        }
        if self.resumed.contains(&(warp, Step(state.count(0)))) {
            let vectors = registers::vectors().map(|register| (register, VECTOR_UNIT.slots));
            for (register, count) in registers::general().map(|register| (register, 1)).chain(vectors) {
                let slots: Vec<_> = (0..count).map(|index| slot_of(register).plus(index)).collect();
                let words: Vec<_> = slots.iter().map(|slot| value(*slot)).collect();
                for (slot, found) in slots.into_iter().zip(self.watch.search.in_words(&words)) {
                    masks[slot.index as usize] |= found | self.copies.restored(slot, value(slot));
                }
            }
        }
        let slots = (0..).map(Slot::lane).zip(masks).filter(|(_, mask)| *mask != 0);
        slots.map(|(slot, mask)| (slot, Tainted { value: value(slot), mask })).collect()
    }

    /// Takes the secrets out of the registers and the calls that a chunk opens with. Says whether there were any.
    fn withhold(&mut self, warp: WarpIndex, state: &mut WarpState, held: &HeldSecrets) -> bool {
        let (mut calls, mut has_secrets) = (state.stack(0).to_vec(), !held.is_empty());
        let is_resumed = self.resumed.contains(&(warp, Step(state.count(0))));
        for call in &mut calls {
            for (slot, kept) in self.program.preserved.iter().zip(&mut call.preserved) {
                let Some(value) = *kept else { continue };
                if held.iter().any(|(holder, tainted)| (holder, tainted.value) == (slot, value))
                    || is_resumed && self.watch.search.in_words(&[value]) != [0]
                {
                    self.copies.preserved.insert((call.base, value));
                }
                if self.copies.preserved.contains(&(call.base, value)) {
                    (*kept, has_secrets) = (None, true);
                }
            }
        }
        state.set_progress(0, state.count(0), calls);
        for (slot, tainted) in held {
            self.copies.save(*slot, *tainted);
            state.set_masked(*slot, Some(Masked::new(tainted.value, tainted.mask)));
        }
        has_secrets
    }
}

/// The records of a snapshot: its stretches that hold no secret, and an event for each stretch between them.
fn split(snapshot: Snapshot, memory: &SecretShadow) -> Vec<Record> {
    let withheld = memory.secrets_in(snapshot.address, &snapshot.bytes);
    if withheld.is_empty() {
        return vec![Record::Snapshot(snapshot)];
    }
    let Snapshot { launch, stamp, address, .. } = snapshot;
    let shown = |start: usize, end: usize| {
        let bytes = snapshot.bytes[start..end].to_vec();
        (start < end).then(|| Record::Snapshot(Snapshot { address: address + start as u64, bytes, ..snapshot }))
    };
    let (mut records, mut start) = (Vec::new(), 0);
    for stretch in withheld.chunk_by(|offset, next| offset + 1 == *next) {
        records.extend(shown(start, stretch[0]));
        let (address, size) = (address + stretch[0] as u64, stretch.len() as u64);
        records.push(Record::Event(Event { launch, stamp, kind: EventKind::Withheld, address, size }));
        start = stretch[0] + stretch.len();
    }
    records.extend(shown(start, snapshot.bytes.len()));
    records
}
