//! The functions that the program calls in place of the runtime's. Each calls the runtime's, and notes what it did.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::api::{Handle, SUCCESS};

/// The result of an OpenCL function: a status, or an object that may be null.
trait Outcome: Copy {
    fn worked(&self) -> bool;

    fn if_worked(self, then: impl FnOnce(Self)) -> Self {
        if self.worked() {
            then(self);
        }
        self
    }
}

impl Outcome for i32 {
    fn worked(&self) -> bool {
        *self == SUCCESS
    }
}

impl Outcome for Handle {
    fn worked(&self) -> bool {
        *self != 0
    }
}

/// The slot that holds a function, which is the first free one if none does yet.
pub fn slot_of(slots: &[AtomicUsize], function: usize) -> Option<usize> {
    slots.iter().position(|slot| {
        slot.compare_exchange(0, function, Ordering::AcqRel, Ordering::Acquire)
            .err()
            .is_none_or(|held| held == function)
    })
}

/// Defines a function that gives the hook for a name and the runtime's function of that name. A hook's body calls that
/// function. Each platform has its own extension functions, so a hook has several copies.
macro_rules! around {
    ($table:ident: $($($name:ident)|+ ($($argument:ident: $ty:ty),*) -> $result:ty, |$real:ident| $body:expr;)*) => {
        #[allow(clippy::too_many_arguments, reason = "the arguments are OpenCL's")]
        pub fn $table(name: &str, function: usize) -> Option<usize> {
            use std::sync::atomic::{AtomicUsize, Ordering};
            $(if [$(stringify!($name)),+].contains(&name) {
                const NAME: &str = [$(stringify!($name)),+][0];
                static FUNCTIONS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];
                #[inline(never)]
                unsafe fn run(function: usize, $($argument: $ty),*) -> $result {
                    // SAFETY: the function has this name, and the program keeps to its contract.
                    unsafe {
                        let $real = std::mem::transmute::<usize, unsafe extern "C" fn($($ty),*) -> $result>(function);
                        $body
                    }
                }
                unsafe extern "C" fn copy<const N: usize>($($argument: $ty),*) -> $result {
                    // SAFETY: a copy is given out only once it has its function.
                    let result = unsafe { run(FUNCTIONS[N].load(Ordering::Acquire), $($argument),*) };
                    if crate::ordering::is_other_command(NAME) {
                        crate::ordering::may_order(NAME);
                    }
                    result
                }
                let copies = [copy::<0>, copy::<1>, copy::<2>, copy::<3>];
                return super::slot_of(&FUNCTIONS, function).map(|index| copies[index] as *const () as usize);
            })*
            None
        }
    };
}

/// Like [`around`], for hooks that only do something with the result of a call that worked.
macro_rules! after {
    ($table:ident: $($($name:ident)|+ ($($argument:ident: $ty:ty),*) -> $result:ty, $made:pat => $then:expr;)*) => {
        around! {
            $table: $($($name)|+ ($($argument: $ty),*) -> $result,
                |real| super::Outcome::if_worked(real($($argument),*), |$made| { $then; });)*
        }
    };
}

mod command_buffers;
mod contexts;
mod events;
mod kernels;
mod memory;
mod programs;

/// The hook to give in place of a runtime's function, if it has one.
pub fn find(name: &str, function: usize) -> Option<usize> {
    let tables = [
        command_buffers::after,
        command_buffers::around,
        contexts::after,
        contexts::around,
        events::after,
        events::around,
        kernels::after,
        kernels::around,
        memory::after,
        memory::around,
        programs::after,
        programs::around,
    ];
    tables.iter().find_map(|table| table(name, function))
}
