"""Group a plan's steps into kernels, as a tuning asks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from .graph import HALVES, Buffer, Call, Expr, Load, Map, Op, Plan, Reduce, Step, buffers, change_loads, loads
from .layout import Order, Unaligned, dense, permuted, simplest
from .sizes import Dim, Symbol, greatest, symbols
from .values import separated

LONGEST_SHORT_ROW = 8192
MOST_SIDE_BY_SIDE = 4


@dataclass(frozen=True)
class Tuning:
    """Everything that an idea can change. The defaults make a plain translation."""

    vector: int = 1
    """Floats that one load, or one SIMD step, covers. A CUDA load takes twice as many halves."""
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
    rows: Dim
    length: Dim = 1
    passes: list[list[Reduce]] = field(default_factory=list)
    splits: int = 1
    """Pieces of a row that are reduced apart, and merged by a second kernel."""
    row_store: Store | None = None
    element_stores: list[Store] = field(default_factory=list)
    scan: str | None = None
    kept: tuple[Buffer, ...] = ()
    """Results of passes that later steps read."""
    beside: list["Kernel"] = field(default_factory=list)
    """Of a pointwise kernel: others that do not depend on it, and share its launch."""

    @property
    def is_pointwise(self) -> bool:
        return not self.passes and not self.scan

    @property
    def reductions(self) -> list[Reduce]:
        return [reduce for each_pass in self.passes for reduce in each_pass]

    @property
    def results(self) -> list[Buffer]:
        return [buffer for reduce in self.reductions for buffer in reduce.outputs]

    @property
    def stores(self) -> list[Store]:
        return [store for part in (self, *self.beside) for store in (part.row_store, *part.element_stores) if store]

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

    @property
    def symbols(self) -> list[Symbol]:
        digits = [dim for load in self.accesses for digit in (*load.layout, *load.along) for dim in digit]
        return symbols(self.rows, self.length, *digits, *(load.offset for load in self.accesses))


def schedule(plan: Plan, tuning: Tuning, splits: Callable[[Reduce, Tuning], int]) -> list[Kernel | Call]:
    items: list[Kernel | Call] = []
    maps = {step.output: step for step in plan.steps if isinstance(step, Map)}
    for step in (part for whole in plan.steps for part in _in_passes(whole, tuning)):
        last = items[-1] if items else None
        if isinstance(step, Call):
            items.append(step)
        elif isinstance(last, Kernel) and last.passes and not last.row_store and _join(last, step, tuning):
            last.name = step.outputs[0].name
            before = items[-2] if len(items) > 1 else None
            is_alone = isinstance(before, Kernel) and before.is_pointwise and not before.beside
            if before and is_alone and before.outputs[0] not in last.inputs and last.element_stores:
                items[-2:] = [last] if _join(last, maps[before.outputs[0]], tuning) else [before, last]
        elif isinstance(step, Reduce):
            items.append(Kernel(step.outputs[0].name, step.rows, step.length, [[step]], splits(step, tuning)))
        elif step.scan:
            rows = step.output.count // step.length
            place = Load(step.output, simplest([(rows, step.length)]), along=dense(step.length))
            stores = [Store(place, step.expr)]
            items.append(Kernel(step.output.name, rows, step.length, element_stores=stores, scan=step.scan))
        else:
            kernel = Kernel(step.output.name, step.output.count, row_store=next(_stores(step, step.output.order)))
            shares = tuning.fuse and isinstance(last, Kernel) and _may_share_a_launch(last, step)
            (last.beside if shares and isinstance(last, Kernel) else items).append(kernel)
    read = {buffer for item in items for buffer in item.inputs}
    for kernel in (item for item in items if isinstance(item, Kernel)):
        kernel.kept = tuple(buffer for buffer in kernel.results if buffer in read)
    return items


def _may_share_a_launch(kernel: Kernel, step: Map) -> bool:
    has_room = kernel.is_pointwise and 1 + len(kernel.beside) < MOST_SIDE_BY_SIDE
    return has_room and not set(step.inputs) & set(kernel.outputs)


def _in_passes(step: Step, tuning: Tuning) -> Iterator[Step]:
    """The textbook form of the statistics takes the centre first, then the sum around it."""
    if not isinstance(step, Reduce):
        yield step
        return
    short = "short_" if _is_short(step) else ""
    if step.kind == "moments" and (short or not tuning.one_pass):
        first, function, second = f"{short}mean", "square", f"{short}mean"
    elif step.kind == "softmax" and not tuning.one_pass:
        first, function, second = "peak", "expf", f"{short}sum"
    else:
        yield replace(step, kind=short + step.kind) if step.kind in ("sum", "mean") else step
        return
    centre = Load(step.outputs[0], dense(step.rows), along=((step.length, 0),))
    yield replace(step, kind=first, outputs=step.outputs[:1])
    yield replace(step, kind=second, outputs=step.outputs[1:], expr=Op(function, (Op("sub", (step.expr, centre)),)))


def _is_short(step: Reduce) -> bool:
    """A short row of halves needs no double: a float sum errs far less than they do, and a second pass is cached."""
    moving = {load.buffer.dtype for load in loads(step.expr) if load.buffer and any(n for _, n in load.along)}
    is_half = bool(moving & set(HALVES)) and "float32" not in moving
    return is_half and not step.by_columns and greatest(step.length) <= LONGEST_SHORT_ROW


def _stores(step: Map, *orders: Order) -> Iterator[Store]:
    """The step with its elements visited in each of the orders that its loads allow, and last in row-major order."""
    for order in orders:
        if order and len(order) == len(step.output.shape):
            look = partial(Load.viewed, view=permuted(step.output.shape, order))
            with suppress(Unaligned):
                yield Store(look(step.output.load), change_loads(step.expr, look))
    yield Store(step.output.load, step.expr)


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

    may_reread = tuning.fuse and kernel.splits == 1 and not first.window
    if isinstance(step, Reduce):
        if kernel.stores or step.pattern != first.pattern or step.window or first.window or not stays_in_row(step.expr):
            return False
        if not own_loads(step.expr):
            kernel.passes[-1].append(step)
        elif may_reread:
            kernel.passes.append([step])
        return step in kernel.passes[-1]

    whole = kernel.rows * kernel.length
    # Such as the residual sum that a norm has read, if that is returned too.
    reads_the_same = any(buffer.count == whole and buffer in kernel.inputs for buffer in step.inputs)
    is_related = own_loads(step.expr) or (kernel.element_stores and reads_the_same)
    if step.scan or not is_related or set(step.inputs) & set(kernel.outputs):
        return False
    for store in _stores(step, first.order):
        if step.output.count == kernel.rows and not kernel.stores and stays_in_row(store.expr):
            kernel.row_store = store
            return True
        if may_reread and step.output.count == whole:
            with suppress(Unaligned):
                by_row = partial(separated, pattern=first.pattern)
                store = Store(by_row(store.place), change_loads(store.expr, by_row))
                if stays_in_row(store.expr):
                    kernel.element_stores.append(store)
                    return True
    return False
