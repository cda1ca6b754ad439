//! What the recorder knows of the frameworks that launch kernels, whichever backend records those.

pub mod causes;
pub mod inductor;
pub mod pytorch;
pub mod xla;

use std::sync::Arc;

use gtrace_format::model::HostFrame;

/// The operations that can make a NaN from numbers, the likeliest first.
const RISKY: &str = "div log sqrt rsqrt pow reciprocal acos asin acosh atanh log1p log2 log10 fmod remainder rem";

/// Sorts the lines of a fused kernel, whose functions name their operations, by how likely each is to make a NaN.
pub fn likeliest_first(mut lines: Vec<HostFrame>) -> Arc<[HostFrame]> {
    lines.sort_by_cached_key(|frame| {
        let rank = RISKY.split(' ').position(|risky| frame.function.rsplit("::").next() == Some(risky));
        (rank.unwrap_or(usize::MAX), frame.function.clone(), frame.line, frame.file.clone())
    });
    lines.dedup();
    lines.into()
}
