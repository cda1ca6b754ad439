//! What the detectors remember of the trace, of a launch, of a block and of a warp, each for as long as it lasts.

use std::ops::RangeInclusive;

use gtrace_format::Trace;
use gtrace_format::model::{Launch, Snapshot, Stamp, WarpIndex};
use rustc_hash::FxHashMap;

use super::Kind;
use super::allocations::Allocations;
use super::barriers::{BlockBarriers, WarpBarriers};
use super::branches::{Branching, Ways};
use super::byte_set::ByteSet;
use super::endings::Jump;
use super::executed::{Executed, Touch, verb};
use super::findings::{Findings, Spot, Story};
use super::order::{BlockOrder, LaunchOrder, thread};
use super::pointers::Pointers;
use super::process::{HostThread, Process};
use super::shadow::{PastAccess, Shadow};
use super::shared_loads::SharedLoads;
use super::taint::{MemoryTaint, RegisterTaint};
use super::tensors::TensorBounds;
use super::wraps::Wraps;
use crate::analysis::coverage::LaunchCoverage;

/// What outlasts launches.
pub struct RunState<'a> {
    pub findings: Findings<'a>,
    pub allocations: Allocations,
    pub taint: MemoryTaint,
}

#[derive(Default)]
pub struct Launched {
    /// Whether the trace has every store that it made.
    pub complete: bool,
    /// For a process, the stamps during which all its threads are in the trace.
    pub watched: Option<RangeInclusive<Stamp>>,
    /// The first shared address that it may not use.
    pub shared_end: Option<u64>,
    pub tensors: TensorBounds,
    pub order: LaunchOrder,
    /// The accesses to global memory.
    pub shadow: Shadow,
    pub process: Process,
    /// How many of its blocks have ended.
    pub ended: u64,
}

pub struct BlockState {
    /// Whether the trace holds all of it.
    pub whole: bool,
    pub order: BlockOrder,
    pub barriers: BlockBarriers,
    pub ways: Ways,
    /// The accesses to its shared memory, the bytes written there if the trace has them all, and the taint.
    pub shadow: Shadow,
    pub written: Option<ByteSet>,
    pub taint: MemoryTaint,
    pub shared_loads: SharedLoads,
    /// How many of its warps have ended.
    pub ended: u64,
}

#[derive(Default)]
pub struct WarpState {
    pub barriers: WarpBarriers,
    pub branching: Branching,
    pub pointers: Pointers,
    pub taint: RegisterTaint,
    pub wraps: Wraps,
    /// The bytes written in its lanes' local memory, and the taint there.
    pub local_written: ByteSet,
    pub local_taint: MemoryTaint,
    pub thread: HostThread,
    /// The last instruction of a thread that is to fault, if that went where a pointer said.
    pub jump: Option<Jump>,
}

/// A launch, with those of its blocks and warps that are running.
#[derive(Default)]
pub struct Running {
    pub launch: Launched,
    pub blocks: FxHashMap<u64, BlockState>,
    pub warps: FxHashMap<WarpIndex, WarpState>,
}

/// Whether the blocks of a launch can write to each other's shared memory.
fn has_clusters(launch: &Launch) -> bool {
    launch.cluster.iter().any(|blocks| *blocks > 1)
}

impl Running {
    pub fn new(trace: &Trace, launch: &Launch, held: &LaunchCoverage) -> Self {
        let mut state = Launched {
            complete: held.complete,
            watched: held.watched.clone(),
            shared_end: launch.shared_bytes.filter(|_| !has_clusters(launch)).map(u64::from),
            tensors: TensorBounds::of(trace, launch.number),
            ..Launched::default()
        };
        // Threads may have been made before the trace begins.
        let first_warps = trace.frames.first().filter(|_| launch.native).and_then(|frame| frame.warps.last());
        state.process.has_threads = !held.complete || first_warps.is_some_and(|warps| warps.end > WarpIndex(1));
        if held.watched.as_ref().is_none_or(|stamps| *stamps.start() > Stamp::START) {
            state.process.tasks.stop_following();
        }
        Self { launch: state, ..Self::default() }
    }
}

impl BlockState {
    /// The block with this number as it starts. `snapshots` are those of shared memory. `awaits_copies` says
    /// whether its code has barriers in memory.
    pub fn new(
        snapshots: &[&Snapshot],
        launch: &Launch,
        number: u64,
        held: &LaunchCoverage,
        awaits_copies: bool,
    ) -> Self {
        let whole = held.is_whole(number);
        let has_all_stores = whole && !has_clusters(launch) && (held.complete || !awaits_copies);
        let mut written = ByteSet::default();
        for initial in snapshots.iter().filter(|snapshot| snapshot.launch == launch.number) {
            written.insert(initial.address, initial.bytes.len() as u64);
        }
        Self {
            whole,
            order: BlockOrder::new(launch, number),
            barriers: BlockBarriers::default(),
            ways: Ways::default(),
            shadow: Shadow::default(),
            written: has_all_stores.then_some(written),
            taint: MemoryTaint::default(),
            shared_loads: SharedLoads::default(),
            ended: 0,
        }
    }
}

impl Launched {
    /// What is remembered of an access.
    #[inline]
    pub fn mark(&self, ran: &Executed, touch: &Touch) -> PastAccess {
        PastAccess {
            thread: thread(ran.warp(), touch.lane),
            count: ran.count(touch.lane),
            time: self.order.now,
            site: ran.site(touch.lane),
            digest: touch.digest.unwrap_or(0),
            kind: touch.kind,
            atomic: touch.atomic.map(|atomic| atomic.visibility),
        }
    }
}

/// Notes an access to the wrong place.
pub fn misplaced(kind: Kind, spot: Spot, moment: u64, touch: &Touch, place: &str, findings: &mut Findings) {
    let model = findings.model_of(spot);
    let story = || Story { what: format!("{}, {place}", touch.describe(model)), action: verb(touch.kind), other: None };
    findings.note(kind, spot, moment, story);
}
