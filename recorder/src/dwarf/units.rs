//! Finds units by address or offset, and indexes each when it is first needed.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{AttributeValue, DwTag, Dwarf, UnitHeader, UnitOffset, UnitSectionOffset, UnitType, constants as dw};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Bytes;
use super::entry::{Entry, EntryKey};
use super::lines::{Lines, files_of};
use crate::as_built::AsBuilt;

/// With more debug info than this, a declaration is completed only from units that are open already.
const MAX_SEARCHED_BYTES: usize = 32 << 20;

/// An entry's place in its unit's tree. Nodes are in the order of the file, so descendants follow their ancestor.
pub struct Node {
    pub offset: UnitOffset,
    pub tag: DwTag,
    pub parent: u32,
    /// The node after its last descendant.
    pub end: u32,
    pub has_code: bool,
}

/// Address ranges that may overlap, each with a value.
pub struct RangeMap<T> {
    /// Sorted by start, each with the highest end so far.
    rows: Vec<(Range<u64>, u64, T)>,
}

impl<T> FromIterator<(Range<u64>, T)> for RangeMap<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(ranges: I) -> Self {
        let mut rows: Vec<_> = ranges.into_iter().map(|(range, value)| (range, 0, value)).collect();
        rows.sort_by_key(|row| row.0.start);
        let mut reach = 0;
        for row in &mut rows {
            reach = row.0.end.max(reach);
            row.1 = reach;
        }
        Self { rows }
    }
}

impl<T> RangeMap<T> {
    /// The rows that hold an address, the latest start first; of equal starts, the one that was given last.
    pub fn holding(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let before = &self.rows[..self.rows.partition_point(|row| row.0.start <= address)];
        let reaching = before.iter().rev().take_while(move |row| row.1 > address);
        reaching.filter(move |row| row.0.end > address).map(|row| (&row.0, &row.2))
    }
}

/// An indexed unit.
pub struct Unit<'data> {
    pub index: usize,
    /// Which of [`Units::files`] holds it.
    pub file: usize,
    pub raw: gimli::Unit<Bytes<'data>>,
    pub nodes: Vec<Node>,
    /// Whether any variable has a location list, which shows that the compiler tracked variables through prologues.
    pub has_location_lists: bool,
    functions: OnceLock<RangeMap<u32>>,
    lines: OnceLock<Lines>,
}

struct LazyUnit<'data> {
    file: usize,
    header: UnitHeader<Bytes<'data>>,
    unit: OnceLock<Option<Unit<'data>>>,
}

/// The units of a file, and of the supplementary file that it shares with others.
pub struct Units<'data> {
    /// The file, then its supplement.
    pub files: Vec<Dwarf<Bytes<'data>>>,
    /// Whether all units may be read to find something, and not only those that are open.
    pub searchable: bool,
    /// What holds for all their source files, by the binary that they are in.
    pub binary: AsBuilt,
    units: Vec<LazyUnit<'data>>,
    signatures: FxHashMap<u64, (usize, UnitOffset)>,
    by_address: OnceLock<RangeMap<usize>>,
    bare_lines: Vec<Lines>,
    definitions: OnceLock<FxHashMap<&'data [u8], Vec<EntryKey>>>,
}

/// Reads a unit's root. Unlike gimli it leaves the line program alone, which PTX names and does not have.
fn read_root<'data>(
    dwarf: &Dwarf<Bytes<'data>>,
    header: UnitHeader<Bytes<'data>>,
) -> gimli::Result<gimli::Unit<Bytes<'data>>> {
    let abbreviations = dwarf.abbreviations(&header)?;
    let mut unit = gimli::Unit {
        header,
        abbreviations: abbreviations.clone(),
        name: None,
        comp_dir: None,
        low_pc: 0,
        str_offsets_base: gimli::DebugStrOffsetsBase(0),
        addr_base: gimli::DebugAddrBase(0),
        loclists_base: gimli::DebugLocListsBase(0),
        rnglists_base: gimli::DebugRngListsBase(0),
        line_program: None,
        dwo_id: None,
    };
    let root = header.entry(&abbreviations, UnitOffset(header.header_size()))?;
    let mut attributes = root.attrs();
    while let Some(attribute) = attributes.next()? {
        match attribute.value() {
            AttributeValue::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
            AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
            AttributeValue::DebugLocListsBase(base) => unit.loclists_base = base,
            AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
            _ => {}
        }
    }
    let text = |name| dwarf.attr_string(&unit, root.attr_value(name).ok()??).ok();
    (unit.name, unit.comp_dir) = (text(dw::DW_AT_name), text(dw::DW_AT_comp_dir));
    if let Some(low) = root.attr_value(dw::DW_AT_low_pc)? {
        unit.low_pc = dwarf.attr_address(&unit, low)?.unwrap_or(0);
    }
    Ok(unit)
}

