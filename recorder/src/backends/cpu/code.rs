//! Decodes the instructions of the process as its threads reach them, and gives each an id.
//!
//! The same instructions, with their lines and their meaning, make the trace's program. An address whose bytes change
//! gets a new id.

use std::collections::BTreeMap;
use std::ops::Range;

use gtrace_format::model::{self, Class, Function, FunctionId, InstructionId, Program};
use iced_x86::Instruction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::process::{NativeProcess, Tid};
use super::runtimes::{Boundary, RuntimeCode};
use super::sequences::Sequences;
use super::symbols::{FunctionExtent, ProcessSymbols};
use crate::dwarf::{Machine, Place, RIP, RSP};
use crate::isa::x86::decoding::{self, Disassembler, MAX_INSTRUCTION_BYTES};
use crate::isa::x86::lower::{Checks, LoweredInstruction, Lowerer, Manner, RecordingPlan, Special};
use crate::isa::x86::meaning::class_of;
use crate::isa::x86::registers;
use crate::isa::x86::stack;
use crate::maps::Mapping;

/// How much code that has no debug info is read at a time.
const WINDOW_BYTES: u64 = 512;
/// An instruction that loads the stack pointer is translated once it has stayed on its stack this many times in a row.
const PLAIN_RUNS: u32 = 8;
/// The text of the instructions that stand for a GPU runtime's code.
const NOT_RECORDED: &str = "<not recorded>";

/// An instruction that has an id.
pub struct Decoded {
    pub instruction: Instruction,
    pub bytes: Vec<u8>,
    pub plan: RecordingPlan,
    /// Whether it must be compared with memory before it runs.
    pub may_change: bool,
    pub function: FunctionId,
    pub place: Place,
}

impl Decoded {
    fn without_bytes(address: u64, function: FunctionId) -> Self {
        let (mut instruction, bytes, plan, place) =
            (Instruction::default(), Vec::new(), RecordingPlan::default(), Place::default());
        instruction.set_ip(address);
        Self { instruction, bytes, plan, may_change: false, function, place }
    }
}

/// The code that the process has run, or is about to.
pub struct ProcessCode {
    pub symbols: ProcessSymbols,
    pub sequences: Sequences,
    /// Present under `--host`.
    pub boundary: Option<Boundary>,
    lowerer: Lowerer,
    disassembler: Disassembler,
    /// Empty when it has to be read again.
    mappings: Vec<Mapping>,
    decoded: Vec<Decoded>,
    /// The instructions that are still in memory.
    ids: BTreeMap<u64, InstructionId>,
    specials: FxHashMap<(InstructionId, Special), InstructionId>,
    /// The functions that load the stack pointer or the frame pointer, and so may switch stacks as they end too.
    switchers: FxHashSet<FunctionId>,
    /// How many times in a row each instruction that may switch stacks has not.
    plain_runs: FxHashMap<InstructionId, u32>,
    /// What the trace has not been given yet.
    part: Program,
    has_lines: bool,
}

impl std::ops::Index<InstructionId> for ProcessCode {
    type Output = Decoded;

    fn index(&self, id: InstructionId) -> &Decoded {
        &self.decoded[id.index()]
    }
}

impl ProcessCode {
    pub fn new(process: &NativeProcess, checks: Checks) -> Self {
        let mut part = Program::default();
        registers::declare(&mut part);
        Self {
            symbols: ProcessSymbols::new(process),
            sequences: Sequences::default(),
            boundary: None,
            lowerer: Lowerer::new(checks),
            disassembler: Disassembler::new(),
            mappings: Vec::new(),
            decoded: Vec::new(),
            ids: BTreeMap::new(),
            specials: FxHashMap::default(),
            switchers: FxHashSet::default(),
            plain_runs: FxHashMap::default(),
            part,
            has_lines: false,
        }
    }

    /// Whether any instruction outside the system's libraries has a source line.
    pub fn has_lines(&self) -> bool {
        self.has_lines
    }

    /// The part of the program that has been added since the last call.
    pub fn take_part(&mut self) -> Program {
        self.symbols.drain_into(&mut self.part);
        std::mem::take(&mut self.part)
    }

    /// Forgets the instructions that overlap a range, since it may now hold others.
    pub fn forget(&mut self, changed: &Range<u64>) {
        let near = changed.start.saturating_sub(MAX_INSTRUCTION_BYTES)..changed.end;
        self.ids
            .extract_if(near, |_, id| self.decoded[id.index()].instruction.next_ip() > changed.start)
            .for_each(drop);
    }

    /// Notes that mappings have changed.
    pub fn forget_mappings(&mut self) {
        self.mappings.clear();
    }

    /// The path of the file whose code is at an address, or else an empty one. `tid` is any live thread.
    pub fn module_at(&mut self, process: &NativeProcess, tid: Tid, address: u64) -> String {
        self.mapping_at(process, tid, address).map(|mapping| mapping.name).unwrap_or_default()
    }

