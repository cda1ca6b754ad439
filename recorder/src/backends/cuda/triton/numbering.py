"""Numbers the values of two kernels with one control flow, so that values with one number are computed alike."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptx_text import Block, Instruction, Kernel

# A load sees what these have done, so its number depends on those that come before it in its block.
EFFECTS = ("st", "stmatrix", "red", "atom", "bar", "barrier", "mbarrier", "cp", "call", "fence", "wgmma", "tcgen05")
READS = ("ld", "ldmatrix", "shfl", "vote", "redux", "elect", "match", "activemask")
COMMUTATIVE = ("add.", "mul.", "max.", "min.", "and.", "or.", "xor.")
# The recorder adds `.rn` to these where ptxas fused nothing.
ROUNDING = re.compile(r"(?<=^(?:add|sub|mul))\.rn")
ARITHMETIC = re.compile(r"(add|sub|mul|fma|neg)(?:\.rn)?\.(b?f\d+)")


@dataclass(eq=False)
class Value:
    # What is done to the inputs. A literal has its number here. A merge has an input for each way into its block.
    action: Any
    inputs: list["Value"] = field(default_factory=list)
    same_as: "Value | None" = None
    number: int = 0

    def settled(self) -> "Value":
        value = self
        while value.same_as:
            value = value.same_as
        return value


class Definition(NamedTuple):
    """An instruction leaves a value in a register, from this bit on."""

    at: int
    register: str
    shift: int
    value: Value


def literal(word: str) -> int | str:
    if re.fullmatch(r"0[fd][\dA-F]{8,}", word):
        return int(word[2:], 16)
    return int(word.rstrip("U"), 0) if re.fullmatch(r"0x[\da-fA-F]+U?|0|[1-9]\d*", word) else word


def has_effect(instruction: Instruction) -> bool:
    """Whether the compiler keeps an instruction in its order with others of its kind, and with the markers."""
    is_volatile = instruction.is_load_of_source() or bool(re.search(r"volatile|acquire", instruction.opcode))
    is_timed = any(word.startswith(("%clock", "%globaltimer")) for word in instruction.inputs)
    return instruction.is_a(*EFFECTS) or is_volatile or is_timed


class Values:
    """The values of one kernel, each after its inputs unless it is a merge."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.all: list[Value] = []
        self.definitions: list[Definition] = []
        self.writers: dict[str, list[int]] = {}
        # The values of each block's markers, in order, and the condition of its last instruction.
        self.marked: dict[Block, list[Value]] = {}
        self.conditions: dict[Block, list[Value]] = {}
        # A hash of the effects up to the end of each block.
        self.effects: dict[Block, int] = {}
        self.held: dict[Block, dict[str, Value]] = {block: {} for block in kernel.order}
        self.merges: dict[tuple[Block, str], Value] = {}
        self.unfinished: list[tuple[Block, str]] = []
        for at, instruction in enumerate(kernel.instructions):
            for register in instruction.results:
                self.writers.setdefault(register, []).append(at)
        for block in kernel.order:
            self.read_block(block)
        while self.unfinished:
            block, register = self.unfinished.pop()
            self.merges[block, register].inputs = [self.read(other, register) for other in block.predecessors]
        self.drop_needless_merges()

    def make(self, action: Any, *inputs: Value) -> Value:
        self.all.append(Value(action, list(inputs)))
        return self.all[-1]

    def read(self, block: Block, word: str) -> Value:
        if word not in self.writers:
            return self.make(literal(word))
        if word in self.held[block]:
            return self.held[block][word]
        home = self.kernel.block_of[self.writers[word][0]]
        if len(self.writers[word]) == 1 and home is not block and home in block.dominators:
            return self.held[home][word]
        while len(block.predecessors) == 1:
            block = block.predecessors[0]
            if word in self.held[block]:
                return self.held[block][word]
        if not block.predecessors:
            return self.make("undefined")
        if (block, word) not in self.merges:
            self.merges[block, word] = Value(("merge", block.key))
            self.unfinished.append((block, word))
        return self.merges[block, word]

    def read_block(self, block: Block) -> None:
        markers = block.markers[::-1]
        goes_on = block.is_passage() and block.predecessors[0].is_passage()
        effects = self.effects[block.predecessors[0]] if goes_on else hash(block.key)
        self.marked[block] = []
        for at in range(block.start, block.end + 1):
            while markers and markers[-1].before == at:
                self.marked[block].append(self.read(block, markers.pop().register))
            if at == block.end:
                break
            instruction = self.kernel.instructions[at]
            self.conditions[block] = [self.read(block, word) for word in instruction.guard[-1:] if instruction.is_a("bra")]
            if is_effect := has_effect(instruction) or ".cc" in instruction.opcode:
                effects = hash((effects, instruction.opcode.partition(".")[0]))
            is_read = instruction.is_a(*READS, "addc", "subc", "madc") and not self.reads_argument(instruction)
            values = self.results(block, instruction, effects if is_effect or is_read else None)
            for register, value in zip(instruction.results, values):
                self.held[block][register] = value
                self.definitions.append(Definition(at, register, 0, value))
                if isinstance(value.action, tuple) and value.action[0] == "pack":
                    parts = enumerate(value.inputs)
                    self.definitions += [Definition(at, register, value.action[1] * nth, part) for nth, part in parts]
        self.effects[block] = effects

    @staticmethod
    def reads_argument(instruction: Instruction) -> bool:
        return instruction.is_a("ld.param") and any("_param_" in word for word in instruction.inputs)

    def results(self, block: Block, instruction: Instruction, effects: int | None) -> list[Value]:
        opcode, count = ROUNDING.sub("", instruction.opcode), len(instruction.results)
        inputs = [self.read(block, word) for word in instruction.inputs] if count else []
        if instruction.is_load_of_source():
            # Its place among the effects says which load it is, however its address and its mask are computed.
            inputs = []
        elif instruction.guard or instruction.is_a("wgmma"):
            inputs += [self.read(block, word) for word in (*instruction.guard, *instruction.results)]
        elif effects is None and (values := self.simplified(opcode, inputs, count)):
            return values
        whole = self.make((opcode, effects), *inputs)
        return [whole] if count == 1 else [self.make(("result", index), whole) for index in range(count)]

    def simplified(self, opcode: str, inputs: list[Value], count: int) -> list[Value] | None:
        """The results of the instructions that a marker may make the compiler fuse, pack or split, in one form."""
        if width := re.fullmatch(r"mov\.(?:pred|[busf](\d+))", opcode):
            bits = int(width[1] or 1)
            if len(inputs) == 1:
                return inputs if count == 1 else [self.part(inputs[0], nth, bits // count) for nth in range(count)]
            if inputs[0].action == "-" and isinstance(inputs[1].action, int):
                return [self.make(-inputs[1].action % (1 << bits))]
            if inputs[0].action == "{":
                return [self.pack(inputs[1:-1], bits // len(inputs[1:-1]))]
        if pair := re.fullmatch(r"(cvt\.rn\.b?f16)x2(\.f32)", opcode):
            return [self.pack([self.make((pair[1] + pair[2], None), source) for source in reversed(inputs)], 16)]
        if pair := re.fullmatch(r"((?:add|sub|mul|fma|neg|max|min|abs)\..*f16)x2", opcode):
            halves = [[self.part(source, nth, 16) for source in inputs] for nth in range(2)]
            return [self.pack([self.arithmetic(pair[1], half) for half in halves], 16)]
        return [self.arithmetic(opcode, inputs)] if count == 1 else None

    def arithmetic(self, opcode: str, inputs: list[Value]) -> Value:
        found = ARITHMETIC.fullmatch(opcode)
        if not found:
            return self.make((opcode, None), *inputs)
        sign = 1 << int(found[2].lstrip("bf")) - 1

        def negative(value: Value) -> Value:
            if isinstance(value.action, int):
                return self.make(value.action ^ sign)
            return value.inputs[0] if value.action == ("neg", sign) else self.make(("neg", sign), value)

        def is_negative(value: Value) -> bool:
            return bool(value.action & sign) if isinstance(value.action, int) else value.action == ("neg", sign)

        def product(factors: list[Value]) -> Value:
            value = self.make((f"mul.{found[2]}", None), *(negative(it) if is_negative(it) else it for it in factors))
            return negative(value) if is_negative(factors[0]) != is_negative(factors[1]) else value

        match found[1]:
            case "neg":
                return negative(inputs[0])
            case "mul":
                return product(inputs)
            case "fma":
                inputs = [product(inputs[:2]), inputs[2]]
            case "sub":
                inputs = [inputs[0], negative(inputs[1])]
        return self.make((f"add.{found[2]}", None), *inputs)

    def part(self, whole: Value, nth: int, bits: int) -> Value:
        if isinstance(whole.action, int):
            return self.make(whole.action >> nth * bits & (1 << bits) - 1)
        return whole.inputs[nth] if whole.action == ("pack", bits) else self.make(("part", nth, bits), whole)

    def pack(self, parts: list[Value], bits: int) -> Value:
        if all(it.action == ("part", nth, bits) and it.inputs == parts[0].inputs for nth, it in enumerate(parts)):
            return parts[0].inputs[0]
        return self.make(("pack", bits), *parts)

    def drop_needless_merges(self) -> None:
        has_changed = True
        while has_changed:
            has_changed = False
            for merge in self.merges.values():
                others = {value.settled() for value in merge.inputs} - {merge}
                if not merge.same_as and len(others) == 1:
                    merge.same_as, has_changed = others.pop(), True


def number(*kernels: Values) -> None:
    """Takes all the merges of a block to be equal, and then parts those whose inputs differ until none do."""
    merges = [merge for values in kernels for merge in values.merges.values() if not merge.same_as]
    others = [value for values in kernels for value in values.all]
    for value in (*merges, *others):
        value.inputs = [source.settled() for source in value.inputs]
    keys: list[Any] = [merge.action for merge in merges]
    count = -1
    while len(set(keys)) != count:
        count, numbers = len(set(keys)), dict[Any, int]()
        for merge, key in zip(merges, keys):
            merge.number = numbers.setdefault(("merge", key), len(numbers))
        for value in others:
            inputs = [source.number for source in value.inputs]
            if isinstance(value.action, tuple) and value.action[0].startswith(COMMUTATIVE) and len(inputs) == 2:
                inputs.sort()
            value.number = numbers.setdefault((value.action, *inputs), len(numbers))
        keys = [(merge.number, *(source.number for source in merge.inputs)) for merge in merges]
