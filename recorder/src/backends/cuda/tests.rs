//! Rewrites what nvcc makes of the test programs, and has ptxas assemble the twins.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use gtrace_format::model::{Atomic, Class, Instruction, Program, ScopeKind, Type};

use super::image::{Chooser, Image};
use super::kernels::{Hints, Study};
use super::lower::{Unit, calls_indirectly};
use super::twin::{self, Addresses, Probe, Selection, Settings, Variant};
use super::{layout, recover, symbols};
use crate::isa::ptx::{self, Module, Statement};

/// Whether the test may use nvcc. If not, says that the test is skipped; in CI, a missing nvcc fails it.
pub(super) fn has_nvcc() -> bool {
    let cause = if std::env::var("GTRACE_TEST_TIER").as_deref() == Ok("quick") {
        "the quick tier uses no nvcc"
    } else if Command::new("nvcc").arg("--version").output().is_err() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs nvcc");
        "there is no nvcc; scripts/test installs it"
    } else {
        return true;
    };
    let line = format!("SKIPPED {}: {cause}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    false
}

pub(super) fn run(command: &mut Command) -> Vec<u8> {
    let output =
        Command::new("timeout").arg("600").arg(command.get_program()).args(command.get_args()).output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/programs/cuda").join(name)
}

pub(super) fn compile(name: &str, flags: &[&str]) -> Vec<u8> {
    let out = tempfile::NamedTempFile::new().unwrap();
    run(Command::new("nvcc").args(["-arch=sm_90a", "-std=c++17", "-o"]).arg(out.path()).args(flags).arg(program(name)));
    std::fs::read(out.path()).unwrap()
}

pub(super) fn ptx_of(name: &str, flags: &[&str]) -> String {
    String::from_utf8(compile(name, &[flags, &["-ptx"]].concat())).unwrap()
}

