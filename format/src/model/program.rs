//! A program: the code that launches run, with its symbols, in flat tables that grow by appending.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::text::{clean, clean_all};
use super::{
    Assembly, Atomicity, Class, Convention, FileId, FunctionId, Guard, HeapLayout, InstructionId, Op, Provider, Role,
    Scalar, Scope, ScopeId, Slot, Space, Tiles, Type, Variable,
};

/// A place in a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The file.
    pub file: FileId,
    /// The line, from 1.
    pub line: u32,
}

/// A register as the user sees it. Slots that no register names are the recorder's scratch space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    /// Its name, without `$` or `%`.
    #[serde(deserialize_with = "clean")]
    pub name: String,
    /// Its first slot.
    pub slot: Slot,
    /// How many consecutive slots it has, lowest bits first.
    pub slots: u32,
    /// The type of each slot; with `packed`, the width of each.
    pub scalar: Scalar,
    /// Whether the slots together are a vector register, to be shown under every element type.
    pub packed: bool,
}

/// A function of the machine code, as opposed to one of the source, which is a [`Scope`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// The demangled name, without parameters.
    #[serde(deserialize_with = "clean")]
    pub name: String,
    /// The name in the binary.
    #[serde(deserialize_with = "clean")]
    pub linkage_name: String,
    /// The executable or library that holds it, where there is more than one.
    #[serde(deserialize_with = "clean")]
    pub module: String,
    /// The address of its first instruction.
    pub address: u64,
    /// The address at which `break FUNCTION` and `step` stop, past the prologue.
    pub body_address: u64,
    /// How many [`Bank::Frame`](super::Bank::Frame) slots each call has.
    pub frame_slots: u32,
    /// The registers in those slots.
    pub registers: Vec<Register>,
    /// Whose binary holds it.
    pub provider: Provider,
    /// What a call to it does, if it has a well-known name. A function of the user's may have such a name too.
    pub role: Option<Role>,
    /// Whether it is a piece that the compiler moved out of another function, so that a jump to it is no call.
    pub is_outlined: bool,
}

impl Function {
    /// The name of code that no symbol covers.
    pub const NAMELESS: &str = "??";
}

/// The floating-point numbers in the slots that an instruction logs, which a register's own type may not tell.
///
/// The logged slots hold them in order, each slot as many as fit in its logged width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floats {
    /// Their type.
    pub scalar: Scalar,
    /// How many there are; `u8::MAX` if they fill every logged slot.
    pub count: u8,
}

/// One instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    /// The function that it is in.
    pub function: FunctionId,
    /// What `$pc` shows. Code with no addresses gets rising ones, unique in its program.
    pub address: u64,
    /// Its assembly, for display only.
    pub text: Assembly,
    /// Its innermost source line. Without one, stepping by line passes over it.
    pub line: Option<SourceLine>,
    /// Whether a line-table row that is a statement starts here: a place for breakpoints and for steps to end.
    pub statement: bool,
    /// The innermost scope, whose ancestors give the inline chain and the visible variables.
    pub scope: Option<ScopeId>,
    /// Its predicate, if it has one.
    pub guard: Option<Guard>,
    /// The registers that its logged results depend on. Recipes and accesses name their own inputs.
    ///
    /// A conditional branch that has no guard lists its condition here.
    pub reads: Vec<Slot>,
    /// Present if the results that it logs are floating-point numbers.
    pub floats: Option<Floats>,
    /// What it does.
    pub ops: Vec<Op>,
    /// What kind of instruction it is.
    pub class: Class,
}

impl Instruction {
    /// Gives an atomicity to each of its accesses that has none.
    pub fn make_atomic(&mut self, atomicity: Atomicity) {
        for op in &mut self.ops {
            if let Op::Access(access) = op {
                access.atomic.get_or_insert(atomicity);
            }
        }
    }
}

/// A range of generic addresses that stands for another space: generic `start + n` is address `n` there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// The space behind it.
    pub space: Space,
    /// The lane slot that holds its start.
    pub start: Slot,
    /// Its length.
    pub size: u64,
}

/// Code and symbols. A trace may hold a program in parts, each of which continues the tables of those before it.
///
/// A generic address that is in no window is global.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Paths of source files. [`Source`](super::Source)s hold their text.
    #[serde(deserialize_with = "clean_all")]
    pub files: Vec<String>,
    /// The functions.
    pub functions: Vec<Function>,
    /// The instructions. A run of a stream is a range of this table.
    pub instructions: Vec<Instruction>,
    /// How many lane slots there are. Set by the first part.
    pub lane_slots: u32,
    /// The registers in lane slots.
    pub registers: Vec<Register>,
    /// The lane slots that a callee gives back unchanged. Each call frame keeps a copy, for outer frames to show.
    pub preserved: Vec<Slot>,
    /// How generic addresses resolve.
    pub windows: Vec<Window>,
    /// The types.
    pub types: Vec<Type>,
    /// The scopes.
    pub scopes: Vec<Scope>,
    /// The variables outside any function.
    pub globals: Vec<Variable>,
    /// The files that belong to the system, a compiler or a toolkit, in rising order. All others are the user's.
    pub library_files: Vec<FileId>,
    /// The calling convention, if the program is a CPU process. The first part sets it.
    pub convention: Option<Convention>,
    /// The layout of a CPU process's heap, if that is known. The last part decides.
    pub heap: Option<HeapLayout>,
    /// The variables of a kernel that is written for a whole block. A file has them in a record of their own.
    #[serde(skip)]
    pub tiles: Option<Arc<Tiles>>,
}

impl Program {
    /// Continues each table with the rows of a later part.
    pub fn append(&mut self, part: Program) {
        self.files.extend(part.files);
        self.functions.extend(part.functions);
        self.instructions.extend(part.instructions);
        self.lane_slots = self.lane_slots.max(part.lane_slots);
        self.registers.extend(part.registers);
        self.preserved.extend(part.preserved);
        self.windows.extend(part.windows);
        self.types.extend(part.types);
        self.scopes.extend(part.scopes);
        self.globals.extend(part.globals);
        self.library_files.extend(part.library_files);
        self.convention = self.convention.take().or(part.convention);
        self.heap = part.heap;
    }

    /// Whether a source file is the user's own.
    pub fn is_own_file(&self, file: FileId) -> bool {
        self.library_files.binary_search(&file).is_err()
    }

    /// Whether the code that a function has from a source file is the user's own.
    pub fn is_own_code(&self, function: FunctionId, file: FileId) -> bool {
        self.functions[function.index()].provider == Provider::User && self.is_own_file(file)
    }

    /// The stack pointer, if the program is a CPU process.
    pub fn stack_pointer(&self) -> Option<Slot> {
        self.convention.as_ref().map(|convention| convention.stack_pointer)
    }

    /// The instruction with this id, which a validated trace always has.
    pub fn instruction(&self, id: InstructionId) -> &Instruction {
        &self.instructions[id.index()]
    }

    /// A scope and the scopes around it, innermost first.
    pub fn enclosing(&self, scope: Option<ScopeId>) -> impl Iterator<Item = (ScopeId, &Scope)> {
        std::iter::successors(scope, |id| self.scopes[id.index()].parent).map(|id| (id, &self.scopes[id.index()]))
    }
}
