"""The one definition of "beats" and of "best", so that no two readers of a log disagree."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .verdict import Ratio, Verdict

LEAST_REAL_GAIN = 1.02
"""An interval covers the noise within one process. Two processes differ by up to this much more."""


def beats(ours: "Ratio | None", theirs: "Ratio | None", by: float = LEAST_REAL_GAIN) -> bool:
    """Of two speedups over one baseline: their 95% intervals are apart, and the gain is at least `by`."""
    return bool(ours and theirs and ours.low > theirs.high and ours.median >= by * theirs.median)


def beats_baseline(speedup: "Ratio") -> bool:
    """The same rule against the baseline itself, such as eager PyTorch."""
    return beats(speedup, speedup.model_copy(update={"median": 1.0, "low": 1.0, "high": 1.0}))


def has_older_checks(verdict: "Verdict") -> bool:
    """Whether it is from before release 0.2, which checks more and times on more kinds of data."""
    return bool(verdict.environment and verdict.environment.kernelgrove.startswith(("0.0.", "0.1.")))


def is_unsteady(verdict: "Verdict", *, rechecked: bool) -> bool:
    """Wrong only at times, as with a race. The rest of its sweep shares its code, so may have passed by luck."""
    return verdict.unsteady or (rechecked and verdict.status == "incorrect" and not has_older_checks(verdict))


class Standing(NamedTuple):
    """Where a candidate ranks among those of its problem, hardware and mode. The greatest is the best."""

    verified: bool
    rechecked: bool
    """The fastest of many first measurements is partly luck, so a second measurement outranks them all."""
    sure_lead: bool
    """Measured again, and it beats eager PyTorch. A noisy measurement with a high median must not displace that."""
    current_checks: bool
    speedup: float
    """Zero unless verified."""


SUSPECT = Standing(verified=False, rechecked=False, sure_lead=False, current_checks=True, speedup=0.0)
"""Of a kernel that passed, in a sweep that holds an unsteady one."""


def standing(verdict: "Verdict", *, rechecked: bool) -> Standing:
    """`verdict` is the one that counts: that of the recheck, where there was one."""
    if verdict.timing is None:
        return Standing(False, rechecked, False, not has_older_checks(verdict), 0.0)
    eager = verdict.timing.eager
    return Standing(True, rechecked, rechecked and beats_baseline(eager), not has_older_checks(verdict), eager.median)