impl<'data> Unit<'data> {
    fn read(index: usize, file: usize, raw: gimli::Unit<Bytes<'data>>) -> gimli::Result<Self> {
        let (mut nodes, mut open, mut has_location_lists) = (Vec::<Node>::new(), Vec::new(), false);
        let mut entries = raw.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, next) = (entries.next_offset(), nodes.len() as u32);
            let Some(abbreviation) = entries.read_abbreviation()? else {
                if let Some(closed) = open.pop() {
                    nodes[closed as usize].end = next;
                }
                continue;
            };
            let mut has_code = false;
            for attribute in abbreviation.attributes() {
                has_code |= matches!(attribute.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges);
                has_location_lists |= attribute.name() == dw::DW_AT_location
                    && matches!(attribute.form(), dw::DW_FORM_sec_offset | dw::DW_FORM_loclistx | dw::DW_FORM_data4);
            }
            entries.skip_attributes(abbreviation.attributes())?;
            let parent = open.last().copied().unwrap_or(0);
            nodes.push(Node { offset, tag: abbreviation.tag(), parent, end: next + 1, has_code });
            if abbreviation.has_children() {
                open.push(next);
            }
        }
        for unclosed in open {
            nodes[unclosed as usize].end = nodes.len() as u32;
        }
        Ok(Self { index, file, raw, nodes, has_location_lists, functions: OnceLock::new(), lines: OnceLock::new() })
    }
}

impl<'data> Units<'data> {
    pub fn new(files: Vec<Dwarf<Bytes<'data>>>) -> Self {
        let (mut units, mut signatures) = (Vec::new(), FxHashMap::default());
        for (file, dwarf) in files.iter().enumerate() {
            let (mut compiled, mut types) = (dwarf.units(), dwarf.type_units());
            let compiled = std::iter::from_fn(|| compiled.next().ok()?);
            for header in compiled.chain(std::iter::from_fn(|| types.next().ok()?)) {
                if let UnitType::Type { type_signature, type_offset } = header.type_() {
                    signatures.insert(type_signature.0, (units.len(), type_offset));
                }
                units.push(LazyUnit { file, header, unit: OnceLock::new() });
            }
        }
        let bare_lines = if units.is_empty() { Lines::read_bare(&files[0]) } else { Vec::new() };
        let searchable =
            units.iter().map(|lazy| lazy.header.length_including_self()).sum::<usize>() <= MAX_SEARCHED_BYTES;
        Self {
            files,
            searchable,
            binary: AsBuilt::default(),
            units,
            signatures,
            bare_lines,
            by_address: OnceLock::new(),
            definitions: OnceLock::new(),
        }
    }

    /// The root of a unit, if the unit can be read.
    pub fn root(&self, index: usize) -> Option<Entry<'_, 'data>> {
        let lazy = &self.units[index];
        let read = || Unit::read(index, lazy.file, read_root(&self.files[lazy.file], lazy.header)?);
        let unit = lazy.unit.get_or_init(|| read().ok().filter(|unit| !unit.nodes.is_empty())).as_ref()?;
        Some(Entry { units: self, unit, node: 0 })
    }

    /// The roots of all units, unless there are too many to read; then of those that are open.
    pub fn roots(&self) -> impl Iterator<Item = Entry<'_, 'data>> {
        let affordable = move |index: &usize| self.searchable || self.units[*index].unit.get().is_some();
        (0..self.units.len()).filter(affordable).filter_map(|index| self.root(index))
    }

