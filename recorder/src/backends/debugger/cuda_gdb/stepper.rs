//! Steps the warps of chosen blocks in turns, while the rest of the device stands still.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gtrace_format::container::Batch;
use gtrace_format::model::{Dim3, Fault, Guard, InstructionId, LaneMask, Launch, Op, Slot, Space, Stamp, WarpIndex};
use gtrace_format::stream::{Builder, WarpState};

use super::code::Code;
use super::device::{Device, Resident};
use super::warp::Warp;
use crate::Sink;
use crate::backends::debugger::Halt;
use crate::isa::sass::{self, MemoryOperand, Sass};

/// The most steps in a warp's turn. A warp that spins until another acts must let that one run.
const TURN: u32 = 64;
/// How often what has been recorded is written out.
const WRITE_EVERY: Duration = Duration::from_secs(2);

/// Why stepping ends before the warps do.
pub enum Interruption {
    Fault(Box<Fault>),
    /// Lanes ran on unseen from this instruction.
    Lost(String),
    Full,
    Halt(Halt),
}

impl From<Halt> for Interruption {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

/// The lanes of a warp that were told to take a step.
#[derive(Clone, Copy, Default)]
struct Stepped {
    lanes: LaneMask,
    /// At an `EXIT`, those that its guard lets through.
    enabled: LaneMask,
}

impl Stepped {
    /// Whether an instruction ended a lane that is gone. One that a guard kept from exiting has run on unseen.
    fn explains_end(self, sass: &Sass, lane: usize) -> bool {
        sass.exits() && (self.enabled.has(lane) || !self.lanes.has(lane))
    }
}

pub struct Stepper<'a, 'session> {
    pub device: &'a mut Device<'session>,
    pub sink: &'a Sink,
    pub launch: Arc<Launch>,
    pub code: Code,
    /// cuda-gdb's number for the launch.
    pub kernel: u64,
    /// The starts of the windows of generic addresses.
    pub windows: [(Slot, u64); 2],
    pub stamp: Stamp,
    pub warps: Vec<Warp>,
}

impl Stepper<'_, '_> {
    /// Records blocks that are on the device, to their end. Whatever happens, the trace gets the steps so far.
    pub fn record(&mut self, blocks: &[Dim3]) -> Result<(), Interruption> {
        let result = blocks.iter().try_for_each(|block| self.open(*block)).and_then(|()| self.take_turns());
        let mut batch = Batch::default();
        self.warps.drain(..).for_each(|warp| warp.finish(&self.code, &mut batch));
        self.sink.chunks(self.launch.number, &mut batch);
        result
    }

    fn index_of(&self, resident: &Resident) -> Option<WarpIndex> {
        self.launch.locate(resident.block, resident.thread).map(|(warp, _)| warp)
    }

    /// Starts the streams of a block's warps, with all their registers.
    fn open(&mut self, block: Dim3) -> Result<(), Interruption> {
        self.device.focus_thread(self.kernel, block, [0; 3])?;
        let mut residents = self.device.warps(self.kernel)?;
        residents.retain(|resident| resident.block == block);
        residents.sort_by_key(|resident| self.index_of(resident));
        self.stamp += 1;
        for resident in residents {
            let index = self.index_of(&resident).ok_or_else(|| self.device.debugger.confused("a warp's threads"))?;
            self.device.focus_thread(self.kernel, block, resident.thread)?;
            self.code.at(self.device, self.sink, resident.pc)?;
            let places = self.device.places(&resident)?;
            let wanted: Vec<_> = self.code.registers.iter().map(|slot| (*slot, resident.live)).collect();
            let mut state = WarpState::new(&self.code.program, &self.launch);
            let windows = self.windows.map(|(slot, start)| (slot, [start; 32]));
            for (slot, row) in self.device.read(&wanted)?.into_iter().chain(windows) {
                resident.live.lanes().for_each(|lane| state.set(slot, lane, Some(row[lane])));
            }
            let mut builder = Builder::new(&self.launch, index, self.stamp);
            builder.open_with(&state);
            self.warps.push(Warp::new(index, resident, places, builder));
        }
        Ok(())
    }

    fn sass(&self, instruction: InstructionId) -> Sass<'_> {
        Sass::new(self.code.text(instruction))
    }

    fn waits(&self, warp: &Warp) -> bool {
        warp.resident
            .and_then(|resident| self.code.known(resident.pc))
            .is_some_and(|next| self.sass(next).waits_for_block())
    }

