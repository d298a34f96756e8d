"""How far from a float64 run each class of precision may be. docs/verification.md gives the reasons."""

import math
from dataclasses import dataclass, replace

import torch

from ...schemas import Precision
from ..device.tensors import dtype_name
from .compare import Distance

ORDER: tuple[Precision, ...] = ("fp32", "float16", "bfloat16", "reduced", "loose")
MEANINGLESS = 0.2
"""A bound on the RMS above this tells nothing: zeros are at 0.4."""

_ROUNDING = 2.0**-24
_LOOSE = Distance(1e-2, 8e-2)
_FEW_ELEMENTS = 64
_LONGEST_CHAIN = 1 << 22  # One accumulator over more terms than this is wrong by whole per cents.


@dataclass(frozen=True)
class Evidence:
    """How far PyTorch itself is from float64, on one output of one trial."""

    strict: Distance
    jittered: Distance
    """With every input moved by one unit in the last place."""
    eager: Distance
    """With PyTorch's default settings."""
    rounded: Distance | None
    """With the operands of products in fp16; None for a problem without products."""
    truncated: Distance | None
    """With those operands cut to TF32."""
    bfloat: Distance | None
    """With those operands in bfloat16; only when `loose` is accepted."""
    longest_sum: int
    has_steps: bool
    elements: int
    harsh: bool
    half: torch.dtype | None
    """The problem's own dtype, if that is half precision."""
    dtype: torch.dtype
    """Of this output."""

    @property
    def without_overflow(self) -> "Evidence":
        """Where fp16 operands overflow, TF32 ones still tell how exact ten bits are."""
        overflows = self.rounded and not math.isfinite(self.rounded.max)
        return replace(self, rounded=self.truncated) if overflows else self


def bounds(evidence: Evidence) -> dict[Precision, Distance]:
    exact = _exact(evidence)
    if evidence.dtype.is_floating_point and evidence.dtype.itemsize == 1:
        step = torch.finfo(evidence.dtype).eps  # Of fp8: a few elements may fall on the other side of one.
        exact += Distance(step / 16, step)
    found: dict[Precision, Distance] = {_half_name(evidence.half) if evidence.half else "fp32": exact}
    # The error of a few elements is a single draw, which can be small by luck.
    luck = 4 if evidence.elements < _FEW_ELEMENTS else 1
    if evidence.rounded and evidence.truncated:
        products = 4 * evidence.rounded | 2 * evidence.truncated | 2 * evidence.eager
        found["reduced"] = exact | luck * products | _floor(2.0**-11)
    found["loose"] = found.get("reduced", exact) | _LOOSE
    if evidence.harsh and evidence.bfloat:
        found["loose"] |= 4 * luck * evidence.bfloat
    return found


def _exact(evidence: Evidence) -> Distance:
    terms, strict = min(evidence.longest_sum, _LONGEST_CHAIN), evidence.strict
    few = evidence.elements < _FEW_ELEMENTS
    if evidence.half:
        return _floor(torch.finfo(evidence.half).eps) + (16 if few or evidence.harsh else 4) * strict
    intrinsics = 2.0**-12 if evidence.harsh else 2.0**-16
    # Rounding errors of a long sum add up like a random walk, and on harsh inputs all in one direction.
    summation = 1.5 * _ROUNDING * math.sqrt(terms) + (min(_ROUNDING * terms, 2.0**-7) if evidence.harsh else 0)
    worse_order = min(max(32, 2 * math.sqrt(terms)), 256) if few or evidence.harsh else 32
    bound = _floor(intrinsics + summation) + worse_order * strict + 8 * evidence.jittered
    # The values that cross a step add up as a square root, so there ten-bit operands err only about 30 times more.
    plainly = 16 if evidence.has_steps else 100
    if evidence.rounded and not evidence.harsh and not few and evidence.rounded.rms > plainly * strict.rms:
        # Where ten-bit operands show plainly, no allowance may hide them.
        return Distance(min(bound.rms, max(intrinsics + 16 * strict.rms, evidence.rounded.rms / 3)), bound.max)
    return bound


def _floor(rms: float) -> Distance:
    return Distance(rms, 4 * rms)


def _half_name(dtype: torch.dtype) -> Precision:
    return "float16" if dtype_name(dtype) == "float16" else "bfloat16"
