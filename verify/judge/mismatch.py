"""Says where and how far an output is off, for whoever repairs the kernel."""

import math
from collections.abc import Iterator

import numpy
import torch

from .compare import Distance, distance, residuals

_MOST_STRETCHES = 8
_ERRORS_PER_INDEX = 20
"""With fewer, an index can be spared by chance."""


def describe_mismatch(got: torch.Tensor, truth: torch.Tensor, scale: float, bound: Distance) -> str:
    off = torch.empty(truth.numel(), dtype=torch.bool, device=truth.device)
    wrong = not_numbers = start = 0
    worst, worst_size = 0, -1.0
    for residual in residuals(got, truth, scale):
        not_numbers += int(residual.isnan().sum())
        chunk = off[start : start + len(residual)]
        wrong += int(torch.gt(residual.nan_to_num_(math.inf, math.inf), bound.max, out=chunk).sum())
        if float(residual.max()) > worst_size:
            worst, worst_size = start + int(residual.argmax()), float(residual.max())
        start += len(residual)

    def at(position: int) -> str:
        index = tuple(map(int, numpy.unravel_index(position, truth.shape)))
        return f"{list(index)} is {got[index].item():.7g} instead of {truth[index].item():.7g}"

    parts = [f"{wrong} of {truth.numel()} elements are off"] if wrong else ["no one element stands out"]
    parts += _confined_axes(off.view(truth.shape), wrong)
    if not_numbers:
        parts.append(
            f"{not_numbers} are NaN (never written, or an overflow such as inf / inf, which fast-math flags invite)"
        )
    if wrong and (first := int(off.view(torch.uint8).argmax())) != worst:
        parts.append(f"the first: {at(first)}")
    parts.append(f"the worst: {at(worst)}")
    found = distance(got, truth, scale)
    name, error, most = ("RMS", found.rms, bound.rms) if found.rms > bound.rms else ("largest", found.max, bound.max)
    parts.append(f"the {name} relative error is {error:.2g}, and {most:.2g} is allowed")
    return "; ".join(parts)


def _confined_axes(off: torch.Tensor, wrong: int) -> Iterator[str]:
    """An edge, a tile or every fourth row points at its loop."""
    for axis, size in enumerate(off.shape):
        hit = off.any(dim=[other for other in range(off.dim()) if other != axis])
        if 0 < (count := int(hit.sum())) < size and (wrong >= _ERRORS_PER_INDEX * count or count == 1 < wrong):
            yield f"on axis {axis} they lie only at {_stretches(hit)} ({count} of {size} indices)"


def _stretches(hit: torch.Tensor) -> str:
    edges = torch.nn.functional.pad(hit, (1, 1)).diff().nonzero().view(-1, 2)
    shown = [f"{start}-{end - 1}" if end - start > 1 else str(start) for start, end in edges[:_MOST_STRETCHES].tolist()]
    return ", ".join(shown + ["..."] * (len(edges) > _MOST_STRETCHES))
