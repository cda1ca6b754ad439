//! Commands that list the functions, variables and types of the recorded code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gtrace_engine::notation::Ink;
use gtrace_engine::values::{Language, Shape, Ty, function_type, symbol_at};
use gtrace_format::model::{Program, ScopeKind, SourceLine, TypeId};

use crate::arguments::{self, split_word};
use crate::table::{CommandGroup, command};
use crate::{Console, Interpreter, Result};

#[rustfmt::skip]
pub const GROUP: CommandGroup = CommandGroup { name: "symbols", title: "Symbols", commands: &[
    command("info functions", "[-n] [REGEX]", |it, text, out| list(it, text, "functions", functions, out),
        "List the functions of the recorded code, inlined ones included. `-n` leaves out those with no debug info."),
    command("info variables", "[REGEX]", |it, text, out| list(it, text, "variables", variables, out),
        "List the global variables of the recorded code."),
    command("info symbol", "ADDRESS", name_of, "Name the function or the global variable at an address."),
    command("info types", "[REGEX]", |it, text, out| list(it, text, "types", types, out), "List the named types."),
]};

/// Where a symbol is listed, in order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    File(String),
    LibraryFile(String),
    NoFile,
    NoDebugInfo,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Symbol {
    section: Section,
    name: String,
    text: String,
    /// For a Python function, its name in the binary, which alone has its module.
    alias: String,
}

/// A symbol whose declaration is spelt in the language of its file.
fn symbol(program: &Program, name: &str, line: Option<SourceLine>, spell: impl Fn(Language) -> String) -> Symbol {
    let file = line.map(|line| &program.files[line.file.index()]);
    let language = file.into_iter().chain(&program.files).find_map(|file| Language::of_file(file));
    let number = line.map(|line| format!("{}:", line.line)).unwrap_or_default();
    let is_python = file.is_some_and(|file| file.ends_with(".py"));
    let compiled = is_python.then(|| program.functions.iter().find(|function| function.name == name)).flatten();
    Symbol {
        section: match file {
            // A distribution builds its libraries with paths from "./".
            Some(file) if line.is_some_and(|line| !program.is_own_file(line.file)) || file.starts_with("./") => {
                Section::LibraryFile(file.clone())
            }
            Some(file) => Section::File(file.clone()),
            None => Section::NoFile,
        },
        name: name.to_owned(),
        text: format!("{number}\t{};", spell(language.unwrap_or(Language::Cpp))),
        alias: compiled.map(|function| function.linkage_name.clone()).unwrap_or_default(),
    }
}

fn functions(program: &Arc<Program>) -> Vec<Symbol> {
    // The first line of each machine function, and of each source function that does not say where it is declared.
    let (mut machine, mut source) = (BTreeMap::new(), BTreeMap::new());
    for instruction in &program.instructions {
        let mut scopes = program.enclosing(instruction.scope);
        let innermost = scopes.find(|(_, scope)| scope.kind != ScopeKind::Block).map(|(id, _)| id.index());
        let (line, described) = machine.entry(instruction.function).or_insert((None, false));
        (*line, *described) = (line.or(instruction.line), *described || innermost.is_some());
        if let Some((scope, line)) = innermost.zip(instruction.line) {
            source.entry(scope).or_insert(line);
        }
    }
    let described = program.scopes.iter().enumerate().filter_map(|(index, scope)| {
        let ScopeKind::Function { name, declared, .. } = &scope.kind else { return None };
        let ty = function_type(program, Some(scope));
        Some(symbol(program, name, declared.or(source.get(&index).copied()), |language| {
            // Line information alone says nothing of parameters.
            if program.types.is_empty() { name.clone() } else { ty.declaration(name, language) }
        }))
    });
    let bare = machine.into_iter().filter(|(_, (_, described))| !described).map(|(id, (line, _))| {
        let function = &program.functions[id.index()];
        let (name, text) = (function.name.clone(), format!("{:#018x}  {}", function.address, function.name));
        match line {
            Some(_) => symbol(program, &name, line, |_| name.clone()),
            None => Symbol { section: Section::NoDebugInfo, name, text, alias: String::new() },
        }
    });
    described.chain(bare).collect()
}

fn variables(program: &Arc<Program>) -> Vec<Symbol> {
    let symbols = program.globals.iter().map(|variable| {
        let ty = Ty::declared(program, variable.ty);
        symbol(program, &variable.name, variable.declared, |language| ty.declaration(&variable.name, language))
    });
    symbols.collect()
}

fn types(program: &Arc<Program>) -> Vec<Symbol> {
    let symbols = program.types.iter().zip((0..).map(TypeId)).filter_map(|(declared, id)| {
        let (name, ty) = (declared.name()?, Ty::declared(program, id));
        Some(symbol(program, name, None, |language| match ty.shape() {
            Shape::Typedef { target, .. } => format!("typedef {}", target.declaration(name, language)),
            _ => ty.name(language),
        }))
    });
    symbols.collect()
}

fn list(
    it: &mut Interpreter,
    mut text: &str,
    what: &str,
    of_program: fn(&Arc<Program>) -> Vec<Symbol>,
    out: &mut Console,
) -> Result<()> {
    let mut last_section = Section::NoDebugInfo;
    while let (flag @ ("-n" | "-q" | "--"), rest) = split_word(text) {
        (last_section, text) = (if flag == "-n" { Section::NoFile } else { last_section }, rest);
    }
    let pattern = arguments::pattern(text)?;
    let matches =
        |symbol: &Symbol| pattern.is_match(&symbol.name) || !symbol.alias.is_empty() && pattern.is_match(&symbol.alias);
    let wanted = |symbol: &Symbol| !symbol.name.is_empty() && matches(symbol) && symbol.section <= last_section;
    let symbols = it.session.trace().programs.values().flat_map(of_program).filter(wanted);
    let symbols: BTreeSet<_> = symbols.map(|symbol| Symbol { alias: String::new(), ..symbol }).collect();
    match text {
        "" => writeln!(out, "All defined {what}:")?,
        _ => writeln!(out, "All {what} matching regular expression \"{text}\":")?,
    }
    let mut shown = None;
    for Symbol { section, text, .. } in symbols.iter().take(it.settings.max_rows) {
        match section {
            _ if shown.replace(section) == Some(section) => {}
            Section::File(file) | Section::LibraryFile(file) => {
                writeln!(out, "\nFile {}:", out.paint(Ink::File, it.session.short_path(file)))?
            }
            Section::NoFile => writeln!(out)?,
            Section::NoDebugInfo => writeln!(out, "\nNon-debugging symbols:")?,
        }
        writeln!(out, "{text}")?;
    }
    if symbols.len() > it.settings.max_rows { it.show_cut(out) } else { Ok(()) }
}

fn name_of(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let (_, address) = it.evaluate(arguments::required(text, "an address")?)?.as_address()?;
    match symbol_at(it.session.frame()?.program(), address, true) {
        Some(symbol) => Ok(writeln!(out, "{}", symbol.replace('+', " + "))?),
        None => Ok(writeln!(out, "No symbol matches {text}.")?),
    }
}
