"""Run tasks on problems in the sandbox. Their code is untrusted, so only JSON comes back."""

import contextlib
import json
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ...schemas import KernelgroveError, Problem
from ...verify.process.fork_server import Child, ForkServer
from ...verify.process.sandbox import Sandbox

SECONDS_EACH = 120
Answer = dict[str, Any]
"""What the task returned, or under "error" why it did not."""

_LEAST_PER_PROCESS = 8
"""Starting a process costs about as much as this many problems."""
_MAX_ANSWER_BYTES = 16 << 20


class ProblemSandbox:
    """A confined process that stays warm from one problem to the next. `entry` is a function that calls `serve`."""

    def __init__(
        self, server: ForkServer, entry: str = "generate.problems.worker:main", stop: threading.Event | None = None
    ) -> None:
        self._server, self._entry, self._stop = server, entry, stop or threading.Event()
        self._child: Child | None = None
        self._folder: str | None = None

    def run(self, task: str, problem: Problem, *arguments: object) -> Answer:
        folder = problem.folder if problem.folder and os.path.isdir(problem.folder) else None
        child = self._child if self._child and folder == self._folder else self._start(folder)
        try:
            child.channel.send((task, problem.code, folder, arguments, SECONDS_EACH))
            return dict(json.loads(self._receive(child)))
        except (EOFError, OSError, ValueError, TypeError, RecursionError):
            self.close()
            return {"error": "it ended the process"}

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _start(self, folder: str | None) -> Child:
        self.close()
        child = self._server.spawn(self._entry, Sandbox(readable=(Path(folder),) if folder else ()))
        self._child, self._folder = child, folder
        try:
            self._receive(child)
        except (EOFError, OSError):
            cause = child.output().strip().rpartition("\n")[2]
            self.close()
            raise KernelgroveError(f"could not start a process to run problems in: {cause}") from None
        return child

    def _receive(self, child: Child) -> bytes:
        deadline = time.monotonic() + 2 * SECONDS_EACH
        while not child.channel.poll(0.2):
            if self._stop.is_set() or time.monotonic() > deadline:
                raise EOFError
        return child.channel.recv_bytes(_MAX_ANSWER_BYTES)


def run_sandboxed(
    task: str,
    problems: Sequence[Problem],
    *arguments: object,
    stop: threading.Event | None = None,
    allow_unconfined: bool = False,
) -> list[Answer]:
    """An answer for each problem, in order, from one of worker.py's tasks. Another thread may set `stop`."""
    waiting, stop = deque(sorted(problems, key=lambda problem: problem.folder or "")), stop or threading.Event()
    processes = max(1, min(len(os.sched_getaffinity(0)), len(problems) // _LEAST_PER_PROCESS))
    answers: dict[str, Answer] = {}

    def work(_: int) -> None:
        with contextlib.closing(ProblemSandbox(server, stop=stop)) as sandbox, contextlib.suppress(IndexError):
            while not stop.is_set():
                problem = waiting.popleft()
                answers[problem.id] = sandbox.run(task, problem, *arguments)

    with contextlib.closing(ForkServer()) as server, ThreadPoolExecutor(processes) as pool:
        if problems:
            server.require_confinement(allow_unconfined)
        try:
            list(pool.map(work, range(processes)))
        except BaseException:
            stop.set()
            raise
    return [answers.get(problem.id, {"error": "it was stopped"}) for problem in problems]
