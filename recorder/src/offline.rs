//! The rewriters with no program and no device around them, for fuzzers and for tests of bad modules.

pub use crate::backends::cuda::{repack_cubin, rewrite_ptx};
pub use crate::backends::opencl::rewrite_spirv;
