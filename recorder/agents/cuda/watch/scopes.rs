//! What each thread is in the middle of: operators, kernels that Python is launching, thunks, and nodes of a backward pass.
//! A launch belongs to the innermost of them.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

use super::operands::{self, Inputs};
use super::operation::{Description, Operation, Story};
use super::scanner::Scanner;
use super::torch_library::{Operand, Record, TORCH};
use super::{labels, native_stack, python_stack, xla};
use crate::driver::driver;
use crate::protocol::watch::{Author, NONE, Origin, Thunk};

/// A node of the backward pass.
pub struct Backward {
    pub node: String,
    pub forward_stack: u32,
}

/// What opened a scope.
pub enum Source {
    /// An operator of PyTorch's. Most launch nothing, so their tensors are read only at a launch.
    Operator {
        inputs: Vec<Operand>,
        python_frame: u64,
    },
    /// The agent's wrapper of a launcher in Python.
    Launcher(operands::Listed),
    Thunk(Arc<Thunk>),
    Backward(Backward),
}

pub struct Scope {
    record: Option<Record>,
    source: Source,
    /// Set at its first launch.
    begun: Option<Begun>,
}

struct Begun {
    operation: Operation,
    inputs: Inputs,
    /// The count of [`FREES`] at the first launch.
    frees: u64,
}

/// Counts the times that the program has given memory back to the driver.
static FREES: AtomicU64 = AtomicU64::new(0);

/// How many threads are in a compiler that autotunes on threads of its own.
static COMPILERS: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static SCOPES: RefCell<Vec<Scope>> = const { RefCell::new(Vec::new()) };
    /// How many autotuners' trials this thread is in.
    static TRIALS: Cell<i32> = const { Cell::new(0) };
}

impl Scope {
    pub fn new(record: Option<Record>, source: Source) -> Self {
        Self { record, source, begun: None }
    }

    /// Its operation as the first launch finds it, if it is one.
    fn describe(&mut self, launching: &Launching, device: i32) -> Option<(String, Author, Inputs)> {
        match &mut self.source {
            // If Python has run since the operator began, its tensors may be subclasses that only Python can describe.
            Source::Operator { inputs, python_frame } if *python_frame == python_stack::innermost_frame() => {
                let torch = TORCH.get()?;
                let name = torch.name(self.record?);
                let author = if name.starts_with("aten::") { Author::Aten {} } else { Author::Extension {} };
                Some((name.to_owned(), author, Inputs::of_operator(torch, name, inputs, device)))
            }
            Source::Launcher(listed) => Some((listed.name.clone(), listed.author, listed.take_inputs(device))),
            Source::Thunk(thunk) => {
                let name =
                    thunk.program.iter().fold(thunk.name.clone(), |name, program| format!("{name} in {program}"));
                let tensors = xla::tensors(thunk, &(launching.arguments)());
                Some((name, Author::Xla { thunk: thunk.id }, Inputs::of_kernel(tensors, device)))
            }
            _ => None,
        }
    }

    /// The operator that Python called and its arguments, if this is an operator within that one.
    fn caller_among<'a>(&self, outer: &'a [Self]) -> Option<(Record, &'a [Operand])> {
        let Source::Operator { python_frame: own_frame, .. } = self.source else { return None };
        let caller = |scope: &'a Self| match &scope.source {
            Source::Operator { inputs, python_frame } if *python_frame == own_frame => {
                Some((scope.record?, &inputs[..]))
            }
            _ => None,
        };
        outer.iter().rev().map_while(caller).last()
    }

    fn end(self) {
        let Some(Begun { operation, mut inputs, frees }) = self.begun else { return };
        let (device, own_stream) = (inputs.device, operation.stream);
        let Some((torch, record)) = TORCH.get().zip(self.record) else {
            return operation.end(&inputs, own_stream, true);
        };
        let start = &operation.story.start;
        // A collective, or an extension with a stream of its own, may return before its results are ready.
        let is_ready = |stream: &u64| start.author == Author::Aten {} || own_stream == Some(*stream);
        let stream = torch.current_stream(device).filter(is_ready);
        inputs.add_results(torch, record, &start.name, start.author);
        // An interpreter may have dropped an input by now, but the memory stays mapped until the driver gets it back.
        operation.end(&inputs, stream, frees == FREES.load(Ordering::Relaxed));
    }
}

/// Uses this thread's scopes, unless the thread is ending or is already using them.
fn with_scopes<T>(action: impl FnOnce(&mut Vec<Scope>) -> Option<T>) -> Option<T> {
    SCOPES.try_with(|scopes| action(&mut *scopes.try_borrow_mut().ok()?)).ok()?
}

pub fn open(scope: Scope) {
    with_scopes(|scopes| {
        scopes.push(scope);
        Some(())
    });
}

/// Closes the innermost scope of an operator or, with no record, of a launcher or a thunk.
pub fn close(record: Option<Record>) {
    let scope = with_scopes(|scopes| Some(scopes.remove(scopes.iter().rposition(|scope| scope.record == record)?)));
    scope.into_iter().for_each(Scope::end);
}

