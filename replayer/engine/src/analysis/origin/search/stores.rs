//! The search's steps through memory: from bytes to the store that wrote them, and on to what that stored.

use std::ops::Range;
use std::rc::Rc;

use gtrace_format::model::{AccessKind, Class, Fragment, Instruction, Op, Operand, Scalar, Space, StackUse};

use super::{At, End, Holder, Link, QUERY_COST, Reading, Route, STORED_ELEMENTS, Search, Want};
use crate::analysis::Shown;
use crate::analysis::flow::{accesses, register};
use crate::analysis::lane_step::LaneStep;
use crate::analysis::origin::bits::{Bits, rebased};
use crate::timeline::{Byte, Cause, Direction, LastWriter, Moment, Owner, Result, Stream};

/// How far before a wait the start of its copy is looked for.
const COPY_STEPS: usize = 100_000;
/// From this many warp instructions on, ruling out every store takes too long to do for each load.
const SLOW_INSTRUCTIONS: u64 = 4_000_000;

/// If an asynchronous copy reads only the start of its source, the source's address and how many bytes it reads.
///
/// Such a copy's load is enabled by a comparison of that number with the copy's size.
fn partial_source(instruction: &Instruction, ran: &LaneStep) -> Option<(u64, u64)> {
    let (op, load) = accesses(instruction).next().filter(|_| instruction.class == Class::AsynchronousCopy)?;
    let read = instruction.ops.iter().enumerate().find_map(|(index, step)| match step {
        Op::Compute(slot, comparison) if load.enabled == Some((*slot).into()) => {
            ran.value(comparison.operands[0], index)
        }
        _ => None,
    })?;
    Some((ran.value(load.base, op)?.wrapping_add_signed(load.offset), read))
}

