"""A problem while it is being written: its sizes, layers, inputs and lines. Operators add to it. Imports no torch."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from ....schemas import Device
from .sizes import AXES, BATCH, Cost, draw_size

Layout = Literal["rows", "tokens", "signal", "image", "volume"]
"""(batch, features), (batch, sequence, features), and (batch, channels) with one, two or three more axes."""
Shape = tuple[str, ...]
"""Each axis is an expression over the problem's named sizes."""
T = TypeVar("T")


class Unfit(Exception):
    """An operator does not suit the value."""


@dataclass(frozen=True)
class Value:
    """A tensor in `forward`. In an f-string it is its variable."""

    name: str
    shape: Shape
    layout: Layout
    home: str
    """The variable that the next step assigns: another than `name` at the start of a branch."""
    facts: frozenset[str] = frozenset()
    """What decides which operators make sense next; operators/registry.py lists them."""
    dilution: float = 1
    """How many times more terms its averages have at full size than at toy size."""

    def __format__(self, _: str) -> str:
        return self.name

    @property
    def rank(self) -> int:
        """How many spatial axes it has."""
        return len(self.space)

    @property
    def space(self) -> Shape:
        return () if self.layout in ("rows", "tokens") else self.shape[2:]

    @property
    def axis(self) -> int:
        """Of the features or channels."""
        return 1 if self.space else -1

    @property
    def width(self) -> str:
        return self.shape[self.axis]

    @property
    def width_word(self) -> str:
        return "channels" if self.space else "features"

    @property
    def per_channel(self) -> Shape:
        """The shape that broadcasts along all but the features or channels."""
        return (self.width, *["1"] * self.rank)

    @property
    def space_dims(self) -> str:
        return "2" if self.rank == 1 else str(tuple(range(2, 2 + self.rank)))

    def with_width(self, width: str) -> Shape:
        return (BATCH, width, *self.space) if self.space else (*self.shape[:-1], width)

    def branch(self, home: str) -> "Value":
        return replace(self, home=home)


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    expression: str
    """`<dtype>` stands for `, dtype=...` in a half-precision problem, and `<name>` for the dtype's name."""
    note: str


