//! The grammar of type names, and of names with namespaces and template arguments.

use gtrace_format::model::{Aggregate, Encoding, Qualifier, Space};

use super::error::{Error, Result};
use super::floats::Float;
use super::lex::TokenKind;
use super::parse::Parser;
use super::types::Number;
use super::{Shape, Ty};

const TYPE_WORDS: &[&str] = &["void", "char", "short", "int", "long", "float", "double", "signed", "unsigned"];

/// The type that C's own words make.
fn fundamental(words: &[&str]) -> Ty {
    let has = |word| words.contains(&word);
    let signed = !has("unsigned");
    match words.iter().filter(|word| **word == "long").count() {
        _ if has("void") => Ty::void(),
        _ if has("float") => Number::Float(Float::Single).ty(),
        longs if has("double") => Number::Float(if longs > 0 { Float::Extended } else { Float::Double }).ty(),
        _ if has("char") && !signed => Ty::base("unsigned char", 1, Encoding::UnsignedChar),
        _ if has("char") && has("signed") => Ty::base("signed char", 1, Encoding::SignedChar),
        _ if has("char") => Ty::character(),
        _ if has("short") => Ty::integer(2, signed),
        0 => Ty::integer(4, signed),
        1 => Ty::integer(8, signed),
        _ if signed => Ty::base("long long", 8, Encoding::Signed),
        _ => Ty::base("unsigned long long", 8, Encoding::Unsigned),
    }
}

/// `float4` and its like.
fn cuda_vector(name: &str) -> Option<Ty> {
    let (element, count) = (name.strip_suffix(['2', '3', '4'])?, usize::from(name.as_bytes().last()? - b'0'));
    let element = match (element, element.trim_start_matches('u')) {
        ("half" | "__half" | "__nv_bfloat16", _) => well_known(element)?,
        ("float" | "double", word) => fundamental(&[word]),
        (_, word @ ("char" | "short" | "int" | "long")) if element == word => fundamental(&[word]),
        (_, word @ ("char" | "short" | "int" | "long")) => fundamental(&["unsigned", word]),
        _ => return None,
    };
    let axes = ["x", "y", "z", "w"].into_iter().take(count).zip(0..);
    let members = axes.map(|(axis, index)| (axis.to_owned(), element.clone(), index * element.size()));
    Some(Ty::record(Aggregate::Struct, name, count as u64 * element.size(), members))
}

/// Types that casts may name even when the program has no debug info.
fn well_known(name: &str) -> Option<Ty> {
    let (size, signed) = match name {
        "bool" | "_Bool" => return Some(Ty::base(name, 1, Encoding::Boolean)),
        "size_t" | "uintptr_t" | "ulong" => (8, false),
        "uint" => (4, false),
        _ if let Some(vector) = cuda_vector(name) => return Some(vector),
        _ => match [1, 2].into_iter().find_map(|size| Float::named(name, size)) {
            Some(format) => return Some(Number::Float(format).ty()),
            None => {
                let bits = name.trim_start_matches('u').strip_prefix("int")?.strip_suffix("_t")?;
                (1 << ["8", "16", "32", "64"].iter().position(|known| *known == bits)?, !name.starts_with('u'))
            }
        },
    };
    Some(Ty::integer(size, signed))
}

/// One layer of a declarator.
enum Layer {
    Pointer { reference: bool },
    Qualified(Qualifier),
    Array(Option<u64>),
    Function(Vec<Ty>),
}

