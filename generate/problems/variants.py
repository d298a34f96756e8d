"""Turn problems that are too large, or too small to time, into labelled variants."""

import threading
from collections.abc import Sequence

from ...schemas import Device, Problem
from ...schemas.graphs import is_graph_id
from .options import format_bytes
from .sandboxed import run_sandboxed
from .sources import Warn

WORTH_TIMING: dict[Device, int] = {"cpu": 4 * 2**20, "cuda": 256 * 2**20}
"""The size to which toy modules grow unless the user says another."""


def grow_toys(
    problems: Sequence[Problem],
    device: Device,
    max_bytes: int | None,
    warn: Warn,
    stop: threading.Event | None = None,
    allow_unconfined: bool = False,
) -> list[Problem]:
    """The problems in their order, with variants in place of those whose sizes are toys."""
    least = min(WORTH_TIMING[device], max_bytes or WORTH_TIMING[device])
    grown = resize_all(
        [problem for problem in problems if problem.has_toy_sizes], least, max_bytes, warn, stop, allow_unconfined
    )
    by_original = {variant.variant_of: variant for variant in grown}
    return [by_original.get(problem.id, problem) for problem in problems]


def resize_all(
    problems: Sequence[Problem],
    min_bytes: int | None,
    max_bytes: int | None,
    warn: Warn,
    stop: threading.Event | None = None,
    allow_unconfined: bool = False,
) -> list[Problem]:
    """One that cannot shrink enough is skipped. One that cannot grow enough stays as large as it got."""
    resized, small = [], []
    results = run_sandboxed("resize", problems, min_bytes, max_bytes, stop=stop, allow_unconfined=allow_unconfined)
    for problem, result in zip(problems, results, strict=True):
        if max_bytes is not None and "error" in result:
            warn(f"skipped {problem.name}: its size cannot be measured ({result['error']})")
        elif max_bytes is not None and result["bytes"] > max_bytes:
            least = format_bytes(result["bytes"])
            warn(f"skipped {problem.name}: it shrinks to {least} at best, and the limit is {format_bytes(max_bytes)}")
        elif result.get("changes"):
            labels = {key: getattr(problem, key) for key in ("level", "number", "origin", "license", "graph", "folder")}
            if is_graph_id(result.get("graph")):
                labels["graph"] = result["graph"]
            name = f"{problem.name}_{'grown' if result['grown'] else 'shrunk'}"
            note = ", ".join(result["changes"])
            resized.append(Problem.from_code(result["code"], name, **labels, variant_of=problem.id, variant_note=note))
        else:
            resized.append(problem)
        if result.get("bytes", 0) < (min_bytes or 0) / 4:
            small.append(problem.name)
    if small and min_bytes:
        warn(f"{len(small)} could not grow near {format_bytes(min_bytes)} and stay small, such as {small[0]}")
    return resized
