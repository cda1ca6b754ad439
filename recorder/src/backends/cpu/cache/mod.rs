//! The code cache: translations of the program's blocks that log inline, linked to one another.
//!
//! A thread enters with a budget of instructions, and runs until a trap or a fault. [`CodeCache::leave`] then turns its
//! registers into those of a thread that stands between two of the program's own instructions.

mod area;
mod emit;
mod translate;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use gtrace_format::model::InstructionId;
use iced_x86::Register;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::area::SharedArea;
use self::emit::{Borrowed, CacheAssembler, EmitResult};
use self::translate::BasicBlock;
use super::code::ProcessCode;
use super::journal::{Journal, Layout, ThreadStream};
use super::process::{BREAKPOINT, NativeProcess, Tid, WayOut};
use crate::isa::x86::decoding::MAX_INSTRUCTION_BYTES;
use crate::isa::x86::probe::WordIndex;
use crate::isa::x86::registers::Registers;

/// The most instructions that a thread runs in the cache without a stop.
pub const MAX_BURST: u64 = 1 << 18;
/// From this many rounds on, a string instruction leaves the cache, to be recorded in one piece.
pub const BULK_ROUNDS: u64 = 1 << 12;
/// The longest record of an instruction that is translated.
const MAX_WORDS: WordIndex = 136;
const MAX_BLOCK_INSTRUCTIONS: u32 = 64;
/// More than any block's translation takes.
const MAX_TRANSLATION_BYTES: u64 = 1 << 17;

/// The second byte stops a thread that has been let go at the first.
const TRAP: [u8; 2] = [BREAKPOINT; 2];

/// Why translated code stops.
#[derive(Clone, Debug, PartialEq, Eq)]
enum CacheTrap {
    /// A branch goes to this address, and has not been linked to its translation.
    Link(u64),
    /// An indirect branch found no landing.
    Miss,
    /// The block at this address did not start, for want of budget or since it is a long string instruction.
    Refused(u64),
    /// Memory no longer holds the instructions of the block at these addresses.
    Stale(Range<u64>),
}

/// Where a block's translation is.
struct Placed {
    block: BasicBlock,
    addresses: Range<u64>,
    entry: u64,
    starts: Vec<u64>,
    end: u64,
    borrowed: Option<Borrowed>,
}

/// What is to be done about the instruction at which a thread left the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheExit {
    /// Nothing special.
    Freely,
    /// Its block does not fit the budget.
    Refused,
    /// Its translation faulted, so a single step will show the program's own fault.
    Faulted,
}

/// The program has written over the memory that gtrace shares with it, or jumped into it.
#[derive(Debug, thiserror::Error)]
#[error("the program overwrote or ran the recorder's own memory. --single-step records without any")]
pub struct Overwritten;

/// The translations, and the shared memory that holds them.
pub struct CodeCache {
    area: SharedArea,
    /// The offset of the first free byte of code.
    end: u64,
    /// In the order of their offsets.
    placed: Vec<Placed>,
    /// For each address with a current translation, an index into `placed`.
    blocks: BTreeMap<u64, usize>,
    traps: FxHashMap<u64, CacheTrap>,
    /// The offsets of the traps that the process has not been told of, and whether it must first forget the earlier ones.
    unannounced: Vec<u64>,
    was_cleared: bool,
    /// For each address with no translation yet, the traps that are to become jumps to it.
    waiting: FxHashMap<u64, Vec<u64>>,
    /// The targets that indirect branches reach without a trap.
    landings: FxHashSet<u64>,
    /// The targets that they must not.
    watched: FxHashSet<u64>,
    /// The target of the last indirect branch that found no landing.
    missed: Option<u64>,
}

impl CodeCache {
    /// A cache that is yet to be [shared](Self::share).
    pub fn new(area: SharedArea) -> Self {
        let (placed, blocks, traps, unannounced, waiting, landings, watched) = Default::default();
        Self {
            area,
            end: 0,
            placed,
            blocks,
            traps,
            unannounced,
            was_cleared: false,
            waiting,
            landings,
            watched,
            missed: None,
        }
    }

    /// Maps the cache into the process, empty, through a stopped thread.
    pub fn share(&mut self, process: &mut NativeProcess, tid: Tid) -> io::Result<()> {
        self.area.share(process, tid).map(|()| self.clear())
    }

    /// Unmaps the cache from the process, through a stopped thread.
    pub fn withdraw(&self, process: &mut NativeProcess, tid: Tid) -> io::Result<()> {
        self.area.withdraw(process, tid)
    }

    /// Where the process has the cache.
    pub fn address(&self) -> u64 {
        self.area.address(0)
    }

    /// Appends code that always assembles, and returns its offset.
    fn append(&mut self, write: impl FnOnce(&mut CacheAssembler) -> EmitResult) -> u64 {
        let mut assembler = CacheAssembler::new(&self.area, self.end);
        write(&mut assembler).expect("the code is fixed");
        self.area.write(self.end, &assembler.bytes);
        std::mem::replace(&mut self.end, assembler.here())
    }

