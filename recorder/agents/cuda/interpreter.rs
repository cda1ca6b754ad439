//! Runs a script of the agent's in the program's Python interpreter, and reads the objects that the script passes.

use std::sync::LazyLock;

use crate::call::invoke;
use crate::driver::{self, c_string, symbol};

/// Calls a function of Python.h, which is looked up once. Its arguments and its result are words.
macro_rules! python {
    ($name:ident($($argument:expr),*)) => {{
        type Function = unsafe extern "C" fn($(python!(@word $argument)),*) -> u64;
        static ADDRESS: LazyLock<usize> = LazyLock::new(|| symbol(0, stringify!($name)).expect("Python has it"));
        // SAFETY: each use follows Python.h, and an `Object` exists only while this thread has the interpreter's lock.
        unsafe { std::mem::transmute::<usize, Function>(*ADDRESS)($($argument),*) }
    }};
    (@word $argument:expr) => { u64 };
}

/// A `PyObject` that the caller keeps alive.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Object(u64);

/// A `PyMethodDef`. Python calls such a function several times faster than one that goes through ctypes.
#[repr(C)]
pub struct BuiltIn<const ARGUMENTS: usize> {
    name: &'static [u8; 7],
    /// It takes the object that it is bound to, and gives a new reference.
    function: extern "C" fn(Object, Option<&[Object; ARGUMENTS]>) -> Object,
    flags: i32,
    documentation: usize,
}

impl<const ARGUMENTS: usize> BuiltIn<ARGUMENTS> {
    pub const fn new(function: extern "C" fn(Object, Option<&[Object; ARGUMENTS]>) -> Object) -> Self {
        const FAST_CALL: i32 = 0x80;
        Self { name: b"gtrace\0", function, flags: FAST_CALL, documentation: 0 }
    }
}

impl Object {
    /// The text of `bytes`.
    pub fn text(self) -> String {
        let start = python!(PyBytes_AsString(self.0));
        // SAFETY: their contents end with a zero.
        unsafe { driver::text(start) }.unwrap_or_default()
    }

    pub fn is_true(self) -> bool {
        python!(PyObject_IsTrue(self.0)) as i32 == 1
    }

    /// The items of a tuple.
    pub fn items(self) -> impl Iterator<Item = Self> {
        (0..python!(PyTuple_Size(self.0))).map(move |index| Self(python!(PyTuple_GetItem(self.0, index))))
    }

    /// The address of its type.
    pub fn class(self) -> u64 {
        let class = python!(PyObject_Type(self.0));
        python!(Py_DecRef(class));
        class
    }

    /// An attribute that is an address.
    pub fn address_in(self, name: Self) -> Option<u64> {
        let number = python!(PyObject_GetAttr(self.0, name.0));
        if number == 0 {
            python!(PyErr_Clear());
            return None;
        }
        let address = python!(PyLong_AsVoidPtr(number));
        python!(Py_DecRef(number));
        Some(address)
    }

    /// A new reference to it, for a function to return.
    pub fn returned(self) -> Self {
        python!(Py_IncRef(self.0));
        self
    }
}

/// Runs a script in a namespace of its own. This thread must be one of Python's, and must hold no lock that another
/// thread could wait for while it holds the interpreter's.
pub fn run(script: &str) -> Option<()> {
    let (acquire, release) = (symbol(0, "PyGILState_Ensure")?, symbol(0, "PyGILState_Release")?);
    let run = symbol(0, "PyRun_SimpleStringFlags")?;
    let command = c_string(&format!("exec(compile({script:?}, '<gtrace>', 'exec'), {{}})"));
    // SAFETY: this thread holds the interpreter's lock while the script runs.
    unsafe {
        let state = invoke(acquire, &[]);
        invoke(run, &[command.as_ptr() as u64, 0]);
        invoke(release, &[state.into()]);
    }
    Some(())
}

/// Has the interpreter's main thread call a function before its next bytecode, if the program has an interpreter.
/// Nothing waits for the interpreter's lock, so any thread may ask at any time.
pub fn schedule(function: extern "C" fn(usize) -> i32) -> Option<()> {
    let (is_initialized, add_call) = (symbol(0, "Py_IsInitialized")?, symbol(0, "Py_AddPendingCall")?);
    // SAFETY: the first takes nothing, and the second a function and its argument.
    unsafe { (invoke(is_initialized, &[]) != 0 && invoke(add_call, &[function as usize as u64, 0]) == 0).then_some(()) }
}
