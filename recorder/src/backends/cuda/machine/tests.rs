//! Rewrites the cubins that nvcc makes of the test programs, and has nvdisasm read the twins back.

use gtrace_format::model::{Op, ScopeKind, SourceLine};

use super::disassembler::disassemble;
use super::*;
use crate::backends::cuda::tests::{compile, has_nvcc};
use crate::backends::cuda::twin::Selection;
use crate::isa::sass::Sass;
use crate::isa::sass::image::{Attribute, SymbolKind};

/// The set-up that installs nvcc installs nvdisasm too.
pub(super) fn cubin(program: &str, flags: &[&str]) -> Option<Vec<u8>> {
    has_nvcc().then(|| compile(program, &[flags, &["-cubin"]].concat()))
}

pub(super) fn kernels(cubin: &[u8]) -> Vec<String> {
    let symbols = CubinImage::new(cubin.to_vec()).unwrap().symbols().into_iter();
    let functions = symbols.filter(|symbol| symbol.kind == SymbolKind::Function).map(|symbol| symbol.name);
    functions.filter(|name| name.starts_with("_Z")).collect()
}

fn settings(selection: Selection) -> Settings {
    Settings { shards: 4, selection, full: true }
}

/// What must be the same in an instruction and its copy. An atomic may gain a result, and a branch has another target.
fn gist(text: &str) -> String {
    let text = &text.replace(".reuse", "");
    let sass = Sass::new(text);
    match sass.address() {
        Some(operand) if sass.updates() && sass.has("POPC") => format!("ATOMS.ADD {}", operand.offset),
        Some(operand) if sass.is("ATOMS") && sass.has("ADD") => format!("ATOMS.ADD {}", operand.offset),
        Some(_) if sass.updates() => {
            let modifiers = text.split(' ').find_map(|word| word.strip_prefix(sass.opcode));
            let inputs = sass.operands.iter().skip_while(|operand| !operand.contains('['));
            format!("atomic {modifiers:?} {:?}", inputs.collect::<Vec<_>>())
        }
        _ if sass.is("BRA BRX BSSY CALL RET LEPC") || sass.opens_collective() => {
            text.rsplit_once(' ').map_or(text.as_str(), |(rest, _)| rest).to_owned()
        }
        _ if sass.multiplies_in_group() => text.trim_end_matches(", gsb0").to_owned(),
        _ => text.to_owned(),
    }
}

/// Requires that a twin keeps the original, copies each instruction of it in order, and stores each row of its log once.
fn assert_is_twin(kernel: &MachineKernel, made: Rewritten) -> MachineKernel {
    made.program.validate().unwrap();
    let twin = MachineKernel::without_text(&made.image.into_bytes(), &kernel.name).unwrap();
    assert_eq!(twin.words[1..kernel.words.len()], kernel.words[1..]);
    assert_eq!(twin.arguments[..kernel.arguments.len()], kernel.arguments);
    assert_eq!(twin.arguments.len(), kernel.arguments.len() + entry::EXTRA_PARAMETERS as usize);
    let added = disassemble(twin.image.data(twin.section), twin.architecture).unwrap().split_off(kernel.words.len());
    let mut copied = added.iter().map(|text| gist(text));
    let mut reached: Vec<_> =
        made.stretches.iter().flat_map(|it| &it.runs).flat_map(|(first, count)| first.0..first.0 + count).collect();
    reached.dedup();
    for text in reached.iter().map(|at| &kernel.texts[*at as usize]) {
        assert!(copied.any(|copy| copy == gist(text)), "{} lacks {text} on {}", kernel.name, kernel.architecture);
    }
    let ops = reached.iter().flat_map(|at| &made.program.instructions[*at as usize].ops);
    let words = |op: &Op| if let Op::Log(_, bytes) | Op::Check(_, bytes) = op { bytes.div_ceil(4).into() } else { 0 };
    let logged: usize = ops.map(words).sum();
    let is_row = |text: &&String| text.starts_with("STG.E.64.STRONG.SYS [") && text.contains("80], R");
    assert_eq!(added.iter().filter(is_row).count(), logged, "{}", kernel.name);
    assert_eq!(made.stretches.iter().map(|stretch| stretch.words as usize).sum::<usize>(), logged);
    twin
}

