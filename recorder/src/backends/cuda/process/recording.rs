//! Starts the recording of a launch: its place in the trace, the memory that is kept with it, and its flight.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use gtrace_format::model::{Launch, LaunchNumber};

use super::Process;
use super::launches::Site;
use crate::Session;
use crate::backends::cuda::agent::{Agent, Function, Refusal};
use crate::backends::cuda::drain::{Policy, Thinning};
use crate::backends::cuda::flight::{Flight, Pending};
use crate::backends::cuda::kernels::{Hints, Twin};
use crate::backends::cuda::layout::{FLIGHT_SHIFT, FLIGHTS, WHO_MARK};
use crate::backends::cuda::protocol::{LaunchCall, Order, TwinLaunch};
use crate::launch::Share;

/// From sm_80 on, a block's shared memory starts with this much of the driver's.
const RESERVED_SHARED: u32 = 1024;

/// The most that is kept of one range of memory for a launch of which only listed blocks are recorded.
const LISTED_SNAPSHOT_BYTES: u64 = 1 << 20;

/// Which blocks of a launch are recorded.
#[derive(Clone, Copy)]
pub enum Blocks {
    /// Those that the filters select, as far as this goes.
    Share(Share),
    /// The ones in the ring's list, which are this many.
    Listed(u64),
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    /// Brings the trace's account of memory up to a launch, and gives the ranges to keep a snapshot of.
    ///
    /// A snapshot says what memory held when its launch began. The trace cannot order it against work in another stream,
    /// so there is none of memory that such work may write.
    fn snapshots(
        &mut self,
        agent: &mut Agent,
        call: &LaunchCall,
        launch: LaunchNumber,
        pointers: Vec<u64>,
    ) -> Vec<Range<u64>> {
        let concurrent = self.streams.concurrent(call.stream);
        let misplaced = std::mem::replace(&mut self.misplaced, concurrent.unseen.clone());
        self.memory.before(launch, |memory| misplaced.iter().for_each(|range| memory.write(range)));
        for ring in self.rings.values().filter(|_| !concurrent.launches.is_empty()) {
            let is_concurrent = |flight: &Flight| concurrent.launches.contains(&flight.launch.number);
            ring.shared.flights().values().filter(|flight| is_concurrent(flight)).for_each(|it| it.drop_snapshots());
        }
        if !call.follows_copies || !concurrent.launches.is_empty() {
            return Vec::new();
        }
        let mut ranges = self.memory.worth_keeping(pointers.into_iter());
        ranges
            .retain(|range| concurrent.unseen.iter().all(|other| other.end <= range.start || range.end <= other.start));
        // The driver copies the host's memory on the program's own thread, once the stream's earlier work has ended.
        ranges.retain(|range| {
            let is_hosts = self.memory.is_host_visible(range.start) && agent.is_host_memory(range.start);
            !is_hosts || agent.is_idle(call.stream) && self.progress_of_waiting(agent, call.stream.context).is_none()
        });
        ranges
    }

