//! Reads one kernel from a cubin: its code, what its attributes say, and what it uses outside itself.

use std::ops::Range;

use gtrace_format::model::{Argument, Dim3, FunctionId};
use rustc_hash::FxHashMap;

use super::Unrewritable;
use super::disassembler::recall_or_disassemble;
use crate::backends::cuda::facts::Facts;
use crate::isa::sass::encode::Word;
use crate::isa::sass::image::{Attribute, CubinImage, Malformed, Relocation, Section, Symbol, SymbolKind};
use crate::isa::sass::{Architecture, SIZE, Sass};

/// The kinds of attribute that are read or changed.
pub mod attribute {
    pub const READS_BLOCK_Z: u8 = 0x04;
    pub const MOST_THREADS: u8 = 0x05;
    pub const PARAMETER_BANK: u8 = 0x0a;
    pub const EXTERNALS: u8 = 0x0f;
    pub const REQUIRED_BLOCK: u8 = 0x10;
    pub const FRAME_SIZE: u8 = 0x11;
    pub const STACK_SIZE: u8 = 0x12;
    pub const PARAMETER: u8 = 0x17;
    pub const PARAMETER_BYTES: u8 = 0x19;
    pub const MOST_REGISTERS: u8 = 0x1b;
    pub const REGISTERS: u8 = 0x2f;
    pub const BRANCH_TARGETS: u8 = 0x34;
    pub const BARRIERS: u8 = 0x4c;
    /// Those that hold for the twin as they stand: versions, flags, clusters, and lists of the original's instructions for tools.
    pub const KEPT: [u8; 24] = [
        0x04, 0x1c, 0x1d, 0x1e, 0x28, 0x29, 0x2b, 0x2e, 0x31, 0x35, 0x36, 0x37, 0x38, 0x39, 0x3d, 0x3e, 0x3f, 0x44,
        0x46, 0x4a, 0x50, 0x54, 0x55, 0x5f,
    ];
}

/// The functions of the driver that a twin may call.
pub const PRINT: &str = "vprintf";
pub const FAIL_ASSERTION: &str = "__assertfail";

/// A word of constant bank 4, which holds the address of a symbol.
pub struct Import {
    pub relocation: Relocation,
    pub symbol: Symbol,
}

pub struct MachineKernel {
    pub image: CubinImage,
    pub architecture: Architecture,
    pub name: String,
    /// The index of its symbol.
    pub symbol: usize,
    pub section: Section,
    pub words: Vec<Word>,
    pub texts: Vec<String>,
    pub attributes: Vec<Attribute>,
    pub registers: u32,
    /// The bytes of stack that each thread needs.
    pub stack: u32,
    /// Where its parameters are in constant bank 0.
    pub parameters: Range<u64>,
    pub arguments: Vec<Argument>,
    /// Whether it calls `printf`.
    pub prints: bool,
    /// The functions in its section, each by the index of its first instruction, in order. The kernel is the first.
    pub functions: Vec<(usize, String)>,
    /// Where each indirect branch may lead, by the indices of the instructions.
    pub branch_targets: FxHashMap<usize, Vec<usize>>,
    /// What each instruction that reads constant bank 4 finds there, by the instruction's index.
    pub imports: FxHashMap<usize, Import>,
}

fn index_of(offset: u64) -> usize {
    (offset / SIZE) as usize
}

impl MachineKernel {
    pub fn read(cubin: &[u8], name: &str) -> Result<Self, Unrewritable> {
        let mut kernel = Self::without_text(cubin, name)?;
        kernel.texts = recall_or_disassemble(kernel.image.data(kernel.section), kernel.architecture)?;
        kernel.imports = kernel.find_imports()?;
        Ok(kernel)
    }

