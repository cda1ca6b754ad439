//! Reads a thread's open calls from its stack by the unwind tables, where the recorder has not seen those calls being
//! made.

use super::calls::OpenCall;
use super::code::ProcessCode;
use super::process::{NativeProcess, Tid};
use crate::dwarf::{Machine, RIP, RSP};
use crate::isa::x86::lower::Special;
use crate::isa::x86::registers::Registers;

/// The registers as DWARF numbers them.
pub fn machine(registers: &Registers) -> Machine {
    let at = &registers.general;
    [
        at.rax, at.rdx, at.rcx, at.rbx, at.rsi, at.rdi, at.rbp, at.rsp, at.r8, at.r9, at.r10, at.r11, at.r12, at.r13,
        at.r14, at.r15, at.rip,
    ]
}

/// Whether the code at an address is what a signal's handler returns to: `mov $15,%rax; syscall`.
pub fn is_signal_return(process: &NativeProcess, address: u64) -> bool {
    process.read(address, 9) == [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05]
}

/// Reads the stacks of a stopped process.
pub struct Unwinder<'a> {
    pub process: &'a NativeProcess,
    pub code: &'a mut ProcessCode,
    /// Any live thread of the process.
    pub tid: Tid,
}

impl Unwinder<'_> {
    /// The open calls of a stopped thread with these registers, outermost first. After `most` of them comes one more,
    /// with no calling instruction.
    pub fn unwind(&mut self, mut own: Machine, most: usize) -> Vec<OpenCall> {
        let (mut frames, mut address) = (Vec::new(), own[RIP]);
        'stack: while let Some((outer, call)) = self.code.caller(self.process, self.tid, address, &own) {
            let calls = match call {
                None if let Some(interrupted) = self.interrupted(&outer).filter(|_| frames.len() < most) => {
                    let [restorer, place] =
                        [outer, interrupted].map(|machine| self.code.at(self.process, self.tid, machine[RIP]));
                    let [handler, interrupt] = [(restorer, Special::Handler), (place, Special::Interrupt)]
                        .map(|(id, how)| self.code.special(id, how));
                    vec![(outer, Some(handler)), (interrupted, Some(interrupt))]
                }
                _ => vec![(outer, call.filter(|_| frames.len() < most))],
            };
            for (machine @ [_, _, _, rbx, _, _, rbp, base, .., r12, r13, r14, r15, _], call) in calls {
                frames.push(OpenCall { call, count: 0, base, preserved: [base, rbx, rbp, r12, r13, r14, r15] });
                let Some(call) = call else { break 'stack };
                (own, address) = (machine, self.code[call].instruction.ip());
            }
        }
        frames.reverse();
        frames
    }

    /// For what a signal handler returns to, the registers that the signal interrupted.
    fn interrupted(&self, restorer: &Machine) -> Option<Machine> {
        // Where a `ucontext_t` has each register.
        const SAVED: [u64; 17] = [18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21];
        let saved = |word| self.process.read_number(restorer[RSP].wrapping_add(8 * word), 8);
        is_signal_return(self.process, restorer[RIP]).then(|| SAVED.map(saved))
    }
}
