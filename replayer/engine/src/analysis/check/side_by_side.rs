//! Checks the parts of a large launch on all cores.
//!
//! Each part is checked as if the others did not exist. If they turn out to have shared no memory, that gives what one
//! sweep of the whole launch would. Otherwise the results are dropped, and the launch is swept whole.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use gtrace_format::Result;
use gtrace_format::model::Launch;
use rayon::prelude::*;

use super::allocations::Allocations;
use super::checker::Checker;
use super::parts::{Part, Stage, parts, size_of_frames};
use super::sharing::Uses;
use super::state::RunState;
use super::{Finding, Progress, Tell};
use crate::analysis::ending::was_interrupted;

/// What checking one part left.
struct CheckedPart<'a> {
    state: RunState<'a>,
    uses: Uses,
    played: u64,
    flow: ControlFlow<()>,
}

impl<'a> Checker<'a> {
    fn check_part(mut self, launch: &Launch, part: &Part, tell: Tell) -> Result<CheckedPart<'a>> {
        let flow = self.sweep(part, tell)?;
        let is_tainted = !self.shared.taint.is_empty();
        let uses = self
            .running
            .remove(&launch.number)
            .map(|running| running.launch.shadow.uses(!is_tainted && !running.launch.order.has_releases()));
        Ok(CheckedPart { state: self.shared, uses: uses.unwrap_or_default(), played: self.moment, flow })
    }

    /// Checks a stage that is one launch in parts of at least `least_size` warp instructions. `None` if that cannot be done.
    pub(super) fn sweep_side_by_side(
        &mut self,
        stage: &Stage,
        launch: &Launch,
        least_size: u64,
        tell: Tell,
    ) -> Result<Option<ControlFlow<()>>> {
        let (trace, cores) = (self.subject.trace, rayon::current_num_threads() as u64);
        let size = (size_of_frames(trace, &stage.frames) / (2 * cores)).max(least_size);
        let parts = parts(trace, launch, &stage.frames, size);
        self.catch_up_with_host(launch, stage.first_stamp);
        let host_interferes = self.events.last().is_some_and(|event| event.launch <= launch.number);
        if parts.len() < 2 || cores < 2 || host_interferes || was_interrupted(trace) || !self.shared.taint.is_empty() {
            return Ok(None);
        }
        let before = Arc::new(std::mem::take(&mut self.shared.allocations));
        let (subject, stored) = (self.subject, &self.stored);
        let announced = Mutex::new(&mut self.shared.findings.announced);
        // An access to a wrong place is certain whatever the other parts do.
        let is_news = |finding: &Finding| {
            finding.kind.is_bad_access()
                && announced.lock().expect("no holder panics").insert((finding.kind, finding.line.clone()))
        };
        let tell_early = |progress: Progress| {
            if !matches!(progress, Progress::Found(finding) if !is_news(finding)) {
                tell(progress);
            }
        };
        let check = |part| {
            Checker::new(subject, Allocations::after(&before), stored.clone()).check_part(launch, part, &tell_early)
        };
        let mut checked: Vec<CheckedPart> = parts.par_iter().with_max_len(1).map(check).collect::<Result<_>>()?;
        let played = checked.iter().map(|part| part.played).sum::<u64>();
        let is_cancelled = checked.iter().any(|part| part.flow.is_break());
        let uses: Vec<_> = checked.iter_mut().map(|part| std::mem::take(&mut part.uses)).collect();
        let are_apart = uses.into_par_iter().map(Some).try_reduce(Uses::default, Uses::join).is_some();
        let (mut findings, mut allocations) = (Vec::new(), Vec::new());
        for CheckedPart { state, .. } in checked.into_iter().filter(|_| are_apart) {
            self.shared.taint.append(state.taint);
            findings.push(state.findings);
            allocations.push(state.allocations);
        }
        self.shared.allocations = Allocations::joined(before, allocations);
        self.shared.findings.absorb(findings, self.moment);
        self.told = self.told.max(self.moment) + played;
        if are_apart {
            self.moment += played;
            self.shared.findings.take_certain().iter().for_each(|finding| tell(Progress::Found(finding)));
        }
        Ok(if is_cancelled { Some(ControlFlow::Break(())) } else { are_apart.then_some(ControlFlow::Continue(())) })
    }
}
