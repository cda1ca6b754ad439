//! Tiles, scalars, constants and tensors by name.

use super::{at, stopped};

/// The elements of an expression at a line, as `dump binary` writes them.
fn elements<T, const N: usize>(place: [&str; 3], expression: &str, parse: fn([u8; N]) -> T) -> Vec<T> {
    let (folder, ran) = stopped(place[0], place[1], place[2], &[&format!("dump binary value tile {expression}")]);
    ran.exits(0).lacks("unknown|zeros");
    std::fs::read(folder.path("tile")).unwrap().as_chunks().0.iter().copied().map(parse).collect()
}

const KINDS: [&str; 3] = ["variables", "kinds", "1"];

/// The variable `x` of the kernel `kinds`.
fn loaded() -> Vec<f32> {
    (0..512u16).map(|index| if index < 500 { index.into() } else { -1.0 }).collect()
}

fn centred() -> Vec<f32> {
    let centre = |row: &[f32]| row.iter().map(|x| x - row.iter().sum::<f32>() / 32.0).collect::<Vec<_>>();
    loaded().chunks(32).flat_map(centre).collect()
}

#[test]
fn every_element_of_each_type_is_right() {
    let (x, centred) = (loaded(), centred());
    assert_eq!(elements(KINDS, "x", f32::from_le_bytes), x);
    assert_eq!(elements(KINDS, "centred", f32::from_le_bytes), centred);
    assert_eq!(elements(KINDS, "offsets", i32::from_le_bytes), Vec::from_iter(0..512));
    assert_eq!(elements(KINDS, "mask", |[byte]| byte != 0), Vec::from_iter((0..512).map(|index| index < 500)));
    assert_eq!(elements(KINDS, "positive", |[byte]| byte != 0), Vec::from_iter(centred.iter().map(|it| *it > 0.0)));
    assert_eq!(elements(KINDS, "byte", i8::from_le_bytes), Vec::from_iter(centred.iter().map(|it| *it as i32 as i8)));
    assert_eq!(elements(KINDS, "wide", i64::from_le_bytes), Vec::from_iter(x.iter().map(|it| (*it as i64) << 33)));
    let unsigned = x.iter().map(|it| (*it as i32 - 1) as u32);
    assert_eq!(elements(KINDS, "unsigned", u32::from_le_bytes), Vec::from_iter(unsigned));
    let transposed = (0..512).map(|index| x[index % 16 * 32 + index / 16]);
    assert_eq!(elements(KINDS, "cube", f32::from_le_bytes), Vec::from_iter(transposed));
}

#[test]
fn narrow_floats_scalars_and_constants_have_their_types() {
    let commands =
        ["p half[1, 0:3]", "p brain[0, :2]", "p tiny[0, -2:]", "p total", "p MODE", "p ROWS", "p BIAS", "p scale"];
    let (_, ran) = stopped("variables", "kinds", "1", &commands);
    let values = [r"\[8, 8.25, 8.5\]", r"\[-15.5, -14.5\]", r"\[15, 16\]", "124738", "\"fast\"", "16", "0.5", "0.25"];
    ran.exits(0).shows(&values.map(|value| format!("= {value}$")).each_ref().map(String::as_str));

    let names = ["half", "brain", "tiny", "mask", "cube", "pointers", "X"].map(|name| format!("whatis {name}"));
    stopped("variables", "kinds", "1", &names.each_ref().map(String::as_str)).1.exits(0).shows(&[
        r"= float16\[16, 32\]",
        r"= bfloat16\[16, 32\]",
        r"= float8_e4m3\w*\[16, 32\]",
        r"= bool\[16, 32\]",
        r"= float32\[4, 8, 16\]",
        r"= pointer<float32>\[16, 32\]",
        r"= float32\[2048\]",
    ]);
}