    /// Whether a warp may take a step. cuda-gdb lets the others run freely up to a barrier, so they must get there first.
    fn may_step(&self, at: usize) -> bool {
        let warp = &self.warps[at];
        let mut others = self.warps.iter().filter(|other| other.block == warp.block && other.resident.is_some());
        warp.resident.is_some() && (!self.waits(warp) || others.all(|other| self.waits(other)))
    }

    fn take_turns(&mut self) -> Result<(), Interruption> {
        let mut written = Instant::now();
        while self.warps.iter().any(|warp| warp.resident.is_some()) {
            for at in 0..self.warps.len() {
                if !self.may_step(at) {
                    continue;
                }
                self.stamp += 1;
                self.focus(at)?;
                for _ in 0..TURN {
                    self.step(at)?;
                    if written.elapsed() > WRITE_EVERY {
                        self.write_out()?;
                        written = Instant::now();
                    }
                    if !self.may_step(at) {
                        break;
                    }
                }
                self.read_results(at)?;
            }
        }
        Ok(())
    }

    fn write_out(&mut self) -> Result<(), Interruption> {
        let mut batch = Batch::default();
        for warp in &mut self.warps {
            warp.cut(&self.code.program, &self.launch, &mut batch)?;
        }
        if self.sink.chunks(self.launch.number, &mut batch) { Ok(()) } else { Err(Interruption::Full) }
    }

    /// Focuses on the first active lane of a warp, unless it has exited.
    fn focus(&mut self, at: usize) -> Result<(), Halt> {
        match self.warps[at].resident {
            Some(Resident { block, thread, .. }) if !self.device.focus_thread(self.kernel, block, thread)? => {
                Err(self.device.debugger.confused("the focus to a warp"))
            }
            _ => Ok(()),
        }
    }

    fn read_results(&mut self, at: usize) -> Result<(), Halt> {
        self.warps[at].read_results(self.device, &self.code.program)
    }

    /// The address that each lane of the warp in focus is about to touch.
    fn addresses(&mut self, address: &MemoryOperand, mask: LaneMask) -> Result<Vec<(usize, u64)>, Halt> {
        let halves =
            address.addends.iter().flat_map(|addend| (0..=addend.wide.into()).map(|half| addend.register.plus(half)));
        let readings = self.device.read(&halves.map(|slot| (slot, mask)).collect::<Vec<_>>())?;
        let sum = |lane: usize| {
            let sum = address.addends.iter().fold(address.offset as u64, |sum, addend| {
                let high = if addend.wide { readings[&addend.register.plus(1)][lane] << 32 } else { 0 };
                sum.wrapping_add((high | readings[&addend.register][lane]).wrapping_mul(addend.scale))
            });
            (lane, if matches!(address.space, Space::Shared | Space::Local) { sum & 0xffff_ffff } else { sum })
        };
        Ok(mask.lanes().map(sum).collect())
    }

    /// Those of some lanes of the warp in focus that a guard lets through.
    fn enabled(&mut self, guard: Option<Guard>, mask: LaneMask) -> Result<LaneMask, Halt> {
        let Some(Guard { slot, negated }) = guard else { return Ok(mask) };
        let readings = self.device.read(&[(slot, mask)])?;
        Ok(mask.filter(|lane| (readings[&slot][lane] != 0) != negated))
    }

    /// Finds what each lane of the warp in focus has just stored at its address. Lanes whose atomics share an address
    /// take their turns from the lowest up, so each but the last left what the next one found.
    fn read_back(
        &mut self,
        at: usize,
        sass: &Sass,
        address: &MemoryOperand,
        targets: &[(usize, u64)],
    ) -> Result<(), Halt> {
        let (count, mask) = (address.size.div_ceil(4), targets.iter().map(|(lane, _)| *lane).collect::<LaneMask>());
        let loaded = sass.loaded().filter(|_| !mask.is_empty()).into_iter();
        let results: Vec<_> =
            loaded.flat_map(|first| (0..count as u32).map(move |at| (first.plus(at), mask))).collect();
        let found = self.device.read(&results)?;
        for (index, &(lane, target)) in targets.iter().enumerate() {
            let next = targets[index + 1..].iter().find(|(_, other)| sass.updates() && *other == target);
            let words = match next {
                Some((next, _)) => results.iter().map(|(slot, _)| found[slot][*next]).collect(),
                None => self.device.words(lane, address.space, target, count)?.unwrap_or_default(),
            };
            let stored = &mut self.warps[at].stored;
            stored.entry(sass::IS_STORED_KNOWN).or_default()[lane] = (!words.is_empty()).into();
            for (word, index) in words.into_iter().zip(0..) {
                stored.entry(sass::STORED.plus(index)).or_default()[lane] = word;
            }
        }
        Ok(())
    }

