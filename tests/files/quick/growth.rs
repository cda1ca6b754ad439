//! The records of long jobs and of the host: a trace that has them opens, keeps them in a slice, and is checked.

use std::sync::Arc;

use gtrace_format::container::{Batch, Record};
use gtrace_format::model::{
    Cell, Dependency, Digest, Dimension, Element, Endpoint, Formula, Hold, HostFrame, InstructionId, Launch,
    LaunchNumber, Level, Operands, Program, QueueId, Scalar, Sign, Signpost, Slot, Step, Subject, Tensor, TensorUse,
    Tile, TileId, Tiles, Transfer, TransferId, WarpIndex, Work,
};
use gtrace_format::{Trace, Writer};

use crate::support::{Folder, fixture};

/// The committed trace of `sum.cu` with more records.
fn with_records(more: &[Record]) -> Vec<u8> {
    let (sum, mut writer) = (Trace::open(&fixture("traces/v1/cuda.gt")).unwrap(), Writer::new(Vec::new()).unwrap());
    let programs = sum.programs.iter().map(|(id, program)| Record::Program(*id, Program::clone(program).into()));
    let launches = sum.launches.values().map(|launch| Record::Launch(Launch::clone(launch).into()));
    programs.chain(launches).chain(more.iter().cloned()).for_each(|record| writer.record(&record).unwrap());
    for frame in sum.frame_ids() {
        let (chunks, mut batch) = (sum.chunks(frame).unwrap(), Batch::default());
        (0..chunks.headers.len()).for_each(|index| batch.copy(&chunks.chunk(index).unwrap()));
        writer.chunks(&batch.pack(sum.summary(frame).launch).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    std::mem::take(writer.output())
}

fn tile(slot: Slot) -> Record {
    let (instruction, cell) = (InstructionId(0), Cell { operand: slot.into(), shift: 0 });
    let bases = [Vec::new(), (0..5).map(|bit| 1 << bit).collect(), Vec::new()];
    let hold = Hold { tile: TileId(0), depth: 0, before: vec![instruction], bits: 32, cells: vec![Some(cell)], bases };
    let tiles = Tiles {
        tiles: vec![Tile { shape: vec![32], depth: 0, formula: Formula::None }],
        signposts: vec![Signpost { instruction, sign: Sign::Hold(hold) }],
        ..Tiles::default()
    };
    Record::Tiles(Default::default(), tiles.into())
}

#[test]
fn tensors_tiles_copies_and_the_host_have_their_places() {
    let (watched, queue) = (LaunchNumber(9), QueueId(1));
    let tensor = Tensor {
        name: "out".to_owned(),
        element: Element::Number(Scalar::Bfloat16),
        address: 0x1000,
        dimensions: vec![Dimension { length: 8, stride: 1 }],
        storage: 0x1000..0x1010,
        usage: TensorUse::Output,
    };
    let operands = |launch| Operands { launch, last_launch: launch, tensors: [tensor.clone()].into() };
    let digest =
        Digest { launch: watched, subject: Subject::Output(0), extremes: None, hash: Some(7), anomalies: Vec::new() };
    let transfer = Transfer {
        id: TransferId(0),
        launch: LaunchNumber::FIRST,
        queue,
        from: Some(Endpoint::Host(0x2000)),
        to: Endpoint::Device(0x1000),
        size: 16,
        host_backtrace: Vec::new(),
    };
    let wait = Dependency { before: Work::Transfer(transfer.id), after: Work::Host(WarpIndex::FIRST, Step(3)) };
    let bytes = with_records(&[
        Record::Launch(Launch { number: LaunchNumber::HOST, native: true, ..Launch::default() }.into()),
        Record::Launch(Launch { number: watched, queue: Some(queue), ..Launch::default() }.into()),
        Record::Operands(operands(LaunchNumber::FIRST)),
        Record::Operands(operands(watched)),
        Record::Digest(digest),
        tile(Slot::frame(0)),
        Record::Transfer(transfer.clone()),
        Record::Dependency(wait),
    ]);
    let trace = Trace::from_bytes(bytes.clone()).unwrap();
    let levels = [LaunchNumber::HOST, LaunchNumber::FIRST, watched].map(|number| trace.level(&trace.launches[&number]));
    assert_eq!(levels, [Level::Listed, Level::Recorded, Level::Watched]);

    let folder = Folder::with(&[]);
    std::fs::write(folder.path("trace.gt"), bytes).unwrap();
    folder.ok("gtrace slice trace.gt --launch 1 -o part.gt");
    let part = Trace::open(&folder.path("part.gt")).unwrap();
    assert_eq!(Vec::from_iter(part.operands.into_values()), [operands(LaunchNumber::FIRST)]);
    assert_eq!((part.transfers, part.dependencies), (vec![transfer], vec![wait]));
    assert!(part.programs == trace.programs && part.programs.values().any(|program| program.tiles.is_some()));
}

#[test]
fn a_tile_in_a_missing_register_is_refused() {
    let error = Trace::from_bytes(with_records(&[tile(Slot::frame(100_000))])).err().unwrap();
    assert!(error.to_string().contains("register"), "{error}");
}

#[test]
fn a_launch_that_repeats_takes_few_bytes_and_comes_back_whole() {
    let frame = |line| HostFrame { function: format!("caller_{line}"), file: "train.py".into(), line, is_own: true };
    let stacks: Vec<Arc<[HostFrame]>> = (0..50).map(|site| (site..site + 30).map(frame).collect()).collect();
    let launch = |number: u32| Launch {
        number: LaunchNumber(number),
        epoch: number,
        kernel: "kernel".repeat(100).into(),
        grid: [number % 7, 1, 1],
        parameters: (number % 50).to_le_bytes().to_vec(),
        host_backtrace: stacks[number as usize % 50].clone(),
        label: format!("step {}", number / 1000).into(),
        ..Launch::default()
    };
    let mut writer = Writer::new(Vec::new()).unwrap();
    (1..=5000).for_each(|number| writer.record(&Record::Launch(launch(number).into())).unwrap());
    writer.finish().unwrap();
    let trace = Trace::from_bytes(std::mem::take(writer.output())).unwrap();
    assert!(trace.bytes().len() < 10 * 5000, "{} bytes", trace.bytes().len());
    assert!(trace.launches.values().map(|launch| Launch::clone(launch)).eq((1..=5000).map(launch)));
    let stack = |number| &trace.launches[&LaunchNumber(number)].host_backtrace;
    assert!(Arc::ptr_eq(stack(1), stack(4951)));
}
