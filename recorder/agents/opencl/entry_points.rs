//! Decides what the program gets for each of the runtime's functions: a hook, the function itself if it is known to be
//! harmless, or else a wrapper that counts each call as a write to any memory.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::api::{self, Handle, SUCCESS};
use crate::protocol::{Note, UnseenWrite};
use crate::{hooks, kernel_settings, names, ordering, writes};

/// What the agent does about a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Treatment {
    /// The program calls this in the function's place.
    Hook(usize),
    Harmless,
    /// A command that writes nothing, and may order others.
    Orderer,
    /// A command that may write any memory before it is complete.
    Writer,
    /// Anything may happen, at any later time.
    Unknown,
}

fn treatment(name: &str, function: usize) -> Treatment {
    let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
    let hook = match name {
        "clGetExtensionFunctionAddress" => Some(address as *const () as usize),
        "clGetExtensionFunctionAddressForPlatform" => Some(address_for_platform as *const () as usize),
        _ => hooks::find(name, function),
    };
    match hook {
        Some(hook) => Treatment::Hook(hook),
        None if is_in(names::WRITERS) => Treatment::Writer,
        None if is_in(names::HARMLESS) && ordering::is_other_command(name) => Treatment::Orderer,
        None if is_in(names::HARMLESS) => Treatment::Harmless,
        None if names::HARMLESS_FAMILIES.split(' ').any(|start| name.starts_with(start)) => Treatment::Harmless,
        None => Treatment::Unknown,
    }
}

const WRAPPERS: usize = 96;
/// The function behind each wrapper.
static WRAPPED: [AtomicUsize; WRAPPERS] = [const { AtomicUsize::new(0) }; WRAPPERS];
/// The name and the treatment of each.
static CALLEES: [OnceLock<(String, Treatment)>; WRAPPERS] = [const { OnceLock::new() }; WRAPPERS];

/// The arguments that x86-64 passes on the stack, and more.
#[repr(C)]
struct StackArguments([usize; 12]);

/// Any of OpenCL's functions: each takes integers and pointers only, and ignores those past its own.
type AnyFunction = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, StackArguments) -> usize;

unsafe extern "C" fn wrapper<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    rest: StackArguments,
) -> usize {
    let index = 8 * ROW + COLUMN;
    // SAFETY: a wrapper is given out only once it has its function, and these are the program's own arguments.
    let result = unsafe {
        std::mem::transmute::<usize, AnyFunction>(WRAPPED[index].load(Ordering::Acquire))(a, b, c, d, e, f, rest)
    };
    called(CALLEES[index].wait(), a, result);
    result
}

#[inline(never)]
fn called((name, treatment): &(String, Treatment), first_argument: Handle, result: usize) {
    ordering::may_order(name);
    if *treatment == Treatment::Unknown {
        kernel_settings::passed_to_unknown(first_argument, name);
        writes::distrust_memory();
    } else if *treatment == Treatment::Writer && result as i32 == SUCCESS {
        let write = UnseenWrite::Anywhere {};
        // SAFETY: the runtime has just enqueued a command in this queue.
        unsafe { writes::enqueued(first_argument, None, write, Note::Write { write }) };
    }
}

macro_rules! wrappers {
    ($($row:literal)*) => { [$(wrappers!($row: 0 1 2 3 4 5 6 7)),*] };
    ($row:literal: $($column:literal)*) => { [$(wrapper::<$row, $column> as AnyFunction),*] };
}

/// What the program gets in place of a function of the runtime.
fn stand_in(name: &str, function: usize) -> usize {
    static ALL: [[AnyFunction; 8]; 12] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11);
    match (function != 0).then(|| treatment(name, function)) {
        None | Some(Treatment::Harmless) => function,
        Some(Treatment::Hook(hook)) => hook,
        Some(treatment) => {
            let Some(index) = hooks::slot_of(&WRAPPED, function) else {
                writes::distrust_memory();
                return function;
            };
            CALLEES[index].get_or_init(|| (name.to_owned(), treatment));
            ALL.as_flattened()[index] as usize
        }
    }
}

