"""Tells the recorder what the variables of each Triton kernel are. triton_names.rs is the other end.

A private copy of Triton's front end reads the kernel again, and writes a `tt.print` where each statement starts and for
each variable that has changed. Nothing is compiled here: the program runs its own machine code, from its own cache.
For a kernel that Inductor generated, the recorder's own process runs even the front end, with this same file.
"""

import ast
import base64
import ctypes
import functools
import importlib.util
import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

KNOWN_VERSIONS = ("3.6", "3.7", "3.8", "3.9")
LIBRARIES = ("triton.", "torch._inductor.runtime.triton_helpers")

agent = ctypes.PyDLL(None)
described: set[str] = set()


def variable_of(name: str, value: Any) -> dict[str, Any]:
    """A variable has the `type` of its elements, or is a `constant`. One of any other kind has neither."""
    language = sys.modules["triton.language"]
    if isinstance(value, language.tensor):
        is_pointer = value.dtype.is_ptr()
        element = value.dtype.element_ty if is_pointer else value.dtype
        return {"name": name} if element.is_block() else {"name": name, "type": element.name, "is_pointer": is_pointer}
    constant = value.value if isinstance(value, language.constexpr) else value
    if isinstance(constant, (bool, int, float)):
        return {"name": name, "constant": constant}
    if constant is None or isinstance(constant, (str, language.dtype)):
        return {"name": name, "constant": str(constant)}
    return {"name": name}


def note(generator: Any, kind: str, entry: dict[str, Any], handles: list[Any]) -> int:
    """Adds an entry to the list of notes, and prints and returns its number."""
    notes = generator.builder.codegen_fns["gtrace_notes"]
    generator.builder.create_print(f"gtrace-{kind} {len(notes)}", False, handles, [False] * len(handles))
    notes.append(entry)
    return len(notes) - 1


def note_changes(generator: Any, known: dict[str, Any]) -> None:
    for name, value in generator.lscope.items():
        if name not in known or known[name] is not value:
            known[name] = value
            variable = variable_of(name, value) | {"is_parameter": name in generator.jit_fn.arg_names}
            note(generator, "variable", variable, [value.handle] if "type" in variable else [])


def note_globals(generator: Any, statements: list[ast.stmt]) -> None:
    names = {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}
    for name in sorted(names - generator.lscope.keys()):
        if isinstance(value := generator.gscope.get(name), sys.modules["triton.language"].constexpr):
            note(generator, "variable", variable_of(name, value) | {"is_parameter": False}, [])


