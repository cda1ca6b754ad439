//! Checks every id and size of a program or launch once, so that the rest of gtrace can index without fear.

use super::{
    Addend, Axis, Bank, Class, ElementMap, Launch, Location, Op, Operand, Operation, Product, Program, Register,
    Scalar, ScopeKind, Slot, SourceLine, Storage, Term, Type, TypeId, Variable,
};
use super::{Content, Element, Formula, Hold, Sign, Statement, Tensor, Tile, TileId, Tiles};
use crate::error::{Error, Result, at_most, within};

/// The most slots that a frame or a lane may have.
const MAX_SLOTS: u64 = 1 << 20;
/// The deepest that scopes, or types that hold one another, may nest.
const MAX_NESTING: u32 = 512;
/// The most steps that an instruction may have, and the most elements in an access.
const MAX_OPS: u64 = 1 << 16;

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Malformed(otherwise)) }
}

fn check_width(bytes: u8) -> Result<()> {
    require((1..=8).contains(&bytes), "a value is not 1 to 8 bytes wide")
}

fn check_scalar(scalar: Scalar) -> Result<()> {
    require((1..=64).contains(&scalar.bits()), "a scalar is not 1 to 64 bits wide")
}

impl Tiles {
    fn check_id(&self, id: TileId) -> Result<()> {
        within("tile", id.index(), self.tiles.len())
    }

    fn check_tile(&self, tile: &Tile) -> Result<()> {
        at_most("number of a tile's axes", tile.shape.len() as u64, 64)?;
        require((1..=Tile::MAX_ELEMENTS).contains(&tile.count()), "a tile is empty, or too large")?;
        tile.formula.inputs().into_iter().try_for_each(|input| self.check_id(input))?;
        match &tile.formula {
            Formula::Operand { operand: Operand::Slot(_) } => Err(Error::Malformed("a formula names a register")),
            Formula::Operand { operand } => check_operand(*operand),
            Formula::Load { bytes, .. } => check_width(*bytes),
            Formula::Compute { operation, scalar, inputs } => {
                require(inputs.len() == operation.arity(), "a formula has the wrong number of inputs")?;
                check_operation(*operation, *scalar)
            }
            _ => Ok(()),
        }
    }

    fn check_statement(&self, index: usize, statement: &Statement) -> Result<()> {
        let mut earlier = statement.previous.iter().chain(&statement.caller);
        require(earlier.all(|id| id.index() < index), "a statement comes before one that leads to it")?;
        statement.branches.iter().try_for_each(|branch| self.check_id(branch.condition))?;
        statement.variables.iter().try_for_each(|variable| match variable.content {
            Content::Numbers(tile, element) | Content::Pointers(tile, element) => {
                self.check_id(tile).and(check_width(element.bytes().try_into().unwrap_or(0)))
            }
            Content::Unknown | Content::Text(_) => Ok(()),
        })
    }
}

fn check_operation(operation: Operation, scalar: Scalar) -> Result<()> {
    check_scalar(scalar)?;
    match operation {
        Operation::Convert(from, _) => check_scalar(from),
        Operation::Extract(bit) | Operation::Insert(bit) => require(bit < 64, "a field starts past bit 63"),
        Operation::MultiplyWide => require(scalar.bits() <= 32, "a product is wider than 64 bits"),
        _ => Ok(()),
    }
}

impl Program {
    /// Refuses a program whose ids dangle, whose types or scopes form cycles, or whose sizes are absurd.
    ///
    /// Slots in variables' locations are not checked, since a scope does not name its function.
    pub fn validate(&self) -> Result<()> {
        at_most("number of lane registers", self.lane_slots.into(), MAX_SLOTS)?;
        self.check_registers(&self.registers, 0)?;
        for slot in self.preserved.iter().chain(self.windows.iter().map(|window| &window.start)) {
            self.check_slot(*slot, 0)?;
        }
        self.convention
            .iter()
            .flat_map(|convention| convention.slots())
            .try_for_each(|slot| self.check_slot(slot, 0))?;
        require(self.heap.is_none_or(|heap| heap.granule > 0), "a heap's granule is 0")?;
        require(self.library_files.is_sorted(), "the libraries' files are out of order")?;
        self.library_files.iter().try_for_each(|file| within("file", file.index(), self.files.len()))?;
        for function in &self.functions {
            at_most("number of registers in a function", function.frame_slots.into(), MAX_SLOTS)?;
            self.check_registers(&function.registers, function.frame_slots)?;
        }
        for instruction in &self.instructions {
            within("function", instruction.function.index(), self.functions.len())?;
            let frame_slots = self.functions[instruction.function.index()].frame_slots;
            self.check_line(instruction.line)?;
            instruction.scope.map_or(Ok(()), |scope| within("scope", scope.index(), self.scopes.len()))?;
            for slot in instruction.reads.iter().chain(instruction.guard.as_ref().map(|guard| &guard.slot)) {
                self.check_slot(*slot, frame_slots)?;
            }
            at_most("number of steps in an instruction", instruction.ops.len() as u64, MAX_OPS)?;
            instruction.ops.iter().try_for_each(|op| self.check_op(op, frame_slots))?;
            self.check_class(&instruction.class, frame_slots)?;
        }
        self.check_types()?;
        self.check_scopes()?;
        self.globals.iter().try_for_each(|variable| self.check_variable(variable))
    }

