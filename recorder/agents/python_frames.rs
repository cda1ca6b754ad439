//! Reads this thread's Python frames as they lie in memory, for CPython 3.10 to 3.14.
//!
//! Python's own functions for that need the interpreter's lock, which a launch must not wait for. A thread's frames, and
//! the code that they keep alive, do not change while the thread is in a call.
#![allow(dead_code, reason = "each agent uses its own part")]

use std::ffi::{CStr, c_char};
use std::fmt::Write;
use std::mem::transmute_copy;
use std::sync::LazyLock;

use crate::c_library::{RTLD_DEFAULT, symbol};

/// The most frames that are read.
const MAX_FRAMES: usize = 100;
/// The bytes of a code object that tell it from another which is later made at the same address. They hold the
/// addresses of its names and its file, its sizes and its first line.
const CODE_IDENTITY: std::ops::Range<u64> = 24..144;
/// The offset of `tp_basicsize` in a type, before Python 3.12.
const BASIC_SIZE: u64 = 32;

/// The offsets of the fields of a frame, which CPython keeps private.
#[derive(Clone, Copy)]
struct Offsets {
    /// The pointers to follow from a thread's state to its innermost frame.
    innermost: &'static [u64],
    caller: u64,
    code: u64,
    instruction: u64,
}

impl Offsets {
    fn of(minor_version: u32) -> Option<Self> {
        Some(match minor_version {
            10 => Self { innermost: &[24], caller: 24, code: 32, instruction: 96 },
            11 => Self { innermost: &[56, 8], caller: 48, code: 32, instruction: 56 },
            12 => Self { innermost: &[56, 0], caller: 8, code: 0, instruction: 56 },
            13 | 14 => Self { innermost: &[72], caller: 8, code: 0, instruction: 56 },
            _ => return None,
        })
    }
}

/// A `PyMemberDef`.
#[repr(C)]
struct Member {
    name: *const c_char,
    kind: i32,
    offset: u64,
    flags: i32,
    documentation: usize,
}

/// The program's interpreter. None of its functions here takes a lock or allocates.
struct Interpreter {
    minor_version: u32,
    offsets: Offsets,
    code_type: u64,
    none: u64,
    /// The offsets in a code object of its file's name and its function's.
    file: u64,
    function: u64,
    is_finalizing: extern "C" fn() -> i32,
    thread_state: extern "C" fn() -> u64,
    line_of_frame: Option<unsafe extern "C" fn(u64) -> i32>,
    line_of_offset: unsafe extern "C" fn(u64, i32) -> i32,
    text_length: unsafe extern "C" fn(u64) -> isize,
    text_character: unsafe extern "C" fn(u64, isize) -> u32,
}

/// # Safety
/// `T` must be the type of the symbol's address.
unsafe fn global<T>(name: &CStr) -> Option<T> {
    // SAFETY: the caller vouches for the type.
    symbol(RTLD_DEFAULT, name).map(|address| unsafe { transmute_copy(&address) })
}

/// # Safety
/// `members` must be a type's list of members.
unsafe fn member_offset(members: *const Member, name: &CStr) -> Option<u64> {
    // SAFETY: the list ends with a member that has no name.
    unsafe {
        let mut all = (0..).map(|index| &*members.add(index)).take_while(|member| !member.name.is_null());
        all.find(|member| CStr::from_ptr(member.name) == name).map(|member| member.offset)
    }
}

static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(|| {
    const MEMBERS_SLOT: i32 = 72;
    // SAFETY: the types are those of Python.h.
    unsafe {
        let version = CStr::from_ptr(global::<extern "C" fn() -> *const c_char>(c"Py_GetVersion")?()).to_str().ok()?;
        let minor_version = version.strip_prefix("3.")?.split_once('.')?.0.parse().ok()?;
        // A build that traces references has a longer header in each object.
        let offsets = Offsets::of(minor_version).filter(|_| global::<u64>(c"PyModule_Create2TraceRefs").is_none())?;
        let code_type = global(c"PyCode_Type")?;
        let members = global::<extern "C" fn(u64, i32) -> *const Member>(c"PyType_GetSlot")?(code_type, MEMBERS_SLOT);
        Some(Interpreter {
            minor_version,
            offsets,
            code_type,
            none: global(c"_Py_NoneStruct")?,
            file: member_offset(members, c"co_filename")?,
            function: member_offset(members, c"co_name")?,
            is_finalizing: global(c"Py_IsFinalizing").or_else(|| global(c"_Py_IsFinalizing"))?,
            thread_state: global(c"PyGILState_GetThisThreadState")?,
            line_of_frame: global(c"PyUnstable_InterpreterFrame_GetLine"),
            line_of_offset: global(c"PyCode_Addr2Line")?,
            text_length: global(c"PyUnicode_GetLength")?,
            text_character: global(c"PyUnicode_ReadChar")?,
        })
    }
});

