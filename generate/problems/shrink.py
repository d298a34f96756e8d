"""Turn problems that are too large into labelled variants. A child runs their code, so this process needs no torch."""

from collections.abc import Iterator, Sequence

from ...schemas import Problem
from .options import format_bytes
from .sandboxed import run_sandboxed
from .sources import Warn


def shrink_all(problems: Sequence[Problem], max_bytes: int, warn: Warn) -> Iterator[Problem]:
    results = run_sandboxed("resize", problems, max_bytes)
    for problem, result in zip(problems, results, strict=True):
        if "error" in result:
            warn(f"skipped {problem.name}: its size cannot be measured ({result['error']})")
        elif result["bytes"] > max_bytes:
            least = format_bytes(result["bytes"])
            warn(f"skipped {problem.name}: it shrinks to {least} at best, and the limit is {format_bytes(max_bytes)}")
        elif result["changes"]:
            labels = problem.model_dump(include={"level", "number", "origin", "license", "graph", "folder"})
            note = ", ".join(result["changes"])
            yield Problem.from_code(
                result["code"], f"{problem.name}_shrunk", **labels, variant_of=problem.id, variant_note=note
            )
        else:
            yield problem
