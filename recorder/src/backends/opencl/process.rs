//! Serves the agent of one process: it answers the agent's requests, and lists the launches that are not recorded.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use gtrace_format::container::Record;
use gtrace_format::model::{Anomaly, Event, EventKind, Fault, Launch, LaunchEnd, LaunchNumber, Trigger};

use super::builder::Builders;
use super::listing::Lister;
use super::log::{Log, LogHeader};
use super::memory::ProcessMemory;
use super::programs::{BuildContext, Programs, SpirvTwin};
use super::protocol::{self, AllocatedByte, Build, DeviceFacts, Note, Request};
use super::queues::QueueOrder;
use super::selection::GroupSelection;
use super::source::SourceNames;
use super::watching::{ScanResult, Watcher};
use super::{Refusal, environment, fault, is_readable, layout, order};
use crate::crashes::CrashNotes;
use crate::launch::Excuse;
use crate::wire::Connection;
use crate::{Error, Session, Sink};

/// The most unrecorded launches that are kept for a fault to be laid on.
const MAX_UNRECORDED: usize = 4096;
/// The epoch of a launch that has no place on the timeline yet.
const NO_EPOCH: u32 = 0;

/// A launch whose twin is in its queue.
pub struct Planned {
    pub request: protocol::LaunchRequest,
    pub launch: Launch,
    pub twin: Arc<SpirvTwin>,
    pub shares_memory: bool,
    pub selection: GroupSelection,
    /// What the launch takes from the budget besides its log.
    pub copy_cost: u64,
}

pub struct OpenClProcess<'a> {
    pub session: &'a Session,
    pub sink: &'a Sink,
    pub connection: &'a mut Connection,
    pub pid: u32,
    pub crash_notes: &'a CrashNotes,
    pub header: LogHeader,
    pub allocations: ProcessMemory<'a>,
    pub planned: BTreeMap<LaunchNumber, Planned>,
    /// The launch that is being recorded.
    pub running: Option<LaunchNumber>,
    pub lister: Lister,
    pub queues: QueueOrder<'a>,
    pub watcher: Watcher,
    /// What `--until` was waiting for, and its first byte, once it has happened.
    event: Option<(Trigger, AllocatedByte)>,
    /// Whether the program has been told to end for that.
    pub is_ending: bool,
    /// For each `--writes`, whether some launch has had that element.
    pub had_element: Vec<bool>,
    /// Whether a search has found a work-group.
    has_found_storer: bool,
    pub devices: HashMap<u64, DeviceFacts>,
    programs: Programs,
    builders: Builders,
    names: SourceNames,
    /// The latest launches that run with no logging on a CPU, where a fault is a signal.
    unrecorded: BTreeMap<LaunchNumber, Launch>,
    pub warned_of_lines: bool,
    has_fault: bool,
}

/// Records one process, until its connection closes.
pub fn serve(
    session: &Session,
    sink: &Sink,
    connection: &mut Connection,
    pid: u32,
    crash_notes: &CrashNotes,
) -> Result<(), Error> {
    let mut log = Log::new()?;
    let mut process = OpenClProcess {
        session,
        sink,
        connection,
        pid,
        crash_notes,
        header: log.header(),
        allocations: ProcessMemory::new(sink),
        planned: BTreeMap::new(),
        running: None,
        lister: Lister::new(pid),
        queues: QueueOrder::new(sink),
        watcher: Watcher::new(log.header()),
        event: None,
        is_ending: false,
        had_element: vec![false; session.options.writes.len()],
        has_found_storer: false,
        devices: HashMap::new(),
        programs: Programs::default(),
        builders: Builders::default(),
        names: SourceNames::default(),
        unrecorded: BTreeMap::new(),
        warned_of_lines: false,
        has_fault: false,
    };
    environment::announce(session);
    // The end of the connection is the end of the process, which is no failure of gtrace's.
    let _ = process.converse(&mut log);
    log.stop();
    process.close();
    Ok(())
}

