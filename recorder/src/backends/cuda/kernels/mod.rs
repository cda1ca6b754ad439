//! Makes and loads the twins of the program's kernels, and keeps them.
//!
//! A [`Twin`] logs itself, and a [`Prober`] only tests its stores. `study` finds those stores, and `building` makes both
//! from PTX. `rewriting` makes a twin from machine code.

mod building;
mod rewriting;
mod study;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use gtrace_format::model::{AllocationKind, Argument, Launch, Program, ProgramId};
use rustc_hash::FxHashMap;

pub use self::study::{Hints, Study};
use super::agent::{Agent, Function, Refusal};
use super::compiler::{TwinCompiler, TwinTarget};
use super::facts::{self, Facts};
use super::image::{self, Chooser, Image};
use super::lower::{Stretch, Unit};
use super::machine::{self, MachineKernel};
use super::modules::{Loaded, Readable, Skip};
use super::protocol::{Container, ModuleImage};
use super::ptxas::Options;
use super::sources::{Given, Sources};
use super::stores::Stores;
use super::triton::{TritonKernel, TritonKernels};
use super::twin::{Probe, Selection, Settings};
use crate::as_built::AsBuilt;
use crate::dwarf::demangle;
use crate::isa::ptx::{self, Module};
use crate::{Session, Sink};

/// A kernel of the program, in one context.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub container: Container,
    /// Its name in the binary.
    pub name: String,
    pub context: u64,
    /// The compute capability times ten of the context's device.
    pub architecture: u32,
}

/// What the drain needs to know of a twin.
pub struct Code {
    pub id: ProgramId,
    pub program: Arc<Program>,
    pub stretches: Vec<Stretch>,
    pub writes_unseen: bool,
}

/// The code of a twin that has not been launched, and that the trace therefore knows nothing of.
#[derive(Default)]
struct Unannounced {
    program: Program,
    /// The text of its one file, if its assembly stands as its source.
    assembly: Option<String>,
    stretches: Vec<Stretch>,
    writes_unseen: bool,
    triton: Option<TritonKernel>,
}

/// A variable in global or constant memory that a twin uses.
pub struct Variable {
    /// Its index in its module.
    pub index: usize,
    pub address: u64,
    pub size: u64,
    pub kind: AllocationKind,
}

/// A twin that is loaded.
pub struct Twin {
    code: OnceCell<Arc<Code>>,
    unannounced: Cell<Unannounced>,
    pub function: Function,
    pub arguments: Vec<Argument>,
    pub recursive: bool,
    pub variables: Vec<Variable>,
    /// The copies that give it the original's constants before each launch: to, from and size.
    pub constants: Vec<[u64; 3]>,
    /// Whether its tests see every float that it computes and stores.
    pub tests_every_float: bool,
    /// Whether it was made from machine code. Such a twin does not test its stores.
    pub is_machine_code: bool,
}

impl Twin {
    /// Whether it has yet to be launched.
    pub fn is_new(&self) -> bool {
        self.code.get().is_none()
    }
}

/// A twin that only tests its stores.
pub struct Prober {
    pub function: Function,
    pub recursive: bool,
    pub variables: Vec<Variable>,
    /// As for a [`Twin`].
    pub constants: Vec<[u64; 3]>,
}

/// A twin, or why there is none.
pub type Made<T = Twin> = Result<Rc<T>, Rc<Skip>>;

/// An attempt at a twin.
struct Attempt<T> {
    /// The most registers that the twin could use.
    limit: u32,
    made: Made<T>,
}

/// What came of the attempt that serves for a launch with room for this many registers, if one does.
fn serving<T>(attempts: &[Attempt<T>], registers: u32, function: impl Fn(&T) -> &Function) -> Option<Made<T>> {
    let serves = |attempt: &&Attempt<T>| match &attempt.made {
        Ok(twin) => function(twin).registers <= registers || attempt.limit == registers,
        Err(skip) => skip.is_final() || attempt.limit == registers,
    };
    attempts.iter().find(serves).map(|attempt| attempt.made.clone())
}

