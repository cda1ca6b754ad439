//! What the agent learns by watching the program's frameworks, as it tells the recorder. Both sides compile this file.

use crate::wire::{Field, messages};

/// The id of nothing: no stack, operation or label.
pub const NONE: u32 = 0;

/// The tensors of an operation.
pub type Views = std::sync::Arc<Vec<TensorView>>;

messages! {
    /// What the recorder wants watched.
    #[derive(Debug, Default)]
    pub struct WatchSettings {
        /// Whether to scan tensors.
        pub scans: bool,
        /// Whether scanning starts only when the program starts the profiler or a span.
        pub starts_paused: bool,
        /// If so, a file whose one byte is 1 while `gtrace attach` wants scanning too.
        pub attachment_flag: Option<String>,
        /// Whether to look for the source of an infinity among an operation's inputs, as is done for a NaN.
        pub traces_infinities: bool,
        /// Whether the recorder may end the program at an event, before the program sees its effects.
        pub stops_at_event: bool,
    }

    /// Where in the program a launch comes from. Each id has been defined by an earlier notice.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Origin {
        pub native_stack: u32,
        pub python_stack: u32,
        /// The Python stack at an earlier moment that led to the launch: that of the forward operation, in a backward pass.
        pub forward_stack: u32,
        pub operation: u32,
        pub label: u32,
        /// Whether an autotuner is timing it.
        pub is_trial: bool,
    }

    /// The kind of a tensor's elements. With their size it gives their type.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum NumberKind {
        Signed {},
        Unsigned {},
        Bool {},
        Float {},
        Bfloat16 {},
        Complex {},
        Float8E4M3 {},
        Float8E5M2 {},
        Other {},
    }

    /// What an operation does with a tensor.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Usage {
        Input {},
        Output {},
        InPlace {},
        Unknown {},
    }

    /// A tensor in device memory.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct TensorView {
        pub name: String,
        pub kind: NumberKind,
        pub element_bytes: u8,
        pub address: u64,
        /// The length of each dimension, and its stride in elements as two's complement.
        pub dimensions: Vec<(u64, u64)>,
        /// The address and size of the storage that it is a view of; zeros if they are not known.
        pub storage: (u64, u64),
        pub usage: Usage,
    }

    /// Whose code an operation is.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Author {
        /// One of PyTorch's own operators.
        Aten {},
        /// An operator that an extension has registered with PyTorch.
        Extension {},
        /// A kernel that Inductor generated.
        Inductor {},
        /// A kernel that the user wrote, in Triton or Numba.
        User {},
        /// The thunk of XLA's that has this id.
        Xla { thunk: u32 },
    }

    /// The registered strings of the annotations that XLA gives a thunk and its module.
    pub struct ThunkText {
        pub own: Vec<String>,
        pub module: Vec<String>,
    }

    /// One piece of a program that XLA has compiled.
    pub struct Thunk {
        pub id: u32,
        pub name: String,
        pub program: Option<String>,
        /// The tensors that its kernel's first arguments point to, with no addresses. Elements of unknown size have size 0.
        pub arguments: Vec<TensorView>,
    }

    /// An operation as it is known at its first launch.
    #[derive(Clone, Debug)]
    pub struct OperationStart {
        /// An operation that was captured into a graph has the same id in each run of that graph.
        pub id: u32,
        pub name: String,
        pub author: Author,
        /// What it is part of: autograd's node in a backward pass, or else the operator that the program called.
        pub enclosing: Option<String>,
        pub is_backward: bool,
        pub tensors: Views,
        /// How many scans of its inputs will come.
        pub scans: u32,
    }

    /// An operation whose launches have all been announced.
    #[derive(Clone, Debug)]
    pub struct OperationEnd {
        pub id: u32,
        /// Those of its start, each at the same index, and then its results. `None` if they are just those.
        pub tensors: Option<Views>,
        /// How many scans of its outputs will come.
        pub scans: u32,
        /// Whether there are any, and they come right after its launches in the same stream.
        pub is_scanned_in_line: bool,
    }

    /// One NaN or infinity in a tensor.
    #[derive(Clone, Copy, Debug)]
    pub struct Sighting {
        /// The tensor's index in its operation.
        pub tensor: u32,
        pub address: u64,
        pub is_negative: bool,
        /// Whether it is a NaN with a payload that no arithmetic gives, as other data has when it is read as floats.
        pub is_garbage: bool,
    }

    /// The NaNs or the infinities of a tensor.
    #[derive(Clone, Copy, Debug)]
    pub struct Tally {
        pub count: u64,
        pub first: Sighting,
        /// Whether every float among the operation's inputs was searched for one. A tensor that changed in place is no input.
        pub is_traced: bool,
        /// One that an input held.
        pub source: Option<Sighting>,
    }

    /// What a scan found in a tensor.
    #[derive(Clone, Debug)]
    pub struct Scan {
        pub operation: u32,
        pub tensor: u32,
        /// Whether it came before the operation.
        pub is_before: bool,
        pub hash: u64,
        /// The least and greatest integer as two's complement. For floats, the second has the bits of the largest finite magnitude.
        pub extremes: (u64, u64),
        pub nans: Option<Tally>,
        pub infinities: Option<Tally>,
    }

    /// Something that the agent learnt by watching.
    pub enum WatchNotice {
        /// Defines an id. The return addresses are innermost first.
        NativeStack { id: u32, addresses: Vec<u64> },
        /// Defines an id. The text is as Python prints it.
        PythonStack { id: u32, text: String },
        /// Defines an id.
        Label { id: u32, text: String },
        /// The arguments of the launch that is announced next point into these blocks of a pool.
        Pointed { tensors: Vec<TensorView> },
        /// A pool has handed out a block, whose contents mean nothing yet. Only `--until` is told.
        Fresh { address: u64, size: u64 },
        Began { start: OperationStart },
        Ended { end: OperationEnd },
        /// Some scans of the operation's latest run will not come after all.
        ScansLost { operation: u32, count: u32 },
        Scanned { scan: Scan },
        /// What a small integer tensor held before an operation, shortly before a fault.
        Contents { operation: u32, tensor: u32, bytes: Vec<u8> },
        /// The program has started or stopped the profiler.
        Profiling { is_on: bool },
        /// The program has started a span that it wants recorded, or with no name has ended it.
        Span { name: Option<String> },
        /// Something for the user to know.
        Remark { text: String },
        /// The program is about to see results, among which a scan has found a NaN or an infinity. Asks.
        Observing {},
    }
}
