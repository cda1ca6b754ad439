//! `gtrace report`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use gtrace_engine::timeline::Timeline;
use gtrace_engine::{Finding, Replay};
use gtrace_format::Writer;
use gtrace_format::model::printable;
use indicatif::HumanBytes;
use serde_json::{Value as Json, json};

use crate::slice::{Selection, announce};

/// The page with no trace in it. It is empty in a build for whose sources scripts/build-page has not run.
const VIEWER: &str = include_str!(concat!(env!("OUT_DIR"), "/viewer.html"));
/// The place in the page for a trace.
const SLOT: &str = "<!--trace-->";
/// How every page starts.
const SIGNATURE: &str = "<!doctype html><!--gtrace report-->";
/// The largest slice that a page holds. As base64 it must fit in one string of a browser's.
const MAX_SLICE_BYTES: u64 = 256 << 20;

/// Write one HTML file that holds a debugger and a slice, and opens in a browser with no network
#[derive(clap::Args)]
pub struct Args {
    /// The trace
    #[arg(default_value = "trace.gt")]
    file: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Hold no trace; the page opens one that is dropped on it
    #[arg(long, conflicts_with_all = ["file", "Selection"])]
    viewer: bool,
    #[command(flatten)]
    selection: Selection,
}

/// Refuses to replace any file but an empty one or an earlier page.
fn require_replaceable(path: &Path) -> anyhow::Result<()> {
    if path.is_file() {
        let mut head = Vec::new();
        File::open(path)?.take(SIGNATURE.len() as u64).read_to_end(&mut head)?;
        let is_page = head.is_empty() || head == SIGNATURE.as_bytes();
        anyhow::ensure!(is_page, "it exists and is not a page of `gtrace report`; remove it, or give -o another name");
    }
    Ok(())
}

/// Writes a page. A new file is private to its owner, as a trace is.
fn write_page(path: &Path, page: &str) -> anyhow::Result<()> {
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).truncate(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.open(path).and_then(|mut file| file.write_all(page.as_bytes())).with_context(|| path.display().to_string())
}

/// What the page shows as it opens: the findings that were asked for and then the slice's others, and where to stand.
fn opening(slice: &Replay, asked: Vec<Finding>, selection: &Selection) -> anyhow::Result<Json> {
    let mut checked = slice.check()?;
    checked.findings.retain(|found| asked.iter().all(|each| (each.kind, &each.line) != (found.kind, &found.line)));
    checked.findings.splice(..0, asked);
    Ok(json!({ "position": selection.at.first(), "checked": gtrace_web::findings(slice.trace(), checked) }))
}

/// The elements that hold a slice and its opening. Neither contains a `<`, so nothing in them can end its element.
fn embedded(slice: &str, opening: &Json) -> String {
    let opening = opening.to_string().replace('<', "\\u003c");
    format!(
        "<script id=\"opening\" type=\"application/json\">{opening}</script>\n\
         <script id=\"trace\" type=\"text/plain\">{slice}</script>"
    )
}

fn write_report(args: &Args) -> anyhow::Result<()> {
    let (timeline, name) = (Timeline::new(crate::open(&args.file)?.trace().clone())?, args.file.display().to_string());
    let (findings, mut writer) = (args.selection.findings(&timeline, &name)?, Writer::new(Vec::new())?);
    let sliced = args.selection.write(&timeline, &findings, &mut writer).with_context(|| name.clone())?;
    anyhow::ensure!(
        writer.written() <= MAX_SLICE_BYTES,
        "the slice of {name} is {}, and a page holds at most {}; keep less with --finding, --at, --launch or --block",
        HumanBytes(writer.written()),
        HumanBytes(MAX_SLICE_BYTES)
    );
    let bytes = std::mem::take(writer.output());
    let (encoded, slice) = (BASE64_STANDARD.encode(&bytes), Replay::from_bytes(bytes)?);
    let opening = opening(&slice, findings, &args.selection).context(name)?;
    let page = VIEWER.replacen(SLOT, &embedded(&encoded, &opening), 1);
    write_page(&args.output, &page)?;
    announce(&args.output, page.len() as u64, &sliced);
    let mut disclosed = Vec::new();
    crate::disclosure::write(slice.trace(), &mut disclosed)?;
    // A stderr that takes nothing changes neither the work nor its status.
    let _ = std::io::stderr().write_all(printable(&String::from_utf8_lossy(&disclosed)).as_bytes());
    Ok(())
}

pub fn run(args: &Args) -> anyhow::Result<u8> {
    anyhow::ensure!(
        env!("GTRACE_PAGE") != "stale",
        "this gtrace was built without the page's WebAssembly module, since that had been built from other sources. \
         In its source folder, run `scripts/build-page`, and then build gtrace again"
    );
    anyhow::ensure!(
        VIEWER.starts_with(SIGNATURE),
        "this gtrace was built without the page's WebAssembly module. In its source folder, run \
         `rustup target add wasm32-unknown-unknown` and `scripts/build-page`, and then build gtrace again"
    );
    require_replaceable(&args.output).with_context(|| args.output.display().to_string())?;
    if args.viewer {
        write_page(&args.output, VIEWER)?;
        let (path, size) = (args.output.display(), HumanBytes(VIEWER.len() as u64));
        crate::say(&format!("wrote {path} ({size}): open it, and drop a .gt or .gt.gz file on it"));
    } else {
        write_report(args)?;
    }
    Ok(0)
}
