//! Long jobs: the default budget, watched launches, `--until` and `--writes`.

use gtrace_format::Trace;
use gtrace_format::model::{Anomaly, Cause, LaunchNumber, Level, Omission};

use crate::support::{Ran, line_of};
use crate::{Bench, break_in, place};

/// So many work-items that the program's own kernel runs the work-groups that are left out.
const LARGE: u32 = 1 << 18;

fn benches() -> impl Iterator<Item = Bench> {
    Bench::on_each().inspect(|bench| bench.compile("job"))
}

impl Bench {
    /// Records a job, which must print what it does plain. Returns what `record` said.
    #[track_caller]
    fn record_job(&self, options: &str, job: &str) -> Ran {
        self.run(&format!("./job {job} > plain.txt")).exits(0);
        let said = self.record(&format!("{options} ./job {job} > recorded.txt"));
        self.folder.ok("test -s plain.txt && diff plain.txt recorded.txt");
        said
    }

    fn trace(&self) -> Trace {
        Trace::open(&self.folder.path("trace.gt")).unwrap()
    }

    /// The launch, the count and the cause of each digest's NaNs or infinities.
    fn anomalies(&self, anomaly: Anomaly) -> Vec<(u32, u64, Cause)> {
        let digests = self.trace().digests;
        let found = digests.iter().filter_map(|digest| Some((digest.launch, digest.occurrences(anomaly)?)));
        found.map(|(launch, found)| (launch.0, found.count, found.cause)).collect()
    }

    /// Checks that of the work-groups at a marked line of `job.cl`, only this one is in the trace.
    #[track_caller]
    fn has_only_group(&self, mark: &str, group: u32) {
        let other = format!("break {} if $_workitem_global_id[0] / 64 != {group}", place("job.cl", mark));
        let own = break_in("job.cl", mark, 64 * group + 63);
        self.replay(&[&other, &own, "run", "continue"]).shows(&["Breakpoint 2, "]).lacks("Breakpoint 1, ");
    }
}

#[test]
fn a_large_job_gives_whole_work_groups_and_then_only_lists() {
    for bench in benches() {
        let job = format!("{LARGE} 0 grow grow grow grow grow negative negative");
        bench.record_job("--max-size 4M", &job).lacks("size limit|results differ|cut short");
        let (trace, recorded) = (bench.trace(), bench.recorded());
        assert!(recorded.starts_with(&[1]) && recorded.ends_with(&[6]) && !recorded.contains(&5), "{recorded:?}");
        assert!(trace.launches.values().all(|launch| launch.omission == Some(Omission::Thinned)));
        let listed = &trace.launches[&LaunchNumber(5)];
        assert_eq!((trace.level(listed), listed.queue.is_some()), (Level::Watched, true));
        assert_eq!(Vec::from_iter(listed.arguments.iter().map(|argument| argument.size)), [8, 8]);
        assert!(listed.host_backtrace[0].file.ends_with("job.c"));
        for item in [0, LARGE - 1] {
            let shown =
                bench.replay(&[&break_in("job.cl", "negative", item), "run", "next", &format!("print y[{item}]")]);
            shown.shows(&[&format!("= -{}$", item + 1)]);
        }
        bench.folder.ok("gtrace check trace.gt");
    }
}

#[test]
fn work_groups_that_count_together_all_run_in_the_twin() {
    let Some(bench) = benches().next() else { return };
    bench.record_job("--max-size 4M", &format!("{LARGE} 0 count")).shows(&["1 of 1 launch"]).lacks("results differ");
    assert_eq!(bench.trace().launches[&LaunchNumber(1)].omission, Some(Omission::Thinned));
}

#[test]
fn a_log_in_device_memory_is_thinned_and_watched_too() {
    let Some(bench) = benches().next() else { return };
    let said = bench.run(&format!("env GTRACE_OPENCL_DEVICE_LOG=1 gtrace record --max-size 4M ./job {LARGE} 0 divide"));
    said.exits(0).lacks("overflowed|results differ");
    assert_eq!(bench.anomalies(Anomaly::Nan), [(1, 1, Cause::FirstSeen)]);
    bench.replay(&[&break_in("job.cl", "divide", LARGE - 1), "run"]).shows(&["Breakpoint 1, "]);
}

