//! A cubin as a compiler wrote it, to be read and edited: its sections, symbols, relocations and attributes.

use std::ops::Range;

const SECTION_HEADER_BYTES: usize = 64;
const PROGRAM_HEADER_BYTES: usize = 56;
const SYMBOL_BYTES: usize = 24;
const CUDA_MACHINE: u64 = 190;
const NO_BITS: u64 = 8;
const WITH_ADDENDS: u64 = 4;
const WITHOUT_ADDENDS: u64 = 9;
/// A section grows by a multiple of this, which keeps the later ones aligned.
pub const GROWTH: usize = 1024;
/// The format of an attribute whose value follows it, and is as long as its last two bytes say.
const SIZED: u8 = 4;

/// A cubin that contradicts itself.
#[derive(Debug, thiserror::Error)]
#[error("its cubin is malformed: {0}")]
pub struct Malformed(pub &'static str);

/// A section, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Section(usize);

#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub section: Section,
    /// Its offset in its section.
    pub offset: u64,
    pub kind: SymbolKind,
    pub is_managed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Variable,
    Function,
    Section,
    Other,
}

/// A place in a section at which the driver puts a symbol's address.
#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    /// The symbol's index.
    pub symbol: usize,
    /// `None` if it is in the place itself.
    pub addend: Option<u64>,
}

impl Relocation {
    /// The kind that puts all 64 bits of the address there.
    pub const WHOLE: u32 = 2;
}

/// An entry of an `.nv.info` section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    pub kind: u8,
    pub format: u8,
    /// Its value: one number of 16 bits, unless its format is that of a list.
    pub words: Vec<u32>,
}

impl Attribute {
    pub fn list(kind: u8, words: Vec<u32>) -> Self {
        Self { kind, format: SIZED, words }
    }
}

#[derive(Clone)]
pub struct CubinImage {
    bytes: Vec<u8>,
    sections: usize,
}

fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    let field = bytes.get(offset..).and_then(|rest| rest.get(..size)).unwrap_or_default();
    field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

impl CubinImage {
    /// Takes a cubin whose tables and sections all lie within it.
    pub fn new(bytes: Vec<u8>) -> Result<Self, Malformed> {
        if !bytes.starts_with(b"\x7fELF\x02\x01") || bytes.len() < 64 || number(&bytes, 18, 2) != CUDA_MACHINE {
            return Err(Malformed("it is no ELF file for a GPU"));
        }
        let image = Self { sections: number(&bytes, 0x3c, 2) as usize, bytes };
        let fits = |start: u64, size: u64| start.checked_add(size).is_some_and(|end| end <= image.bytes.len() as u64);
        let tables = [(0x28, image.sections * SECTION_HEADER_BYTES), (0x20, image.segments() * PROGRAM_HEADER_BYTES)];
        let tables = tables.map(|(start, size)| (image.number(start, 8), size as u64));
        if !tables.iter().all(|(start, size)| fits(*start, *size)) || image.number(0x3e, 2) >= image.sections as u64 {
            return Err(Malformed("a table runs past its end"));
        }
        let stored = image.all_sections().filter(|section| image.field(*section, 4, 4) != NO_BITS);
        let mut places: Vec<_> =
            stored.map(|section| (image.field(section, 24, 8), image.field(section, 32, 8))).collect();
        if !places.iter().all(|(start, size)| fits(*start, *size)) {
            return Err(Malformed("a section runs past its end"));
        }
        // Blackwell's cubins give some data a second name.
        places.sort_unstable();
        places.dedup();
        places.extend(tables.into_iter().chain([(0, 64)]));
        places.retain(|(_, size)| *size > 0);
        places.sort_unstable();
        if places.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0) {
            return Err(Malformed("its sections overlap"));
        }
        Ok(image)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    fn number(&self, offset: usize, size: usize) -> u64 {
        number(&self.bytes, offset, size)
    }