    /// All that needs no disassembler.
    pub fn without_text(cubin: &[u8], name: &str) -> Result<Self, Unrewritable> {
        let image = CubinImage::new(cubin.to_vec())?;
        let architecture =
            Architecture::new(image.architecture()).ok_or(Unrewritable::Architecture(image.architecture()))?;
        let first_parameter = architecture.bank().parameters.into();
        let symbols = image.symbols();
        let is_function = |symbol: &&Symbol| symbol.kind == SymbolKind::Function;
        let symbol = symbols.iter().position(|symbol| is_function(&symbol) && symbol.name == name);
        let symbol = symbol.ok_or(Malformed("it has no symbol for the kernel"))?;
        let (section, own) = (symbols[symbol].section, image.section(&format!(".nv.info.{name}")));
        let (own, all) = own.zip(image.section(".nv.info")).ok_or(Malformed("it has no attributes for the kernel"))?;
        let (words, rest) = image.data(section).as_chunks();
        if words.is_empty() || !rest.is_empty() || symbols[symbol].offset != 0 {
            return Err(Malformed("the kernel's code is no list of instructions").into());
        }
        if !image.relocations(section).is_empty() {
            return Err(Unrewritable::Feature("its code has addresses that the driver fills in, as after -G or -rdc"));
        }
        let all = image.attributes(all)?;
        let need = |kind| {
            let mut values = all.iter().filter(|it| it.kind == kind).filter_map(|it| it.words.first_chunk());
            let value = values.find(|[owner, _]| *owner as usize == symbol).map(|[_, value]| *value);
            value.ok_or(Malformed("it does not say what the kernel needs"))
        };
        let within = symbols.iter().filter(is_function).filter(|it| it.section == section);
        let mut functions: Vec<_> = within.map(|it| (index_of(it.offset), it.name.clone())).collect();
        functions.sort();
        let mut kernel = Self {
            architecture,
            name: name.to_owned(),
            symbol,
            section,
            words: words.iter().map(|bytes| Word(u128::from_le_bytes(*bytes))).collect(),
            texts: Vec::new(),
            attributes: image.attributes(own)?,
            registers: need(attribute::REGISTERS)?.min(255),
            stack: need(attribute::STACK_SIZE)?,
            parameters: first_parameter..first_parameter,
            arguments: Vec::new(),
            prints: false,
            functions,
            branch_targets: FxHashMap::default(),
            imports: FxHashMap::default(),
            image,
        };
        kernel.attributes.clone().iter().try_for_each(|attribute| kernel.take_in(attribute, &symbols))?;
        kernel.arguments.sort_by_key(|argument| argument.offset);
        Ok(kernel)
    }

    fn take_in(&mut self, Attribute { kind, words, .. }: &Attribute, symbols: &[Symbol]) -> Result<(), Unrewritable> {
        use attribute::*;
        match (*kind, &words[..]) {
            (PARAMETER_BANK, &[_, place]) if u64::from(place & 0xffff) == self.parameters.start => {
                self.parameters.end = self.parameters.start + u64::from(place >> 16)
            }
            (PARAMETER, &[_, place, size]) => {
                self.arguments.push(Argument { offset: place >> 16, size: size >> 18, scalar: None, pointee: None })
            }
            (EXTERNALS, externals) => {
                for index in externals {
                    let name = &symbols.get(*index as usize).ok_or(Malformed("an attribute names no symbol"))?.name;
                    self.prints |= name == PRINT;
                    if ![PRINT, FAIL_ASSERTION].contains(&name.as_str()) {
                        return Err(Unrewritable::Unshared(name.clone()));
                    }
                }
            }
            (BRANCH_TARGETS, mut rest) => {
                while let Some(&[branch, _, count]) = rest.split_off(..3) {
                    let targets = rest.split_off(..count as usize).ok_or(Malformed("an attribute is cut short"))?;
                    let targets = targets.iter().map(|target| index_of((*target).into())).collect();
                    self.branch_targets.insert(index_of(branch.into()), targets);
                }
            }
            (MOST_THREADS | REQUIRED_BLOCK, [_, _, _]) | (PARAMETER_BYTES | MOST_REGISTERS | BARRIERS, [_]) => {}
            _ if KEPT.contains(kind) => {}
            _ => return Err(Unrewritable::Attribute(*kind)),
        }
        Ok(())
    }

    pub fn function_of(&self, at: usize) -> FunctionId {
        FunctionId(self.functions.partition_point(|(start, _)| *start <= at) as u32 - 1)
    }

