//! The statements of a function.

use super::lexer::{Lexer, Result, integer, is_name};
use super::module::{declarations, parameters};
use super::{Declaration, StateSpace};

/// How deeply operands may nest.
const MAX_DEPTH: u32 = 4;

/// An operand of an instruction.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, variable, function or label, with any constant that is added to it.
    Name(&'a str, i64),
    /// `!p`.
    Not(&'a str),
    Integer(i64),
    /// `0f3F800000`, as bits.
    Single(u32),
    /// `0d3FF0000000000000` or `1.0`, as bits.
    Double(u64),
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `d|p`.
    Pair(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
    /// `[base+offset]`, or `[texture, {x, y}]`.
    Address(Vec<Operand<'a>>),
}

impl<'a> Operand<'a> {
    /// The parts of a compound operand; a simple one is its own only part.
    pub fn parts(&self) -> &[Operand<'a>] {
        match self {
            Self::Vector(parts) | Self::Pair(parts) | Self::List(parts) | Self::Address(parts) => parts,
            _ => std::slice::from_ref(self),
        }
    }

    /// The name, if that is all that it is.
    pub fn name(&self) -> Option<&'a str> {
        if let Self::Name(name, 0) = self { Some(name) } else { None }
    }

    /// The simple operands in it, in order.
    pub fn leaves(&self) -> Vec<&Operand<'a>> {
        match self {
            Self::Vector(parts) | Self::Pair(parts) | Self::List(parts) | Self::Address(parts) => {
                parts.iter().flat_map(Self::leaves).collect()
            }
            _ => vec![self],
        }
    }

    /// Every name in it, in order.
    pub fn names(&self) -> Vec<&'a str> {
        match self {
            Self::Name(name, _) | Self::Not(name) => vec![name],
            Self::Integer(_) | Self::Single(_) | Self::Double(_) => Vec::new(),
            _ => self.parts().iter().flat_map(Self::names).collect(),
        }
    }

    fn parse(lexer: &mut Lexer<'a>, depth: u32, in_call: bool) -> Result<Self> {
        let group = |lexer: &mut Lexer<'a>, close| {
            let mut parts = Vec::new();
            lexer.take();
            while !lexer.eat(close) {
                parts.push(Self::parse(lexer, depth + 1, false)?);
                lexer.eat(",");
            }
            Ok(parts)
        };
        let first = match lexer.peek() {
            _ if depth == MAX_DEPTH => return lexer.expected("a simpler operand"),
            "{" => Self::Vector(group(lexer, "}")?),
            "[" => Self::Address(group(lexer, "]")?),
            "(" if in_call => Self::List(group(lexer, ")")?),
            "!" => Self::Not((lexer.take(), lexer.name()?).1),
            token if is_name(token) && integer(token).is_none() => {
                let name = lexer.take();
                Self::Name(name, if matches!(lexer.peek(), "+" | "-") { lexer.constant()? } else { 0 })
            }
            _ => return Self::literal(lexer),
        };
        Ok(if lexer.eat("|") { Self::Pair(vec![first, Self::Name(lexer.name()?, 0)]) } else { first })
    }

    fn literal(lexer: &mut Lexer<'a>) -> Result<Self> {
        let mut ahead = lexer.clone();
        let (negative, token) = (ahead.eat("-"), ahead.take());
        let float = match token.as_bytes() {
            [b'0', b'f' | b'F', ..] => {
                u32::from_str_radix(&token[2..], 16).ok().map(|bits| Self::Single(bits ^ u32::from(negative) << 31))
            }
            [b'0', b'd' | b'D', ..] => {
                u64::from_str_radix(&token[2..], 16).ok().map(|bits| Self::Double(bits ^ u64::from(negative) << 63))
            }
            _ if integer(token).is_some() => None,
            _ => token.parse::<f64>().ok().map(|value| Self::Double(value.to_bits() ^ u64::from(negative) << 63)),
        };
        match float {
            Some(float) => Ok((*lexer = ahead, float).1),
            None => lexer.constant().map(Self::Integer),
        }
    }
}

