//! The CUDA agent: a library that `gtrace record` preloads into the program.
//!
//! It stands between the program and the driver, tells the recorder what is loaded, allocated and launched, and
//! launches a kernel's logging twin when the recorder says so. It decides nothing itself.
#![allow(unsafe_code, reason = "all of it is calls across the C boundary")]

mod compilers;
#[path = "../crash/mod.rs"]
mod crash;
mod driver;
mod graphs;
mod hooks;
#[path = "../host_stack.rs"]
mod host_stack;
mod interpose;
mod launch;
mod link;
mod orders;
mod protocol;
#[path = "../wire.rs"]
mod wire;
