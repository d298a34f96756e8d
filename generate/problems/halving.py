"""Halve a problem's size constants until it fits. This runs the problem, so it belongs in the sandbox."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .meta import measure

NOT_A_SIZE = re.compile(r"kernel|stride|padding|dilation|value|factor|seed|vocab", re.IGNORECASE)


@dataclass(frozen=True)
class Knob:
    """A whole number, or a product of them, that the problem assigns or hands to its inputs."""

    name: str
    value: int
    start: int
    end: int

    @property
    def least(self) -> int:
        return 2 if re.search("batch|groups", self.name.lower()) else 4


def find_knobs(code: str) -> list[Knob]:
    data = code.encode()
    line_starts = [0, 0, *(match.end() for match in re.finditer(b"\n", data))]

    def within(name: str, node: ast.AST) -> Iterator[Knob]:
        if isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                for part, value in zip(target.elts, node.value.elts, strict=False):
                    yield from within(ast.unparse(part), value)
            else:
                yield from within(ast.unparse(target), node.value)
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield from within(ast.unparse(node.target), node.value)
        elif isinstance(node, ast.expr) and (number := _whole_number(node)) is not None:
            assert node.end_lineno is not None and node.end_col_offset is not None
            start, end = line_starts[node.lineno] + node.col_offset, line_starts[node.end_lineno] + node.end_col_offset
            yield Knob(name, number, start, end)
        elif not isinstance(node, ast.ClassDef | ast.FunctionDef):
            for child in ast.iter_child_nodes(node):
                yield from within(name, child)

    knobs: list[Knob] = []
    for node in ast.parse(code).body:
        if isinstance(node, ast.FunctionDef) and node.name in ("get_inputs", "get_init_inputs"):
            knobs += [knob for statement in node.body for knob in within(node.name, statement)]
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            knobs += within("", node)
    return [knob for knob in knobs if not NOT_A_SIZE.search(knob.name)]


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


def shrink(code: str, max_bytes: int) -> dict[str, object]:
    values = {knob: knob.value for knob in find_knobs(code)}
    size, total = measure(code)
    useless: set[tuple[Knob, ...]] = set()
    while size > max_bytes:
        free = [knob for knob in values if values[knob] // 2 >= knob.least]
        if not (move := next((move for move in _moves(free, values) if move not in useless), None)):
            break
        halved = values | {knob: values[knob] // 2 for knob in move}
        try:
            new_size, new_total = measure(rewrite(code, halved))
        except Exception:  # the model ties this size to another
            new_size, new_total = size, total
        if new_total < total and new_size <= size:
            values, size, total = halved, new_size, new_total
        else:
            useless.add(move)
    changes = [f"{knob.name} {knob.value} -> {value}" for knob, value in values.items() if value != knob.value]
    return {"code": rewrite(code, values), "bytes": size, "changes": list(dict.fromkeys(changes))}


def _moves(free: list[Knob], values: dict[Knob, int]) -> Iterator[tuple[Knob, ...]]:
    """The largest first. Equal sizes go together if they can, so that a square stays square."""
    groups = [knob for knob in free if "groups" in knob.name.lower()]
    for value in sorted({values[knob] for knob in free if knob not in groups}, reverse=True):
        equal = tuple(knob for knob in free if values[knob] == value and knob not in groups)
        # A norm over groups of one or two channels would forget its input.
        crowded = tuple(knob for knob in groups if value < 8 * values[knob])
        yield equal + crowded
        yield equal
        yield from ((knob,) for knob in equal)
