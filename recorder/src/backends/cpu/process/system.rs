//! The system calls that tracing needs and that `nix` does not wrap.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use libc::{siginfo_t, user_regs_struct};
use nix::errno::Errno;
use nix::sys::personality::{self, Persona};
use nix::sys::ptrace;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Pid;

use super::Tid;
use super::address_limit::Limit;

const NT_X86_XSTATE: usize = 0x202;
/// How the child reports that it may not be traced: `execve` never fails with this.
pub const TRACING_REFUSED: i32 = libc::ENOTSUP;

/// Has a command start with its addresses not randomised.
pub fn fix_addresses(command: &mut Command) {
    let prepare = || {
        // Containers may refuse this, and a recording does not depend on it.
        let _ = personality::get().and_then(|persona| personality::set(persona | Persona::ADDR_NO_RANDOMIZE));
        Ok(())
    };
    // SAFETY: the closure makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(prepare) };
}

/// Whether a child may be traced. The one that is tried stops before its first instruction, and is ended there.
pub fn may_trace() -> bool {
    let mut command = Command::new("/proc/self/exe");
    trace_from_start(&mut command);
    let Ok(child) = command.spawn() else { return false };
    signal(child.id() as Tid, libc::SIGKILL);
    while wait(child.id() as Tid, 0).is_ok_and(|(_, status)| libc::WIFSTOPPED(status)) {}
    true
}

