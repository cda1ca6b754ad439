//! The arguments of a launch.

use std::cell::OnceCell;

use crate::driver::{Status, driver};

/// The offset and size of each argument of a kernel.
pub type Layout = [(u32, u32)];

/// The offset and size of each argument of a function or a kernel.
pub fn layout(function: u64) -> Option<Vec<(u32, u32)>> {
    const PAST_THE_LAST: Status = Status(1);
    let list = |ask: &dyn Fn(usize, *mut u64, *mut u64) -> Result<(), Status>| {
        let (mut layout, mut offset, mut size) = (Vec::new(), 0u64, 0u64);
        loop {
            match ask(layout.len(), &raw mut offset, &raw mut size) {
                Ok(()) => layout.push((offset as u32, size as u32)),
                Err(status) => return (status == PAST_THE_LAST).then_some(layout),
            }
        }
    };
    let of_function = list(&|index, offset, size| driver!(cuFuncGetParamInfo(function, index, offset, size)));
    if of_function.as_ref().is_some_and(|layout| !layout.is_empty()) {
        return of_function;
    }
    list(&|index, offset, size| driver!(cuKernelGetParamInfo(function, index, offset, size))).or(of_function)
}

/// A copy of a launch's arguments, laid out as the kernel sees them.
#[derive(Clone, Default)]
pub struct Parameters {
    /// The offset and size of each argument.
    layout: Vec<(u32, u32)>,
    bytes: Vec<u8>,
}

impl Parameters {
    /// Copies arguments from a launch's `kernelParams` or `extra` array, one of which is 0.
    pub fn read(layout: &Layout, list: u64, extra: u64) -> Option<Self> {
        let (list, extra) = (list as *const *const u8, extra as *const [u64; 2]);
        let (end, buffer_pointer) = (0, 1);
        // SAFETY: `extra` is pairs of a key and a value, up to the key that ends it.
        let pair = |index| unsafe { (extra.add(index).cast::<u64>().read() != end).then(|| extra.add(index).read()) };
        let pairs = (0..).take_while(|_| !extra.is_null()).map_while(pair);
        let buffer = pairs.filter(|[key, _]| *key == buffer_pointer).last().map(|[_, buffer]| buffer as *const u8);
        let mut bytes = vec![0; layout.last().map_or(0, |(offset, size)| offset + size) as usize];
        for (index, &(offset, size)) in layout.iter().enumerate() {
            // SAFETY: the driver would read the same bytes, since the layout is the kernel's own.
            let argument = unsafe {
                let start = if list.is_null() { buffer?.add(offset as usize) } else { list.add(index).read() };
                std::slice::from_raw_parts(start.as_ref()?, size as usize)
            };
            bytes[offset as usize..][..size as usize].copy_from_slice(argument);
        }
        Some(Self { layout: layout.to_vec(), bytes })
    }

    /// A `kernelParams` array that points into the copy.
    pub fn pointers(&self) -> Vec<*const u8> {
        self.layout.iter().map(|(offset, _)| self.bytes[*offset as usize..].as_ptr()).collect()
    }
}

/// The arguments as the program gave them.
#[derive(Default)]
pub struct Arguments {
    /// The addresses of the `kernelParams` and `extra` arrays. One is 0.
    pub list: u64,
    pub extra: u64,
    /// Their copy, once it has been made.
    pub copy: OnceCell<Parameters>,
}

impl Arguments {
    /// The bytes of the arguments, if they have this layout.
    pub fn bytes(&self, layout: &Layout) -> Option<Vec<u8>> {
        if self.copy.get().is_none() {
            let _ = self.copy.set(Parameters::read(layout, self.list, self.extra)?);
        }
        self.copy.get().filter(|copy| copy.layout == layout).map(|copy| copy.bytes.clone())
    }

    /// The same without keeping a copy, which would fix their layout. Empty if they cannot be read.
    pub fn all_bytes(&self, layout: &Layout) -> Vec<u8> {
        let all = self.copy.get().cloned().or_else(|| Parameters::read(layout, self.list, self.extra));
        all.map(|all| all.bytes).unwrap_or_default()
    }

    /// The bytes of each argument, or none for a large aggregate, which means nothing without its type.
    pub fn small_values(&self, layout: &Layout) -> Vec<Vec<u8>> {
        const MAX_BYTES: u32 = 32;
        let read = self.copy.get().is_none().then(|| Parameters::read(layout, self.list, self.extra)).flatten();
        let Some(all) = self.copy.get().or(read.as_ref()) else { return Vec::new() };
        let value = |&(offset, size): &(u32, u32)| {
            all.bytes[offset as usize..][..if size > MAX_BYTES { 0 } else { size as usize }].to_vec()
        };
        all.layout.iter().map(value).collect()
    }
}
