"""The kinds of input on which candidates are checked and timed. `drawing` applies them to a problem."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from ..device.tensors import Tensors
from .modes import Survey

Redraw = Callable[[torch.Tensor], object]

PLACES = ("first", "middle", "last")
_UNIT = math.sqrt(3)


@dataclass(frozen=True)
class Distribution:
    name: str
    description: str
    redraw: Redraw | None = None
    """Replaces all values of each tensor of random floats as `get_inputs` draws it."""
    harsh: bool = True
    """It looks for gross faults, such as overflow and cancellation, and not for the last bits."""
    finish: Callable[[Tensors], Tensors] | None = None
    """Replaces some of the finished inputs."""
    nudged: Collection[int] = ()
    """The draws of `get_inputs`, counted from 0, in which a short stretch is changed."""


def _gain() -> float:
    """Another for each draw, or the mean of a large tensor would be the same every time, and could be guessed."""
    return random.uniform(0.7, 1.3)


def _uneven(values: torch.Tensor) -> torch.Tensor:
    """A gain for each index of each axis, so that no part of a tensor can stand in for the whole."""
    leading = values.new_full((), _gain())
    for size in values.shape[:-1]:
        leading = leading[..., None] * values.new_empty(size).uniform_(0.6, 1.4)
    return values.mul_(leading[..., None]).mul_(values.new_empty(values.shape[-1]).uniform_(0.5, 1.5))


def _between(low: float, high: float, *gains: float) -> Redraw:
    """Successive stretches take the gains, so that a look at one part says nothing about the rest."""

    def redraw(values: torch.Tensor) -> None:
        size = _UNIT * _gain()
        values.uniform_(low * size, high * size)
        if gains and values.is_contiguous() and values.numel() >= len(gains):
            for stretch, gain in zip(values.view(-1).tensor_split(len(gains)), gains, strict=True):
                stretch.mul_(gain)

    return redraw


_large = _between(-100, 100, 0.01, 1, 1, 1, 1, 1, 1, 0.01)
_small = _between(-0.01, 0.01, 1, 1, 1, 1, 0.3, 0.1, 0.03, 0.01)


def _small_or_zero(values: torch.Tensor) -> None:
    """Padding makes whole samples zero, and only those show that a tiny epsilon is missing."""
    _small(values)
    if values.dim() > 1 and len(values) > 1:
        values[: max(1, len(values) // 8)].zero_()


def _outliers(values: torch.Tensor, largest: float) -> None:
    """A few outliers are so large that they outweigh all else in a sum of squares."""
    count = max(2, values.numel() // 2048)
    rank = torch.arange(1, count + 1, device=values.device)
    sizes = (largest / rank).clamp_min(4) * (torch.rand(count, device=values.device) + 0.5)
    signs = torch.where(torch.rand(count, device=values.device) < 0.5, -1, 1)
    # One in each stretch, since two writes to one place would land in no fixed order.
    stretch = values.numel() // count
    stretches = torch.randperm(count, device=values.device)
    places = stretches * stretch + torch.randint(stretch, (count,), device=values.device)
    values.uniform_(-_UNIT / 8, _UNIT / 8).put_(places, (sizes * signs).to(values.dtype))
    for sign in (-1, 1):
        for place in _ends(values):
            values[place] = sign * largest * _gain() / 2
    for end in (0, -1):
        values[(end,) * values.dim()] = 3 * largest * _gain()


def _ends(values: torch.Tensor) -> Iterator[tuple[int, ...]]:
    """A random place at each end of each axis, since loops go wrong there."""
    for axis, end in itertools.product(range(values.dim()), (0, -1)):
        yield tuple(end if one == axis else random.randrange(size) for one, size in enumerate(values.shape))


def _offset(values: torch.Tensor, means: Sequence[float]) -> None:
    """A round mean, or an honest running sum would round every term in the same direction."""
    mean = random.choice(means)
    values.uniform_(mean - _UNIT, mean + _UNIT)


def _far_below_zero(values: torch.Tensor) -> None:
    """A few are far above the rest and each other, so that a maximum that skips some lets an exponential overflow."""
    values.uniform_(-2200, -2000)
    for rows in values.tensor_split(8):
        rows.add_(torch.empty_like(rows).exponential_(1 / 200).sub_(700).clamp_(0, 1100))
    for place in [*_ends(values), *_ends(values)]:  # Twice, since a row may hold another high value by chance.
        values[place] = random.uniform(-1000, -900)
    if values.numel() in values.shape:  # Likely a bias, whose peaks would be the maxima of every row.
        values.sub_(-2100).div_(4).add_(-2100)


def _peak(values: torch.Tensor, greatest: str, least: str) -> None:
    """High enough that an exponential overflows if the maximum misses it."""
    values.uniform_(-_UNIT, _UNIT)
    for place, height in (least, -150), (greatest, 170):
        values[tuple((size - 1) * PLACES.index(place) // 2 for size in values.shape)] = height + 30 * _gain()


def _heavy_tails(values: torch.Tensor) -> None:
    values.normal_(0, _gain())
    for rows in values.tensor_split(8):  # Inputs can fill a tenth of the device.
        rows.mul_(torch.empty_like(rows).normal_(0, 0.7).exp_())


def _outlier_channels(values: torch.Tensor, channels_first: bool) -> None:
    channels = values.normal_(0, _gain()).movedim(1 if channels_first and values.dim() > 2 else -1, -1)
    gains = values.new_ones(channels.shape[-1])
    gains[random.sample(range(len(gains)), math.ceil(len(gains) / 100))] = 20
    channels.mul_(gains)


def _or_positive(name: str, description: str, redraw: Redraw) -> list[Distribution]:
    def positive(values: torch.Tensor) -> None:
        redraw(values)
        values.abs_()

    return [
        Distribution(name, description, redraw),
        Distribution(f"{name}-positive", f"{description}, all positive", positive),
    ]


OWN = Distribution("own", "the problem's own inputs", harsh=False)
SIGNED = Distribution("signed", "inputs of both signs", lambda v: _uneven(v.uniform_(-_UNIT, _UNIT)), harsh=False)
POSITIVE = Distribution("positive", "uneven positive inputs", lambda v: _uneven(v.uniform_(0, 1)), harsh=False)
TINY = Distribution("tiny", "inputs of sizes near 0.001", _between(-0.001, 0.001))

# In each group, the first on which the reference does not break is used.
PLAIN = (SIGNED, POSITIVE, OWN)


def ordinary_groups(survey: Survey) -> dict[str, list[Distribution]]:
    """Inputs as networks produce them. A speedup must hold on each."""
    channels_first = survey.uses("convolution", "pool", "batch_norm", "group_norm")
    kinds: list[tuple[str, str, Redraw]] = [
        ("larger", "inputs three times larger than unit size", lambda values: values.normal_(0, 3 * _gain())),
        ("heavy-tails", "inputs with heavy tails", _heavy_tails),
        (
            "outlier-channels",
            "inputs in which 1% of the channels are 20 times larger",
            functools.partial(_outlier_channels, channels_first=channels_first),
        ),
    ]
    return {kind[0]: _or_positive(*kind) for kind in kinds}


def harsh_groups(survey: Survey, half: torch.dtype | None) -> dict[str, list[Distribution]]:
    """Those that are fair to the problem, and can find a fault in it. Draws may be cast to `half` afterwards."""
    # In bfloat16, a mean of 12 would hide a term that is missing from a sum of a few hundred. In float32, one of 1,536
    # can hide cancellation behind a residual, so the lower ones are for a reference that cannot bear the highest.
    offsets = [
        functools.partial(_offset, means=means)
        for means in ([(18, 19, 20)] if half else [(2560, 3072, 3584), (1280, 1536, 1792), (640, 768, 896)])
    ]
    outliers = functools.partial(_outliers, largest=30 if half == torch.float16 else 1000)
    groups = {
        "large": _or_positive("large", "inputs of sizes over 100", _large),
        "small": _or_positive("small", "inputs of sizes from 0.01 down to 0.0001", _small),
        "offset": [
            *(Distribution("offset", "inputs whose mean is far above their spread", offset) for offset in offsets),
            Distribution("near-one", "inputs close to 1", lambda values: values.uniform_(0.998, 1.002)),
        ],
        "outliers": _or_positive("outliers", "small inputs with sparse large outliers", outliers),
    }
    # Zeros would make ties, whose order is free, or a constant bias, whose honest running sum rounds all one way.
    if not survey.has_products and not survey.uses("sort", "topk"):
        zeros = Distribution("small-or-zero", "small inputs whose first samples are all zero", _small_or_zero)
        groups["small"].insert(0, zeros)
    # A long row of both signs hides a maximum that starts from 0.
    if survey.uses("max", "logsumexp", "attention", "sort", "topk"):
        groups["negative"] = [
            Distribution("negative", "inputs that are all below -900", _far_below_zero),
            Distribution("less-negative", "inputs that are all below -100", lambda v: v.uniform_(-230, -120)),
        ]
    for greatest, least in itertools.pairwise([*PLACES, PLACES[0]] if survey.has_few_winners else []):
        name, redraw = f"peak-{greatest}", functools.partial(_peak, greatest=greatest, least=least)
        groups[name] = _or_positive(
            name, f"inputs with a peak in the {greatest} value and a dip in the {least}", redraw
        )
    return groups


def masked(masks: Collection[str]) -> list[Distribution]:
    """Either value of a mask may be the one that keeps an element, so the commoner is tried first."""

    def padded(inputs: Tensors, inverted: bool) -> Tensors:
        def one(mask: torch.Tensor) -> torch.Tensor:
            axis = max(axis for axis, size in enumerate(mask.shape) if size > 1)
            mostly_ones = 2 * int(mask.count_nonzero()) >= mask.numel()
            return (_padding(mask, axis) != (mostly_ones != inverted)).to(mask.dtype)

        return {name: one(inputs[name]) for name in masks}

    description = "inputs whose masks have padding on the left, on the right and in between"
    return [
        Distribution(name, description, finish=functools.partial(padded, inverted=inverted))
        for name, inverted in (("masked", False), ("masked-inverted", True))
    ]


def minus_infinity(name: str, axis: int) -> Distribution:
    def padded(inputs: Tensors) -> Tensors:
        return {name: inputs[name].masked_fill(_padding(inputs[name], axis), -math.inf)}

    return Distribution("minus-infinity", "inputs that are padded with -inf", SIGNED.redraw, finish=padded)


def shifted(mean: float) -> Distribution:
    return Distribution("shifted", f"inputs near {mean:g}", lambda values: values.normal_(mean * _gain(), 1))


def nudged(base: Distribution, draws: Collection[int]) -> Distribution:
    description = "the inputs of the call before, with a few values changed"
    return replace(base, name="nudged", description=description, nudged=draws)


def _padding(like: torch.Tensor, axis: int) -> torch.Tensor:
    """True for a stretch at each end of each row, and for holes. No row is all padding: it would have no softmax."""
    size, device = like.shape[axis], like.device
    rows = [1 if each == axis else length for each, length in enumerate(like.shape)]
    place = torch.arange(size, device=device).view([size if each == axis else 1 for each in range(like.dim())])
    first = torch.randint(size * 3 // 4 + 1, rows, device=device)
    first.view(-1)[0] = size // 2
    end = size - torch.randint(size // 4 + 1, rows, device=device)
    padding = torch.empty(like.shape, dtype=torch.bool, device=device).bernoulli_(0.2)
    return padding.logical_or_(place < first).logical_or_(place >= end).logical_and_(place != first)
