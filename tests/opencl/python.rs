//! pyopencl and numba-dpex.

use crate::{Bench, place};

/// The values that a Python variable has been given, up to a breakpoint.
fn history(bench: &Bench, stop: &str, variable: &str) -> Vec<String> {
    let history = bench.replay(&[stop, "run", &format!("history {variable}")]).text;
    let rows = history.lines().filter(|row| row.contains('@') && row.contains(".py:"));
    rows.filter_map(|row| row.split(' ').next_back()).map(str::to_owned).collect()
}

/// Records a script that uses PyOpenCL's scan. That reads global memory across a barrier which fences only local memory,
/// and `check` must find nothing else.
fn record_with_scans(bench: &Bench, script: &str) {
    let command = format!("\"$OPENCL_TOOLS/pyopencl/bin/python\" -W ignore {script}");
    bench.record_faithfully(&command).lacks("not recorded");
    let report = bench.folder.run("gtrace check --json trace.gt 2>log").text;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    for finding in report["findings"].as_array().unwrap() {
        assert!(finding.to_string().contains("does not fence global memory"), "{finding}");
    }
}

#[test]
fn pyopencls_scan_and_reduction_give_the_plain_result() {
    for bench in Bench::on_each() {
        record_with_scans(&bench, "algorithms.py");
        bench.replay(&["break square.cl:4 if id == 50", "run", "next", "print data[50]", "info launch 1"]).shows(&[
            "% MODULUS",
            "= 75$",
            r"algorithms\.py:\d+",
        ]);
    }
}

#[test]
fn origin_follows_copies_between_buffers_and_check_sees_what_they_leave_out() {
    for bench in Bench::on_each() {
        bench.record("\"$OPENCL_TOOLS/pyopencl/bin/python\" -W ignore copies.py");
        bench.replay(&["break use", "run", "origin data[2]"]).shows(&[r"^make.cl:2 +2\.1:0 .*nan", r"NaN: sqrt\(-1"]);
        bench.replay(&["break use", "run", "origin data[12]"]).shows(&[r"^make.cl:2 +1\.(1:12|2:4|4:0) .* 3.31"]);
        // The trace hears of this copy only after another launch, which might have changed its source.
        bench
            .replay(&["break use thread 4.1", "run", "origin data[2]"])
            .shows(&["host copy between buffers"])
            .lacks("NaN");
        bench.folder.run("gtrace check trace.gt --kind uninitialized").exits(1).shows(&[
            "^make.cl:4: uninit",
            "12 times",
            "1 finding",
        ]);
    }
}

