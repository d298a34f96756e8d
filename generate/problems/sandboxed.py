"""Run a task on each of many problems in the sandbox. Their code is untrusted, so only JSON comes back."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from ...schemas import KernelgroveError, Problem
from ...verify.process.fork_server import ForkServer
from ...verify.process.sandbox import Sandbox

SECONDS_EACH = 120
Task = Literal["graph", "resize"]
Answer = dict[str, Any]
"""What the task returned, or under "error" why it did not."""

_LEAST_PER_PROCESS = 40
"""Starting a process costs about as much as this many problems."""
_MAX_ANSWER_BYTES = 16 << 20


def run_sandboxed(task: Task, problems: Sequence[Problem], *arguments: object) -> list[Answer]:
    """An answer for each problem, in order."""
    by_folder: dict[str | None, list[Problem]] = defaultdict(list)
    for problem in problems:
        by_folder[problem.folder].append(problem)
    cores = len(os.sched_getaffinity(0))
    shares = [
        group[start::count]
        for group in by_folder.values()
        for count in [max(1, min(cores, len(group) // _LEAST_PER_PROCESS))]
        for start in range(count)
    ]
    answers: dict[str, Answer] = {}
    pool = ThreadPoolExecutor(cores)
    with contextlib.closing(ForkServer()) as server:
        try:
            for found in pool.map(lambda share: _run_share(server, task, share, arguments), shares):
                answers |= found
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return [answers[problem.id] for problem in problems]


def _run_share(server: ForkServer, task: Task, problems: list[Problem], arguments: object) -> dict[str, Answer]:
    folder, waiting, answers = problems[0].folder, problems[::-1], {}
    sandbox = Sandbox(readable=(Path(folder),) if folder else ())
    while waiting:
        with contextlib.closing(server.spawn("generate.problems.worker:main", sandbox)) as child:
            try:
                child.channel.poll(None)
                child.channel.recv_bytes(0)
            except (EOFError, OSError):
                raise KernelgroveError(f"could not start a process to run problems in: {child.output()}") from None
            while waiting:
                problem = waiting.pop()
                try:
                    child.channel.send((task, problem.code, folder, arguments, SECONDS_EACH))
                    if not child.channel.poll(2 * SECONDS_EACH):
                        raise EOFError
                    answers[problem.id] = dict(json.loads(child.channel.recv_bytes(_MAX_ANSWER_BYTES)))
                except (EOFError, OSError, ValueError, TypeError):
                    answers[problem.id] = {"error": f"its process {child.ending() or 'stopped answering'}"}
                    break
    return answers
