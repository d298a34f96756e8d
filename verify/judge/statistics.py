"""From interleaved times to a ratio with an interval, and from the ratios at several sizes to one."""

import math
import statistics
from collections.abc import Sequence

from ...schemas import Device, Ratio, SizeTiming, Timing
from ...schemas.varying import Sizes

# What repeating calls cannot show: each process has its own memory placement and launch cost.
_BETWEEN_PROCESSES: dict[Device, tuple[float, float]] = {"cuda": (0.002, 0.0003), "cpu": (0.03, 0.015)}
_WHEN_LAUNCH_BOUND = (0.2, 0.002)


def ratio(
    baseline_ms: Sequence[float], candidate_ms: Sequence[float], device: Device, launch_bound: bool = False
) -> Ratio:
    logs = log_ratios(baseline_ms, candidate_ms)
    low, high = median_interval(logs)
    share, ms = _WHEN_LAUNCH_BOUND if launch_bound else _BETWEEN_PROCESSES[device]
    margin = share + min(0.5, ms / min(statistics.median(baseline_ms), statistics.median(candidate_ms)))
    return Ratio(
        median=math.exp(statistics.median(logs)),
        low=math.exp(low - margin),
        high=math.exp(high + margin),
        baseline_ms=statistics.median(baseline_ms),
    )


def over_sizes(timed: Sequence[tuple[Sizes, Timing]]) -> Timing:
    """Geometric means. The ends of the intervals are averaged too, since what one process gets wrong holds for all."""
    timings = [timing for _, timing in timed]
    if not timed[0][0]:
        return timings[0]
    compiled = [one.compiled for one in timings if one.compiled]
    worst = min(timings, key=lambda one: one.eager.median / one.on_own_draw.median)
    return Timing(
        candidate_ms=statistics.geometric_mean(one.candidate_ms for one in timings),
        pairs=sum(one.pairs for one in timings),
        eager=_mean([one.eager for one in timings]),
        same_precision=_mean([one.same_precision for one in timings]),
        compiled=_mean(compiled) if len(compiled) == len(timings) else None,
        below_floor=any(one.below_floor for one in timings),
        timed_on=worst.timed_on,
        by_data={"own": _mean([one.on_own_draw for one in timings])},
        by_size=tuple(
            SizeTiming(
                sizes=sizes,
                candidate_ms=one.candidate_ms,
                launch_ms=one.launch_ms,
                eager=one.eager,
                compiled=one.compiled,
            )
            for sizes, one in sorted(timed, key=lambda pair: math.prod(pair[0].values()))
        ),
    )


def _mean(ratios: Sequence[Ratio]) -> Ratio:
    return Ratio(
        **{name: statistics.geometric_mean(getattr(one, name) for one in ratios) for name in Ratio.model_fields}
    )


def log_ratios(baseline_ms: Sequence[float], candidate_ms: Sequence[float]) -> list[float]:
    return [math.log(a / b) for a, b in zip(baseline_ms, candidate_ms, strict=True)]


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """Order statistics that hold the true median at least 95% of the time, whatever the distribution."""
    ordered, count = sorted(values), len(values)
    if count < 6:  # Even the range of so few falls short of 95%, so it is widened.
        spread = ordered[-1] - ordered[0]
        return ordered[0] - spread, ordered[-1] + spread
    outside, tail = 0, 1
    while 2 * (tail + math.comb(count, outside + 1)) <= 0.05 * 2**count:
        outside += 1
        tail += math.comb(count, outside)
    return ordered[outside], ordered[-1 - outside]
