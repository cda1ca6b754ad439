//! Reads the results that scans write to the host's memory. The structures are those of `scan.cu`.

use std::alloc::{Layout, alloc_zeroed};
use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};

use super::jobs::{COPY_BYTES, Role};
use super::settings;
use crate::protocol::watch::{Scan, Sighting, Tally, WatchNotice};

/// The number of results in the ring.
pub const CAPACITY: u64 = 1 << 16;
/// The number of copies of inputs after it. Only the newer half is read, since the device may be writing the older.
const COPIES: u64 = 32;
pub const COPIES_OFFSET: u64 = CAPACITY * size_of::<DeviceResult>() as u64;
pub const BYTES: usize = (COPIES_OFFSET + COPIES * COPY_BYTES) as usize;

#[derive(Clone, Copy)]
#[repr(C)]
struct DeviceResult {
    sequence: u64,
    operation: u32,
    tensor: u32,
    hash: u64,
    greatest: u64,
    least: u64,
    /// These lists have an entry for NaNs and then one for infinities.
    counts: [u64; 2],
    marks: [u64; 2],
    unused: u64,
    source_marks: [u64; 2],
    source_tensors: [u32; 2],
    role: u32,
    is_traced: u32,
    copy_ticket: u64,
    checksum: u64,
}

/// What a mark of the kernel's stands for. The mark 0 is nothing.
fn sighting(tensor: u32, mark: u64) -> Option<Sighting> {
    let (address, is_negative, is_garbage) = (!mark >> 2, !mark & 2 != 0, !mark & 1 != 0);
    (mark != 0).then_some(Sighting { tensor, address, is_negative, is_garbage })
}

type Words = [u64; size_of::<DeviceResult>() / 8];

impl DeviceResult {
    /// The result in some words, if all of it has arrived.
    fn checked(words: Words) -> Option<Self> {
        let mix = |sum: u64, word: &u64| sum.rotate_left(23).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(*word);
        // SAFETY: a result has only integers, and no padding.
        let result = unsafe { std::mem::transmute::<Words, Self>(words) };
        (words[..words.len() - 1].iter().fold(0, mix) == result.checksum).then_some(result)
    }

    fn tally(&self, kind: usize, is_wanted: bool) -> Option<Tally> {
        let (first, source) =
            (sighting(self.tensor, self.marks[kind])?, sighting(self.source_tensors[kind], self.source_marks[kind]));
        Some(Tally { count: self.counts[kind], first, is_traced: is_wanted && self.is_traced != 0, source })
    }

    fn scan(&self) -> Scan {
        const SIGN: u64 = 1 << 63;
        // Only integers have a least value. The kernel orders them by flipping their signs.
        let is_integer = self.least != 0 || self.greatest == u64::MAX;
        Scan {
            operation: self.operation,
            tensor: self.tensor,
            is_before: self.role != Role::After as u32,
            hash: self.hash,
            extremes: if is_integer { (!self.least ^ SIGN, self.greatest ^ SIGN) } else { (0, self.greatest) },
            nans: self.tally(0, true),
            infinities: self.tally(1, settings::get().traces_infinities),
        }
    }
}

/// The ring of one context's results. Its memory is never freed, since the device may write it at any time.
pub struct Results {
    pub start: u64,
    /// How many have been read.
    pub taken: u64,
    /// The latest results that came with a copy.
    copied: VecDeque<DeviceResult>,
}

impl Results {
    pub fn new() -> Option<Self> {
        // SAFETY: the size is not 0.
        let start = unsafe { alloc_zeroed(Layout::from_size_align(BYTES, 4096).ok()?) } as u64;
        (start != 0).then(|| Self { start, taken: 0, copied: VecDeque::new() })
    }

    /// The next result, if the device has written it.
    pub fn take(&mut self) -> Option<Scan> {
        let place = (self.start as *const Words).wrapping_add((self.taken % CAPACITY) as usize);
        // SAFETY: the place is in the ring. The device may be writing it, which the checksum then shows.
        let result = DeviceResult::checked(unsafe { place.read_volatile() }).filter(|it| it.sequence > self.taken)?;
        fence(Ordering::Acquire);
        self.taken += 1;
        if result.role == Role::BeforeWithCopy as u32 {
            self.copied.push_back(result);
            self.copied.retain(|earlier| earlier.copy_ticket + COPIES / 2 > result.copy_ticket);
        }
        Some(result.scan())
    }

    /// The latest copies of inputs. Each has room for the largest, and the recorder knows its size.
    pub fn copies(&self) -> impl Iterator<Item = WatchNotice> {
        self.copied.iter().map(|&DeviceResult { operation, tensor, copy_ticket, .. }| {
            let start = self.start + COPIES_OFFSET + copy_ticket % COPIES * COPY_BYTES;
            // SAFETY: the bytes are among the copies.
            let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, COPY_BYTES as usize) }.to_vec();
            WatchNotice::Contents { operation, tensor, bytes }
        })
    }
}
