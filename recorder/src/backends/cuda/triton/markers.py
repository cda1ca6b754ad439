"""Adds markers to a kernel's optimised IR: comments that name its loops, and the registers of its tiles.

The marked kernel is only read, and never run. An operation gets a marker only if it surely gives the source's value.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from ir_text import Module, Operation, Tag
from source import Loop, Result, Source
from tiles import Tile, bits_of

CONSTRAINTS = {1: "b", 8: "c", 16: "h", 32: "r", 64: "l"}
PRODUCTS = ("tt.dot", "ttng.warp_group_dot")
SPREADS = ("tt.broadcast", "tt.splat")


class Reach(IntEnum):
    """Where markers go. One in a branch or a loop may keep the compiler from flattening or unrolling that."""

    EVERYWHERE = 3
    OUTSIDE_BRANCHES = 2
    AROUND_LOOPS = 1
    OUTSIDE_LOOPS = 0


class Marked(NamedTuple):
    tile: Tile
    # How many loops are around it.
    depth: int
    bits: int
    # The basis vectors for the bits of the register, the lane and the warp, as positions in the tile.
    bases: list[list[int]]


@dataclass(eq=False)
class Found:
    """An operation of the optimised kernel."""

    operation: Operation
    tag: Tag
    loops: tuple[Operation, ...]
    is_in_branch: bool
    inputs: list["Found"]


def operations_of(module: Module) -> list[Found]:
    """The operations that the whole block executes, in order."""
    found: list[Found] = []

    def read(
        region: list[Operation], loops: tuple[Operation, ...], is_in_branch: bool, makers: dict[str, Found]
    ) -> None:
        for operation in region:
            inputs = [makers[name] for name in operation.operands if name in makers]
            found.append(here := Found(operation, module.tag(operation), loops, is_in_branch, inputs))
            if operation.name.startswith("scf."):
                is_branch = operation.name == "scf.if"
                # The test of a `while` runs once more than its body.
                for inner in operation.regions[operation.name == "scf.while" :]:
                    read(inner, loops if is_branch else (*loops, operation), is_in_branch or is_branch, dict(makers))
            makers |= dict.fromkeys(operation.results, here)

    read(module.kernel().regions[0], (), False, {})
    return found


def intact_loops(source: Source, operations: list[Found]) -> dict[Operation, Loop]:
    """The loops whose iterations are still those of a loop of the source."""
    intact: dict[Operation, Loop] = {}
    for loop in source.loops:
        copies = [found for found in operations if (found.tag, found.operation.name) == (loop.tag, loop.name)]
        if len(copies) == 1 and not loop.is_reshaped and tuple(map(intact.get, copies[0].loops)) == loop.outer:
            intact[copies[0].operation] = loop
    return intact


def out_of_step(operations: list[Found]) -> set[Tag]:
    """The operations that a pipelined loop does for another iteration than its own. They have copies outside it."""
    nests: dict[tuple[Tag, str], set[tuple[Operation, ...]]] = {}
    for found in operations:
        nests.setdefault((found.tag, found.operation.name), set()).add(found.loops)
    ahead = {found for found in operations if found.tag and len(nests[found.tag, found.operation.name]) > 1}
    tags = {found.tag for found in ahead}
    # What such a load reads is as far ahead, even if its copies were folded away.
    waiting = [
        found for found in ahead if found.loops and ("load" in found.operation.name or "copy" in found.operation.name)
    ]
    while waiting:
        user = waiting.pop()
        new = [found for found in user.inputs if found.loops == user.loops and found not in ahead]
        ahead.update(new)
        waiting += new
    return tags | {found.tag for found in ahead}


def unfinished(operations: list[Found]) -> set[Found]:
    """The operations that lead to another with the same tag, and so do only a part of the source's operation."""
    parts: set[Found] = set()
    for last in operations:
        waiting = [last] if last.operation.name not in ("ttg.convert_layout", "ttng.warp_group_dot_wait") else []
        while waiting and last.operation.results and not last.operation.name.startswith("ttg.local_"):
            new = [found for found in waiting.pop().inputs if found.tag == last.tag and found not in parts]
            parts.update(new)
            waiting += new
    return parts


