//! Launches that are watched: their operations, tensors, digests and lines. The oracle is PyTorch on the CPU.

use gtrace_format::Trace;
use gtrace_format::model::{Anomaly, Cause, Ending, Extremes, Launch, Level, Subject};

use crate::python::with_module;
use crate::support::{Folder, has_tool, line_of};
use crate::{at, runs_as_plain};

const PROGRAM: &str = "torch_watched.py";

pub fn trace_in(folder: &Folder) -> Trace {
    Trace::open(&folder.path("trace.gt")).unwrap()
}

/// The trace of one of the programs, which must print what it does plain.
fn watched(name: &str) -> Option<(Folder, Trace)> {
    let folder = with_module("torch", &[PROGRAM])?;
    runs_as_plain(&folder, &format!("python3 {PROGRAM} {name}"));
    let trace = trace_in(&folder);
    Some((folder, trace))
}

fn own_line(launch: &Launch) -> String {
    launch
        .own_line()
        .map_or(String::new(), |frame| format!("{}:{}", frame.file.rsplit('/').next().unwrap(), frame.line))
}

/// Each event, as `LINE OPERATION CAUSE INDICES`.
pub fn events(trace: &Trace, anomaly: Anomaly) -> Vec<String> {
    let describe = |digest: &gtrace_format::model::Digest| {
        let (found, launch) = (digest.occurrences(anomaly)?, &trace.launches[&digest.launch]);
        let indices = trace.tensor_of(digest)?.indices_of(found.address).unwrap();
        let cause = if let Cause::Used { .. } = found.cause { "Used".to_owned() } else { format!("{:?}", found.cause) };
        found.cause.is_event().then(|| format!("{} {} {cause} {indices:?}", own_line(launch), launch.operation))
    };
    trace.digests.iter().filter_map(describe).collect()
}

#[test]
fn a_scan_finds_what_the_cpu_does_in_every_layout() {
    let Some((folder, trace)) = watched("layouts") else { return };
    let expected = std::fs::read_to_string(folder.path("plain")).unwrap();
    assert_eq!((trace.digests.len(), expected.lines().count()), (24, 24));
    for (digest, line) in trace.digests.iter().zip(expected.lines()) {
        let [nans, infinities] = [Anomaly::Nan, Anomaly::Infinity].map(|anomaly| digest.occurrences(anomaly).unwrap());
        let first = trace.tensor_of(digest).unwrap().indices_of(nans.address).unwrap();
        let (counts, largest) = line.rsplit_once(' ').unwrap();
        assert_eq!(format!("{} {first:?} {}", nans.count, infinities.count), counts);
        assert_eq!(digest.extremes, Some(Extremes::Magnitude(largest.parse().unwrap())));
    }
}

#[test]
fn leftovers_and_masks_are_no_events() {
    let Some((_, trace)) = watched("harmless") else { return };
    assert!(trace.digests.iter().filter(|digest| digest.occurrences(Anomaly::Nan).is_some()).count() >= 4);
    assert_eq!(events(&trace, Anomaly::Nan), [""; 0]);
}

#[test]
fn a_gradient_scalers_overflows_are_no_events() {
    let Some((_, trace)) = watched("scaled") else { return };
    let mut nans = trace.digests.iter().filter_map(|digest| digest.occurrences(Anomaly::Nan));
    assert!(nans.any(|nans| nans.cause == Cause::Expected));
    assert_eq!(events(&trace, Anomaly::Nan), [""; 0]);
}

#[test]
fn a_nan_of_the_backward_pass_is_on_its_forward_line() {
    let Some((_, trace)) = watched("backward") else { return };
    assert_eq!(events(&trace, Anomaly::Nan), [format!("{} aten::div in SqrtBackward0 Made [3]", at(PROGRAM, "root"))]);
    assert!(trace.launches.values().all(|launch| trace.level(launch) == Level::Watched && launch.queue.is_some()));
}

