//! NVIDIA's machine code, SASS, and the cubin files that hold it.
//!
//! [`Sass`] is one instruction, parsed from a disassembler's text. [`Cubin`] lists a file's functions and what its
//! kernels need, and [`FunctionDialect`] says in which registers the file's debug info puts variables.
//!
//! For kernels that are rewritten to log themselves, `logged`, `copies` and `recipes` lower an instruction, `encode` makes
//! new ones, and `image` edits the file.

mod architecture;
mod constants;
mod copies;
mod cubin;
pub mod encode;
pub mod image;
mod instruction;
mod logged;
mod meaning;
mod recipes;
mod registers;
#[cfg(test)]
mod tests;

pub use architecture::{Architecture, Generation};
pub use constants::{CAPABILITIES, ConstantBank, LaunchConstants, WINDOW_SIZE};
pub use cubin::{Cubin, CubinFunction, FunctionDialect, KernelNeeds};
pub use instruction::{KernelFacts, MemoryOperand, SIZE, Sass, hidden_call, log};
pub use logged::{Logged, Source, Sum, Surroundings};
pub use registers::{
    GENERAL, IS_STORED_KNOWN, LOCAL_WINDOW, PREDICATES, REGISTERS, SHARED_WINDOW, SLOTS, STACK_POINTER, STORED,
    UNIFORM, UNIFORM_PREDICATES, declare, register,
};