class Draft:
    def __init__(self, rng: random.Random, device: Device, dtype: str, odd: bool) -> None:
        self.rng, self.device, self.dtype, self.odd = rng, device, dtype, odd
        self.full: dict[str, float] = {BATCH: 1}
        """Named sizes and constants. The batch is chosen last, to make the problem take the right time."""
        self.toy: dict[str, float] = {BATCH: 4}
        self.derived: set[str] = set()
        """Sizes that follow from others. Only docstrings may name them."""
        self.least_batch = 2
        self.inputs: list[Input] = []
        self.members: dict[str, str] = {}
        self.lines: list[str] = []
        self.widths: list[str] = []
        """The widths that layers project to, which get their names when all are known."""
        self.cost = Cost()
        self.operators: list[str] = []
        self.story: list[tuple[str, str]] = []
        """A word for the problem's name, and a phrase for its docstring, for each thing that it does."""
        self.other_outputs: dict[str, Shape] = {}
        self.title = ""
        """The kind of block, if it is one."""
        self.is_sparse = False
        """Most of its output is meant to be zero."""
        self._last_product: str | None = None

    def pick(self, *options: T) -> T:
        return self.rng.choice(options)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def require(self, condition: object) -> None:
        if not condition:
            raise Unfit

    def size(self, name: str, axis: str) -> str:
        return self.named(name, draw_size(axis, self.device, self.odd, self.rng), AXES[axis].toy)

    def named(self, name: str, full: float, toy: float | None = None) -> str:
        """A size or constant at the top of the file. `forward` reads it as `self.name`."""
        name = _unused(name, self.full.keys() | self.members.keys())
        self.full[name], self.toy[name] = full, full if toy is None else toy
        return name

    def constant(self, name: str, *choices: float) -> str:
        return f"self.{self.named(name, self.pick(*choices))}"

    def derive(self, name: str, expression: str) -> str:
        name = self.named(name, *self.values(expression))
        self.derived.add(name)
        return name

    def new_width(self, x: Value) -> str:
        axis = {"rows": "features", "tokens": "hidden", "volume": "few_channels"}.get(x.layout, "channels")
        self.widths.append(self.size(f"{x.width_word}_{len(self.widths)}", axis))
        return self.widths[-1]

    def values(self, expression: str) -> tuple[int, int]:
        """At full size, and at toy size."""
        if expression in self.full:
            return int(self.full[expression]), int(self.toy[expression])
        return eval(expression, {}, self.full), eval(expression, {}, self.toy)

    def count(self, *shape: str) -> int:
        return math.prod(self.values(axis)[0] for axis in shape)

    def divides(self, divisor: int, *shape: str) -> bool:
        return all(size % divisor == 0 for axis in shape for size in self.values(axis))

    def can_name(self, shape: Shape) -> bool:
        return self.derived.isdisjoint(shape)

    def input(self, name: str, shape: Shape, draw: str = "torch.randn({shape}<dtype>)", note: str = "") -> str:
        self.require(self.can_name(shape))
        name = _unused(name, {one.name for one in self.inputs})
        self.inputs.append(Input(name, shape, draw.format(shape=", ".join(shape), tuple=as_tuple(shape)), note))
        return name

    def indices(self, name: str, shape: Shape, limit: str) -> str:
        return self.input(name, shape, f"torch.randint(0, {limit}, {{tuple}})", f"int64, below {limit}")

    def padding_mask(self, x: Value) -> str:
        length = x.shape[1]
        if known := [one for one in self.inputs if one.name == "mask"]:
            self.require(known[0].shape == x.shape[:2])
        else:
            draw = f"torch.arange({length}) < torch.randint({length} // 2, {length} + 1, ({BATCH}, 1))"
            self.input("mask", x.shape[:2], draw, "bool, False at padding")
        return "mask"

    def layer(self, name: str, constructor: str) -> str:
        name = _unused(name, self.members.keys() | self.full.keys())
        self.members[name] = constructor
        return f"self.{name}"

    def parameter(self, name: str, shape: Shape, draw: str = "torch.randn({shape})") -> str:
        self.require(self.can_name(shape))
        return self.layer(name, f"nn.Parameter({draw.format(shape=', '.join(shape))})")

    def product(self, name: str, constructor: str, bias: bool = True) -> str:
        """A linear layer or a convolution, whose bias `drop_bias` can still take away."""
        layer = self.layer(name, constructor)
        self._last_product = layer.removeprefix("self.")
        if not bias:
            self.drop_bias()
        return layer

    def drop_bias(self) -> None:
        """For an operator that would cancel it."""
        if self._last_product:
            self.members[self._last_product] = self.members[self._last_product][:-1] + ", bias=False)"
        self._last_product = None

    def linear(self, name: str, x: Value, width: str, bias: bool = True) -> str:
        """A linear layer from `x`'s width, with the cost of calling it once."""
        self.matmul(self.count(*x.shape[:-1]), x.width, width)
        return self.product(name, f"nn.Linear({x.width}, {width})", bias)

    def matmul(self, rows: int, inner: str, columns: str) -> None:
        aligned = self.count(inner) % 8 == self.count(columns) % 8 == 0
        self.cost.flops["matmul" if aligned else "unaligned"] += 2 * rows * self.count(inner, columns)

    def line(self, text: str, shape: Shape = (), passes: float = 1) -> None:
        """A pass reads and writes a tensor of that shape once, at the memory's full speed."""
        self.lines.append(text)
        if BATCH in shape:
            self.cost.moved += 2 * passes * self.count(*shape)
            self.cost.largest = max(self.cost.largest, self.count(*shape))

    def step(
        self, x: Value, expression: str, shape: Shape | None = None, layout: Layout | None = None, passes: float = 1
    ) -> Value:
        """Go on from `x`. Here a pass reads `x` and writes the result."""
        shape = shape or x.shape
        self.line(f"{x.home} = {expression}", shape, passes / 2)
        self.cost.moved += passes * self.count(*x.shape)
        self.cost.largest = max(self.cost.largest, self.count(*x.shape))
        return replace(x, name=x.home, shape=shape, layout=layout or x.layout)

    def averaged(self, x: Value, *axes: str) -> Value:
        return replace(x, dilution=x.dilution * math.prod(full / toy for full, toy in map(self.values, axes)))

    def also_return(self, name: str, shape: Shape) -> None:
        self.other_outputs[name] = shape

    def comment(self, text: str) -> None:
        self.lines += [*[""] * bool(self.lines), f"# {text}"]

    def tell(self, word: str, phrase: str) -> None:
        self.story.append((word, phrase))

    @contextmanager
    def undone_if_unfit(self) -> Iterator[None]:
        before = self.lines[:], self.inputs[:], dict(self.members), dict(self.full), self.widths[:]
        try:
            yield
        except Unfit:
            self.lines, self.inputs, self.members, self.full, self.widths = before
            raise

    @contextmanager
    def aside(self) -> Iterator[list[tuple[str, str]]]:
        """Collect what is told meanwhile, to tell it in other words."""
        story, self.story = self.story, []
        try:
            yield self.story
        finally:
            self.story = story


def as_tuple(shape: Shape) -> str:
    return f"({', '.join(shape)}{',' * (len(shape) == 1)})"


def listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def _unused(name: str, taken: set[str]) -> str:
    return next(one for number in range(1, 99) if (one := f"{name}{number}" if number > 1 else name) not in taken)
