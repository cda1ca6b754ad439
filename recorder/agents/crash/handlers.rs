//! Notes a signal that may end the program, and lets the signal take its course.
//!
//! The watcher's handler stands in front of the program's, with the same mask and flags, and passes on the same
//! arguments. Where the program has no handler, the watcher's raises the signal again with the default action.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Once, OnceLock};

use crate::notes::{CrashNote, CrashNotes};
use crate::system::{
    self, SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGABRT, SignalAction, SignalContext, SignalInfo,
    action_of,
};
use crate::{c_library, signal_stack};

/// `SIGILL`, `SIGTRAP`, `SIGABRT`, `SIGBUS`, `SIGFPE` and `SIGSEGV`.
const SIGNALS: [i32; 6] = [4, 5, 6, 7, 8, 11];
/// How many different actions of the program's the watcher can stand in front of, for each signal. Each has a handler
/// of its own, so the kernel's action always tells which the program set, even in the child of a `vfork`.
const LAYERS: usize = 8;
/// A program whose handler takes a signal more often than this uses the signal in its normal work. Notes would slow it.
const MAX_HANDLED: u32 = 64;

type SignalHandler = unsafe extern "C" fn(i32, *const SignalInfo, *const SignalContext);

const HANDLERS: [SignalHandler; LAYERS] =
    [caught::<0>, caught::<1>, caught::<2>, caught::<3>, caught::<4>, caught::<5>, caught::<6>, caught::<7>];

/// What the watcher keeps for one signal.
struct Watched {
    /// The action behind each of the watcher's handlers.
    behind: [OnceLock<SignalAction>; LAYERS],
    handled: AtomicU32,
}

static WATCHED: [Watched; 12] =
    [const { Watched { behind: [const { OnceLock::new() }; LAYERS], handled: AtomicU32::new(0) } }; 12];

unsafe extern "C" fn caught<const LAYER: usize>(signal: i32, info: *const SignalInfo, context: *const SignalContext) {
    let Some(watched) = WATCHED.get(signal as usize) else { return };
    let behind = watched.behind[LAYER].get().copied().unwrap_or_default();
    // A handler of the program may call this one with the signal's number alone.
    let has_frame = context.wrapping_add(1).cast() == info;
    let write_note = || {
        // SAFETY: the two pointers are to the frame that the kernel made, and `errno` is this thread's.
        unsafe {
            let errno = *system::__errno_location();
            let note = CrashNotes::get().filter(|_| has_frame).and_then(|notes| notes.write(signal, &*info, &*context));
            *system::__errno_location() = errno;
            note
        }
    };
    if behind.handler == SIG_DFL {
        write_note().into_iter().for_each(CrashNote::confirm);
        // SAFETY: the action is the default one.
        unsafe { system::real_sigaction(signal, &behind, std::ptr::null_mut()) };
        // The signal is blocked until this handler returns, so it strikes the instruction that it struck first.
        system::raise(signal);
        return;
    }
    let is_routine = watched.handled.fetch_add(1, Ordering::Relaxed) >= MAX_HANDLED;
    let (note, before) = (if is_routine { None } else { write_note() }, action_of(signal).handler);
    // SAFETY: this is the program's handler, with what the kernel would have given it.
    unsafe { std::mem::transmute::<usize, SignalHandler>(behind.handler)(signal, info, context) };
    // A handler that gives up changes the action and returns, and `abort` goes on whatever the handler did.
    let after = action_of(signal).handler;
    let has_recovered =
        after == before && self::behind(signal, after).map_or(after, |it| it.handler) != SIG_DFL && signal != SIGABRT;
    match note {
        Some(note) if has_recovered => note.forget(),
        None if !has_recovered => _ = write_note(),
        _ => {}
    }
}

/// Puts a handler in front of a signal's action, unless one is there or the signal is ignored.
fn stand_in_front(signal: i32) {
    let current = action_of(signal);
    if current.handler == SIG_IGN || HANDLERS.iter().any(|own| *own as usize == current.handler) {
        return;
    }
    let is_for_current = |behind: &OnceLock<SignalAction>| {
        let behind = behind.get_or_init(|| current);
        (behind.handler, behind.flags, behind.mask[0]) == (current.handler, current.flags, current.mask[0])
    };
    let Some(layer) = WATCHED[signal as usize].behind.iter().position(is_for_current) else { return };
    let own = match current.handler {
        SIG_DFL => SignalAction { flags: SA_ONSTACK, ..SignalAction::default() },
        _ => current,
    };
    let own = SignalAction { handler: HANDLERS[layer] as usize, flags: own.flags | SA_SIGINFO, ..own };
    let mut replaced = SignalAction::default();
    // SAFETY: the handler does only what a handler may, and the other action is one that the process had.
    unsafe {
        system::real_sigaction(signal, &own, &mut replaced);
        if replaced.handler != current.handler {
            // Another thread has just set an action, which must win.
            system::real_sigaction(signal, &replaced, std::ptr::null_mut());
        }
    }
}

/// The program's action that one of the watcher's handlers stands in front of. `None` for any other handler.
pub fn behind(signal: i32, handler: usize) -> Option<SignalAction> {
    let layer = HANDLERS.iter().position(|own| *own as usize == handler)?;
    WATCHED.get(signal as usize)?.behind[layer].get().copied()
}

/// Turns an action that the kernel has into the one that it would have without the watcher.
pub fn disguise(signal: i32, action: &mut SignalAction) {
    if let Some(behind) = behind(signal, action.handler) {
        (action.handler, action.flags, action.restorer) = (behind.handler, behind.flags, behind.restorer);
    } else if action.handler == SIG_DFL && action.flags & SA_RESETHAND != 0 {
        // The kernel has reset a handler that was to run once, and has kept the flag that the watcher added.
        let mut earlier = WATCHED.get(signal as usize).into_iter().flat_map(|it| &it.behind).filter_map(OnceLock::get);
        action.flags = earlier.rfind(|it| it.flags | SA_SIGINFO == action.flags).map_or(action.flags, |it| it.flags);
    }
}

/// Stands in front of an action that the program has just set, if this process is being watched.
pub fn changed(signal: i32) {
    if SIGNALS.contains(&signal) && CrashNotes::get().is_some() {
        stand_in_front(signal);
    }
}

extern "C" fn exiting() {
    if let Some(notes) = CrashNotes::get() {
        notes.forget_own();
        notes.forget_others();
    }
}

/// Watches for crashes from here on, and for an overflow of this thread's stack.
pub fn watch() {
    static WATCHING_EXIT: Once = Once::new();
    let Some(notes) = CrashNotes::open() else { return };
    notes.forget_own();
    signal_stack::provide();
    // SAFETY: a preloaded library is never unloaded.
    WATCHING_EXIT.call_once(|| _ = unsafe { c_library::atexit(exiting) });
    // The program may have set a handler by a way that `disguise` does not see. Looking takes as long as a launch, so
    // a long job does it only now and then.
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let calls = CALLS.fetch_add(1, Ordering::Relaxed);
    if calls < 1024 || calls.is_multiple_of(64) {
        SIGNALS.into_iter().for_each(stand_in_front);
    }
}
