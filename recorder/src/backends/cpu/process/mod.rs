//! Controls a process under ptrace: starts it, resumes its threads, and reads and writes their registers and memory.
//!
//! Tracing changes how the kernel treats signals, sleeping system calls and SIGTRAP, and the code cache takes address
//! space. The submodules undo each of these, so that the program behaves as it would with no tracer.

mod address_limit;
mod attaching;
mod descriptor;
mod dispositions;
mod handover;
mod lifeline;
mod replacement;
mod running_out;
mod stops;
mod system;
mod trap_state;
mod unfinished;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use libc::{SIGCONT, SIGKILL, SIGTRAP, siginfo_t};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use self::address_limit::AddressLimit;
pub use self::address_limit::Limit;
pub use self::dispositions::{Disposition, STOP_SIGNALS, SignalSets, bit};
pub use self::handover::{Adoption, Lineage, is_reachable};
use self::lifeline::Lifeline;
pub use self::lifeline::WayOut;
pub use self::running_out::RunEnd;
use self::stops::TracedThread;
pub use self::stops::{MANY_THREADS, ThreadStop};
pub use self::system::{
    Until, address_limit, fault_address, fix_addresses, has_capabilities, is_from_recorder, limit_from_start,
    may_trace, poke, set_fault_address, signal, signal_meaning, use_one_arena,
};
use self::trap_state::TrapAction;
pub use self::unfinished::{CallOutcome, Unfinished};
use crate::isa::x86::probe::ProgramMemory;
use crate::isa::x86::registers::{Registers, VECTOR_UNIT};
use crate::maps::{self, Mapping};
use crate::{Error, Exit, Session};

/// The kernel's id of a thread.
pub type Tid = i32;

pub const PAGE_BYTES: u64 = 4096;
pub const BREAKPOINT: u8 = 0xcc;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The index of `start_brk` among a `stat` file's fields from the state on.
const HEAP_START_FIELD: usize = 44;
/// What a tracer is told of.
const EVENTS: Options = Options::PTRACE_O_TRACESYSGOOD
    .union(Options::PTRACE_O_TRACECLONE)
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACEVFORKDONE)
    .union(Options::PTRACE_O_TRACEEXEC);
const NOT_RANDOM: &[u8; 16] = b"gtrace's guard..";

/// The system forbids ptrace.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot trace the program: ptrace is forbidden here, or gtrace is itself being traced. In a container, add \
     --cap-add=SYS_PTRACE; elsewhere, set kernel.yama.ptrace_scope to 0 or 1 with sysctl"
)]
struct TracingForbidden;

fn open_memory(pid: Tid) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))
}

/// What the tracing thread and another thread of gtrace's tell each other.
#[derive(Default)]
pub struct JobState {
    /// Whether a signal has stopped the process until SIGCONT.
    pub is_stopped: AtomicBool,
    /// Whether the process is to be ended. A thread that was stopped then stays so after SIGCONT.
    pub is_ending: AtomicBool,
    /// Whether the process is to run on untraced.
    pub is_dismissed: AtomicBool,
    /// Whether gtrace has continued the stopped process to dismiss it, and is to stop it again.
    pub owes_stop: AtomicBool,
    /// Whether SIGTSTP has gone to a handler since gtrace last stopped.
    pub has_run_stop_handler: AtomicBool,
    /// Whether tracing has ended, so that no stop of the process is seen.
    pub is_untraced: AtomicBool,
}

impl JobState {
    /// Whether the process is traced, and has a handler for SIGTSTP or has just run one.
    pub fn handles_stop(&self, pid: Tid) -> bool {
        let has_handler = SignalSets::of(pid).caught & bit(libc::SIGTSTP) != 0;
        (has_handler || self.has_run_stop_handler.load(Ordering::Relaxed)) && !self.is_untraced.load(Ordering::Relaxed)
    }
}

