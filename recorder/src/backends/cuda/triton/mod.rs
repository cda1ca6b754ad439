//! Gives the program of a Triton kernel its variables.
//!
//! The agent describes each kernel as the program loads it. For a kernel that is recorded, the Python in this folder
//! compiles it again in another process, and finds the variables in the program's own PTX. So neither the twin nor the
//! program's cache has any part in that, and the program does not wait for it.

mod analyst;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::Scope;

use gtrace_format::container::Record;
use gtrace_format::model::{Argument, Program, ProgramId, Slot, Tiles};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use self::analyst::Analyst;
use super::image::{self, Settled};
use crate::{Session, Sink};

/// A compiled model has dozens of kernels, which take seconds each. Each analyst takes the memory of a process of PyTorch's.
const CORES_FOR_AN_ANALYST: usize = 3;
const MAX_ANALYSTS: usize = 6;

/// What the agent has sent for a kernel.
#[derive(Clone)]
struct Request {
    /// The program's interpreter.
    python: PathBuf,
    /// JSON, which only the analyst reads.
    text: String,
}

/// A kernel of Triton's that has a twin.
pub struct TritonKernel {
    /// The error says why the kernel's variables cannot be had.
    request: Result<Request, String>,
    ptx: String,
    parameter_offsets: Vec<u32>,
}

/// A kernel whose program is in the trace.
struct Job {
    kernel: TritonKernel,
    id: ProgramId,
    program: Arc<Program>,
}

#[derive(Serialize)]
struct Question<'a> {
    request: &'a str,
    ptx: &'a str,
    /// The kernel's registers, by name.
    slots: FxHashMap<&'a str, Slot>,
    parameter_offsets: &'a [u32],
}

/// The Triton kernels of one process.
pub struct TritonKernels {
    pid: u32,
    /// By the fingerprint of each cubin, its request or why it has none.
    requests: FxHashMap<u64, Result<Request, String>>,
    jobs: Sender<Job>,
}

impl TritonKernels {
    /// Starts the threads that add the variables to the trace. They end once this is dropped and its jobs are done.
    pub fn start<'scope, 'a>(scope: &'scope Scope<'scope, 'a>, session: &'a Session, sink: &'a Sink, pid: u32) -> Self {
        let (jobs, receiver) = mpsc::channel();
        let shared = Arc::new((Mutex::new(Backlog { receiver, waiting: Vec::new() }), Mutex::default()));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for shared in vec![shared; (cores / CORES_FOR_AN_ANALYST).clamp(1, MAX_ANALYSTS)] {
            scope.spawn(move || work(&shared.0, &shared.1, session, sink));
        }
        Self { pid, requests: FxHashMap::default(), jobs }
    }

    /// Notes a kernel that the program is about to load. `problem` is empty, or says why there is no request.
    pub fn add(&mut self, cubin: &[u8], python: Vec<u8>, request: String, problem: String) {
        let owner = |process: &str| std::fs::metadata(format!("/proc/{process}")).ok().map(|folder| folder.uid());
        let request = if !problem.is_empty() {
            Err(problem)
        } else if owner(&self.pid.to_string()) != owner("self") {
            // The program says which interpreter to run, and that must not gain it any rights.
            Err("the program is another user's".to_owned())
        } else {
            Ok(Request { python: OsString::from_vec(python).into(), text: request })
        };
        self.requests.insert(image::fingerprint(cubin), request);
    }

    /// The kernel of a module, if Triton compiled the module.
    pub fn find(&self, module: &Settled, arguments: &[Argument]) -> Option<TritonKernel> {
        let cubin = module.cubin.as_ref().filter(|_| !self.requests.is_empty())?;
        let request = self.requests.get(&image::fingerprint(cubin))?.clone();
        let parameter_offsets = arguments.iter().map(|argument| argument.offset).collect();
        Some(TritonKernel { request, ptx: module.ptx.clone(), parameter_offsets })
    }

    /// Has a kernel's variables added to its program in the trace, in the background.
    pub fn describe(&self, kernel: TritonKernel, id: ProgramId, program: Arc<Program>) {
        // The threads have ended only if they panicked, which their scope reports.
        let _ = self.jobs.send(Job { kernel, id, program });
    }
}

/// The jobs that no thread has taken.
struct Backlog {
    receiver: Receiver<Job>,
    waiting: Vec<Job>,
}

impl Backlog {
    /// The latest kernel comes first, since a program that is ended early is most likely to have failed there.
    fn next(&mut self) -> Option<Job> {
        self.waiting.extend(self.receiver.try_iter());
        self.waiting.pop().or_else(|| self.receiver.recv().ok())
    }
}

/// Does jobs. Where the variables cannot be had, it says so once for each cause.
fn work(backlog: &Mutex<Backlog>, told: &Mutex<FxHashSet<String>>, session: &Session, sink: &Sink) {
    let mut analyst = Analyst::new(session);
    while let Some(job) = backlog.lock().ok().and_then(|mut backlog| backlog.next()) {
        match job.tiles(&mut analyst) {
            Ok(tiles) => sink.record(&Record::Tiles(job.id, Arc::new(tiles))),
            Err(why) if told.lock().is_ok_and(|mut told| told.insert(why.clone())) => {
                let name = &job.program.functions[0].name;
                session.say(format!("the names of Triton's variables are missing, first in {name}: {why}"));
            }
            Err(_) => {}
        }
    }
}

impl Job {
    fn tiles(&self, analyst: &mut Analyst) -> Result<Tiles, String> {
        let (request, program) = (self.kernel.request.as_ref()?, &self.program);
        if program.files.iter().all(|path| path.ends_with(".ptx")) {
            return Err("it has no line info".to_owned());
        }
        let question = Question {
            request: &request.text,
            ptx: &self.kernel.ptx,
            slots: program.functions[0].registers.iter().map(|register| (&*register.name, register.slot)).collect(),
            parameter_offsets: &self.kernel.parameter_offsets,
        };
        let tiles = analyst.ask::<Result<Tiles, String>>(&request.python, &question)??;
        let own = program.instructions.iter().take_while(|instruction| instruction.function.index() == 0).count();
        // A function that can run off its end is given one more instruction.
        if !(own.saturating_sub(1)..=own).contains(&tiles.places.len()) {
            return Err("its PTX was read in two ways".to_owned());
        }
        program.check_tiles(&tiles).map_err(|error| error.to_string())?;
        Ok(tiles)
    }
}
