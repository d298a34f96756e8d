"""A reward function for RL trainers, in the form that TRL's GRPOTrainer calls."""

import math
from collections.abc import Callable, Mapping, Sequence

from ..schemas import NEVER_A_LABEL, Problem, Verdict, VerifySettings
from .replies import extract_code
from .verifier import Verifier

Completion = str | Sequence[Mapping[str, str]]


def default_score(verdict: Verdict) -> float:
    """0 unless verified; then 1 at PyTorch's speed, and more with each doubling that is certain, up to 5."""
    return min(5.0, 0.3 + 0.7 * math.log2(1 + verdict.timing.eager.low)) if verdict.timing else 0.0


class KernelReward:
    """Verifies each completion against the code in the dataset's `problem` column. None means: no label."""

    def __init__(
        self, settings: VerifySettings | None = None, score: Callable[[Verdict], float] = default_score
    ) -> None:
        self.__name__ = "kernel_reward"
        self._verifier = Verifier(settings)
        self._score = score

    def __call__(self, completions: Sequence[Completion], problem: Sequence[str], **_: object) -> list[float | None]:
        jobs = [
            (Problem.from_code(source), extract_code(one if isinstance(one, str) else one[-1]["content"]) or "")
            for one, source in zip(completions, problem, strict=True)
        ]
        distinct = sorted(set(jobs), key=lambda job: job[0].id)
        verdicts = dict(zip(distinct, self._verifier.verify_many(distinct), strict=True))
        return [None if verdicts[job].status in NEVER_A_LABEL else self._score(verdicts[job]) for job in jobs]

    def close(self) -> None:
        self._verifier.close()
