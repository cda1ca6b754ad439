//! Reads the descriptor of a tensor copy (TMA). Its layout is not published: this is what Hopper's driver encodes.

/// How many of its 32-bit words matter.
pub const WORDS: usize = crate::isa::transfer::Transfer::MAP_WORDS;

/// The size of an element, by the number of its type.
const ELEMENT_BYTES: [u64; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4];

#[derive(Debug, PartialEq, Eq)]
struct Axis {
    length: u64,
    /// The bytes from one index to the next.
    stride: u64,
    /// How many indices one copy takes.
    span: u64,
}

/// A tensor in global memory, and the size of the boxes in which it is copied.
#[derive(Debug, PartialEq, Eq)]
pub struct TensorMap {
    address: u64,
    /// The innermost comes first.
    axes: Vec<Axis>,
}

impl TensorMap {
    /// `None` on any other architecture, and for a map that is interleaved or skips elements.
    pub fn decode(words: [u32; WORDS], architecture: u32) -> Option<Self> {
        let field = |word: usize, first: usize, bits: usize| u64::from(words[word]) >> first & ((1 << bits) - 1);
        let (rank, interleaved, skips) = (field(2, 4, 3) as usize + 1, field(2, 11, 2) != 0, field(13, 0, 15) != 0);
        if architecture != 90 || rank > 5 || interleaved || skips {
            return None;
        }
        let element = *ELEMENT_BYTES.get(field(2, 7, 4) as usize)?;
        let axis = |index: usize| Axis {
            length: field(8 + index, 0, 32) + 1,
            stride: match index {
                0 => element,
                _ => (field(7, 4 * (index - 1), 4) << 32 | field(2 + index, 0, 32)) << 4,
            },
            span: 1 + if index == 0 { field(13, 24, 8) } else { field(14, 8 * (index - 1), 8) },
        };
        Some(Self { address: field(1, 0, 32) << 32 | field(0, 0, 32), axes: (0..rank).map(axis).collect() })
    }

    /// The size of a box in shared memory.
    pub fn box_bytes(&self) -> u64 {
        self.axes[0].stride * self.axes.iter().map(|axis| axis.span).product::<u64>()
    }

    /// The address and size of each row of the box whose corner is at these coordinates, as far as it is in the tensor.
    pub fn rows(&self, corner: &[i32]) -> Vec<(u64, u64)> {
        let mut inside = self.axes.iter().zip(corner).map(|(axis, start)| {
            let clip = |index: i64| index.clamp(0, axis.length as i64) as u64;
            (clip((*start).into())..clip(i64::from(*start) + axis.span as i64), axis.stride)
        });
        let Some((columns, element)) = inside.next().filter(|(columns, _)| !columns.is_empty()) else {
            return Vec::new();
        };
        let first = (self.address.wrapping_add(columns.start * element), (columns.end - columns.start) * element);
        inside.fold(vec![first], |rows, (indices, stride)| {
            let offsets = indices.map(|index| index.wrapping_mul(stride));
            offsets
                .flat_map(|offset| rows.iter().map(move |(start, size)| (start.wrapping_add(offset), *size)))
                .collect()
        })
    }
}
