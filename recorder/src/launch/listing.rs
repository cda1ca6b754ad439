//! Ends the list of launches of a very long job, so that its trace still opens and stays within `--max-size`.
//!
//! Later launches are still watched. One that is recorded, faults or makes a NaN is still put in the trace.

use gtrace_format::container::Record;
use gtrace_format::model::{Event, Launch, LaunchNumber, Stamp};

use super::Gap;
use super::pending::MAX_PENDING;

/// The most launches that are listed. Each takes about 600 bytes once the trace is open.
const MAX_LISTED: u32 = 3_000_000;
/// The most copies and fills that are listed.
const MAX_TRANSFERS: u32 = 1_000_000;
/// The most launches that are added after that for their NaNs.
const MAX_EXCEPTIONS: u32 = 10_000;

#[derive(Default)]
pub struct Listing {
    /// The first launch that is left out.
    end: Option<LaunchNumber>,
    /// The latest launch that was left out. It is listed at the last, to show how many launches there were.
    latest: Option<Box<Launch>>,
    /// The latest launch that was put in the trace after the end.
    exception: Option<LaunchNumber>,
    exceptions: u32,
    /// How many waits of the host's have come since the end.
    late_waits: u32,
    /// What has become of the allocations since the end, or since the last recorded launch after it.
    gap: Gap,
}

impl Listing {
    pub fn leaves_out(&self, launch: LaunchNumber) -> bool {
        self.end.is_some_and(|end| launch >= end) && self.exception != Some(launch)
    }

    /// Whether a record goes into a trace that has or has not reached its size limit.
    pub fn admits(&mut self, record: &Record, is_at_limit: bool) -> bool {
        match record {
            Record::Launch(launch) if launch.program.is_some() => self.exception = Some(launch.number),
            Record::Launch(launch) => {
                if is_at_limit || launch.number.0 > MAX_LISTED {
                    self.end.get_or_insert(launch.number);
                }
                if self.leaves_out(launch.number) {
                    self.latest = Some(launch.clone());
                    return false;
                }
            }
            Record::Transfer(transfer) if transfer.id.0 >= MAX_TRANSFERS => return false,
            Record::Overlap(_) | Record::Transfer(_) | Record::Dependency(_) | Record::HostCall(_) => {
                return self.end.is_none() && !is_at_limit;
            }
            Record::Tiles(..) => return !is_at_limit,
            Record::HostWait(_) => {
                // The work that was listed gets its end, so that it races with nothing later.
                self.late_waits += u32::from(self.end.is_some() || is_at_limit);
                return self.late_waits as usize <= MAX_PENDING;
            }
            Record::Operands(operands) => return !self.leaves_out(operands.launch),
            Record::Digest(digest) => return !self.leaves_out(digest.launch),
            Record::Event(event @ Event { stamp: Stamp::START, .. }) if self.leaves_out(event.launch) => {
                self.gap.apply(*event);
                return false;
            }
            _ => {}
        }
        true
    }

    /// Admits a launch and what follows of it, until the next exception.
    pub fn make_exception(&mut self, launch: LaunchNumber) {
        (self.exception, self.exceptions) = (Some(launch), self.exceptions + 1);
    }

    /// Whether it still admits launches for their NaNs. One that is recorded or faults is always admitted.
    pub fn takes_exceptions(&self) -> bool {
        self.end.is_none() || self.exceptions < MAX_EXCEPTIONS
    }

    /// What must come before a recorded launch to stand for the launches and the writes that were left out.
    pub fn take_gap(&mut self, launch: LaunchNumber) -> Vec<Event> {
        self.end.map(|_| std::mem::take(&mut self.gap).events(launch).collect()).unwrap_or_default()
    }

    pub fn take_latest(&mut self) -> Option<Box<Launch>> {
        self.latest.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(number: u32) -> Record {
        Record::Launch(Launch { number: LaunchNumber(number), ..Launch::default() }.into())
    }

    #[test]
    fn only_exceptions_are_listed_after_the_end() {
        let mut listing = Listing::default();
        assert!(listing.admits(&launch(MAX_LISTED), false) && listing.take_gap(LaunchNumber(MAX_LISTED)).is_empty());
        assert!(!listing.admits(&launch(MAX_LISTED + 1), false) && !listing.admits(&launch(MAX_LISTED + 2), false));
        listing.make_exception(LaunchNumber(MAX_LISTED + 1));
        assert!(listing.admits(&launch(MAX_LISTED + 1), false) && listing.take_gap(LaunchNumber::MAX).len() == 1);
        assert_eq!(listing.take_latest().unwrap().number.0, MAX_LISTED + 2);
    }
}
