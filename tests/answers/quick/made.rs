//! Kernels whose every step is spelled out, for runs that no kept trace has.

use std::sync::Arc;

use gtrace_format::Writer;
use gtrace_format::container::{Batch, Record};
use gtrace_format::model::{
    Access, AccessKind, Backend, Barrier, Comparison, Ending, Event, EventKind, FileId, Floats, Function, Guard,
    Instruction, InstructionId, LaneMask, Launch, LaunchEnd, LaunchNumber, Op, Operand, Operation, Outcome,
    Participants, Program, ProgramId, Recipe, Rounding, Scalar, Slot, Snapshot, SourceLine, Space, Stamp, WarpIndex,
};
use gtrace_format::stream::{Builder, Finish, Site};

use crate::support::Folder;
use crate::{findings, places};

/// Where the host has copied the `int` `COPIED`.
const ADDRESS: u64 = 0x5000;
const COPIED: u32 = 1234;
const VALUE: Slot = Slot::frame(0);
const OTHER: Slot = Slot::frame(1);
const CHUNK_STEPS: u32 = 10_000;

/// A folder whose `trace.gt` has a block of two threads, each a warp. Line N of `made.cu` is `code[N - 1]`.
///
/// A turn is a thread and the lines that it runs. Every value that is logged is `logged`.
fn made(code: Vec<Vec<Op>>, turns: &[(usize, Vec<u32>)], logged: u32) -> Folder {
    made_as(LaunchNumber::FIRST, code, turns, logged)
}

/// The same, where the launch has this number and the trace lacks those before it.
fn made_as(number: LaunchNumber, code: Vec<Vec<Op>>, turns: &[(usize, Vec<u32>)], logged: u32) -> Folder {
    made_of(number, code.into_iter().map(plain).collect(), turns, logged)
}

fn plain(ops: Vec<Op>) -> Instruction {
    Instruction { ops, ..Instruction::default() }
}

/// The same, of whole instructions.
fn made_of(number: LaunchNumber, code: Vec<Instruction>, turns: &[(usize, Vec<u32>)], logged: u32) -> Folder {
    let instruction = |(instruction, line): (_, u32)| {
        let (address, line) = (line.into(), Some(SourceLine { file: FileId(0), line }));
        Instruction { address, line, statement: true, ..instruction }
    };
    let program = Arc::new(Program {
        files: vec!["/src/made.cu".to_owned()],
        functions: vec![Function { frame_slots: 2, ..Function::default() }],
        instructions: code.into_iter().zip(1..).map(instruction).collect(),
        ..Program::default()
    });
    let (grid, block, backend) = ([1; 3], [2, 1, 1], Backend::Cuda);
    let launch =
        Launch { number, epoch: 1, grid, block, backend, width: 1, program: Some(ProgramId(0)), ..Launch::default() };
    let (mut builders, mut batch) =
        ([0, 1].map(|warp| Builder::new(&launch, WarpIndex(warp), Stamp::START)), Batch::default());
    for ((thread, lines), stamp) in turns.iter().zip(1..) {
        let builder = &mut builders[*thread];
        builder.stamp(Stamp(stamp));
        for id in lines.iter().map(|line| InstructionId(line - 1)) {
            builder.run(id, 1, LaneMask::of(0));
            if let Some(Op::Log(..)) = program.instruction(id).ops.first() {
                builder.column(Site::new(id, 0)).value(logged.into(), 4);
            }
            if builder.steps() == CHUNK_STEPS {
                builder.cut(&program, &Arc::new(launch.clone()), &mut batch).unwrap();
            }
        }
    }
    builders.into_iter().for_each(|builder| builder.finish(Finish::Exited, &mut batch));
    let (folder, bytes) = (Folder::with(&[]), COPIED.to_le_bytes().to_vec());
    let mut writer = Writer::new(Vec::new()).unwrap();
    for record in [
        Record::Event(Event { launch: number, stamp: Stamp::START, kind: EventKind::Write, address: ADDRESS, size: 4 }),
        Record::Snapshot(Snapshot {
            launch: number,
            stamp: Stamp::START,
            space: Space::Global,
            address: ADDRESS,
            bytes,
        }),
        Record::Program(ProgramId(0), Box::new(Program::clone(&program))),
        Record::Launch(Box::new(launch)),
    ] {
        writer.record(&record).unwrap();
    }
    writer.chunks(&batch.pack(number).unwrap()).unwrap();
    writer.record(&Record::LaunchEnd(LaunchEnd { launch: number, complete: true, ..LaunchEnd::default() })).unwrap();
    writer.record(&Record::Outcome(Outcome { ending: Ending::Exit, exit_code: Some(0), signal: None })).unwrap();
    writer.finish().unwrap();
    std::fs::write(folder.path("trace.gt"), writer.output()).unwrap();
    folder
}

