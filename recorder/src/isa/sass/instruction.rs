//! Parses the text of a SASS instruction, and lowers it to the reads and writes of the trace model.
//!
//! Only copies and addresses are computed; every other result is read from the hardware. An instruction of an unknown
//! family is taken to write every register.

use gtrace_format::model::{
    Access, AccessKind, Atomicity, Barrier, Class, Comparison, Guard, Instruction, Op, Operand, Operation, Ordering,
    Participants, Recipe, Scalar, Slot, Space, Visibility,
};

use super::constants::ConstantBank;
use super::registers::{
    ADDRESS, IS_STORED_KNOWN, PREDICATES, SCRATCH, STACK_POINTER, STORED, UNKNOWN, is_predicate, register,
};

/// The size of every instruction since Volta.
pub const SIZE: u64 = 16;

const WRITE_NO_REGISTER: &str = "ST STG STL STS STSM RED REDG BRA BRX BRXU JMP JMX BSSY BSYNC BREAK EXIT CALL RET BAR NOP \
    WARPSYNC MEMBAR ERRBAR CGAERRBAR CCTL DEPBAR LDGDEPBAR LDGSTS YIELD BPT NANOSLEEP FENCE ENDCOLLECTIVE";
/// What sm_90 added. Much of its work ends at a later instruction, so one that is single-stepped has every register read.
const OF_HOPPER: &str = "HGMMA QGMMA IGMMA WARPGROUP SYNCS ELECT USETMAXREG ARRIVES ACQBULK PREEXIT UCGABAR_ARV \
    UCGABAR_WAIT UTMALDG UTMASTG UTMAREDG UBLKCP UBLKRED UTMACMDFLUSH UTMACCTL UTMAPF UBLKPF";
const WRITE_PREDICATES: &str = "ISETP UISETP FSETP UFSETP DSETP HSETP2 PLOP3 UPLOP3 FCHK R2P";
const WRITE_ONE_VALUE: &str = "MOV UMOV SEL USEL FSEL PRMT UPRMT IADD3 UIADD3 IADD VIADD IMAD UIMAD IMUL IABS IMNMX VIMNMX \
    VIADDMNMX IDP LEA ULEA LOP3 ULOP3 SHF USHF SGXT USGXT BMSK UBMSK BREV UBREV FLO UFLO POPC UPOPC FADD FMUL FFMA FMNMX \
    FSET MUFU FRND DADD DMUL DFMA HADD2 HMUL2 HFMA2 HMNMX2 HSET2 F2F F2FP F2I I2F I2FP I2I S2R S2UR CS2R R2UR P2R UP2UR B2R \
    HMMA IMMA DMMA MOVM VIMNMX3 I2IP F2IP BMOV LEPC LD LDG LDL LDS LDSM LDC ULDC ATOM ATOMG ATOMS SHFL VOTE VOTEU MATCH REDUX QSPC \
    LDCU CREDUX CS2UR UIABS UIMNMX UVIMNMX UFADD UFMUL UFFMA UFSEL UFMNMX UI2F UI2FP UF2I UF2F UFRND FMNMX3";
/// Bulk copies and surface stores, whose addresses no register holds.
const WRITE_ANYWHERE: &str = "UTMALDG UTMASTG UTMAREDG UBLKCP UBLKRED SUST SURED SUATOM STAS REDAS";
const MEET: &str = "BSYNC WARPSYNC BAR UCGABAR_WAIT";
const JUMP: &str = "BRA BRX BRXU JMP JMX CALL RET EXIT BREAK BPT YIELD NANOSLEEP";

/// A number as a disassembler prints it: decimal, or hexadecimal after `0x`.
pub(super) fn parse_number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

/// The op that takes a register from the log.
pub fn log(slot: Slot) -> Op {
    Op::Log(slot, if is_predicate(slot) { 1 } else { 4 })
}

/// One term of an address.
#[derive(Clone, Copy)]
pub struct Addend {
    pub register: Slot,
    /// Whether the next register holds its upper half.
    pub wide: bool,
    pub scale: u64,
}

