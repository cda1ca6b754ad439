//! What is known of a kernel's stores and parameters before any twin of it is compiled.

use gtrace_format::model::{Argument, Element, Scalar, Tensor};

use crate::backends::cuda::lower::{self, Unit};
use crate::backends::cuda::machine::MachineKernel;
use crate::backends::cuda::stores::{Footprint, Pointee, Pointees, Root, Roots, Stores, signature};
use crate::backends::cuda::watch::arguments;
use crate::isa::ptx::Declaration;

/// The arguments of a launch, and the tensors that a framework says they point to.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    pub parameters: &'a [u8],
    pub tensors: &'a [Tensor],
}

impl<'a> Hints<'a> {
    /// The 64 bits at an offset in the parameters.
    pub fn word(self, offset: u32) -> Option<u64> {
        self.parameters.get(offset as usize..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
    }

    /// Each aligned 64 bits of the parameters.
    pub fn words(self) -> impl Iterator<Item = u64> {
        self.parameters.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes))
    }

    /// The tensors that the pointer at an offset in the parameters points to.
    pub fn tensors_at(self, offset: u32) -> impl Iterator<Item = &'a Tensor> {
        let pointer = self.word(offset);
        self.tensors.iter().filter(move |tensor| Some(tensor.address) == pointer)
    }

    /// The type behind the pointer at an offset, unless tensors of several types start there.
    fn element_at(self, offset: u32) -> Option<Element> {
        let first = self.tensors_at(offset).next()?.element;
        self.tensors_at(offset).all(|tensor| tensor.element == first).then_some(first)
    }

    /// A parameter with the type of the tensor that it points to in this launch, if there is one.
    pub fn typed(self, argument: Argument) -> Argument {
        self.element_at(argument.offset).map_or(argument, |element| typed(argument, element.into()))
    }
}

/// A kernel's parameters and stores.
pub struct Study {
    pub arguments: Vec<Argument>,
    pub pointees: Pointees,
    pub stores: Stores,
}

fn arguments_of(unit: &Unit) -> Vec<Argument> {
    let parameters = &unit.module.functions[unit.routines[0].index].parameters;
    let argument = |(parameter, offset): (&Declaration, u32)| Argument {
        offset,
        size: parameter.size() as u32,
        scalar: lower::scalar_of(parameter.ty).filter(|_| parameter.elements.is_none()),
        pointee: None,
    };
    parameters.iter().zip(lower::parameter_offsets(parameters)).map(argument).collect()
}

/// What a kernel's pointers point to: by the tensors of a launch, or else by the kernel's mangled name.
pub fn pointees_of(unit: &Unit, hints: Hints) -> Pointees {
    let (arguments, name) = (arguments_of(unit), unit.module.functions[unit.routines[0].index].name);
    let declared = signature::pointees(name).filter(|types| types.len() == arguments.len()).unwrap_or_default();
    let declared = arguments.iter().zip(declared).filter_map(|(argument, element)| Some((argument.offset, element?)));
    let offsets = (0..hints.parameters.len() as u32).step_by(8);
    declared.chain(offsets.filter_map(|offset| Some((offset, hints.element_at(offset)?.into())))).collect()
}

/// A parameter that has the type of what it points to, if that is single numbers.
fn typed(argument: Argument, pointee: Pointee) -> Argument {
    let scalar = match pointee.element {
        Element::Number(scalar) if argument.size == 8 && pointee.bytes == u64::from(scalar.bytes()) => Some(scalar),
        _ => None,
    };
    Argument { pointee: scalar, ..argument }
}

/// A kernel's parameters, with the types that its mangled name gives their pointers.
pub fn declared_arguments_of(unit: &Unit) -> Vec<Argument> {
    let pointees = pointees_of(unit, Hints::default());
    let declared = |argument: Argument| pointees.get(&argument.offset).map_or(argument, |it| typed(argument, *it));
    arguments_of(unit).into_iter().map(declared).collect()
}

/// The parameters of a kernel that has no PTX, with the types that its mangled name gives them.
pub fn declared_types(symbol: &str, arguments: &[Argument]) -> Vec<Argument> {
    let values: Vec<_> = arguments.iter().map(|argument| vec![0; argument.size as usize]).collect();
    let pointees = signature::pointees(symbol).filter(|types| types.len() == arguments.len()).unwrap_or_default();
    let declared = |(index, (argument, named)): (usize, (&Argument, &Argument))| {
        let bits = matches!(argument.size, 1 | 2 | 4 | 8).then(|| Scalar::Unsigned(8 * argument.size as u8));
        let argument = Argument { scalar: named.scalar.or(bits), ..*argument };
        pointees.get(index).copied().flatten().map_or(argument, |pointee| typed(argument, pointee))
    };
    arguments.iter().zip(arguments::layout(symbol, &values).iter()).enumerate().map(declared).collect()
}

impl Study {
    /// That of a kernel that has only machine code, whose stores may go anywhere and are never tested.
    pub fn of_machine_code(code: &MachineKernel) -> Self {
        let types = signature::pointees(&code.name).filter(|types| types.len() == code.arguments.len());
        let pointees = code.arguments.iter().zip(types.unwrap_or_default());
        let pointees = pointees.filter_map(|(argument, pointee)| Some((argument.offset, pointee?))).collect();
        let anywhere = || [Roots::from([Root::Unknown])].into();
        let footprint = Footprint { reads: anywhere(), writes: anywhere(), communicates: false, prints: code.prints };
        let stores = Stores { has_untested_floats: true, footprint, ..Stores::default() };
        Self { arguments: code.arguments.clone(), pointees, stores }
    }

    pub fn of(unit: &Unit, hints: Hints) -> Self {
        let pointees = pointees_of(unit, hints);
        Self { arguments: arguments_of(unit), stores: Stores::of(unit, &pointees), pointees }
    }

    /// The size of what the pointer at an offset points to: by its type, or else by what is stored through it.
    pub fn element_bytes(&self, offset: u32) -> Option<u64> {
        let stored = self.stores.element_bytes.get(&offset).filter(|sizes| sizes.len() == 1);
        let stored = stored.and_then(|sizes| sizes.iter().next()).map(|size| u64::from(*size));
        self.pointees.get(&offset).map(|pointee| pointee.bytes).or(stored)
    }
}
