//! The registers and call stacks of a warp between two instructions.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bytes::{Input, put_varint, word};
use super::withheld::{Masked, decode_slot, encode_slot};
use super::{MAX_WIDTH, rows};
use crate::error::{Error, Result, at_most, within};
use crate::model::{Bank, FunctionId, InstructionId, LaneMask, Launch, Operand, Program, Slot, Space, WarpIndex};

/// The most register values that one warp may hold at once.
const MAX_VALUES: u64 = 1 << 26;

/// A call that has not returned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallFrame {
    /// The calling instruction; `None` if the call was made before recording began.
    pub call: Option<InstructionId>,
    /// How many instructions the lane had executed before the call.
    pub count: u64,
    /// The operand of [`Op::Call`](crate::model::Op::Call).
    pub base: u64,
    /// What [`Program::preserved`] held at the call.
    pub preserved: Vec<Option<u64>>,
    /// If the callee was already running in this lane: that function, and the frame slots of its earlier call.
    pub shadowed: Option<(FunctionId, Arc<[Option<u64>]>)>,
}

impl CallFrame {
    /// The base of a frame whose place is not known, as at the bottom of a fiber's stack. No return pops that frame.
    pub const UNKNOWN_BASE: u64 = u64::MAX;
}

/// A call by all the lanes that are running, which is yet to be put on their stacks.
#[derive(Clone, Copy)]
pub(super) struct DeferredCall {
    instruction: InstructionId,
    base: u64,
    pub mask: LaneMask,
    /// [`WarpState::uncounted`] at the call.
    uncounted: u64,
    /// The callee, once it has been entered, if it has frame slots.
    function: Option<FunctionId>,
}

/// Everything that a warp holds. Each function has one set of frame slots, which recursion saves and restores.
#[derive(Clone, Debug)]
pub struct WarpState {
    pub(super) width: usize,
    /// `width` values for each row. The lane slots are the first rows.
    pub(super) values: Vec<u64>,
    /// For each row, the lanes that have a value.
    pub(super) known: Vec<LaneMask>,
    /// The lane slots that have no value only because some of their bytes are withheld.
    pub(super) withheld: BTreeMap<Slot, Masked>,
    lane_slots: usize,
    /// The first row of each function that the warp has entered, and how many it has.
    frames: FxHashMap<FunctionId, (usize, usize)>,
    /// The open calls that have been entered and have frame slots: each depth and function with its lanes, by depth.
    entered: Vec<((usize, FunctionId), LaneMask)>,
    pub(super) stacks: Vec<Vec<CallFrame>>,
    /// Lanes that have made a call and not yet executed the callee's first instruction.
    pub(super) entering: LaneMask,
    pub(super) exited: LaneMask,
    pub(super) counts: Vec<u64>,
    /// Instructions that these lanes have executed beyond `counts`.
    pub(super) uncounted: (LaneMask, u64),
}

impl WarpState {
    /// A warp that has executed nothing.
    pub fn new(program: &Program, launch: &Launch) -> Self {
        let (width, lane_slots) = (usize::from(launch.width), program.lane_slots as usize);
        Self {
            width,
            values: vec![0; lane_slots * width],
            known: vec![LaneMask::NONE; lane_slots],
            withheld: BTreeMap::new(),
            lane_slots,
            frames: FxHashMap::default(),
            entered: Vec::new(),
            stacks: (0..width).map(|_| Vec::new()).collect(),
            entering: LaneMask::first(width),
            exited: LaneMask::NONE,
            counts: vec![0; width],
            uncounted: (LaneMask::NONE, 0),
        }
    }

    /// Makes it a warp that has executed nothing again, and keeps its memory for the next.
    pub(super) fn reset(&mut self) {
        self.known.fill(LaneMask::NONE);
        self.withheld.clear();
        self.entered.clear();
        self.stacks.iter_mut().for_each(Vec::clear);
        self.counts.fill(0);
        (self.entering, self.exited, self.uncounted) =
            (LaneMask::first(self.width), LaneMask::NONE, (LaneMask::NONE, 0));
    }

    /// How many instructions a lane has executed.
    #[inline]
    pub fn count(&self, lane: usize) -> u64 {
        self.counts[lane] + u64::from(self.uncounted.0.has(lane)) * self.uncounted.1
    }

    /// The lanes that have exited.
    pub fn exited(&self) -> LaneMask {
        self.exited
    }

    /// A lane's open calls, outermost first. The function that it started in has no frame here, unless the recorder gave it one.
    #[inline]
    pub fn stack(&self, lane: usize) -> &[CallFrame] {
        &self.stacks[lane]
    }

