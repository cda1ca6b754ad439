//! Writes the code of a twin that only lists the blocks that store to some addresses.
//!
//! Every instruction keeps its place. That of each store gets a branch to code that tests the address and then stores.

use gtrace_format::model::Space;

use super::Unrewritable;
use super::assembler::{Assembler, Label};
use super::entry::write_number;
use super::kernel::MachineKernel;
use super::packing::extra_parameters;
use super::runtime::{HOLDS, write_return};
use super::steps::{Step, serialised};
use super::workspace::{Names, Workspace};
use crate::backends::cuda::layout::{BLOCK_LIST_LENGTH, BLOCK_LIST_OFFSET, FOUND_OFFSET};
use crate::isa::sass::encode::Logic::And;
use crate::isa::sass::encode::Width::{Pair, Single};
use crate::isa::sass::encode::*;
use crate::isa::sass::image::Malformed;
use crate::isa::sass::{GENERAL, MemoryOperand, Sass, UNIFORM};
use crate::isa::transfer::Transfer;

/// Its one parameter points to the address of the shared memory, and then to the addresses that are sought.
pub const EXTRA_PARAMETERS: u32 = 1;
/// The result of a product just before a store needs this many more stalls.
const SETTLING: usize = 12;

/// The memory that an instruction writes, if that may be global.
fn written(sass: &Sass) -> Option<MemoryOperand> {
    let stores = !sass.never_runs() && (sass.is("ST STG") || sass.updates());
    sass.address().filter(|operand| stores && matches!(operand.space, Space::Global | Space::Generic))
}

/// Tests the address in `at`, in the lanes where `mask` is not zero. `units` has the bits that the store's bytes share.
fn write_test(code: &mut Assembler, names: Names, parameter: u32, count: usize, origin: Label) {
    let Names { at, cell, mask, who: host, stamp: entry, spare, shard: list, units, start: block, .. } = names;
    let sought = spare.plus(2);
    write_number(code, names, block, Special::Block, code.architecture.bank().grid_size);
    code.emit([
        load_constant(Pair, list, parameter),
        logic(And, cell, block, BLOCK_LIST_LENGTH as u32 - 1),
        add(block, block, 1),
    ]);
    for index in 0..count {
        code.emit([
            load(Pair, sought, list, 8 + 8 * index),
            logic(And, sought, sought, units),
            compare(HOLDS, mask, Test::Unequal, 0),
            compare_and(HOLDS, sought, Test::Equal, at, HOLDS),
            compare_and(HOLDS, sought.plus(1), Test::Equal, at.plus(1), HOLDS),
            load(Pair, host, list, 0).when(HOLDS),
            multiply_add_wide(entry, cell, 4, host),
            store(Single, entry, BLOCK_LIST_OFFSET, block).when(HOLDS),
            store(Single, host, FOUND_OFFSET + 4 * index, mask).when(HOLDS),
        ]);
    }
    write_return(code, names, origin);
}

/// Sets the inputs of the test.
fn write_address(code: &mut Assembler, workspace: Workspace, operand: &MemoryOperand, guard: Predicate) {
    let Names { at, cell, mask, units, .. } = workspace.names();
    let fetch = |slot| match UNIFORM.number(slot) {
        Some(number) => copy_uniform(cell, Uniform(number)),
        None => workspace.copy_kernels(cell, GENERAL.number(slot).map_or(ZERO, Register)),
    };
    code.emit([select(mask, !guard, ZERO, 1), copy(units, !(operand.size as u32 - 1))]);
    code.emit([copy(at, operand.offset as u32), copy(at.plus(1), (operand.offset >> 32) as u32)]);
    for addend in &operand.addends {
        code.emit([fetch(addend.register), multiply_add_wide(at, cell, addend.scale as u32, at)]);
        if addend.wide {
            code.emit([fetch(addend.register.plus(1)), add(at.plus(1), at.plus(1), cell)]);
        }
    }
}

/// The whole code of a twin that seeks this many addresses.
pub fn write(
    kernel: &MachineKernel,
    parsed: &[Sass],
    steps: &[Step],
    workspace: Workspace,
    count: usize,
) -> Result<Vec<Word>, Unrewritable> {
    let (mut code, names, mut detours) = (Assembler::new(kernel.architecture), workspace.names(), Vec::new());
    let (origin, test) = (code.here(), code.label());
    for (at, (sass, word)) in parsed.iter().zip(&kernel.words).enumerate() {
        let words = serialised(sass, *word, kernel.architecture);
        let stays = words.len() == 1 && written(sass).is_none();
        let stores_in_bulk = |(_, it): &(usize, Transfer)| matches!(it, Transfer::Bulk { inward: false, .. });
        if steps[at].transfers.iter().any(stores_in_bulk) || steps[at].is_joined && !stays {
            return Err(Unrewritable::Instruction(kernel.texts[at].clone()));
        } else if stays {
            code.emit(words);
        } else {
            let detour = code.label();
            code.branch(TRUE, detour);
            detours.push((at, words, detour, code.here()));
        }
    }
    for (at, words, detour, next) in detours {
        code.place(detour);
        if let Some(operand) = written(&parsed[at]) {
            let workspace = workspace.before(at);
            code.emit([nothing(); SETTLING].into_iter().chain(workspace.locate(true)));
            code.emit(workspace.enter().chain([save_predicates(names.predicates)]));
            write_address(&mut code, workspace, &operand, kernel.words[at].guard());
            code.call(names.link, test);
            code.emit(workspace.leave());
        }
        code.emit(words);
        code.branch(TRUE, next);
    }
    code.place(test);
    write_test(&mut code, names, extra_parameters(kernel), count, origin);
    Ok(code.finish().ok_or(Malformed("its code names a place that is never reached"))?)
}