    /// Drops every translation.
    fn clear(&mut self) {
        (self.placed, self.blocks, self.traps, self.waiting, self.landings) = Default::default();
        (self.end, self.unannounced, self.was_cleared) = (area::CODE, Vec::new(), true);
        let miss = self.append(|assembler| end_dispatch(assembler).map(|()| assembler.raw(&TRAP)));
        self.add_trap(self.end - TRAP.len() as u64, CacheTrap::Miss);
        self.area.write(area::TABLE, &self.area.address(miss).to_le_bytes().repeat(1 << 16));
    }

    fn add_trap(&mut self, offset: u64, trap: CacheTrap) {
        self.traps.insert(offset, trap);
        self.unannounced.push(offset);
    }

    /// Tells the process where the program stands at each new trap, in case its tracer dies.
    pub fn announce_traps(&mut self, process: &mut NativeProcess) {
        if std::mem::take(&mut self.was_cleared) {
            process.forget_ways_out();
        }
        for offset in self.unannounced.drain(..) {
            let way = match self.traps[&offset] {
                CacheTrap::Link(address)
                | CacheTrap::Refused(address)
                | CacheTrap::Stale(Range { start: address, .. }) => WayOut::To { address, more_rounds: 0 },
                CacheTrap::Miss => WayOut::Through(self.area.address(area::TARGET)),
            };
            process.add_way_out(self.area.address(offset), way);
        }
    }

    /// Makes every return to an address stop the thread.
    pub fn watch_return(&mut self, address: u64) {
        if self.watched.insert(address) && self.landings.contains(&address) {
            self.clear();
        }
    }

    /// Stops using the translations of code that overlaps a range.
    pub fn forget(&mut self, changed: &Range<u64>) {
        let near = changed.start.saturating_sub(u64::from(MAX_BLOCK_INSTRUCTIONS) * MAX_INSTRUCTION_BYTES)..changed.end;
        let overlaps = |_: &u64, index: &mut usize| self.placed[*index].addresses.end > changed.start;
        for (address, index) in self.blocks.extract_if(near, overlaps).collect::<Vec<_>>() {
            self.area.write(self.placed[index].entry, &TRAP);
            self.link(self.placed[index].entry, address);
        }
    }

    /// Turns the trap at an offset into a jump to the translation of `target`, now or once there is one.
    fn link(&mut self, offset: u64, target: u64) {
        match self.blocks.get(&target) {
            Some(index) => self.area.write(offset, &emit::jump(offset, self.placed[*index].entry)),
            None => {
                self.add_trap(offset, CacheTrap::Link(target));
                self.waiting.entry(target).or_default().push(offset);
            }
        }
    }

    /// Lets indirect branches reach a translation. A landing that is not theirs passes them to the one before it.
    fn add_landing(&mut self, address: u64, entry: u64) {
        if self.watched.contains(&address) || !self.landings.insert(address) {
            return;
        }
        let slot = area::TABLE + 8 * (address & 0xffff);
        let previous = self.area.offset(self.area.get(slot));
        let landing = self.append(|assembler| {
            assembler.restore(Register::RCX, area::TARGET)?;
            assembler.require_rcx(address, previous)?;
            end_dispatch(assembler).map(|()| assembler.jump(entry))
        });
        self.area.set(slot, self.area.address(landing));
    }

    /// The index of the translation that starts with an instruction, unless that must be stepped.
    fn translate(&mut self, code: &ProcessCode, journal: &mut Journal, first: InstructionId) -> Option<usize> {
        let address = code[first].instruction.ip();
        if let Some(index) = self.blocks.get(&address) {
            return Some(*index);
        }
        let number = journal.next_layout();
        // An instruction that cannot be encoded again ends the block before it.
        let mut block = BasicBlock::choose(code, first, u32::MAX)?;
        let translation = loop {
            match block.translate(code, &self.area, self.end, number) {
                Ok(translation) => break translation,
                Err(_) => block = BasicBlock::choose(code, first, block.count - 1)?,
            }
        };
        journal.add_layout(Layout::new(code, first, block.count));
        self.area.write(self.end, &translation.bytes);
        self.end += translation.bytes.len() as u64;
        let (entry, starts, borrowed) = (translation.entry, translation.starts, translation.borrowed);
        self.blocks.insert(address, self.placed.len());
        self.placed.push(Placed { block, addresses: block.addresses(code), entry, starts, end: self.end, borrowed });
        for (offset, trap) in translation.traps {
            match trap {
                CacheTrap::Link(target) => self.link(offset, target),
                _ => self.add_trap(offset, trap),
            }
        }
        self.waiting.remove(&address).into_iter().flatten().for_each(|offset| self.link(offset, address));
        Some(self.placed.len() - 1)
    }

