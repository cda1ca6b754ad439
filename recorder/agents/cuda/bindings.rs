//! Finds the hook of a function, and makes the entry point that the program gets in that function's place. Each family
//! of functions has its hooks in a module of its own.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock};

use crate::call::{ARGUMENTS, Call, Hook, Real, instances};
use crate::driver::Status;
use crate::{
    allocations, compilers, copies, graphs, launch, modules, ordering, reporting, reviews, streams, unknown, watch,
};

/// The hook for a function, named without its version or stream suffix.
fn find(name: &str) -> Option<Hook> {
    if name == "cuGetProcAddress" {
        return Some(get_proc_address);
    }
    let families = [
        modules::find,
        launch::find,
        graphs::find,
        allocations::find,
        copies::find,
        streams::find,
        ordering::find,
        compilers::find,
        watch::find,
    ];
    families.iter().find_map(|find| find(name))
}

fn get_proc_address(call: Call) -> u32 {
    let (status, per_thread) = (call.proceed(), call.arguments[3] & 2 != 0);
    if status == 0 {
        let wrapped = wrap(call.string(0), call.read(1), per_thread, call.arguments[2] as u32);
        // SAFETY: the driver has just written a function's address there.
        unsafe { (call.arguments[1] as *mut usize).write(wrapped) };
    }
    status
}

/// A hook, and the function that it stands in for.
#[derive(Clone, Copy)]
pub struct Binding {
    hook: Hook,
    report: Option<ordering::Report>,
    real: usize,
    per_thread: bool,
    is_revised: bool,
}

impl Binding {
    /// `None` if the name has no hook.
    pub fn new(name: &[u8], real: usize) -> Option<Self> {
        let per_thread = name.ends_with(b"_ptsz") || name.ends_with(b"_ptds");
        let is_revised = name.windows(3).any(|part| part == b"_v2");
        let base = base_name(name)?;
        Some(Self { hook: find(base)?, report: ordering::report_of(base), real, per_thread, is_revised })
    }

    /// Runs the hook, and tells the recorder if the driver says that a kernel has faulted.
    pub fn run(self, arguments: [u64; ARGUMENTS]) -> u32 {
        thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
        let call = Call { real: self.real, arguments, per_thread: self.per_thread, is_revised: self.is_revised };
        // The driver and the compilers call their own functions, sometimes while the agent holds its lock.
        if INSIDE.replace(true) {
            return call.proceed();
        }
        reviews::at_call();
        let status = (self.hook)(Call { ..call });
        if let Some(report) = self.report.filter(|_| status == 0) {
            report(&call);
        }
        reporting::report_fault(Status(status));
        reviews::at_call();
        crate::link::await_recorder();
        INSIDE.set(false);
        status
    }
}

/// One name may stand for several functions, by version and by default stream, so each gets an entry point of its own.
static BINDINGS: [OnceLock<Binding>; 512] = [const { OnceLock::new() }; 512];

macro_rules! entry_point {
    ($(#[$attribute:meta])* $name:ident $([$($generic:tt)*])?, $binding:expr) => {
        $(#[$attribute])*
        pub extern "C" fn $name$(<$($generic)*>)?(
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
            l: u64, m: u64, n: u64,
        ) -> u32 {
            const NOT_FOUND: u32 = 500;
            $binding.map_or(NOT_FOUND, |binding: &Binding| binding.run([a, b, c, d, e, f, g, h, i, j, k, l, m, n]))
        }
    };
}
pub(crate) use entry_point;

entry_point!(bound[const ROW: usize, const COLUMN: usize], BINDINGS[32 * ROW + COLUMN].get());

static ENTRY_POINTS: [[Real; 32]; 16] = instances!(bound as Real);

/// The name of a function of the driver or of a compiler, without its version and its default stream.
fn base_name(name: &[u8]) -> Option<&str> {
    let base = std::str::from_utf8(name).ok()?.trim_start_matches('_').split('_').next()?;
    let is_driver = base.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    (is_driver || base.starts_with("nv")).then_some(base)
}

/// Whether the agent must see the calls of a function with this name.
pub fn is_watched(name: &[u8]) -> bool {
    base_name(name).is_some_and(|base| find(base).is_some() || unknown::may_write(base))
}

/// What to give a program that asked for `name` and would have got `real`. `cuGetProcAddress` takes the default
/// stream and the version of CUDA beside the name.
pub fn wrap(name: &[u8], real: usize, per_thread: bool, version: u32) -> usize {
    static BINDING: Mutex<()> = Mutex::new(());
    if real == 0 || !is_watched(name) {
        return real;
    }
    let Some(binding) = Binding::new(name, real) else { return unknown::wrap(real) };
    let (per_thread, is_revised) = (binding.per_thread || per_thread, binding.is_revised || version >= 13000);
    let binding = Binding { per_thread, is_revised, ..binding };
    let _held = BINDING.lock();
    let fits = |slot: &OnceLock<Binding>| {
        let bound = slot.get_or_init(|| binding);
        bound.real == real && bound.per_thread == binding.per_thread
    };
    match BINDINGS.iter().position(fits) {
        Some(index) => ENTRY_POINTS.as_flattened()[index] as usize,
        None => unknown::wrap(real),
    }
}
