//! Lays out instructions whose targets are not yet known.

use crate::isa::sass::encode::{self, Predicate, Register, Word};
use crate::isa::sass::{Architecture, SIZE};

/// A place in the code.
#[derive(Clone, Copy)]
pub struct Label(usize);

pub struct Assembler {
    pub architecture: Architecture,
    words: Vec<Word>,
    /// The index of each label's instruction, once it has been placed.
    places: Vec<Option<usize>>,
    /// The instructions that name labels.
    references: Vec<(usize, Label)>,
}

impl Assembler {
    pub fn new(architecture: Architecture) -> Self {
        Self { architecture, words: Vec::new(), places: Vec::new(), references: Vec::new() }
    }

    pub fn label(&mut self) -> Label {
        self.places.push(None);
        Label(self.places.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.places[label.0] = Some(self.words.len());
    }

    /// A label for the next instruction.
    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label);
        label
    }

    pub fn emit(&mut self, words: impl IntoIterator<Item = Word>) {
        self.words.extend(words);
    }

    /// Adds an instruction that names a place.
    pub fn refer(&mut self, word: Word, label: Label) {
        self.references.push((self.words.len(), label));
        self.words.push(word);
    }

    pub fn branch(&mut self, guard: Predicate, label: Label) {
        self.refer(encode::branch().when(guard), label);
    }

    /// Calls a routine, with the offset to return to in a register.
    pub fn call(&mut self, link: Register, routine: Label) {
        self.words.push(encode::copy(link, (self.words.len() as u32 + 2) * SIZE as u32));
        self.refer(encode::call(), routine);
    }

    /// The code; `None` if it names a label that was never placed.
    pub fn finish(mut self) -> Option<Vec<Word>> {
        for (at, label) in self.references {
            let distance = self.places[label.0]? as i64 - at as i64 - 1;
            self.words[at] = self.words[at].with_distance(distance * SIZE as i64, self.architecture.generation);
        }
        Some(self.words)
    }
}
