//! Watches the stores of launches: gives each a note and a twin that tests them, and reads the note once the launch ends.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use gtrace_format::model::{Digest, Launch, LaunchNumber, Occurrences, Subject, Tensor, TensorUse};
use rustc_hash::FxHashMap;

use super::Process;
use super::launches::Site;
use crate::backends::cuda::agent::{Agent, Refusal};
use crate::backends::cuda::kernels::{Made, Prober, Study};
use crate::backends::cuda::modules::Skip;
use crate::backends::cuda::notes::{Finding, Notes};
use crate::backends::cuda::protocol::{LaunchCall, Order, TwinLaunch};
use crate::backends::cuda::twin::Probe;
use crate::frameworks::causes::Stored;

/// The notes of launches that have ended are read at least this often.
const LAUNCHES_BETWEEN_READINGS: u32 = 512;
/// How many notes the agent may hold for launches that it does not ask about.
const LENT_NOTES: usize = 256;

/// What a framework says of the operation that a launch is part of.
#[derive(Clone, Default)]
pub struct Operation {
    pub tensors: Arc<[Tensor]>,
    is_backward: bool,
    /// Whether the scans of its outputs show all that tests of its stores would.
    pub is_scanned: bool,
    /// Whether it is known to have only one launch.
    pub is_one_launch: bool,
}

/// A launch whose stores are tested, and that may not have ended.
#[derive(Clone)]
pub struct Watched {
    pub launch: Arc<Launch>,
    pub operation: Operation,
    pub context: u64,
    /// The address of its note.
    pub address: u64,
    /// Whether the tests see every float that the launch computes and stores.
    pub is_thorough: bool,
}

/// What watches the launches of one kernel.
#[derive(Clone)]
pub struct Watch {
    pub study: Rc<Study>,
    /// `None` if the kernel stores nothing that is worth testing.
    pub prober: Option<Rc<Prober>>,
}

#[derive(Default)]
pub struct Probing {
    /// The notes of each context.
    notes: FxHashMap<u64, Notes>,
    /// In the order of their launches.
    watched: VecDeque<Watched>,
    /// How many notes the agent holds in each context.
    lent: FxHashMap<u64, usize>,
}

impl Probing {
    /// The notes of the agent's current context, made now if it has none.
    pub fn notes(&mut self, agent: &mut Agent, context: u64) -> Result<&mut Notes, Refusal> {
        Ok(match self.notes.entry(context) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Notes::new(agent)?),
        })
    }

    pub fn findings_in_program(&self, context: u64, note: u64) -> Option<(u64, u64)> {
        Some(self.notes.get(&context)?.findings_in_program(note))
    }

    /// Notes for the agent to hold, up to its limit.
    pub fn lend_notes(&mut self, context: u64) -> Vec<u64> {
        let (lent, notes) = (self.lent.entry(context).or_default(), self.notes.get_mut(&context));
        let more: Vec<_> = notes.map_or(Vec::new(), |notes| (*lent..LENT_NOTES).map_while(|_| notes.take()).collect());
        *lent += more.len();
        more
    }

    /// Stops watching the latest launch that matches, which has ended or never ran. Gives what it found.
    pub fn withdraw(&mut self, is_wanted: impl Fn(&Watched) -> bool) -> Option<(Watched, Vec<Finding>)> {
        let index = self.watched.iter().rposition(is_wanted)?;
        self.watched.remove(index).map(|watched| self.release(watched))
    }

    fn release(&mut self, watched: Watched) -> (Watched, Vec<Finding>) {
        let findings = self.notes.get_mut(&watched.context).map(|notes| notes.release(watched.address));
        (watched, findings.unwrap_or_default())
    }
}

