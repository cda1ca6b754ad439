//! Happens-before within one launch: what each thread has learned through barriers, fences and atomics.
//!
//! Where the trace does not show exactly who met whom, more is taken to be ordered, never less.

use gtrace_format::model::{Atomicity, Class, LaneMask, Launch, Ordering, Space, Visibility, WarpIndex};
use rustc_hash::FxHashMap;

use super::clock::{Clock, Time};

/// A lane of a warp, as one number.
pub type ThreadKey = u64;

pub fn thread(warp: WarpIndex, lane: usize) -> ThreadKey {
    warp.0 << 6 | lane as u64
}

/// The inverse of [`thread`].
#[inline]
pub fn warp_and_lane(thread: ThreadKey) -> (WarpIndex, usize) {
    (WarpIndex(thread >> 6), thread as usize & 63)
}

/// Whose accesses an entry of a clock speaks for.
fn thread_agent(thread: ThreadKey) -> u64 {
    thread << 2
}

fn warp_agent(warp: WarpIndex) -> u64 {
    warp.0 << 2 | 1
}

fn block_agent(block: u64) -> u64 {
    block << 2 | 2
}

const EVERYONE: u64 = 3;

/// What a release hands over.
#[derive(Clone, Default)]
struct Released {
    to_block: Clock,
    to_cluster: Clock,
    to_all: Clock,
}

#[derive(Clone, Default)]
struct Lane {
    learned: Clock,
    /// What it knew at its last fences.
    fenced: Released,
}

#[derive(Default)]
struct WarpClocks {
    /// When all its lanes last met.
    met: Time,
    /// Empty until a lane learns something of its own.
    lanes: Vec<Lane>,
}

impl WarpClocks {
    fn lane(&mut self, lane: usize) -> &mut Lane {
        if self.lanes.len() <= lane {
            self.lanes.resize(lane + 1, Lane::default());
        }
        &mut self.lanes[lane]
    }
}

/// What the threads of one block know.
pub struct BlockOrder {
    block: u64,
    cluster: u64,
    warps_per_block: u64,
    /// When all its threads last met, and what they knew.
    pub met: Time,
    learned: Clock,
    /// When they last met at a barrier that ordered each space.
    fenced_global: Time,
    pub fenced_shared: Time,
    warps: FxHashMap<WarpIndex, WarpClocks>,
    /// What its threads have released at each word, for one another.
    released: FxHashMap<(Space, u64), Clock>,
}

/// What the blocks of a launch share.
#[derive(Default)]
pub struct LaunchOrder {
    pub now: Time,
    /// What has been released at each word of global memory, to the blocks of one cluster or to every block.
    released: FxHashMap<(Option<u64>, u64), Clock>,
}

impl LaunchOrder {
    /// Whether any thread has released what it knew to other blocks.
    pub fn has_releases(&self) -> bool {
        self.released.values().any(|clock| !clock.is_empty())
    }

    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }
}

/// What one warp knows, ready for questions.
pub struct Knowledge<'a> {
    block: &'a BlockOrder,
    index: WarpIndex,
    warp: Option<&'a WarpClocks>,
}

