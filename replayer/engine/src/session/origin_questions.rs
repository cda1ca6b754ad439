//! Turns the argument of `origin` into the registers and the memory that the search starts from.

use std::ops::Range;

use gtrace_format::model::{Signal, Step, TileId};

use super::tiles::ElementSource;
use super::{Error, Result, Session, sources};
use crate::analysis::check::intended;
use crate::analysis::flow::{address_inputs, is_astray};
use crate::analysis::origin::{Origin, Subject, origin};
use crate::analysis::watched::element_name;
use crate::values::{Expression, Home, Target};

/// What the user asks about.
#[derive(Clone, Copy)]
pub enum Question<'a> {
    /// An expression's value.
    Value(&'a Expression),
    /// The value that this line is about to store.
    Stored,
    /// The address of the access that this line is about to make.
    Address,
    /// The numbers that the next instruction is about to compute with.
    Operands,
    /// The address that the thread has just called, returned or jumped to.
    Target,
}

/// The registers and the memory that the focused lane's next instruction reads, but not for an address.
fn operands(session: &Session) -> Result<Subject> {
    let frame = session.innermost()?;
    let (instruction, addresses) = (frame.instruction(), address_inputs(frame.instruction()));
    let slots = instruction.reads.iter().filter(|slot| !addresses.contains(slot));
    let slots = slots.map(|&slot| Home::Slot { slot, first: 0, size: 8 });
    let touches = intended(frame.player(), instruction, frame.lane().lane);
    let memory =
        touches.iter().map(|touch| Home::Memory { space: touch.space, address: touch.address, size: touch.size });
    Ok(Subject::Value { homes: slots.chain(memory).collect(), bit_field: None, scalar: None, calls_out: 0 })
}

/// The origin of the element of a tile that an expression names. `None` if its value is not made from any tile.
fn element_origin(session: &Session, expression: &Expression, depth: usize) -> Result<Option<Origin>> {
    let frame = session.frame()?;
    let (value, reads) = expression.bind(frame.context())?.value_and_reads(&frame);
    let value = value?;
    // The tiles that are read first may give indices or an address.
    let Some((tile, positions)) = reads.tiles.last().filter(|_| value.address().is_none()) else { return Ok(None) };
    let is_other_element = |(other, at): &(TileId, Range<usize>)| {
        (other, at) != (tile, positions) && frame.program().tiles.as_ref().is_some_and(|it| it.tile(*other).count() > 1)
    };
    if positions.len() > 1 || value.ty.is_composite() || reads.tiles.iter().any(is_other_element) {
        return Err(Error::SeveralElements(expression.to_string()));
    }
    let follow = |lane, moment, home, scalar| {
        let subject = Subject::Value { homes: vec![home], bit_field: None, scalar, calls_out: 0 };
        origin(session.timeline(), lane, moment, &subject, depth)
    };
    Ok(Some(match frame.element_source(*tile, positions.start)? {
        ElementSource::Recorded { lane, moment, home } => {
            let scalar = value.ty.as_scalar().filter(|it| u64::from(it.bytes()) == home.size());
            let loaded = match (home, scalar) {
                (Home::Memory { address, .. }, Some(scalar)) => {
                    element_name(session.trace(), frame.launch(), address, scalar)
                }
                _ => None,
            };
            let found = follow(lane, moment, home, scalar)?;
            let heading = loaded.map(|element| format!("{expression} is loaded from {element}."));
            Origin { heading: heading.or(found.heading), ..found }
        }
        ElementSource::ComputedFrom { lane, moment, home } => {
            let heading = format!("No register is known to hold {expression}. It is computed from this value:");
            Origin { heading: Some(heading), ..follow(lane, moment, home, None)? }
        }
        ElementSource::Given(ends) => Origin { ends, ..Origin::default() },
        ElementSource::Missing(why) => return Err(crate::values::Error::Missing(why).into()),
    }))
}

impl Question<'_> {
    /// What is meant when nothing is named: at a fault its address or its operands, and elsewhere the store.
    pub fn implied(session: &Session) -> Result<Self> {
        let lane = session.focus();
        let end = session.trace().launch_ends.get(&lane.warp.launch);
        let fault = end
            .and_then(|end| end.fault.as_ref())
            .filter(|fault| fault.thread.is_some_and(|(warp, _)| warp == lane.warp.index));
        let Some(fault) = fault else { return Ok(Self::Stored) };
        let stream = session.timeline().stream(lane.warp)?;
        let is_there = stream.step_at(session.moment())? == stream.moment_at(fault.step.unwrap_or(Step::MAX))?.step;
        Ok(match fault.cause {
            _ if !is_there => Self::Stored,
            Some(Signal::ARITHMETIC) => Self::Operands,
            _ if is_astray(session.innermost()?.instruction(), fault) => Self::Target,
            _ => Self::Address,
        })
    }

    fn subject(self, session: &Session) -> Result<Subject> {
        let expression = match self {
            Self::Value(expression) => expression,
            Self::Stored => return Ok(Subject::Stored),
            Self::Address => return Ok(Subject::Address),
            Self::Target => return Ok(Subject::Target),
            Self::Operands => return operands(session),
        };
        let frame = session.frame()?;
        let (value, homes) = sources(&frame, expression)?;
        let is_stored = homes == value.homes;
        let (scalar, bit_field) = (value.ty.as_scalar().filter(|_| is_stored), value.bit_field);
        let calls_out = session.innermost()?.outwards().take(frame.level()).filter(|inner| !inner.is_inlined()).count();
        Ok(Subject::Value { homes, bit_field, scalar, calls_out })
    }

    /// Answers for the focused lane and the selected frame, through at most `depth` lines.
    pub fn ask(self, session: &Session, depth: usize) -> Result<Origin> {
        if let Self::Value(expression) = self
            && let Some(found) = element_origin(session, expression, depth)?
        {
            return Ok(found);
        }
        Ok(origin(session.timeline(), session.focus(), session.moment(), &self.subject(session)?, depth)?)
    }
}
