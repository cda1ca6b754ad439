//! An open trace, which is where a front end starts: its launches, its sessions, and the analyses of the whole run.

use std::sync::Arc;

use gtrace_format::Trace;
use gtrace_format::model::{Dim3, Launch, LaunchNumber};
use serde::Serialize;

use crate::analysis::check::{Progress, check_until_cancelled};
use crate::timeline::{self, Canceller, Timeline};
use crate::{Checked, Diff, Result, Session};

/// An open trace. A clone is cheap, and shares the trace and the [`Canceller`].
#[derive(Clone)]
pub struct Replay {
    trace: Arc<Trace>,
    canceller: Canceller,
}

/// A launch, whether it was recorded or not. [`Trace::launches`] has everything else about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LaunchSummary {
    /// Its number, from 1.
    pub number: LaunchNumber,
    /// The kernel's demangled name.
    pub kernel: String,
    /// The name of the backend that saw it.
    pub backend: &'static str,
    /// The size of the grid, in thread blocks.
    pub grid: Dim3,
    /// The size of a thread block, in threads.
    pub block: Dim3,
    /// How much the trace holds of it: `listed`, `watched` or `recorded`.
    pub level: &'static str,
    /// The number of its stream or queue, if that is known.
    pub stream: Option<u32>,
    /// The framework's operation that made it.
    pub operation: Option<Arc<str>>,
    /// The names of the ranges that the program had open around it.
    pub label: Option<Arc<str>>,
    /// The user's own line that it is for, as `PATH:LINE`.
    pub source: Option<String>,
    /// Whether the trace holds any of its instructions.
    pub recorded: bool,
    /// Whether the trace holds every store that it made.
    pub complete: bool,
    /// Why all or part of it was not recorded.
    pub reason: Option<String>,
    /// How long it took to record.
    pub record_seconds: Option<f64>,
}

impl From<Trace> for Replay {
    fn from(trace: Trace) -> Self {
        Arc::new(trace).into()
    }
}

impl From<Arc<Trace>> for Replay {
    fn from(trace: Arc<Trace>) -> Self {
        Self { trace, canceller: Canceller::default() }
    }
}

impl Replay {
    /// Opens the contents of a trace's file, gzipped or not.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Ok(Trace::from_contents(bytes)?.into())
    }

    /// The trace's own tables: programs, sources, launches, and how the run ended.
    pub fn trace(&self) -> &Arc<Trace> {
        &self.trace
    }

    /// The launches, by rising number.
    pub fn launches(&self) -> Vec<LaunchSummary> {
        let summary = |launch: &Arc<Launch>| {
            let end = self.trace.launch_ends.get(&launch.number).filter(|_| launch.program.is_some());
            LaunchSummary {
                number: launch.number,
                kernel: launch.kernel.to_string(),
                backend: launch.backend.name(),
                grid: launch.grid,
                block: launch.block,
                level: self.trace.level(launch).name(),
                stream: launch.queue.map(|queue| queue.0),
                operation: Some(launch.operation.clone()).filter(|operation| !operation.is_empty()),
                label: Some(launch.label.clone()).filter(|label| !label.is_empty()),
                source: launch.own_line().map(|frame| format!("{}:{}", frame.file, frame.line)),
                recorded: launch.program.is_some(),
                complete: end.is_some_and(|end| end.complete),
                reason: Some(launch.reason.to_string()).filter(|reason| !reason.is_empty()),
                record_seconds: end.map(|end| end.record_seconds),
            }
        };
        self.trace.launches.values().map(summary).collect()
    }

    /// How many instructions the recorded warps executed.
    pub fn warp_instructions(&self) -> u64 {
        self.trace.frames.iter().map(|frame| frame.warp_instructions).fold(0, u64::saturating_add)
    }

    /// How many instructions the recorded lanes executed.
    pub fn lane_instructions(&self) -> u64 {
        self.trace.frames.iter().map(|frame| frame.lane_instructions).fold(0, u64::saturating_add)
    }

    /// Starts a session before the first instruction. Sessions are independent, and each has its own [`Canceller`].
    pub fn session(&self) -> Result<Session> {
        Session::new(self.trace.clone())
    }

    /// What stops [`check`](Self::check) and [`diff`](Self::diff).
    pub fn canceller(&self) -> &Canceller {
        &self.canceller
    }

    /// Looks for every kind of bug.
    pub fn check(&self) -> Result<Checked> {
        self.check_with_progress(|_| {})
    }

    /// Looks for every kind of bug, and tells `played` how many more warp instructions are done each time it is called.
    pub fn check_with_progress(&self, played: impl Fn(u64) + Sync) -> Result<Checked> {
        let checked = self.check_until_cancelled(|progress| {
            if let Progress::Played(steps) = progress {
                played(steps);
            }
        })?;
        if self.canceller.is_cancelled() { Err(timeline::Error::Interrupted.into()) } else { Ok(checked) }
    }

    /// Looks for every kind of bug, and tells of each finding as it becomes certain. If it is cancelled it gives the
    /// findings so far, and their coverage says that the check is incomplete.
    pub fn check_until_cancelled(&self, tell: impl Fn(Progress) + Sync) -> Result<Checked> {
        Ok(check_until_cancelled(&self.timeline(&self.canceller)?, tell)?)
    }

    /// Finds where this run and another first part. The result calls the two runs by `names`.
    pub fn diff(&self, other: &Self, names: [String; 2]) -> Result<Diff> {
        Ok(Diff::new([&self.timeline(&self.canceller)?, &other.timeline(&self.canceller)?], names)?)
    }

    fn timeline(&self, canceller: &Canceller) -> Result<Timeline> {
        Ok(Timeline::new(self.trace.clone())?.cancelled_by(canceller.clone()))
    }
}