/// The memory operand of an instruction.
#[derive(Clone)]
pub struct MemoryOperand {
    pub space: Space,
    pub addends: Vec<Addend>,
    pub offset: i64,
    /// How many bytes each lane touches.
    pub size: u64,
}

/// What lowering an instruction needs to know of its kernel.
pub struct KernelFacts<'a> {
    /// Every register that the kernel has.
    pub registers: &'a [Slot],
    pub bank: &'static ConstantBank,
    /// Where the parameters are in constant bank 0.
    pub parameters: std::ops::Range<u64>,
    /// Whether to compare every register with the hardware's after every instruction.
    pub full: bool,
}

/// An instruction, taken apart.
pub struct Sass<'a> {
    guard: Option<&'a str>,
    pub opcode: &'a str,
    pub(super) modifiers: Vec<&'a str>,
    pub operands: Vec<&'a str>,
}

impl<'a> Sass<'a> {
    pub fn new(text: &'a str) -> Self {
        let word = |text: &'a str| text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_start()));
        let text = text.trim().trim_end_matches([';', ' ']);
        let (guard, text) = text.strip_prefix('@').map(word).map_or((None, text), |(guard, rest)| (Some(guard), rest));
        let (mnemonic, operands) = word(text);
        let mut parts = mnemonic.split('.');
        let operands = operands.split(',').map(|operand| operand.trim().trim_end_matches(".reuse"));
        let operands = operands.filter(|operand| !operand.is_empty()).collect();
        Self { guard, opcode: parts.next().unwrap_or_default(), modifiers: parts.collect(), operands }
    }

    /// Whether its opcode is one of these words.
    pub fn is(&self, opcodes: &str) -> bool {
        opcodes.split(' ').any(|opcode| opcode == self.opcode)
    }

    /// Whether any of these words is among its modifiers.
    pub fn has(&self, modifiers: &str) -> bool {
        modifiers.split(' ').any(|modifier| self.modifiers.contains(&modifier))
    }

    fn is_known(&self) -> bool {
        [WRITE_NO_REGISTER, WRITE_PREDICATES, WRITE_ONE_VALUE, OF_HOPPER].iter().any(|family| self.is(family))
    }

    /// Whether it is among the instructions that sm_90 added.
    pub fn is_of_hopper(&self) -> bool {
        self.is(OF_HOPPER)
    }

    /// Whether lanes may wait here, and go on when others arrive.
    pub fn meets(&self) -> bool {
        self.is(MEET) || self.has("SYNC COLLECTIVE") || self.is("SHFL VOTE MATCH REDUX CREDUX")
    }

    /// Whether the warp waits here for other warps.
    pub fn waits_for_block(&self) -> bool {
        self.is("UCGABAR_WAIT") || (self.is("BAR") && !self.has("ARV"))
    }

    /// Whether its lanes may go anywhere but to the next instruction.
    pub fn jumps(&self) -> bool {
        self.is(JUMP)
    }

    /// Whether it is a product that the four warps of a group make together, and that ends at a later instruction.
    pub fn multiplies_in_group(&self) -> bool {
        self.is("HGMMA QGMMA IGMMA")
    }

    /// The rows, the columns and the depth of such a product.
    pub(super) fn group_shape(&self) -> Option<[u16; 3]> {
        let lengths = |shape: &&str| shape.split('x').map(|length| length.parse().ok()).collect::<Option<Vec<u16>>>();
        self.modifiers.iter().find_map(lengths)?.try_into().ok()
    }

    /// Whether it changes no register and no memory, and goes on to the next.
    pub fn is_inert(&self) -> bool {
        self.is("NOP MEMBAR ERRBAR CGAERRBAR CCTL DEPBAR ENDCOLLECTIVE BSYNC")
    }

    pub fn opens_collective(&self) -> bool {
        self.has("COLLECTIVE")
    }

    pub fn closes_collective(&self) -> bool {
        self.is("ENDCOLLECTIVE")
    }

