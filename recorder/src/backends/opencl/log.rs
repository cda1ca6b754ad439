//! The recorder's side of the log: it hands out pages, and copies out the records that work-items have finished.
#![allow(unsafe_code, reason = "the log is memory that another process writes")]

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use gtrace_format::model::{Dim3, Launch};
use memmap2::MmapRaw;

use super::layout::{self, DECIDED_GROUPS, DECISIONS_PER_WORD, FIRST_PAGE, LOG_BYTES, PAGE, PAGES, RECORDS};
use super::selection::GroupSelection;
use crate::Error;
use crate::memory_file::{memory_file, path_of};

/// How many tickets are answered before they are drawn.
const AHEAD: u32 = 16384;
/// A launch with a small share gets fewer, so that it overshoots the share by little.
const LEAST_AHEAD: u32 = 256;
/// The start of a page is fetched this many pages before it is read. It is in another core's cache, and short
/// work-items write little else.
const READ_AHEAD: usize = 8;

/// What a work-item has added to one page since the last look.
pub struct PageNews<'a> {
    pub group: Dim3,
    pub item: Dim3,
    /// How many pages it filled before this one.
    pub sequence: u32,
    /// Whole records.
    pub records: &'a [u32],
    /// Whether it has left the page, and whether it has ended.
    pub closed: bool,
    pub last: bool,
    /// Once it has left the page or nothing runs: the record that it did not finish, and how many of that span's instructions it did.
    pub unfinished: Option<(&'a [u32], u32)>,
}

/// A page that has been drawn, and how far it has been read.
struct Drawn {
    page: u32,
    read: u32,
}

pub struct Log {
    file: File,
    map: Arc<MmapRaw>,
    /// Pages to hand out, from the end. Each has a progress of 0.
    free: Vec<u32>,
    /// The pages of the tickets from `seen` to `answered`.
    offered: std::collections::VecDeque<u32>,
    seen: u32,
    /// How many tickets the current launch has answered before it draws them.
    ahead: u32,
    drawn: Vec<Drawn>,
}

fn words(map: &MmapRaw) -> &[AtomicU32] {
    // SAFETY: the mapping is aligned, this long, and lives as long as the result. Other writers store whole words.
    unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), LOG_BYTES / 4) }
}

/// A view of the words before the log's pages, for use while a launch is being drained.
pub struct LogHeader(Arc<MmapRaw>);

impl LogHeader {
    pub fn get(&self, index: u32) -> u32 {
        words(&self.0)[index as usize].load(Ordering::Acquire)
    }

    pub fn set(&self, index: u32, value: u32) {
        words(&self.0)[index as usize].store(value, Ordering::Release);
    }
}

impl Log {
    pub fn new() -> Result<Self, Error> {
        let file = memory_file().map_err(Error::system("make a log"))?;
        let map = file
            .set_len(LOG_BYTES as u64)
            .and_then(|()| MmapRaw::map_raw(&file))
            .map_err(Error::system("map a log"))?;
        let free = (FIRST_PAGE / PAGE..PAGES).rev().map(|page| page * PAGE).collect();
        Ok(Self {
            file,
            map: Arc::new(map),
            free,
            offered: Default::default(),
            seen: 0,
            ahead: AHEAD,
            drawn: Vec::new(),
        })
    }

    /// The path by which the program opens it.
    pub fn path(&self) -> String {
        path_of(self.file.as_raw_fd())
    }

    pub fn header(&self) -> LogHeader {
        LogHeader(self.map.clone())
    }

    pub fn get(&self, index: u32) -> u32 {
        words(&self.map)[index as usize].load(Ordering::Acquire)
    }

    pub fn set(&self, index: u32, value: u32) {
        words(&self.map)[index as usize].store(value, Ordering::Release);
    }

    /// Readies it for a launch. One that is not `drained` as it runs gets every page at once, in order.
    pub fn reset(&mut self, launch: &Launch, selection: &GroupSelection, drained: bool) {
        self.drawn.iter().for_each(|drawn| self.set(drawn.page, 0));
        self.free.extend(self.offered.drain(..).rev().chain(self.drawn.drain(..).map(|drawn| drawn.page)));
        self.seen = 0;
        for index in [layout::TICKETS, layout::STAMPS, layout::STOPPED] {
            self.set(index, 0);
        }
        self.set(layout::DRAINING, drained.into());
        self.set(layout::OWNER, launch.number.0);
        self.select(launch, selection, drained);
        if !drained {
            self.free.sort_unstable_by(|a, b| b.cmp(a));
        }
        self.offer(if drained { self.ahead } else { PAGES });
    }

