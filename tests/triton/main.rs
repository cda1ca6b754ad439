//! Triton's variables: what the recorder finds with real compilers and no GPU, and what traces of an H100 replay as.

mod compilers;
mod quick;
#[path = "../support/mod.rs"]
mod support;
