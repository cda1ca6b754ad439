//! Places: where the bytes of an object are, and reading them.

use std::sync::Arc;

use gtrace_format::model::{Location, Operand, Slot, Space, Storage, Term, TileId};

use super::error::{Error, Result};
use super::evaluate::{Word, run};
use super::target::read_memory;
use super::types::Number;
use super::{Home, MaybeByte, Missing, Target};

/// Where the bytes of an object come from.
#[derive(Clone, Debug)]
pub(super) enum Backing {
    Memory(Space, Word),
    Pieces(Arc<Location>),
    /// Bytes that were read earlier.
    Held(Arc<[MaybeByte]>),
    /// A scalar that lives nowhere.
    Temporary(Word, Number),
    /// Objects of this size, side by side.
    Row(Arc<[Backing]>, u64),
    Inside(Arc<Backing>, Word),
    /// An array with gaps, seen as if it had none.
    Spaced(Arc<Spacing>),
    /// The elements of a tile, side by side.
    Tile {
        tile: TileId,
        element_bytes: u64,
    },
    /// It has no bytes, for this reason.
    Absent(Missing),
}

/// How the elements of a Fortran array or section lie apart.
#[derive(Debug)]
pub(super) struct Spacing {
    pub first: Backing,
    /// The size of an element.
    pub size: Word,
    /// From the fastest axis on: how many indices it has, and the bytes from one to the next.
    pub axes: Vec<[Word; 2]>,
}

