"""Writes one call of a layer as a problem that needs only PyTorch."""

import builtins
import keyword
import re
from collections.abc import Sequence
from typing import Any

import torch

from ....schemas.varying import SizeRange, Sizes
from ....verify.device.models import state_of
from .recording import Held, LayerCall, Recording, TorchCall, constructor_of
from .signature import NoProblem, ProblemInputs, dtype_argument, literal

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "__matmul__": "@"}
_MOST_OPERATIONS = 400


class ProblemDraft:
    def __init__(
        self, calls: Sequence[LayerCall], first: Recording, probes: Sequence[Sizes], ranges: dict[str, SizeRange]
    ):
        """`calls` are the same call at each of the model's sizes in `probes`; `first` recorded the first of them."""
        self.call = call = calls[0]
        self.inputs = ProblemInputs(calls, probes, ranges)
        _require_pure(calls)
        self._layer = torch.nn.Module() if call.function else call.layer
        self._state = {first.number(one): (name, one) for name, one in state_of(self._layer).items()}
        self._names = dict(self.inputs.tensors)
        self._taken = {"self", "torch", "nn", "F", *self.inputs.arguments[0], *self.inputs.ranges}
        self._attributes: dict[str, tuple[str, str, str]] = {}
        """By path in the layer: the name here, the line that makes it, and that line without its initial values."""
        self.weights: dict[str, torch.Tensor] = {}
        """The layer's own, by their names in the problem."""
        lines = [self._line(series) for series in zip(*(one.operations for one in calls), strict=True)]
        lines.append(f"return {self._spell([one.result for one in calls])}")
        used = [name for name in self.inputs.readings if any(re.search(rf"\b{name}\b", line) for line in lines)]
        self._lines = [f"{name} = {self.inputs.readings[name]}" for name in used] + lines
        if {id(one) for one in self._layer.parameters()} - {id(one) for one in self.weights.values()}:
            raise NoProblem("it does not use all of its parameters")
        self._draws = self.inputs.draws()
        made = [plain for _, _, plain in self._attributes.values()]
        self.kind = repr((call.function, made, self._lines, self._draws, self.inputs.ranges))
        """Equal for layers that one kernel serves."""

    def code(self) -> str:
        call, ranges = self.call, self.inputs.ranges
        made = [line for _, line, _ in self._attributes.values()]
        body = "\n".join([*made, *self._lines])
        title = re.sub(r"[^\w.,: -]", "_", f"{call.title}, as in {call.place}" if call.place else call.title)
        lines = [f'"""{title}."""', "", "import torch", "import torch.nn as nn"]
        lines += ["import torch.nn.functional as F"] * bool(re.search(r"\bF\.", body)) + [""]
        if call.function:
            lines += [f'FUNCTION = "{call.function}"  # `apply` swaps it in for the function of this name.']
        if ranges:
            ends = ", ".join(f'"{name}": ({low}, {high})' for name, (low, high, _) in ranges.items())
            lines += [f"VARYING = {{{ends}}}"]
        lines += [""] * (2 if lines[-1] else 1) + ["class Model(nn.Module):"]
        if made:
            lines += ["    def __init__(self):", *(f"        {line}" for line in ["super().__init__()", *made]), ""]
        lines += [f"    def forward(self, {', '.join(self._draws)}):", *(f"        {line}" for line in self._lines)]
        lines += ["", "", f"def get_inputs({', '.join(f'{name}={ends.usual}' for name, ends in ranges.items())}):"]
        lines += ["    return [", *(f"        {draw}," for draw in self._draws.values()), "    ]"]
        return "\n".join([*lines, "", "", "def get_init_inputs():", "    return []", ""])

    def _line(self, series: Sequence[TorchCall]) -> str:
        first = series[0]
        owner, _, name = first.function.removesuffix(".__get__").rpartition(".")
        if owner == "torch.Tensor" and name in ("__getitem__", "__setitem__"):
            tensor, *value = (self._spell([one.args[at] for one in series]) for at in range(0, len(first.args), 2))
            index = [one.args[1] if isinstance(one.args[1], tuple) else (one.args[1],) for one in series]
            text = f"{tensor}[{', '.join(map(self._spell, _columns(index))) or '()'}]"
            return f"{text} = {value[0]}" if value else f"{self._bind(first.result, 'part')} = {text}"
        words = [self._spell(column) for column in _columns([one.args for one in series])]
        words += [f"{key}={self._spell([one.kwargs.get(key) for one in series])}" for key in first.kwargs]
        if first.module is not None:
            name = self._module(first.module)
            text = f"self.{name}({', '.join(words)})"
        elif first.function.endswith(".__get__"):
            text = f"{words[0]}.{name}"
        elif owner == "torch.Tensor" and name in _INFIX and len(first.args) == len(words) == 2:
            text = f"{words[0]} {_INFIX[name]} {f'({words[1]})' if ' ' in words[1] else words[1]}"
        elif owner == "torch.Tensor":
            text = f"{words[0]}.{name}({', '.join(words[1:])})"
        elif re.fullmatch(r"(torch|aten)(\.\w+)+", first.function):
            function = first.function.replace("torch.nn.functional.", "F.").replace("aten.", "torch.ops.aten.")
            text = f"{function}({', '.join(words)})"
        else:
            raise NoProblem("it calls an operator that is not PyTorch's own")
        return text if first.result in first.written else f"{self._bind(first.result, name)} = {text}"

    def _bind(self, result: Any, name: str) -> str:
        if isinstance(result, list | tuple):
            return "(" + ", ".join(self._bind(item, name) for item in result) + "," * (len(result) == 1) + ")"
        if not isinstance(result, Held):
            return "_"
        base = name.strip("_").lower()
        names = (base, *(f"{base}_{number}" for number in range(1, len(self._taken) + 2)))
        free = next(one for one in names if one not in self._taken and not _is_pythons(one))
        self._taken.add(free)
        self._names[result.number] = free
        return free

    def _spell(self, series: Sequence[Any]) -> str:
        """Python for one value, from what it was at each size."""
        first = series[0]
        if any(type(one) is not type(first) for one in series):
            raise NoProblem("it takes another path at some sizes")
        if isinstance(first, Held):
            return self._names.get(first.number) or self._weight(first.number)
        if isinstance(first, list | tuple):
            items = ", ".join(map(self._spell, _columns(series)))
            return f"[{items}]" if isinstance(first, list) else f"({items}{',' * (len(first) == 1)})"
        if isinstance(first, dict):
            return "{" + ", ".join(f"{key!r}: {self._spell([one[key] for one in series])}" for key in first) + "}"
        if isinstance(first, slice):
            ends = [self._spell([getattr(one, end) for one in series]) for end in ("start", "stop", "step")]
            return ":".join("" if end == "None" else end for end in ends).removesuffix(":")
        if isinstance(first, torch.device):
            return f"{next(iter(self.inputs.tensors.values()))}.device"
        if isinstance(first, type):
            raise NoProblem(f"it works with a {first.__name__}")
        if type(first) is int:
            return self.inputs.number(series)
        if any(repr(one) != repr(first) for one in series):
            raise NoProblem("it uses a number that depends on the sizes in no simple way")
        return literal(first)

    def _module(self, module: torch.nn.Module) -> str:
        path = next((path for path, one in self._layer.named_modules() if one is module), None)
        if path is None and state_of(module):
            raise NoProblem("it uses weights that are not its own")
        key = f"<{id(module)}>" if path is None else path
        if key not in self._attributes:
            name = self._attribute(path or snake_case(type(module).__name__))
            line = f"self.{name} = {constructor_of(module)}"
            self._attributes[key] = name, line, line
            self.weights |= {f"{name}.{inner}": one for inner, one in state_of(module).items()}
        return self._attributes[key][0]

    def _weight(self, number: int) -> str:
        if number not in self._state:
            raise NoProblem("it reads a tensor that is neither an argument nor one of its weights")
        path, tensor = self._state[number]
        owner, _, own_name = path.rpartition(".")
        if constructor_of(module := self._layer.get_submodule(owner)):
            return f"self.{self._module(module)}.{own_name}"
        if path not in self._attributes:
            name = self._attribute(path)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            if not tensor.is_floating_point() or not (is_parameter or _holds_amounts(tensor)):
                raise NoProblem("it holds a mask or a table of integers, which a problem cannot draw at random")
            made = f"nn.{'Parameter' if is_parameter else 'Buffer'}"
            plain = f"{name} {made} {tensor.shape} {tensor.dtype}"
            self._attributes[path] = name, f"self.{name} = {made}({_initial(tensor)})", plain
            self.weights[name] = tensor
        return f"self.{self._attributes[path][0]}"

    def _attribute(self, path: str) -> str:
        name = re.sub(r"\W", "_", path)
        name = f"layer_{name}" if name[0].isdigit() else name
        while (
            keyword.iskeyword(name)
            or hasattr(torch.nn.Module, name)
            or name in (n for n, *_ in self._attributes.values())
        ):
            name += "_"
        return name