impl OpenClProcess<'_> {
    fn converse(&mut self, log: &mut Log) -> io::Result<()> {
        self.connection.send(&log.path())?;
        loop {
            while !self.watcher.is_idle() && !is_readable(self.connection, Session::POLL) {
                let results = self.watcher.collect_all();
                self.note_scans(results);
                self.end_at_event();
            }
            match self.connection.receive()? {
                Request::Begin { number, late, storers } => {
                    let number = LaunchNumber(number);
                    if let Some(Planned { selection: GroupSelection::Found(found), .. }) = self.planned.get_mut(&number)
                    {
                        (*found, self.has_found_storer) = (storers, true);
                    }
                    self.allocations.catch_up(late, number);
                    self.record(number, log)?;
                }
                request => self.answer(request)?,
            }
            let results = self.watcher.collect_oldest();
            self.note_scans(results);
            self.end_at_event();
        }
    }

    /// Writes the digests of some launches, and keeps the first event that `--until` is waiting for.
    fn note_scans(&mut self, results: Vec<ScanResult>) {
        for ScanResult { digest, firsts, may_hide_nans } in results {
            if may_hide_nans && self.session.options.until == Some(Anomaly::Nan) {
                self.session
                    .say("--until does not see a NaN that is stored over another, and some arrays already held NaNs");
            }
            let Some(digest) = digest else { continue };
            for (found, first) in digest.anomalies.iter().zip(firsts) {
                if self.session.options.until == Some(found.anomaly) && found.cause.is_event() {
                    let trigger = Trigger { launch: digest.launch, anomaly: found.anomaly, address: found.address };
                    self.event.get_or_insert((trigger, first));
                }
            }
            self.sink.digest(digest);
        }
    }

    /// Ends the program if the event has happened, and its launch is not still to be recorded.
    pub fn end_at_event(&mut self) {
        if let Some((trigger, _)) = self.event
            && !self.planned.contains_key(&trigger.launch)
            && !std::mem::replace(&mut self.is_ending, true)
        {
            self.sink.trigger(trigger);
            self.session.end_at_event();
        }
    }

    /// The byte whose storers are to be recorded, if a launch that has just been scanned has made the event.
    fn judge(&mut self, number: LaunchNumber) -> Option<AllocatedByte> {
        let results = self.watcher.collect_all();
        self.note_scans(results);
        let first = self.event.filter(|(trigger, _)| trigger.launch == number).map(|(_, first)| first);
        if first.is_none() {
            self.leave_out(number, self.sink.ledger.uneventful());
        }
        first
    }

    /// Serves a request that may come at any time.
    pub fn answer(&mut self, request: Request) -> io::Result<()> {
        tracing::trace!(request = request.name());
        match request {
            Request::Notes { notes } => notes.into_iter().for_each(|note| self.note(note)),
            Request::Noted { note } => {
                self.note(note);
                self.connection.send(&true)?;
            }
            Request::Caller { thread } => self.sink.host.set_caller(thread),
            Request::Build { build } => {
                self.build(&build);
                self.connection.send(&true)?;
            }
            Request::Launch { launch } => {
                self.sink.ledger.set_in_span(launch.span.is_some());
                let plan = self.plan(launch);
                self.connection.send(&plan)?;
            }
            Request::Failed { number, failure, status } => self.failed(LaunchNumber(number), failure, status),
            Request::NoShadows { number, obstacle } => self.refuse(LaunchNumber(number), &obstacle.into()),
            Request::Judge { number } => {
                let targets = Vec::from_iter(self.judge(LaunchNumber(number)));
                self.connection.send(&targets)?;
            }
            Request::NoStorers { number } if self.session.options.until.is_some() => {
                self.refuse(LaunchNumber(number), &Refusal::NotRepeated)
            }
            Request::NoStorers { number } => {
                self.leave_out(LaunchNumber(number), Excuse::filtered("it stores to no element that --writes names"))
            }
            Request::Unwatched { number, failure } => {
                self.watcher.cancel(LaunchNumber(number));
                self.session.say(format!("some launches are not watched for NaNs and infinities: {failure}"));
            }
            Request::RanBeside { number } => self.ran_beside(LaunchNumber(number)),
            Request::Cancelled { number } => {
                self.give_up(LaunchNumber(number), "a command that it waited for failed".to_owned())
            }
            Request::Begin { .. } | Request::Contents { .. } | Request::End { .. } => {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        Ok(())
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Device { handle, device } => drop(self.devices.insert(handle, device)),
            Note::Program { handle, code } => self.programs.create(handle, code),
            Note::BuildFailed { handle } => self.programs.undo_build(handle),
            Note::Specialize { handle, id, value } => self.programs.specialize(handle, id, value),
            Note::Buffer { handle, size, contents, access, address } => {
                self.allocations.buffer(handle, size, contents, access, address)
            }
            Note::Image { handle, memory } => self.allocations.image(handle, memory),
            Note::SubBuffer { handle, parent, origin } => self.allocations.sub_buffer(handle, parent, origin),
            Note::Allocate { address, size, host_visible } => self.allocations.allocate(address, size, host_visible),
            Note::Free { memory } => {
                self.watcher.free(memory);
                self.queues.free(memory);
                self.allocations.free(memory);
            }
            Note::Copy { write, from, start } => self.allocations.copy(write, from, start, self.sink.ledger.upcoming()),
            Note::Order { note } => self.queues.hear(note, &mut self.lister, &self.allocations),
            Note::MayWrite { write } => self.allocations.may_write(write, self.sink.ledger.upcoming()),
            Note::Write { write } => self.allocations.write(write, self.sink.ledger.upcoming()),
        }
    }

    /// The programs, and what they need to make twins for a device.
    pub fn programs_on(&mut self, device: u64) -> (&mut Programs, BuildContext<'_>) {
        let Self { session, sink, pid, devices, builders, names, programs, .. } = self;
        (programs, BuildContext { session, sink, pid: *pid, device: &devices[&device], builders, names })
    }

    fn build(&mut self, build: &Build) {
        let may_record = !self.session.options.list && !self.sink.is_full();
        self.programs.begin_build(build.program);
        for &device in &build.devices {
            let (programs, mut context) = self.programs_on(device);
            programs.build(build, device, (may_record && context.device.takes_spirv).then_some(&mut context));
        }
    }

    /// Under `--host`, gives a launch its place on the timeline at its call, unless the host may be holding it back.
    pub fn place_at_call(&self, launch: &mut Launch, request: &protocol::LaunchRequest) {
        let is_held = || self.planned.values().any(|planned| planned.launch.epoch == NO_EPOCH);
        if self.sink.host.is_on() && !request.place.has_open_user_event && !is_held() {
            launch.epoch = self.sink.ledger.next_epoch();
        }
    }

    /// The epoch of a launch that begins now.
    pub fn epoch_of(&self, launch: &Launch) -> u32 {
        if launch.epoch == NO_EPOCH { self.sink.ledger.next_epoch() } else { launch.epoch }
    }

    /// Lists a launch that runs unrecorded.
    pub fn skip(&mut self, launch: Launch, request: &protocol::LaunchRequest, mut excuse: Excuse) {
        if request.local_is_guess {
            excuse.reason = format!("{} (its work-group size here is a guess)", excuse.reason).into();
        }
        let number = launch.number;
        let launch = excuse.applied_to(Launch { epoch: self.epoch_of(&launch), ..launch });
        self.allocations.ran_unseen(&request.arguments);
        self.sink.launch(&launch);
        if self.devices[&request.device].shares_memory {
            self.unrecorded.insert(number, launch);
        }
        // The oldest that has not finished stays, however many are queued behind it.
        let first = LaunchNumber(self.header.get(layout::FIRST_UNFINISHED));
        if let Some(&oldest) = self.unrecorded.keys().find(|number| **number != first)
            && self.unrecorded.len() > MAX_UNRECORDED
        {
            self.unrecorded.remove(&oldest);
        }
    }

    /// Lists a launch that was planned to be recorded.
    fn leave_out(&mut self, number: LaunchNumber, excuse: Excuse) {
        if let Some(Planned { request, launch, .. }) = self.planned.remove(&number) {
            self.skip(launch, &request, excuse);
        }
    }

    fn give_up(&mut self, number: LaunchNumber, reason: String) {
        self.leave_out(number, Excuse::unrecordable(reason));
    }

    fn refuse(&mut self, number: LaunchNumber, refusal: &Refusal) {
        if let Some(planned) = self.planned.get(&number) {
            self.session.say(format!("{} is not recorded: {refusal}", planned.launch.kernel));
        }
        self.give_up(number, refusal.to_string());
    }

    fn failed(&mut self, number: LaunchNumber, failure: String, status: i32) {
        match self.planned.get(&number) {
            Some(planned) if status == 0 => {
                let failure = planned.twin.failure.get_or_init(|| failure).clone();
                self.refuse(number, &Refusal::Twin(failure));
            }
            _ => self.give_up(number, format!("the runtime refused the launch with error {status}")),
        }
    }

    fn ran_beside(&mut self, number: LaunchNumber) {
        let Some(launch) = self.running else { return self.refuse(number, &Refusal::NoThread) };
        self.refuse(number, &Refusal::Beside(launch));
        let stamp = order::in_trace(self.header.get(layout::STAMPS));
        self.sink.record(&Record::Event(Event { launch, stamp, kind: EventKind::Write, address: 0, size: u64::MAX }));
    }

    /// Lays the signal that ended the process, or the runtime's error, on a launch.
    pub fn blame(&mut self, launch: &Launch, fault: &Fault) {
        if fault.signal.starts_with("SIG") {
            self.has_fault = true;
            self.crash_notes.explain();
        }
        self.sink.fault(launch, fault);
    }

    /// Accounts for the launches that the process left behind.
    fn close(&mut self) {
        let suspects =
            [layout::FIRST_RUNNING, layout::FIRST_UNFINISHED].map(|word| LaunchNumber(self.header.get(word)));
        while let Some(&number) = self.planned.keys().next() {
            let moment = if suspects.contains(&number) { "it was recorded" } else { "it ran" };
            self.give_up(number, format!("the program ended before {moment}"));
        }
        let suspect = suspects.into_iter().find_map(|number| self.unrecorded.remove(&number));
        if let Some(launch) = suspect.filter(|_| !self.has_fault)
            && let Some(fault) = fault::signalled(self.crash_notes)
        {
            self.blame(&launch, &fault);
            let end = LaunchEnd { launch: launch.number, fault: Some(fault), ..LaunchEnd::default() };
            self.sink.record(&Record::LaunchEnd(end));
        }
        let results = self.watcher.collect_all();
        self.note_scans(results);
        self.end_at_event();
        for (element, was_had) in self.session.options.writes.iter().zip(&self.had_element) {
            if !was_had {
                self.session.say(format!(
                    "--writes {} matches nothing. In OpenCL it takes one index of an array: a kernel's parameter or a \
                     lambda's capture, as in 'out[7]' or 'field.cells[7]', or $_argN for argument N, counted from 0",
                    element.text
                ));
            } else if !self.has_found_storer {
                self.session.say(format!("no work-group was found to store to {}", element.text));
            }
        }
    }
}
