"""The one notion of "the same problem": an id of the operator graph that a model runs.

The id ignores how an operator is spelled, every size, constant and dtype, views and copies, the order of independent
steps, and how often a loop or a stack of like layers repeats. It errs towards calling two problems the same, since that
can only keep a test problem out of a training set.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...schemas import content_id
from ...schemas.graphs import GRAPH_PREFIX

CONSTANT = -1
"""In place of a node: a number, or a tensor that depends on no input and no parameter."""
REACH = 3
"""How many steps back a node's description goes. Longer loops add no new description."""

_SAME_VALUES = re.compile(
    r"(_unsafe_)?(view|reshape|expand|type)(_as)?|(un)?(squeeze|flatten)|permute|transpose|swap(axes|dims)|move(dim|axis)"
    r"|t|m[TH]|numpy_T|contiguous|clone|detach|alias|_?to(_copy)?|lift_fresh(_copy)?|broadcast_to|ravel|.*dropout"
)
_PARTS = re.compile(r"slice|select|narrow|unbind|(unsafe_|tensor_)?(chunk|split)(_with_sizes)?")
_NO_VALUES = re.compile(r".*_like|new_.*|zero|fill|normal|uniform")
_FIRST_ONLY = re.compile(r"(layer|group|batch|instance)_norm|lstm|gru|rnn_.*")
_SYNONYMS = {
    name: first
    for first, *others in map(
        str.split,
        (
            "matmul mm bmm mv dot einsum tensordot inner",
            "clamp clip clamp_min clamp_max relu relu6 hardtanh",
            "mul multiply neg negative",
            "div divide true_divide",
            "sub subtract",
            "pow square",
            "abs absolute",
            "max amax",
            "min amin",
            "cat concat concatenate stack hstack vstack",
            "norm vector_norm frobenius_norm matrix_norm",
            "where masked_fill",
            "compare eq ne lt le gt ge greater less",
            "pad constant_pad_nd",
            "sigmoid expit",
            "repeat tile repeat_interleave",
            "gather take_along_dim",
            "index index_select embedding",
            "not logical_not bitwise_not",
            "and logical_and bitwise_and",
            "or logical_or bitwise_or",
        ),
    )
    for name in others
}
_UNORDERED = {"add", "mul", "matmul", "cat", "maximum", "minimum", "where", "compare", "and", "or"}


class Graph:
    """Nodes are (operator, arguments), and an argument is an earlier node's position."""

    def __init__(self) -> None:
        self.nodes: list[tuple[str, tuple[int, ...]]] = []
        self.parameters: set[int] = set()

    def leaf(self, is_parameter: bool) -> int:
        self.nodes.append(("tensor", ()))
        if is_parameter:
            self.parameters.add(len(self.nodes) - 1)
        return len(self.nodes) - 1

    def add(self, name: str, *arguments: int) -> int:
        """Add an operator, in the one form that all its spellings share."""
        live = [one for one in arguments if one != CONSTANT]
        if not live:
            return CONSTANT
        if name in _EXPANSIONS:
            return _EXPANSIONS[name](self.add, *arguments)
        first = self.nodes[live[0]][0]
        if len(live) == 1:
            if name in ("sub", "rsub"):
                return self.add(
                    "add", live[0] if (name == "sub") == (arguments[0] == live[0]) else self.add("mul", *live)
                )
            if name == "div":
                name = "mul" if arguments[0] == live[0] else "reciprocal"
            if name in ("maximum", "minimum"):
                name = "clamp"
            if name == first and name in ("add", "mul", "clamp") and len(self.nodes[live[0]][1]) == 1:
                return live[0]
        elif len(live) == 2 and name in ("add", "mul"):
            if name == "mul" and live[0] == live[1]:
                return self.add("pow", live[0])
            for one, other in (live, live[::-1]):
                kind, inner = self.nodes[one]
                if name == "mul" and kind in ("rsqrt", "reciprocal"):
                    return self.add("div", other, self.add("sqrt", *inner) if kind == "rsqrt" else inner[0])
                if name == "add" and other in self.parameters and kind.startswith(("matmul", "conv")):
                    return one  # A product is the same problem with a bias as without.
        self.nodes.append((name, tuple(live)))
        return len(self.nodes) - 1

    def needed(self, outputs: Sequence[int]) -> list[int]:
        reached = set(outputs) - {CONSTANT}
        for node in reversed(range(len(self.nodes))):
            if node in reached:
                reached.update(self.nodes[node][1])
        return sorted(reached)

    def id(self, outputs: Sequence[int]) -> str:
        """A hash of the set of neighbourhoods: a node's operator, its users, and its arguments `REACH` steps back."""
        users: dict[int, set[str]] = {node: set() for node in self.needed(outputs)}
        for node in users:
            for argument in self.nodes[node][1]:
                users[argument].add(self.nodes[node][0])
        for node in set(outputs) - {CONSTANT}:
            users[node].add("return")
        labels = {node: f"{self.nodes[node][0]}>{','.join(sorted(names))}" for node, names in users.items()}
        for _ in range(REACH):
            labels = {node: self._describe(node, labels) for node in labels}
        return GRAPH_PREFIX + content_id(*sorted(set(labels.values())))

    def _describe(self, node: int, labels: dict[int, str]) -> str:
        name, arguments = self.nodes[node]
        around = [labels[argument] for argument in arguments]
        if name in _UNORDERED:
            around = sorted(set(around) if name == "cat" else around)  # A loop's results are often joined.
        text = " ".join([labels[node], *around])
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _attention(add: Callable[..., int], q: int, k: int, v: int, mask: int = CONSTANT) -> int:
    scores = add("mul", add("matmul", q, k))
    return add("matmul", add("softmax", scores if mask == CONSTANT else add("where", scores, mask)), v)


