//! Turns an x86 instruction into the trace's ops, and into a plan of the values to read from the machine when it runs.
//!
//! Common integer instructions and vector moves get *recipes*, from which replay computes their results. Any other
//! instruction logs all that `iced-x86` says it writes. No recipe reads the flags, so an instruction with no recipe for
//! the flags can mark them unknown.

mod generic;
mod integer;
mod special;
mod vector;

use gtrace_format::model::{
    Access, AccessKind, Atomicity, Floats, Guard, Op, Operand, Operation, Ordering, Recipe, Scalar, Slot, Space,
    Visibility,
};
use iced_x86::{
    CodeSize, EncodingKind, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register, UsedMemory,
};

pub use self::special::Special;
use super::probe::{AddressForm, MemorySpan, Probe, ProbeSource, ProbeTime, RecordField, Touch, WordIndex};
use super::registers::{self, FLAGS, FS_BASE, GS_BASE, SCRATCH, UNKNOWN, VECTOR_UNIT, X87, X87_SLOTS, slot_of};

const WORD: Scalar = Scalar::Unsigned(64);
const LOCKED: Atomicity = Atomicity { ordering: Ordering::AcquireRelease, visibility: Visibility::System };

/// Which values that have recipes are logged as well, for `gtrace verify` to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    None,
    /// Addresses, stored values and the registers that the instruction computes.
    Computed,
    /// Every register after every instruction, which also shows a write that the lowering misses.
    Everything,
}

/// How an instruction has to be run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    /// In the code cache, or by a single step.
    #[default]
    Plain,
    /// The same, but each round of its `rep` prefix is one execution.
    Repeated,
    /// The same, but the thread is spinning and should let others run.
    Pause,
    /// By a single step only.
    Stepped,
    /// By a single step, which writes or reads a save area at the address in the record's first word.
    SaveArea(AccessKind),
    /// By a single step, which may write anywhere.
    Opaque,
    /// By a single step, since it may move the thread to another stack.
    Switch,
    SystemCall,
    /// It stands for a GPU runtime's code, which runs unrecorded.
    Runtime,
}

/// How to record each execution of an instruction.
#[derive(Clone, Debug, Default)]
pub struct RecordingPlan {
    pub manner: Manner,
    pub probes: Vec<Probe>,
    pub entries: Vec<RecordField>,
    /// The length of its record.
    pub words: WordIndex,
}

/// An instruction's meaning in the trace, and its plan.
#[derive(Default)]
pub struct LoweredInstruction {
    pub guard: Option<Guard>,
    pub reads: Vec<Slot>,
    pub floats: Option<Floats>,
    pub ops: Vec<Op>,
    pub plan: RecordingPlan,
}

/// A memory operand whose address has been worked out.
#[derive(Clone, Copy)]
struct LocatedOperand {
    base: Operand,
    offset: i64,
    span: MemorySpan,
}

/// Lowers one instruction after another.
pub struct Lowerer {
    checks: Checks,
    factory: InstructionInfoFactory,
}

impl Lowerer {
    pub fn new(checks: Checks) -> Self {
        Self { checks, factory: InstructionInfoFactory::new() }
    }

    /// With `volatile`, memory may change or be unreadable from outside, as the vDSO's does: loads get no values.
    pub fn lower(&mut self, instruction: &Instruction, volatile: bool) -> LoweredInstruction {
        let repeated = is_repeated(instruction);
        let instruction = &if repeated { one_round(instruction) } else { *instruction };
        let mut steps = Steps::new(self.checks, instruction, self.factory.info(instruction));
        steps.volatile = volatile;
        let has_recipe = match instruction.flow_control() {
            FlowControl::Next if volatile && steps.info.used_memory().iter().any(|memory| reads(memory.access())) => {
                false
            }
            FlowControl::Next => steps.integer() || steps.vector(),
            _ => steps.branch(),
        };
        if !has_recipe {
            steps.generic();
        }
        if repeated {
            let counter = slot_of(Register::RCX);
            steps.compute(counter, Operation::Subtract, WORD, &[counter.into(), Operand::Constant(1)]);
            (steps.out.guard, steps.out.plan.manner) =
                (Some(Guard { slot: counter, negated: false }), Manner::Repeated);
        }
        steps.finish()
    }
}

/// Whether it is a string instruction with a `rep` prefix.
fn is_repeated(instruction: &Instruction) -> bool {
    instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}

