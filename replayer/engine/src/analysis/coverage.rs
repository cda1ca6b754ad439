//! What a trace holds of each launch, and so what an analysis of it can and cannot claim.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use gtrace_format::container::FrameId;
use gtrace_format::model::{Ending, Launch, LaunchNumber, Level, Omission, Stamp, Step, WarpIndex};
use gtrace_format::stream::{ChunkHeader, Finish};
use gtrace_format::{Result, Trace};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::ending::lacks_end;
use super::lines::OwnLines;

/// The most lines that are spent on launches with something missing.
const LISTED: usize = 6;

/// What a trace holds of one recorded launch.
#[derive(Debug)]
pub(super) struct LaunchCoverage {
    /// Whether it has every store that the launch made.
    pub complete: bool,
    /// How many blocks have a stream.
    blocks: u64,
    /// The blocks whose every warp is there from start to end; `None` for all.
    whole_blocks: Option<BTreeSet<u64>>,
    /// For a process, the stamps during which no thread's stream is missing.
    pub watched: Option<RangeInclusive<Stamp>>,
    /// Whether the recording lost instructions of it that ran, and that no option left out.
    is_cut: bool,
}

impl LaunchCoverage {
    pub fn is_whole(&self, block: u64) -> bool {
        self.whole_blocks.as_ref().is_none_or(|whole| whole.contains(&block))
    }
}

/// The launches and blocks that a trace holds, and those that it does not. It prints as a paragraph.
#[derive(Debug, Default)]
pub struct Coverage {
    pub(super) held: BTreeMap<LaunchNumber, LaunchCoverage>,
    /// The launches that ran, recorded or not.
    pub launches: usize,
    /// A sentence for each kind of gap.
    pub gaps: Vec<String>,
    /// What hides part of what the user asked to record, if anything does. It completes "the trace ...".
    pub hidden: Option<String>,
    /// The launches that are watched, and not recorded.
    pub watched: usize,
    /// The launches that are neither recorded nor watched, so that only a fault of theirs would show.
    pub listed: usize,
    /// Those of the listed launches that gtrace could not record, though no option and no budget left them out.
    pub unrecordable: usize,
    /// Whether any launch has tensors.
    pub has_tensors: bool,
}

/// The headers of the chunks of a launch, by warp and in order.
pub(super) fn streams(trace: &Trace, frames: &[FrameId]) -> Result<BTreeMap<WarpIndex, Vec<ChunkHeader>>> {
    let headers: Vec<_> = frames.par_iter().map(|frame| Ok(trace.chunks(*frame)?.headers)).collect::<Result<_>>()?;
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    headers.into_iter().flatten().for_each(|header| streams.entry(header.warp).or_default().push(header));
    Ok(streams)
}

/// The frames of each launch that has any.
pub(super) fn frames_by_launch(trace: &Trace) -> BTreeMap<LaunchNumber, Vec<FrameId>> {
    let mut frames = BTreeMap::<_, Vec<_>>::new();
    trace.frame_ids().for_each(|frame| frames.entry(trace.summary(frame).launch).or_default().push(frame));
    frames
}

