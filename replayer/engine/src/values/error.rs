//! Why an expression has no value, in gdb's words where gdb has them.

use super::Missing;

/// Why an expression cannot be read, bound or evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("A syntax error in expression, near `{0}'.")]
    Syntax(String),
    #[error("Invalid character '{0}' in expression.")]
    Character(char),
    #[error("Invalid number \"{0}\".")]
    Number(String),
    #[error("Unterminated string in expression.")]
    Unterminated,
    #[error("The expression is nested more than {0} levels deep.")]
    TooDeep(usize),
    #[error("The expression has more than {0} parts.")]
    TooLong(usize),
    #[error("No symbol \"{0}\" in current context.")]
    NoSymbol(String),
    #[error("No {0} type named {1}.")]
    NoType(&'static str, String),
    #[error("Unknown address space specifier: \"{0}\". There are global, shared, local, parameter and generic.")]
    NoSpace(String),
    #[error("There is no member named {0}.")]
    NoMember(String),
    #[error("Attempt to extract a component of a value that is not a structure.")]
    NotAStructure,
    #[error("Attempt to take contents of a non-pointer value.")]
    NotAPointer,
    #[error("Attempt to take address of value not located in memory.")]
    NotInMemory,
    #[error("Only values in memory can be extended with '@'.")]
    RepeatOutsideMemory,
    #[error("Invalid number {0} of repetitions.")]
    Repetitions(i64),
    #[error("Here the count after '@' must be a constant.")]
    VariableRepetitions,
    #[error("cannot subscript something of type `{0}'")]
    NotAnArray(String),
    #[error("Index {index} is outside axis {axis} of an array of shape {shape}.")]
    OutOfBounds { index: i64, axis: usize, shape: String },
    #[error("An array of shape {shape} does not take {count} indices.")]
    TooManyIndices { count: usize, shape: String },
    #[error("Here the bounds of a slice, and the length of its array, must be constants.")]
    VariableSlice,
    #[error("The array's length is not known, so a slice of it needs an end.")]
    EndlessSlice,
    #[error("The step of a slice cannot be zero.")]
    ZeroStep,
    #[error("numpy has no type for `{0}'. Name one of its members, or cast it.")]
    NoNumpyType(String),
    #[error("A value of type `{0}' has no bytes.")]
    NoBytes(String),
    #[error("The value history and convenience variables keep only the start of a large value. Name the value itself.")]
    Abridged,
    #[error("no such vector element")]
    NoElement,
    #[error("Wrong number of subscripts")]
    Subscripts,
    #[error("The array's last dimension has no upper bound.")]
    Unbounded,
    #[error("{0} does not take these arguments.")]
    Arguments(String),
    #[error("The enum does not hold its variant {0}.")]
    Variant(String),
    #[error("Several variants have a member named {0}. Name the variant before it.")]
    Variants(String),
    #[error("array elements must all be the same size")]
    UnevenArray,
    #[error("Cannot perform pointer math on incomplete type \"{0}\", try casting to a known type, or void *.")]
    Incomplete(String),
    #[error("Argument to arithmetic operation not a number or boolean.")]
    NotANumber,
    #[error("Integer-only operation on floating point number.")]
    IntegerOnly,
    #[error("That operation is not available on integers of more than 8 bytes.")]
    TooWide,
    #[error("Vectors take arithmetic with a number or with a vector of the same type, and == and != with a vector.")]
    Vectors,
    #[error("Invalid cast.")]
    Cast,
    #[error("Division by zero")]
    DivisionByZero,
    #[error("Cannot access memory at address {0:#x}")]
    Address(u64),
    #[error("History has not yet reached ${0}.")]
    FutureHistory(usize),
    #[error("History does not go back to $${0}.")]
    PastHistory(usize),
    #[error("A recording cannot be changed. Only convenience variables, such as $x, can be assigned.")]
    ReadOnly,
    #[error("Conditions and watched expressions cannot assign.")]
    Assignment,
    #[error("An expression that is read as a whole cannot assign.")]
    AssignmentInRead,
    #[error(
        "A recording cannot call functions. There are $_isnan, $_isinf, $_isvoid, $_streq, $_strlen, a container's size() and empty(), and methods that only return a member."
    )]
    Call,
    #[error("Attempt to use a type name as an expression")]
    TypeAsValue,
    #[error("{}", match .0 {
        Missing::OptimizedOut => "value has been optimized out",
        Missing::Unavailable => "value is not available",
        Missing::Withheld => "value is withheld: it is from an environment variable, which `gtrace record --keep-env NAME` keeps",
        Missing::Unassigned => "value is not yet assigned",
        Missing::NotAllocated => "no such vector element (vector not allocated)",
        Missing::NotAssociated => "no such vector element (vector not associated)",
    })]
    Missing(Missing),
}

impl From<Missing> for Error {
    fn from(missing: Missing) -> Self {
        Self::Missing(missing)
    }
}

pub(super) type Result<T> = std::result::Result<T, Error>;