#[test]
fn a_large_tile_shows_its_edges_and_counts_what_is_not_finite() {
    let (_, ran) = stopped("variables", "kinds", "1", &["print ratio", "print *pointers[2, 3]", "info locals"]);
    ran.exits(0).shows(&[
        r"^\[\[ +-0.2",
        r"^ \.\.\.,$",
        r"\]\] \(1 NaN, 1 inf\)$",
        "= 67$",
        "^double = <optimized out>$",
    ]);
}

#[test]
fn a_bad_index_names_the_shape() {
    for (expression, message) in [
        ("x[16, 0]", r"Index 16 is outside axis 0 .* \(16, 32\)"),
        ("x[0, -33]", r"Index -33 is outside axis 1 .* \(16, 32\)"),
        ("x[0, 0, 0]", r"shape \(16, 32\) does not take 3 indices"),
        ("absent", "No symbol \"absent\""),
    ] {
        stopped("variables", "kinds", "1", &[&format!("print {expression}")]).1.exits(1).shows(&[message]);
    }
}

#[test]
fn a_tile_has_the_value_of_each_iteration_of_nested_loops() {
    let (mut total, mut loads) = ([0f32; 128], 0);
    for outer in 0..4u16 {
        for inner in outer..3 {
            let condition = format!("outer == {outer} && inner == {inner}");
            let (place, x) = (["variables", "add", &condition], (loads * 128u16..).take(128).map(f32::from));
            assert_eq!(elements(place, "x", f32::from_le_bytes), Vec::from_iter(x.clone()));
            assert_eq!(elements(place, "total", f32::from_le_bytes), total);
            total.iter_mut().zip(x).for_each(|(total, x)| *total += x * f32::from(inner + 1));
            loads += 1;
        }
        total = total.map(|it| if outer % 2 == 1 { -it } else { it });
        assert_eq!(elements(["variables", "round", &format!("outer == {outer}")], "total", f32::from_le_bytes), total);
    }
}

#[test]
fn each_copy_of_an_unrolled_loop_has_its_own_iteration() {
    let place = ["variables", "copy", "start == 256"];
    let before = (0..128u16).map(|index| f32::from(index * 3 + 128 + index));
    assert_eq!(elements(place, "total", f32::from_le_bytes), Vec::from_iter(before));
    let (_, ran) = stopped("variables", "copy", "1", &["print x[1]", "next 2", "print x[1]", "next 2", "print x[1]"]);
    ran.exits(0).shows(&["= 1$", "= 129$", "= 257$"]);
}

#[test]
fn a_pipelined_product_has_its_factors_and_then_its_sum() {
    let mut expected = vec![14.0; 128 * 128];
    expected[82 * 128 + 7] = 95.0;
    assert_eq!(elements(["product", "store", "1"], "acc", f32::from_le_bytes), expected);
    let commands = ["print a[82, 15:20]", "print b[19, 6:8]", "print A[210, 115]", "print acc"];
    let (_, ran) = stopped("product", "dot", "start == 96", &commands);
    ran.exits(0).shows(&[r"= \[0.5, 0, 0, 0, 9\]$", r"= \[0, 9\]$", "= 9$", "= <optimized out>$"]);
}

#[test]
fn the_origin_of_an_element_leads_through_its_statements() {
    let (_, ran) = stopped("variables", "kinds", "1", &["origin ratio[0, 3]", "origin offsets[1, 1]", "origin x"]);
    let (ratio, load) = (at("variables", "ratio"), at("variables", "load"));
    ran.exits(1).shows(&[&format!("{ratio} .*nan"), &format!("{load} .* 3 "), "constant", "has several"]);
}

#[test]
fn a_slice_keeps_the_names() {
    let (folder, _) = stopped("variables", "copy", "1", &[]);
    folder.ok("gtrace slice variables.gt --launch 3 -o part.gt");
    let stop = format!("break {} if start == 128", at("variables", "copy"));
    folder.replay("part.gt", &[&stop, "run", "print x[5]"]).exits(0).shows(&["= 133$"]);
}
