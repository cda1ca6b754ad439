//! Tells the source files of the system, a compiler or a GPU toolkit from the user's own.
//!
//! A pattern is a list of whole folder names, in which `*` stands for any characters. With a leading slash, a pattern
//! matches only at the root.

use super::SourceFiles;

/// The folders that only an installation has.
const INSTALLED: &[&str] = &[
    "/usr/include",
    "/usr/lib/gcc",
    "/usr/lib/llvm*",
    "/usr/local/cuda*/include",
    "/rustc",
    "/rust/deps",
    "rustlib/src/rust/library",
    "include/c++",
    "lib*/clang/*/include",
    "lib*/gcc/*-linux*",
    "sysroot/usr/include",
    "glibc-*/sysdeps",
    "targets/*-linux/include",
    "*-packages/nvidia",
    "*-packages/numba_dpex",
    "*-packages/cupy/_core/include",
];

/// Folders whose names a project of the user's may have too, each with a file that the library keeps in it.
const AMBIGUOUS: &[(&str, &str)] = &[
    ("../sysdeps", "generic"),
    ("include/sycl", "sycl.hpp"),
    ("include/CL", "cl.h"),
    ("include/crt", "host_defines.h"),
    ("include/cccl", "cuda"),
    ("libdevice", "device.h"),
    ("triton/language", "core.py"),
    ("numba/cuda", "api.py"),
    ("numba/cpython", "builtins.py"),
    ("numba/np", "arrayobj.py"),
];

/// The names of the CUDA toolkit's headers that hold device code. `cuda_runtime.h` is beside them.
const CUDA_HEADERS: &[&str] = &[
    "sm_*_intrinsics.h*",
    "sm_*_atomic_functions.h*",
    "sm_*_rt.h*",
    "cuda_fp16.h*",
    "cuda_bf16.h*",
    "cuda_fp8.h*",
    "cuda_pipeline.h",
    "cuda_pipeline_helpers.h",
    "cuda_pipeline_primitives.h",
    "device_atomic_functions.h*",
    "vector_functions.h*",
];

/// The names of the files that nvcc and DPC++ generate for the host, and then remove.
const GENERATED: &[&str] = &["tmpxft_*.stub.c", "*-header-*.h", "*-footer-*.h"];

fn name_matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start).is_some_and(|name| {
        (0..=name.len()).filter_map(|skipped| name.get(skipped..)).any(|tail| name_matches(rest, tail))
    })
}

/// How many of a path's folders lead up to the end of a pattern, if the pattern is among them.
fn depth_of(pattern: &str, folders: &[&str]) -> Option<usize> {
    let wanted: Vec<_> = pattern.split('/').collect();
    let matches = |run: &[&str]| wanted.iter().zip(run).all(|(wanted, name)| name_matches(wanted, name));
    let start = folders.windows(wanted.len()).position(matches)?;
    (start == 0 || !pattern.starts_with('/')).then_some(start + wanted.len())
}

/// Whether a source file belongs to the system, a compiler or a GPU toolkit.
///
/// A file with an ambiguous path is the user's if it is on disk without the rest of the library around it.
pub fn is_library_file(path: &str, sources: &dyn SourceFiles) -> bool {
    const MAX_NAME_BYTES: usize = 255;
    let parts: Vec<_> = path.split('/').filter(|part| part.len() <= MAX_NAME_BYTES).collect();
    let Some((name, folders)) = parts.split_last() else { return false };
    let is_confirmed = |depth: usize, companion: &str| {
        !sources.is_on_disk(path) || sources.is_on_disk(&[&folders[..depth], &[companion]].concat().join("/"))
    };
    let is_in = |(pattern, companion): &(&str, &str)| {
        depth_of(pattern, folders).is_some_and(|depth| is_confirmed(depth, companion))
    };
    let is_cuda_header = CUDA_HEADERS.iter().any(|pattern| name_matches(pattern, name));
    INSTALLED.iter().any(|pattern| depth_of(pattern, folders).is_some())
        || AMBIGUOUS.iter().any(is_in)
        || GENERATED.iter().any(|pattern| name_matches(pattern, name)) && !sources.is_on_disk(path)
        || is_cuda_header && is_confirmed(folders.len(), "cuda_runtime.h")
}

/// Whether the file of a frame on the host's stack is the user's. No installed Python package is.
pub fn is_own_host_file(path: &str, sources: &dyn SourceFiles) -> bool {
    let is_packaged = path.split('/').any(|folder| matches!(folder, "site-packages" | "dist-packages"));
    // The C library's debug info has paths that are relative to where it was built.
    let is_elsewhere = path.starts_with('.') && !sources.is_on_disk(path);
    !is_packaged && !is_elsewhere && !is_library_file(path, sources)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Disk(&'static [&'static str]);

    impl SourceFiles for Disk {
        fn text(&self, _: &str) -> Option<String> {
            None
        }

        fn is_on_disk(&self, path: &str) -> bool {
            self.0.contains(&path)
        }
    }

    #[test]
    fn installed_headers_are_libraries() {
        for path in [
            "/usr/include/c++/12/bits/stl_vector.h",
            "/usr/local/cuda-13.0/bin/../targets/x86_64-linux/include/cooperative_groups.h",
            "/opt/env/lib/python3.11/site-packages/nvidia/cu13/include/mma.h",
            "/opt/env/lib/python3.11/site-packages/triton/language/standard.py",
            "/opt/toolkit/sm_30_intrinsics.hpp",
            "./csu/../sysdeps/nptl/libc_start_call_main.h",
        ] {
            assert!(is_library_file(path, &Disk(&[])), "{path}");
        }
    }

    #[test]
    fn folders_that_only_look_like_a_library_are_the_users() {
        const PATHS: &[&str] = &[
            "/home/a/nvidia/cuda-work/k.cu",
            "/home/a/usr/include/k.h",
            "/home/a/sysroot/k.c",
            "/home/a/rustc/main.rs",
            "/home/a/my-linux/include/k.h",
            "/home/a/libdevice/k.c",
            "/home/a/include/sycl/k.hpp",
            "/home/a/triton/language/k.py",
            "/home/a/sm_80_kernels.h",
            "/home/a/vector_functions.h",
            "/usr/local/cuda/samples/k.cu",
        ];
        for path in PATHS {
            assert!(!is_library_file(path, &Disk(PATHS)), "{path}");
        }
        let checkout = Disk(&["/src/triton/language/standard.py", "/src/triton/language/core.py"]);
        assert!(is_library_file("/src/triton/language/standard.py", &checkout));
    }
}
