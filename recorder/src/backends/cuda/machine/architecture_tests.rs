//! Holds what the rewriter knows of each architecture against what ptxas emits and nvdisasm reads.

use std::collections::BTreeSet;
use std::process::Command;

use super::disassembler::disassemble;
use super::tests::{assert_has_both_twins, cubin, kernels};
use super::*;
use crate::backends::cuda::tests::{has_nvcc, run};
use crate::backends::cuda::twin::Selection;
use crate::isa::sass::encode::Width::{Pair, Quad, Single};
use crate::isa::sass::encode::*;
use crate::isa::sass::{Architecture, Generation, Sass, declare};

/// One of each kind.
const ARCHITECTURES: [u32; 5] = [80, 89, 90, 100, 120];

fn architectures() -> impl Iterator<Item = Architecture> {
    ARCHITECTURES.into_iter().filter(|_| has_nvcc()).map(|number| Architecture::new(number).unwrap())
}

fn cubin_for(program: &str, architecture: Architecture) -> Vec<u8> {
    cubin(program, &["-O3", &format!("-arch={architecture}")]).unwrap()
}

/// Each encoding of a generation, with what it is meant to be.
fn encodings(generation: Generation) -> Vec<(Word, &'static str)> {
    let (a, b, c, p, q, base) = (Register(4), Register(8), Register(12), Predicate(1), Predicate(2), Uniform(9));
    let ([commit, wait], [meet, read]) = (await_copies(), vote_in_block(p));
    let ([convert, product, truncate], [arrive, _, depart]) = (scale(a, b), nothing().awaited_in_group());
    let mut meant = vec![
        (branch().with_distance(0x12340, generation).when(!p), "@!P1 BRA 0x12350"),
        (call().with_distance(-0x20, generation), "CALL.REL.NOINC 0x0"),
        (return_to(a).with_distance(-0x30, generation), "RET.REL.NODEC R4 0x0"),
        (nothing(), "NOP"),
        (trap(), "BPT.TRAP 0x1"),
        (copy(a, b), "MOV R4, R8"),
        (copy(a, 0x8000_0001), "MOV R4, 0x80000001"),
        (copy_uniform(a, base), "MOV R4, UR9"),
        (copy_uniform_predicate(p, 5), "PLOP3.LUT P1, PT, PT, PT, UP5, 0x80, 0x0"),
        (add(a, b, c), "IADD3 R4, R8, R12, RZ"),
        (subtract(a, b, c), "IMAD R4, R12, -0x1, R8"),
        (multiply_add(a, b, c, a), "IMAD R4, R8, R12, R4"),
        (multiply_add_wide(a, b, 3, c), "IMAD.WIDE.U32 R4, R8, 0x3, R12"),
        (logic(Logic::Xor, a, b, c), "LOP3.LUT R4, R8, R12, RZ, 0x3c, !PT"),
        (shift_right(a, b, c), "SHF.R.U32.HI R4, RZ, R12, R8"),
        (select(a, !p, b, 1), "SEL R4, R8, 0x1, !P1"),
        (compare(p, a, Test::Below, b), "ISETP.LT.U32.AND P1, PT, R4, R8, PT"),
        (compare(p, a, Test::AtMost, 7), "ISETP.LE.U32.AND P1, PT, R4, 0x7, PT"),
        (compare_and(p, a, Test::AtLeast, b, !q), "ISETP.GE.AND P1, PT, R4, R8, !P2"),
        (compare_and(p, a, Test::Greater, b, q), "ISETP.GT.AND P1, PT, R4, R8, P2"),
        (compare_or(p, a, Test::Equal, b, q), "ISETP.EQ.OR P1, PT, R4, R8, P2"),
        (compare_or(p, a, Test::Unequal, b, q), "ISETP.NE.OR P1, PT, R4, R8, P2"),
        (ballot(a, !p), "VOTE.ANY R4, PT, !P1"),
        (vote(p, q), "VOTE.ANY P1, P2"),
        (highest_bit(a, b), "FLO.U32 R4, R8"),
        (shuffle(a, b, c), "SHFL.IDX PT, R4, R8, R12, 0x1f"),
        (special(a, Special::Lane), "S2R R4, SR_LANEID"),
        (special(a, Special::Thread(2)), "S2R R4, SR_TID.Z"),
        (special(a, Special::Block(1)), "S2R R4, SR_CTAID.Y"),
        (time(a), "CS2R R4, SR_GLOBALTIMERLO"),
        (save_predicates(a), "P2R R4, PR, RZ, 0x7f"),
        (restore_predicates(a), "R2P PR, R4, 0x7f"),
        (load_constant(Pair, a, 0x1228), "LDC.64 R4, c[0x0][0x1228]"),
        (load(Quad, a, b, 0x80), "LDG.E.128.STRONG.SYS R4, [R8+0x80]"),
        (store(Pair, a, 0xc0080, b), "STG.E.64.STRONG.SYS [R4+0xc0080], R8"),
        (fetch_add(Single, a, b, 16, c), "ATOMG.E.ADD.STRONG.GPU PT, R4, [R8+0x10], R12"),
        (fetch_add(Pair, a, b, 16, c), "ATOMG.E.ADD.64.STRONG.GPU PT, R4, [R8+0x10], R12"),
        (compare_and_swap(a, b, 16, c), "ATOMG.E.CAS.STRONG.GPU PT, R4, [R8+0x10], R12, R13"),
        (load_local(Single, a, (b, Some(base)), -0x20), "LDL R4, [R8+UR9+-0x20]"),
        (store_local(Quad, (ZERO, Some(base)), -0x20, a), "STL.128 [UR9+-0x20], R4"),
        (load_shared(a, b, Some(base), 4), "LDS R4, [R8+UR9+0x4]"),
        (load_local(Pair, a, (b, None), -0x20), "LDL.64 R4, [R8+-0x20]"),
        (store_local(Quad, (b, None), -0x20, a), "STL.128 [R8+-0x20], R4"),
        (load_shared(a, b, None, 4), "LDS R4, [R8+0x4]"),
        (load_constant_at(Single, a, b, 0x2b0), "LDC R4, c[0x0][R8+0x2b0]"),
        (special(a, Special::SharedWindow), "S2R R4, SR_SWINHI"),
        (product, "FMUL R4, R4, R8"),
        (truncate, "F2I.U32.TRUNC.NTZ R4, R4"),
        (commit, "LDGDEPBAR"),
        (wait, "DEPBAR.LE SB0, 0x0"),
        (meet, "BAR.RED.OR.DEFER_BLOCKING 0x0, P1"),
        (read, "B2R.RESULT RZ, P1"),
    ];
    let (uniform, convert) = (load_constant_uniform(base, 0x28, generation), (convert, "I2FP.F32.U32 R4, R4"));
    meant.extend(match generation {
        Generation::Ampere => vec![(uniform, "ULDC UR9, c[0x0][0x28]")],
        Generation::Hopper => vec![
            (uniform, "ULDC UR9, c[0x0][0x28]"),
            convert,
            (arrive, "WARPGROUP.ARRIVE"),
            (depart, "WARPGROUP.DEPBAR.LE gsb0, 0x0"),
        ],
        Generation::Blackwell => {
            vec![(uniform, "LDCU UR9, c[0x0][0x28]"), convert, (cluster_size(a), "CS2R.32 R4, SR_CgaSize")]
        }
    });
    meant
}