/// What `check` finds in a loop of lines 1 to 3, with a barrier at line 2. Line 4 exits.
fn in_loop(turns: &[(usize, &[u32])]) -> Vec<String> {
    let barrier = Barrier { participants: Participants::Block, id: Operand::Constant(0), arrives: true, waits: true };
    let turns: Vec<_> = turns.iter().map(|(thread, lines)| (*thread, lines.to_vec())).collect();
    let folder = made(vec![vec![], vec![Op::Barrier(barrier)], vec![], vec![Op::Exit]], &turns, 0);
    places(&findings(&folder, "--kind barrier trace.gt"))
}

#[test]
fn a_barrier_that_a_thread_passes_by_in_a_loop_is_found() {
    let never_waits = [(0, &[1][..]), (1, &[1, 3, 1, 3, 1, 4]), (0, &[2, 3, 1, 2, 3, 1, 4])];
    assert_eq!(in_loop(&never_waits), ["made.cu:2: barrier"]);
    let waits_once = [(0, &[1][..]), (1, &[1, 2, 3, 1, 3, 1, 4]), (0, &[2, 3, 1]), (0, &[2, 3, 1, 4])];
    assert_eq!(in_loop(&waits_once), ["made.cu:2: barrier"]);
}

#[test]
fn a_thread_may_return_from_a_loop_that_has_a_barrier() {
    let returns = [(0, &[1][..]), (1, &[1, 2, 3, 1, 4]), (0, &[2, 3, 1]), (0, &[2, 3, 1, 4])];
    assert_eq!(in_loop(&returns), [""; 0]);
    let all_skip_two_rounds = [(0, &[1, 3, 1, 3, 1][..]), (1, &[1, 3, 1, 3, 1, 4]), (0, &[2, 3, 1, 4])];
    assert_eq!(in_loop(&all_skip_two_rounds), [""; 0]);
}

/// The origin of a load at line 2. Line 1 may store there first, and then another thread runs some instructions.
fn origin_of_load(stored: Option<u32>, others: usize) -> crate::support::Ran {
    let access =
        |kind, address, value| Op::Access(Access::new(kind, Space::Global, Operand::Constant(address), 4, vec![value]));
    let code = vec![
        stored.map(|value| access(AccessKind::Store, ADDRESS, Operand::Constant(value.into()))).into_iter().collect(),
        vec![Op::Log(VALUE, 4), access(AccessKind::Load, ADDRESS, VALUE.into())],
        vec![access(AccessKind::Store, ADDRESS + 4, VALUE.into())],
        vec![],
        vec![Op::Exit],
    ];
    let turns = [(0, vec![1, 2, 3, 5]), (1, vec![4; others]), (1, vec![5])];
    made(code, &turns, stored.unwrap_or(COPIED)).replay("trace.gt", &["goto 1.0.0@2", "origin"]).exits(0)
}

#[test]
fn only_a_large_trace_takes_an_unchanged_value_for_the_host_s_and_it_says_so() {
    const LARGE: usize = 4_000_000;
    origin_of_load(None, 1).shows(&["^made.cu:2 .* 1234", "from: host copy$"]);
    origin_of_load(Some(COPIED), 1).shows(&["^made.cu:1 .* 1234", "from: constant"]).lacks("host copy");
    origin_of_load(None, LARGE).shows(&["^made.cu:2 .* 1234", r"from: host copy \(unchanged since\)"]);
    origin_of_load(Some(7), LARGE).shows(&["^made.cu:1 .* 7", "from: constant"]).lacks("host copy");
}

#[test]
fn launches_that_were_dropped_are_named_and_not_compared() {
    let [tenth, first] =
        [10, 1].map(|number| made_as(LaunchNumber(number), vec![vec![Op::Exit]], &[(0, vec![1]), (1, vec![1])], 0));
    tenth.ok("gtrace check").shows(&["1 of 10 launches recorded", "launches 1-9: dropped"]);
    std::fs::copy(first.path("trace.gt"), tenth.path("first.gt")).unwrap();
    let report = tenth.run("gtrace diff first.gt trace.gt").exits(1).lacks("only in first.gt");
    report.shows(&["^Launch 10 .* only in trace.gt", "Compared 0 threads in 0 launches", "launches 1-9: dropped"]);
}

fn compute(slot: Slot, operation: Operation, scalar: Scalar, inputs: &[Operand]) -> Instruction {
    plain(vec![Op::Compute(slot, Recipe::new(operation, scalar, inputs))])
}

fn access_at(kind: AccessKind, address: Operand) -> Op {
    Op::Access(Access::new(kind, Space::Global, address, 4, vec![VALUE.into()]))
}

fn load() -> Instruction {
    plain(vec![Op::Log(VALUE, 4), access_at(AccessKind::Load, Operand::Constant(ADDRESS))])
}

/// A trace in which the first thread runs these lines, stores `VALUE` and exits. Returns it with the store's position.
fn stored_after(mut code: Vec<Instruction>, mut lines: Vec<u32>) -> (Folder, String) {
    code.extend([vec![access_at(AccessKind::Store, Operand::Constant(ADDRESS + 4))], vec![Op::Exit]].map(plain));
    let (goto, exit) = (format!("goto 1.0.0@{}", lines.len()), code.len() as u32);
    lines.extend([exit - 1, exit]);
    (made_of(LaunchNumber::FIRST, code, &[(0, lines), (1, vec![exit])], COPIED), goto)
}

