//! Turns a function's entries into scopes and variables, and says which of them an instruction is in.

use std::ops::Range;

use gimli::{AttributeValue, DwAt, Dwarf, EndianSlice, LittleEndian, constants as dw};
use gtrace_format::model::{
    Operand, Placement, Scope, ScopeId, ScopeKind, SourceLine, Space, Storage, Term, Type, TypeId, Variable,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::{Entry, EntryKey};
use super::locator::Locator;
use super::names::qualified_name;
use super::types::TypeReader;
use super::units::{RangeMap, Units};
use super::{Bytes, Dialect, Tables};
use crate::as_built::AsBuilt;

/// Scopes that nest deeper than this are left out.
const MAX_DEPTH: u32 = 400;
/// A gap of up to this many bytes between two pieces of a unit's code only aligns them.
const MAX_PADDING: u64 = 15;

/// Where an instruction is in the source: the fields of that name in an `Instruction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Its line.
    pub line: Option<SourceLine>,
    /// Whether a statement starts at it.
    pub statement: bool,
    /// Its innermost scope.
    pub scope: Option<ScopeId>,
}

/// The DWARF of one module. It remembers the ids that it was given, so it must always be used with the same [`Tables`].
pub struct DebugInfo<'data> {
    pub(super) units: Units<'data>,
    pub(super) bias: u64,
    types: FxHashMap<EntryKey, TypeId>,
    functions: FxHashMap<EntryKey, RangeMap<ScopeId>>,
    /// The units whose globals have been added.
    visited: FxHashSet<usize>,
}

/// DWARF from a function that gives each section by its name.
pub fn load<'data>(section: impl Fn(&str) -> Option<&'data [u8]>) -> Dwarf<Bytes<'data>> {
    let read = |id: gimli::SectionId| Ok(EndianSlice::new(section(id.name()).unwrap_or_default(), LittleEndian));
    let Ok::<_, std::convert::Infallible>(dwarf) = Dwarf::load(read);
    dwarf
}

impl<'data> DebugInfo<'data> {
    /// From a function that gives each section by its name, such as `.debug_info`. No code may be at address 0.
    pub fn new(section: impl Fn(&str) -> Option<&'data [u8]>) -> Self {
        Self::from_files(vec![load(section)], 0)
    }

    pub(super) fn from_files(files: Vec<Dwarf<Bytes<'data>>>, bias: u64) -> Self {
        let (types, functions, visited) = Default::default();
        Self { units: Units::new(files), bias, types, functions, visited }
    }

    /// The innermost scope at an address. The first call in a function adds all its scopes, and its unit's globals.
    pub fn scope_at(&mut self, address: u64, tables: &mut Tables, dialect: &dyn Dialect) -> Option<ScopeId> {
        let address = address.wrapping_sub(self.bias);
        let function = self.units.function_at(address)?;
        let scopes = self.functions.entry(function.key()).or_insert_with(|| {
            let mut reader = ScopeReader::new(tables, dialect, &mut self.types, self.bias);
            if self.visited.insert(function.unit.index) {
                reader.unit_globals(function.at(0));
            }
            reader.function(function)
        });
        // A scope's id is higher than those of the scopes around it.
        scopes.holding(address).map(|(_, scope)| *scope).max()
    }

    /// The line and scope at an address.
    pub fn place(&mut self, address: u64, tables: &mut Tables, dialect: &dyn Dialect) -> Place {
        let scope = self.scope_at(address, tables, dialect);
        let address = address.wrapping_sub(self.bias);
        let lines = self.units.lines_at(address);
        let Some((lines, row)) = lines.and_then(|lines| Some((lines, lines.row_at(address)?))) else {
            return Place { scope, ..Place::default() };
        };
        let file = lines.source(row.file.into()).map(|(path, noted)| tables.source(path, noted.and(self.units.binary)));
        let line = file.map(|file| SourceLine { file, line: row.line });
        Place { line, statement: row.statement && row.address == address, scope }
    }

    /// Adds the globals of units whose code has not been met too, unless the module is very large.
    pub fn add_all_globals(&mut self, tables: &mut Tables, dialect: &dyn Dialect) {
        let mut reader = ScopeReader::new(tables, dialect, &mut self.types, self.bias);
        for root in self.units.roots().filter(|root| self.visited.insert(root.unit.index)) {
            reader.unit_globals(root);
        }
    }

    /// Where the body of the function at an address starts: at the compiler's mark, or else at its second line.
    pub fn body_address(&self, address: u64) -> Option<u64> {
        let function = self.units.function_at(address.wrapping_sub(self.bias))?;
        let (code, lines) = (function.ranges().into_iter().next()?, self.units.lines(function));
        let first = lines.row_at(code.start)?;
        let second = || lines.rows_in(code.clone()).find(|row| row.line != first.line).map(|row| row.address);
        Some(lines.prologue_end(&code).or_else(second)?.wrapping_add(self.bias))
    }
}