impl<'a> Parser<'a> {
    fn word(&self) -> Option<&'a str> {
        match self.peek(0) {
            TokenKind::Name(word) => Some(word),
            _ => None,
        }
    }

    /// `a::b<c>::d`. A `<` after the name of a value is a comparison, and ends the name.
    pub fn qualified_name(&mut self) -> Option<String> {
        let mut name = if self.take("::") { "::".to_owned() } else { String::new() };
        loop {
            name += self.word()?;
            self.next += 1;
            if let Some((arguments, tokens)) = self.template_arguments() {
                let whole = format!("{name}{arguments}");
                let known =
                    |name| self.context.lookup(name).is_some() || self.context.named_type(name, false).is_some();
                if *self.peek(tokens) == TokenKind::Punctuation("::") || known(&whole) {
                    (name, self.next) = (whole, self.next + tokens);
                }
            }
            // In `a[i::2]` the colons are a slice's.
            if !(matches!(self.peek(1), TokenKind::Name(_)) && self.take("::")) {
                return Some(name);
            }
            name += "::";
        }
    }

    /// The text from a `<` to its `>`, and the number of tokens in it.
    fn template_arguments(&self) -> Option<(&'a str, usize)> {
        let mut depth = 0;
        for (count, token) in self.tokens.get(self.next..).filter(|_| self.sees("<"))?.iter().enumerate() {
            match token.kind {
                TokenKind::Punctuation("<") => depth += 1,
                TokenKind::Punctuation(mark @ (">" | ">>")) if depth == mark.len() => {
                    return Some((&self.text[self.tokens[self.next].at..token.at + depth], count + 1));
                }
                TokenKind::Punctuation(mark @ (">" | ">>")) => depth = depth.checked_sub(mark.len())?,
                TokenKind::Punctuation("&&" | "||") => return None,
                _ => {}
            }
        }
        None
    }

    fn qualifier(&mut self) -> Option<Qualifier> {
        let qualifier = match self.word()? {
            "const" => Qualifier::Const,
            "volatile" => Qualifier::Volatile,
            "restrict" | "__restrict__" | "__restrict" => Qualifier::Restrict,
            _ => return None,
        };
        self.next += 1;
        Some(qualifier)
    }

    /// `@shared` and its like.
    fn space(&mut self) -> Result<Option<Space>> {
        let (true, TokenKind::Name(name)) = (self.sees("@"), self.peek(1)) else { return Ok(None) };
        self.next += 2;
        Ok(Some(match name.as_str() {
            "global" | "constant" | "managed" => Space::Global,
            "shared" | "slm" => Space::Shared,
            "local" | "private" => Space::Local,
            "parameter" | "param" => Space::Parameter,
            "generic" => Space::Generic,
            _ => return Err(Error::NoSpace(name.clone())),
        }))
    }

    /// A type without declarators, if one comes next. The name of a value hides that of a type.
    pub fn specifier(&mut self) -> Result<Option<Ty>> {
        // Python reserves none of C's words, so a variable may be called `double`.
        if self.word().is_some_and(|word| self.context.tile_local(word).is_some()) {
            return Ok(None);
        }
        let start = self.next;
        let mut words = Vec::new();
        while let Some(word) = self.word().filter(|word| TYPE_WORDS.contains(word)) {
            words.push(word);
            self.next += 1;
        }
        if !words.is_empty() {
            return Ok(Some(fundamental(&words)));
        }
        if let Some(keyword) = ["struct", "class", "union", "enum"].into_iter().find(|word| self.word() == Some(word)) {
            self.next += 1;
            let name = self.qualified_name().ok_or_else(|| self.syntax_error())?;
            return self.context.named_type(&name, true).ok_or(Error::NoType(keyword, name)).map(Some);
        }
        if matches!(self.word(), Some("typeof" | "decltype" | "__typeof__")) {
            self.next += 1;
            self.expect("(")?;
            let ty = self.nested(Self::expression)?.ty;
            return self.expect(")").map(|()| Some(ty));
        }
        // A constructor has the name of its class, and does not hide it.
        let context = self.context;
        let hidden_by = |name: &String| {
            context.lookup(name).is_some_and(|(found, _)| !matches!(found.ty.shape(), Shape::Function { .. }))
        };
        let name = self.qualified_name().filter(|name| !hidden_by(name));
        let ty = name.and_then(|name| context.named_type(&name, false).or_else(|| well_known(&name)));
        if ty.is_none() {
            self.next = start;
        }
        Ok(ty)
    }

    /// A whole type name, if one comes next.
    pub fn type_name(&mut self) -> Result<Option<Ty>> {
        let (start, mut space, mut layers, mut base) = (self.next, Space::Generic, Vec::new(), None);
        loop {
            if let Some(named) = self.space()? {
                space = named;
            } else if let Some(qualifier) = self.qualifier() {
                layers.push(Layer::Qualified(qualifier));
            } else if base.is_none()
                && let Some(ty) = self.specifier()?
            {
                base = Some(ty);
            } else {
                break;
            }
        }
        // `float(x)` is a conversion, not a type.
        let converts = self.sees("(") && !matches!(self.peek(1), TokenKind::Punctuation("*" | "&"));
        let Some(base) = base.filter(|_| !converts) else {
            self.next = start;
            return Ok(None);
        };
        layers.extend(self.declarator()?);
        Ok(Some(layers.into_iter().fold(base, |ty, layer| {
            Ty::from(match layer {
                Layer::Pointer { reference } => {
                    let space = std::mem::replace(&mut space, Space::Generic);
                    Shape::Pointer { target: ty, space, size: 8, reference }
                }
                Layer::Qualified(qualifier) => Shape::Qualified(qualifier, ty),
                Layer::Array(count) => Shape::Array { element: ty, count },
                Layer::Function(parameters) => Shape::Function { result: ty, parameters },
            })
        })))
    }

    /// The layers of an abstract declarator, innermost type first.
    fn declarator(&mut self) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        loop {
            layers.push(match self.qualifier() {
                Some(qualifier) => Layer::Qualified(qualifier),
                None if self.take("*") => Layer::Pointer { reference: false },
                None if self.take("&") => Layer::Pointer { reference: true },
                None => break,
            });
        }
        let mut outer = Vec::new();
        if self.take("(") {
            outer = self.nested(Self::declarator)?;
            self.expect(")")?;
        }
        if !outer.is_empty() && self.take("(") {
            let mut parameters = Vec::new();
            while let Some(parameter) = self.nested(Self::type_name)? {
                parameters.extend((!matches!(parameter.shape(), Shape::Void)).then_some(parameter));
                self.take(",");
            }
            self.expect(")")?;
            layers.push(Layer::Function(parameters));
        }
        let arrays = layers.len();
        while self.take("[") {
            let count = match self.peek(0) {
                TokenKind::Number(count, Number::Integer { .. }) => Some(*count),
                _ => None,
            };
            self.next += usize::from(count.is_some());
            self.expect("]")?;
            layers.insert(arrays, Layer::Array(count));
        }
        layers.extend(outer);
        Ok(layers)
    }
}
