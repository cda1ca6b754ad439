"""Reads a kernel as its front end wrote it, with every call inlined: its statements, its variables and their tiles."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import tiles
from ir_text import NOTE, VALUE, Module, Operation, Tag, Type, symbol
from tiles import LONG, Descriptor, Tile

PURE_DIALECTS = ("arith.", "math.")
CARRIED = re.compile(rf"({VALUE.pattern}) = ({VALUE.pattern})")


@dataclass(eq=False)
class Loop:
    number: int
    tag: Tag
    name: str
    outer: tuple["Loop", ...]
    # Whether the compiler was told to merge its iterations, or to share them between warps.
    is_reshaped: bool
    # The statement that has the loop, and the one that stands for the end of its body.
    head: "Statement | None" = None
    end: "Statement | None" = None


class Guard(NamedTuple):
    condition: Tile
    holds: bool


@dataclass(eq=False)
class Statement:
    number: int
    line: int
    # Whether it stands for the end of a list of statements.
    is_end: bool
    previous: "Statement | None"
    caller: "Statement | None"
    loops: tuple[Loop, ...]
    guards: tuple[Guard, ...]
    # The notes of the variables that have changed since the previous statement, and the tiles of those that have one.
    variables: list[tuple[dict[str, Any], Tile | None]] = field(default_factory=list)


class Result(NamedTuple):
    """One result of an operation of the source."""

    tile: Tile
    number: int
    operation: Operation
    loops: tuple[Loop, ...]


class Value(NamedTuple):
    tile: Tile
    type: Type


@dataclass(frozen=True)
class Context:
    """Where in the kernel some operations are."""

    values: dict[str, Value]
    calls: Tag = ()
    caller: Statement | None = None
    loops: tuple[Loop, ...] = ()
    guards: tuple[Guard, ...] = ()


def parameters_of(function: Operation) -> list[tuple[str, str]]:
    return re.findall(rf"({VALUE.pattern}): (!tt\.\w+<.*?>+|tensor<.*?>+|\w+)", function.text)


class Source:
    def __init__(self, module: Module, notes: list[dict[str, Any]], parameter_offsets: list[int]) -> None:
        self.notes, self.functions, self.lines = notes, module.functions(), module.lines
        self.last_statement: Statement | None = None
        self.statements: list[Statement] = []
        self.loops: list[Loop] = []
        self.results: dict[Tag, list[Result]] = {}
        # Each statement, by the calls that lead to it and the line of its operations' places.
        self.statement_at: dict[tuple[Tag, int], Statement] = {}
        # For a product that is only added to something, the tag of that sum.
        self.sums: dict[Tag, Tag] = {}
        self.branches: dict[Tile, Tag] = {}
        self.products: dict[Tile, Tag] = {}
        self.alike: dict[Any, Tile] = {}
        self.descriptors: dict[Tile, Descriptor] = {}
        values = {}
        for (name, text), offset in zip(parameters_of(module.kernel()), parameter_offsets):
            size = max(1, tiles.bits_of(text) // 8)
            values[name] = Value(tiles.operand({"Parameter": {"offset": offset, "bytes": size}}), Type.parse(text))
        self.find_descriptors(list(values.values()))
        self.read(module.kernel().regions[0], Context(values))

    def find_descriptors(self, parameters: list[Value]) -> None:
        """A descriptor from the host starts with its address. Its lengths and its strides are the next parameters."""
        for index, (tile, (_, text)) in enumerate(parameters):
            # The host may have a descriptor round 32-bit floats.
            if (block := re.match(r"!tt\.tensordesc<(?:tensor<)?((?:\d+x)+)(\w+)", text)) and block[2] != "f32":
                rank, rest = block[1].count("x"), [value.tile for value in parameters[index + 1 :]]
                self.descriptors[tile] = Descriptor(tile, rest[:rank], rest[rank : 2 * rank])

    def read(self, region: list[Operation], context: Context) -> list[Value] | None:
        """Reads a region, and gives what it yields or returns, unless it has several ways out."""
        statement: Statement | None = None
        ends: list[list[Value]] = []
        is_reached = True
        for operation in region:
            if operation.name == "^":
                is_reached = "no predecessors" not in operation.text
                for name, text in parameters_of(operation):
                    context.values.setdefault(name, Value(Tile(Type.parse(text).shape), Type.parse(text)))
            elif not is_reached:
                continue
            elif note := operation.name == "tt.print" and NOTE.match(operation.text):
                statement = self.read_note(note[1], int(note[2]), operation, statement, context)
            elif operation.name in ("scf.yield", "scf.condition", "tt.return"):
                ends.append([context.values[name] for name in operation.operands])
            else:
                results = self.read_operation(operation, statement, context)
                for index, name in enumerate(operation.results):
                    context.values[name] = Value(results[index], operation.type(index))
        self.last_statement = statement
        return ends[0] if len(ends) == 1 else None

    def read_note(
        self, kind: str, number: int, operation: Operation, statement: Statement | None, context: Context
    ) -> Statement:
        note = self.notes[number]
        if kind == "variable" and statement:
            statement.variables.append((note, context.values[operation.operands[0]].tile if "type" in note else None))
            return statement
        previous = None if note["previous"] is None else self.statement_at[context.calls, note["previous"] + 1]
        new = Statement(
            len(self.statements), note["line"], note["is_end"], previous, context.caller, context.loops, context.guards
        )
        self.statements.append(new)
        self.statement_at[context.calls, number + 1] = new
        return new

    def read_operation(self, operation: Operation, statement: Statement | None, context: Context) -> list[Tile]:
        unknown = [
            Tile(operation.type(index).shape, depth=len(context.loops)) for index in range(len(operation.results))
        ]
        match operation.name:
            case "tt.call":
                return self.read_call(operation, statement, context) or unknown
            case "scf.if":
                return self.read_if(operation, context) or unknown
            case "scf.for":
                return self.read_for(operation, statement, context)
            case "scf.while":
                return self.read_while(operation, statement, context)
        if not unknown or operation.name == "ub.poison":
            return unknown
        inputs, tag = [context.values[name] for name in operation.operands], (*context.calls, operation.place)
        if len(unknown) == 1:
            sources = [value.tile for value in inputs]
            tile = tiles.derive(operation, sources, [value.type for value in inputs]) or unknown[0]
            if operation.name == "tt.make_tensor_descriptor":
                rank = len(sources) // 2
                self.descriptors[tile] = Descriptor(sources[0], sources[1 : 1 + rank], sources[1 + rank :])
            elif operation.name == "tt.descriptor_load" and sources[0] in self.descriptors:
                tile = self.descriptors[sources[0]].load(sources[1:], operation.type())
            if not tile.is_index:
                tile.depth = len(context.loops)
            # The compiler keeps only one of two equal operations.
            if operation.name.startswith(PURE_DIALECTS) or tile.kind == "View" or tile.is_index:
                key = (operation.name, VALUE.sub("", operation.text), *sources, context.loops, context.guards)
                tile = self.alike.setdefault(key, tile)
            unknown = [tile]
            if operation.name == "tt.dot":
                self.products[tile] = tag
            elif operation.name in ("arith.addf", "arith.addi"):
                self.sums |= {self.products[term]: tag for term in sources if term in self.products}
        self.note_results(operation, unknown, context)
        return unknown

    def read_call(self, call: Operation, statement: Statement | None, context: Context) -> list[Tile] | None:
        function = self.functions[symbol(call.text)]
        if "noinline = true" in function.text:
            return None
        names = [name for name, _ in parameters_of(function)]
        values = {name: context.values[argument] for name, argument in zip(names, call.operands, strict=True)}
        inner = replace(context, values=values, calls=(*context.calls, call.place), caller=statement or context.caller)
        return [value.tile for value in self.read(function.regions[0], inner) or []]

    def read_if(self, operation: Operation, context: Context) -> list[Tile]:
        condition = context.values[operation.operands[0]].tile
        arms = [
            self.read(region, replace(context, guards=(*context.guards, Guard(condition, holds)))) or []
            for region, holds in zip(operation.regions, (True, False))
        ]
        results = [tiles.choice(condition, chosen.tile, other.tile) for chosen, other in zip(arms[0], arms[-1])]
        for tile in results:
            tile.depth = tile.depth if tile.is_index else len(context.loops)
        # The compiler may merge two branches that have one condition, and keep the place of either.
        if (twin := self.branches.setdefault(condition, tag := (*context.calls, operation.place))) == tag:
            self.note_results(operation, results, context)
        else:
            self.results.pop(twin, None)
        return results

    def note_results(self, operation: Operation, results: list[Tile], context: Context) -> None:
        tag = (*context.calls, operation.place)
        self.results[tag] = [Result(tile, index, operation, context.loops) for index, tile in enumerate(results)]

    def enter(self, operation: Operation, statement: Statement | None, context: Context) -> tuple[Context, list[Tile]]:
        """The context of a loop's body, and the tiles that the loop carries."""
        is_reshaped = bool(re.search(r"flatten|unroll|warp_specialize", self.lines[operation.last_line]))
        tag = (*context.calls, operation.place)
        self.loops.append(Loop(len(self.loops), tag, operation.name, context.loops, is_reshaped, statement))
        inner, carried = replace(context, loops=(*context.loops, self.loops[-1])), []
        for name, first in CARRIED.findall(operation.text)[operation.name == "scf.for" :]:
            start = context.values[first]
            carried.append(
                Tile(start.type.shape, "Carried", {"first": start.tile}, len(inner.loops), start.tile.is_index)
            )
            context.values[name] = Value(carried[-1], start.type)
        return inner, carried

    def leave(self, inner: Context, carried: list[Tile], yielded: list[Value] | None, count: Tile) -> list[Tile]:
        inner.loops[-1].end = self.last_statement
        for tile, value in zip(carried, yielded or [], strict=True):
            tile.fields["next"] = value.tile
            tile.is_index &= value.tile.is_index
        depth = len(inner.loops) - 1
        return [Tile(it.shape, "Final", {"carried": it, "count": count}, depth, it.is_index) for it in carried]

    def read_for(self, operation: Operation, statement: Statement | None, context: Context) -> list[Tile]:
        name, *bounds = operation.operands[:4]
        index_type = context.values[bounds[0]].type
        scalar = tiles.scalar_of(index_type.element, " unsigned " not in operation.text)
        start, stop, step = (tiles.convert(context.values[bound].tile, scalar, LONG) for bound in bounds)
        if tiles.runs_once([context.values[bound].tile for bound in bounds], tiles.bits_of(index_type.element)):
            # The compiler leaves no trace of such a loop.
            context.values.update({name: context.values[first] for name, first in CARRIED.findall(operation.text)})
            return [value.tile for value in self.read(operation.regions[0], context) or []]
        span = tiles.compute("Add", LONG, tiles.compute("Subtract", LONG, stop, start), step)
        count = tiles.compute("Divide", LONG, tiles.compute("Subtract", LONG, span, tiles.constant(1)), step)
        count = tiles.compute("Maximum", LONG, count, tiles.constant(0))
        inner, carried = self.enter(operation, statement, context)
        iteration = Tile((), "Iteration", depth=len(inner.loops), is_index=True)
        index = tiles.convert(tiles.compute("MultiplyAdd", LONG, iteration, step, start), LONG, scalar)
        context.values[name] = Value(index, index_type)
        return self.leave(inner, carried, self.read(operation.regions[0], inner), count)

    def read_while(self, operation: Operation, statement: Statement | None, context: Context) -> list[Tile]:
        inner, carried = self.enter(operation, statement, context)
        test, body = operation.regions
        _, *passed = self.read(test, inner) or []
        if passed:
            context.values.update(zip((name for name, _ in parameters_of(body[0])), passed, strict=True))
        count = Tile((), "Iterations", {"of": inner.loops[-1].number}, len(context.loops), is_index=True)
        return self.leave(inner, carried, self.read(body, inner), count)

    def needed(self) -> list[Tile]:
        """The tiles of the variables and of the conditions, with those that their formulas name."""
        waiting = [tile for statement in self.statements for _, tile in statement.variables if tile]
        waiting += [guard.condition for statement in self.statements for guard in statement.guards]
        found = dict.fromkeys(waiting)
        while waiting:
            new = [tile for tile in waiting.pop().inputs() if tile not in found]
            found |= dict.fromkeys(new)
            waiting += new
        return list(found)