def with_notes(generator: Any, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Gives each statement once it has been noted. The end of the list is noted as one more."""
    known: dict[str, Any] = {}
    previous = None
    for statement in (*statements, None):
        line = generator.begin_line + (statement or statements[-1]).lineno
        previous = note(generator, "statement", {"line": line, "is_end": not statement, "previous": previous}, [])
        note_changes(generator, known)
        if statement is statements[0]:
            note_globals(generator, statements)
        if statement:
            yield statement


@functools.cache
def private_front_end() -> Any:
    original: Any = importlib.import_module("triton.compiler.code_generator")
    spec: Any = importlib.util.spec_from_file_location(original.__name__, original.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    visit_statements = module.CodeGenerator.visit_compound_statement

    def visit_with_notes(generator: Any, statements: Any) -> None:
        if not statements or (generator.jit_fn.__module__ or "").startswith(LIBRARIES):
            visit_statements(generator, statements)
            return
        for statement in with_notes(generator, statements):
            visit_statements(generator, [statement])
            if isinstance(statement, ast.Return):
                break

    module.CodeGenerator.visit_compound_statement = visit_with_notes
    # The program's output must stay as it is.
    module.CodeGenerator.statically_implemented_functions[module.language.core.static_print] = lambda *_: None
    vars(module)["print"] = lambda *_: None
    return module


def noted_module(source: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """The IR of an `ASTSource`, and its notes."""
    compiler = sys.modules["triton.compiler.compiler"]
    # Its front end needs more than Triton's does, and would abort without that.
    if source.fn.is_gluon():
        raise NotImplementedError("it is written in Gluon")
    backend = compiler.make_backend(compiler.GPUTarget(**metadata["target"]))
    options = backend.parse_options({name: tuple(it) if isinstance(it, list) else it for name, it in metadata.items()})
    context = compiler.ir.context()
    compiler.ir.load_dialects(context)
    backend.load_dialects(context)
    notes: list[dict[str, Any]] = []
    functions = backend.get_codegen_implementation(options) | {"gtrace_notes": notes}
    module = private_front_end().ast_to_ttir(source.fn, source, context, options, functions, backend.get_module_map())
    return {"module": str(module), "notes": notes}


def request_for(metadata: dict[str, Any]) -> dict[str, Any]:
    """What the recorder needs to compile a kernel again, less the kernel."""
    packages = [sys.modules[name] for name in ("triton", "torch") if name in sys.modules]
    settings = {name: value for name, value in os.environ.items() if name.startswith("TRITON_")}
    return {
        "packages": [str(Path(package.__path__[0]).parent) for package in packages],
        "environment": settings | sys.modules["triton.compiler.compiler"].get_cache_invalidating_env_vars(),
        "metadata": metadata,
    }


def metadata_of(kernel: Any) -> Any:
    return json.loads(json.dumps(kernel.metadata._asdict(), default=vars))


def obstacle() -> str | None:
    version = sys.modules["triton"].__version__
    if ".".join(version.split(".")[:2]) not in KNOWN_VERSIONS:
        return f"gtrace knows Triton {KNOWN_VERSIONS[0]} to {KNOWN_VERSIONS[-1]}, and this is Triton {version}"
    # The recorder runs this file, which must not be the user's program.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
        return "the program has no Python interpreter that gtrace can run"
    return None


def describe(cubin: bytes, make_request: Callable[[], dict[str, Any]]) -> None:
    """Tells the recorder of a kernel, or why its variables will be missing."""
    request, problem = b"", obstacle()
    if not problem:
        try:
            request = json.dumps(make_request()).encode()
        except NotImplementedError as error:
            problem = str(error)
        except Exception as error:  # noqa: BLE001
            problem = f"its source could not be read again ({type(error).__name__})"
    size = ctypes.c_size_t(len(cubin))
    agent.gtrace_describe_triton(cubin, size, os.fsencode(sys.executable or ""), request, (problem or "").encode())


def describe_compiled(kernel: Any) -> None:
    def make_request() -> dict[str, Any]:
        metadata = metadata_of(kernel)
        return request_for(metadata) | noted_module(kernel.src, metadata)

    if kernel.hash not in described:
        described.add(kernel.hash)
        describe(kernel.kernel, make_request)


def describe_generated(tuner: Any, result: Any) -> None:
    """Inductor's workers compile most kernels, and send back neither the function nor Triton's record of them."""
    kernel, meta = result.kernel, result.compile_meta
    if kernel.hash in described:
        return
    described.add(kernel.hash)
    is_static = hasattr(result, "reload_cubin_path")
    if is_static and not kernel.cubin_path:
        result.reload_cubin_path()

    def make_request() -> dict[str, Any]:
        specialisation = pickle.dumps((meta["signature"], meta["constants"], meta["configs"][0]))
        generated = {
            "path": tuner.filename,
            "text": Path(tuner.filename).read_text(),
            "name": tuner.fn.__name__,
            "specialisation": base64.b64encode(specialisation).decode(),
        }
        metadata = json.loads(Path(kernel.cubin_path).with_suffix(".json").read_text()) if is_static else None
        return request_for(metadata or metadata_of(kernel)) | {"generated": generated}

    describe(Path(kernel.cubin_path).read_bytes() if is_static else kernel.kernel, make_request)


def attempt(step: Callable[..., None], *arguments: Any) -> None:
    try:
        step(*arguments)
    except Exception as error:  # noqa: BLE001
        text = f"Triton is not as gtrace expects ({error!r}), so the names of some kernels' variables are missing"
        agent.gtrace_remark(text.encode(errors="replace"))


def wants_names() -> bool:
    agent.gtrace_wants_names.restype = ctypes.c_bool
    return bool(agent.gtrace_wants_names())


def hook_compiler(module: Any) -> None:
    load = module.CompiledKernel._init_handles

    @functools.wraps(load)
    def describe_and_load(kernel: Any) -> Any:
        if kernel.module is None:
            attempt(describe_compiled, kernel)
        return load(kernel)

    if wants_names():
        module.CompiledKernel._init_handles = describe_and_load


def hook_inductor(module: Any) -> None:
    tuners = module.CachingAutotuner
    make_launchers, compile_config = tuners._make_launchers, tuners._precompile_config

    @functools.wraps(make_launchers)
    def describe_and_make(tuner: Any) -> Any:
        for result in tuner.compile_results:
            attempt(describe_generated, tuner, result)
        return make_launchers(tuner)

    @functools.wraps(compile_config)
    def compile_and_describe(tuner: Any, *arguments: Any, **options: Any) -> Any:
        result = compile_config(tuner, *arguments, **options)
        # A tuner that has launchers is searching for a better configuration, and loads each one itself.
        if tuner.launchers:
            attempt(describe_generated, tuner, result)
        return result

    if wants_names():
        tuners._make_launchers, tuners._precompile_config = describe_and_make, compile_and_describe