def _rms_norm(add: Callable[..., int], x: int, gain: int = CONSTANT) -> int:
    normalised = add("div", x, add("sqrt", add("add", add("mean", add("pow", x)))))
    return normalised if gain == CONSTANT else add("mul", normalised, gain)


# Operators that people as often write out.
_EXPANSIONS: dict[str, Callable[..., int]] = {
    "linear": lambda add, x, w, *bias: add("add", add("matmul", x, w), *bias) if bias else add("matmul", x, w),
    "addmm": lambda add, bias, a, b: add("linear", a, b, bias),
    "baddbmm": lambda add, bias, a, b: add("linear", a, b, bias),
    "mean": lambda add, x: add("mul", add("sum", x)),
    "silu": lambda add, x: add("mul", x, add("sigmoid", x)),
    "mish": lambda add, x: add("mul", x, add("tanh", add("softplus", x))),
    "glu": lambda add, x: add("mul", add("part", x), add("sigmoid", add("part", x))),
    "mse_loss": lambda add, a, b: add("mean", add("pow", add("sub", a, b))),
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


@cache
def _classify(func: Any) -> tuple[str, str, bool]:
    """An ATen operator's plain name, how to treat it, and whether it writes to its first argument."""
    name = re.sub(r"^(special_|linalg_|__i?(?=and|or))|_with_indices|_+$", "", func._opname)
    kinds = {"same": _SAME_VALUES, "part": _PARTS, "constant": _NO_VALUES, "first": _FIRST_ONLY}
    kind = next((kind for kind, pattern in kinds.items() if pattern.fullmatch(name)), "plain")
    target = func._schema.arguments[0].alias_info if func._schema.arguments else None
    return _SYNONYMS.get(name, name), kind, bool(target and target.is_write)


class Watcher(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import torch._dynamo, which takes seconds.


class Tracer(Watcher):
    """Use it under `inference_mode`, where operators such as `layer_norm` arrive whole, on every device alike."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self.graph = Graph()
        self.operators: Counter[str] = Counter()
        self._calls = 0
        self._known: dict[int, tuple[int, int, torch.Tensor]] = {}
        """By a tensor's id: its node, since which call, and the tensor, which keeps the id in use."""
        self._written: dict[int, tuple[int, int]] = {}
        """By storage: the node that was last written into it, and at which call."""
        for tensor in tensors_in(inputs):
            self._bind(tensor, self.graph.leaf(is_parameter=False))

    def id(self, outputs: Any) -> str:
        return self.graph.id([self.node(tensor) for tensor in tensors_in(outputs)])

    def node(self, tensor: torch.Tensor) -> int:
        if id(tensor) not in self._known:
            self._bind(tensor, self.graph.leaf(True) if isinstance(tensor, torch.nn.Parameter) else CONSTANT)
        node, since, _ = self._known[id(tensor)]
        written, when = self._written.get(_storage(tensor), (node, 0)) if self._written else (node, 0)
        return written if when > since else node

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, kind, writes = _classify(func)
        operands, results = list(tensors_in([args, kwargs])), list(tensors_in(result))
        if not operands or not results:
            return result
        nodes = [self.node(tensor) for tensor in operands]
        self._calls += 1
        if kind == "part" and nodes[0] not in self.graph.parameters and results[0].numel() < operands[0].numel():
            made = [self.graph.add("part", nodes[0]) for _ in results]
        elif kind in ("same", "part", "constant"):
            made = [CONSTANT if kind == "constant" else nodes[0]] * len(results)
        elif name == "copy":
            made = [self.graph.add("cat", *nodes) if _is_part(operands[0]) else nodes[1]]
        else:
            self.operators[name] += 1
            name, nodes = _by_use(name, nodes[:1] if kind == "first" else nodes, results[0])
            made = [self.graph.add(_result_name(name, position), *nodes) for position in range(len(results))]
        for tensor, node in zip(results, made, strict=True):
            self._bind(tensor, node)
        if writes and kind != "same" and not (kind == "constant" and _is_part(operands[0])):
            self._written[_storage(operands[0])] = made[0], self._calls
        return result

    def _bind(self, tensor: torch.Tensor, node: int) -> None:
        self._known[id(tensor)] = node, self._calls, tensor


def _by_use(name: str, nodes: list[int], result: torch.Tensor) -> tuple[str, list[int]]:
    """Some names stand for two operators."""
    if name in ("max", "min") and len(nodes) == 2:
        return f"{name}imum", nodes
    if (pool := re.fullmatch(r"adaptive_(avg|max)_pool(\d)d", name)) and set(result.shape[-int(pool[2]) :]) == {1}:
        return "mean" if pool[1] == "avg" else "max", nodes
    return name, nodes[:2] if name.startswith("conv") else nodes


def _result_name(name: str, position: int) -> str:
    return name if position == 0 else f"arg{name}" if name in ("max", "min", "sort") else f"{name}.{position}"


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def _is_part(tensor: torch.Tensor) -> bool:
    return tensor.nbytes < tensor.untyped_storage().nbytes()
