"""Group a plan's steps into kernels, as a tuning asks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .graph import Buffer, Call, Expr, Load, Map, Op, Plan, Reduce, Step, buffers, change_loads, loads
from .layout import Unaligned, dense, simplest
from .values import separated


@dataclass(frozen=True)
class Tuning:
    """Everything that an idea can change. The defaults make a plain translation."""

    vector: int = 1
    """Elements that one load, or one SIMD step, covers."""
    one_pass: int = 0
    fuse: int = 0
    unroll: int = 4
    split: int = 2
    """How many times over a reduction with few rows should fill the machine."""
    block: int = 256
    work: int = 16
    """The elements of a row that a CUDA thread should get."""
    shuffle: int = 0
    fast: int = 0
    threads: int = 0


class Store(NamedTuple):
    place: Load
    expr: Expr


@dataclass
class Kernel:
    """For each row: some passes that reduce it, then a result for the row or for each of its elements.

    A pointwise kernel has no pass, and rows of one element.
    """

    name: str
    rows: int
    length: int = 1
    passes: list[list[Reduce]] = field(default_factory=list)
    splits: int = 1
    """Pieces of a row that are reduced apart, and merged by a second kernel."""
    row_store: Store | None = None
    element_store: Store | None = None
    scan: str | None = None
    kept: tuple[Buffer, ...] = ()
    """Results of passes that later steps read."""

    @property
    def reductions(self) -> list[Reduce]:
        return [reduce for each_pass in self.passes for reduce in each_pass]

    @property
    def results(self) -> list[Buffer]:
        return [buffer for reduce in self.reductions for buffer in reduce.outputs]

    @property
    def stores(self) -> list[Store]:
        return [store for store in (self.row_store, self.element_store) if store]

    @property
    def accesses(self) -> list[Load]:
        guards = (coordinate for reduce in self.reductions for coordinate, _ in reduce.guards)
        return loads(*(r.expr for r in self.reductions), *guards, *(part for store in self.stores for part in store))

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.kept + buffers(*(store.place for store in self.stores))

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in buffers(*self.accesses) if buffer not in (*self.results, *self.outputs))


def schedule(plan: Plan, tuning: Tuning, splits: Callable[[Reduce, Tuning], int]) -> list[Kernel | Call]:
    items: list[Kernel | Call] = []
    steps = plan.steps if tuning.one_pass else [part for whole in plan.steps for part in _in_two_passes(whole)]
    for step in steps:
        last = items[-1] if items else None
        if isinstance(step, Call):
            items.append(step)
        elif isinstance(last, Kernel) and last.passes and not last.stores and _join(last, step, tuning):
            last.name = step.outputs[0].name
        elif isinstance(step, Reduce):
            items.append(Kernel(step.outputs[0].name, step.rows, step.length, [[step]], splits(step, tuning)))
        elif step.scan:
            rows = step.output.count // step.length
            place = Load(step.output, simplest([(rows, step.length)]), along=dense(step.length))
            store = Store(place, step.expr)
            items.append(Kernel(step.output.name, rows, step.length, element_store=store, scan=step.scan))
        else:
            items.append(Kernel(step.output.name, step.output.count, row_store=_store(step)))
    read = {buffer for item in items for buffer in item.inputs}
    for kernel in (item for item in items if isinstance(item, Kernel)):
        kernel.kept = tuple(buffer for buffer in kernel.results if buffer in read)
    return items


def _in_two_passes(step: Step) -> Iterator[Step]:
    """The textbook form of the statistics: the centre first, then the sum around it."""
    if not isinstance(step, Reduce) or step.kind not in ("moments", "softmax"):
        yield step
        return
    first, function, second = ("mean", "square", "mean") if step.kind == "moments" else ("peak", "expf", "sum")
    centre = Load(step.outputs[0], dense(step.rows), along=((step.length, 0),))
    yield replace(step, kind=first, outputs=step.outputs[:1])
    yield replace(step, kind=second, outputs=step.outputs[1:], expr=Op(function, (Op("sub", (step.expr, centre)),)))


def _store(step: Map) -> Store:
    return Store(Load(step.output, dense(step.output.count)), step.expr)


def _join(kernel: Kernel, step: Map | Reduce, tuning: Tuning) -> bool:
    """Add the step to the kernel, if each row needs no results but its own."""
    first = kernel.passes[0][0]

    def own_loads(expr: Expr) -> list[Load]:
        return [load for load in loads(expr) if load.buffer in kernel.results]

    def stays_in_row(expr: Expr) -> bool:
        return all(
            (load.layout, load.offset) == (dense(kernel.rows), 0) and not any(stride for _, stride in load.along)
            for load in own_loads(expr)
        )

    if isinstance(step, Map) and (step.scan or not own_loads(step.expr)):
        return False
    if isinstance(step, Map) and step.output.count == kernel.rows and stays_in_row(step.expr):
        kernel.row_store = _store(step)
        return True
    may_reread = tuning.fuse and kernel.splits == 1 and not first.window
    if isinstance(step, Reduce):
        if step.pattern != first.pattern or step.window or first.window or not stays_in_row(step.expr):
            return False
        if not own_loads(step.expr):
            kernel.passes[-1].append(step)
        elif may_reread:
            kernel.passes.append([step])
        return step in kernel.passes[-1]
    if not may_reread or step.output.count != kernel.rows * kernel.length:
        return False
    try:
        place = separated(_store(step).place, first.pattern)
        expr = change_loads(step.expr, lambda load: separated(load, first.pattern))
    except Unaligned:
        return False
    if stays_in_row(expr):
        kernel.element_store = Store(place, expr)
    return kernel.element_store is not None
