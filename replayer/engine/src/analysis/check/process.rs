//! Checks the threads of a CPU process, whose heap and synchronisation are the doing of libraries.
//!
//! x86-64 orders every access, so in a library each load is an acquire and each store a release. That makes
//! mutexes, OpenMP and futexes order what they should with no knowledge of any of them.

use std::ops::Range;

use gtrace_format::model::{
    AccessKind, Atomic, Atomicity, Class, Instruction, LaunchNumber, Op, Ordering, Printed, Role, Slot, Space,
    Visibility, WarpIndex,
};
use gtrace_format::stream::Player;
use rustc_hash::FxHashSet;

use super::Kind;
use super::buffers::Buffers;
use super::byte_set::ByteSet;
use super::executed::{Executed, Touch};
use super::findings::Story;
use super::openmp::{self, TaskCheck, Tasks, ThreadTasks};
use super::order::{thread, warp_and_lane};
use super::races::{Race, Reason};
use super::runtime::{Callee, Runtime};
use super::shadow::PastAccess;
use super::state::{BlockState, Launched, RunState, WarpState, misplaced};
use super::taint::Surroundings;
use crate::analysis::coverage::counted;
use crate::analysis::flow::Write;

/// A thread's own variables lie within this distance above the start of its stack.
const THREAD_STORAGE: u64 = 64 << 10;
const ORDERED: Atomicity = Atomicity { ordering: Ordering::AcquireRelease, visibility: Visibility::System };

/// A call to a function with a role, which has not returned.
struct Call {
    role: Role,
    depth: usize,
    arguments: [u64; 3],
    /// How many floating-point arguments it has, if it is variadic.
    numbers: u8,
    /// The moment of its first instruction, once that has run.
    begun: Option<u64>,
    /// The size of the block that it has freed.
    freed: Option<u64>,
    /// The word that it has stored where its first argument points.
    placed: Option<u64>,
}

/// What is followed in one thread.
#[derive(Default)]
pub struct HostThread {
    calls: Vec<Call>,
    /// The calls that have entered a function which only waits, each by its `CallFrame::count`. In a stripped library,
    /// such a function may jump on to code with no name.
    pub waiting_calls: Vec<u64>,
    buffers: Buffers,
    tasks: ThreadTasks,
    /// The stack pointer before the current instruction, and the highest that it has been.
    stack_pointer: u64,
    stack_top: u64,
    /// Whether the current instruction has read where it must not.
    has_misread: bool,
}

/// What is followed in the process.
#[derive(Default)]
pub struct Process {
    /// The bytes of heap blocks and stack frames that nothing has written.
    unwritten: ByteSet,
    /// The addresses that locked instructions have used, at which plain moves are atomic too.
    atomics: ByteSet,
    /// The bytes of stores that were out of bounds. To read them back as a string is no new bug.
    overrun: ByteSet,
    /// Whether a second thread has been asked for. All that came earlier happens before anything that it does.
    pub has_threads: bool,
    /// The threads that have exited.
    pub exited: FxHashSet<WarpIndex>,
    pub tasks: Tasks,
}

pub fn value(player: &Player, slot: Slot) -> u64 {
    player.state().get(Default::default(), slot, 0).unwrap_or(0)
}

/// The state that one instruction of a process bears on.
pub struct ProcessCheck<'a, 'b> {
    pub runtime: &'a Runtime,
    pub shared: &'a mut RunState<'b>,
    pub launch: &'a mut Launched,
    pub block: &'a mut BlockState,
    pub warp: &'a mut WarpState,
}

