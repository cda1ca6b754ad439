//! Launches: asks the recorder about each, and puts the twin in the original's place if it says so.

use crate::call::{Call, Hook};
use crate::copies::Target;
use crate::driver::{self, Relaxed, Status, driver};
use crate::link::{self, Kernel, Link, Standing};
use crate::parameters::{Arguments, Layout, Parameters, layout};
use crate::protocol::{LaunchCall, Notice, Order, Stream, TwinLaunch};
use crate::{orders, reporting, reviews, streams, unknown, watch};

pub fn find(name: &str) -> Option<Hook> {
    Some(match name {
        "cuLaunchKernel" => |call| launch_kernel(call, false),
        "cuLaunchCooperativeKernel" => |call| launch_kernel(call, true),
        "cuLaunchKernelEx" => launch_configured,
        "cuLaunch" | "cuLaunchGrid" | "cuLaunchCooperativeKernelMultiDevice" => |call| launch_the_old_way(&call, 0),
        "cuLaunchGridAsync" => |call| launch_the_old_way(&call, call.arguments[3]),
        _ => return None,
    })
}

/// A `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: u64,
    attributes: *const Attribute,
    count: u32,
}

/// A `CUlaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

/// A launch that the program wants.
#[derive(Default)]
pub struct Request {
    pub function: u64,
    pub call: LaunchCall,
    pub arguments: Arguments,
}

/// A twin that is ready to take a launch's place.
pub struct Twin {
    pub order: TwinLaunch,
    parameters: Parameters,
    /// Whether the recorder wants to hear when it has ended.
    is_trial: bool,
    /// Where it notes what it finds, if the recorder has nothing to decide unless it finds something.
    findings: Option<(u64, u64)>,
}

impl Twin {
    /// Its `kernelParams`, which point into it.
    pub fn arguments(&self) -> Vec<*const u8> {
        let own = self.parameters.pointers().into_iter();
        own.chain(self.order.extra.iter().map(|word| std::ptr::from_ref(word).cast())).collect()
    }

    /// Whether it is known to have found nothing, once it has ended.
    fn is_uneventful(&self) -> bool {
        // SAFETY: the recorder names bytes of a ring, which stays mapped, and which the twin no longer writes.
        let bytes = |(address, length)| unsafe { std::slice::from_raw_parts(address as *const u8, length as usize) };
        self.findings.map(bytes).is_some_and(|bytes| bytes.iter().all(|byte| *byte == 0))
    }

    /// Tells the recorder that the original runs after all.
    pub fn refused(&self, status: Status) {
        link::tell(&Notice::Refused { launch: self.order.launch, note: self.order.extra[0], error: status.name() });
    }
}

/// A kernel whose handle came from no hook: from a node of a captured graph, or from a list of a module's kernels.
fn stranger(function: u64, link: &Link) -> Kernel {
    let (mut name, mut handle) = (0u64, 0u64);
    let is_function = driver!(cuFuncGetName(&raw mut name, function)).is_ok();
    let _ = if is_function { Ok(()) } else { driver!(cuKernelGetName(&raw mut name, function)) };
    // SAFETY: the driver gives a string that lives as long as the kernel, or none.
    let name = unsafe { driver::text(name) }.unwrap_or_else(|| "??".to_owned());
    let stands_for = |(known, kernel): &(&u64, &Kernel)| {
        let mut current = 0u64;
        kernel.name == name && driver!(cuKernelGetFunction(&raw mut current, **known)).is_ok() && current == function
    };
    if let Some((_, kernel)) = link.kernels.iter().filter(|(_, kernel)| kernel.container.library).find(stands_for) {
        return kernel.clone();
    }
    let library = driver!(cuFuncGetModule(&raw mut handle, function)).is_err()
        && driver!(cuKernelGetLibrary(&raw mut handle, function)).is_ok();
    Kernel { container: link.container(handle, library), name, ..Kernel::default() }
}

/// Gives the twin the attributes that the program gave the original, so that it launches wherever that does.
fn copy_attributes(original: u64, twin: u64, threads: u32) -> Result<(), Status> {
    const OUT_OF_RESOURCES: Status = Status(701);
    let mut function = original;
    if driver!(cuKernelGetFunction(&raw mut function, original)).is_err() {
        function = original;
    }
    let get = |attribute: u32, function: u64| {
        let mut value = 0i32;
        driver!(cuFuncGetAttribute(&raw mut value, attribute, function)).ok().map(|()| value)
    };
    // From the most dynamic shared memory to the cluster scheduling policy.
    for attribute in 8..=15 {
        if let Some(value) = get(attribute, function).filter(|value| Some(*value) != get(attribute, twin)) {
            let _ = driver!(cuFuncSetAttribute(twin, attribute, value));
        }
    }
    let most_threads = 0;
    if get(most_threads, function).is_some_and(|most| threads > most as u32) { Err(OUT_OF_RESOURCES) } else { Ok(()) }
}

