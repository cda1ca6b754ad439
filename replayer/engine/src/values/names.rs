//! What a name means in a context: variables, members of `this`, ids, enumerators, functions, types and `$` names.

use gtrace_format::model::{
    Aggregate, Argument, Operand, Piece, Register, ScopeId, ScopeKind, Slot, Space, Storage, Variable,
};

use super::error::{Error, Result};
use super::evaluate::{Operator, Word};
use super::globals::same_name;
use super::operators::Typed;
use super::place::Backing;
use super::symbols::{fixed_address, frame_scopes, location};
use super::types::Number;
use super::{Context, Language, Shape, Ty};

/// The names that need no debug info.
pub const BUILT_IN_NAMES: &[&str] = &[
    "threadIdx",
    "blockIdx",
    "blockDim",
    "gridDim",
    "warpSize",
    "$pc",
    "$_thread",
    "$_inferior",
    "$_simd_lane",
    "$_simd_width",
    "$_thread_workgroup",
    "$_workitem_global_id",
    "$_workitem_local_id",
    "$_workitem_global_size",
    "$_workitem_local_size",
    "$_isnan",
    "$_isinf",
    "$_isvoid",
    "$_streq",
    "$_strlen",
];

/// What compilers call the object of a method or a lambda.
const CLOSURES: [&str; 2] = ["this", "__closure"];
const UNSIGNED: Number = Number::Integer { bytes: 4, signed: false };

fn id(operand: Operand) -> Word {
    Word::Operand(operand, UNSIGNED)
}

/// A value for each axis, in a type that holds three unsigned ints.
fn triple(ty: Ty, axis: impl Fn(u8) -> Word) -> Typed {
    Typed::object(ty, Backing::Row([0, 1, 2].map(|index| Backing::Temporary(axis(index), UNSIGNED)).into(), 4))
}

impl Typed {
    pub(super) fn variable(context: &Context, variable: &Variable) -> Self {
        let ty = Ty::declared(context.program, variable.ty);
        Self::located(ty, location(variable, context.code().map(|instruction| instruction.address)))
    }

    pub(super) fn register(register: &Register) -> Self {
        let size = Some(register.scalar.bytes().into());
        let piece = |index| Piece { size, storage: Storage::Register(Slot::plus(register.slot, index)) };
        Self::located(Ty::of_register(register), (0..register.slots).map(piece).collect())
    }
}

