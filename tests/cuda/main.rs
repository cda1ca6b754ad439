//! The CUDA backends. With no GPU, each test that records says that it was skipped.

mod builds;
mod endings;
mod entry_points;
mod exact;
mod graphs;
mod jax;
mod launches;
mod machine_code;
mod mock;
mod oracle;
mod python;
mod quick;
mod rewriting;
mod rounding;
mod signals;
mod stores;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod thinning;
mod timeline;
mod triton;
mod waiting;
mod watching;
mod writers;

use std::any::Any;
use std::cell::Cell;
use std::sync::RwLock;

use gtrace_format::Trace;
use gtrace_format::stream::Finish;
use support::{Folder, Ran, has_gpu};

/// The flags of a debug build and of an optimised one.
const BUILDS: [&str; 2] = ["-g -G", "-O3 -lineinfo"];

/// Holds the GPU until this thread's test ends or asks again. cuda-gdb loses steps and hangs unless it has the GPU alone.
fn take_turn(alone: bool) {
    static GPU: RwLock<()> = RwLock::new(());
    thread_local!(static TURN: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) });
    TURN.take();
    TURN.set(Some(if alone { Box::new(GPU.write()) } else { Box::new(GPU.read()) }));
}

/// A folder with these test programs, if there is a GPU to run them on.
fn with_gpu(files: &[&str]) -> Option<Folder> {
    let files: Vec<_> =
        files.iter().chain(&["harness.h", "ways.h"]).map(|file| format!("programs/cuda/{file}")).collect();
    take_turn(false);
    has_gpu().then(|| Folder::with(&files.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// A folder in which nvcc has built these files into `app`.
fn built(files: &[&str], flags: &str) -> Option<Folder> {
    let architecture = if flags.contains("arch=") { "" } else { "-arch=native" };
    with_gpu(files)
        .inspect(|folder| drop(folder.ok(&format!("nvcc {architecture} {flags} {} -o app", files.join(" ")))))
}

/// `FILE:LINE` of a marked line.
fn at(file: &str, mark: &str) -> String {
    format!("{file}:{}", support::line_of(&format!("programs/cuda/{file}"), mark))
}

/// Requires that the trace follows each thread that it has to its exit.
fn assert_every_thread_ends(trace: &Trace) {
    for (index, frame) in trace.frame_ids().zip(&trace.frames) {
        let headers = trace.chunks(index).unwrap().headers;
        let stopped = headers.iter().find(|header| matches!(header.finish, Finish::Stopped(_)));
        assert!(stopped.is_none(), "{stopped:?} in launch {}", frame.launch);
    }
}

/// Records a command into trace.gt, and requires the plain run's output. Then requires the same of `--all --full`, and that
/// every recipe agrees with the hardware. Gives what the first recording said.
#[track_caller]
fn records_exactly(folder: &Folder, options: &str, command: &str) -> Ran {
    folder.ok(&format!("{command} >plain"));
    let record = |more: &str, file: &str| {
        let record = format!("gtrace record --timeout 100 {options} {more} -o {file} {command} >{file}.out");
        let said = folder.ok(&format!("{record} && diff plain {file}.out && gtrace verify {file}"));
        assert_every_thread_ends(&Trace::open(&folder.path(file)).unwrap());
        said
    };
    let said = record("", "trace.gt");
    record("--all --full", "full.gt");
    said
}

/// Records a command, and requires the plain run's output, of which there must be some. Gives what `record` said.
#[track_caller]
fn runs_as_plain(folder: &Folder, command: &str) -> Ran {
    folder.ok(&format!("{command} >plain && [ -s plain ] && ! grep failed plain"));
    folder.ok(&format!(
        "gtrace record --timeout 100 {command} >recorded && diff plain recorded && gtrace verify trace.gt"
    ))
}
