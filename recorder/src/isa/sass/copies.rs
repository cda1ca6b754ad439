//! Lowers asynchronous copies, and the barriers in memory at which they complete, for a kernel that logs itself.
//!
//! They log what [`Transfer`] asks for, so the trace shows a copy's effect where the program waits for it.

use gtrace_format::model::Operation::*;
use gtrace_format::model::{Access, AccessKind, Barrier, Comparison, Op, Operand, Participants, Slot, Space};

use super::instruction::{MemoryOperand, parse_number};
use super::logged::{Lowering, Source, Sum};
use super::recipes::{LONG, WORD};
use super::registers::{GENERAL, UNIFORM, UNKNOWN, register};
use crate::isa::transfer::{Queue, Transfer};

/// The size of a bulk copy counts units of this many bytes.
const BULK_UNIT: u32 = 16;

fn number(offset: u64) -> Source {
    Source::Sum(Sum { offset: offset as i32, ..Sum::default() })
}

fn shared_address(operand: &MemoryOperand) -> Option<Sum> {
    let registers = || operand.addends.iter().map(|addend| addend.register);
    let (general, uniform) = (registers().find(|it| GENERAL.has(*it)), registers().find(|it| UNIFORM.has(*it)));
    let is_plain = operand.addends.iter().all(|addend| addend.scale == 1);
    is_plain.then_some(Sum { general, uniform, offset: operand.offset as i32 })
}

/// The first of the uniform registers that an operand such as `[UR8]` stands for.
fn uniform_list(text: &str) -> Option<Slot> {
    register(text.strip_prefix('[')?.strip_suffix(']')?).filter(|slot| UNIFORM.has(*slot))
}