fn survey(trace: &Trace, launch: &Launch, frames: &[FrameId]) -> Result<LaunchCoverage> {
    let lost_frames = lacks_end(trace);
    let complete = trace.launch_ends.get(&launch.number).is_some_and(|end| end.complete) && !frames.is_empty();
    if complete && !lost_frames {
        return Ok(LaunchCoverage {
            complete,
            blocks: launch.blocks(),
            whole_blocks: None,
            watched: Some(Stamp::START..=Stamp::MAX),
            is_cut: false,
        });
    }
    let (mut whole_warps, mut from, mut to) = (BTreeMap::<u64, u64>::new(), None, None::<Stamp>);
    let mut has_stopped = false;
    for (warp, chunks) in streams(trace, frames)? {
        has_stopped |= chunks.last().is_some_and(|last| matches!(last.finish, Finish::Stopped(_)));
        let after_gap = chunks.windows(2).rfind(|pair| pair[0].end() != pair[1].first_step);
        let late = after_gap.map(|pair| &pair[1]).or(chunks.first().filter(|first| first.first_step > Step::START));
        let cut = chunks.last().filter(|last| match last.finish {
            Finish::Continues => true,
            Finish::Stopped(_) => lost_frames,
            Finish::Exited => false,
        });
        from = from.max(late.map(|chunk| chunk.first_stamp));
        to = to.into_iter().chain(cut.map(|chunk| chunk.last_stamp)).min();
        *whole_warps.entry(launch.block_of(warp)).or_default() += u64::from(late.is_none() && cut.is_none());
    }
    let whole = whole_warps.iter().filter(|(_, warps)| launch.native || **warps == launch.warps_per_block());
    let has_cuts = from.is_some() || to.is_some();
    // A fault, a signal or the timeout stops a kernel's warps for good. The threads of a process may outlive `main`.
    let end = trace.launch_ends.get(&launch.number);
    let was_ended = trace.outcome.ending != Ending::Exit || end.is_some_and(|end| end.fault.is_some());
    let was_left = !was_ended && (end.is_none() || frames.is_empty() || (has_stopped && !launch.native));
    Ok(LaunchCoverage {
        is_cut: (has_cuts || was_left) && !matches!(launch.omission, Some(Omission::Sliced | Omission::Thinned)),
        complete: complete && !has_cuts,
        blocks: whole_warps.len() as u64,
        whole_blocks: Some(whole.map(|(block, _)| *block).collect()),
        // An incomplete process whose streams are not cut was recorded only in some functions.
        watched: (complete || has_cuts).then(|| from.unwrap_or(Stamp::START)..=to.unwrap_or(Stamp::MAX)),
    })
}

/// Whether the default budget, or an option of `record` or `slice`, left a launch out.
fn is_left_out(launch: &Launch) -> bool {
    matches!(launch.omission, Some(Omission::Filtered | Omission::Thinned | Omission::Sliced))
}

/// Whether a process went on unrecorded, as after `exec`.
fn is_outlived(launch: &Launch) -> bool {
    launch.omission == Some(Omission::Outlived)
}

/// What a trace lacks of a launch, in words.
fn gap(trace: &Trace, launch: &Launch, held: Option<&LaunchCoverage>) -> Option<String> {
    Some(match held {
        None if launch.reason.is_empty() => trace.extent(launch).to_owned(),
        None => format!("{}: {}", trace.extent(launch), launch.reason),
        Some(_) if is_outlived(launch) => launch.reason.to_string(),
        Some(held) if held.complete => return None,
        Some(LaunchCoverage { watched: None, .. }) if launch.native => {
            "only some functions were recorded, so the heap is not checked, and races only between calls that overlap"
                .to_owned()
        }
        Some(_) if launch.native => "only part of the run is in the trace".to_owned(),
        Some(held) if held.blocks < launch.blocks() => {
            format!("{} of {} blocks recorded", held.blocks, launch.blocks())
        }
        Some(_) => "the trace lacks some of what it did".to_owned(),
    })
}

/// Launches of which a trace lacks the same.
struct Gap {
    numbers: RangeInclusive<LaunchNumber>,
    /// How many of those numbers have the gap.
    count: u64,
    words: String,
}

impl Gap {
    fn sentence(&self, trace: &Trace) -> String {
        let (first, last, words) = (*self.numbers.start(), *self.numbers.end(), &self.words);
        match trace.launches.get(&first) {
            Some(launch) if first == last => format!("launch {first} ({}): {words}", launch.brief_kernel()),
            None if first == last => format!("launch {first}: {words}"),
            _ if self.count > u64::from(last.0 - first.0) => format!("launches {first}-{last}: {words}"),
            _ => format!("{} of launches {first}-{last}: {words}", self.count),
        }
    }
}

/// The gaps of a trace. Consecutive launches with the same gap are taken together. If that leaves too many for a
/// report, as in a long job, all launches with the same gap are.
#[derive(Default)]
struct Gaps {
    /// It stops growing when it is too long.
    consecutive: Vec<Gap>,
    alike: FxHashMap<String, Gap>,
}

impl Gaps {
    fn add(&mut self, numbers: RangeInclusive<LaunchNumber>, words: String) {
        let count = u64::from(numbers.end().0 - numbers.start().0) + 1;
        let new = || Gap { numbers: numbers.clone(), count, words: words.clone() };
        let extend =
            |gap: &mut Gap| (gap.numbers, gap.count) = (*gap.numbers.start()..=*numbers.end(), gap.count + count);
        let has_room = self.consecutive.len() <= LISTED;
        match self.consecutive.last_mut() {
            Some(last) if last.words == words && numbers.start().follows(*last.numbers.end()) => extend(last),
            _ if has_room => self.consecutive.push(new()),
            _ => {}
        }
        match self.alike.get_mut(&words) {
            Some(gap) => extend(gap),
            None => _ = self.alike.insert(words.clone(), new()),
        }
    }

