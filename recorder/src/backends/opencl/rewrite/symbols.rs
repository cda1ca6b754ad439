//! Makes the trace's files, scopes and variables from `OpenCL.DebugInfo.100` and the `NonSemantic.Shader.DebugInfo` sets.

use gtrace_format::model::{
    FileId, Operand, Piece, Placement, Program, Scope, ScopeId, ScopeKind, Slot, SourceLine, Space, Storage, Term,
    Type, TypeId, Variable,
};
use rspirv::spirv::{Op, SourceLanguage};
use rustc_hash::FxHashMap;

use crate::backends::opencl::names::demangle;
use crate::isa::spirv::{Function, Id, Instruction, Leaf, Module};

/// The numbers of debug instructions, which the sets share.
pub mod kind {
    pub const TYPE_BASIC: u32 = 2;
    pub const TYPE_POINTER: u32 = 3;
    pub const TYPE_QUALIFIER: u32 = 4;
    pub const TYPE_ARRAY: u32 = 5;
    pub const TYPE_VECTOR: u32 = 6;
    pub const TYPEDEF: u32 = 7;
    pub const TYPE_ENUM: u32 = 9;
    pub const TYPE_COMPOSITE: u32 = 10;
    pub const TYPE_MEMBER: u32 = 11;
    pub const TYPE_INHERITANCE: u32 = 12;
    pub const TYPE_TEMPLATE: u32 = 14;
    pub const GLOBAL_VARIABLE: u32 = 18;
    pub const FUNCTION: u32 = 20;
    pub const LEXICAL_BLOCK: u32 = 21;
    pub const DISCRIMINATOR: u32 = 22;
    pub const SCOPE: u32 = 23;
    pub const NO_SCOPE: u32 = 24;
    pub const LOCAL_VARIABLE: u32 = 26;
    pub const DECLARE: u32 = 28;
    pub const VALUE: u32 = 29;
    pub const SOURCE: u32 = 35;
    pub const FUNCTION_DEFINITION: u32 = 101;
    pub const LINE: u32 = 103;
    pub const NO_LINE: u32 = 104;
    pub const TYPE_SUBRANGE: u32 = 201;
}

/// Deeper nesting than this, of scopes or of types, is cut off. It is half of what a trace may have.
pub const MAX_DEPTH: u32 = 256;

/// A debug instruction.
#[derive(Clone, Copy)]
pub struct DebugEntry<'a> {
    module: &'a Module,
    pub id: Id,
    pub kind: u32,
    pub operands: &'a [u32],
    /// Whether it is of a non-semantic set, in which every number is the id of a constant.
    pub non_semantic: bool,
}

impl<'a> DebugEntry<'a> {
    pub fn of(module: &'a Module, code: &'a Instruction) -> Option<Self> {
        let set = module.global(code.at(0)).filter(|_| code.op != Op::Line && module.is_debug(code))?;
        let non_semantic = set.at(0) == u32::from_le_bytes(*b"NonS");
        Some(Self { module, id: code.id, kind: code.at(1), operands: code.from(2), non_semantic })
    }

    /// The entry with this id. For a template, it is what the template makes.
    pub fn named(module: &'a Module, id: Id) -> Option<Self> {
        let entry = Self::of(module, module.global(id)?)?;
        if entry.kind == kind::TYPE_TEMPLATE { Self::of(module, module.global(entry.at(0))?) } else { Some(entry) }
    }

    pub fn at(self, index: usize) -> u32 {
        self.operands.get(index).copied().unwrap_or(0)
    }

    pub fn entry(self, index: usize) -> Option<Self> {
        Self::named(self.module, self.at(index))
    }

    pub fn text(self, index: usize) -> String {
        self.module.string(self.at(index))
    }

    /// An operand that is the id of a constant in every set.
    pub fn constant(self, index: usize) -> Option<u64> {
        self.module.constant(self.at(index))
    }

    /// An operand that is a literal, but for the non-semantic sets.
    pub fn number(self, index: usize) -> u64 {
        if self.non_semantic { self.constant(index).unwrap_or(0) } else { self.at(index).into() }
    }
}

/// Whether an instruction gives a source line.
pub fn is_line(module: &Module, code: &Instruction) -> bool {
    code.op == Op::Line || DebugEntry::of(module, code).is_some_and(|entry| entry.kind == kind::LINE)
}

/// What tells one row of a line table from the next: the line, and the call that it was inlined at.
pub type LineRow = (Option<SourceLine>, Id);

/// A variable in one scope: the scope, and its index there.
pub type VariableId = (ScopeId, usize);

