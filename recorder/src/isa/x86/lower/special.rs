//! Lowers the executions that differ from an instruction's usual one, such as a fault, a thread's exit, the entry into
//! a signal's handler, or a whole `rep movs` at once.

use gtrace_format::model::{Access, AccessKind, Atomicity, Op, Operand, Operation, Ordering, Space};
use iced_x86::{Instruction, Register};

use super::{LOCKED, LoweredInstruction, Lowerer, Manner, Steps, WORD};
use crate::isa::x86::probe::{MemorySpan, ProbeSource, ProbeTime, RecordField, Touch};
use crate::isa::x86::registers::{self, PRESERVED, RSP, UNKNOWN, slot_of};

/// Where a function leaves its result, and where it finds its first arguments.
const RESULTS: [Register; 4] = [Register::RAX, Register::RDX, Register::XMM0, Register::XMM1];
const ARGUMENTS: [Register; 7] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9, Register::XMM0];

/// A second meaning for an instruction, which gets an id of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    /// Many rounds of `rep movs` or `rep stos` at once.
    Bulk,
    /// A system call that ends the thread. The supervisor's `rdx` is the address of the id that the kernel clears, or 0.
    Exit,
    /// The instruction faults, and a handler is to run. It has its accesses, though it makes none.
    Fault,
    /// A signal stops the thread before the instruction. The supervisor's `rdx` is the base of the frame.
    Interrupt,
    /// The kernel calls the signal's handler.
    Handler,
    /// The system call that returns from a handler.
    SignalReturn,
    /// Unrecorded code runs from this instruction on.
    Gap,
    /// A GPU runtime returns to its caller.
    RuntimeReturn,
    /// The same, with no promise to have kept any register: after a callback, or by an exception.
    RuntimeEscape,
    /// A GPU runtime calls the user's code. The supervisor's `r11` is the base of the frame.
    Callback,
}

impl Lowerer {
    /// For bytes that do not decode. They nearly always fault, but may be an instruction newer than the decoder.
    pub fn lower_unknown(&mut self) -> LoweredInstruction {
        let invalid = Instruction::default();
        let mut steps = Steps::new(self.checks, &invalid, self.factory.info(&invalid));
        steps.opaque();
        steps.out
    }

