//! Hooks that tell the recorder what is allocated, and what each command writes.

use std::ffi::c_void;

use super::Outcome;
use crate::api::{self, Events, Handle, Sizes, list};
use crate::link::note;
use crate::ordering::{self, Enqueued};
use crate::protocol::{InitialContents, KernelAccess, MemoryName, Note, UnseenWrite};
use crate::{query, shadows, writes};

const NON_BLOCKING: u32 = 0;
const WRITE_ONLY: u64 = 1 << 1;
const READ_ONLY: u64 = 1 << 2;
const USE_HOST_POINTER: u64 = 1 << 3;
const COPY_HOST_POINTER: u64 = 1 << 5;
/// `CL_MAP_WRITE` and `CL_MAP_WRITE_INVALIDATE_REGION`.
const MAP_WRITES: u64 = 1 << 1 | 1 << 2;
const MIGRATE_CONTENT_UNDEFINED: u64 = 1 << 1;
const MEM_DEVICE_PRIVATE_ADDRESS: u64 = 0x5000;
/// The properties that import memory from another API.
const EXTERNAL_MEMORY_HANDLES: std::ops::RangeInclusive<u64> = 0x2060..=0x206f;

extern "C" fn destroyed(object: Handle, _: usize) {
    writes::destroyed(object);
    note(Note::Free { memory: MemoryName::Buffer { handle: object as u64 } });
}

fn new_object(object: Handle, made: Note) {
    note(made);
    // SAFETY: the runtime has just made the object.
    unsafe { api::SetMemObjectDestructorCallback(object, destroyed, 0) };
}

fn new_buffer(buffer: Handle, contents: InitialContents, address: Option<u64>) {
    let size = query::number(api::GetMemObjectInfo, buffer, query::MEM_SIZE) as u64;
    let flags = query::number(api::GetMemObjectInfo, buffer, query::MEM_FLAGS) as u64;
    let access = match flags & (READ_ONLY | WRITE_ONLY) {
        READ_ONLY => KernelAccess::ReadOnly {},
        WRITE_ONLY => KernelAccess::WriteOnly {},
        _ => KernelAccess::ReadWrite {},
    };
    new_object(buffer, Note::Buffer { handle: buffer as u64, size, contents, access, address });
}

fn contents_by(flags: u64, host: Handle) -> InitialContents {
    if flags & USE_HOST_POINTER != 0 {
        InitialContents::Shared {}
    } else if flags & COPY_HOST_POINTER != 0 {
        InitialContents::Given { from: host as u64 }
    } else {
        InitialContents::Undefined {}
    }
}

/// # Safety
/// `properties` is null, or a list that the runtime has accepted.
unsafe fn buffer_with(buffer: Handle, properties: *const u64, flags: u64, host: Handle) {
    // SAFETY: the list ends with a name of 0, and this reads no further.
    let names =
        || (0..).step_by(2).map_while(|at| unsafe { list(properties, at + 1) }.last().filter(|name| **name != 0));
    let has_address = names().any(|name| *name == MEM_DEVICE_PRIVATE_ADDRESS);
    let address = has_address.then(|| query::number(api::GetMemObjectInfo, buffer, query::MEM_DEVICE_ADDRESS) as u64);
    let is_external = names().any(|name| EXTERNAL_MEMORY_HANDLES.contains(name));
    new_buffer(
        buffer,
        if is_external { InitialContents::Shared {} } else { contents_by(flags, host) },
        address.filter(|at| *at != 0),
    );
}

/// Notes an image, if it is a view of a buffer, of another image or of the host's memory.
fn new_image(image: Handle) {
    let about = |name| query::number(api::GetMemObjectInfo, image, name) as u64;
    let viewed =
        [about(query::MEM_ASSOCIATED_OBJECT), query::number(api::GetImageInfo, image, query::IMAGE_BUFFER) as u64];
    let memory = match (viewed.into_iter().max(), about(query::MEM_HOST_POINTER)) {
        (Some(handle @ 1..), _) => MemoryName::Buffer { handle },
        (_, address @ 1..) => MemoryName::Pointer { address },
        _ => return note(Note::Free { memory: MemoryName::Buffer { handle: image as u64 } }),
    };
    new_object(image, Note::Image { handle: image as u64, memory });
}

