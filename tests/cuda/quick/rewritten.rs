//! Traces that a GPU recorded from rewritten machine code, replayed with none.

use std::collections::BTreeMap;

use gtrace_format::Trace;
use gtrace_format::model::{Bank, LaunchNumber, WarpIndex};

use crate::support::{Folder, fixture};
use crate::{assert_every_thread_ends, at};

#[test]
fn recipes_give_what_the_hardware_gave_and_correct_code_draws_no_finding() {
    for name in ["machine.gt", "machine-modern.gt"] {
        let path = format!("traces/cuda/{name}");
        assert_every_thread_ends(&Trace::open(&fixture(&path)).unwrap());
        let folder = Folder::with(&[&path]);
        folder.ok(&format!("gtrace verify {name}")).shows(&[r"; 0 of \d{5,} computed values differ"]);
        folder.ok(&format!("gtrace check {name}")).shows(&["No findings"]);
    }
}

#[test]
fn the_assembly_is_the_source_and_each_lane_has_its_registers() {
    let folder = Folder::with(&["traces/cuda/machine-modern.gt"]);
    let commands = ["break groups if threadIdx.x == 37", "run", "list 1,3", "stepi 2", "info registers"];
    let expected = ["^1\t// First recorded for groups$", "^3\tS2R R0, SR_TID.X$", r"^R0 +0x25 "];
    folder.replay("machine-modern.gt", &commands).exits(0).shows(&expected);
}

#[test]
fn each_bug_is_found_at_its_line() {
    let folder = Folder::with(&["traces/cuda/machine-bugs.gt"]);
    let found = |mark: &str, what: &str| format!("^{}: {what}", at("machine_bugs.cu", mark));
    folder.run("gtrace check machine-bugs.gt").exits(1).shows(&[
        &found("beyond", "out-of-bounds: .* just past the end of an allocation"),
        &found("root", "nan: a 32-bit NaN is made here"),
        &found("cancel", "nan: a 64-bit NaN is made here"),
        "race: a write and a read of shared memory",
        &format!("reads at {}", at("machine_bugs.cu", "early")),
        "^4 findings",
    ]);
}

#[test]
fn origin_follows_a_double_through_its_two_registers() {
    let folder = Folder::with(&["traces/cuda/machine-bugs.gt"]);
    let stop = "break cancel if threadIdx.x == 31";
    let said = folder.replay("machine-bugs.gt", &[stop, "run", "stepi 13", "x/i $pc", "origin"]).exits(0);
    let maker = format!("^{} ", at("machine_bugs.cu", "cancel"));
    assert_eq!(
        said.shows(&["STG", &maker, r"makes the NaN: DADD\(inf, -?inf\)"]).text.matches("makes the NaN").count(),
        1
    );
}

#[test]
fn an_inlined_call_has_a_frame() {
    let folder = Folder::with(&["traces/cuda/machine-bugs.gt"]);
    let (inner, outer) = (at("machine_bugs.cu", "beyond"), at("machine_bugs.cu", "called"));
    let expected = [format!(r"^#0 +after \(\) at {inner}$"), format!(r"^#1 +overrun \(\) at {outer}$")];
    folder
        .replay("machine-bugs.gt", &[&format!("break {inner}"), "run", "backtrace"])
        .shows(&[&expected[0], &expected[1]]);
}

/// The offset of an instruction in its function, and each register that has a value after it.
type LaneStep = (u64, BTreeMap<String, u32>);

/// The steps of each lane of a trace.
fn steps(trace: &Trace) -> BTreeMap<(LaunchNumber, WarpIndex, usize), Vec<LaneStep>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for frame in trace.frame_ids() {
        let chunks = trace.chunks(frame).unwrap();
        for mut player in (0..chunks.headers.len()).map(|index| chunks.player(index).unwrap()) {
            let (program, launch, warp) =
                (player.program().clone(), player.launch().number, player.chunk().header.warp);
            while let Some(at) = player.peek() {
                player.step(&mut ()).unwrap();
                let instruction = program.instruction(at.instruction);
                let offset = instruction.address - program.functions[instruction.function.index()].address;
                // A uniform register is also written by other lanes, whose turns may come in another order.
                let is_written = |slot| instruction.ops.iter().any(|op| op.destination() == Some(slot));
                let registers = program.registers.iter().filter(|it| it.slot.bank != Bank::Warp || is_written(it.slot));
                for lane in at.mask.lanes() {
                    let value = |slot| player.state().get(instruction.function, slot, lane);
                    let known = registers.clone().filter_map(|it| Some((it.name.clone(), value(it.slot)? as u32)));
                    all.entry((launch, warp, lane)).or_default().push((offset, known.collect()));
                }
            }
        }
    }
    all
}

/// Requires that each lane ran the same instructions in two traces, and that each register which the rewritten code has
/// written is as cuda-gdb saw it. Gives the number of values that were compared.
pub fn assert_agree(rewritten: &Trace, stepped: &Trace) -> usize {
    let (mut ours, theirs, mut compared) = (steps(rewritten), steps(stepped), 0);
    // The debugger backend records only the first launch that is selected.
    ours.retain(|(launch, ..), _| stepped.recorded(*launch).is_ok());
    assert!(ours.keys().eq(theirs.keys()));
    for ((lane, ours), theirs) in ours.iter().zip(theirs.values()) {
        // Memory is at other addresses in each run, so half a pointer differs by as much as that half of its argument.
        let words = |trace: &Trace| {
            trace.launches[&lane.0].parameters.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect::<Vec<_>>()
        };
        let moves: Vec<_> = words(rewritten).into_iter().zip(words(stepped)).map(|(a, b)| a.wrapping_sub(b)).collect();
        // In code that has lines, cuda-gdb first stops after the first instruction.
        let ours = &ours[usize::from(theirs[0].0 > 0)..];
        let offsets = |steps: &[LaneStep]| steps.iter().map(|step| step.0).collect::<Vec<_>>();
        assert_eq!(offsets(ours), offsets(theirs), "{lane:?}");
        for ((offset, registers), (_, seen)) in ours.iter().zip(theirs) {
            for (name, value) in registers {
                let difference = value.wrapping_sub(seen[name]);
                assert!(difference == 0 || moves.contains(&difference), "{name} after {offset:#x} in {lane:?}");
                compared += 1;
            }
        }
    }
    compared
}

#[test]
fn single_steps_show_the_same_registers() {
    for program in ["sum", "warps", "machine_bugs"] {
        let [rewritten, stepped] = ["rewritten", "stepped"]
            .map(|way| Trace::open(&fixture(&format!("traces/cuda/{program}-{way}.gt"))).unwrap());
        assert!(assert_agree(&rewritten, &stepped) > 500, "{program}");
    }
}
