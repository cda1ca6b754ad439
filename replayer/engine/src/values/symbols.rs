//! Questions about a program's symbols that need no values.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use gtrace_format::model::{
    FunctionId, Location, Operand, Placement, Program, Scope, ScopeId, ScopeKind, Space, Storage, Term, Variable,
};

use super::place::FIRST_PAGE;
use super::{Context, Shape, Ty};

/// The language of some code, which decides how expressions are read there and how values and types are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// C and OpenCL C.
    C,
    /// C++, and whatever is none of the others.
    Cpp,
    /// Fortran.
    Fortran,
    /// Rust.
    Rust,
}

impl Language {
    /// Its name in gdb.
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cpp => "c++",
            Self::Fortran => "fortran",
            Self::Rust => "rust",
        }
    }

    /// The language that a file's name shows; `None` for a header that several may include.
    pub fn of_file(path: &str) -> Option<Self> {
        match Path::new(path).extension()?.to_str()? {
            "c" | "cl" => Some(Self::C),
            "h" | "inc" => None,
            "rs" => Some(Self::Rust),
            other => match &*other.to_ascii_lowercase() {
                "f" | "for" | "ftn" | "fpp" | "f77" | "f90" | "f95" | "f03" | "f08" => Some(Self::Fortran),
                _ => Some(Self::Cpp),
            },
        }
    }
}

impl Context<'_> {
    /// The language of the code here or, failing that, of the program's first file.
    pub fn language(&self) -> Language {
        let files = &self.program.files;
        let here = self.code().and_then(|code| code.line).map(|line| &files[line.file.index()]);
        here.into_iter().chain(files).find_map(|path| Language::of_file(path)).unwrap_or(Language::Cpp)
    }
}

/// The scopes of one source frame: from `scope` out to its function.
pub(super) fn frame_scopes(program: &Program, scope: Option<ScopeId>) -> impl Iterator<Item = (ScopeId, &Scope)> {
    let mut inside = true;
    program
        .enclosing(scope)
        .take_while(move |(_, scope)| std::mem::replace(&mut inside, scope.kind == ScopeKind::Block))
}

/// Whether a program was built with more than line information.
pub fn has_variables(program: &Program) -> bool {
    program.tiles.is_some() || program.scopes.iter().any(|scope| !scope.variables.is_empty())
}

/// The locals and parameters that code in `scope` can see, innermost block first.
pub fn visible_variables(program: &Program, scope: Option<ScopeId>) -> impl Iterator<Item = &Variable> {
    frame_scopes(program, scope).flat_map(|(_, scope)| &scope.variables)
}

/// Whether what holds at some addresses, or at all, holds when the next instruction is at `pc`.
pub(super) fn covers(addresses: &Option<Range<u64>>, pc: Option<u64>) -> bool {
    addresses.as_ref().is_none_or(|addresses| pc.is_some_and(|pc| addresses.contains(&pc)))
}

/// Where a variable is when the next instruction is at `pc`. Empty if it is optimised out.
pub(super) fn location(variable: &Variable, pc: Option<u64>) -> Location {
    let placement = variable.placements.iter().find(|placement| covers(&placement.addresses, pc));
    placement.map(|placement| placement.location.clone()).unwrap_or_default()
}

/// The global address of a variable that never moves.
pub(super) fn fixed_address(variable: &Variable) -> Option<u64> {
    let ([placement] | [.., placement @ Placement { addresses: None, .. }]) = &variable.placements[..] else {
        return None;
    };
    let [piece] = &placement.location[..] else { return None };
    match &piece.storage {
        Storage::Memory(Space::Global | Space::Generic, terms) => match terms[..] {
            [Term::Push(Operand::Constant(address))] => Some(address),
            _ => None,
        },
        _ => None,
    }
}

fn label(name: &str, offset: u64) -> String {
    if offset == 0 { name.to_owned() } else { format!("{name}+{offset}") }
}

/// `name+offset` for an address in a global variable or, with `code`, in a function.
pub fn symbol_at(program: &Arc<Program>, address: u64, code: bool) -> Option<String> {
    let statics = program.scopes.iter().flat_map(|scope| &scope.variables);
    let variable = program.globals.iter().chain(statics).find_map(|variable| {
        let offset = address.checked_sub(fixed_address(variable).filter(|start| *start >= FIRST_PAGE)?)?;
        (offset < Ty::declared(program, variable.ty).size().max(1)).then(|| label(&variable.name, offset))
    });
    variable.or_else(|| {
        let at_entry = || program.functions.iter().find(|function| function.address == address && address != 0);
        let inside = || {
            let instruction = program.instructions.iter().find(|instruction| instruction.address == address)?;
            Some(&program.functions[instruction.function.index()])
        };
        let function = code.then(|| at_entry().or_else(inside))?.filter(|function| !function.name.is_empty())?;
        Some(label(&function.name, address.checked_sub(function.address)?))
    })
}

/// The type of the source function whose outermost scope this is.
pub fn function_type(program: &Arc<Program>, scope: Option<&Scope>) -> Ty {
    let result = match scope.map(|scope| &scope.kind) {
        Some(ScopeKind::Function { result: Some(result), .. }) => Ty::declared(program, *result),
        _ => Ty::void(),
    };
    let parameters = scope.iter().flat_map(|scope| &scope.variables).filter(|variable| variable.parameter);
    Shape::Function { result, parameters: parameters.map(|variable| Ty::declared(program, variable.ty)).collect() }
        .into()
}

/// The outermost scope of a function of the machine code.
pub(super) fn root_scope(program: &Program, function: FunctionId) -> Option<&Scope> {
    let mut code = program.instructions.iter().filter(|instruction| instruction.function == function);
    program.enclosing(code.find_map(|instruction| instruction.scope)).last().map(|(_, scope)| scope)
}
