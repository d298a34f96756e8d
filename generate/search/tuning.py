"""Which values of a kernel's marked constants to try next. It climbs from the best so far, and never needs the grid."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ...schemas.ranking import LEAST_REAL_GAIN

Point = tuple[int, ...]
"""For each constant, the place of its value among its choices."""
Move = tuple[int, int]
"""A constant, and the place that it moves to."""
WORTH_COMBINING = 1.01


def promising_points(counts: Sequence[int], speedups: Mapping[Point, float]) -> Iterator[Point]:
    """The most promising first, some of them tried already. `speedups` holds all that were, a failure as 0."""
    best = max(speedups, key=speedups.__getitem__)
    gains = _gains(speedups)
    moves = [(axis, place) for axis, count in enumerate(counts) for place in range(count) if place != best[axis]]
    moves.sort(key=lambda move: (abs(move[1] - best[move[0]]), move[1] < best[move[0]]))
    steps = [(axis, place) for axis, place in moves if abs(place - best[axis]) == 1]
    seen = {move for point in speedups for move in enumerate(point)}

    def gain(axis: int, place: int) -> float:
        return gains.get((axis, best[axis], place), 1.0)

    def is_open(axis: int, place: int) -> bool:
        """The way to it is known, and does not lead downhill."""
        between = range(min(place, best[axis]) + 1, max(place, best[axis]))
        return all((axis, other) in seen and gain(axis, other) * LEAST_REAL_GAIN > 1 for other in between)

    # All that helped, together. Then values that were never tried.
    helped = sorted((move for move in moves if gain(*move) >= WORTH_COMBINING), key=lambda move: gain(*move))
    yield _moved(best, *helped)
    yield from (_moved(best, *helped, move) for move in moves if move not in seen and is_open(*move))
    # Constants depend on each other: what lost before may win from here, or only with a second change.
    yield from (_moved(best, move) for move in sorted(steps, key=lambda move: -gain(*move)))
    pairs = [(one, other) for one, other in itertools.combinations(steps, 2) if one[0] != other[0]]
    pairs.sort(key=lambda pair: -(gain(*pair[0]) or 1.0) * (gain(*pair[1]) or 1.0))
    yield from (_moved(best, *pair) for pair in pairs)
    yield from (_moved(best, move) for move in moves)


def _gains(speedups: Mapping[Point, float]) -> dict[tuple[int, int, int], float]:
    """By constant, old place and new place: what that change alone did, from the fastest point that it was tried on."""
    gains = {}
    for before, after in itertools.permutations(sorted(speedups, key=speedups.__getitem__), 2):
        changed = [axis for axis, place in enumerate(before) if place != after[axis]]
        if len(changed) == 1 and speedups[before]:
            gains[changed[0], before[changed[0]], after[changed[0]]] = speedups[after] / speedups[before]
    return gains


def _moved(point: Point, *moves: Move) -> Point:
    places = dict(moves)
    return tuple(places.get(axis, place) for axis, place in enumerate(point))
