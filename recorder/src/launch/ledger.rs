//! Numbers a process's launches, keeps the clock that orders them, and decides which are wanted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use gtrace_format::model::{LaunchNumber, Omission, Stamp};
use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::{Excuse, Share};
use crate::resuming::Attachments;
use crate::{NumberList, Options};

/// A launch's number, and how much of the launch to record or why to record none.
pub struct Ticket {
    pub number: LaunchNumber,
    pub share: Result<Share, Excuse>,
}

/// What the ledger knows of the kernels with one name.
struct KernelAccount {
    launches: u32,
    /// Whether `--kernel` lets the name through.
    is_named: bool,
    /// Whether a launch of it has been recorded.
    is_seen: bool,
}

struct Accounts {
    launches: u32,
    /// The launches that `--kernel` has matched.
    matched: u32,
    recorded: u32,
    /// A bit for each launch, which is set if it was watched.
    watched: Vec<u64>,
    kernels: FxHashMap<Arc<str>, KernelAccount>,
    budget: Budget,
    epoch: u32,
    is_full: bool,
    is_profiling: bool,
    is_in_span: bool,
}

/// The excuses that the ledger gives. Each is made once, since a long job needs one for every launch.
struct Excuses {
    list: Excuse,
    paused: Excuse,
    kernel: Excuse,
    launch: Excuse,
    nth: Excuse,
    until: Excuse,
    full: Excuse,
    spent: Excuse,
    trial: Excuse,
}

/// The account of one process's launches. Any thread may use it.
pub struct Ledger {
    options: Arc<Options>,
    attachments: Arc<Attachments>,
    excuses: Excuses,
    accounts: Mutex<Accounts>,
}

impl Ledger {
    pub fn new(options: Arc<Options>, attachments: Arc<Attachments>) -> Self {
        let excuses = Excuses {
            list: Excuse::filtered("--list records no launch"),
            paused: Excuse::filtered("the recording was paused"),
            kernel: Excuse::filtered("--kernel does not match it"),
            launch: Excuse::filtered("--launch leaves it out"),
            nth: Excuse::filtered("--nth leaves it out"),
            until: Excuse::filtered("--until records only the launch that it stops at"),
            full: Excuse { omission: Omission::Full, reason: "the trace was full".into() },
            trial: Excuse::thinned("an autotuner was timing it"),
            spent: Excuse::thinned("the default budget was spent; --all or --launch records it"),
        };
        let accounts = Accounts {
            launches: 0,
            matched: 0,
            recorded: 0,
            watched: Vec::new(),
            kernels: FxHashMap::default(),
            budget: Budget::new(options.max_size),
            epoch: 0,
            is_full: false,
            is_profiling: false,
            is_in_span: false,
        };
        Self { options, attachments, excuses, accounts: Mutex::new(accounts) }
    }

    fn lock(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().expect("no holder panics")
    }

    /// Numbers the process's next launch.
    pub fn next(&self, kernel: &Arc<str>) -> Ticket {
        self.number(kernel, true)
    }

    /// Numbers a launch that is an autotuner's trial. `--nth` does not count it, since their number varies from run to run.
    pub fn next_trial(&self, kernel: &Arc<str>) -> Ticket {
        Ticket { share: Err(self.excuses.trial.clone()), ..self.number(kernel, false) }
    }

    fn number(&self, kernel: &Arc<str>, is_counted: bool) -> Ticket {
        let (accounts, filter, excuses) = (&mut *self.lock(), &self.options.filter, &self.excuses);
        let is_paused = self.pauses(accounts);
        let new = || KernelAccount { launches: 0, is_named: filter.has_kernel(kernel), is_seen: false };
        let account = accounts.kernels.entry(kernel.clone()).or_insert_with(new);
        account.launches += 1;
        accounts.launches += 1;
        accounts.matched += u32::from(account.is_named && is_counted);
        let leaves_out = |list: &Option<NumberList>, count| list.as_ref().is_some_and(|list| !list.contains(count));
        let causes = [
            (self.options.list, &excuses.list),
            (is_paused, &excuses.paused),
            (!account.is_named, &excuses.kernel),
            (leaves_out(&filter.launches, accounts.launches), &excuses.launch),
            (leaves_out(&filter.nth, accounts.matched), &excuses.nth),
            (accounts.is_full, &excuses.full),
        ];
        let share = match causes.into_iter().find(|(applies, _)| *applies) {
            Some((_, excuse)) => Err(excuse.clone()),
            None if !self.options.thins() => Ok(Share::All),
            None => accounts.budget.share(!account.is_seen).ok_or_else(|| excuses.spent.clone()),
        };
        Ticket { number: LaunchNumber(accounts.launches), share }
    }

