//! What the driver tells a kernel of its launch in constant bank 0, ahead of the parameters.

use std::ops::RangeInclusive;

/// The compute capabilities whose kernels can be single-stepped. Their banks start as [`ConstantBank::AMPERE`] does.
pub const CAPABILITIES: RangeInclusive<u64> = 70..=90;
/// The size of the ranges of generic addresses that stand for shared and for local memory.
pub const WINDOW_SIZE: u64 = 1 << 24;

/// Where the bank has each thing.
pub struct ConstantBank {
    /// The size of a block and that of the grid, each as three words.
    pub block_size: u32,
    pub grid_size: u32,
    /// `None` if only a special register has it.
    pub shared_window: Option<u32>,
    pub local_window: u32,
    pub stack_top: u32,
    /// One over the size of a cluster as three floats, and the number of clusters as three words. `None` before clusters.
    pub clusters: Option<[u32; 2]>,
    /// How far those two move for each unit of `SR_CgaSize`.
    pub cluster_stride: i32,
    pub parameters: u32,
}

impl ConstantBank {
    pub const AMPERE: Self = Self {
        block_size: 0,
        grid_size: 0xc,
        shared_window: Some(0x18),
        local_window: 0x20,
        stack_top: 0x28,
        clusters: None,
        cluster_stride: 0,
        parameters: 0x160,
    };
    pub const HOPPER: Self = Self { clusters: Some([0x150, 0x15c]), parameters: 0x210, ..Self::AMPERE };
    pub const BLACKWELL: Self = Self {
        block_size: 0x360,
        grid_size: 0x370,
        shared_window: None,
        local_window: 0x2f8,
        stack_top: 0x37c,
        clusters: Some([0x2b0, 0x2c0]),
        cluster_stride: -0xa0,
        parameters: 0x380,
    };
}

/// The words of constant bank 0 that say where a thread's memory is.
pub struct LaunchConstants {
    /// The generic address of shared memory.
    pub shared_window: u64,
    /// The generic address of local memory.
    pub local_window: u64,
    /// The stack pointer with which the kernel starts.
    pub stack_top: u64,
}

impl LaunchConstants {
    /// How many bytes of the bank [`read`](Self::read) needs.
    pub const BYTES: u64 = 0x30;

    /// Takes the words from the start of the bank.
    pub fn read(bank: &[u8]) -> Self {
        let word =
            |at: u32| bank.get(at as usize..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word));
        let ConstantBank { shared_window, local_window, stack_top, .. } = ConstantBank::AMPERE;
        Self {
            shared_window: shared_window.map_or(0, word),
            local_window: word(local_window),
            stack_top: word(stack_top) & 0xffff_ffff,
        }
    }
}
