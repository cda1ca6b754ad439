//! Plays frames in the order of the timeline, holding only the warps that are running.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use gtrace_format::container::{Chunks, FrameId};
use gtrace_format::model::{Launch, LaunchNumber, Stamp, Step, WarpIndex};
use gtrace_format::stream::Player;
use gtrace_format::{Result, Trace};

/// Epoch, stamp, launch and warp, as the timeline orders them; then the step, for a segment that spans chunks.
type OrderKey = (u32, Stamp, LaunchNumber, WarpIndex, Step);

enum Waiting {
    Unopened(Rc<Chunks>, usize),
    Paused(Box<Player>),
}

/// Calls `play` for each segment of the warps that are wanted. It must run the player up to the step that it is given, where the segment ends.
///
/// `play` may break the sweep off, and the result then says so.
pub(super) fn sweep(
    trace: &Trace,
    frames: &[FrameId],
    wants: impl Fn(&Launch, WarpIndex) -> bool,
    mut play: impl FnMut(&mut Player, Step) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let start = |frame: FrameId| (trace.launches[&trace.summary(frame).launch].epoch, trace.summary(frame).first_stamp);
    let mut frames = frames.to_vec();
    frames.sort_by_key(|frame| Reverse(start(*frame)));
    let mut queue = BTreeMap::<OrderKey, Waiting>::new();
    loop {
        let is_due = |frame: FrameId, queue: &BTreeMap<OrderKey, _>| {
            queue.first_key_value().is_none_or(|((epoch, stamp, ..), _)| start(frame) <= (*epoch, *stamp))
        };
        while let Some(frame) = frames.pop_if(|frame| is_due(*frame, &queue)) {
            let chunks = Rc::new(trace.chunks(frame)?);
            for (index, header) in chunks.headers.iter().enumerate().filter(|(_, it)| wants(&chunks.launch, it.warp)) {
                let key =
                    (chunks.launch.epoch, header.first_stamp, chunks.launch.number, header.warp, header.first_step);
                queue.insert(key, Waiting::Unopened(chunks.clone(), index));
            }
        }
        let Some(((epoch, _, launch, warp, _), waiting)) = queue.pop_first() else {
            return Ok(ControlFlow::Continue(()));
        };
        let mut player = match waiting {
            Waiting::Unopened(chunks, index) => Box::new(chunks.player(index)?),
            Waiting::Paused(player) => player,
        };
        let chunk = player.chunk();
        let steps = chunk.segments.get(player.cursor().segment + 1).map_or(chunk.header.steps, |next| next.step);
        let end = chunk.header.first_step + u64::from(steps);
        // A chunk may open with an empty segment, which the player leaves by running the next one's first instruction.
        let end = end.max(player.position() + u64::from(player.peek().is_some()));
        if play(&mut player, end)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        if let Some(next) = player.peek() {
            queue.insert((epoch, next.stamp, launch, warp, next.step), Waiting::Paused(player));
        }
    }
}
