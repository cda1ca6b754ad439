//! Findings: one for each kind of bug and source line, however often it happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use gtrace_format::Trace;
use gtrace_format::model::{Class, InstructionId, LaunchNumber, ProgramId, ProgrammingModel};
use rustc_hash::{FxHashMap, FxHashSet};

use super::misread::MisreadNans;
use super::outside::OutsideWrites;
use super::watched::{add_anomalies, move_to_own_line};
use crate::analysis::flow::PerProgram;
use crate::analysis::lines::{Line, OwnLines};
use crate::analysis::thread_name;
use crate::timeline::{LaneId, Position, Timeline};

/// A kind of bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// An access outside the allocation that it was meant for, or to no memory at all.
    OutOfBounds,
    /// An access to memory that has been freed.
    UseAfterFree,
    /// An access at an address that is not a multiple of its alignment.
    Misaligned,
    /// Two accesses, one of them a store, of which neither happens before the other.
    Race,
    /// A value from unwritten memory that decides a branch, an address or a result.
    Uninitialized,
    /// A barrier that not all threads reach together.
    Barrier,
    /// A thread that had not finished when the recording was stopped.
    Hang,
    /// A NaN that reaches global memory.
    Nan,
    /// An integer that wraps at 32 bits on its way to an address.
    Overflow,
    /// A fault, a crash or a timeout that ended the run, and that no other finding explains.
    Fault,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 10] = [
        Self::OutOfBounds,
        Self::UseAfterFree,
        Self::Misaligned,
        Self::Race,
        Self::Uninitialized,
        Self::Barrier,
        Self::Hang,
        Self::Nan,
        Self::Overflow,
        Self::Fault,
    ];

    /// Whether a race that is found later may explain a finding of this kind, which is then dropped.
    fn may_be_part_of_a_race(self) -> bool {
        matches!(self, Self::Uninitialized | Self::Nan)
    }

    /// Whether it is an access to a wrong place.
    pub(super) fn is_bad_access(self) -> bool {
        matches!(self, Self::OutOfBounds | Self::UseAfterFree | Self::Misaligned)
    }

    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::UseAfterFree => "use-after-free",
            Self::Misaligned => "misaligned",
            Self::Race => "race",
            Self::Uninitialized => "uninitialized",
            Self::Barrier => "barrier",
            Self::Hang => "hang",
            Self::Nan => "nan",
            Self::Overflow => "overflow",
            Self::Fault => "fault",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A name that is not that of a [`Kind`].
#[derive(Debug, thiserror::Error)]
#[error("the kinds are {}", Kind::ALL.map(Kind::name).join(", "))]
pub struct UnknownKind;

impl FromStr for Kind {
    type Err = UnknownKind;

    fn from_str(name: &str) -> Result<Self, UnknownKind> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or(UnknownKind)
    }
}

/// A thread's part in a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    /// What it does there: `writes`, `waits`.
    pub action: &'static str,
    /// The line.
    pub line: Line,
    /// The thread.
    pub lane: LaneId,
    /// Its id, as the user types it.
    pub thread: String,
    /// The moment, just before the instruction.
    pub position: Position,
}

/// A bug at one source line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its kind.
    pub kind: Kind,
    /// What happened the first time.
    pub what: String,
    /// Where it happened.
    pub line: Line,
    /// The launch in which it first happened, unless that is not known or it happened on the host.
    pub launch: Option<LaunchNumber>,
    /// The first thread that it happened to. A fault, and a NaN of a watched launch, may have none in the trace.
    pub first: Option<Witness>,
    /// The other side of a race or a barrier, or the place where a bad value took effect.
    pub other: Option<Witness>,
    /// Further facts, a sentence each.
    pub notes: Vec<String>,
    /// How often it happened, counted by lanes or, with no thread, by launches.
    pub count: u64,
}

impl Finding {
    /// Its first thread, and the other if there is one.
    pub fn witnesses(&self) -> impl Iterator<Item = &Witness> {
        self.first.iter().chain(&self.other)
    }
}

impl fmt::Display for Finding {
    /// The first line of its entry in a report.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}: {}", self.line, self.kind, self.what)
    }
}

/// A thread at an instruction.
#[derive(Clone, Copy)]
pub struct Spot {
    pub by: LaneId,
    /// How many instructions it has executed.
    pub count: u64,
    /// The user's instruction that is responsible.
    pub site: InstructionId,
}

