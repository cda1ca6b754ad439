//! What the journal does only for the host's threads, which share a timeline with kernels.

use std::collections::BTreeMap;
use std::ops::Range;

use gtrace_format::model::{EventKind, InstructionId, Stamp, Step};

use super::{Journal, ThreadStream};
use crate::backends::cpu::code::ProcessCode;
use crate::isa::x86::registers::Registers;

impl Journal<'_> {
    /// Whether the process's kernels are recorded too.
    pub fn is_host(&self) -> bool {
        self.launch.is_host()
    }

    /// Puts what follows after all the work that the kernel backends have heard of.
    pub fn follow_device(&mut self) {
        if self.sink.ledger.epoch() > self.stamp.host_epoch() {
            (self.stamp, self.stamped) = (self.sink.ledger.host_stamp(), 0);
            self.secrets.watch.stamp = self.stamp;
        }
    }

    /// The latest stamp.
    pub fn now(&self) -> Stamp {
        self.stamp
    }

    /// The pages that have been touched since the last call, each with whether it has been stored to.
    pub fn take_pages(&mut self) -> BTreeMap<u64, bool> {
        self.touched.pages.as_mut().map(|pages| pages.take()).unwrap_or_default()
    }

    /// Notes that a runtime has changed some bytes of a range.
    pub fn may_write(&mut self, range: &Range<u64>) {
        self.forget(EventKind::MayWrite, range.start, range.end - range.start);
    }

    /// Adds the step by which a thread comes out of a runtime with these registers.
    pub fn leave_runtime(
        &mut self,
        stream: &mut ThreadStream,
        code: &ProcessCode,
        id: InstructionId,
        mut record: Vec<u64>,
        registers: &Registers,
    ) {
        // The runtime may have left an environment value in a register. The next chunk's opening withholds it.
        record.iter_mut().filter(|word| self.secrets.is_secret_word(**word)).for_each(|word| *word = 0);
        self.instruction(stream, code, id, &record, &[]);
        self.secrets.resume(stream.warp, Step(stream.count));
        self.cut(stream, registers);
    }
}
