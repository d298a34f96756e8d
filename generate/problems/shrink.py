"""Turn problems that are too large into labelled variants. A child runs their code, so this process needs no torch."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence

from ...schemas import KernelgroveError, Problem
from .options import format_bytes
from .sources import Warn


def shrink_all(problems: Sequence[Problem], max_bytes: int, warn: Warn) -> Iterator[Problem]:
    child = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.halving", str(max_bytes)],
        input=json.dumps([problem.code for problem in problems]),
        capture_output=True,
        text=True,
    )
    results = [json.loads(line) for line in child.stdout.splitlines()]
    if len(results) != len(problems):
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise KernelgroveError(f"could not measure the problems' sizes: {cause}")
    for problem, result in zip(problems, results, strict=True):
        if "error" in result:
            warn(f"skipped {problem.name}: its size cannot be measured ({result['error']})")
        elif result["bytes"] > max_bytes:
            least = format_bytes(result["bytes"])
            warn(f"skipped {problem.name}: it shrinks to {least} at best, and the limit is {format_bytes(max_bytes)}")
        elif result["changes"]:
            labels = problem.model_dump(include={"level", "number", "origin"})
            note = ", ".join(result["changes"])
            yield Problem.from_code(
                result["code"], f"{problem.name}_shrunk", **labels, variant_of=problem.id, variant_note=note
            )
        else:
            yield problem
