//! Serves `--until` for the launches whose NaNs the scan after their operation finds: those that have no PTX, and Inductor's.
//!
//! The original runs, with a copy of what it may overwrite, and the agent keeps the launch until that scan has ended. Only
//! a launch that made the event is rewritten. It is made again twice: to find the block that stored the element, and to
//! record that block.

use std::sync::Arc;

use gtrace_format::model::{Launch, LaunchNumber, Tensor, TensorUse, Trigger};

use super::holding::{Extents, Held, Purpose, Unrepeatable, is_small};
use super::launches::Site;
use super::{PLAIN, Process};
use crate::backends::cuda::agent::Agent;
use crate::backends::cuda::kernels::Hints;
use crate::backends::cuda::notes::Finding;
use crate::backends::cuda::protocol::{Order, TwinLaunch};
use crate::backends::cuda::twin::Probe;
use crate::frameworks::pytorch;

/// An input that is no larger is held too, since an operator may update one, as batch norm does its statistics.
const SMALL_INPUT_BYTES: u64 = 1 << 20;
/// The most blocks that are recorded because they stored to the element.
const MAX_WRITERS: usize = 16;

#[derive(Clone, Copy)]
enum Stage {
    /// The agent is about to get its order.
    Ordered,
    /// The original has been launched.
    Kept,
    /// The run that finds the block, and the one that records it.
    Locating(Trigger),
    Recording(Trigger),
}

/// A launch that the agent has kept.
pub struct Review {
    site: Site,
    launch: Arc<Launch>,
    stage: Stage,
    /// The copies that put memory back as it was before the launch.
    restore: Result<Vec<[u64; 3]>, Unrepeatable>,
    /// The arguments that pointed into allocations.
    pointers: Vec<u64>,
    /// How much work the program had queued with it.
    queued: u64,
}

