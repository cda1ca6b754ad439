"""Writes what has been found of a kernel as the trace format's `Tiles`, in serde's form of JSON."""

import struct
from typing import Any

import tiles
from holders import Holders
from source import Source, Statement
from stops import Stops
from tiles import Tile
from unrolled import unrolled_loop

ELEMENTS: dict[str, Any] = {
    "int1": "Bool",
    "fp8e4nv": "Float8E4M3",
    "fp8e5": "Float8E5M2",
    "fp16": {"Number": "Half"},
    "bf16": {"Number": "Bfloat16"},
    "fp32": {"Number": "Single"},
    "fp64": {"Number": "Double"},
    **{f"int{bits}": {"Number": {"Signed": bits}} for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": {"Number": {"Unsigned": bits}} for bits in (8, 16, 32, 64)},
}


class Description:
    def __init__(self, source: Source, holders: Holders) -> None:
        self.source, self.holders = source, holders
        self.numbers = {tile: number for number, tile in enumerate(source.needed())}

    def numbered(self, value: Any) -> Any:
        if isinstance(value, Tile):
            return self.numbers.setdefault(value, len(self.numbers))
        if isinstance(value, dict):
            return {name: self.numbered(part) for name, part in value.items()}
        return [self.numbered(part) for part in value] if isinstance(value, list) else value

    def content(self, note: dict[str, Any], tile: Tile | None) -> Any:
        constant = note.get("constant")
        if isinstance(constant, str) or isinstance(constant, int) and not -(2**63) <= constant < 2**64:
            return {"Text": str(constant)}
        if isinstance(constant, float):
            tile, name = tiles.constant(*struct.unpack("<Q", struct.pack("<d", constant))), "fp64"
        elif isinstance(constant, int):
            tile, name = tiles.constant(constant), "int1" if isinstance(constant, bool) else "int64"
            name = "uint64" if constant >= 2**63 else name
        else:
            name = note.get("type", "")
        if not tile or name not in ELEMENTS:
            return "Unknown"
        return {"Pointers" if note.get("is_pointer") else "Numbers": [self.numbered(tile), ELEMENTS[name]]}

    def statement(self, statement: Statement) -> dict[str, Any]:
        unrolled = unrolled_loop(statement, self.holders)
        return {
            "line": statement.line,
            "previous": statement.previous and statement.previous.number,
            "caller": statement.caller and statement.caller.number,
            "loops": [loop.number for loop in (unrolled.outer if unrolled else statement.loops)],
            "unrolled": unrolled and unrolled.number,
            "branches": [self.numbered(guard._asdict()) for guard in statement.guards],
            "variables": [
                {"name": note["name"], "is_parameter": note["is_parameter"], "content": self.content(note, tile)}
                for note, tile in statement.variables
            ],
        }

    def whole(self, signposts: list[tuple[int, str, Any]], stops: Stops) -> Any:
        statements = [self.statement(statement) for statement in self.source.statements]
        events = [{"instruction": at, "sign": {kind: self.numbered(subject)}} for at, kind, subject in signposts]
        formulas = [{it.kind: self.numbered(it.fields)} if it.fields else it.kind for it in self.numbers]
        return {
            "tiles": [
                {"shape": it.shape, "depth": it.depth, "formula": formula}
                for it, formula in zip(self.numbers, formulas)
            ],
            "statements": statements,
            "places": [statement and statement.number for statement in stops.places],
            "starts": stops.starts,
            "steps": stops.steps,
            "stand_ins": stops.stand_ins,
            "copies": [{"instruction": at} | copy._asdict() for at, copy in stops.copies.items()],
            "signposts": events,
        }
