"""Watch a model's ATen calls. Each becomes a lazy value if it has a lowering, and else a line of PyTorch."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from ....verify.device.tensors import named_arguments
from .graph import C_TYPES, FLOATS, HALVES, Buffer, Call, Load, Op, Reduce, Unsupported
from .layout import Order, Shape, simplest_order
from .lowering import DECOMPOSED, LOWERINGS, per_channel
from .sizes import Size, least, product
from .survey import SKIPPABLE, Formula, Note, SizeSurvey
from .values import StepGraph, TracedValue

MAX_OPERATORS = 5000
CONVOLUTIONS = {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
COPIES = ("clone", "contiguous", "detach", "alias", "to", "_to_copy", "type_as")
METHODS = re.compile("chunk|expand|(un)?flatten|narrow|permute|reshape|select|(un)?squeeze|t|transpose|unbind")
SPELLINGS = {
    **{name: f"torch.{name}" for name in (*CONVOLUTIONS, "matmul", "mm", "bmm", "cat", "stack", "einsum", "dropout")},
    **{name: f"torch.nn.functional.{name}" for name in ("linear", "scaled_dot_product_attention")},
}


class Operation(NamedTuple):
    """One call, with formulas in place of the numbers that vary."""

    func: Any
    name: str
    args: Any
    kwargs: Any
    result: Any
    shapes: list[Shape]
    unread: list[tuple[Size, int, int]]
    """Symbols that only PyTorch's result tells, with its number and the axis."""


