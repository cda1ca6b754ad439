//! The least and the greatest that a recipe can give, from those of its inputs.

use crate::model::{Operation, Recipe, Scalar};

/// All the values from `least` to `greatest`, as unsigned numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub least: u64,
    pub greatest: u64,
}

fn mask(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

impl Interval {
    pub const ANY: Self = Self { least: 0, greatest: u64::MAX };

    pub fn of(value: u64) -> Self {
        Self { least: value, greatest: value }
    }

    pub fn union(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest) }
    }

    /// What the numbers between two ends become when only so many bits of each are kept.
    fn wrapped([least, greatest]: [u128; 2], bits: u32) -> Self {
        match least >> bits == greatest >> bits {
            true => Self { least: least as u64 & mask(bits), greatest: greatest as u64 & mask(bits) },
            false => Self { least: 0, greatest: mask(bits) },
        }
    }

    /// The ends of its values' low bits.
    fn ends(self, bits: u32) -> [u128; 2] {
        let Self { least, greatest } = Self::wrapped([self.least.into(), self.greatest.into()], bits);
        [least.into(), greatest.into()]
    }

    /// The ends of its values of a type, extended to 64 bits.
    fn extended(self, scalar: Scalar) -> [u128; 2] {
        let (bits, ends) = (scalar.bits(), self.ends(scalar.bits()));
        match ends.map(|end| matches!(scalar, Scalar::Signed(_)) && end >> (bits - 1) != 0) {
            [false, false] => ends,
            [true, true] => ends.map(|end| end | u128::from(!mask(bits))),
            _ => Self::ANY.ends(64),
        }
    }

    /// Its values plus an offset.
    pub fn shifted(self, offset: i64) -> Self {
        Self::wrapped(self.ends(64).map(|end| end + u128::from(offset as u64)), 64)
    }

    /// Its values after at most so many additions of each step, unless one of those could wrap.
    pub fn grown(self, steps: &[Growth]) -> Option<Self> {
        let (mut least, mut greatest) = (i128::from(self.least), i128::from(self.greatest));
        for &Growth { step, bits, times } in steps {
            let [low, high] = step.extended(Scalar::Signed(bits as u8)).map(|end| i128::from(end as i64));
            if low > high {
                return None;
            }
            least += i128::from(times) * low.min(0);
            greatest += i128::from(times) * high.max(0);
        }
        let grown = Self { least: least.try_into().ok()?, greatest: greatest.try_into().ok()? };
        steps.iter().all(|growth| grown.greatest <= mask(growth.bits)).then_some(grown)
    }

    /// Its values, and what copies that keep so many bits make of them.
    pub fn with_truncations(self, bits: u32) -> Self {
        Self { least: if self.greatest <= mask(bits) { self.least } else { 0 }, ..self }
    }

    /// What a recipe can give for inputs within these intervals.
    pub fn of_recipe(recipe: &Recipe, inputs: [Self; 3]) -> Self {
        use Operation::*;
        let (scalar, bits) = (recipe.scalar, recipe.scalar.bits());
        let [a, b, c] = inputs.map(|input| input.ends(bits));
        let product = |a: [u128; 2], b: [u128; 2]| [a[0] * b[0], a[1] * b[1]];
        let has_sign = matches!(scalar, Scalar::Signed(_)) && a[1] >> (bits - 1) != 0;
        let ends = match recipe.operation {
            Copy => a,
            Select => [a[0].min(b[0]), a[1].max(b[1])],
            _ if scalar.is_float() => return Self::ANY,
            Add => [a[0] + b[0], a[1] + b[1]],
            Subtract => [a[0] + (1 << bits) - b[1], a[1] + (1 << bits) - b[0]],
            Multiply => product(a, b),
            MultiplyAdd => [a[0] * b[0] + c[0], a[1] * b[1] + c[1]],
            MultiplyWide if bits <= 32 => {
                return Self::wrapped(product(inputs[0].extended(scalar), inputs[1].extended(scalar)), 2 * bits);
            }
            ShiftLeft if inputs[1].greatest < 64 => [a[0] << inputs[1].least, a[1] << inputs[1].greatest],
            ShiftRight if !has_sign => [a[0] >> inputs[1].greatest.min(64), a[1] >> inputs[1].least.min(64)],
            And => [0, a[1].min(b[1])],
            Or => [a[0].max(b[0]), a[1] + b[1]],
            Xor => [0, a[1] + b[1]],
            Minimum | Maximum => [a[0].min(b[0]), a[1].max(b[1])],
            Convert(from, _) if !from.is_float() => inputs[0].extended(from),
            _ => return Self::ANY,
        };
        Self::wrapped(ends, bits)
    }
}

/// An addition to a counter.
pub(super) struct Growth {
    pub step: Interval,
    /// The width of the addition.
    pub bits: u32,
    /// How often it is made.
    pub times: u32,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Operand, Rounding};
    use crate::stream::evaluate;

    /// Numbers that are small, or near where some type changes its sign or wraps.
    fn numbers() -> impl FnMut() -> u64 {
        let mut random = fastrand::Rng::with_seed(1);
        let centres = [0u64, 0, 0, 1 << 7, 1 << 8, 1 << 31, 1 << 32, 1 << 63];
        move || centres[random.usize(..centres.len())].wrapping_add_signed(random.i64(-10..70))
    }

    #[test]
    fn a_recipe_gives_nothing_outside_its_interval() {
        use Operation::*;
        let scalars = [8, 32, 64].map(|bits| [Scalar::Unsigned(bits), Scalar::Signed(bits)]).concat();
        let conversions = scalars.iter().map(|from| Convert(*from, Rounding::Nearest));
        let arithmetic = [Add, Subtract, Multiply, MultiplyAdd, MultiplyWide, Minimum, Maximum];
        let (mut number, mut narrow) = (numbers(), 0);
        let operations = conversions.chain(arithmetic).chain([Copy, Select, ShiftLeft, ShiftRight, And, Or, Xor]);
        for (operation, scalar) in operations.flat_map(|operation| scalars.iter().map(move |it| (operation, *it))) {
            let recipe = Recipe::new(operation, scalar, &[Operand::Constant(0); 3][..operation.arity()]);
            for _ in 0..5000 {
                let values = [number(), number(), number()];
                let around = |value: u64| Interval {
                    least: value.saturating_sub(number() % 8),
                    greatest: value.saturating_add(number() % 8),
                };
                let (interval, result) = (Interval::of_recipe(&recipe, values.map(around)), evaluate(&recipe, values));
                assert!((interval.least..=interval.greatest).contains(&result), "{recipe:?} of {values:x?}");
                narrow += usize::from(interval.greatest - interval.least < 100);
            }
        }
        assert!(narrow > 100_000);
    }

    #[test]
    fn a_counter_has_bounds_unless_it_may_wrap() {
        let by = |step: u64, times| [Growth { step: Interval::of(step), bits: 32, times }];
        assert_eq!(Interval::of(8).grown(&by(4, 10)), Some(Interval { least: 8, greatest: 48 }));
        assert_eq!(Interval::of(8).grown(&by(0xffff_ffff, 8)), Some(Interval { least: 0, greatest: 8 }));
        assert_eq!(Interval::of(8).grown(&by(0xffff_ffff, 9)), None);
        assert_eq!(Interval::of(8).grown(&by(1 << 30, 4)), None);
    }
}
