//! Opens the executable and the libraries of the process on demand, and finds the function, line and scope at an
//! address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use gtrace_format::model::{Function, FunctionId, Program};
use rustc_hash::FxHashMap;

use super::linking::{CopyRelocations, SystemV};
use super::process::NativeProcess;
use super::runtimes::RuntimeCode;
use crate::dwarf::{Machine, Module, Place, Tables};
use crate::maps::Mapping;

/// A function of the trace, and the code that it has.
#[derive(Clone)]
pub struct FunctionExtent {
    pub id: FunctionId,
    /// Empty for code that no symbol covers.
    pub ranges: Vec<Range<u64>>,
}

/// The symbols of a process, read as they are asked for.
pub struct ProcessSymbols {
    executable: String,
    /// By name and by the address that the file's start would have.
    modules: FxHashMap<(String, u64), Option<(Module, SystemV)>>,
    /// Known once the executable has been opened.
    copies: Option<CopyRelocations>,
    /// The files that were mapped when the first instruction was recorded.
    pub at_start: Option<Vec<String>>,
    tables: Tables,
    /// By the start of each of their ranges, with its end.
    functions: BTreeMap<u64, (u64, FunctionExtent)>,
    /// By name and module, the functions that stand for code with no symbol.
    nameless: FxHashMap<(&'static str, String), FunctionId>,
    new_functions: Vec<Function>,
    count: u32,
}

impl ProcessSymbols {
    pub fn new(process: &NativeProcess) -> Self {
        let (modules, tables, functions, nameless, new_functions) = Default::default();
        let executable = crate::paths::text_of(&process.executable());
        Self { executable, modules, copies: None, at_start: None, tables, functions, nameless, new_functions, count: 0 }
    }

    /// The path of the program, as its mappings name it.
    pub fn executable(&self) -> &str {
        &self.executable
    }

    fn open(&mut self, process: &NativeProcess, mapping: &Mapping) -> Option<(&mut Module, &mut Tables, &SystemV)> {
        let (start, is_executable) = (mapping.range.start, mapping.name == self.executable);
        if !is_executable && self.copies.is_none() {
            let mappings = process.mappings(process.pid());
            if let Some(code) = mappings.iter().find(|code| code.executable && code.name == self.executable) {
                self.open(process, code);
            }
        }
        let open = || {
            let mut module = match mapping.is_kernel_code() {
                true => {
                    Module::from_image(&mapping.name, process.read(start, mapping.range.end - start), start).ok()?
                }
                false => Module::open_mapped(Path::new(&mapping.name), start, mapping.offset).ok()?,
            };
            if !is_executable {
                let is_plugin = self.at_start.as_ref().is_some_and(|names| !names.contains(&mapping.name));
                let copies = self.copies.get_or_insert_default().clone();
                let dialect = SystemV::of_library(&module, copies, is_plugin.then(|| mapping.range.clone()));
                return Some((module, dialect));
            }
            let dialect = SystemV::of_executable(&module);
            module.add_all_globals(&mut self.tables, &dialect);
            self.copies = Some(dialect.copies.clone());
            Some((module, dialect))
        };
        let key = (mapping.is_file() || mapping.is_kernel_code())
            .then(|| (mapping.name.clone(), start.wrapping_sub(mapping.offset)))?;
        let (module, dialect) = self.modules.entry(key).or_insert_with(open).as_mut()?;
        if dialect.find_thread_storage(process) {
            dialect.add_errno(module, &mut self.tables);
        }
        Some((module, &mut self.tables, dialect))
    }

    /// The file that a mapping is of.
    pub fn module(&mut self, process: &NativeProcess, mapping: &Mapping) -> Option<&Module> {
        self.open(process, mapping).map(|(module, ..)| &*module)
    }

    /// The linkage name and entry of each function in a mapping.
    pub fn entries(&mut self, process: &NativeProcess, mapping: &Mapping) -> Vec<(&'static str, u64)> {
        let inside = |(_, address): &(_, u64)| mapping.range.contains(address);
        self.open(process, mapping).map_or(Vec::new(), |(module, ..)| module.functions().filter(inside).collect())
    }

