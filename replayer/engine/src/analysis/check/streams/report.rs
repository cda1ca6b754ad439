//! How a race between two launches or transfers is reported.

use std::collections::BTreeMap;

use gtrace_format::Result;
use gtrace_format::model::ProgramId;

use super::footprint::{RecordedAccesses, Use};
use crate::analysis::Line;
use crate::analysis::check::findings::{Findings, Spot};
use crate::analysis::check::{Finding, Kind};
use crate::analysis::flow::PerProgram;
use crate::analysis::lines::OwnLines;
use crate::analysis::queues::Command;

/// The most pairs of places that are reported. The threads of each are found by playing its launches again.
const MAX_PAIRS: usize = 256;

/// A command's part in a race.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub command: Command<'a>,
    pub how: Use,
}

/// What a side shares with those that come from the same place in the program.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    line: Line,
    program: Option<ProgramId>,
    writes: bool,
}

/// The first race between two places, and the number of pairs of their commands that race.
struct Race<'a> {
    /// A side that writes comes first.
    sides: [Side<'a>; 2],
    address: u64,
    count: u64,
}

#[derive(Default)]
pub struct Races<'a> {
    all: Vec<Race<'a>>,
    index_of: BTreeMap<[Place; 2], usize>,
}

impl Side<'_> {
    fn program(self) -> Option<ProgramId> {
        if let Command::Launch(launch) = self.command { launch.program } else { None }
    }

    fn place(self) -> Place {
        Place { line: self.command.line(), program: self.program(), writes: self.how != Use::Read }
    }

    fn verb(self) -> &'static str {
        if self.how == Use::Read { "reads" } else { "writes" }
    }
}

impl Race<'_> {
    /// `spots` has a thread for each side that is recorded.
    fn finding(&self, spots: [Option<Spot>; 2], findings: &Findings) -> Finding {
        let [store, other] = self.sides;
        let what = format!(
            "{} writes {:#x} and {} {} it, with nothing to order them",
            store.command.name(),
            self.address,
            other.command.name(),
            other.verb()
        );
        let mut witnesses =
            spots.iter().zip(self.sides).filter_map(|(spot, side)| Some(findings.witness(side.verb(), (*spot)?)));
        let is_own = |spot: &Spot| findings.is_own(*spot) && findings.line(*spot).number > 0;
        let line = spots[0].filter(is_own).map_or_else(|| store.command.line(), |spot| findings.line(spot));
        let launch =
            self.sides.iter().find(|side| matches!(side.command, Command::Launch(_))).map(|side| side.command.launch());
        let notes = self.sides.iter().map(|side| side.command.title()).collect();
        Finding {
            kind: Kind::Race,
            what,
            line,
            launch,
            first: witnesses.next(),
            other: witnesses.next(),
            notes,
            count: self.count,
        }
    }
}

impl<'a> Races<'a> {
    pub fn add(&mut self, earlier: Side<'a>, later: Side<'a>, address: u64) {
        let sides = if earlier.how == Use::Read { [later, earlier] } else { [earlier, later] };
        let places = sides.map(Side::place);
        match self.index_of.get(&places) {
            Some(index) => self.all[*index].count += 1,
            None if self.all.len() < MAX_PAIRS => {
                self.index_of.insert(places, self.all.len());
                self.all.push(Race { sides, address, count: 1 });
            }
            None => {}
        }
    }

    /// Adds a finding for each line that writes.
    pub fn report(
        &self,
        recorded: &RecordedAccesses,
        lines: &PerProgram<OwnLines>,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut found: Vec<Finding> = Vec::new();
        for race in &self.all {
            let mut spots = [None; 2];
            for (spot, side) in spots.iter_mut().zip(race.sides).filter(|(_, side)| side.program().is_some()) {
                *spot = recorded.spot(side.command.launch(), &lines[&side.program()], race.address, side.how)?;
                spot.filter(|_| side.how == Use::Read).into_iter().for_each(|load| findings.note_racing_load(load));
            }
            let finding = race.finding(spots, findings);
            match found.iter_mut().find(|known| known.line == finding.line) {
                Some(known) => known.count += finding.count,
                None => found.push(finding),
            }
        }
        found.into_iter().for_each(|finding| findings.add(finding));
        Ok(())
    }
}
