"""Turn problems that are too large, or too small to time, into labelled variants."""

from collections.abc import Sequence

from ...schemas import Device, Problem
from .options import format_bytes
from .sandboxed import run_sandboxed
from .sources import Warn

WORTH_TIMING: dict[Device, int] = {"cpu": 4 * 2**20, "cuda": 256 * 2**20}
"""The size to which toy modules grow unless the user says another."""


def resize_all(
    problems: Sequence[Problem], min_bytes: int | None, max_bytes: int | None, warn: Warn
) -> dict[str, Problem | None]:
    """By each problem's id: itself, its variant, or None if it is skipped."""
    resized: dict[str, Problem | None] = {}
    small = []
    for problem, result in zip(problems, run_sandboxed("resize", problems, min_bytes, max_bytes), strict=True):
        resized[problem.id] = problem
        if max_bytes is not None and "error" in result:
            warn(f"skipped {problem.name}: its size cannot be measured ({result['error']})")
            resized[problem.id] = None
            continue
        if max_bytes is not None and result["bytes"] > max_bytes:
            least = format_bytes(result["bytes"])
            warn(f"skipped {problem.name}: it shrinks to {least} at best, and the limit is {format_bytes(max_bytes)}")
            resized[problem.id] = None
            continue
        if result.get("bytes", 0) < (min_bytes or 0) / 4:
            small.append(problem.name)
        if result.get("changes"):
            labels = problem.model_dump(include={"level", "number", "origin", "license", "graph", "folder"})
            name = f"{problem.name}_{'grown' if result['grown'] else 'shrunk'}"
            note = ", ".join(result["changes"])
            variant = Problem.from_code(result["code"], name, **labels, variant_of=problem.id, variant_note=note)
            resized[problem.id] = variant
    if small and min_bytes:
        warn(f"{len(small)} could not grow near {format_bytes(min_bytes)} and stay small, such as {small[0]}")
    return resized
