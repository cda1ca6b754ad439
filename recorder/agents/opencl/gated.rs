//! Sees a recorded launch through. The launch waits in its queue behind a user event, its gate, and a thread of its own
//! opens the gate once the launch has the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::api::{self, COMPLETE, Handle, Owned, checked, wait_list};
use crate::protocol::{
    AllocatedByte, MemoryName, Request, ShadowComparison, ShadowObstacle, ShadowPlan, SnapshotRequest, StoreSearch,
    UnseenWrite, WatchedArray,
};
use crate::range::Range;
use crate::scans::{Phase, Scans};
use crate::shadows::{ChangedChunks, ShadowTable, Shadows};
use crate::station::Station;
use crate::{layout, query, turns, unrecorded, writes};

/// A twin's kernel, with its arguments set.
pub struct TwinKernel {
    pub kernel: Owned,
    pub range: Range,
}

impl TwinKernel {
    /// Enqueues it, and gives its event.
    pub fn enqueue(&self, queue: Handle, wait: &[Handle]) -> Result<Owned, String> {
        let Range { axes, offset, global, local } = &self.range;
        let local = local.as_ref().map_or(std::ptr::null(), |local| local.as_ptr());
        let (count, wait) = wait_list(wait);
        // SAFETY: each range has three sizes, and the caller holds the queue and the events.
        Owned::event("clEnqueueNDRangeKernel", |done| unsafe {
            let (kernel, offset, global) = (self.kernel.handle, offset.as_ptr(), global.as_ptr());
            api::EnqueueNDRangeKernel(queue, kernel, *axes, offset, global, local, count, wait, done)
        })
    }

    fn set_shadows(&self, shadows: &Shadows) -> Result<(), String> {
        let last = query::number(api::GetKernelInfo, self.kernel.handle, query::KERNEL_NUM_ARGS) as u32 - 1;
        let buffer = shadows.buffer.handle.to_le_bytes();
        // SAFETY: the value has this size.
        checked("clSetKernelArg", unsafe { api::SetKernelArg(self.kernel.handle, last, buffer.len(), buffer.as_ptr()) })
    }
}

/// What a launch has if its twin runs on shadows, in the agent's queue, before the program's own kernel.
pub struct ShadowRun {
    pub table: ShadowTable,
    /// A user event that the later commands of the program's queue wait for.
    pub compared: Owned,
    pub plan: ShadowPlan,
    /// What to scan for a search that comes after the program's kernel.
    pub watched: Vec<WatchedArray>,
}

/// A recorded launch in its queue.
pub struct Gated {
    pub number: u32,
    /// Whether it has atomic or volatile loads.
    pub may_wait: bool,
    /// Events: all that the launch waits for has happened; the kernel in the queue may run; it has run.
    pub due: Owned,
    pub gate: Owned,
    pub done: Owned,
    pub twin: TwinKernel,
    pub shadow_run: Option<ShadowRun>,
    pub station: Arc<Station>,
}

impl Gated {
    /// Starts the launch's thread, and waits for it as long as that can do no harm.
    pub fn start(self) {
        let (number, recorder) = (self.number, self.station.recorder);
        turns::enter(number, self.done.handle);
        let (to_thread, from_caller) = std::sync::mpsc::channel::<Self>();
        let thread = std::thread::Builder::new().spawn(move || {
            if let Ok(gated) = from_caller.recv() {
                gated.run();
                gated.finish();
            }
        });
        drop(thread);
        if let Err(std::sync::mpsc::SendError(gated)) = to_thread.send(self) {
            gated.run_unlogged(&Request::RanBeside { number });
            return gated.finish();
        }
        turns::await_launch(recorder, number);
    }

    /// Lets the kernel in the program's queue run. The runtime refuses a second call, which does no harm.
    fn open(&self) {
        // SAFETY: the agent holds the event.
        unsafe { api::SetUserEventStatus(self.gate.handle, COMPLETE) };
    }

    /// Opens the gate, waits for the kernel in the program's queue, and gives its status.
    fn run_queued(&self) -> i32 {
        self.open();
        query::outcome_of(self.done.handle)
    }

    fn run_unlogged(&self, why: &Request) {
        writes::watch_overtaken(&self.done, UnseenWrite::ThroughPointers {});
        self.station.recorder.tell(why);
        unrecorded::follow(self.number, self.done.handle);
        self.open();
    }

    fn run(&self) {
        let number = self.number;
        if query::outcome_of(self.due.handle) < COMPLETE {
            return self.run_unlogged(&Request::Cancelled { number });
        }
        if !turns::take_log(self.station.recorder, number, self.may_wait) {
            return self.run_unlogged(&Request::RanBeside { number });
        }
        let recorded = match &self.shadow_run {
            None => {
                self.record_in_place();
                Ok(())
            }
            Some(run) if matches!(run.plan.search, Some(StoreSearch::AfterScan {})) => self.record_after_kernel(run),
            Some(run) => self.record_before_kernel(run),
        };
        if let Err(failure) = recorded {
            self.run_unlogged(&Request::NoShadows { number, obstacle: ShadowObstacle::Runtime { failure } });
        }
        turns::release_log();
    }