fn innermost_backward(scopes: &mut [Scope]) -> Option<&mut Backward> {
    scopes
        .iter_mut()
        .rev()
        .find_map(|scope| if let Source::Backward(node) = &mut scope.source { Some(node) } else { None })
}

/// Gives the stack of the forward operation whose node this thread is about to run.
pub fn set_forward_stack(stack: u32) {
    with_scopes(|scopes| innermost_backward(scopes).map(|backward| backward.forward_stack = stack));
}

/// Enters an autotuner's trial with 1, and leaves it with -1.
pub fn count_trials(change: i32) {
    TRIALS.set(TRIALS.get() + change);
}

/// Enters a compiler with 1, and leaves it with -1. Meanwhile, the launches of threads that are not Python's are trials.
pub fn count_compilers(change: i32) {
    count_trials(change);
    COMPILERS.fetch_add(change, Ordering::Relaxed);
}

pub fn is_in_trial() -> bool {
    TRIALS.get() > 0 || COMPILERS.load(Ordering::Relaxed) > 0 && python_stack::innermost_frame() == 0
}

pub fn note_free() {
    FREES.fetch_add(1, Ordering::Relaxed);
}

/// A launch that this thread is about to make into a stream of its current context.
pub struct Launching<'a> {
    pub stream: u64,
    /// Reads the bytes of each argument.
    pub arguments: &'a dyn Fn() -> Vec<Vec<u8>>,
    pub is_captured: bool,
    pub scanner: Option<&'static Scanner>,
}

/// A launch's place in an operation: the operation, and how many of its launches came before.
pub type Part = (Arc<Story>, usize);

/// Adds a launch to the innermost scope's operation, which begins if the launch is its first.
fn join(scopes: &mut [Scope], launching: &Launching) -> Option<Part> {
    let (scope, outer) = scopes.split_last_mut()?;
    if scope.begun.is_none() {
        let mut device = 0i32;
        driver!(cuCtxGetDevice(&raw mut device)).ok()?;
        let (name, author, mut inputs) = scope.describe(launching, device)?;
        let node = innermost_backward(outer).map(|backward| backward.node.clone());
        let (is_backward, mut enclosing) = (node.is_some(), node);
        if let Some((torch, (caller, arguments))) = TORCH.get().filter(|_| !is_backward).zip(scope.caller_among(outer))
        {
            enclosing = Some(torch.name(caller).to_owned()).filter(|caller| *caller != name);
            inputs.undo_broadcasts(torch, torch.name(caller), arguments);
        }
        let description = Description { name, author, enclosing, is_backward, tensors: inputs.views.clone() };
        let operation = Operation::begin(description, launching.scanner, launching.stream, launching.is_captured);
        scope.begun = Some(Begun { operation, inputs, frees: FREES.load(Ordering::Relaxed) });
    }
    let operation = &mut scope.begun.as_mut()?.operation;
    if operation.is_captured != launching.is_captured {
        return None;
    }
    operation.add_launch(launching.stream);
    Some((operation.story.clone(), operation.launches - 1))
}

pub fn is_in_operator() -> bool {
    with_scopes(|scopes| matches!(scopes.last()?.source, Source::Operator { .. }).then_some(())).is_some()
}

/// Whether this thread's innermost scope is PyTorch's operator for copying.
pub fn is_copying() -> bool {
    let record = TORCH.get().and_then(|torch| Some((torch, with_scopes(|scopes| scopes.last()?.record)?)));
    !is_in_trial() && record.is_some_and(|(torch, record)| torch.name(record) == "aten::copy_")
}

/// Begins the innermost scope's operation, though what it queues is no launch.
pub fn add_copy(launching: &Launching) {
    with_scopes(|scopes| join(scopes, launching));
}

/// Where this thread is in the program, with no operation.
pub fn place(has_native_stack: bool) -> Origin {
    let forward_stack = with_scopes(|scopes| Some(innermost_backward(scopes)?.forward_stack)).unwrap_or(NONE);
    let python_stack = python_stack::id();
    let needs_native_stack = has_native_stack || python_stack == NONE && forward_stack == NONE;
    let native_stack = if needs_native_stack { native_stack::id() } else { NONE };
    Origin { native_stack, python_stack, forward_stack, operation: NONE, label: labels::id(), is_trial: is_in_trial() }
}

/// Where a launch comes from.
pub fn locate(launching: &Launching) -> (Origin, Option<Part>) {
    let part = if is_in_trial() { None } else { with_scopes(|scopes| join(scopes, launching)) };
    let start = part.as_ref().map(|(story, _)| &story.start);
    // The machine code of a framework says nothing that its operation does not.
    let origin = place(start.is_none_or(|start| start.author == Author::Extension {}));
    (Origin { operation: start.map_or(NONE, |start| start.id), ..origin }, part)
}
