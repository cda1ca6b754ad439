//! Names the frames of the host's stack, at a launch or a crash.

use std::os::unix::fs::MetadataExt;

use gtrace_format::model::HostFrame;
use gtrace_format::platform::{SourceFiles, is_own_host_file};
use rustc_hash::FxHashMap;

use crate::dwarf::{Machine, Module, RIP, RSP};
use crate::maps::{self, Mapping};
use crate::paths;
use crate::source_files::Disk;

/// The most frames of machine code that a backtrace keeps.
const MAX_FRAMES: usize = 32;
/// The name that Python has for the file of the agent's scripts.
const WRAPPERS: &str = "<gtrace>";

/// Whether a mapping holds one of gtrace's agents.
fn is_agent(mapping: &Mapping) -> bool {
    mapping.name.starts_with("/memfd:gtrace")
}

/// The file of a mapping. An agent's file lives in memory, and is among the recorder's open files.
fn open_module(mapping: &Mapping) -> Option<Module> {
    let mut path = paths::on_disk(&mapping.name);
    if is_agent(mapping) {
        let mut own = std::fs::read_dir("/proc/self/fd").ok()?.flatten().map(|entry| entry.path());
        path = own.find(|link| {
            link.read_link().is_ok_and(|name| name == path)
                && link.metadata().is_ok_and(|file| file.ino() == mapping.inode)
        })?;
    }
    Module::open_mapped(&path, mapping.range.start, mapping.offset).ok()
}

/// The frames of one process, remembered by their addresses.
#[derive(Default)]
pub struct HostStacks {
    /// The process, if it still runs.
    pid: Option<u32>,
    mappings: Vec<Mapping>,
    /// Whether the mappings were read for an earlier stack than the present one.
    may_be_stale: bool,
    modules: FxHashMap<u64, Option<Module>>,
    frames: FxHashMap<u64, Vec<HostFrame>>,
    /// Whether each Python file is the user's.
    own_files: FxHashMap<String, bool>,
}

/// The stack of a stopped thread.
pub struct Unwound {
    /// Innermost first. The first is one past the thread's own address, as if it had made a call there.
    pub return_addresses: Vec<u64>,
    /// Whether the list ends in code whose caller no file tells how to find.
    pub is_lost: bool,
}

