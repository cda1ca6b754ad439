//! Under `--host`, tells the code of GPU runtimes, which runs unrecorded, from the code that is recorded.

use std::ops::Range;
use std::sync::LazyLock;

use gtrace_format::platform::{SourceFiles, is_library_file};
use iced_x86::FlowControl;
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::is_system_library;
use super::process::NativeProcess;
use super::symbols::ProcessSymbols;
use crate::isa::x86::decoding;
use crate::maps::Mapping;
use crate::source_files::Disk;

/// The files of runtimes, drivers and their vendors' libraries, and gtrace's own agents.
const RUNTIME_FILES: &str = r"(?x)^/memfd:gtrace|^/dev/(nvidia|dri/)|/lib(
    cuda|cudart|cublas\w*|cufft\w*|curand|cusparse\w*|cusolver\w*|cudnn\w*|cutensor\w*|cufile|cupti|nccl|npp\w*|nvshmem\w*
    |nvidia|nvrtc|nvJitLink|nvjpeg|nvToolsExt|nvvm|nvfatbin
    |OpenCL|intelocl|igdrcl|pocl|sycl|ur_\w+|pi_\w+|ze_\w+|umf|xpti\w*|mkl_sycl\w*|acpp|hipSYCL|omptarget
)[.-][^/]*$";

/// The functions of NVIDIA's libraries, which nvcc links into the program. They have no lines.
const LINKED_FUNCTIONS: &str =
    r"^(__cuda|libcudart|(cuda|cublas|cufft|curand|cusparse|cusolver|cudnn|nccl|nvrtc|nvJitLink)[A-Z_])";
/// What the name of a function has that a CUDA compiler generates to launch a kernel.
const LAUNCH_STUB: &str = "__device_stub_";
/// The function that has a kernel's own name on the host is no longer than this. It only calls the stub.
const MAX_WRAPPER_BYTES: u64 = 1024;
/// The functions with lines of the user's that a runtime is left to call unrecorded: allocators, which it may call
/// millions of times, and what nvcc generates.
const NO_CALLBACKS: &str = r"^(_Z(nw|na|dl|da)|(malloc|calloc|realloc|free)$)|__nv_|__sti__|__cuda|\.cold";

/// The exit handlers are nearly all the runtimes', so this function counts as one of theirs.
const EXIT: &str = "exit";
/// An unwinder calls this with the address at which an exception lands.
const LANDING_HOOK: &str = "_Unwind_SetIP";

/// Whether a mapping with this name is a runtime's.
pub fn is_runtime_file(name: &str) -> bool {
    static FILES: LazyLock<Regex> = LazyLock::new(|| Regex::new(RUNTIME_FILES).expect("the pattern is valid"));
    FILES.is_match(name)
}

/// What a function that runs unrecorded is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RuntimeCode {
    Library,
    /// It launches the kernel that it is named after.
    Launcher,
    Exit,
}

/// The boundary between the runtimes and the rest of a process.
#[derive(Default)]
pub struct Boundary {
    /// By their entries, the functions outside the runtimes' own files that run unrecorded.
    functions: FxHashMap<u64, RuntimeCode>,
    /// The entries of the user's own functions, which a runtime may call.
    pub callbacks: FxHashSet<u64>,
    /// The entries of [`LANDING_HOOK`].
    pub landing_hooks: FxHashSet<u64>,
}

/// The target of the first call in a short function, or of a jump that ends it.
fn first_callee(process: &NativeProcess, code: &Range<u64>) -> Option<u64> {
    let bytes = process.read(code.start, Some(code.end - code.start).filter(|size| *size <= MAX_WRAPPER_BYTES)?);
    let first = decoding::instructions(&bytes, code.clone()).find(|it| it.flow_control() != FlowControl::Next)?;
    Some(first.near_branch_target())
}