#[test]
fn a_work_group_that_is_too_long_does_not_end_the_recording() {
    let Some(bench) = benches().next() else { return };
    let said = bench.record_job("--max-size 1M", "64 3 endless fill");
    said.shows(&[r"launch 1 \(endless\) is cut short"]).lacks("size limit");
}

#[test]
fn only_what_a_launch_stores_is_an_event() {
    for bench in benches() {
        bench.record_job("", "2112 nan evens negative fill divide grow fill grow mask grow");
        assert_eq!(bench.anomalies(Anomaly::Nan), [(4, 1, Cause::FirstSeen)]);
        assert_eq!(bench.anomalies(Anomaly::Infinity), [(8, 1056, Cause::Moved)]);
        let trace = bench.trace();
        let (launch, digest) = (&trace.launches[&LaunchNumber(4)], &trace.digests_of(LaunchNumber(4))[0]);
        let y = u64::from_le_bytes(launch.parameters[launch.arguments[0].offset as usize..].as_chunks().0[0]);
        assert_eq!(digest.anomalies[0].address, y + 4 * 1234);
        assert_eq!(launch.host_backtrace[0].line, line_of("programs/opencl/job.c", "launch") as u32);
    }
}

#[test]
fn a_nan_of_a_watched_launch_is_put_on_the_hosts_line() {
    let Some(bench) = benches().next() else { return };
    let said = bench.record_job("--max-size 4M", &format!("{LARGE} 3.5 {}", "shrink ".repeat(6)));
    assert_eq!(bench.anomalies(Anomaly::Nan), [(5, 1, Cause::FirstSeen)]);
    assert!(!bench.recorded().contains(&5));
    said.shows(&[&place("job.c", "launch")]);
    bench.folder.run("gtrace check trace.gt").exits(1).shows(&[&format!("{}: nan", place("job.c", "launch"))]);
}

#[test]
fn until_records_the_guilty_work_group_and_ends_the_program() {
    for bench in benches() {
        let ran =
            bench.run(&format!("gtrace record --until nan ./job {LARGE} nan evens invert divide fill")).exits(123);
        ran.shows(&["^invert "]).lacks("^fill |results differ");
        assert_eq!(bench.recorded(), [3]);
        assert_eq!(bench.trace().trigger.map(|trigger| trigger.launch), Some(LaunchNumber(3)));
        bench.has_only_group("divide", 1234 / 64);
        bench.replay(&[&break_in("job.cl", "divide", 1234), "run", "print distance"]).shows(&["= 0$"]);
    }
    let Some(bench) = benches().next() else { return };
    bench.run("gtrace record --until inf ./job 2048 0 mask fill grow").exits(0);
    bench.run("gtrace record --until inf ./job 2048 0 grow invert fill").exits(123);
    assert_eq!(bench.recorded(), [2]);
}

#[test]
fn until_follows_a_sycl_lambdas_captures() {
    let Some(bench) = Bench::on("intel") else { return };
    for flags in ["-g -O0", "-g -O2 -fp-model=precise"] {
        bench.run(&format!("icpx -fsycl {flags} job.cpp -o app")).exits(0);
        bench.run("gtrace record --until nan ./app").exits(123).shows(&["^step 1"]).lacks("^step 2|does not see");
        assert_eq!((bench.recorded(), bench.anomalies(Anomaly::Nan)), (vec![3], vec![(3, 1, Cause::FirstSeen)]));
    }
}

