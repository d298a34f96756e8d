"""Finds the problem and the code in a request, in other processes: parsing a degenerate text would halt the server."""

import asyncio
import signal
from dataclasses import dataclass

import loky

from ...schemas import KernelgroveError, Problem
from ...verify import extract_code
from ..problems.load import read_problem
from ..problems.sources import Found

READERS = 2
MOST_CPU_S = 2.0
_IDLE_S = 60  # Then a reader ends, so that none outlives a killed server for long.


@dataclass(frozen=True)
class Rollout:
    problem: str
    reply: str
    name: str = ""
    author: str = "rollout"
    entry_point: str | None = None
    """The reference's class. Then `reply` is plain code, whose class has the same name with "New" at the end."""


class RolloutReaders:
    def __init__(self) -> None:
        self._processes = _start()

    async def read(self, rollout: Rollout) -> tuple[Problem, str | None]:
        """Raises `Broken` for a problem that is none, and `KernelgroveError` if it could not be read."""
        for _ in range(2):
            processes = self._processes
            try:
                return await asyncio.wrap_future(processes.submit(_read_in_time, rollout))
            except loky.BrokenProcessPool:
                if processes is self._processes:
                    self._processes = _start()
        raise KernelgroveError("the process that read the request was lost")

    def close(self) -> None:
        self._processes.shutdown(kill_workers=True)


def _start() -> loky.ProcessPoolExecutor:
    processes = loky.ProcessPoolExecutor(READERS, timeout=_IDLE_S, initializer=_prepare)
    processes.submit(int)  # Starts them now.
    return processes


def _prepare() -> None:
    def give_up(*_: object) -> None:
        raise KernelgroveError(f"the request's text could not be parsed in {MOST_CPU_S:g} s")

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole job, and the server ends its readers.
    signal.signal(signal.SIGVTALRM, give_up)


def _read_in_time(rollout: Rollout) -> tuple[Problem, str | None]:
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU_S)
    try:
        return _read(rollout)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _read(rollout: Rollout) -> tuple[Problem, str | None]:
    entry_point = rollout.entry_point
    found = Found("request", rollout.problem, rollout.name, None, None, None, entry_point=entry_point, is_row=True)
    # The client chose the sizes, so a later search must not grow them.
    problem = read_problem(found).model_copy(update={"has_toy_sizes": False})
    if entry_point in (None, "Model"):
        return problem, extract_code(rollout.reply) or (rollout.reply if entry_point else None)
    return problem, f"{rollout.reply}\nModelNew = {entry_point}New\n"
