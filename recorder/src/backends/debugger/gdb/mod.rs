//! Records native functions under gdb: stops at each call of a chosen function, and steps it until it returns.
//!
//! gdb only moves the threads and reads their registers. Decoding, the journal and the search for outside writes are the
//! cpu backend's.

mod registers;
mod stepper;
mod waits;

use std::collections::BTreeMap;
use std::convert::Infallible;

use gtrace_format::model::{Backend, Fault};
use rustc_hash::FxHashMap;

use self::stepper::GdbStepper;
use self::waits::Runner;
use super::Halt;
use super::connection::Connection;
use super::mi::Value;
use crate::backends::cpu::code::ProcessCode;
use crate::backends::cpu::journal::Journal;
use crate::backends::cpu::outside_writes::OutsideWrites;
use crate::backends::cpu::process::NativeProcess;
use crate::backends::cpu::recording::ProcessRecording;
use crate::isa::x86::lower::Checks;
use crate::maps::Mapping;
use crate::{Error, Exit, Session, dwarf};

/// The signal that a stop reports, as the fault that it may turn out to be.
fn signal_of(stop: &Value) -> Option<Fault> {
    let (signal, meaning) = (stop.get("signal-name").text().to_owned(), stop.get("signal-meaning").text().to_owned());
    let cause = gtrace_format::model::Signal::named(&signal);
    (stop.get("reason").text() == "signal-received").then(|| Fault { signal, meaning, cause, ..Fault::default() })
}

pub fn record(session: &Session) -> Result<Infallible, Halt> {
    let mut debugger = Connection::start(session, "gdb", "Install it, as with `apt install gdb`")?;
    debugger.console("handle all stop print pass")?;
    debugger.set(&["stop-on-solib-events 1", "displaced-stepping off", "print frame-info location-and-address"])?;
    debugger.run("-interpreter-exec console starti")?;
    let process = NativeProcess::observe(debugger.pid() as i32).map_err(Error::system("open the program's memory"))?;
    let mut runner = Runner::new(&mut debugger)?;
    let Some(sink) = session.sink(debugger.pid())? else { return runner.run_out(&mut debugger, &process) };
    let code = ProcessCode::new(&process, if session.options.full { Checks::Everything } else { Checks::None });

    std::thread::scope(|scope| {
        let (journal, writer) = Journal::new(session, &sink, Backend::Debugger, process.pid())?;
        let writing = scope.spawn(writer);
        let threads = BTreeMap::new();
        let mut stepper = GdbStepper {
            debugger,
            runner,
            recording: ProcessRecording { session, process, code, journal },
            outside: OutsideWrites::default(),
            threads,
            fault: None,
        };
        let mut calls = Calls::default();
        let Err(halt) = calls.record(&mut stepper);
        let reason = match calls.count {
            _ if session.options.list => "--list records no launch",
            _ if calls.entries.is_empty() => "no function has the name. An inlined or stripped one has no symbol",
            0 => "the program never called the function",
            _ => "--launch and --nth leave out every call",
        };
        if stepper.recording.journal.total == 0 {
            session.say(reason);
        }
        let ending = stepper.close(matches!(halt, Halt::Ended(Exit::Signal(_))), reason);
        writing.join().expect("the writer does not panic");
        ending.write(&sink);
        Err(halt)
    })
}

/// The calls of the functions that `--kernel` names, or of `main`.
#[derive(Default)]
struct Calls {
    /// gdb's number for the breakpoint at the start of each.
    entries: FxHashMap<u64, u64>,
    /// The code that has been searched for them.
    searched: Vec<Mapping>,
    count: u32,
}

impl Calls {
    /// Sets breakpoints in the code that has been loaded since the last call.
    fn search(&mut self, stepper: &mut GdbStepper) -> Result<(), Halt> {
        let options = &stepper.debugger.session.options;
        let mut mappings = stepper.recording.process.mappings(stepper.recording.process.pid());
        mappings.retain(|mapping| mapping.executable && mapping.is_file() && !options.list);
        for mapping in mappings.iter().filter(|mapping| !self.searched.contains(mapping)) {
            for (name, address) in stepper.recording.code.symbols.entries(&stepper.recording.process, mapping) {
                let is_wanted = match &options.filter.kernel {
                    Some(pattern) => !name.contains(".cold") && pattern.is_match(&dwarf::demangle(name)),
                    None => name == "main",
                };
                if is_wanted && !self.entries.contains_key(&address) {
                    self.entries.insert(address, stepper.debugger.break_at(address)?);
                }
            }
        }
        self.searched = mappings;
        Ok(())
    }

    /// Has gdb enable, disable or delete the breakpoints at the functions.
    fn change_breakpoints(&self, stepper: &mut GdbStepper, verb: &str) -> Result<(), Halt> {
        let numbers: String = self.entries.values().map(|number| format!(" {number}")).collect();
        if numbers.is_empty() { Ok(()) } else { stepper.debugger.ask(&format!("-break-{verb}{numbers}")).map(drop) }
    }

    fn record(&mut self, stepper: &mut GdbStepper) -> Result<Infallible, Halt> {
        let filter = &stepper.debugger.session.options.filter;
        let lists = || [&filter.launches, &filter.nth].into_iter().flatten();
        self.search(stepper)?;
        while !stepper.recording.journal.sink.is_full()
            && lists().all(|list| list.0.iter().any(|range| *range.end() > self.count))
        {
            let stop = stepper.run("-exec-continue")?;
            let is_at_entry = stop.get("frame").get("addr").number().is_some_and(|at| self.entries.contains_key(&at));
            stepper.fault = signal_of(&stop);
            match (stop.get("reason").text(), stop.get("thread-id").number()) {
                ("solib-event", _) => self.search(stepper)?,
                ("breakpoint-hit", Some(thread)) if is_at_entry => {
                    self.count += 1;
                    if lists().all(|list| list.contains(self.count)) {
                        self.change_breakpoints(stepper, "disable")?;
                        stepper.record_call(thread)?;
                        self.change_breakpoints(stepper, "enable")?;
                        self.search(stepper)?;
                    }
                }
                _ => {}
            }
        }
        self.change_breakpoints(stepper, "delete")?;
        stepper.runner.run_out(&mut stepper.debugger, &stepper.recording.process)
    }
}
