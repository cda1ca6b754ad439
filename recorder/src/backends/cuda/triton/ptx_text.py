"""Reads the kernel in a module of PTX: its instructions, its markers and its basic blocks."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ir_text import FILE, Place, Tag

TOKEN = re.compile(r"\s*(?:(\.loc\b.*)|(//.*)|([{};])|([\w$]+)\s*:(?!:)|((?://.*|[^;])*);)")
INSTRUCTION = re.compile(r"(?:@(!?)([%\w]+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
WORD = re.compile(r"[%\w$.]+|[^\s,]")
# The opcodes whose first operand is no result.
NO_RESULT = ("bra", "brx", "call", "nanosleep", "setmaxnreg", "bar.sync", "bar.warp", "bar.arrive", "barrier")
# Each of these tests is the opposite of one that is not among them.
NEGATIVE_TEST = re.compile(r"setp\.(?:(?:ge|gt|ne)\.[bsu]\d+|(?:\w\wu|nan)\..*)")
ENDS = ("ret", "exit", "trap")


class Instruction(NamedTuple):
    opcode: str
    results: list[str]
    # The words of the other operands, with their brackets and signs.
    inputs: list[str]
    # Its predicate, after `!` if that is negated.
    guard: list[str]
    line: int
    tag: Tag

    def is_load_of_source(self) -> bool:
        """Whether it is Triton's own assembly for `tl.load`, which the compiler neither moves nor drops."""
        return self.is_a("ld") and ".global" in self.opcode and self.inputs[2:5] == ["+", "0", "]"]

    def is_a(self, *names: str) -> bool:
        return any(self.opcode == name or self.opcode.startswith(f"{name}.") for name in names)


class Marker(NamedTuple):
    event: str
    number: int
    register: str
    # The index of the instruction that follows.
    before: int


@dataclass(eq=False)
class Block:
    number: int
    start: int
    end: int
    markers: list[Marker] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)
    dominators: set["Block"] = field(default_factory=set)
    # Its place in the control flow, whatever the order of the text. A passage has that of the edge that it is on.
    key: tuple[int, ...] = ()

    def is_passage(self) -> bool:
        """Whether it only lies on the way between two others. The compiler makes such blocks as it needs them."""
        return len(self.predecessors) == len(self.successors) == 1

    def past_passages(self) -> "Block":
        block = self
        while block.is_passage():
            block = block.successors[0]
        return block


def instruction_of(text: str, line: int, tag: Tag) -> Instruction:
    negation, predicate, opcode, operands = next(INSTRUCTION.finditer(re.sub(r"//.*", "", text))).groups()
    first = re.match(r"\{[^}]*\}|[%\w]+(\s*\|\s*[%\w]+)?", operands)
    has_result = first and not opcode.startswith(NO_RESULT) and not first[0][0].isdigit()
    split = first.end() if first and has_result else 0
    results, guard = re.findall(r"[%\w]+", operands[:split]), [*filter(None, (negation, predicate))]
    return Instruction(opcode, results, WORD.findall(operands[split:]), guard, line, tag)


def tag_of(directive: str) -> Tag:
    """The places in the comment of a `.loc`, as far in as they are this package's."""
    places = []
    for text in reversed(directive.partition("//")[2].split("@[")):
        found = re.match(rf"\s*{FILE}:([1-9]\d*)(?::(\d+))?", text)
        if not found:
            break
        places.append(Place(int(found[1]), int(found[2] or 0)))
    return tuple(places)


