//! Keeps a long job's trace small. A job launches the same kernels from the same lines with the same tensors in every
//! step, so the writer stores a launch or a list of tensors in full once, and afterwards refers to that record.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::error::{Error, Result};
use crate::model::{Dim3, Launch, LaunchNumber, Operands, QueueId, Tensor, clean_shared};

/// The writer forgets its patterns when it has this many, so that its memory stays flat.
const MAX_PATTERNS: usize = 1 << 15;

/// An unrecorded launch that differs from an earlier one in these fields alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepeatedLaunch {
    /// The position of the earlier one among the `Launch` records with no program.
    pattern: u32,
    number: LaunchNumber,
    /// How far its epoch is behind its number.
    epoch_lag: u32,
    grid: Dim3,
    block: Dim3,
    queue: Option<QueueId>,
    #[serde(with = "serde_bytes")]
    parameters: Vec<u8>,
    /// `None` if it is the earlier one's.
    label: Option<Label>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Label(#[serde(deserialize_with = "clean_shared")] Arc<str>);

impl RepeatedLaunch {
    fn of(launch: &Launch, index: u32, pattern: &Launch) -> Self {
        let Launch { number, grid, block, queue, .. } = *launch;
        let label = (launch.label != pattern.label).then(|| Label(launch.label.clone()));
        let (epoch_lag, parameters) = (number.0.wrapping_sub(launch.epoch), launch.parameters.clone());
        Self { pattern: index, number, epoch_lag, grid, block, queue, parameters, label }
    }

    fn expand(self, pattern: &Launch) -> Launch {
        let Self { number, epoch_lag, grid, block, queue, parameters, label, .. } = self;
        let (epoch, label) = (number.0.wrapping_sub(epoch_lag), label.map_or(pattern.label.clone(), |label| label.0));
        Launch { number, epoch, grid, block, queue, parameters, label, ..pattern.clone() }
    }
}

/// Operands with the tensors of an earlier record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepeatedOperands {
    /// The position of the earlier one among the `Operands` records.
    pattern: u32,
    launch: LaunchNumber,
    /// How far the operation's last launch is ahead of this one.
    launches_to_last: u32,
}

/// Tells the places in a program that launch kernels apart. Recorders share each stack, so its address stands for it.
#[derive(PartialEq, Eq, Hash)]
struct CallSite {
    kernel: Arc<str>,
    operation: Arc<str>,
    stack_address: usize,
}

/// The writer's side: the records that later ones may refer to.
#[derive(Default)]
pub(super) struct Shortener {
    launches: FxHashMap<CallSite, (u32, Launch)>,
    launch_count: u32,
    tensors: FxHashMap<Arc<[Tensor]>, u32>,
    operands_count: u32,
}

impl Shortener {
    /// A shorter record to write in place of this one, if there is one.
    pub fn shorten(&mut self, record: &Record) -> Option<Record> {
        match record {
            Record::Launch(launch) if launch.program.is_none() => self.launch(launch).map(Record::RepeatedLaunch),
            Record::Operands(operands) => self.operands(operands).map(Record::RepeatedOperands),
            _ => None,
        }
    }

    fn launch(&mut self, launch: &Launch) -> Option<RepeatedLaunch> {
        let stack_address = if launch.host_backtrace.is_empty() { 0 } else { launch.host_backtrace.as_ptr() as usize };
        let site = CallSite { kernel: launch.kernel.clone(), operation: launch.operation.clone(), stack_address };
        if let Some((index, pattern)) = self.launches.get(&site) {
            let repeated = RepeatedLaunch::of(launch, *index, pattern);
            if repeated.clone().expand(pattern) == *launch {
                return Some(repeated);
            }
        }
        if self.launches.len() >= MAX_PATTERNS {
            self.launches.clear();
        }
        self.launches.insert(site, (self.launch_count, launch.clone()));
        self.launch_count += 1;
        None
    }

    fn operands(&mut self, Operands { launch, last_launch, tensors }: &Operands) -> Option<RepeatedOperands> {
        if let Some(&pattern) = self.tensors.get(tensors) {
            let launches_to_last = last_launch.0.wrapping_sub(launch.0);
            return Some(RepeatedOperands { pattern, launch: *launch, launches_to_last });
        }
        if self.tensors.len() >= MAX_PATTERNS {
            self.tensors.clear();
        }
        self.tensors.insert(tensors.clone(), self.operands_count);
        self.operands_count += 1;
        None
    }
}

/// The reader's side: the records that later ones may refer to.
#[derive(Default)]
pub(super) struct Patterns {
    pub launches: Vec<Arc<Launch>>,
    pub tensors: Vec<Arc<[Tensor]>>,
}

impl Patterns {
    pub fn launch(&self, repeated: RepeatedLaunch) -> Result<Launch> {
        let dangling = Error::Dangling { table: "earlier launch", index: repeated.pattern.into() };
        let pattern = self.launches.get(repeated.pattern as usize).ok_or(dangling)?;
        Ok(repeated.expand(pattern))
    }

    pub fn operands(
        &self,
        RepeatedOperands { pattern, launch, launches_to_last }: RepeatedOperands,
    ) -> Result<Operands> {
        let dangling = Error::Dangling { table: "earlier list of tensors", index: pattern.into() };
        let tensors = self.tensors.get(pattern as usize).ok_or(dangling)?.clone();
        Ok(Operands { launch, last_launch: LaunchNumber(launch.0.wrapping_add(launches_to_last)), tensors })
    }
}