/// How the twins of a recording choose their blocks.
fn selection_for(options: &crate::Options) -> Selection {
    if options.seeks() {
        Selection::Listed
    } else if !options.filter.blocks.is_empty() {
        Selection::Ranges(options.filter.blocks.clone())
    } else if options.thins() {
        Selection::Gated
    } else {
        Selection::All
    }
}

pub struct Kernels<'a> {
    session: &'a Session,
    sink: &'a Sink,
    pid: u32,
    pub settings: Settings,
    /// `None` until the program first loads a module.
    compiler: Option<TwinCompiler>,
    /// Images that are being loaded, by their addresses.
    loading: FxHashMap<u64, Loaded>,
    loaded: FxHashMap<Container, Loaded>,
    twins: FxHashMap<Kernel, Vec<Attempt<Twin>>>,
    studies: FxHashMap<Kernel, Made<Study>>,
    probers: FxHashMap<(Kernel, Probe), Vec<Attempt<Prober>>>,
    /// The PTX that compilers in the program made each cubin from, and their sources, by its fingerprint.
    compiled: FxHashMap<u64, (Vec<String>, Given)>,
    sources: Sources,
    pub triton: TritonKernels,
    /// The kernel whose machine code was read last.
    last_read: Option<(Kernel, Made<MachineKernel>)>,
    self_tests: machine::SelfTests,
}

/// The most registers with which this many warps fit on a multiprocessor. Each quarter of one has 512 registers a lane.
pub fn registers_for(warps: u64) -> u32 {
    (512 / warps.div_ceil(4).max(1) / 8 * 8).clamp(24, 255) as u32
}

impl<'a> Kernels<'a> {
    pub fn new(session: &'a Session, sink: &'a Sink, pid: u32, shards: usize, triton: TritonKernels) -> Self {
        Self {
            session,
            sink,
            pid,
            settings: Settings { shards, selection: selection_for(&session.options), full: session.options.full },
            compiler: None,
            loading: FxHashMap::default(),
            loaded: FxHashMap::default(),
            twins: FxHashMap::default(),
            studies: FxHashMap::default(),
            probers: FxHashMap::default(),
            compiled: FxHashMap::default(),
            sources: Sources::default(),
            triton,
            last_read: None,
            self_tests: Default::default(),
        }
    }

    pub fn compiled(&mut self, cubin: &[u8], ptx: &[Vec<u8>]) {
        let ptx = ptx.iter().map(|bytes| image::text(bytes)).collect();
        self.compiled.insert(image::fingerprint(cubin), (ptx, self.sources.latest.clone()));
    }

    pub fn source(&mut self, name: String, text: &[u8]) {
        self.sources.add(name, &image::text(text));
    }

    /// A module with the twins of the wanted kernels beside them, if it has any.
    fn with_twins(&mut self, readable: &Readable, architecture: u32) -> Option<ModuleImage> {
        let (module, filter) = (Module::parse(&readable.settled.ptx).ok()?, &self.session.options.filter);
        let wanted = |function: &&ptx::Function| {
            function.kernel
                && (filter.kernel.is_some() || facts::has_lines(function))
                && filter.has_kernel(&demangle(function.name))
        };
        let kernels = module.functions.iter().filter(wanted);
        let mut units: Vec<_> =
            kernels.filter_map(|kernel| Unit::new(&module, kernel.name, self.settings.full).ok()).collect();
        if units.is_empty() || readable.settled.is_mixed {
            return None;
        }
        for unit in &mut units {
            unit.stores = Stores::of(unit, &study::pointees_of(unit, Hints::default()));
        }
        let target = TwinTarget { settled: &readable.settled, architecture };
        self.compiler.as_mut()?.beside(target, &mut units, &self.settings).ok()
    }

