"""Where an element lies in memory, as a function of its position in a tensor's row-major order.

A layout is a list of (size, stride) digits, outermost first. It says nothing of the shape, so a reshape changes none,
and every other view (a transpose, a slice, a broadcast) is one `compose`.
"""

from collections.abc import Iterable, Sequence

from .sizes import Dim, greatest, least, product

Shape = tuple[Dim, ...]
Layout = tuple[tuple[Dim, Dim], ...]
Order = tuple[int, ...]
"""A tensor's axes as they lie in memory, outermost first. Empty for row-major."""


class Unaligned(Exception):
    """The view cuts across the layout's digits, so the tensor has to be written out first."""


def simplest(digits: Iterable[tuple[Dim, Dim]]) -> Layout:
    """Equal mappings get equal layouts: no digit of size 1, and neighbours joined where they can be."""
    joined: list[tuple[Dim, Dim]] = []
    for size, stride in digits:
        if size == 1:
            continue
        if joined and joined[-1][1] == size * stride:
            size *= joined.pop()[0]
        joined.append((size, stride))
    return tuple(joined)


def dense(count: Dim) -> Layout:
    return simplest([(count, 1)])


def dense_strides(shape: Sequence[Dim], order: Order = ()) -> list[Dim]:
    axes = order or range(len(shape))
    return [product(shape[inner] for inner in axes[axes.index(dim) + 1 :]) for dim in range(len(shape))]


def simplest_order(shape: Sequence[Dim], order: Sequence[int]) -> Order:
    moving = [dim for dim in order if shape[dim] != 1]
    return () if moving == sorted(moving) else tuple(order)


def permuted(shape: Shape, order: Order) -> Layout:
    """The view that walks through a tensor with its axes in this order."""
    axes = tuple(zip(shape, dense_strides(shape), strict=True))
    return tuple(axes[dim] for dim in order) or axes


def compose(layout: Layout, view: Iterable[tuple[Dim, Dim]], start: Dim = 0) -> tuple[Layout, Dim]:
    """The layout and offset of a view, whose own strides and `start` count positions in the row-major order."""
    layout = layout or ((1, 0),)
    units = dense_strides([size for size, _ in layout])
    low: list[Dim] = []
    offset: Dim = 0
    for unit, (_, stride) in zip(units, layout, strict=True):
        low.append(start // unit)
        offset, start = offset + low[-1] * stride, start % unit
    high = list(low)
    digits: list[tuple[Dim, Dim]] = []
    for size, step in simplest(view):
        pieces: list[tuple[Dim, Dim]] = [(size, 0)] if step == 0 else []
        while step and size != 1:
            place = next(place for place, unit in enumerate(units) if not step % unit)
            (limit, stride), hop = layout[place], step // units[place]
            forwards = least(hop) >= 0
            reach = hop if forwards else -hop
            fits = size if place == 0 or least(limit - (size - 1) * reach) > 0 else limit // reach
            if not fits or size % fits or (fits != size and limit % reach):
                raise Unaligned
            (high if forwards else low)[place] += (fits - 1) * hop
            pieces.append((fits, hop * stride))
            size, step = size // fits, step * fits
        digits += reversed(pieces)
    for bottom, top, (size, _) in list(zip(low, high, layout, strict=True))[1:]:
        if least(bottom) < 0 or greatest(top - size) >= 0:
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
                index + f" / {unit}" * (unit != 1) + f" % {size}" * (place > 0) + f" * {stride}" * (stride != 1)
            )
    return found
