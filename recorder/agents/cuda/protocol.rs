//! What the CUDA agent and the recorder say to each other. Both sides compile this file.
//!
//! The agent sends [`Notice`]s. After one that asks, it carries out [`Order`]s, answering each with a [`Reply`], until
//! it gets one that decides.

#[path = "watch/messages.rs"]
pub mod watch;

use self::watch::{Origin, Thunk, ThunkText, WatchNotice, WatchSettings};
use crate::wire::{Field, messages};

/// How many 64-bit marks a context has. A stream's mark is at its id modulo this.
pub const MARKS: u64 = 8192;
/// A ring's file starts with this many bytes for each shard: the limit below which the device may write, the
/// recorder's heartbeat (0 to say stop), and a word that the device sets if it gives up.
pub const HOST_CONTROL_BYTES: usize = 128;
/// Where the rings start in that file.
pub const RINGS_OFFSET: usize = 4096;

messages! {
    /// A module or a library of the program.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Container {
        /// Its handle; 0 if the agent did not see the kernel come from one.
        pub handle: u64,
        /// Whether that is a `CUlibrary`.
        pub library: bool,
    }

    /// A stream of the program.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Stream {
        /// The id of its context. Ids are never reused.
        pub context: u64,
        pub id: u64,
        /// The handle by which the program named it.
        pub handle: u64,
        /// Whether it is the context's legacy default stream.
        pub legacy: bool,
        /// Whether it and the legacy stream wait for each other.
        pub blocking: bool,
        /// Whether its context is the calling thread's current one, in which orders are carried out.
        pub current: bool,
    }

    /// A call that launches a kernel.
    #[derive(Clone, Debug, Default)]
    pub struct LaunchCall {
        pub container: Container,
        /// The kernel's name in the binary.
        pub name: String,
        pub stream: Stream,
        /// What the device writes to the stream's mark once all earlier work there has ended; 0 for nothing.
        pub mark: u64,
        pub grid: [u32; 3],
        pub block: [u32; 3],
        /// Zeros unless the call gives the size of a cluster.
        pub cluster: [u32; 3],
        pub dynamic_shared: u32,
        pub cooperative: bool,
        /// Whether a copy in its stream can come just before it. That is not so for a node of a graph, nor for a
        /// launch that may start before the previous one ends.
        pub follows_copies: bool,
        /// Whether it is launched by itself, and not as a node of a graph.
        pub is_alone: bool,
        /// Whether it is a node of a graph that has branches, so that its stream does not give its order.
        pub is_in_branch: bool,
        /// The address of its note, if the twin of an [`Order::TwinForGood`] takes its place; else 0.
        pub note: u64,
        /// Why no twin can take its place; empty if one can.
        pub obstacle: String,
        pub origin: Origin,
        /// The bytes of each argument, or none for a large one. The list is empty if the driver does not give their sizes.
        pub arguments: Vec<Vec<u8>>,
        /// All their bytes, if the agent asks about the launch and the driver gives their layout.
        pub parameters: Vec<u8>,
    }

    /// The first byte of one end of a copy.
    #[derive(Clone, Copy, Debug)]
    pub struct CopyEnd {
        pub address: u64,
        pub is_on_host: bool,
    }

    /// A module for the driver to load, with the options that apply if the driver compiles it.
    #[derive(Clone)]
    pub struct ModuleImage {
        /// A cubin, or PTX that ends with a zero.
        pub bytes: Vec<u8>,
        pub max_registers: u32,
        /// Whether loads from global memory go past the first-level cache, as with `-dlcm=cg`.
        pub bypasses_cache: bool,
    }

    /// The launch of a twin in the original's place.
    pub struct TwinLaunch {
        /// The launch's number; 0 if the agent does not know it.
        pub launch: u32,
        pub function: u64,
        /// What the twin takes after the original's arguments. The address of its note comes first.
        pub extra: Vec<u64>,
        /// Copies to make first in the launch's stream: to, from and size.
        pub copies: Vec<[u64; 3]>,
    }

    /// Something that the program does.
    pub enum Notice {
        /// It is about to load the image at this address, with JIT options that are spelt as ptxas's. Asks.
        Loading { image: u64, options: String },
        /// The image of the last `Loading` from this address is now this container.
        Loaded { image: u64, container: Container },
        /// One of NVIDIA's libraries loaded this container.
        LoadedByNvidia { container: Container },
        /// It unloaded a container.
        Unloaded { container: Container },
        /// It had the driver load a kernel that it has not launched yet.
        Prepared { container: Container, name: String },
        /// It is about to compile source with no line info. Asks.
        Compiling {},
        /// A compiler inside it made this machine code from these modules of PTX.
        Compiled { cubin: Vec<u8>, ptx: Vec<Vec<u8>> },
        /// It is about to load a kernel of Triton's. `request` describes that in JSON, unless there is a `problem`.
        TritonKernel { cubin: Vec<u8>, python: Vec<u8>, request: String, problem: String },
        /// It gave a compiler this source.
        Source { name: String, text: Vec<u8> },
        /// A stream of this context is about to get its first mark. Asks.
        Marking { context: u64 },
        /// It is about to launch a kernel. Asks.
        Launching { call: LaunchCall },
        /// It launched a kernel for which it has an order for good.
        Launched { call: LaunchCall },
        /// The twin of an [`Order::Try`] in this context has ended. Asks.
        Tried { context: u64 },
        /// The operation of an [`Order::Keep`], or a twin that has been tried for that launch since, has ended. The launch
        /// can be made again only if it `is_ready`: the agent holds its memory and has waited for its stream. Asks.
        Reviewing { launch: u32, is_ready: bool },
        /// A twin that was tried has found nothing; or a kept launch and its scans have ended, and no scan has found
        /// anything since it was made.
        Uneventful { launch: u32 },
        /// The driver refused the twin with this launch number and note, and the original runs instead.
        Refused { launch: u32, note: u64, error: String },
        /// It allocated memory, which something other than this process's launches and copies may or may not write.
        Allocated { address: u64, size: u64, host_visible: bool },
        /// It let another process or device write the allocation that holds this address.
        Exported { address: u64 },
        /// It freed the allocation that starts here.
        Freed { address: u64 },
        /// It reserved addresses, after asking for them to start at `wanted`.
        Reserved { address: u64, size: u64, wanted: u64 },
        /// It mapped memory at reserved addresses.
        Mapped { address: u64, size: u64 },
        /// It unmapped memory.
        Unmapped { address: u64, size: u64 },
        /// It copied into memory or filled it: at once, or in a stream's order. A write that is `prompt` was not asked
        /// to be asynchronous, and is late only if the stream has earlier work.
        Wrote { address: u64, size: u64, stream: Option<Stream>, prompt: bool },
        /// It is about to make a stream wait for the host, for a value in memory or for another API. Asks.
        Waiting { stream: Stream },
        /// It recorded an event in a stream.
        EventRecorded { event: u64, stream: Stream },
        /// It made a stream wait for an event or, with no stream, found that the event had happened.
        EventAwaited { event: u64, stream: Option<Stream> },
        /// It is about to wait for its work so far in a context, or in one stream of it. `event` stands for that work.
        Synchronizing { event: u64, context: u64, stream: Option<Stream> },
        /// It queued a copy of contiguous bytes or, with no source, a fill. The call may have waited for that to end.
        Copied { from: Option<CopyEnd>, to: CopyEnd, size: u64, stream: Stream, is_awaited: bool, origin: Origin },
        /// The next work in the stream is a node of a graph with branches. It waits for the nodes with these indices.
        NodeBegins { stream: Stream, dependencies: Vec<u32> },
        /// All the nodes of that graph have been announced.
        NodesEnded { stream: Stream },
        /// It made a call that may order its work so far, or all its later work too, in a way that is not followed.
        MayOrder { is_lasting: bool },
        /// It destroyed a stream, whose work goes on.
        StreamDestroyed { stream: Stream },
        /// The driver reported this `CUresult`, which ends the context; that is 0 if it is not known. Asks.
        Failed { status: u32, context: u64 },
        /// It is about to exit. Asks.
        Exiting {},
        /// With `--host`: the notices that follow are of this thread's calls.
        Caller { thread: u32 },
        /// With `--host`: a call is about to return. Asks.
        Returning {},
        /// It has started the driver. Asks what to watch.
        Starting {},
        /// XLA is about to run a thunk for the first time. Asks.
        Thunk { text: ThunkText },
        /// Something that the agent learnt by watching it.
        Watched { notice: WatchNotice },
    }

    /// Something for the agent to do.
    pub enum Order {
        /// Reply with these bytes of the program's memory.
        Read { address: u64, length: u64 },
        /// Reply with the value of an environment variable.
        Environment { name: String },
        /// Reply with the current device's name, its compute capability times ten, and its number of multiprocessors.
        Device {},
        /// Reply with the number of devices, a byte for the compute capability of each, and the driver's file.
        Devices {},
        /// Reply with the address and size of a variable.
        Variable { container: Container, name: String },
        /// Map this file for the device and allocate this much device memory. Reply with both device addresses, and
        /// the file's in the program.
        Ring { path: String, device_bytes: u64 },
        /// Copy these bytes to the device.
        Write { address: u64, bytes: Vec<u8> },
        /// Allocate device memory, and reply with its address.
        Allocate { bytes: u64 },
        /// Free what `Allocate` gave, which waits for the running kernels.
        Free { address: u64 },
        /// Make these copies (to, from, size) in a stream that is idle, and wait for them.
        Copy { copies: Vec<[u64; 3]>, stream: Stream },
        /// Wait for all the work in the context.
        Synchronize {},
        /// Load this module, which waits for the running kernels. Reply with the module, or the compiler's log.
        Load { image: ModuleImage },
        /// Make the stack large enough for a twin. If it is not so already, that waits for the running kernels.
        Stack { needed: u64, recursive: bool },
        /// Reply with a kernel's handle, its bytes of static shared and of local memory, its registers, the architecture
        /// of its PTX, and the size of cluster that it requires.
        Function { container: Container, name: String },
        /// Reply with the launch's arguments, laid out at these offsets with these sizes.
        Parameters { layout: Vec<(u32, u32)> },
        /// Reply with 1 if a stream is known to have no work left.
        IsIdle { stream: Stream },
        /// Reply with 1 if an address is in the host's memory.
        IsHostMemory { address: u64 },
        /// Decides: do what the program asked. `for_good`: never ask about this kernel again.
        Plain { for_good: bool },
        /// Decides: watch in this way.
        Watch { settings: WatchSettings },
        /// Decides: watch the thunk as this.
        Thunk { thunk: Thunk },
        /// Decides: have the compiler add line info.
        AddLines {},
        /// Decides: keep the context's marks in this file.
        Marks { path: String },
        /// Decides: load this module instead of the program's.
        Replace { image: ModuleImage },
        /// Decides: launch this twin.
        Twin { twin: TwinLaunch },
        /// Decides: launch this twin, and do so for later launches of the kernel while any of the context's notes are left.
        TwinForGood { twin: TwinLaunch, notes: Vec<u64> },
        /// Decides: launch this twin, wait for it, and ask again with [`Notice::Tried`]. If the bytes with the address and
        /// length of `findings` are still zeros, only tell [`Notice::Uneventful`].
        Try { twin: TwinLaunch, findings: Option<(u64, u64)> },
        /// Decides: make these copies, launch the original, and ask with [`Notice::Reviewing`] once its scans have ended.
        Keep { launch: u32, copies: Vec<[u64; 3]> },
    }

    /// What came of an order.
    #[derive(Default)]
    pub struct Reply {
        /// Why it failed; empty if it did not.
        pub error: String,
        pub numbers: [u64; 8],
        pub bytes: Vec<u8>,
    }
}

impl ModuleImage {
    /// Its `CUjit_option`s and their values.
    pub fn jit_options(&self) -> (Vec<u32>, Vec<u64>) {
        let (max_registers, cache_mode, cache_globally) = (0, 14, 1);
        let cache = self.bypasses_cache.then_some((cache_mode, cache_globally));
        [(max_registers, u64::from(self.max_registers))].into_iter().chain(cache).unzip()
    }
}
