//! The grammar of expressions. C cannot be parsed without knowing which names are types, so parsing also binds.

use std::sync::Arc;

use gtrace_format::model::{Encoding, ScopeId, Space};

use super::accessors::AccessorCall;
use super::containers::{holds_text, size};
use super::error::{Error, Result};
use super::evaluate::{Operator, Word};
use super::floats::Float;
use super::lex::{Token, TokenKind};
use super::operators::Typed;
use super::place::Backing;
use super::types::Number;
use super::{Assignments, Context, Language, Shape, Target, Ty, Value, rust};

/// How deeply brackets and prefix operators may nest.
const MAX_DEPTH: usize = 64;
/// How tightly `==` binds.
const COMPARISON: u8 = 6;

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub tokens: &'a [Token],
    pub next: usize,
    pub context: Context<'a>,
    pub language: Language,
    /// The lane, when the expression is for that one only. Then `@`, `?:` and assignments are settled at once.
    pub target: Option<&'a dyn Target>,
    pub depth: usize,
    /// Present while the body of an accessor is read. Names then mean its parameters and its object's members.
    pub accessor: Option<AccessorCall>,
    /// The innermost scope whose variables have been named.
    pub scope: Option<ScopeId>,
    pub assignments: Assignments,
}

/// What stands between two operands.
#[derive(Clone, Copy)]
enum Infix {
    Arithmetic(Operator),
    Either,
    Both,
    /// Compares two truth values.
    Logical(Operator),
    Repeat,
}

/// An infix operator and how tightly it binds.
fn infix(mark: &str, language: Language) -> Option<(Infix, u8)> {
    use Operator::*;
    let (operator, precedence) = match mark {
        ".eqv." => return Some((Infix::Logical(Equal), 0)),
        ".neqv." => return Some((Infix::Logical(NotEqual), 0)),
        "||" => return Some((Infix::Either, 1)),
        "&&" => return Some((Infix::Both, 2)),
        "|" => (Or, 3),
        "^" => (Xor, 4),
        "&" => (And, 5),
        "==" => (Equal, COMPARISON),
        "!=" => (NotEqual, COMPARISON),
        "<" => (Less, 7),
        "<=" => (LessOrEqual, 7),
        ">" => (Greater, 7),
        ">=" => (GreaterOrEqual, 7),
        "<<" => (ShiftLeft, 8),
        ">>" => (ShiftRight, 8),
        "@" => return Some((Infix::Repeat, 9)),
        "+" => (Add, 10),
        "-" => (Subtract, 10),
        "*" => (Multiply, 11),
        "/" => (Divide, 11),
        "%" => (Remainder, 11),
        _ => return None,
    };
    // Rust compares after it combines bits.
    let precedence = match precedence {
        _ if language != Language::Rust => precedence,
        _ if operator.compares() => 3,
        3..=5 => precedence + 1,
        _ => precedence,
    };
    Some((Infix::Arithmetic(operator), precedence))
}

