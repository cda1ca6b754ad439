"""Reads the text of a module of Triton's IR as a tree of operations, and gives each a place that names it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The file of the places that this package makes. A line is a statement, and a column is one of its operations.
FILE = "gtrace"
VALUE = re.compile(r"%[\w.$#-]+")
START = re.compile(r'(?:(%[^=]*) = )?"?([\w.]+)"?(.*)')
LOCATION = re.compile(r" loc\((#loc\d*)\)$")
ALIAS = re.compile(r"(#loc\d*) = loc\((.*)\)")
PLACE = re.compile(rf'"{FILE}":(\d+):(\d+)')
NOTE = re.compile(r' "gtrace-(statement|variable) (\d+)"')


class Place(NamedTuple):
    statement: int
    operation: int


# An operation of the source after inlining: the places of the calls that lead to it, and then its own.
Tag = tuple[Place, ...]


class Type(NamedTuple):
    shape: tuple[int, ...]
    element: str

    @classmethod
    def parse(cls, text: str) -> "Type":
        found = re.match(r"tensor<((?:\d+x)+)(!tt\.ptr<[^>]*>|\w+)", text)
        return cls(tuple(map(int, found[1].split("x")[:-1])), found[2]) if found else cls((), text)


@dataclass(eq=False)
class Operation:
    name: str
    # The rest of its first line.
    text: str
    results: list[str]
    first_line: int
    last_line: int
    regions: list[list["Operation"]] = field(default_factory=list)
    # The results as Triton's own objects, which last until the module is compiled further, and their types.
    values: list[Any] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    place: Place = Place(0, 0)

    @property
    def operands(self) -> list[str]:
        return VALUE.findall(self.text)

    def type(self, result: int = 0) -> Type:
        return self.types[result]

    def walk(self) -> Iterator["Operation"]:
        """The operations inside it, and then itself."""
        for region in self.regions:
            for inner in region:
                yield from inner.walk()
        yield self


def result_names(text: str) -> list[str]:
    names: list[str] = []
    for group in filter(None, text.split(", ")):
        name, _, count = group.partition(":")
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names


class Module:
    """The label of a block is read as an operation named `^`."""

    def __init__(self, text: str) -> None:
        self.lines = text.splitlines()
        self.aliases = {found[1]: found[2] for found in map(ALIAS.fullmatch, self.lines) if found}
        self.root = Operation("", "", [], 0, 0, [[]])
        opened = [self.root]
        for number, line in enumerate(map(str.strip, self.lines)):
            opens = line.endswith("{")
            if line.startswith("}"):
                opened[-1].last_line = number
                if opens:
                    opened[-1].regions.append([])
                else:
                    opened.pop()
            elif line.startswith("^"):
                opened[-1].regions[-1].append(Operation("^", line, [], number, number))
            elif found := START.match(line):
                rest = LOCATION.sub("", found[3])
                operation = Operation(found[2], rest, result_names(found[1] or ""), number, number)
                opened[-1].regions[-1].append(operation)
                if opens:
                    operation.regions.append([])
                    opened.append(operation)

    def functions(self) -> dict[str, Operation]:
        found = [operation for operation in self.root.walk() if operation.name == "tt.func"]
        return {symbol(function.text): function for function in found}

    def kernel(self) -> Operation:
        return next(function for function in self.functions().values() if function.text.startswith(" public"))

    def adopt_values(self, module: Any) -> None:
        """Gives each operation its results in Triton's own form of the same module."""
        theirs: list[Any] = []
        module.walk(lambda operation: theirs.append(operation) if operation.get_num_results() else None)
        for ours, operation in zip((it for it in self.root.walk() if it.results), theirs, strict=True):
            if ours.name != operation.get_name():
                raise ValueError(f"{operation.get_name()} was read as {ours.name}")
            ours.values = [operation.get_result(index) for index in range(len(ours.results))]
            ours.types = [Type.parse(str(value.get_type())) for value in ours.values]

    def tag(self, operation: Operation) -> Tag:
        """Empty if the operation has no place of this package's, or was made of several."""
        found = LOCATION.search(self.lines[operation.last_line])
        text = found[1] if found else ""
        while "#loc" in text:
            text = re.sub(r"#loc\d*", lambda alias: self.aliases[alias[0]], text)
        places = PLACE.findall(text)
        if "fused" in text or "unknown" in text or len(places) != text.count("callsite") + 1:
            return ()
        return tuple(Place(int(line), int(column)) for line, column in reversed(places))

    def with_places(self, note_count: int) -> str:
        """The text without its notes, and with a place for each operation. A statement's line is its note's number plus 1."""
        lines, counts = list(self.lines), dict[int, int]()

        def place(operation: Operation, statement: int) -> None:
            counts[statement] = counts.get(statement, 0) + 1
            operation.place = Place(statement, counts[statement])
            # The code of an assertion has its line.
            if operation.name != "tt.assert":
                new = f' loc("{FILE}":{statement}:{counts[statement]})'
                lines[operation.last_line] = LOCATION.sub(new, lines[operation.last_line])
            for region in operation.regions:
                current = statement
                for inner in region:
                    if note := inner.name == "tt.print" and NOTE.match(inner.text):
                        current = int(note[2]) + 1 if note[1] == "statement" else current
                        lines[inner.first_line] = ""
                    elif inner.name != "^":
                        place(inner, current)

        for index, function in enumerate(self.functions().values()):
            place(function, note_count + 1 + index)
        return "\n".join(lines)


def symbol(text: str) -> str:
    return next(re.finditer(r'@("[^"]*"|[\w.$]+)', text))[1]