/// Whether it is a `rep movs` or a `rep stos` with plain 64-bit addresses.
pub fn has_bulk_form(instruction: &Instruction) -> bool {
    let stores = instruction.op0_kind() == OpKind::MemoryESRDI && instruction.op1_register() != Register::DX;
    is_repeated(instruction) && stores && !instruction.has_segment_prefix()
}

/// A string instruction without its `rep` prefix.
pub fn one_round(instruction: &Instruction) -> Instruction {
    let mut single = *instruction;
    single.set_has_rep_prefix(false);
    single.set_has_repne_prefix(false);
    single
}

/// Whether it faults unless its memory operand is at a multiple of its size.
fn needs_alignment(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Vmovaps | Vmovapd | Vmovdqa | Vmovdqa32 | Vmovdqa64 | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => true,
        Movups | Movupd | Movdqu | Lddqu | Maskmovdqu => false,
        Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Pcmpistri | Pcmpistrm => false,
        _ => instruction.encoding() == EncodingKind::Legacy && instruction.memory_size().size() == 16,
    }
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn unsigned(bytes: usize) -> Scalar {
    Scalar::Unsigned(8 * bytes as u8)
}

/// The lowering of one instruction, as it grows.
struct Steps<'a> {
    checks: Checks,
    instruction: &'a Instruction,
    info: &'a InstructionInfo,
    volatile: bool,
    scratch: u32,
    /// The explicit memory operand, once it has been located.
    operand: Option<LocatedOperand>,
    out: LoweredInstruction,
}

impl<'a> Steps<'a> {
    fn new(checks: Checks, instruction: &'a Instruction, info: &'a InstructionInfo) -> Self {
        Self {
            checks,
            instruction,
            info,
            volatile: false,
            scratch: 0,
            operand: None,
            out: LoweredInstruction::default(),
        }
    }

    /// `count` fresh slots.
    fn temporaries(&mut self, count: u32) -> Slot {
        self.scratch += count;
        SCRATCH.plus(self.scratch - count)
    }

    /// The first word of a reading, which is made once however often it is asked for.
    fn probe(&mut self, moment: ProbeTime, source: ProbeSource) -> WordIndex {
        let plan = &mut self.out.plan;
        match plan.probes.iter().find(|probe| (probe.moment, probe.source) == (moment, source)) {
            Some(probe) => probe.word,
            None => {
                plan.probes.push(Probe { source, moment, word: plan.words });
                plan.words += source.words();
                plan.words - source.words()
            }
        }
    }

    /// Adds a step that takes data from the stream.
    fn fed(&mut self, op: Op, entry: impl FnOnce(u16) -> RecordField) {
        self.out.plan.entries.push(entry(self.out.ops.len() as u16));
        self.out.ops.push(op);
    }

    fn log(&mut self, slot: Slot, word: WordIndex, bytes: u8) {
        self.fed(Op::Log(slot, bytes), |op| RecordField::Value { op, word, bytes });
    }

    fn check(&mut self, slot: Slot, word: WordIndex, bytes: u8) {
        self.fed(Op::Check(slot, bytes), |op| RecordField::Value { op, word, bytes });
    }

    fn compute(&mut self, slot: Slot, operation: Operation, scalar: Scalar, inputs: &[Operand]) {
        self.out.ops.push(Op::Compute(slot, Recipe::new(operation, scalar, inputs)));
    }

    fn copy(&mut self, slot: Slot, value: Operand) {
        if value != slot.into() {
            self.compute(slot, Operation::Copy, WORD, &[value]);
        }
    }

    /// Computes into a fresh slot.
    fn value(&mut self, operation: Operation, scalar: Scalar, inputs: &[Operand]) -> Operand {
        let slot = self.temporaries(1);
        self.compute(slot, operation, scalar, inputs);
        slot.into()
    }

    /// Logs into a fresh slot.
    fn logged(&mut self, moment: ProbeTime, source: ProbeSource, bytes: u8) -> Operand {
        let (slot, word) = (self.temporaries(1), self.probe(moment, source));
        self.log(slot, word, bytes);
        slot.into()
    }

    /// Whether the instruction changes any part of a general register.
    fn overwrites(&self, register: Register) -> bool {
        let same = |other: Register| other.full_register() == register.full_register();
        self.info.used_registers().iter().any(|used| writes(used.access()) && same(used.register()))
    }

