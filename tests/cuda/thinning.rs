//! A launch that is too large for the default budget gives whole blocks, and keeps those that fault or hang.

use std::collections::BTreeMap;

use gtrace_format::Trace;
use gtrace_format::model::{LaunchNumber, Omission};
use gtrace_format::stream::Finish;

use crate::support::{Folder, has_hopper};
use crate::{BUILDS, at, built, runs_as_plain};

/// The blocks that a launch has in a trace. Requires that every warp of each is there to its exit.
fn whole_blocks(trace: &Trace, number: u32) -> Vec<u64> {
    let (launch, mut exits) = (&trace.launches[&LaunchNumber(number)], BTreeMap::<u64, u64>::new());
    for frame in trace.frame_ids().filter(|frame| trace.summary(*frame).launch == launch.number) {
        for header in trace.chunks(frame).unwrap().headers {
            *exits.entry(launch.block_of(header.warp)).or_default() += u64::from(header.finish == Finish::Exited);
        }
    }
    assert!(exits.values().all(|warps| *warps == launch.warps_per_block()), "{exits:?}");
    exits.into_keys().collect()
}

/// Records a way of large.cu with a budget of so many MiB, and requires the plain run's output.
fn thinned(folder: &Folder, way: &str, budget: u64) -> Trace {
    let options = format!("--max-size {}M --snapshot 0", 8 * budget);
    folder.ok(&format!("./app {way} >plain && gtrace record {options} ./app {way} >recorded"));
    folder.ok("diff plain recorded && gtrace verify trace.gt && gtrace info --json").shows(&[r#""ending": ?"exit""#]);
    Trace::open(&folder.path("trace.gt")).unwrap()
}

#[test]
fn a_large_launch_gives_whole_blocks_within_its_share() {
    for flags in BUILDS {
        let Some(folder) = built(&["large.cu"], flags) else { return };
        let trace = thinned(&folder, "once", 16);
        let blocks = whole_blocks(&trace, 1);
        assert!([0, 10000, 19999].iter().all(|edge| blocks.contains(edge)) && blocks.len() < 2000, "{blocks:?}");
        assert_eq!(trace.launches[&LaunchNumber::FIRST].omission, Some(Omission::Thinned));
        assert!(folder.path("trace.gt").metadata().unwrap().len() < 9 << 20);
        let commands = ["goto end", "cuda block 19999 thread 5", "print blockIdx.x"];
        folder.replay("trace.gt", &commands).exits(0).shows(&["= 19999$"]);
    }
}

#[test]
fn clusters_stay_whole() {
    let Some(folder) = built(&["large.cu"], BUILDS[1]).filter(|_| has_hopper()) else { return };
    let blocks = whole_blocks(&thinned(&folder, "clusters", 16), 1);
    assert!(
        blocks.contains(&19996) && blocks.iter().all(|block| (0..4).all(|rank| blocks.contains(&(block & !3 | rank))))
    );
}

#[test]
fn a_spent_budget_leaves_a_few_blocks_of_each_new_kernel() {
    let Some(folder) = built(&["large.cu"], BUILDS[1]) else { return };
    // A block takes 32 KiB, and a smaller budget's sample has room for no second one.
    let trace = thinned(&folder, "often", 128);
    assert!(folder.path("trace.gt").metadata().unwrap().len() < 192 << 20);
    let late = &trace.launches[&LaunchNumber(300)];
    assert_eq!((late.program, late.omission), (None, Some(Omission::Thinned)));
    assert!(matches!(whole_blocks(&trace, 301)[..], [0, .., 19999]));
}

#[test]
fn a_small_launch_is_whole() {
    let Some(folder) = built(&["bench.cu"], BUILDS[1]) else { return };
    runs_as_plain(&folder, "./app matmul 256");
    let trace = Trace::open(&folder.path("trace.gt")).unwrap();
    assert_eq!((whole_blocks(&trace, 2).len(), trace.launches[&LaunchNumber(2)].omission), (256, None));
}

#[test]
fn the_printed_command_keeps_the_block_that_faults_though_the_trace_is_full() {
    let Some(folder) = built(&["large.cu"], BUILDS[1]) else { return };
    for way in ["load", "store"] {
        let said = folder.run(&format!("gtrace record --list ./app {way}"));
        said.shows(&[&format!("gtrace record --kernel stray --launch 1 ./app {way}")]);
        folder
            .run(&format!("gtrace record --max-size 32M --kernel stray --launch 1 ./app {way}"))
            .shows(&["size limit"]);
        let commands = ["run", "print blockIdx.x", "print threadIdx.x"];
        folder.replay("trace.gt", &commands).exits(0).shows(&[&at("large.cu", way), "= 15003$", "= 77$"]);
    }
}

#[test]
fn a_block_that_hangs_is_kept_though_the_trace_is_full() {
    let Some(folder) = built(&["large.cu"], BUILDS[1]) else { return };
    // The oldest running blocks are kept first, so those that started just before it must have time to end.
    folder.ok("gtrace record --max-size 32M --launch 1 ./app stall 2>log & wait_until 'grep -q stalled log'; sleep 5; kill $!; wait $!; [ $? = 143 ]");
    let commands = ["goto end", "cuda block 15003 thread 0", "backtrace"];
    folder.replay("trace.gt", &commands).exits(0).shows(&[&at("large.cu", "stall")]);
}