/// A process under ptrace. The thread that spawned or adopted it must make every call.
pub struct NativeProcess {
    pid: Tid,
    memory: File,
    tasks: FxHashMap<Tid, TracedThread>,
    /// The statuses that `waitpid` has given and that have not been looked at.
    statuses: VecDeque<(Tid, i32)>,
    /// Stops that were seen while waiting for another thread.
    stops: VecDeque<(Tid, ThreadStop)>,
    /// When to wake each thread whose call has been started again.
    deadlines: FxHashMap<Tid, Instant>,
    /// How many signals have woken a thread that was to sleep on.
    wakeups: u64,
    /// The signals that have been passed to the first thread, as they were sent.
    redirected: Vec<siginfo_t>,
    /// Whether a thread other than the first has started a process.
    has_other_parent: bool,
    /// See [`has_run_unrecorded`](Self::has_run_unrecorded).
    has_run_unrecorded: bool,
    /// The address of the last `syscall` instruction that was seen to run.
    last_call_site: u64,
    trap_action: TrapAction,
    /// What takes that action's place in an attached process, until the program sets another.
    lifeline: Option<Lifeline>,
    /// Whether it was running before gtrace, and so is never to end with it.
    is_attached: bool,
    address_limit: AddressLimit,
    /// The bytes that breakpoints replace.
    breakpoints: BTreeMap<u64, u8>,
    /// How it ended, once it has been reaped.
    exit: Option<Exit>,
    /// Whether the process runs with no tracer, so that only its end is reported.
    pub is_detached: bool,
    /// Whether gtrace started the process, and so learns of its end with no tracing.
    is_child: bool,
    /// Whether `exec` has replaced the program, since [`begin_program`](Self::begin_program).
    pub is_replaced: bool,
    /// Whether the program's next `exec` is already set to give the same addresses in every run.
    has_fixed_addresses: bool,
    /// Where its children go. With none they run untraced.
    pub lineage: Option<Lineage>,
    pub job: Arc<JobState>,
}

impl NativeProcess {
    fn new(pid: Tid, memory: File) -> Self {
        Self {
            pid,
            memory,
            tasks: FxHashMap::default(),
            statuses: VecDeque::new(),
            stops: VecDeque::new(),
            deadlines: FxHashMap::default(),
            wakeups: 0,
            redirected: Vec::new(),
            has_other_parent: false,
            has_run_unrecorded: false,
            last_call_site: 0,
            trap_action: TrapAction::default(),
            lifeline: None,
            is_attached: false,
            address_limit: AddressLimit::default(),
            breakpoints: BTreeMap::new(),
            exit: None,
            is_detached: false,
            is_child: false,
            is_replaced: false,
            has_fixed_addresses: false,
            lineage: None,
            job: Arc::default(),
        }
    }

    /// Starts the user's command, stopped before its first instruction.
    pub fn spawn(session: &Session, mut command: Command) -> Result<Self, Error> {
        super::own_memory::restore_limit(&mut command);
        system::trace_from_start(&mut command);
        let child = command.spawn().map_err(|error| match error.raw_os_error() {
            Some(system::TRACING_REFUSED) => Error::Backend(Box::new(TracingForbidden)),
            Some(libc::ENOENT) => Error::CannotRun {
                program: session.program().to_owned(),
                cause: "the interpreter or dynamic linker that it names is missing. `file` shows which".to_owned(),
            },
            _ => session.cannot_run(error),
        })?;
        let pid = child.id() as Tid;
        let stopped = system::wait(pid, 0).and_then(|_| open_memory(pid));
        let memory =
            stopped.inspect_err(|_| signal(pid, SIGKILL)).map_err(Error::system("open the program's memory"))?;
        let mut process = Self::new(pid, memory);
        process.is_child = true;
        process.seize().map(|()| process).map_err(Error::system("trace the program"))
    }

    /// Attaches anew to a program at its first stop. Only a tracer that has seized a process can leave it stopped.
    fn seize(&mut self) -> io::Result<()> {
        let (pid, mut mask) = (Pid::from_raw(self.pid), self.signal_mask(self.pid)?);
        ptrace::detach(pid, Signal::SIGSTOP)?;
        system::wait(self.pid, libc::WUNTRACED)?;
        ptrace::seize(pid, EVENTS)?;
        self.wait_for(self.pid)?;
        signal(self.pid, SIGCONT);
        if SigSet::thread_get_mask()?.contains(Signal::SIGTRAP) {
            mask |= bit(SIGTRAP);
        }
        self.set_signal_mask(self.pid, mask)?;
        self.trap_action = TrapAction::inherited(SignalSets::of(self.pid).ignored & bit(SIGTRAP) != 0);
        Ok(())
    }

    /// Fixes the stack's guard of a program that has not yet run. The guard's leftovers would make two runs differ.
    pub fn fix_stack_guard(&self) -> io::Result<()> {
        self.auxiliary(libc::AT_RANDOM).map_or(Ok(()), |address| self.write(address, NOT_RANDOM))
    }

    /// Readies a stopped process for its present program. One that is recorded ends with gtrace, unless it is attached.
    pub fn begin_program(&mut self, is_recorded: bool) -> io::Result<()> {
        self.is_replaced = false;
        let options = if is_recorded && !self.is_attached { EVENTS | Options::PTRACE_O_EXITKILL } else { EVENTS };
        Ok(ptrace::setoptions(Pid::from_raw(self.pid), options)?)
    }

    /// The file of the present program.
    pub fn executable(&self) -> PathBuf {
        std::fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default()
    }