def results_of(found: Found, source: Source, tags: set[Tag]) -> list[Result]:
    """The results in the source that an operation gives."""
    name, results = found.operation.name, source.results.get(found.tag, [])
    if not results:
        return []
    original = results[0].operation.name
    if name in PRODUCTS:
        # A product that takes in the sum that follows it keeps the place of either.
        if (total := source.sums.get(found.tag)) and total not in tags:
            return source.results[total] if list(source.sums.values()).count(total) == 1 else []
        return results if original == "tt.dot" or found.tag in source.sums.values() else []
    if original == "scf.if":
        # The compiler drops results or turns them into selections, so only a single one is known again.
        is_only = len(results) == len(found.operation.results) == 1
        return results if is_only and name in (original, "arith.select") else []
    if name in SPREADS and found.inputs:
        # The compiler does an operation before it spreads the operands.
        name = found.inputs[0].operation.name if found.inputs[0].tag == found.tag else name
    return results if name == original else []


def wants_registers(tile: Tile, original: Operation) -> bool:
    """Arithmetic on integers has exact formulas, and the compiler would do it in another way if it had markers."""
    is_integer = original.type().element.startswith("i") and original.name not in ("tt.load", "scf.if")
    return not tile.is_index and not (is_integer and tile.kind != "None")


def bases_of(builder: Any, value: Any, shape: tuple[int, ...]) -> list[list[int]] | None:
    if not shape:
        return [[], [0] * 5, []]
    try:
        layout = builder.to_linear_layout(builder.get_gluon_layout_from_tensor(value)._to_ir(builder), list(shape))
    except (RuntimeError, ValueError):
        return None

    def position(vector: list[int]) -> int:
        total = 0
        for index, length in zip(vector, shape, strict=True):
            total = total * length + index
        return total

    bases = [layout.reg_bases, layout.lane_bases, layout.warp_bases]
    return None if layout.block_bases else [[position(vector) for vector in vectors] for vectors in bases]


def marker(name: str, comment: str, constraints: str, signature: str) -> str:
    attributes = f'constraints = "{constraints}", packed_element = 1 : i32, pure = false'
    return f'%gtrace_{name} = tt.elementwise_inline_asm "// gtrace {comment}" {{{attributes}}} {signature}'


def without_markers(text: str, numbers: set[int]) -> str:
    starts = tuple(f"%gtrace_{number} " for number in numbers)
    return "\n".join(line for line in text.splitlines() if not line.startswith(starts))


def mark(module: Module, source: Source, builder: Any, reach: Reach) -> tuple[str, list[Marked]]:
    """The text with its markers, and what the marker of each number holds."""
    operations, lines, marked = operations_of(module), list(module.lines), list[Marked]()
    loops, needed = intact_loops(source, operations), set(source.needed())
    tags, doubtful, parts = {found.tag for found in operations}, out_of_step(operations), unfinished(operations)
    for operation, loop in loops.items() if reach >= Reach.AROUND_LOOPS else ():
        start = next(inner.first_line for inner in operation.regions[-1] if inner.name != "^") - 1
        lines[start] += "\n" + marker(f"loop_{loop.number}", f"iterate {loop.number}", "=r", "-> i32")
    for found in operations:
        operation, nest = found.operation, tuple(map(loops.get, found.loops))
        needs = Reach.EVERYWHERE if found.is_in_branch else Reach.OUTSIDE_BRANCHES if nest else Reach.OUTSIDE_LOOPS
        if found.tag in doubtful or found in parts or reach < needs:
            continue
        for tile, index, original, outer in results_of(found, source, tags):
            is_alike = index < len(operation.results) and operation.type(index) == original.type(index)
            is_in_step = nest == outer[: len(nest)] and set(outer) <= set(loops.values())
            if tile not in needed or not wants_registers(tile, original) or not is_alike or not is_in_step:
                continue
            value, (shape, element) = operation.values[index], operation.type(index)
            if element.startswith("!") or (bases := bases_of(builder, value, shape)) is None:
                continue
            constraint, signature = CONSTRAINTS[bits_of(element)], f"{value.get_type()} -> {value.get_type()}"
            uses = f"{operation.results[index]} : {signature}"
            lines[operation.last_line] += "\n" + marker(
                str(len(marked)), f"tile {len(marked)} $1", f"={constraint},{constraint}", uses
            )
            marked.append(Marked(tile, len(nest), bits_of(element), bases))
    return "\n".join(lines), marked
