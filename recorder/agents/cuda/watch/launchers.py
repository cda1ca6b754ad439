"""Wraps the launchers and autotuners of Triton, Inductor, Numba and JAX, as they are imported. launchers.rs is the other end."""

import ctypes
import functools
import re
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, ModuleType
from typing import Any

Function = Callable[..., Any]
INPUT, OUTPUT, IN_PLACE, UNKNOWN = range(4)
# Scans cannot follow the nodes of XLA's own CUDA graphs, and a cubin keeps its PTX only with line info.
XLA_OPTIONS = {"xla_gpu_enable_command_buffer": "", "xla_gpu_generate_line_info": True}
FRAME = re.compile(r'File "(.+)", line (\d+)')

agent = ctypes.PyDLL(None)
agent.gtrace_scans.restype = ctypes.c_bool
agent.gtrace_triton_script.restype = ctypes.c_char_p
agent.gtrace_set_block.argtypes = agent.gtrace_set_tensor_classes.argtypes = [ctypes.c_uint64, ctypes.c_uint64]
agent.gtrace_add_array.argtypes = [ctypes.c_char_p, ctypes.c_uint64, ctypes.c_char, ctypes.c_uint8, ctypes.c_char_p, ctypes.c_size_t]
triton_names: dict[str, Any] = {}
exec(compile(agent.gtrace_triton_script(), "<gtrace>", "exec"), triton_names)


# A launch as `gtrace_open` takes it: the kernel's signature, and the value of each parameter.
Described = tuple[bytes, tuple[Any, ...]]
make_built_in = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(("PyCFunction_NewEx", agent))
open_scope, close_scope = (make_built_in(definition, "_cdata", None) for definition in (agent.gtrace_open, agent.gtrace_close))


def signature_of(kernel: str, parameters: Iterable[tuple[str, int]]) -> bytes:
    return "\n".join([kernel, *(f"{usage}{name}" for name, usage in parameters)]).encode()


def wrap_launcher(owner: Any, method: str, describe: Callable[..., Described], is_generated: bool) -> None:
    """`describe` takes the launcher's arguments. A compiled step calls the wrapper for most of its launches."""
    launch = getattr(owner, method)

    @functools.wraps(launch)
    def watched(*arguments: Any, **options: Any) -> Any:
        try:
            signature, values = describe(*arguments, **options)
        except Exception as error:  # noqa: BLE001
            signature, values = b"", ()
            remark(owner.__name__, error)
        open_scope(signature, values, is_generated)
        try:
            return launch(*arguments, **options)
        finally:
            close_scope()

    setattr(owner, method, watched)
    agent.gtrace_note_framework()


def wrap_trial(owner: Any, method: str, count: Function = agent.gtrace_count_trials) -> None:
    measure = getattr(owner, method)

    @functools.wraps(measure)
    def unwatched(*arguments: Any, **options: Any) -> Any:
        count(1)
        try:
            return measure(*arguments, **options)
        finally:
            count(-1)

    setattr(owner, method, unwatched)


def describe_triton(kernel: Any, /, *arguments: Any, **options: Any) -> Described:
    names = [*kernel.arg_names[: len(arguments)], *options]
    return signature_of(kernel.fn.__name__, ((name, UNKNOWN) for name in names)), (*arguments, *options.values())


def inductor_usage(source: str, name: str, is_mutated: bool) -> int:
    if is_mutated or name.startswith("in_out_ptr") and f"tl.store({name} " not in source:
        return IN_PLACE
    if name.startswith("in_out_ptr"):
        # Inductor also gives this name to an output that only takes the memory of a dead tensor.
        return IN_PLACE if f"tl.load({name} " in source else OUTPUT
    if name.startswith("out_ptr"):
        return OUTPUT
    return INPUT if name.startswith(("in_ptr", "ws_ptr", "sem_ptr")) else UNKNOWN


inductor_signatures: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


