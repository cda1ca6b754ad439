//! Values as text, as gdb prints them.

use std::fmt::Write;

use gtrace_format::model::{Encoding, Space};

use super::floats::Float;
use super::globals::namespace_of;
use super::library::Contents;
use super::print_tile::Lines;
use super::strings::{self, Text, escaped};
use super::types::Number;
use super::{Field, Language, Missing, Shape, Target, Ty, Value, symbol_at};

/// The most text that one value makes. Types may nest so that few bytes have endless parts.
const MAX_TEXT: usize = 1 << 24;
/// The deepest that values nest, whatever the style says.
const MAX_DEPTH: usize = 100;

/// What opens a list of parts, what stands inside it, and what closes it.
type Marks = [&'static str; 3];
const BRACES: Marks = ["{", ", ", "}"];

/// The letter after the `/` of `print`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`from_letter` lists them")]
pub enum Format {
    Hex,
    PaddedHex,
    Octal,
    Binary,
    Signed,
    Unsigned,
    Character,
    Address,
    Float,
    String,
    Instruction,
}

impl Format {
    /// The format that a letter stands for.
    pub fn from_letter(letter: char) -> Option<Self> {
        Some(match letter {
            'x' => Self::Hex,
            'z' => Self::PaddedHex,
            'o' => Self::Octal,
            't' => Self::Binary,
            'd' => Self::Signed,
            'u' => Self::Unsigned,
            'c' => Self::Character,
            'a' => Self::Address,
            'f' => Self::Float,
            's' => Self::String,
            'i' => Self::Instruction,
            _ => return None,
        })
    }
}

/// The `set print` settings, and a format. `usize::MAX` is `unlimited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    /// How to show scalars; `None` for what suits their type.
    pub format: Option<Format>,
    /// The most elements of an array or characters of a string.
    pub elements: usize,
    /// More equal elements than this are shown once, with their count.
    pub repeats: usize,
    /// Structs and arrays that nest deeper are `{...}`.
    pub max_depth: usize,
    /// Whether each member of a struct has a line.
    pub pretty: bool,
    /// Whether each element of an array has its index.
    pub array_indexes: bool,
    /// Whether a character array ends at its first NUL.
    pub null_stop: bool,
    /// Whether pointers show their addresses.
    pub address: bool,
    /// Whether `print` asks for [`Value::most_derived`].
    pub object: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            format: None,
            elements: 200,
            repeats: 10,
            max_depth: 20,
            pretty: false,
            array_indexes: false,
            null_stop: false,
            address: true,
            object: false,
        }
    }
}

impl Value {
    /// The value as `info locals` shows it. The target supplies strings, referents and symbols.
    pub fn show(&self, target: &dyn Target, style: &Style) -> String {
        if let Some(text) = self.show_as_tile(target, style, Lines::One) {
            return text;
        }
        let mut printer =
            Printer { target, style, language: target.context().language(), text: String::new(), indent: 0 };
        printer.value(self, 0);
        printer.text
    }

    /// The value as `print` shows it: a pointer or a reference comes after its type.
    pub fn show_with_type(&self, target: &dyn Target, style: &Style) -> String {
        let text = self.show_as_tile(target, style, Lines::OneEachRow).unwrap_or_else(|| self.show(target, style));
        let Shape::Pointer { target: pointee, reference, .. } = self.ty.plain() else { return text };
        let unnamed = !matches!(self.ty.shape(), Shape::Typedef { .. });
        let string = unnamed && !reference && pointee.name(Language::C).trim_start_matches("const ") == "char";
        if string || self.absence().is_some() || style.format.is_some_and(|format| format != Format::String) {
            return text;
        }
        format!("({}) {text}", self.ty.name(target.context().language()))
    }

    /// The value as a frame's line shows an argument: `...` for a struct or an array.
    pub fn show_briefly(&self, target: &dyn Target, style: &Style) -> String {
        let referent = match self.ty.plain() {
            Shape::Pointer { target, reference: true, .. } => target,
            _ => &self.ty,
        };
        let is_constant_text = target.context().program.tiles.is_some() && !referent.has_numpy_indexing();
        if referent.is_composite() && !is_constant_text { "...".to_owned() } else { self.show(target, style) }
    }
}

pub(super) fn is_character(ty: &Ty) -> bool {
    matches!(ty.plain(), Shape::Base { size: 1, encoding: Encoding::SignedChar | Encoding::UnsignedChar, .. })
}

/// Whether a class has no data, so that nothing ever writes its one byte.
fn is_empty_class(ty: &Ty) -> bool {
    matches!(ty.plain(), Shape::Aggregate { size: Some(1), .. }) && ty.all_fields().all(|field| field.base)
}

