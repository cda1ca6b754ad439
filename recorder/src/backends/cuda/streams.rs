//! The work that the program has queued and that may not have ended, and which of it comes before which.
//!
//! Each piece of work has a ticket, in the order of the program's calls. A clock gives, for some streams, the last
//! ticket that is known to come before something.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gtrace_format::model::{Launch, LaunchNumber};
use rustc_hash::{FxHashMap, FxHashSet};

use super::protocol::{MARKS, Stream};
use crate::memory_file::{memory_file, path_of};

/// A stream holds less work than this before the driver makes the program wait.
const MAX_QUEUED: usize = 1 << 14;

pub const ANYWHERE: Range<u64> = 0..u64::MAX;

/// A stream's context and id.
type Key = (u64, u64);
type Clock = FxHashMap<Key, u64>;

fn key(stream: Stream) -> Key {
    (stream.context, stream.id)
}

/// Something in a stream's queue.
#[derive(Default)]
pub struct Work {
    pub launch: Option<Arc<Launch>>,
    /// What it writes that no twin logs.
    pub unseen: Option<Range<u64>>,
    /// Whether it may end only after something that the program has yet to do.
    pub may_wait: bool,
    /// Whether that is known of it, and not just assumed since its code cannot be read.
    pub is_known_to_wait: bool,
    /// What the device writes to the stream's mark just before it; 0 for nothing.
    pub mark: u64,
    /// For a recorded launch, the memory that other work is known to be able to write while it runs.
    pub disturbed: Vec<Range<u64>>,
}

struct Queue {
    stream: Stream,
    is_destroyed: bool,
    /// With their tickets, oldest first.
    work: VecDeque<(u64, Work)>,
    /// What comes before the stream's next work.
    clock: Clock,
}

#[derive(Default)]
pub struct Streams {
    queues: FxHashMap<Key, Queue>,
    /// What comes before the last record of each event.
    events: FxHashMap<u64, Clock>,
    /// The file that the device writes each context's marks to.
    marks: FxHashMap<u64, File>,
    tickets: u64,
}

fn merge(into: &mut Clock, from: &Clock) {
    for (stream, ticket) in from {
        let known = into.entry(*stream).or_default();
        *known = (*known).max(*ticket);
    }
}

/// The work that may run at the same time as a launch.
#[derive(Default)]
pub struct Concurrent {
    pub launches: FxHashSet<LaunchNumber>,
    pub unseen: Vec<Range<u64>>,
}

impl Streams {
    /// Makes the file for a context's marks, and gives its path.
    pub fn marks_file(&mut self, context: u64) -> io::Result<String> {
        let file = memory_file()?;
        file.set_len(8 * MARKS)?;
        let path = path_of(file.as_raw_fd());
        self.marks.insert(context, file);
        Ok(path)
    }

    fn mark(&self, (context, id): Key) -> u64 {
        let mut bytes = [0; 8];
        self.marks.get(&context).and_then(|file| file.read_exact_at(&mut bytes, 8 * (id % MARKS)).ok());
        u64::from_le_bytes(bytes)
    }

    /// What comes before the next work in a stream. The legacy stream and the blocking ones wait for each other.
    fn clock(&mut self, stream: Stream) -> &mut Clock {
        let mut clock = Clock::default();
        for other in self.queues.values().filter(|other| other.stream.context == stream.context) {
            if stream.legacy && other.stream.blocking || stream.blocking && other.stream.legacy {
                merge(&mut clock, &other.clock);
            }
        }
        clock.retain(|stream, _| self.queues.contains_key(stream));
        let new = || Queue { stream, is_destroyed: false, work: VecDeque::new(), clock: Clock::default() };
        let own = &mut self.queues.entry(key(stream)).or_insert_with(new).clock;
        merge(own, &clock);
        own
    }

    pub fn add(&mut self, stream: Stream, work: Work) {
        self.tickets += 1;
        let ticket = self.tickets;
        self.clock(stream).insert(key(stream), ticket);
        if let Some(queue) = self.queues.get_mut(&key(stream)) {
            queue.work.push_back((ticket, work));
            queue.work.drain(..queue.work.len().saturating_sub(MAX_QUEUED));
        }
    }

    /// Notes that the original of a launch runs in place of its twin.
    pub fn unrecord(&mut self, launch: &Arc<Launch>) {
        let all = self.queues.values_mut().flat_map(|queue| &mut queue.work).map(|(_, work)| work);
        for work in all.filter(|work| work.launch.as_ref().is_some_and(|known| known.number == launch.number)) {
            (work.launch, work.unseen) = (Some(launch.clone()), Some(ANYWHERE));
        }
    }

    pub fn record_event(&mut self, event: u64, stream: Stream) {
        let clock = self.clock(stream).clone();
        self.events.insert(event, clock);
    }

    /// Notes that a stream or, with none, the host has waited for an event.
    pub fn await_event(&mut self, event: u64, stream: Option<Stream>) {
        let clock = self.events.get(&event).cloned().unwrap_or_default();
        match stream {
            Some(stream) => merge(self.clock(stream), &clock),
            None => self.end(&clock),
        }
    }

