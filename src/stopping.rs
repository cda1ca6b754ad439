//! Cancels long work at Ctrl-C, or before it exhausts the machine's memory and the system kills it with all its results.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use gtrace_engine::Canceller;
use signal_hook::consts::SIGINT;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const PERIOD: Duration = Duration::from_millis(20);
/// The share of the machine's memory that is left free, as its inverse.
const RESERVE: u64 = 20;

/// Why the work was cancelled.
#[derive(Clone, Copy)]
pub enum Cause {
    Interrupt,
    /// The process had this many bytes.
    Memory(u64),
}

#[derive(Default)]
pub struct Stopper {
    cancellers: Mutex<Vec<Canceller>>,
    pub cause: OnceLock<Cause>,
}

/// The memory of this process, if that is over a limit, or is large while its machine or its container has little left.
fn excess(system: &mut System, limit: Option<u64>) -> Option<u64> {
    let own = Pid::from_u32(std::process::id());
    system.refresh_memory();
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
    let process = system.process(own)?;
    let container = process.cgroup_limits().map(|it| (it.total_memory, it.total_memory.saturating_sub(it.rss)));
    let mut totals_and_free = container.into_iter().chain([(system.total_memory(), system.available_memory())]);
    let used = process.memory();
    let is_short = totals_and_free.any(|(total, free)| free < total / RESERVE && total / RESERVE < used);
    (is_short || limit.is_some_and(|limit| used > limit)).then_some(used)
}

impl Stopper {
    /// Watches until the process ends. A second Ctrl-C ends that.
    pub fn start(memory_limit: Option<u64>) -> anyhow::Result<Arc<Self>> {
        let (stopper, is_interrupted) = (Arc::new(Self::default()), Arc::new(AtomicBool::new(false)));
        signal_hook::flag::register_conditional_default(SIGINT, is_interrupted.clone())?;
        signal_hook::flag::register(SIGINT, is_interrupted.clone())?;
        let (shared, mut system) = (stopper.clone(), System::new()?);
        std::thread::spawn(move || {
            let cause = loop {
                std::thread::sleep(PERIOD);
                if is_interrupted.load(Ordering::Relaxed) {
                    break Cause::Interrupt;
                } else if let Some(used) = excess(&mut system, memory_limit) {
                    break Cause::Memory(used);
                }
            };
            shared.cause.get_or_init(|| cause);
            shared.cancellers.lock().expect("no holder panics").iter().for_each(Canceller::cancel);
        });
        Ok(stopper)
    }

    /// Has some work cancelled once there is a cause, or at once if there is one.
    pub fn guard(&self, canceller: Canceller) {
        let mut cancellers = self.cancellers.lock().expect("no holder panics");
        if self.cause.get().is_some() {
            canceller.cancel();
        }
        cancellers.push(canceller);
    }
}