impl Search<'_> {
    /// Whether ruling out every store takes too long to do for each load.
    pub(super) fn is_slow_to_search(&self) -> bool {
        let unsummarised = self.timeline.trace().frames.iter().filter(|frame| frame.touched.is_none());
        unsummarised.map(|frame| frame.warp_instructions).fold(0, u64::saturating_add) >= SLOW_INSTRUCTIONS
    }

    /// Finds the instruction that last wrote some memory.
    pub(super) fn find_store(&mut self, want: &Want, owner: Owner, range: &Range<u64>, now: Moment) -> Result<()> {
        self.spent += QUERY_COST;
        let (bits, is_short) = (want.reading.bits, range.end - range.start <= 8);
        let bytes = if is_short { bits.bytes() } else { 0..u64::MAX };
        let [start, end] = [bytes.start, bytes.end].map(|edge| range.start.saturating_add(edge).min(range.end));
        let writer = self.timeline.last_writer(owner, start..end, now)?;
        if owner == Owner::Global && !matches!(writer, LastWriter::Unknown(cause) if cause.is_missing_code()) {
            self.found.explained.push((start..end, now));
        }
        let store = match writer {
            LastWriter::Store(store) => store,
            // The store's row then says that the load did not find its value.
            LastWriter::Raced(Some(store)) if want.reading.loaded.is_some() => store,
            LastWriter::Raced(_) => {
                self.end(&want.path, End::Race);
                return Ok(());
            }
            LastWriter::Unknown(cause @ Cause::Copy(_))
                if let Some((source, then)) = self.timeline.copied_from(&(start..end), now)? =>
            {
                let first = source.wrapping_sub(start - range.start);
                let holder = Holder::Memory(owner, first..first.saturating_add(range.end - range.start), then);
                if let Some(path) = self.through_host_call(want, cause, (owner, &(start..end)), now)? {
                    self.push(Want { holder, path, ..*want });
                }
                return Ok(());
            }
            LastWriter::Unknown(cause) => {
                if let (Cause::UnrecordedLaunch(launch) | Cause::IncompleteLaunch(launch), Owner::Global) =
                    (cause, owner)
                    && self.cross_launches(want, &(start..end), now, launch)?
                {
                    return Ok(());
                }
                if let Some(path) = self.through_host_call(want, cause, (owner, &(start..end)), now)? {
                    self.end(&path, self.cause(cause));
                }
                return Ok(());
            }
        };
        let stream = self.timeline.stream(store.moment.warp)?;
        let at = At { lane: store.by(), place: stream.walk(store.lane, store.moment.step)?.place(), op: store.op };
        if is_short && let Some(loaded) = self.put_back(at, store.address, range.start, bits)? {
            self.passes(at);
            let (holder, path) =
                (Holder::Memory(owner, range.clone(), loaded), Route { repeats: true, ..want.path.clone() });
            self.push(Want { holder, path, ..*want });
            return Ok(());
        }
        if let Some(user) = want.path.user.as_ref().filter(|_| store.by() != want.at.lane) {
            self.rows.keep(user);
        }
        // How the bytes from an address on are read.
        let from = |address| want.reading.of(if is_short { bits.rebased(range.start, address) } else { Bits::ALL });
        let covered = store.address..store.address.saturating_add(store.size);
        let [first, last] = [start, end].map(|edge| edge.saturating_sub(store.address).min(store.size));
        match stream.program().instruction(at.place.instruction).ops.get(store.op) {
            Some(Op::Access(access)) => {
                let size = u64::from(access.element_bytes);
                if last.div_ceil(size).saturating_sub(first / size) > STORED_ELEMENTS as u64 {
                    self.end(&want.path, End::FurtherElements);
                }
                for element in (first / size..last.div_ceil(size)).take(STORED_ELEMENTS) {
                    let (address, width) = (store.address.wrapping_add(element * size), 8 * size as u32);
                    let reading =
                        self.as_field(at, address, width, from(address).of(from(address).bits.within(width)))?;
                    let loaded = want.reading.loaded.map(|loaded| rebased(loaded, range.start, address));
                    self.stored(at, element as usize, Reading { loaded, ..reading }, &want.path)?;
                }
            }
            _ => {
                let part = range.start.max(covered.start)..range.end.min(covered.end);
                let (value, reading) = (self.held(owner, range, now, want.reading)?, from(part.start));
                let bytes = part.start - store.address..part.end - store.address;
                self.copied(&stream, at, (store.address, bytes), value, reading, &want.path)?;
            }
        }
        // A store that covers only part of what was read leaves the rest to earlier ones.
        for rest in [start..covered.start, covered.end..end].into_iter().filter(|rest| !rest.is_empty()) {
            let (bits, path) = (from(rest.start).bits, Route { repeats: true, ..want.path.clone() });
            let reading = Reading::typed(None).of(bits);
            self.push(Want { holder: Holder::Memory(owner, rest, now), path, reading, ..*want });
        }
        Ok(())
    }

    /// Follows an element of a store back to the register that it stored.
    pub(super) fn stored(&mut self, at: At, element: usize, reading: Reading, path: &Route) -> Result<()> {
        let stream = self.timeline.stream(at.lane.warp)?;
        let (program, instruction) = (stream.program(), stream.program().instruction(at.place.instruction));
        let ran = self.lane_step(&stream, at.lane, at.place)?.unwrap_or_else(|| {
            let mut never_ran = LaneStep::default();
            never_ran.site = at.place.instruction;
            Rc::new(never_ran)
        });
        let Some(Op::Access(access)) = instruction.ops.get(at.op) else { return Ok(()) };
        let (Some(&stored), bytes) = (access.values.get(element), access.element_bytes) else { return Ok(()) };
        let reading = reading.of(reading.bits.within(8 * u32::from(bytes)));
        let declared = match stored {
            Operand::Slot(slot) => self.code(&stream).1.type_of(register(instruction.function, slot)),
            _ => None,
        };
        let (fitting, floats) =
            (reading.scalar.filter(|scalar| scalar.bytes() == bytes), declared.filter(|scalar| scalar.is_float()));
        let scalar = fitting.or(floats).unwrap_or(Scalar::Signed(8 * bytes));
        let value = ran.value(stored, at.op).map(|bits| reading.part(bits, floats).unwrap_or(Shown { bits, scalar }));
        // Saving a register, and putting an argument in its place on the stack, only pass a value along.
        let function = &program.functions[instruction.function.index()];
        let is_prologue = (function.address..function.body_address).contains(&instruction.address);
        let passes_along = stream.launch().native && (is_prologue || instruction.class == Class::Stack(StackUse::Push));
        // Threads that nothing orders did not have to run in the order that the timeline gives them.
        let differs = |(loaded, stored): (u64, u64)| (loaded ^ stored) & reading.bits.followed != 0;
        let is_missed = reading.loaded.zip(ran.value(stored, at.op)).is_some_and(differs);
        let remark = is_missed.then(|| "the load did not find this value".to_owned());
        let part = (element as u64, reading.bits.followed);
        let link = Link { at, ran, part, value, matters: !passes_along, remark };
        if instruction.class == Class::Fragment(Fragment::StoreTile) {
            let value = reading.loaded.map(|bits| reading.part(bits, None).unwrap_or(Shown { bits, scalar }));
            return self.tile_stored(&stream, Link { value, ..link }, reading, path);
        }
        match self.link(&stream, link, path) {
            Some(path) if is_missed => self.end(&path, End::Race),
            Some(path) => self.follow(at, stored, reading, &path),
            None => {}
        }
        Ok(())
    }

    /// Follows some bytes of a store to `start` that passes through no one register.
    fn copied(
        &mut self,
        stream: &Stream,
        at: At,
        (start, bytes): (u64, Range<u64>),
        value: Option<Shown>,
        reading: Reading,
        path: &Route,
    ) -> Result<()> {
        let at = if stream.launch().native { at } else { self.start_of_copy(stream, at, start)?.unwrap_or(at) };
        let Some(ran) = self.lane_step(stream, at.lane, at.place)? else { return Ok(()) };
        let link = Link {
            at,
            ran: ran.clone(),
            part: (bytes.start, reading.bits.followed),
            value,
            matters: true,
            remark: None,
        };
        let Some(path) = self.link(stream, link, path) else { return Ok(()) };
        let instruction = stream.program().instruction(at.place.instruction);
        let source = ran.touches.iter().find(|(_, kind, ..)| *kind == AccessKind::Load);
        match source.filter(|_| instruction.class != Class::SystemCall) {
            Some((_, _, space, from)) => {
                let range = from.start.saturating_add(bytes.start)..from.start.saturating_add(bytes.end);
                self.follow_memory(at, at.place.moment, (*space, range), reading, &path);
            }
            None if let Some((from, read)) = partial_source(instruction, &ran) => {
                if bytes.end > read {
                    self.end(&path, End::ZeroFill);
                }
                if bytes.start < read {
                    let range = from.saturating_add(bytes.start)..from.saturating_add(bytes.end.min(read));
                    self.follow_memory(at, at.place.moment, (Space::Global, range), reading, &path);
                }
            }
            None if !stream.launch().native => self.end(&path, End::BulkCopy),
            None if instruction.reads.is_empty() => self.end(&path, End::Machine),
            None => {
                instruction.reads.iter().for_each(|slot| self.follow(at, (*slot).into(), reading.of(Bits::ALL), &path))
            }
        }
        Ok(())
    }

    /// The instruction that began a copy to `start`, for which a lane waits. It loads the source and logs the target.
    fn start_of_copy(&mut self, stream: &Stream, wait: At, start: u64) -> Result<Option<At>> {
        let mut walk = stream.walk(wait.lane.lane, wait.place.moment.step)?;
        for _ in 0..COPY_STEPS {
            let (place, instruction) = (walk.place(), stream.program().instruction(walk.place().instruction));
            if instruction.class == Class::AsynchronousCopy
                && let Some(ran) = self.lane_step(stream, wait.lane, place)?.filter(|ran| ran.active)
                && (!ran.touches.is_empty() || partial_source(instruction, &ran).is_some())
            {
                let mut logged = instruction.ops.iter().filter_map(Op::destination);
                if logged.any(|slot| ran.value(slot.into(), instruction.ops.len()) == Some(start)) {
                    return Ok(Some(At { place, op: 0, ..wait }));
                }
            }
            if !walk.advance(Direction::Backward)? {
                break;
            }
        }
        Ok(None)
    }

    /// In a trace that is slow to search, who wrote what a load found, if that is what the host left there.
    ///
    /// A fill's value proves nothing, since a kernel may well compute a zero.
    pub(super) fn unchanged(&self, at: At, range: &Range<u64>, loaded: u64) -> Option<Cause> {
        if !self.is_slow_to_search() {
            return None;
        }
        let (cause, bytes) = self.timeline.left_by_host(range.clone(), at.place.moment)?;
        let is_telling = bytes.iter().any(|byte| *byte != bytes[0])
            && !matches!(cause, Cause::NeverWritten | Cause::Freed | Cause::Copy(_));
        (is_telling && loaded.to_le_bytes().starts_with(bytes)).then_some(cause)
    }

    /// The number in a range of memory, if it is as short as one and the trace has it.
    pub(super) fn held(
        &self,
        owner: Owner,
        range: &Range<u64>,
        now: Moment,
        reading: Reading,
    ) -> Result<Option<Shown>> {
        let size @ 1..=8 = range.end - range.start else { return Ok(None) };
        let mut bytes = vec![Byte::Unavailable; size as usize];
        self.timeline.read(owner, range.start, now, &mut bytes)?;
        let bits = bytes.iter().rev().try_fold(0, |bits, byte| match byte {
            Byte::Known(byte) => Some(bits << 8 | u64::from(*byte)),
            _ => None,
        });
        let fitting = reading.scalar.filter(|scalar| u64::from(scalar.bytes()) == size);
        let (scalar, reading) =
            (fitting.unwrap_or(Scalar::Signed(8 * size as u8)), reading.of(reading.bits.within(8 * size as u32)));
        Ok(bits.map(|bits| reading.part(bits, None).unwrap_or(Shown { bits, scalar })))
    }
}
