//! Queues the scan kernel behind an operation, and passes its results on to the recorder. Nothing here waits for the device,
//! unless the program is so far ahead of it that results would be lost.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, Once, RwLock};
use std::time::{Duration, Instant};

use super::jobs::{Job, Role};
use super::results::{self, Results};
use super::settings::{self, remark};
use crate::driver::{Relaxed, Status, driver};
use crate::link::{self, Link};
use crate::protocol::Notice;
use crate::protocol::watch::WatchNotice;
use crate::{orders, queries};

const PTX: &str = concat!(include_str!("scan.ptx"), "\0");
const THREADS: u32 = 256;
/// The most jobs of the kernel's two entry points.
const FEW_JOBS: usize = 6;
pub const MOST_JOBS: usize = 48;
/// The device memory of each stream that is scanned, and the most streams. A stream counts again in each capture.
const AREA_BYTES: u64 = 64 + 64 * MOST_JOBS as u64;
const AREAS: u64 = 4096;
/// The device memory before the areas, which holds the tickets.
const TICKET_BYTES: u64 = 256;
const COLLECTING_PERIOD: Duration = Duration::from_millis(2);
/// A wait for results ends when none has come for this long, since the device may itself be waiting for the host.
const PATIENCE: Duration = Duration::from_millis(500);

/// The kernel's one argument. The entry point for few jobs reads only the start of it.
#[repr(C)]
struct Table {
    area: u64,
    tickets: u64,
    results: u64,
    copies: u64,
    operation: u32,
    count: u32,
    is_traced: u32,
    traces_infinities: u32,
    jobs: [Job; MOST_JOBS],
}

/// The scan kernel in one context.
pub struct Scanner {
    /// The context's id and its handle.
    context: u64,
    handle: u64,
    multiprocessors: u32,
    /// The entry points for few jobs and for many.
    functions: [u64; 2],
    device_memory: u64,
    results_on_device: u64,
    results: Mutex<Results>,
    /// How many results have been queued.
    queued: AtomicU64,
    /// The index of the area of each capture, or 0, and stream.
    areas: Mutex<HashMap<(u64, u64), u64>>,
}

/// The scanner of each context that has been tried.
static SCANNERS: RwLock<Vec<(u64, Option<&'static Scanner>)>> = RwLock::new(Vec::new());
/// Whether a scan has found something that may be an event, since the recorder was last asked.
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
/// How many scans have found such a thing.
static SIGHTINGS: AtomicU64 = AtomicU64::new(0);

fn all() -> Vec<&'static Scanner> {
    SCANNERS.read().map(|scanners| scanners.iter().filter_map(|(_, scanner)| *scanner).collect()).unwrap_or_default()
}

pub fn is_scan(function: u64) -> bool {
    let has = |(_, scanner): &(u64, Option<&Scanner>)| scanner.is_some_and(|it| it.functions.contains(&function));
    SCANNERS.read().is_ok_and(|scanners| scanners.iter().any(has))
}

/// Tells the recorder of the results that have come.
pub fn collect(link: &mut Link) {
    for mut results in all().into_iter().filter_map(|scanner| scanner.results.lock().ok()) {
        while let Some(scan) = results.take() {
            let has_infinity = scan.infinities.is_some() && settings::get().traces_infinities;
            if scan.nans.is_some() || has_infinity {
                HAS_NEWS.store(true, Ordering::Relaxed);
                SIGHTINGS.fetch_add(1, Ordering::Relaxed);
            }
            link.tell(&Notice::Watched { notice: WatchNotice::Scanned { scan } });
        }
    }
}

/// Whether [`collect`] has passed on a NaN or a wanted infinity since this was last asked.
pub fn take_news() -> bool {
    HAS_NEWS.swap(false, Ordering::Relaxed)
}

/// How many of the scans that [`collect`] has passed on had a NaN or a wanted infinity.
pub fn sightings() -> u64 {
    SIGHTINGS.load(Ordering::Relaxed)
}

