//! The files, types, scopes and globals of a program that is written in parts.

use gtrace_format::model::{FileId, Program, Scope, ScopeId, Type, TypeId, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::as_built::AsBuilt;

/// Owns the ids of one program's symbols. All its files, types and scopes must be added here.
#[derive(Default)]
pub struct Tables {
    files: FxHashMap<String, FileId>,
    new_files: Vec<String>,
    /// Each binary that names a file may have been built from another version of it.
    builds: FxHashSet<(FileId, AsBuilt)>,
    new_builds: Vec<(String, AsBuilt)>,
    types: Vec<Type>,
    types_given: usize,
    type_ids: FxHashMap<Type, TypeId>,
    aggregates: FxHashMap<String, TypeId>,
    /// Classes that may not be copied bit by bit, and so never travel in registers.
    pub(super) pinned: FxHashSet<TypeId>,
    scopes: u32,
    new_scopes: Vec<Scope>,
    new_globals: Vec<Variable>,
}

impl Tables {
    /// The id of a source file.
    pub fn file(&mut self, path: &str) -> FileId {
        self.files.get(path).copied().unwrap_or_else(|| {
            let id = FileId(self.files.len() as u32);
            self.files.insert(path.to_owned(), id);
            self.new_files.push(path.to_owned());
            id
        })
    }

    /// The id of a source file that some code was built from.
    pub(super) fn source(&mut self, path: &str, as_built: AsBuilt) -> FileId {
        let id = self.file(path);
        if self.builds.insert((id, as_built)) {
            self.new_builds.push((path.to_owned(), as_built));
        }
        id
    }

    /// The source files that have been met since the last call, for `Sink::check_source`.
    pub(crate) fn take_sources(&mut self) -> Vec<(String, AsBuilt)> {
        std::mem::take(&mut self.new_builds)
    }

    /// The id of a type. Equal types share one.
    pub fn add_type(&mut self, ty: Type) -> TypeId {
        *self.type_ids.entry(ty).or_insert_with_key(|ty| {
            self.types.push(ty.clone());
            TypeId(self.types.len() as u32 - 1)
        })
    }

    /// Adds a scope, whose parent must have been added.
    pub fn add_scope(&mut self, scope: Scope) -> ScopeId {
        self.new_scopes.push(scope);
        self.scopes += 1;
        ScopeId(self.scopes - 1)
    }

    /// Adds a variable that is outside any function.
    pub fn add_global(&mut self, variable: Variable) {
        self.new_globals.push(variable);
    }

    /// Moves the rows that were added since the last call into the program's next part.
    pub fn drain_into(&mut self, part: &mut Program) {
        part.files.append(&mut self.new_files);
        part.types.extend_from_slice(&self.types[self.types_given..]);
        self.types_given = self.types.len();
        part.scopes.append(&mut self.new_scopes);
        part.globals.append(&mut self.new_globals);
    }

    /// A type without its typedefs and qualifiers, and its id.
    pub fn underlying(&self, mut id: TypeId) -> (TypeId, &Type) {
        while let Type::Typedef { target, .. } | Type::Qualified(_, target) = &self.types[id.index()] {
            id = *target;
        }
        (id, &self.types[id.index()])
    }

    /// The size of a type in bytes, if it has one.
    pub fn size_of(&self, id: TypeId) -> Option<u64> {
        match self.underlying(id).1 {
            Type::Base { size, .. }
            | Type::Pointer { size, .. }
            | Type::Enumeration { size, .. }
            | Type::Variants { size, .. } => Some(*size),
            Type::Aggregate { size, .. } => *size,
            Type::Array { element, count } => self.size_of(*element)?.checked_mul((*count)?),
            Type::Vector { element, count } => self.size_of(*element)?.checked_mul((*count).into()),
            _ => None,
        }
    }

    /// The id of the aggregate with this signature, and whether it is new and must yet be [`define`](Self::define)d.
    pub(super) fn reserve(&mut self, signature: String) -> (TypeId, bool) {
        let next = TypeId(self.types.len() as u32);
        let id = *self.aggregates.entry(signature).or_insert(next);
        if id == next {
            self.types.push(Type::Void);
        }
        (id, id == next)
    }

    pub(super) fn define(&mut self, id: TypeId, ty: Type) {
        self.types[id.index()] = ty;
    }
}
