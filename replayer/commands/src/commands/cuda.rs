//! `info cuda`: kernels, blocks, threads, warps, lanes and barriers, in cuda-gdb's terms.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use gtrace_engine::notation;
use gtrace_engine::overview::{BarrierParty, barrier_parties};
use gtrace_engine::session::Stage;
use gtrace_engine::timeline::{LaneId, Life, WarpId};
use gtrace_engine::values::Target;
use gtrace_format::model::{InstructionId, LaneMask, Launch, WarpIndex};

use super::focus::Coordinates;
use super::launches;
use crate::table::{CommandGroup, command};
use crate::{Console, Interpreter, Result, help, render};

#[rustfmt::skip]
pub const GROUP: CommandGroup = CommandGroup { name: "cuda-lists", title: "Kernels, blocks and barriers", commands: &[
    command("info cuda", "", |_, _, out| help::family("info cuda", out), "List what `info cuda` can show, for any kernel backend."),
    command("info cuda kernels", "", kernels, "List the recorded launches, and say which are running now."),
    command("info cuda blocks", "[kernel K] [block X,Y,Z]", blocks, "List the blocks of a launch, and say which are running now."),
    command("info cuda threads", "[kernel K] [block X,Y,Z] [warp W] [thread X,Y,Z] [lane L] [breakpoint N|all]", threads,
        "List the threads that are running now, and where they stand.\n\
         In any of these lists a coordinate may be `all` or `current`."),
    command("info cuda warps", "[kernel K] [block X,Y,Z] [warp W]", warps, "List the warps of the focused block, with their lane masks."),
    command("info cuda lanes", "[lane L]", each_lane, "List the lanes of the focused warp."),
    command("info cuda barriers", "[kernel K] [block X,Y,Z]", barriers,
        "Show who waits at a barrier now, and where the rest of their block is.\n\
         After a hang:\n  \
         goto end\n  \
         info cuda barriers"),
    command("info cuda devices", "", launches::devices, "The same as `info devices`."),
]};

fn mark(focused: bool) -> String {
    if focused { "*" } else { "" }.to_owned()
}

fn block_name(launch: &Launch, block: u64) -> String {
    notation::triple(launch.block_index(block))
}

/// How far some warps have got, taken together.
fn progress(it: &Interpreter, lives: &[Life]) -> &'static str {
    let now = it.session.moment();
    match lives {
        _ if lives.iter().any(|life| it.session.is_running(life)) => "running",
        _ if lives.iter().all(|life| now < life.start) => "not started",
        _ if lives.iter().all(|life| life.start <= now) => "ended",
        _ => "running",
    }
}

/// The launch that a filter names, and its warps that pass. With `one_block`, no block means the focused one.
fn chosen(it: &Interpreter, text: &str, one_block: bool) -> Result<(Arc<Launch>, Coordinates, Vec<Life>)> {
    let focus = it.session.focus().warp;
    let mut filter = Coordinates::parse(text, it.session.focus(), it.recorded(focus.launch)?)?;
    let launch = it.kernel(filter.kernel.unwrap_or(focus.launch))?;
    let lives = it.session.timeline().lives(launch.number)?;
    let near = lives.first().map(Life::warp).filter(|_| launch.number != focus.launch).unwrap_or(focus);
    filter.lane_in(&launch, near.lane(0))?;
    if one_block {
        filter.block.get_or_insert(launch.block_index(launch.block_of(near.index)));
    }
    let passes = |life: &&Life| {
        let index = life.warp().index;
        filter.block.is_none_or(|block| launch.block_index(launch.block_of(index)) == block)
            && filter.warp.is_none_or(|warp| launch.warp_in_block(index) == warp)
    };
    let lives = lives.iter().filter(passes).copied().collect();
    Ok((launch, filter, lives))
}

fn kernels(it: &mut Interpreter, _: &str, out: &mut Console) -> Result<()> {
    let (timeline, focus, now) = (it.session.timeline(), it.session.focus().warp.launch, it.session.moment());
    it.kernel(focus)?;
    let mut rows = Vec::new();
    for (launch, _) in timeline.launches().filter(|(launch, _)| !launch.is_host()) {
        let status = match launch.epoch.cmp(&now.epoch) {
            Ordering::Less => "ended",
            Ordering::Greater => "not started",
            Ordering::Equal => progress(it, timeline.lives(launch.number)?),
        };
        let (grid, block) = (notation::triple(launch.grid), notation::triple(launch.block));
        rows.push((
            launch.number.into(),
            vec![mark(launch.number == focus), status.into(), grid, block, launch.brief_kernel()],
        ));
    }
    let rows = render::merged(rows).into_iter().map(|(numbers, mut row)| {
        row.insert(1, render::range(&numbers));
        Ok(row)
    });
    it.show_rows(&["", "Kernel", "Status", "GridDim", "BlockDim", "Invocation"], rows, out)
}