impl Request {
    /// Has the driver load a library's kernel, as the launch itself would. If that waits for the running kernels, the
    /// recorder finds the device idle, and can load the twin.
    fn load_original(&self) {
        let is_new = |kernel: &Kernel| kernel.container.library && !kernel.mentioned;
        if link::lock().is_some_and(|link| link.kernels.get(&self.function).is_some_and(is_new)) {
            let (mut function, _relaxed) = (0u64, Relaxed::enter());
            let _ = driver!(cuKernelGetFunction(&raw mut function, self.function));
        }
    }

    /// Tells the recorder of the launch. `None` if the original is to run.
    pub fn announce(&mut self) -> Option<Twin> {
        reporting::watch_exit();
        self.load_original();
        let mut link = link::lock()?;
        if unknown::was_called() {
            link.tell(&Target::ANYWHERE.notice(None));
        }
        if !link.kernels.contains_key(&self.function) {
            let kernel = stranger(self.function, &link);
            link.kernels.insert(self.function, kernel);
        }
        let kernel = link.kernels.get_mut(&self.function)?;
        let layout = kernel.layout.get_or_insert_with(|| layout(self.function).unwrap_or_default().into()).clone();
        let mut call = LaunchCall {
            arguments: self.arguments.small_values(&layout),
            container: kernel.container,
            name: kernel.name.clone(),
            ..self.call.clone()
        };
        let standing = kernel.standing;
        // A graph's blocks were freed as it was captured.
        if (self.arguments.list, self.arguments.extra) != (0, 0) {
            watch::report_pointers(&mut link, &call.origin, &call.arguments);
        }
        // The recorder may want to load the twins of new kernels before this launch keeps the device busy.
        let may_tell = call.origin.is_trial || !std::mem::take(&mut link.has_new_kernels);
        if call.origin.is_trial || may_tell && standing == Standing::Original {
            link.tell(&Notice::Launched { call });
            return None;
        }
        if may_tell && let Some(twin) = self.standing_twin(&mut link, standing, &layout) {
            call.note = twin.extra[0];
            link.tell(&Notice::Launched { call });
            drop(link);
            return self.twin_of(Order::Twin { twin })?.ok();
        }
        call.parameters = self.arguments.all_bytes(&layout);
        let order = orders::ask(&mut link, &Notice::Launching { call }, Some(&self.arguments));
        if !matches!(order, Order::Plain { .. }) {
            // The recorder orders no copy of arguments that it has heard in full.
            self.arguments.bytes(&layout);
        }
        let context = self.call.stream.context;
        let standing = match &order {
            Order::Plain { for_good: true } => Standing::Original,
            Order::TwinForGood { twin, notes } => {
                link.notes.entry(context).or_default().extend(notes);
                Standing::Twin { function: twin.function, context }
            }
            _ => Standing::Ask,
        };
        let kernel = link.kernels.get_mut(&self.function)?;
        (kernel.standing, kernel.mentioned) = (standing, true);
        drop(link);
        if let Order::Keep { launch, copies } = &order {
            let arguments = Arguments { copy: self.arguments.copy.clone(), ..Arguments::default() };
            reviews::keep(Self { function: self.function, call: self.call.clone(), arguments }, *launch, copies);
        }
        self.twin_of(order)?.ok()
    }

    /// The launch of the twin that the recorder has ordered for good, if that twin serves and a note is left for it.
    fn standing_twin(&self, link: &mut Link, standing: Standing, layout: &Layout) -> Option<TwinLaunch> {
        let (Standing::Twin { function, context }, call) = (standing, &self.call) else { return None };
        let serves =
            call.stream.current && call.stream.context == context && !call.cooperative && call.obstacle.is_empty();
        self.arguments.bytes(layout).filter(|bytes| serves && !bytes.is_empty())?;
        Some(TwinLaunch { launch: 0, function, extra: vec![link.notes.get_mut(&context)?.pop()?], copies: Vec::new() })
    }

    /// The twin that an order names, if it names one. It is an error, which the recorder has heard, if that cannot run.
    pub fn twin_of(&self, order: Order) -> Option<Result<Twin, Status>> {
        let (order, is_trial, findings) = match order {
            Order::Twin { twin } | Order::TwinForGood { twin, .. } => (twin, false, None),
            Order::Try { twin, findings } => (twin, true, findings),
            _ => return None,
        };
        let (twin, _relaxed) =
            (Twin { order, parameters: self.arguments.copy.get()?.clone(), is_trial, findings }, Relaxed::enter());
        let threads = self.call.block.iter().fold(1, |threads: u32, length| threads.saturating_mul(*length));
        let copied = copy_attributes(self.function, twin.order.function, threads);
        Some(copied.inspect_err(|status| twin.refused(*status)).map(|()| twin))
    }