    /// The row of a slot, if the warp has it.
    #[inline]
    fn row_of(&self, function: FunctionId, slot: Slot) -> Option<usize> {
        let (first, count) = if slot.bank == Bank::Frame { *self.frames.get(&function)? } else { (0, self.lane_slots) };
        ((slot.index as usize) < count).then_some(first + slot.index as usize)
    }

    /// A slot in every lane, and the lanes in which it has a value, for lanes whose next instruction is in `function`.
    #[inline]
    pub fn row(&self, function: FunctionId, slot: Slot) -> (&[u64], LaneMask) {
        let (values, known) = self.held_row(function, slot);
        (values, known & !if slot.bank == Bank::Frame { self.entering } else { LaneMask::NONE })
    }

    /// The same, with the values that lanes which are entering the function have yet to set aside.
    #[inline(always)]
    pub(super) fn held_row(&self, function: FunctionId, slot: Slot) -> (&[u64], LaneMask) {
        let Some(row) = self.row_of(function, slot) else { return (&[0; MAX_WIDTH][..self.width], LaneMask::NONE) };
        (&self.values[row * self.width..][..self.width], self.known[row])
    }

    /// A slot in a lane whose next instruction is in `function`, if it has a value.
    #[inline]
    pub fn get(&self, function: FunctionId, slot: Slot, lane: usize) -> Option<u64> {
        let (values, known) = self.row(function, slot);
        (known.has(lane)).then(|| values[lane])
    }

    #[inline]
    fn at(&self, row: usize, lane: usize) -> Option<u64> {
        (self.known[row].has(lane)).then(|| self.values[row * self.width + lane])
    }

    fn put(&mut self, row: usize, lane: usize, value: Option<u64>) {
        self.values[row * self.width + lane] = value.unwrap_or(0);
        let (known, bit) = (self.known[row], LaneMask::of(lane));
        self.known[row] = if value.is_some() { known | bit } else { known & !bit };
    }

    /// A slot as the caller in `stack(lane)[depth]` sees it. That call was made from `function`.
    ///
    /// A lane slot that calls do not preserve has no value there.
    pub fn get_outer(
        &self,
        program: &Program,
        depth: usize,
        function: FunctionId,
        slot: Slot,
        lane: usize,
    ) -> Option<u64> {
        let calls = self.stacks[lane].get(depth..)?;
        if slot.bank != Bank::Frame {
            let index = program.preserved.iter().position(|preserved| *preserved == slot)?;
            return *calls.first()?.preserved.get(index)?;
        }
        match calls.iter().filter_map(|call| call.shadowed.as_ref()).find(|(shadowed, _)| *shadowed == function) {
            Some((_, saved)) => *saved.get(slot.index as usize)?,
            None => self.at(self.row_of(function, slot)?, lane),
        }
    }

    /// An operand in a lane whose next instruction is in `function`, if it has a value.
    pub fn operand(
        &self,
        launch: &Launch,
        warp: WarpIndex,
        function: FunctionId,
        operand: Operand,
        lane: usize,
    ) -> Option<u64> {
        match operand {
            Operand::Slot(slot) => self.get(function, slot, lane),
            _ => launch_constant(launch, warp, operand, lane),
        }
    }

    /// The space and address that an address stands for in a lane: never `Generic`.
    #[inline]
    pub fn resolve(&self, program: &Program, space: Space, address: u64, lane: usize) -> (Space, u64) {
        match space {
            Space::Generic => {
                let inside = program.windows.iter().find_map(|window| {
                    let offset = address.wrapping_sub(self.at(window.start.index as usize, lane)?);
                    (offset < window.size).then_some((window.space, offset))
                });
                inside.unwrap_or((Space::Global, address))
            }
            Space::Shared => (space, address & u64::from(u32::MAX)),
            _ => (space, address),
        }
    }

    /// Gives a lane slot a value, or none. For recorders that read a warp's state from the machine.
    pub fn set(&mut self, slot: Slot, lane: usize, value: Option<u64>) {
        self.put(slot.index as usize, lane, value);
    }

    /// Like [`set`](Self::set) in a warp of one lane, for a value of which some bytes may be withheld.
    pub fn set_masked(&mut self, slot: Slot, value: Option<Masked>) {
        self.set(slot, 0, value.filter(|value| value.withheld == 0).map(|value| value.shown));
        match value.filter(|value| value.withheld != 0) {
            Some(value) => self.withheld.insert(slot, value),
            None => self.withheld.remove(&slot),
        };
    }