struct ScopeReader<'a, 'data> {
    types: TypeReader<'a, 'data>,
    dialect: &'a dyn Dialect,
    bias: u64,
    /// The code of the unit whose globals are being read.
    unit_code: Vec<Range<u64>>,
    ranges: Vec<(Range<u64>, ScopeId)>,
}

impl<'a, 'data> ScopeReader<'a, 'data> {
    fn new(
        tables: &'a mut Tables,
        dialect: &'a dyn Dialect,
        known: &'a mut FxHashMap<EntryKey, TypeId>,
        bias: u64,
    ) -> Self {
        let types = TypeReader::new(tables, Locator::new(dialect, bias), known);
        Self { types, dialect, bias, unit_code: Vec::new(), ranges: Vec::new() }
    }

    fn globals(&mut self, parent: Entry<'a, 'data>, depth: u32) {
        for child in parent.children().filter(|_| depth < MAX_DEPTH) {
            match child.tag() {
                dw::DW_TAG_namespace | dw::DW_TAG_module | dw::DW_TAG_common_block => self.globals(child, depth + 1),
                dw::DW_TAG_variable | dw::DW_TAG_constant => {
                    if let Some(global) = self.global(child) {
                        self.types.tables.add_global(global);
                    }
                }
                _ => {}
            }
        }
    }

    fn global(&mut self, entry: Entry<'a, 'data>) -> Option<Variable> {
        let is_exported = entry.origins().any(|origin| origin.flag(dw::DW_AT_external));
        let symbol = || entry.linkage_name().or_else(|| entry.name());
        let copy = is_exported.then(symbol).flatten().and_then(|symbol| self.dialect.copy_of(&symbol));
        let exists =
            [dw::DW_AT_location, dw::DW_AT_const_value].into_iter().any(|name| entry.attribute(name).is_some());
        let mut variable = (exists || copy.is_some()).then(|| self.variable(entry))??;
        variable.name = qualified_name(entry);
        if let Some(address) = copy {
            let address = vec![Term::Push(Operand::Constant(address))];
            variable.placements = vec![Placement::always(Storage::Memory(Space::Global, address))];
        } else if let [everywhere @ Placement { addresses: None, .. }] = &variable.placements[..] {
            // The code that can name it is listed first, which tells it from other units' variables of that name.
            let within = |code| Placement { addresses: Some(code), location: everywhere.location.clone() };
            let code = if is_exported { Vec::from_iter(self.dialect.plugin_code()) } else { self.unit_code.clone() };
            variable.placements = code.into_iter().map(within).chain([everywhere.clone()]).collect();
        }
        Some(variable)
    }

    fn unit_globals(&mut self, root: Entry<'a, 'data>) {
        let mut ranges = root.ranges();
        ranges.sort_by_key(|code| code.start);
        ranges.dedup_by(|next, code| {
            let joins = next.start <= code.end.saturating_add(MAX_PADDING);
            code.end = if joins { code.end.max(next.end) } else { code.end };
            joins
        });
        let loaded = |code: Range<u64>| code.start.wrapping_add(self.bias)..code.end.wrapping_add(self.bias);
        self.unit_code = ranges.into_iter().map(loaded).collect();
        self.globals(root, 0);
    }

    fn function(mut self, function: Entry<'a, 'data>) -> RangeMap<ScopeId> {
        self.types.locator.enter(function);
        self.scope(function, None, 0);
        self.ranges.into_iter().collect()
    }

    fn source_line(&mut self, entry: Entry, file: DwAt, line: DwAt) -> Option<SourceLine> {
        let (owner, number) = entry.inherited(file, |owner, name| Some((owner, owner.number(name)?)))?;
        let line = entry.inherited(line, Entry::number).filter(|line| *line != 0)? as u32;
        let unnoted = || Some((self.dialect.file(number)?, AsBuilt::default()));
        let (path, noted) = owner.units.lines(owner).source(number).or_else(unnoted)?;
        Some(SourceLine { file: self.types.tables.source(path, noted.and(owner.units.binary)), line })
    }

