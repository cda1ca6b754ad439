//! The taint in memory, and how loads and stores move it.

use gtrace_format::model::{AccessKind, Op, Space};
use rustc_hash::FxHashMap;

use super::nans::nan_bytes;
use super::{Bytes, RegisterTaint, Taint, TaintCause, arise, first_bytes, report};
use crate::analysis::check::executed::{Executed, Touch};
use crate::analysis::check::findings::Findings;

/// A word of this size has one taint.
pub(super) const WORD: u64 = 4;
/// How far after a member padding may start a word.
const MAX_PADDING: i64 = 12;

/// The taint in one space of memory, by lane (for local memory) and word.
#[derive(Default)]
pub struct MemoryTaint {
    words: FxHashMap<(usize, u64), Taint>,
    /// What the asynchronous copies that are under way will bring, word by word, by the address of their target.
    pub(super) arriving: FxHashMap<u64, Vec<Option<Taint>>>,
}

/// The bytes of a word that lie in `address..end`.
fn bytes_in(word: u64, address: u64, end: u64) -> Bytes {
    let [from, to] = [address, end].map(|edge| edge.saturating_sub(word * WORD).min(WORD));
    first_bytes(to) & !first_bytes(from)
}

/// Moves a set of bytes of the value at `from` to their places in the value at `to`. The two values overlap.
fn rebased(bytes: Bytes, from: u64, to: u64) -> Bytes {
    if from >= to { bytes << (from - to) } else { bytes >> (to - from) }
}

impl MemoryTaint {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.arriving.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        self.words.extend(other.words);
    }

    /// Forgets what a range held.
    pub fn clear(&mut self, lane: usize, address: u64, size: u64) {
        let end = address.saturating_add(size);
        let words = address / WORD..end.div_ceil(WORD);
        let keeps_some = |word: u64, taint: &mut Taint| {
            taint.bytes &= !bytes_in(word, address, end);
            taint.bytes != 0
        };
        if words.end - words.start > self.words.len() as u64 {
            return self.words.retain(|(owner, word), taint| *owner != lane || keeps_some(*word, taint));
        }
        for word in words {
            if self.words.get_mut(&(lane, word)).is_some_and(|taint| !keeps_some(word, taint)) {
                self.words.remove(&(lane, word));
            }
        }
    }

    /// Taints the bytes that a taint names of the value of `size` bytes, at most 8, at an address.
    pub(super) fn put(&mut self, lane: usize, address: u64, size: u64, taint: &Taint) {
        let end = address.saturating_add(size);
        for word in address / WORD..end.div_ceil(WORD) {
            let bytes = rebased(taint.bytes, address, word * WORD) & bytes_in(word, address, end);
            if bytes != 0 {
                let new = Taint { bytes, ..taint.clone() };
                let old = self.words.remove(&(lane, word));
                self.words.insert((lane, word), new.with(old));
            }
        }
    }

    /// The taint in the value of `size` bytes, at most 8, at an address.
    fn held(&self, lane: usize, address: u64, size: u64) -> Option<Taint> {
        let end = address.saturating_add(size);
        let in_word = |word: u64| {
            let taint = self.words.get(&(lane, word))?;
            let bytes = rebased(taint.bytes & bytes_in(word, address, end), word * WORD, address);
            (bytes != 0).then(|| Taint { bytes, ..taint.clone() })
        };
        (address / WORD..end.div_ceil(WORD)).filter_map(in_word).reduce(|all, next| all.with(Some(next)))
    }
}

/// A question about so many bytes at an address, in the space of a load.
type Question<'a> = &'a dyn Fn(&Touch, u64, u64) -> bool;

/// What the follower needs to know of the memory that an instruction touches.
pub struct Surroundings<'a> {
    /// Global, shared and local memory.
    pub memory: [&'a mut MemoryTaint; 3],
    /// Whether none of the bytes has ever been written.
    pub is_unwritten: Question<'a>,
    /// False if no byte counts as unwritten. Where parts of values are not followed, this is `is_unwritten`.
    pub may_lack_some: Question<'a>,
    /// Whether a store makes a result, which outlasts the function that makes it.
    pub is_result: &'a dyn Fn(&Touch) -> bool,
    /// Whether a mere copy of an unwritten value is harmless, as it is where programs copy padding.
    pub copies_are_harmless: bool,
    /// Whether the code may work on bytes that do not matter, as string functions do.
    pub is_speculative: bool,
    /// Whether a load of a vector may reach beyond the end of a string.
    pub reads_beyond: bool,
}

