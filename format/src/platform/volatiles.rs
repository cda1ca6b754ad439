//! Reads from a kernel's source which of its accesses are volatile, where its machine code does not say.

use rustc_hash::{FxHashMap, FxHashSet};

use super::SourceFiles;
use super::c_source::{code_of, words};
use crate::model::{Atomicity, Class, Ordering, Program, Visibility};

/// The lines of a file that have a volatile type, or a name that is declared with one.
fn volatile_lines(text: &str) -> FxHashSet<u32> {
    let (mut lines, mut line) = (FxHashSet::default(), 1);
    // Each name with the depth of braces at which it lives. A parameter lives in the block that follows.
    let (mut names, mut braces, mut parentheses) = (Vec::<(&str, u32)>::new(), 0u32, 0u32);
    let code = code_of(text);
    for piece in code.split_inclusive(['{', '}', '(', ')', '[', '=', ',', ';', '\n']) {
        let words: Vec<_> = words(piece).collect();
        let is_type = words.contains(&"volatile") && !words.iter().any(|word| word.trim_matches('_') == "asm");
        if is_type || names.iter().any(|(name, _)| words.contains(name)) {
            lines.insert(line);
        }
        let declarator = piece.trim_end_matches(['{', '(', ')', '[', '=', ',', ';']).trim_end();
        if let Some(name) = words.last().filter(|name| is_type && declarator.ends_with(**name)) {
            names.push((name, braces + parentheses.min(1)));
        }
        match piece.chars().last() {
            Some('{') => braces += 1,
            Some('}') => braces = braces.saturating_sub(1),
            Some('(') => parentheses += 1,
            Some(')') => parentheses = parentheses.saturating_sub(1),
            Some('\n') => line += 1,
            _ => {}
        }
        if piece.ends_with([';', '}']) {
            names.retain(|(_, depth)| *depth <= braces);
        }
    }
    lines
}

/// Settles the instructions of a whole program that are [`Class::PerhapsVolatile`], as far as their own source does.
pub(super) fn resolve(program: &mut Program, sources: &dyn SourceFiles) {
    let Program { instructions, files, library_files, .. } = program;
    let mut known = FxHashMap::default();
    for instruction in instructions.iter_mut().filter(|instruction| instruction.class == Class::PerhapsVolatile) {
        let Some(line) = instruction.line.filter(|line| !library_files.contains(&line.file)) else { continue };
        let read = || Some(volatile_lines(&sources.text(files.get(line.file.index())?)?));
        let Some(lines) = known.entry(line.file).or_insert_with(read) else { continue };
        if lines.is_empty() {
            instruction.class = Class::Plain;
        } else if lines.contains(&line.line) {
            instruction.make_atomic(Atomicity { ordering: Ordering::Relaxed, visibility: Visibility::System });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volatile_name_counts_only_where_it_is_visible() {
        let source = "void tail(volatile int *cells, int i);\n\
            void other(int *cells) { cells[0] = 1; }\n\
            void tail(volatile int *cells, int i) {\n\
              cells[i] += cells[i + 32];\n\
            }\n\
            void kernel(int *cells) {\n\
              __shared__ volatile int ready; cells[1] = 0;\n\
              cells[0] = 1; // volatile\n\
              while (!ready);\n\
              *(volatile int *)cells = 2;\n\
              int ordinary = cells[0];\n\
            }";
        let mut lines = Vec::from_iter(volatile_lines(source));
        lines.sort_unstable();
        assert_eq!(lines, [1, 3, 4, 7, 9, 10]);
    }

    #[test]
    fn volatile_assembly_is_no_type() {
        assert!(volatile_lines("asm volatile(\"exit;\"); __asm__ volatile(\"\");").is_empty());
    }
}
