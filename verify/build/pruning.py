"""Keeps the build cache to a size, by deleting what was used longest ago."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from ...schemas import InputError

BUILDS, HEADERS = "builds-1", "headers-1"
LIMIT_VARIABLE = "KERNELGROVE_CACHE_GB"
_EVERY_S = 60
_MAY_BE_IN_USE_S = 900
_BLOCK_BYTES = 4096


def cache_limit_bytes() -> float:
    written = os.environ.get(LIMIT_VARIABLE) or "10"
    with contextlib.suppress(ValueError):
        if float(written) >= 0:
            return float(written) * 1e9
    raise InputError(f"${LIMIT_VARIABLE} must be a number of gigabytes, such as 10, not {written!r}")


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def prune(cache: Path, limit_bytes: float) -> None:
    """At most once a minute, among all who share the cache."""
    stamp, now = cache / "pruned", time.time()
    with contextlib.suppress(OSError):
        if stamp.exists() and abs(now - stamp.stat().st_mtime) < _EVERY_S:
            return
        stamp.touch()
        entries = sorted(_entries(cache))
        excess = sum(size for _, size, _ in entries) - limit_bytes
        for used, size, path in entries:
            if excess <= 0 or now - used < _MAY_BE_IN_USE_S:
                break
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            excess -= size


def _entries(cache: Path) -> Iterator[tuple[float, int, Path]]:
    """When each was last used, and its size. Empty lock files count too, or they would pile up."""
    for path in (*cache.glob(f"{BUILDS}/*/*"), *cache.glob(f"{HEADERS}/*")):
        with contextlib.suppress(FileNotFoundError):
            files = path.rglob("*") if path.is_dir() else [path]
            yield path.stat().st_mtime, sum(max(file.stat().st_size, _BLOCK_BYTES) for file in files), path