impl<'b> ProcessCheck<'_, 'b> {
    /// What follows OpenMP's tasks and sections, if the process has any.
    #[inline]
    fn tasks(&mut self) -> Option<TaskCheck<'_, 'b>> {
        (self.runtime.has_tasks_or_sections && self.launch.process.tasks.are_followed()).then_some(TaskCheck {
            runtime: self.runtime,
            tasks: &mut self.launch.process.tasks,
            thread: &mut self.warp.thread.tasks,
            order: &mut self.block.order,
            launch: &mut self.launch.order,
            shadow: &mut self.launch.shadow,
            findings: &mut self.shared.findings,
        })
    }

    /// Whose access the current instruction makes: a task's, a section's, or else the thread's own.
    #[inline]
    fn agent(&mut self, ran: &Executed) -> WarpIndex {
        self.tasks().map_or(ran.warp(), |tasks| tasks.agent())
    }

    /// Whether OpenMP's runtime is sharing out work, which orders nothing that the program can count on.
    #[inline]
    fn is_scheduling(&mut self) -> bool {
        self.tasks().is_some_and(|tasks| tasks.is_scheduling())
    }

    /// Whether only some functions were recorded. A thread may then follow anything whenever it enters one, and whenever
    /// it may have heard from another, since unrecorded code may have passed the news on.
    #[inline]
    fn is_partial(&self) -> bool {
        self.launch.watched.is_none()
    }

    /// Notes a call to a library, when the player stands at a function's first instruction.
    #[inline]
    pub fn before(&mut self, player: &Player, instruction: &Instruction) {
        if let Some(mut tasks) = self.tasks() {
            tasks.before(player, instruction);
        }
        let thread = &mut self.warp.thread;
        thread.stack_pointer = value(player, self.runtime.convention.stack_pointer);
        thread.stack_top = thread.stack_top.max(thread.stack_pointer);
        let (function, convention) = (instruction.function.index(), &self.runtime.convention);
        let callee = self.runtime.functions[function];
        if callee.is_library {
            thread.buffers.before(instruction, convention, |slot| value(player, slot));
        }
        if instruction.address != player.program().functions[function].address {
            return;
        }
        let arguments =
            std::array::from_fn(|index| convention.arguments.get(index).map_or(0, |slot| value(player, *slot)));
        let (depth, red_zone) = (player.state().stack(0).len(), u64::from(convention.red_zone));
        if depth <= 1 && self.is_partial() {
            self.block.order.wait_for_anyone(&mut self.launch.order, player.chunk().header.warp, 0);
        }
        let thread = &mut self.warp.thread;
        if callee.only_waits {
            let stack = player.state().stack(0);
            thread.waiting_calls.retain(|count| stack.iter().any(|call| call.count == *count));
            thread.waiting_calls.extend(stack.last().map(|call| call.count));
        }
        if callee.role.is_some_and(|role| role.strings().measures) {
            thread.buffers.measure(arguments[0], depth);
        }
        match (callee, thread.calls.last()) {
            (Callee { is_library: false, .. }, _) => {
                self.launch.process.unwritten.insert(thread.stack_pointer.wrapping_sub(red_zone), red_zone)
            }
            (Callee { role: Some(role), .. }, outer)
                if outer.is_none_or(|outer| role.is_heap() && !outer.role.is_heap()) =>
            {
                self.launch.process.has_threads |= role == Role::Spawns;
                if outer.is_none() {
                    thread.buffers.hand_over(role.strings(), arguments);
                }
                thread.calls.push(Call {
                    role,
                    depth,
                    arguments,
                    numbers: value(player, convention.float_count) as u8,
                    begun: None,
                    freed: None,
                    placed: None,
                });
            }
            _ => {}
        }
    }

    /// Gives a range a new use.
    fn renew(&mut self, address: u64, size: u64) {
        self.launch.shadow.forget(address, size);
        self.launch.process.unwritten.remove(address, size);
        self.launch.process.atomics.remove(address, size);
        self.shared.taint.clear(0, address, size);
        self.shared.allocations.forget(address, size);
    }

    /// A new heap block, of which so many bytes at the start have values.
    fn allocate(&mut self, address: u64, size: u64, written: u64) {
        let padded = self.runtime.heap.map_or(size, |heap| {
            let (header, granule) = (u64::from(heap.header), u64::from(heap.granule));
            size.saturating_add(header).checked_next_multiple_of(granule).unwrap_or(size).max(2 * granule)
        });
        let padded_end = address.saturating_add(padded);
        self.renew(address, size);
        if let Some(mut tasks) = self.tasks() {
            tasks.allocated(address, size);
        }
        self.shared.allocations.allocate(address, size, padded_end, None);
        if written < size {
            self.launch.process.unwritten.insert(address.saturating_add(written), size - written);
        }
    }

    /// Frees a block, and returns its size if that is known.
    fn free(&mut self, ran: &Executed, address: u64) -> Option<u64> {
        // The library itself frees again the blocks that it has kept for a thread, as that thread ends.
        let is_own = ran.lines.is_own(ran.site(0));
        let verdict = self.shared.allocations.judge(LaunchNumber::MIN, address, 1, None).filter(|_| is_own);
        if let Some((Kind::UseAfterFree, place)) = &verdict {
            let what = format!("a second free of {address:#x}, {place}");
            let story = || Story { what, action: "frees", other: None };
            self.shared.findings.note(Kind::UseAfterFree, ran.spot(0), ran.moment, story);
        }
        if let Some(block) = self
            .shared
            .allocations
            .containing(address)
            .filter(|block| block.start != address && verdict.is_none() && is_own)
        {
            let what = format!("a free of {address:#x}, at offset {} of an allocation", address - block.start);
            self.shared.findings.note(Kind::OutOfBounds, ran.spot(0), ran.moment, || Story {
                what,
                action: "frees",
                other: None,
            });
        }
        self.launch.process.tasks.freed(address);
        let when = format!("at {}", self.shared.findings.line(ran.spot(0)));
        let size = self.shared.allocations.free(address, LaunchNumber::MIN, when)?;
        self.launch.process.unwritten.remove(address, size);
        Some(size)
    }

    /// A free takes effect as it starts, since another thread may be given the block before it returns.
    fn begin(&mut self, ran: &Executed) {
        let Some(mut call) = self.warp.thread.calls.pop_if(|call| call.begun.is_none()) else { return };
        match (call.role, call.arguments[0]) {
            (Role::Frees | Role::Reallocates, 0) => call.freed = Some(0),
            (Role::Frees | Role::Reallocates, address) => call.freed = self.free(ran, address),
            (Role::Prints(printed, _), _) => {
                let (floats, integers) = (&self.runtime.convention.float_arguments, &self.runtime.convention.arguments);
                let slots = match printed {
                    Printed::Variadic => &floats[..floats.len().min(call.numbers.into())],
                    Printed::Float => floats.get(..1).unwrap_or_default(),
                    Printed::Second => integers.get(1..2).unwrap_or_default(),
                    Printed::InMemory => &[],
                };
                slots.iter().for_each(|slot| self.warp.taint.prints(ran, *slot, &mut self.shared.findings));
            }
            _ => {}
        }
        self.warp.thread.calls.push(Call { begun: Some(ran.moment), ..call });
    }

    fn finish(&mut self, ran: &Executed, Call { role, arguments, freed, begun, placed, .. }: Call) {
        let result = value(ran.player, self.runtime.convention.result);
        match role {
            Role::Allocates { size, count, zeroed } if result != 0 => {
                let argument = |index: u8| arguments.get(usize::from(index)).copied().unwrap_or(0);
                let size = argument(size).saturating_mul(count.map_or(1, argument));
                self.allocate(result, size, if zeroed { size } else { 0 });
            }
            Role::Places => placed.into_iter().for_each(|block| self.allocate(block, arguments[2], 0)),
            Role::Reallocates if result != 0 => self.allocate(result, arguments[1], freed.unwrap_or(u64::MAX)),
            // What it leaves in registers is no value of the caller's.
            Role::Copies => self.warp.taint.forget_unwritten(begun.unwrap_or(ran.moment)),
            Role::Maps => self.renew(result, arguments[1]),
            // The heap has changed in a way that is not followed, so a freed block may be in use again.
            Role::Manages | Role::Reallocates => self.renew(0, u64::MAX),
            Role::Listens => {
                let agent = self.agent(ran);
                self.block.order.wait_for_anyone(&mut self.launch.order, agent, 0);
            }
            _ => {}
        }
    }

    /// Checks an instruction that has just run.
    pub fn after(&mut self, ran: &Executed, writes: &[Write]) {
        let Callee { is_library, is_linker, is_exact, .. } = self.runtime.functions[ran.instruction.function.index()];
        let role = self.warp.thread.calls.last().map(|call| call.role).filter(|role| is_library || role.is_heap());
        let (outer, role) = (role.filter(|_| !is_linker), if is_linker { Some(Role::Quiet) } else { role });
        self.launch.process.has_threads |= ran.warp() > WarpIndex::FIRST;
        let (before, pointer) =
            (self.warp.thread.stack_pointer, value(ran.player, self.runtime.convention.stack_pointer));
        let stack = ran.player.state().stack(0);
        let frame_top = stack.last().map_or(self.warp.thread.stack_top, |call| call.base);
        let frame = before.min(pointer).saturating_sub(self.runtime.convention.red_zone.into())..frame_top;
        let is_watched = self.launch.watched.as_ref().is_some_and(|stamps| stamps.contains(&ran.at.stamp));
        if is_watched {
            self.begin(ran);
        }
        let (unwritten, may_arise) =
            (&self.launch.process.unwritten, is_watched && (!is_library || role == Some(Role::Copies)));
        let is_unwritten = |_: &Touch, address, size| may_arise && unwritten.has_all(address, size);
        let mut around = Surroundings {
            memory: [&mut self.shared.taint, &mut self.block.taint, &mut self.warp.local_taint],
            is_unwritten: &is_unwritten,
            may_lack_some: &is_unwritten,
            is_result: &|touch| !frame.contains(&touch.address) && (!is_library || role == Some(Role::Copies)),
            copies_are_harmless: true,
            is_speculative: is_linker || is_library && !matches!(role, Some(Role::Quiet | Role::Prints(..))),
            reads_beyond: is_library && role != Some(Role::Copies),
        };
        self.warp.taint.follow(ran, writes, &mut around, &mut self.shared.findings);
        if self.is_partial() {
            return self.find_races_in_part(ran, role, is_library, &frame);
        } else if !is_watched {
            return;
        }
        let own_stack = frame.start..self.warp.thread.stack_top;
        if role.is_none()
            && let Some(mut tasks) = self.tasks()
        {
            tasks.after(ran, &own_stack);
        }
        // Stack that a function of the user's claims without pushing anything holds nothing yet.
        if !is_library && ran.touches.is_empty() && (1..1 << 24).contains(&before.wrapping_sub(pointer)) {
            self.launch.process.unwritten.insert(pointer, before - pointer);
            self.launch.process.atomics.remove(pointer, before - pointer);
        }
        for touch in ran.touches {
            if is_library && self.buffer_access(ran, touch, outer, &frame) {
                self.launch.process.unwritten.remove(touch.address, touch.size);
                continue;
            }
            if touch.kind == AccessKind::Store {
                self.launch.process.unwritten.remove(touch.address, touch.size);
            }
            if touch.atomic.is_some() {
                self.launch.process.atomics.insert(touch.address, touch.size);
            }
            match role {
                Some(Role::Copies) => self.user_access(ran, touch, &frame),
                Some(Role::Scans(_)) if touch.kind == AccessKind::Store && touch.atomic.is_none() => {
                    self.bounds(ran, touch)
                }
                Some(Role::Places) if touch.kind == AccessKind::Store => {
                    let call = self.warp.thread.calls.last_mut().filter(|call| call.arguments[0] == touch.address);
                    if let (Some(call), Op::Access(store)) = (call, &ran.instruction.ops[touch.op]) {
                        call.placed = store.values.first().and_then(|value| ran.operand(*value, 0));
                    }
                }
                Some(Role::Spawns) if touch.kind == AccessKind::Store => self.synchronise(ran, touch),
                Some(_) => {}
                None if !is_library => self.user_access(ran, touch, &frame),
                None if frame.contains(&touch.address) && touch.atomic.is_none() && touch.kind == AccessKind::Store => {
                }
                None => {
                    if is_exact && ran.lines.is_own(ran.site(0)) {
                        self.bounds(ran, touch);
                    }
                    self.synchronise(ran, touch);
                }
            }
        }
        if std::mem::take(&mut self.warp.thread.has_misread) {
            self.warp.taint.discredit(ran, writes, 0);
        }
        if let Some((spot, touch)) =
            self.warp.thread.buffers.measured(ran, || value(ran.player, self.runtime.convention.result))
            && self.shared.allocations.judge(LaunchNumber::MIN, touch.address, 1, None).is_none()
            && !self.launch.process.overrun.has_any(touch.address.saturating_add(touch.size - 1), 1)
            && let Some((kind, place)) =
                self.shared.allocations.judge(LaunchNumber::MIN, touch.address, touch.size, None)
        {
            misplaced(kind, spot, ran.moment, &touch, &place, &mut self.shared.findings);
        }
        while let Some(call) = self.warp.thread.calls.pop_if(|call| stack.len() < call.depth) {
            self.finish(ran, call);
        }
    }

    /// What is checked of an instruction if the trace [is partial](Self::is_partial).
    fn find_races_in_part(&mut self, ran: &Executed, role: Option<Role>, is_library: bool, frame: &Range<u64>) {
        for touch in ran.touches {
            if touch.atomic.is_some() {
                self.launch.process.atomics.insert(touch.address, touch.size);
            }
            match role {
                Some(Role::Copies) => self.find_race(ran, touch, frame),
                None if !is_library => self.find_race(ran, touch, frame),
                // An allocator counts too, since it hands memory from one thread to another.
                _ => self.synchronise(ran, touch),
            }
        }
        let depth = ran.player.state().stack(0).len();
        self.warp.thread.calls.retain(|call| call.depth <= depth);
    }

    /// Checks a library's access to a caller's buffer. True if it is a store that needs no other check.
    fn buffer_access(&mut self, ran: &Executed, touch: &Touch, role: Option<Role>, frame: &Range<u64>) -> bool {
        let buffers = &mut self.warp.thread.buffers;
        if buffers.is_transfer(touch) {
            self.bounds(ran, touch);
            if touch.kind == AccessKind::Load && self.launch.process.unwritten.has_all(touch.address, touch.size) {
                let what = format!(
                    "nothing has written the {} at {:#x}, which a system call sends",
                    counted(touch.size, "byte"),
                    touch.address
                );
                let story = || Story { what, action: "sends them", other: None };
                self.shared.findings.note(Kind::Uninitialized, ran.spot(0), ran.moment, story);
            }
        } else if matches!(role, Some(Role::Scans(_) | Role::Prints(..))) && buffers.fills(touch) {
            self.user_access(ran, touch, frame);
            return true;
        } else if matches!(role, Some(Role::Scans(_) | Role::Prints(..) | Role::Quiet)) && buffers.starts_string(touch)
        {
            self.bounds(ran, &Touch { size: 1, ..*touch });
        }
        false
    }

    fn synchronise(&mut self, ran: &Executed, touch: &Touch) {
        if !self.launch.process.has_threads || self.is_scheduling() {
            return;
        }
        let (by, at) = (thread(self.agent(ran), 0), (Space::Global, touch.address));
        if touch.kind == AccessKind::Store
            && let Some(mut tasks) = self.tasks()
        {
            tasks.may_get_own_data();
        }
        match touch.kind {
            AccessKind::Load if self.is_partial() => {
                self.block.order.wait_for_anyone(&mut self.launch.order, ran.warp(), 0)
            }
            AccessKind::Store if self.is_partial() => {}
            AccessKind::Load => self.block.order.acquire(&self.launch.order, by, at),
            AccessKind::Store => self.block.order.release(&mut self.launch.order, by, at, ORDERED),
        }
    }

    fn bounds(&mut self, ran: &Executed, touch: &Touch) {
        let allocations = &self.shared.allocations;
        let below = || allocations.just_before(touch.address, self.runtime.heap?.header.into());
        let verdict = allocations.judge(LaunchNumber::MIN, touch.address, touch.size, None);
        if let Some((kind, place)) = verdict.or_else(|| Some((Kind::OutOfBounds, below()?))) {
            if touch.kind == AccessKind::Store {
                self.launch.process.overrun.insert(touch.address, touch.size);
            }
            self.warp.thread.has_misread |= touch.kind == AccessKind::Load;
            misplaced(kind, ran.spot(0), ran.moment, touch, &place, &mut self.shared.findings);
        }
    }

    fn user_access(&mut self, ran: &Executed, touch: &Touch, frame: &Range<u64>) {
        if !frame.contains(&touch.address) {
            self.bounds(ran, touch);
        }
        self.find_race(ran, touch, frame);
    }

    fn find_race(&mut self, ran: &Executed, touch: &Touch, frame: &Range<u64>) {
        if !self.launch.process.has_threads || self.is_scheduling() {
            return;
        }
        if ran.instruction.class == Class::Atomic(Atomic::Declared)
            || self.runtime.atomic_globals.has_any(touch.address, 1)
            || self.launch.process.atomics.has_any(touch.address, 1)
        {
            return self.synchronise(ran, touch);
        }
        let own_stack = frame.start..self.warp.thread.stack_top.saturating_add(THREAD_STORAGE);
        let agent = self.agent(ran);
        let may_race_with_itself = self.tasks().is_some_and(|tasks| tasks.could_be_on_another_thread());
        let mark = PastAccess { thread: thread(agent, 0), ..self.launch.mark(ran, touch) };
        let ran_on = |old: &PastAccess| openmp::thread_of(warp_and_lane(old.thread).0);
        // A thread may be given the stack of one that has exited, which only the kernel knows to be done with it.
        let exited = &self.launch.process.exited;
        let inherited = |other| ran.warp() > other && own_stack.contains(&touch.address) && exited.contains(&other);
        let races = |old: &PastAccess| match ran_on(old) {
            other if other == ran.warp() => may_race_with_itself,
            other => !inherited(other),
        };
        let (place, knowledge) = ((Space::Global, touch.address, touch.size), self.block.order.knowledge(agent));
        let Some(rival) = self.launch.shadow.access(place, mark, &knowledge, races) else { return };
        let other = ran_on(&rival);
        let rival = PastAccess { thread: thread(other, 0), ..rival };
        match self.tasks().filter(|_| other == ran.warp()) {
            Some(mut tasks) => tasks.note_race(Race::new(ran, touch, &rival, Reason::AnyThread)),
            None => Race::new(ran, touch, &rival, Reason::Unordered).note(&mut self.shared.findings),
        }
    }
}
