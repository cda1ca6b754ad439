//! Values as numpy's arrays: their types and shapes, their elements, and the `.npy` file.

use gtrace_format::model::{Aggregate, Element, Encoding, Scalar};

use super::error::{Error, Result};
use super::floats::Float;
use super::types::Number;
use super::{Language, MaybeByte, Shape, Ty};

/// The most axes that numpy takes.
const MAX_AXES: usize = 64;
/// The data of a `.npy` file starts at a multiple of this.
const NPY_ALIGNMENT: usize = 64;

/// Which index of an array varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in C.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// A type, seen as numbers of one kind along some axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayLayout {
    /// What each number is.
    pub element: Element,
    /// The bytes that the program has for each. A Fortran `logical` has more than its [`Element`].
    pub stored_bytes: u64,
    /// The length of each axis, from the one that varies slowest.
    pub lengths: Vec<u64>,
}

/// What numpy or PyTorch has for a number's type.
fn element_of(ty: &Ty) -> Option<Element> {
    Some(match (ty.plain(), ty.number()) {
        (Shape::Base { encoding: Encoding::Boolean, size: 1.., .. }, _) => Element::Bool,
        (Shape::Base { encoding: Encoding::Complex, size: 8, .. }, _) => Element::Complex(Scalar::Single),
        (Shape::Base { encoding: Encoding::Complex, size: 16, .. }, _) => Element::Complex(Scalar::Double),
        (_, Some(Number::Float(Float::E4M3))) => Element::Float8E4M3,
        (_, Some(Number::Float(Float::E5M2))) => Element::Float8E5M2,
        (_, Some(number)) if number.bytes().is_power_of_two() => Element::Number(ty.as_scalar()?),
        _ => return None,
    })
}

impl ArrayLayout {
    /// An array is an axis, and so is a struct of like numbers such as `float4`. A struct of one member is that member.
    pub fn of(whole: &Ty, language: Language) -> Result<Self> {
        let (mut ty, mut lengths) = (whole, Vec::new());
        for _ in 0..=MAX_AXES {
            if let Some(element) = element_of(ty) {
                return Ok(Self { element, stored_bytes: ty.size(), lengths });
            }
            ty = match ty.plain() {
                Shape::Array { element, count: Some(count) } => {
                    lengths.push(*count);
                    element
                }
                Shape::Aggregate { keyword, .. }
                    if *keyword != Aggregate::Union
                        && let Some((member, count)) = like_members(ty) =>
                {
                    lengths.extend((count > 1).then_some(count));
                    member
                }
                _ => break,
            };
        }
        Err(Error::NoNumpyType(ty.name(language)))
    }

    /// How many elements there are.
    pub fn count(&self) -> u64 {
        self.lengths.iter().fold(1, |count: u64, length| count.saturating_mul(*length))
    }
}

/// The type and the number of a struct's members, if it is filled by one member or by numbers of one type.
fn like_members(ty: &Ty) -> Option<(&Ty, u64)> {
    let members: Vec<_> = ty.fields().iter().filter(|field| !field.base).collect();
    let (first, count) = (&members.first()?.ty, members.len() as u64);
    let is_alike = |other: &Ty| count == 1 || element_of(other).is_some() && element_of(other) == element_of(first);
    let is_packed = (0..).zip(&members).all(|(index, member)| {
        let is_in_place = member.offset == first.size().saturating_mul(index) && member.bit_field.is_none();
        is_in_place && is_alike(&member.ty) && member.ty.pointee().is_none()
    });
    (is_packed && first.size().saturating_mul(count) == ty.size()).then_some((first, count))
}

impl Ty {
    /// `float32[64, 128]`, for a tensor or a slice of numbers.
    pub(super) fn numpy_name(&self) -> Option<String> {
        let last = self.rows().last().filter(|_| self.has_numpy_indexing())?;
        let element = match last.pointee().and_then(|(target, _)| element_of(target)) {
            Some(target) => format!("pointer<{target}>"),
            None => element_of(last)?.to_string(),
        };
        let length = |row: &Ty| match row.plain() {
            Shape::Array { count, .. } => Some(count.map_or("?".to_owned(), |count| count.to_string())),
            _ => None,
        };
        Some(format!("{element}[{}]", self.rows().filter_map(length).collect::<Vec<_>>().join(", ")))
    }
}

/// Numbers as numpy holds them, of which the trace may know only some.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    /// The type and the lengths that the program has.
    pub layout: ArrayLayout,
    /// How [`shape`](Self::shape) names the axes.
    pub order: Order,
    /// The elements, in the type that [`numpy_type`](Self::numpy_type) names. An unknown one is NaN, or else 0.
    pub bytes: Vec<u8>,
    /// For each element, whether the trace lacks any of its bytes.
    pub unknown: Vec<bool>,
}

