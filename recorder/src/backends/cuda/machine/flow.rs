//! Follows control and values through a kernel's machine code.

use gtrace_format::model::Slot;

use super::kernel::MachineKernel;
use crate::isa::sass::{REGISTERS, Sass, register};

/// The index of the instruction that last wrote a register, among those that lead straight to the one at `at`.
pub fn writer(code: &[Sass], at: usize, name: &str) -> Option<usize> {
    let slot = register(name)?;
    let goes_on = |sass: &Sass| !sass.jumps() || sass.guard().is_some() || sass.is("CALL") && sass.has("ABS");
    let mut earlier = (0..at).rev().take_while(|at| goes_on(&code[*at]));
    earlier.find(|at| code[*at].written().is_none_or(|written| written.contains(&slot)))
}

/// The value of an operand that is a number, or a register that has just been given one.
pub fn constant(code: &[Sass], at: usize, operand: &str) -> Option<u64> {
    if let "RZ" | "URZ" = operand {
        return Some(0);
    } else if let Some(digits) = operand.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let at = writer(code, at, operand)?;
    match (code[at].opcode, &code[at].operands[..]) {
        _ if code[at].has("64 WIDE") => None,
        ("MOV" | "UMOV", [_, source]) | ("IMAD", [_, "RZ", "RZ", source]) => constant(code, at, source),
        _ => None,
    }
}

/// The instructions that can follow one. A call leads both to its function and to where that returns.
pub fn successors(kernel: &MachineKernel, sass: &Sass, at: usize) -> Vec<usize> {
    let is_conditional = sass.guard().is_some()
        || sass.never_runs()
        || sass.operands.len() > usize::from(sass.is("BRA")) && sass.is("BRA EXIT");
    let mut all = match sass.opcode {
        "BRX" | "BRXU" => kernel.branch_targets.get(&at).cloned().unwrap_or_default(),
        "BRA" => kernel.target(at).into_iter().collect(),
        "CALL" if sass.has("REL") => kernel.target(at).into_iter().collect(),
        _ => Vec::new(),
    };
    all.extend((is_conditional || !sass.is("BRA BRX BRXU EXIT RET")).then_some(at + 1));
    all.retain(|next| *next < kernel.words.len());
    all
}

/// A set of registers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Registers([u64; REGISTERS.div_ceil(64) as usize]);

impl Registers {
    pub fn has(&self, slot: Slot) -> bool {
        self.0.get(slot.index as usize / 64).is_some_and(|word| word >> (slot.index % 64) & 1 == 1)
    }

    pub fn insert(&mut self, slot: Slot) {
        if let Some(word) = self.0.get_mut(slot.index as usize / 64) {
            *word |= 1 << (slot.index % 64);
        }
    }

    fn common(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & other.0[index]))
    }
}

/// The registers that have been written on every way to each instruction; `None` where no way leads.
pub fn defined(kernel: &MachineKernel, code: &[Sass]) -> Vec<Option<Registers>> {
    let writes = |sass: &Sass| sass.written().filter(|_| sass.guard().is_none() && !sass.never_runs());
    let (writes, mut all): (Vec<_>, _) = (code.iter().map(writes).collect(), vec![None; code.len()]);
    let mut pending = std::collections::BTreeSet::from([0]);
    all[0] = Some(Registers::default());
    while let Some(at) = pending.pop_first() {
        let mut after = all[at].unwrap_or_default();
        writes[at].iter().flatten().for_each(|slot| after.insert(*slot));
        for next in successors(kernel, &code[at], at) {
            let merged = Some(all[next].map_or(after, |known| after.common(known)));
            if std::mem::replace(&mut all[next], merged) != merged {
                pending.insert(next);
            }
        }
    }
    all
}
