//! Streams: which one a call means, how far the device has got in it, and hooks for what orders their work.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::call::{Call, Hook};
use crate::driver::{self, Relaxed, driver};
use crate::link::{self, Link};
use crate::protocol::{MARKS, Notice, Order, Stream};
use crate::queries::is_capturing;
use crate::reporting::after;
use crate::{orders, ring, watch};

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;

pub fn find(name: &str) -> Option<Hook> {
    Some(match name {
        // Only its second version names the context.
        "cuCtxSynchronize" => |call| synchronize_context(&call, if call.is_revised { call.arguments[0] } else { 0 }),
        "cuCtxDestroy" => |call| synchronize_context(&call, call.arguments[0]),
        "cuDevicePrimaryCtxReset" => |call| {
            let mut device = 0u32;
            let is_current = driver!(cuCtxGetDevice(&raw mut device)).is_ok() && device == call.arguments[0] as u32;
            if is_current { synchronize_context(&call, 0) } else { call.proceed() }
        },
        "cuStreamSynchronize" | "cuStreamQuery" => |call| synchronize(&call, call.arguments[0]),
        "cuMemcpyDtoH" => |call| synchronize(&call, 0),
        // These only give the status of a fault.
        "cuMemcpyDtoHAsync" | "cuEventElapsedTime" => |call| call.proceed(),
        "cuEventSynchronize" | "cuEventQuery" => |call| after(&call, |link| awaited(link, call.arguments[0])),
        "cuEventRecord" | "cuEventRecordWithFlags" => |call| {
            in_stream(&call, call.arguments[1], |link, stream| {
                link.tell(&Notice::EventRecorded { event: call.arguments[0], stream });
            })
        },
        "cuStreamWaitEvent" => |call| {
            watch::before_wait();
            without_queries(&call, |link, stream| {
                link.busy_streams.insert((stream.context, stream.id));
                link.tell(&Notice::EventAwaited { event: call.arguments[1], stream: Some(stream) });
            })
        },
        "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" => |call| without_queries(&call, |_, _| {}),
        "cuStreamDestroy" => destroy,
        "cuStreamWaitValue32" | "cuStreamWaitValue64" | "cuLaunchHostFunc" | "cuStreamAddCallback" => {
            |call| wait(&call, call.arguments[0])
        }
        "cuWaitExternalSemaphoresAsync" => |call| wait(&call, call.arguments[3]),
        _ => return None,
    })
}

/// A stream's handle as the agent's own calls must give it.
pub fn own_handle(call: &Call, handle: u64) -> u64 {
    match handle {
        0 if call.per_thread => PER_THREAD,
        0 => LEGACY,
        _ => handle,
    }
}

/// The stream that a handle means in a call. `None` if the handle is bad, or its work goes into a graph.
pub fn stream_of(call: &Call, handle: u64) -> Option<Stream> {
    thread_local!(static LAST: Cell<Option<Stream>> = const { Cell::new(None) });
    let handle = Some(own_handle(call, handle)).filter(|handle| !is_capturing(*handle))?;
    let (mut stream, mut context, mut flags) = (Stream { handle, ..Stream::default() }, 0u64, 0u32);
    driver!(cuStreamGetId(handle, &raw mut stream.id)).ok()?;
    let current = driver::context();
    // A stream keeps its context and its flags, and no other gets its id.
    if let Some(last) = LAST.get().filter(|last| (last.handle, last.id, last.context) == (handle, stream.id, current)) {
        return Some(last);
    }
    driver!(cuStreamGetCtx(handle, &raw mut context)).ok()?;
    driver!(cuCtxGetId(context, &raw mut stream.context)).ok()?;
    driver!(cuStreamGetFlags(handle, &raw mut flags)).ok()?;
    let stream =
        Stream { legacy: handle == LEGACY, blocking: flags & 1 == 0, current: stream.context == current, ..stream };
    LAST.set(Some(stream).filter(|stream| stream.current));
    Some(stream)
}

/// Marks, announces and makes a launch while no other thread does so in the same stream. The recorder then has the
/// stream's launches in the device's order.
pub fn in_turn<T>(stream: &Stream, launch: impl FnOnce() -> T) -> T {
    let turn = link::lock().map(|mut link| link.turns.entry((stream.context, stream.id)).or_default().clone());
    let _held = turn.as_ref().map(|turn| turn.lock());
    launch()
}

