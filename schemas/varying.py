"""Sizes that vary: a problem says `VARYING = {"tokens": (1, 4096)}`, and has `def get_inputs(tokens=512)`."""

import ast
from typing import NamedTuple

from .python_source import NOT_PYTHON, parse_python

Sizes = dict[str, int]
"""A value for each size that varies: the keyword arguments of `get_inputs`."""

MOST_VARYING = 8
_EXAMPLE = 'as in VARYING = {"tokens": (1, 4096)}'


class SizeRange(NamedTuple):
    """Both ends are included. `usual` is the default in `get_inputs`."""

    low: int
    high: int
    usual: int


def varying_sizes(code: str) -> dict[str, SizeRange]:
    """Read from the text, so that no untrusted code runs. Raises ValueError for a declaration that is wrong."""
    try:
        statements = parse_python(code).body if "VARYING" in code else []
    except NOT_PYTHON:
        return {}  # Whoever runs the problem gives the better message.
    assigned = {name: value for statement in statements for name, value in _assignments(statement)}
    if "VARYING" not in assigned:
        return {}
    ranges = _constant(assigned.pop("VARYING"), assigned)
    if not isinstance(ranges, dict) or len(ranges) > MOST_VARYING:
        raise ValueError(f"VARYING must be a dict of at most {MOST_VARYING} sizes, written out {_EXAMPLE}")
    defaults = _defaults_of_get_inputs(statements)
    found = {}
    for name, ends in ranges.items():
        if not (isinstance(ends, tuple | list) and [*map(type, ends)] == [int, int] and 1 <= ends[0] <= ends[1]):
            raise ValueError(f"VARYING[{name!r}] must be the least and the greatest size, from 1 up, {_EXAMPLE}")
        usual = _constant(defaults[name], assigned) if name in defaults else None
        if type(usual) is not int or not ends[0] <= usual <= ends[1]:
            raise ValueError(f"get_inputs needs a parameter `{name}` with a default from {ends[0]} to {ends[1]}")
        found[name] = SizeRange(ends[0], ends[1], usual)
    return found


def _assignments(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    pairs = [(target, statement.value) for target in targets]
    if isinstance(targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
        pairs += zip(targets[0].elts, statement.value.elts, strict=False)
    return [(target.id, value) for target, value in pairs if isinstance(target, ast.Name)]


def _defaults_of_get_inputs(statements: list[ast.stmt]) -> dict[str, ast.expr]:
    for statement in reversed(statements):
        if isinstance(statement, ast.FunctionDef) and statement.name == "get_inputs":
            given = statement.args
            pairs = [*zip(given.args[::-1], given.defaults[::-1], strict=False)]
            pairs += [(one, value) for one, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value]
            return {one.arg: value for one, value in pairs}
    return {}


def _constant(node: ast.expr | None, named: dict[str, ast.expr]) -> object:
    """Literals, top-level names for them, and products such as 8 * 1024. None for anything else."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name) if name in named:
            return _constant(named[name], {other: one for other, one in named.items() if other != name})
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(_constant(item, named) for item in items)
        case ast.Dict(keys=keys, values=values):
            return {str(_constant(key, named)): _constant(one, named) for key, one in zip(keys, values, strict=True)}
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            first, second = _constant(left, named), _constant(right, named)
            return first * second if type(first) is int and type(second) is int else None
    return None
