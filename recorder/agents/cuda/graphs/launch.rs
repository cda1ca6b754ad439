//! Launches a graph. Every kernel node is a launch for the recorder to decide on, and a node that is to be recorded
//! has its twin in the executable graph for that one run.

use std::cell::OnceCell;

use super::Executable;
use super::nodes::{self, Action, Kernel, KernelFields, KernelSettings, Node};
use crate::call::Call;
use crate::copies::Target;
use crate::driver::{Status, driver};
use crate::launch::{Request, Twin};
use crate::parameters::Arguments;
use crate::protocol::{LaunchCall, Notice, Stream};
use crate::{allocations, link, ordering, streams, watch};

/// One run of an executable graph.
struct Run<'a> {
    handle: u64,
    executable: &'a Executable,
    stream: Stream,
    /// The stream's mark, until the first launch has taken it.
    mark: u64,
    replay: watch::Replay,
    has_branches: bool,
    /// The nodes that hold twins, each with its original.
    swapped: Vec<(u64, &'a Kernel, Twin)>,
}

/// Whether the recorder hears which nodes each node waits for, or takes them to run one after another.
#[derive(Clone, Copy, PartialEq)]
enum Branches {
    Told,
    InTurn,
}

/// One range that covers two writes.
fn either(first: Option<Target>, second: Option<Target>) -> Option<Target> {
    if first.is_some() && second.is_some() && first != second { Some(Target::ANYWHERE) } else { first.or(second) }
}

impl<'a> Run<'a> {
    fn set_kernel(&self, node: u64, settings: KernelSettings, arguments: &[*const u8]) -> Result<(), Status> {
        let fields = KernelFields { arguments: arguments.as_ptr() as u64, extra: 0, ..settings.fields };
        let settings = KernelSettings { fields, ..settings };
        driver!(cuGraphExecKernelNodeSetParams_v2(self.handle, node, &raw const settings))
    }

