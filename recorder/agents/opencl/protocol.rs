//! What the OpenCL agent, the builder and the recorder say to each other. All three compile this file.
//!
//! The recorder opens with the path of the log. For each launch the agent then sends `Launch` and gets a [`LaunchPlan`].
//! Once a recorded launch may run, it sends `Begin` and gets a list of [`SnapshotRequest`]s, sends `Contents`, and runs the
//! twin; then it sends `End` and gets `true`. Any other request may come in between, except a second `Begin`.
//!
//! The builder gets a [`VendorRuntime`] and then [`BuildJob`]s, and answers each job with an [`BuildAnswer`].
#![allow(dead_code, reason = "each side uses its own part")]
#![allow(missing_docs, reason = "the fields are named for the OpenCL arguments that they carry")]

use super::wire::{Field, messages};

messages! {
    /// What a program was made from.
    #[derive(Clone)]
    pub enum ProgramCode {
        Source { text: Vec<u8> },
        Spirv { bytes: Vec<u8> },
        Binary {},
        Linked { inputs: Vec<u64>, options: String },
    }

    /// A buffer, or an address in shared or unified memory.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum MemoryName {
        Buffer { handle: u64 },
        Pointer { address: u64 },
    }

    /// A change to memory that the trace does not see.
    #[derive(Clone, Copy)]
    pub enum UnseenWrite {
        Range { memory: MemoryName, offset: u64, size: u64 },
        /// In any memory that has been given an address.
        ThroughPointers {},
        Anywhere {},
    }

    /// What another process needs to open a device as the program did.
    #[derive(Clone, PartialEq, Eq, Hash)]
    pub struct VendorRuntime {
        /// The path of the vendor's library.
        pub library: Vec<u8>,
        pub device: String,
        pub environment: Vec<(Vec<u8>, Vec<u8>)>,
    }

    #[derive(Clone)]
    pub struct DeviceFacts {
        pub runtime: VendorRuntime,
        pub name: String,
        /// Whether a running kernel sees the host's memory, so that its log can be drained as it is written.
        pub shares_memory: bool,
        pub takes_spirv: bool,
        /// As in "OpenCL 3.0 NEO".
        pub version: String,
        /// Its extensions, and the optional features of its OpenCL C.
        pub extensions: Vec<String>,
        pub has_images: bool,
        /// Whether it multiplies and adds with one rounding.
        pub has_fma: bool,
        pub local_bytes: u64,
    }

    /// What a new buffer holds.
    #[derive(Clone, Copy)]
    pub enum InitialContents {
        Undefined {},
        /// A copy of what the host has at an address.
        Given { from: u64 },
        /// Memory that the host or another API can write with no call.
        Shared {},
    }

    /// What kernels may do with a buffer.
    #[derive(Clone, Copy)]
    pub enum KernelAccess {
        ReadWrite {},
        ReadOnly {},
        WriteOnly {},
    }

    /// A call of `clBuildProgram` or `clCompileProgram`.
    pub struct Build {
        pub program: u64,
        pub devices: Vec<u64>,
        pub options: String,
        /// The names and texts of headers that are programs.
        pub headers: Vec<(String, Vec<u8>)>,
    }

    /// Where a command goes, and what it waits for.
    #[derive(Clone)]
    pub struct QueuePlace {
        pub queue: u64,
        pub is_in_order: bool,
        pub wait: Vec<u64>,
        /// Whether the program has a user event that it has yet to complete, for which the command may be waiting.
        pub has_open_user_event: bool,
    }

    /// A byte so far into a buffer, or past a pointer.
    #[derive(Clone, Copy)]
    pub struct CopyEnd {
        pub memory: MemoryName,
        pub offset: u64,
    }

    /// A command that is no launch.
    pub enum QueuedCommand {
        /// A copy of contiguous bytes or, with no source, a fill.
        Transfer { from: Option<CopyEnd>, to: CopyEnd, size: u64, backtrace: Vec<u64>, python_stack: String },
        /// With an empty wait list, these two wait for all the earlier commands of their queue.
        Marker {},
        /// The later commands of its queue wait for it.
        Barrier {},
    }

    /// Something that bears on the order of commands. An event is 0 if the program asked for none.
    pub enum OrderNote {
        Enqueued { place: QueuePlace, command: QueuedCommand, event: u64, is_blocking: bool },
        Launched { number: u32, event: u64 },
        /// The host has learnt that these events have happened.
        Awaited { events: Vec<u64> },
        Finished { queue: u64 },
        /// A call that may order the commands so far, or all later ones too, in a way that is not followed.
        MayOrder { is_lasting: bool },
    }

    /// Something that the program did. Notes wait in the agent until its next question.
    pub enum Note {
        Device { handle: u64, device: DeviceFacts },
        Program { handle: u64, code: ProgramCode },
        BuildFailed { handle: u64 },
        Specialize { handle: u64, id: u32, value: Vec<u8> },
        Buffer { handle: u64, size: u64, contents: InitialContents, access: KernelAccess, address: Option<u64> },
        /// An image whose pixels lie in other memory.
        Image { handle: u64, memory: MemoryName },
        SubBuffer { handle: u64, parent: u64, origin: u64 },
        Allocate { address: u64, size: u64, host_visible: bool },
        Free { memory: MemoryName },
        Write { write: UnseenWrite },
        /// A write that need not have happened: one through a mapping that has ended, or one whose command is still
        /// pending or has failed.
        MayWrite { write: UnseenWrite },
        /// A write whose bytes come from so far into other memory.
        Copy { write: UnseenWrite, from: MemoryName, start: u64 },
        Order { note: OrderNote },
    }

    /// A kernel's argument.
    #[derive(Clone)]
    pub enum KernelArgument {
        Unset {},
        Bytes { bytes: Vec<u8> },
        /// A size with no value: local memory, or a null buffer.
        Size { size: u64 },
        /// `setter` is the runtime's function that took the address.
        Pointer { address: u64, setter: u64 },
    }

    /// Why the agent cannot launch a twin.
    #[derive(Clone)]
    pub enum Obstacle {
        CommandBuffer {},
        UnknownCall { function: String },
        /// Too many twins are waiting in their queues.
        Backlog {},
    }

    #[derive(Clone)]
    pub struct LaunchRequest {
        pub kernel: String,
        pub program: u64,
        pub device: u64,
        pub place: QueuePlace,
        pub offset: [u64; 3],
        pub global: [u64; 3],
        pub local: [u64; 3],
        /// Whether the program left `local` to a runtime that does not say what it chooses.
        pub local_is_guess: bool,
        pub obstacle: Option<Obstacle>,
        /// 0 if the runtime does not say.
        pub sub_group: u64,
        pub arguments: Vec<KernelArgument>,
        /// Return addresses, innermost first.
        pub backtrace: Vec<u64>,
        pub python_stack: String,
        /// The name of the span that the program wants recorded, if it is in one.
        pub span: Option<String>,
    }

    pub enum BuildJob {
        /// Builds a source, for the compiler's log.
        Diagnose { source: String, options: String },
        /// Builds modules of SPIR-V, each with its options, for the device binary. One module with no options for
        /// the linker takes `clBuildProgram`.
        /// `variant` is the shape of the launch, as `POCL_BINARY_SPECIALIZE_WG` takes it.
        Twin { modules: Vec<(Vec<u8>, String)>, link_options: Option<String>, variant: String },
    }

    pub enum BuildAnswer {
        Built { binary: Vec<u8> },
        Failed { log: String },
    }

    /// A twin as the device's own compiler left it.
    pub struct Binary {
        pub bytes: Vec<u8>,
        pub options: String,
    }

    /// A byte of a whole allocation.
    #[derive(Clone, Copy, PartialEq)]
    pub struct AllocatedByte {
        pub allocation: MemoryName,
        pub offset: u64,
    }

    /// The bytes whose storers are to be recorded. A first run of the twin, which logs nothing, finds those work-groups.
    #[derive(Clone)]
    pub enum StoreSearch {
        Given { targets: Vec<AllocatedByte> },
        /// The program's kernel runs first, and the recorder then answers `Judge` with the targets, if there are any.
        AfterScan {},
    }

    /// What the agent needs to know of a twin that runs on shadows.
    #[derive(Clone)]
    pub struct ShadowPlan {
        /// The indexes of the arguments that point to global or constant memory.
        pub global_arguments: Vec<u32>,
        /// Whether the kernel may reach memory that no argument points to.
        pub follows_pointers: bool,
        /// Whether it has an atomic or volatile load in a loop.
        pub polls: bool,
        /// The only allocations that it stores to, if those are known. No others need shadows.
        pub written: Option<Vec<MemoryName>>,
        /// Whether work-groups that do not log return at once, and leave their part of the shadows as it was.
        pub skips_groups: bool,
        pub search: Option<StoreSearch>,
    }

    /// Why a twin cannot run on shadows.
    pub enum ShadowObstacle {
        /// An argument points to memory that the runtime did not allocate.
        HostMemory {},
        /// The kernel may wait for a write by the host or another kernel, which would never reach a shadow.
        Polls {},
        Runtime { failure: String },
    }

    /// How the program's memory compares with a twin's shadows, after both kernels have run.
    pub enum ShadowComparison {
        /// `strayed`: the twin discarded a store to memory that has no shadow.
        Made { differences: Vec<UnseenWrite>, strayed: bool },
        Failed { failure: String },
    }

    /// How to launch a twin.
    pub struct TwinPlan {
        pub number: u32,
        pub twin: u32,
        /// It comes the first time that the twin's id does.
        pub binary: Option<Binary>,
        pub local_arguments: Vec<u32>,
        /// Whether the kernel has atomic or volatile loads.
        pub may_wait: bool,
        /// `None` if the twin runs in the kernel's place.
        pub shadows: Option<ShadowPlan>,
    }

    /// An array of floats that is scanned before and after a launch.
    #[derive(Clone, Copy)]
    pub struct WatchedArray {
        /// A buffer, or the address of the first element.
        pub memory: MemoryName,
        /// The most elements that it has. A sub-buffer may have fewer.
        pub elements: u32,
        pub element_bytes: u32,
        /// The first word of its slot in the log.
        pub slot: u32,
    }

    pub struct LaunchPlan {
        pub number: u32,
        pub watched: Vec<WatchedArray>,
        /// `None` if the launch is not recorded.
        pub twin: Option<TwinPlan>,
    }

    /// Memory that the recorder wants a copy of.
    pub struct SnapshotRequest {
        pub memory: MemoryName,
        pub size: u64,
    }

    pub enum Request {
        Notes { notes: Vec<Note> },
        /// With `--host`, each note comes alone and at once, and gets `true`.
        Noted { note: Note },
        /// With `--host`: the next request is of this thread's call.
        Caller { thread: u32 },
        /// Comes before the build, and gets `true`.
        Build { build: Build },
        Launch { launch: LaunchRequest },
        /// The program's own kernel was enqueued in place of the twin, and gave `status`.
        Failed { number: u32, failure: String, status: i32 },
        /// The program's own kernel runs with no twin before it.
        NoShadows { number: u32, obstacle: ShadowObstacle },
        /// The twin goes ahead and logs nothing, since another holds the log and may be waiting for it.
        RanBeside { number: u32 },
        /// A command that the twin waited for has failed. If the runtime still runs the twin, it logs nothing.
        Cancelled { number: u32 },
        /// `late` has the writes that have happened only since an earlier twin began. `storers` has the numbers of the
        /// work-groups that a search has found.
        Begin { number: u32, late: Vec<UnseenWrite>, storers: Vec<u32> },
        /// The scans of a launch are over. Gets the targets of its search: none, if the launch is not to be recorded.
        Judge { number: u32 },
        /// The runtime refused the launch's scans.
        Unwatched { number: u32, failure: String },
        /// A search has found no work-group, so the launch is not recorded.
        NoStorers { number: u32 },
        /// A copy for each read; an empty one where it failed.
        Contents { copies: Vec<Vec<u8>> },
        /// A twin that ran on shadows has a comparison.
        End { status: i32, comparison: Option<ShadowComparison> },
    }
}
