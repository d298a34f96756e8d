"""What a traced problem becomes: steps over buffers, with expressions for the fused arithmetic. No torch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ....schemas import Device
from .layout import Layout, Order, Shape, compose, dense_strides, simplest
from .sizes import Dim, product

UNTRACED = "it cannot be traced"
HALVES = {"float16": "f16", "bfloat16": "bf16"}
FLOATS = {"float32": "float"} | HALVES
C_TYPES = FLOATS | {"bool": "bool", "uint8": "unsigned char", "int32": "int", "int64": "long long"}


class Unsupported(Exception):
    """The rules cannot express this."""


@dataclass(frozen=True)
class Buffer:
    """A tensor in memory, without gaps."""

    name: str
    shape: Shape
    dtype: str = "float32"
    source: str | None = None
    """How `forward` spells an input or a weight."""
    order: Order = ()

    @property
    def count(self) -> Dim:
        return product(self.shape)

    @property
    def strides(self) -> Shape:
        return tuple(dense_strides(self.shape, self.order))

    @property
    def load(self) -> "Load":
        return Load(self, simplest(zip(self.shape, self.strides, strict=True)))

    @property
    def python(self) -> str:
        return self.source or self.name


@dataclass(frozen=True)
class Load:
    """An element of a buffer; with no buffer, the offset itself, which serves as a coordinate or a size."""

    buffer: Buffer | None
    layout: Layout
    offset: Dim = 0
    along: Layout = ()
    """Inside a reduction, `layout` runs over the rows, and this along one row."""

    def viewed(self, view: Layout, start: Dim = 0) -> "Load":
        layout, offset = compose(self.layout, view, start)
        return Load(self.buffer, layout, self.offset + offset)


@dataclass(frozen=True)
class Op:
    """An operator or function of `formulas`, or one of math.h, on floats. Truth is 1 or 0."""

    name: str
    args: tuple["Expr", ...]


Expr = Load | Op | float


def nodes(expr: Expr) -> Iterator[Expr]:
    yield expr
    if isinstance(expr, Op):
        for arg in expr.args:
            yield from nodes(arg)


def loads(*exprs: Expr) -> list[Load]:
    return list(dict.fromkeys(node for expr in exprs for node in nodes(expr) if isinstance(node, Load)))


def buffers(*exprs: Expr) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(load.buffer for load in loads(*exprs) if load.buffer))


def change_loads(expr: Expr, change: Callable[[Load], Load]) -> Expr:
    if isinstance(expr, Op):
        return Op(expr.name, tuple(change_loads(arg, change) for arg in expr.args))
    return change(expr) if isinstance(expr, Load) else expr


@dataclass(frozen=True)
class Call:
    """A line of Python that leaves the work to PyTorch."""

    text: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    unpack: bool = False


@dataclass(frozen=True)
class Map:
    """Write out an expression: as it is, or as a running sum or product along rows of `length`."""

    output: Buffer
    expr: Expr
    scan: str | None = None
    length: Dim = 1

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return buffers(self.expr)

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return (self.output,)


@dataclass(frozen=True)
class Reduce:
    """Fold each row of an expression, whose loads are already separated, with one of `formulas.REDUCERS`."""

    kind: str
    expr: Expr
    outputs: tuple[Buffer, ...]
    pattern: Layout
    """From an element's position to its row, so stride 0 marks what is reduced."""
    window: bool = False
    """A pooling window: short, and best left to one thread."""
    guards: tuple[tuple[Load, int], ...] = ()
    """An element counts only where each coordinate is within 0 and its limit; the rest is padding."""
    order: Order = ()
    """How the axes of the reduced tensor were permuted, so that positions run through it as memory does."""

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return buffers(self.expr)

    @property
    def rows(self) -> Dim:
        return self.outputs[0].count

    @property
    def length(self) -> Dim:
        return product(size for size, stride in self.pattern if not stride)

    @property
    def by_columns(self) -> bool:
        """Neighbours in memory belong to different rows."""
        return self.window or self.pattern[-1][1] != 0


Step = Call | Map | Reduce


@dataclass(frozen=True)
class Plan:
    """All that is needed to write candidates for one problem on one kind of device."""

    device: Device
    nothing: str | None = None
    """Why the rules have nothing for this problem."""
    steps: tuple[Step, ...] = ()
    """The last one is the `return`."""
    imports: tuple[str, ...] = ()
    definitions: str = ""
    """The reference's constants and classes, ending in `ModelNew` without its `forward`."""
    opening: tuple[str, ...] = ()
    """The first lines of `forward`."""
    device_source: str = ""
    """A Python expression for the device."""
    ignores_shapes: bool = False
    """It is elementwise, and would be the same for inputs of any other shape."""

    @property
    def is_untraced(self) -> bool:
        """The cause may be a broken problem or a missing package, and not what the rules can do."""
        return (self.nothing or "").startswith(UNTRACED)
