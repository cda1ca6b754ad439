//! SYCL, compiled by DPC++.

use crate::{Bench, break_in, place};

/// A folder in which a program has been compiled to `app`.
pub fn compiled(source: &str, flags: &str) -> Option<Bench> {
    let bench = Bench::on("intel")?;
    bench.run(&format!("icpx -fsycl {flags} {source} -o app")).exits(0);
    Some(bench)
}

fn steps_stay_in_the_users_code(bench: &Bench) {
    let first = break_in("sycl.cpp", "first", 40);
    let steps =
        [&first, "run", "step", "step 3", "backtrace", "finish", "next", "print value", "reverse-next", "print value"];
    let replayed = bench.replay(&steps).lacks(r"\.hpp");
    replayed.shows(&[
        r"with SIMD lane \d+,",
        r"int value = data\[id\];",
        r"halve \(value=140\)",
        r"^#1 .* in unified::\{lambda#1\}::operator\(\) ",
        r"^#2 +\(in library headers",
        "Value returned is .* = 70",
        "= 70$",
        "= 140$",
    ]);
    bench
        .replay(&[&first, "run", "set skip-libraries off", "backtrace", "step"])
        .shows(&[r"^#1 .*\.hpp", r"get_global_id"]);
}

/// Stops in `Scale::apply`, for row 1 and column 2.
fn in_apply() -> String {
    break_in("sycl.cpp", "apply", 2) + " && $_workitem_global_id[1] == 1"
}

fn an_assertion_stops_at_its_line(bench: &Bench) {
    bench.run("gtrace record --kernel Biased ./app fails").exits(134).shows(&["Assertion `!fails` failed", "faulted"]);
    bench.replay(&["run", "backtrace"]).shows(&["received signal SIGABRT", &place("sycl.cpp", "assert")]);
}

