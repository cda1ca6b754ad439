//! Appends frames to a trace. Whatever has been written is a trace that opens.

use std::io::Write;

use super::frame::{self, FILE_HEADER_BYTES, Index, Kind, MAGIC};
use super::repeats::Shortener;
use super::{Packed, Record};
use crate::FORMAT_VERSION;
use crate::error::Result;

/// Records are gathered into frames of about this size.
const RECORDS_FRAME_BYTES: usize = 1 << 20;

/// Writes a trace from front to back.
pub struct Writer<W: Write> {
    out: W,
    written: u64,
    records: Vec<u8>,
    index: Index,
    shortener: Shortener,
}

impl<W: Write> Writer<W> {
    /// Starts a trace.
    pub fn new(mut out: W) -> Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        let written = FILE_HEADER_BYTES as u64;
        Ok(Self { out, written, records: Vec::new(), index: Index::default(), shortener: Shortener::default() })
    }

    /// The bytes that have reached the output.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// The output.
    pub fn output(&mut self) -> &mut W {
        &mut self.out
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes)?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    fn write_frame(&mut self, kind: Kind, content: &[u8]) -> Result<u64> {
        let (offset, mut bytes) = (self.written, Vec::new());
        frame::put(&mut bytes, kind, content)?;
        self.write(&bytes).map(|()| offset)
    }

    /// Adds a record. It reaches the output before the next chunks do.
    pub fn record(&mut self, record: &Record) -> Result<()> {
        self.shortener.shorten(record).as_ref().unwrap_or(record).put(&mut self.records);
        if let Record::Program(id, program) = record
            && let Some(tiles) = &program.tiles
        {
            Record::Tiles(*id, tiles.clone()).put(&mut self.records);
        }
        if self.records.len() < RECORDS_FRAME_BYTES { Ok(()) } else { self.flush_records() }
    }

    /// Writes the records that are waiting.
    pub fn flush_records(&mut self) -> Result<()> {
        if !self.records.is_empty() {
            let records = std::mem::take(&mut self.records);
            let offset = self.write_frame(Kind::Records, &records)?;
            self.index.records.push(offset);
        }
        Ok(())
    }

    /// Adds a frame of chunks.
    pub fn chunks(&mut self, packed: &Packed) -> Result<()> {
        self.flush_records()?;
        let offset = self.written + packed.chunks_at as u64;
        self.write(&packed.bytes)?;
        self.index.chunks.push((offset, packed.summary.clone()));
        Ok(())
    }

    /// Writes the index, after which nothing may be added.
    pub fn finish(&mut self) -> Result<()> {
        self.flush_records()?;
        let mut index = Vec::new();
        frame::serialize(&self.index, &mut index);
        let offset = self.write_frame(Kind::Index, &index)?;
        self.write_frame(Kind::Trailer, &offset.to_le_bytes())?;
        Ok(self.out.flush()?)
    }
}