impl Knowledge<'_> {
    /// How far apart a thread is from a lane of this warp: 0 itself, 1 in the warp, 2 in the block, 3 outside it.
    #[inline]
    pub fn distance(&self, lane: usize, other: ThreadKey) -> u8 {
        let first = self.block.block * self.block.warps_per_block;
        let (warp, _) = warp_and_lane(other);
        let outside = warp.0.wrapping_sub(first) >= self.block.warps_per_block;
        u8::from(other != thread(self.index, lane)) + u8::from(warp != self.index) + u8::from(outside)
    }

    /// Whether what `other` did at `time` happens before what a lane does now.
    #[inline]
    pub fn follows(&self, lane: usize, other: ThreadKey, time: Time) -> bool {
        self.follows_given(self.block.met, lane, other, time)
    }

    /// Whether a lane is sure to see what `other` stored to a space at `time`. A barrier may order only some spaces.
    #[inline]
    pub fn sees(&self, space: Space, lane: usize, other: ThreadKey, time: Time) -> bool {
        let fenced = if space == Space::Shared { self.block.fenced_shared } else { self.block.fenced_global };
        self.follows_given(fenced, lane, other, time)
    }

    /// `met` is the time of the block's last meeting that counts.
    #[inline]
    fn follows_given(&self, met: Time, lane: usize, other: ThreadKey, time: Time) -> bool {
        let distance = self.distance(lane, other);
        if distance == 0 || distance <= 2 && time < met {
            return true;
        }
        let own = self.warp.and_then(|warp| warp.lanes.get(lane)).map(|lane| &lane.learned);
        distance == 1 && self.warp.is_some_and(|warp| time < warp.met)
            || [own, Some(&self.block.learned)].into_iter().flatten().filter(|clock| !clock.is_empty()).any(|clock| {
                let (warp, _) = warp_and_lane(other);
                let block = block_agent(warp.0 / self.block.warps_per_block);
                [thread_agent(other), warp_agent(warp), block, EVERYONE].iter().any(|agent| time < clock.get(*agent))
            })
    }
}

impl BlockOrder {
    pub fn new(launch: &Launch, block: u64) -> Self {
        let warps_per_block = if launch.native { u64::MAX } else { launch.warps_per_block() };
        Self {
            block,
            cluster: launch.cluster_of(block),
            warps_per_block,
            met: 0,
            fenced_global: 0,
            fenced_shared: 0,
            learned: Clock::default(),
            warps: Default::default(),
            released: Default::default(),
        }
    }

