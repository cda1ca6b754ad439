//! The program of one launch, which grows by a function whenever a warp enters a new one.

use std::sync::Arc;

use gtrace_format::model::{
    Function, FunctionId, Instruction, InstructionId, Program, ProgramId, Slot, SourceLine, Space, Window,
};
use rustc_hash::FxHashMap;

use super::device::Device;
use crate::Sink;
use crate::as_built::AsBuilt;
use crate::backends::debugger::Halt;
use crate::dwarf::{self, DebugInfo, Tables};
use crate::isa::sass::{self, Cubin, CubinFunction, FunctionDialect, KernelFacts, KernelNeeds, Sass};

pub struct Code {
    pub id: ProgramId,
    pub program: Arc<Program>,
    /// Every register that the kernel has.
    pub registers: Vec<Slot>,
    /// Stands for the driver's own code, such as `printf`, in which a debugger does not stop.
    pub hidden: InstructionId,
    cubin: Cubin,
    info: DebugInfo<'static>,
    tables: Tables,
    /// A cubin's line tables have no times or checksums, so its sources are judged by the binary that it came in.
    binary: AsBuilt,
    kernel: CubinFunction,
    needs: KernelNeeds,
    stack_top: u64,
    full: bool,
    by_address: FxHashMap<u64, InstructionId>,
    /// The SASS of each instruction of the program.
    texts: Vec<String>,
}

impl Code {
    pub fn new(
        device: &mut Device,
        sink: &Sink,
        cubin: Cubin,
        kernel: CubinFunction,
        stack_top: u64,
    ) -> Result<Self, Halt> {
        let needs = cubin.needs(&kernel);
        let mut code = Self {
            id: sink.new_program(),
            program: Arc::default(),
            registers: device.registers(needs.registers)?,
            hidden: InstructionId(0),
            info: cubin.debug_info(),
            tables: Tables::default(),
            binary: AsBuilt::of_kernel(device.debugger.pid(), kernel.name),
            full: device.debugger.session.options.full,
            by_address: FxHashMap::default(),
            texts: Vec::new(),
            cubin,
            kernel,
            needs,
            stack_top,
        };
        let window = |(space, start)| Window { space, start, size: sass::WINDOW_SIZE };
        let (text, ops) = ("<driver code>".to_owned(), sass::hidden_call(&code.facts()));
        let first = Program {
            lane_slots: sass::SLOTS,
            registers: code.registers.iter().copied().filter_map(sass::declare).collect(),
            // The debug info says where a caller's variables are at its call, so all that it held then is kept.
            preserved: code.registers.iter().copied().filter(|slot| sass::GENERAL.has(*slot)).collect(),
            windows: [(Space::Shared, sass::SHARED_WINDOW), (Space::Local, sass::LOCAL_WINDOW)].map(window).to_vec(),
            functions: vec![Function { name: text.clone(), ..Function::default() }],
            instructions: vec![Instruction { text: text.into(), ops, ..Instruction::default() }],
            ..Program::default()
        };
        code.append(sink, first);
        Ok(code)
    }

    fn facts(&self) -> KernelFacts<'_> {
        let (bank, parameters) = (&sass::ConstantBank::AMPERE, self.needs.parameters.clone());
        KernelFacts { registers: &self.registers, bank, parameters, full: self.full }
    }

    fn append(&mut self, sink: &Sink, mut part: Program) {
        self.tables.drain_into(&mut part);
        for (path, noted) in self.tables.take_sources() {
            sink.check_source(&path, noted.and(self.binary));
        }
        sink.program(self.id, &part);
        self.texts.extend(part.instructions.iter().map(|instruction| instruction.text.to_string()));
        Arc::make_mut(&mut self.program).append(part);
    }

    /// The SASS of an instruction.
    pub fn text(&self, id: InstructionId) -> &str {
        &self.texts[id.index()]
    }

    pub fn entry(&self) -> u64 {
        self.kernel.code.start
    }

    /// The instruction at an address, if its function has been added.
    pub fn known(&self, address: u64) -> Option<InstructionId> {
        self.by_address.get(&address).copied()
    }

    /// The instruction at an address, unless that is outside the cubin.
    pub fn at(&mut self, device: &mut Device, sink: &Sink, address: u64) -> Result<Option<InstructionId>, Halt> {
        if let Some(function) = self.known(address).is_none().then(|| self.cubin.function_at(address)).flatten() {
            self.add(sink, &function, &device.disassemble(&function.code)?);
        }
        Ok(self.known(address))
    }

    fn add(&mut self, sink: &Sink, function: &CubinFunction, texts: &[String]) {
        let code: Vec<_> = texts.iter().map(|text| Sass::new(text)).collect();
        let stack_top = (function.code == self.kernel.code).then_some(self.stack_top);
        let dialect = FunctionDialect {
            cubin: &self.cubin,
            function,
            code: &code,
            parameters: self.needs.parameters.start,
            stack_top,
        };
        let (id, start) = (FunctionId(self.program.functions.len() as u32), function.code.start);
        let mut instructions = Vec::new();
        for ((sass, text), address) in code.iter().zip(texts).zip(function.code.clone().step_by(sass::SIZE as usize)) {
            let starts_function = |offset: u64| {
                let target = if offset < function.section { function.section + offset } else { offset };
                self.cubin.function_at(target).is_some_and(|callee| callee.code.start == target)
            };
            let lowered = sass.lower(&self.facts(), sass.relative_call().is_none_or(starts_function));
            let dwarf::Place { line, statement, scope } = self.info.place(address, &mut self.tables, &dialect);
            self.by_address
                .insert(address, InstructionId((self.program.instructions.len() + instructions.len()) as u32));
            instructions.push(Instruction {
                function: id,
                address,
                text: text.into(),
                line,
                statement,
                scope,
                ..lowered
            });
        }
        // A function that was placed after a kernel is named `$KERNEL$FUNCTION`.
        let name = dwarf::demangle(function.name.rsplit('$').next().unwrap_or_default());
        if self.program.files.iter().all(|file| file.ends_with(".sass"))
            && instructions.iter().all(|each| each.line.is_none())
        {
            let path = format!("{}.sass", function.name);
            sink.source(&path, &(texts.join("\n") + "\n"));
            let file = self.tables.file(&path);
            for (instruction, line) in instructions.iter_mut().zip(1..) {
                (instruction.line, instruction.statement) = (Some(SourceLine { file, line }), true);
            }
        }
        // cuda-gdb first stops a kernel after the instruction that sets its stack pointer.
        let first_seen = if stack_top.is_some() { start + sass::SIZE } else { start };
        let body_address = self.info.body_address(start).unwrap_or(start).max(first_seen);
        let function = Function {
            name,
            linkage_name: function.name.to_owned(),
            address: start,
            body_address,
            ..Function::default()
        };
        self.append(sink, Program { functions: vec![function], instructions, ..Program::default() });
    }
}
