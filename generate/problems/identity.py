"""Give problems their graph ids, which graph.py defines."""

import threading
from collections.abc import Sequence

from ...schemas import Problem
from ...schemas.graphs import is_graph_id
from .sandboxed import run_sandboxed


def with_graphs(
    problems: Sequence[Problem], stop: threading.Event | None = None, allow_unconfined: bool = False
) -> list[Problem]:
    """Those without a graph are traced in the sandbox. One that cannot be traced stays without."""
    untraced = [problem for problem in problems if problem.graph is None]
    answers = zip(untraced, run_sandboxed("graph", untraced, stop=stop, allow_unconfined=allow_unconfined), strict=True)
    graphs = {problem.id: answer["graph"] for problem, answer in answers if is_graph_id(answer.get("graph"))}
    return [one.model_copy(update={"graph": graphs[one.id]}) if one.id in graphs else one for one in problems]
