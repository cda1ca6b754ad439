//! The blocks that PyTorch's and CuPy's allocators hand out from their pools. They give bounds to a kernel that gets only
//! pointers, as one does that an extension launches.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::torch_library::{Record, Torch, function};
use super::{python_stack, settings};
use crate::c_library::{RTLD_NEXT, loaded_library};
use crate::link;
use crate::protocol::watch::{NumberKind, TensorView, Usage, WatchNotice};

/// The live blocks, by their addresses. Each is the bytes as the allocator gave them, or the tensor that an operator made of them.
static BLOCKS: Mutex<BTreeMap<u64, TensorView>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The device and the Python frame of this thread's last allocation, until its outermost operator ends.
    static ALLOCATED_ON: Cell<Option<(i32, u64)>> = const { Cell::new(None) };
}

fn blocks() -> Option<MutexGuard<'static, BTreeMap<u64, TensorView>>> {
    if link::is_closed() { None } else { BLOCKS.lock().ok() }
}

fn end(block: &TensorView) -> u64 {
    block.storage.0 + block.storage.1
}

fn allocate(address: u64, size: u64) {
    let Some(mut blocks) = blocks().filter(|_| size > 0) else { return };
    while let Some((&start, _)) = blocks.range(..address + size).next_back().filter(|(_, block)| end(block) > address) {
        blocks.remove(&start);
    }
    let view = TensorView {
        name: String::new(),
        kind: NumberKind::Other {},
        element_bytes: 1,
        address,
        dimensions: vec![(size, 1)],
        storage: (address, size),
        usage: Usage::Unknown {},
    };
    blocks.insert(address, view);
    drop(blocks);
    if settings::get().stops_at_event {
        settings::tell(WatchNotice::Fresh { address, size });
    }
}

fn free(address: u64) {
    blocks().map(|mut blocks| blocks.remove(&address));
}

/// The size is negative for a free. The last argument is a `c10::Device`: a byte for its kind, and one for its index.
type Report = extern "C" fn(u64, i64, usize, usize, u16);

/// `c10::reportMemoryUsageToProfiler`, which PyTorch's allocators call for each block.
#[unsafe(export_name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE")]
extern "C" fn report_memory(address: u64, size: i64, allocated: usize, reserved: usize, device: u16) {
    const CUDA: u8 = 1;
    static REAL: OnceLock<Option<Report>> = OnceLock::new();
    if let [CUDA, index] = device.to_le_bytes() {
        if size > 0 {
            allocate(address, size as u64);
            ALLOCATED_ON.set(Some((index.into(), python_stack::innermost_frame())));
        } else {
            free(address);
        }
    }
    let name = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
    // SAFETY: the name gives the signature.
    let find = || unsafe { function(loaded_library(c"libc10.so").unwrap_or(RTLD_NEXT), name).ok() };
    REAL.get_or_init(find).iter().for_each(|real| real(address, size, allocated, reserved, device));
}

/// `launchers.py` calls this for each block of CuPy's, with a size of 0 as it is freed.
#[unsafe(no_mangle)]
extern "C" fn gtrace_set_block(address: u64, size: u64) {
    if size > 0 { allocate(address, size) } else { free(address) }
}

/// Gives the new blocks among an operator's results their exact sizes, their types and their shapes.
pub fn name_results(torch: &Torch, record: Record, is_outermost: bool) {
    let allocated = if is_outermost { ALLOCATED_ON.take() } else { ALLOCATED_ON.get() };
    // If the operator ran Python, its results may be subclasses that only Python can describe.
    let Some((device, _)) = allocated.filter(|(_, frame)| *frame == python_stack::innermost_frame()) else { return };
    for result in torch.outputs(record) {
        let Some(view) = torch.view(result.tensor, device, String::new(), Usage::Unknown {}) else { continue };
        let bytes = view.dimensions.iter().fold(view.element_bytes.into(), |bytes: u64, (length, _)| bytes * length);
        if (view.address, bytes) == view.storage
            && let Some(block) = blocks().as_mut().and_then(|blocks| blocks.get_mut(&view.address))
        {
            *block = view;
        }
    }
}

/// The block that each of a launch's arguments points into, under that argument's name.
pub fn pointed_into(arguments: &[Vec<u8>]) -> Vec<TensorView> {
    let Some(blocks) = blocks().filter(|blocks| !blocks.is_empty()) else { return Vec::new() };
    let view = |(index, bytes): (usize, &Vec<u8>)| {
        let pointer = u64::from_le_bytes(bytes[..].try_into().ok()?);
        let (_, block) = blocks.range(..=pointer).next_back().filter(|(_, block)| pointer < end(block))?;
        Some(TensorView { name: format!("$_arg{index}"), ..block.clone() })
    };
    arguments.iter().enumerate().filter_map(view).collect()
}