fn in_buffer(buffer: Handle, offset: usize, size: usize) -> UnseenWrite {
    UnseenWrite::Range {
        memory: MemoryName::Buffer { handle: buffer as u64 },
        offset: offset as u64,
        size: size as u64,
    }
}

fn all_of(object: Handle) -> UnseenWrite {
    in_buffer(object, 0, usize::MAX)
}

fn at(pointer: Handle, size: usize) -> UnseenWrite {
    UnseenWrite::Range { memory: MemoryName::Pointer { address: pointer as u64 }, offset: 0, size: size as u64 }
}

/// The offset of a box's first byte, and the distance to the end of its last.
///
/// # Safety
/// `origin` and `region` have three numbers each.
unsafe fn span(origin: Sizes, region: Sizes, row: usize, slice: usize) -> (usize, usize) {
    // SAFETY: by the contract.
    let (origin, region) = unsafe { (list(origin, 3), list(region, 3)) };
    let row = if row == 0 { region[0] } else { row };
    let slice = if slice == 0 { row * region[1] } else { slice };
    (origin[2] * slice + origin[1] * row + origin[0], (region[2] - 1) * slice + (region[1] - 1) * row + region[0])
}

/// Notes the write of a command that has just been enqueued. A blocking command has already made its write.
///
/// # Safety
/// The queue and the place of the event are the command's.
unsafe fn noted(queue: Handle, blocking: u32, event: *mut Handle, write: UnseenWrite, definite: Note) {
    // SAFETY: by the contract.
    unsafe {
        if blocking == NON_BLOCKING {
            writes::enqueued(queue, event.as_ref(), write, definite);
        } else {
            note(definite);
            writes::watch(queue, event.as_ref(), write);
        }
    }
}

/// # Safety
/// As for [`noted`].
unsafe fn wrote(queue: Handle, blocking: u32, event: *mut Handle, write: UnseenWrite) {
    // SAFETY: by the contract.
    unsafe { noted(queue, blocking, event, write, Note::Write { write }) }
}

/// # Safety
/// As for [`noted`].
unsafe fn unmapped(queue: Handle, event: *mut Handle, write: UnseenWrite) {
    note(Note::MayWrite { write });
    // SAFETY: by the contract.
    unsafe { writes::watch(queue, event.as_ref(), write) };
}

/// # Safety
/// As for [`noted`].
unsafe fn copied(queue: Handle, blocking: u32, event: *mut Handle, write: UnseenWrite, from: MemoryName, start: usize) {
    // SAFETY: by the contract.
    unsafe { noted(queue, blocking, event, write, Note::Copy { write, from, start: start as u64 }) }
}

fn allocated(context: Handle, pointer: Handle, size: usize, host_visible: bool) {
    shadows::allocated(context, pointer, size);
    note(Note::Allocate { address: pointer as u64, size: size as u64, host_visible });
}

fn freed(pointer: Handle) {
    note(Note::Free { memory: MemoryName::Pointer { address: pointer as u64 } });
}

