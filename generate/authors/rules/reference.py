"""Keep the part of a problem's source that builds its model, so that `ModelNew` has the same weights by name."""

import ast
from collections.abc import Mapping

from ....schemas.python_source import parse_python
from .graph import Unsupported


def constructor_of(code: str, settings: Mapping[str, object]) -> tuple[tuple[str, ...], str]:
    """The imports, and the definitions that end in `ModelNew` without its `forward`."""
    tree = parse_python(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == "Model":
            node.id = "ModelNew"
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) and len(node.body) > 1:
            del node.body[0]
    model = next((n for n in reversed(tree.body) if isinstance(n, ast.ClassDef) and n.name == "Model"), None)
    if model is None:
        raise Unsupported("its Model is not a class of the file")
    model.name = "ModelNew"
    model.body = [node for node in model.body if getattr(node, "name", None) != "forward"] or [ast.Pass()]
    for method in model.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            named = {argument.arg for argument in method.args.args + method.args.kwonlyargs}
            fixed = {name: value for name, value in settings.items() if name in named and _is_literal(value)}
            if fixed:
                method.body[:0] = parse_python(f"expect([{', '.join(fixed)}], {list(fixed.values())!r})").body

    kept: set[ast.stmt] = {model}
    while more := {node for node in tree.body if node not in kept and _binds(node) & _reads(kept)}:
        kept |= more
    ordered = [node for node in tree.body if node in kept and node is not model] + [model]
    imports = tuple(ast.unparse(node) for node in ordered if isinstance(node, ast.Import | ast.ImportFrom))
    others = [node for node in ordered if not isinstance(node, ast.Import | ast.ImportFrom)]
    return imports, "\n\n\n".join(map(ast.unparse, others))


def _is_literal(value: object) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _binds(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    names = {(n.asname or n.name).partition(".")[0] for n in ast.walk(statement) if isinstance(n, ast.alias)}
    return names | {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _reads(statements: set[ast.stmt]) -> set[str]:
    """The global names, with "*" for any import of that form."""
    names = {"*"}
    for statement in statements:
        inside = list(ast.walk(statement))
        used = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        for function in (node for node in inside if isinstance(node, ast.FunctionDef)):
            # A constructor's argument often has the name of the constant that is passed to it.
            body = {node for part in function.body for node in ast.walk(part)}
            own = {argument.arg for argument in function.args.args}
            inside = [n for n in inside if not (n in body and isinstance(n, ast.Name) and n.id in own)]
        names |= used & {node.id for node in inside if isinstance(node, ast.Name)}
    return names
