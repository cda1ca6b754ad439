//! Finds the accesses of the host's threads that race with a kernel or a copy: those between its call and the wait for it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use gtrace_format::model::{
    AccessKind, AllocationKind, EventKind, HostCall, InstructionId, LaunchNumber, Stamp, Step, Work,
};
use gtrace_format::stream::{MemoryEvent, Player};
use gtrace_format::{Result, Trace};
use rustc_hash::FxHashMap;

use super::footprint::{Footprint, GlobalAccesses, RecordedAccesses, Use, has_atomics};
use super::spans::SpanMap;
use crate::analysis::check::findings::{Findings, Spot};
use crate::analysis::check::{Finding, Kind};
use crate::analysis::flow::PerProgram;
use crate::analysis::lines::OwnLines;
use crate::analysis::queues::Command;
use crate::analysis::sweep::sweep;
use crate::timeline::{Timeline, WarpId};

/// The most lines that are reported. The device's thread for each is found by playing its launch again.
const MAX_LINES: usize = 64;

/// Work that the host has queued, and the stamp from which the host knows that it has ended.
#[derive(Clone, Copy, PartialEq)]
struct Pending {
    work: Work,
    until: Stamp,
}

/// An access of the host's, and the work that it races with.
struct HostRace {
    spot: Spot,
    kind: AccessKind,
    address: u64,
    work: Work,
    how: Use,
    count: u64,
}

struct HostCheck<'a> {
    trace: &'a Trace,
    recorded: RecordedAccesses<'a>,
    /// The calls that are yet to come.
    calls: &'a [HostCall],
    waits: FxHashMap<Work, Stamp>,
    /// Whether kernels can use any memory that the host can.
    shares_memory: bool,
    /// The latest work that reads each byte, and that writes it.
    uses: [(Use, SpanMap<Pending>); 2],
    /// The stamp from which all of that work has ended.
    until: Stamp,
    /// By the user's instruction.
    races: BTreeMap<InstructionId, HostRace>,
}

