//! An executable or a library in a process: its functions, by debug info or by symbols.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::source_files::Disk;
use gimli::constants as dw;
use gtrace_format::model::HostFrame;
use gtrace_format::platform::is_own_host_file;
use object::read::elf::ProgramHeader;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationFlags,
    RelocationTarget, SymbolKind,
};

use super::elf::{self, Elf, OpenError};
use super::entry::Entry;
use super::names::{demangle, qualified_name};
use super::units::RangeMap;
use super::{DebugInfo, Dialect, Machine, Place, Tables};
use crate::as_built::AsBuilt;
use crate::paths;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// A function of the machine code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSymbol {
    /// The demangled name, without parameters.
    pub name: String,
    /// The name in the binary.
    pub linkage_name: String,
    /// Its entry point.
    pub address: u64,
    /// Where gdb's `break FUNCTION` stops.
    pub body_address: u64,
    /// Its code. The first range starts at `address`; the compiler may have moved rare paths to others.
    pub ranges: Vec<Range<u64>>,
}

/// An ELF file at a load bias. All addresses are those in the process. Nothing is read until it is asked for.
pub struct Module {
    path: PathBuf,
    elf: Elf,
    bias: u64,
    separate: OnceLock<Option<(Elf, PathBuf)>>,
    symbols: OnceLock<RangeMap<&'static str>>,
    info: OnceLock<DebugInfo<'static>>,
}

fn host_frame(function: String, file: String, line: u32) -> HostFrame {
    HostFrame { is_own: line > 0 && is_own_host_file(&file, &Disk), function, file, line }
}

impl Module {
    /// A file that is loaded `bias` bytes above the addresses that it states.
    pub fn open(path: &Path, bias: u64) -> Result<Self, OpenError> {
        Ok(Self::new(path, elf::map(path)?, bias))
    }

    /// A file whose bytes from `offset` on are mapped at `start`, as a line of `/proc/PID/maps` says.
    pub fn open_mapped(path: &Path, start: u64, offset: u64) -> Result<Self, OpenError> {
        let path = &paths::on_disk(path);
        let elf = elf::map(path)?;
        // Segments may share a page of the file; code is what callers meet, so an executable one is preferred.
        let loads = elf.elf_program_headers().iter().filter(|header| {
            let (first, size) = header.file_range(LittleEndian);
            header.p_type(LittleEndian) == object::elf::PT_LOAD && (first & !0xfff..first + size).contains(&offset)
        });
        let segment = loads.min_by_key(|header| offset != 0 && header.p_flags(LittleEndian) & object::elf::PF_X == 0);
        let shift =
            segment.map_or(0, |header| header.p_vaddr(LittleEndian).wrapping_sub(header.p_offset(LittleEndian)));
        Ok(Self::new(path, elf, start.wrapping_sub(offset).wrapping_sub(shift)))
    }

    /// An image that has no file, such as the vDSO.
    pub fn from_image(name: &str, image: Vec<u8>, bias: u64) -> Result<Self, OpenError> {
        Ok(Self::new(Path::new(name), Elf::parse(&*image.leak())?, bias))
    }

    fn new(path: &Path, elf: Elf, bias: u64) -> Self {
        let (separate, symbols, info) = Default::default();
        Self { path: path.to_owned(), elf, bias, separate, symbols, info }
    }

    /// The load bias.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// The size of the module's block of thread-local variables, rounded up to its alignment.
    ///
    /// The executable's block ends at the thread pointer.
    pub fn thread_storage_size(&self) -> Option<u64> {
        let mut headers = self.elf.elf_program_headers().iter();
        let header = headers.find(|header| header.p_type(LittleEndian) == object::elf::PT_TLS)?;
        header.p_memsz(LittleEndian).checked_next_multiple_of(header.p_align(LittleEndian).max(1))
    }

