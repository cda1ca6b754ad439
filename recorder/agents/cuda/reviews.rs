//! Keeps a launch until its operation has been scanned, and makes it again with twins if the recorder asks.
//!
//! The wait for the scan is put off until the program's next call of the driver, so the host works while the device does.
//! Until that call nothing can overwrite the launch's memory, and the program cannot see its results.

use std::cell::Cell;
use std::sync::Mutex;

use crate::driver::{self, Relaxed, Status, driver};
use crate::launch::{Request, Twin};
use crate::protocol::{LaunchCall, Notice};
use crate::{link, orders, queries, reporting, watch};

/// A launch that has been made, and the recorder's number for it.
struct Kept {
    request: Request,
    launch: u32,
    /// Whether the copies that hold its memory were queued.
    is_held: bool,
    /// The count of [`watch::sightings`] before it.
    sightings: u64,
    /// Whether its operation has ended, and its scans are queued.
    is_scanned: bool,
}

static KEPT: Mutex<Option<Kept>> = Mutex::new(None);

thread_local! {
    /// The context of this thread's latest launch.
    static CONTEXT: Cell<u64> = const { Cell::new(0) };
}

/// Keeps a launch that is about to be made, and queues the copies that come before it.
pub fn keep(request: Request, launch: u32, copies: &[[u64; 3]]) {
    let is_held = orders::copy_in(request.call.stream.handle, copies).is_ok();
    if let Ok(mut kept) = KEPT.lock() {
        *kept = Some(Kept { request, launch, is_held, sightings: watch::sightings(), is_scanned: false });
    }
}

fn launch_again(call: &LaunchCall, twin: &Twin) -> Result<(), Status> {
    let ([x, y, z], [width, height, depth], arguments) = (call.grid, call.block, twin.arguments());
    let (function, shared, stream) = (twin.order.function, call.dynamic_shared, call.stream.handle);
    orders::copy_in(stream, &twin.order.copies)?;
    driver!(cuLaunchKernel(function, x, y, z, width, height, depth, shared, stream, arguments.as_ptr(), 0))
}

/// An operation has ended, and its scans are queued.
pub fn operation_ended(operation: u32) {
    if watch::stops_at_event() {
        if let Ok(Some(kept)) = KEPT.lock().as_deref_mut() {
            kept.is_scanned |= kept.request.call.origin.operation == operation;
        }
        // The recorder catches up while the program runs on, and so answers sooner about the next launch.
        link::lock().into_iter().for_each(|mut link| link.flush());
    }
}

/// Reviews the kept launch, if its scans are queued and this thread is to wait for them.
fn review_if(may_wait: impl FnOnce(&Kept) -> bool) {
    let take = || KEPT.lock().ok()?.take_if(|kept| kept.is_scanned && may_wait(kept));
    if !link::is_closed() {
        take().and_then(review);
    }
}

/// This thread is about to call the driver, or has just done so.
///
/// A thread that does not launch in the context may be one that the device waits for, as NCCL's proxy is. It takes the
/// review only when the scans have ended, and may have found something.
pub fn at_call() {
    review_if(|Kept { request, sightings, .. }| {
        let stream = &request.call.stream;
        let has_ended =
            || driver::context() == stream.context && link::lock().is_some_and(|_held| queries::is_idle(stream));
        CONTEXT.get() == stream.context || watch::sightings() != *sightings && has_ended()
    });
}

/// This thread is about to launch in a context.
pub fn before_launch(context: u64) {
    CONTEXT.set(context);
    at_call();
}

pub fn before_exit() {
    review_if(|_| true);
}

/// Waits for the scans, and asks the recorder if they have found anything.
fn review(Kept { request, launch, is_held, sightings, .. }: Kept) -> Option<()> {
    let (stream, _relaxed) = (request.call.stream, Relaxed::enter());
    let is_ready = is_held && driver::context() == stream.context;
    loop {
        if is_ready {
            // The program hears of a fault from its next call.
            driver!(cuStreamSynchronize(stream.handle)).map_err(reporting::report_fault).ok()?;
        }
        let mut link = link::lock()?;
        watch::report_after_wait(&mut link);
        if is_ready && watch::sightings() == sightings {
            link.tell(&Notice::Uneventful { launch });
            return None;
        }
        let order = orders::ask(&mut link, &Notice::Reviewing { launch, is_ready }, Some(&request.arguments));
        drop(link);
        let twin = request.twin_of(order)?.ok()?;
        launch_again(&request.call, &twin).map_err(|status| twin.refused(status)).ok()?;
    }
}
