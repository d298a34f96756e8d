"""The trials of a problem at each of the sizes at which it is checked. Most problems have only one."""

import contextlib
import math
import secrets
from collections.abc import Callable, Iterator, Mapping

import torch

from ...schemas.varying import SizeRange, Sizes
from ..device.arena import synchronize
from ..refusal import Refusal, UnfitDistribution
from .reference import Reference, secret_seed
from .trials import TrialSet

_WHILE_UNKNOWN = 0.15
_CONTEXT_BYTES = 2 << 30


class SizedTrials:
    def __init__(self, ranges: Mapping[str, SizeRange], banned: frozenset[str]) -> None:
        self.weights_seed = secret_seed()
        self.memory_share = _WHILE_UNKNOWN
        """Of the device's memory, for both sides of a verdict."""
        self.ranges, self.usual = dict(ranges), TrialSet(banned, _each(ranges, lambda one: one.usual))
        wanted = {_key(sizes): sizes for sizes in (*timed_sizes(ranges), *secret_sizes(ranges))}
        del wanted[_key(self.usual.sizes)]
        self.others = [TrialSet(banned, sizes) for sizes in wanted.values()]
        """The least comes before the greatest, which overruns a buffer that was sized by an earlier call."""

    def __iter__(self) -> Iterator[TrialSet]:
        return iter([self.usual, *self.others])

    @property
    def floor_bytes(self) -> int:
        return sum(trials.reference.floor_bytes for trials in self)

    def is_timed(self, trials: TrialSet) -> bool:
        return trials.sizes in timed_sizes(self.ranges)

    def attach(self, reference: Reference, memory_bytes: int) -> None:
        share = memory_bytes // (1 + len(self.others))
        self.usual.attach(reference, share)
        for trials in self.others:
            with naming(trials.sizes):
                trials.attach(_resized(reference, trials.sizes), share)
        # A float64 run takes twice what a plain one does, and the candidate and the comparison as much again.
        peak = torch.cuda.max_memory_allocated() if reference.device == "cuda" else self.floor_bytes
        needed = _CONTEXT_BYTES + 4 * peak + 2 * self.floor_bytes + sum(trials.cache_bytes for trials in self)
        self.memory_share = needed / memory_bytes

    def detach(self) -> None:
        for trials in self:
            trials.detach()

    def forget_tensors(self) -> None:
        for trials in self:
            trials.forget_tensors()


def timed_sizes(ranges: Mapping[str, SizeRange]) -> list[Sizes]:
    """The same for every candidate, so that their speedups compare. The middle one is odd, as real sizes often are."""
    choices: list[Callable[[SizeRange], int]] = [
        lambda one: one.low,
        lambda one: min(one.high, math.isqrt(one.low * one.high) | 1),
        lambda one: one.usual,
        lambda one: one.high,
    ]
    return list({_key(sizes): sizes for sizes in (_each(ranges, choice) for choice in choices)}.values())


def secret_sizes(ranges: Mapping[str, SizeRange]) -> list[Sizes]:
    """One from each order of magnitude alike, which is mostly small, and one from the upper half. Odd, if any is."""
    dice = secrets.SystemRandom()

    def odd(size: float, within: SizeRange) -> int:
        return next(
            (one for one in (int(size) | 1, (int(size) | 1) - 2) if within.low <= one <= within.high), int(size)
        )

    return [
        _each(ranges, lambda one: odd(one.low * (one.high / one.low) ** dice.random(), one)),
        _each(ranges, lambda one: odd(dice.randint((one.low + one.high) // 2, one.high), one)),
    ]


@contextlib.contextmanager
def naming(sizes: Sizes) -> Iterator[None]:
    """Whatever is refused inside says at which sizes."""
    try:
        yield
    except Refusal as refusal:
        if not sizes:
            raise
        at = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise type(refusal)(refusal.status, f"with {at}, {refusal.detail}") from None


def _resized(reference: Reference, sizes: Sizes) -> Reference:
    try:
        return reference.at(sizes)
    except (Refusal, UnfitDistribution, torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:
        synchronize(reference.device)
        cause = f"the problem raises {type(error).__name__}: {str(error)[:300]}"
        raise Refusal("unverifiable", f"{cause}; it must run at every size in VARYING") from None


def _each(ranges: Mapping[str, SizeRange], choice: Callable[[SizeRange], int]) -> Sizes:
    return {name: choice(one) for name, one in ranges.items()}


def _key(sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes.values())
