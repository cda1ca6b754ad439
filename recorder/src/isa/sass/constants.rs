//! What the driver tells a kernel of its launch in constant bank 0, ahead of the parameters.

use std::ops::RangeInclusive;

/// The compute capabilities whose instructions and constant bank are as this folder reads them.
pub const CAPABILITIES: RangeInclusive<u64> = 70..=90;
/// The size of the ranges of generic addresses that stand for shared and for local memory.
pub const WINDOW_SIZE: u64 = 1 << 24;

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
    /// Where the bank has the size of a block and that of the grid, each as three words.
    pub const BLOCK_SIZE: u32 = 0;
    pub const GRID_SIZE: u32 = 0xc;
    pub const SHARED_WINDOW: u32 = 0x18;
    pub const LOCAL_WINDOW: u32 = 0x20;
    pub const STACK_TOP: u32 = 0x28;
    /// On sm_90, one over the size of a cluster as three floats, and the number of clusters as three words.
    pub const CLUSTER_SHARE: u32 = 0x150;
    pub const CLUSTERS: u32 = 0x15c;
    /// How many bytes of the bank [`read`](Self::read) needs.
    pub const BYTES: u64 = 0x30;

    /// Takes the words from the start of the bank.
    pub fn read(bank: &[u8]) -> Self {
        let word =
            |at: u32| bank.get(at as usize..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word));
        Self {
            shared_window: word(Self::SHARED_WINDOW),
            local_window: word(Self::LOCAL_WINDOW),
            stack_top: word(Self::STACK_TOP) & 0xffff_ffff,
        }
    }
}
