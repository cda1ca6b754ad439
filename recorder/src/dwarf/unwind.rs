//! Finds the caller of a frame from a module's `.eh_frame` or `.debug_frame`.

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    UnwindTableRow,
};
use object::{Object, ObjectSection};

use super::elf::Elf;

/// The general registers and then the instruction pointer, by their numbers in DWARF.
pub type Machine = [u64; 17];
/// Where a [`Machine`] has the stack pointer.
pub const RSP: usize = 7;
/// Where it has the instruction pointer.
pub const RIP: usize = 16;

/// The rules of `.eh_frame` for an address, found by the index if the file has one.
fn runtime_rules(elf: &Elf, address: u64) -> Option<UnwindTableRow<usize>> {
    let (section, context) = (elf.section_by_name(".eh_frame")?, &mut UnwindContext::new());
    let frames = EhFrame::new(section.data().ok()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let Some(index) = elf.section_by_name(".eh_frame_hdr") else {
        return frames.unwind_info_for_address(&bases, context, address, EhFrame::cie_from_offset).ok().cloned();
    };
    let bases = bases.set_eh_frame_hdr(index.address());
    let index = EhFrameHdr::new(index.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
    index.table()?.unwind_info_for_address(&frames, &bases, context, address, EhFrame::cie_from_offset).ok().cloned()
}

/// The rules of `.debug_frame`, which code that is built without unwind tables has.
fn debug_rules(elf: &Elf, address: u64) -> Option<UnwindTableRow<usize>> {
    let bytes = elf.section_by_name(".debug_frame")?.uncompressed_data().ok()?;
    let (frames, context) = (DebugFrame::new(&bytes, LittleEndian), &mut UnwindContext::new());
    frames
        .unwind_info_for_address(&BaseAddresses::default(), context, address, DebugFrame::cie_from_offset)
        .ok()
        .cloned()
}

/// The registers of the caller of the code at `address`, as the file has it. Those that a call does not preserve mean nothing.
pub fn caller(elf: &Elf, address: u64, own: &Machine, load: impl Fn(u64) -> u64) -> Option<Machine> {
    let row = runtime_rules(elf, address).or_else(|| debug_rules(elf, address))?;
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
    let (base, mut outer) = (own.get(usize::from(register.0))?.wrapping_add_signed(offset), *own);
    (outer[RSP], outer[RIP]) = (base, 0);
    for (register, rule) in row.registers() {
        *outer.get_mut(usize::from(register.0))? = match *rule {
            RegisterRule::Offset(offset) => load(base.wrapping_add_signed(offset)),
            RegisterRule::Register(other) => *own.get(usize::from(other.0))?,
            RegisterRule::SameValue => continue,
            _ => return None,
        };
    }
    Some(outer)
}
