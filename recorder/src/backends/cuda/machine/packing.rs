//! Puts a twin's code in its kernel's cubin, with the registers, stack, barrier and parameters that it needs.

use super::Unrewritable;
use super::kernel::{MachineKernel, attribute};
use super::workspace::Workspace;
use crate::isa::sass::encode::{self, Word};
use crate::isa::sass::image::{Attribute, CubinImage, GROWTH, Malformed, SymbolKind};
use crate::isa::sass::{Generation, SIZE};

/// Code ends with room for at least this many instructions, which the hardware fetches ahead.
const FETCHED_AHEAD: usize = 16;
/// The most bytes of parameters that these attributes can describe.
const MAX_PARAMETER_BYTES: u32 = 0x1100;
/// The last word of the attribute of a parameter of 8 bytes in the constant bank.
const PARAMETER_SHAPE: u32 = 8 << 18 | 0x1f << 12;
/// The formats of attributes that hold nothing, one byte, and two.
const FLAG: u8 = 1;
const BYTE: u8 = 2;
const SHORT: u8 = 3;

/// Where the twin's own parameters start in constant bank 0.
pub fn extra_parameters(kernel: &MachineKernel) -> u32 {
    kernel.parameters.end.next_multiple_of(8) as u32
}

/// Adds the twin's own parameters after the kernel's.
fn add_parameters(
    kernel: &MachineKernel,
    image: &mut CubinImage,
    own: &mut Vec<Attribute>,
    count: u32,
) -> Result<(), Unrewritable> {
    let (start, extra) = (kernel.parameters.start as u32, extra_parameters(kernel));
    let bytes = extra + 8 * count - start;
    if bytes > MAX_PARAMETER_BYTES {
        return Err(Unrewritable::Feature("it has over 4 KiB of parameters"));
    }
    let bank =
        image.section(&format!(".nv.constant0.{}", kernel.name)).ok_or(Malformed("it has no bank of parameters"))?;
    let symbol = image.symbols().iter().position(|symbol| symbol.kind == SymbolKind::Section && symbol.section == bank);
    let symbol = symbol.ok_or(Malformed("its bank of parameters has no symbol"))?;
    let mut contents = image.data(bank).to_vec();
    contents.resize(contents.len().max((start + bytes) as usize), 0);
    image.replace(bank, &contents)?;

    own.retain(|it| ![attribute::PARAMETER_BANK, attribute::PARAMETER_BYTES].contains(&it.kind));
    own.push(Attribute { kind: attribute::PARAMETER_BYTES, format: SHORT, words: vec![bytes] });
    own.push(Attribute::list(attribute::PARAMETER_BANK, vec![symbol as u32, bytes << 16 | start]));
    // ptxas lists the last parameter first.
    let first = own.iter().position(|it| it.kind == attribute::PARAMETER).unwrap_or(own.len());
    for index in 0..count {
        let place = (extra - start + 8 * index) << 16 | (kernel.arguments.len() as u32 + index);
        own.insert(first, Attribute::list(attribute::PARAMETER, vec![0, place, PARAMETER_SHAPE]));
    }
    Ok(())
}

/// The kernel's cubin, with this code in the place of the kernel's, and so many more parameters.
pub fn pack(
    kernel: &MachineKernel,
    words: &[Word],
    workspace: Workspace,
    parameters: u32,
) -> Result<CubinImage, Unrewritable> {
    let (mut image, mut own) = (kernel.image.clone(), kernel.attributes.clone());
    // The code fills all the room that its section gains, and leaves no gap before the next kernel's.
    let added = (words.len() - kernel.words.len() + FETCHED_AHEAD).next_multiple_of(GROWTH / SIZE as usize);
    let padding = std::iter::repeat_n(encode::nothing(), kernel.words.len() + added - words.len());
    let code: Vec<_> = words.iter().copied().chain(padding).flat_map(|word| word.0.to_le_bytes()).collect();
    image.replace(kernel.section, &code)?;
    image.resize_symbol(kernel.symbol, code.len() as u64);
    add_parameters(kernel, &mut image, &mut own, parameters)?;
    for most in own.iter_mut().filter(|it| it.kind == attribute::MOST_REGISTERS) {
        most.words[0] = most.words[0].max(workspace.registers);
    }
    // Before sm_90, a block is told its third index only if its kernel says that it reads that.
    if kernel.architecture.generation == Generation::Ampere && own.iter().all(|it| it.kind != attribute::READS_BLOCK_Z)
    {
        own.push(Attribute { kind: attribute::READS_BLOCK_Z, format: FLAG, words: vec![0] });
    }
    image.set_registers(kernel.section, workspace.registers);
    if image.is_old() {
        image.set_old_barrier(kernel.section);
    } else if own.iter().all(|it| it.kind != attribute::BARRIERS) {
        own.push(Attribute { kind: attribute::BARRIERS, format: BYTE, words: vec![1] });
    }
    let missing = || Malformed("it has no attributes for the kernel");
    image.set_attributes(image.section(&format!(".nv.info.{}", kernel.name)).ok_or_else(missing)?, &own)?;

    let section = image.section(".nv.info").ok_or_else(missing)?;
    let mut all = image.attributes(section)?;
    for Attribute { kind, words, .. } in &mut all {
        match (*kind, &mut words[..]) {
            (_, [owner, _]) if *owner as usize != kernel.symbol => {}
            (attribute::REGISTERS, [_, count]) => *count = workspace.registers,
            (attribute::FRAME_SIZE | attribute::STACK_SIZE, [_, size]) => {
                *size = size.saturating_add(workspace.stack - kernel.stack)
            }
            _ => {}
        }
    }
    image.set_attributes(section, &all)?;
    Ok(image)
}
