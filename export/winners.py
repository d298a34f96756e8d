"""Each problem's best kernel, and whether its lead over PyTorch can be trusted."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from ..schemas.ranking import beats_baseline
from .attempts import Attempt
from .runs import Runs

Doubt = Literal["slower-than-pytorch", "within-the-noise", "measured-once"]


def best_of(attempts: Iterable[Attempt]) -> Attempt | None:
    return max((attempt for attempt in attempts if attempt.verified), key=lambda one: one.rank, default=None)


def class_winners(runs: Runs) -> list[Attempt]:
    """The best for each problem, kind of hardware, mode and precision class."""
    classes: dict[object, list[Attempt]] = defaultdict(list)
    for attempt in runs.attempts.values():
        if attempt.verified:
            classes[attempt.target.contest, attempt.final.precision].append(attempt)
    return [winner for winner in map(best_of, classes.values()) if winner]


def doubt(attempt: Attempt) -> Doubt | None:
    ratio = attempt.final.eager
    assert ratio
    if ratio.median < 1:
        return "slower-than-pytorch"
    if not beats_baseline(ratio):
        return "within-the-noise"
    return None if attempt.final.rechecked else "measured-once"


def trail(attempt: Attempt) -> list[Attempt]:
    """From the root to this attempt."""
    steps = [attempt]
    while parent := steps[-1].parent:
        steps.append(parent)
    return steps[::-1]


def older_checks_note(older: int, total: int, things: str, dataset: str) -> str:
    return (
        f"{older:,} of {total:,} {things} were judged before release 0.2's checks. To verify them again, run"
        f" `kernelgrove import {dataset} --out NEW_RUN`, then export or package NEW_RUN with the old runs"
    )
