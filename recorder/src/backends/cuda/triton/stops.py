"""Gives each instruction its statement, and picks the instructions at which steps and breakpoints stop."""

from bisect import bisect_left
from typing import Any, NamedTuple

from holders import Holders, cycles_of
from ir_text import Tag
from markers import Marked
from ptx_text import Block, Kernel
from source import Source, Statement
from unrolled import Copy, copies_of, unrolled_loop

STORES = ("st.global", "atom", "red", "cp.async.bulk.tensor")
PRODUCTS = ("mma", "wgmma.mma_async")
# No answer names the line of this instruction, which follows a pipelined loop's loads.
SPARE = "cp.async.commit_group"

# The place of a statement, or of one copy of it, in the order of the source.
Rank = tuple[int, ...]


class Stops(NamedTuple):
    # The statement of each instruction.
    places: list[Statement | None]
    # Each statement that has code has one of these in each of its copies. A breakpoint on it stops there.
    starts: list[int]
    # Those of them that come in the order of the source.
    steps: list[int]
    # The steps that stand for another statement than their own.
    stand_ins: list[int]
    copies: dict[int, Copy]


def statement_of(tag: Tag, source: Source) -> Statement | None:
    """The innermost statement at a place. Triton's own functions have none."""
    found = (source.statement_at.get((tag[:depth], tag[depth].statement)) for depth in reversed(range(len(tag))))
    return next(filter(None, found), None)


def statements_of(own: Kernel, placed: Kernel, source: Source, holders: Holders) -> list[Statement | None]:
    """An instruction with no place goes with the last one on its line or, if it has no line, with the one before."""
    statements: list[Statement | None] = []
    on_line: dict[int, Statement] = {}
    cycles, begun = cycles_of(own), set[int]()
    for at, (instruction, twin) in enumerate(zip(own.instructions, placed.instructions)):
        statement = statement_of(twin.tag, source) or on_line.get(instruction.line)
        nest, depth = holders.nests.get(own.block_of[at], ()), sum(own.block_of[at] in cycle for cycle in cycles)
        # The part of a loop's first line that is in the loop comes after its body.
        for loop in (loop for loop in source.loops if statement and loop.head is statement):
            may_be_inside = loop.number not in holders.rolled and (loop.number in begun or depth > len(nest))
            statement = loop.end if loop.end and (loop.number in nest or may_be_inside) else statement
        if statement:
            on_line[0] = on_line[instruction.line] = statement
            begun.update(loop.number for loop in statement.loops)
        statements.append(statement or (source.statements[0] if not on_line else None))
    return statements


def rising(candidates: list[tuple[int, Rank]]) -> dict[Rank, int]:
    """Of pairs of an instruction and its rank, the most whose ranks rise, each as early as it can be."""
    ranks: list[Rank] = []
    chains: list[Any] = []
    for at, rank in candidates:
        length = bisect_left(ranks, rank)
        if ranks[length : length + 1] != [rank]:
            ranks[length : length + 1] = [rank]
            chains[length : length + 1] = [(at, rank, chains[length - 1] if length else None)]
    found: dict[Rank, int] = {}
    link = chains[-1] if chains else None
    while link:
        at, rank, link = link
        found[rank] = at
    return found


def rank_of(statement: Statement, copy: Copy | None) -> Rank:
    head = statement.loops[-1].head if copy else None
    return (head.number, copy.ordinal, statement.number) if head and copy else (statement.number,)


def stand_ins_for(own: Kernel, places: list[Statement | None], steps: dict[Rank, int]) -> dict[int, Statement]:
    """A pipelined loop has its product before the loads that the source has first. A later instruction stands for it."""
    products = [place for place, it in zip(places, own.instructions) if place and it.is_a(*PRODUCTS)]
    found: dict[int, Statement] = {}
    for product in dict.fromkeys(products):
        rank = rank_of(product, None)
        before = max((it for it in steps if it < rank), default=None)
        after = min((it for it in steps if it > rank), default=None)
        if rank in steps or not before or not after or len(before) > 1 or not product.loops:
            continue
        for at in range(steps[before] + 1, min(steps[after], own.block_of[steps[before]].end)):
            place = places[at]
            is_beside = place and (place.caller, place.loops, place.guards) == (product.caller, product.loops, product.guards)
            if is_beside and own.instructions[at].is_a(SPARE) and at not in found:
                found[at], steps[rank] = product, at
                break
    return found


def stops_of(own: Kernel, placed: Kernel, source: Source, holders: Holders, tiles: list[Marked]) -> Stops:
    places, order = statements_of(own, placed, source, holders), in_source_order(own, holders)
    copies = copies_of(places, order, holders, tiles)
    copied = {copy.of for copy in copies.values()}
    candidates, unordered, has_stored = [], [], set[Rank]()
    for at, statement in enumerate(places):
        instruction, nest = own.instructions[at], holders.nests.get(own.block_of[at], ())
        if not statement or not instruction.line or not statement_of(placed.instructions[at].tag, source):
            continue
        if statement.is_end and not (statement.loops and statement.loops[-1].end is statement):
            continue
        unrolled, rank = unrolled_loop(statement, holders), rank_of(statement, copies.get(at))
        loops = tuple(loop.number for loop in statement.loops if loop.number in holders.rolled)
        if unrolled and at not in copies:
            # Its iteration is not known. That is a stop only where there is no better.
            is_covered = unrolled.number in copied and unrolled is statement.loops[-1]
            unordered += [at] if not is_covered and (not at or places[at - 1] is not statement) else []
        elif loops == nest and rank not in has_stored and not instruction.is_a("ld.param"):
            candidates.append((at, rank))
            has_stored |= {rank} if instruction.is_a(*STORES) else set()
    # A block that the compiler put after the end has its place in the order in which blocks are reached.
    turns = {block: turn for turn, block in enumerate(order)}
    candidates.sort(key=lambda candidate: (turns.get(own.block_of[candidate[0]], len(turns)), candidate[0]))
    steps = rising([(at, rank) for at, rank in candidates if not own.instructions[at].is_a(SPARE)])
    stand_ins = stand_ins_for(own, places, steps)
    starts = {rank: at for at, rank in reversed(candidates) if at not in stand_ins} | steps
    places = [stand_ins.get(at, place) for at, place in enumerate(places)]
    return Stops(places, sorted({*starts.values(), *unordered}), sorted({*steps.values(), *unordered}), sorted(stand_ins), copies)


def in_source_order(own: Kernel, holders: Holders) -> list[Block]:
    """The blocks, each after all that lead to it but for the ends of loops, and those of a loop together."""
    order: list[Block] = []
    waiting = list(own.blocks[:1])
    while waiting:
        block = min(waiting, key=lambda block: (-len(holders.nests.get(block, ())), block.number))
        waiting.remove(block)
        order.append(block)
        for other in dict.fromkeys(block.successors):
            if other not in order and all(it in order or other in it.dominators for it in other.predecessors):
                waiting.append(other)
    return order