#[test]
fn each_encoding_reads_back_as_meant() {
    for architecture in architectures() {
        let (words, meant): (Vec<_>, Vec<_>) = encodings(architecture.generation).into_iter().unzip();
        let code: Vec<_> = words.iter().flat_map(|word| word.0.to_le_bytes()).collect();
        for (text, meant) in disassemble(&code, architecture).unwrap().iter().zip(meant) {
            assert_eq!(text.replace("IADD3 R4, PT, PT", "IADD3 R4"), meant, "{architecture}");
        }
    }
}

#[test]
fn twins_read_back_on_each_architecture() {
    for architecture in architectures().filter(|it| it.generation != Generation::Hopper) {
        let cubin = cubin_for("machine.cu", architecture);
        for name in kernels(&cubin) {
            let kernel = MachineKernel::read(&cubin, &name).unwrap();
            if kernel.prints && architecture.generation == Generation::Ampere {
                assert!(
                    steps::lower(&kernel, &kernel.parsed(), false).is_err_and(|it| it.to_string().contains("LEPC"))
                );
            } else {
                assert_has_both_twins(&kernel, Selection::Gated);
            }
        }
    }
}

#[test]
fn the_self_test_has_a_twin_of_each_kind_on_each_architecture() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("test.ptx"), self_test::ptx()).unwrap();
    for architecture in architectures() {
        let [source, output] = ["test.ptx", "test.cubin"].map(|name| folder.path().join(name));
        run(Command::new("ptxas").arg(format!("-arch={architecture}")).arg(source).arg("-o").arg(&output));
        for (name, borrows) in [("roomy", false), ("tight", true)] {
            let kernel = MachineKernel::read(&std::fs::read(&output).unwrap(), name).unwrap();
            let code = kernel.parsed();
            assert_eq!(Workspace::choose(&kernel, &code, 255).unwrap().spill.is_some(), borrows);
            for opcodes in "CALL,BRX,STL,LD,ATOMG,ATOMS,RED REDG,SHFL,DFMA,LDGSTS,LDSM,HMMA".split(',') {
                assert!(code.iter().any(|sass| sass.is(opcodes)), "no {opcodes} on {architecture}");
            }
            assert_has_both_twins(&kernel, Selection::Gated);
        }
    }
}

