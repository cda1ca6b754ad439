//! What came of recording one process.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gtrace_format::model::{Crash, Ending, Fault, Launch, Outcome, Trigger, UnplacedFault};

use crate::Exit;

/// What a finished trace holds, for the closing summary.
#[derive(Debug, Default)]
pub struct Written {
    /// The file; `None` if there was nothing to put in one.
    pub path: Option<PathBuf>,
    /// Whether it has another name than was asked for, since the program used that one.
    pub is_displaced: bool,
    /// How the program ended; `None` if gtrace itself failed.
    pub exit: Option<Exit>,
    /// The file's size, without gzip.
    pub bytes: u64,
    /// How many launches the process made.
    pub launches: u32,
    /// How many of them were recorded.
    pub recorded: u32,
    /// How many of them were watched, whether or not they were recorded too.
    pub watched: u32,
    /// Whether the host's threads were recorded beside the launches.
    pub has_host: bool,
    /// How often each kernel was launched.
    pub kernels: BTreeMap<String, u32>,
    /// The instructions recorded, counted once for each lane.
    pub lane_instructions: u64,
    /// Whether the trace reached `--max-size`.
    pub reached_limit: bool,
    /// Whether the disk had room for only the end of the `--last` window.
    pub shortened: bool,
    /// The first fault, and the launch that it was in.
    pub fault: Option<(Launch, Fault)>,
    /// The first fault whose launch is not known.
    pub unplaced_fault: Option<UnplacedFault>,
    /// Whether a watched launch had a NaN that is an event.
    pub has_nan: bool,
    /// The event that `--until` was waiting for.
    pub trigger: Option<Trigger>,
    /// The source files that were changed after their code was built, each with whether it is the user's own.
    pub edited_sources: BTreeMap<String, bool>,
    /// Whether a signal told gtrace to end the program.
    pub was_interrupted: bool,
    /// Where the host's code was, if a signal ended the program there.
    pub crash: Option<Crash>,
    /// Why writing stopped, if it failed.
    pub failure: Option<gtrace_format::Error>,
}

impl Written {
    /// Whether a device reported a fault.
    pub(crate) fn has_kernel_fault(&self) -> bool {
        self.unplaced_fault.is_some() || self.fault.as_ref().is_some_and(|(launch, _)| !launch.native)
    }

    /// How the recording ended.
    ///
    /// A process that crashed has its signal, even if the script that started it went on to exit.
    pub fn outcome(&self) -> Outcome {
        let exit = self.exit;
        let exit_code = if let Some(Exit::Code(code)) = exit { Some(code) } else { None };
        let signal = if let Some(Exit::Signal(signal)) = exit { Some(signal) } else { None };
        let signal = self.crash.as_ref().map(|crash| crash.signal).or(signal);
        let ending = match exit {
            Some(Exit::Timeout) => Ending::Timeout,
            _ if self.has_kernel_fault() => Ending::Fault,
            _ if self.trigger.is_some() => Ending::Until,
            Some(Exit::Until) => Ending::Interrupt,
            _ if signal.is_some() && self.was_interrupted && self.crash.is_none() => Ending::Interrupt,
            _ if signal.is_some() => Ending::Signal,
            _ if self.reached_limit => Ending::Limit,
            Some(Exit::Detached) => Ending::Detached,
            Some(_) => Ending::Exit,
            None => Ending::Truncated,
        };
        Outcome { ending, exit_code, signal }
    }
}
