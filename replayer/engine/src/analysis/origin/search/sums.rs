//! Gathers the terms of floating-point sums, so that an answer can lead with the largest.
//!
//! Each operand of an addition counts as a term until the search finds that it is a sum itself. So the terms always
//! make up the whole, however far the search has got.

use gtrace_format::model::{Operand, Operation, Recipe, Scalar, Space};
use gtrace_format::stream::evaluate;

use super::writes::FollowedWrite;
use super::{At, Holder, Reading, Route, Search, Want};
use crate::analysis::Line;
use crate::analysis::Shown;
use crate::analysis::origin::{Sum, Term};
use crate::analysis::watched::element_name;
use crate::timeline::{Position, Result};

/// The rows show a sum of fewer terms well enough.
const LEAST_TERMS: usize = 8;
const LISTED_TERMS: usize = 3;

/// A term, by its sum's index and its own there.
#[derive(Clone, Copy)]
pub struct TermId {
    sum: usize,
    index: usize,
}

/// A number in a term, and where it was read.
pub struct Factor {
    pub value: Option<Shown>,
    pub source: Option<(Holder, Reading, At)>,
}

struct TermDraft {
    at: At,
    /// One number, or two that are multiplied.
    factors: Vec<Factor>,
    /// Whether it may be a sum that was not followed.
    is_cut: bool,
}

impl TermDraft {
    fn value(&self) -> Option<f64> {
        self.factors.iter().map(|factor| factor.value?.number()).product::<Option<f64>>().filter(|_| !self.is_cut)
    }
}

pub struct SumDraft {
    line: Line,
    /// `None` for one that turned out to be a sum.
    terms: Vec<Option<TermDraft>>,
}

impl Factor {
    fn in_register(followed: &FollowedWrite, operand: Operand, scalar: Scalar) -> Self {
        let value = followed.as_read(operand).map(|bits| Shown { bits, scalar });
        let source = match operand {
            Operand::Slot(slot) => {
                Some((Holder::Register(slot), Reading::typed(Some(scalar)), followed.reads_at(operand)))
            }
            _ => None,
        };
        Self { value, source }
    }
}

/// The addition that gives a logged result. A recorder logs a sum whose inputs may be unset in other lanes.
fn logged_addition(followed: &FollowedWrite) -> Option<Recipe> {
    let scalar = followed.float_type().filter(|_| followed.is_logged() && followed.floats_made() == 1)?;
    let [a, b] = followed.instruction.reads.as_array()?.map(Operand::from);
    let addition = Recipe::new(Operation::Add, scalar, &[a, b]);
    (evaluate(&addition, [followed.as_read(a)?, followed.as_read(b)?, 0]) == followed.result()?).then_some(addition)
}