    pub fn exits(&self) -> bool {
        self.is("EXIT")
    }

    /// The target of a call within its section. Compilers use these as plain jumps too.
    pub fn relative_call(&self) -> Option<u64> {
        parse_number(self.operands.last()?).filter(|_| self.is("CALL") && self.has("REL") && self.operands.len() == 1)
    }

    /// Where a branch leads, if its text says.
    pub fn branch_target(&self) -> Option<u64> {
        parse_number(self.operands.last()?).filter(|_| self.is("BRA"))
    }

    /// Whether some lanes of a warp may jump here while others do not.
    pub fn may_diverge(&self) -> bool {
        self.jumps() && (self.guard.is_some() || self.operands.len() > 1)
    }

    pub fn writes_anywhere(&self) -> bool {
        self.is(WRITE_ANYWHERE)
    }

    /// How many registers its result has, or the value that it stores.
    pub(super) fn width(&self) -> u32 {
        let types = || self.modifiers.iter().filter(|part| part.len() == 3 && part.starts_with(['F', 'S', 'U']));
        let is_double = match self.opcode {
            "F2F" | "UF2F" => types().find(|part| part.starts_with('F') && **part != "FTZ") == Some(&"F64"),
            "I2F" | "UI2F" | "FRND" | "UFRND" => self.has("F64"),
            "F2I" | "UF2I" | "IMNMX" | "UIMNMX" => self.has("S64 U64"),
            "CS2R" | "CS2UR" => !self.has("32"),
            "LDSM" | "STSM" => self.has("2"),
            "HMMA" => return if self.has("F32") { 4 } else { 2 },
            "DMMA" => return if self.has("884 8x8x4") { 4 } else { 8 },
            "SYNCS" => true,
            _ if self.multiplies_in_group() => {
                let has_halves = self.float_types().next() == Some(Scalar::Half);
                return self
                    .group_shape()
                    .map_or(0, |[_, columns, _]| u32::from(columns) / if has_halves { 4 } else { 2 });
            }
            "IMMA" => return if self.has("8816 8832") { 2 } else { 4 },
            _ if self.is("ATOM ATOMG ATOMS RED REDG") => self.has("64 S64 U64 F64 F32x2"),
            _ => self.has("64 WIDE") || self.is("DADD DMUL DFMA LEPC"),
        };
        if self.has("128 F32x4") || (self.is("LDSM STSM") && self.has("4")) { 4 } else { 1 + u32::from(is_double) }
    }

    /// How many of its first operands are results.
    pub(super) fn results(&self) -> usize {
        let is_flag = |operand: &&&str| operand.starts_with('P') && **operand != "PR" || operand.starts_with("UP");
        let flags = |from: usize, most: usize| self.operands.iter().skip(from).take(most).take_while(is_flag).count();
        let leading = flags(0, 2);
        let count = match self.opcode {
            _ if self.is(WRITE_NO_REGISTER) => 0,
            _ if self.is(WRITE_PREDICATES) || self.is("USETMAXREG") => leading,
            "ELECT" => 2,
            "SYNCS" => usize::from(!self.has("CCTL")),
            _ if self.is(OF_HOPPER) => usize::from(self.multiplies_in_group()),
            "VOTE" | "VOTEU" => self.operands.len().saturating_sub(1),
            _ if self.updates() && self.operands.get(leading).is_some_and(|place| place.contains('[')) => leading,
            _ => leading + 1 + flags(leading + 1, 2),
        };
        count.min(self.operands.len())
    }

    /// The registers that it may write; `None` if that is not known.
    pub fn written(&self) -> Option<Vec<Slot>> {
        if self.is("R2P") {
            return Some(PREDICATES.slots().collect());
        }
        let span = |slot: Slot| (0..if is_predicate(slot) { 1 } else { self.width() }).map(move |at| slot.plus(at));
        let results = self.operands[..self.results()].iter().filter_map(|operand| register(operand.split('.').next()?));
        self.is_known().then(|| results.flat_map(span).collect())
    }

