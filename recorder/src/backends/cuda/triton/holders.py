"""Finds the registers of the program's own PTX that hold what the markers of the marked PTX name."""

from itertools import groupby
from typing import Any, NamedTuple

from markers import Marked
from numbering import Definition, Value, Values, number
from ptx_text import NEGATIVE_TEST, Block, Kernel
from source import Loop

Nest = tuple[int, ...]
# With a constant, the opposite of `x < 1` is `x > 0`.
OPPOSITES = [set(pair.split()) for pair in ("eq ne", "lt ge", "le gt", "lt gt", "lt geu", "le gtu", "gt leu", "ge ltu")]


class Stay(NamedTuple):
    """Once a warp has entered a block, an operand holds a value before each of these instructions."""

    block: Block
    first: int
    last: int
    cell: dict[str, Any]
    # For an asynchronous product, the instructions after the waits at which it may end, in place of those.
    completions: tuple[int, ...] = ()

    def lasts_until(self, other: "Stay") -> bool:
        is_alike = self.block is other.block and self.completions == other.completions
        return is_alike and (bool(self.completions) or self.first <= other.first <= self.last)


def cycles_of(kernel: Kernel) -> list[set[Block]]:
    """The blocks of each loop of the PTX, the smallest first."""
    cycles = []
    for head in kernel.order:
        if waiting := [block for block in head.predecessors if head in block.dominators]:
            cycles.append(cycle := {head})
            while waiting:
                if (block := waiting.pop()) not in cycle:
                    cycle.add(block)
                    waiting += block.predecessors
    return sorted(cycles, key=len)


def rolled_loops(kernel: Kernel, loops: list[Loop]) -> dict[int, set[Block]]:
    """The blocks of the source's loops that have one body in the marked PTX, so that a pass is an iteration."""
    rolled: dict[int, set[Block]] = {}
    cycles = cycles_of(kernel)
    for loop in loops:
        starts = [block for block in kernel.order for it in block.markers if it[:2] == ("iterate", loop.number)]
        cycle = next((cycle for cycle in cycles if len(starts) == 1 and starts[0] in cycle), None)
        if cycle and cycle not in rolled.values() and all(outer.number in rolled for outer in loop.outer):
            rolled[loop.number] = cycle
    return rolled


def tests_alike(one: Value, other: Value) -> bool:
    """Whether two tests are of one kind, or are opposite tests of one value."""
    if one.action == other.action:
        return True
    words = [it.action[0].split(".") if isinstance(it.action, tuple) else [""] for it in (one, other)]
    if any(opcode[0] != "setp" for opcode in words) or {words[0][1], words[1][1]} not in OPPOSITES:
        return False
    is_one_negative = len({bool(NEGATIVE_TEST.fullmatch(it.action[0])) for it in (one, other)}) == 2
    return is_one_negative and one.inputs[0].number == other.inputs[0].number