class Kernel:
    def __init__(self, ptx: str) -> None:
        self.instructions: list[Instruction] = []
        # The markers that have no instruction of their own block beside them.
        self.stray_markers: list[Marker] = []
        # The labels and the markers, in order.
        between: list[Marker] = []
        position, depth, line, tag = ptx.index("\n{", ptx.index(".entry")), 0, 0, Tag()
        while token := TOKEN.match(ptx, position):
            position, (directive, comment, brace, label, statement) = token.end(), token.groups()
            if directive:
                line, tag = int(directive.split()[2]), tag_of(directive)
            elif marker := comment and re.match(r"// gtrace (\w+) (\d+) ?(\S*)", comment):
                between.append(Marker(marker[1], int(marker[2]), marker[3], len(self.instructions)))
            elif label:
                between.append(Marker("label", 0, label, len(self.instructions)))
            elif statement and not statement.startswith("."):
                self.instructions.append(instruction_of(statement, line, tag))
            elif brace and not (depth := depth + {"{": 1, "}": -1, ";": 0}[brace]):
                break
        self.blocks = self.cut(between)
        self.block_of = [block for block in self.blocks for _ in range(block.start, block.end)]
        self.order = self.reached_in_order()
        self.find_dominators()
        self.junctions = [block for block in self.order if not block.is_passage()]
        self.give_keys()

    def text(self) -> list[tuple[str, list[str], list[str], list[str]]]:
        """The instructions, less the word by which the recorder says that one rounds as it did in the program."""
        return [(it.opcode.replace(".rn.", "."), it.results, it.inputs, it.guard) for it in self.instructions]

    def jumps_on_negative(self, at: int) -> bool:
        """The compiler inverts tests as it arranges blocks. This puts the ways out of a block in one order all the same."""
        *negation, predicate = self.instructions[at].guard
        test = next((it for it in reversed(self.instructions[:at]) if predicate in it.results), None)
        return bool(negation) != bool(test and NEGATIVE_TEST.fullmatch(test.opcode))

    def cut(self, between: list[Marker]) -> list[Block]:
        labels = [marker for marker in between if marker.event == "label"]

        def target(at: int) -> Marker:
            # Each copy of some inline assembly has its own label of one name.
            named = [label for label in labels if label.register == self.instructions[at].inputs[0]]
            return min(named, key=lambda label: abs(label.before - at))

        jumps = {at: target(at) for at, it in enumerate(self.instructions) if it.is_a("bra")}
        ends = [at + 1 for at, it in enumerate(self.instructions) if it.is_a("bra", "brx", *ENDS)]
        targets = set(jumps.values())
        starts = sorted({0, len(self.instructions), *ends, *(label.before for label in targets)})
        blocks = {start: Block(number, start, end) for number, (start, end) in enumerate(zip(starts, starts[1:]))}
        # A marker that comes before a block's label is on the way in from the block before, and from no other.
        entries = {label.before: index for index, label in enumerate(between) if label in targets}
        first_entries = {label.before: index for index, label in reversed([*enumerate(between)]) if label in targets}
        for index, marker in enumerate(between):
            if marker.event == "label":
                continue
            is_early = index < entries.get(marker.before, -1)
            if is_early and (marker.before in ends or not marker.before or index > first_entries[marker.before]):
                self.stray_markers.append(marker)
            else:
                blocks[max(start for start in blocks if start <= marker.before - is_early)].markers.append(marker)
        for block in blocks.values():
            last = self.instructions[block.end - 1]
            following = [label.before for label in labels] if last.is_a("brx") else []
            following += [jumps[block.end - 1].before] if last.is_a("bra") else []
            following += [block.end] if last.guard or block.end not in ends else []
            if last.is_a("bra") and last.guard and self.jumps_on_negative(block.end - 1):
                following.reverse()
            block.successors = [blocks[start] for start in following if start in blocks]
            for successor in block.successors:
                successor.predecessors.append(block)
        return list(blocks.values())

    def reached_in_order(self) -> list[Block]:
        """The blocks in reverse postorder, so that each comes after those that dominate it."""
        order, seen, stack = [], {self.blocks[0]}, [(self.blocks[0], iter(self.blocks[0].successors))]
        while stack:
            if following := next((block for block in stack[-1][1] if block not in seen), None):
                seen.add(following)
                stack.append((following, iter(following.successors)))
            else:
                order.append(stack.pop()[0])
        for block in order:
            block.predecessors = [other for other in block.predecessors if other in seen]
        return order[::-1]

    def give_keys(self) -> None:
        """Also puts the predecessors of each block in the order of their edges."""
        edges = {}
        for number, junction in enumerate(self.junctions):
            junction.key = (number,)
            for way, following in enumerate(junction.successors):
                last = junction
                while following.is_passage():
                    following.key, last, following = (number, way), following, following.successors[0]
                edges[last, following] = (number, way)
        for junction in self.junctions:
            junction.predecessors.sort(key=lambda block: edges[block, junction])

    def find_dominators(self) -> None:
        self.order[0].dominators, has_changed = {self.order[0]}, True
        while has_changed:
            has_changed = False
            for block in self.order[1:]:
                known = [other.dominators for other in block.predecessors if other.dominators]
                dominators = set.intersection(*known) | {block}
                has_changed |= dominators != block.dominators
                block.dominators = dominators
