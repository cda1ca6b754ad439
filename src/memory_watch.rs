//! Cancels long work before it exhausts the machine's memory, and the system kills the process with all its results.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gtrace_engine::Canceller;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const PERIOD: Duration = Duration::from_millis(20);
/// The share of the machine's memory that is left free, as its inverse.
const RESERVE: u64 = 20;

#[derive(Default)]
pub struct MemoryWatch {
    cancellers: Mutex<Vec<Canceller>>,
    /// How much memory the process had when the work was cancelled; 0 until then.
    used: AtomicU64,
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

impl MemoryWatch {
    /// Watches until the process ends.
    pub fn start(limit: Option<u64>) -> Arc<Self> {
        let watch = Arc::new(Self::default());
        let shared = watch.clone();
        std::thread::spawn(move || {
            let Ok(mut system) = System::new() else { return };
            let mut readings = std::iter::repeat_with(|| {
                std::thread::sleep(PERIOD);
                excess(&mut system, limit)
            });
            shared.used.store(readings.find_map(|used| used).unwrap_or_default(), Ordering::SeqCst);
            shared.cancellers.lock().expect("no holder panics").iter().for_each(Canceller::cancel);
        });
        watch
    }

    /// Has some work cancelled when memory runs short, or at once if it has.
    pub fn guard(&self, canceller: Canceller) {
        let mut cancellers = self.cancellers.lock().expect("no holder panics");
        if self.cancelled_at().is_some() {
            canceller.cancel();
        }
        cancellers.push(canceller);
    }

    /// How much memory the process had when work was cancelled, if it was.
    pub fn cancelled_at(&self) -> Option<u64> {
        Some(self.used.load(Ordering::SeqCst)).filter(|used| *used > 0)
    }
}
