//! Runs one script in gdb and in gtrace, and compares what each command prints, line for line.

use regex::{Captures, Regex};

use crate::support::{Folder, has_tool, line_of};

/// The script as separate commands, with its `@marks` as line numbers. A block is one command.
fn commands(script: &str, source: &str) -> Vec<String> {
    let mark = Regex::new(r":@(\w+)").unwrap();
    let script = mark.replace_all(script, |found: &Captures| format!(":{}", line_of(source, &found[1])));
    let (mut commands, mut depth) = (Vec::<String>::new(), 0);
    for line in script.lines() {
        match commands.last_mut().filter(|_| depth > 0) {
            Some(block) => *block += &format!("\n{line}"),
            None => commands.push(line.to_owned()),
        }
        match line.split_whitespace().next() {
            Some("commands" | "while" | "if" | "define") => depth += 1,
            Some("end") => depth -= 1,
            _ => {}
        }
    }
    commands
}

/// What each command printed, less what rightly differs: stack addresses, and gdb's talk of its process.
fn answers(folder: &Folder, debugger: &str, count: usize) -> Vec<String> {
    let options: String = (0..count).map(|index| format!(r" -ex 'echo ~~~\n' -x {index}.gdb")).collect();
    let mut text = folder.run(&format!("{debugger} -q -batch{options}")).text;
    for (pattern, replacement) in [
        (r"0x7f[0-9a-f]{10}", "STACK"),
        (r"(?m)^(\[Thread debugging|Using host libthread_db|\d+\.gdb:\d+: Error in|Run till exit).*\n", ""),
        (r"Thread 1\.1 hit ", ""),
        (r"Hardware watchpoint|hw watchpoint", "Watchpoint"),
    ] {
        text = Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned();
    }
    text.split("~~~\n").skip(1).map(String::from).collect()
}

fn compare(compiler: &str, source: &str, script: &str) {
    compare_linked(compiler, source, script, &[], "");
}

/// `libraries` is what else to link, and may use `more_files`.
fn compare_linked(compiler: &str, source: &str, script: &str, more_files: &[&str], libraries: &str) {
    if !has_tool(&format!("gdb --version && {compiler} --version")) {
        return;
    }
    let path = format!("programs/prompt/{source}");
    let (folder, commands) = (Folder::with(&[&[&path[..]], more_files].concat()), commands(script, &path));
    for (index, command) in commands.iter().enumerate() {
        std::fs::write(folder.path(&format!("{index}.gdb")), format!("{command}\n")).unwrap();
    }
    let fixed = if compiler == "rustc" { "-C relocation-model=static" } else { "-O0 -no-pie" };
    folder.ok(&format!("{compiler} -g {fixed} {source} {libraries} -o app && gtrace record ./app"));
    let [theirs, ours] = ["gdb -nx ./app", "gtrace replay"].map(|debugger| answers(&folder, debugger, commands.len()));
    assert_eq!((theirs.len(), ours.len()), (commands.len(), commands.len()));
    let differences: Vec<_> = (0..commands.len())
        .filter(|index| theirs[*index] != ours[*index])
        .map(|index| format!("(gdb) {}\n{}(gtrace)\n{}", commands[index], theirs[index], ours[index]))
        .collect();
    assert!(differences.is_empty(), "{} commands differ:\n{}", differences.len(), differences.join("\n"));
}

#[test]
fn c_values_match_gdb() {
    compare("cc", "values.c", include_str!("../programs/prompt/values.gdb"));
}

#[test]
fn cpp_values_match_gdb() {
    compare("c++", "classes.cpp", include_str!("../programs/prompt/classes.gdb"));
}

#[test]
fn arrays_of_variable_length_and_thread_local_variables_match_gdb() {
    compare("cc", "lengths.c", include_str!("../programs/prompt/lengths.gdb"));
}

#[test]
fn fortran_values_match_gdb() {
    compare("gfortran", "arrays.f90", include_str!("../programs/prompt/arrays.gdb"));
}

#[test]
fn rust_values_match_gdb() {
    compare("rustc", "enums.rs", include_str!("../programs/prompt/enums.gdb"));
}

#[test]
fn cpp_collections_match_gdb() {
    let names =
        "spaced apart ages cells precise groups names few many none chain bare queue row.size() row.empty()".split(' ');
    let prints: String = names.map(|name| format!("print {name}\n")).collect();
    let script = format!("break collections.cpp:@ready\nrun\n{prints}print -elements 2 -- many");
    compare("c++", "collections.cpp", &script);
}

#[test]
fn cpp_wrappers_match_gdb() {
    let names = "some none first last pair sharer empty watcher expired counter view part bare whole flags unset";
    let prints: String = names.split(' ').map(|name| format!("print {name}\n")).collect();
    let types = "whatis sizes\nprint sizeof(std::pair<unsigned short, long long>)";
    compare("c++ -std=c++20", "wrappers.cpp", &format!("break wrappers.cpp:@ready\nrun\n{prints}{types}"));
}

#[test]
fn cpp_names_match_gdb() {
    compare("c++", "names.cpp", include_str!("../programs/prompt/names.gdb"));
}

#[test]
fn names_that_several_units_share_match_gdb() {
    let files = ["programs/prompt/units.h", "programs/prompt/units_other.c", "programs/prompt/units_library.c"];
    let library = "units_other.c $(cc -g -shared -fPIC units_library.c -o library.so && echo ./library.so)";
    compare_linked("cc", "units.c", include_str!("../programs/prompt/units.gdb"), &files, library);
}

#[test]
fn catch_stops_at_a_throw_and_virtual_bases_print() {
    let folder = Folder::with(&["programs/prompt/names.cpp"]);
    folder.ok("c++ -g names.cpp -o app && gtrace record ./app");
    folder.replay("trace.gt", &["catch throw", "run", "up", "print *right"]).exits(0).shows(&[
        "__cxa_throw",
        "throw 7;",
        r"= \{<Root> = \{shared = 5\}, _vptr.* right = 7\}",
    ]);
}

#[test]
fn a_breakpoint_in_a_function_that_never_ran_stops_nowhere_else() {
    let source = "programs/prompt/unreached.c";
    let (folder, at) = (Folder::with(&[source]), |mark| format!("break unreached.c:{}", line_of(source, mark)));
    folder.ok("cc -g unreached.c -o app && gtrace record ./app");
    (folder.replay("trace.gt", &[&at("before"), &at("after"), "break before", "run"]).exits(0)).shows(&[
        "1 .*never reaches",
        "2 .*never reaches",
        "3 .*never reaches",
        "No more reverse-execution history",
    ]);
    folder.replay("trace.gt", &[&at("comment"), "run"]).exits(0).shows(&["Breakpoint 1, used "]);
}

#[test]
fn a_watchpoint_on_the_place_of_a_bit_field_shows_its_bits() {
    if has_tool("cc --version") {
        let (folder, ready) =
            (Folder::with(&["programs/prompt/values.c"]), line_of("programs/prompt/values.c", "ready"));
        folder.ok("cc -g values.c -o app && gtrace record ./app");
        (folder.replay("trace.gt", &[&format!("advance {ready}"), "watch -l flags.level", "continue"]))
            .shows(&["Old value = -3\nNew value = -2"]);
    }
}
