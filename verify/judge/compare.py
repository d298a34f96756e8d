"""How far one tensor is from another, over every element and in chunks."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ..device.tensors import widened

_TINY = 1e-30
_LEAST_FILL = 5000
_CHUNK = {"cpu": 1 << 18, "cuda": 1 << 27}


@dataclass(frozen=True)
class Distance:
    """Over each element's error, divided by its own size plus the output's scale. NaN counts as infinitely far."""

    rms: float
    max: float

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(self.rms + other.rms, self.max + other.max)

    def __rmul__(self, factor: float) -> "Distance":
        return Distance(factor * self.rms, factor * self.max)

    def __or__(self, other: "Distance") -> "Distance":
        return Distance(max(self.rms, other.rms), max(self.max, other.max))

    def within(self, bound: "Distance") -> bool:
        return self.rms <= bound.rms and self.max <= bound.max


def scale_of(truth: torch.Tensor) -> float:
    """The RMS, with infinities and fills such as -1e9 counted as zeros: they would hide any error in the rest."""
    if not truth.numel() or not (truth.is_floating_point() or truth.is_complex()):
        return 1.0
    truth = widened(truth)
    if not math.isfinite(norm := float(torch.linalg.vector_norm(truth))):
        truth = truth.nan_to_num(0, 0, 0)
        norm = float(torch.linalg.vector_norm(truth))
    if norm >= _LEAST_FILL and (top := float(torch.linalg.vector_norm(truth, math.inf))) >= _LEAST_FILL:
        norm = _norm_without_fill(truth, top) or norm
    return norm / math.sqrt(truth.numel())


def _norm_without_fill(truth: torch.Tensor, top: float) -> float | None:
    """A fill is one huge value, or twice that where two masks add up, with nothing between it and the rest."""
    squares, fills = 0.0, 0
    for chunk in truth.reshape(-1).split(_CHUNK[truth.device.type]):
        sizes = chunk.abs().double()
        huge = sizes > top / 100
        if (huge & ((sizes / top - 1).abs() > 0.01) & ((sizes / top - 0.5).abs() > 0.01)).any():
            return None
        fills += int(huge.sum())
        squares += float(sizes.masked_fill_(huge, 0).square_().sum())
    return math.sqrt(squares) if fills > 1 else None


def distance(got: torch.Tensor, truth: torch.Tensor, scale: float) -> Distance:
    if not truth.numel():
        return Distance(0, 0)
    parts = [torch.stack([torch.linalg.vector_norm(one), one.max()]) for one in residuals(got, truth, scale)]
    norms, maxima = torch.stack(parts).double().nan_to_num(math.inf, math.inf).T
    return Distance(float(norms.norm()) / math.sqrt(truth.numel()), float(maxima.max()))


def share_off(got: torch.Tensor, truth: torch.Tensor, scale: float, most: float) -> float:
    right = sum(int((residual <= most).sum()) for residual in residuals(got, truth, scale))
    return 1 - right / max(1, truth.numel())


def residuals(got: torch.Tensor, truth: torch.Tensor, scale: float) -> Iterator[torch.Tensor]:
    size = _CHUNK[truth.device.type]
    for ours, right in zip(got.reshape(-1).split(size), truth.reshape(-1).split(size), strict=True):
        if not right.is_floating_point() and not right.is_complex():
            yield (ours != right).float()
            continue
        wide = torch.promote_types(widened(right).dtype, torch.float32)
        ours, right = ours.to(wide), right.to(wide)
        if right.is_cuda and not right.is_complex():
            yield _fused_residual()(ours, right, scale=max(scale, _TINY))
        else:
            residual = (ours - right).abs().div_(right.abs().add_(max(scale, _TINY)))
            # Equal infinities differ by NaN.
            yield residual.masked_fill_(ours == right, 0) if residual.max().isnan() else residual


@functools.cache
def _fused_residual() -> Callable[..., torch.Tensor]:
    """The same formula in one pass: outputs reach several gigabytes, and each is compared many times."""
    source = """template <typename T> T residual(T ours, T right, T scale) {
        return ours == right ? T(0) : ::fabs(ours - right) / (::fabs(right) + scale);
    }"""
    return torch.cuda.jiterator._create_jit_fn(source, scale=1.0)
