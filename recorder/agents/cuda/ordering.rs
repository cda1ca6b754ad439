//! Tells the recorder of copies with both their ends, and of the calls that may order work in a way of their own.
//!
//! These reports follow a call's hook, which is about what the call writes.

use crate::call::{Call, Hook};
use crate::driver::driver;
use crate::protocol::{CopyEnd, Notice};
use crate::{link, streams, watch};

/// What is done after a call that has succeeded.
pub type Report = fn(&Call);

/// The functions that have a hook only for the sake of their report.
const ONLY_ORDERING: &str = "cuArrayDestroy cuCtxRecordEvent cuCtxWaitEvent cuGraphicsUnmapResources cuGreenCtxCreate \
    cuIpcGetEventHandle cuIpcOpenEventHandle cuMemPrefetchAsync cuMemPrefetchBatchAsync cuMemcpyAtoA cuMemcpyAtoH \
    cuMemcpyAtoHAsync cuMemcpyDtoA cuMemcpyHtoA cuMemcpyHtoAAsync cuMipmappedArrayDestroy \
    cuSignalExternalSemaphoresAsync cuStreamAttachMemAsync";
/// How the names of the other functions start that put a command in a stream, and have no report of their own.
const OTHER_COMMANDS: [&str; 7] =
    ["cuMemcpy", "cuMemset", "cuMemBatch", "cuMemDiscard", "cuStreamWrite", "cuStreamBatch", "cuGraphicsMap"];

fn is_only_ordering(name: &str) -> bool {
    ONLY_ORDERING.split(' ').any(|listed| listed == name)
}

pub fn find(name: &str) -> Option<Hook> {
    is_only_ordering(name).then_some(|call| call.proceed())
}

pub fn report_of(name: &str) -> Option<Report> {
    Some(match name {
        "cuMemcpy" | "cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD" => |call| copied(call, [0, 1, 2], None),
        "cuMemcpyAsync" | "cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync" | "cuMemcpyDtoDAsync" => {
            |call| copied(call, [0, 1, 2], Some(3))
        }
        "cuMemcpyPeerAsync" => |call| copied(call, [0, 2, 4], Some(5)),
        "cuMemsetD8" => |call| filled(call, 1, None),
        "cuMemsetD16" => |call| filled(call, 2, None),
        "cuMemsetD32" => |call| filled(call, 4, None),
        "cuMemsetD8Async" => |call| filled(call, 1, Some(3)),
        "cuMemsetD16Async" => |call| filled(call, 2, Some(3)),
        "cuMemsetD32Async" => |call| filled(call, 4, Some(3)),
        // It succeeds only once both events have happened.
        "cuEventElapsedTime" => |call| {
            call.arguments[1..3].iter().for_each(|&event| link::tell(&Notice::EventAwaited { event, stream: None }));
        },
        // Another process sees such an event, and a green context's work is also that of another context.
        "cuIpcGetEventHandle" | "cuIpcOpenEventHandle" | "cuGreenCtxCreate" => {
            |_| link::tell(&Notice::MayOrder { is_lasting: true })
        }
        _ if is_only_ordering(name) || OTHER_COMMANDS.iter().any(|start| name.starts_with(start)) => |_| may_order(),
        _ => return None,
    })
}

/// Says that the work so far may have been ordered before all later work.
pub fn may_order() {
    link::tell(&Notice::MayOrder { is_lasting: false });
}

#[derive(Clone, Copy, PartialEq)]
enum MemoryKind {
    Device,
    Managed,
    Pinned,
    Pageable,
}

fn kind_at(address: u64) -> MemoryKind {
    let (memory_type, is_managed, host, device) = (2u32, 8u32, 1, 2);
    let (names, mut values) = ([memory_type, is_managed], [0u32; 2]);
    let places = [&raw mut values[0], &raw mut values[1]];
    let _ = driver!(cuPointerGetAttributes(names.len(), names.as_ptr(), places.as_ptr(), address));
    match values {
        [_, managed] if managed != 0 => MemoryKind::Managed,
        [kind, _] if kind == host => MemoryKind::Pinned,
        [kind, _] if kind == device => MemoryKind::Device,
        _ => MemoryKind::Pageable,
    }
}

/// The indices are those of the arguments that give the destination, the source, the size and the stream.
fn copied(call: &Call, [to, from, size]: [usize; 3], stream: Option<usize>) {
    transferred(call, Some(call.arguments[from]), call.arguments[to], call.arguments[size], stream);
}

fn filled(call: &Call, element_bytes: u64, stream: Option<usize>) {
    transferred(call, None, call.arguments[0], call.arguments[2].saturating_mul(element_bytes), stream);
}

fn transferred(call: &Call, from: Option<u64>, to: u64, size: u64, stream_index: Option<usize>) {
    let handle = stream_index.map_or(0, |index| call.arguments[index]);
    let Some(stream) = streams::stream_of(call, handle).filter(|_| !link::is_closed()) else { return };
    let (from, to) = (from.map(|address| (address, kind_at(address))), (to, kind_at(to)));
    // Even an asynchronous call may wait for pageable memory. The others wait unless they stay on the device.
    let waits_for =
        |kind| if stream_index.is_some() { kind == MemoryKind::Pageable } else { kind != MemoryKind::Device };
    let is_awaited = from.iter().chain([&to]).any(|(_, kind)| waits_for(*kind));
    let end =
        |(address, kind)| CopyEnd { address, is_on_host: matches!(kind, MemoryKind::Pinned | MemoryKind::Pageable) };
    let origin = watch::place(false);
    link::tell(&Notice::Copied { from: from.map(end), to: end(to), size, stream, is_awaited, origin });
}