#[test]
fn a_nan_from_the_host_is_an_event_where_it_is_first_used() {
    let Some((_, trace)) = watched("planted") else { return };
    assert_eq!(events(&trace, Anomaly::Nan), [format!("{} aten::mul Used [1, 1]", at(PROGRAM, "used"))]);
}

#[test]
fn each_run_of_a_graph_is_watched_and_labelled() {
    let Some((_, trace)) = watched("graph") else { return };
    assert_eq!(events(&trace, Anomaly::Nan), vec![format!("{} aten::div Made [9]", at(PROGRAM, "captured")); 50]);
    let first = trace.digests.iter().find(|digest| digest.occurrences(Anomaly::Nan).is_some()).unwrap();
    assert_eq!(&*trace.launches[&first.launch].label, "epoch/step 150");
}

#[test]
fn a_fused_kernel_has_the_users_lines() {
    let Some((folder, trace)) = watched("compiled") else { return };
    let line = line_of(&format!("programs/cuda/{PROGRAM}"), "fused");
    let found = events(&trace, Anomaly::Nan);
    assert!(found.len() == 1 && found[0].starts_with(&format!("{PROGRAM}:{line} triton_")), "{found:?}");
    // The same graph, which is now in PyTorch's cache, comes from a later line.
    folder.ok(&format!("sed -i '1i #' {PROGRAM} && gtrace record python3 {PROGRAM} compiled"));
    let found = events(&trace_in(&folder), Anomaly::Nan);
    assert!(found[0].starts_with(&format!("{PROGRAM}:{} triton_", line + 1)), "{found:?}");
}

#[test]
fn until_ends_the_program_before_it_sees_the_event() {
    let Some(folder) = with_module("torch", &[PROGRAM]) else { return };
    for (event, anomaly, mark) in [("nan", Anomaly::Nan, "product"), ("inf", Anomaly::Infinity, "reciprocal")] {
        folder
            .run(&format!("gtrace record --until {event} python3 {PROGRAM} eager"))
            .exits(123)
            .shows(&["^3 8"])
            .lacks("^4 ");
        let trace = trace_in(&folder);
        let trigger = trace.trigger.unwrap();
        assert_eq!((trace.outcome.ending, trigger.anomaly), (Ending::Until, anomaly));
        assert_eq!(own_line(&trace.launches[&trigger.launch]), at(PROGRAM, mark));
    }
}

#[test]
fn a_paused_recording_watches_only_while_the_profiler_runs() {
    let Some(folder) = with_module("torch", &[PROGRAM]) else { return };
    folder.ok(&format!("gtrace record --paused python3 {PROGRAM} paused"));
    let trace = trace_in(&folder);
    let levels: Vec<_> = trace.launches.values().map(|launch| (&*launch.operation, trace.level(launch))).collect();
    let (listed, watched) = (Level::Listed, Level::Watched);
    assert_eq!(
        levels,
        [("aten::fill_ in aten::zeros", listed), ("aten::log", listed), ("aten::sin", watched), ("aten::cos", listed)]
    );
}

#[test]
fn a_paused_recording_watches_while_gtrace_is_attached() {
    let Some(folder) = with_module("torch", &[PROGRAM]) else { return };
    let listed = "gtrace info trace.gt | grep -q 'aten::sin.*watched'";
    folder.ok(&format!(
        r#"mkfifo steps; gtrace record --paused python3 {PROGRAM} attached <steps >pids & job=$!; exec 3>steps
        wait_until 'test -s pids'; gtrace attach $(cat pids) 2>said & wait_until 'grep -q attached said'
        echo >&3; wait_until "{listed}"; kill -INT $!; wait $!; echo >&3; wait $job"#
    ));
    let trace = trace_in(&folder);
    let levels: Vec<_> = trace.launches.values().map(|launch| trace.level(launch)).collect();
    assert_eq!(levels, [Level::Listed, Level::Watched, Level::Listed]);
}

