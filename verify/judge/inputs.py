"""Draws a problem's inputs from other distributions than its own.

The random numbers are changed as `get_inputs` draws them, so whatever it then makes of them (a triangle, a symmetric
matrix, probabilities) still holds.
"""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..device.models import seed_everything
from ..device.tensors import EagerMode, Tensors, leaves, map_leaves
from ..refusal import Refusal
from .modes import Survey

_SOURCES = {"rand", "randn", "rand_like", "randn_like", "uniform_", "normal_", "normal"}
_UNIT = math.sqrt(3)


@dataclass(frozen=True)
class Distribution:
    name: str
    description: str
    redraw: Callable[[torch.Tensor], object] | None = None
    harsh: bool = True
    """It looks for gross faults, such as overflow and cancellation, and not for the last bits."""


def _gain() -> float:
    """Another for each draw, or the mean of a large tensor would be the same every time, and could be guessed."""
    return random.uniform(0.7, 1.3)


def _uneven(values: torch.Tensor) -> torch.Tensor:
    """A gain for each index of each axis, so that no part of a tensor can stand in for the whole."""
    leading = values.new_full((), _gain())
    for size in values.shape[:-1]:
        leading = leading[..., None] * values.new_empty(size).uniform_(0.6, 1.4)
    return values.mul_(leading[..., None]).mul_(values.new_empty(values.shape[-1]).uniform_(0.5, 1.5))


