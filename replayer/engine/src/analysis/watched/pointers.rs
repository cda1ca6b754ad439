//! Finds what the pointers among a launch's arguments point into: a tensor's storage, and an allocation of the driver's.

use std::fmt;
use std::ops::Range;

use gtrace_format::Trace;
use gtrace_format::model::{Argument, Element, EventKind, Launch, LaunchNumber, Scalar};
use rustc_hash::FxHashMap;

use crate::analysis::coverage::counted;

/// Some memory that a pointer can point into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Region {
    /// The storage of the tensor with this name.
    Storage(String),
    /// An allocation of the driver's.
    Allocation,
    /// An allocation that was freed before the launch.
    Freed,
}

/// Where in a region a pointer points. It prints as `offset 8 in an allocation of 400 bytes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointerPlace {
    /// The region.
    pub region: Region,
    /// The distance in bytes from the start of the region.
    pub offset: u64,
    /// The size of the region in bytes.
    pub size: u64,
}

/// The latest allocation before a launch that held an address, and whether it is still there.
fn allocation_at(trace: &Trace, launch: LaunchNumber, address: u64) -> Option<(Region, Range<u64>)> {
    let mut freed_sizes = FxHashMap::default();
    for event in trace.events.iter().rev().filter(|event| event.launch <= launch && event.address <= address) {
        match event.kind {
            EventKind::Free => _ = freed_sizes.insert(event.address, event.size),
            EventKind::Allocate(_) if address - event.address < event.size => {
                // A mapping that loses a part lives on.
                let is_freed = freed_sizes.get(&event.address).is_some_and(|size| !(1..event.size).contains(size));
                let range = event.address..event.address.saturating_add(event.size);
                return Some((if is_freed { Region::Freed } else { Region::Allocation }, range));
            }
            _ => {}
        }
    }
    None
}

impl PointerPlace {
    /// Where an address is as a launch begins, in the narrowest region first. It is empty if the address is no pointer.
    pub fn all(trace: &Trace, launch: LaunchNumber, address: u64) -> Vec<Self> {
        let tensors = trace.tensors_of(launch).iter().filter(|tensor| tensor.storage.contains(&address));
        let tensor = tensors.min_by_key(|tensor| tensor.address != address);
        let storage = tensor.map(|tensor| (Region::Storage(tensor.name.clone()), tensor.storage.clone()));
        let place = |(region, range): (Region, Range<u64>)| Self {
            region,
            offset: address - range.start,
            size: range.end - range.start,
        };
        storage.into_iter().chain(allocation_at(trace, launch, address)).map(place).collect()
    }
}

impl fmt::Display for PointerPlace {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (offset, size) = (self.offset, counted(self.size, "byte"));
        match &self.region {
            Region::Storage(tensor) => write!(out, "offset {offset} in the {size} that hold {tensor}"),
            Region::Allocation => write!(out, "offset {offset} in an allocation of {size}"),
            Region::Freed => write!(out, "offset {offset} in a freed allocation of {size}"),
        }
    }
}

/// The bytes of one of a launch's arguments.
pub fn argument_bytes<'a>(launch: &'a Launch, argument: &Argument) -> &'a [u8] {
    &launch.parameters[argument.offset as usize..][..argument.size as usize]
}

/// The 8 bytes at an offset in a launch's parameters.
pub(in crate::analysis) fn word_at(launch: &Launch, offset: u32) -> Option<u64> {
    Some(u64::from_le_bytes(*launch.parameters.get(offset as usize..)?.first_chunk()?))
}

/// The index of the argument that has the byte at an offset in a launch's parameters.
pub(in crate::analysis) fn argument_at(launch: &Launch, offset: u32) -> Option<usize> {
    launch
        .arguments
        .iter()
        .position(|argument| offset.checked_sub(argument.offset).is_some_and(|at| at < argument.size))
}

/// The values in an argument that may be pointers, each with its offset in the argument.
pub fn pointers_in(launch: &Launch, argument: &Argument) -> Vec<(usize, u64)> {
    let words = argument_bytes(launch, argument).as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word));
    let is_float = argument.scalar.is_some_and(Scalar::is_float);
    (0..).step_by(8).zip(words).filter(|(_, word)| *word != 0 && !is_float).collect()
}

/// The index and the value of the nearest pointer argument below an address in the same allocation.
fn nearest_pointer(trace: &Trace, launch: &Launch, address: u64) -> Option<(usize, u64)> {
    let (_, allocation) = allocation_at(trace, launch.number, address)?;
    let words = launch.arguments.iter().enumerate().filter(|(_, argument)| argument.size == 8);
    let pointers = words.filter_map(|(index, argument)| Some((index, word_at(launch, argument.offset)?)));
    let below = pointers.filter(|(_, pointer)| (allocation.start..=address).contains(pointer));
    below.max_by_key(|(_, pointer)| *pointer)
}

/// `$_arg2[777]`: an address as an element of that argument.
pub(super) fn element_of_argument(trace: &Trace, launch: &Launch, address: u64, element: Scalar) -> Option<String> {
    let (index, pointer) = nearest_pointer(trace, launch, address)?;
    Some(format!("$_arg{index}[{}]", (address - pointer).checked_div(element.bytes().into())?))
}

/// `A[1234, 4083]`: an address as an element of one of a launch's tensors, or else of a pointer argument.
pub(crate) fn element_name(trace: &Trace, launch: &Launch, address: u64, element: Scalar) -> Option<String> {
    let mut tensors = trace.tensors_of(launch.number).iter();
    let in_tensor = tensors.find_map(|tensor| Some(format!("{}{:?}", tensor.name, tensor.indices_of(address)?)));
    in_tensor.or_else(|| element_of_argument(trace, launch, address, element))
}

/// The type of the element at an address, if a launch's tensors or the types of its pointer arguments give it.
pub(in crate::analysis) fn element_type(trace: &Trace, launch: &Launch, address: u64) -> Option<Scalar> {
    if let Some(tensor) = trace.tensors_of(launch.number).iter().find(|tensor| tensor.indices_of(address).is_some()) {
        return if let Element::Number(scalar) = tensor.element { Some(scalar) } else { None };
    }
    launch.arguments[nearest_pointer(trace, launch, address)?.0].pointee
}
