//! The programs that a process has made, and the twins of their kernels.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gtrace_format::model::{Program, ProgramId};

use super::clang::{self, Compiler, Unit};
use super::protocol::{self, Argument, Code, Device};
use super::rewrite::{self, Rewritten, SubGroups, Survey, Target};
use super::spirv::{Id, Module};
use super::{Refusal, environment, spirv};
use crate::{Session, Sink};

/// The width of a warp where the runtime's sub-groups cannot be one.
const GROUPED_WIDTH: u8 = 16;
/// How many folder entries are looked at for the file that a source string came from.
const MAX_SEARCHED: usize = 4096;
/// pyopencl adds this, and a number, to a source that it must not cache.
const PYOPENCL_SUFFIX: &str = "\n\n__constant int pyopencl_defeat_cache_";

/// A program before it is linked.
#[derive(Clone)]
struct Part {
    code: Arc<Code>,
    options: String,
    headers: Vec<(String, Vec<u8>)>,
    specializations: Vec<(u32, Vec<u8>)>,
}

/// One module of a program.
struct Loaded {
    module: Module,
    bytes: Vec<u8>,
    /// What the program built it with.
    options: String,
    from_source: bool,
    /// The names that the trace gives its files, where they differ from the compiler's.
    renamed: HashMap<String, String>,
}

/// A kernel that has been rewritten.
pub struct Twin {
    pub id: u32,
    pub program: Arc<Program>,
    pub rewritten: Rewritten,
    /// The trace's id for the program, once a launch of it has been recorded.
    pub written: std::sync::OnceLock<ProgramId>,
    /// Why the runtime refused it, if it did.
    pub failure: std::sync::OnceLock<String>,
}

/// How a launch is to be recorded.
pub struct Choice {
    pub twin: Arc<Twin>,
    /// The twin's code, if the agent has not had it.
    pub code: Option<protocol::Twin>,
    pub local_arguments: Vec<usize>,
    pub width: u8,
    /// How its warps differ from the runtime's sub-groups; else empty.
    pub remark: String,
}

type Modules = Result<Arc<Vec<Loaded>>, Refusal>;
/// The module that has a kernel, its function there, and what it uses.
type Surveyed = Result<(usize, Id, Survey), Refusal>;

#[derive(Default)]
struct Entry {
    parts: Vec<Part>,
    /// Its modules on each device.
    modules: HashMap<u64, Modules>,
    /// What is known of each kernel on each device.
    surveys: HashMap<(u64, String), Surveyed>,
    twins: HashMap<(u64, String, Target), Result<Arc<Twin>, Refusal>>,
}

/// What is needed to make a twin, besides its program.
pub struct Context<'a> {
    pub session: &'a Session,
    pub sink: &'a Sink,
    pub pid: u32,
    pub device: &'a Device,
}

#[derive(Default)]
pub struct Programs {
    entries: HashMap<u64, Entry>,
    twins: u32,
    /// The sources that have no file, by the names that they were given.
    unfiled: HashMap<String, Vec<u8>>,
}

/// The lanes in a warp, how sub-groups relate to warps, and what the user should know of that.
fn warp_shape(launch: &protocol::Launch) -> (u8, SubGroups, String) {
    let grouped = |why: String| format!("{why}, so a warp is {GROUPED_WIDTH} neighbouring work-items");
    match launch.sub_group {
        0 => (GROUPED_WIDTH, SubGroups::Across, grouped("the runtime reports no sub-groups".to_owned())),
        1 => (GROUPED_WIDTH, SubGroups::Unused, grouped("the runtime's sub-groups are 1 wide".to_owned())),
        65.. => (GROUPED_WIDTH, SubGroups::Across, grouped("the runtime's sub-groups are over 64 wide".to_owned())),
        width if launch.local[0].is_multiple_of(width) || launch.local[1..] == [1, 1] => {
            (width as u8, SubGroups::Warps(width as u32), String::new())
        }
        width => (width as u8, SubGroups::Across, String::new()),
    }
}