/// A stretch of an object that is all in one place.
enum BackingPiece<'a> {
    Memory(Space, u64),
    /// A slot, from this byte on.
    Slot(Slot, usize),
    /// A tile, from this byte on.
    Tile {
        tile: TileId,
        element_bytes: usize,
        offset: usize,
    },
    Held(&'a [MaybeByte]),
    Known(&'a [u8]),
    Missing(Missing),
}

/// The first page is never mapped, so an address there comes from a null pointer.
pub(super) const FIRST_PAGE: u64 = 4096;

impl Backing {
    /// The part that starts `offset` bytes in.
    pub fn inside(self, offset: Word) -> Self {
        match (self, offset) {
            (place, Word::Constant(0)) => place,
            (Self::Memory(space, address), offset) => Self::Memory(space, address.plus(offset)),
            (place, offset) => Self::Inside(Arc::new(place), offset),
        }
    }

    /// The number at an offset, if it is a word or an operand as it stands and so needs no load.
    pub fn word_at(&self, offset: u64, number: Number) -> Option<Word> {
        let parameter = |start: u64| {
            let offset = start.checked_add(offset)?.try_into().ok()?;
            (number.bytes() <= 8)
                .then(|| Word::Operand(Operand::Parameter { offset, bytes: number.bytes() as u8 }, number))
        };
        match self {
            Self::Temporary(word, held) if offset == 0 && *held == number => Some(word.clone()),
            Self::Inside(place, Word::Constant(start)) => place.word_at(start.checked_add(offset)?, number),
            Self::Row(places, each) => places.get(offset.checked_div(*each)? as usize)?.word_at(offset % each, number),
            Self::Memory(Space::Parameter, Word::Constant(start)) => parameter(*start),
            Self::Pieces(pieces) => {
                let [only] = &pieces[..] else { return None };
                let fits = only.size.is_none_or(|size| offset.saturating_add(number.bytes() as u64) <= size);
                match &only.storage {
                    Storage::Register(slot) if fits && offset == 0 && number.bytes() <= 8 => {
                        Some(Word::Operand((*slot).into(), number))
                    }
                    Storage::Memory(Space::Parameter, terms)
                        if fits && let [Term::Push(Operand::Constant(start))] = terms[..] =>
                    {
                        parameter(start)
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The space that it is in, if all of it is in memory.
    pub fn space(&self) -> Option<Space> {
        match self {
            Self::Memory(space, _) => Some(*space),
            Self::Pieces(pieces) => match &pieces[..] {
                [only] if let Storage::Memory(space, _) = only.storage => Some(space),
                _ => None,
            },
            Self::Inside(place, _) => place.space(),
            Self::Spaced(spacing) => spacing.first.space(),
            _ => None,
        }
    }

    pub fn address(&self, target: &dyn Target) -> Result<u64> {
        let mut found = Err(Error::NotInMemory);
        self.walk(target, 0, 1, &mut |stretch, _| match stretch {
            BackingPiece::Memory(_, address) => found = Ok(address),
            BackingPiece::Missing(missing) => found = Err(missing.into()),
            _ => {}
        })?;
        found
    }

    /// Visits the stretches of `size` bytes from `offset` on, each with its length.
    fn walk(
        &self,
        target: &dyn Target,
        offset: u64,
        size: u64,
        visit: &mut dyn FnMut(BackingPiece, u64),
    ) -> Result<()> {
        match self {
            Self::Memory(space, address) => {
                visit(BackingPiece::Memory(*space, address.evaluate(target)?.wrapping_add(offset)), size);
            }
            Self::Inside(place, start) => {
                place.walk(target, start.evaluate(target)?.wrapping_add(offset), size, visit)?
            }
            Self::Spaced(spacing) => spacing.walk(target, offset, size, visit)?,
            &Self::Tile { tile, element_bytes } => {
                let offset = u32::try_from(offset).map_err(|_| Error::NoElement)? as usize;
                visit(BackingPiece::Tile { tile, element_bytes: element_bytes.clamp(1, 8) as usize, offset }, size);
            }
            Self::Absent(why) => visit(BackingPiece::Missing(*why), size),
            Self::Held(bytes) => visit(BackingPiece::Held(bytes.get(offset as usize..).ok_or(Error::NoElement)?), size),
            Self::Temporary(word, number) => {
                let bytes = number.narrow(word.evaluate(target)?).to_le_bytes();
                visit(BackingPiece::Known(bytes.get(offset as usize..).ok_or(Error::NoElement)?), size);
            }
            Self::Row(places, each) => {
                let (mut at, end, each) = (offset, offset.checked_add(size).ok_or(Error::NoElement)?, (*each).max(1));
                while at < end {
                    let length = (each - at % each).min(end - at);
                    places.get((at / each) as usize).ok_or(Error::NoElement)?.walk(target, at % each, length, visit)?;
                    at += length;
                }
            }
            Self::Pieces(pieces) => {
                let (mut skip, mut left) = (offset, size);
                for piece in pieces.iter() {
                    let length = match piece.size {
                        Some(size) if skip >= size => {
                            skip -= size;
                            continue;
                        }
                        Some(size) => left.min(size - skip),
                        None => left,
                    };
                    walk_storage(&piece.storage, target, skip, length, visit);
                    (skip, left) = (0, left - length);
                    if left == 0 {
                        return Ok(());
                    }
                }
                visit(BackingPiece::Missing(Missing::OptimizedOut), left);
            }
        }
        Ok(())
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, target: &dyn Target, offset: u64, mut bytes: &mut [MaybeByte]) -> Result<()> {
        let mut null = None;
        self.walk(target, offset, bytes.len() as u64, &mut |stretch, length| {
            let Some(part) = bytes.split_off_mut(..length as usize) else { return };
            match stretch {
                BackingPiece::Memory(space, address) => {
                    read_memory(target, space, address, part);
                    let unknown = address < FIRST_PAGE && part.first().is_some_and(|byte| byte.is_err());
                    if unknown && target.resolve(space, address).0 == Space::Global {
                        null = Some(address);
                    }
                }
                BackingPiece::Slot(slot, first) => match target.operand(slot.into()) {
                    Err(Missing::Withheld) if let Some(masked) = target.masked(slot) => {
                        fill(part, masked.bytes()[first..].iter().map(|byte| byte.ok_or(Missing::Withheld)));
                    }
                    word => fill(part, (first..8).map(|at| word.map(|word| word.to_le_bytes()[at]))),
                },
                BackingPiece::Tile { tile, element_bytes: size, offset } => {
                    let first = offset / size;
                    match target.tile(tile, first..offset.saturating_add(part.len()).div_ceil(size)) {
                        Ok(elements) => {
                            let elements = elements.get(first..).unwrap_or_default().iter();
                            let bytes = elements.flat_map(|it| (0..size).map(|at| it.map(|it| it.to_le_bytes()[at])));
                            fill(part, bytes.skip(offset % size));
                        }
                        Err(why) => part.fill(Err(why)),
                    }
                }
                BackingPiece::Held(held) => fill(part, held.iter().copied()),
                BackingPiece::Known(known) => fill(part, known.iter().copied().map(Ok)),
                BackingPiece::Missing(missing) => part.fill(Err(missing)),
            }
        })?;
        null.map_or(Ok(()), |address| Err(Error::Address(address)))
    }

    pub fn byte(&self, target: &dyn Target, offset: u64) -> Result<u8> {
        let mut byte = [Ok(0)];
        self.read(target, offset, &mut byte)?;
        Ok(byte[0]?)
    }

    /// Where the first `size` bytes live.
    pub fn homes(&self, target: &dyn Target, size: u64) -> Result<Vec<Home>> {
        let mut homes = Vec::new();
        self.walk(target, 0, size, &mut |stretch, size| {
            homes.push(match stretch {
                BackingPiece::Memory(space, address) => {
                    let (space, address) = target.resolve(space, address);
                    Home::Memory { space, address, size }
                }
                BackingPiece::Slot(slot, first) => Home::Slot { slot, first: first as u8, size },
                _ => Home::Nowhere { size },
            });
        })?;
        Ok(homes)
    }
}

fn fill(part: &mut [MaybeByte], from: impl Iterator<Item = MaybeByte>) {
    let padded = from.chain(std::iter::repeat(Err(Missing::Unavailable)));
    part.iter_mut().zip(padded).for_each(|(byte, value)| *byte = value);
}

fn walk_storage(
    storage: &Storage,
    target: &dyn Target,
    skip: u64,
    size: u64,
    visit: &mut dyn FnMut(BackingPiece, u64),
) {
    let known = |bytes: &[u8], visit: &mut dyn FnMut(BackingPiece, u64)| {
        visit(BackingPiece::Known(bytes.get(skip as usize..).unwrap_or_default()), size);
    };
    match storage {
        Storage::Register(first) => {
            let mut done = 0;
            while done < size {
                let at = skip.wrapping_add(done);
                let Ok(index) = u32::try_from(u64::from(first.index) + at / 8) else {
                    return visit(BackingPiece::Missing(Missing::Unavailable), size - done);
                };
                let length = (8 - at % 8).min(size - done);
                visit(BackingPiece::Slot(Slot { index, ..*first }, (at % 8) as usize), length);
                done += length;
            }
        }
        Storage::Memory(space, terms) => match run(terms, target, None) {
            Ok(address) => visit(BackingPiece::Memory(*space, address.wrapping_add(skip)), size),
            Err(missing) => visit(BackingPiece::Missing(missing), size),
        },
        Storage::Computed(terms) => match run(terms, target, None) {
            Ok(word) => known(&word.to_le_bytes(), visit),
            Err(missing) => visit(BackingPiece::Missing(missing), size),
        },
        Storage::Bytes(bytes) => known(bytes, visit),
        Storage::OptimizedOut => visit(BackingPiece::Missing(Missing::OptimizedOut), size),
    }
}

impl Spacing {
    fn walk(
        &self,
        target: &dyn Target,
        offset: u64,
        size: u64,
        visit: &mut dyn FnMut(BackingPiece, u64),
    ) -> Result<()> {
        // Axes with no gaps join the element in one run of bytes. The last axis never ends.
        let (mut run, mut apart) = (self.size.evaluate(target)?.max(1), Vec::new());
        for (index, [length, stride]) in self.axes.iter().enumerate() {
            let length = if index + 1 == self.axes.len() { u64::MAX } else { length.evaluate(target)?.max(1) };
            match stride.evaluate(target)? {
                stride if stride == run && apart.is_empty() => run = run.saturating_mul(length),
                stride => apart.push((length, stride)),
            }
        }
        let (mut at, mut left) = (offset, size);
        loop {
            let (_, start) = apart.iter().fold((at / run, at % run), |(index, start), (length, stride)| {
                (index / length, start.wrapping_add(stride.wrapping_mul(index % length)))
            });
            let length = left.min(run - at % run);
            self.first.walk(target, start, length, visit)?;
            (at, left) = (at.wrapping_add(length), left - length);
            if left == 0 {
                return Ok(());
            }
        }
    }
}
