"""The scores of each model in a run, and the differences between them."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Literal

from ...schemas import Frozen, Status
from .samples import RunSamples, Sample, read_samples
from .statistics import Score, geometric_mean, mean_difference, mean_share, pass_at

FAST_P = (1, 1.5, 2)
Baseline = Literal["eager", "compiled"]
ByProblem = Mapping[str, Sequence[Sample]]
Measure = Callable[[Sequence[Sample]], float | None]
"""One problem's figure; None where its samples cannot give it."""


class Speed(Frozen):
    """Against one baseline."""

    fast_p: dict[str, Score | None]
    """By p: the share of all samples that are right and more than p times as fast."""
    geometric_mean: Score | None
    """Of the speedups of the right samples. Each solved problem weighs the same."""


class Scores(Frozen):
    problems: int
    pass_at: dict[str, float | None]
    """By k. Null if no problem has k samples with a verdict."""
    pass_at_interval: dict[str, Score | None]
    eager: Speed
    compiled: Speed | None
    """Null if no kernel was timed beside `torch.compile`."""


class Difference(Frozen):
    """This model minus another, on the problems that both have."""

    pass_at: dict[str, Score | None]
    fast_p: dict[str, Score | None]
    """Against eager PyTorch."""
    speedup_ratio: Score | None
    """This model's speedup over the other's, on the problems that both solved."""


class ModelScores(Scores):
    model: str
    samples: int
    """Those that count."""
    unjudged: int
    """Samples that do not count: the machine failed, the problem is unverifiable, or the verdict is still to come."""
    statuses: dict[Status, int]
    cut_off: int
    """Replies that ended at the limit on a reply."""
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    by_level: dict[str, Scores]
    versus: dict[str, Difference]


class ProblemScores(Frozen):
    name: str
    level: int | None
    unverifiable: str | None
    """Why no model is scored on it."""
    right: dict[str, tuple[int, int]]
    """By model: the right samples, and all that count."""
    best: dict[str, float | None]
    """By model: the highest speedup over eager PyTorch."""


class Evaluation(Frozen):
    models: tuple[ModelScores, ...]
    problems: tuple[ProblemScores, ...]
    hardware: tuple[str, ...]


def score(run: str | Path) -> Evaluation:
    """Of all the samples that `evaluate` and `import_kernels` have put into the run. Safe while it goes on."""
    found = read_samples(Path(run))
    counts = {max(each.drawn.values(), default=1) for each in found.models.values()}
    counts |= {int(str(each.settings["samples"])) for each in found.evals}
    ks = sorted({1, *counts, *(2**power for power in range(max(counts, default=1).bit_length()))})
    return Evaluation(
        models=tuple(_model_scores(found, model, ks) for model in found.models),
        problems=tuple(_problem_scores(found, problem_id) for problem_id in found.problems),
        hardware=tuple(sorted({facts.hardware for facts in found.qualifications.values()})),
    )


def _model_scores(found: RunSamples, model: str, ks: Sequence[int]) -> ModelScores:
    own = found.models[model]
    statuses = Counter(sample.status for samples in own.by_problem.values() for sample in samples)
    levels: dict[int | None, dict[str, list[Sample]]] = {}
    for problem_id, samples in own.by_problem.items():
        levels.setdefault(found.problems[problem_id].level, {})[problem_id] = samples
    others = {name: other.by_problem for name, other in found.models.items() if name != model}
    return ModelScores(
        **dict(_scores(own.by_problem, ks)),
        model=model,
        samples=statuses.total(),
        unjudged=own.drawn.total() - statuses.total(),
        statuses=dict(statuses.most_common()),
        cut_off=own.cut_off,
        prompt_tokens=own.prompt_tokens,
        completion_tokens=own.completion_tokens,
        cost=own.cost,
        by_level={
            "none" if level is None else str(level): _scores(levels[level], ks)
            for level in sorted(levels, key=lambda level: (level is None, level))
        },
        versus={name: _difference(own.by_problem, other, ks) for name, other in others.items()},
    )


def _scores(by_problem: ByProblem, ks: Sequence[int]) -> Scores:
    def figures(measure: Measure) -> list[float]:
        return [figure for samples in by_problem.values() if (figure := measure(samples)) is not None]

    def speed(baseline: Baseline) -> Speed:
        fast = {f"{p:g}": mean_share(figures(partial(_fast, baseline, p))) for p in FAST_P}
        return Speed(fast_p=fast, geometric_mean=geometric_mean(figures(partial(_log_speedup, baseline))))

    passes, compiled = {str(k): mean_share(figures(partial(_passes, k))) for k in ks}, speed("compiled")
    return Scores(
        problems=len(by_problem),
        pass_at={k: each.value if each else None for k, each in passes.items()},
        pass_at_interval=passes,
        eager=speed("eager"),
        compiled=compiled if compiled.geometric_mean else None,
    )


def _difference(ours: ByProblem, theirs: ByProblem, ks: Sequence[int]) -> Difference:
    def differences(measure: Measure) -> list[float]:
        pairs = ((measure(ours[key]), measure(theirs[key])) for key in ours if key in theirs)
        return [one - other for one, other in pairs if one is not None and other is not None]

    return Difference(
        pass_at={str(k): mean_difference(differences(partial(_passes, k))) for k in ks},
        fast_p={f"{p:g}": mean_difference(differences(partial(_fast, "eager", p))) for p in FAST_P},
        speedup_ratio=geometric_mean(differences(partial(_log_speedup, "eager"))),
    )


def _passes(k: int, samples: Sequence[Sample]) -> float | None:
    return pass_at(k, len(samples), sum(each.is_right for each in samples)) if len(samples) >= k else None


def _fast(baseline: Baseline, p: float, samples: Sequence[Sample]) -> float | None:
    speedups = [getattr(each, baseline) for each in samples if each.is_right]
    return None if None in speedups else sum(speedup > p for speedup in speedups) / len(samples)


def _log_speedup(baseline: Baseline, samples: Sequence[Sample]) -> float | None:
    logs = [math.log(speedup) for each in samples if (speedup := getattr(each, baseline))]
    return fmean(logs) if logs else None


def _problem_scores(found: RunSamples, problem_id: str) -> ProblemScores:
    problem, facts = found.problems[problem_id], found.qualifications.get(problem_id)
    samples = {model: each.by_problem.get(problem_id, []) for model, each in found.models.items()}
    return ProblemScores(
        name=problem.name,
        level=problem.level,
        unverifiable=facts.reason if facts and not facts.verifiable else None,
        right={model: (sum(one.is_right for one in each), len(each)) for model, each in samples.items()},
        best={model: max((one.eager for one in each if one.eager), default=None) for model, each in samples.items()},
    )