    /// The share that a launch would get now. Launches that were queued before it may have spent the one that it got.
    pub fn share_left(&self, is_new_kernel: bool) -> Option<Share> {
        self.lock().budget.share(is_new_kernel)
    }

    /// The excuse of a launch that `--until` watched, and that made no event.
    pub fn uneventful(&self) -> Excuse {
        self.excuses.until.clone()
    }

    /// Whether no later launch of a kernel will get a share.
    pub fn will_never_record(&self, kernel: &str) -> bool {
        let (accounts, filter) = (self.lock(), &self.options.filter);
        let is_past = |list: &Option<NumberList>, count| {
            list.as_ref().is_some_and(|list| list.0.iter().all(|range| *range.end() <= count))
        };
        let is_seen = accounts.kernels.get(kernel).is_some_and(|account| account.is_seen);
        self.options.list
            || !filter.has_kernel(kernel)
            || accounts.is_full
            || is_past(&filter.launches, accounts.launches)
            || is_past(&filter.nth, accounts.matched)
            || self.options.thins() && accounts.budget.share(!is_seen).is_none()
    }

    /// The number that the next launch will have.
    pub fn upcoming(&self) -> LaunchNumber {
        LaunchNumber(self.lock().launches).next()
    }

    /// The epoch of a launch that comes after all that have begun. Launches that may overlap it share that epoch.
    pub fn next_epoch(&self) -> u32 {
        let mut accounts = self.lock();
        accounts.epoch += 1;
        accounts.epoch
    }

    /// A stamp of the host's that comes after all that has begun.
    pub fn host_stamp(&self) -> Stamp {
        Stamp::of_host_epoch(self.next_epoch())
    }

    /// The latest epoch that has been given out.
    pub fn epoch(&self) -> u32 {
        self.lock().epoch
    }

    /// Takes the cost of some recorded instructions from the budget.
    pub fn spend(&self, cost: u64) {
        self.lock().budget.spend(cost);
    }

    /// The cost of all that has been recorded.
    pub fn spent(&self) -> u64 {
        self.lock().budget.spent()
    }

    /// Follows the program's calls that start and stop the profiler. They count only with `--paused`.
    pub fn set_profiling(&self, is_on: bool) {
        self.lock().is_profiling = is_on;
    }

    /// Follows the spans that the program wants recorded. They count only with `--paused`.
    pub fn set_in_span(&self, is_in_span: bool) {
        self.lock().is_in_span = is_in_span;
    }

    /// Whether launches are only listed for now.
    pub fn is_paused(&self) -> bool {
        self.pauses(&self.lock())
    }

    fn pauses(&self, accounts: &Accounts) -> bool {
        self.options.paused && !accounts.is_profiling && !accounts.is_in_span && !self.attachments.exist()
    }

    pub(crate) fn note_full(&self) {
        self.lock().is_full = true;
    }

    pub(crate) fn note_recorded(&self, kernel: &Arc<str>) {
        let mut accounts = self.lock();
        accounts.recorded += 1;
        accounts.kernels.entry(kernel.clone()).and_modify(|account| account.is_seen = true);
    }

    pub(crate) fn note_watched(&self, LaunchNumber(number): LaunchNumber) {
        let (watched, word) = (&mut self.lock().watched, number as usize / 64);
        watched.resize(watched.len().max(word + 1), 0);
        watched[word] |= 1 << (number % 64);
    }

    pub(crate) fn watched(&self) -> u32 {
        self.lock().watched.iter().map(|word| word.count_ones()).sum()
    }

    /// Takes back a launch that was to be recorded, and was not after all.
    pub(crate) fn note_unrecorded(&self) {
        self.lock().recorded -= 1;
    }

    /// The number of the latest launch; 0 if there has been none.
    pub(crate) fn latest(&self) -> LaunchNumber {
        LaunchNumber(self.lock().launches)
    }

    pub(crate) fn recorded(&self) -> u32 {
        self.lock().recorded
    }

    /// How often each kernel was launched.
    pub(crate) fn kernel_counts(&self) -> BTreeMap<String, u32> {
        self.lock().kernels.iter().map(|(name, account)| (name.to_string(), account.launches)).collect()
    }
}
