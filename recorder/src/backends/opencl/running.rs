//! Records one launch, from the agent's `Begin` to its `End`, and serves the agent's other requests meanwhile.

use std::cell::RefCell;
use std::io;
use std::time::{Duration, Instant};

use gtrace_format::container::Record;
use gtrace_format::model::{Event, EventKind, Fault, Launch, LaunchEnd, LaunchNumber, Omission};

use super::drain::{Drained, drain};
use super::log::Log;
use super::process::{OpenClProcess, Planned};
use super::programs::SpirvTwin;
use super::protocol::{self, KernelArgument, MemoryName, Request, ShadowComparison, UnseenWrite};
use super::rewrite::{GLOBAL_OFFSET, Passing};
use super::selection::GroupSelection;
use super::spans::{ADDRESSES, long_at};
use super::{fault, is_readable, layout, order};
use crate::Session;
use crate::launch::Excuse;

/// What the agent says of a launch that is over.
struct EndReport {
    status: i32,
    comparison: Option<ShadowComparison>,
}

/// A launch's parameters, with the addresses of its twin's first record.
fn parameters(request: &protocol::LaunchRequest, twin: &SpirvTwin, first: &[u32]) -> Vec<u8> {
    let mut bytes = vec![0; twin.rewritten.parameters.bytes as usize];
    let mut put = |offset: u32, size: u32, value: &[u8]| {
        bytes[offset as usize..][..size as usize].iter_mut().zip(value).for_each(|(to, from)| *to = *from);
    };
    let range: Vec<u8> = request.offset.iter().chain(&request.global).flat_map(|size| size.to_le_bytes()).collect();
    put(GLOBAL_OFFSET, range.len() as u32, &range);
    let mut addresses = (ADDRESSES..).step_by(2).map(|word| long_at(first, word).to_le_bytes());
    for ((place, passing), argument) in twin.rewritten.parameters.arguments.iter().zip(&request.arguments) {
        match (passing, argument) {
            (Passing::Global, _) => put(place.offset, 8, &addresses.next().unwrap_or_default()),
            (Passing::Local(offset), _) => put(place.offset, 8, &offset.to_le_bytes()),
            (_, KernelArgument::Bytes { bytes }) => put(place.offset, place.size, bytes),
            _ => {}
        }
    }
    twin.rewritten
        .parameters
        .constants
        .iter()
        .zip(addresses)
        .for_each(|(constant, address)| put(constant.parameter, 8, &address));
    bytes
}

fn add_remark(launch: &mut Launch, remark: &str) {
    launch.reason =
        if launch.reason.is_empty() { remark.into() } else { format!("{}; {remark}", launch.reason).into() };
}