    /// Whether an address holds code that is no GPU runtime's. `tid` is any live thread.
    pub fn is_recordable(&mut self, process: &NativeProcess, tid: Tid, address: u64) -> bool {
        let mapping = self.mapping_at(process, tid, address);
        mapping.is_some_and(|it| self.boundary.as_ref().is_none_or(|known| known.runtime_at(&it, address).is_none()))
    }

    fn mapping_at(&mut self, process: &NativeProcess, tid: Tid, address: u64) -> Option<Mapping> {
        let find = |mappings: &[Mapping]| {
            mappings.iter().find(|mapping| mapping.executable && mapping.range.contains(&address)).cloned()
        };
        find(&self.mappings).or_else(|| {
            self.mappings = process.mappings(tid);
            self.symbols.at_start.get_or_insert_with(|| self.mappings.iter().map(|it| it.name.clone()).collect());
            find(&self.mappings)
        })
    }

    /// The id of the instruction at an address, unless it is yet to be decoded.
    pub fn known(&self, address: u64) -> Option<InstructionId> {
        self.ids.get(&address).copied()
    }

    /// The id of the instruction that memory holds at an address. `tid` is any live thread.
    pub fn at(&mut self, process: &NativeProcess, tid: Tid, address: u64) -> InstructionId {
        let is_current = |decoded: &Decoded| {
            !decoded.may_change || process.read(address, decoded.bytes.len() as u64) == decoded.bytes
        };
        if let Some(id) = self.known(address).filter(|id| is_current(&self[*id])) {
            return id;
        }
        self.ids.remove(&address);
        if let Some(mapping) = self.mapping_at(process, tid, address) {
            match self.boundary.as_ref().and_then(|boundary| boundary.runtime_at(&mapping, address)) {
                Some(code) => self.add_runtime(process, &mapping, address, code),
                None => self.decode_around(process, &mapping, address),
            }
        }
        self.known(address).unwrap_or_else(|| self.add_bad(address))
    }

    /// The registers of the caller of the code at an address, and the instruction that made the call, unless a
    /// backtrace ends there.
    pub fn caller(
        &mut self,
        process: &NativeProcess,
        tid: Tid,
        address: u64,
        own: &Machine,
    ) -> Option<(Machine, Option<InstructionId>)> {
        let mapping = self.mapping_at(process, tid, address);
        let is_entry =
            address == own[RIP] && self.known(address).is_some_and(|id| self[id].plan.manner == Manner::Runtime);
        let (outer @ [.., returned], is_main) =
            match mapping.as_ref().and_then(|it| self.symbols.caller(process, it, address, own)) {
                Some(found) => found,
                None if mapping.is_some() && !is_entry => return None,
                // A call through a bad pointer has only pushed its return address, and so has one that enters a runtime.
                None => {
                    let mut outer = *own;
                    (outer[RSP], outer[RIP]) = (own[RSP].wrapping_add(8), process.read_number(own[RSP], 8));
                    (outer, false)
                }
            };
        let call = if is_main { None } else { decoding::call_before(process, returned) };
        Some((outer, call.map(|address| self.at(process, tid, address))))
    }

    /// Decodes the whole function if it has debug info, so that the trace can show it; else up to the next jump.
    fn decode_around(&mut self, process: &NativeProcess, mapping: &Mapping, address: u64) {
        let extent = self.symbols.function(process, mapping, address);
        let has_scope = self.symbols.places(process, mapping, [address].into_iter())[0].scope.is_some();
        if has_scope && !mapping.may_change() {
            extent.ranges.iter().for_each(|range| self.decode(process, mapping, range.clone(), &extent, true));
        }
        let end = extent.ranges.iter().find(|range| range.contains(&address)).map_or(u64::MAX, |range| range.end);
        self.decode(process, mapping, address..end.min(address + WINDOW_BYTES).min(mapping.range.end), &extent, false);
    }

    /// Adds the instructions that start in a range, up to the first that is known, or unless `whole`, the first jump.
    fn decode(
        &mut self,
        process: &NativeProcess,
        mapping: &Mapping,
        range: Range<u64>,
        extent: &FunctionExtent,
        whole: bool,
    ) {
        if self.ids.contains_key(&range.start) {
            return;
        }
        let bytes = process.read(range.start, range.end - range.start + MAX_INSTRUCTION_BYTES);
        let mut instructions = Vec::new();
        for instruction in decoding::instructions(&bytes, range.clone()) {
            if self.ids.contains_key(&instruction.ip()) {
                break;
            }
            instructions.push(instruction);
            // What follows a call may be another function, or in changing code may not be written yet.
            if !whole && !decoding::falls_through(&instruction) {
                break;
            }
        }
        let places = self.symbols.places(process, mapping, instructions.iter().map(Instruction::ip));
        self.has_lines |=
            places.iter().any(|place| place.line.is_some()) && !super::binary::is_system_library(&mapping.name);
        for (instruction, place) in instructions.into_iter().zip(places) {
            let bytes = bytes[(instruction.ip() - range.start) as usize..][..instruction.len()].to_vec();
            let (text, mut lowered) = (
                self.disassembler.text(&instruction, &bytes),
                self.lowerer.lower(&instruction, mapping.is_kernel_code()),
            );
            self.sequences.find(process, &instruction);
            if lowered.plan.manner == Manner::Plain && self.may_switch(&instruction, extent.id) {
                lowered.plan.manner = Manner::Switch;
            }
            let decoded = Decoded {
                instruction,
                bytes,
                plan: RecordingPlan::default(),
                may_change: mapping.may_change(),
                function: extent.id,
                place,
            };
            let id = self.add(decoded, text, class_of(&instruction), lowered);
            self.ids.insert(instruction.ip(), id);
        }
    }

