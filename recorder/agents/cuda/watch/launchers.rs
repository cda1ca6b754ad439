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

/// The script's numbers for the uses are their positions here.
fn usage(number: u32) -> Usage {
    *[Usage::Input {}, Usage::Output {}, Usage::InPlace {}].get(number as usize).unwrap_or(&Usage::Unknown {})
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

/// Adds a tensor of PyTorch's to the next launcher's arguments. The script keeps it alive until that has closed.
#[unsafe(no_mangle)]
extern "C" fn gtrace_add_tensor(name: u64, tensor: Tensor, usage_number: u32) {
    ARGUMENTS.with_borrow_mut(|all| all.push(Argument::Torch { tensor, name: text(name), usage: usage(usage_number) }));
}

/// Adds an array with numpy's letter for its kind. `axes` has the length and the stride in elements of each dimension.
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
extern "C" fn gtrace_open(name: u64, is_generated: bool) {
    let (arguments, author) = (ARGUMENTS.take(), if is_generated { Author::Inductor {} } else { Author::User {} });
    if !link::is_closed() {
        scopes::open(Scope::new(None, Source::Launcher(Listed { name: text(name), author, arguments })));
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
