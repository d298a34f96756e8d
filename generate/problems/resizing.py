"""Change a problem's size constants until it fits, or is worth timing. This runs it, so it belongs in the sandbox."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from .knobs import Knob, find_knobs, rewrite
from .meta import Footprint, measure, trace

Answer = dict[str, Any]
TOY = 16
"""A constructor's number that is no larger may be a width that nobody meant."""
_NOT_A_WIDTH = re.compile(
    r"layer|block|head|group|depth|step|iter|scale|ratio|reduction|rate|size_?k|ksize|window|pool|patch|pad|level|order"
    r"|radius|expan|axis|drop|eps|alpha|beta|gamma|margin|temp|^(k|ks|r|s|p)$",
    re.IGNORECASE,
)


def resize(code: str, min_bytes: int | None, max_bytes: int | None) -> Answer:
    size = measure(code).peak
    if max_bytes is not None and size > max_bytes:
        answer = shrink(code, max_bytes)
    elif min_bytes is not None and size < min_bytes:
        answer = grow(code, min_bytes, min(2 * min_bytes, max_bytes or 2 * min_bytes))
    else:
        return _answer(code, {}, size)
    # A variant has the original's graph, even if a size decides a branch, so that the two share a split.
    with contextlib.suppress(Exception):
        answer["graph"] = trace(code, devices=["meta"])["graph"]
    return answer


def shrink(code: str, max_bytes: int) -> Answer:
    values = {knob: knob.value for knob in find_knobs(code)}
    size, total, _ = measure(code)
    useless: set[tuple[Knob, ...]] = set()
    while size > max_bytes:
        free = [knob for knob in values if values[knob] // 2 >= knob.least]
        if not (move := next((move for move in _moves(free, values) if move not in useless), None)):
            break
        halved = values | {knob: values[knob] // 2 for knob in move}
        if (found := _try(code, halved)) and found.total < total and found.peak <= size:
            values, size, total = halved, found.peak, found.total
        else:
            useless.add(move)
    return _answer(code, values, size)


def _moves(free: list[Knob], values: dict[Knob, int]) -> Iterator[tuple[Knob, ...]]:
    """The largest first. Equal sizes go together if they can, so that a square stays square."""
    groups = [knob for knob in free if "groups" in knob.name.lower()]
    for value in sorted({values[knob] for knob in free if knob not in groups}, reverse=True):
        equal = tuple(knob for knob in free if values[knob] == value and knob not in groups)
        # A norm over groups of one or two channels would forget its input.
        crowded = tuple(knob for knob in groups if value < 8 * values[knob])
        yield equal + crowded
        yield equal
        yield from ((knob,) for knob in equal)


def grow(code: str, min_bytes: int, max_bytes: int) -> Answer:
    """Widths and lengths grow first, to what real networks have, and then the batch."""
    values = {knob: knob.value for knob in find_knobs(code)}
    now = measure(code)

    def multiply(move: set[Knob], factor: int) -> bool:
        nonlocal values, now
        larger = values | {knob: values[knob] * factor for knob in move}
        found = _try(code, larger)
        # More calls mean a longer loop in Python, and not more work for each kernel.
        if found and found.peak <= max_bytes and found.total > now.total and found.calls <= now.calls:
            values, now = larger, found
            return True
        return False

    def first_that_works(moves: list[set[Knob]], factor: int) -> set[Knob]:
        distinct = dict.fromkeys(frozenset(move) for move in moves if move)
        return next((set(move) for move in distinct if now.peak < min_bytes and multiply(set(move), factor)), set())

    sizes = {knob for knob in values if knob.value > 1}
    axes = {knob for knob in sizes if knob.axis}

    def at(*positions: int) -> set[Knob]:
        """A position from the end never reaches the batch."""
        return {
            one
            for one in axes
            if one.axis and one.axis[0] in {p if p >= 0 else one.axis[1] + p or -1 for p in positions}
        }

    batch, toys = at(0), {knob for knob in sizes if knob.value <= TOY}
    every = {knob for knob in toys - axes if "batch" not in knob.name.lower()}
    likely = {knob for knob in every if not _NOT_A_WIDTH.search(knob.name)}
    tied = [at(-1), at(1), at(1, -1), axes - batch, set(), axes]
    widths = first_that_works([group | move & toys for group in (likely, every) if group for move in tied], 16)
    free = toys - widths
    lengths = first_that_works(
        [move & free for move in (at(2, 3, 4) if widths else axes - batch, at(1, 2), at(1), at(-1))], 8
    )
    first_that_works([widths], 4)
    first_that_works([lengths], 2)
    named_batch = {knob for knob in sizes if "batch" in knob.name.lower()}
    for move in (
        batch | named_batch,
        lengths,
        widths,
        axes,
        sizes,
        *({knob} for knob in values if knob in sizes - axes),
    ):
        while first_that_works([move], 4) or first_that_works([move], 2):
            pass
    for knob in values:  # A number that grew along with the widths, and changed no size, means something else.
        if not knob.axis and values[knob] != knob.value and _try(code, values | {knob: knob.value}) == now:
            values[knob] = knob.value
    return _answer(code, values, now.peak)


def _try(code: str, values: dict[Knob, int]) -> Footprint | None:
    """None if the model ties one of these sizes to another."""
    try:
        return measure(rewrite(code, values))
    except Exception:
        return None


def _answer(code: str, values: dict[Knob, int], size: int) -> Answer:
    changes = [f"{knob.name} {knob.value} -> {value}" for knob, value in values.items() if value != knob.value]
    grown = any(value > knob.value for knob, value in values.items())
    return {"code": rewrite(code, values), "bytes": size, "changes": list(dict.fromkeys(changes)), "grown": grown}