    /// Whether its numbers are doubles, each in two registers.
    pub(super) fn reads_doubles(&self) -> bool {
        self.is("DADD DMUL DFMA DSETP")
            || self.is("F2F F2I FRND") && self.float_types().next_back() == Some(Scalar::Double)
    }

    /// Whether its integers have 64 bits, each in two registers.
    pub(super) fn reads_longs(&self) -> bool {
        self.is("I2F UI2F ISETP UISETP IMNMX UIMNMX") && self.has("S64 U64")
            || self.is("MOV UMOV SEL USEL IADD UIADD3") && self.has("64")
    }

    pub(super) fn read(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        let sources = &self.operands[if self.is_known() { self.results() } else { 0 }..];
        for (index, operand) in sources.iter().enumerate().filter(|(_, operand)| !operand.contains("desc[")) {
            let is_wide = self.reads_doubles()
                || self.reads_longs()
                || self.is("IMAD UIMAD") && self.has("WIDE HI") && index == 2;
            for slot in operand.split(|letter: char| !letter.is_ascii_alphanumeric()).filter_map(register) {
                slots.extend([slot].into_iter().chain((is_wide && !is_predicate(slot)).then(|| slot.plus(1))));
            }
        }
        slots
    }

    /// A register's or a constant's value.
    pub(super) fn operand(text: &str, part: u32) -> Option<Operand> {
        let number = |text: &str| match text.strip_prefix('-') {
            Some(digits) => parse_number(digits).map(u64::wrapping_neg),
            None => parse_number(text).filter(|_| text.starts_with("0x")),
        };
        match text {
            "RZ" | "URZ" => Some(Operand::Constant(0)),
            _ => register(text)
                .map(|slot| slot.plus(part).into())
                .or(number(text).map(|n| Operand::Constant(n & 0xffff_ffff))),
        }
    }

    /// What each register of the result is a plain copy of.
    fn copied(&self, kernel: &KernelFacts) -> Option<Vec<Operand>> {
        let source = match (self.opcode, &self.modifiers[..], &self.operands[..]) {
            ("MOV" | "UMOV", [], [_, source]) | ("LDC" | "ULDC", [] | ["64"], [_, source]) => source,
            ("IMAD", ["MOV", "U32"], [_, "RZ", "RZ", source]) => source,
            _ => return None,
        };
        let part =
            |part: u32| match source.strip_prefix("c[0x0][").and_then(|rest| parse_number(rest.strip_suffix(']')?)) {
                Some(at) => {
                    let at = at + 4 * u64::from(part);
                    let is_parameter = kernel.parameters.contains(&at) && kernel.parameters.contains(&(at + 3));
                    is_parameter.then(|| Operand::Parameter { offset: (at - kernel.parameters.start) as u32, bytes: 4 })
                }
                None => Self::operand(source, 0),
            };
        (0..self.width()).map(part).collect()
    }

    /// The memory that it touches; of a copy, the destination.
    pub fn address(&self) -> Option<MemoryOperand> {
        let space = match self.opcode {
            "LD" | "ST" | "ATOM" | "RED" => Space::Generic,
            "LDG" | "STG" | "ATOMG" | "REDG" => Space::Global,
            "LDL" | "STL" => Space::Local,
            "LDS" | "STS" | "ATOMS" | "STSM" | "LDGSTS" | "SYNCS" => Space::Shared,
            _ => return None,
        };
        self.memory_operand(space, self.operands.iter().find(|operand| operand.contains('['))?)
    }

