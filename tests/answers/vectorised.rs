//! In a CPU's vector code, each element has its own origin, and only the operation that made a NaN is blamed for it.

use crate::marked;
use crate::support::{Folder, has_hardware};

const POISONED: usize = 21;

fn assert_elements_are_kept_apart(flags: &str) {
    let folder = Folder::with(&["programs/answers/vectorised.c"]);
    folder.ok(&format!("cc -g -fno-math-errno {flags} vectorised.c -o app -lm && gtrace record ./app"));
    let [poison, square, done] = ["poison", "square", "done"].map(|mark| marked("vectorised.c", mark));
    let origin = |index| folder.replay("trace.gt", &[&format!("break {done}"), "run", &format!("origin a[{index}]")]);

    let chain = origin(POISONED).shows(&[&format!(r"^vectorised.c:{poison} .*\n +makes the NaN: v?div")]).text;
    assert_eq!(chain.matches("makes the NaN").count(), 1, "{chain}");
    // The rows of `choose`, `negate`, `narrow`, `widen` and `divide`, for a count of 1.
    origin(POISONED + 1).shows(&[r" 1\.8708287 ", r" -3\.5 ", r" 3\.5 ", r" 2\.5 ", " 1 "]).lacks("NaN| nan ");
    origin(POISONED - 1).shows(&[r" -2\.5 "]).lacks("NaN| nan ");

    let (made, met) = (format!(r"c:{poison}: nan: .* made here"), format!(r"c:{square}: nan: .* first seen here"));
    folder.run("gtrace check trace.gt").shows(&[&made, &met, "^2 findings"]);
}

#[test]
fn one_number_at_a_time() {
    assert_elements_are_kept_apart("-O0");
}

#[test]
fn sse() {
    assert_elements_are_kept_apart("-O3");
}

#[test]
fn avx() {
    if has_hardware("AVX2", "grep -qw avx2 /proc/cpuinfo") {
        assert_elements_are_kept_apart("-O3 -mavx2 -mfma");
    }
}

#[test]
fn avx_512() {
    if has_hardware("AVX-512", "grep -qw avx512vl /proc/cpuinfo") {
        assert_elements_are_kept_apart("-O3 -march=skylake-avx512 -mprefer-vector-width=512");
    }
}