    /// Whether the next instruction of a function may move a thread to another stack.
    fn may_switch(&mut self, instruction: &Instruction, function: FunctionId) -> bool {
        let loads_stack_pointer = stack::loads_stack_pointer(instruction);
        if loads_stack_pointer || stack::loads_frame_pointer(instruction) {
            self.switchers.insert(function);
        }
        loads_stack_pointer || stack::leaves_frame(instruction) && self.switchers.contains(&function)
    }

    /// Notes whether an instruction that may switch stacks has stayed on its stack, as an `alloca` does.
    pub fn judge_switch(&mut self, id: InstructionId, has_stayed: bool) {
        let runs = self.plain_runs.entry(id).or_default();
        *runs = if has_stayed { *runs + 1 } else { 0 };
        if *runs == PLAIN_RUNS {
            self.decoded[id.index()].plan.manner = Manner::Plain;
        }
    }

    fn add(&mut self, mut decoded: Decoded, text: String, class: Class, lowered: LoweredInstruction) -> InstructionId {
        let (LoweredInstruction { guard, reads, floats, ops, plan }, Place { line, statement, scope }) =
            (lowered, decoded.place);
        let (function, address) = (decoded.function, decoded.instruction.ip());
        self.part.instructions.push(model::Instruction {
            function,
            address,
            text: text.into(),
            class,
            line,
            statement,
            scope,
            guard,
            reads,
            floats,
            ops,
        });
        decoded.plan = plan;
        self.decoded.push(decoded);
        InstructionId(self.decoded.len() as u32 - 1)
    }

    /// Adds one instruction for all that a GPU runtime runs from an address on. Its code is not read.
    fn add_runtime(&mut self, process: &NativeProcess, mapping: &Mapping, address: u64, code: RuntimeCode) {
        let (function, mut lowered) =
            (self.symbols.runtime_function(process, mapping, address, code), LoweredInstruction::default());
        lowered.plan.manner = Manner::Runtime;
        let id = self.add(Decoded::without_bytes(address, function), NOT_RECORDED.to_owned(), Class::Plain, lowered);
        self.ids.insert(address, id);
    }

    /// A place that holds no instruction. It is never kept by address, since code may come to be there.
    fn add_bad(&mut self, address: u64) -> InstructionId {
        if let Some(last) =
            self.decoded.last().filter(|last| last.instruction.is_invalid() && last.instruction.ip() == address)
            && last.bytes.is_empty()
        {
            return InstructionId(self.decoded.len() as u32 - 1);
        }
        let (function, lowered) = (self.symbols.nameless(Function::NAMELESS, ""), self.lowerer.lower_unknown());
        let decoded = Decoded { may_change: true, ..Decoded::without_bytes(address, function) };
        self.add(decoded, "(bad)".to_owned(), Class::Undecoded, lowered)
    }

    /// The id that an instruction has when it runs in a special way.
    pub fn special(&mut self, id: InstructionId, special: Special) -> InstructionId {
        if let Some(known) = self.specials.get(&(id, special)) {
            return *known;
        }
        let Decoded { mut instruction, ref bytes, mut function, mut place, .. } = self[id];
        let (bytes, lowered) = (bytes.clone(), self.lowerer.lower_special(&instruction, special));
        let is_in_runtime = self[id].plan.manner == Manner::Runtime;
        let (text, class) = match special {
            Special::Interrupt | Special::Handler => ("<signal>".to_owned(), Class::Plain),
            _ if is_in_runtime => (NOT_RECORDED.to_owned(), Class::Plain),
            Special::Fault if bytes.is_empty() => ("(bad)".to_owned(), Class::Undecoded),
            _ => (self.disassembler.text(&instruction, &bytes), class_of(&instruction)),
        };
        match special {
            Special::Handler => {
                (function, place) = (self.symbols.nameless("<signal handler called>", ""), Place::default())
            }
            Special::Interrupt => place.statement = false,
            // A breakpoint on the runtime's function is for its entry alone.
            _ if is_in_runtime => instruction.set_ip(instruction.ip() + 1),
            _ => {}
        }
        let added = self.add(
            Decoded { instruction, bytes, plan: RecordingPlan::default(), may_change: false, function, place },
            text,
            class,
            lowered,
        );
        *self.specials.entry((id, special)).or_insert(added)
    }
}
