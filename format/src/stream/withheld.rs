//! Bytes that the recorder left out of a stream on purpose, such as the values of environment variables.
//!
//! A slot with a withheld byte has no value, so a recipe that reads it has none either. The chunk's amendments say
//! which slots are in that state, and give the results that the recipes cannot. Only a warp of one lane has them.

use super::bytes::{Input, put_varint};
use super::rows::width_mask;
use crate::error::{Result, within};
use crate::model::Slot;

/// A slot's value, less the bytes that are withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Masked {
    /// The value, with zeros for those bytes.
    pub(super) shown: u64,
    /// A bit for each withheld byte, lowest first.
    pub(super) withheld: u8,
}

impl Masked {
    /// Withholds each byte of `value` in which `hidden` has a bit set.
    pub fn new(value: u64, hidden: u64) -> Self {
        let (mut shown, mut withheld) = (value.to_le_bytes(), 0);
        for (index, _) in hidden.to_le_bytes().into_iter().enumerate().filter(|(_, bits)| *bits != 0) {
            shown[index] = 0;
            withheld |= 1 << index;
        }
        Self { shown: u64::from_le_bytes(shown), withheld }
    }

    /// The value of the low `bytes` bytes, 1 to 8, unless one of those is withheld.
    pub fn low(self, bytes: u8) -> Option<u64> {
        (self.withheld << (8 - bytes) == 0).then(|| self.shown & width_mask(bytes))
    }

    /// The bytes, lowest first, with `None` for each that is withheld.
    pub fn bytes(self) -> [Option<u8>; 8] {
        std::array::from_fn(|index| (self.withheld >> index & 1 == 0).then(|| self.shown.to_le_bytes()[index]))
    }
}

/// What a lane slot holds from some point in an instruction on, whatever the instruction's ops made of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Amendment {
    /// How many of the chunk's instructions come before the instruction.
    pub step: u32,
    /// How many of the instruction's ops come before it. With 0 it precedes the guard too.
    pub op: u32,
    pub slot: Slot,
    pub value: Option<Masked>,
}

impl Amendment {
    /// Appends it after an amendment of the step `previous`.
    pub fn encode(&self, previous: u32, out: &mut Vec<u8>) {
        put_varint(out, (self.step - previous).into());
        put_varint(out, self.op.into());
        encode_slot(self.slot, self.value, out);
    }

    /// Reads amendments to the end of the input.
    pub fn decode_all(mut input: Input, lane_slots: u32) -> Result<Vec<Self>> {
        let (mut amendments, mut step) = (Vec::new(), 0u32);
        while !input.0.is_empty() {
            step = step.saturating_add(input.varint32()?);
            let (op, (slot, value)) = (input.varint32()?, decode_slot(&mut input, lane_slots)?);
            amendments.push(Self { step, op, slot, value });
        }
        Ok(amendments)
    }
}

pub(super) fn encode_slot(slot: Slot, value: Option<Masked>, out: &mut Vec<u8>) {
    put_varint(out, u64::from(slot.index) << 1 | u64::from(value.is_some()));
    if let Some(value) = value {
        out.push(value.withheld);
        put_varint(out, value.shown);
    }
}

pub(super) fn decode_slot(input: &mut Input, lane_slots: u32) -> Result<(Slot, Option<Masked>)> {
    let lead = input.varint32()?;
    within("slot", (lead >> 1) as usize, lane_slots as usize)?;
    let value = if lead & 1 == 1 { Some(Masked { withheld: input.byte()?, shown: input.varint()? }) } else { None };
    Ok((Slot::lane(lead >> 1), value))
}
