//! Cuts machine code into stretches. Lanes that enter a stretch together write one record of the log.

use gtrace_format::model::{Class, InstructionId, Op};
use gtrace_format::stream::Site;

use super::steps::Step;
use crate::backends::cuda::layout::MAX_ROWS;
use crate::backends::cuda::lower::{Opening, Role, Row, Stretch};

/// For each instruction, whether lanes come to it other than from the one before.
pub fn leaders(steps: &[Step]) -> Vec<bool> {
    let mut leaders = vec![false; steps.len()];
    for (at, step) in steps.iter().enumerate().filter(|(_, step)| step.role == Role::Jumps) {
        step.successors.iter().flatten().for_each(|next| leaders[*next] = true);
        leaders.get_mut(at + 1).into_iter().for_each(|next| *next = true);
    }
    leaders
}

/// Adds the instruction at an index to the end of a stretch.
fn extend(stretch: &mut Stretch, step: &mut Step, at: usize) {
    let id = InstructionId(at as u32);
    step.word = stretch.words;
    for (index, op) in step.model.ops.iter().enumerate() {
        if let Op::Log(_, bytes) | Op::Check(_, bytes) = *op {
            let transfer = step.transfers.iter().find(|(first, _)| *first == index);
            let transfer = transfer.map(|(_, transfer)| (*transfer, Site::new(id, index.saturating_sub(1))));
            let row = Row { site: Site::new(id, index), bytes, amends: None, transfer, step: stretch.steps };
            stretch.words += row.words() as u32;
            stretch.rows.push(row);
        }
    }
    match stretch.runs.last_mut() {
        Some((_, count)) => *count += 1,
        None => stretch.runs.push((id, 1)),
    }
    (stretch.steps, stretch.jumps, stretch.next) =
        (stretch.steps + 1, step.role == Role::Jumps, InstructionId(id.0 + 1));
}

/// Finds the stretches of a kernel, and marks the instructions that open them.
///
/// An exit has a stretch of its own for the lanes that take it. If others pass it, the next stretch is for them.
pub fn cut(steps: &mut [Step]) -> Vec<Stretch> {
    let (leaders, mut stretches) = (leaders(steps), Vec::<Stretch>::new());
    let mut is_open = false;
    for (at, step) in steps.iter_mut().enumerate() {
        if step.successors.is_none() {
            is_open = false;
            continue;
        }
        let has_room = stretches.last().is_some_and(|last| last.words + step.sources.len() as u32 <= MAX_ROWS);
        let goes_on = is_open && !leaders[at] && matches!(step.role, Role::Plain | Role::Jumps) && has_room;
        if !goes_on && !step.is_joined {
            let late = matches!(step.role, Role::Blocks | Role::Acquires | Role::Atomic);
            // Lanes that jump to a barrier, an atomic or a failed assertion would otherwise not be seen to stand there.
            let is_worth_showing = step.role != Role::Blocks || step.model.class != Class::Plain;
            let arrival = (late && leaders[at] && is_worth_showing).then(|| {
                stretches.push(Stretch { next: InstructionId(at as u32), ..Stretch::default() });
                stretches.len() - 1
            });
            step.opening = Some(Opening { stretch: stretches.len(), late, arrival });
            let stamped = at == 0 || matches!(step.role, Role::Acquires | Role::Atomic | Role::Releases);
            stretches.push(Stretch { stamped, exits: step.role == Role::Exits, ..Stretch::default() });
        }
        let last = stretches.len() - 1;
        extend(&mut stretches[last], step, at);
        is_open = !matches!(step.role, Role::Jumps | Role::Exits);
        if step.is_passed() {
            extend(stretches.push_mut(Stretch::default()), step, at);
            is_open = true;
        }
    }
    stretches
}