impl OpenClProcess<'_> {
    pub fn record(&mut self, number: LaunchNumber, log: &mut Log) -> io::Result<()> {
        let began = Instant::now();
        let planned = self.planned.remove(&number).ok_or(io::ErrorKind::InvalidData)?;
        self.running = Some(number);
        log.reset(&planned.launch, &planned.selection, planned.shares_memory);
        let spent_before = self.sink.ledger.spent();
        let (sink, epoch, copies) =
            (self.sink, self.epoch_of(&planned.launch), self.copies(&planned).unwrap_or_default());
        let (process, mut status) = (RefCell::new(&mut *self), None);
        let is_over = |pause| {
            status = process.borrow_mut().end_within(planned.shares_memory.then_some(pause));
            status.is_some()
        };
        let announce = |first: &[u32]| process.borrow_mut().announce(&planned, epoch, copies, first);
        let shape = (&*planned.twin, &planned.launch, planned.request.global);
        let mut drained = drain(shape, &planned.selection, log, sink, is_over, announce);
        let (status, comparison) = match status.expect("a drain lasts until the launch is over") {
            Ok(EndReport { status, comparison }) => (Ok(status), comparison),
            Err(error) => (Err(error), None),
        };
        // The sink has already charged the budget for what it wrote.
        let charged = sink.ledger.spent() - spent_before;
        sink.ledger.spend(drained.cost.saturating_sub(charged) + planned.copy_cost);
        if let Some(announced) = drained.launch.take() {
            let mut launch = Launch::clone(&announced);
            self.note_omission(&mut launch, &planned.selection, drained.is_over_budget);
            if let Some(comparison) = comparison {
                self.note_differences(&mut launch, comparison);
            }
            if launch != *announced {
                sink.record(&Record::Launch(Box::new(launch.clone())));
            }
            drained.launch = Some(launch.into());
        }
        let fault = match status {
            Ok(0) => None,
            Ok(status) => Some(Fault {
                signal: "CL_ERROR".to_owned(),
                meaning: format!("The runtime ended the kernel with error {status}"),
                ..Fault::default()
            }),
            Err(_) => fault::signalled(self.crash_notes).filter(|_| planned.shares_memory),
        };
        let is_unexplained = status.is_err() && planned.shares_memory && self.crash_notes.read().is_none();
        self.end(planned, drained, fault, is_unexplained, began);
        self.end_at_event();
        // With no answer, the program's call does not return before the program is ended.
        if self.is_ending {
            return status.map(drop);
        }
        status.and_then(|_| self.connection.send(&true))
    }

    /// Gets from the agent the memory that the trace should have at a launch's start.
    fn copies(&mut self, planned: &Planned) -> io::Result<Vec<(MemoryName, Vec<u8>)>> {
        let reads = self.allocations.wanted(&planned.request.arguments);
        self.connection.send(&reads)?;
        loop {
            match self.connection.receive()? {
                Request::Contents { copies } => return Ok(reads.iter().map(|read| read.memory).zip(copies).collect()),
                request => self.answer(request)?,
            }
        }
    }

    /// The report on the running launch, if it ends before a pause does. With no pause this waits for the end, as it
    /// must for a log in device memory.
    fn end_within(&mut self, pause: Option<Duration>) -> Option<io::Result<EndReport>> {
        loop {
            if is_readable(self.connection, pause.unwrap_or(Session::POLL)) {
                let answered = match self.connection.receive() {
                    Ok(Request::End { status, comparison }) => return Some(Ok(EndReport { status, comparison })),
                    request => request.and_then(|request| self.answer(request)),
                };
                if let Err(error) = answered {
                    return Some(Err(error));
                }
            }
            pause.is_none().then_some(())?;
        }
    }

    /// Writes a launch to the trace, once a work-item's first record has said where its memory is.
    fn announce(&mut self, planned: &Planned, epoch: u32, copies: Vec<(MemoryName, Vec<u8>)>, first: &[u32]) -> Launch {
        let Planned { request, launch, twin, .. } = planned;
        let (sink, allocations, number) = (self.sink, &mut self.allocations, launch.number);
        let (rewritten, parameters) = (&twin.rewritten, parameters(request, twin, first));
        let address = |offset: u32| u64::from_le_bytes(parameters[offset as usize..].as_chunks().0[0]);
        for ((place, passing), argument) in rewritten.parameters.arguments.iter().zip(&request.arguments) {
            if *passing == Passing::Global {
                allocations.found(argument, address(place.offset), number);
            }
        }
        for constant in &rewritten.parameters.constants {
            allocations.found_constant(address(constant.parameter), constant.size, constant.bytes.as_deref(), number);
        }
        self.queues.place_transfers(allocations);
        allocations.system_memory(
            &request.arguments,
            rewritten.follows_pointers,
            planned.shares_memory,
            self.pid,
            number,
        );
        copies.into_iter().for_each(|(memory, bytes)| allocations.copied(memory, bytes, number));
        let program = *twin.written.get_or_init(|| {
            let id = sink.new_program();
            twin.sources.iter().for_each(|(name, text)| sink.source(name, &String::from_utf8_lossy(text)));
            sink.program(id, &twin.program);
            id
        });
        let (shared_bytes, arguments) =
            (rewritten.local_bytes as u32, rewritten.parameters.arguments.iter().map(|(place, _)| *place));
        let launch = Launch {
            program: Some(program),
            epoch,
            shared_bytes: Some(shared_bytes),
            arguments: arguments.collect(),
            parameters,
            ..launch.clone()
        };
        sink.launch(&launch);
        launch
    }

    /// Says why a launch lacks some of its work-groups, if the default budget or a search has left any out.
    fn note_omission(&self, launch: &mut Launch, selection: &GroupSelection, is_over_budget: bool) {
        let has_left_out = self.header.get(layout::LEFT_OUT) != 0;
        match selection {
            GroupSelection::Sampled { .. } if has_left_out || is_over_budget => {
                launch.omission = Some(Omission::Thinned);
                add_remark(launch, "the default budget covers only part of it; --all or --launch records the rest");
            }
            GroupSelection::Found(_) if has_left_out => launch.omission = Some(Omission::Filtered),
            _ => {}
        }
    }

    /// Says where the program's own kernel left other bytes than a twin that ran on shadows, and makes the trace forget
    /// those bytes at the launch's end.
    fn note_differences(&mut self, launch: &mut Launch, comparison: ShadowComparison) {
        let (remark, unknown) = match comparison {
            ShadowComparison::Made { differences, strayed: false } if differences.is_empty() => return,
            ShadowComparison::Made { differences, strayed: false } => {
                ("the recorded results differ from those that the program got".to_owned(), differences)
            }
            ShadowComparison::Made { strayed: true, .. } => (
                "it stores outside the allocations that were copied for it, so the recorded results may differ from \
                 those that the program got"
                    .to_owned(),
                vec![UnseenWrite::Anywhere {}],
            ),
            ShadowComparison::Failed { failure } => (
                format!("the recorded results could not be compared with those that the program got: {failure}"),
                vec![UnseenWrite::Anywhere {}],
            ),
        };
        for write in unknown {
            let (address, size) = match write {
                UnseenWrite::Range { memory, offset, size } => match self.allocations.address_of(memory) {
                    Some(start) => (start + offset, size),
                    None => continue,
                },
                UnseenWrite::ThroughPointers {} | UnseenWrite::Anywhere {} => (0, u64::MAX),
            };
            let (launch, stamp) = (launch.number, order::AFTER_LAST_STAMP);
            self.sink.record(&Record::Event(Event { launch, stamp, kind: EventKind::MayWrite, address, size }));
            self.allocations.may_write(write, launch.next());
        }
        self.session.say(format!(
            "{}: {remark}. The program keeps a plain run's results, and the recording is of a rewritten kernel, which \
             may round floats or settle races differently",
            launch.kernel
        ));
        add_remark(launch, &remark);
    }

    /// `is_unexplained`: the process has ended, and has noted no signal.
    fn end(
        &mut self,
        planned: Planned,
        drained: Drained,
        mut fault: Option<Fault>,
        is_unexplained: bool,
        began: Instant,
    ) {
        let Planned { request, launch, twin, shares_memory, .. } = planned;
        let (number, name) = (launch.number, launch.kernel.clone());
        let all_ended = drained.ended == request.global.iter().product::<u64>();
        self.running = None;
        if let Some(failure) = &drained.failure {
            self.session.say(format!("part of launch {number} ({name}) could not be written: {failure}"));
        } else if drained.damaged {
            self.session.say(format!("launch {number} ({name}) wrote over its own log, so its recording stops there"));
        } else if drained.is_over_budget && !all_ended {
            self.session.say(format!(
                "launch {number} ({name}) is cut short, since its work-groups are too long for the default budget. \
                 --launch {number} records more of it"
            ));
        } else if self.header.get(layout::STOPPED) != 0 && !self.sink.is_full() && !all_ended {
            let log = if shares_memory { "the log" } else { "the log in device memory" };
            self.session
                .say(format!("launch {number} ({name}) overflowed {log}, and is cut short. Narrow it with --block"));
        }
        let recorded = drained.launch.as_deref().cloned().unwrap_or_else(|| {
            self.skip(launch.clone(), &request, Excuse::unrecordable("it ended before a work-item had logged"));
            launch
        });
        if let Some(fault) = &mut fault {
            fault::blame(fault, &drained.stopped, &twin, &self.allocations);
        }
        // A signal that no work-item explains is more likely from an unrecorded kernel that ran at the same time.
        let has_rival = self.header.get(layout::FIRST_RUNNING) != 0;
        fault.take_if(|fault| fault.thread.is_none() && fault.address.is_some() && has_rival);
        if let Some(fault) = &fault {
            self.blame(&recorded, fault);
        }
        let complete = all_ended && !self.sink.is_full() && drained.failure.is_none();
        if !complete {
            self.allocations.ran_unseen(&request.arguments);
        }
        if twin.rewritten.writes_images {
            self.allocations.drew(&request.arguments);
        }
        if twin.rewritten.lends_pointers {
            self.allocations.lent_pointers();
        }
        let record_seconds = began.elapsed().as_secs_f64();
        let end = LaunchEnd { launch: number, complete, record_seconds, fault };
        if is_unexplained {
            let fault = fault::unnoted(&drained.stopped, &twin, &self.allocations);
            self.crash_notes.suspect(recorded, LaunchEnd { fault: Some(fault), ..end.clone() });
        }
        self.sink.record(&Record::LaunchEnd(end));
    }
}
