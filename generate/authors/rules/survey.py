"""Learn how a problem's numbers depend on its sizes that vary, by tracing it at several and fitting formulas.

PyTorch's own symbolic shapes treat size 1 apart, and many operators fix them without a word. Plain traces have neither
fault. A formula must hold at every surveyed point, which includes the ends of the ranges.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....schemas.varying import SizeRange, Sizes
from .graph import Call, Expr, Op, Unsupported
from .sizes import Dim, Size, Symbol, fixed_factor, greatest, least, product
from .values import StepGraph, scalar

RANDOM_POINTS = 6
MOST_FACTORS = 3
LARGEST_DIVISOR = 64
SKIPPABLE = ("slice", "alias")
"""Indexing leaves out a slice that happens to cover its axis."""

Samples = tuple[Any, ...]
"""One number's value at each point, or None where it was not seen."""


class Note(NamedTuple):
    """The numbers of one operator call."""

    name: str
    arguments: list[Any]
    """The leaves of its arguments, with None for each tensor."""
    sources: list[object]
    """For each leaf: where the tensor came from, or whether it is None."""
    shapes: list[tuple[Any, ...]]
    views: list[tuple[Any, ...]]
    """For each result of a view: its offset and strides in a dense tensor, with None for an axis of size 1."""

    @property
    def outline(self) -> tuple[object, ...]:
        return self.name, self.sources, [*map(len, self.shapes)], len(self.views)


@dataclass(frozen=True)
class Formula:
    """An argument that varies and is no polynomial. With no text, the rules could not tell how it varies."""

    python: str | None = None
    expr: Expr | None = None


