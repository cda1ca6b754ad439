//! Serves the agent of one process: it numbers and plans the launches, and writes each to the trace.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gtrace_format::container::Record;
use gtrace_format::model::{Backend, Fault, Launch, LaunchEnd, LaunchNumber};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::drain::{Drained, drain};
use super::log::Log;
use super::memory::Allocations;
use super::programs::{Choice, Context, Programs, Twin};
use super::protocol::{self, Argument, Device, Note, Plan, Read, Request};
use super::rewrite::{GLOBAL_OFFSET, Passing};
use super::spans::{ADDRESSES, long_at};
use super::{Refusal, environment, fault, layout, names};
use crate::crashes::CrashNotes;
use crate::host_stack::HostStacks;
use crate::wire::Connection;
use crate::{Error, Session, Sink};

/// A launch whose twin is in its queue.
struct Planned {
    request: protocol::Launch,
    launch: Launch,
    twin: Arc<Twin>,
    shares_memory: bool,
}

struct Process<'a> {
    session: &'a Session,
    sink: &'a Sink,
    pid: u32,
    crash_notes: &'a CrashNotes,
    stacks: HostStacks,
    log: Log,
    devices: HashMap<u64, Device>,
    programs: Programs,
    allocations: Allocations<'a>,
    planned: BTreeMap<LaunchNumber, Planned>,
    /// The unrecorded launches that may still be running.
    unrecorded: BTreeMap<LaunchNumber, Launch>,
    /// The epoch of the last launch to start.
    epoch: u32,
    warned_of_lines: bool,
}

/// Records one process, until its connection closes.
pub fn serve(
    session: &Session,
    sink: &Sink,
    connection: &mut Connection,
    pid: u32,
    crash_notes: &CrashNotes,
) -> Result<(), Error> {
    let mut process = Process {
        session,
        sink,
        pid,
        crash_notes,
        stacks: HostStacks::new(pid),
        log: Log::new()?,
        devices: HashMap::new(),
        programs: Programs::default(),
        allocations: Allocations::new(sink),
        planned: BTreeMap::new(),
        unrecorded: BTreeMap::new(),
        epoch: 0,
        warned_of_lines: false,
    };
    environment::announce(session);
    // The end of the connection is the end of the process, which is no failure of gtrace's.
    let _ = process.converse(connection);
    process.log.stop();
    process.close();
    Ok(())
}

fn is_readable(connection: &Connection, wait: Duration) -> bool {
    ppoll(&mut [PollFd::new(connection.0.as_fd(), PollFlags::POLLIN)], Some(wait.into()), None)
        .is_ok_and(|ready| ready > 0)
}

/// A launch's parameters, with the addresses of its twin's first record.
fn parameters(request: &protocol::Launch, twin: &Twin, first: &[u32]) -> Vec<u8> {
    let mut bytes = vec![0; twin.rewritten.parameter_bytes as usize];
    let mut put = |offset: u32, size: u32, value: &[u8]| {
        bytes[offset as usize..][..size as usize].iter_mut().zip(value).for_each(|(to, from)| *to = *from);
    };
    let range: Vec<u8> = request.offset.iter().chain(&request.global).flat_map(|size| size.to_le_bytes()).collect();
    put(GLOBAL_OFFSET, range.len() as u32, &range);
    let mut addresses = (ADDRESSES..).step_by(2).map(|word| long_at(first, word).to_le_bytes());
    for ((place, passing), argument) in twin.rewritten.arguments.iter().zip(&request.arguments) {
        match (passing, argument) {
            (Passing::Global, _) => put(place.offset, 8, &addresses.next().unwrap_or_default()),
            (Passing::Local(offset), _) => put(place.offset, 8, &offset.to_le_bytes()),
            (_, Argument::Bytes { bytes }) => put(place.offset, place.size, bytes),
            _ => {}
        }
    }
    twin.rewritten.constants.iter().zip(addresses).for_each(|(constant, address)| put(constant.parameter, 8, &address));
    bytes
}

