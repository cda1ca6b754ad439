//! Expressions over the trace's types, and their values, printed as gdb prints them.
//!
//! An [`Expression`] is bound in a [`Context`], which settles every name and type once. The [`Bound`] expression
//! then reads any number of lanes, each through a [`Target`].

mod accessors;
mod bounds;
mod collections;
mod containers;
mod cpp_source;
mod declaration;
mod error;
mod evaluate;
mod expression;
mod floats;
mod fortran;
mod globals;
mod layout;
mod lex;
mod library;
mod libstdcxx;
mod locals;
mod names;
mod numpy;
mod object;
mod operators;
mod parse;
mod parse_type;
mod place;
mod print;
mod print_tile;
mod rows;
mod rust;
mod strings;
mod subscripts;
mod symbols;
mod target;
mod tiles;
mod types;
mod value;
mod vectors;
mod virtual_bases;
mod wrappers;

pub use containers::Elements;
pub use error::Error;
pub use expression::{Assignments, Bound, Expression};
pub use floats::general;
pub use lex::unescape;
pub use locals::Local;
pub use names::BUILT_IN_NAMES;
pub use numpy::{Array, ArrayLayout, Order};
pub use object::Object;
pub use print::{Format, Style};
pub use strings::Text;
pub use symbols::{Language, function_type, has_variables, symbol_at, visible_variables};
pub use target::{Context, Convenience, MaybeByte, Missing, Reads, Target};
pub use tiles::{MaybeElement, statement_at};
pub use types::{Field, Shape, Ty};
pub use value::{Home, Value};
