//! Has the twin of a kernel's machine code made and loaded.

use std::rc::Rc;

use gtrace_format::model::AllocationKind;

use super::study::declared_types;
use super::{Kernel, Kernels, Made, Prober, Study, Twin, Unannounced, Variable};
use crate::backends::cuda::agent::{Agent, Function};
use crate::backends::cuda::machine::{self, MachineKernel, Rewritten, Unrewritable};
use crate::backends::cuda::modules::Skip;
use crate::backends::cuda::protocol::{Container, ModuleImage, Order};
use crate::backends::cuda::twin::Probe;
use crate::isa::sass::image::{CubinImage, SymbolKind};

/// Words in the names of the kernels of NVIDIA's libraries. A program may have linked such a library into itself.
const NVIDIAS: &str = "cublas cudnn cudss cufft curand_ cusolver cusparse custatevec cutensor nccl nvjet nvshmem xmma";
/// How the names of the variables start that a compiler makes and nothing writes, so that a copy is as good.
const READ_ONLY: [&str; 3] = ["$str", "__unnamed", "__cudart_"];

/// The driver checks this limit though it compiles nothing.
const MOST_REGISTERS: u32 = 255;

impl Kernels<'_> {
    /// Whether a kernel has no PTX that stands for the code that runs, and the options ask for its machine code then.
    pub(super) fn turns_to_machine_code(&mut self, agent: &mut Agent, kernel: &Kernel) -> bool {
        self.session.options.asks_for_machine_code()
            && self
                .read(agent, kernel)
                .is_err_and(|skip| matches!(*skip, Skip::NoPtx | Skip::OtherPtx(_) | Skip::MixedRounding))
    }

    /// Whether the twin that logs a kernel is made from its machine code.
    pub fn takes_machine_code(&mut self, agent: &mut Agent, kernel: &Kernel) -> bool {
        self.session.options.machine_code || self.turns_to_machine_code(agent, kernel)
    }

    /// The cubin that the driver runs for a kernel, unless that is NVIDIA's.
    fn cubin(&self, kernel: &Kernel) -> Result<&[u8], Skip> {
        let loaded = self.loaded.get(&kernel.container).ok_or(Skip::NoPtx)?;
        if loaded.is_nvidias || NVIDIAS.split(' ').any(|word| kernel.name.contains(word)) {
            return Err(Skip::Nvidia);
        }
        match loaded.machine_code.get(&kernel.architecture) {
            Some(cubin) => Ok(cubin),
            None if loaded.already_read(kernel.architecture).is_some() => Err(Unrewritable::NoCubin.into()),
            None => Err(Skip::NoPtx),
        }
    }

    pub(super) fn study_machine_code(&self, kernel: &Kernel) -> Result<Study, Skip> {
        machine::find_disassembler().ok_or(Unrewritable::NoDisassembler)?;
        Ok(Study::of_machine_code(&MachineKernel::without_text(self.cubin(kernel)?, &kernel.name)?))
    }

    /// A kernel's machine code, if a twin of that may run on its device.
    fn read_machine_code(&mut self, kernel: &Kernel) -> Result<MachineKernel, Skip> {
        let code = MachineKernel::read(self.cubin(kernel)?, &kernel.name)?;
        let driver = &self.compiler.as_ref().ok_or(Skip::NoPtx)?.driver.file;
        self.self_tests.require(driver, kernel.architecture, &self.session.options.command)?;
        Ok(code)
    }

    /// A kernel's machine code, which is kept until its twin has been made.
    pub fn machine_code(&mut self, kernel: &Kernel) -> Made<MachineKernel> {
        match &self.last_read {
            Some((last, made)) if last == kernel => made.clone(),
            _ => {
                let made = self.read_machine_code(kernel).map(Rc::new).map_err(Rc::new);
                self.last_read.insert((kernel.clone(), made)).1.clone()
            }
        }
    }

    pub(super) fn build_machine_twin(
        &mut self,
        agent: &mut Agent,
        kernel: &Kernel,
        registers: u32,
    ) -> Result<Twin, Rc<Skip>> {
        let code = &*self.machine_code(kernel)?;
        let Rewritten { image, program, assembly, stretches } =
            machine::rewrite(code, &self.settings, registers).map_err(Skip::from)?;
        let Prober { function, variables, constants, recursive } = load(agent, kernel, code, image)?;
        Ok(Twin {
            code: Default::default(),
            unannounced: Unannounced { program, assembly, stretches, writes_unseen: false, triton: None }.into(),
            function,
            arguments: declared_types(&kernel.name, &code.arguments),
            recursive,
            variables,
            constants,
            tests_every_float: false,
            is_machine_code: true,
        })
    }

    /// Turns to the machine code of a kernel whose PTX gave no twin, if the options ask for that. Otherwise, and if that
    /// gives none either, the cause stands.
    pub(super) fn fall_back(
        &mut self,
        agent: &mut Agent,
        kernel: &Kernel,
        registers: u32,
        cause: Skip,
    ) -> Result<Twin, Rc<Skip>> {
        if self.session.options.asks_for_machine_code()
            && let Ok(twin) = self.build_machine_twin(agent, kernel, registers)
        {
            self.session.say(format!(
                "{} is recorded from its machine code, not its PTX: {cause}",
                machine::short_name(&kernel.name)
            ));
            return Ok(twin);
        }
        Err(cause.into())
    }
}

