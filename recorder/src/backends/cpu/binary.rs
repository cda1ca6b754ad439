//! Reads a program's file to decide whether it is for x86-64, whether `--backend auto` means the cpu backend, and what
//! becomes of it if another program starts it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use object::elf::{ELFCLASS64, ELFMAG, EM_386, EM_AARCH64, EM_ARM, EM_PPC64, EM_RISCV, EM_X86_64};
use object::{Object, ObjectSymbol, ReadCache};
use regex::bytes::Regex;

use crate::Error;

/// Programs whose job is to run other programs or scripts, with any version after the name.
const RUNNERS: &str = r"(?x)^(
    python|pypy|ipython|julia|ruby|perl|php|node|nodejs|deno|bun|java|dotnet|mono|lua|luajit|R|Rscript|octave|matlab|tclsh
    |sh|bash|dash|zsh|ksh|fish|csh|tcsh|busybox
    |env|nice|nohup|setsid|stdbuf|time|timeout|taskset|numactl|chrt|ionice|xargs|sudo|flock|setarch
    |mpirun|mpiexec|orterun|prterun|srun|aprun|jsrun|flux|oshrun
    |make|gmake|ninja|cmake|ctest|cargo|rustup|go|bazel|uv|pixi|conda|mamba|micromamba|apptainer|singularity
)[-\d.]*(\.\w+|[dmt])?$";

/// The runners that stay traced, so that the programs which they start can be recorded.
const WRAPPERS: &str = r"(?x)^(
    sh|bash|dash|zsh|ksh|busybox|env|nice|nohup|setsid|stdbuf|time|timeout|taskset|numactl|chrt|ionice|xargs|flock|setarch
)$";

/// What a file holds if it has device code, or links or opens a library that runs some.
const GPU_MARKS: &str =
    r"(?-u)\.nv_fatbin\x00|lib(cuda|cudart|OpenCL|sycl|ze_loader|omptarget|torch|python\d)[\w.-]*\.so";

/// The folders in which packages keep their programs.
const TOOL_FOLDERS: [&str; 3] = ["bin", "sbin", "libexec"];
/// The longest first line of a script that the kernel reads.
const MAX_SHEBANG_BYTES: u64 = 256;

/// The class and machine in an ELF file's header; `None` for any other file.
fn elf_header(program: &Path) -> Option<(u8, u16)> {
    let mut header = [0; 20];
    File::open(program).and_then(|mut file| file.read_exact(&mut header)).ok()?;
    header.starts_with(&ELFMAG).then(|| (header[4], u16::from_le_bytes([header[18], header[19]])))
}

/// Refuses a binary for another processor, naming it.
pub fn require_x86_64(program: &Path) -> Result<(), Error> {
    let cause = match elf_header(program) {
        None | Some((ELFCLASS64, EM_X86_64)) => return Ok(()),
        Some((_, EM_386 | EM_X86_64)) => {
            "it is a 32-bit program, and gtrace records x86-64. Build it with -m64".to_owned()
        }
        Some((_, machine)) => {
            let name = match machine {
                EM_AARCH64 => "AArch64",
                EM_ARM => "ARM",
                EM_PPC64 => "POWER",
                EM_RISCV => "RISC-V",
                _ => "another processor",
            };
            format!("it is built for {name}, and gtrace records x86-64. Build it for this machine")
        }
    };
    Err(Error::CannotRun { program: program.to_owned(), cause })
}

/// Whether a library is part of the operating system.
pub fn is_system_library(path: &str) -> bool {
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"].iter().any(|folder| path.starts_with(folder))
}

/// Whether a file is a library or data of the operating system.
pub fn is_installed(path: &str) -> bool {
    is_system_library(path) || path.starts_with("/usr/share/")
}

fn is_in_tool_folder(program: &Path) -> bool {
    program.parent().is_some_and(|folder| TOOL_FOLDERS.iter().any(|name| folder.ends_with(name)))
}

/// Whether a process that has mapped a file has begun to use a GPU or OpenCL.
pub fn is_gpu_library(path: &str) -> bool {
    ["/libcuda.so", "/libOpenCL.so", "/libze_loader.so"].iter().any(|name| path.contains(name))
}