    /// The line and scope at each of some addresses in a mapping.
    pub fn places(
        &mut self,
        process: &NativeProcess,
        mapping: &Mapping,
        addresses: impl Iterator<Item = u64>,
    ) -> Vec<Place> {
        match self.open(process, mapping) {
            Some((module, tables, dialect)) => {
                addresses.map(|address| module.place(address, tables, dialect)).collect()
            }
            None => addresses.map(|_| Place::default()).collect(),
        }
    }

    /// The registers of the caller of the code at an address in a mapping, and whether that code is `main`.
    pub fn caller(
        &mut self,
        process: &NativeProcess,
        mapping: &Mapping,
        address: u64,
        own: &Machine,
    ) -> Option<(Machine, bool)> {
        let (module, ..) = self.open(process, mapping)?;
        let is_main = module.function_at(address).is_some_and(|function| function.name == "main");
        module.caller(address, own, |at| process.read_number(at, 8)).map(|outer| (outer, is_main))
    }

    fn add(&mut self, function: Function) -> FunctionId {
        self.new_functions.push(function);
        self.count += 1;
        FunctionId(self.count - 1)
    }

    /// A function that has no symbol, and so no entry.
    pub fn nameless(&mut self, name: &'static str, module: &str) -> FunctionId {
        let key = (name, module.to_owned());
        self.nameless.get(&key).copied().unwrap_or_else(|| {
            let id = self.add(Function { name: name.to_owned(), module: key.1.clone(), ..Function::default() });
            *self.nameless.entry(key).or_insert(id)
        })
    }

    /// The function that holds an address.
    pub fn function(&mut self, process: &NativeProcess, mapping: &Mapping, address: u64) -> FunctionExtent {
        if let Some((_, (_, extent))) =
            self.functions.range(..=address).next_back().filter(|(_, (end, _))| address < *end)
        {
            return extent.clone();
        }
        let Some(symbol) = self.open(process, mapping).and_then(|(module, ..)| module.function_at(address)) else {
            return FunctionExtent { id: self.nameless(Function::NAMELESS, &mapping.name), ranges: Vec::new() };
        };
        let id = self.add(Function {
            name: symbol.name,
            linkage_name: symbol.linkage_name,
            module: mapping.name.clone(),
            address: symbol.address,
            body_address: symbol.body_address,
            ..Function::default()
        });
        let extent = FunctionExtent { id, ranges: symbol.ranges };
        self.functions.extend(extent.ranges.iter().map(|range| (range.start, (range.end, extent.clone()))));
        extent
    }

    /// A function that stands for the unrecorded code from an address on.
    pub fn runtime_function(
        &mut self,
        process: &NativeProcess,
        mapping: &Mapping,
        address: u64,
        code: RuntimeCode,
    ) -> FunctionId {
        let Some(symbol) = self.module(process, mapping).and_then(|module| module.function_at(address)) else {
            return self.nameless(Function::NAMELESS, &mapping.name);
        };
        // A breakpoint on a kernel's name is for the kernel alone.
        let (name, linkage_name) = match code {
            RuntimeCode::Library | RuntimeCode::Exit => (symbol.name, symbol.linkage_name),
            RuntimeCode::Launcher => ("<kernel launch>".to_owned(), String::new()),
        };
        let module = mapping.name.clone();
        self.add(Function { name, linkage_name, module, address, body_address: address, ..Function::default() })
    }

    /// Forgets the functions that start in code which has been unmapped.
    pub fn forget(&mut self, gone: &Range<u64>) {
        self.functions.retain(|start, _| !gone.contains(start));
    }

    /// Has the sink check the source files that were met since the last call.
    pub fn check_sources(&mut self, sink: &crate::Sink) {
        self.tables.take_sources().into_iter().for_each(|(path, as_built)| sink.check_source(&path, as_built));
    }

    /// Moves the rows that were added since the last call into the program's next part.
    pub fn drain_into(&mut self, part: &mut Program) {
        part.functions.append(&mut self.new_functions);
        self.tables.drain_into(part);
    }
}
