//! Answers that take the whole trace: where a value came from, what is wrong, where two runs part, and what to share.

pub mod check;
mod coverage;
pub mod diff;
mod ending;
pub(crate) mod flow;
mod lane_step;
mod lines;
pub mod origin;
mod product;
pub mod queues;
mod shown;
pub mod slice;
mod sweep;
pub mod watched;

pub use coverage::Coverage;
use gtrace_format::model::Launch;
pub use lines::Line;
pub use shown::Shown;

use crate::timeline::{LaneId, Position};

/// What every report says of the bounds that it knows in some traces.
fn bounds_note<'a>(coverage: impl IntoIterator<Item = &'a Coverage>) -> &'static str {
    let coverage = Vec::from_iter(coverage);
    if coverage.iter().all(|coverage| coverage.recorded() == 0) {
        "Accesses are checked only in recorded launches. `gtrace record --launch N` records one."
    } else if coverage.iter().any(|coverage| coverage.has_tensors) {
        "Bounds are those of a launch's tensors where it has any, and otherwise those of the driver's allocations."
    } else {
        "Bounds are those of the driver's allocations (malloc's on a CPU), which a caching allocator hides."
    }
}

/// What `check` or `diff` concludes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    /// It found nothing, and the traces hold what was asked for.
    Clear,
    /// It found a bug or a difference.
    Found,
    /// It found nothing, but a trace lacks part of what was asked for.
    Incomplete,
}

/// What is said of a source file that was changed after its code was built. The words are gdb's.
pub fn edit_warning(path: &str) -> String {
    format!("warning: Source file is more recent than executable: {path}")
}

/// A thread's id as the user types it. The threads of a process have no lanes.
fn thread_name(launch: &Launch, lane: LaneId) -> String {
    if launch.native { lane.warp.to_string() } else { lane.to_string() }
}

/// The shell command that opens a trace and runs a command.
fn replay_with(file: &str, command: &str) -> String {
    let file = if file.starts_with('-') { format!("./{file}") } else { file.to_owned() };
    format!("gtrace replay {} -ex '{command}'", shlex::try_quote(&file).unwrap_or_default())
}

/// The shell command that opens a trace at a position.
fn replay_command(file: &str, position: Position) -> String {
    replay_with(file, &format!("goto {position}"))
}
