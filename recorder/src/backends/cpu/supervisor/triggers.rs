//! The breakpoints at which the recording of a thread starts: `main`, or the functions that `--kernel` names.

use std::ops::Range;

use regex::Regex;
use rustc_hash::FxHashSet;

use crate::backends::cpu::process::Tid;
use crate::backends::cpu::recording::ProcessRecording;
use crate::dwarf::demangle;
use crate::maps::Mapping;

/// The function that the dynamic linker calls whenever it has loaded or unloaded a library.
const LINKER_HOOK: &str = "_dl_debug_state";

/// Which threads are recorded from now on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Recorded {
    /// Those that come to a breakpoint.
    #[default]
    Triggered,
    All,
    /// None. Each breakpoint goes when it is next hit.
    None,
}

/// What is to be done about a thread that has come to a breakpoint.
pub enum Hit {
    /// Record the whole process. The thread stands at `main`, or else at the program's entry point.
    Start { is_at_main: bool },
    /// Record the call that the thread has entered.
    ChosenCall,
    /// Let the thread pass: it has entered a call that `--nth` or `--launch` leaves out.
    OtherCall,
    /// Let the thread pass, and [`search`](Triggers::search) the libraries.
    LibrariesChanged,
    /// Let the thread pass, since recording is over.
    Late,
}

/// Where recording starts.
#[derive(Default)]
pub struct Triggers {
    pub recorded: Recorded,
    /// The entries of functions to record.
    functions: FxHashSet<u64>,
    /// The program's entry point, if that stands in for `main`.
    entry_point: Option<u64>,
    linker_hook: Option<u64>,
    /// The code that has been searched for the functions.
    searched: Vec<Mapping>,
    /// How many functions have been found.
    matched: usize,
    /// How many calls to them there have been.
    calls: u32,
}

/// Whether a pattern matches a symbol. A compiler's clone, such as `solve._omp_fn.0`, has its function's name too.
fn names_function(pattern: &Regex, symbol: &str) -> bool {
    // Rust's symbols have dots of their own.
    let (function, clone) =
        symbol.split_at(symbol.find('.').filter(|_| !symbol.contains("..")).unwrap_or(symbol.len()));
    let name = demangle(function);
    pattern.is_match(&name) || !clone.is_empty() && pattern.is_match(&(name + clone))
}

impl Triggers {
    /// For a process whose every thread is recorded.
    pub fn everything() -> Self {
        Self { recorded: Recorded::All, ..Self::default() }
    }

    /// Sets breakpoints in the code that has been mapped since the last search. Returns the code that has been unmapped.
    pub fn search(&mut self, recording: &mut ProcessRecording, tid: Tid) -> Vec<Range<u64>> {
        let mut mapped = recording.process.mappings(tid);
        mapped.retain(|mapping| mapping.executable && mapping.is_file());
        let searched = std::mem::replace(&mut self.searched, mapped.clone());
        let gone: Vec<_> = searched.iter().filter(|old| !mapped.contains(old)).map(|old| old.range.clone()).collect();
        for range in &gone {
            recording.forget_module(range);
            self.forget(range);
        }
        let (kernel, lists_only) = (recording.chosen_functions(), recording.session.options.list);
        let ProcessRecording { process, code, .. } = recording;
        for mapping in mapped.iter().filter(|mapping| !searched.contains(mapping) && !lists_only) {
            let is_program = mapping.name == code.symbols.executable();
            for (name, address) in code.symbols.entries(process, mapping) {
                let is_wanted = match kernel {
                    // A function's rare paths are jumped to, not called.
                    Some(pattern) => !name.contains(".cold") && names_function(pattern, name),
                    None => is_program && name == "main",
                };
                if kernel.is_some() && name == LINKER_HOOK {
                    self.linker_hook = Some(address);
                    process.set_breakpoint(address);
                } else if is_wanted && self.functions.insert(address) {
                    self.matched += 1;
                    process.set_breakpoint(address);
                }
            }
        }
        if kernel.is_none() && !lists_only && self.functions.is_empty() {
            self.entry_point = process.auxiliary(libc::AT_ENTRY);
            self.entry_point.into_iter().for_each(|address| process.set_breakpoint(address));
        }
        gone
    }

    /// Forgets the functions in code that has been unmapped.
    pub fn forget(&mut self, gone: &Range<u64>) {
        self.functions.retain(|address| !gone.contains(address));
    }

    /// Whether a trap at an address comes from one of these breakpoints.
    pub fn has(&self, address: u64) -> bool {
        self.functions.contains(&address) || [self.linker_hook, self.entry_point].contains(&Some(address))
    }

    /// Takes in a thread that has come to the breakpoint at an address. The breakpoint goes if it can start nothing more.
    pub fn hit(&mut self, recording: &mut ProcessRecording, address: u64) -> Hit {
        let (options, is_whole) = (&recording.session.options, recording.chosen_functions().is_none());
        let process = &mut recording.process;
        if self.recorded == Recorded::None {
            process.clear_breakpoint(address);
            return Hit::Late;
        } else if is_whole {
            let is_at_main = self.entry_point.is_none();
            process.clear_breakpoint(address);
            *self = Self::everything();
            return Hit::Start { is_at_main };
        } else if self.linker_hook == Some(address) {
            return Hit::LibrariesChanged;
        }
        self.calls += 1;
        let lists = || [&options.filter.launches, &options.filter.nth].into_iter().flatten();
        if lists().all(|list| list.contains(self.calls)) {
            return Hit::ChosenCall;
        } else if lists().any(|list| list.0.iter().all(|range| *range.end() < self.calls)) {
            process.clear_breakpoint(address);
        }
        Hit::OtherCall
    }

    /// Takes back the last [`Hit::OtherCall`], since a signal came first and the thread will hit the breakpoint again.
    pub fn uncount_call(&mut self) {
        self.calls -= 1;
    }

    /// The reason to give if nothing was recorded.
    pub fn why_nothing(&self, recording: &ProcessRecording) -> &'static str {
        match recording.chosen_functions() {
            _ if recording.session.options.list => "--list records no launch",
            Some(_) if self.matched == 0 => "--kernel matches no function. An inlined or stripped one has no symbol",
            Some(_) if self.calls == 0 => "the program never called a function that --kernel matches",
            Some(_) => "--launch and --nth leave out every call",
            None => "the program ended before main",
        }
    }
}
