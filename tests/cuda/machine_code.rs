//! The debugger backend over cuda-gdb.

use crate::support::{Folder, has_gpu, line_of};

const WARPS: &str = "programs/debugger/warps.cu";
pub const RECORD: &str = "gtrace record --backend debugger --timeout 200";

/// A folder in which warps.cu has been built with no PTX.
fn built(flags: &str) -> Option<Folder> {
    let folder = has_gpu().then(|| Folder::with(&[WARPS]))?;
    folder.ok(&format!(
        "sm=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader -i 0 | tr -d .)
        nvcc {flags} -gencode arch=compute_$sm,code=sm_$sm warps.cu -o app"
    ));
    crate::take_turn(true);
    Some(folder)
}

fn records(folder: &Folder, options: &str, kernel: &str) {
    folder.ok(&format!("./app {kernel} >plain && {RECORD} {options} ./app {kernel} >recorded")).lacks("ends early");
    folder.ok("diff plain recorded && gtrace verify trace.gt");
}

fn stop(mark: &str, thread: u32) -> String {
    format!("break warps.cu:{} if threadIdx.x == {thread}", line_of(WARPS, mark))
}

#[test]
fn lanes_diverge_call_and_exit() {
    let Some(folder) = built("-g -G") else { return };
    records(&folder, "", "diverge");
    let commands = [&stop("twice", 5), "run", "backtrace", &stop("joined", 5), "continue", "print value"];
    folder.replay("trace.gt", &commands).exits(0).shows(&[r"#0 +twice \(value=5\)", "#1 .*diverge", "= 10$"]);
}

#[test]
fn warps_meet_at_a_barrier() {
    let Some(folder) = built("-g -G") else { return };
    records(&folder, "", "meet");
    folder.replay("trace.gt", &[&stop("met", 0), "run", "print cells[33]"]).exits(0).shows(&["= 33$"]);
}

#[test]
fn optimised_code_has_every_register_of_the_hardware() {
    let Some(folder) = built("-O3") else { return };
    records(&folder, "--full", "diverge");
    folder.replay("trace.gt", &["break diverge", "run", "stepi 2", "info registers"]).exits(0).shows(&[r"^R1\b"]);
}

#[test]
fn chosen_blocks_of_a_chosen_launch_with_atomics() {
    let Some(folder) = built("-O3 -lineinfo") else { return };
    folder.ok(&format!("{RECORD} --kernel count --block 1-2 ./app 'meet count' && gtrace verify trace.gt"));
    let stop = format!("{} && blockIdx.x == 2", stop("count", 1));
    folder.replay("trace.gt", &[&stop, "run"]).exits(0).shows(&[r"Thread 2\.3 hit"]);
}

#[test]
fn each_lane_of_an_atomic_stores_its_own_value() {
    let Some(folder) = crate::built(&["instructions.cu"], &format!("-lineinfo {}", crate::builds::HOPPER)) else {
        return;
    };
    crate::take_turn(true);
    folder.ok(&format!("{RECORD} --full ./app tickets && gtrace verify trace.gt"));
    folder.replay("trace.gt", &["break take_tickets", "run"]).exits(0).shows(&["hit Breakpoint 1"]);
    crate::builds::assert_lanes_count_up(&gtrace_format::Trace::open(&folder.path("trace.gt")).unwrap());
}

#[test]
fn a_fault_names_its_lane() {
    let Some(folder) = built("-O3 -lineinfo") else { return };
    folder.run(&format!("{RECORD} ./app fault")).shows(&["launch 1 .* faulted"]);
    folder.replay("trace.gt", &["run", "print threadIdx.x"]).exits(0).shows(&["received signal", "@fault", "= 2$"]);
}
