"""Compiles the kernels of the Triton traces with no GPU, and prints what the recorder finds of their variables.

The arguments are the repository and, to pretend another Triton, its version.
"""

import ast
import importlib
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

ROOT = Path(sys.argv[1])
sys.dont_write_bytecode = True
sys.path[:0] = [str(ROOT / "recorder/agents/cuda"), str(ROOT / "recorder/src/backends/cuda/triton"), "."]
triton_names, serve = importlib.import_module("triton_names"), importlib.import_module("serve")

KERNELS = [
    ("triton_product", "product", "*fp16 *fp16 *fp32 i32 i32", {"BM": 128, "BK": 32}, 8),
    ("triton_variables", "kinds", "*fp32 *fp64 i32 fp32", {"MODE": "fast", "ROWS": 16}, 4),
    ("triton_variables", "loops", "*fp32 *fp64 i32 i32", {"WIDTH": 128}, 4),
    ("triton_variables", "unrolled", "*fp32 *fp64", {"WIDTH": 128}, 4),
    ("triton_idioms", "selections", "*fp32 *fp32", {"WIDTH": 128}, 4),
]
# A module in the form that Inductor writes. Its first call and its first decorator must never run.
GENERATED = """import triton
import triton.language as tl
triton_helpers.set_driver_to_gpu()

@triton_heuristics.pointwise(
    filename=__file__,
)
@triton.jit
def generated(in_out_ptr0, XBLOCK: tl.constexpr):
    tmp0 = tl.load(in_out_ptr0 + tl.arange(0, XBLOCK))
    tmp1 = tl.exp2(tmp0)
    tl.store(in_out_ptr0 + tl.arange(0, XBLOCK), tmp1)
"""


class Agent:
    """Stands in for the agent, and keeps what it would send to the recorder."""

    def gtrace_describe_triton(self, cubin, size, python, request, problem):
        self.cubin, self.request, self.problem = cubin, request.decode(), problem.decode()


def kernels_of(program):
    """A program's module, without PyTorch and without what follows its last kernel."""
    text = (ROOT / f"tests/programs/cuda/{program}.py").read_text().replace("import torch", "")
    end = max(node.end_lineno for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    Path(f"{program}.py").write_text("\n".join(text.splitlines()[:end]))
    importlib.invalidate_caches()
    return importlib.import_module(program)


def compile_kernel(program, name, types, constants, warps):
    function, types = getattr(kernels_of(program), name), types.split()
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants)))
    aligned = {
        (index,): [["tt.divisibility", 16]] for index, it in enumerate(types) if it[0] == "*" or name == "product"
    }
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps, "enable_fp_fusion": True})


def cache():
    return {path: path.read_bytes() for path in Path(triton.knobs.cache.dir).rglob("*") if path.is_file()}


def report(name, answer):
    """The lines of the steps, and for each assignment of a tile whether registers hold it or a formula gives it."""
    tiles, statements = answer["tiles"], answer["statements"]
    print(name, "steps:", *sorted({statements[answer["places"][step]]["line"] for step in answer["steps"]}))
    print(name, "copies:", *sorted({copy["ordinal"] for copy in answer["copies"]}))
    holds = [post["sign"]["Hold"] for post in answer["signposts"] if "Hold" in post["sign"]]
    registers = [json.dumps(hold["cells"]) for hold in holds]
    print(name, "tiles in the same registers:", len(registers) - len(set(registers)))
    held = {hold["tile"] for hold in holds if all(hold["cells"])}
    for statement in statements:
        for variable in statement["variables"] if statement["previous"] is not None else []:
            if "Numbers" in (content := variable["content"]):
                tile = content["Numbers"][0]
                kind = "registers" if tile in held else "nowhere" if tiles[tile]["formula"] == "None" else "formula"
                print(
                    name, f"{variable['name']}:{statements[statement['previous']]['line']}", tiles[tile]["shape"], kind
                )


def answer_for(ptx):
    if agent.problem:
        sys.exit(agent.problem)
    slots = {register: register for register in re.findall(r"%(\w+)", ptx)}
    question = {"request": agent.request, "ptx": ptx, "slots": slots, "parameter_offsets": list(range(0, 64, 8))}
    return json.loads(json.dumps(serve.describe(question)))


def describe_generated():
    """The agent gets what Inductor's workers send back, and the module's file is gone when the recorder asks."""
    file, meta = Path("inductor.py").resolve(), {"constants": {"XBLOCK": 128}, "configs": [{}]}
    meta["signature"] = {"in_out_ptr0": "*fp32", "XBLOCK": "constexpr"}
    file.write_text(GENERATED)
    function = importlib.import_module("generated").function_of(str(file), GENERATED, "generated")
    source = triton.compiler.ASTSource(function, meta["signature"], meta["constants"])
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32), {"enable_fp_fusion": True})
    tuner = SimpleNamespace(filename=str(file), fn=SimpleNamespace(__name__="generated"))
    triton_names.describe_generated(tuner, SimpleNamespace(kernel=kernel, compile_meta=meta))
    file.unlink()
    report("generated", answer_for(kernel.asm["ptx"])["Ok"])


triton_names.agent = agent = Agent()
for program, name, *rest in KERNELS:
    kernel = compile_kernel(program, name, *rest)
    before, ptx = cache(), kernel.asm["ptx"]
    if sys.argv[2:]:
        triton.__version__ = sys.argv[2]
    triton_names.describe_compiled(kernel)
    report(name, answer_for(ptx)["Ok"])
    assert cache() == before and agent.cubin == kernel.kernel
print("other code:", answer_for(ptx.replace("%tid.x", "%tid.y")))
describe_generated()