    /// Where a step needs breakpoints. Once lanes have diverged, the device may let them run on past a step, to where
    /// they meet again or to their end.
    fn bounds(&self, at: usize, warp: &Resident, sass: &Sass) -> BTreeSet<u64> {
        if warp.live == warp.active && (sass.meets() || !sass.may_diverge()) {
            return BTreeSet::new();
        }
        let onward = [Some(warp.pc + sass::SIZE), sass.branch_target(), sass.relative_call()];
        let places = self.warps[at].places.into_iter().chain(onward).flatten();
        places.filter(|address| *address != warp.pc && self.code.known(*address).is_some()).collect()
    }

    /// Executes one instruction in the active lanes of the warp in focus.
    fn step(&mut self, at: usize) -> Result<(), Interruption> {
        let Some(before) = self.warps[at].resident else { return Ok(()) };
        let program = self.code.program.clone();
        let next = self.code.known(before.pc);
        let text = next.map_or("BRA", |next| self.code.text(next)).to_owned();
        let sass = Sass::new(&text);
        let is_plain = !sass.jumps() && !sass.meets();
        let stores = sass.address().filter(|_| sass.needs_reading_back());
        if !is_plain || stores.is_some() || next.is_some_and(|next| self.warps[at].would_lose(&program, next)) {
            self.read_results(at)?;
        }
        let guard = next.and_then(|next| program.instruction(next).guard);
        let targets = match &stores {
            Some(address) => {
                let enabled = self.enabled(guard, before.active)?;
                self.addresses(address, enabled)?
            }
            None => Vec::new(),
        };
        let enabled = if sass.exits() { self.enabled(guard, before.active)? } else { before.active };
        let stepped = Stepped { lanes: before.active, enabled };
        if !is_plain || before.live != before.active {
            self.focus(at)?;
        }

        let stop = self.device.step(&self.bounds(at, &before, &sass))?;
        if let Some(fault) = super::fault_of(&stop) {
            return Err(Interruption::Fault(self.blame(at, &sass, fault)?.into()));
        }
        // cuda-gdb prefers a warp that still stands at the launch's breakpoint to the one that was stepped.
        let strayed = !Device::stopped_in(&stop, &before);
        let moved = self.observe(at, stepped, &sass, strayed)?;
        if let Some(address) = &stores {
            self.read_back(at, &sass, address, &targets)?;
        }
        if moved || stores.is_some() {
            self.read_results(at)?;
        }
        Ok(())
    }

    /// Finds the lane at fault. The hardware names only the warp, so it is the first whose address is bad.
    /// A warp with no active lane has none to name.
    fn blame(&mut self, at: usize, sass: &Sass, mut fault: Fault) -> Result<Fault, Halt> {
        let Some(Resident { active, .. }) = self.warps[at].resident else { return Ok(fault) };
        self.focus(at)?;
        self.read_results(at)?;
        let mut lane = active.lowest();
        if let Some(address) = sass.address() {
            for (candidate, target) in self.addresses(&address, active)? {
                if target % address.size != 0 || self.device.words(candidate, address.space, target & !3, 1)?.is_none()
                {
                    (lane, fault.address) = (Some(candidate), Some(target));
                    break;
                }
            }
        }
        Ok(Fault { thread: lane.map(|lane| (self.warps[at].index, lane as u8)), ..fault })
    }

    /// Finds out which lanes of the block moved in a step, and notes what they executed.
    ///
    /// Says whether the warp's results must be read before its next step.
    fn observe(&mut self, stepped: usize, lanes: Stepped, sass: &Sass, strayed: bool) -> Result<bool, Interruption> {
        let block = self.warps[stepped].block;
        if sass.exits() || strayed {
            // The focus leaves a warp that has ended, so it is put on any thread of the block that is left.
            let warps = self.warps.iter().filter(|warp| warp.block == block);
            let mut left: Vec<_> = warps
                .flat_map(|warp| (0..32).filter(|lane| warp.places[*lane].is_some()).map(|lane| (warp.index, lane)))
                .collect();
            left.sort_by_key(|(warp, _)| *warp == self.warps[stepped].index);
            for (warp, lane) in left {
                if self.device.focus_thread(self.kernel, block, self.launch.thread_index(warp, lane))? {
                    break;
                }
            }
        }
        let residents = self.device.warps(self.kernel)?;
        if sass.waits_for_block() {
            self.stamp += 1;
        }
        let mut diverged = false;
        for at in 0..self.warps.len() {
            let warp = &self.warps[at];
            let Some(before) = warp.resident.filter(|_| warp.block == block) else { continue };
            let after = residents.iter().find(|resident| self.index_of(resident) == Some(warp.index)).copied();
            if at != stepped && after.is_some_and(|after| (after.pc, after.active) == (before.pc, before.active)) {
                continue;
            }
            let places = after.map(|after| self.device.places(&after)).transpose()?.unwrap_or_default();
            self.account(at, if at == stepped { lanes } else { Stepped::default() }, places)?;
            self.warps[at].resident = after;
            if at == stepped {
                diverged |= after.is_none_or(|after| after.active != before.active);
            } else if self.warps[at].has_unread() {
                self.focus(at)?;
                self.read_results(at)?;
                diverged = true;
            }
        }
        if diverged || sass.exits() || strayed {
            self.focus(stepped)?;
        }
        Ok(diverged)
    }