    /// One of its operands that is in brackets.
    pub(super) fn memory_operand(&self, space: Space, text: &str) -> Option<MemoryOperand> {
        let inside = text.rsplit_once('[')?.1.strip_suffix(']')?;
        let size = match self.opcode {
            "STSM" => 16,
            "SYNCS" => 8,
            _ if self.has("U8 S8") => 1,
            _ if self.has("U16 S16") => 2,
            _ => 4 * u64::from(self.width()),
        };
        let mut address = MemoryOperand { space, addends: Vec::new(), offset: 0, size };
        for term in inside.split('+') {
            let (name, suffix) = term.split_once('.').unwrap_or((term, ""));
            match Self::operand(name, 0)? {
                Operand::Slot(register) => {
                    let wide = space != Space::Shared && self.has("E") && suffix != "U32";
                    let scale = suffix.strip_prefix('X').map_or(Some(1), parse_number)?;
                    address.addends.push(Addend { register, wide, scale });
                }
                Operand::Constant(offset) => address.offset += i64::from(offset as i32),
                _ => return None,
            }
        }
        Some(address)
    }

    /// Whether what it stores is in no register, and must be read back from memory.
    pub fn needs_reading_back(&self) -> bool {
        self.updates() || self.is("STSM")
    }

    /// Whether it is an atomic that reads and writes.
    pub fn updates(&self) -> bool {
        self.is("ATOM ATOMG ATOMS RED REDG")
    }

    /// The first register that gets what it loads. A compare-and-swap that spins gives its success instead.
    pub fn loaded(&self) -> Option<Slot> {
        let mut results = self.operands[..self.results()].iter().filter_map(|name| register(name));
        results.find(|slot| !is_predicate(*slot)).filter(|_| !self.has("CAST"))
    }

    pub fn atomicity(&self) -> Atomicity {
        let scopes = [("CTA SM", Visibility::Block), ("SYS", Visibility::System)];
        let default = if self.is("ATOMS") { Visibility::Block } else { Visibility::Device };
        let visibility = scopes.into_iter().find(|(names, _)| self.has(names)).map_or(default, |scope| scope.1);
        Atomicity { ordering: if self.is("MEMBAR") { Ordering::AcquireRelease } else { Ordering::Relaxed }, visibility }
    }

    /// The steps before the results are written, and those after.
    fn accesses(&self, address: &MemoryOperand) -> (Vec<Op>, Vec<Op>) {
        let compute = |slot, operation, bits, inputs: &[Operand]| {
            Op::Compute(slot, Recipe::new(operation, Scalar::Unsigned(bits), inputs))
        };
        let mut before = vec![Op::Compute(ADDRESS, Recipe::copy(Operand::Constant(address.offset as u64)))];
        for Addend { register, wide, scale } in &address.addends {
            if *wide {
                before.push(compute(
                    SCRATCH,
                    Operation::Insert(32),
                    32,
                    &[(*register).into(), register.plus(1).into()],
                ));
            }
            let inputs = [if *wide { SCRATCH } else { *register }.into(), Operand::Constant(*scale), ADDRESS.into()];
            let bits = if matches!(address.space, Space::Shared | Space::Local) { 32 } else { 64 };
            before.push(compute(ADDRESS, Operation::MultiplyAdd, bits, &inputs));
        }
        let words = 0..address.size.div_ceil(4) as u32;
        let is_atomic = self.has("STRONG") || self.updates();
        let access = |kind, values| Access {
            alignment: address.size as u8,
            atomic: (is_atomic || self.is("SYNCS")).then(|| self.atomicity()),
            ..Access::new(kind, address.space, ADDRESS.into(), address.size.min(4) as u8, values)
        };
        let unknown = || words.clone().map(|_| UNKNOWN.into()).collect::<Vec<_>>();
        let loaded =
            self.loaded().map_or_else(unknown, |first| words.clone().map(|at| first.plus(at).into()).collect());
        let mut after = Vec::new();
        if self.is("LD LDG LDL LDS ATOM ATOMG ATOMS RED REDG") {
            after.push(Op::Access(access(AccessKind::Load, loaded)));
        }
        if self.needs_reading_back() {
            after.extend(words.clone().map(|at| Op::Log(STORED.plus(at), 4)));
            let mut store = access(AccessKind::Store, words.clone().map(|at| STORED.plus(at).into()).collect());
            if self.is("STSM") {
                let rows = [Operand::LaneIndex, Operand::Constant(8 * u64::from(self.width()))];
                after.push(compute(SCRATCH, Operation::Compare(Comparison::LESS), 32, &rows));
                store.enabled = Some(SCRATCH.into());
            } else if self.loaded().is_none() {
                // Of lanes that share an address, nothing shows what any but the last left there.
                after.push(Op::Log(IS_STORED_KNOWN, 1));
                after.push(compute(SCRATCH, Operation::Xor, 32, &[IS_STORED_KNOWN.into(), Operand::Constant(1)]));
                after
                    .push(Op::Access(Access { enabled: Some(SCRATCH.into()), ..access(AccessKind::Store, unknown()) }));
                store.enabled = Some(IS_STORED_KNOWN.into());
            }
            after.push(Op::Access(store));
        } else if !self.is("LD LDG LDL LDS") && !self.has("PHASECHK") {
            let source = self.operands.last().filter(|_| self.is("ST STG STL STS"));
            let values = words.clone().map(|at| Self::operand(source?, at)).collect::<Option<_>>();
            after.push(Op::Access(access(AccessKind::Store, values.unwrap_or_else(unknown))));
        }
        (before, after)
    }

