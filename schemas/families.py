"""Problem families, and their splits. A family is a graph, or else what `family` makes of the problem's text."""

import ast

from .base import content_id
from .canonical import Walk
from .python_source import NOT_PYTHON, parse_python


def family(code: str) -> str:
    """Equal for problems whose models differ only in numbers, names, comments and layout, whatever their inputs."""
    try:
        module = parse_python(code)
        walk = _WithoutSizes()
        for statement in module.body:
            if _describes_model(statement):
                walk.visit(_WithoutBoilerplate().visit(statement))
    except NOT_PYTHON:
        return content_id(code)
    return walk.canonical().id


def defines_model(code: str) -> bool:
    """Without that, a problem has no family to match others by."""
    try:
        return any(isinstance(statement, ast.ClassDef) for statement in parse_python(code).body)
    except NOT_PYTHON:
        return False


def split_of(family_id: str, test_share: float) -> str:
    return "test" if split_rank(family_id) < test_share else "train"


def split_rank(family_id: str) -> float:
    """From 0 to 1. The family is held out by every test share above this."""
    return int(content_id("split", family_id), 16) / 16**16


def _describes_model(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):  # such as the name of a pretrained model
        return isinstance(statement.value, ast.Constant) and isinstance(statement.value.value, str)
    if isinstance(statement, ast.FunctionDef):
        return statement.name not in ("get_inputs", "get_init_inputs")
    return isinstance(statement, ast.ClassDef)


class _WithoutSizes(Walk):
    def constant(self, value: object) -> None:
        super().constant(0 if type(value) in (int, float) else value)


class _WithoutBoilerplate(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef | None:
        """Default arguments are sizes too, and a constructor that only calls its parent's says nothing."""
        node.args.defaults = []
        if node.name == "__init__":
            node.body = [line for line in node.body if not isinstance(line, ast.Expr) or not _is_boilerplate(line)]
        return node if node.body else None


def _is_boilerplate(line: ast.Expr) -> bool:
    return isinstance(line.value, ast.Constant) or ast.unparse(line).startswith("super(")
