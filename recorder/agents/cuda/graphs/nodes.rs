//! The agent's own description of a graph. The driver gives no way to read an executable graph back.

use std::collections::{HashMap, HashSet};

use crate::copies::{Copy3D, Fill, Target};
use crate::driver::{Status, driver};
use crate::parameters::{Parameters, layout};
use crate::watch::Captured;

/// The `CUgraphNodeType`s.
pub const KERNEL: u32 = 0;
pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
const HOST: u32 = 3;
pub const CHILD: u32 = 4;
const EMPTY: u32 = 5;
const EVENT_WAIT: u32 = 6;
const SEMAPHORE_SIGNAL: u32 = 8;
const SEMAPHORE_WAIT: u32 = 9;
const ALLOCATE: u32 = 10;
const FREE: u32 = 11;
const MEMORY_OPERATIONS: u32 = 12;

/// A `CUDA_KERNEL_NODE_PARAMS_v1`, with which every later version starts.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelFields {
    pub function: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub arguments: u64,
    pub extra: u64,
}

/// A `CUDA_KERNEL_NODE_PARAMS_v2`. The driver reads its last two fields only if the function is 0.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelSettings {
    pub fields: KernelFields,
    pub kernel: u64,
    pub context: u64,
}

/// What a kernel node launches.
#[derive(Clone, Default)]
pub struct Kernel {
    /// Its pointers to arguments are not valid.
    pub settings: KernelSettings,
    /// `None` if the driver does not give their layout, as none does before CUDA 12.4.
    pub parameters: Option<Parameters>,
    pub cooperative: bool,
    pub cluster: [u32; 3],
    /// Whether a kernel may change the node.
    pub device_updatable: bool,
    /// Where the program was when it captured the launch, if it did.
    pub captured: Option<Captured>,
}

/// What a node does.
#[derive(Clone)]
pub enum Action {
    Kernel(Kernel),
    Write(Target),
    Allocate {
        address: u64,
        size: u64,
    },
    Free(u64),
    /// It waits for the host, for another API or for a value in memory, and may write.
    Wait(Option<Target>),
    /// It records an event, waits for one or signals a semaphore, and so may order work outside the graph.
    Signal,
    Child(Vec<Node>),
    /// It may launch kernels that the driver does not show: it is a conditional node, or of a kind that is new.
    Hidden,
    Nothing,
}

#[derive(Clone)]
pub struct Node {
    /// The node of the source graph by which the executable knows it; 0 if that is not known.
    pub handle: u64,
    pub enabled: bool,
    pub action: Action,
    /// The indices of the nodes that it waits for, all lower than its own.
    pub dependencies: Vec<usize>,
}

impl Kernel {
    pub fn function(&self) -> u64 {
        if self.settings.fields.function == 0 { self.settings.kernel } else { self.settings.fields.function }
    }

    /// Takes new settings, whose pointers to arguments must be valid.
    pub fn set(&mut self, settings: KernelSettings) {
        self.settings = settings;
        let KernelFields { arguments, extra, .. } = settings.fields;
        self.parameters = layout(self.function()).and_then(|layout| Parameters::read(&layout, arguments, extra));
    }

    fn of(node: u64) -> Option<Self> {
        let attribute = |id: u32| {
            let mut value = [0u64; 8];
            let _ = driver!(cuGraphKernelNodeGetAttribute(node, id, value.as_mut_ptr()));
            [value[0] as u32, (value[0] >> 32) as u32, value[1] as u32]
        };
        let (cooperative, cluster, device_updatable) = (2, 4, 13);
        let mut kernel = Self {
            cooperative: attribute(cooperative)[0] != 0,
            cluster: attribute(cluster),
            device_updatable: attribute(device_updatable)[0] != 0,
            ..Self::default()
        };
        let mut settings = KernelSettings::default();
        driver!(cuGraphKernelNodeGetParams_v2(node, &raw mut settings)).ok()?;
        kernel.set(settings);
        kernel.captured = Captured::of(node, &kernel.settings.fields.grid);
        Some(kernel)
    }
}

impl Action {
    fn of(node: u64) -> Option<Self> {
        let mut kind = 0u32;
        driver!(cuGraphNodeGetType(node, &raw mut kind)).ok()?;
        Some(match kind {
            KERNEL => Self::Kernel(Kernel::of(node)?),
            MEMCPY => {
                let mut copy = Copy3D::default();
                let found = driver!(cuGraphMemcpyNodeGetParams(node, &raw mut copy));
                Self::Write(found.map_or(Target::ANYWHERE, |()| copy.target()))
            }
            MEMSET => {
                let mut fill = Fill::default();
                let found = driver!(cuGraphMemsetNodeGetParams(node, &raw mut fill));
                Self::Write(found.map_or(Target::ANYWHERE, |()| fill.target()))
            }
            CHILD => {
                let mut child = 0u64;
                driver!(cuGraphChildGraphNodeGetGraph(node, &raw mut child)).ok()?;
                Self::Child(describe(child)?)
            }
            ALLOCATE => {
                // A `CUDA_MEM_ALLOC_NODE_PARAMS` ends with the size and the address.
                let mut words = [0u64; 15];
                driver!(cuGraphMemAllocNodeGetParams(node, words.as_mut_ptr())).ok()?;
                Self::Allocate { address: words[14], size: words[13] }
            }
            FREE => {
                let mut address = 0u64;
                driver!(cuGraphMemFreeNodeGetParams(node, &raw mut address)).ok()?;
                Self::Free(address)
            }
            HOST | SEMAPHORE_WAIT => Self::Wait(None),
            MEMORY_OPERATIONS => Self::Wait(Some(Target::ANYWHERE)),
            EMPTY => Self::Nothing,
            EVENT_WAIT..=SEMAPHORE_SIGNAL => Self::Signal,
            _ => Self::Hidden,
        })
    }