after! { after:
    clCreateBuffer(context: Handle, flags: u64, size: usize, host: Handle, error: *mut i32) -> Handle,
        buffer => new_buffer(buffer, contents_by(flags, host), None);
    clCreateBufferWithProperties | clCreateBufferWithPropertiesINTEL(context: Handle, properties: *const u64, flags: u64, size: usize, host: Handle, error: *mut i32) -> Handle,
        buffer => buffer_with(buffer, properties, flags, host);
    clCreateFromGLBuffer(context: Handle, flags: u64, name: u32, error: *mut i32) -> Handle,
        buffer => new_buffer(buffer, InitialContents::Shared {}, None);
    clImportMemoryARM(context: Handle, flags: u64, properties: Handle, memory: Handle, size: usize, error: *mut i32) -> Handle,
        buffer => new_buffer(buffer, InitialContents::Shared {}, None);
    clCreateSubBuffer(parent: Handle, flags: u64, kind: u32, region: Sizes, error: *mut i32) -> Handle,
        buffer => new_object(buffer, Note::SubBuffer { handle: buffer as u64, parent: parent as u64, origin: *region as u64 });
    clCreateImage(context: Handle, flags: u64, format: Handle, shape: Handle, host: Handle, error: *mut i32) -> Handle,
        image => new_image(image);
    clCreateImageWithProperties(context: Handle, properties: Handle, flags: u64, format: Handle, shape: Handle, host: Handle, error: *mut i32) -> Handle,
        image => new_image(image);
    clCreateImage2D(context: Handle, flags: u64, format: Handle, width: usize, height: usize, row: usize, host: Handle, error: *mut i32) -> Handle,
        image => new_image(image);
    clCreateImage3D(context: Handle, flags: u64, format: Handle, width: usize, height: usize, depth: usize, row: usize, slice: usize, host: Handle, error: *mut i32) -> Handle,
        image => new_image(image);

    clEnqueueWriteBuffer(queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize, from: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            wrote(queue, blocking, event, in_buffer(buffer, offset, size));
            Enqueued { queue, count, wait, event }.transfer(Some(ordering::at(from)), ordering::in_buffer(buffer, offset), size, blocking);
        };
    clEnqueueReadBuffer(queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize, to: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            wrote(queue, blocking, event, at(to, size));
            Enqueued { queue, count, wait, event }.transfer(Some(ordering::in_buffer(buffer, offset)), ordering::at(to), size, blocking);
        };
    clEnqueueCopyBuffer(queue: Handle, from: Handle, buffer: Handle, start: usize, offset: usize, size: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            copied(queue, NON_BLOCKING, event, in_buffer(buffer, offset, size), MemoryName::Buffer { handle: from as u64 }, start);
            Enqueued { queue, count, wait, event }.transfer(Some(ordering::in_buffer(from, start)), ordering::in_buffer(buffer, offset), size, NON_BLOCKING);
        };
    clEnqueueFillBuffer(queue: Handle, buffer: Handle, pattern: Handle, length: usize, offset: usize, size: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            wrote(queue, NON_BLOCKING, event, in_buffer(buffer, offset, size));
            Enqueued { queue, count, wait, event }.transfer(None, ordering::in_buffer(buffer, offset), size, NON_BLOCKING);
        };
    clEnqueueWriteBufferRect(queue: Handle, buffer: Handle, blocking: u32, origin: Sizes, start: Sizes, region: Sizes, row: usize, slice: usize, from_row: usize, from_slice: usize, from: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            let (offset, size) = span(origin, region, row, slice);
            wrote(queue, blocking, event, in_buffer(buffer, offset, size));
        };
    clEnqueueCopyBufferRect(queue: Handle, from: Handle, buffer: Handle, start: Sizes, origin: Sizes, region: Sizes, from_row: usize, from_slice: usize, row: usize, slice: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            let (offset, size) = span(origin, region, row, slice);
            wrote(queue, NON_BLOCKING, event, in_buffer(buffer, offset, size));
        };
    clEnqueueReadBufferRect(queue: Handle, buffer: Handle, blocking: u32, start: Sizes, origin: Sizes, region: Sizes, from_row: usize, from_slice: usize, row: usize, slice: usize, to: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            let (offset, size) = span(origin, region, row, slice);
            wrote(queue, blocking, event, at(to + offset, size));
        };
    clEnqueueMigrateMemObjects | clEnqueueMigrateMemObjectEXT(queue: Handle, object_count: u32, objects: *const Handle, flags: u64, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => for object in list(objects, object_count as usize).iter().filter(|_| flags & MIGRATE_CONTENT_UNDEFINED != 0) {
            wrote(queue, NON_BLOCKING, event, all_of(*object));
        };
    clEnqueueNativeKernel(queue: Handle, function: Handle, arguments: Handle, size: usize, object_count: u32, objects: *const Handle, places: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            list(objects, object_count as usize).iter().for_each(|object| wrote(queue, NON_BLOCKING, event, all_of(*object)));
            wrote(queue, NON_BLOCKING, event, UnseenWrite::ThroughPointers {});
        };

    clEnqueueReadImage(queue: Handle, image: Handle, blocking: u32, origin: Sizes, region: Sizes, row: usize, slice: usize, to: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => wrote(queue, blocking, event, at(to, usize::MAX));
    clEnqueueWriteImage(queue: Handle, image: Handle, blocking: u32, origin: Sizes, region: Sizes, row: usize, slice: usize, from: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => wrote(queue, blocking, event, all_of(image));
    clEnqueueFillImage(queue: Handle, image: Handle, colour: Handle, origin: Sizes, region: Sizes, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => wrote(queue, NON_BLOCKING, event, all_of(image));
    clEnqueueCopyImage | clEnqueueCopyBufferToImage(queue: Handle, from: Handle, image: Handle, start: usize, origin: Sizes, region: Sizes, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => wrote(queue, NON_BLOCKING, event, all_of(image));
    clEnqueueCopyImageToBuffer(queue: Handle, image: Handle, buffer: Handle, origin: Sizes, region: Sizes, offset: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => wrote(queue, NON_BLOCKING, event, in_buffer(buffer, offset, usize::MAX));

    clEnqueueMapBuffer(queue: Handle, buffer: Handle, blocking: u32, flags: u64, offset: usize, size: usize, count: u32, wait: Events, event: *mut Handle, error: *mut i32) -> Handle,
        pointer => writes::mapped(buffer, pointer, (flags & MAP_WRITES != 0).then(|| in_buffer(buffer, offset, size)));
    clEnqueueMapImage(queue: Handle, image: Handle, blocking: u32, flags: u64, origin: Sizes, region: Sizes, row: Handle, slice: Handle, count: u32, wait: Events, event: *mut Handle, error: *mut i32) -> Handle,
        pointer => writes::mapped(image, pointer, (flags & MAP_WRITES != 0).then(|| all_of(image)));
    clEnqueueUnmapMemObject(queue: Handle, object: Handle, pointer: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => writes::unmapped(object, pointer).into_iter().for_each(|write| unmapped(queue, event, write));

    clSVMAlloc | clSVMAllocARM(context: Handle, flags: u64, size: usize, alignment: u32) -> Handle,
        pointer => allocated(context, pointer, size, true);
    clHostMemAllocINTEL(context: Handle, properties: Handle, size: usize, alignment: u32, error: *mut i32) -> Handle,
        pointer => allocated(context, pointer, size, true);
    clSharedMemAllocINTEL(context: Handle, device: Handle, properties: Handle, size: usize, alignment: u32, error: *mut i32) -> Handle,
        pointer => allocated(context, pointer, size, true);
    clDeviceMemAllocINTEL(context: Handle, device: Handle, properties: Handle, size: usize, alignment: u32, error: *mut i32) -> Handle,
        pointer => allocated(context, pointer, size, false);
    clEnqueueSVMMemcpy | clEnqueueSVMMemcpyARM | clEnqueueMemcpyINTEL(queue: Handle, blocking: u32, to: Handle, from: Handle, size: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            copied(queue, blocking, event, at(to, size), MemoryName::Pointer { address: from as u64 }, 0);
            Enqueued { queue, count, wait, event }.transfer(Some(ordering::at(from)), ordering::at(to), size, blocking);
        };
    clEnqueueSVMMemFill | clEnqueueSVMMemFillARM | clEnqueueMemFillINTEL(queue: Handle, to: Handle, pattern: Handle, length: usize, size: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            wrote(queue, NON_BLOCKING, event, at(to, size));
            Enqueued { queue, count, wait, event }.transfer(None, ordering::at(to), size, NON_BLOCKING);
        };
    clEnqueueMemsetINTEL(queue: Handle, to: Handle, value: i32, size: usize, count: u32, wait: Events, event: *mut Handle) -> i32,
        _ => {
            wrote(queue, NON_BLOCKING, event, at(to, size));
            Enqueued { queue, count, wait, event }.transfer(None, ordering::at(to), size, NON_BLOCKING);
        };
}

around! { around:
    clSVMFree | clSVMFreeARM(context: Handle, pointer: Handle) -> (),
        |real| {
            shadows::freeing(pointer);
            freed(pointer);
            real(context, pointer);
        };
    clEnqueueSVMFree | clEnqueueSVMFreeARM(queue: Handle, pointer_count: u32, pointers: *const Handle, free: *const c_void, data: Handle, count: u32, wait: Events, event: *mut Handle) -> i32,
        |real| {
            let given = list(pointers, pointer_count as usize);
            // A callback of the program's frees them by calls of its own.
            let freed_here = if free.is_null() { given } else { &[] };
            freed_here.iter().copied().for_each(shadows::freeing);
            real(queue, pointer_count, pointers, free, data, count, wait, event)
                .if_worked(|_| freed_here.iter().copied().for_each(freed))
        };
    clMemFreeINTEL | clMemBlockingFreeINTEL(context: Handle, pointer: Handle) -> i32,
        |real| {
            shadows::freeing(pointer);
            real(context, pointer).if_worked(|_| freed(pointer))
        };
}
