//! Says which work-groups of a recorded launch log.

use gtrace_format::model::Launch;

/// What a page of the log costs, besides the words in it. Each word costs the budget a byte, so that the budget also
/// bounds the time that recording takes.
pub const PAGE_COST: u64 = 32;
/// The part of `--max-size` that a launch's log may cost before the launch is cut short. A word takes at most four
/// bytes in the trace, so no launch fills the trace.
const CUT_DIVISOR: u64 = 6;
/// The part that the log of one warp may cost. The lanes of a longer one are packed apart, which is slow and large.
const WARP_CUT_DIVISOR: u64 = 64;

pub enum GroupSelection {
    /// All that `--block` lets through.
    Filtered,
    /// All, and they go on logging once the trace is full. Those that a fault or a hang leaves unfinished are still kept.
    Followed,
    /// The corners of the grid, and each work-group that starts before the launch's log has cost `share`. At a cost of
    /// `cut`, or of `warp_cut` in one warp, even the work-groups that have started stop logging.
    Sampled { share: u64, cut: u64, warp_cut: u64 },
    /// Those that a search has found, by their numbers.
    Found(Vec<u32>),
}

impl GroupSelection {
    pub fn sampled(share: u64, max_size: u64) -> Self {
        Self::Sampled { share, cut: max_size / CUT_DIVISOR, warp_cut: max_size / WARP_CUT_DIVISOR }
    }

    /// The numbers of the work-groups that log whenever they start.
    pub fn certain(&self, launch: &Launch) -> Vec<u64> {
        match self {
            Self::Filtered | Self::Followed => Vec::new(),
            Self::Sampled { .. } => launch.grid.iter().rev().fold(vec![0], |outer: Vec<u64>, count| {
                let count = u64::from(*count);
                let starts = outer.into_iter().map(|number| number.wrapping_mul(count));
                starts.flat_map(|start| [start, start.wrapping_add(count - 1)]).collect()
            }),
            Self::Found(numbers) => numbers.iter().map(|number| (*number).into()).collect(),
        }
    }
}
