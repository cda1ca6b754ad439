"""Answers the recorder's questions about Triton's kernels: a line of JSON for each. mod.rs is the other end.

It compiles a kernel again, as far as PTX. With a place for each operation, the PTX must be the program's own, and
shows each instruction's statement. With markers too, it shows how each tile is computed.
"""

import importlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from description import Description
from generated import source_of
from holders import Holders
from ir_text import Module
from markers import Reach, mark, without_markers
from ptx_text import Kernel
from source import Source
from stops import stops_of
from triton_names import noted_module

# The settings that make the compiler write files or read them.
UNWANTED = re.compile(r"DUMP|OVERRIDE_DIR|KERNEL_OVERRIDE|REPRODUCER|CACHE|HOME")
MOST_ATTEMPTS = 4


class Compiler:
    def __init__(self, metadata: dict[str, Any], ptx: str) -> None:
        self.triton = triton = importlib.import_module("triton.compiler.compiler")
        self.metadata = metadata | {"target": triton.GPUTarget(**metadata["target"])}
        major, minor = next(re.finditer(r"\.version (\d+)\.(\d+)", ptx)).groups()
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in metadata.items()}
        backend, self.stages = triton.make_backend(self.metadata["target"]), dict[str, Any]()
        parsed = backend.parse_options(options | {"ptx_version": int(major) * 10 + int(minor)})
        backend.add_stages(self.stages, parsed, triton.Language.TRITON)
        self.context = triton.ir.context()
        triton.ir.load_dialects(self.context)
        backend.load_dialects(self.context)

    def parse(self, text: str) -> Any:
        with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
            file.write(text)
            file.flush()
            return self.triton.parse(file.name, "ttir", self.context)

    def run(self, module: Any, *stages: str) -> Any:
        for stage in stages:
            module = self.stages[stage](module, dict(self.metadata))
        return module

    def builder(self) -> Any:
        importlib.import_module("triton.experimental.gluon.language")
        return importlib.import_module("triton._C.libtriton").gluon_ir.GluonOpBuilder(self.context)


def with_fewer_markers(holders: Holders, text: str, match: Callable[[str], Holders]) -> Holders:
    """A marker that makes the compiler compute its value in another way hides all that follows from the value."""
    attempts = [holders]
    while len(attempts) < MOST_ATTEMPTS and attempts[-1].is_alike and (spoilers := attempts[-1].spoilers()):
        text = without_markers(text, spoilers)
        attempts.append(match(text))
    return max(attempts, key=lambda it: (it.is_alike, len(it.rolled), len(it.marked_tiles() - it.strange_tiles())))


def describe(question: dict[str, Any]) -> dict[str, Any]:
    request = json.loads(question["request"])
    sys.path[1:1] = [folder for folder in request["packages"] if folder not in sys.path]
    os.environ.update({name: value for name, value in request["environment"].items() if not UNWANTED.search(name)})
    if "generated" in request:
        request |= noted_module(source_of(request["generated"]), request["metadata"])
    compiler, noted = Compiler(request["metadata"], question["ptx"]), Module(request["module"])
    module = compiler.parse(noted.with_places(len(request["notes"])))
    noted.adopt_values(module)
    source = Source(noted, request["notes"], question["parameter_offsets"])

    module = compiler.run(module, "ttir", "ttgir")
    optimised = Module(str(module))
    optimised.adopt_values(module)
    markings = dict(mark(optimised, source, compiler.builder(), reach) for reach in Reach)
    own, placed = Kernel(question["ptx"]), Kernel(compiler.run(module, "llir", "ptx"))
    if own.text() != placed.text():
        return {"Err": "Triton made other code from it the second time"}

    def match(text: str) -> Holders:
        marked = Kernel(compiler.run(compiler.parse(text), "llir", "ptx"))
        return Holders(own, marked, source.loops, question["slots"])

    for text in markings:
        if (holders := match(text)).is_alike:
            break
    holders = with_fewer_markers(holders, text, match)
    stops = stops_of(own, placed, source, holders, markings[text])
    return {"Ok": Description(source, holders).whole(holders.signposts(markings[text]), stops)}


def serve() -> None:
    # The program comes first for the cores.
    os.nice(10)
    # The compiler may print.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    environment = dict(os.environ)
    for line in sys.stdin:
        try:
            answer = describe(json.loads(line))
        except Exception as error:  # noqa: BLE001
            answer = {"Err": f"Triton's compiler is not as gtrace expects ({error!r:.200})"}
        print(json.dumps(answer), file=answers, flush=True)
        os.environ.clear()
        os.environ.update(environment)


if __name__ == "__main__":
    serve()
