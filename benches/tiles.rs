//! How long a tile takes to print.
//!
//! `cargo bench --bench tiles -- [TRACE LOCATION EXPRESSION...]` runs to the location in a new session and prints each
//! expression, with nothing read before. With no arguments it prints tiles of the committed product: its 128 x 128
//! accumulator from registers, a mask from its formula, and a factor from memory.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use gtrace_engine::{Session, Spec, Style};
use gtrace_format::Trace;

/// The allocator that `gtrace` itself has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 11;
const PRODUCT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/traces/triton/product.gt");

/// The type of an expression, and how long its text takes to make.
fn print_once(trace: &str, location: &str, expression: &str) -> Result<(Duration, String)> {
    let mut session = Session::new(Trace::open(Path::new(trace))?)?;
    session.add_breakpoint(&Spec::parse(location), Default::default())?;
    session.run()?;
    let start = Instant::now();
    let value = session.evaluate(session.frame()?.handle(), expression)?;
    let summary = session.describe(&[value], &Style::default())?.remove(0);
    Ok((start.elapsed(), summary.type_name))
}

fn measure(trace: &str, location: &str, expression: &str) -> Result<()> {
    let mut runs = (0..RUNS).map(|_| print_once(trace, location, expression)).collect::<Result<Vec<_>>>()?;
    runs.sort_unstable();
    let ((median, name), (most, _)) = (&runs[RUNS / 2], &runs[RUNS - 1]);
    println!("{expression}, {name}: median {median:.2?}, most {most:.2?}");
    Ok(())
}

fn main() -> Result<()> {
    match &std::env::args().skip(1).filter(|word| word != "--bench").collect::<Vec<_>>()[..] {
        [] => [("triton_product.py:19", "acc"), ("triton_product.py:18", "inside"), ("triton_product.py:18", "a")]
            .iter()
            .try_for_each(|(location, expression)| measure(PRODUCT, location, expression)),
        [trace, location, expressions @ ..] => expressions.iter().try_for_each(|it| measure(trace, location, it)),
        [_] => anyhow::bail!("a location and an expression must follow the trace"),
    }
}
