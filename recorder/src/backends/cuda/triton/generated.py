"""Reads a kernel that Inductor generated, from the text of its module. The program itself may never have run that."""

import ast
import base64
import importlib
import linecache
import pickle
from typing import Any


def function_of(path: str, text: str, name: str) -> Any:
    """A kernel's `JITFunction`. Inductor's own decorators and calls are left out, since they need a device."""
    tree = ast.parse(text)
    tree.body = [statement for statement in tree.body if not isinstance(statement, ast.Expr)]
    for function in tree.body:
        if isinstance(function, ast.FunctionDef):
            decorators = function.decorator_list
            function.decorator_list = [it for it in decorators if not ast.unparse(it).startswith("triton_heuristics.")]
    # Triton reads the function's source, and the file may be gone.
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    names: dict[str, Any] = {"__name__": "generated", "__file__": path}
    exec(compile(tree, path, "exec"), names)
    return names[name]


def source_of(generated: dict[str, str]) -> Any:
    """The `ASTSource` that Inductor compiled."""
    function = function_of(generated["path"], generated["text"], generated["name"])
    specialisation = pickle.loads(base64.b64decode(generated["specialisation"]))
    return importlib.import_module("triton.compiler.compiler").ASTSource(function, *specialisation)