impl Context<'_> {
    fn local(&self, name: &str) -> Option<(Typed, ScopeId)> {
        if let Some(found) = self.tile_local(name) {
            return Some((found, self.scope?));
        }
        frame_scopes(self.program, self.scope).find_map(|(id, scope)| {
            let variable = scope.variables.iter().find(|variable| variable.name == name)?;
            Some((Typed::variable(self, variable), id))
        })
    }

    /// In a kernel's prologue, a variable of its body, which compilers put in a block that starts later.
    fn local_ahead(&self, name: &str) -> Option<(Typed, ScopeId)> {
        let here = self.code().filter(|_| !self.launch.native)?;
        let body = self.program.functions[here.function.index()].body_address;
        let mut ahead =
            self.program.instructions[self.instruction?.index()..].iter().take_while(|_| here.address < body);
        let scope = ahead.find(|code| code.address == body)?.scope;
        Context { scope, ..*self }.local(name)
    }

    /// A member of `this`, a lambda's capture, or a member of the object that a lambda captured.
    fn implicit_member(&self, name: &str) -> Option<(Typed, ScopeId)> {
        let either = |object: &Typed, name: &str| {
            object.clone().member(name).or_else(|_| object.clone().member(&format!("__{name}"))).ok()
        };
        CLOSURES.iter().find_map(|holder| {
            let (object, scope) = self.local(holder)?;
            Some((either(&object, name).or_else(|| either(&object, "this")?.member(name).ok())?, scope))
        })
    }

    /// The names of what the frame's lambda has captured, unless they are variables too.
    pub fn captures(&self) -> Vec<String> {
        let closure = CLOSURES.iter().find_map(|holder| self.local(holder)?.0.dereference().ok());
        let is_lambda = |tag: &str| tag.is_empty() || tag.ends_with("::") || tag.contains("lambda");
        let fields =
            closure.iter().filter(|closure| closure.ty.tag().is_some_and(is_lambda)).flat_map(|it| it.ty.fields());
        let names = fields.map(|field| field.name.trim_start_matches("__").to_owned());
        names.filter(|name| !name.is_empty() && self.local(name).is_none()).collect()
    }

    /// `Base::member` in a method.
    fn member_of_base(&self, base: &str, name: &str) -> Option<(Typed, Option<ScopeId>)> {
        let ((this, scope), base) = (self.local("this")?, self.named_type(base, false)?);
        let object = this.dereference().ok()?;
        (object.ty.tag() == base.tag() || object.find_base(|each| each.tag() == base.tag()).is_some()).then_some(())?;
        Some((object.cast(base).ok()?.member(name).ok()?, Some(scope)))
    }

    fn kernel_id(&self, name: &str) -> Option<Typed> {
        let (tag, operand): (_, fn(u8) -> Operand) = match name {
            _ if self.launch.native => return None,
            "threadIdx" => ("uint3", Operand::ThreadIndex),
            "blockIdx" => ("uint3", Operand::BlockIndex),
            "blockDim" => ("dim3", Operand::BlockSize),
            "gridDim" => ("dim3", Operand::GridSize),
            "warpSize" => return Some(Typed::constant(Number::INT, self.launch.width.into())),
            _ => return None,
        };
        let axes = ["x", "y", "z"].into_iter().zip([0, 4, 8]).map(|(axis, at)| (axis.to_owned(), UNSIGNED.ty(), at));
        Some(triple(Ty::record(Aggregate::Struct, tag, 12, axes), |axis| id(operand(axis))))
    }

    /// Whether the frame is one of a function with this name.
    pub(super) fn is_in(&self, function: &str) -> bool {
        let kind = frame_scopes(self.program, self.scope).last().map(|(_, scope)| &scope.kind);
        let function = function.strip_suffix("()").unwrap_or(function);
        matches!(kind, Some(ScopeKind::Function { name, .. }) if same_name(name, function))
    }

    /// `function::variable`, for this frame's function or a static variable, and `'file'::variable`.
    fn qualified(&self, name: &str) -> Option<(Typed, Option<ScopeId>)> {
        let (owner, name) = name.rsplit_once("::")?;
        if self.program.files.iter().any(|file| std::path::Path::new(file).ends_with(owner)) {
            let own = self.global_in(owner, name).map(|found| (found, None));
            return own.or_else(|| self.lookup(&format!("::{name}"))).filter(|_| !owner.is_empty());
        }
        if let Some(member) = self.member_of_base(owner, name) {
            return Some(member);
        }
        if self.is_in(owner) {
            return self.local(name).map(|(found, scope)| (found, Some(scope)));
        }
        self.program.scopes.iter().enumerate().find_map(|(index, scope)| {
            let variable = scope.variables.iter().find(|known| known.name == name && fixed_address(known).is_some())?;
            Context { scope: Some(ScopeId(index as u32)), ..*self }
                .is_in(owner)
                .then(|| (Typed::variable(self, variable), None))
        })
    }

    /// What a name stands for, and the scope that it belongs to if it is a local.
    pub(super) fn lookup(&self, name: &str) -> Option<(Typed, Option<ScopeId>)> {
        if let Some((found, scope)) =
            self.local(name).or_else(|| self.implicit_member(name)).or_else(|| self.local_ahead(name))
        {
            return Some((found, Some(scope)));
        }
        let keyword = || match name {
            "true" | "false" | "True" | "False" => {
                Some(Typed::truth_value(Word::Constant(name.starts_with(['t', 'T']).into()), Language::Cpp))
            }
            "nullptr" | "NULL" => Some(Typed::temporary(Ty::void().pointer(Space::Generic), Word::Constant(0))),
            _ => None,
        };
        let found = self.kernel_id(name).or_else(|| self.static_member(self.local("this")?.0, name));
        let found = found.or_else(|| self.global(name, false)).or_else(|| self.enumerator(name));
        let found = found.or_else(|| self.tensors.iter().find(|tensor| tensor.name == name).map(Typed::tensor));
        match found.or_else(|| self.global(name, true)).or_else(|| self.function(name)).or_else(keyword) {
            Some(found) => Some((found, None)),
            None if name.starts_with("::") => None,
            None => self.qualified(name),
        }
    }

    /// The registers of the code here: the function's, then the lane's.
    pub fn registers(&self) -> impl Iterator<Item = &Register> {
        let function = self.code().map(|instruction| &self.program.functions[instruction.function.index()]);
        function.into_iter().flat_map(|function| &function.registers).chain(&self.program.registers)
    }

    /// A register, or the low part of an x86 one: `eax`, `ax`, `al`, `r8d`.
    fn register(&self, name: &str) -> Option<Typed> {
        let named = |name: &str| self.registers().find(|register| register.name == name);
        if let Some(register) = named(name).or_else(|| named(&name.to_uppercase())) {
            return Some(Typed::register(register));
        }
        named("rax")?;
        let (whole, size) = match name.as_bytes() {
            b"sp" => return named("rsp").map(Typed::register),
            b"fp" => return named("rbp").map(Typed::register),
            [b'x', b'm', b'm', ..] | [b'y', b'm', b'm', ..] => {
                let whole = named(&format!("y{}", &name[1..])).or_else(|| named(&format!("z{}", &name[1..])))?;
                let slots = whole.slots.min(if name.starts_with('x') { 2 } else { 4 });
                return Some(Typed::register(&Register { slots, ..whole.clone() }));
            }
            [b'r', b'0'..=b'9', .., part @ (b'd' | b'w' | b'l')] => {
                (name[..name.len() - 1].to_owned(), [4, 2, 1][b"dwl".iter().position(|known| known == part)?])
            }
            [b'e', _, _] => (format!("r{}", &name[1..]), 4),
            [letter @ b'a'..=b'd', b'l'] => (format!("r{}x", char::from(*letter)), 1),
            [b'a'..=b'd', b'x'] | b"si" | b"di" => (format!("r{name}"), 2),
            _ => return None,
        };
        Some(Typed { ty: Ty::integer(size, true), ..Typed::register(named(&whole)?) })
    }

    fn argument_as(&self, name: &str, ty: impl Fn(&Argument) -> Option<Ty>) -> Option<Typed> {
        let argument = self.launch.arguments.get(name.strip_prefix("_arg")?.parse::<usize>().ok()?)?;
        let place = Backing::Memory(Space::Parameter, Word::Constant(argument.offset.into()));
        Some(Typed::object(ty(argument)?, place))
    }

    fn argument(&self, name: &str) -> Option<Typed> {
        self.argument_as(name, |argument| Some(Ty::of_argument(argument)))
    }

    /// `$_argN` before a subscript. Elsewhere it is an integer, to which a sum adds bytes.
    pub(super) fn pointer_argument(&self, name: &str) -> Option<Typed> {
        self.argument_as(name, |argument| Some(Ty::scalar(argument.pointee?).pointer(Space::Global)))
    }

    /// A `$` name that belongs to the recording, and so cannot be assigned.
    pub(super) fn recorded_dollar(&self, name: &str) -> Option<Typed> {
        let int = |word| Some(Typed::temporary(Number::INT.ty(), word));
        let axes = |axis: &dyn Fn(u8) -> Word| Some(triple(UNSIGNED.ty().array(3), axis));
        match name {
            "pc" | "rip" => {
                let code = Ty::from(Shape::Function { result: Ty::void(), parameters: Vec::new() });
                Some(Typed::temporary(code.pointer(Space::Global), Word::Pc))
            }
            "_thread" | "_gthread" => int(Word::Thread),
            "_inferior" => int(Word::Constant(self.launch.number.into())),
            _ if self.launch.native => self.register(name),
            "_simd_lane" => int(id(Operand::LaneIndex)),
            "_simd_width" => int(Word::Constant(self.launch.width.into())),
            "_thread_workgroup" => axes(&|axis| id(Operand::BlockIndex(axis))),
            "_workitem_local_id" => axes(&|axis| id(Operand::ThreadIndex(axis))),
            "_workitem_local_size" => axes(&|axis| {
                let (size, total) = (id(Operand::BlockSize(axis)), self.launch.global_size(axis.into()));
                let before = id(Operand::BlockIndex(axis)).times(size.clone());
                let left = Word::binary(Operator::Subtract, Number::ADDRESS, Word::Constant(total), before);
                let is_short = Word::binary(Operator::Less, Number::ADDRESS, left.clone(), size.clone());
                Word::Choose([is_short, left, size].into())
            }),
            "_workitem_global_size" => axes(&|axis| Word::Constant(self.launch.global_size(axis.into()))),
            "_workitem_global_id" => axes(&|axis| {
                let offset = Word::Constant(self.launch.global_offset[usize::from(axis)]);
                let first = id(Operand::BlockIndex(axis)).times(id(Operand::BlockSize(axis)));
                first.plus(id(Operand::ThreadIndex(axis))).plus(offset)
            }),
            _ => self.argument(name).or_else(|| self.register(name)),
        }
    }

    /// `$`, `$N`, `$$` or `$$N`, if `name` is one of those without its first `$`.
    pub(super) fn history(&self, name: &str) -> Result<Option<Typed>> {
        let history = &self.convenience.history;
        let back = match (name, name.parse::<usize>()) {
            ("", _) | (_, Ok(0)) => 0,
            (_, Ok(number)) => history.len().checked_sub(number).ok_or(Error::FutureHistory(number))?,
            ("$", _) => 1,
            _ => match name.strip_prefix('$').map(str::parse) {
                Some(Ok(back)) => back,
                _ => return Ok(None),
            },
        };
        match history.iter().nth_back(back) {
            Some(value) => Ok(Some(value.into())),
            None if history.is_empty() && back <= 1 => Ok(Some(Typed::void())),
            None => Err(Error::PastHistory(back)),
        }
    }
}
