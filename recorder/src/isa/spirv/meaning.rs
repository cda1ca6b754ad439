//! The class that a trace gives each SPIR-V instruction.

use gtrace_format::model::{Class, Contributors, Conversion, ElementMap, Group};
use rspirv::spirv::{GroupOperation, MemorySemantics, Op, OpenclStd100Op, Scope};

use super::{Instruction, Module};

/// The class of a call to a function of OpenCL's library. Those that write through a pointer are opaque.
fn library_class(function: OpenclStd100Op) -> Class {
    use OpenclStd100Op::*;
    match function {
        printf => Class::Print,
        fract | frexp | lgamma_r | modf | remquo | sincos => Class::Opaque,
        vstoren | vstore_half | vstore_half_r | vstore_halfn | vstore_halfn_r | vstorea_halfn | vstorea_halfn_r => {
            Class::Opaque
        }
        _ => Class::Plain,
    }
}

/// How an instruction combines the values of a group's threads, if it does. The names of the opcodes say so.
fn group(code: &Instruction) -> Option<Group> {
    let name = format!("{:?}", code.op);
    if !name.starts_with("Group") && !name.starts_with("SubgroupShuffle") {
        return None;
    }
    let contributors = match code.group_operation() {
        Some(GroupOperation::InclusiveScan) => Contributors::EarlierAndOwn,
        Some(GroupOperation::ExclusiveScan) => Contributors::Earlier,
        _ => Contributors::All,
    };
    Some(Group { contributors, picks: ["Min", "Max", "Broadcast", "Shuffle"].iter().any(|part| name.contains(part)) })
}

impl Module {
    /// What kind of instruction this is.
    pub fn class_of(&self, code: &Instruction) -> Class {
        let is_import = |id| self.functions.get(&id).is_none_or(|function| function.blocks.is_empty());
        match code.op {
            Op::FConvert => Class::Conversion(Conversion { from: None, elements: None }),
            Op::VectorInsertDynamic => Class::Elements(ElementMap::Shuffle),
            Op::BranchConditional => Class::Branch,
            Op::ControlBarrier => self.barrier_class(code),
            Op::ExtInst => self.library_call(code).map_or(Class::Plain, library_class),
            Op::FunctionCall if !is_import(code.at(0)) => Class::Plain,
            Op::FunctionCall if self.name(code.at(0)).contains("printf") => Class::Print,
            Op::FunctionCall => Class::Opaque,
            _ => group(code).map_or(Class::Plain, Class::Group),
        }
    }

    /// Flags that are not known before the kernel runs are taken to name all memory.
    fn barrier_class(&self, code: &Instruction) -> Class {
        let (Some(scope), Some(flags)) = (self.constant(code.at(0)), self.constant(code.at(2))) else {
            return Class::Plain;
        };
        let flags = MemorySemantics::from_bits_truncate(flags as u32);
        let global = flags.contains(MemorySemantics::CROSS_WORKGROUP_MEMORY);
        let shared = flags.contains(MemorySemantics::WORKGROUP_MEMORY);
        if scope != Scope::Workgroup as u64 || global && shared {
            return Class::Plain;
        }
        Class::PartialBarrier { global, shared }
    }
}