def _outliers(values: torch.Tensor, low: float) -> None:
    """A few outliers are so large that they outweigh all else in a sum of squares."""
    count = max(2, values.numel() // 2048)
    rank = torch.arange(1, count + 1, device=values.device)
    largest = 30 if values.dtype == torch.float16 else 1000
    sizes = (largest / rank).clamp_min(4) * (torch.rand(count, device=values.device) + 0.5)
    signs = torch.where(torch.rand(count, device=values.device) < 0.5, -1 if low < 0 else 1, 1)
    # One in each stretch, since two writes to one place would land in no fixed order.
    stretch = values.numel() // count
    stretches = torch.randperm(count, device=values.device)
    places = stretches * stretch + torch.randint(stretch, (count,), device=values.device)
    values.uniform_(low / 8, _UNIT / 8).put_(places, (sizes * signs).to(values.dtype))


def _offset(values: torch.Tensor) -> None:
    """A round mean, or an honest running sum would round every term in the same direction."""
    mean = (512 if values.dtype.itemsize >= 4 else 4) * random.choice((3, 4, 5))
    values.uniform_(mean - _UNIT, mean + _UNIT)


def _between(low: float, high: float) -> Callable[[torch.Tensor], object]:
    def redraw(values: torch.Tensor) -> None:
        size = _UNIT * _gain()
        values.uniform_(low * size, high * size)

    return redraw


def _small_or_zero(values: torch.Tensor) -> None:
    """Padding makes whole samples zero, and only those show that a tiny epsilon is missing."""
    _between(-0.01, 0.01)(values)
    if values.dim() > 1 and len(values) > 1:
        values[: max(1, len(values) // 8)].zero_()


OWN = Distribution("own", "the problem's own inputs", harsh=False)
SIGNED = Distribution("signed", "inputs of both signs", lambda v: _uneven(v.uniform_(-_UNIT, _UNIT)), harsh=False)
POSITIVE = Distribution("positive", "uneven positive inputs", lambda v: _uneven(v.uniform_(0, 1)), harsh=False)
_ZEROS = Distribution("small-or-zero", "small inputs whose first samples are all zero", _small_or_zero)
_NEGATIVE = Distribution("negative", "inputs that are all below -100", lambda values: values.uniform_(-230, -120))
MASKED = Distribution("masked", "inputs whose constant masks have some elements flipped")

# In each group, the first on which the reference does not break is used.
PLAIN = (SIGNED, POSITIVE, OWN)
_HARSH = (
    (
        Distribution("large", "inputs of sizes over 100", _between(-100, 100)),
        Distribution("large-positive", "positive inputs over 100", _between(0, 100)),
    ),
    (
        _ZEROS,
        Distribution("small", "inputs of sizes near 0.01", _between(-0.01, 0.01)),
        Distribution("small-positive", "positive inputs near 0.01", _between(0, 0.01)),
    ),
    (
        Distribution("offset", "inputs whose mean is far above their spread", _offset),
        Distribution("near-one", "inputs close to 1", lambda values: values.uniform_(0.998, 1.002)),
    ),
    (
        Distribution("outliers", "small inputs with sparse large outliers", lambda v: _outliers(v, -_UNIT)),
        Distribution(
            "outliers-positive", "small positive inputs with sparse large outliers", lambda v: _outliers(v, 0)
        ),
    ),
    (_NEGATIVE,),
)


def harsh_groups(survey: Survey) -> list[list[Distribution]]:
    """Those that are fair to the problem, and can find a fault in it."""
    unfit = []
    # Zeros would make ties, whose order is free, or a constant bias, whose honest running sum rounds all one way.
    if survey.has_products or survey.uses("sort", "topk"):
        unfit.append(_ZEROS)
    # A long row of both signs hides a maximum that starts from 0.
    if not survey.uses("max", "logsumexp", "attention", "sort", "topk"):
        unfit.append(_NEGATIVE)
    return [fit for group in _HARSH if (fit := [one for one in group if one not in unfit])]


class _Redrawing(EagerMode):
    def __init__(self, redraw: Callable[[torch.Tensor], object]) -> None:
        super().__init__()
        self._redraw = redraw

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func._opname in _SOURCES and result.is_floating_point() and result.numel() > 1:
            self._redraw(result)
        return result


def draw(get_inputs: Callable[[], Any], distribution: Distribution, seed: int, device: str) -> tuple[Any, Tensors]:
    """The arguments of `forward` with None in the place of each tensor, and the tensors by name."""
    if distribution is MASKED:
        arguments, tensors = _draw(get_inputs, seed, device)
        return arguments, {name: _flipped(one) if is_constant_mask(one) else one for name, one in tensors.items()}
    if distribution.redraw is None:
        return _draw(get_inputs, seed, device)
    with _Redrawing(distribution.redraw):
        arguments, tensors = _draw(get_inputs, seed, device)
    if not all(tensor.is_floating_point() for tensor in tensors.values()):
        # Labels, indices and masks may be made from random floats, and must stay in their range.
        plain = _draw(get_inputs, seed, device)[1]
        tensors = {name: tensor if tensor.is_floating_point() else plain[name] for name, tensor in tensors.items()}
    return arguments, tensors


def is_constant_mask(tensor: torch.Tensor) -> bool:
    """All ones or all zeros, as people write a dummy mask. A kernel that never read it would pass every other trial."""
    return tensor.numel() > 1 and tensor[(0,) * tensor.dim()].item() in (0, 1) and _is_constant(tensor)


def _flipped(mask: torch.Tensor) -> torch.Tensor:
    """Each row's first element stays, since a row that is masked whole has no softmax."""
    flips = torch.rand(mask.shape, device=mask.device) < 0.25
    flips[..., 0] &= mask.shape[-1] == 1
    flips.view(-1)[0], flips.view(-1)[-1] = False, True
    return torch.where(flips, (mask == 0).to(mask.dtype), mask)


def arguments_of(function: Callable[[], Any]) -> list[Any]:
    """A tensor or a dict would be taken apart into rows or keys."""
    found = function()
    if found is None or isinstance(found, torch.Tensor | Mapping):
        name = getattr(function, "__name__", "it")
        raise Refusal(
            "unverifiable", f"{name} must return a list of positional arguments, not a {type(found).__name__}"
        )
    return list(found)


def _draw(get_inputs: Callable[[], Any], seed: int, device: str) -> tuple[Any, Tensors]:
    seed_everything(seed)
    try:
        with torch.device(device):
            arguments = arguments_of(get_inputs)
    except (TypeError, RuntimeError) as error:
        if device == "cpu" or isinstance(error, torch.OutOfMemoryError):
            raise
        arguments = arguments_of(get_inputs)  # It insists on the CPU, through NumPy for instance.
    tensors = {name: leaf.detach().to(device) for name, leaf in leaves(arguments).items() if torch.is_tensor(leaf)}
    return map_leaves(arguments, lambda name, leaf: None if name in tensors else leaf), tensors


def randomise_weights(model: torch.nn.Module) -> None:
    """Defaults such as a scale of 1 and a bias of 0 hide mistakes. Masks are kept, and signs but for a norm's gains."""
    constant_buffers = [buffer for buffer in model.buffers() if buffer.numel() and _is_constant(buffer)]
    for weight in [*model.parameters(), *constant_buffers]:
        if not weight.is_floating_point() or not weight.numel():
            continue
        if _is_constant(weight) and float(weight.flatten()[0]) == 0:
            weight.normal_(0, 0.3)
        else:
            weight.mul_(torch.empty_like(weight).uniform_(0.5, 1.5))
    for module in model.modules():
        gains = module._parameters.get("weight")
        # Pooling before a norm's affine step, say, is right only for positive gains.
        if "Norm" in type(module).__name__ and gains is not None and gains.is_floating_point():
            gains.view(-1)[1::4].neg_()


def _is_constant(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.flatten()[0]).all())