    /// The name of the function that has an instruction, if ptxas added that function, as for a division's rare cases.
    pub fn compilers_function(&self, at: usize) -> Option<&str> {
        self.functions[self.function_of(at).index()].1.strip_prefix("$__internal")
    }

    pub fn parsed(&self) -> Vec<Sass<'_>> {
        self.texts.iter().map(|text| Sass::new(text)).collect()
    }

    /// The index of the instruction that a branch, a call or the like names.
    pub fn target(&self, at: usize) -> Option<usize> {
        let distance = self.words[at].distance(self.architecture.generation);
        let offset = u64::try_from((at as i64 + 1) * SIZE as i64 + distance).ok()?;
        (offset % SIZE == 0 && index_of(offset) < self.words.len()).then_some(index_of(offset))
    }

    fn find_imports(&self) -> Result<FxHashMap<usize, Import>, Unrewritable> {
        let (code, symbols) = (self.parsed(), self.image.symbols());
        let relocations = self.image.section(".nv.constant4").map(|bank| self.image.relocations(bank));
        let mut imports = FxHashMap::default();
        for (at, sass) in code.iter().enumerate() {
            let Some(index) = sass.operands.iter().find_map(|operand| Some(operand.split_once("c[0x4][")?.1)) else {
                continue;
            };
            let import = || {
                let offset = super::flow::constant(&code, at, index.split_once(']')?.0)? & !7;
                let relocation = *relocations.iter().flatten().find(|it| it.offset == offset)?;
                let symbol = symbols.get(relocation.symbol).filter(|_| relocation.kind == Relocation::WHOLE)?.clone();
                Some(Import { relocation, symbol })
            };
            let import = import().ok_or_else(|| Unrewritable::Instruction(self.texts[at].clone()))?;
            let is_shared = match import.symbol.kind {
                SymbolKind::Variable => !import.symbol.is_managed,
                _ => [PRINT, FAIL_ASSERTION].contains(&import.symbol.name.as_str()),
            };
            if !is_shared {
                return Err(Unrewritable::Unshared(import.symbol.name));
            }
            imports.insert(at, import);
        }
        Ok(imports)
    }

    /// The names of the `__constant__` variables of its module, if it may read their bank.
    pub fn constants(&self) -> Vec<String> {
        let reads_bank = |text: &String| text.contains("c[0x3]") || text.contains("LDC.I");
        let bank = self.image.section(".nv.constant3").filter(|_| self.texts.iter().any(reads_bank));
        let is_constant = |symbol: &Symbol| Some(symbol.section) == bank && symbol.kind == SymbolKind::Variable;
        self.image.symbols().into_iter().filter(is_constant).map(|symbol| symbol.name).collect()
    }

    /// Whether it may wait for another block, another kernel or the host: it polls memory in a loop.
    pub fn may_wait(&self) -> bool {
        let code = self.parsed();
        let polls = |sass: &Sass| match sass.opcode {
            "LD" | "LDG" => sass.has("STRONG") && sass.has("GPU SYS"),
            "ATOM" | "ATOMG" => sass.loaded().is_some(),
            "MEMBAR" => sass.has("GPU SYS"),
            _ => false,
        };
        let polls: Vec<_> = (0..code.len()).filter(|at| polls(&code[*at])).collect();
        let mut loops = (0..code.len()).filter(|at| code[*at].is("BRA")).filter_map(|at| Some(self.target(at)?..at));
        loops.any(|around| polls.iter().any(|poll| around.contains(poll)))
    }

    /// Whether it may signal the host or another device.
    pub fn communicates(&self) -> bool {
        self.parsed().iter().any(|sass| (sass.updates() || sass.is("MEMBAR")) && sass.has("SYS"))
    }

    pub fn facts(&self) -> Facts {
        let size = |kind| -> Option<Dim3> {
            self.attributes.iter().find(|attribute| attribute.kind == kind)?.words.first_chunk().copied()
        };
        let (required, largest) = (size(attribute::REQUIRED_BLOCK), size(attribute::MOST_THREADS));
        Facts::of_machine_code(self.may_wait(), required, largest)
    }
}