/// The symbols of the functions that have been rewritten, and where in the source the current instruction is.
pub struct SymbolWriter<'a> {
    pub module: &'a Module,
    files: Vec<String>,
    file_of: FxHashMap<Id, Option<FileId>>,
    pub types: Vec<Type>,
    pub type_of: FxHashMap<Id, TypeId>,
    pub scopes: Vec<Scope>,
    /// The debug entry of each function.
    described: FxHashMap<Id, Id>,
    /// The variables that each debug scope declares.
    declared: FxHashMap<Id, Vec<Id>>,
    /// Whether parameters' numbers are literals, as DPC++ writes them even in a non-semantic set.
    literal_numbers: bool,
    /// Where each variable outside functions is.
    addresses: FxHashMap<Id, Storage>,
    /// The current function's scopes and variables, by debug entry and inlined call.
    scope_of: FxHashMap<(Id, Id), ScopeId>,
    variable_of: FxHashMap<(Id, Id), VariableId>,
    root: Option<ScopeId>,
    scope: Option<ScopeId>,
    inlined_at: Id,
    line: Option<SourceLine>,
    /// Whether the code is said to be in no scope, and so on no line.
    outside: bool,
}

impl<'a> SymbolWriter<'a> {
    pub fn new(module: &'a Module) -> Self {
        let (mut described, mut declared) = (FxHashMap::default(), FxHashMap::<Id, Vec<Id>>::default());
        let code = module.globals.iter().chain(module.functions.values().flat_map(Function::code));
        for entry in code.filter_map(|code| DebugEntry::of(module, code)) {
            match entry.kind {
                kind::FUNCTION if !entry.non_semantic => drop(described.insert(entry.at(9), entry.id)),
                kind::FUNCTION_DEFINITION => drop(described.insert(entry.at(1), entry.at(0))),
                kind::LOCAL_VARIABLE | kind::GLOBAL_VARIABLE => {
                    declared
                        .entry(lexical_scope(entry.entry(5)).map_or(0, |scope| scope.id))
                        .or_default()
                        .push(entry.id);
                }
                _ => {}
            }
        }
        let is_literal =
            |entry: DebugEntry| entry.kind == kind::LOCAL_VARIABLE && entry.at(7) != 0 && entry.constant(7).is_none();
        Self {
            module,
            literal_numbers: module.globals.iter().filter_map(|code| DebugEntry::of(module, code)).any(is_literal),
            files: Vec::new(),
            file_of: FxHashMap::default(),
            types: vec![Type::Void],
            type_of: FxHashMap::default(),
            scopes: Vec::new(),
            described,
            declared,
            addresses: FxHashMap::default(),
            scope_of: FxHashMap::default(),
            variable_of: FxHashMap::default(),
            root: None,
            scope: None,
            inlined_at: 0,
            line: None,
            outside: false,
        }
    }

    pub fn is_opencl_c(&self) -> bool {
        self.module.globals.iter().any(|code| code.op == Op::Source && code.at(0) == SourceLanguage::OpenCL_C as u32)
    }

    pub fn function_name(&self, function: Id) -> String {
        let entry = self.described.get(&function).and_then(|entry| DebugEntry::named(self.module, *entry));
        entry.map_or_else(|| demangle(&self.module.name(function)), source_name)
    }

    pub fn place_global(&mut self, variable: Id, space: Space, address: Operand) {
        self.addresses.insert(variable, Storage::Memory(space, vec![Term::Push(address)]));
    }

    pub fn enter_function(&mut self, function: &Function) {
        self.scope_of.clear();
        self.variable_of.clear();
        let entry = self.described.get(&function.head.id).and_then(|entry| DebugEntry::named(self.module, *entry));
        self.root = self.scope_for(entry, 0, 0);
        self.enter_block();
    }

    pub fn enter_block(&mut self) {
        (self.scope, self.inlined_at, self.line, self.outside) = (self.root, 0, None, false);
    }

    /// The scope and the line of the next instruction.
    pub fn here(&self) -> (Option<ScopeId>, Option<SourceLine>) {
        (self.scope, self.line.filter(|_| !self.outside))
    }

    pub fn row(&self) -> LineRow {
        (self.line, self.inlined_at)
    }

