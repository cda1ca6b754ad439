//! Which programs get this backend, and what is said of those that cannot be recorded.

use crate::compiled;
use crate::support::{Folder, has_tool};

#[test]
fn a_program_that_cannot_be_recorded_gets_the_cause_and_the_mend() {
    let folder = compiled("overwrite.c", "");
    let patched = |offset, byte| {
        format!("cp app other && printf '\\{byte}' | dd of=other bs=1 seek={offset} conv=notrunc status=none")
    };
    folder.run("gtrace record ./missing").exits(127).shows(&["no such program"]);
    folder.run("gtrace record ./overwrite.c").exits(126).shows(&["not executable; chmod"]);
    folder.run(&format!("{}; gtrace record ./other", patched(4, "001"))).exits(126).shows(&["32-bit.*-m64"]);
    folder
        .run(&format!("{}; gtrace record ./other", patched(18, "267")))
        .exits(126)
        .shows(&["AArch64.*Build it for this machine"]);
    folder.ok("cc overwrite.c -o other -Wl,--dynamic-linker=/lib/missing.so");
    folder.run("gtrace record ./other").exits(126).shows(&["dynamic linker"]);
    if has_tool("strace -V") {
        folder.run("strace -f -o log gtrace record ./app").exits(125).shows(&["ptrace is forbidden.*SYS_PTRACE"]);
    }
    assert!(!folder.path("trace.gt").exists());
}

#[test]
fn with_no_debug_info_it_records_and_names_the_flag() {
    let folder = compiled("overwrite.c", "-g0");
    folder.ok("mv app 'my äpp' && gtrace record './my äpp'").shows(&["with -g would give lines", "wrote trace.gt"]);
    folder.replay("trace.gt", &["break bin_of", "run", "print $rdi"]).shows(&["= 3$"]);
}

#[test]
fn auto_leaves_gpu_programs_and_launchers_to_the_kernel_backends() {
    let folder = Folder::with(&["programs/cpu/overwrite.c", "programs/cpu/plugin.c"]);
    let library = "cc -shared -fPIC -DFACTOR=1 plugin.c -Wl,--no-as-needed,-rpath,'$ORIGIN' -L.";
    folder.ok(&format!(
        r#"cc -g overwrite.c -o time && {library} -o libOpenCL.so && {library} -lOpenCL -o libsolver.so
        cc overwrite.c -Wl,--no-as-needed,-rpath,'$ORIGIN' -L. -lsolver -o indirect
        echo '__attribute__((section(".nv_fatbin"))) int image = 1;' | cc -static -x c - overwrite.c -o embedded"#
    ));
    for command in
        ["./indirect", "./embedded", "env ./indirect", "perl -e 'exec q(./time)'", "--backend cuda sh -c ./time"]
    {
        folder.run(&format!("gtrace record {command}")).exits(125).shows(&["total = 6", "--backend cpu"]);
    }
    folder
        .ok("gtrace record ./time && gtrace record \"$PWD/time\" && gtrace info --json")
        .shows(&[r#""backend": *"cpu""#]);
}

#[test]
fn two_recordings_start_from_the_same_random_bytes() {
    let folder = Folder::with(&[]);
    let source = r#"int main() { printf("%lx", *(long *)getauxval(AT_RANDOM)); }"#;
    folder.ok(&format!("echo '{source}' | cc -include stdio.h -include sys/auxv.h -x c - -o app"));
    folder.ok("gtrace record ./app >one && gtrace record ./app >two && test -s one && cmp one two");
}

#[test]
fn the_environment_stays_out_of_the_trace() {
    let folder = compiled("overwrite.c", "");
    folder.ok("SECRET=hunter2hunter2 gtrace record ./app an-argument");
    let trace = gtrace_format::Trace::open(&folder.path("trace.gt")).unwrap();
    let holds =
        |text: &[u8]| trace.snapshots.iter().any(|kept| kept.bytes.windows(text.len()).any(|bytes| bytes == text));
    assert!(holds(b"an-argument") && !holds(b"hunter2"));
}

#[test]
fn a_program_that_would_lose_its_privileges_runs_unrecorded() {
    let folder = Folder::with(&[]);
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let source = r#"int main() { printf("user %d\n", geteuid()); }"#;
    folder.ok(&format!("echo '{source}' | cc -include stdio.h -include unistd.h -x c - -o app"));
    // Only root can set this up, and only where the folder's file system allows it.
    let plain = folder.run(&format!("chown 65533 app && chmod 4755 app && chmod 755 . && {as_nobody} ./app"));
    if plain.text == "user 65533\n" {
        let recorded =
            folder.run(&format!("cp $(command -v gtrace) . && {as_nobody} ./gtrace record -o /dev/null ./app"));
        recorded.shows(&["runs unrecorded", "^user 65533$"]);
    }
}

#[test]
fn check_stops_at_a_limit_of_memory_and_gives_no_all_clear() {
    let folder = Folder::with(&[]);
    let source = "int all[1 << 22]; int main() { for (int at = 0; at < 1 << 22; at++) all[at] = at; }";
    folder.ok(&format!("echo '{source}' | cc -g -x c - -o app && gtrace record ./app"));
    folder.run("gtrace check --max-memory 1M trace.gt").exits(3).shows(&["stopped for want of memory"]);
    folder.ok("gtrace check --max-memory 1T --kind fault trace.gt").shows(&["No findings"]);
}
