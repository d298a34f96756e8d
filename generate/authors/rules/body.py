"""The statements inside a kernel's loops, which are the same on both back ends."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy

from .formulas import COMPARISONS, INFIX, REDUCERS
from .graph import C_TYPES, HALVES, Buffer, Expr, Load, Op, Reduce, loads
from .layout import Layout, terms
from .schedule import Kernel, Store
from .sizes import Dim, common_factor, greatest

LONG_EXPRESSION = 70


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def state_of(reduce: Reduce) -> tuple[str, str]:
    """The type and the name of a reduction's running state."""
    return REDUCERS[reduce.kind][0], f"{reduce.outputs[0].name}_state"


def results_of(reduce: Reduce, state: str) -> Iterator[tuple[str, str, str]]:
    """The type, the name and the value of each result for one row."""
    for buffer, text in zip(reduce.outputs, REDUCERS[reduce.kind][1], strict=True):
        yield C_TYPES[buffer.dtype], f"row_{buffer.name}", text.format(state=state, length=reduce.length)


def parameters(kernel: Kernel) -> dict[str, str]:
    """Each pointer's type, by name, in the order that `forward` passes them. The kernel's symbols come first."""
    found = {buffer.name: f"const {C_TYPES[buffer.dtype]}*" for buffer in kernel.inputs}
    found |= {buffer.name: f"{C_TYPES[buffer.dtype]}*" for buffer in kernel.outputs}
    if kernel.splits > 1:
        found |= {f"{reduce.outputs[0].name}_parts": f"{state_of(reduce)[0]}*" for reduce in kernel.reductions}
    return found


def signature(head: str, items: Sequence[str]) -> str:
    line = f"{head}({', '.join(items)})"
    return line if len(line) <= 110 else f"{head}(\n    " + ",\n    ".join(items) + ")"


def to_float(buffer: Buffer, text: str) -> str:
    if buffer.dtype in HALVES:
        return f"from_{HALVES[buffer.dtype]}({text})"
    return text if buffer.dtype == "float32" else f"float({text})"


def from_float(buffer: Buffer | None, text: str) -> str:
    return f"to_{HALVES[buffer.dtype]}({text})" if buffer and buffer.dtype in HALVES else text


def run_length(layouts: Iterable[Layout], total: Dim) -> Dim:
    """How many consecutive positions, from any multiple of this, each layout covers with a single stride."""
    return common_factor(total, *(layout[-1][0] for layout in layouts if layout))


