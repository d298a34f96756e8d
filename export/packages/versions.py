"""Which problems have been edited since: a later command met another text under the same name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...schemas import Problem, Search, Started
from ...schemas.runlog import locate_records
from ..runs import Runs


def superseded_problems(runs: Runs, paths: Sequence[Path]) -> set[str]:
    """By id. Namesakes that one command met together are different problems, and so is a resized variant."""
    namesakes: dict[object, list[Problem]] = defaultdict(list)
    for problem in runs.problems.values():
        namesakes[problem.name, problem.level].append(problem)
    groups = [group for group in namesakes.values() if len(group) > 1]
    met = _last_met(paths) if groups else {}
    superseded = set()
    for group in groups:
        latest = max(met[problem.id] for problem in group)
        current = {problem.variant_of or problem.id for problem in group if met[problem.id] == latest}
        superseded |= {problem.id for problem in group if (problem.variant_of or problem.id) not in current}
    return superseded


def _last_met(paths: Sequence[Path]) -> dict[str, float]:
    """When the last command started that logged or searched each problem."""
    met: dict[str, float] = defaultdict(float)
    for path in paths:
        started = 0.0
        for _, record in locate_records(path):
            if isinstance(record, Started):
                started = record.time
            elif isinstance(record, Problem | Search):
                problem_id = record.id if isinstance(record, Problem) else record.problem_id
                met[problem_id] = max(met[problem_id], started)
    return met
