"""SIGTERM and SIGHUP, as Slurm, Kubernetes, a spot machine or a dropped ssh session send them, pause a run."""

import asyncio
import os
import select
import signal
import threading
from typing import Any, Self

from ...schemas import Paused

GRACE_S = 24.0  # Kubernetes and Slurm kill after 30 s, and Ray needs a few to shut down.


class StopSignals:
    """Until `defer` is called nothing is in flight, so a signal stops the work at once. Then it only wakes `wait`."""

    def __init__(self) -> None:
        self._received: signal.Signals | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._event = asyncio.Event()
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # As under nohup.
                    self._before[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if isinstance(error, SystemExit) and self._received:
            raise self.pause() from None

    def defer(self) -> None:
        self._loop = asyncio.get_running_loop()

    def pause(self) -> Paused:
        return Paused(f"interrupted{f' by {self._received.name}' if self._received else ''}. The same command goes on")

    async def wait(self) -> None:
        await self._event.wait()

    async def wait_out_grace(self) -> None:
        await self.wait()
        await asyncio.sleep(GRACE_S)

    def _receive(self, number: int, frame: object) -> None:
        _drop_dead_output()
        if self._received:
            return  # A closing terminal and its shell each send one.
        self._received = signal.Signals(number)
        if self._loop is None:
            raise SystemExit
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._event.set)


def _drop_dead_output() -> None:
    """Printing to a terminal that has hung up would raise, in the middle of an orderly stop."""
    streams = select.poll()
    for descriptor in (1, 2):
        streams.register(descriptor, select.POLLHUP | select.POLLERR)
    for descriptor, _ in streams.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
