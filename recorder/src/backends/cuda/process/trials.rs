//! Serves `--until` and `--writes`, which record a launch only once it has shown which of its blocks matter.
//!
//! The launch is first tried with a twin that only tests its stores, and the agent waits for it. If the twin finds
//! something, the memory that `holding` has kept is put back, and the launch is made again with those blocks logging.

use std::rc::Rc;
use std::sync::Arc;

use gtrace_format::model::{Launch, LaunchNumber, Trigger};
use rustc_hash::{FxHashMap, FxHashSet};

use super::holding::{Buffer, Extents, Purpose, Unrepeatable};
use super::launches::Site;
use super::probing::{Watch, Watched};
use super::recording::Blocks;
use super::{PLAIN, Process};
use crate::ElementChoice;
use crate::backends::cuda::agent::{Agent, Refusal};
use crate::backends::cuda::kernels::{Hints, Prober, Study};
use crate::backends::cuda::layout::{MAX_SOUGHT, SOUGHT};
use crate::backends::cuda::modules::Skip;
use crate::backends::cuda::notes::Finding;
use crate::backends::cuda::protocol::{Order, TwinLaunch};
use crate::backends::cuda::twin::Probe;
use crate::launch::Excuse;

/// The most blocks that are recorded because they may have stored the first NaN.
const MAX_SUSPECTS: usize = 16;

/// What a launch is tried for.
enum Aim {
    Anomaly,
    /// The stores to the elements with these indices among those that `--writes` names.
    Writers(Vec<usize>),
}

enum Stage {
    /// The first run, and the copies that put memory back as it was before.
    First { aim: Aim, restore: Result<Vec<[u64; 3]>, Unrepeatable> },
    /// The second run, and what the first found.
    Second { event: Option<Finding> },
}

/// A launch that the agent is waiting for.
struct Trial {
    site: Site,
    launch: Arc<Launch>,
    stage: Stage,
    /// How much work the program had queued when the first run began.
    queued: u64,
}

#[derive(Default)]
pub struct Trials {
    /// The one that is under way in each context.
    running: FxHashMap<u64, Trial>,
    buffers: FxHashMap<u64, Buffer>,
    /// Why the agent last did not wait for each kernel.
    obstacles: FxHashMap<Arc<str>, Unrepeatable>,
    /// The indices of the elements of `--writes` that some launch had, and of those that some block stored to.
    named: FxHashSet<usize>,
    written: FxHashSet<usize>,
}

impl Trials {
    pub fn buffer(&mut self, context: u64) -> &mut Buffer {
        self.buffers.entry(context).or_default()
    }
}

/// The address of an element in a launch, if the launch has its array.
fn address_of(element: &ElementChoice, study: &Study, hints: Hints) -> Option<u64> {
    let Some(position) = element.array.strip_prefix("$_arg") else {
        let tensor = hints.tensors.iter().find(|tensor| tensor.name == element.array)?;
        let flat =
            || tensor.address.checked_add(element.indices.as_array::<1>()?[0].checked_mul(tensor.element.bytes())?);
        return tensor.address_of(&element.indices).or_else(flat);
    };
    let offset = study.arguments.get(position.parse::<usize>().ok()?).filter(|argument| argument.size == 8)?.offset;
    match element.indices[..] {
        [index] => hints.word(offset)?.checked_add(index.checked_mul(study.element_bytes(offset)?)?),
        _ => hints.tensors_at(offset).find_map(|tensor| tensor.address_of(&element.indices)),
    }
}

