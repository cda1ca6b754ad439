//! The taint that a kernel's asynchronous copies move, which passes through no register of the thread.

use gtrace_format::model::{AccessKind, Op, Space};

use super::memory::WORD;
use super::{RegisterTaint, Surroundings, Taint, report};
use crate::analysis::check::executed::{BulkCopy, Executed, Touch};
use crate::analysis::check::findings::Findings;
use crate::analysis::flow::{Input, Write};

/// No bulk copy is larger.
const MAX_BULK_BYTES: u64 = 256 << 10;

/// The taint of each word that a copy reads.
fn words_of(ran: &Executed, load: &Touch, around: &mut Surroundings) -> Vec<Option<Taint>> {
    let offsets = (0..load.size.min(MAX_BULK_BYTES)).step_by(WORD as usize);
    offsets.map(|offset| around.loaded(ran, load, offset, WORD as u8)).collect()
}

fn put_words(store: &Touch, words: &[Option<Taint>], around: &mut Surroundings) {
    let (memory, owner) = around.space(store);
    for (offset, taint) in (0..store.size).step_by(WORD as usize).zip(words) {
        taint.iter().for_each(|taint| memory.put(owner, store.address.wrapping_add(offset), WORD, taint));
    }
}

impl BulkCopy<'_> {
    /// A tensor's rows may be swizzled, so their taint is followed only if it is in every word.
    fn follow_inward(&self, ran: &Executed, around: &mut Surroundings) {
        if self.global.iter().any(|part| around.is_clean(ran, part)) {
            return;
        }
        let words: Vec<_> = self.global.iter().flat_map(|part| words_of(ran, part, around)).collect();
        if self.global.len() == 1 || words.iter().all(|word| word.as_ref().is_some_and(Taint::is_wholly_unwritten)) {
            put_words(self.shared, &words, around);
        }
    }

    fn follow_outward(&self, ran: &Executed, around: &mut Surroundings, findings: &mut Findings) {
        if around.is_clean(ran, self.shared) {
            return;
        }
        let words = words_of(ran, self.shared, around);
        if let Some(taint) = words.iter().flatten().find(|taint| taint.is_nan() || taint.used) {
            report(taint, ran, self.shared.lane, "stores it", findings);
        }
        if let [only] = self.global {
            put_words(only, &words, around);
        }
    }
}

impl RegisterTaint {
    /// Follows the start of a short copy, which has loaded its source into slots that no other instruction reads.
    pub(super) fn start_copy(&mut self, ran: &Executed, writes: &[Write], around: &mut Surroundings) {
        let is_address =
            |write: &&Write| matches!((write.input, &ran.instruction.ops[write.op]), (Input::Logged, Op::Log(_, 4)));
        let Some(target) = writes.iter().find(is_address) else { return };
        let loaded = || writes.iter().filter(|write| matches!(write.input, Input::Load { .. }));
        for lane in ran.touches.iter().map(|touch| touch.lane) {
            let words: Vec<_> = loaded().map(|write| self.part(ran, write.slot.into(), lane).cloned()).collect();
            if let Some(address) = ran.operand(target.slot.into(), lane)
                && words.iter().any(Option::is_some)
            {
                around.memory[1].arriving.insert(address, words);
            }
        }
        loaded().for_each(|write| self.forget(ran, write.slot));
    }
}

/// Follows the copies that end at an instruction, once their targets have lost their old taint.
pub(super) fn end_copies(ran: &Executed, around: &mut Surroundings, findings: &mut Findings) {
    for store in ran.touches.iter().filter(|touch| (touch.kind, touch.space) == (AccessKind::Store, Space::Shared)) {
        if let Some(words) = around.memory[1].arriving.remove(&store.address) {
            put_words(store, &words, around);
        }
    }
    for copy in BulkCopy::all(ran.touches) {
        match copy.shared.kind {
            AccessKind::Store => copy.follow_inward(ran, around),
            AccessKind::Load => copy.follow_outward(ran, around, findings),
        }
    }
}