    /// The instructions after the one at `from` that cuda-gdb runs in the same step, on the way to `to` or to the lane's end.
    ///
    /// It never stops in a collective block, nor at the instructions that follow a fence.
    fn passed_over(&self, from: u64, to: Option<u64>) -> Option<Vec<InstructionId>> {
        let (mut passed, mut collective) = (Vec::new(), self.sass(self.code.known(from)?).opens_collective());
        for address in (from + sass::SIZE..).step_by(sass::SIZE as usize).take_while(|address| Some(*address) != to) {
            let id = self.code.known(address)?;
            let sass = self.sass(id);
            passed.push(id);
            if sass.exits() {
                return to.is_none().then_some(passed);
            }
            if sass.jumps() || !(collective || sass.is_inert()) {
                return None;
            }
            collective &= !sass.closes_collective();
        }
        Some(passed)
    }

    /// Notes what a warp's lanes executed to get to new places.
    fn account(&mut self, at: usize, stepped: Stepped, places: [Option<u64>; 32]) -> Result<(), Interruption> {
        for address in places.into_iter().flatten() {
            self.code.at(self.device, self.sink, address)?;
        }
        let (mut ran, mut returned): (Vec<(InstructionId, LaneMask)>, LaneMask) = (Vec::new(), LaneMask::NONE);
        let mut hidden = self.warps[at].hidden;
        for (lane, to) in places.into_iter().enumerate() {
            let (Some(from), bit) = (self.warps[at].places[lane], LaneMask::of(lane)) else { continue };
            let is_shown = to.is_some_and(|to| self.code.known(to).is_some());
            let Some(id) = self.code.known(from).filter(|_| !hidden.overlaps(bit)) else {
                returned |= if is_shown { bit } else { LaneMask::NONE };
                continue;
            };
            let (sass, is_stepped) = (self.sass(id), stepped.lanes.overlaps(bit));
            let goes_on = to == Some(from + sass::SIZE);
            let jumped =
                is_stepped && sass.jumps() && !sass.exits() && sass.branch_target().is_none_or(|at| to == Some(at));
            if to == Some(from) && !jumped {
                continue;
            }
            let is_explained = if to.is_none() { stepped.explains_end(&sass, lane) } else { goes_on || jumped };
            let passed = if is_explained { Some(Vec::new()) } else { self.passed_over(from, to) };
            let Some(passed) = passed.filter(|_| is_stepped || sass.meets() || sass.is_inert() || sass.exits()) else {
                return Err(Interruption::Lost(self.code.text(id).to_owned()));
            };
            let instruction = self.code.program.instruction(id);
            if instruction.ops.iter().any(|op| matches!(op, Op::Call(_))) {
                hidden |= if is_shown { LaneMask::NONE } else { bit };
                returned |= if goes_on && instruction.guard.is_none() { bit } else { LaneMask::NONE };
            }
            for id in [id].into_iter().chain(passed) {
                match ran.iter_mut().find(|(other, _)| *other == id) {
                    Some((_, mask)) => *mask |= bit,
                    None => ran.push((id, bit)),
                }
            }
        }
        let warp = &mut self.warps[at];
        ran.extend((!returned.is_empty()).then_some((self.code.hidden, returned)));
        ran.into_iter().for_each(|(instruction, mask)| warp.ran(instruction, mask, self.stamp));
        (warp.places, warp.hidden) = (places, hidden & !returned);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_that_is_gone_after_an_exit_that_it_did_not_take_was_lost() {
        let stepped = Stepped { lanes: LaneMask(0b11), enabled: LaneMask(0b10) };
        let exit = Sass::new("@P0 EXIT");
        assert!(!stepped.explains_end(&exit, 0));
        assert!(stepped.explains_end(&exit, 1));
        assert!(!stepped.explains_end(&Sass::new("NOP"), 1));
    }
}
