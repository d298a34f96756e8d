"""The numbers in a problem's text that may be sizes, and the text with other numbers in their place."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

NOT_A_SIZE = re.compile(r"kernel|stride|padding|dilation|value|factor|seed|vocab", re.IGNORECASE)


@dataclass(frozen=True)
class Knob:
    """A whole number, or a product of them, that the problem assigns or hands to its inputs."""

    name: str
    value: int
    start: int
    end: int
    axis: tuple[int, int] | None = None
    """Its position in a shape that is written out in `get_inputs`, and that shape's length."""

    @property
    def least(self) -> int:
        return 2 if re.search("batch|groups", self.name.lower()) else 4


def find_knobs(code: str) -> list[Knob]:
    data = code.encode()
    line_starts = [0, 0, *(match.end() for match in re.finditer(b"\n", data))]

    def within(name: str, node: ast.AST, axis: tuple[int, int] | None = None) -> Iterator[Knob]:
        if isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                for part, value in zip(target.elts, node.value.elts, strict=False):
                    yield from within(ast.unparse(part), value)
            else:
                yield from within(ast.unparse(target), node.value)
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield from within(ast.unparse(node.target), node.value)
        elif isinstance(node, ast.keyword) and node.arg and node.arg != "size":
            yield from within(node.arg, node.value)
        elif isinstance(node, ast.expr) and (number := _whole_number(node)) is not None:
            assert node.end_lineno is not None and node.end_col_offset is not None
            start, end = line_starts[node.lineno] + node.col_offset, line_starts[node.end_lineno] + node.end_col_offset
            yield Knob(name, number, start, end, axis)
        elif not isinstance(node, ast.ClassDef | ast.FunctionDef):
            shape = _shape_in(node)
            for child in ast.iter_child_nodes(node):
                yield from within(name, child, (shape.index(child), len(shape)) if child in shape else None)

    knobs: list[Knob] = []
    for node in ast.parse(code).body:
        if isinstance(node, ast.FunctionDef) and node.name in ("get_inputs", "get_init_inputs"):
            found = [knob for statement in node.body for knob in within(node.name, statement)]
            knobs += found if node.name == "get_inputs" else [replace(knob, axis=None) for knob in found]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            knobs += [replace(knob, axis=None) for knob in within("", node)]
    return [knob for knob in knobs if not NOT_A_SIZE.search(knob.name)]


def _shape_in(node: ast.AST) -> list[ast.expr]:
    """The numbers of `[4, 4]` or of `rand(4, 4)`."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else node.args if isinstance(node, ast.Call) else []
    return items if all(_whole_number(item) is not None for item in items) else []


def _whole_number(node: ast.expr) -> int | None:
    arithmetic = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
    if all(isinstance(part, arithmetic) for part in ast.walk(node)):
        value = eval(ast.unparse(node))
        return value if type(value) is int else None
    return None


def rewrite(code: str, values: dict[Knob, int]) -> str:
    data = code.encode()
    for knob in sorted(values, key=lambda knob: -knob.start):
        if values[knob] != knob.value:
            data = data[: knob.start] + str(values[knob]).encode() + data[knob.end :]
    return data.decode()
