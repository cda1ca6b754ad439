//! Drains what a model of a device logs for a loop that its lanes leave one by one, and replays it.

use std::collections::BTreeMap;
use std::time::Instant;

use gtrace_format::Trace;
use gtrace_format::model::{FunctionId, LaneMask, Launch, LaunchNumber, Omission, Step};
use gtrace_format::stream::Finish;
use indicatif::ProgressBar;

use super::*;
use crate::backends::cuda::kernels::Code;
use crate::backends::cuda::lower::Unit;
use crate::backends::cuda::symbols;
use crate::isa::ptx::Module;
use crate::{BackendChoice, Exit, Filter, Options, Sink};

const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64
    .entry k() { .reg .pred %p; .reg .b64 %a; .reg .b32 %sum, %found;
    mov.u64 %a, 4096; mov.u32 %sum, 0;
    again: ld.global.u32 %found, [%a]; add.u32 %sum, %sum, %found; setp.ne.u32 %p, %found, 0; @%p bra again;
    ret; }";
const WARPS: u64 = 2;
/// Lane n goes round the loop n + 1 times this, which laps the ring and fills several chunks.
const ROUNDS: u32 = 1200;

/// What a lane loads in a round. It is 0 in its last.
fn loaded(warp: u64, lane: usize, round: u32) -> u32 {
    let left = (lane as u32 + 1) * ROUNDS - round - 1;
    left.wrapping_mul(2654435761 + 2 * (warp as u32 * 32 + lane as u32))
}

/// Writes a record as a twin does, and drains it.
fn log(drain: &mut Drain, code: &Code, warp: u64, (stretch, mask): (usize, u32), word: impl Fn(usize) -> u32) {
    let (at, words) = ((drain.read % RING_UNITS) as usize * UNIT_CELLS, code.stretches[stretch].words as usize);
    let put = |cell: usize, value| assert_eq!(drain.reader.cells[at + cell].swap(value, Ordering::Relaxed), 0);
    put(0, u64::from(stretch as u32 | HEADER_MARK) << 32 | u64::from(mask));
    put(1, WHO_MARK | 1 << FLIGHT_SHIFT | warp);
    put(2, if code.stretches[stretch].stamped { 2 + warp } else { 0 });
    for (row, lane) in (0..words).flat_map(|row| LaneMask(mask.into()).lanes().map(move |lane| (row, lane))) {
        put(UNIT_CELLS + row * LANES + lane, 1 << 32 | u64::from(word(lane)));
    }
    drain.read += drain.record(at).unwrap();
}

/// The ring of a launch with this many blocks, whose flight has the number 1.
fn start(sink: &Sink, blocks: u32, thinning: Option<Thinning>) -> (Shared<'_>, Arc<Code>) {
    let module = Module::parse(PTX).unwrap();
    let unit = Unit::new(&module, "k", false).unwrap();
    let (id, program) = (sink.new_program(), Arc::new(symbols::program(&unit).0));
    let block = [WARPS as u32 * 32, 1, 1];
    let launch = Launch {
        number: LaunchNumber::FIRST,
        grid: [blocks, 1, 1],
        block,
        width: 32,
        program: Some(id),
        ..Launch::default()
    };
    sink.program(id, &program);
    sink.launch(&launch);
    let code = Arc::new(Code { id, program, stretches: unit.stretches, writes_unseen: false });
    let flight = Flight {
        sink,
        launch: launch.into(),
        code: code.clone(),
        running: (WARPS * u64::from(blocks)).into(),
        complete: true.into(),
        follow_to_end: false,
        started: Instant::now(),
        snapshots: Default::default(),
        architecture: 80,
        overflowed: Default::default(),
        thinning,
    };
    let shared = Shared::new(1, 0).unwrap();
    shared.flights().insert(1, flight.into());
    (shared, code)
}

fn record(sink: &Sink) {
    let (shared, code) = start(sink, 1, None);
    let mut drain = Drain::new(&shared, 0);
    (0..WARPS).for_each(|warp| log(&mut drain, &code, warp, (0, u32::MAX), |_| 0));
    for (round, warp) in (0..32 * ROUNDS).flat_map(|round| (0..WARPS).map(move |warp| (round, warp))) {
        log(&mut drain, &code, warp, (1, u32::MAX << (round / ROUNDS)), |lane| loaded(warp, lane, round));
    }
    (0..WARPS).for_each(|warp| log(&mut drain, &code, warp, (2, u32::MAX), |_| 0));
    drain.retire();
}

fn options(folder: &tempfile::TempDir) -> Options {
    Options {
        command: Vec::new(),
        output: folder.path().join("trace.gt"),
        backend: BackendChoice::Auto,
        filter: Filter::default(),
        ranks: None,
        list: false,
        all: true,
        until: None,
        writes: Vec::new(),
        paused: false,
        host: false,
        last: None,
        max_size: 1 << 30,
        timeout: None,
        snapshot: 0,
        keep_env: Vec::new(),
        full: false,
        machine_code: false,
        no_source: true,
        seed: 0,
        single_step: false,
    }
}

