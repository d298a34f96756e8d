"""Keep the tries whose graphs are new, in order, and write them as a problem source."""

import itertools
import json
import os
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import loky

from ....schemas import InputError, Problem
from ....schemas.graphs import kernelbench_graphs
from ..identity import with_graphs
from ..load import load_problems
from ..sources import Warn, to_stderr
from .settings import SynthSettings, Written

MAX_COUNT = 10_000_000
PATIENCE = 2000
"""After this many tries in a row with nothing new, the chosen levels have no more graphs."""
_CHUNK = 100


@dataclass
class SynthSummary:
    written: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    """Tries, by the reason."""
    levels: Counter[int] = field(default_factory=Counter)
    dtypes: Counter[str] = field(default_factory=Counter)
    odd_sizes: int = 0
    varying: int = 0
    families: Counter[str] = field(default_factory=Counter)
    """How many problems use an operator of each family."""
    operators: Counter[str] = field(default_factory=Counter)

    def add(self, problem: Written) -> None:
        self.written += 1
        self.levels[problem.level] += 1
        self.dtypes[problem.dtype] += 1
        self.odd_sizes += problem.odd
        self.varying += bool(problem.varying)
        self.families.update(problem.families)
        self.operators.update(problem.operators)


def synthesize(
    out: Path | str,
    count: int,
    settings: SynthSettings | None = None,
    exclude: Sequence[str] = (),
    warn: Warn = to_stderr,
    progress: Callable[[], object] = lambda: None,
    allow_unconfined: bool = False,
) -> SynthSummary:
    """Write `count` problems with distinct graphs to a JSON Lines file, or as many as the chosen levels have.

    None has the graph of a KernelBench problem, or of a problem in a source of `exclude`. A smaller count gives the
    first of the same problems. A file that exists is replaced only by one that begins with all of it.
    """
    out, settings, summary = Path(out).expanduser(), settings or SynthSettings(), SynthSummary()
    if not 0 < count <= MAX_COUNT:
        raise InputError(f"the count must be from 1 to {MAX_COUNT:,}")
    if out.suffix.lower() != ".jsonl":
        raise InputError(f"{out} must end in .jsonl, so that it can be read as a problem source")
    unwanted = dict.fromkeys(_graphs_of(exclude, warn, allow_unconfined), "its graph is in an excluded source")
    unwanted |= dict.fromkeys(kernelbench_graphs(), "its graph is in KernelBench")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=out.parent, prefix=".synth-") as scratch,
            open(out if out.exists() else os.devnull, "rb") as old,
            closing(_kept(settings, unwanted, summary.dropped, count)) as problems,
        ):
            with open(new := Path(scratch, out.name), "wb") as file:
                for problem in itertools.islice(problems, count):
                    summary.add(problem)
                    file.write(line := json.dumps(_row(problem, summary.written)).encode() + b"\n")
                    if old.readline() not in (line, b""):
                        raise InputError(f"{out} holds other problems; remove it, or choose another --out")
                    progress()
            if old.read(1):
                raise InputError(f"{out} already holds these problems and more; remove it, or choose another --out")
            new.replace(out)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    if summary.written < count:
        warn(f"these choices allow only about {summary.written} graphs, so there are no more problems to write")
    return summary


def _graphs_of(sources: Sequence[str], warn: Warn, allow_unconfined: bool) -> list[str]:
    problems = with_graphs(load_problems(sources, warn=warn), None, allow_unconfined) if sources else []
    if untraced := [problem.name for problem in problems if problem.graph is None]:
        warn(f"{len(untraced)} of the problems to exclude cannot be traced and are not excluded, such as {untraced[0]}")
    return [problem.graph for problem in problems if problem.graph]


def _kept(
    settings: SynthSettings, unwanted: dict[str, str], dropped: Counter[str], count: int
) -> Generator[Written, None, None]:
    in_vain = 0
    with closing(_tries(settings, count)) as tries:
        for found in tries:
            if isinstance(found, Written) and found.graph not in unwanted:
                unwanted[found.graph], in_vain = "its graph was written before", 0
                yield found
                continue
            dropped[unwanted[found.graph] if isinstance(found, Written) else found] += 1
            if (in_vain := in_vain + 1) == PATIENCE:
                return


def _tries(settings: SynthSettings, count: int) -> Generator[Written | str, None, None]:
    """In order, however many processes make them."""
    workers = min(loky.cpu_count(), 1 + count // 200)
    size = min(_CHUNK, count)
    pool = loky.ProcessPoolExecutor(workers, env={"OMP_NUM_THREADS": "1"})
    waiting: deque[Future[list[Written | str]]] = deque()
    try:
        for start in itertools.count(0, size):
            waiting.append(pool.submit(_attempts, settings, range(start, start + size)))
            if len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
    finally:
        pool.shutdown(kill_workers=True)


def _attempts(settings: SynthSettings, numbers: range) -> list[Written | str]:
    import torch  # Only workers need it.

    from .attempt import attempt

    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]  # Its set-up outweighs a toy convolution.
    return [attempt(settings, number) for number in numbers]


def _row(written: Written, number: int) -> dict[str, Any]:
    problem = Problem.from_code(written.code)
    return {
        "id": problem.id,
        "name": written.name,
        "level": written.level,
        "problem_id": number,
        "origin": "kernelgrove",
        "license": "mit",
        "graph": written.graph,
        "dtype": written.dtype,
        "operators": written.operators,
        "predicted_ms": round(written.predicted_ms, 3),
        "code": problem.code,
    }
