//! Gives every launch, recorded or not, its queue, its arguments and the host's stack.

use std::collections::HashMap;
use std::sync::Arc;

use gtrace_format::model::{
    Argument, Backend, Capabilities, HostFrame, Launch, LaunchNumber, ProgrammingModel, QueueId, Scalar,
};

use super::memory::{ProcessMemory, memory_of};
use super::protocol::{DeviceFacts, KernelArgument, LaunchRequest};
use super::rewrite::Survey;
use crate::host_stack::HostStacks;

/// The bytes of a larger argument are left out, unless its launch is recorded.
const MAX_ARGUMENT_BYTES: usize = 256;
/// The lister forgets its stacks when it has this many, so that its memory stays flat.
const MAX_STACKS: usize = 4096;

pub struct Lister {
    stacks: HostStacks,
    /// Each stack by its return addresses and Python's frames. The trace stores a shared stack only once.
    described: HashMap<(Vec<u64>, String), Arc<[HostFrame]>>,
    queues: HashMap<u64, QueueId>,
}

/// An argument's bytes as the kernel sees them, with their type if that is known; `None` if the host cannot know them.
fn value_of(argument: &KernelArgument, memory: &ProcessMemory) -> Option<(Vec<u8>, Option<Scalar>)> {
    let pointer = |address: u64| (address.to_le_bytes().to_vec(), Some(Scalar::Unsigned(64)));
    match (argument, memory_of(argument).and_then(|named| memory.locate(named))) {
        (KernelArgument::Pointer { address, .. }, _) => Some(pointer(*address)),
        (_, Some(start)) => Some(pointer(memory.address_of(start.allocation)? + start.offset)),
        (KernelArgument::Bytes { bytes }, None) if bytes.len() <= MAX_ARGUMENT_BYTES => Some((bytes.clone(), None)),
        _ => None,
    }
}

/// Adds the range and the arguments to a launch.
pub fn add_arguments(launch: &mut Launch, request: &LaunchRequest, survey: Option<&Survey>, memory: &ProcessMemory) {
    launch.parameters = request.offset.iter().chain(&request.global).flat_map(|size| size.to_le_bytes()).collect();
    let mut arguments = Vec::new();
    for (index, argument) in request.arguments.iter().enumerate() {
        let (bytes, scalar) = value_of(argument, memory).unwrap_or_default();
        let declared = survey.and_then(|survey| survey.parameters.get(index)?.scalar);
        let scalar = scalar.or(declared).filter(|scalar| usize::from(scalar.bytes()) == bytes.len());
        arguments.push(Argument {
            offset: launch.parameters.len() as u32,
            size: bytes.len() as u32,
            scalar,
            pointee: survey.and_then(|survey| survey.parameters.get(index)?.pointee),
        });
        launch.parameters.extend(bytes);
    }
    launch.arguments = arguments.into();
}

impl Lister {
    pub fn new(pid: u32) -> Self {
        Self { stacks: HostStacks::new(pid), described: HashMap::new(), queues: HashMap::new() }
    }

    /// The queues are numbered from 0 in the order of their first work.
    pub fn queue(&mut self, handle: u64) -> QueueId {
        let next = QueueId(self.queues.len() as u32);
        *self.queues.entry(handle).or_insert(next)
    }

    pub fn stack(&mut self, backtrace: &[u64], python_stack: &str) -> Arc<[HostFrame]> {
        if self.described.len() >= MAX_STACKS {
            self.described.clear();
        }
        let describe = || self.stacks.describe(backtrace, python_stack).into();
        self.described.entry((backtrace.to_vec(), python_stack.to_owned())).or_insert_with(describe).clone()
    }

    /// A launch, with no arguments yet.
    pub fn launch(
        &mut self,
        number: LaunchNumber,
        kernel: Arc<str>,
        request: &LaunchRequest,
        device: &DeviceFacts,
    ) -> Launch {
        let groups = [0, 1, 2].map(|axis| request.global[axis].div_ceil(request.local[axis]));
        Launch {
            number,
            kernel,
            backend: Backend::OpenCl,
            model: ProgrammingModel::OpenCl,
            capabilities: Capabilities { has_own_branches: false, ..Capabilities::default() },
            device: device.name.as_str().into(),
            grid: groups.map(|count| count.try_into().unwrap_or(u32::MAX)),
            block: request.local.map(|size| size.try_into().unwrap_or(u32::MAX)),
            global_offset: request.offset,
            queue: Some(self.queue(request.place.queue)),
            host_backtrace: self.stack(&request.backtrace, &request.python_stack),
            label: request.span.as_deref().unwrap_or_default().into(),
            ..Launch::default()
        }
    }
}
