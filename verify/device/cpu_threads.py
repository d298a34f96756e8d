"""Puts threads on the same cores for both sides of a timing, and tells how long they wait for one."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from ...schemas import Device

_process = ctypes.CDLL(None)
_Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def current_core() -> int:
    return _process.sched_getcpu()


@contextlib.contextmanager
def pinned_to(core: int) -> Iterator[None]:
    """Cores differ in speed, by their clocks and by what their siblings do."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed & {core} or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def move_to(core: int, device: Device) -> None:
    """Where the core does the work. It is not pinned there, since a thread that a call starts would inherit that."""
    if device == "cpu":
        with pinned_to(core):
            pass


def spread_threads() -> None:
    """In a process just thawed, Linux may wake OpenMP's workers all on one core, which makes a parallel call serial."""
    if not hasattr(_process, "GOMP_parallel"):
        return
    others = os.sched_getaffinity(0) - {current_core()}

    def move_away(_: object) -> None:
        if others and _process.omp_get_thread_num():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, others)

    _process.GOMP_parallel(_Region(move_away), None, 0, 0)


class CoreWaits:
    """Follows the threads that exist now, so that asking always costs the same."""

    def __init__(self) -> None:
        self._files = [os.open(path, os.O_RDONLY) for path in Path("/proc/self/task").glob("*/schedstat")]

    def ms(self) -> dict[int, float]:
        """For each thread that still lives, how long it has been ready to run while something else had its core."""
        waits = {}
        for file in self._files:
            with contextlib.suppress(OSError):
                waits[file] = int(os.pread(file, 64, 0).split()[1]) / 1e6
        return waits
