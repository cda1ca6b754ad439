//! Watches a launch: scans the arrays that it stores floats to, before and after it, with the kernels of `scan.cl`.
//!
//! The scans run on the device, in the launch's own queue, so the host waits for nothing. They leave their results in
//! the log, where the recorder finds them even if the program crashes next.

use std::ffi::CString;
use std::ptr::null;

use crate::api::{self, Handle, Owned, SUCCESS, checked, wait_list};
use crate::layout::scan;
use crate::protocol::{MemoryName, WatchedArray};
use crate::station::{Station, new_buffer};
use crate::{callbacks, query, stand_ins};

const SOURCE: &str = include_str!("scan.cl");
/// A scan skips this many elements at a time where all are finite.
const TILE: usize = 1024;
/// The words that a scan keeps for a tile: a flag, and two bits for each element.
const TILE_WORDS: usize = 1 + TILE / 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Before,
    After,
}

struct ArrayScan {
    /// It has every argument but the phase.
    kernel: Owned,
    /// What the first scan leaves for the second.
    _before: Owned,
    slot: u32,
}

/// The scans of one launch.
pub struct Scans<'a> {
    station: &'a Station,
    arrays: Vec<ArrayScan>,
}

fn build(station: &Station) -> Result<Owned, String> {
    let places = [
        ("TILE", TILE as u32),
        ("WORDS", scan::WORDS),
        ("NANS", scan::NANS),
        ("INFINITIES", scan::INFINITIES),
        ("ADDRESS", scan::ADDRESS),
        ("ENDED", scan::ENDED),
        ("KEPT_NANS", scan::KEPT_NANS),
        ("IS_DONE", scan::IS_DONE),
    ];
    let source = places.map(|(name, value)| format!("#define {name} {value}u\n")).concat() + SOURCE;
    let source = CString::new(source).unwrap_or_default();
    // SAFETY: the source and the options are C strings, and the device is the context's.
    unsafe {
        let program = Owned::made("clCreateProgramWithSource", api::ReleaseProgram, |error| {
            api::CreateProgramWithSource(station.context, 1, &source.as_ptr(), null(), error)
        })?;
        let status = api::BuildProgram(program.handle, 1, &station.device, c"-w".as_ptr(), 0, 0);
        checked("clBuildProgram", status).map(|()| program)
    }
}

fn set_argument(kernel: &Owned, index: u32, bytes: &[u8]) -> Result<(), String> {
    // SAFETY: the value has this size.
    checked("clSetKernelArg", unsafe { api::SetKernelArg(kernel.handle, index, bytes.len(), bytes.as_ptr()) })
}

impl ArrayScan {
    fn new(station: &Station, program: &Owned, array: &WatchedArray) -> Result<Self, String> {
        type SetPointer = unsafe extern "C" fn(Handle, u32, u64) -> i32;
        let name = CString::new(format!("scan{}", array.element_bytes)).unwrap_or_default();
        // SAFETY: the program is built.
        let kernel = Owned::made("clCreateKernel", api::ReleaseKernel, |error| unsafe {
            api::CreateKernel(program.handle, name.as_ptr(), error)
        })?;
        let mut elements = array.elements as usize;
        match array.memory {
            MemoryName::Buffer { handle } => {
                let bytes = query::number(api::GetMemObjectInfo, handle as Handle, query::MEM_SIZE);
                elements = elements.min(bytes / array.element_bytes as usize);
                set_argument(&kernel, 0, &handle.to_le_bytes())?;
            }
            // SAFETY: the function has this type, and the address is in a live allocation.
            MemoryName::Pointer { address } => checked("setting a pointer", unsafe {
                match query::extension::<SetPointer>(station.device, c"clSetKernelArgMemPointerINTEL") {
                    Some(set) => set(kernel.handle, 0, address),
                    None => api::SetKernelArgSVMPointer(kernel.handle, 0, address),
                }
            })?,
        }
        let before = new_buffer(station.context, 4 * TILE_WORDS * elements.div_ceil(TILE), 0)?;
        set_argument(&kernel, 1, &before.handle.to_le_bytes())?;
        set_argument(&kernel, 2, &station.log.handle.to_le_bytes())?;
        set_argument(&kernel, 3, &(elements as u32).to_le_bytes())?;
        set_argument(&kernel, 4, &array.slot.to_le_bytes())?;
        Ok(Self { kernel, _before: before, slot: array.slot })
    }