/// A line that Python prints for a frame: `File "app.py", line 3 in main`.
fn python_frame(line: &str) -> Option<HostFrame> {
    let (file, rest) = line.trim_start().strip_prefix("File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(" in ")?;
    Some(HostFrame { function: function.to_owned(), file: file.to_owned(), line: number.parse().ok()?, is_own: false })
}

impl HostStacks {
    pub fn new(pid: u32) -> Self {
        Self { pid: Some(pid), ..Self::default() }
    }

    /// For a process that has ended, and whose `/proc/PID/maps` held this.
    pub fn with_maps(text: &[u8]) -> Self {
        Self { mappings: maps::parse_all(text), ..Self::default() }
    }

    /// The mapping that holds some code, and its file.
    fn module_at(&mut self, address: u64) -> Option<(&Mapping, Option<&Module>)> {
        // A process that has just ended has no mappings, and the last that were read are then the best.
        let current = self.pid.filter(|_| std::mem::take(&mut self.may_be_stale)).map(maps::of_process);
        if let Some(current) = current.filter(|mappings| !mappings.is_empty()) {
            self.mappings = current;
        }
        let mapping = self.mappings.iter().find(|mapping| mapping.executable && mapping.range.contains(&address))?;
        Some((mapping, self.modules.entry(mapping.range.start).or_insert_with(|| open_module(mapping)).as_ref()))
    }

    /// The frames at a return address. The agent's own are left out.
    fn look_up(&mut self, address: u64) -> Option<Vec<HostFrame>> {
        let call = address.checked_sub(1)?;
        let (_, module) = self.module_at(call).filter(|(mapping, _)| !is_agent(mapping))?;
        Some(module?.frames_at(call))
    }

    /// Follows a thread's stack from its registers. `load` gives a word of the stack, or 0.
    pub fn unwind(&mut self, mut registers: Machine, load: impl Fn(u64) -> u64) -> Unwound {
        self.may_be_stale = true;
        if self.module_at(registers[RIP]).is_some() {
            registers[RIP] += 1;
        } else {
            // The thread has called through a bad pointer, so its return address is the last word that it pushed.
            (registers[RIP], registers[RSP]) = (load(registers[RSP]), registers[RSP].wrapping_add(8));
        }
        let mut return_addresses = Vec::new();
        while registers[RIP] != 0 && return_addresses.len() < MAX_FRAMES {
            return_addresses.push(registers[RIP]);
            let call = registers[RIP] - 1;
            match self.module_at(call).and_then(|(_, module)| module?.caller(call, &registers, &load)) {
                Some(caller) => registers = caller,
                None => return Unwound { return_addresses, is_lost: true },
            }
        }
        Unwound { return_addresses, is_lost: false }
    }

    /// Innermost first: the machine's frames as far as the interpreter, if there is one, and then Python's.
    pub fn describe(&mut self, return_addresses: &[u64], python_stack: &str) -> Vec<HostFrame> {
        let (python, mut all): (Vec<_>, _) = (python_stack.lines().filter_map(python_frame).collect(), Vec::new());
        self.may_be_stale = true;
        for &address in return_addresses.iter().take(MAX_FRAMES) {
            if !self.frames.contains_key(&address) {
                let frames = self.look_up(address).unwrap_or_default();
                self.frames.insert(address, frames);
            }
            let frames = &self.frames[&address];
            if !python.is_empty() && frames.iter().any(|frame| frame.function.trim_start_matches('_').starts_with("Py"))
            {
                break;
            }
            // An interpreter may have debug info too, but its sources are not on this machine.
            let is_own = |frame: &HostFrame| frame.is_own && (python.is_empty() || Disk.is_on_disk(&frame.file));
            all.extend(frames.iter().map(|frame| HostFrame { is_own: is_own(frame), ..frame.clone() }));
        }
        disown_launch_stubs(&mut all);
        // Inside the agent's wrapper of a launcher, all is the framework's.
        let wrapper = python.iter().position(|frame| frame.file == WRAPPERS).unwrap_or(0);
        for (index, frame) in python.into_iter().enumerate().filter(|(_, frame)| frame.file != WRAPPERS) {
            let is_own = self.own_files.entry(frame.file.clone()).or_insert_with(|| is_own_python_file(&frame.file));
            all.push(HostFrame { is_own: *is_own && index >= wrapper, ..frame });
        }
        all
    }
}

/// Marks the frames that the compiler puts between a `<<<...>>>` and the runtime as not the user's.
fn disown_launch_stubs(frames: &mut [HostFrame]) {
    const STUB: &str = "__device_stub_";
    let Some(last) = frames.iter().rposition(|frame| frame.function.contains(STUB)) else { return };
    // nvcc calls its stub from a function that has the kernel's name and line. The stub's name has the kernel's symbol.
    let is_kernel = |caller: &HostFrame| {
        let name = caller.function.split(['<', '(']).next().and_then(|path| path.rsplit([':', ' ']).next());
        let (name, stub) = (name.unwrap_or_default(), &frames[last].function);
        let symbol = stub.split(['<', '(']).next().and_then(|stub| stub.rsplit(STUB).next()).unwrap_or_default();
        frames[last].file.ends_with(".stub.c")
            && (symbol.contains(&format!("{}{name}", name.len())) || symbol.trim_start_matches('_') == name)
    };
    let count = last + 1 + usize::from(frames.get(last + 1).is_some_and(is_kernel));
    frames[..count].iter_mut().for_each(|frame| frame.is_own = false);
}

/// Whether a file is neither Python's own, nor generated by it or PyTorch, nor installed.
fn is_own_python_file(path: &str) -> bool {
    let is_generated = ["<frozen ", "<eval_with_key>"].iter().any(|start| path.starts_with(start));
    !is_generated && !path.contains("/lib/python3.") && is_own_host_file(path, &Disk)
}

/// What a transfer keeps of a stack: the innermost few of the user's own frames.
pub fn own_frames(backtrace: &[HostFrame]) -> Vec<HostFrame> {
    const KEPT: usize = 2;
    backtrace.iter().filter(|frame| frame.is_own).take(KEPT).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_own(stack: &[(&str, &str)]) -> String {
        let frame = |(function, file): &(&str, &str)| HostFrame {
            function: (*function).to_owned(),
            file: (*file).to_owned(),
            line: 1,
            is_own: true,
        };
        let mut frames: Vec<_> = stack.iter().map(frame).collect();
        disown_launch_stubs(&mut frames);
        own_frames(&frames).remove(0).function
    }

    #[test]
    fn a_launch_is_on_the_line_of_its_chevrons() {
        let (stub, main) = (("__device_stub__Z5scalePf", "app.cudafe1.stub.c"), ("main", "app.cu"));
        assert_eq!(first_own(&[("helper", "runtime.h"), stub, ("scale", "app.cu"), main]), "main");
        assert_eq!(first_own(&[stub, ("cal", "app.cu"), main]), "cal");
        let generic = ("__wrapper__device_stub_scale<float>", stub.1);
        assert_eq!(first_own(&[stub, generic, ("ops::scale<float>", "app.cu"), main]), "main");
        assert_eq!(first_own(&[("__device_stub__scale", "app.cu"), ("scale", "app.cu"), main]), "scale");
    }
}