impl Lowering<'_> {
    /// Logs whether each lane takes part in a transfer.
    fn announce(&mut self, transfer: Transfer, enabled: Source) {
        self.formula.ops.extend(transfer.completes().then_some(Op::Regions));
        self.transfers.push((self.formula.ops.len(), transfer));
        let slot = self.formula.slot();
        self.formula.ops.push(Op::Log(slot, 1));
        self.sources.push(enabled);
    }

    /// `LDGSTS`, which the twin waits for at once, to read what it has copied.
    pub fn short_copy(&mut self) -> Option<()> {
        let (sass, target) = (self.sass, self.sass.address()?);
        let source = sass.memory_operand(Space::Global, sass.operands.get(1)?)?;
        let (to, mut from, size) = (shared_address(&target)?, self.address(&source), Operand::Constant(source.size));
        let mut read = size;
        if sass.has("ZFILL") {
            // The low bits of the address count the bytes that are zeros instead.
            let zeros = self.formula.compute(And, LONG, &[from, Operand::Constant(source.size - 1)]);
            from = self.formula.compute(Subtract, LONG, &[from, zeros]);
            read = self.formula.compute(Subtract, WORD, &[size, zeros]);
        }
        if let Some(condition) = sass.operands.get(2) {
            let reads = self.formula.predicate(condition)?;
            read = self.formula.compute(Select, WORD, &[read, Operand::Constant(0), reads]);
        }
        self.announce(Transfer::Copy { bytes: source.size as u8 }, Source::Enabled);
        self.log_temporary(Source::Sum(to));
        self.log_temporary(number(source.size));
        let words = (0..source.size as i32).step_by(4).map(|offset| Sum { offset: to.offset + offset, ..to });
        let values = words.map(|word| self.log_temporary(Source::Copied(word))).collect();
        let enabled = Some(self.formula.compute(Compare(Comparison::EQUAL), LONG, &[read, size]));
        self.formula.ops.push(Op::Access(Access { enabled, ..self.access(AccessKind::Load, &source, from, values) }));
        Some(())
    }

    /// A copy by the tensor memory accelerator. One list of registers has the shared address, then the barrier of a copy
    /// into shared memory, and then any coordinates. The other has the address of the tensor's map, or of the data.
    pub fn bulk_copy(&mut self) -> Option<()> {
        let sass = self.sass;
        let (inward, tensor) = match (sass.opcode, &sass.modifiers[..]) {
            _ if sass.has("IM2COL") => return None,
            ("UBLKCP", ["S", "G", ..]) => (true, false),
            ("UBLKCP" | "UBLKRED", ["G", "S", ..]) => (false, false),
            ("UBLKCP" | "UBLKRED", _) => return None,
            _ => (sass.is("UTMALDG"), true),
        };
        let (first, second) = (uniform_list(sass.operands.first()?)?, uniform_list(sass.operands.get(1)?)?);
        let (shared, global) = if inward || tensor { (first, second) } else { (second, first) };
        let half = |is_upper, scale| Some(Source::Half { slot: register(sass.operands.get(2)?)?, is_upper, scale });
        self.announce(Transfer::Bulk { inward, tensor }, Source::Leader);
        self.log_temporary(Source::Register(shared));
        self.log_temporary(if inward { Source::Register(shared.plus(1)) } else { number(0) });
        self.log_temporary(if sass.has("MULTICAST") { half(true, 1)? } else { number(0) });
        if tensor {
            for word in 0..Transfer::MAP_WORDS as u8 {
                self.log_temporary(Source::Map { address: global, word });
            }
            let rank: u32 = sass.modifiers.iter().find_map(|it| it.strip_suffix('D')?.parse().ok())?;
            for axis in 0..rank {
                self.log_temporary(Source::Register(shared.plus(1 + u32::from(inward) + axis)));
            }
        } else {
            let address = self.formula.slot();
            self.formula.ops.push(Op::Log(address, 8));
            self.sources.extend([global, global.plus(1)].map(Source::Register));
            self.log_temporary(half(false, BULK_UNIT)?);
        }
        Some(())
    }

    /// The end of a group of copies, a wait for groups, or the handing of copies to a barrier. ptxas counts the groups of
    /// both queues on scoreboard 0.
    pub fn order_copies(&mut self, queues: &[Queue]) -> Option<()> {
        let sass = self.sass;
        match (sass.opcode, &sass.operands[..]) {
            ("DEPBAR", ["SB0", pending, ..]) => {
                let commits = parse_number(pending)? as u32 + 1;
                queues.iter().for_each(|&queue| self.announce(Transfer::Wait { queue, commits }, Source::Enabled));
            }
            ("ARRIVES", [barrier]) if sass.has("LDGSTSBAR") => {
                let barrier = shared_address(&sass.memory_operand(Space::Shared, barrier)?)?;
                self.announce(Transfer::Hand, Source::Enabled);
                self.log_temporary(Source::Sum(barrier));
            }
            ("DEPBAR", _) => {}
            _ => self.announce(Transfer::Commit(sass.commits()?), Source::Enabled),
        }
        Some(())
    }

    /// `SYNCS`, which sets up an `mbarrier`, arrives at one or tests one.
    pub fn use_barrier_object(&mut self) -> Option<()> {
        let (sass, operand) = (self.sass, self.sass.address()?);
        let (id, waits) = (self.address(&operand), sass.has("PHASECHK"));
        // An arrival that counts for no thread only changes how many bytes the barrier expects.
        let arrives = sass.has("ARRIVE") && !sass.modifiers.iter().any(|modifier| modifier.starts_with("A0"));
        if sass.has("EXCH") {
            let store = self.access(AccessKind::Store, &operand, id, vec![UNKNOWN.into()]);
            self.formula.ops.push(Op::Access(Access { atomic: Some(sass.atomicity()), ..store }));
        } else if arrives || waits {
            self.formula.ops.push(Op::Barrier(Barrier { participants: Participants::Object, id, arrives, waits }));
        } else if !sass.has("ARRIVE CCTL") {
            return None;
        }
        self.log_results()?;
        if let (true, &[has_completed]) = (waits, &sass.written()?[..]) {
            self.announce(Transfer::Arrived, Source::Register(has_completed));
            self.log_temporary(Source::Sum(shared_address(&operand)?));
        }
        Some(())
    }
}

impl super::Sass<'_> {
    /// The queue in which it ends a group of copies, if it does.
    pub fn commits(&self) -> Option<Queue> {
        match self.opcode {
            "LDGDEPBAR" => Some(Queue::Short),
            "UTMACMDFLUSH" => Some(Queue::Bulk),
            _ => None,
        }
    }
}
