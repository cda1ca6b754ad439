//! Notes a signal that may end the program, and lets the signal take its course. Both agents compile this module.
//!
//! The agent's handler stands in front of the program's, with the same mask and flags, and passes on the same
//! arguments. Where the program has no handler, the agent's raises the signal again with the default action.

mod layout;
mod notes;
pub mod system;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, Once, OnceLock};

use notes::Notes;
use system::{Action, Context, Info, SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGABRT, Stack, action_of};

/// `SIGILL`, `SIGTRAP`, `SIGABRT`, `SIGBUS`, `SIGFPE` and `SIGSEGV`.
const SIGNALS: [i32; 6] = [4, 5, 6, 7, 8, 11];
/// How often the agent puts a handler in front of a new one of the program's. A program's handler may call the one
/// that it replaced, so each of the agent's is a function of its own, with its own action behind it.
const LAYERS: usize = 8;
/// A program whose handler takes a signal more often than this uses the signal in its normal work. Notes would slow it.
const MAX_HANDLED: u32 = 64;
/// The size of the stack on which a thread handles the overflow of its own.
const SIGNAL_STACK_BYTES: usize = 256 << 10;

type Handler = unsafe extern "C" fn(i32, *const Info, *const Context);

const HANDLERS: [Handler; LAYERS] =
    [caught::<0>, caught::<1>, caught::<2>, caught::<3>, caught::<4>, caught::<5>, caught::<6>, caught::<7>];

/// What the agent keeps for one signal.
struct Watched {
    /// The action behind each of the agent's handlers.
    behind: [OnceLock<Action>; LAYERS],
    handled: AtomicU32,
}

static WATCHED: [Watched; 12] =
    [const { Watched { behind: [const { OnceLock::new() }; LAYERS], handled: AtomicU32::new(0) } }; 12];

unsafe extern "C" fn caught<const LAYER: usize>(signal: i32, info: *const Info, context: *const Context) {
    let Some(watched) = WATCHED.get(signal as usize) else { return };
    let behind = watched.behind[LAYER].get().copied().unwrap_or_default();
    // A handler of the program may call this one with the signal's number alone.
    let has_frame = context.wrapping_add(1).cast() == info;
    let write_note = || {
        // SAFETY: the two pointers are to the frame that the kernel made, and `errno` is this thread's.
        unsafe {
            let errno = *system::__errno_location();
            let note = Notes::get().filter(|_| has_frame).and_then(|notes| notes.write(signal, &*info, &*context));
            *system::__errno_location() = errno;
            note
        }
    };
    if behind.handler == SIG_DFL {
        write_note().into_iter().for_each(notes::Note::confirm);
        // SAFETY: the action is the default one.
        unsafe { system::sigaction(signal, &behind, std::ptr::null_mut()) };
        // The signal is blocked until this handler returns, so it strikes the instruction that it struck first.
        system::raise(signal);
        return;
    }
    let is_routine = watched.handled.fetch_add(1, Ordering::Relaxed) >= MAX_HANDLED;
    let (note, before) = (if is_routine { None } else { write_note() }, action_of(signal).handler);
    // SAFETY: this is the program's handler, with what the kernel would have given it.
    unsafe { std::mem::transmute::<usize, Handler>(behind.handler)(signal, info, context) };
    // A handler that gives up changes the action and returns, and `abort` goes on whatever the handler did.
    let after = action_of(signal).handler;
    let has_recovered = after == before && after != SIG_DFL && signal != SIGABRT;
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
    let is_for_current = |behind: &OnceLock<Action>| {
        let behind = behind.get_or_init(|| current);
        (behind.handler, behind.flags, behind.mask[0]) == (current.handler, current.flags, current.mask[0])
    };
    let Some(layer) = WATCHED[signal as usize].behind.iter().position(is_for_current) else { return };
    let own = match current.handler {
        SIG_DFL => Action { flags: SA_ONSTACK, ..Action::default() },
        _ => current,
    };
    let own = Action { handler: HANDLERS[layer] as usize, flags: own.flags | SA_SIGINFO, ..own };
    // SAFETY: the handler does only what a handler may.
    unsafe { system::sigaction(signal, &own, std::ptr::null_mut()) };
}

/// The stack for signals that the agent has given a thread.
struct SignalStack(Vec<u8>);

impl SignalStack {
    fn current() -> Stack {
        let mut stack = Stack::default();
        // SAFETY: with no new stack, the call only fills the old one.
        unsafe { system::sigaltstack(std::ptr::null(), &mut stack) };
        stack
    }

    /// Gives this thread a stack, unless it has one.
    fn install() -> Option<Self> {
        (Self::current().flags & system::SS_DISABLE != 0).then(|| {
            let mut bytes = Vec::with_capacity(SIGNAL_STACK_BYTES);
            let stack = Stack { start: bytes.as_mut_ptr() as usize, flags: 0, size: SIGNAL_STACK_BYTES };
            // SAFETY: the bytes live until the stack is taken away.
            unsafe { system::sigaltstack(&stack, std::ptr::null_mut()) };
            Self(bytes)
        })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        if Self::current().start == self.0.as_ptr() as usize {
            let none = Stack { flags: system::SS_DISABLE, ..Stack::default() };
            // SAFETY: taking a stack away needs no memory. It fails if a handler on that stack has called `exit`.
            if unsafe { system::sigaltstack(&none, std::ptr::null_mut()) } == 0 {
                return;
            }
        }
        // The program may put back a stack that it has replaced.
        std::mem::take(&mut self.0).leak();
    }
}

extern "C" fn exiting() {
    if let Some(notes) = Notes::get() {
        notes.forget_own();
        notes.forget_others();
    }
}

/// Watches for crashes from here on, and for an overflow of this thread's stack. Agents call this when they start and
/// at launches, since the program may have set new handlers.
pub fn watch() {
    static CHANGING: Mutex<()> = Mutex::new(());
    static WATCHING_EXIT: Once = Once::new();
    thread_local!(static STACK: Option<SignalStack> = SignalStack::install());
    let Some(notes) = Notes::open() else { return };
    notes.forget_own();
    let _ = STACK.try_with(|_| ());
    // SAFETY: an agent is never unloaded before its exit handlers have run.
    WATCHING_EXIT.call_once(|| _ = unsafe { system::atexit(exiting) });
    if let Ok(_changing) = CHANGING.try_lock() {
        SIGNALS.into_iter().for_each(stand_in_front);
    }
}