def snake_case(name: str) -> str:
    words = re.findall(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+", re.sub("(?<=[a-zP])LU", "lu", name))
    return "_".join(words).lower()[:60] or "layer"


def _require_pure(calls: Sequence[LayerCall]) -> None:
    first = calls[0]
    if first.changes_arguments:
        raise NoProblem("it changes an argument in place")
    if len(first.operations) > _MOST_OPERATIONS:
        raise NoProblem(f"it has over {_MOST_OPERATIONS} operations")
    if any(one.reads_values for one in first.operations):
        raise NoProblem("it reads a tensor's values to decide what to do")
    if any([one.function for one in call.operations] != [one.function for one in first.operations] for call in calls):
        raise NoProblem("it takes another path at some sizes")


def _columns(series: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    if any(len(one) != len(series[0]) for one in series):
        raise NoProblem("it takes another path at some sizes")
    return list(zip(*series, strict=True))


def _is_pythons(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name)


def _holds_amounts(buffer: torch.Tensor) -> bool:
    return bool(buffer.isfinite().all()) and len(buffer.unique()) != 2


def _initial(weight: torch.Tensor) -> str:
    """Values of about the same size and sign."""
    shape, dtype = tuple(weight.shape), dtype_argument(weight.dtype)
    low, high, spread = (float(f"{float(one):.1g}") for one in (weight.min(), weight.max(), weight.float().std(False)))
    if not spread:
        constant = {0: f"zeros({shape}", 1: f"ones({shape}"}.get(int(low) if low.is_integer() else -1)
        return f"torch.{constant or f'full({shape}, {low}'}{dtype})"
    if low > 0:
        return f"torch.rand({shape}{dtype}) * {high} + {low}"
    return f"torch.randn({shape}{dtype}) * {spread}"
