//! Has one twin compiled and loaded.

use gtrace_format::model::AllocationKind;

use super::study::{Hints, Study, declared_arguments_of, pointees_of};
use super::{Kernel, Kernels, Prober, Twin, Unannounced, Variable};
use crate::backends::cuda::agent::{Agent, Function};
use crate::backends::cuda::compiler::TwinTarget;
use crate::backends::cuda::lower::{Unit, Unsupported};
use crate::backends::cuda::modules::{Readable, Skip};
use crate::backends::cuda::protocol::{Container, Order};
use crate::backends::cuda::stores::Stores;
use crate::backends::cuda::symbols;
use crate::backends::cuda::twin::{self, Addresses, Probe, REGISTERS_FOR_ANY_GRID, Variant};
use crate::isa::ptx::{Module, StateSpace};

/// The registers in which a twin keeps what its tests find.
const REGISTERS_FOR_FINDINGS: u32 = 6;

/// A twin that is to be built.
struct Request<'a> {
    kernel: &'a Kernel,
    readable: &'a Readable,
    variant: Variant<'a>,
    /// The most registers with which its launch fits on the device.
    registers: u32,
}

fn parse(readable: &Readable) -> Result<Module<'_>, Skip> {
    if readable.settled.is_mixed {
        return Err(Skip::MixedRounding);
    }
    Ok(Module::parse(&readable.settled.ptx).map_err(Unsupported::from)?)
}

/// Whether a kernel moves registers between its warps, which needs the count that it was compiled for.
fn moves_registers(unit: &Unit) -> bool {
    unit.routines.iter().flat_map(|routine| routine.body.instructions()).any(|it| it.opcode() == "setmaxnreg")
}

pub fn study(kernel: &Kernel, readable: &Readable, hints: Hints) -> Result<Study, Skip> {
    Ok(Study::of(&Unit::new(&parse(readable)?, &kernel.name, false)?, hints))
}

impl Kernels<'_> {
    pub(super) fn build_twin(
        &mut self,
        agent: &mut Agent,
        (kernel, readable): (&Kernel, &Readable),
        registers: u32,
        hints: Hints,
    ) -> Result<Twin, Skip> {
        let (module, settings) = (parse(readable)?, self.settings.clone());
        let mut unit = Unit::new(&module, &kernel.name, settings.full)?;
        let is_beside = self.loaded[&kernel.container].beside;
        // A twin beside its original was made before any launch gave hints.
        let pointees = pointees_of(&unit, if is_beside { Hints::default() } else { hints });
        unit.stores = Stores::of(&unit, &pointees);
        let request = Request { kernel, readable, variant: Variant::Logging(&settings), registers };
        let (function, variables) = match is_beside {
            true => self.find(agent, kernel, kernel.container, &unit)?,
            false => self.load_apart(agent, &request, &mut unit)?,
        };
        let (arguments, (program, assembly)) = (declared_arguments_of(&unit), symbols::program(&unit));
        let (recursive, tests_every_float) = (unit.recursive, !unit.stores.has_untested_floats);
        let (triton, Unit { stretches, writes_unseen, .. }) = (self.triton.find(&readable.settled, &arguments), unit);
        let unannounced = Unannounced { program, assembly, stretches, writes_unseen, triton }.into();
        Ok(Twin {
            code: Default::default(),
            unannounced,
            function,
            arguments,
            recursive,
            variables,
            constants: Vec::new(),
            tests_every_float,
            is_machine_code: false,
        })
    }

    pub(super) fn build_prober(
        &mut self,
        agent: &mut Agent,
        (kernel, readable): (&Kernel, &Readable),
        registers: u32,
        (probe, study): (Probe, &Study),
    ) -> Result<Prober, Skip> {
        let module = parse(readable)?;
        let mut unit = Unit::new(&module, &kernel.name, false)?;
        if unit.calls_through_pointers() {
            return Err(Skip::Obstacle("it calls functions through pointers".to_owned()));
        }
        unit.stores = Stores::of(&unit, &study.pointees);
        let request = Request { kernel, readable, variant: Variant::Probing(probe), registers };
        let (function, variables) = self.load_apart(agent, &request, &mut unit)?;
        Ok(Prober { function, variables, constants: Vec::new(), recursive: unit.recursive })
    }

    /// Compiles a twin into a module of its own, and loads that.
    fn load_apart(
        &mut self,
        agent: &mut Agent,
        request: &Request,
        unit: &mut Unit,
    ) -> Result<(Function, Vec<Variable>), Skip> {
        let Request { kernel, readable, variant, mut registers } = *request;
        let original = agent.function(kernel.container, &kernel.name)?;
        if original.ptx_architecture != unit.module.architecture() {
            return Err(Skip::OtherPtx(original.ptx_architecture));
        }
        let at_least = |registers: u32| registers.next_multiple_of(8).clamp(REGISTERS_FOR_ANY_GRID, 255);
        let is_probing = matches!(variant, Variant::Probing(_));
        let has_fixed_registers = is_probing && moves_registers(unit);
        // Blocks that wait for each other must all be running, so as many of the twin's must fit as of the original's.
        let may_wait = readable.facts(&kernel.name).is_some_and(|facts| facts.may_wait);
        if may_wait || has_fixed_registers {
            registers = registers.min(at_least(original.registers));
        } else if is_probing {
            // ptxas takes all the registers that it is offered, and fewer blocks would then run at once.
            registers = registers.min(at_least(original.registers + REGISTERS_FOR_FINDINGS));
        }
        let found = |name| Some((name, agent.variable(kernel.container, name)?.0));
        let addresses: Addresses = unit.device_variables().map(|variable| variable.name).filter_map(found).collect();
        let target = TwinTarget { settled: &readable.settled, architecture: kernel.architecture };
        let image = self.compiler.as_mut().ok_or(Skip::NoPtx)?.apart(target, unit, variant, &addresses, registers)?;
        let container = Container { handle: agent.order(&Order::Load { image })?.numbers[0], library: false };
        let (function, variables) = self.find(agent, kernel, container, unit)?;
        if may_wait && function.registers > at_least(original.registers) {
            return Err(Skip::Crowded(at_least(original.registers)));
        }
        if has_fixed_registers && function.registers != original.registers {
            return Err(Skip::Obstacle("it moves registers between warps, and its twin has another number".to_owned()));
        }
        Ok((function, variables))
    }

    /// Finds a twin in the container that it was loaded in, and the variables that it uses.
    fn find(
        &self,
        agent: &mut Agent,
        kernel: &Kernel,
        container: Container,
        unit: &Unit,
    ) -> Result<(Function, Vec<Variable>), Skip> {
        let function = agent.function(container, &twin::twin_name(&kernel.name, unit.routines[0].index))?;
        agent.order(&Order::Stack { needed: function.local_bytes, recursive: unit.recursive })?;
        let variable = |&index: &usize| {
            let declaration = &unit.module.variables[index];
            if !matches!(declaration.space, StateSpace::Global | StateSpace::Constant) {
                return None;
            }
            let (address, _) =
                [kernel.container, container].iter().find_map(|it| agent.variable(*it, declaration.name))?;
            // The host writes managed variables directly.
            let is_managed = declaration.text.contains(".managed");
            let kind = if is_managed { AllocationKind::HostVisible } else { AllocationKind::Initialized };
            Some(Variable { index, address, size: declaration.size(), kind })
        };
        Ok((function, unit.variables.iter().filter_map(variable).collect()))
    }
}
