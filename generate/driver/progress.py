"""How a run tells its caller what is going on."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from .summary import RunTally


@dataclass(frozen=True)
class Progress:
    done: float
    """The part of this command's work that is done, from 0 to 1."""
    candidates: int
    verified: int
    faster: int
    """The problems whose best kernel beats PyTorch."""
    best_speedup: float | None
    tokens: int
    cost: float | None


class Listener:
    """Sends messages to the `kernelgrove` logger. Override either method to show more."""

    def say(self, message: str) -> None:
        logging.getLogger("kernelgrove").info(message)

    def progress(self, progress: Progress) -> None:
        """Called about once a second; less often in a run of many thousand problems."""


async def report_progress(listener: Listener, tally: RunTally, done: Callable[[], float]) -> None:
    """Until it is cancelled, and once more then."""

    def report() -> None:
        best = list(filter(None, map(tally.best_of, tally.kernels)))
        faster, verified = sum(kernel.beats_pytorch for kernel in best), tally.statuses["verified"]
        highest, spent = max((kernel.standing.speedup for kernel in best), default=None), tally.spending
        listener.progress(Progress(done(), tally.candidates, verified, faster, highest, spent.tokens, spent.cost))

    try:
        while True:
            began = time.thread_time()
            report()
            # It looks at every problem, so a large run reports less often, and spends no more of its time on it.
            await asyncio.sleep(max(1, 100 * (time.thread_time() - began)))
    finally:
        report()