    /// Reads an image that the program is about to load with these options, and gives any module to load in its place.
    pub fn loading(&mut self, agent: &mut Agent, address: u64, options: &str) -> Result<Option<ModuleImage>, Refusal> {
        let driver = match &self.compiler {
            Some(compiler) => &compiler.driver,
            None => &self.compiler.insert(TwinCompiler::new(agent.driver()?)).driver,
        };
        let (architectures, ignores_cubins) = (driver.architectures.clone(), driver.ignores_cubins);
        let mut loaded = Loaded::default();
        loaded.given = self.sources.latest.clone();
        for &architecture in &architectures {
            let chooser = Chooser { architecture, ignores_cubins };
            let mut image = Image::at(&mut |address, length| agent.read(address, length), address, chooser)?;
            if let Some((ptx, given)) = image.fingerprint.and_then(|cubin| self.compiled.get(&cubin)) {
                (image.ptx, loaded.given) = (ptx.clone(), given.clone());
            }
            if image.is_compiled_at_load && !options.is_empty() {
                image.options = vec![Options::parse(options)];
            }
            if self.session.options.asks_for_machine_code() {
                loaded.machine_code.extend(image.running.clone().map(|cubin| (architecture, cubin)));
            }
            if image.cubin.is_some() || !image.ptx.is_empty() {
                loaded.as_built = AsBuilt::of_image_at(self.pid, address);
            }
            loaded.images.insert(architecture, image.trimmed());
        }
        // One module cannot stand in for the code of several kinds of device.
        let replacement = match architectures[..] {
            [only] if !self.session.options.machine_code && loaded.images[&only].calls_indirectly() => {
                loaded.read(agent, only, "").ok().and_then(|readable| self.with_twins(&readable, only))
            }
            _ => None,
        };
        loaded.beside = replacement.is_some();
        self.loading.insert(address, loaded);
        Ok(replacement)
    }

    pub fn loaded(&mut self, address: u64, container: Container) {
        self.loaded.extend(self.loading.remove(&address).map(|loaded| (container, loaded)));
    }

    pub fn loaded_by_nvidia(&mut self, container: Container) {
        self.loaded.insert(container, Loaded::of_nvidia());
    }

    /// Forgets a container, and gives the addresses of the variables that its twins used.
    pub fn unloaded(&mut self, container: Container) -> Vec<u64> {
        self.loaded.remove(&container);
        self.last_read = None;
        self.studies.retain(|kernel, _| kernel.container != container);
        self.probers.retain(|(kernel, _), _| kernel.container != container);
        let gone = self.twins.extract_if(|kernel, _| kernel.container == container).flat_map(|(_, twins)| twins);
        let twins: Vec<_> = gone.filter_map(|attempt| attempt.made.ok()).collect();
        twins.iter().flat_map(|twin| &twin.variables).map(|variable| variable.address).collect()
    }

    /// The PTX of a kernel's module.
    pub fn read(&mut self, agent: &mut Agent, kernel: &Kernel) -> Result<Rc<Readable>, Rc<Skip>> {
        self.loaded.get_mut(&kernel.container).ok_or(Skip::NoPtx)?.read(agent, kernel.architecture, &kernel.name)
    }

    /// What a kernel's PTX says of it.
    pub fn facts(&mut self, agent: &mut Agent, kernel: &Kernel) -> Result<Facts, Rc<Skip>> {
        Ok(self.read(agent, kernel)?.facts(&kernel.name).ok_or(Skip::NoPtx)?)
    }

    /// The values of a launch's arguments, each at the offset that the kernel's PTX gives it.
    pub fn lay_out(&self, kernel: &Kernel, values: &[Vec<u8>]) -> Vec<u8> {
        let readable = self.loaded.get(&kernel.container).and_then(|loaded| loaded.already_read(kernel.architecture));
        let offsets = readable.and_then(|readable| readable.parameter_offsets.get(&kernel.name));
        let mut bytes = Vec::new();
        for (offset, value) in offsets.into_iter().flatten().zip(values) {
            bytes.resize(*offset as usize, 0);
            bytes.extend(value);
        }
        bytes
    }

