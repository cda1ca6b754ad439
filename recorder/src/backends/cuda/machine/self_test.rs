//! Shows that twins of machine code work on a device, before any of the program's kernels gets one there.
//!
//! A twin that is wrong for its device could end the program's context. So another gtrace records a third, which runs
//! each test kernel as it is and then as a twin. Their results must be the same, and the trace must account for them.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};

use gtrace_format::Trace;
use gtrace_format::model::{AccessKind, Launch, Space, Step};
use gtrace_format::stream::{MemoryEvent, Observer};
use rustc_hash::FxHashMap;

use super::cache::{self, CachedLines};
use super::{Unrewritable, disassembler};
use crate::backends::cuda::rehearsal::Rehearsal;
use crate::driver_library::{Library, place};

/// The hidden subcommand of gtrace that calls [`run_self_test_kernels`].
const SUBCOMMAND: &str = "self-test-kernels";
/// The architecture on whose devices the project's tests have run.
const TESTED: u32 = 90;
/// Each kernel's name, and the code at its start. One that polls memory has a twin that borrows its registers.
const KERNELS: [(&str, &str); 2] = [
    ("roomy", ""),
    ("tight", "polled: ld.volatile.global.u32 other, [start+28]; setp.ne.u32 p, other, 0; @p bra polled;"),
];
const COUNTERS: usize = 8;
const WORDS: usize = COUNTERS + 4 * 64;

/// The PTX of the test kernels.
pub fn ptx() -> String {
    let kernel = |(name, start)| include_str!("self_test.ptx").replace("NAME", name).replace("POLL", start);
    format!(".version 7.0\n.target sm_80\n.address_size 64\n{}", KERNELS.map(kernel).concat())
}

/// Makes the first device of an architecture current.
#[allow(unsafe_code)]
fn open_device(driver: &Library, architecture: u32) -> Result<(), i32> {
    let mut context = 0usize;
    // SAFETY: the arguments follow cuda.h. A device's handle is its ordinal.
    unsafe {
        driver.call(c"cuInit", &[0])?;
        for device in 0.. {
            if driver.architecture_of(device)? == architecture {
                driver.call(c"cuDevicePrimaryCtxRetain", &[place(&mut context), device])?;
                break;
            }
        }
        driver.call(c"cuCtxSetCurrent", &[context])
    }
}

/// Launches each kernel twice, and gives the words that each launch leaves.
#[allow(unsafe_code)]
fn launch_all(driver: &Library, cubin: &[u8]) -> Result<Vec<[u32; WORDS]>, i32> {
    // Each input is two finite halves.
    let input =
        |index: usize| if index < COUNTERS { 0 } else { (index as u32).wrapping_mul(0x0135_79bd) & 0x3bff_3bff };
    let (mut module, mut function, mut words, mut results) = (0usize, 0usize, 0usize, Vec::new());
    // SAFETY: the arguments follow cuda.h, and the device's array is as long as the host's.
    unsafe {
        driver.call(c"cuModuleLoadData", &[place(&mut module), cubin.as_ptr() as usize])?;
        driver.call(c"cuMemAlloc_v2", &[place(&mut words), 4 * WORDS])?;
        for (name, _) in KERNELS.into_iter().flat_map(|kernel| [kernel; 2]) {
            let (name, mut values) = (format!("{name}\0"), std::array::from_fn::<_, WORDS, _>(input));
            let mut arguments = [place(&mut words)];
            driver.call(c"cuModuleGetFunction", &[place(&mut function), module, name.as_ptr() as usize])?;
            driver.call(c"cuMemcpyHtoD_v2", &[words, place(&mut values), 4 * WORDS])?;
            driver.call(c"cuLaunchKernel", &[function, 2, 1, 2, 64, 1, 1, 0, 0, place(&mut arguments)])?;
            driver.call(c"cuMemcpyDtoH_v2", &[place(&mut values), words, 4 * WORDS])?;
            results.push(values);
        }
    }
    Ok(results)
}

