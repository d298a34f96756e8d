"""The child process of `shrink`: halve a problem's size constants until it fits, measuring on meta tensors."""

import ast
import json
import multiprocessing
import os
import re
import sys
import types
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SECONDS_EACH = 120
NOT_A_SIZE = re.compile(r"kernel|stride|padding|dilation|value|factor|seed|vocab", re.IGNORECASE)
PRETRAINED: dict[str, torch.nn.Module] = {}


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


class Results(TorchDispatchMode):
    """Notes the size of every tensor that is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes = [0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return 0.0 if args[0].is_floating_point() else 0  # .item(): any value serves for measuring
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            self.sizes.append(_bytes(result))
        return result


def measure(code: str) -> tuple[int, int]:
    """The bytes of inputs, weights and the largest computed tensor; and of all of those, to tell progress by."""
    problem = sys.modules["problem"] = types.ModuleType("problem")
    with torch.device("meta"), Results():
        exec(compile(code, "problem", "exec"), problem.__dict__)
        settings, inputs = problem.get_init_inputs(), problem.get_inputs()
    if "from_pretrained" in code:  # which refuses the meta device, so the weights are loaded, once
        if repr(settings) not in PRETRAINED:
            PRETRAINED[repr(settings)] = problem.Model(*settings).to("meta")
        model = PRETRAINED[repr(settings)]
    else:
        with torch.device("meta"), Results():
            model = problem.Model(*settings)
    held = _bytes([inputs, list(model.parameters()), list(model.buffers())])
    with torch.device("meta"), torch.no_grad(), Results() as results:
        model(*inputs)
    return held + max(results.sizes), held + sum(results.sizes)


def _bytes(tree: object) -> int:
    return sum(leaf.numel() * leaf.element_size() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor))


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


def _answer(code: str, max_bytes: int, pipe: Connection) -> None:
    os.dup2(2, 1)  # what the problem prints must not land among the results
    try:
        pipe.send(shrink(code, max_bytes))
    except BaseException as error:
        pipe.send({"error": f"{type(error).__name__}: {error}".partition("\n")[0]})


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with Results():  # pay for PyTorch's lazy imports once, not in every fork
        torch.empty(2, device="meta").softmax(0) + 1
    context = multiprocessing.get_context("fork")
    for code in json.load(sys.stdin):
        ours, theirs = context.Pipe(duplex=False)
        fork = context.Process(target=_answer, args=(code, int(sys.argv[1]), theirs))
        fork.start()
        theirs.close()
        try:
            result = ours.recv() if ours.poll(SECONDS_EACH) else {"error": f"it took over {SECONDS_EACH} s"}
        except EOFError:
            result = {"error": "it ended the process"}
        fork.kill()
        fork.join()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
