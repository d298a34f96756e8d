"""Lazy tensors. Arithmetic and views only grow an expression; a step is recorded when something needs memory."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .graph import C_TYPES, Buffer, Call, Expr, Load, Map, Op, Reduce, Step, Unsupported, change_loads, loads, nodes
from .layout import (
    Layout,
    Order,
    Shape,
    Unaligned,
    compose,
    dense_strides,
    permuted,
    separate,
    simplest,
    simplest_order,
)
from .sizes import Dim, Size, product

MAX_NODES, MAX_LOADS = 400, 16
"""A larger expression is written out, so that recomputing it never costs more than fusing saves."""


class StepGraph:
    def __init__(self) -> None:
        self.producers: dict[Buffer, Step] = {}
        self.effects: list[Step] = []
        self.measures: list[Step] = []
        """The lines that give symbols their values. Any later step may use those."""
        self._names: Counter[str] = Counter()

    def buffer(self, label: str, shape: Sequence[Dim], dtype: str = "float32", order: Order = ()) -> Buffer:
        label = label.strip("_")
        self._names[label] += 1
        return Buffer(f"{label}_{self._names[label]}", tuple(shape), dtype, None, simplest_order(shape, order))

    def add(self, step: Step) -> list["TracedValue"]:
        self.producers.update(dict.fromkeys(step.outputs, step))
        return [self.stored(buffer) for buffer in step.outputs]

    def stored(self, buffer: Buffer) -> "TracedValue":
        return TracedValue(self, buffer.shape, buffer.load, buffer.dtype, buffer=buffer, order=buffer.order)

    def needed(self, last: Step) -> tuple[Step, ...]:
        """The steps that `last` and the side effects need, each just before its first use, where it may fuse."""
        order: dict[int, Step] = {}
        stack = [(step, False) for step in reversed([*self.measures, last, *self.effects])]
        while stack:
            step, ready = stack.pop()
            if ready:
                order.setdefault(id(step), step)
            elif id(step) not in order:
                stack.append((step, True))
                stack += [(self.producers[each], False) for each in reversed(step.inputs) if each in self.producers]
        return (*(step for step in order.values() if step is not last), last)


@dataclass(eq=False)
class TracedValue:
    graph: StepGraph
    shape: Shape
    expr: Expr
    dtype: str = "float32"
    label: str = "out"
    buffer: Buffer | None = None
    via_torch: Callable[[], Buffer] | None = None
    """For a view or a mere copy, which is left to PyTorch if it has to be written out."""
    order: Order = ()
    """How it lies in memory in the reference, and so how it is written out."""

    @property
    def count(self) -> Dim:
        return product(self.shape)

    def write_out(self) -> Buffer:
        if self.buffer is None and self.via_torch:
            self.buffer = self.via_torch()
        elif self.buffer is None:
            self.buffer = self.graph.buffer(self.label, self.shape, self.dtype, self.order)
            self.expr = self.graph.add(Map(self.buffer, self.expr))[0].expr
        return self.buffer

    def changed(self, change: Callable[[Load], Load]) -> Expr:
        try:
            return change_loads(self.expr, change)
        except Unaligned:
            buffer = self.write_out()
        if buffer.order:
            copy = self.graph.buffer("dense", self.shape, self.dtype)
            buffer = self.graph.add(Call(f"{buffer.python}.contiguous()", (buffer,), (copy,)))[0].write_out()
        return change(buffer.load)

    def reshape(self, *shape: Dim) -> "TracedValue":
        return TracedValue(self.graph, shape, self.expr, self.dtype)

    def view(self, shape: Sequence[Dim], strides: Sequence[Dim], start: Dim = 0) -> "TracedValue":
        look = partial(Load.viewed, view=tuple(zip(shape, strides, strict=True)), start=start)
        return TracedValue(self.graph, tuple(shape), self.changed(look), self.dtype)

    def expand(self, shape: Shape) -> "TracedValue":
        if self.count == product(shape):
            return self.reshape(*shape)
        strides = [stride * (size != 1) for size, stride in zip(self.shape, dense_strides(self.shape), strict=True)]
        return self.view(shape, [*[0] * (len(shape) - len(strides)), *strides])

    def reduce(self, kind: str, dims: Collection[int], *labels: str) -> list["TracedValue"]:
        """The reducer's results, with the reduced dimensions kept at size 1."""
        kept = tuple(1 if dim in dims else size for dim, size in enumerate(self.shape))
        if kept == self.shape:
            other = {"moments": [0.0], "softmax": [1.0]}.get(kind, [])
            return [
                TracedValue(self.graph, kept, expr) for expr in ([0.0] if kind == "argmax" else [self.expr, *other])
            ]
        order = () if kind == "argmax" and len(dims) > 1 else self.order  # which counts in row-major order
        strides = [0 if dim in dims else stride for dim, stride in enumerate(dense_strides(kept, order))]
        pattern = simplest((self.shape[dim], strides[dim]) for dim in order or range(len(kept)))
        dtype = "int64" if kind == "argmax" else "float32"
        outputs = tuple(self.graph.buffer(label, kept, dtype, order) for label in labels or (kind,))
        expr = self.changed(lambda load: separated(load.viewed(permuted(self.shape, order)), pattern))
        return self.graph.add(Reduce(kind, expr, outputs, pattern, order=order))

    def pool(self, kind: str, shape: Shape, windows: Sequence[tuple[int, int, int, int]]) -> "TracedValue":
        """`windows` has the size, stride, padding and dilation for each of the last dimensions."""
        first = len(shape) - len(windows)
        axes = permuted(self.shape, ())

        def slide(buffer: Buffer | None, leading: Layout, strides: Sequence[Dim], offset: Dim) -> Load:
            spatial = list(zip(shape[first:], windows, strides, strict=True))
            rows = [*leading, *((size, hop * stride) for size, (_, hop, _, _), stride in spatial)]
            along = [(size, dilation * stride) for _, (size, _, _, dilation), stride in spatial]
            offset -= sum(padding * stride for _, (_, _, padding, _), stride in spatial)
            return Load(buffer, simplest(rows), offset, simplest(along))

        def unfold(load: Load) -> Load:
            compose(load.layout, axes)
            spatial = [compose(load.layout, [axis])[0] or ((1, 0),) for axis in axes[first:]]
            if any(len(digits) > 1 for digits in spatial):
                raise Unaligned
            leading = compose(load.layout, axes[:first])[0]
            return slide(load.buffer, leading, [digits[0][1] for digits in spatial], load.offset)

        guards = []
        for dim, (size, hop, padding, dilation) in enumerate(windows, first):
            limit, steps = self.shape[dim], shape[dim]
            if isinstance(limit, Size) or isinstance(steps, Size) or (self.order and self.order[-1] < first):
                raise Unsupported("the pooled axes vary, or the channels lie innermost")
            if padding or (steps - 1) * hop + (size - 1) * dilation >= limit:
                only_this = [int(other == dim) for other in range(first, len(shape))]
                guards.append((slide(None, ((product(shape[:first]), 0),), only_this, 0), limit))
        length = product(window[0] for window in windows)
        pattern = simplest([(product(shape), 1), (length, 0)])
        output = self.graph.buffer("pooled", shape)
        return self.graph.add(Reduce(kind, self.changed(unfold), (output,), pattern, True, tuple(guards)))[0]

    def __add__(self, other: "Operand") -> "TracedValue":
        return apply("add", self, other)

    def __sub__(self, other: "Operand") -> "TracedValue":
        return apply("sub", self, other)

    def __mul__(self, other: "Operand") -> "TracedValue":
        return self if other == 1 else apply("mul", self, other)

    def __truediv__(self, other: "Operand") -> "TracedValue":
        return self * (1 / other) if isinstance(other, int | float) and other else apply("div", self, other)


Operand = TracedValue | float | Size


def separated(load: Load, pattern: Layout) -> Load:
    rows, along = separate(load.layout, pattern)
    return replace(load, layout=rows, along=along)


def apply(name: str, *operands: Operand) -> TracedValue:
    """A pointwise operation, with broadcasting."""
    values = [operand for operand in operands if isinstance(operand, TracedValue)]
    if not values or any(value.dtype not in C_TYPES for value in values):
        raise Unsupported(name)
    for value in values:
        if sum(1 for _ in nodes(value.expr)) > MAX_NODES or len(loads(value.expr)) > MAX_LOADS:
            value.expr = value.write_out().load
    rank = max(len(value.shape) for value in values)
    axes = zip(*((1,) * (rank - len(value.shape)) + value.shape for value in values), strict=True)
    shape = tuple(next((size for size in axis if size != 1), 1) for axis in axes)
    args = tuple(each.expand(shape).expr if isinstance(each, TracedValue) else scalar(each) for each in operands)
    order = next((value.order for value in values if value.shape == shape), ())
    return TracedValue(values[0].graph, shape, Op(name, args), order=order)


def scalar(number: float | Size) -> Expr:
    return Load(None, (), number) if isinstance(number, Size) else float(number)