/// The blocks of the cluster that has a block.
fn cluster_around(launch: &Launch, block: u64) -> Vec<u64> {
    let first = launch.cluster_of(block);
    launch.cluster_span(first).filter(|other| launch.cluster_of(*other) == first).collect()
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    /// Why the agent must not wait for a launch, if it must not.
    pub(super) fn obstacle_to_waiting(&mut self, agent: &mut Agent, site: &Site) -> Option<Unrepeatable> {
        let context = site.kernel.context;
        let is_writes = !self.session.options.writes.is_empty();
        if !site.call.is_alone {
            Some(Unrepeatable::InGraph)
        } else if site.facts.may_wait && !site.call.cooperative {
            Some(Unrepeatable::Communicates)
        } else if self.trials.running.contains_key(&context) {
            Some(Unrepeatable::Disturbed)
        } else if (is_writes || self.streams.has_known_waits(context)) && !self.await_safe_load(agent, context) {
            Some(Unrepeatable::Waiting)
        } else {
            None
        }
    }

    /// The copies that hold what a launch overwrites.
    fn hold(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        (study, prober): (&Study, &Prober),
        purpose: Purpose,
    ) -> Result<Vec<[u64; 3]>, Unrepeatable> {
        let parameters = &self.pass_arguments(agent, site, study).map_err(|_| Unrepeatable::Unbounded)?;
        let hints = Hints { parameters, ..site.hints() };
        let extents = Extents { memory: &self.memory, hints, variables: &prober.variables, purpose };
        let ranges = extents.to_hold(agent, &study.stores.footprint)?;
        self.trials.buffer(site.kernel.context).copies_of(agent, &ranges)
    }

    fn begin(
        &mut self,
        site: &Site,
        launch: Arc<Launch>,
        aim: Aim,
        twin: TwinLaunch,
        held: Result<(), Unrepeatable>,
    ) -> Order {
        let restore = held.map(|()| twin.copies.iter().map(|[to, from, size]| [*from, *to, *size]).collect());
        let context = site.kernel.context;
        // A large buffer is given back afterwards, which takes the agent.
        let may_end_quietly = matches!(aim, Aim::Anomaly) && !self.trials.buffer(context).is_large();
        let findings = may_end_quietly.then(|| self.probing.findings_in_program(context, twin.extra[0])).flatten();
        let (stage, queued) = (Stage::First { aim, restore }, self.streams.queued());
        self.trials.running.insert(context, Trial { site: site.clone(), launch, stage, queued });
        Order::Try { twin, findings }
    }

    /// Lists a launch that `--until` selects, and has it tried. `Ok(None)` if it cannot make a NaN or an infinity.
    pub(super) fn try_for_anomaly(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: Launch,
    ) -> Result<Option<Order>, Rc<Skip>> {
        let (obstacle, watch) = (self.obstacle_to_waiting(agent, site), self.prepare_watch(agent, site));
        let launch = self.add(&site.call, self.sink.ledger.uneventful().applied_to(launch), false);
        let twin = self.begin_watch(agent, site, &launch, &watch.clone()?)?;
        let (Some(mut twin), Watch { study, prober: Some(prober) }) = (twin, watch?) else { return Ok(None) };
        if let Some(obstacle) = obstacle {
            self.trials.obstacles.insert(launch.kernel.clone(), obstacle);
            return Ok(Some(Order::Twin { twin }));
        }
        let held = self.hold(agent, site, (&study, &prober), Purpose::Showing).map(|copies| twin.copies = copies);
        Ok(Some(self.begin(site, launch, Aim::Anomaly, twin, held)))
    }

    /// Gives the device the addresses that a twin is to seek. Gives the argument by which the twin finds them.
    pub(super) fn seek(&mut self, agent: &mut Agent, context: u64, addresses: &[u64]) -> Result<u64, Refusal> {
        let ring = self.ring(agent, context)?;
        let bytes = [ring.mapped].iter().chain(addresses).flat_map(|address| address.to_le_bytes()).collect();
        let address = ring.counters + SOUGHT as u64;
        agent.order(&Order::Write { address, bytes }).map(|_| address)
    }

    /// Has a launch tried for the blocks that store to the elements of `--writes`, and lists it. Otherwise gives the excuse.
    pub(super) fn try_for_writers(&mut self, agent: &mut Agent, site: &Site, launch: &Launch) -> Result<Order, Excuse> {
        let (elements, context) = (&self.session.options.writes, site.kernel.context);
        let fail = |cause: &dyn std::fmt::Display| Excuse::unrecordable(cause.to_string());
        let study = self.study(agent, site).map_err(|skip| fail(&skip))?;
        let parameters = &self.pass_arguments(agent, site, &study).map_err(|refusal| fail(&refusal))?;
        let address =
            |(index, element)| Some((index, address_of(element, &study, Hints { parameters, ..site.hints() })?));
        let (named, addresses): (Vec<_>, Vec<_>) =
            elements.iter().enumerate().take(MAX_SOUGHT).filter_map(address).unzip();
        if named.is_empty() || study.stores.footprint.writes.is_empty() {
            return Err(Excuse::filtered("it writes no array that --writes names"));
        }
        self.trials.named.extend(&named);
        if study.stores.has_unplaced_writes {
            let kernel = launch.brief_kernel();
            self.session.say(format!("{kernel} also writes with bulk copies or tiles, which --writes does not search"));
        }
        self.obstacle_to_waiting(agent, site).map_or(Ok(()), |obstacle| Err(fail(&obstacle)))?;
        let prober = self.prober(agent, site, Probe::Addresses(addresses.len())).map_err(|skip| fail(&skip))?;
        let sought = self.seek(agent, context, &addresses).map_err(|refusal| fail(&refusal))?;
        // Work in other streams could write what is held, and putting that back would undo the work.
        agent.order(&Order::Synchronize {}).map_err(|refusal| fail(&refusal))?;
        self.streams.end_work(context, None);
        let copies = self.hold(agent, site, (&study, &prober), Purpose::Continuing).map_err(|cause| fail(&cause))?;
        agent
            .order(&Order::Copy { copies: prober.constants.clone(), stream: site.call.stream })
            .map_err(|it| fail(&it))?;
        let excuse = Excuse::filtered("no block of it stores to an element that --writes names");
        let launch = self.add(&site.call, excuse.applied_to(launch.clone()), false);
        let twin = TwinLaunch { copies, ..TwinLaunch::of(&launch, &prober.function, vec![sought]) };
        Ok(self.begin(site, launch, Aim::Writers(named), twin, Ok(())))
    }

    /// Notes that a run of a trial has ended, and gives what it found.
    fn end_run(&mut self, site: &Site, launch: &Launch) -> Option<(Watched, Vec<Finding>)> {
        let own = self.probing.withdraw(|watched| watched.launch.number == launch.number);
        self.streams.end_work(site.kernel.context, Some(site.call.stream));
        self.read_notes();
        own
    }

    /// Forgets the trial of a launch that has found nothing.
    pub(super) fn release_tried(&mut self, number: LaunchNumber) {
        let ended = self.trials.running.extract_if(|_, trial| trial.launch.number == number).next();
        if let Some((watched, findings)) = ended.and_then(|(_, trial)| self.end_run(&trial.site, &trial.launch)) {
            self.digest(&watched, &findings);
        }
    }

    /// Takes the end of a run that the agent waited for. With no answer, the program stays where it is until it is ended.
    pub(super) fn tried(&mut self, agent: &mut Agent, context: u64) -> Option<Order> {
        let Some(Trial { site, launch, stage, queued }) = self.trials.running.remove(&context) else {
            return Some(PLAIN);
        };
        let own = self.end_run(&site, &launch);
        let findings = own.as_ref().map_or(&[][..], |(_, findings)| findings);
        let second = match stage {
            Stage::First { aim: Aim::Anomaly, restore } => {
                let event = own
                    .as_ref()
                    .and_then(|(watched, _)| self.digest(watched, findings))
                    .filter(|_| !self.watcher.has_triggered());
                event.and_then(|event| self.repeat_anomaly(agent, &site, &launch, event, restore))
            }
            Stage::First { aim: Aim::Writers(named), restore } => {
                let restore = if self.streams.queued() == queued { restore } else { Err(Unrepeatable::Disturbed) };
                self.repeat_writers(agent, &site, &launch, &named, restore)
            }
            Stage::Second { event } => {
                self.wait_for_flights();
                self.rings.get(&context).map(|ring| ring.shared.take_listed());
                match event {
                    Some(event) => self.end_repeated(&site, &launch, event, findings),
                    None => _ = own.as_ref().map(|(watched, _)| self.digest(watched, findings)),
                }
                None
            }
        };
        if let Some((twin, event)) = second {
            self.trials.running.insert(context, Trial { site, launch, stage: Stage::Second { event }, queued });
            return Some(Order::Try { twin, findings: None });
        }
        self.trials.buffer(context).shrink(agent);
        (!self.watcher.has_triggered()).then_some(PLAIN)
    }

    /// Puts memory back, and has a launch made again with the clusters of some blocks logging. Otherwise gives the cause.
    pub(super) fn repeat(
        &mut self,
        agent: &mut Agent,
        (site, launch): (&Site, &Launch),
        blocks: &[u64],
        restore: Result<Vec<[u64; 3]>, Unrepeatable>,
    ) -> Result<TwinLaunch, String> {
        let copies = restore.map_err(|cause| cause.to_string())?;
        let twin = self.twin(agent, site).map_err(|skip| skip.to_string())?;
        let launch = Launch { cluster: site.known_cluster(&twin.function), omission: None, ..launch.clone() };
        let ring = self.ring(agent, site.kernel.context).map_err(|refusal| refusal.to_string())?;
        let clusters = blocks.iter().map(|block| cluster_around(&launch, *block));
        let listed: usize = clusters.filter(|cluster| ring.shared.list(cluster)).map(|cluster| cluster.len()).sum();
        let order = self.record(agent, site, &launch, &twin, Blocks::Listed(listed as u64));
        let order =
            order.and_then(|order| agent.order(&Order::Copy { copies, stream: site.call.stream }).map(|_| order));
        order.map_err(|refusal| refusal.to_string())
    }

    fn repeat_anomaly(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: &Launch,
        event: Finding,
        restore: Result<Vec<[u64; 3]>, Unrepeatable>,
    ) -> Option<(TwinLaunch, Option<Finding>)> {
        let blocks: Vec<_> =
            event.suspects(launch.blocks()).into_iter().take(MAX_SUSPECTS).chain([event.block]).collect();
        let twin = self.repeat(agent, (site, launch), &blocks, restore);
        twin.map(|twin| (twin, Some(event))).map_err(|cause| self.end_unrepeated(launch, event, &cause)).ok()
    }

    fn repeat_writers(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: &Launch,
        named: &[usize],
        restore: Result<Vec<[u64; 3]>, Unrepeatable>,
    ) -> Option<(TwinLaunch, Option<Finding>)> {
        let shared = &self.rings.get(&site.kernel.context)?.shared;
        let (mut blocks, found) = (shared.take_listed(), named.iter().enumerate());
        self.trials.written.extend(found.filter(|(index, _)| shared.take_found(*index)).map(|(_, element)| element));
        blocks.retain(|block| self.session.options.filter.has_block(launch.block_index(*block)));
        blocks.first()?;
        let twin = self.repeat(agent, (site, launch), &blocks, restore).inspect_err(|cause| {
            self.session.say(format!("{} is not recorded: {cause}", launch.brief_kernel()));
            self.sink.launch(&Excuse::unrecordable(cause.as_str()).applied_to(launch.clone()));
        });
        Some((twin.ok()?, None))
    }

    /// Forgets the trial of a launch whose twin the driver refused. The original runs instead.
    pub(super) fn cancel_trial(&mut self, number: LaunchNumber) {
        let cancelled: Vec<_> = self.trials.running.extract_if(|_, trial| trial.launch.number == number).collect();
        for (context, Trial { launch, stage, .. }) in cancelled {
            self.rings.get(&context).map(|ring| ring.shared.take_listed());
            if let Stage::Second { event: Some(event) } = stage {
                self.end_unrepeated(&launch, event, "the driver refused its twin");
            }
        }
    }

    fn end_at(&mut self, launch: &Launch, event: Finding) {
        self.watcher.trigger(Trigger { launch: launch.number, anomaly: event.anomaly, address: event.address });
    }

    fn end_repeated(&mut self, site: &Site, launch: &Launch, event: Finding, again: &[Finding]) {
        let second = again.iter().find(|finding| finding.anomaly == event.anomaly);
        let twin = self.kernels.known_twin(&site.kernel, site.registers).and_then(Result::ok);
        if second != Some(&event) && twin.is_none_or(|twin| !twin.is_machine_code) {
            let (noun, count) = (event.anomaly.noun(), second.map_or(0, |finding| finding.count));
            self.session.say(format!(
                "the recorded run of launch {} differs from its first: it stored a {noun} {count} times, against {}{}. \
                The kernel may have a race",
                launch.number,
                event.count,
                if count == event.count { ", but elsewhere" } else { "" }
            ));
        }
        self.end_at(launch, event);
    }

    /// Ends the program at an event in a launch that the agent did not wait for.
    pub(super) fn end_late(&mut self, launch: &Launch, event: Finding) {
        let cause = self.trials.obstacles.get(&launch.kernel).map(Unrepeatable::to_string);
        self.end_unrepeated(launch, event, cause.as_deref().unwrap_or("the options leave it out"));
    }

    /// Ends the program at an event whose launch cannot be recorded, unless it has been ended.
    fn end_unrepeated(&mut self, launch: &Launch, event: Finding, cause: &str) {
        if !self.watcher.has_triggered() {
            let (number, [x, y, z]) = (launch.number, launch.block_index(event.block));
            self.session.say(format!(
                "launch {number} was not made again to record it: {cause}. \
                To record it in another run, give --launch {number} --block {x},{y},{z} in place of --until"
            ));
            self.end_at(launch, event);
        }
    }

    /// Says which elements of `--writes` were never stored to.
    pub(super) fn report_unwritten(&self) {
        for (index, element) in self.session.options.writes.iter().enumerate() {
            let cause = match (self.trials.named.contains(&index), self.trials.written.contains(&index)) {
                (_, true) => continue,
                _ if index >= MAX_SOUGHT => "only the first 32 elements are sought",
                (true, false) => "no block that was searched stores to it",
                (false, false) => {
                    "no selected kernel writes through such an argument. Name a tensor, or $_argN; and with --kernel, a kernel that has no PTX"
                }
            };
            self.session.say(format!("--writes '{}' matches nothing: {cause}", element.text));
        }
    }
}