    /// A process that another tracer controls. Only its memory and its files may be read.
    pub fn observe(pid: Tid) -> io::Result<Self> {
        let mut process = Self::new(pid, File::open(format!("/proc/{pid}/mem"))?);
        process.exit = Some(Exit::Code(0));
        Ok(process)
    }

    pub fn pid(&self) -> Tid {
        self.pid
    }

    /// A file of `/proc/PID`; empty once the process is gone.
    pub fn proc_file(&self, name: &str) -> Vec<u8> {
        std::fs::read(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()
    }

    /// The mappings in address order, as a live thread sees them.
    pub fn mappings(&self, tid: Tid) -> Vec<Mapping> {
        maps::parse_all(&self.proc_file(&format!("task/{tid}/maps")))
    }

    /// An entry of the vector that the kernel gives a new program.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        let vector = self.proc_file("auxv");
        let words: Vec<_> = vector.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
        words.chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1])
    }

    /// The fields of a thread's `stat` file, from its state on.
    pub fn stat(&self, tid: Tid) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.proc_file(&format!("task/{tid}/stat"))).into_owned();
        text.rsplit_once(") ").map_or(Vec::new(), |(_, fields)| fields.split(' ').map(str::to_owned).collect())
    }

    /// Where the heap ends. `tid` is any live thread.
    pub fn heap_end(&self, tid: Tid) -> Option<u64> {
        let heap = self.mappings(tid).into_iter().find(|mapping| mapping.name == "[heap]");
        heap.map(|heap| heap.range.end).or_else(|| self.stat(tid).get(HEAP_START_FIELD)?.parse().ok())
    }

    /// The general registers of a stopped thread.
    pub fn registers(&self, tid: Tid) -> io::Result<Registers> {
        Ok(Registers { general: ptrace::getregs(Pid::from_raw(tid))?, extended: Vec::new() })
    }

    pub fn set_registers(&self, tid: Tid, registers: &Registers) -> io::Result<()> {
        system::set_registers(tid, registers.general)
    }

    /// Reads the x87, vector and mask registers of a stopped thread, unless `registers` has them.
    pub fn extend(&self, tid: Tid, registers: &mut Registers) -> io::Result<()> {
        if !registers.extended.is_empty() {
            return Ok(());
        }
        let mut area = vec![0u8; VECTOR_UNIT.area_bytes()];
        system::read_extended(tid, &mut area)?;
        registers.extended = area;
        Ok(())
    }

    /// The signal that a thread is about to get.
    pub fn signal_info(&self, tid: Tid) -> io::Result<siginfo_t> {
        system::signal_info(tid)
    }

    pub fn set_signal_info(&self, tid: Tid, info: &siginfo_t) -> io::Result<()> {
        Ok(ptrace::setsiginfo(Pid::from_raw(tid), info)?)
    }

    /// The signals that a stopped thread blocks. Bit 0 is signal 1.
    pub fn signal_mask(&self, tid: Tid) -> io::Result<u64> {
        system::signal_mask(tid)
    }

    pub fn set_signal_mask(&self, tid: Tid, mask: u64) -> io::Result<()> {
        system::set_signal_mask(tid, mask)
    }

    /// Keeps the kernel from aborting the restartable sequence that a stopped thread is in, as it would at every step.
    pub fn hide_sequence(&self, tid: Tid) {
        // Where a `struct rseq` points at the current sequence.
        const CURRENT_SEQUENCE: u64 = 8;
        if let Ok(area @ 1..) = system::sequence_area(tid) {
            let _ = self.write(area + CURRENT_SEQUENCE, &[0; 8]);
        }
    }

    /// Sends a signal to one thread.
    pub fn raise(&self, tid: Tid, number: i32) {
        system::signal_thread(self.pid, tid, number);
    }

    /// The thread or process that a stopped thread has just made, once that has stopped too.
    pub fn offspring(&mut self, tid: Tid) -> io::Result<Tid> {
        let child = ptrace::getevent(Pid::from_raw(tid))? as Tid;
        self.wait_for(child).map(|_| child)
    }

    /// Whether a task shares this process, rather than being one of its own.
    pub fn has_thread(&self, tid: Tid) -> bool {
        !self.stat(tid).is_empty()
    }

    /// Stops tracing for good. Every thread must be stopped, and the process must have no breakpoint.
    pub fn detach(&mut self) {
        self.settle_calls();
        self.is_detached = true;
        self.job.is_untraced.store(true, Ordering::Relaxed);
        for tid in std::mem::take(&mut self.tasks).into_keys() {
            // The thread may have been killed meanwhile.
            let _ = ptrace::detach(Pid::from_raw(tid), None);
        }
        if self.job.owes_stop.load(Ordering::SeqCst) {
            signal(self.pid, libc::SIGSTOP);
        }
    }

    /// Lets a stopped process that gtrace did not start run on, since it cannot be recorded after all.
    pub fn spare(&mut self) {
        if !self.is_child {
            self.detach();
        }
    }

    /// Whether nothing more will be learnt of the process.
    fn is_lost(&self) -> bool {
        self.exit.is_some() || self.is_detached && !self.is_child
    }

    /// Reads as much as it can from the start of a range, as it is without breakpoints, and says how much that was.
    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> usize {
        let count = self.memory.read_at(bytes, address).unwrap_or(0);
        for (at, byte) in self.breakpoints.range(address..address.saturating_add(count as u64)) {
            bytes[(at - address) as usize] = *byte;
        }
        count
    }

    /// The readable bytes at the start of a range.
    pub fn read(&self, address: u64, size: u64) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        let count = self.read_into(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    /// A little-endian number of up to 8 bytes; 0 if it cannot be read.
    pub fn read_number(&self, address: u64, size: usize) -> u64 {
        let mut bytes = [0; 8];
        self.read_into(address, &mut bytes[..size]);
        u64::from_le_bytes(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    pub fn set_breakpoint(&mut self, address: u64) {
        let [byte] = self.read(address, 1)[..] else { return };
        self.add_way_out(address, WayOut::Covered(byte));
        if self.memory.write_at(&[BREAKPOINT], address).is_ok() {
            self.breakpoints.insert(address, byte);
        }
    }

    /// Writes every breakpoint into memory again.
    fn plant_breakpoints(&self) {
        self.breakpoints.keys().for_each(|address| drop(self.memory.write_at(&[BREAKPOINT], *address)));
    }

    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.breakpoints.contains_key(&address)
    }

    /// Takes a breakpoint away, and says whether there was one.
    pub fn clear_breakpoint(&mut self, address: u64) -> bool {
        self.breakpoints.remove(&address).inspect(|byte| drop(self.memory.write_at(&[*byte], address))).is_some()
    }

    /// Forgets the breakpoints in code that has been unmapped.
    pub fn forget_breakpoints(&mut self, gone: &std::ops::Range<u64>) {
        self.breakpoints.retain(|address, _| !gone.contains(address));
    }

    /// Runs the instruction at `address`, where a thread stands, whether or not a breakpoint covers it.
    pub fn step(&mut self, tid: Tid, address: u64) -> io::Result<ThreadStop> {
        let covered = self.clear_breakpoint(address);
        let stop = self.run(tid, Until::NextInstruction, 0);
        if covered {
            self.set_breakpoint(address);
        }
        stop
    }

    /// Makes a stopped thread do a system call, and puts it back as it was, except that it has no signal to get.
    pub fn inject(&mut self, tid: Tid, number: i64, arguments: [u64; 6]) -> io::Result<u64> {
        let (saved, mask) = (self.registers(tid)?, self.signal_mask(tid)?);
        // A process that has made no call yet has one thread, so its code can be changed for the while.
        let site = Some(self.last_call_site).filter(|site| self.read(*site, 2) == SYSCALL);
        let (mut general, code) = (saved.general, self.read(saved.general.rip, 2));
        [general.rdi, general.rsi, general.rdx, general.r10, general.r8, general.r9] = arguments;
        (general.rax, general.orig_rax, general.rip) = (number as u64, u64::MAX, site.unwrap_or(general.rip));
        let memory = site.is_none().then(|| open_memory(tid)).transpose()?;
        let patch = |bytes: &[u8]| memory.as_ref().map_or(Ok(()), |memory| memory.write_all_at(bytes, general.rip));
        patch(&SYSCALL)?;
        self.set_signal_mask(tid, u64::MAX)?;
        system::set_registers(tid, general)?;
        self.run_call(tid)?;
        let result = self.registers(tid)?.general.rax;
        patch(&code)?;
        self.set_registers(tid, &saved)?;
        self.set_signal_mask(tid, mask)?;
        if (-4095..0).contains(&(result as i64)) {
            Err(io::Error::from_raw_os_error(-(result as i32)))
        } else {
            Ok(result)
        }
    }

    /// Ends the process, and waits until it is gone.
    pub fn kill(&mut self) {
        if !self.is_lost() {
            signal(self.pid, SIGKILL);
        }
        while !self.is_lost() && self.collect(true).is_ok() {}
    }
}

impl ProgramMemory for NativeProcess {
    fn read_into(&self, address: u64, bytes: &mut [u8]) -> usize {
        NativeProcess::read_into(self, address, bytes)
    }
}

impl Drop for NativeProcess {
    fn drop(&mut self) {
        if !self.is_attached {
            self.kill();
        }
    }
}
