//! The class that a trace gives each SASS instruction, and the type of the floating-point numbers that it makes.

use std::ops::Range;

use gtrace_format::model::{
    Addend, Class, Contributors, Conversion, ElementMap, Floats, Group, Matrix, MatrixStorage, Operand, Product,
    ProductLayout, Scalar,
};

use super::instruction::Sass;

fn float_type(modifier: &str) -> Option<Scalar> {
    Some(match modifier {
        "F16" | "F16x2" => Scalar::Half,
        "BF16" | "BF16x2" | "BF16_V2" => Scalar::Bfloat16,
        "F32" | "TF32" => Scalar::Single,
        "F64" => Scalar::Double,
        _ => return None,
    })
}

impl Sass<'_> {
    /// The floating-point types among its modifiers. A conversion names that of its result first.
    pub(super) fn float_types(&self) -> impl DoubleEndedIterator<Item = Scalar> {
        self.modifiers.iter().filter_map(|modifier| float_type(modifier))
    }

    /// The floating-point numbers in its results.
    pub(super) fn floats(&self) -> Option<Floats> {
        let named = self.float_types().next();
        let (scalar, count) = match self.opcode {
            "MUFU" if self.has("RCP64H RSQ64H") => return None,
            "F2FP" if self.has("PACK_AB") && named != Some(Scalar::Single) => (named?, 2),
            "HADD2" | "HMUL2" | "HFMA2" | "HMNMX2" if self.has("F32") => (Scalar::Single, 1),
            // With no register among its inputs, it only loads a constant of any type.
            "HFMA2" if self.read().is_empty() => return None,
            "HADD2" | "HMUL2" | "HFMA2" | "HMNMX2" => (named.unwrap_or(Scalar::Half), 2),
            "HMMA" | "HGMMA" | "QGMMA" => (named?, u8::MAX),
            "DMMA" => (Scalar::Double, u8::MAX),
            "DADD" | "DMUL" | "DFMA" => (Scalar::Double, 1),
            _ if self.is("FADD FMUL FFMA FMNMX MUFU FRND F2F I2F I2FP") => (named.unwrap_or(Scalar::Single), 1),
            _ => return None,
        };
        Some(Floats { scalar, count })
    }

    /// The NaN that it may take from among its own bits, in a function that is known to work on numbers of some type.
    /// Elsewhere the same bits may be an integer.
    pub(super) fn constant_nan(&self, works_on: Option<Scalar>) -> Option<Floats> {
        let scalar = match (self.opcode, &self.operands[..]) {
            ("FSEL", operands) if operands.iter().any(|operand| operand.ends_with("QNAN")) => Scalar::Single,
            ("MOV", [_, bits]) | ("IMAD", [_, "RZ", "RZ", bits]) => works_on.filter(|scalar| {
                matches!((scalar, *bits), (Scalar::Single, "0x7fffffff") | (Scalar::Double, "0xfff80000" | "-0x80000"))
            })?,
            _ => return None,
        };
        Some(Floats { scalar, count: 1 })
    }

    /// What an `HMMA` multiplies, if it is a dense product of 16 rows.
    fn product(&self) -> Option<Product> {
        let depth = self.modifiers.first()?.strip_prefix("168")?.parse().ok().filter(|_| !self.has("SP"))?;
        let mut types = self.float_types();
        let (result, factor) = (types.next()?, types.next().unwrap_or(Scalar::Half));
        let registers = |index: usize, count: u32| -> Option<Vec<Operand>> {
            let first = self.operands.get(index)?.split('.').next()?;
            (0..count).map(|part| Self::operand(first, part)).collect()
        };
        // Each of the 32 lanes has its share of A's 16 rows, and of B's 8 columns.
        let share = |lines: u32| lines * u32::from(depth) * factor.bits() / (32 * 32);
        let matrix = |registers| Matrix { scalar: factor, storage: MatrixStorage::Registers(registers) };
        let factors = [matrix(registers(1, share(16))?), matrix(registers(2, share(8))?)];
        let addend = Addend::Registers(result, registers(3, self.width())?);
        Some(Product { layout: ProductLayout::Quads, rows: 16, depth, result, factors, addend })
    }

    /// What a group of warps multiplies, if it is a dense product of floating-point numbers.
    fn group_product(&self) -> Option<Product> {
        let [rows, _, depth] = self.group_shape().filter(|_| !self.has("SP"))?;
        let mut types = self.float_types();
        let result = types.next()?;
        let factor = if self.is("QGMMA") { Scalar::Unsigned(8) } else { types.next().unwrap_or(Scalar::Half) };
        let place = self.operands.iter().position(|operand| operand.starts_with("gdesc["))?;
        let (descriptors, flags) = self.operands[place].strip_prefix("gdesc[")?.split_once(']')?;
        let words = |first: &str, parts: Range<u32>| -> Option<Vec<Operand>> {
            parts.map(|part| Self::operand(first.trim_start_matches('-'), part)).collect()
        };
        let shared = |parts, flag| {
            let descriptor = words(descriptors, parts)?.try_into().ok()?;
            Some(MatrixStorage::SharedByHalves { descriptor, is_transposed: flags.contains(flag) })
        };
        let first =
            if place == 1 { shared(0..2, "tnspA")? } else { MatrixStorage::Registers(words(self.operands[1], 0..4)?) };
        let factors = [first, shared(2..4, "tnspB")?].map(|storage| Matrix { scalar: factor, storage });
        let (added, condition) = (*self.operands.get(place + 1)?, self.operands.get(place + 2));
        let addend = match condition.filter(|condition| condition.contains("UP")) {
            Some(&"!UPT") => Addend::Accumulator(Operand::Constant(0)),
            Some(condition) if added == self.operands[0] => Addend::Accumulator(Self::operand(condition, 0)?),
            Some(_) => return None,
            None => Addend::Registers(result, words(added, 0..self.width())?),
        };
        Some(Product { layout: ProductLayout::Quads, rows, depth, result, factors, addend })
    }

    /// What kind of instruction it is.
    pub(super) fn class(&self) -> Class {
        let group = |picks| Class::Group(Group { contributors: Contributors::All, picks });
        let input = |index: usize| Self::operand(self.operands.get(index)?, 0);
        let conversion = |from, elements| Class::Conversion(Conversion { from, elements });
        match self.opcode {
            "HMMA" => self.product().map_or(group(false), |product| Class::Product(Box::new(product))),
            "HGMMA" | "QGMMA" => self.group_product().map_or(group(false), |product| Class::Product(Box::new(product))),
            "REDUX" | "CREDUX" => group(self.has("MIN MAX")),
            "VOTE" | "VOTEU" | "MATCH" | "IMMA" | "IGMMA" | "DMMA" => group(false),
            "BPT" => Class::Trap,
            "LDS" | "STS" => Class::PerhapsVolatile,
            "F2FP" if self.has("PACK_AB") => {
                conversion(Some(Scalar::Single), input(2).zip(input(1)).map(|pair| ElementMap::Pair(pair.into())))
            }
            "F2F" | "F2I" => conversion(Some(self.float_types().next_back().unwrap_or(Scalar::Single)), None),
            "I2F" | "I2FP" => conversion(None, None),
            "HADD2" if self.has("F32") => conversion(Some(Scalar::Half), None),
            "PRMT" if self.modifiers.is_empty() => match (input(1), input(2), input(3)) {
                (Some(low), Some(selector), Some(high)) => {
                    Class::Elements(ElementMap::Bytes { sources: [low, high], selector })
                }
                _ => Class::Plain,
            },
            "HADD2" | "HMUL2" | "HFMA2" | "HMNMX2" if !self.operands.iter().any(|operand| operand.contains(".H")) => {
                Class::Elements(ElementMap::Halves)
            }
            _ => Class::Plain,
        }
    }
}