    /// Has the recorder give the log to this launch. If the recorder has gone, the twin logs nothing. `read` copies
    /// the start of an allocation as the launch finds it.
    fn begin(&self, storers: Vec<u32>, read: impl Fn(MemoryName, usize) -> Result<Vec<u8>, String>) {
        let recorder = self.station.recorder;
        let begin = Request::Begin { number: self.number, late: writes::late(), storers };
        let wanted: Vec<SnapshotRequest> = recorder.ask(&begin).unwrap_or_default();
        let copy = |wanted: &SnapshotRequest| read(wanted.memory, wanted.size as usize).unwrap_or_default();
        recorder.tell(&Request::Contents { copies: wanted.iter().map(copy).collect() });
        self.station.send_log();
    }

    fn record_in_place(&self) {
        self.begin(Vec::new(), |memory, size| self.station.read(memory, 0, size));
        let status = self.run_queued();
        self.station.fetch_log();
        self.station.recorder.ask::<bool>(&Request::End { status, comparison: None });
    }

    fn run_twin(&self, shadows: &Shadows) -> Result<(), String> {
        self.twin.set_shadows(shadows)?;
        let done = self.twin.enqueue(self.station.queue.handle, &[])?;
        checked("the twin", query::outcome_of(done.handle))
    }

    /// Runs the twin with logging.
    fn log_twin(&self, shadows: &Shadows, storers: Vec<u32>) -> Result<(), String> {
        self.begin(storers, |memory, size| shadows.read_unchanged(memory, size));
        let ran = self.run_twin(shadows);
        self.station.fetch_log();
        ran
    }

    /// Finds the work-groups that store to some bytes, on a copy of the shadows. If there are none, the launch runs
    /// unrecorded.
    fn search(&self, shadows: &Shadows, targets: &[AllocatedByte]) -> Result<Option<Vec<u32>>, String> {
        let copy = turns::while_working(|| shadows.for_search(targets))?;
        // The log is not yet this launch's, so the twin logs nothing.
        self.station.send_log();
        let run = || unrecorded::while_running(self.number, || self.run_twin(&copy));
        if self.may_wait { run() } else { turns::while_working(run) }?;
        let storers = copy.storers()?;
        if storers.is_empty() {
            self.run_unlogged(&Request::NoStorers { number: self.number });
            return Ok(None);
        }
        Ok(Some(storers))
    }

    /// Ends a launch on shadows. `changes` is what the twin changed, if it skipped some work-groups, or why it failed.
    fn compare_and_end(&self, shadows: &Shadows, status: i32, changes: Result<Option<ChangedChunks>, String>) {
        let comparison = match changes {
            Ok(changes) => turns::while_working(|| shadows.compare(changes.as_ref())),
            Err(failure) => ShadowComparison::Failed { failure },
        };
        self.station.recorder.ask::<bool>(&Request::End { status, comparison: Some(comparison) });
    }

    fn has_skipped_groups(&self, run: &ShadowRun) -> bool {
        run.plan.skips_groups && self.station.recorder.word(layout::LEFT_OUT).load(Ordering::Acquire) != 0
    }

    /// Runs the twin and then the program's kernel. After an error the program's kernel has not run.
    fn record_before_kernel(&self, run: &ShadowRun) -> Result<(), String> {
        let shadows = turns::while_working(|| run.table.fill(&self.station))?;
        let storers = match &run.plan.search {
            Some(StoreSearch::Given { targets }) => self.search(&shadows, targets)?,
            _ => Some(Vec::new()),
        };
        let Some(storers) = storers else { return Ok(()) };
        let changes = self.log_twin(&shadows, storers).and_then(|()| {
            self.has_skipped_groups(run).then(|| turns::while_working(|| shadows.changes())).transpose()
        });
        let status = self.run_queued();
        self.compare_and_end(&shadows, status, changes);
        Ok(())
    }

    /// Runs the program's kernel between its scans, and then the twin if the recorder wants it.
    fn record_after_kernel(&self, run: &ShadowRun) -> Result<(), String> {
        let mut scans = Scans::new(&self.station, &run.watched)?;
        let shadows = turns::while_working(|| {
            scans.run(Phase::Before);
            run.table.fill(&self.station)
        });
        // Only a kernel that does not wait is watched.
        let status = turns::while_working(|| {
            let status = unrecorded::while_running(self.number, || self.run_queued());
            scans.run(Phase::After);
            status
        });
        let shadows = shadows?;
        let targets: Vec<AllocatedByte> =
            self.station.recorder.ask(&Request::Judge { number: self.number }).unwrap_or_default();
        if targets.is_empty() {
            return Ok(());
        }
        let Some(storers) = self.search(&shadows, &targets)? else { return Ok(()) };
        let unchanged = shadows.duplicate()?;
        let changes = self
            .log_twin(&shadows, storers)
            .and_then(|()| self.has_skipped_groups(run).then(|| shadows.changes_since(&unchanged)).transpose());
        self.compare_and_end(&shadows, status, changes);
        Ok(())
    }

    fn finish(self) {
        if let Some(run) = &self.shadow_run {
            // SAFETY: the agent holds the event.
            unsafe { api::SetUserEventStatus(run.compared.handle, COMPLETE) };
        }
        turns::leave(self.number, self);
    }
}
