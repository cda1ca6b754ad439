//! Reads the kernels of a cubin, and packs each into it again as a twin would be.
#![no_main]

libfuzzer_sys::fuzz_target!(|cubin: &[u8]| {
    gtrace_recorder::offline::repack_cubin(cubin);
});