fn sink_for(options: &Options) -> Sink {
    Sink::new(
        gtrace_format::container::Output::new(&options.output).unwrap(),
        options.clone().into(),
        Default::default(),
        ProgressBar::hidden(),
    )
}

/// Logs a block whose lanes all go round the loop this often, and then exit if it `ends`.
fn log_block(drain: &mut Drain, code: &Code, block: u64, rounds: u32, ends: bool) {
    for warp in block * WARPS..(block + 1) * WARPS {
        log(drain, code, warp, (0, u32::MAX), |_| 0);
        for left in (0..rounds).rev() {
            log(drain, code, warp, (1, u32::MAX), |_| if left == 0 && ends { 0 } else { fastrand::u32(1..) });
        }
        if ends {
            log(drain, code, warp, (2, u32::MAX), |_| 0);
        }
    }
}

/// The blocks of a trace, each with the ways in which the streams of its warps end.
fn endings(trace: &Trace) -> BTreeMap<u64, Vec<Finish>> {
    let mut blocks = BTreeMap::<_, Vec<_>>::new();
    for header in trace.frame_ids().flat_map(|frame| trace.chunks(frame).unwrap().headers) {
        blocks
            .entry(header.warp.0 / WARPS)
            .or_default()
            .extend(Some(header.finish).filter(|it| *it != Finish::Continues));
    }
    blocks
}

#[test]
fn a_launch_beyond_its_share_keeps_whole_blocks_and_its_edges() {
    const SHARE: u64 = 200_000;
    let folder = tempfile::tempdir().unwrap();
    let (options, policy) = (options(&folder), Policy::Budget { share: SHARE, is_new_kernel: true });
    let sink = sink_for(&options);
    {
        let (shared, code) = start(&sink, 400, Some(Thinning::new(policy, &options)));
        let mut drain = Drain::new(&shared, 0);
        (0..400).for_each(|block| log_block(&mut drain, &code, block, 8, true));
        drain.retire();
    }
    let written = sink.finish(Some(Exit::Code(0)), false);
    assert!(!written.reached_limit && (SHARE / 2..SHARE + 5000).contains(&written.bytes), "{}", written.bytes);
    let trace = Trace::open(&written.path.unwrap()).unwrap();
    let (blocks, launch) = (endings(&trace), &trace.launches[&LaunchNumber::FIRST]);
    assert!([0, 1, 200, 399].iter().all(|block| blocks.contains_key(block)) && !blocks.contains_key(&398));
    assert!(blocks.values().all(|warps| *warps == [Finish::Exited, Finish::Exited]));
    assert_eq!(launch.omission, Some(Omission::Thinned));
    assert!(launch.reason.starts_with(&format!("{} of its 400 blocks", blocks.len())), "{}", launch.reason);
    assert!(!trace.launch_ends[&LaunchNumber::FIRST].complete);
}

#[test]
fn a_block_that_hangs_is_kept_when_the_share_or_the_trace_is_spent() {
    for policy in [Policy::Budget { share: 50_000, is_new_kernel: true }, Policy::Following] {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { max_size: 400_000, ..options(&folder) };
        let sink = sink_for(&options);
        {
            let (shared, code) = start(&sink, 400, Some(Thinning::new(policy, &options)));
            let mut drain = Drain::new(&shared, 0);
            (0..400).for_each(|block| log_block(&mut drain, &code, block, 8, block != 333));
            rescue(&sink, None, drain.abandon());
        }
        let blocks = endings(&Trace::open(&sink.finish(Some(Exit::Timeout), false).path.unwrap()).unwrap());
        assert!(matches!(blocks[&333][..], [Finish::Stopped(_), Finish::Stopped(_)]) && !blocks.contains_key(&332));
    }
}

#[test]
fn every_lane_of_a_long_divergent_loop_replays_to_its_own_sum() {
    let folder = tempfile::tempdir().unwrap();
    let sink = sink_for(&options(&folder));
    record(&sink);
    let written = sink.finish(Some(Exit::Code(0)), false);
    assert_eq!(written.lane_instructions, WARPS * (1..=32).map(|turns| 3 + 4 * turns * u64::from(ROUNDS)).sum::<u64>());
    let (trace, mut ended) = (Trace::open(&written.path.unwrap()).unwrap(), 0);
    assert!(trace.launch_ends[&LaunchNumber::FIRST].complete);
    for chunks in trace.frame_ids().map(|frame| trace.chunks(frame).unwrap()) {
        let slot = chunks.program.functions[0].registers.iter().find(|register| register.name == "sum").unwrap().slot;
        for (index, header) in chunks.headers.iter().enumerate().filter(|(_, header)| header.finish == Finish::Exited) {
            assert!(header.first_step > Step::START);
            let mut player = chunks.player(index).unwrap();
            player.run_to(header.end() - 1, &mut ()).unwrap();
            for lane in 0..LANES {
                let rounds = 0..(lane as u32 + 1) * ROUNDS;
                let sum = rounds.fold(0u32, |sum, round| sum.wrapping_add(loaded(header.warp.0, lane, round)));
                assert_eq!(player.state().get(FunctionId(0), slot, lane), Some(sum.into()));
            }
            ended += 1;
        }
    }
    assert_eq!(ended, WARPS);
}
