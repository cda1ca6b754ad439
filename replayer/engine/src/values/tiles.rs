//! The variables of a kernel that is written for a whole block: which of them a frame has, and their types.

use gtrace_format::model::{
    Content, Element, Formula, InstructionId, Program, ScopeId, ScopeKind, Space, Statement, StatementId, Tensor,
    TileId, TileVariable, Tiles,
};
use gtrace_format::stream::launch_constant;
use rustc_hash::FxHashSet;

use super::operators::Typed;
use super::place::Backing;
use super::{Context, Missing, Shape, Ty};

/// The bits of an element of a tile, or why they are not known.
pub type MaybeElement = Result<u64, Missing>;

/// A statement and those before it in its list, the latest first.
fn backwards<'a>(tiles: &'a Tiles, statement: &'a Statement) -> impl Iterator<Item = &'a Statement> {
    std::iter::successors(Some(statement), |statement| statement.previous.map(|id| tiles.statement(id)))
}

/// The statement that the frame with this scope is at, in a program that has tiles.
pub fn statement_at(program: &Program, instruction: InstructionId, scope: Option<ScopeId>) -> Option<StatementId> {
    let tiles = program.tiles.as_deref()?;
    let mut calls = std::iter::successors(*tiles.places.get(instruction.index())?, |id| tiles.statement(*id).caller);
    let functions = program.enclosing(scope).filter(|(_, scope)| scope.kind != ScopeKind::Block);
    // The frames further in than the instruction's statement are Triton's own.
    let outwards = calls.clone().count().checked_sub(functions.count())?;
    calls.nth(outwards)
}

impl Ty {
    /// An element's type, under numpy's name for it.
    fn of_tile_element(element: Element) -> Self {
        Shape::Typedef { name: element.to_string(), target: Self::of_element(element) }.into()
    }
}

impl Typed {
    pub(super) fn tile_variable(context: &Context, variable: &TileVariable) -> Self {
        let (tiles, tile, element) = match (&context.program.tiles, &variable.content) {
            (Some(tiles), &Content::Numbers(tile, element)) => (tiles, tile, Ty::of_tile_element(element)),
            (Some(tiles), &Content::Pointers(tile, to)) => {
                (tiles, tile, Ty::of_tile_element(to).pointer(Space::Global))
            }
            (_, Content::Text(text)) => {
                let bytes = text.bytes().chain([0]).map(Ok).collect();
                return Self::object(Ty::character().array(text.len() as u64 + 1), Backing::Held(bytes));
            }
            _ => {
                let ty = Shape::Typedef { name: "object".to_owned(), target: Ty::integer(1, false) };
                return Self::object(ty.into(), Backing::Absent(Missing::OptimizedOut));
            }
        };
        let place = Backing::Tile { tile, element_bytes: element.size() };
        Self::object(
            tiles.tile(tile).shape.iter().rfold(element, |row, length| row.numpy_array((*length).into())),
            place,
        )
    }
}

impl<'a> Context<'a> {
    /// The statement that the frame is at, if its program has tiles.
    pub fn statement(&self) -> Option<(&'a Tiles, &'a Statement)> {
        let tiles = self.program.tiles.as_deref()?;
        Some((tiles, tiles.statement(statement_at(self.program, self.instruction?, self.scope)?)))
    }

    /// The frame's variables, in the order of their first assignments.
    pub(super) fn tile_variables(&self) -> Vec<&'a TileVariable> {
        let Some((tiles, statement)) = self.statement() else { return Vec::new() };
        let assigned: Vec<_> = backwards(tiles, statement).flat_map(|it| it.variables.iter().rev()).collect();
        let mut seen = FxHashSet::default();
        let names = assigned.iter().rev().map(|variable| &variable.name).filter(|name| seen.insert(*name));
        names.filter_map(|name| assigned.iter().find(|variable| variable.name == *name).copied()).collect()
    }

    fn assigned(&self, name: &str) -> Option<&'a TileVariable> {
        let (tiles, statement) = self.statement()?;
        backwards(tiles, statement).flat_map(|it| &it.variables).find(|variable| variable.name == name)
    }

    /// A variable of the frame. One that has no value here has the type that it is next given, or else was last.
    pub(super) fn tile_local(&self, name: &str) -> Option<Typed> {
        if let Some(variable) = self.assigned(name) {
            return Some(Typed::tile_variable(self, variable));
        }
        let (tiles, here) = self.statement()?;
        let StatementId(now) = tiles.places[self.instruction?.index()]?;
        let (earlier, later) = tiles.statements.split_at(now as usize);
        let find = |statement: &'a Statement| {
            statement.variables.iter().find(|variable| statement.caller == here.caller && variable.name == name)
        };
        let coming = later.iter().find_map(find).map(|variable| (variable, Missing::Unassigned));
        let (variable, why) = coming.or_else(|| Some((earlier.iter().rev().find_map(find)?, Missing::OptimizedOut)))?;
        Some(Typed::object(Typed::tile_variable(self, variable).ty, Backing::Absent(why)))
    }

    /// The tensor that a variable points to, if the variable is still an argument of the kernel.
    pub(super) fn tensor_behind(&self, name: &str) -> Option<&'a Tensor> {
        let (Content::Pointers(tile, _), (tiles, _)) = (&self.assigned(name)?.content, self.statement()?) else {
            return None;
        };
        let Formula::Operand { operand } = tiles.tile(*tile).formula else { return None };
        let address = launch_constant(self.launch, Default::default(), operand, 0)?;
        let mut there = self.tensors.iter().filter(|tensor| tensor.address == address);
        // Several views may start at one address.
        there.clone().find(|tensor| tensor.name == name).or_else(|| there.next().filter(|_| there.next().is_none()))
    }

    /// The line that gave a variable one of these tiles, unless the variable has had it since its list of statements began.
    pub fn line_assigning(&self, wanted: &[TileId]) -> Option<u32> {
        let (tiles, statement) = self.statement()?;
        let is_wanted = |variable: &TileVariable| match variable.content {
            Content::Numbers(tile, _) | Content::Pointers(tile, _) => wanted.contains(&tile),
            Content::Unknown | Content::Text(_) => false,
        };
        let after = backwards(tiles, statement).find(|statement| statement.variables.iter().any(is_wanted))?;
        Some(tiles.statement(after.previous?).line)
    }
}
