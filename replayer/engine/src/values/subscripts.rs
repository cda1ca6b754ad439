//! What stands in square brackets: C's one index, and numpy's tuples of indices and slices.

use std::sync::Arc;

use gtrace_format::model::{Element, Encoding, Space, Tensor};

use super::bounds::{Extent, Indexing};
use super::containers::{Container, coordinates};
use super::error::{Error, Result};
use super::evaluate::{CheckedIndex, Word, shape_text};
use super::floats::Float;
use super::lex::TokenKind;
use super::operators::Typed;
use super::parse::Parser;
use super::place::{Backing, Spacing};
use super::types::Number;
use super::{Language, Shape, Ty};

/// What is asked of one axis.
pub(super) enum Subscript {
    Index(Word),
    Slice(Slice),
}

/// `start:stop:step`.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub start: Option<i64>,
    pub stop: Option<i64>,
    pub step: i64,
}

/// The indices that a slice picks. They are its step apart.
#[derive(Debug, PartialEq, Eq)]
struct Picked {
    first: i64,
    count: u64,
}

impl Slice {
    /// As in Python, a negative bound counts from the end, and a bound outside the axis moves to its edge. An axis of
    /// unknown length, such as a pointer's, takes the bounds as they are.
    fn picks(self, length: Option<u64>) -> Result<Picked> {
        let step = i128::from(self.step);
        let (start, stop) = match length.map(i128::from) {
            None => (self.start.unwrap_or(0).into(), self.stop.ok_or(Error::EndlessSlice)?.into()),
            Some(length) => {
                let (lowest, highest) = if step > 0 { (0, length) } else { (-1, length - 1) };
                let place =
                    |bound: i64| (i128::from(bound) + if bound < 0 { length } else { 0 }).clamp(lowest, highest);
                let (first, end) = if step > 0 { (lowest, highest) } else { (highest, lowest) };
                (self.start.map_or(first, place), self.stop.map_or(end, place))
            }
        };
        let count = (stop - start + step - step.signum()) / step;
        Ok(Picked { first: start as i64, count: count.max(0) as u64 })
    }
}

impl Ty {
    /// The type of a tensor's element.
    pub(super) fn of_element(element: Element) -> Self {
        match element {
            Element::Number(scalar) => Self::scalar(scalar),
            Element::Bool => Self::base("bool", 1, Encoding::Boolean),
            Element::Float8E4M3 => Number::Float(Float::E4M3).ty(),
            Element::Float8E5M2 => Number::Float(Float::E5M2).ty(),
            Element::Complex(_) => Self::base(&element.to_string(), element.bytes(), Encoding::Complex),
            Element::Opaque(bytes) => Self::integer(1, false).array(bytes.into()),
        }
    }

    /// An array of this type that takes subscripts as numpy's do.
    pub(super) fn numpy_array(self, length: u64) -> Self {
        self.array_over(Extent { indexing: Indexing::Numpy, ..Extent::from(0, Some(Word::Constant(length))) })
    }

    /// Whether it is a tensor or a slice.
    pub(super) fn has_numpy_indexing(&self) -> bool {
        self.extent().is_some_and(|extent| extent.indexing == Indexing::Numpy)
    }

    /// The length of each axis, from the outermost. An array of arrays has several.
    pub(super) fn lengths(&self) -> Vec<Option<Word>> {
        self.rows().filter_map(|row| Some(row.extent()?.length)).collect()
    }

    /// How many indices pick an element; 0 if it is no array.
    pub fn axis_count(&self) -> usize {
        self.rows().count() - 1
    }

    /// This type, its element if it is an array, that one's element, and so on.
    pub(super) fn rows(&self) -> impl Iterator<Item = &Ty> {
        std::iter::successors(Some(self), |ty| match ty.plain() {
            Shape::Array { element, .. } => Some(element),
            _ => None,
        })
    }
}

impl Typed {
    /// A launch's tensor, as an array of arrays.
    pub(super) fn tensor(tensor: &Tensor) -> Self {
        let (mut ty, size, mut axes) = (Ty::of_element(tensor.element), tensor.element.bytes(), Vec::new());
        for dimension in tensor.dimensions.iter().rev() {
            ty = ty.numpy_array(dimension.length);
            axes.push([dimension.length, (dimension.stride as u64).wrapping_mul(size)].map(Word::Constant));
        }
        Self::spaced(ty, Backing::Memory(Space::Global, Word::Constant(tensor.address)), Word::Constant(size), axes)
    }

    fn spaced(ty: Ty, first: Backing, size: Word, axes: Vec<[Word; 2]>) -> Self {
        let place = if axes.is_empty() {
            first
        } else if axes.iter().any(|[length, _]| matches!(length, Word::Constant(0))) {
            Backing::Held(Arc::new([]))
        } else {
            Backing::Spaced(Arc::new(Spacing { first, size, axes }))
        };
        Self::object(ty, place)
    }

