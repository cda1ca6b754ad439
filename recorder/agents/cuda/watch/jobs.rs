//! Describes tensors as the scan kernel takes them. The structures are those of `scan.cu`.

use std::ops::Range;

use crate::protocol::watch::{NumberKind, TensorView};

/// The most bytes of an input that a scan copies to the host.
pub const COPY_BYTES: u64 = 1 << 16;

/// How the kernel reads an element.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Class {
    #[default]
    Float,
    FloatWithoutInfinity,
    Signed,
    Unsigned,
    Opaque,
}

/// What the kernel does with a tensor.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// Sums up an output.
    #[default]
    After,
    /// Sums up an input.
    Before,
    /// Also copies the input to the host.
    BeforeWithCopy,
    /// Searches an input for a NaN, if an output has one.
    Source,
}

/// A tensor, as rows of adjacent elements.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Job {
    address: u64,
    row_bytes: u64,
    /// For floats, the magnitude that divides numbers from NaNs.
    limit: u64,
    strides: [u64; 3],
    lengths: [u32; 3],
    pub first_block: u32,
    pub blocks: u32,
    tensor: u32,
    element_bytes: u8,
    is_vectors: bool,
    class: Class,
    pub role: Role,
}

/// How to read a tensor's numbers: their class, their size and the limit of a float.
fn reading(view: &TensorView) -> (Class, u8, u64) {
    let float = |bytes| match bytes {
        2 => (Class::Float, 2, 0x7c00),
        4 => (Class::Float, 4, f32::INFINITY.to_bits().into()),
        8 => (Class::Float, 8, f64::INFINITY.to_bits()),
        _ => (Class::Opaque, 1, 0),
    };
    match view.kind {
        NumberKind::Float {} => float(view.element_bytes),
        NumberKind::Complex {} => float(view.element_bytes / 2),
        NumberKind::Bfloat16 {} => (Class::Float, 2, 0x7f80),
        NumberKind::Float8E5M2 {} => (Class::Float, 1, 0x7c),
        NumberKind::Float8E4M3 {} => (Class::FloatWithoutInfinity, 1, 0x7e),
        NumberKind::Signed {} => (Class::Signed, view.element_bytes, 0),
        NumberKind::Unsigned {} if view.element_bytes < 8 => (Class::Unsigned, view.element_bytes, 0),
        _ => (Class::Opaque, 1, 0),
    }
}

/// The addresses from a tensor's lowest byte to its highest. It must have elements.
pub fn span(view: &TensorView) -> Range<u64> {
    let mut span = view.address..view.address + u64::from(view.element_bytes);
    for &(length, stride) in &view.dimensions {
        let reach = (length - 1) * (stride as i64).unsigned_abs() * u64::from(view.element_bytes);
        if (stride as i64) < 0 { span.start -= reach } else { span.end += reach }
    }
    span
}

impl Job {
    /// `None` if the tensor is misaligned, reaches outside its storage, or has gaps along more than three dimensions.
    pub fn new(view: &TensorView, index: usize, role: Role) -> Option<Self> {
        let ((class, element_bytes, limit), span) = (reading(view), span(view));
        let (storage, storage_bytes) = view.storage;
        let is_inside = storage == 0 || storage <= span.start && span.end <= storage + storage_bytes;
        if !is_inside || !span.start.is_multiple_of(element_bytes.into()) {
            return None;
        }
        let in_bytes = |&(length, stride): &(u64, u64)| {
            (length > 1 && stride != 0)
                .then(|| ((stride as i64).unsigned_abs() * u64::from(view.element_bytes), length))
        };
        // Most tensors are dense and in order, and so are one row.
        let (mut row_bytes, mut outer) = (u64::from(view.element_bytes), Vec::<(u64, u64)>::new());
        let mut rest = view.dimensions.iter().rev().filter_map(in_bytes).peekable();
        while let Some((_, length)) = rest.next_if(|(stride, _)| *stride == row_bytes) {
            row_bytes *= length;
        }
        let mut axes: Vec<_> = rest.collect();
        axes.sort_unstable();
        for (stride, length) in axes {
            match outer.last_mut() {
                None if stride == row_bytes => row_bytes *= length,
                Some((inner_stride, inner_length)) if stride == *inner_stride * *inner_length => {
                    *inner_length *= length
                }
                _ => outer.push((stride, length)),
            }
        }
        let (mut strides, mut lengths) = ([0; 3], [1; 3]);
        for (axis, (stride, length)) in outer.iter().enumerate() {
            (*strides.get_mut(axis)?, lengths[axis]) = (*stride, u32::try_from(*length).ok()?);
        }
        let row_alignment = if outer.is_empty() { 0 } else { row_bytes };
        let is_vectors = strides.iter().chain([&span.start, &row_alignment]).all(|bytes| bytes.is_multiple_of(16));
        let (address, tensor) = (span.start, index as u32);
        let job = Self {
            address,
            row_bytes,
            limit,
            strides,
            lengths,
            tensor,
            element_bytes,
            is_vectors,
            class,
            role,
            ..Self::default()
        };
        Some(job)
    }

    pub fn bytes(&self) -> u64 {
        self.lengths.iter().fold(self.row_bytes, |bytes, length| bytes * u64::from(*length))
    }

    /// The number of loads that it takes.
    pub fn loads(&self) -> u64 {
        self.bytes() / if self.is_vectors { 16 } else { self.element_bytes.into() }
    }

    /// Whether its bytes are adjacent, and few enough to copy to the host.
    pub fn can_copy(&self) -> bool {
        self.bytes() == self.row_bytes && self.row_bytes <= COPY_BYTES
    }
}

pub fn has_floats(view: &TensorView) -> bool {
    matches!(reading(view).0, Class::Float | Class::FloatWithoutInfinity)
}
