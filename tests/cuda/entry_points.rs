//! Holds the agent against cuda.h: each of the driver's functions is hooked, or known to be harmless.

use std::collections::BTreeSet;

use crate::support::{Folder, has_tool};

const HARMLESS: &str = include_str!("../../recorder/agents/cuda/harmless.txt");

#[test]
fn every_function_of_the_header_is_exported_with_a_hook_or_is_harmless() {
    if !has_tool("nvcc --version") {
        return;
    }
    let folder = Folder::with(&[]);
    // The macro gives every version of each function, and those for the per-thread stream.
    let header = folder.ok("echo '#include <cuda.h>' >all.c && nvcc -E -D__CUDA_API_VERSION_INTERNAL all.c").text;
    let declaration = regex::Regex::new(r"CUresult\s+(cu\w+)\s*\(").unwrap();
    let declared: BTreeSet<_> = declaration.captures_iter(&header).map(|found| found[1].to_owned()).collect();
    let symbols = folder.run("gtrace record --backend cuda bash -c 'nm -D --defined-only ${LD_PRELOAD##*:}'").text;
    let exported: BTreeSet<_> = symbols.split_whitespace().collect();
    let is_harmless = |name: &str| HARMLESS.split_whitespace().any(|base| Some(base) == name.split('_').next());
    // The hook of cuInit is only for Python, which does not link to the driver.
    let unaccounted = declared.iter().filter(|name| exported.contains(name.as_str()) == is_harmless(name));
    assert_eq!(unaccounted.collect::<Vec<_>>(), ["cuInit"]);
    assert!(declared.len() > 600);
}
