//! What kind of instruction something is, where its [`Op`](super::Op)s do not say.
//!
//! The ops of an instruction give its results, but a logged result has no formula. The class tells the analyses how
//! such a result depends on the instruction's inputs, and what part the instruction plays in its program.

use serde::{Deserialize, Serialize};

use super::{Operand, Scalar};

/// The kind of an instruction, as the recorder that decoded it states it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// The ops say all that is known. A logged result may depend on any of the instruction's reads.
    #[default]
    Plain,
    /// The result depends on every one of the instruction's reads, so an unset register among them is a bug.
    Arithmetic,
    /// The result is made of what several threads read: a reduction, a scan, a vote or a broadcast.
    Group(Group),
    /// A tensor core multiplies two matrices and adds a third.
    Product(Box<Product>),
    /// A wait for asynchronous products. Its logged results are what those products left in their registers.
    ProductWait,
    /// The result is an input in another type. A conversion never makes a NaN of a number.
    Conversion(Conversion),
    /// The registers hold several elements, and each element of the result comes from only some of them.
    Elements(ElementMap),
    /// A load or a store of a matrix, in which a register's place in memory does not follow from one access.
    Fragment(Fragment),
    /// A read of a texture or a surface, whose memory the trace does not hold.
    Sampling,
    /// The start of an asynchronous copy, or a wait for one. The start loads the source, and logs the target's address.
    ///
    /// If the copy may read only the start of its source, a comparison of that length with the whole enables the load.
    AsynchronousCopy,
    /// An atomic instruction of which its accesses do not tell all.
    Atomic(Atomic),
    /// A call to the operating system, by the program's [`SystemCalls`](super::SystemCalls).
    SystemCall,
    /// Upkeep of the stack, whose values are not the program's data.
    Stack(StackUse),
    /// The logged result is the address of a variable or a function.
    Symbol,
    /// The instruction puts an argument in its place for the call that follows.
    Argument,
    /// A two-way branch on the one register that the instruction reads.
    Branch,
    /// A CPU's return to the address on top of the stack.
    Return,
    /// A whole function, recorded as one step. It may write through a pointer that it is given.
    Opaque,
    /// A whole function, recorded as one step, that prints what it is given.
    Print,
    /// An instruction that ends its kernel with a fault, on purpose.
    Trap,
    /// The call by which a failed assertion ends its kernel.
    FailedAssertion,
    /// Bytes that are no instruction, or an address at which there is no code.
    Undecoded,
    /// A barrier of a block that orders the accesses to only these spaces, as OpenCL's flags may ask.
    PartialBarrier {
        /// Whether it orders global memory.
        global: bool,
        /// Whether it orders shared memory.
        shared: bool,
    },
    /// An access through a pointer that can only have been made from one private or shared variable.
    Confined {
        /// The variable's address, in the space of the access.
        start: u64,
        /// The variable's size.
        size: u64,
    },
    /// A branch that a compiler has put inside one arithmetic operation, such as a division, for its rare cases.
    ArithmeticBranch,
    /// An access that the source may have declared volatile. Machine code does not mark those of shared memory.
    PerhapsVolatile,
}

/// How a [`Class::Group`] instruction makes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The threads whose inputs count.
    pub contributors: Contributors,
    /// Whether the result is one of the inputs, as a maximum or a broadcast is.
    pub picks: bool,
}

/// The threads, of those that meet at a group operation, whose inputs make one thread's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contributors {
    /// All of them.
    All,
    /// Those before the thread: an exclusive scan.
    Earlier,
    /// Those before the thread, and the thread itself: an inclusive scan.
    EarlierAndOwn,
}

/// `D = A * B + C` in a warp of 32 lanes. D is in the slots that the instruction writes, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Product {
    /// Which lane holds which element.
    pub layout: ProductLayout,
    /// The number of rows of D.
    pub rows: u16,
    /// The number of columns of A, which is the length of each sum.
    pub depth: u16,
    /// The type of D's elements.
    pub result: Scalar,
    /// A and B.
    pub factors: [Matrix; 2],
    /// C.
    pub addend: Addend,
}

impl Product {
    /// The greatest [`depth`](Self::depth).
    pub const MAX_DEPTH: u16 = 256;
}

/// How the elements of a product's matrices are spread over lanes and registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProductLayout {
    /// The layout of PTX's `mma` and `wgmma`. Each four lanes hold one row in every eight of A, C and D, and one column
    /// of B. A lane holds two neighbouring columns in every eight of D. Each warp of four has the next 16 rows.
    Quads,
    /// The layout is not published, so any element of A and B may be in any element of D.
    Unknown,
}

