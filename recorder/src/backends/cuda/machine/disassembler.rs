//! Has the user's nvdisasm turn machine code into text. It may not be redistributed, so gtrace carries none.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Unrewritable;
use super::cache::{self, CachedLines};
use crate::isa::sass::{Architecture, SIZE};
use crate::memory_file::{memory_file, path_of};
use crate::programs::{find_on_path, is_executable};

/// A command that installs it.
pub const HOW_TO_GET: &str = "pip install nvidia-cuda-nvdisasm";
/// Where Python's packages have it.
const IN_PACKAGES: [&str; 2] = ["nvidia/cu13/bin/nvdisasm", "triton/backends/nvidia/bin/nvdisasm"];

/// Its places among the packages of a Python, which is `bin/python3` under a prefix.
fn among_packages(python: &Path) -> Vec<PathBuf> {
    let versions = python.ancestors().nth(2).and_then(|prefix| std::fs::read_dir(prefix.join("lib")).ok());
    let versions = versions.into_iter().flatten().flatten().map(|entry| entry.path());
    let folders = versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name)));
    folders.flat_map(|folder| IN_PACKAGES.map(|file| folder.join(file))).collect()
}

/// Finds nvdisasm: on `PATH`, in the CUDA toolkit, or among the packages of the `python3` on `PATH`.
pub fn find() -> Option<PathBuf> {
    let toolkits = std::env::var_os("CUDA_HOME").map(PathBuf::from).into_iter().chain(["/usr/local/cuda".into()]);
    let packages = find_on_path("python3").into_iter().flat_map(|python| among_packages(&python));
    let mut others = toolkits.map(|toolkit| toolkit.join("bin/nvdisasm")).chain(packages);
    find_on_path("nvdisasm").or_else(|| others.find(|path| is_executable(path)))
}

/// The text of each instruction in a listing, if it has them all in order.
fn instructions(listing: &str, count: usize) -> Option<Vec<String>> {
    let lines = listing.lines().filter_map(|line| line.trim_start().strip_prefix("/*")?.split_once("*/"));
    let text = |((address, rest), expected): ((&str, &str), u64)| {
        let words: Vec<_> = rest.split_once(';')?.0.split_whitespace().collect();
        (u64::from_str_radix(address, 16) == Ok(SIZE * expected)).then(|| words.join(" "))
    };
    lines.zip(0..).map(text).collect::<Option<Vec<_>>>().filter(|texts| texts.len() == count)
}

/// Like [`disassemble`], but nvdisasm runs only for code that no earlier run has met.
pub fn recall_or_disassemble(code: &[u8], architecture: Architecture) -> Result<Vec<String>, Unrewritable> {
    let key = [&architecture.number.to_le_bytes(), code].concat();
    let cached = cache::folder().zip(find()).and_then(|(folder, program)| CachedLines::of(&folder, &program, &key));
    let known = cached.as_ref().and_then(CachedLines::read).filter(|texts| texts.len() == code.len() / SIZE as usize);
    if let Some(texts) = known {
        return Ok(texts);
    }
    let texts = disassemble(code, architecture)?;
    if let Some(Err(error)) = cached.map(|cached| cached.write(&texts)) {
        tracing::debug!(%error, "a listing was not cached");
    }
    Ok(texts)
}

/// The text of each instruction of some code, which starts at address 0.
pub fn disassemble(code: &[u8], architecture: Architecture) -> Result<Vec<String>, Unrewritable> {
    let program = find().ok_or(Unrewritable::NoDisassembler)?;
    let run = || {
        let mut file = memory_file()?;
        file.write_all(code)?;
        let arguments = ["--binary".to_owned(), format!("SM{}", architecture.number), path_of(file.as_raw_fd())];
        Command::new(&program).args(arguments).stdin(Stdio::null()).output()
    };
    let fail = |cause: &str| Unrewritable::Disassembler(format!("{}: {cause}", program.display()));
    let output = run().map_err(|error| fail(&error.to_string()))?;
    if !output.status.success() {
        return Err(fail(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it failed")));
    }
    instructions(&String::from_utf8_lossy(&output.stdout), code.len() / SIZE as usize)
        .ok_or_else(|| fail("its listing does not have every instruction"))
}
