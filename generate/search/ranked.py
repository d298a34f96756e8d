"""What a run keeps in memory of each verified kernel, to rank it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from ...schemas import Precision, Verdict
from ...schemas.ranking import Standing, beats_baseline, standing


class Origin(NamedTuple):
    """Where a candidate stands in its run."""

    id: str
    problem_id: str
    hardware: str
    idea: str


@dataclass(frozen=True, slots=True)
class RankedKernel:
    origin: Origin
    first_speedup: float
    first_precision: Precision | None
    standing: Standing
    """This and the rest follow the verdict that counts: that of the recheck, where there was one."""
    precision: Precision | None
    own_share: float | None
    beats_pytorch: bool

    @classmethod
    def of(cls, origin: Origin, verdict: Verdict, first: "RankedKernel | None" = None) -> Self:
        """With `first`, the verdict is a recheck of that kernel."""
        return cls(
            origin=origin,
            first_speedup=first.first_speedup if first else verdict.speedup or 0.0,
            first_precision=first.first_precision if first else verdict.precision,
            standing=standing(verdict, rechecked=first is not None),
            precision=verdict.precision,
            own_share=verdict.own_kernel_share,
            beats_pytorch=bool(verdict.timing and beats_baseline(verdict.timing.eager)),
        )
