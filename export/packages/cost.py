"""What is left of a kernel's speedup when it is called through its drop-in."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ...schemas import Device, Qualification, Ratio, SizeTiming, Timing
from ...schemas.ranking import beats_baseline

# The host's time in the drop-in's checks. benchmarks/dropin_cost.py measures it; these suit an H200's host.
_MS_A_CALL, _MS_AN_ARGUMENT, _MS_A_WEIGHT = 0.003, 0.001, 0.0015


class ThroughDropIn(NamedTuple):
    speedup: float
    """Where sizes vary, the geometric mean. At a size where the kernel loses, PyTorch runs, behind the checks."""
    wins: bool
    """Beyond the noise, at one size at least."""
    saved_ms: list[float]
    """In a call, at each timed size. It is negative where the kernel loses."""


def checks_ms(facts: Qualification) -> float:
    return _MS_A_CALL + _MS_AN_ARGUMENT * len(facts.inputs) + _MS_A_WEIGHT * len(facts.weights)


def through_drop_in(timing: Timing, facts: Qualification, device: Device) -> ThroughDropIn:
    cost = checks_ms(facts)
    points: Sequence[Timing | SizeTiming] = timing.by_size or [timing]
    ratios, saved, kept = [], [], []
    for point in points:
        # A GPU works while the host checks, so the checks cost nothing unless the host is what it waits for.
        ms = max(point.candidate_ms, point.launch_ms + cost) if device == "cuda" else point.candidate_ms + cost
        ratios.append(ratio := _scaled(point.eager, point.candidate_ms / ms))
        saved.append(ms * (ratio.median - 1))
        falling_back = point.eager.baseline_ms / (point.eager.baseline_ms + cost)
        kept.append(falling_back if timing.by_size and ratio.median < 1 else ratio.median)
    speedup = statistics.geometric_mean(kept)
    return ThroughDropIn(speedup, speedup > 1 and any(map(beats_baseline, ratios)), saved)


def _scaled(ratio: Ratio, factor: float) -> Ratio:
    return ratio.model_copy(update={name: getattr(ratio, name) * factor for name in ("median", "low", "high")})
