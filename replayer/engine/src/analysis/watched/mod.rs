//! What a trace says of a launch without its instructions: its operation, its tensors and pointers, and its NaNs.

mod anomalies;
mod pointers;
mod tensors;

pub use anomalies::{AnomalyEvent, anomaly_events, leading_anomaly, trigger_event};
pub(super) use anomalies::{anomaly_events_except, causes, is_explained};
use gtrace_format::model::{HostFrame, Launch};
pub(crate) use pointers::element_name;
pub use pointers::{PointerPlace, Region, argument_bytes, pointers_in};
pub(super) use pointers::{argument_at, element_type, word_at};
pub use tensors::TensorSummary;
pub(super) use tensors::{describe_values, operation_ends, output_digest, output_digests};

use super::Line;

/// What the user knows a launch as: the framework's operation, or else the kernel.
pub fn operation_name(launch: &Launch) -> String {
    if launch.operation.is_empty() { launch.brief_kernel() } else { launch.operation.to_string() }
}

impl From<&HostFrame> for Line {
    fn from(frame: &HostFrame) -> Self {
        Self { path: frame.file.clone(), number: frame.line }
    }
}

/// The user's own line that a launch is for. If there is none, the kernel's name stands for the file.
pub fn launch_line(launch: &Launch) -> Line {
    launch.own_line().map_or_else(|| Line { path: launch.brief_kernel(), number: 0 }, Line::from)
}

/// `aten::div at train.py:28 (launch 12)`.
pub fn launch_title(launch: &Launch) -> String {
    let place = launch.own_line().map(|frame| format!(" at {}", Line::from(frame))).unwrap_or_default();
    format!("{}{place} (launch {})", operation_name(launch), launch.number)
}

/// `train.py:21 (aten::sum)` for each of the user's lines that was fused into a launch, in the trace's order.
pub fn fused_lines(launch: &Launch) -> Vec<String> {
    let mut lines: Vec<(Line, Vec<&str>)> = Vec::new();
    for frame in launch.fused_lines.iter().filter(|frame| frame.is_own) {
        let (line, operation) = (Line::from(frame), frame.function.as_str());
        match lines.iter_mut().find(|(listed, _)| *listed == line) {
            Some((_, operations)) if operations.contains(&operation) => {}
            Some((_, operations)) => operations.push(operation),
            None => lines.push((line, vec![operation])),
        }
    }
    lines.iter().map(|(line, operations)| format!("{line} ({})", operations.join(", "))).collect()
}

/// A note that lists the lines of a fused kernel, if it has more than one.
pub fn fusion_note(launch: &Launch) -> Option<String> {
    let lines = fused_lines(launch);
    (lines.len() > 1).then(|| format!("the kernel is fused from {}", lines.join(", ")))
}