/// Writes the operand as PTX.
impl std::fmt::Display for Operand<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let joined = |between| self.parts().iter().map(Self::to_string).collect::<Vec<_>>().join(between);
        match self {
            Self::Name(name, 0) => write!(out, "{name}"),
            Self::Name(name, offset) => write!(out, "{name}+{offset}"),
            Self::Not(name) => write!(out, "!{name}"),
            Self::Integer(i64::MIN) => write!(out, "{:#x}", i64::MIN),
            Self::Integer(value) => write!(out, "{value}"),
            Self::Single(bits) => write!(out, "0f{bits:08X}"),
            Self::Double(bits) => write!(out, "0d{bits:016X}"),
            Self::Vector(_) => write!(out, "{{{}}}", joined(", ")),
            Self::Pair(_) => write!(out, "{}", joined("|")),
            Self::List(_) => write!(out, "({})", joined(", ")),
            Self::Address(_) => write!(out, "[{}]", joined(", ")),
        }
    }
}

/// An instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction<'a> {
    /// Its predicate, and whether that is negated.
    pub guard: Option<(&'a str, bool)>,
    /// The opcode and then each modifier, without dots.
    pub words: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
}

impl<'a> Instruction<'a> {
    pub fn opcode(&self) -> &'a str {
        self.words[0]
    }

    pub fn modifiers(&self) -> &[&'a str] {
        &self.words[1..]
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().contains(&modifier)
    }

    /// The modifiers that are types, in order.
    pub fn types(&self) -> impl Iterator<Item = &'a str> {
        self.modifiers().iter().copied().filter(|word| super::type_bits(word).is_some())
    }

    /// The same, with the types that only conversions and matrices have, such as `e4m3x2` and `s4`. The result's is first.
    pub fn element_types(&self) -> impl Iterator<Item = &'a str> {
        const NARROW: [&str; 11] = ["e4m3", "e5m2", "e3m2", "e2m3", "e2m1", "ue8m0", "s4", "u4", "s2", "u2", "b1"];
        let is_narrow = |word: &str| word.split('x').next().is_some_and(|element| NARROW.contains(&element));
        self.modifiers().iter().copied().filter(move |word| super::type_bits(word).is_some() || is_narrow(word))
    }

    /// The first state space that it names.
    pub fn space(&self) -> Option<StateSpace> {
        self.modifiers().iter().find_map(|word| StateSpace::named(word))
    }

    /// The guard as it stands before an opcode, with its space; empty if there is none.
    pub fn prefix(&self) -> String {
        self.guard.map_or(String::new(), |(name, negated)| format!("@{}{name} ", if negated { "!" } else { "" }))
    }

    fn parse(lexer: &mut Lexer<'a>) -> Result<Self> {
        let guard = if lexer.eat("@") { Some(lexer.eat("!")) } else { None };
        let guard = guard.map(|negated| Ok((lexer.name()?, negated))).transpose()?;
        let mut words: Vec<_> = lexer.name()?.split('.').collect();
        while let Some(word) = lexer.peek().strip_prefix('.').filter(|word| is_name(word)) {
            words.push((lexer.take(), word).1);
        }
        let mut operands = Vec::new();
        while !lexer.eat(";") {
            if !operands.is_empty() {
                lexer.expect(",")?;
            }
            operands.push(Operand::parse(lexer, 0, words[0] == "call")?);
        }
        Ok(Self { guard, words, operands })
    }
}

/// Writes the instruction as PTX, without its semicolon.
impl std::fmt::Display for Instruction<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}{}", self.prefix(), self.words.join("."))?;
        let mut operands = self.operands.iter().enumerate();
        operands.try_for_each(|(index, operand)| write!(out, "{} {operand}", if index == 0 { "" } else { "," }))
    }
}