impl Surroundings<'_> {
    /// Whether an access can neither bring a taint nor remove one.
    #[inline]
    pub(super) fn is_clean(&mut self, ran: &Executed, touch: &Touch) -> bool {
        if !self.space(touch).0.is_empty() {
            return false;
        }
        match (touch.kind, &ran.instruction.ops[touch.op]) {
            (AccessKind::Store, _) => true,
            (_, Op::Access(access)) if ran.player.launch().native => {
                let bytes = u64::from(access.element_bytes);
                let mut starts = (0..access.values.len() as u64).map(|index| touch.address.wrapping_add(index * bytes));
                !starts.any(|address| (self.is_unwritten)(touch, address, bytes))
            }
            _ => ran.player.launch().native || !(self.may_lack_some)(touch, touch.address, touch.size),
        }
    }

    /// The memory that an access is in, and the lane that owns it there.
    #[inline]
    pub(super) fn space(&mut self, touch: &Touch) -> (&mut MemoryTaint, usize) {
        match touch.space {
            Space::Shared => (self.memory[1], 0),
            Space::Local => (self.memory[2], touch.lane),
            _ => (self.memory[0], 0),
        }
    }

    /// Whether an unwritten element of a load lies inside an object, just after a part that has been written.
    fn may_be_padding(&self, ran: &Executed, touch: &Touch, element: u64) -> bool {
        let Some(Op::Access(access)) = ran.instruction.ops.get(touch.op) else { return false };
        let before = access.offset.saturating_add_unsigned(element).clamp(0, MAX_PADDING) as u64;
        before > 0 && !(self.is_unwritten)(touch, touch.address.wrapping_add(element).wrapping_sub(before), before)
    }

    /// The taint of the `size` bytes, at most 8, that lie `offset` into a load.
    pub(super) fn loaded(&mut self, ran: &Executed, touch: &Touch, offset: u64, size: u8) -> Option<Taint> {
        let (address, length) = (touch.address.wrapping_add(offset), u64::from(size));
        let unwritten = |address, size| arise(TaintCause::Unwritten(touch.space, address, size), ran, touch.lane);
        let mut part = None;
        if (self.may_lack_some)(touch, address, length) {
            if (self.is_unwritten)(touch, address, length) {
                let is_harmless =
                    self.copies_are_harmless || self.may_be_padding(ran, touch, offset) || ran.is_written_back(touch);
                return Some(Taint { used: !is_harmless, ..unwritten(address, size) });
            }
            let lacking = (0..length).filter(|byte| (self.is_unwritten)(touch, address.wrapping_add(*byte), 1));
            let bytes: Bytes = lacking.map(|byte| 1 << byte).sum();
            let first = address.wrapping_add(bytes.trailing_zeros().into());
            part = (bytes != 0).then(|| Taint { bytes, ..unwritten(first, 1) });
        }
        let is_meant = !self.reads_beyond || touch.size <= 8;
        let (memory, owner) = self.space(touch);
        let held = if memory.words.is_empty() { None } else { memory.held(owner, address, length) };
        let taint = held.filter(|taint| is_meant || taint.is_nan()).map(|held| held.with(part.take())).or(part)?;
        taint.within(length, ran)
    }
}

impl RegisterTaint {
    /// Follows one lane's store of registers.
    pub(super) fn store(&self, ran: &Executed, touch: &Touch, around: &mut Surroundings, findings: &mut Findings) {
        let (memory, owner) = around.space(touch);
        if !memory.is_empty() {
            memory.clear(owner, touch.address, touch.size);
        }
        let Op::Access(access) = &ran.instruction.ops[touch.op] else { return };
        let size = u64::from(access.element_bytes);
        let stored_bits = u64::MAX >> (64 - 8 * size.clamp(1, 8));
        for (value, element) in access.values.iter().zip(0u64..).filter(|_| !self.0.is_empty()) {
            let Some(taint) = self.part(ran, *value, touch.lane) else { continue };
            let bits = ran.operand(*value, touch.lane);
            let bytes = taint.scalar.map_or(taint.bytes, |scalar| nan_bytes(bits.unwrap_or(0) & stored_bits, scalar));
            let stored = Taint { bytes: bytes & first_bytes(size), ..taint.clone() };
            if stored.bytes == 0 {
                continue;
            }
            let (address, is_result) = (touch.address.wrapping_add(element * size), (around.is_result)(touch));
            if is_result && (taint.is_nan() || taint.used && !around.is_speculative) {
                report(taint, ran, touch.lane, "stores it", findings);
            }
            if let (TaintCause::Misread, Some(bits), true) = (&taint.source.cause, bits, is_result) {
                findings.misread_nans.note(ran.player.launch(), address, access.element_bytes, bits);
            }
            // A process copies the ends of strings and of padded structs a byte at a time.
            if taint.is_nan() || taint.used || !around.copies_are_harmless || (address | size).is_multiple_of(WORD) {
                let (memory, owner) = around.space(touch);
                memory.put(owner, address, size, &stored);
            }
        }
    }
}
