//! The log that work-items write, as indexes of 32-bit words. The agent and the recorder both compile this file.
//!
//! A work-item fills one page at a time, and takes each by a ticket. The recorder answers tickets in order, through
//! a queue of free pages, so a work-item only ever waits for the recorder.
#![allow(dead_code, reason = "each side uses its own half")]

/// The size of the log: the least that OpenCL lets a device allocate at once.
pub const LOG_BYTES: usize = 128 << 20;
/// The words in a page.
pub const PAGE: u32 = 256;
/// The pages in the log, and the entries in the queue.
pub const PAGES: u32 = (LOG_BYTES / 4) as u32 / PAGE;

/// The next ticket.
pub const TICKETS: u32 = 0;
/// The counter that stamps come from.
pub const STAMPS: u32 = 32;
/// How many tickets have been answered.
pub const ANSWERED: u32 = 64;
/// Non-zero once no more is to be logged.
pub const STOPPED: u32 = 65;
/// Non-zero while more tickets may yet be answered.
pub const DRAINING: u32 = 66;
/// The number of the launch that logs. The work-items of any other twin use the spare pages.
pub const OWNER: u32 = 67;
/// A work-group logs if [`TICKETS`] is below this when the group starts, unless [`DECISIONS`] already has its answer.
pub const ADMISSION: u32 = 68;
/// Non-zero if some work-group does not log.
pub const LEFT_OUT: u32 = 69;
/// The words from here to [`QUEUE`] are the host's own, and no copy of a log in device memory replaces them.
pub const HOST_WORDS: u32 = 96;

/// How many work-items of the owner the recorder has seen end.
pub const ENDED: u32 = HOST_WORDS;
/// The number of the first unrecorded launch that has started and not finished; else 0. The agent writes it.
pub const FIRST_RUNNING: u32 = 97;
/// Likewise, of the first that has not finished.
pub const FIRST_UNFINISHED: u32 = 98;

/// The queue: for each ticket, modulo [`PAGES`], the first word of its page.
pub const QUEUE: u32 = PAGE;
/// Two bits for each work-group, by its number modulo [`DECIDED_GROUPS`]: 0, and then [`LOGS`] or [`SKIPS`] for good.
pub const DECISIONS: u32 = QUEUE + PAGES;
pub const DECIDED_GROUPS: u32 = 1 << 22;
pub const DECISIONS_PER_WORD: u32 = 16;
pub const LOGS: u32 = 1;
pub const SKIPS: u32 = 2;
/// Pages that nobody reads, for work-items that are not recorded.
pub const SPARE: u32 = DECISIONS + DECIDED_GROUPS / DECISIONS_PER_WORD;
/// How many of those there are.
pub const SPARE_PAGES: u32 = 256;
/// The slots in which scans leave their results, as [`scan`] describes.
pub const SCANS: u32 = SPARE + SPARE_PAGES * PAGE;
/// The first page that is handed out.
pub const FIRST_PAGE: u32 = SCANS + scan::SLOTS * scan::WORDS;

/// In a page: where the unfinished record starts, plus that record's finished instructions times [`DONE`], plus flags.
pub const PROGRESS: u32 = 0;
/// In a page: how many pages the work-item filled before it.
pub const SEQUENCE: u32 = 1;
/// In a page: the work-group's id, in three words.
pub const GROUP: u32 = 2;
/// In a page: the work-item's local id, in three words.
pub const ITEM: u32 = 5;
/// In a page: the first record. A record is the number of a span of instructions, and then what they log.
pub const RECORDS: u32 = 8;

/// See [`PROGRESS`].
pub const DONE: u32 = PAGE;
/// The work-item has left the page, and every record in it is finished. Unless it has ended, the number of its next
/// span follows them.
pub const CLOSED: u32 = 1 << 31;
/// The work-item has ended.
pub const LAST: u32 = 1 << 30;

/// What the scans of one array, before and after a launch, have found. `scan.cl` writes it.
pub mod scan {
    pub const SLOTS: u32 = 1 << 14;
    /// The words in a slot.
    pub const WORDS: u32 = 9;

    /// Two words each: how many elements the launch has turned into such values, and the complement of the first's index.
    pub const NANS: u32 = 0;
    pub const INFINITIES: u32 = 2;
    /// The address of the array, in two words.
    pub const ADDRESS: u32 = 4;
    /// How many of the second scan's work-items have ended.
    pub const ENDED: u32 = 6;
    /// Non-zero once all have.
    pub const IS_DONE: u32 = 7;
    /// Non-zero if some element is a NaN both before and after the launch.
    pub const KEPT_NANS: u32 = 8;
}

/// The buffer of a twin that runs on shadows: copies of the program's memory.
///
/// It starts with a table of 64-bit words, in which each row says where one allocation and its shadow are. The first
/// rows belong to the kernel's global pointer arguments, in order.
pub mod shadow {
    /// In the table: the index of the word after the last row.
    pub const END: u32 = 0;
    /// In the table: non-zero once the twin has discarded a store to memory that has no shadow.
    pub const STRAYED: u32 = 1;
    /// In the table: how many [`TARGETS`] there are.
    pub const TARGET_COUNT: u32 = 2;
    /// In the table: the first row.
    pub const FIRST_ROW: u32 = 4;
    /// The words in a row.
    pub const ROW_WORDS: u32 = 4;

    /// In a row: an address in the allocation. The twin writes those of its arguments, which the host may not know.
    pub const ANCHOR: u32 = 0;
    /// In a row: how far into the allocation the anchor is.
    pub const ORIGIN: u32 = 1;
    /// In a row: the size of the allocation.
    pub const SIZE: u32 = 2;
    /// In a row: where in the buffer the shadow starts, in bytes.
    pub const OFFSET: u32 = 3;

    /// A shadow and its allocation have the same address modulo this.
    pub const ALIGNMENT: u64 = 128;
    /// Where in the buffer discarded stores go, in bytes, and the size of the largest that fits there.
    pub const DISCARD: u64 = 32 << 10;
    pub const DISCARD_BYTES: u64 = 32 << 10;
    /// Where in the buffer a search has its targets, in bytes. Each is the place in the buffer of a byte of a shadow.
    pub const TARGETS: u64 = DISCARD + DISCARD_BYTES + ALIGNMENT;
    pub const MAX_TARGETS: u64 = 256;
    /// Where a search sets a bit for each work-group that stores to a target, by the group's number modulo the bits.
    pub const STORERS: u64 = TARGETS + 8 * MAX_TARGETS;
    pub const STORER_BYTES: u64 = super::DECIDED_GROUPS as u64 / 8;
    /// Where in the buffer the shadows start, in bytes.
    pub const FIRST_SHADOW: u64 = STORERS + STORER_BYTES;
}
