"""Draws a problem's inputs from other distributions than its own.

The random numbers are changed as `get_inputs` draws them, so whatever it then makes of them (a triangle, a symmetric
matrix, probabilities) still holds.
"""

import math
import random
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy
import torch

from ..device.models import seed_everything
from ..device.tensors import EagerMode, Tensors, leaves, map_leaves, sample
from ..refusal import Refusal
from .distributions import Distribution, Redraw

_FLOAT_SOURCES = {"rand", "randn", "rand_like", "randn_like", "uniform_", "normal_", "normal"}
_FRESH_DRAWS = (torch.ops.aten.rand.default, torch.ops.aten.randn.default)
_OTHER_SOURCES = {"randint", "randint_like", "random_", "randperm", "bernoulli", "bernoulli_"}
_FROM_OUTSIDE = "lift_fresh"  # How values from NumPy or from a list enter PyTorch.


@dataclass(frozen=True)
class Drawn:
    arguments: Any
    """Of `forward`, with None in the place of each tensor."""
    tensors: Tensors
    draws: int
    """How many random tensors went into them."""


def draw(
    get_inputs: Callable[[], Any], distribution: Distribution, seed: int, device: str, discrete: Collection[str] = ()
) -> Drawn:
    drawn = _draw(get_inputs, distribution.redraw, distribution.nudged, seed, device)
    if distribution.redraw and discrete:
        # Labels, indices and masks may be made from random floats, and must stay in their range.
        plain = _draw(get_inputs, None, distribution.nudged, seed, device).tensors
        drawn.tensors.update({name: plain[name] for name in discrete})
    if distribution.finish:
        drawn.tensors.update(distribution.finish(drawn.tensors))
    return drawn


def is_discrete(tensor: torch.Tensor) -> bool:
    """Integers, or whole numbers held as floats. In half precision every large number is whole."""
    if not tensor.is_floating_point():
        return not tensor.is_complex()
    if tensor.dtype.itemsize == 1 or not tensor.numel():
        return False
    picked = sample(tensor)
    large = picked.abs() >= 1 / torch.finfo(tensor.dtype).eps
    if (picked != picked.round()).any() or len(picked[large].unique()) > 2:
        return False
    return bool((tensor == tensor.round()).all())


def is_mask(tensor: torch.Tensor) -> bool:
    """Nothing but ones and zeros. A dummy mask never varies, and a random one is never padded."""
    return tensor.numel() > 1 and tensor.dtype.itemsize >= 1 + tensor.is_floating_point() and _is_binary(tensor)


def arguments_of(function: Callable[[], Any]) -> list[Any]:
    """A tensor or a dict would be taken apart into rows or keys."""
    found = function()
    if found is None or isinstance(found, torch.Tensor | Mapping):
        name = getattr(function, "__name__", "it")
        raise Refusal(
            "unverifiable", f"{name} must return a list of positional arguments, not a {type(found).__name__}"
        )
    return list(found)


def _is_binary(tensor: torch.Tensor) -> bool:
    return all(((values == 0) | (values == 1)).all() for values in (tensor[(0,) * tensor.dim()], tensor))


class _Redrawing(EagerMode):
    def __init__(self, redraw: Redraw | None, nudged: Collection[int], seed: int) -> None:
        super().__init__()
        self._redraw, self._nudged, self._seed = redraw, nudged, seed
        self.draws = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func._opname
        is_real = not ((kwargs or {}).get("dtype") or torch.float32).is_complex
        if self._redraw and func in _FRESH_DRAWS and is_real and math.prod(args[0]) > 1:
            func = torch.ops.aten.empty.memory_format  # Every value is about to be replaced.
        result = func(*args, **(kwargs or {}))
        if name == _FROM_OUTSIDE and _looks_random(result):
            result = result.clone()
            if self._redraw:
                zeros = result == 0  # NumPy may have made a triangle or padding of them.
                self._redraw(result)
                result.masked_fill_(zeros, 0)
        elif name in _FLOAT_SOURCES:
            if self._redraw and result.is_floating_point() and result.numel() > 1:
                self._redraw(result)
        elif name not in _OTHER_SOURCES:
            return result
        if self.draws in self._nudged and result.is_contiguous():
            _nudge(result.view(-1), random.Random(self._seed + self.draws), name not in _OTHER_SOURCES)
        self.draws += 1
        return result


def _looks_random(values: torch.Tensor) -> bool:
    """Unlike a table of constants, labels or sorted boundaries."""
    if not values.is_floating_point() or values.numel() < 16 or is_discrete(values):
        return False
    start = values.flatten()[:4096]
    return len(start.unique()) > 8 and bool((start.diff() > 0).any() and (start.diff() < 0).any())


def _nudge(values: torch.Tensor, secret: random.Random, continuous: bool) -> None:
    """Indices, labels and masks only change places, so that they stay valid."""
    length, margin = max(2, len(values) // 256), len(values) // 4
    start = secret.randint(margin, max(margin, len(values) - margin - length))
    stretch = values[start : start + length]
    stretch.copy_(stretch.flip(0) / 4 if continuous else stretch.flip(0))


def _draw(
    get_inputs: Callable[[], Any], redraw: Redraw | None, nudged: Collection[int], seed: int, device: str
) -> Drawn:
    stock_generator = numpy.random.default_rng

    def generator(seed: Any = None) -> numpy.random.Generator:
        """Without a seed, the same inputs could never be drawn again."""
        return stock_generator(random.getrandbits(62) if seed is None else seed)

    def on(place: str) -> tuple[list[Any], int]:
        seed_everything(seed)
        with (
            mock.patch.object(numpy.random, "default_rng", generator),
            torch.device(place),
            _Redrawing(redraw, nudged, seed) as mode,
        ):
            return arguments_of(get_inputs), mode.draws

    try:
        arguments, draws = on(device)
    except (TypeError, RuntimeError) as error:
        if device == "cpu" or isinstance(error, torch.OutOfMemoryError):
            raise
        arguments, draws = on("cpu")  # It insists on the CPU, through NumPy for instance.
    tensors = {name: leaf.detach().to(device) for name, leaf in leaves(arguments).items() if torch.is_tensor(leaf)}
    return Drawn(map_leaves(arguments, lambda name, leaf: None if name in tensors else leaf), tensors, draws)
