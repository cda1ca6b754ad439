//! The whole of what an expression names, however large, to be read a block at a time.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use gtrace_format::model::{Operand, Slot, Space, TileId, WarpIndex};
use gtrace_format::stream::Masked;
use rustc_hash::FxHashMap;

use super::containers::whole_array;
use super::error::{Error, Result};
use super::evaluate::Word;
use super::operators::Typed;
use super::place::Backing;
use super::subscripts::{Slice, Subscript};
use super::{Context, Language, MaybeByte, MaybeElement, Missing, Shape, Target, Ty, Value};

const PAGE_BYTES: u64 = 4096;
/// The reader forgets its pages when it has this many.
const MAX_PAGES: usize = 1 << 15;

/// What an expression names in one frame. Unlike a [`Value`], it holds no bytes, and so has no limit of size.
#[derive(Clone)]
pub struct Object(Typed);

impl Object {
    pub(super) fn new(typed: Typed, target: &dyn Target) -> Result<Self> {
        let typed = typed.referent();
        let typed = if typed.bit_field.is_some() { Typed::from(&typed.value(target)?) } else { typed };
        let typed = Typed { ty: typed.ty.settled(target), ..typed };
        for length in typed.ty.lengths() {
            length.ok_or(Error::Unbounded)?.evaluate(target)?;
        }
        match (typed.ty.plain(), &typed.place) {
            (Shape::Void | Shape::Function { .. } | Shape::Aggregate { size: None, .. }, _) => {
                Err(Error::NoBytes(typed.ty.name(target.context().language())))
            }
            (_, Backing::Held(bytes)) if (bytes.len() as u64) < typed.ty.size() => Err(Error::Abridged),
            _ => Ok(Self(typed)),
        }
    }

    /// The elements of a vector, a slice, a SYCL accessor or a Numba array; anything else as it is.
    pub fn opened(self, target: &dyn Target) -> Result<Self> {
        if self.0.ty.tag().is_none() {
            return Ok(self);
        }
        whole_array(&self.0.value(target)?, target).map_or(Ok(self), |array| Self::new(array, target))
    }

    /// Its type, in which every length is known.
    pub fn ty(&self) -> &Ty {
        &self.0.ty
    }

    /// Gives its bytes in order, `block` of them at a time.
    pub fn blocks<'a>(&'a self, target: &'a dyn Target, block: u64) -> impl Iterator<Item = Result<Vec<MaybeByte>>> {
        let (size, paged) = (self.ty().size(), Paged { target, pages: RefCell::default() });
        (0..size).step_by(block as usize).map(move |offset| {
            let mut bytes = vec![Err(Missing::Unavailable); block.min(size - offset) as usize];
            match self.0.place.read(&paged, offset, &mut bytes) {
                // It is computed from something that has no value.
                Err(Error::Missing(why)) => bytes.fill(Err(why)),
                read => read?,
            }
            Ok(bytes)
        })
    }

    /// The part of an array that has these indices on its axes, counted from 0 and from the outermost axis.
    pub fn part(&self, ranges: &[Range<u64>], target: &dyn Target) -> Result<Value> {
        let slice = |range: &Range<u64>| {
            Subscript::Slice(Slice { start: Some(range.start as i64), stop: Some(range.end as i64), step: 1 })
        };
        let settle = |word: &Word| Some(word.evaluate(target));
        self.0.clone().subscripted(ranges.iter().map(slice).collect(), &settle)?.value(target)
    }

    /// The subscript that gives that part in a language: `[2:4, 0:8]`, or in Fortran `(1:8,3:4)`.
    pub fn subscript_of(&self, ranges: &[Range<u64>], language: Language) -> String {
        if language != Language::Fortran {
            let slices: Vec<_> = ranges.iter().map(|range| format!("{}:{}", range.start, range.end)).collect();
            return format!("[{}]", slices.join(", "));
        }
        let section = |(row, range): (&Ty, &Range<u64>)| {
            format!("{}:{}", row.fortran_index(range.start), row.fortran_index(range.end - 1))
        };
        let mut sections: Vec<_> = self.ty().rows().zip(ranges).map(section).collect();
        sections.reverse();
        format!("({})", sections.join(","))
    }
}

/// A target that reads global memory by whole pages. Each read is a search of the trace, and an array with gaps would
/// make one for each element.
struct Paged<'a> {
    target: &'a dyn Target,
    pages: RefCell<FxHashMap<u64, Box<[MaybeByte]>>>,
}

impl Target for Paged<'_> {
    fn context(&self) -> Context<'_> {
        self.target.context()
    }

    fn thread(&self) -> (WarpIndex, usize) {
        self.target.thread()
    }

    fn pc(&self) -> u64 {
        self.target.pc()
    }

    fn operand(&self, operand: Operand) -> std::result::Result<u64, Missing> {
        self.target.operand(operand)
    }

    fn masked(&self, slot: Slot) -> Option<Masked> {
        self.target.masked(slot)
    }

    fn frame_base(&self) -> std::result::Result<u64, Missing> {
        self.target.frame_base()
    }

    fn at_entry(&self, slot: Slot) -> std::result::Result<u64, Missing> {
        self.target.at_entry(slot)
    }

    fn resolve(&self, space: Space, address: u64) -> (Space, u64) {
        self.target.resolve(space, address)
    }

    fn tile(&self, tile: TileId, positions: Range<usize>) -> std::result::Result<Arc<Vec<MaybeElement>>, Missing> {
        self.target.tile(tile, positions)
    }

    fn read(&self, space: Space, address: u64, bytes: &mut [MaybeByte]) {
        let offset = address % PAGE_BYTES;
        let start = address - offset;
        let is_in_one_page = offset + bytes.len() as u64 <= PAGE_BYTES && start.checked_add(PAGE_BYTES).is_some();
        if space != Space::Global || !is_in_one_page {
            return self.target.read(space, address, bytes);
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() == MAX_PAGES {
            pages.clear();
        }
        let page = pages.entry(start).or_insert_with(|| {
            let mut page = vec![Err(Missing::Unavailable); PAGE_BYTES as usize];
            self.target.read(space, start, &mut page);
            page.into()
        });
        bytes.copy_from_slice(&page[offset as usize..][..bytes.len()]);
    }
}
