//! Encodes the log that translated blocks of code leave, a block at a time.
//!
//! This gives the same streams as adding each instruction alone, but faster, since a block's work is sorted beforehand.

use gtrace_format::model::{InstructionId, LaneMask};
use gtrace_format::stream::Site;

use super::{Journal, ThreadStream, segment_index};
use crate::backends::cpu::code::ProcessCode;
use crate::backends::cpu::touched::AddressWindow;
use crate::isa::x86::probe::{RecordField, Touch};

/// A logged value of a [`Layout`].
struct LoggedValue {
    word: u16,
    bytes: u8,
    column: u32,
}

/// A load or a store of a [`Layout`]. Its words count from the start of the block's record.
struct BlockAccess {
    touch: Touch,
    /// The index of its segment's base in a stream.
    segment: u8,
    reach: AddressWindow,
}

/// The entries of a block of consecutive instructions, sorted for speed. Its record is theirs, one after another.
pub struct Layout {
    first: InstructionId,
    pub(super) count: u32,
    pub(super) words: usize,
    /// The chunk for which the values' columns have been looked up.
    chunk: u64,
    /// Whether the journal lists it as having run in this frame.
    listed: bool,
    values: Vec<LoggedValue>,
    sites: Vec<Site>,
    touches: Vec<BlockAccess>,
    /// Any other entry, after the index of its instruction and the first word of that one's record.
    others: Vec<(u32, u16, RecordField)>,
}

impl Layout {
    pub fn new(code: &ProcessCode, first: InstructionId, count: u32) -> Self {
        let (values, sites, touches, others) = Default::default();
        let mut layout = Self { first, count, words: 0, chunk: 0, listed: false, values, sites, touches, others };
        for index in 0..count {
            let (id, start) = (InstructionId(first.0 + index), layout.words as u16);
            for entry in &code[id].plan.entries {
                match *entry {
                    RecordField::Value { op, word, bytes } => {
                        layout.values.push(LoggedValue { word: start + word, bytes, column: 0 });
                        layout.sites.push(Site::new(id, op.into()));
                    }
                    RecordField::Touch(mut touch) => {
                        touch.span.address += start;
                        touch.loaded = touch.loaded.map(|word| start + word);
                        let (segment, reach) =
                            (segment_index(&touch.span) as u8, AddressWindow::new(touch.kind, touch.span.bytes()));
                        layout.touches.push(BlockAccess { touch, segment, reach });
                    }
                    other => layout.others.push((index, start, other)),
                }
            }
            layout.words += usize::from(code[id].plan.words);
        }
        layout
    }

    /// The logged values of one execution.
    pub(super) fn values_in(&self, record: &[u64]) -> impl Iterator<Item = u64> {
        self.values.iter().map(|value| record[usize::from(value.word)] << (64 - 8 * value.bytes))
    }
}

impl Journal<'_> {
    /// The number by which the log is to name the next layout that is added.
    pub fn next_layout(&self) -> u32 {
        self.layouts.len() as u32
    }

    pub fn add_layout(&mut self, layout: Layout) {
        self.layouts.push(layout);
    }

    /// Adds executions of blocks: for each, the number of its layout and then its record.
    ///
    /// The log is in the program's memory. False if it makes no sense, since the program has written over it.
    pub fn blocks(&mut self, stream: &mut ThreadStream, mut log: &[u64]) -> bool {
        let (start, bytes) = (stream.count, 8 * log.len() as u64);
        if !log.is_empty() {
            self.stamp(stream);
        }
        while let Some((&number, rest)) = log.split_first() {
            let Some(layout) = self.layouts.get_mut(number as usize) else { return false };
            let Some((record, rest)) = rest.split_at_checked(layout.words) else { return false };
            if layout.chunk != stream.chunk {
                layout.chunk = stream.chunk;
                for (value, site) in layout.values.iter_mut().zip(&layout.sites) {
                    value.column = stream.builder.column_index(*site);
                }
                self.listed.extend((!std::mem::replace(&mut layout.listed, true)).then_some(number as usize));
            }
            stream.builder.run(layout.first, layout.count, LaneMask(1));
            for value in &layout.values {
                stream.builder.column_at(value.column).value(record[usize::from(value.word)], value.bytes);
            }
            for BlockAccess { touch, segment, reach } in &mut layout.touches {
                let address =
                    record[usize::from(touch.span.address)].wrapping_add(stream.segments[usize::from(*segment)]);
                reach.add(address, &mut self.touched);
                if let Some(pages) = &mut self.touched.pages {
                    pages.add(touch.kind, address, reach.size());
                }
                self.secrets.watch.touch(address, reach.size(), touch, record);
            }
            for (index, start, entry) in &layout.others {
                let (id, count) = (InstructionId(layout.first.0 + index), stream.count + u64::from(*index));
                stream.take(
                    entry,
                    id,
                    count,
                    &record[usize::from(*start)..],
                    &[],
                    (&mut self.touched, &mut self.secrets.watch),
                );
            }
            (stream.count, log) = (stream.count + u64::from(layout.count), rest);
        }
        self.advance(stream, stream.count - start, bytes);
        true
    }

    /// Notes the memory that blocks have touched in this frame.
    pub(super) fn flush_blocks(&mut self) {
        for number in self.listed.drain(..) {
            self.layouts[number].listed = false;
            self.layouts[number].touches.iter_mut().for_each(|access| access.reach.flush(&mut self.touched));
        }
    }
}