impl Search<'_> {
    /// The sum that an addition is part of. `path` has led through the addition, and may have taken it for a term.
    pub(super) fn sum_at(&mut self, path: &Route) -> Option<usize> {
        if let Some(TermId { sum, index }) = path.term {
            self.sums[sum].terms[index] = None;
            return Some(sum);
        }
        let (line, _) = path.user.clone().filter(|_| !path.repeats)?;
        self.sums.push(SumDraft { line, terms: Vec::new() });
        Some(self.sums.len() - 1)
    }

    pub(super) fn add_term(&mut self, sum: usize, at: At, factors: Vec<Factor>) -> TermId {
        self.sums[sum].terms.push(Some(TermDraft { at, factors, is_cut: false }));
        TermId { sum, index: self.sums[sum].terms.len() - 1 }
    }

    /// Notes that the search gives up on the way to a term.
    pub(super) fn cut_term(&mut self, TermId { sum, index }: TermId) {
        self.sums[sum].terms[index].iter_mut().for_each(|term| term.is_cut = true);
    }

    /// If a write adds floating-point numbers, notes its terms. Returns the operands that may be sums, each as a term.
    pub(super) fn addends(&mut self, followed: &FollowedWrite, path: &Route) -> Vec<(Operand, TermId)> {
        let recipe = followed.recipe().or_else(|| logged_addition(followed));
        let (scalar, product, addends) = match recipe.filter(|recipe| recipe.scalar.is_float()) {
            Some(Recipe { operation: Operation::Add, scalar, operands: [a, b, _], .. }) => (scalar, None, vec![a, b]),
            Some(Recipe { operation: Operation::MultiplyAdd, scalar, operands: [a, b, c], .. }) => {
                (scalar, Some([a, b]), vec![c])
            }
            _ => return Vec::new(),
        };
        let Some(sum) = self.sum_at(path) else { return Vec::new() };
        let factor = |operand| Factor::in_register(followed, operand, scalar);
        if let Some(factors) = product {
            self.add_term(sum, followed.at, factors.map(factor).into());
        }
        addends.into_iter().map(|addend| (addend, self.add_term(sum, followed.at, vec![factor(addend)]))).collect()
    }

    /// The element of a tensor or of an argument that a factor is a copy of.
    fn name(&self, factor: Factor) -> Result<Option<String>> {
        let (Some((holder, reading, at)), Some(value)) = (factor.source, factor.value) else { return Ok(None) };
        let mut search = Search::new(self.timeline, usize::MAX);
        search.copied_elements = Some(Vec::new());
        search.push(Want { at, holder, reading, path: Route::default() });
        search.exhaust()?;
        let trace = self.timeline.trace();
        Ok(match search.copied_elements.as_deref() {
            Some([(launch, range)]) if range.end - range.start >= value.scalar.bytes().into() => {
                element_name(trace, &trace.launches[launch], range.start, value.scalar)
            }
            _ => None,
        })
    }

    /// If the search only looks for the global memory that a number was copied from, notes that, and returns true.
    pub(super) fn has_found_element(
        &mut self,
        at: At,
        space: Space,
        range: &std::ops::Range<u64>,
        reading: Reading,
    ) -> bool {
        let Some(elements) = self.copied_elements.as_mut().filter(|_| space == Space::Global) else { return false };
        let skipped = if range.end - range.start <= 8 { reading.bits.bytes().start } else { 0 };
        elements.push((at.lane.warp.launch, range.start.saturating_add(skipped).min(range.end)..range.end));
        true
    }

    /// The largest terms of the first long sum on the chain.
    pub(super) fn leading_sum(&mut self) -> Result<Option<Sum>> {
        for SumDraft { line, terms } in std::mem::take(&mut self.sums) {
            // The zero that a sum starts from is no term.
            let terms = terms.into_iter().flatten().filter(|term| term.factors.len() > 1 || term.value() != Some(0.0));
            let (mut known, unknown): (Vec<_>, Vec<_>) = terms.partition(|term| term.value().is_some());
            if known.len() < LEAST_TERMS {
                continue;
            }
            let size = |term: &TermDraft| term.value().map_or(0.0, f64::abs);
            known.sort_by(|one, other| size(other).total_cmp(&size(one)));
            let (count, total) = (known.len() as u64, known.iter().filter_map(TermDraft::value).sum());
            let largest = known.into_iter().take(LISTED_TERMS).map(|term| self.term(term)).collect::<Result<_>>()?;
            return Ok(Some(Sum { line, count, total, is_whole: unknown.is_empty(), largest }));
        }
        Ok(None)
    }

    fn term(&self, draft: TermDraft) -> Result<Term> {
        let (value, At { lane, place, .. }) = (draft.value().unwrap_or_default(), draft.at);
        let launch = &self.timeline.trace().launches[&lane.warp.launch];
        let mut factors = Vec::new();
        for factor in draft.factors {
            if let Some(number) = factor.value {
                factors.push((number, self.name(factor)?));
            }
        }
        Ok(Term { value, factors, position: Position::new(launch, lane.warp.index, lane.lane, place.count) })
    }
}
