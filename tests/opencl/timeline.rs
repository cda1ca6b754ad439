//! `record --host`: the host's threads on one timeline with the kernels.

use crate::{Bench, place, sycl};

fn built(bench: &Bench) {
    bench.folder.ok("cc -g -w -pthread timeline.c -o app -lOpenCL");
}

fn at(mark: &str) -> String {
    place("timeline.c", mark)
}

/// Records a command, whose output must be that of a plain run.
#[track_caller]
fn record(bench: &Bench, command: &str) {
    bench.run(&format!("{command} >plain")).exits(0);
    bench.record(&format!("--host --timeout 300 {command} >recorded"));
    bench.folder.ok("test -s plain && diff plain recorded && gtrace verify trace.gt");
}

/// Requires that some expressions have at a line what gdb prints for them.
#[track_caller]
fn agrees_with_gdb(bench: &Bench, command: &str, line: &str, expressions: &[&str]) {
    let prints = expressions.iter().map(|expression| format!("print {expression}"));
    let commands: Vec<_> = [format!("break {line}"), "run".to_owned()].into_iter().chain(prints).collect();
    let options: String = commands.iter().map(|command| format!("-ex '{command}' ")).collect();
    let values = |text: &str| Vec::from_iter(text.lines().filter(|line| line.starts_with('$')).map(str::to_owned));
    let live = values(&bench.run(&format!("gdb -nx -batch {options} --args {command}")).text);
    assert_eq!(live.len(), expressions.len());
    assert_eq!(values(&bench.replay(&Vec::from_iter(commands.iter().map(String::as_str))).text), live);
}

#[test]
fn values_are_followed_through_copies() {
    for bench in Bench::on_each() {
        built(&bench);
        record(&bench, "./app copies mended");
        agrees_with_gdb(&bench, "./app copies mended", &at("ask"), &["length", "name[0]", "cells"]);
        agrees_with_gdb(&bench, "./app copies mended", &at("print"), &["length", "name", "*results@8", "status"]);
        let stop = format!("break {}", at("print"));
        bench.replay(&[&stop, "run", "origin results[5]"]).shows(&[
            &format!("^{} ", at("read")),
            "^  copied$",
            r"cells\[get_global_id\(0\)\] \*=",
            &format!("^{} ", at("write")),
            &format!("^{} ", at("typo")),
        ]);
        bench.replay(&[&stop, "run", "last length"]).shows(&["Old value = 0", &at("ask")]);
        bench.replay(&[&stop, "run", "last results[5]"]).shows(&["New value = 900", &at("read")]);
        let launch = format!("break {}", at("launch"));
        bench
            .replay(&[
                &launch,
                "run",
                "step",
                "info threads",
                "reverse-step",
                "step",
                "finish",
                "watch -l results[5]",
                "continue",
            ])
            .shows(&[
                r"^square \(",
                r"0\.1 +host .*copies \(\)",
                &at("launch"),
                r"^square \(",
                &at("launch"),
                "New value = 900",
                &at("read"),
            ]);
        bench.folder.ok("gtrace check trace.gt").shows(&["No findings"]);
    }
}

#[test]
fn a_buffer_that_is_made_with_contents_is_a_copy() {
    for bench in Bench::on_each() {
        built(&bench);
        record(&bench, "./app given");
        let replayed = bench.replay(&[&format!("break {}", at("squared")), "run", "origin cells[3]"]);
        replayed.shows(&[r" 81 .*\*=", &format!("^{} ", at("create")), &format!("^{} ", at("given"))]);
        bench.folder.ok("gtrace check trace.gt").shows(&["No findings"]);
    }
}