/// Runs the test kernels of a cubin on a device of its architecture, and writes what each launch leaves to stdout.
pub fn run_self_test_kernels(cubin: &Path, architecture: u32) -> io::Result<()> {
    let (driver, cubin) = (Library::open("libcuda.so.1").ok_or(io::ErrorKind::NotFound)?, std::fs::read(cubin)?);
    let results = open_device(&driver, architecture).and_then(|()| launch_all(&driver, &cubin));
    let results = results.map_err(|status| io::Error::other(format!("the driver answered with error {status}")))?;
    io::stdout().write_all(&results.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
}

/// What a trace says that a launch left in the threads' words.
struct Stores {
    array: Range<u64>,
    bytes: Vec<Option<u8>>,
    has_strays: bool,
}

impl Observer for Stores {
    fn wants(&mut self, _: AccessKind, space: Space, _: u64, _: u64) -> bool {
        space == Space::Global
    }

    fn watches_memory(&self) -> bool {
        true
    }

    fn memory(&mut self, event: &MemoryEvent) {
        if event.space == Space::Global && !self.array.contains(&event.address) {
            self.has_strays = true;
        } else if event.space == Space::Global && event.kind == AccessKind::Store {
            let places = self.bytes.iter_mut().skip((event.address - self.array.start) as usize);
            places.zip(event.bytes.unwrap_or_default()).for_each(|(place, byte)| *place = Some(*byte));
        }
    }
}

/// Whether the trace has a launch store these results, and touch no other global memory.
fn accounts_for(trace: &Trace, launch: &Launch, results: &[u8]) -> gtrace_format::Result<bool> {
    let start = launch.parameters.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let array = start..start + results.len() as u64;
    let mut stores = Stores { array, bytes: vec![None; results.len()], has_strays: false };
    for frame in trace.frame_ids().filter(|frame| trace.summary(*frame).launch == launch.number) {
        let chunks = trace.chunks(frame)?;
        (0..chunks.headers.len()).try_for_each(|index| chunks.player(index)?.run_to(Step::MAX, &mut stores))?;
    }
    let is_stored = |(stored, byte): (&Option<u8>, &u8)| *stored == Some(*byte);
    Ok(!stores.has_strays && stores.bytes.iter().zip(results).skip(4 * COUNTERS).all(is_stored))
}

/// Holds a trace of the second launch of each kernel against what all the launches left.
fn judge(trace: &Trace, results: &[u8]) -> Result<(), Box<dyn Error>> {
    let (launches, results): (Vec<_>, Vec<_>) =
        (trace.launches.values().collect(), results.chunks(4 * WORDS).collect());
    if (launches.len(), results.len()) != (2 * KERNELS.len(), 2 * KERNELS.len()) {
        return Err("its kernels did not all run".into());
    }
    for ([_, launch], [plain, recorded]) in launches.as_chunks().0.iter().zip(results.as_chunks().0) {
        if launch.omission.is_some() {
            return Err(format!("a kernel was not recorded: {}", launch.reason).into());
        } else if plain != recorded {
            return Err("a rewritten kernel gave other results".into());
        } else if !accounts_for(trace, launch, recorded)? {
            return Err("the trace does not have a kernel's results".into());
        }
    }
    match gtrace_format::verify::verify(trace)?.disagreements.is_empty() {
        true => Ok(()),
        false => Err("a computed value differs from the hardware's".into()),
    }
}

/// Runs the self-test on a device of an architecture, whose driver is in this file.
fn run(driver: &Path, architecture: u32) -> Result<(), Box<dyn Error>> {
    let (folder, gtrace) = (tempfile::tempdir()?, std::env::current_exe()?);
    let (cubin, trace) = (folder.path().join("kernels.cubin"), folder.path().join("trace.gt"));
    let options = vec![format!("--gpu-name=sm_{architecture}")];
    std::fs::write(&cubin, Rehearsal::default().assemble(driver, &ptx(), options)?)?;
    let mut command = Command::new(&gtrace);
    command.args("record --backend cuda --machine-code --full --launch 2,4 --timeout 60 -o".split(' ')).arg(&trace);
    command.arg(&gtrace).arg(SUBCOMMAND).arg(&cubin).arg(architecture.to_string());
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it crashed").into());
    }
    judge(&Trace::from_bytes(std::fs::read(&trace)?)?, &output.stdout)
}

/// The file that says that the self-test has passed with this gtrace, this driver and this nvdisasm.
fn certificate(driver: &Path, architecture: u32) -> Option<CachedLines> {
    let key = format!("{architecture} {} {}", cache::build_of(driver)?, cache::build_of(&disassembler::find()?)?);
    CachedLines::of(&cache::folder()?, &std::env::current_exe().ok()?, key.as_bytes())
}

/// Runs the self-test, and remembers for later recordings if it passes. The error says why it did not.
pub fn self_test(driver: &Path, architecture: u32) -> Result<(), String> {
    run(driver, architecture).map_err(|cause| cause.to_string())?;
    certificate(driver, architecture).map(|certificate| certificate.write(&[]));
    Ok(())
}

/// What came of the self-test on each architecture that has needed it.
#[derive(Default)]
pub struct SelfTests(FxHashMap<u32, Result<(), String>>);

impl SelfTests {
    /// Succeeds if twins may run on the devices of an architecture, while gtrace records this command.
    pub fn require(&mut self, driver: &Path, architecture: u32, command: &[OsString]) -> Result<(), Unrewritable> {
        if architecture == TESTED || command.get(1).is_some_and(|word| word == SUBCOMMAND) {
            return Ok(());
        }
        let test = || match certificate(driver, architecture).and_then(|certificate| certificate.read()) {
            Some(_) => Ok(()),
            None => self_test(driver, architecture),
        };
        self.0.entry(architecture).or_insert_with(test).clone().map_err(Unrewritable::SelfTest)
    }
}