impl HostCheck<'_> {
    /// What some work reads and writes. `None` if the host may learn of its progress from memory.
    fn footprint(&self, work: Work) -> Result<Option<Footprint>> {
        let launch = match Command::of(self.trace, work) {
            Some(Command::Transfer(transfer)) => return Ok(Some(Footprint::of_transfer(transfer))),
            Some(Command::Launch(launch)) if self.shares_memory => launch,
            _ => return Ok(Some(Footprint::default())),
        };
        let Ok((_, program)) = self.trace.recorded(launch.number) else { return Ok(None) };
        let footprint = self.recorded.footprint(launch.number)?;
        let is_whole = self.trace.launch_ends.get(&launch.number).is_some_and(|end| end.complete);
        let may_signal =
            footprint.signals || footprint.listens || footprint.has_fence || !is_whole && has_atomics(program);
        Ok((!may_signal).then_some(footprint))
    }

    fn forget(&mut self) {
        self.uses.iter_mut().for_each(|(_, uses)| *uses = SpanMap::default());
        self.until = Stamp::START;
    }

    /// Takes in the work that has been queued before a stamp.
    fn catch_up(&mut self, now: Stamp) -> Result<()> {
        if self.until <= now {
            self.forget();
        }
        while let Some((call, later)) = self.calls.split_first().filter(|(call, _)| call.stamp <= now) {
            self.calls = later;
            let pending = Pending { work: call.work, until: self.waits.get(&call.work).copied().unwrap_or(Stamp::MAX) };
            if pending.until <= now {
                continue;
            }
            let Some(footprint) = self.footprint(call.work)? else {
                self.forget();
                continue;
            };
            for (how, uses) in &mut self.uses {
                footprint.spans(*how).iter().for_each(|range| uses.insert(range, pending));
            }
            self.until = self.until.max(pending.until);
        }
        Ok(())
    }

    /// The pending work that an access races with, how that uses the memory, and the first byte of it.
    fn rival(&self, event: &MemoryEvent, now: Stamp) -> Option<(Work, Use, u64)> {
        let range = event.address..event.address.saturating_add(event.size);
        let mut uses = self.uses.iter().rev().filter(|(how, _)| *how == Use::Write || event.kind == AccessKind::Store);
        uses.find_map(|(how, uses)| {
            let (address, pending) = uses.within(&range).find(|(_, pending)| pending.until > now)?;
            Some((pending.work, *how, address))
        })
    }

    /// Plays a segment of one of the host's threads.
    fn play(&mut self, player: &mut Player, end: Step, lines: &OwnLines) -> Result<()> {
        let now = player.peek().map_or(Stamp::START, |next| next.stamp);
        self.catch_up(now)?;
        while let Some(at) = player.peek().filter(|next| next.step < end && now < self.until) {
            let mut found = None;
            player.step(&mut GlobalAccesses(|event: &MemoryEvent| {
                let rival = event.atomic.is_none().then(|| self.rival(event, now)).flatten();
                found = found.or(rival.map(|rival| (rival, event.kind, event.count)));
            }))?;
            let Some(((work, how, address), kind, count)) = found else { continue };
            let by = WarpId { launch: LaunchNumber::HOST, index: player.chunk().header.warp }.lane(0);
            let spot = Spot { by, count, site: lines.site(at.instruction, player.state().stack(0)) };
            self.races.entry(spot.site).or_insert(HostRace { spot, kind, address, work, how, count: 0 }).count += 1;
        }
        player.run_to(end, &mut ())
    }

    fn finding(
        &self,
        race: &HostRace,
        lines: &PerProgram<OwnLines>,
        findings: &mut Findings,
    ) -> Result<Option<Finding>> {
        let Some(command) = Command::of(self.trace, race.work) else { return Ok(None) };
        let verb = if race.kind == AccessKind::Load { "reads" } else { "writes" };
        let (its_verb, doing) = if race.how == Use::Read { ("reads", "reading") } else { ("writes", "writing") };
        let (launch, other) = match command {
            Command::Launch(launch) => (
                Some(launch.number),
                self.recorded.spot(launch.number, &lines[&launch.program], race.address, race.how)?,
            ),
            Command::Transfer(_) => (None, None),
        };
        Ok(Some(Finding {
            kind: Kind::Race,
            what: format!("the host {verb} {:#x} while {} may still be {doing} it", race.address, command.name()),
            line: findings.line(race.spot),
            launch,
            first: Some(findings.witness(verb, race.spot)),
            other: other.map(|spot| findings.witness(its_verb, spot)),
            notes: vec![command.title()],
            count: race.count,
        }))
    }
}

/// Adds the races between the host's threads and the device, until it is cancelled.
pub fn find_host_races(timeline: &Timeline, lines: &PerProgram<OwnLines>, findings: &mut Findings) -> Result<()> {
    let trace = &**timeline.trace();
    let Ok((host, _)) = trace.recorded(LaunchNumber::HOST) else { return Ok(()) };
    let mut check = HostCheck {
        trace,
        recorded: RecordedAccesses::new(trace),
        calls: &trace.host_calls,
        waits: trace.host_waits.iter().map(|wait| (wait.work, wait.stamp)).collect(),
        shares_memory: trace.events.iter().any(|event| event.kind == EventKind::Allocate(AllocationKind::HostVisible)),
        uses: [Use::Read, Use::Write].map(|how| (how, SpanMap::default())),
        until: Stamp::START,
        races: BTreeMap::new(),
    };
    let frames: Vec<_> = trace.frame_ids().filter(|frame| trace.summary(*frame).launch == host.number).collect();
    let play = |player: &mut Player, end| {
        check.play(player, end, &lines[&host.program])?;
        Ok(if timeline.poll().is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    };
    _ = sweep(trace, &frames, |_, _| true, play)?;
    let (mut races, mut found) = (Vec::from_iter(check.races.values()), Vec::<Finding>::new());
    races.sort_by_key(|race| (race.spot.by, race.spot.count));
    for race in races {
        let line = findings.line(race.spot);
        if let Some(known) = found.iter_mut().find(|known| known.line == line) {
            known.count += race.count;
        } else if found.len() < MAX_LINES {
            found.extend(check.finding(race, lines, findings)?);
        }
    }
    found.into_iter().for_each(|finding| findings.add(finding));
    Ok(())
}