    /// Has an event stand for the work so far in a context, or in one stream of it. A wait for a blocking stream does not
    /// cover the legacy stream's later work, as work in that stream would.
    pub fn gather(&mut self, event: u64, context: u64, stream: Option<Stream>) {
        let is_covered = |other: Stream| {
            other.context == context && stream.is_none_or(|own| own.id == other.id || own.legacy && other.blocking)
        };
        let mut clock = Clock::default();
        self.queues.values().filter(|queue| is_covered(queue.stream)).for_each(|queue| merge(&mut clock, &queue.clock));
        self.events.insert(event, clock);
    }

    /// Notes that the work so far in a context, or in one stream of it, has ended.
    pub fn end_work(&mut self, context: u64, stream: Option<Stream>) {
        // No event of the program's has this handle.
        self.gather(0, context, stream);
        self.await_event(0, None);
    }

    /// Notes that a launch has ended, and so has all that came before it in its stream.
    pub fn end_launch(&mut self, stream: Stream, number: LaunchNumber) {
        let is_it = |(_, work): &&(u64, Work)| work.launch.as_ref().is_some_and(|launch| launch.number == number);
        if let Some((ticket, _)) = self.queues.get(&key(stream)).and_then(|queue| queue.work.iter().find(is_it)) {
            self.end(&Clock::from_iter([(key(stream), *ticket)]));
        }
    }

    /// How much work has been queued in all.
    pub fn queued(&self) -> u64 {
        self.tickets
    }

    /// The launches that are not known to have ended.
    pub fn unended_launches(&mut self) -> FxHashSet<LaunchNumber> {
        self.read_marks();
        let all = self.queues.values().flat_map(|queue| &queue.work);
        all.filter_map(|(_, work)| Some(work.launch.as_ref()?.number)).collect()
    }

    /// Whether a context has work that is known to wait, and not known to have ended.
    pub fn has_known_waits(&self, context: u64) -> bool {
        let queues = self.queues.values().filter(|queue| queue.stream.context == context);
        queues.flat_map(|queue| &queue.work).any(|(_, work)| work.is_known_to_wait)
    }

    /// Whether any work that may not have ended comes before the next in a stream.
    pub fn has_work_before(&mut self, stream: Stream) -> bool {
        let clock = self.clock(stream).clone();
        self.is_pending(&clock)
    }

    /// Whether any of the work that a clock covers may not have ended.
    fn is_pending(&self, clock: &Clock) -> bool {
        let oldest = |stream| Some(self.queues.get(stream)?.work.front()?.0);
        clock.iter().any(|(stream, last)| oldest(stream).is_some_and(|ticket| ticket <= *last))
    }

    pub fn destroy(&mut self, stream: Stream) {
        self.queues.entry(key(stream)).and_modify(|queue| queue.is_destroyed = true);
    }

    fn end(&mut self, clock: &Clock) {
        for (stream, last) in clock {
            if let Some(queue) = self.queues.get_mut(stream) {
                while queue.work.pop_front_if(|(ticket, _)| *ticket <= *last).is_some() {}
            }
        }
        let done = self.queues.iter().filter(|(_, queue)| !self.is_pending(&queue.clock));
        for stream in done.map(|(stream, _)| *stream).collect::<Vec<_>>() {
            self.queues.remove(&stream);
        }
    }

    /// Drops the work that comes before a mark which the device has written.
    fn read_marks(&mut self) {
        let last_ended = |(stream, queue): (&Key, &Queue)| {
            let mark = (queue.work.len() > 1).then(|| self.mark(*stream))?;
            let reached = queue.work.iter().take_while(|(_, work)| work.mark <= mark);
            Some((*stream, reached.filter(|(_, work)| work.mark != 0).last()?.0 - 1))
        };
        self.end(&self.queues.iter().filter_map(last_ended).collect());
    }

    /// The work that nothing orders before the next launch in a stream.
    pub fn concurrent(&mut self, stream: Stream) -> Concurrent {
        self.read_marks();
        let (clock, mut concurrent) = (self.clock(stream).clone(), Concurrent::default());
        for (other, queue) in &self.queues {
            let last = clock.get(other).copied().unwrap_or(0);
            for (_, work) in queue.work.iter().rev().take_while(|(ticket, _)| *ticket > last) {
                concurrent.launches.extend(work.launch.as_ref().map(|launch| launch.number));
                if let Some(range) = work.unseen.clone().filter(|range| !concurrent.unseen.contains(range)) {
                    concurrent.unseen.push(range);
                }
            }
        }
        concurrent
    }

    /// Notes that the next work in a stream writes a range. Gives the recorded launches that it may run beside, and for
    /// which that is news. It goes by order alone: by the time that the recorder hears, both may have ended.
    pub fn disturb(&mut self, stream: Stream, range: &Range<u64>) -> Vec<LaunchNumber> {
        let (clock, mut launches) = (self.clock(stream).clone(), Vec::new());
        for (other, queue) in &mut self.queues {
            let last = clock.get(other).copied().unwrap_or(0);
            for (_, work) in queue.work.iter_mut().rev().take_while(|(ticket, _)| *ticket > last) {
                if let Some(launch) = work.launch.as_ref().filter(|launch| launch.program.is_some())
                    && !work.disturbed.iter().any(|known| known.start <= range.start && range.end <= known.end)
                {
                    work.disturbed.push(range.clone());
                    launches.push(launch.number);
                }
            }
        }
        launches
    }

