"""What can be told of a problem's or a candidate's Python without running it."""

import ast
import threading
import warnings
from types import CodeType

NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
"""All that `parse_python` and `compile_python` raise."""

# `catch_warnings` is not thread-safe, nor is `ast.parse` before Python 3.11.8 (python/cpython#106905).
_ONE_AT_A_TIME = threading.Lock()


def parse_python(code: str) -> ast.Module:
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):  # Embedded C++ is full of invalid escapes.
        return ast.parse(code)


def compile_python(code: str, file_name: str) -> CodeType:
    """Finds faults that parsing does not, such as a `return` outside a function."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        return compile(code, file_name, "exec")


def bound_names(tree: ast.AST) -> set[str]:
    """Every name that is defined, assigned, imported or taken as an argument, at any depth."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        # A reply's usage example imports `ModelNew`, and is not the file that defines it.
        elif isinstance(node, ast.alias) and (node.asname or node.name != "ModelNew"):
            names.add(node.asname or node.name.partition(".")[0])
    return names