/// Waits for the results that are still to come, as long as they keep coming.
pub fn drain() {
    all().into_iter().for_each(|scanner| _ = scanner.await_backlog(0));
}

fn start_collecting() {
    static STARTED: Once = Once::new();
    let run = || {
        while link::lock().map(|mut link| collect(&mut link)).is_some() {
            std::thread::sleep(COLLECTING_PERIOD);
        }
    };
    STARTED.call_once(|| _ = std::thread::Builder::new().name("gtrace".to_owned()).spawn(run));
}

impl Scanner {
    /// The scanner of a context, if it has been made.
    pub fn existing(context: u64) -> Option<&'static Self> {
        SCANNERS.read().ok()?.iter().find(|(known, _)| *known == context)?.1
    }

    /// The scanner of the current context. Loading its kernel waits for the running ones, which may be waiting for
    /// this thread, so it is made only at a moment when the context has no work.
    pub fn current(context: u64) -> Option<&'static Self> {
        let find =
            |scanners: &[(u64, Option<&'static Self>)]| scanners.iter().find(|it| it.0 == context).map(|it| it.1);
        if let Some(known) = find(&SCANNERS.read().ok()?) {
            return known;
        }
        let link = link::lock().filter(|link| link.busy_streams.iter().all(|(busy, _)| *busy != context))?;
        let mut scanners = SCANNERS.write().ok()?;
        if let Some(known) = find(&scanners) {
            return known;
        }
        let made = Self::new(context).map(|scanner| &*Box::leak(Box::new(scanner)));
        scanners.push((context, made.ok()));
        drop((scanners, link));
        start_collecting();
        let explain = |status: &Status| {
            remark(format!(
                "launches are listed and not watched, since the scan kernel did not load: {}",
                status.name()
            ));
        };
        made.inspect_err(explain).ok()
    }

    fn new(context: u64) -> Result<Self, Status> {
        const OUT_OF_MEMORY: Status = Status(2);
        let (_relaxed, multiprocessor_count, portable_and_mapped) = (Relaxed::enter(), 16, 3);
        let (mut handle, mut device, mut multiprocessors, mut module) = (0u64, 0i32, 0u32, 0u64);
        let (mut functions, mut device_memory, mut results_on_device) = ([0u64; 2], 0u64, 0u64);
        driver!(cuCtxGetCurrent(&raw mut handle))?;
        driver!(cuCtxGetDevice(&raw mut device))?;
        driver!(cuDeviceGetAttribute(&raw mut multiprocessors, multiprocessor_count, device))?;
        driver!(cuModuleLoadData(&raw mut module, PTX.as_ptr()))?;
        driver!(cuModuleGetFunction(&raw mut functions[0], module, c"gtrace_scan_few".as_ptr()))?;
        driver!(cuModuleGetFunction(&raw mut functions[1], module, c"gtrace_scan_many".as_ptr()))?;
        let zeros = vec![0; (TICKET_BYTES + AREAS * AREA_BYTES) as usize];
        driver!(cuMemAlloc_v2(&raw mut device_memory, zeros.len()))?;
        orders::write(device_memory, &zeros)?;
        let results = Results::new().ok_or(OUT_OF_MEMORY)?;
        driver!(cuMemHostRegister_v2(results.start, results::BYTES, portable_and_mapped))?;
        driver!(cuMemHostGetDevicePointer_v2(&raw mut results_on_device, results.start, 0))?;
        Ok(Self {
            context,
            handle,
            multiprocessors,
            functions,
            device_memory,
            results_on_device,
            results: Mutex::new(results),
            queued: AtomicU64::new(0),
            areas: Mutex::default(),
        })
    }

    /// Waits until no more than so many results are still to be read. False if they stopped coming first.
    fn await_backlog(&self, most: u64) -> bool {
        let taken = || self.results.lock().map_or(0, |results| results.taken);
        let (mut last, mut since) = (taken(), None);
        while self.queued.load(Ordering::Relaxed).saturating_sub(last) > most {
            if link::is_closed() || since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                return false;
            }
            std::thread::sleep(COLLECTING_PERIOD);
            if taken() != last {
                (last, since) = (taken(), None);
            }
        }
        true
    }

    /// Makes room for results that are about to be queued. False if there is none.
    pub fn expect(&self, count: u32) -> bool {
        let has_room = self.await_backlog((results::CAPACITY / 2).saturating_sub(count.into()));
        self.queued.fetch_add(count.into(), Ordering::Relaxed);
        has_room
    }

    /// Takes back results that were expected, and will not come.
    pub fn forget(&self, count: u32) {
        self.queued.fetch_sub(count.into(), Ordering::Relaxed);
    }

    /// The copies of the inputs that were scanned last. The context has faulted, so no more results will come.
    pub fn last_copies(&self) -> Vec<WatchNotice> {
        let Ok(results) = self.results.lock() else { return Vec::new() };
        self.queued.store(results.taken, Ordering::Relaxed);
        results.copies().collect()
    }

    /// The device memory in which a stream's scans keep their sums. A graph may run beside the stream that it was
    /// captured from, so each capture has its own.
    fn area(&self, stream: u64) -> Option<u64> {
        let mut id = 0u64;
        let key = match queries::capture_of(stream) {
            Some(capture) => (capture.id + 1, stream),
            None => (0, driver!(cuStreamGetId(stream, &raw mut id)).ok().map(|()| id)?),
        };
        let mut areas = self.areas.lock().ok()?;
        let next = areas.len() as u64;
        let Some(index) = areas.get(&key).copied().or((next < AREAS).then_some(next)) else {
            drop(areas);
            remark(format!(
                "the program has made {AREAS} streams and graphs, and the launches of further ones are only listed"
            ));
            return None;
        };
        areas.insert(key, index);
        Some(self.device_memory + TICKET_BYTES + index * AREA_BYTES)
    }

    /// Queues one launch of the kernel. `is_traced` if the jobs include every input that could hold a NaN.
    pub fn queue(&self, stream: u64, operation: u32, jobs: &[Job], is_traced: bool) -> Option<()> {
        let mut table = Table {
            area: 0,
            tickets: self.device_memory,
            results: self.results_on_device,
            copies: self.results_on_device + results::COPIES_OFFSET,
            operation,
            count: jobs.len() as u32,
            is_traced: is_traced.into(),
            traces_infinities: settings::get().traces_infinities.into(),
            jobs: [Job::default(); MOST_JOBS],
        };
        let mut blocks = 0;
        for (place, job) in table.jobs.iter_mut().zip(jobs) {
            // Each thread has four loads under way, and a multiprocessor holds three blocks.
            let wanted = job.loads().div_ceil(4 * u64::from(THREADS)).clamp(1, 3 * u64::from(self.multiprocessors));
            *place = *job;
            (place.first_block, place.blocks) = (blocks, if job.role == Role::Source { 0 } else { wanted as u32 });
            blocks += place.blocks;
        }
        let function = self.functions[usize::from(jobs.len() > FEW_JOBS)];
        self.in_context(|| {
            table.area = self.area(stream)?;
            let arguments = [&raw const table];
            driver!(cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments.as_ptr(), 0)).ok()
        })
    }

    /// PyTorch has gone back to its caller's device by the end of an operation.
    fn in_context(&self, action: impl FnOnce() -> Option<()>) -> Option<()> {
        if crate::driver::context() == self.context {
            return action();
        }
        driver!(cuCtxPushCurrent_v2(self.handle)).ok()?;
        let (done, mut popped) = (action(), 0u64);
        let _ = driver!(cuCtxPopCurrent_v2(&raw mut popped));
        done
    }
}