/// A `.loc` directive. A place is a file number, a line and a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loc<'a> {
    pub place: [u32; 3],
    /// For inlined code: the label and offset of the function's name in `.debug_str`, and the place of the call.
    pub inlined: Option<((&'a str, i64), [u32; 3])>,
    /// The rest of its line.
    comment: &'a str,
}

impl<'a> Loc<'a> {
    fn parse(lexer: &mut Lexer<'a>) -> Result<Self> {
        let place = |lexer: &mut Lexer| Ok([lexer.number()?, lexer.number()?, lexer.number()?]);
        let mut loc = Self { place: place(lexer)?, inlined: None, comment: lexer.rest_of_line() };
        if lexer.eat(",") {
            lexer.expect("function_name")?;
            let name = (lexer.take(), if lexer.peek() == "+" { lexer.constant()? } else { 0 });
            lexer.expect(",").and_then(|()| lexer.expect("inlined_at"))?;
            loc.inlined = Some((name, place(lexer)?));
        }
        Ok(loc)
    }

    /// The file's name, the line and the column of each call that the code is inlined at, innermost first, if a comment
    /// gives them. Triton's LLVM gives them only so: `// standard.py:293:36 @[ k.py:10:18 ]`.
    pub fn commented_calls(&self) -> Vec<(&'a str, u32, u32)> {
        let call = |text: &'a str| {
            let (rest, last) = text.trim_end_matches([' ', ']']).rsplit_once(':')?;
            match rest.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?))) {
                Some((file, line)) => Some((file, line, last.parse().ok()?)),
                None => Some((rest, last.parse().ok()?, 0)),
            }
        };
        self.comment.split("@[ ").skip(1).map(call).collect::<Option<_>>().unwrap_or_default()
    }
}

/// One thing in a function's body.
#[derive(Clone, Debug)]
pub enum Statement<'a> {
    /// `{`, which starts a scope for names.
    Open,
    /// `}`.
    Close,
    Label(&'a str),
    Loc(Loc<'a>),
    Declare(Vec<Declaration<'a>>),
    /// `name: .callprototype`, with the sizes of its results and parameters.
    Prototype {
        name: &'a str,
        results: Vec<u64>,
        parameters: Vec<u64>,
        text: &'a str,
    },
    /// `name: .branchtargets` or `name: .calltargets`.
    Targets {
        name: &'a str,
        targets: Vec<&'a str>,
        text: &'a str,
    },
    /// `.pragma`, whole.
    Pragma(&'a str),
    Instruction(Instruction<'a>),
}

/// What is between a function's braces.
#[derive(Debug, Default)]
pub struct Body<'a> {
    pub statements: Vec<Statement<'a>>,
}

impl<'a> Body<'a> {
    pub(super) fn parse(mut lexer: Lexer<'a>) -> Result<Self> {
        let (mut statements, mut depth) = (Vec::new(), 0);
        lexer.expect("{")?;
        while depth > 0 || lexer.peek() != "}" {
            let (start, mut ahead) = (lexer.mark(), lexer.clone());
            let statement = match ahead.take() {
                "{" => (depth += 1, Statement::Open).1,
                "}" => (depth -= 1, Statement::Close).1,
                ";" => {
                    lexer = ahead;
                    continue;
                }
                ".loc" => Statement::Loc(Loc::parse(&mut ahead)?),
                ".pragma" => ahead.finish_statement().map(|()| Statement::Pragma(ahead.since(start)))?,
                name if is_name(name) && ahead.eat(":") => Self::labelled(&mut ahead, name, start)?,
                word => {
                    ahead = lexer;
                    if word.starts_with('.') {
                        let declared = declarations(&mut ahead, true)?;
                        ahead.expect(";").map(|()| Statement::Declare(declared))?
                    } else {
                        Statement::Instruction(Instruction::parse(&mut ahead)?)
                    }
                }
            };
            lexer = ahead;
            statements.push(statement);
        }
        Ok(Self { statements })
    }

    /// Reads what follows `name:`.
    fn labelled(lexer: &mut Lexer<'a>, name: &'a str, start: usize) -> Result<Statement<'a>> {
        if lexer.eat(".callprototype") {
            let sizes = |lexer: &mut Lexer| Ok(parameters(lexer)?.iter().map(Declaration::size).collect());
            let (results, _, parameters) = (sizes(lexer)?, lexer.expect("_")?, sizes(lexer)?);
            lexer.finish_statement()?;
            Ok(Statement::Prototype { name, results, parameters, text: lexer.since(start) })
        } else if lexer.eat(".branchtargets") || lexer.eat(".calltargets") {
            let mut targets = vec![lexer.name()?];
            while lexer.eat(",") {
                targets.push(lexer.name()?);
            }
            lexer.expect(";")?;
            Ok(Statement::Targets { name, targets, text: lexer.since(start) })
        } else {
            Ok(Statement::Label(name))
        }
    }

    /// The instructions, in order.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction<'a>> {
        self.statements
            .iter()
            .filter_map(|statement| if let Statement::Instruction(found) = statement { Some(found) } else { None })
    }
}
