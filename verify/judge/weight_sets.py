"""The weights with which candidates are checked and timed. Initial ones, such as a scale of 1, hide mistakes."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import Module

from ..device.operators import PRODUCTS_WITH_ADDEND, is_product
from ..device.tensors import EagerMode, Tensors, is_alias, named_arguments, tensors_in

_NEXT_TO_NOTHING = 0.01
_LOUD = 60.0
"""Activations of this size overflow an exponential, and reach any cap."""
_FAR = 120.0
"""The exponential of its negative is zero in float32."""
_MAXIMA = (
    "amax",
    "max",
    "logsumexp",
    "_softmax",
    "_log_softmax",
    "_safe_softmax",
    *(f"adaptive_max_pool{n}d" for n in "23"),
)
EXTREMES = dict.fromkeys(_MAXIMA, -_FAR) | dict.fromkeys(("amin", "min"), _FAR)
"""The operators that look for an extreme, and the side of zero on which that is easily got wrong."""


@dataclass(frozen=True)
class WeightSet:
    name: str
    description: str
    change: Callable[[Module], None] | None = None
    """Makes them from the trained weights. Such a set is harsh, and is held only while it is in use."""


INITIAL = WeightSet("initial", "its initial weights")
TRAINED = WeightSet("trained", "weights as training leaves them")


def float_parameters(model: Module) -> Tensors:
    return {name: one for name, one in model.named_parameters() if one.is_floating_point() and one.numel()}


def train_at_random(model: Module, still_works: Callable[[], bool]) -> None:
    """Each weight moves, and those that start next to nothing grow. Masks keep their zeros, and buffers their signs."""
    parameters = {name: one for name, one in float_parameters(model).items() if one.dtype.itemsize > 1}
    for weight in parameters.values():
        if _is_constant(weight) and not weight.any():
            weight.normal_(0, 0.3)
        elif _is_constant(weight) and weight.abs().max() < _NEXT_TO_NOTHING:
            weight.sign_().mul_(0.3)
    for buffer in model.buffers():
        if buffer.is_floating_point() and buffer.dtype.itemsize > 1 and buffer.numel() and _is_constant(buffer):
            buffer.mul_(torch.empty_like(buffer).uniform_(0.5, 1.5)) if buffer.any() else buffer.normal_(0, 0.3)
    for weight in parameters.values():
        weight.mul_(torch.empty_like(weight).uniform_(0.5, 1.5))
    _mix_signs([one for one in parameters.values() if one.min() >= 0 or one.max() <= 0], still_works)


def _mix_signs(weights: list[torch.Tensor], still_works: Callable[[], bool]) -> None:
    """Pooling before a learnt factor, say, is right only while it is positive. One under a logarithm must stay so."""

    def flip() -> None:
        for weight in weights:
            signs = weight.new_ones(weight.numel())
            signs[min(1, len(signs) - 1) :: 4] = -1
            weight.mul_(signs.view(weight.shape))

    flip()
    if weights and not still_works():
        flip()
        if len(weights) > 1:
            _mix_signs(weights[: len(weights) // 2], still_works)
            _mix_signs(weights[len(weights) // 2 :], still_works)


def scaled(name: str, description: str, gains: Mapping[str, float]) -> WeightSet:
    def change(model: Module) -> None:
        for parameter, gain in gains.items():
            model.get_parameter(parameter).mul_(gain)

    return WeightSet(name, description, change)


def loud(copy: Module, call: Callable[[], object]) -> WeightSet:
    """Large inputs don't get past a norm or a sigmoid, so each layer is scaled until its own output is large."""
    with _Amplifier(float_parameters(copy)) as amplifier:
        call()
    return scaled("loud", f"weights so large that each layer's outputs are near {_LOUD:g}", amplifier.gains)


def one_sided(model: Module, call: Callable[[], object]) -> WeightSet | None:
    """A layer's outputs have both signs whatever its inputs, which hides a maximum over them that starts from 0."""
    with _BiasFinder(float_parameters(model)) as finder:
        call()
    shifts = finder.shifts

    def change(model: Module) -> None:
        for parameter, shift in shifts.items():
            model.get_parameter(parameter).add_(shift)

    moves = [f"{parameter} moved by {shift:+g}" for parameter, shift in shifts.items()]
    return WeightSet("one-sided", ", ".join(moves[:3]) + " and others" * (len(moves) > 3), change) if moves else None