/// The name of an enum's value, or its flags, or the number.
fn enumerator((tag, enumerators): (&str, &[(String, i64)]), value: i64, mask: i64) -> String {
    // Those of a plain enum belong to the scope around it.
    let qualified = |name: &str| match namespace_of(tag).filter(|_| !name.contains("::")) {
        Some(scope) => format!("{scope}::{name}"),
        None => name.to_owned(),
    };
    if let Some((name, _)) = enumerators.iter().find(|(_, known)| (known ^ value) & mask == 0) {
        return qualified(name);
    }
    if value <= 0 || enumerators.iter().any(|(_, known)| *known < 0 || known.count_ones() > 1) {
        return value.to_string();
    }
    let (mut left, mut names) = (value, Vec::new());
    for (name, flag) in enumerators {
        if left & flag != 0 {
            left &= !flag;
            names.push(qualified(name));
        }
    }
    names.extend((left != 0).then(|| format!("unknown: {left:#x}")));
    format!("({})", names.join(" | "))
}

pub(super) struct Printer<'a> {
    pub target: &'a dyn Target,
    pub style: &'a Style,
    language: Language,
    text: String,
    indent: usize,
}

impl Printer<'_> {
    pub fn put(&mut self, text: impl std::fmt::Display) {
        write!(self.text, "{text}").ok();
    }

    /// The format, unless it is one that leaves scalars as they are.
    pub fn format(&self) -> Option<Format> {
        self.style.format.filter(|format| !matches!(format, Format::String | Format::Instruction))
    }

    pub fn value(&mut self, value: &Value, depth: usize) {
        let too_deep = depth >= self.style.max_depth.min(MAX_DEPTH) || self.text.len() > MAX_TEXT;
        match (value.ty.plain(), value.ty.number()) {
            (Shape::Void, _) => self.put("void"),
            (Shape::Function { .. }, _) => {
                let address = self.address(value.address().map_or(0, |(_, address)| address), true);
                self.put(format_args!("{{{}}} {address}", value.ty.name(self.target.context().language())));
            }
            (Shape::Aggregate { fields, size: Some(1), .. }, None)
                if fields.is_empty() && self.language != Language::Rust =>
            {
                self.put("{<No data fields>}")
            }
            _ if let Some(missing) = value.absence().filter(|_| !is_empty_class(&value.ty) && !value.is_abridged()) => {
                self.put(missing)
            }
            _ if !too_deep && let Some(contents) = Contents::of(value, self.target) => self.contents(&contents, depth),
            _ if !too_deep && self.collection(value, depth).or_else(|| self.wrapper(value, depth)).is_some() => {}
            _ if !too_deep && self.language == Language::Fortran && self.fortran(value, depth) => {}
            _ if !too_deep && self.language == Language::Rust && self.rust(value, depth) => {}
            (_, Some(number)) => match value.stored(number) {
                Ok(bits) => self.scalar(value, number, bits, depth),
                Err(missing) => self.put(missing),
            },
            (Shape::Array { element, .. }, _) if value.bytes.is_empty() => match value.address() {
                Some((space, address)) => self.pointer(element, space, address),
                None => self.put("{}"),
            },
            _ if let Some((element, count)) = value.ty.lanes().filter(|(element, _)| is_character(element)) => {
                let is_signed = matches!(element.number(), Some(Number::Integer { signed: true, .. }));
                self.array(value, &Ty::integer(1, is_signed), count, BRACES, depth);
            }
            (Shape::Array { element, .. }, _) if is_character(element) && self.format().is_none() => self.string(value),
            (Shape::Array { .. } | Shape::Aggregate { .. }, _) if too_deep => self.put("{...}"),
            (Shape::Array { element, count: Some(count) }, _) => self.array(value, element, *count, BRACES, depth),
            (Shape::Aggregate { size: None, .. }, _) => self.put("<incomplete type>"),
            (Shape::Aggregate { name, fields, .. }, _) if name.starts_with("sycl::") => self.sycl(value, fields, depth),
            (Shape::Aggregate { fields, .. }, _) => self.aggregate(value, fields, depth),
            (Shape::Base { encoding: Encoding::Complex, .. }, _) => self.complex(value, ["", " + ", "i"], depth),
            _ => self.bytes(value, depth),
        }
    }

    fn bytes(&mut self, value: &Value, depth: usize) {
        self.array(value, &Ty::integer(1, false), value.ty.size(), BRACES, depth);
    }

    pub fn complex(&mut self, value: &Value, [open, between, close]: Marks, depth: usize) {
        let Some(part) = Float::sized(value.ty.size() / 2) else { return self.bytes(value, depth) };
        for (index, before) in (0..).zip([open, between]) {
            self.put(before);
            self.value(&value.element(&Number::Float(part).ty(), index), depth);
        }
        self.put(close);
    }

    fn scalar(&mut self, value: &Value, number: Number, bits: u128, depth: usize) {
        let spare = 128 - 8 * number.bytes() as u32;
        let signed = (bits << spare) as i128 >> spare;
        let is_signed = matches!(number, Number::Integer { signed: true, .. });
        let decimal = if is_signed { signed.to_string() } else { bits.to_string() };
        let character = |code: u8, signed| {
            format!("{} '{}'", if signed { i16::from(code as i8) } else { code.into() }, escaped(code, '\''))
        };
        let text = match (self.format(), value.ty.plain(), number) {
            (_, Shape::Pointer { reference: true, .. }, _) => return self.reference(value, bits as u64, depth),
            (None | Some(Format::Float), _, Number::Float(format)) => format.show(bits),
            (Some(Format::Hex), ..) => format!("{bits:#x}"),
            (Some(Format::PaddedHex), ..) => format!("{bits:#0width$x}", width = 2 + 2 * number.bytes()),
            (Some(Format::Octal), ..) if bits != 0 => format!("0{bits:o}"),
            (Some(Format::Binary), ..) => format!("{bits:b}"),
            (Some(Format::Signed), ..) => signed.to_string(),
            (Some(Format::Unsigned), ..) => bits.to_string(),
            (Some(Format::Character), _, Number::Float(_)) => character(value.as_integer().unwrap_or(0) as u8, true),
            (Some(Format::Character), ..) => character(bits as u8, is_signed),
            (Some(Format::Address), ..) => self.address(number.widen(bits), self.target.context().launch.native),
            (Some(_), ..) => decimal,
            (None, Shape::Pointer { target, space, .. }, _) => return self.pointer(target, *space, bits as u64),
            (None, Shape::Enumeration { name, enumerators, .. }, _) => {
                enumerator((name, enumerators), number.widen(bits) as i64, (u128::MAX >> spare) as i64)
            }
            (None, Shape::Base { encoding: Encoding::Boolean, .. }, _) if bits < 2 => (bits == 1).to_string(),
            _ if is_character(&value.ty) => character(bits as u8, is_signed),
            _ => decimal,
        };
        self.put(text);
    }

    /// An address, and the symbol that is there.
    fn address(&self, address: u64, code: bool) -> String {
        match symbol_at(self.target.context().program, address, code) {
            Some(symbol) => format!("{address:#x} <{symbol}>"),
            None => format!("{address:#x}"),
        }
    }

    fn pointer(&mut self, pointee: &Ty, space: Space, address: u64) {
        let global = matches!(space, Space::Global | Space::Generic);
        let mut parts = Vec::new();
        if self.style.address {
            let code = matches!(pointee.plain(), Shape::Function { .. });
            parts.push(if global { self.address(address, code) } else { format!("{address:#x}") });
        }
        if is_character(pointee) && (address != 0 || !global) {
            parts.push(Text::read(self.target, space, address, self.style.elements.min(MAX_TEXT)).show(self.style));
        }
        self.put(parts.join(" "));
    }

    fn reference(&mut self, value: &Value, address: u64, depth: usize) {
        // As in gdb, a reference inside a struct or an array shows only its address.
        if depth > 0 {
            return self.put(format_args!("@{address:#x}"));
        }
        if self.style.address && self.format().is_none() {
            self.put(format_args!("@{address:#x}: "));
        }
        match value.dereference(self.target) {
            Ok(referent) => self.value(&referent, depth + 1),
            Err(error) => self.put(format_args!("<error: {error}>")),
        }
    }

    fn string(&mut self, value: &Value) {
        let mut bytes = &value.bytes[..];
        let mut more = (bytes.len() as u64) < value.ty.size();
        if let Some(end) = bytes.iter().position(|byte| *byte == Ok(0)).filter(|_| self.style.null_stop) {
            (bytes, more) = (&bytes[..end], false);
        } else if !more {
            bytes = bytes.strip_suffix(&[Ok(0)]).unwrap_or(bytes);
        }
        self.put(strings::show(bytes, more, self.style, '"'));
    }

    pub fn array(&mut self, value: &Value, element: &Ty, count: u64, [open, between, close]: Marks, depth: usize) {
        let size = element.size() as usize;
        let held = value.bytes.len().checked_div(size).map_or(0, |whole| whole.max(1) as u64).min(count);
        let bytes = |index: u64| value.bytes.get(index as usize * size..).and_then(|rest| rest.get(..size));
        let (mut index, mut shown) = (0, 0);
        self.put(open);
        self.indent += 1;
        while index < held && shown < self.style.elements && self.text.len() <= MAX_TEXT {
            self.put(if index > 0 { between } else { "" });
            if self.style.array_indexes {
                self.put(format_args!("{} = ", value.ty.index_label(index, self.language)));
            }
            self.value(&value.element(element, index), depth + 1);
            let counted = if self.style.repeats == usize::MAX { index } else { held };
            let run = (index..counted).take_while(|other| bytes(*other) == bytes(index)).count();
            if run > self.style.repeats {
                let comma = if open == "(" && between != " " { "," } else { "" };
                self.put(format_args!("{comma} <repeats {run} times>"));
                (index, shown) = (index + run as u64, shown + self.style.repeats);
            } else {
                (index, shown) = (index + 1, shown + 1);
            }
        }
        self.indent -= 1;
        self.put(format_args!("{}{close}", if index < count { "..." } else { "" }));
    }

    /// The characters of a library's string, which ends at its length and not at a zero.
    pub fn text(&mut self, text: &Value) {
        self.put(strings::show(&text.bytes, (text.bytes.len() as u64) < text.ty.size(), self.style, '"'));
    }

    /// The array that a library's container holds, after its description, unless it is empty.
    pub fn elements(&mut self, elements: &Value, depth: usize) {
        if let Shape::Array { element, count: Some(count @ 1..) } = elements.ty.plain() {
            self.put(" = ");
            self.array(elements, element, *count, BRACES, depth);
        }
    }

    fn contents(&mut self, contents: &Contents, depth: usize) {
        match contents {
            Contents::String(text) => self.text(text),
            Contents::Vector(elements, length, capacity) => {
                self.put(format_args!("std::vector of length {length}, capacity {capacity}"));
                self.elements(elements, depth);
            }
            Contents::Slice(elements, name, length) => {
                self.put(format_args!("{name}(size={length})"));
                self.elements(elements, depth);
            }
            Contents::Unique(pointer) => {
                let pointee = pointer.ty.pointee().map(|(ty, _)| ty.name(Language::Cpp)).unwrap_or_default();
                self.put(format_args!("std::unique_ptr<{pointee}> = {{get() = "));
                self.value(pointer, depth + 1);
                self.put("}");
            }
        }
    }

    fn new_line(&mut self) {
        self.put(format!("\n{}", "  ".repeat(self.indent)));
    }

    /// SYCL's classes have hundreds of bases with no data, and wrap what they hold in several layers.
    fn sycl(&mut self, value: &Value, fields: &[Field], depth: usize) {
        let holds_data = |field: &&Field| !field.base || field.ty.all_fields().any(|inner| !inner.base);
        match &fields.iter().filter(holds_data).cloned().collect::<Vec<_>>()[..] {
            [only] if only.ty.is_composite() => self.value(&value.field(only), depth + 1),
            fields => self.aggregate(value, fields, depth),
        }
    }

    /// Members on one line, each after its name and `equals` unless that is empty.
    pub fn members(&mut self, value: &Value, fields: &[Field], [open, equals, close]: Marks, depth: usize) {
        self.put(open);
        for (index, field) in fields.iter().enumerate() {
            let name = if equals.is_empty() { "" } else { &field.name };
            self.put(format_args!("{}{name}{equals}", if index > 0 { ", " } else { "" }));
            self.member(value, field, depth);
        }
        self.put(close);
    }

    fn member(&mut self, value: &Value, field: &Field, depth: usize) {
        match value.field_or_base(field, self.target) {
            part if part.bytes.is_empty() && field.ty.size() > 0 => self.put(Missing::Unavailable),
            part => self.value(&part, depth + 1),
        }
    }

    fn aggregate(&mut self, value: &Value, fields: &[Field], depth: usize) {
        self.put("{");
        self.indent += 1;
        for (index, field) in fields.iter().enumerate() {
            let after_base = index > 0 && fields[index - 1].base;
            if index > 0 {
                self.put(if self.style.pretty && !after_base { "," } else { ", " });
            }
            if self.style.pretty {
                self.new_line();
                if after_base && !field.base {
                    self.put(format_args!("members of {}:", value.ty.tag().unwrap_or_default()));
                    self.new_line();
                }
            }
            if field.base {
                self.put(format_args!("<{}> = ", field.ty.name(Language::Cpp)));
            } else if !field.name.is_empty() {
                self.put(format_args!("{} = ", field.name));
            }
            self.member(value, field, depth);
        }
        self.indent -= 1;
        if fields.iter().all(|field| field.base) {
            self.put(if fields.is_empty() { "<No data fields>" } else { ", <No data fields>" });
        } else if self.style.pretty {
            self.new_line();
        }
        self.put("}");
    }
}
