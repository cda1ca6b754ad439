//! The functions that `launchers.py` calls, to say which kernel Python is launching and with which tensors.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::operands::{Argument, Listed};
use super::scopes::{self, Scope, Source};
use super::settings::{self, remark};
use super::torch_library::Tensor;
use crate::interpreter::{BuiltIn, Object};
use crate::protocol::watch::{Author, NumberKind, TensorView, Usage};
use crate::{driver, interpreter, link};

/// Whether the program uses a framework, other than PyTorch, whose launches have tensors.
static HAS_FRAMEWORK: AtomicBool = AtomicBool::new(false);

/// PyTorch's classes of tensors and of parameters. Any other subclass may have no memory of its own.
static TENSOR_CLASSES: OnceLock<[u64; 2]> = OnceLock::new();

thread_local!(static ARGUMENTS: RefCell<Vec<Argument>> = const { RefCell::new(Vec::new()) });

extern "C" fn run_script(_: usize) -> i32 {
    interpreter::run(include_str!("launchers.py"));
    0
}

/// Has the program's interpreter, if it has one, wrap the launchers of the frameworks that it imports.
pub fn wrap() {
    static IS_SCHEDULED: AtomicBool = AtomicBool::new(false);
    if !IS_SCHEDULED.swap(true, Ordering::Relaxed) {
        interpreter::schedule(run_script);
    }
}

pub fn has_framework() -> bool {
    HAS_FRAMEWORK.load(Ordering::Relaxed)
}

fn text(pointer: u64) -> String {
    // SAFETY: the script passes `bytes`, which end with a zero.
    unsafe { driver::text(pointer) }.unwrap_or_default()
}

fn usage(digit: &str) -> Usage {
    match digit {
        "0" => Usage::Input {},
        "1" => Usage::Output {},
        "2" => Usage::InPlace {},
        _ => Usage::Unknown {},
    }
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_scans() -> bool {
    settings::get().scans
}

#[unsafe(export_name = "gtrace_note_framework")]
pub extern "C" fn note_framework() {
    HAS_FRAMEWORK.store(true, Ordering::Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_remark(message: u64) {
    remark(text(message));
}

/// Adds an array to the next launcher's arguments, with numpy's letter for its kind. `axes` has the length and the
/// stride in elements of each dimension.
#[unsafe(no_mangle)]
extern "C" fn gtrace_add_array(
    name: u64,
    address: u64,
    letter: u8,
    element_bytes: u8,
    axes: *const [u64; 2],
    count: usize,
) {
    let kind = match letter {
        b'i' => NumberKind::Signed {},
        b'u' => NumberKind::Unsigned {},
        b'b' => NumberKind::Bool {},
        b'f' => NumberKind::Float {},
        b'c' => NumberKind::Complex {},
        _ => NumberKind::Other {},
    };
    // SAFETY: the script passes that many pairs.
    let dimensions = (0..count).map(|axis| unsafe { axes.add(axis).read_unaligned() }.into()).collect();
    let view = TensorView {
        name: text(name),
        kind,
        element_bytes,
        address,
        dimensions,
        storage: (0, 0),
        usage: Usage::Unknown {},
    };
    ARGUMENTS.with_borrow_mut(|all| all.push(Argument::Array(view)));
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_set_tensor_classes(tensor: u64, parameter: u64) {
    TENSOR_CLASSES.get_or_init(|| [tensor, parameter]);
}

#[unsafe(export_name = "gtrace_open")]
static OPEN: BuiltIn<3> = BuiltIn::new(open);
#[unsafe(export_name = "gtrace_close")]
static CLOSE: BuiltIn<0> = BuiltIn::new(close);

/// Opens a launcher's scope. `attribute` is the name of a tensor's address.
///
/// `signature` has a line with the kernel's name, and then one for each parameter: the digit of its use, and its name.
/// `values` is the tuple of the parameters' values, which the script keeps alive.
extern "C" fn open(attribute: Object, given: Option<&[Object; 3]>) -> Object {
    let Some(&[signature, values, is_generated]) = given else { return attribute.returned() };
    let (signature, mut arguments) = (signature.text(), ARGUMENTS.take());
    let mut lines = signature.split('\n');
    let name = lines.next().unwrap_or_default().to_owned();
    let is_tensor = |value: &Object| TENSOR_CLASSES.get().is_some_and(|classes| classes.contains(&value.class()));
    let argument = |(line, value): (&str, Object)| {
        let (tensor, (digit, name)) = (Tensor(value.address_in(attribute)?), line.split_at_checked(1)?);
        Some(Argument::Torch { tensor, name: name.to_owned(), usage: usage(digit) })
    };
    arguments.extend(lines.zip(values.items()).filter(|(_, value)| is_tensor(value)).filter_map(argument));
    let author = if is_generated.is_true() { Author::Inductor {} } else { Author::User {} };
    if !link::is_closed() {
        scopes::open(Scope::new(None, Source::Launcher(Listed { name, author, arguments })));
    }
    attribute.returned()
}

extern "C" fn close(bound: Object, _: Option<&[Object; 0]>) -> Object {
    if !link::is_closed() {
        scopes::close(None);
    }
    bound.returned()
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_count_trials(change: i32) {
    scopes::count_trials(change);
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_count_compilers(change: i32) {
    scopes::count_compilers(change);
}