#[test]
fn writes_records_the_work_groups_that_store_to_an_element() {
    for bench in benches() {
        bench.record_job("--writes '$_arg0[70]'", "2048 0 reverse").lacks("results differ");
        bench.has_only_group("reverse", (2047 - 70) / 64);
        let stop = break_in("job.cl", "reverse", 2047 - 70);
        bench.replay(&[&stop, "run", "next", "print $_arg0[70] == y[70]"]).shows(&["= (1|true)$"]);
    }
    let Some(bench) = benches().next() else { return };
    bench.record_job("--writes '$_arg0[71]'", "2048 0 evens fill");
    assert_eq!(bench.recorded(), [2]);
    let ran = bench.run("gtrace record --writes '$_arg0[2048]' --writes '$_arg1[0]' ./job 2048 0 fill").exits(125);
    ran.shows(&["^fill ", r"\$_arg0\[2048\] matches nothing", r"no work-group was found to store to \$_arg1\[0\]"]);
}

#[test]
fn writes_finds_an_array_by_a_sycl_lambdas_capture() {
    let Some(bench) = Bench::on("intel") else { return };
    for flags in ["-O0", "-O2"] {
        bench.run(&format!("icpx -fsycl -g {flags} captures.cpp -o app")).exits(0);
        bench.record("--writes 'values[70]' --writes 'field.cells[200]' --writes 'out[900]' ./app").lacks("--writes");
        for (mark, index) in [("captured", 70), ("nested", 200), ("accessed", 900)] {
            let line = place("captures.cpp", mark);
            let other = format!("break {line} if $_workitem_global_id[0] / 64 != {}", (1023 - index) / 64);
            let shown = bench.replay(&[&other, &break_in("captures.cpp", mark, 1023 - index), "run", "continue"]);
            shown.shows(&["Breakpoint 2, "]).lacks("Breakpoint 1, ");
        }
    }
}

#[test]
fn a_fault_in_a_work_group_that_is_left_out_is_recorded_by_the_printed_command() {
    for bench in benches() {
        let job = format!("./job {LARGE} 0 fill stray");
        for options in ["--max-size 256K", "--until nan"] {
            let said = bench.run(&format!("gtrace record {options} {job}")).exits(139);
            said.shows(&[r"launch 2 \(stray\) faulted", &format!("gtrace record --kernel stray --launch 2 {job}$")]);
        }
        let said = bench.run(&format!("gtrace record --max-size 256K --kernel stray --launch 2 {job}")).exits(139);
        said.shows(&["A store of 4 bytes", "size limit"]);
        let stopped = bench.replay(&["run", "print $_workitem_global_id[0]"]);
        stopped.shows(&["received signal SIGSEGV", &place("job.cl", "stray"), &format!("= {}$", LARGE - 1000)]);
    }
}

#[test]
fn a_nan_that_may_hide_under_an_old_one_gives_no_all_clear() {
    let Some(bench) = benches().next() else { return };
    bench.run("gtrace record --until nan ./job 2048 nan divide").shows(&["does not see a NaN that is stored over"]);
    bench.record_job("--max-size 4M", "2048 nan divide");
    assert!(!bench.trace().is_watched(LaunchNumber(1)));
}

#[test]
fn attaching_resumes_a_paused_recording() {
    let Some(bench) = benches().next() else { return };
    // The job waits for its source until that is put in the pipe.
    let start = |options: &str| {
        let record = format!("\"$OPENCL_TOOLS/{}\" gtrace record {options}", bench.runtime);
        format!(
            "{record} sh -c 'echo $$ >pid; exec ./job 64 0 fill' & job=$!; wait_until 'test -s pid'; pid=$(cat pid); rm pid"
        )
    };
    let attach = "gtrace attach $pid 2>said & attached=$!; wait_until 'grep -q attached said'; rm said";
    let finish = "cat source.cl >job.cl; wait $job";
    bench.folder.ok("mv job.cl source.cl && mkfifo job.cl");
    for (meanwhile, level) in [("true", Level::Recorded), ("kill -INT $attached; wait $attached", Level::Listed)] {
        bench.folder.ok(&[&start("--paused"), attach, meanwhile, finish].join("; "));
        let trace = bench.trace();
        assert_eq!(trace.level(&trace.launches[&LaunchNumber::FIRST]), level);
    }
    bench
        .folder
        .run(&format!("{}; gtrace attach $pid; {finish}", start("")))
        .shows(&["recording it already.*--paused"]);
}
