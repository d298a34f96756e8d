"""What can be told of a problem's or a candidate's Python without running it."""

import ast
import warnings

NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
"""All that `parse_python` raises."""


def parse_python(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Embedded C++ is full of invalid escapes.
        return ast.parse(code)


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
