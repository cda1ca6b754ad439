//! The search's steps through tensor cores: from an element of a product to the row and the column that made it.

use gtrace_format::model::{LaneMask, Op, Operand, Product, Scalar, Slot, Space, Step};
use gtrace_format::stream::Player;

use super::sums::{Factor, TermId};
use super::{At, End, Holder, Link, Reading, Route, Search, VISIT_COST};
use crate::analysis::Shown;
use crate::analysis::flow::has_nan;
use crate::analysis::origin::bits::{Bits, low};
use crate::analysis::product::{self, BYTE_FLOAT, ResultElement, TermPlace, Terms};
use crate::timeline::{Owner, Result, Stream};

/// PTX has no product of whole 32-bit floats.
const TF32: &str = "the factors are cut to tf32, which keeps 10 of their 23 bits of mantissa";

/// The lanes of a warp, each as it stands before one product. A trace may have them reach it in several groups.
struct Givers(Vec<(LaneMask, Player)>);

impl Givers {
    fn player(&self, lane: usize) -> Option<&Player> {
        self.0.iter().find(|(mask, _)| mask.has(lane)).map(|(_, player)| player)
    }

    fn value(&self, operand: Operand, lane: usize) -> Option<u64> {
        let player = self.player(lane)?;
        player.operand(player.program().instruction(player.peek()?.instruction).function, operand, lane)
    }

    /// Where a lane that is among them stands.
    fn at(&self, stream: &Stream, lane: usize) -> Result<At> {
        At::before(stream, lane, self.player(lane).unwrap_or(&self.0[0].1).position())
    }
}