    /// Whether any attempt has been made at a twin of a kernel.
    pub fn has_tried(&self, kernel: &Kernel) -> bool {
        self.twins.contains_key(kernel)
    }

    /// What came of an earlier attempt that serves for a launch with room for this many registers.
    pub fn known_twin(&self, kernel: &Kernel, registers: u32) -> Option<Made> {
        serving(self.twins.get(kernel)?, registers, |twin| &twin.function)
    }

    /// Loads a twin with at most this many registers. That waits for the kernels that are running.
    pub fn load_twin(&mut self, agent: &mut Agent, kernel: &Kernel, registers: u32, hints: Hints) -> Made {
        let built = if self.takes_machine_code(agent, kernel) {
            self.build_machine_twin(agent, kernel, registers)
        } else {
            let readable = self.read(agent, kernel)?;
            let built = self.build_twin(agent, (kernel, &readable), registers, hints);
            built.or_else(|cause| self.fall_back(agent, kernel, registers, cause))
        };
        let made = built.map(Rc::new);
        self.twins.entry(kernel.clone()).or_default().push(Attempt { limit: registers, made: made.clone() });
        made
    }

    /// A kernel's stores, by the hints of its first launch.
    pub fn study(&mut self, agent: &mut Agent, kernel: &Kernel, hints: Hints) -> Made<Study> {
        if let Some(known) = self.studies.get(kernel) {
            return known.clone();
        }
        let made = match self.turns_to_machine_code(agent, kernel) {
            true => self.study_machine_code(kernel),
            false => building::study(kernel, &*self.read(agent, kernel)?, hints),
        };
        let made = made.map(Rc::new).map_err(Rc::new);
        self.studies.insert(kernel.clone(), made.clone());
        made
    }

    /// Like [`known_twin`](Self::known_twin), for a twin that only has a probe.
    pub fn known_prober(&self, kernel: &Kernel, probe: Probe, registers: u32) -> Option<Made<Prober>> {
        serving(self.probers.get(&(kernel.clone(), probe))?, registers, |prober| &prober.function)
    }

    /// Like [`load_twin`](Self::load_twin), for a kernel that has been studied.
    pub fn load_prober(&mut self, agent: &mut Agent, kernel: &Kernel, probe: Probe, registers: u32) -> Made<Prober> {
        let made = if self.turns_to_machine_code(agent, kernel) {
            rewriting::build_prober(agent, (kernel, &*self.machine_code(kernel)?), probe, registers)
        } else {
            let (readable, study) = (self.read(agent, kernel)?, self.study(agent, kernel, Hints::default())?);
            self.build_prober(agent, (kernel, &readable), registers, (probe, &study))
        };
        let (made, attempts) = (made.map(Rc::new).map_err(Rc::new), self.probers.entry((kernel.clone(), probe)));
        attempts.or_default().push(Attempt { limit: registers, made: made.clone() });
        made
    }

    /// The code of a twin that is about to be launched. The first time, its program and its sources go into the trace.
    pub fn code(&mut self, kernel: &Kernel, twin: &Twin, launch: &Launch) -> Arc<Code> {
        let announce = || {
            let Unannounced { mut program, assembly, stretches, writes_unseen, triton } = twin.unannounced.take();
            let (id, loaded) = (self.sink.new_program(), &self.loaded[&kernel.container]);
            for path in &mut program.files {
                if let Some(assembly) = &assembly {
                    let heading = if twin.is_machine_code { machine::heading(launch) } else { String::new() };
                    self.sink.source(path, &(heading + assembly));
                } else if let Some((name, text)) = self.sources.claim(path, &program.functions[0].name, &loaded.given) {
                    self.sink.source(&name, &text);
                    *path = name;
                } else {
                    self.sink.check_source(path, loaded.as_built);
                }
            }
            self.sink.program(id, &program);
            let program = Arc::new(program);
            if let Some(kernel) = triton {
                self.triton.describe(kernel, id, program.clone());
            }
            Arc::new(Code { id, program, stretches, writes_unseen })
        };
        twin.code.get_or_init(announce).clone()
    }
}
