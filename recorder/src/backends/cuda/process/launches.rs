//! Numbers each launch, and decides whether it is recorded.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use gtrace_format::model::{Argument, Backend, Dim3, Launch, Omission};

use super::probing::{Operation, Watch};
use super::recording::Blocks;
use super::{PLAIN, Process};
use crate::backends::cuda::agent::{Agent, Device, Function};
use crate::backends::cuda::facts::Facts;
use crate::backends::cuda::kernels::{Hints, Kernel, Made, registers_for};
use crate::backends::cuda::layout::LANES;
use crate::backends::cuda::modules::Skip;
use crate::backends::cuda::protocol::{LaunchCall, Order, TwinLaunch};
use crate::backends::cuda::streams::{ANYWHERE, Work};
use crate::backends::cuda::watch::arguments;
use crate::dwarf::demangle;
use crate::launch::{Excuse, Share, Ticket};

/// What is kept of a kernel between its launches.
#[derive(Default)]
pub struct Known {
    /// Its demangled name.
    name: Arc<str>,
    /// `None` if its PTX cannot be had.
    facts: Option<Facts>,
    /// What its machine code says instead, once that has been read.
    machine_facts: Option<Facts>,
    /// Why it is never recorded, if it never is.
    excuse: Option<Excuse>,
    /// The layout of its arguments in a launch that is only listed.
    arguments: Option<Arc<[Argument]>>,
    /// What watches the launches that the agent does not ask about.
    watch: Option<Watch>,
}

/// A launch of a kernel that may get a twin.
#[derive(Clone)]
pub struct Site {
    pub call: LaunchCall,
    pub kernel: Kernel,
    pub facts: Facts,
    /// The most registers with which the launch fits on the device.
    pub registers: u32,
    pub operation: Operation,
    /// Its arguments, laid out as its PTX has them. Large aggregates are zeros.
    parameters: Vec<u8>,
}

impl Site {
    pub fn hints(&self) -> Hints<'_> {
        Hints { parameters: &self.parameters, tensors: &self.operation.tensors }
    }

    /// The size of its clusters, by the call or else by what the kernel requires; zeros if it has none.
    pub fn cluster(&self, twin: &Function) -> Dim3 {
        if self.call.cluster.contains(&0) { twin.cluster } else { self.call.cluster }
    }

    /// The size of the clusters that a twin knows of. PTX from before sm_90 knows of none, and its blocks log each alone.
    pub fn known_cluster(&self, twin: &Function) -> Dim3 {
        if twin.ptx_architecture < 90 { [0; 3] } else { self.cluster(twin) }
    }
}

/// The decision not to record a launch.
struct Declined {
    excuse: Excuse,
    /// Whether it holds for every later launch of the kernel.
    for_good: bool,
}

