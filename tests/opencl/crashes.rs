//! Crashes in the host's code. The CUDA agent watches for them with the same code.

use gtrace_format::Trace;
use gtrace_format::model::Crash;

use crate::{Bench, place};

/// Runs `crashes.c` plain and recorded, which must print the same and end the same. Returns the trace's crash.
fn crash_of(bench: &Bench, arguments: &str) -> Option<Crash> {
    let plain = bench.run(&format!("bash -c './crashes {arguments} > plain.txt; exit $?'"));
    bench.run(&format!("gtrace record ./crashes {arguments} > recorded.txt")).exits(plain.status.unwrap());
    bench.folder.ok("diff plain.txt recorded.txt");
    let trace = Trace::open(&bench.folder.path("trace.gt")).unwrap();
    assert!(trace.launch_ends.values().all(|end| end.complete && end.fault.is_none()), "{arguments}");
    trace.crash
}

/// The places of a crash's frames in `crashes.c`.
fn own_places(crash: &Crash) -> Vec<String> {
    let own = crash.backtrace.iter().filter(|frame| frame.file.ends_with("crashes.c"));
    own.map(|frame| format!("crashes.c:{}", frame.line)).collect()
}

#[test]
fn each_kind_of_crash_keeps_its_backtrace() {
    let Some(bench) = Bench::on("intel") else { return };
    bench.compile("crashes");
    let ways = [("segv", 11), ("call", 11), ("runtime", 11), ("fpe", 8), ("ill", 4), ("abort", 6), ("bus", 7)];
    for (way, signal) in ways {
        let crash = crash_of(&bench, way).unwrap();
        let places = own_places(&crash);
        assert_eq!(crash.signal, signal, "{way}");
        assert_eq!([&places[0], &places[places.len() - 1]], [&place("crashes.c", way), &place("crashes.c", "crash")]);
        assert_eq!(crash.address == Some(24), signal == 11, "{way}");
    }
    let overflowed = own_places(&crash_of(&bench, "overflow").unwrap());
    assert_eq!(overflowed[..20], vec![place("crashes.c", "overflow"); 20]);
}

#[test]
fn the_programs_handler_sees_the_same_and_decides_the_end() {
    for bench in Bench::on_each() {
        bench.compile("crashes");
        for handler in ["return early", "raise late", "exit late", "abort late"] {
            let crash = crash_of(&bench, &format!("segv {handler}")).unwrap();
            assert_eq!((crash.signal, crash.address), (11, Some(24)), "{handler}");
            assert_eq!(own_places(&crash)[0], place("crashes.c", "segv"), "{handler}");
        }
        assert_eq!(crash_of(&bench, "segv jump late"), None);
        assert_eq!(crash_of(&bench, "pages mend late"), None);
    }
}

#[test]
fn a_crash_under_python_has_the_scripts_line() {
    let Some(bench) = Bench::on("pocl") else { return };
    let script = "import ctypes, pyopencl\npyopencl.create_some_context(False)\nctypes.string_at(8)\n";
    std::fs::write(bench.folder.path("script.py"), script).unwrap();
    let ran = bench.run("gtrace record \"$OPENCL_TOOLS/pyopencl/bin/python\" -X faulthandler script.py").exits(139);
    ran.shows(&["Fatal Python error: Segmentation fault", "SIGSEGV on the host"]);
    bench.folder.ok("gtrace info").shows(&["string_at", r"<module> at .*script\.py:3"]);
}
