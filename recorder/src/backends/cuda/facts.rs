//! What a kernel's PTX says about how it is launched and whether it ends by itself. None of it needs a twin.

use gtrace_format::model::Dim3;
use rustc_hash::FxHashMap;

use super::lower::is_device_launch;
use crate::isa::ptx::{Body, Function, Instruction, Module, Operand, StateSpace, Statement};

/// The facts of one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub has_lines: bool,
    /// Whether the kernel has no PTX, so that these come from its machine code.
    pub is_machine_code: bool,
    /// Whether it may wait for another block, another kernel or the host: it polls memory in a loop.
    pub may_wait: bool,
    /// The size of block that it requires.
    required_block: Option<Dim3>,
    /// The most threads that a block of it can have.
    pub most_threads: u32,
    /// If a launch's grid counts clusters, as with `__block_size__`: their size.
    blocks_are_clusters: Option<Dim3>,
}

/// The up to three numbers of a function's directive, such as `.reqntid 64, 1`.
fn directive(function: &Function, name: &str) -> Option<Dim3> {
    let (_, rest) = function.directives.split_once(name)?;
    let mut numbers =
        rest.split([' ', '\t', '\r', '\n', ',']).filter(|word| !word.is_empty()).map_while(|word| word.parse().ok());
    Some(std::array::from_fn(|_| numbers.next().unwrap_or(1)))
}

pub fn has_lines(function: &Function) -> bool {
    function.body.is_some_and(|body| body.contains(".loc\t") || body.contains(".loc "))
}

/// What a function does about memory that something else writes. The later kinds include the earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Watching {
    Never,
    /// It takes a fresh look at such memory.
    Polls,
    /// It does so in a loop.
    Waits,
}

/// Whether an instruction gets a value that another block may have written since the kernel began.
fn polls(instruction: &Instruction, body: &Body, bypasses_cache: bool) -> bool {
    let is_read = |name: &str| {
        let mut others = body.instructions().filter(|other| !std::ptr::eq(*other, instruction));
        others.any(|other| other.operands.iter().any(|operand| operand.names().contains(&name)))
    };
    matches!(instruction.space(), None | Some(StateSpace::Global))
        && match instruction.opcode() {
            "ld" if bypasses_cache => true,
            "ld" => ["volatile", "relaxed", "acquire", "cv", "cg"].iter().any(|word| instruction.has(word)),
            "atom" => instruction.operands.iter().take(1).flat_map(Operand::names).any(is_read),
            "multimem" => instruction.has("ld_reduce"),
            "membar" => true,
            "fence" => !instruction.has("proxy") && !instruction.has("mbarrier_init"),
            _ => false,
        }
}

/// Finds how functions watch memory, and remembers that by their indices.
struct Search<'a> {
    module: &'a Module<'a>,
    /// Whether every load sees other blocks' stores.
    bypasses_cache: bool,
    known: FxHashMap<usize, Watching>,
}

impl Search<'_> {
    fn of_call(&mut self, call: &Instruction) -> Watching {
        let Some(name) = call.operands.iter().find_map(Operand::name) else { return Watching::Never };
        match self.module.function(name) {
            _ if is_device_launch(name) => Watching::Waits,
            Some(callee) => self.of_function(callee),
            None => {
                // It calls through a pointer, to any function.
                let targets = self.module.functions.iter().enumerate().filter(|(_, function)| !function.kernel);
                targets.map(|(target, _)| self.of_function(target)).max().unwrap_or(Watching::Never)
            }
        }
    }

    fn of_function(&mut self, index: usize) -> Watching {
        if let Some(known) = self.known.get(&index) {
            return *known;
        }
        self.known.insert(index, Watching::Never);
        let Ok(body) = self.module.body(&self.module.functions[index]) else { return Watching::Waits };
        let (mut labels, mut last_poll, mut watching) = (FxHashMap::default(), None, Watching::Never);
        for (at, statement) in body.statements.iter().enumerate() {
            let found = match statement {
                Statement::Label(name) => {
                    labels.insert(*name, at);
                    continue;
                }
                Statement::Instruction(call) if call.opcode() == "call" => self.of_call(call),
                Statement::Instruction(branch) if branch.opcode() == "bra" => {
                    let target = branch.operands.first().and_then(|label| labels.get(label.name()?));
                    let is_around_poll = target.zip(last_poll).is_some_and(|(start, poll)| *start < poll);
                    if is_around_poll { Watching::Waits } else { Watching::Never }
                }
                Statement::Instruction(instruction) if polls(instruction, &body, self.bypasses_cache) => {
                    Watching::Polls
                }
                _ => Watching::Never,
            };
            last_poll = (found != Watching::Never).then_some(at).or(last_poll);
            watching = watching.max(found);
        }
        self.known.insert(index, watching);
        watching
    }
}

