//! Which warps a launch has in the trace, and when each of them lives.

use gtrace_format::model::{LaunchNumber, WarpIndex};
use gtrace_format::stream::Finish;

use super::{Direction, Moment, Result, Sweep, Timeline, WarpId};

/// The time for which the trace holds a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    /// The moment of its first recorded instruction.
    pub start: Moment,
    /// The moment after its last.
    pub end: Moment,
    /// Whether it ran to its end. If not, it stays where the recording left it.
    pub exited: bool,
}

impl Life {
    /// Whose it is.
    pub fn warp(&self) -> WarpId {
        self.start.warp
    }

    /// Whether the warp has started and has not exited.
    pub fn is_running(&self, now: Moment) -> bool {
        let is_in_reach = now.epoch == self.end.epoch || self.warp().launch == LaunchNumber::HOST;
        self.start <= now && (now < self.end || (!self.exited && is_in_reach))
    }
}

impl Timeline {
    /// The life of one warp.
    pub fn life(&self, warp: WarpId) -> Result<Life> {
        let stream = self.stream(warp)?;
        Ok(Life { start: stream.start()?, end: stream.end()?, exited: *stream.finish()? == Finish::Exited })
    }

    /// The warps of a launch that the trace holds, in grid order.
    pub fn lives(&self, launch: LaunchNumber) -> Result<&[Life]> {
        let Some(recorded) = self.recorded.get(&launch) else { return Ok(&[]) };
        if let Some(lives) = recorded.lives.get() {
            return Ok(lives);
        }
        let mut lives = Vec::new();
        if recorded.launch.native {
            // Few threads and many frames: only the frames at the ends of each stream are looked into.
            for index in self.warps(launch).into_iter().flat_map(WarpIndex::each) {
                lives.push(self.life(WarpId { launch, index })?);
            }
        } else {
            self.sweep(
                &Sweep { warps: Some((launch, WarpIndex::ALL)), ..Sweep::new(Moment::ALL, Direction::Forward) },
                |visit| {
                    Ok(Life { start: visit.start(), end: visit.end(), exited: visit.header().finish == Finish::Exited })
                },
                |life| {
                    lives.push(life);
                    None
                },
            )?;
            lives.sort_unstable_by_key(|life| (life.warp(), life.start, life.end, life.exited));
            lives.dedup_by(|later, whole| {
                let same = later.warp() == whole.warp();
                if same {
                    *whole = Life { start: whole.start, ..*later };
                }
                same
            });
            lives.shrink_to_fit();
        }
        Ok(recorded.lives.get_or_init(|| lives))
    }

    /// The warps that are running at a moment, by launch and then in grid order.
    pub fn running(&self, now: Moment) -> Result<Vec<WarpId>> {
        let mut warps = Vec::new();
        for (number, recorded) in &self.recorded {
            if (recorded.start.epoch == now.epoch || recorded.launch.is_host()) && recorded.start <= now {
                warps.extend(self.lives(*number)?.iter().filter(|life| life.is_running(now)).map(Life::warp));
            }
        }
        Ok(warps)
    }

    /// The warps of a launch that have streams, in order. It reads the index alone.
    pub fn warps(&self, launch: LaunchNumber) -> Vec<std::ops::Range<WarpIndex>> {
        let frames = self.recorded.get(&launch).into_iter().flat_map(|recorded| &recorded.frames);
        super::memory::merged(frames.flat_map(|frame| self.trace.summary(*frame).warps.clone()).collect())
    }
}