class Holders:
    def __init__(self, own: Kernel, marked: Kernel, loops: list[Loop], slots: dict[str, Any]) -> None:
        self.own, self.marked, self.loops, self.slots = own, marked, loops, slots
        # The rolled loops that each block is in, from the outermost.
        self.nests: dict[Block, Nest] = {}
        self.rolled: set[int] = set()
        self.values, self.marked_values = Values(own), Values(marked)
        self.definitions: dict[int, list[Definition]] = {}
        self.partners = {block.key: block for block in reversed(own.order)}
        self.is_alike = self.compare()
        if self.is_alike:
            rolled = rolled_loops(marked, loops)
            self.rolled = set(rolled)
            for block in own.order:
                # A passage is in the loops that both of its ends are in.
                ends = [marked.junctions[it.key[0]] for it in (block, block.past_passages())]
                self.nests[block] = tuple(loop for loop, cycle in rolled.items() if cycle.issuperset(ends))
            for definition in self.values.definitions:
                self.definitions.setdefault(definition.value.settled().number, []).append(definition)

    def compare(self) -> bool:
        """Whether the two kernels go the same ways, after tests of the same kinds."""

        def ways(kernel: Kernel) -> list[list[tuple[int, ...]]]:
            return [[other.past_passages().key for other in block.successors] for block in kernel.junctions]

        def conditions(values: Values) -> list[Value]:
            return [value.settled() for block in values.kernel.junctions for value in values.conditions[block]]

        lost = [marker for block in self.marked.order if block.key not in self.partners for marker in block.markers]
        if ways(self.own) != ways(self.marked) or any(it.event != "tile" for it in lost + self.marked.stray_markers):
            return False
        number(self.values, self.marked_values)
        own, marked = conditions(self.values), conditions(self.marked_values)
        return len(own) == len(marked) and all(map(tests_alike, own, marked))

    def marked_pairs(self) -> list[tuple[int, Value]]:
        """Each value that a tile's marker names, after the marker's number."""
        pairs = (pair for block in self.marked.order for pair in zip(block.markers, self.marked_values.marked[block]))
        return [(marker.number, value.settled()) for marker, value in pairs if marker.event == "tile"]

    def marked_tiles(self) -> set[int]:
        return {tile for tile, _ in self.marked_pairs()}

    def strange_tiles(self) -> set[int]:
        """The markers with a value that the program's own kernel does not compute."""
        own = {value.settled().number for value in (*self.values.all, *self.values.merges.values())}
        return {tile for tile, it in self.marked_pairs() if it.number not in own and not isinstance(it.action, int)}

    def spoilers(self) -> set[int]:
        """The strange tiles that follow from no others, if others follow from them."""
        strange, pairs = self.strange_tiles(), self.marked_pairs()
        named = {value: tile for tile, value in pairs if tile in strange}
        # For each value, the strange tiles that it is computed from. A merge ends the search.
        sources: dict[Value, set[int]] = {}
        for value in self.marked_values.all:
            sources[value] = {tile for it in value.inputs for tile in sources.get(it, ())}
            sources[value].update(named[it] for it in value.inputs if it in named)
        causes = {(tile, cause) for value, tile in named.items() for cause in sources.get(value, ()) if cause != tile}
        return {cause for _, cause in causes} - {tile for tile, _ in causes}

    def completions(self, definition: Definition, block: Block) -> tuple[int, ...]:
        """The instructions after the waits at which an asynchronous product ends, if nothing overwrites it first."""
        waits, waiting, seen = set(), [definition.at + 1], {block.start}
        while waiting:
            at = waiting.pop()
            here = self.own.block_of[at]
            for index in range(at, here.end):
                instruction = self.own.instructions[index]
                if definition.register in instruction.results:
                    return ()
                if instruction.is_a("wgmma.wait_group") and instruction.inputs == ["0"]:
                    waits.add(index + 1)
                    break
            else:
                new = {other.start for other in here.successors} - seen
                seen |= new
                waiting += new
        return tuple(sorted(waits))

    def stay(self, definition: Definition, block: Block, depth: int, shift: int) -> Stay | None:
        at, register = definition.at, definition.register
        home, writers = self.own.block_of[at], self.values.writers[register]
        if (slot := self.slots.get(register.removeprefix("%"))) is None:
            return None
        cell = {"operand": {"Slot": slot}, "shift": definition.shift + shift}
        if self.own.instructions[at].is_a("wgmma"):
            completions = self.completions(definition, block) if home is block else ()
            return Stay(block, at, at, cell, completions) if completions else None
        # The compiler moves an operation down to its uses.
        is_sunk = block in home.dominators and self.nests.get(home) == self.nests[block]
        if home is block or is_sunk and depth == len(self.nests[block]):
            return Stay(home, at + 1, min((it for it in writers if at < it < home.end), default=home.end), cell)
        return Stay(block, block.start, block.end, cell) if home in block.dominators and len(writers) == 1 else None

    def find(self, value: Value, block: Block, tile: Marked, shift: int = 0) -> Stay | None:
        value = value.settled()
        if isinstance(value.action, int):
            return Stay(block, block.start, block.end, {"operand": {"Constant": value.action % 2**64}, "shift": shift})
        stays = (
            self.stay(definition, block, tile.depth, shift) for definition in self.definitions.get(value.number, [])
        )
        if found := next(filter(None, stays), None):
            return found
        match value.action, [source.action for source in value.inputs[1:]]:
            case ("part", nth, bits), _:
                return self.find(value.inputs[0], block, tile, shift + nth * bits)
            case ("shr.s16" | "shr.u16", _), [8] if tile.bits == 8:
                return self.find(value.inputs[0], block, tile, shift + 8)
        return None

    def signposts(self, tiles: list[Marked]) -> list[tuple[int, str, Any]]:
        """What happens as a warp enters each block, in order: the instruction, the kind of event and its subject."""
        events: list[tuple[int, str, Any]] = []
        moved: list[tuple[int, str, Any]] = []
        for twin in self.marked.order if self.is_alike else []:
            if not (block := self.partners.get(twin.key)):
                continue
            pairs = zip(twin.markers, self.marked_values.marked[twin])
            for (event, subject), group in groupby(pairs, key=lambda pair: pair[0][:2]):
                values = [value for _, value in group]
                if event == "iterate":
                    sign = {"of": subject, "depth": len(self.loops[subject].outer)}
                    events += [(block.start, "Iterate", sign)] * len(values)
                elif len(values) == 1 << len(tiles[subject].bases[0]):
                    stays = [self.find(value, block, tiles[subject]) for value in values]
                    for home, holding in holdings(stays, tiles[subject]):
                        (events if home is block else moved).append((home.start, "Hold", holding))
        return sorted(events + moved, key=lambda event: event[0])


def holdings(stays: list[Stay | None], tile: Marked) -> list[tuple[Block, dict[str, Any]]]:
    """The fewest instructions before which all of a tile's registers can be read."""
    found, left = [], {index: stay for index, stay in enumerate(stays) if stay}
    while left:
        latest = max(left.values(), key=lambda stay: stay.first)
        now = {index: stay for index, stay in left.items() if stay.lasts_until(latest)}
        cells = [now[index].cell if index in now else None for index in range(len(stays))]
        found.append((latest.block, tile._asdict() | {"before": latest.completions or [latest.first], "cells": cells}))
        left = {index: stay for index, stay in left.items() if index not in now}
    return found
