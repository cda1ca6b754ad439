//! The registers of SASS, and the slots that a trace keeps them in.

use gtrace_format::model::{self, Bank, Scalar, Slot};

/// The registers of one kind, which have consecutive slots.
#[derive(Clone, Copy)]
pub struct RegisterFile {
    /// What the name of each register has before its number.
    prefix: &'static str,
    first: Slot,
    count: u32,
}

pub const GENERAL: RegisterFile = RegisterFile { prefix: "R", first: Slot::lane(0), count: 255 };
pub const PREDICATES: RegisterFile = RegisterFile { prefix: "P", first: Slot::lane(255), count: 7 };
pub const UNIFORM: RegisterFile =
    RegisterFile { prefix: "UR", first: Slot { bank: Bank::Warp, index: 262 }, count: 80 };
pub const UNIFORM_PREDICATES: RegisterFile =
    RegisterFile { prefix: "UP", first: Slot { bank: Bank::Warp, index: 342 }, count: 7 };
const FILES: [RegisterFile; 4] = [GENERAL, PREDICATES, UNIFORM, UNIFORM_PREDICATES];

/// How many slots the registers have, before those for other values.
pub const REGISTERS: u32 = 349;
pub const STACK_POINTER: Slot = Slot::lane(1);
pub const SHARED_WINDOW: Slot = Slot::lane(REGISTERS);
pub const LOCAL_WINDOW: Slot = Slot::lane(REGISTERS + 1);
pub(super) const ADDRESS: Slot = Slot::lane(REGISTERS + 2);
pub(super) const SCRATCH: Slot = Slot::lane(REGISTERS + 3);
/// Never has a value.
pub(super) const UNKNOWN: Slot = Slot::lane(REGISTERS + 4);
/// Four slots for words that are read back from memory after an instruction has stored them.
pub const STORED: Slot = Slot::lane(REGISTERS + 5);
/// Whether the trace knows what the lane's atomic stored.
pub const IS_STORED_KNOWN: Slot = Slot::lane(REGISTERS + 9);
/// The slots for the values that one instruction computes on the way to its results.
pub(super) const TEMPORARY: Slot = Slot::lane(REGISTERS + 10);
pub(super) const TEMPORARIES: u32 = 24;
pub const SLOTS: u32 = TEMPORARY.index + TEMPORARIES;

impl RegisterFile {
    /// The slot of the register with this number, if the file has one.
    pub(super) fn slot(self, number: u32) -> Option<Slot> {
        (number < self.count).then(|| self.first.plus(number))
    }

    pub fn slots(self) -> impl Iterator<Item = Slot> {
        (0..self.count).map(move |number| self.first.plus(number))
    }

    /// The number of the register in a slot, if it is of this file.
    pub fn number(self, slot: Slot) -> Option<u8> {
        self.has(slot).then(|| (slot.index - self.first.index) as u8)
    }

    /// Whether a slot is that of a register of this file.
    pub fn has(self, slot: Slot) -> bool {
        (self.first.index..self.first.index + self.count).contains(&slot.index)
    }
}

/// The slot of a register such as `R4` or `UP0`. The constant ones, such as `RZ` and `PT`, have none.
pub fn register(name: &str) -> Option<Slot> {
    FILES.iter().find_map(|file| file.slot(name.strip_prefix(file.prefix)?.parse().ok()?))
}

pub(super) fn is_predicate(slot: Slot) -> bool {
    PREDICATES.has(slot) || UNIFORM_PREDICATES.has(slot)
}

/// How a trace names and types the register in a slot.
pub fn declare(slot: Slot) -> Option<model::Register> {
    let file = FILES.iter().find(|file| file.has(slot))?;
    let name = format!("{}{}", file.prefix, slot.index - file.first.index);
    let scalar = Scalar::Unsigned(if is_predicate(slot) { 1 } else { 32 });
    Some(model::Register { name, slot, slots: 1, scalar, packed: false })
}
