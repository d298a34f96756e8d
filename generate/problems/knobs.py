"""The numbers in a problem's text that may be sizes, and the text with other numbers in their place."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ...schemas.python_source import parse_python
from ...schemas.varying import SizeRange, varying_sizes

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
    range: SizeRange | None = None
    """Set if it is the greatest value of a size that varies. It then has no place in the text."""

    @property
    def least(self) -> int:
        return 2 if re.search("batch|groups", self.name.lower()) else 4


def find_knobs(code: str) -> list[Knob]:
    span = _spans(code)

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
            yield Knob(name, number, *span(node), axis)
        elif not isinstance(node, ast.ClassDef | ast.FunctionDef):
            shape = _shape_in(node)
            for child in ast.iter_child_nodes(node):
                yield from within(name, child, (shape.index(child), len(shape)) if child in shape else None)

    knobs: list[Knob] = []
    for node in parse_python(code).body:
        if isinstance(node, ast.FunctionDef) and node.name in ("get_inputs", "get_init_inputs"):
            found = [knob for statement in node.body for knob in within(node.name, statement)]
            knobs += found if node.name == "get_inputs" else [replace(knob, axis=None) for knob in found]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and not _assigns_varying(node):
            knobs += [replace(knob, axis=None) for knob in within("", node)]
    knobs += [Knob(name, one.high, 0, 0, range=one) for name, one in varying_sizes(code).items()]
    return [knob for knob in knobs if knob.range or not NOT_A_SIZE.search(knob.name)]


def _spans(code: str) -> Callable[[ast.expr], tuple[int, int]]:
    """Where a node starts and ends, in bytes."""
    line_starts = [0, 0, *(match.end() for match in re.finditer(b"\n", code.encode()))]

    def span(node: ast.expr) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return line_starts[node.lineno] + node.col_offset, line_starts[node.end_lineno] + node.end_col_offset

    return span


def _assigns_varying(node: ast.Assign | ast.AnnAssign) -> bool:
    return "VARYING" in map(ast.unparse, node.targets if isinstance(node, ast.Assign) else [node.target])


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
    changed = {knob: value for knob, value in values.items() if value != knob.value}
    texts = {(knob.start, knob.end): str(value) for knob, value in changed.items() if not knob.range}
    if changed and (ranges := {knob.name: _scaled(knob.range, values[knob]) for knob in values if knob.range}):
        texts |= _spelled_out(code, ranges)
    data = code.encode()
    for (start, end), text in sorted(texts.items(), reverse=True):
        data = data[:start] + text.encode() + data[end:]
    return data.decode()


def _scaled(old: SizeRange, high: int) -> SizeRange:
    """The usual size keeps its share. The least stays while there is room, since it may be the least that works."""
    low = old.low if old.low < min(high, old.high) else max(1, old.low * high // old.high)
    return SizeRange(low, high, max(low, old.usual * high // old.high))


def _spelled_out(code: str, ranges: dict[str, SizeRange]) -> dict[tuple[int, int], str]:
    """`VARYING` and the defaults of `get_inputs` as plain numbers, since any names that they used change apart."""
    span, texts = _spans(code), {}
    for node in parse_python(code).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and _assigns_varying(node):
            texts[span(node.value)] = str({name: one[:2] for name, one in ranges.items()}).replace("'", '"')
        elif isinstance(node, ast.FunctionDef) and node.name == "get_inputs":
            given = node.args
            defaults = [*zip(given.args[::-1], given.defaults[::-1], strict=False)]
            defaults += zip(given.kwonlyargs, given.kw_defaults, strict=True)  # type: ignore[arg-type]
            texts |= {span(value): str(ranges[one.arg].usual) for one, value in defaults if one.arg in ranges}
    return texts