    pub(super) fn control(&self, is_call: bool) -> Option<Op> {
        let operand = |index: usize| Self::operand(self.operands.get(index)?, 0);
        let barrier = |participants, id, waits| Op::Barrier(Barrier { participants, id, arrives: true, waits });
        Some(match self.opcode {
            "EXIT" => Op::Exit,
            "CALL" if is_call => Op::Call(STACK_POINTER.into()),
            "RET" => Op::Return,
            "MEMBAR" => Op::Fence(self.atomicity()),
            "BAR" => {
                let threads = operand(1).filter(|count| !matches!(count, Operand::Slot(slot) if is_predicate(*slot)));
                barrier(threads.map_or(Participants::Block, Participants::Threads), operand(0)?, !self.has("ARV"))
            }
            _ if self.writes_anywhere() => Op::Regions,
            _ => return None,
        })
    }

    pub fn guard(&self) -> Option<Guard> {
        let guard = self.guard?;
        Some(Guard { slot: register(guard.trim_start_matches('!'))?, negated: guard.starts_with('!') })
    }

    /// Whether its guard is always false.
    pub fn never_runs(&self) -> bool {
        matches!(self.guard, Some("!PT" | "!UPT"))
    }

    /// The instruction's effects. `is_call` is false for a `CALL` that only jumps.
    pub fn lower(&self, kernel: &KernelFacts, is_call: bool) -> Instruction {
        if self.never_runs() {
            return Instruction::default();
        }
        let (mut ops, after) = self.address().map(|address| self.accesses(&address)).unwrap_or_default();
        let written = self.written().filter(|_| !self.is(OF_HOPPER)).unwrap_or_else(|| kernel.registers.to_vec());
        let copied = self.copied(kernel);
        match &copied {
            Some(sources) => {
                let moves = written.iter().zip(sources).filter(|(slot, source)| Operand::from(**slot) != **source);
                ops.extend(moves.map(|(slot, source)| Op::Compute(*slot, Recipe::copy(*source))));
            }
            None => ops.extend(written.iter().copied().map(log)),
        }
        ops.extend(after);
        if kernel.full && !self.exits() {
            let unlogged = kernel.registers.iter().filter(|slot| copied.is_some() || !written.contains(slot));
            ops.extend(unlogged.map(|slot| Op::Check(*slot, 4)));
        }
        ops.extend(self.control(is_call));
        Instruction {
            guard: self.guard(),
            ops,
            floats: self.floats().filter(|_| !self.multiplies_in_group()),
            class: if self.multiplies_in_group() { Class::Plain } else { self.class() },
            reads: if copied.is_some() { Vec::new() } else { self.read() },
            ..Instruction::default()
        }
    }
}

/// The steps of code that the debugger runs without showing it, up to and with its return.
pub fn hidden_call(kernel: &KernelFacts) -> Vec<Op> {
    kernel.registers.iter().copied().map(log).chain([Op::Return]).collect()
}
