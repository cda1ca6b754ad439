//! The functions that `launchers.py` calls, to say which kernel Python is launching and with which tensors.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::operands::{Argument, Listed};
use super::scopes::{self, Scope, Source};
use super::settings::{self, remark};
use super::torch_library::Tensor;
use crate::protocol::watch::{Author, NumberKind, TensorView, Usage};
use crate::{driver, interpreter, link};

/// Whether the program uses a framework, other than PyTorch, whose launches have tensors.
static HAS_FRAMEWORK: AtomicBool = AtomicBool::new(false);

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

/// Opens a launcher's scope. `signature` has a line with the kernel's name, and then one for each parameter: the digit of
/// its use, and its name. `tensors` has each parameter's tensor of PyTorch's, or 0. The script keeps those alive.
#[unsafe(no_mangle)]
extern "C" fn gtrace_open(signature: u64, tensors: *const Tensor, count: u32, is_generated: bool) {
    let (signature, mut arguments) = (text(signature), ARGUMENTS.take());
    let mut lines = signature.split('\n');
    let name = lines.next().unwrap_or_default().to_owned();
    // SAFETY: the script passes that many words.
    let tensors = (0..count as usize).map(|index| unsafe { tensors.add(index).read_unaligned() });
    for (line, tensor) in lines.zip(tensors).filter(|(_, tensor)| tensor.0 != 0) {
        let (digit, name) = line.split_at_checked(1).unwrap_or_default();
        arguments.push(Argument::Torch { tensor, name: name.to_owned(), usage: usage(digit) });
    }
    let author = if is_generated { Author::Inductor {} } else { Author::User {} };
    if !link::is_closed() {
        scopes::open(Scope::new(None, Source::Launcher(Listed { name, author, arguments })));
    }
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_close() {
    if !link::is_closed() {
        scopes::close(None);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_count_trials(change: i32) {
    scopes::count_trials(change);
}

#[unsafe(no_mangle)]
extern "C" fn gtrace_count_compilers(change: i32) {
    scopes::count_compilers(change);
}
