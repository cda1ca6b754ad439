//! Lets an attached process go on if its tracer dies.
//!
//! With no tracer, the next of the recorder's traps would end the process. So the process gets a handler of SIGTRAP, and a
//! table that says where the program stands at each trap. The handler sends the thread there, into the program's own code.
//! It passes any other SIGTRAP to the program's action. While the tracer lives, the handler sees none of the recorder's traps.
#![allow(unsafe_code, reason = "the handler is written in assembly")]

use std::io;

use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_PRIVATE, PROT_EXEC, PROT_READ};
use rustc_hash::FxHashMap;

use super::trap_state::TrapAction;
use super::{NativeProcess, Tid, system};

/// The offsets in the mapping of the code that returns from the handler, the program's action, and the table.
const RESTORER: u64 = 448;
const ACTION: u64 = 480;
const TABLE: u64 = 512;
/// A row has the address of two bytes, after either of which a trapped thread may stand; 1 for a breakpoint; and two words
/// of its [`WayOut`]. A row of zeros ends the table.
const ROW_BYTES: u64 = 32;
/// More than a full code cache has traps.
const MAX_ROWS: u64 = 1 << 22;
const MAPPING_BYTES: u64 = TABLE + (MAX_ROWS + 1) * ROW_BYTES;

std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl gtrace_lifeline",
    ".hidden gtrace_lifeline",
    "gtrace_lifeline:",
    // rsi has the signal's details, and rdx the thread's context. A step that the tracer began just ends.
    "    mov eax, [rsi + 8]",
    "    cmp eax, {stepped}",
    "    je 5f",
    "    cmp eax, {stepped_over_call}",
    "    je 5f",
    "    cmp eax, {trapped}",
    "    jne 6f",
    "    lea r8, [rip + gtrace_lifeline + {table} - {row}]",
    "2:  add r8, {row}",
    "    cmp qword ptr [r8], 0",
    "    je 6f",
    "    mov rax, [rdx + {rip_at}]",
    "    dec rax",
    "    sub rax, [r8]",
    "    cmp rax, 2",
    "    jae 2b",
    "    cmp qword ptr [r8 + 8], 1",
    "    je 4f",
    // A trap in the code cache.
    "    mov rax, [r8 + 16]",
    "    mov rcx, [r8 + 24]",
    "    test rax, rax",
    "    jz 3f",
    "    add [rdx + {rcx_at}], rcx",
    "    lea rcx, [r8 + 16]",
    "3:  mov rax, [rcx]",
    "    mov [rdx + {rip_at}], rax",
    "    ret",
    // A breakpoint, whose byte goes back.
    "4:  mov r10, [r8]",
    "    inc r10",
    "    mov [rdx + {rip_at}], r10",
    "    mov eax, {open}",
    "    lea rdi, [rip + 7f]",
    "    mov esi, {for_writing}",
    "    syscall",
    "    mov edi, eax",
    "    mov eax, {pwrite}",
    "    lea rsi, [r8 + 16]",
    "    mov edx, 1",
    "    syscall",
    "    mov eax, {close}",
    "    syscall",
    "5:  ret",
    // The program's own signal, which comes again under its own action.
    "6:  mov r8, rsi",
    "    mov eax, {sigaction}",
    "    mov edi, {sigtrap}",
    "    lea rsi, [rip + gtrace_lifeline + {action}]",
    "    xor edx, edx",
    "    mov r10d, 8",
    "    syscall",
    "    mov eax, {getpid}",
    "    syscall",
    "    mov edi, eax",
    "    mov eax, {gettid}",
    "    syscall",
    "    mov esi, eax",
    "    mov eax, {queue_signal}",
    "    mov edx, {sigtrap}",
    "    mov r10, r8",
    "    syscall",
    "    ret",
    "7:  .asciz \"/proc/thread-self/mem\"",
    ".org gtrace_lifeline + {restorer}",
    "    mov eax, {sigreturn}",
    "    syscall",
    ".org gtrace_lifeline + {action}",
    ".popsection",
    stepped = const libc::TRAP_TRACE,
    stepped_over_call = const libc::TRAP_BRKPT,
    trapped = const libc::SI_KERNEL,
    table = const TABLE,
    row = const ROW_BYTES,
    action = const ACTION,
    restorer = const RESTORER,
    rip_at = const register_in_context(libc::REG_RIP),
    rcx_at = const register_in_context(libc::REG_RCX),
    sigtrap = const libc::SIGTRAP,
    for_writing = const libc::O_WRONLY | libc::O_CLOEXEC,
    open = const libc::SYS_open,
    pwrite = const libc::SYS_pwrite64,
    close = const libc::SYS_close,
    sigaction = const libc::SYS_rt_sigaction,
    getpid = const libc::SYS_getpid,
    gettid = const libc::SYS_gettid,
    queue_signal = const libc::SYS_rt_tgsigqueueinfo,
    sigreturn = const libc::SYS_rt_sigreturn,
);

