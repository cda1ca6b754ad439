//! The C library's functions and types for signals, on x86-64 Linux. A signal handler may call all but `dlsym`,
//! `atexit` and `mmap`.

use std::ffi::{c_char, c_void};

pub const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
pub const SIGSEGV: i32 = 11;
pub const SIG_DFL: usize = 0;
pub const SIG_IGN: usize = 1;
pub const SA_SIGINFO: i32 = 4;
pub const SA_ONSTACK: i32 = 0x0800_0000;
pub const SS_DISABLE: i32 = 2;
/// The code of a signal that the kernel raised with no address to give.
pub const SI_KERNEL: i32 = 0x80;
pub const O_NONBLOCK: i32 = 0o4000;
pub const O_CLOEXEC: i32 = 0o2000000;
pub const READ_AND_WRITE: i32 = 3;
pub const MAP_SHARED: i32 = 1;
pub const SYS_GETTID: i64 = 186;

pub type SignalSet = [u64; 16];

/// A `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub mask: SignalSet,
    pub flags: i32,
    pub restorer: usize,
}

/// The start of a `siginfo_t`.
#[repr(C)]
pub struct Info {
    pub signal: i32,
    pub error: i32,
    /// Positive if an instruction raised the signal.
    pub code: i32,
    pub address: u64,
}

/// A `stack_t`.
#[repr(C)]
#[derive(Default)]
pub struct Stack {
    pub start: usize,
    pub flags: i32,
    pub size: usize,
}

/// The kernel's `struct ucontext`. In a signal's frame, the signal's [`Info`] follows it.
#[repr(C)]
pub struct Context {
    pub flags: u64,
    pub link: usize,
    pub stack: Stack,
    pub registers: [u64; 32],
    /// The signals that were blocked in the interrupted code.
    pub blocked: u64,
}

/// A `struct iovec`.
#[repr(C)]
pub struct Span {
    pub start: usize,
    pub length: usize,
}

unsafe extern "C" {
    pub fn sigaction(signal: i32, new: *const Action, old: *mut Action) -> i32;
    pub fn sigaltstack(new: *const Stack, old: *mut Stack) -> i32;
    pub fn pthread_sigmask(how: i32, new: *const SignalSet, old: *mut SignalSet) -> i32;
    pub safe fn raise(signal: i32) -> i32;
    pub safe fn sched_yield() -> i32;
    pub safe fn __errno_location() -> *mut i32;
    pub fn syscall(number: i64, ...) -> i64;
    pub fn open(path: *const c_char, flags: i32, ...) -> i32;
    pub fn pipe2(ends: *mut [i32; 2], flags: i32) -> i32;
    pub fn read(file: i32, to: *mut c_void, size: usize) -> isize;
    pub fn close(file: i32) -> i32;
    pub fn process_vm_readv(pid: u32, to: &Span, to_count: u64, from: &Span, from_count: u64, flags: u64) -> isize;
    pub fn mmap(at: usize, size: usize, protection: i32, flags: i32, file: i32, offset: i64) -> isize;
    pub fn dlvsym(library: isize, name: *const c_char, version: *const c_char) -> usize;
    pub fn atexit(handler: extern "C" fn()) -> i32;
}

/// The id of this thread.
pub fn thread_id() -> u64 {
    // SAFETY: the system call takes no argument.
    unsafe { syscall(SYS_GETTID) as u64 }
}

/// What the process does on a signal.
pub fn action_of(signal: i32) -> Action {
    let mut action = Action::default();
    // SAFETY: the call only fills the action.
    unsafe { sigaction(signal, std::ptr::null(), &mut action) };
    action
}

/// The first 64 signals that this thread blocks, as bits.
pub fn blocked_signals() -> u64 {
    let mut blocked = SignalSet::default();
    // SAFETY: with no new set, the call only fills the old one.
    unsafe { pthread_sigmask(0, std::ptr::null(), &mut blocked) };
    blocked[0]
}

/// The address of a function in the libraries that the program has loaded for all to see.
pub fn global_symbol(name: &std::ffi::CStr) -> Option<usize> {
    type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;
    // SAFETY: every x86-64 glibc has this version of `dlsym`, which an agent may itself stand in front of.
    let address = unsafe {
        std::mem::transmute::<usize, Dlsym>(dlvsym(-1, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()))(0, name.as_ptr())
    };
    (address != 0).then_some(address)
}
