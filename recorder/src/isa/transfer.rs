//! The parts that instructions of PTX and of SASS play in asynchronous copies.

/// Short copies and bulk ones are committed and waited for apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Short,
    Bulk,
}

/// An instruction's part in an asynchronous copy. It logs whether each lane takes part, and then what is said here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Starts a short copy. Logs its shared address, how many bytes come from the source, and the source's words.
    Copy { bytes: u8 },
    /// Starts a bulk copy, into shared memory or out of it. Logs its shared address, its barrier and which blocks
    /// get a copy, and then its global address and size, or its tensor's map and its coordinates there.
    Bulk { inward: bool, tensor: bool },
    /// Starts to write shared memory anywhere in the cluster. Logs the address, the barrier, the size, which blocks
    /// get a copy (0 for just the one addressed), and any data, in elements of this many bytes.
    Send { element_bytes: u8 },
    /// Starts a bulk copy into global memory whose places are not known.
    Scatter,
    /// Writes memory whose places are not known, at once.
    Unplaced { shared: bool, global: bool },
    /// Ends a group.
    Commit(Queue),
    /// Waits for the copies after which at least this many groups have been ended.
    Wait { queue: Queue, commits: u32 },
    /// Has the lane's short copies complete at a barrier in memory. Logs its address.
    Hand,
    /// Finds that a barrier in memory has completed. Logs its address.
    Arrived,
}

impl Transfer {
    /// How many words of a tensor's map are logged.
    pub const MAP_WORDS: usize = 15;

    /// Whether the instruction has an `Op::Regions` for the copies that end there. It comes just before the logs.
    pub fn completes(self) -> bool {
        matches!(self, Self::Wait { .. } | Self::Arrived | Self::Unplaced { .. })
    }
}