    fn select(&mut self, launch: &Launch, selection: &GroupSelection, drained: bool) {
        let pages_for = |cost: u64, most: u32| (cost / u64::from(PAGE)).min(most.into()) as u32;
        let (admission, ahead) = match *selection {
            GroupSelection::Filtered | GroupSelection::Followed => {
                // The twin has `--block` built in, and does not say whether that leaves any work-group out.
                self.ahead = AHEAD;
                return self.set(layout::LEFT_OUT, 1);
            }
            GroupSelection::Sampled { share, .. } if drained => (u32::MAX, pages_for(share, AHEAD).max(LEAST_AHEAD)),
            // Nobody counts the words of a log in device memory, and the work-groups that have started need pages too.
            GroupSelection::Sampled { share, .. } => (pages_for(share, PAGES / 2), AHEAD),
            GroupSelection::Found(_) => (0, AHEAD),
        };
        self.ahead = ahead;
        self.set(layout::ADMISSION, admission);
        self.set(layout::LEFT_OUT, 0);
        let groups = launch.blocks().min(DECIDED_GROUPS.into()) as u32;
        (0..groups.div_ceil(DECISIONS_PER_WORD)).for_each(|word| self.set(layout::DECISIONS + word, 0));
        for number in selection.certain(launch) {
            let number = number as u32 % DECIDED_GROUPS;
            let word = layout::DECISIONS + number / DECISIONS_PER_WORD;
            self.set(word, self.get(word) | layout::LOGS << (2 * (number % DECISIONS_PER_WORD)));
        }
    }

    /// Has only the certain work-groups, and those that have started, log from now on.
    pub fn close_admission(&mut self) {
        self.set(layout::ADMISSION, 0);
    }

    fn offer(&mut self, ahead: u32) {
        while self.offered.len() < ahead as usize
            && let Some(page) = self.free.pop()
        {
            self.set(layout::QUEUE + self.seen.wrapping_add(self.offered.len() as u32) % PAGES, page);
            self.offered.push_back(page);
        }
        self.set(layout::ANSWERED, self.seen.wrapping_add(self.offered.len() as u32));
    }

    /// Answers more tickets. If every page is held by a work-item that waits, it lets them all run on unrecorded.
    pub fn refill(&mut self) {
        self.offer(self.ahead);
        if self.offered.is_empty() {
            self.stop();
        }
    }

    /// Lets the kernel run on unrecorded.
    pub fn stop(&self) {
        self.set(layout::STOPPED, 1);
        self.set(layout::DRAINING, 0);
    }

    /// Gives `take` what is new in each page, oldest first. It says whether it took the entry: a work-item's page may
    /// be seen to end only after its next has begun. Returns how many entries were taken.
    pub fn harvest(&mut self, finally: bool, mut take: impl FnMut(PageNews) -> bool) -> usize {
        let new = (self.get(layout::TICKETS).wrapping_sub(self.seen) as usize).min(self.offered.len());
        self.drawn.extend(self.offered.drain(..new).map(|page| Drawn { page, read: RECORDS }));
        self.seen = self.seen.wrapping_add(new as u32);
        let (log, mut taken) = (words(&self.map), 0);
        let mut later = Vec::from_iter(self.drawn.iter().skip(READ_AHEAD).map(|drawn| drawn.page)).into_iter();
        self.drawn.retain_mut(|Drawn { page, read }| {
            for line in later.next().into_iter().flat_map(|page| log[page as usize..].chunks(16).take(3)) {
                // SAFETY: a prefetch changes nothing.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) }
            }
            let shared = &log[*page as usize..][..PAGE as usize];
            let progress = shared[layout::PROGRESS as usize].load(Ordering::Acquire);
            let (end, closed) = (progress % PAGE, progress & layout::CLOSED != 0);
            if end < *read || end == *read && !closed && !finally {
                return true;
            }
            let (length, last) = (if finally || closed { PAGE } else { end } as usize, progress & layout::LAST != 0);
            // SAFETY: a work-item changes nothing below its progress, and nothing at all once it has left the page or
            // no longer runs.
            let held = unsafe { std::slice::from_raw_parts(shared.as_ptr().cast::<u32>().add(1), length - 1) };
            let from = |index: u32| &held[index as usize - 1..];
            let three = |index| std::array::from_fn(|axis| from(index)[axis]);
            let is_taken = take(PageNews {
                group: three(layout::GROUP),
                item: three(layout::ITEM),
                sequence: from(layout::SEQUENCE)[0],
                records: &from(*read)[..(end - *read) as usize],
                closed,
                last,
                unfinished: match closed {
                    true => (!last).then(|| (&from(end)[..1], 0)),
                    false => finally.then(|| (from(end), progress / layout::DONE)),
                },
            });
            if is_taken {
                (taken, *read) = (taken + 1, end);
            }
            if is_taken && closed {
                shared[layout::PROGRESS as usize].store(0, Ordering::Relaxed);
                self.free.push(*page);
            }
            !(is_taken && closed)
        });
        taken
    }
}
