"""The tiles of a kernel, and the formulas that give them, as the trace format has them."""

import math
import re
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ir_text import Operation, Type

FLOATS = {"f16": "Half", "bf16": "Bfloat16", "f32": "Single", "f64": "Double"}
LONG = {"Signed": 64}
# The operations on integers that recipes have, and whether each reads its operands as signed.
INTEGER_OPERATIONS = {
    "arith.addi": ("Add", False),
    "arith.subi": ("Subtract", False),
    "arith.muli": ("Multiply", False),
    "arith.divsi": ("Divide", True),
    "arith.divui": ("Divide", False),
    "arith.remsi": ("Remainder", True),
    "arith.remui": ("Remainder", False),
    "arith.minsi": ("Minimum", True),
    "arith.minui": ("Minimum", False),
    "arith.maxsi": ("Maximum", True),
    "arith.maxui": ("Maximum", False),
    "arith.andi": ("And", False),
    "arith.ori": ("Or", False),
    "arith.xori": ("Xor", False),
    "arith.shli": ("ShiftLeft", False),
    "arith.shrsi": ("ShiftRight", True),
    "arith.shrui": ("ShiftRight", False),
    "math.absi": ("Absolute", True),
    "tt.mulhiui": ("MultiplyHigh", False),
}
FLOAT_OPERATIONS = {"arith.addf": "Add", "arith.subf": "Subtract", "arith.mulf": "Multiply", "arith.divf": "Divide"}
# The conversions, and whether each reads an integer as signed.
CONVERSIONS = {
    "arith.extsi": True,
    "arith.extui": False,
    "arith.trunci": False,
    "arith.sitofp": True,
    "arith.uitofp": False,
    "arith.extf": False,
    "arith.truncf": False,
}
COMPARISONS = {"lt": 1, "eq": 2, "le": 3, "gt": 4, "ne": 5, "ge": 6}
SAME_BITS = ("tt.bitcast", "arith.bitcast", "tt.int_to_ptr", "tt.ptr_to_int")


@dataclass(eq=False)
class Tile:
    shape: tuple[int, ...]
    # The name of a variant of the format's `Formula`, and its fields. Those that name tiles hold them.
    kind: str = "None"
    fields: dict[str, Any] = field(default_factory=dict)
    # How many of the loops around it may change it.
    depth: int = 0
    # Whether it follows from the launch's arguments and the block's number alone, so that no register is needed.
    is_index: bool = False

    def is_constant(self) -> bool:
        if self.kind == "Operand":
            return "Constant" in self.fields["operand"]
        return self.kind in ("View", "Compute") and self.is_index and all(it.is_constant() for it in self.inputs())

    def inputs(self) -> list["Tile"]:
        parts = [part for value in self.fields.values() for part in (value if isinstance(value, list) else [value])]
        return [part for part in parts if isinstance(part, Tile)]


def formula(shape: tuple[int, ...], kind: str, **fields: Any) -> Tile:
    tile = Tile(shape, kind, fields)
    tile.depth = max((source.depth for source in tile.inputs()), default=0)
    tile.is_index = kind != "Load" and all(source.is_index for source in tile.inputs())
    return tile


def bits_of(element: str) -> int:
    return 64 if element.startswith("!") else int(next(re.finditer(r"\d+", element))[0])


def scalar_of(element: str, is_signed: bool = False) -> Any:
    """`None` for the 8-bit floats, which recipes do not have."""
    if element.startswith(("f", "bf")):
        return FLOATS.get(element)
    return {"Signed" if is_signed else "Unsigned": bits_of(element)}


def operand(value: dict[str, Any], shape: tuple[int, ...] = ()) -> Tile:
    return formula(shape, "Operand", operand=value)


def constant(bits: int, shape: tuple[int, ...] = ()) -> Tile:
    return operand({"Constant": bits % 2**64}, shape)


def compute(operation: Any, scalar: Any, *inputs: Tile) -> Tile:
    shape = max((source.shape for source in inputs), key=len)
    return formula(shape, "Compute", operation=operation, scalar=scalar, inputs=list(inputs))


def convert(source: Tile, old: Any, new: Any) -> Tile:
    return compute({"Convert": [old, "Nearest"]}, new, source)


def choice(condition: Tile, chosen: Tile, otherwise: Tile) -> Tile:
    return formula(chosen.shape, "Choice", condition=condition, chosen=chosen, otherwise=otherwise)