/// # Safety
/// `name` is a C string, if a function was found for it.
unsafe fn found(name: *const c_char, function: usize) -> usize {
    if function == 0 {
        return 0;
    }
    // SAFETY: by the contract.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    // The loader may answer with a function of its own, which goes through this layer. Two hooks would then run.
    match names::DISPATCH_TABLE.split(' ').position(|listed| listed == name) {
        Some(index) if api::below()[index] != 0 && !name.ends_with("KHR") => stand_in(&name, api::below()[index]),
        _ => stand_in(&name, function),
    }
}

unsafe extern "C" fn address(name: *const c_char) -> Handle {
    // SAFETY: the program keeps to the function's contract.
    unsafe { found(name, api::GetExtensionFunctionAddress(name)) }
}

unsafe extern "C" fn address_for_platform(platform: Handle, name: *const c_char) -> Handle {
    // SAFETY: the program keeps to the function's contract.
    unsafe { found(name, api::GetExtensionFunctionAddressForPlatform(platform, name)) }
}

/// The dispatch table that this layer gives the loader.
pub fn dispatch_table() -> Vec<usize> {
    let names = names::DISPATCH_TABLE.split(' ').chain(std::iter::repeat("a function of a later OpenCL"));
    names.zip(api::below()).map(|(name, function)| stand_in(name, *function)).collect()
}

/// `tests/opencl/entry_points.rs` runs these, with the folders of OpenCL's headers in `HEADERS`.
#[cfg(test)]
mod tests {
    use super::*;

    /// The words that are the names of functions, each with the text that follows it.
    fn functions(text: &str) -> impl Iterator<Item = (&str, &str)> {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let starts = text.match_indices("cl").map(|(at, _)| at).filter(move |at| !text[..*at].ends_with(is_word));
        let words = starts.map(move |at| text[at..].split_at(text[at..].find(|c| !is_word(c)).unwrap()));
        words.filter(|(word, _)| word[2..].starts_with(char::is_uppercase) && !word.contains('_'))
    }

    fn headers(name: &str) -> Vec<String> {
        let folders = std::env::var("HEADERS").unwrap();
        folders.split(':').map(|folder| std::fs::read_to_string(format!("{folder}/{name}")).unwrap()).collect()
    }

    #[test]
    fn every_function_of_the_headers_is_hooked_or_harmless_or_a_writer() {
        let text = ["cl.h", "cl_ext.h", "cl_gl.h", "cl_egl.h"].map(|name| headers(name).concat()).concat();
        let declared = functions(&text).filter(|(_, rest)| rest.trim_start().starts_with('(')).map(|(name, _)| name);
        let all: std::collections::BTreeSet<_> = declared.chain(names::DISPATCH_TABLE.split(' ')).collect();
        assert!(all.len() > 200, "{all:?}");
        let unknown: Vec<_> = all.into_iter().filter(|name| treatment(name, 1) == Treatment::Unknown).collect();
        assert_eq!(unknown, [""; 0]);
    }

    #[test]
    fn the_dispatch_table_is_the_loaders() {
        for header in headers("cl_icd.h") {
            let table = &header[header.find("struct _cl_icd_dispatch").unwrap()..];
            let members = functions(table).filter(|(_, rest)| rest.starts_with(';')).map(|(name, _)| name);
            // A member may be declared once for Windows and once for other systems.
            let mut seen = std::collections::BTreeSet::new();
            let members: Vec<_> = members.filter(|name| seen.insert(*name)).collect();
            assert_eq!(members, names::DISPATCH_TABLE.split(' ').collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_function_that_nobody_listed_gets_its_arguments_and_counts_as_a_writer() {
        type Function = extern "C" fn(u8, u8, u8, u8, u8, u8, u8, usize) -> usize;
        extern "C" fn function(first: u8, _: u8, _: u8, _: u8, _: u8, _: u8, _: u8, last: usize) -> usize {
            last - usize::from(first)
        }
        let given = stand_in("clEnqueueSomethingNew", function as *const () as usize);
        assert!(writes::late().is_empty());
        // SAFETY: the wrapper has the function's type.
        assert_eq!(unsafe { std::mem::transmute::<usize, Function>(given) }(1, 2, 3, 4, 5, 6, 7, 43), 42);
        assert!(matches!(writes::late()[..], [UnseenWrite::Anywhere {}]));
    }
}