fn blocks(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let ((launch, _, lives), focus) = (chosen(it, text, false)?, it.session.focus().warp);
    let block_of = |life: &Life| launch.block_of(life.warp().index);
    let states = lives
        .chunk_by(|a, b| block_of(a) == block_of(b))
        .map(|lives| (block_of(&lives[0]), (lives.iter().any(|life| life.warp() == focus), progress(it, lives))));
    let rows = render::merged(states).into_iter().map(|(blocks, (focused, state))| {
        let (first, last) = blocks.into_inner();
        let count = (last - first + 1).to_string();
        Ok(vec![mark(focused), block_name(&launch, first), block_name(&launch, last), count, state.into()])
    });
    writeln!(out, "Kernel {}", launch.number)?;
    it.show_rows(&["", "BlockIdx", "To BlockIdx", "Count", "State"], rows, out)
}

fn threads(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let ((launch, filter, lives), focus) = (chosen(it, text, false)?, it.session.focus());
    // Each stretch of threads that stand at one instruction: its first, its last and its length.
    let mut stretches = Vec::<(InstructionId, LaneId, LaneId, u64)>::new();
    let number = |lane: LaneId| {
        let index = lane.warp.index;
        let in_block = launch.warp_in_block(index) * u64::from(launch.width) + lane.lane as u64;
        u128::from(launch.block_of(index)) * u128::from(launch.threads_per_block()) + u128::from(in_block)
    };
    let is_listed =
        |number: u32| filter.breakpoints.as_ref().is_some_and(|list| list.is_empty() || list.contains(&number));
    let stops = it.session.breakpoints().filter(|each| is_listed(each.number)).flat_map(|each| each.locations());
    let stops: Vec<_> = stops.filter(|at| Some(at.program) == launch.program).map(|at| at.instruction).collect();
    for alike in it.session.survey(lives.iter().filter(|life| it.session.is_running(life)))? {
        let Stage::Running(places) = &alike.stage else { continue };
        let mut standing: Vec<_> =
            places.iter().flat_map(|&(at, mask)| mask.lanes().map(move |lane| (lane, at))).collect();
        standing.sort_unstable();
        for warp in WarpIndex::each(*alike.warps.start()..alike.warps.end().next())
            .map(|index| WarpId { index, ..alike.first() })
        {
            for &(lane, at) in &standing {
                let wanted = filter.lane.is_none_or(|wanted| wanted == lane)
                    && (filter.breakpoints.is_none() || stops.contains(&at))
                    && filter.thread.is_none_or(|thread| launch.thread_index(warp.index, lane) == thread);
                match stretches.last_mut() {
                    _ if !wanted => {}
                    Some((place, _, last, count)) if *place == at && number(*last) + 1 == number(warp.lane(lane)) => {
                        (*last, *count) = (warp.lane(lane), *count + 1);
                    }
                    _ => stretches.push((at, warp.lane(lane), warp.lane(lane), 1)),
                }
            }
        }
    }
    let mut rows = Vec::new();
    for &(_, first, last, count) in stretches.iter().take(it.settings.max_rows.saturating_add(1)) {
        let frame = it.session.warp(first.warp)?.frame(first.lane)?;
        let mut row = vec![mark((first..=last).contains(&focus))];
        for LaneId { warp, lane } in [first, last] {
            row.push(block_name(&launch, launch.block_of(warp.index)));
            row.push(notation::triple(launch.thread_index(warp.index, lane)));
        }
        row.extend([count.to_string(), format!("{:#x}", frame.pc()), render::place(&frame.own(), out)]);
        rows.push(Ok(row));
    }
    writeln!(out, "Kernel {}", launch.number)?;
    let header = ["", "BlockIdx", "ThreadIdx", "To BlockIdx", "To ThreadIdx", "Count", "PC", "Line"];
    it.show_rows(&header, rows.into_iter(), out)
}