/// Has the device write a mark, if one is wanted, once the work so far in a stream has ended. Gives the mark; 0 if there is none.
///
/// A mark goes just before a launch, which waits for the same work. One that came after would hold up the other streams
/// that share the hardware's queue.
pub fn mark(stream: &Stream, is_wanted: bool) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let Some(marks) = link::lock().and_then(|mut link| {
        let was_busy = !link.busy_streams.insert((stream.context, stream.id));
        // The marks are mapped at the context's first launch, since that could not be done after a fault.
        stream.current.then(|| marks_of(&mut link, stream.context))?.filter(|_| was_busy && is_wanted)
    }) else {
        return 0;
    };
    let mark = NEXT.fetch_add(1, Ordering::Relaxed);
    match driver!(cuStreamWriteValue64_v2(stream.handle, marks + 8 * (stream.id % MARKS), mark, 0)) {
        Err(status) if !status.is_fault() => 0,
        // After a fault the mark is never written, which shows that the launch did not start.
        _ => mark,
    }
}

/// The device's address of the current context's marks.
fn marks_of(link: &mut Link, context: u64) -> Option<u64> {
    if !link.marks.contains_key(&context) {
        let _relaxed = Relaxed::enter();
        let address = match orders::ask(link, &Notice::Marking { context }, None) {
            Order::Marks { path } => ring::map(&path).ok().map(|(_, on_device)| on_device),
            _ => None,
        };
        link.marks.insert(context, address);
    }
    link.marks[&context]
}

/// Tells the recorder that a stream is about to wait for something outside the device.
pub fn announce_wait(stream: Stream) {
    if let Some(mut link) = link::lock() {
        link.busy_streams.insert((stream.context, stream.id));
        orders::ask(&mut link, &Notice::Waiting { stream }, None);
    }
}

fn wait(call: &Call, handle: u64) -> u32 {
    watch::before_wait();
    stream_of(call, handle).into_iter().for_each(announce_wait);
    call.proceed()
}

/// Lets a call through, and then uses the link if it succeeded and its stream is not being captured.
pub fn in_stream(call: &Call, handle: u64, action: impl FnOnce(&mut Link, Stream)) -> u32 {
    match stream_of(call, handle) {
        Some(stream) => after(call, |link| action(link, stream)),
        None => call.proceed(),
    }
}

/// Like [`in_stream`], for a call whose first argument is a stream that it may start to capture. The link stays locked,
/// so that [`is_idle`] does not query the stream meanwhile.
fn without_queries(call: &Call, action: impl FnOnce(&mut Link, Stream)) -> u32 {
    let (link, stream) = (link::lock(), stream_of(call, call.arguments[0]));
    let status = call.proceed();
    if let (Some(mut link), Some(stream), 0) = (link, stream, status) {
        action(&mut link, stream);
    }
    status
}

/// An event that stands for the work which this thread waits for. No handle of the driver's has its address.
fn own_event() -> u64 {
    thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| std::ptr::from_ref(place) as u64)
}

fn destroy(call: Call) -> u32 {
    if let Some((mut link, stream)) = link::lock().zip(stream_of(&call, call.arguments[0])) {
        let (key, event, _relaxed) = ((stream.context, stream.id), own_event(), Relaxed::enter());
        link.turns.remove(&key);
        if link.busy_streams.remove(&key) && driver!(cuStreamQuery(stream.handle)).is_ok() {
            link.tell(&Notice::Synchronizing { event, context: stream.context, stream: Some(stream) });
            link.tell(&Notice::EventAwaited { event, stream: None });
        }
        link.tell(&Notice::StreamDestroyed { stream });
    }
    call.proceed()
}

/// A call that succeeds once the work so far in a context, or in one stream of it, has ended. What other threads
/// queue meanwhile is not part of that.
fn await_work(call: &Call, context: u64, stream: Option<Stream>) -> u32 {
    let event = own_event();
    link::tell(&Notice::Synchronizing { event, context, stream });
    after(call, |link| {
        link.busy_streams.retain(|key| key.0 != context || stream.is_some_and(|stream| stream.id != key.1));
        awaited(link, event);
    })
}

/// Notes that the host has waited for an event, and may now see what the work before it made.
fn awaited(link: &mut Link, event: u64) {
    link.tell(&Notice::EventAwaited { event, stream: None });
    watch::report_after_wait(link);
}

fn synchronize(call: &Call, handle: u64) -> u32 {
    stream_of(call, handle).map_or_else(|| call.proceed(), |stream| await_work(call, stream.context, Some(stream)))
}

/// `handle` is 0 for the current context.
fn synchronize_context(call: &Call, handle: u64) -> u32 {
    let mut context = 0u64;
    let _ = driver!(cuCtxGetId(handle, &raw mut context));
    await_work(call, context, None)
}
