//! What instructions are taken to write and to touch.

use std::collections::HashMap;

use gtrace_format::model::{Op, Operand, Recipe, Slot, Space};
use gtrace_format::stream::evaluate;

use super::instruction::log;
use super::*;

fn slots(names: &str) -> Vec<Slot> {
    names.split_whitespace().map(|name| register(name).unwrap()).collect()
}

fn lowered(text: &str) -> Vec<Op> {
    Sass::new(text)
        .lower(
            &KernelFacts {
                bank: &super::ConstantBank::HOPPER,
                registers: &slots("R0 R1 P0"),
                parameters: 0x210..0x21c,
                full: false,
            },
            true,
        )
        .ops
}

#[test]
fn results_have_their_widths_and_predicates() {
    for (text, written) in [
        ("IADD3 R16, P0, P1, R16, R0, RZ ;", "R16 P0 P1"),
        ("IADD3.X R0, R3, R2, RZ, P0, !PT", "R0"),
        ("@!P0 IMAD.WIDE.U32 R4, R7.reuse, 0x4, R4", "R4 R5"),
        ("ISETP.GE.U32.AND P0, PT, R1, R0, P3", "P0"),
        ("PLOP3.LUT P0, PT, P1, P2, PT, 0x80, 0x0", "P0"),
        ("LOP3.LUT P2, R0, R0, UR6, RZ, 0xc0, !PT", "P2 R0"),
        ("SHFL.IDX PT, R6, R3, R6, 0x1f", "R6"),
        ("SHF.L.U64.HI R3, R2, 0x2, R3", "R3"),
        ("VOTEU.ANY UR6, UPT, P1", "UR6"),
        ("VOTE.ALL P0, P1", "P0"),
        ("LDG.E.128.CONSTANT R4, desc[UR4][R2.64]", "R4 R5 R6 R7"),
        ("ATOMG.E.ADD.F64.RN.STRONG.GPU PT, R2, desc[UR4][R2.64], R4", "R2 R3"),
        ("F2F.F64.F32 R2, R4", "R2 R3"),
        ("F2F.F32.F64 R2, R4", "R2"),
        ("F2I.U64.TRUNC R2, R4", "R2 R3"),
        ("F2I.F64.TRUNC R2, R4", "R2"),
        ("I2F.F64.S64 R2, R4", "R2 R3"),
        ("I2F.S64 R2, R4", "R2"),
        ("DFMA R2, R4, R6, R8", "R2 R3"),
        ("CS2R R2, SRZ", "R2 R3"),
        ("ULDC.64 UR4, c[0x0][0x208]", "UR4 UR5"),
        ("LDSM.16.M88.4 R8, [R0]", "R8 R9 R10 R11"),
        ("STG.E desc[UR4][R2.64], R5", ""),
        ("RET.ABS.NODEC R20 0x0", ""),
    ] {
        assert_eq!(Sass::new(text).written(), Some(slots(written)), "{text}");
    }
}

#[test]
fn an_unknown_instruction_logs_every_register() {
    assert_eq!(lowered("BMMA.88128 R4, R8, R12, R4"), slots("R0 R1 P0").into_iter().map(log).collect::<Vec<_>>());
}

#[test]
fn only_plain_copies_are_computed() {
    let copy = |name, source| Op::Compute(slots(name)[0], Recipe::copy(source));
    let parameter = |offset| Operand::Parameter { offset, bytes: 4 };
    assert_eq!(lowered("MOV R2, R2"), []);
    assert_eq!(lowered("IMAD.MOV.U32 R2, RZ, RZ, -0x1"), [copy("R2", Operand::Constant(0xffff_ffff))]);
    assert_eq!(lowered("LDC.64 R2, c[0x0][0x210]"), [copy("R2", parameter(0)), copy("R3", parameter(4))]);
    for text in ["MOV R2, c[0x0][0x28]", "LDC R2, c[0x0][R2+0x210]", "IMAD.MOV R2, RZ, RZ, -R3", "MOV R2, 32@lo(x)"] {
        assert_eq!(lowered(text), [log(Slot::lane(2))], "{text}");
    }
}

