"""The built-in author: rules that trace a problem, fuse what is not a product into kernels, and tune those.

trace, recorder, lowering and values turn a problem into the steps of a `Plan`, and only tracing needs torch. survey
finds how its numbers depend on sizes that vary. schedule groups the steps into kernels, cuda and cpu write those,
module writes the Python around them, and moves offers the ideas.
"""

from ....schemas import Device, Mode, Problem
from .graph import Plan
from .moves import ideas, write

__all__ = ["Plan", "ideas", "plan", "write"]


def plan(problem: Problem, device: Device, mode: Mode = "train") -> Plan:
    """For problems that we trust: it runs their code in this process. Runs use confined.py."""
    from .trace import trace

    return trace(problem.code, device, mode == "train")
