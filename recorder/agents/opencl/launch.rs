//! Enqueues a launch as the recorder plans it.
//!
//! One kernel goes into the program's queue at once, with the program's wait list and a gate: the twin or, if the twin
//! is to run on shadows first, the program's own kernel. [`gated`](crate::gated) opens the gate, so a launch that waits for the
//! program's own events blocks nobody, and the runtime itself cancels a launch whose wait list fails.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use crate::api::{self, Events, Handle, Owned, SUCCESS, wait_list};
use crate::gated::{Gated, ShadowRun, TwinKernel};
use crate::kernel_settings::settings;
use crate::link::{RecorderLink, lock};
use crate::protocol::{
    Binary, LaunchPlan, LaunchRequest, Obstacle, OrderNote, Request, StoreSearch, TwinPlan, UnseenWrite, WatchedArray,
};
use crate::range::Range;
use crate::scans::Scans;
use crate::shadows::ShadowTable;
use crate::station::Station;
use crate::{backlog, crash_watcher, group_size, host_stack, ordering, query, unrecorded, writes};

/// The binary of each twin. A thread holds this lock from its question until it has put the answer's binary here.
static BINARIES: Mutex<BTreeMap<u32, Arc<Binary>>> = Mutex::new(BTreeMap::new());

/// What the recorder needs to know of a launch. `None` if nothing is recorded, or the runtime will refuse the launch.
pub fn describe(queue: Handle, kernel: Handle, range: &Range) -> Option<LaunchRequest> {
    let recorder = RecorderLink::get()?;
    let device = query::number(api::GetCommandQueueInfo, queue, query::QUEUE_DEVICE);
    let program = query::number(api::GetKernelInfo, kernel, query::KERNEL_PROGRAM);
    let context = query::number(api::GetCommandQueueInfo, queue, query::QUEUE_CONTEXT);
    if device == 0 || program == 0 || context != query::number(api::GetKernelInfo, kernel, query::KERNEL_CONTEXT) {
        return None;
    }
    let (about, settings) = (recorder.device(device), settings(kernel));
    let known = (range.local.or_else(|| query::required_group_size(kernel, device)))
        .or_else(|| group_size::suggested(queue, kernel, device, range))
        .or_else(|| about.version.contains("PoCL").then(|| group_size::probed(context, device, range))?);
    let local = known.unwrap_or_else(|| group_size::guessed(kernel, device, range));
    let sub_group = about.takes_spirv.then(|| query::sub_group_size(kernel, device, &local[..range.axes as usize]));
    let unknown_call = settings.unknown_call.map(|function| Obstacle::UnknownCall { function });
    Some(LaunchRequest {
        kernel: query::text_of(&query::bytes(api::GetKernelInfo, kernel, query::KERNEL_FUNCTION_NAME)),
        program: program as u64,
        device: device as u64,
        place: ordering::place(queue, &[]),
        offset: range.offset.map(|size| size as u64),
        global: range.global.map(|size| size as u64),
        local: local.map(|size| size as u64),
        local_is_guess: known.is_none(),
        obstacle: unknown_call.or(backlog::is_full().then_some(Obstacle::Backlog {})),
        sub_group: sub_group.unwrap_or(0) as u64,
        arguments: settings.arguments,
        backtrace: Vec::new(),
        python_stack: String::new(),
        span: None,
    })
}

/// Asks the recorder about a launch that this thread is making.
pub fn plan(recorder: &RecorderLink, launch: LaunchRequest) -> Option<LaunchPlan> {
    crash_watcher::watch();
    let python_stack = host_stack::python_stack();
    let launch = LaunchRequest {
        backtrace: host_stack::return_addresses(),
        python_stack,
        span: crate::spans::current(),
        ..launch
    };
    let mut binaries = lock(&BINARIES);
    let mut plan: LaunchPlan = recorder.ask(&Request::Launch { launch })?;
    if let Some(TwinPlan { twin, binary, .. }) = &mut plan.twin {
        binaries.extend(binary.take().map(|binary| (*twin, Arc::new(binary))));
    }
    Some(plan)
}

/// A launch as the program asked for it.
#[derive(Clone, Copy)]
struct ProgramLaunch<'a> {
    queue: Handle,
    kernel: Handle,
    range: &'a Range,
    wait: &'a [Handle],
    /// Enqueues the program's own kernel, with a wait list and a place for its event.
    own: &'a dyn Fn(u32, Events, *mut Handle) -> i32,
}

