//! Evaluates a condition in all the lanes of a warp at once, as far as registers and ids decide it.

use gtrace_format::model::{LaneMask, Operand, Slot, Storage, Term};
use gtrace_format::stream::{MAX_WIDTH, blend, set_lanes};

use super::evaluate::{Operator, Word};
use super::floats::Float;
use super::place::Backing;
use super::types::Number;

/// Fills a row with an operand's value in each lane, and gives the lanes that have one.
pub type Operands<'a> = &'a dyn Fn(Operand, &mut [u64]) -> LaneMask;

#[inline(always)]
fn update(row: &mut [u64], function: impl Fn(u64) -> u64) {
    row.iter_mut().for_each(|word| *word = function(*word));
}

/// Applies an operator lane by lane, and gives the lanes that have a result.
fn combine(operator: Operator, number: Number, left: &mut [u64], right: impl Fn(usize) -> u64) -> LaneMask {
    #[inline(always)]
    fn each(operator: Operator, number: Number, left: &mut [u64], right: impl Fn(usize) -> u64) -> LaneMask {
        let mut failed = LaneMask::NONE;
        for (lane, word) in left.iter_mut().enumerate() {
            match operator.apply(number, *word, right(lane)) {
                Some(result) => *word = result,
                None => failed |= LaneMask::of(lane),
            }
        }
        !failed
    }
    // Naming each comparison lets the compiler make a tight loop for it.
    match operator {
        Operator::Equal => each(Operator::Equal, number, left, right),
        Operator::NotEqual => each(Operator::NotEqual, number, left, right),
        Operator::Less => each(Operator::Less, number, left, right),
        Operator::Greater => each(Operator::Greater, number, left, right),
        other => each(other, number, left, right),
    }
}

fn pushed(terms: &[Term]) -> impl Iterator<Item = Slot> {
    terms.iter().filter_map(|term| match term {
        Term::Push(Operand::Slot(slot)) => Some(*slot),
        _ => None,
    })
}

impl Word {
    /// Fills `row` with its value in each lane, and gives the lanes in which [`Word::evaluate`] would give that value.
    /// In the others it needs memory, or fails.
    pub(super) fn evaluate_row(&self, operands: Operands, row: &mut [u64]) -> LaneMask {
        match self {
            Self::Constant(word) => {
                row.fill(*word);
                LaneMask::ALL
            }
            Self::Operand(operand, number) => {
                let known = operands(*operand, row);
                match *number {
                    _ if known.is_empty() => {}
                    Number::Float(Float::Single) => {
                        update(row, |bits| f64::from(f32::from_bits(bits as u32)).to_bits())
                    }
                    Number::Integer { bytes, signed } => {
                        update(row, |bits| Number::Integer { bytes, signed }.widen(bits.into()))
                    }
                    number => update(row, |bits| number.widen(bits.into())),
                }
                known
            }
            Self::Convert(from, to, word) => {
                let known = word.evaluate_row(operands, row);
                match (*from, *to) {
                    // Every float is held as a double.
                    (Number::Float(_), Number::Float(Float::Double)) => {}
                    (from, to) => update(row, |word| from.convert(to, word)),
                }
                known
            }
            Self::Binary(operator, number, words) => match (words[0].evaluate_row(operands, row), &words[1]) {
                (LaneMask::NONE, _) => LaneMask::NONE,
                (known, Self::Constant(word)) => known & combine(*operator, *number, row, |_| *word),
                (known, word) => {
                    let right = &mut [0; MAX_WIDTH][..row.len()];
                    known & word.evaluate_row(operands, right) & combine(*operator, *number, row, |lane| right[lane])
                }
            },
            Self::Choose(words) => {
                let (decided, all) = (words[0].evaluate_row(operands, row), LaneMask::first(row.len()));
                let (set, other) = (set_lanes(row), &mut [0; MAX_WIDTH][..row.len()]);
                let (first, second) = (decided & set, decided & !set & all);
                let mut known =
                    if first.is_empty() { LaneMask::NONE } else { first & words[1].evaluate_row(operands, row) };
                if !second.is_empty() {
                    known |= second & words[2].evaluate_row(operands, other);
                    blend(row, other, second);
                }
                known
            }
            _ => LaneMask::NONE,
        }
    }

    /// Adds every register slot that it may read.
    pub(super) fn slots(&self, found: &mut Vec<Slot>) {
        match self {
            Self::Operand(Operand::Slot(slot), _) => found.push(*slot),
            Self::Constant(_) | Self::Operand(..) | Self::Pc | Self::Thread | Self::Fail(_) => {}
            Self::Computed(computed) => {
                found.extend(computed.0.iter().flat_map(|(_, terms)| pushed(terms)));
                computed.1.iter().for_each(|object| object.slots(found));
            }
            Self::Load(place, ..) | Self::Address(place) | Self::StringLength(place) => place.slots(found),
            Self::Canonical(_, word) | Self::Within(_, word) | Self::Convert(_, _, word) => word.slots(found),
            Self::Binary(_, _, words) => words.iter().for_each(|word| word.slots(found)),
            Self::Axis(checked) => {
                checked.shape[checked.axis].iter().chain([&checked.index]).for_each(|word| word.slots(found))
            }
            Self::Choose(words) => words.iter().for_each(|word| word.slots(found)),
            Self::StringsEqual(places) => places.iter().for_each(|place| place.slots(found)),
        }
    }
}

impl Backing {
    fn slots(&self, found: &mut Vec<Slot>) {
        /// No function has more.
        const MOST_SLOTS: u64 = 1 << 20;
        match self {
            Self::Memory(_, word) | Self::Temporary(word, _) => word.slots(found),
            Self::Held(_) | Self::Tile { .. } | Self::Absent(_) => {}
            Self::Row(places, _) => places.iter().for_each(|place| place.slots(found)),
            Self::Inside(place, word) => {
                place.slots(found);
                word.slots(found);
            }
            Self::Spaced(spacing) => {
                spacing.first.slots(found);
                spacing.axes.iter().flatten().chain([&spacing.size]).for_each(|word| word.slots(found));
            }
            Self::Pieces(pieces) => {
                for piece in pieces.iter() {
                    match &piece.storage {
                        Storage::Register(first) => {
                            let count = piece.size.unwrap_or(0).div_ceil(8).min(MOST_SLOTS) as u32;
                            found.extend(
                                (first.index..first.index.saturating_add(count)).map(|index| Slot { index, ..*first }),
                            );
                        }
                        Storage::Memory(_, terms) | Storage::Computed(terms) => found.extend(pushed(terms)),
                        Storage::Bytes(_) | Storage::OptimizedOut => {}
                    }
                }
            }
        }
    }
}
