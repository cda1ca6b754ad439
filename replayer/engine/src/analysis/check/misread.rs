//! The NaNs that kernels made of what they read out of bounds. The read is the finding, so a scan that counts only such
//! NaNs adds none.

use std::collections::{BTreeMap, BTreeSet};

use gtrace_format::Trace;
use gtrace_format::model::{Digest, Element, Launch, LaunchNumber, Occurrences, Scalar};

use crate::analysis::flow::has_nan;

const FLOATS: [Scalar; 4] = [Scalar::Half, Scalar::Bfloat16, Scalar::Single, Scalar::Double];

/// A store of a value that is a NaN, or holds one, in some floating-point type.
struct Stored {
    address: u64,
    bytes: u8,
    bits: u64,
}

impl Stored {
    /// The addresses of the NaNs among its elements of a type.
    fn nans(&self, scalar: Scalar) -> impl Iterator<Item = u64> {
        let offsets = (0..self.bytes / scalar.bytes()).map(move |index| index * scalar.bytes());
        let nans = offsets.filter(move |offset| has_nan(self.bits >> (8 * offset), scalar, 1));
        nans.map(|offset| self.address.wrapping_add(offset.into()))
    }
}

/// Those stores, by launch.
#[derive(Default)]
pub struct MisreadNans(BTreeMap<LaunchNumber, Vec<Stored>>);

impl MisreadNans {
    /// Notes a store to global memory of a value that comes from a wrong read.
    pub fn note(&mut self, launch: &Launch, address: u64, bytes: u8, bits: u64) {
        let stored = Stored { address, bytes, bits };
        if !launch.native && FLOATS.into_iter().any(|scalar| stored.nans(scalar).next().is_some()) {
            self.0.entry(launch.number).or_default().push(stored);
        }
    }

    pub fn append(&mut self, other: Self) {
        other.0.into_iter().for_each(|(launch, stores)| self.0.entry(launch).or_default().extend(stores));
    }

    /// Whether these stores account for every NaN that a digest counts.
    pub fn are_all_of(&self, trace: &Trace, digest: &Digest, found: &Occurrences) -> bool {
        let Some(stores) = self.0.get(&digest.launch) else { return false };
        let tensor = trace.tensor_of(digest);
        let scalar = match (tensor.map(|tensor| tensor.element), found.scalar) {
            (Some(Element::Number(scalar)), _) | (None, Some(scalar)) => scalar,
            _ => return false,
        };
        let is_counted = |address: &u64| tensor.is_none_or(|tensor| tensor.indices_of(*address).is_some());
        let nans: BTreeSet<u64> = stores.iter().flat_map(|stored| stored.nans(scalar)).filter(is_counted).collect();
        nans.contains(&found.address) && nans.len() as u64 >= found.count
    }
}