    /// Waits for a twin that is being tried, and gives the twin with which the launch is to be made again, if any.
    fn await_trial(&self, twin: &Twin, stream: Stream) -> Option<Result<Twin, Status>> {
        let ended = {
            let _relaxed = Relaxed::enter();
            driver!(cuStreamSynchronize(stream.handle))
        };
        // The program hears of a fault from its next call.
        ended.map_err(reporting::report_fault).ok()?;
        let mut link = link::lock()?;
        // What an earlier operation made comes first.
        watch::report_after_wait(&mut link);
        if twin.is_uneventful() {
            link.tell(&Notice::Uneventful { launch: twin.order.launch });
            return None;
        }
        let order = orders::ask(&mut link, &Notice::Tried { context: stream.context }, Some(&self.arguments));
        drop(link);
        self.twin_of(order)
    }
}

/// Makes a launch in a stream. Its function and two arrays of arguments are at these indices of the call.
fn launch(call: Call, shape: LaunchCall, stream: u64, [function, list]: [usize; 2], extra: Option<usize>) -> u32 {
    let handle = streams::own_handle(&call, stream);
    let given = || Arguments {
        list: call.arguments[list],
        extra: extra.map_or(0, |extra| call.arguments[extra]),
        ..Arguments::default()
    };
    let values = || given().small_values(&layout(call.arguments[function]).unwrap_or_default());
    let Some(stream) = streams::stream_of(&call, stream) else {
        return watch::capture(handle, shape.grid, &values, || call.proceed());
    };
    reviews::before_launch(stream.context);
    streams::in_turn(&stream, || {
        let follows_scan = watch::note_launch(stream.handle);
        let origin = watch::before_launch(&stream, &values);
        let mark = streams::mark(&stream, shape.follows_copies && !follows_scan);
        let mut request = Request {
            function: call.arguments[function],
            call: LaunchCall { stream, mark, origin, is_alone: true, ..shape },
            arguments: given(),
        };
        let mut next = request.announce();
        while let Some(twin) = next {
            let (mut instead, arguments) = (Call { ..call }, twin.arguments());
            (instead.arguments[function], instead.arguments[list]) = (twin.order.function, arguments.as_ptr() as u64);
            extra.into_iter().for_each(|extra| instead.arguments[extra] = 0);
            let launched =
                orders::copy_in(stream.handle, &twin.order.copies).and_then(|()| Status::check(instead.proceed()));
            if let Err(status) = launched {
                twin.refused(status);
                break;
            }
            // Before a second run the recorder has put memory back, so the original must run if that twin cannot.
            let Some(again) = twin.is_trial.then(|| request.await_trial(&twin, stream)).flatten() else { return 0 };
            next = again.ok();
        }
        call.proceed()
    })
}

/// A launch by a function that is deprecated, in a stream. It is only listed.
fn launch_the_old_way(call: &Call, stream: u64) -> u32 {
    if let Some(stream) = streams::stream_of(call, stream) {
        let (name, obstacle) = ("(a kernel)".to_owned(), "a deprecated function launches it".to_owned());
        let follows_scan = watch::note_launch(stream.handle);
        let (origin, mark) = (watch::before_launch(&stream, &Vec::new), streams::mark(&stream, !follows_scan));
        let call = LaunchCall { name, obstacle, stream, mark, origin, ..LaunchCall::default() };
        link::tell(&Notice::Launched { call });
    }
    call.proceed()
}

/// `cuLaunchKernel` and `cuLaunchCooperativeKernel`.
fn launch_kernel(call: Call, cooperative: bool) -> u32 {
    let [grid, block] = [1, 4].map(|first| std::array::from_fn(|axis| call.arguments[first + axis] as u32));
    let (dynamic_shared, stream) = (call.arguments[7] as u32, call.arguments[8]);
    let shape = LaunchCall { grid, block, dynamic_shared, cooperative, follows_copies: true, ..LaunchCall::default() };
    launch(call, shape, stream, [0, 9], (!cooperative).then_some(10))
}

/// `cuLaunchKernelEx`.
fn launch_configured(call: Call) -> u32 {
    if call.arguments[0] == 0 {
        return call.proceed();
    }
    let Config { grid, block, shared, stream, attributes, count } = call.read(0);
    let mut shape = LaunchCall { grid, block, dynamic_shared: shared, follows_copies: true, ..LaunchCall::default() };
    let (cooperative, cluster, starts_early) = (2, 4, 6);
    // SAFETY: the configuration says how many attributes it has.
    for attribute in (0..count as usize).map(|index| unsafe { &*attributes.add(index) }) {
        shape.cooperative |= attribute.id == cooperative && attribute.value[0] != 0;
        shape.follows_copies &= attribute.id != starts_early || attribute.value[0] == 0;
        if attribute.id == cluster {
            shape.cluster.copy_from_slice(&attribute.value[..3]);
        }
    }
    launch(call, shape, stream, [1, 2], Some(3))
}
