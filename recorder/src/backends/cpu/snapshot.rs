//! Keeps memory that the program may never touch while it is recorded, as far as `--snapshot` allows.
//!
//! A file that the program maps as data is never kept: the trace has only the bytes of it that the program touches.
//! Memory that is not kept is still searched for environment values, which the program may load and then overwrite.

use std::ops::Range;

use super::binary::is_system_library;
use super::exposed::is_device;
use super::journal::Journal;
use super::process::{NativeProcess, Tid};
use super::secrets;
use crate::maps::Mapping;

/// How far below the stack pointer the frames of unrecorded code are searched for what they left of the environment.
const DEAD_STACK_BYTES: u64 = 64 << 10;
/// How much of a thread's stack is kept when it enters a function that `--kernel` names.
const STACK_BYTES: u64 = 1 << 20;

/// Keeps the start of a range, taking no more than `share` of the allowance, which it reduces. Returns the rest.
fn keep(journal: &mut Journal, process: &NativeProcess, range: Range<u64>, share: &mut u64) -> Range<u64> {
    let size = journal.sink.snapshot_allowance(range.end.saturating_sub(range.start).min(*share));
    let bytes = process.read(range.start, size);
    *share -= size;
    if !bytes.is_empty() {
        journal.snapshot(range.start, bytes);
    }
    range.start + size..range.end
}

/// Keeps all of a range or none of it, and says whether `--snapshot` allowed all.
pub fn keep_whole(journal: &mut Journal, process: &NativeProcess, range: &Range<u64>) -> bool {
    let size = range.end - range.start;
    let bytes = if journal.sink.snapshot_left() >= size { process.read(range.start, size) } else { Vec::new() };
    let is_whole = bytes.len() as u64 == size;
    if is_whole {
        journal.sink.snapshot_allowance(size);
        journal.snapshot(range.start, bytes);
    }
    is_whole
}

/// Searches a part of a mapping that is not kept for environment values, if the program could overwrite them there.
fn search(journal: &mut Journal, mapping: &Mapping, range: Range<u64>) {
    if mapping.writable && !is_device(mapping) {
        journal.search(range);
    }
}

/// Whether a mapping is of a file other than the program and its libraries, which have code among the mappings.
fn is_data_file(mapping: &Mapping, mappings: &[Mapping]) -> bool {
    mapping.is_file() && !mappings.iter().any(|other| other.executable && other.name == mapping.name)
}

/// Keeps a range that has just been mapped. One large mapping leaves room for the next.
pub fn keep_new(journal: &mut Journal, process: &NativeProcess, range: Range<u64>) {
    // Under `--host`, what is kept must be compared after calls to the runtime, and kernels need the allowance.
    let mut share = if journal.is_host() { 0 } else { journal.sink.snapshot_left() / 2 };
    if share > 0 || journal.searches() {
        let mappings = process.mappings(process.pid());
        let Some(mapping) = mappings.iter().find(|mapping| mapping.range.contains(&range.start)) else { return };
        if is_data_file(mapping, &mappings) {
            search(journal, mapping, range);
        } else {
            keep(journal, process, range, &mut share);
        }
    }
}

/// Keeps the frames above a stack pointer, and on the first thread the arguments. The first snapshot also has the
/// names of the environment's variables.
pub fn keep_stack(journal: &mut Journal, process: &NativeProcess, tid: Tid, mappings: &[Mapping], pointer: u64) {
    keep_stack_within(journal, process, tid, mappings, pointer, STACK_BYTES);
}

/// The same, of at most `share` bytes.
pub fn keep_stack_within(
    journal: &mut Journal,
    process: &NativeProcess,
    tid: Tid,
    mappings: &[Mapping],
    pointer: u64,
    mut share: u64,
) {
    let Some(stack) = mappings.iter().find(|mapping| mapping.range.contains(&pointer)) else { return };
    let end = match secrets::environment(process, tid) {
        _ if stack.name != "[stack]" => stack.range.end,
        Ok(strings) if journal.total == 0 => strings.end,
        Ok(strings) => strings.start,
        Err(_) => pointer,
    };
    let rest = keep(journal, process, pointer..end, &mut share);
    journal.search(rest);
    journal.search(stack.range.start.max(pointer.saturating_sub(DEAD_STACK_BYTES))..pointer);
}

/// Keeps up to `share` bytes of the program's data, then its heap, then the rest; of each kind, small mappings first.
pub fn keep_data(
    journal: &mut Journal,
    process: &NativeProcess,
    mappings: &[Mapping],
    executable: &str,
    mut share: u64,
) {
    let rank = |(index, mapping): (usize, &Mapping)| {
        // What the file does not hold of a program's variables is in an anonymous mapping that follows it.
        let is_bss = mapping.name.is_empty() && index > 0 && mappings[index - 1].name == executable;
        let rank = match &mapping.name[..] {
            _ if !mapping.readable || mapping.executable || mapping.shared => return None,
            _ if is_data_file(mapping, mappings) => return None,
            name if name == executable || is_bss => 0,
            _ if journal.is_host() => return None,
            "[heap]" => 1,
            name if name.starts_with('[') || is_system_library(name) && !mapping.writable => return None,
            _ => 2,
        };
        Some((rank, mapping.range.end - mapping.range.start, index))
    };
    let mut ranked: Vec<_> = mappings.iter().enumerate().filter_map(rank).collect();
    ranked.sort_unstable();
    for (.., index) in ranked {
        let rest = keep(journal, process, mappings[index].range.clone(), &mut share);
        search(journal, &mappings[index], rest);
    }
    for mapping in mappings.iter().filter(|mapping| mapping.writable && is_data_file(mapping, mappings)) {
        search(journal, mapping, mapping.range.clone());
    }
}
