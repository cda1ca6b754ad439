//! Launches, and how their threads are numbered.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::text::{clean, clean_shared};
use super::{
    Capabilities, LaneMask, LaunchNumber, Omission, ProgramId, ProgrammingModel, QueueId, Scalar, Signal, Step,
    WarpIndex,
};

/// A size or a place in three dimensions, x first.
pub type Dim3 = [u32; 3];

/// The way in which a launch was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    /// Rewritten PTX.
    #[default]
    Cuda,
    /// Rewritten SPIR-V.
    OpenCl,
    /// Translated or single-stepped x86-64.
    Cpu,
    /// Single-stepped under a live debugger.
    Debugger,
}

impl Backend {
    /// Its name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
            Self::Cpu => "cpu",
            Self::Debugger => "debugger",
        }
    }
}

/// One argument of a kernel, for code that has no variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    /// Where it starts in [`Launch::parameters`].
    pub offset: u32,
    /// Its size in bytes. It is 0 for a large aggregate of a launch that is not recorded, whose bytes are left out.
    pub size: u32,
    /// Its type, unless it is an aggregate.
    pub scalar: Option<Scalar>,
    /// The type of the numbers that it points to in global memory, if the recorder knows.
    pub pointee: Option<Scalar>,
}

/// One frame of the host's stack at a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostFrame {
    /// The function; empty if it is not known.
    #[serde(deserialize_with = "clean")]
    pub function: String,
    /// The source file or, when `line` is 0, the binary.
    #[serde(deserialize_with = "clean")]
    pub file: String,
    /// The line, or 0.
    pub line: u32,
    /// Whether the frame has a line in the user's own code.
    pub is_own: bool,
}

impl HostFrame {
    /// The innermost frame of a stack that is in the user's own code.
    pub fn own(backtrace: &[Self]) -> Option<&Self> {
        backtrace.iter().find(|frame| frame.is_own)
    }
}

/// One run of a kernel over a grid. A CPU process is one launch of one block, whose warps are its threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Its number.
    pub number: LaunchNumber,
    /// The kernel's demangled name.
    #[serde(deserialize_with = "clean_shared")]
    pub kernel: Arc<str>,
    /// The backend that saw it.
    pub backend: Backend,
    /// The device's name.
    #[serde(deserialize_with = "clean_shared")]
    pub device: Arc<str>,
    /// Whether its threads are the operating system's: they have no lanes, blocks or ids, and may be any number.
    pub native: bool,
    /// The number of blocks.
    pub grid: Dim3,
    /// The number of threads in a block.
    pub block: Dim3,
    /// The number of blocks in a cluster; zeros if there are no clusters.
    pub cluster: Dim3,
    /// What is added to every global id.
    pub global_offset: [u64; 3],
    /// The lanes in a warp, 1 to 64. A block's threads fill its warps in order, x fastest.
    pub width: u8,
    /// The bytes of shared memory that each block has, if that is known.
    pub shared_bytes: Option<u32>,
    /// The code that it ran; `None` if it was not recorded.
    pub program: Option<ProgramId>,
    /// For display only: why it was not recorded, or a remark on how it was; else empty.
    #[serde(deserialize_with = "clean_shared")]
    pub reason: Arc<str>,
    /// The timeline takes epochs in rising order. Launches that may have overlapped share one, and its stamps.
    /// The host's threads have theirs [in their stamps](super::Stamp::host_epoch).
    pub epoch: u32,
    /// The bytes of its arguments.
    pub parameters: Vec<u8>,
    /// Where each argument is in them.
    pub arguments: Arc<[Argument]>,
    /// The host's stack, innermost first. In a backward pass it is the stack of the forward operation.
    pub host_backtrace: Arc<[HostFrame]>,
    /// Why the trace lacks some or all of its instructions. Every launch with no program has one.
    pub omission: Option<Omission>,
    /// The rules of its language. A native launch has none.
    pub model: ProgrammingModel,
    /// What its recorded instructions can show.
    pub capabilities: Capabilities,
    /// The queue that it ran in, if the recorder knows.
    pub queue: Option<QueueId>,
    /// For display only: the framework's operation that made it, as `aten::div` or `aten::mul in DivBackward0`; else empty.
    #[serde(deserialize_with = "clean_shared")]
    pub operation: Arc<str>,
    /// The names of the ranges that the program had open around it, outermost first and joined by `/`; else empty.
    #[serde(deserialize_with = "clean_shared")]
    pub label: Arc<str>,
    /// For a kernel that a compiler fused from the user's operations, the line of each, with the operation as its
    /// function. The operations that can make a NaN from numbers come first.
    pub fused_lines: Arc<[HostFrame]>,
}