/// Requires that a kernel has a twin with spare registers, and one with none.
pub(super) fn assert_has_both_twins(kernel: &MachineKernel, selection: Selection) {
    let (settings, most) = (settings(selection), kernel.registers.max(32));
    let twin =
        |most| rewrite(kernel, &settings, most).unwrap_or_else(|cause| panic!("{}: {cause}", kernel.architecture));
    assert_is_twin(kernel, twin(255));
    let tight = assert_is_twin(kernel, twin(most));
    assert!(tight.registers <= most && tight.stack > kernel.stack, "{}", kernel.name);
}

/// Requires that each kernel of a program has both twins, and that the program has these instructions.
fn assert_has_twins(program: &str, opcodes: &str) {
    let Some(cubin) = cubin(program, &["-O3", "-arch=sm_90a"]) else { return };
    let selections =
        [Selection::Gated, Selection::Listed, Selection::All, Selection::Ranges(vec!["1-2".parse().unwrap()])];
    let mut code = String::new();
    for (name, selection) in kernels(&cubin).iter().zip(selections.into_iter().cycle()) {
        let kernel = MachineKernel::read(&cubin, name).unwrap();
        code += &kernel.texts.join("\n");
        assert_has_both_twins(&kernel, selection);
    }
    for opcode in opcodes.split(' ') {
        assert!(code.contains(opcode), "{program} has no {opcode}");
    }
}

#[test]
fn twins_read_back_with_spare_registers_and_with_none() {
    assert_has_twins("machine.cu", "BRX RET CALL.ABS COLLECTIVE REDG ATOMS LDGSTS LDSM.16.MT88 HMMA STL USETMAXREG");
}

#[test]
fn twins_of_hoppers_instructions_read_back() {
    assert_has_twins("modern.cu", "HGMMA UTMALDG UBLKCP.S.G UBLKCP.G.S SYNCS.PHASECHK UCGABAR_WAIT STSM");
}

#[test]
fn a_twin_that_seeks_changes_only_the_stores() {
    let Some(cubin) = cubin("sum.cu", &[]) else { return };
    let kernel = MachineKernel::read(&cubin, &kernels(&cubin)[0]).unwrap();
    let twin = MachineKernel::read(&rewrite_to_seek(&kernel, 2, 255).unwrap().into_bytes(), &kernel.name).unwrap();
    let changed: Vec<_> =
        kernel.texts.iter().zip(&twin.texts).filter(|(old, new)| old.replace(".reuse", "") != **new).collect();
    let [(store, detour)] = changed[..] else { panic!("{changed:?}") };
    assert!(store.starts_with("STG") && detour.starts_with("BRA") && twin.texts.contains(store), "{changed:?}");
}

#[test]
fn lines_come_from_the_cubin_or_else_the_assembly_is_the_source() {
    for (flags, file) in [(&["-lineinfo"][..], "sum.cu"), (&[], ".sass")] {
        let Some(cubin) = cubin("sum.cu", flags) else { return };
        let kernel = MachineKernel::read(&cubin, &kernels(&cubin)[0]).unwrap();
        let Rewritten { program, assembly, .. } = rewrite(&kernel, &settings(Selection::All), 255).unwrap();
        let sum = program.instructions.iter().find(|it| it.text.to_string().starts_with("FADD")).unwrap().line.unwrap();
        let path = &program.files[sum.file.index()];
        let text = assembly
            .map(|text| "heading\n".to_owned() + &text)
            .unwrap_or_else(|| std::fs::read_to_string(path).unwrap());
        let line = text.lines().nth(sum.line as usize - 1).unwrap();
        assert!(path.ends_with(file) && (line.starts_with("FADD") || line.contains("left + right")), "{path}: {line}");
    }
}

fn program_of(cubin: &[u8], name: &str) -> gtrace_format::model::Program {
    let symbol = kernels(cubin).into_iter().find(|symbol| symbol.contains(name)).unwrap();
    let made = rewrite(&MachineKernel::read(cubin, &symbol).unwrap(), &settings(Selection::All), 255).unwrap();
    made.program.validate().unwrap();
    made.program
}

