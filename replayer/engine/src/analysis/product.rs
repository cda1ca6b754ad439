//! Which numbers a tensor core multiplies and adds for one element of its result.

use gtrace_format::model::{Addend, MatrixStorage, Operand, Product, ProductLayout, Scalar, Slot};

use super::flow::has_nan;

/// The type that stands for the floating-point numbers of 8 bits.
pub const BYTE_FLOAT: Scalar = Scalar::Unsigned(8);

/// Whether the low bits of a value are a NaN. Of the 8-bit ones it knows the one that conversions make.
pub fn is_nan(value: u64, scalar: Scalar) -> bool {
    has_nan(value, scalar, 1) || scalar == BYTE_FLOAT && value & 0x7f == 0x7f
}

/// One of the two matrices that are multiplied.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Factor {
    A,
    B,
}

/// Where a number that enters a product is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermPlace {
    /// In a lane's register, from this bit up.
    Register { lane: usize, slot: Slot, first: u32 },
    /// At this address in the block's shared memory.
    Shared(u64),
}

/// The numbers behind one element of a result.
#[derive(Default)]
pub struct Terms {
    /// Each with its type. One that is too narrow for a [`Scalar`] of its own is unsigned.
    pub numbers: Vec<(TermPlace, Scalar)>,
    /// Whether the layout is not known, so that these are all that the warp gave.
    pub has_others: bool,
    /// Whether some are missing, since they are in shared memory in a layout that is not known.
    pub lacks_some: bool,
    /// Whether the last number is the one that is added. The row of A comes first, and then the column of B.
    pub has_addend: bool,
}

/// The address of an element of a matrix that a descriptor describes: number `k` of a row of A, or of a column of B.
fn described(descriptor: u64, is_transposed: bool, bytes: u64, line: u64, k: u64) -> u64 {
    let [start, leading, stride] = [0, 16, 32].map(|first| (descriptor >> first & 0x3fff) << 4);
    // The matrix is in tiles of 8 lines of this many bytes, whose pieces of 16 bytes are swizzled.
    let width = [16, 128, 64, 32][(descriptor >> 62) as usize];
    let (along, across) = if is_transposed { (line * bytes, k) } else { (k * bytes, line) };
    let (next_along, next_across) = if is_transposed && width == 16 { (stride, leading) } else { (leading, stride) };
    let plain = start + along % width + along / width * next_along + across % 8 * width + across / 8 * next_across;
    plain ^ (plain >> 3 & (width - 16))
}

/// How many elements of a type one register holds.
fn per_register(scalar: Scalar) -> u32 {
    (32 / scalar.bits()).max(1)
}

/// One element of a product's result, as a thread holds it.
pub struct ResultElement {
    /// The thread's number in its block.
    pub thread: u64,
    /// The register, and its position among the registers of the result.
    pub slot: Slot,
    pub register: u32,
    /// The element's lowest bit in the register.
    pub first: u32,
}

/// The row of A or the column of B that makes an element.
pub struct FactorLine {
    /// Its number in the matrix.
    pub number: u64,
    /// The four lanes that hold it in registers, counted in fours.
    quad: u64,
    /// If only the even or the odd registers of those lanes hold it, which.
    parity: Option<u32>,
}

impl ResultElement {
    /// Its position among the elements that its thread holds.
    fn index(&self, product: &Product) -> u32 {
        self.register * per_register(product.result) + self.first / product.result.bits()
    }

    /// The row of A or the column of B that makes it.
    pub fn line(&self, product: &Product, factor: Factor) -> FactorLine {
        let (index, warp, lane) = (self.index(product), self.thread / 32 % 4, self.thread % 32);
        let half = index / 2 % 2;
        let row = warp * 16 + u64::from(half) * 8 + lane / 4;
        let column = u64::from(index / 4 * 8 + index % 2) + lane % 4 * 2;
        match factor {
            Factor::A => FactorLine { number: row, quad: lane / 4, parity: (product.rows > 8).then_some(half) },
            Factor::B => FactorLine { number: column, quad: column, parity: None },
        }
    }
}

impl Terms {
    /// Adds the terms of one element of a product. `value` reads an operand in the element's thread.
    pub fn add(&mut self, product: &Product, element: &ResultElement, value: &dyn Fn(Operand) -> Option<u64>) {
        for factor in [Factor::A, Factor::B] {
            self.add_factor(product, factor, element.line(product, factor), value);
        }
        self.add_addend(product, element, value);
    }

    pub fn add_addend(&mut self, product: &Product, element: &ResultElement, value: &dyn Fn(Operand) -> Option<u64>) {
        let (index, lane) = (element.index(product), element.thread % 32);
        let (scalar, added) = match &product.addend {
            Addend::Registers(scalar, registers) => {
                (*scalar, registers.get((index / per_register(*scalar)) as usize).copied())
            }
            Addend::Accumulator(enabled) => {
                let is_dropped = product.layout == ProductLayout::Quads && value(*enabled) == Some(0);
                (product.result, (!is_dropped).then_some(element.slot.into()))
            }
        };
        if let Some(Operand::Slot(slot)) = added {
            self.has_addend = true;
            let first = index % per_register(scalar) * scalar.bits();
            self.numbers.push((TermPlace::Register { lane: lane as usize, slot, first }, scalar));
        }
    }

    pub fn add_factor(
        &mut self,
        product: &Product,
        factor: Factor,
        line: FactorLine,
        value: &dyn Fn(Operand) -> Option<u64>,
    ) {
        let matrix = &product.factors[factor as usize];
        let (scalar, is_published) = (matrix.scalar, product.layout == ProductLayout::Quads);
        let (descriptor, is_transposed) = match &matrix.storage {
            MatrixStorage::Shared { descriptor, is_transposed } => (value(*descriptor), *is_transposed),
            MatrixStorage::SharedByHalves { descriptor: [low, high], is_transposed } => {
                (value(*low).zip(value(*high)).map(|(low, high)| high << 32 | low), *is_transposed)
            }
            MatrixStorage::Registers(registers) => {
                self.has_others |= !is_published;
                for (register, operand) in (0..).zip(registers) {
                    let Operand::Slot(slot) = *operand else { continue };
                    let is_in_line = line.parity.is_none_or(|parity| register % 2 == parity);
                    for lane in (0..32).filter(|lane| !is_published || is_in_line && *lane as u64 / 4 == line.quad) {
                        let firsts = (0..per_register(scalar)).map(|part| part * scalar.bits());
                        self.numbers.extend(firsts.map(|first| (TermPlace::Register { lane, slot, first }, scalar)));
                    }
                }
                return;
            }
        };
        let has_no_base_offset = |descriptor: &u64| descriptor >> 49 & 7 == 0;
        let descriptor = descriptor.filter(has_no_base_offset);
        let Some(descriptor) = descriptor.filter(|_| is_published && scalar.bits() >= 8) else {
            self.lacks_some = true;
            return;
        };
        for k in 0..product.depth.into() {
            let address = described(descriptor, is_transposed, scalar.bytes().into(), line.number, k);
            self.numbers.push((TermPlace::Shared(address), scalar));
        }
    }
}