    fn put(&mut self, offset: usize, size: usize, value: u64) {
        self.bytes[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    fn segments(&self) -> usize {
        self.number(0x38, 2) as usize
    }

    fn all_sections(&self) -> impl Iterator<Item = Section> + use<> {
        (0..self.sections).map(Section)
    }

    fn header(&self, section: Section) -> usize {
        self.number(0x28, 8) as usize + section.0 * SECTION_HEADER_BYTES
    }

    fn field(&self, section: Section, offset: usize, size: usize) -> u64 {
        if section.0 < self.sections { self.number(self.header(section) + offset, size) } else { 0 }
    }

    /// Whether it is from before CUDA 13, when a section's header held a kernel's barriers.
    pub fn is_old(&self) -> bool {
        self.number(8, 1) < 8
    }

    /// The architecture that it is for, as in 90.
    pub fn architecture(&self) -> u32 {
        self.number(if self.is_old() { 48 } else { 49 }, 1) as u32
    }

    fn place(&self, section: Section) -> Range<usize> {
        let start = self.field(section, 24, 8) as usize;
        if self.field(section, 4, 4) == NO_BITS { 0..0 } else { start..start + self.field(section, 32, 8) as usize }
    }

    pub fn data(&self, section: Section) -> &[u8] {
        &self.bytes[self.place(section)]
    }

    fn string(&self, table: Section, offset: u64) -> &[u8] {
        let rest = self.data(table).get(offset as usize..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        let names = Section(self.number(0x3e, 2) as usize);
        self.all_sections().find(|section| self.string(names, self.field(*section, 0, 4)) == name.as_bytes())
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        let Some(table) = self.section(".symtab") else { return Vec::new() };
        let names = Section(self.field(table, 40, 4) as usize);
        let symbol = |entry: &[u8]| Symbol {
            name: String::from_utf8_lossy(self.string(names, number(entry, 0, 4))).into_owned(),
            section: Section(number(entry, 6, 2) as usize),
            offset: number(entry, 8, 8),
            kind: match entry[4] & 0xf {
                1 | 13 => SymbolKind::Variable,
                2 => SymbolKind::Function,
                3 => SymbolKind::Section,
                _ => SymbolKind::Other,
            },
            is_managed: entry[5] & 4 != 0,
        };
        self.data(table).chunks_exact(SYMBOL_BYTES).map(symbol).collect()
    }

    /// Sets the size of one of the [`symbols`](Self::symbols).
    pub fn resize_symbol(&mut self, index: usize, size: u64) {
        if let Some(table) = self.section(".symtab") {
            self.put(self.place(table).start + index * SYMBOL_BYTES + 16, 8, size);
        }
    }

    /// The tables that relocate a section, each with the size of its entries.
    fn relocation_tables(&self, section: Section) -> Vec<(Section, usize)> {
        let table = |table: Section| match self.field(table, 4, 4) {
            _ if self.field(table, 44, 4) != section.0 as u64 => None,
            WITH_ADDENDS => Some((table, 24)),
            WITHOUT_ADDENDS => Some((table, 16)),
            _ => None,
        };
        self.all_sections().filter_map(table).collect()
    }

    pub fn relocations(&self, section: Section) -> Vec<Relocation> {
        let tables = self.relocation_tables(section).into_iter();
        let relocation = |entry: &[u8]| Relocation {
            offset: number(entry, 0, 8),
            kind: number(entry, 8, 4) as u32,
            symbol: number(entry, 12, 4) as usize,
            addend: (entry.len() > 16).then(|| number(entry, 16, 8)),
        };
        tables.flat_map(|(table, size)| self.data(table).chunks_exact(size).map(relocation)).collect()
    }

    /// Does the driver's work for a relocation of a whole address, with a symbol's address of the caller's choice.
    pub fn resolve(&mut self, section: Section, relocation: Relocation, address: u64) -> Result<(), Malformed> {
        let place = self.place(section);
        if relocation.offset.checked_add(8).is_none_or(|end| end > place.len() as u64) {
            return Err(Malformed("a relocation lies outside its section"));
        }
        let at = place.start + relocation.offset as usize;
        self.put(at, 8, address.wrapping_add(relocation.addend.unwrap_or_else(|| self.number(at, 8))));
        for (table, size) in self.relocation_tables(section) {
            let others = self.data(table).chunks_exact(size).filter(|entry| number(entry, 0, 8) != relocation.offset);
            self.replace(table, &others.flatten().copied().collect::<Vec<_>>())?;
        }
        Ok(())
    }

    pub fn attributes(&self, section: Section) -> Result<Vec<Attribute>, Malformed> {
        let (mut rest, mut all) = (self.data(section), Vec::new());
        while !rest.is_empty() {
            let cut = || Malformed("an attribute is cut short");
            let &[format, kind, low, high] = rest.split_off(..4).ok_or_else(cut)? else { return Err(cut()) };
            let (short, mut words) = (u16::from_le_bytes([low, high]), Vec::new());
            if format == SIZED {
                let value = rest.split_off(..usize::from(short)).filter(|_| short % 4 == 0).ok_or_else(cut)?;
                words.extend(value.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            } else {
                words.push(short.into());
            }
            all.push(Attribute { kind, format, words });
        }
        Ok(all)
    }

    pub fn set_attributes(&mut self, section: Section, attributes: &[Attribute]) -> Result<(), Malformed> {
        let mut data = Vec::new();
        for Attribute { kind, format, words } in attributes {
            let (short, list) =
                if *format == SIZED { (4 * words.len() as u16, &words[..]) } else { (words[0] as u16, &[][..]) };
            data.extend([*format, *kind].into_iter().chain(short.to_le_bytes()));
            data.extend(list.iter().flat_map(|word| word.to_le_bytes()));
        }
        self.replace(section, &data)
    }

    /// Gives a kernel's code this many registers, if its section's header has a count.
    pub fn set_registers(&mut self, code: Section, registers: u32) {
        if self.field(code, 47, 1) != 0 {
            self.put(self.header(code) + 47, 1, registers.into());
        }
    }

    /// In an [old](Self::is_old) cubin, gives a kernel's code at least one barrier.
    pub fn set_old_barrier(&mut self, code: Section) {
        const BARRIERS: u64 = 0x7f << 20;
        let flags = self.field(code, 8, 8);
        self.put(self.header(code) + 8, 8, if flags & BARRIERS == 0 { flags | 1 << 20 } else { flags });
    }

    /// Gives a section other contents, and moves what follows it if they are longer.
    pub fn replace(&mut self, section: Section, data: &[u8]) -> Result<(), Malformed> {
        let Range { start, end } = self.place(section);
        if start == end && !data.is_empty() {
            return Err(Malformed("a kernel's section is empty"));
        }
        let growth = data.len().saturating_sub(end - start).next_multiple_of(GROWTH);
        let moved = |offset: u64| if offset >= end as u64 { offset.saturating_add(growth as u64) } else { offset };
        for other in self.all_sections() {
            self.put(self.header(other) + 24, 8, moved(self.field(other, 24, 8)));
        }
        self.put(self.header(section) + 32, 8, data.len() as u64);
        for segment in 0..self.segments() {
            let header = self.number(0x20, 8) as usize + segment * PROGRAM_HEADER_BYTES;
            let (offset, size) = (self.number(header + 8, 8), self.number(header + 32, 8));
            if offset < end as u64 && end as u64 <= offset.saturating_add(size) {
                // A segment that ends with the section goes on doing so.
                let more = if offset.saturating_add(size) == end as u64 {
                    data.len().saturating_sub(end - start)
                } else {
                    growth
                };
                for field in [header + 32, header + 40] {
                    self.put(field, 8, self.number(field, 8).saturating_add(more as u64));
                }
            }
            self.put(header + 8, 8, moved(offset));
        }
        for table in [0x20, 0x28] {
            self.put(table, 8, moved(self.number(table, 8)));
        }
        self.bytes.splice(end..end, std::iter::repeat_n(0, growth));
        self.bytes[start..start + data.len()].copy_from_slice(data);
        Ok(())
    }
}
