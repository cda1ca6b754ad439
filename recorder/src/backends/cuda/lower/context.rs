//! The lowering of one instruction: its operands in the model's terms, and the steps and logs gathered for it.

use gtrace_format::model::{Floats, Op, Operand, Operation, Recipe, Scalar, Slot};

use super::flow::{self, Flow};
use super::{Base, LaneUse, Lanes, Meaning, Names, Register, Transfer};
use crate::isa::ptx::{self, Declaration, Function, Instruction, Module, StateSpace};

/// How an instruction bears on the records of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// It may wait for other lanes, so no record may be open across it: the next is opened after it has run.
    Blocks,
    /// It blocks or acquires, and its record takes a stamp once it has run.
    Acquires,
    /// It reads and writes atomically. It runs under a lock and takes its stamp there, so that stamps order atomics exactly.
    Atomic,
    /// It releases, so it starts a record with a stamp.
    Releases,
    /// It may wait for other warps, and logs nothing. Later values need a record of their own.
    Stalls,
    /// It branches, calls or returns, and so ends its record.
    Jumps,
    /// It ends the lane.
    Exits,
}

/// One element of an atomic's data; of an element of 128 bits, the low or the high half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub element: usize,
    pub bits: u32,
    pub high: bool,
}

/// Where the twin finds a value to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    /// A register of this width; of one of 128 bits, the low or the high half.
    Register { name: &'a str, bits: u32, high: bool },
    /// The result of a second copy of the instruction, since reading the first would stop ptxas fusing it.
    Duplicate,
    /// This element of what an atomic found in memory.
    Found(Part),
    /// This element of what it left there.
    Left(Part),
    /// The address of a variable in its own space.
    Address(&'a str),
    /// The generic address of a space.
    Base(Base),
    /// Whether the instruction's guard lets the lane through.
    Enabled,
    /// A register, number or address among the instruction's operands.
    Input { operand: u8, leaf: u8 },
    /// An operand's address in shared memory, which the instruction may give as a generic one.
    Shared { operand: u8 },
    /// A number that the drain needs.
    Constant(u32),
    /// How many bytes a short copy reads.
    Readable,
    /// A 32-bit word of the memory that an operand points to.
    Peek { operand: u8, word: u8 },
    /// The shared address of the elements that the lane holds of a matrix; if that is transposed, of one of the two.
    Element { operand: u8, matrix: u8, half: Option<u8> },
}

/// A value that the twin logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logged<'a> {
    pub source: Source<'a>,
    /// The index of the step that takes it.
    pub op: usize,
    pub bytes: u8,
    /// If the value is computed too, and matters only when it is a NaN of this type.
    pub amends: Option<Scalar>,
    /// If it is the first value of a transfer.
    pub transfer: Option<Transfer>,
}

/// How far a recipe can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Exact,
    /// The bits of a NaN depend on how ptxas arranged the code.
    UnlessNan(Scalar),
}

pub struct Context<'a, 'b> {
    pub module: &'a Module<'a>,
    pub function: &'a Function<'a>,
    pub names: &'b Names<'a>,
    pub flow: &'b Flow,
    pub code: &'b [&'b Instruction<'a>],
    pub at: usize,
    pub instruction: &'b Instruction<'a>,
    pub lanes: &'b mut Lanes,
    full: bool,
    scratch: u32,
    pub ops: Vec<Op>,
    pub logs: Vec<Logged<'a>>,
    /// Slots that a logged result comes from, beyond the instruction's registers.
    pub inputs: Vec<Slot>,
    /// The pieces of the function's result that the instruction gives.
    pub result: Vec<(i64, u64, Slot)>,
    pub writes_unseen: bool,
}

impl<'a, 'b> Context<'a, 'b> {
    #[allow(clippy::too_many_arguments, reason = "these are the context")]
    pub fn new(
        module: &'a Module<'a>,
        function: &'a Function<'a>,
        names: &'b Names<'a>,
        flow: &'b Flow,
        code: &'b [&'b Instruction<'a>],
        at: usize,
        lanes: &'b mut Lanes,
        full: bool,
    ) -> Self {
        let (ops, logs, inputs, result) = Default::default();
        let (instruction, scratch, writes_unseen) = (code[at], 0, false);
        Self {
            module,
            function,
            names,
            flow,
            code,
            at,
            instruction,
            lanes,
            full,
            scratch,
            ops,
            logs,
            inputs,
            result,
            writes_unseen,
        }
    }

