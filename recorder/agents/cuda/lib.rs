//! The CUDA agent: a library that `gtrace record` preloads into the program.
//!
//! It stands between the program and the driver, tells the recorder what is loaded, allocated and launched, and
//! launches a kernel's logging twin when the recorder says so. It decides nothing itself.
#![allow(unsafe_code, reason = "all of it is calls across the C boundary")]

mod allocations;
mod bindings;
#[path = "../c_library.rs"]
mod c_library;
mod call;
mod compilers;
mod copies;
#[path = "../crash_watcher.rs"]
mod crash_watcher;
mod dlsym;
mod driver;
mod exports;
mod graphs;
#[path = "../host_stack.rs"]
mod host_stack;
mod interpreter;
mod launch;
mod link;
mod modules;
mod nvidia;
mod ordering;
mod orders;
mod parameters;
mod protocol;
mod queries;
mod reporting;
mod reviews;
mod ring;
mod streams;
mod triton_names;
mod unknown;
mod watch;
#[path = "../wire.rs"]
mod wire;