    /// Why a node cannot hold a twin for one run; empty if it can.
    fn obstacle(&self, node: &Node, kernel: &Kernel) -> &'static str {
        if self.executable.is_launched_by_device {
            "kernels may launch its graph"
        } else if kernel.device_updatable {
            "kernels may change its node of the graph"
        } else if node.handle == 0 {
            "the program changed its graph, and the driver does not say which node it now is"
        } else if kernel.parameters.is_none() {
            "a kernel in a graph needs the driver of CUDA 12.4 or later"
        } else {
            ""
        }
    }

    /// Announces a kernel node, and says whether it holds a twin.
    fn announce_kernel(&mut self, node: &Node, kernel: &'a Kernel) -> bool {
        let KernelFields { grid, block, shared: dynamic_shared, .. } = kernel.settings.fields;
        let call = LaunchCall {
            stream: self.stream,
            mark: std::mem::take(&mut self.mark),
            grid,
            block,
            dynamic_shared,
            cooperative: kernel.cooperative,
            cluster: kernel.cluster,
            is_in_branch: self.has_branches,
            obstacle: self.obstacle(node, kernel).to_owned(),
            origin: self.replay.before_launch(kernel.captured.as_ref()),
            ..LaunchCall::default()
        };
        let copy = kernel.parameters.clone().map_or_else(OnceCell::new, OnceCell::from);
        let arguments = Arguments { copy, ..Arguments::default() };
        let twin = Request { function: kernel.function(), call, arguments }.announce();
        self.replay.after_launch(kernel.captured.as_ref());
        let Some(twin) = twin else { return false };
        let fields = KernelFields { function: twin.order.function, ..kernel.settings.fields };
        let set = self.set_kernel(node.handle, KernelSettings { fields, ..Default::default() }, &twin.arguments());
        match set {
            Ok(()) => self.swapped.push((node.handle, kernel, twin)),
            Err(status) => twin.refused(status),
        }
        set.is_ok()
    }

    fn announce_hidden(&mut self) {
        let (name, obstacle) = ("(a conditional node)".to_owned(), "the driver does not show its kernels".to_owned());
        let (stream, mark) = (self.stream, std::mem::take(&mut self.mark));
        link::tell(&Notice::Launched { call: LaunchCall { name, obstacle, stream, mark, ..LaunchCall::default() } });
    }

    fn announce_write(&self, target: Option<Target>) -> Option<Target> {
        target.inspect(|target| link::tell(&target.notice(Some(self.stream))))
    }

    /// Announces a node, and gives what it writes that no twin logs.
    fn announce_node(&mut self, node: &'a Node) -> Option<Target> {
        match &node.action {
            _ if !node.enabled => {}
            Action::Kernel(kernel) if watch::is_scan(kernel.function()) => {}
            Action::Kernel(kernel) => return (!self.announce_kernel(node, kernel)).then_some(Target::ANYWHERE),
            Action::Write(target) => return self.announce_write(Some(*target)),
            Action::Allocate { address, size } => link::tell(&allocations::private(*address, *size)),
            Action::Free(address) => link::tell(&Notice::Freed { address: *address }),
            Action::Wait(target) => {
                streams::announce_wait(self.stream);
                return self.announce_write(*target);
            }
            Action::Signal => ordering::may_order(),
            Action::Child(nodes) => return self.announce(nodes, Branches::InTurn),
            Action::Hidden => {
                self.announce_hidden();
                return Some(Target::ANYWHERE);
            }
            Action::Nothing => {}
        }
        None
    }

    /// Announces a graph's nodes, and gives what they write that no twin logs after its last twin.
    ///
    /// The trace puts such a write at the start of the next recorded launch. If that launch is in another branch it may
    /// start too early, so the write is announced again where its own branch goes on.
    fn announce(&mut self, nodes: &'a [Node], branches: Branches) -> Option<Target> {
        let mut unseen: Vec<Option<Target>> = Vec::new();
        let mut is_awaited = vec![false; nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            if branches == Branches::Told {
                let dependencies = node.dependencies.iter().map(|earlier| *earlier as u32).collect();
                link::tell(&Notice::NodeBegins { stream: self.stream, dependencies });
            }
            let inherited = node.dependencies.iter().map(|earlier| unseen[*earlier]).fold(None, either);
            let elsewhere = node.dependencies.iter().filter(|earlier| **earlier + 1 != index);
            self.announce_write(elsewhere.map(|earlier| unseen[*earlier]).fold(None, either));
            node.dependencies.iter().for_each(|earlier| is_awaited[*earlier] = true);
            let twins = self.swapped.len();
            let own = self.announce_node(node);
            unseen.push(if self.swapped.len() > twins { own } else { either(inherited, own) });
        }
        let last = unseen.pop().flatten();
        let other_sinks = unseen.into_iter().zip(is_awaited).filter(|(_, is_awaited)| !is_awaited);
        either(self.announce_write(other_sinks.map(|(target, _)| target).fold(None, either)), last)
    }
}

/// `cuGraphLaunch`, of an executable that the agent may have seen made.
pub fn launch(call: &Call, executable: Option<&Executable>) -> u32 {
    let Some((stream, executable)) = streams::stream_of(call, call.arguments[1]).zip(executable) else {
        return call.proceed();
    };
    streams::in_turn(&stream, || launch_in(call, executable, stream))
}

fn launch_in(call: &Call, executable: &Executable, stream: Stream) -> u32 {
    let (replay, mark) = (watch::Replay::new(&stream), streams::mark(&stream, !watch::note_launch(stream.handle)));
    let has_branches = !nodes::is_chain(&executable.nodes);
    let mut run =
        Run { handle: call.arguments[0], executable, stream, mark, replay, has_branches, swapped: Vec::new() };
    if has_branches {
        run.announce(&executable.nodes, Branches::Told);
        link::tell(&Notice::NodesEnded { stream });
    } else {
        run.announce(&executable.nodes, Branches::InTurn);
    }
    let status = run.replay.launch(|| call.proceed());
    for (node, original, twin) in &run.swapped {
        let arguments = original.parameters.as_ref().map(|parameters| parameters.pointers()).unwrap_or_default();
        let _ = run.set_kernel(*node, original.settings, &arguments);
        Status::check(status).unwrap_or_else(|status| twin.refused(status));
    }
    status
}