    fn check_slot(&self, slot: Slot, frame_slots: u32) -> Result<()> {
        let count = if slot.bank == Bank::Frame { frame_slots } else { self.lane_slots };
        within("register", slot.index as usize, count as usize)
    }

    fn check_registers(&self, registers: &[Register], frame_slots: u32) -> Result<()> {
        registers.iter().try_for_each(|register| {
            check_scalar(register.scalar)?;
            require(register.slots > 0, "a register has no slots")?;
            let last = Slot { index: register.slot.index.saturating_add(register.slots - 1), ..register.slot };
            self.check_slot(last, frame_slots)
        })
    }

    fn check_operands(&self, operands: &[Operand], frame_slots: u32) -> Result<()> {
        operands.iter().try_for_each(|operand| match *operand {
            Operand::Slot(slot) => self.check_slot(slot, frame_slots),
            other => check_operand(other),
        })
    }

    fn check_class(&self, class: &Class, frame_slots: u32) -> Result<()> {
        let operands = class.operands();
        at_most("number of operands of an instruction", operands.len() as u64, MAX_OPS)?;
        self.check_operands(&operands, frame_slots)?;
        if let Some(ElementMap::Parallel { from_bits, to_bits, .. }) = class.elements() {
            let is_sound = [from_bits, to_bits].iter().all(|bits| [8, 16, 32, 64].contains(bits));
            require(is_sound, "a vector's elements are not 8, 16, 32 or 64 bits wide")?;
        }
        match class {
            Class::Conversion(conversion) => conversion.from.map_or(Ok(()), check_scalar),
            Class::Product(product) => {
                at_most("depth of a matrix product", product.depth.into(), Product::MAX_DEPTH.into())?;
                let added = if let Addend::Registers(scalar, _) = product.addend { scalar } else { product.result };
                let factors = product.factors.iter().map(|factor| factor.scalar);
                factors.chain([product.result, added]).try_for_each(check_scalar)
            }
            _ => Ok(()),
        }
    }

    /// Refuses tiles whose ids dangle, or whose instructions or registers are not in this program.
    pub fn check_tiles(&self, tiles: &Tiles) -> Result<()> {
        tiles.tiles.iter().try_for_each(|tile| tiles.check_tile(tile))?;
        tiles.statements.iter().enumerate().try_for_each(|(index, it)| tiles.check_statement(index, it))?;
        tiles.places.iter().flatten().try_for_each(|id| within("statement", id.index(), tiles.statements.len()))?;
        let is_sorted = tiles.steps.is_sorted() && tiles.signposts.is_sorted_by_key(|signpost| signpost.instruction);
        require(is_sorted, "the steps or the signposts of a kernel are out of order")?;
        tiles.signposts.iter().try_for_each(|signpost| match &signpost.sign {
            Sign::Hold(hold) => tiles.check_id(hold.tile).and(self.check_hold(hold)),
            Sign::Iterate { .. } => Ok(()),
        })
    }

    fn check_hold(&self, hold: &Hold) -> Result<()> {
        let frame_slots = self.functions.first().map_or(0, |kernel| kernel.frame_slots);
        check_scalar(Scalar::Unsigned(hold.bits))?;
        hold.cells.iter().flatten().try_for_each(|cell| {
            require(cell.shift < 64, "a field starts past bit 63")?;
            self.check_operands(&[cell.operand], frame_slots)
        })
    }

    fn check_op(&self, op: &Op, frame_slots: u32) -> Result<()> {
        op.destination().map_or(Ok(()), |slot| self.check_slot(slot, frame_slots))?;
        self.check_operands(&op.operands(), frame_slots)?;
        match op {
            Op::Compute(_, recipe) => check_operation(recipe.operation, recipe.scalar),
            Op::Log(_, bytes) | Op::Check(_, bytes) => check_width(*bytes),
            Op::Access(access) => {
                at_most("number of elements in an access", access.values.len() as u64, MAX_OPS)?;
                check_width(access.element_bytes)
            }
            Op::Exchange { destination, .. } => self.check_slot(*destination, frame_slots),
            _ => Ok(()),
        }
    }

    fn check_line(&self, line: Option<SourceLine>) -> Result<()> {
        line.map_or(Ok(()), |line| within("file", line.file.index(), self.files.len()))
    }