    /// The dynamic relocations of one type that refer to the module itself: the address that each fills, the name of
    /// its symbol if it has one, and the symbol's value plus the addend.
    pub fn own_relocations(&self, r_type: u32) -> impl Iterator<Item = (u64, &'static str, u64)> {
        let all = self.elf.dynamic_relocations().into_iter().flatten();
        let of_type = all.filter(move |(_, relocation)| relocation.flags() == RelocationFlags::Elf { r_type });
        of_type.filter_map(|(address, relocation)| {
            let (name, value) = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = self.elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    (symbol.name().ok().filter(|_| !symbol.is_undefined())?, symbol.address())
                }
                _ => ("", 0),
            };
            Some((address.wrapping_add(self.bias), name, value.wrapping_add_signed(relocation.addend())))
        })
    }

    /// Where an exported thread-local variable is in the module's block.
    pub fn thread_offset(&self, name: &str) -> Option<u64> {
        let mut defined = self.elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        defined
            .find(|symbol| symbol.kind() == SymbolKind::Tls && symbol.name() == Ok(name))
            .map(|symbol| symbol.address())
    }

    /// The registers of the caller of the code at an address, given its own and a way to load a word.
    pub fn caller(&self, address: u64, own: &Machine, load: impl Fn(u64) -> u64) -> Option<Machine> {
        super::unwind::caller(&self.elf, address.wrapping_sub(self.bias), own, load)
    }

    fn debug_file(&self) -> (&Elf, &Path) {
        let find = || (!self.elf.has_debug_symbols()).then(|| elf::separate_debug_file(&self.elf, &self.path))?;
        self.separate.get_or_init(find).as_ref().map_or((&self.elf, &self.path), |(elf, path)| (elf, path))
    }

    fn info(&self) -> &DebugInfo<'static> {
        self.info.get_or_init(|| {
            let (elf, path) = self.debug_file();
            let mut info = DebugInfo::from_files(elf::dwarf_files(elf, path), self.bias);
            // Every recording passes through the system's libraries, and few look into their opaque types.
            info.units.searchable &= !path.starts_with(elf::DEBUG_FOLDER);
            info.units.binary = AsBuilt::of_binary(path);
            info
        })
    }

    fn info_mut(&mut self) -> &mut DebugInfo<'static> {
        self.info();
        self.info.get_mut().expect("it was just read")
    }

    /// The line and scope at an address, as [`DebugInfo::place`] gives them.
    pub fn place(&mut self, address: u64, tables: &mut Tables, dialect: &dyn Dialect) -> Place {
        self.info_mut().place(address, tables, dialect)
    }

    /// See [`DebugInfo::add_all_globals`].
    pub fn add_all_globals(&mut self, tables: &mut Tables, dialect: &dyn Dialect) {
        self.info_mut().add_all_globals(tables, dialect);
    }

    /// The function symbols at the addresses that the file states, aliases included.
    fn function_symbols(&self) -> impl Iterator<Item = (&'static str, Range<u64>, bool)> {
        let symbols = self.debug_file().0.symbols().chain(self.elf.dynamic_symbols());
        symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined()).filter_map(|symbol| {
            let name = symbol.name().ok()?.split('@').next()?;
            Some((name, symbol.address()..symbol.address().checked_add(symbol.size())?, symbol.is_global()))
        })
    }

    /// The linkage name and entry point of each function that has a symbol. A function may come more than once.
    pub fn functions(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.function_ranges().map(|(name, code)| (name, code.start))
    }

    /// The linkage name and the code of each function that has a symbol.
    pub fn function_ranges(&self) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        self.function_symbols().map(|(name, code, _)| (name, self.loaded(code)))
    }

    /// Where a range of the file's addresses lies in the process.
    fn loaded(&self, code: Range<u64>) -> Range<u64> {
        code.start.wrapping_add(self.bias)..code.end.wrapping_add(self.bias)
    }

    /// The source files of the lines of a function's code.
    pub fn files_in(&self, code: &Range<u64>) -> Vec<&str> {
        let code = code.start.wrapping_sub(self.bias)..code.end.wrapping_sub(self.bias);
        let Some(lines) = self.info().units.lines_at(code.start) else { return Vec::new() };
        let numbers: BTreeSet<_> = lines.rows_in(code).map(|row| row.file).collect();
        numbers.into_iter().filter_map(|number| lines.file(number.into())).collect()
    }

    /// The source files that its debug info names. A file may come more than once.
    pub fn source_files(&self) -> impl Iterator<Item = String> {
        self.info().units.source_files()
    }

    fn symbol_at(&self, address: u64) -> Option<(&Range<u64>, &'static str)> {
        let symbols = self.symbols.get_or_init(|| {
            let mut all: Vec<_> = self.function_symbols().collect();
            // Of aliases, the one that a programmer would write comes last, and wins.
            all.sort_by_key(|(name, code, global)| {
                (code.start, *global, !name.starts_with('_'), std::cmp::Reverse(name.len()))
            });
            // Hand-written functions may state no size, and reach to the next symbol or the end of their section.
            let end_of = |start: u64| {
                let next = all.get(all.partition_point(|symbol| symbol.1.start <= start)).map(|symbol| symbol.1.start);
                let ends = self.elf.sections().map(|section| section.address().saturating_add(section.size()));
                ends.filter(|end| *end > start).chain(next).min().unwrap_or(start)
            };
            let sized = |code: &Range<u64>| if code.is_empty() { code.start..end_of(code.start) } else { code.clone() };
            all.iter().map(|(name, code, _)| (sized(code), *name)).collect()
        });
        symbols.holding(address).next().map(|(code, name)| (code, *name))
    }

    fn code(&self, address: u64) -> &'static [u8] {
        let from = |segment: object::read::elf::ElfSegment64<'static, '_, LittleEndian>| {
            segment.data().ok()?.get(address.checked_sub(segment.address())? as usize..).filter(|code| !code.is_empty())
        };
        self.elf.segments().find_map(from).unwrap_or_default()
    }

    /// The stub in the procedure linkage table at an address, named after the function that it jumps to.
    fn stub_at(&self, address: u64) -> Option<(Range<u64>, String)> {
        let holds = |section: &object::read::elf::ElfSection64<'static, '_, LittleEndian>| {
            address.wrapping_sub(section.address()) < section.size()
        };
        let table =
            self.elf.sections().find(holds).filter(|table| table.name().is_ok_and(|name| name.starts_with(".plt")))?;
        let size = table.elf_section_header().sh_entsize.get(LittleEndian).max(8);
        let start = address - (address - table.address()) % size;
        let stub = self.code(start).get(..size as usize)?;
        let jump = stub.windows(6).position(|bytes| bytes.starts_with(&[0xff, 0x25]))?;
        let displacement = i32::from_le_bytes(stub[jump + 2..jump + 6].try_into().ok()?);
        let slot = (start + jump as u64 + 6).wrapping_add_signed(displacement.into());
        let (_, relocation) = self.elf.dynamic_relocations()?.find(|(at, _)| *at == slot)?;
        let name = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                self.elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?
            }
            _ => self.symbol_at(relocation.addend() as u64)?.1,
        };
        Some((start..start + size, name.to_owned()))
    }

    /// Where gdb ends a prologue: at the compiler's mark, else at the line after the frame pointer is set up.
    fn body_address(&self, code: &Range<u64>, function: Option<Entry<'_, 'static>>) -> u64 {
        let lines = function.map(|function| function.units.lines(function));
        if let Some(marked) = lines.and_then(|lines| lines.prologue_end(code)) {
            return marked;
        }
        let bytes = self.code(code.start);
        let rest = bytes.strip_prefix(ENDBR64).unwrap_or(bytes);
        // `push %rbp`, then `mov %rsp,%rbp` in either of its encodings.
        let set_up = match rest {
            _ if function.is_some_and(|function| function.unit.has_location_lists) => return code.start,
            [0x55, 0x48, 0x89, 0xe5, ..] | [0x55, 0x48, 0x8b, 0xec, ..] => 4,
            _ => return code.start,
        };
        let after = code.start + (bytes.len() - rest.len()) as u64 + set_up;
        lines.and_then(|lines| lines.rows_in(after..code.end).next()).map_or(after, |row| row.address)
    }

    /// The function that holds an address. A stub that jumps to another module is a function, such as `puts@plt`.
    pub fn function_at(&self, address: u64) -> Option<FunctionSymbol> {
        let address = address.wrapping_sub(self.bias);
        let function = self.info().units.function_at(address);
        let (name, linkage_name, ranges) = if let Some(function) = function {
            let ranges = function.ranges();
            let symbol = self.symbol_at(ranges.first()?.start).map(|(_, name)| name.to_owned());
            let linkage_name =
                symbol.or_else(|| function.linkage_name()).or_else(|| function.name()).unwrap_or_default();
            let name = Some(qualified_name(function)).filter(|name| !name.is_empty());
            (name.unwrap_or_else(|| demangle(&linkage_name)), linkage_name, ranges)
        } else if let Some((code, name)) = self.symbol_at(address) {
            (demangle(name), name.to_owned(), vec![code.clone()])
        } else {
            let (code, target) = self.stub_at(address)?;
            (demangle(&target) + "@plt", target + "@plt", vec![code])
        };
        let body_address = self.body_address(&ranges[0], function).wrapping_add(self.bias);
        let ranges: Vec<_> = ranges.into_iter().map(|code| self.loaded(code)).collect();
        Some(FunctionSymbol { name, linkage_name, address: ranges[0].start, body_address, ranges })
    }

    /// The source frames at an address, innermost first: one, and more where functions were inlined.
    ///
    /// For a return address, pass the address before it.
    pub fn frames_at(&self, address: u64) -> Vec<HostFrame> {
        let (units, address) = (&self.info().units, address.wrapping_sub(self.bias));
        let binary = || (paths::text_of(&self.path), 0);
        let Some(function) = units.function_at(address) else {
            let (function, (file, line)) = (self.symbol_at(address).map(|(_, name)| demangle(name)), binary());
            return vec![host_frame(function.unwrap_or_default(), file, line)];
        };
        let lines = units.lines(function);
        let holds = |entry: &Entry| entry.has_code() && entry.ranges().iter().any(|range| range.contains(&address));
        let scopes: Vec<_> = std::iter::successors(Some(function), |scope| scope.children().find(holds)).collect();
        let mut place = lines.row_at(address).map(|row| (row.file.into(), row.line.into()));
        let functions = scopes.into_iter().rev().filter(|scope| scope.tag() != dw::DW_TAG_lexical_block);
        let frame = |scope: Entry| {
            let known = place.and_then(|(file, line): (u64, u64)| Some((lines.file(file)?.to_owned(), line as u32)));
            place = scope.number(dw::DW_AT_call_file).zip(scope.number(dw::DW_AT_call_line));
            let (file, line) = known.unwrap_or_else(binary);
            host_frame(qualified_name(scope), file, line)
        };
        functions.map(frame).collect()
    }
}