fn warps(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let ((launch, filter, lives), focus) = (chosen(it, text, true)?, it.session.focus().warp);
    let hex = |mask: LaneMask| format!("{mask:#0width$x}", width = 2 + usize::from(launch.width).div_ceil(4));
    let mut rows = Vec::new();
    for life in &lives {
        let id = life.warp();
        let mut row = vec![mark(id == focus), (launch.warp_in_block(id.index)).to_string(), id.to_string()];
        match it.session.stage(life)? {
            stage @ (Stage::NotStarted | Stage::CutOff | Stage::Ended) => row.push(stage.name().into()),
            Stage::Running(_) => {
                let warp = it.session.warp(id)?;
                let frame = warp.frame(warp.first_active())?;
                let thread = notation::triple(launch.thread_index(id.index, frame.lane().lane));
                row.extend([hex(warp.active()), hex(warp.live() & !warp.active()), thread]);
                row.extend([format!("{:#x}", frame.pc()), render::place(&frame.own(), out)]);
            }
        }
        rows.push(Ok(row));
    }
    writeln!(out, "Kernel {}, block {}", launch.number, notation::triple(filter.block.unwrap_or_default()))?;
    let header = ["", "Wp", "Id", "Active Lanes", "Divergent Lanes", "First Active ThreadIdx", "Active PC", "Line"];
    it.show_rows(&header, rows.into_iter(), out)
}

fn each_lane(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let (focus, (_, filter, _)) = (it.session.focus(), chosen(it, text, true)?);
    let (launch, warp, mut rows) = (it.kernel(focus.warp.launch)?, it.session.warp(focus.warp)?, Vec::new());
    for lane in
        launch.lanes_of(focus.warp.index).lanes().filter(|lane| filter.lane.is_none_or(|wanted| wanted == *lane))
    {
        let thread = notation::triple(launch.thread_index(focus.warp.index, lane));
        let mut row = vec![mark(lane == focus.lane), lane.to_string()];
        if warp.live().has(lane) {
            let (frame, state) = (warp.frame(lane)?, if warp.active().has(lane) { "active" } else { "divergent" });
            row.extend([state.into(), thread, format!("{:#x}", frame.pc()), render::place(&frame.own(), out)]);
        } else {
            row.extend(["ended".into(), thread]);
        }
        rows.push(Ok(row));
    }
    writeln!(out, "{}", super::focus::cuda_name(focus, &launch, &["kernel", "block", "warp"]))?;
    it.show_rows(&["", "Ln", "State", "ThreadIdx", "PC", "Line"], rows.into_iter(), out)
}

/// Threads of one block that do the same.
#[derive(PartialEq)]
struct Party {
    state: &'static str,
    place: String,
    /// The lanes of each warp, by its number in the block.
    members: BTreeMap<u64, LaneMask>,
}

/// The threads of a block by what they do, unless none of them waits.
fn parties(it: &Interpreter, launch: &Launch, lives: &[Life], out: &Console) -> Result<Vec<Party>> {
    let mut found = BTreeMap::<_, BTreeMap<u64, LaneMask>>::new();
    for BarrierParty { warp, lanes, state, frame } in barrier_parties(&it.session, lives)? {
        let place = frame.map_or_else(String::new, |frame| render::place(&frame, out));
        *found.entry((state, place)).or_default().entry(launch.warp_in_block(warp.index)).or_default() |= lanes;
    }
    Ok(found.into_iter().rev().map(|((state, place), members)| Party { state, place, members }).collect())
}

fn barriers(it: &mut Interpreter, text: &str, out: &mut Console) -> Result<()> {
    let (launch, _, lives) = chosen(it, text, false)?;
    let (block_of, mut blocks) = (|life: &Life| launch.block_of(life.warp().index), Vec::new());
    for lives in lives.chunk_by(|a, b| block_of(a) == block_of(b)) {
        let parties = parties(it, &launch, lives, out)?;
        blocks.extend((!parties.is_empty()).then(|| (block_of(&lives[0]), parties)));
    }
    if blocks.is_empty() {
        return Ok(writeln!(out, "No thread waits at a barrier now.")?);
    }
    let rows = render::merged(blocks).into_iter().flat_map(|(blocks, parties)| {
        let name = render::blocks(&launch, &blocks);
        parties.into_iter().map(move |Party { state, place, members }| {
            let count = members.values().map(|mask| mask.count()).sum::<u32>();
            let who = render::merged(members)
                .into_iter()
                .map(|(warps, mask)| format!("{}:{}", render::range(&warps), render::lane_list(mask)));
            Ok(vec![name.clone(), count.to_string(), who.collect::<Vec<_>>().join(" "), state.into(), place])
        })
    });
    writeln!(out, "Kernel {}", launch.number)?;
    it.show_rows(&["BlockIdx", "Threads", "Warp:Lanes", "State", "Line"], rows, out)
}