    fn enqueue(&self, station: &Station, queue: Handle, phase: Phase, wait: &[Handle]) -> Result<Owned, String> {
        // One shape serves every array, since some runtimes compile a kernel again for each shape.
        let (items, group): (usize, usize) = if station.shares_memory { (64, 1) } else { (16384, 64) };
        let (count, wait) = wait_list(wait);
        set_argument(&self.kernel, 5, &u32::from(phase == Phase::After).to_le_bytes())?;
        // SAFETY: the range has one axis, and the caller holds the queue and the events.
        let scanned = Owned::event("clEnqueueNDRangeKernel", |done| unsafe {
            api::EnqueueNDRangeKernel(queue, self.kernel.handle, 1, null(), &items, &group, count, wait, done)
        })?;
        if station.shares_memory || phase == Phase::Before {
            return Ok(scanned);
        }
        let (to, offset) = (station.recorder.word(self.slot).as_ptr() as Handle, 4 * self.slot as usize);
        // SAFETY: the slot is inside the log, which is mapped for good.
        Owned::event("clEnqueueReadBuffer", |done| unsafe {
            let size = 4 * scan::WORDS as usize;
            api::EnqueueReadBuffer(queue, station.log.handle, 0, offset, size, to, 1, &scanned.handle, done)
        })
    }
}

impl<'a> Scans<'a> {
    pub fn new(station: &'a Station, arrays: &[WatchedArray]) -> Result<Self, String> {
        let program = station.scanner.get_or_init(|| build(station)).as_ref().map_err(String::clone)?;
        let arrays = arrays.iter().map(|array| ArrayScan::new(station, program, array)).collect::<Result<_, _>>()?;
        Ok(Self { station, arrays })
    }

    /// Enqueues the scans one after another, and gives the event of the last. It stops at the first that the runtime
    /// refuses, and forgets that one and the rest.
    pub fn enqueue(&mut self, queue: Handle, phase: Phase, wait: &[Handle]) -> Option<Owned> {
        let mut last: Option<Owned> = None;
        for (index, array) in self.arrays.iter().enumerate() {
            let previous: Vec<Handle> = wait.iter().copied().chain(last.as_ref().map(|last| last.handle)).collect();
            let Ok(event) = array.enqueue(self.station, queue, phase, &previous) else {
                self.arrays.truncate(index);
                break;
            };
            last = Some(event);
        }
        last
    }

    /// Runs the scans in the agent's own queue, and waits for them.
    pub fn run(&mut self, phase: Phase) {
        if let Some(last) = self.enqueue(self.station.queue.handle, phase, &[]) {
            query::outcome_of(last.handle);
        }
    }

    /// Enqueues a launch between the scans. `launch` takes a wait list and a place for its event. The program gets the
    /// event of the last scan, so that nothing that waits for the launch changes or frees an array that is being read.
    pub fn around(
        mut self,
        queue: Handle,
        wait: &[Handle],
        event: Option<&mut Handle>,
        launch: impl FnOnce(&[Handle], Option<&mut Handle>) -> i32,
    ) -> i32 {
        let Some(before) = self.enqueue(queue, Phase::Before, wait) else { return launch(wait, event) };
        let mut status = SUCCESS;
        let launched = Owned::event("the launch", |done| {
            // SAFETY: the place is that of the new event.
            status = launch(&[wait, &[before.handle]].concat(), unsafe { done.as_mut() });
            status
        });
        let Ok(launched) = launched else {
            // The program has no event to wait for before it frees the arrays.
            if !callbacks::has_open_user_event() && !callbacks::is_in_callback() {
                query::outcome_of(before.handle);
            }
            return status;
        };
        // Intel's CPU runtime cancels only the commands that wait for a failed event directly.
        let after = self.enqueue(queue, Phase::After, &[wait, &[launched.handle]].concat());
        if let Some(event) = event {
            *event = after.as_ref().unwrap_or(&launched).handle;
            // SAFETY: the agent holds the event.
            unsafe { api::RetainEvent(*event) };
            if let Some(after) = after {
                stand_ins::add(after, launched);
            }
        }
        SUCCESS
    }
}