    /// Follows an instruction that sets the line or the scope.
    pub fn follow(&mut self, code: &'a Instruction) {
        match (code.op, DebugEntry::of(self.module, code)) {
            (Op::Line, _) => self.line = self.source_line(code.at(0), code.at(1).into()),
            (Op::NoLine, _) | (_, Some(DebugEntry { kind: kind::NO_LINE, .. })) => self.line = None,
            (_, Some(entry @ DebugEntry { kind: kind::LINE, .. })) => {
                self.line = self.source_line(entry.at(0), entry.number(1))
            }
            (_, Some(DebugEntry { kind: kind::NO_SCOPE, .. })) => self.outside = true,
            (_, Some(entry @ DebugEntry { kind: kind::SCOPE, .. })) => {
                self.scope = self.scope_for(entry.entry(0), entry.at(1), 0).or(self.root);
                (self.inlined_at, self.outside) = (entry.at(1), false);
            }
            _ => {}
        }
    }

    /// A line of the file that a string or a source entry names.
    fn source_line(&mut self, source: Id, line: u64) -> Option<SourceLine> {
        let file = *self.file_of.entry(source).or_insert_with(|| {
            let entry = DebugEntry::named(self.module, source).filter(|entry| entry.kind == kind::SOURCE);
            let path = tidy(&self.module.string(entry.map_or(source, |entry| entry.at(0))));
            let index = self.files.iter().position(|known| *known == path).unwrap_or(self.files.len());
            self.files.extend((index == self.files.len() && !path.is_empty()).then_some(path));
            (index < self.files.len()).then_some(FileId(index as u32))
        });
        file.filter(|_| line != 0).map(|file| SourceLine { file, line: line as u32 })
    }

    /// The scope that a debug scope makes in the current function, where it is inlined at a call (or at none, 0).
    fn scope_for(&mut self, entry: Option<DebugEntry<'a>>, inlined_at: Id, depth: u32) -> Option<ScopeId> {
        let entry = lexical_scope(entry).filter(|_| depth < MAX_DEPTH)?;
        if let Some(known) = self.scope_of.get(&(entry.id, inlined_at)) {
            return Some(*known);
        }
        let (parent, kind) = if entry.kind == kind::LEXICAL_BLOCK {
            (self.scope_for(entry.entry(3), inlined_at, depth + 1), ScopeKind::Block)
        } else {
            let (parent, call_site) = DebugEntry::named(self.module, inlined_at).map_or((None, None), |call| {
                // One version of the non-semantic set has a column after the line.
                let index = if call.entry(1).is_some() { 1 } else { 2 };
                let caller = call.entry(index);
                let source = caller.map_or(0, |caller| caller.at(if caller.kind == kind::FUNCTION { 2 } else { 0 }));
                (self.scope_for(caller, call.at(index + 1), depth + 1), self.source_line(source, call.number(0)))
            });
            let declared = self.source_line(entry.at(2), entry.number(3));
            let result = entry.entry(1).map(|ty| self.ty(ty.entry(1), 0)).filter(|ty| ty.0 != 0);
            let name = source_name(entry);
            (parent, ScopeKind::Function { name, declared, call_site, result, result_location: Vec::new() })
        };
        let id = ScopeId(self.scopes.len() as u32);
        let mut entries: Vec<DebugEntry> = self.entries_in(entry.id).collect();
        entries.sort_by_key(|entry| (self.parameter_number(*entry).unwrap_or(u64::MAX), entry.number(3)));
        self.variable_of.extend(entries.iter().zip(0..).map(|(entry, index)| ((entry.id, inlined_at), (id, index))));
        let variables = entries.into_iter().map(|entry| self.variable(entry)).collect();
        self.scopes.push(Scope { parent, kind, variables });
        self.scope_of.insert((entry.id, inlined_at), id);
        Some(id)
    }