impl Search<'_> {
    /// The lanes that take part in the same product as one lane does.
    fn givers(&mut self, stream: &Stream, at: At) -> Result<Givers> {
        let (id, step) = (at.place.instruction, at.place.moment.step);
        let group = |step| stream.player(step).map(|it| (it.peek().map_or(LaneMask::NONE, |next| next.mask), it));
        let mut givers = Givers(vec![group(step)?]);
        if givers.0[0].0.count() < 32
            && let Some(earlier) = self.rounds(stream, at.lane.lane, id, step)?
        {
            for lane in 0..32 {
                if givers.player(lane).is_none()
                    && let Some(step) =
                        self.rounds(stream, lane, id, Step::MAX)?.and_then(|all| all.get(earlier.len()).copied())
                {
                    givers.0.push(group(step)?);
                }
            }
        }
        Ok(givers)
    }

    /// One of the numbers that a product multiplies or adds.
    fn factor(
        &mut self,
        stream: &Stream,
        at: At,
        (place, scalar): (TermPlace, Scalar),
        givers: &Givers,
    ) -> Result<Factor> {
        let reading = Reading::typed(Some(scalar));
        Ok(match (place, Owner::of(Space::Shared, stream.launch(), at.lane)) {
            (TermPlace::Register { lane, slot, first }, _) => {
                let bits = givers.value(slot.into(), lane).map(|bits| bits >> first & low(scalar.bits()));
                let giver = givers.at(stream, lane)?;
                let source = (Holder::Register(slot), reading.of(Bits::number(low(scalar.bits()) << first)), giver);
                Factor { value: bits.map(|bits| Shown { bits, scalar }), source: Some(source) }
            }
            (TermPlace::Shared(start), Some(owner)) => {
                let (range, now) = (start..start + u64::from(scalar.bytes()), at.place.moment);
                let value = self.held(owner, &range, now, reading)?;
                let source = (Holder::Memory(owner, range, now), reading.of(Bits::number(low(scalar.bits()))), at);
                Factor { value, source: Some(source) }
            }
            _ => Factor { value: None, source: None },
        })
    }

    /// Notes the terms of one element of a product, if it is known which numbers pair up. Returns the addend's.
    fn product_terms(
        &mut self,
        stream: &Stream,
        at: At,
        (product, givers): (&Product, &Givers),
        all: &Terms,
        path: &Route,
    ) -> Result<Option<TermId>> {
        let depth = usize::from(product.depth);
        let is_one_element = all.numbers.len() == 2 * depth + usize::from(all.has_addend);
        let are_floats = all.numbers.iter().all(|(_, scalar)| scalar.is_float());
        if !is_one_element || !are_floats || all.has_others || all.lacks_some {
            return Ok(None);
        }
        let Some(sum) = self.sum_at(path) else { return Ok(None) };
        for index in 0..depth {
            let factors = [index, depth + index].map(|index| self.factor(stream, at, all.numbers[index], givers));
            self.add_term(sum, at, factors.into_iter().collect::<Result<_>>()?);
        }
        let addend = all.numbers.get(2 * depth).map(|addend| self.factor(stream, at, *addend, givers)).transpose()?;
        Ok(addend.map(|addend| self.add_term(sum, at, vec![addend])))
    }

    /// Follows what a product leaves in a slot to its terms.
    pub(super) fn multiplied(
        &mut self,
        stream: &Stream,
        (product, slot): (&Product, Slot),
        link: Link,
        reading: Reading,
        path: &Route,
    ) -> Result<()> {
        let (at, launch, scalar) = (At { op: 0, ..link.at }, stream.launch(), product.result);
        let instruction = stream.program().instruction(at.place.instruction);
        let givers = self.givers(stream, at)?;
        let value = |operand: Operand, lane| givers.value(operand, lane);
        let thread = launch.warp_in_block(at.lane.warp.index) * 32 + at.lane.lane as u64;
        let register = instruction.ops.iter().filter_map(Op::destination).position(|result| result == slot);
        let mut all = Terms::default();
        for first in (0..32).step_by(scalar.bits() as usize) {
            if low(scalar.bits()) << first & reading.bits.followed != 0 {
                let element = ResultElement { thread, slot, register: register.unwrap_or(0) as u32, first };
                all.add(product, &element, &|operand| value(operand, at.lane.lane));
            }
        }
        // A descriptor does not say where in a cluster's memory its block is.
        if launch.cluster.iter().any(|length| *length > 1) {
            let is_shared = |(location, _): &mut (TermPlace, Scalar)| matches!(location, TermPlace::Shared(_));
            all.lacks_some |= all.numbers.extract_if(.., is_shared).count() > 0;
        }
        let is_absent = |(place, _): &mut (TermPlace, Scalar)| matches!(place, TermPlace::Register { lane, .. } if givers.player(*lane).is_none());
        all.lacks_some |= all.numbers.extract_if(.., is_absent).count() > 0;
        let is_float = |scalar: Scalar| scalar.is_float() || scalar == BYTE_FLOAT && product.result.is_float();
        let mut numbers = Vec::new();
        for &(location, scalar) in &all.numbers {
            self.spent += VISIT_COST;
            let bits = match (location, Owner::of(Space::Shared, launch, at.lane)) {
                _ if !reading.is_nan || !is_float(scalar) => None,
                (TermPlace::Register { lane, slot, first }, _) => value(slot.into(), lane).map(|bits| bits >> first),
                (TermPlace::Shared(start), Some(owner)) => {
                    let range = start..start + u64::from(scalar.bytes());
                    self.held(owner, &range, at.place.moment, Reading::typed(None))?.map(|held| held.bits)
                }
                _ => None,
            };
            numbers.push((location, scalar, bits));
        }
        let is_nan = |(_, scalar, bits): &(TermPlace, Scalar, Option<u64>)| {
            bits.is_some_and(|bits| product::is_nan(bits, *scalar))
        };
        let mut remark = None;
        if numbers.iter().any(is_nan) {
            numbers.retain(is_nan);
            numbers.truncate(if all.has_others { usize::MAX } else { 1 });
            all.lacks_some = false;
        } else if all.lacks_some || numbers.iter().any(|(.., bits)| bits.is_none()) {
            // Of a NaN, only what is unknown or infinite can be the cause. An infinity is a NaN but for its last bit.
            numbers.retain(|(_, scalar, bits)| bits.is_none_or(|bits| has_nan(bits | 1, *scalar, 1)));
        } else if reading.is_nan {
            let later = if link.value.is_some() { "" } else { ", or one that adds to it" };
            remark = Some(format!("makes the NaN: {}{later}", instruction.text.mnemonic()));
        }
        if !reading.is_nan && product.factors.iter().any(|factor| factor.scalar == Scalar::Single) {
            remark = Some(TF32.to_owned());
        }
        let Some(path) = self.link(stream, Link { remark, ..link }, path) else { return Ok(()) };
        let added =
            if reading.is_nan { None } else { self.product_terms(stream, at, (product, &givers), &all, &path)? };
        let path = Route { term: None, ..path };
        if all.lacks_some {
            self.end(&path, End::Matrix);
        }
        let count = numbers.len();
        for (index, number @ (location, scalar, bits)) in numbers.into_iter().enumerate() {
            let path = Route { term: added.filter(|_| index + 1 == count), ..path.clone() };
            let is_nan = reading.is_nan && scalar.is_float() && (bits.is_none() || is_nan(&number));
            let reading = Reading { is_nan, ..Reading::typed(Some(scalar)) };
            match location {
                TermPlace::Register { lane, slot, first } => {
                    let giver = givers.at(stream, lane)?;
                    self.follow(giver, slot.into(), reading.of(Bits::number(low(scalar.bits()) << first)), &path);
                }
                TermPlace::Shared(start) => {
                    let range = start..start + u64::from(scalar.bytes());
                    let reading = reading.of(Bits::number(low(scalar.bits())));
                    self.follow_memory(at, at.place.moment, (Space::Shared, range), reading, &path);
                }
            }
        }
        Ok(())
    }
}