pub(super) fn build_prober(
    agent: &mut Agent,
    (kernel, code): (&Kernel, &MachineKernel),
    probe: Probe,
    registers: u32,
) -> Result<Prober, Skip> {
    match probe {
        Probe::Anomalies => Err(Skip::NoPtx),
        _ if code.communicates() => Err(Skip::Obstacle("it may signal the host or another device".to_owned())),
        Probe::Addresses(count) => load(agent, kernel, code, machine::rewrite_to_seek(code, count, registers)?),
    }
}

/// Loads a twin as a module of its own.
fn load(agent: &mut Agent, kernel: &Kernel, code: &MachineKernel, mut image: CubinImage) -> Result<Prober, Skip> {
    let variables = bind_variables(agent, kernel.container, code, &mut image)?;
    let image = ModuleImage { bytes: image.into_bytes(), max_registers: MOST_REGISTERS, bypasses_cache: false };
    let container = Container { handle: agent.order(&Order::Load { image })?.numbers[0], library: false };
    // The twin knows of clusters, whatever PTX its cubin was made from.
    let function = Function { ptx_architecture: kernel.architecture, ..agent.function(container, &kernel.name)? };
    agent.order(&Order::Stack { needed: function.local_bytes, recursive: false })?;
    // Nothing writes to a constant that the host cannot name.
    let copy = |name: String| {
        let (from, size) = agent.variable(kernel.container, &name)?;
        Some([agent.variable(container, &name)?.0, from, size])
    };
    Ok(Prober {
        function,
        recursive: false,
        variables,
        constants: code.constants().into_iter().filter_map(copy).collect(),
    })
}

/// Has a twin use the variables of the original's module in place of its own.
fn bind_variables(
    agent: &mut Agent,
    original: Container,
    code: &MachineKernel,
    twin: &mut CubinImage,
) -> Result<Vec<Variable>, Unrewritable> {
    let mut imports: Vec<_> = code.imports.values().filter(|it| it.symbol.kind == SymbolKind::Variable).collect();
    imports.sort_by_key(|import| import.relocation.offset);
    imports.dedup_by_key(|import| import.relocation.offset);
    let mut variables = Vec::new();
    for import in imports {
        let name = &import.symbol.name;
        match agent.variable(original, name).zip(twin.section(".nv.constant4")) {
            Some(((address, size), bank)) => {
                twin.resolve(bank, import.relocation, address)?;
                variables.push(Variable {
                    index: import.relocation.symbol,
                    address,
                    size,
                    kind: AllocationKind::Initialized,
                });
            }
            None if READ_ONLY.iter().any(|start| name.starts_with(start)) => {}
            None => return Err(Unrewritable::Unshared(name.clone())),
        }
    }
    Ok(variables)
}
