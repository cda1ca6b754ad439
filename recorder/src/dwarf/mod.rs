//! Turns DWARF 2 to 5 into the symbols of a trace, a function at a time, as its code is recorded.
//!
//! A [`Module`] is an ELF file in a process; a [`DebugInfo`] is bare DWARF sections. Both add rows to [`Tables`], and
//! ask a [`Dialect`] what the machine's registers and addresses mean. Debug info that cannot be read counts as absent.

mod bounds;
mod elf;
mod entry;
mod expression;
mod inlined;
mod lines;
mod locator;
mod module;
mod names;
mod scopes;
mod system_v;
mod tables;
mod types;
mod units;
mod unwind;

use gtrace_format::model::{Expression, Location, Operand, Piece, Slot, Space, Storage, Term, TypeId};

pub use elf::OpenError;
pub(crate) use elf::{Elf, map as map_elf};
pub use inlined::{InlinedCall, InlinedCalls};
pub use module::{FunctionSymbol, Module};
pub use names::demangle;
pub(crate) use scopes::load;
pub use scopes::{DebugInfo, Place};
pub use system_v::system_v_result;
pub use tables::Tables;
pub use unwind::{Machine, RIP, RSP};

type Bytes<'data> = gimli::EndianSlice<'data, gimli::LittleEndian>;

/// What debug info leaves to the machine. The defaults suit a CPU.
///
/// `at` is the address of an instruction in the function that is being described, or 0 for a global. An answer of
/// `None` makes the variable optimised out.
pub trait Dialect {
    /// The first slot of a DWARF register.
    fn register(&self, number: u64, at: u64) -> Option<Slot>;

    /// Where the bytes of a DWARF register are, if they may be elsewhere than in whole consecutive slots.
    fn register_location(&self, number: u64, at: u64) -> Option<Location> {
        Some(vec![Piece { size: None, storage: Storage::Register(self.register(number, at)?) }])
    }

    /// The addresses in the function at which a register moves to another place, if registers are virtual.
    fn register_moves(&self, _number: u64, _at: u64) -> Vec<u64> {
        Vec::new()
    }

    /// What `DW_OP_addr` names. `value` includes the load bias; `class` is the variable's `DW_AT_address_class`.
    fn address(&self, value: u64, class: Option<u64>, _at: u64) -> Option<(Space, Expression)> {
        Some((self.space(class), vec![Term::Push(Operand::Constant(value))]))
    }

    /// The space of a pointer type or a computed address with this `DW_AT_address_class`, or with none.
    fn space(&self, _class: Option<u64>) -> Space {
        Space::Global
    }

    /// The canonical frame address.
    fn frame_base(&self, _at: u64) -> Option<Expression> {
        Some(vec![Term::FrameBase])
    }

    /// The address of the current thread's block of this module's thread-local variables.
    fn thread_storage(&self) -> Option<Expression> {
        None
    }

    /// Where an exported variable is, if the executable has a copy that stands for a library's own.
    fn copy_of(&self, _symbol: &str) -> Option<u64> {
        None
    }

    /// The code of a library that was loaded later than the program, and so uses its own exported variables.
    fn plugin_code(&self) -> Option<std::ops::Range<u64>> {
        None
    }

    /// Where a function leaves a result of this type; empty if that is not known.
    fn result(&self, _ty: TypeId, _tables: &Tables) -> Location {
        Vec::new()
    }

    /// The path of a file by its number, where there is no `.debug_line` to say.
    fn file(&self, _number: u64) -> Option<&str> {
        None
    }
}

/// [`Dialect::space`] for NVIDIA's address classes.
pub fn cuda_space(class: Option<u64>) -> Space {
    match class {
        Some(4 | 5) => Space::Global,
        Some(6) => Space::Local,
        Some(7) => Space::Parameter,
        Some(8) => Space::Shared,
        _ => Space::Generic,
    }
}

/// The name that NVIDIA's compilers spell in a DWARF register number: `%rd1` for 0x25726431.
pub fn ptx_register_name(number: u64) -> String {
    number.to_be_bytes().into_iter().skip_while(|byte| *byte == 0).map(char::from).collect()
}
