//! Embeds the page of `gtrace report`, if scripts/build-page has built it from these sources. Without the page, all else
//! works. `GTRACE_PAGE` tells the code which it is: `current`, `stale` or `missing`.

use std::path::Path;
use std::{env, fs};

const BUILT: &str = "replayer/web/dist";

/// The sum of the FNV-1a hashes of the source files under a path. replayer/web/build.mjs computes the same.
fn digest(path: &Path) -> u32 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| digest(&entry.path())).fold(0, u32::wrapping_add),
        Err(_) if path.extension().is_some_and(|it| it == "rs" || it == "ts" || it == "css") => {
            let bytes = fs::read(path).unwrap_or_default();
            bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
        }
        Err(_) => 0,
    }
}

/// Whether the page was built from the sources as they are. Its record has their digest, and then their folders.
fn is_current() -> bool {
    let record = fs::read_to_string(Path::new(BUILT).join("sources.txt")).unwrap_or_default();
    let mut lines = record.lines();
    let recorded = lines.next().and_then(|line| line.parse().ok());
    let folders = lines.inspect(|folder| println!("cargo::rerun-if-changed={folder}"));
    recorded == Some(folders.map(|folder| digest(Path::new(folder))).fold(0, u32::wrapping_add))
}

fn main() {
    // The folder is watched because it always exists. For a missing file, cargo would build afresh each time.
    println!("cargo::rerun-if-changed={BUILT}");
    let (state, page) = match fs::read(Path::new(BUILT).join("viewer.html")) {
        Ok(page) if is_current() => ("current", page),
        // An older engine may misread the traces that this one writes.
        Ok(_) => ("stale", Vec::new()),
        Err(_) => ("missing", Vec::new()),
    };
    if state == "stale" {
        println!(
            "cargo::warning=the page of `gtrace report` is from other sources, and is left out: run scripts/build-page"
        );
    }
    println!("cargo::rustc-env=GTRACE_PAGE={state}");
    let embedded = Path::new(&env::var_os("OUT_DIR").expect("cargo sets this for build scripts")).join("viewer.html");
    fs::write(embedded, page).expect("the build's folder can be written");
}
