//! The architectures whose machine code can be rewritten, and the ways in which they differ.

use std::fmt;

use super::constants::ConstantBank;

/// Architectures that encode their instructions alike, and lay out constant bank 0 alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// sm_80 to sm_89, which includes Ada.
    Ampere,
    Hopper,
    Blackwell,
}

/// The architecture of a cubin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The compute capability times ten.
    pub number: u32,
    pub generation: Generation,
}

impl Architecture {
    pub fn new(number: u32) -> Option<Self> {
        let generation = match number {
            80..=89 => Generation::Ampere,
            90 => Generation::Hopper,
            100..=121 => Generation::Blackwell,
            _ => return None,
        };
        Some(Self { number, generation })
    }

    pub fn bank(self) -> &'static ConstantBank {
        match self.generation {
            Generation::Ampere => &ConstantBank::AMPERE,
            Generation::Hopper => &ConstantBank::HOPPER,
            Generation::Blackwell => &ConstantBank::BLACKWELL,
        }
    }

    /// Whether arithmetic on doubles takes a fixed time. Elsewhere it needs a scoreboard.
    pub fn has_prompt_doubles(self) -> bool {
        matches!(self.number, 90 | 100)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sm_{}", self.number)
    }
}