impl Boundary {
    /// Sorts the functions of the files that a process has mapped.
    pub fn survey(process: &NativeProcess, symbols: &mut ProcessSymbols, mappings: &[Mapping]) -> Self {
        let mut boundary = Self::default();
        for mapping in mappings.iter().filter(|it| it.executable && it.is_file() && !is_runtime_file(&it.name)) {
            for (name, address) in symbols.entries(process, mapping) {
                match name {
                    EXIT => _ = boundary.functions.insert(address, RuntimeCode::Exit),
                    LANDING_HOOK => _ = boundary.landing_hooks.insert(address),
                    _ => {}
                }
            }
            if mapping.name == symbols.executable() || !is_system_library(&mapping.name) {
                boundary.add_functions(process, symbols, mapping);
            }
        }
        boundary
    }

    fn add_functions(&mut self, process: &NativeProcess, symbols: &mut ProcessSymbols, mapping: &Mapping) {
        let is_program = mapping.name == symbols.executable();
        let Some(module) = symbols.module(process, mapping) else { return };
        let [linked, no_callbacks] =
            [LINKED_FUNCTIONS, NO_CALLBACKS].map(|pattern| Regex::new(pattern).expect("the pattern is valid"));
        // A library of the toolchain's may have debug info too, for files that were somewhere else.
        let is_own = |path: &str| !is_library_file(path, &Disk) && (is_program || Disk.is_on_disk(path));
        let files: FxHashSet<_> = module.source_files().collect();
        let own_files: FxHashSet<_> = files.iter().map(String::as_str).filter(|path| is_own(path)).collect();
        let has_own_lines =
            |code: &Range<u64>| !own_files.is_empty() && module.files_in(code).iter().any(|it| own_files.contains(it));
        let (mut own_functions, mut has_stubs) = (Vec::new(), false);
        for (name, code) in module.function_ranges().filter(|(_, code)| mapping.range.contains(&code.start)) {
            if name.contains(LAUNCH_STUB) {
                has_stubs = true;
                self.functions.insert(code.start, RuntimeCode::Launcher);
            } else if linked.is_match(name) && module.files_in(&code).is_empty() {
                self.functions.insert(code.start, RuntimeCode::Library);
            } else if has_own_lines(&code) && !no_callbacks.is_match(name) {
                own_functions.push(code);
            }
        }
        let is_wrapper = |code: &Range<u64>| {
            let callee = has_stubs.then(|| first_callee(process, code)).flatten();
            callee.is_some_and(|callee| self.functions.get(&callee) == Some(&RuntimeCode::Launcher))
        };
        let (wrappers, callbacks): (Vec<_>, Vec<_>) = own_functions.into_iter().partition(is_wrapper);
        self.functions.extend(wrappers.into_iter().map(|code| (code.start, RuntimeCode::Launcher)));
        self.callbacks.extend(callbacks.into_iter().map(|code| code.start));
    }

    /// Whether an address is the entry of [`EXIT`].
    pub fn is_exit(&self, address: u64) -> bool {
        self.functions.get(&address) == Some(&RuntimeCode::Exit)
    }

    /// What the code at an address of a mapping is, if it runs unrecorded.
    pub fn runtime_at(&self, mapping: &Mapping, address: u64) -> Option<RuntimeCode> {
        self.functions.get(&address).copied().or(is_runtime_file(&mapping.name).then_some(RuntimeCode::Library))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtimes_are_known_by_their_files() {
        for path in
            ["/usr/lib64/libcuda.so.580.65", "/opt/lib/libnvidia-ml.so.1", "/opt/libur_loader.so.0", "/dev/nvidia0"]
        {
            assert!(is_runtime_file(path), "{path}");
        }
        for path in ["/home/me/libcuda_kernels.so", "/usr/lib/libcurl.so.4", "/opt/libsycl.d/app", "/opt/libmkl_rt.so"]
        {
            assert!(!is_runtime_file(path), "{path}");
        }
    }
}