    fn place(&self, memory: &UsedMemory) -> AddressForm {
        let is_bit_test =
            matches!(self.instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts);
        AddressForm {
            segment: if matches!(memory.segment(), Register::FS | Register::GS) {
                memory.segment()
            } else {
                Register::None
            },
            base: memory.base(),
            index: if memory.vsib_size() == 0 { memory.index() } else { Register::None },
            scale: memory.scale(),
            displacement: memory.displacement(),
            narrow: memory.address_size() == CodeSize::Code32,
            bit_number: if is_bit_test { self.instruction.op1_register() } else { Register::None },
        }
    }

    /// An operand and a constant whose sum is a place's address within its segment.
    fn address(&mut self, place: &AddressForm) -> (Operand, i64) {
        let mut sum = if place.base == Register::None { Operand::Constant(0) } else { slot_of(place.base).into() };
        if place.index != Register::None {
            let mut index = slot_of(place.index).into();
            if place.index == Register::AL {
                index = self.value(Operation::Copy, unsigned(1), &[index]);
            }
            sum = self.value(Operation::MultiplyAdd, WORD, &[index, Operand::Constant(place.scale.into()), sum]);
        }
        if place.bit_number != Register::None {
            let bytes = place.bit_number.size();
            let signed = Operation::Convert(Scalar::Signed(8 * bytes as u8), gtrace_format::model::Rounding::Zero);
            let bit = self.value(signed, WORD, &[slot_of(place.bit_number).into()]);
            let shift = Operand::Constant((8 * bytes).ilog2().into());
            let element = self.value(Operation::ShiftRight, Scalar::Signed(64), &[bit, shift]);
            sum = self.value(Operation::MultiplyAdd, WORD, &[element, Operand::Constant(bytes as u64), sum]);
            self.out.plan.manner = Manner::Stepped;
        }
        match sum {
            _ if place.narrow => {
                (self.value(Operation::Add, unsigned(4), &[sum, Operand::Constant(place.displacement)]), 0)
            }
            Operand::Constant(_) => (Operand::Constant(place.displacement), 0),
            _ => (sum, place.displacement as i64),
        }
    }

    /// Works out the address of an access. With `lasting`, it outlives the instruction's writes to registers.
    fn locate(&mut self, memory: &UsedMemory, lasting: bool) -> LocatedOperand {
        let (place, size) = (self.place(memory), memory.memory_size().size());
        let (mut base, offset) = self.address(&place);
        let address = self.probe(ProbeTime::Before, ProbeSource::Address(place));
        if self.checks > Checks::None {
            let slot = self.temporaries(1);
            self.compute(slot, Operation::Add, WORD, &[base, Operand::Constant(offset as u64)]);
            self.check(slot, address, 8);
        }
        if place.segment != Register::None {
            let segment = if place.segment == Register::FS { FS_BASE } else { GS_BASE };
            base = self.value(Operation::Add, WORD, &[segment.into(), base]);
        } else if lasting && base == slot_of(place.base).into() && self.overwrites(place.base) {
            base = self.value(Operation::Copy, WORD, &[base]);
        }
        let element_bytes = 1 << size.trailing_zeros().min(3);
        let span = MemorySpan {
            address,
            segment: place.segment,
            element_bytes,
            count: (size / usize::from(element_bytes)) as u8,
        };
        LocatedOperand { base, offset, span }
    }

    /// The explicit memory operand, which `iced-x86` lists first.
    fn memory_operand(&mut self, lasting: bool) -> LocatedOperand {
        let located = self.operand.unwrap_or_else(|| self.locate(&self.info.used_memory()[0], lasting));
        *self.operand.insert(located)
    }

    /// Adds an access whose values, if it is a load, the record lacks.
    fn access(&mut self, kind: AccessKind, at: LocatedOperand, values: Vec<Operand>, enabled: Option<Operand>) {
        self.access_op(kind, at, values, enabled);
        self.out.plan.entries.push(RecordField::Touch(Touch { kind, span: at.span, loaded: None }));
    }

    /// Adds a load whose elements are logged from consecutive words into consecutive slots.
    fn logged_load(&mut self, at: LocatedOperand, first: Slot, word: WordIndex) {
        let values = self.log_elements(at.span, first, word);
        self.access_op(AccessKind::Load, at, values, None);
        self.out.plan.entries.push(RecordField::Touch(Touch {
            kind: AccessKind::Load,
            span: at.span,
            loaded: Some(word),
        }));
    }