/// The most registers with which a launch still fits on the device. A cooperative one must be resident all at once.
fn register_budget(launch: &Launch, cooperative: bool, device: &Device) -> u32 {
    let resident = if cooperative { launch.blocks().div_ceil(device.multiprocessors.max(1)) } else { 1 };
    registers_for(resident.saturating_mul(launch.warps_per_block()))
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    fn known(&mut self, call: &LaunchCall) -> &mut Known {
        let kernels = self.known.entry(call.container).or_default();
        if !kernels.contains_key(&call.name) {
            kernels.insert(call.name.clone(), Known { name: demangle(&call.name).into(), ..Known::default() });
        }
        kernels.get_mut(&call.name).expect("it is there now")
    }

    /// Numbers a launch. With it comes its share of the trace, or the excuse that the options or the budget give.
    fn number(&mut self, call: &LaunchCall) -> (Launch, Result<Share, Excuse>) {
        let known = self.known(call);
        let kernel = known.name.clone();
        let arguments = known.arguments.take().filter(|known| known.len() == call.arguments.len());
        let arguments =
            known.arguments.insert(arguments.unwrap_or_else(|| arguments::layout(&call.name, &call.arguments))).clone();
        let (grid, block) = known.facts.map_or((call.grid, call.block), |facts| facts.shape(call.grid, call.block));
        let ledger = &self.sink.ledger;
        let Ticket { number, share } =
            if call.origin.is_trial { ledger.next_trial(&kernel) } else { ledger.next(&kernel) };
        let epoch = ledger.next_epoch();
        let (backend, cluster, width) = (Backend::Cuda, call.cluster, LANES as u8);
        let device = self.devices.get(&call.stream.context).map(|device| device.name.clone()).unwrap_or_default();
        let parameters = call.arguments.concat();
        let launch = Launch {
            number,
            kernel,
            backend,
            device,
            grid,
            block,
            cluster,
            width,
            epoch,
            parameters,
            arguments,
            ..Launch::default()
        };
        (self.watcher.describe(call, launch), share)
    }

    /// Adds a launch to the trace and to its stream. It is `whole` if a twin logs all its stores.
    pub(super) fn add(&mut self, call: &LaunchCall, launch: Launch, whole: bool) -> Arc<Launch> {
        let (launch, facts) = (Arc::new(launch), self.known(call).facts);
        self.fresh.clear();
        self.order.launch(call.stream, &launch, facts);
        self.sink.launch(&launch);
        self.watcher.add_launch(call, &launch);
        let work = Work {
            launch: Some(launch.clone()),
            unseen: (!whole).then_some(ANYWHERE),
            may_wait: facts.is_none_or(|facts| facts.may_wait),
            is_known_to_wait: facts.is_some_and(|facts| facts.may_wait),
            mark: call.mark,
            ..Work::default()
        };
        self.queue(call.stream, work);
        launch
    }

    /// Adds a launch whose kernel is never recorded, which is a trial, or which has an obstacle.
    pub(super) fn launched(&mut self, call: LaunchCall) {
        let (launch, share) = self.number(&call);
        let excuse = self.known(&call).excuse.clone().or(share.err());
        let excuse = excuse.unwrap_or_else(|| self.explain(&launch, &Skip::Obstacle(call.obstacle.clone())).excuse);
        let launch = self.add(&call, excuse.applied_to(launch), false);
        if let Some(watch) = self.known(&call).watch.clone().filter(|_| !call.origin.is_trial) {
            self.continue_watch(&call, &launch, &watch);
        }
        self.read_notes_now_and_then(launch.number);
    }

    pub(super) fn launching(&mut self, agent: &mut Agent, call: LaunchCall) -> Order {
        let (context, device) = (call.stream.context, self.device(agent, call.stream.context));
        let kernel =
            Kernel { container: call.container, name: call.name.clone(), context, architecture: device.architecture };
        let facts = self.kernels.facts(agent, &kernel);
        let known = self.known(&call);
        known.facts = facts.as_ref().ok().copied().or(known.machine_facts);
        self.prepared.retain(|(container, name)| (*container, name) != (call.container, &call.name));
        let (launch, share) = self.number(&call);
        self.read_notes_now_and_then(launch.number);
        let share = self.wanted(&launch, share, context);
        let (registers, operation) = (register_budget(&launch, call.cooperative, &device), self.operation_of(&call));
        let parameters = self.kernels.lay_out(&kernel, &call.arguments);
        let site = Site { call, kernel, facts: Facts::UNKNOWN, registers, operation, parameters };
        match facts {
            Ok(facts) => self.launching_with_code(agent, &Site { facts, ..site }, launch, share),
            Err(skip) => self.launching_without_ptx(agent, site, launch, share, skip),
        }
    }

    /// Turns to a kernel's machine code if its launch is wanted and the options ask for that. Otherwise lists the launch.
    fn launching_without_ptx(
        &mut self,
        agent: &mut Agent,
        site: Site,
        launch: Launch,
        share: Result<Share, Declined>,
        mut skip: Rc<Skip>,
    ) -> Order {
        let is_wanted = share.is_ok() && self.kernels.takes_machine_code(agent, &site.kernel);
        let is_until = self.session.options.until.is_some();
        if is_wanted && is_until && site.operation.is_scanned {
            if let Some(order) = self.keep(agent, &site, &launch, false) {
                return order;
            }
        } else if is_wanted && !is_until {
            let known = self.known(&site.call).machine_facts;
            match known.map_or_else(|| self.kernels.machine_code(&site.kernel).map(|code| code.facts()), Ok) {
                Ok(facts) => {
                    let (known, (grid, block)) = (self.known(&site.call), facts.shape(launch.grid, launch.block));
                    (known.facts, known.machine_facts) = (Some(facts), Some(facts));
                    let launch = Launch { grid, block, ..launch };
                    return self.launching_with_code(agent, &Site { facts, ..site }, launch, share);
                }
                Err(cause) => skip = cause,
            }
        }
        let mut declined = share.err().unwrap_or_else(|| self.explain(&launch, &skip));
        // Another launch of the kernel may be one that can be kept.
        declined.for_good &= !(is_wanted && is_until);
        self.preload(agent, site.kernel.context, None);
        self.add(&site.call, declined.excuse.applied_to(launch), false);
        self.run_original(&site.call, declined)
    }

    fn run_original(&mut self, call: &LaunchCall, Declined { excuse, for_good }: Declined) -> Order {
        if for_good {
            self.known(call).excuse = Some(excuse);
        }
        Order::Plain { for_good }
    }

    /// Has a launch recorded or tried if it is wanted, and else watched.
    fn launching_with_code(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: Launch,
        share: Result<Share, Declined>,
    ) -> Order {
        let options = &self.session.options;
        let declined = match share {
            Ok(_) if options.until.is_some() => {
                if let Some(order) =
                    site.operation.is_one_launch.then(|| self.keep(agent, site, &launch, true)).flatten()
                {
                    return order;
                }
                let name = launch.brief_kernel();
                let order =
                    self.try_for_anomaly(agent, site, launch).inspect_err(|skip| self.explain_unwatched(&name, skip));
                return order.ok().flatten().unwrap_or(PLAIN);
            }
            Ok(_) if options.seeks() => match self.try_for_writers(agent, site, &launch) {
                Ok(order) => return order,
                Err(excuse) => {
                    if excuse.omission == Omission::Unrecordable {
                        self.session.say(format!("{} is not searched: {}", launch.brief_kernel(), excuse.reason));
                    }
                    Declined { excuse, for_good: false }
                }
            },
            Ok(share) => match self.start_recording(agent, site, &launch, share) {
                Ok(twin) => return Order::Twin { twin },
                Err(skip) => self.explain(&launch, &skip),
            },
            Err(declined) => declined,
        };
        self.watch(agent, site, launch, declined)
    }

    fn start_recording(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: &Launch,
        share: Share,
    ) -> Result<TwinLaunch, Rc<Skip>> {
        if !self.wants(site.facts) {
            return Err(Skip::NoLines.into());
        }
        let twin = self.twin(agent, site)?;
        self.preload_for(agent, site);
        Ok(self.record(agent, site, launch, &twin, Blocks::Share(share)).map_err(Skip::from)?)
    }

    /// Loads the twins that may be needed while a launch waits, if it may.
    fn preload_for(&mut self, agent: &mut Agent, site: &Site) {
        if site.facts.may_wait {
            self.preload(agent, site.kernel.context, Some(&site.kernel));
        }
    }

    /// Lists a launch that is not recorded, and has its stores tested if they can be.
    fn watch(&mut self, agent: &mut Agent, site: &Site, launch: Launch, declined: Declined) -> Order {
        let (launch, options) = (declined.excuse.applied_to(launch), &self.session.options);
        let is_needless = options.list || site.operation.is_scanned;
        let is_watched = !is_needless && !self.sink.ledger.is_paused() && launch.blocks() > 0;
        let watch = is_watched.then(|| self.prepare_watch(agent, site));
        self.preload_for(agent, site);
        let launch = self.add(&site.call, launch, false);
        let Some(watch) = watch else {
            return self.run_original(&site.call, Declined { for_good: declined.for_good && is_needless, ..declined });
        };
        let (watch, twin) = match watch
            .and_then(|watch| Ok((watch.clone(), self.begin_watch(agent, site, &launch, &watch)?)))
        {
            Ok(begun) => begun,
            Err(skip) => {
                // The user has heard of an obstacle that also keeps the launch from being recorded.
                if *declined.excuse.reason != skip.to_string() {
                    self.explain_unwatched(&launch.brief_kernel(), &skip);
                }
                return self
                    .run_original(&site.call, Declined { for_good: declined.for_good && skip.is_final(), ..declined });
            }
        };
        // The stack of a recursive twin is checked at each launch.
        let is_recursive = watch.prober.as_ref().is_some_and(|prober| prober.recursive);
        let for_good = declined.for_good && !options.paused && !is_recursive && !site.call.cooperative;
        if for_good {
            let known = self.known(&site.call);
            (known.watch, known.excuse) = (Some(watch), Some(declined.excuse));
        }
        match twin {
            Some(twin) if for_good => Order::TwinForGood { twin, notes: self.probing.lend_notes(site.kernel.context) },
            Some(twin) => Order::Twin { twin },
            None => Order::Plain { for_good },
        }
    }

    /// The share of a launch, or why it is not to be recorded.
    fn wanted(&self, launch: &Launch, share: Result<Share, Excuse>, context: u64) -> Result<Share, Declined> {
        let (options, ring) = (&self.session.options, self.rings.get(&context));
        let (excuse, for_good) = match share {
            Err(excuse) => (excuse, self.sink.ledger.will_never_record(&launch.kernel)),
            Ok(_) if launch.blocks() == 0 || launch.threads_per_block() == 0 => {
                (Excuse::unrecordable("it has no threads"), false)
            }
            Ok(_) if launch.blocks() >= u32::MAX.into() && (options.thins() || options.seeks()) => {
                (Excuse::unrecordable("it has too many blocks to choose among; --block names some"), false)
            }
            Ok(_) if options.filter.blocks_in(launch.grid) == 0 => {
                (Excuse::filtered("--block names none of its blocks"), false)
            }
            Ok(_) if ring.is_some_and(|ring| ring.shared.stopped.load(Ordering::Relaxed)) => {
                (Excuse::unrecordable("the device had stopped logging"), true)
            }
            Ok(share) => return Ok(share),
        };
        Err(Declined { excuse, for_good })
    }

    /// Tells the user why a launch that is wanted is not recorded.
    fn explain(&mut self, launch: &Launch, skip: &Skip) -> Declined {
        // Libraries launch many kernels that the user cannot rebuild, so the first stands for all.
        let is_common =
            matches!(skip, Skip::NoLines | Skip::NoPtx | Skip::Nvidia) && self.session.options.filter.kernel.is_none();
        let key = format!("{} {skip}", if is_common { "" } else { &launch.kernel });
        // A framework's operation is watched instead, which is what the user expects of it.
        if !is_common || launch.operation.is_empty() {
            self.say_once(key, format!("{} is not recorded: {skip}. {}", launch.brief_kernel(), skip.mend()));
        }
        Declined { excuse: Excuse::unrecordable(skip.to_string()), for_good: skip.is_final() }
    }

    /// The twin for a launch, loaded now if this is the first that needs it.
    pub(super) fn twin(&mut self, agent: &mut Agent, site: &Site) -> Made {
        let Site { call, kernel, registers, .. } = site;
        if !call.obstacle.is_empty() {
            return Err(Rc::new(Skip::Obstacle(call.obstacle.clone())));
        }
        let obstacle = |cause: &str| Err(Rc::new(Skip::Obstacle(cause.to_owned())));
        let twin = match self.kernels.known_twin(kernel, *registers) {
            Some(known) => known?,
            None if !self.await_safe_load(agent, kernel.context) => return Err(Skip::Busy.into()),
            None => self.load(agent, kernel, *registers, site.hints())?,
        };
        let blocks: u64 = call.grid.iter().map(|length| u64::from(*length)).product();
        if twin.is_machine_code && blocks > u32::MAX.into() {
            return obstacle("it has more blocks than a twin of machine code can count");
        } else if !twin.constants.is_empty() && !call.follows_copies {
            return obstacle("its module's constants cannot be copied to its twin ahead of such a launch");
        }
        Ok(twin)
    }

    /// Whether a kernel that the filters select is worth recording.
    pub(super) fn wants(&self, facts: Facts) -> bool {
        facts.has_lines
            || facts.is_machine_code
            || self.session.options.filter.kernel.is_some()
            || self.session.options.machine_code
    }
}
