//! The functions of the C library that the agents call, on x86-64 Linux with glibc. Every agent compiles this file.
//! Those for signals are in `crash/system.rs`.
#![allow(dead_code, reason = "each agent uses its own part")]

use std::ffi::{CStr, c_char, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The handle for `dlsym` that searches every global library.
pub const RTLD_DEFAULT: isize = 0;
/// The handle for `dlsym` that searches the libraries after the caller's.
pub const RTLD_NEXT: isize = -1;
const RTLD_LAZY: i32 = 1;
const RTLD_NOLOAD: i32 = 4;
const READ_AND_WRITE: i32 = 3;
const MAP_SHARED: i32 = 1;
/// The event of `poll` that says that there is something to read.
pub const POLLIN: i16 = 1;
/// The event of `poll` that says that the other end of a socket has stopped writing.
pub const POLLRDHUP: i16 = 0x2000;

/// A `Dl_info`.
#[repr(C)]
struct LoadedObject {
    file: *const c_char,
    rest: [usize; 3],
}

/// A `struct pollfd`.
#[repr(C)]
struct PollRequest {
    file: i32,
    wanted: i16,
    happened: i16,
}

unsafe extern "C" {
    fn dladdr(address: usize, object: *mut LoadedObject) -> i32;
    fn dlerror() -> *const c_char;
    fn dlopen(path: *const c_char, flags: i32) -> isize;
    fn dlvsym(library: isize, name: *const c_char, version: *const c_char) -> usize;
    fn mmap(at: usize, size: usize, protection: i32, flags: i32, file: i32, offset: i64) -> isize;
    fn poll(requests: *mut PollRequest, count: u64, timeout: i32) -> i32;
    fn syscall(number: i64, ...) -> i64;
    pub fn atexit(handler: extern "C" fn()) -> i32;
    pub fn backtrace(addresses: *mut u64, most: i32) -> i32;
    pub fn pthread_atfork(prepare: usize, parent: usize, child: extern "C" fn()) -> i32;
}

/// The C library's own `dlsym`, which the CUDA agent stands in front of.
pub fn real_dlsym() -> unsafe extern "C" fn(*mut c_void, *const c_char) -> usize {
    // SAFETY: every x86-64 glibc has this version of the function, with this signature.
    unsafe { std::mem::transmute(dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr())) }
}

/// The address of a function, in a library that `dlopen` gave or in those that an `RTLD_` handle stands for.
pub fn symbol(library: isize, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is one that `dlsym` takes.
    Some(unsafe { real_dlsym()(library as *mut c_void, name.as_ptr()) }).filter(|address| *address != 0)
}

/// The handle of a library, if the program has loaded it.
pub fn loaded_library(name: &CStr) -> Option<isize> {
    // SAFETY: the name is a C string, and no library is loaded.
    Some(unsafe { dlopen(name.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) }).filter(|handle| *handle != 0)
}

/// Loads a library, and gives its handle or the loader's error.
///
/// # Safety
/// The library's constructors must be safe to run.
pub unsafe fn load_library(path: &CStr) -> Result<isize, String> {
    // SAFETY: the path is a C string, and so is the error after a failure.
    unsafe {
        match dlopen(path.as_ptr(), RTLD_LAZY) {
            0 => Err(CStr::from_ptr(dlerror()).to_string_lossy().into_owned()),
            handle => Ok(handle),
        }
    }
}

/// The path of the executable or library that is loaded at an address.
pub fn file_at(address: u64) -> Option<Vec<u8>> {
    let mut object = LoadedObject { file: std::ptr::null(), rest: [0; 3] };
    // SAFETY: `dladdr` takes any address, and gives a C string.
    unsafe { (dladdr(address as usize, &raw mut object) != 0).then(|| CStr::from_ptr(object.file).to_bytes().to_vec()) }
}

/// Maps the start of a file for reading and writing, shared with other processes. `near` is only a hint.
pub fn map_shared(file: BorrowedFd, size: usize, near: usize) -> io::Result<usize> {
    // SAFETY: a new mapping replaces no other.
    let start = unsafe { mmap(near, size, READ_AND_WRITE, MAP_SHARED, file.as_raw_fd(), 0) };
    usize::try_from(start).map_err(|_| io::Error::last_os_error())
}

/// Waits until one of these events happens on a file, or the file is closed.
pub fn await_events(file: i32, wanted: i16) {
    let mut request = PollRequest { file, wanted, happened: 0 };
    // SAFETY: the pointer is to one request.
    while unsafe { poll(&raw mut request, 1, -1) } < 1 {}
}

/// The kernel's id of the calling thread.
pub fn thread_id() -> u32 {
    const GETTID: i64 = 186;
    // SAFETY: this system call has no arguments, and changes nothing.
    unsafe { syscall(GETTID) as u32 }
}
