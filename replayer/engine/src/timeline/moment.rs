//! Moments on the one timeline, and the warps and lanes that live on it.

use std::fmt;
use std::ops::Range;

use gtrace_format::model::{Launch, LaunchNumber, Stamp, Step, WarpIndex};

/// Which way time runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// As the program ran.
    #[default]
    Forward,
    /// The other way.
    Backward,
}

impl Direction {
    /// The other way.
    pub fn reversed(self) -> Self {
        if self == Self::Forward { Self::Backward } else { Self::Forward }
    }

    /// Orders two things by which is met first when going this way.
    pub fn order<T: Ord>(self, a: &T, b: &T) -> std::cmp::Ordering {
        if self == Self::Forward { a.cmp(b) } else { b.cmp(a) }
    }
}

/// A warp of a launch: a thread, in gdb-oneapi's words. It prints as the user types it, `1.3`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WarpId {
    /// The launch.
    pub launch: LaunchNumber,
    /// The warp, from 0.
    pub index: WarpIndex,
}

impl WarpId {
    /// Reads an id as it prints.
    pub fn parse(text: &str) -> Option<Self> {
        let (launch, number) = text.split_once('.')?;
        Some(Self { launch: launch.parse().ok()?, index: WarpIndex::from_ordinal(number.parse().ok()?)? })
    }

    /// One of its lanes.
    pub fn lane(self, lane: usize) -> LaneId {
        LaneId { warp: self, lane }
    }
}

impl fmt::Display for WarpId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // A damaged trace may name the greatest index, whose ordinal does not fit 64 bits.
        write!(out, "{}.{}", self.launch, u128::from(self.index.0) + 1)
    }
}

/// One lane of a warp. It prints as `1.3:5`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    /// The warp.
    pub warp: WarpId,
    /// The lane, from 0.
    pub lane: usize,
}

impl fmt::Display for LaneId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.warp, self.lane)
    }
}

/// A point between two instructions. Every instruction has the moment just before it, and those with lower moments
/// have been executed.
///
/// The moment just after the last instruction of a segment still has that segment's stamp. It comes before the moment
/// of the warp's next instruction, since other warps run in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    /// The epoch of the launch.
    pub epoch: u32,
    /// The stamp of the segment.
    pub stamp: Stamp,
    /// The warp that is running.
    pub warp: WarpId,
    /// How many warp instructions it has executed.
    pub step: Step,
}

impl Moment {
    /// No moment is earlier.
    pub const MIN: Self = Self {
        epoch: 0,
        stamp: Stamp::START,
        warp: WarpId { launch: LaunchNumber::MIN, index: WarpIndex::FIRST },
        step: Step::START,
    };
    /// Later than any instruction.
    pub const MAX: Self = Self {
        epoch: u32::MAX,
        stamp: Stamp::MAX,
        warp: WarpId { launch: LaunchNumber::MAX, index: WarpIndex::MAX },
        step: Step::MAX,
    };
    /// All of time.
    pub const ALL: Range<Self> = Self::MIN..Self::MAX;

    /// The moment of a step of a warp, in a segment with this stamp.
    #[inline]
    pub fn new(launch: &Launch, stamp: Stamp, index: WarpIndex, step: Step) -> Self {
        Self { epoch: launch.epoch, stamp, warp: WarpId { launch: launch.number, index }, step }.restamped(stamp)
    }

    /// The first moment with a stamp of the host's.
    pub fn of_host(stamp: Stamp) -> Self {
        Self::MIN.restamped(stamp)
    }

    /// The same step of the same warp, in a segment with another stamp.
    #[inline]
    pub fn restamped(self, stamp: Stamp) -> Self {
        let epoch = if self.warp.launch == LaunchNumber::HOST { stamp.host_epoch() } else { self.epoch };
        Self { epoch, stamp, ..self }
    }

    /// The moment just after the instruction that starts at this one.
    pub fn after(self) -> Self {
        Self { step: self.step.next(), ..self }
    }
}