def describe_inductor(tuner: Any, /, *arguments: Any, **_: Any) -> Described:
    signature = inductor_signatures.get(tuner)
    if signature is None:
        mutated = [name for name in tuner.mutated_arg_names if not name.startswith("in_out_ptr")]
        uses = [(name, inductor_usage(tuner.fn.src, name, name in mutated)) for name in tuner.triton_meta["signature"]]
        signature = inductor_signatures[tuner] = signature_of(tuner.inductor_meta.get("kernel_name", ""), uses)
    return signature, arguments


def add_numba_array(name: str, value: Any) -> None:
    size, address = value.dtype.itemsize, value.device_ctypes_pointer.value
    if address and value.size and 0 < size < 256 and all(stride % size == 0 for stride in value.strides):
        axes = b"".join(struct.pack("qq", length, stride // size) for length, stride in zip(value.shape, value.strides))
        agent.gtrace_add_array(name.encode(), address, value.dtype.kind.encode(), size, axes, value.ndim)


def describe_numba(kernel: Any, /, args: Any, *_: Any, **__: Any) -> Described:
    names = kernel.py_func.__code__.co_varnames[: len(args)]
    for name, value in zip(names, args):
        if type(value).__name__ == "DeviceNDArray":
            add_numba_array(name, value)
    return signature_of(kernel.py_func.__name__, ((name, UNKNOWN) for name in names)), tuple(args)


def source_comments(origins: Iterable[Any]) -> list[str]:
    """A comment for each operation of a fused kernel, with its innermost line outside any installed package."""
    found = set()
    for node in origins:
        frames = FRAME.findall(node.meta.get("stack_trace") or "")
        own = [frame for frame in frames if "-packages/" not in frame[0]] or frames
        if own and node.op == "call_function":
            operation = getattr(getattr(node.target, "_schema", None), "name", "operation")
            found.add(f"gtrace-line: {operation} {own[-1][1]} {own[-1][0]}")
    return sorted(found)


def wrap_comment(owner: Any, origins_of: Callable[..., Iterable[Any]]) -> None:
    """Has Inductor write the user's lines above each call in the code that it generates. The kernels stay as they are."""
    comment = owner.codegen_comment

    @functools.wraps(comment)
    def with_lines(self: Any, subject: Any, *more: Any, **options: Any) -> None:
        comment(self, subject, *more, **options)
        try:
            wrapper = sys.modules["torch._inductor.virtualized"].V.graph.wrapper_code
            for text in source_comments(origins_of(self, subject)):
                wrapper.make_comment(f"{wrapper.comment} {text}")
        except Exception as error:  # noqa: BLE001
            remark(owner.__name__, error)

    owner.codegen_comment = with_lines


def hook_code_generator(module: Any) -> None:
    if agent.gtrace_scans():
        wrap_comment(module.TritonScheduling, lambda _, nodes: sys.modules["torch._inductor.utils"].aggregate_origins(nodes))
        wrap_comment(sys.modules["torch._inductor.ir"].ExternKernel, lambda kernel, _: kernel.origins)


def hook_graph_cache(module: Any) -> None:
    """A cached graph would have no lines, or those of an older version of the user's file. So the lines join its key."""
    initialise = module.FxGraphHashDetails.__init__

    @functools.wraps(initialise)
    def with_lines(self: Any, gm: Any, *more: Any, **options: Any) -> None:
        initialise(self, gm, *more, **options)
        parts = gm.modules() if hasattr(gm, "modules") else []
        graphs = [part.graph for part in parts if hasattr(getattr(part, "graph", None), "nodes")]
        self.gtrace_lines = "".join(node.meta.get("stack_trace") or "" for graph in graphs for node in graph.nodes)

    if agent.gtrace_scans():
        module.FxGraphHashDetails.__init__ = with_lines


def hook_inductor(module: Any) -> None:
    wrap_launcher(module.CachingAutotuner, "run", describe_inductor, True)
    wrap_trial(module.CachingAutotuner, "bench")
    triton_names["hook_inductor"](module)


def hook_benchmarkers(module: Any) -> None:
    for owner in vars(module).values():
        if isinstance(owner, type) and "benchmark_gpu" in vars(owner):
            wrap_trial(owner, "benchmark_gpu")


def hook_cupy(module: Any) -> None:
    """CuPy's launchers are compiled, and cannot be wrapped. Its pool gives the bounds of this thread's arrays."""

    def allocated(_: Any, size: int, mem_ptr: int, **__: Any) -> None:
        # The hook is this thread's alone, so another thread could free a block unseen.
        agent.gtrace_set_block(mem_ptr, size if mem_ptr and threading.active_count() == 1 else 0)

    # An array may be freed as Python exits, once this script's names are gone.
    def freed(_: Any, mem_ptr: int, set_block: Function = agent.gtrace_set_block, **__: Any) -> None:
        set_block(mem_ptr, 0)

    members = {"name": "gtrace", "malloc_postprocess": allocated, "free_preprocess": freed}
    type("Bounds", (module.cuda.MemoryHook,), members)().__enter__()


def hook_jax(module: Any) -> None:
    """XLA describes its launches itself, which xla.rs hears. It autotunes as it compiles."""
    compile_module = module.compile_or_get_cached

    @functools.wraps(compile_module)
    def with_options(backend: Any, computation: Any, devices: Any, compile_options: Any, *more: Any, **named: Any) -> Any:
        attempt = functools.partial(compile_module, backend, computation, devices, compile_options, *more, **named)
        if backend.platform != "gpu":
            return attempt()
        given = compile_options.env_option_overrides
        try:
            compile_options.env_option_overrides = list((XLA_OPTIONS | dict(given)).items())
            # A cached executable would have the lines of an older version of the user's file.
            with module.config.compilation_cache_include_metadata_in_key(True):
                return attempt()
        except Exception as error:  # noqa: BLE001
            refusal = error
        finally:
            compile_options.env_option_overrides = given
        executable = attempt()
        remark("XLA", refusal)
        return executable

    if agent.gtrace_scans():
        module.compile_or_get_cached = with_options
    wrap_trial(module, "backend_compile_and_load", agent.gtrace_count_compilers)
    agent.gtrace_note_framework()


def hide_from_dynamo(module: Any) -> None:
    """After a graph break, torch.compile would compile these wrappers as if they were the user's code."""
    functions = [getattr(value, "__wrapped__", value) for value in (*globals().values(), *triton_names.values()) if callable(value)]
    waiting = [it.__code__ for it in functions if hasattr(it, "__code__") and it.__code__.co_filename == "<gtrace>"]
    while waiting:
        module.skip_code(code := waiting.pop())
        waiting += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


HOOKS: dict[str, Callable[[Any], None]] = {
    "triton.compiler.compiler": triton_names["hook_compiler"],
    "triton.runtime.jit": lambda module: wrap_launcher(module.JITFunction, "run", describe_triton, False),
    "triton.runtime.autotuner": lambda module: wrap_trial(module.Autotuner, "_bench"),
    "torch.nn.parameter": lambda module: agent.gtrace_set_tensor_classes(id(module.torch.Tensor), id(module.Parameter)),
    "torch._dynamo.eval_frame": hide_from_dynamo,
    "torch._inductor.codecache": hook_graph_cache,
    "torch._inductor.codegen.triton": hook_code_generator,
    "torch._inductor.runtime.triton_heuristics": hook_inductor,
    "torch._inductor.runtime.benchmarking": hook_benchmarkers,
    "cupy": hook_cupy,
    "jax._src.compiler": hook_jax,
    "numba.cuda.dispatcher": lambda module: wrap_launcher(module._Kernel, "launch", describe_numba, False),
}


def remark(subject: str, error: Exception) -> None:
    text = f"{subject} is not as gtrace expects ({error!r}), so some launches lack their tensors or their lines"
    agent.gtrace_remark(text.encode(errors="replace"))


def hook(name: str, module: ModuleType) -> None:
    try:
        HOOKS[name](module)
    except Exception as error:  # noqa: BLE001
        remark(name, error)


class ImportWatcher:
    """A finder that lets the others find a module, and hooks that module once it has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in HOOKS:
            return None
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__spec__ is spec:
                    hook(name, sys.modules.get(name, module))

            spec.loader.exec_module = execute_and_hook
        return spec


for imported in HOOKS.keys() & sys.modules.keys():
    hook(imported, sys.modules[imported])
sys.meta_path.insert(0, ImportWatcher())
