//! `origin` and `check` through tensor cores. The hardware is the oracle: it shows which results a NaN reaches.

use crate::findings;
use crate::support::{Folder, line_of};

const MAKER: &str = "makes the NaN: div.rn.f32(0, 0)";

fn line(mark: &str) -> usize {
    line_of("programs/cuda/products.cu", mark)
}

/// What `origin sum` says in each lane that reaches a marked line in a launch.
fn origins(mark: &str, launch: u32) -> Vec<String> {
    let folder = Folder::with(&["traces/cuda/products.gt"]);
    let stop = format!("break products.cu:{} if $_inferior == {launch}", line(mark));
    let script = format!("{stop}\ncommands\nsilent\nthread apply :* -q origin sum\ncontinue\nend\nrun\n");
    std::fs::write(folder.path("script"), script).unwrap();
    let text = folder.ok("gtrace replay products.gt -batch -x script").text;
    let chains: Vec<_> = text.split("\nLine ").skip(1).map(String::from).collect();
    assert!(!chains.is_empty(), "{text}");
    chains
}

#[test]
fn each_nan_in_a_product_leads_to_the_division_that_made_it() {
    for chain in (1..=6).flat_map(|launch| origins("nan", launch)) {
        assert!(chain.contains(MAKER) && chain.matches("makes the NaN").count() == 1, "{chain}");
    }
}

#[test]
fn a_number_in_a_product_leads_to_no_nan() {
    for chain in [1, 3, 4, 5].into_iter().flat_map(|launch| origins("number", launch)) {
        assert!(chain.contains("from: constant") && !chain.contains("NaN"), "{chain}");
    }
}

#[test]
fn a_nan_from_a_texture_is_said_to_come_from_there() {
    for chain in origins("nan", 7) {
        assert!(chain.contains("from: a texture or a surface") && !chain.contains("makes the NaN"), "{chain}");
    }
}

#[test]
fn a_nan_is_followed_to_the_store_of_a_whole_tile() {
    let folder = Folder::with(&["traces/cuda/products.gt"]);
    folder.ok("gtrace slice products.gt --launch 6 -o tile.gt");
    folder.run("gtrace check tile.gt").shows(&[r"stores it at mma\.hpp"]);
}

#[test]
fn no_product_is_said_to_make_the_nan_that_it_passes_on() {
    let folder = Folder::with(&["traces/cuda/products.gt"]);
    assert_eq!(findings(&folder, "products.gt")[0]["line"], line("poison"));
    let report = folder.run("gtrace check products.gt").text;
    assert_eq!(
        (report.matches("is made here").count(), report.matches("is first seen here").count()),
        (1, 3),
        "{report}"
    );
}

#[test]
fn the_result_of_an_asynchronous_product_is_shown_on_the_product_s_line() {
    let folder = Folder::with(&["traces/answers/group-tail-mended.gt"]);
    let product = line_of("programs/answers/hopper.cu", "group-tail");
    let stop = format!("break hopper.cu:{}", product + 1);
    let chain = folder.replay("group-tail-mended.gt", &[&stop, "run", "origin d[0]"]);
    chain.shows(&[&format!(r"hopper.cu:{product}\s+\S+\s+\S+\s+16\s")]);
}

#[test]
fn a_nan_is_followed_through_numbers_of_eight_bits() {
    let folder = Folder::with(&["traces/answers/byte-nan.gt"]);
    let maker = line_of("programs/answers/hopper.cu", "byte-nan");
    let stop = format!("break hopper.cu:{}", maker + 4);
    let chain = folder.replay("byte-nan.gt", &[&stop, "run", "origin d[0]"]);
    assert_eq!(chain.text.matches("makes the NaN").count(), 1, "{}", chain.text);
    chain.shows(&[&format!("hopper.cu:{maker} "), "makes the NaN: div"]);
}