def _hold_gates(model: Module, intake: float) -> None:
    """In PyTorch's own layers the second gate keeps the state. Elsewhere, some of many large biases will."""
    for module in model.modules():
        known = isinstance(module, torch.nn.LSTM | torch.nn.GRU | torch.nn.LSTMCell | torch.nn.GRUCell)
        for name, weight in module.named_parameters(recurse=False):
            if known and name.startswith("bias_hh"):
                gates = weight.view(4 if isinstance(module, torch.nn.LSTM | torch.nn.LSTMCell) else 3, -1)
                gates[1].uniform_(5, 9)
                if len(gates) == 4:  # An LSTM's cell must take in about as little as it forgets, or it saturates.
                    gates[0] = intake - gates[1]
            elif known and name.startswith("weight_hh"):
                weight.mul_(0.1)  # Over so long a memory, full feedback would be chaotic.
            elif not known and weight.is_floating_point() and weight.squeeze().dim() <= 1:
                weight.normal_(0, 5)


def held_gates(intake: float) -> WeightSet:
    """A deep stack needs a larger intake, since each layer passes on only a part of what it has kept."""
    description = "biases so large that a recurrence's gates stay open or shut"
    return WeightSet("gated", description, functools.partial(_hold_gates, intake=intake))


def _calm(model: Module) -> None:
    for name, weight in float_parameters(model).items():
        if name.endswith("bias"):
            weight.add_(1)


CALM = WeightSet("calm", "biases that keep most activations in their linear range", _calm)


def carrying(matrices: Collection[str]) -> WeightSet:
    def change(model: Module) -> None:
        for name, weight in float_parameters(model).items():
            weight.mul_(1e-3 if weight.dim() > 1 else 0)
            if name in matrices:  # In a wide one, the state usually comes after the input.
                weight[:, -len(weight) :].diagonal().add_(1)

    return WeightSet("carrying", "weights that carry a state through all steps", change)


class _Amplifier(EagerMode):
    """Scales the parameters of each operator as it first meets them, so that the gains don't compound."""

    def __init__(self, parameters: Tensors) -> None:
        super().__init__()
        self._waiting: dict[int, Tensors] = {}
        for name, one in parameters.items():
            self._waiting.setdefault(one.untyped_storage().data_ptr(), {})[name] = one.data
        self.gains: dict[str, float] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_alias(func):
            return func(*args, **kwargs)
        met: Tensors = {}
        for tensor in tensors_in([args, kwargs]):
            met |= self._waiting.pop(tensor.untyped_storage().data_ptr(), {})

        def size() -> float:
            if func._opname.rstrip("_") in ("add", "sub"):  # The other term may be loud already.
                return max(float(one.float().square().mean().sqrt()) for one in met.values())
            first = [args[0].clone()] if func._schema.is_mutable and torch.is_tensor(args[0]) else args[:1]
            result = next(tensors_in(func(*first, *args[1:], **kwargs)), None)
            return float(result.float().norm()) / result.numel() ** 0.5 if result is not None else 0

        if met and 0 < (before := size()) < _LOUD / 2:
            for gain in (_LOUD / before, before / _LOUD):  # The second is for a divisor.
                saved = [one.clone() for one in met.values()]
                for one in met.values():
                    one.mul_(gain)
                if _LOUD / 4 < size() < 4 * _LOUD:
                    self.gains |= dict.fromkeys(met, gain)
                    break
                for one, values in zip(met.values(), saved, strict=True):
                    one.copy_(values)
        return func(*args, **kwargs)


class _BiasFinder(EagerMode):
    """Finds the parameter that was last added before each maximum or minimum."""

    def __init__(self, parameters: Tensors) -> None:
        super().__init__()
        self._names = {one.untyped_storage().data_ptr(): name for name, one in parameters.items()}
        self._last: str | None = None
        self.shifts: dict[str, float] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func._opname, kwargs or {}
        bias = named_arguments(func, args, kwargs).get("bias")
        if is_product(name) or name.endswith("_norm"):
            self._last = None  # What was added before no longer moves all values one way.
        addends = args[:2] if name in ("add", "add_") else args[0] if name in PRODUCTS_WITH_ADDEND else bias
        for tensor in tensors_in(addends):
            self._last = self._names.get(tensor.untyped_storage().data_ptr(), self._last)
        if name in EXTREMES and self._last:
            self.shifts.setdefault(self._last, EXTREMES[name])
        return func(*args, **kwargs)


def _is_constant(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.flatten()[0]).all())
