//! The program's NVTX ranges, which label its launches. NVTX loads the library that `NVTX_INJECTION64_PATH` names, and
//! lets it fill a table of functions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, RwLock};

use super::settings::tell;
use super::{launchers, xla};
use crate::driver;
use crate::protocol::watch::{NONE, WatchNotice};

/// The most labels that get an id. A program may number a range for each of its steps.
const MAX_LABELS: usize = 1 << 18;

/// The start of an `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    before_payload: [u8; 16],
    payload_type: u32,
    payload_count: u32,
    payload: *const Payload,
    message_type: i32,
    message: u64,
}

/// An `nvtxPayloadData_t`.
#[repr(C)]
struct Payload {
    schema: u64,
    size: usize,
    start: *const u64,
}

/// The handles of domains. Only the default one labels launches. Libraries such as NCCL and CUB have their own.
const DEFAULT_DOMAIN: u64 = 0;
const LIBRARY_DOMAIN: u64 = 1;
const XLA_DOMAIN: u64 = 2;

/// The strings that the program has registered, by their handles. A handle is the address of its string.
static REGISTERED: RwLock<BTreeMap<u64, Arc<str>>> = RwLock::new(BTreeMap::new());

static IDS: Mutex<BTreeMap<String, u32>> = Mutex::new(BTreeMap::new());
thread_local! {
    static RANGES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    /// The id of the open ranges, if it has been found since they changed.
    static ID: Cell<Option<u32>> = const { Cell::new(Some(NONE)) };
}

/// Changes this thread's ranges, and gives what NVTX returns: the depth of the range that was opened or closed.
fn change(name: Option<String>) -> i32 {
    ID.set(None);
    let apply = |ranges: &RefCell<Vec<String>>| {
        let (mut ranges, depth) = (ranges.borrow_mut(), |ranges: &[String]| ranges.len() as i32 - 1);
        let Some(name) = name else { return (depth(&ranges), ranges.pop()).0 };
        ranges.push(name);
        depth(&ranges)
    };
    RANGES.try_with(apply).unwrap_or(-1)
}

extern "C" fn push_text(text: u64) -> i32 {
    // SAFETY: NVTX passes a C string.
    change(Some(unsafe { driver::text(text) }.unwrap_or_default()))
}

extern "C" fn push_wide_text(_: u64) -> i32 {
    change(Some(String::new()))
}

fn registered(handle: u64) -> Option<Arc<str>> {
    REGISTERED.read().ok()?.get(&handle).cloned()
}

impl Attributes {
    fn registered_message(&self) -> Option<Arc<str>> {
        let is_registered = self.message_type == 3;
        registered(self.message).filter(|_| is_registered)
    }

    /// The registered strings among the fields of a structured payload, in their order.
    fn payload_strings(&self) -> Vec<Arc<str>> {
        const STRUCTURED: u32 = 0xdfbd_0009;
        if self.payload_type != STRUCTURED || self.payload_count == 0 {
            return Vec::new();
        }
        // SAFETY: such a payload is an array of descriptions, each of which gives a place and its size.
        let Payload { size, start, .. } = unsafe { self.payload.read() };
        // SAFETY: the word is in that place.
        (0..size / 8).filter_map(|index| registered(unsafe { start.add(index).read_unaligned() })).collect()
    }
}

extern "C" fn push_attributes(attributes: Option<&Attributes>) -> i32 {
    let ascii = 1;
    match attributes {
        Some(attributes) if attributes.message_type == ascii => push_text(attributes.message),
        _ => change(Some(attributes.and_then(Attributes::registered_message).unwrap_or_default().to_string())),
    }
}

extern "C" fn pop() -> i32 {
    change(None)
}

extern "C" fn create_domain(name: u64) -> u64 {
    // SAFETY: NVTX passes a C string.
    if unsafe { driver::text(name) }.is_none_or(|name| name != xla::DOMAIN) {
        return LIBRARY_DOMAIN;
    }
    launchers::note_framework();
    XLA_DOMAIN
}

extern "C" fn create_wide_domain(_: u64) -> u64 {
    LIBRARY_DOMAIN
}

extern "C" fn push_in_domain(domain: u64, attributes: Option<&Attributes>) -> i32 {
    if domain == XLA_DOMAIN {
        let payload = || attributes.map(Attributes::payload_strings).unwrap_or_default();
        xla::push(attributes.and_then(Attributes::registered_message), payload);
    }
    if domain == DEFAULT_DOMAIN { push_attributes(attributes) } else { 0 }
}

extern "C" fn pop_in_domain(domain: u64) -> i32 {
    if domain == XLA_DOMAIN {
        xla::pop();
    }
    if domain == DEFAULT_DOMAIN { pop() } else { 0 }
}

extern "C" fn register_text(_: u64, text: u64) -> u64 {
    // SAFETY: NVTX passes a C string.
    let text: Arc<str> = unsafe { driver::text(text) }.unwrap_or_default().into();
    let handle = text.as_ptr() as u64;
    REGISTERED.write().map(|mut registered| registered.insert(handle, text)).map_or(0, |_| handle)
}

/// An `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> i32,
}

#[unsafe(no_mangle)]
#[allow(non_snake_case, reason = "the name is NVTX's")]
extern "C" fn InitializeInjectionNvtx2(export_table: extern "C" fn(u32) -> Option<&'static Callbacks>) -> i32 {
    let (callbacks_table, core, second_core) = (1, 1, 5);
    let Some(callbacks) = export_table(callbacks_table) else { return 0 };
    let hooks = [
        (core, 8, push_attributes as *const ()),
        (core, 9, push_text as *const ()),
        (core, 10, push_wide_text as *const ()),
        (core, 11, pop as *const ()),
        (second_core, 4, push_in_domain as *const ()),
        (second_core, 5, pop_in_domain as *const ()),
        (second_core, 10, register_text as *const ()),
        (second_core, 12, create_domain as *const ()),
        (second_core, 13, create_wide_domain as *const ()),
    ];
    for (module, index, hook) in hooks {
        let (mut table, mut length) = (std::ptr::null(), 0);
        // SAFETY: the table has that many pointers, each null or to the place of a function with the hook's signature.
        unsafe {
            if (callbacks.module_table)(module, &raw mut table, &raw mut length) != 0 && index < length {
                table.add(index as usize).read().as_mut().into_iter().for_each(|place| *place = hook as usize);
            }
        }
    }
    1
}

fn define(ranges: &[String]) -> Option<u32> {
    let names: Vec<_> = ranges.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
    let (text, mut ids) = (Some(names.join("/")).filter(|text| !text.is_empty())?, IDS.lock().ok()?);
    if let Some(id) = ids.get(&text) {
        return Some(*id);
    }
    let id = (ids.len() < MAX_LABELS).then_some(ids.len() as u32 + 1)?;
    ids.insert(text.clone(), id);
    tell(WatchNotice::Label { id, text });
    Some(id)
}

/// The id of this thread's open ranges.
pub fn id() -> u32 {
    let id = ID.get().or_else(|| RANGES.try_with(|ranges| define(&ranges.borrow())).ok()?).unwrap_or(NONE);
    ID.set(Some(id));
    id
}