impl Facts {
    /// Those of a kernel whose code has not been read.
    pub const UNKNOWN: Self = Self {
        has_lines: false,
        is_machine_code: true,
        may_wait: false,
        required_block: None,
        most_threads: 1024,
        blocks_are_clusters: None,
    };

    /// The name and the facts of each kernel of a module, in its order.
    pub fn of_kernels(module: &Module, bypasses_cache: bool) -> Vec<(String, Self)> {
        let mut search = Search { module, bypasses_cache, known: FxHashMap::default() };
        let kernels =
            module.functions.iter().enumerate().filter(|(_, function)| function.kernel && function.body.is_some());
        let facts = |(index, kernel): (usize, &Function)| {
            let required_block = directive(kernel, ".reqntid");
            let largest = required_block.or(directive(kernel, ".maxntid"));
            let cluster = directive(kernel, ".reqnctapercluster");
            let facts = Self {
                has_lines: has_lines(kernel),
                is_machine_code: false,
                may_wait: search.of_function(index) == Watching::Waits,
                required_block,
                most_threads: largest.map_or(1024, |size| size.into_iter().fold(1, u32::saturating_mul)),
                blocks_are_clusters: cluster.filter(|_| kernel.directives.contains(".blocksareclusters")),
            };
            (kernel.name.to_owned(), facts)
        };
        kernels.map(facts).collect()
    }

    /// The facts of a kernel whose cubin says that its blocks must have one size, or at most another.
    pub fn of_machine_code(may_wait: bool, required: Option<Dim3>, largest: Option<Dim3>) -> Self {
        let most_threads = required.or(largest).map_or(1024, |size| size.into_iter().fold(1, u32::saturating_mul));
        Self { may_wait, required_block: required, most_threads, ..Self::UNKNOWN }
    }

    /// The grid and the block that the device runs for those of a launch.
    pub fn shape(&self, grid: Dim3, block: Dim3) -> (Dim3, Dim3) {
        let cluster = self.blocks_are_clusters.unwrap_or([1; 3]);
        let grid = std::array::from_fn(|axis| grid[axis].saturating_mul(cluster[axis]));
        (grid, self.required_block.filter(|_| block == [1; 3]).unwrap_or(block))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(directives: &str, body: &str) -> Facts {
        let ptx = format!(
            ".version 9.0\n.target sm_90\n.func peek() {{ ld.volatile.u32 %r, [%a]; ret; }}
            .entry k()\n{directives}\n{{ {body} ret; }}"
        );
        Facts::of_kernels(&Module::parse(&ptx).unwrap(), false)[0].1
    }

    #[test]
    fn only_a_poll_in_a_loop_may_wait() {
        let in_loop = |code: &str| facts("", &format!("again: {code} @%p bra again;")).may_wait;
        for code in
            ["ld.acquire.gpu.u32 %r, [%a];", "call peek;", "atom.cas.b32 %r, [%a], 0, 1; setp.ne.u32 %p, %r, 0;"]
        {
            assert!(in_loop(code), "{code}");
            assert!(!facts("", &format!("{code} again: @%p bra again;")).may_wait, "{code}");
        }
        for code in ["ld.global.u32 %r, [%a];", "ld.volatile.shared.u32 %r, [%a];", "atom.add.u32 %r, [%a], 1;"] {
            assert!(!in_loop(code), "{code}");
        }
    }

    #[test]
    fn a_grid_of_clusters_is_counted_in_blocks() {
        let clustered = facts(".blocksareclusters\n.reqntid 64, 1, 1\n.reqnctapercluster 2, 1, 1", "");
        assert_eq!(clustered.shape([3, 2, 1], [1; 3]), ([6, 2, 1], [64, 1, 1]));
        let bounded = facts(".maxntid 128, 2\n.reqnctapercluster 2", "");
        assert_eq!((bounded.shape([4, 1, 1], [1; 3]), bounded.most_threads), (([4, 1, 1], [1; 3]), 256));
    }
}
