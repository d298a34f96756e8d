"""Where an element lies in memory, as a function of its position in a tensor's row-major order.

A layout is a list of (size, stride) digits, outermost first. It says nothing of the shape, so a reshape changes none,
and every other view (a transpose, a slice, a broadcast) is one `compose`.
"""

import math
from collections.abc import Iterable, Sequence

Layout = tuple[tuple[int, int], ...]


class Unaligned(Exception):
    """The view cuts across the layout's digits, so the tensor has to be written out first."""


def simplest(digits: Iterable[tuple[int, int]]) -> Layout:
    """Equal mappings get equal layouts: no digit of size 1, and neighbours joined where they can be."""
    joined: list[tuple[int, int]] = []
    for size, stride in digits:
        if size == 1:
            continue
        if joined and joined[-1][1] == size * stride:
            size *= joined.pop()[0]
        joined.append((size, stride))
    return tuple(joined)


def dense(count: int) -> Layout:
    return simplest([(count, 1)])


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def count(layout: Layout) -> int:
    return math.prod(size for size, _ in layout)


def compose(layout: Layout, view: Iterable[tuple[int, int]], start: int = 0) -> tuple[Layout, int]:
    """The layout and offset of a view, whose own strides and `start` count positions in the row-major order."""
    layout = layout or ((1, 0),)
    units = dense_strides([size for size, _ in layout])
    low = [start // unit % size for unit, (size, _) in zip(units, layout, strict=True)]
    high = list(low)
    offset = sum(digit * stride for digit, (_, stride) in zip(low, layout, strict=True))
    digits: list[tuple[int, int]] = []
    for size, step in simplest(view):
        pieces = [(size, 0)] if step == 0 else []
        while step and size > 1:
            place = next(place for place, unit in enumerate(units) if unit <= abs(step))
            (limit, stride), (hop, rest) = layout[place], divmod(step, units[place])
            fits = size if place == 0 or (size - 1) * abs(hop) < limit else limit // abs(hop)
            if rest or size % fits or (fits < size and limit % hop):
                raise Unaligned
            (high if hop > 0 else low)[place] += (fits - 1) * hop
            pieces.append((fits, hop * stride))
            size, step = size // fits, step * fits
        digits += reversed(pieces)
    if min(low) < 0 or any(top >= size for top, (size, _) in zip(high, layout, strict=True)):
        raise Unaligned  # one digit would carry into the next
    return simplest(digits), offset


def separate(layout: Layout, rows: Layout) -> tuple[Layout, Layout]:
    """Cut a layout in two: over the rows of a reduction, and along one. `rows` has stride 0 where it reduces."""
    axes = list(zip(rows, dense_strides([size for size, _ in rows]), strict=True))
    kept = [(size, unit) for (size, stride), unit in axes if stride]
    reduced = [(size, unit) for (size, stride), unit in axes if not stride]
    compose(layout, kept + reduced)
    return compose(layout, kept)[0], compose(layout, reduced)[0]


def terms(layout: Layout, index: str) -> list[str]:
    """C++ terms whose sum is the offset of position `index`."""
    found = []
    for place, ((size, stride), unit) in enumerate(zip(layout, dense_strides([n for n, _ in layout]), strict=True)):
        if stride:
            found.append(
                index + f" / {unit}" * (unit > 1) + f" % {size}" * (place > 0) + f" * {stride}" * (stride != 1)
            )
    return found
