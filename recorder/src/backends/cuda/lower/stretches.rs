//! Cuts a function into stretches. Lanes that enter a stretch together write one record of the log, whose layout is fixed.

use gtrace_format::model::{InstructionId, Scalar};
use gtrace_format::stream::Site;

use super::{Logged, Lowered, Role, Routine, Source, Transfer, flow};
use crate::backends::cuda::layout::MAX_ROWS;

/// One logged value of a record. It takes one row of 32-bit words, or two if it is wider.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub site: Site,
    pub bytes: u8,
    /// See [`Logged::amends`].
    pub amends: Option<Scalar>,
    /// See [`Logged::transfer`]. With it comes the site of the copies that complete there, if any do.
    pub transfer: Option<(Transfer, Site)>,
    /// How many instructions of the stretch come before the one that logs it.
    pub step: u32,
}

/// Instructions that always run together, in order.
#[derive(Debug, Default)]
pub struct Stretch {
    /// Ranges of instructions: first and count.
    pub runs: Vec<(InstructionId, u32)>,
    /// How many instructions they have.
    pub steps: u32,
    pub rows: Vec<Row>,
    /// How many rows of words the record has.
    pub words: u32,
    /// Whether the record has a stamp.
    pub stamped: bool,
    /// Whether it has an instruction that needs the whole warp, which must then gather before it opens the record.
    pub gathers: bool,
    /// Whether the last instruction branches, calls or returns. Only the lanes' next record shows where to.
    pub jumps: bool,
    /// Whether it is a single instruction that ends its lanes.
    pub exits: bool,
    /// Otherwise, the instruction that follows.
    pub next: InstructionId,
}

/// The start of a record.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    /// The index of its stretch.
    pub stretch: usize,
    /// Whether the record is opened after the instruction has run.
    pub late: bool,
    /// An empty stretch for before it. Lanes that jump straight to a barrier would otherwise not be seen to wait there.
    pub arrival: Option<usize>,
}

impl Row {
    /// How many rows of words it takes.
    pub fn words(&self) -> usize {
        usize::from(self.bytes).div_ceil(4)
    }
}

impl Logged<'_> {
    /// How many rows of words it takes.
    pub fn words(&self) -> u32 {
        u32::from(self.bytes).div_ceil(4)
    }
}

/// Finds the stretches of a routine, and marks the instructions that open them.
pub fn cut(routine: &mut Routine, stretches: &mut Vec<Stretch>) {
    let code: Vec<_> = routine.body.instructions().collect();
    let mut arrivals = vec![0; code.len() + 1];
    arrivals[0] = 2;
    for (at, instruction) in code.iter().enumerate() {
        flow::targets(instruction, &routine.names, at).into_iter().for_each(|target| arrivals[target] += 1);
        arrivals[at + 1] += u32::from(instruction.guard.is_some() || !flow::is_jump(instruction));
    }
    // The instruction that always follows one, and that nothing else leads to. Debug builds are full of such jumps.
    let successor = |at: usize, role| {
        let next = match role {
            Role::Jumps if code[at].opcode() == "bra" && code[at].guard.is_none() => {
                *flow::targets(code[at], &routine.names, at).first()?
            }
            Role::Jumps | Role::Exits => return None,
            _ => at + 1,
        };
        (next > at && next < code.len() && arrivals[next] == 1).then_some(next)
    };
    let mut stretch_of = vec![None; code.len()];
    for start in 0..code.len() {
        if stretch_of[start].is_some() {
            continue;
        }
        let role = routine.code[start].role;
        let late = matches!(role, Role::Blocks | Role::Acquires | Role::Atomic);
        let starts_kernel = routine.first.0 == 0 && start == 0;
        let jumped_to =
            start == 0 || arrivals[start] > 1 || matches!(routine.code[start - 1].role, Role::Jumps | Role::Exits);
        let arrival = (late && jumped_to).then(|| {
            stretches.push(Stretch {
                next: InstructionId(routine.first.0 + start as u32),
                stamped: starts_kernel,
                ..Stretch::default()
            });
            stretches.len() - 1
        });
        routine.code[start].opening = Some(Opening { stretch: stretches.len(), late, arrival });
        let stamped = matches!(role, Role::Acquires | Role::Atomic | Role::Releases) || starts_kernel;
        let (mut stretch, mut at, mut stalled) =
            (Stretch { stamped, exits: role == Role::Exits, ..Stretch::default() }, start, false);
        loop {
            routine.code[at].word = stretch.words;
            let (lowered, id) = (&routine.code[at], InstructionId(routine.first.0 + at as u32));
            stretch_of[at] = Some(stretches.len());
            match stretch.runs.last_mut() {
                Some((first, count)) if first.0 + *count == id.0 => *count += 1,
                _ => stretch.runs.push((id, 1)),
            }
            for logged in lowered.before.iter().chain(&lowered.after) {
                stretch.rows.push(Row {
                    site: Site::new(id, logged.op),
                    bytes: logged.bytes,
                    amends: logged.amends,
                    transfer: logged.transfer.map(|transfer| (transfer, Site::new(id, logged.op.saturating_sub(1)))),
                    step: stretch.steps,
                });
                stretch.words += logged.words();
            }
            stretch.gathers |= matches!(lowered.role, Role::Plain | Role::Stalls)
                && code[at].has("aligned")
                && code[at].guard.is_none();
            (stretch.jumps, stretch.next) = (lowered.role == Role::Jumps, InstructionId(id.0 + 1));
            (stretch.steps, stalled) = (stretch.steps + 1, stalled || lowered.role == Role::Stalls);
            let joins = |next: &usize| {
                let (role, words) =
                    (routine.code[*next].role, routine.code[*next].after.iter().map(Logged::words).sum::<u32>());
                matches!(role, Role::Plain | Role::Stalls | Role::Jumps)
                    && (words == 0 || !stalled && stretch.words + words <= MAX_ROWS)
            };
            let Some(next) = successor(at, lowered.role).filter(joins) else { break };
            at = next;
        }
        stretches.push(stretch);
    }
    for resunk in &mut routine.resunk {
        // A peek is a load with a predicate, of which ptxas makes a branch.
        let peeks = |lowered: &Lowered| lowered.after.iter().any(|logged| matches!(logged.source, Source::Peek { .. }));
        let product = resunk.product;
        resunk
            .sums
            .retain(|sum| stretch_of[*sum] != stretch_of[product] || routine.code[product..*sum].iter().any(peeks));
    }
    routine.resunk.retain(|resunk| !resunk.sums.is_empty());
}
