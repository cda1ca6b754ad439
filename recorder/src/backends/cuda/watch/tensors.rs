//! Puts the agent's tensors, and what its scans found in them, in the trace's terms.

use std::sync::Arc;

use gtrace_format::model::{Dimension, Element, Extremes, Scalar, Tensor, TensorUse};
use half::{bf16, f16};

use crate::backends::cuda::protocol::watch::{NumberKind, Sighting, Tally, TensorView, Usage, Views};
use crate::frameworks::causes::{Inputs, Sample};

fn float(bytes: u8) -> Option<Scalar> {
    [Scalar::Half, Scalar::Single, Scalar::Double].into_iter().find(|scalar| scalar.bytes() == bytes)
}

fn element(kind: NumberKind, bytes: u8) -> Option<Element> {
    Some(match kind {
        NumberKind::Signed {} if bytes <= 8 => Element::Number(Scalar::Signed(8 * bytes)),
        NumberKind::Unsigned {} if bytes <= 8 => Element::Number(Scalar::Unsigned(8 * bytes)),
        NumberKind::Bool {} => Element::Bool,
        NumberKind::Float {} => Element::Number(float(bytes)?),
        NumberKind::Bfloat16 {} => Element::Number(Scalar::Bfloat16),
        NumberKind::Complex {} => Element::Complex(float(bytes / 2)?),
        NumberKind::Float8E4M3 {} => Element::Float8E4M3,
        NumberKind::Float8E5M2 {} => Element::Float8E5M2,
        _ => return None,
    })
}

pub fn all(views: Views) -> Arc<[Tensor]> {
    Arc::unwrap_or_clone(views).into_iter().map(tensor).collect()
}

fn tensor(view: TensorView) -> Tensor {
    let dimension = |(length, stride): (u64, u64)| Dimension { length, stride: stride as i64 };
    Tensor {
        name: view.name,
        element: element(view.kind, view.element_bytes).unwrap_or(Element::Opaque(view.element_bytes)),
        address: view.address,
        dimensions: view.dimensions.into_iter().map(dimension).collect(),
        storage: view.storage.0..view.storage.0 + view.storage.1,
        usage: match view.usage {
            Usage::Input {} => TensorUse::Input,
            Usage::Output {} => TensorUse::Output,
            Usage::InPlace {} => TensorUse::InPlace,
            Usage::Unknown {} => TensorUse::Unknown,
        },
    }
}

/// The extremes that a scan gives as bits.
pub fn extremes(element: Element, (least, greatest): (u64, u64)) -> Option<Extremes> {
    let magnitude = match element {
        Element::Number(Scalar::Unsigned(64)) | Element::Bool | Element::Opaque(_) => return None,
        Element::Number(scalar) | Element::Complex(scalar) => match scalar {
            Scalar::Signed(_) | Scalar::Unsigned(_) => return Some(Extremes::Integers(least as i64, greatest as i64)),
            Scalar::Half => f16::from_bits(greatest as u16).into(),
            Scalar::Bfloat16 => bf16::from_bits(greatest as u16).into(),
            Scalar::Single => f32::from_bits(greatest as u32).into(),
            Scalar::Double => f64::from_bits(greatest),
        },
        Element::Float8E5M2 => f16::from_bits((greatest as u16) << 8).into(),
        // In a half, the same fields stand for 256 times less.
        Element::Float8E4M3 => 256.0 * f64::from(f16::from_bits((greatest as u16) << 7)),
    };
    Some(Extremes::Magnitude(magnitude))
}

pub fn sample(Sighting { tensor, address, is_negative, is_garbage }: Sighting) -> Sample {
    Sample { tensor: tensor as usize, address, is_negative, is_garbage }
}

pub fn inputs(tally: &Tally) -> Inputs {
    match tally.source {
        Some(source) => Inputs::Holding(sample(source)),
        None if tally.is_traced => Inputs::Clean,
        None => Inputs::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_floats_of_eight_bits_are_read() {
        assert_eq!(extremes(Element::Float8E4M3, (0, 0x7e)), Some(Extremes::Magnitude(448.0)));
        assert_eq!(extremes(Element::Float8E5M2, (0, 0x7b)), Some(Extremes::Magnitude(57344.0)));
    }
}
