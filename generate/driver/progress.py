"""How a run tells its caller what is going on."""

import asyncio
import logging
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
        """Called about once a second."""


async def report_progress(listener: Listener, tally: RunTally, done: Callable[[], float]) -> None:
    """Until it is cancelled, and once more then."""

    def report() -> None:
        best = [kernel.second_speedup or kernel.speedup for each in tally.kernels if (kernel := tally.best_of(each))]
        faster, verified = sum(speedup > 1 for speedup in best), tally.statuses["verified"]
        spent = tally.spending
        listener.progress(
            Progress(done(), tally.candidates, verified, faster, max(best, default=None), spent.tokens, spent.cost)
        )

    try:
        while True:
            report()
            await asyncio.sleep(1)
    finally:
        report()
