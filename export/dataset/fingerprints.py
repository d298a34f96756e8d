"""What the dedup compares of a kernel. Making these is much of an export's work, so other cores do it ahead."""

import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from datasketch import MinHash
from numpy.typing import NDArray

from ...schemas import KernelgroveError
from ...schemas.canonical import canonical
from ..attempts import Attempt

PERMUTATIONS = 128
WORTH_WORKERS = 1000
"""Kernels. Fewer take less time than starting the workers."""
_MOST_WORKERS = 4  # The rest of the export cannot keep more busy.
_GROUPS_AHEAD = 4
_GRAM = 5
_EMPTY_SKETCH = MinHash(PERMUTATIONS, hashfunc=int)


class Fingerprint(NamedTuple):
    form_id: str
    """Equal for files that differ only in comments, layout and names."""
    grams: NDArray[np.uint32]
    """The hashes of its distinct token 5-grams, sorted."""
    signature: NDArray[np.uint32]
    """Their MinHash."""


Fingerprints = dict[str | None, Fingerprint]
"""By `code_id`."""


def fingerprint(code: str) -> Fingerprint:
    form = canonical(code)
    grams, sketch = _shingles(form.tokens), _EMPTY_SKETCH.copy()
    sketch.update_batch(grams.tolist())
    return Fingerprint(form.id, grams, sketch.hashvalues.astype(np.uint32))


def fingerprints_ahead(groups: Sequence[Sequence[Attempt]]) -> Iterator[Fingerprints]:
    """For each group in turn, those of its verified kernels; none where the caller is quicker making them itself."""
    workers = min(_MOST_WORKERS, len(os.sched_getaffinity(0)))
    if workers < 2 or sum(attempt.verified for group in groups for attempt in group) < WORTH_WORKERS:
        yield from ({} for _ in groups)
        return
    # Unlike the standard pools, this one neither forks nor runs the user's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        workers, initializer=_end_with, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    waiting: deque[Iterator[tuple[str | None, Fingerprint]]] = deque()
    try:
        for group in groups:
            codes = {attempt.code_id: attempt.code or "" for attempt in group if attempt.verified}
            waiting.append(zip(list(codes), pool.map(fingerprint, codes.values(), chunksize=32), strict=True))
            if len(waiting) > _GROUPS_AHEAD:
                yield dict(waiting.popleft())
        while waiting:
            yield dict(waiting.popleft())
    except BrokenExecutor:
        raise KernelgroveError("a process that compares kernels was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A killed export cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _shingles(tokens: list[str]) -> NDArray[np.uint32]:
    hashes = np.fromiter(map(_token_hash, [*tokens, *[""] * _GRAM]), np.uint32)
    grams = np.zeros(len(tokens) + 1, np.uint32)
    for offset in range(_GRAM):
        grams = grams * np.uint32(0x9E3779B1) + hashes[offset : offset + len(grams)]
    grams.sort()
    return grams[np.append(True, grams[1:] != grams[:-1])]


@lru_cache(maxsize=1 << 16)
def _token_hash(token: str) -> int:
    return zlib.crc32(token.encode("utf-8", "surrogatepass"))
