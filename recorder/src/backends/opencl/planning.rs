//! Decides what becomes of each launch: whether it is watched, whether it is recorded, and which of its work-groups are.

use std::sync::Arc;

use gtrace_format::model::{Launch, Omission};

use super::listing::add_arguments;
use super::process::{OpenClProcess, Planned};
use super::programs::{ShadowNeed, TwinChoice, TwinWish};
use super::protocol::{
    AllocatedByte, KernelArgument, LaunchPlan, LaunchRequest, MemoryName, Obstacle, StoreSearch, TwinPlan,
};
use super::rewrite::{GroupChoice, LeftOut, Survey};
use super::selection::GroupSelection;
use super::watching::{Effort, WatchPlan, given_memory};
use super::{Refusal, names};
use crate::ElementChoice;
use crate::launch::{Excuse, Share, Ticket, Waiting};

/// In a launch with this many work-items, the program's own kernel runs the work-groups that are left out. That takes
/// a copy of the launch's memory.
const MANY_ITEMS: u64 = 1 << 18;
/// Copying this many bytes for a twin costs the budget a byte, so that the budget bounds the time that copies take.
const COPIED_BYTES_PER_COST: u64 = 8;

impl OpenClProcess<'_> {
    pub fn plan(&mut self, request: LaunchRequest) -> LaunchPlan {
        let kernel = names::demangle(&request.kernel).into();
        let Ticket { number, share } = self.sink.ledger.next(&kernel);
        let mut launch = self.lister.launch(number, kernel, &request, &self.devices[&request.device]);
        let survey = match &share {
            Err(excuse) if excuse.omission != Omission::Thinned => Err(excuse.clone()),
            _ => self.survey(&request).map_err(|refusal| self.excuse(&launch, &refusal)),
        };
        let may_wait = !survey.as_ref().is_ok_and(|survey| !survey.polls);
        let queue = self.lister.queue(request.place.queue);
        let waiting = if may_wait { Waiting::Maybe } else { Waiting::Never };
        self.queues.launch(number, queue, &request.place, waiting, self.allocations.reached(&request.arguments));
        self.place_at_call(&mut launch, &request);
        add_arguments(&mut launch, &request, survey.as_deref().ok(), &self.allocations);
        let watch = survey.as_ref().map(|survey| self.watch(&launch, survey, &request)).unwrap_or_default();
        let planned = survey.and_then(|survey| self.plan_twin(&launch, &request, &survey, share?, &watch));
        let twin = planned.map_err(|excuse| self.skip(launch, &request, excuse)).ok();
        LaunchPlan { number: number.0, watched: watch.arrays, twin }
    }

    fn survey(&mut self, request: &LaunchRequest) -> Result<Arc<Survey>, Refusal> {
        if let Some(Obstacle::CommandBuffer {}) = request.obstacle {
            return Err(Refusal::CommandBuffer);
        }
        let (programs, mut context) = self.programs_on(request.device);
        programs.survey(request, &mut context)
    }

    /// Tells the user of a refusal, and gives the launch's excuse.
    fn excuse(&mut self, launch: &Launch, refusal: &Refusal) -> Excuse {
        if !matches!(refusal, Refusal::NoLines) || !std::mem::replace(&mut self.warned_of_lines, true) {
            self.session.say(format!("{} is not recorded: {refusal}", launch.kernel));
        }
        Excuse::unrecordable(refusal.to_string())
    }

    fn watch(&mut self, launch: &Launch, survey: &Survey, request: &LaunchRequest) -> WatchPlan {
        let is_awaited = self.session.options.until.is_some();
        let effort = if is_awaited { Effort::Any } else { Effort::Proportionate };
        let watch = self.watcher.plan(launch.number, survey, request, &self.allocations, effort);
        if let Some(gap) = watch.gap.filter(|_| is_awaited) {
            self.session.say(format!("--until does not see all that {} stores: {gap}", launch.kernel));
        }
        watch
    }

    /// The first byte of an element that `--writes` names, if a launch has that element.
    fn element(&self, choice: &ElementChoice, survey: &Survey, request: &LaunchRequest) -> Option<AllocatedByte> {
        let &[index] = &choice.indices[..] else { return None };
        let array = survey.array_named(&choice.array)?;
        let start = self.allocations.locate(given_memory(array.pointer, request)?)?;
        let offset = index.checked_mul(array.element_bytes)?.checked_add(start.offset)?;
        (offset < self.allocations.size_of(start.allocation)).then_some(AllocatedByte { offset, ..start })
    }

    /// The only allocations that a launch stores to, if those are known.
    fn written(&self, survey: &Survey, request: &LaunchRequest) -> Option<Vec<MemoryName>> {
        let named = survey.stores.traced.keys().filter_map(|pointer| given_memory(*pointer, request));
        let mut written = Vec::new();
        for memory in named {
            let allocation = self.allocations.locate(memory)?.allocation;
            written.extend((!written.contains(&allocation)).then_some(allocation));
        }
        survey.stores.untraced.is_none().then_some(written)
    }

    /// The search that `--until` or `--writes` asks for, or why the launch is of no interest to that option.
    fn search(
        &mut self,
        survey: &Survey,
        request: &LaunchRequest,
        watch: &WatchPlan,
    ) -> Result<Option<StoreSearch>, Excuse> {
        let options = &self.session.options;
        if options.until.is_some() {
            let is_watched = !watch.arrays.is_empty();
            return is_watched.then_some(Some(StoreSearch::AfterScan {})).ok_or_else(|| self.sink.ledger.uneventful());
        }
        if options.writes.is_empty() {
            return Ok(None);
        }
        let mut targets = Vec::new();
        for (index, choice) in options.writes.iter().enumerate() {
            let element = self.element(choice, survey, request);
            self.had_element[index] |= element.is_some();
            targets.extend(element);
        }
        if let Some(written) = self.written(survey, request) {
            targets.retain(|target| written.contains(&target.allocation));
        }
        if targets.is_empty() {
            return Err(Excuse::filtered("it stores to no element that --writes names"));
        }
        Ok(Some(StoreSearch::Given { targets }))
    }

    fn choose(
        &mut self,
        request: &LaunchRequest,
        survey: &Survey,
        selection: &GroupSelection,
    ) -> Result<TwinChoice, Refusal> {
        match &request.obstacle {
            Some(Obstacle::UnknownCall { function }) => return Err(Refusal::UnknownCall(function.clone())),
            Some(Obstacle::Backlog {}) => return Err(Refusal::Backlog),
            _ if (0..3).any(|axis| request.global[axis].div_ceil(request.local[axis]) > u32::MAX.into()) => {
                return Err(Refusal::HugeGrid);
            }
            _ => {}
        }
        let (choice, shadows) = match selection {
            GroupSelection::Filtered | GroupSelection::Followed => (GroupChoice::All, ShadowNeed::OnlyForFloats),
            GroupSelection::Sampled { .. } => (GroupChoice::AtStart, ShadowNeed::OnlyForFloats),
            GroupSelection::Found(_) => (GroupChoice::Searched, ShadowNeed::Always),
        };
        let may_leave_out = choice != GroupChoice::All || !self.session.options.filter.blocks.is_empty();
        let is_large = request.global.iter().fold(1, |items: u64, size| items.saturating_mul(*size)) >= MANY_ITEMS;
        // Work-groups that can see each other's work would see other values if some did not run.
        let skips = may_leave_out && is_large && !survey.observes_others;
        let wish = TwinWish { shadows, choice, left_out: if skips { LeftOut::Return } else { LeftOut::Run } };
        let is_foreign = |argument: &KernelArgument| {
            matches!(*argument, KernelArgument::Pointer { address: address @ 1.., .. }
                if self.allocations.locate(MemoryName::Pointer { address }).is_none())
        };
        let gains_by_shadows =
            skips && !request.arguments.iter().any(is_foreign) && self.written(survey, request).is_some();
        let (programs, mut context) = self.programs_on(request.device);
        if gains_by_shadows {
            match programs.choose(request, TwinWish { shadows: ShadowNeed::Always, ..wish }, &mut context) {
                Err(Refusal::NoShadows(_)) => {}
                chosen => return chosen,
            }
        }
        programs.choose(request, wish, &mut context)
    }

    fn plan_twin(
        &mut self,
        launch: &Launch,
        request: &LaunchRequest,
        survey: &Survey,
        share: Share,
        watch: &WatchPlan,
    ) -> Result<TwinPlan, Excuse> {
        let options = &self.session.options;
        if options.filter.blocks_in(launch.grid) == 0 {
            let [x, y, z] = launch.grid;
            let reason = format!("--block names no block of its grid of {x},{y},{z}, which is counted from 0");
            self.session.say(format!("{} is not recorded: {reason}", launch.kernel));
            return Err(Excuse::filtered(reason));
        }
        let search = self.search(survey, request, watch)?;
        let selection = match share {
            _ if search.is_some() => GroupSelection::Found(Vec::new()),
            Share::All if options.follows_past_the_limit() => GroupSelection::Followed,
            Share::All => GroupSelection::Filtered,
            Share::UpTo(share) => GroupSelection::sampled(share, options.max_size),
        };
        let TwinChoice { twin, binary, local_arguments, mut shadows, width, remark } =
            self.choose(request, survey, &selection).map_err(|refusal| self.excuse(launch, &refusal))?;
        if !remark.is_empty() {
            self.session.say(remark.clone());
        }
        let mut copied = 0;
        if let Some(shadows) = &mut shadows {
            (shadows.written, shadows.search) = (self.written(survey, request), search);
            let allocations = shadows.written.clone().unwrap_or_else(|| self.allocations.reached(&request.arguments));
            copied = allocations.into_iter().map(|allocation| self.allocations.size_of(allocation)).sum();
        }
        let plan = TwinPlan {
            number: launch.number.0,
            twin: twin.id,
            binary,
            local_arguments: local_arguments.into_iter().map(|index| index as u32).collect(),
            may_wait: survey.observes_others,
            shadows,
        };
        let planned = Planned {
            request: request.clone(),
            launch: Launch { width, reason: remark.into(), ..launch.clone() },
            twin,
            shares_memory: self.devices[&request.device].shares_memory,
            selection,
            copy_cost: copied / COPIED_BYTES_PER_COST,
        };
        self.planned.insert(launch.number, planned);
        Ok(plan)
    }
}