/// Whether a pointer leads into a tensor that its operation only reads. One that is given twice may be `out=` too.
fn is_only_read(pointer: u64, tensors: &[&Tensor]) -> bool {
    let holders: Vec<_> = tensors.iter().filter(|tensor| tensor.span().contains(&pointer)).collect();
    matches!(holders[..], [only] if only.usage == TensorUse::Input && only.span().end - only.span().start > SMALL_INPUT_BYTES)
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    /// The memory to hold for a launch whose kernel has no PTX.
    fn behind_pointers(&self, agent: &mut Agent, extents: &Extents, launch: &Launch, pointers: &[u64]) -> Held {
        let only_writes_results = pytorch::only_writes_results(&launch.kernel);
        let is_fresh = |pointer: u64| self.fresh.iter().any(|block| block.contains(&pointer));
        let is_spared = |pointer: u64, holders: &[&Tensor]| {
            is_only_read(pointer, holders)
                || only_writes_results && holders.is_empty()
                || holders.iter().all(|tensor| tensor.usage == TensorUse::Output) && is_fresh(pointer)
        };
        extents.behind_pointers(agent, pointers, is_spared)
    }

    /// Lists a launch and has the agent keep it, if it could be made again.
    pub(super) fn keep(&mut self, agent: &mut Agent, site: &Site, launch: &Launch, has_ptx: bool) -> Option<Order> {
        let is_repeating = self.review.as_ref().is_some_and(|review| !matches!(review.stage, Stage::Kept));
        let is_plain = !site.call.cooperative && site.call.follows_copies && site.call.cluster.contains(&0);
        if is_repeating || !is_plain || self.obstacle_to_waiting(agent, site).is_some() {
            return None;
        }
        let study = self.study(agent, site).ok()?;
        let parameters = &self.pass_arguments(agent, site, &study).ok()?;
        let hints = Hints { parameters, ..site.hints() };
        let mut pointers: Vec<_> = hints.words().collect();
        pointers.sort_unstable();
        pointers.dedup();
        pointers.retain(|word| self.memory.holding(*word).is_some());
        let extents = Extents { memory: &self.memory, hints, variables: &[], purpose: Purpose::Showing };
        let ranges = if has_ptx {
            // A trial tests the stores that no twin can seek, and holds more.
            let ranges = extents.to_hold(agent, &study.stores.footprint).ok();
            Ok(ranges.filter(|ranges| is_small(ranges) && !study.stores.has_unplaced_writes)?)
        } else {
            self.behind_pointers(agent, &extents, launch, &pointers)
        };
        self.abandon_review("another launch came before its operation ended");
        let held = ranges.and_then(|ranges| self.trials.buffer(site.kernel.context).copies_of(agent, &ranges));
        let copies = held.clone().unwrap_or_default();
        let restore = held.map(|held| held.into_iter().map(|[to, from, size]| [from, to, size]).collect());
        let (site, launch) = (site.clone(), Arc::new(launch.clone()));
        let number = launch.number.0;
        self.review = Some(Review { site, launch, stage: Stage::Ordered, restore, pointers, queued: 0 });
        Some(Order::Keep { launch: number, copies })
    }

    /// Lists a launch that the agent has just been told to keep. The program does not wait for that.
    pub(super) fn list_kept(&mut self) {
        if let Some(review) = self.review.take_if(|review| matches!(review.stage, Stage::Ordered)) {
            let launch = self.sink.ledger.uneventful().applied_to(Arc::unwrap_or_clone(review.launch));
            let launch = self.add(&review.site.call, launch, false);
            self.watcher.defer(Some(launch.number));
            self.review = Some(Review { launch, stage: Stage::Kept, queued: self.streams.queued(), ..review });
        }
    }

    /// Forgets a kept launch that has ended with no event.
    pub(super) fn release_kept(&mut self, launch: LaunchNumber) {
        if let Some(Review { site, .. }) = self.review.as_ref().filter(|review| review.launch.number == launch) {
            self.streams.end_work(site.kernel.context, Some(site.call.stream));
            self.abandon_review("its scan came late");
        }
    }

    /// Takes the end of a kept launch's operation. With no answer, the program stays where it is until it is ended.
    pub(super) fn reviewed(&mut self, agent: &mut Agent, launch: LaunchNumber, is_ready: bool) -> Option<Order> {
        let Some(mut review) = self.review.take_if(|review| review.launch.number == launch) else { return Some(PLAIN) };
        let Site { call, kernel, .. } = &review.site;
        if is_ready {
            self.streams.end_work(kernel.context, Some(call.stream));
        }
        let next = match review.stage {
            Stage::Ordered | Stage::Kept => {
                let Some(event) = self.watcher.defer(None) else { return Some(PLAIN) };
                review.stage = Stage::Locating(event);
                let is_intact = is_ready && self.streams.queued() == review.queued;
                let twin = if is_intact {
                    self.locate(agent, &mut review, event)
                } else {
                    Err(Unrepeatable::Disturbed.to_string())
                };
                twin.map_err(|cause| (event, Some(cause)))
            }
            Stage::Locating(event) => {
                review.stage = Stage::Recording(event);
                self.record_writers(agent, &review).map_err(|cause| (event, Some(cause)))
            }
            Stage::Recording(event) => {
                self.wait_for_flights();
                let again = self.probing.withdraw(|watched| watched.launch.number == launch);
                let has_event = |findings: &[Finding]| findings.iter().any(|finding| finding.anomaly == event.anomaly);
                if again.is_some_and(|(watched, findings)| watched.is_thorough && !has_event(&findings)) {
                    let noun = event.anomaly.noun();
                    self.session.say(format!(
                        "the recorded run of launch {launch} differs from its first: it stored no {noun}. The kernel may have a race"
                    ));
                }
                Err((event, None))
            }
        };
        match next {
            Ok(twin) => {
                self.review = Some(review);
                return Some(Order::Try { twin, findings: None });
            }
            Err((event, cause)) => self.end_review(event, cause.as_deref()),
        }
        None
    }

    /// Puts memory back, and gives the launch of the twin that finds the blocks that store to the event's element.
    fn locate(&mut self, agent: &mut Agent, review: &mut Review, event: Trigger) -> Result<TwinLaunch, String> {
        let Review { site, launch, restore, pointers, .. } = review;
        let copies = restore.clone().map_err(|cause| cause.to_string())?;
        let facts = self.kernels.facts(agent, &site.kernel);
        let facts = facts.or_else(|_| self.kernels.machine_code(&site.kernel).map(|code| code.facts()));
        site.facts = facts.map_err(|skip| skip.to_string())?;
        if site.facts.may_wait {
            return Err(Unrepeatable::Communicates.to_string());
        } else if pointers.iter().any(|pointer| self.memory.holding(*pointer).is_none()) {
            return Err("its operation has freed memory that it uses".to_owned());
        }
        let prober = self.prober(agent, site, Probe::Addresses(1)).map_err(|skip| skip.to_string())?;
        let sought = self.seek(agent, site.kernel.context, &[event.address]).map_err(|refusal| refusal.to_string())?;
        let copies = copies.into_iter().chain(prober.constants.iter().copied()).collect();
        Ok(TwinLaunch { copies, ..TwinLaunch::of(launch, &prober.function, vec![sought]) })
    }

    fn record_writers(&mut self, agent: &mut Agent, review: &Review) -> Result<TwinLaunch, String> {
        let ring = self.rings.get(&review.site.kernel.context);
        let mut blocks = ring.map(|ring| ring.shared.take_listed()).unwrap_or_default();
        blocks.truncate(MAX_WRITERS);
        if blocks.is_empty() {
            return Err("an earlier launch of its operation stored that element".to_owned());
        }
        self.repeat(agent, (&review.site, &review.launch), &blocks, review.restore.clone())
    }

    /// Ends the program at an event, with the cause if its launch has not been recorded.
    fn end_review(&mut self, event: Trigger, cause: Option<&str>) {
        if let Some(cause) = cause {
            let number = event.launch;
            self.session.say(format!(
                "launch {number} was not made again to record it: {cause}. \
                To record it in another run, give --launch {number} in place of --until"
            ));
        }
        self.watcher.trigger(event);
    }

    /// Gives up the launch that is kept. If it made the event, the program is ended there.
    pub(super) fn abandon_review(&mut self, cause: &str) {
        let event = match self.review.take().map(|review| review.stage) {
            Some(Stage::Locating(event) | Stage::Recording(event)) => Some(event),
            _ => self.watcher.defer(None),
        };
        event.into_iter().for_each(|event| self.end_review(event, Some(cause)));
    }

    /// Whether a launch is the one that is kept.
    pub(super) fn is_reviewed(&self, launch: LaunchNumber) -> bool {
        self.review.as_ref().is_some_and(|review| review.launch.number == launch)
    }
}