#[test]
fn an_inlined_call_has_a_scope_and_the_compilers_own_function_has_no_line() {
    let Some(cubin) = cubin("machine_bugs.cu", &["-O3", "-lineinfo"]) else { return };
    let overrun = program_of(&cubin, "overrun");
    let load = overrun.instructions.iter().find(|it| it.text.to_string().contains(".64+0x4]")).unwrap();
    let ScopeKind::Function { name, call_site, .. } = &overrun.scopes[load.scope.unwrap().index()].kind else {
        panic!()
    };
    let source = std::fs::read_to_string(&overrun.files[load.line.unwrap().file.index()]).unwrap();
    let mark = |line: Option<SourceLine>| source.lines().nth(line?.line as usize - 1)?.split_once('@').map(|it| it.1);
    assert_eq!((name.as_str(), mark(load.line), mark(*call_site)), ("after", Some("beyond"), Some("called")));
    let root = program_of(&cubin, "root");
    assert!(root.functions.len() == 2 && root.instructions.iter().all(|it| it.line.is_some() == (it.function.0 == 0)));
}

#[test]
fn only_the_ends_of_a_flag_in_shared_memory_are_atomic() {
    let Some(cubin) = cubin("../answers/idioms.cu", &["-O3", "-arch=sm_90a"]) else { return };
    let atomics = |name: &str| {
        let is_atomic = |op: &Op| matches!(op, Op::Access(access) if access.atomic.is_some());
        let atomics = program_of(&cubin, name).instructions.into_iter().filter(|it| it.ops.iter().any(is_atomic));
        let opcodes = atomics.map(|it| Sass::new(&it.text.to_string()).opcode.to_owned());
        opcodes.filter(|opcode| opcode.ends_with('S')).collect::<Vec<_>>()
    };
    assert_eq!(atomics("between_warps"), ["LDS", "STS"]);
    assert_eq!(atomics("volatile_tail"), [""; 0]);
}

fn refusal(cubin: &[u8], name: &str) -> Option<String> {
    let made = MachineKernel::read(cubin, name).and_then(|kernel| rewrite(&kernel, &settings(Selection::All), 255));
    made.err().map(|cause| cause.to_string())
}

#[test]
fn what_is_not_understood_is_refused() {
    if !has_nvcc() {
        return;
    }
    for (flag, cause) in [("-arch=sm_75", "for sm_75"), ("-G", "as after -G")] {
        let cubin = cubin("sum.cu", &[flag]).unwrap();
        let name = kernels(&cubin).into_iter().find(|name| name.contains("vector_sum")).unwrap();
        assert!(refusal(&cubin, &name).unwrap().contains(cause), "{flag}");
    }

    let cubin = cubin("sum.cu", &[]).unwrap();
    let mut kernel = MachineKernel::read(&cubin, &kernels(&cubin)[0]).unwrap();
    let (mut image, attributes) =
        (kernel.image.clone(), [&kernel.attributes[..], &[Attribute::list(0xee, vec![1])]].concat());
    image.set_attributes(image.section(&format!(".nv.info.{}", kernel.name)).unwrap(), &attributes).unwrap();
    assert!(refusal(&image.into_bytes(), &kernel.name).unwrap().contains("the attribute 0xee"));
    kernel.texts[2] = "TEX.LL RZ, R2, R4, R6, UR4, 0x0, 2D".to_owned();
    let cause = rewrite(&kernel, &settings(Selection::All), 255).err().unwrap();
    assert!(cause.to_string().contains("its instruction `TEX.LL"), "{cause}");
}

#[test]
fn a_damaged_cubin_is_refused_or_packed_without_a_panic() {
    let Some(cubin) = cubin("sum.cu", &["-lineinfo"]) else { return };
    assert_eq!(repack(&cubin), 1);
    assert!((0..cubin.len()).step_by(61).all(|length| repack(&cubin[..length]) == 0));
    for at in 0..cubin.len() {
        let mut damaged = cubin.clone();
        damaged[at] = if at % 2 == 0 { !damaged[at] } else { damaged[at] ^ 0x10 };
        repack(&damaged);
    }
}