    /// What is shown of a lane slot that has no value because some of its bytes are withheld.
    pub fn withheld(&self, slot: Slot) -> Option<Masked> {
        self.withheld.get(&slot).copied()
    }

    /// Sets a lane's instruction count and open calls. For recorders whose programs have no frame slots.
    pub fn set_progress(&mut self, lane: usize, count: u64, stack: Vec<CallFrame>) {
        self.settle_counts();
        (self.counts[lane], self.stacks[lane]) = (count, stack);
    }

    /// Roughly how much memory the state takes.
    pub fn footprint(&self) -> usize {
        8 * (self.values.len() + self.known.len()) + 128 * self.stacks.iter().map(Vec::len).sum::<usize>()
    }

    pub(super) fn settle_counts(&mut self) {
        let (mask, count) = std::mem::take(&mut self.uncounted);
        mask.lanes().for_each(|lane| self.counts[lane] += count);
    }

    /// Copies a result into the active lanes of a row. It has a value in those of them that `known` names.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        (row, bank): (usize, Bank),
        result: &mut [u64],
        mut active: LaneMask,
        mut known: LaneMask,
    ) {
        let (width, all) = (result.len(), LaneMask::first(result.len()));
        if bank == Bank::Warp
            && let Some(first) = active.lowest()
        {
            result.fill(result[first]);
            (active, known) = (all, if known.has(first) { all } else { LaneMask::NONE });
        }
        let values = &mut self.values[row * width..][..width];
        if active == all {
            values.copy_from_slice(result);
        } else if width > 1 {
            super::blend(values, result, active);
        }
        self.known[row] = self.known[row] & !active | known & active;
    }

    /// The first row of a function's frame slots, which are made when first needed.
    pub(super) fn frame_rows(&mut self, program: &Program, function: FunctionId) -> Result<usize> {
        let count = program.functions[function.index()].frame_slots as usize;
        if count == 0 {
            return Ok(0);
        }
        if let Some((first, _)) = self.frames.get(&function) {
            return Ok(*first);
        }
        let first = self.known.len();
        at_most("number of register values in a warp", ((first + count) * self.width) as u64, MAX_VALUES)?;
        self.known.resize(first + count, LaneMask::NONE);
        self.values.resize((first + count) * self.width, 0);
        self.frames.insert(function, (first, count));
        Ok(first)
    }

    /// Gives the lanes of `mask` a fresh frame of `function`, whose rows exist.
    pub(super) fn enter(&mut self, function: FunctionId, mask: LaneMask) {
        self.entering &= !mask;
        let Some(&(first, count)) = self.frames.get(&function) else { return };
        let running = self.entered.iter().filter(|((_, running), _)| *running == function);
        for lane in (mask & running.map(|(_, lanes)| *lanes).collect()).lanes() {
            let saved = (first..first + count).map(|row| self.at(row, lane)).collect();
            if let Some(call) = self.stacks[lane].last_mut() {
                call.shadowed = Some((function, saved));
            }
        }
        self.note_entries(function, mask);
        self.known[first..first + count].iter_mut().for_each(|known| *known &= !mask);
    }

    /// Starts a call that [`settle`](Self::settle) must complete before other lanes run, unless it returns first.
    pub(super) fn defer(&mut self, instruction: InstructionId, base: u64, mask: LaneMask) -> DeferredCall {
        self.entering |= mask;
        DeferredCall { instruction, base, mask, uncounted: self.uncounted.1, function: None }
    }

    /// Does what [`enter`](Self::enter) does and keeps the call deferred, unless the callee is running already.
    pub(super) fn enter_deferred(&mut self, call: &mut DeferredCall, function: FunctionId, mask: LaneMask) -> bool {
        if mask != call.mask || self.entered.iter().any(|((_, running), _)| *running == function) {
            return false;
        }
        self.entering &= !mask;
        if let Some(&(first, count)) = self.frames.get(&function) {
            self.known[first..first + count].iter_mut().for_each(|known| *known &= !mask);
            call.function = Some(function);
        }
        true
    }

    pub(super) fn settle(&mut self, DeferredCall { instruction, base, mask, uncounted, function }: DeferredCall) {
        for lane in mask.lanes() {
            let count = self.counts[lane] + uncounted;
            self.stacks[lane].push(CallFrame { call: Some(instruction), count, base, ..CallFrame::default() });
        }
        function.into_iter().for_each(|function| self.note_entries(function, mask));
    }

    /// Notes that some lanes have entered a function in their innermost calls.
    fn note_entries(&mut self, function: FunctionId, mut mask: LaneMask) {
        if self.stacks.iter().all(Vec::is_empty) {
            return self.note_entry((0, function), mask);
        }
        while let Some(depth) = mask.lowest().map(|lane| self.stacks[lane].len()) {
            let alike = mask.filter(|lane| self.stacks[lane].len() == depth);
            self.note_entry((depth, function), alike);
            mask &= !alike;
        }
    }

    fn note_entry(&mut self, call: (usize, FunctionId), mask: LaneMask) {
        match self.entered.binary_search_by_key(&call, |(known, _)| *known) {
            Ok(at) => self.entered[at].1 |= mask,
            Err(at) => self.entered.insert(at, (call, mask)),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, program: &Program, call: InstructionId, base: u64, lane: usize) {
        let mut preserved = Vec::new();
        if !program.preserved.is_empty() {
            preserved.extend(program.preserved.iter().map(|slot| self.at(slot.index as usize, lane)));
        }
        let count = self.count(lane);
        self.stacks[lane].push(CallFrame { call: Some(call), count, base, preserved, shadowed: None });
    }

    #[inline]
    pub(super) fn pop(&mut self, lane: usize) {
        let Some(call) = self.stacks[lane].pop() else { return };
        let deeper = self.entered.iter_mut().rev().take_while(|((depth, _), _)| *depth > self.stacks[lane].len());
        deeper.for_each(|(_, lanes)| *lanes &= !LaneMask::of(lane));
        while self.entered.pop_if(|(_, lanes)| lanes.is_empty()).is_some() {}
        if let Some((function, saved)) = call.shadowed
            && let Some(&(first, count)) = self.frames.get(&function)
        {
            (first..first + count).zip(saved.iter()).for_each(|(row, value)| self.put(row, lane, *value));
        }
    }

    fn encode_rows(&self, rows: std::ops::Range<usize>, live: LaneMask, out: &mut Vec<u8>) {
        let mut previous = LaneMask::NONE;
        for row in rows {
            let known = self.known[row] & live;
            put_varint(out, (known ^ std::mem::replace(&mut previous, known)).0);
            let values: Vec<u64> = known.lanes().map(|lane| self.values[row * self.width + lane]).collect();
            if let Some(widest) = values.iter().max() {
                let bytes = (widest.checked_ilog2().unwrap_or(0) / 8 + 1) as u8;
                out.push(bytes);
                rows::encode(out, &values, bytes);
            }
        }
    }

    fn decode_rows(&mut self, rows: std::ops::Range<usize>, input: &mut Input) -> Result<()> {
        let (mut known, mut values) = (LaneMask::NONE, [0; MAX_WIDTH]);
        for row in rows {
            known = (known ^ LaneMask(input.varint()?)) & LaneMask::first(self.width);
            if !known.is_empty() {
                let bytes = input.byte()?.clamp(1, 8);
                rows::decode(input, &mut values[..known.count() as usize], bytes)?;
                known.lanes().zip(values).for_each(|(lane, value)| self.put(row, lane, Some(value)));
            }
        }
        Ok(())
    }

    /// Appends the state, less the frames of functions that no lane is in.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.entering.0);
        put_varint(out, self.exited.0);
        let mut live = BTreeMap::new();
        for lane in 0..self.width {
            put_varint(out, self.count(lane));
            put_varint(out, self.stacks[lane].len() as u64);
            self.stacks[lane].iter().for_each(|call| call.encode(out));
            let entered = || self.entered.iter().filter(|(_, lanes)| lanes.has(lane));
            put_varint(out, entered().count() as u64);
            for ((depth, function), _) in entered() {
                put_varint(out, *depth as u64);
                put_varint(out, function.0.into());
                *live.entry(*function).or_insert(LaneMask::NONE) |= LaneMask::of(lane);
            }
        }
        self.encode_rows(0..self.lane_slots, LaneMask::ALL, out);
        for (function, mask) in live {
            let (first, count) = self.frames[&function];
            self.encode_rows(first..first + count, mask, out);
        }
        self.withheld.iter().for_each(|(slot, value)| encode_slot(*slot, Some(*value), out));
    }

    pub(super) fn decode(mut input: Input, program: &Program, launch: &Launch) -> Result<Self> {
        let mut state = Self::new(program, launch);
        let all = state.entering;
        (state.entering, state.exited) = (LaneMask(input.varint()?) & all, LaneMask(input.varint()?) & all);
        let mut live = std::collections::BTreeSet::new();
        for lane in 0..state.width {
            state.counts[lane] = input.varint()?;
            at_most("length of a stream", state.counts[lane], 1 << 56)?;
            state.stacks[lane] =
                (0..input.count()?).map(|_| CallFrame::decode(&mut input, program)).collect::<Result<_>>()?;
            for _ in 0..input.count()? {
                let (depth, function) = (input.varint()? as usize, FunctionId(input.varint32()?));
                within("function", function.index(), program.functions.len())?;
                if program.functions[function.index()].frame_slots == 0 {
                    return Err(Error::Malformed("a chunk opens with a frame that has no registers"));
                }
                state.note_entry((depth, function), LaneMask::of(lane));
                live.insert(function);
            }
        }
        state.decode_rows(0..state.lane_slots, &mut input)?;
        for function in live {
            let first = state.frame_rows(program, function)?;
            state.decode_rows(first..state.known.len(), &mut input)?;
        }
        while !input.0.is_empty() {
            let (slot, value) = decode_slot(&mut input, program.lane_slots)?;
            state.set_masked(slot, value);
        }
        Ok(state)
    }
}

