//! Watches the program's frameworks, so that each launch has its operation, its tensors and the user's line, and scans
//! what each operation wrote. It changes no launch, and waits for none.
//!
//! `torch`, `launchers` and `xla` open a scope for each operation, and `scopes` gives a launch to the innermost. The
//! `operation` then queues `jobs` for the `scanner`, whose `results` go to the recorder. `captures` repeats all that for
//! each run of a graph.

mod captures;
mod jobs;
mod labels;
mod launchers;
mod native_stack;
mod operands;
mod operation;
mod pools;
mod python_stack;
mod results;
mod scanner;
mod scopes;
mod settings;
mod spans;
mod torch;
mod torch_layout;
mod torch_library;
mod xla;

pub use captures::{Captured, Replay};
pub use operation::note_launch;
pub use scanner::{is_scan, sightings};
pub use scopes::{note_free, place};

use self::scanner::Scanner;
use self::scopes::Launching;
use crate::call::Hook;
use crate::link::{self, Link};
use crate::protocol::watch::{NONE, Origin, WatchNotice};
use crate::protocol::{Notice, Stream};
use crate::{driver, orders, queries};

pub fn find(name: &str) -> Option<Hook> {
    Some(match name {
        "cuProfilerStart" => |call| (settings::set_profiling(true), call.proceed()).1,
        "cuProfilerStop" => |call| (settings::set_profiling(false), call.proceed()).1,
        _ => return None,
    })
}

/// Hooks the frameworks that the program has loaded. It is called as the driver starts, and as each module is loaded.
pub fn find_frameworks() {
    if link::lock().is_some() {
        settings::fetch();
        spans::follow();
        torch::observe();
        launchers::wrap();
    }
}

/// The scanner of the current context, if a framework may give it tensors.
fn scanner_of(context: u64) -> Option<&'static Scanner> {
    let has_framework = torch_library::TORCH.get().is_some() || launchers::has_framework();
    (has_framework && settings::get().scans).then(|| Scanner::current(context))?
}

/// Loads the scan kernel before a stream of the current context starts to wait, after which it could not be loaded.
pub fn before_wait() {
    if let context @ 1.. = driver::context() {
        scanner_of(context);
    }
}

/// Says where a launch that is about to go into a stream comes from. It may queue a scan of the launch's inputs first.
pub fn before_launch(stream: &Stream, arguments: &dyn Fn() -> Vec<Vec<u8>>) -> Origin {
    if link::is_closed() {
        return Origin::default();
    }
    if !stream.current {
        return scopes::place(true);
    }
    scopes::locate(&Launching {
        stream: stream.handle,
        arguments,
        is_captured: false,
        scanner: scanner_of(stream.context),
    })
    .0
}

/// Tells the recorder which blocks of a framework's pool the next launch is given, if no operation gives its tensors.
pub fn report_pointers(link: &mut Link, origin: &Origin, arguments: &[Vec<u8>]) {
    let tensors =
        if origin.operation == NONE && !origin.is_trial { pools::pointed_into(arguments) } else { Vec::new() };
    if !tensors.is_empty() {
        link.tell(&Notice::Watched { notice: WatchNotice::Pointed { tensors } });
    }
}

/// PyTorch is about to copy with no kernel, if this thread is in its operator for copying. That is watched too, since the
/// recorder follows NaNs from tensor to tensor.
pub fn before_copy(stream: impl FnOnce() -> Option<Stream>) {
    if let Some(stream) = scopes::is_copying().then(stream).flatten().filter(|stream| stream.current) {
        let scanner = scanner_of(stream.context);
        note_launch(stream.handle);
        scopes::add_copy(&Launching { stream: stream.handle, arguments: &Vec::new, is_captured: false, scanner });
    }
}

/// Makes a launch into a stream that may be being captured, and remembers where its node comes from.
pub fn capture(stream: u64, grid: [u32; 3], arguments: &dyn Fn() -> Vec<Vec<u8>>, launch: impl FnOnce() -> u32) -> u32 {
    if link::is_closed() || queries::capture_of(stream).is_none() {
        return launch();
    }
    note_launch(stream);
    let (origin, part) =
        scopes::locate(&Launching { stream, arguments, is_captured: true, scanner: scanner_of(driver::context()) });
    let status = launch();
    if let Some(node) = queries::capture_of(stream).and_then(|capture| capture.last_node).filter(|_| status == 0) {
        Captured::remember(node, origin, part, grid);
    }
    status
}

/// Whether the recorder is to end the program at an event.
pub fn stops_at_event() -> bool {
    settings::get().stops_at_event
}

/// The host has waited for the device. If the recorder is to stop at an event, it gets the chance before the program
/// sees what the device made.
pub fn report_after_wait(link: &mut Link) {
    if stops_at_event() {
        scanner::collect(link);
        if scanner::take_news() {
            orders::ask(link, &Notice::Watched { notice: WatchNotice::Observing {} }, None);
        }
    }
}

/// Tells the recorder what was scanned before a context faulted, with the latest integer inputs.
pub fn report_before_fault(context: u64) {
    link::lock().into_iter().for_each(|mut link| scanner::collect(&mut link));
    Scanner::existing(context).into_iter().flat_map(Scanner::last_copies).for_each(settings::tell);
}

/// Tells the recorder what the scans that are still queued find.
pub fn report_before_exit() {
    if !link::is_closed() {
        scanner::drain();
    }
}