impl Process<'_> {
    fn converse(&mut self, connection: &mut Connection) -> std::io::Result<()> {
        connection.send(&self.log.path())?;
        loop {
            match connection.receive()? {
                Request::Notes { notes } => notes.into_iter().for_each(|note| self.note(note)),
                Request::Launch { launch } => connection.send(&self.plan(launch))?,
                Request::Failed { number, failure, status } => self.failed(number, failure, status),
                Request::Begin { number, late } => {
                    late.into_iter().for_each(|write| self.allocations.write(write, number));
                    self.record(number, connection)?;
                }
                Request::Contents { .. } | Request::End { .. } => return Err(std::io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Device { handle, device } => drop(self.devices.insert(handle, device)),
            Note::Program { handle, code } => self.programs.create(handle, code),
            Note::Build { handle, options, headers } => self.programs.build(handle, options, headers),
            Note::Specialize { handle, id, value } => self.programs.specialize(handle, id, value),
            Note::Buffer { handle, size, initialized } => self.allocations.buffer(handle, size, initialized),
            Note::SubBuffer { handle, parent, origin } => self.allocations.sub_buffer(handle, parent, origin),
            Note::Allocate { address, size, host_visible } => self.allocations.allocate(address, size, host_visible),
            Note::Free { memory } => self.allocations.free(memory),
            Note::Copy { write, from, start } => self.allocations.copy(write, from, start, self.sink.upcoming_launch()),
            Note::Write { write } => self.allocations.write(write, self.sink.upcoming_launch()),
        }
    }

    fn plan(&mut self, request: protocol::Launch) -> Plan {
        let kernel = names::demangle(&request.kernel);
        let (number, excluded) = self.sink.next_launch(&kernel);
        let device = &self.devices[&request.device];
        let groups = [0, 1, 2].map(|axis| request.global[axis].div_ceil(request.local[axis]));
        let mut launch = Launch {
            number,
            kernel,
            backend: Backend::OpenCl,
            device: device.name.clone(),
            grid: groups.map(|count| count.try_into().unwrap_or(u32::MAX)),
            block: request.local.map(|size| size.try_into().unwrap_or(u32::MAX)),
            global_offset: request.offset,
            host_backtrace: self.stacks.describe(&request.backtrace, &request.python_stack),
            ..Launch::default()
        };
        let (shares_memory, options) = (device.shares_memory, &self.session.options);
        if let Some(reason) = excluded {
            return self.skip(launch, &request.arguments, reason.to_owned());
        }
        if options.filter.blocks_in(launch.grid) == 0 {
            let [x, y, z] = launch.grid;
            let reason = format!("--block names no block of its grid of {x},{y},{z}, which is counted from 0");
            self.session.say(format!("{} is not recorded: {reason}", launch.kernel));
            return self.skip(launch, &request.arguments, reason);
        }
        let context = Context { session: self.session, sink: self.sink, pid: self.pid, device };
        let fits = groups.iter().all(|count| *count <= u32::MAX.into());
        match if fits { self.programs.choose(&request, &context) } else { Err(Refusal::HugeGrid) } {
            Ok(Choice { twin, code, local_arguments, width, remark }) => {
                if !remark.is_empty() {
                    self.session.say(remark.clone());
                }
                (launch.width, launch.reason) = (width, remark);
                let local_arguments = local_arguments.into_iter().map(|index| index as u32).collect();
                let plan = Plan::Record { number, twin: twin.id, code, local_arguments };
                self.planned.insert(number, Planned { request, launch, twin, shares_memory });
                plan
            }
            Err(refusal) => {
                if !matches!(refusal, Refusal::NoLines) || !std::mem::replace(&mut self.warned_of_lines, true) {
                    self.session.say(format!("{} is not recorded: {refusal}", launch.kernel));
                }
                self.skip(launch, &request.arguments, refusal.to_string())
            }
        }
    }

    fn skip(&mut self, launch: Launch, arguments: &[Argument], reason: String) -> Plan {
        self.epoch += 1;
        let (number, launch) = (launch.number, Launch { reason, epoch: self.epoch, program: None, ..launch });
        self.allocations.ran_unseen(arguments);
        self.sink.launch(&launch);
        self.unrecorded = self.unrecorded.split_off(&(self.log.get(layout::FINISHED) + 1));
        self.unrecorded.insert(number, launch);
        Plan::Skip { number }
    }

    fn failed(&mut self, number: LaunchNumber, failure: String, status: i32) {
        let Some(Planned { request, launch, twin, .. }) = self.planned.remove(&number) else { return };
        let reason = if status == 0 {
            let refusal = Refusal::Twin(twin.failure.get_or_init(|| failure).clone());
            self.session.say(format!("{} is not recorded: {refusal}", launch.kernel));
            refusal.to_string()
        } else {
            format!("the runtime refused the launch with error {status}")
        };
        self.skip(launch, &request.arguments, reason);
    }

    /// Records a launch, from the agent's `Begin` to its `End`.
    fn record(&mut self, number: LaunchNumber, connection: &mut Connection) -> std::io::Result<()> {
        let began = Instant::now();
        let Planned { request, launch, twin, shares_memory } =
            self.planned.remove(&number).ok_or(std::io::ErrorKind::InvalidData)?;
        self.epoch += 1;
        self.unrecorded.clear();
        self.log.reset(shares_memory);
        let reads = self.allocations.wanted(&request.arguments);
        let wanted: Vec<_> = reads.iter().map(|Read { memory, .. }| *memory).collect();
        let copies = match connection.send(&reads).and_then(|()| connection.receive()) {
            Ok(Request::Contents { copies }) => copies,
            _ => Vec::new(),
        };
        let (sink, allocations, epoch) = (self.sink, &mut self.allocations, self.epoch);
        let announce = |first: &[u32]| {
            let (rewritten, parameters) = (&twin.rewritten, parameters(&request, &twin, first));
            let address = |offset: u32| u64::from_le_bytes(parameters[offset as usize..].as_chunks().0[0]);
            for ((place, passing), argument) in rewritten.arguments.iter().zip(&request.arguments) {
                if *passing == Passing::Global {
                    allocations.found(argument, address(place.offset), number);
                }
            }
            for constant in &rewritten.constants {
                allocations.found_constant(
                    address(constant.parameter),
                    constant.size,
                    constant.bytes.as_deref(),
                    number,
                );
            }
            wanted.into_iter().zip(copies).for_each(|(memory, bytes)| allocations.copied(memory, bytes, number));
            let program = *twin.written.get_or_init(|| {
                let id = sink.new_program();
                sink.program(id, &twin.program);
                id
            });
            let (shared_bytes, arguments) =
                (rewritten.local_bytes as u32, rewritten.arguments.iter().map(|(place, _)| *place));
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
        };
        let is_over = |pause| {
            // A log in device memory comes only with the end.
            std::iter::repeat_with(|| is_readable(connection, if shares_memory { pause } else { Session::POLL }))
                .find(|over| *over || shares_memory)
                .unwrap_or(true)
        };
        let drained = drain((&twin, &launch, request.global), &mut self.log, sink, is_over, announce);
        let status = connection.receive().map(|end| if let Request::End { status } = end { status } else { 0 });
        let fault = match status {
            Ok(0) => None,
            Ok(status) => Some(Fault {
                signal: "CL_ERROR".to_owned(),
                meaning: format!("The runtime ended the kernel with error {status}"),
                ..Fault::default()
            }),
            Err(_) => fault::signalled(self.crash_notes),
        };
        self.end(Planned { request, launch, twin, shares_memory }, drained, fault, began);
        status.and_then(|_| connection.send(&true))
    }

    fn end(&mut self, planned: Planned, drained: Drained, mut fault: Option<Fault>, began: Instant) {
        let Planned { request, launch, twin, shares_memory } = planned;
        let (number, name) = (launch.number, launch.kernel.clone());
        let all_ended = drained.ended == request.global.iter().product::<u64>();
        if let Some(failure) = &drained.failure {
            self.session.say(format!("part of launch {number} ({name}) could not be written: {failure}"));
        } else if drained.damaged {
            self.session.say(format!("launch {number} ({name}) wrote over its own log, so its recording stops there"));
        } else if self.log.get(layout::STOPPED) != 0 && !self.sink.is_full() && !all_ended {
            let log = if shares_memory { "the log" } else { "the log in device memory" };
            self.session
                .say(format!("launch {number} ({name}) overflowed {log}, and is cut short. Narrow it with --block"));
        }
        let recorded = drained.launch.as_deref().cloned().unwrap_or_else(|| {
            self.skip(launch.clone(), &request.arguments, "it ended before a work-item had logged".to_owned());
            self.unrecorded.clear();
            launch
        });
        if let Some(fault) = &mut fault {
            fault::blame(fault, &drained.stopped, &twin, &recorded, &self.allocations);
            self.crash_notes.explain();
            self.sink.fault(&recorded, fault);
        }
        let complete = all_ended && !self.sink.is_full() && drained.failure.is_none();
        if !complete {
            self.allocations.ran_unseen(&request.arguments);
        }
        let record_seconds = began.elapsed().as_secs_f64();
        self.sink.record(&Record::LaunchEnd(LaunchEnd { launch: number, complete, record_seconds, fault }));
    }

    /// Accounts for the launches that the process left behind.
    fn close(&mut self) {
        let running = self.unrecorded.split_off(&(self.log.get(layout::FINISHED) + 1));
        if let (Some((number, launch)), Some(fault)) = (running.first_key_value(), fault::signalled(self.crash_notes)) {
            self.crash_notes.explain();
            self.sink.fault(launch, &fault);
            self.sink.record(&Record::LaunchEnd(LaunchEnd {
                launch: *number,
                fault: Some(fault),
                ..LaunchEnd::default()
            }));
        }
        for Planned { request, launch, .. } in std::mem::take(&mut self.planned).into_values() {
            self.skip(launch, &request.arguments, "the program ended before it ran".to_owned());
        }
    }
}
