"""Sizes that are known only at run time: polynomials in symbols, which mix freely with plain integers. No torch."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Symbol:
    """An integer variable of `forward`, which the kernels get under the same name."""

    name: str
    low: int
    high: int
    typical: int


Term = tuple[tuple[Symbol, ...], int]


@dataclass(frozen=True)
class Size:
    """A sum of terms, each some symbols times a number. It is never constant: that would be an `int`.

    `a // b` and `a % b` make `a == a // b * b + a % b`, so a remainder of 0 proves that `b` always divides `a`.
    The length of a tensor's axis is always a single term. Its text is both Python and C++.
    """

    terms: tuple[Term, ...]

    @staticmethod
    def of(symbol: Symbol) -> "Size":
        return Size((((symbol,), 1),))

    def __add__(self, other: "Dim") -> "Dim":
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: "Dim") -> "Dim":
        return _collect((ours + theirs, a * b) for ours, a in self.terms for theirs, b in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: int) -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        ((divisor, number),) = _terms(other)
        needed = Counter(divisor)
        divisible = ((Counter(each), n) for each, n in self.terms if needed <= Counter(each))
        return _collect((tuple((each - needed).elements()), n // number) for each, n in divisible)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __rfloordiv__(self, other: int) -> int:
        return 0

    def __rmod__(self, other: int) -> int:
        return other

    def __repr__(self) -> str:
        texts = ([str(n)] * (n != 1 or not each) + [symbol.name for symbol in each] for each, n in self.terms)
        return " + ".join(map(" * ".join, texts)).replace("+ -", "- ")

    def __str__(self) -> str:
        text = repr(self)
        return text if text.isidentifier() else f"({text})"


Dim = int | Size


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def symbols(*dims: Dim) -> list[Symbol]:
    return sorted({symbol for dim in dims for each, _ in _terms(dim) for symbol in each})


def least(dim: Dim) -> int:
    """A lower bound. It is reached unless a symbol is squared, whose two factors are taken to vary apart."""
    if isinstance(dim, int):
        return dim
    terms = [([(symbol, each[:at].count(symbol)) for at, symbol in enumerate(each)], n) for each, n in dim.terms]
    factors = list({factor for each, _ in terms for factor in each})
    ends = itertools.product(*((symbol.low, symbol.high) for symbol, _ in factors))
    corners = (dict(zip(factors, corner, strict=True)) for corner in ends)
    return min(sum(n * math.prod(corner[factor] for factor in each) for each, n in terms) for corner in corners)


def greatest(dim: Dim) -> int:
    return -least(-dim)


def typical(dim: Dim) -> int:
    """What the kernels are tuned for."""
    return sum(n * math.prod(symbol.typical for symbol in each) for each, n in _terms(dim))


def fixed_factor(dim: Dim) -> int:
    """The largest number that always divides it."""
    return math.gcd(*(n for _, n in _terms(dim)))


def common_factor(first: Dim, *others: Dim) -> Dim:
    terms = [term for dim in (first, *others) for term in _terms(dim)]
    shared = Counter(terms[0][0])
    for each, _ in terms:
        shared &= Counter(each)
    return _collect([(tuple(shared.elements()), math.gcd(*(n for _, n in terms)))])


def ceil_text(dim: Dim, divisor: int) -> str:
    """C++ for the quotient, rounded up."""
    rounded = dim + (divisor - 1)
    return str(rounded // divisor) if isinstance(dim, int) or not dim % divisor else f"({rounded} / {divisor})"


def _terms(dim: Dim) -> tuple[Term, ...]:
    if not isinstance(dim, int | Size):
        raise TypeError(f"a size cannot be combined with {dim!r}")
    return dim.terms if isinstance(dim, Size) else (((), dim),)


def _collect(terms: Iterable[Term]) -> Dim:
    numbers: Counter[tuple[Symbol, ...]] = Counter()
    for each, n in terms:
        numbers[tuple(sorted(each))] += n
    kept = sorted(((each, n) for each, n in numbers.items() if n), key=lambda term: (-len(term[0]), term[0]))
    return Size(tuple(kept)) if kept and kept[0][0] else numbers[()]