/// What is told of a finding's first occurrence.
pub struct Story {
    pub what: String,
    pub action: &'static str,
    pub other: Option<(&'static str, Spot)>,
}

/// A kind of bug at one instruction.
type SiteKey = (Kind, Option<ProgramId>, InstructionId);

/// The findings so far.
pub struct Findings<'a> {
    timeline: &'a Timeline,
    pub trace: &'a Trace,
    lines: &'a PerProgram<OwnLines>,
    pub outside: OutsideWrites<'a>,
    pub misread_nans: MisreadNans,
    /// Each finding, with the sweep's count of instructions at its first occurrence.
    by_site: FxHashMap<SiteKey, (u64, Finding)>,
    /// For each launch with a NaN, the first NaN's finding.
    first_nans: BTreeMap<LaunchNumber, SiteKey>,
    /// The loads that race with a store. If one finds nothing written, or a NaN, that is part of the race.
    racing: FxHashSet<(Option<ProgramId>, InstructionId)>,
    /// The stores that race unless they are volatile, which the trace does not say.
    doubtful: FxHashMap<(Option<ProgramId>, InstructionId), Spot>,
    /// The launches with an access to a wrong place, which explains a fault.
    bad_accesses: FxHashSet<LaunchNumber>,
    /// The findings that have no thread. They come last.
    threadless: Vec<Finding>,
    /// The findings that are certain and have not been handed out, and the kinds and lines of those that have.
    fresh: Vec<Finding>,
    pub announced: FxHashSet<(Kind, Line)>,
}

impl<'a> Findings<'a> {
    pub fn new(timeline: &'a Timeline, lines: &'a PerProgram<OwnLines>) -> Self {
        let (trace, outside) = (timeline.trace(), OutsideWrites::new(timeline));
        Self {
            timeline,
            trace,
            lines,
            outside,
            misread_nans: MisreadNans::default(),
            by_site: FxHashMap::default(),
            first_nans: BTreeMap::new(),
            racing: FxHashSet::default(),
            doubtful: FxHashMap::default(),
            bad_accesses: FxHashSet::default(),
            threadless: Vec::new(),
            fresh: Vec::new(),
            announced: FxHashSet::default(),
        }
    }

    /// The line of a spot.
    pub fn line(&self, spot: Spot) -> Line {
        let program = self.trace.launches[&spot.by.warp.launch].program;
        self.lines[&program].line(&self.trace.programs[&program.unwrap_or_default()], spot.site)
    }

    /// Whether a spot is in the user's code, or in code that the user's has called.
    pub fn is_own(&self, spot: Spot) -> bool {
        self.lines[&self.trace.launches[&spot.by.warp.launch].program].is_own(spot.site)
    }

