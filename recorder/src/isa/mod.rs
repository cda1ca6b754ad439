//! What the backends know of instruction sets and their containers. Nothing here depends on a backend.

pub mod ptx;
pub mod sass;
pub mod spirv;
pub mod transfer;
pub mod x86;
