//! The opencl backend, on real runtimes: Intel's for CPUs, PoCL, and the one that comes with numba-dpex.

mod crashes;
mod edited;
mod endings;
mod entry_points;
mod filters;
mod floats;
mod host;
mod jobs;
mod language;
mod oracle;
mod pending;
mod python;
mod queues;
mod quick;
mod refusals;
mod same;
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod sycl;
mod timeline;
mod writers;

use support::{Folder, Ran, has_tool};

/// The runtimes that take SPIR-V, by their commands in `$OPENCL_TOOLS`.
const RUNTIMES: [&str; 2] = ["intel", "pocl"];

/// What `gtrace verify` says of a `--full` trace whose recipes all agree with the device.
const NO_DIFFERENCE: &str = r" 0 of [1-9][\d,]* computed values differ";

/// A folder with the programs of `programs/opencl`, in which commands see one runtime.
struct Bench {
    folder: Folder,
    runtime: &'static str,
}

/// `FILE:LINE` for the line of a program of `programs/opencl` that ends in `@mark`.
fn place(source: &str, mark: &str) -> String {
    format!("{source}:{}", support::line_of(&format!("programs/opencl/{source}"), mark))
}

/// The command that stops at a marked line, in the work-item with this global id.
fn break_in(source: &str, mark: &str, item: u32) -> String {
    format!("break {} if $_workitem_global_id[0] == {item}", place(source, mark))
}

impl Bench {
    /// `None` if the runtime is not installed. `host.c` is compiled to `host`.
    fn on(runtime: &'static str) -> Option<Self> {
        has_tool(&format!("test -x \"$OPENCL_TOOLS/{runtime}\"")).then(|| {
            let folder = Folder::with(&[]);
            let programs = support::fixture("programs/opencl");
            folder.ok(&format!(
                "cp {}/*.* . && cc -g host.c -o host -lOpenCL",
                shlex::try_quote(programs.to_str().unwrap()).unwrap()
            ));
            Self { folder, runtime }
        })
    }

    /// Compiles another C program of the folder.
    fn compile(&self, name: &str) {
        self.folder.ok(&format!("cc -g -w {name}.c -o {name} -lOpenCL"));
    }

    fn on_each() -> impl Iterator<Item = Self> {
        RUNTIMES.into_iter().filter_map(Self::on)
    }

    fn run(&self, command: &str) -> Ran {
        self.folder.run(&format!("\"$OPENCL_TOOLS/{}\" {command}", self.runtime))
    }

    #[track_caller]
    fn record(&self, arguments: &str) -> Ran {
        self.run(&format!("gtrace record {arguments}")).exits(0)
    }

    #[track_caller]
    fn replay(&self, commands: &[&str]) -> Ran {
        self.folder.replay("trace.gt", commands).exits(0)
    }

    /// What the debug adapter gives for the locals at a marked line, and for the children of one expression there.
    #[track_caller]
    fn in_editor(&self, source: &str, mark: &str, expression: &str) -> Ran {
        let line = support::line_of(&format!("programs/opencl/{source}"), mark);
        self.folder.ok(&format!("python3 editor.py {source} {line} {expression}"))
    }

    /// Records a correct program [faithfully](Self::record_faithfully), and sees that `check` finds nothing.
    #[track_caller]
    fn record_exactly(&self, command: &str) -> Ran {
        let said = self.record_faithfully(command);
        self.folder.ok("gtrace check trace.gt").shows(&["No findings"]);
        said
    }

    /// Records a program. Its output must be that of a plain run, and every recipe must agree with the device.
    /// Returns what `record` said.
    #[track_caller]
    fn record_faithfully(&self, command: &str) -> Ran {
        self.run(&format!("{command} > plain.txt")).exits(0);
        let said = self.record(&format!("--full {command} > recorded.txt"));
        self.folder.ok("test -s plain.txt && diff plain.txt recorded.txt");
        self.folder.ok("gtrace verify trace.gt").shows(&[NO_DIFFERENCE]);
        said
    }

    fn info(&self) -> serde_json::Value {
        serde_json::from_str(&self.folder.ok("gtrace info trace.gt --json").text).unwrap()
    }

    /// The numbers of the launches that the trace has recorded.
    fn recorded(&self) -> Vec<u64> {
        let info = self.info();
        let recorded = info["launches"].as_array().unwrap().iter().filter(|launch| launch["recorded"] == true);
        recorded.map(|launch| launch["number"].as_u64().unwrap()).collect()
    }
}
