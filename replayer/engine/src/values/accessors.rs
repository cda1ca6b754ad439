//! Calls of C++ methods that only return a member, such as `domain.x(3)`. The returned expression stands for the call.

use gtrace_format::model::{FileId, ScopeId};

use super::cpp_source::{Accessor, Declared, accessors_in};
use super::error::{Error, Result};
use super::lex::{TokenKind, lex};
use super::operators::Typed;
use super::parse::Parser;
use super::{Context, Language, Ty};

/// The object and the arguments of a call.
#[derive(Clone)]
pub(super) struct AccessorCall {
    object: Typed,
    arguments: Vec<(String, Typed)>,
}

impl Context<'_> {
    /// Every method of a class with a name, from the user's source files. `None` stands for one that is no accessor.
    fn methods(&self, class: &Ty, name: &str) -> Vec<(usize, Option<Accessor>)> {
        let Some(tag) = class.tag().filter(|_| self.language() == Language::Cpp) else { return Vec::new() };
        let class = tag.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or_default();
        let own = (0..).map(FileId).zip(&self.program.files).filter(|(id, _)| self.program.is_own_file(*id));
        own.filter_map(|(_, path)| self.sources.get(path)).flat_map(|text| accessors_in(text, class, name)).collect()
    }

    /// A value as a parameter or a result holds it. It stays as it is if the type is a reference, or is not known here.
    fn converted(&self, value: Typed, declared: &Declared) -> Result<Typed> {
        let tokens = lex(&declared.ty, Language::Cpp).unwrap_or_default();
        let mut parser = Parser::new(&declared.ty, &tokens, *self, None);
        let named = parser.type_name().ok().flatten().filter(|_| *parser.peek(0) == TokenKind::End);
        match named.filter(|ty| ty.number().is_some() && ty.number() != value.clone().referent().ty.number()) {
            Some(ty) if !declared.ty.contains('&') => value.cast(ty),
            _ => Ok(value),
        }
    }
}

impl Parser<'_> {
    /// `this`, if a call of one of its methods with this name comes next.
    pub(super) fn this_with_accessor(&self, name: &str) -> Option<(Typed, Option<ScopeId>)> {
        let (this, scope) = self.context.lookup("this").filter(|_| self.sees("("))?;
        this.target().ok().filter(|this| !self.context.methods(&this.ty, name).is_empty()).map(|this| (this, scope))
    }

    /// A call of a method, from after its opening bracket on.
    pub(super) fn call_accessor(&mut self, mut object: Typed, name: &str) -> Result<Typed> {
        let context = self.context;
        if context.methods(&object.ty, name).is_empty() {
            object = object.find_base(|base| !context.methods(base, name).is_empty()).ok_or(Error::Call)?;
        }
        let values = if self.sees(")") { Vec::new() } else { self.nested(Self::list)? };
        self.expect(")")?;
        // Overloads, specialisations and the branches of an `#if` must agree, since nothing tells which was compiled.
        let mut fitting = context.methods(&object.ty, name).into_iter().filter(|(count, _)| *count == values.len());
        let Some((_, Some(accessor))) = fitting.next() else { return Err(Error::Call) };
        if !fitting.all(|(_, other)| other.is_some_and(|other| other.returned == accessor.returned)) {
            return Err(Error::Call);
        }
        let pass =
            |(parameter, value): (&Declared, Typed)| Ok((parameter.name.clone(), context.converted(value, parameter)?));
        let arguments = accessor.parameters.iter().zip(values).map(pass).collect::<Result<_>>()?;
        let tokens = lex(&accessor.returned, Language::Cpp).map_err(|_| Error::Call)?;
        let mut body = Parser::new(&accessor.returned, &tokens, context, self.target);
        (body.depth, body.accessor) = (self.depth, Some(AccessorCall { object, arguments }));
        let result = body.nested(Parser::whole).map_err(|error| match error {
            Error::Syntax(_) | Error::NoMember(_) | Error::ReadOnly => Error::Call,
            error => error,
        })?;
        context.converted(result, &accessor.result)
    }

    /// What a name means in the body of an accessor.
    pub(super) fn in_accessor(&mut self, call: AccessorCall, name: &str) -> Result<Typed> {
        match call.arguments.into_iter().find(|(parameter, _)| parameter == name) {
            Some((_, argument)) => Ok(argument),
            None if name == "this" => call.object.address(),
            None => match call.object.clone().member(name) {
                Err(_) if self.take("(") => self.method(call.object, name),
                member => member,
            },
        }
    }
}
