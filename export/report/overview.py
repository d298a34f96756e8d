"""The figures of the report's first screen."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas import Problem, Ratio
from ...schemas.ranking import beats_baseline
from ...schemas.varying import SizeRange
from ..attempts import Attempt
from ..runs import Runs
from ..scrub import Scrubber
from ..winners import doubt, trail
from .problem import idea_key

BASELINES = ("eager", "same_precision", "compiled")
THRESHOLDS = (0, 1, 1.2, 2)
_NOT_RUN = ("no_code", "build_error", "unverifiable", "harness_error")


class Board:
    """The problems of one kind of hardware and mode: speedups from two boards are never mixed."""

    def __init__(self) -> None:
        self._problems: list[dict[str, Any]] = []
        self._statuses = Counter[str]()
        self._categories: dict[str, list[Attempt]] = defaultdict(list)
        self._on_winning_paths = Counter[str]()

    def add(
        self,
        problem: Problem,
        attempts: Sequence[Attempt],
        best: Attempt | None,
        note: str | None,
        scrubber: Scrubber,
        tree: int,
        varying: Mapping[str, SizeRange],
    ) -> None:
        timing = best.final.verdict.timing if best else None
        written = [attempt for attempt in attempts if not attempt.is_variant]
        ratios = {name: getattr(timing, name, None) for name in BASELINES}
        self._problems.append(
            {
                **problem.model_dump(include={"id", "name", "level", "number", "variant_note"}),
                **{name: ratio and ratio.median for name, ratio in ratios.items()},
                "outcomes": {name: _outcome(ratio) for name, ratio in ratios.items() if ratio},
                "own_draw": best and best.final.own_draw_speedup,
                "tree": tree,
                "candidates": len(written),
                "verified": sum(attempt.verified for attempt in written),
                "variants": len(attempts) - len(written),
                "worst_size": best and best.final.worst_size_speedup,
                "varying": varying,
                "last_round": max((attempt.round for attempt in attempts), default=0),
                "round": best and best.round,
                "precision": best and best.final.precision,
                "doubt": best and doubt(best),
                "idea": scrubber.prose(best.as_written.idea.text)[:300] if best else note or "no verified kernel",
            }
        )
        self._statuses.update(attempt.final.status for attempt in written)
        for attempt in attempts:
            if attempt.parent:
                self._categories[_kind(attempt)].append(attempt)
        self._on_winning_paths.update(map(_kind, trail(best) if best else ()))

    def figures(self) -> dict[str, Any]:
        problems = sorted(self._problems, key=lambda one: (one["level"] or 0, one["number"] or 0, one["name"]))
        levels: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for problem in problems:
            levels["no level" if problem["level"] is None else f"level {problem['level']}"].append(problem)
        if len(levels) > 1:
            levels["all"] = problems
        rounds = Counter(problem["round"] for problem in problems)
        return {
            "problems": problems,
            "scores": {
                name: [{"level": level, **scores([one[name] for one in members])} for level, members in levels.items()]
                for name in BASELINES
            },
            "failures": [pair for pair in self._statuses.most_common() if pair[0] != "verified"],
            "categories": sorted(map(self._category, self._categories), key=lambda one: -one["paid"] / one["ideas"]),
            "rounds": [rounds[number] for number in range(max(problem["last_round"] for problem in problems) + 1)],
        }

    def _category(self, name: str) -> dict[str, Any]:
        """An idea pays when one of its implementations beats its parent beyond the noise."""
        attempts = self._categories[name]
        gains: dict[tuple[str, str], float] = {}
        for attempt in attempts:
            if attempt.parent and attempt.beats(attempt.parent):
                idea = idea_key(attempt)
                gains[idea] = max(gains.get(idea, 0.0), attempt.speedup / attempt.parent.speedup)
        return {
            "name": name,
            "ideas": len(set(map(idea_key, attempts))),
            "paid": len(gains),
            "gain": statistics.median(gains.values()) if gains else None,
            "winning": self._on_winning_paths[name],
        }


def _kind(attempt: Attempt) -> str:
    return "sweeps" if attempt.is_variant else attempt.idea.category


def _outcome(speedup: Ratio) -> str:
    inverse = speedup.model_copy(update={"median": 1 / speedup.median, "low": 1 / speedup.high, "high": math.inf})
    return "win" if beats_baseline(speedup) else "loss" if beats_baseline(inverse) else "tie"


def scores(problems: Sequence[float | None]) -> dict[str, Any]:
    """Of each problem's best speedup. fast_p counts over all, as KernelBench does: one with no kernel is a miss."""
    speedups = sorted(filter(None, problems))
    or_pytorch = [max(1.0, speedup or 1.0) for speedup in problems]
    return {
        "problems": len(problems),
        "speedups": speedups,
        "fast": [[p, sum(speedup > p for speedup in speedups) / len(problems)] for p in THRESHOLDS],
        "mean": statistics.geometric_mean(speedups) if speedups else None,
        "mean_of_all": statistics.geometric_mean(or_pytorch),
    }


def funnel(runs: Runs, rows: int) -> list[tuple[str, int]]:
    attempts = runs.written
    variants = len(runs.attempts) - len(attempts)
    return [
        ("requests answered", len(runs.replies)),
        ("ideas", len(runs.ideas)),
        ("candidates", len(attempts) + runs.unjudged),
        ("built and run", sum(attempt.first.status not in _NOT_RUN for attempt in attempts)),
        ("verified", sum(attempt.verified for attempt in attempts)),
        *([("variants from sweeps", variants)] if variants else []),
        ("dataset rows", rows),
    ]


def spending(runs: Runs, device_seconds: float, rows: int) -> dict[str, tuple[float | None, float | None]]:
    """In all, and for each row that the dataset keeps."""
    costs = [spend.cost for spend in runs.replies.values() if spend.cost is not None]
    totals = {
        "tokens": sum(spend.tokens for spend in runs.replies.values()),
        "cost": sum(costs) if costs else None,
        "device_seconds": device_seconds,
    }
    return {name: (total, total / rows if rows and total is not None else None) for name, total in totals.items()}