fn encode_values(values: &[Option<u64>], out: &mut Vec<u8>) {
    put_varint(out, values.len() as u64);
    for value in values {
        out.push(value.is_some().into());
        value.iter().for_each(|value| put_varint(out, *value));
    }
}

fn decode_values(input: &mut Input) -> Result<Vec<Option<u64>>> {
    (0..input.count()?).map(|_| (input.byte()? != 0).then(|| input.varint()).transpose()).collect()
}

/// Reads an id that is stored plus one, with 0 for none.
fn optional_id(input: &mut Input, table: &'static str, length: usize) -> Result<Option<u32>> {
    let id = input.varint32()?.checked_sub(1);
    id.map_or(Ok(()), |id| within(table, id as usize, length)).map(|()| id)
}

impl CallFrame {
    fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.call.map_or(0, |call| u64::from(call.0) + 1));
        put_varint(out, self.count);
        put_varint(out, self.base);
        encode_values(&self.preserved, out);
        put_varint(out, self.shadowed.as_ref().map_or(0, |(function, _)| u64::from(function.0) + 1));
        self.shadowed.iter().for_each(|(_, saved)| encode_values(saved, out));
    }

    fn decode(input: &mut Input, program: &Program) -> Result<Self> {
        let call = optional_id(input, "instruction", program.instructions.len())?.map(InstructionId);
        let (count, base, preserved) = (input.varint()?, input.varint()?, decode_values(input)?);
        let shadowed = match optional_id(input, "function", program.functions.len())? {
            Some(function) => Some((FunctionId(function), decode_values(input)?.into())),
            None => None,
        };
        Ok(Self { call, count, base, preserved, shadowed })
    }
}

