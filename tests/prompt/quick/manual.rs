//! The manual's pages on the prompt say what it does.

use std::path::Path;

use regex::Regex;

use crate::support::Folder;

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)).unwrap()
}

#[test]
fn the_reference_is_the_prompts_own_help() {
    let current = Folder::with(&[]).ok("gtrace replay --reference").text == page("commands.md");
    assert!(current, "run `gtrace replay --reference > docs/commands.md`");
}

/// A block starts with the command line. Its lines of output must come in order; `...` in one stands for any text.
#[test]
fn the_transcripts_are_what_the_prompt_prints() {
    let (text, varying) =
        (page("replaying.md") + &page("triton.md"), Regex::new(r"0x[0-9a-f]{7,}|@\d+| +|(\\\.){3}").unwrap());
    let loosen = |found: &regex::Captures| match &found[0][..1] {
        "0" => "0x[0-9a-f]+",
        "@" => r"@\d+",
        " " => r"\s+",
        _ => ".*",
    };
    let blocks: Vec<_> =
        text.split("```console\n$ gtrace replay ").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(blocks.len() >= 8);
    for (trace, transcript) in blocks.iter().filter_map(|block| block.split_once('\n')) {
        let commands: Vec<_> = transcript.lines().filter_map(|line| line.strip_prefix("(gtrace) ")).collect();
        let printed = transcript.lines().filter(|line| !line.starts_with("(gtrace) ") && !line.is_empty());
        let patterns: Vec<_> =
            printed.map(|line| format!("^{}$", varying.replace_all(&regex::escape(line), loosen))).collect();
        let folder = Folder::with(&[trace.strip_prefix("tests/").unwrap()]);
        folder.replay("*.gt", &commands).exits(0).shows(&patterns.iter().map(String::as_str).collect::<Vec<_>>());
    }
}