/// Assembles PTX, which is kept if ptxas refuses it.
fn assemble(ptx: &str) -> Vec<u8> {
    let (mut file, cubin) = (
        tempfile::Builder::new().suffix(".ptx").disable_cleanup(true).tempfile().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    file.write_all(ptx.as_bytes()).unwrap();
    run(Command::new("ptxas").args(["-arch=sm_90a", "-maxrregcount=64", "-o"]).arg(cubin.path()).arg(file.path()));
    std::fs::remove_file(file.path()).unwrap();
    std::fs::read(cubin.path()).unwrap()
}

/// Follows a twin's text from each record's opening, through its jumps, and requires that it writes each row once.
fn assert_fills_each_record(unit: &Unit, twin: &str) {
    let module = Module::parse(twin).unwrap();
    for function in module.functions.iter().filter(|function| function.name.contains("$gt")) {
        let statements = module.body(function).unwrap().statements;
        let opened = |statement: &Statement| match statement {
            Statement::Instruction(call) if call.operands.get(1)?.name() == Some("$gt_open") => {
                let ptx::Operand::Integer(mark) = call.operands[2].parts()[3] else { panic!("{call}") };
                Some((mark as u32 & !layout::HEADER_MARK) as usize)
            }
            _ => None,
        };
        for (mut at, stretch) in statements.iter().enumerate().filter_map(|(at, each)| Some((at, opened(each)?))) {
            for row in 0..unit.stretches[stretch].words as usize {
                let store = loop {
                    at += 1;
                    let Statement::Instruction(instruction) = &statements[at] else { continue };
                    if instruction.opcode() == "bra" && instruction.guard.is_none() {
                        let target = instruction.operands[0].name();
                        let is_target =
                            |each: &Statement| matches!(each, Statement::Label(name) if Some(*name) == target);
                        at = statements.iter().position(is_target).unwrap();
                    } else if instruction.opcode() == "st" && instruction.operands[0].names() == ["%gt_at"] {
                        break instruction;
                    }
                };
                let offset = layout::UNIT_BYTES + row * 8 * layout::LANES;
                assert_eq!(store.operands[0].to_string(), format!("[%gt_at+{offset}]"), "in stretch {stretch}");
            }
        }
    }
}

/// A kernel, with the stores that its twins test.
pub(super) fn studied<'a>(module: &'a Module<'a>, kernel: &str, full: bool) -> Unit<'a> {
    let mut unit = Unit::new(module, kernel, full).unwrap();
    unit.stores = Study::of(&unit, Hints::default()).stores;
    unit
}

/// Checks the program of every kernel of a module, and gives the modules that hold their twins.
fn twins(ptx: &str, settings: &Settings) -> Vec<String> {
    let module = Module::parse(ptx).unwrap();
    let kernels = module.functions.iter().filter(|function| function.kernel);
    let units: Vec<_> = kernels.map(|kernel| studied(&module, kernel.name, settings.full)).collect();
    for unit in &units {
        let (program, _) = symbols::program(unit);
        program.validate().unwrap();
        assert!(program.instructions.iter().any(|instruction| instruction.statement));
    }
    let apart = |unit: &Unit| {
        let addresses: Addresses = unit.device_variables().map(|variable| (variable.name, 0x7f00_0000_0000)).collect();
        let twin = twin::apart(unit, &addresses, Variant::Logging(settings), 64).unwrap();
        assert_fills_each_record(unit, &twin);
        twin
    };
    if calls_indirectly(ptx) {
        vec![twin::beside(&module, &units, settings)]
    } else {
        units.iter().map(apart).collect()
    }
}

pub(super) fn settings(full: bool, blocks: &[&str]) -> Settings {
    let ranges = blocks.iter().map(|range| range.parse().unwrap()).collect();
    Settings { shards: 4, selection: if blocks.is_empty() { Selection::All } else { Selection::Ranges(ranges) }, full }
}

fn assembles(name: &str, flags: &[&str], settings: &Settings) {
    if has_nvcc() {
        twins(&ptx_of(name, flags), settings).iter().for_each(|twin| drop(assemble(twin)));
    }
}

#[test]
fn twins_of_debug_builds_assemble() {
    assembles("features.cu", &["-G"], &settings(true, &["1,0-2", "7"]));
    assembles("pointers.cu", &["-G"], &settings(false, &["1"]));
}

#[test]
fn twins_of_optimised_builds_assemble() {
    assembles("features.cu", &["-lineinfo", "-use_fast_math"], &settings(true, &["3"]));
    assembles("pointers.cu", &["-lineinfo"], &settings(true, &[]));
}

#[test]
fn twins_whose_blocks_decide_as_they_start_assemble() {
    let with = |selection| Settings { selection, ..settings(false, &[]) };
    assembles("anomalies.cu", &["-G"], &with(Selection::Gated));
    assembles("anomalies.cu", &["-lineinfo"], &with(Selection::Listed));
    assembles("pointers.cu", &["-lineinfo"], &with(Selection::Gated));
}

#[test]
fn twins_that_only_test_their_stores_assemble() {
    for (name, probe) in [("anomalies.cu", Probe::Addresses(2)), ("modern.cu", Probe::Anomalies)] {
        let Some(ptx) = has_nvcc().then(|| ptx_of(name, &[])) else { return };
        let module = Module::parse(&ptx).unwrap();
        for kernel in module.functions.iter().filter(|function| function.kernel) {
            let unit = studied(&module, kernel.name, false);
            let addresses = unit.device_variables().map(|variable| (variable.name, 0x7f00_0000_0000)).collect();
            let twin = twin::apart(&unit, &addresses, Variant::Probing(probe), 64).unwrap();
            assert!(!twin.contains("$gt_open"), "{}", kernel.name);
            assemble(&twin);
        }
    }
}

#[test]
fn a_twin_beside_a_cooperative_kernel_fits_any_grid() {
    let ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() .maxntid 640 { .reg .b32 %r; .reg .b64 %f;
        mov.u32 %r, %envreg1; any: .callprototype ()_ (); cvt.u64.u32 %f, %r; call %f, (), any; }";
    let twin = &twins(ptx, &settings(false, &[]))[0];
    assert_eq!(twin.matches(".maxnreg 32").count(), 1);
    if has_nvcc() {
        assemble(twin);
    }
}

/// The twin of a kernel with this body, which has the predicate `%p`, the address `%a` and the registers `%r<8>`.
fn twin_of(body: &str) -> String {
    let ptx = format!(
        ".version 8.8\n.target sm_90a\n.address_size 64\n.func idle() {{ ret; }}
        .entry k(.param .u64 in) {{ .reg .pred %p; .reg .b64 %a; .reg .b32 %r<8>; ld.param.u64 %a, [in];
        ld.global.v2.b32 {{%r0, %r1}}, [%a]; setp.eq.b32 %p, %r0, 0; {body} ret; }}"
    );
    twins(&ptx, &settings(false, &[])).remove(0)
}

#[test]
fn a_product_is_written_again_only_where_ptxas_would_have_fused_it() {
    let is_written_again = |between: &str| {
        let twin = twin_of(&format!("mul.f32 %r2, %r0, %r1; {between} add.f32 %r3, %r2, %r0;"));
        twin.matches("mul.f32 %r2,").count() == 2
    };
    assert!(!is_written_again(""));
    assert!(is_written_again("cp.async.ca.shared.global [%r0], [%a], 4, %r1;"));
    for fused in ["", "div.u32 %r4, %r0, %r1;", "@%p mov.b32 %r4, 1;", "fence.proxy.async;"] {
        assert!(is_written_again(&format!("{fused} bar.sync 0;")), "{fused}");
    }
    for parted in ["div.s32 %r4, %r0, %r1;", "sqrt.rn.f32 %r4, %r0;", "@%p st.b32 [%a], 1;", "membar.gl;", "call idle;"]
    {
        assert!(!is_written_again(&format!("{parted} bar.sync 0;")), "{parted}");
    }
}

#[test]
fn a_negated_product_is_written_again_with_its_negation() {
    let twin = twin_of("mul.f32 %r2, %r0, %r1; neg.f32 %r3, %r2; mov.b32 %r4, %r3; bar.sync 0; add.f32 %r5, %r4, %r0;");
    let (_, after) = twin.split_once("%gt_factor3_1; //").unwrap();
    assert!(
        after.split_once('\n').unwrap().1.starts_with("neg.f32 %r3, %r2;\nmov.b32 %r4, %r3;\nadd.f32 %r5"),
        "{twin}"
    );
}

#[test]
fn no_record_is_open_across_an_arrival() {
    let twin = twin_of("barrier.arrive 1, 64; ld.global.b32 %r2, [%a];");
    let (_, after) = twin.split_once("barrier.arrive").unwrap();
    assert!(after.split_once("[%gt_at").unwrap().0.contains("$gt_open"), "{twin}");
}

#[test]
fn results_with_no_recipe_are_logged() {
    for instruction in ["vadd.u32.u32.u32 %r2.h1, %r0, %r1, %r0;", "add.rn.f32.f16 %r2, %r0, %r1;"] {
        let twin = twin_of(&format!("{instruction} st.global.b32 [%a], %r2;"));
        assert!(twin.contains("mov.b32 %gt_low, %r2;"), "{instruction}");
    }
}

#[test]
fn a_load_that_is_logged_reads_all_its_bytes() {
    let twin = twin_of(".pragma \"used_bytes_mask 4095\"; ld.global.v4.b32 {%r2, %r3, %r4, %r5}, [%a];");
    assert!(!twin.contains("used_bytes_mask"));
}

#[test]
fn the_shared_memory_of_a_function_does_not_double_when_blocks_are_chosen() {
    assembles("corners.cu", &["-G"], &settings(false, &["1"]));
    assembles("corners.cu", &["-lineinfo"], &settings(true, &["1"]));
}

#[test]
fn twins_of_every_recipe_assemble_with_no_line_info() {
    assembles("recipes.cu", &[], &settings(true, &[]));
}

#[test]
fn twins_of_tensor_core_and_asynchronous_code_assemble() {
    assembles("modern.cu", &["-G"], &settings(false, &[]));
    assembles("modern.cu", &["-lineinfo"], &settings(true, &["0"]));
}

/// What the driver would take from a fat binary, as one module.
fn settled(fatbin: &[u8], architecture: u32) -> Option<String> {
    let read = &mut |address, length| Ok(fatbin[address as usize..][..length as usize].to_vec());
    let image = Image::at(read, 0, Chooser { architecture, ignores_cubins: false }).unwrap();
    image.settle().map(|settled| settled.ptx)
}

#[test]
fn ptx_comes_out_of_fat_binaries_however_they_are_compressed() {
    for mode in ["none", "speed", "size"].into_iter().filter(|_| has_nvcc()) {
        let fatbin = compile(
            "sum.cu",
            &["-fatbin", "-gencode=arch=compute_75,code=compute_75", &format!("--compress-mode={mode}")],
        );
        let target = |architecture| Some(Module::parse(&settled(&fatbin, architecture)?).unwrap().target.to_owned());
        let targets = [70, 86, 90, 100].map(target);
        assert_eq!(targets.each_ref().map(Option::as_deref), [None, Some("sm_75"), Some("sm_90a"), Some("sm_90")]);
    }
}

/// The PTX for sm_90 of builds.cu, built with these flags alone.
fn ptx_of_build(flags: &str) -> Option<String> {
    let out = tempfile::NamedTempFile::new().unwrap();
    run(Command::new("nvcc").args(flags.split(' ')).args(["-fatbin", "-o"]).arg(out.path()).arg(program("builds.cu")));
    settled(&std::fs::read(out.path()).unwrap(), 90)
}

#[test]
fn the_ptx_is_that_of_the_machine_code_which_the_driver_picks() {
    let builds = [
        ("-lineinfo", ["90a,code=sm_90a", "90,code=compute_90"], Some("sm_90a")),
        ("-lineinfo", ["90,code=sm_90", "90a,code=compute_90a"], Some("sm_90")),
        ("-lineinfo", ["75,code=sm_90", "90,code=compute_90"], Some("sm_75")),
        ("-O3", ["75,code=[sm_90,compute_75]", "90,code=compute_90"], Some("sm_75")),
        ("-O3", ["90,code=sm_90", "75,code=compute_75"], None),
    ];
    for (flag, [first, second], target) in builds.into_iter().filter(|_| has_nvcc()) {
        let ptx = ptx_of_build(&format!("{flag} -gencode=arch=compute_{first} -gencode=arch=compute_{second}"));
        assert_eq!(ptx.as_deref().map(|ptx| Module::parse(ptx).unwrap().target), target, "{first} {second}");
    }
}

#[test]
fn a_twin_fuses_only_if_the_original_does() {
    let builds = [
        ("-arch=sm_90", "sub.f32"),
        ("-arch=sm_90 -Xptxas --fmad=false", "sub.rn.f32"),
        ("-arch=compute_90 -Xptxas -O0", "sub.rn.f32"),
    ];
    for (flags, sum) in builds.into_iter().filter(|_| has_nvcc()) {
        assert!(ptx_of_build(&format!("-lineinfo {flags}")).unwrap().contains(sum), "{flags}");
    }
}

#[test]
fn machine_code_shows_whether_it_was_fused() {
    for name in ["builds.cu", "features.cu"].into_iter().filter(|_| has_nvcc()) {
        assert!(!recover::fuses_nothing(&compile(name, &["-cubin", "-lineinfo"])), "{name}");
        assert!(recover::fuses_nothing(&compile(name, &["-cubin", "-lineinfo", "-Xptxas=--fmad=false"])), "{name}");
    }
}

#[test]
fn twins_of_rare_instructions_assemble() {
    assembles("instructions.cu", &["-lineinfo"], &settings(true, &["0"]));
    assembles("writers.cu", &["-G"], &settings(false, &[]));
}

#[test]
fn calls_that_only_a_comment_gives_are_frames() {
    let source = program("triton_reductions.py");
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.entry spread() {{\n.loc 1 14 0 // triton_reductions.py:14:0\nbar.sync 0;
        .loc 2 191 40 // standard.py:191:40 @[ triton_reductions.py:10:18 @[ triton_reductions.py:17:25 ] ]\nret; }}
        .file 1 {}\n.file 2 \"/gone/standard.py\"",
        ptx::quote(source.to_str().unwrap())
    );
    let program = &programs(&ptx)[0];
    let frames = program.enclosing(program.instructions[1].scope).map(|(_, scope)| match &scope.kind {
        ScopeKind::Function { name, call_site, .. } => (name.as_str(), call_site.map(|site| (site.file.0, site.line))),
        ScopeKind::Block => panic!("a block"),
    });
    assert_eq!(frames.collect::<Vec<_>>(), [("??", Some((0, 10))), ("largest_of", Some((0, 17))), ("spread", None)]);
}

/// The program of each kernel of a module.
fn programs(ptx: &str) -> Vec<Program> {
    let module = Module::parse(ptx).unwrap();
    let kernels = module.functions.iter().filter(|function| function.kernel);
    kernels.map(|kernel| symbols::program(&Unit::new(&module, kernel.name, false).unwrap()).0).collect()
}

/// The recorder has its classes from the parsed PTX, and the migration from the text.
#[test]
fn the_migration_finds_the_classes_that_the_recorder_states() {
    if !has_nvcc() {
        return;
    }
    let mut kinds = std::collections::HashSet::new();
    for program in
        ["products.cu", "conversions.cu", "modern.cu"].iter().flat_map(|name| programs(&ptx_of(name, &["-O3"])))
    {
        for instruction in program.instructions.iter().filter(|instruction| !instruction.reads.is_empty()) {
            let migrated = gtrace_format::migration::class_from_text(&Default::default(), instruction);
            let is_logged = instruction.ops.iter().any(|op| matches!(op, gtrace_format::model::Op::Log(..)));
            assert!(instruction.class == migrated || !is_logged && migrated != Default::default(), "{instruction:?}");
            kinds.insert(std::mem::discriminant(&instruction.class));
        }
    }
    assert!(kinds.len() >= 6, "{kinds:?}");
}

/// An instruction's line, and the functions that it is inlined in.
fn place(program: &Program, instruction: &Instruction) -> Option<(String, u32, Vec<String>)> {
    let functions = program.enclosing(instruction.scope).filter_map(|(_, scope)| match &scope.kind {
        ScopeKind::Function { name, .. } => Some(name.clone()),
        ScopeKind::Block => None,
    });
    instruction.line.map(|line| (program.files[line.file.index()].clone(), line.line, functions.collect()))
}

/// Where each variable in scope is at an instruction.
fn variables(program: &Program, instruction: &Instruction) -> Vec<String> {
    let in_scope = program.enclosing(instruction.scope).flat_map(|(_, scope)| &scope.variables);
    let describe = |variable: &gtrace_format::model::Variable| {
        let mut placements = variable.placements.iter();
        let here = placements.find(|at| at.addresses.as_ref().is_none_or(|range| range.contains(&instruction.address)));
        format!("{} {:?}", variable.name, here.map(|here| &here.location))
    };
    in_scope.chain(&program.globals).map(describe).collect()
}

#[test]
fn a_shared_variable_is_named_after_its_function() {
    if !has_nvcc() {
        return;
    }
    let programs = programs(&ptx_of("corners.cu", &["-G"]));
    let program = programs.iter().find(|program| program.functions[0].name == "unusual").unwrap();
    let placed = program.globals.iter().filter(|variable| !variable.placements.is_empty());
    let mut names: Vec<_> = placed.map(|variable| &variable.name).collect();
    names.sort();
    assert_eq!(names, ["large::kept", "small::kept"]);
}

#[test]
fn a_variable_that_is_one_arm_of_a_choice_does_not_follow_the_other() {
    if !has_nvcc() {
        return;
    }
    let source = "../editor/collatz.cu";
    let (text, program) = (std::fs::read_to_string(program(source)).unwrap(), &programs(&ptx_of(source, &["-G"]))[0]);
    let [before, after] = ["@peak", "@count"].map(|mark| {
        let line = 1 + text.lines().position(|line| line.ends_with(mark)).unwrap() as u32;
        let first = program.instructions.iter().find(|code| code.line.is_some_and(|at| at.line == line)).unwrap();
        variables(program, first).into_iter().find(|variable| variable.starts_with("value Some")).unwrap()
    });
    assert_eq!(before, after);
}

#[test]
fn a_register_of_narrow_numbers_is_not_taken_for_a_float() {
    let ptx = ".version 8.8\n.target sm_90a\n.address_size 64
        .entry k() { .reg .b16 %h; .reg .b32 %a, %b, %d<4>;
        cvt.rn.satfinite.e4m3x2.f32 %h, %d0, %d1; mov.b32 %a, {%h, %h};
        mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%d0, %d1, %d2, %d3}, {%a, %a, %a, %a}, {%b, %b}, {%d0, %d1, %d2, %d3};
        ret; }";
    let program = programs(ptx).remove(0);
    let floats = program.functions[0].registers.iter().filter(|register| register.scalar.is_float());
    assert_eq!(floats.map(|register| &register.name).collect::<Vec<_>>(), ["d0", "d1", "d2", "d3"]);
    assert_eq!(program.instructions[0].floats, None);
}

#[test]
fn only_an_exchange_does_not_depend_on_what_it_finds() {
    let ptx = ".version 8.8\n.target sm_90a\n.address_size 64
        .entry k() { .reg .b64 %a; .reg .b32 %r;
        atom.global.exch.b32 %r, [%a], 1; atom.global.cas.b32 %r, [%a], 0, 1; atom.global.add.u32 %r, [%a], 1; ret; }";
    let classes: Vec<_> = programs(ptx).remove(0).instructions.into_iter().map(|it| it.class).take(3).collect();
    assert_eq!(classes, [Class::Atomic(Atomic::Exchange), Class::Plain, Class::Plain]);
}

#[test]
fn a_base_class_is_no_member() {
    if !has_nvcc() {
        return;
    }
    let types = programs(&ptx_of("pointers.cu", &["-G"])).into_iter().flat_map(|program| program.types);
    let mut squares = types.filter_map(|ty| match ty {
        Type::Aggregate { name, members, .. } if name == "Square" => Some(members),
        _ => None,
    });
    let members: Vec<_> = squares.next().unwrap().into_iter().map(|member| (member.name, member.base)).collect();
    assert_eq!(members, [(String::new(), true), ("side".to_owned(), false)]);
}

/// Compares the PTX that is recovered from a cubin with what the compiler wrote, at the instructions that touch memory
/// or, in a debug build, at all that have a line.
fn recovers(name: &str, flags: &str) {
    if !has_nvcc() {
        return;
    }
    let recovered = recover::recover(&compile(name, &[flags, "-cubin"])).unwrap();
    let (mut compared, mut wrong) = (0, Vec::new());
    for (ours, theirs) in programs(&recovered).iter().zip(programs(&ptx_of(name, &[flags]))) {
        for (our, their) in ours.instructions.iter().zip(&theirs.instructions).filter(|(_, their)| their.line.is_some())
        {
            assert_eq!(our.text, their.text);
            let text = their.text.to_string();
            if flags == "-G" || text.contains(".global.") && !text.starts_with("cvta") {
                compared += 1;
                let [ours, theirs] =
                    [(ours, our), (&theirs, their)].map(|(program, at)| (place(program, at), variables(program, at)));
                wrong.extend((ours != theirs).then(|| format!("{}\n{ours:?}\n{theirs:?}", our.text)));
            }
        }
    }
    assert!(
        compared > 5 && wrong.is_empty(),
        "{} of {compared}:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(9)].join("\n")
    );
    twins(&recovered, &settings(false, &[])).iter().take(2).for_each(|twin| drop(assemble(twin)));
}

#[test]
fn a_debug_cubin_gives_back_its_lines_and_variables() {
    recovers("features.cu", "-G");
    recovers("pointers.cu", "-G");
    recovers("modern.cu", "-G");
}

#[test]
fn an_optimised_cubin_gives_back_its_lines() {
    recovers("features.cu", "-lineinfo");
}

#[test]
fn linked_code_gives_back_the_variables_of_every_file() {
    if !has_nvcc() {
        return;
    }
    let callee = program("callee.cu");
    let cubin =
        compile("caller.cu", &["-G", "-rdc=true", "-dlink", "-cubin", "--cudadevrt=none", callee.to_str().unwrap()]);
    let recovered = recover::recover(&cubin).unwrap();
    let program = &programs(&recovered)[0];
    let last = program.instructions.last().unwrap();
    let (file, line, functions) = place(program, last).unwrap();
    assert_eq!((Path::new(&file).file_name().unwrap(), line, &functions[0][..]), ("callee.cu".as_ref(), 4, "shifted"));
    assert!(variables(program, last)[0].starts_with("value Some"));
    drop(assemble(&twins(&recovered, &settings(false, &[]))[0]));
}

#[test]
fn linked_modules_keep_their_private_names_apart() {
    let module = |text: &str| {
        format!(".version 8.0\n.target sm_80\n.address_size 64\n.global .b8 $str[1] = {{0}};\n{text}\n.file 1 \"a.cu\"")
    };
    let callee = module(".visible .func far() { .reg .b64 %a; .loc 1 2 3\n mov.u64 %a, $str; ret; }");
    let kernel = module(
        ".extern .func far();\n.visible .entry k() { .reg .b64 %a; .loc 1 9 9\n mov.u64 %a, $str; call far; ret; }",
    );
    let linked = ptx::link(&[callee, kernel], true);
    let module = Module::parse(&linked).unwrap();
    let unit = Unit::new(&module, "k", false).unwrap();
    assert_eq!(unit.device_variables().map(|variable| variable.name).collect::<Vec<_>>(), ["$str", "$str$m1"]);
    let lines: Vec<_> =
        symbols::program(&unit).0.instructions.iter().map(|instruction| instruction.line.unwrap().line).collect();
    assert_eq!(lines, [9, 9, 9, 2, 2]);
}

#[test]
fn what_cannot_be_rewritten_is_named() {
    let refusal = |body: &str| {
        let text = format!(".version 8.0\n.target sm_80\n.entry k() {{ .reg .b32 %r;\n{body} }}");
        Unit::new(&Module::parse(&text).unwrap(), "k", false).err().unwrap().to_string()
    };
    assert_eq!(refusal("frobnicate.b32 %r, 1;"), "gtrace does not know the instruction `frobnicate.b32 %r, 1`");
    assert!(refusal("call __cudaCDP2LaunchDeviceV2;").contains("launches kernels"));
    assert_eq!(refusal("add.s32 %r 1;"), "line 4 of its PTX has `1` where , should be");
}