/// The value of an operand that is not a slot. A parameter that the launch lacks has none.
pub fn launch_constant(launch: &Launch, warp: WarpIndex, operand: Operand, lane: usize) -> Option<u64> {
    Some(match operand {
        Operand::Slot(_) => return None,
        Operand::Constant(value) => value,
        Operand::Parameter { offset, bytes } => word(launch.parameters.get(offset as usize..)?.get(..bytes.into())?),
        Operand::ThreadIndex(axis) => launch.thread_index(warp, lane)[usize::from(axis)].into(),
        Operand::BlockIndex(axis) => launch.block_index(launch.block_of(warp))[usize::from(axis)].into(),
        Operand::BlockSize(axis) => launch.block[usize::from(axis)].into(),
        Operand::GridSize(axis) => launch.grid[usize::from(axis)].into(),
        Operand::LaneIndex => lane as u64,
    })
}

/// Fills `row` with [`launch_constant`] in each lane, and gives the lanes that have a value.
#[inline]
pub fn launch_row(launch: &Launch, warp: WarpIndex, operand: Operand, row: &mut [u64]) -> LaneMask {
    match operand {
        Operand::Constant(value) => row.fill(value),
        Operand::LaneIndex => row.iter_mut().zip(0..).for_each(|(value, lane)| *value = lane),
        Operand::ThreadIndex(axis) => {
            let [mut x, mut y, mut z] = launch.thread_index(warp, 0).map(u64::from);
            for value in row {
                *value = [x, y, z][usize::from(axis)];
                x += 1;
                if x >= launch.block[0].into() {
                    (x, y, z) = if y + 1 < launch.block[1].into() { (0, y + 1, z) } else { (0, 0, z + 1) };
                }
            }
        }
        _ => match launch_constant(launch, warp, operand, 0) {
            Some(value) => row.fill(value),
            None => return LaneMask::NONE,
        },
    }
    LaneMask::ALL
}
