//! Lists an operation's tensors, and works out which of them it writes.

use super::jobs::span;
use super::torch_library::{Operand, Record, TORCH, Tensor, Torch};
use crate::protocol::watch::{Author, NumberKind, TensorView, Usage};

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
    pub fn inputs(&self, device: i32) -> Inputs {
        let view = |argument: &Argument| match argument {
            Argument::Torch { tensor, name, usage } => TORCH.get()?.view(*tensor, device, name.clone(), *usage),
            Argument::Array(view) => Some(view.clone()),
        };
        Inputs::of_kernel(self.arguments.iter().filter_map(view).collect(), device)
    }
}

/// The tensors that an operation has at its first launch.
pub struct Inputs {
    pub device: i32,
    pub views: Vec<TensorView>,
    /// For an operator, where each view is among its arguments.
    operands: Vec<Operand>,
}

/// `argument 1`, or `argument 0[3]` in a list.
fn name_of(noun: &str, operand: &Operand) -> String {
    match operand.item {
        Some(item) => format!("{noun} {}[{item}]", operand.position),
        None => format!("{noun} {}", operand.position),
    }
}

impl Inputs {
    pub fn of_kernel(views: Vec<TensorView>, device: i32) -> Self {
        Self { device, views, operands: Vec::new() }
    }

    pub fn of_operator(torch: &Torch, name: &str, arguments: &[Operand], device: i32) -> Self {
        let view = |operand: &Operand| {
            let usage = usage_of(name, operand.position);
            Some((torch.view(operand.tensor, device, name_of("argument", operand), usage)?, *operand))
        };
        let (views, operands) = arguments.iter().filter_map(view).unzip();
        Self { device, views, operands }
    }

    /// Shows indices in the shape that the user gave them to `caller`, where that has broadcast them for this operator.
    pub fn undo_broadcasts(&mut self, torch: &Torch, caller: &str, arguments: &[Operand]) {
        let is_broadcast =
            |view: &TensorView| view.dimensions.iter().any(|(length, stride)| *length > 1 && *stride == 0);
        for view in self.views.iter_mut().filter(|view| view.kind == NumberKind::Signed {} && is_broadcast(view)) {
            let describe = |argument: &Operand| {
                let name = format!("{} of {caller}", name_of("argument", argument));
                torch.view(argument.tensor, self.device, name, view.usage)
            };
            if let Some(given) = arguments.iter().filter_map(describe).find(|given| span(given) == span(view)) {
                *view = given;
            }
        }
    }

    /// The tensors of an operator that is ending: its arguments with their uses, and then its other results.
    pub fn with_results(mut self, torch: &Torch, record: Record, name: &str, author: Author) -> Vec<TensorView> {
        let (results, is_in_place) = (torch.outputs(record), name.ends_with('_'));
        if results.is_empty() && author != (Author::Aten {}) {
            let unexplained = self.views.iter_mut().filter(|view| view.usage == Usage::Input {});
            unexplained.for_each(|view| view.usage = Usage::Unknown {});
        }
        for result in &results {
            let name = if results.len() == 1 { "result".to_owned() } else { name_of("result", result) };
            let Some(view) = torch.view(result.tensor, self.device, name, Usage::Output {}) else { continue };
            let mut same = (0..self.operands.len()).filter(|index| self.operands[*index].tensor == result.tensor);
            match (same.next_back(), same.next()) {
                (None, _) => self.views.push(view),
                _ if is_in_place && result.position == 0 => {}
                (Some(out), None) if author == (Author::Aten {}) => self.views[out] = view,
                (Some(out), _) => self.views[out] = TensorView { usage: Usage::InPlace {}, ..view },
            }
        }
        self.views
    }
}
