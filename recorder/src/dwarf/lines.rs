//! A unit's line table, with the rows that gdb keeps, so that steps and breakpoints land where gdb's do.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{AttributeValue, constants as dw};

use super::Bytes;
use super::entry::Entry;
use crate::as_built::AsBuilt;
use crate::paths;

#[derive(Clone, Copy)]
pub struct Row {
    pub address: u64,
    pub file: u32,
    /// 0 where a sequence of code ends.
    pub line: u32,
    pub statement: bool,
}

#[derive(Default)]
pub struct Lines {
    /// Paths and what the compiler noted of their files, by the numbers that rows and entries use.
    files: Vec<Option<(String, AsBuilt)>>,
    rows: Vec<Row>,
    prologue_ends: Vec<u64>,
}

/// The files of a line table, by their numbers.
pub fn files_of<'data>(
    header: &gimli::LineProgramHeader<Bytes<'data>>,
    compiled_in: Option<Bytes<'data>>,
    text: impl Fn(AttributeValue<Bytes<'data>>) -> Option<Bytes<'data>> + Copy,
) -> Vec<Option<(String, AsBuilt)>> {
    let path = |number| {
        let file = header.file(number)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0).and_then(text);
        let parts = [compiled_in, folder, Some(text(file.path_name())?)];
        let path: PathBuf = parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
        let md5 = header.file_has_md5().then(|| *file.md5());
        let as_built = AsBuilt { md5, size: file.size(), time: file.timestamp() };
        Some((paths::text_of(&path.components().collect::<PathBuf>()), as_built))
    };
    (0..=header.file_names().len() as u64).map(path).collect()
}

impl Lines {
    pub fn read(root: Entry) -> Option<Self> {
        let (dwarf, unit) = (root.dwarf(), &root.unit.raw);
        let AttributeValue::DebugLineRef(offset) = root.value(dw::DW_AT_stmt_list)? else { return None };
        let program = dwarf.debug_line.program(offset, unit.header.address_size(), unit.comp_dir, unit.name).ok()?;
        Some(Self::run(program, unit.comp_dir, |value| dwarf.attr_string(unit, value).ok()))
    }

    /// The line tables of a file that has no units to name them, as `nvcc -lineinfo` makes.
    pub fn read_bare(dwarf: &gimli::Dwarf<Bytes>) -> Vec<Self> {
        let (mut offset, mut tables) = (0, Vec::new());
        while let Ok(program) = dwarf.debug_line.program(gimli::DebugLineOffset(offset), 8, None, None) {
            offset += usize::from(program.header().format().initial_length_size()) + program.header().unit_length();
            tables.push(Self::run(program, None, |value| value.string_value(&dwarf.debug_str)));
        }
        tables
    }

    fn run<'data>(
        program: gimli::IncompleteLineProgram<Bytes<'data>>,
        compiled_in: Option<Bytes<'data>>,
        text: impl Fn(AttributeValue<Bytes<'data>>) -> Option<Bytes<'data>> + Copy,
    ) -> Self {
        let mut lines = Self { files: files_of(program.header(), compiled_in, text), ..Self::default() };

        let (mut rows, mut sequence) = (program.rows(), Vec::<Row>::new());
        let (mut dropped, mut discriminated, mut previous_line) = (None, false, 0);
        while let Ok(Some((_, raw))) = rows.next_row() {
            let (address, line) = (raw.address(), raw.line().map_or(0, |line| line.get() as u32));
            let row = Row { address, file: raw.file_index() as u32, line, statement: raw.is_stmt() };
            let is_dropped = *dropped.get_or_insert(address == 0);
            if raw.end_sequence() {
                sequence.retain(|row| row.address < address);
                if !is_dropped {
                    lines.rows.append(&mut sequence);
                    lines.rows.push(Row { line: 0, statement: false, ..row });
                }
                (sequence, dropped, previous_line) = (Vec::new(), None, 0);
                continue;
            }
            if raw.prologue_end() && !is_dropped {
                lines.prologue_ends.push(address);
            }
            // The blocks of one line, such as the parts of a loop's header, count as one row.
            discriminated = raw.discriminator() != 0 || (discriminated && line == previous_line);
            previous_line = line;
            let repeats = sequence.last().is_some_and(|last| (last.file, last.line) == (row.file, line));
            if line != 0 && !(repeats && discriminated) {
                sequence.push(row);
            }
        }
        lines.rows.sort_by_key(|row| (row.address, row.line != 0));
        lines.prologue_ends.sort_unstable();
        lines
    }

    pub fn file(&self, number: u64) -> Option<&str> {
        self.source(number).map(|(path, _)| path)
    }

    /// A file's path, and what the compiler noted of it.
    pub fn source(&self, number: u64) -> Option<(&str, AsBuilt)> {
        self.files.get(number as usize)?.as_ref().map(|(path, as_built)| (path.as_str(), *as_built))
    }

    /// The row that covers an address. Of several that start together it is the last statement.
    pub fn row_at(&self, address: u64) -> Option<Row> {
        let before = &self.rows[..self.rows.partition_point(|row| row.address <= address)];
        let last = before.last().filter(|row| row.line != 0)?;
        let mut together = before.iter().rev().take_while(|row| row.address == last.address);
        Some(*together.find(|row| row.statement).unwrap_or(last))
    }

    /// The rows that start within some addresses.
    pub fn rows_in(&self, addresses: Range<u64>) -> impl Iterator<Item = &Row> {
        let from = &self.rows[self.rows.partition_point(|row| row.address < addresses.start)..];
        from.iter().take_while(move |row| row.address < addresses.end).filter(|row| row.line != 0)
    }

    /// The end of a function's prologue, if the compiler marked it.
    pub fn prologue_end(&self, function: &Range<u64>) -> Option<u64> {
        let first = self.prologue_ends.partition_point(|address| *address < function.start);
        self.prologue_ends.get(first).copied().filter(|address| function.contains(address))
    }
}
