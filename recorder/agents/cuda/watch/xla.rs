//! XLA, which runs JAX's programs. It opens an NVTX range around each piece of a program, which it calls a thunk, and gives
//! the thunk's HLO and source lines with that range. The recorder reads those, and says what the kernel's arguments are.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::jobs::span;
use super::scopes::{self, Scope, Source};
use crate::driver::driver;
use crate::protocol::watch::{TensorView, Thunk, ThunkText, Usage};
use crate::protocol::{Notice, Order};
use crate::{link, orders};

/// The name of its NVTX domain.
pub const DOMAIN: &str = "TSL";

/// An open range of its domain.
enum Range {
    /// A whole program, with the strings of its annotation.
    Module(Vec<Arc<str>>),
    Thunk,
    Other,
}

thread_local!(static RANGES: RefCell<Vec<Range>> = const { RefCell::new(Vec::new()) });

/// What the recorder has said of each thunk, by the address of its title. Registered strings are never freed.
static THUNKS: Mutex<BTreeMap<usize, Arc<Thunk>>> = Mutex::new(BTreeMap::new());

fn describe(ranges: &[Range], title: &Arc<str>, payload: impl FnOnce() -> Vec<Arc<str>>) -> Option<Arc<Thunk>> {
    let key = title.as_ptr() as usize;
    if let Some(known) = THUNKS.lock().ok()?.get(&key) {
        return Some(known.clone());
    }
    let owned = |strings: &[Arc<str>]| strings.iter().map(|text| text.to_string()).collect();
    let module =
        ranges.iter().rev().find_map(|range| if let Range::Module(it) = range { Some(owned(it)) } else { None });
    let text = ThunkText { own: owned(&payload()), module: module.unwrap_or_default() };
    let Order::Thunk { thunk } = orders::ask(&mut *link::lock()?, &Notice::Thunk { text }, None) else { return None };
    Some(THUNKS.lock().ok()?.entry(key).or_insert(Arc::new(thunk)).clone())
}

/// Opens a range. `payload` gives the registered strings of its annotation.
pub fn push(title: Option<Arc<str>>, payload: impl FnOnce() -> Vec<Arc<str>>) {
    let _ = RANGES.try_with(|ranges| {
        let range = match title.filter(|_| !link::is_closed() && !scopes::is_in_trial()) {
            Some(title) if title.starts_with("XlaModule:") => Range::Module(payload()),
            Some(title) if title.starts_with("Thunk:") => match describe(&ranges.borrow(), &title, payload) {
                Some(thunk) => {
                    scopes::open(Scope::new(None, Source::Thunk(thunk)));
                    Range::Thunk
                }
                None => Range::Other,
            },
            _ => Range::Other,
        };
        ranges.borrow_mut().push(range);
    });
}

pub fn pop() {
    if let Ok(Some(Range::Thunk)) = RANGES.try_with(|ranges| ranges.borrow_mut().pop()) {
        scopes::close(None);
    }
}

/// A tensor at the address that an argument holds, if the device's memory has the whole of it.
fn placed(template: &TensorView, argument: &[u8]) -> Option<TensorView> {
    let view = TensorView { address: u64::from_le_bytes(argument.try_into().ok()?), ..template.clone() };
    let (span, mut start, mut size) = (span(&view), 0u64, 0u64);
    driver!(cuMemGetAddressRange_v2(&raw mut start, &raw mut size, view.address)).ok()?;
    (span.end <= start + size).then_some(TensorView { storage: (span.start, span.end - span.start), ..view })
}

/// The tensors of a thunk whose kernel has these arguments. XLA gives a result the memory of an operand that dies with it.
pub fn tensors(thunk: &Thunk, arguments: &[Vec<u8>]) -> Vec<TensorView> {
    if arguments.len() < thunk.arguments.len() {
        return Vec::new();
    }
    let is_empty =
        |view: &TensorView| view.element_bytes == 0 || view.dimensions.iter().any(|(length, _)| *length == 0);
    let templates = thunk.arguments.iter().zip(arguments).filter(|(template, _)| !is_empty(template));
    let (mut inputs, mut outputs): (Vec<_>, Vec<_>) = templates
        .filter_map(|(template, argument)| placed(template, argument))
        .partition(|view| view.usage == Usage::Input {});
    for output in &mut outputs {
        if inputs.extract_if(.., |input| input.address == output.address).count() > 0 {
            output.usage = Usage::InPlace {};
        }
    }
    inputs.into_iter().chain(outputs).collect()
}