/// For `=`, no operator; for `+=` and its like, theirs.
fn assigning(kind: &TokenKind) -> Option<Option<Operator>> {
    let TokenKind::Punctuation(mark) = kind else { return None };
    match (mark.strip_suffix('=')?, infix(mark, Language::C)) {
        ("", _) => Some(None),
        (rest, None) if let Some((Infix::Arithmetic(operator), _)) = infix(rest, Language::C) => Some(Some(operator)),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, tokens: &'a [Token], context: Context<'a>, target: Option<&'a dyn Target>) -> Self {
        let language = context.language();
        Self {
            text,
            tokens,
            next: 0,
            context,
            language,
            target,
            depth: 0,
            accessor: None,
            scope: None,
            assignments: Vec::new(),
        }
    }

    /// The token `ahead` places on.
    pub fn peek(&self, ahead: usize) -> &'a TokenKind {
        self.tokens.get(self.next + ahead).map_or(&TokenKind::End, |token| &token.kind)
    }

    pub fn sees(&self, mark: &'static str) -> bool {
        *self.peek(0) == TokenKind::Punctuation(mark)
    }

    pub fn take(&mut self, mark: &'static str) -> bool {
        let found = self.sees(mark);
        self.next += usize::from(found);
        found
    }

    pub fn syntax_error(&self) -> Error {
        Error::Syntax(self.text[self.tokens.get(self.next).map_or(self.text.len(), |token| token.at)..].to_owned())
    }

    pub fn expect(&mut self, mark: &'static str) -> Result<()> {
        if self.take(mark) { Ok(()) } else { Err(self.syntax_error()) }
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(Error::TooDeep(MAX_DEPTH));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// The whole text as an expression.
    pub fn whole(&mut self) -> Result<Typed> {
        let parsed = self.expression()?;
        if *self.peek(0) == TokenKind::End { Ok(parsed) } else { Err(self.syntax_error()) }
    }

    /// Expressions with commas between them.
    pub fn list(&mut self) -> Result<Vec<Typed>> {
        let mut items = vec![self.assignment()?];
        while self.take(",") {
            items.push(self.assignment()?);
        }
        Ok(items)
    }

    pub fn expression(&mut self) -> Result<Typed> {
        self.list()?.pop().ok_or_else(|| self.syntax_error())
    }

    pub fn assignment(&mut self) -> Result<Typed> {
        if let (TokenKind::Dollar(name), Some(operator)) = (self.peek(0), assigning(self.peek(1))) {
            self.next += 2;
            let value = self.nested(Self::assignment)?;
            return self.assign(name, operator, value);
        }
        let parsed = self.conditional()?;
        if assigning(self.peek(0)).is_some() { Err(Error::ReadOnly) } else { Ok(parsed) }
    }

    fn assign(&mut self, name: &str, operator: Option<Operator>, mut value: Typed) -> Result<Typed> {
        if self.context.history(name)?.or_else(|| self.context.recorded_dollar(name)).is_some() {
            return Err(Error::ReadOnly);
        }
        if let Some(operator) = operator {
            value = self.dollar(name)?.binary(operator, value, self.language)?;
        }
        let value = value.referent().value(self.target.ok_or(Error::Assignment)?)?;
        self.assignments.push((name.to_owned(), value.clone()));
        Ok(Typed::from(&value))
    }

    fn count_by_one(&mut self, name: &str, mark: &str) -> Result<Typed> {
        let operator = if mark == "++" { Operator::Add } else { Operator::Subtract };
        self.assign(name, Some(operator), Typed::constant(Number::INT, 1))
    }

    /// The value of a word now, if it is a constant or there is a lane to ask.
    pub fn settle(&self, word: &Word) -> Option<Result<u64>> {
        match word {
            Word::Constant(word) => Some(Ok(*word)),
            _ => self.target.map(|target| word.evaluate(target)),
        }
    }

    fn conditional(&mut self) -> Result<Typed> {
        let first = self.binary(0)?;
        if !self.take("?") {
            return Ok(first);
        }
        let (condition, then) = (first.truth()?, self.nested(Self::expression)?);
        self.expect(":")?;
        let otherwise = self.nested(Self::conditional)?;
        match self.settle(&condition) {
            Some(Ok(holds)) => Ok(if holds != 0 { then } else { otherwise }),
            _ => then.or_else(otherwise, condition),
        }
    }

    pub fn binary(&mut self, loosest: u8) -> Result<Typed> {
        let mut left = self.nested(Self::unary)?;
        while self.language == Language::Rust && matches!(self.peek(0), TokenKind::Name(word) if word == "as") {
            self.next += 1;
            let TokenKind::Name(name) = self.peek(0) else { return Err(self.syntax_error()) };
            left = left.cast(rust::primitive(name).ok_or(Error::Cast)?.ty())?;
            self.next += 1;
        }
        while let TokenKind::Punctuation(mark) = self.peek(0)
            && let Some((infix, precedence)) =
                infix(mark, self.language).filter(|(_, precedence)| *precedence >= loosest)
        {
            self.next += 1;
            let right = self.nested(|parser| parser.binary(precedence + 1))?;
            left = self.combine(left, infix, right)?;
        }
        Ok(left)
    }

    fn combine(&self, left: Typed, infix: Infix, right: Typed) -> Result<Typed> {
        let choose = |words| Typed::truth_value(Word::Choose(Arc::new(words)), self.language);
        match infix {
            Infix::Arithmetic(operator) if self.language == Language::Fortran => {
                self.fortran_binary(left, operator, right)
            }
            Infix::Arithmetic(operator @ (Operator::Equal | Operator::NotEqual))
                if let Some(same) = holds_text(&left, &right) =>
            {
                Ok(Typed::truth_value(Word::binary(operator, Number::INT, same, Word::Constant(1)), self.language))
            }
            Infix::Arithmetic(operator) => left.binary(operator, right, self.language),
            Infix::Logical(operator) => Ok(Typed::truth_value(
                Word::binary(operator, Number::INT, left.truth()?, right.truth()?),
                self.language,
            )),
            Infix::Either => Ok(choose([left.truth()?, Word::Constant(1), right.truth()?])),
            Infix::Both => Ok(choose([left.truth()?, right.truth()?, Word::Constant(0)])),
            Infix::Repeat => left.repeated(self.settle(&right.integer()?).ok_or(Error::VariableRepetitions)?? as i64),
        }
    }

    /// A type between two marks, if that is what comes next.
    fn enclosed_type(&mut self, open: &'static str, close: &'static str) -> Result<Option<Ty>> {
        let start = self.next;
        if self.take(open)
            && let Some(ty) = self.type_name()?
        {
            return self.expect(close).map(|()| Some(ty));
        }
        self.next = start;
        Ok(None)
    }

    pub fn unary(&mut self) -> Result<Typed> {
        if let Some(ty) = self.enclosed_type("(", ")")? {
            return self.nested(Self::unary)?.cast(ty);
        }
        if let Some(ty) = self.enclosed_type("{", "}")? {
            return self.nested(Self::unary)?.cast(ty.pointer(Space::Generic))?.dereference();
        }
        match (self.peek(0), self.peek(1)) {
            (TokenKind::Punctuation(mark @ ("++" | "--")), TokenKind::Dollar(name)) => {
                self.next += 2;
                self.count_by_one(name, mark)
            }
            (TokenKind::Punctuation("++" | "--"), _) => Err(Error::ReadOnly),
            (TokenKind::Punctuation(mark @ ("-" | "+" | "~" | "!" | "*" | "&")), _) => {
                self.next += 1;
                let operand = match (*mark, self.language) {
                    ("!", Language::Fortran) => self.nested(|parser| parser.binary(COMPARISON))?,
                    _ => self.nested(Self::unary)?,
                };
                match *mark {
                    "*" => operand.dereference(),
                    "&" => operand.address(),
                    "!" if self.language == Language::Rust
                        && !matches!(operand.ty.plain(), Shape::Base { encoding: Encoding::Boolean, .. }) =>
                    {
                        operand.clone().unary("~")?.cast(operand.ty)
                    }
                    "!" => operand.binary(Operator::Equal, Typed::constant(Number::INT, 0), self.language),
                    _ => operand.unary(mark),
                }
            }
            (TokenKind::Name(name), _) if name == "sizeof" => {
                self.next += 1;
                let ty = match self.enclosed_type("(", ")")? {
                    Some(ty) => ty,
                    None => self.nested(Self::unary)?.referent().ty,
                };
                Ok(Typed::temporary(Number::ADDRESS.ty(), ty.size_word()))
            }
            _ => self.primary().and_then(|operand| self.postfix(operand)),
        }
    }

    fn postfix(&mut self, mut operand: Typed) -> Result<Typed> {
        loop {
            operand = match self.peek(0) {
                TokenKind::Punctuation("." | "->") => {
                    self.next += 1;
                    self.member(operand)?
                }
                TokenKind::Punctuation("[") => self.bracketed(operand)?,
                TokenKind::Punctuation("(") if self.language == Language::Fortran => self.subscripts(operand)?,
                TokenKind::Punctuation("(") => {
                    self.next += 1;
                    self.call_accessor(operand.referent(), "operator()")?
                }
                TokenKind::Punctuation("**") => {
                    self.next += 1;
                    let exponent = self.nested(Self::unary)?;
                    return self.fortran_binary(operand, Operator::Power, exponent);
                }
                TokenKind::Punctuation("++" | "--") => return Err(Error::ReadOnly),
                _ => return Ok(operand),
            };
        }
    }

    /// `name` or `Base::name`, after the dot.
    fn member(&mut self, object: Typed) -> Result<Typed> {
        let name = self.qualified_name().ok_or_else(|| self.syntax_error())?;
        if self.language != Language::Fortran && self.take("(") {
            return self.method(object, &name);
        }
        let Some((base, name)) = name.rsplit_once("::") else {
            let across = || if self.language == Language::Fortran { object.across(&name) } else { None };
            if let Some(found) = self.member_of_variant(&object, &name).or_else(across) {
                return found;
            }
            return object.clone().member(&name).or_else(|error| match self.language {
                Language::Fortran => object.inherited(&name).ok_or(error),
                _ => self.context.static_member(object, &name).ok_or(error),
            });
        };
        let base = self.context.named_type(base, false).ok_or_else(|| Error::NoType("class", base.to_owned()))?;
        object.target()?.cast(base)?.member(name)
    }

    /// One of the few methods that need no call, from after its opening bracket on.
    pub fn method(&mut self, object: Typed, name: &str) -> Result<Typed> {
        let object = object.target()?;
        match (name, size(&object)) {
            ("size" | "length" | "len", Some(size)) if self.take(")") => Ok(size),
            ("empty" | "is_empty", Some(size)) if self.take(")") => {
                size.binary(Operator::Equal, Typed::constant(Number::INT, 0), self.language)
            }
            _ => self.call_accessor(object, name),
        }
    }

    fn primary(&mut self) -> Result<Typed> {
        let (kind, start) = (self.peek(0), self.next);
        self.next += 1;
        match kind {
            TokenKind::Number(word, number) => Ok(Typed::constant(*number, *word)),
            TokenKind::Character(byte) => Ok(Typed::temporary(Ty::character(), Word::Constant(*byte as i8 as u64))),
            TokenKind::String(bytes) => {
                let end = (self.language != Language::Fortran).then_some(0);
                let held: Arc<[_]> = bytes.iter().copied().chain(end).map(Ok).collect();
                Ok(Typed::object(Ty::character().array(held.len() as u64), Backing::Held(held)))
            }
            TokenKind::Punctuation("(") => self.expression().and_then(|inner| self.expect(")").map(|()| inner)),
            TokenKind::Punctuation("{") => {
                self.list().and_then(|items| self.expect("}").and_then(|()| Typed::row(items)))
            }
            TokenKind::Dollar(name) => match self.peek(0) {
                TokenKind::Punctuation("(") => self.call(name),
                TokenKind::Punctuation(mark @ ("++" | "--")) => {
                    self.next += 1;
                    let before = self.dollar(name)?;
                    self.count_by_one(name, mark).map(|_| before)
                }
                _ => self.dollar(name),
            },
            TokenKind::Name(name) if name.ends_with("_cast") && self.sees("<") => {
                let ty = self.enclosed_type("<", ">")?.ok_or_else(|| self.syntax_error())?;
                self.nested(Self::primary)?.cast(ty)
            }
            _ => {
                self.next = start;
                self.named()
            }
        }
    }

    fn named(&mut self) -> Result<Typed> {
        if let Some(ty) = self.specifier()? {
            return if self.sees("(") { self.nested(Self::primary)?.cast(ty) } else { Err(Error::TypeAsValue) };
        }
        let is_first = self.next == 0;
        let name = self.qualified_name().ok_or_else(|| self.syntax_error())?;
        if let Some(call) = self.accessor.clone() {
            return self.in_accessor(call, &name);
        }
        // Alone or before a subscript, an argument is its tensor. In arithmetic it is a pointer, as in the source.
        let is_alone = is_first && *self.peek(0) == TokenKind::End;
        if let Some(tensor) = self.context.tensor_behind(&name).filter(|_| is_alone || self.sees("[")) {
            return Ok(Typed::tensor(tensor));
        }
        match self.context.lookup(&name) {
            Some((found, scope)) => {
                self.scope = self.scope.max(scope);
                Ok(found)
            }
            None if let Some(found) = self.local_of_caller(&name) => Ok(found),
            None if self.sees("(") && matches!(&*name, "isnan" | "isinf") => self.call(&format!("_{name}")),
            None if self.sees("(") && self.language == Language::Fortran => self.intrinsic(&name),
            None if let Some((this, scope)) = self.this_with_accessor(&name) => {
                (self.scope, self.next) = (self.scope.max(scope), self.next + 1);
                self.call_accessor(this, &name)
            }
            None => Err(Error::NoSymbol(name)),
        }
    }

    /// `function::variable`, in the nearest frame of that function.
    fn local_of_caller(&self, name: &str) -> Option<Typed> {
        let (function, _) = name.rsplit_once("::")?;
        let value = self.target?.ask_callers(&|caller| {
            let context = caller.context();
            context.is_in(function).then(|| context.lookup(name)?.0.value(caller).ok())?
        })?;
        Some(match value.address() {
            Some((space, address)) => Typed::object(value.ty, Backing::Memory(space, Word::Constant(address))),
            None => Typed::from(&value),
        })
    }

    fn dollar(&self, name: &str) -> Result<Typed> {
        let assigned = self.assignments.iter().rev().find(|(known, _)| known == name).map(|(_, value)| value);
        let own =
            || assigned.or_else(|| self.context.convenience.variables.get(name)).map(<Typed as From<&Value>>::from);
        let indexed = self.context.pointer_argument(name).filter(|_| self.sees("["));
        let found = indexed.or(self.context.history(name)?).or_else(|| self.context.recorded_dollar(name));
        Ok(found.or_else(own).unwrap_or_else(Typed::void))
    }

    /// A convenience function, from its opening bracket on.
    pub fn call(&mut self, name: &str) -> Result<Typed> {
        self.expect("(")?;
        let arguments = self.list()?;
        self.expect(")")?;
        let double = Number::Float(Float::Double);
        let as_double = |value: &Typed| value.clone().scalar().map(|(word, number)| word.converted(number, double));
        let magnitude = |value| as_double(value).map(|word| [word, Word::Constant(u64::MAX >> 1)]);
        let against_infinity = |operator, [word, mask]: [Word; 2]| {
            let magnitude = Word::binary(Operator::And, Number::ADDRESS, word, mask);
            Word::binary(operator, Number::ADDRESS, magnitude, Word::Constant(f64::INFINITY.to_bits()))
        };
        let word = match (name, &arguments[..]) {
            ("_isnan", [value]) => against_infinity(Operator::Greater, magnitude(value)?),
            ("_isinf", [value]) => against_infinity(Operator::Equal, magnitude(value)?),
            ("_isvoid", [value]) => Word::Constant(matches!(value.ty.plain(), Shape::Void).into()),
            ("_strlen", [text]) => Word::StringLength(Arc::new(text.clone().characters()?)),
            ("_streq", [a, b]) => Word::StringsEqual(Arc::new([a.clone().characters()?, b.clone().characters()?])),
            _ => return Err(Error::Call),
        };
        Ok(Typed::temporary(Number::INT.ty(), word))
    }
}
