"""Reward functions in the forms that TRL and verl call."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..schemas import NEVER_A_LABEL, KernelgroveError, Problem, Verdict, VerifySettings
from ..schemas.verdict import HOPELESS_SLOWDOWN
from .client import VerifierClient
from .replies import extract_code
from .scoring import default_score
from .verifier import Verifier
from .wire import Rules

Completion = str | Sequence[Mapping[str, str]]
_RULE_COLUMNS = {"device": "device", "mode": "mode", "precision": "accepted_precision"}


class KernelReward:
    """For TRL: verifies each completion against the code in the dataset's `problem` column. None means: no label.

    With `url`, a `kernelgrove serve` does the judging, and `token` and `deadline_s` are those of `VerifierClient`.
    """

    def __init__(
        self,
        settings: VerifySettings | None = None,
        score: Callable[[Verdict], float] = default_score,
        *,
        url: str | None = None,
        token: str | None = None,
        deadline_s: float = 900.0,
    ) -> None:
        self.__name__ = "kernel_reward"
        given = settings.model_dump(exclude_unset=True) if settings else {}
        own = VerifySettings.model_validate({"most_slowdown": HOPELESS_SLOWDOWN} | given)
        self._judge = Verifier(own) if url is None else VerifierClient(url, token, deadline_s=deadline_s)
        self._rules = {name: given[name] for name in _RULE_COLUMNS if name in given}
        self._score = score

    def __call__(self, completions: Sequence[Completion], problem: Sequence[str], **columns: Any) -> list[float | None]:
        replies = [one if isinstance(one, str) else one[-1].get("content") or "" for one in completions]
        pairs = list(zip(problem, replies, strict=True))
        if isinstance(self._judge, Verifier):
            jobs = [(Problem.from_code(source), extract_code(reply) or "") for source, reply in pairs]
            distinct = sorted(set(jobs), key=lambda job: job[0].id)
            by_job = dict(zip(distinct, self._judge.verify_many(distinct), strict=True))
            verdicts = [by_job[job] for job in jobs]
        else:
            known = columns.keys() & {"problem_name", *_RULE_COLUMNS.values()}
            rows = [{name: columns[name][index] for name in known} for index in range(len(pairs))]
            asked = [(*pair, *_about(row, self._rules)) for pair, row in zip(pairs, rows, strict=True)]
            verdicts = [answer.verdict for answer in self._judge.verify_many(asked)]
        if unlabelled := [verdict for verdict in verdicts if verdict.status in NEVER_A_LABEL]:
            logging.getLogger("kernelgrove").warning(
                "%d of %d completions get no label. The first: %s", len(unlabelled), len(pairs), unlabelled[0].detail
            )
        return [None if verdict.status in NEVER_A_LABEL else self._score(verdict) for verdict in verdicts]

    def close(self) -> None:
        self._judge.close()


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: Mapping[str, Any] | None = None,
    *,
    url: str | None = None,
    token: str | None = None,
    deadline_s: float = 900.0,
    no_label: float | None = None,
    **_: object,
) -> dict[str, float | str]:
    """For verl: asks a `kernelgrove serve`. `ground_truth` is the problem's code.

    verl cannot leave a sample out. So where there is no label this raises, unless `no_label` names a score for that.
    """
    answer = _shared_client(url, token, deadline_s).verify(ground_truth, solution_str, *_about(extra_info or {}, {}))
    score, verdict = no_label if answer.reward is None else answer.reward, answer.verdict
    if score is None:
        raise KernelgroveError(f"a sample has no label: {verdict.detail}\nPass no_label=SCORE to train on regardless")
    return {
        "score": score,
        "labelled": float(answer.reward is not None),
        "acc": float(verdict.status == "verified"),
        "speedup": verdict.speedup or 0.0,
        "status": verdict.status,
        "feedback": answer.feedback or "",
    }


@functools.cache
def _shared_client(url: str | None, token: str | None, deadline_s: float) -> VerifierClient:
    return VerifierClient(url, token, deadline_s=deadline_s)


def _about(row: Mapping[str, Any], overrides: Mapping[str, Any]) -> tuple[Rules, str]:
    """The rules that a row's prompt states, and the name of its problem, as far as the row tells."""
    stated = {rule: row.get(column) for rule, column in _RULE_COLUMNS.items()}
    return Rules.model_validate({**stated, **overrides}), row.get("problem_name") or ""