    /// The source files that each unit names. No unit is indexed for that, and no line is read.
    pub fn source_files(&self) -> impl Iterator<Item = String> {
        let of_unit = |lazy: &LazyUnit<'data>| {
            let dwarf = &self.files[lazy.file];
            let unit = dwarf.unit(lazy.header).ok()?;
            let text = |value| dwarf.attr_string(&unit, value).ok();
            Some(files_of(unit.line_program.as_ref()?.header(), unit.comp_dir, text))
        };
        self.units.iter().filter_map(of_unit).flatten().flatten().map(|(path, _)| path)
    }

    /// The unit that holds an offset into a file's `.debug_info`, and the offset within it.
    fn locate(&self, file: usize, offset: gimli::DebugInfoOffset) -> Option<(usize, UnitOffset)> {
        let wanted = (file, UnitSectionOffset::DebugInfoOffset(offset));
        let index = self.units.partition_point(|lazy| (lazy.file, lazy.header.offset()) <= wanted).checked_sub(1)?;
        let start = self.units[index].header.offset().as_debug_info_offset()?;
        Some((index, UnitOffset(offset.0.checked_sub(start.0)?)))
    }

    /// The entry that an attribute in `unit` refers to.
    pub fn follow(&self, unit: &Unit<'data>, reference: AttributeValue<Bytes<'data>>) -> Option<Entry<'_, 'data>> {
        let (index, offset) = match reference {
            AttributeValue::UnitRef(offset) => (unit.index, offset),
            AttributeValue::DebugInfoRef(offset) => self.locate(unit.file, offset)?,
            AttributeValue::DebugInfoRefSup(offset) if self.files.len() > 1 => self.locate(1, offset)?,
            AttributeValue::DebugTypesRef(signature) => *self.signatures.get(&signature.0)?,
            _ => return None,
        };
        let root = self.root(index)?;
        let node = root.unit.nodes.binary_search_by_key(&offset, |node| node.offset).ok()?;
        Some(root.at(node as u32))
    }

    fn index_addresses(&self) -> RangeMap<usize> {
        let (dwarf, mut rows) = (&self.files[0], Vec::new());
        let mut headers = dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let Some((index, _)) = self.locate(0, header.debug_info_offset()) else { continue };
            let mut entries = header.entries();
            rows.extend(std::iter::from_fn(|| entries.next().ok()?).map(|entry| (entry.range(), index)));
        }
        let listed: FxHashSet<usize> = rows.iter().map(|row| row.1).collect();
        for (index, lazy) in self.units.iter().enumerate() {
            if lazy.file != 0 || listed.contains(&index) || lazy.header.type_() != UnitType::Compilation {
                continue;
            }
            let before = rows.len();
            if let Ok(mut ranges) = read_root(dwarf, lazy.header).and_then(|raw| dwarf.unit_ranges(&raw)) {
                rows.extend(std::iter::from_fn(|| ranges.next().ok()?).map(|range| (range, index)));
            }
            // GPU compilers give a unit no ranges, so its functions must say.
            if rows.len() == before || gimli::Section::reader(&dwarf.debug_line).is_empty() {
                rows.push((gimli::Range { begin: 1, end: u64::MAX }, index));
            }
        }
        // Of units that claim the same code, as with inline functions that the linker merged, the first supplied it.
        let kept = rows.into_iter().rev().filter(|(range, _)| range.begin != 0);
        kept.map(|(range, index)| (range.begin..range.end, index)).collect()
    }

    fn roots_at(&self, address: u64) -> impl Iterator<Item = (bool, Entry<'_, 'data>)> {
        let candidates = self.by_address.get_or_init(|| self.index_addresses()).holding(address);
        candidates.filter_map(|(range, index)| Some((range.end != u64::MAX, self.root(*index)?)))
    }

    /// The function whose machine code holds an address.
    pub fn function_at(&self, address: u64) -> Option<Entry<'_, 'data>> {
        self.roots_at(address).find_map(|(_, root)| {
            let functions = root.unit.functions.get_or_init(|| {
                let nodes = root.unit.nodes.iter().zip(0..);
                let with_code = nodes.filter(|(node, _)| node.has_code && node.tag == dw::DW_TAG_subprogram);
                let ranges = |(_, node)| root.at(node).ranges().into_iter().map(move |range| (range, node));
                with_code.flat_map(ranges).collect()
            });
            functions.holding(address).next().map(|(_, node)| root.at(*node))
        })
    }

    /// The line table that covers an address.
    pub fn lines_at(&self, address: u64) -> Option<&Lines> {
        let claimed = || self.roots_at(address).find_map(|(has_ranges, root)| has_ranges.then_some(root));
        let of_unit = self.function_at(address).or_else(claimed).map(|entry| self.lines(entry));
        of_unit.or_else(|| self.bare_lines.iter().find(|lines| lines.row_at(address).is_some()))
    }

    pub fn lines<'a>(&self, root: Entry<'a, 'data>) -> &'a Lines {
        root.unit.lines.get_or_init(|| Lines::read(root.at(0)).unwrap_or_default())
    }

    /// The definitions of structs, classes and unions with an unqualified name.
    pub fn definitions(&self, name: &[u8]) -> impl Iterator<Item = Entry<'_, 'data>> {
        let all = self.definitions.get_or_init(|| {
            let mut all = FxHashMap::<_, Vec<_>>::default();
            for root in self.roots() {
                let entries = (0..root.unit.nodes.len() as u32).map(|node| root.at(node));
                for entry in entries.filter(|entry| entry.is_aggregate() && entry.children().next().is_some()) {
                    if let Some(name) = entry.bytes(dw::DW_AT_name).filter(|_| !entry.is_declaration()) {
                        all.entry(name).or_default().push((root.unit.index, entry.node));
                    }
                }
            }
            all
        });
        all.get(name).into_iter().flatten().filter_map(|(unit, node)| Some(self.root(*unit)?.at(*node)))
    }
}