    /// An element or a part of an array, by numpy's rules. `settle` gives the value of a length, if it has one yet.
    pub(super) fn subscripted(
        self,
        subscripts: Vec<Subscript>,
        settle: &dyn Fn(&Word) -> Option<Result<u64>>,
    ) -> Result<Self> {
        let array = self.referent();
        let array = if array.ty.pointee().is_some() { array.pointed_to(None)? } else { array };
        let (shape, rows): (Arc<[_]>, Vec<_>) = (array.ty.lengths().into(), array.ty.rows().skip(1).collect());
        if shape.is_empty() {
            return Err(Error::NotAnArray(array.ty.name(Language::Cpp)));
        }
        let count = subscripts.len();
        let too_many = || Error::TooManyIndices { count, shape: shape_text(&shape, |length| settle(length)?.ok()) };
        let element = *rows.get(count - 1).ok_or_else(too_many)?;
        let (mut ty, mut offset, mut kept) = (element.clone(), Word::Constant(0), Vec::new());
        for (axis, subscript) in subscripts.into_iter().enumerate().rev() {
            let first = match subscript {
                Subscript::Index(index) if shape[axis].is_none() => index,
                Subscript::Index(index) => CheckedIndex { index, axis, shape: shape.clone() }.into(),
                Subscript::Slice(slice) => {
                    let length = shape[axis].as_ref().map(|length| settle(length).ok_or(Error::VariableSlice)?);
                    let Picked { first, count } = slice.picks(length.transpose()?)?;
                    ty = ty.numpy_array(count);
                    kept.push([Word::Constant(count), Word::Constant(slice.step as u64).times(rows[axis].size_word())]);
                    Word::Constant(first as u64)
                }
            };
            offset = first.times(rows[axis].size_word()).plus(offset);
        }
        Ok(Self::spaced(ty, array.place.clone().inside(offset), element.size_word(), kept))
    }

    /// The array that starts where a pointer points.
    pub(super) fn pointed_to(self, length: Option<Word>) -> Result<Self> {
        let first = self.dereference()?;
        if matches!(first.ty.size_word(), Word::Constant(0)) {
            return Err(Error::Incomplete(first.ty.name(Language::Cpp)));
        }
        Ok(Self::object(first.ty.array_over(Extent::from(0, length)), first.place))
    }
}

impl Parser<'_> {
    /// `operand[...]`, from the opening bracket on. A library's array may take each index in brackets of its own.
    pub fn bracketed(&mut self, operand: Typed) -> Result<Typed> {
        let (container, mut subscripts) = (Container::of(operand.clone(), self.language), Vec::new());
        let wants_more = |subscripts: &[Subscript]| {
            let has_slice = subscripts.iter().any(|subscript| matches!(subscript, Subscript::Slice(_)));
            subscripts.is_empty() || !has_slice && (subscripts.len() as u64) < container.dimensions()
        };
        while wants_more(&subscripts) && self.take("[") {
            subscripts.extend(self.index_or_slice()?);
            while self.language != Language::Fortran && self.take(",") {
                subscripts.extend(self.index_or_slice()?);
            }
            self.expect("]")?;
        }
        if subscripts.is_empty() {
            return Err(Error::Subscripts);
        }
        container.subscripted(&operand.referent(), subscripts, &|word| self.settle(word))
    }

    /// One subscript, or the several that a SYCL `id` or a list in braces stands for.
    fn index_or_slice(&mut self) -> Result<Vec<Subscript>> {
        let first = self.slice_part()?;
        if self.language == Language::Fortran || !(self.sees(":") || self.sees("::")) {
            let index = first.ok_or_else(|| self.syntax_error())?;
            return Ok(coordinates(index)?.into_iter().map(Subscript::Index).collect());
        }
        let stop = if self.take(":") { self.slice_part()? } else { None };
        let step = if self.take(":") || self.take("::") { self.slice_part()? } else { None };
        let settled = |part: Typed| Ok::<_, Error>(self.settle(&part.integer()?).ok_or(Error::VariableSlice)?? as i64);
        let [start, stop, step] = [first, stop, step].map(|part| part.map(settled).transpose());
        match step?.unwrap_or(1) {
            0 => Err(Error::ZeroStep),
            step => Ok(vec![Subscript::Slice(Slice { start: start?, stop: stop?, step })]),
        }
    }

    /// An expression, unless it is left out. `::name` is a global, and no step.
    fn slice_part(&mut self) -> Result<Option<Typed>> {
        let is_step = self.sees("::") && !matches!(self.peek(1), TokenKind::Name(_));
        if is_step || [":", ",", "]"].into_iter().any(|mark| self.sees(mark)) {
            return Ok(None);
        }
        self.assignment().map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_bounds_overflow_nothing() {
        let (start, stop) = (Some(i64::MIN), Some(i64::MAX));
        assert_eq!(Slice { start, stop, step: 1 }.picks(Some(5)), Ok(Picked { first: 0, count: 5 }));
        assert_eq!(Slice { start, stop, step: 1 }.picks(None), Ok(Picked { first: i64::MIN, count: u64::MAX }));
        let backwards = Slice { start: None, stop: None, step: i64::MIN };
        assert_eq!(backwards.picks(Some(5)), Ok(Picked { first: 4, count: 1 }));
    }
}