fn uses_gpu(program: &Path) -> bool {
    let marks = Regex::new(GPU_MARKS).expect("the pattern is valid");
    let is_marked = |path: &Path| std::fs::read(path).is_ok_and(|bytes| marks.is_match(&bytes));
    is_marked(program) || {
        let listing = Command::new("ldd").arg(program).output().map(|output| output.stdout).unwrap_or_default();
        let text = crate::paths::text(&listing);
        let libraries = text.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
        marks.is_match(&listing)
            || libraries.filter(|path| !is_system_library(path)).any(|path| is_marked(&crate::paths::on_disk(path)))
    }
}

/// Whether `--backend auto` means this backend: the program uses no GPU API, and is no script, interpreter or launcher.
pub fn is_native_program(program: &Path) -> bool {
    let runners = Regex::new(RUNNERS).expect("the pattern is valid");
    let is_runner = |path: &Path| path.file_name().is_some_and(|name| runners.is_match(name.as_encoded_bytes()));
    match elf_header(program) {
        None => false,
        Some((ELFCLASS64, EM_X86_64)) => {
            // The user's own `./time` or `./node` is no tool of that name.
            let is_tool = is_in_tool_folder(program);
            let target = program.read_link().is_ok_and(|target| is_runner(&target));
            !(is_tool && is_runner(program) || target || uses_gpu(program))
        }
        Some(_) => true,
    }
}

/// What becomes of a program that another one starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is the user's own, and gets a trace.
    Recorded,
    /// It is a shell or the like, and runs traced but unrecorded.
    Wrapper,
    /// It runs untraced.
    Other,
}

/// The program that a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut line = Vec::new();
    BufReader::new(File::open(script).ok()?.take(MAX_SHEBANG_BYTES)).read_until(b'\n', &mut line).ok()?;
    let word = line.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(word).into())
}

fn has_debug_info(program: &Path) -> Option<bool> {
    let data = ReadCache::new(File::open(program).ok()?);
    Some(object::File::parse(&data).ok()?.section_by_name(".debug_line").is_some())
}

/// Whether a program lies where packages put theirs. Below the working folder, a build may have put it there.
fn is_packaged(program: &Path) -> bool {
    let is_nearby = std::env::current_dir().is_ok_and(|here| here.parent().is_some() && program.starts_with(here));
    is_in_tool_folder(program) && !is_nearby || is_installed(&program.to_string_lossy())
}

/// The role of a program or a script.
pub fn role_of(program: &Path) -> Role {
    static WRAPPER: LazyLock<Regex> = LazyLock::new(|| Regex::new(WRAPPERS).expect("the pattern is valid"));
    let Ok(file) = interpreter(program).as_deref().unwrap_or(program).canonicalize() else { return Role::Other };
    if elf_header(&file) != Some((ELFCLASS64, EM_X86_64)) {
        Role::Other
    } else if is_packaged(&file) {
        let is_wrapper = file.file_name().is_some_and(|name| WRAPPER.is_match(name.as_encoded_bytes()));
        if is_wrapper { Role::Wrapper } else { Role::Other }
    } else if has_debug_info(&file) == Some(true) && is_native_program(&file) {
        Role::Recorded
    } else {
        Role::Other
    }
}

/// Whether `--host` can record a program beside its kernels.
pub fn is_own_host_program(program: &Path) -> bool {
    elf_header(program) == Some((ELFCLASS64, EM_X86_64))
        && program.canonicalize().is_ok_and(|file| !is_packaged(&file))
        && has_debug_info(program) == Some(true)
}

/// Whether a program calls `ptrace`, and so may want to trace its children itself.
pub fn uses_ptrace(program: &Path) -> bool {
    let has_symbol = || {
        let data = ReadCache::new(File::open(program).ok()?);
        let file = object::File::parse(&data).ok()?;
        Some(file.dynamic_symbols().chain(file.symbols()).any(|symbol| symbol.name() == Ok("ptrace")))
    };
    has_symbol() == Some(true)
}
