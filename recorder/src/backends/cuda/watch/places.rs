//! Turns the ids of stacks and labels that the agent sends into the frames and the text that a launch has.

use std::sync::Arc;

use gtrace_format::model::HostFrame;
use gtrace_format::platform::{SourceFiles, is_own_host_file};
use rustc_hash::FxHashMap;

use crate::backends::cuda::protocol::watch::Origin;
use crate::frameworks::{inductor, likeliest_first};
use crate::host_stack::HostStacks;
use crate::source_files::Disk;

/// A place in the program. All launches from one place share its lists.
#[derive(Clone)]
pub struct Place {
    pub backtrace: Arc<[HostFrame]>,
    pub fused_lines: Arc<[HostFrame]>,
}

pub struct Places {
    symbols: HostStacks,
    pub native_stacks: FxHashMap<u32, Vec<u64>>,
    pub python_stacks: FxHashMap<u32, String>,
    pub labels: FxHashMap<u32, Arc<str>>,
    /// By the ids of the native stack, the Python stack and the forward operation's.
    known: FxHashMap<[u32; 3], Place>,
    /// The text of each file that Inductor may have generated, if it did.
    generated: FxHashMap<String, Option<String>>,
}

impl Places {
    pub fn new(pid: u32) -> Self {
        let (native_stacks, python_stacks, labels, known, generated) = Default::default();
        Self { symbols: HostStacks::new(pid), native_stacks, python_stacks, labels, known, generated }
    }

    /// Marks the frames that Inductor generated as not the user's. Gives the user's lines behind the innermost.
    fn see_through_inductor(&mut self, frames: &mut [HostFrame]) -> Vec<HostFrame> {
        let mut fused = None;
        for frame in frames.iter_mut().filter(|frame| inductor::may_be_generated(frame)) {
            let read = || Disk.text(&frame.file).filter(|text| inductor::is_generated(text));
            if let Some(text) = self.generated.entry(frame.file.clone()).or_insert_with(read) {
                frame.is_own = false;
                fused.get_or_insert_with(|| inductor::fused_lines(text, frame.line));
            }
        }
        let with_owner = |line: HostFrame| HostFrame { is_own: is_own_host_file(&line.file, &Disk), ..line };
        fused.into_iter().flatten().map(with_owner).collect()
    }

    /// The place of an origin, and whether it is new.
    pub fn of(&mut self, origin: &Origin) -> (Place, bool) {
        let key = [origin.native_stack, origin.python_stack, origin.forward_stack];
        if let Some(place) = self.known.get(&key) {
            return (place.clone(), false);
        }
        let addresses = self.native_stacks.get(&origin.native_stack).map_or(&[][..], Vec::as_slice);
        let python = |id| self.python_stacks.get(id).map_or("", String::as_str);
        let (own, forward) = (python(&origin.python_stack), python(&origin.forward_stack));
        let mut frames = self.symbols.describe(addresses, own);
        frames.extend(self.symbols.describe(&[], forward));
        let fused_lines = likeliest_first(self.see_through_inductor(&mut frames));
        (self.known.entry(key).insert_entry(Place { backtrace: frames.into(), fused_lines }).get().clone(), true)
    }
}