/// The place of item `linear` in a box of `size`, x fastest.
fn unflatten(linear: u64, size: Dim3) -> Dim3 {
    let [x, y, _] = size.map(|length| u64::from(length.max(1)));
    [(linear % x) as u32, (linear / x % y) as u32, (linear / x / y) as u32]
}

/// The inverse of [`unflatten`], if `place` is inside the box.
fn flatten(place: Dim3, size: Dim3) -> Option<u64> {
    let ([x, y, z], [width, height, _]) = (place.map(u64::from), size.map(u64::from));
    (0..3).all(|axis| place[axis] < size[axis]).then(|| (z * height + y) * width + x)
}

fn volume(size: Dim3) -> u64 {
    size.iter().fold(1, |product: u64, &length| product.saturating_mul(length.into()))
}

impl Launch {
    /// Where the parameters of an OpenCL launch have its global size, as three 64-bit numbers.
    pub const OPENCL_GLOBAL_SIZE: u32 = 24;

    /// Whether it holds the host's threads, in a trace that has kernels too.
    #[inline]
    pub fn is_host(&self) -> bool {
        self.number == LaunchNumber::HOST
    }

    /// The user's own line that the launch is for: the first that was fused into it, or else the innermost on the host.
    pub fn own_line(&self) -> Option<&HostFrame> {
        HostFrame::own(&self.fused_lines).or_else(|| HostFrame::own(&self.host_backtrace))
    }

    /// The kernel's name for a list. A long one has `<...>` for its template arguments, and ends at 100 characters.
    pub fn brief_kernel(&self) -> String {
        const MOST: usize = 100;
        if self.kernel.len() <= MOST {
            return self.kernel.to_string();
        }
        let (mut brief, mut depth) = (String::new(), 0usize);
        for letter in self.kernel.chars() {
            depth = depth.saturating_sub((letter == '>').into());
            brief.extend((depth == 0).then_some(letter));
            brief += if letter == '<' && depth == 0 { "..." } else { "" };
            depth += usize::from(letter == '<');
        }
        brief.char_indices().nth(MOST).map_or(brief.clone(), |(end, _)| format!("{}...", &brief[..end]))
    }

    /// The number of threads along an axis. In OpenCL, the last block along it may be smaller than the others.
    pub fn global_size(&self, axis: usize) -> u64 {
        let (grid, block) = (u64::from(self.grid[axis]), u64::from(self.block[axis]));
        let bytes = self.parameters.get(Self::OPENCL_GLOBAL_SIZE as usize + 8 * axis..).and_then(<[u8]>::first_chunk);
        let given = bytes.filter(|_| self.model == ProgrammingModel::OpenCl).map(|bytes| u64::from_le_bytes(*bytes));
        given.filter(|size| size.div_ceil(block.max(1)) == grid).unwrap_or(grid * block)
    }

    /// The number of threads in a block.
    pub fn threads_per_block(&self) -> u64 {
        volume(self.block)
    }

    /// The number of warps in a block.
    pub fn warps_per_block(&self) -> u64 {
        self.threads_per_block().div_ceil(self.width.max(1).into()).max(1)
    }