class Recorder(TorchDispatchMode):
    """Use it under `inference_mode`, where composite operators such as `layer_norm` arrive whole, on any device."""

    def __init__(self, device_source: str) -> None:
        super().__init__()
        self.graph = StepGraph()
        self.operators: list[str] = []
        self.notes: list[Note] = []
        self.survey: SizeSurvey | None = None
        """From earlier recorders' notes, if sizes vary."""
        self._device_source = device_source
        self._values: dict[int, TracedValue] = {}
        self._sources: dict[int, object] = {}
        """An input's name, or the numbers of the call and result. Copies and slices pass their source on."""
        self._calls = 0
        self._sharing: defaultdict[int, list[torch.Tensor]] = defaultdict(list)

    def bind(self, tensor: torch.Tensor, value: TracedValue, source: object) -> None:
        self._values[id(tensor)], self._sources[id(tensor)] = value, source
        self._sharing[tensor.untyped_storage()._cdata].append(tensor)  # which also keeps its id in use

    def value(self, tensor: torch.Tensor) -> TracedValue:
        if id(tensor) not in self._values:
            raise Unsupported("it reads a tensor that was changed through a view, or that is no input or attribute")
        return self._values[id(tensor)]

    def spell(self, argument: Any, inputs: list[Buffer]) -> str:
        """Python for an argument. Its tensors are written out, and added to `inputs`."""
        if isinstance(argument, torch.Tensor | TracedValue):
            inputs.append((argument if isinstance(argument, TracedValue) else self.value(argument)).write_out())
            return inputs[-1].python
        if type(argument) is dict:
            return "{" + ", ".join(f"{key!r}: {self.spell(item, inputs)}" for key, item in argument.items()) + "}"
        if isinstance(argument, list | tuple):
            items = ", ".join(self.spell(item, inputs) for item in argument)
            return f"[{items}]" if isinstance(argument, list) else f"({items}{',' * (len(argument) == 1)})"
        if isinstance(argument, torch.device):
            return self._device_source
        if isinstance(argument, float) and not math.isfinite(argument):
            return f'float("{argument}")'
        if isinstance(argument, Formula):
            if argument.python is None:
                raise Unsupported("it computes a number from its sizes in a way that the rules cannot follow")
            return argument.python
        if not isinstance(argument, int | Size | float | str | torch.dtype | torch.layout | torch.memory_format | None):
            raise Unsupported(f"it passes on a {type(argument).__name__}")
        return repr(argument)

    def returning(self, result: Any) -> Call:
        returned: list[Buffer] = []
        numbered = self._note("return", result, [], [])[0]
        text = self.spell(numbered if self.survey else result, returned)
        return Call(f"return {text}", tuple(returned), ())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if DECOMPOSED.fullmatch(name):
            with self:
                result = decomposition_table.get(func, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if not tensors or name == "detach_":
            return result
        self.operators.append(name)
        if len(self.operators) > MAX_OPERATORS:
            raise Unsupported(f"it runs more than {MAX_OPERATORS} operators")
        if func._schema.is_mutable:
            self._change_in_place(func, name, args, kwargs)
        else:
            before, values = self._calls, self._record(func, name, args, kwargs, result)
            for number, (tensor, value) in enumerate(zip(tensors, values, strict=True)):
                self.bind(tensor, value, (before, number) if self._calls > before else self._sources[id(args[0])])
        return result

    def _change_in_place(self, func: Any, name: str, args: Any, kwargs: Any) -> None:
        """The tensor takes the pure operator's value. Other views of its memory must then not be read again."""
        target, old = args[0], self.value(args[0])
        if name == "add_" and "num_batches_tracked" in str(old.buffer and old.buffer.source):
            self.graph.effects.append(Call(f"{self.spell(target, [])}.add_({args[1]})", (), ()))
            return
        pure = getattr(getattr(torch.ops.aten, name.removesuffix("_"), None), func._overloadname, None)
        sharing = self._sharing[target.untyped_storage()._cdata]
        held = (self._values[id(tensor)].buffer for tensor in sharing if id(tensor) in self._values)
        if any(buffer and str(buffer.source).startswith("self.") for buffer in held):
            raise Unsupported("it changes its own weights or buffers")
        if pure is None or pure._schema.is_mutable or torch.Tag.inplace_view in func.tags:
            raise Unsupported(f"it changes a tensor in place, with {name}")
        with self:
            new = pure(*args, **kwargs).to(target.dtype)
        value = self.value(new)
        for tensor in sharing:
            self._values.pop(id(tensor), None)
        self.bind(target, value, self._sources[id(new)])

    def _note(self, name: str, arguments: Any, tensors: list[torch.Tensor], views: list[Any]) -> tuple[Any, Note, Any]:
        """The arguments and the note in terms of symbols, and those symbols that only a result's shape tells."""
        leaves, structure = tree_flatten(arguments)
        numbers = [None if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        sources = [self._sources.get(id(leaf), leaf is None) for leaf in leaves]
        self._calls += name not in SKIPPABLE
        self.notes.append(Note(name, numbers, sources, [tuple(tensor.shape) for tensor in tensors], views))
        if not self.survey:
            return arguments, self.notes[-1]._replace(views=[tuple(n or 0 for n in view) for view in views]), []
        note, unread = self.survey.next_call()
        leaves = [old if new is None else new for old, new in zip(leaves, note.arguments, strict=True)]
        return tree_unflatten(leaves, structure), note, unread

    def _record(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> list[TracedValue]:
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        if name in ("lift_fresh", "lift_fresh_copy"):
            return [self._literal(args[0])]
        a = named_arguments(func, args, kwargs)
        idle = name in ("dropout", "feature_dropout") and not (a["train"] and a["p"])
        if (name in COPIES or idle) and result.dtype == args[0].dtype:
            return [self.value(args[0])]
        if name == "as_strided":
            raise Unsupported("it depends on strides, through as_strided")
        is_view = func.is_view and name not in COPIES and tensors[0].dtype == args[0].dtype
        views = _probe(func, args, kwargs) if is_view and dtype_name(args[0]) in C_TYPES else []
        a, note, unread = self._note(name, a, tensors, views)  # defaults too: the dispatcher drops what equals one
        args, rest = tuple(a.values())[: len(args)], list(a.items())[len(args) :]
        varies = {key for key, given in rest if any(isinstance(leaf, Size | Formula) for leaf in tree_leaves(given))}
        kwargs = {key: a[key] for key in a if key in kwargs or key in varies}
        call = Operation(func, name, args, kwargs, result, note.shapes, unread)
        fused = self._fused(call, tensors, note.views) if not unread or name in CONVOLUTIONS else None
        return fused or self._call(call)

    def _fused(self, call: Operation, tensors: list[torch.Tensor], views: list[Any]) -> list[TracedValue] | None:
        func, name, args, kwargs, result, shapes, _ = call
        operands = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        counts = [*map(product, shapes), *(self.value(tensor).count for tensor in operands)]
        if any(dtype_name(tensor) not in C_TYPES for tensor in (*tensors, *operands)) or not all(map(least, counts)):
            return None
        if views:
            return None if None in tree_leaves(views) else self._views(call, views)
        dtype = dtype_name(tensors[0])
        if name == "scalar_tensor" and dtype in FLOATS and isinstance(args[0], int | float):
            return [TracedValue(self.graph, (), float(args[0]), dtype, via_torch=self._call(call)[0].write_out)]
        if name in COPIES and dtype in FLOATS:
            return [self._cast(call)]
        a = SimpleNamespace(**tree_map(self._operand, named_arguments(func, args, kwargs)), op=name, out=shapes[0])
        a.out_dtype = dtype
        if name in CONVOLUTIONS and a.bias and len(a.out) == int(name[-2]) + 2:
            (unbiased,) = self._call(call._replace(args=(*args[:2], None, *args[3:])))
            return [self._shaped(unbiased + per_channel(a.bias, len(a.out)), result, a.out, "out")]
        # Kernels compute in float, which would round large integers.
        if name not in LOWERINGS or not any(tensor.is_floating_point() for tensor in operands):
            return None
        try:
            values = tree_leaves(LOWERINGS[name](a))
        except (Unsupported, AttributeError, TypeError):  # also: another overload, or a setting that varies
            return None
        return [self._shaped(*each, name) for each in zip(values, tensors, shapes, strict=True)]

    def _operand(self, leaf: Any) -> Any:
        if isinstance(leaf, Formula) and leaf.expr:
            return TracedValue(self.graph, (), leaf.expr)
        return self.value(leaf) if isinstance(leaf, torch.Tensor) else leaf

    def _shaped(self, value: TracedValue, tensor: torch.Tensor, shape: Shape, label: str) -> TracedValue:
        shaped = TracedValue(self.graph, shape, value.expr, dtype_name(tensor), label, order=order_of(tensor))
        if (buffer := value.buffer) and not buffer.source and buffer.dtype == shaped.dtype:
            if buffer.shape == shaped.shape:
                shaped.buffer = buffer
            else:
                view = self.graph.buffer(label, shaped.shape, shaped.dtype)
                call = Call(f"{buffer.python}.reshape({list(shaped.shape)})", (buffer,), (view,))
                shaped.via_torch = self.graph.add(call)[0].write_out
        return shaped

    def _cast(self, call: Operation) -> TracedValue:
        """Results in half precision are rounded only when they are stored, or where the problem itself asks for it."""
        old, dtype = self.value(call.args[0]), dtype_name(call.result)
        expr = Op(f"round_{HALVES[dtype]}", (old.expr,)) if dtype in HALVES else old.expr
        new = TracedValue(self.graph, old.shape, expr, dtype, "cast", order=order_of(call.result))
        source = old.expr.buffer if isinstance(old.expr, Load) else None
        if source and not isinstance(self.graph.producers.get(source), Reduce):
            new.via_torch = lambda: self._call(call._replace(args=(old, *call.args[1:])))[0].write_out()
        return new

    def _literal(self, tensor: torch.Tensor) -> TracedValue:
        if id(tensor) in self._values:
            return self.value(tensor)
        with torch.utils._python_dispatch._disable_current_modes():
            content, _, _ = self._note("tensor", tensor.tolist(), [], [])
        text = f"torch.tensor({self.spell(content, [])}, dtype={tensor.dtype}, device={self._device_source})"
        (stored,) = self.graph.add(Call(text, (), (self.graph.buffer("constant", tensor.shape, dtype_name(tensor)),)))
        if isinstance(content, int | float) and stored.dtype in C_TYPES:
            return TracedValue(self.graph, (), float(content), stored.dtype, via_torch=stored.write_out)
        return stored

    def _views(self, call: Operation, views: list[Any]) -> list[TracedValue]:
        base = self.value(call.args[0])

        @cache
        def taken() -> list[TracedValue]:
            return self._call(call._replace(args=(base, *call.args[1:])))

        def via_torch(number: int) -> Callable[[], Buffer]:
            return lambda: taken()[number].write_out()

        values = [base.view(shape, strides, start) for shape, (start, *strides) in zip(call.shapes, views, strict=True)]
        for number, value in enumerate(values):
            value.via_torch = via_torch(number)
        return values

    def _call(self, call: Operation) -> list[TracedValue]:
        func, name, args, kwargs, result, shapes, unread = call
        inputs: list[Buffer] = []
        words = [self.spell(arg, inputs) for arg in args]
        words += [f"{key}={self.spell(arg, inputs)}" for key, arg in kwargs.items()]
        if name == "view" and func._overloadname == "default":
            name = "reshape"  # our results need not have the strides that the reference's had
        if name == "numpy_T":
            text = f"{words[0]}.T"
        elif METHODS.fullmatch(name):
            text = f"{words[0]}.{name}({', '.join(words[1:])})"
        else:
            text = f"{SPELLINGS.get(name, f'torch.ops.{func}')}({', '.join(words)})"
        results = zip(tree_leaves(result), shapes, strict=True)
        outputs = tuple(self.graph.buffer(name, shape, dtype_name(each), order_of(each)) for each, shape in results)
        for size, number, axis in unread:
            self.graph.measures.append(Call(f"{size} = {outputs[number].name}.shape[{axis}]", (outputs[number],), ()))
        return self.graph.add(Call(text, tuple(inputs), outputs, unpack=not isinstance(result, torch.Tensor)))


def _probe(func: Any, args: Any, kwargs: Any) -> list[tuple[int | None, ...]]:
    """What a view does is read off a dense tensor, so none needs a rule of its own."""
    probes = tree_leaves(func(torch.empty(args[0].shape, dtype=args[0].dtype), *args[1:], **kwargs))
    return [
        (
            each.storage_offset(),
            *(stride if size > 1 else None for size, stride in zip(each.shape, each.stride(), strict=True)),
        )
        for each in probes
    ]


def order_of(tensor: torch.Tensor) -> Order:
    if tensor.layout != torch.strided or not all(tensor.stride()):
        return ()
    return simplest_order(
        tensor.shape, sorted(range(tensor.dim()), key=lambda dim: (-tensor.stride()[dim], tensor.shape[dim] == 1))
    )


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