/// A factor of a [`Product`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrix {
    /// The type of its elements. A floating-point type that is narrower than 16 bits counts as unsigned.
    pub scalar: Scalar,
    /// Where its elements are.
    pub storage: MatrixStorage,
}

/// Where the elements of a [`Matrix`] are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MatrixStorage {
    /// Packed into these operands of each lane, 32 bits or one element to an operand.
    Registers(Vec<Operand>),
    /// In the block's shared memory.
    Shared {
        /// A matrix descriptor, as the PTX manual defines it for `wgmma`.
        descriptor: Operand,
        /// Whether neighbours in memory are in different sums.
        is_transposed: bool,
    },
    /// The same, where no one register holds the descriptor.
    SharedByHalves {
        /// The low and the high 32 bits of the descriptor.
        descriptor: [Operand; 2],
        /// Whether neighbours in memory are in different sums.
        is_transposed: bool,
    },
}

/// What a [`Product`] adds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Addend {
    /// A matrix of this type in these operands, laid out as the result is.
    Registers(Scalar, Vec<Operand>),
    /// What the result's slots held before, unless this operand is zero.
    Accumulator(Operand),
}

/// What a [`Class::Conversion`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversion {
    /// The type of its input, if that is known to be floating point.
    pub from: Option<Scalar>,
    /// Present if it converts several elements at once.
    pub elements: Option<ElementMap>,
}

/// Which elements of its inputs an instruction makes each element of its result from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ElementMap {
    /// Element N of a vector register comes from element N of each input.
    Parallel {
        /// The width of an input's elements.
        from_bits: u8,
        /// The width of the result's elements.
        to_bits: u8,
        /// Whether the input in memory is one element, which stands for all.
        broadcasts: bool,
        /// Whether each element of the result is an input's element unchanged, which a mask has chosen.
        chooses: bool,
    },
    /// Each 16-bit half of the result comes from the same half of each input.
    Halves,
    /// The low 16 bits of the result come from the first operand, and the next 16 from the second.
    Pair([Operand; 2]),
    /// Elements move unchanged to other places. Only their values tell where each came from.
    Shuffle,
    /// Each hexadecimal digit of the selector picks one byte of the result from the 8 bytes of two 32-bit operands.
    Bytes {
        /// Bytes 0 to 3, and 4 to 7.
        sources: [Operand; 2],
        /// The selector. The lowest digit is for the lowest byte.
        selector: Operand,
    },
}

/// The kinds of [`Class::Fragment`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fragment {
    /// A load in which each half of a register has an access of its own, just after the op that extracts that half.
    LoadHalves,
    /// A load of a tile into registers whose layout is not published.
    LoadTile,
    /// A store of a tile from such registers.
    StoreTile,
}

/// The kinds of [`Class::Atomic`]. An [`Access`](super::Access) says by itself whether the hardware locks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Atomic {
    /// An update that leaves what it found in a register.
    Fetch,
    /// An ordinary instruction that the compiler chose for an atomic load or store of the source.
    Declared,
    /// A kernel's update whose logged result replaces what it found, and does not depend on that.
    Exchange,
}

/// The kinds of [`Class::Stack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StackUse {
    /// A push, which saves a register or passes an argument.
    Push,
    /// A read of the stack protector's guard.
    Guard,
}

impl Class {
    /// How the elements of the result come from those of the inputs, if the class says.
    pub fn elements(&self) -> Option<ElementMap> {
        match self {
            Self::Elements(map) => Some(*map),
            Self::Conversion(conversion) => conversion.elements,
            _ => None,
        }
    }

    /// The operands that the class names.
    pub fn operands(&self) -> Vec<Operand> {
        match (self, self.elements()) {
            (Self::Product(product), _) => product.operands(),
            (_, Some(ElementMap::Pair(halves))) => halves.to_vec(),
            (_, Some(ElementMap::Bytes { sources: [low, high], selector })) => vec![low, high, selector],
            _ => Vec::new(),
        }
    }
}

impl Product {
    fn operands(&self) -> Vec<Operand> {
        let mut operands = match &self.addend {
            Addend::Registers(_, registers) => registers.clone(),
            Addend::Accumulator(enabled) => vec![*enabled],
        };
        for factor in &self.factors {
            match &factor.storage {
                MatrixStorage::Registers(registers) => operands.extend(registers),
                MatrixStorage::Shared { descriptor, .. } => operands.push(*descriptor),
                MatrixStorage::SharedByHalves { descriptor, .. } => operands.extend(descriptor),
            }
        }
        operands
    }
}
