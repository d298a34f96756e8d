"""Finds out what the verifier did not record about a kernel, by trying it once on copies of the weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .comparing import close, same, tensors_in
from .conditions import HERE
from .instance import Instance
from .samples import GREATEST, LEAST, USUAL, draw, map_tensors
from .watch import Tensors

_DELAYS = (10_000_000, 50_000_000, 250_000_000)
"""In cycles of the GPU. The next is tried if the host took longer than that to launch the kernel."""


class Habits(NamedTuple):
    written: frozenset[str]
    """The weights that it changes, of which it must get copies."""
    caches: bool
    """It may keep what it derives from the weights, so that every write to them must be noticed."""
    follows_the_stream: bool


_known: list[Habits] = []


def habits(weights: Tensors, device: torch.device) -> Habits:
    if not _known:
        _known.append(_rehearse(weights, device))
        if device.type == "cuda":
            torch.cuda.empty_cache()  # What the side stream allocated is of no use to any other.
    return _known[0]


def _rehearse(weights: Tensors, device: torch.device) -> Habits:
    instance = Instance(weights, device, copied=weights)
    # Not on the caller's inputs: a warm-up is often made with zeros, on which nothing shows.
    calls = [draw(sizes, device) for sizes in dict.fromkeys([USUAL, LEAST, GREATEST])]
    _outputs(instance, calls)
    own = instance.weights()
    written = frozenset(name for name, one in weights.items() if name not in own or not same(one, own[name]))
    # Without the word it cannot know the stream, and a race that is sure to be lost need not be run.
    text = (HERE / "kernel.py").read_text(encoding="utf-8").lower()
    side = torch.cuda.Stream() if device.type == "cuda" and ("stream" in text or "triton" in text) else None
    follows = side is not None and all(_follows_the_stream(instance, call, side) for call in calls)
    return Habits(written, bool(written) or _caches(instance, calls, device), follows)


def _outputs(instance: Instance, calls: Sequence[Sequence[Any]]) -> list[torch.Tensor]:
    return [one.clone() for call in calls for one in tensors_in(instance.try_out(map_tensors(call, torch.clone)))]


def _caches(instance: Instance, calls: Sequence[Sequence[Any]], device: torch.device) -> bool:
    """No, if after a secret change of the weights it gives the very bits that a new instance gives."""
    if not (weights := instance.weights()):
        return False
    if any(one.numel() > 1 and not (one.is_floating_point() and one.itemsize > 1) for one in weights.values()):
        return True  # A table of integers cannot be changed at will.
    for one in weights.values():
        if one.is_floating_point():
            one.data.mul_(0.75).add_(2.0**-7)
    old, new = _outputs(instance, calls), _outputs(Instance(weights, device, copied=()), calls)
    return not all(same(a, b) and bool(a.isfinite().all()) for a, b in zip(old, new, strict=True))


def _follows_the_stream(instance: Instance, arguments: Sequence[Any], side: torch.cuda.Stream) -> bool:
    """The inputs arrive late on a side stream, so work that is launched elsewhere finds others in their place."""
    expected = _outputs(instance, [arguments])
    for cycles in _DELAYS:
        late = map_tensors(arguments, lambda one: one * 0 if one.is_floating_point() else one.clone())
        if all(map(same, tensors_in(late), tensors_in(arguments))):
            return False  # Nothing would show.
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            instance.try_out(late)  # Whatever a new stream needs is set up now.
            torch.cuda.synchronize()
            torch.cuda._sleep(cycles)
            awake = side.record_event()
            for place, values in zip(tensors_in(late), tensors_in(arguments), strict=True):
                place.copy_(values)
            output = [one.clone() for one in tensors_in(instance.try_out(late))]
            launched_in_time = not awake.query()
        torch.cuda.synchronize()
        if launched_in_time:
            return close(output, expected)
    return False  # It waits for the device, so it could not be captured in a graph either.