    fn check_type(&self, ty: TypeId) -> Result<()> {
        within("type", ty.index(), self.types.len())
    }

    fn check_variable(&self, variable: &Variable) -> Result<()> {
        self.check_type(variable.ty)?;
        self.check_line(variable.declared)?;
        variable.placements.iter().try_for_each(|placement| check_location(&placement.location))
    }

    fn check_scopes(&self) -> Result<()> {
        let mut depths: Vec<u32> = Vec::with_capacity(self.scopes.len());
        for scope in &self.scopes {
            let depth = match scope.parent {
                Some(parent) => {
                    1 + depths.get(parent.index()).ok_or(Error::Malformed("a scope precedes its parent"))?
                }
                None => 0,
            };
            at_most("nesting of scopes", depth.into(), MAX_NESTING.into())?;
            depths.push(depth);
            if let ScopeKind::Function { declared, call_site, result, result_location, .. } = &scope.kind {
                self.check_line(*declared)?;
                self.check_line(*call_site)?;
                result.map_or(Ok(()), |ty| self.check_type(ty))?;
                check_location(result_location)?;
            }
            scope.variables.iter().try_for_each(|variable| self.check_variable(variable))?;
        }
        Ok(())
    }

    fn check_types(&self) -> Result<()> {
        let mut heights = vec![None; self.types.len()];
        (0..self.types.len() as u32).try_for_each(|ty| self.height(TypeId(ty), 0, &mut heights).map(drop))
    }

    /// How deeply a type nests, not counting what it points to. A cycle shows as endless depth.
    fn height(&self, ty: TypeId, depth: u32, heights: &mut [Option<u32>]) -> Result<u32> {
        self.check_type(ty)?;
        require(depth <= MAX_NESTING, "a type contains itself, or nests too deeply")?;
        if let Some(height) = heights[ty.index()] {
            return Ok(height);
        }
        let declared = &self.types[ty.index()];
        declared.quantities().into_iter().flatten().try_for_each(|(_, terms)| check_terms(terms))?;
        let mut parts = declared.parts();
        let mut layers = 1;
        match declared {
            Type::Pointer { .. } => parts.drain(..).try_for_each(|target| self.check_type(target))?,
            Type::Bounded { axes, .. } => {
                require((1..=Axis::MOST).contains(&axes.len()), "an array does not have 1 to 15 dimensions")?;
                layers = axes.len() as u32;
            }
            _ => {}
        }
        let mut height = 0;
        for part in parts {
            height = height.max(layers + self.height(part, depth + 1, heights)?);
        }
        at_most("nesting of types", height.into(), MAX_NESTING.into())?;
        heights[ty.index()] = Some(height);
        Ok(height)
    }
}

fn check_operand(operand: Operand) -> Result<()> {
    match operand {
        Operand::Parameter { bytes, .. } => check_width(bytes),
        Operand::ThreadIndex(axis) | Operand::BlockIndex(axis) | Operand::BlockSize(axis) | Operand::GridSize(axis) => {
            within("axis", axis.into(), 3)
        }
        _ => Ok(()),
    }
}

fn check_terms(terms: &[Term]) -> Result<()> {
    terms.iter().try_for_each(|term| match *term {
        Term::Push(operand) => check_operand(operand),
        Term::Load(_, bytes) => check_width(bytes),
        _ => Ok(()),
    })
}

fn check_location(location: &Location) -> Result<()> {
    location.iter().try_for_each(|piece| match &piece.storage {
        Storage::Memory(_, terms) | Storage::Computed(terms) => check_terms(terms),
        _ => Ok(()),
    })
}

impl Launch {
    /// Refuses a launch whose shape or arguments make no sense.
    pub fn validate(&self) -> Result<()> {
        if self.program.is_some() {
            require((1..=64).contains(&self.width), "a warp is not 1 to 64 lanes wide")?;
            require(self.blocks() > 0 && self.threads_per_block() > 0, "a recorded launch has no threads")?;
            at_most("number of threads in a launch", self.blocks().saturating_mul(self.threads_per_block()), 1 << 56)?;
        }
        self.arguments.iter().try_for_each(|argument| {
            argument.scalar.into_iter().chain(argument.pointee).try_for_each(check_scalar)?;
            let end = u64::from(argument.offset) + u64::from(argument.size);
            require(end <= self.parameters.len() as u64, "an argument lies outside the parameters")
        })
    }
}

impl Tensor {
    /// Refuses a tensor whose type or shape makes no sense.
    pub fn validate(&self) -> Result<()> {
        if let Element::Number(scalar) | Element::Complex(scalar) = self.element {
            check_scalar(scalar)?;
        }
        at_most("number of a tensor's dimensions", self.dimensions.len() as u64, 64)
    }
}
