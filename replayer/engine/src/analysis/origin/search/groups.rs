//! The search's steps through group operations, which make a result of what many threads give them.

use gtrace_format::model::{
    Barrier, Class, Contributors, Group, InstructionId, LaneMask, Op, Operand, Participants, Slot, Step, WarpIndex,
};

use super::{At, End, Link, Reading, Route, Search, VISIT_COST};
use crate::analysis::flow::has_nan;
use crate::analysis::origin::bits::Bits;
use crate::timeline::{Cause, Error, Result, Stream, WarpId};

impl Search<'_> {
    /// The steps before `end` at which a lane executes an instruction. None if the stream lacks its start.
    pub(super) fn rounds(
        &mut self,
        stream: &Stream,
        lane: usize,
        id: InstructionId,
        end: Step,
    ) -> Result<Option<Vec<Step>>> {
        let (start, end) = (stream.start()?, end.min(stream.end()?.step));
        self.found.warps.insert(stream.warp(), start);
        let (mut step, mut rounds) = (Step::START, Vec::new());
        while step < end {
            let chunk = stream.chunk_at(step)?;
            if chunk.header.first_step != step || chunk.runs.is_empty() {
                return Ok(None);
            }
            self.spent += chunk.runs.len() as u64;
            for run in &chunk.runs {
                let offset = id.0.checked_sub(run.first.0).filter(|offset| *offset < run.count && run.mask.has(lane));
                rounds.extend(offset.map(|offset| step + u64::from(offset)).filter(|found| *found < end));
                step += u64::from(run.count);
            }
        }
        Ok(Some(rounds))
    }

    /// The warps that meet at an instruction, in order, each with its step if the trace has it.
    fn meeting(&mut self, stream: &Stream, at: At) -> Result<Vec<Option<(WarpId, Step)>>> {
        let (own, id, step) = (at.lane.warp, at.place.instruction, at.place.moment.step);
        let is_for_block = |op: &Op| matches!(op, Op::Barrier(Barrier { participants: Participants::Block, .. }));
        if !stream.program().instruction(id).ops.iter().any(is_for_block) {
            return Ok(vec![Some((own, step))]);
        }
        let (block, mut warps) = (stream.launch().block_of(own.index), Vec::new());
        let round = self.rounds(stream, 0, id, step)?.map(|earlier| earlier.len());
        for index in WarpIndex::each(stream.launch().warps_of(block..block + 1)) {
            let warp = WarpId { index, ..own };
            let found = match (self.timeline.stream(warp), round) {
                _ if warp == own => Some(step),
                (Err(Error::NoSuchWarp(_)), _) | (_, None) => None,
                (other, Some(round)) => {
                    self.rounds(&other?, 0, id, Step::MAX)?.and_then(|steps| steps.get(round).copied())
                }
            };
            warps.push(found.map(|step| (warp, step)));
        }
        Ok(warps)
    }

    /// Follows what a group operation or a tensor core leaves in a slot.
    pub(super) fn of_group(
        &mut self,
        stream: &Stream,
        (slot, inputs): (Slot, &[Operand]),
        link: Link,
        reading: Reading,
        path: &Route,
    ) -> Result<()> {
        let (at, instruction) = (link.at, stream.program().instruction(link.at.place.instruction));
        if let Class::Product(product) = &instruction.class
            && stream.launch().width == 32
        {
            return self.multiplied(stream, (product, slot), link, reading, path);
        }
        if !instruction.reads.is_empty() {
            return self.gathered(stream, link, inputs, reading.of(Bits::ALL), path);
        }
        // A wait for asynchronous products only shows what they have left in the register.
        let awaited = link.ran.value(slot.into(), at.op + 1);
        self.passes(at);
        self.follow(At { op: 0, ..at }, slot.into(), Reading { awaited, ..reading }, path);
        Ok(())
    }

    /// Follows the result of a group operation to the threads whose `inputs` made it.
    fn gathered(
        &mut self,
        stream: &Stream,
        link: Link,
        inputs: &[Operand],
        reading: Reading,
        path: &Route,
    ) -> Result<()> {
        let (at, instruction) = (link.at, stream.program().instruction(link.at.place.instruction));
        let (warps, mut given) = (self.meeting(stream, at)?, Vec::new());
        for &(warp, step) in warps.iter().flatten() {
            let other = self.timeline.stream(warp)?;
            let player = other.player(step)?;
            for lane in player.peek().map_or(LaneMask::NONE, |next| next.mask).lanes() {
                self.spent += VISIT_COST;
                let at = At::before(&other, lane, step)?;
                let value = |input: &Operand| (at, *input, player.operand(instruction.function, *input, lane));
                given.extend(inputs.iter().map(value));
            }
        }
        let Group { contributors, picks } = match instruction.class {
            Class::Group(group) => group,
            _ => Group { contributors: Contributors::All, picks: false },
        };
        given.retain(|(giver, ..)| match contributors {
            Contributors::All => true,
            Contributors::Earlier => giver.lane < at.lane,
            Contributors::EarlierAndOwn => giver.lane <= at.lane,
        });
        let name = instruction.text.mnemonic();
        let (result, is_whole) = (link.value, warps.iter().all(Option::is_some));
        let is_nan = |value: Option<u64>| value.zip(result).is_some_and(|(bits, like)| has_nan(bits, like.scalar, 1));
        let nan = given.iter().find(|(.., value)| reading.is_nan && is_nan(*value)).copied();
        if let Some(nan) = nan {
            given = vec![nan];
        } else if picks {
            given.retain(|(.., value)| *value == result.map(|result| result.bits));
        }
        let remark = (reading.is_nan && nan.is_none() && is_whole).then(|| format!("makes the NaN: {name}"));
        let Some(path) = self.link(stream, Link { remark, ..link }, path) else { return Ok(()) };
        let path = Route { term: None, ..path };
        if !is_whole && nan.is_none() {
            self.end(&path, self.cause(Cause::IncompleteLaunch(at.lane.warp.launch)));
        } else if given.is_empty() {
            self.end(&path, End::Constant);
        }
        for (giver, input, _) in given {
            self.follow(giver, input, Reading { is_nan: nan.is_some(), ..reading }, &path);
        }
        Ok(())
    }
}