#[test]
fn numba_dpex_shows_its_variables_with_nothing_set() {
    let Some(bench) = Bench::on("dpex") else { return };
    bench.record_exactly("python dpex.py").shows(&["set NUMBA_DPEX_OPT=0 NUMBA_EXTEND_VARIABLE_LIFETIMES=1"]);
    bench.replay(&["info functions __main__"]).shows(&[r"void flip\(", r"void weigh\("]);
    let stop = format!("break {} if value == 5", place("dpex.py", "return"));
    bench.replay(&[&stop, "run", "print weighted", "up", "print i", "print values[7]", "ptype values"]).shows(&[
        r"with SIMD lane \d+, weigh ",
        "= 15$",
        "weigh_all",
        "= 5$",
        "= 7$",
        "nitems",
        "shape",
    ]);
    let stop = format!("break {} if flipped == 17", place("dpex.py", "flipped"));
    bench.replay(&[&stop, "run", "print row", "print column", "print tile[2, 1]", "print grid.shape"]).shows(&[
        "= 1$",
        "= 2$",
        "= 17$",
        r"= \{4, 8\}",
    ]);
    let stop = format!("break {} if row == 1", place("dpex.py", "extremes"));
    bench
        .replay(&[&stop, "run", "print ends[0]", "print ends[1]", "print grid[1, 1]"])
        .shows(&["= 1$", "= 21$", "= 17$"]);
    bench.replay(&["break weigh_all", "run"]).shows(&[r"weigh_all .*\n.*item.get_id"]).lacks("locations");
    bench.in_editor("dpex.py", "extremes", "grid").shows(&[r#""\[1\]".*"\{1, 17, 5, 21\}""#]);
    let stop = format!("break {} if i == 3", place("dpex.py", "weigh"));
    bench.replay(&[&stop, "run", "step", "next"]).shows(&[r"weigh \(value=3, weight=3\)", r"return weighted \+ 1"]);
}

#[test]
fn a_python_variable_keeps_its_latest_value_under_its_own_name() {
    let Some(bench) = Bench::on("dpex") else { return };
    bench.record_exactly("python versions.py");
    let [add, end] = ["add", "end"].map(|mark| format!("break {} if i == 2", place("versions.py", mark)));
    let looks = [&end, "run", "info args", "info locals", "print grid[1, 2]"];
    bench.replay(&looks).lacks(r"(total|run|count|unread)\$|bool\d").shows(&[
        r"^grid = .*shape = \{3, 4\}",
        "^count = -3$",
        "^i = 2$",
        "^total = 28$",
        "^run = 0$",
        "^j = 3$",
        "^unread = 0$",
        "^pair = .*= -2",
        "^either = <optimized out>$",
        r"^either\$1 = 2.5$",
        "^late = true$",
        "= 7.5$",
    ]);
    assert_eq!(history(&bench, &end, "run"), ["5", "6", "7", "0", "1", "2", "0"]);
    let watched = bench.replay(&[&format!("t{add} && j == 2"), "run", "watch total", "continue"]);
    watched.shows(&["Old value = 8$", "New value = 16.5$"]);
}

#[test]
fn a_python_kernel_stops_on_the_lines_that_run_and_shows_its_flags() {
    let Some(bench) = Bench::on("dpex") else { return };
    bench.record_exactly("python flags.py");
    let [first, after, end] = ["first", "after", "end"].map(|mark| format!("break {}", place("flags.py", mark)));
    let once =
        bench.replay(&[&format!("{after} if found && i == 0"), "run", "print j", "continue", "info breakpoints"]);
    once.shows(&["= 2$", "already hit 1 time"]);
    bench.replay(&[&end, "run", "info locals", "ptype found"]).lacks(r"\w\$\d").shows(&[
        "^found = true$",
        "^fine = false$",
        "^level = 1.5$",
        "^always = true$",
        "^last = 1$",
        "^type = bool$",
    ]);
    assert_eq!(history(&bench, &end, "found"), ["false", "true"]);
    assert_eq!(history(&bench, &end, "fine"), ["true", "false"]);
    assert_eq!(history(&bench, &end, "last"), ["0", "1"]);

    // Python itself runs the kernel's function, and says which lines it comes to.
    let traced = bench.run("python flags.py lines").exits(0).text;
    let expected: Vec<_> = traced.lines().filter_map(|row| row.strip_prefix("line ")).collect();
    assert!(expected.len() > 30, "{traced}");
    let start = format!("t{first}");
    let commands = [vec![start.as_str(), "run"], vec!["next"; expected.len() - 1]].concat();
    let stepped = bench.replay(&commands).text;
    let lines: Vec<_> = stepped.lines().filter_map(|row| Some(row.split_once('\t')?.0)).collect();
    assert_eq!(lines, expected);
}

#[test]
fn a_setting_of_the_users_is_left_alone() {
    let Some(bench) = Bench::on("dpex") else { return };
    let ran = bench.run("NUMBA_EXTEND_VARIABLE_LIFETIMES=0 gtrace record python dpex.py").exits(0);
    ran.lacks("LIFETIMES=|NUMBA_OPT").shows(&["set NUMBA_DPEX_OPT=0", "3 of 5 launches"]);
}

#[test]
fn more_of_pyopencls_library_gives_the_plain_result() {
    let Some(bench) = Bench::on("intel") else { return };
    record_with_scans(&bench, "arrays.py");
}