/// The file near these folders that holds a source.
fn find_file(text: &[u8], folders: Vec<PathBuf>) -> Option<PathBuf> {
    let (mut pending, mut seen) =
        (std::collections::VecDeque::from_iter(folders.into_iter().map(|folder| (folder, 0))), 0);
    while let Some((folder, depth)) = pending.pop_front() {
        for entry in folder.read_dir().into_iter().flatten().flatten().take(MAX_SEARCHED.saturating_sub(seen)) {
            let (path, about) = (entry.path(), std::fs::metadata(entry.path()).ok());
            seen += 1;
            if about.as_ref().is_some_and(|about| about.is_dir() && depth == 0) {
                pending.push_back((path, depth + 1));
            } else if about
                .is_some_and(|about| about.is_file() && (1..=2 * text.len()).contains(&(about.len() as usize)))
                && path
                    .extension()
                    .is_some_and(|extension| ["cl", "clcpp", "ocl", "h"].iter().any(|known| extension == *known))
                && std::fs::read(&path).is_ok_and(|held| same_text(&held, text))
            {
                return path.canonicalize().ok();
            }
        }
    }
    None
}

/// Whether two texts differ only in how reading a file may change it.
fn same_text(a: &[u8], b: &[u8]) -> bool {
    let plain = |text| String::from_utf8_lossy(text).trim_start_matches('\u{feff}').trim_end().replace("\r\n", "\n");
    plain(a) == plain(b)
}

/// A source as its author wrote it.
fn authored(text: &[u8]) -> &[u8] {
    let suffix = text.windows(PYOPENCL_SUFFIX.len()).rposition(|window| window == PYOPENCL_SUFFIX.as_bytes());
    &text[..suffix.unwrap_or(text.len())]
}

/// The options that a twin is built with: the program's, less those for its source.
fn twin_options(loaded: &Loaded, survey: &Survey) -> String {
    let is_kept = |word: &String| match word.as_str() {
        "-g" | "-cl-single-precision-constant" => false,
        // Intel's CPU runtime gets sub-groups wrong if it has this option for functions that are not marked so.
        "-cl-opt-disable" | "-O0" => survey.is_unoptimized,
        word => !loaded.from_source || word.starts_with("-cl-"),
    };
    clang::words(&loaded.options).into_iter().filter(is_kept).collect::<Vec<_>>().join(" ")
}

/// Whether a module's work-groups must all be of one size. A runtime does not hold a twin to that.
fn needs_even_groups(loaded: &Loaded) -> bool {
    let options = clang::words(&loaded.options);
    let version = options.iter().rev().find_map(|option| option.strip_prefix("-cl-std="));
    loaded.from_source && version.is_none_or(|version| version.starts_with("CL1."))
        || options.iter().any(|option| option == "-cl-uniform-work-group-size")
}

/// Leaves a twin's modules in the folder that `GTRACE_OPENCL_KEEP` names, for a report on a runtime that fails on them.
fn keep(modules: &[(&str, &[u8])], twin: u32, session: &Session) {
    let Some(folder) = std::env::var_os("GTRACE_OPENCL_KEEP") else { return };
    for (name, bytes) in modules {
        let path = Path::new(&folder).join(format!("{name}-{twin}.spv"));
        if let Err(error) = std::fs::write(&path, bytes) {
            session.say(format!("cannot write {}: {error}", path.display()));
        }
    }
}

impl Programs {
    pub fn create(&mut self, handle: u64, code: Code) {
        let parts = match code {
            Code::Linked { inputs } => inputs
                .iter()
                .filter_map(|input| self.entries.get(input))
                .flat_map(|entry| entry.parts.clone())
                .collect(),
            code => {
                vec![Part { code: Arc::new(code), options: String::new(), headers: vec![], specializations: vec![] }]
            }
        };
        self.entries.insert(handle, Entry { parts, ..Entry::default() });
    }

    /// Changes how a program is built, which makes its twins stale.
    fn change(&mut self, handle: u64, change: impl FnOnce(&mut Part)) {
        if let Some(entry) = self.entries.get_mut(&handle) {
            *entry = Entry { parts: std::mem::take(&mut entry.parts), ..Entry::default() };
            entry.parts.first_mut().map(change);
        }
    }

