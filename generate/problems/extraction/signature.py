"""A layer's arguments as those of a problem: their names, the sizes that vary in them, and how to draw them."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch

from ....schemas.varying import SizeRange, Sizes
from ....verify.device.tensors import leaves
from .recording import Held, LayerCall
from .sizes import fit


class NoProblem(Exception):
    """Why a layer cannot be written as a problem."""


class ProblemInputs:
    def __init__(self, calls: Sequence[LayerCall], probes: Sequence[Sizes], ranges: dict[str, SizeRange]) -> None:
        """`calls` are one call of the layer, at each of the model's sizes in `probes`."""
        self._extremes = calls[-1].extremes
        self.arguments = [_by_position(call) for call in calls]
        found = [leaves(list(one.values())) for one in self.arguments]
        if any(one.keys() != found[0].keys() for one in found):
            raise NoProblem("its arguments change with the sizes")
        self._series = {path: [one[path] for one in found] for path in found[0]}
        self.tensors: dict[int, str] = {}
        """The Python for each tensor among the arguments, by its number."""
        for name, value in self.arguments[0].items():
            self._name(name, value)
        if not self.tensors:
            raise NoProblem("it takes no tensor")
        self.ranges: dict[str, SizeRange] = {}
        self.probes: list[Sizes] = [{} for _ in probes]
        self.readings: dict[str, str] = {}
        """The Python that reads each size off an argument."""
        self._find_sizes(probes, ranges)

    def number(self, values: Sequence[int]) -> str:
        if len(set(values)) == 1:
            return str(values[0])
        if formula := fit(values, self.probes):
            return str(formula)
        raise NoProblem("it uses a number that depends on the sizes in no simple way")

    def draws(self) -> dict[str, str]:
        """The Python that draws each argument."""
        return {name: self._draw([one[name] for one in self.arguments]) for name in self.arguments[0]}

    def _name(self, text: str, value: Any) -> None:
        if isinstance(value, Held):
            if self.tensors.setdefault(value.number, text) != text:
                raise NoProblem("it is given one tensor twice")
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self._name(f"{text}[{index}]", item)
        elif not isinstance(value, bool | int | float | str | torch.dtype | None):
            raise NoProblem(f"it takes a {getattr(value, '__name__', type(value).__name__)}")

    def _find_sizes(self, probes: Sequence[Sizes], ranges: dict[str, SizeRange]) -> None:
        """The model's own sizes where an axis has one. Else an axis such as batch * tokens is a size of its own."""
        axes = []
        for series in self._series.values():
            if not isinstance(series[0], Held):
                if any(one != series[0] for one in series):
                    raise NoProblem("an argument that is no tensor changes with the sizes")
                continue
            if any(not isinstance(one, Held) or len(one.shape) != len(series[0].shape) for one in series):
                raise NoProblem("its arguments change with the sizes")
            for axis, values in enumerate(zip(*(one.shape for one in series), strict=True)):
                if len(set(values)) > 1:
                    if not (formula := fit(values, probes)) or formula.factor < 1 or formula.over(ranges).low < 1:
                        raise NoProblem("its shapes depend on the sizes in no simple way")
                    axes.append((formula, values, f"{self.tensors[series[0].number]}.shape[{axis}]"))
        for formula, values, reading in sorted(axes, key=lambda one: str(one[0]) not in ranges):
            if not fit(values, self.probes):
                name = str(formula) if str(formula) in ranges else f"rows{len(self.ranges) or ''}"
                self.ranges[name], self.readings[name] = formula.over(ranges), reading
                for probe, value in zip(self.probes, values, strict=True):
                    probe[name] = value

    def _draw(self, series: Sequence[Any]) -> str:
        first = series[0]
        if isinstance(first, list | tuple):
            items = ", ".join(self._draw(one) for one in zip(*series, strict=True))
            return f"[{items}]" if isinstance(first, list) else f"({items}{',' * (len(first) == 1)})"
        if not isinstance(first, Held):
            return literal(first)
        order = _memory_order(first)
        shape = ", ".join(self.number([one.shape[axis] for one in series]) for axis in order)
        as_tuple = f"({shape}{',' * (len(order) == 1)})"
        if first.dtype == torch.bool:
            text = f"(torch.rand({as_tuple}) < 0.5)"
        elif series[-1].number in self._extremes:
            low, high = self._extremes[series[-1].number]
            text = f"torch.randint({low}, {max(high, low + 1) + 1}, {as_tuple}, dtype={first.dtype})"
        else:
            text = f"torch.randn({shape or '()'}{dtype_argument(first.dtype)})"
        moved = [axis for axis in range(len(order)) if order[axis] != axis]
        if len(moved) == 2:
            return f"{text}.transpose({moved[0]}, {moved[1]})"
        return f"{text}.permute({', '.join(str(order.index(axis)) for axis in sorted(order))})" if moved else text


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return "..." if value is ... else repr(value)


def dtype_argument(dtype: torch.dtype) -> str:
    return "" if dtype == torch.float32 else f", dtype={dtype}"


def _by_position(call: LayerCall) -> dict[str, Any]:
    """Without the last arguments, where they have their defaults."""
    is_module = isinstance(call.layer, torch.nn.Module)
    forward = call.layer.forward if is_module else call.layer
    parameters = inspect.signature(forward).parameters.values()
    named = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    left = dict(call.kwargs)
    values = [*call.args, *(left.pop(one.name, one.default) for one in named[len(call.args) :])]
    if left:
        raise NoProblem(f"it takes {next(iter(left))} by keyword only")
    while 0 < len(values) <= len(named) and not isinstance(values[-1], Held):
        if repr(values[-1]) != repr(named[len(values) - 1].default):
            break
        values.pop()
    names = [{"self": "x", "input": "x"}.get(one.name, one.name) for one in named]
    names += [f"input{index}" for index in range(len(names), len(values))]
    return dict(zip(names, values, strict=False))


def _memory_order(tensor: Held) -> list[int]:
    """Its axes from the outermost in memory. One of size 1 stays where it is."""
    long = [axis for axis, size in enumerate(tensor.shape) if size != 1]
    by_stride = sorted(long, key=lambda axis: -tensor.strides[axis])
    for index, axis in enumerate(by_stride):
        if tensor.strides[axis] != math.prod(tensor.shape[inner] for inner in by_stride[index + 1 :]):
            raise NoProblem("an argument is a slice or a broadcast, and kernels are verified on dense tensors")
    return [by_stride[long.index(axis)] if axis in long else axis for axis in range(len(tensor.shape))]
