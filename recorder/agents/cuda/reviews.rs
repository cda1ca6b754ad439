//! Keeps a launch until its operation has been scanned, and makes it again with twins if the recorder asks.

use std::cell::RefCell;

use crate::driver::{self, Relaxed, Status, driver};
use crate::launch::{Request, Twin};
use crate::protocol::{LaunchCall, Notice};
use crate::{link, orders, reporting, watch};

/// A launch that this thread has made, and the recorder's number for it.
struct Kept {
    request: Request,
    launch: u32,
    /// Whether the copies that hold its memory were queued.
    is_held: bool,
    /// The count of [`watch::sightings`] before it.
    sightings: u64,
}

thread_local! {
    static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) };
}

/// Keeps a launch that is about to be made, and queues the copies that come before it.
pub fn keep(request: Request, launch: u32, copies: &[[u64; 3]]) {
    let is_held = orders::copy_in(request.call.stream.handle, copies).is_ok();
    let _ = KEPT.try_with(|kept| kept.replace(Some(Kept { request, launch, is_held, sightings: watch::sightings() })));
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
        review(operation);
        // The recorder catches up while the program runs on, and so answers sooner about the next launch.
        link::lock().into_iter().for_each(|mut link| link.flush());
    }
}

/// If an operation's launch is kept, waits for its scans and asks the recorder.
fn review(operation: u32) -> Option<()> {
    let is_own = |kept: &mut Kept| kept.request.call.origin.operation == operation;
    let Kept { request, launch, is_held, sightings } =
        KEPT.try_with(|kept| kept.borrow_mut().take_if(is_own)).ok()??;
    let (stream, _relaxed) = (request.call.stream, Relaxed::enter());
    let is_ready = is_held && driver::context() == stream.context;
    loop {
        if is_ready {
            // The recorder takes in the operation while the device works.
            link::lock()?.flush();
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