#[test]
fn a_fault_keeps_its_operations_indices() {
    let Some(folder) = with_module("torch", &[PROGRAM]) else { return };
    folder.run(&format!("gtrace record python3 {PROGRAM} fault")).exits(1).shows(&[&at(PROGRAM, "lookup")]);
    let trace = trace_in(&folder);
    let faulted = trace.launch_ends.values().find(|end| end.fault.is_some()).unwrap().launch;
    assert_eq!(own_line(&trace.launches[&faulted]), at(PROGRAM, "lookup"));
    let indices = trace.digests_of(faulted).iter().find(|digest| matches!(digest.subject, Subject::Input(_))).unwrap();
    assert_eq!(indices.extremes, Some(Extremes::Integers(0, 5003)));
    assert_eq!(trace.tensor_of(indices).unwrap().to_string(), "int64[8, 8]");
    assert!(trace.launches[&faulted].operation.ends_with(" in aten::embedding"));
    let kept = trace.snapshots.iter().find(|snapshot| snapshot.launch == faulted).unwrap();
    assert_eq!((kept.bytes.len(), &kept.bytes[8 * 29..8 * 30]), (8 * 64, &5003u64.to_le_bytes()[..]));
}

/// cuBLAS lets its kernels start early, and a graph is one piece of work, so neither has marks.
#[test]
fn a_fault_is_on_its_own_launch_among_queued_ones_and_in_a_graph() {
    let Some(folder) = with_module("torch", &[PROGRAM]) else { return };
    for way in ["queued", "graph"] {
        let said = folder.run(&format!("gtrace record python3 {PROGRAM} fault_among_products {way}"));
        said.exits(1).shows(&[&format!("^gtrace: .*{}", at(PROGRAM, "among"))]).lacks("one of launches");
    }
}

#[test]
fn a_raw_pointer_has_the_bounds_of_its_block_of_the_pool() {
    let Some(folder) = with_module("cupy, torch", &["pooled.py"]) else { return };
    folder.ok("gtrace record python3 pooled.py cupy 100 && gtrace check");
    for (owner, array) in [("cupy", r"\[400\]"), ("torch", r"float32\[10, 10\]")] {
        folder.ok(&format!("gtrace record python3 pooled.py {owner} 101"));
        folder.run("gtrace check").exits(1).shows(&[&format!(r"out-of-bounds.*past the end of \$_arg0.*{array}")]);
    }
}

/// The agent remembers stacks instead of reading each anew.
#[test]
fn every_launch_has_its_own_stack() {
    let files = ["mock_driver.c", "mock_stacks.c", "mock_stacks.py"].map(|file| format!("programs/cuda/{file}"));
    let folder = Folder::with(&files.each_ref().map(String::as_str));
    folder.ok("gcc -shared -fPIC mock_driver.c -Wl,-soname,libcuda.so.1 -o libcuda.so.1 &&
        gcc -g mock_stacks.c ./libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$PWD -o app");
    for (file, command) in [(&files[1], "./app"), (&files[2], "${PYTHON:-python3} mock_stacks.py")] {
        folder.ok(&format!("gtrace record --list {command}"));
        let trace = trace_in(&folder);
        let own_lines = |launch: &Launch| -> Vec<_> {
            launch.host_backtrace.iter().filter(|frame| frame.is_own).map(|frame| frame.line as usize).collect()
        };
        let found: Vec<_> = trace.launches.values().map(|launch| own_lines(launch)).collect();
        let stack = |caller| vec![line_of(file, "launch"), line_of(file, caller)];
        assert_eq!(found, Vec::from_iter(["first", "second"].repeat(20).into_iter().map(stack)), "{command}");
    }
}

#[test]
fn the_committed_scan_kernel_is_made_from_its_source_and_assembles() {
    if !has_tool("ptxas --version") {
        return;
    }
    let folder = Folder::with(&[]);
    std::fs::write(folder.path("scan.cu"), include_str!("../../recorder/agents/cuda/watch/scan.cu")).unwrap();
    std::fs::write(folder.path("scan.ptx"), include_str!("../../recorder/agents/cuda/watch/scan.ptx")).unwrap();
    folder.ok("grep -F \"$(cksum <scan.cu)\" scan.ptx && ptxas -arch=sm_75 scan.ptx && ptxas -arch=sm_120 scan.ptx");
}
