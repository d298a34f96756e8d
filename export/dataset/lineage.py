"""The tree that is left when duplicates are merged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..attempts import Attempt
from .dedup import Duplicate


@dataclass(slots=True, eq=False)
class Step:
    attempt: Attempt
    """Gives the kernel and its measurements."""
    origin: Attempt
    """Gives the idea and the parent kernel: the attempt itself, or an ancestor that it replaced as a duplicate."""
    parent: "Step | None" = None
    """Stands for the nearest verified ancestor."""

    def upwards(self) -> Iterator["Step"]:
        """This step, then its ancestors."""
        step: Step | None = self
        while step:
            yield step
            step = step.parent

    @property
    def gain(self) -> float | None:
        before = self.origin.parent
        return self.attempt.speedup / before.speedup if before and before.speedup else None

    @property
    def beats_parent(self) -> bool | None:
        before = self.origin.parent
        return self.attempt.beats(before) if before and before.verified else None


def link_steps(verified: Sequence[Attempt], duplicates: Mapping[Attempt, Duplicate]) -> list[Step]:
    """One step for each attempt that is no duplicate, in the order given."""
    steps = {attempt: Step(attempt, attempt) for attempt in verified if attempt not in duplicates}
    standing_for = steps | {attempt: steps[duplicate.of] for attempt, duplicate in duplicates.items()}
    for step in sorted(steps.values(), key=lambda step: step.attempt.round):
        ancestor = step.attempt.parent
        while ancestor:
            if stand_in := standing_for.get(ancestor):
                if step not in stand_in.upwards():
                    step.parent = stand_in
                    break
                # That link would close a circle: the step duplicates this ancestor, or two searches found the
                # same two kernels in opposite orders. It takes the ancestor's place.
                step.origin = ancestor
            ancestor = ancestor.parent
    return list(steps.values())