fn origin_after(code: Vec<Instruction>, lines: Vec<u32>) -> crate::support::Ran {
    let (folder, goto) = stored_after(code, lines);
    folder.replay("trace.gt", &[&goto, "origin"]).exits(0)
}

#[test]
fn a_select_and_a_masked_load_show_their_conditions() {
    let [seventy, limit, seven] = [70, 64, 7].map(Operand::Constant);
    let test = || compute(OTHER, Operation::Compare(Comparison::LESS), Scalar::Signed(32), &[seventy, limit]);
    let select = compute(VALUE, Operation::Select, Scalar::Signed(32), &[VALUE.into(), seven, OTHER.into()]);
    origin_after(vec![test(), load(), select], vec![1, 2, 3])
        .shows(&[r"^made.cu:3 .* 7 *\n +selected, as 70 < 64 is false at made.cu:1\n +from: constant"]);
    let other = compute(VALUE, Operation::Copy, Scalar::Signed(32), &[seven]);
    let masked = Instruction { guard: Some(Guard { slot: OTHER, negated: false }), ..load() };
    origin_after(vec![test(), other, masked], vec![1, 2, 3])
        .shows(&[r"^made.cu:3 .* 7 *\n +the load is masked out, as 70 < 64 is false at made.cu:1$", "from: constant"])
        .lacks("host copy");
}

#[test]
fn loads_that_are_not_followed_are_marked() {
    for (rounds, is_cut) in [(200, false), (300, true)] {
        let code = vec![
            compute(OTHER, Operation::Copy, Scalar::Signed(32), &[Operand::Constant(0)]),
            load(),
            compute(OTHER, Operation::Add, Scalar::Signed(32), &[OTHER.into(), VALUE.into()]),
            compute(VALUE, Operation::Copy, Scalar::Signed(32), &[OTHER.into()]),
        ];
        let ran = origin_after(code, [vec![1], [2, 3].repeat(rounds), vec![4]].concat()).shows(&["host copy"]);
        assert_eq!(ran.text.contains("other loads not followed"), is_cut, "{}", ran.text);
    }
}

#[test]
fn the_one_large_term_of_a_long_sum_comes_first() {
    let [zero, two, large] = [0f32, 2.0, 1000.0].map(|number| Operand::Constant(number.to_bits().into()));
    let add = |factor| compute(VALUE, Operation::MultiplyAdd, Scalar::Single, &[factor, two, VALUE.into()]);
    let code = vec![compute(VALUE, Operation::Copy, Scalar::Single, &[zero]), add(two), add(large)];
    origin_after(code, [vec![1], vec![2; 10], vec![3], vec![2; 1000]].concat()).shows(&[
        r"^The sum at made.cu:2 has 1011 terms, which add up to 6040\. The largest:\n  1000 \* 2 = 2000, at position 1.0.0@11$",
    ]);
}

#[test]
fn a_sum_goes_on_through_an_addition_that_was_logged() {
    // The bits of subnormal numbers add up as integers do, and these add up to what is logged.
    let start = |slot| compute(slot, Operation::Copy, Scalar::Single, &[Operand::Constant(u64::from(COPIED) / 2 - 9)]);
    let add = |slot: Slot| compute(slot, Operation::Add, Scalar::Single, &[slot.into(), Operand::Constant(1)]);
    let floats = Some(Floats { scalar: Scalar::Single, count: 1 });
    let logged = Instruction { reads: vec![VALUE, OTHER], floats, ..plain(vec![Op::Log(VALUE, 4)]) };
    let code = vec![start(VALUE), start(OTHER), add(VALUE), add(OTHER), logged];
    origin_after(code, [vec![1, 2], [3, 4].repeat(9), vec![5]].concat()).shows(&["^The sum at made.cu:5 has 20 terms"]);
}

#[test]
fn a_kernel_s_wrapped_offset_is_a_finding_unless_it_is_masked() {
    let found = |mask: Option<u64>| {
        let int = Scalar::Signed(32);
        let code = vec![
            load(),
            compute(OTHER, Operation::Multiply, int, &[VALUE.into(), Operand::Constant(1 << 22)]),
            compute(
                OTHER,
                mask.map_or(Operation::Copy, |_| Operation::And),
                int,
                &[OTHER.into(), Operand::Constant(mask.unwrap_or(0))],
            ),
            compute(OTHER, Operation::Convert(int, Rounding::Zero), Scalar::Signed(64), &[OTHER.into()]),
            plain(vec![access_at(AccessKind::Store, OTHER.into())]),
        ];
        findings(&stored_after(code, vec![1, 2, 3, 4, 5]).0, "trace.gt")
    };
    let wrapped = found(None);
    assert_eq!(places(&wrapped), ["made.cu:2: overflow"]);
    assert_eq!(
        wrapped[0]["what"],
        "1234 * 4194304 = 5175771136 wraps at 32 bits, so an address is 4294967296 bytes too low"
    );
    assert_eq!(places(&found(Some(0xfff_ffff))), [""; 0]);
}
