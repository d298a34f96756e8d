"""Keeps OpenMP's workers off the main thread's CPU.

In a process that has just been thawed, Linux may wake them all there, which makes a parallel call a serial one.
"""

import contextlib
import ctypes
import os

_process = ctypes.CDLL(None)
_Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def spread_threads() -> None:
    """The main thread is not pinned, since a thread that a call starts would inherit its one CPU."""
    if not hasattr(_process, "GOMP_parallel"):
        return
    others = os.sched_getaffinity(0) - {_process.sched_getcpu()}

    def move_away(_: object) -> None:
        if others and _process.omp_get_thread_num():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, others)

    _process.GOMP_parallel(_Region(move_away), None, 0, 0)