impl Array {
    /// An array that has yet to be given its elements.
    pub fn new(layout: ArrayLayout, language: Language) -> Self {
        let order = if language == Language::Fortran { Order::ColumnMajor } else { Order::RowMajor };
        Self { layout, order, bytes: Vec::new(), unknown: Vec::new() }
    }

    /// numpy has no bfloat16 and no fp8. A `float32` holds each of their values exactly.
    fn numpy_element(&self) -> Element {
        match self.layout.element {
            Element::Number(Scalar::Bfloat16) | Element::Float8E4M3 | Element::Float8E5M2 => {
                Element::Number(Scalar::Single)
            }
            element => element,
        }
    }

    /// numpy's code for the type of the elements, such as `<f4`.
    pub fn numpy_type(&self) -> String {
        let kind = match self.numpy_element() {
            Element::Bool => 'b',
            Element::Complex(_) => 'c',
            Element::Number(Scalar::Signed(_)) => 'i',
            Element::Number(Scalar::Unsigned(_)) => 'u',
            _ => 'f',
        };
        format!("<{kind}{}", self.numpy_element().bytes())
    }

    /// The lengths, in the order in which the program writes its indices.
    pub fn shape(&self) -> Vec<u64> {
        match self.order {
            Order::RowMajor => self.layout.lengths.clone(),
            Order::ColumnMajor => self.layout.lengths.iter().rev().copied().collect(),
        }
    }

    /// Adds the elements that these bytes of the program hold.
    pub fn extend(&mut self, stored: &[MaybeByte]) {
        for bytes in stored.chunks_exact(self.layout.stored_bytes as usize) {
            let Ok(bits) = super::target::assemble(bytes) else {
                self.push_unknown();
                continue;
            };
            let widened = |format: Float| Float::Single.encode(format.decode(bits));
            let bits = match self.layout.element {
                Element::Bool => (bits != 0).into(),
                Element::Number(Scalar::Bfloat16) => bits << 16,
                Element::Float8E4M3 => widened(Float::E4M3),
                Element::Float8E5M2 => widened(Float::E5M2),
                _ => bits,
            };
            self.push(bits);
            self.unknown.push(false);
        }
    }

    /// Adds an element that the trace lacks.
    pub fn push_unknown(&mut self) {
        let nan = |scalar: Scalar| Float::sized(scalar.bytes().into()).map_or(0, |format| format.encode(f64::NAN));
        self.push(match self.numpy_element() {
            Element::Number(scalar @ (Scalar::Half | Scalar::Single | Scalar::Double)) | Element::Complex(scalar) => {
                nan(scalar)
            }
            _ => 0,
        });
        self.unknown.push(true);
    }

    fn push(&mut self, bits: u128) {
        let size = self.numpy_element().bytes() as usize;
        self.bytes.extend_from_slice(&bits.to_le_bytes()[..size]);
    }

    /// How many elements the trace lacks.
    pub fn unknown_count(&self) -> usize {
        self.unknown.iter().filter(|is_unknown| **is_unknown).count()
    }

    /// The contents of a `.npy` file.
    ///
    /// That format has no mask. So an array with unknown elements is written as the records of `numpy.ma.toflex`,
    /// which no arithmetic takes for numbers, and which `numpy.ma.fromflex` makes a masked array of.
    pub fn to_npy(&self) -> Vec<u8> {
        let (code, is_masked) = (self.numpy_type(), self.unknown.contains(&true));
        let descriptor =
            if is_masked { format!("[('_data', '{code}'), ('_mask', '|b1')]") } else { format!("'{code}'") };
        let is_fortran = if self.order == Order::ColumnMajor { "True" } else { "False" };
        let shape: String = self.shape().iter().map(|length| format!("{length}, ")).collect();
        let header = format!("{{'descr': {descriptor}, 'fortran_order': {is_fortran}, 'shape': ({shape})}}");

        let mut file = b"\x93NUMPY\x01\x00".to_vec();
        let header_start = file.len() + size_of::<u16>();
        let header_bytes = (header_start + header.len() + 1).next_multiple_of(NPY_ALIGNMENT) - header_start;
        file.extend((header_bytes as u16).to_le_bytes());
        file.extend(format!("{header:0$}\n", header_bytes - 1).bytes());
        if !is_masked {
            file.extend(&self.bytes);
            return file;
        }
        for (element, is_unknown) in self.bytes.chunks_exact(self.numpy_element().bytes() as usize).zip(&self.unknown) {
            file.extend(element);
            file.push((*is_unknown).into());
        }
        file
    }
}