    pub fn class_at(&self, spot: Spot) -> &'a Class {
        let program = self.trace.launches[&spot.by.warp.launch].program;
        &self.trace.programs[&program.unwrap_or_default()].instruction(spot.site).class
    }

    pub fn model_of(&self, spot: Spot) -> ProgrammingModel {
        self.trace.launches[&spot.by.warp.launch].model
    }

    pub fn witness(&self, action: &'static str, spot: Spot) -> Witness {
        let launch = &self.trace.launches[&spot.by.warp.launch];
        let position = Position::new(launch, spot.by.warp.index, spot.by.lane, spot.count);
        Witness { action, line: self.line(spot), lane: spot.by, thread: thread_name(launch, spot.by), position }
    }

    /// Counts one occurrence. `story` is asked only if it is the earliest, by `moment`.
    pub fn note(&mut self, kind: Kind, spot: Spot, moment: u64, story: impl FnOnce() -> Story) {
        let key = (kind, self.trace.launches[&spot.by.warp.launch].program, spot.site);
        if kind.is_bad_access() {
            self.bad_accesses.insert(spot.by.warp.launch);
        }
        if kind == Kind::Nan {
            self.first_nans.entry(spot.by.warp.launch).or_insert(key);
        }
        let mut count = 1;
        if let Some((earliest, finding)) = self.by_site.get_mut(&key) {
            finding.count += 1;
            if *earliest <= moment {
                return;
            }
            count = finding.count;
        }
        let Story { what, action, other } = story();
        let other = other.map(|(action, spot)| self.witness(action, spot));
        let (line, launch, first) = (self.line(spot), Some(spot.by.warp.launch), Some(self.witness(action, spot)));
        self.keep(key, moment, Finding { kind, what, line, launch, first, other, notes: Vec::new(), count });
    }

    /// Takes in what the parts of one launch found, in the order of the timeline. The launch began after `moment`.
    pub fn absorb(&mut self, parts: Vec<Self>, moment: u64) {
        let mut found = Vec::new();
        for part in parts {
            self.racing.extend(part.racing);
            self.doubtful.extend(part.doubtful);
            self.bad_accesses.extend(part.bad_accesses);
            self.misread_nans.append(part.misread_nans);
            found.extend(part.by_site);
        }
        found.sort_by_cached_key(|(key, (own_moment, finding))| {
            // A race shows at the later of its accesses.
            let witnesses = finding.witnesses().take(if finding.kind == Kind::Race { 2 } else { 1 });
            let moments = witnesses.filter_map(|witness| Some(self.timeline.locate(witness.position).ok()?.0));
            (moments.max(), *own_moment, *key)
        });
        for ((key, (_, finding)), moment) in found.into_iter().zip(moment + 1..) {
            if let Some(launch) = finding.launch.filter(|_| finding.kind == Kind::Nan) {
                self.first_nans.entry(launch).or_insert(key);
            }
            if let Some((_, earlier)) = self.by_site.get_mut(&key) {
                earlier.count += finding.count;
                if earlier.notes.is_empty() {
                    earlier.notes = finding.notes;
                }
            } else {
                self.keep(key, moment, finding);
            }
        }
    }

    fn keep(&mut self, key: SiteKey, moment: u64, finding: Finding) {
        if !finding.kind.may_be_part_of_a_race() {
            self.fresh.push(finding.clone());
        }
        self.by_site.insert(key, (moment, finding));
    }

    /// Gives the finding at a spot a note on its cause, unless it has one. False if there is no such finding.
    pub fn explain(&mut self, kind: Kind, spot: Spot, cause: Spot, what: impl FnOnce() -> String) -> bool {
        let key = (kind, self.trace.launches[&spot.by.warp.launch].program, spot.site);
        let Some((_, finding)) = self.by_site.get(&key) else { return false };
        if finding.notes.is_empty() {
            let note = format!("at {}, {}", self.line(cause), what());
            self.by_site.entry(key).and_modify(|(_, finding)| finding.notes.push(note));
        }
        true
    }

    /// The findings that have become certain since the last call, at most one for each kind and line.
    pub fn take_certain(&mut self) -> Vec<Finding> {
        let mut fresh = std::mem::take(&mut self.fresh);
        fresh.retain_mut(|finding| {
            move_to_own_line(self.trace, finding);
            self.announced.insert((finding.kind, finding.line.clone()))
        });
        fresh
    }

    /// Adds a finding that has no thread.
    pub fn add(&mut self, finding: Finding) {
        self.threadless.push(finding);
    }

    /// Whether there is a finding of this kind.
    pub fn has(&self, kind: Kind) -> bool {
        self.by_site.keys().any(|(found, ..)| *found == kind)
    }

    /// Whether a launch made an access out of bounds, to freed memory or at a misaligned address.
    pub fn has_bad_access(&self, launch: LaunchNumber) -> bool {
        self.bad_accesses.contains(&launch)
    }

    /// Notes that a load races with a store.
    pub fn note_racing_load(&mut self, spot: Spot) {
        self.racing.insert((self.trace.launches[&spot.by.warp.launch].program, spot.site));
    }

    /// Notes that a store races unless it is volatile.
    pub fn note_doubtful_race(&mut self, store: Spot) {
        self.doubtful.insert((self.trace.launches[&store.by.warp.launch].program, store.site), store);
    }

    /// The lines of such stores.
    pub fn doubtful_lines(&self) -> BTreeSet<Line> {
        self.doubtful.values().map(|store| self.line(*store)).collect()
    }

    /// One finding for each kind and line, earliest first.
    pub fn into_sorted(mut self) -> Vec<Finding> {
        self.by_site.retain(|&(kind, program, site), _| {
            !kind.may_be_part_of_a_race() || !self.racing.contains(&(program, site))
        });
        self.by_site.values_mut().for_each(|(_, finding)| move_to_own_line(self.trace, finding));
        let nan_line = |(launch, key): (&LaunchNumber, _)| Some((*launch, self.by_site.get(key)?.1.line.clone()));
        let nan_lines = self.first_nans.iter().filter_map(nan_line).collect();
        let mut all: Vec<_> = self.by_site.into_iter().collect();
        all.sort_by_key(|(key, (moment, _))| (*moment, *key));
        let (mut findings, mut index_of) = (Vec::<Finding>::new(), BTreeMap::new());
        for (_, (_, finding)) in all {
            let index = *index_of.entry((finding.kind, finding.line.clone())).or_insert(findings.len());
            match findings.get_mut(index) {
                Some(earlier) => earlier.count += finding.count,
                None => findings.push(finding),
            }
        }
        add_anomalies(self.trace, &mut findings, &nan_lines, &self.misread_nans);
        findings.extend(self.threadless);
        findings
    }
}