/// Whether a file has capabilities.
pub fn has_capabilities(file: &Path) -> bool {
    let Ok(path) = CString::new(file.as_os_str().as_encoded_bytes()) else { return false };
    // SAFETY: both strings end in a zero, and with no room the call writes nothing.
    unsafe { libc::getxattr(path.as_ptr(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

/// Makes the wait of one of gtrace's own threads return early.
pub fn poke(tid: Tid) {
    static HANDLED: Once = Once::new();
    extern "C" fn ignore(_: i32) {}
    HANDLED.call_once(|| {
        let action = SigAction::new(SigHandler::Handler(ignore), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler does nothing.
        let _ = unsafe { sigaction(Signal::SIGSYS, &action) };
    });
    signal_thread(std::process::id() as Tid, tid, libc::SIGSYS);
}

/// Has a command stop for SIGTRAP before its first instruction.
pub fn trace_from_start(command: &mut Command) {
    let prepare = || {
        SigSet::from(Signal::SIGTRAP).thread_unblock()?;
        ptrace::traceme().map_err(|_| io::Error::from_raw_os_error(TRACING_REFUSED))
    };
    // SAFETY: the closure makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(prepare) };
}

/// Sends a signal to a process that has not been reaped.
pub fn signal(pid: Tid, number: i32) {
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(pid, number) };
}

/// Sends a signal to one thread.
pub fn signal_thread(pid: Tid, tid: Tid, number: i32) {
    // SAFETY: `tgkill` takes no pointers.
    unsafe { libc::tgkill(pid, tid, number) };
}

/// What a signal means: "Segmentation fault".
pub fn signal_meaning(number: i32) -> String {
    // SAFETY: `strsignal` returns a string that stays valid until this thread calls it again.
    unsafe { CStr::from_ptr(libc::strsignal(number)) }.to_string_lossy().into_owned()
}

/// The address that a fault names.
pub fn fault_address(info: &siginfo_t) -> u64 {
    // SAFETY: every member of the union is plain data.
    unsafe { info.si_addr() as u64 }
}

/// Changes the address that a fault names.
pub fn set_fault_address(info: &mut siginfo_t, address: u64) {
    // SAFETY: `si_addr` is the third word of the structure, which is plain data and aligned.
    unsafe { std::ptr::from_mut(info).cast::<u64>().add(2).write(address) }
}

/// Whether this process sent the signal.
pub fn is_from_recorder(info: &siginfo_t) -> bool {
    // SAFETY: every member of the union is plain data.
    info.si_code == libc::SI_TKILL && unsafe { info.si_pid() } as u32 == std::process::id()
}

/// The thread and the status that `waitpid` gives, of those that the calling thread has started or traces. With `WNOHANG`
/// and no event, the thread is 0.
pub fn wait(tid: Tid, flags: i32) -> io::Result<(Tid, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let tid = Errno::result(unsafe { libc::waitpid(tid, &mut status, libc::__WALL | libc::__WNOTHREAD | flags) })?;
    Ok((tid, status))
}

/// The thread whose status [`wait`] would give for any thread, or 0. The status stays.
pub fn peek(flags: i32) -> io::Result<Tid> {
    let flags = flags | libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: zeros make a `siginfo_t`, which outlives the call.
    unsafe {
        let mut info: siginfo_t = std::mem::zeroed();
        Errno::result(libc::waitid(libc::P_ALL, 0, &mut info, flags))?;
        Ok(info.si_pid())
    }
}

/// Makes a ptrace request.
///
/// # Safety
/// `data` must be what the request takes.
unsafe fn request(request: u32, tid: Tid, address: usize, data: *mut c_void) -> io::Result<()> {
    // SAFETY: the caller vouches for the pointer.
    Ok(Errno::result(unsafe { libc::ptrace(request, tid, address, data) }).map(drop)?)
}

/// How a stopped thread is let go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Until {
    #[default]
    Signal = libc::PTRACE_CONT,
    SystemCall = libc::PTRACE_SYSCALL,
    NextInstruction = libc::PTRACE_SINGLESTEP,
    /// It stays stopped with its process, until SIGCONT.
    Continued = libc::PTRACE_LISTEN,
}

/// Lets a stopped thread go, with a signal or 0.
pub fn restart(tid: Tid, until: Until, signal: i32) -> io::Result<()> {
    // SAFETY: these requests take a number, not a pointer.
    unsafe { request(until as u32, tid, 0, signal as usize as *mut c_void) }
}

/// Makes a thread stop, with no signal.
pub fn interrupt(tid: Tid) -> io::Result<()> {
    Ok(ptrace::interrupt(Pid::from_raw(tid))?)
}

pub fn set_registers(tid: Tid, registers: user_regs_struct) -> io::Result<()> {
    Ok(ptrace::setregs(Pid::from_raw(tid), registers)?)
}

/// Fills a buffer with the start of a stopped thread's `xsave` area.
pub fn read_extended(tid: Tid, area: &mut [u8]) -> io::Result<()> {
    let mut buffer = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // SAFETY: the kernel writes no more than the buffer's length.
    unsafe { request(libc::PTRACE_GETREGSET, tid, NT_X86_XSTATE, (&raw mut buffer).cast()) }
}

pub fn signal_info(tid: Tid) -> io::Result<siginfo_t> {
    let mut info = MaybeUninit::<siginfo_t>::zeroed();
    // SAFETY: the kernel fills in a `siginfo_t`, for which any bytes are valid.
    unsafe { request(libc::PTRACE_GETSIGINFO, tid, 0, info.as_mut_ptr().cast()).map(|()| info.assume_init()) }
}

pub fn signal_mask(tid: Tid) -> io::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes as many bytes as it is told.
    unsafe { request(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>(), (&raw mut mask).cast()) }.map(|()| mask)
}

pub fn set_signal_mask(tid: Tid, mut mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads as many bytes as it is told.
    unsafe { request(libc::PTRACE_SETSIGMASK, tid, size_of::<u64>(), (&raw mut mask).cast()) }
}

/// The address of the `struct rseq` that a stopped thread has registered, or 0.
pub fn sequence_area(tid: Tid) -> io::Result<u64> {
    let mut address = 0u64;
    // SAFETY: the kernel writes as many bytes of its answer as it is told, and the answer starts with the address.
    unsafe { request(libc::PTRACE_GET_RSEQ_CONFIGURATION, tid, size_of::<u64>(), (&raw mut address).cast()) }?;
    Ok(address)
}

/// The `RLIMIT_AS` of a process, or of this one for 0, before `new` replaces it.
pub fn address_limit(pid: Tid, new: Option<Limit>) -> io::Result<Limit> {
    let new = new.map(|new| libc::rlimit { rlim_cur: new.soft, rlim_max: new.hard });
    let (given, mut old) =
        (new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref), libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    // SAFETY: both structures outlive the call.
    Errno::result(unsafe { libc::prlimit(pid, libc::RLIMIT_AS, given, &mut old) })?;
    Ok(Limit { soft: old.rlim_cur, hard: old.rlim_max })
}

/// Has a command start with this `RLIMIT_AS`.
pub fn limit_from_start(command: &mut Command, limit: Limit) {
    // SAFETY: the closure makes one system call, which is safe between `fork` and `exec`.
    unsafe { command.pre_exec(move || address_limit(0, Some(limit)).map(drop)) };
}

/// Keeps the C library's allocator from reserving 64 MiB of address space for each thread of gtrace.
pub fn use_one_arena() {
    // SAFETY: `mallopt` takes no pointers.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// A descriptor for the open file that another process has under a number.
pub fn copy_descriptor(pid: Tid, number: i32) -> io::Result<OwnedFd> {
    // SAFETY: these calls take no pointers, and make descriptors that nothing else owns.
    unsafe {
        let own = |result: i64| Errno::result(result).map(|number| OwnedFd::from_raw_fd(number as i32));
        let process = own(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
        Ok(own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0))?)
    }
}

/// The first two words of a `SOL_SOCKET` option.
pub fn socket_option(socket: &OwnedFd, name: i32) -> io::Result<[u64; 2]> {
    let (mut value, mut size) = ([0u64; 2], size_of::<[u64; 2]>() as libc::socklen_t);
    let place = value.as_mut_ptr().cast();
    // SAFETY: the kernel writes no more than it is told.
    Errno::result(unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, place, &mut size) })?;
    Ok(value)
}

pub fn terminal_settings(terminal: &OwnedFd) -> io::Result<libc::termios> {
    let mut settings = MaybeUninit::<libc::termios>::zeroed();
    // SAFETY: the call fills in a `termios`, for which any bytes are valid.
    unsafe {
        Errno::result(libc::tcgetattr(terminal.as_raw_fd(), settings.as_mut_ptr()))?;
        Ok(settings.assume_init())
    }
}

/// How many bytes wait to be read from a socket or a terminal.
pub fn unread_bytes(file: &OwnedFd) -> io::Result<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: `FIONREAD` writes one `int`.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::FIONREAD, &raw mut count) })?;
    Ok(count as u64)
}