    pub fn build(&mut self, handle: u64, options: String, headers: Vec<(String, Vec<u8>)>) {
        self.change(handle, |part| (part.options, part.headers) = (options, headers));
    }

    pub fn specialize(&mut self, handle: u64, id: u32, value: Vec<u8>) {
        self.change(handle, |part| part.specializations.push((id, value)));
    }

    /// The twin for a launch, which is made if this is the first of its kind.
    pub fn choose(&mut self, launch: &protocol::Launch, context: &Context) -> Result<Choice, Refusal> {
        if !context.device.takes_spirv {
            return Err(Refusal::NoSpirv(context.device.name.clone()));
        }
        let entry = self.entries.get_mut(&launch.program).ok_or(Refusal::Binary)?;
        let load = || load(&entry.parts, &mut self.unfiled, context).map(Arc::new);
        let modules = entry.modules.entry(launch.device).or_insert_with(load).clone()?;
        let surveyed = entry.surveys.entry((launch.device, launch.kernel.clone())).or_insert_with(|| {
            let find = |(index, loaded): (usize, &Loaded)| {
                loaded.module.kernels().find(|(name, _)| *name == launch.kernel).map(|(_, kernel)| (index, kernel))
            };
            let (index, kernel) = modules.iter().enumerate().find_map(find).ok_or(Refusal::Binary)?;
            Ok((index, kernel, rewrite::survey(&modules[index].module, kernel)?))
        });
        let (index, kernel, survey) = surveyed.as_ref().map_err(Refusal::clone)?;
        let options = &context.session.options;
        if !survey.has_lines && options.filter.kernel.is_none() {
            return Err(Refusal::NoLines);
        }
        let is_even = launch.global.iter().zip(launch.local).all(|(global, local)| global.is_multiple_of(local));
        if !is_even && needs_even_groups(&modules[*index]) {
            return Err(Refusal::Uneven(launch.global, launch.local));
        }
        let (width, sub_groups, remark) = warp_shape(launch);
        let size_of =
            |index: &usize| if let Some(Argument::Size { size }) = launch.arguments.get(*index) { *size } else { 0 };
        let target = Target {
            local_sizes: survey.local_arguments.iter().map(size_of).collect(),
            local_limit: context.device.local_bytes,
            sub_groups: if survey.uses_sub_groups { sub_groups } else { SubGroups::Unused },
            takes_sub_group_size: context
                .device
                .extensions
                .iter()
                .any(|name| name == "cl_intel_required_subgroup_size"),
        };
        let (loaded, mut code) = (&modules[*index], None);
        let twin = entry.twins.entry((launch.device, launch.kernel.clone(), target.clone())).or_insert_with(|| {
            let named = (launch.kernel.as_str(), *kernel);
            let mut rewritten = rewrite::rewrite(&loaded.module, named, &target, &options.filter.blocks, options.full)?;
            let mut program = std::mem::take(&mut rewritten.program);
            for file in &mut program.files {
                *file = loaded.renamed.get(file).unwrap_or(file).clone();
            }
            if !loaded.from_source {
                super::edited::check(&program.files, &loaded.module, &loaded.bytes, context.pid, context.sink);
            }
            program.validate().map_err(|error| Refusal::Program(error.to_string()))?;
            let others = modules.iter().enumerate().filter(|(other, _)| other != index && rewritten.has_imports);
            let others: Vec<Vec<u8>> = others.map(|(_, other)| other.bytes.clone()).collect();
            keep(&[("original", &loaded.bytes), ("twin", &rewritten.spirv)], self.twins + 1, context.session);
            let modules = [vec![std::mem::take(&mut rewritten.spirv)], others].concat();
            code = Some(protocol::Twin { modules, options: twin_options(loaded, survey) });
            self.twins += 1;
            let (written, failure) = Default::default();
            Ok(Arc::new(Twin { id: self.twins, program: Arc::new(program), rewritten, written, failure }))
        });
        let twin = twin.clone()?;
        if let Some(failure) = twin.failure.get() {
            return Err(Refusal::Twin(failure.clone()));
        }
        let is_dpex = code.is_some() && twin.program.files.iter().any(|file| file.ends_with(".py"));
        if is_dpex && launch.kernel.starts_with("_ZN") && environment::missed_dpex_settings(context.session) {
            let settings = environment::assignments(&environment::DPEX_SETTINGS);
            context.session.say(format!("numba-dpex's variables show only with {settings}"));
        }
        Ok(Choice { twin, code, local_arguments: survey.local_arguments.clone(), width, remark })
    }
}