def strides_of(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def view(source: Tile, shape: tuple[int, ...], strides: list[int]) -> Tile:
    return formula(shape, "View", source=source, strides=strides)


def runs_once(bounds: list[Tile], bits: int) -> bool:
    """Whether the bounds of a loop are small constants that give it one iteration."""

    def number(tile: Tile) -> int | None:
        if tile.kind == "View":
            return number(tile.fields["source"])
        value: int | None = tile.fields.get("operand", {}).get("Constant")
        return value if value is not None and value < 1 << bits - 1 else None

    first, end, stride = map(number, bounds)
    return first is not None and end is not None and stride is not None and first < end <= first + stride


def literal_bits(text: str, element: str) -> int | None:
    if text in ("true", "false"):
        return int(text == "true")
    if re.fullmatch(r"0x[\dA-F]+|-?\d+", text):
        return int(text, 0) % (1 << bits_of(element))
    if element not in FLOATS or not re.fullmatch(r"[-+.\deE]+", text):
        return None
    bits = int.from_bytes(struct.pack({"f16": "<e", "f64": "<d"}.get(element, "<f"), float(text)), "little")
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if element == "bf16" else bits


def pointee_bytes(pointer: str) -> int:
    return max(1, bits_of(pointer.removeprefix("!tt.ptr<")) // 8)


def rearranged(operation: Operation, source: Tile) -> Tile | None:
    shape, strides = operation.type().shape, strides_of(source.shape)
    match operation.name:
        case "tt.splat" | "tt.unsplat":
            return view(source, shape, [0] * len(shape))
        case "tt.expand_dims" | "tt.reshape" if "allow_reorder" not in operation.text:
            return view(source, shape, strides_of(shape))
        case "tt.broadcast":
            return view(source, shape, [stride * (length > 1) for stride, length in zip(strides, source.shape)])
        case "tt.trans" if order := re.search(r"array<i32: ([\d, ]+)>", operation.text):
            return view(source, shape, [strides[int(axis)] for axis in order[1].split(",")])
    return None


def loaded(pointers: Tile, size: int, mask: Tile | None, other: Tile | None) -> Tile:
    tile = formula(pointers.shape, "Load", pointers=pointers, mask=mask or constant(1), bytes=size)
    return choice(mask, tile, other) if mask and other else tile


class Descriptor(NamedTuple):
    """A tensor in global memory. Its strides count elements."""

    address: Tile
    lengths: list[Tile]
    strides: list[Tile]

    def load(self, offsets: list[Tile], block: Type) -> Tile:
        size, shape = max(1, bits_of(block.element) // 8), block.shape
        pointers, mask = self.address, constant(1)
        for axis, (offset, length, stride) in enumerate(zip(offsets, self.lengths, self.strides, strict=True)):
            along = view(formula((shape[axis],), "Position"), shape, [int(it == axis) for it in range(len(shape))])
            index = compute("Add", LONG, along, convert(offset, {"Signed": 32}, LONG))
            pointers = compute("MultiplyAdd", LONG, index, compute("Multiply", LONG, stride, constant(size)), pointers)
            is_inside = compute({"Compare": COMPARISONS["lt"]}, {"Unsigned": 64}, index, length)
            mask = compute("And", {"Unsigned": 1}, mask, is_inside)
        return loaded(pointers, size, mask, None)


def derive(operation: Operation, inputs: list[Tile], types: list[Type]) -> Tile | None:
    """The formula for an operation's one result, if it has an exact one.

    Arithmetic on floats has none unless they are constants, since the compiler may fuse or reorder it.
    """
    name, (shape, element) = operation.name, operation.type()
    word = re.split(r"[\s,]+", operation.text.strip())[0]
    if "tensor" in element or any("tensor" in source.element for source in types):
        return None
    if name in INTEGER_OPERATIONS:
        kind, is_signed = INTEGER_OPERATIONS[name]
        return compute(kind, scalar_of(element, is_signed), *inputs)
    if name in FLOAT_OPERATIONS and element in FLOATS and all(source.is_constant() for source in inputs):
        return compute(FLOAT_OPERATIONS[name], FLOATS[element], *inputs)
    if name in CONVERSIONS:
        old, new = scalar_of(types[0].element, CONVERSIONS[name]), scalar_of(element)
        return convert(inputs[0], old, new) if old and new else None
    if name in SAME_BITS:
        return view(inputs[0], shape, strides_of(shape))
    match name:
        case "arith.constant":
            bits = literal_bits(word.removeprefix("dense<").removesuffix(">"), element)
            return None if bits is None else constant(bits, shape)
        case "tt.get_program_id":
            return operand({"BlockIndex": "xyz".index(word)})
        case "tt.get_num_programs":
            return operand({"GridSize": "xyz".index(word)})
        case "tt.make_range" if start := re.search(r"start = (-?\d+)", operation.text):
            return compute("Add", {"Unsigned": 32}, formula(shape, "Position"), constant(int(start[1]) % 2**32))
        case "arith.cmpi":
            return compute({"Compare": COMPARISONS[word[-2:]]}, scalar_of(types[0].element, word[0] == "s"), *inputs)
        case "arith.select":
            return choice(*inputs)
        case "tt.addptr":
            offsets = convert(inputs[1], scalar_of(types[1].element, True), LONG)
            return compute("MultiplyAdd", LONG, offsets, constant(pointee_bytes(element)), inputs[0])
        case "tt.load" if "isVolatile = true" not in operation.text:
            mask, other = (*inputs[1:], None, None)[:2]
            return loaded(inputs[0], pointee_bytes(types[0].element), mask, other)
    return rearranged(operation, inputs[0]) if inputs else None
