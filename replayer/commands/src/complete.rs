//! What Tab offers: commands, symbols, members, source files and paths.

use std::path::Path;

use gtrace_engine::values::{BUILT_IN_NAMES, Expression, Target};
use gtrace_format::model::{ScopeKind, Type};

use super::arguments::split_word;
use super::table::{self, Completion};
use super::{Interpreter, help};

/// Where the word at the end of `text` starts, if its characters are letters, digits and these.
fn word_start(text: &str, also: &str) -> usize {
    text.trim_end_matches(|c: char| c.is_alphanumeric() || also.contains(c)).len()
}

fn paths(typed: &str) -> Vec<String> {
    let folder = &typed[..typed.rfind('/').map_or(0, |at| at + 1)];
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let name = |entry: std::fs::DirEntry| {
        format!("{folder}{}{}", entry.file_name().to_string_lossy(), if entry.path().is_dir() { "/" } else { "" })
    };
    entries.map(name).collect()
}

impl Interpreter {
    /// The names that an expression in the selected frame can use.
    pub(super) fn visible_names(&self) -> Vec<String> {
        let Ok(frame) = self.session.frame() else { return Vec::new() };
        let (program, context) = (frame.program(), frame.context());
        let variables = program.globals.iter();
        let enumerators = program.types.iter().flat_map(|ty| match ty {
            Type::Enumeration { enumerators, .. } => &enumerators[..],
            _ => &[],
        });
        let names = variables.map(|variable| &variable.name).chain(enumerators.map(|(name, _)| name));
        let dollars = context.registers().map(|register| &register.name).chain(context.convenience.variables.keys());
        (context.locals().into_iter().map(|local| local.name().to_owned()))
            .chain(names.chain(program.functions.iter().map(|function| &function.name)).cloned())
            .chain(dollars.map(|name| format!("${name}")))
            .chain((0..frame.launch().arguments.len()).map(|index| format!("$_arg{index}")))
            .chain(context.tensors.iter().map(|tensor| tensor.name.clone()).filter(|name| !name.contains(' ')))
            .chain(BUILT_IN_NAMES.iter().map(|name| (*name).to_owned()))
            .chain(self.members("this"))
            .collect()
    }

    fn members(&self, object: &str) -> Vec<String> {
        let ty = || Expression::parse(object).ok()?.type_in(&self.session.frame().ok()?).ok();
        let fields = ty().map(|ty| {
            ty.pointee().map_or(&ty, |(target, _)| target).all_fields().filter(|field| !field.base).collect::<Vec<_>>()
        });
        fields.into_iter().flatten().map(|field| field.name).collect()
    }

    fn places(&self) -> Vec<String> {
        let programs = self.session.trace().programs.values();
        let names = programs.flat_map(|program| {
            let inlined = program.scopes.iter().filter_map(|scope| match &scope.kind {
                ScopeKind::Function { name, .. } => Some(name.as_str()),
                ScopeKind::Block => None,
            });
            let files = program.files.iter().filter_map(|path| path.rsplit('/').next());
            program.functions.iter().map(|function| function.name.as_str()).chain(inlined).chain(files)
        });
        names.map(String::from).collect()
    }

    fn in_expression(&self, line: &str) -> (usize, Vec<String>) {
        let start = word_start(line, "_$:");
        match line[..start].strip_suffix('.').or_else(|| line[..start].strip_suffix("->")) {
            Some(before) => (start, self.members(&before[word_start(before, "_$:.->[]")..])),
            None => (start, self.visible_names()),
        }
    }

    fn candidates(&self, line: &str) -> (usize, Vec<String>) {
        let start = line.trim_end_matches(|c: char| !c.is_whitespace()).len();
        let words = |family| table::children(family).map(|command| command.family_and_word().1.to_owned());
        let Ok((command, arguments)) = table::find(&line[..start]) else {
            return (
                start,
                words("").chain(self.defined.keys().cloned()).filter(|_| line[..start].trim().is_empty()).collect(),
            );
        };
        let longer = words(command.name).filter(|_| arguments.is_empty());
        match command.completion {
            Completion::Nothing => (start, longer.collect()),
            Completion::Words(known) => (start, known.iter().map(|word| (*word).to_owned()).chain(longer).collect()),
            Completion::Path => (start, paths(&line[start..])),
            Completion::Location if !line.contains(" if ") => (start, self.places()),
            Completion::Location | Completion::Expression => self.in_expression(line),
            Completion::Command => {
                // Thread ids and flags come before the command that is applied.
                let is_option = |word: &str| {
                    command.name != "help" && (word.starts_with("all") || !word.starts_with(char::is_alphabetic))
                };
                let mut applied = arguments;
                while let (word, rest) = split_word(applied)
                    && !word.is_empty()
                    && is_option(word)
                {
                    applied = rest;
                }
                let inner = line[..start].trim_end().len() - applied.len();
                let (at, found) = self.candidates(&line[inner..]);
                let topics = help::topic_names().filter(|_| arguments.is_empty() && command.name == "help");
                (inner + at, found.into_iter().chain(topics.map(String::from)).collect())
            }
        }
    }

    /// The words that could replace the end of `line`, in order, and where that end starts.
    pub fn complete(&self, line: &str) -> (usize, Vec<String>) {
        /// Completing is no use on a longer line, and commands that take commands would nest as deep as it is long.
        const MAX_LINE: usize = 1000;
        let (start, mut found) = if line.len() > MAX_LINE { (0, Vec::new()) } else { self.candidates(line) };
        found.retain(|word| !word.is_empty() && word.starts_with(&line[start..]));
        found.sort_unstable();
        found.dedup();
        (start, found)
    }
}