    /// Takes the parameters that the program has given a node of this kind in an executable graph.
    ///
    /// # Safety
    /// The driver must have accepted them. Those of a child graph are a pointer to its handle.
    pub unsafe fn set(&mut self, kind: u32, parameters: *const u8) {
        // SAFETY: the caller vouches that the parameters are those of the kind.
        unsafe {
            match (kind, &mut *self) {
                (KERNEL, Self::Kernel(kernel)) => {
                    let fields = parameters.cast::<KernelFields>().read();
                    let is_short = fields.function != 0;
                    let short = KernelSettings { fields, ..KernelSettings::default() };
                    kernel.set(if is_short { short } else { parameters.cast::<KernelSettings>().read() });
                }
                (MEMCPY, _) => *self = Self::Write(parameters.cast::<Copy3D>().read().target()),
                (MEMSET, _) => *self = Self::Write(parameters.cast::<Fill>().read().target()),
                (CHILD, _) => {
                    *self = describe(parameters.cast::<u64>().read()).map_or(Self::Hidden, |mut nodes| {
                        forget_handles(&mut nodes);
                        Self::Child(nodes)
                    })
                }
                _ => {}
            }
        }
    }
}

/// The handles that a function lists, when given an array and its length.
fn list(fill: impl Fn(*mut u64, *mut usize) -> Result<(), Status>) -> Option<Vec<u64>> {
    let mut count = 0;
    fill(std::ptr::null_mut(), &raw mut count).ok()?;
    let mut handles = vec![0; count];
    (count == 0 || fill(handles.as_mut_ptr(), &raw mut count).is_ok()).then_some(handles)
}

fn dependencies(node: u64) -> Option<Vec<u64>> {
    // The first version refuses edges that have data, and is the only one before CUDA 12.3.
    list(|nodes, count| {
        // SAFETY: `list` passes a pointer to its count.
        let mut edges = vec![0u64; unsafe { count.read() }];
        let edges = if nodes.is_null() { std::ptr::null_mut() } else { edges.as_mut_ptr() };
        driver!(cuGraphNodeGetDependencies_v2(node, nodes, edges, count))
    })
    .or_else(|| list(|nodes, count| driver!(cuGraphNodeGetDependencies(node, nodes, count))))
}

/// A graph's nodes, in an order in which they can run. It is also the order by which `cuGraphExecUpdate` pairs the
/// nodes of two graphs: from each sink in turn, through each node's dependencies in turn.
pub fn describe(graph: u64) -> Option<Vec<Node>> {
    let handles = list(|nodes, count| driver!(cuGraphGetNodes(graph, nodes, count)))?;
    let before: HashMap<u64, Vec<u64>> =
        handles.iter().map(|node| Some((*node, dependencies(*node)?))).collect::<Option<_>>()?;
    let awaited: HashSet<u64> = before.values().flatten().copied().collect();
    let mut waiting: Vec<u64> = handles.into_iter().filter(|node| !awaited.contains(node)).rev().collect();
    let (mut nodes, mut placed) = (Vec::new(), HashMap::new());
    while let Some(&handle) = waiting.last() {
        let earlier = before.get(&handle)?;
        if let Some(first) = earlier.iter().find(|node| !placed.contains_key(*node)) {
            waiting.push(*first);
            continue;
        }
        waiting.pop();
        placed.insert(handle, nodes.len());
        let dependencies = earlier.iter().map(|node| placed[node]).collect();
        nodes.push(Node { handle, enabled: true, action: Action::of(handle).unwrap_or(Action::Hidden), dependencies });
    }
    Some(nodes)
}

/// How many nodes no other waits for.
pub fn sinks(nodes: &[Node]) -> usize {
    let awaited: HashSet<_> = nodes.iter().flat_map(|node| &node.dependencies).collect();
    nodes.len() - awaited.len()
}

/// Whether each node waits for the one before it.
pub fn is_chain(nodes: &[Node]) -> bool {
    nodes.iter().enumerate().all(|(index, node)| {
        let follows = index == 0 || node.dependencies.contains(&(index - 1));
        follows && !matches!(&node.action, Action::Child(inner) if !is_chain(inner))
    })
}

/// Gives up on which nodes of the executable these are. Later changes to them cannot be followed.
pub fn forget_handles(nodes: &mut [Node]) {
    for node in nodes {
        (node.handle, node.enabled) = (0, true);
        match &mut node.action {
            Action::Child(inner) => forget_handles(inner),
            Action::Write(target) => *target = Target::ANYWHERE,
            _ => {}
        }
    }
}

/// The node with this handle, in a graph or in its children.
pub fn find(nodes: &mut [Node], handle: u64) -> Option<&mut Node> {
    nodes.iter_mut().find_map(|node| {
        if node.handle == handle {
            return Some(node);
        }
        if let Action::Child(inner) = &mut node.action { find(inner, handle) } else { None }
    })
}
