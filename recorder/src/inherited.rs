//! What gtrace was started with and the program must start with too: ignored signals, and closed standard streams.
//!
//! Rust's runtime changes some of these before `main`, and a signal that gtrace catches goes back to its default in
//! the program, so they are noted as the process is loaded.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;
const STREAMS: std::ops::RangeInclusive<i32> = 0..=2;

/// Bit N-1 stands for signal N.
static IGNORED_SIGNALS: AtomicU64 = AtomicU64::new(0);
/// Bit N stands for descriptor N.
static CLOSED_STREAMS: AtomicU64 = AtomicU64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_LOAD: extern "C" fn() = note;

extern "C" fn note() {
    for signal in SIGNALS {
        // SAFETY: a `sigaction` of zeros is valid, and with no new action the call only reads the present one.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        };
        IGNORED_SIGNALS.fetch_or(u64::from(is_ignored) << (signal - 1), Ordering::Relaxed);
    }
    for stream in STREAMS {
        // SAFETY: `F_GETFD` only reads a flag.
        let is_closed = unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0;
        CLOSED_STREAMS.fetch_or(u64::from(is_closed) << stream, Ordering::Relaxed);
    }
}

/// Whether gtrace was started with a signal ignored, as `nohup` starts a command with SIGHUP.
pub fn ignores(signal: i32) -> bool {
    IGNORED_SIGNALS.load(Ordering::Relaxed) >> (signal - 1) & 1 == 1
}

/// Lets gtrace wait for its children, whose statuses the kernel drops while SIGCHLD is ignored.
pub fn keep_statuses_of_children() {
    // SAFETY: the default action runs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Has a command start with the signals ignored that gtrace started with.
pub fn restore_signals(command: &mut Command) {
    for signal in SIGNALS.filter(|signal| ignores(*signal)) {
        // SAFETY: between fork and exec this makes one system call.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, libc::SIG_IGN);
                Ok(())
            })
        };
    }
}

/// Has a command start without the standard streams that gtrace started without.
pub fn restore_streams(command: &mut Command) {
    for stream in STREAMS.filter(|stream| CLOSED_STREAMS.load(Ordering::Relaxed) >> stream & 1 == 1) {
        // SAFETY: between fork and exec this makes one system call, on a descriptor that the child does not use.
        unsafe {
            command.pre_exec(move || {
                libc::close(stream);
                Ok(())
            })
        };
    }
}
