//! The classes of PTX instructions, by the PTX manual.

use crate::model::{
    Addend, Atomic, Class, Contributors, Conversion, ElementMap, Fragment, Group, Matrix, MatrixStorage, Operand,
    Product, ProductLayout, Scalar,
};

/// The parts of a PTX instruction that decide its class.
pub struct PtxParts<'a> {
    /// The opcode and then each modifier, without dots.
    pub words: &'a [&'a str],
    /// Gives the operands after the first, each as its registers and literals. Few classes need them.
    pub inputs: &'a dyn Fn() -> Option<Vec<Vec<Operand>>>,
}

/// The type of a matrix's or a conversion's elements. A floating-point type of under 16 bits counts as unsigned.
fn element_type(name: &str) -> Option<Scalar> {
    Some(match name {
        "f16" => Scalar::Half,
        "bf16" => Scalar::Bfloat16,
        "f32" | "tf32" => Scalar::Single,
        "f64" => Scalar::Double,
        "s32" => Scalar::Signed(32),
        "s8" => Scalar::Signed(8),
        "s4" => Scalar::Signed(4),
        "u8" | "e4m3" | "e5m2" | "e3m2" | "e2m3" | "e2m1" => Scalar::Unsigned(8),
        "u4" => Scalar::Unsigned(4),
        "b1" => Scalar::Unsigned(1),
        _ => return None,
    })
}

impl PtxParts<'_> {
    /// The class, as far as opcode, modifiers and inputs decide it. What a `call` or a `mov` names is for the caller.
    pub fn class(&self) -> Class {
        let group = |picks| Class::Group(Group { contributors: Contributors::All, picks });
        match self.words {
            ["mma", ..] | ["wmma", "mma", ..] | ["wgmma", "mma_async", ..] => {
                self.product().map_or(group(false), |product| Class::Product(Box::new(product)))
            }
            ["wgmma", ..] => Class::ProductWait,
            ["wmma", "load", ..] => Class::Fragment(Fragment::LoadTile),
            ["wmma", "store", ..] => Class::Fragment(Fragment::StoreTile),
            ["ldmatrix", ..] => Class::Fragment(Fragment::LoadHalves),
            ["redux", ..] => group(self.has("min") || self.has("max")),
            ["vote" | "match", ..] => group(false),
            ["bar" | "barrier", ..] if self.has("red") => group(false),
            ["tex" | "tld4" | "suld", ..] => Class::Sampling,
            ["atom", ..] if self.has("exch") => Class::Atomic(Atomic::Exchange),
            ["trap"] => Class::Trap,
            ["cp", ..] => Class::AsynchronousCopy,
            ["st", space, ..] if space.starts_with("param") => Class::Argument,
            ["cvt", .., from] => Class::Conversion(self.conversion(from)),
            ["prmt", "b32"] => self.byte_permutation().map_or(Class::Plain, Class::Elements),
            _ if self.makes_pairs() => Class::Elements(ElementMap::Halves),
            ["add" | "sub" | "mul" | "mad" | "fma" | "div" | "min" | "max" | "setp", ..] => Class::Arithmetic,
            _ => Class::Plain,
        }
    }

    fn has(&self, modifier: &str) -> bool {
        self.words.contains(&modifier)
    }

    fn makes_pairs(&self) -> bool {
        self.has("f16x2") || self.has("bf16x2")
    }

    fn conversion(&self, from: &str) -> Conversion {
        let halves = || match (self.inputs)()?.concat()[..] {
            [high, low, ..] => Some(ElementMap::Pair([low, high])),
            _ => None,
        };
        Conversion {
            from: element_type(from.trim_end_matches("x2")).filter(|scalar| scalar.is_float()),
            elements: if from == "f32" && self.makes_pairs() { halves() } else { None },
        }
    }

    fn byte_permutation(&self) -> Option<ElementMap> {
        let [low, high, selector] = *(self.inputs)()?.concat().first_chunk()?;
        Some(ElementMap::Bytes { sources: [low, high], selector })
    }

    /// The rows and the depth that a modifier such as `m16n8k16` gives.
    fn shape(&self) -> Option<(u16, u16)> {
        self.words.iter().find_map(|word| {
            let (rows, rest) = word.strip_prefix('m')?.split_once('n')?;
            Some((rows.parse().ok()?, rest.split_once('k')?.1.parse().ok()?))
        })
    }

    fn product(&self) -> Option<Product> {
        let (rows, depth) = self.shape().filter(|(_, depth)| *depth <= Product::MAX_DEPTH)?;
        let types: Vec<_> = self.words.iter().filter_map(|word| element_type(word)).collect();
        let [result, a, b, c] = match types[..] {
            [d, c] => [d, Scalar::Half, Scalar::Half, c],
            [d, a, b] => [d, a, b, d],
            [d, a, b, c, ..] => [d, a, b, c],
            _ => return None,
        };
        let is_special = self.words.iter().any(|word| word.starts_with("sp") || word.starts_with("kind"));
        let is_unknown = self.words[0] == "wmma" || is_special || rows == 8 && a == Scalar::Half;
        let layout = if is_unknown { ProductLayout::Unknown } else { ProductLayout::Quads };
        let inputs = (self.inputs)()?;
        let [first, second, third] = inputs.first_chunk()?.clone();
        let (storage, addend) = if self.words[0] == "wgmma" {
            // After A, B, the accumulator's flag and two signs, each matrix in memory has a flag that transposes it.
            let mut flags = inputs.iter().skip(5).map(|flag| flag[..] == [Operand::Constant(1)]);
            let mut shared =
                |descriptor| MatrixStorage::Shared { descriptor, is_transposed: flags.next() == Some(true) };
            let first = if let [descriptor] = first[..] { shared(descriptor) } else { MatrixStorage::Registers(first) };
            ([first, shared(*second.first()?)], Addend::Accumulator(*third.first()?))
        } else {
            ([first, second].map(MatrixStorage::Registers), Addend::Registers(c, third))
        };
        let [first, second] = storage;
        let factors = [Matrix { scalar: a, storage: first }, Matrix { scalar: b, storage: second }];
        Some(Product { layout, rows, depth, result, factors, addend })
    }
}
