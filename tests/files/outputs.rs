//! Which files a command may replace, and the names that they may have.

use crate::support::Folder;
use crate::{JOB, job};

#[test]
fn only_a_trace_or_an_empty_file_is_replaced() {
    let folder = job();
    folder.ok("gtrace record ./app && ln -s app link && gzip -c job.c >text.gz && md5sum app job.c text.gz >sums");
    for name in ["app", "job.c", "link", "text.gz"] {
        for command in [format!("record -o {name} ./app"), format!("record --last 1 -o {name} ./app")] {
            folder.run(&format!("gtrace {command}")).exits(125).shows(&[name, "not a trace"]).lacks("finished");
        }
        folder.run(&format!("gtrace slice -o {name}")).exits(2).shows(&[name, "not a trace"]);
    }
    folder.ok("md5sum -c sums; touch empty; gzip -c trace.gt >renamed; head -c 100 trace.gt >cut");
    folder.ok("for name in empty renamed cut; do gtrace record -o $name ./app && gtrace verify $name || exit; done");
}

#[test]
fn a_file_that_the_program_writes_is_kept() {
    let folder = job();
    folder.run("gtrace record -o log ./app >log").exits(125).shows(&["the program's own output"]);
    folder.ok("gtrace record -o result ./app write result").shows(&["so the trace is in result.2$"]);
    folder.ok("gtrace verify result.2 && echo precious | cmp - result");
}

#[test]
fn a_trace_outlives_whatever_the_program_does_to_its_file() {
    let folder = job();
    for (options, name, moved) in [("", "a.gt", "a.2.gt"), ("", "a.gt.gz", "a.2.gt.gz"), ("--last 1", "a.gt", "a.2.gt")]
    {
        for deed in ["overwrite", "replace", "remove"] {
            let said = folder.ok(&format!("rm -f a.*; gtrace record {options} -o {name} ./app {deed} {name}"));
            said.shows(&[&format!("so the trace is in {moved}$")]);
            let check = if deed == "remove" { "! test -e" } else { "echo precious | cmp -" };
            folder.ok(&format!("{check} {name}"));
            let stop = format!("break job.c:{}", crate::support::line_of(JOB, "finished"));
            folder.replay(moved, &[&stop, "run"]).shows(&["Breakpoint 1, "]);
        }
    }
}

#[test]
fn links_are_followed() {
    let folder = job();
    folder.ok("mkdir far && ln -s real.gt far/next && ln -s far/next link.gt");
    for command in
        ["record -o link.gt ./app", "record --last 1 -o link.gt ./app", "record ./app && gtrace slice -o link.gt"]
    {
        folder.ok(&format!("gtrace {command} && test -L link.gt -a -L far/next && gtrace verify far/real.gt"));
    }
    folder.ok("gtrace info far/real.gt").shows(&["a slice"]);
    folder.run("ln -s loop loop && gtrace record -o loop ./app").exits(125).shows(&["symbolic links"]);
}

#[test]
fn a_latin_1_folder_keeps_its_symbols_and_sources() {
    let folder = Folder::with(&[JOB]);
    let enter = r"cd $'caf\351' &&";
    folder.ok(&format!(r"mkdir $'caf\351' && mv job.c caf* && {enter} cc -g job.c -o app"));
    for backend in ["cpu", "debugger --kernel measure"] {
        folder.run(&format!(r"{enter} gtrace record --backend {backend} -o ../$'\351.gt' $PWD/app crash")).exits(139);
        let replayed = folder.ok(r"gtrace replay $'\351.gt' -batch -ex 'break measure' -ex run -ex 'print text'");
        replayed.shows(&[r"return strlen\(text\)", "= 0x0"]);
    }
    let next = r"gtrace record -o $'\351.gt' caf*/app 2>&1 | sed -n 's/^gtrace: next: //p'";
    folder.ok(&format!("eval \"$({next}) -batch -ex start\"")).shows(&["mode = count"]);
}
