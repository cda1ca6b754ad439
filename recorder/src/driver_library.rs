//! A driver's library, whose functions take numbers and pointers and return a status.
#![allow(unsafe_code, reason = "drivers are C libraries")]

use std::ffi::CStr;
use std::path::PathBuf;

/// A library that stays loaded, since drivers leave threads behind.
pub struct Library(&'static libloading::Library);

impl Library {
    pub fn open(name: &str) -> Option<Self> {
        // SAFETY: it is the library that any program of the user's would load.
        unsafe { libloading::Library::new(name) }.ok().map(|library| Self(Box::leak(library.into())))
    }

    /// Calls a function, and gives its status if that is not 0, or -1 if there is no such function.
    ///
    /// # Safety
    /// The arguments are those that the function takes, eleven at most. Any that are left out are zeros.
    pub unsafe fn call(&self, name: &CStr, arguments: &[usize]) -> Result<(), i32> {
        type Word = usize;
        type Function = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> i32;
        let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: by the contract. On x86-64, a function that takes fewer ignores the rest.
        match unsafe {
            self.0.get::<Function>(name.to_bytes_with_nul()).map_or(-1, |call| call(a, b, c, d, e, f, g, h, i, j, k))
        } {
            0 => Ok(()),
            status => Err(status),
        }
    }

    /// The compute capability of one of CUDA's devices, times ten.
    pub fn architecture_of(&self, device: usize) -> Result<u32, i32> {
        let attribute = |attribute: usize| {
            let mut value = 0u32;
            // SAFETY: the arguments are as cuda.h has them.
            unsafe { self.call(c"cuDeviceGetAttribute", &[place(&mut value), attribute, device]) }.map(|()| value)
        };
        let (major, minor) = (75, 76);
        Ok(10 * attribute(major)? + attribute(minor)?)
    }

    /// The file that a function of it came from.
    pub fn file_of(&self, name: &CStr) -> Option<PathBuf> {
        // SAFETY: only the function's address is used, and `dladdr` gives a string that lives as long as the library.
        unsafe {
            let mut about = std::mem::zeroed();
            let address = *self.0.get::<*const libc::c_void>(name.to_bytes_with_nul()).ok()?;
            (libc::dladdr(address, &mut about) != 0)
                .then(|| CStr::from_ptr(about.dli_fname).to_str().ok())?
                .map(Into::into)
        }
    }
}

/// The argument that lets a function write here.
pub fn place<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

/// The C string that starts a buffer.
pub fn text_of(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().trim().to_owned()
}