    /// Prepares to run up to `budget` instructions from `first` on, and returns the address to start at.
    ///
    /// With `yields`, `pause` ends the run. `Err` says why the instruction has to be stepped.
    pub fn enter(
        &mut self,
        code: &ProcessCode,
        journal: &mut Journal,
        first: InstructionId,
        budget: u64,
        yields: bool,
    ) -> Result<u64, CacheExit> {
        if self.end + MAX_TRANSLATION_BYTES > self.area.log_start {
            self.clear();
        }
        let index = self.translate(code, journal, first).ok_or(CacheExit::Freely)?;
        let Placed { block, ref addresses, entry, .. } = self.placed[index];
        if self.missed.take() == Some(addresses.start) {
            self.add_landing(addresses.start, entry);
        }
        if u64::from(block.count) > budget {
            return Err(CacheExit::Refused);
        }
        self.area.set(area::BUDGET, !budget.min(self.area.max_burst));
        self.area.set(area::PAUSE_COST, if yields { 2 * MAX_BURST } else { 1 });
        self.area.set(area::CURSOR, self.area.address(self.area.log_start));
        Ok(self.area.address(entry))
    }

    /// Takes the log of a thread that has trapped or `faulted`, and gives `registers` the program's own values.
    pub fn leave(
        &mut self,
        code: &mut ProcessCode,
        journal: &mut Journal,
        stream: &mut ThreadStream,
        registers: &mut Registers,
        faulted: bool,
    ) -> Result<CacheExit, Overwritten> {
        let (offset, log) = (self.area.offset(registers.general.rip), self.area.log().ok_or(Overwritten)?);
        if faulted {
            let placed =
                self.placed.get(self.placed.partition_point(|placed| placed.end <= offset)).ok_or(Overwritten)?;
            let Some(done) = placed.starts.partition_point(|start| *start <= offset).checked_sub(1) else {
                // The block's own code could not be read for comparing.
                registers.general.rip = placed.addresses.start;
                (registers.general.rax, registers.general.rcx) =
                    (self.area.get(area::SPILLED_RAX), self.area.get(area::SPILLED_RCX));
                return journal.blocks(stream, log).then_some(CacheExit::Faulted).ok_or(Overwritten);
            };
            let ids = (0..placed.block.count).map(|index| InstructionId(placed.block.first.0 + index));
            let words: usize = ids.clone().map(|id| usize::from(code[id].plan.words)).sum();
            let (whole, last) = log.split_at(log.len().checked_sub(1 + words).ok_or(Overwritten)?);
            journal.blocks(stream, whole).then_some(()).ok_or(Overwritten)?;
            ids.take(done).fold(&last[1..], |record, id| {
                journal.instruction(stream, code, id, record, &[]);
                &record[code[id].plan.words.into()..]
            });
            for (register, spill) in placed.borrowed.into_iter().flat_map(Borrowed::spills) {
                *registers.get_mut(register) = self.area.get(spill);
            }
            registers.general.rip = code[InstructionId(placed.block.first.0 + done as u32)].instruction.ip();
            return Ok(CacheExit::Faulted);
        }
        journal.blocks(stream, log).then_some(()).ok_or(Overwritten)?;
        let trap = self.traps.get(&offset.wrapping_sub(1)).ok_or(Overwritten)?.clone();
        registers.general.rip = match &trap {
            CacheTrap::Link(address) | CacheTrap::Refused(address) => *address,
            CacheTrap::Miss => *self.missed.insert(self.area.get(area::TARGET)),
            CacheTrap::Stale(addresses) => {
                self.forget(addresses);
                code.forget(addresses);
                addresses.start
            }
        };
        Ok(if matches!(trap, CacheTrap::Refused(_)) { CacheExit::Refused } else { CacheExit::Freely })
    }

    /// How many instructions a round has, if the thread has left the cache in a loop whose rounds are alike.
    pub fn repeated_round(&self, journal: &Journal) -> Option<u64> {
        journal.repeated_round(self.area.log()?)
    }

    /// Whether no block has started since the thread entered.
    pub fn has_logged_nothing(&self) -> bool {
        self.area.log().is_some_and(<[u64]>::is_empty)
    }

    /// Copies an instruction that may run at any address, with a trap after it, and returns where it is.
    pub fn trampoline(&mut self, bytes: &[u8]) -> u64 {
        self.area.set(area::CURSOR, self.area.address(self.area.log_start));
        self.area.write(area::TRAMPOLINE, &[bytes, &TRAP].concat());
        self.area.address(area::TRAMPOLINE)
    }
}

/// Gives back the registers that finding a landing borrows.
fn end_dispatch(assembler: &mut CacheAssembler) -> EmitResult {
    assembler.restore(Register::RAX, area::SPILLED_RAX)?;
    assembler.restore(Register::RCX, area::SPILLED_RCX)
}
