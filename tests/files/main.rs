//! Traces as files: old, cut, damaged and crafted ones, those of many ranks, and gtrace as it is installed.

mod damage;
mod forge;
mod modules;
mod outputs;
mod recording;
mod summaries;
#[path = "../support/mod.rs"]
mod support;
mod survival;
mod terminals;
mod version_1;

use support::{Folder, fixture};

const JOB: &str = "programs/files/job.c";

/// A folder in which that program is built as `app`.
fn job() -> Folder {
    let folder = Folder::with(&[JOB]);
    folder.ok("cc -g job.c -o app");
    folder
}

#[test]
fn every_committed_trace_opens_whole_and_names_no_private_path() {
    let folders =
        std::fs::read_dir(fixture("traces")).unwrap().map(|folder| folder.unwrap().path()).filter(|path| path.is_dir());
    let files = folders.flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path());
    let mut backends = std::collections::BTreeSet::new();
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "gt")) {
        let trace = gtrace_format::Trace::open(&path).unwrap();
        assert_ne!(trace.outcome.ending, gtrace_format::model::Ending::Truncated, "{path:?}");
        assert!(!trace.recording.command.is_empty() && !trace.frames.is_empty(), "{path:?}");
        assert!(gtrace_format::verify::verify(&trace).unwrap().disagreements.is_empty(), "{path:?}");
        backends.extend(trace.launches.values().map(|launch| launch.backend.name()));
        assert!(trace.sources.keys().all(|name| !name.starts_with("/usr/")), "{path:?} holds a header of the system");
        let stacks = trace.launches.values().flat_map(|launch| &launch.host_backtrace).map(|frame| &frame.file);
        let code = trace.programs.values().flat_map(|program| &program.files);
        for name in stacks.chain(code).chain(&trace.recording.command).filter(|name| name.starts_with('/')) {
            assert!(["/tmp/", "/usr/", "/lib"].iter().any(|public| name.starts_with(public)), "{name} in {path:?}");
        }
    }
    assert_eq!(Vec::from_iter(backends), ["cpu", "cuda", "debugger", "opencl"]);
}

#[test]
fn the_tarball_records_and_replays_by_itself() {
    let folder = Folder::with(&["programs/cpu/overwrite.c"]);
    let package = fixture("../scripts/package");
    folder.ok(&format!("GTRACE=$(command -v gtrace) {} . && tar -xf *.tar.gz --strip-components=1", package.display()));
    folder.ok("cc -g overwrite.c -o app && env -i bin/gtrace record ./app");
    folder.ok("env -i bin/gtrace replay -batch -ex 'break main' -ex run").shows(&["Breakpoint 1, main"]);
    folder
        .ok("cat share/man/man1/gtrace-record.1 share/bash-completion/completions/gtrace")
        .shows(&[r"max\\-size", "--max-size"]);
}

#[test]
fn output_to_a_closed_pipe_ends_quietly() {
    let folder = Folder::with(&["traces/cuda/features.gt"]);
    let replay = "replay features.gt -batch -ex start -ex disassemble";
    // The trace has a NaN, which is a finding whether or not anyone reads of it.
    for (command, status) in [("info features.gt", 0), (replay, 0), ("check features.gt", 1)] {
        let script = format!("mkfifo pipe; (exec <pipe) & exec 3>pipe; wait; rm pipe; gtrace {command} >&3");
        folder.run(&script).exits(status).lacks(".");
    }
}
