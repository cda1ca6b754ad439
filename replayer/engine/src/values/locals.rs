//! The variables of a frame, whichever kind of debug info describes them.

use gtrace_format::model::{TileVariable, Variable};

use super::operators::Typed;
use super::{Context, Target, Value, visible_variables};

/// A local variable or a parameter.
#[derive(Clone, Copy)]
pub enum Local<'a> {
    /// Each lane has its own.
    OfLane(&'a Variable),
    /// The lanes of a block have it together.
    OfBlock(&'a TileVariable),
}

impl<'a> Local<'a> {
    /// Its name.
    pub fn name(self) -> &'a str {
        match self {
            Self::OfLane(variable) => &variable.name,
            Self::OfBlock(variable) => &variable.name,
        }
    }

    /// Whether it is a parameter.
    pub fn is_parameter(self) -> bool {
        match self {
            Self::OfLane(variable) => variable.parameter,
            Self::OfBlock(variable) => variable.is_parameter,
        }
    }

    /// Whether it is the same variable as another, and not only one of the same name.
    pub fn is(self, other: Local) -> bool {
        match (self, other) {
            (Self::OfLane(a), Local::OfLane(b)) => std::ptr::eq(a, b),
            (Self::OfBlock(a), Local::OfBlock(b)) => std::ptr::eq(a, b),
            _ => false,
        }
    }

    /// Its value in a frame that can see it.
    pub fn value(self, target: &dyn Target) -> Value {
        match self {
            Self::OfLane(variable) => Value::of_variable(variable, target),
            Self::OfBlock(variable) => Typed::tile_variable(&target.context(), variable).value_or_missing(target),
        }
    }
}

impl<'a> Context<'a> {
    /// The locals and parameters in sight, innermost block first.
    pub fn locals(&self) -> Vec<Local<'a>> {
        let of_lane = visible_variables(self.program, self.scope).map(Local::OfLane);
        of_lane.chain(self.tile_variables().into_iter().map(Local::OfBlock)).collect()
    }
}