/// The modules of a program: each that came as SPIR-V, and one for all that came as source.
fn load(parts: &[Part], unfiled: &mut HashMap<String, Vec<u8>>, context: &Context) -> Result<Vec<Loaded>, Refusal> {
    let (mut modules, mut units) = (Vec::new(), Vec::new());
    for part in parts {
        match &*part.code {
            Code::Spirv { bytes } if bytes.starts_with(&spirv::MAGIC.to_le_bytes()) => modules.push(Loaded {
                module: Module::parse(bytes, &part.specializations)?,
                bytes: bytes.clone(),
                options: part.options.clone(),
                from_source: false,
                renamed: HashMap::new(),
            }),
            Code::Source { text } => {
                units.push(Unit {
                    text: authored(text).to_vec(),
                    options: part.options.clone(),
                    headers: part.headers.clone(),
                });
            }
            _ => return Err(Refusal::Binary),
        }
    }
    if !units.is_empty() {
        modules.push(compile(&units, unfiled, context)?);
    }
    Ok(modules)
}

fn compile(units: &[Unit], unfiled: &mut HashMap<String, Vec<u8>>, context: &Context) -> Result<Loaded, Refusal> {
    let compiler = Compiler::find().ok_or(Refusal::NoCompiler)?;
    let of_process = |link| std::fs::read_link(format!("/proc/{}/{link}", context.pid)).ok();
    let folder = of_process("cwd").filter(|folder| folder.is_dir()).unwrap_or_else(|| "/".into());
    let beside =
        of_process("exe").into_iter().chain(context.session.options.command.iter().map(|word| folder.join(word)));
    let beside: Vec<PathBuf> =
        beside.filter(|path| path.is_file()).filter_map(|path| path.parent().map(Path::to_owned)).collect();
    let placeholder = |index: usize| clang::virtual_path(index, "(source)");
    let file_of = |unit: &Unit| {
        let options = clang::front_end_options(&unit.options);
        let included = options.iter().filter_map(|option| option.strip_prefix("-I")).map(|path| folder.join(path));
        find_file(&unit.text, [folder.clone()].into_iter().chain(included).chain(beside.clone()).collect())
    };
    let name = |(index, unit)| file_of(unit).map_or_else(|| placeholder(index), |path| crate::paths::text_of(&path));
    let names: Vec<String> = units.iter().enumerate().map(name).collect();
    let bytes = compiler.compile(units, &names, context.device, &folder)?;
    let module = Module::parse(&bytes, &[])?;

    let mut renamed = HashMap::new();
    let mut give = |compiled: String, stem: &str, extension: &str, text: &[u8]| {
        let numbered = (2..).map(|number| format!("{stem}-{number}{extension}"));
        let mut candidates = [format!("{stem}{extension}")].into_iter().chain(numbered);
        let name = candidates.find(|name| *unfiled.entry(name.clone()).or_insert_with(|| text.to_vec()) == text);
        let name = name.expect("some number is free");
        context.sink.source(&name, &String::from_utf8_lossy(text));
        renamed.insert(compiled, name);
    };
    for (index, unit) in units.iter().enumerate() {
        if names[index] == placeholder(index) {
            let text = String::from_utf8_lossy(&unit.text);
            let first = module.kernels().find(|(kernel, _)| units.len() == 1 || text.contains(kernel.as_str()));
            give(placeholder(index), &first.map_or("source".to_owned(), |(kernel, _)| kernel), ".cl", &unit.text);
        }
        for (name, text) in &unit.headers {
            give(clang::virtual_path(index, name), name, "", text);
        }
    }
    Ok(Loaded { module, bytes, options: units[0].options.clone(), from_source: true, renamed })
}