fn word(address: u64) -> u64 {
    // SAFETY: callers read only fields of this thread's own state and frames, and of the code that those keep alive.
    unsafe { (address as *const u64).read_volatile() }
}

impl Interpreter {
    fn text(&self, object: u64) -> String {
        // SAFETY: the object is a string, and each index is within it.
        let code_points = unsafe { (0..(self.text_length)(object)).map(|at| (self.text_character)(object, at)) };
        code_points.map(|point| char::from_u32(point).filter(|letter| *letter != '\n').unwrap_or('\u{fffd}')).collect()
    }

    fn line(&self, frame: u64, code: u64) -> i32 {
        let instruction = word(frame + self.offsets.instruction);
        // SAFETY: the frame is running this code. From 3.11 on, the bytecode follows the fixed part of its object.
        unsafe {
            match self.line_of_frame {
                Some(line_of_frame) => line_of_frame(frame),
                None if self.minor_version == 10 => (self.line_of_offset)(code, 2 * instruction as i32),
                None => (self.line_of_offset)(
                    code,
                    instruction.wrapping_sub(code + word(self.code_type + BASIC_SIZE)) as i32,
                ),
            }
        }
    }
}

/// The Python frames of this thread, of which there is at least one.
pub struct Frames {
    interpreter: &'static Interpreter,
    /// The address of the innermost.
    pub innermost: u64,
}

impl Frames {
    pub fn of_this_thread() -> Option<Self> {
        // As Python exits, it frees the frames of the threads that are still running.
        let interpreter = INTERPRETER.as_ref().filter(|interpreter| (interpreter.is_finalizing)() == 0)?;
        let follow = |object: u64, offset: &u64| (object != 0).then(|| word(object + offset));
        let innermost = interpreter.offsets.innermost.iter().try_fold((interpreter.thread_state)(), follow)?;
        (innermost != 0).then_some(Self { interpreter, innermost })
    }

    /// Each frame and its code. The interpreter marks its own entries with frames that have none.
    fn with_code(&self) -> impl Iterator<Item = (u64, u64)> {
        let Interpreter { offsets, none, .. } = *self.interpreter;
        let frames = std::iter::successors(Some(self.innermost), move |frame| {
            Some(word(frame + offsets.caller)).filter(|it| *it != 0)
        });
        // Python 3.14 keeps a tag in the low bits.
        let pairs = frames.map(move |frame| (frame, word(frame + offsets.code) & !7));
        pairs.filter(move |(_, code)| ![0, none].contains(code)).take(MAX_FRAMES)
    }

    /// A number that differs between stacks. It is far quicker to find than their lines.
    pub fn hash(&self) -> u64 {
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.with_code().fold(0, |hash, (frame, code)| {
            let identity = CODE_IDENTITY.step_by(8).fold(code, |sum, offset| sum.rotate_left(7) ^ word(code + offset));
            mix(mix(hash, identity), word(frame + self.interpreter.offsets.instruction))
        })
    }

    /// A line for each frame, innermost first.
    pub fn describe(&self) -> String {
        let (interpreter, mut text) = (self.interpreter, String::new());
        for (frame, code) in self.with_code() {
            let [file, function] =
                [interpreter.file, interpreter.function].map(|offset| interpreter.text(word(code + offset)));
            let line = interpreter.line(frame, code);
            if line > 0 && file != "<shim>" {
                let _ = writeln!(text, "File \"{file}\", line {line} in {function}");
            }
        }
        text
    }
}