#[test]
fn unoptimised_kernels_show_everything() {
    let Some(bench) = compiled("sycl.cpp", "-g -O0") else { return };
    bench.record_exactly("./app").shows(&["5 of 5 launches"]);
    steps_stay_in_the_users_code(&bench);
    let looks = ["print scale", "print in[1][2]", "print tile[2][1]", "print quad", "print quad[0]"];
    bench.replay(&[&[&in_apply(), "run", "up"][..], &looks].concat()).shows(&[
        r"= \{factor = 1.10000002, shifts = \{2, 3\}\}",
        "= 10.5$",
        "= 17.5$",
        r"= .{0,120}\{17.5, 1, 2, 2\}",
        "= 17.5$",
    ]);
    bench
        .replay(&[
            &format!("break {} if id < 8", place("sycl.cpp", "grouped")),
            "run",
            "thread :3",
            "print neighbour",
            "print below",
        ])
        .shows(&[r"with SIMD lanes \[0-7\]", "= 20$", "= 3$"]);
    bench.replay(&[&break_in("sycl.cpp", "biased", 0), "run", "print bias"]).shows(&["= 42$"]);
    bench.replay(&["break Collatz", "run"]).shows(&[&place("sycl.cpp", "first")]).lacks(r"\.hpp");
    bench.in_editor("sycl.cpp", "quad", "in").shows(&[r#""evaluateName":"scale""#, r#""\[1\]".*"\{8.5, 9.5, 10.5, "#]);
    // In launch 4, the reduction, whichever work-group ends last adds up the others' sums.
    bench.record("--launch 1-3,5 -o again.gt ./app");
    bench.folder.ok("gtrace diff trace.gt again.gt").shows(&["No differences", "Compared 193 threads in 4 launches"]);
    crate::oracle::compare_sycl(&bench);
    an_assertion_stops_at_its_line(&bench);
}

#[test]
fn optimised_kernels_show_what_is_left() {
    let Some(bench) = compiled("sycl.cpp", "-g -O2") else { return };
    bench.record_exactly("./app").shows(&["5 of 5 launches"]);
    bench.replay(&[&in_apply(), "run", "backtrace", "print scaled", "up", "print row"]).shows(&[
        r"^#0  Scale::apply \(.*value=315.25\)",
        r"^#1  accessors::",
        "= 346.774994$",
        "= (1|<optimized out>)$",
    ]);
    an_assertion_stops_at_its_line(&bench);
}

#[test]
fn the_library_gives_the_plain_result() {
    for flags in ["-g -O0", "-g -O2"] {
        let Some(bench) = compiled("library.cpp", flags) else { return };
        bench
            .record_exactly("./app hierarchy mathematics stream algorithms atomics pointers rounded")
            .shows(&["7 of 7"]);
        assert!(bench.replay(&["info launches"]).text.lines().all(|row| row.len() < 160));
    }
}

#[test]
fn kernels_with_no_lines_are_recorded_by_name() {
    let Some(bench) = compiled("sycl.cpp", "-O2") else { return };
    bench.run("gtrace record ./app").exits(0).shows(&["no line info. Compile with -g"]);
    bench.record("--kernel Collatz ./app").shows(&["1 of 5 launches"]);
    bench.replay(&["start", "stepi", "disassemble"]).shows(&["OpStore"]);
}

#[test]
fn a_program_compiled_ahead_of_time_runs_as_usual() {
    let Some(bench) = compiled("sycl.cpp", "-g -fsycl-targets=spir64_x86_64") else { return };
    bench.run("gtrace record ./app").exits(0).shows(&["device binary.*-fsycl-targets=spir64", "specialized: 42 "]);
}

#[test]
fn threads_and_host_tasks_are_recorded_and_bugs_are_found() {
    let Some(bench) = compiled("busy.cpp", "-g -O0") else { return };
    bench.record_exactly("./app").shows(&["80 of 80 launches"]);
    let [negative, root, mirrored] = ["negative", "root", "mirrored"].map(|mark| place("busy.cpp", mark));
    bench.record("./app 4");
    bench
        .folder
        .run("gtrace check trace.gt --kind barrier")
        .exits(1)
        .shows(&[&format!("{}: barrier", place("busy.cpp", "meeting"))]);
    for (bug, kind) in [(1, "out-of-bounds"), (2, "race"), (3, "nan")] {
        bench.record(&format!("./app {bug}"));
        let finding = format!("{root}: {kind}");
        bench.folder.run("gtrace check trace.gt").exits(1).shows(&[&finding, "1 finding"]);
        bench.folder.run("gtrace slice trace.gt --finding 1 -o slice.gt && gtrace check slice.gt").shows(&[&finding]);
    }
    bench.replay(&[&format!("break {mirrored} if id == 8"), "run", "next", "origin out[8]"]).shows(&[
        "^Line",
        &mirrored,
        &root,
        "makes the NaN",
        &format!("{negative} .* -1 "),
    ]);
}

#[test]
fn structs_that_are_passed_by_value_show_their_members() {
    let Some(bench) = compiled("by_value.cpp", "-g -O0") else { return };
    bench.record_exactly("./app").shows(&["3 of 3 launches"]);
    let [id, item] = ["id", "item"].map(|mark| format!("break {} if", place("by_value.cpp", mark)));
    bench.replay(&[&format!("{id} i == 5"), "run", "print i", "print data[i]"]).shows(&[r"= \{5\}", "= 10$"]);
    bench
        .replay(&[
            &format!("{item} item == 7"),
            "run",
            "print item[0]",
            "print data[item]",
            "print all[7] + 1",
            "print third[5] + 2",
        ])
        .shows(&["= 7$", "= 27$", "= 28$", "= 29$"]);
    crate::oracle::compare(&bench, "./app", ("by_value.cpp", "weigh"), "point.y == 9", &["point", "table"]);
}

#[test]
fn origin_leads_through_group_operations_and_ends_at_a_race() {
    let Some(bench) = compiled("groups.cpp", "-g -O0") else { return };
    bench.record("./app");
    let stop = format!("{} && round == 1", break_in("groups.cpp", "result", 3));
    let origin = |name: &str| bench.replay(&[&stop, "run", &format!("origin {name}")]);
    let row = |mark, item, value| format!(r"^{} +\S+ +\d\.0\.{item}@\d+ +{value} ", place("groups.cpp", mark));
    origin("most").shows(&[&row("own", 101, "501")]).lacks("times");
    origin("sent").shows(&[&row("own", 77, "77")]).lacks("times");
    origin("before").shows(&[&row("own", 2, "2"), "^ +3 times"]);
    origin("any").shows(&["any_of_group", "^ +128 times", "thread id"]);
    origin("sum").shows(&[&row("ratio", 90, "nan"), r"makes the NaN: OpFDiv\(0, 0\)"]).lacks("NaN: OpGroup");
    bench
        .folder
        .run("gtrace check trace.gt --kind nan")
        .exits(1)
        .lacks(&format!("{}: .* made", place("groups.cpp", "sum")));

    // The runtime chooses which loads come before their neighbour's store.
    for item in [0, 15] {
        let replayed = bench.replay(&[&break_in("groups.cpp", "loaded", item), "run", "print next", "origin next"]);
        let stored = row("store", (item + 1) % 16, if item == 0 { "1001" } else { "1000" });
        assert_eq!(replayed.text.contains("$1 = -1"), replayed.text.contains("from: a race"), "{}", replayed.text);
        replayed.shows(&[&stored]);
    }
}
