//! The inlined calls that NVIDIA's compilers note in a line table, for code that has no other debug info.
//!
//! An extended opcode says that the rows after it are in a call, and gives the row of that call and the callee's name.

use gimli::{DebugLineOffset, DebugStrOffset, DwLne, LineInstruction, LineRow, Reader};

use super::lines::Lines;
use super::{Bytes, demangle, load};

const INLINED_CALL: DwLne = DwLne(0x90);

/// A call that was inlined.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct InlinedCall {
    /// The callee.
    pub name: String,
    /// The file that has the call.
    pub path: String,
    /// The line of the call, or 0.
    pub line: u32,
    /// Its column, or 0.
    pub column: u64,
}

struct Row {
    raw: LineRow,
    /// The index of the call's row, which is an earlier one, and the offset of the callee's name.
    call: Option<(usize, usize)>,
}

/// The inlined calls of one function.
pub struct InlinedCalls<'data> {
    dwarf: gimli::Dwarf<Bytes<'data>>,
    lines: Vec<Lines>,
    /// Each row, with the index of its table, in the order of their addresses.
    rows: Vec<(usize, Row)>,
}

impl<'data> InlinedCalls<'data> {
    /// Reads the rows of one function's code. `section` gives each section by its name.
    pub fn read(section: impl Fn(&str) -> Option<&'data [u8]>, addresses: std::ops::Range<u64>) -> Self {
        let (dwarf, mut rows, mut offset) = (load(section), Vec::new(), 0);
        let lines = Lines::read_bare(&dwarf);
        for table in 0..lines.len() {
            let Ok(mut program) = dwarf.debug_line.program(DebugLineOffset(offset), 8, None, None) else { break };
            let header = program.header().clone();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            let (mut instructions, mut raw) = (header.instructions(), LineRow::new(&header));
            let (mut first, mut call) = (rows.len(), None);
            while let Ok(Some(instruction)) = instructions.next_instruction(&header) {
                if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                    // Rows count from 1 in each sequence.
                    let [row, name] = [(); 2].map(|()| operands.read_uleb128().unwrap_or(0) as usize);
                    call = (1..=rows.len() - first).contains(&row).then(|| (first + row - 1, name));
                } else if raw.execute(instruction, &mut program).unwrap_or(false) {
                    if raw.end_sequence() {
                        (first, call) = (rows.len(), None);
                    } else if addresses.contains(&raw.address()) {
                        rows.push((table, Row { raw, call }));
                    }
                    raw.reset(&header);
                }
            }
        }
        Self { dwarf, lines, rows }
    }

    /// The calls that the code at an address is in, outermost first.
    pub fn at(&self, address: u64) -> Vec<InlinedCall> {
        let before = &self.rows[..self.rows.partition_point(|(_, row)| row.raw.address() <= address)];
        let innermost = before.last().and_then(|(_, row)| row.call);
        let describe = |(index, name): (usize, usize)| {
            let (table, Row { raw, .. }) = &self.rows[index];
            let name = self.dwarf.debug_str.get_str(DebugStrOffset(name));
            InlinedCall {
                name: name.map_or("??".to_owned(), |name| demangle(&name.to_string_lossy())),
                path: self.lines[*table].file(raw.file_index()).unwrap_or_default().to_owned(),
                line: raw.line().map_or(0, |line| line.get() as u32),
                column: if let gimli::ColumnType::Column(column) = raw.column() { column.get() } else { 0 },
            }
        };
        let mut calls: Vec<_> =
            std::iter::successors(innermost, |(index, _)| self.rows[*index].1.call).map(describe).collect();
        calls.reverse();
        calls
    }
}
