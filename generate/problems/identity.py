"""Give problems their graph ids, which graph.py defines."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ...schemas import Problem
from ...schemas.problem import GRAPH_PREFIX
from .sandboxed import run_sandboxed


def is_graph_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(GRAPH_PREFIX + "[0-9a-f]{16}", value))


def with_graphs(problems: Sequence[Problem]) -> list[Problem]:
    """Those without a graph are traced in the sandbox. One that cannot be traced stays without."""
    untraced = [problem for problem in problems if problem.graph is None]
    answers = zip(untraced, run_sandboxed("graph", untraced), strict=True)
    graphs = {problem.id: answer["graph"] for problem, answer in answers if is_graph_id(answer.get("graph"))}
    return [one.model_copy(update={"graph": graphs[one.id]}) if one.id in graphs else one for one in problems]


@cache
def kernelbench_graphs() -> frozenset[str]:
    lines = Path(__file__).with_name("kernelbench_graphs.txt").read_text().splitlines()
    return frozenset(filter(is_graph_id, lines))