def points(ranges: dict[str, SizeRange]) -> list[Sizes]:
    """The first is the one to plan at. Its sizes are off the ends, so that every axis and slice shows."""

    def inner(low: int, high: int, usual: int) -> int:
        return usual if 1 < usual < high else max(low, 2, high - 1 if usual == high else math.isqrt(low * high))

    def draw(low: int, high: int, odd: int) -> int:
        return min(high, max(low, round(low * (high / low) ** dice.random()) // 2 * 2 + odd))

    dice = random.Random(0)
    ranges = {name: ends for name, ends in ranges.items() if ends.low < ends.high}
    lows, highs = ({name: ends[end] for name, ends in ranges.items()} for end in (0, 1))
    found = [{name: inner(*ends) for name, ends in ranges.items()}, lows, highs]
    found += [highs | {name: lows[name]} for name in ranges]
    for turn in range(RANDOM_POINTS):
        drawn = {name: draw(low, high, turn % 2) for name, (low, high, _) in ranges.items()}
        found.append(drawn if turn < 2 else {name: dice.randint(lows[name], highs[name]) for name in ranges})
    return [dict(point) for point in dict.fromkeys(tuple(point.items()) for point in found)]


def aligned(notes: Sequence[Note], other: Sequence[Note], sizes: Sizes) -> list[Note | None]:
    """For each of the notes, its twin in a trace at other sizes."""

    def runs(trace: Sequence[Note]) -> Iterator[list[Note]]:
        ends = [at + 1 for at, note in enumerate(trace) if note.name not in SKIPPABLE]
        return (list(trace[start:end]) for start, end in itertools.pairwise([0, *ends]))

    twins: list[Note | None] = []
    for ours, theirs in itertools.zip_longest(runs(notes), runs(other)):
        if not ours or not theirs or ours[-1].outline != theirs[-1].outline:
            raise Unsupported(f"it runs other operators at other sizes, such as {sizes}")
        is_whole = [note.outline for note in ours] == [note.outline for note in theirs]
        twins += theirs if is_whole else [*[None] * (len(ours) - 1), theirs[-1]]
    return twins


class SizeSurvey:
    """Holds each call's notes from all points, and the symbols that `forward` has defined so far."""

    def __init__(self, graph: StepGraph, traces: Sequence[Sequence[Note | None]], taken: set[str]) -> None:
        self._graph, self._taken = graph, taken
        self._calls = iter(zip(*traces, strict=True))
        self._symbols: dict[Size, Samples] = {}
        self._fitted: dict[Samples, Dim] = {}

    def define(self, label: str, samples: Samples) -> Size:
        if None in samples:
            raise Unsupported("it cuts a tensor in a way that the rules cannot follow over the sizes")
        return self._define(label, samples, min(samples), max(samples))

    def monomial(self, samples: Samples) -> Dim | None:
        """A number times some symbols."""
        if samples not in self._fitted:
            for term, values in self._terms(samples):
                seen = [sample for sample in samples if sample is not None]
                number = seen[0] // values[0] if values[0] else 0
                if all(number * value == sample for value, sample in zip(values, seen, strict=True)):
                    self._fitted[samples] = term * number
                    break
        return self._fitted.get(samples)

    def polynomial(self, samples: Samples) -> Dim | None:
        """One or two terms, as in `tokens - 1` or `past + tokens`."""
        if (single := self.monomial(samples)) is not None:
            return single
        seen = [sample for sample in samples if sample is not None]
        for (first, us), (second, vs) in itertools.combinations(self._terms(samples), 2):
            rows = list(zip(us, vs, seen, strict=True))
            u, v, y = rows[0]
            for p, q, z in rows:
                if determinant := u * q - v * p:
                    a, b = (y * q - v * z) // determinant, (u * z - y * p) // determinant
                    if all(a * p + b * q == z for p, q, z in rows):
                        return first * a + second * b
                    break
        return None

    def next_call(self) -> tuple[Note, list[tuple[Size, int, int]]]:
        """The next note, in terms of symbols; and new symbols to be read off a result, by its number and axis."""
        notes = next(self._calls)

        def samples(field: str, *path: int) -> Samples:
            found = [note and getattr(note, field) for note in notes]
            for index in path:
                found = [each and each[index] for each in found]
            return tuple(found)

        first, unread = notes[0], []
        assert first
        axes = [(number, axis) for number, shape in enumerate(first.shapes) for axis in range(len(shape))]
        dims = {place: self._axis(samples("shapes", *place)) for place in axes}
        arguments = [self.argument(samples("arguments", at)) for at in range(len(first.arguments))]
        views = [
            tuple(self.polynomial(samples("views", n, at)) if value is not None else 0 for at, value in enumerate(view))
            for n, view in enumerate(first.views)
        ]
        for place in axes:
            if dims[place] is None and (dim := self.monomial(samples("shapes", *place))) is not None:
                dims[place] = dim
            elif dims[place] is None:
                dims[place] = new = self.define("size", samples("shapes", *place))
                unread.append((new, *place))
        shapes = [tuple(dims[n, axis] for axis in range(len(shape))) for n, shape in enumerate(first.shapes)]
        return first._replace(arguments=arguments, shapes=shapes, views=views), unread

    def argument(self, samples: Samples) -> Any:
        seen = [sample for sample in samples if sample is not None]
        if len({repr(sample) for sample in seen}) <= 1:
            return samples[0]
        kinds = set(map(type, seen))
        if kinds == {int} and (dim := self.polynomial(samples)) is not None:
            return dim
        for term, values in self._terms(samples):
            for formula, found in _guesses(term, values, seen) if isinstance(term, Size) and len(kinds) == 1 else ():
                if all(math.isclose(a, b, rel_tol=1e-12) for a, b in zip(found, seen, strict=True)):
                    return formula
        return Formula()

    def _axis(self, samples: Samples) -> Dim | None:
        """An axis must be a single term, so a sum gets a symbol of its own."""
        dim = self.polynomial(samples)
        if not isinstance(dim, Size) or len(dim.terms) == 1:
            return dim
        factor, values = fixed_factor(dim), {size.terms[0][0][0]: each for size, each in self._symbols.items()}
        inner = dim // factor
        assert isinstance(inner, Size)
        everywhere = tuple(
            sum(n * math.prod(values[symbol][point] for symbol in each) for each, n in inner.terms)
            for point in range(len(samples))
        )
        new = self._define("size", everywhere, max(0, least(inner)), greatest(inner))
        self._graph.measures.append(Call(f"{new} = {inner!r}", (), ()))
        return new * factor

    def _define(self, label: str, samples: Samples, low: int, high: int) -> Size:
        names = (f"n_{label}{number or ''}" for number in itertools.count())
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        size = Size.of(Symbol(name, low, high, max(1, samples[0])))
        self._symbols[size] = samples
        return size

    def _terms(self, samples: Samples) -> Iterator[tuple[Dim, list[int]]]:
        """Products of symbols, the simplest first, with their values where the samples were seen."""
        seen = [point for point, sample in enumerate(samples) if sample is not None]
        for count in range(MOST_FACTORS + 1):
            for factors in itertools.combinations_with_replacement(self._symbols, count):
                yield product(factors), [math.prod(self._symbols[each][point] for each in factors) for point in seen]


def _guesses(term: Size, values: list[int], seen: list[Any]) -> Iterator[tuple[Formula, list[Any]]]:
    """What models compute from a size, such as `tokens > 1`, `tokens // 2` or `tokens ** -0.5`, with its values."""
    if isinstance(seen[0], bool):
        yield Formula(f"({term} > 1)"), [value > 1 for value in values]
        yield Formula(f"({term} == 1)"), [value == 1 for value in values]
    elif isinstance(seen[0], int):
        for divisor in range(2, LARGEST_DIVISOR + 1):
            for rounding in (0, divisor - 1):
                yield Formula(f"({term + rounding} // {divisor})"), [(value + rounding) // divisor for value in values]
    elif isinstance(seen[0], float) and all(values):
        for power in (1.0, -1.0, 0.5, -0.5):
            scale = float(f"{seen[0] / values[0] ** power:.15g}")
            expr = Op("mul", (scale, Op("powf", (scalar(term), power))))
            yield Formula(f"({scale} * {term} ** {power})", expr), [scale * value**power for value in values]