@dataclass(frozen=True)
class Scope:
    """A place in a kernel, with the expressions that already have names there.

    `row` names the row, `r` the position along it, and `j` counts within a group of `width` neighbours.
    """

    results: Sequence[Buffer]
    row: str = "row"
    width: int = 1
    j_along: bool = True
    """Whether `j` moves along the row, or over rows."""
    padded: bool = False
    aligned: Dim | None = None
    """A size that the launcher has found to be a multiple of the width."""
    known: dict[Expr, str] = field(default_factory=dict)
    starts: dict[Load, str] = field(default_factory=dict)
    """Pointers to where the row's window begins, for loads that may fall in its padding."""
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def inner(self, width: int = 1, j_along: bool = True) -> "Scope":
        return replace(self, width=width, j_along=j_along, known=dict(self.known))

    def step(self, load: Load) -> Dim:
        """How far the load moves when `j` goes up by one."""
        layout = load.along if self.j_along else load.layout
        return layout[-1][1] if layout and self.width > 1 else 0

    def offset(self, load: Load, with_j: bool = True) -> str:
        parts = terms(load.layout, self.row) + terms(load.along, "r") + [str(load.offset)] * bool(load.offset)
        j = "j" if self.width * max(greatest(self.step(load)), greatest(-self.step(load))) < 2**31 else "(long long)j"
        parts += terms(((self.width, self.step(load)),), j) if with_j else []
        return " + ".join(parts).replace("+ -", "- ") or "0"

    def read(self, load: Load) -> str:
        if load.buffer is None:
            return f"float({self.offset(load)})"
        if load.buffer in self.results:
            text = f"row_{load.buffer.name}" + "[j]" * (self.width > 1 and not self.j_along)
        elif self.padded and load in self.starts:
            element = f"{self.starts[load]}[{self.offset(replace(load, layout=()))}]"
            return f"(inside ? {to_float(load.buffer, element)} : 0)"
        else:
            offset = self.offset(load)
            text = f"{load.buffer.name}[{f'inside ? {offset} : 0' if self.padded else offset}]"
        return to_float(load.buffer, text)

    def hoist(self, exprs: Sequence[Expr], varies: Callable[[Load], object]) -> list[str]:
        """Name the largest parts that do not vary, ahead of the loop."""

        def steady(expr: Expr) -> Iterator[Expr]:
            if not any(map(varies, loads(expr))):
                yield from [expr] if loads(expr) and getattr(expr, "buffer", None) not in self.results else []
            elif isinstance(expr, Op):
                for arg in expr.args:
                    yield from steady(arg)

        return self.compute([part for expr in exprs for part in steady(expr)], name_all=True)[0]

    def name_starts(self, exprs: Sequence[Expr]) -> list[str]:
        """Left in a guarded load, the divisions that find the row are done again by nvcc for each element."""
        lines = []
        for load in loads(*exprs):
            if load.buffer and load not in self.starts:
                self.starts[load] = f"start{next(self.numbers)}"
                within = self.offset(replace(load, offset=0, along=()), with_j=False)
                lines.append(f"const auto* {self.starts[load]} = {load.buffer.name} + ({within});")
        return lines

    def compute(self, exprs: Sequence[Expr], name_all: bool = False) -> tuple[list[str], list[str]]:
        """The statements to run first, and C++ for each expression. What is used twice is computed once."""
        uses: Counter[Expr] = Counter()
        lines: list[str] = []

        def tally(expr: Expr) -> None:
            uses[expr] += 1
            if uses[expr] == 1 and isinstance(expr, Op) and expr not in self.known:
                for arg in expr.args:
                    tally(arg)

        def spell(expr: Expr, bracketed: bool = False) -> str:
            if expr in self.known:
                return self.known[expr]
            if isinstance(expr, float):
                return literal(expr)
            if isinstance(expr, Load):
                text = self.read(expr)
            elif expr.name in INFIX:
                text = f" {INFIX[expr.name]} ".join(spell(arg, True) for arg in expr.args)
            elif expr.name in COMPARISONS:
                text = "float(" + f" {COMPARISONS[expr.name]} ".join(spell(arg, True) for arg in expr.args) + ")"
            else:
                text = f"{expr.name}({', '.join(map(spell, expr.args))})"
            wanted = uses[expr] > 1 or len(text) > LONG_EXPRESSION or (name_all and expr in exprs)
            if wanted and not text.isidentifier():
                self.known[expr] = f"t{next(self.numbers)}"
                lines.append(f"const float {self.known[expr]} = {text};")
                return self.known[expr]
            return f"({text})" if bracketed and isinstance(expr, Op) and expr.name in INFIX else text

        for expr in exprs:
            tally(expr)
        return lines, [spell(expr) for expr in exprs]

    def accumulate(self, reductions: Sequence[Reduce], subscript: str = "") -> list[str]:
        if reductions[0].guards:
            return self._accumulate_padded(reductions[0], subscript)
        lines, values = self.compute([reduce.expr for reduce in reductions])
        position = "r + j" if self.width > 1 and self.j_along else "r"
        for reduce, value in zip(reductions, values, strict=True):
            lines.append(f"{state_of(reduce)[1]}{subscript}.add({value}{f', {position}' * (reduce.kind == 'argmax')});")
        return lines

    def _accumulate_padded(self, reduce: Reduce, subscript: str) -> list[str]:
        """Padding gets a stand-in value that is discarded, since a branch would make each load wait for the last."""
        inside = " & ".join(f"(unsigned({self.offset(coordinate)}) < {limit})" for coordinate, limit in reduce.guards)
        lines, (value,) = replace(self, padded=True).compute([reduce.expr], name_all=True)
        padding = "-INFINITY" if reduce.kind == "max" else "0.0f"
        add = f"{state_of(reduce)[1]}{subscript}.add(inside ? {value} : {padding});"
        return [f"const bool inside = {inside};", *lines, add]

    def store(self, stores: Sequence[Store], targets: dict[Store, str] | None = None) -> list[str]:
        """Each goes to its place in memory, unless `targets` has another."""
        lines, values = self.compute([_unrounded(store) for store in stores])
        for store, value in zip(stores, values, strict=True):
            assert store.place.buffer
            target = (targets or {}).get(store) or f"{store.place.buffer.name}[{self.offset(store.place)}]"
            lines.append(f"{target} = {from_float(store.place.buffer, value)};")
        return lines

    def finish_row(self, kernel: Kernel) -> list[str]:
        """Write what there is one of for each row."""
        j = self.width > 1
        lines = [f"{each.name}[row{' + j' * j}] = row_{each.name}{'[j]' * j};" for each in kernel.kept]
        return lines + (self.store([kernel.row_store]) if kernel.row_store else [])


def _unrounded(store: Store) -> Expr:
    """Storing rounds by itself."""
    rounding = store.place.buffer and f"round_{HALVES.get(store.place.buffer.dtype)}"
    return store.expr.args[0] if isinstance(store.expr, Op) and store.expr.name == rounding else store.expr


def varies_along(load: Load) -> bool:
    return any(stride for _, stride in load.along)


def literal(number: float) -> str:
    if math.isnan(number):
        return "NAN"
    if abs(number) > 3.4028235e38:
        return "INFINITY" if number > 0 else "-INFINITY"
    return f"{numpy.float32(number)!s}f"