    fn into_list(self) -> Vec<Gap> {
        if self.consecutive.len() <= LISTED {
            return self.consecutive;
        }
        let mut gaps: Vec<_> = self.alike.into_values().collect();
        gaps.sort_by_key(|gap| (Reverse(gap.count), *gap.numbers.start()));
        gaps
    }
}

impl Coverage {
    /// Looks at every launch of a trace.
    pub fn of(trace: &Trace) -> Result<Self> {
        let (frames, mut gaps) = (frames_by_launch(trace), Gaps::default());
        let mut coverage = Self { has_tensors: !trace.operands.is_empty(), ..Self::default() };
        let mut last_listed = LaunchNumber::MIN;
        for (&number, launch) in &trace.launches {
            if let Some(before) = number.previous().filter(|before| *before > last_listed) {
                gaps.add(last_listed.next()..=before, "dropped from the trace, as by `--last`".to_owned());
            }
            last_listed = number;
            match trace.level(launch) {
                Level::Recorded => {
                    let frames = frames.get(&number).map_or(&[][..], |frames| frames);
                    coverage.held.insert(number, survey(trace, launch, frames)?);
                }
                Level::Watched => coverage.watched += 1,
                Level::Listed => {
                    coverage.listed += 1;
                    coverage.unrecordable += usize::from(!is_left_out(launch));
                }
            }
            let program = launch.program.filter(|_| launch.native).and_then(|id| trace.programs.get(&id));
            let is_bare = program.is_some_and(|program| !OwnLines::new(program).has_own());
            let bare = "it has no lines, so `check` judges only crashes and calls to the C library; compile it with -g";
            if let Some(words) = gap(trace, launch, coverage.held.get(&number)).or(is_bare.then(|| bare.to_owned())) {
                gaps.add(number..=number, words);
            }
        }
        let cut = match trace.outcome.ending {
            Ending::Truncated => Some("the file is cut short, and lacks what ran later"),
            Ending::Limit => {
                Some("the trace reached its size limit, and the program ran on: raise --max-size, or record less")
            }
            _ => None,
        };
        let sentences = gaps.into_list().into_iter().map(|gap| gap.sentence(trace));
        let gaps = cut.map(String::from).into_iter().chain(sentences).collect();
        Ok(Self { launches: last_listed.0 as usize, gaps, hidden: coverage.find_hidden(trace), ..coverage })
    }

    /// See [`hidden`](Self::hidden).
    fn find_hidden(&self, trace: &Trace) -> Option<String> {
        Some(match (trace.outcome.ending, self.held.iter().find(|(_, held)| held.is_cut)) {
            (Ending::Truncated, _) => "is cut short".to_owned(),
            (Ending::Limit, _) => "reached its size limit".to_owned(),
            (_, Some((number, _))) => format!("lacks part of launch {number}"),
            _ if trace.launches.values().any(|launch| is_outlived(launch)) => "lacks the rest of the run".to_owned(),
            _ if self.recorded() == 0 && self.watched == 0 && self.unrecordable > 0 => {
                "has no recorded launch".to_owned()
            }
            _ => return None,
        })
    }

    /// The launches that were recorded.
    pub fn recorded(&self) -> usize {
        self.held.range(LaunchNumber::FIRST..).count()
    }

    /// The blocks that were recorded.
    pub fn blocks(&self) -> u64 {
        self.held.range(LaunchNumber::FIRST..).fold(0, |sum, (_, held)| held.blocks.saturating_add(sum))
    }
}

/// `1 launch`, `2 launches`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    let ending = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { ending })
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let launches = counted(self.launches as u64, "launch");
        write!(out, "{} of {launches} recorded, with {}", self.recorded(), counted(self.blocks(), "block"))?;
        if self.watched > 0 {
            write!(out, "; {} watched, which shows only NaNs and faults", self.watched)?;
        }
        for gap in self.gaps.iter().take(LISTED) {
            write!(out, "\n  {gap}")?;
        }
        if self.gaps.len() > LISTED {
            write!(out, "\n  and {} more; `gtrace info` lists the launches", self.gaps.len() - LISTED)?;
        }
        Ok(())
    }
}
