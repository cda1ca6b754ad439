//! Places in time: a [`Stamp`] orders the segments of different warps, and a [`Step`] the instructions of one warp.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

/// A segment's place in its epoch. The timeline takes segments by rising stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[repr(transparent)]
pub struct Stamp(pub u64);

impl Stamp {
    /// No stamp is earlier.
    pub const START: Self = Self(0);
    /// No stamp is later.
    pub const MAX: Self = Self(u64::MAX);

    /// The first stamp of an epoch, for the host's threads. They run through all epochs, so their stamps start with one.
    #[inline]
    pub const fn of_host_epoch(epoch: u32) -> Self {
        Self((epoch as u64) << u32::BITS)
    }

    /// The epoch of a stamp of the host's.
    #[inline]
    pub const fn host_epoch(self) -> u32 {
        (self.0 >> u32::BITS) as u32
    }

    /// The stamp just after this one.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A position in one warp's stream: how many warp instructions come before it. A count of steps is a plain `u64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
#[repr(transparent)]
pub struct Step(pub u64);

impl Step {
    /// The position before a warp's first instruction.
    pub const START: Self = Self(0);
    /// A position past the end of any stream.
    pub const MAX: Self = Self(u64::MAX);

    /// The position one instruction later. [`MAX`](Self::MAX) stays where it is.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The position one instruction earlier. [`START`](Self::START) stays where it is.
    #[inline]
    pub const fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Gives a place in time its arithmetic: a place plus or minus a distance, and the distance between two places.
macro_rules! distances {
    ($($name:ident),*) => {$(
        impl $name {
            /// The distance from `earlier` to here, or 0 if `earlier` is in fact later.
            #[inline]
            pub const fn since(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }

            /// The place `distance` later, or [`MAX`](Self::MAX) if there is none.
            #[inline]
            pub const fn saturating_add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }

            /// The place `distance` earlier, or [`START`](Self::START) if there is none.
            #[inline]
            pub const fn saturating_sub(self, distance: u64) -> Self {
                Self(self.0.saturating_sub(distance))
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0 + distance)
            }
        }

        impl AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, distance: u64) {
                self.0 += distance;
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, distance: u64) -> Self {
                Self(self.0 - distance)
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }
    )*};
}

distances!(Stamp, Step);