    #[inline]
    pub fn knowledge(&self, warp: WarpIndex) -> Knowledge<'_> {
        Knowledge { block: self, index: warp, warp: self.warps.get(&warp) }
    }

    /// All the threads of the block meet, at a barrier of this class.
    pub fn meet(&mut self, launch: &mut LaunchOrder, class: &Class) {
        self.met = launch.tick();
        if !matches!(class, Class::PartialBarrier { global: false, .. }) {
            self.fenced_global = self.met;
        }
        if !matches!(class, Class::PartialBarrier { shared: false, .. }) {
            self.fenced_shared = self.met;
        }
        for lane in self.warps.values_mut().flat_map(|warp| &mut warp.lanes) {
            self.learned.join(&std::mem::take(&mut lane.learned));
        }
    }

    /// Some lanes of a warp meet; `all` if no other lane of it is running.
    pub fn meet_lanes(&mut self, launch: &mut LaunchOrder, index: WarpIndex, mask: LaneMask, all: bool) {
        let (now, warp, mut learned) = (launch.tick(), self.warps.entry(index).or_default(), Clock::default());
        mask.lanes().filter_map(|lane| warp.lanes.get(lane)).for_each(|lane| learned.join(&lane.learned));
        if all {
            warp.met = now;
        } else {
            mask.lanes().for_each(|lane| learned.raise(thread_agent(thread(index, lane)), now));
        }
        if !learned.is_empty() {
            mask.lanes().for_each(|lane| warp.lane(lane).learned = learned.clone());
        }
    }

    /// Some lanes wait for unknown threads of the block, and so may follow anything that it has done.
    pub fn wait_for_block(&mut self, launch: &mut LaunchOrder, warp: WarpIndex, mask: LaneMask) {
        let mut learned = Clock::default();
        self.warps.values().flat_map(|warp| &warp.lanes).for_each(|lane| learned.join(&lane.learned));
        learned.raise(block_agent(self.block), launch.tick());
        let warp = self.warps.entry(warp).or_default();
        mask.lanes().for_each(|lane| warp.lane(lane).learned = learned.clone());
    }

    /// A lane synchronises in a way that the trace does not show, and so may follow anything done so far.
    pub fn wait_for_anyone(&mut self, launch: &mut LaunchOrder, warp: WarpIndex, lane: usize) {
        self.warps.entry(warp).or_default().lane(lane).learned.raise(EVERYONE, launch.tick());
    }

    /// All that a lane knows, its own accesses included, as far as `visibility` reaches.
    fn publish(&mut self, launch: &mut LaunchOrder, index: WarpIndex, lane: usize, visibility: Visibility) -> Released {
        let warp = self.warps.entry(index).or_default();
        let mut known = warp.lane(lane).learned.clone();
        known.join(&self.learned);
        known.raise(block_agent(self.block), self.met);
        known.raise(warp_agent(index), warp.met);
        known.raise(thread_agent(thread(index, lane)), launch.tick());
        let fenced = &warp.lane(lane).fenced;
        let to = |scope, earlier: &Clock| if visibility >= scope { known.clone() } else { earlier.clone() };
        let (to_cluster, to_all) =
            (to(Visibility::Cluster, &fenced.to_cluster), to(Visibility::Device, &fenced.to_all));
        Released { to_block: known, to_cluster, to_all }
    }

    /// All that an agent of a process knows, its own accesses included.
    pub fn known_to(&mut self, launch: &mut LaunchOrder, agent: WarpIndex) -> Clock {
        self.publish(launch, agent, 0, Visibility::Block).to_block
    }

    /// An agent of a process learns all that a clock knows.
    pub fn learn(&mut self, agent: WarpIndex, clock: &Clock) {
        self.warps.entry(agent).or_default().lane(0).learned.join(clock);
    }

    /// Forgets an agent of a process that has ended, and returns all that it knew.
    pub fn retire(&mut self, launch: &mut LaunchOrder, agent: WarpIndex) -> Clock {
        let known = self.known_to(launch, agent);
        self.warps.remove(&agent);
        known
    }

    /// A fence makes the lane's later atomic stores releases of what it knows now, unless the fence only acquires.
    pub fn fence(&mut self, launch: &mut LaunchOrder, warp: WarpIndex, lane: usize, fence: Atomicity) {
        if fence.ordering == Ordering::Acquire {
            return;
        }
        let fenced = self.publish(launch, warp, lane, fence.visibility);
        self.warps.entry(warp).or_default().lane(lane).fenced = fenced;
    }

    /// An atomic store.
    pub fn release(&mut self, launch: &mut LaunchOrder, by: ThreadKey, (space, address): (Space, u64), how: Atomicity) {
        let (warp, lane) = warp_and_lane(by);
        let handed = match how.ordering {
            Ordering::Release | Ordering::AcquireRelease => self.publish(launch, warp, lane, how.visibility),
            _ => match self.warps.get(&warp).and_then(|warp| warp.lanes.get(lane)) {
                Some(lane) if !lane.fenced.to_block.is_empty() => lane.fenced.clone(),
                _ => return,
            },
        };
        self.released.entry((space, address / 8)).or_default().join(&handed.to_block);
        if space == Space::Global && self.warps_per_block != u64::MAX {
            launch.released.entry((None, address / 8)).or_default().join(&handed.to_all);
            launch.released.entry((Some(self.cluster), address / 8)).or_default().join(&handed.to_cluster);
        }
    }

    /// An atomic load. Any counts as an acquire: common CUDA code has no fence on this side, and works.
    pub fn acquire(&mut self, launch: &LaunchOrder, by: ThreadKey, (space, address): (Space, u64)) {
        let hearers = [None, Some(self.cluster)].into_iter().filter(|_| space == Space::Global);
        let far = hearers.filter_map(|hearers| launch.released.get(&(hearers, address / 8)));
        for released in far.chain(self.released.get(&(space, address / 8))) {
            let (warp, lane) = warp_and_lane(by);
            self.warps.entry(warp).or_default().lane(lane).learned.join(released);
        }
    }
}
