//! Cuts a trace into stages that follow each other, and a large launch into parts that can be checked side by side.

use std::collections::BTreeMap;
use std::ops::Range;

use gtrace_format::Trace;
use gtrace_format::container::FrameId;
use gtrace_format::model::{Launch, LaunchNumber, Stamp, WarpIndex};

/// Frames that all come after those of the stage before, and before those of the next.
pub struct Stage {
    pub frames: Vec<FrameId>,
    /// Its launch, if it has only one.
    pub launch: Option<LaunchNumber>,
    pub first_stamp: Stamp,
}

/// Some whole blocks of a launch.
pub struct Part {
    /// All the frames that have those blocks.
    pub frames: Vec<FrameId>,
    /// The blocks of those frames are dealt out into so many hands, of which this part is one.
    hands: u64,
    hand: u64,
}

impl Part {
    pub fn whole(frames: Vec<FrameId>) -> Self {
        Self { frames, hands: 1, hand: 0 }
    }

    pub fn has(&self, launch: &Launch, warp: WarpIndex) -> bool {
        // A recorder may have dealt the blocks out to frames by their remainders, so these hands go by a hash.
        let hash = || launch.block_of(warp).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        self.hands == 1 || hash() % self.hands == self.hand
    }
}

/// The warp instructions in some frames.
pub fn size_of_frames(trace: &Trace, frames: &[FrameId]) -> u64 {
    frames.iter().map(|frame| trace.summary(*frame).warp_instructions).fold(0, u64::saturating_add)
}

/// The stages of a trace, in order. Launches that overlap in time share one.
pub fn stages(trace: &Trace) -> Vec<Stage> {
    let mut frames_by_launch = BTreeMap::<LaunchNumber, Vec<FrameId>>::new();
    trace.frame_ids().for_each(|frame| frames_by_launch.entry(trace.summary(frame).launch).or_default().push(frame));
    // Runtimes allocate, write and lock unseen among the host's threads, which would mislead these detectors.
    frames_by_launch.remove(&LaunchNumber::HOST);
    let with_times = |(number, frames): (LaunchNumber, Vec<FrameId>)| {
        let (epoch, summaries) = (trace.launches[&number].epoch, || frames.iter().map(|frame| trace.summary(*frame)));
        let first = summaries().map(|summary| summary.first_stamp).min().unwrap_or_default();
        let last = summaries().map(|summary| summary.last_stamp).max().unwrap_or_default();
        ((epoch, first), (epoch, last), Stage { frames, launch: Some(number), first_stamp: first })
    };
    let mut stages: Vec<_> = frames_by_launch.into_iter().map(with_times).collect();
    stages.sort_by_key(|(start, ..)| *start);
    stages.dedup_by(|(start, end, stage), (_, end_so_far, earlier)| {
        let overlaps = start <= end_so_far;
        if overlaps {
            (*end_so_far, earlier.launch) = ((*end).max(*end_so_far), None);
            earlier.frames.append(&mut stage.frames);
        }
        overlaps
    });
    stages.into_iter().map(|(.., stage)| stage).collect()
}

/// Groups of a launch's frames, such that no block is in two groups.
fn groups(trace: &Trace, launch: &Launch, frames: &[FrameId]) -> Vec<Vec<FrameId>> {
    let blocks = |warps: &Range<WarpIndex>| {
        launch.block_of(warps.start)..launch.block_of(WarpIndex(warps.end.0.saturating_sub(1))).saturating_add(1)
    };
    let runs =
        |(index, frame): (usize, &FrameId)| trace.summary(*frame).warps.iter().map(move |it| (blocks(it), index));
    let mut runs: Vec<_> = frames.iter().enumerate().flat_map(runs).collect();
    runs.sort_unstable_by_key(|(blocks, _)| blocks.start);
    // Each frame points towards the first frame of its group.
    let mut leaders: Vec<_> = (0..frames.len()).collect();
    let leader_of = |leaders: &mut [usize], mut index: usize| {
        while leaders[index] != index {
            leaders[index] = leaders[leaders[index]];
            index = leaders[index];
        }
        index
    };
    let (mut end, mut previous) = (0, 0);
    for (blocks, index) in runs {
        if blocks.start < end {
            let [one, other] = [previous, index].map(|index| leader_of(&mut leaders, index));
            leaders[one.max(other)] = one.min(other);
        }
        (end, previous) = (end.max(blocks.end), index);
    }
    let mut groups = BTreeMap::<usize, Vec<FrameId>>::new();
    for (index, frame) in frames.iter().enumerate() {
        groups.entry(leader_of(&mut leaders, index)).or_default().push(*frame);
    }
    groups.into_values().collect()
}

/// Cuts the frames of a launch into parts of about `size` warp instructions.
pub fn parts(trace: &Trace, launch: &Launch, frames: &[FrameId], size: u64) -> Vec<Part> {
    let (mut parts, mut gathered, mut gathered_size) = (Vec::new(), Vec::new(), 0u64);
    for group in groups(trace, launch, frames) {
        let own_size = size_of_frames(trace, &group);
        if own_size / size > 1 {
            let hands = (own_size / size).min(launch.blocks());
            parts.extend((0..hands).map(|hand| Part { frames: group.clone(), hands, hand }));
            continue;
        }
        gathered.extend(group);
        gathered_size = gathered_size.saturating_add(own_size);
        if gathered_size >= size {
            parts.push(Part::whole(std::mem::take(&mut gathered)));
            gathered_size = 0;
        }
    }
    parts.extend((!gathered.is_empty()).then(|| Part::whole(gathered)));
    parts
}