    /// The number of blocks.
    pub fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    /// The number of the block that a warp is in, counted from 0 in grid order.
    pub fn block_of(&self, warp: WarpIndex) -> u64 {
        if self.native { 0 } else { warp.0 / self.warps_per_block() }
    }

    /// How many warps of its block come before a warp.
    pub fn warp_in_block(&self, warp: WarpIndex) -> u64 {
        warp.0 % self.warps_per_block()
    }

    /// The warps of the blocks with these numbers.
    pub fn warps_of(&self, blocks: Range<u64>) -> Range<WarpIndex> {
        let first_of = |block: u64| WarpIndex(block.saturating_mul(self.warps_per_block()));
        first_of(blocks.start)..first_of(blocks.end)
    }

    /// `blockIdx` of the block with this number.
    pub fn block_index(&self, block: u64) -> Dim3 {
        unflatten(block, self.grid)
    }

    /// The number of the first block of a block's cluster, which is the block itself if there are no clusters.
    pub fn cluster_of(&self, block: u64) -> u64 {
        let place = self.block_index(block);
        let corner = std::array::from_fn(|axis| place[axis] - place[axis] % self.cluster[axis].max(1));
        flatten(corner, self.grid).unwrap_or(block)
    }

    /// The blocks from the first of a cluster to its last. Blocks of other clusters may lie between them.
    pub fn cluster_span(&self, first: u64) -> Range<u64> {
        let far = flatten(self.cluster.map(|length| length.saturating_sub(1)), self.grid).unwrap_or(0);
        first..first.saturating_add(far).saturating_add(1)
    }

    /// `threadIdx` of a lane.
    pub fn thread_index(&self, warp: WarpIndex, lane: usize) -> Dim3 {
        unflatten(self.warp_in_block(warp) * u64::from(self.width) + lane as u64, self.block)
    }

    /// The warp and lane of a thread, if the launch has it.
    pub fn locate(&self, block: Dim3, thread: Dim3) -> Option<(WarpIndex, usize)> {
        let (block, thread) = (flatten(block, self.grid)?, flatten(thread, self.block)?);
        let width = u64::from(self.width.max(1));
        Some((WarpIndex(block * self.warps_per_block() + thread / width), (thread % width) as usize))
    }

    /// The lanes of a warp that have threads: all, but in the last warp of a block.
    pub fn lanes_of(&self, warp: WarpIndex) -> LaneMask {
        let width = u64::from(self.width.clamp(1, 64));
        let before = self.warp_in_block(warp) * width;
        let count = if self.native { 1 } else { self.threads_per_block().saturating_sub(before).clamp(1, width) };
        LaneMask::first(count as usize)
    }
}

/// What stopped a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The signal's name as the debugger would give it: `SIGSEGV`, `CUDA_EXCEPTION_14`.
    #[serde(deserialize_with = "clean")]
    pub signal: String,
    /// Its short meaning: `Segmentation fault`.
    #[serde(deserialize_with = "clean")]
    pub meaning: String,
    /// What the recorder knows beyond that, in a sentence; else empty.
    #[serde(deserialize_with = "clean")]
    pub detail: String,
    /// The warp and lane at fault, if they are known.
    pub thread: Option<(WarpIndex, u8)>,
    /// How many instructions of that warp's stream come before the faulting one. A GPU reports a bad store late, so
    /// the stream may go on past it. With `None` the lane stands at the faulting instruction when its stream ends.
    pub step: Option<Step>,
    /// The address that could not be accessed.
    pub address: Option<u64>,
    /// The signal itself, if the fault is a CPU's.
    pub cause: Option<Signal>,
}

/// What is known of a launch once it is over. A recorded launch with none was cut off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchEnd {
    /// The launch.
    pub launch: LaunchNumber,
    /// Whether the trace has every store that the launch made: no block was left out and no stream was cut.
    pub complete: bool,
    /// The time from the launch call until its last frame was written.
    pub record_seconds: f64,
    /// Its fault, if it had one.
    pub fault: Option<Fault>,
}
