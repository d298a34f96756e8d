"""The ids of operator graphs, which generate/problems/graph.py computes."""

import re
from functools import cache
from pathlib import Path

GRAPH_PREFIX = "g1-"
"""Begins each id. A change to how they are computed takes a new one, so that old and new are never taken for equal."""


def is_graph_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(GRAPH_PREFIX + "[0-9a-f]{16}", value))


@cache
def kernelbench_graphs() -> frozenset[str]:
    """Those of levels 1 to 3."""
    return frozenset(filter(is_graph_id, Path(__file__).with_name("kernelbench_graphs.txt").read_text().splitlines()))
