//! The taint that a tensor core's product takes from a row and a column to each element of its result.

use gtrace_format::model::{AccessKind, Product, Scalar, Space};
use rustc_hash::FxHashMap;

use super::nans::nan_bytes;
use super::{RegisterTaint, Surroundings, Taint, first_bytes};
use crate::analysis::check::executed::{Executed, Touch};
use crate::analysis::flow::Write;
use crate::analysis::product::{Factor, ResultElement, TermPlace, Terms};

/// One product, whose rows and columns are each looked at once.
struct Multiplication<'a, 'b> {
    registers: &'a RegisterTaint,
    ran: &'a Executed<'a>,
    product: &'a Product,
    results: &'a [Write],
    around: &'a mut Surroundings<'b>,
    lines: FxHashMap<(Factor, u64), Option<Taint>>,
}

impl Multiplication<'_, '_> {
    /// The taint of a number that enters the product.
    fn term(&mut self, lane: usize, (place, scalar): (TermPlace, Scalar)) -> Option<Taint> {
        let size = scalar.bytes();
        match place {
            TermPlace::Register { lane, slot, first } => {
                let taint = self.registers.part(self.ran, slot.into(), lane)?;
                let is_overwritten = self.results.iter().any(|result| result.slot == slot);
                let bytes = match (taint.scalar, self.ran.operand(slot.into(), lane)) {
                    (Some(_), Some(bits)) if !is_overwritten => nan_bytes(bits, scalar),
                    _ => taint.bytes,
                };
                let element = first_bytes(size.into()) << (first / 8);
                (bytes & element == element).then(|| taint.clone())
            }
            TermPlace::Shared(address) => {
                let (kind, space, op) = (AccessKind::Load, Space::Shared, usize::MAX);
                let load = Touch { op, lane, kind, space, address, size: size.into(), atomic: None, digest: None };
                self.around.loaded(self.ran, &load, 0, size).filter(Taint::is_whole)
            }
        }
    }

    /// The first unwritten term or, failing that, the first NaN.
    fn worst(&mut self, lane: usize, terms: Terms) -> Option<Taint> {
        let mut nan = None;
        for term in terms.numbers {
            match self.term(lane, term) {
                Some(taint) if !taint.is_nan() => return Some(taint),
                found => nan = nan.or(found),
            }
        }
        nan
    }

    fn element(&mut self, element: &ResultElement) -> Option<Taint> {
        let (ran, product, lane) = (self.ran, self.product, element.thread as usize % 32);
        let value = |operand| ran.operand(operand, lane);
        let [row, column] = [Factor::A, Factor::B].map(|factor| {
            let line = element.line(product, factor);
            let key = (factor, line.number);
            if !self.lines.contains_key(&key) {
                let mut terms = Terms::default();
                terms.add_factor(product, factor, line, &value);
                let taint = self.worst(lane, terms);
                self.lines.insert(key, taint);
            }
            self.lines[&key].clone()
        });
        let mut addend = Terms::default();
        addend.add_addend(product, element, &value);
        let taint = [self.worst(lane, addend), row, column].into_iter().flatten().min_by_key(Taint::is_nan)?;
        let bytes = first_bytes(product.result.bytes().into()) << (element.first / 8);
        Some(Taint { scalar: taint.scalar.map(|_| product.result), used: true, bytes, ..taint })
    }
}

impl RegisterTaint {
    /// The taint of each result of a product whose layout is published, in each lane.
    pub(super) fn multiplied(
        &self,
        ran: &Executed,
        product: &Product,
        results: &[Write],
        around: &mut Surroundings,
    ) -> Vec<Vec<Option<Taint>>> {
        let (bits, first_thread) = (product.result.bits(), ran.player.launch().warp_in_block(ran.warp()) * 32);
        let mut whole = Multiplication { registers: self, ran, product, results, around, lines: FxHashMap::default() };
        let mut in_lane = |result: &Write, register, lane| {
            let element = |first| ResultElement { thread: first_thread + lane, slot: result.slot, register, first };
            let elements = (0..32).step_by(bits.max(8) as usize).map(|first| whole.element(&element(first)));
            Taint::joined(elements)?.within(u64::from(bits / 8).max(4), ran)
        };
        let row = |(result, register)| (0..32).map(|lane| in_lane(result, register, lane)).collect();
        results.iter().zip(0..).map(row).collect()
    }
}