unsafe extern "C" {
    #[link_name = "gtrace_lifeline"]
    safe static CODE: [u8; ACTION as usize];
}

const fn register_in_context(register: i32) -> usize {
    std::mem::offset_of!(libc::ucontext_t, uc_mcontext) + 8 * register as usize
}

/// Where the program stands at a trap.
#[derive(Clone, Copy)]
pub enum WayOut {
    /// At this address, with so much more in `rcx`.
    To { address: u64, more_rounds: u64 },
    /// At the address that is kept here.
    Through(u64),
    /// At the trap itself, which covers this byte.
    Covered(u8),
}

/// The mapping with the handler and its table.
pub struct Lifeline {
    start: u64,
    /// The row of each trap.
    rows: FxHashMap<u64, u64>,
}

impl Lifeline {
    /// The action that runs the handler.
    pub(super) fn action(&self) -> TrapAction {
        TrapAction::of_handler(self.start, self.start + RESTORER)
    }
}

impl NativeProcess {
    /// Gives the process its handler, through a stopped thread.
    pub(super) fn add_lifeline(&mut self, tid: Tid) -> io::Result<()> {
        let (protection, flags) = (PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
        let start =
            self.inject(tid, libc::SYS_mmap, [0, MAPPING_BYTES, protection as u64, flags as u64, u64::MAX, 0])?;
        self.write(start, &[&CODE[..], &self.trap_action.bytes()].concat())?;
        self.lifeline = Some(Lifeline { start, rows: FxHashMap::default() });
        self.install_trap_action(tid)
    }

    /// Takes the handler away, through a stopped thread.
    pub fn remove_lifeline(&mut self, tid: Tid) -> io::Result<()> {
        let Some(Lifeline { start, .. }) = self.lifeline.take() else { return Ok(()) };
        self.install_trap_action(tid)?;
        self.inject(tid, libc::SYS_munmap, [start, MAPPING_BYTES, 0, 0, 0, 0]).map(drop)
    }

    /// Whether the process can outlive its tracer. Each stopped thread must then have the program's own registers.
    pub fn has_lifeline(&self) -> bool {
        self.lifeline.is_some()
    }

    /// Tells the handler of a trap, before any thread can reach it. In the code cache a second trap must follow, for a
    /// thread whose stop at the first the tracer has taken.
    pub fn add_way_out(&mut self, trap: u64, way: WayOut) {
        let Some(Lifeline { start, rows }) = &mut self.lifeline else { return };
        let count = rows.len() as u64;
        let Some(row) = rows.get(&trap).copied().or((count < MAX_ROWS).then_some(count)) else { return };
        rows.insert(trap, row);
        let mut words = match way {
            WayOut::To { address, more_rounds } => vec![trap, 0, address, more_rounds],
            WayOut::Through(place) => vec![trap, 0, 0, place],
            WayOut::Covered(byte) => vec![trap - 1, 1, byte.into(), 0],
        };
        words.extend((row == count).then_some(0));
        let place = *start + TABLE + row * ROW_BYTES;
        // The process may have been killed meanwhile.
        let _ = self.write(place, &words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>());
    }

    /// Takes the next status of any thread, as `waitpid` does.
    ///
    /// A thread at a breakpoint is first moved back to its instruction. Once its stop has been taken, it would go on from
    /// the middle of that.
    pub(super) fn take_status(&mut self, flags: i32) -> io::Result<(Tid, i32)> {
        if !self.has_lifeline() || self.breakpoints.is_empty() {
            return system::wait(-1, flags);
        }
        let tid @ 1.. = system::peek(flags)? else { return Ok((0, 0)) };
        let has_trapped = |info: libc::siginfo_t| (info.si_signo, info.si_code) == (libc::SIGTRAP, libc::SI_KERNEL);
        if self.tasks.get(&tid).is_some_and(|task| task.is_native)
            && self.signal_info(tid).is_ok_and(has_trapped)
            && let Ok(mut registers) = self.registers(tid)
            && self.has_breakpoint(registers.general.rip - 1)
        {
            registers.general.rip -= 1;
            self.task(tid).is_rewound = self.set_registers(tid, &registers).is_ok();
        }
        system::wait(tid, flags)
    }

    /// The address of the trap that an unrecorded thread with this `rip` has stopped for. Ask once for each stop.
    pub fn trap_address(&mut self, tid: Tid, rip: u64) -> u64 {
        if std::mem::take(&mut self.task(tid).is_rewound) { rip } else { rip.wrapping_sub(1) }
    }

    /// Has the handler forget the traps of a code cache that has been cleared.
    pub fn forget_ways_out(&mut self) {
        self.lifeline.iter_mut().for_each(|lifeline| lifeline.rows.clear());
        self.breakpoints.clone().into_iter().for_each(|(trap, byte)| self.add_way_out(trap, WayOut::Covered(byte)));
    }
}
