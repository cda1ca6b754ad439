"""Finds the iteration that an instruction belongs to, in a loop of which the compiler has made several copies.

That is certain for an instruction with an effect, and for one that computes a marked tile. Others may have moved.
"""

from typing import NamedTuple

from holders import Holders
from markers import Marked
from numbering import has_effect
from ptx_text import Block, Kernel
from source import Loop, Statement


class Copy(NamedTuple):
    """One copy of the body of a loop."""

    of: int
    # Its place among the loop's copies.
    ordinal: int
    # How many more of the loop's iterations start in the same block.
    lag: int


class Sighting(NamedTuple):
    """How far into a block of the marked kernel an instruction of the program's own kernel belongs."""

    # How many iterations have started in the block.
    started: int
    # For the result of a tile, how many loops are around that.
    depth: int | None = None


def chain_of(kernel: Kernel, key: tuple[int, ...]) -> list[Block]:
    return [block for block in kernel.order if block.key == key]


def effects_of(kernel: Kernel, block: Block) -> list[int]:
    return [at for at in range(block.start, block.end) if has_effect(kernel.instructions[at])]


def sightings_in(key: tuple[int, ...], holders: Holders, tiles: list[Marked]) -> tuple[list[int], dict[int, set[Sighting]]]:
    """The loops whose iterations start in the blocks with a key, in order, and the sightings of their instructions."""
    own, marked, sightings = holders.own, holders.marked, dict[int, set[Sighting]]()
    iterations: list[int] = []
    effects: list[tuple[int, Sighting]] = []
    for twin in chain_of(marked, key):
        starts = [marker.before for marker in twin.markers if marker.event == "iterate"]
        effects += [(at, Sighting(len(iterations) + sum(it <= at for it in starts))) for at in effects_of(marked, twin)]
        for marker, value in zip(twin.markers, holders.marked_values.marked[twin]):
            if marker.event == "iterate":
                iterations.append(marker.number)
                continue
            for definition in holders.definitions.get(value.settled().number, []):
                # The same value may come from another block too, for another iteration.
                is_here = own.block_of[definition.at].key == key
                sighting = Sighting(len(iterations), tiles[marker.number].depth if is_here else -1)
                sightings.setdefault(definition.at, set()).add(sighting)
    own_effects = [at for block in chain_of(own, key) for at in effects_of(own, block)]
    if [own.instructions[at].opcode for at in own_effects] == [marked.instructions[at].opcode for at, _ in effects]:
        sightings |= {at: {sighting} for at, (_, sighting) in zip(own_effects, effects)}
    return iterations, sightings


def unrolled_loop(statement: Statement | None, holders: Holders) -> Loop | None:
    """The outermost loop around a statement that has no single body in the PTX."""
    return next((loop for loop in statement.loops if loop.number not in holders.rolled), None) if statement else None


def copies_of(statements: list[Statement | None], order: list[Block], holders: Holders, tiles: list[Marked]) -> dict[int, Copy]:
    """`statements` has the statement of each instruction, and `order` the blocks in the order of the source."""
    copies: dict[int, Copy] = {}
    earlier: list[int] = []
    doubtful: set[int] = set()
    for key in dict.fromkeys(block.key for block in order) if holders.is_alike else ():
        iterations, sightings = sightings_in(key, holders, tiles)
        for at, ((started, depth), *others) in sightings.items():
            loop = unrolled_loop(statement := statements[at], holders)
            if not loop or not statement or loop is not statement.loops[-1]:
                continue
            ordinal = (earlier + iterations[:started]).count(loop.number)
            if others or depth not in (None, len(loop.outer) + 1):
                doubtful.add(at)
            elif ordinal:
                copies[at] = Copy(loop.number, ordinal - 1, iterations[started:].count(loop.number))
        earlier += iterations
    return {at: copies[at] for at in sorted(copies.keys() - doubtful)}