    /// Starts a flight, and gives the launch of its twin.
    pub(super) fn record(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: &Launch,
        twin: &Twin,
        chosen: Blocks,
    ) -> Result<TwinLaunch, Refusal> {
        let Site { call, kernel, .. } = site;
        let (options, started, context) = (&self.session.options, Instant::now(), kernel.context);
        let is_overlapping = !self.ring(agent, context)?.shared.flights().is_empty();
        if twin.recursive {
            // The program may have set the stack's size since the twin was loaded.
            agent.order(&Order::Stack { needed: twin.function.local_bytes, recursive: true })?;
        }
        let layout = twin.arguments.iter().map(|argument| (argument.offset, argument.size)).collect();
        let parameters = agent.order(&Order::Parameters { layout })?.bytes;
        self.probing.notes(agent, context)?;
        let policy = match chosen {
            Blocks::Share(Share::UpTo(share)) => Some(Policy::Budget { share, is_new_kernel: twin.is_new() }),
            Blocks::Share(Share::All) => options.follows_past_the_limit().then_some(Policy::Following),
            Blocks::Listed(_) => None,
        };
        let code = self.kernels.code(kernel, twin, launch);
        self.memory.before(launch.number, |memory| twin.variables.iter().for_each(|it| memory.declare(context, it)));
        let hints = Hints { parameters: &parameters, ..site.hints() };
        let pointers = hints.words().chain(twin.variables.iter().map(|it| it.address)).collect();
        let mut kept = self.snapshots(agent, call, launch.number, pointers);
        // Stamps order the launches of a context that overlap. Any other launch comes after all that went before it.
        // So does each launch under `--host`, where the host's call comes between.
        let shares_epoch = self.epoch.0 == context && is_overlapping && !self.sink.host.is_on();
        self.epoch = (context, if shares_epoch { self.epoch.1 } else { launch.epoch });
        let cluster = site.known_cluster(&twin.function);
        let cluster_blocks: u64 = cluster.iter().map(|length| u64::from(*length).max(1)).product();
        let reserved = if kernel.architecture >= 80 { RESERVED_SHARED } else { 0 };
        // In a cluster, a block's rank is part of its shared addresses.
        let shared_bytes = site
            .cluster(&twin.function)
            .iter()
            .all(|length| *length <= 1)
            .then(|| reserved + twin.function.static_shared.next_multiple_of(16) + call.dynamic_shared);
        let blocks = match chosen {
            Blocks::Share(_) => options.filter.blocks_in(launch.grid),
            Blocks::Listed(blocks) => {
                kept.iter_mut().for_each(|range| range.end = range.end.min(range.start + LISTED_SNAPSHOT_BYTES));
                blocks
            }
        };
        let reason = if blocks < launch.blocks() {
            format!("{blocks} of its {} blocks", launch.blocks()).into()
        } else {
            Default::default()
        };
        let whole = blocks == launch.blocks() && !code.writes_unseen;
        let arguments = twin.arguments.iter().map(|argument| hints.typed(*argument)).collect();
        let (program, epoch) = (Some(code.id), self.epoch.1);
        let launch = Launch { program, parameters, arguments, epoch, cluster, shared_bytes, reason, ..launch.clone() };
        let (launch, sink, shards) = (self.add(call, launch, whole), self.sink, self.kernels.settings.shards as u64);
        let note = self.give_note(site, &launch, twin.tests_every_float);
        let ring = self.ring(agent, context)?;
        let (mut copies, mut snapshots) = (twin.constants.clone(), Vec::new());
        for (address, size) in kept.into_iter().map(|range| (range.start, range.end - range.start)) {
            if let Some((place, target)) = ring.reserve(size) {
                copies.push([target, address, size]);
                snapshots.push(Pending { address: Some(address), place });
            }
        }
        // Neighbouring clusters share a shard, and so a frame, as far as that leaves every shard some work.
        let group = u64::from((blocks / cluster_blocks / shards).clamp(1, 16).ilog2());
        while ring.shared.flights().len() as u64 > FLIGHTS / 2 {
            std::thread::sleep(Session::POLL);
        }
        let flight = ring.expect(Flight {
            sink,
            code,
            running: (blocks * launch.warps_per_block()).into(),
            complete: whole.into(),
            follow_to_end: options.timeout.is_some(),
            started,
            snapshots: Mutex::new(snapshots),
            architecture: kernel.architecture,
            overflowed: OnceLock::new(),
            launch: launch.clone(),
            thinning: policy.map(|policy| Thinning::new(policy, options)),
        });
        let extra = vec![note, ring.counters, flight << FLIGHT_SHIFT | WHO_MARK, flight << 32 | group];
        Ok(TwinLaunch { copies, ..TwinLaunch::of(&launch, &twin.function, extra) })
    }
}

impl TwinLaunch {
    /// The launch of a twin that needs no copies first.
    pub fn of(launch: &Launch, function: &Function, extra: Vec<u64>) -> Self {
        Self { launch: launch.number.0, function: function.handle, extra, copies: Vec::new() }
    }
}
