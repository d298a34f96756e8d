"""Finds the duplicates among the verified kernels of one problem on one kind of hardware."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..attempts import Attempt
from .fingerprints import PERMUTATIONS, Fingerprint, Fingerprints, fingerprint

NEAR = 0.85
"""The Jaccard similarity of token 5-grams from which two kernels of equal speed are near-duplicates."""
_WIDEST_TIE = 1.1  # on a busy machine all intervals overlap, which is no evidence of equal speed
_ESTIMATE_SLACK = 0.1  # over three standard deviations of MinHash's estimate at NEAR
# Kernels arrive by speed, and a near-duplicate has the same speed, so a bounded look back keeps the work linear.
_LOOK_BACK = 2048


class Duplicate(NamedTuple):
    of: Attempt
    reason: Literal["exact_duplicate", "renamed_duplicate", "near_duplicate"]


def find_duplicates(attempts: Sequence[Attempt], made: Fingerprints | None = None) -> dict[Attempt, Duplicate]:
    """Of each set of duplicates, all but the first, which is the one to keep."""
    duplicates: dict[Attempt, Duplicate] = {}
    by_text: dict[str | None, Attempt] = {}
    by_form: dict[str, Attempt] = {}
    kept = _Sketches(len(attempts))
    for attempt in attempts:
        if attempt.code_id in by_text:
            duplicates[attempt] = Duplicate(by_text[attempt.code_id], "exact_duplicate")
            continue
        marks = made[attempt.code_id] if made else fingerprint(attempt.code or "")
        if marks.form_id in by_form:
            duplicates[attempt] = Duplicate(by_form[marks.form_id], "renamed_duplicate")
        elif near := kept.match_or_add(attempt, marks):
            duplicates[attempt] = Duplicate(near, "near_duplicate")
        keeper = duplicates[attempt].of if attempt in duplicates else attempt
        by_text[attempt.code_id] = by_form[marks.form_id] = keeper
    return duplicates


def jaccard(first: NDArray[np.uint32], second: NDArray[np.uint32]) -> float:
    shared = len(np.intersect1d(first, second, assume_unique=True))
    return shared / (len(first) + len(second) - shared)


class _Sketches:
    """The kernels kept so far. MinHash proposes a match, and the exact similarity decides."""

    def __init__(self, capacity: int) -> None:
        self._signatures = np.empty((capacity, PERMUTATIONS), np.uint32)
        self._kept: list[tuple[Attempt, NDArray[np.uint32]]] = []

    def match_or_add(self, attempt: Attempt, marks: Fingerprint) -> Attempt | None:
        end = len(self._kept)
        start = max(0, end - _LOOK_BACK)
        estimates = (self._signatures[start:end] == marks.signature).mean(axis=1)
        for index in np.flatnonzero(estimates >= NEAR - _ESTIMATE_SLACK).tolist():
            other, other_grams = self._kept[start + index]
            if _measures_alike(attempt, other) and jaccard(marks.grams, other_grams) >= NEAR:
                return other
        self._signatures[end] = marks.signature
        self._kept.append((attempt, marks.grams))
        return None


def _measures_alike(first: Attempt, second: Attempt) -> bool:
    """A small edit that changes the speed or the precision is the very signal that the dataset is for."""
    slower, faster = sorted((first, second), key=lambda attempt: attempt.speedup)
    same_speed = not faster.beats(slower) and faster.speedup <= _WIDEST_TIE * slower.speedup
    return same_speed and first.final.precision == second.final.precision
