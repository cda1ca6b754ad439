"""Compares the variables that gtrace shows with those that a copy of each Triton kernel stores.

`store PROGRAM FILE` runs a program with such copies. The last block of each kernel's last launch stores each variable
whenever it has changed. `compare TRACE FILE` steps through the same blocks in a trace of the program as it is.
"""

import ast
import json
import os
import pickle
import re
import runpy
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

LOG_WORDS = 1 << 23
MOST_KERNELS = 48
LIBRARIES = ("triton.", "torch._inductor.runtime.triton_helpers", "triton_keep")
# From the best to the worst. A value gets the worst that it has at any step.
VERDICTS = ["equal", "rounded otherwise", "partly known", "unknown", "wrong"]


class Stop(NamedTuple):
    """A block has come to a statement."""

    function: str
    lines: range


@dataclass(eq=False)
class Variable:
    """A variable has a new value: it has been assigned, or a loop or a branch has ended."""

    function: str
    name: str
    # Triton's name for the type of its elements. Empty if it is no tensor.
    type: str
    shape: tuple[int, ...]


def add_stores(address: int, sites: list[Stop | Variable], kernels: list[str]) -> None:
    """Has Triton's front end add the stores. Each kernel gets its own log, and each store the number of its site."""
    import triton.language as tl
    import triton_keep
    from triton.compiler.code_generator import CodeGenerator

    visit = CodeGenerator.visit_compound_statement

    def call(generator: Any, function: Any, *arguments: Any) -> None:
        log = tl.constexpr(address + (len(kernels) - 1) * LOG_WORDS * 8)
        generator.call_JitFunction(function, [log, *arguments], {})

    def keep(generator: Any, site: Stop | Variable, value: Any = None) -> None:
        sites.append(site)
        call(generator, triton_keep.keep, tl.constexpr(len(sites) - 1), tl.constexpr(None) if value is None else value)

    def keep_changes(generator: Any, known: dict[str, Any]) -> None:
        for name, value in list(generator.lscope.items()):
            if known.get(name) is not value and isinstance(value, tl.tensor):
                type_name = "pointer" if value.dtype.is_ptr() else value.dtype.name
                if not (value.dtype.is_ptr() and value.dtype.element_ty.is_block()):
                    keep(generator, Variable(generator.jit_fn.__name__, name, type_name, tuple(map(int, value.shape))), value)
            elif name in known and known[name] is not value:
                keep(generator, Variable(generator.jit_fn.__name__, name, "", ()))
            known[name] = value

    def keep_stop(generator: Any, statement: Any) -> None:
        last = max(statement.lineno, statement.body[0].lineno - 1) if hasattr(statement, "body") else statement.end_lineno
        lines = range(generator.begin_line + statement.lineno, generator.begin_line + last + 1)
        keep(generator, Stop(generator.jit_fn.__name__, lines))

    def is_combining() -> bool:
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "make_combine_region":
            frame = frame.f_back
        return frame is not None

    def visit_with_stores(generator: Any, statements: Any) -> None:
        if not statements or (generator.jit_fn.__module__ or "").startswith(LIBRARIES) or is_combining():
            visit(generator, statements)
            return
        outer = getattr(generator, "oracle", None)
        if generator.is_kernel and not outer:
            kernels.append(generator.jit_fn.__name__)
            assert len(kernels) <= MOST_KERNELS
            call(generator, triton_keep.restart)
        parent, known = outer or (None, {})
        known = dict(known)
        for statement in statements:
            keep_changes(generator, known)
            keep_stop(generator, statement)
            generator.oracle = (statement, known)
            visit(generator, [statement])
            if isinstance(statement, ast.Return):
                break
        if isinstance(parent, (ast.For, ast.While)):
            keep_changes(generator, known)
            keep_stop(generator, parent)
        generator.oracle = outer

    CodeGenerator.visit_compound_statement = visit_with_stores


def elements_of(words: Any, variable: Variable) -> Any:
    import torch

    floats = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2", "bf16": "bfloat16"}
    others = {"int1": "bool", "pointer": "int64"}
    name = (floats | others).get(variable.type, variable.type.replace("fp", "float"))
    elements = words.view(getattr(torch, name))[: numpy.prod(variable.shape, dtype=int)].reshape(variable.shape)
    return (elements.float() if variable.type in floats else elements).numpy().copy()


def store(program: str, file: str) -> None:
    cache = tempfile.mkdtemp(dir=".")
    os.environ.update(TRITON_CACHE_DIR=os.path.abspath(cache), TORCHINDUCTOR_CACHE_DIR=os.path.abspath(cache))
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1")
    import torch
    from triton_keep import COUNTERS, MOST_WORDS

    logs = torch.zeros(MOST_KERNELS, LOG_WORDS, dtype=torch.int64, device="cuda")
    sites, kernels, stored = list[Stop | Variable](), list[str](), {}
    add_stores(logs.data_ptr(), sites, kernels)
    runpy.run_path(program, run_name="__main__")
    for name, log in zip(kernels, logs):
        assert log[0] < MOST_WORDS.value
        words, at, events = log[COUNTERS.value :][: log[0]].cpu(), 0, []
        while at < len(words):
            number, size = divmod(int(words[at]), 1 << 32)
            site = sites[number]
            events.append((site, elements_of(words[at + 1 : at + size], site) if size > 1 else None))
            at += size
        stored |= {name: events} if events else {}
    with open(file, "wb") as out:
        pickle.dump(stored, out)