impl<'scope, 'a: 'scope> Process<'scope, 'a> {
    pub(super) fn operation_of(&self, call: &LaunchCall) -> Operation {
        self.watcher.run_of(call).map_or_else(Operation::default, |run| Operation {
            tensors: run.tensors.clone(),
            is_backward: run.is_backward,
            is_scanned: run.is_scanned,
            is_one_launch: run.is_one_launch,
        })
    }

    /// Watches a launch that has been added, in a context that has notes. Gives the address of the note for its twin.
    pub(super) fn give_note(&mut self, site: &Site, launch: &Arc<Launch>, is_thorough: bool) -> u64 {
        let (context, operation) = (site.kernel.context, site.operation.clone());
        let notes = self.probing.notes.get_mut(&context).expect("a twin's context has notes");
        let is_needed = !operation.is_scanned || self.session.options.until.is_some();
        let Some(address) = is_needed.then(|| notes.take()).flatten() else { return notes.unread() };
        self.probing.watched.push_back(Watched { launch: launch.clone(), operation, context, address, is_thorough });
        address
    }

    /// Watches a launch that the agent did not ask about.
    pub(super) fn continue_watch(&mut self, call: &LaunchCall, launch: &Arc<Launch>, watch: &Watch) {
        let (context, is_thorough) = (call.stream.context, !watch.study.stores.has_untested_floats);
        if call.note != 0 {
            let (launch, operation, address) = (launch.clone(), self.operation_of(call), call.note);
            self.probing.lent.entry(context).and_modify(|lent| *lent -= 1);
            self.probing.watched.push_back(Watched { launch, operation, context, address, is_thorough });
        } else if watch.prober.is_none() && is_thorough {
            self.write_digest(launch, Vec::new());
        }
    }

    pub(super) fn read_notes_now_and_then(&mut self, latest: LaunchNumber) {
        if latest.0.is_multiple_of(LAUNCHES_BETWEEN_READINGS) || self.session.options.until.is_some() {
            self.read_notes();
        }
    }

    /// Reads the notes of the launches that are known to have ended.
    pub(super) fn read_notes(&mut self) {
        if !self.probing.watched.is_empty() {
            let unended = self.streams.unended_launches();
            self.close_notes(|watched| !unended.contains(&watched.launch.number), true);
        }
    }

    /// Reads the notes of a context that is gone, or of all for 0. Its launches may not have ended.
    pub(super) fn read_last_notes(&mut self, context: u64) {
        self.read_notes();
        self.close_notes(|watched| context == 0 || watched.context == context, false);
    }

    fn close_notes(&mut self, is_due: impl Fn(&Watched) -> bool, have_ended: bool) {
        for watched in std::mem::take(&mut self.probing.watched) {
            if !is_due(&watched) {
                self.probing.watched.push_back(watched);
                continue;
            }
            let (watched, findings) = self.probing.release(watched);
            if let Some(event) =
                self.digest(&Watched { is_thorough: watched.is_thorough && have_ended, ..watched.clone() }, &findings)
            {
                self.end_late(&watched.launch, event);
            }
        }
    }

    /// Puts what a launch stored in the trace. Gives the finding that `--until` is waiting for, if there is one.
    ///
    /// A launch that found nothing has a digest only if its tests were thorough, since a digest clears it.
    pub(super) fn digest(&mut self, watched: &Watched, findings: &[Finding]) -> Option<Finding> {
        let (mut anomalies, mut event) = (Vec::new(), None);
        for finding in findings {
            let Finding { anomaly, count, address, scalar, block, .. } = *finding;
            let cause = self.watcher.causes.judge_stored(anomaly, &self.stored(watched, address));
            let is_awaited = self.session.options.until == Some(anomaly);
            if cause.is_event() && (is_awaited || self.sink.lists_nans()) {
                self.sink.list_after_all(&watched.launch, None);
                event = event.or(is_awaited.then_some(*finding));
            }
            anomalies.push(Occurrences { anomaly, count, address, scalar: Some(scalar), block: Some(block), cause });
        }
        if watched.is_thorough || !anomalies.is_empty() {
            self.write_digest(&watched.launch, anomalies);
        }
        event
    }

    fn write_digest(&self, launch: &Launch, anomalies: Vec<Occurrences>) {
        self.sink.digest(Digest {
            launch: launch.number,
            subject: Subject::Stores,
            extremes: None,
            hash: None,
            anomalies,
        });
    }

    /// The arrays of a launch that stored something at an address: its tensors, or else the allocations of its pointers.
    fn stored(&self, Watched { launch, operation, .. }: &Watched, address: u64) -> Stored {
        let tensors = || operation.tensors.iter();
        let values = launch
            .arguments
            .iter()
            .filter_map(|it| launch.parameters.get(it.offset as usize..)?.get(..it.size as usize));
        let pointers = values.flat_map(|value| value.as_chunks().0).map(|word| u64::from_le_bytes(*word));
        let read = match tensors().len() {
            0 => pointers.filter_map(|pointer| self.memory.holding(pointer)).collect(),
            _ => tensors().filter(|tensor| tensor.usage != TensorUse::Output).map(Tensor::span).collect(),
        };
        let written = tensors().map(Tensor::span).find(|span| span.contains(&address)).or(self.memory.holding(address));
        let written = written.unwrap_or(address..address + 1);
        Stored { launch: launch.number, is_backward: operation.is_backward, read, written }
    }

    /// What is known of the stores of a launch's kernel.
    pub(super) fn study(&mut self, agent: &mut Agent, site: &Site) -> Made<Study> {
        self.kernels.study(agent, &site.kernel, site.hints())
    }

    /// The twin with a probe for a launch, loaded now if this is the first that needs it.
    pub(super) fn prober(&mut self, agent: &mut Agent, site: &Site, probe: Probe) -> Made<Prober> {
        if !site.call.obstacle.is_empty() {
            return Err(Rc::new(Skip::Obstacle(site.call.obstacle.clone())));
        }
        let prober = match self.kernels.known_prober(&site.kernel, probe, site.registers) {
            Some(known) => known?,
            None if !self.await_safe_load(agent, site.kernel.context) => return Err(Skip::Busy.into()),
            None => self.kernels.load_prober(agent, &site.kernel, probe, site.registers)?,
        };
        self.probing.notes(agent, site.kernel.context).map_err(Skip::from)?;
        if prober.recursive {
            // The program may have set the stack's size since the twin was loaded.
            agent.order(&Order::Stack { needed: prober.function.local_bytes, recursive: true }).map_err(Skip::from)?;
        }
        Ok(prober)
    }

    /// Gets ready to watch a launch that is not recorded. That must be done before the launch is added to its stream.
    pub(super) fn prepare_watch(&mut self, agent: &mut Agent, site: &Site) -> Result<Watch, Rc<Skip>> {
        let study = self.study(agent, site)?;
        let prober = study.stores.has_tests().then(|| self.prober(agent, site, Probe::Anomalies)).transpose()?;
        Ok(Watch { study, prober })
    }

    /// Watches a launch that has been added. Gives the launch of its twin, unless it stores nothing that is worth testing.
    pub(super) fn begin_watch(
        &mut self,
        agent: &mut Agent,
        site: &Site,
        launch: &Arc<Launch>,
        Watch { study, prober }: &Watch,
    ) -> Result<Option<TwinLaunch>, Rc<Skip>> {
        let is_thorough = !study.stores.has_untested_floats;
        let Some(prober) = prober else {
            if is_thorough && !site.operation.is_scanned {
                self.write_digest(launch, Vec::new());
            }
            return Ok(None);
        };
        self.pass_arguments(agent, site, study).map_err(Skip::from)?;
        Ok(Some(TwinLaunch::of(launch, &prober.function, vec![self.give_note(site, launch, is_thorough)])))
    }

    /// Gives the bytes of a launch's arguments, and sees to it that the agent has a copy for a twin to take.
    pub(super) fn pass_arguments(&self, agent: &mut Agent, site: &Site, study: &Study) -> Result<Vec<u8>, Refusal> {
        let length = study.arguments.last().map(|last| (last.offset + last.size) as usize);
        if length == Some(site.call.parameters.len()) && study.arguments.len() == site.call.arguments.len() {
            return Ok(site.call.parameters.clone());
        }
        let layout = study.arguments.iter().map(|argument| (argument.offset, argument.size)).collect();
        Ok(agent.order(&Order::Parameters { layout })?.bytes)
    }

    /// Tells the user why a kernel with PTX is only listed.
    pub(super) fn explain_unwatched(&mut self, kernel: &str, skip: &Skip) {
        let message = format!("the stores of {kernel} are not watched: {skip}");
        self.session.say(message);
    }
}
