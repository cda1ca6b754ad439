//! Makes the program of a kernel's machine code: its functions, its registers, and its lines.

use gtrace_format::model::{
    Expression, Function, Instruction, Launch, Location, Program, ScopeId, Slot, SourceLine, Space, TypeId, Window,
};
use rustc_hash::FxHashMap;

use super::kernel::MachineKernel;
use super::steps::{self, Step};
use crate::backends::cuda::inlining::function_scope;
use crate::dwarf::{self, DebugInfo, Dialect, InlinedCall, InlinedCalls, Tables};
use crate::isa::sass::image::Relocation;
use crate::isa::sass::{self, SIZE, Sass};

/// The address that the trace gives the kernel. The driver chooses the real one, and does not tell.
const ORIGIN: u64 = 1 << 24;
/// The address that the line table gives the other functions of the cubin.
const ELSEWHERE: u64 = 1 << 40;
/// The most blocks in a cluster, each of which has a window of shared memory.
const MOST_IN_CLUSTER: u64 = 16;

/// Optimised machine code has no variables.
struct NoVariables;

impl Dialect for NoVariables {
    fn register(&self, _number: u64, _at: u64) -> Option<Slot> {
        None
    }

    fn address(&self, _value: u64, _class: Option<u64>, _at: u64) -> Option<(Space, Expression)> {
        None
    }

    fn space(&self, class: Option<u64>) -> Space {
        dwarf::cuda_space(class)
    }

    fn frame_base(&self, _at: u64) -> Option<Expression> {
        None
    }

    fn result(&self, _ty: TypeId, _tables: &Tables) -> Location {
        Vec::new()
    }
}

/// The cubin's line table, with the addresses that the driver would put in it.
pub fn line_table(kernel: &MachineKernel) -> Option<Vec<u8>> {
    let (section, symbols) = (kernel.image.section(".debug_line")?, kernel.image.symbols());
    let mut table = kernel.image.data(section).to_vec();
    for relocation in kernel.image.relocations(section).into_iter().filter(|it| it.kind == Relocation::WHOLE) {
        let (symbol, place) =
            (symbols.get(relocation.symbol)?, table.get_mut(relocation.offset as usize..)?.first_chunk_mut()?);
        let start = if symbol.section == kernel.section { ORIGIN } else { ELSEWHERE };
        let addend = relocation.addend.unwrap_or(u64::from_le_bytes(*place));
        *place = start.wrapping_add(symbol.offset).wrapping_add(addend).to_le_bytes();
    }
    Some(table)
}

/// The inlined calls that the kernel's [`line_table`] notes.
pub fn inlined_calls<'a>(kernel: &'a MachineKernel, lines: Option<&'a [u8]>) -> InlinedCalls<'a> {
    let section = |name: &str| match name {
        ".debug_line" => lines,
        ".debug_str" => kernel.image.section(name).map(|section| kernel.image.data(section)),
        _ => None,
    };
    InlinedCalls::read(section, ORIGIN..ELSEWHERE)
}

/// Puts each instruction that has a line in the scope of its function, or of the inlined call that it came from.
fn add_scopes(program: &mut Program, calls: &InlinedCalls, tables: &mut Tables) {
    let Program { instructions, functions, scopes, .. } = program;
    scopes.extend(functions.iter().map(|function| function_scope(None, function.name.clone(), None, None)));
    let mut made = FxHashMap::default();
    for instruction in instructions.iter_mut().filter(|instruction| instruction.line.is_some()) {
        let mut scope = ScopeId(instruction.function.0);
        for call in calls.at(instruction.address) {
            scope = *made.entry((scope, call)).or_insert_with_key(|(parent, InlinedCall { name, path, line, .. })| {
                let site = (*line > 0 && !path.is_empty()).then(|| SourceLine { file: tables.file(path), line: *line });
                scopes.push(function_scope(Some(*parent), name.clone(), None, site));
                ScopeId(scopes.len() as u32 - 1)
            });
        }
        instruction.scope = Some(scope);
    }
}

/// The line that comes before a kernel's assembly in its file, made from the first launch that is recorded.
pub fn heading(launch: &Launch) -> String {
    let maker = if launch.operation.is_empty() { launch.brief_kernel() } else { launch.operation.to_string() };
    let line = launch.own_line().map(|frame| format!(" at {}:{}", frame.file, frame.line)).unwrap_or_default();
    format!("// First recorded for {maker}{line}").replace('\n', " ") + "\n"
}

/// The program, and its assembly if that must stand as its source, under a [`heading`].
pub fn describe(kernel: &MachineKernel, code: &[Sass], steps: Vec<Step>) -> (Program, Option<String>) {
    let (lines, mut tables) = (line_table(kernel), Tables::default());
    let mut info = DebugInfo::new(|name| lines.as_deref().filter(|_| name == ".debug_line"));
    let address_of = |at: usize| ORIGIN + SIZE * at as u64;
    let instruction = |(at, step): (usize, Step)| {
        // The line table takes the compiler's own functions for part of the kernel's last line.
        let place =
            kernel.compilers_function(at).is_none().then(|| info.place(address_of(at), &mut tables, &NoVariables));
        let (dwarf::Place { line, statement, scope }, function) = (place.unwrap_or_default(), kernel.function_of(at));
        let (address, text) = (address_of(at), kernel.texts[at].as_str().into());
        Instruction { function, address, text, line, statement, scope, ..step.model }
    };
    let mut instructions: Vec<_> = steps.into_iter().enumerate().map(instruction).collect();
    let assembly = instructions.iter().all(|it| it.line.is_none()).then(|| {
        let file = tables.file(&file_name(&kernel.name));
        for (instruction, line) in instructions.iter_mut().zip(2..) {
            (instruction.line, instruction.statement) = (Some(SourceLine { file, line }), true);
        }
        kernel.texts.join("\n") + "\n"
    });
    let function = |(start, name): &(usize, String)| Function {
        // A function that was placed after a kernel is named `$KERNEL$FUNCTION`.
        name: dwarf::demangle(name.rsplit('$').next().unwrap_or_default()),
        linkage_name: name.clone(),
        address: address_of(*start),
        body_address: address_of(*start),
        ..Function::default()
    };
    let shared = Window { space: Space::Shared, start: sass::SHARED_WINDOW, size: MOST_IN_CLUSTER * sass::WINDOW_SIZE };
    let mut program = Program {
        lane_slots: sass::SLOTS,
        registers: steps::registers(code).into_iter().filter_map(sass::declare).collect(),
        windows: vec![Window { space: Space::Local, start: sass::LOCAL_WINDOW, size: sass::WINDOW_SIZE }, shared],
        functions: kernel.functions.iter().map(function).collect(),
        instructions,
        ..Program::default()
    };
    if assembly.is_none() {
        add_scopes(&mut program, &inlined_calls(kernel, lines.as_deref()), &mut tables);
    }
    tables.drain_into(&mut program);
    (program, assembly)
}

/// A name for a kernel's file that is short enough to show at every stop, and that no other kernel has.
fn file_name(symbol: &str) -> String {
    let name = short_name(symbol);
    if name == symbol { name + ".sass" } else { format!("{name}-{:08x}.sass", crc32fast::hash(symbol.as_bytes())) }
}

/// A kernel's name, without its namespaces, template arguments and parameters.
pub fn short_name(symbol: &str) -> String {
    let name = dwarf::demangle(symbol);
    let plain = name.replace("(anonymous namespace)", "");
    let last = plain.split(['<', '(']).next().and_then(|path| path.rsplit([':', ' ']).next()).unwrap_or_default();
    last.to_owned()
}