    fn entries_in(&self, scope: Id) -> impl Iterator<Item = DebugEntry<'a>> {
        let entries = self.declared.get(&scope).into_iter().flatten();
        entries.filter_map(|id| DebugEntry::named(self.module, *id)).filter(|entry| !entry.text(0).is_empty())
    }

    /// The parameters of a function in the source, in order. An optimiser may have removed some.
    pub fn parameters(&self, function: Id) -> Vec<DebugEntry<'a>> {
        let variables = self.described.get(&function).into_iter().flat_map(|scope| self.entries_in(*scope));
        let mut parameters: Vec<_> = variables.filter(|entry| self.parameter_number(*entry).is_some()).collect();
        parameters.sort_by_key(|entry| self.parameter_number(*entry));
        parameters
    }

    fn parameter_number(&self, variable: DebugEntry) -> Option<u64> {
        let number = if self.literal_numbers { variable.at(7).into() } else { variable.number(7) };
        (number > 0 && variable.kind == kind::LOCAL_VARIABLE).then_some(number)
    }

    fn variable(&mut self, entry: DebugEntry<'a>) -> Variable {
        let storage = self.addresses.get(&entry.at(7)).filter(|_| entry.kind == kind::GLOBAL_VARIABLE).cloned();
        Variable {
            name: entry.text(0),
            ty: self.ty(entry.entry(1), 0),
            parameter: self.parameter_number(entry).is_some(),
            declared: self.source_line(entry.at(2), entry.number(3)),
            placements: storage.map(Placement::always).into_iter().collect(),
        }
    }

    /// The variable that a debug entry stands for at the current instruction.
    pub fn local_variable(&mut self, entry: DebugEntry<'a>) -> Option<VariableId> {
        self.scope_for(entry.entry(5), self.inlined_at, 0)?;
        self.variable_of.get(&(entry.id, self.inlined_at)).copied()
    }

    /// Whether a variable is a parameter of the function itself, and not of one inlined into it.
    pub fn is_own_parameter(&self, (scope, index): VariableId) -> bool {
        Some(scope) == self.root && self.scopes[scope.index()].variables[index].parameter
    }

    pub fn variable_at(&mut self, (scope, index): VariableId) -> &mut Variable {
        &mut self.scopes[scope.index()].variables[index]
    }

    /// Whether any function so far has come from a Python file.
    pub fn has_python(&self) -> bool {
        self.files.iter().any(|file| file.ends_with(".py"))
    }

    /// Whether a variable is declared in a Python file.
    pub fn is_python(&self, (scope, index): VariableId) -> bool {
        let declared = self.scopes[scope.index()].variables[index].declared;
        declared.is_some_and(|declared| self.files[declared.file.index()].ends_with(".py"))
    }

    /// Says that the current function leaves a result with these scalars in the slots from `first` on.
    pub fn place_result(&mut self, leaves: &[Leaf], first: Slot) {
        let Some(root) = self.root else { return };
        // Numba's functions return a status, and their result through a pointer that the debug info gives as the type.
        let size = leaves.last().map_or(0, |leaf| leaf.offset + u64::from(leaf.scalar.bytes()));
        let ScopeKind::Function { result, result_location, .. } = &mut self.scopes[root.index()].kind else { return };
        if result.is_some_and(|ty| matches!(self.types[ty.index()], Type::Pointer { .. }) && size != 8) {
            *result = None;
        }
        let parts = leaves.iter().zip(0..);
        *result_location = location(
            parts.map(|(leaf, n)| (leaf.offset, Some(leaf.scalar.bytes().into()), Storage::Register(first.plus(n)))),
        );
    }

    /// Moves the symbols to the program, with the variables outside functions that the kernel uses.
    pub fn finish(mut self, program: &mut Program) {
        let used: Vec<DebugEntry> =
            self.entries_in(0).filter(|entry| self.addresses.contains_key(&entry.at(7))).collect();
        program.globals = used.into_iter().map(|entry| self.variable(entry)).collect();
        (program.files, program.types, program.scopes) = (self.files, self.types, self.scopes);
    }
}

/// A location from its parts in rising order: an offset, a size and a storage each. The gaps are optimised out.
pub fn location(parts: impl Iterator<Item = (u64, Option<u64>, Storage)>) -> Vec<Piece> {
    let (mut pieces, mut end) = (Vec::new(), 0);
    for (offset, size, storage) in parts {
        if offset > end {
            pieces.push(Piece { size: Some(offset - end), storage: Storage::OptimizedOut });
        }
        pieces.push(Piece { size, storage });
        end = offset + size.unwrap_or(0);
    }
    pieces
}

/// The function or block that a scope is, or only numbers a part of. A namespace is neither.
fn lexical_scope(entry: Option<DebugEntry>) -> Option<DebugEntry> {
    let mut entries = std::iter::successors(entry, |entry| entry.entry(2)).take(MAX_DEPTH as usize);
    let entry = entries.find(|entry| entry.kind != kind::DISCRIMINATOR)?;
    (entry.kind == kind::FUNCTION || entry.kind == kind::LEXICAL_BLOCK && entry.operands.len() <= 4).then_some(entry)
}

/// The name of a function with its namespaces, which only its linkage name has in full.
fn source_name(function: DebugEntry) -> String {
    let linkage = function.text(6);
    demangle(&if linkage.starts_with("_Z") { linkage } else { function.text(0) })
}

/// A path without the `.` and `..` that compilers leave in it.
pub fn tidy(path: &str) -> String {
    let resolved = path.contains("./").then(|| crate::paths::on_disk(path).canonicalize().ok()).flatten();
    resolved.map_or_else(|| path.to_owned(), |resolved| crate::paths::text_of(&resolved))
}
