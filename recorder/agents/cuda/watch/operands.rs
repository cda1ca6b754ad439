//! Lists an operation's tensors, and works out which of them it writes.

use std::fmt::Write;
use std::sync::Arc;

use super::jobs::span;
use super::torch_library::{Operand, Record, TORCH, Tensor, Torch};
use crate::protocol::watch::{Author, NumberKind, TensorView, Usage, Views};

/// The operators in place that read nothing of what their first argument held.
const OVERWRITING: [&str; 4] = ["aten::copy_", "aten::fill_", "aten::zero_", "aten::_foreach_copy_"];

/// Whether an operator updates an argument other than its first: an optimiser's moments, or running statistics.
fn has_state_at(operator: &str, position: usize) -> bool {
    let is_batch_norm =
        ["aten::native_batch_norm", "aten::cudnn_batch_norm", "aten::_batch_norm_with_update"].contains(&operator);
    operator.starts_with("aten::_fused_") && operator.ends_with('_') && (2..=4).contains(&position)
        || is_batch_norm && (3..=4).contains(&position)
}

/// How an operator uses an argument, as far as its name tells.
fn usage_of(operator: &str, position: usize) -> Usage {
    match operator.ends_with('_') && position == 0 || has_state_at(operator, position) {
        true if OVERWRITING.contains(&operator) => Usage::Output {},
        true => Usage::InPlace {},
        false => Usage::Input {},
    }
}

/// An argument that Python gives to a launcher.
pub enum Argument {
    Torch { tensor: Tensor, name: String, usage: Usage },
    Array(TensorView),
}

/// A kernel that Python is about to launch, and its arguments.
pub struct Listed {
    pub name: String,
    pub author: Author,
    pub arguments: Vec<Argument>,
}

impl Listed {
    pub fn take_inputs(&mut self, device: i32) -> Inputs {
        let view = |argument| match argument {
            Argument::Torch { tensor, name, usage } => TORCH.get()?.view(tensor, device, name, usage),
            Argument::Array(view) => Some(view),
        };
        Inputs::of_kernel(std::mem::take(&mut self.arguments).into_iter().filter_map(view).collect(), device)
    }
}

/// The tensors that an operation has at its first launch.
pub struct Inputs {
    pub device: i32,
    pub views: Views,
    /// Whether they have changed since the operation began.
    pub are_revised: bool,
    /// For an operator, where each view is among its arguments.
    operands: Vec<Operand>,
}

/// `argument 1`, or `argument 0[3]` in a list.
fn name_of(noun: &str, operand: &Operand) -> String {
    // An optimiser's step has thousands, and `format!` would grow each of them twice.
    let mut name = String::with_capacity(24);
    let _ = match operand.item {
        Some(item) => write!(name, "{noun} {}[{item}]", operand.position),
        None => write!(name, "{noun} {}", operand.position),
    };
    name
}

impl Inputs {
    pub fn of_kernel(views: Vec<TensorView>, device: i32) -> Self {
        Self { device, views: views.into(), are_revised: false, operands: Vec::new() }
    }

    pub fn of_operator(torch: &Torch, name: &str, arguments: &[Operand], device: i32) -> Self {
        let view = |operand: &Operand| {
            let usage = usage_of(name, operand.position);
            Some((torch.view(operand.tensor, device, name_of("argument", operand), usage)?, *operand))
        };
        let mut found = (Vec::with_capacity(arguments.len() + 1), Vec::with_capacity(arguments.len()));
        found.extend(arguments.iter().filter_map(view));
        Self { operands: found.1, ..Self::of_kernel(found.0, device) }
    }

    /// Shows indices in the shape that the user gave them to `caller`, where that has broadcast them for this operator.
    pub fn undo_broadcasts(&mut self, torch: &Torch, caller: &str, arguments: &[Operand]) {
        let is_broadcast =
            |view: &TensorView| view.dimensions.iter().any(|(length, stride)| *length > 1 && *stride == 0);
        for view in Arc::make_mut(&mut self.views)
            .iter_mut()
            .filter(|view| view.kind == NumberKind::Signed {} && is_broadcast(view))
        {
            let describe = |argument: &Operand| {
                let name = format!("{} of {caller}", name_of("argument", argument));
                torch.view(argument.tensor, self.device, name, view.usage)
            };
            if let Some(given) = arguments.iter().filter_map(describe).find(|given| span(given) == span(view)) {
                *view = given;
            }
        }
    }

    /// Gives the arguments of an operator that is ending their uses, and adds its other results.
    pub fn add_results(&mut self, torch: &Torch, record: Record, name: &str, author: Author) {
        let (results, is_in_place) = (torch.outputs(record), name.ends_with('_'));
        self.are_revised = !results.is_empty() || author != (Author::Aten {});
        let views = Arc::make_mut(&mut self.views);
        if results.is_empty() && self.are_revised {
            let unexplained = views.iter_mut().filter(|view| view.usage == Usage::Input {});
            unexplained.for_each(|view| view.usage = Usage::Unknown {});
        }
        for result in &results {
            let name = if results.len() == 1 { "result".to_owned() } else { name_of("result", result) };
            let Some(view) = torch.view(result.tensor, self.device, name, Usage::Output {}) else { continue };
            let mut same = (0..self.operands.len()).filter(|index| self.operands[*index].tensor == result.tensor);
            match (same.next_back(), same.next()) {
                (None, _) => views.push(view),
                _ if is_in_place && result.position == 0 => {}
                (Some(out), None) if author == (Author::Aten {}) => views[out] = view,
                (Some(out), _) => views[out] = TensorView { usage: Usage::InPlace {}, ..view },
            }
        }
    }
}
