//! The recorder's Python, with the oldest Triton that it knows and the newest.

use crate::support::{Folder, Ran, has_tool, line_of};

/// Runs `triton_described.py` with the interpreter that an environment variable names.
fn described(python: &str, version: &str) -> Option<Ran> {
    has_tool(&format!("test -x \"${python}\"")).then(|| {
        let (folder, root) = (Folder::with(&["programs/cuda/triton_described.py"]), env!("CARGO_MANIFEST_DIR"));
        let root = shlex::try_quote(root).unwrap();
        folder.run(&format!("TRITON_CACHE_DIR=$PWD/cache \"${python}\" triton_described.py {root} {version}"))
    })
}

fn finds_the_variables(python: &str) {
    let Some(ran) = described(python, "") else { return };
    let product = |mark| line_of("programs/cuda/triton_product.py", mark);
    let variables = |mark| line_of("programs/cuda/triton_variables.py", mark);
    ran.exits(0).shows(&[
        &format!(r"^product steps: .*\b{} {}$", product("dot"), product("store")),
        r"^product rows:\d+ \[128\] formula$",
        r"^product inside:\d+ \[32\] formula$",
        // The registers that the pipeline loads belong to a later iteration.
        r"^product a:\d+ \[128, 32\] formula$",
        &format!(r"^product acc:{} \[128, 128\] registers$", product("dot")),
        &format!(r"^kinds x:{} \[16, 32\] registers$", variables("load")),
        &format!(r"^kinds centred:{} \[16, 32\] registers$", variables("centre")),
        r"^kinds positive:\d+ \[16, 32\] registers$",
        r"^kinds half:\d+ \[16, 32\] registers$",
        r"^kinds tiny:\d+ \[16, 32\] registers$",
        r"^kinds byte:\d+ \[16, 32\] registers$",
        r"^kinds total:\d+ \[\] registers$",
        &format!(r"^loops total:{} \[128\] registers$", variables("add")),
        &format!(r"^loops total:{} \[128\] registers$", variables("halve")),
        &format!(r"^loops total:{} \[128\] registers$", variables("static")),
        "^unrolled copies: 0 1 2$",
        // The compiler merges the two selections, and only the outer one has that result.
        "^selections tiles in the same registers: 0$",
        r"^selections outer:\d+ \[128\] ",
        "^other code: .*Triton made other code",
        "^generated steps: 10 11 12$",
        r"^generated tmp1:11 \[128\] registers$",
    ]);
}

#[test]
fn the_oldest_triton_gives_its_variables_and_keeps_its_cache() {
    finds_the_variables("TRITON_OLDEST");
}

#[test]
fn the_newest_triton_gives_its_variables_and_keeps_its_cache() {
    finds_the_variables("TRITON_NEWEST");
}

#[test]
fn an_unknown_triton_is_not_read() {
    let Some(ran) = described("TRITON_OLDEST", "4.0.0") else { return };
    ran.exits(1).shows(&[r"^gtrace knows Triton 3\.6 to 3\.9, and this is Triton 4\.0\.0$"]);
}
