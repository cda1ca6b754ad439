//! Names the arrays that a kernel is given, in its parameters and in the structs that it takes by value.

use gtrace_format::model::{Type, TypeId};
use rspirv::spirv::{Op, StorageClass};

use super::places::is_by_value;
use super::stores::GivenPointer;
use super::symbols::{DebugEntry, SymbolWriter, kind};
use crate::isa::spirv::{Function, Id, Module};

/// DPC++ names the parameter for a lambda's capture by this and the capture's name.
const CAPTURE_PREFIX: &str = "_arg_";
/// Pointers that are nested deeper than this in an argument are not named.
const MAX_NESTING: usize = 8;

/// A pointer to global memory that a kernel is given.
pub struct GivenArray {
    /// The name of its parameter, which may be empty, and then those of the members that lead to it.
    pub path: Vec<String>,
    pub pointer: GivenPointer,
    pub element_bytes: u64,
}

impl GivenArray {
    /// Whether a name means it: the end of its path, or `$_argN` and any such end.
    pub fn has_name(&self, name: &str) -> bool {
        let mut parts: Vec<String> = name.split('.').map(|part| part.trim().to_owned()).collect();
        if parts[0] == format!("$_arg{}", self.pointer.argument) {
            parts.remove(0);
        }
        self.path.ends_with(&parts)
    }
}

/// A type without its qualifiers and aliases.
fn bare(types: &[Type], ty: TypeId) -> &Type {
    let under = |ty: &&Type| match ty {
        Type::Qualified(_, target) | Type::Typedef { target, .. } => Some(&types[target.index()]),
        _ => None,
    };
    std::iter::successors(Some(&types[ty.index()]), under).take(types.len()).last().expect("it starts with one")
}

fn size_of(types: &[Type], ty: TypeId, depth: usize) -> Option<u64> {
    let many = |element, count: u64| size_of(types, element, depth + 1)?.checked_mul(count);
    match *bare(types, ty) {
        _ if depth > MAX_NESTING => None,
        Type::Base { size, .. } | Type::Enumeration { size, .. } => Some(size),
        Type::Pointer { .. } => Some(8),
        Type::Aggregate { size, .. } => size,
        Type::Array { element, count } => many(element, count?),
        Type::Vector { element, count } => many(element, count.into()),
        _ => None,
    }
}

/// Adds the pointers in a value of some type, which is at `offset` in an argument and has this path.
fn add_pointers(
    types: &[Type],
    ty: TypeId,
    (argument, offset): (usize, u64),
    path: &[String],
    found: &mut Vec<GivenArray>,
) {
    match bare(types, ty) {
        Type::Pointer { target, .. } => {
            let pointer = GivenPointer { argument, field: Some(offset as usize) };
            let element_bytes = size_of(types, *target, 0).unwrap_or(1);
            found.push(GivenArray { path: path.to_vec(), pointer, element_bytes });
        }
        Type::Aggregate { members, .. } if path.len() <= MAX_NESTING => {
            for member in members {
                let path = [path, std::slice::from_ref(&member.name)].concat();
                add_pointers(types, member.ty, (argument, offset.wrapping_add(member.offset)), &path, found);
            }
        }
        _ => {}
    }
}

/// The debug entry of the variable that holds a parameter from the start.
fn variable_of<'a>(module: &'a Module, root: &'a Function, parameter: Id) -> Option<DebugEntry<'a>> {
    let is_cast = |op| matches!(op, Op::Bitcast | Op::PtrCastToGeneric);
    let mut holders = vec![parameter];
    for code in root.code() {
        match code.op {
            op if is_cast(op) && holders.contains(&code.at(0)) => holders.push(code.id),
            Op::Store if holders.contains(&code.at(1)) => {
                let cast = root.code().find(|cast| is_cast(cast.op) && cast.id == code.at(0));
                holders.extend([code.at(0)].into_iter().chain(cast.map(|cast| cast.at(0))));
            }
            _ => {}
        }
    }
    let places = root.code().filter_map(|code| DebugEntry::of(module, code));
    let mut places = places.filter(|entry| matches!(entry.kind, kind::DECLARE | kind::VALUE));
    places.find(|entry| holders.contains(&entry.at(1)))?.entry(0)
}

fn name_of(variable: DebugEntry) -> String {
    let name = variable.text(0);
    name.strip_prefix(CAPTURE_PREFIX).unwrap_or(&name).to_owned()
}

/// The type of a parameter, if it is a struct of this size.
fn struct_type<'a>(symbols: &mut SymbolWriter<'a>, variable: DebugEntry<'a>, size: u64) -> Option<TypeId> {
    let (module, declared) = (symbols.module, symbols.ty(variable.entry(1), 0));
    let mut types = vec![declared];
    // DPC++ gives the parameter a type with no members. The capture itself has the user's type.
    if matches!(bare(&symbols.types, declared), Type::Aggregate { size: None, .. }) {
        let (entries, name) =
            (module.globals.iter().filter_map(|code| DebugEntry::of(module, code)), name_of(variable));
        let captures = entries.filter(|entry| entry.kind == kind::TYPE_MEMBER && entry.text(0) == name);
        types.extend(captures.map(|capture| symbols.ty(capture.entry(1), 0)));
    }
    types
        .into_iter()
        .find(|ty| matches!(bare(&symbols.types, *ty), Type::Aggregate { size: Some(own), .. } if *own == size))
}

/// The variable of a struct that optimised code has taken apart. It is known by its size and its place among its like.
fn variable_by_size<'a>(symbols: &mut SymbolWriter<'a>, root: &Function, parameter: Id) -> Option<DebugEntry<'a>> {
    let module = symbols.module;
    let size = |id| is_by_value(module, id).then(|| module.size(module.pointee(id)));
    let own_size = size(parameter)?;
    let alike = Vec::from_iter(root.parameters.iter().map(|other| other.id).filter(|id| size(*id) == Some(own_size)));
    let mut variables = symbols.parameters(root.head.id);
    variables.retain(|variable| struct_type(symbols, *variable, own_size).is_some());
    let place = alike.iter().position(|id| *id == parameter)?;
    (variables.len() == alike.len()).then(|| variables[place])
}

/// The arrays of the kernel whose own function is `root`.
pub fn given_arrays<'a>(module: &'a Module, root: &'a Function) -> Vec<GivenArray> {
    let (mut found, mut symbols) = (Vec::new(), SymbolWriter::new(module));
    for (argument, parameter) in root.parameters.iter().enumerate() {
        let Some((class, target)) = module.pointer(parameter.id) else { continue };
        let variable =
            variable_of(module, root, parameter.id).or_else(|| variable_by_size(&mut symbols, root, parameter.id));
        let path = vec![variable.map(name_of).unwrap_or_default()];
        if is_by_value(module, parameter.id) {
            if let Some(ty) = variable.and_then(|variable| struct_type(&mut symbols, variable, module.size(target))) {
                add_pointers(&symbols.types, ty, (argument, 0), &path, &mut found);
            }
        } else if class == StorageClass::CrossWorkgroup {
            let declared = symbols.ty(variable.and_then(|variable| variable.entry(1)), 0);
            let declared_bytes = match bare(&symbols.types, declared) {
                Type::Pointer { target, .. } => size_of(&symbols.types, *target, 0),
                _ => None,
            };
            let element_bytes = declared_bytes.unwrap_or_else(|| module.size(target));
            found.push(GivenArray { path, pointer: GivenPointer { argument, field: None }, element_bytes });
        }
    }
    found
}
