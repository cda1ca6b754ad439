//! Rewrites a finished chunk of a one-lane warp so that it withholds some bytes. The recorder decides which.

use super::bytes::{Input, put_section, put_varint, unzigzag};
use super::chunk::encode_body;
use super::withheld::{Amendment, Masked};
use super::{Chunk, Column, Region, Site, WarpState, rows};
use crate::error::{Error, Result};
use crate::model::{Launch, Program, Slot};

/// The state that the chunk with this body opens with.
pub fn opening_of(body: &[u8], program: &Program, launch: &Launch) -> Result<WarpState> {
    match Input(body).section()? {
        [] => Ok(WarpState::new(program, launch)),
        opening => WarpState::decode(Input(opening), program, launch),
    }
}

/// The body of a chunk, with another state to open with.
pub fn with_opening(body: &[u8], state: &WarpState) -> Result<Vec<u8>> {
    let (mut rest, mut opening, mut out) = (Input(body), Vec::new(), Vec::with_capacity(body.len() + 64));
    rest.section()?;
    state.encode(&mut opening);
    put_section(&mut out, &opening);
    out.extend_from_slice(rest.0);
    Ok(out)
}

/// A column that is being copied.
struct Copying<'a> {
    site: Site,
    left: Input<'a>,
    /// The last value that was read.
    previous: u64,
    copy: Column,
}

/// A copy of a chunk in the making. Every entry of every column has to be read and then written, in execution order.
pub struct Redaction<'a> {
    chunk: &'a Chunk,
    columns: Vec<Copying<'a>>,
    /// The column that was last read.
    current: usize,
    amendments: Vec<u8>,
    last_amended: u32,
}

impl<'a> Redaction<'a> {
    /// Starts at the first entry of each column.
    pub fn new(chunk: &'a Chunk) -> Self {
        let mut sites: Vec<_> = chunk.column_of.iter().map(|(site, column)| (*column, *site)).collect();
        sites.sort_unstable();
        let copying = |(column, site): (u32, Site)| {
            let left = Input(&chunk.body[chunk.columns[column as usize].clone()]);
            Copying { site, left, previous: 0, copy: Column::default() }
        };
        let columns = sites.into_iter().map(copying).collect();
        Self { chunk, columns, current: 0, amendments: Vec::new(), last_amended: 0 }
    }

    #[inline]
    fn select(&mut self, site: Site) -> Result<&mut Copying<'a>> {
        let Some(&column) = self.chunk.column_of.get(&site) else {
            return Err(Error::Malformed("a stream lacks the values of an instruction"));
        };
        self.current = column as usize;
        Ok(&mut self.columns[self.current])
    }

    /// Reads the next value of a site.
    #[inline]
    pub fn read_value(&mut self, site: Site, bytes: u8) -> Result<u64> {
        let column = self.select(site)?;
        let difference = unzigzag(column.left.varint()?);
        column.previous = column.previous.wrapping_add_signed(difference) & rows::width_mask(bytes);
        Ok(column.previous)
    }

    /// Writes what stands in for the value that was last read. The next value is encoded against this one.
    #[inline]
    pub fn write_value(&mut self, value: u64, bytes: u8) {
        self.columns[self.current].copy.value(value, bytes);
    }

    /// Reads the next regions of a site. [`write_region`](Self::write_region) must follow for each.
    pub fn read_regions(&mut self, site: Site) -> Result<Vec<Region<'a>>> {
        let column = self.select(site)?;
        let count = column.left.count()?;
        put_varint(&mut column.copy.bytes, count as u64);
        (0..count).map(|_| Ok(Region::decode(&mut column.left)?.0)).collect()
    }

    /// Writes a region that was last read, less the bytes at the offsets in `withheld`.
    pub fn write_region(&mut self, region: &Region, withheld: &[usize]) {
        region.encode(withheld, &mut self.columns[self.current].copy.bytes);
    }

    /// Says what a lane slot holds once `op` ops of the chunk's instruction number `step` have run.
    pub fn amend(&mut self, step: u32, op: usize, slot: Slot, value: Option<Masked>) {
        Amendment { step, op: op as u32, slot, value }.encode(self.last_amended, &mut self.amendments);
        self.last_amended = step;
    }

    /// The body of the copy, which opens with this state.
    pub fn finish(self, state: &WarpState) -> Result<Vec<u8>> {
        let (mut original, mut opening) = (Input(&self.chunk.body), Vec::new());
        let (_, control) = (original.section()?, original.section()?);
        state.encode(&mut opening);
        let columns: Vec<_> = self.columns.iter().map(|column| (column.site, &column.copy.bytes[..])).collect();
        let mut body = encode_body(&opening, control, &columns);
        body.extend_from_slice(&self.amendments);
        Ok(body)
    }
}