    pub fn register(&self, name: &str) -> Option<Register<'a>> {
        self.names.register_index(self.at, name).map(|index| self.names.registers[index])
    }

    /// A slot that is free for the length of this instruction.
    pub fn scratch(&mut self) -> Slot {
        self.scratch += 1;
        self.lanes.slot(LaneUse::Scratch(self.scratch))
    }

    /// A slot that has no value.
    pub fn unknown(&mut self) -> Operand {
        let slot = self.scratch();
        self.ops.push(Op::Forget(slot));
        slot.into()
    }

    /// Adds a step that computes a scratch slot.
    pub fn temporary(&mut self, operation: Operation, scalar: Scalar, inputs: &[Operand]) -> Operand {
        let slot = self.scratch();
        self.ops.push(Op::Compute(slot, Recipe::new(operation, scalar, inputs)));
        slot.into()
    }

    /// An operand that is read as this type, if the model can compute it.
    pub fn value(&mut self, operand: &ptx::Operand, scalar: Scalar) -> Option<Operand> {
        let (name, offset) = match (operand, scalar) {
            (ptx::Operand::Name(name, offset), _) => (*name, *offset),
            (ptx::Operand::Not(name), _) => {
                let predicate = self.register(name)?.slot.into();
                return Some(self.temporary(Operation::Not, Scalar::Unsigned(1), &[predicate]));
            }
            (ptx::Operand::Integer(value), Scalar::Unsigned(1)) => {
                return Some(Operand::Constant((*value != 0).into()));
            }
            (ptx::Operand::Integer(value), _) if !scalar.is_float() => {
                return Some(Operand::Constant(*value as u64 & u64::MAX >> (64 - scalar.bits())));
            }
            (ptx::Operand::Single(bits), _) if scalar.bits() == 32 => return Some(Operand::Constant((*bits).into())),
            (ptx::Operand::Double(bits), _) if scalar.bits() == 64 => return Some(Operand::Constant(*bits)),
            (ptx::Operand::Double(bits), Scalar::Single) => {
                return Some(Operand::Constant((f64::from_bits(*bits) as f32).to_bits().into()));
            }
            _ => return None,
        };
        let base = self.named(name)?;
        Some(if offset == 0 {
            base
        } else {
            self.temporary(Operation::Add, scalar, &[base, Operand::Constant(offset as u64)])
        })
    }

    /// A register, an id, or the address of a variable in its own space.
    pub fn named(&mut self, name: &str) -> Option<Operand> {
        Some(match self.names.meaning(self.at, name) {
            Some(Meaning::Register(index)) => self.names.registers[*index].slot.into(),
            Some(Meaning::Own(_, Some(slot))) => (*slot).into(),
            Some(Meaning::Own(..) | Meaning::Variable(_)) => self.lanes.slot(LaneUse::Address(name.to_owned())).into(),
            Some(_) => return None,
            None if name == "%laneid" => Operand::LaneIndex,
            None => {
                let (register, axis) = name.split_once('.')?;
                let axis = ["x", "y", "z"].iter().position(|known| *known == axis)? as u8;
                match register {
                    "%tid" => Operand::ThreadIndex(axis),
                    "%ntid" => Operand::BlockSize(axis),
                    "%ctaid" => Operand::BlockIndex(axis),
                    "%nctaid" => Operand::GridSize(axis),
                    _ => return None,
                }
            }
        })
    }

    /// The instruction's operand with this index, read as this type.
    pub fn input(&mut self, index: usize, scalar: Scalar) -> Option<Operand> {
        self.value(self.instruction.operands.get(index)?, scalar)
    }

    /// The registers that the instruction writes; `None` for a result that it throws away.
    pub fn results(&self) -> Vec<Option<Register<'a>>> {
        let first = self.instruction.operands.first().filter(|_| flow::has_result(self.instruction));
        // A video instruction may name a part of its result, as in `%r1.h0`.
        let whole = |name: &&str| self.register(name.split('.').next()?);
        first.map_or(Vec::new(), |operand| operand.names().iter().map(whole).collect())
    }

    /// The slots that the instruction's logged results depend on.
    pub fn reads(&self) -> Vec<Slot> {
        let [_, read] = flow::registers_of(self.instruction, self.names, self.at);
        read.into_iter().map(|index| self.names.registers[index].slot).chain(self.inputs.iter().copied()).collect()
    }

    /// The floating-point type of the instruction's results, if they have one.
    pub fn floats(&self) -> Option<Floats> {
        let ty = self
            .instruction
            .element_types()
            .next()
            .filter(|_| !matches!(self.instruction.opcode(), "setp" | "testp" | "ld" | "mov"))?;
        let scalar = super::scalar_of(ty.trim_end_matches("x2")).filter(|scalar| scalar.is_float())?;
        Some(Floats { scalar, count: u8::MAX })
    }

    /// Adds a step that takes a slot from the log.
    pub fn log(&mut self, slot: Slot, source: Source<'a>, bytes: u8) {
        self.logs.push(Logged { source, op: self.ops.len(), bytes, amends: None, transfer: None });
        self.ops.push(Op::Log(slot, bytes));
    }

    /// How the twin can read a register that the instruction has written, without changing what ptxas makes of it.
    fn source(&self, register: Register<'a>, high: bool) -> Option<Source<'a>> {
        let fusable = self.names.register_index(self.at, register.name).is_some_and(|index| self.flow.fusable[index]);
        match self.instruction.opcode() {
            _ if fusable && flow::is_product(self.instruction) => Some(Source::Duplicate),
            "mov" | "neg" | "abs" if fusable => None,
            _ => Some(Source::Register { name: register.name, bits: register.bits, high }),
        }
    }

    /// Logs a register that the instruction has written.
    pub fn log_register(&mut self, register: Register<'a>) {
        for half in 0..register.bits.div_ceil(64) {
            match self.source(register, half == 1) {
                Some(source) => self.log(register.slot.plus(half), source, register.bits.div_ceil(8).min(8) as u8),
                None => self.ops.push(Op::Forget(register.slot.plus(half))),
            }
        }
    }

    /// Logs every register that the instruction writes.
    pub fn log_results(&mut self) {
        self.results().into_iter().flatten().for_each(|register| self.log_register(register));
    }

    /// Gives a register its value by a recipe, and has the twin log it where the recipe alone will not do.
    pub fn compute(&mut self, register: Register<'a>, recipe: Recipe, trust: Trust) {
        self.ops.push(Op::Compute(register.slot, recipe));
        let amends = if let Trust::UnlessNan(scalar) = trust { Some(scalar) } else { None };
        // Reading a register that is undefined, or that `wgmma` is still writing, would show nothing.
        let readable = !self.flow.reads_undefined[self.at];
        let Some(source) = self.source(register, false).filter(|_| readable) else { return };
        let bytes = register.bits.div_ceil(8).min(8) as u8;
        if amends.is_some() {
            self.logs.push(Logged { source, op: self.ops.len(), bytes, amends, transfer: None });
            self.ops.push(Op::Log(register.slot, bytes));
        }
        if self.full {
            self.logs.push(Logged { source, op: self.ops.len(), bytes, amends: None, transfer: None });
            self.ops.push(Op::Check(register.slot, bytes));
        }
    }

    /// Logs where the generic windows start.
    pub fn log_bases(&mut self) {
        let has_pointers_to_parameters = self.code.iter().any(|each| each.opcode() == "cvta" && each.has("param"));
        let parameters =
            (has_pointers_to_parameters && !self.function.parameters.is_empty()).then_some(Base::Parameter);
        for base in [Base::Local, Base::Shared, Base::Constant].into_iter().chain(parameters) {
            let slot = self.lanes.slot(LaneUse::Base(base));
            self.log(slot, Source::Base(base), 8);
        }
    }

    /// Logs the address of a variable, into its frame slot if it has one.
    pub fn log_address(&mut self, variable: &Declaration<'a>, slot: Option<Slot>) {
        let slot = slot.unwrap_or_else(|| self.lanes.slot(LaneUse::Address(variable.name.to_owned())));
        let narrow = matches!(variable.space, StateSpace::Local | StateSpace::Shared);
        self.log(slot, Source::Address(variable.name), if narrow { 4 } else { 8 });
    }

    /// Gathers the instruction's steps. `None` if gtrace does not know it.
    pub fn lower(&mut self) -> Option<Role> {
        match self.instruction.opcode() {
            "ld" | "ldu" | "st" if self.instruction.space() == Some(StateSpace::Parameter) => self.parameter(),
            "ld" | "ldu" | "st" => self.load_or_store(),
            "atom" | "red" => self.atomic(),
            "cp" => self.copy_asynchronously(),
            "ldmatrix" | "stmatrix" => self.matrices(),
            "wmma" => self.tile(),
            "sust" | "sured" => Some(self.unplaced(Some(StateSpace::Global))),
            "multimem" if self.instruction.has("ld_reduce") => {
                self.log_results();
                Some(Role::Plain)
            }
            // The address stands for a copy on each device, which kernels reach at other addresses.
            "multimem" => Some(self.unplaced(Some(StateSpace::Global))),
            "tensormap" | "discard" => self.overwrite(128).map(|()| Role::Plain),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" => self.jump(),
            "bar" | "barrier" | "mbarrier" | "membar" | "fence" => self.synchronise(),
            "shfl" | "vote" | "match" | "redux" | "elect" | "wgmma" => self.collective(),
            // Its stamp puts what follows after the stores of the launch that it waits for.
            "griddepcontrol" if self.instruction.has("wait") => Some(Role::Acquires),
            "nanosleep" | "setmaxnreg" | "griddepcontrol" => Some(Role::Blocks),
            "prefetch" | "prefetchu" | "applypriority" | "pmevent" | "stackrestore" => Some(Role::Plain),
            _ => self.arithmetic(),
        }
    }
}