#[test]
fn addresses_have_their_terms() {
    let terms = |text| {
        let MemoryOperand { space, addends, offset, size } = Sass::new(text).address().unwrap();
        (space, addends.iter().map(|term| (term.register.index, term.wide, term.scale)).collect(), offset, size)
    };
    assert_eq!(terms("ST.E.U8 desc[UR4][R2.64+-0x4], R4"), (Space::Generic, vec![(2, true, 1)], -4, 1));
    assert_eq!(terms("LDS.64 R2, [R7.X8+0x400]"), (Space::Shared, vec![(7, false, 8)], 0x400, 8));
    assert_eq!(terms("STL.128 [R1], R4"), (Space::Local, vec![(1, false, 1)], 0, 16));
    assert_eq!(terms("LDG.E R0, [R2.U32+UR4]"), (Space::Global, vec![(2, false, 1), (266, true, 1)], 0, 4));
    assert_eq!(terms("LDGSTS.E.128 [R3+0x10], desc[UR4][R4.64]"), (Space::Shared, vec![(3, false, 1)], 16, 16));
}

/// What a recipe gives its results, from these values of its inputs; `None` if the results are logged instead.
fn computed(text: &str, inputs: &[(&str, u64)]) -> Option<Vec<u64>> {
    let (sass, kernel) = (
        Sass::new(text),
        KernelFacts { bank: &super::ConstantBank::HOPPER, registers: &[], parameters: 0x210..0x21c, full: false },
    );
    let around = Surroundings {
        kernel: &kernel,
        is_defined: &|slot| slot != Slot::lane(99),
        is_call: false,
        queues: &[],
        works_on: None,
    };
    let mut values: HashMap<_, _> = inputs.iter().map(|(name, value)| (register(name).unwrap(), *value)).collect();
    for op in sass.lower_logged(&around).unwrap().model.ops {
        let Op::Compute(slot, recipe) = op else { return None };
        let value = |operand| match operand {
            Operand::Slot(slot) => values[&slot],
            Operand::Constant(value) => value,
            other => panic!("{other:?}"),
        };
        values.insert(slot, evaluate(&recipe, recipe.operands.map(value)));
    }
    Some(sass.written()?.iter().map(|slot| values[slot]).collect())
}

#[test]
fn recipes_carry_shift_and_compare() {
    let inputs = [("R0", 0xffff_fff0), ("R1", 0x20), ("R2", 3), ("R3", 0x8000_0000), ("P0", 1), ("P1", 0)];
    for (text, results) in [
        ("IADD3 R0, P0, R0, R1, RZ", &[0x10, 1][..]),
        ("IADD3 R0, P0, R2, -R1, RZ", &[0xffff_ffe3, 0]),
        ("IADD3 R0, P1, R2, -RZ, RZ", &[3, 1]),
        ("IADD3.X R0, R1, ~R2, RZ, P0, !PT", &[0x1d]),
        ("IMAD.WIDE R0, R0, 0x4, R2", &[0xffff_ffc3, 0x7fff_ffff]),
        ("IMAD.HI.U32 R4, R0, R1, R2", &[0x8000_001f]),
        ("LEA R0, P1, R0, R1, 0x1", &[0, 1]),
        ("LEA.HI.X R4, R0, R1, R2, 0x4, P0", &[0x60]),
        ("LEA.HI.SX32 R4, R3, R2, 0x1", &[2]),
        ("SHF.R.S32.HI R4, RZ, R1, R3", &[0xffff_ffff]),
        ("SHF.L.U64.HI R4, R0, 0x2, R2", &[0xf]),
        ("ISETP.LT.AND P0, PT, R0, R2, !P1", &[1]),
        ("ISETP.GT.U32.AND.EX P0, PT, R2, 0x3, PT, P0", &[1]),
        ("FSETP.GEU.AND P0, PT, R0, -INF , PT", &[1]),
        ("FFMA R4, -R3, R3, 1.5", &[0x3fc0_0000]),
        ("SEL R4, R1, 0x7, !P0", &[7]),
    ] {
        assert_eq!(computed(text, &inputs).as_deref(), Some(results), "{text}");
    }
    for text in ["IADD3 R0, P0, R0, R1, R2", "FADD.RZ R0, R1, R2", "MOV R0, R99", "MOV R0, c[0x3][0x0]"] {
        assert_eq!(computed(text, &inputs), None, "{text}");
    }
}

#[test]
fn every_truth_table_is_computed() {
    for table in 0..256 {
        let text = format!("LOP3.LUT P0, R1, R0, R1, R2, {table:#x}, !PT");
        let rows = [("R0", 0xf0f0_f0f0), ("R1", 0xcccc_cccc), ("R2", 0xaaaa_aaaa)];
        assert_eq!(computed(&text, &rows), Some(vec![u64::from(table != 0), table * 0x0101_0101]), "{text}");
    }
}
