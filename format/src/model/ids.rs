//! A newtype for each kind of id.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, Range};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! table_ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// The row that this id names.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

table_ids! {
    /// A program of the trace.
    ProgramId,
    /// A row of [`Program::files`](super::Program::files).
    FileId,
    /// A row of [`Program::functions`](super::Program::functions).
    FunctionId,
    /// A row of [`Program::instructions`](super::Program::instructions).
    InstructionId,
    /// A row of [`Program::scopes`](super::Program::scopes).
    ScopeId,
    /// A row of [`Program::types`](super::Program::types).
    TypeId,
    /// A row of [`Tiles::tiles`](super::Tiles::tiles).
    TileId,
    /// A row of [`Tiles::statements`](super::Tiles::statements).
    StatementId,
    /// A loop of the source that [`Tiles`](super::Tiles) describes.
    LoopId,
}

/// A launch, counted from 1 in the order that the process made them, recorded or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[repr(transparent)]
pub struct LaunchNumber(pub u32);

impl LaunchNumber {
    /// No number is lower.
    pub const MIN: Self = Self(0);
    /// The host's own threads, in a trace that records them beside kernels.
    pub const HOST: Self = Self(0);
    /// The first launch of a process.
    pub const FIRST: Self = Self(1);
    /// No number is higher.
    pub const MAX: Self = Self(u32::MAX);

    /// The launch after this one.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The number below this one, unless this is [`MIN`](Self::MIN).
    #[inline]
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// Whether this launch comes straight after `earlier`.
    #[inline]
    pub fn follows(self, earlier: Self) -> bool {
        self.previous() == Some(earlier)
    }
}

impl From<LaunchNumber> for u64 {
    #[inline]
    fn from(number: LaunchNumber) -> Self {
        number.0.into()
    }
}

impl fmt::Display for LaunchNumber {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl FromStr for LaunchNumber {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// A warp of a launch, counted from 0 in grid order. The user sees its [`ordinal`](Self::ordinal).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[repr(transparent)]
pub struct WarpIndex(pub u64);

impl WarpIndex {
    /// The first warp of a launch.
    pub const FIRST: Self = Self(0);
    /// Past the last warp of any launch.
    pub const MAX: Self = Self(u64::MAX);
    /// Every warp of a launch.
    pub const ALL: Range<Self> = Self::FIRST..Self::MAX;

    /// The number that the user sees, which counts from 1. It stops at `u64::MAX`.
    #[inline]
    pub const fn ordinal(self) -> u64 {
        self.0.saturating_add(1)
    }

    /// The warp that the user knows by this number. No warp has the number 0.
    #[inline]
    pub fn from_ordinal(ordinal: u64) -> Option<Self> {
        ordinal.checked_sub(1).map(Self)
    }

    /// The warp after this one.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// The range that holds this warp and no other.
    #[inline]
    pub const fn alone(self) -> Range<Self> {
        self..self.next()
    }

    /// The warps of a range, in order.
    #[inline]
    pub fn each(warps: Range<Self>) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (warps.start.0..warps.end.0).map(Self)
    }
}

impl Add<u64> for WarpIndex {
    type Output = Self;

    #[inline]
    fn add(self, count: u64) -> Self {
        Self(self.0 + count)
    }
}