    pub fn lower_special(&mut self, instruction: &Instruction, special: Special) -> LoweredInstruction {
        let usual = (special == Special::Fault && !instruction.is_invalid()).then(|| self.lower(instruction, false));
        let mut steps = Steps::new(self.checks, instruction, self.factory.info(instruction));
        match special {
            Special::Bulk => {
                steps.out.reads.extend(instruction.op1_register().is_gpr().then(|| slot_of(Register::RAX)));
                steps.fed(Op::Regions, |op| RecordField::Regions { op });
                [Register::RCX, Register::RSI, Register::RDI]
                    .into_iter()
                    .for_each(|register| steps.feed(register, Steps::log));
            }
            Special::Exit => {
                let address = steps.probe(ProbeTime::After, ProbeSource::Register(Register::RDX));
                let base = steps.logged(ProbeTime::After, ProbeSource::Register(Register::RDX), 8);
                let clear = Access::new(AccessKind::Store, Space::Global, base, 4, vec![Operand::Constant(0)]);
                let atomic = Some(Atomicity { ordering: Ordering::Release, ..LOCKED });
                steps.out.ops.extend([Op::Access(Access { enabled: Some(base), atomic, ..clear }), Op::Exit]);
                let span = MemorySpan { address, segment: Register::None, element_bytes: 4, count: 1 };
                steps.out.plan.entries.push(RecordField::Touch(Touch { kind: AccessKind::Store, span, loaded: None }));
            }
            Special::Fault => {
                let LoweredInstruction { reads, floats, ops, .. } = usual.unwrap_or_default();
                (steps.out.reads, steps.out.floats, steps.out.ops) = (reads, floats, attempted(ops));
            }
            Special::Interrupt => {
                let preserved = steps.probe_preserved(ProbeTime::Before);
                let base = steps.probe(ProbeTime::After, ProbeSource::Register(Register::RDX));
                let frame = steps.logged(ProbeTime::After, ProbeSource::Register(Register::RDX), 8);
                steps.out.ops.push(Op::Call(frame));
                steps.out.plan.entries.push(RecordField::Call { preserved, base });
            }
            Special::Handler => {
                let preserved = steps.probe_preserved(ProbeTime::After);
                steps.fed(Op::Regions, |op| RecordField::Regions { op });
                steps.log_machine();
                // The handler's first argument is the signal; its third is the context, just above its return address.
                let base = steps.probe(ProbeTime::After, ProbeSource::Register(Register::RDX));
                let frame = steps.value(Operation::Add, WORD, &[RSP.into(), Operand::Constant(8)]);
                steps.out.ops.push(Op::Call(frame));
                steps.out.plan.entries.push(RecordField::Call { preserved, base });
            }
            Special::Gap => {}
            Special::RuntimeReturn | Special::RuntimeEscape => {
                let kept = if special == Special::RuntimeReturn { &PRESERVED[1..] } else { &[] };
                let restored = PRESERVED.into_iter().filter(|register| !kept.contains(register));
                steps.leave_runtime(restored.chain(RESULTS), kept);
                let word = steps.probe(ProbeTime::After, ProbeSource::Register(Register::RSP));
                steps.out.ops.push(Op::Unwind(RSP.into()));
                steps.out.plan.entries.push(RecordField::Unwind { word, plus: 0 });
            }
            Special::Callback => {
                let preserved = steps.probe_preserved(ProbeTime::After);
                steps.leave_runtime(PRESERVED.into_iter().chain(ARGUMENTS), &[]);
                let base = steps.probe(ProbeTime::After, ProbeSource::Register(Register::R11));
                let frame = steps.value(Operation::Add, WORD, &[RSP.into(), Operand::Constant(8)]);
                steps.out.ops.push(Op::Call(frame));
                steps.out.plan.entries.push(RecordField::Call { preserved, base });
            }
            Special::SignalReturn => {
                steps.log_machine();
                steps.out.ops.push(Op::Return);
                steps.out.plan.entries.push(RecordField::Return);
            }
        }
        steps.out
    }
}

/// The steps that work out where an instruction's accesses go, with those accesses disabled. No register changes.
fn attempted(ops: Vec<Op>) -> Vec<Op> {
    let attempt = |op| match op {
        Op::Access(access) => {
            let values = vec![UNKNOWN.into(); access.values.len()];
            Some(Op::Access(Access { values, enabled: Some(Operand::Constant(0)), ..access }))
        }
        _ => match op.destination().filter(|slot| registers::is_scratch(*slot)) {
            Some(_) if matches!(op, Op::Compute(..)) => Some(op),
            scratch => scratch.map(Op::Forget),
        },
    };
    ops.into_iter().filter_map(attempt).collect()
}

impl Steps<'_> {
    /// Logs every register.
    pub(super) fn log_machine(&mut self) {
        registers::general().for_each(|register| self.feed(register, Self::log));
        self.log_all_flags();
        self.log_segment_bases();
        self.feed_extended(Self::log);
    }

    /// Logs some registers that unrecorded code has set, and forgets the other general ones that it has not `kept`.
    /// A new chunk must follow, whose opening has them all.
    fn leave_runtime(&mut self, logged: impl Iterator<Item = Register>, kept: &[Register]) {
        let logged: Vec<_> = logged.collect();
        let lost = registers::general().filter(|register| !kept.contains(register) && !logged.contains(register));
        self.out.ops.extend(lost.map(|register| Op::Forget(slot_of(register))));
        logged.into_iter().for_each(|register| self.feed(register, Self::log));
    }

    pub(super) fn system_call(&mut self) {
        self.fed(Op::Regions, |op| RecordField::Regions { op });
        [Register::RAX, Register::RCX, Register::R11].into_iter().for_each(|register| self.feed(register, Self::log));
        self.log_segment_bases();
        self.out.plan.manner = Manner::SystemCall;
    }
}