#[test]
fn a_host_access_races_with_work_that_it_has_not_waited_for() {
    for bench in Bench::on_each() {
        built(&bench);
        bench.record("--host ./app copies");
        let checked = bench.folder.run("gtrace check trace.gt").exits(1);
        checked.shows(&[&format!("{}: race: the host reads .* a copy of 32 bytes to the host", at("early"))]);
        bench.record("--host ./app shared");
        let checked = bench.folder.run("gtrace check trace.gt").exits(1);
        checked.shows(&[&format!(r"{}: race: the host reads .* launch 1 \(square\)", at("peek")), "1 finding"]);
        bench.folder.ok("gtrace slice trace.gt --finding 1 -o part.gt");
        bench.folder.run("gtrace check part.gt").exits(1).shows(&[&at("peek")]);
        record(&bench, "./app shared mended");
        bench.folder.ok("gtrace check trace.gt").shows(&["No findings"]);
        let commands =
            [&format!("break {}", at("total")), "run", "origin cells[4]", "watch -l cells[4]", "reverse-continue"];
        bench.replay(&commands).shows(&[r"\*=", &format!("^{} ", at("fill")), "New value = 3", r"square \("]);
    }
}

#[test]
fn threads_and_callbacks_are_recorded() {
    for bench in Bench::on_each() {
        built(&bench);
        record(&bench, "./app threads");
        let stop = format!("break {} if seed == 6", at("result"));
        bench.replay(&[&stop, "run", "print cells[1]", "origin cells[1]"]).shows(&[
            r"Thread 0\.3 hit",
            "= 36$",
            r"\*=",
            &at("seed"),
        ]);
        bench
            .replay(&[&format!("break {}", at("callback")), "run", "print *(int *)amount"])
            .shows(&["on_complete", "= 7$"]);
        bench.folder.ok("gtrace check trace.gt").shows(&["No findings"]);
    }
}

#[test]
fn no_stale_value_outlives_a_write_by_the_runtime() {
    let Some(bench) = Bench::on("intel") else { return };
    built(&bench);
    record(&bench, "./app large");
    let commands = [&format!("break {}", at("large")), "run", "print text[count / 2]", "print text[100]"];
    bench.replay(&commands).shows(&["= (95 '_'|<unavailable>)$", "= 120 'x'$"]);
}

#[test]
fn a_crash_on_the_host_stops_at_its_line() {
    let Some(bench) = Bench::on("intel") else { return };
    built(&bench);
    bench.run("gtrace record --host env A_SECRET=hunter2hunter2 ./app crash").exits(139).shows(&[&at("crash")]);
    bench.replay(&["run", "print count"]).shows(&["received signal SIGSEGV", &at("crash"), "= 2$"]);
    bench.folder.run("gtrace check trace.gt").exits(1).shows(&[&at("crash")]);
}

#[test]
fn a_program_with_no_debug_info_has_only_its_kernels_recorded() {
    let Some(bench) = Bench::on("intel") else { return };
    bench.folder.ok("cc -w -pthread timeline.c -o app -lOpenCL");
    bench.record("--host ./app copies mended").shows(&["--host needs .* -g", "900", r"\): 1 of 1 launch"]);
}

#[test]
fn sycl_calls_back_and_throws_across_the_runtime() {
    let Some(bench) = sycl::compiled("timeline.cpp", "-g -O0") else { return };
    let at = |mark| place("timeline.cpp", mark);
    record(&bench, "./app");
    agrees_with_gdb(
        &bench,
        "./app",
        &at("print"),
        &["total", "caught", "*shared@2", "grid.cell(6) + 0", "grid.width()"],
    );
    let stop = format!("break {}", at("print"));
    let commands = [&stop, "run", "print grid(1, 2)", "origin total", "print grid.grow()"];
    let replayed = bench.folder.replay("trace.gt", &commands);
    replayed.shows(&[
        "= 22$",
        &at("task"),
        &at("double"),
        &at("share"),
        &at("add"),
        &at("typo"),
        "cannot call functions",
    ]);
    bench
        .replay(&[&format!("break {}", at("accessor")), "run", "backtrace"])
        .shows(&[&format!(r"in main \(\) at .*{}", at("submit"))]);
    bench.replay(&["run"]).shows(&[r"Switching to thread 0\.1"]);
    for mark in ["runtime_error", "own_error"] {
        bench.replay(&[&format!("break {}", at(mark)), "run", "backtrace"]).shows(&[r"^#0 +main \(\)"]).lacks("^#1");
    }
    bench.folder.ok("gtrace check trace.gt").shows(&["No findings"]);
}