/// Each instruction of a cubin, with the registers that nvdisasm's table of lives says that it writes.
fn written_by_nvdisasm(cubin: &[u8]) -> Vec<(String, BTreeSet<String>)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), cubin).unwrap();
    let listing = run(Command::new("nvdisasm").args(["-c", "-plr", "-lrm", "narrow"]).arg(file.path()));
    let (mut prefixes, mut all) = (Vec::new(), Vec::new());
    for (text, table) in String::from_utf8(listing).unwrap().lines().filter_map(|line| line.split_once("// |")) {
        let columns = table.split('|');
        if table.contains(" GPR ") {
            let prefix = |title| {
                [("GPR", "R"), ("PRED", "P"), ("UGPR", "UR"), ("UPRED", "UP")].into_iter().find(|it| it.0 == title)
            };
            prefixes = columns.filter_map(|title| Some(prefix(title.trim())?.1)).collect();
        } else if let Some((_, instruction)) = text.split_once("*/") {
            let mut written = BTreeSet::new();
            for (prefix, column) in prefixes.iter().zip(columns) {
                // The count of live registers and a space come first.
                let first = column.find(char::is_numeric).and_then(|at| Some(at + column[at..].find(' ')? + 1));
                let marks = column[first.unwrap_or(column.len())..].match_indices(['^', 'x']);
                written.extend(marks.map(|(number, _)| format!("{prefix}{number}")));
            }
            all.push((instruction.split_whitespace().collect::<Vec<_>>().join(" "), written));
        }
    }
    all
}

#[test]
fn results_and_scoreboards_are_those_of_the_toolkit() {
    for architecture in architectures() {
        for program in ["machine.cu", "arithmetic.cu", "corners.cu"] {
            let cubin = cubin_for(program, architecture);
            let instructions = written_by_nvdisasm(&cubin);
            assert!(instructions.len() > 100);
            for (text, expected) in instructions {
                let sass = Sass::new(&text);
                let written = sass.written().unwrap_or_else(|| panic!("{text} on {architecture}"));
                let written: BTreeSet<_> = written.into_iter().map(|slot| declare(slot).unwrap().name).collect();
                let agrees = written == expected || sass.is("R2P") && written.is_superset(&expected);
                // The table takes the condition of an `LDGSTS` for a result.
                assert!(
                    agrees || sass.is("CALL LDGSTS") || sass.never_runs(),
                    "{text} on {architecture} writes {expected:?}"
                );
            }
            for kernel in kernels(&cubin).iter().filter_map(|name| MachineKernel::read(&cubin, name).ok()) {
                for (sass, word) in kernel.parsed().iter().zip(&kernel.words) {
                    let has_scoreboard = word.0 >> 110 & 7 != 7 && sass.written().is_some_and(|it| !it.is_empty());
                    let is_late = steps::schedule(sass, architecture) == Schedule::WritesLate;
                    assert!(is_late || !has_scoreboard, "{} on {architecture} is late", sass.opcode);
                }
            }
        }
    }
}

#[test]
fn constant_bank_0_is_as_ptxas_reads_it() {
    for architecture in architectures() {
        let (bank, cubin) = (architecture.bank(), cubin_for("launch_constants.cu", architecture));
        let offsets = |name: &str| -> BTreeSet<u32> {
            let texts = MachineKernel::read(&cubin, name).unwrap().texts;
            let offset = |text: &String| {
                let inside = text.split_once("c[0x0][")?.1.split_once(']')?.0;
                Some(inside.rsplit_once("0x").map_or(0, |(_, digits)| u32::from_str_radix(digits, 16).unwrap()))
            };
            texts.iter().filter_map(offset).collect()
        };
        let mut expected = vec![
            ("block_depth", bank.block_size + 8),
            ("grid_depth", bank.grid_size + 8),
            ("local_address", bank.local_window),
        ];
        expected
            .extend(bank.clusters.into_iter().flat_map(|[shares, counts]| [("cluster", shares), ("clusters", counts)]));
        for (name, offset) in expected {
            assert!(
                offsets(name).is_superset(&[offset, bank.stack_top, bank.parameters].into()),
                "{name} on {architecture}"
            );
        }
    }
}
