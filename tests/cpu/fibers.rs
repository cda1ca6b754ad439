//! However a program moves between stacks, its frames and locals are those that gdb shows.

use regex::Regex;

use crate::audit::audit;
use crate::support::{Folder, has_tool};
use crate::{compiled, place};

const WAYS: [&str; 5] = ["BY_RETURN", "BY_JUMP", "BY_INLINE", "BY_LONGJMP", "BY_CONTEXT"];
/// How many calls of `look` are compared. They span more rounds than it takes to judge an instruction harmless.
const STOPS: usize = 130;

/// For each stop, the frames out to the fiber's first function or to `main`, and the values that were printed.
fn observations(text: &str) -> Vec<Vec<String>> {
    let frame = Regex::new(r"^#\d+ +(?:0x\w+ in )?(\w+) .*fibers.c:(\d+)$").unwrap();
    let observe = |stop: &str| {
        let frames =
            stop.lines().filter_map(|line| frame.captures(line)).map(|found| format!("{}:{}", &found[1], &found[2]));
        let frames: Vec<_> = frames.collect();
        let first = frames.iter().position(|frame| frame.starts_with("body:") || frame.starts_with("main:"));
        let values = stop.lines().filter_map(|line| Some(line.strip_prefix('$')?.split_once(" = ")?.1.to_owned()));
        frames[..first.map_or(frames.len(), |first| first + 1)].iter().cloned().chain(values).collect()
    };
    text.split("Breakpoint 1, ").skip(1).map(observe).collect()
}

fn compare_with_gdb(folder: &Folder, way: &str) {
    let round = "backtrace\nup\nprint kept\ncontinue\n";
    std::fs::write(folder.path("commands"), format!("break look\nrun\n{}", round.repeat(STOPS))).unwrap();
    let expected =
        observations(&folder.ok("gdb -nx -batch -ex 'handle SIGUSR1 nostop noprint' -x commands ./app").text);
    let shown = observations(&folder.ok("gtrace replay -batch -x commands").text);
    assert!(expected.len() > STOPS && shown.len() == expected.len(), "{way}");
    for (stop, (shown, expected)) in shown.iter().zip(&expected).enumerate() {
        assert_eq!(shown, expected, "{way}, at stop {stop}");
    }
}

fn fibers_are_as_in_gdb(flags: &str) {
    for way in WAYS {
        let folder = compiled("fibers.c", &format!("-D{way} -U_FORTIFY_SOURCE -fcf-protection=none {flags}"));
        folder.ok("./app && gtrace record ./app && gtrace verify");
        audit(&folder.path("trace.gt"), false);
        if has_tool("gdb --version") {
            compare_with_gdb(&folder, way);
        }
        let stop = format!("break {} if kept == 10", place("fibers.c", "resume"));
        let commands = [&stop, "run", "next", "print kept", "backtrace", "reverse-next"];
        folder.replay("trace.gt", &commands).exits(0).shows(&["@home", "= 10$", "^#0 +main", "@resume"]).lacks("^#1");
    }
}

#[test]
fn fibers_have_their_own_frames_and_locals() {
    fibers_are_as_in_gdb("");
}

#[test]
fn optimised_fibers_with_no_unwind_tables_have_them_too() {
    fibers_are_as_in_gdb("-O1 -fno-asynchronous-unwind-tables");
}

#[test]
fn a_jump_out_of_a_named_function_ends_its_recording() {
    let folder = Folder::with(&[]);
    let source = "jmp_buf out; void after(void) {}\nvoid named(void) { longjmp(out, 1); }\nvoid between(void) { named(); }\n\
        int main(void) { if (!setjmp(out)) between(); after(); }";
    folder.ok(&format!(
        "echo '{source}' > app.c && cc -g -include setjmp.h app.c -o app && gtrace record --kernel named ./app"
    ));
    folder.replay("trace.gt", &["goto end", "backtrace"]).shows(&["^#0 .*main"]).lacks("^#1");
}