class Prompt:
    def __init__(self, trace: str) -> None:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process: Any = subprocess.Popen(["gtrace", "replay", "-q", trace], text=True, **pipes)

    def run(self, command: str) -> str:
        print(f"{command}\necho \\n@@\\n", file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()) != "@@\n":
            assert line, f"gtrace ended at `{command}`"
            lines.append(line.replace("(gtrace) ", ""))
        return "".join(lines)

    def elements(self, name: str) -> Any:
        """A variable, masked where the trace does not know it. `None` if it knows none of it."""
        with tempfile.TemporaryDirectory() as folder:
            said = self.run(f"dump numpy {folder}/a.npy ({name})")
            if not os.path.exists(f"{folder}/a.npy"):
                assert re.search("optimized out|unavailable|not yet assigned", said), f"{name}: {said}"
                return None
            array = numpy.load(f"{folder}/a.npy")
            return numpy.ma.fromflex(array) if array.dtype.names else numpy.ma.array(array)


def verdict(shown: Any, stored: Any, type_name: str) -> str:
    if shown is None or not shown.count():
        return "unknown"
    if shown.shape != stored.shape:
        return "wrong"
    known = ~numpy.ma.getmaskarray(shown)
    ours, theirs = shown.data[known], stored[known]
    if type_name == "pointer":
        # The two runs have their tensors at other addresses.
        ours = ours.astype(numpy.int64)
        ours, theirs = ours - ours[0], theirs - theirs[0]
    if numpy.array_equal(ours.astype(theirs.dtype), theirs, equal_nan=theirs.dtype.kind == "f"):
        return "equal" if known.all() else "partly known"
    if theirs.dtype.kind != "f":
        return "wrong"
    # The stores change what the compiler fuses, and the order of its sums.
    scale = numpy.abs(theirs[numpy.isfinite(theirs)]).max(initial=0)
    tolerance = 1e-2 if type_name == "bf16" else 2e-3
    is_close = numpy.allclose(ours, theirs, rtol=tolerance, atol=tolerance * float(scale) / 8, equal_nan=True)
    return "rounded otherwise" if is_close else "wrong"


def states_of(events: list[Any]) -> list[tuple[Stop, dict[str, Any]]]:
    """Each stop of the stored run, with the site and the elements of each of its function's variables."""
    states, functions = [], defaultdict[str, dict[str, Any]](dict)
    for site, elements in events:
        if isinstance(site, Stop):
            states.append((site, dict(functions[site.function])))
        else:
            functions[site.function][site.name] = (site, elements)
    return states


def steps_of(prompt: Prompt, launch: dict[str, Any], functions: set[str]) -> Iterator[int]:
    """Steps through the last block, and gives the line of each step that ends in one of these functions."""
    prompt.run(f"goto {launch['number']}.{numpy.prod(launch['grid']) - 1}.0@0")
    while "No more" not in prompt.run("step"):
        frame = re.search(r"^#0 +(?:0x\w+ in )?(\S+) .*:(\d+)$", prompt.run("backtrace 1"), re.MULTILINE)
        assert frame
        if frame[1] in functions:
            yield int(frame[2])


def aligned(lines: list[int], stops: list[Stop]) -> list[list[int]] | None:
    """The stop of each step, if the steps are in the order of the source."""
    later = iter(enumerate(stops))
    found = [next(([index] for index, stop in later if line in stop.lines), []) for line in lines]
    return found if all(found) else None


def compare_launch(prompt: Prompt, launch: dict[str, Any], events: list[Any]) -> bool:
    """Where the compiler has unrolled or merged loops, a step may stand for any execution of its statement."""
    states = states_of(events)
    stops, verdicts = [stop for stop, _ in states], dict[Variable, str]()
    functions = {stop.function for stop in stops}
    lines = list(steps_of(prompt, launch, functions))
    in_order = aligned(lines, stops)
    choices = in_order or [[index for index, stop in enumerate(stops) if line in stop.lines] for line in lines]
    for line, indices in zip(steps_of(prompt, launch, functions), choices):
        for name in re.findall(r"^(\w+) = ", prompt.run("info args") + prompt.run("info locals"), re.MULTILINE):
            stored = [states[index][1][name] for index in indices if name in states[index][1]]
            if stored and stored[0][0].type:
                shown, site = prompt.elements(name), stored[0][0]
                found = min((verdict(shown, elements, it.type) for it, elements in stored), key=VERDICTS.index)
                if found == "wrong" != verdicts.get(site):
                    print(f"{launch['kernel']}: wrong: {name} at line {line}, {prompt.run('when').strip()}")
                verdicts[site] = max(found, verdicts.get(site, found), key=VERDICTS.index)
    counts, unknown = Counter(verdicts.values()), sorted({site.name for site, it in verdicts.items() if it == "unknown"})
    summary = ", ".join(f"{counts[it]} {it}" for it in VERDICTS if counts[it])
    order = "in order" if in_order else "out of order"
    print(f"{launch['kernel']}: {len(lines)} steps {order}, {len(verdicts)} values: {summary}", *unknown)
    return bool(verdicts) and not counts["wrong"]


def compare(trace: str, file: str) -> None:
    with open(file, "rb") as stored_file:
        stored = pickle.load(stored_file)
    launches = json.loads(subprocess.check_output(["gtrace", "info", "--json", trace]))["launches"]
    last, prompt = {launch["kernel"]: launch for launch in launches}, Prompt(trace)
    results = [compare_launch(prompt, last[name], events) for name, events in stored.items()]
    sys.exit(not (results and all(results)))


if __name__ == "__main__":
    {"store": store, "compare": compare}[sys.argv[1]](*sys.argv[2:])