    /// The streams of a context whose work may be waiting, and a number that changes when any work ends. A stream that
    /// has been destroyed is `None`.
    pub fn waiting(&mut self, context: u64) -> (Vec<Option<Stream>>, usize) {
        self.read_marks();
        let queues = || self.queues.values().filter(|queue| queue.stream.context == context);
        let waiting = queues().filter(|queue| queue.work.iter().any(|(_, work)| work.may_wait));
        let streams = waiting.map(|queue| (!queue.is_destroyed).then_some(queue.stream)).collect();
        (streams, queues().map(|queue| queue.work.len()).sum())
    }

    /// The launches that may have been running in a context when it faulted, in their order; in any context, for 0.
    /// The context is then forgotten.
    pub fn suspects(&mut self, context: u64) -> Vec<Arc<Launch>> {
        self.read_marks();
        let (mut suspects, is_failed) = (Vec::new(), |known: u64| context == 0 || known == context);
        for (stream, queue) in self.queues.iter().filter(|((known, _), _)| is_failed(*known)) {
            let mark = self.mark(*stream);
            let started = queue.work.iter().take_while(|(_, work)| work.mark <= mark);
            suspects.extend(started.filter_map(|(_, work)| work.launch.clone()));
        }
        self.queues.retain(|(known, _), _| !is_failed(*known));
        suspects.sort_by_key(|launch| launch.number);
        suspects
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEGACY: Stream = Stream { context: 1, id: 1, handle: 1, legacy: true, blocking: true, current: true };
    const BLOCKING: Stream = Stream { id: 2, legacy: false, ..LEGACY };
    const FREE: Stream = Stream { id: 3, blocking: false, ..BLOCKING };

    fn launch(streams: &mut Streams, stream: Stream, number: u32, mark: u64) {
        let launch = Some(Arc::new(Launch { number: LaunchNumber(number), ..Launch::default() }));
        streams.add(stream, Work { launch, mark, ..Work::default() });
    }

    fn numbers(launches: Vec<Arc<Launch>>) -> Vec<u32> {
        launches.iter().map(|launch| launch.number.0).collect()
    }

    #[test]
    fn only_work_that_nothing_orders_is_concurrent() {
        let mut streams = Streams::default();
        launch(&mut streams, BLOCKING, 1, 0);
        assert!(streams.concurrent(BLOCKING).launches.is_empty() && streams.concurrent(LEGACY).launches.is_empty());
        assert_eq!(Vec::from_iter(streams.concurrent(FREE).launches), [LaunchNumber(1)]);
        streams.record_event(7, BLOCKING);
        launch(&mut streams, BLOCKING, 2, 0);
        streams.await_event(7, Some(FREE));
        assert_eq!(Vec::from_iter(streams.concurrent(FREE).launches), [LaunchNumber(2)]);
        streams.gather(8, 1, Some(LEGACY));
        streams.await_event(8, None);
        assert!(streams.concurrent(FREE).launches.is_empty());
    }

    #[test]
    fn a_wait_ends_only_the_work_that_it_covers() {
        let mut streams = Streams::default();
        launch(&mut streams, LEGACY, 1, 0);
        streams.gather(8, 1, Some(BLOCKING));
        streams.await_event(8, None);
        assert!(streams.has_work_before(BLOCKING));
        streams.gather(8, 1, None);
        launch(&mut streams, FREE, 2, 0);
        streams.await_event(8, None);
        assert_eq!(numbers(streams.suspects(1)), [2]);
    }

    #[test]
    fn a_write_disturbs_each_recorded_launch_beside_it_once() {
        let (mut streams, program) = (Streams::default(), Some(gtrace_format::model::ProgramId(0)));
        let recorded = Some(Arc::new(Launch { number: LaunchNumber::FIRST, program, ..Launch::default() }));
        streams.add(LEGACY, Work { launch: recorded, ..Work::default() });
        launch(&mut streams, LEGACY, 2, 0);
        assert!(streams.disturb(BLOCKING, &(0..8)).is_empty());
        assert_eq!(streams.disturb(FREE, &(0..8)), [LaunchNumber(1)]);
        assert!(streams.disturb(FREE, &(4..8)).is_empty());
    }

    #[test]
    fn marks_clear_the_launches_before_and_after_a_fault() {
        let mut streams = Streams::default();
        streams.marks_file(1).unwrap();
        launch(&mut streams, FREE, 1, 0);
        (2..6).for_each(|number| launch(&mut streams, FREE, number, number.into()));
        launch(&mut streams, BLOCKING, 6, 0);
        streams.marks[&1].write_all_at(&3u64.to_le_bytes(), 8 * FREE.id).unwrap();
        assert_eq!(numbers(streams.suspects(1)), [3, 6]);
    }
}