    fn access_op(&mut self, kind: AccessKind, at: LocatedOperand, values: Vec<Operand>, enabled: Option<Operand>) {
        let locked = self.instruction.has_lock_prefix() || self.instruction.mnemonic() == Mnemonic::Xchg;
        let access = Access::new(kind, Space::Global, at.base, at.span.element_bytes, values);
        self.out.ops.push(Op::Access(Access {
            offset: at.offset,
            enabled,
            atomic: locked.then_some(LOCKED),
            alignment: if needs_alignment(self.instruction) { at.span.bytes() as u8 } else { 1 },
            ..access
        }));
    }

    /// Logs the elements of a span from consecutive words into consecutive slots.
    fn log_elements(&mut self, span: MemorySpan, first: Slot, word: WordIndex) -> Vec<Operand> {
        let element = |index: u8| {
            self.log(first.plus(index.into()), word + WordIndex::from(index), span.element_bytes);
            first.plus(index.into()).into()
        };
        (0..span.count).map(element).collect()
    }

    /// Loads into fresh slots, and returns the first.
    fn load(&mut self, at: LocatedOperand) -> Slot {
        if self.volatile {
            self.access(AccessKind::Load, at, vec![UNKNOWN.into(); at.span.count.into()], None);
            return UNKNOWN;
        }
        let (first, word) =
            (self.temporaries(at.span.count.into()), self.probe(ProbeTime::Before, ProbeSource::Memory(at.span)));
        self.logged_load(at, first, word);
        first
    }

    /// Loads into `first` and the slots after it, whose values the low bytes of `register` hold afterwards.
    fn load_through(&mut self, at: LocatedOperand, register: Register, first: Slot) {
        let whole = if register.is_gpr() { register.full_register() } else { register };
        let word = self.probe(ProbeTime::After, ProbeSource::Register(whole));
        self.logged_load(at, first, word);
    }

    /// Stores values that the trace already has.
    fn store(&mut self, at: LocatedOperand, values: Vec<Operand>) {
        if self.checks > Checks::None {
            let (word, slot) = (self.probe(ProbeTime::After, ProbeSource::Memory(at.span)), self.temporaries(1));
            for (word, value) in (word..).zip(&values) {
                self.copy(slot, *value);
                self.check(slot, word, at.span.element_bytes);
            }
        }
        self.access(AccessKind::Store, at, values, None);
    }

    /// Feeds each slot of a register from the machine after the instruction, with `log` or `check`.
    fn feed(&mut self, register: Register, how: fn(&mut Self, Slot, WordIndex, u8)) {
        let source = ProbeSource::Register(register);
        let word = self.probe(ProbeTime::After, source);
        (0..source.words()).for_each(|index| how(self, slot_of(register).plus(index.into()), word + index, 8));
    }

    fn feed_flags(&mut self, how: fn(&mut Self, Slot, WordIndex, u8)) {
        let word = self.probe(ProbeTime::After, ProbeSource::Flags);
        how(self, FLAGS, word, 2);
    }

    /// Feeds the x87, vector and mask registers.
    fn feed_extended(&mut self, how: fn(&mut Self, Slot, WordIndex, u8)) {
        self.feed_x87(how);
        registers::vectors().chain(registers::masks()).for_each(|register| self.feed(register, how));
    }

    fn feed_x87(&mut self, how: fn(&mut Self, Slot, WordIndex, u8)) {
        let word = self.probe(ProbeTime::After, ProbeSource::X87);
        for index in 0..X87_SLOTS {
            how(self, X87.plus(index), word + index as WordIndex, if index % 2 == 0 { 8 } else { 2 });
        }
    }

    /// Zeroes a vector register from this slot up.
    fn zero_from(&mut self, register: Register, first: u32) {
        (first..VECTOR_UNIT.slots).for_each(|index| self.copy(slot_of(register).plus(index), Operand::Constant(0)));
    }

    fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    fn finish(mut self) -> LoweredInstruction {
        let computed: Vec<Slot> =
            self.out.ops.iter().filter(|op| matches!(op, Op::Compute(..))).filter_map(Op::destination).collect();
        let everything = self.checks == Checks::Everything;
        if self.checks > Checks::None {
            for register in registers::general().chain(registers::vectors()).chain(registers::masks()) {
                let slots = 0..ProbeSource::Register(register).words().into();
                if everything || slots.into_iter().any(|index| computed.contains(&slot_of(register).plus(index))) {
                    self.feed(register, Self::check);
                }
            }
            if everything || computed.contains(&FLAGS) {
                self.feed_flags(Self::check);
            }
            if everything {
                self.feed_x87(Self::check);
            }
        }
        self.out
    }
}
