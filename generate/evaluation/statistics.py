"""Estimates with 95% intervals. The problem is the unit throughout: samples of one problem are not independent."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean, stdev

from ...schemas import Frozen

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Score(Frozen):
    value: float
    low: float | None
    """With `high`, a 95% interval. Null where one problem cannot give one."""
    high: float | None
    problems: int
    """How many it rests on."""


def pass_at(k: int, samples: int, right: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a right one. It is unbiased."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def mean_share(shares: Sequence[float]) -> Score | None:
    """Wilson's interval. No share varies more than a coin does, so it errs on the wide side."""
    if not shares:
        return None
    count, mean = len(shares), fmean(shares)
    centre = (count * mean + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(count * mean * (1 - mean) + Z**2 / 4) / (count + Z**2)
    low, high = max(0.0, centre - half), min(1.0, centre + half)
    return Score(value=mean, low=min(low, mean), high=max(high, mean), problems=count)


def mean_difference(differences: Sequence[float]) -> Score | None:
    """Of paired shares, with Agresti and Min's interval.

    It adds half a win, half a loss and one tie, so that a few problems that all agree do not look like certainty.
    """
    if not differences:
        return None
    count = len(differences) + 2
    centre = sum(differences) / count
    half = Z * math.sqrt(((sum(each**2 for each in differences) + 1) / count - centre**2) / count)
    low, high = max(-1.0, centre - half), min(1.0, centre + half)
    return Score(value=fmean(differences), low=low, high=high, problems=len(differences))


def geometric_mean(logs: Sequence[float]) -> Score | None:
    """Of ratios, given as their logarithms, with Student's interval."""
    if not logs:
        return None
    count, mean = len(logs), fmean(logs)
    if count == 1:
        return Score(value=math.exp(mean), low=None, high=None, problems=1)
    half = student_t(count - 1) * stdev(logs) / math.sqrt(count)
    return Score(value=math.exp(mean), low=math.exp(mean - half), high=math.exp(mean + half), problems=count)


@cache
def student_t(freedom: int) -> float:
    """The t within which, on both sides, 95% of Student's distribution lies."""
    # With t = sqrt(freedom) * tan(angle), the density of the angle is a power of its cosine.
    steps = 4096
    width = min(math.pi / 2, 8 / math.sqrt(freedom)) / steps
    areas = [0.0]
    for step in range(steps):
        areas.append(areas[-1] + math.cos((step + 0.5) * width) ** (freedom - 1))
    wanted = CONFIDENCE * areas[-1]
    above = bisect_left(areas, wanted)
    angle = (above - (areas[above] - wanted) / (areas[above] - areas[above - 1])) * width
    return math.sqrt(freedom) * math.tan(angle)