    fn function_kind(&mut self, entry: Entry<'a, 'data>) -> ScopeKind {
        let result = entry.ty().map(|ty| self.types.read(Some(ty)));
        let tables = &*self.types.tables;
        let result = result.filter(|ty| *tables.underlying(*ty).1 != Type::Void);
        // Rust has no fixed convention for aggregates, and a compiler's private clone of a function has none at all.
        let is_conventional = |ty: &TypeId| {
            entry.tag() == dw::DW_TAG_subprogram
                && entry.inherited(dw::DW_AT_calling_convention, Entry::number) != Some(dw::DW_CC_nocall.0.into())
                && !(entry.language() == dw::DW_LANG_Rust
                    && matches!(
                        tables.underlying(*ty).1,
                        Type::Aggregate { .. } | Type::Variants { .. } | Type::Array { .. }
                    ))
        };
        ScopeKind::Function {
            name: qualified_name(entry),
            result_location: result
                .filter(is_conventional)
                .map(|ty| self.dialect.result(ty, tables))
                .unwrap_or_default(),
            result,
            declared: self.source_line(entry, dw::DW_AT_decl_file, dw::DW_AT_decl_line),
            call_site: self.source_line(entry, dw::DW_AT_call_file, dw::DW_AT_call_line),
        }
    }

    fn scope(&mut self, entry: Entry<'a, 'data>, parent: Option<ScopeId>, depth: u32) {
        let is_function = matches!(entry.tag(), dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine);
        let (variables, inner) = contents(entry);
        let variables: Vec<_> = variables.into_iter().filter_map(|entry| self.variable(entry)).collect();
        let mut id = parent;
        if is_function || !variables.is_empty() {
            let kind = if is_function { self.function_kind(entry) } else { ScopeKind::Block };
            let added = self.types.tables.add_scope(Scope { parent, kind, variables });
            self.ranges.extend(entry.ranges().into_iter().map(|range| (range, added)));
            id = Some(added);
        }
        for child in inner.into_iter().filter(|_| depth < MAX_DEPTH) {
            self.scope(child, id, depth + 1);
        }
    }

    fn variable(&mut self, entry: Entry<'a, 'data>) -> Option<Variable> {
        let name = entry.name()?;
        let ty = self.types.read(entry.ty());
        let constant = entry.inherited(dw::DW_AT_const_value, |owner, _| self.constant(owner, ty));
        let placements = match entry.origins().find(|owner| owner.attribute(dw::DW_AT_location).is_some()) {
            Some(owner) => self.types.locator.placements(owner),
            None => constant.map(|bytes| Placement::always(Storage::Bytes(bytes))).into_iter().collect(),
        };
        let declared = self.source_line(entry, dw::DW_AT_decl_file, dw::DW_AT_decl_line);
        Some(Variable { name, ty, parameter: entry.tag() == dw::DW_TAG_formal_parameter, declared, placements })
    }

    fn constant(&self, entry: Entry, ty: TypeId) -> Option<Vec<u8>> {
        let size = self.types.tables.size_of(ty).unwrap_or(8) as usize;
        let number = match entry.attribute(dw::DW_AT_const_value)?.raw_value() {
            AttributeValue::Block(bytes) => return Some(bytes.to_vec()),
            AttributeValue::Sdata(number) => i128::from(number),
            other => match other.udata_value() {
                Some(number) => number.into(),
                None => return Some([entry.bytes(dw::DW_AT_const_value)?, &[0]].concat()),
            },
        };
        Some(number.to_le_bytes()[..size.min(16)].to_vec())
    }
}

/// The variables of a scope, in the order of their declarations, and the scopes inside it.
fn contents<'a, 'data>(scope: Entry<'a, 'data>) -> (Vec<Entry<'a, 'data>>, Vec<Entry<'a, 'data>>) {
    let gather = |scope: Entry<'a, 'data>, is_abstract: bool| {
        let (mut variables, mut inner, mut groups) = (Vec::new(), Vec::new(), vec![scope]);
        while let Some(group) = groups.pop() {
            for child in group.children() {
                match child.tag() {
                    dw::DW_TAG_variable | dw::DW_TAG_formal_parameter | dw::DW_TAG_constant => {
                        variables.extend((!child.is_declaration()).then_some(child));
                    }
                    dw::DW_TAG_subprogram => {}
                    _ if child.has_code() && child.children().next().is_some() => inner.push(child),
                    dw::DW_TAG_inlined_subroutine if child.has_code() => inner.push(child),
                    dw::DW_TAG_lexical_block if !is_abstract => groups.push(child),
                    dw::DW_TAG_GNU_formal_parameter_pack | dw::DW_TAG_common_block => groups.push(child),
                    _ => {}
                }
            }
        }
        variables.sort_by_key(|variable| variable.node);
        (variables, inner)
    };
    let (mut own, inner) = gather(scope, false);
    let Some(origin) = scope.reference(dw::DW_AT_abstract_origin) else { return (own, inner) };
    // An instance may list its variables in any order, and omits statics and those that were optimised out.
    let instance_of = |declared: Entry<'a, 'data>| {
        let index = own.iter().position(|each| each.origins().any(|origin| origin.key() == declared.key()));
        index.map_or(declared, |index| own.remove(index))
    };
    let mut variables: Vec<_> = gather(origin, true).0.into_iter().map(instance_of).collect();
    variables.extend(own);
    (variables, inner)
}
