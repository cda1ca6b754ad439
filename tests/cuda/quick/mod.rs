//! The tests of this suite that need only cargo: they read committed traces, or input that they make up.

mod committed;
pub mod rewritten;
