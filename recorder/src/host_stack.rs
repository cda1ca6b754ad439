//! Names the frames of the host's stack at a launch.

use std::path::PathBuf;

use gtrace_format::model::HostFrame;
use rustc_hash::FxHashMap;

use crate::dwarf::Module;

/// The most frames of machine code that a launch keeps.
const MAX_FRAMES: usize = 32;

/// A line of `/proc/PID/maps` that maps a file's code.
struct Mapping {
    addresses: std::ops::Range<u64>,
    offset: u64,
    path: PathBuf,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let [addresses, permissions, offset, _, _, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (hex, (start, end)) = (|text| u64::from_str_radix(text, 16).ok(), addresses.split_once('-')?);
        permissions.contains('x').then_some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            path: path.trim_start().into(),
        })
    }
}

/// The frames of one running process, remembered by their addresses.
pub struct HostStacks {
    pid: u32,
    modules: FxHashMap<u64, Option<Module>>,
    frames: FxHashMap<u64, Vec<HostFrame>>,
}

/// A line that Python prints for a frame: `File "app.py", line 3 in main`.
fn python_frame(line: &str) -> Option<HostFrame> {
    let (file, rest) = line.trim_start().strip_prefix("File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(" in ")?;
    Some(HostFrame { function: function.to_owned(), file: file.to_owned(), line: number.parse().ok()? })
}

impl HostStacks {
    pub fn new(pid: u32) -> Self {
        Self { pid, modules: FxHashMap::default(), frames: FxHashMap::default() }
    }

    /// The frames at a return address. The agent's own, in a file that lives in memory, are left out.
    fn look_up(&mut self, address: u64) -> Option<Vec<HostFrame>> {
        let maps = std::fs::read(format!("/proc/{}/maps", self.pid)).ok()?;
        let mapping = crate::paths::text(&maps)
            .lines()
            .filter_map(Mapping::parse)
            .find(|mapping| mapping.addresses.contains(&address))?;
        let start = mapping.addresses.start;
        let module =
            self.modules.entry(start).or_insert_with(|| Module::open_mapped(&mapping.path, start, mapping.offset).ok());
        Some(module.as_ref()?.frames_at(address - 1))
    }

    /// Innermost first: the machine's frames as far as the interpreter, if there is one, and then Python's.
    pub fn describe(&mut self, return_addresses: &[u64], python_stack: &str) -> Vec<HostFrame> {
        let (python, mut all): (Vec<_>, _) = (python_stack.lines().filter_map(python_frame).collect(), Vec::new());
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
            all.extend_from_slice(frames);
        }
        all.extend(python);
        all
    }
}
