"""File locks, which the kernel releases when their holder is killed."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .toolchain import cache_folder


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def cpu_turn(*, alone: bool) -> Iterator[None]:
    """Builds share the CPUs, and a CPU timing has them alone. The gate keeps new builds from starving a timing."""
    folder = cache_folder()
    with (folder / "cpus.lock").open("a") as cpus:
        with locked(folder / "gate.lock"):
            fcntl.flock(cpus, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
