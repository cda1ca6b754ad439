//! Shares out the default budget, so that no launch and no job is large enough to end the recording.
//!
//! Launches are recorded whole until an eighth of `--max-size` is spent. After that, only a few blocks of kernels that
//! have not been seen are recorded.

/// The part of `--max-size` that launches may spend before they are thinned.
const BUDGET_DIVISOR: u64 = 8;
/// The part of the budget that one launch may take, so that later ones get some.
const LAUNCH_DIVISOR: u64 = 2;
/// Once the budget is spent, the part of it that the sample of a new kernel may take.
const SAMPLE_DIVISOR: u64 = 512;
/// The part of `--max-size` at which no more samples are taken.
const SAMPLING_DIVISOR: u64 = 2;
/// A trace can hold an instruction in far less than a bit, so the budget also bounds the instructions, which take time
/// to record. A byte of it is worth this many instructions of one lane.
const INSTRUCTIONS_PER_BYTE: u64 = 32;

/// How much of a launch to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// Every block that the filters select, until the trace is full.
    All,
    /// As many whole blocks as cost about this much, and at least one. [`Share::cost`] gives the unit.
    UpTo(u64),
}

impl Share {
    /// What a part of a trace takes from the budget: its bytes or, if it is very dense, the worth of its instructions.
    pub fn cost(bytes: u64, lane_instructions: u64) -> u64 {
        bytes.max(lane_instructions / INSTRUCTIONS_PER_BYTE)
    }
}

pub struct Budget {
    max_size: u64,
    spent: u64,
}

impl Budget {
    pub fn new(max_size: u64) -> Self {
        Self { max_size, spent: 0 }
    }

    pub fn spend(&mut self, cost: u64) {
        self.spent = self.spent.saturating_add(cost);
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// The share of a launch; `None` if it gets none.
    pub fn share(&self, is_new_kernel: bool) -> Option<Share> {
        let whole = self.max_size / BUDGET_DIVISOR;
        let (left, sample) = (whole.saturating_sub(self.spent), whole / SAMPLE_DIVISOR);
        if left > 0 {
            return Some(Share::UpTo(left.clamp(sample, whole / LAUNCH_DIVISOR)));
        }
        (is_new_kernel && self.spent < self.max_size / SAMPLING_DIVISOR).then_some(Share::UpTo(sample))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_leaves_only_samples_of_new_kernels() {
        let mut budget = Budget::new(1 << 30);
        assert_eq!(budget.share(false), Some(Share::UpTo(64 << 20)));
        budget.spend(100 << 20);
        assert_eq!(budget.share(false), Some(Share::UpTo(28 << 20)));
        budget.spend(28 << 20);
        assert_eq!((budget.share(false), budget.share(true)), (None, Some(Share::UpTo(256 << 10))));
        budget.spend(400 << 20);
        assert_eq!(budget.share(true), None);
    }
}
