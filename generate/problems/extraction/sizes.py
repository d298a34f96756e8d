"""Finds how a number depends on the sizes that vary, from its values in a few runs."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ....schemas.varying import SizeRange, Sizes


class SizeFormula(NamedTuple):
    """A multiple of a product of sizes, plus a constant."""

    factor: int
    names: tuple[str, ...]
    offset: int

    def at(self, sizes: Sizes) -> int:
        return self.factor * math.prod(sizes[name] for name in self.names) + self.offset

    def over(self, ranges: dict[str, SizeRange]) -> SizeRange:
        return SizeRange(*(self.at({name: ends[which] for name, ends in ranges.items()}) for which in range(3)))

    def __str__(self) -> str:
        product = " * ".join([str(self.factor)] * (self.factor != 1) + list(self.names))
        return product + (f" {'+-'[self.offset < 0]} {abs(self.offset)}" if self.offset else "")


def probe_sizes(ranges: dict[str, SizeRange]) -> list[Sizes]:
    """Small sizes, which are quick; those with each changed alone; and the usual sizes. 1 would hide strides."""
    first = {name: min(high, max(low, min(usual, 5), 2)) for name, (low, high, usual) in ranges.items()}
    others = {
        name: size + 1 if size < ranges[name].high else max(ranges[name].low, size - 1) for name, size in first.items()
    }
    usual = {name: max(ends.usual, first[name]) for name, ends in ranges.items()}
    probes = [first, *(first | {name: size} for name, size in others.items()), others, usual]
    return [probe for index, probe in enumerate(probes) if probe not in probes[:index]]


def fit(values: Sequence[int], probes: Sequence[Sizes]) -> SizeFormula | None:
    """For values that are not all the same."""
    for count in range(1, len(probes[0]) + 1):
        for names in itertools.combinations(probes[0], count):
            products = [math.prod(probe[name] for name in names) for probe in probes]
            other = next((index for index, product in enumerate(products) if product != products[0]), None)
            if other is not None:
                factor = (values[other] - values[0]) // (products[other] - products[0])
                formula = SizeFormula(factor, names, values[0] - factor * products[0])
                if [formula.at(probe) for probe in probes] == list(values):
                    return formula
    return None
