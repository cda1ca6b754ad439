//! Records: the facts of a trace other than its streams. Each is stored with a tag and a length, so that a reader can
//! skip a kind of record, or the last fields of one, that a later gtrace added.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::frame::{deserialize, serialize};
use super::repeats::{RepeatedLaunch, RepeatedOperands};
use crate::error::Result;
use crate::model::{
    Crash, Dependency, Digest, Environment, Event, HostCall, HostWait, Launch, LaunchEnd, LaunchNumber, Operands,
    Outcome, Overlap, Program, ProgramId, Recording, Snapshot, Source, Stamp, Tiles, Transfer, Trigger, UnplacedFault,
};
use crate::stream::bytes::{Input, put_section};

/// One fact of a trace, other than a stream. A record comes before whatever names it.
///
/// A record's tag is the position of its variant, so new variants go last, and `Record::KINDS` counts them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// What was recorded.
    Recording(Recording),
    /// A program, or a further part of one.
    Program(ProgramId, Box<Program>),
    /// The text of a source file.
    Source(Source),
    /// A launch. A later record with the same number replaces it.
    Launch(Box<Launch>),
    /// How a launch ended.
    LaunchEnd(LaunchEnd),
    /// The contents of memory.
    Snapshot(Snapshot),
    /// An allocation, a free or a host write.
    Event(Event),
    /// How the recording ended.
    Outcome(Outcome),
    /// Where the host's code was when a signal ended the program.
    Crash(Crash),
    /// The path of a [`Source`] that was changed after its code was built, so that its lines may not match.
    EditedSource(#[serde(deserialize_with = "crate::model::clean")] String),
    /// A fault whose launch is not known.
    UnplacedFault(UnplacedFault),
    /// What is withheld of the environment.
    Environment(Environment),
    /// The tensors of a launch.
    Operands(Operands),
    /// The tiles of an earlier program. The writer also makes this of a `Program` that has them.
    Tiles(ProgramId, Arc<Tiles>),
    /// A copy or a fill, with both of its ends.
    Transfer(Transfer),
    /// An order between work in different queues.
    Dependency(Dependency),
    /// A summary of what a launch read or wrote.
    Digest(Digest),
    /// The event at which `--until` ended the program.
    Trigger(Trigger),
    /// A short form of `Launch`, which only the writer makes.
    RepeatedLaunch(RepeatedLaunch),
    /// A short form of `Operands`, which only the writer makes.
    RepeatedOperands(RepeatedOperands),
    /// The earlier work that nothing orders before a launch or a transfer.
    Overlap(Overlap),
    /// The first launch at which work of several queues counts as ordered only because the recorder cannot tell.
    UnseenOrder(LaunchNumber),
    /// An operation, as launches name it, that reads every element of its inputs and writes every element of its outputs.
    WholeOperation(#[serde(deserialize_with = "crate::model::clean")] String),
    /// An event that comes before a launch, with the stamp of the host's at which it happened.
    TimedEvent(Stamp, Event),
    /// When the host queued some work.
    HostCall(HostCall),
    /// When the host learnt of the end of some work.
    HostWait(HostWait),
}

impl Record {
    /// How many kinds of record this version knows.
    const KINDS: u32 = 26;

    /// Appends the record: its length, its tag and its fields.
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        let mut bytes = Vec::new();
        serialize(self, &mut bytes);
        put_section(out, &bytes);
    }

    /// Takes a record from the front of `input`. Gives `None` for one whose tag is unknown.
    pub(super) fn take(input: &mut Input, budget: &Budget) -> Result<Option<Self>> {
        let mut bytes = input.section()?;
        let tag: u32 = deserialize(&mut &*bytes, budget)?;
        (tag < Self::KINDS).then(|| deserialize(&mut bytes, budget)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(bytes: &[u8]) -> Vec<Record> {
        let (mut input, budget) = (Input(bytes), Budget::new(bytes));
        std::iter::from_fn(|| (!input.0.is_empty()).then(|| Record::take(&mut input, &budget).unwrap()))
            .flatten()
            .collect()
    }

    #[test]
    fn unknown_kinds_and_unknown_last_fields_are_skipped() {
        let known = Record::EditedSource("a.c".to_owned());
        let (mut bytes, mut longer) = (Vec::new(), Vec::new());
        serialize(&(&known, 7u8), &mut longer);
        put_section(&mut bytes, &[200, 1, 2, 3]);
        put_section(&mut bytes, &longer);
        known.put(&mut bytes);
        assert_eq!(read_all(&bytes), [known.clone(), known]);
    }

    #[test]
    fn the_count_of_kinds_is_right() {
        let decodes = |tag: u32| {
            let bytes = [&[tag as u8][..], &[0; 64]].concat();
            deserialize::<Record>(&mut &bytes[..], &Budget::new(&bytes)).is_ok()
        };
        assert!(decodes(Record::KINDS - 1) && !decodes(Record::KINDS));
    }
}