impl ProgramLaunch<'_> {
    /// The twin's kernel, with its arguments and its range.
    fn twin(&self, station: &Station, launch: &LaunchRequest, plan: &TwinPlan) -> Result<TwinKernel, String> {
        let binary = lock(&BINARIES).get(&plan.twin).cloned().ok_or("it was not built")?;
        let kernel = station.kernel(plan.twin, &binary, &launch.kernel)?;
        station.set_arguments(kernel.handle, &settings(self.kernel), plan)?;
        // Some runtimes refuse a launch that does not spell out the size that its kernel requires.
        let is_implied =
            self.range.local.is_none() && query::required_group_size(self.kernel, launch.device as Handle).is_some();
        let local = (!is_implied).then(|| launch.local.map(|size| size as usize));
        Ok(TwinKernel { kernel, range: Range { local, ..*self.range } })
    }

    /// Enqueues the launch behind a gate.
    fn gated(
        &self,
        station: Arc<Station>,
        launch: &LaunchRequest,
        plan: &TwinPlan,
        table: Option<ShadowTable>,
        watched: &[WatchedArray],
    ) -> Result<Gated, String> {
        let (queue, twin) = (self.queue, self.twin(&station, launch, plan)?);
        // SAFETY: the station's context is the queue's.
        let user_event = || unsafe {
            Owned::made("clCreateUserEvent", api::ReleaseEvent, |error| api::CreateUserEvent(station.context, error))
        };
        let gate = user_event()?;
        let shadow_run = match table.zip(plan.shadows.clone()) {
            Some((table, plan)) => Some(ShadowRun { table, compared: user_event()?, plan, watched: watched.to_vec() }),
            None => None,
        };
        // A fill waits for just what a kernel would. In an out-of-order queue, a marker may wait for everything.
        let fill_after = |wait: &[Handle]| {
            let (pattern, (count, wait)) = (&raw const plan.number as Handle, wait_list(wait));
            // SAFETY: the pattern and the scratch buffer have four bytes each.
            Owned::event("clEnqueueFillBuffer", |event| unsafe {
                api::EnqueueFillBuffer(queue, station.scratch.handle, pattern, 4, 0, 4, count, wait, event)
            })
        };
        let due = fill_after(self.wait)?;
        let wait = [self.wait, &[gate.handle]].concat();
        let done = match &shadow_run {
            None => twin.enqueue(queue, &wait)?,
            Some(run) => {
                let (count, wait) = wait_list(&wait);
                let done = Owned::event("clEnqueueNDRangeKernel", |done| (self.own)(count, wait, done))?;
                // This keeps the later commands of an in-order queue from changing the results before they are compared.
                drop(fill_after(&[run.compared.handle]));
                done
            }
        };
        Ok(Gated { number: plan.number, may_wait: plan.may_wait, due, gate, done, twin, shadow_run, station })
    }

    fn plain(&self, event: *mut Handle) -> i32 {
        let (count, events) = wait_list(self.wait);
        (self.own)(count, events, event)
    }

    fn unrecorded(&self, number: u32, event: Option<&mut Handle>) -> i32 {
        unrecorded::enqueue(Some(number), UnseenWrite::ThroughPointers {}, event, |event| self.plain(event))
    }

    /// Enqueues the launch with its twin or, failing that, unrecorded.
    fn recorded(
        &self,
        recorder: &RecorderLink,
        gated: Result<Gated, String>,
        number: u32,
        event: Option<&mut Handle>,
    ) -> i32 {
        match gated {
            Ok(gated) => {
                // SAFETY: the queue is the program's, and the agent holds the event.
                unsafe {
                    api::Flush(self.queue);
                    if let Some(event) = event {
                        api::RetainEvent(gated.done.handle);
                        *event = gated.done.handle;
                    }
                }
                gated.start();
                SUCCESS
            }
            Err(failure) => {
                let status = self.unrecorded(number, event);
                recorder.tell(&Request::Failed { number, failure, status });
                status
            }
        }
    }
}

/// Enqueues a launch as the recorder plans it. `own` enqueues the program's kernel, with a wait list and a place for
/// its event.
pub fn enqueue(
    queue: Handle,
    kernel: Handle,
    range: &Range,
    wait: &[Handle],
    mut event: Option<&mut Handle>,
    own: impl Fn(u32, Events, *mut Handle) -> i32,
) -> i32 {
    let asked = ProgramLaunch { queue, kernel, range, wait, own: &own };
    let Some((recorder, launch)) = RecorderLink::get().zip(describe(queue, kernel, range)) else {
        return asked.plain(event.map_or(null_mut(), |event| event));
    };
    writes::confirm_before(queue, wait);
    let launch = LaunchRequest { place: ordering::place(queue, wait), ..launch };
    let Some(plan) = plan(recorder, launch.clone()) else {
        return asked.plain(event.map_or(null_mut(), |event| event));
    };
    let number = plan.number;
    let status = enqueue_planned(recorder, asked, &launch, plan, event.as_deref_mut());
    let event = event.filter(|_| status == SUCCESS).map_or(0, |event| *event as u64);
    ordering::tell(OrderNote::Launched { number, event });
    status
}

fn enqueue_planned(
    recorder: &'static RecorderLink,
    asked: ProgramLaunch,
    launch: &LaunchRequest,
    LaunchPlan { number, watched, mut twin }: LaunchPlan,
    event: Option<&mut Handle>,
) -> i32 {
    let ProgramLaunch { queue, wait, .. } = asked;
    let context = query::number(api::GetCommandQueueInfo, queue, query::QUEUE_CONTEXT);
    let shadows = twin.as_ref().and_then(|twin| twin.shadows.as_ref());
    let table = shadows.map(|shadows| ShadowTable::new(shadows, &launch.arguments, context)).transpose();
    let is_scanned_at_gate =
        table.is_ok() && shadows.is_some_and(|shadows| matches!(shadows.search, Some(StoreSearch::AfterScan {})));
    let table = table.unwrap_or_else(|obstacle| {
        recorder.tell(&Request::NoShadows { number, obstacle });
        twin = None;
        None
    });
    if twin.is_none() && watched.is_empty() {
        return asked.unrecorded(number, event);
    }
    let station = Station::get(recorder, context, launch.device as Handle);
    let enqueue_after = |wait: &[Handle], event: Option<&mut Handle>| {
        let asked = ProgramLaunch { wait, ..asked };
        let Some(twin) = &twin else { return asked.unrecorded(number, event) };
        let gated = station.clone().and_then(|station| asked.gated(station, launch, twin, table, &watched));
        asked.recorded(recorder, gated, number, event)
    };
    if watched.is_empty() || is_scanned_at_gate {
        return enqueue_after(wait, event);
    }
    match station.as_ref().map_err(String::clone).and_then(|station| Scans::new(station, &watched)) {
        Ok(scans) => scans.around(queue, wait, event, enqueue_after),
        Err(failure) => {
            recorder.tell(&Request::Unwatched { number, failure });
            enqueue_after(wait, event)
        }
    }
}
