//! `gtrace report`: the command, and its page in Chromium. The tests of the page are in `replayer/web/test`.

#[path = "../support/mod.rs"]
mod support;

use std::sync::Once;

use support::{Folder, has_tool};

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/replayer/web");

fn has_page() -> bool {
    has_tool(&format!("test -f {}/dist/viewer.html", shlex::try_quote(WEB).unwrap()))
}

fn run_in_chromium(file: &str) {
    static BUILT: Once = Once::new();
    let (folder, enter) = (Folder::with(&[]), format!("cd {}", shlex::try_quote(WEB).unwrap()));
    if has_page() && has_tool(&format!("{enter} && test -d node_modules && command -v node && command -v chromium")) {
        BUILT.call_once(|| drop(folder.ok(&format!("{enter} && npm run build-tests"))));
        let node = format!("GTRACE=$(command -v gtrace) node out/{file}.test.js");
        folder.ok(&format!("{enter} && {node}")).shows(&["pass [1-9]", "fail 0"]);
    }
}

#[test]
fn a_report_is_a_debugger_in_chromium() {
    run_in_chromium("report");
}

#[test]
fn the_pages_prompt_is_the_native_one_and_can_be_cancelled() {
    run_in_chromium("prompt");
}

#[test]
fn the_panes_work_by_mouse_and_by_keyboard() {
    run_in_chromium("panes");
}

#[test]
fn the_viewer_opens_dropped_traces_and_refuses_bad_ones() {
    run_in_chromium("viewer");
}

#[test]
fn a_report_says_what_it_discloses() {
    let folder = Folder::with(&["traces/answers/histogram.gt"]);
    if has_page() {
        let said = folder.ok("gtrace report histogram.gt --finding 1 -o bug.html").shows(&[
            r"wrote bug.html \(.*\): 2 blocks of 1 launch",
            "Sharing this file discloses:",
            "the text of 1 source file",
        ]);
        let of_slice = folder.ok("gtrace slice histogram.gt --finding 1 -o bug.gt && gtrace info bug.gt");
        let disclosure = |text: &str| text[text.find("Sharing").unwrap()..].to_owned();
        assert_eq!(disclosure(&said.text), disclosure(&of_slice.text));
        folder.ok("stat -c %a bug.html && grep -c bins bug.html").shows(&["600"]);

        folder.ok("gtrace report histogram.gt --finding 1 --no-source -o bug.html").shows(&["of 0 source files"]);
        folder.ok("grep 'id=\"opening\"' bug.html").shows(&[r#""excerpt":\[\]"#]).lacks("bins");
    }
}

#[test]
fn a_report_refuses_bad_input_and_replaces_only_a_report() {
    let folder = Folder::with(&["traces/answers/histogram.gt"]);
    if has_page() {
        let refused =
            |arguments: &str, cause| folder.run(&format!("gtrace report {arguments}")).exits(2).shows(&[cause]);
        folder.ok("echo '<!doctype html>mine' >index.html && cp histogram.gt copy.gt");
        refused("histogram.gt -o index.html", "index.html: it exists and is not a page of `gtrace report`");
        refused("histogram.gt -o histogram.gt", "histogram.gt: it exists and is not a page");
        refused("histogram.gt --finding 9 -o bug.html", "there is no finding 9");
        refused("histogram.gt --at 1.0.0@99999 -o bug.html", "1.0.0@99999");
        refused("index.html -o bug.html", "not a gtrace trace: it is a web page");
        refused("histogram.gt -o nowhere/bug.html", "nowhere/bug.html: No such file");
        refused("--viewer histogram.gt -o bug.html", "cannot be used with");
        refused("--viewer --finding 1 -o bug.html", "cannot be used with");
        folder.ok("grep -q mine index.html && cmp histogram.gt copy.gt && test ! -e bug.html");
    }
}

mod quick {
    use super::*;

    #[test]
    fn a_build_writes_the_viewer_or_says_what_it_lacks() {
        let folder = Folder::with(&[]);
        let ran = folder.run("gtrace report --viewer -o viewer.html");
        if env!("GTRACE_PAGE") == "current" {
            ran.exits(0).shows(&["wrote viewer.html"]);
            folder.ok("head -c 1000 viewer.html").shows(&["default-src 'none'"]);
        } else {
            ran.exits(2).shows(&["without the page's WebAssembly module", "scripts/build-page"]);
            folder.ok("test ! -e viewer.html");
        }
    }
}
